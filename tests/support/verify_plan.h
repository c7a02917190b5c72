/* An independent check of a plan's schedule and memory plan. */
#ifndef WF_TESTS_VERIFY_PLAN_H
#define WF_TESTS_VERIFY_PLAN_H

#include <weft/executor.h>

/* What is wrong with the program that `plan` last ran, or NULL. It works from the steps' streams,
 * events and addresses alone. Programs of more than 3,000 steps are passed over. */
const char *plan_defect(const weft_plan *plan);

#endif

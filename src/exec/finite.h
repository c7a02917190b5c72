/* The plan option `check_finite`. */
#ifndef WF_EXEC_FINITE_H
#define WF_EXEC_FINITE_H

#include "exec/program.h"

/* For a step that has ended, as have all before it: WEFT_ERROR_DATA, naming the node, if it made
 * a NaN or an infinity that was not meant. */
weft_status wf_check_finite(const wf_program *program, const weft_compute_context *step);

#endif

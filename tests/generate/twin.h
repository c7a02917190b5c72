/* Generated code, compiled and loaded, so that a test can run it beside the library. */
#ifndef WF_TESTS_GENERATE_TWIN_H
#define WF_TESTS_GENERATE_TWIN_H

#include "support/fixtures.h"

enum { MOST_PLANS = 3, MOST_ARGUMENTS = 12 };

typedef struct twin {
    weft_code *code;
    weft_plan *plans[MOST_PLANS];
    void *library, *model; /* the struct, which has been initialised */
} twin;

/* Runs a command in the test's folder, and fails the test with its output unless it succeeds. */
void run_in_folder(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* The C compiler with the strictest flags: WEFT_TEST_CC, or else the build's own. */
const char *strict_compiler(void);

/* Generates "net", with the functions net_f0, net_f1 and so on for a list that ends with NULL. */
twin twin_of(weft_plan *const *plans);
#define TWIN_OF(...) twin_of((weft_plan *const[]){__VA_ARGS__, NULL})
void twin_free(const twin *t);

void *twin_symbol(const twin *t, const char *name);

/* Calls a function with the feeds, which are in the order of its inputs, and with these outputs.
 * `outputs` may be NULL for none. */
int twin_call(const twin *t, int function, const test_feed *feeds, const weft_tensor *outputs);

/* Runs the plan and its function, and asserts that all their outputs are close. */
void twin_follows(const twin *t, int function, const test_feed *feeds, double tolerance);

/* What net_save() gives. */
void *twin_checkpoint(const twin *t, size_t *size);

/* Asserts that the struct's variables are close to the executor's, by loading that checkpoint. */
void twin_has_the_variables(const twin *t, double tolerance);

#endif

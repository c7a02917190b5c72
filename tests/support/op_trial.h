/* The op table's machinery: a row made concrete, and one run of it through the library. */
#ifndef WF_TESTS_OP_TRIAL_H
#define WF_TESTS_OP_TRIAL_H

#include "cpu/isa.h"
#include "support/op_case.h"

/* Where each kind of array starts in op_results. */
enum {
    OP_OUTPUTS = 0,
    OP_VARIABLES = OP_OUTPUTS + OP_MAX_OUTPUTS,   /* per input, after the run */
    OP_GRADIENTS = OP_VARIABLES + OP_MAX_INPUTS,  /* of sum(upstream * outputs), per input */
    OP_CURVATURES = OP_GRADIENTS + OP_MAX_INPUTS, /* of sum(directions * gradients), per input */
    OP_TANGENTS = OP_CURVATURES + OP_MAX_INPUTS,  /* of each output, along the directions */
    OP_SLOTS = OP_TANGENTS + OP_MAX_OUTPUTS
};

typedef struct op_results {
    op_array slots[OP_SLOTS];
    /* What errors are measured against, where that is more than the array's root mean square. */
    double scales[OP_SLOTS];
} op_results;

/* Does what a run of the plan would, in some other way. `values` has the plan's outputs and the
 * row's variables by slot, and `results` gets a tensor for each that is not NULL or an update.
 * `*kept` is the runner's own, and is NULL when it first sees a plan. */
typedef weft_status op_runner(weft_plan *plan, weft_value *const *values, void **kept,
                              weft_tensor *results);

/* A row in one dtype. Arrays that take no part have no data. */
typedef struct op_problem {
    op_reference reference; /* with the inputs, and the outputs that they should give */
    op_array upstream[OP_MAX_OUTPUTS];
    op_array directions[OP_MAX_INPUTS]; /* for the inputs that have a gradient */
    int order;                          /* of the highest derivative to check */
    op_runner *runner;                  /* if set, the sweeps judge it in the library's place */
} op_problem;

typedef enum op_layout { OP_DENSE, OP_PADDED, OP_TRANSPOSED, OP_SPACED } op_layout;

typedef struct op_variant {
    const char *name;
    const char *isa;
    int threads; /* 0 means 1 */
    int order;
    unsigned skipped_gradients; /* bit i: input i's is not asked for */
    op_layout layout;           /* of the inputs */
    bool guarded, unshared;
    bool any_leading;
    /* Forward mode gives the tangents. Otherwise order 2 does, by a gradient of the gradients. */
    bool forward_mode;
    bool temporary_inputs; /* the op reads copies, which the plan is free to overwrite */
    bool widened;          /* every float is f64 */
    bool on_cpu;           /* whatever test_device() is */
    /* If set, it is shown the user's graph and the plan, which then does not run. */
    void (*inspect)(const weft_graph *graph, weft_plan *plan);
    op_runner *runner; /* NULL: weft_run() */
} op_variant;

typedef struct op_row {
    char name[128]; /* "family/row" */
    const op_case *row;
} op_row;

/* Everything that OP_CASES registered. */
size_t op_row_count(void);
const op_row *op_row_at(size_t index);

/* Makes a test of each row, named after it, in the suite of `file`. `test` gets the row's index. */
void op_register_row_tests(const char *file, void (*test)(int index));

bool op_row_has_dtype(const op_case *row, weft_dtype dtype);
op_array op_copy_array(const op_array *array);
double op_round(weft_dtype dtype, double number);
double op_largest(weft_dtype dtype);               /* finite number of a float type */
double op_smallest(weft_dtype dtype);              /* positive normal one */
double op_root_mean_square(const op_array *array); /* of the finite elements */

/* A reference with inputs of its own, and no results yet. */
op_reference op_fork_reference(const op_reference *r);

/* Fills the outputs and variables of `expected` from a reference that has run. */
void op_expect_outputs(const op_reference *r, op_results *expected);

typedef struct op_text {
    char text[160];
} op_text;

/* "the gradient of input 1" */
op_text op_slot_name(int slot);

/* The relative error that a slot of `results` may have. */
double op_tolerance(const op_problem *problem, const op_results *results, int slot);

/* The baseline, for a device that is not the CPU. */
wf_isa op_best_isa(void);

/* For slow emulators, where only the vector kernels differ from what has run natively. */
bool op_kernels_only(void);

op_problem op_make_problem(const op_case *row, weft_dtype dtype);
weft_status op_run_trial(const op_problem *problem, const op_variant *variant, op_results *results);

/* An `inspect` that fails the test if a built-in op of the plan has no kernel on the device. */
void op_refuse_host_steps(const weft_graph *graph, weft_plan *plan);

/* As op_run_trial(), but it keeps a plan for each ISA, order and width. Until they are closed,
 * every problem must be of one row and dtype, and the variants must differ in nothing else. */
weft_status op_run_kept_trial(const op_problem *problem, const op_variant *variant,
                              op_results *results);
void op_close_kept_trials(void);

/* Fails the test unless the gradients in `results` agree with finite differences of the reference,
 * at `samples` elements of each input and along one direction. Sets their scales. */
void op_check_differences(const op_problem *problem, op_results *results, double tolerance,
                          int64_t samples);

/* Fills the curvatures and tangents of `expected` by central differences. */
void op_estimate_second_derivatives(const op_problem *problem, op_results *expected);

/* The other edges are those of narrower types, and ordinary numbers to f64. */
enum { OP_EDGES_OF_F64 = OP_AT_ZEROS | OP_AT_INFINITIES };

/* Checks the problem with all of its float inputs at each edge of the given kinds, and if asked
 * with each input alone. */
void op_sweep_edges(const op_problem *ordinary, unsigned kinds, bool each_input);

/* For a problem whose inputs are at an edge of that kind, and whose reference has not run. */
void op_check_edge(op_problem *problem, const char *name, unsigned kind);

/* Puts a row through every check. */
void op_check_row(const op_case *row);

/* Checks a runner's values and gradients for a row in one dtype. If it is given kinds of edge, it
 * also checks second derivatives and sweeps those edges. Returns what is wrong, or "". */
const char *op_find_fault_of_runner(const op_case *row, weft_dtype dtype, op_runner *runner,
                                    unsigned edges);

/* For testing those checks: what they find wrong with a row, or "". */
const char *op_find_fault(const op_case *row);

/* Ends the check of a row. */
_Noreturn void op_fail(const char *format, ...) WEFT_PRINTF(1);

#endif

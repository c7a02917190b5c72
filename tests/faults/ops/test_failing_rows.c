/* Each allocation fails in turn while a row of the op table is built, differentiated and compiled.
 * Rows that share a builder take much the same path, so only the first is tried, and
 * without second derivatives, unless WEFT_TEST_EVERY_ROW is set. */
#include "support/op_trial.h"
#include "support/sweep.h"

static bool is_thorough(void) {
    return getenv("WEFT_TEST_EVERY_ROW") != NULL;
}

static void leave_unrun(const weft_graph *graph, weft_plan *plan) {
    (void)graph, (void)plan;
}

static weft_status compile_row(const weft_allocator *allocator, void *argument) {
    (void)allocator;
    const op_problem *problem = argument;
    const op_variant variant = {.inspect = leave_unrun,
                                .order = is_thorough() ? problem->order : problem->order > 0};
    op_results unused;
    return op_run_trial(problem, &variant, &unused);
}

static bool is_first_with_its_builder(int index) {
    for (int i = 0; i < index; i++)
        if (op_row_at((size_t)i)->row->build == op_row_at((size_t)index)->row->build)
            return false;
    return true;
}

static void sweep_row(int index) {
    if (!is_thorough() && !is_first_with_its_builder(index))
        return;
    const op_case *row = op_row_at((size_t)index)->row;
    int dtype = WEFT_F32;
    while (!op_row_has_dtype(row, (weft_dtype)dtype))
        dtype = dtype % WF_LAST_DTYPE + 1;
    op_problem problem = op_make_problem(row, (weft_dtype)dtype);
    ck_assert_int_gt(test_sweep(TEST_PIECE, compile_row, &problem), 0);
}

__attribute__((constructor)) static void register_rows(void) {
    op_register_row_tests(__FILE__, sweep_row);
}

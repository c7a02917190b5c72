/* One test for each row of the op table, and a check that the table leaves no op out. */
#include <stdio.h>

#include "exec/cuts/cuts.h"
#include "ops/integer_product/integer_product.h"
#include "ops/registry.h"
#include "support/op_trial.h"

enum { MAX_OPS = 1024 };

static void check_row(int index) {
    op_check_row(op_row_at((size_t)index)->row);
}

__attribute__((constructor)) static void register_rows(void) {
    op_register_row_tests(__FILE__, check_row);
}

TEST(row_names_are_unique) {
    ck_assert_uint_gt(op_row_count(), 0);
    for (size_t i = 0; i < op_row_count(); i++)
        for (size_t k = 0; k < i; k++)
            if (strcmp(op_row_at(i)->name, op_row_at(k)->name) == 0)
                ck_abort_msg("two rows are named %s", op_row_at(i)->name);
}

static bool exercised[MAX_OPS];

static void note(const weft_op *op) {
    for (size_t i = 0; wf_builtin_op(i); i++)
        exercised[i] = exercised[i] || wf_builtin_op(i) == op;
}

static void note_program(const wf_program *program) {
    for (size_t i = 0; i < program->graph->nodes.count; i++)
        if (program->live[i] || !program->graph->nodes.items[i]->op->compute)
            note(program->graph->nodes.items[i]->op);
    /* The executor calls the kernels of packed weights, once for all its plans. */
    for (size_t i = 0; i < program->externals.count; i++)
        if (program->externals.items[i].kind == WF_DERIVED)
            note(program->externals.items[i].value->node->op);
}

/* A kernel counts only if it is called. An op without one counts wherever it is built. */
static void note_ops(const weft_graph *graph, weft_plan *plan) {
    for (size_t i = 0; i < graph->nodes.count; i++)
        if (!graph->nodes.items[i]->op->compute)
            note(graph->nodes.items[i]->op);
    for (const weft_plan *part = wf_first_part(plan); part < wf_end_of_parts(plan); part++)
        note_program(part->current);
}

typedef void inspection(const weft_graph *graph, weft_plan *plan);

static void inspect_row(const op_row *entry, weft_dtype dtype, inspection *inspect) {
    const op_problem problem = op_make_problem(entry->row, dtype);
    const op_variant variants[] = {
        {.inspect = inspect}, {.inspect = inspect, .order = problem.order, .any_leading = true}};
    op_results unused;
    for (size_t i = 0; i < WF_LENGTH(variants); i++)
        if (op_run_trial(&problem, &variants[i], &unused) != WEFT_OK)
            ck_abort_msg("%s: %s", entry->name, weft_last_error());
    test_clean_up();
}

static void inspect_rows(inspection *inspect) {
    for (size_t i = 0; i < op_row_count(); i++)
        for (int dtype = WEFT_F32; dtype <= WF_LAST_DTYPE; dtype++)
            if (op_row_has_dtype(op_row_at(i)->row, (weft_dtype)dtype))
                inspect_row(op_row_at(i), (weft_dtype)dtype, inspect);
}

TEST(every_op_has_a_row) {
    if (!test_device_is_cpu() || getenv("WEFT_TEST_KERNELS_ONLY"))
        return; /* the ordinary run answers this, and another device decomposes some ops */
    inspect_rows(note_ops);
    /* A plan calls this kernel only if its rewrites run out of passes, which no row can bring
     * about. So the suite integer_product calls it. */
    note(&wf_integer_patches_op);
    char names[2048] = "";
    for (size_t i = 0; wf_builtin_op(i); i++)
        if (!exercised[i])
            (void)snprintf(names + strlen(names), sizeof names - strlen(names), " %s",
                           wf_builtin_op(i)->name);
    ck_assert_msg(!*names, "no row of the table exercises:%s", names);
}

TEST(no_row_falls_back_to_the_host) {
    if (!test_device_is_cpu())
        inspect_rows(op_refuse_host_steps);
}

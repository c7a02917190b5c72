/* Several updates of one variable in one plan. */
#include "support/fixtures.h"

/* w starts at 0.05, and each step takes 0.01 from it. */
typedef struct descent {
    weft_graph *g;
    weft_value *w, *step;
} descent;

static weft_value *descend(weft_graph *g, weft_value *w) {
    weft_sgd_options options = WEFT_SGD_DEFAULTS;
    options.learning_rate = 0.01;
    return weft_sgd(g, weft_sum(g, w, NULL), &options);
}

static descent descent_new(void) {
    weft_graph *g = weft_graph_new();
    weft_value *w = weft_parameter(g, "w", WEFT_F32, WEFT_SHAPE(2, 2), weft_init_fill(0.05));
    return (descent){g, w, weft_name(g, descend(g, w), "step")};
}

static weft_value *clip(const descent *d, weft_value *value) {
    return weft_assign(d->g, d->w, weft_clamp(d->g, value, -0.1, 0.1));
}

/* These free the graph. */

static void assert_ends_at(const descent *d, weft_values updates, int runs, double expected) {
    weft_executor *executor = test_executor(d->g, NULL);
    weft_plan *plan = weft_compile(executor, WEFT_TRAIN, updates, NULL);
    ASSERT_BUILT(plan);
    for (int run = 0; run < runs; run++)
        ASSERT_OK(weft_run(plan));
    ASSERT_ELEMENTS(test_variable(executor, d->w), 1e-6, expected);
    weft_executor_free(executor);
    weft_graph_free(d->g);
}

static void assert_refused(weft_graph *g, weft_values outputs, weft_status status,
                           const char *message) {
    weft_executor *executor = test_executor(g, NULL);
    ck_assert_ptr_null(weft_compile(executor, WEFT_TRAIN, outputs, NULL));
    ASSERT_FAILS(weft_last_status(), status, message);
    weft_executor_free(executor);
    weft_graph_free(g);
}

REPEATED_TEST(an_assignment_that_would_undo_a_step_is_refused, 3) {
    const descent d = descent_new();
    weft_value *assignment = _i == 2 ? weft_assign(d.g, d.w, d.w) : clip(&d, d.w);
    weft_name(d.g, assignment, "clip");
    weft_value *group = weft_group(d.g, WEFT_VALUES(assignment, d.step));
    assert_refused(d.g, _i ? WEFT_VALUES(group) : WEFT_VALUES(d.step, assignment),
                   WEFT_ERROR_ARGUMENT,
                   "clip (assign) would overwrite w, and lose the update that step "
                   "(optimizer_step) makes to it: assign a value made from weft_after()");
}

REPEATED_TEST(an_assignment_can_follow_a_step, 2) {
    const descent d = descent_new();
    assert_ends_at(&d, WEFT_VALUES(clip(&d, weft_after(d.g, d.step, d.w))), _i ? 20 : 10,
                   _i ? -0.1 : -0.05);
}

TEST(a_step_between_the_read_and_the_assignment_would_be_lost) {
    const descent d = descent_new();
    weft_value *stepped = weft_after(d.g, d.step, d.w);
    weft_value *second = weft_name(d.g, descend(d.g, d.w), "second");
    assert_refused(d.g, WEFT_VALUES(second, clip(&d, stepped)), WEFT_ERROR_ARGUMENT,
                   "the update that second");
}

TEST(an_assignment_can_follow_two_steps) {
    const descent d = descent_new();
    weft_value *second = descend(d.g, d.w);
    assert_ends_at(&d, WEFT_VALUES(second, clip(&d, weft_after(d.g, d.step, d.w))), 1, 0.03);
}

TEST(two_assignments_are_refused) {
    const descent d = descent_new();
    weft_value *first = weft_assign(d.g, d.w, weft_zeros_like(d.g, d.w));
    weft_value *ones = weft_constant(d.g, TENSOR_OF(WEFT_F32, WEFT_SHAPE(2, 2), 1));
    assert_refused(d.g, WEFT_VALUES(first, weft_assign(d.g, d.w, ones)), WEFT_ERROR_ARGUMENT,
                   "assign_1 (assign) would overwrite w, and lose the update that assign_0");
}

TEST(assignments_can_follow_each_other) {
    const descent d = descent_new();
    weft_value *add = weft_assign(d.g, d.w, weft_add_scalar(d.g, d.w, 1));
    weft_value *twice = weft_mul_scalar(d.g, weft_after(d.g, add, d.w), 2);
    assert_ends_at(&d, WEFT_VALUES(weft_assign(d.g, d.w, twice)), 2, 6.2);
}

TEST(two_optimizers_both_step) {
    const descent d = descent_new();
    assert_ends_at(&d, WEFT_VALUES(d.step, descend(d.g, d.w)), 2, 0.01);
}

TEST(a_step_builds_on_an_earlier_assignment) {
    const descent d = descent_new();
    weft_value *doubling = weft_assign(d.g, d.w, weft_mul_scalar(d.g, d.w, 2));
    assert_ends_at(&d, WEFT_VALUES(descend(d.g, d.w), doubling), 1, 0.09);
}

TEST(a_reset_may_overwrite_a_step) {
    const descent d = descent_new();
    assert_ends_at(&d, WEFT_VALUES(d.step, weft_assign(d.g, d.w, weft_zeros_like(d.g, d.w))), 1, 0);
}

REPEATED_TEST(one_plan_can_read_a_variable_before_between_and_after_updates, 2) {
    const descent d = descent_new();
    weft_value *between = weft_after(d.g, d.step, d.w);
    weft_value *last = weft_after(d.g, descend(d.g, d.w), d.w);
    weft_value *change = weft_sub(d.g, last, weft_transpose(d.g, d.w, 0, 1));
    weft_value *product = weft_matmul(d.g, weft_transpose(d.g, d.w, 0, 1), last);
    weft_plan_options options = WEFT_PLAN_DEFAULTS;
    options.disabled_rewrites = _i ? WEFT_ALL_REWRITES : 0;
    weft_executor *executor = test_executor(d.g, NULL);
    weft_plan *plan =
        weft_compile(executor, WEFT_TRAIN, WEFT_VALUES(d.w, between, change, product), &options);
    for (int run = 0; run < 3; run++) {
        const double before = 0.05 - 0.02 * run;
        ASSERT_OK(test_run(plan, NULL));
        ASSERT_ELEMENTS(test_fetch(plan, d.w), 1e-6, before);
        ASSERT_ELEMENTS(test_fetch(plan, between), 1e-6, before - 0.01);
        ASSERT_ELEMENTS(test_fetch(plan, change), 1e-6, -0.02);
        ASSERT_ELEMENTS(test_fetch(plan, product), 1e-6, 2 * before * (before - 0.02));
    }
    weft_executor_free(executor);
    weft_graph_free(d.g);
}

TEST(a_failed_run_carries_out_neither_update) {
    const descent d = descent_new();
    weft_value *index = weft_input(d.g, "index", WEFT_I32, WEFT_SHAPE(1));
    weft_value *halved = weft_mul_scalar(d.g, weft_after(d.g, d.step, d.w), 0.5);
    weft_executor *executor = test_executor(d.g, NULL);
    weft_plan *plan = weft_compile(
        executor, WEFT_TRAIN, WEFT_VALUES(clip(&d, halved), weft_embedding(d.g, d.w, index)), NULL);
    ASSERT_FAILS(test_run(plan, FEEDS({index, TENSOR_OF(WEFT_I32, WEFT_SHAPE(1), 2)})),
                 WEFT_ERROR_DATA, "index");
    ASSERT_ELEMENTS(test_variable(executor, d.w), 1e-6, 0.05);
    weft_executor_free(executor);
    weft_graph_free(d.g);
}

TEST(what_could_fail_cannot_follow_an_update) {
    const descent d = descent_new();
    weft_value *index = weft_input(d.g, "index", WEFT_I32, WEFT_SHAPE(1));
    assert_refused(d.g, WEFT_VALUES(weft_embedding(d.g, weft_after(d.g, d.step, d.w), index)),
                   WEFT_ERROR_UNSUPPORTED, "(index_select): depends on weft_after()");
}

REPEATED_TEST(after_takes_an_update_and_a_variable_and_has_no_gradient, 3) {
    const descent d = descent_new();
    weft_value *after = weft_after(d.g, _i == 0 ? d.w : d.step, _i == 1 ? d.step : d.w);
    weft_gradients(d.g, weft_sum(d.g, after, NULL), WEFT_VALUES(d.w), &after);
    ASSERT_FAILS(weft_graph_status(d.g), _i == 2 ? WEFT_ERROR_UNSUPPORTED : WEFT_ERROR_ARGUMENT,
                 ((const char *[]){"not an update", "not a variable", "no gradient"})[_i]);
    weft_graph_free(d.g);
}

static weft_value *normalized(weft_graph *g, double mean) {
    weft_value *x = weft_constant(g, TENSOR_OF(WEFT_F32, WEFT_SHAPE(2, 1), mean - 1, mean + 1));
    return weft_nn_batch_norm(g, "norm", x, NULL);
}

TEST(a_norm_that_is_applied_twice_tracks_both_batches) {
    descent d = {weft_graph_new()};
    ASSERT_OK(weft_sharing_begin(d.g));
    weft_value *first = normalized(d.g, 10), *second = normalized(d.g, 20);
    d.w = weft_find(d.g, "norm.running_mean");
    assert_ends_at(&d, WEFT_VALUES(first, second), 1, 2.9);
}

TEST(an_assignment_that_would_undo_running_statistics_is_refused) {
    weft_graph *g = weft_graph_new();
    weft_value *y = normalized(g, 10), *mean = weft_find(g, "norm.running_mean");
    assert_refused(g, WEFT_VALUES(y, weft_assign(g, mean, weft_mul_scalar(g, mean, 0.5))),
                   WEFT_ERROR_ARGUMENT,
                   "overwrite norm.running_mean, and lose the update that norm");
}

TEST(an_assignment_can_follow_running_statistics) {
    descent d = {weft_graph_new()};
    weft_value *step = descend(d.g, normalized(d.g, 10));
    d.w = weft_find(d.g, "norm.running_mean");
    weft_value *halved = weft_mul_scalar(d.g, weft_after(d.g, step, d.w), 0.5);
    assert_ends_at(&d, WEFT_VALUES(weft_assign(d.g, d.w, halved)), 1, 0.5);
}

static weft_status infer_counter(weft_infer_context *context) {
    return weft_infer_output(context, 0, WEFT_F32, weft_value_shape(weft_infer_input(context, 0)));
}

static weft_status pass_on(weft_rewrite_context *context) {
    return weft_rewrite_set(context, 0, weft_rewrite_input(context, 0));
}

static weft_status keep_count(weft_rewrite_context *context) {
    weft_graph *g = weft_rewrite_graph(context);
    weft_value *count = weft_rewrite_input(context, 0);
    return weft_rewrite_keep(context, weft_assign(g, count, weft_add_scalar(g, count, 1)));
}

TEST(an_op_that_keeps_an_assignment_cannot_share_its_variable) {
    const descent d = descent_new();
    const weft_op counter = {sizeof counter,
                             "count",
                             1,
                             1,
                             1,
                             .infer_shape = infer_counter,
                             .decompose = pass_on,
                             .specialize = keep_count};
    const weft_op *op = weft_register_op(d.g, &counter);
    weft_value *first = weft_apply(d.g, op, WEFT_VALUES(d.w), NULL, NULL);
    assert_refused(d.g, WEFT_VALUES(first, weft_apply(d.g, op, WEFT_VALUES(d.w), NULL, NULL)),
                   WEFT_ERROR_ARGUMENT,
                   "count_1 (count) would overwrite w, and lose the update that count_0");
}

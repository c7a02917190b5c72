#include "support/fixtures.h"

static weft_value *point_at(weft_graph *g, const char *name, weft_dtype dtype, double first) {
    return weft_parameter(g, name, dtype, WEFT_SHAPE(1), weft_init_fill(first));
}

static weft_value *rosenbrock(weft_graph *g, weft_dtype dtype) {
    weft_value *x = point_at(g, "x", dtype, -1.2), *y = point_at(g, "y", dtype, 1);
    weft_value *valley = weft_square(g, weft_sub(g, y, weft_square(g, x)));
    weft_value *floor = weft_square(g, weft_add_scalar(g, x, -1));
    return weft_sum(g, weft_add(g, weft_mul_scalar(g, valley, 100), floor), NULL);
}

/* Returns the loss before the last run. No run may raise it. */
static double descend(weft_executor *executor, weft_value *loss, weft_value *update, int runs) {
    weft_plan *plan = weft_compile(executor, WEFT_TRAIN, WEFT_VALUES(loss, update), NULL);
    double before = INFINITY;
    for (int run = 0; run < runs; run++) {
        ASSERT_OK(test_run(plan, NULL));
        const double now = test_at(test_fetch(plan, loss), 0);
        ck_assert_double_le(now, before);
        before = now;
    }
    return before;
}

REPEATED_TEST(it_follows_rosenbrocks_valley, 2) {
    weft_graph *g = weft_graph_new();
    weft_value *loss = rosenbrock(g, _i ? WEFT_F64 : WEFT_F32);
    weft_lbfgs_options options = WEFT_LBFGS_DEFAULTS;
    options.history = 4;
    weft_value *update = weft_lbfgs(g, loss, &options);
    weft_executor *executor = test_executor(g, NULL);
    ck_assert_double_lt(descend(executor, loss, update, 4), 1e-9);
    ASSERT_ELEMENTS(test_variable(executor, weft_find(g, "x")), 1e-4, 1);
    ASSERT_ELEMENTS(test_variable(executor, weft_find(g, "y")), 1e-4, 1);
    weft_executor_free(executor);
    weft_graph_free(g);
}

/* The first step, of length 1, ends where the logarithm is NaN. */
TEST(it_backs_away_from_nan) {
    weft_graph *g = weft_graph_new();
    weft_value *x = point_at(g, "x", WEFT_F64, 0.5);
    weft_value *loss = weft_sum(g, weft_sub(g, weft_mul_scalar(g, x, 10), weft_log(g, x)), NULL);
    weft_value *update = weft_lbfgs(g, loss, NULL);
    weft_executor *executor = test_executor(g, NULL);
    descend(executor, loss, update, 1);
    ASSERT_ELEMENTS(test_variable(executor, x), 1e-5, 0.1);
    ASSERT_OK(weft_write_variable(executor, x, TENSOR_OF(WEFT_F64, WEFT_SHAPE(1), -1)));
    ASSERT_OK(test_run(weft_compile(executor, WEFT_TRAIN, WEFT_VALUES(update), NULL), NULL));
    ASSERT_ELEMENTS(test_variable(executor, x), 0, -1);
    weft_executor_free(executor);
    weft_graph_free(g);
}

TEST(the_loss_may_have_loops_and_norms) {
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_constant(g, test_random(WEFT_F32, WEFT_SHAPE(3, 3, 2), -1, 1, 1));
    weft_value *target = weft_constant(g, test_random(WEFT_F32, WEFT_SHAPE(3, 3, 3), -1, 1, 2));
    weft_value *y = weft_nn_gru(g, "gru", weft_nn_batch_norm(g, "norm", x, NULL), 3, NULL, NULL);
    weft_value *loss = weft_mse_loss(g, y, target, NULL);
    weft_lbfgs_options options = WEFT_LBFGS_DEFAULTS;
    options.iterations = options.history = 4;
    weft_value *update = weft_lbfgs(g, loss, &options);
    weft_executor *executor = test_executor(g, NULL);
    const double first = descend(executor, loss, update, 1);
    ck_assert_double_lt(descend(executor, loss, update, 2), first / 2);
    weft_executor_free(executor);
    weft_graph_free(g);
}

/* The slope of a square root is infinite at 0. */
TEST(an_infinite_gradient_moves_nothing) {
    weft_graph *g = weft_graph_new();
    weft_value *x = point_at(g, "x", WEFT_F64, 0), *loss = weft_sum(g, weft_sqrt(g, x), NULL);
    weft_value *update = weft_lbfgs(g, loss, NULL);
    weft_executor *executor = test_executor(g, NULL);
    descend(executor, loss, update, 2);
    ASSERT_ELEMENTS(test_variable(executor, x), 0, 0);
    weft_executor_free(executor);
    weft_graph_free(g);
}

/* The first step that is tried gives the norm NaNs. */
TEST(running_statistics_count_no_step_that_was_tried) {
    weft_graph *g = weft_graph_new();
    weft_value *x = point_at(g, "x", WEFT_F64, 0.5);
    weft_value *rows = weft_constant(g, TENSOR_OF(WEFT_F64, WEFT_SHAPE(2, 1), 1, 3));
    weft_value *y = weft_nn_batch_norm(g, "norm", weft_mul(g, rows, weft_log(g, x)), NULL);
    weft_value *loss = weft_sum(g, weft_add(g, weft_square(g, y), weft_mul_scalar(g, x, 9)), NULL);
    weft_lbfgs_options options = WEFT_LBFGS_DEFAULTS;
    options.iterations = options.history = 1;
    weft_value *update = weft_lbfgs(g, loss, &options);
    weft_executor *executor = test_executor(g, NULL);
    descend(executor, loss, update, 1);
    ASSERT_ELEMENTS(test_variable(executor, weft_find(g, "norm.num_batches_tracked")), 0, 1);
    ASSERT_ELEMENTS(test_variable(executor, weft_find(g, "norm.running_mean")), 1e-9,
                    0.1 * 2 * log(0.5));
    weft_executor_free(executor);
    weft_graph_free(g);
}

/* With one mask for the whole run, a kept element ends at 1/2, and a dropped one stays at 3. */
TEST(dropout_has_one_mask_in_a_run) {
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_parameter(g, "x", WEFT_F64, WEFT_SHAPE(32), weft_init_fill(3));
    weft_value *y = weft_dropout(g, x, 0.5);
    weft_value *loss = weft_sum(g, weft_square(g, weft_add_scalar(g, y, -1)), NULL);
    weft_lbfgs_options options = WEFT_LBFGS_DEFAULTS;
    options.iterations = options.history = 3;
    weft_value *update = weft_lbfgs(g, loss, &options);
    weft_executor *executor = test_executor(g, NULL);
    weft_plan *plan = weft_compile(executor, WEFT_TRAIN, WEFT_VALUES(y, update), NULL);
    ASSERT_OK(test_run(plan, NULL));
    const weft_tensor kept = test_fetch(plan, y), moved = test_variable(executor, x);
    for (int i = 0; i < 32; i++)
        ck_assert_double_eq_tol(test_at(moved, i), test_at(kept, i) ? 0.5 : 3, 1e-9);
    weft_executor_free(executor);
    weft_graph_free(g);
}

TEST(the_loss_keeps_the_precision_that_it_was_built_in) {
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_constant(g, test_random(WEFT_F32, WEFT_SHAPE(3, 2), -1, 1, 1));
    weft_mixed_precision(g, WEFT_BF16);
    weft_value *y = weft_tanh(g, weft_nn_linear(g, "fc", x, 2, NULL));
    weft_mixed_precision(g, WEFT_F32);
    weft_value *loss = weft_mse_loss(g, y, x, NULL);
    weft_lbfgs_options options = WEFT_LBFGS_DEFAULTS;
    options.iterations = options.history = 2;
    weft_value *update = weft_lbfgs(g, loss, &options);
    weft_executor *executor = test_executor(g, NULL);
    const double first = descend(executor, loss, update, 1);
    ck_assert_double_lt(descend(executor, loss, update, 1), first / 2);
    weft_executor_free(executor);
    weft_graph_free(g);
}

TEST(each_has_a_history_of_its_own_even_under_sharing) {
    weft_graph *g = weft_graph_new();
    weft_scope_begin(g, "fit");
    weft_sharing_begin(g);
    for (int i = 0; i < 2; i++)
        ASSERT_BUILT(weft_lbfgs(g, rosenbrock(g, WEFT_F32), NULL));
    ck_assert_ptr_nonnull(weft_find(g, "fit.lbfgs.steps"));
    ck_assert_ptr_nonnull(weft_find(g, "fit.lbfgs_2.steps"));
    weft_graph_free(g);
}

TEST(it_is_refused_in_a_loop) {
    weft_graph *g = weft_graph_new();
    weft_loop_begin(g, &(weft_loop_options){sizeof(weft_loop_options), 2, 0});
    ck_assert_ptr_null(weft_lbfgs(g, rosenbrock(g, WEFT_F32), NULL));
    ASSERT_FAILS(weft_graph_status(g), WEFT_ERROR_UNSUPPORTED, "a variable");
    weft_graph_free(g);
}

TEST(wrong_options_are_refused) {
    weft_graph *g = weft_graph_new();
    weft_lbfgs_options options = WEFT_LBFGS_DEFAULTS;
    options.history = 0;
    ck_assert_ptr_null(weft_lbfgs(g, rosenbrock(g, WEFT_F32), &options));
    ASSERT_FAILS(weft_graph_status(g), WEFT_ERROR_ARGUMENT, "history must be");
    weft_graph_free(g);
    g = weft_graph_new();
    ck_assert_ptr_null(weft_lbfgs(g, rosenbrock(g, WEFT_BF16), NULL));
    ASSERT_FAILS(weft_graph_status(g), WEFT_ERROR_DTYPE, "\"x\" is bf16");
    weft_graph_free(g);
}

#include "support/fixtures.h"

static weft_plan *checked(weft_executor *executor, weft_values outputs) {
    weft_plan_options options = WEFT_PLAN_DEFAULTS;
    options.check_finite = 1;
    weft_plan *plan = weft_compile(executor, WEFT_TRAIN, outputs, &options);
    ASSERT_BUILT(plan);
    return plan;
}

static weft_status try_checked(const weft_graph *g, weft_values outputs, const test_feed *feeds) {
    weft_executor *executor = test_executor(g, NULL);
    const weft_status status = test_run(checked(executor, outputs), feeds);
    weft_executor_free(executor);
    return status;
}

static const weft_dtype floats[] = {WEFT_F32, WEFT_F64, WEFT_F16, WEFT_BF16};

REPEATED_TEST(the_first_node_is_named, 4) {
    const weft_dtype dtype = floats[_i];
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_input(g, "x", dtype, WEFT_SHAPE(3));
    weft_value *y = weft_sum(g, weft_neg(g, weft_log(g, weft_add_scalar(g, x, 1))), NULL);
    ASSERT_OK(try_checked(g, WEFT_VALUES(y), FEEDS({x, TENSOR_OF(dtype, WEFT_SHAPE(3), 1, 2, 3)})));
    ASSERT_FAILS(
        try_checked(g, WEFT_VALUES(y), FEEDS({x, TENSOR_OF(dtype, WEFT_SHAPE(3), 1, 2, -3)})),
        WEFT_ERROR_DATA, "log_0 (log): produced a NaN");
    ASSERT_FAILS(
        try_checked(g, WEFT_VALUES(y), FEEDS({x, TENSOR_OF(dtype, WEFT_SHAPE(3), -1, 2, 3)})),
        WEFT_ERROR_DATA, "log_0 (log): produced an infinity");
    ASSERT_FAILS(
        try_checked(g, WEFT_VALUES(y), FEEDS({x, TENSOR_OF(dtype, WEFT_SHAPE(3), 1, NAN, 3)})),
        WEFT_ERROR_DATA, "was given a NaN by x");
    ASSERT_FAILS(
        try_checked(g, WEFT_VALUES(y), FEEDS({x, TENSOR_OF(dtype, WEFT_SHAPE(3), INFINITY)})),
        WEFT_ERROR_DATA, "was given an infinity by x");
    weft_graph_free(g);
}

TEST(a_bad_gradient_changes_no_variable) {
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_input(g, "x", WEFT_F32, WEFT_SHAPE(2));
    weft_value *w = weft_parameter(g, "w", WEFT_F32, WEFT_SHAPE(2), weft_init_fill(1));
    weft_value *update = weft_sgd(g, weft_sum(g, weft_sqrt(g, weft_mul(g, w, x)), NULL), NULL);
    weft_executor *executor = test_executor(g, NULL);
    weft_plan *plan = checked(executor, WEFT_VALUES(update));
    for (int run = 0; run < 3; run++)
        ASSERT_OK(test_run(plan, FEEDS({x, TENSOR_OF(WEFT_F32, WEFT_SHAPE(2), 1, 4)})));
    const weft_tensor before = test_variable(executor, w);
    ck_assert_double_lt(test_at(before, 0), 1);
    ASSERT_FAILS(test_run(plan, FEEDS({x, TENSOR_OF(WEFT_F32, WEFT_SHAPE(2), 1, 0)})),
                 WEFT_ERROR_DATA, "sqrt_0");
    ASSERT_MESSAGE("its gradient has an infinity");
    ASSERT_SAME_BITS(test_variable(executor, w), before);
    ASSERT_OK(test_run(plan, FEEDS({x, TENSOR_OF(WEFT_F32, WEFT_SHAPE(2), 1, 4)})));
    weft_executor_free(executor);
    weft_graph_free(g);
}

TEST(masks_pass) {
    weft_graph *g = weft_graph_new();
    const weft_tensor mask = TENSOR_OF(WEFT_F32, WEFT_SHAPE(2, 2), 0, -INFINITY, 0, 0);
    weft_value *fed = weft_input(g, "mask", WEFT_F32, mask.shape);
    weft_value *w = weft_parameter(g, "w", WEFT_F32, mask.shape, weft_init_normal(0, 1));
    weft_value *hidden = weft_less(g, fed, weft_scalar(g, WEFT_F32, 0));
    weft_value *masked[] = {weft_add(g, w, weft_constant(g, mask)), weft_add(g, w, fed),
                            weft_where(g, hidden, weft_scalar(g, WEFT_F32, -INFINITY), w)};
    for (int i = 0; i < 3; i++) {
        weft_value *p = weft_softmax(g, weft_mul_scalar(g, masked[i], 0.5), -1);
        weft_value *loss = weft_sum(g, weft_square(g, p), NULL);
        ASSERT_OK(try_checked(g, WEFT_VALUES(loss, weft_sgd(g, loss, NULL)), FEEDS({fed, mask})));
    }
    ASSERT_FAILS(try_checked(g, WEFT_VALUES(weft_softmax(g, masked[1], -1)),
                             FEEDS({fed, TENSOR_OF(WEFT_F32, mask.shape, -INFINITY)})),
                 WEFT_ERROR_DATA, "produced a NaN");
    ASSERT_MESSAGE("softmax_3 (softmax");
    weft_graph_free(g);
}

/* Their statistics and packed weights are outputs too, and one query here sees no key. */
TEST(ops_with_private_outputs_pass) {
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_constant(g, test_random(WEFT_F32, WEFT_SHAPE(2, 3, 5, 5), -1, 1, 1));
    x = weft_nn_batch_norm(g, "norm", weft_nn_conv(g, "conv", x, 3, WEFT_SHAPE(3, 3), NULL), NULL);
    weft_transformer_options block = WEFT_TRANSFORMER_DEFAULTS;
    block.mask =
        weft_constant(g, TENSOR_OF(WEFT_BOOL, WEFT_SHAPE(3, 3), 0, 0, 0, 1, 0, 0, 1, 1, 0));
    x = weft_nn_transformer_block(g, "block", weft_flatten(g, x, 2, 3), 3, 7, &block);
    weft_value *loss = weft_mean(g, weft_square(g, x), NULL);
    ASSERT_OK(try_checked(g, WEFT_VALUES(loss, weft_adamw(g, loss, NULL)), NULL));
    weft_graph_free(g);
}

TEST(a_bad_label_is_reported_as_that) {
    weft_graph *g = weft_graph_new();
    weft_value *labels = weft_input(g, "labels", WEFT_I64, WEFT_SHAPE(2));
    weft_value *w = weft_parameter(g, "w", WEFT_F32, WEFT_SHAPE(2, 3), weft_init_fill(1));
    weft_value *loss = weft_cross_entropy(g, w, labels, NULL);
    ASSERT_FAILS(try_checked(g, WEFT_VALUES(loss, weft_sgd(g, loss, NULL)),
                             FEEDS({labels, TENSOR_OF(WEFT_I64, WEFT_SHAPE(2), 0, 7)})),
                 WEFT_ERROR_DATA, "label 7");
    weft_graph_free(g);
}

TEST(loss_scaling_may_overflow) {
    weft_graph *g = weft_graph_new();
    weft_mixed_precision(g, WEFT_F16);
    weft_value *x = weft_constant(g, TENSOR_OF(WEFT_F32, WEFT_SHAPE(2, 3), 8));
    weft_value *update = weft_sgd(g, weft_sum(g, weft_nn_linear(g, "fc", x, 2, NULL), NULL), NULL);
    weft_executor *executor = test_executor(g, NULL);
    ASSERT_OK(weft_run(checked(executor, WEFT_VALUES(update))));
    weft_optimizer_state state = WEFT_OPTIMIZER_STATE_DEFAULTS;
    ASSERT_OK(weft_read_optimizer(executor, update, &state));
    ck_assert(state.steps == 0 && state.loss_scale == 32768);
    weft_executor_free(executor);
    weft_graph_free(g);
}

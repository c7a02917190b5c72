/* User ops whose decompositions hold norms, and so state. */
#include "support/fixtures.h"

static weft_status infer_alike(weft_infer_context *context) {
    return weft_infer_output(context, 0, WEFT_F32, weft_value_shape(weft_infer_input(context, 0)));
}

static weft_value *apply_mine(weft_graph *g, weft_status (*decompose)(weft_rewrite_context *),
                              weft_values inputs) {
    const weft_op op = {
        sizeof op, "mine", 1, 3, 1, .infer_shape = infer_alike, .decompose = decompose};
    return weft_apply(g, weft_register_op(g, &op), inputs, NULL, NULL);
}

static weft_status into_layer_norm(weft_rewrite_context *context) {
    weft_graph *g = weft_rewrite_graph(context);
    weft_value *x = weft_rewrite_input(context, 0);
    return weft_rewrite_set(context, 0, weft_layer_norm(g, x, NULL, NULL, NULL));
}

/* Pairs of norms whose statistics could be taken for each other's. */
static weft_value *two_norms(weft_graph *g, weft_value *x, int pair) {
    if (pair == 0) /* a layer named as messages name the other norm */
        return weft_nn_rms_norm(g, "norm_0", weft_layer_norm(g, x, NULL, NULL, NULL), NULL);
    ASSERT_OK(weft_scope_begin(g, "block"));
    x = weft_rms_norm(g, x, NULL, NULL, NULL);
    if (pair == 1)
        x = apply_mine(g, into_layer_norm, WEFT_VALUES(x));
    else
        x = weft_nn_rms_norm(g, "norm_1", weft_layer_norm(g, x, NULL, NULL, NULL), NULL);
    ASSERT_OK(weft_scope_end(g));
    return x;
}

REPEATED_TEST(no_two_norms_share_saved_statistics, 3) {
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_input(g, "x", WEFT_F32, WEFT_SHAPE(WEFT_ANY, 4));
    weft_value *y = two_norms(g, x, _i);
    const test_feed *feeds = FEEDS({x, test_random(WEFT_F32, WEFT_SHAPE(3, 4), 5, 9, 1)});
    weft_executor *executor = test_executor(g, NULL);
    weft_plan *train = weft_compile(executor, WEFT_TRAIN, WEFT_VALUES(y), NULL);
    weft_plan *replay = weft_compile(executor, WEFT_INFER_CACHED, WEFT_VALUES(y), NULL);
    ASSERT_OK(test_run(train, feeds));
    ASSERT_OK(test_run(replay, feeds));
    ASSERT_SAME_BITS(test_fetch(replay, y), test_fetch(train, y));
    weft_executor_free(executor);
    weft_graph_free(g);
}

static weft_status into_batch_norm(weft_rewrite_context *context) {
    weft_value *y =
        weft_batch_norm(weft_rewrite_graph(context), weft_rewrite_input(context, 0), NULL, NULL,
                        weft_rewrite_input(context, 1), weft_rewrite_input(context, 2), NULL);
    return weft_rewrite_set(context, 0, y);
}

TEST(differentiating_a_decomposition_does_not_track_a_batch_twice) {
    weft_graph *g = weft_graph_new();
    const weft_shape one = WEFT_SHAPE(1);
    weft_value *x = weft_constant(g, TENSOR_OF(WEFT_F32, WEFT_SHAPE(4, 1), 1, 2, 3, 4)), *dx;
    weft_value *mean = weft_variable(g, "mean", WEFT_BUFFER, WEFT_F32, one, weft_init_fill(0));
    weft_value *variance = weft_variable(g, "var", WEFT_BUFFER, WEFT_F32, one, weft_init_fill(1));
    weft_value *y = apply_mine(g, into_batch_norm, WEFT_VALUES(x, mean, variance));
    ASSERT_OK(weft_gradients(g, weft_sum(g, weft_exp(g, y), NULL), WEFT_VALUES(x), &dx));
    weft_executor *executor = test_executor(g, NULL);
    ASSERT_OK(test_run(weft_compile(executor, WEFT_TRAIN, WEFT_VALUES(y, dx), NULL), NULL));
    ASSERT_ELEMENTS(test_variable(executor, mean), 1e-6, 0.25);
    ASSERT_ELEMENTS(test_variable(executor, variance), 1e-6, 1.066667);
    weft_executor_free(executor);
    weft_graph_free(g);
}

static weft_status into_a_layer(weft_rewrite_context *context) {
    weft_graph *g = weft_rewrite_graph(context);
    weft_value *x = weft_rewrite_input(context, 0);
    return weft_rewrite_set(context, 0, weft_nn_layer_norm(g, "inner", x, NULL));
}

static weft_status into_an_input(weft_rewrite_context *context) {
    weft_graph *g = weft_rewrite_graph(context);
    return weft_rewrite_set(context, 0, weft_input(g, "inner", WEFT_F32, WEFT_SHAPE(1, 2)));
}

REPEATED_TEST(a_decomposition_cannot_declare_variables_or_inputs, 2) {
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_constant(g, TENSOR_OF(WEFT_F32, WEFT_SHAPE(1, 2), 1, 2)), *dx;
    weft_value *y = apply_mine(g, _i ? into_an_input : into_a_layer, WEFT_VALUES(x));
    ASSERT_FAILS(test_try(g, y, NULL), WEFT_ERROR_UNSUPPORTED, "op mine cannot declare");
    ASSERT_FAILS(weft_gradients(g, weft_sum(g, y, NULL), WEFT_VALUES(x), &dx),
                 WEFT_ERROR_UNSUPPORTED, "op mine cannot declare");
    weft_graph_free(g);
}

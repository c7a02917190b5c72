/* Unusual outputs, states and loops, and the sizes at which kernels change their method. */
#include "generate/twin.h"

/* Calls the function of those outputs three times beside the library, and frees the graph. */
static void follow(weft_graph *g, weft_mode mode, weft_value *x, weft_values outputs) {
    weft_executor *executor = weft_executor_new(g, NULL);
    weft_plan *plan = weft_compile(executor, mode, outputs, NULL);
    ASSERT_BUILT(plan);
    const twin t = TWIN_OF(plan);
    for (uint64_t call = 0; call < 3; call++)
        twin_follows(&t, 0,
                     FEEDS({x, test_random(weft_value_dtype(x), weft_value_shape(x), -1, 1, call)}),
                     1e-5);
    twin_free(&t);
    weft_executor_free(executor);
    weft_graph_free(g);
}

TEST(an_output_may_be_an_input_that_another_output_replaces) {
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_input(g, "x", WEFT_F32, WEFT_SHAPE(4));
    weft_executor *executor = weft_executor_new(g, NULL);
    const twin t = TWIN_OF(weft_compile(
        executor, WEFT_INFER, WEFT_VALUES(weft_neg(g, x), x, weft_slice(g, x, 0, 1, 3, 1)), NULL));
    const weft_tensor both = TENSOR_OF(WEFT_F32, WEFT_SHAPE(4), 1, 2, 3, 4);
    const weft_tensor outputs[] = {both, test_zeros(WEFT_F32, both.shape),
                                   test_zeros(WEFT_F32, WEFT_SHAPE(2))};
    ck_assert_int_eq(twin_call(&t, 0, FEEDS({x, both}), outputs), 0);
    ASSERT_ELEMENTS(outputs[0], 0, -1, -2, -3, -4);
    ASSERT_ELEMENTS(outputs[1], 0, 1, 2, 3, 4);
    ASSERT_ELEMENTS(outputs[2], 0, 2, 3);
    twin_free(&t);
    weft_executor_free(executor);
    weft_graph_free(g);
}

TEST(states_swap_and_are_outputs) {
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_input(g, "x", WEFT_F32, WEFT_SHAPE(3, 3));
    weft_value *s[4];
    for (int i = 0; i < 4; i++)
        s[i] = weft_state(g, NULL, WEFT_F32, WEFT_SHAPE(3, 3), NULL);
    weft_state_next(g, s[0], x);
    weft_state_next(g, s[1], s[0]);
    weft_state_next(g, s[2], weft_transpose(g, s[1], 0, 1));
    weft_state_next(g, s[3], weft_add(g, weft_transpose(g, s[3], 0, 1), s[2]));
    follow(g, WEFT_INFER, x, WEFT_VALUES(s[0], s[1], s[2], s[3]));
}

TEST(a_weight_is_an_output_of_its_own_step) {
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_input(g, "x", WEFT_F32, WEFT_SHAPE(3, 3));
    const weft_initializer normal = {WEFT_INIT_NORMAL, .b = 1};
    weft_value *w = weft_parameter(g, "w", WEFT_F32, WEFT_SHAPE(3, 3), normal);
    weft_value *a = weft_parameter(g, "a", WEFT_F32, WEFT_SHAPE(3, 3), normal);
    weft_value *b = weft_parameter(g, "b", WEFT_F32, WEFT_SHAPE(3, 3), normal);
    weft_value *h = weft_add(g, weft_add(g, weft_matmul(g, x, w), a), b);
    h = weft_matmul(g, weft_tanh(g, h), weft_transpose(g, w, 0, 1));
    weft_value *loss = weft_sum(g, weft_add(g, weft_square(g, h), weft_mul(g, a, b)), NULL);
    weft_sgd_options sgd = WEFT_SGD_DEFAULTS;
    sgd.learning_rate = 0.01;
    follow(g, WEFT_TRAIN, x,
           WEFT_VALUES(loss, w, weft_transpose(g, a, 0, 1), weft_sgd(g, loss, &sgd)));
}

TEST(one_weight_is_the_gradient_of_another) {
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_input(g, "x", WEFT_F32, WEFT_SHAPE(3));
    const weft_initializer normal = {WEFT_INIT_NORMAL, .b = 1};
    weft_value *a = weft_parameter(g, "a", WEFT_F32, WEFT_SHAPE(3), normal);
    weft_value *b = weft_parameter(g, "b", WEFT_F32, WEFT_SHAPE(3), normal);
    weft_value *loss = weft_sum(g, weft_add(g, weft_mul(g, a, b), x), NULL);
    weft_sgd_options sgd = WEFT_SGD_DEFAULTS;
    sgd.learning_rate = 0.3;
    follow(g, WEFT_TRAIN, x, WEFT_VALUES(loss, weft_sgd(g, loss, &sgd)));
}

REPEATED_TEST(a_loop_may_have_no_trips_or_empty_rows, 2) {
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_input(g, "x", WEFT_F32, _i ? WEFT_SHAPE(3, 0) : WEFT_SHAPE(0, 3));
    weft_value *first = weft_sum(g, x, NULL);
    weft_loop *loop = weft_loop_begin(g, NULL);
    weft_value *sum = weft_loop_carry(loop, first);
    weft_value *next = weft_tanh(g, weft_add(g, sum, weft_loop_slice(loop, x, 0)));
    weft_loop_next(loop, sum, weft_sum(g, next, NULL));
    weft_loop_end(loop);
    weft_value *all = weft_loop_stacked(loop, next, 0), *slope = NULL;
    ASSERT_OK(weft_gradients(g, weft_sum(g, all, NULL), WEFT_VALUES(x), &slope));
    follow(g, WEFT_INFER, x, WEFT_VALUES(weft_loop_final(loop, sum), all, slope));
}

TEST(constants_may_be_nan_or_subnormal) {
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_input(g, "signgam", WEFT_F32, WEFT_SHAPE(4));
    weft_value *c = weft_constant(g, TENSOR_OF(WEFT_F32, WEFT_SHAPE(4), NAN, 1e-45, -NAN, 1e-39));
    weft_value *d = weft_constant(g, TENSOR_OF(WEFT_F64, WEFT_SHAPE(4), NAN, 5e-324, -INFINITY, 1));
    follow(g, WEFT_INFER, x, WEFT_VALUES(weft_add(g, x, c), c, d, weft_add_scalar(g, x, NAN)));
}

TEST(loop_carries_swap) {
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_input(g, "x", WEFT_F32, WEFT_SHAPE(3, 3));
    weft_value *y = weft_exp(g, x);
    weft_loop *loop = weft_loop_begin(g, NULL);
    weft_value *a = weft_loop_carry(loop, x), *b = weft_loop_carry(loop, y);
    weft_value *c = weft_loop_carry(loop, x);
    weft_value *row = weft_loop_slice(loop, x, 1);
    weft_loop_next(loop, a, weft_transpose(g, b, 0, 1));
    weft_loop_next(loop, b, a);
    weft_loop_next(loop, c, weft_transpose(g, c, 0, 1));
    weft_loop_end(loop);
    follow(g, WEFT_INFER, x,
           WEFT_VALUES(weft_loop_final(loop, a), weft_loop_final(loop, b), weft_loop_final(loop, c),
                       weft_loop_stacked(loop, row, 1), weft_loop_stacked(loop, a, 0)));
}

/* Frozen weights lie in whole bands, in one wide band, or where they were, and either way round. */
REPEATED_TEST(frozen_weights_of_any_width_multiply_alike, 4) {
    const weft_dtype dtype = _i < 2 ? WEFT_F32 : WEFT_F64;
    const int64_t widths[] = {7, 23, 80}, depth = 267;
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_input(g, "x", dtype, WEFT_SHAPE(_i % 2 ? 7 : 1, depth)), *products[6];
    for (int i = 0; i < 6; i++) {
        const int64_t width = widths[i / 2];
        const weft_shape shape = i % 2 ? WEFT_SHAPE(width, depth) : WEFT_SHAPE(depth, width);
        weft_value *w = weft_constant(g, test_random(dtype, shape, -0.1, 0.1, (uint64_t)i));
        products[i] = weft_matmul(g, x, i % 2 ? weft_transpose(g, w, 0, 1) : w);
    }
    follow(g, WEFT_INFER, x, (weft_values){products, 6});
}

/* Eleven queries are two blocks and one that overlaps. The NaN is in the block of queries 4 to 7,
 * of which the first two do not see it. */
TEST(a_block_of_queries_ignores_a_hidden_nan) {
    weft_graph *g = weft_graph_new();
    const weft_shape shape = WEFT_SHAPE(2, 11, 2, 19);
    weft_value *x = weft_input(g, "x", WEFT_F32, shape);
    const weft_tensor values = test_random(WEFT_F32, shape, -1, 1, 9);
    ((float *)values.data)[6 * 2 * 19 + 3] = NAN;
    weft_attention_options options = WEFT_ATTENTION_DEFAULTS;
    options.causal = 1;
    weft_value *y = weft_attention(g, x, weft_neg(g, x), weft_constant(g, values), NULL, &options);
    follow(g, WEFT_INFER, x, WEFT_VALUES(y));
}

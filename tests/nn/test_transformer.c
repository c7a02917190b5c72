/* Attention layers against their formulas. tests/peers/layers.py compares them with PyTorch's. */
#include "support/fixtures.h"

enum { BATCH = 2, LENGTH = 7, WIDTH = 8, HEADS = 2, HIDDEN = 5 };

static weft_value *random_rows(weft_graph *g, int64_t length, int64_t width, uint64_t seed) {
    return weft_constant(g, test_random(WEFT_F32, WEFT_SHAPE(BATCH, length, width), -1, 1, seed));
}

/* Biases start as zeros and scales as ones, which would hide a mix-up. */
static void assert_same_on_random_weights(weft_graph *g, weft_value *actual, weft_value *expected) {
    ASSERT_OK(weft_graph_status(g));
    weft_executor *executor = test_executor(g, NULL);
    const weft_values parameters = weft_parameters_in(g, NULL);
    for (size_t i = 0; i < parameters.count; i++)
        ASSERT_OK(weft_write_variable(
            executor, parameters.items[i],
            test_random(WEFT_F32, weft_value_shape(parameters.items[i]), -0.5, 0.5, i)));
    weft_plan *plan = weft_compile(executor, WEFT_INFER, WEFT_VALUES(actual, expected), NULL);
    ASSERT_OK(weft_run(plan));
    ASSERT_CLOSE(test_fetch(plan, actual), test_fetch(plan, expected), 1e-5);
    weft_executor_free(executor);
    weft_graph_free(g);
}

static weft_value *one_head(weft_graph *g, weft_value *const x[3], int64_t head) {
    static const char *const names[] = {"a.q_proj_weight", "a.k_proj_weight", "a.v_proj_weight"};
    const int64_t width = WIDTH / HEADS;
    weft_value *packed = weft_find(g, "a.in_proj_weight"), *projected[3];
    for (int64_t i = 0; i < 3; i++) {
        const int64_t row = i * WIDTH + head * width, first = packed ? row : head * width;
        weft_value *weight = packed ? packed : weft_find(g, names[i]);
        projected[i] =
            weft_linear(g, x[i], weft_slice(g, weight, 0, first, first + width, 1),
                        weft_slice(g, weft_find(g, "a.in_proj_bias"), 0, row, row + width, 1));
    }
    weft_value *scores = weft_matmul(g, projected[0], weft_transpose(g, projected[1], 1, 2));
    scores = weft_mul_scalar(g, scores, 1 / sqrt((double)width));
    return weft_matmul(g, weft_softmax(g, scores, -1), projected[2]);
}

/* Self-attention, and attention to a memory of the same width and of another. */
REPEATED_TEST(attention_is_its_heads_side_by_side, 3) {
    weft_graph *g = weft_graph_new();
    weft_value *query = random_rows(g, LENGTH, WIDTH, 1);
    weft_value *x[] = {query, _i ? random_rows(g, 3, _i == 1 ? WIDTH : 5, 2) : query,
                       _i ? random_rows(g, 3, WIDTH, 3) : query};
    weft_value *actual = weft_nn_multihead_attention(g, "a", x[0], x[1], x[2], HEADS, NULL);
    weft_value *heads = weft_concat(g, WEFT_VALUES(one_head(g, x, 0), one_head(g, x, 1)), -1);
    assert_same_on_random_weights(
        g, actual,
        weft_linear(g, heads, weft_find(g, "a.out_proj.weight"), weft_find(g, "a.out_proj.bias")));
}

REPEATED_TEST(a_block_is_its_layers_in_order, 2) {
    const bool norm_first = _i;
    weft_graph *g = weft_graph_new();
    weft_value *x = random_rows(g, LENGTH, WIDTH, 1);
    weft_transformer_options options = WEFT_TRANSFORMER_DEFAULTS;
    options.norm_first = norm_first;
    weft_value *actual = weft_nn_transformer_block(g, "b", x, HEADS, HIDDEN, &options);
    ck_assert_uint_eq(weft_parameters_in(g, "b").count, 12);

    weft_sharing_begin(g);
    weft_value *y = norm_first ? weft_nn_layer_norm(g, "b.norm1", x, NULL) : x;
    x = weft_add(g, x, weft_nn_multihead_attention(g, "b.self_attn", y, y, y, HEADS, NULL));
    y = weft_nn_layer_norm(g, norm_first ? "b.norm2" : "b.norm1", x, NULL);
    x = norm_first ? x : y;
    y = weft_relu(g, weft_nn_linear(g, "b.linear1", y, HIDDEN, NULL));
    x = weft_add(g, x, weft_nn_linear(g, "b.linear2", y, WIDTH, NULL));
    x = norm_first ? x : weft_nn_layer_norm(g, "b.norm2", x, NULL);
    ck_assert_uint_eq(weft_parameters_in(g, "b").count, 12);
    assert_same_on_random_weights(g, actual, x);
}

TEST(a_cache_gives_in_pieces_what_the_whole_sequence_gives) {
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_input(g, "x", WEFT_F32, WEFT_SHAPE(BATCH, WEFT_ANY, WIDTH));
    weft_transformer_options options = WEFT_TRANSFORMER_DEFAULTS;
    options.causal = 1;
    weft_value *whole = weft_nn_transformer_block(g, "b", x, HEADS, HIDDEN, &options);
    options.cache_position = weft_input(g, "position", WEFT_I32, WEFT_SCALAR_SHAPE);
    options.cache_capacity = LENGTH + 2;
    weft_sharing_begin(g);
    weft_value *cached = weft_nn_transformer_block(g, "b", x, HEADS, HIDDEN, &options);
    const weft_tensor rows = test_random(WEFT_F32, WEFT_SHAPE(BATCH, LENGTH, WIDTH), -1, 1, 1);
    const weft_tensor all = *test_evaluate_all(g, WEFT_INFER, WEFT_VALUES(whole), FEEDS({x, rows}));

    weft_executor *executor = test_executor(g, NULL);
    weft_plan *plan = weft_compile(executor, WEFT_INFER, WEFT_VALUES(cached), NULL);
    for (int32_t position = 0, count = 3; position < LENGTH; position += count, count = 1) {
        weft_tensor piece = rows, expected = test_zeros(WEFT_F32, WEFT_SHAPE(BATCH, count, WIDTH));
        piece.shape.dims[1] = count;
        piece.data = (float *)all.data + (ptrdiff_t)position * WIDTH;
        ASSERT_OK(weft_tensor_copy(expected, piece));
        piece.data = (float *)rows.data + (ptrdiff_t)position * WIDTH;
        ASSERT_OK(
            test_run(plan, FEEDS({x, piece}, {options.cache_position, WEFT_SCALAR(&position)})));
        ASSERT_CLOSE(test_fetch(plan, cached), expected, 1e-5);
    }
    weft_executor_free(executor);
    weft_graph_free(g);
}

REPEATED_TEST(mistakes_are_named, 3) {
    static const char *const messages[] = {
        "b.self_attn (multihead_attention): a width of 8 does not make 3 heads",
        "a known, positive width, not [2, ?]", "the cache has a capacity but no position"};
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_input(g, "x", WEFT_F32, WEFT_SHAPE(2, _i == 1 ? WEFT_ANY : WIDTH));
    weft_transformer_options options = WEFT_TRANSFORMER_DEFAULTS;
    options.cache_capacity = _i == 2;
    ck_assert_ptr_null(weft_nn_transformer_block(g, "b", x, _i ? 2 : 3, HIDDEN, &options));
    ASSERT_MESSAGE(messages[_i]);
    weft_graph_free(g);
}

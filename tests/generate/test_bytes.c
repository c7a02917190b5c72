/* Quantised weights stay bytes in flash, and take no RAM. */
#include "generate/twin.h"

static weft_value *random_buffer(weft_graph *g, const char *name, weft_tensor elements) {
    return weft_variable(g, name, WEFT_BUFFER, elements.dtype, elements.shape,
                         weft_init_copy(&elements));
}

/* With u8 it has zero points too. */
static weft_value *dequantized(weft_graph *g, weft_dtype dtype, weft_shape shape, int64_t axis) {
    const weft_shape channels = WEFT_SHAPE(shape.dims[axis]);
    const double least = dtype == WEFT_I8 ? -128 : 0;
    weft_value *q = random_buffer(g, "q", test_random(dtype, shape, least, least + 256, 1));
    weft_value *scale = random_buffer(g, "scale", test_random(WEFT_F32, channels, 1e-4, 1e-3, 2));
    weft_value *zero =
        dtype == WEFT_U8 ? random_buffer(g, "zero", test_random(dtype, channels, 0, 256, 3)) : NULL;
    return weft_dequantize(g, q, scale, zero, axis);
}

/* Compares the code with the library, and frees the graph. The weights have that many elements. */
static void check(weft_graph *g, weft_mode mode, weft_values outputs, uint64_t elements) {
    weft_value *x = weft_find(g, "x");
    weft_executor *executor = weft_executor_new(g, NULL);
    weft_plan *plan = weft_compile(executor, mode, outputs, NULL);
    ASSERT_BUILT(plan);
    const twin t = TWIN_OF(plan);
    for (uint64_t call = 0; call < 2; call++)
        twin_follows(&t, 0, FEEDS({x, test_random(WEFT_F32, weft_value_shape(x), -1, 1, call)}),
                     1e-5);
    ck_assert_uint_lt(t.code->flash_bytes, elements * 3 / 2);
    ck_assert_uint_lt(t.code->ram_bytes, elements * 2);
    twin_free(&t);
    weft_executor_free(executor);
    weft_graph_free(g);
}

REPEATED_TEST(products_read_bytes, 5) {
    static const int64_t rows[] = {1, 2, 3, 9, 7};
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_input(g, "x", WEFT_F32, WEFT_SHAPE(rows[_i], 90));
    weft_value *w = dequantized(g, _i % 2 ? WEFT_U8 : WEFT_I8, WEFT_SHAPE(70, 90), _i / 2 % 2);
    weft_value *bias = weft_constant(g, test_random(WEFT_F32, WEFT_SHAPE(70), -1, 1, 4));
    check(g, WEFT_INFER, WEFT_VALUES(weft_linear(g, x, w, bias)), UINT64_C(70) * 90);
}

TEST(the_first_operand_may_be_bytes_that_were_reordered) {
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_input(g, "x", WEFT_F32, WEFT_SHAPE(2, 90, 5));
    weft_value *w = dequantized(g, WEFT_I8, WEFT_SHAPE(70, 90), 0);
    w = weft_concat(g, WEFT_VALUES(weft_slice(g, w, 0, 30, 70, 1), weft_slice(g, w, 0, 0, 30, 1)),
                    0);
    check(g, WEFT_INFER, WEFT_VALUES(weft_matmul(g, w, x)), UINT64_C(70) * 90);
}

TEST(a_gradient_reads_the_same_bytes) {
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_input(g, "x", WEFT_F32, WEFT_SHAPE(2, 90));
    weft_value *shift = weft_parameter(g, "shift", WEFT_F32, WEFT_SHAPE(90), weft_init_fill(0));
    weft_value *w = dequantized(g, WEFT_U8, WEFT_SHAPE(70, 90), 0);
    weft_value *y = weft_linear(g, weft_add(g, x, shift), w, NULL);
    weft_value *loss = weft_mean(g, weft_square(g, y), NULL);
    weft_sgd_options sgd = WEFT_SGD_DEFAULTS;
    sgd.learning_rate = 1;
    check(g, WEFT_TRAIN, WEFT_VALUES(y, weft_sgd(g, loss, &sgd)), UINT64_C(70) * 90);
}

/* With one group, with two, and depthwise. A norm is folded into each. */
REPEATED_TEST(convolutions_read_bytes, 3) {
    static const int64_t groups[] = {1, 2, 24}, sides[] = {3, 5, 7};
    const weft_shape shape = WEFT_SHAPE(24, 24 / groups[_i], sides[_i], sides[_i]);
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_input(g, "x", WEFT_F32, WEFT_SHAPE(1, 24, 3, 3));
    weft_conv_options options = WEFT_CONV_DEFAULTS;
    options.groups = groups[_i];
    options.padding[0] = options.padding[1] = sides[_i] / 2;
    weft_value *y =
        weft_conv(g, x, dequantized(g, _i ? WEFT_U8 : WEFT_I8, shape, 0), NULL, &options);
    y = weft_nn_batch_norm(g, "norm", y, NULL);
    check(g, WEFT_INFER, WEFT_VALUES(y), (uint64_t)(24 * shape.dims[1] * sides[_i] * sides[_i]));
}

TEST(a_recurrent_layer_and_its_table_stay_bytes) {
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_input(g, "x", WEFT_F32, WEFT_SHAPE(1, 4, 3));
    weft_value *ids = weft_argmax(g, x, WEFT_AXES(2));
    weft_model model = WEFT_MODEL_DEFAULTS;
    model.outputs = WEFT_VALUES(weft_nn_lstm(
        g, "lstm", weft_nn_embedding(g, "table", ids, 100, 32, NULL), 48, NULL, NULL, NULL));
    weft_executor *executor = weft_executor_new(g, NULL);
    const weft_model *small = weft_quantize_weights(g, executor, &model, (weft_values){0});
    ASSERT_BUILT(small);
    const twin t = TWIN_OF(weft_compile(executor, WEFT_INFER, small->outputs, NULL));
    twin_follows(&t, 0, FEEDS({x, test_random(WEFT_F32, weft_value_shape(x), -1, 1, 1)}), 1e-5);
    ck_assert_uint_lt(t.code->flash_bytes, (100 * 32 + 4 * 48 * (32 + 48)) * 3 / 2);
    ck_assert_uint_lt(t.code->ram_bytes, 8192);
    twin_free(&t);
    weft_executor_free(executor);
    weft_graph_free(g);
}

#include <math.h>

#include "support/fixtures.h"

static const weft_values none = {0};

static weft_value *weight_of(weft_graph *g, const char *name, weft_dtype dtype, weft_shape shape) {
    return weft_parameter(g, name, dtype, shape, weft_init_normal(0, 1));
}

static const weft_model *quantized(weft_graph *g, weft_executor *executor, weft_values outputs,
                                   weft_values kept) {
    weft_model model = WEFT_MODEL_DEFAULTS;
    model.outputs = outputs;
    return weft_quantize_weights(g, executor, &model, kept);
}

static weft_tensor result_of(weft_executor *executor, weft_value *y, const test_feed *feeds) {
    weft_plan *plan = weft_compile(executor, WEFT_INFER, WEFT_VALUES(y), NULL);
    ASSERT_OK(test_run(plan, feeds));
    return test_fetch(plan, y);
}

/* Multiplying by the identity gives the weight back. One of its columns is zeros, and one tiny. */
REPEATED_TEST(each_element_is_within_half_a_step_of_its_channel, 3) {
    enum { K = 16, N = 20 };
    const weft_dtype dtype = (weft_dtype[]){WEFT_F32, WEFT_F64, WEFT_F16}[_i];
    weft_graph *g = weft_graph_new();
    weft_value *w = weight_of(g, "w", dtype, WEFT_SHAPE(K, N));
    weft_value *x = weft_input(g, "x", dtype, WEFT_SHAPE(K, K));
    const weft_tensor floats = test_random(dtype, WEFT_SHAPE(K, N), -1, 1, 1);
    const weft_tensor identity = test_zeros(dtype, WEFT_SHAPE(K, K));
    for (int64_t i = 0; i < K; i++) {
        wf_store_double(identity.data, dtype, i * K + i, 1);
        wf_store_double(floats.data, dtype, i * N, 0);
        wf_store_double(floats.data, dtype, i * N + 1, test_at(floats, i * N + 1) / 64);
    }
    weft_executor *executor = test_executor(g, NULL);
    ASSERT_OK(weft_write_variable(executor, w, floats));
    const weft_model *model = quantized(g, executor, WEFT_VALUES(weft_matmul(g, x, w)), none);
    ASSERT_BUILT(model);
    ck_assert_int_eq(weft_value_dtype(weft_find(g, "w_quantized")), WEFT_I8);
    const weft_tensor y = result_of(executor, model->outputs.items[0], FEEDS({x, identity}));
    for (int64_t j = 0; j < N; j++) {
        double largest = 0;
        for (int64_t i = 0; i < K; i++)
            largest = fmax(largest, fabs(test_at(floats, i * N + j)));
        for (int64_t at = j; at < (int64_t)K * N; at += N)
            ck_assert_double_le(fabs(test_at(y, at) - test_at(floats, at)),
                                largest * (0.5 / 127 + test_tolerance(dtype)));
    }
    weft_executor_free(executor);
    weft_graph_free(g);
}

static int64_t scale_count(const weft_graph *g, const char *name) {
    const weft_value *scale = weft_find(g, name);
    return scale ? weft_value_shape(scale).dims[0] : 0;
}

TEST(the_readers_choose_the_weights_and_their_axes) {
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_input(g, "x", WEFT_F32, WEFT_SHAPE(WEFT_ANY, 16));
    weft_value *image = weft_input(g, "image", WEFT_F32, WEFT_SHAPE(1, 16, 5, 5));
    weft_value *ids = weft_input(g, "ids", WEFT_I64, WEFT_SHAPE(3));
    weft_value *turned = weight_of(g, "turned", WEFT_F32, WEFT_SHAPE(1, 18, 16));
    weft_value *kept = weight_of(g, "kept", WEFT_F32, WEFT_SHAPE(16, 16));
    weft_value *written = weight_of(g, "written", WEFT_F32, WEFT_SHAPE(16, 16));
    weft_value *infinite =
        weft_parameter(g, "infinite", WEFT_F32, WEFT_SHAPE(16, 16), weft_init_fill(INFINITY));
    weft_executor *executor = test_executor(g, NULL);
    const weft_values outputs = WEFT_VALUES(
        weft_linear(g, x, weight_of(g, "linear", WEFT_F32, WEFT_SHAPE(17, 16)), NULL),
        weft_matmul(g, x, weft_transpose(g, weft_squeeze(g, turned, 0), 0, 1)),
        weft_conv(g, image, weight_of(g, "conv", WEFT_F32, WEFT_SHAPE(19, 16, 3, 3)), NULL, NULL),
        weft_conv_transpose(g, image, weight_of(g, "up", WEFT_F32, WEFT_SHAPE(16, 20, 2, 2)), NULL,
                            NULL),
        weft_embedding(g, weight_of(g, "table", WEFT_F32, WEFT_SHAPE(21, 16)), ids),
        weft_matmul(g, x, weight_of(g, "small", WEFT_F32, WEFT_SHAPE(16, 15))),
        weft_exp(g, weight_of(g, "other", WEFT_F32, WEFT_SHAPE(16, 16))), weft_matmul(g, x, kept),
        weft_matmul(g, x, infinite), weft_assign(g, written, weft_matmul(g, written, kept)));
    ASSERT_BUILT(quantized(g, executor, outputs, WEFT_VALUES(kept)));
    const char *const chosen[] = {"linear_scale", "turned_scale", "conv_scale", "up_scale",
                                  "table_scale"};
    const char *const left[] = {"small_scale", "other_scale", "kept_scale", "infinite_scale",
                                "written_scale"};
    for (int i = 0; i < 5; i++) {
        ck_assert_int_eq(scale_count(g, chosen[i]), 17 + i);
        ck_assert_int_eq(scale_count(g, left[i]), 0);
    }
    weft_executor_free(executor);
    weft_graph_free(g);
}

TEST(a_second_call_takes_the_present_weights) {
    weft_graph *g = weft_graph_new();
    weft_value *w = weight_of(g, "w", WEFT_F32, WEFT_SHAPE(16, 16)), *y = weft_matmul(g, w, w);
    weft_executor *executor = test_executor(g, NULL);
    ASSERT_BUILT(quantized(g, executor, WEFT_VALUES(y), none));
    ASSERT_OK(weft_write_variable(executor, w, TENSOR_OF(WEFT_F32, WEFT_SHAPE(16, 16), -127)));
    weft_scope_begin(g, "elsewhere");
    const weft_model *model = quantized(g, executor, WEFT_VALUES(y), none);
    ASSERT_BUILT(model);
    ASSERT_ELEMENTS(test_variable(executor, weft_find(g, "w_quantized")), 0, -127);
    ASSERT_ELEMENTS(result_of(executor, model->outputs.items[0], NULL), 0, 16 * 127 * 127);
    weft_executor_free(executor);
    weft_graph_free(g);
}

/* An encoder and a decoder share a weight, whose channels lie along a different axis in each. */
REPEATED_TEST(a_second_model_leaves_the_first_right, 2) {
    const int64_t columns = _i ? 16 : 20;
    weft_graph *g = weft_graph_new();
    weft_value *w = weight_of(g, "w", WEFT_F32, WEFT_SHAPE(16, columns));
    weft_value *x = weft_constant(g, TENSOR_OF(WEFT_F32, WEFT_SHAPE(1, 16), 1));
    weft_value *code = weft_constant(g, TENSOR_OF(WEFT_F32, WEFT_SHAPE(1, columns), 1));
    weft_executor *executor = test_executor(g, NULL);
    ASSERT_OK(weft_write_variable(executor, w, TENSOR_OF(WEFT_F32, weft_value_shape(w), 127, 254)));
    const weft_model *encoder = quantized(g, executor, WEFT_VALUES(weft_matmul(g, x, w)), none);
    const weft_model *decoder =
        quantized(g, executor, WEFT_VALUES(weft_linear(g, code, w, NULL)), none);
    ASSERT_BUILT(decoder);
    ASSERT_ELEMENTS(result_of(executor, encoder->outputs.items[0], NULL), 0, 16 * 127, 16 * 254);
    ASSERT_ELEMENTS(result_of(executor, decoder->outputs.items[0], NULL), 0,
                    190.5 * (double)columns);
    weft_executor_free(executor);
    weft_graph_free(g);
}

REPEATED_TEST(mistakes_are_refused, 3) {
    weft_graph *g = weft_graph_new(), *other = weft_graph_new();
    weft_value *w = weight_of(g, "w", WEFT_F32, WEFT_SHAPE(16, 16));
    if (_i == 2)
        weft_variable(g, "w_scale", WEFT_BUFFER, WEFT_F32, WEFT_SHAPE(16), weft_init_fill(1));
    weft_executor *executor = _i ? test_executor(_i == 1 ? other : g, NULL) : NULL;
    ck_assert_ptr_null(quantized(g, executor, WEFT_VALUES(weft_matmul(g, w, w)), none));
    ASSERT_FAILS(weft_graph_status(g), WEFT_ERROR_ARGUMENT,
                 ((const char *[]){"executor", "graph", "w_scale"})[_i]);
    weft_executor_free(executor);
    weft_graph_free(g);
    weft_graph_free(other);
}

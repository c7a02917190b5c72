#include "support/fixtures.h"

static weft_value *vector_of(weft_graph *g, weft_tensor elements) {
    return weft_parameter(g, "x", elements.dtype, elements.shape,
                          (weft_initializer){WEFT_INIT_COPY, .tensor = &elements});
}

REPEATED_TEST(ties_round_to_even_before_the_zero_point_is_added, 2) {
    const weft_dtype dtype = _i ? WEFT_F64 : WEFT_F32;
    weft_graph *g = weft_graph_new();
    weft_value *x = vector_of(g, TENSOR_OF(dtype, WEFT_SHAPE(70), 1, 3, 5, -1, -3, 999, -999));
    weft_value *q = weft_quantize(g, x, weft_scalar(g, dtype, 2), weft_scalar(g, WEFT_I8, 3), 0);
    ck_assert_int_eq(weft_value_dtype(q), WEFT_I8);
    ASSERT_ELEMENTS(test_evaluate(g, q, NULL), 0, 3, 5, 5, 3, 1, 127, -128);
    weft_graph_free(g);
}

/* The scale's gradient is that of learned step size quantisation: round(x / s) - x / s within the
 * range, and the distance of its end from the zero point beyond it. */
REPEATED_TEST(a_gradient_goes_straight_through_a_pair_unless_it_saturates, 2) {
    weft_graph *g = weft_graph_new();
    weft_value *x = vector_of(g, TENSOR_OF(WEFT_F32, WEFT_SHAPE(6), 1.5, -7, 248, 251, -262, -999));
    weft_value *scale = weft_parameter(g, "scale", WEFT_F32, WEFT_SCALAR_SHAPE, weft_init_fill(2));
    weft_value *zero_point = weft_scalar(g, WEFT_I8, 3);
    weft_value *q = weft_quantize(g, x, scale, zero_point, 0);
    if (_i)
        q = weft_transpose(g, weft_reshape(g, q, WEFT_SHAPE(2, 3)), 0, 1);
    weft_value *y = weft_dequantize(g, q, scale, zero_point, 0);
    weft_value *gradients[2], *tangent, *loss = weft_sum(g, weft_mul_scalar(g, y, 10), NULL);
    ASSERT_OK(weft_gradients(g, loss, WEFT_VALUES(x, scale), gradients));
    weft_value *direction =
        weft_constant(g, TENSOR_OF(WEFT_F32, WEFT_SHAPE(6), 1, 2, 4, 8, 16, 32));
    ASSERT_OK(weft_jvp(g, WEFT_VALUES(loss), WEFT_VALUES(x), WEFT_VALUES(direction), &tangent));
    ASSERT_ELEMENTS(test_evaluate(g, gradients[0], NULL), 0, 10, 10, 10, 0, 10, 0);
    ASSERT_ELEMENTS(test_evaluate(g, gradients[1], NULL), 1e-5, 10 * (0.25 - 0.5 + 124 - 131));
    ASSERT_ELEMENTS(test_evaluate(g, tangent, NULL), 0, 10 * (1 + 2 + 4 + 16));
    weft_graph_free(g);
}

TEST(a_gradient_passes_frozen_bytes) {
    weft_graph *g = weft_graph_new();
    weft_value *x = vector_of(g, TENSOR_OF(WEFT_F32, WEFT_SHAPE(1, 2), 1, 2));
    weft_value *q = weft_constant(g, TENSOR_OF(WEFT_I8, WEFT_SHAPE(2, 2), 1, -2, 3, -128));
    weft_value *scales = weft_constant(g, TENSOR_OF(WEFT_F32, WEFT_SHAPE(2), 2, 0.5));
    weft_value *dx, *y = weft_linear(g, x, weft_dequantize(g, q, scales, NULL, 0), NULL);
    ASSERT_OK(weft_gradients(g, weft_sum(g, y, NULL), WEFT_VALUES(x), &dx));
    ASSERT_ELEMENTS(test_evaluate(g, dx, NULL), 0, 3.5, -68);
    weft_graph_free(g);
}

REPEATED_TEST(a_lookup_converts_only_the_rows_that_it_reads, 2) {
    enum { ROWS = 4096, WIDTH = 64 };
    if (!test_device_is_cpu())
        return;
    weft_graph *g = weft_graph_new();
    weft_value *q =
        weft_variable(g, "q", WEFT_BUFFER, WEFT_I8, WEFT_SHAPE(ROWS, WIDTH), weft_init_fill(-3));
    weft_value *scales = weft_variable(g, "scales", WEFT_BUFFER, _i ? WEFT_F16 : WEFT_F32,
                                       WEFT_SHAPE(ROWS), weft_init_fill(2));
    weft_value *ids = weft_input(g, "ids", WEFT_I64, WEFT_SHAPE(2));
    weft_value *y = weft_embedding(g, weft_dequantize(g, q, scales, NULL, 0), ids);
    test_allocator *counter = test_allocator_new();
    weft_executor_options options = WEFT_EXECUTOR_DEFAULTS;
    options.allocator = &counter->allocator;
    options.threads = 1;
    weft_executor *executor = test_executor(g, &options);
    weft_plan *plan = weft_compile(executor, WEFT_INFER, WEFT_VALUES(y), NULL);
    ASSERT_OK(test_run(plan, FEEDS({ids, TENSOR_OF(WEFT_I64, WEFT_SHAPE(2), 7, ROWS - 1)})));
    ASSERT_ELEMENTS(test_fetch(plan, y), 0, -6);
    ck_assert_int_lt(counter->largest, 2 * ROWS * WIDTH);
    weft_executor_free(executor);
    weft_graph_free(g);
}

REPEATED_TEST(operands_that_do_not_suit_are_refused, 5) {
    static const struct {
        weft_dtype x, scale, zero_point;
        int64_t scales, axis;
        weft_status status;
        const char *text;
    } mistakes[] = {
        {WEFT_F32, WEFT_F32, WEFT_I32, 3, 1, WEFT_ERROR_DTYPE, "must be i8 or u8, not i32"},
        {WEFT_F32, WEFT_F32, WEFT_I8, 3, 0, WEFT_ERROR_SHAPE, "a scale that is no scalar"},
        {WEFT_F64, WEFT_F32, WEFT_I8, 3, 1, WEFT_ERROR_DTYPE, "f64"},
        {WEFT_I8, WEFT_F32, WEFT_U8, 3, 1, WEFT_ERROR_DTYPE, "the zero point"},
        {WEFT_I8, WEFT_I32, WEFT_I8, 3, 1, WEFT_ERROR_DTYPE, "must be a float, not i32"}};
    weft_graph *g = weft_graph_new();
    const weft_shape scales = WEFT_SHAPE(mistakes[_i].scales);
    (mistakes[_i].x == WEFT_I8 ? weft_dequantize : weft_quantize)(
        g, weft_input(g, "x", mistakes[_i].x, WEFT_SHAPE(2, 3)),
        weft_input(g, "scale", mistakes[_i].scale, scales),
        weft_input(g, "zero_point", mistakes[_i].zero_point, scales), mistakes[_i].axis);
    ASSERT_FAILS(weft_graph_status(g), mistakes[_i].status, mistakes[_i].text);
    weft_graph_free(g);
}

TEST(the_extremes_of_no_bytes_are_the_ends_of_i8) {
    weft_graph *g = weft_graph_new();
    weft_value *none = weft_constant(g, test_zeros(WEFT_I8, WEFT_SHAPE(0)));
    ASSERT_ELEMENTS(test_evaluate(g, weft_max(g, none, NULL), NULL), 0, -128);
    ASSERT_ELEMENTS(test_evaluate(g, weft_min(g, none, NULL), NULL), 0, 127);
    weft_graph_free(g);
}

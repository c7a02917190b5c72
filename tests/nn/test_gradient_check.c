#include "support/fixtures.h"

/* y = x^2 from ordinary ops, whose gradient is 2 x dy times a factor for each element. */
static weft_status infer_square(weft_infer_context *context) {
    const weft_value *x = weft_infer_input(context, 0);
    return weft_infer_output(context, 0, weft_value_dtype(x), weft_value_shape(x));
}

static weft_status decompose_square(weft_rewrite_context *context) {
    weft_value *x = weft_rewrite_input(context, 0);
    return weft_rewrite_set(context, 0, weft_mul(weft_rewrite_graph(context), x, x));
}

static weft_status differentiate_square(weft_gradient_context *context) {
    weft_graph *g = weft_gradient_graph(context);
    weft_value *x = weft_gradient_input(context, 0);
    weft_value *factors = weft_constant(g, *(weft_tensor *)weft_gradient_user_data(context));
    weft_value *slope = weft_mul(g, weft_add(g, x, x), factors);
    return weft_gradient_set(context, 0, weft_mul(g, slope, weft_gradient_upstream(context, 0)));
}

static weft_value *build_square(weft_graph *g, weft_values inputs, void *factors) {
    const weft_op op = {sizeof op,
                        "my_square",
                        1,
                        1,
                        1,
                        .user_data = factors,
                        .infer_shape = infer_square,
                        .gradient = differentiate_square,
                        .decompose = decompose_square};
    return weft_apply(g, weft_register_op(g, &op), inputs, NULL, NULL);
}

static weft_status check_square(weft_tensor factors, const weft_gradient_check_options *options) {
    const weft_tensor x = test_random(factors.dtype, factors.shape, 0.5, 3, 1);
    return weft_check_gradients(build_square, &factors, &x, 1, options);
}

TEST(a_right_gradient_passes_and_a_slightly_wrong_one_is_named) {
    const weft_shape shape = WEFT_SHAPE(4);
    ASSERT_OK(check_square(TENSOR_OF(WEFT_F64, shape, 1), NULL));
    ASSERT_OK(check_square(TENSOR_OF(WEFT_F32, shape, 1), NULL));
    ASSERT_FAILS(check_square(TENSOR_OF(WEFT_F64, shape, 1, 1, 1.00001, 1), NULL), WEFT_ERROR_DATA,
                 "tensor 0 at element 2");
    ASSERT_FAILS(check_square(TENSOR_OF(WEFT_F32, shape, 1, 1.02, 1, 1), NULL), WEFT_ERROR_DATA,
                 "tensor 0 at element 1");
    ASSERT_FAILS(check_square(TENSOR_OF(WEFT_F64, shape, NAN), NULL), WEFT_ERROR_DATA, "nan");
}

TEST(the_last_element_of_a_large_tensor_is_tried) {
    const weft_tensor factors = TENSOR_OF(WEFT_F64, WEFT_SHAPE(1000), 1);
    ((double *)factors.data)[999] = 0;
    ASSERT_FAILS(check_square(factors, NULL), WEFT_ERROR_DATA, "element 999");
}

static weft_value *build_layer(weft_graph *g, weft_values inputs, void *stopped) {
    weft_value *w = weft_parameter(g, "w", WEFT_F64, WEFT_SHAPE(3),
                                   (weft_initializer){WEFT_INIT_UNIFORM, 0, 1, 2, NULL});
    return weft_relu(g, weft_mul(g, inputs.items[0], stopped ? weft_stop_gradient(g, w) : w));
}

static weft_status check_layer(const weft_allocator *allocator, void *stopped) {
    weft_gradient_check_options options = WEFT_GRADIENT_CHECK_DEFAULTS;
    options.allocator = allocator;
    const weft_tensor tensors[] = {TENSOR_OF(WEFT_F64, WEFT_SHAPE(3), -1, 0, 2),
                                   test_zeros(WEFT_I64, WEFT_SHAPE(2))};
    return weft_check_gradients(build_layer, stopped, tensors, 2, &options);
}

TEST(parameters_are_checked_and_kinks_and_integers_pass) {
    ASSERT_OK(check_layer(NULL, NULL));
    ASSERT_FAILS(check_layer(NULL, "stopped"), WEFT_ERROR_DATA, "gradient of w at element 2");
}

TEST(any_allocation_may_fail) {
    test_each_allocation_failing(check_layer, NULL);
}

static weft_value *build_dropout(weft_graph *g, weft_values inputs, void *argument) {
    (void)argument;
    return weft_dropout(g, inputs.items[0], 0.5);
}

TEST(every_run_sees_the_same_random_numbers) {
    const weft_tensor x = test_random(WEFT_F64, WEFT_SHAPE(24), 1, 2, 1);
    ASSERT_OK(weft_check_gradients(build_dropout, NULL, &x, 1, NULL));
}

TEST(what_cannot_be_checked_is_refused) {
    const weft_tensor half = test_zeros(WEFT_F16, WEFT_SHAPE(2));
    ASSERT_FAILS(check_square(half, NULL), WEFT_ERROR_DTYPE, "not f16");
    ASSERT_FAILS(weft_check_gradients(NULL, NULL, &half, 1, NULL), WEFT_ERROR_ARGUMENT, "NULL");
    weft_gradient_check_options options = WEFT_GRADIENT_CHECK_DEFAULTS;
    options.elements = 0;
    ASSERT_FAILS(check_square(half, &options), WEFT_ERROR_ARGUMENT, "at least 1");
}

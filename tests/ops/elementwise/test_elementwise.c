/* What the op table cannot say: errors, corners, and integers beyond a double's precision. */
#include "base/dtype.h"
#include "support/fixtures.h"

static weft_value *input(weft_graph *g, const char *name, weft_dtype dtype) {
    return weft_input(g, name, dtype, WEFT_SHAPE(WEFT_ANY));
}

static void assert_refused(weft_graph *g, const weft_value *built, weft_status status,
                           const char *message) {
    ck_assert_ptr_null(built);
    ASSERT_FAILS(weft_graph_status(g), status, message);
    weft_graph_free(g);
}

#define ASSERT_REFUSED(dtype, call, status, message)                                               \
    do {                                                                                           \
        weft_graph *g = weft_graph_new();                                                          \
        weft_value *x = input(g, "x", dtype);                                                      \
        assert_refused(g, (call), (status), (message));                                            \
    } while (0)

TEST(wrong_types_are_named) {
    const weft_status bad = WEFT_ERROR_DTYPE;
    ASSERT_REFUSED(WEFT_F32, weft_add(g, x, input(g, "y", WEFT_F16)), bad, "f32 and f16");
    ASSERT_REFUSED(WEFT_I32, weft_exp(g, x), bad, "(exp): takes floats, not i32");
    ASSERT_REFUSED(WEFT_BOOL, weft_mul(g, x, x), bad, "floats or integers, not bool");
    ASSERT_REFUSED(WEFT_F32, weft_bitwise_or(g, x, x), bad, "integers or bool, not f32");
    ASSERT_REFUSED(WEFT_F32, weft_where(g, x, x, x), bad, "condition must be bool");
    ASSERT_REFUSED(WEFT_BOOL, weft_where(g, x, x, input(g, "y", WEFT_U8)), bad, "bool and u8");
    ASSERT_REFUSED(WEFT_F32, weft_cast(g, x, WEFT_NO_DTYPE), bad, "0 is not a dtype");
}

TEST(bad_numbers_are_named) {
    const weft_status bad = WEFT_ERROR_ARGUMENT;
    ASSERT_REFUSED(WEFT_I32, weft_mul_scalar(g, x, 0.5), bad, "0.5 is not a value of i32");
    ASSERT_REFUSED(WEFT_U8, weft_add_scalar(g, x, 256), bad, "256 is not a value of u8");
    ASSERT_REFUSED(WEFT_I64, weft_add_scalar(g, x, 0x1p63), bad, "not a value of i64");
    ASSERT_REFUSED(WEFT_I64, weft_pow_scalar(g, x, NAN), bad, "not a value of i64");
    ASSERT_REFUSED(WEFT_U8, weft_clamp(g, x, 300, 400), bad, "300 is not a value of u8");
    ASSERT_REFUSED(WEFT_F32, weft_clamp(g, x, NAN, 1), bad, "NaN");
    ASSERT_REFUSED(WEFT_F32, weft_celu(g, x, 0), bad, "alpha");
}

TEST(shapes_that_do_not_broadcast_are_named) {
    weft_graph *g = weft_graph_new();
    weft_value *x = input(g, "x", WEFT_F32);
    weft_value *bias = weft_constant(g, test_zeros(WEFT_F32, WEFT_SHAPE(128)));
    ASSERT_FAILS(
        test_try(g, weft_add(g, x, bias), FEEDS({x, test_zeros(WEFT_F32, WEFT_SHAPE(256))})),
        WEFT_ERROR_SHAPE, "cannot broadcast [256] with [128]");
    weft_graph_free(g);
}

typedef weft_value *binary_builder(weft_graph *, weft_value *, weft_value *);

static binary_builder *const divisions[] = {weft_div, weft_fmod, weft_floor_divide, weft_remainder};

REPEATED_TEST(a_zero_divisor_fails_the_run, sizeof divisions / sizeof *divisions) {
    weft_graph *g = weft_graph_new();
    weft_value *x = input(g, "x", WEFT_I32);
    ASSERT_FAILS(test_try(g, divisions[_i](g, x, x),
                          FEEDS({x, TENSOR_OF(WEFT_I32, WEFT_SHAPE(4), 3, 1, 0, 2)})),
                 WEFT_ERROR_DATA, "division by zero at position 2");
    weft_graph_free(g);
}

static int64_t integer_result(binary_builder *builder, int64_t a, int64_t b) {
    weft_graph *g = weft_graph_new();
    weft_value *x = input(g, "x", WEFT_I64), *y = input(g, "y", WEFT_I64);
    const weft_tensor result =
        test_evaluate(g, builder(g, x, y), FEEDS({x, WEFT_TENSOR(&a, 1)}, {y, WEFT_TENSOR(&b, 1)}));
    weft_graph_free(g);
    return result.dtype == WEFT_BOOL ? *(const bool *)result.data : *(const int64_t *)result.data;
}

TEST(integers_are_exact_and_wrap) {
    ck_assert_int_eq(integer_result(weft_add, INT64_MAX, 1), INT64_MIN);
    ck_assert_int_eq(integer_result(weft_sub, INT64_MAX, 1), INT64_MAX - 1);
    ck_assert_int_eq(integer_result(weft_mul, INT64_MAX, 2), -2);
    ck_assert_int_eq(integer_result(weft_div, INT64_MIN, -1), INT64_MIN);
    ck_assert_int_eq(integer_result(weft_floor_divide, INT64_MIN, -1), INT64_MIN);
    ck_assert_int_eq(integer_result(weft_remainder, INT64_MIN, -1), 0);
    ck_assert_int_eq(integer_result(weft_less, INT64_MAX - 1, INT64_MAX), 1);
    ck_assert_int_eq(integer_result(weft_pow, 3, 39), INT64_C(4052555153018976267));
    ck_assert_int_eq(integer_result(weft_pow, 2, -1), 0);
    ck_assert_int_eq(integer_result(weft_pow, -1, -3), -1);
    ck_assert_int_eq(integer_result(weft_bitwise_left_shift, -1, 63), INT64_MIN);
    ck_assert_int_eq(integer_result(weft_bitwise_left_shift, 1, 64), 0);
    ck_assert_int_eq(integer_result(weft_bitwise_left_shift, 1, -1), 0);
    ck_assert_int_eq(integer_result(weft_bitwise_right_shift, -5, 64), -1);
}

TEST(casts_saturate_floats_and_wrap_integers) {
    weft_graph *g = weft_graph_new();
    weft_value *x = input(g, "x", WEFT_F32), *whole = weft_cast(g, x, WEFT_I32);
    const weft_tensor *results = test_evaluate_all(
        g, WEFT_INFER,
        WEFT_VALUES(whole, weft_cast(g, x, WEFT_U8), weft_cast(g, whole, WEFT_U8),
                    weft_cast(g, x, WEFT_BOOL), weft_cast(g, x, WEFT_F16)),
        FEEDS({x, TENSOR_OF(WEFT_F32, WEFT_SHAPE(5), -1.5, 300, NAN, 1e20, -0.0)}));
    ASSERT_ELEMENTS(results[0], 0, -1, 300, 0, INT32_MAX, 0);
    ASSERT_ELEMENTS(results[1], 0, 0, 255, 0, 255, 0);
    ASSERT_ELEMENTS(results[2], 0, 255, 44, 0, 255, 0);
    ASSERT_ELEMENTS(results[3], 0, 1, 1, 1, 1, 0);
    ASSERT_ELEMENTS(results[4], 0, -1.5, 300, NAN, INFINITY, 0);
    ck_assert_ptr_eq(weft_cast(g, x, WEFT_F32), x);
    weft_graph_free(g);
}

static weft_value *derivative(weft_graph *g, weft_value *y, weft_value *x) {
    weft_value *gradient = NULL;
    ASSERT_OK(weft_gradients(g, weft_sum(g, y, NULL), WEFT_VALUES(x), &gradient));
    return gradient;
}

/* ASSERT_SLOPES(y, ...): dy/dx at x = -1, 0 and 1. */
#define ASSERT_SLOPES(y, ...)                                                                      \
    ASSERT_ELEMENTS(test_evaluate(g, derivative(g, (y), x),                                        \
                                  FEEDS({x, TENSOR_OF(WEFT_F32, WEFT_SHAPE(3), -1, 0, 1)})),       \
                    1e-6, __VA_ARGS__)

TEST(limits_at_minus_zero_and_minus_infinity) {
    for (weft_dtype dtype = WEFT_F32; dtype <= WEFT_BF16; dtype++) {
        weft_graph *g = weft_graph_new();
        weft_value *x = input(g, "x", dtype);
        const weft_shape shape = WEFT_SHAPE(3);
        const weft_tensor points = TENSOR_OF(dtype, shape, -0.0, -INFINITY, 4);
        ASSERT_SAME_BITS(test_evaluate(g, weft_pow_scalar(g, x, 0.5), FEEDS({x, points})),
                         TENSOR_OF(dtype, shape, 0, INFINITY, 2));
        ASSERT_SAME_BITS(test_evaluate(g, weft_pow_scalar(g, x, -0.5), FEEDS({x, points})),
                         TENSOR_OF(dtype, shape, INFINITY, 0, 0.5));
        ASSERT_SAME_BITS(test_evaluate(g, weft_leaky_relu(g, x, 0), FEEDS({x, points})),
                         TENSOR_OF(dtype, shape, -0.0, -0.0, 4));
        ASSERT_SAME_BITS(test_evaluate(g, weft_leaky_relu(g, x, 0.5), FEEDS({x, points})),
                         TENSOR_OF(dtype, shape, -0.0, -INFINITY, 4));
        weft_value *flat = weft_prelu(g, x, weft_scalar(g, dtype, 0));
        ASSERT_SAME_BITS(test_evaluate(g, flat, FEEDS({x, points})),
                         TENSOR_OF(dtype, shape, -0.0, -0.0, 4));
        weft_value *sloped = weft_prelu(g, x, weft_scalar(g, dtype, 0.5));
        ASSERT_SAME_BITS(test_evaluate(g, sloped, FEEDS({x, points})), points);
        weft_graph_free(g);
    }
}

TEST(log2_is_exact_at_every_normal_power_of_two) {
    for (weft_dtype dtype = WEFT_F32; dtype <= WEFT_BF16; dtype++) {
        const int highest = dtype == WEFT_F64 ? 1023 : dtype == WEFT_F16 ? 15 : 127;
        const weft_tensor powers = test_zeros(dtype, WEFT_SHAPE(2 * (int64_t)highest));
        const weft_tensor exponents = test_zeros(dtype, powers.shape);
        for (int i = 0; i < 2 * highest; i++) {
            wf_store_double(powers.data, dtype, i, ldexp(1, highest - i));
            wf_store_double(exponents.data, dtype, i, highest - i);
        }
        weft_graph *g = weft_graph_new();
        weft_value *x = input(g, "x", dtype);
        ASSERT_SAME_BITS(test_evaluate(g, weft_log2(g, x), FEEDS({x, powers})), exponents);
        weft_graph_free(g);
    }
}

TEST(gradients_at_corners) {
    weft_graph *g = weft_graph_new();
    weft_value *x = input(g, "x", WEFT_F32);
    weft_value *zero = weft_scalar(g, WEFT_F32, 0), *two = weft_scalar(g, WEFT_F32, 2);
    ASSERT_SLOPES(weft_relu(g, x), 0, 0, 1);
    ASSERT_SLOPES(weft_abs(g, x), -1, 0, 1);
    ASSERT_SLOPES(weft_leaky_relu(g, x, 0.25), 0.25, 0.25, 1);
    ASSERT_SLOPES(weft_clamp(g, x, 0, 1), 0, 1, 1);
    ASSERT_SLOPES(weft_maximum(g, x, zero), 0, 0.5, 1);
    ASSERT_SLOPES(weft_minimum(g, zero, x), 1, 0.5, 0);
    ASSERT_SLOPES(weft_maximum(g, x, x), 1, 1, 1);
    ASSERT_SLOPES(weft_floor(g, x), 0, 0, 0);
    ASSERT_SLOPES(weft_pow(g, x, zero), 0, 0, 0);
    ASSERT_SLOPES(weft_pow(g, x, two), -2, 0, 2);
    ASSERT_SLOPES(weft_pow(g, zero, weft_add_scalar(g, x, 1)), 0, 0, 0);
    ASSERT_SLOPES(weft_atan2(g, zero, x), 0, 0, 0);
    /* The square root's slope at 0 is infinite, and must not leak through as NaN. */
    ASSERT_SLOPES(weft_sqrt(g, weft_relu(g, x)), 0, 0, 0.5);
    weft_graph_free(g);
}

TEST(higher_derivatives_pass_through_fused_backward_ops) {
    weft_graph *g = weft_graph_new();
    weft_value *x = input(g, "x", WEFT_F32);
    /* The third derivatives are x (x^2 - 4) phi(x), and 2 (3 t^2 - 1) (1 - t^2) with t = tanh x. */
    const double gelu = 3 * exp(-0.5) / sqrt(2 * M_PI), square = pow(tanh(1), 2);
    const double at_one = 2 * (3 * square - 1) * (1 - square);
    ASSERT_SLOPES(derivative(g, derivative(g, weft_gelu(g, x), x), x), gelu, 0, -gelu);
    ASSERT_SLOPES(derivative(g, derivative(g, weft_tanh(g, x), x), x), at_one, -2, at_one);
    ASSERT_SLOPES(derivative(g, weft_elu(g, weft_mul_scalar(g, x, 1000), 1e-6), x), 0, 1, 0);
    weft_graph_free(g);
}

/* The results fit in f32, though a step of the textbook's formula cancels or leaves the range. */
TEST(derivatives_survive_steps_that_would_not_fit) {
    weft_graph *g = weft_graph_new();
    weft_value *x = input(g, "x", WEFT_F32), *y = input(g, "y", WEFT_F32);
    weft_value *quotient = weft_log(g, weft_div(g, y, x));
    const struct {
        weft_value *value;
        double x, y, expected;
    } cases[] = {
        {derivative(g, weft_atan2(g, y, x), y), 4e-21, 3e-21, 1.6e20},
        {derivative(g, derivative(g, weft_softplus(g, x), x), x), 18, 0, 1.522998e-8},
        {derivative(g, quotient, x), 1e20, 1e38, -1e-20},
        {derivative(g, weft_log(g, weft_reciprocal(g, x)), x), 1e-25, 0, -1e25},
        {derivative(g, weft_log(g, weft_rsqrt(g, x)), x), 1e-30, 0, -0.5e30},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        const weft_tensor found =
            test_evaluate(g, cases[i].value,
                          FEEDS({x, TENSOR_OF(WEFT_F32, WEFT_SHAPE(1), cases[i].x)},
                                {y, TENSOR_OF(WEFT_F32, WEFT_SHAPE(1), cases[i].y)}));
        ck_assert_double_eq_tol(test_at(found, 0) / cases[i].expected, 1, 1e-5);
    }
    weft_graph_free(g);
}

/* A scaled loss makes dy large. dy times x is beyond f16, and the gate brings it back. */
TEST(the_gradient_of_swiglu_does_not_overflow_on_the_way) {
    weft_graph *g = weft_graph_new();
    weft_value *gate = input(g, "gate", WEFT_F16), *large = weft_scalar(g, WEFT_F16, 300);
    weft_value *slope = derivative(g, weft_mul(g, weft_swiglu(g, gate, large), large), gate);
    ASSERT_ELEMENTS(test_evaluate(g, slope, FEEDS({gate, TENSOR_OF(WEFT_F16, WEFT_SHAPE(1), -10)})),
                    2e-3, -36.7704);
    weft_graph_free(g);
}

TEST(an_operand_is_not_overwritten_while_a_view_of_it_is_read) {
    weft_graph *g = weft_graph_new();
    weft_value *x = input(g, "x", WEFT_F32), *y = weft_neg(g, x);
    const weft_tensor numbers = test_random(WEFT_F32, WEFT_SHAPE(3000), -1, 1, 1);
    const weft_tensor result =
        test_evaluate(g, weft_neg(g, weft_add(g, y, weft_flip(g, y, 0))), FEEDS({x, numbers}));
    const weft_tensor expected = test_zeros(WEFT_F32, numbers.shape);
    for (int i = 0; i < 3000; i++)
        ((float *)expected.data)[i] = (float)(test_at(numbers, i) + test_at(numbers, 2999 - i));
    ASSERT_CLOSE(result, expected, 0);
    weft_graph_free(g);
}

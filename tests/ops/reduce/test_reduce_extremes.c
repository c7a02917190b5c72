/* Reductions whose partial results leave the type's range, or whose slopes are infinite. */
#include "support/scales.h"

static weft_tensor evaluate(weft_graph *g, weft_value *value) {
    return test_evaluate(g, value, NULL);
}

REPEATED_TEST(a_sum_outlasts_its_partial_sums, FLOAT_TYPES) {
    const weft_dtype dtype = float_type(_i);
    const double top = scale_of(dtype, 1);
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_constant(g, IN_UNITS(top, dtype, WEFT_SHAPE(4, 4), 3, 3, -3, -2, 3, -3, 3,
                                              -2, 3, 3, 3, 3, -INFINITY, -1, 1, 1));
    ASSERT_IN_UNITS(evaluate(g, weft_sum(g, x, WEFT_AXES(1))), top, 1, 1, INFINITY, -INFINITY);
    ASSERT_IN_UNITS(evaluate(g, weft_mean(g, x, WEFT_AXES(1))), top, 0.25, 0.25, 3, -INFINITY);
    ASSERT_IN_UNITS(evaluate(g, weft_sum(g, x, WEFT_AXES(0))), top, -INFINITY, 2, INFINITY, 0);
    weft_graph_free(g);
}

/* Every device cuts a line of this length into parts. */
REPEATED_TEST(long_lines_outlast_their_parts, FLOAT_TYPES) {
    enum { LENGTH = 1 << 16 };
    const weft_dtype dtype = float_type(_i);
    const double top = scale_of(dtype, 1), far = scale_of(dtype, 0.75);
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_constant(g, IN_UNITS(top, dtype, WEFT_SHAPE(LENGTH), 1, 3));
    ASSERT_IN_UNITS(evaluate(g, weft_mean(g, x, NULL)), top, 2);
    weft_value *factors = weft_constant(g, TENSOR_OF(dtype, WEFT_SHAPE(2, 1), far, 1 / far));
    factors = weft_expand(g, factors, WEFT_SHAPE(2, LENGTH / 2));
    ASSERT_ELEMENTS(evaluate(g, weft_prod(g, factors, NULL)), 0, 1);
    weft_graph_free(g);
}

REPEATED_TEST(a_product_outlasts_its_partial_products, FLOAT_TYPES) {
    const weft_dtype dtype = float_type(_i);
    const double far = scale_of(dtype, 0.75), tiny = 1 / far;
    weft_graph *g = weft_graph_new();
    weft_value *x =
        weft_constant(g, TENSOR_OF(dtype, WEFT_SHAPE(4, 4), far, -far, tiny, 3 * tiny, tiny, far,
                                   tiny, far, far, 0, far, far, INFINITY, 0, 1, 1));
    ASSERT_ELEMENTS(evaluate(g, weft_prod(g, x, WEFT_AXES(1))), 0, -3, 1, 0, NAN);
    weft_graph_free(g);
}

REPEATED_TEST(a_products_gradient_outlasts_the_product, 2 * FLOAT_TYPES) {
    const weft_dtype dtype = float_type(_i);
    const double unit = scale_of(dtype, _i < FLOAT_TYPES ? 0.75 : -0.75);
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_constant(g, IN_UNITS(unit, dtype, WEFT_SHAPE(2), 2, -3));
    ASSERT_IN_UNITS(evaluate(g, GRADIENT_FROM(g, weft_prod(g, x, NULL), x, 1)), unit, -3, 2);
    weft_graph_free(g);
}

REPEATED_TEST(a_zero_factor_hides_an_overflow_of_the_others, FLOAT_TYPES) {
    const weft_dtype dtype = float_type(_i);
    weft_graph *g = weft_graph_new();
    weft_value *x =
        weft_constant(g, IN_UNITS(scale_of(dtype, 1), dtype, WEFT_SHAPE(4), 1, 1, 1, 0));
    ASSERT_ELEMENTS(evaluate(g, GRADIENT_FROM(g, weft_prod(g, x, NULL), x, 1)), 0, 0, 0, 0,
                    INFINITY);
    weft_graph_free(g);
}

/* At the top, the distance of -3 from the mean does not fit either. */
REPEATED_TEST(a_deviation_outlasts_its_squares, 2 * FLOAT_TYPES) {
    const weft_dtype dtype = float_type(_i);
    const double unit = scale_of(dtype, _i < FLOAT_TYPES ? 1 : -0.75), root = sqrt(8);
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_constant(g, IN_UNITS(unit, dtype, WEFT_SHAPE(3), 3, -3, 3));
    weft_value *deviation = weft_std(g, x, 0, NULL);
    ASSERT_IN_UNITS(evaluate(g, deviation), unit, root);
    ASSERT_IN_UNITS(evaluate(g, GRADIENT_FROM(g, deviation, x, 1)), 1 / (3 * root), 2, -4, 2);
    weft_graph_free(g);
}

REPEATED_TEST(a_variance_outlasts_its_squares, FLOAT_TYPES) {
    const weft_dtype dtype = float_type(_i);
    const double unit = scale_of(dtype, 0.5);
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_constant(g, IN_UNITS(unit, dtype, WEFT_SHAPE(8), 4, 0, 0, 0, 0, 0, 0, 0));
    weft_value *variance = weft_var(g, x, 1, NULL);
    ASSERT_IN_UNITS(evaluate(g, variance), unit * unit, 2);
    ASSERT_IN_UNITS(evaluate(g, GRADIENT_FROM(g, variance, x, 1)), unit / 7, 7, -1, -1, -1, -1, -1,
                    -1, -1);
    weft_graph_free(g);
}

REPEATED_TEST(a_variances_gradient_outlasts_the_variance, 2 * FLOAT_TYPES) {
    const weft_dtype dtype = float_type(_i);
    const double unit = scale_of(dtype, _i < FLOAT_TYPES ? 0.9 : -0.9);
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_constant(g, IN_UNITS(unit, dtype, WEFT_SHAPE(2), 1, 3));
    ASSERT_IN_UNITS(evaluate(g, GRADIENT_FROM(g, weft_var(g, x, 0, NULL), x, 1)), unit, -1, 1);
    weft_graph_free(g);
}

REPEATED_TEST(constant_data_has_a_deviation_with_no_derivatives, FLOAT_TYPES) {
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_constant(g, TENSOR_OF(float_type(_i), WEFT_SHAPE(3), 0.1));
    weft_value *dx = GRADIENT_FROM(g, weft_exp(g, weft_std(g, x, 1, NULL)), x, 1);
    ASSERT_ELEMENTS(evaluate(g, dx), 0, 0);
    ASSERT_ELEMENTS(evaluate(g, GRADIENT_FROM(g, dx, x, 1, 2, 4)), 0, 0);
    weft_graph_free(g);
}

/* The loss is log(2), whatever the first line's -infinities become on the way. */
REPEATED_TEST(a_masked_line_of_logsumexp_has_no_derivatives, FLOAT_TYPES) {
    weft_graph *g = weft_graph_new();
    weft_value *x =
        weft_constant(g, TENSOR_OF(float_type(_i), WEFT_SHAPE(2, 2), -INFINITY, -INFINITY, 0, 0));
    weft_value *loss = weft_logsumexp(g, weft_logsumexp(g, x, WEFT_AXES(1)), NULL);
    weft_value *dx = GRADIENT_FROM(g, loss, x, 1);
    ASSERT_IN_UNITS(evaluate(g, loss), 1, M_LN2);
    ASSERT_IN_UNITS(evaluate(g, dx), 1, 0, 0, 0.5, 0.5);
    ASSERT_IN_UNITS(evaluate(g, GRADIENT_FROM(g, dx, x, 1, 0)), 1, 0, 0, 0.25, -0.25);
    weft_graph_free(g);
}

REPEATED_TEST(an_infinite_logsumexp_has_no_gradient, FLOAT_TYPES) {
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_constant(g, TENSOR_OF(float_type(_i), WEFT_SHAPE(2), INFINITY, 1000));
    weft_value *loss = weft_exp(g, weft_neg(g, weft_logsumexp(g, x, NULL)));
    ASSERT_ELEMENTS(evaluate(g, GRADIENT_FROM(g, loss, x, 1)), 0, 0);
    weft_graph_free(g);
}

REPEATED_TEST(logsumexp_keeps_a_term_far_below_the_largest, FLOAT_TYPES) {
    const double gap = float_type(_i) == WEFT_F16 ? 9 : 40;
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_constant(g, TENSOR_OF(float_type(_i), WEFT_SHAPE(2), 0, -gap));
    ASSERT_IN_UNITS(evaluate(g, weft_logsumexp(g, x, NULL)), exp(-gap), 1);
    weft_graph_free(g);
}

TEST(a_long_running_sum_does_not_drift) {
    enum { LENGTH = 500000 };
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_expand(g, weft_scalar(g, WEFT_F32, 0.1), WEFT_SHAPE(LENGTH));
    ASSERT_ELEMENTS(evaluate(g, weft_select(g, weft_cumsum(g, x, 0), 0, -1)), 1e-7, 50000);
    weft_graph_free(g);
}

TEST(a_long_running_sum_of_f64_does_not_drift) {
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_expand(g, weft_scalar(g, WEFT_F64, 0.1), WEFT_SHAPE(500000));
    const weft_tensor last = evaluate(g, weft_select(g, weft_cumsum(g, x, 0), 0, -1));
    ck_assert_double_eq_tol(test_at(last, 0), 50000, 1e-9);
    x = weft_constant(g, TENSOR_OF(WEFT_F64, WEFT_SHAPE(3), 1, INFINITY, 1));
    ASSERT_ELEMENTS(evaluate(g, weft_cumsum(g, x, 0)), 0, 1, INFINITY, INFINITY);
    weft_graph_free(g);
}

REPEATED_TEST(logsumexp_keeps_the_curvature_of_its_largest_element, 2) {
    const double gap = _i == 0 ? 18 : 50, curvature = exp(-gap) / pow(1 + exp(-gap), 2);
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_constant(g, TENSOR_OF(float_type(_i), WEFT_SHAPE(2), gap, 0));
    weft_value *dx = GRADIENT_FROM(g, weft_logsumexp(g, x, NULL), x, 1);
    ASSERT_IN_UNITS(evaluate(g, GRADIENT_FROM(g, dx, x, 1, 0)), curvature, 1, -1);
    ASSERT_IN_UNITS(evaluate(g, GRADIENT_FROM(g, dx, x, 0, 1)), curvature, -1, 1);
    weft_graph_free(g);
}

REPEATED_TEST(a_product_and_a_mean_outlast_axes_that_are_apart, FLOAT_TYPES) {
    const weft_dtype dtype = float_type(_i);
    const double far = scale_of(dtype, 0.75), tiny = 1 / far, top = scale_of(dtype, 1);
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_constant(
        g, TENSOR_OF(dtype, WEFT_SHAPE(2, 2, 2), far, far, far, tiny, tiny, 3 * tiny, far, -tiny));
    ASSERT_ELEMENTS(evaluate(g, weft_prod(g, x, WEFT_AXES(0, 2))), 0, 3, -1);
    x = weft_constant(g, IN_UNITS(top, dtype, WEFT_SHAPE(2, 2, 2), 3));
    ASSERT_IN_UNITS(evaluate(g, weft_mean(g, x, WEFT_AXES(0, 2))), top, 3, 3);
    weft_graph_free(g);
}

REPEATED_TEST(an_infinite_factor_has_the_product_of_the_others_as_gradient, FLOAT_TYPES) {
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_constant(g, TENSOR_OF(float_type(_i), WEFT_SHAPE(3, 3), -INFINITY, 2, -3,
                                               INFINITY, -INFINITY, 2, INFINITY, 0, 2));
    ASSERT_ELEMENTS(evaluate(g, GRADIENT_FROM(g, weft_prod(g, x, WEFT_AXES(1)), x, 1)), 0, -6,
                    INFINITY, -INFINITY, -INFINITY, INFINITY, -INFINITY, 0, INFINITY, NAN);
    weft_graph_free(g);
}

REPEATED_TEST(a_mean_squared_error_outlasts_its_squares, 2) {
    const weft_dtype dtype = float_type(_i);
    const double unit = scale_of(dtype, 0.5);
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_constant(g, IN_UNITS(unit, dtype, WEFT_SHAPE(8), 4, 0, 0, 0, 0, 0, 0, -2));
    weft_value *loss = weft_mse_loss(g, x, weft_zeros_like(g, x), NULL);
    ASSERT_IN_UNITS(evaluate(g, loss), unit * unit, 2.5);
    ASSERT_IN_UNITS(evaluate(g, GRADIENT_FROM(g, loss, x, 1)), unit, 1, 0, 0, 0, 0, 0, 0, -0.5);
    weft_graph_free(g);
}

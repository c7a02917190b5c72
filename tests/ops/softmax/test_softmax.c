#include "support/scales.h"

REPEATED_TEST(masked_entries_get_no_probability_and_no_gradient, FLOAT_TYPES) {
    const weft_dtype dtype = float_type(_i);
    const weft_shape shape = WEFT_SHAPE(1, 3);
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_input(g, "x", dtype, shape);
    weft_value *y = weft_softmax(g, x, -1), *log_y = weft_log_softmax(g, x, -1), *dx, *log_dx;
    weft_value *dy = weft_constant(g, TENSOR_OF(dtype, shape, 1, 0, 0));
    weft_gradients_from(g, WEFT_VALUES(y), WEFT_VALUES(dy), WEFT_VALUES(x), &dx);
    weft_gradients_from(g, WEFT_VALUES(log_y), WEFT_VALUES(dy), WEFT_VALUES(x), &log_dx);
    const weft_tensor *results =
        test_evaluate_all(g, WEFT_TRAIN, WEFT_VALUES(y, dx, log_y, log_dx),
                          FEEDS({x, TENSOR_OF(dtype, shape, 3, -INFINITY, 3)}));
    ASSERT_ELEMENTS(results[0], 0, 0.5, 0, 0.5);
    ASSERT_ELEMENTS(results[1], 0, 0.25, 0, -0.25);
    ASSERT_ELEMENTS(results[2], test_tolerance(dtype), -M_LN2, -INFINITY, -M_LN2);
    ASSERT_ELEMENTS(results[3], test_tolerance(dtype), 0.5, 0, -0.5);
    weft_graph_free(g);
}

REPEATED_TEST(a_line_with_no_answer_is_nan_and_spoils_no_other, FLOAT_TYPES) {
    const weft_dtype dtype = float_type(_i);
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_constant(
        g, TENSOR_OF(dtype, WEFT_SHAPE(4, 2), -INFINITY, -INFINITY, 1, NAN, INFINITY, 1, 2, 2));
    weft_value *by_columns =
        weft_transpose(g, weft_softmax(g, weft_transpose(g, x, 0, 1), 0), 0, 1);
    ASSERT_ELEMENTS(test_evaluate(g, weft_softmax(g, x, 1), NULL), 0, NAN, NAN, NAN, NAN, NAN, NAN,
                    0.5, 0.5);
    ASSERT_ELEMENTS(test_evaluate(g, by_columns, NULL), 0, NAN, NAN, NAN, NAN, NAN, NAN, 0.5, 0.5);
    weft_graph_free(g);
}

/* As when the logarithm or the root of a probability of 0 is taken. */
REPEATED_TEST(a_masked_entry_ignores_its_upstream_gradient, FLOAT_TYPES) {
    weft_graph *g = weft_graph_new();
    weft_value *x =
        weft_constant(g, TENSOR_OF(float_type(_i), WEFT_SHAPE(4), 3, -INFINITY, 3, -INFINITY));
    weft_value *dx = GRADIENT_FROM(g, weft_softmax(g, x, 0), x, 1, NAN, 0, INFINITY);
    ASSERT_ELEMENTS(test_evaluate(g, dx, NULL), 0, 0.25, 0, -0.25, 0);
    weft_graph_free(g);
}

REPEATED_TEST(an_unused_line_with_no_answer_has_no_derivatives, 2 * FLOAT_TYPES) {
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_constant(g, TENSOR_OF(float_type(_i), WEFT_SHAPE(2), -INFINITY));
    weft_value *y = (_i < FLOAT_TYPES ? weft_softmax : weft_log_softmax)(g, x, 0);
    weft_value *dx = GRADIENT_FROM(g, y, x, 0);
    ASSERT_ELEMENTS(test_evaluate(g, dx, NULL), 0, 0);
    ASSERT_ELEMENTS(test_evaluate(g, GRADIENT_FROM(g, dx, x, 1, 2), NULL), 0, 0);
    weft_graph_free(g);
}

/* With probabilities 1 - q and q, the gradients are q and -q, though 1 - q rounds to 1. The lines
 * are rows, and then columns. */
REPEATED_TEST(a_dominant_entry_keeps_its_gradient, 2 * FLOAT_TYPES) {
    const weft_dtype dtype = float_type(_i);
    const double gap = dtype == WEFT_F16 ? 9 : 40, q = 1 / (1 + exp(gap));
    const int64_t axis = _i < FLOAT_TYPES;
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_constant(g, TENSOR_OF(dtype, WEFT_SHAPE(2, 2), gap, 0, 0, gap));
    weft_value *dx = GRADIENT_FROM(g, weft_softmax(g, x, axis), x, 1, 0, 0, 1);
    weft_value *log_dx = GRADIENT_FROM(g, weft_log_softmax(g, x, axis), x, 1, 0, 0, 1);
    ASSERT_IN_UNITS(test_evaluate(g, dx, NULL), q, 1, -1, -1, 1);
    ASSERT_IN_UNITS(test_evaluate(g, log_dx, NULL), q, 1, -1, -1, 1);
    weft_graph_free(g);
}

TEST(many_small_terms_count_beside_a_large_one) {
    enum { CLASSES = 50257 };
    const weft_tensor logits = TENSOR_OF(WEFT_F32, WEFT_SHAPE(CLASSES), -17);
    *(float *)logits.data = 0;
    weft_graph *g = weft_graph_new();
    const weft_tensor y = test_evaluate(g, weft_softmax(g, weft_constant(g, logits), 0), NULL);
    ck_assert_double_eq_tol(test_at(y, 0), 1 / (1 + (CLASSES - 1) * exp(-17)), 1e-5);
    weft_graph_free(g);
}

/* The log-probability of the likeliest class is -log1p(2 exp(-gap)), far less than an ulp of 1. */
REPEATED_TEST(a_nearly_certain_class_keeps_its_digits, 2) {
    const weft_dtype dtype = _i ? WEFT_F64 : WEFT_F32;
    const double gap = _i ? 40 : 18, loss = log1p(2 * exp(-gap));
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_constant(g, TENSOR_OF(dtype, WEFT_SHAPE(2, 3), 0, gap, 0, 1, 1, -gap));
    weft_value *labels = weft_constant(g, TENSOR_OF(WEFT_I64, WEFT_SHAPE(1), 1));
    weft_value *first_row = weft_slice(g, x, 0, 0, 1, 1);
    const weft_tensor rows = test_evaluate(g, weft_log_softmax(g, x, 1), NULL);
    const weft_tensor columns =
        test_evaluate(g, weft_log_softmax(g, weft_transpose(g, x, 0, 1), 0), NULL);
    const weft_tensor entropy =
        test_evaluate(g, weft_cross_entropy(g, first_row, labels, NULL), NULL);
    ck_assert_double_eq_tol(test_at(rows, 1) / loss, -1, 1e-5);
    ck_assert_double_eq_tol(test_at(columns, 2) / loss, -1, 1e-5);
    ck_assert_double_eq_tol(test_at(entropy, 0) / loss, 1, 1e-5);
    ck_assert_double_eq_tol(test_at(rows, 3), -log(2), 1e-6);
    weft_graph_free(g);
}

TEST(a_bad_axis_or_type_is_named) {
    weft_graph *g = weft_graph_new();
    ck_assert_ptr_null(weft_softmax(g, weft_input(g, "x", WEFT_F32, WEFT_SHAPE(2, 3)), 2));
    ASSERT_FAILS(weft_graph_status(g), WEFT_ERROR_SHAPE, "axis 2");
    weft_graph_free(g);
    g = weft_graph_new();
    ck_assert_ptr_null(weft_log_softmax(g, weft_input(g, "x", WEFT_I32, WEFT_SHAPE(2)), 0));
    ASSERT_FAILS(weft_graph_status(g), WEFT_ERROR_DTYPE, "(log_softmax): takes floats, not i32");
    weft_graph_free(g);
}

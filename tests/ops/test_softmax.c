#include "support/fixtures.h"

static const weft_dtype float_types[] = {WEFT_F32, WEFT_F64, WEFT_F16, WEFT_BF16};

REPEATED_TEST(masked_entries_get_no_probability_and_no_gradient, 4) {
    const weft_dtype dtype = float_types[_i];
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

REPEATED_TEST(a_line_with_no_answer_is_nan_and_spoils_no_other, 4) {
    const weft_dtype dtype = float_types[_i];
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

TEST(many_small_terms_count_beside_a_large_one) {
    enum { CLASSES = 50257 };
    const weft_tensor logits = TENSOR_OF(WEFT_F32, WEFT_SHAPE(CLASSES), -17);
    *(float *)logits.data = 0;
    weft_graph *g = weft_graph_new();
    const weft_tensor y = test_evaluate(g, weft_softmax(g, weft_constant(g, logits), 0), NULL);
    ck_assert_double_eq_tol(test_at(y, 0), 1 / (1 + (CLASSES - 1) * exp(-17)), 1e-5);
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

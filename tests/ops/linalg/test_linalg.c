#include "support/fixtures.h"

static weft_dtype dtype_for(int repeat) {
    return repeat % 2 ? WEFT_F64 : WEFT_F32;
}

/* Random matrices need real pivoting, and these sizes are halved several times. */
REPEATED_TEST(results_multiply_back, 2) {
    const weft_dtype dtype = dtype_for(_i);
    const int64_t n = test_device_is_cpu() ? 101 : 35;
    const weft_tensor given = test_random(dtype, WEFT_SHAPE(2, n, n), -1, 1, 5);
    const weft_tensor sides = test_random(dtype, WEFT_SHAPE(2, n, 3), -1, 1, 6);
    weft_graph *g = weft_graph_new();
    weft_value *a = weft_input(g, "a", dtype, WEFT_SHAPE(2, WEFT_ANY, WEFT_ANY));
    weft_value *b = weft_constant(g, sides),
               *square = weft_matmul(g, a, weft_transpose(g, a, 1, 2));
    weft_value *l = weft_cholesky(g, square);
    const weft_values results =
        WEFT_VALUES(weft_matmul(g, a, weft_solve(g, a, b)),
                    weft_matmul(g, weft_inverse(g, a), weft_matmul(g, a, b)),
                    weft_matmul(g, l, weft_transpose(g, l, 1, 2)), square,
                    weft_log_determinant(g, l, NULL), weft_log_determinant(g, a, NULL));
    const weft_tensor *got = test_evaluate_all(g, WEFT_INFER, results, FEEDS({a, given}));
    /* The condition numbers are near 1,000, and those of the squares near a million. */
    const double tolerance = 100 * test_tolerance(dtype);
    ASSERT_CLOSE(got[0], sides, tolerance);
    ASSERT_CLOSE(got[1], sides, tolerance);
    ASSERT_CLOSE(got[2], got[3], test_tolerance(dtype));
    ASSERT_CLOSE(got[4], got[5], tolerance);
    weft_graph_free(g);
}

TEST(tiny_and_huge_rows_are_not_singular) {
    weft_graph *g = weft_graph_new();
    weft_value *a = weft_constant(g, TENSOR_OF(WEFT_F32, WEFT_SHAPE(2, 2), 4e-30, 2, 2, 2e30));
    weft_value *b = weft_constant(g, TENSOR_OF(WEFT_F32, WEFT_SHAPE(2), 6, 4e30));
    weft_value *huge = weft_constant(g, TENSOR_OF(WEFT_F32, WEFT_SHAPE(2, 2), 0, 1e30, 1e30, 0));
    weft_value *sign, *logarithm = weft_log_determinant(g, huge, &sign);
    const weft_tensor *got = test_evaluate_all(
        g, WEFT_INFER, WEFT_VALUES(weft_solve(g, a, b), weft_cholesky(g, a), logarithm, sign),
        NULL);
    ASSERT_ELEMENTS(got[0], 1e-6, 1e30, 1);
    ASSERT_ELEMENTS(got[1], 1e-6, 2e-15, 0, 1e15, 1e15);
    ASSERT_ELEMENTS(got[2], 1e-6, 60 * log(10));
    ASSERT_ELEMENTS(got[3], 0, -1);
    weft_graph_free(g);
}

/* Matrix 1 is singular, but rounding leaves its last pivot a little off zero. */
static weft_value *good_and_bad(weft_graph *g, weft_dtype dtype) {
    return weft_constant(g, TENSOR_OF(dtype, WEFT_SHAPE(2, 3, 3), 2, 0, 0, 0, 2, 0, 0, 0, 2, 1, 2,
                                      3, 4, 5, 6, 7, 8, 9));
}

REPEATED_TEST(a_bad_matrix_is_named, 2) {
    weft_graph *g = weft_graph_new();
    weft_value *a = good_and_bad(g, dtype_for(_i));
    const char *singular = "matrix 1 of a batch of 2 is singular";
    ASSERT_FAILS(test_try(g, weft_inverse(g, a), NULL), WEFT_ERROR_DATA, singular);
    ASSERT_FAILS(test_try(g, weft_solve(g, a, a), NULL), WEFT_ERROR_DATA, singular);
    ASSERT_FAILS(test_try(g, weft_log_determinant(g, a, NULL), NULL), WEFT_ERROR_DATA, singular);
    ASSERT_FAILS(test_try(g, weft_cholesky(g, a), NULL), WEFT_ERROR_DATA,
                 "matrix 1 of a batch of 2 is not positive definite");
    weft_value *zero_at_5 = weft_add_scalar(g, a, -5);
    ASSERT_FAILS(test_try(g, weft_solve_triangular(g, zero_at_5, a, WEFT_UPPER_TRIANGLE), NULL),
                 WEFT_ERROR_DATA,
                 "matrix 1 of a batch of 2 is singular: there is no usable pivot in column 1");
    ASSERT_ELEMENTS(test_evaluate(g, weft_determinant(g, a), NULL), 1e-5, 8, 0);
    weft_graph_free(g);
}

TEST(a_bad_matrix_changes_no_variable) {
    weft_graph *g = weft_graph_new();
    weft_value *scale = weft_parameter(g, "scale", WEFT_F64, WEFT_SHAPE(1), weft_init_fill(1));
    weft_value *a = weft_input(g, "a", WEFT_F64, WEFT_SHAPE(2, 2));
    weft_value *loss = weft_sum(g, weft_cholesky(g, weft_mul(g, a, scale)), NULL);
    weft_value *update = weft_sgd(g, loss, NULL);
    weft_executor *executor = test_executor(g, NULL);
    weft_plan *plan = weft_compile(executor, WEFT_TRAIN, WEFT_VALUES(update), NULL);
    ASSERT_FAILS(test_run(plan, FEEDS({a, TENSOR_OF(WEFT_F64, WEFT_SHAPE(2, 2), 1, 0, 0, NAN)})),
                 WEFT_ERROR_DATA, "not positive definite");
    ASSERT_ELEMENTS(test_variable(executor, scale), 0, 1);
    ASSERT_OK(test_run(plan, FEEDS({a, TENSOR_OF(WEFT_F64, WEFT_SHAPE(2, 2), 1, 0, 0, 1)})));
    ck_assert_double_lt(test_at(test_variable(executor, scale), 0), 1);
    weft_executor_free(executor);
    weft_graph_free(g);
}

TEST(nothing_is_factored_among_the_updates) {
    weft_graph *g = weft_graph_new();
    weft_value *a = weft_parameter(g, "a", WEFT_F64, WEFT_SHAPE(1, 1), weft_init_fill(1));
    weft_value *after = weft_after(g, weft_assign(g, a, weft_neg(g, a)), a);
    const weft_values results =
        WEFT_VALUES(weft_cholesky(g, after), weft_log_determinant(g, after, NULL),
                    weft_solve_triangular(g, after, a, WEFT_LOWER_TRIANGLE));
    for (size_t i = 0; i < results.count; i++)
        ASSERT_FAILS(test_try(g, results.items[i], NULL), WEFT_ERROR_UNSUPPORTED, "could fail");
    weft_graph_free(g);
}

/* The factor depends on a variable alone, so a plan would like to compute it once, beforehand. */
TEST(a_branch_that_is_not_taken_factors_nothing) {
    weft_graph *g = weft_graph_new();
    weft_value *a = weft_parameter(g, "a", WEFT_F64, WEFT_SHAPE(1, 1), weft_init_fill(-1));
    weft_value *is_usable = weft_input(g, "is_usable", WEFT_BOOL, WEFT_SCALAR_SHAPE);
    weft_if *sides = weft_if_begin(g, is_usable);
    weft_value *l = weft_cholesky(g, a);
    weft_if_else(sides);
    weft_if_end(sides);
    ASSERT_ELEMENTS(test_evaluate(g, weft_if_result(sides, l, a),
                                  FEEDS({is_usable, test_zeros(WEFT_BOOL, WEFT_SCALAR_SHAPE)})),
                    0, -1);
    weft_graph_free(g);
}

TEST(mixed_precision_inverts_in_f32) {
    weft_graph *g = weft_graph_new();
    ASSERT_OK(weft_mixed_precision(g, WEFT_BF16));
    weft_value *a = weft_constant(g, TENSOR_OF(WEFT_F32, WEFT_SHAPE(2, 2), 3, 0, 0, 1));
    ASSERT_ELEMENTS(test_evaluate(g, weft_inverse(g, weft_matmul(g, a, a)), NULL), 1e-7, 1.0 / 9, 0,
                    0, 1);
    weft_graph_free(g);
}

TEST(a_matrix_of_no_rows_has_the_determinant_1) {
    weft_graph *g = weft_graph_new();
    weft_value *a = weft_constant(g, test_zeros(WEFT_F32, WEFT_SHAPE(2, 0, 0)));
    weft_value *sign, *logarithm = weft_log_determinant(g, a, &sign);
    const weft_tensor *got = test_evaluate_all(
        g, WEFT_INFER, WEFT_VALUES(weft_determinant(g, a), logarithm, sign, weft_inverse(g, a)),
        NULL);
    ASSERT_ELEMENTS(got[0], 0, 1);
    ASSERT_ELEMENTS(got[1], 0, 0);
    ASSERT_ELEMENTS(got[2], 0, 1);
    weft_graph_free(g);
}

TEST(the_other_triangle_is_not_read) {
    weft_graph *g = weft_graph_new();
    weft_value *a = weft_input(g, "a", WEFT_F64, WEFT_SHAPE(2, 2)), *da;
    weft_value *b = weft_constant(g, TENSOR_OF(WEFT_F64, WEFT_SHAPE(2), 2, 5));
    weft_value *x = weft_solve_triangular(g, a, b, WEFT_LOWER_TRIANGLE);
    ASSERT_OK(weft_gradients(g, weft_sum(g, x, NULL), WEFT_VALUES(a), &da));
    const weft_tensor *got =
        test_evaluate_all(g, WEFT_TRAIN, WEFT_VALUES(x, da),
                          FEEDS({a, TENSOR_OF(WEFT_F64, WEFT_SHAPE(2, 2), 2, NAN, 1, 4)}));
    ASSERT_ELEMENTS(got[0], 0, 1, 1);
    ASSERT_ELEMENTS(got[1], 0, -0.375, 0, -0.25, -0.25);
    weft_graph_free(g);
}

static const struct {
    weft_dtype dtype;
    weft_shape a, b;
    weft_status status;
    const char *message;
} refusals[] = {
    {WEFT_F16, {2, {2, 2}}, {1, {2}}, WEFT_ERROR_DTYPE, "takes f32 or f64, not f16"},
    {WEFT_F32, {2, {2, 3}}, {1, {2}}, WEFT_ERROR_SHAPE, "needs square matrices"},
    {WEFT_F32, {1, {2}}, {1, {2}}, WEFT_ERROR_SHAPE, "needs square matrices"},
    {WEFT_F32, {2, {3, 3}}, {2, {1, 3}}, WEFT_ERROR_SHAPE, "cannot solve [3, 3] for [1, 3]"},
    {WEFT_F32, {3, {2, 3, 3}}, {3, {4, 3, 1}}, WEFT_ERROR_SHAPE, "cannot solve"},
};

REPEATED_TEST(wrong_operands_are_refused, sizeof refusals / sizeof *refusals) {
    weft_graph *g = weft_graph_new();
    weft_value *a = weft_input(g, "a", refusals[_i].dtype, refusals[_i].a);
    ck_assert_ptr_null(weft_solve(g, a, weft_input(g, "b", refusals[_i].dtype, refusals[_i].b)));
    ASSERT_FAILS(weft_graph_status(g), refusals[_i].status, refusals[_i].message);
    weft_graph_free(g);
}

#include "base/arithmetic.h"
#include "base/shape.h"
#include "support/fixtures.h"

static weft_value *gradient_of(weft_graph *g, weft_value *y, weft_value *x) {
    weft_value *dx;
    ASSERT_OK(weft_gradients(g, weft_sum(g, y, NULL), WEFT_VALUES(x), &dx));
    return dx;
}

static weft_tensor evaluate(weft_graph *g, weft_value *value) {
    return test_evaluate(g, value, NULL);
}

TEST(ties_share_the_gradient) {
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_constant(g, TENSOR_OF(WEFT_F32, WEFT_SHAPE(2, 3), 2, 2, 1, 0, NAN, 5));
    ASSERT_ELEMENTS(evaluate(g, gradient_of(g, weft_max(g, x, WEFT_AXES(1)), x)), 0, 0.5, 0.5, 0, 0,
                    1, 0);
    weft_graph_free(g);
}

/* A running f32 total of these would be off by several percent. */
TEST(long_sums_stay_accurate) {
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_expand(g, weft_scalar(g, WEFT_F32, 0.1), WEFT_SHAPE(1 << 21, 2));
    ASSERT_ELEMENTS(evaluate(g, weft_sum(g, x, NULL)), 5e-7, (double)0.1F * (1 << 22));
    ASSERT_ELEMENTS(evaluate(g, weft_sum(g, x, WEFT_AXES(0))), 5e-7, (double)0.1F * (1 << 21));
    weft_graph_free(g);
}

TEST(a_half_mean_outlasts_its_sum_and_count) {
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_constant(g, TENSOR_OF(WEFT_F16, WEFT_SHAPE(1 << 17), 3));
    weft_value *mean = weft_mean(g, x, NULL);
    ASSERT_ELEMENTS(evaluate(g, mean), 0, 3);
    ASSERT_ELEMENTS(evaluate(g, gradient_of(g, weft_mul_scalar(g, mean, 1024), x)), 0, 0x1p-7);
    weft_graph_free(g);
}

TEST(variance_far_from_zero) {
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_constant(g, TENSOR_OF(WEFT_F32, WEFT_SHAPE(3), 1e7, 1e7, 1e7 + 1));
    ASSERT_ELEMENTS(evaluate(g, weft_var(g, x, 1, NULL)), 1e-6, 1.0 / 3);
    weft_graph_free(g);
}

TEST(constant_data_has_no_deviation_and_no_gradient) {
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_constant(g, TENSOR_OF(WEFT_F32, WEFT_SHAPE(7), 1234.5678));
    weft_value *deviation = weft_std(g, x, 1, NULL);
    ASSERT_ELEMENTS(evaluate(g, deviation), 0, 0);
    ASSERT_ELEMENTS(evaluate(g, gradient_of(g, deviation, x)), 0, 0);
    weft_graph_free(g);
}

TEST(logsumexp_of_extremes) {
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_constant(
        g, TENSOR_OF(WEFT_F32, WEFT_SHAPE(3, 2), 1000, 1000, -INFINITY, -INFINITY, INFINITY, 0));
    ASSERT_ELEMENTS(evaluate(g, weft_logsumexp(g, x, WEFT_AXES(1))), 1e-7, 1000 + log(2), -INFINITY,
                    INFINITY);
    weft_graph_free(g);
}

TEST(no_elements_give_the_identity) {
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_constant(g, test_zeros(WEFT_F32, WEFT_SHAPE(0, 2)));
    ASSERT_ELEMENTS(evaluate(g, weft_prod(g, x, WEFT_AXES(0))), 0, 1);
    ASSERT_ELEMENTS(evaluate(g, weft_mean(g, x, NULL)), 0, NAN);
    ASSERT_ELEMENTS(evaluate(g, weft_max(g, x, NULL)), 0, -INFINITY);
    ASSERT_ELEMENTS(evaluate(g, weft_min(g, weft_cast(g, x, WEFT_I32), NULL)), 0, INT32_MAX);
    ASSERT_ELEMENTS(evaluate(g, weft_max(g, weft_cast(g, x, WEFT_BOOL), NULL)), 0, 0);
    weft_graph_free(g);
}

static bool ranks_above(double a, double b) {
    return a > b || (isnan(a) && !isnan(b));
}

/* Lines this long are sorted by digits on the CPU, and there are more of them than teams. Positions
 * in strict order must all differ, so they are a permutation. */
REPEATED_TEST(long_lines_are_sorted_whole, 2 * WF_LAST_DTYPE) {
    enum { OUTER = 12, LENGTH = 150, INNER = 3 };
    const weft_dtype dtype = (weft_dtype)(_i / 2 + 1);
    const weft_topk_options options = {sizeof options, 1, _i % 2};
    const double reach = dtype == WEFT_I64 ? 9e18 : dtype == WEFT_BOOL ? 2 : 120;
    const double low = dtype == WEFT_U8 || dtype == WEFT_BOOL ? 0 : -reach;
    const weft_tensor x = test_random(dtype, WEFT_SHAPE(OUTER, LENGTH, INNER), low, reach, 7);
    const double odd[] = {NAN, 0, -0.0, INFINITY, -INFINITY, -NAN, 0};
    for (size_t i = 0; wf_is_float(dtype) && i < WF_LENGTH(odd); i++)
        wf_store_double(x.data, dtype, (int64_t)i * INNER, odd[i]);
    weft_graph *g = weft_graph_new();
    weft_value *input = weft_input(g, "x", dtype, x.shape), *order;
    weft_topk(g, input, WEFT_ANY, &order, &options);
    const int64_t *positions = test_evaluate(g, order, FEEDS({input, x})).data;
    for (int64_t at = 0; at < wf_count(&x.shape); at++) {
        const int64_t place = at / INNER % LENGTH, start = at - place * INNER;
        if (place == 0)
            continue;
        const int64_t earlier = positions[at - INNER], later = positions[at];
        const double a = test_at(x, start + earlier * INNER), b = test_at(x, start + later * INNER);
        const bool is_tie = !ranks_above(a, b) && !ranks_above(b, a);
        if (is_tie ? earlier >= later : ranks_above(a, b) == (options.smallest != 0))
            ck_abort_msg("%g is before %g in %s", a, b, weft_dtype_name(dtype));
    }
    weft_graph_free(g);
}

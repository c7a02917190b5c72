/* Resampling an axis through a filter of any width:
 *
 *     y[i] = sum over j of w(|j - at[i]| * squeeze) x[clamp(j)], over the sum of those weights
 *
 * The tables of taps j and of weights are [taps, result]. They are computed in f64 from lengths
 * alone, so a plan folds them to constants. */
#include <weft/elementwise.h>
#include <weft/indexing.h>
#include <weft/reduce.h>

#include "ops/dynamic/dynamic.h"
#include "ops/indexing/support.h"

static weft_value *real(weft_graph *g, double number) {
    return weft_scalar(g, WEFT_F64, number);
}

/* The coefficients begin with that of d^3. */
static weft_value *cubic(weft_graph *g, weft_value *d, const double coefficients[4]) {
    weft_value *sum = real(g, coefficients[0]);
    for (int i = 1; i < 4; i++)
        sum = weft_add_scalar(g, weft_mul(g, sum, d), coefficients[i]);
    return sum;
}

/* w(d): a triangle that reaches to a distance of 1, or Keys's cubic, which reaches to 2. */
static weft_value *weight_at(weft_graph *g, const wf_filter *filter, weft_value *d) {
    if (filter->mode == WEFT_RESIZE_LINEAR)
        return weft_relu(g, weft_sub(g, real(g, 1), d));
    const double a = filter->cubic_coefficient;
    weft_value *near = cubic(g, d, (double[]){a + 2, -a - 3, 0, 1});
    weft_value *far = cubic(g, d, (double[]){a, -5 * a, 8 * a, -4 * a});
    return weft_where(g, weft_less_equal(g, d, real(g, 1)), near,
                      weft_where(g, weft_less(g, d, real(g, 2)), far, real(g, 0)));
}

weft_value *wf_clamp_to_axis(weft_graph *g, weft_value *at, weft_value *x, int64_t axis) {
    weft_value *length = weft_cast(g, weft_select(g, wf_dimensions(g, x), 0, axis), WEFT_F64);
    return weft_minimum(g, weft_relu(g, at), weft_add_scalar(g, length, -1));
}

weft_value *wf_resample(weft_graph *g, weft_value *x, int64_t axis, weft_value *at,
                        const wf_filter *filter) {
    weft_value *squeeze = filter->squeeze ? filter->squeeze : real(g, 1);
    weft_value *reach = real(g, filter->mode == WEFT_RESIZE_LINEAR ? 1 : 2);
    reach = weft_ceil(g, weft_div(g, reach, squeeze));
    weft_value *offsets = wf_range(g, weft_neg(g, reach), reach, real(g, 1));
    weft_value *taps = weft_add(g, weft_unsqueeze(g, offsets, 1), weft_ceil(g, at));
    weft_value *inside = wf_clamp_to_axis(g, taps, x, axis);
    weft_value *distances = weft_abs(g, weft_mul(g, weft_sub(g, taps, at), squeeze));
    weft_value *weights = weight_at(g, filter, distances);
    if (filter->excludes_outside)
        weights = weft_where(g, weft_equal(g, taps, inside), weights, real(g, 0));
    weights = weft_div(g, weights, weft_sum(g, weights, WEFT_AXES(0)));
    for (int64_t later = axis + 1; later < wf_rank_of(x); later++)
        weights = weft_unsqueeze(g, weights, -1);
    weft_value *selected = weft_index_select(g, x, axis, weft_cast(g, inside, WEFT_I64));
    return weft_sum(g, weft_mul(g, selected, weft_cast(g, weights, weft_value_dtype(x))),
                    WEFT_AXES(axis));
}

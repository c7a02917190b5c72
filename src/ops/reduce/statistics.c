/* Reductions that are composed of others. Half types are widened first, and rounded once. */
#include "ops/reduce/statistics.h"

#include <math.h>

#include <weft/autodiff.h>
#include <weft/elementwise.h>

#include "ops/reduce/support.h"
#include "ops/widened.h"

static weft_reduce_options with_axes_kept(const weft_reduce_options *given) {
    weft_reduce_options options = WEFT_REDUCE_DEFAULTS;
    if (given)
        options = *given;
    options.keep_dims = 1;
    return options;
}

/* ---- Sums of powers ---- */

weft_value *wf_unit_for_largest(weft_graph *graph, weft_value *largest, double p) {
    const weft_dtype dtype = weft_value_dtype(largest);
    largest = weft_stop_gradient(graph, largest);
    /* Zeros need no scaling, and a tiny unit would scale their gradients. */
    largest =
        weft_where(graph, weft_logical_not(graph, largest), weft_scalar(graph, dtype, 1), largest);
    largest = weft_clamp(graph, largest, wf_least_normal(dtype), wf_largest_finite(dtype));
    /* The largest power is brought within the middle half of the type's exponents. */
    const double limit = pow(wf_largest_finite(dtype), 0.5 / fmax(p, 1));
    return weft_div(graph, largest, weft_clamp(graph, largest, 1 / limit, limit));
}

weft_value *wf_unit_for_powers(weft_graph *graph, weft_value *x, double p,
                               const weft_reduce_options *axes) {
    const weft_reduce_options kept = with_axes_kept(axes);
    return wf_unit_for_largest(graph, weft_max(graph, weft_abs(graph, x), &kept), p);
}

weft_value *wf_powers(weft_graph *graph, weft_value *x, double p) {
    /* Through abs, a square would lose its second derivative at 0. */
    return p == 2 ? weft_square(graph, x) : weft_pow_scalar(graph, weft_abs(graph, x), p);
}

weft_value *wf_root_of_powers(weft_graph *graph, weft_value *sums, double exponent) {
    if (exponent == 1)
        return sums;
    weft_value *zero = wf_zero_for(graph, sums), *is_zero = weft_equal(graph, sums, zero);
    sums = weft_where(graph, is_zero, weft_scalar(graph, weft_value_dtype(sums), 1), sums);
    weft_value *root =
        exponent == 0.5 ? weft_sqrt(graph, sums) : weft_pow_scalar(graph, sums, exponent);
    return weft_where(graph, is_zero, zero, root);
}

static weft_value *sum_of_powers(weft_graph *graph, weft_value *x, weft_value *unit, double p,
                                 const weft_reduce_options *axes) {
    return weft_sum(graph, wf_powers(graph, weft_div(graph, x, unit), p), axes);
}

static weft_value *times_unit(weft_graph *graph, weft_value *y, weft_value *unit) {
    return weft_mul(graph, y, weft_reshape_like(graph, unit, y));
}

weft_value *wf_lp_norm(weft_graph *graph, weft_value *x, double p,
                       const weft_reduce_options *axes) {
    weft_value *unit = wf_unit_for_powers(graph, x, p, axes);
    weft_value *sums = sum_of_powers(graph, x, unit, p, axes);
    return times_unit(graph, wf_root_of_powers(graph, sums, 1 / p), unit);
}

/* If the mean fits, so does each square over the count. Smaller data is not scaled, since that
 * could make its squares underflow. */
weft_value *wf_mean_square(weft_graph *graph, weft_value *x) {
    const weft_dtype dtype = weft_value_dtype(x);
    weft_value *largest = weft_max(graph, weft_abs(graph, x), NULL);
    weft_value *overflows = weft_isinf(graph, weft_square(graph, largest));
    weft_value *unit =
        weft_where(graph, overflows, weft_sqrt(graph, weft_count(graph, x, dtype, NULL)),
                   weft_scalar(graph, dtype, 1));
    weft_value *mean = weft_mean(graph, weft_square(graph, weft_div(graph, x, unit)), NULL);
    return weft_mul(graph, mean, weft_square(graph, unit));
}

/* ---- Statistics ---- */

/* x in its compute type, and the options with every field set. */
static weft_value *widen(weft_graph *graph, weft_value *x, const char *name,
                         const weft_reduce_options *given, weft_reduce_options *axes) {
    wf_reduce_attributes attributes;
    if (!wf_accept_reduction(graph, x, name, given, &attributes))
        return NULL;
    if (!wf_is_float(wf_dtype_of(x)))
        return wf_graph_fail(graph, WEFT_ERROR_DTYPE, "%s: needs floats, not %s", name,
                             weft_dtype_name(wf_dtype_of(x)));
    *axes = wf_reduce_options_for(&attributes.axes, attributes.keep_dims);
    return wf_widened(graph, x);
}

weft_value *wf_half_deviations(weft_graph *graph, weft_value *x, const weft_reduce_options *axes) {
    const weft_reduce_options kept = with_axes_kept(axes);
    x = weft_mul_scalar(graph, x, 0.5);
    /* The second centring removes the first mean's rounding error, which matters when the mean is
     * far above the spread. It also makes the first a constant to differentiation. */
    x = weft_sub(graph, x, weft_stop_gradient(graph, weft_mean(graph, x, &kept)));
    return weft_sub(graph, x, weft_mean(graph, x, &kept));
}

static weft_value *spread(weft_graph *graph, weft_value *x, bool takes_root, double correction,
                          const weft_reduce_options *options) {
    const char *name = takes_root ? "std" : "var";
    weft_reduce_options axes;
    weft_value *wide = widen(graph, x, name, options, &axes);
    if (!wide)
        return NULL;
    if (!isfinite(correction))
        return wf_graph_fail(graph, WEFT_ERROR_ARGUMENT, "%s: the correction must be finite", name);
    weft_value *count = weft_count(graph, wide, wf_dtype_of(wide), &axes);
    weft_value *freedom = weft_relu(graph, weft_add_scalar(graph, count, -correction));
    weft_value *halves = wf_half_deviations(graph, wide, &axes);
    weft_value *unit = wf_unit_for_powers(graph, halves, 2, &axes);
    /* A variance that fits needs a unit of at most sqrt(count). Its gradient holds the unit's
     * square, so a larger or a tiny one could take that out of range. */
    if (!takes_root)
        unit = weft_minimum(graph, weft_clamp(graph, unit, 1, INFINITY), weft_sqrt(graph, count));
    weft_value *y = weft_div(graph, sum_of_powers(graph, halves, unit, 2, &axes), freedom);
    unit = weft_mul_scalar(graph, unit, 2);
    y = takes_root ? times_unit(graph, wf_root_of_powers(graph, y, 0.5), unit)
                   : times_unit(graph, y, weft_square(graph, unit));
    return weft_cast(graph, y, wf_dtype_of(x));
}

weft_value *weft_var(weft_graph *graph, weft_value *x, double correction,
                     const weft_reduce_options *options) {
    return spread(graph, x, false, correction, options);
}

weft_value *weft_std(weft_graph *graph, weft_value *x, double correction,
                     const weft_reduce_options *options) {
    return spread(graph, x, true, correction, options);
}

/* Where one element m outweighs the others, the logarithm of the plain sum would lose them, and so
 * would its second derivative. Such a line takes m + log1p(sum(exp(others)) * exp(-m)). The value
 * of m is 0, and it is there for its derivatives. */
weft_value *wf_log_sum_of_shifted(weft_graph *graph, weft_value *shifted,
                                  const weft_reduce_options *axes) {
    weft_value *zero = wf_zero_for(graph, shifted), *is_largest = weft_equal(graph, shifted, zero);
    weft_value *terms = weft_exp(graph, shifted), *total = weft_sum(graph, terms, axes);
    weft_value *m = weft_sum(graph, weft_where(graph, is_largest, shifted, zero), axes);
    weft_value *others = weft_sum(graph, weft_where(graph, is_largest, zero, terms), axes);
    others = weft_mul(graph, others, weft_exp(graph, weft_neg(graph, m)));
    weft_value *one_outweighs =
        weft_less(graph, total, weft_scalar(graph, weft_value_dtype(shifted), 2));
    return weft_where(graph, one_outweighs, weft_add(graph, m, weft_log1p(graph, others)),
                      weft_log(graph, total));
}

weft_value *weft_logsumexp(weft_graph *graph, weft_value *x, const weft_reduce_options *options) {
    weft_reduce_options axes;
    weft_value *wide = widen(graph, x, "logsumexp", options, &axes);
    if (!wide)
        return NULL;
    const weft_reduce_options kept = with_axes_kept(&axes);
    weft_value *top = weft_stop_gradient(graph, weft_max(graph, wide, &kept));
    /* An infinite maximum is the result by itself. Zeros stand in for its line, so that no
     * derivative meets infinity minus infinity. */
    weft_value *shifted = weft_where(graph, weft_isinf(graph, top), wf_zero_for(graph, top),
                                     weft_sub(graph, wide, top));
    weft_value *y = wf_log_sum_of_shifted(graph, shifted, &axes);
    y = weft_add(graph, y, weft_reshape_like(graph, top, y));
    return weft_cast(graph, y, wf_dtype_of(x));
}

/* Reductions that are composed of others. Half types are widened first, and rounded once. */
#include "ops/reduce_statistics.h"

#include <math.h>

#include <weft/autodiff.h>
#include <weft/elementwise.h>

#include "ops/reduce_support.h"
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

/* The largest elements each add exactly 1, and are counted apart so that the other terms are not
 * lost beside them. */
weft_value *wf_log_sum_of_shifted(weft_graph *graph, weft_value *shifted,
                                  const weft_reduce_options *axes) {
    weft_value *ones =
        weft_cast(graph, weft_logical_not(graph, shifted), weft_value_dtype(shifted));
    weft_value *ties = weft_add_scalar(graph, weft_sum(graph, ones, axes), -1);
    weft_value *others = weft_sum(graph, weft_sub(graph, weft_exp(graph, shifted), ones), axes);
    return weft_log1p(graph, weft_add(graph, others, ties));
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

/* Reductions that are composed of others. Half types are widened first, and rounded once. */
#include <math.h>

#include <weft/autodiff.h>
#include <weft/elementwise.h>

#include "ops/reduce_support.h"
#include "ops/widened.h"

/* x in its compute type, and the same reduction with its axes kept. */
static weft_value *widen(weft_graph *graph, weft_value *x, const char *name,
                         const weft_reduce_options *options, weft_reduce_options *kept) {
    wf_reduce_attributes attributes;
    if (!wf_accept_reduction(graph, x, name, options, &attributes))
        return NULL;
    if (!wf_is_float(wf_dtype_of(x)))
        return wf_graph_fail(graph, WEFT_ERROR_DTYPE, "%s: needs floats, not %s", name,
                             weft_dtype_name(wf_dtype_of(x)));
    *kept = wf_reduce_options_for(&attributes.axes, true);
    return wf_widened(graph, x);
}

static weft_value *wide_variance(weft_graph *graph, weft_value *x, const char *name,
                                 double correction, const weft_reduce_options *options) {
    weft_reduce_options kept;
    x = widen(graph, x, name, options, &kept);
    if (!x)
        return NULL;
    if (!isfinite(correction))
        return wf_graph_fail(graph, WEFT_ERROR_ARGUMENT, "%s: the correction must be finite", name);
    /* The second centring removes the first mean's rounding error, which matters when the mean is
     * far above the spread. It also makes the first a constant to differentiation. */
    x = weft_sub(graph, x, weft_stop_gradient(graph, weft_mean(graph, x, &kept)));
    x = weft_sub(graph, x, weft_mean(graph, x, &kept));
    weft_value *count = weft_count(graph, x, weft_value_dtype(x), options);
    weft_value *freedom = weft_relu(graph, weft_add_scalar(graph, count, -correction));
    return weft_div(graph, weft_sum(graph, weft_square(graph, x), options), freedom);
}

weft_value *weft_var(weft_graph *graph, weft_value *x, double correction,
                     const weft_reduce_options *options) {
    return weft_cast(graph, wide_variance(graph, x, "var", correction, options),
                     weft_value_dtype(x));
}

weft_value *weft_std(weft_graph *graph, weft_value *x, double correction,
                     const weft_reduce_options *options) {
    weft_value *variance = wide_variance(graph, x, "std", correction, options);
    /* Constant data gets a gradient of zero: the root's infinite slope stops at this choice. */
    weft_value *zero = wf_zero_for(graph, variance);
    variance = weft_where(graph, weft_equal(graph, variance, zero), zero, variance);
    return weft_cast(graph, weft_sqrt(graph, variance), weft_value_dtype(x));
}

weft_value *weft_logsumexp(weft_graph *graph, weft_value *x, const weft_reduce_options *options) {
    weft_reduce_options kept;
    weft_value *wide = widen(graph, x, "logsumexp", options, &kept);
    if (!wide)
        return NULL;
    weft_value *top = weft_stop_gradient(graph, weft_max(graph, wide, &kept));
    weft_value *shift = weft_where(graph, weft_isfinite(graph, top), top, wf_zero_for(graph, top));
    weft_value *sum = weft_sum(graph, weft_exp(graph, weft_sub(graph, wide, shift)), options);
    weft_value *y = weft_add(graph, weft_log(graph, sum), weft_reshape_like(graph, shift, sum));
    return weft_cast(graph, y, wf_dtype_of(x));
}

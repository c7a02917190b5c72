/* Softmax of [outer, length, inner], a line at a time if `inner` is 1, and otherwise LANES
 * neighbouring lines at a time. Each pass over a line is a loop of simd_line.h. */
#include "ops/softmax/cpu.h"

#include "ops/softmax/simd_line.h"

/* y = (x - max(x)) - log(sum(exp(x - max(x)))) */
WF_ALWAYS_INLINE void log_softmax_line(line along, weft_dtype dtype, const void *x, void *y) {
    const vec largest = line_max(along, dtype, x);
    const vec log_sum = vec_log1p(line_sum_of_exp_less_one(along, dtype, x, largest));
    FOR_EACH_VECTOR(along, {
        const vec shifted = vec_load_as(dtype, x, at, count) - largest;
        vec_store_as(dtype, y, at, shifted - log_sum, count);
    });
}

/* y = exp(x - max(x)) / sum(exp(x - max(x)))
 *
 * f32 and f64 keep the exponentials in the output between the passes. Half precision would round
 * them twice that way, so it computes them again. */
WF_ALWAYS_INLINE void softmax_line(line along, weft_dtype dtype, const void *x, void *y) {
    const vec largest = line_max(along, dtype, x);
    line_sum sum = {0};
    FOR_EACH_VECTOR(along, {
        const vec power = vec_exp_bounded(vec_load_as(dtype, x, at, count) - largest);
        if (wf_holds_scalars(dtype))
            vec_store_as(dtype, y, at, power, count);
        add_term(&sum, power, count);
    });
    const vec scale = 1 / line_total(along, &sum);
    FOR_EACH_VECTOR(along, {
        const vec power = wf_holds_scalars(dtype)
                              ? vec_load_as(dtype, y, at, count)
                              : vec_exp_bounded(vec_load_as(dtype, x, at, count) - largest);
        vec_store_as(dtype, y, at, power * scale, count);
    });
}

WF_ALWAYS_INLINE vec probability_of(bool logarithmic, vec y) {
    return logarithmic ? vec_exp_bounded(y) : y;
}

/* dx = p * (dy - sum(dy * p)), or of the logarithm, dy - p * sum(dy). A line that nothing depends
 * on has a total of 0, and may hold NaN. */
WF_ALWAYS_INLINE vec gradient_of(bool logarithmic, vec p, vec dy, vec total) {
    return logarithmic ? vec_select(total == 0, dy, vec_fma(p, -total, dy))
                       : masked_product(p, dy - total);
}

/* The sum of the line's gradients, which would be 0 without rounding: see WF_SOFTMAX_DOMINANT.
 * Lanes that are not `wanted` get 0. */
WF_ALWAYS_INLINE vec rounding_error(bool logarithmic, line along, weft_dtype dtype, const void *y,
                                    const void *dy, vec total, ivec wanted) {
    line_sum sum = {0};
    FOR_EACH_VECTOR(along, {
        const vec p = probability_of(logarithmic, vec_load_as(dtype, y, at, count));
        add_term(&sum, gradient_of(logarithmic, p, vec_load_as(dtype, dy, at, count), total),
                 count);
    });
    return vec_select(wanted, line_total(along, &sum), (vec){0});
}

/* dx for one line: a pass for the sum in gradient_of(), one for the rounding error if a probability
 * dominates, and one that writes. */
WF_ALWAYS_INLINE void backward_line(bool logarithmic, line along, weft_dtype dtype, const void *y,
                                    const void *dy, void *dx) {
    line_sum sum = {0};
    vec peak = vec_splat(-INFINITY);
    FOR_EACH_VECTOR(along, {
        const vec own = vec_load_as(dtype, y, at, count), term = vec_load_as(dtype, dy, at, count);
        add_term(&sum, logarithmic ? term : masked_product(term, own), LANES);
        peak = vec_max(first_lanes_or(own, count, -INFINITY), peak);
    });
    const vec total = line_total(along, &sum), highest = vec_max_lanes(peak);
    const wf_scalar dominant = logarithmic ? logf(WF_SOFTMAX_DOMINANT) : WF_SOFTMAX_DOMINANT;
    vec error = {0};
    if (highest[0] > dominant)
        error = rounding_error(logarithmic, along, dtype, y, dy, total,
                               (along.is_row ? highest : peak) > dominant);
    FOR_EACH_VECTOR(along, {
        const vec p = probability_of(logarithmic, vec_load_as(dtype, y, at, count));
        const vec gradient = gradient_of(logarithmic, p, vec_load_as(dtype, dy, at, count), total);
        vec_store_as(dtype, dx, at,
                     highest[0] > dominant ? gradient - masked_product(p, error) : gradient, count);
    });
}

WF_ALWAYS_INLINE line line_of_item(const wf_softmax *softmax, int64_t item) {
    if (softmax->inner == 1)
        return row_at(item * softmax->length, softmax->length);
    const int64_t strips = wf_divide_up(softmax->inner, LANES), column = item % strips * LANES;
    return strip_at(item / strips * softmax->length * softmax->inner + column, softmax->length,
                    softmax->inner, (int)wf_min(LANES, softmax->inner - column));
}

WF_ALWAYS_INLINE void run_as(weft_dtype dtype, bool backward, wf_softmax softmax, int64_t begin,
                             int64_t end) {
    for (int64_t item = begin; item < end; item++) {
        const line along = line_of_item(&softmax, item);
        if (backward && softmax.logarithmic)
            backward_line(true, along, dtype, softmax.input, softmax.upstream, softmax.output);
        else if (backward)
            backward_line(false, along, dtype, softmax.input, softmax.upstream, softmax.output);
        else if (softmax.logarithmic)
            log_softmax_line(along, dtype, softmax.input, softmax.output);
        else
            softmax_line(along, dtype, softmax.input, softmax.output);
    }
}

static void forward(void *argument, int64_t begin, int64_t end, const wf_cpu *worker) {
    (void)worker;
    const wf_softmax *softmax = argument;
    if (wf_holds_scalars(softmax->dtype))
        run_as(WF_SCALAR_DTYPE, false, *softmax, begin, end);
    else
        run_as(softmax->dtype, false, *softmax, begin, end);
}

static void backward(void *argument, int64_t begin, int64_t end, const wf_cpu *worker) {
    (void)worker;
    const wf_softmax *softmax = argument;
    if (wf_holds_scalars(softmax->dtype))
        run_as(WF_SCALAR_DTYPE, true, *softmax, begin, end);
    else
        run_as(softmax->dtype, true, *softmax, begin, end);
}

const wf_softmax_kernels WF_FOR_THIS_ISA(wf_softmax_kernels) = {LANES, forward, backward};

#include "cpu/softmax.h"

#include "cpu/simd/softmax_line.h"

WF_ALWAYS_INLINE void log_softmax_line(line along, weft_dtype dtype, const void *x, void *y) {
    const vec largest = line_max(along, dtype, x);
    const vec log_sum = vec_log(line_sum_of_exp(along, dtype, x, largest));
    FOR_EACH_VECTOR(along, {
        const vec shifted = vec_load_as(dtype, x, at, count) - largest;
        vec_store_as(dtype, y, at, shifted - log_sum, count);
    });
}

/* f32 keeps the exponentials in the output. Half precision would round them twice that way, so it
 * computes them again. */
WF_ALWAYS_INLINE void softmax_line(line along, weft_dtype dtype, const void *x, void *y) {
    const vec largest = line_max(along, dtype, x);
    line_sum sum = {0};
    FOR_EACH_VECTOR(along, {
        const vec power = vec_exp_bounded(vec_load_as(dtype, x, at, count) - largest);
        if (dtype == WEFT_F32)
            vec_store_as(dtype, y, at, power, count);
        add_term(&sum, power, count);
    });
    const vec scale = 1 / line_total(along, &sum);
    FOR_EACH_VECTOR(along, {
        const vec power = dtype == WEFT_F32
                              ? vec_load_as(dtype, y, at, count)
                              : vec_exp_bounded(vec_load_as(dtype, x, at, count) - largest);
        vec_store_as(dtype, y, at, power * scale, count);
    });
}

/* dx = y * (dy - sum(dy * y)) */
WF_ALWAYS_INLINE void softmax_backward_line(line along, weft_dtype dtype, const void *y,
                                            const void *dy, void *dx) {
    line_sum sum = {0};
    FOR_EACH_VECTOR(along, {
        const vec term = vec_load_as(dtype, dy, at, count) * vec_load_as(dtype, y, at, count);
        add_term(&sum, term, LANES);
    });
    const vec total = line_total(along, &sum);
    FOR_EACH_VECTOR(along, {
        const vec centred = vec_load_as(dtype, dy, at, count) - total;
        vec_store_as(dtype, dx, at, vec_load_as(dtype, y, at, count) * centred, count);
    });
}

/* dx = dy - exp(y) * sum(dy) */
WF_ALWAYS_INLINE void log_softmax_backward_line(line along, weft_dtype dtype, const void *y,
                                                const void *dy, void *dx) {
    line_sum sum = {0};
    FOR_EACH_VECTOR(along, add_term(&sum, vec_load_as(dtype, dy, at, count), LANES));
    const vec total = line_total(along, &sum);
    FOR_EACH_VECTOR(along, {
        const vec probability = vec_exp_bounded(vec_load_as(dtype, y, at, count));
        vec_store_as(dtype, dx, at, vec_fma(probability, -total, vec_load_as(dtype, dy, at, count)),
                     count);
    });
}

WF_ALWAYS_INLINE line line_of_item(const wf_softmax *softmax, int64_t item) {
    if (softmax->inner == 1)
        return row_at(item * softmax->length, softmax->length);
    const int64_t strips = wf_divide_up(softmax->inner, LANES), column = item % strips * LANES;
    return strip_at(item / strips * softmax->length * softmax->inner + column, softmax->length,
                    softmax->inner, (int)wf_min(LANES, softmax->inner - column));
}

WF_ALWAYS_INLINE void forward_as(weft_dtype dtype, wf_softmax softmax, int64_t begin, int64_t end) {
    for (int64_t item = begin; item < end; item++) {
        const line along = line_of_item(&softmax, item);
        if (softmax.logarithmic)
            log_softmax_line(along, dtype, softmax.input, softmax.output);
        else
            softmax_line(along, dtype, softmax.input, softmax.output);
    }
}

WF_ALWAYS_INLINE void backward_as(weft_dtype dtype, wf_softmax softmax, int64_t begin,
                                  int64_t end) {
    for (int64_t item = begin; item < end; item++) {
        const line along = line_of_item(&softmax, item);
        if (softmax.logarithmic)
            log_softmax_backward_line(along, dtype, softmax.input, softmax.upstream,
                                      softmax.output);
        else
            softmax_backward_line(along, dtype, softmax.input, softmax.upstream, softmax.output);
    }
}

static void forward(void *argument, int64_t begin, int64_t end, const wf_cpu *worker) {
    (void)worker;
    const wf_softmax *softmax = argument;
    if (softmax->dtype == WEFT_F32)
        forward_as(WEFT_F32, *softmax, begin, end);
    else
        forward_as(softmax->dtype, *softmax, begin, end);
}

static void backward(void *argument, int64_t begin, int64_t end, const wf_cpu *worker) {
    (void)worker;
    const wf_softmax *softmax = argument;
    if (softmax->dtype == WEFT_F32)
        backward_as(WEFT_F32, *softmax, begin, end);
    else
        backward_as(softmax->dtype, *softmax, begin, end);
}

const wf_softmax_kernels WF_FOR_THIS_ISA(wf_softmax_kernels) = {LANES, forward, backward};

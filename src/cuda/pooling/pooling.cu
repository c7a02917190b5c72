/* Pooling: a thread for each element of the result, so that no two add to one place. */
#include "cuda/any_element.cuh"
#include "cuda/launch.cuh"
#include "cuda/window/pixel.cuh"
#include "ops/pooling/pooling.h"

using namespace wf;

/* y[pixel, channel] is the largest or the mean of x[pixel under a tap, channel] over the
 * window's taps. A maximum records its tap in `choices`, and WF_POOL_PICK takes the tap that is
 * recorded. */
template <typename Number> WF_RESIDENT_KERNEL(pool, BLOCK, 3, wf_pooling job, int64_t count) {
    const wf_window &window = job.window;
    WF_GRID_LOOP(index, count) {
        const wf_pixel at = wf_y_pixel(&window, index / window.channels);
        const int64_t channel = index % window.channels;
        const wf_span down = wf_taps_inside(&window.rows, at.row);
        const wf_span across = wf_taps_inside(&window.columns, at.column);
        int64_t chosen = job.kind == WF_POOL_PICK ? job.choices[index] : -1;
        Number result = job.kind == WF_POOL_MAX ? (Number)-INFINITY : 0;
        /* An average is also summed in shares, which serves where the plain sum overflows. */
        const Number taps =
            job.kind == WF_POOL_AVERAGE ? (Number)wf_pooling_divisor(&job, at.row, at.column) : 1;
        const Number share = 1 / taps;
        Number shares = 0;
        for (int64_t i = down.begin; i < down.end; i++) {
#pragma unroll 1
            for (int64_t j = across.begin; j < across.end; j++) {
                const int64_t tap = i * window.columns.kernel + j;
                const Number value = load_any<Number>(
                    job.x, job.dtype, pixel_under(window, at, i, j) * window.channels + channel);
                if (job.kind == WF_POOL_AVERAGE) {
                    result += value;
                    shares += value * share;
                } else if (job.kind == WF_POOL_PICK
                               ? tap == chosen
                               : chosen < 0 || value > result || value != value) {
                    result = value;
                    chosen = tap;
                }
            }
        }
        if (job.kind == WF_POOL_AVERAGE)
            result = isfinite(result) ? result / taps : shares;
        if (job.kind == WF_POOL_MAX && job.choices)
            job.choices[index] = (int32_t)chosen;
        store_any(job.y, job.dtype, index, result);
    }
}

/* The gradients of pool(). x[pixel, channel] is a sum over the windows that cover the pixel: of
 * y / taps for a mean, and for a maximum, of y where the window chose this pixel. */
template <typename Number> WF_RESIDENT_KERNEL(unpool, BLOCK, 3, wf_pooling job, int64_t count) {
    const int64_t channels = job.window.channels;
    WF_GRID_LOOP(index, count) {
        const int64_t channel = index % channels;
        Number sum = 0;
        const auto add_share = [&](wf_pixel from, int64_t pixel, int64_t tap) {
            const int64_t at = pixel * channels + channel;
            const Number value = load_any<Number>(job.y, job.dtype, at);
            if (job.kind == WF_POOL_SPREAD)
                sum += value / (Number)wf_pooling_divisor(&job, from.row, from.column);
            else if (job.choices[at] == tap)
                sum += value;
        };
        for_windows_over(job.window, wf_x_pixel(&job.window, index / channels), add_share);
        store_any(job.x, job.dtype, index, sum);
    }
}

template <wf_pooling_kind kind> static weft_status launch_pooling(weft_compute_context *context) {
    const wf_pooling job = wf_pooling_of(context, kind);
    const int64_t count = wf_count(&context->outputs[0]->shape);
    return with_real(job.dtype, [&](auto zero) {
        using Number = decltype(zero);
        return launch(context, wf_pooling_writes_x(kind) ? unpool<Number> : pool<Number>,
                      grid_for(context, count), job, count);
    });
}

extern "C" const wf_cuda_kernel wf_cuda_pooling_kernels[] = {
    {"max_pool", launch_pooling<WF_POOL_MAX>},
    {"max_pool_pick", launch_pooling<WF_POOL_PICK>},
    {"avg_pool", launch_pooling<WF_POOL_AVERAGE>},
    {"max_pool_route", launch_pooling<WF_POOL_ROUTE>},
    {"avg_pool_spread", launch_pooling<WF_POOL_SPREAD>},
    {}};

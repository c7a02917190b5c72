/* Pooling an element at a time, and the choice between that and the vector kernels. */
#include "ops/pooling/cpu.h"

#include <math.h>

#include "base/dtype.h"
#include "base/require.h"
#include "ops/pooling/simd.h"

enum { GRAIN_ELEMENTS = 1 << 15 };

/* ---- Plain kernels: for f64, and for picking, which only second derivatives do ---- */

/* One element of y: the maximum, the average or the chosen tap of its window. `index` is its place
 * in y. A NaN counts as the maximum. */
static double pool_element(const wf_pooling *job, wf_pixel at, int64_t channel, int64_t index) {
    const wf_window_axis *rows = &job->window.rows, *columns = &job->window.columns;
    const wf_span down = wf_taps_inside(rows, at.row), across = wf_taps_inside(columns, at.column);
    double result = job->kind == WF_POOL_MAX ? -INFINITY : 0;
    int64_t chosen = -1;
    for (int64_t i = down.begin; i < down.end; i++) {
        for (int64_t j = across.begin; j < across.end; j++) {
            const int64_t line = at.image * rows->input + wf_window_position(rows, at.row, i);
            const int64_t pixel = line * columns->input + wf_window_position(columns, at.column, j);
            const int64_t tap = i * columns->kernel + j;
            const double value =
                wf_load_double(job->x, job->dtype, pixel * job->window.channels + channel);
            if (job->kind == WF_POOL_AVERAGE) {
                result += value;
            } else if (job->kind == WF_POOL_PICK ? tap == job->choices[index]
                                                 : chosen < 0 || value > result || isnan(value)) {
                result = value;
                chosen = tap;
            }
        }
    }
    if (job->kind == WF_POOL_MAX && job->choices)
        job->choices[index] = (int32_t)chosen;
    return job->kind == WF_POOL_AVERAGE
               ? result / (double)wf_pooling_divisor(job, at.row, at.column)
               : result;
}

/* One element of x: the sum of its shares of the windows that cover it. */
static double unpool_element(const wf_pooling *job, wf_pixel at, int64_t channel) {
    const wf_window_axis *rows = &job->window.rows, *columns = &job->window.columns;
    const wf_span down = wf_outputs_over(rows, at.row);
    const wf_span across = wf_outputs_over(columns, at.column);
    double sum = 0;
    for (int64_t row = down.begin; row < down.end; row++) {
        for (int64_t column = across.begin; column < across.end; column++) {
            const int64_t i = wf_tap_on(rows, row, at.row);
            const int64_t j = wf_tap_on(columns, column, at.column);
            const int64_t pixel = (at.image * rows->output + row) * columns->output + column;
            const int64_t index = pixel * job->window.channels + channel;
            if (i < 0 || j < 0)
                continue;
            if (job->kind == WF_POOL_SPREAD)
                sum += wf_load_double(job->y, job->dtype, index) /
                       (double)wf_pooling_divisor(job, row, column);
            else if (job->choices[index] == i * columns->kernel + j)
                sum += wf_load_double(job->y, job->dtype, index);
        }
    }
    return sum;
}

static void plain(void *argument, int64_t begin, int64_t end, const wf_cpu *worker) {
    (void)worker;
    const wf_pooling *job = argument;
    const wf_window *window = &job->window;
    const bool writes_x = wf_pooling_writes_x(job->kind);
    for (int64_t pixel = begin; pixel < end; pixel++) {
        const wf_pixel at = writes_x ? wf_x_pixel(window, pixel) : wf_y_pixel(window, pixel);
        for (int64_t channel = 0; channel < window->channels; channel++) {
            const int64_t index = pixel * window->channels + channel;
            wf_store_double(writes_x ? job->x : job->y, job->dtype, index,
                            writes_x ? unpool_element(job, at, channel)
                                     : pool_element(job, at, channel, index));
        }
    }
}

/* ---- Dispatch ---- */

/* Whether each position along the axis is in exactly one window. */
static bool tiles_exactly(const wf_window_axis *axis) {
    return axis->before == 0 && axis->dilation == 1 && axis->input == axis->output * axis->kernel &&
           (axis->stride == axis->kernel || axis->output == 1);
}

void wf_cpu_pooling(const wf_cpu *cpu, const wf_pooling *job) {
    const wf_pooling_kernels *kernels = WF_KERNELS(cpu, wf_pooling_simd);
    const wf_window_axis *rows = &job->window.rows, *columns = &job->window.columns;
    const bool writes_x = wf_pooling_writes_x(job->kind);
    WF_REQUIRE(job->choices || (job->kind != WF_POOL_PICK && job->kind != WF_POOL_ROUTE));
    wf_task *kernel = writes_x ? kernels->unpool : kernels->pool;
    if (job->dtype == WEFT_F64 || job->kind == WF_POOL_PICK)
        kernel = plain;
    else if (writes_x && tiles_exactly(rows) && tiles_exactly(columns))
        kernel = kernels->unpool_tiles;
    const bool over_x = writes_x && kernel != kernels->unpool_tiles;
    const int64_t pixels = over_x ? rows->input * columns->input : rows->output * columns->output;
    const int64_t per_pixel = job->window.channels * (over_x ? 2 : rows->kernel * columns->kernel);
    wf_parallel_for(cpu, job->window.batch * pixels, wf_divide_up(GRAIN_ELEMENTS, per_pixel),
                    kernel, (void *)job);
}

/* The choice of a vector kernel, and picking, which only second derivatives do. */
#include "ops/pooling/cpu.h"

#include "base/dtype.h"
#include "base/require.h"
#include "ops/pooling/simd.h"

enum { GRAIN_ELEMENTS = 1 << 15 };

/* The element of x at one tap of a window, or 0 if that tap is not on the image. */
static double tap_of_window(const wf_pooling *job, wf_pixel at, int64_t channel, int64_t tap) {
    const wf_window_axis *rows = &job->window.rows, *columns = &job->window.columns;
    const wf_span down = wf_taps_inside(rows, at.row), across = wf_taps_inside(columns, at.column);
    const int64_t i = tap / columns->kernel, j = tap % columns->kernel;
    if (i < down.begin || i >= down.end || j < across.begin || j >= across.end)
        return 0;
    const int64_t line = at.image * rows->input + wf_window_position(rows, at.row, i);
    const int64_t pixel = line * columns->input + wf_window_position(columns, at.column, j);
    return wf_load_double(job->x, job->dtype, pixel * job->window.channels + channel);
}

/* y = x at the chosen taps, for y's pixels [begin, end). */
static void pick(void *argument, int64_t begin, int64_t end, const wf_cpu *worker) {
    (void)worker;
    const wf_pooling *job = argument;
    for (int64_t pixel = begin; pixel < end; pixel++) {
        const wf_pixel at = wf_y_pixel(&job->window, pixel);
        for (int64_t channel = 0; channel < job->window.channels; channel++) {
            const int64_t index = pixel * job->window.channels + channel;
            wf_store_double(job->y, job->dtype, index,
                            tap_of_window(job, at, channel, job->choices[index]));
        }
    }
}

/* Whether each position along the axis is in exactly one window. */
static bool tiles_exactly(const wf_window_axis *axis) {
    return axis->before == 0 && axis->dilation == 1 && axis->input == axis->output * axis->kernel &&
           (axis->stride == axis->kernel || axis->output == 1);
}

void wf_cpu_pooling(const wf_cpu *cpu, const wf_pooling *job) {
    const wf_pooling_kernels *kernels = WF_TYPED_KERNELS(cpu, job->dtype, wf_pooling_simd);
    const wf_window_axis *rows = &job->window.rows, *columns = &job->window.columns;
    const bool writes_x = wf_pooling_writes_x(job->kind);
    WF_REQUIRE(job->choices || (job->kind != WF_POOL_PICK && job->kind != WF_POOL_ROUTE));
    wf_task *kernel = writes_x ? kernels->unpool : kernels->pool;
    if (job->kind == WF_POOL_PICK)
        kernel = pick;
    else if (writes_x && tiles_exactly(rows) && tiles_exactly(columns))
        kernel = kernels->unpool_tiles;
    const bool over_x = writes_x && kernel != kernels->unpool_tiles;
    const int64_t pixels = over_x ? rows->input * columns->input : rows->output * columns->output;
    const int64_t per_pixel = job->window.channels * (over_x ? 2 : rows->kernel * columns->kernel);
    wf_parallel_for(cpu, job->window.batch * pixels, wf_divide_up(GRAIN_ELEMENTS, per_pixel),
                    kernel, (void *)job);
}

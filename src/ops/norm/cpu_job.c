/* Chooses a norm's strategy, lays out its workspace, and shares out its sets. */
#include "ops/norm/cpu_job.h"

#include <string.h>

/* An output this large would only push the inputs out of the cache. */
enum { STREAM_BYTES = 8 << 20 };

typedef enum strategy { ROWS, PLANES, COLUMNS } strategy;

/* Runs shorter than a cache line would waste most of each vector as planes, so where there are many
 * of them they go as columns. */
static strategy strategy_for(const wf_norm *norm) {
    const wf_norm_layout *layout = &norm->layout;
    if (layout->inner == 1)
        return layout->outer == 1 && layout->groups == 1 && !norm->rectified ? ROWS : COLUMNS;
    return layout->inner < WF_NORM_LINE && layout->outer >= 8 ? COLUMNS : PLANES;
}

/* How many rows add to one partial sum of dscale and dbias. They are few enough that the sums
 * stay accurate, and that a large input occupies many threads. */
static int64_t rows_per_part(const wf_norm_layout *layout) {
    const int64_t worth_a_thread = wf_divide_up(WF_NORM_GRAIN, wf_norm_group_size(layout));
    const int64_t rows = wf_max(worth_a_thread, wf_norm_sets(layout) / 32);
    return wf_min(wf_round_up(rows, 8), 128);
}

static int64_t part_count(const wf_norm *norm) {
    if (strategy_for(norm) != ROWS)
        return norm->layout.samples;
    return wf_divide_up(wf_norm_sets(&norm->layout), rows_per_part(&norm->layout));
}

static int64_t element_count(const wf_norm_layout *layout) {
    return wf_norm_index(layout, layout->samples, 0, 0);
}

/* The workspace holds the scale and the bias, the partials, and what the strategy needs. */
size_t WF_FOR_THIS_TYPE(wf_norm_job_bytes)(const wf_norm *norm, bool backward) {
    const int64_t pitch = wf_round_up(norm->layout.channels, WF_NORM_LINE);
    const int64_t scalars = 2 * pitch * (1 + (backward ? part_count(norm) : 0));
    return (size_t)scalars * sizeof(wf_scalar) +
           (strategy_for(norm) == COLUMNS ? wf_norm_columns_spare_bytes(&norm->layout) : 0);
}

/* The scale or the bias as wf_scalar. It is converted into `room` if need be, and an absent one is
 * filled with `otherwise`. */
static const wf_scalar *as_scalars(const wf_cpu *cpu, wf_norm_array given, wf_scalar otherwise,
                                   wf_scalar *room, int64_t count) {
    if (given.data && wf_holds_scalars(given.dtype))
        return given.data;
    if (given.data) {
        WF_NORM_KERNELS(cpu, wf_norm_column_kernels)->widen(room, given, count);
        return room;
    }
    for (int64_t line = 0; line < count; line += WF_NORM_LINE)
        for (int i = 0; i < WF_NORM_LINE; i++)
            room[line + i] = otherwise;
    return room;
}

static bool should_stream(const wf_norm *norm, const void *output) {
    /* Short runs that do not fill lines are mostly ragged ends, which cannot be streamed. */
    const int64_t run = norm->layout.inner > 1 ? norm->layout.inner : norm->layout.channels;
    const int64_t run_bytes = run * wf_dtype_bytes(norm->dtype);
    if (strategy_for(norm) != COLUMNS && run_bytes % 64 && run_bytes < 1024)
        return false;
    const bool just_read =
        output == norm->x || output == norm->dy || output == norm->addend || output == norm->sum;
    return !just_read && element_count(&norm->layout) * wf_dtype_bytes(norm->dtype) >= STREAM_BYTES;
}

static void prepare(wf_norm_job *job, const wf_cpu *cpu, const wf_norm *norm, bool backward) {
    const int64_t channels = norm->layout.channels, pitch = wf_round_up(channels, WF_NORM_LINE);
    wf_scalar *room = norm->workspace;
    job->norm = *norm;
    job->sets = wf_norm_sets(&norm->layout);
    job->set_size = wf_norm_set_size(&norm->layout);
    job->share = 1 / (wf_scalar)job->set_size;
    job->group_size = wf_norm_group_size(&norm->layout);
    job->scale = as_scalars(cpu, norm->scale, 1, room, channels);
    job->bias = as_scalars(cpu, norm->bias, 0, room + pitch, channels);
    job->stream = should_stream(norm, backward ? norm->dx : norm->y);
    job->partials = norm->dscale.data || norm->dbias.data ? room + 2 * pitch : NULL;
    job->parts = backward ? part_count(norm) : 0;
    job->pitch = pitch;
    job->spare = room + 2 * pitch * (1 + job->parts);
}

static void backward_planes(void *argument, int64_t begin, int64_t end, const wf_cpu *worker) {
    WF_NORM_KERNELS(worker, wf_norm_plane_kernels)->backward(argument, begin, end, NULL);
}

/* The backward pass of rows, for parts [begin, end). */
static void backward_parts(void *argument, int64_t begin, int64_t end, const wf_cpu *worker) {
    const wf_norm_job *job = argument;
    const int64_t rows = rows_per_part(&job->norm.layout);
    for (int64_t part = begin; part < end; part++) {
        wf_scalar *partial = job->partials ? job->partials + 2 * part * job->pitch : NULL;
        if (partial)
            memset(partial, 0, 2 * (size_t)job->pitch * sizeof *partial);
        WF_NORM_KERNELS(worker, wf_norm_row_kernels)
            ->backward(job, part * rows, wf_min((part + 1) * rows, job->sets), partial);
    }
}

static void add_partials(void *argument, int64_t begin, int64_t end, const wf_cpu *worker) {
    const wf_norm_job *job = argument;
    const int64_t last = wf_min(end * WF_NORM_LINE, job->norm.layout.channels);
    WF_NORM_KERNELS(worker, wf_norm_column_kernels)->add_partials(job, begin * WF_NORM_LINE, last);
}

void WF_FOR_THIS_TYPE(wf_norm_run)(const wf_cpu *cpu, const wf_norm *norm, bool backward) {
    wf_norm_job job;
    prepare(&job, cpu, norm, backward);
    const strategy chosen = strategy_for(norm);
    const int64_t grain = wf_divide_up(WF_NORM_GRAIN, job.set_size);
    if (chosen == PLANES)
        wf_parallel_for(cpu, job.sets, grain,
                        backward ? backward_planes
                                 : WF_NORM_KERNELS(cpu, wf_norm_plane_kernels)->forward,
                        &job);
    else if (chosen == COLUMNS)
        wf_norm_columns(cpu, &job);
    else if (backward)
        wf_parallel_for(cpu, job.parts, wf_divide_up(grain, rows_per_part(&norm->layout)),
                        backward_parts, &job);
    else
        wf_parallel_for(cpu, job.sets, grain, WF_NORM_KERNELS(cpu, wf_norm_row_kernels)->forward,
                        &job);
    if (job.partials && job.parts)
        wf_parallel_for(cpu, job.pitch / WF_NORM_LINE, WF_NORM_GRAIN / WF_NORM_LINE / job.parts,
                        add_partials, &job);
}

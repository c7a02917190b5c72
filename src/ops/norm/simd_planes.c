/* Norms whose channels come in runs of `inner` elements. A plane is one channel of one sample, and
 * simd_terms.h has the formulas.
 *
 * The layout must have a single sample or no outer axis, so that at each step along the outer axis
 * the planes' runs follow one another in memory. */
#include "base/require.h"
#include "ops/norm/simd_blocks.h"
#include "ops/norm/simd_terms.h"

/* Counts through the planes without dividing. */
typedef struct cursor {
    int64_t set, member, sample, channel;
} cursor;

WF_ALWAYS_INLINE cursor first_plane_of(const wf_norm_job *job, int64_t set) {
    const int64_t groups = job->norm.layout.groups;
    return (cursor){set, 0, set / groups, set % groups * job->group_size};
}

WF_ALWAYS_INLINE void advance(const wf_norm_job *job, cursor *at) {
    if (++at->member == job->group_size) {
        at->member = 0;
        at->set++;
    }
    if (++at->channel == job->norm.layout.channels) {
        at->channel = 0;
        at->sample++;
    }
}

WF_ALWAYS_INLINE run_view view_plane(bool rectified, bool fixed, const block *planes, int plane) {
    run_view run = {.rectified = rectified, .fixed = fixed};
#pragma GCC unroll 8
    for (int term = 0; term < WF_TERMS; term++)
        run.plane[term] = vec_splat(planes->terms[plane * WF_TERMS + term]);
    return run;
}

/* Writes y or dx for a block of planes, over the whole outer axis. */
WF_ALWAYS_INLINE void write_as(weft_dtype dtype, store_mode mode, bool backward,
                               const wf_norm_job *job, block planes) {
    const wf_norm_layout layout = job->norm.layout;
    const tensors t = tensors_of(job, backward);
    const bool rectified = job->norm.rectified, fixed = job->norm.fixed;
    const int64_t ahead = distance_to_next_block(job);
    const int64_t jump = wf_norm_index(&layout, 0, 1, 0);
    for (int64_t outer = 0; outer < layout.outer; outer++) {
        planes.origin = wf_norm_index(&layout, 0, outer, 0);
        for (int i = 0; i < planes.count; i++) {
            run_view run = view_plane(rectified, fixed, &planes, i);
            write_run(dtype, mode, PLANE, backward, &t, &run, start_of(&planes, i), planes.length,
                      ahead, jump);
        }
    }
}

WF_ALWAYS_INLINE void write_planes(bool backward, const wf_norm_job *job, const block *planes) {
    if (job->norm.layout.outer > 1 && !job->stream && !ALWAYS_CACHED)
        WITH_DTYPE(job->norm.dtype, write_as, SCATTERED, backward, job, *planes);
    else
        WITH_DTYPE_AND_STORE_MODE(job, write_as, backward, job, *planes);
}

OUT_OF_LINE void write_y(const wf_norm_job *job, const block *planes) {
    write_planes(false, job, planes);
}

OUT_OF_LINE void write_dx(const wf_norm_job *job, const block *planes) {
    write_planes(true, job, planes);
}

WF_ALWAYS_INLINE void fetch_and_add_gradients(pair *sums, weft_dtype dtype, const run_view *run,
                                              int64_t ahead, int64_t i, int count) {
    __builtin_prefetch(wf_element(run->dy, dtype, ahead + i), 0, 2);
    add_gradients(sums, dtype, PLANE, run, i, count);
}

/* sums[i] = the sums of dy and dy * xhat over the run of plane i. */
WF_ALWAYS_INLINE void sum_gradients_as(weft_dtype dtype, const wf_norm_job *job, block planes,
                                       pair sums[LANES]) {
    const tensors t = tensors_of(job, true);
    const bool rectified = job->norm.rectified;
    const int64_t ahead = distance_to_fetch(job);
    for (int i = 0; i < planes.count; i++) {
        run_view run = view_plane(rectified, false, &planes, i);
        move_to(&run, dtype, true, &t, start_of(&planes, i));
        SUM_VECTORS(sums[i], planes.length, fetch_and_add_gradients, dtype, &run, ahead);
    }
}

static void sum_gradients(const wf_norm_job *job, const block *planes, pair sums[LANES]) {
    WITH_DTYPE(job->norm.dtype, sum_gradients_as, job, *planes, sums);
}

/* A block of sets, whose planes are taken a vector's worth at a time. */
typedef struct sweep {
    const wf_norm_job *job;
    int64_t first_set, end_plane;
    double g_sums[LANES][2]; /* each set's sums of g and of g * xhat */
    wf_scalar terms[LANES][WF_TERMS];
} sweep;

typedef enum pass { WRITE_Y, SUM_GRADIENTS, WRITE_DX } pass;

WF_ALWAYS_INLINE void take_sums(sweep *s, const block *planes, cursor at) {
    pair totals;
    sum_block(s->job, sum_gradients, planes, &totals);
    for (int i = 0; i < planes->count; i++, advance(s->job, &at))
        wf_norm_take_sums(s->job, at.sample, at.channel, totals.plain[i], totals.product[i],
                          s->g_sums[at.set - s->first_set]);
}

WF_ALWAYS_INLINE void run_pass(sweep *s, pass which) {
    const wf_norm_job *job = s->job;
    cursor at = first_plane_of(job, s->first_set);
    for (int64_t first = s->first_set * job->group_size; first < s->end_plane; first += LANES) {
        const block planes = block_of(first, (int)wf_min(s->end_plane - first, LANES),
                                      job->norm.layout.inner, s->terms[0]);
        const cursor start = at;
        for (int i = 0; i < planes.count; i++, advance(job, &at)) {
            wf_norm_set_terms(job, at.set, at.channel, s->terms[i], 1);
            if (which == WRITE_DX)
                wf_norm_set_dx_terms(job, s->g_sums[at.set - s->first_set], s->terms[i], 1);
        }
        if (which == SUM_GRADIENTS)
            take_sums(s, &planes, start);
        else
            (which == WRITE_Y ? write_y : write_dx)(job, &planes);
    }
}

/* Either pass over sets [begin, end), a block at a time. */
WF_ALWAYS_INLINE void run_sets(const wf_norm_job *job, int64_t begin, int64_t end, bool backward) {
    WF_REQUIRE(job->norm.layout.samples == 1 || job->norm.layout.outer == 1);
    const int most = sets_per_block(job);
    sweep s = {.job = job};
    for (s.first_set = begin; s.first_set < end; s.first_set += most) {
        const int count = (int)wf_min(most, end - s.first_set);
        s.end_plane = (s.first_set + count) * job->group_size;
        if (backward) {
            memset(s.g_sums, 0, sizeof s.g_sums);
            if (wf_norm_needs_sums(job))
                run_pass(&s, SUM_GRADIENTS);
            if (job->norm.dx)
                run_pass(&s, WRITE_DX);
        } else {
            if (!job->norm.fixed)
                measure_block(job, s.first_set, count);
            run_pass(&s, WRITE_Y);
        }
    }
    if (job->stream)
        vec_end_streams();
}

static void forward(void *argument, int64_t begin, int64_t end, const wf_cpu *worker) {
    (void)worker;
    run_sets(argument, begin, end, false);
}

static void backward(const wf_norm_job *job, int64_t begin, int64_t end, wf_scalar *partial) {
    (void)partial;
    run_sets(job, begin, end, true);
}

const wf_norm_set_kernels WF_FOR_THIS_ISA(wf_norm_plane_kernels) = {forward, backward};

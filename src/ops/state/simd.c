/* A causal convolution that reads each tap where it lies, in the ring or in the block.
 *
 * A processor overlaps about eight multiply-adds that do not depend on each other, so both kernels
 * keep eight vectors of sums: of several rows, or of several subsets of one row's channels. */
#include "ops/state/simd.h"

#include "cpu/simd/vector.h"
#include "ops/state/state.h"

enum { VECTORS = WF_RING_PANEL / LANES, WAYS = 8 / VECTORS };

/* One row of y, and the first of the channels that are being computed. */
typedef struct place {
    int64_t item, time, column;
} place;

/* The channels that a tap reads for that row. */
WF_ALWAYS_INLINE const float *tap_row(const wf_ring_conv_job *job, place at, int64_t tap) {
    const int64_t age = at.time + tap * job->dilation;
    if (age >= job->length)
        return job->x + (at.item * job->rows + age - job->length) * job->channels;
    const int64_t row = wf_ring_row(job->position, age, job->length);
    return job->ring + (row * job->batch + at.item) * job->channels;
}

WF_ALWAYS_INLINE const float *panel_of(const wf_ring_conv_job *job, place at) {
    return job->packed + at.column * job->taps * job->channels;
}

WF_ALWAYS_INLINE place next_row(const wf_ring_conv_job *job, place at) {
    return at.time + 1 < job->rows ? (place){at.item, at.time + 1, at.column}
                                   : (place){at.item + 1, 0, at.column};
}

/* sums += x * weights, for one panel. */
WF_ALWAYS_INLINE void add_product(vec sums[VECTORS], float x, const float *weights) {
#pragma GCC unroll 4
    for (int v = 0; v < VECTORS; v++)
        sums[v] = vec_fma(vec_splat(x), vec_load(weights + v * LANES), sums[v]);
}

/* y = sums + bias, for the channels of the panel that y has. */
WF_ALWAYS_INLINE void store_row(const wf_ring_conv_job *job, place at, const vec sums[VECTORS]) {
    float *y = job->y + (at.item * job->rows + at.time) * job->y_channels;
#pragma GCC unroll 4
    for (int v = 0; v < VECTORS; v++) {
        const int64_t column = at.column + v * LANES, left = job->y_channels - column;
        if (left >= LANES)
            vec_store(y + column, job->bias ? sums[v] + vec_load(job->bias + column) : sums[v]);
        else if (left > 0)
            vec_store_first(y + column,
                            job->bias ? sums[v] + vec_load_first(job->bias + column, (int)left)
                                      : sums[v],
                            (int)left);
    }
}

/* WAYS rows from `first` on. Returns the row after them. */
static place convolve_rows(const wf_ring_conv_job *job, place first) {
    place rows[WAYS + 1] = {first};
#pragma GCC unroll 8
    for (int r = 0; r < WAYS; r++)
        rows[r + 1] = next_row(job, rows[r]);
    vec sums[WAYS][VECTORS] = {0};
    const float *weights = panel_of(job, first);
    for (int64_t tap = 0; tap < job->taps; tap++) {
        const float *x[WAYS];
#pragma GCC unroll 8
        for (int r = 0; r < WAYS; r++)
            x[r] = tap_row(job, rows[r], tap);
        for (int64_t c = 0; c < job->channels; c++, weights += WF_RING_PANEL) {
#pragma GCC unroll 8
            for (int r = 0; r < WAYS; r++)
                add_product(sums[r], x[r][c], weights);
        }
    }
#pragma GCC unroll 8
    for (int r = 0; r < WAYS; r++)
        store_row(job, rows[r], sums[r]);
    return rows[WAYS];
}

WF_ALWAYS_INLINE place convolve_row(const wf_ring_conv_job *job, place at) {
    vec sums[WAYS][VECTORS] = {0};
    const float *weights = panel_of(job, at);
    for (int64_t tap = 0; tap < job->taps; tap++) {
        const float *x = tap_row(job, at, tap);
        int64_t c = 0;
        for (; c + WAYS <= job->channels; c += WAYS) {
#pragma GCC unroll 8
            for (int way = 0; way < WAYS; way++, weights += WF_RING_PANEL)
                add_product(sums[way], x[c + way], weights);
        }
        for (; c < job->channels; c++, weights += WF_RING_PANEL)
            add_product(sums[0], x[c], weights);
    }
#pragma GCC unroll 8
    for (int way = WAYS - 1; way > 0; way--) {
#pragma GCC unroll 4
        for (int v = 0; v < VECTORS; v++)
            sums[way / 2][v] += sums[way][v];
    }
    store_row(job, at, sums[0]);
    return next_row(job, at);
}

static void convolve(const wf_ring_conv_job *job) {
    for (int64_t column = 0; column < job->y_channels; column += WF_RING_PANEL) {
        place at = {0, 0, column};
        int64_t left = job->batch * job->rows;
        for (; left >= WAYS; left -= WAYS)
            at = convolve_rows(job, at);
        for (; left > 0; left--)
            at = convolve_row(job, at);
    }
}

const wf_ring_kernels WF_FOR_THIS_ISA(wf_ring_simd) = {convolve};

/* Rows and planes go through a norm in blocks that stay in the cache between its two passes. A
 * block is up to LANES runs of consecutive elements.
 *
 * Between the passes each run needs a reduction, a square root and a division. Each run takes one
 * lane of a vector for those, so that short runs do not wait for them one by one. No result depends
 * on where the blocks are cut. */
#ifndef WF_OPS_NORM_SIMD_BLOCKS_H
#define WF_OPS_NORM_SIMD_BLOCKS_H

#include "ops/norm/simd_vectors.h"

/* Elements [begin, begin + length) of `count` runs, at most LANES, from run number `first` on. */
typedef struct block {
    int64_t first, stride, begin, length;
    int64_t origin; /* where run 0 starts at this step along the layout's outer axis */
    int count;
    const wf_scalar *terms; /* for the summer: what it needs to know of each run */
    wf_scalar *partial;
} block;

WF_ALWAYS_INLINE block block_of(int64_t first, int count, int64_t length, const wf_scalar *terms) {
    return (block){
        .first = first, .stride = length, .length = length, .count = count, .terms = terms};
}

WF_ALWAYS_INLINE int64_t start_of(const block *b, int run) {
    return b->origin + (b->first + run) * b->stride + b->begin;
}

/* A block of contiguous sets is sized for the first-level cache. Scattered sets get a block for the
 * second level, because more neighbouring sets mean longer stretches of memory. */
WF_ALWAYS_INLINE int sets_per_block(const wf_norm_job *job) {
    return (int)wf_min(wf_divide_up(job->norm.layout.outer == 1 ? 2048 : 24576, job->set_size),
                       LANES);
}

WF_ALWAYS_INLINE int64_t distance_to_next_block(const wf_norm_job *job) {
    return sets_per_block(job) * job->group_size * job->norm.layout.inner;
}

/* Memory would be idle while a block is summed, so the summers fetch a part of the next. */
WF_ALWAYS_INLINE int64_t distance_to_fetch(const wf_norm_job *job) {
    return job->stream ? distance_to_next_block(job) : 0;
}

/* Sets sums[i] for each run, with the lanes not yet added up. */
typedef void block_summer(const wf_norm_job *job, const block *b, pair sums[LANES]);

#define sum_block WF_FOR_THIS_ISA(wf_norm_sum_block)
#define measure_block WF_FOR_THIS_ISA(wf_norm_measure_block)

/* Lane i of `totals` gets the sums of run i, over the whole outer axis. */
void sum_block(const wf_norm_job *job, block_summer *summer, const block *whole, pair *totals);

/* Stores the statistics of `count` sets, at most LANES. */
void measure_block(const wf_norm_job *job, int64_t first, int count);

#endif

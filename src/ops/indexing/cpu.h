/* Moving items out of a table and into it, at places that indices give. */
#ifndef WF_OPS_INDEXING_CPU_H
#define WF_OPS_INDEXING_CPU_H

#include "cpu/cpu.h"
#include "ops/indexing/indexing.h"

/* Element i of dense indices. */
static inline int64_t wf_index_at(const weft_tensor *indices, int64_t i) {
    return indices->dtype == WEFT_I64 ? ((const int64_t *)indices->data)[i]
                                      : ((const int32_t *)indices->data)[i];
}

/* The position of the first of the dense indices that lies outside [0, limit), or -1. The other
 * functions trust their indices. */
int64_t wf_cpu_find_bad_index(const weft_tensor *indices, int64_t limit);

/* items[p] = table[p + indices[p] * step], for each position p of the three views. */
void wf_cpu_gather(const wf_cpu *cpu, const wf_indexed *indexed);

/* table[p + indices[p] * step] = items[p], or += if `add`, in order along the axis. Adding takes no
 * half type. */
void wf_cpu_scatter(const wf_cpu *cpu, const wf_indexed *indexed, bool add);

/* The same addition for f32 slices, whose views are [outer, index count, inner]. Each sum is kept
 * in f64 and rounded once. `links` has room for `limit` numbers, and one more for each index. */
void wf_cpu_add_f32_slices(const wf_cpu *cpu, const wf_indexed *indexed, int64_t *links);

/* The scratch with which that is fastest, for `count` indices into a table [outer, limit, inner].
 */
size_t wf_cpu_add_f32_slices_scratch(int64_t limit, int64_t count, int64_t inner);

#endif

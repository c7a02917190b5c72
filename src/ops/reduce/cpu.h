/* Reductions, running sums and ranking along one axis of dense data. */
#ifndef WF_OPS_REDUCE_CPU_H
#define WF_OPS_REDUCE_CPU_H

#include "cpu/cpu.h"
#include "ops/reduce/reduce.h"

/* y[o, i] = the reduction of x[o, :, i], for x [outer, length, inner] and y [outer, inner].
 *
 * A mean requires floats. The workspace has wf_cpu_reduce_workspace() bytes. */
void wf_cpu_reduce(const wf_cpu *cpu, wf_reduction reduction, weft_dtype dtype, wf_lines lines,
                   const void *x, void *y, void *workspace);
size_t wf_cpu_reduce_workspace(weft_dtype dtype, wf_lines lines);

/* y[o, k, i] = the sum of x[o, 0..k, i], or of x[o, k.., i] if `reverse`. y may be x. The type must
 * not be bool. For a half type the workspace has an f32 for each element. */
void wf_cpu_cumsum(const wf_cpu *cpu, weft_dtype dtype, wf_lines lines, bool reverse, const void *x,
                   void *y, void *workspace);

/* positions[o, k, i] = where the k-th element of x[o, :, i] in the ranking's order is. `positions`
 * is [outer, count, inner], and the count must be from 1 to the length. `keys` is a workspace of
 * wf_cpu_rank_workspace() bytes. */
size_t wf_cpu_rank_workspace(wf_lines lines, wf_ranking ranking);
void wf_cpu_rank(const wf_cpu *cpu, weft_dtype dtype, wf_lines lines, wf_ranking ranking,
                 const void *x, int64_t *positions, int64_t *keys);

#endif

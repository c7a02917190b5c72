/* Reductions, running sums and ranking along one axis of dense data. */
#ifndef WF_OPS_REDUCE_CPU_H
#define WF_OPS_REDUCE_CPU_H

#include "cpu/cpu.h"
#include "ops/reduce/reduce.h"

/* y is [outer, inner]. The workspace has wf_cpu_reduce_workspace() bytes. */
void wf_cpu_reduce(const wf_cpu *cpu, wf_reduction reduction, weft_dtype dtype, wf_lines lines,
                   const void *x, void *y, void *workspace);
size_t wf_cpu_reduce_workspace(weft_dtype dtype, wf_lines lines);

/* y has the shape of x, and may be x. */
void wf_cpu_cumsum(const wf_cpu *cpu, weft_dtype dtype, wf_lines lines, bool reverse, const void *x,
                   void *y);

/* Fills `positions`, which is [outer, count, inner], with those of each line's first elements. */
void wf_cpu_rank(const wf_cpu *cpu, weft_dtype dtype, wf_lines lines, wf_ranking ranking,
                 const void *x, int64_t *positions);

#endif

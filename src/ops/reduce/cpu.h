/* Reductions, running sums and ranking along one axis of dense data. */
#ifndef WF_OPS_REDUCE_CPU_H
#define WF_OPS_REDUCE_CPU_H

#include <weft/tensor.h>

#include "cpu/cpu.h"

typedef enum wf_reduction {
    WF_REDUCE_SUM,
    WF_REDUCE_MEAN,
    WF_REDUCE_PROD,
    WF_REDUCE_MAX,
    WF_REDUCE_MIN
} wf_reduction;

/* A dense tensor seen as [outer, length, inner]: outer * inner lines along its middle axis. */
typedef struct wf_lines {
    int64_t outer, length, inner;
} wf_lines;

/* Where a line begins. Lines are numbered as the elements of [outer, inner] are. */
WF_INLINE int64_t wf_line_start(wf_lines lines, int64_t line) {
    return line / lines.inner * lines.length * lines.inner + line % lines.inner;
}

/* y is [outer, inner]. The workspace has wf_cpu_reduce_workspace() bytes. */
void wf_cpu_reduce(const wf_cpu *cpu, wf_reduction reduction, weft_dtype dtype, wf_lines lines,
                   const void *x, void *y, void *workspace);
size_t wf_cpu_reduce_workspace(weft_dtype dtype, wf_lines lines);

/* y has the shape of x, and may be x. */
void wf_cpu_cumsum(const wf_cpu *cpu, weft_dtype dtype, wf_lines lines, bool reverse, const void *x,
                   void *y);

/* An order of elements. Equal ones keep their order. */
typedef struct wf_ranking {
    int64_t count;     /* how many to take, from 1 to the length */
    int64_t smallest;  /* non-zero: rising order */
    int64_t nan_first; /* NaN comes before every number, or else after */
} wf_ranking;

/* Fills `positions`, which is [outer, count, inner], with those of each line's first elements. */
void wf_cpu_rank(const wf_cpu *cpu, weft_dtype dtype, wf_lines lines, wf_ranking ranking,
                 const void *x, int64_t *positions);

#endif

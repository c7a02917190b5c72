/* Reductions, running sums and ranking. Each op has one dense input, which its kernel sees as
 * [outer, length, inner]. A line is the `length` elements at one position of outer and inner.
 *
 *     reduce.c, support.h   sum, mean, prod, max and min, with "sum_like" and "count"
 *     order.c               cumsum, topk, argmax and argmin
 *     statistics.c          variances, norms and logsumexp, built from the others
 *     total_formulas.h      sums and products that avoid overflow, for every device
 *     cpu*.c, simd.c        the CPU's kernels */
#ifndef WF_OPS_REDUCE_REDUCE_H
#define WF_OPS_REDUCE_REDUCE_H

#include <weft/op.h>

#include "base/shape.h"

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

/* An order of elements. Equal ones keep their order. */
typedef struct wf_ranking {
    int64_t count;     /* how many to take, from 1 to the length */
    int64_t smallest;  /* non-zero: rising order */
    int64_t nan_first; /* NaN comes before every number, or else after */
} wf_ranking;

/* Of "sum", "mean", "prod", "max" and "min". The axes are distinct, non-negative and rising. */
typedef struct wf_reduce_attributes {
    weft_ints axes;
    int64_t keep_dims;
} wf_reduce_attributes;

/* Of "cumsum", whose output may be its input. */
typedef struct wf_cumsum_attributes {
    int64_t axis; /* non-negative */
    int64_t reverse;
} wf_cumsum_attributes;

/* Of "topk_indices", whose output is i64. The last three fields are a wf_ranking. */
typedef struct wf_topk_attributes {
    int64_t axis; /* non-negative */
    int64_t count, smallest, nan_first;
} wf_topk_attributes;

/* The lines along axes [begin, end). */
WF_INLINE wf_lines wf_lines_between(const weft_shape *shape, int64_t begin, int64_t end) {
    const wf_lines lines = {wf_count_between(shape, 0, begin), wf_count_between(shape, begin, end),
                            wf_count_between(shape, end, shape->rank)};
    return lines;
}

/* For compute: by then a reduction's axes are consecutive, and there is at least one. */
WF_INLINE wf_lines wf_reduced_lines(const weft_shape *shape, const wf_reduce_attributes *a) {
    return wf_lines_between(shape, a->axes.items[0], a->axes.items[a->axes.count - 1] + 1);
}

extern const weft_op wf_sum_op, wf_mean_op, wf_max_op;

#endif

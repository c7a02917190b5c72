/* Vector reductions. A mean is given as its sum. The results are f64 for f64, and f32 for the other
 * floats. */
#ifndef WF_OPS_REDUCE_SIMD_H
#define WF_OPS_REDUCE_SIMD_H

#include "cpu/scalar.h"
#include "ops/reduce/cpu.h"

/* The most results that one call gives. */
enum { WF_REDUCE_TILE = 512 };

/* `count` lines of `length` elements. Either the elements of a line are consecutive and the lines
 * `stride` apart, which makes them rows, or the other way round, which makes them columns. */
typedef struct wf_reduce_block {
    wf_reduction reduction;
    weft_dtype dtype;
    const void *x;
    int64_t count, length, stride;
} wf_reduce_block;

typedef struct wf_reduce_kernels {
    /* `results` has room for WF_REDUCE_TILE. */
    void (*rows)(const wf_reduce_block *block, void *results);
    void (*columns)(const wf_reduce_block *block, void *results);
    /* y[i] = results[i] / divisor */
    void (*store)(weft_dtype dtype, void *y, const void *results, int64_t count, double divisor);
    /* Whether all are finite, and if `zero_is_out`, none has underflowed. */
    bool (*are_in_range)(const void *results, int64_t count, bool zero_is_out);
    /* The position of each line's first NaN, or else its first maximum or minimum. The length is
     * from 1 to INT32_MAX, and the count is not limited. */
    void (*find_in_rows)(const wf_reduce_block *block, int64_t *positions);
    void (*find_in_columns)(const wf_reduce_block *block, int64_t *positions);
} wf_reduce_kernels;

WF_DECLARE_TYPED_KERNELS(wf_reduce_kernels, wf_reduce);

/* Reduces rows or columns of integers to results of their own type. The length is at least 1, and
 * the count is not limited. */
typedef void wf_integer_reducer(const wf_reduce_block *block, bool rows, void *results);

/* Each reduction's kernels for u8, which serve bool too, for i32 and for i64. */
typedef struct wf_integer_reducers {
    wf_integer_reducer *reductions[WF_REDUCE_MIN + 1][3];
} wf_integer_reducers;

WF_DECLARE_TYPED_KERNELS(wf_integer_reducers, wf_integer_reducers);

/* The longest block that starts at `line` and ends by `end`. It has rows if `inner` is 1. */
static inline wf_reduce_block wf_block_at(wf_reduction reduction, weft_dtype dtype, wf_lines lines,
                                          const void *x, int64_t line, int64_t end) {
    const bool rows = lines.inner == 1;
    return (wf_reduce_block){reduction,
                             dtype,
                             wf_element(x, dtype, wf_line_start(lines, line)),
                             rows ? end - line
                                  : wf_min(end - line, lines.inner - line % lines.inner),
                             lines.length,
                             rows ? lines.length : lines.inner};
}

#endif

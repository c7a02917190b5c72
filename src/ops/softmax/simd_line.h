/* The passes along a line that softmax and cross-entropy share. */
#ifndef WF_OPS_SOFTMAX_SIMD_LINE_H
#define WF_OPS_SOFTMAX_SIMD_LINE_H

#include <math.h>

#include "cpu/simd/math.h"
#include "cpu/simd/storage.h"

/* The vectors to reduce: `whole` full ones and then `partial` short ones, `step` elements apart. In
 * a row they make up a single line. In a strip of columns, each lane is a line of its own. */
typedef struct line {
    int64_t start, step, whole, partial;
    int partial_lanes;
    bool is_row;
} line;

WF_ALWAYS_INLINE line row_at(int64_t start, int64_t length) {
    const int rest = (int)((uint64_t)length % LANES);
    return (line){start, LANES, (int64_t)((uint64_t)length / LANES), rest > 0, rest, true};
}

WF_ALWAYS_INLINE line strip_at(int64_t start, int64_t length, int64_t step, int columns) {
    const int64_t whole = columns == LANES ? length : 0;
    return (line){start, step, whole, length - whole, columns, false};
}

/* Runs the statements for each vector of `along`, which has `count` elements from index `at`. */
#define FOR_EACH_VECTOR(along, ...)                                                                \
    do {                                                                                           \
        int64_t at = (along).start;                                                                \
        for (int64_t left = (along).whole; left > 0; left--, at += (along).step) {                 \
            const int count = LANES;                                                               \
            __VA_ARGS__;                                                                           \
        }                                                                                          \
        for (int64_t left = (along).partial; left > 0; left--, at += (along).step) {               \
            const int count = (along).partial_lanes;                                               \
            __VA_ARGS__;                                                                           \
        }                                                                                          \
    } while (0)

WF_ALWAYS_INLINE vec first_lanes_or(vec v, int count, wf_scalar others) {
    return count == LANES ? v : vec_select(vec_first_lanes(count), v, vec_splat(others));
}

/* a * b, in which a zero masks an infinity or NaN. */
WF_ALWAYS_INLINE vec masked_product(vec a, vec b) {
    return vec_select((a == 0) | (b == 0), (vec){0}, a * b);
}

/* Added up in blocks, so that a long line's many small terms are not lost beside a large one. */
typedef struct line_sum {
    vec earlier, block;
    unsigned terms;
} line_sum;

WF_ALWAYS_INLINE void add_term(line_sum *sum, vec term, int count) {
    sum->block += first_lanes_or(term, count, 0);
    if (++sum->terms % 64 == 0) {
        sum->earlier += sum->block;
        sum->block = (vec){0};
    }
}

WF_ALWAYS_INLINE vec line_total(line along, const line_sum *sum) {
    const vec total = sum->earlier + sum->block;
    return along.is_row ? vec_sum_lanes(total) : total;
}

/* max(x) over the line. It ignores NaN, which reaches the result through the sum instead. */
WF_ALWAYS_INLINE vec line_max(line along, weft_dtype dtype, const void *x) {
    vec largest = vec_splat(-INFINITY);
    FOR_EACH_VECTOR(along, {
        const vec v = vec_load_as(dtype, x, at, count);
        largest = vec_max(first_lanes_or(v, count, -INFINITY), largest);
    });
    return along.is_row ? vec_max_lanes(largest) : largest;
}

/* sum(exp(x - largest)) - 1, for log1p. The largest elements each add exactly 1, and are counted
 * apart so that the other terms are not lost beside them. */
WF_ALWAYS_INLINE vec line_sum_of_exp_less_one(line along, weft_dtype dtype, const void *x,
                                              vec largest) {
    line_sum others = {0};
    vec ones = {0};
    FOR_EACH_VECTOR(along, {
        const vec shifted = first_lanes_or(vec_load_as(dtype, x, at, count) - largest, count, -1);
        const vec one = vec_select(shifted == 0, vec_splat(1), (vec){0});
        add_term(&others, vec_exp_bounded(shifted) - one, count);
        ones += one;
    });
    return line_total(along, &others) + ((along.is_row ? vec_sum_lanes(ones) : ones) - 1);
}

#endif

/* The vector reductions of simd.h. A line that is short enough is a leaf, and is reduced in one
 * loop. Longer ones are halved recursively, so rounding error grows with the logarithm of the
 * length. */
#include "ops/reduce/simd.h"

#include <math.h>

#include "base/require.h"
#include "cpu/simd/math.h"
#include "cpu/simd/storage.h"

enum { ROW_LEAF = 128 * LANES, COLUMN_LEAF = 128, ROWS_AT_ONCE = 8 };

WF_ALWAYS_INLINE vec identity(wf_reduction reduction) {
    return vec_splat(reduction == WF_REDUCE_MAX    ? -INFINITY
                     : reduction == WF_REDUCE_MIN  ? INFINITY
                     : reduction == WF_REDUCE_PROD ? 1.0F
                                                   : 0.0F);
}

/* One step of the reduction. A NaN in either operand gives NaN. */
WF_ALWAYS_INLINE vec combine(wf_reduction reduction, vec a, vec b) {
    switch (reduction) {
    case WF_REDUCE_MAX:
        return vec_select(vec_is_nan(a), a, vec_max(a, b));
    case WF_REDUCE_MIN:
        return vec_select(vec_is_nan(a), a, vec_min(a, b));
    case WF_REDUCE_PROD:
        return a * b;
    default:
        return a + b;
    }
}

WF_ALWAYS_INLINE wf_scalar combine_lanes(wf_reduction reduction, vec v) {
#pragma GCC unroll 4
    for (int distance = LANES / 2; distance > 0; distance /= 2)
        v = combine(reduction, v, vec_swap_lanes(v, distance));
    return v[0];
}

/* Calls `kernel` with a constant reduction, and a constant dtype if that is f32 or f64. The two
 * half types share code, and choose at each load. */
#define FOR_DTYPE(kernel, reduction, block, ...)                                                   \
    (wf_holds_scalars((block)->dtype)                                                              \
         ? kernel(reduction, WF_SCALAR_DTYPE, block, __VA_ARGS__)                                  \
         : kernel(reduction, (block)->dtype == WEFT_F16 ? WEFT_F16 : WEFT_BF16, block,             \
                  __VA_ARGS__))
#define SPECIALIZED(kernel, block, ...)                                                            \
    ((block)->reduction == WF_REDUCE_MAX   ? FOR_DTYPE(kernel, WF_REDUCE_MAX, block, __VA_ARGS__)  \
     : (block)->reduction == WF_REDUCE_MIN ? FOR_DTYPE(kernel, WF_REDUCE_MIN, block, __VA_ARGS__)  \
     : (block)->reduction == WF_REDUCE_PROD                                                        \
         ? FOR_DTYPE(kernel, WF_REDUCE_PROD, block, __VA_ARGS__)                                   \
         : FOR_DTYPE(kernel, WF_REDUCE_SUM, block, __VA_ARGS__))

/* results[row] = the reduction of x[row * stride + i] over i < length. Four accumulators hide the
 * latency of each step. */
WF_ALWAYS_INLINE void row_leaves(wf_reduction reduction, weft_dtype dtype,
                                 const wf_reduce_block *block, wf_scalar *results) {
    const int64_t length = block->length;
    for (int64_t row = 0; row < block->count; row++) {
        const void *x = wf_element(block->x, dtype, row * block->stride);
        vec a = identity(reduction), b = a, c = a, d = a;
        int64_t i = 0;
        for (; i + 4 * LANES <= length; i += 4 * LANES) {
            a = combine(reduction, a, vec_load_as(dtype, x, i, LANES));
            b = combine(reduction, b, vec_load_as(dtype, x, i + LANES, LANES));
            c = combine(reduction, c, vec_load_as(dtype, x, i + 2 * LANES, LANES));
            d = combine(reduction, d, vec_load_as(dtype, x, i + 3 * LANES, LANES));
        }
        if (i > 0)
            a = combine(reduction, combine(reduction, a, b), combine(reduction, c, d));
        for (; i < length; i += LANES) {
            const int count = (int)wf_min(LANES, length - i);
            const vec loaded = vec_load_as(dtype, x, i, count);
            a = combine(reduction, a,
                        vec_select(vec_first_lanes(count), loaded, identity(reduction)));
        }
        results[row] = combine_lanes(reduction, a);
    }
}

/* Combines `count` columns of `rows` rows into the results. Going along several rows at once reads
 * memory in long runs. */
WF_ALWAYS_INLINE void add_rows(wf_reduction reduction, weft_dtype dtype, const void *x,
                               int64_t stride, int rows, int64_t column, int count,
                               wf_scalar *results) {
    vec partial = vec_load_as(dtype, x, column, count);
    if (wf_holds_scalars(dtype) && rows == ROWS_AT_ONCE) {
#pragma GCC unroll 8
        for (int row = 1; row < ROWS_AT_ONCE; row++)
            partial =
                combine(reduction, partial, vec_load_as(dtype, x, row * stride + column, count));
    } else {
        for (int row = 1; row < rows; row++)
            partial =
                combine(reduction, partial, vec_load_as(dtype, x, row * stride + column, count));
    }
    vec_store(results + column, combine(reduction, vec_load(results + column), partial));
}

/* results[column] = the reduction of x[i * stride + column] over i < length. */
WF_ALWAYS_INLINE void column_leaves(wf_reduction reduction, weft_dtype dtype,
                                    const wf_reduce_block *block, wf_scalar *results) {
    const int64_t width = block->count, stride = block->stride;
    for (int64_t column = 0; column < width; column += LANES)
        vec_store(results + column, identity(reduction));
    for (int64_t row = 0; row < block->length; row += ROWS_AT_ONCE) {
        const void *x = wf_element(block->x, dtype, row * stride);
        const int rows = (int)wf_min(ROWS_AT_ONCE, block->length - row);
        int64_t column = 0;
        for (; column + LANES <= width; column += LANES)
            add_rows(reduction, dtype, x, stride, rows, column, LANES, results);
        if (column < width)
            add_rows(reduction, dtype, x, stride, rows, column, (int)(width - column), results);
    }
}

static void combine_into(const wf_reduce_block *block, wf_scalar *results,
                         const wf_scalar *others) {
    for (int64_t i = 0; i < block->count; i += LANES) {
        const int count = (int)wf_min(LANES, block->count - i);
        const vec a = vec_load_first(results + i, count), b = vec_load_first(others + i, count);
        vec_store_first(results + i, combine(block->reduction, a, b), count);
    }
}

typedef void reducer(const wf_reduce_block *block, void *results);

/* Reduces each half of the lines, and combines the two. `step` is the distance between the elements
 * of a line. */
static void reduce_halves(reducer *reduce, const wf_reduce_block *block, int64_t leaf, int64_t step,
                          wf_scalar *results) {
    wf_reduce_block first = *block, second = *block;
    first.length = wf_round_up(block->length / 2, leaf / 2);
    second.length -= first.length;
    second.x = wf_element(block->x, block->dtype, first.length * step);
    wf_scalar others[WF_REDUCE_TILE];
    reduce(&first, results);
    reduce(&second, others);
    combine_into(block, results, others);
}

static void reduce_rows(const wf_reduce_block *block, void *results) {
    WF_REQUIRE(block->count <= WF_REDUCE_TILE);
    if (block->length <= ROW_LEAF) {
        SPECIALIZED(row_leaves, block, results);
        return;
    }
    wf_reduce_block one = *block;
    one.count = 1;
    for (int64_t row = 0; row < block->count; row++) {
        one.x = wf_element(block->x, block->dtype, row * block->stride);
        reduce_halves(reduce_rows, &one, ROW_LEAF, 1, (wf_scalar *)results + row);
    }
}

static reducer reduce_columns;

/* Rows narrower than a vector fill whole ones when LANES of them are read as a single row. */
static void reduce_narrow_columns(const wf_reduce_block *block, wf_scalar *results) {
    const int64_t width = block->count, wide_rows = block->length / LANES;
    wf_scalar partials[WF_REDUCE_TILE];
    wf_reduce_block wide = *block, rest = *block;
    wide.count = wide.stride = width * LANES;
    wide.length = wide_rows;
    reduce_columns(&wide, partials);
    reduce_columns(
        &(wf_reduce_block){block->reduction, WF_SCALAR_DTYPE, partials, width, LANES, width},
        results);
    rest.x = wf_element(block->x, block->dtype, wide_rows * wide.stride);
    rest.length %= LANES;
    reduce_columns(&rest, partials);
    combine_into(block, results, partials);
}

static void reduce_columns(const wf_reduce_block *block, void *results) {
    if (block->length <= COLUMN_LEAF)
        SPECIALIZED(column_leaves, block, results);
    else if (block->stride < LANES)
        reduce_narrow_columns(block, results);
    else
        reduce_halves(reduce_columns, block, COLUMN_LEAF, block->stride, results);
}

static void store(weft_dtype dtype, void *y, const void *results, int64_t count, double divisor) {
    for (int64_t i = 0; i < count; i += LANES) {
        const int lanes = (int)wf_min(LANES, count - i);
        const vec v = vec_load_as(WF_SCALAR_DTYPE, results, i, lanes);
        vec_store_as(dtype, y, i, divisor == 1 ? v : v / (wf_scalar)divisor, lanes);
    }
}

static bool are_in_range(const void *results, int64_t count, bool zero_is_out) {
    const wf_scalar least = zero_is_out ? WF_SCALAR_MIN : 0;
    ivec outside = {0};
    for (int64_t i = 0; i < count; i += LANES) {
        const int lanes = (int)wf_min(LANES, count - i);
        const vec size = vec_abs(vec_load_as(WF_SCALAR_DTYPE, results, i, lanes));
        outside |= ~((size >= least) & (size <= WF_SCALAR_MAX)) & vec_first_lanes(lanes);
    }
    return vec_max_lanes(vec_select(outside, vec_splat(1), (vec){0}))[0] == 0;
}

/* The largest element so far in each lane, and its position. Minima are found as maxima of the
 * negated elements. */
typedef struct leaders {
    vec value;
    ivec position;
} leaders;

/* Replaces the leader in each valid lane where `value` is larger, or is the first NaN. */
WF_ALWAYS_INLINE void challenge(leaders *best, vec value, ivec position, ivec valid) {
    const ivec wins =
        ((value > best->value) | (vec_is_nan(value) & ~vec_is_nan(best->value))) & valid;
    best->value = vec_select(wins, value, best->value);
    best->position = (wins & position) | (~wins & best->position);
}

/* positions[row] = argmax or argmin of the row. Each lane finds its own leader, and the earliest of
 * the lanes that tie for the best wins. */
static void find_in_rows(const wf_reduce_block *block, int64_t *positions) {
    const wf_scalar sign = block->reduction == WF_REDUCE_MIN ? -1.0F : 1.0F;
    for (int64_t row = 0; row < block->count; row++) {
        const int64_t start = row * block->stride;
        leaders best = {vec_splat(-INFINITY), {0}};
        int64_t i = 0;
        for (; i + LANES <= block->length; i += LANES)
            challenge(&best, sign * vec_load_as(block->dtype, block->x, start + i, LANES),
                      vec_lane_numbers() + (int32_t)i, vec_first_lanes(LANES));
        const int rest = (int)(block->length - i);
        if (rest)
            challenge(&best, sign * vec_load_as(block->dtype, block->x, start + i, rest),
                      vec_lane_numbers() + (int32_t)i, vec_first_lanes(rest));
        const vec top = vec_splat(combine_lanes(WF_REDUCE_MAX, best.value));
        const ivec leads = (best.value == top) | vec_is_nan(best.value);
        const ivec candidates = (leads & best.position) | (~leads & INT32_MAX);
        int64_t first = INT32_MAX;
        for (int lane = 0; lane < LANES; lane++)
            first = wf_min(first, candidates[lane]);
        positions[row] = first;
    }
}

/* positions[column] = argmax or argmin of the column. Each lane is a column. */
static void find_in_columns(const wf_reduce_block *block, int64_t *positions) {
    const wf_scalar sign = block->reduction == WF_REDUCE_MIN ? -1.0F : 1.0F;
    for (int64_t column = 0; column < block->count; column += LANES) {
        const int count = (int)wf_min(LANES, block->count - column);
        leaders best = {vec_splat(-INFINITY), {0}};
        for (int64_t i = 0; i < block->length; i++)
            challenge(&best,
                      sign * vec_load_as(block->dtype, block->x, i * block->stride + column, count),
                      (ivec){0} + (int32_t)i, vec_first_lanes(LANES));
        for (int lane = 0; lane < count; lane++)
            positions[column + lane] = best.position[lane];
    }
}

const wf_reduce_kernels WF_FOR_THIS_ISA(wf_reduce) = {
    reduce_rows, reduce_columns, store, are_in_range, find_in_rows, find_in_columns};

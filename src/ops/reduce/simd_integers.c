/* Reductions of integers, which wrap on overflow and so can be combined in any order. */
#include "cpu/simd/plain_loop.h"
#include "ops/reduce/simd.h"

/* At -O2, GCC judges that folding the lanes at the end of a row would cost more than it gains. */
#if !defined(__clang__) && !defined(WF_SSE2)
#pragma GCC optimize("vect-cost-model=cheap")
#endif

/* results[line] = `first`, combined by the formula as r with each element x of the line. */
#define REDUCER(name, type, first, formula)                                                        \
    static void name(const wf_reduce_block *block, bool rows, void *results) {                     \
        const int64_t count = block->count, length = block->length, stride = block->stride;        \
        const type *elements = block->x;                                                           \
        if (rows) {                                                                                \
            for (int64_t row = 0; row < count; row++, elements += stride) {                        \
                type r = (first);                                                                  \
                FOR_EACH_INDEX(length, const type x = elements[i]; r = (type)(formula));           \
                ((type *)results)[row] = r;                                                        \
            }                                                                                      \
            return;                                                                                \
        }                                                                                          \
        memcpy(results, elements, (size_t)count * sizeof(type));                                   \
        for (int64_t row = 1; row < length; row++)                                                 \
            FOR_EACH_INDEX(count, const type r = ((type *)results)[i];                             \
                           const type x = elements[row * stride + i];                              \
                           ((type *)results)[i] = (type)(formula));                                \
    }

/* Sums and products are unsigned, since signed overflow is undefined in C. */
#define REDUCERS(name, type, unsigned_type, lowest, highest)                                       \
    REDUCER(sum_##name, unsigned_type, 0, r + x)                                                   \
    REDUCER(prod_##name, unsigned_type, 1, (r) * (x))                                              \
    REDUCER(max_##name, type, lowest, r > x ? r : x)                                               \
    REDUCER(min_##name, type, highest, r < x ? r : x)

/* NOLINTBEGIN(bugprone-macro-parentheses) */
REDUCERS(u8, uint8_t, uint8_t, 0, UINT8_MAX)
REDUCERS(i32, int32_t, uint32_t, INT32_MIN, INT32_MAX)
REDUCERS(i64, int64_t, uint64_t, INT64_MIN, INT64_MAX)
/* NOLINTEND(bugprone-macro-parentheses) */

const wf_integer_reducers WF_FOR_THIS_ISA(wf_integer_reducers) = {
    {[WF_REDUCE_SUM] = {sum_u8, sum_i32, sum_i64},
     [WF_REDUCE_PROD] = {prod_u8, prod_i32, prod_i64},
     [WF_REDUCE_MAX] = {max_u8, max_i32, max_i64},
     [WF_REDUCE_MIN] = {min_u8, min_i32, min_i64}}};

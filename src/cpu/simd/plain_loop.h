/* Loops of plain C that the compiler vectorises. They serve integers and conversions, whose many
 * widths `vec` does not have. cmake/Library.cmake compiles such sources beside the f64 kernels, so
 * callers choose their table with WF_F64_KERNELS. */
#ifndef WF_CPU_SIMD_PLAIN_LOOP_H
#define WF_CPU_SIMD_PLAIN_LOOP_H

#include "cpu/simd/vector.h"

/* At -O2, GCC vectorises only a loop that needs no check for overlap and leaves no remainder. Clang
 * makes both by itself. */
#ifdef __clang__
#define WF_INDEPENDENT_TRIPS
#else
#define WF_INDEPENDENT_TRIPS _Pragma("GCC ivdep")
#endif

/* How many of `count` trips fill whole vectors of any type. SSE2 lacks most of the instructions for
 * integers, so there the loops stay scalar and small. */
WF_ALWAYS_INLINE int64_t whole_vectors_of(int64_t count) {
#ifdef WF_SSE2
    return (void)count, 0;
#else
    /* If GCC moved the rounding out of an enclosing loop, it would forget that nothing remains. */
    __asm__ volatile("" : "+r"(count));
    return count & -WF_VECTOR_BYTES;
#endif
}

/* Runs the statement for each i below `count`. No trip may read memory that another writes. */
#define FOR_EACH_INDEX(count, ...)                                                                 \
    do {                                                                                           \
        const int64_t whole = whole_vectors_of(count);                                             \
        WF_INDEPENDENT_TRIPS                                                                       \
        for (int64_t i = 0; i < whole; i++) {                                                      \
            __VA_ARGS__;                                                                           \
        }                                                                                          \
        for (int64_t i = whole; i < (count); i++) {                                                \
            __VA_ARGS__;                                                                           \
        }                                                                                          \
    } while (0)

#endif

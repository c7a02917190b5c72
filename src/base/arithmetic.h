/* Small integer helpers. */
#ifndef WF_BASE_ARITHMETIC_H
#define WF_BASE_ARITHMETIC_H

#include <stddef.h>
#include <stdint.h>

/* For functions in headers that CUDA kernels share with the host. */
#ifdef __CUDACC__
#define WF_INLINE static inline __host__ __device__
#else
#define WF_INLINE static inline
#endif

/* For the CPU's kernels, where a constant argument must choose the code that is compiled. */
#define WF_ALWAYS_INLINE static inline __attribute__((always_inline))

#define WF_LENGTH(array) (sizeof(array) / sizeof((array)[0]))

WF_INLINE int64_t wf_min(int64_t a, int64_t b) {
    return a < b ? a : b;
}

WF_INLINE int64_t wf_max(int64_t a, int64_t b) {
    return a > b ? a : b;
}

WF_INLINE int64_t wf_divide_up(int64_t count, int64_t divisor) {
    return (count + divisor - 1) / divisor;
}

WF_INLINE int64_t wf_round_up(int64_t count, int64_t multiple) {
    return wf_divide_up(count, multiple) * multiple;
}

#endif

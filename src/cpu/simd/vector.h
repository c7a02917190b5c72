/* The vector type of the instruction set being compiled, and what GCC's and Clang's vector
 * extensions lack. Arithmetic, comparison and bit operators work on `vec` and `ivec` as written,
 * and are never contracted: a fused multiply-add is spelled vec_fma. A lane is a wf_scalar. */
#ifndef WF_CPU_SIMD_VECTOR_H
#define WF_CPU_SIMD_VECTOR_H

#include <stdint.h>
#include <string.h>

#include "base/arithmetic.h"
#include "base/dtype.h"
#include "cpu/scalar.h"

/* The build defines WF_SIMD_NAME and WF_LANES. */
#define WF_JOIN_EXPANDED(name, isa) name##_##isa
#define WF_JOIN(name, isa) WF_JOIN_EXPANDED(name, isa)
#define WF_FOR_THIS_ISA(name) WF_JOIN(name, WF_SIMD_NAME)

#define WF_VECTOR_BYTES (WF_LANES * WF_BY_TYPE(4, 8))

#if defined(__AVX512F__) && WF_LANES == 16
#define WF_AVX512 1 /* only for float */
#elif defined(__AVX2__) && WF_VECTOR_BYTES == 32
#define WF_AVX2 1
#elif defined(__SSE2__) && WF_VECTOR_BYTES == 16
#define WF_SSE2 1
#elif defined(__aarch64__) && WF_VECTOR_BYTES == 16
#define WF_NEON 1
#endif

#if defined(WF_SSE2)
#include <emmintrin.h>
#elif defined(__x86_64__)
#include <immintrin.h>
#elif defined(WF_NEON)
#include <arm_neon.h>
#endif

/* An intrinsic's name, with the ending that the lanes' type gives it. */
#define X86(name) WF_BY_TYPE(name##_ps, name##_pd)
#define NEON(name) WF_BY_TYPE(name##_f32, name##_f64)

enum { LANES = WF_LANES };

/* Integers of a lane's size. */
typedef WF_BY_TYPE(int32_t, int64_t) lane_int;
typedef WF_BY_TYPE(uint32_t, uint64_t) lane_bits;

/* Every bit of a lane but its sign. */
#define WF_MAGNITUDE_BITS WF_BY_TYPE(INT32_MAX, INT64_MAX)

typedef wf_scalar vec __attribute__((vector_size(WF_VECTOR_BYTES)));
typedef lane_int ivec __attribute__((vector_size(WF_VECTOR_BYTES))); /* what comparisons give */
typedef lane_bits uvec __attribute__((vector_size(WF_VECTOR_BYTES)));

WF_ALWAYS_INLINE vec vec_splat(wf_scalar x) {
    return x - (vec){0}; /* unlike adding zero, this keeps -0 and compiles to nothing */
}

WF_ALWAYS_INLINE ivec vec_lane_numbers(void) {
    static const lane_int numbers[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    ivec lanes;
    memcpy(&lanes, numbers, sizeof lanes);
    return lanes;
}

/* True in the first `count` lanes. */
WF_ALWAYS_INLINE ivec vec_first_lanes(int count) {
    return vec_lane_numbers() < count;
}

WF_ALWAYS_INLINE vec vec_select(ivec condition, vec if_true, vec if_false) {
#if defined(WF_SSE2) && defined(WF_F64)
    /* Given integer operators, GCC would choose lane by lane, since SSE2 cannot compare int64_t. */
    return _mm_or_pd(_mm_and_pd((vec)condition, if_true), _mm_andnot_pd((vec)condition, if_false));
#else
    return (vec)((condition & (ivec)if_true) | (~condition & (ivec)if_false));
#endif
}

WF_ALWAYS_INLINE vec vec_load(const wf_scalar *from) {
    vec v;
    memcpy(&v, from, sizeof v);
    return v;
}

WF_ALWAYS_INLINE void vec_store(wf_scalar *to, vec v) {
    memcpy(to, &v, sizeof v);
}

/* Touches only `count` elements, from 0 to LANES. The other lanes are zero. */
WF_ALWAYS_INLINE vec vec_load_first(const wf_scalar *from, int count) {
    if (__builtin_constant_p(count) && count == LANES)
        return vec_load(from);
#if defined(WF_AVX512)
    return _mm512_maskz_loadu_ps((__mmask16)((1U << count) - 1), from);
#elif defined(WF_AVX2)
    return X86(_mm256_maskload)(from, (__m256i)vec_first_lanes(count));
#else
    if (count == LANES)
        return vec_load(from);
    vec v = {0};
    for (int lane = 0; lane < LANES - 1; lane++)
        if (lane < count)
            v[lane] = from[lane];
    return v;
#endif
}

WF_ALWAYS_INLINE void vec_store_first(wf_scalar *to, vec v, int count) {
#if defined(WF_AVX512)
    _mm512_mask_storeu_ps(to, (__mmask16)((1U << count) - 1), v);
#else
    if (count == LANES) {
        vec_store(to, v);
        return;
    }
#if defined(WF_AVX2)
    X86(_mm256_maskstore)(to, (__m256i)vec_first_lanes(count), v);
#else
    for (int lane = 0; lane < LANES - 1; lane++)
        if (lane < count)
            to[lane] = v[lane];
#endif
#endif
}

/* A store that bypasses the cache. `to` is aligned to a whole vector. End with vec_end_streams. */
WF_ALWAYS_INLINE void vec_stream(wf_scalar *to, vec v) {
#if defined(WF_AVX512)
    _mm512_stream_ps(to, v);
#elif defined(WF_AVX2)
    X86(_mm256_stream)(to, v);
#elif defined(WF_SSE2)
    X86(_mm_stream)(to, v);
#else
    vec_store(to, v);
#endif
}

WF_ALWAYS_INLINE void vec_end_streams(void) {
#ifdef __x86_64__
    _mm_sfence();
#endif
}

/* a * b + c. Rounded once where the instruction set can, so exactness must not rest on it. */
WF_ALWAYS_INLINE vec vec_fma(vec a, vec b, vec c) {
#if defined(WF_AVX512)
    return _mm512_fmadd_ps(a, b, c);
#elif defined(WF_AVX2)
    return X86(_mm256_fmadd)(a, b, c);
#elif defined(WF_NEON)
    return NEON(vfmaq)(c, a, b);
#else
    return a * b + c;
#endif
}

/* b if either is NaN. */
WF_ALWAYS_INLINE vec vec_max(vec a, vec b) {
#if defined(WF_AVX512)
    return _mm512_max_ps(a, b);
#elif defined(WF_AVX2)
    return X86(_mm256_max)(a, b);
#elif defined(WF_SSE2)
    return X86(_mm_max)(a, b);
#else
    return vec_select(a > b, a, b);
#endif
}

/* b if either is NaN. */
WF_ALWAYS_INLINE vec vec_min(vec a, vec b) {
#if defined(WF_AVX512)
    return _mm512_min_ps(a, b);
#elif defined(WF_AVX2)
    return X86(_mm256_min)(a, b);
#elif defined(WF_SSE2)
    return X86(_mm_min)(a, b);
#else
    return vec_select(a < b, a, b);
#endif
}

WF_ALWAYS_INLINE vec vec_abs(vec x) {
    return (vec)((ivec)x & WF_MAGNITUDE_BITS);
}

WF_ALWAYS_INLINE vec vec_sqrt(vec x) {
#if defined(WF_AVX512)
    return _mm512_sqrt_ps(x);
#elif defined(WF_AVX2)
    return X86(_mm256_sqrt)(x);
#elif defined(WF_SSE2)
    return X86(_mm_sqrt)(x);
#elif defined(WF_NEON)
    return NEON(vsqrtq)(x);
#else
    for (int lane = 0; lane < LANES; lane++)
        x[lane] = WF_BY_TYPE(__builtin_sqrtf, __builtin_sqrt)(x[lane]);
    return x;
#endif
}

/* Lane i of the result is lane i ^ distance of v. `distance` is a constant power of two. */
WF_ALWAYS_INLINE vec vec_swap_lanes(vec v, int distance) {
#if defined(__clang__)
    vec swapped;
    for (int lane = 0; lane < LANES; lane++)
        swapped[lane] = v[lane ^ distance];
    return swapped;
#else
    return __builtin_shuffle(v, vec_lane_numbers() ^ distance);
#endif
}

/* The sum of the lanes, in every lane. */
WF_ALWAYS_INLINE vec vec_sum_lanes(vec v) {
#pragma GCC unroll 4
    for (int distance = LANES / 2; distance > 0; distance /= 2)
        v += vec_swap_lanes(v, distance);
    return v;
}

/* The largest lane, in every lane. Unspecified if one is NaN. */
WF_ALWAYS_INLINE vec vec_max_lanes(vec v) {
#pragma GCC unroll 4
    for (int distance = LANES / 2; distance > 0; distance /= 2)
        v = vec_max(v, vec_swap_lanes(v, distance));
    return v;
}

#endif

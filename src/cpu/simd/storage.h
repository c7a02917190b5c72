/* Loading and storing vectors. Those of float come from f32, f16 or bf16, and with a constant dtype
 * the choice costs nothing. Those of double come from f64 alone. */
#ifndef WF_CPU_SIMD_STORAGE_H
#define WF_CPU_SIMD_STORAGE_H

#include "cpu/simd/vector.h"

#ifdef WF_F64

WF_ALWAYS_INLINE vec vec_load_as(weft_dtype dtype, const void *data, int64_t index, int count) {
    (void)dtype;
    return vec_load_first((const double *)data + index, count);
}

WF_ALWAYS_INLINE void vec_store_as(weft_dtype dtype, void *data, int64_t index, vec v, int count) {
    (void)dtype;
    vec_store_first((double *)data + index, v, count);
}

#else

typedef uint16_t half_vec __attribute__((vector_size(2 * WF_LANES)));

WF_ALWAYS_INLINE uvec widen_bits(half_vec bits) {
#if defined(WF_AVX2)
    return (uvec)_mm256_cvtepu16_epi32((__m128i)bits);
#else
    return __builtin_convertvector(bits, uvec);
#endif
}

/* Each lane is below 2^16. */
WF_ALWAYS_INLINE half_vec narrow_bits(uvec bits) {
#if defined(WF_AVX2)
    return (half_vec)_mm_packus_epi32(_mm256_castsi256_si128((__m256i)bits),
                                      _mm256_extracti128_si256((__m256i)bits, 1));
#else
    return __builtin_convertvector(bits, half_vec);
#endif
}

#if defined(WF_AVX512)
/* One permutation of 16-bit words does the work of a shift and a change of width. */
WF_ALWAYS_INLINE vec vec_from_bf16(half_vec bits) {
    return (vec)_mm512_maskz_permutexvar_epi16(0xaaaaaaaa, (__m512i)(vec_lane_numbers() << 16),
                                               _mm512_castsi256_si512((__m256i)bits));
}

WF_ALWAYS_INLINE half_vec vec_to_bf16(vec x) {
    const __m512i bits = (__m512i)x,
                  upper_halves = (__m512i)(vec_lane_numbers() * 0x40004 + 0x30001);
    const __mmask16 is_odd = _mm512_test_epi32_mask(bits, _mm512_set1_epi32(0x10000));
    const __m512i nearest_even =
        _mm512_mask_add_epi32((__m512i)((uvec)x + 0x7fff), is_odd, bits, _mm512_set1_epi32(0x8000));
    const __m512i rounded = _mm512_mask_or_epi32(
        nearest_even, _mm512_cmp_ps_mask(x, x, _CMP_UNORD_Q), bits, _mm512_set1_epi32(0x400000));
    return (half_vec)_mm512_castsi512_si256(_mm512_permutexvar_epi16(upper_halves, rounded));
}
#else
WF_ALWAYS_INLINE vec vec_from_bf16(half_vec bits) {
    return (vec)(widen_bits(bits) << 16);
}

WF_ALWAYS_INLINE half_vec vec_to_bf16(vec x) {
    const uvec bits = (uvec)x;
    const uvec nearest_even = bits + 0x7fff + ((bits >> 16) & 1);
    const uvec quiet_nan = bits | 0x400000;
#if defined(WF_AVX2)
    const vec is_nan = _mm256_cmp_ps(x, x, _CMP_UNORD_Q);
    return narrow_bits((uvec)_mm256_blendv_ps((vec)nearest_even, (vec)quiet_nan, is_nan) >> 16);
#else
    const ivec is_nan = (ivec)vec_abs(x) > 0x7f800000;
    return narrow_bits((uvec)vec_select(is_nan, (vec)quiet_nan, (vec)nearest_even) >> 16);
#endif
}
#endif

WF_ALWAYS_INLINE vec vec_from_f16(half_vec bits) {
#if defined(WF_AVX512)
    return _mm512_cvtph_ps((__m256i)bits);
#elif defined(WF_AVX2)
    return _mm256_cvtph_ps((__m128i)bits);
#elif defined(WF_NEON)
    return vcvt_f32_f16((float16x4_t)bits);
#else
    const ivec wide = (ivec)widen_bits(bits), magnitude = wide & 0x7fff;
    const vec normal = (vec)((magnitude << 13) + ((127 - 15) << 23));
    const vec subnormal = __builtin_convertvector(magnitude, vec) * 0x1p-24F;
    const vec not_finite = (vec)((magnitude << 13) | 0x7f800000);
    const vec finite = vec_select(magnitude < 0x400, subnormal, normal);
    return (vec)((uvec)vec_select(magnitude < 0x7c00, finite, not_finite) | ((uvec)wide & 0x8000)
                                                                                << 16);
#endif
}

WF_ALWAYS_INLINE half_vec vec_to_f16(vec x) {
#if defined(WF_AVX512)
    return (half_vec)_mm512_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT);
#elif defined(WF_AVX2)
    return (half_vec)_mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT);
#elif defined(WF_NEON)
    return (half_vec)vcvt_f16_f32(x);
#else
    const vec magnitude = vec_abs(x);
    const uvec bits = (uvec)magnitude;
    const uvec normal = (bits - ((127 - 15) << 23) + 0xfff + ((bits >> 13) & 1)) >> 13;
    /* Beside 0.5 a float's last bit is worth 2^-24, so the addition does the rounding. */
    const uvec subnormal = (uvec)(magnitude + 0.5F) & 0x7ff;
    const uvec not_finite = 0x7c00 | ((uvec)((ivec)bits > 0x7f800000) & 0x200);
    const vec finite = vec_select(magnitude < 0x1p-14F, (vec)subnormal, (vec)normal);
    const uvec result = (uvec)vec_select(magnitude < 0x1p16F, finite, (vec)not_finite);
    return narrow_bits(result | (((uvec)x >> 16) & 0x8000));
#endif
}

/* These are the rare case, and would take much room if each use had a copy. */
static __attribute__((noinline, unused)) half_vec load_first_halves(const uint16_t *from,
                                                                    int count) {
    half_vec bits = {0};
    for (int lane = 0; lane < count; lane++)
        bits |= (half_vec)(narrow_bits((uvec)vec_lane_numbers()) == (uint16_t)lane) & from[lane];
    return bits;
}

static __attribute__((noinline, unused)) void store_first_halves(uint16_t *to, half_vec bits,
                                                                 int count) {
    memcpy(to, &bits, (size_t)count * sizeof *to);
}

/* Elements [index, index + count) of `data`, with count at most LANES. Other lanes are zero. */
WF_ALWAYS_INLINE vec vec_load_as(weft_dtype dtype, const void *data, int64_t index, int count) {
    if (dtype == WEFT_F32)
        return vec_load_first((const float *)data + index, count);
    const uint16_t *from = (const uint16_t *)data + index;
    half_vec bits = {0};
#if defined(WF_AVX512)
    bits = (half_vec)_mm256_maskz_loadu_epi16((__mmask16)((1U << count) - 1), from);
#else
    if (count == LANES) /* A copy of an unknown length would be a call. */
        memcpy(&bits, from, sizeof bits);
    else
        bits = load_first_halves(from, count);
#endif
    return dtype == WEFT_F16 ? vec_from_f16(bits) : vec_from_bf16(bits);
}

WF_ALWAYS_INLINE void vec_store_as(weft_dtype dtype, void *data, int64_t index, vec v, int count) {
    if (dtype == WEFT_F32) {
        vec_store_first((float *)data + index, v, count);
        return;
    }
    uint16_t *to = (uint16_t *)data + index;
    const half_vec bits = dtype == WEFT_F16 ? vec_to_f16(v) : vec_to_bf16(v);
#if defined(WF_AVX512)
    _mm256_mask_storeu_epi16(to, (__mmask16)((1U << count) - 1), (__m256i)bits);
#else
    if (count == LANES)
        memcpy(to, &bits, sizeof bits);
    else
        store_first_halves(to, bits, count);
#endif
}

#endif /* WF_F64 */

#endif

/* One loop serves i8 and u8, by working with a level: an integer's distance from the least value of
 * its type. That is the byte of a u8, and the byte of an i8 with its top bit flipped. */
#include "cpu/simd/plain_loop.h"
#include "ops/quantize/simd.h"

WF_ALWAYS_INLINE int32_t level_of(uint8_t byte, int32_t least) {
    return (uint8_t)(byte - least);
}

WF_ALWAYS_INLINE uint8_t quantized(float x, float scale, uint8_t zero_point, int32_t least) {
    /* Adding this leaves a float no bits for a fraction, so the sum is rounded, ties to even. A
     * quotient too large for that to be exact saturates anyway. */
    const float rounder = 0x1.8p23F, shifted = x / scale + rounder;
    const float level = shifted - (rounder - (float)level_of(zero_point, least));
    const float number = level == level ? level : (float)-least;
    const float above = number > 0 ? number : 0;
    return (uint8_t)((int32_t)(above < UINT8_MAX ? above : UINT8_MAX) + least);
}

WF_ALWAYS_INLINE float dequantized(uint8_t q, float scale, uint8_t zero_point, int32_t least) {
    return (float)(level_of(q, least) - level_of(zero_point, least)) * scale;
}

/* to[i] = formula(from[i]), with the run's one scale or with scales[i]. */
#define KERNEL(name, to_type, from_type, formula)                                                  \
    static void name(const wf_scaled_run *run) {                                                   \
        const wf_scaled_run r = *run;                                                              \
        const float scale = r.scales[0];                                                           \
        const uint8_t zero_point = r.zero_points[0];                                               \
        if (r.shares_scale)                                                                        \
            FOR_EACH_INDEX(r.count, ((to_type *)r.to)[i] = formula(((const from_type *)r.from)[i], \
                                                                   scale, zero_point, r.least));   \
        else                                                                                       \
            FOR_EACH_INDEX(r.count, ((to_type *)r.to)[i] =                                         \
                                        formula(((const from_type *)r.from)[i], r.scales[i],       \
                                                r.zero_points[i], r.least));                       \
    }

KERNEL(quantize_plainly, uint8_t, float, quantized)
KERNEL(dequantize, float, uint8_t, dequantized)

#ifdef WF_AVX2

/* Activations are quantised on every run, and packing with saturation takes a third of the
 * instructions that the plain loop does. This does the run's whole vectors, which share a scale,
 * and gives the number of their elements. */
static int64_t quantize_vectors(const wf_scaled_run r) {
    const int32_t zero_level = level_of(r.zero_points[0], r.least);
    const __m256 scale = _mm256_set1_ps(r.scales[0]), most = _mm256_set1_ps(UINT8_MAX);
    const __m256 for_nan = _mm256_set1_ps((float)(-r.least - zero_level));
    const __m256i zero = _mm256_set1_epi16((int16_t)zero_level);
    const __m256i least = _mm256_set1_epi8((char)r.least);
    const __m256i in_order = _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7);
    int64_t i = 0;
    for (; i + 32 <= r.count; i += 32) {
        __m256i steps[4];
#pragma GCC unroll 4
        for (int64_t v = 0; v < 4; v++) {
            const __m256 q = _mm256_loadu_ps((const float *)r.from + i + 8 * v) / scale;
            /* What is too large to convert becomes INT32_MIN, which is right only below zero. */
            steps[v] = _mm256_cvtps_epi32(_mm256_blendv_ps(_mm256_min_ps(q, most), for_nan,
                                                           _mm256_cmp_ps(q, q, _CMP_UNORD_Q)));
        }
        const __m256i first = _mm256_adds_epi16(_mm256_packs_epi32(steps[0], steps[1]), zero);
        const __m256i second = _mm256_adds_epi16(_mm256_packs_epi32(steps[2], steps[3]), zero);
        const __m256i levels =
            _mm256_permutevar8x32_epi32(_mm256_packus_epi16(first, second), in_order);
        _mm256_storeu_si256((__m256i_u *)((uint8_t *)r.to + i), _mm256_add_epi8(levels, least));
    }
    return i;
}

#endif

static void quantize(const wf_scaled_run *run) {
    wf_scaled_run rest = *run;
#ifdef WF_AVX2
    const int64_t done = run->shares_scale ? quantize_vectors(*run) : 0;
    rest.to = (uint8_t *)run->to + done;
    rest.from = (const float *)run->from + done;
    rest.count -= done;
#endif
    quantize_plainly(&rest);
}

/* Among the floats' bits, those furthest above 0 are the greatest signed integer, and those
 * furthest below are the greatest unsigned one. */
static wf_reach reach(const float *x, int64_t count) {
    typedef uint32_t __attribute__((may_alias)) float_bits;
    const float_bits *bits = (const float_bits *)x;
    const uint32_t sign = 1U << 31;
    uint32_t below = sign;
    int32_t above = 0;
    FOR_EACH_INDEX(count, below = bits[i] > below ? bits[i] : below,
                   above = (int32_t)bits[i] > above ? (int32_t)bits[i] : above);
    return (wf_reach){below - sign, (uint32_t)above};
}

const wf_quantize_kernels WF_FOR_THIS_ISA(wf_quantize_kernels) = {quantize, dequantize, reach};

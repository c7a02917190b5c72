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

KERNEL(quantize, uint8_t, float, quantized)
KERNEL(dequantize, float, uint8_t, dequantized)

const wf_quantize_kernels WF_FOR_THIS_ISA(wf_quantize_kernels) = {quantize, dequantize};

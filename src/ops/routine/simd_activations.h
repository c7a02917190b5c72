/* The sigmoid and tanh for a few vectors at a time. Those of cpu/simd/math.h are made for long
 * runs, but a recurrence waits for each result. These are as accurate, within 4 ulp, and are ready
 * in two thirds of the time, because one division serves both the exponential and the function:
 *
 *     e^(n ln 2 + 2 h) = 2^n (even + odd) / (even - odd)
 *
 * where even = 1 + 2 h^2 / 5 and odd = h + h^3 / 15. That is Pade's approximant of degree 3, which
 * is within 1e-8 for |h| <= ln 2 / 4. */
#ifndef WF_OPS_ROUTINE_SIMD_ACTIVATIONS_H
#define WF_OPS_ROUTINE_SIMD_ACTIVATIONS_H

#include "cpu/simd/math.h"

/* Each function is a long chain of operations that wait for each other. It takes `count` vectors, a
 * constant, through each operation in turn, so that the processor always has others to start. */
enum { MOST_SIDE_BY_SIDE = 4 };
typedef vec vectors[MOST_SIDE_BY_SIDE];

#define EACH(v) _Pragma("GCC unroll 4") for (int v = 0; (v) < count; (v)++)

/* n is the whole number that is nearest to x * factor, from -126 to 128, and power is 2^n. */
WF_ALWAYS_INLINE void find_powers(vectors n, vectors power, const vectors x, float factor,
                                  const int count) {
    const float rounder = WF_ROUNDER + WF_EXPONENT_BIAS;
    vectors biased;
    EACH(v) biased[v] = vec_fma(x[v], vec_splat(factor), vec_splat(rounder));
    EACH(v) n[v] = biased[v] - rounder;
    EACH(v) power[v] = (vec)((uvec)biased[v] << WF_FRACTION_BITS);
}

/* 1 / (1 + e^-x), where -x = n ln 2 - r. So h is -r / 2. */
WF_ALWAYS_INLINE void prompt_sigmoid(vectors x, const int count) {
    vectors n, power, r, below, above;
    EACH(v) x[v] = vec_clamp(x[v], -WF_EXP_OVERFLOWS, 80);
    find_powers(n, power, x, -WF_LOG2_E, count);
    EACH(v) r[v] = vec_fma(n[v], vec_splat(WF_LN2_HIGH), x[v]);
    EACH(v) r[v] = vec_fma(n[v], vec_splat(WF_LN2_LOW), r[v]);
    EACH(v) {
        const vec even = VEC_POLYNOMIAL(r[v] * r[v], 1, 0.1F);
        const vec slope = VEC_POLYNOMIAL(r[v] * r[v], 0.5F, 1 / 120.0F);
        below[v] = vec_fma(r[v], slope, even);
        above[v] = vec_fma(-r[v], slope, even);
    }
    EACH(v) x[v] = below[v] / vec_fma(power[v], above[v], below[v]);
}

/* g / (g + 2), where g = e^2|x| - 1 is multiplied out so that nothing cancels near 0. */
WF_ALWAYS_INLINE void prompt_tanh(vectors x, const int count) {
    vectors size, n, power, h, even, odd;
    ivec sign[MOST_SIDE_BY_SIDE];
    EACH(v) sign[v] = (ivec)x[v] & ~WF_MAGNITUDE_BITS;
    EACH(v) size[v] = vec_min(vec_splat(10), (vec)((ivec)x[v] ^ sign[v]));
    find_powers(n, power, size, 2 * WF_LOG2_E, count);
    EACH(v) h[v] = vec_fma(n[v], vec_splat((float)(-M_LN2 / 2)), size[v]);
    EACH(v) {
        even[v] = VEC_POLYNOMIAL(h[v] * h[v], 1, 0.4F);
        odd[v] = vec_fma(h[v] * h[v], h[v] * (1 / 15.0F), h[v]);
    }
    EACH(v) {
        const vec grown = vec_fma(odd[v], power[v] + 1, even[v] * (power[v] - 1));
        x[v] = (vec)((ivec)(grown / vec_fma(even[v] - odd[v], vec_splat(2), grown)) | sign[v]);
    }
}

#endif

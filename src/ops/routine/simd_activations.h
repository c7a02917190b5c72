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

typedef struct power_of_two {
    vec n, value;
} power_of_two;

/* For the whole number n that is nearest to x * factor, from -126 to 128. */
WF_ALWAYS_INLINE power_of_two nearest_power(vec x, float factor) {
    const float rounder = WF_ROUNDER + WF_EXPONENT_BIAS;
    const vec biased = vec_fma(x, vec_splat(factor), vec_splat(rounder));
    return (power_of_two){biased - rounder, (vec)((uvec)biased << WF_FRACTION_BITS)};
}

/* 1 / (1 + e^-x), where -x = n ln 2 - r. So h is -r / 2. */
WF_ALWAYS_INLINE vec prompt_sigmoid(vec x) {
    x = vec_clamp(x, -WF_EXP_OVERFLOWS, 80);
    const power_of_two power = nearest_power(x, -WF_LOG2_E);
    const vec r =
        vec_fma(power.n, vec_splat(WF_LN2_LOW), vec_fma(power.n, vec_splat(WF_LN2_HIGH), x));
    const vec even = VEC_POLYNOMIAL(r * r, 1, 0.1F);
    const vec slope = VEC_POLYNOMIAL(r * r, 0.5F, 1 / 120.0F);
    const vec below = vec_fma(r, slope, even), above = vec_fma(-r, slope, even);
    return below / vec_fma(power.value, above, below);
}

/* g / (g + 2), where g = e^2|x| - 1 is multiplied out so that nothing cancels near 0. */
WF_ALWAYS_INLINE vec prompt_tanh(vec x) {
    const vec size = vec_min(vec_splat(10), vec_abs(x));
    const power_of_two power = nearest_power(size, 2 * WF_LOG2_E);
    const vec h = vec_fma(power.n, vec_splat((float)(-M_LN2 / 2)), size);
    const vec even = VEC_POLYNOMIAL(h * h, 1, 0.4F);
    const vec odd = vec_fma(h * h, h * (1 / 15.0F), h);
    const vec grown = vec_fma(odd, power.value + 1, even * (power.value - 1));
    return vec_copy_sign(grown / vec_fma(even - odd, vec_splat(2), grown), x);
}

#endif

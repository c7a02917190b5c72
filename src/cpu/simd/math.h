/* Exponentials, logarithms and the activations made of them.
 *
 * Each is within 4 ulp unless it says otherwise, passes NaN on, and gives its limit at infinity.
 * Subnormal arguments and results may be taken as zero. Where float and double need different
 * limits, a comment gives those of float, and those of double in brackets. */
#ifndef WF_CPU_SIMD_MATH_H
#define WF_CPU_SIMD_MATH_H

#include <math.h>

#include "base/constants.h"
#include "cpu/simd/coefficients.h"
#include "cpu/simd/gelu_pieces.h"
#include "cpu/simd/vector.h"

#define WF_LOG2_E ((wf_scalar)M_LOG2E)
/* The first part has 9 bits [32], so its product with an exponent is exact. */
#define WF_LN2_HIGH WF_BY_TYPE(0.693359375F, 0x1.62e42feep-1)
#define WF_LN2_LOW WF_BY_TYPE(-2.12194440e-4F, 0x1.a39ef35793c76p-33)

enum { WF_FRACTION_BITS = WF_BY_TYPE(23, 52), WF_EXPONENT_BIAS = WF_BY_TYPE(127, 1023) };

/* Adding this rounds a number below 2^22 [2^51] to an integer, and leaves that in the low bits. */
#define WF_ROUNDER WF_BY_TYPE(0x1.8p23F, 0x1.8p52)

/* The first whole number whose exponential is infinite. */
#define WF_EXP_OVERFLOWS WF_BY_TYPE(89, 710)

WF_ALWAYS_INLINE vec vec_horner(vec x, const wf_scalar *coefficients, int count) {
    vec sum = vec_splat(coefficients[count - 1]);
#pragma GCC unroll 24
    for (int i = count - 2; i >= 0; i--)
        sum = vec_fma(sum, x, vec_splat(coefficients[i]));
    return sum;
}

/* VEC_POLYNOMIAL(x, a, b, c) is a + b x + c x^2. */
#define VEC_POLYNOMIAL(x, ...)                                                                     \
    vec_horner((x), (const wf_scalar[]){__VA_ARGS__}, (int)WEFT_COUNT_OF(wf_scalar, __VA_ARGS__))

/* The same with one of the arrays of coefficients.h. */
#define VEC_FITTED(x, coefficients) vec_horner((x), (coefficients), (int)WF_LENGTH(coefficients))

/* NaN stays NaN. */
WF_ALWAYS_INLINE vec vec_clamp(vec x, wf_scalar low, wf_scalar high) {
    return vec_min(vec_splat(high), vec_max(vec_splat(low), x));
}

WF_ALWAYS_INLINE vec vec_copy_sign(vec magnitude, vec sign) {
    return (vec)(((ivec)magnitude & WF_MAGNITUDE_BITS) | ((ivec)sign & ~WF_MAGNITUDE_BITS));
}

WF_ALWAYS_INLINE ivec vec_is_nan(vec x) {
    return x != x; /* NOLINT(misc-redundant-expression) */
}

/* The integer nearest to x * factor, which must be below 2^22 in size. */
WF_ALWAYS_INLINE vec vec_nearest_multiple(vec x, wf_scalar factor) {
    return vec_fma(x, vec_splat(factor), vec_splat(WF_ROUNDER)) - WF_ROUNDER;
}

/* x * 2^n, for a whole n from -127 to 127 [1023]. At the lowest the result may be zero. */
WF_ALWAYS_INLINE vec vec_scale(vec x, vec n) {
#if defined(WF_AVX512)
    return _mm512_scalef_ps(x, n);
#else
    return x * (vec)((uvec)(n + (WF_ROUNDER + WF_EXPONENT_BIAS)) << WF_FRACTION_BITS);
#endif
}

/* The lowest n of vec_scale(), at which a number near 1 becomes exactly zero. */
#if defined(WF_AVX512)
#define WF_VANISHING_EXPONENT (-152.0F)
#else
#define WF_VANISHING_EXPONENT (-(wf_scalar)WF_EXPONENT_BIAS)
#endif

/* e^x = 2^n (1 + r slope), where r = x - n ln 2 is within ln 2 / 2 of zero. */
typedef struct vec_exp_parts {
    vec n, r, slope;
} vec_exp_parts;

WF_ALWAYS_INLINE vec_exp_parts vec_split_exp(vec x) {
    const vec n = vec_nearest_multiple(x, WF_LOG2_E);
    const vec r = vec_fma(n, vec_splat(-WF_LN2_LOW), vec_fma(n, vec_splat(-WF_LN2_HIGH), x));
    return (vec_exp_parts){n, r, VEC_FITTED(r, wf_exp_slope)};
}

/* Cheaper than vec_exp(), for x <= 88 [709], as after subtracting a maximum. Within 2 ulp. */
WF_ALWAYS_INLINE vec vec_exp_bounded(vec x) {
    const vec_exp_parts e = vec_split_exp(vec_max(vec_splat(WF_VANISHING_EXPONENT / WF_LOG2_E), x));
    return vec_scale(vec_fma(e.r, e.slope, vec_splat(1)), e.n);
}

/* Within 2 ulp. */
WF_ALWAYS_INLINE vec vec_exp(vec x) {
#if defined(WF_AVX512)
    return vec_exp_bounded(vec_min(vec_splat(WF_EXP_OVERFLOWS), x));
#else
    const vec_exp_parts e =
        vec_split_exp(vec_clamp(x, WF_VANISHING_EXPONENT / WF_LOG2_E, WF_EXP_OVERFLOWS));
    /* 2^128 [2^1024] is out of range, so its last doubling is a step of its own. */
    const vec n = vec_min(vec_splat(WF_EXPONENT_BIAS), e.n);
    return vec_scale(vec_fma(e.r, e.slope, vec_splat(1)), n) * (e.n - n + 1);
#endif
}

/* For x from -87 to 88 [-708 to 709]. */
WF_ALWAYS_INLINE vec vec_expm1_bounded(vec x) {
    const vec_exp_parts e = vec_split_exp(x);
    const vec power = vec_scale(vec_splat(1), e.n);
    return vec_fma(e.r * e.slope, power, power - 1);
}

/* e^x - 1 */
WF_ALWAYS_INLINE vec vec_expm1(vec x) {
    const vec result = vec_select(x > 80, vec_exp(x), vec_expm1_bounded(vec_clamp(x, -80, 80)));
    return vec_copy_sign(result, x);
}

/* x = 2^n (1 + f), with 1 + f between the square roots of 1/2 and 2. */
typedef struct vec_log_parts {
    vec n, f;
} vec_log_parts;

WF_ALWAYS_INLINE vec_log_parts vec_split_log(vec x) {
#ifdef WF_F64
    /* AVX2 can neither shift nor convert a signed 64-bit integer, so the exponent keeps its bias,
     * and becomes a number as the low bits of WF_ROUNDER. */
    const uvec one = (uvec)vec_splat(1);
    const uvec biased = ((uvec)x + (one - (uvec)vec_splat(M_SQRT1_2))) >> WF_FRACTION_BITS;
    const vec n = (vec)(biased | (uvec)vec_splat(WF_ROUNDER)) - (WF_ROUNDER + WF_EXPONENT_BIAS);
    return (vec_log_parts){n, (vec)((uvec)x + one - (biased << WF_FRACTION_BITS)) - 1};
#else
    const ivec exponent = (ivec)((uvec)x - 0x3f3504f3) >> 23;
    return (vec_log_parts){__builtin_convertvector(exponent, vec),
                           (vec)((uvec)x - ((uvec)exponent << 23)) - 1};
#endif
}

/* For positive, normal, finite x. Within 2 ulp. */
WF_ALWAYS_INLINE vec vec_log_normal(vec x) {
    const vec_log_parts parts = vec_split_log(x);
    const vec n = parts.n, f = parts.f;
#ifdef WF_F64
    /* log(1 + f) = 2 atanh s, whose series is a third as long. And 2 s = f - s f. */
    const vec s = f / (2 + f), z = s * s;
    const vec rest = vec_fma(s, vec_fma(z, VEC_FITTED(z, wf_log_curve), -f), n * WF_LN2_LOW);
#else
    const vec rest = vec_fma(f * f, VEC_FITTED(f, wf_log_curve), n * WF_LN2_LOW);
#endif
    return vec_fma(n, vec_splat(WF_LN2_HIGH), rest + f);
}

/* `result` where the logarithm's argument x is ordinary, and otherwise its limit or NaN. */
WF_ALWAYS_INLINE vec vec_with_log_limits(vec result, vec x) {
    const vec low = vec_select(x < 0, vec_splat(NAN), vec_splat(-INFINITY));
    return vec_select(x < WF_SCALAR_MIN, low, vec_select(x < INFINITY, result, x));
}

WF_ALWAYS_INLINE vec vec_log(vec x) {
    return vec_with_log_limits(vec_log_normal(x), x);
}

/* For finite x > -1. The second term puts back what the rounding of 1 + x lost. */
WF_ALWAYS_INLINE vec vec_log1p_bounded(vec x) {
    const vec sum = 1 + x;
    return vec_log_normal(sum) + (x - (sum - 1)) / sum;
}

WF_ALWAYS_INLINE vec vec_log1p(vec x) {
    return vec_with_log_limits(vec_copy_sign(vec_log1p_bounded(x), x), 1 + x);
}

/* tanh |x| = g / (g + 2), where g = e^(2 |x|) - 1. From 10 [20] on that rounds to 1. */
WF_ALWAYS_INLINE vec vec_tanh(vec x) {
    const vec grown = vec_expm1_bounded(2 * vec_min(vec_splat(WF_BY_TYPE(10, 20)), vec_abs(x)));
    return vec_copy_sign(grown / (grown + 2), x);
}

WF_ALWAYS_INLINE vec vec_sigmoid(vec x) {
    return 1 / (1 + vec_exp(-x));
}

/* log(1 + e^x) */
WF_ALWAYS_INLINE vec vec_softplus(vec x) {
    return vec_max(vec_splat(0), x) + vec_log1p_bounded(vec_exp_bounded(-vec_abs(x)));
}

/* The standard normal distribution has `bell * ratio` of its mass above t. */
typedef struct vec_normal_tail {
    vec t;     /* |x|, cut off where the bell is zero */
    vec bell;  /* e^(-t^2 / 2) */
    vec ratio; /* Mills' ratio over the square root of 2 pi */
} vec_normal_tail;

/* Rounding t^2 already puts an error of up to t^2 / 2 ulp in the bell. The ratio need not be better
 * than that, so its fit is weighted by 1 / (1 + t^2 / 4), which saves terms. */
WF_ALWAYS_INLINE vec_normal_tail vec_split_normal_tail(vec x) {
    const wf_scalar ln_4 = 2 / WF_LOG2_E;
    const vec t =
        vec_min(vec_splat(WF_BY_TYPE(sqrtf, sqrt)(-WF_VANISHING_EXPONENT * ln_4)), vec_abs(x));
#ifdef WF_F64
    const vec bell = vec_exp_bounded(t * t * -0.5);
#else
    const vec square = t * t, n = vec_nearest_multiple(square, -WF_LOG2_E / 2);
    const vec r = vec_fma(n, vec_splat(1.38629436F), square);
    const vec bell = vec_scale(VEC_POLYNOMIAL(r, 1, -0.49999985F, 0.12499787F, -0.020834563F,
                                              0.0026186348F, -0.00025904636F),
                               n);
#endif
    return (vec_normal_tail){t, bell, VEC_FITTED(t, wf_tail_above) / VEC_FITTED(t, wf_tail_below)};
}

/* A polynomial for |x| < 1. Beyond that, erf |x| is 1 less twice the normal tail above |x| sqrt 2.
 */
WF_ALWAYS_INLINE vec vec_erf(vec x) {
    const vec slope = VEC_FITTED(x * x, wf_erf_slope);
    const vec_normal_tail tail = vec_split_normal_tail(x * (wf_scalar)(2 * M_SQRT1_2));
    const vec far = vec_fma(-2 * tail.bell, tail.ratio, vec_splat(1));
    return vec_select(vec_abs(x) < 1, x * slope, vec_copy_sign(far, x));
}

/* x Phi(x) = max(x, 0) - t Phi(-t), where t = |x|. */
WF_ALWAYS_INLINE vec vec_gelu_from_tail(vec x) {
    const vec_normal_tail tail = vec_split_normal_tail(x);
    return vec_fma(-(tail.t * tail.bell), tail.ratio, vec_max(vec_splat(0), x));
}

/* The slope at -t is Phi(-t) - t phi(t), and the slope at t is 1 less that. */
WF_ALWAYS_INLINE vec vec_gelu_derivative_from_tail(vec x) {
    const vec_normal_tail tail = vec_split_normal_tail(x);
    const vec at_minus_t =
        tail.bell * vec_fma(tail.t, vec_splat((wf_scalar)-0.39894228040143268), tail.ratio);
    return vec_select(x > 0, 1 - at_minus_t, at_minus_t);
}

/* x Phi(x). Within 8 ulp, and below zero 8 + 2 x^2, about what rounding x itself costs. */
WF_ALWAYS_INLINE vec vec_gelu(vec x) {
#if defined(WF_AVX512)
    const vec t = vec_gelu_piece_argument(x);
    const vec tail = vec_evaluate_pieces(t, wf_normal_tail_pieces, 5);
    const vec result = vec_fma(-t, tail, vec_max(vec_splat(0), x));
    const __mmask16 rare = vec_below_gelu_pieces(x);
    if (__builtin_expect(rare != 0, 0))
        return _mm512_mask_blend_ps(rare, result, vec_gelu_from_tail(x));
    return result;
#else
    return vec_gelu_from_tail(x);
#endif
}

/* The derivatives are within 4e-7 [8e-16] absolutely, since each crosses zero. */
WF_ALWAYS_INLINE vec vec_gelu_derivative(vec x) {
#if defined(WF_AVX512)
    const vec at_minus_t =
        vec_evaluate_pieces(vec_gelu_piece_argument(x), wf_gelu_derivative_pieces, 4);
    const __mmask16 positive = _mm512_cmp_ps_mask(x, vec_splat(0), _CMP_GT_OQ);
    const vec result = _mm512_mask_sub_ps(at_minus_t, positive, vec_splat(1), at_minus_t);
    const __mmask16 rare = vec_below_gelu_pieces(x);
    if (__builtin_expect(rare != 0, 0))
        return _mm512_mask_blend_ps(rare, result, vec_gelu_derivative_from_tail(x));
    return result;
#else
    return vec_gelu_derivative_from_tail(x);
#endif
}

/* The tanh form of GELU is x sigmoid(x (LINEAR + CUBIC x^2)). */
#define WF_GELU_LINEAR ((wf_scalar)1.5957691216057307)
#define WF_GELU_CUBIC ((wf_scalar)0.071354816272600249)

/* Within 8 ulp, and below zero 8 + 3 x^2. */
WF_ALWAYS_INLINE vec vec_gelu_tanh(vec x) {
    x = vec_max(vec_splat(WF_BY_TYPE(-20, -30)), x);
    return x / (1 + vec_exp(x * VEC_POLYNOMIAL(x * x, -WF_GELU_LINEAR, -WF_GELU_CUBIC)));
}

/* The derivative of x sigmoid(u(x)), given u >= -88 [-709] and x u'(x). */
WF_ALWAYS_INLINE vec vec_gated_derivative(vec u, vec x_times_slope) {
    const vec odds_against = vec_exp_bounded(-u), gate = 1 / (1 + odds_against);
    const vec derivative = vec_fma(x_times_slope * gate, odds_against * gate, gate);
    return vec_select(u < WF_BY_TYPE(-86, -708), vec_splat(0), derivative);
}

WF_ALWAYS_INLINE vec vec_gelu_tanh_derivative(vec x) {
    const wf_scalar far = WF_BY_TYPE(10, 21.15);
    x = vec_clamp(x, -far, far);
    return vec_gated_derivative(x * VEC_POLYNOMIAL(x * x, WF_GELU_LINEAR, WF_GELU_CUBIC),
                                x * VEC_POLYNOMIAL(x * x, WF_GELU_LINEAR, 3 * WF_GELU_CUBIC));
}

/* x sigmoid(x) */
WF_ALWAYS_INLINE vec vec_silu(vec x) {
    x = vec_max(vec_splat(-WF_EXP_OVERFLOWS), x);
    return x / (1 + vec_exp(-x));
}

WF_ALWAYS_INLINE vec vec_silu_derivative(vec x) {
    const wf_scalar far = WF_BY_TYPE(87, 709);
    x = vec_clamp(x, -far, far);
    return vec_gated_derivative(x, x);
}

#endif

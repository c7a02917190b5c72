/* Rounding, powers, and the trigonometric and hyperbolic functions. What cpu/simd/math.h says of
 * accuracy and limits holds here too. */
#ifndef WF_CPU_SIMD_MATH_EXTRA_H
#define WF_CPU_SIMD_MATH_EXTRA_H

#include <float.h>

#include "base/constants.h"
#include "cpu/simd/math.h"

#define WF_PI ((wf_scalar)M_PI)

WF_ALWAYS_INLINE bool vec_any(ivec condition) {
#if defined(WF_AVX512)
    return _mm512_movepi32_mask((__m512i)condition) != 0;
#elif defined(WF_AVX2)
    return X86(_mm256_movemask)((vec)condition) != 0;
#elif defined(WF_SSE2)
    return X86(_mm_movemask)((vec)condition) != 0;
#else
    lane_int any = 0;
    for (int lane = 0; lane < LANES; lane++)
        any |= condition[lane];
    return any != 0;
#endif
}

/* Whether a lane is above `limit`, or is NaN. Use this in place of vec_any() for a test that is
 * rarely true. With AVX-512, GCC turns a comparison into a vector by a masked load of ones. While
 * the mask is always empty the page of those ones is never mapped, and each such load then takes a
 * few hundred cycles. */
WF_ALWAYS_INLINE bool vec_any_beyond(vec x, wf_scalar limit) {
#if defined(WF_AVX512)
    return _mm512_cmp_ps_mask(x, vec_splat(limit), _CMP_NLE_UQ) != 0;
#else
    return vec_any(~(x <= limit));
#endif
}

/* Halves go to the even neighbour. From 2^23 [2^52] on every number is whole. */
WF_ALWAYS_INLINE vec vec_round(vec x) {
    const wf_scalar whole = WF_BY_TYPE(0x1p23F, 0x1p52);
    const vec size = vec_abs(x);
    return vec_copy_sign(vec_select(size < whole, (size + whole) - whole, size), x);
}

WF_ALWAYS_INLINE vec vec_floor(vec x) {
    const vec nearest = vec_round(x);
    return vec_select(nearest > x, nearest - 1, nearest);
}

WF_ALWAYS_INLINE vec vec_ceil(vec x) {
    return -vec_floor(-x);
}

WF_ALWAYS_INLINE vec vec_trunc(vec x) {
    return vec_copy_sign(vec_floor(vec_abs(x)), x);
}

/* For a function that has no vector form, such as an exact remainder, whose loop runs for a number
 * of steps that depends on the operands. */
WF_ALWAYS_INLINE vec lane_by_lane(double (*function)(double, double), vec a, vec b) {
    for (int lane = 0; lane < LANES; lane++)
        a[lane] = (wf_scalar)function(a[lane], b[lane]);
    return a;
}

#ifdef WF_F64

/* An error in y log x is magnified up to 700 times, and no vector has the precision for that. */
WF_ALWAYS_INLINE vec vec_pow(vec x, vec y) {
    return lane_by_lane(pow, x, y);
}

#else

/* As many lanes as a vec, for the steps that need more than a float's precision. */
typedef double wide_vec __attribute__((vector_size(8 * WF_LANES)));
typedef uint64_t wide_uvec __attribute__((vector_size(8 * WF_LANES)));

#define WF_WIDE_ROUNDER 0x1.8p52

/* x^y for positive, normal, finite x and finite y. An error in y log x is magnified up to a
 * hundredfold, so this works in double, with plain Taylor series. Within 1 ulp. */
WF_ALWAYS_INLINE vec vec_pow_normal(vec x, vec y) {
    const vec_log_parts parts = vec_split_log(x);
    const wide_vec f = __builtin_convertvector(parts.f, wide_vec), s = f / (2 + f), z = s * s;
    const wide_vec series =
        2.0 / 3 + z * (2.0 / 5 + z * (2.0 / 7 + z * (2.0 / 9 + z * (2.0 / 11))));
    const wide_vec log2_x =
        __builtin_convertvector(parts.n, wide_vec) + s * (2 + z * series) * M_LOG2E;
    const wide_vec exponent = __builtin_convertvector(y, wide_vec) * log2_x;
    const wide_vec shifted = exponent + WF_WIDE_ROUNDER;
    const wide_vec r = (exponent - (shifted - WF_WIDE_ROUNDER)) * M_LN2;
    const wide_vec high = 1.0 / 120 + r * (1.0 / 720 + r * (1.0 / 5040 + r * (1.0 / 40320)));
    const wide_vec exp_r = 1 + r * (1 + r * (0.5 + r * (1.0 / 6 + r * (1.0 / 24 + r * high))));
    const wide_vec power = exp_r * (wide_vec)(((wide_uvec)shifted + 1023) << 52);
    const vec size = __builtin_convertvector(exponent, vec);
    const vec limit = vec_select(size > 0, vec_splat(INFINITY), vec_splat(0));
    return vec_select(vec_abs(size) < 200, __builtin_convertvector(power, vec), limit);
}

/* x^y. A negative x needs a whole y. Lanes with a zero, an infinity or NaN go to the C library. */
WF_ALWAYS_INLINE vec vec_pow(vec x, vec y) {
    const vec size = vec_abs(x), power = vec_pow_normal(size, y);
    const vec signed_power = vec_select(vec_round(y / 2) == y / 2, power, -power);
    const vec of_negative = vec_select(vec_round(y) == y, signed_power, vec_splat(NAN));
    vec result = vec_select(x < 0, of_negative, power);
    const ivec ordinary = (size >= FLT_MIN) & (size <= FLT_MAX) & (vec_abs(y) <= FLT_MAX);
    if (vec_any(~ordinary))
        for (int lane = 0; lane < LANES; lane++)
            if (!ordinary[lane])
                result[lane] = (float)pow((double)x[lane], (double)y[lane]);
    return result;
}

#endif

typedef struct vec_sine_and_cosine {
    vec sine, cosine;
} vec_sine_and_cosine;

/* Below this the count of quarter turns has 20 bits, and its product with 33 of pi's is exact. */
#define WF_MODERATE_ANGLE 1e6F

/* An angle is r plus a number of quarter turns, with |r| <= pi / 4. */
typedef struct vec_angle_parts {
    vec r;
    uvec quarters; /* only the low bits are meaningful */
} vec_angle_parts;

/* For |x| <= WF_MODERATE_ANGLE. Near a multiple of pi / 2 most of x cancels, so pi / 2 is taken off
 * in pieces of 33 bits. */
WF_ALWAYS_INLINE vec_angle_parts vec_split_angle(vec x) {
#ifdef WF_F64
    const vec shifted = vec_fma(x, vec_splat(M_2_PI), vec_splat(WF_ROUNDER)),
              n = shifted - WF_ROUNDER;
    const vec rough = vec_fma(n, vec_splat(-0x1.921fb544p0), x), second = n * 0x1.0b4611a6p-34;
    const vec r = rough - second, lost = (rough - r) - second;
    const vec closer = r + vec_fma(n, vec_splat(-0x1.3198a2ep-69), lost);
    return (vec_angle_parts){vec_fma(n, vec_splat(-0x1.b839a252049c1p-104), closer), (uvec)shifted};
#else
    const wide_vec angle = __builtin_convertvector(x, wide_vec);
    const wide_vec shifted = angle * M_2_PI + WF_WIDE_ROUNDER, n = shifted - WF_WIDE_ROUNDER;
    const wide_vec r = angle - n * 0x1.921fb544p0 - n * 0x1.0b4611a626331p-34;
    return (vec_angle_parts){__builtin_convertvector(r, vec),
                             __builtin_convertvector((wide_uvec)shifted, uvec)};
#endif
}

/* x, negated in the lanes where bit 1 of `quarters` is set. */
WF_ALWAYS_INLINE vec vec_half_turned(vec x, uvec quarters) {
    return (vec)((uvec)x ^ ((quarters & 2) << (8 * sizeof(wf_scalar) - 2)));
}

/* For |x| <= WF_MODERATE_ANGLE. Within 2 ulp. */
WF_ALWAYS_INLINE vec_sine_and_cosine vec_sincos_bounded(vec x) {
    const vec_angle_parts angle = vec_split_angle(x);
    const vec r = angle.r, z = r * r;
    /* The series would take -0 to 0. */
    const vec sine = vec_select(x == 0, x, vec_fma(r * z, VEC_FITTED(z, wf_sine_curve), r));
    const vec cosine = VEC_FITTED(z, wf_cosine);
    const ivec swapped = WF_BY_TYPE((angle.quarters & 1) != 0, -(ivec)(angle.quarters & 1));
    return (vec_sine_and_cosine){
        vec_half_turned(vec_select(swapped, cosine, sine), angle.quarters),
        vec_half_turned(vec_select(swapped, sine, cosine), angle.quarters + 1)};
}

/* Recomputes the lanes whose angle is beyond vec_sincos_bounded(). */
WF_ALWAYS_INLINE vec vec_with_large_angles(vec result, vec x, wf_scalar (*function)(wf_scalar)) {
    if (vec_any_beyond(vec_abs(x), WF_MODERATE_ANGLE))
        for (int lane = 0; lane < LANES; lane++)
            if (WF_BY_TYPE(fabsf, fabs)(x[lane]) > WF_MODERATE_ANGLE)
                result[lane] = function(x[lane]);
    return result;
}

WF_ALWAYS_INLINE vec vec_sin(vec x) {
    return vec_with_large_angles(vec_sincos_bounded(x).sine, x, WF_BY_TYPE(sinf, sin));
}

WF_ALWAYS_INLINE vec vec_cos(vec x) {
    return vec_with_large_angles(vec_sincos_bounded(x).cosine, x, WF_BY_TYPE(cosf, cos));
}

WF_ALWAYS_INLINE vec vec_tan(vec x) {
    const vec_sine_and_cosine both = vec_sincos_bounded(x);
    return vec_with_large_angles(both.sine / both.cosine, x, WF_BY_TYPE(tanf, tan));
}

/* Finds the angle in the first octant, from the smaller side over the larger, and then reflects it.
 */
WF_ALWAYS_INLINE vec vec_atan2(vec y, vec x) {
    const vec rise = vec_abs(y), run = vec_abs(x);
    const ivec steep = rise > run;
    const vec ratio = vec_select(steep, run, rise) / vec_select(steep, rise, run);
    /* Equal sides include the cases 0 / 0 and infinity / infinity. */
    const vec t = vec_select(rise == run, vec_select(rise == 0, rise, vec_splat(1)), ratio);
    const vec z = t * t, octant = vec_fma(t * z, VEC_FITTED(z, wf_atan_curve), t);
    const vec quadrant = vec_select(steep, WF_PI / 2 - octant, octant);
    return vec_copy_sign(vec_select((ivec)x < 0, WF_PI - quadrant, quadrant), y);
}

WF_ALWAYS_INLINE vec vec_asin(vec x) {
    return vec_atan2(x, vec_sqrt((1 - x) * (1 + x)));
}

WF_ALWAYS_INLINE vec vec_acos(vec x) {
    return vec_atan2(vec_sqrt((1 - x) * (1 + x)), x);
}

/* e^x / 2, also where e^x itself overflows. For x >= 0. */
WF_ALWAYS_INLINE vec vec_half_exp(vec x) {
    const vec_exp_parts e = vec_split_exp(vec_min(vec_splat(WF_BY_TYPE(89.5F, 710.6)), x));
    return vec_scale(vec_fma(e.r, e.slope, vec_splat(1)), e.n - 2) * 2;
}

WF_ALWAYS_INLINE vec vec_sinh(vec x) {
    const vec size = vec_abs(x), grown = vec_expm1_bounded(vec_min(vec_splat(20), size));
    const vec moderate = 0.5F * (grown + grown / (grown + 1));
    return vec_copy_sign(vec_select(size > 20, vec_half_exp(size), moderate), x);
}

WF_ALWAYS_INLINE vec vec_cosh(vec x) {
    const vec half = vec_half_exp(vec_abs(x));
    return half + 0.25F / half;
}

/* Beyond this, asinh x and acosh x are log 2x to the last bit, and x^2 may overflow. */
#define WF_LARGE_HYPERBOLIC WF_BY_TYPE(1e4F, 1e9)

WF_ALWAYS_INLINE vec vec_asinh(vec x) {
    const vec size = vec_abs(x), square = x * x;
    const ivec large = size > WF_LARGE_HYPERBOLIC;
    const vec excess = vec_select(large, size - 1, size + square / (1 + vec_sqrt(1 + square)));
    return vec_copy_sign(vec_log1p(excess) + vec_select(large, vec_splat(M_LN2), vec_splat(0)), x);
}

WF_ALWAYS_INLINE vec vec_acosh(vec x) {
    const vec above = x - 1;
    const ivec large = x > WF_LARGE_HYPERBOLIC;
    const vec excess = vec_select(large, above, above + vec_sqrt(above * (x + 1)));
    const vec result = vec_log1p(excess) + vec_select(large, vec_splat(M_LN2), vec_splat(0));
    return vec_select(x < 1, vec_splat(NAN), result);
}

WF_ALWAYS_INLINE vec vec_atanh(vec x) {
    const vec size = vec_abs(x);
    const vec result = 0.5F * vec_log1p(2 * size / (1 - size));
    return vec_copy_sign(vec_select(size > 1, vec_splat(NAN), result), x);
}

#endif

/* Each elementwise function on one element: the helpers that the REAL and INTEGER formulas of
 * ops/elementwise/table.h call, and a switch over those formulas. C computes in double. In C++ the
 * real type is a template argument, so that CUDA can compute in float too. */
#ifndef WF_OPS_ELEMENTWISE_FORMULAS_H
#define WF_OPS_ELEMENTWISE_FORMULAS_H

#include <math.h>

#include "ops/elementwise/functions.h"

#ifdef __cplusplus
#define WF_REAL_FUNCTION template <typename wf_real> WF_INLINE wf_real
#else
typedef double wf_real;
#define WF_REAL_FUNCTION WF_INLINE wf_real
#endif

#define WF_REAL(number) ((wf_real)(number))

WF_REAL_FUNCTION wf_real_clamp(wf_real x, wf_real low, wf_real high) {
    const wf_real raised = x < low ? low : x;
    return raised > high ? high : raised;
}

WF_REAL_FUNCTION wf_real_remainder(wf_real a, wf_real b) {
    const wf_real rest = fmod(a, b);
    return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

/* floor(a / b) would round the quotient first, and so disagree with the remainder. */
WF_REAL_FUNCTION wf_real_floor_divide(wf_real a, wf_real b) {
    if (b == 0)
        return a / b;
    const wf_real rest = fmod(a, b), truncated = rint((a - rest) / b);
    return rest != 0 && (rest < 0) != (b < 0) ? truncated - 1 : truncated;
}

/* pow(x, exponent). A square root is much cheaper than pow, and differs from it only at -0 and at
 * -infinity, which pow treats as it does +0 and +infinity. */
WF_REAL_FUNCTION wf_real_pow_scalar(wf_real x, wf_real exponent) {
    if (fabs(exponent) != WF_REAL(0.5))
        return pow(x, exponent);
    const wf_real root = sqrt(x == 0 || isinf(x) ? fabs(x) : x);
    return exponent > 0 ? root : 1 / root;
}

/* With a slope of 0 the limit at -infinity is 0, where the plain product would be NaN. */
WF_REAL_FUNCTION wf_real_leaky_relu(wf_real x, wf_real slope) {
    return x > 0 ? x : (slope == 0 && isinf(x) ? -1 : x) * slope;
}

WF_REAL_FUNCTION wf_real_sigmoid(wf_real x) {
    return 1 / (1 + exp(-x));
}

WF_REAL_FUNCTION wf_real_softplus(wf_real x) {
    return (x < 0 ? 0 : x) + log1p(exp(-fabs(x)));
}

WF_REAL_FUNCTION wf_real_hardsigmoid(wf_real x) {
    return wf_real_clamp(x + 3, WF_REAL(0), WF_REAL(6)) / 6;
}

WF_REAL_FUNCTION wf_real_normal_cdf(wf_real x) {
    return erfc(x * WF_REAL(-0.70710678118654752)) / 2;
}

/* x * gate, except that a gate of 0 gives 0 even where x is infinite. */
WF_REAL_FUNCTION wf_real_gated(wf_real x, wf_real gate) {
    return gate == 0 ? 0 : x * gate;
}

/* The tanh form of GELU is x sigmoid(u). This is u for a weight of 1, and x u' for one of 3. */
WF_REAL_FUNCTION wf_real_gelu_cubic(wf_real x, wf_real weight) {
    return WF_REAL(1.5957691216057307) * x * (1 + weight * WF_REAL(0.044715) * x * x);
}

WF_REAL_FUNCTION wf_real_gelu_derivative(wf_real x) {
    return wf_real_normal_cdf(x) + wf_real_gated(x, WF_REAL(0.39894228040143268) * exp(x * x / -2));
}

/* The derivative of k tanh(k x). Written as 1 - tanh^2 it would cancel far from zero. */
WF_REAL_FUNCTION wf_real_scaled_tanh_derivative(wf_real x, wf_real k) {
    const wf_real e = exp(-2 * fabs(k * x));
    return 4 * k * k * e / ((1 + e) * (1 + e));
}

/* The derivative of x sigmoid(u(x)). */
WF_REAL_FUNCTION wf_real_gated_derivative(wf_real u, wf_real x_times_slope) {
    const wf_real gate = wf_real_sigmoid(u);
    return gate + wf_real_gated(x_times_slope, gate * wf_real_sigmoid(-u));
}

/* A zero divisor gives 0, and the caller reports it. INT64_MIN / -1 wraps, where C would trap. */
WF_INLINE int64_t wf_integer_divide(int64_t a, int64_t b) {
    return b == 0 ? 0 : b == -1 ? (int64_t)(0 - (uint64_t)a) : a / b;
}

WF_INLINE int64_t wf_integer_rest(int64_t a, int64_t b) {
    return b == 0 || b == -1 ? 0 : a % b;
}

WF_INLINE int64_t wf_integer_floor_divide(int64_t a, int64_t b) {
    if (b == 0 || b == -1)
        return wf_integer_divide(a, b);
    return a / b - (int64_t)((a % b != 0) & ((a ^ b) < 0));
}

WF_INLINE int64_t wf_integer_remainder(int64_t a, int64_t b) {
    const int64_t rest = wf_integer_rest(a, b);
    return rest + (b & -(int64_t)((rest != 0) & ((a ^ b) < 0)));
}

/* x86 cannot shift each byte of a vector by a count of its own, so this goes by the count's bits.
 */
WF_INLINE uint8_t wf_byte_shifted_right(uint8_t x, uint8_t count) {
    x = count & 1 ? (uint8_t)(x >> 1) : x;
    x = count & 2 ? (uint8_t)(x >> 2) : x;
    x = count & 4 ? (uint8_t)(x >> 4) : x;
    return count < 8 ? x : 0;
}

/* By repeated squaring. A negative exponent gives 1 / base^-exponent, truncated. */
WF_INLINE int64_t wf_integer_power(int64_t base, int64_t exponent) {
    if (exponent < 0)
        return base != 1 && base != -1 ? 0 : exponent % 2 ? base : 1;
    uint64_t power = 1;
    for (uint64_t square = (uint64_t)base; exponent; exponent /= 2, square *= square)
        power *= exponent % 2 ? square : 1;
    return (int64_t)power;
}

/* A parameter as wf_integer_formula() takes it. Only a clamp's bounds can be out of range. */
WF_INLINE int64_t wf_integer_parameter(double number) {
    const double limit = -(double)INT64_MIN;
    return number >= limit ? INT64_MAX : number <= -limit ? INT64_MIN : (int64_t)number;
}

/* A case of a switch, with those of a row's formulas whose labels are defined. */
#define WF_FUNCTION_CASE(id, name, operands, parameters, traits, ...)                              \
    case WF_FN_##id:                                                                               \
        __VA_ARGS__ break;

/* NOLINTBEGIN(readability-function-size, bugprone-branch-clone) */

WF_REAL_FUNCTION wf_real_formula(wf_function function, wf_real a, wf_real b, wf_real c,
                                 wf_real alpha, wf_real beta) {
    wf_real y = 0;
    switch ((int)function) {
#define FUNCTION WF_FUNCTION_CASE
#define REAL(formula) y = (wf_real)(formula);
#include "ops/elementwise/table.h"
    }
    return y;
}

/* Narrower integers and bool are widened for this, and the result narrowed by a C cast. */
WF_INLINE int64_t wf_integer_formula(wf_function function, int64_t a, int64_t b, int64_t c,
                                     int64_t alpha, int64_t beta) {
    int64_t y = 0;
    switch ((int)function) {
#define FUNCTION WF_FUNCTION_CASE
#define INTEGER(formula) y = (int64_t)(formula);
#include "ops/elementwise/table.h"
    }
    return y;
}

/* NOLINTEND(readability-function-size, bugprone-branch-clone) */

#endif

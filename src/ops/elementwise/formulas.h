/* Each elementwise function on one element. C computes in double. In C++ the real type is a
 * template argument, and with a constant function only that function's code remains. */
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

/* x * gate, where a gate that has vanished outweighs an infinite x. */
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

/* clang-format off */
#define WF_COMMON_FORMULAS(F)                                                                      \
    F(CAST, a)                                                                                     \
    F(WHERE, a != 0 ? b : c)                                                                       \
    F(RELU, a < 0 ? 0 : a)                                                                         \
    F(SIGN, a > 0 ? 1 : a < 0 ? -1 : a)                                                            \
    F(EQUAL, a == b)                                                                               \
    F(NOT_EQUAL, a != b)                                                                           \
    F(LESS, a < b)                                                                                 \
    F(LESS_EQUAL, a <= b)                                                                          \
    F(GREATER, a > b)                                                                              \
    F(GREATER_EQUAL, a >= b)                                                                       \
    F(LOGICAL_NOT, a == 0)                                                                         \
    F(LOGICAL_AND, a != 0 && b != 0)                                                               \
    F(LOGICAL_OR, a != 0 || b != 0)                                                                \
    F(LOGICAL_XOR, (a != 0) != (b != 0))

#define WF_REAL_FORMULAS(F)                                                                        \
    F(ADD, a + b)                                                                                  \
    F(SUB, a - b)                                                                                  \
    F(MUL, a * b)                                                                                  \
    F(DIV, a / b)                                                                                  \
    F(FMOD, fmod(a, b))                                                                            \
    F(FLOOR_DIVIDE, wf_real_floor_divide(a, b))                                                    \
    F(REMAINDER, wf_real_remainder(a, b))                                                          \
    F(POW, pow(a, b))                                                                              \
    F(MAXIMUM, a > b || isnan(a) ? a : b)                                                          \
    F(MINIMUM, a < b || isnan(a) ? a : b)                                                          \
    F(ADD_SCALAR, a + alpha)                                                                       \
    F(MUL_SCALAR, a * alpha)                                                                       \
    F(POW_SCALAR, pow(a, alpha))                                                                   \
    F(CLAMP, wf_real_clamp(a, alpha, beta))                                                        \
    F(NEG, -a)                                                                                     \
    F(ABS, fabs(a))                                                                                \
    F(SQUARE, a * a)                                                                               \
    F(FLOOR, floor(a))                                                                             \
    F(CEIL, ceil(a))                                                                               \
    F(ROUND, rint(a))                                                                              \
    F(TRUNC, trunc(a))                                                                             \
    F(RECIPROCAL, 1 / a)                                                                           \
    F(SQRT, sqrt(a))                                                                               \
    F(RSQRT, 1 / sqrt(a))                                                                          \
    F(EXP, exp(a))                                                                                 \
    F(EXPM1, expm1(a))                                                                             \
    F(LOG, log(a))                                                                                 \
    F(LOG1P, log1p(a))                                                                             \
    F(ERF, erf(a))                                                                                 \
    F(SIN, sin(a))                                                                                 \
    F(COS, cos(a))                                                                                 \
    F(TAN, tan(a))                                                                                 \
    F(ASIN, asin(a))                                                                               \
    F(ACOS, acos(a))                                                                               \
    F(ATAN, atan(a))                                                                               \
    F(ATAN2, atan2(a, b))                                                                          \
    F(SINH, sinh(a))                                                                               \
    F(COSH, cosh(a))                                                                               \
    F(TANH, tanh(a))                                                                               \
    F(ASINH, asinh(a))                                                                             \
    F(ACOSH, acosh(a))                                                                             \
    F(ATANH, atanh(a))                                                                             \
    F(LEAKY_RELU, a > 0 ? a : a * alpha)                                                           \
    F(PRELU, a > 0 ? a : a * b)                                                                    \
    F(SIGMOID, wf_real_sigmoid(a))                                                                 \
    F(LOG_SIGMOID, -wf_real_softplus(-a))                                                          \
    F(GELU, wf_real_gated(a, wf_real_normal_cdf(a)))                                               \
    F(GELU_TANH, wf_real_gated(a, wf_real_sigmoid(wf_real_gelu_cubic(a, WF_REAL(1)))))             \
    F(SILU, wf_real_gated(a, wf_real_sigmoid(a)))                                                  \
    F(SWIGLU, wf_real_gated(a, wf_real_sigmoid(a)) * b)                                            \
    F(ELU, a > 0 ? a : alpha * expm1(a))                                                           \
    F(CELU, a > 0 ? a : alpha * expm1(a / alpha))                                                  \
    F(SELU, WF_REAL(WF_SELU_SCALE) * (a > 0 ? a : WF_REAL(WF_SELU_ALPHA) * expm1(a)))              \
    F(SOFTPLUS, wf_real_softplus(a))                                                               \
    F(SOFTSIGN, isinf(a) ? copysign(WF_REAL(1), a) : a / (1 + fabs(a)))                            \
    F(MISH, wf_real_gated(a, tanh(wf_real_softplus(a))))                                           \
    F(HARDSIGMOID, wf_real_hardsigmoid(a))                                                         \
    F(HARDSWISH, wf_real_gated(a, wf_real_hardsigmoid(a)))                                         \
    F(ISNAN, isnan(a) ? 1 : 0)                                                                     \
    F(ISINF, isinf(a) ? 1 : 0)                                                                     \
    F(ISFINITE, isfinite(a) ? 1 : 0)                                                               \
    F(RELU_BACKWARD, b <= 0 ? 0 : a)                                                               \
    F(SIGMOID_BACKWARD, a * (b * (1 - b)))                                                         \
    F(TANH_BACKWARD, a * ((1 - b) * (1 + b)))                                                      \
    F(SCALED_TANH_BACKWARD, a * wf_real_scaled_tanh_derivative(b, alpha))                          \
    F(LEAKY_RELU_BACKWARD, b > 0 ? a : a * alpha)                                                  \
    F(CLAMP_BACKWARD, b >= alpha && b <= beta ? a : 0)                                             \
    F(HARDSWISH_BACKWARD, b <= -3 ? 0 : b >= 3 ? a : a * (b / 3 + WF_REAL(0.5)))                   \
    F(GELU_BACKWARD, a * wf_real_gelu_derivative(b))                                               \
    F(GELU_TANH_BACKWARD, a * wf_real_gated_derivative(wf_real_gelu_cubic(b, WF_REAL(1)),          \
                                                       wf_real_gelu_cubic(b, WF_REAL(3))))         \
    F(SILU_BACKWARD, a * wf_real_gated_derivative(b, b))

/* Unsigned arithmetic wraps where signed would be undefined. */
#define WF_INTEGER_FORMULAS(F)                                                                     \
    F(ADD, (uint64_t)a + (uint64_t)b)                                                              \
    F(SUB, (uint64_t)a - (uint64_t)b)                                                              \
    F(MUL, (uint64_t)a * (uint64_t)b)                                                              \
    F(DIV, wf_integer_divide(a, b))                                                                \
    F(FMOD, wf_integer_rest(a, b))                                                                 \
    F(FLOOR_DIVIDE, wf_integer_divide(a, b) - (wf_truncation_rounds_up(a, b) ? 1 : 0))             \
    F(REMAINDER, wf_integer_rest(a, b) + (wf_truncation_rounds_up(a, b) ? b : 0))                  \
    F(POW, wf_integer_power(a, b))                                                                 \
    F(MAXIMUM, wf_max(a, b))                                                                       \
    F(MINIMUM, wf_min(a, b))                                                                       \
    F(ADD_SCALAR, (uint64_t)a + (uint64_t)alpha)                                                   \
    F(MUL_SCALAR, (uint64_t)a * (uint64_t)alpha)                                                   \
    F(POW_SCALAR, wf_integer_power(a, alpha))                                                      \
    F(CLAMP, wf_min(wf_max(a, alpha), beta))                                                       \
    F(NEG, 0 - (uint64_t)a)                                                                        \
    F(ABS, a < 0 ? 0 - (uint64_t)a : (uint64_t)a)                                                  \
    F(SQUARE, (uint64_t)a * (uint64_t)a)                                                           \
    F(ISNAN, 0)                                                                                    \
    F(ISINF, 0)                                                                                    \
    F(ISFINITE, 1)                                                                                 \
    F(BITWISE_NOT, ~a)                                                                             \
    F(BITWISE_AND, a & b)                                                                          \
    F(BITWISE_OR, a | b)                                                                           \
    F(BITWISE_XOR, a ^ b)                                                                          \
    F(LEFT_SHIFT, (uint64_t)b < 64 ? (uint64_t)a << b : 0)                                         \
    F(RIGHT_SHIFT, a >> ((uint64_t)b < 64 ? b : 63))
/* clang-format on */

/* A zero divisor gives 0: the caller reports it. */
WF_INLINE int64_t wf_integer_divide(int64_t a, int64_t b) {
    return b == 0 ? 0 : b == -1 ? (int64_t)(0 - (uint64_t)a) : a / b;
}

WF_INLINE int64_t wf_integer_rest(int64_t a, int64_t b) {
    return b == 0 || b == -1 ? 0 : a % b;
}

WF_INLINE bool wf_truncation_rounds_up(int64_t a, int64_t b) {
    return wf_integer_rest(a, b) != 0 && (a < 0) != (b < 0);
}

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

#define WF_REAL_CASE(id, formula)                                                                  \
    case WF_FN_##id:                                                                               \
        return (wf_real)(formula);

#define WF_INTEGER_CASE(id, formula)                                                               \
    case WF_FN_##id:                                                                               \
        return (int64_t)(formula);

/* NOLINTBEGIN(readability-function-size) */

WF_REAL_FUNCTION wf_real_formula(wf_function function, wf_real a, wf_real b, wf_real c,
                                 wf_real alpha, wf_real beta) {
    switch (function) {
        WF_COMMON_FORMULAS(WF_REAL_CASE)
        WF_REAL_FORMULAS(WF_REAL_CASE)
    default:
        return WF_REAL(NAN); /* the functions of bits take no floats */
    }
}

/* Narrower integers and bool are widened for this, and the result narrowed by a C cast. */
WF_INLINE int64_t wf_integer_formula(wf_function function, int64_t a, int64_t b, int64_t c,
                                     int64_t alpha, int64_t beta) {
    switch (function) {
        WF_COMMON_FORMULAS(WF_INTEGER_CASE)
        WF_INTEGER_FORMULAS(WF_INTEGER_CASE)
    default:
        return a; /* the rounding functions */
    }
}

/* NOLINTEND(readability-function-size) */

#endif

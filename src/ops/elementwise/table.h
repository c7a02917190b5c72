/* The table of elementwise functions. A row is all that the library knows of a function: its op,
 * its builder, its gradient and every device's kernels are made from it. CONTRIBUTING.md walks
 * through adding one.
 *
 * A row opens with one of these. The op is called `name`, and C code calls it WF_FN_ID. The traits
 * are a sum of wf_function_trait.
 *
 *     UNARY(ID, name, traits, formulas)        defines weft_name(graph, a)
 *     BINARY(ID, name, traits, formulas)       defines weft_name(graph, a, b)
 *     WITH_NUMBER(ID, name, traits, formulas)  defines weft_name(graph, a, alpha)
 *     FUNCTION(ID, name, operands, parameters, traits, formulas)  defines no builder
 *
 * The formulas are C expressions, each inside a label. They call the operands a, b and c. They call
 * the parameters, which are numbers fixed when the node is built, alpha and beta.
 *
 *     REAL      The value for one number, of any float type, on CUDA. It may use <math.h> and
 *               formulas.h. Write a constant as WF_REAL(0.1), so that f32 stays f32.
 *     VECTOR    The value for a vector on the CPU, whose lanes are float or double. It may use
 *               cpu/simd/math*.h and the helpers in simd.c. Write a constant as (wf_scalar)0.1.
 *     INTEGER   The value for one integer, which the CPU holds in its own type and CUDA as an
 *               int64_t. Only for a function that takes integers or bool.
 *     GRADIENT  Builds an operand's gradient in the graph g, from the result y and the gradient dy
 *               that arrives there. `by_a` says that the operand is a, and not b. It may use any
 *               builder, and the helpers in gradient.c, which take the whole call as f. A
 *               WF_STEPWISE function has none.
 *
 * The file has no include guard. A reader defines the macros that it needs and then includes it.
 * The labels that the reader leaves undefined expand to nothing, and all are undefined at the end.
 */

#ifndef UNARY
#define UNARY(id, name, traits, ...) FUNCTION(id, name, 1, 0, traits, __VA_ARGS__)
#define BINARY(id, name, traits, ...) FUNCTION(id, name, 2, 0, traits, __VA_ARGS__)
#define WITH_NUMBER(id, name, traits, ...) FUNCTION(id, name, 1, 1, traits, __VA_ARGS__)
#endif
#ifndef REAL
#define REAL(formula)
#endif
#ifndef VECTOR
#define VECTOR(formula)
#endif
#ifndef INTEGER
#define INTEGER(formula)
#endif
#ifndef GRADIENT
#define GRADIENT(formula)
#endif

/* clang-format off */

/* ---- Converting and choosing ---- */

FUNCTION(CAST, cast, 1, 0, WF_ON_ANY | WF_DIRECT_GRADIENT,
    REAL(a)
    VECTOR(a)
    INTEGER(a)
    GRADIENT(weft_cast(g, dy, weft_value_dtype(a))))

FUNCTION(WHERE, where, 3, 0, WF_ON_ANY | WF_DIRECT_GRADIENT,
    REAL(a != 0 ? b : c)
    VECTOR(vec_select(a != 0, b, c))
    INTEGER(a != 0 ? b : c)
    GRADIENT(where_rule(g, f)))

/* ---- Arithmetic. Integers are made unsigned, since signed overflow is undefined in C. ---- */

BINARY(ADD, add, WF_ON_NUMBERS | WF_DIRECT_GRADIENT,
    REAL(a + b)
    VECTOR(a + b)
    INTEGER((uint64_t)a + (uint64_t)b)
    GRADIENT(dy))

BINARY(SUB, sub, WF_ON_NUMBERS | WF_DIRECT_GRADIENT,
    REAL(a - b)
    VECTOR(a - b)
    INTEGER((uint64_t)a - (uint64_t)b)
    GRADIENT(by_a ? dy : weft_neg(g, dy)))

BINARY(MUL, mul, WF_ON_NUMBERS | WF_DIRECT_GRADIENT,
    REAL(a * b)
    VECTOR(a * b)
    INTEGER((uint64_t)a * (uint64_t)b)
    GRADIENT(weft_mul(g, dy, by_a ? b : a)))

BINARY(DIV, div, WF_ON_NUMBERS | WF_DIVIDES,
    REAL(a / b)
    VECTOR(a / b)
    INTEGER(wf_integer_divide(a, b))
    GRADIENT(by_a ? weft_div(g, dy, b) : divisor_rule(g, f, b)))

BINARY(FMOD, fmod, WF_ON_NUMBERS | WF_DIVIDES,
    REAL(fmod(a, b))
    VECTOR(has_exact_rest(a, b) ? vec_fmod(a, b) : lane_by_lane(fmod, a, b))
    INTEGER(wf_integer_rest(a, b))
    GRADIENT(remainder_rule(g, f)))

BINARY(FLOOR_DIVIDE, floor_divide, WF_ON_NUMBERS | WF_DIVIDES | WF_STEPWISE,
    REAL(wf_real_floor_divide(a, b))
    VECTOR(has_exact_rest(a, b) ? vec_floor_divide(a, b) : lane_by_lane(wf_real_floor_divide, a, b))
    INTEGER(wf_integer_floor_divide(a, b)))

BINARY(REMAINDER, remainder, WF_ON_NUMBERS | WF_DIVIDES,
    REAL(wf_real_remainder(a, b))
    VECTOR(has_exact_rest(a, b) ? vec_remainder(a, b) : lane_by_lane(wf_real_remainder, a, b))
    INTEGER(wf_integer_remainder(a, b))
    GRADIENT(remainder_rule(g, f)))

BINARY(POW, pow, WF_ON_NUMBERS | WF_COSTLY | WF_NEEDS_F32,
    REAL(pow(a, b))
    VECTOR(power(a, b))
    INTEGER(wf_integer_power(a, b))
    GRADIENT(weft_mul(g, dy, by_a ? pow_slope_by_base(g, f) : pow_slope_by_exponent(g, f))))

BINARY(MAXIMUM, maximum, WF_ON_ANY | WF_DIRECT_GRADIENT,
    REAL(a > b || isnan(a) ? a : b)
    VECTOR(vec_select(vec_is_nan(a), a, vec_max(a, b)))
    INTEGER(a > b ? a : b)
    GRADIENT(extremum_rule(g, f)))

BINARY(MINIMUM, minimum, WF_ON_ANY | WF_DIRECT_GRADIENT,
    REAL(a < b || isnan(a) ? a : b)
    VECTOR(vec_select(vec_is_nan(a), a, vec_min(a, b)))
    INTEGER(a < b ? a : b)
    GRADIENT(extremum_rule(g, f)))

WITH_NUMBER(ADD_SCALAR, add_scalar, WF_ON_NUMBERS | WF_DIRECT_GRADIENT,
    REAL(a + alpha)
    VECTOR(a + alpha)
    INTEGER((uint64_t)a + (uint64_t)alpha)
    GRADIENT(dy))

WITH_NUMBER(MUL_SCALAR, mul_scalar, WF_ON_NUMBERS | WF_DIRECT_GRADIENT,
    REAL(a * alpha)
    VECTOR(a * alpha)
    INTEGER((uint64_t)a * (uint64_t)alpha)
    GRADIENT(weft_mul_scalar(g, dy, alpha)))

WITH_NUMBER(POW_SCALAR, pow_scalar, WF_ON_NUMBERS | WF_COSTLY | WF_NEEDS_F32,
    REAL(wf_real_pow_scalar(a, alpha))
    VECTOR(pow_scalar(a, alpha))
    INTEGER(wf_integer_power(a, alpha))
    GRADIENT(pow_scalar_rule(g, f)))

FUNCTION(CLAMP, clamp, 1, 2, WF_ON_NUMBERS | WF_DIRECT_GRADIENT,
    REAL(wf_real_clamp(a, alpha, beta))
    VECTOR(vec_min(beta, vec_max(alpha, a)))
    INTEGER((a > alpha ? a : alpha) < beta ? (a > alpha ? a : alpha) : beta)
    GRADIENT(fused(g, f, WF_FN_CLAMP_BACKWARD, a)))

UNARY(NEG, neg, WF_ON_NUMBERS | WF_DIRECT_GRADIENT,
    REAL(-a)
    VECTOR(-a)
    INTEGER(0 - (uint64_t)a)
    GRADIENT(weft_neg(g, dy)))

UNARY(ABS, abs, WF_ON_NUMBERS | WF_DIRECT_GRADIENT,
    REAL(fabs(a))
    VECTOR(vec_abs(a))
    INTEGER(a < 0 ? 0 - (uint64_t)a : (uint64_t)a)
    GRADIENT(weft_mul(g, dy, weft_sign(g, a))))

UNARY(SQUARE, square, WF_ON_NUMBERS | WF_NEEDS_F32 | WF_DIRECT_GRADIENT,
    REAL(a * a)
    VECTOR(a * a)
    INTEGER((uint64_t)a * (uint64_t)a)
    GRADIENT(weft_mul_scalar(g, weft_mul(g, dy, a), 2)))

UNARY(SIGN, sign, WF_ON_NUMBERS | WF_STEPWISE,
    REAL(a > 0 ? 1 : a < 0 ? -1 : a)
    VECTOR(vec_select(vec_abs(a) > 0, vec_copy_sign(vec_splat(1), a), a))
    INTEGER(a > 0 ? 1 : a < 0 ? -1 : a))

UNARY(FLOOR, floor, WF_ON_NUMBERS | WF_STEPWISE,
    REAL(floor(a))
    VECTOR(vec_floor(a))
    INTEGER(a))

UNARY(CEIL, ceil, WF_ON_NUMBERS | WF_STEPWISE,
    REAL(ceil(a))
    VECTOR(vec_ceil(a))
    INTEGER(a))

UNARY(ROUND, round, WF_ON_NUMBERS | WF_STEPWISE,
    REAL(rint(a))
    VECTOR(vec_round(a))
    INTEGER(a))

UNARY(TRUNC, trunc, WF_ON_NUMBERS | WF_STEPWISE,
    REAL(trunc(a))
    VECTOR(vec_trunc(a))
    INTEGER(a))

/* ---- Functions of floats ---- */

UNARY(RECIPROCAL, reciprocal, WF_ON_FLOATS | WF_NEEDS_F32,
    REAL(1 / a)
    VECTOR(1 / a)
    GRADIENT(divisor_rule(g, f, a)))

UNARY(SQRT, sqrt, WF_TRANSCENDENTAL,
    REAL(sqrt(a))
    VECTOR(vec_sqrt(a))
    GRADIENT(weft_div(g, dy, weft_mul_scalar(g, y, 2))))

UNARY(RSQRT, rsqrt, WF_TRANSCENDENTAL | WF_NEEDS_F32,
    REAL(1 / sqrt(a))
    VECTOR(1 / vec_sqrt(a))
    GRADIENT(weft_div(g, weft_mul(g, dy, weft_mul_scalar(g, y, -0.5)), a)))

UNARY(EXP, exp, WF_TRANSCENDENTAL | WF_NEEDS_F32 | WF_DIRECT_GRADIENT,
    REAL(exp(a))
    VECTOR(vec_exp(a))
    GRADIENT(weft_mul(g, dy, y)))

UNARY(EXPM1, expm1, WF_TRANSCENDENTAL | WF_NEEDS_F32,
    REAL(expm1(a))
    VECTOR(vec_expm1(a))
    GRADIENT(weft_mul(g, dy, weft_exp(g, a))))

UNARY(LOG, log, WF_TRANSCENDENTAL | WF_NEEDS_F32 | WF_DIRECT_GRADIENT,
    REAL(log(a))
    VECTOR(vec_log(a))
    GRADIENT(weft_div(g, dy, a)))

UNARY(LOG1P, log1p, WF_TRANSCENDENTAL | WF_NEEDS_F32,
    REAL(log1p(a))
    VECTOR(vec_log1p(a))
    GRADIENT(weft_div(g, dy, weft_add_scalar(g, a, 1))))

/* Exact at powers of two, which a maths library's log2 need not be. The vector formula splits a into
 * 2^n (1 + f), where f is then 0. */
UNARY(LOG2, log2, WF_TRANSCENDENTAL | WF_NEEDS_F32,
    REAL(a == ldexp(WF_REAL(1), ilogb(a)) ? logb(a) : log2(a))
    VECTOR(vec_with_log_limits(
        vec_split_log(a).n + vec_log_normal(1 + vec_split_log(a).f) * WF_LOG2_E, a))
    GRADIENT(weft_mul_scalar(g, weft_div(g, dy, a), 1.4426950408889634)))

UNARY(ERF, erf, WF_TRANSCENDENTAL,
    REAL(erf(a))
    VECTOR(vec_erf(a))
    GRADIENT(weft_mul(g, dy, bell(g, saturated(g, a), 1, M_2_SQRTPI))))

UNARY(SIN, sin, WF_TRANSCENDENTAL,
    REAL(sin(a))
    VECTOR(vec_sin(a))
    GRADIENT(weft_mul(g, dy, weft_cos(g, a))))

UNARY(COS, cos, WF_TRANSCENDENTAL,
    REAL(cos(a))
    VECTOR(vec_cos(a))
    GRADIENT(weft_neg(g, weft_mul(g, dy, weft_sin(g, a)))))

UNARY(TAN, tan, WF_TRANSCENDENTAL,
    REAL(tan(a))
    VECTOR(vec_tan(a))
    GRADIENT(weft_mul(g, dy, one_plus_square(g, y))))

UNARY(ASIN, asin, WF_TRANSCENDENTAL,
    REAL(asin(a))
    VECTOR(vec_asin(a))
    GRADIENT(weft_mul(g, dy, weft_rsqrt(g, one_minus_square(g, a)))))

UNARY(ACOS, acos, WF_TRANSCENDENTAL,
    REAL(acos(a))
    VECTOR(vec_acos(a))
    GRADIENT(weft_neg(g, weft_mul(g, dy, weft_rsqrt(g, one_minus_square(g, a))))))

UNARY(ATAN, atan, WF_TRANSCENDENTAL,
    REAL(atan(a))
    VECTOR(vec_atan2(a, vec_splat(1)))
    GRADIENT(angle_rule(g, f, number(g, f, 1))))

BINARY(ATAN2, atan2, WF_TRANSCENDENTAL,
    REAL(atan2(a, b))
    VECTOR(vec_atan2(a, b))
    GRADIENT(angle_rule(g, f, b)))

UNARY(SINH, sinh, WF_TRANSCENDENTAL,
    REAL(sinh(a))
    VECTOR(vec_sinh(a))
    GRADIENT(weft_mul(g, dy, weft_cosh(g, a))))

UNARY(COSH, cosh, WF_TRANSCENDENTAL,
    REAL(cosh(a))
    VECTOR(vec_cosh(a))
    GRADIENT(weft_mul(g, dy, weft_sinh(g, a))))

UNARY(TANH, tanh, WF_TRANSCENDENTAL | WF_DIRECT_GRADIENT,
    REAL(tanh(a))
    VECTOR(vec_tanh(a))
    GRADIENT(times_tanh_slope(g, dy, a, 1)))

UNARY(ASINH, asinh, WF_TRANSCENDENTAL,
    REAL(asinh(a))
    VECTOR(vec_asinh(a))
    GRADIENT(asinh_rule(g, f)))

UNARY(ACOSH, acosh, WF_TRANSCENDENTAL,
    REAL(acosh(a))
    VECTOR(vec_acosh(a))
    GRADIENT(weft_mul(g, dy, acosh_slope(g, a))))

UNARY(ATANH, atanh, WF_TRANSCENDENTAL,
    REAL(atanh(a))
    VECTOR(vec_atanh(a))
    GRADIENT(weft_div(g, dy, one_minus_square(g, a))))

/* ---- Activations ---- */

UNARY(RELU, relu, WF_ON_NUMBERS | WF_DIRECT_GRADIENT,
    REAL(a < 0 ? 0 : a)
    VECTOR(vec_max(vec_splat(0), a))
    INTEGER(a < 0 ? 0 : a)
    GRADIENT(fused(g, f, WF_FN_RELU_BACKWARD, y)))

WITH_NUMBER(LEAKY_RELU, leaky_relu, WF_ON_FLOATS | WF_DIRECT_GRADIENT,
    REAL(wf_real_leaky_relu(a, alpha))
    VECTOR(leaky_relu(a, alpha))
    GRADIENT(fused(g, f, WF_FN_LEAKY_RELU_BACKWARD, a)))

BINARY(PRELU, prelu, WF_ON_FLOATS | WF_DIRECT_GRADIENT,
    REAL(wf_real_leaky_relu(a, b))
    VECTOR(leaky_relu(a, b))
    GRADIENT(prelu_rule(g, f)))

UNARY(SIGMOID, sigmoid, WF_TRANSCENDENTAL | WF_DIRECT_GRADIENT,
    REAL(wf_real_sigmoid(a))
    VECTOR(vec_sigmoid(a))
    GRADIENT(times_sigmoid_slope(g, dy, a)))

UNARY(LOG_SIGMOID, log_sigmoid, WF_TRANSCENDENTAL,
    REAL(-wf_real_softplus(-a))
    VECTOR(-vec_softplus(-a))
    GRADIENT(weft_mul(g, dy, weft_sigmoid(g, weft_neg(g, a)))))

UNARY(GELU, gelu, WF_TRANSCENDENTAL | WF_DIRECT_GRADIENT,
    REAL(wf_real_gated(a, wf_real_normal_cdf(a)))
    VECTOR(vec_gelu(a))
    GRADIENT(fused(g, f, WF_FN_GELU_BACKWARD, a)))

UNARY(GELU_TANH, gelu_tanh, WF_TRANSCENDENTAL | WF_DIRECT_GRADIENT,
    REAL(wf_real_gated(a, wf_real_sigmoid(wf_real_gelu_cubic(a, WF_REAL(1)))))
    VECTOR(vec_gelu_tanh(a))
    GRADIENT(fused(g, f, WF_FN_GELU_TANH_BACKWARD, a)))

UNARY(SILU, silu, WF_TRANSCENDENTAL | WF_DIRECT_GRADIENT,
    REAL(wf_real_gated(a, wf_real_sigmoid(a)))
    VECTOR(vec_silu(a))
    GRADIENT(fused(g, f, WF_FN_SILU_BACKWARD, a)))

BINARY(SWIGLU, swiglu, WF_TRANSCENDENTAL | WF_DIRECT_GRADIENT,
    REAL(wf_real_gated(a, wf_real_sigmoid(a)) * b)
    VECTOR(vec_silu(a) * b)
    GRADIENT(swiglu_rule(g, f)))

WITH_NUMBER(ELU, elu, WF_TRANSCENDENTAL,
    REAL(a > 0 ? a : alpha * expm1(a))
    VECTOR(elu(a, alpha))
    GRADIENT(weft_mul(g, dy, elu_slope(g, f, 1, alpha, 1))))

WITH_NUMBER(CELU, celu, WF_TRANSCENDENTAL,
    REAL(a > 0 ? a : alpha * expm1(a / alpha))
    VECTOR(vec_select(a > 0, a, alpha * vec_expm1(a / alpha)))
    GRADIENT(weft_mul(g, dy, elu_slope(g, f, 1, 1, 1 / alpha))))

UNARY(SELU, selu, WF_TRANSCENDENTAL,
    REAL(WF_REAL(WF_SELU_SCALE) * (a > 0 ? a : WF_REAL(WF_SELU_ALPHA) * expm1(a)))
    VECTOR((wf_scalar)WF_SELU_SCALE * elu(a, vec_splat((wf_scalar)WF_SELU_ALPHA)))
    GRADIENT(weft_mul(g, dy, elu_slope(g, f, WF_SELU_SCALE, WF_SELU_SCALE * WF_SELU_ALPHA, 1))))

UNARY(SOFTPLUS, softplus, WF_TRANSCENDENTAL,
    REAL(wf_real_softplus(a))
    VECTOR(vec_softplus(a))
    GRADIENT(weft_mul(g, dy, weft_sigmoid(g, a))))

UNARY(SOFTSIGN, softsign, WF_ON_FLOATS,
    REAL(isinf(a) ? copysign(WF_REAL(1), a) : a / (1 + fabs(a)))
    VECTOR(softsign(a))
    GRADIENT(softsign_rule(g, f)))

UNARY(MISH, mish, WF_TRANSCENDENTAL,
    REAL(wf_real_gated(a, tanh(wf_real_softplus(a))))
    VECTOR(mish(a))
    GRADIENT(weft_mul(g, dy, mish_slope(g, saturated(g, a)))))

UNARY(HARDSIGMOID, hardsigmoid, WF_ON_FLOATS | WF_DIRECT_GRADIENT,
    REAL(wf_real_hardsigmoid(a))
    VECTOR(hardsigmoid(a))
    GRADIENT(hardsigmoid_rule(g, f)))

UNARY(HARDSWISH, hardswish, WF_ON_FLOATS | WF_DIRECT_GRADIENT,
    REAL(wf_real_gated(a, wf_real_hardsigmoid(a)))
    VECTOR(vec_max(vec_splat(-3), a) * hardsigmoid(a))
    GRADIENT(fused(g, f, WF_FN_HARDSWISH_BACKWARD, a)))

/* ---- Tests, which give bool ---- */

BINARY(EQUAL, equal, WF_PREDICATE,
    REAL(a == b)
    VECTOR(truth(a == b))
    INTEGER(a == b))

BINARY(NOT_EQUAL, not_equal, WF_PREDICATE,
    REAL(a != b)
    VECTOR(truth(a != b))
    INTEGER(a != b))

BINARY(LESS, less, WF_PREDICATE,
    REAL(a < b)
    VECTOR(truth(a < b))
    INTEGER(a < b))

BINARY(LESS_EQUAL, less_equal, WF_PREDICATE,
    REAL(a <= b)
    VECTOR(truth(a <= b))
    INTEGER(a <= b))

BINARY(GREATER, greater, WF_PREDICATE,
    REAL(a > b)
    VECTOR(truth(a > b))
    INTEGER(a > b))

BINARY(GREATER_EQUAL, greater_equal, WF_PREDICATE,
    REAL(a >= b)
    VECTOR(truth(a >= b))
    INTEGER(a >= b))

UNARY(ISNAN, isnan, WF_PREDICATE,
    REAL(isnan(a) ? 1 : 0)
    VECTOR(truth(vec_is_nan(a)))
    INTEGER(0))

UNARY(ISINF, isinf, WF_PREDICATE,
    REAL(isinf(a) ? 1 : 0)
    VECTOR(truth(vec_abs(a) == INFINITY))
    INTEGER(0))

UNARY(ISFINITE, isfinite, WF_PREDICATE,
    REAL(isfinite(a) ? 1 : 0)
    VECTOR(truth(vec_abs(a) < INFINITY))
    INTEGER(1))

UNARY(LOGICAL_NOT, logical_not, WF_PREDICATE,
    REAL(a == 0)
    VECTOR(truth(a == 0))
    INTEGER(a == 0))

BINARY(LOGICAL_AND, logical_and, WF_PREDICATE,
    REAL(a != 0 && b != 0)
    VECTOR(truth((a != 0) & (b != 0)))
    INTEGER((a != 0) & (b != 0)))

BINARY(LOGICAL_OR, logical_or, WF_PREDICATE,
    REAL(a != 0 || b != 0)
    VECTOR(truth((a != 0) | (b != 0)))
    INTEGER((a | b) != 0))

BINARY(LOGICAL_XOR, logical_xor, WF_PREDICATE,
    REAL((a != 0) != (b != 0))
    VECTOR(truth((a != 0) ^ (b != 0)))
    INTEGER((a != 0) != (b != 0)))

/* ---- Bits ---- */

FUNCTION(BITWISE_NOT, bitwise_not, 1, 0, WF_ON_INTEGERS | WF_STEPWISE,
    INTEGER(~a))

BINARY(BITWISE_AND, bitwise_and, WF_ON_BITS | WF_STEPWISE,
    INTEGER(a & b))

BINARY(BITWISE_OR, bitwise_or, WF_ON_BITS | WF_STEPWISE,
    INTEGER(a | b))

BINARY(BITWISE_XOR, bitwise_xor, WF_ON_BITS | WF_STEPWISE,
    INTEGER(a ^ b))

BINARY(LEFT_SHIFT, bitwise_left_shift, WF_ON_INTEGERS | WF_STEPWISE,
    INTEGER(sizeof a < 8 ? ((uint32_t)b < 32 ? (uint32_t)a << b : 0)
                         : ((uint64_t)b < 64 ? (uint64_t)a << b : 0)))

BINARY(RIGHT_SHIFT, bitwise_right_shift, WF_ON_INTEGERS | WF_STEPWISE,
    INTEGER(sizeof a == 1 ? wf_byte_shifted_right((uint8_t)a, (uint8_t)b)
            : sizeof a == 4 ? a >> ((uint32_t)b < 32 ? b : 31)
                            : a >> ((uint64_t)b < 64 ? b : 63)))

/* ---- Backward functions ----
 *
 * Each computes the gradient of a function f in one pass, as a f'(b). Operand a is the gradient
 * that arrives at f's result, and b is f's argument. They have no public builders. The gradient of
 * a needs no formula, so GRADIENT gives only that of b. */

/* Here b is relu's result, so that relu can overwrite its argument. */
FUNCTION(RELU_BACKWARD, relu_backward, 2, 0, WF_ON_FLOATS | WF_B_SELECTS | WF_BACKWARD,
    REAL(b <= 0 ? 0 : a)
    VECTOR(only_where(~(b <= 0), a)))

/* Only saved graphs hold these two. Their b is the function's result, which no longer tells the
 * slope once it has rounded to 1. */
FUNCTION(SIGMOID_BACKWARD, sigmoid_backward, 2, 0, WF_ON_FLOATS | WF_BACKWARD,
    REAL(a * (b * (1 - b)))
    VECTOR(a * (b * (1 - b)))
    GRADIENT(times_curvature(g, f, one_minus(g, weft_mul_scalar(g, b, 2)))))

FUNCTION(TANH_BACKWARD, tanh_backward, 2, 0, WF_ON_FLOATS | WF_BACKWARD,
    REAL(a * ((1 - b) * (1 + b)))
    VECTOR(a * ((1 - b) * (1 + b)))
    GRADIENT(times_curvature(g, f, weft_mul_scalar(g, b, -2))))

/* f is alpha tanh(alpha b). That is tanh for an alpha of 1, and for 1/2 it is the sigmoid less a
 * constant. */
FUNCTION(SCALED_TANH_BACKWARD, scaled_tanh_backward, 2, 1, WF_TRANSCENDENTAL | WF_BACKWARD,
    REAL(a * wf_real_scaled_tanh_derivative(b, alpha))
    VECTOR(a * scaled_tanh_derivative(b, alpha))
    GRADIENT(times_curvature(g, f, scaled_tanh_curvature(g, b, alpha))))

FUNCTION(LEAKY_RELU_BACKWARD, leaky_relu_backward, 2, 1, WF_ON_FLOATS | WF_B_SELECTS | WF_BACKWARD,
    REAL(b > 0 ? a : a * alpha)
    VECTOR(vec_select(b > 0, a, a * alpha)))

FUNCTION(CLAMP_BACKWARD, clamp_backward, 2, 2, WF_ON_FLOATS | WF_B_SELECTS | WF_BACKWARD,
    REAL(b >= alpha && b <= beta ? a : 0)
    VECTOR(only_where((b >= alpha) & (b <= beta), a)))

FUNCTION(HARDSWISH_BACKWARD, hardswish_backward, 2, 0, WF_ON_FLOATS | WF_BACKWARD,
    REAL(b <= -3 ? 0 : b >= 3 ? a : a * (b / 3 + WF_REAL(0.5)))
    VECTOR(only_where(~(b <= -3), vec_select(b >= 3, a, a * (b / 3 + 0.5F))))
    GRADIENT(times_curvature(g, f, hardswish_curvature(g, f))))

FUNCTION(GELU_BACKWARD, gelu_backward, 2, 0, WF_TRANSCENDENTAL | WF_BACKWARD,
    REAL(a * wf_real_gelu_derivative(b))
    VECTOR(a * vec_gelu_derivative(b))
    GRADIENT(times_curvature(g, f, gelu_curvature(g, saturated(g, b)))))

FUNCTION(GELU_TANH_BACKWARD, gelu_tanh_backward, 2, 0, WF_TRANSCENDENTAL | WF_BACKWARD,
    REAL(a * wf_real_gated_derivative(wf_real_gelu_cubic(b, WF_REAL(1)),
             wf_real_gelu_cubic(b, WF_REAL(3))))
    VECTOR(a * vec_gelu_tanh_derivative(b))
    GRADIENT(times_curvature(g, f, gelu_tanh_curvature(g, saturated(g, b)))))

FUNCTION(SILU_BACKWARD, silu_backward, 2, 0, WF_TRANSCENDENTAL | WF_BACKWARD,
    REAL(a * wf_real_gated_derivative(b, b))
    VECTOR(a * vec_silu_derivative(b))
    GRADIENT(times_curvature(g, f, silu_curvature(g, saturated(g, b)))))

/* clang-format on */

#undef FUNCTION
#undef UNARY
#undef BINARY
#undef WITH_NUMBER
#undef REAL
#undef VECTOR
#undef INTEGER
#undef GRADIENT

/* The table of elementwise functions. The ops and every device's kernels are generated from it.
 *
 * A new function is a row here, a formula in ops/elementwise/formulas.h and one in
 * ops/elementwise/simd.c, a rule in ops/elementwise/gradient.c, a builder, and its derivatives
 * in tests/ops/elementwise/test_elementwise_edges.c. */
#ifndef WF_OPS_ELEMENTWISE_FUNCTIONS_H
#define WF_OPS_ELEMENTWISE_FUNCTIONS_H

#include "base/dtype.h"

enum { WF_MAX_OPERANDS = 3 };

enum wf_function_trait {
    WF_ON_FLOATS = 1,
    WF_ON_INTEGERS = 2,
    WF_ON_BOOL = 4,
    WF_ON_NUMBERS = WF_ON_FLOATS | WF_ON_INTEGERS,
    WF_ON_BITS = WF_ON_INTEGERS | WF_ON_BOOL,
    WF_ON_ANY = WF_ON_NUMBERS | WF_ON_BOOL,
    WF_GIVES_BOOL = 8,
    WF_STEPWISE = 16,   /* its derivative is zero */
    WF_DIVIDES = 32,    /* an integer second operand must not be zero */
    WF_COSTLY = 64,     /* bound by arithmetic rather than by memory */
    WF_B_SELECTS = 128, /* operand b only chooses a case, so it has no gradient */
    WF_NEEDS_F32 = 256, /* mixed precision casts its operands to f32: see WF_OP_NEEDS_F32 */
    WF_PREDICATE = WF_ON_ANY | WF_GIVES_BOOL | WF_STEPWISE,
    WF_TRANSCENDENTAL = WF_ON_FLOATS | WF_COSTLY
};

/* F(ID, op name, operands, parameters, traits). Formulas call the operands a, b and c, and the
 * parameters, which are fixed numbers, alpha and beta. */
#define WF_FORWARD_FUNCTIONS(F)                                                                    \
    F(CAST, cast, 1, 0, WF_ON_ANY)                                                                 \
    F(WHERE, where, 3, 0, WF_ON_ANY)                                                               \
    F(ADD, add, 2, 0, WF_ON_NUMBERS)                                                               \
    F(SUB, sub, 2, 0, WF_ON_NUMBERS)                                                               \
    F(MUL, mul, 2, 0, WF_ON_NUMBERS)                                                               \
    F(DIV, div, 2, 0, WF_ON_NUMBERS | WF_DIVIDES)                                                  \
    F(FMOD, fmod, 2, 0, WF_ON_NUMBERS | WF_DIVIDES)                                                \
    F(FLOOR_DIVIDE, floor_divide, 2, 0, WF_ON_NUMBERS | WF_DIVIDES | WF_STEPWISE)                  \
    F(REMAINDER, remainder, 2, 0, WF_ON_NUMBERS | WF_DIVIDES)                                      \
    F(POW, pow, 2, 0, WF_ON_NUMBERS | WF_COSTLY | WF_NEEDS_F32)                                    \
    F(MAXIMUM, maximum, 2, 0, WF_ON_ANY)                                                           \
    F(MINIMUM, minimum, 2, 0, WF_ON_ANY)                                                           \
    F(ADD_SCALAR, add_scalar, 1, 1, WF_ON_NUMBERS)                                                 \
    F(MUL_SCALAR, mul_scalar, 1, 1, WF_ON_NUMBERS)                                                 \
    F(POW_SCALAR, pow_scalar, 1, 1, WF_ON_NUMBERS | WF_COSTLY | WF_NEEDS_F32)                      \
    F(CLAMP, clamp, 1, 2, WF_ON_NUMBERS)                                                           \
    F(NEG, neg, 1, 0, WF_ON_NUMBERS)                                                               \
    F(ABS, abs, 1, 0, WF_ON_NUMBERS)                                                               \
    F(SQUARE, square, 1, 0, WF_ON_NUMBERS | WF_NEEDS_F32)                                          \
    F(SIGN, sign, 1, 0, WF_ON_NUMBERS | WF_STEPWISE)                                               \
    F(FLOOR, floor, 1, 0, WF_ON_NUMBERS | WF_STEPWISE)                                             \
    F(CEIL, ceil, 1, 0, WF_ON_NUMBERS | WF_STEPWISE)                                               \
    F(ROUND, round, 1, 0, WF_ON_NUMBERS | WF_STEPWISE)                                             \
    F(TRUNC, trunc, 1, 0, WF_ON_NUMBERS | WF_STEPWISE)                                             \
    F(RECIPROCAL, reciprocal, 1, 0, WF_ON_FLOATS | WF_NEEDS_F32)                                   \
    F(SQRT, sqrt, 1, 0, WF_TRANSCENDENTAL)                                                         \
    F(RSQRT, rsqrt, 1, 0, WF_TRANSCENDENTAL | WF_NEEDS_F32)                                        \
    F(EXP, exp, 1, 0, WF_TRANSCENDENTAL | WF_NEEDS_F32)                                            \
    F(EXPM1, expm1, 1, 0, WF_TRANSCENDENTAL | WF_NEEDS_F32)                                        \
    F(LOG, log, 1, 0, WF_TRANSCENDENTAL | WF_NEEDS_F32)                                            \
    F(LOG1P, log1p, 1, 0, WF_TRANSCENDENTAL | WF_NEEDS_F32)                                        \
    F(ERF, erf, 1, 0, WF_TRANSCENDENTAL)                                                           \
    F(SIN, sin, 1, 0, WF_TRANSCENDENTAL)                                                           \
    F(COS, cos, 1, 0, WF_TRANSCENDENTAL)                                                           \
    F(TAN, tan, 1, 0, WF_TRANSCENDENTAL)                                                           \
    F(ASIN, asin, 1, 0, WF_TRANSCENDENTAL)                                                         \
    F(ACOS, acos, 1, 0, WF_TRANSCENDENTAL)                                                         \
    F(ATAN, atan, 1, 0, WF_TRANSCENDENTAL)                                                         \
    F(ATAN2, atan2, 2, 0, WF_TRANSCENDENTAL)                                                       \
    F(SINH, sinh, 1, 0, WF_TRANSCENDENTAL)                                                         \
    F(COSH, cosh, 1, 0, WF_TRANSCENDENTAL)                                                         \
    F(TANH, tanh, 1, 0, WF_TRANSCENDENTAL)                                                         \
    F(ASINH, asinh, 1, 0, WF_TRANSCENDENTAL)                                                       \
    F(ACOSH, acosh, 1, 0, WF_TRANSCENDENTAL)                                                       \
    F(ATANH, atanh, 1, 0, WF_TRANSCENDENTAL)                                                       \
    F(RELU, relu, 1, 0, WF_ON_NUMBERS)                                                             \
    F(LEAKY_RELU, leaky_relu, 1, 1, WF_ON_FLOATS)                                                  \
    F(PRELU, prelu, 2, 0, WF_ON_FLOATS)                                                            \
    F(SIGMOID, sigmoid, 1, 0, WF_TRANSCENDENTAL)                                                   \
    F(LOG_SIGMOID, log_sigmoid, 1, 0, WF_TRANSCENDENTAL)                                           \
    F(GELU, gelu, 1, 0, WF_TRANSCENDENTAL)                                                         \
    F(GELU_TANH, gelu_tanh, 1, 0, WF_TRANSCENDENTAL)                                               \
    F(SILU, silu, 1, 0, WF_TRANSCENDENTAL)                                                         \
    F(SWIGLU, swiglu, 2, 0, WF_TRANSCENDENTAL)                                                     \
    F(ELU, elu, 1, 1, WF_TRANSCENDENTAL)                                                           \
    F(CELU, celu, 1, 1, WF_TRANSCENDENTAL)                                                         \
    F(SELU, selu, 1, 0, WF_TRANSCENDENTAL)                                                         \
    F(SOFTPLUS, softplus, 1, 0, WF_TRANSCENDENTAL)                                                 \
    F(SOFTSIGN, softsign, 1, 0, WF_ON_FLOATS)                                                      \
    F(MISH, mish, 1, 0, WF_TRANSCENDENTAL)                                                         \
    F(HARDSIGMOID, hardsigmoid, 1, 0, WF_ON_FLOATS)                                                \
    F(HARDSWISH, hardswish, 1, 0, WF_ON_FLOATS)                                                    \
    F(EQUAL, equal, 2, 0, WF_PREDICATE)                                                            \
    F(NOT_EQUAL, not_equal, 2, 0, WF_PREDICATE)                                                    \
    F(LESS, less, 2, 0, WF_PREDICATE)                                                              \
    F(LESS_EQUAL, less_equal, 2, 0, WF_PREDICATE)                                                  \
    F(GREATER, greater, 2, 0, WF_PREDICATE)                                                        \
    F(GREATER_EQUAL, greater_equal, 2, 0, WF_PREDICATE)                                            \
    F(ISNAN, isnan, 1, 0, WF_PREDICATE)                                                            \
    F(ISINF, isinf, 1, 0, WF_PREDICATE)                                                            \
    F(ISFINITE, isfinite, 1, 0, WF_PREDICATE)                                                      \
    F(LOGICAL_NOT, logical_not, 1, 0, WF_PREDICATE)                                                \
    F(LOGICAL_AND, logical_and, 2, 0, WF_PREDICATE)                                                \
    F(LOGICAL_OR, logical_or, 2, 0, WF_PREDICATE)                                                  \
    F(LOGICAL_XOR, logical_xor, 2, 0, WF_PREDICATE)                                                \
    F(BITWISE_NOT, bitwise_not, 1, 0, WF_ON_INTEGERS | WF_STEPWISE)                                \
    F(BITWISE_AND, bitwise_and, 2, 0, WF_ON_BITS | WF_STEPWISE)                                    \
    F(BITWISE_OR, bitwise_or, 2, 0, WF_ON_BITS | WF_STEPWISE)                                      \
    F(BITWISE_XOR, bitwise_xor, 2, 0, WF_ON_BITS | WF_STEPWISE)                                    \
    F(LEFT_SHIFT, bitwise_left_shift, 2, 0, WF_ON_INTEGERS | WF_STEPWISE)                          \
    F(RIGHT_SHIFT, bitwise_right_shift, 2, 0, WF_ON_INTEGERS | WF_STEPWISE)

/* Gradients in one pass. Operand a is the upstream gradient, and operand b is the forward
 * function's argument. For relu b is the result, so that relu can run in place.
 *
 * scaled_tanh_backward is the gradient of alpha tanh(alpha b). That is tanh for an alpha of 1, and
 * the sigmoid, less a constant, for 1/2. Only saved graphs hold sigmoid_backward and tanh_backward.
 * Their b is the result, from which the slope cannot be had once it has rounded to 1. */
#define WF_BACKWARD_FUNCTIONS(F)                                                                   \
    F(RELU_BACKWARD, relu_backward, 2, 0, WF_ON_FLOATS | WF_B_SELECTS)                             \
    F(SIGMOID_BACKWARD, sigmoid_backward, 2, 0, WF_ON_FLOATS)                                      \
    F(TANH_BACKWARD, tanh_backward, 2, 0, WF_ON_FLOATS)                                            \
    F(SCALED_TANH_BACKWARD, scaled_tanh_backward, 2, 1, WF_TRANSCENDENTAL)                         \
    F(LEAKY_RELU_BACKWARD, leaky_relu_backward, 2, 1, WF_ON_FLOATS | WF_B_SELECTS)                 \
    F(CLAMP_BACKWARD, clamp_backward, 2, 2, WF_ON_FLOATS | WF_B_SELECTS)                           \
    F(HARDSWISH_BACKWARD, hardswish_backward, 2, 0, WF_ON_FLOATS)                                  \
    F(GELU_BACKWARD, gelu_backward, 2, 0, WF_TRANSCENDENTAL)                                       \
    F(GELU_TANH_BACKWARD, gelu_tanh_backward, 2, 0, WF_TRANSCENDENTAL)                             \
    F(SILU_BACKWARD, silu_backward, 2, 0, WF_TRANSCENDENTAL)

#define WF_FUNCTIONS(F) WF_FORWARD_FUNCTIONS(F) WF_BACKWARD_FUNCTIONS(F)

#define WF_FUNCTION_ID(id, name, operands, parameters, traits) WF_FN_##id,
typedef enum wf_function { WF_FUNCTIONS(WF_FUNCTION_ID) WF_FUNCTION_COUNT } wf_function;

typedef struct wf_function_row {
    wf_function function;
    int operands, parameters;
    int traits;
} wf_function_row;

/* A function with its parameters. */
typedef struct wf_formula {
    wf_function function;
    double alpha, beta;
} wf_formula;

#define WF_SELU_SCALE 1.0507009873554805
#define WF_SELU_ALPHA 1.6732632423543772

#endif

/* Functions that act on each element alone. These are builders: see weft/graph.h.
 *
 * - Operands broadcast as in NumPy, and must have one dtype: nothing is promoted. The result has
 *   that dtype unless stated.
 * - f16 and bf16 are computed in f32 and rounded once. Integers wrap on overflow.
 * - NaN propagates, and an argument outside a function's domain gives NaN, not an error.
 * - Every float result can be differentiated any number of times. */
#ifndef WEFT_ELEMENTWISE_H
#define WEFT_ELEMENTWISE_H

#include <weft/graph.h>

/* ---- Arithmetic, on floats and integers ---- */

WEFT_API weft_value *weft_add(weft_graph *graph, weft_value *a, weft_value *b);
WEFT_API weft_value *weft_sub(weft_graph *graph, weft_value *a, weft_value *b);
WEFT_API weft_value *weft_mul(weft_graph *graph, weft_value *a, weft_value *b);

/* In these four an integer divisor of zero fails the run with WEFT_ERROR_DATA. weft_div()
 * truncates an integer quotient, and weft_fmod() is what remains, with the sign of a.
 * weft_floor_divide() rounds down, and weft_remainder() is what remains, with the sign of b. */
WEFT_API weft_value *weft_div(weft_graph *graph, weft_value *a, weft_value *b);
WEFT_API weft_value *weft_fmod(weft_graph *graph, weft_value *a, weft_value *b);
WEFT_API weft_value *weft_floor_divide(weft_graph *graph, weft_value *a, weft_value *b);
WEFT_API weft_value *weft_remainder(weft_graph *graph, weft_value *a, weft_value *b);

/* An integer to a negative power is 0, unless it is 1 or -1. */
WEFT_API weft_value *weft_pow(weft_graph *graph, weft_value *base, weft_value *exponent);

/* These take bool too. Equal operands each get half of the gradient. */
WEFT_API weft_value *weft_maximum(weft_graph *graph, weft_value *a, weft_value *b);
WEFT_API weft_value *weft_minimum(weft_graph *graph, weft_value *a, weft_value *b);

/* `number` is not rounded to f16 or bf16 first. For integers it must be a value of x's type. */
WEFT_API weft_value *weft_add_scalar(weft_graph *graph, weft_value *x, double number);
WEFT_API weft_value *weft_mul_scalar(weft_graph *graph, weft_value *x, double number);
WEFT_API weft_value *weft_pow_scalar(weft_graph *graph, weft_value *x, double number);

/* min(max(x, low), high). Give -INFINITY or INFINITY for no bound; NaN is refused, and so is a
 * fraction if x is an integer. The gradient passes where low <= x <= high. */
WEFT_API weft_value *weft_clamp(weft_graph *graph, weft_value *x, double low, double high);

WEFT_API weft_value *weft_neg(weft_graph *graph, weft_value *x);
WEFT_API weft_value *weft_abs(weft_graph *graph, weft_value *x);
WEFT_API weft_value *weft_square(weft_graph *graph, weft_value *x);

/* The gradient of these is zero. weft_round() takes halves to the even neighbour. */
WEFT_API weft_value *weft_sign(weft_graph *graph, weft_value *x);
WEFT_API weft_value *weft_floor(weft_graph *graph, weft_value *x);
WEFT_API weft_value *weft_ceil(weft_graph *graph, weft_value *x);
WEFT_API weft_value *weft_round(weft_graph *graph, weft_value *x);
WEFT_API weft_value *weft_trunc(weft_graph *graph, weft_value *x);

/* ---- Functions of floats ---- */

WEFT_API weft_value *weft_reciprocal(weft_graph *graph, weft_value *x);
WEFT_API weft_value *weft_sqrt(weft_graph *graph, weft_value *x);
WEFT_API weft_value *weft_rsqrt(weft_graph *graph, weft_value *x);
WEFT_API weft_value *weft_exp(weft_graph *graph, weft_value *x);
WEFT_API weft_value *weft_expm1(weft_graph *graph, weft_value *x);
WEFT_API weft_value *weft_log(weft_graph *graph, weft_value *x);
WEFT_API weft_value *weft_log1p(weft_graph *graph, weft_value *x);
WEFT_API weft_value *weft_log2(weft_graph *graph, weft_value *x); /* exact at powers of two */
WEFT_API weft_value *weft_erf(weft_graph *graph, weft_value *x);
WEFT_API weft_value *weft_sin(weft_graph *graph, weft_value *x);
WEFT_API weft_value *weft_cos(weft_graph *graph, weft_value *x);
WEFT_API weft_value *weft_tan(weft_graph *graph, weft_value *x);
WEFT_API weft_value *weft_asin(weft_graph *graph, weft_value *x);
WEFT_API weft_value *weft_acos(weft_graph *graph, weft_value *x);
WEFT_API weft_value *weft_atan(weft_graph *graph, weft_value *x);
WEFT_API weft_value *weft_atan2(weft_graph *graph, weft_value *y, weft_value *x);
WEFT_API weft_value *weft_sinh(weft_graph *graph, weft_value *x);
WEFT_API weft_value *weft_cosh(weft_graph *graph, weft_value *x);
WEFT_API weft_value *weft_tanh(weft_graph *graph, weft_value *x);
WEFT_API weft_value *weft_asinh(weft_graph *graph, weft_value *x);
WEFT_API weft_value *weft_acosh(weft_graph *graph, weft_value *x);
WEFT_API weft_value *weft_atanh(weft_graph *graph, weft_value *x);

/* ---- Activations, on floats. docs/ops/elementwise.md has the formulas. ---- */

/* max(x, 0). It takes integers too. The gradient at 0 is 0. */
WEFT_API weft_value *weft_relu(weft_graph *graph, weft_value *x);

/* x above 0, and otherwise negative_slope * x. */
WEFT_API weft_value *weft_leaky_relu(weft_graph *graph, weft_value *x, double negative_slope);

/* A leaky ReLU whose slope is a value, which broadcasts with x. */
WEFT_API weft_value *weft_prelu(weft_graph *graph, weft_value *x, weft_value *negative_slope);

WEFT_API weft_value *weft_sigmoid(weft_graph *graph, weft_value *x);
WEFT_API weft_value *weft_log_sigmoid(weft_graph *graph, weft_value *x);

/* The exact GELU, and its approximation by tanh, which GPT-2 uses. */
WEFT_API weft_value *weft_gelu(weft_graph *graph, weft_value *x);
WEFT_API weft_value *weft_gelu_tanh(weft_graph *graph, weft_value *x);

/* x * sigmoid(x) */
WEFT_API weft_value *weft_silu(weft_graph *graph, weft_value *x);

/* silu(gate) * x */
WEFT_API weft_value *weft_swiglu(weft_graph *graph, weft_value *gate, weft_value *x);

/* The usual alpha is 1. weft_celu() refuses 0. */
WEFT_API weft_value *weft_elu(weft_graph *graph, weft_value *x, double alpha);
WEFT_API weft_value *weft_celu(weft_graph *graph, weft_value *x, double alpha);

WEFT_API weft_value *weft_selu(weft_graph *graph, weft_value *x);
WEFT_API weft_value *weft_softplus(weft_graph *graph, weft_value *x);
WEFT_API weft_value *weft_softsign(weft_graph *graph, weft_value *x);
WEFT_API weft_value *weft_mish(weft_graph *graph, weft_value *x);
WEFT_API weft_value *weft_hardsigmoid(weft_graph *graph, weft_value *x);
WEFT_API weft_value *weft_hardswish(weft_graph *graph, weft_value *x);

/* ---- Tests, on any type. The result is bool. ---- */

WEFT_API weft_value *weft_equal(weft_graph *graph, weft_value *a, weft_value *b);
WEFT_API weft_value *weft_not_equal(weft_graph *graph, weft_value *a, weft_value *b);
WEFT_API weft_value *weft_less(weft_graph *graph, weft_value *a, weft_value *b);
WEFT_API weft_value *weft_less_equal(weft_graph *graph, weft_value *a, weft_value *b);
WEFT_API weft_value *weft_greater(weft_graph *graph, weft_value *a, weft_value *b);
WEFT_API weft_value *weft_greater_equal(weft_graph *graph, weft_value *a, weft_value *b);
WEFT_API weft_value *weft_isnan(weft_graph *graph, weft_value *x);
WEFT_API weft_value *weft_isinf(weft_graph *graph, weft_value *x);
WEFT_API weft_value *weft_isfinite(weft_graph *graph, weft_value *x);

/* Whatever is not zero is true. */
WEFT_API weft_value *weft_logical_not(weft_graph *graph, weft_value *x);
WEFT_API weft_value *weft_logical_and(weft_graph *graph, weft_value *a, weft_value *b);
WEFT_API weft_value *weft_logical_or(weft_graph *graph, weft_value *a, weft_value *b);
WEFT_API weft_value *weft_logical_xor(weft_graph *graph, weft_value *a, weft_value *b);

/* ---- Bits, of integers and bool ---- */

WEFT_API weft_value *weft_bitwise_not(weft_graph *graph, weft_value *x);
WEFT_API weft_value *weft_bitwise_and(weft_graph *graph, weft_value *a, weft_value *b);
WEFT_API weft_value *weft_bitwise_or(weft_graph *graph, weft_value *a, weft_value *b);
WEFT_API weft_value *weft_bitwise_xor(weft_graph *graph, weft_value *a, weft_value *b);

/* Not for bool. A right shift keeps the sign. A count that is negative, or the type's width or
 * more, shifts every bit out. */
WEFT_API weft_value *weft_bitwise_left_shift(weft_graph *graph, weft_value *x, weft_value *count);
WEFT_API weft_value *weft_bitwise_right_shift(weft_graph *graph, weft_value *x, weft_value *count);

/* ---- Choosing and converting, on any type ---- */

/* `condition` is bool. All three broadcast together. */
WEFT_API weft_value *weft_where(weft_graph *graph, weft_value *condition, weft_value *if_true,
                                weft_value *if_false);

/* Converts as weft_tensor_copy() does; between integer types the low bits are kept. Returns x
 * itself if it has that type already. Gradients pass between float types. */
WEFT_API weft_value *weft_cast(weft_graph *graph, weft_value *x, weft_dtype dtype);

#endif

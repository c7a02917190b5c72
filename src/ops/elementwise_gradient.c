/* The chain rule for each elementwise function, written in other elementwise functions. */
#include <math.h>

#include <weft/elementwise.h>
#include <weft/reduce.h>

#include "ops/elementwise.h"
#include "ops/widened.h"

/* What a rule works from: y = f(a, b), and the gradient dy that arrives at y. */
typedef struct chain {
    weft_value *dy, *a, *b, *y;
    wf_formula formula;
    int operand; /* whose gradient is asked for */
} chain;

/* Returns the gradient in the shape of y, before any broadcasting is undone. */
typedef weft_value *rule(weft_graph *g, const chain *c);

static weft_value *number(weft_graph *g, const chain *c, double value) {
    return weft_scalar(g, weft_value_dtype(c->dy), value);
}

/* Unlike a product with a mask, this gives zero even where x is infinite or NaN. */
static weft_value *only_where(weft_graph *g, weft_value *condition, weft_value *x) {
    return weft_where(g, condition, x, weft_scalar(g, weft_value_dtype(x), 0));
}

static weft_value *one_minus(weft_graph *g, weft_value *x) {
    return weft_sub(g, weft_scalar(g, weft_value_dtype(x), 1), x);
}

/* Factored, so that nothing cancels near 1 and -1. */
static weft_value *one_minus_square(weft_graph *g, weft_value *x) {
    return weft_mul(g, one_minus(g, x), weft_add_scalar(g, x, 1));
}

static weft_value *one_plus_square(weft_graph *g, weft_value *x) {
    return weft_add_scalar(g, weft_square(g, x), 1);
}

/* e^(-k x^2) times a factor. */
static weft_value *bell(weft_graph *g, weft_value *x, double k, double factor) {
    return weft_mul_scalar(g, weft_exp(g, weft_mul_scalar(g, weft_square(g, x), -k)), factor);
}

/* ---- Rules that round once, and so work in the operands' own type ---- */

static weft_value *fused(weft_graph *g, const chain *c, wf_function backward, weft_value *saved) {
    return wf_apply_formula(g, (wf_formula){backward, c->formula.alpha, c->formula.beta},
                            WEFT_VALUES(c->dy, saved));
}

static weft_value *where_rule(weft_graph *g, const chain *c) {
    weft_value *zero = number(g, c, 0);
    return c->operand == 1 ? weft_where(g, c->a, c->dy, zero) : weft_where(g, c->a, zero, c->dy);
}

static weft_value *extremum_rule(weft_graph *g, const chain *c) {
    const bool loses_if_a_less = (c->formula.function == WF_FN_MAXIMUM) == (c->operand == 0);
    weft_value *loses = loses_if_a_less ? weft_less(g, c->a, c->b) : weft_greater(g, c->a, c->b);
    weft_value *share =
        weft_where(g, weft_equal(g, c->a, c->b), weft_mul_scalar(g, c->dy, 0.5), c->dy);
    return weft_where(g, loses, number(g, c, 0), share);
}

static weft_value *prelu_rule(weft_graph *g, const chain *c) {
    weft_value *zero = number(g, c, 0), *positive = weft_greater(g, c->a, zero);
    return c->operand == 0 ? weft_where(g, positive, c->dy, weft_mul(g, c->dy, c->b))
                           : weft_where(g, positive, zero, weft_mul(g, c->dy, c->a));
}

static weft_value *swiglu_rule(weft_graph *g, const chain *c) {
    if (c->operand == 1)
        return weft_swiglu(g, c->a, c->dy);
    return wf_apply_formula(g, (wf_formula){.function = WF_FN_SILU_BACKWARD},
                            WEFT_VALUES(weft_mul(g, c->dy, c->b), c->a));
}

static weft_value *hardsigmoid_rule(weft_graph *g, const chain *c) {
    return only_where(g, weft_less(g, weft_abs(g, c->a), number(g, c, 3)),
                      weft_mul_scalar(g, c->dy, 1.0 / 6));
}

/* clang-format off */
#define DIRECT_RULES(F)                                                                            \
    F(CAST, weft_cast(g, c->dy, weft_value_dtype(c->a)))                                           \
    F(WHERE, where_rule(g, c))                                                                     \
    F(ADD, c->dy)                                                                                  \
    F(SUB, c->operand == 0 ? c->dy : weft_neg(g, c->dy))                                           \
    F(MUL, weft_mul(g, c->dy, c->operand == 0 ? c->b : c->a))                                      \
    F(MAXIMUM, extremum_rule(g, c))                                                                \
    F(MINIMUM, extremum_rule(g, c))                                                                \
    F(ADD_SCALAR, c->dy)                                                                           \
    F(MUL_SCALAR, weft_mul_scalar(g, c->dy, c->formula.alpha))                                     \
    F(NEG, weft_neg(g, c->dy))                                                                     \
    F(ABS, weft_mul(g, c->dy, weft_sign(g, c->a)))                                                 \
    F(SQUARE, weft_mul_scalar(g, weft_mul(g, c->dy, c->a), 2))                                     \
    F(EXP, weft_mul(g, c->dy, c->y))                                                               \
    F(LOG, weft_div(g, c->dy, c->a))                                                               \
    F(PRELU, prelu_rule(g, c))                                                                     \
    F(SWIGLU, swiglu_rule(g, c))                                                                   \
    F(HARDSIGMOID, hardsigmoid_rule(g, c))                                                         \
    F(RELU, fused(g, c, WF_FN_RELU_BACKWARD, c->y))                                                \
    F(SIGMOID, fused(g, c, WF_FN_SIGMOID_BACKWARD, c->y))                                          \
    F(TANH, fused(g, c, WF_FN_TANH_BACKWARD, c->y))                                                \
    F(LEAKY_RELU, fused(g, c, WF_FN_LEAKY_RELU_BACKWARD, c->a))                                    \
    F(CLAMP, fused(g, c, WF_FN_CLAMP_BACKWARD, c->a))                                              \
    F(HARDSWISH, fused(g, c, WF_FN_HARDSWISH_BACKWARD, c->a))                                      \
    F(GELU, fused(g, c, WF_FN_GELU_BACKWARD, c->a))                                                \
    F(GELU_TANH, fused(g, c, WF_FN_GELU_TANH_BACKWARD, c->a))                                      \
    F(SILU, fused(g, c, WF_FN_SILU_BACKWARD, c->a))
/* clang-format on */

/* ---- Rules of several steps, which take f16 and bf16 through f32 ---- */

static weft_value *div_rule(weft_graph *g, const chain *c) {
    weft_value *scaled = weft_div(g, c->dy, c->b);
    return c->operand == 0 ? scaled : weft_neg(g, weft_mul(g, scaled, c->y));
}

/* y = a - q b, for a whole q. */
static weft_value *remainder_rule(weft_graph *g, const chain *c) {
    if (c->operand == 0)
        return c->dy;
    return weft_mul(g, c->dy, weft_round(g, weft_div(g, weft_sub(g, c->y, c->a), c->b)));
}

/* At a base of 0 the formulas can give 0 times infinity where the derivative is 0. A base of 1
 * there gives that 0, in higher derivatives too. */
static weft_value *pow_rule(weft_graph *g, const chain *c) {
    weft_value *zero = number(g, c, 0);
    weft_value *flat =
        c->operand == 0 ? weft_equal(g, c->b, zero) : weft_greater_equal(g, c->b, zero);
    weft_value *singular = weft_logical_and(g, weft_equal(g, c->a, zero), flat);
    weft_value *base = weft_where(g, singular, number(g, c, 1), c->a);
    weft_value *slope = c->operand == 0
                            ? weft_mul(g, c->b, weft_pow(g, base, weft_add_scalar(g, c->b, -1)))
                            : weft_mul(g, c->y, weft_log(g, base));
    return weft_mul(g, c->dy, slope);
}

static weft_value *pow_scalar_rule(weft_graph *g, const chain *c) {
    const double exponent = c->formula.alpha;
    if (exponent == 0)
        return weft_zeros_like(g, c->a);
    if (exponent == 1)
        return c->dy;
    return weft_mul_scalar(g, weft_mul(g, c->dy, weft_pow_scalar(g, c->a, exponent - 1)), exponent);
}

/* At the origin, where the angle has no derivative, this gives 0. */
static weft_value *atan2_rule(weft_graph *g, const chain *c) {
    weft_value *norm = weft_add(g, weft_square(g, c->a), weft_square(g, c->b));
    weft_value *divisor = weft_where(g, weft_logical_not(g, norm), number(g, c, 1), norm);
    return weft_mul(g, c->dy, weft_div(g, c->operand == 0 ? c->b : weft_neg(g, c->a), divisor));
}

static weft_value *acosh_slope(weft_graph *g, weft_value *x) {
    return weft_mul(g, weft_rsqrt(g, weft_add_scalar(g, x, -1)),
                    weft_rsqrt(g, weft_add_scalar(g, x, 1)));
}

/* The slope is `above` for x > 0, and otherwise `below` e^(rate x). The exponential sees only the
 * arguments that it serves, since an overflow there would turn higher derivatives into NaN. */
static weft_value *elu_slope(weft_graph *g, const chain *c, double above, double below,
                             double rate) {
    weft_value *power = weft_exp(g, weft_mul_scalar(g, weft_clamp(g, c->a, -INFINITY, 0), rate));
    return weft_where(g, weft_greater(g, c->a, number(g, c, 0)), number(g, c, above),
                      weft_mul_scalar(g, power, below));
}

static weft_value *mish_slope(weft_graph *g, weft_value *x) {
    weft_value *gate = weft_tanh(g, weft_softplus(g, x));
    return weft_add(g, gate, weft_mul(g, weft_silu(g, x), one_minus_square(g, gate)));
}

#define TIMES(slope) weft_mul(g, c->dy, slope)
#define OVER(divisor) weft_div(g, c->dy, divisor)

/* clang-format off */
#define WIDENED_RULES(F)                                                                           \
    F(DIV, div_rule(g, c))                                                                         \
    F(FMOD, remainder_rule(g, c))                                                                  \
    F(REMAINDER, remainder_rule(g, c))                                                             \
    F(POW, pow_rule(g, c))                                                                         \
    F(POW_SCALAR, pow_scalar_rule(g, c))                                                           \
    F(ATAN2, atan2_rule(g, c))                                                                     \
    F(RECIPROCAL, weft_neg(g, TIMES(weft_square(g, c->y))))                                        \
    F(SQRT, OVER(weft_mul_scalar(g, c->y, 2)))                                                     \
    F(RSQRT, weft_mul_scalar(g, TIMES(weft_pow_scalar(g, c->y, 3)), -0.5))                         \
    F(EXPM1, TIMES(weft_exp(g, c->a)))                                                             \
    F(LOG1P, OVER(weft_add_scalar(g, c->a, 1)))                                                    \
    F(ERF, TIMES(bell(g, c->a, 1, M_2_SQRTPI)))                                                    \
    F(SIN, TIMES(weft_cos(g, c->a)))                                                               \
    F(COS, weft_neg(g, TIMES(weft_sin(g, c->a))))                                                  \
    F(TAN, TIMES(one_plus_square(g, c->y)))                                                        \
    F(ASIN, TIMES(weft_rsqrt(g, one_minus_square(g, c->a))))                                       \
    F(ACOS, weft_neg(g, TIMES(weft_rsqrt(g, one_minus_square(g, c->a)))))                          \
    F(ATAN, OVER(one_plus_square(g, c->a)))                                                        \
    F(SINH, TIMES(weft_cosh(g, c->a)))                                                             \
    F(COSH, TIMES(weft_sinh(g, c->a)))                                                             \
    F(ASINH, TIMES(weft_rsqrt(g, one_plus_square(g, c->a))))                                       \
    F(ACOSH, TIMES(acosh_slope(g, c->a)))                                                          \
    F(ATANH, OVER(one_minus_square(g, c->a)))                                                      \
    F(LOG_SIGMOID, TIMES(weft_sigmoid(g, weft_neg(g, c->a))))                                      \
    F(SOFTPLUS, TIMES(weft_sigmoid(g, c->a)))                                                      \
    F(SOFTSIGN, OVER(weft_square(g, weft_add_scalar(g, weft_abs(g, c->a), 1))))                    \
    F(MISH, TIMES(mish_slope(g, c->a)))                                                            \
    F(ELU, TIMES(elu_slope(g, c, 1, c->formula.alpha, 1)))                                         \
    F(CELU, TIMES(elu_slope(g, c, 1, 1, 1 / c->formula.alpha)))                                    \
    F(SELU, TIMES(elu_slope(g, c, WF_SELU_SCALE, WF_SELU_SCALE * WF_SELU_ALPHA, 1)))
/* clang-format on */

/* ---- The fused backward functions, spelled out. `a` is whichever value they saved. ---- */

static weft_value *gelu_slope(weft_graph *g, weft_value *x) {
    weft_value *erf_term = weft_erf(g, weft_mul_scalar(g, x, M_SQRT1_2));
    weft_value *density = bell(g, x, 0.5, M_2_SQRTPI * M_SQRT1_2 / 2);
    return weft_add(g, weft_mul_scalar(g, weft_add_scalar(g, erf_term, 1), 0.5),
                    weft_mul(g, x, density));
}

/* Of x sigmoid(u(x)). */
static weft_value *gated_slope(weft_graph *g, weft_value *u, weft_value *x_times_slope) {
    weft_value *gate = weft_sigmoid(g, u);
    return weft_mul(g, gate, weft_add_scalar(g, weft_mul(g, x_times_slope, one_minus(g, gate)), 1));
}

static weft_value *gelu_tanh_slope(weft_graph *g, weft_value *x) {
    weft_value *linear = weft_mul_scalar(g, x, 2 * M_2_SQRTPI * M_SQRT1_2);
    weft_value *cubic = weft_mul(g, linear, weft_mul_scalar(g, weft_square(g, x), 0.044715));
    return gated_slope(g, weft_add(g, linear, cubic),
                       weft_add(g, linear, weft_mul_scalar(g, cubic, 3)));
}

static weft_value *hardswish_backward(weft_graph *g, const chain *c) {
    weft_value *curved = TIMES(weft_add_scalar(g, weft_mul_scalar(g, c->a, 1.0 / 3), 0.5));
    return weft_where(g, weft_less_equal(g, c->a, number(g, c, -3)), number(g, c, 0),
                      weft_where(g, weft_greater_equal(g, c->a, number(g, c, 3)), c->dy, curved));
}

static weft_value *clamp_backward(weft_graph *g, const chain *c) {
    weft_value *above = weft_greater_equal(g, c->a, number(g, c, c->formula.alpha));
    weft_value *below = weft_less_equal(g, c->a, number(g, c, c->formula.beta));
    return only_where(g, weft_logical_and(g, above, below), c->dy);
}

/* clang-format off */
#define DECOMPOSITIONS(F)                                                                          \
    F(RELU_BACKWARD,                                                                               \
      weft_where(g, weft_less_equal(g, c->a, number(g, c, 0)), number(g, c, 0), c->dy))            \
    F(SIGMOID_BACKWARD, TIMES(weft_mul(g, c->a, one_minus(g, c->a))))                              \
    F(TANH_BACKWARD, TIMES(one_minus_square(g, c->a)))                                             \
    F(LEAKY_RELU_BACKWARD, weft_where(g, weft_greater(g, c->a, number(g, c, 0)), c->dy,            \
                                      weft_mul_scalar(g, c->dy, c->formula.alpha)))                \
    F(CLAMP_BACKWARD, clamp_backward(g, c))                                                        \
    F(HARDSWISH_BACKWARD, hardswish_backward(g, c))                                                \
    F(GELU_BACKWARD, TIMES(gelu_slope(g, c->a)))                                                   \
    F(GELU_TANH_BACKWARD, TIMES(gelu_tanh_slope(g, c->a)))                                         \
    F(SILU_BACKWARD, TIMES(gated_slope(g, c->a, c->a)))
/* clang-format on */

/* ---- Applying the rules ---- */

#define DEFINE_RULE(id, expression)                                                                \
    static weft_value *rule_##id(weft_graph *g, const chain *c) {                                  \
        (void)g;                                                                                   \
        return (expression);                                                                       \
    }
DIRECT_RULES(DEFINE_RULE)
WIDENED_RULES(DEFINE_RULE)
DECOMPOSITIONS(DEFINE_RULE)

#define LIST_RULE(id, expression) [WF_FN_##id] = rule_##id,
static rule *const direct_rules[WF_FUNCTION_COUNT] = {DIRECT_RULES(LIST_RULE)};
static rule *const widened_rules[WF_FUNCTION_COUNT] = {WIDENED_RULES(LIST_RULE)
                                                           DECOMPOSITIONS(LIST_RULE)};

static void widen_chain(weft_graph *g, chain *c) {
    weft_value **values[] = {&c->dy, &c->a, &c->b, &c->y};
    for (size_t i = 0; i < WF_LENGTH(values); i++)
        if (*values[i])
            *values[i] = wf_widened(g, *values[i]);
}

static weft_value *undo_broadcast(weft_graph *g, weft_value *gradient, weft_value *operand) {
    const weft_shape *shape = wf_shape_of(operand);
    if (gradient && wf_shape_is_known(shape) && wf_shapes_equal(shape, wf_shape_of(gradient)))
        return gradient;
    return weft_sum_like(g, gradient, operand);
}

weft_status wf_elementwise_gradient(weft_gradient_context *context) {
    weft_graph *g = context->graph;
    const int operands = wf_function_row_of(context->node)->operands;
    chain c = {.dy = weft_gradient_upstream(context, 0),
               .a = context->inputs[0],
               .b = operands > 1 ? context->inputs[1] : NULL,
               .y = context->outputs[0],
               .formula = wf_formula_of(context->node)};
    rule *differentiate = direct_rules[c.formula.function];
    if (!differentiate) {
        differentiate = widened_rules[c.formula.function];
        widen_chain(g, &c);
    }
    for (c.operand = 0; c.operand < operands; c.operand++) {
        if (!context->wanted[c.operand])
            continue;
        weft_value *operand = context->inputs[c.operand], *gradient = differentiate(g, &c);
        if (operands > 1)
            gradient = undo_broadcast(g, gradient, operand);
        context->gradients[c.operand] = weft_cast(g, gradient, wf_dtype_of(operand));
    }
    return weft_graph_status(g);
}

weft_status wf_decompose_elementwise_backward(weft_rewrite_context *context) {
    weft_graph *g = context->graph;
    chain c = {
        .dy = context->inputs[0], .a = context->inputs[1], .formula = wf_formula_of(context->node)};
    widen_chain(g, &c);
    context->outputs[0] =
        weft_cast(g, widened_rules[c.formula.function](g, &c), wf_dtype_of(context->inputs[0]));
    return weft_graph_status(g);
}

/* The gradients of the elementwise functions, built from other elementwise functions. Each rule is
 * the GRADIENT formula of a row in ops/elementwise/table.h, and the longer ones have helpers here.
 *
 * The rules are differentiated in their turn. So a rule must keep its steps in range and free of
 * cancellation, and so must the derivative of each step. Three habits see to that:
 *
 * - An argument is clamped where the slope has reached its limit, so that an infinity is never
 *   multiplied by zero.
 * - Operands are divided by the larger of them before they are squared.
 * - dy is multiplied by y first. That product is the change in the loss for a relative change in y,
 *   so it is of the loss's size however large or small y is. */
#include <float.h>
#include <math.h>

#include <weft/autodiff.h>
#include <weft/elementwise.h>
#include <weft/layout.h>
#include <weft/reduce.h>

#include "base/constants.h"
#include "graph/autodiff/tangent.h"
#include "ops/elementwise/elementwise.h"
#include "ops/elementwise/formulas.h"
#include "ops/widened.h"

/* One call of a function, y = f(a, b), and the gradient dy that arrives at y. */
typedef struct call {
    weft_value *dy, *a, *b, *y;
    wf_formula formula;
    int operand; /* whose gradient is asked for */
} call;

static weft_value *number(weft_graph *g, const call *f, double value) {
    return weft_scalar(g, weft_value_dtype(f->dy), value);
}

/* Unlike a product with a mask, this gives zero even where x is infinite or NaN. */
static weft_value *only_where(weft_graph *g, weft_value *condition, weft_value *x) {
    return weft_where(g, condition, x, weft_scalar(g, weft_value_dtype(x), 0));
}

static weft_value *one_minus(weft_graph *g, weft_value *x) {
    return weft_sub(g, weft_scalar(g, weft_value_dtype(x), 1), x);
}

/* The factors do not cancel near 1 and -1, but their derivatives do near 0. */
static weft_value *one_minus_square(weft_graph *g, weft_value *x) {
    weft_value *is_small = weft_less(g, weft_abs(g, x), weft_scalar(g, weft_value_dtype(x), 0.5));
    return weft_where(g, is_small, one_minus(g, weft_square(g, x)),
                      weft_mul(g, one_minus(g, x), weft_add_scalar(g, x, 1)));
}

static weft_value *one_plus_square(weft_graph *g, weft_value *x) {
    return weft_add_scalar(g, weft_square(g, x), 1);
}

/* e^(-k x^2) times a factor. */
static weft_value *bell(weft_graph *g, weft_value *x, double k, double factor) {
    return weft_mul_scalar(g, weft_exp(g, weft_mul_scalar(g, weft_square(g, x), -k)), factor);
}

/* x, with the largest finite numbers of f32 or f64 in place of the infinities. */
static weft_value *bounded(weft_graph *g, weft_value *x) {
    const double largest = weft_value_dtype(x) == WEFT_F64 ? DBL_MAX : FLT_MAX;
    return weft_clamp(g, x, -largest, largest);
}

/* For a slope that nears its limits as fast as e^-|x|, which beyond 1000 is zero even in f64. */
static weft_value *saturated(weft_graph *g, weft_value *x) {
    return weft_clamp(g, x, -1000, 1000);
}

/* `factor` times the slope of k tanh(k x). */
static weft_value *times_tanh_slope(weft_graph *g, weft_value *factor, weft_value *x, double k) {
    return wf_apply_formula(g, (wf_formula){WF_FN_SCALED_TANH_BACKWARD, k, 0},
                            WEFT_VALUES(factor, x));
}

static weft_value *times_sigmoid_slope(weft_graph *g, weft_value *factor, weft_value *x) {
    return times_tanh_slope(g, factor, x, 0.5);
}

/* ---- Rules that round once, and so work in the operands' own type ---- */

/* backward(dy, saved), with the parameters of the forward function. */
static weft_value *fused(weft_graph *g, const call *f, wf_function backward, weft_value *saved) {
    return wf_apply_formula(g, (wf_formula){backward, f->formula.alpha, f->formula.beta},
                            WEFT_VALUES(f->dy, saved));
}

static weft_value *where_rule(weft_graph *g, const call *f) {
    weft_value *zero = number(g, f, 0);
    return f->operand == 1 ? weft_where(g, f->a, f->dy, zero) : weft_where(g, f->a, zero, f->dy);
}

/* The operand that was chosen gets dy, and equal operands get half each. */
static weft_value *extremum_rule(weft_graph *g, const call *f) {
    const bool loses_if_a_less = (f->formula.function == WF_FN_MAXIMUM) == (f->operand == 0);
    weft_value *loses = loses_if_a_less ? weft_less(g, f->a, f->b) : weft_greater(g, f->a, f->b);
    weft_value *share =
        weft_where(g, weft_equal(g, f->a, f->b), weft_mul_scalar(g, f->dy, 0.5), f->dy);
    return weft_where(g, loses, number(g, f, 0), share);
}

static weft_value *prelu_rule(weft_graph *g, const call *f) {
    weft_value *zero = number(g, f, 0), *positive = weft_greater(g, f->a, zero);
    return f->operand == 0 ? weft_mul(g, f->dy, weft_where(g, positive, number(g, f, 1), f->b))
                           : weft_where(g, positive, zero, weft_mul(g, f->dy, f->a));
}

/* The product of two of the three factors can leave the range of f16. bf16 has that of f32. */
static weft_value *swiglu_rule(weft_graph *g, const call *f) {
    if (f->operand == 1)
        return weft_swiglu(g, f->a, f->dy);
    const weft_dtype own = weft_value_dtype(f->dy), dtype = own == WEFT_F16 ? WEFT_F32 : own;
    weft_value *through_gate =
        wf_apply_formula(g, (wf_formula){.function = WF_FN_SILU_BACKWARD},
                         WEFT_VALUES(weft_cast(g, f->dy, dtype), weft_cast(g, f->a, dtype)));
    return weft_mul(g, through_gate, weft_cast(g, f->b, dtype));
}

static weft_value *hardsigmoid_rule(weft_graph *g, const call *f) {
    return only_where(g, weft_less(g, weft_abs(g, f->a), number(g, f, 3)),
                      weft_mul_scalar(g, f->dy, 1.0 / 6));
}

/* ---- Rules of several steps, which take f16 and bf16 through f32 ---- */

/* -dy y / divisor, which is the gradient of a divisor of y. */
static weft_value *divisor_rule(weft_graph *g, const call *f, weft_value *divisor) {
    return weft_neg(g, weft_div(g, weft_mul(g, f->dy, f->y), divisor));
}

/* y = a - q b, for a whole q. y - a could overflow, so each is divided first. */
static weft_value *remainder_rule(weft_graph *g, const call *f) {
    if (f->operand == 0)
        return f->dy;
    weft_value *minus_q = weft_sub(g, weft_div(g, f->y, f->b), weft_div(g, f->a, f->b));
    return weft_mul(g, f->dy, weft_round(g, minus_q));
}

/* The slope of a^b by a has two forms. b a^b / a fails where a^b is 0 or infinite and the slope is
 * not: at a base of 0 or infinity, and by underflow for a moderate positive b. b a^(b - 1) serves
 * there. Elsewhere b - 1 would round away a tiny b, or the parity of a huge one. */
static weft_value *pow_slope_by_base(weft_graph *g, const call *f) {
    weft_value *zero = number(g, f, 0), *one = number(g, f, 1), *b = bounded(g, f->b);
    weft_value *at_zero = weft_equal(g, f->a, zero);
    weft_value *is_moderate = weft_equal(g, b, weft_clamp(g, b, 0.5, 1024));
    weft_value *lowers =
        weft_logical_or(g, is_moderate, weft_logical_or(g, at_zero, weft_isinf(g, f->a)));
    /* The slope of 0^0 is 0. A base of 1 gives that, in higher derivatives too. */
    weft_value *base =
        weft_where(g, weft_logical_and(g, at_zero, weft_equal(g, b, zero)), one, f->a);
    weft_value *power = weft_pow(g, base, weft_where(g, lowers, weft_add_scalar(g, b, -1), b));
    weft_value *slope = weft_div(g, weft_mul(g, b, power), weft_where(g, lowers, one, f->a));
    /* Where the power is 0 the slope is 0 however large b is, and so are its derivatives. */
    return only_where(g, weft_logical_or(g, is_moderate, weft_not_equal(g, power, zero)), slope);
}

/* y log a. Where the base is 0 or infinite and y does not change, a base of 1 gives the 0. */
static weft_value *pow_slope_by_exponent(weft_graph *g, const call *f) {
    weft_value *zero = number(g, f, 0);
    weft_value *flat_at_zero =
        weft_logical_and(g, weft_equal(g, f->a, zero), weft_greater_equal(g, f->b, zero));
    weft_value *flat_at_infinity =
        weft_logical_and(g, weft_isinf(g, f->a), weft_less(g, f->b, zero));
    weft_value *flat = weft_logical_or(g, flat_at_zero, flat_at_infinity);
    return weft_mul(g, f->y, weft_log(g, weft_where(g, flat, number(g, f, 1), f->a)));
}

static weft_value *pow_scalar_rule(weft_graph *g, const call *f) {
    const double exponent = f->formula.alpha;
    if (exponent == 0)
        return weft_zeros_like(g, f->a);
    if (exponent == 1)
        return f->dy;
    return weft_mul(g, weft_mul_scalar(g, f->dy, exponent), weft_pow_scalar(g, f->a, exponent - 1));
}

/* The point (a, b) is `scale` times (u, v), and `squares` is u^2 + v^2, which is from 1 to 2. */
typedef struct scaled_point {
    weft_value *scale, *u, *v, *squares;
} scaled_point;

/* The callers' results are the same for any scale, so it needs no gradient. The origin gets an
 * infinite scale and `squares` of 1, which makes those results 0. */
static scaled_point scale_point(weft_graph *g, const call *f, weft_value *a, weft_value *b) {
    a = bounded(g, a);
    b = bounded(g, b);
    weft_value *larger = weft_stop_gradient(g, weft_maximum(g, weft_abs(g, a), weft_abs(g, b)));
    weft_value *scale = weft_where(g, weft_logical_not(g, larger), number(g, f, INFINITY), larger);
    weft_value *u = weft_div(g, a, scale), *v = weft_div(g, b, scale);
    weft_value *squares = weft_add(g, weft_square(g, u), weft_square(g, v));
    return (scaled_point){scale, u, v, weft_clamp(g, squares, 1, INFINITY)};
}

/* Of atan2(a, b): b / (a^2 + b^2) for a, and -a / (a^2 + b^2) for b. */
static weft_value *angle_rule(weft_graph *g, const call *f, weft_value *b) {
    const scaled_point p = scale_point(g, f, f->a, b);
    weft_value *slope = weft_div(g, f->operand == 0 ? p.v : weft_neg(g, p.u), p.squares);
    return weft_div(g, weft_mul(g, f->dy, slope), p.scale);
}

/* dy / sqrt(a^2 + 1) */
static weft_value *asinh_rule(weft_graph *g, const call *f) {
    const scaled_point p = scale_point(g, f, f->a, number(g, f, 1));
    return weft_div(g, weft_mul(g, f->dy, weft_rsqrt(g, p.squares)), p.scale);
}

static weft_value *softsign_rule(weft_graph *g, const call *f) {
    weft_value *divisor = weft_add_scalar(g, weft_abs(g, f->a), 1);
    return weft_div(g, weft_div(g, f->dy, divisor), divisor);
}

static weft_value *acosh_slope(weft_graph *g, weft_value *x) {
    return weft_mul(g, weft_rsqrt(g, weft_add_scalar(g, x, -1)),
                    weft_rsqrt(g, weft_add_scalar(g, x, 1)));
}

/* The slope is `above` for x > 0, and otherwise `below` e^(rate x). The exponential sees only the
 * arguments that it serves, since an overflow there would turn higher derivatives into NaN. */
static weft_value *elu_slope(weft_graph *g, const call *f, double above, double below,
                             double rate) {
    weft_value *power = weft_exp(g, weft_mul_scalar(g, weft_clamp(g, f->a, -INFINITY, 0), rate));
    return weft_where(g, weft_greater(g, f->a, number(g, f, 0)), number(g, f, above),
                      weft_mul_scalar(g, power, below));
}

static weft_value *mish_slope(weft_graph *g, weft_value *x) {
    weft_value *soft = weft_softplus(g, x);
    return weft_add(g, weft_tanh(g, soft), times_tanh_slope(g, weft_silu(g, x), soft, 1));
}

/* ---- The backward functions, which are a f'(b) for a forward function f ---- */

/* (2 - x^2) phi(x), where phi is the normal density. */
static weft_value *gelu_curvature(weft_graph *g, weft_value *x) {
    return weft_mul(g, weft_add_scalar(g, weft_square(g, x), -2),
                    bell(g, x, 0.5, -M_2_SQRTPI * M_SQRT1_2 / 2));
}

/* The second derivative of x sigmoid(u(x)) is sigmoid'(u) (2 u' + x u'' - x u'^2 tanh(u / 2)).
 * `linear` is the first two of those terms, and `quadratic` is x u'^2. */
static weft_value *gated_curvature(weft_graph *g, weft_value *u, weft_value *linear,
                                   weft_value *quadratic) {
    weft_value *bend = weft_mul(g, quadratic, weft_tanh(g, weft_mul_scalar(g, u, 0.5)));
    return times_sigmoid_slope(g, weft_sub(g, linear, bend), u);
}

static weft_value *silu_curvature(weft_graph *g, weft_value *x) {
    return gated_curvature(g, x, weft_scalar(g, weft_value_dtype(x), 2), x);
}

/* p + q x^2 */
static weft_value *parabola(weft_graph *g, weft_value *x, double p, double q) {
    return weft_add_scalar(g, weft_mul_scalar(g, weft_square(g, x), q), p);
}

/* Here u = p x + q x^3. */
static weft_value *gelu_tanh_curvature(weft_graph *g, weft_value *x) {
    const double p = 2 * M_2_SQRTPI * M_SQRT1_2, q = 0.044715 * p;
    return gated_curvature(g, weft_mul(g, x, parabola(g, x, p, q)), parabola(g, x, 2 * p, 12 * q),
                           weft_mul(g, x, weft_square(g, parabola(g, x, p, 3 * q))));
}

static weft_value *hardswish_curvature(weft_graph *g, const call *f) {
    return only_where(g, weft_less(g, weft_abs(g, f->b), number(g, f, 3)), number(g, f, 1.0 / 3));
}

static weft_value *scaled_tanh_curvature(weft_graph *g, weft_value *x, double k) {
    weft_value *scaled =
        k == 1 ? x : weft_mul_scalar(g, x, k); /* so a plan has this tanh already */
    weft_value *factor = weft_mul_scalar(g, weft_tanh(g, scaled), -2 * k);
    return times_tanh_slope(g, factor, x, k);
}

/* The gradient of b, which is dy a f''(b). */
static weft_value *times_curvature(weft_graph *g, const call *f, weft_value *curvature) {
    return weft_mul(g, f->dy, weft_mul(g, f->a, curvature));
}

/* ---- Applying the rules ---- */

/* Returns the gradient in the shape of y, before any broadcasting is undone. */
/* NOLINTBEGIN(readability-function-size, bugprone-branch-clone) */
static weft_value *apply_rule(weft_graph *g, const call *f) {
    weft_value *dy = f->dy, *a = f->a, *b = f->b, *y = f->y, *gradient = NULL;
    const double alpha = f->formula.alpha;
    const bool by_a = f->operand == 0;
    switch ((int)f->formula.function) {
#define FUNCTION WF_FUNCTION_CASE
#define GRADIENT(formula) gradient = (formula);
#include "ops/elementwise/table.h"
    }
    return gradient;
}
/* NOLINTEND(readability-function-size, bugprone-branch-clone) */

static bool is_known_alike(const weft_value *x, const weft_value *like) {
    const weft_shape *shape = wf_shape_of(like);
    return x && wf_shape_is_known(shape) && wf_shapes_equal(shape, wf_shape_of(x));
}

static call widened_call(weft_graph *g, call f) {
    weft_value **values[] = {&f.dy, &f.a, &f.b, &f.y};
    for (size_t i = 0; i < WF_LENGTH(values); i++)
        if (*values[i])
            *values[i] = wf_widened(g, *values[i]);
    return f;
}

static weft_value *undo_broadcast(weft_graph *g, weft_value *gradient, weft_value *operand) {
    return is_known_alike(gradient, operand) ? gradient : weft_sum_like(g, gradient, operand);
}

/* dy times the slope by one operand, perhaps in a wider type. `wide` is made from f when a rule
 * first needs it. */
static weft_value *times_slope(weft_graph *g, call *f, call *wide, int operand) {
    const wf_function_row *row = &wf_function_rows[f->formula.function];
    f->operand = operand;
    /* A backward function is linear in a, so it is its own rule for that operand. */
    if ((row->traits & WF_BACKWARD) && operand == 0)
        return fused(g, f, row->function, f->b);
    if (row->traits & WF_DIRECT_GRADIENT)
        return apply_rule(g, f);
    if (!wide->dy)
        *wide = widened_call(g, *f);
    wide->operand = operand;
    return apply_rule(g, wide);
}

static call call_of(const wf_node *node, weft_value *const *inputs, weft_value *y, weft_value *dy) {
    return (call){dy, inputs[0], node->input_count > 1 ? inputs[1] : NULL, y,
                  .formula = wf_formula_of(node)};
}

weft_status wf_elementwise_gradient(weft_gradient_context *context) {
    weft_graph *g = context->graph;
    call wide = {0}, f = call_of(context->node, context->inputs, context->outputs[0],
                                 weft_gradient_upstream(context, 0));
    for (int i = 0; i < context->input_count; i++) {
        if (!context->wanted[i])
            continue;
        weft_value *gradient = times_slope(g, &f, &wide, i);
        if (context->input_count > 1)
            gradient = undo_broadcast(g, gradient, context->inputs[i]);
        context->gradients[i] = weft_cast(g, gradient, wf_dtype_of(context->inputs[i]));
    }
    return weft_graph_status(g);
}

/* An element's slope is the same in both directions, so the rules serve with an operand's tangent
 * in the place of dy. Only the cast's rule, which goes to the operand's type, does not. */
weft_status wf_elementwise_tangent(weft_tangent_context *context) {
    weft_graph *g = context->graph;
    weft_value *y = context->outputs[0], *sum = NULL;
    for (int i = 0; i < context->input_count; i++) {
        if (!context->incoming[i])
            continue;
        call wide = {0}, f = call_of(context->node, context->inputs, y, context->incoming[i]);
        weft_value *term = f.formula.function == WF_FN_CAST ? f.dy : times_slope(g, &f, &wide, i);
        term = weft_cast(g, term, wf_dtype_of(y));
        sum = sum ? weft_add(g, sum, term) : term;
    }
    const bool is_whole = context->input_count == 1 || is_known_alike(sum, y);
    context->tangents[0] = is_whole ? sum : weft_expand_like(g, sum, y);
    return weft_graph_status(g);
}

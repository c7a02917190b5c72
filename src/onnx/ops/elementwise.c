/* Arithmetic, activations, comparisons, logic and casts. */
#include <math.h>

#include <weft/autodiff.h>
#include <weft/random.h>

#include "onnx/ops.h"
#include "ops/elementwise/elementwise.h"
#include "ops/fusion.h"
#include "ops/reduce/reduce.h"
#include "ops/reduce/statistics.h"

static weft_value *combine_all(wf_onnx_node *node) {
    weft_value *result = node->in[0];
    for (size_t i = 1; i < node->in_count; i++)
        result = node->op->binary(node->graph, result, node->in[i]);
    return result;
}

/* The inputs' sum, each divided by `unit`, in the type that they are computed in. */
static weft_value *sum_in_units(const wf_onnx_node *node, double unit) {
    weft_graph *g = node->graph;
    weft_value *sum = NULL;
    for (size_t i = 0; i < node->in_count; i++) {
        weft_value *term = wf_widened(g, node->in[i]);
        term = unit == 1 ? term : weft_mul_scalar(g, term, 1 / unit);
        sum = i == 0 ? term : weft_add(g, sum, term);
    }
    return sum;
}

/* The inputs are summed twice: as they are, and divided by a power of two so large that no partial
 * sum can overflow. The second sum is used where the first is not finite. */
static weft_value *sum_over(wf_onnx_node *node, double divisor) {
    weft_graph *g = node->graph;
    const weft_dtype dtype = wf_dtype_of(node->in[0]);
    for (size_t i = 1; i < node->in_count; i++)
        if (weft_value_dtype(node->in[i]) != dtype)
            return wf_onnx_invalid(node, "its inputs must be present and have one type");
    const double unit = exp2(ceil(log2((double)node->in_count)));
    weft_value *plain = weft_mul_scalar(g, sum_in_units(node, 1), 1 / divisor);
    weft_value *scaled = weft_mul_scalar(g, sum_in_units(node, unit), unit / divisor);
    return weft_cast(g, weft_where(g, weft_isfinite(g, plain), plain, scaled), dtype);
}

static weft_value *sum(wf_onnx_node *node) {
    const bool has_partial_sums = node->in_count > 2 && wf_is_float(wf_dtype_of(node->in[0]));
    return has_partial_sums ? sum_over(node, 1) : combine_all(node);
}

static weft_value *mean(wf_onnx_node *node) {
    return node->in_count > 1 ? sum_over(node, (double)node->in_count) : node->in[0];
}

/* Whether x is a sum or mean of powers, times or over a few other values. Exporters
 * write norms, deviations and cosine similarities as the root of that. */
static bool is_sum_of_powers(const weft_value *x) {
    enum { MOST_FACTORS = 4 }; /* or each root of a long chain would walk all of it */
    for (int i = 0; x && i < MOST_FACTORS; i++)
        if (wf_applies(x->node, WF_FN_MUL) || wf_applies(x->node, WF_FN_DIV) ||
            wf_applies(x->node, WF_FN_CAST))
            x = x->node->inputs[0];
    if (!x || (!wf_made_by(x, &wf_sum_op) && !wf_made_by(x, &wf_mean_op)))
        return false;
    const weft_value *terms = x->node->inputs[0];
    return wf_applies(terms->node, WF_FN_SQUARE) ||
           (wf_applies(terms->node, WF_FN_MUL) &&
            terms->node->inputs[0] == terms->node->inputs[1]) ||
           (wf_applies(terms->node, WF_FN_POW_SCALAR) && wf_formula_of(terms->node).alpha > 1);
}

static weft_value *square_root(weft_graph *g, weft_value *x) {
    return is_sum_of_powers(x) ? wf_root_of_powers(g, x, 0.5) : weft_sqrt(g, x);
}

static weft_value *constant_power(weft_graph *g, weft_value *x, double exponent) {
    if (exponent > 0 && exponent < 1 && is_sum_of_powers(x))
        return wf_root_of_powers(g, x, exponent);
    return exponent == 2 ? weft_square(g, x) : weft_pow_scalar(g, x, exponent);
}

static weft_value *modulo(wf_onnx_node *node) {
    return (wf_onnx_int(node, "fmod", 0) ? weft_fmod : weft_remainder)(node->graph, node->in[0],
                                                                       node->in[1]);
}

static weft_value *power(wf_onnx_node *node) {
    weft_graph *g = node->graph;
    weft_value *base = node->in[0], *exponent = node->in[1];
    const weft_dtype dtype = wf_dtype_of(base);
    double number;
    if (wf_is_float(dtype) && wf_rank_of(exponent) <= wf_rank_of(base) &&
        wf_onnx_known_real(node->importer, exponent, &number))
        return constant_power(g, base, number);
    const weft_dtype common = wf_dtype_of(exponent) == dtype                             ? dtype
                              : wf_is_float(dtype) || wf_is_float(wf_dtype_of(exponent)) ? WEFT_F64
                                                                                         : WEFT_I64;
    return weft_cast(g, weft_pow(g, weft_cast(g, base, common), weft_cast(g, exponent, common)),
                     dtype);
}

/* At a bound x gets all of the gradient, as in weft_clamp(). A maximum alone would give it half. */
static weft_value *at_least(weft_graph *g, weft_value *x, weft_value *low) {
    return weft_where(g, weft_greater_equal(g, x, low), x,
                      weft_maximum(g, weft_stop_gradient(g, x), low));
}

static weft_value *at_most(weft_graph *g, weft_value *x, weft_value *high) {
    return weft_where(g, weft_less_equal(g, x, high), x,
                      weft_minimum(g, weft_stop_gradient(g, x), high));
}

static weft_value *clip(wf_onnx_node *node) {
    weft_graph *g = node->graph;
    weft_value *x = node->in[0], *low = node->in[1], *high = node->in[2];
    double least = wf_onnx_real(node, "min", -INFINITY), most = wf_onnx_real(node, "max", INFINITY);
    if ((wf_is_float(wf_dtype_of(x)) || (!low && !high)) &&
        (!low || wf_onnx_known_real(node->importer, low, &least)) &&
        (!high || wf_onnx_known_real(node->importer, high, &most)))
        return weft_clamp(g, x, least, most);
    x = low ? at_least(g, x, as_scalar(g, low)) : x;
    return high ? at_most(g, x, as_scalar(g, high)) : x;
}

static weft_value *shift_bits(wf_onnx_node *node) {
    if (!wf_onnx_has(node, "direction"))
        return wf_onnx_invalid(node, "it has no direction");
    const bool right = wf_onnx_choice(node, "direction", "LEFT RIGHT");
    return (right ? weft_bitwise_right_shift : weft_bitwise_left_shift)(node->graph, node->in[0],
                                                                        node->in[1]);
}

static weft_value *is_infinite(wf_onnx_node *node) {
    weft_graph *g = node->graph;
    weft_value *x = node->in[0];
    const bool negative = wf_onnx_int(node, "detect_negative", 1);
    if (negative == (wf_onnx_int(node, "detect_positive", 1) != 0))
        return negative ? weft_isinf(g, x) : weft_less(g, x, x);
    return weft_equal(g, x, scalar_like(g, x, negative ? -INFINITY : INFINITY));
}

static weft_value *choose(wf_onnx_node *node) {
    return weft_where(node->graph, node->in[0], node->in[1], node->in[2]);
}

static weft_value *cast(wf_onnx_node *node) {
    weft_graph *g = node->graph;
    weft_value *x = node->in[0];
    const weft_dtype dtype =
        node->in[1] ? wf_dtype_of(node->in[1]) : wf_onnx_dtype(wf_onnx_int(node, "to", 0));
    if (dtype == WEFT_BOOL && wf_dtype_of(x) != WEFT_BOOL)
        return weft_not_equal(g, x, scalar_like(g, x, 0));
    return weft_cast(g, x, dtype);
}

/* ---- Activations ---- */

static weft_value *leaky_relu(wf_onnx_node *node) {
    return weft_leaky_relu(node->graph, node->in[0], wf_onnx_real(node, "alpha", 0.01));
}

static weft_value *elu(wf_onnx_node *node) {
    return weft_elu(node->graph, node->in[0], wf_onnx_real(node, "alpha", 1));
}

static weft_value *celu(wf_onnx_node *node) {
    return weft_celu(node->graph, node->in[0], wf_onnx_real(node, "alpha", 1));
}

static weft_value *selu(wf_onnx_node *node) {
    weft_value *y = weft_elu(node->graph, node->in[0], wf_onnx_real(node, "alpha", 1.6732632));
    return weft_mul_scalar(node->graph, y, wf_onnx_real(node, "gamma", 1.050701));
}

static weft_value *gelu(wf_onnx_node *node) {
    const bool approximate = wf_onnx_choice(node, "approximate", "none tanh");
    return (approximate ? weft_gelu_tanh : weft_gelu)(node->graph, node->in[0]);
}

static weft_value *swish(wf_onnx_node *node) {
    weft_graph *g = node->graph;
    weft_value *x = node->in[0];
    const double alpha = wf_onnx_real(node, "alpha", 1);
    if (alpha == 1)
        return weft_silu(g, x);
    /* Where the gate has closed the result is 0, even if x is infinite. */
    weft_value *gate = weft_sigmoid(g, weft_mul_scalar(g, x, alpha)), *zero = scalar_like(g, x, 0);
    return weft_mul(g, weft_where(g, weft_equal(g, gate, zero), zero, x), gate);
}

/* The activation of input 0, times input 1. Both are widened first, to be rounded only once. */
static weft_value *gated(wf_onnx_node *node, weft_value *(*activate)(wf_onnx_node *)) {
    weft_graph *g = node->graph;
    const weft_dtype dtype = wf_dtype_of(node->in[0]);
    if (!wf_shapes_match(wf_shape_of(node->in[0]), wf_shape_of(node->in[1])))
        return wf_onnx_invalid(node, "its inputs must have one shape");
    node->in[0] = wf_widened(g, node->in[0]);
    return weft_cast(g, weft_mul(g, activate(node), wf_widened(g, node->in[1])), dtype);
}

static weft_value *geglu(wf_onnx_node *node) {
    return gated(node, gelu);
}

static weft_value *swiglu(wf_onnx_node *node) {
    return gated(node, swish);
}

static weft_value *hard_sigmoid(wf_onnx_node *node) {
    weft_graph *g = node->graph;
    const double alpha = wf_onnx_real(node, "alpha", 0.2), beta = wf_onnx_real(node, "beta", 0.5);
    if (alpha == 1.0F / 6 && beta == 0.5)
        return weft_hardsigmoid(g, node->in[0]);
    /* weft_hardsigmoid() has no gradient at its corners. Nor has relu, but a clamp has. */
    weft_value *line = weft_add_scalar(g, weft_mul_scalar(g, node->in[0], alpha), beta);
    weft_value *one = scalar_like(g, line, 1);
    return weft_where(g, weft_greater_equal(g, line, one), one, weft_relu(g, line));
}

static weft_value *thresholded_relu(wf_onnx_node *node) {
    weft_graph *g = node->graph;
    weft_value *x = node->in[0], *threshold = scalar_like(g, x, wf_onnx_real(node, "alpha", 1));
    return weft_where(g, weft_greater(g, x, threshold), x, scalar_like(g, x, 0));
}

static weft_value *shrink(wf_onnx_node *node) {
    weft_graph *g = node->graph;
    weft_value *x = node->in[0], *threshold = scalar_like(g, x, wf_onnx_real(node, "lambd", 0.5));
    weft_value *bias = weft_mul_scalar(g, weft_sign(g, x), wf_onnx_real(node, "bias", 0));
    return weft_where(g, weft_greater(g, weft_abs(g, x), threshold), weft_sub(g, x, bias),
                      scalar_like(g, x, 0));
}

/* It follows the plan's mode, unless it was exported for inference in a way that cannot. */
static weft_value *dropout(wf_onnx_node *node) {
    weft_graph *g = node->graph;
    weft_value *x = node->in[0];
    double ratio = wf_onnx_real(node, "ratio", 0.5), training = 0;
    if (node->in[2] && !wf_onnx_known_real(node->importer, node->in[2], &training))
        return wf_onnx_refuse(node, "a training_mode that is not a constant");
    if (!wf_onnx_wants(node, 1) &&
        (!node->in[1] || wf_onnx_known_real(node->importer, node->in[1], &ratio)))
        return weft_dropout(g, x, ratio);
    if (training != 0)
        return wf_onnx_refuse(node, "training_mode with a mask, or a ratio that is not a constant");
    const weft_dtype mask = node->importer->opset < 10 ? wf_dtype_of(x) : WEFT_BOOL;
    node->out[1] = weft_expand_like(g, weft_scalar(g, mask, 1), x);
    return x;
}

#define UNARY(op, builder)                                                                         \
    { (op), "X", .unary = (builder) }
#define BINARY(op, builder)                                                                        \
    { (op), "XX", .binary = (builder) }

const wf_onnx_op wf_onnx_elementwise_ops[] = {
    BINARY("Add", weft_add),
    BINARY("Sub", weft_sub),
    BINARY("Mul", weft_mul),
    BINARY("Div", weft_div),
    {"Mod", "XX", modulo, "fmod"},
    {"Pow", "XX", power},
    {"Sum", "X*", sum, .binary = weft_add},
    {"Mean", "X*", mean},
    {"Max", "X*", combine_all, .binary = weft_maximum},
    {"Min", "X*", combine_all, .binary = weft_minimum},
    {"Clip", "Xss", clip, "min max"},
    UNARY("Abs", weft_abs),
    UNARY("Neg", weft_neg),
    UNARY("Sign", weft_sign),
    UNARY("Floor", weft_floor),
    UNARY("Ceil", weft_ceil),
    UNARY("Round", weft_round),
    UNARY("Reciprocal", weft_reciprocal),
    UNARY("Sqrt", square_root),
    UNARY("Exp", weft_exp),
    UNARY("Log", weft_log),
    UNARY("Expm1", weft_expm1),
    UNARY("Log1p", weft_log1p),
    UNARY("Erf", weft_erf),
    UNARY("Sin", weft_sin),
    UNARY("Cos", weft_cos),
    UNARY("Tan", weft_tan),
    UNARY("Asin", weft_asin),
    UNARY("Acos", weft_acos),
    UNARY("Atan", weft_atan),
    UNARY("Sinh", weft_sinh),
    UNARY("Cosh", weft_cosh),
    UNARY("Tanh", weft_tanh),
    UNARY("Asinh", weft_asinh),
    UNARY("Acosh", weft_acosh),
    UNARY("Atanh", weft_atanh),

    UNARY("Relu", weft_relu),
    UNARY("Sigmoid", weft_sigmoid),
    UNARY("Softplus", weft_softplus),
    UNARY("Softsign", weft_softsign),
    UNARY("Mish", weft_mish),
    UNARY("HardSwish", weft_hardswish),
    {"PRelu", "XW", combine_all, .binary = weft_prelu, .since = 7},
    {"LeakyRelu", "X", leaky_relu, "alpha"},
    {"Elu", "X", elu, "alpha"},
    {"Celu", "X", celu, "alpha"},
    {"Selu", "X", selu, "alpha gamma", .since = 6},
    {"Gelu", "X", gelu, "approximate"},
    {"Swish", "X", swish, "alpha"},
    {"GeGLU", "XX", geglu, "approximate"},
    {"SwiGLU", "XX", swiglu, "alpha"},
    {"HardSigmoid", "X", hard_sigmoid, "alpha beta"},
    {"ThresholdedRelu", "X", thresholded_relu, "alpha"},
    {"Shrink", "X", shrink, "bias lambd"},
    {"Dropout", "Xss", dropout, "ratio seed", .since = 7, .more_outputs = 1},

    BINARY("Equal", weft_equal),
    BINARY("Less", weft_less),
    BINARY("LessOrEqual", weft_less_equal),
    BINARY("Greater", weft_greater),
    BINARY("GreaterOrEqual", weft_greater_equal),
    UNARY("IsNaN", weft_isnan),
    {"IsInf", "X", is_infinite, "detect_negative detect_positive"},
    UNARY("Not", weft_logical_not),
    BINARY("And", weft_logical_and),
    BINARY("Or", weft_logical_or),
    BINARY("Xor", weft_logical_xor),
    UNARY("BitwiseNot", weft_bitwise_not),
    BINARY("BitwiseAnd", weft_bitwise_and),
    BINARY("BitwiseOr", weft_bitwise_or),
    BINARY("BitwiseXor", weft_bitwise_xor),
    {"BitShift", "XX", shift_bits, "direction"},
    {"Where", "XXX", choose},
    {"Cast", "X", cast, "to saturate round_mode", .since = 6},
    {"CastLike", "XX", cast, "saturate round_mode"},
    {0},
};

/* Products and convolutions of 8-bit integers, and DynamicQuantizeLinear.
 *
 * No gradient passes through integers. So wherever the sums are scaled, the layer is built as a
 * float op of dequantised operands, which a plan computes from the integers again. */
#include "onnx/ops/integer_product.h"

#include <weft/autodiff.h>
#include <weft/matmul.h>
#include <weft/quantize.h>

#include "ops/conv/conv.h"
#include "ops/fusion.h"
#include "ops/integer_product/integer_product.h"
#include "ops/matmul/parts.h"
#include "ops/quantize/dynamic_scale.h"
#include "ops/quantize/quantize.h"

static bool has_one_element(const weft_value *x) {
    return x && wf_count(wf_shape_of(x)) == 1;
}

static weft_value *scalar_if_single(weft_graph *g, weft_value *x) {
    return has_one_element(x) ? as_scalar(g, x) : x;
}

/* Unlike weft_dequantize(), this lets the scale and the zero point differ in shape. Either may also
 * have more axes, and then broadcasts to q. */
static weft_value *dequantized(weft_graph *g, weft_value *q, weft_value *scale, weft_value *zero,
                               int64_t axis) {
    scale = scalar_if_single(g, wf_widened(g, scale));
    zero = scalar_if_single(g, zero);
    if (wf_rank_of(scale) > 1 || wf_rank_of(zero) > 1) {
        weft_value *levels = weft_dequantize(g, q, scalar_like(g, scale, 1), NULL, 0);
        zero = zero ? weft_cast(g, zero, weft_value_dtype(scale)) : scalar_like(g, scale, 0);
        return weft_mul(g, weft_sub(g, levels, zero), scale);
    }
    if (wf_rank_of(zero) > wf_rank_of(scale))
        scale = weft_expand_like(g, scale, zero);
    else if (zero && wf_rank_of(zero) < wf_rank_of(scale))
        zero = weft_expand_like(g, zero, scale);
    return weft_dequantize(g, q, scale, zero, axis);
}

/* ---- The ops ---- */

/* The 256 levels span x and 0. Gradients treat that span as a constant. */
static weft_value *dynamic_quantize(wf_onnx_node *node) {
    weft_graph *g = node->graph;
    weft_value *x = node->in[0], *found[WF_MAX_OUTPUTS] = {0};
    wf_apply(g, &wf_dynamic_scale_op, WEFT_VALUES(weft_stop_gradient(g, x)), NULL, found);
    node->out[1] = found[WF_DYNAMIC_SCALE];
    node->out[2] = found[WF_DYNAMIC_ZERO_POINT];
    return weft_quantize(g, x, node->out[1], node->out[2], 0);
}

/* A vector of a's zero points has one for each row. */
static weft_value *matmul_integer(wf_onnx_node *node) {
    weft_graph *g = node->graph;
    weft_value *a_zero = scalar_if_single(g, node->in[2]);
    a_zero = wf_rank_of(a_zero) == 1 ? weft_unsqueeze(g, a_zero, 1) : a_zero;
    return weft_integer_matmul(g, node->in[0], node->in[1], a_zero,
                               scalar_if_single(g, node->in[3]));
}

/* f64 holds every sum exactly. The export finds this form, and writes ConvInteger again. */
static weft_value *conv_integer(wf_onnx_node *node) {
    weft_graph *g = node->graph;
    weft_value *one = weft_scalar(g, WEFT_F64, 1);
    weft_value *x = dequantized(g, node->in[0], one, node->in[2], 1);
    weft_value *weight = dequantized(g, node->in[1], one, node->in[3], 0);
    return weft_cast(g, wf_onnx_conv_of(node, x, weight, NULL), WEFT_I32);
}

/* The QLinear ops take each operand, its scale and its zero point, and then the result's. */
enum { A = 0, B = 3, Y = 5, BIAS = 8, SCALE = 1, ZERO = 2 };

static weft_value *operand_at(const wf_onnx_node *node, int first, int64_t axis) {
    weft_value *const *in = node->in + first;
    return dequantized(node->graph, in[0], in[SCALE], in[ZERO], axis);
}

static weft_value *requantized(const wf_onnx_node *node, weft_value *y, int64_t axis) {
    weft_graph *g = node->graph;
    weft_value *scale = scalar_if_single(g, wf_widened(g, node->in[Y + SCALE]));
    return weft_quantize(g, y, scale, scalar_if_single(g, node->in[Y + ZERO]), axis);
}

static weft_value *linear_matmul(wf_onnx_node *node) {
    weft_value *a = operand_at(node, A, -2), *b = operand_at(node, B, -1);
    return requantized(node, weft_matmul(node->graph, a, b), -2);
}

static weft_value *linear_conv(wf_onnx_node *node) {
    weft_graph *g = node->graph;
    weft_value *x = operand_at(node, A, 1), *weight = operand_at(node, B, 0);
    weft_value *bias = node->in[BIAS];
    if (bias)
        bias = dequantized(g, bias, weft_mul(g, node->in[A + SCALE], node->in[B + SCALE]), NULL, 0);
    return requantized(node, wf_onnx_conv_of(node, x, weight, bias), 1);
}

#define CONV "auto_pad dilations group kernel_shape pads strides"

const wf_onnx_op wf_onnx_integer_product_ops[] = {
    {"DynamicQuantizeLinear", "X", dynamic_quantize, .more_outputs = 2},
    {"MatMulInteger", "XWss", matmul_integer},
    {"ConvInteger", "XWss", conv_integer, CONV},
    {"QLinearMatMul", "XSSWSSSS", linear_matmul},
    {"QLinearConv", "XSSWSSSSx", linear_conv, CONV},
    {0},
};

/* ---- Cast(MatMulInteger or ConvInteger), and then Mul by the scales ---- */

static weft_value *build_layer(weft_graph *g, const wf_byte_layer *l, weft_value *a_scale,
                               weft_value *b_scale) {
    weft_value *a = dequantized(g, l->q[0], a_scale, l->zero[0], 1);
    weft_value *b = dequantized(g, l->q[1], b_scale, l->zero[1], l->conv ? 0 : -1);
    return l->conv ? wf_apply(g, &wf_conv_op, WEFT_VALUES(a, b), l->conv->attributes, NULL)
                   : weft_matmul(g, a, b);
}

static bool is_one(const weft_value *scale) {
    double number;
    if (wf_rank_of(scale) == 1 && (scale->node->op->flags & WF_OP_MOVES_ELEMENTS) &&
        scale->node->op->max_inputs != WEFT_UNLIMITED)
        scale = scale->node->inputs[0];
    return wf_read_number(scale, &number) && number == 1;
}

bool wf_match_unscaled_layer(const wf_node *node, wf_byte_layer *l) {
    l->conv = node->op == &wf_conv_op ? node : NULL;
    if (l->conv ? node->inputs[WF_CONV_BIAS] || node->inputs[WF_CONV_LIKE]
                : !wf_is_plain_product(node))
        return false;
    for (int i = 0; i < 2; i++) {
        const wf_node *maker = node->inputs[i]->node;
        if (maker->op != &wf_dequantize_op || !is_one(maker->inputs[WF_QUANTIZE_SCALE]))
            return false;
        const int64_t channels = l->conv ? 0 : wf_rank_of(node->inputs[i]) - 1;
        if (wf_rank_of(maker->inputs[WF_QUANTIZE_SCALE]) > 0 &&
            (i == 0 || wf_axis_of(maker) != channels))
            return false;
        l->q[i] = maker->inputs[WF_QUANTIZE_X];
        l->zero[i] = maker->inputs[WF_QUANTIZE_ZERO_POINT];
    }
    return true;
}

static weft_value *sums_as_floats(weft_graph *g, const wf_node *sums) {
    wf_byte_layer l = {0};
    if (sums->op == &wf_integer_matmul_op) {
        for (int i = 0; i < 2; i++) {
            l.q[i] = sums->inputs[WF_INTEGER_A + i];
            l.zero[i] = sums->inputs[WF_INTEGER_A_ZERO + i];
        }
    } else if (!wf_applies(sums, WF_FN_CAST) || wf_dtype_of(sums->outputs[0]) != WEFT_I32 ||
               wf_dtype_of(sums->inputs[0]) != WEFT_F64 ||
               !wf_match_unscaled_layer(sums->inputs[0]->node, &l)) {
        return NULL;
    }
    weft_value *one = weft_scalar(g, WEFT_F32, 1);
    return build_layer(g, &l, one, one);
}

/* Whether the factor has one element, or one for each of the channels of y. */
static bool fits_as_scale(const wf_byte_layer *l, const weft_value *y, const weft_value *factor) {
    const int64_t channels = l->conv ? 1 - wf_rank_of(y) : -1; /* counted from the end */
    const int64_t count = wf_count(wf_shape_of(factor));
    return wf_rank_of(factor) <= wf_rank_of(y) &&
           (count == 1 ||
            (count > 1 && wf_rank_of(factor) >= -channels &&
             count == wf_length_of(factor, channels) && count == wf_length_of(y, channels)));
}

/* The weights' scale should be the constant among the factors, so that a gradient's product finds
 * the weights dequantised already. */
static weft_value *with_scales(weft_graph *g, const weft_value *y, weft_value *factor) {
    wf_byte_layer l;
    if (!wf_match_unscaled_layer(y->node, &l) || !fits_as_scale(&l, y, factor))
        return NULL;
    weft_value *scales[] = {weft_scalar(g, WEFT_F32, 1), factor};
    if (wf_applies(factor->node, WF_FN_MUL)) {
        weft_value *const *parts = factor->node->inputs;
        const int of_a =
            !has_one_element(parts[0]) || (has_one_element(parts[1]) && parts[0]->node->leaf);
        if (has_one_element(parts[of_a])) {
            scales[0] = parts[of_a];
            scales[1] = parts[!of_a];
        }
    }
    if (wf_rank_of(scales[1]) > 1)
        scales[1] = weft_reshape(g, scales[1], WEFT_SHAPE(WEFT_ANY));
    return build_layer(g, &l, scales[0], scales[1]);
}

weft_value *wf_onnx_quantized_layer_of(weft_graph *g, weft_value *value) {
    const wf_node *node = value->node;
    if (wf_dtype_of(value) != WEFT_F32)
        return NULL;
    if (wf_applies(node, WF_FN_CAST))
        return sums_as_floats(g, node->inputs[0]->node);
    weft_value *scaled = NULL;
    for (int side = 0; side < 2 && !scaled && wf_applies(node, WF_FN_MUL); side++)
        scaled = with_scales(g, node->inputs[side], node->inputs[!side]);
    return scaled;
}

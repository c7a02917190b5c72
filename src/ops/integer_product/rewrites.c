/* Finding the products and convolutions of dequantised operands. With one scale for all of a, and
 * one for each column of b, the scales can be taken out of the sum:
 *
 *     dequantize(a) dequantize(b) = (a - a_zero) (b - b_zero) * (a_scale * b_scale)
 *
 * b must be weights, since packing it takes as long as multiplying it by some hundreds of rows. */
#include <string.h>

#include <weft/layout.h>
#include <weft/matmul.h>
#include <weft/quantize.h>

#include "graph/leaf.h"
#include "graph/permute.h"
#include "graph/structural.h"
#include "ops/conv/cpu.h"
#include "ops/fusion.h"
#include "ops/integer_product/integer_product.h"
#include "ops/quantize/quantize.h"

enum { MOST_MOVES = 8 };

/* Whether the value has the elements of its node's first input, in their order. */
static bool keeps_order(const weft_value *value) {
    const weft_value *input = value->base ? value->node->inputs[0] : NULL;
    return value->node->op == &wf_copy_op ||
           (input && wf_is_dense(&input->tensor) && wf_is_dense(&value->tensor) &&
            wf_root_of(input) == wf_root_of(value) && input->offset == value->offset &&
            wf_count(wf_shape_of(input)) == wf_count(wf_shape_of(value)));
}

/* The value before it was reshaped, permuted or copied. */
static const weft_value *before_moves(const weft_value *value) {
    for (int i = 0; i < MOST_MOVES && (value->node->op == &wf_permute_op || keeps_order(value));
         i++)
        value = value->node->inputs[0];
    return value;
}

/* The integers of a value that is a result of "dequantize" before its moves, moved likewise. */
// NOLINTNEXTLINE(misc-no-recursion): once for each move
static weft_value *integers_of(weft_graph *g, const weft_value *value) {
    const wf_node *node = value->node;
    if (node->op == &wf_dequantize_op)
        return node->inputs[WF_QUANTIZE_X];
    weft_value *q = integers_of(g, node->inputs[0]);
    return node->op == &wf_permute_op ? wf_permute(g, q, node->attributes)
                                      : weft_reshape(g, q, *wf_shape_of(value));
}

static bool has_one_scale(const wf_node *node) {
    return wf_count(wf_shape_of(node->inputs[WF_QUANTIZE_SCALE])) == 1;
}

/* The "dequantize" behind an operand, if it has one scale; or NULL. */
static const wf_node *quantized_activations(const weft_value *value) {
    const wf_node *node = before_moves(value)->node;
    return node->op == &wf_dequantize_op && has_one_scale(node) ? node : NULL;
}

/* Whether the value, which may be NULL, stays the same from run to run. */
static bool is_weight(const weft_rewrite_context *context, const weft_value *value) {
    const wf_node *node = value ? before_moves(value)->node : NULL;
    if (node && node->op == &wf_quantize_op && context->mode != WEFT_TRAIN)
        node = before_moves(node->inputs[WF_QUANTIZE_X])->node;
    return !node || (node->leaf && node->op != &wf_input_op);
}

/* The "dequantize" behind weights, if its scales vary along their `axis` at most; or NULL. */
static const wf_node *quantized_weights(const weft_rewrite_context *context,
                                        const weft_value *value, int64_t axis) {
    const int64_t depth = wf_count(wf_shape_of(value)) / wf_max(1, wf_length_of(value, axis));
    for (int i = 0; i < MOST_MOVES && value->node->op == &wf_permute_op; i++) {
        axis = ((const weft_ints *)value->node->attributes)->items[axis];
        axis += axis < 0 ? wf_rank_of(value) : 0;
        value = value->node->inputs[0];
    }
    const wf_node *node = value->node;
    const bool fits = node->op == &wf_dequantize_op && depth > 0 && depth <= WF_MOST_EXACT_DEPTH &&
                      (has_one_scale(node) || wf_axis_of(node) == axis) &&
                      is_weight(context, node->inputs[WF_QUANTIZE_X]);
    return fits ? node : NULL;
}

static bool may_use_bytes(const weft_rewrite_context *context) {
    return wf_rewrite_enabled(context, WEFT_REWRITE_CONSTANT_FOLDING) &&
           wf_rewrite_enabled(context, WEFT_REWRITE_RECOGNITION) &&
           wf_device_multiplies_bytes(context->node);
}

void wf_multiply_as_bytes(weft_rewrite_context *context, weft_value *const *inputs,
                          const wf_fused_matmul_attributes *attributes) {
    weft_graph *g = context->graph;
    const weft_value *a = inputs[WF_MATMUL_A], *b = inputs[WF_MATMUL_B];
    const int64_t columns = attributes->form == WF_A_B ? 1 : 0;
    if (attributes->form == WF_OUTER_SUM || wf_rank_of(a) < 2)
        return;
    const wf_node *of_a = quantized_activations(a), *of_b = quantized_weights(context, b, columns);
    if (!of_a || !of_b || !may_use_bytes(context))
        return;
    weft_value *weights = columns ? integers_of(g, b) : weft_transpose(g, integers_of(g, b), 0, 1);
    weft_value *in[WF_INTEGER_INPUTS] = {[WF_INTEGER_A] = integers_of(g, a),
                                         [WF_INTEGER_B] = weights,
                                         [WF_INTEGER_A_ZERO] = of_a->inputs[WF_QUANTIZE_ZERO_POINT],
                                         [WF_INTEGER_A_SCALE] = of_a->inputs[WF_QUANTIZE_SCALE],
                                         [WF_INTEGER_BIAS] = inputs[WF_MATMUL_BIAS],
                                         [WF_INTEGER_OPERAND] = inputs[WF_FUSED_OPERAND]};
    in[WF_INTEGER_B_SCALES] =
        weft_expand(g, of_b->inputs[WF_QUANTIZE_SCALE], WEFT_SHAPE(wf_length_of(b, columns)));
    in[WF_INTEGER_PACKED] =
        wf_apply(g, &wf_integer_pack_op, WEFT_VALUES(weights, of_b->inputs[WF_QUANTIZE_ZERO_POINT]),
                 NULL, NULL);
    wf_packed_product_attributes whole = {.fused = *attributes};
    const wf_node *patches = in[WF_INTEGER_A] ? in[WF_INTEGER_A]->node : NULL;
    if (patches && patches->op == &wf_integer_patches_op) {
        whole.patches = *(const wf_patches_attributes *)patches->attributes;
        in[WF_INTEGER_A] = patches->inputs[0];
    }
    wf_apply(g, &wf_packed_integer_matmul_op, (weft_values){in, WF_INTEGER_INPUTS}, &whole,
             context->outputs);
}

weft_status wf_quantize_in_product(weft_rewrite_context *context) {
    const weft_value *y = context->inputs[WF_QUANTIZE_X];
    const wf_node *product = y->node;
    if (product->op != &wf_packed_integer_matmul_op || y != product->outputs[WF_FUSED_RESULT] ||
        product->inputs[WF_INTEGER_OPERAND] || !has_one_scale(context->node))
        return WEFT_OK;
    const weft_value *before_function = product->outputs[WF_FUSED_PRODUCT];
    if (y->readers != 1 || (before_function && before_function->readers))
        return WEFT_OK;
    weft_value *in[WF_INTEGER_INPUTS];
    memcpy((void *)in, (const void *)product->inputs, sizeof in);
    in[WF_INTEGER_Y_SCALE] = context->inputs[WF_QUANTIZE_SCALE];
    in[WF_INTEGER_Y_ZERO] = context->inputs[WF_QUANTIZE_ZERO_POINT];
    weft_value *outputs[WF_FUSED_OUTPUTS];
    wf_build_for(product);
    context->outputs[0] =
        wf_apply(context->graph, product->op, (weft_values){in, WF_INTEGER_INPUTS},
                 product->attributes, outputs);
    return weft_graph_status(context->graph);
}

/* ---- Convolution ---- */

/* What that "dequantize" gives for other integers, whose first axis has the scales. */
static weft_value *dequantized_as(weft_graph *g, const wf_node *like, weft_value *q) {
    weft_value *scale = like->inputs[WF_QUANTIZE_SCALE];
    weft_value *zero_point = like->inputs[WF_QUANTIZE_ZERO_POINT];
    if (has_one_scale(like)) {
        scale = weft_reshape(g, scale, WEFT_SCALAR_SHAPE);
        zero_point = zero_point ? weft_reshape(g, zero_point, WEFT_SCALAR_SHAPE) : NULL;
    }
    return weft_dequantize(g, q, scale, zero_point, 0);
}

static bool is_pointwise(const wf_window_axis *axis) {
    return axis->kernel == 1 && axis->stride == 1 && axis->before == 0 && axis->after == 0;
}

/* Groups would make the products too thin to gain. */
weft_status wf_unfold_quantized_conv(weft_rewrite_context *context) {
    weft_graph *g = context->graph;
    const wf_conv_attributes *attributes = context->attributes;
    const weft_value *x = context->inputs[WF_CONV_SOURCE],
                     *weight = context->inputs[WF_CONV_WEIGHT];
    if (context->node->op != &wf_conv_op || attributes->groups != 1 ||
        context->inputs[WF_CONV_LIKE])
        return WEFT_OK;
    const wf_node *of_x = quantized_activations(x);
    const wf_node *of_weight = quantized_weights(context, weight, 0);
    if (!of_x || !of_weight || !may_use_bytes(context))
        return WEFT_OK;
    const wf_window window = wf_conv_of_node(context->node, WF_CONV_FORWARD).window;
    wf_patches_attributes unfolding = {attributes->window, {wf_rank_of(weight) - 2, {0}}};
    for (int64_t i = 0; i < unfolding.kernel.count; i++)
        unfolding.kernel.items[i] = wf_length_of(weight, 2 + i);
    weft_value *patches = integers_of(g, x);
    if (!is_pointwise(&window.rows) || !is_pointwise(&window.columns))
        patches =
            wf_apply(g, &wf_integer_patches_op,
                     WEFT_VALUES(patches, of_x->inputs[WF_QUANTIZE_ZERO_POINT]), &unfolding, NULL);
    weft_value *rows = weft_flatten(g, wf_to_channels_last(g, integers_of(g, weight)), 1, -1);
    patches = dequantized_as(g, of_x, patches);
    rows = dequantized_as(g, of_weight, rows);
    context->outputs[0] = weft_linear(g, patches, rows, context->inputs[WF_CONV_BIAS]);
    return weft_graph_status(g);
}

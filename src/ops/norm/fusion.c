/* Rewrites of norms: keeping the channels last, and fusing a neighbouring ReLU or residual
 * addition. */
#include <string.h>

#include "graph/permute.h"
#include "graph/rewrite.h"
#include "ops/fusion.h"
#include "ops/norm/parts.h"

/* A norm node of either direction, to change and build again. */
typedef struct variant {
    const weft_op *op;
    wf_norm_attributes attributes;
    weft_value *inputs[WF_NORM_INPUTS], *outputs[WF_NORM_OUTPUTS];
} variant;

static variant variant_of(const wf_node *node) {
    variant v = {.op = node->op, .attributes = *(const wf_norm_attributes *)node->attributes};
    memcpy(v.inputs, node->inputs, (size_t)node->input_count * sizeof(weft_value *));
    return v;
}

static weft_values inputs_of(const variant *v) {
    return (weft_values){v->inputs, (size_t)v->op->max_inputs};
}

static bool build(weft_graph *graph, variant *v) {
    return wf_apply_fused(graph, v->op, inputs_of(v), &v->attributes, v->outputs);
}

bool wf_keep_channels_last(weft_rewrite_context *context) {
    weft_graph *graph = context->graph;
    variant v = variant_of(context->node);
    const weft_tensor *x = &v.inputs[WF_NORM_X]->tensor;
    const weft_ints order = wf_channels_last_order(x->shape.rank);
    if (!wf_norm_has_channels(&v.attributes) || v.attributes.channels_last ||
        !wf_lies_in_order(x, &order) || !wf_rewrite_enabled(context, WEFT_REWRITE_CHANNELS_LAST))
        return false;
    v.attributes.channels_last = 1;
    v.inputs[WF_NORM_X] = wf_permute(graph, v.inputs[WF_NORM_X], &order);
    if (v.op == &wf_norm_backward_op)
        v.inputs[WF_NORM_DY] = wf_permute(graph, v.inputs[WF_NORM_DY], &order);
    wf_apply(graph, v.op, inputs_of(&v), &v.attributes, context->outputs);
    context->outputs[0] = wf_unpermute(graph, context->outputs[0], &order);
    return true;
}

/* Sends later readers of `result` to the variant's first output, and those of the node's other
 * outputs to the variant's matching ones. */
static void take_over(const wf_node *node, const variant *v, weft_value *result) {
    wf_replace_later_reads(result, v->outputs[0]);
    for (int i = 1; i < node->op->output_count; i++)
        if (node->outputs[i])
            wf_replace_later_reads(node->outputs[i], v->outputs[i]);
}

/* ---- Forward ---- */

/* relu(norm(x)) becomes one rectified norm. */
static void fuse_relu(weft_rewrite_context *context) {
    const wf_node *relu = wf_sole_reader(context->node->outputs[WF_NORM_Y]);
    variant v = variant_of(context->node);
    v.attributes.rectified = 1;
    if (wf_applies(relu, WF_FN_RELU) && build(context->graph, &v))
        take_over(context->node, &v, relu->outputs[0]);
}

/* norm(a + b) becomes one norm with an addend, which also gives the sum. */
static void fuse_residual(weft_rewrite_context *context) {
    variant v = variant_of(context->node);
    weft_value *sum = v.inputs[WF_NORM_X];
    if (v.inputs[WF_NORM_ADDEND] || sum->readers_so_far || !wf_is_plain_sum(sum->node))
        return;
    /* y may overwrite x, and the sum may overwrite the addend. Models write stream + branch, so
     * this order lets the residual stream stay in one buffer. */
    v.inputs[WF_NORM_X] = sum->node->inputs[1];
    v.inputs[WF_NORM_ADDEND] = sum->node->inputs[0];
    if (!build(context->graph, &v))
        return;
    wf_replace_later_reads(sum, v.outputs[WF_NORM_SUM]);
    context->outputs[WF_NORM_Y] = v.outputs[WF_NORM_Y];
    context->outputs[WF_NORM_MEASURED] = v.outputs[WF_NORM_MEASURED];
}

weft_status wf_fuse_norm(weft_rewrite_context *context) {
    if (wf_rewrite_enabled(context, WEFT_REWRITE_NORM_INTO_CONV))
        wf_fold_norm_into_conv(context);
    if (context->outputs[WF_NORM_Y])
        return WEFT_OK;
    if (!wf_norm_has_channels(context->attributes)) {
        if (wf_rewrite_enabled(context, WEFT_REWRITE_ADD_INTO_NORM))
            fuse_residual(context);
    } else if (wf_rewrite_enabled(context, WEFT_REWRITE_NORM_ACTIVATION)) {
        fuse_relu(context);
    }
    return WEFT_OK;
}

/* ---- Backward ---- */

/* Whether `y` is the rectified result of the norm that the variant differentiates. */
static bool is_rectified_result(const weft_value *y, const variant *backward) {
    const wf_node *norm = y->node;
    if (norm->op != &wf_norm_op || y != norm->outputs[WF_NORM_Y])
        return false;
    const wf_norm_attributes *attributes = norm->attributes;
    const weft_value *given = norm->inputs[WF_NORM_STATISTICS];
    return attributes->rectified && attributes->kind == backward->attributes.kind &&
           attributes->channels_last == backward->attributes.channels_last &&
           norm->inputs[WF_NORM_X] == backward->inputs[WF_NORM_X] &&
           norm->inputs[WF_NORM_SCALE] == backward->inputs[WF_NORM_SCALE] &&
           norm->inputs[WF_NORM_BIAS] == backward->inputs[WF_NORM_BIAS] &&
           (given ? given : norm->outputs[WF_NORM_MEASURED]) ==
               backward->inputs[WF_NORM_STATISTICS];
}

/* norm_backward(relu_backward(dy, y)) becomes one rectified norm_backward, which computes y
 * again. */
static void fuse_relu_gradient(weft_rewrite_context *context) {
    variant v = variant_of(context->node);
    const wf_node *gate = v.inputs[WF_NORM_DY]->node;
    if (!wf_applies(gate, WF_FN_RELU_BACKWARD) || !is_rectified_result(gate->inputs[1], &v) ||
        !wf_shapes_equal(wf_shape_of(gate->inputs[0]), wf_shape_of(gate->inputs[1])))
        return;
    v.attributes.rectified = 1;
    v.inputs[WF_NORM_DY] = gate->inputs[0];
    if (build(context->graph, &v))
        memcpy(context->outputs, v.outputs, sizeof v.outputs);
}

/* norm_backward(dy) + other becomes one norm_backward with an addend. */
static void fuse_residual_gradient(weft_rewrite_context *context) {
    variant v = variant_of(context->node);
    const weft_value *dx = context->node->outputs[WF_NORM_DX];
    const wf_node *sum = wf_sole_reader(dx);
    if (v.inputs[WF_NORM_ADDEND] || !wf_is_plain_sum(sum))
        return;
    v.inputs[WF_NORM_ADDEND] = wf_other_operand(sum, dx);
    if (v.inputs[WF_NORM_ADDEND] && build(context->graph, &v))
        take_over(context->node, &v, sum->outputs[0]);
}

weft_status wf_fuse_norm_backward(weft_rewrite_context *context) {
    if (!wf_norm_has_channels(context->attributes)) {
        if (wf_rewrite_enabled(context, WEFT_REWRITE_ADD_INTO_NORM))
            fuse_residual_gradient(context);
    } else if (wf_rewrite_enabled(context, WEFT_REWRITE_NORM_ACTIVATION)) {
        fuse_relu_gradient(context);
    }
    return WEFT_OK;
}

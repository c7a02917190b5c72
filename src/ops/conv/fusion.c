/* The op "fused_conv", an f32 convolution that adds a residual and applies an activation to
 * its results while they are in cache, and the rewrites that move work into a convolution. */
#include <math.h>
#include <string.h>

#include <weft/elementwise.h>
#include <weft/layout.h>

#include "ops/conv/cpu.h"
#include "ops/conv/fused.h"
#include "ops/fusion.h"
#include "ops/norm/parts.h"

static wf_formula formula_of(const wf_fused_conv_attributes *a) {
    return (wf_formula){(wf_function)a->function, a->alpha, a->beta};
}

/* ---- The op. Only the rewrite below builds it, from nodes that were checked. ---- */

static weft_status infer(weft_infer_context *context) {
    return wf_infer_conv(context, WF_CONV_FORWARD);
}

static weft_status compute(weft_compute_context *context) {
    const wf_fused_conv_attributes *attributes = context->attributes;
    const weft_tensor *addend = context->inputs[WF_CONV_ADDEND];
    const wf_formula formula = formula_of(attributes);
    const wf_conv_finish finish = {addend ? addend->data : NULL, (float)attributes->low,
                                   (float)attributes->high,
                                   attributes->function == WF_NO_FUNCTION ? NULL : &formula};
    return wf_compute_conv_image(context, &finish);
}

static weft_status decompose(weft_rewrite_context *context) {
    const wf_fused_conv_attributes *attributes = context->attributes;
    weft_value *y =
        wf_apply(context->graph, &wf_conv_op, (weft_values){context->inputs, WF_CONV_INPUTS},
                 &attributes->conv, NULL);
    if (context->inputs[WF_CONV_ADDEND])
        y = weft_add(context->graph, y, context->inputs[WF_CONV_ADDEND]);
    context->outputs[0] =
        attributes->function == WF_NO_FUNCTION
            ? weft_clamp(context->graph, y, attributes->low, attributes->high)
            : wf_apply_formula(context->graph, formula_of(attributes), WEFT_VALUES(y));
    return WEFT_OK;
}

const weft_op wf_fused_conv_op = {
    .name = "fused_conv",
    .min_inputs = 2,
    .max_inputs = WF_FUSED_CONV_INPUTS,
    .output_count = 1,
    .attributes = (const weft_attribute[]){WF_CONV_ATTRIBUTES,
                                           WF_FIELDS(wf_fused_conv_attributes, low, high, function,
                                                     alpha, beta),
                                           {0}},
    .infer_shape = infer,
    .compute = compute,
    .decompose = decompose,
    .internals = WF_INTERNALS(.cpu_memory = wf_conv_cpu_memory)};

/* ---- A residual, and then an activation ---- */

/* A fused node that is being put together. `origin` is the node that it replaces. */
typedef struct draft {
    wf_fused_conv_attributes attributes;
    weft_value *inputs[WF_FUSED_CONV_INPUTS];
    const wf_node *origin;
} draft;

/* False unless `y` is read once, and comes from a convolution with packed weights and no
 * activation yet. */
static bool start_draft(const weft_value *y, draft *d) {
    const wf_node *node = y->node;
    if ((node->op != &wf_conv_op && node->op != &wf_fused_conv_op) || y->readers != 1 ||
        (!node->inputs[WF_CONV_PACKED] && wf_device_packs_for(node)))
        return false;
    *d = (draft){.attributes = {*(const wf_conv_attributes *)node->attributes, -INFINITY, INFINITY,
                                .function = WF_NO_FUNCTION},
                 .origin = node};
    memcpy(d->inputs, node->inputs, (size_t)node->input_count * sizeof(weft_value *));
    if (node->op == &wf_fused_conv_op)
        d->attributes = *(const wf_fused_conv_attributes *)node->attributes;
    return d->attributes.low == -INFINITY && d->attributes.high == INFINITY &&
           d->attributes.function == WF_NO_FUNCTION;
}

/* Starts a draft from whichever operand of an addition is a convolution, with the other as its
 * addend. */
static bool fuse_addend(weft_value *const *operands, draft *d) {
    for (int i = 0; i < 2; i++) {
        if (start_draft(operands[i], d) && !d->inputs[WF_CONV_ADDEND]) {
            d->inputs[WF_CONV_ADDEND] = operands[1 - i];
            return true;
        }
    }
    return false;
}

static bool fuse_activation(const weft_rewrite_context *context, draft *d) {
    const wf_formula formula = wf_formula_of(context->node);
    if (context->input_count != 1 || !start_draft(context->inputs[0], d))
        return false;
    if (formula.function == WF_FN_CLAMP || formula.function == WF_FN_RELU) {
        d->attributes.low = formula.function == WF_FN_CLAMP ? formula.alpha : 0;
        d->attributes.high = formula.function == WF_FN_CLAMP ? formula.beta : INFINITY;
        return true;
    }
    d->attributes.function = formula.function;
    d->attributes.alpha = formula.alpha;
    d->attributes.beta = formula.beta;
    return !wf_cpu_conv_of_node(d->origin, WF_CONV_FORWARD).winograd;
}

void wf_fuse_into_conv(weft_rewrite_context *context) {
    draft d;
    if (!wf_is_fusible_function(context->node) || wf_dtype_of(context->inputs[0]) != WEFT_F32)
        return;
    if (wf_is_plain_sum(context->node) ? !fuse_addend(context->inputs, &d)
                                       : !fuse_activation(context, &d))
        return;
    weft_value *y;
    wf_build_for(d.origin);
    if (wf_apply_fused(context->graph, &wf_fused_conv_op,
                       (weft_values){d.inputs, WF_FUSED_CONV_INPUTS}, &d.attributes, &y))
        context->outputs[0] = y;
}

/* ---- A BatchNorm whose statistics are fixed ---- */

static bool can_fold(const weft_rewrite_context *context) {
    const wf_norm_attributes *norm = context->attributes;
    const weft_value *x = context->inputs[WF_NORM_X];
    const weft_shape *shape = wf_shape_of(x);
    return norm->kind == WEFT_BATCH_NORM && norm->fixed == WF_FIXED_ALWAYS && norm->channels_last &&
           context->inputs[WF_NORM_STATISTICS] && context->mode != WEFT_TRAIN &&
           x->node->op == &wf_conv_op && x->readers == 1 && wf_count(shape) > 0;
}

/* With factor = scale / sqrt(variance + epsilon) for each channel,
 *
 *     norm(conv(x, weight, b)) = conv(x, weight * factor, (b - mean) * factor + bias)
 *
 * The new weight and bias depend on variables alone, so the plan computes them only when those
 * change. */
void wf_fold_norm_into_conv(weft_rewrite_context *context) {
    if (!can_fold(context))
        return;
    weft_graph *g = context->graph;
    weft_value *const *inputs = context->inputs;
    const wf_node *conv = inputs[WF_NORM_X]->node;
    wf_build_for(conv);
    weft_value *statistics = inputs[WF_NORM_STATISTICS], *weight = conv->inputs[WF_CONV_WEIGHT];
    weft_value *factor = weft_select(g, statistics, 0, WF_NORM_INVERSE);
    if (inputs[WF_NORM_SCALE])
        factor = weft_mul(g, factor, inputs[WF_NORM_SCALE]);

    weft_value *bias = weft_neg(g, weft_select(g, statistics, 0, WF_NORM_MEAN));
    if (conv->inputs[WF_CONV_BIAS])
        bias = weft_add(g, bias, conv->inputs[WF_CONV_BIAS]);
    bias = weft_mul(g, weft_sub(g, bias, weft_select(g, statistics, 0, WF_NORM_REMAINDER)), factor);
    if (inputs[WF_NORM_BIAS])
        bias = weft_add(g, bias, inputs[WF_NORM_BIAS]);

    for (int64_t axis = 1; axis < wf_shape_of(weight)->rank; axis++)
        factor = weft_unsqueeze(g, factor, axis);
    const weft_values folded =
        WEFT_VALUES(conv->inputs[WF_CONV_SOURCE], weft_mul(g, weight, factor), bias,
                    conv->inputs[WF_CONV_LIKE]);
    weft_value *y = wf_apply(g, &wf_conv_op, folded, conv->attributes, NULL);
    const bool rectified = ((const wf_norm_attributes *)context->attributes)->rectified;
    context->outputs[WF_NORM_Y] = rectified ? weft_relu(g, y) : y;
}

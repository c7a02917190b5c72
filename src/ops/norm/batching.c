/* Batching the norms. One fused node serves all samples, with the batch placed where no set spans
 * it:
 *
 *     LayerNorm, RMSNorm         in front, as one more leading axis
 *     GroupNorm, InstanceNorm    merged into axis 0
 *     BatchNorm                  merged into the channels
 *
 * In the statistics it then follows their axis of parts. */
#include "ops/batching.h"

#include <weft/elementwise.h>
#include <weft/layout.h>

#include "graph/permute.h"
#include "ops/norm/parts.h"

static const wf_norm_attributes *attributes_of(const weft_batch_context *context) {
    return context->attributes;
}

static bool merges_channels(const weft_batch_context *context) {
    return attributes_of(context)->kind == WEFT_BATCH_NORM;
}

/* For a norm with channels: the axis of x that the batch is merged into. */
static int64_t merged_axis(const weft_batch_context *context) {
    if (!merges_channels(context))
        return 0;
    return attributes_of(context)->channels_last ? wf_sample_rank(context, WF_NORM_X) - 1 : 1;
}

static weft_value *placed(const weft_batch_context *context, int input) {
    const bool is_like_x = input == WF_NORM_X || input == WF_NORM_ADDEND ||
                           (input == WF_NORM_DY && context->node->op == &wf_norm_backward_op);
    const bool has_channels = wf_norm_has_channels(attributes_of(context));
    if (!context->inputs[input])
        return NULL;
    if (input == WF_NORM_STATISTICS)
        return has_channels ? wf_merged_input(context, input, 1)
                            : wf_move_axis(context->graph, weft_batch_input(context, input), 0, 1);
    if (is_like_x)
        return has_channels ? wf_merged_input(context, input, merged_axis(context))
                            : weft_batch_input(context, input);
    if (!merges_channels(context))
        return context->inputs[input];
    return input == WF_NORM_BATCH_COUNT ? NULL : wf_merged_input(context, input, 0);
}

/* Builds the fused node, and brings the batch to the front of its outputs. Only BatchNorm's
 * gradients of the scale and the bias are each sample's own. The other norms give their sums. */
static weft_status apply_fused(weft_batch_context *context, const wf_norm_attributes *attributes) {
    weft_value *x = context->inputs[WF_NORM_X], **out = context->outputs;
    const bool is_backward = context->node->op == &wf_norm_backward_op;
    for (int i = 0; i < context->input_count; i++)
        context->inputs[i] = placed(context, i);
    WF_TRY(wf_vmap_apply(context, attributes));
    if (!wf_norm_has_channels(attributes)) {
        if (!is_backward && out[WF_NORM_MEASURED])
            out[WF_NORM_MEASURED] = wf_move_axis(context->graph, out[WF_NORM_MEASURED], 1, 0);
        return weft_graph_status(context->graph);
    }
    const int64_t axis = merged_axis(context), in_x = axis - wf_sample_rank(context, WF_NORM_X);
    out[0] = wf_part_batch(context, out[0], axis, x, in_x);
    if (!is_backward)
        out[WF_NORM_MEASURED] = wf_part_batch(context, out[WF_NORM_MEASURED], 1, x, in_x);
    for (int i = WF_NORM_DSCALE; is_backward && merges_channels(context) && i <= WF_NORM_DBIAS; i++)
        out[i] = wf_part_batch(context, out[i], 0, x, in_x);
    return weft_graph_status(context->graph);
}

static bool has_own_parameters(const weft_batch_context *context) {
    return wf_is_batched(context, WF_NORM_SCALE) || wf_is_batched(context, WF_NORM_BIAS);
}

/* ---- Forward ---- */

/* Takes the scale or the bias from the inputs, and makes it broadcast against x. */
static weft_value *take_parameter(weft_batch_context *context, int input, weft_dtype dtype) {
    const wf_norm_attributes *attributes = context->attributes;
    const int64_t rank = wf_sample_rank(context, WF_NORM_X);
    weft_value *parameter = context->inputs[input];
    if (!parameter)
        return NULL;
    if (wf_norm_has_channels(attributes) && !attributes->channels_last)
        for (int64_t axis = 2; axis < rank; axis++)
            parameter = weft_unsqueeze(context->graph, parameter, -1);
    if (wf_is_batched(context, input))
        parameter = wf_raise_samples(context->graph, parameter, rank);
    context->inputs[input] = NULL;
    return weft_cast(context->graph, parameter, dtype);
}

static bool has_batched_input(const weft_batch_context *context, int first) {
    for (int i = first; i < context->input_count; i++)
        if (wf_is_batched(context, i))
            return true;
    return false;
}

/* Where samples have their own scales or biases, those are applied after the fused node. */
weft_status wf_vmap_norm(weft_batch_context *context) {
    weft_graph *g = context->graph;
    wf_norm_attributes attributes = *attributes_of(context);
    if (attributes.fixed == WF_FIXED_ALWAYS) /* the statistics were made from these */
        for (int i = WF_NORM_RUNNING_MEAN; i < WF_NORM_INPUTS; i++)
            context->inputs[i] = NULL;
    if (!merges_channels(context) && has_batched_input(context, WF_NORM_RUNNING_MEAN))
        return WEFT_OK;
    if (!has_own_parameters(context))
        return has_batched_input(context, 0) ? apply_fused(context, &attributes)
                                             : wf_vmap_apply(context, &attributes);
    const weft_dtype dtype = wf_dtype_of(context->inputs[WF_NORM_X]);
    const weft_dtype wide = wf_compute_dtype(dtype);
    weft_value *scale = take_parameter(context, WF_NORM_SCALE, wide);
    weft_value *bias = take_parameter(context, WF_NORM_BIAS, wide);
    attributes.rectified = 0;
    WF_TRY(has_batched_input(context, 0) ? apply_fused(context, &attributes)
                                         : wf_vmap_apply(context, &attributes));
    weft_value *y = weft_cast(g, context->outputs[WF_NORM_Y], wide);
    y = scale ? weft_mul(g, y, scale) : y;
    y = bias ? weft_add(g, y, bias) : y;
    y = attributes_of(context)->rectified ? weft_relu(g, y) : y;
    context->outputs[WF_NORM_Y] = weft_cast(g, y, dtype);
    return weft_graph_status(g);
}

/* ---- Backward ---- */

/* The decomposition gives each sample its own gradients of the scale and the bias. It also gives dx
 * where x is shared, as in a Jacobian, since the fused node would need a copy for each sample. */
weft_status wf_vmap_norm_backward(weft_batch_context *context) {
    const bool differs = wf_is_batched(context, WF_NORM_X);
    if (differs && merges_channels(context))
        return apply_fused(context, context->attributes);
    WF_TRY(wf_vmap_decomposition(context));
    if (!differs || has_own_parameters(context))
        return WEFT_OK;
    weft_value *dscale = context->outputs[WF_NORM_DSCALE], *dbias = context->outputs[WF_NORM_DBIAS];
    WF_TRY(apply_fused(context, context->attributes));
    context->outputs[WF_NORM_DSCALE] = dscale;
    context->outputs[WF_NORM_DBIAS] = dbias;
    return WEFT_OK;
}

/* ---- Statistics from moments ---- */

/* Each set's statistics follow from its own moments alone, whatever the kind of norm. So the sets
 * of all samples can pass as those of a norm over one trailing axis. */
weft_status wf_vmap_norm_statistics(weft_batch_context *context) {
    weft_graph *g = context->graph;
    weft_value **in = context->inputs;
    weft_value *mean = weft_batch_input(context, WF_MOMENTS_MEAN);
    weft_value *variance = weft_batch_input(context, WF_MOMENTS_VARIANCE);
    wf_norm_attributes over_rows = *attributes_of(context);
    over_rows.kind = over_rows.kind == WEFT_RMS_NORM ? WEFT_RMS_NORM : WEFT_LAYER_NORM;
    over_rows.axes = 1;
    weft_value *rows = weft_cast(g, weft_unsqueeze(g, variance, -1), wf_dtype_of(in[WF_MOMENTS_X]));
    weft_value *statistics = wf_move_axis(
        g, wf_apply(g, context->node->op, WEFT_VALUES(rows, mean, variance), &over_rows, NULL), 1,
        0);
    /* An InstanceNorm's running moments are per channel, and serve each of its rows. */
    if (wf_rank_of(statistics) == wf_rank_of(context->node->outputs[0])) {
        in[WF_MOMENTS_MEAN] = in[WF_MOMENTS_VARIANCE] = wf_sample_like(g, variance);
        WF_TRY(wf_vmap_apply(context, context->attributes));
        statistics = weft_expand_like(g, weft_unsqueeze(g, statistics, 2),
                                      wf_repeat_for_batch(context->batch, context->outputs[0]));
    }
    context->outputs[0] = statistics;
    return weft_graph_status(g);
}

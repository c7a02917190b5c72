/* Batching the three convolution ops. With shared weights, the batch is merged into the images'
 * first axis. Where each sample has its own weights, or its own gradient of them, it is merged into
 * the channels, and each sample is a group of its own. */
#include "ops/batching.h"

#include <weft/elementwise.h>
#include <weft/layout.h>

#include "graph/permute.h"
#include "ops/conv/conv.h"

/* A shared image needs no groups: every sample's weights read all of its channels. */
static bool reads_shared_image(const weft_batch_context *context, int input) {
    return ((const wf_conv_attributes *)context->attributes)->groups == 1 &&
           !wf_is_batched(context, input);
}

/* A transposed convolution's weights have the channels of its result on axis 1. */
static weft_status with_own_weights(weft_batch_context *context) {
    wf_conv_attributes attributes = *(const wf_conv_attributes *)context->attributes;
    weft_value **in = context->inputs, *weight = in[WF_CONV_WEIGHT];
    const weft_op *op = context->node->op;
    const bool gives_weights = op == &wf_conv_weight_gradient_op;
    const int other = gives_weights ? WF_CONV_Y : WF_CONV_LIKE;
    const int64_t channels = wf_channel_axis(&attributes.window);
    const int64_t rank = wf_sample_rank(context, WF_CONV_WEIGHT);
    const bool shares_source = reads_shared_image(context, WF_CONV_SOURCE);
    const int64_t weight_axis = shares_source && op == &wf_conv_transpose_op;
    if (!shares_source) {
        attributes.groups *= context->batch->length;
        in[WF_CONV_SOURCE] = wf_merged_input(context, WF_CONV_SOURCE, channels);
    }
    in[WF_CONV_WEIGHT] = wf_merged_input(context, WF_CONV_WEIGHT, weight_axis);
    in[other] = wf_merged_input(context, other, channels);
    WF_TRY(wf_vmap_apply(context, &attributes));
    weft_value *y = context->outputs[0];
    const int64_t axis = gives_weights ? 0 : channels;
    if (shares_source)
        y = wf_part_batch(context, y, axis, weight, weight_axis - rank);
    else
        y = wf_move_axis(
            context->graph,
            weft_unflatten(context->graph, y, axis, WEFT_SHAPE(context->batch->length, WEFT_ANY)),
            axis, 0);
    context->outputs[0] = y;
    return weft_graph_status(context->graph);
}

/* The bias of each sample, made to broadcast against its images. */
static weft_value *bias_of_images(const weft_batch_context *context) {
    const wf_window_attributes *window = context->attributes;
    weft_value *bias = context->inputs[WF_CONV_BIAS];
    for (int64_t i = 0; !window->channels_last && i < window->stride.count; i++)
        bias = weft_unsqueeze(context->graph, bias, -1);
    return wf_is_batched(context, WF_CONV_BIAS)
               ? wf_raise_samples(context->graph, bias, window->stride.count + 2)
               : bias;
}

weft_status wf_vmap_conv(weft_batch_context *context) {
    const bool gives_weights = context->node->op == &wf_conv_weight_gradient_op;
    const bool has_own_weights = gives_weights || wf_is_batched(context, WF_CONV_WEIGHT);
    const uint32_t parameters = 1 << WF_CONV_WEIGHT | 1 << WF_CONV_BIAS | 1 << WF_CONV_PACKED;
    /* Weights are packed only where a user's op batches within its decomposition. */
    const bool is_packed = !gives_weights && context->inputs[WF_CONV_PACKED];
    if (is_packed || (!has_own_weights && !wf_is_batched(context, WF_CONV_BIAS)))
        return wf_vmap_first_axis_except(context, parameters);
    /* The number of groups is an attribute, so it cannot wait for a plan. */
    if (has_own_weights && context->batch->length < 1 &&
        !reads_shared_image(context, WF_CONV_SOURCE))
        return WEFT_OK;
    weft_value *bias = NULL;
    if (!gives_weights && context->inputs[WF_CONV_BIAS]) {
        bias = bias_of_images(context);
        context->inputs[WF_CONV_BIAS] = NULL;
    }
    if (has_own_weights)
        WF_TRY(with_own_weights(context));
    else if (wf_is_batched(context, WF_CONV_SOURCE))
        WF_TRY(wf_vmap_first_axis_except(context, parameters));
    else
        WF_TRY(wf_vmap_apply(context, context->attributes));
    if (bias)
        context->outputs[0] = weft_add(context->graph, context->outputs[0], bias);
    return weft_graph_status(context->graph);
}

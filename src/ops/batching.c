/* Merging a batch into an axis that an op has anyway, and parting it from the results. */
#include "ops/batching.h"

#include <weft/indexing.h>

#include "graph/permute.h"
#include "ops/dynamic/dynamic.h"

weft_value *wf_merged_input(const weft_batch_context *context, int input, int64_t axis) {
    weft_graph *graph = context->graph;
    weft_value *x = weft_batch_input(context, input);
    return x ? weft_flatten(graph, wf_move_axis(graph, x, 0, axis), axis, axis + 1) : NULL;
}

weft_value *wf_part_batch(const weft_batch_context *context, weft_value *y, int64_t axis,
                          weft_value *like, int64_t like_axis) {
    weft_graph *graph = context->graph;
    if (!y)
        return NULL;
    const int64_t samples = context->batch->length, length = wf_length_of(like, like_axis);
    if (samples > 0 || length > 0) { /* then the other length can be inferred */
        y = weft_unflatten(graph, y, axis, WEFT_SHAPE(samples, length));
    } else {
        weft_value *lengths =
            wf_repeat_for_batch(context->batch, weft_positions(graph, like, like_axis, WEFT_I64));
        for (int64_t i = 0; i < axis; i++)
            lengths = weft_unsqueeze(graph, lengths, 0);
        y = wf_unflatten_like(graph, y, axis, lengths);
    }
    return wf_move_axis(graph, y, axis, 0);
}

weft_status wf_vmap_first_axis_except(weft_batch_context *context, uint32_t shared) {
    weft_value *first = context->inputs[0];
    if (!wf_batch_inputs_except(context, shared))
        return WEFT_OK;
    for (int i = 0; i < context->input_count; i++)
        if (!(shared >> i & 1))
            context->inputs[i] = wf_merged_input(context, i, 0);
    WF_TRY(wf_vmap_apply(context, context->attributes));
    for (int i = 0; i < context->node->op->output_count; i++)
        context->outputs[i] =
            wf_part_batch(context, context->outputs[i], 0, first, -wf_sample_rank(context, 0));
    return weft_graph_status(context->graph);
}

weft_status wf_vmap_first_axis(weft_batch_context *context) {
    return wf_vmap_first_axis_except(context, 0);
}

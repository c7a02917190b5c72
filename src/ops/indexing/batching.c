/* Batching the ops that index. A table that the samples share is read where it lies. */
#include "ops/batching.h"

#include <weft/elementwise.h>
#include <weft/reduce.h>

#include "graph/permute.h"
#include "ops/indexing/indexing.h"
#include "ops/indexing/support.h"

/* The axis of x that is indexed, counted from the end. */
static int64_t axis_from_end(const weft_batch_context *context) {
    return wf_axis_of(context->node) - wf_sample_rank(context, WF_INDEX_X);
}

/* The indices into all the samples' tables, once those are merged along the axis. Looking each up
 * among the positions refuses one that is out of range, which would reach another sample's table.
 */
static weft_value *indices_into_merged(const weft_batch_context *context) {
    weft_graph *g = context->graph;
    weft_value *x = context->inputs[WF_INDEX_X], *indices = context->inputs[WF_INDEX_INDICES];
    const int64_t axis = axis_from_end(context);
    weft_value *checked = weft_index_select(g, weft_positions(g, x, axis, WEFT_I64), 0, indices);
    weft_value *starts =
        weft_mul(g, context->batch->positions, weft_count(g, x, WEFT_I64, WEFT_AXES(axis)));
    return weft_add(g, checked,
                    wf_raise_samples(g, starts, wf_sample_rank(context, WF_INDEX_INDICES)));
}

static weft_status with_shared_indices(weft_batch_context *context) {
    wf_batch_inputs_except(context, 1 << WF_INDEX_INDICES);
    return wf_vmap_apply(context, &(wf_axis_attributes){wf_axis_of(context->node) + 1});
}

weft_status wf_vmap_index_select(weft_batch_context *context) {
    if (!wf_is_batched(context, WF_INDEX_INDICES))
        return with_shared_indices(context);
    const int64_t axis = wf_axis_of(context->node);
    if (wf_is_batched(context, WF_INDEX_X)) {
        context->inputs[WF_INDEX_INDICES] = indices_into_merged(context);
        context->inputs[WF_INDEX_X] = wf_merged_input(context, WF_INDEX_X, axis);
    }
    WF_TRY(wf_vmap_apply(context, context->attributes));
    context->outputs[0] = wf_move_axis(context->graph, context->outputs[0], axis, 0);
    return weft_graph_status(context->graph);
}

weft_status wf_vmap_index_add(weft_batch_context *context) {
    if (!wf_is_batched(context, WF_INDEX_INDICES))
        return with_shared_indices(context);
    weft_graph *g = context->graph;
    const int64_t axis = wf_axis_of(context->node);
    weft_value *indices = indices_into_merged(context);
    weft_value *source = wf_move_axis(g, weft_batch_input(context, WF_INDEX_SOURCE), 0, axis);
    weft_value *tables = wf_merged_input(context, WF_INDEX_X, axis);
    context->outputs[0] = wf_part_batch(context, weft_index_add(g, tables, axis, indices, source),
                                        axis, context->inputs[WF_INDEX_X], axis_from_end(context));
    return weft_graph_status(g);
}

/* The indices may be of any length along the axis, so there they can list all samples. */
weft_status wf_vmap_gather(weft_batch_context *context) {
    if (wf_is_batched(context, WF_INDEX_X))
        return wf_vmap_along_axis(context);
    const int64_t axis = wf_axis_of(context->node);
    weft_value *y = weft_gather(context->graph, context->inputs[WF_INDEX_X], axis,
                                wf_merged_input(context, WF_INDEX_INDICES, axis));
    context->outputs[0] =
        wf_part_batch(context, y, axis, context->inputs[WF_INDEX_INDICES], axis_from_end(context));
    return weft_graph_status(context->graph);
}

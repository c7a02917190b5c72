/* Batching the fused losses. */
#include "ops/batching.h"

#include <weft/elementwise.h>
#include <weft/indexing.h>
#include <weft/layout.h>
#include <weft/reduce.h>

#include "ops/loss/ctc.h"
#include "ops/loss/loss.h"

/* ---- Losses over classes: the op gives a loss for each label, and each sample reduces its own. */

/* [B, ...] as [B, n]. */
static weft_value *as_rows(weft_graph *graph, weft_value *x) {
    return weft_reshape(graph, x, WEFT_SHAPE(WEFT_KEEP, WEFT_ANY));
}

/* Divides each sample of x by the total weight of its labels, as wf_reduction_scale() does. */
static weft_value *averaged(const weft_batch_context *context, weft_value *x) {
    weft_graph *g = context->graph;
    const int64_t ignored = ((const wf_class_loss_attributes *)context->attributes)->ignore_index;
    const weft_dtype dtype = weft_value_dtype(x);
    weft_value *labels = weft_cast(g, as_rows(g, context->inputs[WF_LOSS_LABELS]), WEFT_I64);
    weft_value *counts = weft_not_equal(
        g, labels, weft_constant(g, weft_tensor_view(&ignored, WEFT_I64, WEFT_SCALAR_SHAPE, 0)));
    weft_value *zero = weft_scalar(g, dtype, 0), *weights = weft_scalar(g, dtype, 1);
    if (context->inputs[WF_LOSS_WEIGHTS])
        weights = weft_index_select(g, context->inputs[WF_LOSS_WEIGHTS], 0,
                                    weft_where(g, counts, labels, weft_scalar(g, WEFT_I64, 0)));
    weft_value *total = weft_sum(g, weft_where(g, counts, weights, zero), WEFT_AXES(1));
    weft_value *scale = weft_where(g, weft_equal(g, total, zero), zero, weft_reciprocal(g, total));
    return weft_mul(g, x, wf_raise_samples(g, scale, wf_rank_of(x) - 1));
}

/* The gradient that arrives at each label's loss. */
static weft_value *upstream_of_labels(const weft_batch_context *context, int64_t reduction) {
    weft_graph *g = context->graph;
    weft_value *dy = context->inputs[WF_LOSS_UPSTREAM], *labels = context->inputs[WF_LOSS_LABELS];
    if (reduction == WEFT_LOSS_NONE)
        return dy;
    if (reduction == WEFT_LOSS_MEAN)
        dy = averaged(context, dy);
    return weft_expand_like(g, wf_raise_samples(g, dy, wf_rank_of(labels) - 1), labels);
}

weft_status wf_vmap_class_loss(weft_batch_context *context) {
    weft_graph *g = context->graph;
    weft_value **in = context->inputs, **out = context->outputs;
    if (!wf_batch_inputs_except(context, 1 << WF_LOSS_WEIGHTS))
        return WEFT_OK;
    wf_class_loss_attributes attributes = *(const wf_class_loss_attributes *)context->attributes;
    const int64_t reduction = attributes.reduction;
    attributes.class_axis++;
    attributes.reduction = WEFT_LOSS_NONE;
    if (context->input_count > WF_LOSS_STATISTICS)
        in[WF_LOSS_STATISTICS] = wf_merged_input(context, WF_LOSS_STATISTICS, 0);
    if (context->input_count > WF_LOSS_UPSTREAM) {
        in[WF_LOSS_UPSTREAM] = upstream_of_labels(context, reduction);
        return wf_vmap_apply(context, &attributes);
    }
    WF_TRY(wf_vmap_apply(context, &attributes));
    out[1] = wf_part_batch(context, out[1], 0, as_rows(g, in[WF_LOSS_LABELS]), -1);
    if (reduction == WEFT_LOSS_MEAN)
        out[0] = averaged(context, out[0]);
    if (reduction != WEFT_LOSS_NONE)
        out[0] = weft_sum(g, as_rows(g, out[0]), WEFT_AXES(1));
    return weft_graph_status(g);
}

/* ---- CTC: the scores list their sequences along axis 1, and all else along axis 0. ---- */

weft_status wf_vmap_ctc(weft_batch_context *context) {
    weft_value *scores = context->inputs[WF_CTC_SCORES];
    for (int i = 0; i < context->input_count; i++)
        context->inputs[i] = wf_merged_input(context, i, i == WF_CTC_SCORES);
    WF_TRY(wf_vmap_apply(context, context->attributes));
    const int64_t axis = context->input_count > WF_CTC_UPSTREAM;
    context->outputs[0] = wf_part_batch(context, context->outputs[0], axis, scores, -2);
    return weft_graph_status(context->graph);
}

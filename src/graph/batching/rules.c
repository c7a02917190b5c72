/* The shared batching rules, and the accessors of weft/vmap.h. */
#include "graph/batching/rules.h"

#include <string.h>

#include <weft/elementwise.h>
#include <weft/layout.h>
#include <weft/reduce.h>

#include "graph/node.h"

/* ---- Builders ---- */

weft_value *wf_raise_samples(weft_graph *graph, weft_value *x, int64_t rank) {
    const weft_shape lengths = {rank + 2 - wf_rank_of(x), {WEFT_KEEP, 1, 1, 1, 1, 1, 1, 1}};
    return lengths.rank > 1 ? weft_unflatten(graph, x, 0, lengths) : x;
}

weft_value *wf_raised_input(const weft_batch_context *context, int input, int64_t rank) {
    weft_value *x = context->inputs[input];
    return wf_is_batched(context, input) ? wf_raise_samples(context->graph, x, rank) : x;
}

weft_value *wf_repeat_for_batch(const wf_batch *batch, weft_value *x) {
    weft_graph *graph = batch->graph;
    if (!x)
        return NULL;
    if (wf_rank_of(x) == WEFT_MAX_RANK)
        return wf_graph_fail(graph, WEFT_ERROR_SHAPE, "vmap: %s has no room for the batch's axis",
                             WF_SHAPE_TEXT(wf_shape_of(x)));
    if (batch->length != WEFT_ANY) {
        weft_shape shape = {wf_rank_of(x) + 1, {batch->length}};
        for (int64_t axis = 1; axis < shape.rank; axis++)
            shape.dims[axis] = WEFT_KEEP;
        return weft_expand(graph, x, shape);
    }
    /* Broadcasting finds the shape. Nothing reads the elements, so they are never computed. */
    weft_value *column = wf_raise_samples(graph, batch->positions, wf_rank_of(x));
    weft_value *like = weft_where(graph, weft_cast(graph, column, WEFT_BOOL), x, x);
    return weft_expand_like(graph, x, like);
}

/* A reduction has a result even where the batch is empty, which a slice would not. */
weft_value *wf_sample_like(weft_graph *graph, weft_value *x) {
    if (!x)
        return NULL;
    weft_shape shape = {.rank = wf_rank_of(x) - 1};
    for (int64_t axis = 0; axis < shape.rank; axis++)
        shape.dims[axis] = wf_length_of(x, axis + 1);
    return wf_shape_is_known(&shape)
               ? weft_expand(graph, weft_scalar(graph, wf_dtype_of(x), 0), shape)
               : weft_max(graph, x, WEFT_AXES(0));
}

/* ---- Parts of rules ---- */

weft_status wf_vmap_apply(weft_batch_context *context, const void *attributes) {
    wf_apply(context->graph, context->node->op,
             (weft_values){context->inputs, (size_t)context->input_count}, attributes,
             context->outputs);
    return weft_graph_status(context->graph);
}

static bool has_bit(uint32_t bits, int index) {
    return index < 32 && (bits >> index & 1);
}

bool wf_batch_inputs_except(weft_batch_context *context, uint32_t shared) {
    for (int i = 0; i < context->input_count; i++)
        if (has_bit(shared, i) && wf_is_batched(context, i))
            return false;
    for (int i = 0; i < context->input_count; i++)
        if (!has_bit(shared, i))
            context->inputs[i] = weft_batch_input(context, i);
    return true;
}

/* ---- Rules ---- */

weft_status wf_vmap_elementwise(weft_batch_context *context) {
    for (int i = 0; i < context->input_count; i++)
        context->inputs[i] = wf_raised_input(context, i, wf_rank_of(context->node->outputs[0]));
    return wf_vmap_apply(context, context->attributes);
}

weft_status wf_vmap_leading_axes(weft_batch_context *context) {
    wf_batch_inputs_except(context, 0);
    return wf_vmap_apply(context, context->attributes);
}

weft_status wf_vmap_along_axis(weft_batch_context *context) {
    uint32_t scalars = 0;
    for (int i = 0; i < wf_min(context->input_count, 32); i++)
        scalars |= (uint32_t)(wf_sample_rank(context, i) == 0) << i;
    if (!wf_batch_inputs_except(context, scalars))
        return WEFT_OK;
    const size_t bytes = wf_attribute_bytes(context->node->op);
    wf_axis_attributes *attributes = wf_region_allocate(&context->graph->region, 1, bytes);
    if (!attributes)
        return WEFT_ERROR_MEMORY;
    memcpy(attributes, context->attributes, bytes);
    attributes->axis += attributes->axis >= 0;
    return wf_vmap_apply(context, attributes);
}

weft_status wf_vmap_reshaping(weft_batch_context *context) {
    weft_value *x = context->inputs[0];
    context->inputs[0] = wf_sample_like(context->graph, x);
    WF_TRY(wf_vmap_apply(context, context->attributes));
    weft_value *like = wf_repeat_for_batch(context->batch, context->outputs[0]);
    context->outputs[0] = weft_reshape_like(context->graph, x, like);
    return weft_graph_status(context->graph);
}

weft_status wf_vmap_refuse_state(weft_batch_context *context) {
    (void)context;
    return wf_fail(WEFT_ERROR_UNSUPPORTED,
                   "weft_vmap cannot give each sample state that is carried between runs: give the "
                   "state an axis for the batch instead");
}

/* ---- For users' rules ---- */

weft_graph *weft_batch_graph(const weft_batch_context *context) {
    return context->graph;
}

int weft_batch_input_count(const weft_batch_context *context) {
    return context->input_count;
}

const void *weft_batch_attributes(const weft_batch_context *context) {
    return context->attributes;
}

void *weft_batch_user_data(const weft_batch_context *context) {
    return context->node->op->user_data;
}

weft_value *weft_batch_input(const weft_batch_context *context, int index) {
    if (index < 0 || index >= context->input_count)
        return NULL;
    weft_value *input = context->inputs[index];
    return wf_is_batched(context, index) ? input : wf_repeat_for_batch(context->batch, input);
}

weft_value *weft_batch_shared_input(const weft_batch_context *context, int index) {
    const bool is_shared =
        index >= 0 && index < context->input_count && !wf_is_batched(context, index);
    return is_shared ? context->inputs[index] : NULL;
}

weft_status weft_batch_set(weft_batch_context *context, int output, weft_value *value) {
    const wf_node *node = context->node;
    if (output < 0 || output >= node->op->output_count || !node->outputs[output])
        return wf_fail(WEFT_ERROR_ARGUMENT, "there is no output %d", output);
    if (!wf_graph_accepts(context->graph, value, "the value of a batching rule"))
        return weft_graph_status(context->graph);
    context->outputs[output] = value;
    return WEFT_OK;
}

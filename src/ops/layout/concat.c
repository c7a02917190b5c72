/* Joining values along an axis. */
#include <inttypes.h>

#include "graph/batching/rules.h"
#include "graph/permute.h"
#include "ops/layout/layout.h"

/* Keeps the work of merging a long chain of concatenations linear in its length. */
enum { MAX_MERGED_PARTS = 64 };

static int64_t axis_of(const wf_node *node) {
    const int64_t axis = wf_axis_of(node);
    return axis < 0 ? axis + wf_shape_of(node->inputs[0])->rank : axis;
}

static weft_status append_shape(weft_shape *joined, const weft_shape *part, int64_t axis) {
    if (part->rank != joined->rank)
        return WEFT_ERROR_SHAPE;
    for (int64_t i = 0; i < part->rank; i++) {
        int64_t *length = &joined->dims[i];
        if (i == axis && (*length == WEFT_ANY || part->dims[i] == WEFT_ANY))
            *length = WEFT_ANY;
        else if (i == axis)
            *length = wf_min(*length + part->dims[i], WF_MAX_LENGTH);
        else if (wf_dims_match(*length, part->dims[i]))
            *length = wf_max(*length, part->dims[i]);
        else
            return WEFT_ERROR_SHAPE;
    }
    return WEFT_OK;
}

static weft_status infer_concat(weft_infer_context *context) {
    const weft_value *first = context->inputs[0];
    weft_shape joined = *wf_shape_of(first);
    int64_t axis;
    WF_TRY(wf_resolve_axis(wf_axis_of(context->node), joined.rank, &axis));
    joined.dims[axis] = 0;
    for (int i = 0; i < context->input_count; i++) {
        const weft_value *part = context->inputs[i];
        if (!part)
            return wf_fail(WEFT_ERROR_ARGUMENT, "part %d is NULL", i);
        WF_TRY(wf_check_same_dtype(first, part));
        if (append_shape(&joined, wf_shape_of(part), axis))
            return wf_fail(WEFT_ERROR_SHAPE, "cannot join %s and part %d, %s, along axis %" PRId64,
                           WF_SHAPE_TEXT(wf_shape_of(first)), i, WF_SHAPE_TEXT(wf_shape_of(part)),
                           axis);
        weft_infer_use(context, i, WEFT_USE_STRIDED);
    }
    return weft_infer_output(context, 0, wf_dtype_of(first), joined);
}

static weft_status concat_gradient(weft_gradient_context *context) {
    const weft_values parts = {context->inputs, (size_t)context->input_count};
    return wf_split_like(context->graph, context->upstream[0], axis_of(context->node), parts,
                         context->gradients);
}

static weft_status compute_concat(weft_compute_context *context) {
    const int64_t axis = axis_of(context->node);
    int64_t start = 0;
    for (int i = 0; i < context->input_count; i++) {
        const weft_tensor *part = context->inputs[i];
        const weft_tensor place =
            wf_narrow(*context->outputs[0], axis, start, part->shape.dims[axis]);
        WF_TRY(wf_copy_into(context, &place, part));
        start += part->shape.dims[axis];
    }
    return WEFT_OK;
}

/* The parts of `*part` if it is a concatenation along the same axis, and otherwise itself. */
static weft_values pieces_of(weft_value *const *part, int64_t axis) {
    const wf_node *maker = (*part)->node;
    if (maker->op == &wf_concat_op && axis_of(maker) == axis &&
        maker->input_count <= MAX_MERGED_PARTS)
        return (weft_values){maker->inputs, (size_t)maker->input_count};
    return (weft_values){part, 1};
}

/* Merges nested concatenations, as in the gradient of a split into many parts. */
static weft_status specialize_concat(weft_rewrite_context *context) {
    if (context->input_count == 1)
        return wf_replace_with(context, context->inputs[0]);
    weft_graph *graph = context->graph;
    const int64_t axis = axis_of(context->node);
    weft_ints order;
    if (wf_choose_channels_last(context, &order))
        return wf_rebuild_in_order(context, &order,
                                   &(wf_axis_attributes){wf_place_in_order(&order, axis)});
    size_t count = 0;
    for (int i = 0; i < context->input_count; i++)
        count += pieces_of(&context->inputs[i], axis).count;
    if (count == (size_t)context->input_count || count > WF_MAX_INPUTS)
        return WEFT_OK;
    weft_value **merged = (weft_value **)wf_allocate(&graph->allocator, count * sizeof *merged);
    if (!merged)
        return WEFT_ERROR_MEMORY;
    weft_value **next = merged;
    for (int i = 0; i < context->input_count; i++) {
        const weft_values pieces = pieces_of(&context->inputs[i], axis);
        for (size_t piece = 0; piece < pieces.count; piece++)
            *next++ = pieces.items[piece];
    }
    weft_value *joined = wf_apply_as_is(graph, &wf_concat_op, (weft_values){merged, count},
                                        context->attributes, NULL);
    wf_release(&graph->allocator, (void *)merged);
    return wf_replace_with(context, joined);
}

const weft_op wf_concat_op = {
    .name = "concat",
    .min_inputs = 1,
    .max_inputs = WEFT_UNLIMITED,
    .output_count = 1,
    .flags = WF_OP_ANY_DEVICE | WF_OP_MOVES_ELEMENTS | WF_OP_ONE_FLOAT_TYPE,
    .attributes = WF_ATTRIBUTES(wf_axis_attributes, axis),
    .infer_shape = infer_concat,
    .batch = wf_vmap_along_axis,
    .gradient = concat_gradient,
    .compute = compute_concat,
    .specialize = specialize_concat,
};

weft_value *weft_concat(weft_graph *graph, weft_values parts, int64_t axis) {
    const wf_axis_attributes attributes = {axis};
    return wf_apply(graph, &wf_concat_op, parts, &attributes, NULL);
}

weft_value *weft_stack(weft_graph *graph, weft_values parts, int64_t axis) {
    if (!parts.items || parts.count == 0)
        return wf_graph_fail(graph, WEFT_ERROR_ARGUMENT, "stack: needs one part or more");
    if (wf_check_input_count("stack", parts.count))
        return wf_graph_failed(graph);
    if (!wf_accept_axis(graph, parts.items[0], "stack", 1, &axis))
        return NULL;
    weft_value **raised =
        (weft_value **)wf_allocate(&graph->allocator, parts.count * sizeof *raised);
    if (!raised)
        return wf_graph_failed(graph);
    for (size_t i = 0; i < parts.count; i++)
        raised[i] = weft_unsqueeze(graph, parts.items[i], axis);
    weft_value *stacked = weft_concat(graph, (weft_values){raised, parts.count}, axis);
    wf_release(&graph->allocator, (void *)raised);
    return stacked;
}

/* ---- Rolling ---- */

typedef struct roll_attributes {
    int64_t axis, shift;
} roll_attributes;

static weft_status infer_roll(weft_infer_context *context) {
    const roll_attributes *a = context->attributes;
    const weft_tensor *x = &context->inputs[0]->tensor;
    int64_t axis;
    WF_TRY(wf_resolve_axis(a->axis, x->shape.rank, &axis));
    if (a->shift == INT64_MIN) /* which the gradient could not negate */
        return wf_fail(WEFT_ERROR_ARGUMENT, "the shift is out of range");
    weft_infer_use(context, 0, WEFT_USE_STRIDED);
    return weft_infer_output(context, 0, x->dtype, x->shape);
}

static weft_status roll_gradient(weft_gradient_context *context) {
    const roll_attributes *a = context->attributes;
    return wf_pass_back(context,
                        weft_roll(context->graph, context->upstream[0], a->axis, -a->shift));
}

static weft_status specialize_roll(weft_rewrite_context *context) {
    const roll_attributes *a = context->attributes;
    weft_graph *graph = context->graph;
    weft_value *x = context->inputs[0];
    int64_t axis;
    WF_TRY(wf_resolve_axis(a->axis, wf_shape_of(x)->rank, &axis));
    const int64_t cut = -a->shift % wf_max(wf_shape_of(x)->dims[axis], 1);
    if (cut == 0)
        return wf_replace_with(context, x);
    weft_value *tail = weft_slice(graph, x, axis, cut, WEFT_END, 1);
    weft_value *head = weft_slice(graph, x, axis, 0, cut, 1);
    return wf_replace_with(context, weft_concat(graph, WEFT_VALUES(tail, head), axis));
}

const weft_op wf_roll_op = {
    .name = "roll",
    WF_ONE_OUTPUT_FROM(1),
    .attributes = WF_ATTRIBUTES(roll_attributes, axis, shift),
    .infer_shape = infer_roll,
    .batch = wf_vmap_along_axis,
    .gradient = roll_gradient,
    .specialize = specialize_roll,
};

weft_value *weft_roll(weft_graph *graph, weft_value *x, int64_t axis, int64_t shift) {
    const roll_attributes attributes = {axis, shift};
    return wf_apply(graph, &wf_roll_op, WEFT_VALUES(x), &attributes, NULL);
}

/* Views of some of a value's elements: slices, and single positions. */
#include <inttypes.h>

#include "graph/batching/rules.h"
#include "graph/permute.h"
#include "ops/fusion.h"
#include "ops/layout/slice.h"

/* ---- Slicing ---- */

typedef struct slice_attributes {
    int64_t axis, start, stop, step;
} slice_attributes;

static const weft_attribute slice_fields[] = {WF_FIELDS(slice_attributes, axis, start, stop, step),
                                              {0}};

static weft_status resolve_slice(const slice_attributes *a, const weft_shape *shape,
                                 wf_axis_range *taken) {
    return wf_resolve_slice(shape, a->axis, a->start, a->stop, a->step, taken);
}

weft_status wf_infer_part(weft_infer_context *context, int output, wf_axis_range taken) {
    weft_tensor part = context->inputs[0]->tensor;
    part.shape.dims[taken.axis] = taken.length;
    WF_TRY(weft_infer_output(context, output, part.dtype, part.shape));
    const int64_t offset = wf_count(&part.shape) > 0 ? taken.first * part.strides[taken.axis] : 0;
    part.strides[taken.axis] *= taken.step;
    weft_infer_use(context, 0, WEFT_USE_STRIDED);
    wf_infer_view(context, output, 0, part.strides, offset);
    return WEFT_OK;
}

static weft_status infer_slice(weft_infer_context *context) {
    wf_axis_range taken;
    WF_TRY(resolve_slice(context->attributes, wf_shape_of(context->inputs[0]), &taken));
    return wf_infer_part(context, 0, taken);
}

static weft_status slice_gradient(weft_gradient_context *context) {
    weft_graph *graph = context->graph;
    weft_value *x = context->inputs[0];
    return wf_pass_back(context,
                        wf_apply(graph, &wf_slice_backward_op,
                                 WEFT_VALUES(context->upstream[0], x, wf_zero_for(graph, x)),
                                 context->attributes, NULL));
}

const weft_op wf_slice_op = {
    .name = "slice",
    WF_ONE_OUTPUT_FROM(1),
    .flags = WF_OP_MOVES_ELEMENTS,
    .attributes = slice_fields,
    .infer_shape = infer_slice,
    .batch = wf_vmap_along_axis,
    .gradient = slice_gradient,
};

weft_value *weft_slice(weft_graph *graph, weft_value *x, int64_t axis, int64_t start, int64_t stop,
                       int64_t step) {
    const slice_attributes attributes = {axis, start, stop, step};
    return wf_apply(graph, &wf_slice_op, WEFT_VALUES(x), &attributes, NULL);
}

weft_value *weft_flip(weft_graph *graph, weft_value *x, int64_t axis) {
    return weft_slice(graph, x, axis, -1, WEFT_BEFORE_START, -1);
}

enum { PART = WF_SLICE_PART, WHOLE = WF_SLICE_WHOLE, FILL = WF_SLICE_FILL };

static weft_status infer_slice_backward(weft_infer_context *context) {
    const weft_value *part = context->inputs[PART];
    const weft_shape *whole = wf_shape_of(context->inputs[WHOLE]);
    wf_axis_range taken;
    WF_TRY(resolve_slice(context->attributes, whole, &taken));
    weft_shape expected = *whole;
    expected.dims[taken.axis] = taken.length;
    WF_TRY(wf_check_operand("the slice", part, wf_dtype_of(part), expected));
    WF_TRY(wf_infer_fill(context, FILL));
    weft_infer_use(context, PART, WEFT_USE_STRIDED);
    wf_infer_like(context, WHOLE);
    return weft_infer_output(context, 0, wf_dtype_of(part), *whole);
}

static weft_status slice_backward_gradient(weft_gradient_context *context) {
    return wf_pass_back(context,
                        wf_apply(context->graph, &wf_slice_op, WEFT_VALUES(context->upstream[0]),
                                 context->attributes, NULL));
}

/* whole = fill, and then whole[first + i * step] = part[i] along the axis. */
static weft_status compute_slice_backward(weft_compute_context *context) {
    const weft_tensor *whole = context->outputs[0];
    wf_axis_range taken;
    WF_TRY(resolve_slice(context->attributes, &whole->shape, &taken));
    WF_TRY(wf_copy_into(context, whole, context->inputs[FILL]));
    weft_tensor part = wf_narrow(*whole, taken.axis, taken.first, taken.length);
    part.strides[taken.axis] *= taken.step;
    return wf_copy_into(context, &part, context->inputs[PART]);
}

wf_axis_range wf_range_of_slice_backward(const wf_node *node) {
    wf_axis_range taken;
    (void)resolve_slice(node->attributes, wf_shape_of(node->inputs[WHOLE]),
                        &taken); /* inferred before */
    return taken;
}

static weft_status keep_channels_last(weft_rewrite_context *context) {
    weft_ints order;
    if (!wf_choose_channels_last(context, &order))
        return WEFT_OK;
    slice_attributes attributes = *(const slice_attributes *)context->attributes;
    attributes.axis = wf_place_in_order(&order, wf_range_of_slice_backward(context->node).axis);
    return wf_rebuild_in_order(context, &order, &attributes);
}

/* A slice that takes every element either changes nothing or reverses the axis. Doing it again
 * undoes it, so its gradient is the same view and needs no copy. */
static weft_status specialize_slice_backward(weft_rewrite_context *context) {
    weft_value *part = context->inputs[PART];
    if (!wf_shapes_equal(wf_shape_of(part), wf_shape_of(context->inputs[WHOLE])))
        return keep_channels_last(context);
    return wf_replace_with(context, wf_apply(context->graph, &wf_slice_op, WEFT_VALUES(part),
                                             context->attributes, NULL));
}

static bool puts_a_run_among_zeros(const wf_node *node) {
    double fill;
    return node->op == &wf_slice_backward_op && wf_range_of_slice_backward(node).step == 1 &&
           wf_read_number(node->inputs[FILL], &fill) && fill == 0;
}

/* The gradients of two neighbouring slices are each padded with zeros and then added. This joins
 * their parts instead, and pads once. */
static weft_status join_neighbours(weft_rewrite_context *context) {
    const wf_node *first = context->node, *sum = wf_sole_reader(first->outputs[0]);
    if (!wf_rewrite_enabled(context, WEFT_REWRITE_ELEMENTWISE_CHAINS) || !wf_is_plain_sum(sum))
        return WEFT_OK;
    const weft_value *other = wf_other_operand(sum, first->outputs[0]);
    if (!other || other->readers != 1 || !puts_a_run_among_zeros(first) ||
        !puts_a_run_among_zeros(other->node))
        return WEFT_OK;
    const wf_node *second = other->node;
    if (wf_range_of_slice_backward(second).first < wf_range_of_slice_backward(first).first) {
        second = first;
        first = other->node;
    }
    const wf_axis_range a = wf_range_of_slice_backward(first),
                        b = wf_range_of_slice_backward(second);
    if (a.axis != b.axis || a.first + a.length != b.first)
        return WEFT_OK;
    weft_graph *graph = context->graph;
    weft_value *part =
        weft_concat(graph, WEFT_VALUES(first->inputs[PART], second->inputs[PART]), a.axis);
    weft_value *joined =
        wf_apply(graph, first->op, WEFT_VALUES(part, first->inputs[WHOLE], first->inputs[FILL]),
                 &(slice_attributes){a.axis, a.first, b.first + b.length, 1}, NULL);
    if (joined)
        wf_replace_later_reads(sum->outputs[0], joined);
    return WEFT_OK;
}

const weft_op wf_slice_backward_op = {
    .name = "slice_backward",
    WF_ONE_OUTPUT_FROM(3),
    .flags = WF_OP_ANY_DEVICE,
    .attributes = slice_fields,
    .infer_shape = infer_slice_backward,
    .batch = wf_vmap_along_axis,
    .gradient = slice_backward_gradient,
    .compute = compute_slice_backward,
    .specialize = specialize_slice_backward,
    .internals = WF_FUSED_BY(join_neighbours),
};

/* ---- Selecting one position ---- */

typedef struct select_attributes {
    int64_t axis, index;
} select_attributes;

static weft_status infer_select(weft_infer_context *context) {
    const select_attributes *a = context->attributes;
    weft_shape shape = *wf_shape_of(context->inputs[0]);
    int64_t axis;
    WF_TRY(wf_resolve_axis(a->axis, shape.rank, &axis));
    const int64_t limit = shape.dims[axis] == WEFT_ANY ? WF_MAX_LENGTH : shape.dims[axis];
    if (a->index < -limit || a->index >= limit)
        return wf_fail(WEFT_ERROR_SHAPE,
                       "index %" PRId64 " is out of range for axis %" PRId64 " of %s", a->index,
                       axis, WF_SHAPE_TEXT(&shape));
    for (shape.rank--; axis < shape.rank; axis++)
        shape.dims[axis] = shape.dims[axis + 1];
    weft_infer_use(context, 0, WEFT_USE_STRIDED);
    return weft_infer_output(context, 0, wf_dtype_of(context->inputs[0]), shape);
}

static weft_status decompose_select(weft_rewrite_context *context) {
    const select_attributes *a = context->attributes;
    weft_value *kept = weft_slice(context->graph, context->inputs[0], a->axis, a->index,
                                  a->index == -1 ? WEFT_END : a->index + 1, 1);
    return wf_replace_with(context, weft_squeeze(context->graph, kept, a->axis));
}

const weft_op wf_select_op = {
    .name = "select",
    WF_ONE_OUTPUT_FROM(1),
    .flags = WF_OP_MOVES_ELEMENTS,
    .attributes = WF_ATTRIBUTES(select_attributes, axis, index),
    .infer_shape = infer_select,
    .batch = wf_vmap_along_axis,
    .decompose = decompose_select,
};

weft_value *weft_select(weft_graph *graph, weft_value *x, int64_t axis, int64_t index) {
    const select_attributes attributes = {axis, index};
    return wf_apply(graph, &wf_select_op, WEFT_VALUES(x), &attributes, NULL);
}

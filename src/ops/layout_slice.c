/* Views of some of a value's elements: slices, and the parts of a split. */
#include <inttypes.h>

#include "graph/permute.h"
#include "ops/fusion.h"
#include "ops/layout.h"

/* ---- Slicing ---- */

typedef struct slice_attributes {
    int64_t axis, start, stop, step;
} slice_attributes;

static const weft_attribute slice_fields[] = {WEFT_ATTRIBUTE(slice_attributes, axis),
                                              WEFT_ATTRIBUTE(slice_attributes, start),
                                              WEFT_ATTRIBUTE(slice_attributes, stop),
                                              WEFT_ATTRIBUTE(slice_attributes, step),
                                              {0}};

/* The positions that a slice takes. `length` is WEFT_ANY if the axis's is. */
typedef struct range {
    int64_t axis, first, length, step;
} range;

static int64_t clamp_bound(int64_t bound, int64_t length, bool backwards) {
    const int64_t position = bound < 0 ? bound + length : bound;
    return wf_min(wf_max(position, -backwards), length - backwards);
}

static weft_status resolve_slice(const slice_attributes *a, const weft_shape *shape, range *taken) {
    *taken = (range){.length = WEFT_ANY, .step = 1};
    WF_TRY(wf_resolve_axis(a->axis, shape->rank, &taken->axis));
    if (a->step == 0)
        return wf_fail(WEFT_ERROR_ARGUMENT, "the step is 0");
    const int64_t length = shape->dims[taken->axis];
    if (length == WEFT_ANY)
        return WEFT_OK;
    const bool backwards = a->step < 0;
    const int64_t start = clamp_bound(a->start, length, backwards);
    const int64_t span = clamp_bound(a->stop, length, backwards) - start;
    const bool empty = backwards ? span >= 0 : span <= 0;
    taken->length = empty ? 0 : (span + (backwards ? 1 : -1)) / a->step + 1;
    taken->first = empty ? 0 : start;
    taken->step = taken->length > 1 ? a->step : 1;
    return WEFT_OK;
}

weft_status wf_slice_length(const weft_shape *shape, int64_t axis, int64_t start, int64_t stop,
                            int64_t step, int64_t *length) {
    range taken;
    WF_TRY(resolve_slice(&(slice_attributes){axis, start, stop, step}, shape, &taken));
    *length = taken.length;
    return WEFT_OK;
}

/* Makes an output a view of part of input 0. */
static weft_status infer_part(weft_infer_context *context, int output, range taken) {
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
    range taken;
    WF_TRY(resolve_slice(context->attributes, wf_shape_of(context->inputs[0]), &taken));
    return infer_part(context, 0, taken);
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
    .size = sizeof(weft_op),
    .name = "slice",
    .min_inputs = 1,
    .max_inputs = 1,
    .output_count = 1,
    .attributes = slice_fields,
    .infer_shape = infer_slice,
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

/* slice_backward puts PART where the slice of WHOLE came from, and the scalar FILL elsewhere. */
enum { PART, WHOLE, FILL };

static weft_status infer_slice_backward(weft_infer_context *context) {
    const weft_value *part = context->inputs[PART];
    const weft_shape *whole = wf_shape_of(context->inputs[WHOLE]);
    range taken;
    WF_TRY(resolve_slice(context->attributes, whole, &taken));
    weft_shape expected = *whole;
    expected.dims[taken.axis] = taken.length;
    if (!wf_shapes_match(wf_shape_of(part), &expected))
        return wf_fail(WEFT_ERROR_SHAPE, "the slice has shape %s, not %s", WF_SHAPE_TEXT(&expected),
                       WF_SHAPE_TEXT(wf_shape_of(part)));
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

static weft_status compute_slice_backward(weft_compute_context *context) {
    const weft_tensor *whole = context->outputs[0];
    range taken;
    WF_TRY(resolve_slice(context->attributes, &whole->shape, &taken));
    WF_TRY(wf_copy_into(context, whole, context->inputs[FILL]));
    weft_tensor part = wf_narrow(*whole, taken.axis, taken.first, taken.length);
    part.strides[taken.axis] *= taken.step;
    return wf_copy_into(context, &part, context->inputs[PART]);
}

static range range_of(const wf_node *node) {
    range taken;
    (void)resolve_slice(node->attributes, wf_shape_of(node->inputs[WHOLE]),
                        &taken); /* inferred before */
    return taken;
}

static weft_status keep_channels_last(weft_rewrite_context *context) {
    weft_ints order;
    if (!wf_choose_channels_last(context, &order))
        return WEFT_OK;
    slice_attributes attributes = *(const slice_attributes *)context->attributes;
    attributes.axis = wf_place_in_order(&order, range_of(context->node).axis);
    return wf_rebuild_in_order(context, &order, &attributes);
}

/* A slice that takes every element is its own inverse. */
static weft_status specialize_slice_backward(weft_rewrite_context *context) {
    weft_value *part = context->inputs[PART];
    if (!wf_shapes_equal(wf_shape_of(part), wf_shape_of(context->inputs[WHOLE])))
        return keep_channels_last(context);
    return wf_replace_with(context, wf_apply(context->graph, &wf_slice_op, WEFT_VALUES(part),
                                             context->attributes, NULL));
}

static bool puts_a_run_among_zeros(const wf_node *node) {
    double fill;
    return node->op == &wf_slice_backward_op && range_of(node).step == 1 &&
           wf_read_number(node->inputs[FILL], &fill) && fill == 0;
}

/* The sum of the gradients of two neighbouring slices is that of one slice, with the parts joined.
 */
static weft_status join_neighbours(weft_rewrite_context *context) {
    const wf_node *first = context->node, *sum = wf_sole_reader(first->outputs[0]);
    if (!wf_rewrite_enabled(context, WEFT_REWRITE_ELEMENTWISE_CHAINS) || !wf_is_plain_sum(sum))
        return WEFT_OK;
    const weft_value *other = wf_other_operand(sum, first->outputs[0]);
    if (!other || other->readers != 1 || !puts_a_run_among_zeros(first) ||
        !puts_a_run_among_zeros(other->node))
        return WEFT_OK;
    const wf_node *second = other->node;
    if (range_of(second).first < range_of(first).first) {
        second = first;
        first = other->node;
    }
    const range a = range_of(first), b = range_of(second);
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
    .size = sizeof(weft_op),
    .name = "slice_backward",
    .min_inputs = 3,
    .max_inputs = 3,
    .output_count = 1,
    .flags = WF_OP_ANY_DEVICE,
    .attributes = slice_fields,
    .infer_shape = infer_slice_backward,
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
    .size = sizeof(weft_op),
    .name = "select",
    .min_inputs = 1,
    .max_inputs = 1,
    .output_count = 1,
    .attributes = (const weft_attribute[]){WEFT_ATTRIBUTE(select_attributes, axis),
                                           WEFT_ATTRIBUTE(select_attributes, index),
                                           {0}},
    .infer_shape = infer_select,
    .decompose = decompose_select,
};

weft_value *weft_select(weft_graph *graph, weft_value *x, int64_t axis, int64_t index) {
    const select_attributes attributes = {axis, index};
    return wf_apply(graph, &wf_select_op, WEFT_VALUES(x), &attributes, NULL);
}

/* ---- Splitting ---- */

/* One node makes at most WF_MAX_OUTPUTS parts, and further nodes split those again. Part i is as
 * long as input 1 + i if there is one, and otherwise lengths[i], where WEFT_ANY is the remainder.
 */
typedef struct split_attributes {
    int64_t axis;
    weft_ints lengths;
    int64_t shares; /* if not 0, lengths count in this many equal shares of the axis */
} split_attributes;

static weft_status scale_shares(weft_ints *lengths, int64_t shares, int64_t total) {
    if (shares < 0 || (total != WEFT_ANY && total % shares))
        return wf_fail(WEFT_ERROR_SHAPE,
                       "cannot split a length of %" PRId64 " into %" PRId64 " equal parts", total,
                       shares);
    for (int64_t i = 0; i < lengths->count; i++)
        lengths->items[i] =
            total == WEFT_ANY ? WEFT_ANY : wf_min(lengths->items[i], shares) * (total / shares);
    return WEFT_OK;
}

/* Gives a length to the remainder, if everything else has one. */
static weft_status settle_lengths(weft_ints *lengths, int64_t total, bool bound) {
    int64_t sum = 0, unknown_count = 0, unknown = 0;
    for (int64_t i = 0; i < lengths->count; i++) {
        if (lengths->items[i] >= 0) {
            sum += lengths->items[i];
            continue;
        }
        unknown_count++;
        unknown = i;
    }
    if (total == WEFT_ANY || (unknown_count > 1 && !bound))
        return WEFT_OK;
    if (unknown_count > 1 || (unknown_count ? sum > total : sum != total))
        return wf_fail(WEFT_ERROR_SHAPE,
                       "the parts add up to %" PRId64 ", but the axis has length %" PRId64, sum,
                       total);
    if (unknown_count)
        lengths->items[unknown] = total - sum;
    return WEFT_OK;
}

static weft_status infer_split(weft_infer_context *context) {
    const split_attributes *a = context->attributes;
    const weft_shape *shape = wf_shape_of(context->inputs[0]);
    range part = {.step = 1};
    WF_TRY(wf_resolve_axis(a->axis, shape->rank, &part.axis));
    WF_TRY(wf_check_ints(&a->lengths, "lengths", WF_MAX_OUTPUTS, WEFT_ANY));
    weft_ints lengths = a->lengths;
    if (a->shares)
        WF_TRY(scale_shares(&lengths, a->shares, shape->dims[part.axis]));
    for (int i = 1; i < context->input_count && context->inputs[i]; i++) {
        lengths.items[i - 1] = wf_shape_of(context->inputs[i])->dims[part.axis];
        wf_infer_like(context, i);
    }
    WF_TRY(settle_lengths(&lengths, shape->dims[part.axis], context->bound));
    for (int i = 0; i < lengths.count; i++) {
        part.length = lengths.items[i];
        WF_TRY(infer_part(context, i, part));
        part.first += part.length;
    }
    return WEFT_OK;
}

static weft_status split_gradient(weft_gradient_context *context) {
    const split_attributes *a = context->attributes;
    weft_value *parts[WF_MAX_OUTPUTS];
    for (int i = 0; i < a->lengths.count; i++)
        parts[i] = weft_gradient_upstream(context, i);
    const weft_values all = {parts, (size_t)a->lengths.count};
    return wf_pass_back(context, weft_concat(context->graph, all, a->axis));
}

const weft_op wf_split_op = {
    .size = sizeof(weft_op),
    .name = "split",
    .min_inputs = 1,
    .max_inputs = 1 + WF_MAX_OUTPUTS,
    .output_count = WF_MAX_OUTPUTS,
    .attributes = (const weft_attribute[]){WEFT_ATTRIBUTE(split_attributes, axis),
                                           WEFT_ATTRIBUTE(split_attributes, lengths),
                                           WEFT_ATTRIBUTE(split_attributes, shares),
                                           {0}},
    .infer_shape = infer_split,
    .gradient = split_gradient,
};

static int64_t total_length(const int64_t *lengths, int64_t count) {
    int64_t total = 0;
    for (int64_t i = 0; i < count; i++) {
        if (lengths[i] == WEFT_ANY)
            return WEFT_ANY;
        total = wf_min(total + lengths[i], WF_MAX_LENGTH);
    }
    return total;
}

static void split_in_groups(weft_graph *graph, weft_value *x, int64_t axis, int64_t count,
                            const int64_t *lengths, weft_value **parts) {
    const int64_t group_size = wf_divide_up(count, WF_MAX_OUTPUTS);
    split_attributes a = {axis, {wf_divide_up(count, group_size), {0}}, lengths ? 0 : count};
    for (int64_t group = 0, first = 0; first < count; group++, first += group_size) {
        const int64_t size = wf_min(group_size, count - first);
        a.lengths.items[group] = lengths ? total_length(lengths + first, size) : size;
    }
    weft_value *groups[WF_MAX_OUTPUTS];
    if (!wf_apply(graph, &wf_split_op, WEFT_VALUES(x), &a, groups))
        return;
    for (int64_t group = 0, first = 0; first < count; group++, first += group_size) {
        const int64_t size = wf_min(group_size, count - first);
        if (size == 1)
            parts[first] = groups[group];
        else
            split_in_groups(graph, groups[group], axis, size, lengths ? lengths + first : NULL,
                            parts + first);
    }
}

static bool are_part_lengths(const int64_t *lengths, size_t count) {
    size_t unknown_count = 0;
    for (size_t i = 0; lengths && i < count; i++) {
        if (lengths[i] < WEFT_ANY || lengths[i] > WF_MAX_LENGTH)
            return false;
        unknown_count += lengths[i] == WEFT_ANY;
    }
    return unknown_count <= 1;
}

weft_status weft_split(weft_graph *graph, weft_value *x, int64_t axis, size_t count,
                       const int64_t *lengths, weft_value **parts) {
    if (count == 0 || !parts) {
        (void)wf_graph_fail(graph, WEFT_ERROR_ARGUMENT, "split: needs room for one part or more");
        return weft_graph_status(graph);
    }
    if (count > WF_MAX_INPUTS) { /* `parts` is left alone, as such a count is seldom its length */
        (void)wf_graph_fail(graph, WEFT_ERROR_UNSUPPORTED, "split: gives at most %d parts, not %zu",
                            WF_MAX_INPUTS, count);
        return weft_graph_status(graph);
    }
    if (are_part_lengths(lengths, count))
        split_in_groups(graph, x, axis, (int64_t)count, lengths, parts);
    else
        (void)wf_graph_fail(graph, WEFT_ERROR_SHAPE,
                            "split: a length is out of range, or more than one is WEFT_ANY");
    const weft_status status = weft_graph_status(graph);
    for (size_t i = 0; status && i < count; i++)
        parts[i] = NULL;
    return status;
}

weft_status wf_split_like(weft_graph *graph, weft_value *x, int64_t axis, weft_values likes,
                          weft_value **parts) {
    for (size_t done = 0; done < likes.count;) {
        /* Where more parts follow, the node's last output is the remainder. */
        const bool more = likes.count - done > WF_MAX_OUTPUTS;
        const size_t count = more ? WF_MAX_OUTPUTS - 1 : likes.count - done;
        split_attributes a = {.axis = axis, .lengths.count = (int64_t)count + more};
        a.lengths.items[count] = more ? WEFT_ANY : 0;
        weft_value *inputs[1 + WF_MAX_OUTPUTS] = {x}, *outputs[WF_MAX_OUTPUTS];
        for (size_t i = 0; i < count; i++)
            inputs[1 + i] = likes.items[done + i];
        if (!wf_apply(graph, &wf_split_op, (weft_values){inputs, 1 + count}, &a, outputs))
            break;
        for (size_t i = 0; i < count; i++)
            parts[done++] = outputs[i];
        x = outputs[WF_MAX_OUTPUTS - 1];
    }
    return weft_graph_status(graph);
}

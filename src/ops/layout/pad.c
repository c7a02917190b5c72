/* Padding: with a constant by copies, and in the other modes by selecting through a table. */
#include <inttypes.h>

#include <weft/indexing.h>

#include "base/options.h"
#include "graph/batching/rules.h"
#include "ops/layout/layout.h"

static weft_status check_amounts(const weft_ints *before, const weft_ints *after, int64_t rank) {
    WF_TRY(wf_check_ints(before, "amounts", rank, -WF_MAX_LENGTH));
    WF_TRY(wf_check_ints(after, "amounts", rank, -WF_MAX_LENGTH));
    if (before->count != after->count)
        return wf_fail(WEFT_ERROR_SHAPE, "has %" PRId64 " amounts before but %" PRId64 " after",
                       before->count, after->count);
    return WEFT_OK;
}

static weft_status pad_length(int64_t *length, int64_t before, int64_t after) {
    if (*length == WEFT_ANY)
        return WEFT_OK;
    if (*length + before + after < 0)
        return wf_fail(WEFT_ERROR_SHAPE, "cannot crop %" PRId64 " from a length of %" PRId64,
                       -(before + after), *length);
    *length += before + after;
    return WEFT_OK;
}

/* ---- With a constant, which is input 1 ---- */

typedef struct pad_attributes {
    weft_ints before, after;
} pad_attributes;

static weft_status infer_pad(weft_infer_context *context) {
    const pad_attributes *a = context->attributes;
    weft_shape shape = *wf_shape_of(context->inputs[0]);
    WF_TRY(check_amounts(&a->before, &a->after, shape.rank));
    int64_t *padded = shape.dims + shape.rank - a->before.count;
    for (int64_t i = 0; i < a->before.count; i++)
        WF_TRY(pad_length(&padded[i], a->before.items[i], a->after.items[i]));
    WF_TRY(wf_infer_fill(context, 1));
    weft_infer_use(context, 0, WEFT_USE_STRIDED);
    return weft_infer_output(context, 0, wf_dtype_of(context->inputs[0]), shape);
}

static weft_status pad_gradient(weft_gradient_context *context) {
    pad_attributes undo = *(const pad_attributes *)context->attributes;
    for (int64_t i = 0; i < undo.before.count; i++) {
        undo.before.items[i] *= -1;
        undo.after.items[i] *= -1;
    }
    return wf_pass_back(
        context, weft_pad(context->graph, context->upstream[0], undo.before, undo.after, NULL));
}

/* Axis by axis, fills the margins and narrows both tensors to the part that they share. */
static weft_status compute_pad(weft_compute_context *context) {
    const pad_attributes *a = context->attributes;
    weft_tensor to = *context->outputs[0], from = *context->inputs[0];
    for (int64_t i = 0; i < a->before.count; i++) {
        const int64_t axis = to.shape.rank - a->before.count + i;
        const int64_t before = a->before.items[i], length = to.shape.dims[axis];
        const int64_t begin = wf_min(wf_max(before, 0), length);
        const int64_t end = wf_min(wf_max(before + from.shape.dims[axis], 0), length);
        const weft_tensor low = wf_narrow(to, axis, 0, begin);
        const weft_tensor high = wf_narrow(to, axis, end, length - end);
        WF_TRY(wf_copy_into(context, &low, context->inputs[1]));
        WF_TRY(wf_copy_into(context, &high, context->inputs[1]));
        to = wf_narrow(to, axis, begin, end - begin);
        from = wf_narrow(from, axis, begin - before, end - begin);
    }
    return wf_copy_into(context, &to, &from);
}

/* Cropping alone, as in the gradient of padding, is a view. */
static weft_status specialize_pad(weft_rewrite_context *context) {
    const pad_attributes *a = context->attributes;
    for (int64_t i = 0; i < a->before.count; i++)
        if (a->before.items[i] > 0 || a->after.items[i] > 0)
            return WEFT_OK;
    weft_value *x = context->inputs[0];
    for (int64_t i = 0; i < a->before.count; i++)
        x = weft_slice(context->graph, x, i - a->before.count, -a->before.items[i],
                       a->after.items[i] ? a->after.items[i] : WEFT_END, 1);
    return wf_replace_with(context, x);
}

/* The amounts line up with the last axes, so they serve a batch as they are. */
static weft_status vmap_pad(weft_batch_context *context) {
    return wf_is_batched(context, 1) ? WEFT_OK : wf_vmap_apply(context, context->attributes);
}

const weft_op wf_pad_op = {
    .name = "pad",
    WF_ONE_OUTPUT_FROM(2),
    .flags = WF_OP_ANY_DEVICE | WF_OP_ONE_FLOAT_TYPE,
    .attributes = WF_ATTRIBUTES(pad_attributes, before, after),
    .infer_shape = infer_pad,
    .batch = vmap_pad,
    .gradient = pad_gradient,
    .compute = compute_pad,
    .specialize = specialize_pad,
};

/* ---- The table: where each element of one padded axis comes from ---- */

typedef struct pad_indices_attributes {
    int64_t axis, mode, before, after;
} pad_indices_attributes;

/* The elements of the axis that padding draws on. Wrapping crops first, and repeats what is left.
 * The other modes look at the whole axis, as in PyTorch. */
typedef struct padded_axis {
    int64_t mode, first, length;
    int64_t before; /* the place of element `first` in the result */
} padded_axis;

static padded_axis padded_axis_of(const pad_indices_attributes *a, int64_t length) {
    if (a->mode != WEFT_PAD_WRAP)
        return (padded_axis){a->mode, 0, length, a->before};
    const int64_t first = wf_max(-a->before, 0);
    return (padded_axis){a->mode, first, length - first + wf_min(a->after, 0), a->before + first};
}

static weft_status infer_pad_indices(weft_infer_context *context) {
    const pad_indices_attributes *a = context->attributes;
    const weft_shape *shape = wf_shape_of(context->inputs[0]);
    int64_t axis;
    WF_TRY(wf_resolve_axis(a->axis, shape->rank, &axis));
    WF_TRY(check_amounts(&WEFT_INTS(a->before), &WEFT_INTS(a->after), 1));
    if (a->mode < WEFT_PAD_REFLECT || a->mode > WEFT_PAD_WRAP)
        return wf_fail(WEFT_ERROR_ARGUMENT, "mode %" PRId64 " is unknown", a->mode);
    int64_t length = shape->dims[axis];
    WF_TRY(pad_length(&length, a->before, a->after));
    if (length > 0 && padded_axis_of(a, shape->dims[axis]).length <= 0)
        return wf_fail(WEFT_ERROR_SHAPE, "axis %" PRId64 " of %s has no elements to pad with%s",
                       axis, WF_SHAPE_TEXT(shape), shape->dims[axis] ? " once it is cropped" : "");
    wf_infer_like(context, 0);
    return weft_infer_output(context, 0, WEFT_I64, WEFT_SHAPE(length));
}

/* The position along the axis that element i of the padded axis is read from. */
static double source_of(const void *argument, int64_t i) {
    const padded_axis *axis = argument;
    const int64_t position = i - axis->before, last = axis->length - 1;
    if (axis->mode == WEFT_PAD_EDGE || last == 0)
        return (double)(axis->first + wf_min(wf_max(position, 0), last));
    const int64_t period = axis->mode == WEFT_PAD_WRAP ? axis->length : 2 * last;
    const int64_t phase = (position % period + period) % period;
    return (double)(axis->first + (phase <= last ? phase : period - phase));
}

static weft_status specialize_pad_indices(weft_rewrite_context *context) {
    const pad_indices_attributes *a = context->attributes;
    const int64_t length = wf_count(wf_shape_of(context->node->outputs[0]));
    const padded_axis axis = padded_axis_of(a, length - a->before - a->after);
    return wf_replace_with(context,
                           wf_tabulate(context->graph, WEFT_I64, length, source_of, &axis));
}

const weft_op wf_pad_indices_op = {
    .name = "pad_indices",
    WF_ONE_OUTPUT_FROM(1),
    .attributes = WF_ATTRIBUTES(pad_indices_attributes, axis, mode, before, after),
    .infer_shape = infer_pad_indices,
    .specialize = specialize_pad_indices,
};

weft_value *weft_pad(weft_graph *graph, weft_value *x, weft_ints before, weft_ints after,
                     const weft_pad_options *given) {
    weft_pad_options options = WEFT_PAD_DEFAULTS;
    if (!wf_graph_accepts(graph, x, "pad"))
        return NULL;
    if (WF_READ_OPTIONS(&options, given) || check_amounts(&before, &after, wf_shape_of(x)->rank))
        return wf_builder_failed(graph, "pad");
    if (options.reserved || (unsigned)options.mode > WEFT_PAD_WRAP)
        return wf_graph_fail(graph, WEFT_ERROR_ARGUMENT,
                             "pad: the mode is unknown, or the reserved field is not zero");
    if (options.mode == WEFT_PAD_CONSTANT) {
        const pad_attributes attributes = {before, after};
        weft_value *fill = weft_scalar(graph, wf_dtype_of(x), options.value);
        return wf_apply(graph, &wf_pad_op, WEFT_VALUES(x, fill), &attributes, NULL);
    }
    for (int64_t i = before.count - 1; i >= 0; i--) {
        const pad_indices_attributes a = {i - before.count, options.mode, before.items[i],
                                          after.items[i]};
        if (a.before || a.after)
            x = weft_index_select(graph, x, a.axis,
                                  wf_apply(graph, &wf_pad_indices_op, WEFT_VALUES(x), &a, NULL));
    }
    return x;
}

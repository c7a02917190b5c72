/* Views of all of a value's elements: reshaping, permuting and broadcasting. */
#include "ops/layout/layout.h"

#include <inttypes.h>

#include <weft/reduce.h>

#include "base/loop.h"
#include "graph/batching/rules.h"
#include "graph/permute.h"

/* A rank that is out of range is kept as the count, so that wf_check_ints() refuses it later. */
static weft_ints ints_of(const weft_shape *shape) {
    weft_ints ints = {shape->rank, {0}};
    for (int64_t axis = 0; axis < wf_min(shape->rank, WEFT_MAX_RANK); axis++)
        ints.items[axis] = shape->dims[axis];
    return ints;
}

static weft_status drop_if_shape_stays(weft_rewrite_context *context) {
    if (wf_shapes_equal(wf_shape_of(context->inputs[0]), wf_shape_of(context->node->outputs[0])))
        context->outputs[0] = context->inputs[0];
    return WEFT_OK;
}

/* ---- Reshaping ---- */

/* Axes [begin, end) are replaced by `lengths`. The other axes are left alone, so their lengths may
 * stay unknown. */
typedef struct reshape_attributes {
    int64_t begin, end;
    weft_ints lengths;
} reshape_attributes;

static weft_status reshaped(const weft_shape *from, const reshape_attributes *a, weft_shape *to) {
    if (a->begin < 0 || a->begin > a->end || a->end > from->rank)
        return wf_fail(WEFT_ERROR_SHAPE, "the axes are out of order or range for %s",
                       WF_SHAPE_TEXT(from));
    const int64_t untouched = from->rank - (a->end - a->begin);
    WF_TRY(wf_check_ints(&a->lengths, "dimensions", WEFT_MAX_RANK - untouched, WEFT_KEEP));
    *to = *from;
    to->rank = untouched + a->lengths.count;
    for (int64_t axis = a->end; axis < from->rank; axis++)
        to->dims[axis + to->rank - from->rank] = from->dims[axis];

    /* Compare the counts of elements before and after, with kept and inferred lengths as 1. */
    weft_shape had = *from, wanted = {a->lengths.count, {0}};
    int64_t inferred = -1;
    for (int64_t i = 0, axis = a->begin; i < a->lengths.count; i++, axis++) {
        const int64_t length = a->lengths.items[i];
        if (length == WEFT_KEEP && axis >= a->end)
            return wf_fail(WEFT_ERROR_SHAPE, "%s has no axis %" PRId64 " to keep",
                           WF_SHAPE_TEXT(from), axis);
        if (length == WEFT_ANY && inferred >= 0)
            return wf_fail(WEFT_ERROR_SHAPE,
                           "only one dimension can be WEFT_ANY; WEFT_KEEP copies one of x");
        if (length == WEFT_ANY)
            inferred = axis;
        if (length == WEFT_KEEP)
            had.dims[axis] = 1;
        wanted.dims[i] = length < 0 ? 1 : length;
        to->dims[axis] = length == WEFT_KEEP ? from->dims[axis] : length;
    }
    WF_TRY(wf_check_shape(&wanted));
    const int64_t count = wf_count_between(&had, a->begin, a->end), given = wf_count(&wanted);
    const bool fits = inferred < 0 ? wf_dims_match(count, given)
                                   : given > 0 && (count == WEFT_ANY || count % given == 0);
    if (!fits)
        return wf_fail(WEFT_ERROR_SHAPE, "cannot reshape %s to %s", WF_SHAPE_TEXT(from),
                       WF_SHAPE_TEXT(to));
    if (inferred >= 0 && count != WEFT_ANY)
        to->dims[inferred] = count / given;
    return WEFT_OK;
}

/* Finds strides that give x another shape without a copy. They exist if each new axis falls within
 * one run of evenly spaced elements of x. */
static bool find_reshaped_strides(const weft_tensor *x, const weft_shape *shape, int64_t *strides) {
    const wf_loop runs = wf_loop_over(&x->shape, &x, 1);
    int run = runs.rank;
    int64_t left = 1, stride = 1;
    for (int64_t axis = shape->rank - 1; axis >= 0; axis--) {
        if (left == 1 && run > 0) {
            left = runs.dims[--run];
            stride = runs.strides[0][run];
        }
        if (left % shape->dims[axis])
            return false;
        strides[axis] = stride;
        stride *= shape->dims[axis];
        left /= shape->dims[axis];
    }
    return true;
}

static weft_status infer_reshape(weft_infer_context *context) {
    const weft_tensor *x = &context->inputs[0]->tensor;
    weft_shape shape;
    WF_TRY(reshaped(&x->shape, context->attributes, &shape));
    WF_TRY(weft_infer_output(context, 0, x->dtype, shape));
    int64_t strides[WEFT_MAX_RANK] = {0};
    const bool strided =
        context->bound && !wf_is_dense(x) && find_reshaped_strides(x, &shape, strides);
    if (strided)
        weft_infer_use(context, 0, WEFT_USE_STRIDED);
    wf_infer_view(context, 0, 0, strided ? strides : NULL, 0);
    return WEFT_OK;
}

weft_status wf_reshape_gradient(weft_gradient_context *context) {
    return wf_pass_back(
        context, weft_reshape_like(context->graph, context->upstream[0], context->inputs[0]));
}

static weft_status vmap_reshape(weft_batch_context *context) {
    reshape_attributes attributes = *(const reshape_attributes *)context->attributes;
    attributes.begin++;
    attributes.end++;
    return wf_vmap_apply(context, &attributes);
}

const weft_op wf_reshape_op = {
    .name = "reshape",
    WF_ONE_OUTPUT_FROM(1),
    .flags = WF_OP_LINEAR,
    .attributes = WF_ATTRIBUTES(reshape_attributes, begin, end, lengths),
    .infer_shape = infer_reshape,
    .batch = vmap_reshape,
    .gradient = wf_reshape_gradient,
    .specialize = drop_if_shape_stays,
};

bool wf_reshape_keeps(const wf_node *node, int64_t axis) {
    const reshape_attributes *a = node->attributes;
    const int64_t i = axis - a->begin;
    return i >= 0 && i < a->lengths.count && a->lengths.items[i] == WEFT_KEEP;
}

static weft_value *replace_axes(weft_graph *graph, weft_value *x, int64_t begin, int64_t end,
                                weft_shape lengths) {
    const reshape_attributes attributes = {begin, end, ints_of(&lengths)};
    return wf_apply(graph, &wf_reshape_op, WEFT_VALUES(x), &attributes, NULL);
}

weft_value *weft_reshape(weft_graph *graph, weft_value *x, weft_shape shape) {
    return replace_axes(graph, x, 0, weft_value_shape(x).rank, shape);
}

weft_value *weft_flatten(weft_graph *graph, weft_value *x, int64_t first, int64_t last) {
    if (!wf_accept_axis(graph, x, "flatten", 0, &first) ||
        !wf_accept_axis(graph, x, "flatten", 0, &last))
        return NULL;
    if (first > last)
        return wf_graph_fail(graph, WEFT_ERROR_SHAPE,
                             "flatten: axis %" PRId64 " comes after axis %" PRId64, first, last);
    return replace_axes(graph, x, first, last + 1, WEFT_SHAPE(WEFT_ANY));
}

weft_value *weft_unflatten(weft_graph *graph, weft_value *x, int64_t axis, weft_shape lengths) {
    if (!wf_accept_axis(graph, x, "unflatten", 0, &axis))
        return NULL;
    return replace_axes(graph, x, axis, axis + 1, lengths);
}

weft_value *weft_squeeze(weft_graph *graph, weft_value *x, int64_t axis) {
    if (!wf_accept_axis(graph, x, "squeeze", 0, &axis))
        return NULL;
    return replace_axes(graph, x, axis, axis + 1, WEFT_SCALAR_SHAPE);
}

weft_value *weft_unsqueeze(weft_graph *graph, weft_value *x, int64_t axis) {
    if (!wf_accept_axis(graph, x, "unsqueeze", 1, &axis))
        return NULL;
    return replace_axes(graph, x, axis, axis, WEFT_SHAPE(1));
}

static weft_status infer_reshape_like(weft_infer_context *context) {
    const weft_shape *from = wf_shape_of(context->inputs[0]), *to = wf_shape_of(context->inputs[1]);
    if (!wf_dims_match(wf_count(from), wf_count(to)))
        return wf_fail(WEFT_ERROR_SHAPE, "cannot reshape %s to %s", WF_SHAPE_TEXT(from),
                       WF_SHAPE_TEXT(to));
    weft_infer_use(context, 0, WEFT_USE_STRIDED);
    wf_infer_like(context, 1);
    return weft_infer_output(context, 0, wf_dtype_of(context->inputs[0]), *to);
}

static weft_status specialize_reshape_like(weft_rewrite_context *context) {
    return wf_replace_with(context, weft_reshape(context->graph, context->inputs[0],
                                                 *wf_shape_of(context->inputs[1])));
}

const weft_op wf_reshape_like_op = {
    .name = "reshape_like",
    WF_ONE_OUTPUT_FROM(2),
    .flags = WF_OP_LINEAR,
    .infer_shape = infer_reshape_like,
    .batch = wf_vmap_reshaping,
    .gradient = wf_reshape_gradient,
    .specialize = specialize_reshape_like,
};

weft_value *weft_reshape_like(weft_graph *graph, weft_value *x, weft_value *like) {
    return wf_apply(graph, &wf_reshape_like_op, WEFT_VALUES(x, like), NULL, NULL);
}

/* ---- Permuting ---- */

weft_value *weft_permute(weft_graph *graph, weft_value *x, weft_ints order) {
    return wf_apply(graph, &wf_permute_op, WEFT_VALUES(x), &order, NULL);
}

weft_value *weft_transpose(weft_graph *graph, weft_value *x, int64_t first, int64_t second) {
    if (!wf_accept_axis(graph, x, "transpose", 0, &first) ||
        !wf_accept_axis(graph, x, "transpose", 0, &second))
        return NULL;
    weft_ints order = {wf_shape_of(x)->rank, {0}};
    for (int64_t axis = 0; axis < order.count; axis++)
        order.items[axis] = axis == first ? second : axis == second ? first : axis;
    return weft_permute(graph, x, order);
}

/* ---- Broadcasting ---- */

typedef struct expand_attributes {
    weft_ints lengths;
} expand_attributes;

weft_status wf_check_expands(const weft_shape *from, const weft_shape *to) {
    bool fits = from->rank <= to->rank;
    for (int64_t axis = 0; fits && axis < from->rank; axis++)
        fits = from->dims[axis] == 1 ||
               wf_dims_match(from->dims[axis], to->dims[axis + to->rank - from->rank]);
    if (!fits)
        return wf_fail(WEFT_ERROR_SHAPE, "cannot broadcast %s to %s", WF_SHAPE_TEXT(from),
                       WF_SHAPE_TEXT(to));
    return WEFT_OK;
}

static weft_status infer_expand(weft_infer_context *context) {
    const weft_ints *lengths = &((const expand_attributes *)context->attributes)->lengths;
    const weft_tensor *x = &context->inputs[0]->tensor;
    WF_TRY(wf_check_ints(lengths, "dimensions", WEFT_MAX_RANK, WEFT_KEEP));
    weft_shape shape = {lengths->count, {0}};
    int64_t strides[WEFT_MAX_RANK] = {0};
    for (int64_t axis = 0; axis < shape.rank; axis++) {
        const int64_t own = axis - (shape.rank - x->shape.rank), length = lengths->items[axis];
        if (length == WEFT_ANY || (length == WEFT_KEEP && own < 0))
            return wf_fail(WEFT_ERROR_SHAPE,
                           "dimension %" PRId64 " needs a length, or WEFT_KEEP where %s has an "
                           "axis; weft_expand_like() takes lengths from a value",
                           axis, WF_SHAPE_TEXT(&x->shape));
        shape.dims[axis] = length == WEFT_KEEP ? x->shape.dims[own] : length;
        strides[axis] = own < 0 || x->shape.dims[own] == 1 ? 0 : x->strides[own];
    }
    WF_TRY(wf_check_expands(&x->shape, &shape));
    WF_TRY(weft_infer_output(context, 0, x->dtype, shape));
    weft_infer_use(context, 0, WEFT_USE_STRIDED);
    wf_infer_view(context, 0, 0, strides, 0);
    return WEFT_OK;
}

static weft_status expand_gradient(weft_gradient_context *context) {
    return wf_pass_back(context,
                        weft_sum_like(context->graph, context->upstream[0], context->inputs[0]));
}

static weft_status vmap_expand(weft_batch_context *context) {
    const weft_ints *of_sample = &((const expand_attributes *)context->attributes)->lengths;
    expand_attributes attributes = {{of_sample->count + 1, {WEFT_KEEP}}};
    for (int64_t axis = 0; axis < of_sample->count; axis++)
        attributes.lengths.items[axis + 1] = of_sample->items[axis];
    context->inputs[0] = wf_raised_input(context, 0, of_sample->count);
    return wf_vmap_apply(context, &attributes);
}

static const weft_op expand_op = {
    .name = "expand",
    WF_ONE_OUTPUT_FROM(1),
    .flags = WF_OP_MOVES_ELEMENTS,
    .attributes = WF_ATTRIBUTES(expand_attributes, lengths),
    .infer_shape = infer_expand,
    .batch = vmap_expand,
    .gradient = expand_gradient,
    .specialize = drop_if_shape_stays,
};

weft_value *weft_expand(weft_graph *graph, weft_value *x, weft_shape shape) {
    const expand_attributes attributes = {ints_of(&shape)};
    return wf_apply(graph, &expand_op, WEFT_VALUES(x), &attributes, NULL);
}

static weft_status infer_expand_like(weft_infer_context *context) {
    const weft_shape *to = wf_shape_of(context->inputs[1]);
    WF_TRY(wf_check_expands(wf_shape_of(context->inputs[0]), to));
    weft_infer_use(context, 0, WEFT_USE_STRIDED);
    wf_infer_like(context, 1);
    return weft_infer_output(context, 0, wf_dtype_of(context->inputs[0]), *to);
}

static weft_status specialize_expand_like(weft_rewrite_context *context) {
    if (wf_shapes_equal(wf_shape_of(context->inputs[0]), wf_shape_of(context->inputs[1])))
        return wf_replace_with(context, context->inputs[0]);
    return wf_replace_with(
        context, weft_expand(context->graph, context->inputs[0], *wf_shape_of(context->inputs[1])));
}

static weft_status vmap_expand_like(weft_batch_context *context) {
    context->inputs[0] = wf_raised_input(context, 0, wf_sample_rank(context, 1));
    return wf_vmap_leading_axes(context);
}

static const weft_op expand_like_op = {
    .name = "expand_like",
    WF_ONE_OUTPUT_FROM(2),
    .flags = WF_OP_MOVES_ELEMENTS,
    .infer_shape = infer_expand_like,
    .batch = vmap_expand_like,
    .gradient = expand_gradient,
    .specialize = specialize_expand_like,
};

weft_value *weft_expand_like(weft_graph *graph, weft_value *x, weft_value *like) {
    return wf_apply(graph, &expand_like_op, WEFT_VALUES(x, like), NULL, NULL);
}

weft_value *weft_tile(weft_graph *graph, weft_value *x, weft_ints repeats) {
    if (!wf_graph_accepts(graph, x, "tile"))
        return NULL;
    if (wf_check_ints(&repeats, "repeats", WEFT_MAX_RANK, 0))
        return wf_builder_failed(graph, "tile");
    while (x && wf_shape_of(x)->rank < repeats.count)
        x = weft_unsqueeze(graph, x, 0);
    for (int64_t i = repeats.count - 1; x && i >= 0; i--) {
        if (repeats.items[i] == 1)
            continue;
        const int64_t axis = wf_shape_of(x)->rank - repeats.count + i;
        x = weft_unsqueeze(graph, x, axis);
        weft_shape copies = weft_value_shape(x);
        for (int64_t other = 0; other < copies.rank; other++)
            copies.dims[other] = other == axis ? repeats.items[i] : WEFT_KEEP;
        x = weft_flatten(graph, weft_expand(graph, x, copies), axis, axis + 1);
    }
    return x;
}

const weft_op *const wf_layout_ops[] = {&wf_reshape_op,        &wf_reshape_like_op,
                                        &wf_permute_op,        &expand_op,
                                        &expand_like_op,       &wf_slice_op,
                                        &wf_slice_backward_op, &wf_select_op,
                                        &wf_split_op,          &wf_concat_op,
                                        &wf_roll_op,           &wf_pad_op,
                                        &wf_pad_indices_op,    NULL};

#include "ops/dynamic/dynamic.h"

#include <inttypes.h>
#include <math.h>

#include <weft/elementwise.h>
#include <weft/indexing.h>
#include <weft/selection.h>

#include "graph/batching/rules.h"

/* Sets `*elements` to those of an i64 input of that rank, or to NULL while they are unknown. */
static weft_status read_integers(const weft_value *value, int64_t rank, const char *what,
                                 const int64_t **elements) {
    const weft_shape *shape = wf_shape_of(value);
    if (wf_dtype_of(value) != WEFT_I64)
        return wf_fail(WEFT_ERROR_DTYPE, "%s must be i64, not %s", what,
                       weft_dtype_name(wf_dtype_of(value)));
    if (shape->rank != rank || wf_count(shape) < 0 || wf_count(shape) > WEFT_MAX_RANK)
        return wf_fail(WEFT_ERROR_SHAPE, "%s must be %s, not %s", what,
                       rank ? "a vector of a known length up to 8" : "a scalar",
                       WF_SHAPE_TEXT(shape));
    weft_tensor view;
    WF_TRY(wf_read_elements(value, &view));
    *elements = view.data;
    return WEFT_OK;
}

static weft_shape unknown_shape(int64_t rank) {
    weft_shape shape = {rank, {0}};
    for (int64_t axis = 0; axis < rank; axis++)
        shape.dims[axis] = WEFT_ANY;
    return shape;
}

static weft_status refuse_uneven_shapes(weft_batch_context *context) {
    (void)context;
    return wf_fail(WEFT_ERROR_UNSUPPORTED,
                   "its shape follows from a sample's elements, but weft_vmap needs all samples to "
                   "have one shape");
}

/* ---- dimensions ---- */

static weft_status infer_dimensions(weft_infer_context *context) {
    wf_infer_like(context, 0);
    return weft_infer_output(context, 0, WEFT_I64,
                             WEFT_SHAPE(wf_shape_of(context->inputs[0])->rank));
}

static weft_status specialize_dimensions(weft_rewrite_context *context) {
    const weft_shape *shape = wf_shape_of(context->inputs[0]);
    return wf_replace_with(context,
                           weft_constant(context->graph, WEFT_TENSOR(shape->dims, shape->rank)));
}

const weft_op wf_dimensions_op = {
    .name = "dimensions",
    WF_ONE_OUTPUT_FROM(1),
    .infer_shape = infer_dimensions,
    .specialize = specialize_dimensions,
};

weft_value *wf_dimensions(weft_graph *graph, weft_value *x) {
    return wf_apply(graph, &wf_dimensions_op, WEFT_VALUES(x), NULL, NULL);
}

/* ---- shape_from ---- */

typedef struct shape_from_attributes {
    int64_t rule;
    weft_ints expected;
} shape_from_attributes;

/* Sets the dimension at `axis` so that the shape has as many elements as x. It stays unknown if any
 * other dimension is. */
static weft_status infer_remaining(weft_shape *shape, int64_t axis, const weft_shape *x) {
    weft_shape others = *shape;
    others.dims[axis] = 1;
    WF_TRY(wf_check_shape(&others));
    const int64_t count = wf_count(x), given = wf_count(&others);
    if (count == WEFT_ANY || given == WEFT_ANY)
        return WEFT_OK;
    if (given == 0 || count % given)
        return wf_fail(WEFT_ERROR_SHAPE, "cannot reshape %s to %s", WF_SHAPE_TEXT(x),
                       WF_SHAPE_TEXT(shape));
    shape->dims[axis] = count / given;
    return WEFT_OK;
}

static weft_status apply_rule(int64_t rule, const int64_t *lengths, const weft_shape *x,
                              weft_shape *shape) {
    int64_t remaining = -1;
    for (int64_t axis = 0; axis < shape->rank; axis++) {
        const int64_t length = lengths[axis];
        if (length == -1 && rule >= WF_SHAPE_RESHAPE && remaining < 0)
            remaining = axis;
        else if (length == 0 && rule == WF_SHAPE_RESHAPE_OR_KEEP && axis < x->rank)
            shape->dims[axis] = x->dims[axis];
        else if (length > 0 || (length == 0 && rule != WF_SHAPE_RESHAPE_OR_KEEP))
            shape->dims[axis] = length;
        else if (length != WF_UNKNOWN_LENGTH)
            return wf_fail(WEFT_ERROR_SHAPE, "dimension %" PRId64 " cannot be %" PRId64, axis,
                           length);
    }
    if (rule == WF_SHAPE_BROADCAST)
        return wf_broadcast_shapes(x, shape, shape);
    return remaining < 0 ? WEFT_OK : infer_remaining(shape, remaining, x);
}

static weft_status infer_shape_from(weft_infer_context *context) {
    const shape_from_attributes *a = context->attributes;
    const int64_t *lengths;
    WF_TRY(read_integers(context->inputs[0], 1, "the lengths", &lengths));
    if ((uint64_t)a->rule > WF_SHAPE_RESHAPE_OR_KEEP ||
        (a->rule != WF_SHAPE_EXACT && !context->inputs[1]) ||
        a->expected.count != wf_count(wf_shape_of(context->inputs[0])))
        return wf_fail(WEFT_ERROR_ARGUMENT, "the rule or the expected lengths do not fit");
    const weft_shape x = weft_value_shape(context->inputs[1]);
    weft_shape shape = unknown_shape(a->expected.count);
    WF_TRY(apply_rule(a->rule, lengths ? lengths : a->expected.items, &x, &shape));
    wf_infer_like(context, 1);
    return weft_infer_output(context, 0, WEFT_BOOL, shape);
}

static weft_status specialize_shape_from(weft_rewrite_context *context) {
    weft_graph *graph = context->graph;
    return wf_replace_with(context, weft_expand(graph, weft_scalar(graph, WEFT_BOOL, 0),
                                                *wf_shape_of(context->node->outputs[0])));
}

const weft_op wf_shape_from_op = {
    .name = "shape_from",
    .min_inputs = 1,
    .max_inputs = 2,
    .output_count = 1,
    .attributes = WF_ATTRIBUTES(shape_from_attributes, rule, expected),
    .infer_shape = infer_shape_from,
    .batch = refuse_uneven_shapes,
    .specialize = specialize_shape_from,
};

weft_value *wf_shape_from(weft_graph *graph, weft_value *lengths, weft_ints expected,
                          wf_shape_rule rule, weft_value *x) {
    const shape_from_attributes attributes = {rule, expected};
    return wf_apply(graph, &wf_shape_from_op, WEFT_VALUES(lengths, x), &attributes, NULL);
}

/* The shape of x, with its axes [first, end) replaced by the axes [like_first, like_end) of `like`.
 */
static weft_value *spliced_shape(weft_graph *graph, weft_value *x, int64_t first, int64_t end,
                                 weft_value *like, int64_t like_first, int64_t like_end,
                                 wf_shape_rule rule) {
    if (weft_graph_status(graph))
        return NULL;
    const int64_t new_end = first + like_end - like_first;
    weft_ints expected = {wf_rank_of(x) + new_end - end, {0}};
    for (int64_t axis = 0; axis < expected.count; axis++) {
        const int64_t length = axis < first     ? wf_length_of(x, axis)
                               : axis < new_end ? wf_length_of(like, axis - first + like_first)
                                                : wf_length_of(x, axis - new_end + end);
        expected.items[axis] = length == WEFT_ANY ? WF_UNKNOWN_LENGTH : length;
    }
    weft_value *own = wf_dimensions(graph, x), *before = weft_slice(graph, own, 0, 0, first, 1);
    weft_value *taken = weft_slice(graph, wf_dimensions(graph, like), 0, like_first, like_end, 1);
    weft_value *after = weft_slice(graph, own, 0, end, WEFT_END, 1);
    return wf_shape_from(graph, weft_concat(graph, WEFT_VALUES(before, taken, after), 0), expected,
                         rule, x);
}

weft_value *wf_broadcast_axes(weft_graph *graph, weft_value *x, weft_value *like, int64_t first,
                              int64_t end) {
    for (int64_t axis = first; axis < end; axis++)
        if (wf_length_of(x, axis) == WEFT_ANY || wf_length_of(x, axis) != wf_length_of(like, axis))
            return weft_expand_like(
                graph, x,
                spliced_shape(graph, x, first, end, like, first, end, WF_SHAPE_BROADCAST));
    return x;
}

weft_value *wf_unflatten_like(weft_graph *graph, weft_value *x, int64_t axis, weft_value *like) {
    return weft_reshape_like(
        graph, x, spliced_shape(graph, x, axis, axis + 1, like, axis, axis + 2, WF_SHAPE_EXACT));
}

weft_value *wf_unflatten_to(weft_graph *graph, weft_value *x, int64_t axis, weft_value *like) {
    if (weft_graph_status(graph) || wf_rank_of(like) == 1)
        return x;
    if (wf_shape_is_known(wf_shape_of(like)))
        return weft_unflatten(graph, x, axis, *wf_shape_of(like));
    return weft_reshape_like(
        graph, x,
        spliced_shape(graph, x, axis, axis + 1, like, 0, wf_rank_of(like), WF_SHAPE_EXACT));
}

/* ---- range ---- */

enum { START, STOP, STEP, BOUNDS };

/* Reads the start, the stop and the step. `*known` says whether all three are known yet. */
static weft_status read_range(weft_value *const *inputs, double *bounds, bool *known) {
    *known = true;
    for (int i = 0; i < BOUNDS; i++) {
        WF_TRY(wf_check_same_dtype(inputs[START], inputs[i]));
        if (wf_shape_of(inputs[i])->rank != 0)
            return wf_fail(WEFT_ERROR_SHAPE, "takes scalars, not %s",
                           WF_SHAPE_TEXT(wf_shape_of(inputs[i])));
        weft_tensor view;
        WF_TRY(wf_read_elements(inputs[i], &view));
        bounds[i] = view.data ? wf_load_double(view.data, view.dtype, 0) : 0;
        *known = *known && view.data;
    }
    return WEFT_OK;
}

static weft_status infer_range(weft_infer_context *context) {
    double bounds[BOUNDS];
    bool known;
    WF_TRY(read_range(context->inputs, bounds, &known));
    const double steps = known ? ceil((bounds[STOP] - bounds[START]) / bounds[STEP]) : 0;
    if (!isfinite(steps) || steps > (double)WF_MAX_LENGTH)
        return wf_fail(WEFT_ERROR_ARGUMENT, "cannot go from %g to %g in steps of %g", bounds[START],
                       bounds[STOP], bounds[STEP]);
    for (int i = 0; i < BOUNDS; i++)
        weft_infer_use(context, i, WEFT_USE_NO_GRADIENT);
    return weft_infer_output(context, 0, wf_dtype_of(context->inputs[START]),
                             WEFT_SHAPE(known ? (int64_t)fmax(steps, 0) : WEFT_ANY));
}

static weft_status specialize_range(weft_rewrite_context *context) {
    double bounds[BOUNDS];
    bool known;
    WF_TRY(read_range(context->inputs, bounds, &known));
    return wf_replace_with(context, weft_arange(context->graph, wf_dtype_of(context->inputs[START]),
                                                bounds[START], bounds[STOP], bounds[STEP]));
}

static const weft_op range_op = {
    .name = "range",
    WF_ONE_OUTPUT_FROM(BOUNDS),
    .infer_shape = infer_range,
    .batch = refuse_uneven_shapes,
    .specialize = specialize_range,
};

weft_value *wf_range(weft_graph *graph, weft_value *start, weft_value *stop, weft_value *step) {
    return wf_apply(graph, &range_op, WEFT_VALUES(start, stop, step), NULL, NULL);
}

weft_value *weft_arange_to(weft_graph *graph, weft_value *stop) {
    if (!wf_graph_accepts(graph, stop, "arange_to"))
        return NULL;
    const weft_dtype dtype = wf_dtype_of(stop);
    return wf_range(graph, weft_scalar(graph, dtype, 0), stop, weft_scalar(graph, dtype, 1));
}

/* ---- slice_by: x, and then the bounds. Its axis is not negative. ---- */

static weft_status read_slice(weft_value *const *inputs, int64_t *bounds) {
    for (int i = 0; i < BOUNDS; i++) {
        const int64_t *bound;
        WF_TRY(read_integers(inputs[1 + i], 0, "a bound", &bound));
        bounds[i] = bound ? *bound : 1;
    }
    return WEFT_OK;
}

static weft_status infer_slice_by(weft_infer_context *context) {
    const int64_t axis = wf_axis_of(context->node);
    weft_shape shape = *wf_shape_of(context->inputs[0]);
    int64_t bounds[BOUNDS];
    WF_TRY(wf_check_axis(axis, &shape));
    WF_TRY(read_slice(context->inputs, bounds));
    wf_axis_range taken = {.length = WEFT_ANY};
    if (context->bound)
        WF_TRY(wf_resolve_slice(&shape, axis, bounds[START], bounds[STOP], bounds[STEP], &taken));
    shape.dims[axis] = taken.length;
    weft_infer_use(context, 0, WEFT_USE_STRIDED);
    return weft_infer_output(context, 0, wf_dtype_of(context->inputs[0]), shape);
}

static weft_status specialize_slice_by(weft_rewrite_context *context) {
    const int64_t axis = wf_axis_of(context->node);
    int64_t bounds[BOUNDS];
    WF_TRY(read_slice(context->inputs, bounds));
    return wf_replace_with(context, weft_slice(context->graph, context->inputs[0], axis,
                                               bounds[START], bounds[STOP], bounds[STEP]));
}

static weft_status slice_by_gradient(weft_gradient_context *context) {
    const int64_t axis = wf_axis_of(context->node);
    weft_graph *graph = context->graph;
    weft_value *x = context->inputs[0], *const *bounds = context->inputs + 1;
    weft_value *taken = wf_slice_by(graph, weft_positions(graph, x, axis, WEFT_I64), 0,
                                    bounds[START], bounds[STOP], bounds[STEP]);
    return wf_pass_back(context, weft_index_add(graph, weft_zeros_like(graph, x), axis, taken,
                                                context->upstream[0]));
}

static weft_status vmap_slice_by(weft_batch_context *context) {
    for (int i = 0; i < BOUNDS; i++)
        if (wf_is_batched(context, 1 + i))
            return refuse_uneven_shapes(context);
    return wf_vmap_along_axis(context);
}

static const weft_op slice_by_op = {
    .name = "slice_by",
    WF_ONE_OUTPUT_FROM(1 + BOUNDS),
    .attributes = WF_ATTRIBUTES(wf_axis_attributes, axis),
    .infer_shape = infer_slice_by,
    .batch = vmap_slice_by,
    .gradient = slice_by_gradient,
    .specialize = specialize_slice_by,
};

weft_value *wf_slice_by(weft_graph *graph, weft_value *x, int64_t axis, weft_value *start,
                        weft_value *stop, weft_value *step) {
    if (!wf_accept_axis(graph, x, "slice_by", 0, &axis))
        return NULL;
    return wf_apply(graph, &slice_by_op, WEFT_VALUES(x, start, stop, step),
                    &(wf_axis_attributes){axis}, NULL);
}

/* ---- move_axes ---- */

typedef struct move_axes_attributes {
    int64_t back;
} move_axes_attributes;

/* Finds the order to give weft_permute(). The order is empty while the axes are unknown. */
static weft_status find_order(weft_value *const *inputs, bool back, weft_ints *order) {
    const int64_t rank = wf_shape_of(inputs[0])->rank, count = wf_count(wf_shape_of(inputs[1]));
    const int64_t *axes;
    WF_TRY(read_integers(inputs[1], 1, "the axes", &axes));
    if (count > rank)
        return wf_fail(WEFT_ERROR_SHAPE, "%s does not have %" PRId64 " axes",
                       WF_SHAPE_TEXT(wf_shape_of(inputs[0])), count);
    *order = (weft_ints){axes ? rank : 0, {0}};
    int64_t places[WEFT_MAX_RANK] = {0}; /* of the listed axes, counting from 1 */
    for (int64_t i = 0; axes && i < count; i++) {
        int64_t axis;
        WF_TRY(wf_resolve_axis(axes[i], rank, &axis));
        if (places[axis])
            return wf_fail(WEFT_ERROR_SHAPE, "axis %" PRId64 " is repeated", axis);
        places[axis] = rank - count + i + 1;
    }
    for (int64_t axis = 0, unlisted = 0; axis < order->count; axis++) {
        const int64_t place = places[axis] ? places[axis] - 1 : unlisted++;
        order->items[back ? axis : place] = back ? place : axis;
    }
    return WEFT_OK;
}

static weft_status infer_move_axes(weft_infer_context *context) {
    const move_axes_attributes *a = context->attributes;
    const weft_tensor *x = &context->inputs[0]->tensor;
    weft_ints order;
    WF_TRY(find_order(context->inputs, a->back, &order));
    weft_shape shape = unknown_shape(x->shape.rank);
    for (int64_t axis = 0; axis < order.count; axis++)
        shape.dims[axis] = x->shape.dims[order.items[axis]];
    weft_infer_use(context, 0, WEFT_USE_STRIDED);
    return weft_infer_output(context, 0, x->dtype, shape);
}

static weft_status specialize_move_axes(weft_rewrite_context *context) {
    const move_axes_attributes *a = context->attributes;
    weft_ints order;
    WF_TRY(find_order(context->inputs, a->back, &order));
    return wf_replace_with(context, weft_permute(context->graph, context->inputs[0], order));
}

static weft_status move_axes_gradient(weft_gradient_context *context) {
    const move_axes_attributes *a = context->attributes;
    return wf_pass_back(
        context, wf_move_axes(context->graph, context->upstream[0], context->inputs[1], !a->back));
}

static weft_status vmap_move_axes(weft_batch_context *context) {
    weft_graph *graph = context->graph;
    weft_value *axes = context->inputs[1];
    if (wf_is_batched(context, 1))
        return refuse_uneven_shapes(context);
    weft_value *counts_from_end = weft_less(graph, axes, wf_zero_for(graph, axes));
    context->inputs[1] = weft_where(graph, counts_from_end, axes, weft_add_scalar(graph, axes, 1));
    return wf_vmap_apply(context, context->attributes);
}

static const weft_op move_axes_op = {
    .name = "move_axes",
    WF_ONE_OUTPUT_FROM(2),
    .attributes = WF_ATTRIBUTES(move_axes_attributes, back),
    .infer_shape = infer_move_axes,
    .batch = vmap_move_axes,
    .gradient = move_axes_gradient,
    .specialize = specialize_move_axes,
};

weft_value *wf_move_axes(weft_graph *graph, weft_value *x, weft_value *axes, bool back) {
    return wf_apply(graph, &move_axes_op, WEFT_VALUES(x, axes), &(move_axes_attributes){back},
                    NULL);
}

const weft_op *const wf_dynamic_ops[] = {&wf_dimensions_op, &wf_shape_from_op, &range_op,
                                         &slice_by_op,      &move_axes_op,     NULL};

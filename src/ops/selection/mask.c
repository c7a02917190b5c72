/* Picking by a mask. Every result of this family gets its length here, in three steps:
 *
 * 1. "true_count" counts the mask's true elements.
 * 2. A slice of the mask by that count has the result's shape. The plan is cut there.
 * 3. "true_positions" takes the mask and that shape, and lists the positions.
 *
 * So only the mask outlasts the cut, and nothing is padded to the largest size that it could have.
 */
#include "ops/dynamic/dynamic.h"
#include "ops/indexing/support.h"
#include "ops/selection/support.h"

static weft_status check_mask(const weft_value *mask) {
    if (wf_dtype_of(mask) != WEFT_BOOL)
        return wf_fail(WEFT_ERROR_DTYPE, "the mask must be bool, not %s",
                       weft_dtype_name(wf_dtype_of(mask)));
    return WEFT_OK;
}

static weft_status infer_true_count(weft_infer_context *context) {
    WF_TRY(check_mask(context->inputs[0]));
    return weft_infer_output(context, 0, WEFT_I64, WEFT_SCALAR_SHAPE);
}

static weft_status decompose_true_count(weft_rewrite_context *context) {
    weft_graph *g = context->graph;
    return wf_replace_with(context, weft_sum(g, weft_cast(g, context->inputs[0], WEFT_I64), NULL));
}

static const weft_op true_count_op = {
    .name = "true_count",
    WF_ONE_OUTPUT_FROM(1),
    .flags = WF_OP_STORED,
    .infer_shape = infer_true_count,
    .compute = wf_compute_true_count,
    .decompose = decompose_true_count,
    .internals = WF_INTERNALS(.counts_data = true),
};

/* Input 1 is a vector as long as the mask's count. A saved graph may give it another length, and
 * the result is then cut short, or ends with positions that mean nothing. */
static weft_status infer_true_positions(weft_infer_context *context) {
    const weft_shape *mask = wf_shape_of(context->inputs[0]);
    const weft_shape *like = wf_shape_of(context->inputs[1]);
    WF_TRY(check_mask(context->inputs[0]));
    if (mask->rank != 1 || like->rank != 1 ||
        (mask->dims[0] != WEFT_ANY && like->dims[0] > mask->dims[0]))
        return wf_fail(WEFT_ERROR_SHAPE, "cannot list %s positions of a mask of shape %s",
                       WF_SHAPE_TEXT(like), WF_SHAPE_TEXT(mask));
    wf_infer_like(context, 1);
    return weft_infer_output(context, 0, WEFT_I64, *like);
}

/* Top-k keeps equal elements in their order. */
static weft_status decompose_true_positions(weft_rewrite_context *context) {
    weft_value *positions;
    weft_topk(context->graph, context->inputs[0], wf_length_of(context->inputs[1], 0), &positions,
              NULL);
    return wf_replace_with(context, positions);
}

static const weft_op true_positions_op = {
    .name = "true_positions",
    WF_ONE_OUTPUT_FROM(2),
    .flags = WF_OP_STORED,
    .infer_shape = infer_true_positions,
    .compute = wf_compute_true_positions,
    .decompose = decompose_true_positions,
};

weft_value *wf_true_positions(weft_graph *g, weft_value *mask) {
    mask = weft_reshape(g, mask, WEFT_SHAPE(WEFT_ANY));
    weft_value *count = wf_apply(g, &true_count_op, WEFT_VALUES(mask), NULL, NULL);
    weft_value *zero = weft_scalar(g, WEFT_I64, 0), *one = weft_scalar(g, WEFT_I64, 1);
    weft_value *like = wf_slice_by(g, mask, 0, zero, count, one);
    return wf_apply(g, &true_positions_op, WEFT_VALUES(mask, like), NULL, NULL);
}

weft_value *wf_coordinates_of(weft_graph *g, weft_value *positions, weft_value *x) {
    const int64_t rank = wf_rank_of(x);
    if (rank == 0)
        return weft_slice(g, weft_unsqueeze(g, positions, 1), 1, 0, 0, 1);
    weft_value *coordinates[WEFT_MAX_RANK] = {positions};
    for (int64_t axis = rank - 1; axis > 0; axis--) {
        weft_value *length = weft_count(g, x, WEFT_I64, WEFT_AXES(axis)), *rest = coordinates[0];
        /* ONNX Runtime refuses a divisor of 0, even with nothing to divide. */
        length = weft_maximum(g, length, weft_scalar(g, WEFT_I64, 1));
        coordinates[0] = weft_div(g, rest, length);
        coordinates[axis] = weft_sub(g, rest, weft_mul(g, coordinates[0], length));
    }
    return weft_stack(g, (weft_values){coordinates, (size_t)rank}, 1);
}

weft_value *weft_nonzero(weft_graph *graph, weft_value *x) {
    if (!wf_graph_accepts(graph, x, "nonzero"))
        return NULL;
    return wf_coordinates_of(graph, wf_true_positions(graph, weft_cast(graph, x, WEFT_BOOL)), x);
}

/* A value with the shape of the axes of x from `first` to before `end`. It is never computed. */
static weft_value *shape_of_axes(weft_graph *g, weft_value *x, int64_t first, int64_t end) {
    weft_value *like = weft_scalar(g, WEFT_I64, 0);
    for (int64_t axis = first; axis < end; axis++)
        like = weft_add(g, like, wf_lay_along(g, weft_positions(g, x, axis, WEFT_I64), axis, end));
    return like;
}

weft_value *weft_masked_select(weft_graph *graph, weft_value *x, int64_t axis, weft_value *mask) {
    static const char name[] = "masked_select";
    if (!wf_accept_axis(graph, x, name, 0, &axis) || !wf_graph_accepts(graph, mask, name))
        return NULL;
    if (check_mask(mask))
        return wf_builder_failed(graph, name);
    const int64_t end = axis + wf_rank_of(mask);
    bool fits = axis < end && end <= wf_rank_of(x);
    for (int64_t i = axis; fits && i < end; i++)
        fits = wf_length_of(mask, i - axis) == 1 ||
               wf_dims_match(wf_length_of(mask, i - axis), wf_length_of(x, i));
    if (!fits)
        return wf_graph_fail(graph, WEFT_ERROR_SHAPE,
                             "%s: a mask of shape %s does not fit the axes of %s from %d on", name,
                             WF_SHAPE_TEXT(wf_shape_of(mask)), WF_SHAPE_TEXT(wf_shape_of(x)),
                             (int)axis);
    mask = weft_expand_like(graph, mask, shape_of_axes(graph, x, axis, end));
    weft_value *positions = wf_true_positions(graph, mask);
    return weft_index_select(graph, weft_flatten(graph, x, axis, end - 1), axis, positions);
}

const weft_op *const wf_mask_ops[] = {&true_count_op, &true_positions_op, NULL};

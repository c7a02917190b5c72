/* Non-maximum suppression, in two ops with the plan's cut between them. "kept_boxes" does the work,
 * and marks the kept boxes in a mask of the scores' shape. "list_boxes" puts the positions of those
 * marks in order. It takes all the inputs of the first op too, although it reads only the scores,
 * so that an export can write it as one standard op. */
#include <inttypes.h>

#include "ops/selection/selection.h"
#include "ops/selection/support.h"

enum { KEPT_POSITIONS = WF_SUPPRESSION_INPUTS }; /* the last input of "list_boxes" */

static weft_status check_inputs(weft_infer_context *context) {
    weft_value *const *in = context->inputs;
    for (int i = 0; i < WF_SUPPRESSION_INPUTS; i++) {
        if (i == WF_SCORE_THRESHOLD && !in[i])
            break;
        const weft_dtype dtype = i == WF_MOST_PER_CLASS ? WEFT_I64 : WEFT_F32;
        if (weft_value_dtype(in[i]) != dtype || (i > WF_SCORES && wf_rank_of(in[i]) != 0))
            return wf_fail(WEFT_ERROR_DTYPE, "input %d must be %s%s", i,
                           i > WF_SCORES ? "a scalar of " : "", weft_dtype_name(dtype));
        weft_infer_use(context, i, WEFT_USE_NO_GRADIENT);
    }
    const weft_shape *boxes = wf_shape_of(in[WF_BOXES]), *scores = wf_shape_of(in[WF_SCORES]);
    if (boxes->rank != 3 || scores->rank != 3 || !wf_dims_match(boxes->dims[0], scores->dims[0]) ||
        !wf_dims_match(boxes->dims[1], scores->dims[2]) || !wf_dims_match(boxes->dims[2], 4) ||
        scores->dims[2] > INT32_MAX)
        return wf_fail(WEFT_ERROR_SHAPE,
                       "needs boxes [batch, n, 4] and scores [batch, classes, n], with n below "
                       "2^31, not %s and %s",
                       WF_SHAPE_TEXT(boxes), WF_SHAPE_TEXT(scores));
    return WEFT_OK;
}

static weft_status infer_kept_boxes(weft_infer_context *context) {
    WF_TRY(check_inputs(context));
    return weft_infer_output(context, 0, WEFT_BOOL, *wf_shape_of(context->inputs[WF_SCORES]));
}

static const weft_op kept_boxes_op = {
    .name = "kept_boxes",
    .min_inputs = WF_SCORE_THRESHOLD,
    .max_inputs = WF_SUPPRESSION_INPUTS,
    .output_count = 1,
    .flags = WF_OP_STORED,
    .infer_shape = infer_kept_boxes,
    .compute = wf_compute_kept_boxes,
    .internals = WF_INTERNALS(.cpu_memory = wf_kept_boxes_memory),
};

static weft_status infer_list_boxes(weft_infer_context *context) {
    const weft_value *positions = context->inputs[KEPT_POSITIONS];
    WF_TRY(check_inputs(context));
    if (weft_value_dtype(positions) != WEFT_I64 || wf_rank_of(positions) != 1)
        return wf_fail(WEFT_ERROR_DTYPE, "the kept positions must be a vector of i64");
    return weft_infer_output(context, 0, WEFT_I64, WEFT_SHAPE(wf_length_of(positions, 0), 3));
}

/* Sorts by score, and then by sample and class, which keeps the scores' order within each. */
static weft_status decompose_list_boxes(weft_rewrite_context *context) {
    weft_graph *g = context->graph;
    weft_value *scores = context->inputs[WF_SCORES], *kept = context->inputs[KEPT_POSITIONS];
    weft_value *kept_scores = weft_index_select(g, weft_flatten(g, scores, 0, 2), 0, kept);
    kept = weft_index_select(g, kept, 0, wf_sorting_order(g, kept_scores, false));
    weft_value *lines = weft_div(g, kept, weft_count(g, scores, WEFT_I64, WEFT_AXES(2)));
    kept = weft_index_select(g, kept, 0, wf_sorting_order(g, lines, true));
    return wf_replace_with(context, wf_coordinates_of(g, kept, scores));
}

static const weft_op list_boxes_op = {
    .name = "list_boxes",
    .min_inputs = WF_SCORE_THRESHOLD,
    .max_inputs = KEPT_POSITIONS + 1,
    .output_count = 1,
    .flags = WF_OP_STORED,
    .infer_shape = infer_list_boxes,
    .decompose = decompose_list_boxes,
};

static weft_value *floats_as_f32(weft_graph *g, weft_value *x) {
    return x && wf_is_float(wf_dtype_of(x)) ? weft_cast(g, x, WEFT_F32) : x;
}

weft_value *wf_non_max_suppression(weft_graph *g, weft_value *const *given) {
    weft_value *inputs[KEPT_POSITIONS + 1];
    for (int i = 0; i < WF_SUPPRESSION_INPUTS; i++)
        inputs[i] = floats_as_f32(g, given[i]);
    weft_value *kept =
        wf_apply(g, &kept_boxes_op, (weft_values){inputs, WF_SUPPRESSION_INPUTS}, NULL, NULL);
    inputs[KEPT_POSITIONS] = wf_true_positions(g, kept);
    return wf_apply(g, &list_boxes_op, (weft_values){inputs, WF_LENGTH(inputs)}, NULL, NULL);
}

weft_value *weft_non_max_suppression(weft_graph *graph, weft_value *boxes, weft_value *scores,
                                     double iou_threshold, double score_threshold,
                                     int64_t most_per_class) {
    static const char name[] = "non_max_suppression";
    if (!wf_graph_accepts(graph, boxes, name) || !wf_graph_accepts(graph, scores, name))
        return NULL;
    if (!wf_is_float(wf_dtype_of(boxes)) || !wf_is_float(wf_dtype_of(scores)))
        return wf_graph_fail(graph, WEFT_ERROR_DTYPE, "%s: the boxes and scores must be floats",
                             name);
    if (!(iou_threshold >= 0 && iou_threshold <= 1) || isnan(score_threshold) || most_per_class < 0)
        return wf_graph_fail(graph, WEFT_ERROR_ARGUMENT,
                             "%s: needs an iou_threshold from 0 to 1, a score_threshold that is "
                             "not NaN and a most_per_class from 0 up, not %g, %g and %" PRId64,
                             name, iou_threshold, score_threshold, most_per_class);
    weft_value *inputs[WF_SUPPRESSION_INPUTS] = {boxes, scores};
    inputs[WF_MOST_PER_CLASS] = weft_constant(graph, WEFT_SCALAR(&most_per_class));
    inputs[WF_IOU_THRESHOLD] = weft_scalar(graph, WEFT_F32, iou_threshold);
    inputs[WF_SCORE_THRESHOLD] = weft_scalar(graph, WEFT_F32, score_threshold);
    return wf_non_max_suppression(graph, inputs);
}

const weft_op *const wf_suppression_ops[] = {&kept_boxes_op, &list_boxes_op, NULL};

/* The ops whose results are as long as the data decides. */
#include "ops/selection/selection.h"
#include "onnx/ops.h"
#include "ops/selection/support.h"

static weft_value *non_zero(wf_onnx_node *node) {
    return weft_transpose(node->graph, weft_nonzero(node->graph, node->in[0]), 0, 1);
}

/* Input 0, which is taken as a vector if the node has no axis. */
static weft_value *along_axis_or_flat(const wf_onnx_node *node, int64_t *axis) {
    weft_value *x = node->in[0];
    if (!wf_onnx_has(node, "axis"))
        x = weft_reshape(node->graph, x, WEFT_SHAPE(WEFT_ANY));
    *axis = wf_onnx_axis(node, 0, wf_rank_of(x));
    return x;
}

/* Unlike a mask of weft_masked_select(), the condition may be shorter than the axis. */
static weft_value *compress(wf_onnx_node *node) {
    if (wf_rank_of(node->in[1]) != 1)
        return wf_onnx_invalid(node, "its condition must be a vector");
    int64_t axis;
    weft_value *x = along_axis_or_flat(node, &axis);
    return weft_index_select(node->graph, x, axis, wf_true_positions(node->graph, node->in[1]));
}

static weft_value *unique(wf_onnx_node *node) {
    int64_t axis;
    weft_value *x = along_axis_or_flat(node, &axis);
    const wf_unique_results results =
        wf_unique(node->graph, x, axis, wf_onnx_int(node, "sorted", 1) != 0);
    node->out[1] = results.firsts;
    node->out[2] = results.inverse;
    node->out[3] = results.counts;
    return results.slices;
}

/* For boxes that are given by a centre and a size. One with a negative size overlaps no other. */
static weft_value *corners_of(weft_graph *g, weft_value *boxes) {
    weft_value *halves[2];
    weft_split(g, boxes, -1, 2, NULL, halves);
    weft_value *centre = halves[0], *reach = weft_mul_scalar(g, weft_relu(g, halves[1]), 0.5);
    weft_value *low = weft_sub(g, centre, reach);
    return weft_concat(g, WEFT_VALUES(low, weft_add(g, centre, reach)), -1);
}

static weft_value *non_max_suppression(wf_onnx_node *node) {
    weft_graph *g = node->graph;
    weft_value *inputs[WF_SUPPRESSION_INPUTS];
    for (int i = 0; i < WF_SUPPRESSION_INPUTS; i++)
        inputs[i] = i > WF_SCORES ? as_scalar(g, node->in[i]) : node->in[i];
    if (wf_onnx_int(node, "center_point_box", 0))
        inputs[WF_BOXES] = corners_of(g, inputs[WF_BOXES]);
    if (!inputs[WF_MOST_PER_CLASS])
        inputs[WF_MOST_PER_CLASS] = wf_onnx_integer(g, 0);
    if (!inputs[WF_IOU_THRESHOLD])
        inputs[WF_IOU_THRESHOLD] = weft_scalar(g, WEFT_F32, 0);
    return wf_non_max_suppression(g, inputs);
}

const wf_onnx_op wf_onnx_selection_ops[] = {
    {"NonZero", "X", non_zero},
    {"Compress", "XS", compress, "axis"},
    {"Unique", "X", unique, "axis sorted", .more_outputs = 3},
    {"NonMaxSuppression", "XXsss", non_max_suppression, "center_point_box"},
    {0},
};

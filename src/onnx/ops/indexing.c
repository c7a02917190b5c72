/* Picking and placing elements by position. ONNX's indices may count from the end. */
#include <inttypes.h>

#include "onnx/ops.h"
#include "ops/indexing/support.h"

static weft_value *gather(wf_onnx_node *node) {
    weft_value *x = node->in[0], *indices = node->in[1];
    const int64_t axis = wf_onnx_axis(node, 0, wf_rank_of(x));
    int64_t index;
    if (wf_rank_of(indices) == 0 && wf_onnx_known_integer(node->importer, indices, &index))
        return weft_select(node->graph, x, axis, index);
    return weft_index_select(node->graph, x, axis, wf_onnx_wrap(node, indices, x, axis));
}

static weft_value *gather_elements(wf_onnx_node *node) {
    weft_value *x = node->in[0];
    const int64_t axis = wf_onnx_axis(node, 0, wf_rank_of(x));
    return weft_gather(node->graph, x, axis, wf_onnx_wrap(node, node->in[1], x, axis));
}

enum { REPLACES, ADDS, AVERAGES, MULTIPLIES, MAXIMISES, MINIMISES };

static int reduction_of(const wf_onnx_node *node) {
    return wf_onnx_choice(node, "reduction", "none add mean mul max min");
}

/* The mean of each element and its updates. Integers are summed in i64, and rounded down. */
static weft_value *scatter_mean(weft_graph *g, weft_value *x, int64_t axis, weft_value *indices,
                                weft_value *updates) {
    const weft_dtype dtype = weft_value_dtype(x);
    const weft_dtype wide = wf_is_float(dtype) ? wf_compute_dtype(dtype) : WEFT_I64;
    weft_value *one = weft_scalar(g, wide, 1);
    weft_value *sums =
        weft_scatter_add(g, weft_cast(g, x, wide), axis, indices, weft_cast(g, updates, wide));
    weft_value *counts = weft_scatter_add(g, weft_expand_like(g, one, x), axis, indices,
                                          weft_expand_like(g, one, updates));
    return weft_cast(g, (wide == WEFT_I64 ? weft_floor_divide : weft_div)(g, sums, counts), dtype);
}

/* Once the updates are sorted by index, the last of a run with one index can hold the result for
 * them all, and that is the one that a plain scatter keeps. */
static weft_value *scatter_combined(const wf_onnx_node *node, weft_value *x, int64_t axis,
                                    weft_value *indices, weft_value *updates,
                                    wf_onnx_binary *combine) {
    weft_graph *g = node->graph;
    weft_topk_options along = WEFT_TOPK_DEFAULTS;
    along.axis = axis;
    weft_value *order, *sorted = weft_topk(g, indices, WEFT_ANY, &order, &along);
    updates = wf_onnx_running(node, weft_gather(g, updates, axis, order), axis, sorted, combine);
    return weft_scatter(g, x, axis, sorted, combine(g, weft_gather(g, x, axis, sorted), updates));
}

static weft_value *scatter(const wf_onnx_node *node, weft_value *x, int64_t axis,
                           weft_value *indices, weft_value *updates) {
    weft_graph *g = node->graph;
    const int reduction = reduction_of(node);
    if (reduction <= ADDS)
        return (reduction == ADDS ? weft_scatter_add : weft_scatter)(g, x, axis, indices, updates);
    /* This node is built only for its checks of the types and shapes. */
    if (!weft_scatter(g, x, axis, indices, updates))
        return NULL;
    if (reduction == AVERAGES)
        return scatter_mean(g, x, axis, indices, updates);
    return scatter_combined(node, x, axis, indices, updates,
                            reduction == MULTIPLIES  ? weft_mul
                            : reduction == MAXIMISES ? weft_maximum
                                                     : weft_minimum);
}

static weft_value *scatter_elements(wf_onnx_node *node) {
    weft_value *x = node->in[0];
    const int64_t axis = wf_onnx_axis(node, 0, wf_rank_of(x));
    return scatter(node, x, axis, wf_onnx_wrap(node, node->in[1], x, axis), node->in[2]);
}

/* Writes each sample's updates into its cache, from a position of its own. */
static weft_value *tensor_scatter(wf_onnx_node *node) {
    weft_graph *g = node->graph;
    weft_value *cache = node->in[0], *updates = node->in[1];
    const int64_t rank = wf_rank_of(cache), axis = wf_onnx_axis(node, -2, rank);
    if (axis == 0 || wf_rank_of(updates) != rank)
        return wf_onnx_invalid(node, "its axis is the batch's, or its updates have another rank");
    weft_value *places = wf_positions_along(g, updates, axis);
    if (node->in[2])
        places = weft_add(g, places, wf_lay_along(g, node->in[2], 0, rank));
    if (wf_onnx_choice(node, "mode", "linear circular"))
        places = weft_remainder(g, places, wf_onnx_length(node, cache, axis));
    return weft_scatter(g, cache, axis, weft_expand_like(g, places, updates), updates);
}

/* The last axis of input 1 holds coordinates for the axes of input 0 after its `batch` first ones.
 * Returns those as positions in `*rows`, which is input 0 with all of these axes as one. */
static weft_value *flat_positions(const wf_onnx_node *node, int64_t batch, weft_value **rows) {
    weft_graph *g = node->graph;
    weft_value *x = node->in[0], *flat = NULL;
    const int64_t depth = wf_length_of(node->in[1], -1);
    *rows = NULL;
    if (batch < 0 || batch >= wf_rank_of(node->in[1]) || depth < 1 || depth > wf_rank_of(x) - batch)
        return wf_onnx_invalid(node, "the last axis of its indices needs a known length that fits "
                                     "the rank of its data");
    weft_value *first = weft_select(g, node->in[1], -1, 0);
    for (int64_t axis = 0; axis < batch + depth; axis++) {
        weft_value *given = axis < batch ? wf_positions_along(g, first, axis)
                                         : weft_select(g, node->in[1], -1, axis - batch);
        /* Looking a coordinate up refuses one that is out of range, which the sum would hide. */
        weft_value *checked = weft_index_select(g, weft_positions(g, x, axis, WEFT_I64), 0,
                                                wf_onnx_wrap(node, given, x, axis));
        flat =
            flat ? weft_add(g, weft_mul(g, flat, wf_onnx_length(node, x, axis)), checked) : checked;
    }
    *rows = weft_flatten(g, x, 0, batch + depth - 1);
    return flat;
}

static weft_value *gather_nd(wf_onnx_node *node) {
    weft_value *rows, *flat = flat_positions(node, wf_onnx_int(node, "batch_dims", 0), &rows);
    return weft_index_select(node->graph, rows, 0, flat);
}

/* Whether the updates have a slice of the data for each position. */
static bool updates_fit(const weft_value *updates, const weft_value *flat, const weft_value *rows) {
    const int64_t leading = wf_rank_of(flat);
    bool fit = wf_rank_of(updates) == leading + wf_rank_of(rows) - 1;
    for (int64_t axis = 0; fit && axis < wf_rank_of(updates); axis++)
        fit = wf_dims_match(wf_length_of(updates, axis),
                            axis < leading ? wf_length_of(flat, axis)
                                           : wf_length_of(rows, axis - leading + 1));
    return fit;
}

static weft_value *scatter_nd(wf_onnx_node *node) {
    weft_graph *g = node->graph;
    weft_value *rows, *flat = flat_positions(node, 0, &rows), *updates = node->in[2];
    if (flat && !updates_fit(updates, flat, rows))
        return wf_onnx_invalid(node, "its updates, %s, do not fit its data and indices",
                               WF_SHAPE_TEXT(wf_shape_of(updates)));
    if (reduction_of(node) == ADDS)
        return weft_reshape_like(g, weft_index_add(g, rows, 0, flat, updates), node->in[0]);
    updates = weft_flatten(g, weft_unsqueeze(g, updates, 0), 0, wf_rank_of(flat));
    flat = wf_lay_along(g, weft_reshape(g, flat, WEFT_SHAPE(WEFT_ANY)), 0, wf_rank_of(rows));
    rows = scatter(node, rows, 0, weft_expand_like(g, flat, updates), updates);
    return weft_reshape_like(g, rows, node->in[0]);
}

static weft_value *one_hot(wf_onnx_node *node) {
    weft_graph *g = node->graph;
    const int64_t rank = wf_rank_of(node->in[0]) + 1, axis = wf_onnx_axis(node, -1, rank);
    weft_value *depth = weft_cast(g, node->in[1], WEFT_I64);
    int64_t known;
    if (wf_onnx_known_integer(node->importer, depth, &known) && known < 1)
        return wf_onnx_invalid(node,
                               "its depth must be positive, not %" PRId64
                               ": export it with the number of classes",
                               known);
    if (wf_rank_of(node->in[2]) != 1 || !wf_dims_match(wf_length_of(node->in[2], 0), 2))
        return wf_onnx_invalid(node, "it needs two values, for off and on");
    weft_value *classes = wf_onnx_count_to(node, depth);
    weft_value *indices = weft_cast(g, node->in[0], WEFT_I64);
    if (node->importer->opset >= 11)
        indices = wf_onnx_wrap(node, indices, classes, 0);
    weft_value *hot =
        weft_equal(g, weft_unsqueeze(g, indices, axis), wf_lay_along(g, classes, axis, rank));
    return weft_where(g, hot, weft_select(g, node->in[2], 0, 1), weft_select(g, node->in[2], 0, 0));
}

/* For the last two axes of x: 0 on the main diagonal, 1 on the next above. */
static weft_value *diagonals(weft_graph *g, weft_value *x) {
    return weft_sub(g, weft_positions(g, x, -1, WEFT_I64),
                    weft_unsqueeze(g, weft_positions(g, x, -2, WEFT_I64), 1));
}

static weft_value *triangle(wf_onnx_node *node) {
    weft_graph *g = node->graph;
    weft_value *x = node->in[0];
    weft_value *edge = node->in[1] ? as_scalar(g, node->in[1]) : wf_onnx_integer(g, 0);
    weft_value *kept = (wf_onnx_int(node, "upper", 1) ? weft_greater_equal
                                                      : weft_less_equal)(g, diagonals(g, x), edge);
    return weft_where(g, kept, x, scalar_like(g, x, 0));
}

static weft_value *eye_like(wf_onnx_node *node) {
    weft_graph *g = node->graph;
    const int64_t type = wf_onnx_int(node, "dtype", 0);
    if (type && !wf_onnx_dtype(type))
        return wf_onnx_refuse(node, "the type %s", wf_onnx_type_name(type));
    if (wf_rank_of(node->in[0]) != 2)
        return wf_onnx_invalid(node, "its input must be a matrix");
    weft_value *ones =
        weft_equal(g, diagonals(g, node->in[0]), wf_onnx_integer(g, wf_onnx_int(node, "k", 0)));
    return weft_cast(g, ones, type ? wf_onnx_dtype(type) : wf_dtype_of(node->in[0]));
}

static weft_value *reverse_sequence(wf_onnx_node *node) {
    weft_graph *g = node->graph;
    weft_value *x = node->in[0];
    const int64_t time = wf_onnx_int(node, "time_axis", 0);
    if ((time != 0 && time != 1) || wf_onnx_int(node, "batch_axis", 1) != 1 - time ||
        wf_rank_of(x) < 2)
        return wf_onnx_invalid(node, "time and the batch must be its first two axes");
    weft_value *steps = wf_positions_along(g, x, time);
    weft_value *last =
        wf_lay_along(g, weft_add_scalar(g, node->in[1], -1), 1 - time, wf_rank_of(x));
    weft_value *from =
        weft_where(g, weft_less_equal(g, steps, last), weft_sub(g, last, steps), steps);
    return weft_gather(g, x, time, weft_expand_like(g, from, x));
}

const wf_onnx_op wf_onnx_indexing_ops[] = {
    {"Gather", "XX", gather, "axis"},
    {"GatherElements", "XX", gather_elements, "axis"},
    {"GatherND", "XX", gather_nd, "batch_dims"},
    {"Scatter", "XXX", scatter_elements, "axis"},
    {"ScatterElements", "XXX", scatter_elements, "axis reduction"},
    {"ScatterND", "XXX", scatter_nd, "reduction"},
    {"TensorScatter", "XXs", tensor_scatter, "axis mode"},
    {"OneHot", "SSS", one_hot, "axis"},
    {"Trilu", "Xs", triangle, "upper"},
    {"EyeLike", "S", eye_like, "dtype k"},
    {"ReverseSequence", "XS", reverse_sequence, "batch_axis time_axis"},
    {0},
};

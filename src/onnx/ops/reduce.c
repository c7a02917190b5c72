/* Reductions, running sums and products, and ranking. */
#include <math.h>

#include "onnx/ops.h"
#include "ops/reduce/statistics.h"

typedef const weft_reduce_options *axes_given;

weft_reduce_options wf_onnx_axes_from(int64_t first, int64_t rank, int64_t skipped) {
    weft_reduce_options options = WEFT_REDUCE_DEFAULTS;
    options.keep_dims = 1;
    for (int64_t axis = first; axis < rank; axis++)
        if (axis != skipped)
            options.axes[options.axis_count++] = axis;
    return options;
}

/* ONNX has these for integers too, where the result is truncated. */
static weft_value *as_real(weft_graph *g, weft_value *x) {
    return wf_is_float(weft_value_dtype(x)) ? wf_widened(g, x) : weft_cast(g, x, WEFT_F64);
}

static weft_value *mean(weft_graph *g, weft_value *x, axes_given axes) {
    return weft_mean(g, wf_is_float(weft_value_dtype(x)) ? x : as_real(g, x), axes);
}

static weft_value *sum_of_squares(weft_graph *g, weft_value *x, axes_given axes) {
    return weft_sum(g, weft_square(g, wf_widened(g, x)), axes);
}

static weft_value *l1_norm(weft_graph *g, weft_value *x, axes_given axes) {
    return weft_sum(g, weft_abs(g, x), axes);
}

static weft_value *l2_norm(weft_graph *g, weft_value *x, axes_given axes) {
    return wf_lp_norm(g, as_real(g, x), 2, axes);
}

static weft_value *log_sum(weft_graph *g, weft_value *x, axes_given axes) {
    x = as_real(g, x);
    weft_value *unit = wf_unit_for_powers(g, x, 1, axes);
    weft_value *sum = weft_sum(g, weft_div(g, x, unit), axes);
    return weft_add(g, weft_log(g, sum), weft_log(g, weft_reshape_like(g, unit, sum)));
}

static weft_value *log_sum_exp(weft_graph *g, weft_value *x, axes_given axes) {
    return weft_logsumexp(g, as_real(g, x), axes);
}

static weft_value *reduce(wf_onnx_node *node) {
    weft_graph *g = node->graph;
    weft_value *x = node->in[0], *axes = wf_onnx_list(node, 1, "axes");
    weft_reduce_options options = WEFT_REDUCE_DEFAULTS;
    options.keep_dims = wf_onnx_int(node, "keepdims", 1) != 0;
    options.axis_count = wf_onnx_list_length(node, axes, wf_rank_of(x));
    weft_ints places;
    if (options.axis_count == 0 && wf_onnx_int(node, "noop_with_empty_axes", 0)) {
        x = node->op->reduce(g, weft_unsqueeze(g, x, -1), WEFT_AXES(-1));
    } else {
        x = wf_onnx_locate_axes(node, x, axes, options.axis_count, &places);
        for (int64_t i = 0; i < places.count; i++)
            options.axes[i] = places.items[i];
        x = node->op->reduce(g, x, &options);
        x = options.keep_dims ? wf_onnx_restore_axes(node, x, axes) : x;
    }
    return weft_cast(g, x, wf_dtype_of(node->in[0]));
}

static weft_value *position_of_extreme(wf_onnx_node *node) {
    weft_graph *g = node->graph;
    weft_value *x = node->in[0];
    const int64_t axis = wf_onnx_axis(node, 0, wf_rank_of(x));
    axes_given along = WEFT_AXES_WITH(wf_onnx_int(node, "keepdims", 1) != 0, axis);
    if (!wf_onnx_int(node, "select_last_index", 0))
        return node->op->reduce(g, x, along);
    weft_value *from_end = node->op->reduce(g, weft_flip(g, x, axis), along);
    return weft_sub(g, weft_add_scalar(g, wf_onnx_length(node, x, axis), -1), from_end);
}

/* ---- Ranking ---- */

static weft_value *top_k(wf_onnx_node *node) {
    weft_graph *g = node->graph;
    weft_value *x = node->in[0];
    weft_topk_options options = WEFT_TOPK_DEFAULTS;
    options.axis = wf_onnx_axis(node, -1, wf_rank_of(x));
    options.smallest = !wf_onnx_int(node, "largest", 1);
    int64_t k = wf_onnx_int(node, "k", -1);
    if (!node->in[1] || wf_onnx_known_integer(node->importer, node->in[1], &k))
        return k < 0 ? wf_onnx_invalid(node, "its k is missing or negative")
                     : weft_topk(g, x, k, &node->out[1], &options);
    weft_value *order = NULL;
    weft_topk(g, x, wf_length_of(x, options.axis), &order, &options);
    weft_value *first = wf_onnx_count_to(node, node->in[1]);
    node->out[1] = weft_index_select(g, order, options.axis, first);
    return weft_gather(g, x, options.axis, node->out[1]);
}

#define REDUCTION(op, builder)                                                                     \
    { (op), "Xs", reduce, "axes keepdims noop_with_empty_axes", .reduce = (builder) }

const wf_onnx_op wf_onnx_reduce_ops[] = {
    REDUCTION("ReduceSum", weft_sum),
    REDUCTION("ReduceProd", weft_prod),
    REDUCTION("ReduceMean", mean),
    REDUCTION("ReduceMax", weft_max),
    REDUCTION("ReduceMin", weft_min),
    REDUCTION("ReduceSumSquare", sum_of_squares),
    REDUCTION("ReduceL1", l1_norm),
    REDUCTION("ReduceL2", l2_norm),
    REDUCTION("ReduceLogSum", log_sum),
    REDUCTION("ReduceLogSumExp", log_sum_exp),
    {"ArgMax", "X", position_of_extreme, "axis keepdims select_last_index", .reduce = weft_argmax},
    {"ArgMin", "X", position_of_extreme, "axis keepdims select_last_index", .reduce = weft_argmin},
    {"TopK", "Xs", top_k, "axis k largest sorted", .more_outputs = 1},
    {0},
};

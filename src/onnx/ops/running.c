/* Running sums, products and the like along an axis. */
#include <weft/control.h>

#include "onnx/ops.h"
#include "ops/indexing/support.h"

/* Each trip doubles how many elements a result covers. An axis of unknown length is given the trips
 * for 2^32 elements, and stops when it has had enough. */
weft_value *wf_onnx_running(const wf_onnx_node *node, weft_value *x, int64_t axis,
                            weft_value *groups, wf_onnx_binary *combine) {
    weft_graph *g = node->graph;
    const int64_t longest = wf_length_of(x, axis) == WEFT_ANY ? UINT32_MAX : wf_length_of(x, axis);
    weft_loop_options options = WEFT_LOOP_DEFAULTS;
    for (options.most_trips = 1; (INT64_C(1) << options.most_trips) < longest;)
        options.most_trips++;
    weft_value *positions = weft_positions(g, x, axis, WEFT_I64);
    weft_value *length = wf_onnx_length(node, x, axis), *one = wf_onnx_integer(g, 1);
    weft_loop *loop = weft_loop_begin(g, &options);
    weft_value *so_far = weft_loop_carry(loop, x), *covered = weft_loop_carry(loop, one);
    if (wf_length_of(x, axis) == WEFT_ANY)
        weft_loop_while(loop, weft_less(g, covered, length));
    weft_value *earlier = weft_relu(g, weft_sub(g, positions, covered));
    weft_value *joins =
        wf_lay_along(g, weft_greater_equal(g, positions, covered), axis, wf_rank_of(x));
    if (groups)
        joins = weft_logical_and(
            g, joins, weft_equal(g, groups, weft_index_select(g, groups, axis, earlier)));
    weft_value *both = combine(g, weft_index_select(g, so_far, axis, earlier), so_far);
    weft_loop_next(loop, so_far, weft_where(g, joins, both, so_far));
    weft_loop_next(loop, covered, weft_add(g, covered, covered));
    weft_loop_end(loop);
    return weft_loop_final(loop, so_far);
}

static weft_value *log_add_exp(weft_graph *g, weft_value *a, weft_value *b) {
    return weft_logsumexp(g, weft_stack(g, WEFT_VALUES(a, b), 0), WEFT_AXES(0));
}

static weft_value *log_cum_sum_exp(wf_onnx_node *node) {
    weft_value *x = node->in[0];
    const int64_t axis = wf_onnx_axis(node, 0, wf_rank_of(x));
    weft_value *y = wf_onnx_running(node, wf_widened(node->graph, x), axis, NULL, log_add_exp);
    return weft_cast(node->graph, y, wf_dtype_of(x));
}

/* Moves x `places` up an axis, with `fill` coming in. */
static weft_value *shifted(weft_graph *g, weft_value *x, int64_t axis, int64_t places,
                           double fill) {
    weft_pad_options options = WEFT_PAD_DEFAULTS;
    options.value = fill;
    const int64_t count = wf_rank_of(x) - axis;
    x = weft_pad(g, x, (weft_ints){count, {places}}, (weft_ints){count, {0}}, &options);
    return weft_slice(g, x, axis, 0, -places, 1);
}

/* The product of some elements in the middle is the quotient of two results,
 * so it can need twice their range of exponents: floats are multiplied in f64. */
static weft_value *running_product(const wf_onnx_node *node, weft_value *x, int64_t axis) {
    const weft_dtype dtype = weft_value_dtype(x);
    x = weft_cast(node->graph, x, wf_is_float(dtype) ? WEFT_F64 : dtype);
    return weft_cast(node->graph, wf_onnx_running(node, x, axis, NULL, weft_mul), dtype);
}

static weft_value *accumulate(wf_onnx_node *node) {
    const bool multiplies = node->op->reduce == weft_prod;
    weft_graph *g = node->graph;
    weft_value *axes = wf_onnx_list(node, 1, NULL);
    weft_ints places;
    weft_value *x = wf_onnx_locate_axes(node, node->in[0], axes, 1, &places);
    const int64_t axis = places.items[0];
    const bool reverse = wf_onnx_int(node, "reverse", 0);
    x = reverse ? weft_flip(g, x, axis) : x;
    x = wf_onnx_int(node, "exclusive", 0) ? shifted(g, x, axis, 1, multiplies) : x;
    x = multiplies ? running_product(node, x, axis) : weft_cumsum(g, x, axis);
    return wf_onnx_restore_axes(node, reverse ? weft_flip(g, x, axis) : x, axes);
}

const wf_onnx_op wf_onnx_running_ops[] = {
    {"CumSum", "XS", accumulate, "exclusive reverse", .reduce = weft_sum},
    {"CumProd", "XS", accumulate, "exclusive reverse", .reduce = weft_prod},
    {"LogCumSumExp", "X", log_cum_sum_exp, "axis"},
    {0},
};

/* The distinct slices of a value. Each slice gets a rank: the number of distinct slices that sort
 * before it. All the results follow from those ranks. */
#include "graph/batching/rules.h"
#include "ops/dynamic/dynamic.h"
#include "ops/selection/support.h"

/* Two ranks are joined into one i64, as the digits of a number whose base is the count of rows. */
#define MOST_ROWS INT32_MAX

weft_value *wf_sorting_order(weft_graph *graph, weft_value *x, bool rising) {
    weft_topk_options options = WEFT_TOPK_DEFAULTS;
    options.axis = 0;
    options.smallest = rising;
    weft_value *order;
    weft_topk(graph, x, WEFT_ANY, &order, &options);
    return order;
}

/* The rank of each element of a matrix within its column. */
static weft_value *rank_in_columns(weft_graph *g, weft_value *x) {
    weft_value *order = wf_sorting_order(g, x, true), *sorted = weft_gather(g, x, 0, order);
    weft_value *before = weft_slice(g, sorted, 0, 0, -1, 1);
    weft_value *is_new = weft_not_equal(g, before, weft_slice(g, sorted, 0, 1, WEFT_END, 1));
    if (wf_is_float(weft_value_dtype(x))) /* only NaN follows NaN */
        is_new = weft_logical_and(g, is_new, weft_equal(g, before, before));
    /* The first element's rank is 0, if there is one. */
    weft_value *first = weft_zeros_like(g, weft_slice(g, order, 0, 0, 1, 1));
    weft_value *steps = weft_concat(g, WEFT_VALUES(first, weft_cast(g, is_new, WEFT_I64)), 0);
    return weft_scatter(g, order, 0, order, weft_cumsum(g, steps, 0));
}

static weft_status infer_row_ranks(weft_infer_context *context) {
    const weft_shape *x = wf_shape_of(context->inputs[0]);
    if (x->rank != 2 || x->dims[0] > MOST_ROWS)
        return wf_fail(WEFT_ERROR_SHAPE, "needs a matrix of up to %d rows, not %s", MOST_ROWS,
                       WF_SHAPE_TEXT(x));
    weft_infer_use(context, 0, WEFT_USE_NO_GRADIENT);
    return weft_infer_output(context, 0, WEFT_I64, WEFT_SHAPE(x->dims[0]));
}

/* Each round joins neighbouring columns of ranks and ranks them again, which halves the columns. So
 * all the rounds together sort about twice as many elements as x has. This needs the shape, so it
 * waits for binding. */
static weft_status specialize_row_ranks(weft_rewrite_context *context) {
    weft_graph *g = context->graph;
    weft_value *x = context->inputs[0];
    const int64_t rows = wf_length_of(x, 0);
    if (wf_count(wf_shape_of(x)) == 0)
        return wf_replace_with(context,
                               weft_expand(g, weft_scalar(g, WEFT_I64, 0), WEFT_SHAPE(rows)));
    weft_value *ranks = rank_in_columns(g, x);
    for (int64_t columns = wf_length_of(x, 1); columns > 1; columns = (columns + 1) / 2) {
        ranks = weft_pad(g, ranks, WEFT_INTS(0), WEFT_INTS(columns % 2), NULL);
        weft_value *high =
            weft_mul_scalar(g, weft_slice(g, ranks, 1, 0, WEFT_END, 2), (double)rows);
        ranks = rank_in_columns(g, weft_add(g, high, weft_slice(g, ranks, 1, 1, WEFT_END, 2)));
    }
    return wf_replace_with(context, weft_squeeze(g, ranks, 1));
}

/* The rows of all samples are ranked together, and then those ranks within each sample. */
static weft_status vmap_row_ranks(weft_batch_context *context) {
    weft_graph *g = context->graph;
    weft_value *x = context->inputs[0], *rows = weft_flatten(g, x, 0, 1);
    weft_value *ranks = wf_apply(g, context->node->op, WEFT_VALUES(rows), NULL, NULL);
    ranks = weft_transpose(g, wf_unflatten_like(g, ranks, 0, x), 0, 1);
    context->outputs[0] = weft_transpose(g, rank_in_columns(g, ranks), 0, 1);
    return weft_graph_status(g);
}

static const weft_op row_ranks_op = {
    .name = "row_ranks",
    WF_ONE_OUTPUT_FROM(1),
    .flags = WF_OP_STORED,
    .infer_shape = infer_row_ranks,
    .batch = vmap_row_ranks,
    .specialize = specialize_row_ranks,
};

/* A matrix with a row for each slice of x along the axis. */
static weft_value *slices_as_rows(weft_graph *g, weft_value *x, int64_t axis) {
    if (wf_rank_of(x) == 1)
        return weft_unsqueeze(g, x, 1);
    for (; axis > 0; axis--)
        x = weft_transpose(g, x, axis, axis - 1);
    return weft_flatten(g, x, 1, -1);
}

/* The permutation that undoes `order`. */
static weft_value *inverse_of(weft_graph *g, weft_value *order) {
    return weft_scatter(g, order, 0, order, weft_positions(g, order, 0, WEFT_I64));
}

wf_unique_results wf_unique(weft_graph *g, weft_value *x, int64_t axis, bool sorted) {
    wf_unique_results r = {0};
    if (!wf_accept_axis(g, x, "unique", 0, &axis))
        return r;
    weft_value *ranks =
        wf_apply(g, &row_ranks_op, WEFT_VALUES(slices_as_rows(g, x, axis)), NULL, NULL);
    weft_value *positions = weft_positions(g, x, axis, WEFT_I64);
    /* A scatter keeps the last of repeated indices, so in reverse it keeps the first. */
    weft_value *reversed = weft_flip(g, ranks, 0);
    weft_value *first_of_rank = weft_scatter(g, ranks, 0, reversed, weft_flip(g, positions, 0));
    weft_value *is_first = weft_equal(g, weft_index_select(g, first_of_rank, 0, ranks), positions);
    r.firsts = wf_true_positions(g, is_first);
    weft_value *place_of_rank = inverse_of(g, weft_index_select(g, ranks, 0, r.firsts));
    if (sorted)
        r.firsts = weft_index_select(g, r.firsts, 0, place_of_rank);
    r.inverse = sorted ? ranks : weft_index_select(g, place_of_rank, 0, ranks);
    weft_value *ones = weft_expand_like(g, weft_scalar(g, WEFT_I64, 1), ranks);
    r.counts = weft_index_add(g, weft_zeros_like(g, r.firsts), 0, r.inverse, ones);
    r.slices = weft_index_select(g, x, axis, r.firsts);
    return r.slices ? r : (wf_unique_results){0};
}

weft_value *weft_unique(weft_graph *graph, weft_value *x, int64_t axis, weft_value **firsts,
                        weft_value **inverse, weft_value **counts) {
    const wf_unique_results results = wf_unique(graph, x, axis, true);
    if (firsts)
        *firsts = results.firsts;
    if (inverse)
        *inverse = results.inverse;
    if (counts)
        *counts = results.counts;
    return results.slices;
}

const weft_op *const wf_unique_ops[] = {&row_ranks_op, NULL};

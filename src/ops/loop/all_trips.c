/* Computing a value of a body for all trips at once, outside the loop. Many small products then
 * become one large one:
 *
 *     before the loop   slice(x) w                    =  slice(x w)
 *     after it          stacked(h w)                  =  stacked(h) w
 *     after it          sum(transpose(h) dy)          =  transpose(stacked(h)) stacked(dy)
 *
 * The last is a weight's gradient. Views, elementwise functions and lookups move along with a
 * product. Only a loop that makes all its trips is rewritten, since another could be much cheaper
 * than its stacks. Nor is any under the option `recompute`, which is there to do without stacks. */
#include <weft/elementwise.h>
#include <weft/indexing.h>
#include <weft/layout.h>

#include "graph/node.h"
#include "graph/structural.h"
#include "ops/elementwise/elementwise.h"
#include "ops/fusion.h"
#include "ops/indexing/indexing.h"
#include "ops/indexing/support.h"
#include "ops/loop/rewrites.h"
#include "ops/matmul/matmul.h"
#include "ops/reduce/reduce.h"

/* How many nodes deep a rewrite looks. */
enum { REACH = 8 };

/* ---- Any view, as an op of its own ---- */

typedef struct view_attributes {
    weft_ints lengths, strides;
    int64_t offset;
} view_attributes;

/* The strides count elements of the input, which is made dense for that. */
static weft_status infer_view(weft_infer_context *context) {
    const view_attributes *view = context->attributes;
    weft_shape shape = {.rank = view->lengths.count};
    for (int64_t axis = 0; axis < shape.rank; axis++)
        shape.dims[axis] = view->lengths.items[axis];
    WF_TRY(weft_infer_output(context, 0, wf_dtype_of(context->inputs[0]), shape));
    wf_infer_view(context, 0, 0, view->strides.items, view->offset);
    return WEFT_OK;
}

static const weft_op view_op = {.name = "strided_view",
                                WF_ONE_OUTPUT_FROM(1),
                                .attributes =
                                    WF_ATTRIBUTES(view_attributes, lengths, strides, offset),
                                .infer_shape = infer_view};

static void add_axis(view_attributes *view, int64_t length, int64_t stride) {
    view->lengths.items[view->lengths.count++] = length;
    view->strides.items[view->strides.count++] = stride;
}

/* Looks into `base` as `view` does into its own. `base` may have an axis for the trips in front. */
static weft_value *same_view_of(weft_value *base, const weft_value *view) {
    if (!base)
        return NULL;
    view_attributes attributes = {.offset = view->offset};
    if (wf_rank_of(base) > wf_rank_of(view->base))
        add_axis(&attributes, wf_length_of(base, 0), wf_count(wf_shape_of(view->base)));
    for (int64_t axis = 0; axis < wf_rank_of(view); axis++)
        add_axis(&attributes, wf_length_of(view, axis), view->tensor.strides[axis]);
    return wf_apply(base->node->graph, &view_op, WEFT_VALUES(base), &attributes, NULL);
}

/* ---- Which nodes can take all trips at once ---- */

static bool may_rewrite(const weft_rewrite_context *context, const wf_body *body) {
    return body && body->end && body->most_trips > 1 && !wf_may_stop_early(body) &&
           !context->graph->binding->options->recompute;
}

static bool is_inside(const wf_body *body, const weft_value *value) {
    return value && wf_body_of(value) == body;
}

/* Its stack must not be past the limits on a tensor. */
static bool can_be_stacked(const wf_body *body, const weft_value *value) {
    return wf_rank_of(value) < WEFT_MAX_RANK &&
           (double)wf_count(wf_shape_of(value)) * (double)body->most_trips < 0x1p40;
}

static bool is_view_in(const wf_body *body, const weft_value *value) {
    return is_inside(body, value->base) && can_be_stacked(body, value->base);
}

/* The rows of its first operand, times weights that are the same in every trip. */
static bool is_product_by_weights(const wf_body *body, const wf_node *node) {
    return node->op == &wf_matmul_op && wf_form_of(node->attributes) != WF_OUTER_SUM &&
           wf_matmul_merges_rows(wf_form_of(node->attributes),
                                 wf_rank_of(node->inputs[WF_MATMUL_B])) &&
           !is_inside(body, node->inputs[WF_MATMUL_B]) &&
           !is_inside(body, node->inputs[WF_MATMUL_BIAS]);
}

static bool is_lookup_in_table(const wf_body *body, const wf_node *node) {
    return node->op == &wf_index_select_op && wf_axis_of(node) == 0 &&
           !is_inside(body, node->inputs[WF_INDEX_X]);
}

static bool takes_all_trips(const wf_body *body, const weft_value *value) {
    const wf_node *node = value->node;
    for (int i = 0; i < node->input_count; i++)
        if (is_inside(body, node->inputs[i]) && !can_be_stacked(body, node->inputs[i]))
            return false;
    return can_be_stacked(body, value) &&
           (is_view_in(body, value) || wf_is_elementwise(node) || node->op == &wf_copy_op ||
            is_product_by_weights(body, node) || is_lookup_in_table(body, node));
}

/* ---- Building them so ---- */

/* What a value of the body is in every trip, along a new first axis. */
typedef weft_value *all_trips_builder(const wf_body *body, weft_value *value, int reach);

/* Builds the value's node on all the trips of its inputs, which `input_builder` gives. */
static weft_value *build_on_all_trips(const wf_body *body, const weft_value *value, int reach,
                                      all_trips_builder *input_builder) {
    const wf_node *node = value->node;
    weft_graph *graph = node->graph;
    if (value->base)
        return same_view_of(input_builder(body, value->base, reach - 1), value);
    weft_value *inputs[WF_MAX_OPERANDS] = {0};
    for (int i = 0; i < node->input_count; i++) {
        inputs[i] = node->inputs[i];
        if (!is_inside(body, inputs[i]))
            continue;
        inputs[i] = input_builder(body, inputs[i], reach - 1);
        /* Broadcasting lines up the last axes, so the trips' axis must be moved to the front. */
        while (inputs[i] && wf_is_elementwise(node) && wf_rank_of(inputs[i]) <= wf_rank_of(value))
            inputs[i] = weft_unsqueeze(graph, inputs[i], 1);
    }
    graph->owner = node->owner;
    return wf_apply(graph, node->op, (weft_values){inputs, (size_t)node->input_count},
                    node->attributes, NULL);
}

/* NULL unless the value is a slice of a sequence that has the loop's length. */
static weft_value *sequence_of(const wf_body *body, const weft_value *value) {
    const wf_node *node = value->node;
    weft_value *sequence = node->op == &wf_loop_slice_op ? node->inputs[WF_LOOP_VALUE] : NULL;
    return node->body == body && wf_length_of(sequence, 0) == body->most_trips ? sequence : NULL;
}

/* ---- Before the loop ---- */

// NOLINTNEXTLINE(misc-no-recursion): `reach` bounds it
static bool follows_from_slices(const wf_body *body, const weft_value *value, int reach) {
    if (sequence_of(body, value))
        return true;
    if (reach == 0 || !takes_all_trips(body, value))
        return false;
    if (value->base)
        return follows_from_slices(body, value->base, reach - 1);
    const wf_node *node = value->node;
    for (int i = 0; i < node->input_count; i++)
        if (is_inside(body, node->inputs[i]) &&
            !follows_from_slices(body, node->inputs[i], reach - 1))
            return false;
    return true;
}

static weft_value *before_loop(const wf_body *body, weft_value *value, int reach) {
    weft_value *sequence = sequence_of(body, value);
    return sequence ? wf_beside_loop(body, sequence)
                    : build_on_all_trips(body, value, reach, before_loop);
}

/* Whether the product is one row that is only added to something, perhaps by another product. */
static bool is_added_row(const weft_value *product) {
    const wf_node *reader = wf_sole_reader(product);
    if (!reader || wf_count(wf_shape_of(product)) != wf_length_of(product, -1))
        return false;
    return reader->op == &wf_fused_matmul_op ||
           (wf_is_elementwise(reader) && wf_formula_of(reader).function == WF_FN_ADD);
}

/* A product of a few terms is computed in less time than a result that has left the cache is read.
 * A routine need not even store a row that it adds to another product. */
static bool is_cheaper_in_loop(const wf_body *body, const weft_value *product) {
    enum { MOST_TERMS = 8, MOST_TERMS_OF_ROW = 2, LEAST_BYTES = 4 << 20 };
    const int64_t terms = wf_length_of(product->node->inputs[WF_MATMUL_A], -1);
    if (terms <= MOST_TERMS_OF_ROW && is_added_row(product))
        return true;
    return terms <= MOST_TERMS &&
           wf_tensor_bytes(&product->tensor) >= LEAST_BYTES / body->most_trips;
}

void wf_hoist_product(weft_rewrite_context *context) {
    const wf_body *body = context->node->body;
    weft_value *product = context->node->outputs[0];
    if (may_rewrite(context, body) && follows_from_slices(body, product, REACH) &&
        !is_cheaper_in_loop(body, product))
        context->outputs[0] =
            wf_loop_slice(context->graph, body, before_loop(body, product, REACH));
}

/* ---- After the loop ---- */

/* Whether the value follows from a product, and nothing else in the loop needs either. */
// NOLINTNEXTLINE(misc-no-recursion): `reach` bounds it
static bool ends_unread_product(const wf_body *body, const weft_value *value, int reach) {
    if (reach == 0 || !is_inside(body, value) || value->readers != 1 ||
        !takes_all_trips(body, value))
        return false;
    const wf_node *node = value->node;
    bool found = node->op == &wf_matmul_op;
    for (int i = 0; !found && i < node->input_count; i++)
        found = wf_reads_input(node, i) && ends_unread_product(body, node->inputs[i], reach - 1);
    return found;
}

static weft_value *after_loop(const wf_body *body, weft_value *value, int reach) {
    weft_value *sequence = sequence_of(body, value);
    if (sequence)
        return wf_beside_loop(body, sequence);
    return ends_unread_product(body, value, reach)
               ? build_on_all_trips(body, value, reach, after_loop)
               : wf_loop_stacked(value->node->graph, body, value);
}

void wf_sink_stacked(weft_rewrite_context *context) {
    const wf_body *body = context->node->body;
    weft_value *value = context->inputs[WF_LOOP_VALUE];
    if (may_rewrite(context, body) &&
        (sequence_of(body, value) || ends_unread_product(body, value, REACH)))
        context->outputs[0] = after_loop(body, value, REACH);
}

/* ---- Sums over the trips ---- */

/* Whether the node sums over its inputs' leading axes, and so can sum over the trips as well: the
 * gradient of a weight, a bias or a table. */
static bool sums_rows(const wf_body *body, const wf_node *node) {
    for (int i = 0; i < node->input_count; i++)
        if (node->inputs[i] && !can_be_stacked(body, node->inputs[i]) &&
            !(node->op == &wf_index_add_op && i == WF_INDEX_X))
            return false;
    if (node->op == &wf_matmul_op)
        return wf_form_of(node->attributes) == WF_OUTER_SUM && !node->inputs[WF_MATMUL_BIAS];
    if (node->op == &wf_index_add_op)
        return wf_axis_of(node) == 0 && wf_is_zeros(node->inputs[WF_INDEX_X]) &&
               !is_inside(body, node->inputs[WF_INDEX_X]);
    return node->op == &wf_sum_op;
}

/* The inputs that a sum over the trips can be taken of instead, or 0 if it cannot. */
static int linear_input_count(const wf_body *body, const weft_value *value) {
    const wf_node *node = value->node;
    if (node->op == &wf_accumulate_op)
        return 2;
    const bool is_cast = wf_is_elementwise(node) && wf_formula_of(node).function == WF_FN_CAST;
    return is_view_in(body, value) || node->op == &wf_copy_op ||
           (is_cast && wf_is_float(wf_dtype_of(node->inputs[0])));
}

// NOLINTNEXTLINE(misc-no-recursion): `reach` bounds it
static bool holds_sum_of_rows(const wf_body *body, const weft_value *value, int reach) {
    if (reach == 0 || !is_inside(body, value) || value->readers > 1)
        return false;
    bool found = sums_rows(body, value->node);
    for (int i = 0; !found && i < linear_input_count(body, value); i++)
        found =
            holds_sum_of_rows(body, value->base ? value->base : value->node->inputs[i], reach - 1);
    return found;
}

static weft_value *sum_rows_of_all_trips(const wf_body *body, const wf_node *node) {
    weft_graph *graph = node->graph;
    weft_value *const *inputs = node->inputs;
    if (node->op == &wf_index_add_op) {
        weft_value *indices = after_loop(body, inputs[WF_INDEX_INDICES], 0);
        return weft_index_add(graph, inputs[WF_INDEX_X], 0, indices,
                              after_loop(body, inputs[WF_INDEX_SOURCE], REACH));
    }
    weft_value *first = after_loop(body, inputs[0], REACH);
    if (node->op == &wf_matmul_op)
        return wf_matmul_as(graph, WF_OUTER_SUM, first, after_loop(body, inputs[1], REACH));
    const weft_ints *axes = &((const wf_reduce_attributes *)node->attributes)->axes;
    wf_reduce_attributes with_trips = {.axes.count = axes->count + 1};
    for (int64_t i = 0; i < axes->count; i++)
        with_trips.axes.items[i + 1] = axes->items[i] + 1;
    return weft_reshape(graph, wf_apply(graph, &wf_sum_op, WEFT_VALUES(first), &with_trips, NULL),
                        *wf_shape_of(node->outputs[0]));
}

// NOLINTNEXTLINE(misc-no-recursion): `reach` bounds it
static weft_value *sum_after_loop(const wf_body *body, weft_value *value, int reach) {
    const wf_node *node = value->node;
    weft_graph *graph = node->graph;
    const weft_dtype dtype = wf_dtype_of(value);
    if (!holds_sum_of_rows(body, value, reach)) /* in f32 at least, as the gradient asked */
        return weft_cast(graph,
                         wf_loop_sum(graph, body, weft_cast(graph, value, wf_compute_dtype(dtype))),
                         dtype);
    graph->owner = node->owner;
    if (sums_rows(body, node))
        return sum_rows_of_all_trips(body, node);
    if (value->base)
        return same_view_of(sum_after_loop(body, value->base, reach - 1), value);
    weft_value *first = sum_after_loop(body, node->inputs[0], reach - 1);
    if (node->op == &wf_accumulate_op)
        return wf_accumulate(graph, first, sum_after_loop(body, node->inputs[1], reach - 1));
    return weft_cast(graph, first, dtype);
}

void wf_sink_sum(weft_rewrite_context *context) {
    const wf_body *body = context->node->body;
    weft_value *value = context->inputs[WF_LOOP_VALUE];
    if (may_rewrite(context, body) && holds_sum_of_rows(body, value, REACH))
        context->outputs[0] = sum_after_loop(body, value, REACH);
}

/* Batching, which builds the nodes of one sample again for a batch. marks.c finds those nodes, and
 * this file asks each op for its rule. rules.h says what batched and shared values are.
 *
 * 1. A node is built again if it follows from a sample, if only by a shape. So no result depends on
 *    a sample, which need never be fed or computed.
 * 2. An output is shared unless its node reads the elements of a batched value. A shared value is
 *    repeated, as a view, only for a rule that needs the batch's axis on it.
 * 3. Nodes are taken in the order in which they were added. A loop is taken whole at its end, by
 *    the rule of that op. Only loops and decompositions recurse.
 * 4. An op whose rule is missing, or sets no output, runs in a loop over the batch. So the number
 *    of new nodes never depends on the batch's length.
 * 5. The new nodes have the `owner` and the `is_gradient` of the node that they stand for. */
#include "graph/batching/sweep.h"

#include <weft/control.h>
#include <weft/indexing.h>

#include "graph/node.h"

/* ---- Reading what values have become ---- */

// NOLINTNEXTLINE(misc-no-recursion): once for each level of nesting, which is bounded
static weft_value *read_in(const wf_batching *s, const wf_uneven_trip *trip, weft_value *value) {
    const wf_batched_value *state = wf_batched(s, value);
    if (!state || !state->follows_sample)
        return value;
    if (!trip || wf_rank_of(state->rebuilt) == wf_rank_of(value) ||
        wf_encloses(trip->body, wf_body_of(value)))
        return state->rebuilt;
    return weft_index_select(s->batch->graph, read_in(s, trip->outer, value), 0, trip->sources);
}

weft_value *wf_read_batched(const wf_batching *s, weft_value *value) {
    return read_in(s, s->trip, value);
}

weft_value *wf_read_sample_shape(const wf_batching *s, weft_value *value) {
    weft_value *rebuilt = read_in(s, NULL, value);
    return wf_rank_of(rebuilt) > wf_rank_of(value) ? wf_sample_like(s->batch->graph, rebuilt)
                                                   : rebuilt;
}

/* ---- Ops that have no rule ---- */

static weft_status apply_to_each_sample(weft_batch_context *context) {
    weft_loop *loop = weft_loop_begin(context->graph, NULL);
    WF_TRY(weft_graph_status(context->graph));
    for (int i = 0; i < context->input_count; i++)
        if (wf_is_batched(context, i))
            context->inputs[i] = weft_loop_slice(loop, context->inputs[i], 0);
    WF_TRY(wf_vmap_apply(context, context->attributes));
    WF_TRY(weft_loop_end(loop));
    for (int i = 0; i < context->node->op->output_count; i++)
        if (context->outputs[i])
            context->outputs[i] = weft_loop_stacked(loop, context->outputs[i], 0);
    return weft_graph_status(context->graph);
}

/* The decomposition is built on new samples, so that the inner sweep covers only its nodes. */
// NOLINTNEXTLINE(misc-no-recursion): once per level of decomposition, which is bounded
weft_status wf_vmap_decomposition(weft_batch_context *context) {
    weft_graph *graph = context->graph;
    const size_t count = (size_t)context->input_count;
    const int32_t first_node = (int32_t)graph->nodes.count;
    weft_value **inputs =
        wf_region_allocate(&context->sweep->region, 2 * count, sizeof(weft_value *));
    if (!inputs)
        return WEFT_ERROR_MEMORY;
    weft_value **samples = inputs + count, *outputs[WF_MAX_OUTPUTS];
    for (int i = 0; i < context->input_count; i++) {
        if (wf_is_batched(context, i))
            samples[i] = wf_sample_like(graph, context->inputs[i]);
        inputs[i] = samples[i] ? samples[i] : context->inputs[i];
    }
    WF_TRY(weft_graph_status(graph));
    weft_status status = wf_decompose(context->node, inputs, outputs);
    graph->nesting++;
    if (!status)
        status = wf_batch_values(
            context->batch, (weft_values){outputs, (size_t)context->node->op->output_count},
            (weft_values){samples, count}, context->inputs, first_node, context->outputs);
    graph->nesting--;
    if (status)
        wf_graph_failed(graph); /* the message already names the node */
    return status;
}

/* An op that has more than a decomposition must stay in the graph, for those callbacks to apply. */
static bool is_only_decomposed(const weft_op *op) {
    return op->decompose && !op->compute && !op->gradient && !op->tangent && !op->specialize;
}

/* ---- One node ---- */

static weft_status check_room(const wf_node *node) {
    for (int i = 0; i < node->op->output_count; i++)
        if (wf_rank_of(node->outputs[i]) == WEFT_MAX_RANK)
            return wf_fail(WEFT_ERROR_SHAPE,
                           "weft_vmap cannot add an axis to %s: a tensor has at most %d",
                           WF_SHAPE_TEXT(wf_shape_of(node->outputs[i])), WEFT_MAX_RANK);
    return WEFT_OK;
}

static weft_status check_output(weft_batch_context *context, int index) {
    const weft_value *sample = context->node->outputs[index];
    weft_value *given = context->outputs[index];
    if (!given)
        return wf_fail(WEFT_ERROR_ARGUMENT, "the batching rule gave no output %d", index);
    const bool is_users = context->node->op->flags & WF_OP_FROM_USER;
    weft_shape expected = *wf_shape_of(sample);
    if (is_users || wf_rank_of(given) > expected.rank) {
        for (int64_t axis = expected.rank++; axis > 0; axis--)
            expected.dims[axis] = expected.dims[axis - 1];
        expected.dims[0] = context->batch->length;
    }
    if (wf_dtype_of(given) == wf_dtype_of(sample) && wf_shapes_match(wf_shape_of(given), &expected))
        return WEFT_OK;
    return wf_fail(WEFT_ERROR_SHAPE, "the batching rule gave %s %s for output %d, not %s %s",
                   weft_dtype_name(wf_dtype_of(given)), WF_SHAPE_TEXT(wf_shape_of(given)), index,
                   weft_dtype_name(wf_dtype_of(sample)), WF_SHAPE_TEXT(&expected));
}

static bool sets_any_output(const weft_batch_context *context) {
    for (int i = 0; i < context->node->op->output_count; i++)
        if (context->outputs[i])
            return true;
    return false;
}

// NOLINTNEXTLINE(misc-no-recursion): as above
static weft_status apply_to_batch(weft_batch_context *context) {
    const wf_node *node = context->node;
    WF_TRY(check_room(node));
    if (node->op->batch)
        WF_TRY(node->op->batch(context));
    WF_TRY(weft_graph_status(context->graph));
    if (!sets_any_output(context))
        return is_only_decomposed(node->op) ? wf_vmap_decomposition(context)
                                            : apply_to_each_sample(context);
    for (int i = 0; i < node->op->output_count; i++)
        if (node->outputs[i])
            WF_TRY(check_output(context, i));
    return WEFT_OK;
}

// NOLINTNEXTLINE(misc-no-recursion): as above
static weft_status build_outputs(weft_batch_context *context) {
    wf_batching *s = context->sweep;
    const wf_node *node = context->node;
    if (wf_loop_role_of(node) == WF_LOOP_END)
        return node->op->batch(context);
    if (wf_loop_role_of(node) == WF_LOOP_CAPTURE) { /* the new loop makes its own captures */
        context->outputs[0] = wf_read_batched(s, node->inputs[WF_LOOP_VALUE]);
        return WEFT_OK;
    }
    if (s->trip && (node->op->flags & WEFT_OP_SIDE_EFFECTS))
        return wf_fail(WEFT_ERROR_UNSUPPORTED,
                       "weft_vmap cannot have side effects in a loop or branch whose condition "
                       "differs between samples");
    context->inputs =
        wf_region_allocate(&s->region, (size_t)node->input_count, sizeof(weft_value *));
    if (!context->inputs)
        return WEFT_ERROR_MEMORY;
    bool has_batch = false;
    for (int i = 0; i < node->input_count; i++) {
        context->inputs[i] = wf_reads_input(node, i) ? wf_read_batched(s, node->inputs[i])
                                                     : wf_read_sample_shape(s, node->inputs[i]);
        has_batch |= wf_is_batched(context, i);
    }
    WF_TRY(weft_graph_status(context->graph));
    return has_batch ? apply_to_batch(context) : wf_vmap_apply(context, node->attributes);
}

// NOLINTNEXTLINE(misc-no-recursion): as above
static weft_status batch_node(wf_batching *s, const wf_node *node) {
    weft_graph *graph = s->batch->graph;
    weft_batch_context context = {
        graph, node, node->attributes, node->input_count, .batch = s->batch, .sweep = s};
    const wf_node *owner = graph->owner;
    const bool built_gradient = graph->builds_gradient;
    const uint64_t failures = wf_failure_count();
    graph->owner = node->owner;
    graph->builds_gradient = node->is_gradient;
    const weft_status status = wf_callback_outcome(node, build_outputs(&context), failures);
    graph->owner = owner;
    graph->builds_gradient = built_gradient;
    if (status)
        wf_graph_failed(graph);
    for (int i = 0; i < node->op->output_count; i++) {
        wf_batched_value *state = wf_batched(s, node->outputs[i]);
        if (state && !state->is_sample)
            state->rebuilt = context.outputs[i];
    }
    return status;
}

/* ---- Whole sweeps ---- */

bool wf_is_passed_over(const wf_batching *s, const wf_node *node) {
    int first = 0;
    while (!node->outputs[first])
        first++;
    return s->only && wf_value_number(s->only, node->outputs[first]) < 0;
}

// NOLINTNEXTLINE(misc-no-recursion): as above
weft_status wf_batch_nodes(wf_batching *s, const wf_listed_node *nodes) {
    for (const wf_listed_node *item = nodes; item; item = item->next) {
        const wf_loop_role role = wf_loop_role_of(item->node);
        const bool is_entry =
            role == WF_LOOP_BEGIN || role == WF_LOOP_CARRY || role == WF_LOOP_SLICE;
        if (!is_entry && !wf_is_passed_over(s, item->node))
            WF_TRY(batch_node(s, item->node));
    }
    return weft_graph_status(s->batch->graph);
}

/* A state may be older than the samples, and still be advanced from one. Only a search of all the
 * outputs' ancestors finds that. */
static weft_status find_covered(wf_batching *s, weft_values outputs, int32_t first_node) {
    return first_node
               ? wf_find_ancestors(s->batch->graph, outputs, first_node, &s->region, &s->covered)
               : wf_find_subgraph(s->batch->graph, outputs, &s->region, &s->covered);
}

// NOLINTNEXTLINE(misc-no-recursion): as above
weft_status wf_batch_values(const wf_batch *batch, weft_values outputs, weft_values samples,
                            weft_value *const *batches, int32_t first_node, weft_value **results) {
    wf_batching s = {batch, .region = {.allocator = &batch->graph->allocator}};
    wf_batched_loop outside = {0};
    weft_status status = find_covered(&s, outputs, first_node);
    if (!status)
        status = wf_mark_batching(&s, outputs, samples, &outside);
    for (size_t i = 0; !status && i < samples.count; i++)
        if (wf_batched(&s, samples.items[i]))
            wf_batched(&s, samples.items[i])->rebuilt = batches[i];
    if (!status)
        status = wf_batch_nodes(&s, outside.nodes);
    for (size_t i = 0; !status && i < outputs.count; i++)
        results[i] = wf_read_batched(&s, outputs.items[i]);
    wf_region_release(&s.region);
    return status;
}

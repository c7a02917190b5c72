/* Building the nodes of a body again, in a bound graph: outside any loop if there is just one trip,
 * or in a loop that replays some of the trips. */
#include <weft/layout.h>

#include "graph/node.h"
#include "ops/loop/rewrites.h"

static weft_value *capture(const wf_body *body, weft_value *value,
                           const wf_capture_attributes *attributes) {
    return body && value ? wf_loop_capture(value->node->graph, body, value, attributes->every_trip)
                         : value;
}

weft_value *wf_beside_loop(const wf_body *body, weft_value *value) {
    return value && !wf_encloses(body->outer, wf_body_of(value))
               ? capture(body->outer, value, &(wf_capture_attributes){0})
               : value;
}

/* ---- Copying ---- */

static bool is_in_body(const wf_body_copy *copy, const weft_value *value) {
    return value && wf_encloses(copy->body, wf_body_of(value));
}

static bool is_own_token(const wf_body_copy *copy, const weft_value *value) {
    return value && value->node == copy->body->begin;
}

static bool is_own_entry(const wf_body_copy *copy, const wf_node *node) {
    return node->body == copy->body &&
           (node->op == &wf_loop_carry_op || node->op == &wf_loop_slice_op);
}

/* A copy that lies elsewhere than in the target was made for another purpose. */
static bool lacks_copy(const wf_body_copy *copy, const weft_value *value) {
    return is_in_body(copy, value) && !is_own_token(copy, value) &&
           !(value->copied && wf_encloses(copy->target, wf_body_of(value->copied)));
}

/* An input that only gives its shape need not be copied, unless it names a loop. */
static bool needs_copy_of_input(const wf_node *node, int index) {
    return wf_reads_input(node, index) || wf_loop_role_of(node) == WF_LOOP_CAPTURE;
}

static weft_value *input_without_copy(const wf_body_copy *copy, const wf_node *node) {
    for (int i = 0; !is_own_entry(copy, node) && i < node->input_count; i++)
        if (needs_copy_of_input(node, i) && lacks_copy(copy, node->inputs[i]))
            return node->inputs[i];
    return NULL;
}

static weft_value *copy_of(const wf_body_copy *copy, weft_value *value) {
    if (is_own_token(copy, value))
        return copy->target ? copy->target->begin->outputs[0] : NULL;
    return is_in_body(copy, value) ? value->copied : value;
}

static weft_status copy_node(const wf_body_copy *copy, const wf_node *node) {
    weft_graph *graph = node->graph;
    const size_t count = (size_t)node->input_count;
    weft_value **inputs = wf_region_allocate(&graph->region, count, sizeof(weft_value *));
    weft_value *outputs[WF_MAX_OUTPUTS] = {0};
    if (!inputs)
        return WEFT_ERROR_MEMORY;
    for (int i = 0; i < node->input_count; i++)
        inputs[i] = needs_copy_of_input(node, i) ? copy_of(copy, node->inputs[i]) : node->inputs[i];
    graph->owner = graph->binding->source = node->owner;
    graph->builds_gradient = node->is_gradient;
    if (is_own_entry(copy, node))
        outputs[0] = copy->enter(copy, node);
    else if (node->op == &wf_loop_capture_op && node->body == copy->body)
        outputs[0] = capture(copy->target, inputs[WF_LOOP_VALUE], node->attributes);
    else
        wf_apply_as_is(graph, node->op, (weft_values){inputs, count}, node->attributes, outputs);
    for (int i = 0; i < node->op->output_count; i++)
        if (node->outputs[i])
            node->outputs[i]->copied = outputs[i];
    return weft_graph_status(graph);
}

/* The search keeps a stack of its own, since a body may be a very long chain. */
static weft_status copy_with_inputs(const wf_body_copy *copy, weft_value *value,
                                    wf_value_list *waiting) {
    const weft_allocator *allocator = &value->node->graph->allocator;
    WF_TRY(WF_APPEND(allocator, waiting, value));
    while (waiting->count > 0) {
        const wf_node *node = waiting->items[waiting->count - 1]->node;
        weft_value *needed = input_without_copy(copy, node);
        waiting->count -= !needed;
        WF_TRY(needed ? WF_APPEND(allocator, waiting, needed) : copy_node(copy, node));
    }
    return WEFT_OK;
}

weft_value *wf_copy_from_body(const wf_body_copy *copy, weft_value *value) {
    weft_graph *graph = value->node->graph;
    if (!lacks_copy(copy, value))
        return copy_of(copy, value);
    const wf_node *owner = graph->owner;
    const bool builds_gradient = graph->builds_gradient;
    wf_value_list waiting = {0};
    const weft_status status = copy_with_inputs(copy, value, &waiting);
    wf_release(&graph->allocator, waiting.items);
    graph->owner = graph->binding->source = owner;
    graph->builds_gradient = builds_gradient;
    return status ? wf_graph_failed(graph) : value->copied;
}

/* ---- A single trip ---- */

static weft_value *enter_single_trip(const wf_body_copy *copy, const wf_node *entry) {
    weft_value *value = wf_beside_loop(copy->body, entry->inputs[WF_LOOP_VALUE]);
    if (entry->op == &wf_loop_carry_op)
        return value;
    return wf_check_slice_length(entry) ? wf_graph_failed(entry->graph)
                                        : weft_squeeze(entry->graph, value, 0);
}

static weft_value *next_of(weft_value *carry) {
    const wf_node *end = carry->node->body->end;
    for (int i = WF_END_CARRIES; i < end->input_count; i += 2)
        if (end->inputs[i] == carry)
            return end->inputs[i + 1];
    return carry;
}

/* Copies are made in the order in which results need them, which side effects could not bear. */
void wf_write_out_single_trip(weft_rewrite_context *context) {
    const wf_body *body = context->inputs[WF_LOOP_TOKEN]->node->body;
    if (body->most_trips != 1 || wf_may_stop_early(body) || body->has_side_effects)
        return;
    const weft_op *op = context->node->op;
    weft_value *value = context->inputs[WF_LOOP_VALUE];
    value = wf_copy_from_body(&(wf_body_copy){body, body->outer, enter_single_trip},
                              op == &wf_loop_final_op ? next_of(value) : value);
    context->outputs[0] =
        op == &wf_loop_stacked_op ? weft_unsqueeze(context->graph, value, 0) : value;
}

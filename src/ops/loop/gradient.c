/* The gradient of a loop is a loop that makes the same trips in the opposite order. Each way into
 * or out of the body turns into its counterpart there:
 *
 *     forwards                 backwards
 *     a carry and its final    a carry, from the final's gradient to that of the first value
 *     a stacked value          a slice of the stack's gradient
 *     a slice                  a stack of the slice's gradients
 *     a sum over the trips     its gradient, in every trip
 *     an outer value           a sum of its gradients over the trips
 *
 * That loop is made of the same ops, so it has a gradient in turn. */
#include <weft/autodiff.h>
#include <weft/elementwise.h>

#include "graph/autodiff/sweep.h"
#include "graph/structural.h"
#include "ops/loop/open_loop.h"

static weft_value *gradient_of(const wf_sweep *s, const weft_value *value) {
    const wf_swept_value *state = wf_dependent(s, value);
    return state ? state->gradient : NULL;
}

static bool has_result_with_gradient(const wf_sweep *s, const wf_swept_loop *forward) {
    for (const wf_swept_node *item = forward->nodes; item; item = item->older)
        if (wf_is_loop_result(item->node) && gradient_of(s, item->node->outputs[0]))
            return true;
    return false;
}

static bool carries_gradient(const wf_sweep *s, const weft_value *carry) {
    return wf_dependent(s, carry) && wf_dependent(s, carry)->is_reached;
}

/* Leaves with each carry the gradient that it has after the last trip, for start_carries(). */
static void find_last_gradients(wf_sweep *s, const wf_swept_loop *forward) {
    for (const wf_swept_node *item = forward->nodes; item; item = item->older) {
        const wf_node *final = item->node;
        weft_value *term =
            final->op == &wf_loop_final_op ? gradient_of(s, final->outputs[0]) : NULL;
        wf_swept_value *state = term ? wf_dependent(s, final->inputs[WF_LOOP_VALUE]) : NULL;
        if (state)
            state->gradient =
                state->gradient ? wf_accumulate(s->graph, state->gradient, term) : term;
    }
    for (const wf_swept_node *item = forward->nodes; item; item = item->older) {
        const wf_node *carry = item->node;
        if (carry->op == &wf_loop_carry_op && carries_gradient(s, carry->outputs[0]) &&
            !gradient_of(s, carry->outputs[0]))
            wf_swept(s, carry->outputs[0])->gradient =
                weft_zeros_like(s->graph, carry->inputs[WF_LOOP_VALUE]);
    }
}

weft_loop *wf_open_recalling_loop(weft_graph *graph, const wf_body *forward, bool reverse) {
    wf_loop_attributes attributes = *(const wf_loop_attributes *)forward->begin->attributes;
    attributes.reverse = reverse;
    weft_value *count = forward->end->inputs[WF_END_CONDITION]
                            ? wf_count_trips(graph, forward)
                            : forward->begin->inputs[WF_BEGIN_COUNT];
    weft_value *sequence = wf_recall(graph, forward->end->inputs[WF_END_SEQUENCE]);
    weft_loop *backward = wf_open_loop(graph, &attributes, wf_recall(graph, count));
    if (backward) {
        backward->forward = forward;
        backward->sequence = sequence;
    }
    return backward;
}

/* One carry may be another's next value, so all are cleared before any next value gets its term. */
static void start_carries(wf_sweep *s, const wf_swept_loop *forward, weft_loop *backward) {
    for (const wf_swept_node *item = forward->nodes; item; item = item->older) {
        weft_value *carry = item->node->outputs[0];
        if (item->node->op != &wf_loop_carry_op || !carries_gradient(s, carry))
            continue;
        wf_swept_value *state = wf_swept(s, carry);
        weft_value *last = wf_recall(s->graph, state->gradient);
        state->gradient = NULL;
        if (wf_list_carry(backward, wf_loop_carry(s->graph, backward->body, last), NULL))
            return;
        backward->carries->forward_carry = carry;
    }
    for (const wf_carried *carried = backward->carries; carried; carried = carried->earlier) {
        const weft_value *next = wf_swept(s, carried->forward_carry)->next;
        wf_add_gradient(s, next ? next : carried->forward_carry, carried->carry);
    }
}

static void start_collectors(wf_sweep *s, const wf_swept_loop *forward, const weft_loop *backward) {
    for (const wf_swept_node *item = forward->nodes; item; item = item->older) {
        const wf_node *node = item->node;
        if (wf_loop_role_of(node) != WF_LOOP_COLLECTOR || !gradient_of(s, node->outputs[0]))
            continue;
        weft_value *term = wf_recall(s->graph, gradient_of(s, node->outputs[0]));
        if (node->op == &wf_loop_stacked_op)
            term = wf_loop_slice(s->graph, backward->body, term);
        wf_add_gradient(s, node->inputs[WF_LOOP_VALUE], term);
    }
}

/* Gives the backward loop's carries their next values, and puts all that will leave that loop into
 * the form in which it does. A 16-bit sum over many trips would lose its small terms. */
static void prepare_results(wf_sweep *s, const wf_swept_loop *forward, const weft_loop *backward) {
    weft_graph *graph = s->graph;
    for (const wf_swept_node *item = forward->nodes; item; item = item->older) {
        const weft_value *value = item->node->outputs[0];
        if (item->node->op == &wf_loop_slice_op && gradient_of(s, value))
            wf_swept(s, value)->gradient = wf_recall(graph, gradient_of(s, value));
    }
    for (wf_carried *carried = backward->carries; carried; carried = carried->earlier) {
        if (!carried->forward_carry) /* a random state, which a user's gradient has asked for */
            continue;
        weft_value *next = wf_recall(graph, gradient_of(s, carried->forward_carry));
        carried->next = next ? next : weft_zeros_like(graph, carried->carry);
    }
    for (wf_captured *captured = forward->captured; captured; captured = captured->next)
        if (captured->gradient)
            captured->gradient = weft_cast(graph, wf_recall(graph, captured->gradient),
                                           wf_compute_dtype(wf_dtype_of(captured->value)));
}

static void give_outer_gradients(wf_sweep *s, const wf_swept_loop *forward,
                                 const weft_loop *backward) {
    weft_graph *graph = s->graph;
    for (const wf_carried *carried = backward->carries; carried; carried = carried->earlier)
        if (carried->forward_carry)
            wf_add_gradient(s, carried->forward_carry->node->inputs[WF_LOOP_VALUE],
                            wf_loop_final(graph, backward->body, carried->carry));
    for (const wf_swept_node *item = forward->nodes; item; item = item->older) {
        const wf_node *slice = item->node;
        if (slice->op == &wf_loop_slice_op && gradient_of(s, slice->outputs[0]))
            wf_add_gradient(
                s, slice->inputs[WF_LOOP_VALUE],
                wf_loop_stacked(graph, backward->body, gradient_of(s, slice->outputs[0])));
    }
    for (const wf_captured *captured = forward->captured; captured; captured = captured->next)
        if (captured->gradient)
            wf_add_gradient(s, captured->value,
                            weft_cast(graph, wf_loop_sum(graph, backward->body, captured->gradient),
                                      wf_dtype_of(captured->value)));
}

weft_status wf_differentiate_loop(wf_sweep *s, const wf_node *end) {
    weft_graph *graph = s->graph;
    wf_swept_loop *forward = wf_swept(s, end->outputs[0])->loop;
    if (!has_result_with_gradient(s, forward))
        return WEFT_OK;
    graph->owner = end->body->begin->owner;
    find_last_gradients(s, forward);
    weft_loop *backward = wf_open_recalling_loop(graph, end->body, !end->body->is_reversed);
    if (!backward)
        return graph->status;
    wf_enter_body(s, forward);
    start_carries(s, forward, backward);
    start_collectors(s, forward, backward);
    if (!graph->status && wf_sweep_body(s))
        wf_graph_failed(graph);
    wf_leave_body(s);
    graph->owner = end->body->begin->owner;
    prepare_results(s, forward, backward);
    WF_TRY(wf_close_loop(backward));
    give_outer_gradients(s, forward, backward);
    return weft_graph_status(graph);
}

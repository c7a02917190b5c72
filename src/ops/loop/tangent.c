/* The tangent of a loop is a second loop that makes the same trips in the same order. Each carry,
 * slice and result that needs a tangent has one of its own kind there.
 *
 * The tangents also read the body's values, and the second loop gets those in one of two ways:
 *
 *     copying    It computes them again, so its memory does not grow with the number of trips.
 *     recalling  It reads what the first loop kept, as a backward loop does. This serves a branch,
 *                and a body with an op that would not give the same result a second time.
 *
 * Every loop inside one that copies is copied too, even if it has no tangents. */
#include "graph/autodiff/tangent.h"
#include "graph/autodiff/sweep.h"
#include "ops/loop/open_loop.h"

static wf_swept_loop *loop_ended_by(const wf_sweep *s, const wf_node *end) {
    return wf_swept(s, end->outputs[0])->loop;
}

static bool has_needed_result(const wf_sweep *s, const wf_swept_loop *first) {
    for (const wf_swept_node *item = first->nodes; item; item = item->older)
        if (wf_is_loop_result(item->node) && wf_needs_tangent(s, item->node->outputs[0]))
            return true;
    return false;
}

// NOLINTNEXTLINE(misc-no-recursion): once for each level of nesting, which is bounded
static bool can_be_copied(const wf_sweep *s, const wf_swept_loop *first) {
    enum { UNREPEATABLE = WEFT_OP_RANDOM | WEFT_OP_SIDE_EFFECTS | WF_OP_STATE };
    for (const wf_swept_node *item = first->nodes; item; item = item->older) {
        const wf_loop_role role = wf_loop_role_of(item->node);
        if (role == WF_LOOP_END && !can_be_copied(s, loop_ended_by(s, item->node)))
            return false;
        if (role == WF_NO_LOOP_ROLE && (item->node->op->flags & UNREPEATABLE))
            return false;
    }
    return true;
}

/* The value as the open loops can read it. */
static weft_value *readable(const wf_sweep *s, weft_value *value) {
    return wf_recall(s->graph, wf_copy_or_value(s, value));
}

static weft_loop *open_second_loop(const wf_sweep *s, const wf_body *first) {
    if (!s->copies_values)
        return wf_open_recalling_loop(s->graph, first, first->is_reversed);
    weft_value *sequence = readable(s, first->end->inputs[WF_END_SEQUENCE]);
    weft_loop *second = wf_open_loop(s->graph, first->begin->attributes,
                                     readable(s, first->begin->inputs[WF_BEGIN_COUNT]));
    if (second)
        second->sequence = sequence;
    return second;
}

/* ---- Into the body ---- */

static weft_value *enter(const weft_loop *second, const wf_node *entry, weft_value *outer) {
    return entry->op == &wf_loop_carry_op ? wf_loop_carry(second->graph, second->body, outer)
                                          : wf_loop_slice(second->graph, second->body, outer);
}

/* A carry may start with no tangent and gain one in a later trip, so it then starts from zeros. */
static void add_entry(wf_sweep *s, weft_loop *second, const wf_node *entry) {
    weft_graph *graph = s->graph;
    weft_value *outer = entry->inputs[WF_LOOP_VALUE];
    wf_swept_value *state = wf_swept(s, entry->outputs[0]);
    if (s->copies_values)
        state->copy = enter(second, entry, readable(s, outer));
    if (!wf_needs_tangent(s, entry->outputs[0]))
        return;
    weft_value *tangent = wf_tangent_of(s, outer);
    if (!tangent && entry->op == &wf_loop_carry_op) {
        graph->open_loop = second->outer;
        tangent = weft_zeros_like(graph, wf_copy_or_value(s, outer));
        graph->open_loop = second;
    }
    if (tangent)
        state->tangent = enter(second, entry, tangent);
}

/* A node that reads the tangent will capture it if it must. */
static void add_capture(wf_sweep *s, const weft_loop *second, const wf_node *capture) {
    weft_value *outer = capture->inputs[WF_LOOP_VALUE];
    const wf_capture_attributes *attributes = capture->attributes;
    if (s->copies_values)
        wf_swept(s, capture->outputs[0])->copy =
            wf_loop_capture(s->graph, second->body, readable(s, outer), attributes->every_trip);
    wf_give_tangent(s, capture->outputs[0], wf_tangent_of(s, outer));
}

// NOLINTNEXTLINE(misc-no-recursion): as above
static weft_status build_body(wf_sweep *s, const wf_swept_loop *first, weft_loop *second) {
    for (const wf_swept_node *item = first->oldest; item; item = item->newer) {
        const wf_loop_role role = wf_loop_role_of(item->node);
        s->graph->owner = item->node->owner;
        if (role == WF_LOOP_CARRY || role == WF_LOOP_SLICE)
            add_entry(s, second, item->node);
        else if (role == WF_LOOP_CAPTURE)
            add_capture(s, second, item->node);
        else if (role != WF_LOOP_BEGIN && !wf_is_loop_result(item->node))
            WF_TRY(wf_forward_node(s, item->node));
    }
    return weft_graph_status(s->graph);
}

/* ---- Out of it ---- */

static weft_status prepare_end(const wf_sweep *s, const wf_node *end, weft_loop *second) {
    for (int i = WF_END_CARRIES; i < end->input_count; i += 2) {
        const wf_swept_value *carry = wf_swept(s, end->inputs[i]);
        weft_value *next = end->inputs[i + 1], *next_tangent = wf_tangent_of(s, next);
        if (carry->copy)
            WF_TRY(wf_list_carry(second, carry->copy, readable(s, next)));
        if (carry->tangent && !next_tangent)
            next_tangent = weft_zeros_like(s->graph, carry->tangent);
        if (carry->tangent)
            WF_TRY(wf_list_carry(second, carry->tangent, next_tangent));
    }
    if (s->copies_values)
        second->condition = readable(s, end->inputs[WF_END_CONDITION]);
    return weft_graph_status(s->graph);
}

static weft_value *take_out(const weft_loop *second, const wf_node *result, weft_value *value) {
    if (result->op == &wf_loop_final_op)
        return wf_loop_final(second->graph, second->body, value);
    return result->op == &wf_loop_stacked_op ? wf_loop_stacked(second->graph, second->body, value)
                                             : wf_loop_sum(second->graph, second->body, value);
}

static void add_results(wf_sweep *s, const wf_swept_loop *first, const weft_loop *second) {
    for (const wf_swept_node *item = first->oldest; item; item = item->newer) {
        const wf_node *result = item->node;
        if (!wf_is_loop_result(result))
            continue;
        weft_value *value = result->inputs[WF_LOOP_VALUE], *tangent = wf_tangent_of(s, value);
        if (s->copies_values)
            wf_swept(s, result->outputs[0])->copy =
                take_out(second, result, wf_copy_or_value(s, value));
        if (tangent && wf_needs_tangent(s, result->outputs[0]))
            wf_give_tangent(s, result->outputs[0], take_out(second, result, tangent));
    }
}

// NOLINTNEXTLINE(misc-no-recursion): as above
weft_status wf_loop_tangents(weft_tangent_context *context) {
    wf_sweep *s = context->sweep;
    const wf_node *end = context->node;
    const wf_swept_loop *first = loop_ended_by(s, end);
    const bool outer_copies = s->copies_values;
    if (!outer_copies && !has_needed_result(s, first))
        return WEFT_OK;
    s->copies_values = outer_copies || (end->body->most_trips != 1 && can_be_copied(s, first));
    s->graph->owner = end->body->begin->owner;
    weft_loop *second = open_second_loop(s, end->body);
    if (!second)
        return s->graph->status;
    if (build_body(s, first, second) || prepare_end(s, end, second))
        wf_graph_failed(s->graph);
    s->copies_values = outer_copies;
    s->graph->owner = end->body->begin->owner;
    WF_TRY(wf_close_loop(second));
    add_results(s, first, second);
    return weft_graph_status(s->graph);
}

/* The order in which a sweep takes the nodes of a graph with loops, and the bookkeeping for values
 * that a body reads from outside. The op of a loop's end builds the loop that runs backwards.
 *
 * A loop that is still open has no end for the sweep to cover. Its nodes count as ordinary ones, so
 * a gradient that is taken inside a body is that of one trip. */
#include "graph/autodiff/sweep.h"

int32_t wf_first_node_of_loops(const wf_sweep *s, int32_t first_node) {
    for (size_t at = 0; s->graph->has_loops && at < s->covered.node_count; at++) {
        const wf_node *node = s->covered.nodes[at];
        if (wf_loop_role_of(node) == WF_LOOP_END && node->body->begin->id < first_node)
            first_node = node->body->begin->id;
    }
    return first_node;
}

const wf_node *wf_mark_dependent_carries(const wf_sweep *s, const wf_node *end) {
    const wf_node *oldest = NULL;
    for (int i = WF_END_CARRIES; i < end->input_count; i += 2) {
        const wf_node *carry = end->inputs[i]->node;
        wf_swept_value *state = wf_swept(s, end->inputs[i]);
        state->next = end->inputs[i + 1];
        if (state->depends || !wf_dependent(s, state->next))
            continue;
        state->depends = true;
        oldest = oldest && oldest->id < carry->id ? oldest : carry;
    }
    return oldest;
}

/* ---- What the outputs' gradients reach ----
 *
 * A carry that they do not reach, such as a residual that only the condition reads, must get no
 * gradient at all. A gradient of zeros could become NaN on its way through the body. */

static weft_status reach(wf_sweep *s, const weft_value *value, wf_swept_node **waiting) {
    wf_swept_value *state = wf_dependent(s, value);
    if (!state || state->is_reached)
        return WEFT_OK;
    state->is_reached = true;
    wf_swept_node *added = wf_region_allocate(&s->region, 1, sizeof *added);
    if (!added)
        return WEFT_ERROR_MEMORY;
    *added = (wf_swept_node){value->node, .older = *waiting};
    *waiting = added;
    return WEFT_OK;
}

static weft_status mark_reached(wf_sweep *s, weft_values outputs) {
    wf_swept_node *waiting = NULL;
    for (size_t i = 0; i < outputs.count; i++)
        WF_TRY(reach(s, outputs.items[i], &waiting));
    while (waiting) {
        const wf_node *node = waiting->node;
        waiting = waiting->older;
        for (int i = 0; i < node->input_count; i++)
            if (wf_is_wanted(s, node, i))
                WF_TRY(reach(s, node->inputs[i], &waiting));
        if (wf_loop_role_of(node) == WF_LOOP_CARRY)
            WF_TRY(reach(s, wf_swept(s, node->outputs[0])->next, &waiting));
    }
    return WEFT_OK;
}

/* ---- Listing each loop's nodes ---- */

/* NULL unless the sweep covers the loop's end. */
static wf_swept_value *state_of_end(const wf_sweep *s, const wf_body *body) {
    return body && body->end ? wf_swept(s, body->end->outputs[0]) : NULL;
}

static const wf_body *listing_body(const wf_node *node) {
    switch (wf_loop_role_of(node)) {
    case WF_LOOP_END:
        return node->body->outer;
    case WF_LOOP_FINAL:
        return node->inputs[WF_LOOP_TOKEN]->node->body;
    default:
        return node->body;
    }
}

static weft_status list_node(wf_sweep *s, const wf_node *node, wf_swept_loop *outside) {
    const wf_body *body = listing_body(node);
    wf_swept_value *end = state_of_end(s, body);
    if (end && !end->loop)
        end->loop = wf_region_allocate(&s->region, 1, sizeof *end->loop);
    wf_swept_loop *loop = end ? end->loop : outside;
    wf_swept_node *added = wf_region_allocate(&s->region, 1, sizeof *added);
    if (!loop || !added)
        return WEFT_ERROR_MEMORY;
    *added = (wf_swept_node){node, .older = loop->nodes};
    *(loop->nodes ? &loop->nodes->newer : &loop->oldest) = added;
    loop->nodes = added;
    loop->body = end ? body : NULL;
    return WEFT_OK;
}

weft_status wf_list_loops(wf_sweep *s, weft_values outputs, weft_values sources,
                          wf_swept_loop *outside) {
    for (size_t i = 0; i < sources.count; i++)
        if (sources.items[i] && state_of_end(s, wf_body_of(sources.items[i])))
            return wf_check_outside_loops(sources.items[i], "a source of a gradient");
    WF_TRY(mark_reached(s, outputs));
    for (size_t at = 0; at < s->covered.node_count; at++)
        WF_TRY(list_node(s, s->covered.nodes[at], outside));
    return WEFT_OK;
}

weft_status wf_sweep_with_loops(wf_sweep *s, weft_values outputs, weft_values sources) {
    wf_swept_loop outside = {0};
    WF_TRY(wf_list_loops(s, outputs, sources, &outside));
    for (const wf_swept_node *item = outside.nodes; item; item = item->older)
        WF_TRY(wf_sweep_node(s, item->node));
    return WEFT_OK;
}

/* ---- Sweeping a body ---- */

void wf_enter_body(wf_sweep *s, wf_swept_loop *loop) {
    loop->outer = s->loop;
    s->loop = loop;
}

void wf_capture_if_outer(wf_sweep *s, const weft_value *value) {
    wf_swept_value *state = s->loop ? wf_swept(s, value) : NULL;
    if (!state || wf_body_of(value) == s->loop->body || state->gradient_body == s->loop->body)
        return;
    wf_captured *captured = wf_region_allocate(&s->region, 1, sizeof *captured);
    if (!captured) {
        wf_graph_failed(s->graph);
        return;
    }
    *captured = (wf_captured){(weft_value *)value, state->gradient, state->gradient_body,
                              s->loop->captured};
    s->loop->captured = captured;
    state->gradient = NULL;
    state->gradient_body = s->loop->body;
}

void wf_leave_body(wf_sweep *s) {
    for (wf_captured *captured = s->loop->captured; captured; captured = captured->next) {
        wf_swept_value *state = wf_swept(s, captured->value);
        weft_value *of_one_trip = state->gradient;
        state->gradient = captured->gradient;
        state->gradient_body = captured->earlier_body;
        captured->gradient = of_one_trip;
    }
    s->loop = s->loop->outer;
}

weft_status wf_sweep_body(wf_sweep *s) {
    for (const wf_swept_node *item = s->loop->nodes; item; item = item->older) {
        const wf_loop_role role = wf_loop_role_of(item->node);
        if (role == WF_NO_LOOP_ROLE || role == WF_LOOP_CAPTURE || role == WF_LOOP_END)
            WF_TRY(wf_sweep_node(s, item->node));
    }
    return WEFT_OK;
}

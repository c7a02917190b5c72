/* Finding the loop that each node is in. A saved graph can link a loop's nodes in any way, so every
 * invariant of body.h is checked here and not in the builders. */
#include "graph/loops/body.h"

#include <inttypes.h>

#include "graph/leaf.h"
#include "graph/node.h"
#include "graph/signature.h"

static int32_t depth_of(const wf_body *body) {
    return body ? body->depth : 0;
}

bool wf_encloses(const wf_body *outer, const wf_body *inner) {
    while (inner && inner->depth > depth_of(outer))
        inner = inner->outer;
    return inner == outer;
}

static weft_status fail_escaped(const weft_value *value, const char *what) {
    return wf_fail(WEFT_ERROR_ARGUMENT,
                   "%s, %s, belongs to the body of a loop or branch: it can leave only through "
                   "weft_loop_final, weft_loop_stacked or weft_if_result",
                   what, wf_node_label(value->node).text);
}

weft_status wf_check_outside_loops(const weft_value *value, const char *what) {
    return wf_body_of(value) ? fail_escaped(value, what) : WEFT_OK;
}

weft_status wf_fail_update_in_loop(void) {
    return wf_fail(WEFT_ERROR_UNSUPPORTED, "a variable cannot be updated in the body of a loop or "
                                           "branch: assign the result after the end");
}

weft_status wf_check_slice_length(const wf_node *slice) {
    const int64_t length = wf_length_of(slice->inputs[WF_LOOP_VALUE], 0);
    if (length == slice->body->most_trips)
        return WEFT_OK;
    return wf_fail(WEFT_ERROR_SHAPE,
                   "the sequence has length %" PRId64 ", but the loop makes %" PRId64 " trips",
                   length, slice->body->most_trips);
}

static weft_status check_visible(const weft_value *value, const wf_body *body) {
    return !value || wf_encloses(wf_body_of(value), body) ? WEFT_OK
                                                          : fail_escaped(value, "an input");
}

static bool is_closed(const wf_node *node, const wf_body *body) {
    return body && body->end && !node->graph->binding;
}

static weft_status check_open(const wf_node *node, const wf_body *body) {
    return is_closed(node, body) ? wf_fail(WEFT_ERROR_ARGUMENT, "the loop has ended") : WEFT_OK;
}

/* ---- Ordinary nodes ---- */

static bool counts_for_loop(const wf_node *node, int index) {
    return node->graph->binding ? wf_reads_input(node, index) : node->inputs[index] != NULL;
}

static bool differs_between_trips(const wf_node *node) {
    bool varies = node->op->flags & (WEFT_OP_RANDOM | WEFT_OP_SIDE_EFFECTS);
    for (int i = 0; i < node->input_count; i++)
        varies |= wf_reads_input(node, i) && wf_body_of(node->inputs[i]) == node->body &&
                  node->inputs[i]->node->varies;
    return varies;
}

weft_status wf_place_ordinary_node(wf_node *node) {
    const weft_value *deepest = NULL;
    wf_body *body = NULL;
    for (int i = 0; i < node->input_count; i++) {
        if (counts_for_loop(node, i) && depth_of(wf_body_of(node->inputs[i])) > depth_of(body)) {
            deepest = node->inputs[i];
            body = wf_body_of(deepest);
        }
    }
    node->body = node->outputs_body = body;
    if (!deepest)
        return WEFT_OK;
    if (is_closed(node, body))
        return fail_escaped(deepest, "an input");
    for (int i = 0; i < node->input_count; i++)
        if (counts_for_loop(node, i))
            WF_TRY(check_visible(node->inputs[i], body));
    if (node->is_commit && !wf_internals_of(node->op).leave_loop)
        return wf_fail_update_in_loop();
    if (wf_internals_of(node->op).agree)
        return wf_fail(WEFT_ERROR_UNSUPPORTED,
                       "an op that processes run together cannot be in a loop or branch");
    node->varies = differs_between_trips(node);
    for (; node->graph->binding && body && !node->is_commit && !wf_is_pure(node);
         body = body->outer)
        body->has_side_effects = true;
    return WEFT_OK;
}

/* ---- The loop's own nodes ---- */

static weft_status find_loop(const weft_value *token, wf_loop_role role, wf_body **body) {
    if (wf_loop_role_of(token->node) != role)
        return wf_fail(WEFT_ERROR_ARGUMENT, "needs the %s of a loop, not %s",
                       role == WF_LOOP_BEGIN ? "begin" : "end", token->node->op->name);
    *body = token->node->body;
    return WEFT_OK;
}

static weft_status place_begin(wf_node *node) {
    wf_body *outer = NULL;
    if (node->inputs[WF_BEGIN_OUTER_TOKEN])
        WF_TRY(find_loop(node->inputs[WF_BEGIN_OUTER_TOKEN], WF_LOOP_BEGIN, &outer));
    WF_TRY(check_open(node, outer));
    WF_TRY(check_visible(node->inputs[WF_BEGIN_COUNT], outer));
    if (depth_of(outer) == WF_MAX_LOOP_DEPTH)
        return wf_fail(WEFT_ERROR_UNSUPPORTED, "loops and branches nest at most %d deep",
                       WF_MAX_LOOP_DEPTH);
    if (!node->body) /* a node that is inferred again keeps its loop */
        node->body = wf_region_allocate(&node->graph->region, 1, sizeof(wf_body));
    if (!node->body)
        return WEFT_ERROR_MEMORY;
    node->body->outer = outer;
    node->body->depth = depth_of(outer) + 1;
    node->body->begin = node;
    node->outputs_body = node->body;
    node->graph->has_loops = true;
    return WEFT_OK;
}

static weft_status place_entry(wf_node *node) {
    WF_TRY(find_loop(node->inputs[WF_LOOP_TOKEN], WF_LOOP_BEGIN, &node->body));
    node->outputs_body = node->body;
    WF_TRY(check_open(node, node->body));
    const weft_value *value = node->inputs[WF_LOOP_VALUE];
    if (wf_loop_role_of(node) == WF_LOOP_CAPTURE) {
        node->varies = differs_between_trips(node);
        return check_visible(value, node->body);
    }
    node->varies = true;
    if (wf_body_of(value) == node->body)
        return wf_fail(
            WEFT_ERROR_ARGUMENT,
            "its input, %s, must not follow from this loop's carries, slices or random values",
            wf_node_label(value->node).text);
    return check_visible(value, node->body->outer);
}

static weft_status check_own_carry(const weft_value *carry, const wf_body *body) {
    if (!carry || wf_loop_role_of(carry->node) != WF_LOOP_CARRY || carry->node->body != body)
        return wf_fail(WEFT_ERROR_ARGUMENT, "needs a carry of this loop");
    return WEFT_OK;
}

static weft_status place_end(wf_node *node) {
    if (node->input_count < WF_END_CARRIES)
        return wf_fail(WEFT_ERROR_ARGUMENT, "needs at least %d inputs, not %d", WF_END_CARRIES,
                       node->input_count);
    WF_TRY(find_loop(node->inputs[WF_END_TOKEN], WF_LOOP_BEGIN, &node->body));
    wf_body *body = node->body;
    node->outputs_body = body->outer;
    WF_TRY(check_open(node, body));
    WF_TRY(check_open(node, body->outer));
    WF_TRY(check_visible(node->inputs[WF_END_CONDITION], body));
    if (!node->graph->binding)
        WF_TRY(check_visible(node->inputs[WF_END_SEQUENCE], body->outer));
    for (int i = WF_END_CARRIES; i < node->input_count; i += 2) {
        WF_TRY(check_own_carry(node->inputs[i], body));
        if (i + 1 == node->input_count || !node->inputs[i + 1])
            return wf_fail(WEFT_ERROR_ARGUMENT, "carry %d has no next value: call weft_loop_next",
                           (i - WF_END_CARRIES) / 2);
        WF_TRY(check_visible(node->inputs[i + 1], body));
    }
    return WF_SET_UNDOABLY(node->graph, body->end, node);
}

static weft_status place_result(wf_node *node) {
    const weft_value *value = node->inputs[WF_LOOP_VALUE];
    wf_body *body = NULL;
    WF_TRY(find_loop(node->inputs[WF_LOOP_TOKEN], WF_LOOP_END, &body));
    const bool is_final = wf_loop_role_of(node) == WF_LOOP_FINAL;
    node->body = is_final ? body->outer : body;
    node->outputs_body = body->outer;
    node->varies = true;
    if (is_final)
        return check_own_carry(value, body);
    const bool is_late_outer_value = wf_body_of(value) != body && value->node->id >= body->end->id;
    if (!node->graph->binding && is_late_outer_value && value->node->op != &wf_constant_op)
        return wf_fail(WEFT_ERROR_ARGUMENT, "its input, %s, must be built before the end",
                       wf_node_label(value->node).text);
    return check_visible(value, body);
}

weft_status wf_place_loop_node(wf_node *node) {
    switch (wf_loop_role_of(node)) {
    case WF_LOOP_BEGIN:
        return place_begin(node);
    case WF_LOOP_END:
        return place_end(node);
    case WF_LOOP_FINAL:
    case WF_LOOP_COLLECTOR:
        return place_result(node);
    default:
        return place_entry(node);
    }
}

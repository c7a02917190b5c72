/* Finding what batching must build again, before anything is built. A loop's carry needs the
 * batch's axis from its first trip on, even if only a later value differs between samples. So the
 * marking goes back to a loop's begin whenever it learns something new about the loop. */
#include "graph/batching/sweep.h"
#include "graph/node.h"
#include "graph/state.h"

wf_batched_value *wf_batched(const wf_batching *s, const weft_value *value) {
    const int32_t number = value ? wf_value_number(&s->covered, value) : -1;
    return number < 0 ? NULL : &s->values[number];
}

static wf_batched_value marks_of(const wf_batching *s, const weft_value *value) {
    const wf_batched_value *state = wf_batched(s, value);
    return state ? *state : (wf_batched_value){0};
}

/* NULL for a loop that is still open. Its nodes count as ordinary ones. */
static wf_batched_loop *loop_of(const wf_batching *s, const wf_body *body) {
    wf_batched_value *end = body && body->end ? wf_batched(s, body->end->outputs[0]) : NULL;
    return end ? &end->loop : NULL;
}

/* ---- What the outputs need ---- */

static void need(const wf_batching *s, const weft_value *value, const wf_node **waiting,
                 size_t *count) {
    wf_batched_value *state = wf_batched(s, value);
    if (!state || state->is_sample || state->is_needed)
        return;
    state->is_needed = true;
    waiting[(*count)++] = value->node;
}

static weft_status mark_needed(wf_batching *s, weft_values outputs) {
    const wf_node **waiting =
        wf_region_allocate(&s->region, s->covered.value_count, sizeof(wf_node *));
    if (!waiting)
        return WEFT_ERROR_MEMORY;
    size_t count = 0;
    for (size_t i = 0; i < outputs.count; i++)
        need(s, outputs.items[i], waiting, &count);
    while (count > 0) {
        const wf_node *node = waiting[--count];
        for (int i = 0; i < node->input_count; i++)
            need(s, node->inputs[i], waiting, &count);
        if (node->next_state)
            need(s, node->next_state->outputs[0], waiting, &count);
    }
    return WEFT_OK;
}

/* ---- What follows from the samples ---- */

/* Returns whether the node must be built again. */
static bool mark_outputs(const wf_batching *s, const wf_node *node) {
    const wf_loop_role role = wf_loop_role_of(node);
    bool follows = false, is_needed = false;
    bool differs =
        role == WF_LOOP_COLLECTOR && loop_of(s, node->body) && loop_of(s, node->body)->is_uneven;
    for (int i = 0; i < node->input_count; i++) {
        const wf_batched_value input = marks_of(s, node->inputs[i]);
        follows |= input.follows_sample;
        differs |= input.may_differ && wf_reads_input(node, i);
    }
    for (int i = 0; i < node->op->output_count; i++) {
        wf_batched_value *output = wf_batched(s, node->outputs[i]);
        if (!output || !output->is_needed)
            continue;
        is_needed = true;
        output->follows_sample |= follows;
        output->may_differ |= differs && role != WF_LOOP_BEGIN && role != WF_LOOP_END;
    }
    return follows && is_needed;
}

/* Sets a mark, and returns whether it is new. */
static bool set(bool *mark) {
    const bool is_new = !*mark;
    *mark = true;
    return is_new;
}

/* In an uneven loop that runs backwards, samples start at different trips. So even a carry that
 * follows from shared values differs between them. */
static bool mark_carries(const wf_batching *s, const wf_node *end) {
    wf_batched_loop *loop = loop_of(s, end->body);
    loop->is_uneven = marks_of(s, end->body->begin->inputs[WF_BEGIN_COUNT]).may_differ ||
                      marks_of(s, end->inputs[WF_END_CONDITION]).may_differ;
    bool has_news = false;
    for (int i = WF_END_CARRIES; i < end->input_count; i += 2)
        if (marks_of(s, end->inputs[i + 1]).may_differ ||
            (loop->is_uneven && end->body->is_reversed))
            has_news |= set(&wf_batched(s, end->inputs[i])->may_differ);
    return has_news;
}

/* For a node that must be built again: the loop whose marking must start over, or NULL. A loop is
 * built again as a whole, which marking its token brings about. */
static const wf_body *mark_loops(const wf_batching *s, const wf_node *node) {
    const wf_body *const bodies[] = {node->outputs_body, node->body};
    for (size_t i = 0; i < WF_LENGTH(bodies); i++)
        if (loop_of(s, bodies[i]) &&
            set(&wf_batched(s, bodies[i]->begin->outputs[0])->follows_sample))
            return bodies[i];
    if (wf_loop_role_of(node) == WF_LOOP_END)
        return mark_carries(s, node) ? node->body : NULL;
    if (wf_loop_role_of(node) != WF_LOOP_FINAL)
        return NULL;
    const weft_value *carry = node->inputs[WF_LOOP_VALUE];
    const bool is_uneven = loop_of(s, wf_body_of(carry))->is_uneven;
    return is_uneven && set(&wf_batched(s, carry)->may_differ) ? wf_body_of(carry) : NULL;
}

static void mark_followers(const wf_batching *s) {
    for (size_t at = 0; at < s->covered.node_count; at++) {
        const wf_node *node = s->covered.nodes[at];
        const wf_body *again = mark_outputs(s, node) ? mark_loops(s, node) : NULL;
        while (again && s->covered.nodes[at] != again->begin)
            at--;
    }
}

/* ---- Listing each loop's nodes ---- */

static wf_listed_node **list_for(const wf_batching *s, const wf_node *node,
                                 wf_batched_loop *outside) {
    const wf_loop_role role = wf_loop_role_of(node);
    if (role == WF_LOOP_FINAL || role == WF_LOOP_COLLECTOR)
        return &loop_of(s, node->inputs[WF_LOOP_TOKEN]->node->body)->results;
    wf_batched_loop *loop = loop_of(s, node->outputs_body);
    return loop ? &loop->nodes : &outside->nodes;
}

static weft_status check_has_meaning(const wf_batching *s, const wf_node *node) {
    const wf_loop_role role = wf_loop_role_of(node);
    if (wf_is_state_node(node) || (node->op->flags & WF_OP_ADVANCES_STATE))
        return wf_vmap_refuse_state(NULL);
    if (node->is_commit)
        return wf_fail(WEFT_ERROR_UNSUPPORTED,
                       "weft_vmap cannot update a variable for each sample: combine the samples' "
                       "values, and update it once");
    const bool is_entry = role == WF_LOOP_BEGIN || role == WF_LOOP_CARRY || role == WF_LOOP_SLICE;
    if (is_entry && !loop_of(s, node->body))
        return wf_fail(WEFT_ERROR_UNSUPPORTED,
                       "weft_vmap cannot pass into a body that is still open: make its carries and "
                       "slices the samples, or call it after the end");
    return WEFT_OK;
}

weft_status wf_mark_batching(wf_batching *s, weft_values outputs, weft_values samples,
                             wf_batched_loop *outside) {
    s->values = wf_region_allocate(&s->region, s->covered.value_count, sizeof *s->values);
    if (!s->values)
        return WEFT_ERROR_MEMORY;
    for (size_t i = 0; i < samples.count; i++) {
        wf_batched_value *state = wf_batched(s, samples.items[i]);
        if (state && !set(&state->is_sample))
            return wf_fail(WEFT_ERROR_ARGUMENT, "vmap: %s is among the samples twice",
                           wf_node_label(samples.items[i]->node).text);
        if (state)
            state->follows_sample = state->may_differ = true;
    }
    WF_TRY(mark_needed(s, outputs));
    mark_followers(s);
    for (size_t at = s->covered.node_count; at-- > 0;) {
        const wf_node *node = s->covered.nodes[at];
        if (!mark_outputs(s, node))
            continue;
        if (check_has_meaning(s, node))
            return wf_fail_at(node);
        wf_listed_node **list = list_for(s, node, outside);
        wf_listed_node *added = wf_region_allocate(&s->region, 1, sizeof *added);
        if (!added)
            return WEFT_ERROR_MEMORY;
        *added = (wf_listed_node){.node = node, .next = *list};
        *list = added;
    }
    return WEFT_OK;
}

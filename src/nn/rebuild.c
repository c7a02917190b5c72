#include "nn/rebuild.h"

#include "graph/loops/body.h"
#include "graph/node.h"
#include "graph/state.h"

/* Adds the next values of the states that have been found, and says whether any was new. */
static weft_status add_next_values(const wf_rebuild *r, wf_value_list *roots, bool *has_grown) {
    const size_t known = roots->count;
    for (size_t i = 0; i < r->original.node_count; i++) {
        const wf_node *next = r->original.nodes[i]->next_state;
        if (next && wf_value_number(&r->original, next->outputs[0]) < 0)
            WF_TRY(WF_APPEND(r->scratch->allocator, roots, next->outputs[0]));
    }
    *has_grown = roots->count > known;
    return WEFT_OK;
}

/* As wf_find_subgraph(), but states before `first_node` are not followed to their next values. */
static weft_status find_later_nodes(wf_rebuild *r, weft_values outputs, int32_t first_node,
                                    wf_value_list *roots) {
    for (size_t i = 0; i < outputs.count; i++)
        WF_TRY(WF_APPEND(r->scratch->allocator, roots, outputs.items[i]));
    for (bool has_grown = true; has_grown;) {
        WF_TRY(wf_find_ancestors(r->graph, (weft_values){roots->items, roots->count}, first_node,
                                 r->scratch, &r->original));
        WF_TRY(add_next_values(r, roots, &has_grown));
    }
    return WEFT_OK;
}

static weft_status find_nodes(wf_rebuild *r, weft_values outputs, int32_t first_node) {
    if (r->is_trial)
        return wf_find_ancestors(r->graph, outputs, first_node, r->scratch, &r->original);
    if (first_node == 0)
        return wf_find_subgraph(r->graph, outputs, r->scratch, &r->original);
    wf_value_list roots = {0};
    const weft_status status = find_later_nodes(r, outputs, first_node, &roots);
    wf_release(r->scratch->allocator, roots.items);
    return status;
}

weft_status wf_begin_rebuild(wf_rebuild *r, weft_values outputs, int32_t first_node) {
    WF_TRY(find_nodes(r, outputs, first_node));
    r->values = wf_region_allocate(r->scratch, r->original.value_count, sizeof *r->values);
    return r->values ? WEFT_OK : WEFT_ERROR_MEMORY;
}

wf_rebuilt_value *wf_rebuilt(const wf_rebuild *r, const weft_value *value) {
    const int32_t number = value ? wf_value_number(&r->original, value) : -1;
    return number < 0 ? NULL : &r->values[number];
}

/* The entry that says what has become of the value, in this rebuild or else in the outer one. */
static wf_rebuilt_value outcome_of(const wf_rebuild *r, const weft_value *value) {
    for (; r; r = r->outer) {
        const wf_rebuilt_value *entry = wf_rebuilt(r, value);
        if (entry && (entry->copy || entry->replacement))
            return *entry;
    }
    return (wf_rebuilt_value){0};
}

weft_value *wf_copy_of_value(const wf_rebuild *r, weft_value *value) {
    weft_value *copy = outcome_of(r, value).copy;
    return copy ? copy : value;
}

weft_value *wf_current_value(const wf_rebuild *r, weft_value *value) {
    weft_value *replacement = outcome_of(r, value).replacement;
    return replacement ? replacement : wf_copy_of_value(r, value);
}

/* ---- Finding the nodes to copy ---- */

static bool will_change(const wf_rebuild *r, weft_value *value) {
    const wf_rebuilt_value *entry = wf_rebuilt(r, value);
    return (entry && (entry->request || entry->is_copied)) || wf_current_value(r, value) != value;
}

/* The entry of a loop's token says whether the loop is copied. NULL outside loops. */
static wf_rebuilt_value *outermost_loop_of(const wf_rebuild *r, const wf_node *node) {
    const wf_body *body = node->body;
    while (body && body->outer)
        body = body->outer;
    return body ? wf_rebuilt(r, body->begin->outputs[0]) : NULL;
}

/* Returns whether this has marked a loop or the states, whose earlier nodes were passed over. */
static bool mark_node(wf_rebuild *r, const wf_node *node) {
    wf_rebuilt_value *loop = outermost_loop_of(r, node);
    bool is_copied = (loop && loop->is_copied) || (r->copies_states && wf_is_state_node(node));
    bool reads_state = false;
    for (int i = 0; i < node->input_count; i++) {
        if (!node->inputs[i] || (r->is_trial && !wf_reads_input(node, i)))
            continue;
        is_copied |= will_change(r, node->inputs[i]);
        reads_state |= !r->is_trial && wf_is_state_node(node->inputs[i]->node);
    }
    if (!is_copied)
        return false;
    const bool is_news = (loop && !loop->is_copied) || (reads_state && !r->copies_states);
    r->copies_states |= reads_state;
    if (loop)
        loop->is_copied = true;
    for (int i = 0; i < node->op->output_count; i++)
        if (node->outputs[i])
            wf_rebuilt(r, node->outputs[i])->is_copied = true;
    return is_news;
}

/* A loop's results come after its body, so a chain of loops is marked in a single pass. */
static void mark_nodes(wf_rebuild *r) {
    for (bool has_news = true; has_news;) {
        has_news = false;
        for (size_t i = 0; i < r->original.node_count; i++)
            has_news |= mark_node(r, r->original.nodes[i]);
    }
}

/* ---- Copying ---- */

weft_value *wf_apply_like(const wf_node *node, weft_values inputs, weft_value **outputs) {
    weft_graph *graph = node->graph;
    void (*convert_inputs)(wf_node *) = graph->convert_inputs;
    graph->convert_inputs = NULL;
    weft_value *first = wf_apply(graph, node->op, inputs, node->attributes, outputs);
    graph->convert_inputs = convert_inputs;
    return first;
}

/* Whether the input says which carry, state or variable is meant, and does not give elements. */
static bool is_target(const wf_node *node, int index) {
    const wf_loop_role role = wf_loop_role_of(node);
    return (node->uses[index] & WEFT_USE_UPDATE) ||
           (role == WF_LOOP_FINAL && index == WF_LOOP_VALUE) ||
           (role == WF_LOOP_END && index >= WF_END_CARRIES && (index - WF_END_CARRIES) % 2 == 0);
}

static weft_value *input_of_copy(const wf_rebuild *r, const wf_node *node, int index) {
    weft_value *input = node->inputs[index], *current = wf_current_value(r, input);
    const bool is_other_variable = weft_value_role(input) && weft_value_role(current);
    return is_target(node, index) && !is_other_variable ? wf_copy_of_value(r, input) : current;
}

static weft_status copy_node(const wf_rebuild *r, const wf_node *node) {
    weft_graph *graph = r->graph;
    const size_t count = (size_t)node->input_count;
    weft_value **inputs = wf_region_allocate(r->scratch, count, sizeof(weft_value *));
    weft_value *outputs[WF_MAX_OUTPUTS];
    if (!inputs)
        return WEFT_ERROR_MEMORY;
    for (int i = 0; i < node->input_count; i++)
        inputs[i] = input_of_copy(r, node, i);
    const wf_node *owner = graph->owner;
    const bool built_gradient = graph->builds_gradient;
    graph->owner = r->is_trial || node->owner != node ? node->owner : NULL;
    graph->builds_gradient = r->is_trial || node->is_gradient;
    wf_apply_like(node, (weft_values){inputs, count}, outputs);
    graph->owner = owner;
    graph->builds_gradient = built_gradient;
    for (int i = 0; i < node->op->output_count; i++)
        if (node->outputs[i])
            wf_rebuilt(r, node->outputs[i])->copy = outputs[i];
    return weft_graph_status(graph);
}

static weft_status rebuild_node(const wf_rebuild *r, const wf_node *node) {
    for (int i = 0; i < node->op->output_count; i++) {
        const wf_rebuilt_value *entry = wf_rebuilt(r, node->outputs[i]);
        if (entry && entry->is_copied) {
            WF_TRY(copy_node(r, node));
            break;
        }
    }
    for (int i = 0; i < node->op->output_count; i++) {
        wf_rebuilt_value *entry = wf_rebuilt(r, node->outputs[i]);
        if (entry && entry->request)
            entry->replacement =
                r->replace ? r->replace(r, node->outputs[i], entry->request) : entry->request;
    }
    return weft_graph_status(r->graph);
}

/* Each copy is built in the scope of its node, so that messages and profiles name it alike. */
weft_status wf_run_rebuild(wf_rebuild *r) {
    weft_graph *graph = r->graph;
    wf_scope *callers_scope = graph->scope;
    weft_status status = WEFT_OK;
    mark_nodes(r);
    for (size_t i = 0; status == WEFT_OK && i < r->original.node_count; i++) {
        const wf_node *node = r->original.nodes[i];
        graph->scope =
            node->scope ? wf_name_map_get(&graph->scopes_by_name, node->scope) : &graph->outermost;
        status = rebuild_node(r, node);
    }
    graph->scope = callers_scope;
    return status;
}

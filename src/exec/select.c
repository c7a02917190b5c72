/* Choosing the nodes of the bound graph that run, and finding the values that are fixed or live
 * outside the arena. Copies are added where a result, or an input of an update, would otherwise lie
 * in memory that is about to change. */
#include "exec/serving/derived.h"
#include "graph/leaf.h"
#include "graph/node.h"
#include "graph/signature.h"
#include "graph/structural.h"

/* Whether the node reads a variable after its update, as the node of weft_after() does. */
static bool waits_for_update(const wf_node *node) {
    for (int i = 0; !node->is_commit && i < node->input_count; i++)
        if (node->inputs[i] && node->inputs[i]->is_update)
            return true;
    return false;
}

/* A loop runs in one phase. So if any of its nodes must follow an update, all of them do. */
static void mark_whole_loop(const weft_graph *graph, const wf_body *body) {
    bool follows_update = false;
    for (int32_t id = body->begin->id; id <= body->last->id; id++)
        follows_update |= graph->nodes.items[id]->follows_update;
    for (int32_t id = body->begin->id; follows_update && id <= body->last->id; id++)
        graph->nodes.items[id]->follows_update |= !wf_is_view_node(graph->nodes.items[id]);
}

static void mark_nodes_after_updates(const weft_graph *graph) {
    for (size_t id = 0; id < graph->nodes.count; id++) {
        wf_node *node = graph->nodes.items[id];
        node->follows_update = waits_for_update(node);
        for (int i = 0; i < node->input_count; i++)
            node->follows_update |=
                wf_reads_input(node, i) && node->inputs[i]->node->follows_update;
        for (const wf_body *body = node->body; body && body->last == node; body = body->outer)
            mark_whole_loop(graph, body);
    }
}

/* The tables have room for every copy that can still be added. */
static weft_status allocate_tables(wf_program *program) {
    const weft_graph *graph = program->graph;
    size_t copies = program->plan->port_count;
    for (size_t id = 0; id < graph->nodes.count; id++)
        if (wf_runs_in_commit(graph->nodes.items[id]))
            copies += (size_t)graph->nodes.items[id]->input_count;
    const size_t values = (size_t)graph->value_count + copies;
    program->live = wf_program_allocate(program, graph->nodes.count + copies, sizeof(bool));
    program->places = wf_program_allocate(program, values, sizeof *program->places);
    if (!program->live || !program->places)
        return WEFT_ERROR_MEMORY;
    for (size_t id = 0; id < values; id++)
        program->places[id] = (wf_place){.step = WF_NONE, .buffer = WF_NONE};
    return WEFT_OK;
}

static void need(const wf_program *program, const weft_value *value) {
    wf_place_of(program, value)->is_needed = true;
    program->live[value->node->id] = true;
}

static void mark_live_nodes(const wf_program *program) {
    for (size_t id = program->graph->nodes.count; id-- > 0;) {
        const wf_node *node = program->graph->nodes.items[id];
        for (int i = 0; program->live[id] && i < node->input_count; i++) {
            if (wf_reads_input(node, i))
                need(program, node->inputs[i]);
            if (node->uses[i] & WEFT_USE_UPDATE)
                wf_place_of(program, node->inputs[i])->is_written = true;
        }
    }
}

static weft_status replace_by_copy(const wf_program *program, weft_value **value) {
    program->graph->owner = (*value)->node->owner;
    weft_value *copy = wf_copy(program->graph, *value);
    if (!copy)
        return program->graph->status;
    need(program, copy);
    copy->node->follows_update = (*value)->node->follows_update;
    *value = copy;
    return WEFT_OK;
}

/* A result must be dense, and no later feed, load or update may change it. If it goes to the
 * caller's memory, it must also fill that memory, and share it with no other result. */
static bool result_needs_copy(const wf_program *program, const weft_value *result, bool is_bound) {
    const weft_value *root = wf_root_of(result);
    if (root->node->leaf || root->persistent_name || !wf_is_dense(&result->tensor))
        return true;
    return is_bound && (wf_place_of(program, root)->results > 1 ||
                        wf_tensor_bytes(&root->tensor) != wf_tensor_bytes(&result->tensor));
}

static weft_status separate_results(const wf_program *program) {
    for (size_t i = 0; i < program->plan->port_count; i++) {
        weft_value **result = &program->results[i];
        if (!*result || (*result)->is_update ||
            !result_needs_copy(program, *result, program->bound[i]))
            continue;
        wf_place_of(program, wf_root_of(*result))->results--;
        WF_TRY(replace_by_copy(program, result));
        wf_place_of(program, *result)->results++;
    }
    return WEFT_OK;
}

/* Built-in ops fail only on a bad integer: an index, a label, a position or a divisor. Those that
 * run on any device only move elements. */
bool wf_may_fail(const wf_node *node) {
    if (node->op->flags & (WF_OP_FROM_USER | WEFT_OP_SIDE_EFFECTS | WF_OP_REFUSES_DATA))
        return true;
    for (int i = 0; !(node->op->flags & WF_OP_ANY_DEVICE) && i < node->input_count; i++)
        if (wf_reads_input(node, i) && !wf_is_float(wf_dtype_of(node->inputs[i])) &&
            wf_dtype_of(node->inputs[i]) != WEFT_BOOL)
            return true;
    return false;
}

static weft_status check_cannot_fail(const wf_node *node) {
    if (node->is_commit || wf_is_view_node(node) || !wf_may_fail(node))
        return WEFT_OK;
    wf_set_error(WEFT_ERROR_UNSUPPORTED,
                 "depends on weft_after(), but could fail once variables have changed: compute it "
                 "in a second plan");
    return wf_fail_at(node);
}

/* A stage cannot tell what the others write. */
static bool may_be_written(const wf_program *program, const weft_value *root) {
    return wf_place_of(program, root)->is_written ||
           (program->plan != program->plan->whole &&
            (root->node->op == &wf_variable_op || root->persistent_name));
}

/* Every read sees a variable as it was before the run, even a read among the updates. */
static weft_status separate_reads(const wf_program *program, wf_node *node) {
    bool was_strided = false;
    for (int i = 0; i < node->input_count; i++) {
        if (!wf_reads_input(node, i) || (node->uses[i] & WEFT_USE_UPDATE) ||
            !may_be_written(program, wf_root_of(node->inputs[i])))
            continue;
        was_strided |= !wf_is_dense(&node->inputs[i]->tensor);
        WF_TRY(replace_by_copy(program, &node->inputs[i]));
    }
    return was_strided && !node->is_commit ? wf_node_refresh(node) : WEFT_OK;
}

static weft_status prepare_commit_phase(const wf_program *program) {
    const size_t count = program->graph->nodes.count;
    for (size_t id = 0; id < count; id++) {
        wf_node *node = program->graph->nodes.items[id];
        if (!program->live[id] || !wf_runs_in_commit(node) || waits_for_update(node))
            continue;
        WF_TRY(check_cannot_fail(node));
        WF_TRY(separate_reads(program, node));
    }
    return WEFT_OK;
}

/* Whether the node's outputs can be computed once and kept. That is not worth the memory if they
 * are much larger than its inputs, as after a broadcast. */
static bool can_fold(const wf_program *program, const wf_node *node) {
    enum { ALWAYS_WORTH_KEEPING = 1 << 16, MOST_GROWTH = 4 };
    int64_t read = 0, written = 0;
    for (int i = 0; i < node->input_count; i++) {
        if (!wf_reads_input(node, i))
            continue;
        const weft_value *root = wf_root_of(node->inputs[i]);
        if (!wf_place_of(program, root)->is_fixed)
            return false;
        read = wf_min(read + wf_tensor_bytes(&root->tensor), WF_MAX_BYTES);
    }
    for (int i = 0; i < node->op->output_count; i++) {
        if (node->outputs[i] && wf_place_of(program, node->outputs[i])->results > 0)
            return false;
        written += node->outputs[i] ? wf_tensor_bytes(&node->outputs[i]->tensor) : 0;
    }
    /* Its loop may never come to it, and then it must not fail the run. */
    if (node->body && (wf_may_fail(node) || program->plan->options.check_finite))
        return false;
    /* A user's op may read what it likes through its user data. */
    return wf_is_pure(node) && !(node->op->flags & WF_OP_FROM_USER) &&
           written <= MOST_GROWTH * read + ALWAYS_WORTH_KEEPING;
}

static void mark_fixed_values(const wf_program *program, size_t node_count) {
    for (size_t id = 0; id < node_count; id++) {
        const wf_node *node = program->graph->nodes.items[id];
        const bool is_fixed = node->leaf ? node->op != &wf_input_op &&
                                               !wf_place_of(program, node->outputs[0])->is_written
                                         : can_fold(program, node);
        for (int i = 0; i < node->op->output_count; i++)
            if (node->outputs[i])
                wf_place_of(program, node->outputs[i])->is_fixed = is_fixed;
    }
}

weft_status wf_add_external(wf_program *program, wf_external external) {
    if (!external.port && !external.slot)
        return WEFT_ERROR_MEMORY;
    wf_place_of(program, external.value)->is_external = true;
    return WF_APPEND(program->allocator, &program->externals, external);
}

static weft_status classify(wf_program *program, weft_value *value) {
    weft_plan *plan = program->plan;
    const wf_node *node = value->node;
    value->tensor.device = plan->executor->device->id;
    if (value->base)
        return WF_APPEND(program->allocator, &program->views, value);
    if (node->op == &wf_input_op)
        return wf_add_external(
            program, (wf_external){WF_FED, value, .port = wf_port_of(plan, node->leaf->origin)});
    if (value->persistent_name) {
        wf_slot *slot =
            wf_slot_named(&plan->whole->state, value->persistent_name, WEFT_NOT_A_VARIABLE);
        return wf_add_external(program, (wf_external){WF_PERSISTENT, value, .slot = slot});
    }
    if (node->op != &wf_variable_op)
        return WEFT_OK;
    const bool is_written = wf_place_of(program, value)->is_written;
    program->writes_state |= is_written;
    wf_slot *slot = wf_state_slot(plan->executor, value->name, node->leaf->role);
    if (slot && slot->role != node->leaf->role)
        return wf_fail(WEFT_ERROR_ARGUMENT, "the name %s is used for two kinds of state",
                       slot->name);
    return wf_add_external(program, (wf_external){WF_STATE, value, NULL, slot, is_written});
}

/* The other externals keep their order. */
static void put_read_weights_last(wf_program *program) {
    wf_external *externals = program->externals.items;
    for (size_t i = 0; i < program->externals.count; i++) {
        const wf_external external = externals[i];
        if (wf_is_weight(&external) && !external.is_written)
            continue;
        externals[i] = externals[program->first_read_weight];
        externals[program->first_read_weight++] = external;
    }
}

static weft_status find_externals(wf_program *program) {
    for (size_t id = 0; id < program->graph->nodes.count; id++) {
        const wf_node *node = program->graph->nodes.items[id];
        for (int i = 0; program->live[id] && i < node->op->output_count; i++)
            if (wf_is_computed(program, node->outputs[i]))
                WF_TRY(classify(program, node->outputs[i]));
    }
    for (size_t i = 0; i < program->plan->port_count; i++)
        if (program->bound[i])
            WF_TRY(wf_add_external(program, (wf_external){WF_BOUND, wf_root_of(program->results[i]),
                                                          .port = &program->plan->ports[i]}));
    put_read_weights_last(program);
    return WEFT_OK;
}

weft_status wf_select_nodes(wf_program *program, const wf_binding *binding) {
    const weft_plan *plan = program->plan;
    mark_nodes_after_updates(program->graph);
    WF_TRY(allocate_tables(program));
    for (size_t i = 0; i < plan->port_count; i++) {
        if (!program->results[i])
            continue;
        need(program, program->results[i]);
        wf_place_of(program, wf_root_of(program->results[i]))->results++;
    }
    for (const wf_kept *kept = binding->kept; kept; kept = kept->earlier)
        need(program, kept->update);
    mark_live_nodes(program);
    const size_t nodes_before_copies = program->graph->nodes.count;
    WF_TRY(separate_results(program));
    WF_TRY(prepare_commit_phase(program));
    if (!(plan->options.disabled_rewrites & WEFT_REWRITE_CONSTANT_FOLDING)) {
        mark_fixed_values(program, nodes_before_copies);
        WF_TRY(wf_share_fixed_values(program));
    }
    return find_externals(program);
}

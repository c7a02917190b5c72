/* The pass over a graph's nodes. Each becomes what its op's rule builds, or else what the nodes of
 * its decomposition become, or else a refusal. */
#include <string.h>

#include "graph/leaf.h"
#include "graph/node.h"
#include "graph/subgraph.h"
#include "graph/variables/random_state.h"
#include "onnx/export/exporter.h"

/* A larger constant is stored as the weights are, although an import may then take it for one. */
enum { MOST_CONSTANT_BYTES = 1 << 16, INPUT_SLOTS = 9 };

static const wf_export_rule *rule_of(const weft_op *op) {
    static const wf_export_rule *const families[] = {
        wf_elementwise_export_rules, wf_layout_export_rules,  wf_layer_export_rules,
        wf_window_export_rules,      wf_control_export_rules, wf_state_export_rules,
        wf_linalg_export_rules};
    for (size_t i = 0; i < WF_LENGTH(families) && !(op->flags & WF_OP_FROM_USER); i++)
        for (const wf_export_rule *rule = families[i]; rule->op; rule++)
            if (strcmp(rule->op, op->name) == 0)
                return rule;
    return NULL;
}

/* A loop still carries it, though ONNX's random ops read no state. Its name stays out of the file,
 * because an import needs that name for a state of its own. */
static bool is_random_state(const weft_value *value) {
    return weft_value_role(value) == WEFT_TRAINING_STATE &&
           strcmp(value->name, WF_RANDOM_STATE_NAME) == 0;
}

static wf_draft_value *translate_leaf(wf_exporter *e, const wf_node *node) {
    const weft_value *value = node->outputs[0];
    if (is_random_state(value))
        return wf_form(e, "#0");
    const bool is_users = node->graph == e->graph;
    if (node->op == &wf_constant_op &&
        (!is_users || wf_tensor_bytes(&value->tensor) <= MOST_CONSTANT_BYTES))
        return wf_draft_constant(e, node->leaf->initializer.tensor);
    if (!is_users)
        return wf_refuse_export(e, "a variable or an input that a decomposition makes");
    wf_draft_value *leaf = wf_draft_op(e, NULL, NULL, 0, wf_dtype_of(value));
    if (leaf && node->op != &wf_input_op)
        leaf->node->weight = value;
    return leaf;
}

static weft_dtype widened(weft_dtype dtype) {
    return wf_dtype_bytes(dtype) == 1 ? WEFT_I32 : wf_is_half(dtype) ? WEFT_F32 : dtype;
}

/* The node's numbers get the type of its first widened input, or else that of its result. */
static void fill_slots(wf_exporter *e, unsigned widens) {
    memset((void *)e->slots, 0, sizeof e->slots);
    for (int i = (int)wf_min(e->node->input_count, INPUT_SLOTS) - 1; i >= 0; i--) {
        const weft_value *input = e->node->inputs[i];
        e->slots[i] = input ? e->translation->values[input->id] : NULL;
        if (input && (widens >> i & 1)) {
            e->dtype = widened(wf_dtype_of(input));
            e->slots[i] = wf_draft_cast(e, e->slots[i], e->dtype);
        }
    }
}

static wf_draft_value *build(wf_exporter *e, const wf_node *node) {
    if (node->leaf)
        return translate_leaf(e, node);
    const wf_export_rule *rule = rule_of(node->op);
    if (!rule)
        return node->op->decompose ? wf_translate_parts(e, node->op->decompose)
                                   : wf_refuse_export(e, "this op");
    fill_slots(e, rule->widened);
    if (e->status)
        return NULL;
    return rule->build ? rule->build(e, rule->form) : wf_form(e, "%s", rule->form);
}

static void translate_node(wf_exporter *e, wf_translation *translation, const wf_node *node) {
    e->translation = translation;
    e->node = node;
    e->dtype = node->outputs[0] ? wf_dtype_of(node->outputs[0]) : WEFT_F32;
    memset((void *)e->outputs, 0, sizeof e->outputs);
    e->outputs[0] = build(e, node);
    for (int i = 0; i < node->op->output_count; i++) {
        const weft_value *output = node->outputs[i];
        if (!output)
            continue;
        wf_draft_value *value = e->outputs[i] ? e->outputs[i] : wf_refuse_export(e, "this op");
        value = translation->values[output->id] = wf_draft_cast(e, value, wf_dtype_of(output));
        if (e->status)
            return;
        if (!value->has_shape)
            value->shape = *wf_shape_of(output);
        value->has_shape = true;
        if (!value->wanted_name && node->graph == e->graph && !is_random_state(output))
            value->wanted_name = output->name;
    }
}

void wf_translate(wf_exporter *e, const weft_graph *graph, weft_values outputs,
                  wf_translation *translation) {
    wf_subgraph needed;
    translation->loops =
        (struct wf_draft_loop **)wf_export_allocate(e, graph->nodes.count, sizeof(void *));
    if (e->status || !wf_export_check(e, wf_find_subgraph(graph, outputs, &e->region, &needed)))
        return;
    for (size_t i = 0; i < needed.node_count; i++)
        if (strcmp(needed.nodes[i]->op->name, "random") == 0)
            e->opset = WF_OPSET_FOR_RANDOM;
    for (size_t i = 0; !e->status && i < needed.node_count; i++) {
        const wf_node *node = needed.nodes[i];
        if (!node->leaf || !translation->values[node->outputs[0]->id])
            translate_node(e, translation, node);
    }
    for (size_t i = 0; !e->status && i < graph->nodes.count; i++)
        if (translation->loops[i])
            wf_finish_draft_loop(e, translation->loops[i]);
}

/* ---- Decompositions, which are built in a graph of their own ---- */

weft_graph *wf_new_trial_graph(wf_exporter *e) {
    weft_graph_options options = WEFT_GRAPH_DEFAULTS;
    options.allocator = e->allocator;
    weft_graph *trial = e->status ? NULL : weft_graph_new_with(&options);
    if (!wf_export_check(e, trial ? WEFT_OK : WEFT_ERROR_MEMORY) || !trial)
        return NULL;
    trial->source = e->graph;
    trial->owner = e->node->owner;
    trial->nesting = e->nesting;
    return trial;
}

/* A small constant stays one, because a shape may follow from its elements. */
weft_value *wf_stand_in(weft_graph *trial, const weft_value *value, weft_shape shape) {
    if (!value || weft_graph_status(trial))
        return NULL;
    if (value->node->op == &wf_constant_op && wf_count(&shape) <= WEFT_MAX_RANK)
        return weft_constant(trial, *value->node->leaf->initializer.tensor);
    return wf_add_leaf(trial, &wf_input_op, wf_dtype_of(value), shape, &(wf_leaf){0});
}

static void translate_in(wf_exporter *e, weft_graph *trial, weft_value **inputs,
                         weft_status (*decompose)(weft_rewrite_context *)) {
    const wf_node *node = e->node;
    wf_translation *outer = e->translation;
    for (int i = 0; i < node->input_count; i++)
        inputs[i] = wf_stand_in(trial, node->inputs[i], weft_value_shape(node->inputs[i]));
    weft_op op = *node->op;
    wf_node copy = *node;
    op.decompose = decompose;
    if (decompose != node->op->decompose) /* An op may compare itself with others. */
        copy.op = &op;
    copy.graph = trial;
    copy.inputs = inputs;
    copy.body = copy.outputs_body = NULL;
    weft_value *results[WF_MAX_OUTPUTS] = {0};
    if (!wf_export_check(e, weft_graph_status(trial)) ||
        !wf_export_check(e, wf_decompose(&copy, inputs, results)))
        return;
    wf_translation inner = {wf_new_draft_values(e, (size_t)trial->value_count).items, NULL};
    for (int i = 0; !e->status && i < node->input_count; i++)
        if (inputs[i])
            inner.values[inputs[i]->id] = outer->values[node->inputs[i]->id];
    e->nesting++;
    wf_translate(e, trial, (weft_values){results, WF_MAX_OUTPUTS}, &inner);
    e->nesting--;
    e->node = node;
    e->translation = outer;
    for (int i = 0; i < WF_MAX_OUTPUTS; i++)
        e->outputs[i] = results[i] && !e->status ? inner.values[results[i]->id] : NULL;
}

wf_draft_value *wf_translate_parts(wf_exporter *e,
                                   weft_status (*decompose)(weft_rewrite_context *)) {
    weft_value **inputs =
        (weft_value **)wf_export_allocate(e, (size_t)e->node->input_count, sizeof(void *));
    weft_graph *trial = wf_new_trial_graph(e);
    if (trial)
        translate_in(e, trial, inputs, decompose);
    weft_graph_free(trial);
    return e->outputs[0];
}

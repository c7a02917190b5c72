/* A graph's life, its first error, and what it can be asked. */
#include "graph/graph.h"

#include <stdio.h>
#include <string.h>

#include "base/options.h"

weft_graph *weft_graph_new(void) {
    return weft_graph_new_with(NULL);
}

weft_graph *weft_graph_new_with(const weft_graph_options *given) {
    weft_graph_options options = WEFT_GRAPH_DEFAULTS;
    weft_allocator allocator;
    if (WF_READ_OPTIONS(&options, given) ||
        wf_choose_allocator(&allocator, options.allocator, NULL))
        return NULL;
    weft_graph *graph = wf_allocate_zeroed(&allocator, 1, sizeof *graph);
    if (graph) {
        graph->allocator = allocator;
        graph->region.allocator = &graph->allocator;
        graph->scope = &graph->outermost;
    }
    return graph;
}

void weft_graph_free(weft_graph *graph) {
    if (!graph)
        return;
    const weft_allocator allocator = graph->allocator;
    wf_name_map_release(&graph->values_by_name, &allocator);
    wf_name_map_release(&graph->ops_by_name, &allocator);
    wf_name_map_release(&graph->scopes_by_name, &allocator);
    wf_release(&allocator, graph->nodes.items);
    wf_region_release(&graph->region);
    wf_release(&allocator, graph);
}

size_t wf_graph_bytes(const weft_graph *graph) {
    return wf_allocated_bytes(sizeof *graph) + wf_region_bytes(&graph->region) +
           WF_LIST_BYTES(&graph->nodes) + wf_name_map_bytes(&graph->values_by_name) +
           wf_name_map_bytes(&graph->ops_by_name) + wf_name_map_bytes(&graph->scopes_by_name);
}

weft_status weft_graph_status(const weft_graph *graph) {
    if (!graph)
        return wf_fail_null("graph");
    return graph->status ? wf_fail(graph->status, "%s", graph->message) : WEFT_OK;
}

weft_value *wf_graph_failed(weft_graph *graph) {
    if (weft_graph_status(graph) == WEFT_OK) {
        graph->status = weft_last_status() ? weft_last_status() : WEFT_ERROR_ARGUMENT;
        (void)snprintf(graph->message, sizeof graph->message, "%s", weft_last_error());
    }
    return NULL;
}

bool wf_graph_accepts(weft_graph *graph, const weft_value *value, const char *what) {
    if (weft_graph_status(graph))
        return false;
    if (value && value->node->graph == graph)
        return true;
    const char *scope = wf_graph_scope(graph);
    wf_set_error(WEFT_ERROR_ARGUMENT, "%s%s%s %s", scope ? scope : "", scope ? ": " : "", what,
                 value ? "belongs to another graph" : "is NULL");
    wf_graph_failed(graph);
    return false;
}

wf_label wf_node_label(const wf_node *node) {
    node = node->owner;
    const weft_value *first = node->outputs[0];
    const char *name = first && first->name ? first->name : node->scope;
    wf_label label;
    if (name)
        (void)snprintf(label.text, sizeof label.text, "%s", name);
    else
        (void)snprintf(label.text, sizeof label.text, "%s_%d", node->op->name, node->ordinal);
    return label;
}

weft_status wf_fail_at(const wf_node *node) {
    if (node->op == node->owner->op)
        return wf_fail_within("%s (%s)", wf_node_label(node).text, node->op->name);
    return wf_fail_within("%s (%s, in %s)", wf_node_label(node).text, node->owner->op->name,
                          node->op->name);
}

weft_values weft_graph_inputs(const weft_graph *graph) {
    return graph ? (weft_values){graph->inputs.items, graph->inputs.count} : (weft_values){0};
}

weft_values weft_graph_variables(const weft_graph *graph) {
    return graph ? (weft_values){graph->variables.items, graph->variables.count} : (weft_values){0};
}

weft_dtype weft_value_dtype(const weft_value *value) {
    return value ? wf_dtype_of(value) : WEFT_NO_DTYPE;
}

weft_shape weft_value_shape(const weft_value *value) {
    return value ? *wf_shape_of(value) : WEFT_SCALAR_SHAPE;
}

const char *weft_value_name(const weft_value *value) {
    return value && value->name ? value->name : "";
}

weft_role weft_value_role(const weft_value *value) {
    return value && value->node->leaf ? value->node->leaf->role : WEFT_NOT_A_VARIABLE;
}

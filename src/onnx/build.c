/* Building the surveyed model, node by node. */
#include "onnx/build.h"

#include <string.h>

#include "base/text.h"
#include "graph/names.h"
#include "onnx/ops/integer_product.h"
#include "ops/fusion.h"

/* Gives the symbol's value its name, unless the graph has that name already. */
static weft_status offer_name(wf_onnx_importer *importer, const wf_onnx_symbol *symbol) {
    weft_value *holder;
    WF_TRY(weft_graph_status(importer->graph));
    WF_TRY(wf_onnx_find_in_scope(importer->graph, symbol->name, &holder));
    return holder ? WEFT_OK : wf_add_name(importer->graph, symbol->value, symbol->name);
}

/* An initializer is built when it is first read. */
static weft_status build_once(wf_onnx_importer *importer, wf_onnx_symbol *symbol) {
    if (symbol->value)
        return WEFT_OK;
    symbol->value = wf_onnx_build_initializer(importer, symbol, symbol->initializer);
    return offer_name(importer, symbol);
}

static weft_status ensure_built(wf_onnx_importer *importer, wf_onnx_symbol *symbol) {
    if (symbol->tied_to)
        WF_TRY(build_once(importer, symbol->tied_to));
    return build_once(importer, symbol);
}

weft_value **wf_onnx_new_values(wf_onnx_importer *importer, size_t count) {
    if (weft_graph_status(importer->graph))
        return NULL;
    weft_value **values = wf_region_allocate(&importer->region, count + 1, sizeof(weft_value *));
    if (!values)
        wf_graph_failed(importer->graph);
    return values;
}

size_t wf_onnx_result_count(const wf_onnx_importer *importer, const WfOnnx__Graph *graph) {
    return graph == importer->main ? importer->outputs.count : graph->n_outputs;
}

wf_onnx_symbol *wf_onnx_result(const wf_onnx_importer *importer, const WfOnnx__Graph *graph,
                               size_t index) {
    return graph == importer->main ? importer->outputs.items[index]
                                   : wf_onnx_symbol_named(importer, graph->outputs[index]->name);
}

/* ---- Values from outside a part ---- */

static weft_status visit_symbol(wf_onnx_importer *importer, wf_onnx_symbol *symbol,
                                wf_onnx_visitor *visit, void *argument) {
    if (!symbol || !(symbol->value || symbol->initializer))
        return WEFT_OK;
    WF_TRY(ensure_built(importer, symbol));
    return visit ? visit(argument, symbol) : WEFT_OK;
}

// NOLINTNEXTLINE(misc-no-recursion): once for each level of nesting, which is bounded
static weft_status visit_subgraphs(wf_onnx_importer *importer, const WfOnnx__Node *node,
                                   wf_onnx_visitor *visit, void *argument) {
    for (size_t i = 0; i < node->n_attributes; i++) {
        const WfOnnx__Graph *graph = wf_onnx_subgraph_in(importer, node, node->attributes[i]);
        if (graph)
            WF_TRY(wf_onnx_visit_outer_values(importer, (wf_onnx_part){graph, 0}, visit, argument));
    }
    return WEFT_OK;
}

// NOLINTNEXTLINE(misc-no-recursion): as above
weft_status wf_onnx_visit_outer_values(wf_onnx_importer *importer, wf_onnx_part part,
                                       wf_onnx_visitor *visit, void *argument) {
    for (size_t n = part.first; n < part.graph->n_nodes; n++) {
        const WfOnnx__Node *node = part.graph->nodes[n];
        importer->work += 1 + node->n_inputs + node->n_outputs + node->n_attributes;
        if (!wf_onnx_is_needed(importer, node))
            continue;
        for (size_t i = 0; i < node->n_inputs; i++)
            WF_TRY(visit_symbol(importer, wf_onnx_symbol_named(importer, node->inputs[i]), visit,
                                argument));
        WF_TRY(visit_subgraphs(importer, node, visit, argument));
    }
    const size_t results = wf_onnx_result_count(importer, part.graph);
    importer->work += 1 + part.graph->n_inputs + results;
    for (size_t i = 0; i < results; i++)
        WF_TRY(visit_symbol(importer, wf_onnx_result(importer, part.graph, i), visit, argument));
    return WEFT_OK;
}

/* ---- Nodes ---- */

/* In the row's letters, a capital is a required input and a last * allows any number. */
static weft_status check_arity(const wf_onnx_node *node) {
    const char *letters = node->op->inputs;
    const size_t listed = strcspn(letters, "*");
    if (!letters[listed] && node->in_count > listed)
        return wf_fail(WEFT_ERROR_FORMAT, "it has %zu inputs, but the op takes at most %zu",
                       node->in_count, listed);
    for (size_t i = 0; i < listed || i < node->in_count; i++)
        if (!node->in[i] && (i >= listed || letters[i] < 'a'))
            return wf_fail(WEFT_ERROR_FORMAT, "its input %zu is missing", i);
    return WEFT_OK;
}

/* Runtimes disagree on what these mean when they are neither 0 nor 1. */
static bool is_strict_flag(const char *name) {
    return strcmp(name, "keepdims") == 0 || strcmp(name, "ceil_mode") == 0;
}

static weft_status check_attributes(const WfOnnx__Node *proto) {
    for (size_t i = 0; i < proto->n_attributes; i++) {
        const WfOnnx__Attribute *given = proto->attributes[i];
        if (is_strict_flag(given->name) && given->integer != 0 && given->integer != 1)
            return wf_fail(WEFT_ERROR_FORMAT, "its %s must be 0 or 1", given->name);
        for (size_t earlier = 0; earlier < i; earlier++)
            if (strcmp(given->name, proto->attributes[earlier]->name) == 0)
                return wf_fail(WEFT_ERROR_FORMAT, "it has the attribute %s twice", given->name);
    }
    return WEFT_OK;
}

static weft_status prepare(wf_onnx_importer *importer, const WfOnnx__Node *proto,
                           wf_onnx_node *node) {
    const size_t slots = proto->n_inputs + WF_MOST_LISTED_INPUTS;
    weft_value **values = wf_region_allocate(
        &importer->region, slots + proto->n_outputs + WF_MAX_OUTPUTS, sizeof(weft_value *));
    if (!values)
        return WEFT_ERROR_MEMORY;
    *node = (wf_onnx_node){importer, importer->graph, proto,          wf_onnx_find_op(proto),
                           values,   proto->n_inputs, values + slots, proto->n_outputs};
    for (size_t i = 0; i < proto->n_inputs; i++) {
        wf_onnx_symbol *input = wf_onnx_symbol_named(importer, proto->inputs[i]);
        if (input) {
            WF_TRY(ensure_built(importer, input));
            node->in[i] = input->value;
        }
    }
    /* This builds the initializers of its subgraphs, at every depth. */
    return importer->depth == 0 ? visit_subgraphs(importer, proto, NULL, NULL) : WEFT_OK;
}

/* Exporters write norms, activations and attention out in primitives. This gives the fused op if
 * `value` ends one, and otherwise `value`. The primitives stay in the graph, where they cost
 * nothing unless something else reads them. */
static weft_value *fused_form(wf_onnx_importer *importer, weft_value *value) {
    /* A value that has a name was an earlier node's result, and has been looked at. */
    if (!value || value->name)
        return value;
    weft_value *fused = wf_onnx_group_norm_of(importer, value);
    if (!fused)
        fused = wf_onnx_quantized_layer_of(importer->graph, value);
    if (!fused)
        fused = wf_recognise(
            &(wf_recogniser){WF_FOR_IMPORT, value, .oldest_norm = importer->first_value});
    return fused ? fused : value;
}

static weft_status translate(wf_onnx_node *node) {
    const wf_onnx_op *op = node->op;
    weft_graph *graph = node->graph;
    WF_TRY(check_arity(node));
    WF_TRY(check_attributes(node->proto));
    WF_TRY(wf_onnx_check_room(node, (int64_t)(node->in_count + node->out_count)));
    weft_value *result = op->build    ? op->build(node)
                         : op->binary ? op->binary(graph, node->in[0], node->in[1])
                                      : op->unary(graph, node->in[0]);
    node->out[0] = fused_form(node->importer, result);
    for (size_t i = 0; i < node->out_count; i++)
        if (wf_onnx_wants(node, i))
            node->out[i] = wf_onnx_fold(node->importer, node->out[i]);
    return wf_onnx_check_room(node, 0);
}

/* Makes the last error the graph's, in place of a shorter message that it may have. */
static weft_status restate_failure(weft_graph *graph) {
    graph->status = WEFT_OK;
    wf_graph_failed(graph);
    return graph->status;
}

/* Puts the node's name and op before the last error. A builder's message already begins with its
 * scope, which is the node's name, and then only the op is added. A message names the node that
 * failed and the one whose subgraph has it, since more could crowd out the cause. */
static weft_status fail_in_node(const wf_onnx_node *node) {
    const char *scope = wf_graph_scope(node->graph);
    const char *message = weft_last_error();
    if (node->importer->nodes_in_message++ >= 2)
        return restate_failure(node->graph);
    if (scope && strncmp(message, scope, strlen(scope)) == 0 && message[strlen(scope)] == ' ')
        wf_fail_within("%s", node->proto->op);
    else
        wf_fail_within("%s (%s)", wf_onnx_node_name(node->proto), node->proto->op);
    return restate_failure(node->graph);
}

weft_status wf_onnx_enter_node(const wf_onnx_node *node) {
    const char *name = wf_onnx_node_name(node->proto);
    WF_TRY(weft_graph_status(node->graph));
    return wf_check_name(name) ? WEFT_OK : weft_scope_begin(node->graph, name);
}

weft_status wf_onnx_leave_node(const wf_onnx_node *node) {
    WF_TRY(weft_graph_status(node->graph));
    return wf_check_name(wf_onnx_node_name(node->proto)) ? WEFT_OK : weft_scope_end(node->graph);
}

void wf_onnx_set_outputs(const wf_onnx_importer *importer, const WfOnnx__Node *node,
                         weft_value *const *values) {
    for (size_t i = 0; i < node->n_outputs; i++) {
        wf_onnx_symbol *output = wf_onnx_symbol_named(importer, node->outputs[i]);
        if (output && output->producer && output->uses)
            output->value = values ? values[i] : NULL;
    }
}

static weft_status build_node(wf_onnx_importer *importer, const WfOnnx__Node *proto,
                              wf_onnx_node *node) {
    WF_TRY(prepare(importer, proto, node));
    WF_TRY(wf_onnx_enter_node(node));
    if (translate(node))
        return fail_in_node(node);
    WF_TRY(wf_onnx_leave_node(node));
    if (node->fork)
        return WEFT_OK;
    wf_onnx_set_outputs(importer, proto, node->out);
    for (size_t i = 0; importer->depth == 0 && i < node->out_count; i++)
        if (wf_onnx_wants(node, i))
            WF_TRY(offer_name(importer, wf_onnx_symbol_named(importer, proto->outputs[i])));
    return WEFT_OK;
}

/* ---- Parts ---- */

// NOLINTNEXTLINE(misc-no-recursion): bounded by WF_ONNX_MAX_DEPTH
static weft_status build_nodes(wf_onnx_importer *importer, wf_onnx_part part,
                               weft_value ***results) {
    for (size_t n = part.first; n < part.graph->n_nodes; n++) {
        wf_onnx_node node;
        if (!wf_onnx_is_needed(importer, part.graph->nodes[n]))
            continue;
        WF_TRY(build_node(importer, part.graph->nodes[n], &node));
        if (node.fork) {
            *results = wf_onnx_build_fork(&node, (wf_onnx_part){part.graph, n + 1});
            return weft_graph_status(importer->graph);
        }
    }
    const size_t count = wf_onnx_result_count(importer, part.graph);
    *results = wf_onnx_new_values(importer, count);
    WF_TRY(weft_graph_status(importer->graph));
    for (size_t i = 0; i < count; i++) {
        wf_onnx_symbol *result = wf_onnx_result(importer, part.graph, i);
        if (result) {
            WF_TRY(ensure_built(importer, result));
            (*results)[i] = result->value;
        }
    }
    return WEFT_OK;
}

// NOLINTNEXTLINE(misc-no-recursion): as above
weft_value **wf_onnx_build_part(wf_onnx_importer *importer, wf_onnx_part part) {
    if (importer->depth == WF_ONNX_MAX_DEPTH)
        (void)wf_graph_fail(importer->graph, WEFT_ERROR_UNSUPPORTED,
                            "subgraphs, and Ifs whose sides differ in rank, nest over the limit of "
                            "%d deep: declare the inputs with fixed lengths",
                            WF_ONNX_MAX_DEPTH);
    if (weft_graph_status(importer->graph))
        return NULL;
    weft_value **results = NULL;
    importer->depth++;
    if (build_nodes(importer, part, &results))
        wf_graph_failed(importer->graph);
    importer->depth--;
    for (size_t n = part.first; n < part.graph->n_nodes; n++)
        wf_onnx_set_outputs(importer, part.graph->nodes[n], NULL);
    return importer->graph->status ? NULL : results;
}

const WfOnnx__Graph *wf_onnx_subgraph(const wf_onnx_node *node, const char *attribute) {
    const WfOnnx__Attribute *given = wf_onnx_attribute(node, attribute, WF_ONNX_GRAPH);
    if (!given)
        (void)wf_onnx_invalid(node, "it has no %s", attribute);
    return given ? wf_onnx_subgraph_in(node->importer, node->proto, given) : NULL;
}

static void set_inputs(const wf_onnx_importer *importer, const WfOnnx__Graph *graph,
                       weft_value *const *values) {
    for (size_t i = 0; i < graph->n_inputs; i++)
        wf_onnx_symbol_named(importer, graph->inputs[i]->name)->value = values ? values[i] : NULL;
}

/* The inner nodes have scopes of their own, since nested ones would make long names. */
weft_value **wf_onnx_build_subgraph(const wf_onnx_node *node, const char *attribute,
                                    weft_value *const *inputs) {
    wf_onnx_importer *importer = node->importer;
    const WfOnnx__Graph *graph = wf_onnx_subgraph(node, attribute);
    if (wf_onnx_leave_node(node) || !graph)
        return NULL;
    set_inputs(importer, graph, inputs);
    weft_value **results = wf_onnx_build_part(importer, (wf_onnx_part){graph, 0});
    set_inputs(importer, graph, NULL);
    if (weft_graph_status(node->graph) && importer->nodes_in_message == 1) {
        wf_fail_within("%s", attribute);
        restate_failure(node->graph);
    }
    return wf_onnx_enter_node(node) ? NULL : results;
}

weft_status wf_onnx_build_main(wf_onnx_importer *importer) {
    weft_value **results = NULL;
    WF_TRY(build_nodes(importer, (wf_onnx_part){importer->main, 0}, &results));
    for (size_t i = 0; results && i < importer->outputs.count; i++)
        if (!importer->outputs.items[i]->value) /* it was built in both sides of a fork */
            importer->outputs.items[i]->value = results[i];
    return WEFT_OK;
}

/* Finding what each name stands for, and what the outputs need. */
#include <string.h>

#include "base/text.h"
#include "graph/leaf.h"
#include "graph/names.h"
#include "onnx/ops.h"

const char *wf_onnx_node_name(const WfOnnx__Node *node) {
    const char *name = node->name;
    for (size_t i = 0; i < node->n_outputs && !name[0]; i++)
        name = node->outputs[i];
    return name;
}

weft_status wf_onnx_find_in_scope(weft_graph *graph, const char *name, weft_value **value) {
    const char *full = wf_full_name(graph, name);
    *value = weft_find(graph, full);
    return full ? WEFT_OK : weft_last_status();
}

weft_status wf_onnx_define(wf_onnx_importer *importer, wf_onnx_symbol definition) {
    if (!definition.name[0])
        return wf_fail(WEFT_ERROR_FORMAT, "an input or an initializer has no name");
    if (strlen(definition.name) > WF_MAX_NAME_BYTES)
        return wf_fail(WEFT_ERROR_UNSUPPORTED, "a name is over the limit of %d bytes",
                       WF_MAX_NAME_BYTES);
    if (wf_onnx_symbol_named(importer, definition.name))
        return wf_fail(WEFT_ERROR_FORMAT, "\"%s\" is defined twice", definition.name);
    wf_onnx_symbol *symbol = wf_region_allocate(&importer->region, 1, sizeof *symbol);
    if (!symbol)
        return WEFT_ERROR_MEMORY;
    *symbol = definition;
    symbol->origin = symbol->initializer ? symbol : NULL;
    return wf_name_map_put(&importer->symbols, &importer->graph->allocator, symbol->name, symbol);
}

weft_status wf_onnx_fail_undefined(const WfOnnx__Node *node, size_t input) {
    return wf_fail(WEFT_ERROR_FORMAT, "%s (%s): nothing before it defines its input \"%s\"",
                   wf_onnx_node_name(node), node->op, node->inputs[input]);
}

static weft_status define_outputs_of(wf_onnx_importer *importer, const WfOnnx__Node *node) {
    if (node->n_attributes > WF_ONNX_MAX_ENTRIES)
        return wf_fail(WEFT_ERROR_UNSUPPORTED, "%s (%s): its attributes are over the limit of %d",
                       wf_onnx_node_name(node), node->op, WF_ONNX_MAX_ENTRIES);
    for (size_t i = 0; i < node->n_inputs; i++)
        if (node->inputs[i][0] && !wf_onnx_symbol_named(importer, node->inputs[i]))
            return wf_onnx_fail_undefined(node, i);
    for (size_t i = 0; i < node->n_outputs; i++)
        if (node->outputs[i][0])
            WF_TRY(wf_onnx_define(importer,
                                  (wf_onnx_symbol){.producer = node, .name = node->outputs[i]}));
    return WEFT_OK;
}

static void attach(const wf_onnx_importer *importer, WfOnnx__Declaration *const *declarations,
                   size_t count) {
    for (size_t i = 0; i < count; i++) {
        wf_onnx_symbol *symbol = wf_onnx_symbol_named(importer, declarations[i]->name);
        if (symbol)
            symbol->declaration = declarations[i];
    }
}

/* An input that is an initializer too has that as its default. Older files list all their weights
 * so, and it stays an initializer unless the caller has declared an input of its name. */
static weft_status define_input(wf_onnx_importer *importer, const WfOnnx__Declaration *input) {
    wf_onnx_symbol *earlier = wf_onnx_symbol_named(importer, input->name);
    const wf_onnx_symbol definition = {.input = input, .name = input->name};
    if (!earlier || !earlier->initializer)
        return wf_onnx_define(importer, definition);
    weft_value *declared;
    WF_TRY(wf_onnx_find_in_scope(importer->graph, input->name, &declared));
    if (declared && declared->node->op == &wf_input_op)
        *earlier = definition;
    return WEFT_OK;
}

static weft_status define_inputs_of(wf_onnx_importer *importer, const WfOnnx__Graph *subgraph) {
    for (size_t i = 0; i < subgraph->n_inputs; i++)
        WF_TRY(wf_onnx_define(
            importer, (wf_onnx_symbol){.name = subgraph->inputs[i]->name, .is_in_subgraph = true}));
    return WEFT_OK;
}

static void mark_as_inner(const wf_onnx_importer *importer, const WfOnnx__Graph *subgraph) {
    for (size_t n = 0; n < subgraph->n_nodes; n++)
        for (size_t i = 0; i < subgraph->nodes[n]->n_outputs; i++)
            if (subgraph->nodes[n]->outputs[i][0])
                wf_onnx_symbol_named(importer, subgraph->nodes[n]->outputs[i])->is_in_subgraph =
                    true;
}

static weft_status define_symbols(wf_onnx_importer *importer) {
    const WfOnnx__Graph *model = importer->model;
    if (model->n_sparse_initializers)
        return wf_fail(WEFT_ERROR_UNSUPPORTED, "Weft does not support sparse initializers");
    for (size_t i = 0; i < model->n_initializers; i++) {
        const WfOnnx__Tensor *stored = model->initializers[i];
        const bool is_from_constant = model->n_initializers - i <= importer->constant_count;
        WF_TRY(wf_onnx_define(importer, (wf_onnx_symbol){.initializer = stored,
                                                         .name = stored->name,
                                                         .is_from_constant = is_from_constant}));
    }
    for (size_t i = 0; i < importer->subgraphs.count; i++)
        WF_TRY(define_inputs_of(importer, importer->subgraphs.items[i]));
    for (size_t i = 0; i < model->n_inputs; i++)
        WF_TRY(define_input(importer, model->inputs[i]));
    for (size_t i = 0; i < model->n_nodes; i++)
        WF_TRY(define_outputs_of(importer, model->nodes[i]));
    for (size_t i = 0; i < importer->subgraphs.count; i++)
        mark_as_inner(importer, importer->subgraphs.items[i]);
    attach(importer, model->others, model->n_others);
    attach(importer, model->outputs, model->n_outputs);
    return WEFT_OK;
}

static bool is_op(const WfOnnx__Node *node, const char *op) {
    return node && strcmp(node->op, op) == 0 && wf_onnx_is_standard(node->domain);
}

static wf_onnx_symbol *input_of(const wf_onnx_importer *importer, const WfOnnx__Node *node,
                                size_t index) {
    return index < node->n_inputs ? wf_onnx_symbol_named(importer, node->inputs[index]) : NULL;
}

/* ---- The outputs ---- */

/* Whether the node is a product or a convolution with a stored weight. */
static bool is_layer(const wf_onnx_importer *importer, const WfOnnx__Node *node) {
    if (!is_op(node, "Gemm") && !is_op(node, "MatMul") && !is_op(node, "Conv"))
        return false;
    const wf_onnx_symbol *weight = input_of(importer, node, 1);
    if (weight && is_op(weight->producer, "Transpose"))
        weight = input_of(importer, weight->producer, 0);
    return weight && weight->origin;
}

/* The node's first input that is computed, and so leads back towards the model's input. */
static wf_onnx_symbol *step_back(const wf_onnx_importer *importer, const WfOnnx__Node *node) {
    for (size_t i = 0; i < node->n_inputs; i++) {
        wf_onnx_symbol *input = input_of(importer, node, i);
        if (input && input->producer && !is_op(input->producer, "Constant") && !input->origin)
            return input;
    }
    return NULL;
}

/* Hands `origin` and `layer` on from a node's inputs to its outputs, so that nothing has to walk
 * back along a chain of nodes. */
static void trace(const wf_onnx_importer *importer, const WfOnnx__Node *node) {
    const wf_onnx_symbol *copied = is_op(node, "Identity") ? input_of(importer, node, 0) : NULL;
    const wf_onnx_symbol *earlier = is_op(node, "If") ? NULL : step_back(importer, node);
    const WfOnnx__Node *layer = is_layer(importer, node) ? node : earlier ? earlier->layer : NULL;
    for (size_t i = 0; i < node->n_outputs; i++) {
        wf_onnx_symbol *output = wf_onnx_symbol_named(importer, node->outputs[i]);
        if (output) {
            output->origin = copied ? copied->origin : NULL;
            output->layer = layer;
        }
    }
}

/* Replaces the output by the input of the last layer before it. */
static weft_status drop_head(const wf_onnx_importer *importer, wf_onnx_symbol **output) {
    const WfOnnx__Node *layer = (*output)->layer;
    wf_onnx_symbol *features = layer ? input_of(importer, layer, 0) : NULL;
    if (!features)
        return wf_fail(WEFT_ERROR_ARGUMENT,
                       "\"%s\" has no head to drop: no Gemm, MatMul or Conv with weights is "
                       "before it",
                       (*output)->name);
    features->head = layer;
    *output = features;
    return WEFT_OK;
}

static weft_status choose_outputs(wf_onnx_importer *importer) {
    const weft_onnx_options *options = &importer->options;
    const bool chosen = options->outputs != NULL;
    const size_t count = chosen ? options->output_count : importer->model->n_outputs;
    const weft_status failure = chosen ? WEFT_ERROR_ARGUMENT : WEFT_ERROR_FORMAT;
    if (count == 0)
        return wf_fail(failure, "there are no outputs");
    for (size_t i = 0; i < count; i++) {
        const char *name = chosen ? options->outputs[i] : importer->model->outputs[i]->name;
        wf_onnx_symbol *output = name ? wf_onnx_symbol_named(importer, name) : NULL;
        if (!output)
            return wf_fail(failure, "nothing defines the output \"%s\"", name ? name : "");
        if (output->is_in_subgraph)
            return wf_fail(failure, "the output \"%s\" lies inside a subgraph", name);
        if (options->drop_head)
            WF_TRY(drop_head(importer, &output));
        output->uses |= WF_AS_OPERAND;
        WF_TRY(WF_APPEND(&importer->graph->allocator, &importer->outputs, output));
    }
    return WEFT_OK;
}

/* ---- Uses ---- */

static unsigned uses_of_outputs(const wf_onnx_importer *importer, const WfOnnx__Node *node) {
    unsigned uses = 0;
    for (size_t i = 0; i < node->n_outputs; i++) {
        const wf_onnx_symbol *output = wf_onnx_symbol_named(importer, node->outputs[i]);
        uses |= output && output->producer ? output->uses : 0;
    }
    return uses;
}

bool wf_onnx_is_needed(const wf_onnx_importer *importer, const WfOnnx__Node *node) {
    return uses_of_outputs(importer, node) != 0;
}

static unsigned use_of_input(const wf_onnx_op *op, size_t index) {
    switch (op && index < strlen(op->inputs) ? op->inputs[index] | ' ' : 'x') {
    case 'w':
        return WF_AS_WEIGHT;
    case 's':
        return WF_AS_SETTING;
    case 'r':
        return WF_AS_STATISTIC;
    case 'a':
        return WF_AS_AFFINE;
    default:
        return WF_AS_OPERAND;
    }
}

void wf_onnx_separate_copies(wf_onnx_importer *importer,
                             bool (*test)(const wf_onnx_importer *, const wf_onnx_symbol *copy)) {
    for (size_t n = 0; n < importer->model->n_nodes; n++) {
        const WfOnnx__Node *node = importer->model->nodes[n];
        if (!is_op(node, "Identity") || node->n_outputs != 1)
            continue;
        wf_onnx_symbol *copy = wf_onnx_symbol_named(importer, node->outputs[0]);
        if (!copy || !copy->origin || copy->initializer)
            continue;
        copy->origin = input_of(importer, node, 0)->origin; /* which may have been separated */
        if (test(importer, copy)) {
            copy->initializer = copy->origin->initializer;
            copy->producer = NULL;
            copy->origin = copy;
        }
    }
}

/* Running statistics may start out equal to other tensors, but training changes them, so they
 * cannot share one. */
static bool shares_with_statistics(const wf_onnx_importer *importer, const wf_onnx_symbol *copy) {
    (void)importer;
    return copy->statistic_uses || copy->origin->statistic_uses;
}

bool wf_onnx_reads_elements(const WfOnnx__Node *node, size_t input) {
    return !is_op(node, "Identity") && !is_op(node, "Shape") && !is_op(node, "Size") &&
           !(is_op(node, "CastLike") && input == 1);
}

static void count_statistic_uses(const wf_onnx_importer *importer, const WfOnnx__Node *node) {
    const wf_onnx_op *op = wf_onnx_find_op(node);
    for (size_t i = 0; i < node->n_inputs; i++) {
        wf_onnx_symbol *input = input_of(importer, node, i);
        if (input && use_of_input(op, i) == WF_AS_STATISTIC)
            input->statistic_uses++;
    }
}

static void add_use(wf_onnx_symbol *symbol, unsigned use) {
    symbol->uses |= use;
    if (symbol->tied_to)
        symbol->tied_to->uses |= symbol->uses;
}

/* A result that nothing needs loses its name, so that it is not built. */
static void mark_results(wf_onnx_importer *importer, const WfOnnx__Node *node,
                         const WfOnnx__Graph *subgraph) {
    const wf_onnx_node owner = {importer, importer->graph, node, .out_count = node->n_outputs};
    for (size_t i = 0; i < subgraph->n_outputs; i++) {
        char **name = &subgraph->outputs[i]->name;
        if (wf_onnx_needs_result(&owner, subgraph, i))
            add_use(wf_onnx_symbol_named(importer, *name), WF_AS_OPERAND);
        else
            *name += strlen(*name); /* the empty string at its end */
    }
}

/* Whether the node multiplies the scale of dynamically quantised activations by another, which is
 * then that of some weights. */
static bool joins_scales(const wf_onnx_importer *importer, const WfOnnx__Node *node) {
    for (size_t i = 0; is_op(node, "Mul") && i < node->n_inputs; i++) {
        const wf_onnx_symbol *input = input_of(importer, node, i);
        if (input && input->producer && is_op(input->producer, "DynamicQuantizeLinear"))
            return true;
    }
    return false;
}

static void mark_inputs(wf_onnx_importer *importer, const WfOnnx__Node *node) {
    const wf_onnx_op *op = wf_onnx_find_op(node);
    const unsigned passed_on = is_op(node, "Identity")        ? uses_of_outputs(importer, node)
                               : joins_scales(importer, node) ? WF_AS_SETTING
                                                              : 0;
    for (size_t i = 0; i < node->n_inputs; i++) {
        wf_onnx_symbol *input = input_of(importer, node, i);
        if (!input)
            continue;
        add_use(input, passed_on ? passed_on : use_of_input(op, i));
        if (input->origin && wf_onnx_reads_elements(node, i))
            input->origin->readers++;
    }
    for (size_t i = 0; i < node->n_attributes; i++) {
        const WfOnnx__Graph *subgraph = wf_onnx_subgraph_in(importer, node, node->attributes[i]);
        if (subgraph)
            mark_results(importer, node, subgraph);
    }
}

weft_status wf_onnx_survey(wf_onnx_importer *importer) {
    const WfOnnx__Graph *model = importer->model;
    WF_TRY(define_symbols(importer));
    for (size_t n = 0; n < model->n_nodes; n++)
        trace(importer, model->nodes[n]);
    WF_TRY(choose_outputs(importer));
    WF_TRY(wf_onnx_apply_choices(importer));
    for (size_t n = 0; n < model->n_nodes; n++)
        count_statistic_uses(importer, model->nodes[n]);
    wf_onnx_separate_copies(importer, shares_with_statistics);
    for (size_t n = model->n_nodes; n-- > 0;)
        if (wf_onnx_is_needed(importer, model->nodes[n]))
            mark_inputs(importer, model->nodes[n]);
    return WEFT_OK;
}

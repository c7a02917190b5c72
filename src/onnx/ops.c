/* Finding an op's row, and reading a node's attributes. */
#include "onnx/ops.h"

#include <inttypes.h>
#include <string.h>

#include "onnx/ops/integer_product.h"

/* clang-format off */
const wf_onnx_op *const wf_onnx_families[] = {
    wf_onnx_layout_ops,    wf_onnx_elementwise_ops, wf_onnx_indexing_ops, wf_onnx_product_ops,
    wf_onnx_reduce_ops,    wf_onnx_norm_ops,        wf_onnx_window_ops,   wf_onnx_resize_ops,
    wf_onnx_attention_ops, wf_onnx_recurrent_ops,   wf_onnx_signal_ops,   wf_onnx_control_ops,
    wf_onnx_running_ops,   wf_onnx_grid_ops,        wf_onnx_random_ops,   wf_onnx_selection_ops,
    wf_onnx_quantize_ops,  wf_onnx_integer_product_ops,
    NULL,
};
/* clang-format on */

const wf_onnx_op *wf_onnx_find_op(const WfOnnx__Node *node) {
    for (size_t i = 0; wf_onnx_families[i] && wf_onnx_is_standard(node->domain); i++)
        for (const wf_onnx_op *op = wf_onnx_families[i]; op->name; op++)
            if (strcmp(op->name, node->op) == 0)
                return op;
    return NULL;
}

const WfOnnx__Attribute *wf_onnx_attribute(const wf_onnx_node *node, const char *name,
                                           wf_onnx_kind kind) {
    for (size_t i = 0; i < node->proto->n_attributes; i++) {
        const WfOnnx__Attribute *attribute = node->proto->attributes[i];
        if (strcmp(attribute->name, name) != 0)
            continue;
        if (attribute->kind == (int32_t)kind && (kind != WF_ONNX_TENSOR || attribute->tensor))
            return attribute;
        (void)wf_onnx_invalid(node, "its attribute %s has the wrong type", name);
    }
    return NULL;
}

bool wf_onnx_has(const wf_onnx_node *node, const char *name) {
    for (size_t i = 0; i < node->proto->n_attributes; i++)
        if (strcmp(node->proto->attributes[i]->name, name) == 0)
            return true;
    return false;
}

int64_t wf_onnx_int(const wf_onnx_node *node, const char *name, int64_t fallback) {
    const WfOnnx__Attribute *attribute = wf_onnx_attribute(node, name, WF_ONNX_INTEGER);
    return attribute ? attribute->integer : fallback;
}

double wf_onnx_real(const wf_onnx_node *node, const char *name, double fallback) {
    const WfOnnx__Attribute *attribute = wf_onnx_attribute(node, name, WF_ONNX_REAL);
    return attribute ? attribute->real : fallback;
}

weft_ints wf_onnx_ints(const wf_onnx_node *node, const char *name) {
    const WfOnnx__Attribute *attribute = wf_onnx_attribute(node, name, WF_ONNX_INTEGERS);
    weft_ints ints = {0};
    if (attribute && attribute->n_integers > WEFT_MAX_INTS)
        (void)wf_onnx_refuse(node, "%zu items in %s", attribute->n_integers, name);
    else
        for (; attribute && (size_t)ints.count < attribute->n_integers; ints.count++)
            ints.items[ints.count] = attribute->integers[ints.count];
    return ints;
}

int wf_onnx_find_word(const char *words, const char *word) {
    for (int place = 0; words && *words; place++) {
        const size_t length = strcspn(words, " ");
        if (length == strlen(word) && strncmp(words, word, length) == 0)
            return place;
        words += length + (words[length] != 0);
    }
    return -1;
}

int wf_onnx_choice(const wf_onnx_node *node, const char *name, const char *choices) {
    const WfOnnx__Attribute *attribute = wf_onnx_attribute(node, name, WF_ONNX_TEXT);
    const int place = attribute ? wf_onnx_find_word(choices, attribute->text) : 0;
    if (place < 0)
        (void)wf_onnx_refuse(node, "%s=%s", name, attribute->text);
    return place < 0 ? 0 : place;
}

int64_t wf_onnx_axis(const wf_onnx_node *node, int64_t fallback, int64_t rank) {
    int64_t axis;
    if (wf_resolve_axis(wf_onnx_int(node, "axis", fallback), rank, &axis) == WEFT_OK)
        return axis;
    wf_graph_failed(node->graph);
    return 0;
}

weft_value *wf_onnx_list(const wf_onnx_node *node, size_t input, const char *attribute) {
    weft_graph *graph = node->graph;
    weft_value *given = node->in[input];
    if (given && wf_is_float(wf_dtype_of(given)))
        return wf_onnx_invalid(node, "its input %zu must hold integers", input);
    if (given && attribute && wf_onnx_has(node, attribute))
        return wf_onnx_invalid(node, "it has %s both as an input and as an attribute", attribute);
    if (given) {
        given = weft_cast(graph, given, WEFT_I64);
        return wf_rank_of(given) == 1 ? given : weft_reshape(graph, given, WEFT_SHAPE(WEFT_ANY));
    }
    const WfOnnx__Attribute *listed =
        attribute ? wf_onnx_attribute(node, attribute, WF_ONNX_INTEGERS) : NULL;
    return listed ? weft_constant(graph, WEFT_TENSOR(listed->integers, (int64_t)listed->n_integers))
                  : NULL;
}

int64_t wf_onnx_list_length(const wf_onnx_node *node, const weft_value *list, int64_t most) {
    const int64_t length = list ? wf_length_of(list, 0) : 0;
    if (length >= 0 && length <= most)
        return length;
    if (length == WEFT_ANY)
        (void)wf_onnx_refuse(node, "a list of axes or lengths whose own length is dynamic");
    else
        (void)wf_onnx_invalid(node, "a list has %" PRId64 " items, but at most %" PRId64 " fit",
                              length, most);
    return 0;
}

bool wf_onnx_wants(const wf_onnx_node *node, size_t output) {
    const wf_onnx_symbol *symbol =
        output < node->out_count
            ? wf_onnx_symbol_named(node->importer, node->proto->outputs[output])
            : NULL;
    return symbol && symbol->uses;
}

weft_status wf_onnx_check_room(const wf_onnx_node *node, int64_t more) {
    const wf_onnx_importer *importer = node->importer;
    const int64_t most = WF_ONNX_BUILT_NODES + WF_ONNX_PER_NODE * (int64_t)importer->model->n_nodes;
    if ((int64_t)(node->graph->nodes.count - importer->first_node) + more > most)
        (void)wf_graph_fail(node->graph, WEFT_ERROR_UNSUPPORTED,
                            "the model expands into more than its limit of %" PRId64 " nodes",
                            most);
    return weft_graph_status(node->graph);
}

/* Read-only access to a graph's nodes. The public weft_node is a wf_node under another name. */
#include "graph/leaf.h"

static const wf_node *inner(const weft_node *node) {
    return (const wf_node *)node;
}

const weft_node *weft_graph_node(const weft_graph *graph, size_t index) {
    return graph && index < graph->nodes.count ? (const weft_node *)graph->nodes.items[index]
                                               : NULL;
}

int64_t weft_node_index(const weft_node *node) {
    return node ? inner(node)->id : -1;
}

const weft_node *weft_value_node(const weft_value *value) {
    return value ? (const weft_node *)value->node : NULL;
}

weft_values weft_node_inputs(const weft_node *node) {
    return node ? (weft_values){inner(node)->inputs, (size_t)inner(node)->input_count}
                : (weft_values){0};
}

weft_values weft_node_outputs(const weft_node *node) {
    return node ? (weft_values){inner(node)->outputs, (size_t)inner(node)->op->output_count}
                : (weft_values){0};
}

const char *weft_node_scope(const weft_node *node) {
    return node && inner(node)->owner->scope ? inner(node)->owner->scope : "";
}

const char *weft_node_op_name(const weft_node *node) {
    return node ? inner(node)->op->name : "";
}

static weft_tensor view_of_field(const weft_attribute *field, const void *attributes) {
    const void *start = (const char *)attributes + field->offset;
    const weft_ints *list = start;
    if (field->type == WEFT_ATTRIBUTE_INTS)
        return weft_tensor_view(list->items, WEFT_I64, WEFT_SHAPE(list->count),
                                WEFT_TENSOR_READ_ONLY);
    return weft_tensor_view(start, field->type == WEFT_ATTRIBUTE_INT ? WEFT_I64 : WEFT_F64,
                            WEFT_SCALAR_SHAPE, WEFT_TENSOR_READ_ONLY);
}

const char *weft_node_attribute(const weft_node *node, size_t index, weft_tensor *view) {
    if (node && inner(node)->op == &wf_constant_op && index == 0) {
        if (view)
            *view = *inner(node)->leaf->initializer.tensor;
        return "elements";
    }
    const weft_attribute *field = node ? inner(node)->op->attributes : NULL;
    for (size_t i = 0; field && field->name && i < index; i++)
        field++;
    if (!field || !field->name)
        return NULL;
    if (view)
        *view = view_of_field(field, inner(node)->attributes);
    return field->name;
}

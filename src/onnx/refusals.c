/* Listing, before anything is built, every op, attribute and type that Weft lacks. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "onnx/ops.h"

/* Each item is followed by "; ". */
typedef struct refusals {
    char text[WF_MESSAGE_BYTES - 400];
    size_t length;
    bool overflowed;
} refusals;

WF_PRINTF(2) static void refuse(refusals *list, const char *format, ...) {
    char item[160] = "; ";
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(item + 2, sizeof item - 4, format, arguments);
    va_end(arguments);
    size_t length = strlen(item);
    memcpy(item + length, "; ", 3);
    if (strstr(list->text, item))
        return;
    if (list->length + length >= sizeof list->text) {
        list->overflowed = true;
        return;
    }
    memcpy(list->text + list->length, item + 2, length + 1);
    list->length += length;
}

static void check_type(refusals *list, int64_t type) {
    if (!wf_onnx_dtype(type))
        refuse(list, "the type %s", wf_onnx_type_name(type));
}

static void check_attribute(refusals *list, const wf_onnx_op *op, const WfOnnx__Attribute *given) {
    char choice[128];
    (void)snprintf(choice, sizeof choice, "%s=%s", given->name, given->text);
    if (wf_onnx_find_word(op->attributes, given->name) < 0 &&
        wf_onnx_find_word(op->attributes, choice) < 0)
        refuse(list, "%s with %s", op->name, given->text[0] ? choice : given->name);
    else if (given->tensor)
        check_type(list, given->tensor->type);
    else if (strcmp(given->name, "to") == 0)
        check_type(list, given->integer);
    else if (strcmp(given->name, "kernel_shape") == 0 && given->n_integers > 3)
        refuse(list, "%s over %zu axes", op->name, given->n_integers);
}

/* Whether it is one mathematical function of its operands, as Relu, Add and MatMul are. No opset
 * has changed what those mean, so they are read in opsets that Weft does not know yet. Having no
 * attributes is not enough: Tile and PRelu have none, and both changed their meaning. */
static bool is_plain_function(const wf_onnx_op *op) {
    return !op->build && !op->attributes;
}

static void check_node(refusals *list, const wf_onnx_importer *importer, const WfOnnx__Node *node) {
    const wf_onnx_op *op = wf_onnx_find_op(node);
    if (!op) {
        refuse(list, "%s%s%s", node->domain, node->domain[0] ? "." : "", node->op);
        return;
    }
    if (importer->opset < wf_max(op->since, 1))
        refuse(list, "%s of opset %" PRId64, op->name, importer->opset);
    if (importer->opset > WF_NEWEST_OPSET && !is_plain_function(op))
        refuse(list, "%s after opset %d", op->name, WF_NEWEST_OPSET);
    for (size_t i = 0; i < node->n_attributes; i++)
        check_attribute(list, op, node->attributes[i]);
    for (size_t i = 1 + op->more_outputs; op->more_outputs != WF_ANY_OUTPUTS && i < node->n_outputs;
         i++) {
        const wf_onnx_symbol *output = wf_onnx_symbol_named(importer, node->outputs[i]);
        if (output && output->uses)
            refuse(list, "output %zu of %s", i, op->name);
    }
}

static void check_input(refusals *list, const WfOnnx__Declaration *input) {
    const WfOnnx__TensorType *tensor = input->type ? input->type->tensor : NULL;
    if (!tensor)
        refuse(list, "inputs that are not tensors");
    else if (!tensor->shape || tensor->shape->n_dims > WEFT_MAX_RANK)
        refuse(list, "the input \"%s\", whose rank is unknown or over %d", input->name,
               WEFT_MAX_RANK);
    if (tensor)
        check_type(list, tensor->type);
}

weft_status wf_onnx_check_support(wf_onnx_importer *importer) {
    const WfOnnx__Graph *model = importer->model;
    refusals list = {"; ", 2, false};
    for (size_t i = 0; i < model->n_nodes; i++)
        if (wf_onnx_is_needed(importer, model->nodes[i]))
            check_node(&list, importer, model->nodes[i]);
    for (size_t i = 0; i < model->n_inputs; i++)
        if (wf_onnx_symbol_named(importer, model->inputs[i]->name)->input)
            check_input(&list, model->inputs[i]);
    for (size_t i = 0; i < model->n_initializers; i++)
        if (wf_onnx_symbol_named(importer, model->initializers[i]->name)->uses)
            check_type(&list, model->initializers[i]->type);
    if (list.length == 2)
        return WEFT_OK;
    return wf_fail(WEFT_ERROR_UNSUPPORTED, "Weft does not support %.*s%s", (int)list.length - 4,
                   list.text + 2, list.overflowed ? "; and more" : "");
}

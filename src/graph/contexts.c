/* The accessors of the callback contexts. */
#include <inttypes.h>
#include <stdio.h>

#include "graph/bind.h"
#include "graph/leaf.h"
#include "graph/node.h"
#include "graph/state.h"

static bool is_within(int index, int count) {
    return index >= 0 && index < count;
}

weft_status weft_op_fail(weft_status status, const char *format, ...) {
    if (status == WEFT_OK)
        status = WEFT_ERROR_ARGUMENT;
    va_list arguments;
    va_start(arguments, format);
    wf_set_error_from_list(status, format, arguments);
    va_end(arguments);
    return status;
}

/* ---- infer_shape ---- */

int weft_infer_input_count(const weft_infer_context *context) {
    return context->input_count;
}

const weft_value *weft_infer_input(const weft_infer_context *context, int index) {
    return is_within(index, context->input_count) ? context->inputs[index] : NULL;
}

const void *weft_infer_attributes(const weft_infer_context *context) {
    return context->attributes;
}

void *weft_infer_user_data(const weft_infer_context *context) {
    return context->node->op->user_data;
}

weft_status weft_infer_output(weft_infer_context *context, int index, weft_dtype dtype,
                              weft_shape shape) {
    if (context->status == WEFT_OK)
        context->status = wf_node_set_output(context->node, index, dtype, shape);
    return context->status;
}

void weft_infer_use(weft_infer_context *context, int input, uint32_t uses) {
    const uint32_t known =
        WEFT_USE_STRIDED | WEFT_USE_NO_GRADIENT | WEFT_USE_SHAPE_ONLY | WEFT_USE_UPDATE;
    if (uses & ~known)
        context->status =
            wf_fail(WEFT_ERROR_ARGUMENT, "input %d has unknown uses 0x%x", input, uses);
    else if (weft_infer_input(context, input))
        context->node->uses[input] |= (uint8_t)uses;
}

/* NULL, so that the declaration is ignored, if the output has no shape yet. */
static weft_value *declared_output(const weft_infer_context *context, int index) {
    return is_within(index, context->node->op->output_count) ? context->node->outputs[index] : NULL;
}

void weft_infer_in_place(weft_infer_context *context, int output, int input) {
    weft_value *value = declared_output(context, output);
    if (value && weft_infer_input(context, input) && input < 64)
        value->in_place |= UINT64_C(1) << input;
}

void weft_infer_skippable(weft_infer_context *context, int output) {
    weft_value *value = declared_output(context, output);
    if (value)
        value->skippable = true;
}

weft_status wf_check_workspace(size_t bytes) {
    if (bytes > WF_MAX_BYTES)
        return wf_fail(WEFT_ERROR_MEMORY, "a workspace of %zu bytes is too large", bytes);
    return WEFT_OK;
}

void weft_infer_workspace(weft_infer_context *context, size_t bytes) {
    context->node->workspace_bytes = context->bound ? bytes : 0;
    if (wf_check_workspace(context->node->workspace_bytes))
        context->status = WEFT_ERROR_MEMORY;
}

void weft_infer_flops(weft_infer_context *context, double flops) {
    context->node->flops = flops;
}

void wf_infer_view(weft_infer_context *context, int output, int input, const int64_t *strides,
                   int64_t offset) {
    weft_value *view = declared_output(context, output);
    if (!view || !context->bound)
        return;
    const weft_value *viewed = context->inputs[input];
    view->base = wf_root_of(viewed);
    view->offset = wf_count(wf_shape_of(view)) ? viewed->offset + offset : 0;
    for (int64_t axis = 0; strides && axis < view->tensor.shape.rank; axis++)
        view->tensor.strides[axis] = strides[axis];
}

const char *wf_persistent_name(wf_region *region, const wf_node *source, int output) {
    return wf_region_format(region, "%d.%d", source->id, output);
}

void wf_infer_persistent(weft_infer_context *context, int output) {
    weft_value *value = declared_output(context, output);
    if (!value || !context->bound)
        return;
    /* The name must be the same for every shape, however often a node is inferred for one. */
    weft_graph *graph = context->node->graph;
    value->persistent_name = wf_persistent_name(&graph->region, graph->binding->source, output);
    if (!value->persistent_name)
        context->status = WEFT_ERROR_MEMORY;
}

weft_status wf_read_elements(const weft_value *value, weft_tensor *view) {
    const wf_binding *binding = value->node->graph->binding;
    wf_node *reader = value->node->graph->inferred;
    for (int i = 0; reader && i < reader->input_count; i++)
        if (reader->inputs[i] == value)
            reader->uses[i] |= WF_USE_DECIDES_SHAPE;
    if (binding)
        WF_TRY(binding->evaluate(binding->plan, (weft_value *)value));
    const bool is_constant = value->node->op == &wf_constant_op;
    *view = is_constant ? *value->node->leaf->initializer.tensor : value->tensor;
    view->flags = WEFT_TENSOR_READ_ONLY;
    if (!view->data || wf_is_dense(view))
        return WEFT_OK;
    void *memory =
        wf_region_allocate(&value->node->graph->region, (size_t)wf_tensor_bytes(view), 1);
    if (!memory)
        return WEFT_ERROR_MEMORY;
    *view = weft_tensor_view(memory, view->dtype, view->shape, WEFT_TENSOR_READ_ONLY);
    wf_copy_elements(view, &value->tensor);
    return WEFT_OK;
}

weft_status weft_infer_read(weft_infer_context *context, int index, weft_tensor *view) {
    const weft_value *input = weft_infer_input(context, index);
    if (!input || !view)
        return wf_fail(WEFT_ERROR_ARGUMENT, "input %d is absent, or the view is NULL", index);
    return wf_read_elements(input, view);
}

weft_status wf_infer_update(weft_infer_context *context) {
    context->node->is_commit = true;
    return weft_infer_output(context, 0, WEFT_U8, WEFT_SHAPE(0));
}

/* ---- gradient ---- */

weft_graph *weft_gradient_graph(const weft_gradient_context *context) {
    return context->graph;
}

int weft_gradient_input_count(const weft_gradient_context *context) {
    return context->input_count;
}

weft_value *weft_gradient_input(const weft_gradient_context *context, int index) {
    return is_within(index, context->input_count) ? context->inputs[index] : NULL;
}

weft_value *weft_gradient_output(const weft_gradient_context *context, int index) {
    return is_within(index, context->node->op->output_count) ? context->outputs[index] : NULL;
}

const void *weft_gradient_attributes(const weft_gradient_context *context) {
    return context->attributes;
}

void *weft_gradient_user_data(const weft_gradient_context *context) {
    return context->node->op->user_data;
}

weft_value *weft_gradient_upstream(weft_gradient_context *context, int output) {
    weft_value *value = weft_gradient_output(context, output);
    if (value && !context->upstream[output])
        context->upstream[output] = weft_zeros_like(context->graph, value);
    return value ? context->upstream[output] : NULL;
}

bool weft_gradient_wanted(const weft_gradient_context *context, int input) {
    return is_within(input, context->input_count) && context->wanted[input];
}

weft_status weft_gradient_set(weft_gradient_context *context, int input, weft_value *gradient) {
    if (!is_within(input, context->input_count))
        return wf_fail(WEFT_ERROR_ARGUMENT, "there is no input %d", input);
    context->gradients[input] = gradient;
    return weft_graph_status(context->graph);
}

/* ---- compute ---- */

int weft_compute_input_count(const weft_compute_context *context) {
    return context->input_count;
}

const weft_tensor *weft_compute_input(const weft_compute_context *context, int index) {
    return is_within(index, context->input_count) ? context->inputs[index] : NULL;
}

const weft_tensor *weft_compute_output(const weft_compute_context *context, int index) {
    return is_within(index, context->node->op->output_count) ? context->outputs[index] : NULL;
}

const void *weft_compute_attributes(const weft_compute_context *context) {
    return context->attributes;
}

void *weft_compute_user_data(const weft_compute_context *context) {
    return context->node->op->user_data;
}

void *weft_compute_workspace(const weft_compute_context *context) {
    return context->workspace;
}

void *weft_compute_stream(const weft_compute_context *context) {
    return context->stream;
}

weft_status wf_report_fault(const weft_compute_context *context, wf_fault_kind kind,
                            int64_t position, int64_t value, int64_t limit) {
    *context->fault = (wf_fault){kind, context->node->id, position, value, limit};
    return wf_describe_fault(context->fault);
}

static weft_status describe_bad_matrix(const wf_fault *fault) {
    char matrix[80] = "the matrix";
    if (fault->limit > 1)
        (void)snprintf(matrix, sizeof matrix, "matrix %" PRId64 " of a batch of %" PRId64,
                       fault->position, fault->limit);
    return wf_fail(WEFT_ERROR_DATA, "%s is %s: there is no usable pivot in column %" PRId64, matrix,
                   fault->kind == WF_SINGULAR_MATRIX ? "singular" : "not positive definite",
                   fault->value);
}

weft_status wf_describe_fault(const wf_fault *fault) {
    if (fault->kind == WF_ZERO_DIVISOR)
        return wf_fail(WEFT_ERROR_DATA, "integer division by zero at position %" PRId64,
                       fault->position);
    if (fault->kind == WF_BLANK_LABEL)
        return wf_fail(WEFT_ERROR_DATA, "label %" PRId64 " at position %" PRId64 " is the blank",
                       fault->value, fault->position);
    if (fault->kind == WF_SINGULAR_MATRIX || fault->kind == WF_INDEFINITE_MATRIX)
        return describe_bad_matrix(fault);
    const char *what = fault->kind == WF_BAD_LABEL           ? "label"
                       : fault->kind == WF_BAD_INDEX         ? "index"
                       : fault->kind == WF_BAD_INPUT_LENGTH  ? "input length"
                       : fault->kind == WF_BAD_TARGET_LENGTH ? "target length"
                                                             : NULL;
    if (!what)
        return wf_fail(WEFT_ERROR_DATA, "the op failed on its input");
    return wf_fail(WEFT_ERROR_DATA,
                   "%s %" PRId64 " at position %" PRId64 " is outside [0, %" PRId64 ")", what,
                   fault->value, fault->position, fault->limit);
}

/* ---- decompose and specialize ---- */

weft_mode weft_rewrite_mode(const weft_rewrite_context *context) {
    return context->mode;
}

weft_graph *weft_rewrite_graph(const weft_rewrite_context *context) {
    return context->graph;
}

int weft_rewrite_input_count(const weft_rewrite_context *context) {
    return context->input_count;
}

weft_value *weft_rewrite_input(const weft_rewrite_context *context, int index) {
    return is_within(index, context->input_count) ? context->inputs[index] : NULL;
}

const void *weft_rewrite_attributes(const weft_rewrite_context *context) {
    return context->attributes;
}

void *weft_rewrite_user_data(const weft_rewrite_context *context) {
    return context->node->op->user_data;
}

weft_status weft_rewrite_set(weft_rewrite_context *context, int output, weft_value *value) {
    if (!is_within(output, context->node->op->output_count))
        return wf_fail(WEFT_ERROR_ARGUMENT, "there is no output %d", output);
    context->outputs[output] = value;
    return weft_graph_status(context->graph);
}

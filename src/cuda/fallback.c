/* A node with no kernel runs on the CPU: its tensors are copied to pinned memory and back, and the
 * host waits for the node's stream both times. */
#include "base/address_range.h"
#include "cuda/device.h"

/* An input or an output; the inputs are numbered first. */
typedef struct operand {
    const weft_tensor *tensor; /* NULL if absent */
    wf_byte_span span;         /* all of it is copied, so that the strides stay the same */
    bool is_read, is_written;
} operand;

static int operand_count(const weft_compute_context *context) {
    return context->input_count + context->node->op->output_count;
}

static operand operand_at(const weft_compute_context *context, int index) {
    const wf_node *node = context->node;
    const int output = index - context->input_count;
    operand found = {.tensor = output < 0 ? context->inputs[index] : context->outputs[output]};
    if (!found.tensor)
        return found;
    if (output < 0) {
        found.is_read =
            !(node->uses[index] & WEFT_USE_SHAPE_ONLY) && !node->inputs[index]->is_update;
        found.is_written = node->uses[index] & WEFT_USE_UPDATE;
    } else {
        found.is_read = node->outputs[output]->persistent_name != NULL;
        found.is_written = !node->outputs[output]->is_update;
    }
    if (found.is_read || found.is_written)
        found.span = wf_byte_span_of(found.tensor);
    return found;
}

static size_t padded(size_t bytes) {
    return (size_t)wf_round_up((int64_t)bytes, WF_ALIGNMENT);
}

static char *take(char **next, size_t bytes) {
    char *piece = *next;
    *next += padded(bytes);
    return piece;
}

size_t wf_cuda_fallback_bytes(const weft_compute_context *context) {
    const size_t count = (size_t)operand_count(context);
    size_t bytes = padded(count * sizeof(weft_tensor *)) + padded(count * sizeof(weft_tensor)) +
                   padded(wf_cpu_memory_of(context->node).workspace_bytes);
    for (int i = 0; i < operand_count(context); i++)
        bytes += padded((size_t)operand_at(context, i).span.bytes);
    return bytes;
}

/* The same context, with every address in the queue's pinned memory. Its outputs directly follow
 * its inputs. */
static weft_compute_context host_context(const weft_compute_context *context, wf_fault *fault) {
    char *next = ((wf_cuda_queue *)context->queue)->fallback.bytes;
    const size_t count = (size_t)operand_count(context);
    const weft_tensor **pointers = (const weft_tensor **)take(&next, count * sizeof *pointers);
    weft_tensor *tensors = (weft_tensor *)take(&next, count * sizeof *tensors);
    for (int i = 0; i < operand_count(context); i++) {
        const operand each = operand_at(context, i);
        pointers[i] = each.tensor ? &tensors[i] : NULL;
        if (!each.tensor)
            continue;
        tensors[i] = *each.tensor;
        tensors[i].device = (weft_device){WEFT_DEVICE_CPU, 0};
        tensors[i].data = take(&next, (size_t)each.span.bytes) - each.span.start;
    }
    weft_compute_context host = *context;
    host.inputs = pointers;
    host.outputs = pointers + context->input_count;
    host.workspace = next;
    host.stream = NULL;
    host.fault = fault;
    host.primitives = wf_cuda_device_of(context->queue)->library->host_primitives;
    return host;
}

static weft_status copy_operands(const weft_compute_context *context,
                                 const weft_tensor *const *host_tensors, enum cudaMemcpyKind kind) {
    const bool inward = kind == cudaMemcpyDeviceToHost;
    for (int i = 0; i < operand_count(context); i++) {
        const operand each = operand_at(context, i);
        if (each.span.bytes == 0 || !(inward ? each.is_read : each.is_written))
            continue;
        char *on_device = (char *)each.tensor->data + each.span.start;
        char *on_host = (char *)host_tensors[i]->data + each.span.start;
        const cudaError_t error =
            cudaMemcpyAsync(inward ? on_host : on_device, inward ? on_device : on_host,
                            (size_t)each.span.bytes, kind, context->stream);
        WF_TRY(wf_cuda_check(context, error, "cudaMemcpyAsync"));
    }
    return wf_cuda_check(context, wf_cuda_synchronize(context->queue, context->stream),
                         "cudaStreamSynchronize");
}

weft_status wf_cuda_run_on_host(weft_compute_context *context) {
    bool failed = false;
    if (context->node->is_commit)
        WF_TRY(wf_cuda_run_has_failed(context->queue, &failed));
    if (failed)
        return WEFT_OK;
    wf_fault fault = {0}; /* compute's status says as much, and ends the run */
    weft_compute_context host = host_context(context, &fault);
    WF_TRY(copy_operands(context, host.inputs, cudaMemcpyDeviceToHost));
    WF_TRY(context->node->op->compute(&host));
    return copy_operands(context, host.inputs, cudaMemcpyHostToDevice);
}

/* Choosing how a node runs: the module's kernel, the user's, or on the host. */
#include <string.h>

#include "cuda/device.h"

/* CMake writes this list, from the names of the .cu files. */
#define WF_CUDA_FAMILY(name) extern const wf_cuda_kernel wf_cuda_##name##_kernels[];
#include "cuda_families.inc"
#undef WF_CUDA_FAMILY

static const wf_cuda_kernel *const families[] = {
#define WF_CUDA_FAMILY(name) wf_cuda_##name##_kernels,
#include "cuda_families.inc"
};

static bool can_run(const wf_cuda_kernel *kernel, const wf_cuda_properties *gpu,
                    const wf_node *node) {
    return !(kernel->path & ~gpu->paths) && (!kernel->accepts || kernel->accepts(node)) &&
           (!kernel->accepts_on || kernel->accepts_on(gpu, node));
}

/* The first unproven kernel that is on and can run the node, or else the first proven one. */
static const wf_cuda_kernel *find_kernel(const wf_device *device, const char *op,
                                         const wf_node *node) {
    const wf_cuda_properties *gpu = wf_cuda_properties_of_device(device);
    const wf_cuda_kernel *proven = NULL;
    if (node->op->flags & WF_OP_FROM_USER)
        return NULL;
    for (size_t family = 0; family < WF_LENGTH(families); family++) {
        for (const wf_cuda_kernel *kernel = families[family]; kernel->op; kernel++) {
            if (strcmp(kernel->op, op) != 0 || !can_run(kernel, gpu, node))
                continue;
            if (kernel->path != WF_CUDA_PROVEN || !gpu->paths)
                return kernel;
            proven = proven ? proven : kernel;
        }
    }
    return proven;
}

const wf_cuda_properties *wf_cuda_properties_of_device(const wf_device *device) {
    return &((const wf_cuda_device *)device)->properties;
}

const wf_cuda_properties *wf_cuda_properties_of(const weft_compute_context *context) {
    return &wf_cuda_device_of(context->queue)->properties;
}

bool wf_cuda_has_kernel(const wf_device *device, const wf_node *node) {
    /* A user's compute_cuda counts only beside its compute, as weft/op.h says. */
    return find_kernel(device, node->op->name, node) ||
           (node->op->compute && node->op->compute_cuda);
}

weft_status wf_cuda_launch_as(weft_compute_context *context, const char *op) {
    const wf_queue *queue = context->queue;
    return find_kernel(queue->device, op, context->node)->launch(context);
}

/* A user's kernel cannot see the status word, so the host looks for it. */
static weft_status update_unless_failed(weft_compute_context *context) {
    bool failed = false;
    WF_TRY(wf_cuda_run_has_failed(context->queue, &failed));
    return failed ? WEFT_OK : context->node->op->compute_cuda(context);
}

weft_status wf_cuda_choose_kernel(wf_device *device, const weft_compute_context *context,
                                  wf_kernel *kernel) {
    wf_cuda_queue *queue = (wf_cuda_queue *)context->queue;
    const wf_node *node = context->node;
    const wf_cuda_kernel *own = find_kernel(device, node->op->name, node);
    if (own) {
        kernel->launch = own->launch;
        kernel->launch_together = own->launch_together;
        const wf_cuda_kernel *base = own->extends ? find_kernel(device, own->extends, node) : own;
        kernel->workspace_bytes = base->workspace_bytes ? base->workspace_bytes(node) : 0;
        queue->blas[context->stream_index].wanted |= base->uses_blas;
    } else if (node->op->compute_cuda) {
        kernel->launch = node->is_commit ? update_unless_failed : node->op->compute_cuda;
        kernel->workspace_bytes = node->workspace_bytes;
        kernel->cannot_capture =
            node->is_commit || (node->op->flags & (WEFT_OP_RANDOM | WEFT_OP_SIDE_EFFECTS));
    } else {
        kernel->launch = wf_cuda_run_on_host;
        kernel->scratch_bytes = wf_cpu_memory_of(node).scratch_bytes;
        kernel->on_host = kernel->cannot_capture = true;
        const size_t bytes = wf_cuda_fallback_bytes(context);
        queue->fallback_bytes = bytes > queue->fallback_bytes ? bytes : queue->fallback_bytes;
    }
    return WEFT_OK;
}

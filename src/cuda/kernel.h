/* What the module's host code and its kernels' launchers know of each other. */
#ifndef WF_CUDA_KERNEL_H
#define WF_CUDA_KERNEL_H

#include <cuda_runtime_api.h>

#ifdef __cplusplus
extern "C" {
#endif

#include "graph/op.h"

/* Paths that are off unless the user asks for them: see unproven.c. */
typedef enum wf_cuda_path {
    WF_CUDA_PROVEN = 0,
    WF_CUDA_EPILOGUES = 1, /* cuBLASLt's */
    WF_CUDA_TENSOR_ATTENTION = 2,
    WF_CUDA_TENSOR_CONVOLUTION = 4,
    WF_CUDA_LAST_BLOCK = 8
} wf_cuda_path;

typedef struct wf_cuda_properties {
    int capability; /* 80 for sm_80 */
    int multiprocessors;
    int threads_per_multiprocessor;
    int max_shared_bytes; /* per block, static and dynamic together */
    bool allows_tf32;
    unsigned paths; /* the sum of the wf_cuda_path flags that are on */
} wf_cuda_properties;

/* src/cuda/NAME.cu defines an array of these, wf_cuda_NAME_kernels, that ends with a NULL op. */
typedef struct wf_cuda_kernel {
    /* The op's name. The module is loaded at run time, so it cannot point to the descriptor. */
    const char *op;
    /* Queues the node's work on context->stream. It may be captured and replayed, so it neither
     * waits nor allocates, and what it queues depends only on shapes, addresses and attributes. */
    weft_status (*launch)(weft_compute_context *context);
    /* Optional: false sends this node to its decomposition, or else to the host. */
    bool (*accepts)(const wf_node *node);
    /* Optional: the size of context->workspace. The default is none. */
    size_t (*workspace_bytes)(const wf_node *node);
    bool uses_blas; /* it calls wf_cuda_multiply() */
    /* An unproven kernel is considered only if its path is on. It is then chosen before any proven
     * one, which remains for the nodes that it does not accept. */
    wf_cuda_path path;
    /* Optional: as `accepts`, for a kernel that needs something of the GPU or of the options. */
    bool (*accepts_on)(const wf_cuda_properties *gpu, const wf_node *node);
    /* Optional, for an update: see wf_kernel in exec/device.h. */
    weft_status (*launch_together)(const weft_compute_context *const *contexts, int count);
    /* Optional: an op whose inputs and attributes begin this op's, and whose kernel does the first
     * part of the work when `launch` calls wf_cuda_launch_as(). The workspace is that kernel's. */
    const char *extends;
} wf_cuda_kernel;

/* Queues the node as if it were of the op that its kernel `extends`. */
weft_status wf_cuda_launch_as(weft_compute_context *context, const char *op);

struct wf_device;

const wf_cuda_properties *wf_cuda_properties_of(const weft_compute_context *context);
const wf_cuda_properties *wf_cuda_properties_of_device(const struct wf_device *device);

/* For last_block.cuh: a counter that is 0 between the stream's launches. NULL if that path is off.
 */
unsigned *wf_cuda_block_counter(const weft_compute_context *context);

/* The status of an allocation on the device that has just failed. */
weft_status wf_cuda_allocation_failure(const struct wf_device *device);

/* WEFT_OK for cudaSuccess. Otherwise sets the last error, which names `call`. */
weft_status wf_cuda_check(const weft_compute_context *context, cudaError_t error, const char *call);

/* Fails if the module has no code for the current GPU. */
cudaError_t wf_cuda_probe_kernels(void);

/* The primitives of graph/op.h. Both `to` and `from` may be strided. In a node that updates
 * variables, they do nothing once the run has failed. */
weft_status wf_cuda_copy(const weft_compute_context *context, const weft_tensor *to,
                         const weft_tensor *from);
weft_status wf_cuda_add(const weft_compute_context *context, const weft_tensor *sum,
                        const weft_tensor *a, const weft_tensor *b);

#ifdef __cplusplus
}
#endif

#endif

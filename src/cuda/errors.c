/* Turning CUDA's statuses into the library's. */
#include <stdio.h>

#include "cuda/device.h"

void wf_cuda_note_fault(wf_cuda_device *cuda, const char *call, const char *reason) {
    wf_lock(&cuda->fault_mutex);
    if (!cuda->faulted) {
        (void)snprintf(cuda->fault_message, sizeof cuda->fault_message, "%s: %s", call, reason);
        cuda->faulted = true;
    }
    wf_unlock(&cuda->fault_mutex);
}

static weft_status report_fault(const wf_cuda_device *cuda) {
    return WF_CUDA_FAIL(cuda, WEFT_ERROR_DEVICE, "cuda:%d has faulted in %s", cuda->device.id.index,
                        cuda->fault_message);
}

weft_status wf_cuda_failed(wf_cuda_device *cuda, const char *call, const char *reason,
                           bool out_of_memory) {
    (void)cudaGetLastError(); /* or cuBLAS would take this error for its next call's */
    if (out_of_memory)
        return WF_CUDA_FAIL(cuda, WEFT_ERROR_MEMORY, "cuda:%d is out of memory in %s",
                            cuda->device.id.index, call);
    wf_cuda_note_fault(cuda, call, reason);
    return report_fault(cuda);
}

weft_status wf_cuda_status(wf_cuda_device *cuda, cudaError_t error, const char *call) {
    if (error == cudaSuccess)
        return WEFT_OK;
    return wf_cuda_failed(cuda, call, cudaGetErrorString(error),
                          error == cudaErrorMemoryAllocation);
}

/* Any thread spoils a capture by waiting for the whole device, as cublasDestroy() does. */
weft_status wf_cuda_step_failed(wf_queue *queue, const char *call, const char *reason,
                                bool out_of_memory) {
    wf_cuda_device *cuda = wf_cuda_device_of(queue);
    enum cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
    if (cudaStreamIsCapturing(queue->streams[0], &capture) == cudaSuccess &&
        capture == cudaStreamCaptureStatusInvalidated)
        return WF_CUDA_FAIL(cuda, WEFT_ERROR_STATE, "a capture was spoiled before %s", call);
    return wf_cuda_failed(cuda, call, reason, out_of_memory);
}

weft_status wf_cuda_step_status(wf_queue *queue, cudaError_t error, const char *call) {
    if (error == cudaSuccess)
        return WEFT_OK;
    return wf_cuda_step_failed(queue, call, cudaGetErrorString(error),
                               error == cudaErrorMemoryAllocation);
}

/* Even a lack of memory is final among updates, since some may have been made. */
weft_status wf_cuda_check(const weft_compute_context *context, cudaError_t error,
                          const char *call) {
    if (error != cudaSuccess && context->node->is_commit)
        return wf_cuda_step_failed(context->queue, call, cudaGetErrorString(error), false);
    return wf_cuda_step_status(context->queue, error, call);
}

void wf_cuda_note_release(wf_cuda_device *cuda, cudaError_t error, const char *call) {
    if (error != cudaSuccess)
        wf_cuda_note_fault(cuda, call, cudaGetErrorString(error));
}

void wf_cuda_make_current(wf_cuda_device *cuda) {
    if (!wf_cuda_is_inherited(cuda))
        wf_cuda_note_release(cuda, cudaSetDevice(cuda->device.id.index), "cudaSetDevice");
}

weft_status wf_cuda_enter(wf_cuda_device *cuda) {
    if (wf_cuda_is_inherited(cuda))
        return WF_CUDA_FAIL(cuda, WEFT_ERROR_DEVICE,
                            "cuda:%d was opened before fork, and CUDA cannot be used in the child",
                            cuda->device.id.index);
    if (cuda->faulted)
        return report_fault(cuda);
    return wf_cuda_status(cuda, cudaSetDevice(cuda->device.id.index), "cudaSetDevice");
}

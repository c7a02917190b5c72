/* Capturing a plan's runs as CUDA graphs, and staying out of the captures that others make. */
#include "cuda/device.h"

/* This fails only where every other call does too, and then it changes nothing. */
static enum cudaStreamCaptureMode exchange_mode(enum cudaStreamCaptureMode mode) {
    (void)cudaThreadExchangeStreamCaptureMode(&mode);
    return mode;
}

static _Thread_local enum cudaStreamCaptureMode mode_before_call;

void wf_cuda_relax_mode(void) {
    mode_before_call = exchange_mode(cudaStreamCaptureModeRelaxed);
}

int wf_cuda_restore_mode(int result) {
    exchange_mode(mode_before_call);
    return result;
}

void wf_cuda_enter_thread(wf_queue *queue) {
    wf_cuda_device *cuda = wf_cuda_device_of(queue);
    wf_cuda_make_current(cuda); /* or the next call could create a context on GPU 0 */
    if (!wf_cuda_is_inherited(cuda))
        ((wf_cuda_queue *)queue)->callers_mode = exchange_mode(cudaStreamCaptureModeRelaxed);
}

void wf_cuda_leave_thread(wf_queue *queue) {
    if (!wf_cuda_is_inherited(wf_cuda_device_of(queue)))
        exchange_mode(((wf_cuda_queue *)queue)->callers_mode);
}

/* The capture is thread-local, so that other threads may go on allocating and waiting. This thread
 * leaves relaxed mode meanwhile, so that a user op that does what cannot be replayed is noticed. */
weft_status wf_cuda_begin_capture(wf_queue *queue) {
    WF_TRY(wf_cuda_get_ready(queue));
    WF_CUDA_TRY(wf_cuda_device_of(queue), cudaStreamBeginCapture, queue->streams[0],
                cudaStreamCaptureModeThreadLocal);
    exchange_mode(cudaStreamCaptureModeThreadLocal);
    return WEFT_OK;
}

weft_status wf_cuda_end_capture(wf_queue *queue, weft_status enqueued, void **recording) {
    wf_cuda_device *cuda = wf_cuda_device_of(queue);
    exchange_mode(cudaStreamCaptureModeRelaxed);
    cudaGraph_t graph = NULL;
    const cudaError_t ended = cudaStreamEndCapture(queue->streams[0], &graph);
    const bool spoiled = ended == cudaErrorStreamCaptureInvalidated && !cuda->faulted;
    if (spoiled || enqueued) { /* its streams need not have joined */
        (void)cudaGetLastError();
        WF_CUDA_RELEASE(cuda, cudaGraphDestroy, graph);
        return spoiled ? WEFT_OK : enqueued;
    }
    WF_TRY(wf_cuda_status(cuda, ended, "cudaStreamEndCapture"));
    cudaGraphExec_t executable = NULL;
    const weft_status status =
        wf_cuda_status(cuda, cudaGraphInstantiate(&executable, graph, 0), "cudaGraphInstantiate");
    WF_CUDA_RELEASE(cuda, cudaGraphDestroy, graph);
    *recording = status ? NULL : executable;
    return status;
}

weft_status wf_cuda_replay(wf_queue *queue, void *recording) {
    WF_CUDA_TRY(wf_cuda_device_of(queue), cudaGraphLaunch, recording, queue->streams[0]);
    return WEFT_OK;
}

void wf_cuda_release_recording(wf_device *device, void *recording) {
    WF_CUDA_RELEASE((wf_cuda_device *)device, cudaGraphExecDestroy, recording);
}

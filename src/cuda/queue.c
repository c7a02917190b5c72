/* One plan's streams and events, the frame around its runs, and their capture as CUDA graphs. */
#include "cuda/device.h"

static weft_status fill_queue(wf_cuda_device *cuda, wf_cuda_queue *own) {
    WF_TRY(wf_cuda_enter(cuda));
    for (int i = 0; i < WF_MAX_STREAMS; i++) {
        cudaStream_t stream = NULL;
        WF_CUDA_TRY(cuda, cudaStreamCreateWithFlags, &stream, cudaStreamNonBlocking);
        own->queue.streams[i] = stream;
    }
    WF_CUDA_TRY(cuda, cudaEventCreateWithFlags, &own->handover, cudaEventDisableTiming);
    WF_CUDA_TRY(cuda, cudaMalloc, (void **)&own->queue.fault, sizeof(wf_fault));
    WF_CUDA_TRY(cuda, cudaHostAlloc, (void **)&own->host_fault, sizeof(wf_fault),
                cudaHostAllocDefault);
    return WEFT_OK;
}

wf_queue *wf_cuda_open_queue(wf_device *device) {
    wf_cuda_device *cuda = (wf_cuda_device *)device;
    wf_cuda_queue *own = cuda->library->allocate_zeroed(cuda->allocator, 1, sizeof *own);
    if (!own)
        return NULL;
    own->queue.device = device;
    if (fill_queue(cuda, own)) {
        wf_cuda_close_queue(&own->queue);
        return NULL;
    }
    return &own->queue;
}

void wf_cuda_close_queue(wf_queue *queue) {
    wf_cuda_device *cuda = wf_cuda_device_of(queue);
    wf_cuda_queue *own = (wf_cuda_queue *)queue;
    wf_cuda_note_release(cuda, cudaSetDevice(cuda->device.id.index), "cudaSetDevice");
    for (int i = 0; i < WF_MAX_STREAMS; i++) {
        wf_cuda_close_blas(cuda, &own->blas[i]);
        WF_CUDA_RELEASE(cuda, cudaStreamDestroy, queue->streams[i]);
    }
    for (size_t i = 0; i < own->events.count; i++)
        WF_CUDA_RELEASE(cuda, cudaEventDestroy, own->events.items[i]);
    WF_CUDA_RELEASE(cuda, cudaEventDestroy, own->handover);
    WF_CUDA_RELEASE(cuda, cudaFree, queue->fault);
    WF_CUDA_RELEASE(cuda, cudaFreeHost, own->host_fault);
    WF_CUDA_RELEASE(cuda, cudaFreeHost, own->fallback.bytes);
    cuda->library->release(cuda->allocator, own->events.items);
    cuda->library->release(cuda->allocator, own);
}

/* Allocates what the kernels chosen so far need, so that no step has to. */
static weft_status get_ready(wf_queue *queue) {
    wf_cuda_device *cuda = wf_cuda_device_of(queue);
    wf_cuda_queue *own = (wf_cuda_queue *)queue;
    WF_TRY(wf_cuda_enter(cuda));
    for (int i = 0; i < WF_MAX_STREAMS; i++)
        if (own->blas[i].wanted && !own->blas[i].handle)
            WF_TRY(wf_cuda_open_blas(cuda, &own->blas[i], queue->streams[i]));
    return wf_cuda_reserve_pinned(cuda, &own->fallback, own->fallback_bytes);
}

static weft_status order_after(wf_queue *queue, cudaStream_t later, cudaStream_t earlier) {
    wf_cuda_device *cuda = wf_cuda_device_of(queue);
    cudaEvent_t handover = ((wf_cuda_queue *)queue)->handover;
    WF_CUDA_TRY(cuda, cudaEventRecord, handover, earlier);
    WF_CUDA_TRY(cuda, cudaStreamWaitEvent, later, handover, cudaEventWaitDefault);
    return WEFT_OK;
}

weft_status wf_cuda_begin(wf_queue *queue) {
    wf_cuda_device *cuda = wf_cuda_device_of(queue);
    WF_TRY(get_ready(queue));
    WF_TRY(order_after(queue, queue->streams[0], cuda->transfers));
    if (queue->follows_caller)
        WF_TRY(order_after(queue, queue->streams[0], queue->caller_stream));
    WF_CUDA_TRY(cuda, cudaMemsetAsync, queue->fault, 0, sizeof(wf_fault), queue->streams[0]);
    return WEFT_OK;
}

static cudaError_t fetch_status_word(wf_queue *queue) {
    return cudaMemcpyAsync(((wf_cuda_queue *)queue)->host_fault, queue->fault, sizeof(wf_fault),
                           cudaMemcpyDeviceToHost, queue->streams[0]);
}

/* Once a run's updates are queued, a failure leaves it unknown whether they were made. */
static weft_status final_status(wf_queue *queue, cudaError_t error, const char *call) {
    return error ? wf_cuda_failed(wf_cuda_device_of(queue), call, cudaGetErrorString(error), false)
                 : WEFT_OK;
}

weft_status wf_cuda_end(wf_queue *queue) {
    WF_TRY(final_status(queue, fetch_status_word(queue), "cudaMemcpyAsync"));
    if (!queue->follows_caller)
        return WEFT_OK;
    cudaEvent_t handover = ((wf_cuda_queue *)queue)->handover;
    WF_TRY(final_status(queue, cudaEventRecord(handover, queue->streams[0]), "cudaEventRecord"));
    return final_status(queue, cudaStreamWaitEvent(queue->caller_stream, handover, 0),
                        "cudaStreamWaitEvent");
}

weft_status wf_cuda_run_has_failed(wf_queue *queue, bool *failed) {
    WF_TRY(final_status(queue, fetch_status_word(queue), "cudaMemcpyAsync"));
    WF_TRY(final_status(queue, cudaStreamSynchronize(queue->streams[0]), "cudaStreamSynchronize"));
    *failed = ((wf_cuda_queue *)queue)->host_fault->kind != WF_NO_FAULT;
    return WEFT_OK;
}

weft_status wf_cuda_finish(wf_queue *queue, wf_fault *fault) {
    wf_cuda_device *cuda = wf_cuda_device_of(queue);
    /* Whatever has failed, the caller's memory must be out of use when this returns. */
    wf_cuda_note_release(cuda, cudaSetDevice(cuda->device.id.index), "cudaSetDevice");
    for (int i = 0; i < WF_MAX_STREAMS; i++)
        WF_CUDA_RELEASE(cuda, cudaStreamSynchronize, queue->streams[i]);
    *fault = *((wf_cuda_queue *)queue)->host_fault;
    return cuda->faulted ? wf_cuda_enter(cuda) : WEFT_OK;
}

weft_status wf_cuda_reserve_events(wf_queue *queue, int count) {
    wf_cuda_device *cuda = wf_cuda_device_of(queue);
    wf_cuda_queue *own = (wf_cuda_queue *)queue;
    if ((size_t)count <= own->events.count)
        return WEFT_OK;
    WF_TRY(wf_cuda_enter(cuda));
    WF_TRY(cuda->library->reserve(cuda->allocator, &own->events.items, &own->events.capacity,
                                  (size_t)count, sizeof(cudaEvent_t)));
    for (; own->events.count < (size_t)count; own->events.count++)
        WF_CUDA_TRY(cuda, cudaEventCreateWithFlags, &own->events.items[own->events.count],
                    cudaEventDisableTiming);
    return WEFT_OK;
}

weft_status wf_cuda_record(wf_queue *queue, int stream, int event) {
    const cudaError_t error =
        cudaEventRecord(((wf_cuda_queue *)queue)->events.items[event], queue->streams[stream]);
    return wf_cuda_step_status(queue, error, "cudaEventRecord");
}

weft_status wf_cuda_wait(wf_queue *queue, int stream, int event) {
    const cudaError_t error =
        cudaStreamWaitEvent(queue->streams[stream], ((wf_cuda_queue *)queue)->events.items[event],
                            cudaEventWaitDefault);
    return wf_cuda_step_status(queue, error, "cudaStreamWaitEvent");
}

/* Thread-local, so that other threads may go on allocating and waiting. */
weft_status wf_cuda_begin_capture(wf_queue *queue) {
    WF_TRY(get_ready(queue));
    WF_CUDA_TRY(wf_cuda_device_of(queue), cudaStreamBeginCapture, queue->streams[0],
                cudaStreamCaptureModeThreadLocal);
    return WEFT_OK;
}

weft_status wf_cuda_end_capture(wf_queue *queue, weft_status enqueued, void **recording) {
    wf_cuda_device *cuda = wf_cuda_device_of(queue);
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

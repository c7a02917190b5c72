/* One plan's streams and events, and the work that begins and ends each of its runs. */

#include "cuda/device.h"
#include "graph/op_internals.h"

/* The status word, and after it any counters of blocks. Each run begins by clearing them. */
static size_t cleared_bytes(const wf_cuda_device *cuda) {
    const bool has_counters = cuda->properties.paths & WF_CUDA_LAST_BLOCK;
    return sizeof(wf_fault) + (has_counters ? WF_MAX_STREAMS * sizeof(unsigned) : 0);
}

unsigned *wf_cuda_block_counter(const weft_compute_context *context) {
    const wf_queue *queue = context->queue;
    return wf_cuda_properties_of(context)->paths & WF_CUDA_LAST_BLOCK
               ? (unsigned *)(queue->fault + 1) + context->stream_index
               : NULL;
}

static weft_status fill_queue(wf_cuda_device *cuda, wf_cuda_queue *own) {
    WF_TRY(wf_cuda_enter(cuda));
    for (int i = 0; i < WF_MAX_STREAMS; i++) {
        cudaStream_t stream = NULL;
        WF_CUDA_TRY(cuda, cudaStreamCreateWithFlags, &stream, cudaStreamNonBlocking);
        own->queue.streams[i] = stream;
    }
    WF_CUDA_TRY(cuda, cudaEventCreateWithFlags, &own->handover, cudaEventDisableTiming);
    WF_CUDA_TRY(cuda, cudaMalloc, (void **)&own->queue.fault, cleared_bytes(cuda));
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
    wf_cuda_make_current(cuda);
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

wf_footprint wf_cuda_queue_footprint(const wf_queue *queue) {
    const wf_cuda_queue *own = (const wf_cuda_queue *)queue;
    const size_t pinned = sizeof *own->host_fault + own->fallback_bytes;
    wf_footprint bytes = {wf_allocated_bytes(sizeof *own) + WF_LIST_BYTES(&own->events) + pinned,
                          cleared_bytes(wf_cuda_device_of(queue))};
    for (int i = 0; i < WF_MAX_STREAMS; i++)
        if (own->blas[i].wanted)
            bytes.device_bytes += wf_cuda_device_of(queue)->blas_workspace_bytes;
    return bytes;
}

weft_status wf_cuda_get_ready(wf_queue *queue) {
    wf_cuda_device *cuda = wf_cuda_device_of(queue);
    wf_cuda_queue *own = (wf_cuda_queue *)queue;
    WF_TRY(wf_cuda_enter(cuda));
    for (int i = 0; i < WF_MAX_STREAMS; i++)
        if (own->blas[i].wanted && !own->blas[i].handle)
            WF_TRY(wf_cuda_open_blas(cuda, &own->blas[i], queue->streams[i]));
    return wf_cuda_reserve_pinned(cuda, &own->fallback, own->fallback_bytes);
}

/* Stream 0 waits for what `earlier` holds now. */
static weft_status follow(wf_queue *queue, cudaStream_t earlier) {
    wf_cuda_device *cuda = wf_cuda_device_of(queue);
    cudaEvent_t handover = ((wf_cuda_queue *)queue)->handover;
    const cudaError_t recorded = cudaEventRecord(handover, earlier);
    if (recorded == cudaErrorInvalidResourceHandle) {
        (void)cudaGetLastError();
        return WF_CUDA_FAIL(cuda, WEFT_ERROR_ARGUMENT, "the plan's stream is not one of cuda:%d",
                            cuda->device.id.index);
    }
    WF_TRY(wf_cuda_status(cuda, recorded, "cudaEventRecord"));
    WF_CUDA_TRY(cuda, cudaStreamWaitEvent, queue->streams[0], handover, cudaEventWaitDefault);
    return WEFT_OK;
}

/* The host waits for a run and reads its status, which a graph cannot hold. Following a stream that
 * is being captured would draw the queue's streams into that capture, and spoil it. */
static weft_status follow_caller(wf_queue *queue) {
    wf_cuda_device *cuda = wf_cuda_device_of(queue);
    enum cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
    const cudaError_t error = cudaStreamIsCapturing(queue->caller_stream, &capture);
    if (error == cudaErrorStreamCaptureImplicit ||
        (!error && capture != cudaStreamCaptureStatusNone)) {
        (void)cudaGetLastError();
        return WF_CUDA_FAIL(cuda, WEFT_ERROR_STATE,
                            "the plan's stream %s, and a run cannot be part of a CUDA graph",
                            error ? "waits for one that is being captured" : "is being captured");
    }
    WF_TRY(wf_cuda_status(cuda, error, "cudaStreamIsCapturing"));
    return follow(queue, queue->caller_stream);
}

weft_status wf_cuda_begin(wf_queue *queue) {
    wf_cuda_device *cuda = wf_cuda_device_of(queue);
    WF_TRY(wf_cuda_get_ready(queue));
    WF_TRY(follow(queue, cuda->transfers));
    if (queue->follows_caller)
        WF_TRY(follow_caller(queue));
    WF_CUDA_TRY(cuda, cudaMemsetAsync, queue->fault, 0, cleared_bytes(cuda), queue->streams[0]);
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

/* A collective whose link has failed waits for good, and only its library knows of the failure. */
static bool links_are_sound(wf_queue *queue) {
    const weft_op *op = queue->collective;
    if (!op->internals->check_links(op->user_data, &((wf_cuda_queue *)queue)->is_stuck))
        return true;
    wf_cuda_device *cuda = wf_cuda_device_of(queue);
    wf_cuda_note_fault(cuda, "a collective", cuda->library->last_error());
    return false;
}

cudaError_t wf_cuda_synchronize(wf_queue *queue, cudaStream_t stream) {
    const wf_cuda_queue *own = (wf_cuda_queue *)queue;
    if (!queue->collective)
        return own->is_stuck ? cudaErrorNotReady : WF_CUDA_RELAXED(cudaStreamSynchronize(stream));
    for (;; wf_yield()) {
        const cudaError_t state = WF_CUDA_RELAXED(cudaStreamQuery(stream));
        if (state == cudaErrorNotReady)
            (void)cudaGetLastError(); /* or cuBLAS could take it for its next call's error */
        if (!links_are_sound(queue))
            return cudaErrorNotReady;
        if (state != cudaErrorNotReady)
            return state;
    }
}

weft_status wf_cuda_finish(wf_queue *queue, wf_fault *fault) {
    wf_cuda_device *cuda = wf_cuda_device_of(queue);
    if (wf_cuda_is_inherited(cuda))
        return wf_cuda_enter(cuda);
    /* Whatever has failed, the caller's memory must be out of use when this returns. */
    wf_cuda_make_current(cuda);
    for (int i = 0; i < WF_MAX_STREAMS; i++)
        wf_cuda_note_release(cuda, wf_cuda_synchronize(queue, queue->streams[i]),
                             "cudaStreamSynchronize");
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

/* The CUDA device, as the module's host code sees it. */
#ifndef WF_CUDA_DEVICE_H
#define WF_CUDA_DEVICE_H

#include <cublas_v2.h>

#include "cuda/kernel.h"
#include "exec/module.h"
#include "platform/threads.h"

enum { WF_CUDA_ALIGNMENT = 256 };

typedef struct wf_pinned {
    char *bytes;
    size_t capacity;
} wf_pinned;

typedef struct wf_cuda_device {
    wf_device device;
    const wf_library *library;
    const weft_allocator *allocator;
    wf_cuda_properties properties;
    size_t blas_workspace_bytes;
    int64_t process; /* that opened the device */

    /* After any failure but a lack of memory, nothing on the device can be trusted. */
    _Atomic bool faulted;
    wf_mutex fault_mutex;
    char fault_message[256];

    /* Every copy outside a run goes through this stream, and those of host memory through the
     * staging buffer, whose first `staged` bytes may still be on their way. */
    wf_mutex transfer_mutex;
    cudaStream_t transfers;
    wf_pinned staging;
    size_t staged;

    /* cublasDestroy() waits for the whole GPU, which spoils any thread's capture. So the handles of
     * freed plans wait here for later plans. The list has room for all `blas_handle_count`. */
    wf_mutex blas_mutex;
    WF_LIST(cublasHandle_t) spare_blas;
    size_t blas_handle_count;
} wf_cuda_device;

typedef struct wf_cuda_blas {
    bool wanted;
    cublasHandle_t handle; /* set once it is ready */
    void *workspace;
} wf_cuda_blas;

typedef struct wf_cuda_queue {
    wf_queue queue;
    wf_cuda_blas blas[WF_MAX_STREAMS];
    WF_LIST(cudaEvent_t) events;
    cudaEvent_t handover; /* between stream 0 and streams that are not the queue's */
    wf_fault *host_fault; /* pinned */
    wf_pinned fallback;   /* for the largest node that runs on the host */
    size_t fallback_bytes;
    enum cudaStreamCaptureMode callers_mode; /* of the thread that is enqueuing a run */
    bool is_stuck; /* in a collective whose link has failed, so a wait would never end */
} wf_cuda_queue;

static inline wf_cuda_device *wf_cuda_device_of(const wf_queue *queue) {
    return (wf_cuda_device *)queue->device;
}

/* A child of fork() cannot use its parent's CUDA context, not even to release what is in it. */
static inline bool wf_cuda_is_inherited(const wf_cuda_device *cuda) {
    return cuda->process != wf_process_id();
}

/* ---- capture.c ---- */

/* By default, CUDA refuses a thread's allocations and waits while another thread captures a graph
 * in global mode, and spoils that capture. Weft's streams and memory are no part of such a capture,
 * so it makes its calls in relaxed mode. This makes one call so, and gives the call's result. */
#define WF_CUDA_RELAXED(call) (wf_cuda_relax_mode(), wf_cuda_restore_mode((int)(call)))
void wf_cuda_relax_mode(void);
int wf_cuda_restore_mode(int result);

/* The same for all the calls that enqueue a run, those of user ops included. */
void wf_cuda_enter_thread(wf_queue *queue);
void wf_cuda_leave_thread(wf_queue *queue);

weft_status wf_cuda_begin_capture(wf_queue *queue);
weft_status wf_cuda_end_capture(wf_queue *queue, weft_status enqueued, void **recording);
weft_status wf_cuda_replay(wf_queue *queue, void *recording);
void wf_cuda_release_recording(wf_device *device, void *recording);

/* ---- errors.c ---- */

#define WF_CUDA_FAIL(cuda, status, ...)                                                            \
    ((cuda)->library->set_error((status), __VA_ARGS__), (status))

/* Marks the device as faulted, unless it already is. The last error is left alone. */
void wf_cuda_note_fault(wf_cuda_device *cuda, const char *call, const char *reason);

/* For a call that failed: sets the last error, and returns its status. */
weft_status wf_cuda_failed(wf_cuda_device *cuda, const char *call, const char *reason,
                           bool out_of_memory);
weft_status wf_cuda_status(wf_cuda_device *cuda, cudaError_t error, const char *call);

/* The same for a call that queues a step. If the queue's capture has been spoiled, that is the
 * cause, and the device has not faulted. */
weft_status wf_cuda_step_failed(wf_queue *queue, const char *call, const char *reason,
                                bool out_of_memory);
weft_status wf_cuda_step_status(wf_queue *queue, cudaError_t error, const char *call);

/* Calls a function of the runtime, and returns from the caller if it fails. */
#define WF_CUDA_TRY(cuda, function, ...)                                                           \
    WF_TRY(wf_cuda_status((cuda), WF_CUDA_RELAXED(function(__VA_ARGS__)), #function))

/* A function that releases something cannot return a failure, so the device's next use does. */
void wf_cuda_note_release(wf_cuda_device *cuda, cudaError_t error, const char *call);
#define WF_CUDA_RELEASE(cuda, function, object)                                                    \
    ((object) && !wf_cuda_is_inherited(cuda)                                                       \
         ? wf_cuda_note_release((cuda), WF_CUDA_RELAXED(function(object)), #function)              \
         : (void)0)

/* Fails if the device has faulted or is inherited. Otherwise makes it the calling thread's. */
weft_status wf_cuda_enter(wf_cuda_device *cuda);
/* For waiting and releasing, which go on after a fault. */
void wf_cuda_make_current(wf_cuda_device *cuda);

/* ---- memory.c ---- */

void *wf_cuda_allocate(wf_device *device, size_t bytes);
void wf_cuda_release(wf_device *device, void *memory);
/* Growing loses the contents, which no copy may still be using. */
weft_status wf_cuda_reserve_pinned(wf_cuda_device *cuda, wf_pinned *pinned, size_t bytes);
weft_status wf_cuda_upload(wf_device *device, wf_queue *queue, void *to, const weft_tensor *from);
weft_status wf_cuda_download(wf_device *device, const weft_tensor *to, const void *from);
weft_status wf_cuda_copy_bytes(wf_device *device, void *to, const void *from, size_t bytes);
weft_status wf_cuda_check_pointer(wf_device *device, const void *memory);

/* ---- queue.c ---- */

wf_queue *wf_cuda_open_queue(wf_device *device);
void wf_cuda_close_queue(wf_queue *queue);
wf_footprint wf_cuda_queue_footprint(const wf_queue *queue);
weft_status wf_cuda_begin(wf_queue *queue);
weft_status wf_cuda_end(wf_queue *queue);
weft_status wf_cuda_finish(wf_queue *queue, wf_fault *fault);
weft_status wf_cuda_reserve_events(wf_queue *queue, int count);
weft_status wf_cuda_record(wf_queue *queue, int stream, int event);
weft_status wf_cuda_wait(wf_queue *queue, int stream, int event);

/* Allocates what the kernels chosen so far need, so that no step has to. */
weft_status wf_cuda_get_ready(wf_queue *queue);

/* cudaStreamSynchronize() on one of the queue's streams. If a collective's link fails meanwhile,
 * the device has faulted, and the stream may not be idle. */
cudaError_t wf_cuda_synchronize(wf_queue *queue, cudaStream_t stream);

/* For the commit phase: waits for stream 0, and tells whether the status word is set. */
weft_status wf_cuda_run_has_failed(wf_queue *queue, bool *failed);

/* ---- product.c ---- */

weft_status wf_cuda_open_blas(wf_cuda_device *cuda, wf_cuda_blas *blas, cudaStream_t stream);
void wf_cuda_close_blas(wf_cuda_device *cuda, wf_cuda_blas *blas);
void wf_cuda_destroy_spare_blas(wf_cuda_device *cuda);

/* ---- unproven.c ---- */

/* Sets properties.paths from the environment. */
weft_status wf_cuda_read_unproven_paths(wf_cuda_device *cuda);

/* ---- kernels.c and fallback.c ---- */

bool wf_cuda_has_kernel(const wf_device *device, const wf_node *node);
weft_status wf_cuda_choose_kernel(wf_device *device, const weft_compute_context *context,
                                  wf_kernel *kernel);

size_t wf_cuda_fallback_bytes(const weft_compute_context *context);
weft_status wf_cuda_run_on_host(weft_compute_context *context);

#endif

/* What the executor needs of a device. Private, so it can change with the library. */
#ifndef WF_EXEC_DEVICE_H
#define WF_EXEC_DEVICE_H

#include "graph/op.h"

enum { WF_MAX_STREAMS = 4 };

typedef struct wf_device wf_device;
struct wf_routine;
struct wf_trips;

/* A routine as a device other than the host holds it. */
typedef struct wf_loaded_routine {
    void *memory;
    size_t bytes;
    int64_t trips_at_once; /* the most for one launch, which nothing can stop */
} wf_loaded_routine;

/* One plan's streams, events and status word. The status word is where a kernel that finds bad data
 * says so. It lives on the device, so that later kernels can see it without waiting for the host.
 * A device's own queue starts with this struct. */
typedef struct wf_queue {
    wf_device *device;
    void *streams[WF_MAX_STREAMS]; /* what compute finds in context->stream */
    wf_fault *fault;               /* device memory */
    const struct wf_cpu *cpu;      /* for kernels that run on the host */
    bool follows_caller;           /* runs are ordered within `caller_stream`, which may be NULL */
    void *caller_stream;
    const weft_op *collective; /* set while its nodes may be queued, so waits check its links */
} wf_queue;

typedef struct wf_footprint {
    size_t host_bytes, device_bytes;
} wf_footprint;

/* How one node runs. */
typedef struct wf_kernel {
    /* Enqueues on context->stream. In a commit node, nothing may be written once the status word
     * is set. */
    weft_status (*launch)(weft_compute_context *context);
    /* Optional, for an update with no workspace: enqueues several steps that have this same
     * function, and of which none writes a variable that another reads or writes. */
    weft_status (*launch_together)(const weft_compute_context *const *contexts, int count);
    size_t workspace_bytes; /* in the arena */
    size_t scratch_bytes;   /* of the calling thread, for a kernel that runs on the host */
    bool on_host;           /* a fallback through explicit copies; the report counts these */
    bool cannot_capture;
} wf_kernel;

/* Functions that return a status or a pointer set the last error when they fail. Each may be
 * called from any thread, and those on different queues at the same time. */
typedef struct wf_device_functions {
    void (*close)(wf_device *device);

    void *(*allocate)(wf_device *device, size_t bytes); /* zero bytes still give a pointer */
    void (*release)(wf_device *device, void *memory);   /* NULL is ignored */
    /* Copy between a host tensor, which may be strided, and dense device memory. An upload has
     * read `from` when it returns. With a queue it need only precede that queue's next run. */
    weft_status (*upload)(wf_device *device, wf_queue *queue, void *to, const weft_tensor *from);
    weft_status (*download)(wf_device *device, const weft_tensor *to, const void *from);
    /* Within the device; complete on return. `from` NULL writes zeros. */
    weft_status (*copy)(wf_device *device, void *to, const void *from, size_t bytes);
    /* Optional: refuses a caller's pointer that is not really this device's memory. */
    weft_status (*check_pointer)(wf_device *device, const void *memory);

    /* False has the node decomposed if it can be; otherwise choose_kernel must fall back. */
    bool (*has_kernel)(const wf_device *device, const wf_node *node);
    /* `context` has its tensors' shapes and strides, but no addresses yet. `kernel` comes zeroed,
     * and gets the function to launch and the memory that it needs. */
    weft_status (*choose_kernel)(wf_device *device, const weft_compute_context *context,
                                 wf_kernel *kernel);

    wf_queue *(*open_queue)(wf_device *device);
    void (*close_queue)(wf_queue *queue);
    /* What the queue holds once the kernels chosen so far have run. */
    wf_footprint (*queue_footprint)(const wf_queue *queue);

    /* A run is begin, the steps or a replay of them, end and finish. `begin` clears the status word
     * on stream 0. The steps fork from stream 0 and join it again. `end` fetches the word. */
    weft_status (*begin)(wf_queue *queue);
    weft_status (*end)(wf_queue *queue);
    /* Waits for every stream, also after a failed step. WEFT_ERROR_DEVICE from here is a device
     * fault, which ends the executor's use. */
    weft_status (*finish)(wf_queue *queue, wf_fault *fault);

    /* Optional. A thread calls these before and after it enqueues a run. The device may change the
     * thread's settings in between. */
    void (*enter_thread)(wf_queue *queue);
    void (*leave_thread)(wf_queue *queue);

    /* Needed only with several streams. Events are numbered from 0 in each queue. */
    weft_status (*reserve_events)(wf_queue *queue, int count);
    weft_status (*record)(wf_queue *queue, int stream, int event);
    weft_status (*wait)(wf_queue *queue, int stream, int event);

    /* Optional. Steps enqueued between the first two are recorded and not run. end_capture is given
     * their status, and returns it. But if the device has cut the capture short, it succeeds and
     * leaves `recording` NULL. */
    weft_status (*begin_capture)(wf_queue *queue);
    weft_status (*end_capture)(wf_queue *queue, weft_status enqueued, void **recording);
    weft_status (*replay)(wf_queue *queue, void *recording);
    void (*release_recording)(wf_device *device, void *recording);

    /* Needed only with WF_ROUTINES_ON_DEVICE. The first copies a routine into new device memory,
     * which the caller releases, or leaves `loaded` empty if the device would not gain from it. The
     * second enqueues the trips on context->stream. */
    weft_status (*load_routine)(wf_device *device, const struct wf_routine *routine,
                                wf_loaded_routine *loaded);
    weft_status (*launch_routine)(const weft_compute_context *context,
                                  const struct wf_routine *routine, const void *loaded,
                                  const struct wf_trips *trips);
} wf_device_functions;

/* Whether small steps are joined into routines (graph/loops/routine.h), and what runs those. Every
 * other fusion makes a node, and a device has it if has_kernel accepts that node. */
typedef enum wf_routine_support {
    WF_NO_ROUTINES,
    WF_ROUTINES_ON_HOST,
    WF_ROUTINES_ON_DEVICE
} wf_routine_support;

/* A device's own struct starts with this. */
struct wf_device {
    const wf_device_functions *functions;
    const wf_primitives *primitives;
    weft_device id;
    int stream_count;
    size_t alignment; /* of buffers in the arena */
    wf_routine_support routines;
};

/* Memory that the host can address, and kernels that have finished when they return. */
WF_INLINE bool wf_is_host(const wf_device *device) {
    return device->id.kind == WEFT_DEVICE_CPU;
}

#endif

/* The CPU as a device: one stream, on which every kernel finishes before it returns. */
#include <string.h>

#include "cpu/add.h"
#include "cpu/copy.h"
#include "exec/executor.h"

typedef struct cpu_device {
    wf_device device;
    const weft_allocator *allocator;
} cpu_device;

typedef struct cpu_queue {
    wf_queue queue;
    wf_fault fault;
} cpu_queue;

static void *allocate(wf_device *device, size_t bytes) {
    return wf_allocate(((cpu_device *)device)->allocator, bytes);
}

static void release(wf_device *device, void *memory) {
    wf_release(((cpu_device *)device)->allocator, memory);
}

static void close_device(wf_device *device) {
    release(device, device);
}

static weft_status copy(wf_device *device, void *to, const void *from, size_t bytes) {
    (void)device;
    if (bytes && from)
        memcpy(to, from, bytes);
    else if (bytes)
        memset(to, 0, bytes);
    return WEFT_OK;
}

static weft_status upload(wf_device *device, wf_queue *queue, void *to, const weft_tensor *from) {
    if (wf_is_dense(from))
        return copy(device, to, from->data, (size_t)wf_tensor_bytes(from));
    const weft_tensor dense = weft_tensor_view(to, from->dtype, from->shape, 0);
    if (queue)
        wf_cpu_copy(queue->cpu, &dense, from);
    else
        wf_copy_elements(&dense, from);
    return WEFT_OK;
}

static weft_status download(wf_device *device, const weft_tensor *to, const void *from) {
    if (wf_is_dense(to))
        return to->data == from ? WEFT_OK
                                : copy(device, to->data, from, (size_t)wf_tensor_bytes(to));
    const weft_tensor dense = weft_tensor_view(from, to->dtype, to->shape, 0);
    wf_copy_elements(to, &dense);
    return WEFT_OK;
}

static bool has_kernel(const wf_device *device, const wf_node *node) {
    (void)device;
    return node->op->compute != NULL;
}

static weft_status choose_kernel(wf_device *device, const weft_compute_context *context,
                                 wf_kernel *kernel) {
    (void)device;
    const wf_cpu_memory memory = wf_cpu_memory_of(context->node);
    kernel->launch = context->node->op->compute;
    kernel->workspace_bytes = memory.workspace_bytes;
    kernel->scratch_bytes = memory.scratch_bytes;
    return WEFT_OK;
}

static wf_queue *open_queue(wf_device *device) {
    cpu_queue *opened = allocate(device, sizeof *opened);
    if (!opened)
        return NULL;
    *opened = (cpu_queue){.queue = {.device = device, .fault = &opened->fault}};
    return &opened->queue;
}

static void close_queue(wf_queue *queue) {
    release(queue->device, queue);
}

static wf_footprint queue_footprint(const wf_queue *queue) {
    (void)queue;
    return (wf_footprint){.host_bytes = wf_allocated_bytes(sizeof(cpu_queue))};
}

static weft_status begin(wf_queue *queue) {
    queue->fault->kind = WF_NO_FAULT;
    return WEFT_OK;
}

static weft_status end(wf_queue *queue) {
    (void)queue;
    return WEFT_OK;
}

static weft_status finish(wf_queue *queue, wf_fault *fault) {
    *fault = *queue->fault;
    return WEFT_OK;
}

static weft_status copy_primitive(const weft_compute_context *context, const weft_tensor *to,
                                  const weft_tensor *from) {
    wf_cpu_copy(context->cpu, to, from);
    return WEFT_OK;
}

static weft_status add_primitive(const weft_compute_context *context, const weft_tensor *sum,
                                 const weft_tensor *a, const weft_tensor *b) {
    wf_cpu_add(context->cpu,
               (wf_addition){sum->dtype, wf_count(&sum->shape), sum->data, a->data, b->data});
    return WEFT_OK;
}

const wf_primitives wf_cpu_primitives = {copy_primitive, add_primitive};

wf_device *wf_open_cpu(const weft_allocator *allocator) {
    static const wf_device_functions functions = {.close = close_device,
                                                  .allocate = allocate,
                                                  .release = release,
                                                  .upload = upload,
                                                  .download = download,
                                                  .copy = copy,
                                                  .has_kernel = has_kernel,
                                                  .choose_kernel = choose_kernel,
                                                  .open_queue = open_queue,
                                                  .close_queue = close_queue,
                                                  .queue_footprint = queue_footprint,
                                                  .begin = begin,
                                                  .end = end,
                                                  .finish = finish};
    cpu_device *cpu = wf_allocate(allocator, sizeof *cpu);
    if (!cpu)
        return NULL;
    *cpu = (cpu_device){{&functions,
                         &wf_cpu_primitives,
                         {WEFT_DEVICE_CPU, 0},
                         1,
                         WF_ALIGNMENT,
                         WF_ROUTINES_ON_HOST},
                        allocator};
    return &cpu->device;
}

typedef struct user_task {
    void (*task)(void *argument, int64_t begin, int64_t end);
    void *argument;
} user_task;

static void run_user_task(void *argument, int64_t first, int64_t last, const wf_cpu *worker) {
    (void)worker;
    const user_task *user = argument;
    user->task(user->argument, first, last);
}

void weft_compute_parallel_for(const weft_compute_context *context, int64_t count, int64_t grain,
                               void (*task)(void *argument, int64_t begin, int64_t end),
                               void *argument) {
    wf_parallel_for(context->cpu, count, grain, run_user_task, &(user_task){task, argument});
}

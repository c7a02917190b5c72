#include "graph/variables/first_value.h"

#include <stdatomic.h>
#include <string.h>

#include "platform/threads.h"

typedef enum form { UNCLAIMED, DENSE, PACKED } form;

typedef struct first_value {
    weft_tensor tensor; /* comes first, so that an initializer's pointer finds the rest */
    wf_mutex mutex;
    /* The process that the mutex belongs to. It is negated while that process takes it over. */
    _Atomic int64_t process;
    form form;
    bool is_transposed;
    int64_t width;
    void *panels;
    _Atomic(const void *) arriving; /* panels that are being copied over the elements, or NULL */
} first_value;

static first_value *first_value_of(const weft_value *variable) {
    return (first_value *)variable->node->leaf->initializer.tensor;
}

static void finish_packing(first_value *first) {
    memcpy(first->panels, first->arriving, (size_t)wf_tensor_bytes(&first->tensor));
    first->tensor.data = NULL;
    first->form = PACKED;
    first->arriving = NULL;
}

/* A child of fork() lacks the thread that may have held the mutex. So the first of its threads to
 * come here starts with a new mutex, and finishes what that thread had begun to overwrite. */
static void lock(first_value *first) {
    const int64_t self = wf_process_id();
    for (int64_t seen; (seen = first->process) != self;) {
        if (seen == -self || !atomic_compare_exchange_strong(&first->process, &seen, -self)) {
            wf_yield();
            continue;
        }
        first->mutex = (wf_mutex){0};
        if (first->arriving)
            finish_packing(first);
        first->process = self;
    }
    wf_lock(&first->mutex);
}

weft_tensor *wf_new_first_value(weft_graph *graph, weft_dtype dtype, weft_shape shape) {
    const size_t bytes = (size_t)(wf_count(&shape) * wf_dtype_bytes(dtype));
    /* Kernels are fastest on elements that start at a cache line. */
    const size_t alignment = bytes < WF_LEAST_SHARED_BYTES ? 1 : WF_ALIGNMENT;
    first_value *first = wf_region_allocate(&graph->region, 1, sizeof *first);
    char *memory = first ? wf_region_allocate(&graph->region, bytes + alignment - 1, 1) : NULL;
    if (!memory)
        return NULL;
    memory += (alignment - (uintptr_t)memory % alignment) % alignment;
    first->tensor = weft_tensor_view(memory, dtype, shape, WEFT_TENSOR_READ_ONLY);
    return &first->tensor;
}

/* Training state is there to be written, and a saved graph lists its first elements. */
bool wf_is_shareable(const weft_value *variable) {
    return first_value_of(variable) && variable->node->leaf->role != WEFT_TRAINING_STATE &&
           wf_tensor_bytes(&variable->tensor) >= WF_LEAST_SHARED_BYTES;
}

const void *wf_share_dense(const weft_value *variable) {
    if (!wf_is_shareable(variable))
        return NULL;
    first_value *first = first_value_of(variable);
    lock(first);
    if (first->form == UNCLAIMED)
        first->form = DENSE;
    wf_unlock(&first->mutex);
    return first->tensor.data;
}

static weft_status pack_in_place(first_value *first, const wf_packing *packing) {
    const size_t bytes = (size_t)wf_tensor_bytes(&first->tensor);
    void *panels = wf_allocate(packing->allocator, bytes);
    const weft_status status =
        panels ? packing->pack(packing->argument, first->tensor.data, panels) : WEFT_ERROR_MEMORY;
    if (status == WEFT_OK) {
        first->panels = first->tensor.data;
        first->width = packing->width;
        first->is_transposed = packing->is_transposed;
        first->arriving = panels;
        finish_packing(first);
    }
    wf_release(packing->allocator, panels);
    return status;
}

weft_status wf_share_packed(const weft_value *variable, const wf_packing *packing,
                            const void **packed) {
    first_value *first = first_value_of(variable);
    lock(first);
    const weft_status status = first->form == UNCLAIMED ? pack_in_place(first, packing) : WEFT_OK;
    const bool fits = first->form == PACKED && first->width == packing->width &&
                      first->is_transposed == packing->is_transposed;
    *packed = fits ? first->panels : NULL;
    wf_unlock(&first->mutex);
    return status;
}

bool wf_is_packed(const weft_value *variable) {
    first_value *first = first_value_of(variable);
    if (!first)
        return false;
    lock(first);
    const bool is_packed = first->form == PACKED;
    wf_unlock(&first->mutex);
    return is_packed;
}

/* b[p, i * width + j] = panels[i, p, j], where b is `to` or its transpose. */
static void unpack(const first_value *first, const weft_tensor *to) {
    const int rows = first->is_transposed, columns = !first->is_transposed;
    const weft_shape shape =
        WEFT_SHAPE(to->shape.dims[columns] / first->width, to->shape.dims[rows], first->width);
    const weft_tensor panels = weft_tensor_view(first->panels, to->dtype, shape, 0);
    weft_tensor b = weft_tensor_view(to->data, to->dtype, shape, 0);
    b.strides[0] = to->strides[columns] * first->width;
    b.strides[1] = to->strides[rows];
    b.strides[2] = to->strides[columns];
    wf_copy_elements(&b, &panels);
}

void wf_copy_first_value(const weft_value *variable, const weft_tensor *to) {
    first_value *first = first_value_of(variable);
    lock(first);
    if (first->form == PACKED)
        unpack(first, to);
    else
        wf_copy_elements(to, &first->tensor);
    wf_unlock(&first->mutex);
}

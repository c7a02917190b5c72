/* Device memory, and copies outside a run. */
#include "cuda/device.h"

/* Dense tensors cross in pieces of this size, which bounds the pinned memory. */
enum { PIECE_BYTES = 16 << 20, SPARE_STAGING_BYTES = 64 << 10 };

void *wf_cuda_allocate(wf_device *device, size_t bytes) {
    wf_cuda_device *cuda = (wf_cuda_device *)device;
    void *memory = NULL;
    if (wf_cuda_enter(cuda))
        return NULL;
    const weft_status status =
        wf_cuda_status(cuda, WF_CUDA_RELAXED(cudaMalloc(&memory, bytes ? bytes : 1)), "cudaMalloc");
    if (status == WEFT_ERROR_MEMORY)
        cuda->library->set_error(status, "cuda:%d is out of memory: cannot allocate %zu bytes",
                                 device->id.index, bytes);
    return status ? NULL : memory;
}

weft_status wf_cuda_allocation_failure(const wf_device *device) {
    const wf_cuda_device *cuda = (const wf_cuda_device *)device;
    return cuda->faulted || wf_cuda_is_inherited(cuda) ? WEFT_ERROR_DEVICE : WEFT_ERROR_MEMORY;
}

void wf_cuda_release(wf_device *device, void *memory) {
    wf_cuda_device *cuda = (wf_cuda_device *)device;
    if (!memory)
        return;
    /* An upload may still be on its way there. */
    WF_CUDA_RELEASE(cuda, cudaStreamSynchronize, cuda->transfers);
    WF_CUDA_RELEASE(cuda, cudaFree, memory);
}

weft_status wf_cuda_reserve_pinned(wf_cuda_device *cuda, wf_pinned *pinned, size_t bytes) {
    if (bytes <= pinned->capacity)
        return WEFT_OK;
    WF_CUDA_RELEASE(cuda, cudaFreeHost, pinned->bytes);
    *pinned = (wf_pinned){0};
    void *memory = NULL;
    WF_CUDA_TRY(cuda, cudaHostAlloc, &memory, bytes, cudaHostAllocDefault);
    *pinned = (wf_pinned){memory, bytes};
    return WEFT_OK;
}

static weft_status wait_for_transfers(wf_cuda_device *cuda) {
    WF_CUDA_TRY(cuda, cudaStreamSynchronize, cuda->transfers);
    cuda->staged = 0;
    return WEFT_OK;
}

/* Sets `staged` to a dense tensor like `host`, in pinned memory that no copy is using. */
static weft_status stage(wf_cuda_device *cuda, const weft_tensor *host, weft_tensor *staged) {
    const size_t bytes = (size_t)wf_round_up(wf_tensor_bytes(host), WF_ALIGNMENT);
    if (cuda->staged + bytes > cuda->staging.capacity)
        WF_TRY(wait_for_transfers(cuda));
    if (bytes > cuda->staging.capacity) /* with room to fill one piece while another crosses */
        WF_TRY(wf_cuda_reserve_pinned(cuda, &cuda->staging,
                                      bytes + (size_t)wf_min((int64_t)bytes, PIECE_BYTES) +
                                          SPARE_STAGING_BYTES));
    *staged = cuda->library->view(cuda->staging.bytes + cuda->staged, host->dtype, host->shape, 0);
    cuda->staged += bytes;
    return WEFT_OK;
}

typedef weft_status piece_mover(wf_cuda_device *cuda, const weft_tensor *host, void *memory);

static weft_status upload_piece(wf_cuda_device *cuda, const weft_tensor *host, void *memory) {
    weft_tensor staged;
    WF_TRY(stage(cuda, host, &staged));
    cuda->library->copy_elements(&staged, host);
    WF_CUDA_TRY(cuda, cudaMemcpyAsync, memory, staged.data, (size_t)wf_tensor_bytes(host),
                cudaMemcpyHostToDevice, cuda->transfers);
    return WEFT_OK;
}

static weft_status download_piece(wf_cuda_device *cuda, const weft_tensor *host, void *memory) {
    weft_tensor staged;
    WF_TRY(stage(cuda, host, &staged));
    WF_CUDA_TRY(cuda, cudaMemcpyAsync, staged.data, memory, (size_t)wf_tensor_bytes(host),
                cudaMemcpyDeviceToHost, cuda->transfers);
    WF_TRY(wait_for_transfers(cuda));
    cuda->library->copy_elements(host, &staged);
    return WEFT_OK;
}

static weft_status move_pieces(wf_cuda_device *cuda, const weft_tensor *host, void *memory,
                               piece_mover *move) {
    if (!wf_is_dense(host))
        return move(cuda, host, memory);
    const int64_t count = wf_count(&host->shape),
                  most = PIECE_BYTES / wf_max(wf_dtype_bytes(host->dtype), 1);
    for (int64_t done = 0; done < count; done += most) {
        const weft_tensor piece =
            cuda->library->view(wf_element(host->data, host->dtype, done), host->dtype,
                                WEFT_SHAPE(wf_min(most, count - done)), 0);
        WF_TRY(move(cuda, &piece, wf_element(memory, host->dtype, done)));
    }
    return WEFT_OK;
}

static weft_status transfer(wf_cuda_device *cuda, const weft_tensor *host, void *memory,
                            piece_mover *move) {
    WF_TRY(wf_cuda_enter(cuda));
    wf_lock(&cuda->transfer_mutex);
    const weft_status status = move_pieces(cuda, host, memory, move);
    wf_unlock(&cuda->transfer_mutex);
    return status;
}

/* No upload is waited for: every run and every other copy follows the transfer stream. */
weft_status wf_cuda_upload(wf_device *device, wf_queue *queue, void *to, const weft_tensor *from) {
    (void)queue;
    return transfer((wf_cuda_device *)device, from, to, upload_piece);
}

weft_status wf_cuda_download(wf_device *device, const weft_tensor *to, const void *from) {
    return transfer((wf_cuda_device *)device, to, (void *)from, download_piece);
}

weft_status wf_cuda_copy_bytes(wf_device *device, void *to, const void *from, size_t bytes) {
    wf_cuda_device *cuda = (wf_cuda_device *)device;
    WF_TRY(wf_cuda_enter(cuda));
    if (bytes == 0 || to == from)
        return WEFT_OK;
    if (from)
        WF_CUDA_TRY(cuda, cudaMemcpyAsync, to, from, bytes, cudaMemcpyDeviceToDevice,
                    cuda->transfers);
    else
        WF_CUDA_TRY(cuda, cudaMemsetAsync, to, 0, bytes, cuda->transfers);
    WF_CUDA_TRY(cuda, cudaStreamSynchronize, cuda->transfers);
    return WEFT_OK;
}

weft_status wf_cuda_check_pointer(wf_device *device, const void *memory) {
    wf_cuda_device *cuda = (wf_cuda_device *)device;
    struct cudaPointerAttributes found;
    WF_TRY(wf_cuda_enter(cuda));
    WF_CUDA_TRY(cuda, cudaPointerGetAttributes, &found, memory);
    if (found.type != cudaMemoryTypeDevice && found.type != cudaMemoryTypeManaged)
        return WF_CUDA_FAIL(cuda, WEFT_ERROR_DEVICE,
                            "the tensor is said to be on cuda:%d, but it is not in GPU memory",
                            device->id.index);
    /* Every GPU can reach managed memory, whichever it was allocated on. */
    if (found.type == cudaMemoryTypeDevice && found.device != device->id.index)
        return WF_CUDA_FAIL(cuda, WEFT_ERROR_DEVICE,
                            "the tensor is said to be on cuda:%d, but it is on cuda:%d",
                            device->id.index, found.device);
    return WEFT_OK;
}

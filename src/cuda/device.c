/* The module's entry: opening a GPU as a device. */
#include "cuda/device.h"
#include "cuda/routine/routine.h"

static void close_device(wf_device *device) {
    wf_cuda_device *cuda = (wf_cuda_device *)device;
    WF_CUDA_RELEASE(cuda, cudaStreamSynchronize, cuda->transfers);
    wf_cuda_destroy_spare_blas(cuda);
    WF_CUDA_RELEASE(cuda, cudaStreamDestroy, cuda->transfers);
    WF_CUDA_RELEASE(cuda, cudaFreeHost, cuda->staging.bytes);
    cuda->library->release(cuda->allocator, cuda);
}

static const wf_device_functions functions = {.close = close_device,
                                              .allocate = wf_cuda_allocate,
                                              .release = wf_cuda_release,
                                              .upload = wf_cuda_upload,
                                              .download = wf_cuda_download,
                                              .copy = wf_cuda_copy_bytes,
                                              .check_pointer = wf_cuda_check_pointer,
                                              .has_kernel = wf_cuda_has_kernel,
                                              .choose_kernel = wf_cuda_choose_kernel,
                                              .open_queue = wf_cuda_open_queue,
                                              .close_queue = wf_cuda_close_queue,
                                              .queue_footprint = wf_cuda_queue_footprint,
                                              .begin = wf_cuda_begin,
                                              .end = wf_cuda_end,
                                              .finish = wf_cuda_finish,
                                              .enter_thread = wf_cuda_enter_thread,
                                              .leave_thread = wf_cuda_leave_thread,
                                              .reserve_events = wf_cuda_reserve_events,
                                              .record = wf_cuda_record,
                                              .wait = wf_cuda_wait,
                                              .begin_capture = wf_cuda_begin_capture,
                                              .end_capture = wf_cuda_end_capture,
                                              .replay = wf_cuda_replay,
                                              .release_recording = wf_cuda_release_recording,
                                              .load_routine = wf_cuda_load_routine,
                                              .launch_routine = wf_cuda_launch_routine};

static const wf_primitives primitives = {wf_cuda_copy, wf_cuda_add};

static weft_status check_present(const wf_cuda_device *cuda) {
    const int index = cuda->device.id.index;
    int count = 0;
    const cudaError_t error = cudaGetDeviceCount(&count);
    if (error == cudaErrorInsufficientDriver)
        return WF_CUDA_FAIL(
            cuda, WEFT_ERROR_DEVICE,
            "cannot use cuda:%d: the NVIDIA driver is missing, or too old for CUDA %d", index,
            CUDART_VERSION / 1000);
    if (error != cudaSuccess)
        return WF_CUDA_FAIL(cuda, WEFT_ERROR_DEVICE, "cannot use cuda:%d: %s", index,
                            cudaGetErrorString(error));
    if (index >= count)
        return WF_CUDA_FAIL(cuda, WEFT_ERROR_DEVICE, "cannot use cuda:%d: the number of GPUs is %d",
                            index, count);
    return WEFT_OK;
}

static weft_status read_properties(wf_cuda_device *cuda) {
    enum { HOPPER = 9 };
    const int index = cuda->device.id.index;
    wf_cuda_properties *gpu = &cuda->properties;
    int major = 0, minor = 0;
    WF_CUDA_TRY(cuda, cudaDeviceGetAttribute, &major, cudaDevAttrComputeCapabilityMajor, index);
    WF_CUDA_TRY(cuda, cudaDeviceGetAttribute, &minor, cudaDevAttrComputeCapabilityMinor, index);
    WF_CUDA_TRY(cuda, cudaDeviceGetAttribute, &gpu->multiprocessors, cudaDevAttrMultiProcessorCount,
                index);
    WF_CUDA_TRY(cuda, cudaDeviceGetAttribute, &gpu->threads_per_multiprocessor,
                cudaDevAttrMaxThreadsPerMultiProcessor, index);
    WF_CUDA_TRY(cuda, cudaDeviceGetAttribute, &gpu->max_shared_bytes,
                cudaDevAttrMaxSharedMemoryPerBlockOptin, index);
    gpu->capability = major * 10 + minor;
    cuda->blas_workspace_bytes = major >= HOPPER ? 32 << 20 : 4 << 20; /* as cuBLAS recommends */
    return WEFT_OK;
}

static weft_status start(wf_cuda_device *cuda) {
    WF_TRY(check_present(cuda));
    WF_TRY(wf_cuda_read_unproven_paths(cuda));
    WF_TRY(wf_cuda_enter(cuda));
    WF_TRY(read_properties(cuda));
    const cudaError_t probed = WF_CUDA_RELAXED(wf_cuda_probe_kernels());
    if (probed == cudaErrorNoKernelImageForDevice || probed == cudaErrorInvalidDeviceFunction) {
        (void)cudaGetLastError();
        return WF_CUDA_FAIL(cuda, WEFT_ERROR_DEVICE,
                            "cannot use cuda:%d: WEFT_CUDA_ARCHITECTURES did not include its %d",
                            cuda->device.id.index, cuda->properties.capability);
    }
    WF_TRY(wf_cuda_status(cuda, probed, "cudaFuncGetAttributes"));
    WF_CUDA_TRY(cuda, cudaStreamCreateWithFlags, &cuda->transfers, cudaStreamNonBlocking);
    return WEFT_OK;
}

static weft_status open_device(const wf_library *library, const wf_module_options *options,
                               wf_device **device) {
    wf_cuda_device *cuda = library->allocate_zeroed(options->allocator, 1, sizeof *cuda);
    if (!cuda)
        return WEFT_ERROR_MEMORY;
    const weft_device id = {WEFT_DEVICE_CUDA, options->index};
    *cuda = (wf_cuda_device){.device = {&functions, &primitives, id, WF_MAX_STREAMS,
                                        WF_CUDA_ALIGNMENT, WF_ROUTINES_ON_DEVICE},
                             .library = library,
                             .allocator = options->allocator,
                             .properties = {.allows_tf32 = options->allows_tf32},
                             .process = wf_process_id()};
    const weft_status status = start(cuda);
    if (status)
        close_device(&cuda->device);
    else
        *device = &cuda->device;
    return status;
}

__attribute__((visibility("default")))
const wf_module weft_cuda_module = {WF_MODULE_VERSION, open_device};

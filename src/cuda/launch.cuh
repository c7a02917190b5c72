/* Defining kernels and launching them. docs/contributing/cuda-kernels.md shows how to add one. */
#ifndef WF_CUDA_LAUNCH_CUH
#define WF_CUDA_LAUNCH_CUH

#include <cuda_runtime.h>

#include "cuda/elements.cuh"
#include "cuda/kernel.h"

/* The simulator has its own versions of these two. */
#ifndef WF_KERNEL
/* A kernel for blocks of at most `threads`, followed by its parameters. */
#define WF_KERNEL(name, threads, ...)                                                              \
    static __global__ void __launch_bounds__(threads) name(__VA_ARGS__)

#define WF_DYNAMIC_SHARED(type, name)                                                              \
    extern __shared__ uint4 wf_dynamic_shared[];                                                   \
    type *const name = reinterpret_cast<type *>(wf_dynamic_shared)
#endif

/* A WF_KERNEL whose registers let `blocks` share a multiprocessor. Left to choose, ptxas may take
 * too many for that, or spill a few to make room for yet another block. */
#ifdef __CUDACC__
#define WF_RESIDENT_KERNEL(name, threads, blocks, ...)                                             \
    static __global__ void __launch_bounds__(threads, blocks) name(__VA_ARGS__)
#else
#define WF_RESIDENT_KERNEL(name, threads, blocks, ...) WF_KERNEL(name, threads, __VA_ARGS__)
#endif

/* Shares [0, count) among the threads of a one-dimensional grid of any size. */
#define WF_GRID_LOOP(index, count)                                                                 \
    for (int64_t index = wf::grid_thread(); index < (count); index += wf::grid_threads())

/* Shares [0, count) among the threads of one block. */
#define WF_BLOCK_LOOP(index, count)                                                                \
    for (int64_t index = threadIdx.x; index < (count); index += blockDim.x)

namespace wf {

constexpr int BLOCK = 256;
/* A kernel gets more shared memory than this only if the launcher asks for it. */
constexpr size_t PLAIN_SHARED_BYTES = 48 << 10;

WF_DEVICE int64_t grid_thread() {
    return (int64_t)blockIdx.x * blockDim.x + threadIdx.x;
}

WF_DEVICE int64_t grid_threads() {
    return (int64_t)gridDim.x * blockDim.x;
}

/* A kernel that updates variables returns at once if this holds. `fault` may be NULL. */
WF_DEVICE bool run_has_failed(const wf_fault *fault) {
    return fault && fault->kind != WF_NO_FAULT;
}

/* How a kernel fails the run on bad data. It must itself go on safely, as must the kernels after
 * it, which see whatever it leaves in its outputs. Of several reports, any one is kept. */
struct FaultReporter {
    wf_fault *fault;
    int32_t node;

    WF_DEVICE void operator()(wf_fault_kind kind, int64_t position, int64_t value,
                              int64_t limit) const {
        if (atomicCAS(&fault->kind, (int)WF_NO_FAULT, (int)kind) != WF_NO_FAULT)
            return;
        fault->node = node;
        fault->position = position;
        fault->value = value;
        fault->limit = limit;
    }
};

/* ---- For launchers ---- */

inline FaultReporter fault_reporter(const weft_compute_context *context) {
    return {context->fault, context->node->id};
}

template <typename Attributes> const Attributes &attributes(const weft_compute_context *context) {
    return *static_cast<const Attributes *>(context->attributes);
}

/* NULL if the input is absent or left out. */
inline const weft_tensor *input(const weft_compute_context *context, int index) {
    return index < context->input_count ? context->inputs[index] : nullptr;
}

struct Grid {
    dim3 blocks, threads;
    size_t shared_bytes = 0; /* dynamic */
};

/* For a kernel whose blocks loop over `pieces` of work: one block each, up to a few times what the
 * GPU holds at once. */
inline unsigned blocks_for(const weft_compute_context *context, int64_t pieces,
                           int threads = BLOCK) {
    constexpr int64_t WAVES = 4;
    const wf_cuda_properties &gpu = *wf_cuda_properties_of(context);
    const int64_t resident = gpu.multiprocessors * (gpu.threads_per_multiprocessor / threads);
    return (unsigned)wf_min(pieces, WAVES * resident);
}

/* The least power of two that is at least `count`, or the greatest that is at most `limit`. */
inline int power_of_two_for(int64_t count, int limit) {
    int power = 1;
    while (power < count && 2 * power <= limit)
        power *= 2;
    return power;
}

/* For a kernel that is a WF_GRID_LOOP over `count`. */
inline Grid grid_for(const weft_compute_context *context, int64_t count) {
    return {blocks_for(context, wf_divide_up(count, BLOCK)), BLOCK};
}

/* Does nothing if the grid has no blocks. */
template <typename Kernel, typename... Arguments>
weft_status launch(const weft_compute_context *context, Kernel *kernel, const Grid &grid,
                   const Arguments &...arguments) {
    if (grid.blocks.x == 0 || grid.blocks.y == 0 || grid.blocks.z == 0)
        return WEFT_OK;
    /* The kernel's static shared memory counts too, so this opts in early. The limit belongs to
     * the kernel, which other threads may be launching, so it is always set to the same. */
    if (grid.shared_bytes > PLAIN_SHARED_BYTES / 2) {
        cudaFuncAttributes fixed;
        WF_TRY(wf_cuda_check(context, cudaFuncGetAttributes(&fixed, (const void *)kernel),
                             "cudaFuncGetAttributes"));
        const int most = wf_cuda_properties_of(context)->max_shared_bytes;
        const cudaError_t error =
            cudaFuncSetAttribute((const void *)kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                 most - (int)fixed.sharedSizeBytes);
        WF_TRY(wf_cuda_check(context, error, "cudaFuncSetAttribute"));
    }
    cudaLaunchConfig_t config = {};
    config.gridDim = grid.blocks;
    config.blockDim = grid.threads;
    config.dynamicSmemBytes = grid.shared_bytes;
    config.stream = static_cast<cudaStream_t>(context->stream);
    return wf_cuda_check(context, cudaLaunchKernelEx(&config, kernel, arguments...),
                         "cudaLaunchKernelEx");
}

inline weft_status fill_with_zeros(const weft_compute_context *context, void *data, int64_t bytes) {
    const auto stream = static_cast<cudaStream_t>(context->stream);
    return bytes == 0 ? WEFT_OK
                      : wf_cuda_check(context, cudaMemsetAsync(data, 0, (size_t)bytes, stream),
                                      "cudaMemsetAsync");
}

} // namespace wf

#endif

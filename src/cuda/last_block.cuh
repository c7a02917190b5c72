/* Saving a second launch: the block that ends last adds up what all the blocks have stored. This
 * rests on the GPU's ordering of memory, which the simulator does not have, so it is the unproven
 * path WF_CUDA_LAST_BLOCK. */
#ifndef WF_CUDA_LAST_BLOCK_CUH
#define WF_CUDA_LAST_BLOCK_CUH

#include "cuda/launch.cuh"

namespace wf {

/* Every thread of a one-dimensional grid calls this, once it has stored its results. The block that
 * gets true may then read them all with __ldcg(), which passes its multiprocessor's cache. */
WF_DEVICE bool is_last_block(unsigned *counter) {
    __threadfence();
    __syncthreads();
    const unsigned last = gridDim.x - 1; /* from which the counter goes back to 0 */
    if (!__syncthreads_or(threadIdx.x == 0 && atomicInc(counter, last) == last))
        return false;
    __threadfence();
    return true;
}

/* The counter for is_last_block(). NULL if the path is off, or if one block would take longer to
 * read that many numbers than a launch does. */
inline unsigned *counter_for(const weft_compute_context *context, int64_t numbers) {
    constexpr int64_t MOST_NUMBERS = 1 << 14;
    return numbers <= MOST_NUMBERS ? wf_cuda_block_counter(context) : nullptr;
}

} // namespace wf

#endif

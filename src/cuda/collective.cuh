/* Reductions across the threads of a warp or of a one-dimensional block of whole warps. Every
 * thread must call, and gets the same bits. The order is fixed, so results repeat. */
#ifndef WF_CUDA_COLLECTIVE_CUH
#define WF_CUDA_COLLECTIVE_CUH

#include "cuda/elements.cuh"

namespace wf {

constexpr int WARP = 32;
constexpr unsigned WHOLE_WARP = ~0u;

struct Sum {
    template <typename T> WF_DEVICE T operator()(T a, T b) const {
        return a + b;
    }
};

/* In both of these, the result is NaN if either operand is. */
struct Max {
    template <typename T> WF_DEVICE T operator()(T a, T b) const {
        return a > b || a != a ? a : b;
    }
};

struct Min {
    template <typename T> WF_DEVICE T operator()(T a, T b) const {
        return a < b || a != a ? a : b;
    }
};

/* The value of the lane whose number differs by `flip`. T may be a struct. */
template <typename T> WF_DEVICE T exchange(T value, int flip) {
    constexpr int PIECE_BYTES = sizeof(T) % 8 == 0 ? 8 : 4;
    static_assert(sizeof(T) % PIECE_BYTES == 0, "lanes exchange whole words");
    Word<PIECE_BYTES> pieces[sizeof(T) / PIECE_BYTES];
    memcpy(pieces, &value, sizeof value);
#pragma unroll
    for (auto &piece : pieces)
        piece = __shfl_xor_sync(WHOLE_WARP, piece, flip);
    memcpy(&value, pieces, sizeof value);
    return value;
}

/* Over each group of `width` neighbouring lanes, a power of two. */
template <typename T, typename Combine>
WF_DEVICE T warp_reduce(T value, Combine combine, int width = WARP) {
#pragma unroll
    for (int flip = width / 2; flip > 0; flip /= 2) {
        const T other = exchange(value, flip);
        const bool is_upper = threadIdx.x & flip; /* both lanes combine in one order */
        value = combine(is_upper ? other : value, is_upper ? value : other);
    }
    return value;
}

/* Over each group of `width` neighbouring threads: a power of two, or the whole block. */
template <typename T, typename Combine>
WF_DEVICE T group_reduce(T value, Combine combine, int width) {
    if (width <= WARP)
        return warp_reduce(value, combine, width);
    __shared__ T partials[WARP];
    value = warp_reduce(value, combine);
    if (threadIdx.x % WARP == 0)
        partials[threadIdx.x / WARP] = value;
    __syncthreads();
    const int warps = width / WARP, first = (int)threadIdx.x / width * warps;
    value = partials[first];
    for (int warp = 1; warp < warps; warp++)
        value = combine(value, partials[first + warp]);
    __syncthreads(); /* the next call writes the same partials */
    return value;
}

template <typename T, typename Combine> WF_DEVICE T block_reduce(T value, Combine combine) {
    return group_reduce(value, combine, (int)blockDim.x);
}

} // namespace wf

#endif

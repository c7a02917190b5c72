/* Copying and adding, from which the graph's own ops and most layout ops are made. */
#include "cuda/launch.cuh"
#include "cuda/strided.cuh"

using namespace wf;

/* to[i] = from[i]. In these kernels `gate` is NULL, or the run's status if the result is a
 * variable, which a failed run must leave alone. */
template <typename T>
WF_KERNEL(copy_dense, BLOCK, T *to, const T *from, int64_t count, const wf_fault *gate) {
    if (run_has_failed(gate))
        return;
    WF_GRID_LOOP(i, count) {
        to[i] = from[i];
    }
}

/* to[index] = from[index], with any strides. `from` may be broadcast. */
template <typename T>
WF_KERNEL(copy_strided, BLOCK, T *to, const T *from, wf_loop loop, const wf_fault *gate) {
    if (run_has_failed(gate))
        return;
    WF_GRID_LOOP(i, loop.count) {
        const Offsets<2> at = offsets_of<2>(loop, i);
        to[at[0]] = from[at[1]];
    }
}

/* sum[i] = a[i] + b[i], for `packs` packs of N elements. */
template <typename T, int N>
WF_KERNEL(add_dense, BLOCK, T *sum, const T *a, const T *b, int64_t packs, const wf_fault *gate) {
    if (run_has_failed(gate))
        return;
    WF_GRID_LOOP(pack, packs) {
        Pack<T, N> total = load_pack<N>(a, pack * N);
        const Pack<T, N> addend = load_pack<N>(b, pack * N);
#pragma unroll
        for (int i = 0; i < N; i++)
            total[i] += addend[i];
        store_pack(sum, pack * N, total);
    }
}

static const wf_fault *gate_of(const weft_compute_context *context) {
    return context->node->is_commit ? context->fault : nullptr;
}

weft_status wf_cuda_copy(const weft_compute_context *context, const weft_tensor *to,
                         const weft_tensor *from) {
    const wf_loop loop = loop_over(to->shape, to, from);
    const int64_t bytes = wf_tensor_bytes(to);
    if (is_contiguous(loop) && fits_packs<uint8_t>(bytes, to->data, from->data)) {
        const int64_t count = bytes / (int64_t)sizeof(uint4);
        return launch(context, copy_dense<uint4>, grid_for(context, count), elements<uint4>(to),
                      elements<uint4>(from), count, gate_of(context));
    }
    return with_bits(to->dtype, [&](auto zero) {
        using T = decltype(zero);
        return launch(context, copy_strided<T>, grid_for(context, loop.count), elements<T>(to),
                      elements<T>(from), loop, gate_of(context));
    });
}

weft_status wf_cuda_add(const weft_compute_context *context, const weft_tensor *sum,
                        const weft_tensor *a, const weft_tensor *b) {
    const int64_t count = wf_count(&sum->shape);
    return with_float(sum->dtype, [&](auto zero) {
        using T = decltype(zero);
        return with_pack<T>(fits_packs<T>(count, sum->data, a->data, b->data), [&](auto pack) {
            constexpr int N = decltype(pack)::value;
            return launch(context, add_dense<T, N>, grid_for(context, count / N), elements<T>(sum),
                          elements<T>(a), elements<T>(b), count / N, gate_of(context));
        });
    });
}

cudaError_t wf_cuda_probe_kernels(void) {
    cudaFuncAttributes found;
    return cudaFuncGetAttributes(&found, (const void *)copy_dense<uint4>);
}

extern "C" const wf_cuda_kernel wf_cuda_primitives_kernels[] = {{}};

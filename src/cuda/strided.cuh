/* Finding an element in each of several strided, broadcast tensors. */
#ifndef WF_CUDA_STRIDED_CUH
#define WF_CUDA_STRIDED_CUH

#include "cuda/elements.cuh"

extern "C" {
#include "base/loop.h"
}

namespace wf {

/* The tensors, each broadcast to `shape`. Pass the result to a kernel by value. */
template <typename... Tensors> wf_loop loop_over(const weft_shape &shape, Tensors... tensors) {
    static_assert(sizeof...(tensors) <= WF_LOOP_OPERANDS, "too many operands");
    const weft_tensor *const operands[] = {tensors...};
    return wf_loop_over(&shape, operands, (int)sizeof...(tensors));
}

/* Whether the loop walks every operand densely, so that offsets equal the index. */
inline bool is_contiguous(const wf_loop &loop) {
    bool contiguous = loop.rank == 1;
    for (int operand = 0; operand < loop.operand_count; operand++)
        contiguous = contiguous && (loop.count == 1 || loop.strides[operand][0] == 1);
    return contiguous;
}

/* Whether the loop's rows divide into packs of that many elements, each of which is aligned or one
 * repeated element. */
inline bool divides_into_packs(const wf_loop &loop, const weft_tensor *const *operands,
                               int64_t pack) {
    bool fits = loop.dims[loop.rank - 1] % pack == 0;
    for (int operand = 0; operand < loop.operand_count; operand++) {
        const int64_t step = wf_run_stride(&loop, operand);
        if (step == 0)
            continue;
        fits = fits && step == 1 && fits_packs<uint8_t>(0, operands[operand]->data);
        for (int axis = 0; axis < loop.rank - 1; axis++)
            fits = fits && loop.strides[operand][axis] % pack == 0;
    }
    return fits;
}

/* The loop whose items are those packs. Its strides still count elements. */
inline wf_loop in_packs(wf_loop loop, int64_t pack) {
    loop.count /= pack;
    loop.dims[loop.rank - 1] /= pack;
    for (int operand = 0; operand < loop.operand_count; operand++)
        loop.strides[operand][loop.rank - 1] *= pack;
    return loop;
}

/* Most indices fit in 32 bits, where division costs a fraction as much. */
WF_DEVICE int64_t quotient(int64_t dividend, int64_t divisor) {
    return (dividend | divisor) >> 32 ? dividend / divisor
                                      : (int64_t)((uint32_t)dividend / (uint32_t)divisor);
}

template <int OPERANDS> struct Offsets {
    int64_t items[OPERANDS];

    WF_DEVICE int64_t operator[](int operand) const {
        return items[operand];
    }
};

/* Where element `index`, in row-major order, lies in each of the first OPERANDS operands. */
template <int OPERANDS> WF_DEVICE Offsets<OPERANDS> offsets_of(const wf_loop &loop, int64_t index) {
    Offsets<OPERANDS> offsets = {};
#pragma unroll
    for (int axis = WEFT_MAX_RANK - 1; axis >= 0; axis--) {
        if (axis >= loop.rank)
            continue;
        const int64_t outer = axis > 0 ? quotient(index, loop.dims[axis]) : 0;
        const int64_t position = index - outer * loop.dims[axis];
#pragma unroll
        for (int operand = 0; operand < OPERANDS; operand++)
            offsets.items[operand] += position * loop.strides[operand][axis];
        index = outer;
    }
    return offsets;
}

} // namespace wf

#endif

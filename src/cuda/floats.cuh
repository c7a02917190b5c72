/* Floats whose type is known only at run time, for accesses too few to repay a template. */
#ifndef WF_CUDA_FLOATS_CUH
#define WF_CUDA_FLOATS_CUH

#include "cuda/elements.cuh"

namespace wf {

/* R is float or double. With float, the elements cannot be f64. */
struct Floats {
    void *data; /* NULL if absent */
    weft_dtype dtype;

    template <typename R> WF_DEVICE R get(int64_t index) const {
        if (std::is_same_v<R, double> && dtype == WEFT_F64)
            return (R)load((const double *)data, index);
        return dtype == WEFT_F32   ? load((const float *)data, index)
               : dtype == WEFT_F16 ? load((const f16 *)data, index)
                                   : load((const bf16 *)data, index);
    }

    template <typename R> WF_DEVICE void set(int64_t index, R number) const {
        if (std::is_same_v<R, double> && dtype == WEFT_F64)
            store((double *)data, index, number);
        else if (dtype == WEFT_F32)
            store((float *)data, index, (float)number);
        else if (dtype == WEFT_F16)
            store((f16 *)data, index, (float)number);
        else
            store((bf16 *)data, index, (float)number);
    }
};

inline Floats floats_of(const weft_tensor *tensor) {
    return tensor ? Floats{tensor->data, tensor->dtype} : Floats{nullptr, WEFT_F32};
}

} // namespace wf

#endif

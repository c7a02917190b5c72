/* Floats whose type is known only at run time, for accesses too few to repay a template. */
#ifndef WF_CUDA_FLOATS_CUH
#define WF_CUDA_FLOATS_CUH

#include "cuda/elements.cuh"

namespace wf {

WF_DEVICE bool fits_float(weft_dtype dtype) {
    return dtype == WEFT_F32 || dtype == WEFT_F16 || dtype == WEFT_BF16;
}

/* For a type that fits_float(). */
WF_DEVICE float load_float(const void *data, weft_dtype dtype, int64_t index) {
    return dtype == WEFT_F32   ? load((const float *)data, index)
           : dtype == WEFT_F16 ? load((const f16 *)data, index)
                               : load((const bf16 *)data, index);
}

/* Likewise. The number, a float or a double, is rounded once. */
template <typename Number>
WF_DEVICE void store_float(void *data, weft_dtype dtype, int64_t index, Number number) {
    if (dtype == WEFT_F32)
        static_cast<float *>(data)[index] = (float)number;
    else if (dtype == WEFT_F16)
        static_cast<f16 *>(data)[index] = f16(number);
    else
        static_cast<bf16 *>(data)[index] = bf16(number);
}

/* R is float or double. With float, the elements cannot be f64. */
struct Floats {
    void *data; /* NULL if absent */
    weft_dtype dtype;

    template <typename R> WF_DEVICE R get(int64_t index) const {
        if (std::is_same_v<R, double> && dtype == WEFT_F64)
            return (R)load((const double *)data, index);
        return load_float(data, dtype, index);
    }

    template <typename R> WF_DEVICE void set(int64_t index, R number) const {
        if (std::is_same_v<R, double> && dtype == WEFT_F64)
            store((double *)data, index, number);
        else
            store_float(data, dtype, index, (float)number);
    }
};

inline Floats floats_of(const weft_tensor *tensor) {
    return tensor ? Floats{tensor->data, tensor->dtype} : Floats{nullptr, WEFT_F32};
}

} // namespace wf

#endif

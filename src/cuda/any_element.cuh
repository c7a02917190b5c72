/* Elements whose type a kernel learns at run time, so that one compiled kernel serves them all. The
 * branch is the same in every thread. Conversions are those of base/dtype.h. */
#ifndef WF_CUDA_ANY_ELEMENT_CUH
#define WF_CUDA_ANY_ELEMENT_CUH

#include <math.h>

#include "cuda/floats.cuh"

namespace wf {

/* Number is float or double, or else int64_t and the elements are integers or bool. */
template <typename Number>
WF_DEVICE Number load_any(const void *data, weft_dtype dtype, int64_t index) {
    if constexpr (std::is_floating_point_v<Number>) {
        if (fits_float(dtype))
            return load_float(data, dtype, index);
        if (dtype == WEFT_F64)
            return (Number)load(static_cast<const double *>(data), index);
    }
    if (dtype == WEFT_I64)
        return (Number)load(static_cast<const int64_t *>(data), index);
    if (dtype == WEFT_I32)
        return (Number)load(static_cast<const int32_t *>(data), index);
    const uint8_t byte = load(static_cast<const uint8_t *>(data), index);
    return (Number)(dtype == WEFT_BOOL ? byte != 0 : dtype == WEFT_I8 ? (int8_t)byte : byte);
}

/* Narrowing wraps. */
WF_DEVICE void store_any(void *data, weft_dtype dtype, int64_t index, int64_t number) {
    if (dtype == WEFT_I64)
        static_cast<int64_t *>(data)[index] = number;
    else if (dtype == WEFT_I32)
        static_cast<int32_t *>(data)[index] = (int32_t)number;
    else
        static_cast<uint8_t *>(data)[index] = dtype == WEFT_BOOL ? number != 0 : (uint8_t)number;
}

template <typename Number> WF_DEVICE int64_t saturate(Number number, weft_dtype dtype) {
    if (dtype == WEFT_BOOL)
        return number != 0;
    const int64_t high = dtype == WEFT_I64   ? INT64_MAX
                         : dtype == WEFT_I32 ? INT32_MAX
                         : dtype == WEFT_I8  ? INT8_MAX
                                             : UINT8_MAX;
    const int64_t low = dtype == WEFT_U8 ? 0 : -high - 1;
    if (number != number)
        return 0;
    return number >= (Number)high ? high : number <= (Number)low ? low : (int64_t)number;
}

/* A float or a double, rounded once. */
template <typename Number>
WF_DEVICE void store_any(void *data, weft_dtype dtype, int64_t index, Number number) {
    static_assert(std::is_floating_point_v<Number>, "integers are stored from int64_t");
    if (fits_float(dtype))
        store_float(data, dtype, index, number);
    else if (dtype == WEFT_F64)
        static_cast<double *>(data)[index] = number;
    else
        store_any(data, dtype, index, saturate(number, dtype));
}

/* Returns function(float()) or function(double()): the type that a float type is computed in. */
template <typename Function> weft_status with_real(weft_dtype dtype, Function function) {
    return dtype == WEFT_F64 ? function(double()) : function(float());
}

} // namespace wf

#endif

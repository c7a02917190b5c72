/* Element types, and exact conversions of single elements. */
#ifndef WF_BASE_DTYPE_H
#define WF_BASE_DTYPE_H

#include <weft/tensor.h>

#include "base/arithmetic.h"

/* The types are numbered from 1 up to this one. */
#define WF_LAST_DTYPE WEFT_I8

WF_INLINE bool wf_is_half(weft_dtype dtype) {
    return dtype == WEFT_F16 || dtype == WEFT_BF16;
}

WF_INLINE bool wf_is_float(weft_dtype dtype) {
    return dtype == WEFT_F32 || dtype == WEFT_F64 || wf_is_half(dtype);
}

/* The type that arithmetic on `dtype` is done in. */
WF_INLINE weft_dtype wf_compute_dtype(weft_dtype dtype) {
    return wf_is_half(dtype) ? WEFT_F32 : dtype;
}

WF_INLINE int64_t wf_dtype_bytes(weft_dtype dtype) {
    switch (dtype) {
    case WEFT_F64:
    case WEFT_I64:
        return 8;
    case WEFT_F32:
    case WEFT_I32:
        return 4;
    case WEFT_F16:
    case WEFT_BF16:
        return 2;
    case WEFT_I8:
    case WEFT_U8:
    case WEFT_BOOL:
        return 1;
    default:
        return 0;
    }
}

/* The address of data[index]. */
WF_INLINE void *wf_element(const void *data, weft_dtype dtype, int64_t index) {
    return (char *)data + index * wf_dtype_bytes(dtype);
}

/* data[index], of any type. Stores convert as weft_tensor_copy() describes. */
double wf_load_double(const void *data, weft_dtype dtype, int64_t index);
void wf_store_double(void *data, weft_dtype dtype, int64_t index, double number);

/* The same for the integer types and bool. Narrowing wraps, as a C cast does. */
int64_t wf_load_integer(const void *data, weft_dtype dtype, int64_t index);
void wf_store_integer(void *data, weft_dtype dtype, int64_t index, int64_t number);

#endif

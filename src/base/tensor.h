/* Tensor views. */
#ifndef WF_BASE_TENSOR_H
#define WF_BASE_TENSOR_H

#include "base/dtype.h"
#include "base/shape.h"

/* Of the elements alone, as if the tensor were dense. */
WF_INLINE int64_t wf_tensor_bytes(const weft_tensor *tensor) {
    return wf_count(&tensor->shape) * wf_dtype_bytes(tensor->dtype);
}

/* Row-major with no gaps. The stride of an axis of length 1 means nothing. */
WF_INLINE bool wf_is_dense(const weft_tensor *tensor) {
    int64_t expected = 1;
    bool dense = true;
    for (int64_t axis = tensor->shape.rank - 1; axis >= 0; axis--) {
        dense = dense && (tensor->shape.dims[axis] == 1 || tensor->strides[axis] == expected);
        expected *= tensor->shape.dims[axis];
    }
    return dense || expected == 0;
}

/* The same shape, with each element at the same offset. */
bool wf_layouts_equal(const weft_tensor *a, const weft_tensor *b);

/* Checks a view that came from the caller, on whichever device it is. */
weft_status wf_check_tensor(const weft_tensor *tensor);
weft_status wf_check_host_tensor(const weft_tensor *tensor);
/* Refuses a read-only view, and one that repeats an element through a zero stride. */
weft_status wf_check_writable(const weft_tensor *tensor);

/* Whether the address ranges that two views span intersect. */
bool wf_tensors_overlap(const weft_tensor *a, const weft_tensor *b);

/* weft_tensor_copy() for checked tensors. `from` may broadcast to the shape of `to`. */
void wf_copy_elements(const weft_tensor *to, const weft_tensor *from);

#endif

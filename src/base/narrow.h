/* Views of part of a tensor. */
#ifndef WF_BASE_NARROW_H
#define WF_BASE_NARROW_H

#include "base/tensor.h"

/* The part of a tensor that has `length` positions of an axis from `start` on. */
WF_INLINE weft_tensor wf_narrow(weft_tensor tensor, int64_t axis, int64_t start, int64_t length) {
    if (length > 0 && wf_count(&tensor.shape) > 0)
        tensor.data = wf_element(tensor.data, tensor.dtype, start * tensor.strides[axis]);
    tensor.shape.dims[axis] = length;
    return tensor;
}

#endif

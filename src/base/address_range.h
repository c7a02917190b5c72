/* Where in memory a tensor view lies. */
#ifndef WF_BASE_ADDRESS_RANGE_H
#define WF_BASE_ADDRESS_RANGE_H

#include "base/tensor.h"

/* The bytes from a view's lowest element to the end of its highest, gaps included. */
typedef struct wf_byte_span {
    int64_t start; /* relative to the view's data, so it is negative if a stride is */
    int64_t bytes; /* 0 for an empty view */
} wf_byte_span;

WF_INLINE wf_byte_span wf_byte_span_of(const weft_tensor *tensor) {
    const int64_t size = wf_count(&tensor->shape) ? wf_dtype_bytes(tensor->dtype) : 0;
    wf_byte_span span = {0, size};
    for (int64_t axis = 0; axis < tensor->shape.rank; axis++) {
        const int64_t reach = size * (tensor->shape.dims[axis] - 1) * tensor->strides[axis];
        span.start += wf_min(reach, 0);
        span.bytes += wf_max(reach, -reach);
    }
    return span;
}

typedef struct wf_address_range {
    uintptr_t begin, end;
} wf_address_range;

/* From the lowest element of a view, which is not empty, to past its highest. */
wf_address_range wf_range_of(const weft_tensor *tensor);

#endif

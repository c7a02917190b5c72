#include "base/tensor.h"

#include <inttypes.h>
#include <string.h>

#include "base/address_range.h"
#include "base/error.h"
#include "base/loop.h"
#include "base/memory.h"

static void set_dense_strides(weft_tensor *tensor) {
    uint64_t stride = 1; /* unsigned, since the shape may not have been checked yet */
    for (int64_t axis = wf_min(tensor->shape.rank, WEFT_MAX_RANK); axis > 0; axis--) {
        tensor->strides[axis - 1] = (int64_t)stride;
        stride *= (uint64_t)wf_max(tensor->shape.dims[axis - 1], 1);
    }
}

bool wf_layouts_equal(const weft_tensor *a, const weft_tensor *b) {
    bool equal = wf_shapes_equal(&a->shape, &b->shape);
    for (int64_t axis = 0; equal && axis < a->shape.rank; axis++)
        equal = a->shape.dims[axis] == 1 || a->strides[axis] == b->strides[axis];
    return equal;
}

weft_tensor weft_tensor_view(const void *data, weft_dtype dtype, weft_shape shape, uint32_t flags) {
    weft_tensor tensor = {.data = (void *)data, .dtype = dtype, .flags = flags, .shape = shape};
    set_dense_strides(&tensor);
    return tensor;
}

static weft_status check_strides(const weft_tensor *tensor) {
    for (int64_t axis = 0; axis < tensor->shape.rank; axis++) {
        int64_t reach;
        if (__builtin_mul_overflow(tensor->strides[axis], tensor->shape.dims[axis], &reach) ||
            reach > WF_MAX_BYTES || reach < -WF_MAX_BYTES)
            return wf_fail(WEFT_ERROR_ARGUMENT, "the tensor's stride %" PRId64 " is too large",
                           tensor->strides[axis]);
    }
    return WEFT_OK;
}

weft_status wf_check_tensor(const weft_tensor *tensor) {
    const size_t element_bytes = weft_dtype_size(tensor->dtype);
    if (!element_bytes)
        return wf_fail(WEFT_ERROR_DTYPE, "the tensor's dtype %d is unknown", (int)tensor->dtype);
    WF_TRY(wf_check_shape(&tensor->shape));
    if (!wf_shape_is_known(&tensor->shape))
        return wf_fail(WEFT_ERROR_SHAPE, "a tensor needs every dimension, but has shape %s",
                       WF_SHAPE_TEXT(&tensor->shape));
    if (tensor->reserved[0] || tensor->reserved[1] || (tensor->flags & ~WEFT_TENSOR_READ_ONLY))
        return wf_fail(WEFT_ERROR_ARGUMENT, "the tensor's reserved fields and flags must be zero");
    if (!tensor->data && wf_count(&tensor->shape) > 0)
        return wf_fail(WEFT_ERROR_ARGUMENT, "the tensor's data is NULL");
    if ((uintptr_t)tensor->data & (element_bytes - 1))
        return wf_fail(WEFT_ERROR_ARGUMENT, "the tensor's data is not aligned to %zu bytes",
                       element_bytes);
    return check_strides(tensor);
}

weft_status wf_check_host_tensor(const weft_tensor *tensor) {
    if (tensor->device.kind != WEFT_DEVICE_CPU)
        return wf_fail(WEFT_ERROR_DEVICE, "the tensor must be in host memory");
    return wf_check_tensor(tensor);
}

weft_status wf_check_writable(const weft_tensor *tensor) {
    if (tensor->flags & WEFT_TENSOR_READ_ONLY)
        return wf_fail(WEFT_ERROR_ARGUMENT, "cannot write to a read-only tensor");
    for (int64_t axis = 0; axis < tensor->shape.rank; axis++)
        if (tensor->strides[axis] == 0 && tensor->shape.dims[axis] > 1 && wf_count(&tensor->shape))
            return wf_fail(WEFT_ERROR_ARGUMENT, "cannot write to a tensor with a zero stride");
    return WEFT_OK;
}

wf_address_range wf_range_of(const weft_tensor *tensor) {
    const wf_byte_span span = wf_byte_span_of(tensor);
    const uintptr_t begin = (uintptr_t)tensor->data + (uintptr_t)span.start;
    return (wf_address_range){begin, begin + (uintptr_t)span.bytes};
}

bool wf_tensors_overlap(const weft_tensor *a, const weft_tensor *b) {
    if (wf_count(&a->shape) == 0 || wf_count(&b->shape) == 0)
        return false;
    const wf_address_range first = wf_range_of(a), second = wf_range_of(b);
    return first.begin < second.end && second.begin < first.end;
}

static void copy_element(const weft_tensor *to, int64_t to_index, const weft_tensor *from,
                         int64_t from_index) {
    if (to->dtype == from->dtype)
        memcpy(wf_element(to->data, to->dtype, to_index),
               wf_element(from->data, from->dtype, from_index), weft_dtype_size(to->dtype));
    else if (wf_is_float(to->dtype) || wf_is_float(from->dtype))
        wf_store_double(to->data, to->dtype, to_index,
                        wf_load_double(from->data, from->dtype, from_index));
    else
        wf_store_integer(to->data, to->dtype, to_index,
                         wf_load_integer(from->data, from->dtype, from_index));
}

void wf_copy_elements(const weft_tensor *to, const weft_tensor *from) {
    const wf_loop loop = wf_loop_over(&to->shape, (const weft_tensor *[]){to, from}, 2);
    const int64_t to_step = wf_run_stride(&loop, 0), from_step = wf_run_stride(&loop, 1);
    const bool same_layout = to->dtype == from->dtype && to_step == 1 && from_step == 1;
    for (wf_run run = wf_first_run(&loop, 0, loop.count); run.length; wf_next_run(&loop, &run)) {
        if (same_layout) {
            memcpy(wf_element(to->data, to->dtype, run.offsets[0]),
                   wf_element(from->data, from->dtype, run.offsets[1]),
                   (size_t)run.length * weft_dtype_size(to->dtype));
            continue;
        }
        for (int64_t i = 0; i < run.length; i++)
            copy_element(to, run.offsets[0] + i * to_step, from, run.offsets[1] + i * from_step);
    }
}

weft_status weft_tensor_copy(weft_tensor to, weft_tensor from) {
    WF_TRY(wf_check_host_tensor(&to));
    WF_TRY(wf_check_host_tensor(&from));
    WF_TRY(wf_check_writable(&to));
    if (!wf_shapes_equal(&to.shape, &from.shape))
        return wf_fail(WEFT_ERROR_SHAPE, "cannot copy %s into %s", WF_SHAPE_TEXT(&from.shape),
                       WF_SHAPE_TEXT(&to.shape));
    wf_copy_elements(&to, &from);
    return WEFT_OK;
}

weft_status weft_tensor_slice(weft_tensor tensor, int64_t axis, int64_t start, int64_t stop,
                              int64_t step, weft_tensor *part) {
    if (!part)
        return wf_fail(WEFT_ERROR_ARGUMENT, "the view to set is NULL");
    *part = (weft_tensor){0};
    wf_axis_range taken;
    WF_TRY(wf_check_tensor(&tensor));
    WF_TRY(wf_resolve_slice(&tensor.shape, axis, start, stop, step, &taken));
    tensor.shape.dims[taken.axis] = taken.length;
    if (wf_count(&tensor.shape) > 0)
        tensor.data =
            wf_element(tensor.data, tensor.dtype, taken.first * tensor.strides[taken.axis]);
    tensor.strides[taken.axis] *= taken.step;
    *part = tensor;
    return WEFT_OK;
}

/* Checking and copying the tensors that callers hand in. */
#include "exec/executor.h"

static bool is_in_host_memory(const weft_tensor *tensor) {
    return tensor->device.kind == WEFT_DEVICE_CPU;
}

weft_status wf_check_transfer(const weft_executor *executor, const weft_tensor *tensor) {
    wf_device *device = executor->device;
    WF_TRY(wf_check_tensor(tensor));
    if (is_in_host_memory(tensor))
        return WEFT_OK;
    if (wf_is_host(device))
        return wf_fail(WEFT_ERROR_DEVICE, "the tensor is on a GPU, but the executor is on the CPU");
    if (tensor->device.kind != device->id.kind || tensor->device.index != device->id.index)
        return wf_fail(WEFT_ERROR_DEVICE, "the tensor is on device %d, but the executor is on %d",
                       tensor->device.index, device->id.index);
    if (!device->functions->check_pointer || wf_count(&tensor->shape) == 0)
        return WEFT_OK;
    return device->functions->check_pointer(device, tensor->data);
}

weft_status wf_check_fits(const weft_tensor *tensor, const weft_tensor *expected) {
    if (tensor->dtype != expected->dtype)
        return wf_fail(WEFT_ERROR_DTYPE, "it is %s, but the tensor is %s",
                       weft_dtype_name(expected->dtype), weft_dtype_name(tensor->dtype));
    if (!wf_shapes_match(&tensor->shape, &expected->shape))
        return wf_fail(WEFT_ERROR_SHAPE, "it has shape %s, but the tensor has %s",
                       WF_SHAPE_TEXT(&expected->shape), WF_SHAPE_TEXT(&tensor->shape));
    return WEFT_OK;
}

static weft_status copy_on_device(wf_device *device, void *to, const void *from,
                                  const weft_tensor *callers) {
    if (!wf_is_dense(callers))
        return wf_fail(WEFT_ERROR_UNSUPPORTED, "a strided device tensor can be bound, not copied");
    return device->functions->copy(device, to, from, (size_t)wf_tensor_bytes(callers));
}

weft_status wf_copy_in(wf_device *device, wf_queue *queue, void *to, const weft_tensor *from) {
    return is_in_host_memory(from) ? device->functions->upload(device, queue, to, from)
                                   : copy_on_device(device, to, from->data, from);
}

weft_status wf_copy_out(wf_device *device, const weft_tensor *to, const void *from) {
    WF_TRY(wf_check_writable(to));
    return is_in_host_memory(to) ? device->functions->download(device, to, from)
                                 : copy_on_device(device, to->data, from, to);
}

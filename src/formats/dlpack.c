/* Sharing tensors through DLPack, in both directions, without copying their elements. */
#include "formats/dlpack.h"

#include "base/error.h"
#include "base/memory.h"
#include "base/options.h"
#include "base/tensor.h"

static const uint8_t type_codes[] = {
    [WEFT_F32] = WF_DL_FLOAT,   [WEFT_F64] = WF_DL_FLOAT, [WEFT_F16] = WF_DL_FLOAT,
    [WEFT_BF16] = WF_DL_BFLOAT, [WEFT_I32] = WF_DL_INT,   [WEFT_I64] = WF_DL_INT,
    [WEFT_U8] = WF_DL_UINT,     [WEFT_BOOL] = WF_DL_BOOL, [WEFT_I8] = WF_DL_INT};

static weft_status read_dtype(const wf_dl_tensor *from, weft_dtype *dtype) {
    for (int known = WEFT_F32; known <= WF_LAST_DTYPE; known++) {
        *dtype = (weft_dtype)known;
        if (from->type_code == type_codes[known] && from->bits == 8 * wf_dtype_bytes(*dtype) &&
            from->lanes == 1)
            return WEFT_OK;
    }
    return wf_fail(WEFT_ERROR_UNSUPPORTED,
                   "Weft lacks DLPack's type of code %d with %d bits and %d lanes", from->type_code,
                   from->bits, from->lanes);
}

static weft_status read_device(const wf_dl_tensor *from, weft_device *device) {
    if (from->device_type == WF_DL_CUDA || from->device_type == WF_DL_CUDA_MANAGED)
        *device = (weft_device){WEFT_DEVICE_CUDA, from->device_index};
    else if (from->device_type != WF_DL_CPU && from->device_type != WF_DL_CUDA_PINNED)
        return wf_fail(WEFT_ERROR_UNSUPPORTED, "Weft lacks DLPack's device type %d",
                       from->device_type);
    return WEFT_OK;
}

static weft_status read_tensor(const wf_dl_tensor *from, uint32_t flags, weft_tensor *view) {
    if (!view)
        return wf_fail(WEFT_ERROR_ARGUMENT, "the view to set is NULL");
    if (from->rank > WEFT_MAX_RANK)
        return wf_fail(WEFT_ERROR_UNSUPPORTED, "the DLPack tensor has rank %d; the limit is %d",
                       from->rank, WEFT_MAX_RANK);
    if (from->rank < 0 || (from->rank > 0 && !from->dims))
        return wf_fail(WEFT_ERROR_ARGUMENT, "the DLPack tensor has no shape");
    weft_dtype dtype;
    WF_TRY(read_dtype(from, &dtype));
    weft_shape shape = {from->rank, {0}};
    for (int axis = 0; axis < from->rank; axis++)
        shape.dims[axis] = from->dims[axis];
    const char *data = from->data ? (const char *)from->data + from->byte_offset : NULL;
    weft_tensor tensor = weft_tensor_view(data, dtype, shape, flags);
    for (int axis = 0; from->strides && axis < from->rank; axis++)
        tensor.strides[axis] = from->strides[axis];
    WF_TRY(read_device(from, &tensor.device));
    WF_TRY(wf_check_tensor(&tensor));
    *view = tensor;
    return WEFT_OK;
}

weft_status weft_from_dlpack(const struct DLManagedTensorVersioned *managed, weft_tensor *view) {
    if (!managed)
        return wf_fail_null("DLPack tensor");
    if (managed->major != WF_DL_MAJOR_VERSION)
        return wf_fail(WEFT_ERROR_UNSUPPORTED, "the tensor is of DLPack %u.%u, and Weft reads %d.x",
                       managed->major, managed->minor, WF_DL_MAJOR_VERSION);
    return read_tensor(&managed->tensor,
                       managed->flags & WF_DL_READ_ONLY ? WEFT_TENSOR_READ_ONLY : 0, view);
}

weft_status weft_from_dlpack_legacy(const struct DLManagedTensor *managed, weft_tensor *view) {
    return managed ? read_tensor(&managed->tensor, 0, view) : wf_fail_null("DLPack tensor");
}

void weft_dlpack_free(struct DLManagedTensorVersioned *managed) {
    if (managed && managed->deleter)
        managed->deleter(managed);
}

void weft_dlpack_free_legacy(struct DLManagedTensor *managed) {
    if (managed && managed->deleter)
        managed->deleter(managed);
}

/* One allocation for a tensor that is lent to another library. The receiver gets one of the two
 * structs, whose shape and strides point into `view`, and its deleter frees the whole loan. */
typedef struct loan {
    struct DLManagedTensorVersioned versioned;
    struct DLManagedTensor legacy;
    weft_tensor view;
    weft_allocator allocator;
    weft_dlpack_options options;
} loan;

static void end_loan(loan *lent) {
    const loan ended = *lent;
    wf_release(&ended.allocator, lent);
    if (ended.options.release)
        ended.options.release(ended.options.user_data);
}

static void delete_versioned(struct DLManagedTensorVersioned *managed) {
    end_loan(managed->owner);
}

static void delete_legacy(struct DLManagedTensor *managed) {
    end_loan(managed->owner);
}

/* DLPack allows negative strides, but PyTorch aborts the process on one. A stride that never leads
 * to a second element means nothing, so it is replaced. */
static weft_status remove_negative_strides(weft_tensor *view) {
    for (int axis = 0; axis < view->shape.rank; axis++) {
        if (view->strides[axis] >= 0)
            continue;
        if (view->shape.dims[axis] > 1 && wf_count(&view->shape) > 0)
            return wf_fail(WEFT_ERROR_UNSUPPORTED,
                           "axis %d has a negative stride, which not every receiver survives: "
                           "lend a copy",
                           axis);
        view->strides[axis] = 1;
    }
    return WEFT_OK;
}

static loan *lend(weft_tensor *view, const weft_dlpack_options *given) {
    weft_dlpack_options options = WEFT_DLPACK_DEFAULTS;
    weft_allocator allocator;
    if (WF_READ_OPTIONS(&options, given) ||
        wf_choose_allocator(&allocator, options.allocator, NULL) || wf_check_tensor(view) ||
        remove_negative_strides(view))
        return NULL;
    const bool on_gpu = view->device.kind == WEFT_DEVICE_CUDA;
    if (!on_gpu && view->device.kind != WEFT_DEVICE_CPU) {
        wf_set_error(WEFT_ERROR_DEVICE, "device kind %d is unknown", (int)view->device.kind);
        return NULL;
    }
    loan *lent = wf_allocate(&allocator, sizeof *lent);
    if (!lent)
        return NULL;
    const wf_dl_tensor tensor = {.data = view->data,
                                 .device_type = on_gpu ? WF_DL_CUDA : WF_DL_CPU,
                                 .device_index = on_gpu ? view->device.index : 0,
                                 .rank = (int32_t)view->shape.rank,
                                 .type_code = type_codes[view->dtype],
                                 .bits = (uint8_t)(8 * wf_dtype_bytes(view->dtype)),
                                 .lanes = 1,
                                 .dims = lent->view.shape.dims,
                                 .strides = lent->view.strides};
    const uint64_t flags = view->flags & WEFT_TENSOR_READ_ONLY ? WF_DL_READ_ONLY : 0;
    *lent = (loan){{WF_DL_MAJOR_VERSION, 0, lent, delete_versioned, flags, tensor},
                   {tensor, lent, delete_legacy},
                   *view,
                   allocator,
                   options};
    return lent;
}

struct DLManagedTensorVersioned *weft_to_dlpack(weft_tensor view,
                                                const weft_dlpack_options *options) {
    loan *lent = lend(&view, options);
    return lent ? &lent->versioned : NULL;
}

struct DLManagedTensor *weft_to_dlpack_legacy(weft_tensor view,
                                              const weft_dlpack_options *options) {
    if (view.flags & WEFT_TENSOR_READ_ONLY) {
        wf_set_error(WEFT_ERROR_ARGUMENT, "legacy DLPack cannot mark a tensor as read-only");
        return NULL;
    }
    loan *lent = lend(&view, options);
    return lent ? &lent->legacy : NULL;
}

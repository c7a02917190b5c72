/* tests/peers/dlpack.py checks the layout of the structs against NumPy and PyTorch. */
#include "formats/dlpack.h"
#include "support/fixtures.h"

static void count_release(void *count) {
    ++*(int *)count;
}

REPEATED_TEST(a_view_comes_back_as_it_was, WEFT_BOOL) {
    weft_tensor view = test_zeros((weft_dtype)(_i + 1), WEFT_SHAPE(2, 3)), back;
    view.strides[0] = 1;
    view.strides[1] = 2;
    int released = 0;
    const weft_dlpack_options options = {sizeof options, NULL, count_release, &released};
    struct DLManagedTensor *legacy = weft_to_dlpack_legacy(view, &options);
    ASSERT_OK(weft_from_dlpack_legacy(legacy, &back));
    ck_assert(back.data == view.data && back.dtype == view.dtype && back.strides[1] == 2);

    view.flags = WEFT_TENSOR_READ_ONLY;
    view.device = (weft_device){WEFT_DEVICE_CUDA, 3};
    struct DLManagedTensorVersioned *managed = weft_to_dlpack(view, &options);
    ASSERT_OK(weft_from_dlpack(managed, &back));
    ck_assert(back.data == view.data && back.dtype == view.dtype && back.flags == view.flags);
    ck_assert(back.device.kind == WEFT_DEVICE_CUDA && back.device.index == 3);
    ck_assert(back.shape.rank == 2 && back.shape.dims[1] == 3 && back.strides[0] == 1);
    ck_assert_int_eq(released, 0);
    weft_dlpack_free(managed);
    weft_dlpack_free_legacy(legacy);
    ck_assert_int_eq(released, 2);
}

static struct DLManagedTensorVersioned foreign(void) {
    static float numbers[] = {9, 1, 2, 3, 4};
    static int64_t dims[] = {2, 2};
    return (struct DLManagedTensorVersioned){
        1, 7, .tensor = {numbers, WF_DL_CUDA_PINNED, 0, 2, WF_DL_FLOAT, 32, 1, dims, NULL, 4}};
}

TEST(an_offset_absent_strides_and_a_later_minor_version_are_understood) {
    struct DLManagedTensorVersioned managed = foreign();
    weft_tensor view;
    ASSERT_OK(weft_from_dlpack(&managed, &view));
    ASSERT_ELEMENTS(view, 0, 1, 2, 3, 4);
    weft_dlpack_free(&managed); /* it has no deleter */
}

#define ASSERT_REFUSED(field, value, status, part)                                                 \
    do {                                                                                           \
        struct DLManagedTensorVersioned managed = foreign();                                       \
        managed.field = (value);                                                                   \
        ASSERT_FAILS(weft_from_dlpack(&managed, &(weft_tensor){0}), status, part);                 \
    } while (0)

TEST(what_weft_lacks_is_refused) {
    ASSERT_REFUSED(major, 2, WEFT_ERROR_UNSUPPORTED, "DLPack 2.7");
    ASSERT_REFUSED(tensor.device_type, 8, WEFT_ERROR_UNSUPPORTED, "device type 8");
    ASSERT_REFUSED(tensor.type_code, WF_DL_UINT, WEFT_ERROR_UNSUPPORTED, "code 1 with 32 bits");
    ASSERT_REFUSED(tensor.lanes, 4, WEFT_ERROR_UNSUPPORTED, "4 lanes");
    ASSERT_REFUSED(tensor.rank, 9, WEFT_ERROR_UNSUPPORTED, "rank 9");
    ASSERT_REFUSED(tensor.dims, NULL, WEFT_ERROR_ARGUMENT, "no shape");
    ASSERT_REFUSED(tensor.byte_offset, 2, WEFT_ERROR_ARGUMENT, "aligned");
}

TEST(a_failed_export_releases_nothing) {
    static const float number = 1;
    int released = 0;
    test_allocator *failing = test_allocator_new();
    failing->failing_call = 1;
    const weft_dlpack_options options = {sizeof options, &failing->allocator, count_release,
                                         &released};
    ck_assert_ptr_null(weft_to_dlpack(WEFT_SCALAR(&number), &options));
    ck_assert_int_eq(weft_last_status(), WEFT_ERROR_MEMORY);
    ck_assert_ptr_null(weft_to_dlpack_legacy(WEFT_SCALAR(&number), &options));
    ASSERT_MESSAGE("read-only");
    ck_assert_int_eq(released, 0);
}

TEST(an_unknown_device_is_not_lent_as_the_cpu) {
    float number = 1;
    weft_tensor view = WEFT_SCALAR(&number);
    view.device.kind = (weft_device_kind)2;
    ck_assert_ptr_null(weft_to_dlpack(view, NULL));
    ASSERT_FAILS(weft_last_status(), WEFT_ERROR_DEVICE, "device kind 2 is unknown");
}

TEST(a_negative_stride_is_never_lent) {
    weft_tensor view = test_zeros(WEFT_F32, WEFT_SHAPE(1, 3));
    view.strides[0] = -3;
    struct DLManagedTensorVersioned *managed = weft_to_dlpack(view, NULL);
    ASSERT_BUILT(managed);
    ck_assert(managed->tensor.strides[0] > 0 && managed->tensor.strides[1] == 1);
    weft_dlpack_free(managed);

    view.data = (float *)view.data + 2;
    view.strides[1] = -1;
    ck_assert_ptr_null(weft_to_dlpack(view, NULL));
    ASSERT_FAILS(weft_last_status(), WEFT_ERROR_UNSUPPORTED, "axis 1 has a negative stride");
    ck_assert_ptr_null(weft_to_dlpack_legacy(view, NULL));
}

TEST(managed_cuda_memory_is_on_a_gpu) {
    struct DLManagedTensorVersioned managed = foreign();
    managed.tensor.device_type = 13; /* kDLCUDAManaged */
    weft_tensor view;
    ASSERT_OK(weft_from_dlpack(&managed, &view));
    ck_assert(view.device.kind == WEFT_DEVICE_CUDA && view.device.index == 0);
}

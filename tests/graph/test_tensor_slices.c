#include "support/fixtures.h"

static weft_tensor dense(weft_tensor view) {
    const weft_tensor copy = test_zeros(view.dtype, view.shape);
    ASSERT_OK(weft_tensor_copy(copy, view));
    return copy;
}

TEST(slices_of_slices_share_the_memory) {
    static const int32_t numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11};
    weft_tensor part;
    ASSERT_OK(weft_tensor_slice(WEFT_TENSOR(numbers, 3, 4), 0, 1, WEFT_END, 1, &part));
    ck_assert(part.data == numbers + 4 && part.flags == WEFT_TENSOR_READ_ONLY);
    ASSERT_OK(weft_tensor_slice(part, -1, -1, WEFT_BEFORE_START, -2, &part));
    ASSERT_CLOSE(dense(part), TENSOR_OF(WEFT_I32, WEFT_SHAPE(2, 2), 7, 5, 11, 9), 0);
    ASSERT_OK(weft_tensor_slice(part, 1, 1, 2, 1, &part));
    ASSERT_CLOSE(dense(part), TENSOR_OF(WEFT_I32, WEFT_SHAPE(2, 1), 5, 9), 0);
}

TEST(any_bounds_take_what_the_op_takes) {
    static const int64_t numbers[] = {WEFT_BEFORE_START, -6, -2, 0, 1, 5, WEFT_END};
    static const int64_t steps[] = {INT64_MIN, -2, 1, 3, INT64_MAX};
    const weft_tensor x = test_random(WEFT_F32, WEFT_SHAPE(2, 5), -1, 1, 1);
    weft_graph *g = weft_graph_new();
    weft_value *whole = weft_constant(g, x), *slices[7 * 7 * 5];
    weft_tensor parts[7 * 7 * 5];
    for (int i = 0; i < 7 * 7 * 5; i++) {
        const int64_t start = numbers[i % 7], stop = numbers[i / 7 % 7], step = steps[i / 49];
        slices[i] = weft_slice(g, whole, 1, start, stop, step);
        ASSERT_OK(weft_tensor_slice(x, 1, start, stop, step, &parts[i]));
    }
    const weft_tensor *expected =
        test_evaluate_all(g, WEFT_INFER, (weft_values){slices, 245}, NULL);
    for (int i = 0; i < 245; i++)
        ASSERT_SAME_BITS(dense(parts[i]), expected[i]);
    weft_graph_free(g);
}

TEST(an_empty_tensor_and_one_on_a_device_need_no_elements) {
    weft_tensor part, tensor = weft_tensor_view(NULL, WEFT_F32, WEFT_SHAPE(4, 0), 0);
    ASSERT_OK(weft_tensor_slice(tensor, 0, 1, 3, 1, &part));
    ck_assert(!part.data && part.shape.dims[0] == 2);
    tensor = test_zeros(WEFT_F16, WEFT_SHAPE(4));
    tensor.device = (weft_device){WEFT_DEVICE_CUDA, 1};
    ASSERT_OK(weft_tensor_slice(tensor, 0, 1, 3, 1, &part));
    ck_assert(part.data == (char *)tensor.data + 2 && part.device.index == 1);
}

TEST(a_failure_leaves_a_view_that_every_call_refuses) {
    const weft_tensor x = test_zeros(WEFT_F32, WEFT_SHAPE(3));
    weft_tensor part = x;
    ASSERT_FAILS(weft_tensor_slice(x, 0, 0, 1, 0, &part), WEFT_ERROR_ARGUMENT, "step is 0");
    ASSERT_FAILS(weft_tensor_copy(x, part), WEFT_ERROR_DTYPE, "dtype");
    ASSERT_FAILS(weft_tensor_slice(part, 0, 0, 1, 1, &part), WEFT_ERROR_DTYPE, "dtype");
    ASSERT_FAILS(weft_tensor_slice(x, 1, 0, 1, 1, &part), WEFT_ERROR_SHAPE, "axis 1");
    ASSERT_FAILS(weft_tensor_slice(x, 0, 0, 1, 1, NULL), WEFT_ERROR_ARGUMENT, "NULL");
}

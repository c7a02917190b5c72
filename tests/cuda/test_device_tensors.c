/* Copying to and from the caller's device memory. */
#include <cuda_runtime_api.h>

#include "support/fixtures.h"

static weft_tensor uploaded(weft_tensor host) {
    const size_t bytes = (size_t)weft_shape_count(host.shape) * weft_dtype_size(host.dtype);
    weft_tensor tensor = host;
    tensor.device = (weft_device){WEFT_DEVICE_CUDA, 0};
    ck_assert_int_eq(cudaMalloc(&tensor.data, bytes), cudaSuccess);
    ck_assert_int_eq(cudaMemcpy(tensor.data, host.data, bytes, cudaMemcpyDefault), cudaSuccess);
    ck_assert_int_eq(cudaDeviceSynchronize(), cudaSuccess);
    return tensor;
}

static weft_tensor downloaded(weft_tensor tensor) {
    const size_t bytes = (size_t)weft_shape_count(tensor.shape) * weft_dtype_size(tensor.dtype);
    const weft_tensor host = test_zeros(tensor.dtype, tensor.shape);
    ck_assert_int_eq(cudaMemcpy(host.data, tensor.data, bytes, cudaMemcpyDefault), cudaSuccess);
    return host;
}

TEST(feeds_results_and_variables_cross_within_the_device) {
    const weft_shape shape = WEFT_SHAPE(2, 2);
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_input(g, "x", WEFT_F32, shape);
    weft_value *w = weft_parameter(g, "w", WEFT_F32, shape, weft_init_fill(0));
    weft_value *y = weft_mul(g, x, w);
    weft_executor *executor = test_executor(g, NULL);
    weft_plan *plan = weft_compile(executor, WEFT_INFER, WEFT_VALUES(y), NULL);
    weft_tensor own = uploaded(TENSOR_OF(WEFT_F32, shape, 1, 2, 3, 4));
    ASSERT_OK(weft_write_variable(executor, w, own));
    ASSERT_OK(weft_feed(plan, x, own));
    ASSERT_OK(weft_run(plan));
    ASSERT_OK(weft_fetch(plan, y, own));
    ASSERT_ELEMENTS(downloaded(own), 0, 1, 4, 9, 16);
    ASSERT_OK(weft_run(plan)); /* the feed was a copy */
    ASSERT_ELEMENTS(test_fetch(plan, y), 0, 1, 4, 9, 16);
    ASSERT_OK(weft_read_variable(executor, w, own));
    ASSERT_ELEMENTS(downloaded(own), 0, 1, 2, 3, 4);

    own.strides[0] = 1;
    own.strides[1] = 2;
    ASSERT_FAILS(weft_fetch(plan, y, own), WEFT_ERROR_UNSUPPORTED, "can be bound, not copied");
    weft_executor_free(executor);
    weft_graph_free(g);
    ck_assert_int_eq(cudaFree(own.data), cudaSuccess);
}

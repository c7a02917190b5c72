#include "cuda/model.h"

#include "base/tensor.h"

weft_value *add_weights(weft_graph *graph, const char *name, weft_shape shape) {
    return weft_parameter(graph, name, WEFT_F32, shape,
                          (weft_initializer){WEFT_INIT_UNIFORM, .a = -0.5, .b = 0.5});
}

/* The same function with and without a CUDA kernel. */

static weft_status infer_same(weft_infer_context *context) {
    const weft_value *x = weft_infer_input(context, 0);
    return weft_infer_output(context, 0, weft_value_dtype(x), weft_value_shape(x));
}

static weft_status copy_on_host(weft_compute_context *context) {
    ck_assert_ptr_null(weft_compute_stream(context));
    return weft_tensor_copy(*weft_compute_output(context, 0), *weft_compute_input(context, 0));
}

weft_status copy_on_gpu(weft_compute_context *context) {
    const weft_tensor *x = weft_compute_input(context, 0);
    const cudaError_t error =
        cudaMemcpyAsync(weft_compute_output(context, 0)->data, x->data, (size_t)wf_tensor_bytes(x),
                        cudaMemcpyDeviceToDevice, weft_compute_stream(context));
    return error ? weft_op_fail(WEFT_ERROR_DEVICE, "%s", cudaGetErrorString(error)) : WEFT_OK;
}

weft_value *apply_user_op(weft_graph *graph, const char *name, weft_value *x,
                          weft_status (*compute_cuda)(weft_compute_context *)) {
    const weft_op op = {sizeof op,
                        name,
                        1,
                        1,
                        1,
                        .infer_shape = infer_same,
                        .compute = copy_on_host,
                        .compute_cuda = compute_cuda};
    return weft_apply(graph, weft_register_op(graph, &op), WEFT_VALUES(x), NULL, NULL);
}

model build(bool on_host) {
    model m = {weft_graph_new()};
    m.x = weft_input(m.graph, "x", WEFT_F32, WEFT_SHAPE(3, 3));
    m.w = add_weights(m.graph, "w", WEFT_SHAPE(3, 3));
    weft_value *left = weft_matmul(m.graph, m.x, m.w);
    weft_value *right = weft_linear(m.graph, m.w, m.x, add_weights(m.graph, "b", WEFT_SHAPE(3)));
    right = apply_user_op(m.graph, "user", right, on_host ? NULL : copy_on_gpu);
    m.y = weft_matmul(m.graph, left, right);
    m.update = weft_assign(m.graph, m.w, right);
    ASSERT_OK(weft_graph_status(m.graph));
    return m;
}

weft_status start(model *m, const char *device, const weft_allocator *allocator) {
    weft_executor_options options = WEFT_EXECUTOR_DEFAULTS;
    options.device = device;
    options.allocator = allocator;
    options.threads = 1;
    m->executor = weft_executor_new(m->graph, &options);
    m->plan = weft_compile(m->executor, WEFT_TRAIN, WEFT_VALUES(m->y, m->update), NULL);
    return m->plan ? WEFT_OK : weft_last_status();
}

model started(const char *device, bool on_host) {
    model m = build(on_host);
    ASSERT_OK(start(&m, device, NULL));
    return m;
}

void stop(const model *m) {
    weft_executor_free(m->executor);
    weft_graph_free(m->graph);
}

weft_tensor batch(int step) {
    return test_random(WEFT_F32, WEFT_SHAPE(3, 3), -1, 1, (uint64_t)step);
}

weft_status step(const model *m, int index) {
    return test_run(m->plan, FEEDS({m->x, batch(index)}));
}

void assert_alike(const model *gpu, const model *cpu) {
    ASSERT_CLOSE(test_fetch(gpu->plan, gpu->y), test_fetch(cpu->plan, cpu->y), 1e-5);
    ASSERT_CLOSE(test_variable(gpu->executor, gpu->w), test_variable(cpu->executor, cpu->w), 1e-5);
}

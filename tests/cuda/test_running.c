/* Plans on the simulated GPU: replay, the host fallback, callers' memory and streams, failures. */
#include <pthread.h>

#include "cuda/model.h"
#include "graph/op.h"

REPEATED_TEST(steady_runs_replay_a_graph_unless_a_step_is_on_the_host, 16) {
    REQUIRE_GPUS(_i < 8 ? 1 : 2);
    const bool on_host = _i % 2;
    wf_sim_set_seed((uint64_t)_i);
    const model gpu = started(_i < 8 ? "cuda:0" : "cuda:1", on_host), cpu = started("cpu", on_host);
    int64_t allocations = 0;
    for (int i = 0; i < 5; i++) {
        ASSERT_CUDA(cudaSetDevice(i % gpu_count()));
        allocations = wf_sim_call_count("cudaMalloc") + wf_sim_call_count("cudaHostAlloc");
        ASSERT_OK(step(&gpu, i));
        ASSERT_OK(step(&cpu, i));
        assert_alike(&gpu, &cpu);
    }
    ASSERT_COUNT(wf_sim_call_count("cudaMalloc") + wf_sim_call_count("cudaHostAlloc"), ==,
                 allocations);
    weft_report report = WEFT_REPORT_DEFAULTS;
    ASSERT_OK(weft_plan_report(gpu.plan, &report));
    ck_assert_uint_eq(report.host_steps, on_host);
    ck_assert_uint_ge(report.streams, 2);
    ASSERT_COUNT(wf_sim_call_count("cudaGraphLaunch"), ==, on_host ? 0 : 4);
    stop(&gpu);
    stop(&cpu);
    ASSERT_COUNT(wf_sim_live_objects(), ==, 0);
}

static void *stop_model(void *m) {
    stop(m);
    return NULL;
}

static model *doomed;

static weft_status copy_while_a_model_stops(weft_compute_context *context) {
    const weft_status status = copy_on_gpu(context);
    pthread_t thread;
    if (doomed) {
        ck_assert_int_eq(pthread_create(&thread, NULL, stop_model, doomed), 0);
        ck_assert_int_eq(pthread_join(thread, NULL), 0);
    }
    doomed = NULL;
    return status;
}

/* What comes next meets the spoiled capture: an event, cuBLAS, a kernel, or a user's kernel. */
static model build_with_interruption(int next) {
    model m = build(false);
    m.y = apply_user_op(m.graph, "interrupted", m.y, copy_while_a_model_stops);
    m.y = next == 1   ? weft_matmul(m.graph, m.y, m.w)
          : next == 2 ? weft_relu(m.graph, m.y)
          : next == 3 ? apply_user_op(m.graph, "next", m.y, copy_on_gpu)
                      : m.y;
    return m;
}

REPEATED_TEST(another_thread_may_free_an_executor_during_a_capture, 4) {
    model other = started("cuda:0", false);
    model gpu = build_with_interruption(_i), cpu = build_with_interruption(_i);
    ASSERT_OK(start(&gpu, "cuda:0", NULL));
    ASSERT_OK(start(&cpu, "cpu", NULL));
    ASSERT_OK(step(&other, 0));
    for (int i = 0; i < 4; i++) {
        doomed = i == 1 ? &other : NULL;
        ASSERT_OK(step(&gpu, i));
        ASSERT_OK(step(&cpu, i));
        assert_alike(&gpu, &cpu);
    }
    ASSERT_COUNT(wf_sim_call_count("cudaGraphLaunch"), ==, 2);
    stop(&gpu);
    stop(&cpu);
    ASSERT_COUNT(wf_sim_live_objects(), ==, 0);
}

static weft_tensor train_mlp(const char *device) {
    enum { STEPS = 20 };
    weft_graph *graph = weft_graph_new();
    weft_value *x = weft_input(graph, "x", WEFT_F32, WEFT_SHAPE(WEFT_ANY, 12));
    weft_value *labels = weft_input(graph, "labels", WEFT_I64, WEFT_SHAPE(WEFT_ANY));
    weft_value *hidden =
        weft_relu(graph, weft_linear(graph, x, add_weights(graph, "w1", WEFT_SHAPE(16, 12)),
                                     add_weights(graph, "b1", WEFT_SHAPE(16))));
    weft_value *logits =
        weft_linear(graph, hidden, add_weights(graph, "w2", WEFT_SHAPE(4, 16)), NULL);
    weft_value *loss = weft_cross_entropy(graph, logits, labels, NULL);
    weft_sgd_options sgd = WEFT_SGD_DEFAULTS;
    sgd.learning_rate = 0.1;
    weft_value *update = weft_sgd(graph, loss, &sgd);
    weft_executor_options options = WEFT_EXECUTOR_DEFAULTS;
    options.device = device;
    weft_executor *executor = weft_executor_new(graph, &options);
    weft_plan *plan = weft_compile(executor, WEFT_TRAIN, WEFT_VALUES(loss, update), NULL);
    const weft_tensor losses = test_zeros(WEFT_F64, WEFT_SHAPE(STEPS));
    for (int i = 0; i < STEPS; i++) {
        const int64_t rows = i % 7 == 6 ? 5 : 8;
        ASSERT_OK(
            test_run(plan, FEEDS({x, test_random(WEFT_F32, WEFT_SHAPE(rows, 12), -1, 1, 1)},
                                 {labels, test_random(WEFT_I64, WEFT_SHAPE(rows), 0, 4, 2)})));
        ((double *)losses.data)[i] = test_at(test_fetch(plan, loss), 0);
    }
    ck_assert(test_at(losses, STEPS - 1) < test_at(losses, 0));
    weft_executor_free(executor);
    weft_graph_free(graph);
    return losses;
}

REPEATED_TEST(an_mlp_follows_the_cpu, 3) {
    wf_sim_set_seed((uint64_t)_i);
    ASSERT_CLOSE(train_mlp("cuda:0"), train_mlp("cpu"), 1e-5);
}

static double product_with_one(double number, int64_t allow_tf32) {
    weft_graph *graph = weft_graph_new();
    weft_value *x = weft_input(graph, "x", WEFT_F32, WEFT_SHAPE(1, 1));
    weft_value *y =
        weft_matmul(graph, x, weft_constant(graph, TENSOR_OF(WEFT_F32, WEFT_SHAPE(1, 1), 1)));
    weft_executor_options options = WEFT_EXECUTOR_DEFAULTS;
    options.allow_tf32 = allow_tf32;
    weft_executor *executor = test_executor(graph, &options);
    weft_plan *plan = weft_compile(executor, WEFT_INFER, WEFT_VALUES(y), NULL);
    ASSERT_OK(test_run(plan, FEEDS({x, TENSOR_OF(WEFT_F32, WEFT_SHAPE(1, 1), number)})));
    const double product = test_at(test_fetch(plan, y), 0);
    weft_executor_free(executor);
    weft_graph_free(graph);
    return product;
}

TEST(tf32_is_an_option) {
    REQUIRE_SIMULATOR(); /* cuBLAS is free not to use it */
    ck_assert(product_with_one(4097, 0) == 4097);
    ck_assert(product_with_one(4097, 1) == 4096);
}

TEST(large_and_strided_tensors_cross_intact) {
    const weft_shape shape = WEFT_SHAPE(2, (2 << 20) + 3); /* a little over one piece */
    weft_graph *graph = weft_graph_new();
    weft_value *w = weft_parameter(graph, "w", WEFT_F32, shape, (weft_initializer){WEFT_INIT_FILL});
    weft_executor *executor = test_executor(graph, NULL);
    const weft_tensor sent = test_zeros(WEFT_F32, shape);
    for (int64_t i = 0; i < wf_count(&shape); i++)
        ((float *)sent.data)[i] = (float)i;
    ASSERT_OK(weft_write_variable(executor, w, sent));
    weft_tensor swapped = test_zeros(WEFT_F32, shape);
    swapped.data = (float *)swapped.data + shape.dims[1];
    swapped.strides[0] *= -1;
    ASSERT_OK(weft_read_variable(executor, w, swapped));
    ck_assert(*(float *)swapped.data == 0);
    ASSERT_OK(weft_write_variable(executor, w, swapped));
    ck_assert(memcmp(test_variable(executor, w).data, sent.data, (size_t)wf_tensor_bytes(&sent)) ==
              0);
    weft_executor_free(executor);
    weft_graph_free(graph);
}

static weft_tensor on_device(int index) {
    weft_tensor tensor = batch(0);
    ASSERT_CUDA(cudaSetDevice(index));
    ASSERT_CUDA(cudaMalloc(&tensor.data, (size_t)wf_tensor_bytes(&tensor)));
    tensor.device = (weft_device){WEFT_DEVICE_CUDA, 0};
    return tensor;
}

REPEATED_TEST(a_started_run_keeps_its_place_in_the_callers_stream, 8) {
    wf_sim_set_seed((uint64_t)_i);
    const model gpu = started("cuda:0", false), cpu = started("cpu", false);
    const weft_tensor x = on_device(0), y = on_device(0), result = batch(0);
    const size_t bytes = (size_t)wf_tensor_bytes(&x);
    cudaStream_t stream = NULL;
    if (_i % 2)
        ASSERT_CUDA(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    ASSERT_OK(weft_set_stream(gpu.plan, stream));
    ASSERT_OK(weft_bind(gpu.plan, gpu.x, x));
    ASSERT_OK(weft_bind(gpu.plan, gpu.y, y));
    for (int i = 0; i < 3; i++) {
        ASSERT_CUDA(cudaMemcpyAsync(x.data, batch(i).data, bytes, cudaMemcpyDefault, stream));
        ASSERT_OK(weft_start(gpu.plan, NULL, NULL));
        ASSERT_CUDA(cudaMemcpyAsync(result.data, y.data, bytes, cudaMemcpyDefault, stream));
        ASSERT_CUDA(cudaStreamSynchronize(stream));
        ASSERT_OK(weft_wait(gpu.plan));
        ASSERT_OK(step(&cpu, i));
        ASSERT_CLOSE(result, test_fetch(cpu.plan, cpu.y), 1e-5);
    }
    stop(&gpu);
    stop(&cpu);
}

TEST(a_feed_may_be_refilled_at_once) {
    const model gpu = started("cuda:0", false), cpu = started("cpu", false);
    const weft_tensor fed = batch(0);
    ASSERT_OK(weft_feed(gpu.plan, gpu.x, fed));
    ASSERT_OK(weft_tensor_copy(fed, batch(1)));
    ASSERT_OK(weft_run(gpu.plan));
    ASSERT_OK(step(&cpu, 0));
    assert_alike(&gpu, &cpu);
    stop(&gpu);
    stop(&cpu);
}

REPEATED_TEST(any_gpu_takes_managed_memory, 2) {
    REQUIRE_GPUS(1 + _i);
    const model gpu = started(_i ? "cuda:1" : "cuda:0", false), cpu = started("cpu", false);
    weft_tensor x = batch(0);
    ASSERT_CUDA(cudaSetDevice(0));
    ASSERT_CUDA(cudaMallocManaged(&x.data, (size_t)wf_tensor_bytes(&x), cudaMemAttachGlobal));
    ASSERT_OK(weft_tensor_copy(x, batch(0)));
    x.device = (weft_device){WEFT_DEVICE_CUDA, _i};
    for (int i = 0; i < 2; i++) {
        ASSERT_OK(i ? weft_bind(gpu.plan, gpu.x, x) : weft_feed(gpu.plan, gpu.x, x));
        ASSERT_OK(weft_run(gpu.plan));
        ASSERT_OK(step(&cpu, 0));
        assert_alike(&gpu, &cpu);
    }
    stop(&gpu);
    stop(&cpu);
    ASSERT_CUDA(cudaFree(x.data));
}

TEST(memory_that_is_elsewhere_is_refused) {
    REQUIRE_GPUS(2);
    const model gpu = started("cuda:0", false);
    weft_tensor host = batch(0);
    ck_assert_int_eq(weft_bind(gpu.plan, gpu.x, host), WEFT_ERROR_DEVICE);
    host.device.kind = WEFT_DEVICE_CUDA;
    ASSERT_FAILS(weft_bind(gpu.plan, gpu.x, host), WEFT_ERROR_DEVICE, "not in GPU memory");
    ASSERT_FAILS(weft_bind(gpu.plan, gpu.x, on_device(1)), WEFT_ERROR_DEVICE, "it is on cuda:1");
    ASSERT_OK(step(&gpu, 0));
    stop(&gpu);
}

/* As a kernel that met bad data would. */
static weft_status set_status_word(weft_compute_context *context) {
    const wf_fault fault = {WF_BAD_LABEL, context->node->id, 7, 12, 10};
    ASSERT_CUDA(cudaMemcpyAsync(context->fault, &fault, sizeof fault, cudaMemcpyHostToDevice,
                                context->stream));
    return copy_on_gpu(context);
}

static weft_status infer_user_update(weft_infer_context *context) {
    weft_infer_use(context, 0, WEFT_USE_UPDATE);
    return weft_infer_output(context, 0, WEFT_F32, WEFT_SHAPE(0));
}

static weft_status clear_on_host(weft_compute_context *context) {
    memset(context->inputs[0]->data, 0, (size_t)wf_tensor_bytes(context->inputs[0]));
    return WEFT_OK;
}

static weft_status clear_on_gpu(weft_compute_context *context) {
    ASSERT_CUDA(cudaMemsetAsync(context->inputs[0]->data, 0,
                                (size_t)wf_tensor_bytes(context->inputs[0]), context->stream));
    return WEFT_OK;
}

REPEATED_TEST(the_status_word_stops_every_kind_of_update, 3) {
    model m = build(false);
    const weft_op clear = {sizeof clear,
                           "clear",
                           1,
                           1,
                           1,
                           .infer_shape = infer_user_update,
                           .compute = clear_on_host,
                           .compute_cuda = _i == 2 ? clear_on_gpu : NULL};
    m.update = _i == 0 ? weft_assign(m.graph, m.w, weft_zeros_like(m.graph, m.w))
                       : weft_apply(m.graph, weft_register_op(m.graph, &clear), WEFT_VALUES(m.w),
                                    NULL, NULL);
    m.y = apply_user_op(m.graph, "checked", m.y, set_status_word);
    ASSERT_OK(start(&m, "cuda:0", NULL));
    const weft_tensor before = test_variable(m.executor, m.w);
    ASSERT_FAILS(step(&m, 0), WEFT_ERROR_DATA, "(checked): label 12 at position 7");
    ASSERT_SAME_BITS(test_variable(m.executor, m.w), before);
    ASSERT_OK(test_run(weft_compile(m.executor, WEFT_TRAIN, WEFT_VALUES(m.update), NULL), NULL));
    ASSERT_ELEMENTS(test_variable(m.executor, m.w), 0, 0);
    stop(&m);
}

TEST(a_full_device_leaves_the_executor_usable) {
    REQUIRE_SIMULATOR();
    const model gpu = started("cuda:0", false), cpu = started("cpu", false);
    int refusals = 0;
    for (size_t limit = wf_sim_memory_in_use();; limit += limit / 2, refusals++) {
        wf_sim_set_memory_limit(limit);
        const weft_status status = step(&gpu, 0);
        if (status == WEFT_OK)
            break;
        ASSERT_FAILS(status, WEFT_ERROR_MEMORY, "cuda:0 is out of memory");
    }
    ck_assert_int_gt(refusals, 3);
    ASSERT_OK(step(&cpu, 0));
    assert_alike(&gpu, &cpu);
    stop(&gpu);
    stop(&cpu);
}

TEST(a_device_fault_ends_the_executor) {
    REQUIRE_SIMULATOR();
    const model gpu = started("cuda:0", false);
    ASSERT_OK(step(&gpu, 0));
    wf_sim_fail_call("cudaStreamSynchronize", 0, cudaErrorIllegalAddress);
    ASSERT_FAILS(weft_run(gpu.plan), WEFT_ERROR_DEVICE, "illegal memory access");
    ASSERT_FAILS(weft_run(gpu.plan), WEFT_ERROR_DEVICE, "faulted");
    ASSERT_FAILS(weft_read_variable(gpu.executor, gpu.w, batch(0)), WEFT_ERROR_DEVICE, "faulted");
    wf_sim_set_faulted(true);
    stop(&gpu);
    ASSERT_COUNT(wf_sim_live_objects(), ==, 0);
}

/* Three steps. One that runs out of memory is tried again, and must have changed nothing. */
static weft_status survive(model *gpu, const model *expected) {
    WF_TRY(start(gpu, "cuda:0", NULL));
    for (int i = 0; i < 3; i++) {
        const weft_status status = step(gpu, i);
        WF_TRY(status == WEFT_ERROR_MEMORY ? step(gpu, i) : status);
    }
    wf_sim_fail_call(NULL, 0, cudaSuccess);
    assert_alike(gpu, expected);
    return WEFT_OK;
}

REPEATED_TEST(every_call_may_fail, 4) {
    REQUIRE_SIMULATOR();
    const cudaError_t error = _i % 2 ? cudaErrorMemoryAllocation : cudaErrorUnknown;
    const model cpu = started("cpu", _i / 2);
    for (int i = 0; i < 3; i++)
        ASSERT_OK(step(&cpu, i));
    int64_t skipped = 0;
    for (bool injected = true; injected; skipped++) {
        model gpu = build(_i / 2);
        const int64_t earlier = wf_sim_injected_count();
        wf_sim_fail_call(NULL, skipped, error);
        const weft_status status = survive(&gpu, &cpu);
        injected = wf_sim_injected_count() > earlier;
        if (injected && error == cudaErrorUnknown)
            ck_assert_msg(status == WEFT_ERROR_DEVICE, "call %ld gave %d", (long)skipped, status);
        ck_assert(status != WEFT_ERROR_MEMORY || !gpu.plan);
        stop(&gpu);
        ASSERT_COUNT(wf_sim_live_objects(), ==, 0);
    }
    ck_assert_int_gt(skipped, 50);
    stop(&cpu);
}

static weft_status run_with_allocator(const weft_allocator *allocator, void *argument) {
    (void)argument;
    model gpu = build(false);
    weft_status status = start(&gpu, "cuda:0", allocator);
    for (int i = 0; i < 2 && status == WEFT_OK; i++)
        status = step(&gpu, i);
    stop(&gpu);
    ASSERT_COUNT(wf_sim_live_objects(), ==, 0);
    return status;
}

TEST(every_host_allocation_may_fail) {
    test_each_allocation_failing(run_with_allocator, NULL);
}

/* For a plain model, for one with an op on the host, and for one whose loops are routines. */
REPEATED_TEST(the_report_foresees_every_byte_of_device_memory, 3) {
    const size_t before = wf_sim_memory_in_use();
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_input(g, "x", WEFT_F32, WEFT_SHAPE(4, 2));
    weft_value *y = _i == 1 ? apply_user_op(g, "host", x, NULL) : x;
    y = _i == 2 ? weft_nn_gru(g, "rnn", weft_unsqueeze(g, y, 1), 3, NULL, NULL)
                : weft_nn_linear(g, "fit", y, 1, NULL);
    weft_value *step = weft_adam(g, weft_sum(g, weft_square(g, y), NULL), NULL);
    weft_executor_options options = WEFT_EXECUTOR_DEFAULTS;
    options.threads = 1;
    weft_executor *executor = test_executor(g, &options);
    weft_plan *plan = weft_compile(executor, WEFT_TRAIN, WEFT_VALUES(step), NULL);
    weft_report report = WEFT_REPORT_DEFAULTS;
    ASSERT_OK(weft_plan_report(plan, &report));
    ASSERT_OK(test_run(plan, FEEDS({x, test_zeros(WEFT_F32, WEFT_SHAPE(4, 2))})));
    ASSERT_COUNT(report.device_bytes, ==, wf_sim_memory_in_use() - before);
    ck_assert_int_eq(report.scratch_bytes > 0, _i == 1);
    weft_executor_free(executor);
    weft_graph_free(g);
}

REPEATED_TEST(a_built_in_op_needs_no_cpu_kernel_to_run_on_a_gpu, 2) {
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_input(g, "x", WEFT_F32, WEFT_SHAPE(2));
    const wf_node *usual = weft_softmax(g, x, 0)->node;
    weft_op gpu_only = *usual->op;
    gpu_only.compute = NULL;
    gpu_only.decompose = NULL;
    weft_value *y = wf_apply(g, &gpu_only, WEFT_VALUES(x), usual->attributes, NULL);
    weft_executor_options options = WEFT_EXECUTOR_DEFAULTS;
    options.device = _i ? "cuda:0" : "cpu";
    weft_executor *executor = weft_executor_new(g, &options);
    weft_plan *plan = weft_compile(executor, WEFT_INFER, WEFT_VALUES(y), NULL);
    if (_i) {
        ASSERT_OK(test_run(plan, FEEDS({x, TENSOR_OF(WEFT_F32, WEFT_SHAPE(2), 3, 3)})));
        float halves[2] = {0};
        ASSERT_OK(weft_fetch(plan, y, weft_tensor_view(halves, WEFT_F32, WEFT_SHAPE(2), 0)));
        ck_assert(halves[0] == 0.5F && halves[1] == 0.5F);
    } else {
        ASSERT_FAILS(plan ? test_run(plan, FEEDS({x, test_zeros(WEFT_F32, WEFT_SHAPE(2))}))
                          : weft_last_status(),
                     WEFT_ERROR_UNSUPPORTED, "no kernel");
    }
    weft_executor_free(executor);
    weft_graph_free(g);
}

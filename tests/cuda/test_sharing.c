/* Sharing a process with other users of CUDA: their captures, their streams and their forks. */
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cuda/model.h"

static cudaStream_t new_stream(unsigned flags) {
    cudaStream_t stream = NULL;
    ASSERT_CUDA(cudaStreamCreateWithFlags(&stream, flags));
    return stream;
}

static void assert_capture_succeeds(cudaStream_t stream) {
    cudaGraph_t graph = NULL;
    ASSERT_CUDA(cudaStreamEndCapture(stream, &graph));
    ASSERT_CUDA(cudaGraphDestroy(graph));
}

static weft_status allocate_and_copy(weft_compute_context *context) {
    void *memory = NULL;
    if (cudaMalloc(&memory, 1) || cudaFree(memory))
        return weft_op_fail(WEFT_ERROR_DEVICE, "cannot allocate");
    return copy_on_gpu(context);
}

enum { PLAIN, STEP_ON_HOST, USER_OP_ALLOCATES, KINDS };

/* Everything but freeing the executor, which waits for the whole GPU. */
static void *use_model(void *argument) {
    model *gpu = argument;
    const model cpu = started("cpu", false);
    ASSERT_OK(start(gpu, "cuda:0", NULL));
    for (int i = 0; i < 4; i++) {
        ASSERT_OK(weft_feed(gpu->plan, gpu->x, batch(i)));
        ASSERT_OK(i % 2 ? weft_run(gpu->plan) : weft_start(gpu->plan, NULL, NULL));
        ASSERT_OK(weft_wait(gpu->plan));
        ASSERT_OK(step(&cpu, i));
        assert_alike(gpu, &cpu);
    }
    weft_plan_free(gpu->plan);
    stop(&cpu);
    enum cudaStreamCaptureMode mode = cudaStreamCaptureModeGlobal;
    ASSERT_CUDA(cudaThreadExchangeStreamCaptureMode(&mode));
    ck_assert_int_eq(mode, cudaStreamCaptureModeGlobal);
    return NULL;
}

/* A user op that allocates spoils Weft's own capture, and with it any other of the same thread. So
 * that kind runs only on another thread. */
REPEATED_TEST(a_global_capture_on_this_thread_or_another_is_left_alone, 2 * KINDS - 1) {
    const int kind = _i % KINDS;
    model gpu = build(kind == STEP_ON_HOST);
    if (kind == USER_OP_ALLOCATES)
        gpu.y = apply_user_op(gpu.graph, "allocating", gpu.y, allocate_and_copy);
    cudaStream_t stream = new_stream(cudaStreamDefault);
    ASSERT_CUDA(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    pthread_t thread;
    if (_i < KINDS)
        ck_assert(!pthread_create(&thread, NULL, use_model, &gpu) && !pthread_join(thread, NULL));
    else
        use_model(&gpu);
    assert_capture_succeeds(stream);
    ASSERT_COUNT(wf_sim_call_count("cudaGraphLaunch"), ==, kind == PLAIN ? 3 : 0);
    stop(&gpu);
    ASSERT_CUDA(cudaStreamDestroy(stream));
    ASSERT_COUNT(wf_sim_live_objects(), ==, 0);
}

TEST(later_plans_reuse_cublas_handles) {
    model gpu = started("cuda:0", false);
    ASSERT_OK(step(&gpu, 0));
    const int64_t created = wf_sim_call_count("cublasCreate_v2");
    ASSERT_COUNT(created, >, 0);
    weft_plan_free(gpu.plan);
    gpu.plan = weft_compile(gpu.executor, WEFT_TRAIN, WEFT_VALUES(gpu.y, gpu.update), NULL);
    ASSERT_OK(step(&gpu, 0));
    ASSERT_COUNT(wf_sim_call_count("cublasCreate_v2"), ==, created);
    stop(&gpu);
}

/* The default stream waits for blocking streams, so it cannot be used while one is captured. */
REPEATED_TEST(a_run_in_a_stream_that_is_being_captured_is_refused, 4) {
    const bool in_default_stream = _i & 1, was_recorded = _i & 2;
    const model gpu = started("cuda:0", false), cpu = started("cpu", false);
    cudaStream_t stream = new_stream(cudaStreamDefault);
    for (int i = 0; was_recorded && i < 2; i++)
        ck_assert(step(&gpu, i) == WEFT_OK && step(&cpu, i) == WEFT_OK);
    ASSERT_CUDA(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    ASSERT_OK(weft_set_stream(gpu.plan, in_default_stream ? NULL : stream));
    ASSERT_FAILS(step(&gpu, 0), WEFT_ERROR_STATE, "is being captured");
    ASSERT_FAILS(weft_start(gpu.plan, NULL, NULL), WEFT_ERROR_STATE, "is being captured");
    assert_capture_succeeds(stream);
    ck_assert(step(&gpu, 0) == WEFT_OK && step(&cpu, 0) == WEFT_OK);
    assert_alike(&gpu, &cpu);
    stop(&gpu);
    stop(&cpu);
}

TEST(a_stream_of_another_gpu_is_refused) {
    REQUIRE_GPUS(2);
    const model gpu = started("cuda:0", false);
    ASSERT_CUDA(cudaSetDevice(1));
    ASSERT_OK(weft_set_stream(gpu.plan, new_stream(cudaStreamNonBlocking)));
    ASSERT_FAILS(step(&gpu, 0), WEFT_ERROR_ARGUMENT, "not one of cuda:0");
    ASSERT_OK(weft_set_stream(gpu.plan, NULL));
    ASSERT_OK(step(&gpu, 0));
    stop(&gpu);
}

TEST(an_option_turns_capture_off) {
    model gpu = build(false);
    const model cpu = started("cpu", false);
    weft_executor_options options = WEFT_EXECUTOR_DEFAULTS;
    options.disable_cuda_graphs = 1;
    gpu.executor = test_executor(gpu.graph, &options);
    gpu.plan = weft_compile(gpu.executor, WEFT_TRAIN, WEFT_VALUES(gpu.y, gpu.update), NULL);
    for (int i = 0; i < 4; i++)
        ck_assert(step(&gpu, i) == WEFT_OK && step(&cpu, i) == WEFT_OK);
    assert_alike(&gpu, &cpu);
    ASSERT_COUNT(wf_sim_call_count("cudaStreamBeginCapture"), ==, 0);
    options.disable_cuda_graphs = 2;
    ck_assert_ptr_null(weft_executor_new(gpu.graph, &options));
    ASSERT_MESSAGE("disable_cuda_graphs must be 0 or 1");
    stop(&gpu);
    stop(&cpu);
}

TEST(a_forked_child_is_refused_and_never_calls_cuda) {
    const model gpu = started("cuda:0", false);
    ASSERT_OK(step(&gpu, 0));
    ASSERT_OK(weft_start(gpu.plan, NULL, NULL));
    ASSERT_OK(weft_wait(gpu.plan));
    const pid_t child = fork();
    if (child == 0) {
        const int64_t calls = wf_sim_call_count(NULL);
        const bool refused =
            weft_run(gpu.plan) == WEFT_ERROR_DEVICE && strstr(weft_last_error(), "before fork");
        stop(&gpu);
        _exit(!refused || wf_sim_call_count(NULL) != calls);
    }
    int status = -1;
    ck_assert_int_eq(waitpid(child, &status, 0), child);
    ck_assert_int_eq(status, 0);
    ASSERT_OK(step(&gpu, 1));
    stop(&gpu);
}

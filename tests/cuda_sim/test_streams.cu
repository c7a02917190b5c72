/* Stream order, events, copies, capture and injected failures. */
#include <pthread.h>
#include <set>

#include "cuda_sim/rig.h"

namespace {

WF_KERNEL(increment, 32, char *to, const char *from) {
    to[threadIdx.x] = (char)(from[threadIdx.x] + 1);
}

/* One allocation, as a plan's arena is, and two streams. */
struct Arena {
    char *bytes = upload(std::vector<char>(64));
    cudaStream_t first = new_stream(), second = new_stream();

    void step(cudaStream_t stream, int to, int from) const {
        ASSERT_CUDA(run(increment, {1, 3, 0, stream}, bytes + to, bytes + from));
    }
    int at(int index) const {
        return download(bytes + index, 1)[0];
    }
    /* A fork and a join, whose last step reads what the second stream wrote. */
    cudaError_t capture(cudaGraph_t *graph, bool joins_in_time, bool joins_at_all) const {
        ASSERT_CUDA(cudaStreamBeginCapture(first, cudaStreamCaptureModeThreadLocal));
        order_after(second, first);
        step(second, 3, 0);
        if (joins_in_time)
            order_after(first, second);
        step(first, 0, 3);
        if (joins_at_all)
            order_after(first, second);
        return cudaStreamEndCapture(first, graph);
    }
    void replay(cudaGraph_t graph, int times) const {
        cudaGraphExec_t executable = nullptr;
        ASSERT_CUDA(cudaGraphInstantiate(&executable, graph, 0));
        ASSERT_CUDA(cudaGraphDestroy(graph));
        for (int i = 0; i < times; i++)
            ASSERT_CUDA(cudaGraphLaunch(executable, first));
        ASSERT_CUDA(cudaGraphExecDestroy(executable));
    }
};

std::string trace;

void append(void *letter) {
    trace += (const char *)letter;
}

} // namespace

TEST(seeds_interleave_streams_and_keep_each_in_order) {
    const Arena arena;
    std::set<std::string> traces;
    for (int seed = 0; seed < SEEDS; seed++) {
        wf_sim_set_seed((uint64_t)seed);
        trace.clear();
        ASSERT_CUDA(cudaLaunchHostFunc(arena.first, append, (void *)"a"));
        ASSERT_CUDA(cudaLaunchHostFunc(arena.first, append, (void *)"b"));
        ASSERT_CUDA(cudaLaunchHostFunc(arena.second, append, (void *)"x"));
        ck_assert(trace.empty());
        ASSERT_CUDA(cudaDeviceSynchronize());
        traces.insert(trace);
    }
    ck_assert(traces == std::set<std::string>({"abx", "axb", "xab"}));
}

REPEATED_TEST(events_and_host_waits_order_streams, 8) {
    wf_sim_set_seed((uint64_t)_i);
    const Arena arena;
    arena.step(arena.first, 3, 0);
    arena.step(arena.second, 6, 0); /* neighbouring bytes, and a shared read */
    order_after(arena.second, arena.first);
    arena.step(arena.second, 0, 3);
    ASSERT_CUDA(cudaStreamSynchronize(arena.second));
    arena.step(arena.first, 3, 0);
    ck_assert_int_eq(arena.at(5), 3);
}

TEST(missing_event_wait) {
    const Arena arena;
    const int cases[][4] = {{3, 0, 9, 5}, {3, 0, 2, 9}, {3, 0, 5, 9}}; /* RAW, WAR, WAW */
    for (const int *offsets : cases)
        assert_reported("no event orders", [&] {
            arena.step(arena.first, offsets[0], offsets[1]);
            arena.step(arena.second, offsets[2], offsets[3]);
        });
}

TEST(missing_event_wait_behind_another_reader) {
    const Arena arena;
    assert_reported("no event orders", [&] {
        arena.step(arena.first, 10, 0);
        wf_sim_drain(); /* it has run, but nothing says so */
        arena.step(arena.second, 20, 0);
        arena.step(arena.second, 0, 30);
    });
}

TEST(pinned_memory_must_stay_untouched_until_its_copy_ends) {
    const Arena arena;
    char *pinned = nullptr, pageable = 5;
    ASSERT_CUDA(cudaMallocHost(&pinned, 1));
    ASSERT_CUDA(cudaMemcpyAsync(arena.bytes, &pageable, 1, cudaMemcpyHostToDevice, arena.first));
    pageable = 6;
    ASSERT_CUDA(cudaMemcpyAsync(pinned, arena.bytes, 1, cudaMemcpyDeviceToHost, arena.first));
    ck_assert_int_eq(*pinned, -1);
    ASSERT_CUDA(cudaStreamSynchronize(arena.first));
    ck_assert_int_eq(*pinned, 5);
    assert_reported("changed pinned memory", [&] {
        cudaMemcpyAsync(arena.bytes, pinned, 1, cudaMemcpyHostToDevice, arena.first);
        *pinned = 9;
    });
}

TEST(copies_check_their_ranges) {
    const Arena arena;
    char host[65];
    ck_assert_int_eq(cudaMemcpy(host, arena.bytes, 65, cudaMemcpyDefault), cudaErrorInvalidValue);
    ck_assert_int_eq(cudaMemsetAsync(arena.bytes + 1, 0, 64), cudaErrorInvalidValue);
    assert_reported("direction", [&] { cudaMemcpy(host, arena.bytes, 1, cudaMemcpyHostToDevice); });
    assert_reported("overlap",
                    [&] { cudaMemcpy(arena.bytes + 1, arena.bytes, 2, cudaMemcpyDefault); });
}

TEST(host_functions_may_not_call_cuda) {
    assert_reported("a host function called cudaFree", [] {
        cudaLaunchHostFunc(
            nullptr, [](void *) { cudaFree(nullptr); }, nullptr);
    });
}

REPEATED_TEST(graphs_replay_with_their_dependencies, 8) {
    wf_sim_set_seed((uint64_t)_i);
    const Arena arena;
    cudaGraph_t graph = nullptr;
    ASSERT_CUDA(arena.capture(&graph, true, true));
    ck_assert_int_eq(arena.at(0), 0);
    arena.replay(graph, 3);
    arena.step(arena.first, 9, 0);
    ck_assert_int_eq(arena.at(9), 7);
}

TEST(missing_event_wait_in_a_graph) {
    const Arena arena;
    assert_reported("no event orders", [&] {
        cudaGraph_t graph = nullptr;
        arena.capture(&graph, false, true);
        arena.replay(graph, 1);
    });
}

TEST(illegal_capture) {
    const Arena arena;
    cudaGraph_t graph = nullptr;
    void *memory = nullptr;
    ck_assert_int_eq(arena.capture(&graph, false, false), cudaErrorStreamCaptureUnjoined);
    ck_assert_int_eq(cudaStreamBeginCapture(nullptr, cudaStreamCaptureModeGlobal),
                     cudaErrorStreamCaptureUnsupported);
    for (int mistake = 0; mistake < 2; mistake++) {
        ASSERT_CUDA(cudaStreamBeginCapture(arena.first, cudaStreamCaptureModeThreadLocal));
        ck_assert_int_eq(mistake ? cudaMalloc(&memory, 1) : cudaStreamSynchronize(arena.first),
                         cudaErrorStreamCaptureUnsupported);
        ck_assert_int_eq(cudaMemsetAsync(arena.bytes, 0, 1, arena.first),
                         cudaErrorStreamCaptureInvalidated);
        ck_assert_int_eq(cudaStreamEndCapture(arena.first, &graph),
                         cudaErrorStreamCaptureInvalidated);
    }
    ck_assert_ptr_null(graph);
}

REPEATED_TEST(the_modes_of_a_capture_and_of_a_thread_decide_what_it_may_call, 18) {
    static const cudaStreamCaptureMode modes[] = {cudaStreamCaptureModeGlobal,
                                                  cudaStreamCaptureModeThreadLocal,
                                                  cudaStreamCaptureModeRelaxed};
    /* By the thread that calls, the mode of the capture, and the mode of the thread. */
    static const bool is_refused[2][3][3] = {
        {{1, 1, 0}, {1, 1, 0}, {0, 0, 0}}, /* the capturing one */
        {{1, 0, 0}, {0, 0, 0}, {0, 0, 0}}};
    const int caller = _i / 9, capture_mode = _i / 3 % 3, thread_mode = _i % 3;
    const Arena arena;
    cudaError_t waited = cudaSuccess;
    auto wait = [&] {
        cudaStreamCaptureMode mode = modes[thread_mode];
        cudaThreadExchangeStreamCaptureMode(&mode);
        waited = cudaStreamSynchronize(arena.second);
        cudaThreadExchangeStreamCaptureMode(&mode);
    };
    ASSERT_CUDA(cudaStreamBeginCapture(arena.first, modes[capture_mode]));
    const auto call = [](void *function) -> void * {
        (*(decltype(wait) *)function)();
        return nullptr;
    };
    pthread_t thread;
    if (caller)
        ck_assert(!pthread_create(&thread, nullptr, call, &wait) && !pthread_join(thread, nullptr));
    else
        wait();
    cudaGraph_t graph = nullptr;
    const bool refused = is_refused[caller][capture_mode][thread_mode];
    ck_assert_int_eq(waited, refused ? cudaErrorStreamCaptureUnsupported : cudaSuccess);
    ck_assert_int_eq(cudaStreamEndCapture(arena.first, &graph),
                     refused ? cudaErrorStreamCaptureInvalidated : cudaSuccess);
    if (!refused)
        ck_assert_int_eq(cudaGraphDestroy(graph), cudaSuccess);
}

TEST(failures_can_be_injected) {
    void *memory = nullptr;
    wf_sim_set_memory_limit(wf_sim_memory_in_use() + 100);
    ck_assert_int_eq(cudaMalloc(&memory, 101), cudaErrorMemoryAllocation);
    wf_sim_fail_call("cudaMalloc", 1, cudaErrorUnknown);
    ASSERT_CUDA(cudaMalloc(&memory, 1));
    ck_assert_int_eq(cudaMalloc(&memory, 1), cudaErrorUnknown);
    ASSERT_CUDA(cudaMalloc(&memory, 1));
    wf_sim_set_faulted(true);
    ck_assert_int_eq(cudaDeviceSynchronize(), cudaErrorIllegalAddress);
    wf_sim_set_faulted(false);
    int count = -1;
    wf_sim_set_device_count(0);
    ck_assert_int_eq(cudaGetDeviceCount(&count), cudaErrorInsufficientDriver);
    ck_assert_int_eq(count, -1);
}

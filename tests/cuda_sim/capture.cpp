/* Stream capture, and the launch of what was captured. */
#include <algorithm>
#include <set>

#include "cuda_sim/queues.h"

using namespace wf_sim;

struct CUgraph_st {
    Graph graph;
};

struct CUgraphExec_st {
    Graph graph;
    std::vector<size_t> queues; /* one per lane */
    Clock last_launch;
};

namespace {

std::set<Capture *> captures;
thread_local cudaStreamCaptureMode thread_mode = cudaStreamCaptureModeGlobal;

void join(cudaStream_t stream, const std::shared_ptr<Capture> &capture) {
    stream->capture = capture;
    stream->lane = capture->lanes.size();
    stream->capture_clock = {};
    capture->lanes.push_back(stream);
}

cudaError_t end_capture(Capture &capture) {
    const Clock reached = capture.lanes[0]->capture_clock;
    capture.ended = true;
    captures.erase(&capture);
    for (cudaStream_t lane : capture.lanes)
        lane->capture = nullptr;
    if (capture.spoiled)
        return cudaErrorStreamCaptureInvalidated;
    const bool joined = std::all_of(capture.graph.begin(), capture.graph.end(),
                                    [&](const Task &task) { return reached.covers(task.clock); });
    return joined ? cudaSuccess : cudaErrorStreamCaptureUnjoined;
}

} // namespace

/* The rules that CUDA's manual gives under cudaThreadExchangeStreamCaptureMode(). */
cudaError_t wf_sim::check_not_capturing() {
    if (thread_mode == cudaStreamCaptureModeRelaxed)
        return cudaSuccess;
    cudaError_t error = cudaSuccess;
    for (Capture *capture : captures) {
        const bool forbids = capture->thread == std::this_thread::get_id()
                                 ? capture->mode != cudaStreamCaptureModeRelaxed
                                 : capture->mode == cudaStreamCaptureModeGlobal &&
                                       thread_mode == cudaStreamCaptureModeGlobal;
        if (forbids)
            error = capture->spoil(cudaErrorStreamCaptureUnsupported);
    }
    return error;
}

/* It touches only the thread's own state, so no failure is injected here. */
cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode *mode) {
    std::swap(*mode, thread_mode);
    return cudaSuccess;
}

cudaError_t wf_sim::capture_work(cudaStream_t stream, Work work) {
    if (stream->capture->spoiled)
        return cudaErrorStreamCaptureInvalidated;
    Clock &clock = stream->capture_clock;
    clock.raise(stream->lane, clock[stream->lane] + 1);
    stream->capture->graph.push_back({std::move(work), stream->device, stream->lane, clock});
    return cudaSuccess;
}

cudaError_t wf_sim::capture_wait(cudaStream_t stream, cudaEvent_t event) {
    if (!event->capture)
        return stream->capture->spoil(cudaErrorStreamCaptureIsolation);
    if (event->capture->ended)
        return cudaErrorInvalidValue;
    if (stream == resolve(nullptr))
        return event->capture->spoil(cudaErrorStreamCaptureImplicit);
    if (!stream->capture)
        join(stream, event->capture);
    if (stream->capture != event->capture)
        return stream->capture->spoil(event->capture->spoil(cudaErrorStreamCaptureMerge));
    stream->capture_clock.merge(event->clock);
    return stream->capture->spoiled ? cudaErrorStreamCaptureInvalidated : cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
    SIM_CALL();
    SIM_REQUIRE(resolve(stream) != resolve(nullptr), cudaErrorStreamCaptureUnsupported);
    SIM_REQUIRE(!stream->capture, cudaErrorIllegalState);
    const auto capture = std::make_shared<Capture>();
    capture->mode = mode;
    capture->thread = std::this_thread::get_id();
    captures.insert(capture.get());
    join(stream, capture);
    return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *graph) {
    const auto held = lock();
    const cudaError_t injected = begin_call(__func__); /* a failure still ends the capture */
    const std::shared_ptr<Capture> capture = resolve(stream)->capture;
    *graph = nullptr;
    SIM_REQUIRE(capture, cudaErrorIllegalState);
    SIM_REQUIRE(stream->lane == 0, capture->spoil(cudaErrorStreamCaptureUnmatched));
    SIM_REQUIRE(capture->mode == cudaStreamCaptureModeRelaxed ||
                    capture->thread == std::this_thread::get_id(),
                cudaErrorStreamCaptureWrongThread);
    SIM_TRY(end_capture(*capture));
    SIM_TRY(injected);
    *graph = new CUgraph_st{std::move(capture->graph)};
    live_objects++;
    return cudaSuccess;
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus *status) {
    SIM_CALL();
    stream = resolve(stream);
    for (const Capture *other : captures)
        for (cudaStream_t lane : other->lanes)
            SIM_REQUIRE(stream != resolve(nullptr) || !lane->blocking ||
                            lane->device != stream->device,
                        cudaErrorStreamCaptureImplicit);
    const Capture *capture = stream->capture.get();
    *status = !capture           ? cudaStreamCaptureStatusNone
              : capture->spoiled ? cudaStreamCaptureStatusInvalidated
                                 : cudaStreamCaptureStatusActive;
    return cudaSuccess;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t *executable, cudaGraph_t graph,
                                 unsigned long long flags) {
    SIM_CALL();
    SIM_REQUIRE(graph && flags == 0, cudaErrorInvalidValue);
    *executable = new CUgraphExec_st{graph->graph, {}, {}};
    for (const Task &task : graph->graph)
        while ((*executable)->queues.size() < task.clock.counts.size())
            (*executable)->queues.push_back(open_queue());
    live_objects++;
    return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
    SIM_CALL();
    SIM_REQUIRE(executable, cudaErrorInvalidValue);
    stream = resolve(stream);
    SIM_REQUIRE(!stream->capture, stream->capture->spoil(cudaErrorStreamCaptureUnsupported));
    SIM_TRY(catch_up(stream));
    stream->clock.merge(executable->last_launch);
    const Clock start = stream->clock;
    std::vector<uint64_t> earlier;
    for (size_t queue : executable->queues)
        earlier.push_back(tasks_queued(queue));
    for (const Task &node : executable->graph) {
        Task task = {node.work, node.device, executable->queues[node.queue], start};
        for (size_t lane = 0; lane < earlier.size(); lane++)
            task.clock.raise(executable->queues[lane], earlier[lane] + node.clock[lane]);
        stream->clock.merge(task.clock);
        enqueue(std::move(task));
    }
    executable->last_launch = stream->clock;
    return cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
    SIM_CALL();
    SIM_REQUIRE(graph, cudaErrorInvalidValue);
    delete graph;
    live_objects--;
    return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) {
    SIM_CALL();
    SIM_REQUIRE(executable, cudaErrorInvalidValue);
    for (size_t queue : executable->queues)
        close_queue(queue);
    delete executable;
    live_objects--;
    return cudaSuccess;
}

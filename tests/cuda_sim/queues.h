/* Streams and events, shared by streams.cpp and capture.cpp. */
#ifndef WF_TESTS_CUDA_SIM_QUEUES_H
#define WF_TESTS_CUDA_SIM_QUEUES_H

#include <thread>

#include "cuda_sim/sim.h"

namespace wf_sim {

/* A captured task: its queue and clock count the capture's own lanes, one per stream. */
using Graph = std::vector<Task>;

struct Capture {
    Graph graph;
    std::vector<cudaStream_t> lanes; /* the origin first */
    cudaStreamCaptureMode mode;
    std::thread::id thread;
    bool spoiled = false, ended = false;

    cudaError_t spoil(cudaError_t error) {
        spoiled = true;
        return error;
    }
};

size_t open_queue();
void close_queue(size_t queue);
uint64_t tasks_queued(size_t queue);
void enqueue(Task task);

/* Turns the names of the legacy stream into that stream, and reports a destroyed one. */
cudaStream_t resolve(cudaStream_t stream);
/* Orders the stream after the host's knowledge, and after what the legacy stream implies. */
cudaError_t catch_up(cudaStream_t stream);

cudaError_t capture_work(cudaStream_t stream, Work work);
cudaError_t capture_wait(cudaStream_t stream, cudaEvent_t event);

} // namespace wf_sim

struct CUstream_st {
    int device;
    bool blocking;
    size_t queue;
    wf_sim::Clock clock;
    std::shared_ptr<wf_sim::Capture> capture;
    size_t lane;
    wf_sim::Clock capture_clock;
};

struct CUevent_st {
    int device;
    wf_sim::Clock clock;
    std::shared_ptr<wf_sim::Capture> capture; /* whose lanes the clock counts, if any */
};

#endif

/* Streams queue their work. It runs only while the host waits, in a seeded order that respects
 * nothing but stream order and events. */
#include <algorithm>
#include <deque>
#include <map>
#include <set>

#include "cuda_sim/queues.h"

namespace wf_sim {

void Clock::raise(size_t queue, uint64_t count) {
    if (counts.size() <= queue)
        counts.resize(queue + 1);
    counts[queue] = std::max(counts[queue], count);
}

void Clock::merge(const Clock &other) {
    for (size_t queue = other.counts.size(); queue-- > 0;)
        raise(queue, other[queue]);
}

bool Clock::covers(const Clock &other) const {
    for (size_t queue = 0; queue < other.counts.size(); queue++)
        if ((*this)[queue] < other[queue])
            return false;
    return true;
}

namespace {

struct Queue {
    std::deque<Task> tasks;
    uint64_t queued;
    bool open;
};

std::deque<Queue> queues;
Clock finished;
Clock awaited; /* what the host knows to be finished, which all later work therefore follows */
/* Never destroyed, so a test may leave streams behind, as it may memory. Those that care about
 * leaks ask wf_sim_live_objects(). */
std::set<cudaStream_t> &streams = *new std::set<cudaStream_t>;
std::set<cudaEvent_t> events;
std::map<int, CUstream_st> legacy_streams;

bool is_ready(const Task &task) {
    if (task.work.is_stuck && task.work.is_stuck())
        return false;
    for (size_t queue = 0; queue < task.clock.counts.size(); queue++)
        if (queue != task.queue && finished[queue] < task.clock[queue])
            return false;
    return true;
}

bool run_one_task() {
    std::vector<Queue *> ready;
    for (Queue &queue : queues)
        if (!queue.tasks.empty() && is_ready(queue.tasks.front()))
            ready.push_back(&queue);
    if (ready.empty())
        return false;
    std::deque<Task> &tasks = ready[random_below(ready.size())]->tasks;
    const Task task = std::move(tasks.front());
    tasks.pop_front();
    if (!is_faulted() && count_work(task.work)) {
        set_device_memory_open(true);
        begin_task(task);
        task.work.run();
        end_task();
    }
    finished.raise(task.queue, task.clock[task.queue]);
    return true;
}

void wait_for(const Clock &clock) {
    if (current_census && !awaited.covers(clock))
        current_census->host_waits++;
    while (!finished.covers(clock))
        if (!run_one_task())
            report("the host waits for work that can never run");
    set_device_memory_open(false);
    awaited.merge(clock);
}

/* Polling makes progress, but finds work unfinished at least once. */
cudaError_t poll(const Clock &clock) {
    if (finished.covers(clock)) {
        awaited.merge(clock);
        return cudaSuccess;
    }
    run_one_task();
    set_device_memory_open(false);
    return cudaErrorNotReady;
}

bool is_legacy(cudaStream_t stream) {
    return !streams.count(stream);
}

cudaStream_t legacy_stream(int device) {
    if (!legacy_streams.count(device))
        legacy_streams[device] = {device, true, open_queue(), {}, nullptr, 0, {}};
    return &legacy_streams[device];
}

void check_event(cudaEvent_t event) {
    if (!events.count(event))
        report("an event is used that was never created, or is destroyed");
}

cudaError_t check_not_captured(cudaEvent_t event) {
    check_event(event);
    return event->capture ? event->capture->spoil(cudaErrorCapturedEvent) : cudaSuccess;
}

} // namespace

size_t open_queue() {
    size_t index = 0;
    /* Taking over a queue orders the new work after the old, so the host must know that anyway. */
    while (index < queues.size() && (queues[index].open || awaited[index] < queues[index].queued))
        index++;
    if (index == queues.size())
        queues.emplace_back();
    queues[index].open = true;
    return index;
}

void close_queue(size_t queue) {
    queues[queue].open = false;
}

uint64_t tasks_queued(size_t queue) {
    return queues[queue].queued;
}

void enqueue(Task task) {
    Queue &queue = queues[task.queue];
    queue.queued++;
    queue.tasks.push_back(std::move(task));
}

cudaStream_t resolve(cudaStream_t stream) {
    if (!stream || stream == cudaStreamLegacy)
        return legacy_stream(current_device());
    if (!streams.count(stream))
        report("a stream is used that was never created, or is destroyed");
    return stream;
}

cudaError_t catch_up(cudaStream_t stream) {
    stream->clock.merge(awaited);
    if (stream->blocking)
        stream->clock.merge(legacy_stream(stream->device)->clock);
    if (!is_legacy(stream))
        return cudaSuccess;
    for (cudaStream_t other : streams) {
        if (!other->blocking || other->device != stream->device)
            continue;
        if (other->capture)
            return other->capture->spoil(cudaErrorStreamCaptureImplicit);
        stream->clock.merge(other->clock);
    }
    return cudaSuccess;
}

cudaError_t submit(cudaStream_t stream, Work work) {
    stream = resolve(stream);
    work.census = current_census;
    if (stream->capture)
        return capture_work(stream, std::move(work));
    SIM_TRY(catch_up(stream));
    stream->clock.raise(stream->queue, tasks_queued(stream->queue) + 1);
    enqueue({std::move(work), stream->device, stream->queue, stream->clock});
    return cudaSuccess;
}

cudaError_t check_stream_device(cudaStream_t stream, int device) {
    return resolve(stream)->device == device ? cudaSuccess : cudaErrorInvalidResourceHandle;
}

bool is_capturing(cudaStream_t stream) {
    return resolve(stream)->capture != nullptr;
}

cudaError_t synchronize(cudaStream_t stream) {
    stream = resolve(stream);
    if (stream->capture)
        return stream->capture->spoil(cudaErrorStreamCaptureUnsupported);
    SIM_TRY(check_not_capturing());
    SIM_TRY(catch_up(stream));
    wait_for(stream->clock);
    return cudaSuccess;
}

void synchronize_device(int device) {
    Clock all;
    for (const Queue &queue : queues)
        for (const Task &task : queue.tasks)
            if (task.device == device)
                all.merge(task.clock);
    for (cudaStream_t stream : streams)
        if (stream->device == device)
            all.merge(stream->clock);
    all.merge(legacy_stream(device)->clock);
    wait_for(all);
}

} // namespace wf_sim

using namespace wf_sim;

void wf_sim_drain(void) {
    const auto held = lock();
    while (run_one_task()) {
    }
    set_device_memory_open(false);
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *stream, unsigned flags) {
    SIM_CALL();
    SIM_REQUIRE(flags <= cudaStreamNonBlocking, cudaErrorInvalidValue);
    *stream = new CUstream_st{
        current_device(), flags != cudaStreamNonBlocking, open_queue(), {}, nullptr, 0, {}};
    streams.insert(*stream);
    live_objects++;
    return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
    SIM_CALL();
    SIM_REQUIRE(!is_legacy(resolve(stream)), cudaErrorInvalidResourceHandle);
    if (stream->capture)
        report("a stream is destroyed while it is capturing");
    close_queue(stream->queue);
    streams.erase(stream);
    delete stream;
    live_objects--;
    return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
    SIM_CALL();
    SIM_TRY(synchronize(stream));
    return cudaSuccess;
}

cudaError_t cudaStreamQuery(cudaStream_t stream) {
    SIM_CALL();
    stream = resolve(stream);
    SIM_REQUIRE(!stream->capture, stream->capture->spoil(cudaErrorStreamCaptureUnsupported));
    SIM_TRY(check_not_capturing());
    return poll(stream->clock);
}

bool wf_sim::spoil_captures(int device) {
    bool found = false;
    for (cudaStream_t stream : streams)
        if (stream->capture && stream->device == device)
            found = stream->capture->spoiled = true;
    return found;
}

cudaError_t cudaDeviceSynchronize(void) {
    SIM_CALL();
    SIM_REQUIRE(!spoil_captures(current_device()), cudaErrorStreamCaptureUnsupported);
    synchronize_device(current_device());
    return cudaSuccess;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags) {
    SIM_CALL();
    SIM_REQUIRE(flags == cudaEventWaitDefault, cudaErrorInvalidValue);
    check_event(event);
    stream = resolve(stream);
    if (stream->capture || event->capture)
        SIM_TRY(capture_wait(stream, event));
    else
        stream->clock.merge(event->clock);
    return cudaSuccess;
}

cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t function, void *argument) {
    SIM_CALL();
    SIM_REQUIRE(function, cudaErrorInvalidValue);
    SIM_TRY(submit(stream, {"a host function", nullptr, [=] {
                                set_device_memory_open(false);
                                in_host_function = true;
                                function(argument);
                                in_host_function = false;
                                pinned_writes++;
                            }}));
    return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags) {
    SIM_CALL();
    SIM_REQUIRE(!(flags & ~(cudaEventBlockingSync | cudaEventDisableTiming)),
                cudaErrorInvalidValue);
    *event = new CUevent_st{current_device(), {}, nullptr};
    events.insert(*event);
    live_objects++;
    return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
    SIM_CALL();
    check_event(event);
    events.erase(event);
    delete event;
    live_objects--;
    return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
    SIM_CALL();
    check_event(event);
    SIM_TRY(check_stream_device(stream, event->device));
    stream = resolve(stream);
    if (stream->capture)
        SIM_REQUIRE(!stream->capture->spoiled, cudaErrorStreamCaptureInvalidated);
    else
        SIM_TRY(catch_up(stream));
    event->capture = stream->capture;
    event->clock = stream->capture ? stream->capture_clock : stream->clock;
    return cudaSuccess;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
    SIM_CALL();
    SIM_TRY(check_not_captured(event));
    SIM_TRY(check_not_capturing());
    wait_for(event->clock);
    return cudaSuccess;
}

/* The simulator has no clock. Every interval is 1 ms, which lets a program that times be tried. */
cudaError_t cudaEventElapsedTime(float *milliseconds, cudaEvent_t start, cudaEvent_t end) {
    SIM_CALL();
    SIM_TRY(check_not_captured(start));
    SIM_TRY(check_not_captured(end));
    SIM_REQUIRE(finished.covers(start->clock) && finished.covers(end->clock), cudaErrorNotReady);
    *milliseconds = 1;
    return cudaSuccess;
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
    SIM_CALL();
    SIM_TRY(check_not_captured(event));
    SIM_TRY(check_not_capturing());
    return poll(event->clock);
}

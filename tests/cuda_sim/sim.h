/* The parts of the simulator, as they see each other. One lock guards them all. */
#ifndef WF_TESTS_CUDA_SIM_SIM_H
#define WF_TESTS_CUDA_SIM_SIM_H

#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "cuda_sim/control.h"
#include "cuda_sim/kernel_abi.h"

namespace wf_sim {

/* ---- calls.cpp: what every call goes through ---- */

[[noreturn]] void report(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* The function and line at a code address, as far as addr2line can tell. */
std::string describe_code(const void *address);

std::unique_lock<std::recursive_mutex> lock();
cudaError_t begin_call(const char *name);
cudaError_t refuse(cudaError_t error); /* sets the thread's last error */
uint64_t random_below(uint64_t limit);
int current_device();
int compute_capability();
bool is_faulted();

extern int64_t live_objects;
extern bool in_host_function;

#define SIM_TRY(call)                                                                              \
    do {                                                                                           \
        if (const cudaError_t sim_error = (call))                                                  \
            return wf_sim::refuse(sim_error);                                                      \
    } while (0)

#define SIM_CALL()                                                                                 \
    const auto sim_lock = wf_sim::lock();                                                          \
    SIM_TRY(wf_sim::begin_call(__func__))

#define SIM_REQUIRE(condition, error) SIM_TRY((condition) ? cudaSuccess : (error))

/* ---- streams.cpp and capture.cpp ---- */

/* A vector clock: for each queue, how many of its tasks come before this point. */
struct Clock {
    std::vector<uint64_t> counts;

    uint64_t operator[](size_t queue) const {
        return queue < counts.size() ? counts[queue] : 0;
    }
    void raise(size_t queue, uint64_t count);
    void merge(const Clock &other);
    bool covers(const Clock &other) const;
};

struct Work {
    const char *kind;
    const void *code; /* the kernel, if it is one */
    std::function<void()> run;
    std::function<bool()> is_stuck = nullptr; /* it cannot run while this holds */
    wf_sim_census *census = nullptr;          /* set by submit() */
};

struct Task {
    Work work;
    int device;
    size_t queue;
    Clock clock; /* counts the task itself */
};

/* Queues the work, or captures it. */
cudaError_t submit(cudaStream_t stream, Work work);
cudaError_t check_stream_device(cudaStream_t stream, int device);
bool is_capturing(cudaStream_t stream);
cudaError_t synchronize(cudaStream_t stream);
void synchronize_device(int device);

/* As waiting for the whole device does, in any thread. Tells whether there were any. */
bool spoil_captures(int device);

/* For calls such as cudaMalloc: fails, and spoils the capture, if one forbids them. */
cudaError_t check_not_capturing();

/* ---- memory.cpp ---- */

/* Device memory takes the lower half of one reserved range, and pinned memory the upper. */
constexpr size_t SPACE_BYTES = size_t(1) << 32;
constexpr size_t ALLOCATION_ALIGNMENT = 256;
constexpr int PINNED = -1;

extern char *const space;

void *reserve_pages(size_t bytes, int protection);

/* Device memory can be touched only while it is open. */
void set_device_memory_open(bool open);

/* ---- hazards.cpp: the bytes that tasks touch, and the order between tasks ---- */

enum class Access { read, write, atomic };

void mark_allocated(const char *begin, size_t bytes, int device);
void mark_freed(const char *begin, size_t bytes);

void begin_task(const Task &task);
/* Reports memory that is not allocated, or belongs to another device. */
void touch(const void *address, size_t bytes, Access access);
/* Reports a conflict with any earlier task that nothing orders before this one. */
void end_task();

/* Goes up whenever a task may have written pinned memory. */
extern uint64_t pinned_writes;

/* ---- census.cpp ---- */

extern wf_sim_census *current_census;

/* Counts work that is about to run. False if it is to be left out. */
bool count_work(const Work &work);

/* ---- grid.cpp and races.cpp: the threads of one launch ---- */

constexpr size_t MAX_SHARED_BYTES = 64 << 10; /* sm_75's, the least of the supported devices */

/* Its stack, and blockDim and the like. */
bool belongs_to_thread(const void *address);

/* Says where the running thread is, and what it did wrong. */
[[noreturn]] void report_in_kernel(const char *what, const void *code = nullptr);

void watch_kernel(const Kernel &kernel, size_t dynamic_shared_bytes);
void stop_watching();
void note_block_start();
void note_running(int thread);
void note_block_barrier();
void note_warp_barrier(int warp, unsigned mask);

} // namespace wf_sim

#endif

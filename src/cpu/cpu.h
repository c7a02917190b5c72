/* What every CPU kernel is handed: an instruction set, threads and scratch memory. */
#ifndef WF_CPU_CPU_H
#define WF_CPU_CPU_H

#include <weft/base.h>

#include "base/arithmetic.h"
#include "cpu/isa.h"

/* A worker has WF_SCRATCH_BYTES of scratch. The thread that runs a plan has what the plan's ops
 * ask for in their `cpu_memory`, and at least enough for the elementwise kernels. Scratch keeps
 * nothing from one parallel region to the next. */
enum { WF_LEAST_SCRATCH_BYTES = 72 << 10, WF_SCRATCH_BYTES = 2 << 20 };

typedef struct wf_cpu {
    wf_isa isa;
    int threads;          /* for cutting work; a result must never depend on it */
    struct wf_pool *pool; /* NULL: run on the calling thread */
    char *scratch;        /* the calling thread's, 64-byte aligned */
    size_t scratch_bytes;
} wf_cpu;

/* `worker` has one thread and scratch of its own, so a task may call any kernel with it. */
typedef void wf_task(void *argument, int64_t begin, int64_t end, const wf_cpu *worker);

/* Cuts [0, count) into at most one range per thread, of at least `grain` items, runs `task` on
 * each and waits. Range i normally runs on thread i, so equal cuts find their data in cache. */
void wf_parallel_for(const wf_cpu *cpu, int64_t count, int64_t grain, wf_task *task,
                     void *argument);

/* Splits a piece off the front of the scratch, and leaves the rest for the kernels called next. */
static inline void *wf_take_scratch(wf_cpu *cpu, size_t bytes) {
    const size_t rounded = (size_t)wf_round_up((int64_t)bytes, 64);
    void *piece = cpu->scratch;
    cpu->scratch += rounded;
    cpu->scratch_bytes -= rounded;
    return piece;
}

#endif

#include "cpu/add.h"

#include "base/require.h"

/* Threads get whole units of elements, so that they share no cache line of the sum. GRAIN is the
 * fewest elements that are worth a thread. */
enum { UNIT = 64, GRAIN = 16384 };

static void add_units(void *argument, int64_t begin, int64_t end, const wf_cpu *worker) {
    const wf_addition *addition = argument;
    const wf_add_kernel add = *WF_TYPED_KERNELS(worker, addition->dtype, wf_add_kernel);
    add(addition, begin * UNIT, wf_min(end * UNIT, addition->count));
}

void wf_cpu_add(const wf_cpu *cpu, wf_addition addition) {
    WF_REQUIRE(wf_is_float(addition.dtype));
    wf_parallel_for(cpu, wf_divide_up(addition.count, UNIT), GRAIN / UNIT, add_units, &addition);
}

#include "ops/softmax/cpu.h"
#include "base/dtype.h"
#include "base/require.h"

enum { VECTORS_PER_THREAD = 1024 };

void wf_cpu_softmax(const wf_cpu *cpu, const wf_softmax *softmax) {
    WF_REQUIRE(wf_is_float(softmax->dtype));
    const wf_softmax_kernels *kernels = WF_TYPED_KERNELS(cpu, softmax->dtype, wf_softmax_kernels);
    const int64_t items = softmax->outer * wf_divide_up(softmax->inner, kernels->lanes);
    const int64_t vectors_per_item =
        softmax->inner == 1 ? wf_divide_up(softmax->length, kernels->lanes) : softmax->length;
    wf_parallel_for(cpu, items, VECTORS_PER_THREAD / wf_max(vectors_per_item, 1),
                    softmax->upstream ? kernels->backward : kernels->forward, (void *)softmax);
}

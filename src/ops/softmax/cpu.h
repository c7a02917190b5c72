/* Softmax and log-softmax along the middle axis of [outer, length, inner]. */
#ifndef WF_OPS_SOFTMAX_CPU_H
#define WF_OPS_SOFTMAX_CPU_H

#include "cpu/cpu.h"
#include "cpu/scalar.h"
#include "ops/softmax/softmax.h"

/* Computes the formulas of softmax.h: dx if there is an `upstream`, and otherwise y. */
void wf_cpu_softmax(const wf_cpu *cpu, const wf_softmax *softmax);

typedef struct wf_softmax_kernels {
    /* An item is a row if `inner` is 1, and otherwise a strip of up to `lanes` columns. */
    int64_t lanes;
    wf_task *forward, *backward;
} wf_softmax_kernels;

WF_DECLARE_TYPED_KERNELS(wf_softmax_kernels, wf_softmax_kernels);

#endif

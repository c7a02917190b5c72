/* Softmax and log-softmax of f32, f16 or bf16, along the middle axis of [outer, length, inner]. */
#ifndef WF_OPS_SOFTMAX_CPU_H
#define WF_OPS_SOFTMAX_CPU_H

#include <weft/tensor.h>

#include "cpu/cpu.h"

typedef struct wf_softmax {
    weft_dtype dtype;
    bool logarithmic;
    int64_t outer, length, inner;
    const void *input;    /* forward: x. Backward: the forward pass's output */
    const void *upstream; /* NULL for the forward pass */
    void *output;         /* may be either of them */
} wf_softmax;

/* The gradient of an element whose probability is near 1 is the difference of two nearly equal
 * numbers. But a line's gradients add up to 0, so their computed sum is the error. In a line with a
 * probability above this, kernels take that sum in one more pass, and subtract p times it. */
#define WF_SOFTMAX_DOMINANT 0.9375F

void wf_cpu_softmax(const wf_cpu *cpu, const wf_softmax *softmax);

typedef struct wf_softmax_kernels {
    /* An item is a row if `inner` is 1, and otherwise a strip of up to `lanes` columns. */
    int64_t lanes;
    wf_task *forward, *backward;
} wf_softmax_kernels;

WF_DECLARE_KERNELS(wf_softmax_kernels, wf_softmax_kernels);

#endif

/* The CPU's kernels for the ops of signal.h. */
#ifndef WF_OPS_SIGNAL_CPU_H
#define WF_OPS_SIGNAL_CPU_H

#include "cpu/cpu.h"
#include "cpu/scalar.h"
#include "ops/signal/signal.h"

enum { WF_FFT_WIDEST_VECTOR_BYTES = 64 };

/* Each does the whole of its op, on the threads of `cpu`. */
typedef struct wf_signal_kernels {
    /* A thread needs a vector of scratch for each number of a line. */
    void (*lines)(const wf_cpu *cpu, wf_fft_lines *lines);
    void (*weigh)(const wf_cpu *cpu, wf_fft_weigh *weigh);
    void (*magnitude)(const wf_cpu *cpu, wf_magnitude *magnitude);
} wf_signal_kernels;

WF_DECLARE_TYPED_KERNELS(wf_signal_kernels, wf_signal_kernels);

static inline const wf_signal_kernels *wf_signal_kernels_for(const weft_compute_context *context) {
    return WF_TYPED_KERNELS(context->cpu, context->outputs[0]->dtype, wf_signal_kernels);
}

#endif

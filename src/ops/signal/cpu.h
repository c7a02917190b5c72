/* The CPU's kernels for the two ops of signal.h, with a table for each of f32 and f64. */
#ifndef WF_OPS_SIGNAL_CPU_H
#define WF_OPS_SIGNAL_CPU_H

#include "cpu/cpu.h"
#include "ops/signal/signal.h"

enum { WF_FFT_WIDEST_VECTOR_BYTES = 64 };

typedef struct wf_fft_kernels {
    /* Transforms every line, or weighs every row, on the threads of `cpu`. Each thread needs a
     * vector of scratch for each number of a line. */
    void (*lines)(const wf_cpu *cpu, wf_fft_lines *lines);
    void (*weigh)(const wf_cpu *cpu, wf_fft_weigh *weigh);
} wf_fft_kernels;

WF_DECLARE_KERNELS(wf_fft_kernels, wf_fft_f32_kernels);
WF_DECLARE_KERNELS(wf_fft_kernels, wf_fft_f64_kernels);

#endif

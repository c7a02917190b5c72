/* What the processor offers. */
#ifndef WF_PLATFORM_PROCESSOR_H
#define WF_PLATFORM_PROCESSOR_H

#include <stdbool.h>

/* The features that kernels are compiled with, as bits. A virtual machine may hide any of them
 * while it shows the others. */
enum {
    WF_HAS_AVX2 = 1 << 0,
    WF_HAS_FMA = 1 << 1,
    WF_HAS_F16C = 1 << 2,
    WF_HAS_AVX512 = 1 << 3 /* its F, DQ, BW and VL parts */
};

typedef unsigned wf_features;

wf_features wf_processor_features(void);

/* Goes in each turn of a loop that waits for another thread, to spare the core's other work. */
static inline void wf_pause_in_spin(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

#endif

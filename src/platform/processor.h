/* What the processor offers. */
#ifndef WF_PLATFORM_PROCESSOR_H
#define WF_PLATFORM_PROCESSOR_H

#include <stdbool.h>

/* The features that kernels are compiled with. A virtual machine may hide any of them while it
 * shows the others. */
typedef struct wf_processor {
    bool avx2, fma, f16c;
    bool avx512; /* its F, DQ, BW and VL parts */
} wf_processor;

wf_processor wf_this_processor(void);

/* Goes in each turn of a loop that waits for another thread, to spare the core's other work. */
static inline void wf_pause_in_spin(void) {
#ifdef __x86_64__
    __builtin_ia32_pause();
#else
    __asm__ volatile("yield");
#endif
}

#endif

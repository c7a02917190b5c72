/* The processor features that the kernels are compiled with. */
#ifndef WF_CPU_PROCESSOR_H
#define WF_CPU_PROCESSOR_H

#include <stdbool.h>

#include "cpu/isa.h"

/* A virtual machine may hide any of these while it shows the others. */
typedef struct wf_processor {
    bool avx2, fma, f16c;
    bool avx512; /* its F, DQ, BW and VL parts */
} wf_processor;

wf_isa wf_best_isa(wf_processor has);

#endif

/* The instruction sets that the vector sources, src/cpu/simd and the simd files of each op family,
 * are compiled for.
 *
 * Each such source defines one table of kernels, `const T WF_FOR_THIS_ISA(name)`. Its header has
 * `WF_DECLARE_KERNELS(T, name);`, and callers pick with `WF_KERNELS(cpu, name)->kernel(...)`. */
#ifndef WF_CPU_ISA_H
#define WF_CPU_ISA_H

#include <weft/base.h>

#include "platform/processor.h"

/* A row of the table of instruction sets in isa.c, which gives the features that each needs. They
 * go from the narrowest to the widest. On AArch64 the baseline is NEON. On any other processor but
 * x86-64 it is portable C, in which the compiler turns each vector operation into scalar ones. */
typedef enum wf_isa { WF_ISA_BASELINE, WF_ISA_AVX2, WF_ISA_AVX512, WF_ISA_COUNT } wf_isa;

#ifdef __x86_64__
#define WF_DECLARE_KERNELS(type, name) extern const type name##_baseline, name##_avx2, name##_avx512
#define WF_KERNELS(cpu, name)                                                                      \
    ((cpu)->isa == WF_ISA_AVX512 ? &name##_avx512                                                  \
     : (cpu)->isa == WF_ISA_AVX2 ? &name##_avx2                                                    \
                                 : &name##_baseline)
#else
#define WF_DECLARE_KERNELS(type, name) extern const type name##_baseline
#define WF_KERNELS(cpu, name) ((void)(cpu), &name##_baseline)
#endif

/* The widest instruction set that needs only these features. */
wf_isa wf_best_isa(wf_features has);

/* The named instruction set if the processor has it; for NULL, WEFT_ISA or else the best one. */
weft_status wf_choose_isa(const char *name, wf_isa *isa);
const char *wf_isa_name(wf_isa isa);

#endif

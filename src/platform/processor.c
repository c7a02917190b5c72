#include "platform/processor.h"

#ifdef __x86_64__
#include <cpuid.h>

/* Older compilers' __builtin_cpu_supports() does not know this feature. */
static bool has_f16c(void) {
    unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
    return __get_cpuid(1, &eax, &ebx, &ecx, &edx) && (ecx & bit_F16C);
}

wf_processor wf_this_processor(void) {
    __builtin_cpu_init();
    wf_processor found = {
        .avx2 = __builtin_cpu_supports("avx2"),
        .fma = __builtin_cpu_supports("fma"),
        .f16c = has_f16c(),
        .avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
                  __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl")};
#ifdef WF_EMULATE_AVX512
    found.avx512 = true;
#endif
    return found;
}
#else
wf_processor wf_this_processor(void) {
    return (wf_processor){0};
}
#endif

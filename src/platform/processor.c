#include "platform/processor.h"

#ifdef __x86_64__
#include <cpuid.h>

/* Older compilers' __builtin_cpu_supports() does not know this feature. */
static bool has_f16c(void) {
    unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
    return __get_cpuid(1, &eax, &ebx, &ecx, &edx) && (ecx & bit_F16C);
}

static bool has_avx512(void) {
#ifdef WF_EMULATE_AVX512
    return true;
#else
    return __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
           __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl");
#endif
}

wf_features wf_processor_features(void) {
    __builtin_cpu_init();
    return (__builtin_cpu_supports("avx2") ? WF_HAS_AVX2 : 0) |
           (__builtin_cpu_supports("fma") ? WF_HAS_FMA : 0) | (has_f16c() ? WF_HAS_F16C : 0) |
           (has_avx512() ? WF_HAS_AVX512 : 0);
}
#else
wf_features wf_processor_features(void) {
    return 0;
}
#endif

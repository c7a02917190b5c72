#include "cpu/isa.h"

#include <stdlib.h>
#include <string.h>
#ifdef __x86_64__
#include <cpuid.h>
#endif

#include "base/error.h"
#include "cpu/processor.h"

#ifdef __x86_64__
/* Older compilers' __builtin_cpu_supports() does not know this feature. */
static bool has_f16c(void) {
    unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
    return __get_cpuid(1, &eax, &ebx, &ecx, &edx) && (ecx & bit_F16C);
}

static wf_processor this_processor(void) {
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
static wf_processor this_processor(void) {
    return (wf_processor){0};
}
#endif

wf_isa wf_best_isa(wf_processor has) {
    if (!has.avx2 || !has.fma || !has.f16c)
        return WF_ISA_BASELINE;
    return has.avx512 ? WF_ISA_AVX512 : WF_ISA_AVX2;
}

const char *wf_isa_name(wf_isa isa) {
#ifdef __aarch64__
    static const char *const names[] = {"neon", "avx2", "avx512"};
#else
    static const char *const names[] = {"baseline", "avx2", "avx512"};
#endif
    return names[isa];
}

weft_status wf_choose_isa(const char *name, wf_isa *isa) {
    const wf_isa best = wf_best_isa(this_processor());
    if (!name)
        name = getenv("WEFT_ISA");
    if (!name || !*name)
        name = wf_isa_name(best);
    for (int candidate = WF_ISA_BASELINE; candidate <= (int)best; candidate++) {
        if (strcmp(name, wf_isa_name((wf_isa)candidate)) == 0 || strcmp(name, "baseline") == 0) {
            *isa = (wf_isa)candidate;
            return WEFT_OK;
        }
    }
    return wf_fail(WEFT_ERROR_UNSUPPORTED,
                   "this processor has no instruction set \"%s\"; its best is \"%s\"", name,
                   wf_isa_name(best));
}

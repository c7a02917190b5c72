#include "cpu/isa.h"

#include <stdlib.h>
#include <string.h>

#include "base/error.h"

static wf_isa best_isa(void) {
#ifdef __x86_64__
    __builtin_cpu_init();
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma"))
        return WF_ISA_BASELINE;
#ifndef WF_EMULATE_AVX512
    if (!__builtin_cpu_supports("avx512f") || !__builtin_cpu_supports("avx512dq") ||
        !__builtin_cpu_supports("avx512bw") || !__builtin_cpu_supports("avx512vl"))
        return WF_ISA_AVX2;
#endif
    return WF_ISA_AVX512;
#else
    return WF_ISA_BASELINE;
#endif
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
    const wf_isa best = best_isa();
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

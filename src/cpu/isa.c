#include "cpu/isa.h"

#include <stdlib.h>
#include <string.h>

#include "base/error.h"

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
    const wf_isa best = wf_best_isa(wf_this_processor());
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

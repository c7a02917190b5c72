#include "cpu/isa.h"

#include <stdlib.h>
#include <string.h>

#include "base/error.h"

#if defined(__x86_64__)
#define BASELINE_NAME "baseline"
#elif defined(__aarch64__)
#define BASELINE_NAME "neon"
#else
#define BASELINE_NAME "portable"
#endif

/* Each row needs the features whose flags cmake/Library.cmake compiles its kernels with. */
static const struct {
    const char *name;
    wf_features needs;
} instruction_sets[WF_ISA_COUNT] = {
    [WF_ISA_BASELINE] = {BASELINE_NAME, 0},
    [WF_ISA_AVX2] = {"avx2", WF_HAS_AVX2 | WF_HAS_FMA | WF_HAS_F16C},
    [WF_ISA_AVX512] = {"avx512", WF_HAS_AVX2 | WF_HAS_FMA | WF_HAS_F16C | WF_HAS_AVX512}};

static bool can_run(wf_isa isa, wf_features has) {
    return (instruction_sets[isa].needs & ~has) == 0;
}

wf_isa wf_best_isa(wf_features has) {
    wf_isa isa = WF_ISA_COUNT - 1;
    while (!can_run(isa, has))
        isa--;
    return isa;
}

const char *wf_isa_name(wf_isa isa) {
    return instruction_sets[isa].name;
}

weft_status wf_choose_isa(const char *name, wf_isa *isa) {
    const wf_features has = wf_processor_features();
    const char *best = wf_isa_name(wf_best_isa(has));
    if (!name)
        name = getenv("WEFT_ISA");
    if (!name || !*name)
        name = best;
    if (strcmp(name, "baseline") == 0)
        name = BASELINE_NAME;
    for (wf_isa candidate = WF_ISA_BASELINE; candidate < WF_ISA_COUNT; candidate++) {
        if (strcmp(name, wf_isa_name(candidate)) == 0 && can_run(candidate, has)) {
            *isa = candidate;
            return WEFT_OK;
        }
    }
    return wf_fail(WEFT_ERROR_UNSUPPORTED,
                   "this processor has no instruction set \"%s\"; its best is \"%s\"", name, best);
}

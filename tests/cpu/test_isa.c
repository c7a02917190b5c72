#include "cpu/isa.h"
#include "support/fixtures.h"

REPEATED_TEST(an_instruction_set_needs_every_feature_that_it_is_compiled_with, 2) {
    const bool avx512 = _i;
    const wf_features has = WF_HAS_AVX2 | WF_HAS_FMA | WF_HAS_F16C | (avx512 ? WF_HAS_AVX512 : 0);
    ck_assert_int_eq(wf_best_isa(has), avx512 ? WF_ISA_AVX512 : WF_ISA_AVX2);
    ck_assert_int_eq(wf_best_isa(has & ~WF_HAS_F16C), WF_ISA_BASELINE);
    ck_assert_int_eq(wf_best_isa(has & ~WF_HAS_FMA), WF_ISA_BASELINE);
    ck_assert_int_eq(wf_best_isa(has & ~WF_HAS_AVX2), WF_ISA_BASELINE);
}

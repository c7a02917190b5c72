#include "cpu/isa.h"
#include "support/fixtures.h"

REPEATED_TEST(an_instruction_set_needs_every_feature_that_it_is_compiled_with, 2) {
    const bool avx512 = _i;
    ck_assert_int_eq(wf_best_isa((wf_processor){true, true, true, avx512}),
                     avx512 ? WF_ISA_AVX512 : WF_ISA_AVX2);
    ck_assert_int_eq(wf_best_isa((wf_processor){true, true, false, avx512}), WF_ISA_BASELINE);
    ck_assert_int_eq(wf_best_isa((wf_processor){true, false, true, avx512}), WF_ISA_BASELINE);
    ck_assert_int_eq(wf_best_isa((wf_processor){false, true, true, avx512}), WF_ISA_BASELINE);
}

/* The vector functions against the double-precision formulas, on every instruction set. */
#include <float.h>

#include "base/random.h"
#include "ops/elementwise/cpu.h"
#include "ops/elementwise/formulas.h"
#include "ops/elementwise/function_rows.h"
#include "platform/float_state.h"

#define WITHIN(id, ...)                                                                            \
    { .function = WF_FN_##id, .name = #id, .ulps = __VA_ARGS__ }

/* clang-format off */
/* Of the functions that have no row in function_rows.c. */
static const error_bound other_bounds[] = {
    WITHIN(SIGN, 0), WITHIN(FLOOR, 0), WITHIN(CEIL, 0), WITHIN(ROUND, 0), WITHIN(TRUNC, 0),
    WITHIN(MAXIMUM, 0), WITHIN(MINIMUM, 0), WITHIN(RELU, 0), WITHIN(CLAMP, 0), WITHIN(POW, 1),
    WITHIN(POW_SCALAR, 1),
    WITHIN(GELU_BACKWARD, 0, .absolute = 4e-7),
    WITHIN(GELU_TANH_BACKWARD, 0, .absolute = 4e-7),
    WITHIN(SILU_BACKWARD, 0, .absolute = 4e-7),
};

static const float special[] = {
    0, FLT_MIN, 1e-20F, 0.5F, 0.99999994F, 1, 1.0000001F, 1.5F, 1.5707964F, 2, 3, 3.1415927F, 87.3F,
    88.7F, 89.4F, 104, 252.89821F, 1e6F, 8388607.5F, 8388609, 16777216, 1e20F, FLT_MAX, INFINITY, NAN};
/* clang-format on */

enum { SPECIALS = 2 * WF_LENGTH(special), SAMPLES = 30001 };

/* After the special values: ordinary numbers, numbers near 1, and every magnitude. */
static float sample(int operand, int i) {
    if (i < SPECIALS * SPECIALS) {
        const int index = operand == 0 ? i % SPECIALS : i / SPECIALS;
        return index % 2 ? -special[index / 2] : special[index / 2];
    }
    const double spread = 2 * wf_random_unit(operand, i) - 1;
    const double scale = wf_random_unit(operand + 2, i);
    switch (i % 5) {
    case 0:
        return (float)(100 * spread);
    case 1:
        return (float)(operand == 0 ? 1 + spread * exp2(-24 * scale) : rint(9 * spread));
    case 2:
        return (float)copysign(exp2(250 * scale - 125), spread);
    default:
        return (float)(spread * exp2(5 * scale - 1));
    }
}

static bool is_within(const error_bound *limit, double x, float actual, double exact) {
    if (isnan(exact) || isinf((float)exact))
        return isnan(exact) ? isnan(actual) : actual == (float)exact;
    if (x == 0 && exact == 0 && actual == 0)
        return !signbit(actual) == !signbit(exact);
    const double error = fabs(actual - exact);
    const double ulp = exact == 0 ? 0 : ldexp(1, ilogb(exact) - (FLT_MANT_DIG - 1));
    const double ulps = limit->ulps + (x < 0 ? limit->growth * fmin(x * x, 200) : 0);
    return error <= ulps * ulp || error <= limit->absolute ||
           (fabs(exact) <= 2 * FLT_MIN && error <= 2 * FLT_MIN);
}

static void check_bound(const error_bound *limit) {
    const wf_formula formula = {limit->function, 0.5, 6};
    const bool is_backward = wf_function_rows[limit->function].traits & WF_BACKWARD;
    float *a = test_allocate(SAMPLES, sizeof *a), *b = test_allocate(SAMPLES, sizeof *b);
    float *actual = test_allocate(SAMPLES, sizeof *actual);
    double *exact = test_allocate(SAMPLES, sizeof *exact);
    for (int i = 0; i < SAMPLES; i++) {
        a[i] = is_backward ? 1 : sample(0, i);
        b[i] = sample(is_backward ? 0 : 1, i);
        exact[i] = wf_real_formula(formula.function, a[i], b[i], 0, formula.alpha, formula.beta);
    }
    static const char *const names[] = {"baseline", "avx2", "avx512", "neon"};
    int tested = 0;
    for (size_t isa = 0; isa < WF_LENGTH(names); isa++) {
        wf_cpu cpu = {.threads = 1};
        if (wf_choose_isa(names[isa], &cpu.isa))
            continue;
        tested++;
        const wf_float_state state = wf_enter_kernel_float_state();
        wf_cpu_apply_block(&cpu, &formula, actual, a, b, NULL, SAMPLES);
        wf_restore_float_state(state);
        for (int i = 0; i < SAMPLES; i++)
            if (!is_within(limit, a[i], actual[i], exact[i]))
                ck_abort_msg("%s on %s: f(%.9g, %.9g) is %.9g, not %.9g", limit->name, names[isa],
                             a[i], b[i], actual[i], exact[i]);
    }
    ck_assert_int_gt(tested, 0);
}

REPEATED_TEST(functions_meet_their_bounds, WF_FUNCTION_COUNT) {
    if (error_bounds[_i].name)
        check_bound(&error_bounds[_i]);
}

REPEATED_TEST(other_functions_meet_their_bounds, WF_LENGTH(other_bounds)) {
    check_bound(&other_bounds[_i]);
}

#ifdef __x86_64__
TEST(instruction_sets_that_cannot_be_tested_are_reported) {
    wf_isa isa;
    ASSERT_OK(wf_choose_isa("baseline", &isa));
    if (wf_choose_isa("avx2", &isa))
        test_leave_out("The AVX2 kernels", "this processor cannot run them");
    if (wf_choose_isa("avx512", &isa))
        test_leave_out("The AVX-512 kernels", "this processor cannot run them");
}
#endif

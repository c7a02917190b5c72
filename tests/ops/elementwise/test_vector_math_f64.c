/* The vector functions of f64 against long double, on every instruction set. They are held to the
 * bounds in ulp that f32 has, and to the C library's limits, NaNs and signed zeros. */
#include <float.h>

#include "base/random.h"
#include "ops/elementwise/cpu.h"
#include "ops/elementwise/formulas.h"
#include "ops/elementwise/function_rows.h"
#include "platform/float_state.h"

static const char *const names[] = {
#define FUNCTION(id, name, ...) #name,
#include "ops/elementwise/table.h"
};

/* clang-format off */
/* Among them are the ends of exp's range, and angles that lie very near a multiple of pi / 2. */
static const double special[] = {
    0, DBL_MIN, 1e-160, 0.5, 1 - 0x1p-53, 1, 1 + 0x1p-52, 1.5, M_PI / 2, 2.5, 3, M_PI, 21, 37.4,
    45.553093477052, 708.3, 709.7, 710.4, 746, 321307.9594422229, 1e6, 0x1p52 - 0.5, 0x1p52 + 1,
    1e160, DBL_MAX, INFINITY, NAN};
/* clang-format on */

enum { SPECIALS = 2 * WF_LENGTH(special), RANDOM_SAMPLES = 4001 };

static double special_at(int index) {
    return index % 2 ? -special[index / 2] : special[index / 2];
}

/* Ordinary numbers, numbers near 1, and every magnitude. */
static double random_sample(int operand, int i) {
    const double spread = 2 * wf_random_unit(operand, i) - 1;
    const double scale = wf_random_unit(operand + 2, i);
    switch (i % 5) {
    case 0:
        return spread * exp2(20 * scale);
    case 1:
        return operand == 0 ? 1 + spread * exp2(-53 * scale) : rint(9 * spread);
    case 2:
        return copysign(exp2(2040 * scale - 1020), spread);
    default:
        return spread * exp2(6 * scale - 1);
    }
}

/* The function of which this one is the derivative, if that has a closed form. */
static wf_function forward_of(wf_function function) {
    return function == WF_FN_GELU_BACKWARD        ? WF_FN_GELU
           : function == WF_FN_GELU_TANH_BACKWARD ? WF_FN_GELU_TANH
           : function == WF_FN_SILU_BACKWARD      ? WF_FN_SILU
                                                  : function;
}

typedef struct expectation {
    double plain; /* by the scalar formula, and so by the C library */
    real exact, allowed;
} expectation;

/* A function without a closed form is simple enough to match its scalar formula, or is pow. */
static expectation expect(const wf_formula *formula, double a, double b) {
    const wf_function function = formula->function, forward = forward_of(function);
    const error_bound *bound = &error_bounds[function];
    expectation e = {wf_real_formula(function, a, b, a, formula->alpha, formula->beta)};
    e.exact = e.plain;
    if (forward != function) {
        if (isfinite(b))
            e.exact = closed_forms[forward](b, 0).of[BY_X];
        e.allowed = 8e-16;
        return e;
    }
    if (bound->name && isfinite(e.plain) && isfinite(a) && isfinite(b)) {
        const bool is_binary = wf_function_rows[function].operands == 2;
        const real closed = closed_forms[function](a, is_binary ? b : formula->alpha).of[VALUE];
        e.exact = isnan(closed) ? e.plain : closed;
    }
    const double ulps = bound->name ? bound->ulps + (a < 0 ? bound->growth * fmin(a * a, 1500) : 0)
                        : wf_function_rows[function].traits & WF_COSTLY ? 4
                                                                        : 0;
    /* The reference is itself rounded, to 11 more bits. */
    if (isfinite(e.exact) && e.exact != 0)
        e.allowed = ldexpl(ulps * 1.002, ilogbl(e.exact) - (DBL_MANT_DIG - 1));
    /* A gate may underflow a little before its product with x does. */
    if (bound->absolute > 0 || function == WF_FN_SWIGLU)
        e.allowed = fmaxl(e.allowed, 1e-304 * (function == WF_FN_SWIGLU ? fabs(b) : 1));
    return e;
}

static bool meets(const expectation *e, double a, double actual) {
    if (isinf(e->allowed))
        return true;
    if (!isfinite(e->plain))
        return isnan(e->plain) ? isnan(actual) : actual == e->plain;
    if (a == 0 && e->plain == 0)
        return actual == 0 && signbit(actual) == signbit(e->plain);
    const real error = fabsl(actual - e->exact);
    return error <= e->allowed || (fabsl(e->exact) <= 2 * DBL_MIN && error <= 2 * DBL_MIN);
}

REPEATED_TEST(f64_functions_meet_their_bounds, WF_FUNCTION_COUNT) {
    const wf_function_row *row = &wf_function_rows[_i];
    if (!(row->traits & WF_ON_FLOATS))
        return;
    const wf_formula formula = {row->function, 0.5, 6};
    const bool is_backward = row->traits & WF_BACKWARD;
    const int specials = row->operands == 1 || is_backward ? SPECIALS : SPECIALS * SPECIALS;
    const int count = specials + RANDOM_SAMPLES;
    double *a = test_allocate(count, sizeof *a), *b = test_allocate(count, sizeof *b);
    double *actual = test_allocate(count, sizeof *actual);
    expectation *expected = test_allocate(count, sizeof *expected);
    for (int i = 0; i < count; i++) {
        const double x = i < specials ? special_at(i % SPECIALS) : random_sample(0, i);
        const double y = i < specials ? special_at(i / SPECIALS) : random_sample(1, i);
        a[i] = is_backward ? 1 : x;
        b[i] = is_backward ? x : y;
        const wf_float_state state = wf_enter_kernel_float_state();
        expected[i] = expect(&formula, a[i], b[i]);
        wf_restore_float_state(state);
    }
    wf_cpu cpu = {.threads = 1};
    wf_isa best;
    ASSERT_OK(wf_choose_isa(NULL, &best));
    for (cpu.isa = WF_ISA_BASELINE; cpu.isa <= best; cpu.isa++) {
        const wf_float_state state = wf_enter_kernel_float_state();
        wf_cpu_apply_block_as(&cpu, WEFT_F64, &formula, actual, a, b, NULL, count);
        wf_restore_float_state(state);
        for (int i = 0; i < count; i++)
            if (!meets(&expected[i], a[i], actual[i]))
                ck_abort_msg("%s on %s: f(%.17g, %.17g) is %.17g, not %.20Lg", names[_i],
                             wf_isa_name(cpu.isa), a[i], b[i], actual[i], expected[i].exact);
    }
}

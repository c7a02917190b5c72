/* The vector loops for integers, casts and remainders give the bits of the scalar formulas, on runs
 * that are long enough to reach them and that hold the awkward values. */
#include "base/random.h"
#include "ops/elementwise/cpu.h"
#include "ops/elementwise/formulas.h"
#include "support/fixtures.h"
#include "support/op_trial.h"

enum { COUNT = 1100 };

static weft_tensor blank(weft_dtype dtype) {
    return test_random(dtype, WEFT_SHAPE(COUNT), 0, 1, 0);
}

static void assert_gives(wf_formula formula, weft_tensor expected, const weft_tensor operands[3]) {
    static _Alignas(64) char scratch[WF_LEAST_SCRATCH_BYTES];
    for (int isa = 0; isa <= (int)op_best_isa(); isa++) {
        const wf_cpu cpu = {(wf_isa)isa, 1, NULL, scratch, sizeof scratch};
        const weft_tensor actual = blank(expected.dtype);
        wf_cpu_elementwise(&cpu, &formula, &actual,
                           (const weft_tensor *[]){&operands[0], &operands[1], &operands[2]});
        for (int64_t i = 0; i < COUNT; i++) {
            const bool both_nan = isnan(wf_load_double(actual.data, actual.dtype, i)) &&
                                  isnan(wf_load_double(expected.data, actual.dtype, i));
            if (!both_nan && memcmp(wf_element(actual.data, actual.dtype, i),
                                    wf_element(expected.data, actual.dtype, i),
                                    weft_dtype_size(actual.dtype)) != 0)
                ck_abort_msg("function %d of %s to %s, with ISA %d, is wrong at %.17g",
                             (int)formula.function, weft_dtype_name(operands[0].dtype),
                             weft_dtype_name(actual.dtype), isa,
                             wf_load_double(operands[0].data, operands[0].dtype, i));
        }
    }
}

/* Small numbers, and those beside a power of two or beside a tie between two halves. */
static weft_tensor awkward_integers(weft_dtype dtype, uint64_t seed) {
    const weft_tensor x = blank(dtype);
    for (int64_t i = 0; i < COUNT; i++) {
        const uint64_t bits = wf_random_bits(seed, (uint64_t)i), power = UINT64_C(1) << bits % 64;
        const uint64_t sizes[] = {bits % 70, power, power + (power >> 8), power + (power >> 11)};
        const uint64_t size = sizes[(bits >> 8) % 4] + (bits >> 16) % 3 - 1;
        wf_store_integer(x.data, dtype, i, (int64_t)(bits >> 63 ? 0 - size : size));
    }
    return x;
}

static weft_tensor awkward_numbers(weft_dtype dtype) {
    if (!wf_is_float(dtype))
        return awkward_integers(dtype, 1);
    const weft_tensor x = blank(dtype), whole = awkward_integers(WEFT_I64, 1);
    const double factors[] = {1, 1 + 0x1p-40, 1 - 0x1p-40, 0x1p-20, 0.75, 0x1p80, INFINITY};
    for (int64_t i = 0; i < COUNT; i++)
        wf_store_double(x.data, dtype, i, wf_load_double(whole.data, WEFT_I64, i) * factors[i % 7]);
    return x;
}

REPEATED_TEST(integer_functions_match_their_formulas, 4) {
    const weft_dtype dtype = (weft_dtype[]){WEFT_U8, WEFT_I32, WEFT_I64, WEFT_I8}[_i];
    for (int function = 0; function < WF_FUNCTION_COUNT; function++) {
        const int traits = wf_function_rows[function].traits;
        if (!(traits & WF_ON_INTEGERS))
            continue;
        const weft_tensor x[] = {awkward_integers(function == WF_FN_WHERE ? WEFT_BOOL : dtype, 1),
                                 awkward_integers(dtype, 2), awkward_integers(dtype, 3)};
        const weft_tensor y = blank(traits & WF_GIVES_BOOL ? WEFT_BOOL : dtype);
        for (int64_t i = 0; i < COUNT; i++)
            wf_store_integer(
                y.data, y.dtype, i,
                wf_integer_formula((wf_function)function, wf_load_integer(x[0].data, x[0].dtype, i),
                                   wf_load_integer(x[1].data, dtype, i),
                                   wf_load_integer(x[2].data, dtype, i), 3, INT64_MAX));
        assert_gives((wf_formula){(wf_function)function, 3, INFINITY}, y, x);
    }
}

TEST(casts_between_all_types_round_once_and_saturate) {
    for (weft_dtype from = WEFT_F32; from <= WF_LAST_DTYPE; from++) {
        const weft_tensor x[3] = {awkward_numbers(from)};
        for (weft_dtype to = WEFT_F32; to <= WF_LAST_DTYPE; to++) {
            const weft_tensor y = blank(to);
            for (int64_t i = 0; i < COUNT; i++)
                if (wf_is_float(from) || wf_is_float(to))
                    wf_store_double(y.data, to, i, wf_load_double(x[0].data, from, i));
                else
                    wf_store_integer(y.data, to, i, wf_load_integer(x[0].data, from, i));
            assert_gives((wf_formula){.function = WF_FN_CAST}, y, x);
        }
    }
}

/* Most dividends are a rounded multiple of the divisor, where the quotient alone would mislead. */
REPEATED_TEST(remainders_are_exact, 6) {
    const weft_dtype dtype = _i % 2 ? WEFT_F64 : WEFT_F32;
    const wf_function function =
        (wf_function[]){WF_FN_FMOD, WF_FN_REMAINDER, WF_FN_FLOOR_DIVIDE}[_i / 2];
    const weft_tensor x[3] = {test_random(dtype, WEFT_SHAPE(COUNT), -1, 1, 1),
                              test_random(dtype, WEFT_SHAPE(COUNT), -9, 9, 2)};
    const weft_tensor y = blank(dtype);
    for (int64_t i = 0; i < COUNT; i++) {
        const double b = wf_load_double(x[1].data, dtype, i);
        const double quotient = ldexp(wf_load_double(x[0].data, dtype, i), (int)(i / 20));
        wf_store_double(x[0].data, dtype, i, b * (i % 4 ? round(quotient) : quotient));
        const double a = wf_load_double(x[0].data, dtype, i);
        wf_store_double(y.data, dtype, i, wf_real_formula(function, a, b, 0, 0, 0));
    }
    assert_gives((wf_formula){.function = function}, y, x);
}

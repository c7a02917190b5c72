#include "ops/elementwise/simd.h"

#include "cpu/copy.h"
#include "cpu/simd/math_extra.h"
#include "ops/elementwise/formulas.h"

/* ---- Helpers for the VECTOR formulas of ops/elementwise/table.h ---- */

/* 1 where the condition holds, and 0 elsewhere. */
WF_ALWAYS_INLINE vec truth(ivec condition) {
    return (vec)(condition & (ivec)vec_splat(1));
}

WF_ALWAYS_INLINE vec only_where(ivec condition, vec x) {
    return (vec)(condition & (ivec)x);
}

WF_ALWAYS_INLINE vec hardsigmoid(vec x) {
    return vec_clamp(x + 3, 0, 6) / 6;
}

/* x / (1 + |x|). The clamp keeps an infinite x from giving NaN. */
WF_ALWAYS_INLINE vec softsign(vec x) {
    const wf_scalar far = WF_BY_TYPE(0x1p30F, 0x1p60);
    x = vec_clamp(x, -far, far);
    return x / (1 + vec_abs(x));
}

/* A zero counts as positive, and so keeps its sign. */
WF_ALWAYS_INLINE vec elu(vec x, vec alpha) {
    return vec_select(x >= 0, x, alpha * vec_expm1_bounded(vec_clamp(x, -80, 0)));
}

/* With e = e^x, tanh(log(1 + e)) is e (e + 2) / (e (e + 2) + 2). */
WF_ALWAYS_INLINE vec mish(vec x) {
    const vec e = vec_exp_bounded(vec_min(vec_splat(20), x)), grown = e * (e + 2);
    return vec_max(vec_splat(WF_BY_TYPE(-200, -1000)), x) * (grown / (grown + 2));
}

WF_ALWAYS_INLINE vec scaled_tanh_derivative(vec x, vec k) {
    const vec e = vec_exp_bounded(-2 * vec_abs(k * x));
    return 4 * k * k * e / ((1 + e) * (1 + e));
}

/* Two kernels call this, and it is too long to be worth a copy each. */
static __attribute__((noinline)) vec power(vec base, vec exponent) {
    return vec_pow(base, exponent);
}

/* As wf_real_pow_scalar(). Every lane has the same exponent. */
WF_ALWAYS_INLINE vec pow_scalar(vec x, vec exponent) {
    if (vec_abs(exponent)[0] != 0.5F)
        return exponent[0] == 3 ? x * x * x : power(x, exponent);
    const vec root = vec_sqrt(vec_select((x == 0) | (x == -INFINITY), vec_abs(x), x));
    return exponent[0] > 0 ? root : 1 / root;
}

/* Whether vec_fmod() is exact in every lane. It needs a fused multiply-add, a quotient that is far
 * from using all digits, and a remainder that cannot be subnormal. */
WF_ALWAYS_INLINE bool has_exact_rest(vec a, vec b) {
#if defined(WF_AVX512) || defined(WF_AVX2) || defined(WF_NEON)
    const wf_scalar most = WF_BY_TYPE(0x1p20F, 0x1p48), least = WF_SCALAR_MIN * most * most;
    const vec size = vec_abs(b);
    return !vec_any(~((vec_abs(a) < most * size) & (size >= least) & (size <= WF_SCALAR_MAX)));
#else
    return (void)a, (void)b, false;
#endif
}

/* Rounding can make the quotient one too large, which leaves a negative rest. */
WF_ALWAYS_INLINE vec vec_fmod(vec a, vec b) {
    const vec size = vec_abs(b), rest = vec_fma(-vec_floor(vec_abs(a) / size), size, vec_abs(a));
    return vec_copy_sign(rest + only_where(rest < 0, size), a);
}

WF_ALWAYS_INLINE ivec truncation_rounds_up(vec rest, vec b) {
    return (rest != 0) & ((rest < 0) ^ (b < 0));
}

/* As wf_real_remainder() and wf_real_floor_divide(). */
WF_ALWAYS_INLINE vec vec_remainder(vec a, vec b) {
    const vec rest = vec_fmod(a, b);
    return vec_select(truncation_rounds_up(rest, b), rest + b, rest);
}

WF_ALWAYS_INLINE vec vec_floor_divide(vec a, vec b) {
    const vec rest = vec_fmod(a, b);
    return vec_round((a - rest) / b) - truth(truncation_rounds_up(rest, b));
}

/* For a slope of 0, raising x to -1 changes no product but that of -infinity. */
WF_ALWAYS_INLINE vec leaky_relu(vec x, vec slope) {
    const vec lowest = vec_select(slope == 0, vec_splat(-1), vec_splat(-INFINITY));
    return vec_select(x > 0, x, vec_max(lowest, x) * slope);
}

/* ---- A kernel for each function ---- */

/* The compiler drops the loads that a formula has no use for. */
#define VECTOR(formula) y = (formula);
#define FUNCTION(id, name, operands, parameters, traits, ...)                                      \
    static void kernel_##id(const wf_formula *formula, wf_scalar *result, const wf_scalar *as,     \
                            const wf_scalar *bs, const wf_scalar *cs, int64_t count) {             \
        const vec alpha = vec_splat((wf_scalar)formula->alpha);                                    \
        const vec beta = vec_splat((wf_scalar)formula->beta);                                      \
        for (int64_t i = 0; i < count; i += LANES) {                                               \
            const vec a = vec_load(as + i), b = vec_load(bs + i), c = vec_load(cs + i);            \
            vec y = a;                                                                             \
            (void)b, (void)c, (void)alpha, (void)beta;                                             \
            __VA_ARGS__                                                                            \
            vec_store(result + i, y);                                                              \
        }                                                                                          \
    }
#include "ops/elementwise/table.h"

static wf_function_kernel *const kernels[WF_FUNCTION_COUNT] = {
#define FUNCTION(id, ...) kernel_##id,
#include "ops/elementwise/table.h"
};

/* The last few elements go through the same kernel, so that each formula is compiled once. */
static void apply(const wf_formula *formula, void *results, const void *as, const void *bs,
                  const void *cs, int64_t count) {
    wf_function_kernel *const run = kernels[formula->function];
    const wf_scalar *a = as, *b = bs ? bs : as, *c = cs ? cs : as;
    wf_scalar *result = results;
    const int rest = (int)(count % LANES);
    const int64_t whole = count - rest;
    run(formula, result, a, b, c, whole);
    if (rest) {
        wf_scalar last[WF_MAX_OPERANDS][LANES];
        vec_store(last[0], vec_load_first(a + whole, rest));
        vec_store(last[1], vec_load_first(b + whole, rest));
        vec_store(last[2], vec_load_first(c + whole, rest));
        run(formula, last[0], last[0], last[1], last[2], LANES);
        vec_store_first(result + whole, vec_load(last[0]), rest);
    }
}

static void apply_to_rows(const wf_formula *formula, void *results, const wf_operand_tile *a_tile,
                          const wf_operand_tile *b_tile) {
    wf_function_kernel *const run = kernels[formula->function];
    const int64_t columns = a_tile->columns;
    for (int64_t row = 0; row < a_tile->rows; row++) {
        const wf_scalar *a = (const wf_scalar *)a_tile->first + row * a_tile->row_step;
        const wf_scalar *b = (const wf_scalar *)b_tile->first + row * b_tile->row_step;
        wf_scalar *result = (wf_scalar *)results + row * columns;
        if (columns % LANES == 0)
            run(formula, result, a, b, a, columns);
        else
            apply(formula, result, a, b, NULL, columns);
    }
}

/* ---- Moving elements ---- */

/* to[i] = from[i * step] for i < count, in elements of `size` bytes. */
WF_ALWAYS_INLINE void gather_row(char *to, const char *from, int64_t step, int64_t count,
                                 size_t size) {
    if (step == 1) {
        wf_copy_bytes(to, from, (size_t)count * size);
    } else if (step == 0 && size <= sizeof(lane_bits)) {
        lane_bits word;
        for (size_t at = 0; at < sizeof word; at += size)
            memcpy((char *)&word + at, from, size < sizeof word ? size : sizeof word);
        const uvec repeated = word + (uvec){0};
        for (size_t at = 0; at < (size_t)count * size; at += sizeof repeated)
            memcpy(to + at, &repeated, sizeof repeated);
    } else {
#pragma GCC unroll 4
        for (int64_t i = 0; i < count; i++)
            memcpy(to + i * (int64_t)size, from + i * step * (int64_t)size, size);
    }
}

WF_ALWAYS_INLINE void gather_rows(char *to, wf_operand_tile tile, int64_t size) {
    for (int64_t row = 0; row < tile.rows; row++)
        gather_row(to + row * tile.columns * size,
                   (const char *)tile.first + row * tile.row_step * size, tile.column_step,
                   tile.columns, (size_t)size);
}

static void gather(void *to, const wf_operand_tile *tile, int64_t element_bytes) {
    if (element_bytes == 4)
        gather_rows(to, *tile, 4);
    else if (element_bytes == 2)
        gather_rows(to, *tile, 2);
    else if (element_bytes == 1)
        gather_rows(to, *tile, 1);
    else
        gather_rows(to, *tile, 8);
}

const wf_elementwise_kernels WF_FOR_THIS_ISA(wf_elementwise) = {kernels, apply, apply_to_rows,
                                                                gather};

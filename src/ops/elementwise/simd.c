#include "ops/elementwise/simd.h"

#include "cpu/simd/math_extra.h"
#include "cpu/simd/storage.h"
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

/* ---- Moving elements ---- */

/* to[i] = from[i * step] for i < count, in elements of `size` bytes. */
WF_ALWAYS_INLINE void gather_row(char *to, const char *from, int64_t step, int64_t count,
                                 size_t size) {
    if (step == 1) {
        memcpy(to, from, (size_t)count * size);
    } else if (step == 0 && size <= sizeof(lane_bits)) {
        lane_bits word;
        for (size_t at = 0; at < sizeof word; at += size)
            memcpy((char *)&word + at, from, size < sizeof word ? size : sizeof word);
        const uvec repeated = word + (uvec){0};
        for (size_t at = 0; at < (size_t)count * size; at += sizeof repeated)
            memcpy(to + at, &repeated, sizeof repeated);
    } else {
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

/* ---- Converting ---- */

/* to[i] = from[i] for i < count, as C converts. The compiler vectorises loops of a fixed length
 * better than it converts vectors of another width. */
#define CONVERSION(name, to_type, from_type)                                                       \
    WF_ALWAYS_INLINE void name##_group(to_type to[restrict], const from_type from[restrict],       \
                                       int64_t count) {                                            \
        for (int64_t i = 0; i < count; i++)                                                        \
            to[i] = (to_type)from[i];                                                              \
    }                                                                                              \
    WF_ALWAYS_INLINE void name(to_type to[], const from_type from[], int64_t count) {              \
        enum { GROUP = 64 };                                                                       \
        int64_t i = 0;                                                                             \
        for (; i + GROUP <= count; i += GROUP)                                                     \
            name##_group(to + i, from + i, GROUP);                                                 \
        name##_group(to + i, from + i, count - i);                                                 \
    }

CONVERSION(widen_bytes, wf_scalar, uint8_t)
CONVERSION(narrow_to_bool, bool, wf_scalar)

#ifdef WF_F64

CONVERSION(widen_floats, double, float)
CONVERSION(narrow_to_floats, float, double)

static void widen(void *to, const void *from, weft_dtype dtype, int64_t count) {
    if (dtype == WEFT_F32)
        widen_floats(to, from, count);
    else if (wf_dtype_bytes(dtype) == 1)
        widen_bytes(to, from, count);
    else
        for (int64_t i = 0; i < count; i++)
            ((double *)to)[i] = wf_load_double(from, dtype, i);
}

static void narrow(void *to, weft_dtype dtype, const void *from, int64_t count) {
    if (dtype == WEFT_F32)
        narrow_to_floats(to, from, count);
    else if (dtype == WEFT_BOOL)
        narrow_to_bool(to, from, count);
    else
        for (int64_t i = 0; i < count; i++)
            wf_store_double(to, dtype, i, ((const double *)from)[i]);
}

#else

WF_ALWAYS_INLINE void widen_halves(float *to, const void *from, weft_dtype dtype, int64_t count) {
    int64_t i = 0;
    for (; i + LANES <= count; i += LANES)
        vec_store(to + i, vec_load_as(dtype, from, i, LANES));
    if (i < count)
        vec_store_first(to + i, vec_load_as(dtype, from, i, (int)(count - i)), (int)(count - i));
}

WF_ALWAYS_INLINE void narrow_halves(void *to, weft_dtype dtype, const float *from, int64_t count) {
    int64_t i = 0;
    for (; i + LANES <= count; i += LANES)
        vec_store_as(dtype, to, i, vec_load(from + i), LANES);
    if (i < count)
        vec_store_as(dtype, to, i, vec_load_first(from + i, (int)(count - i)), (int)(count - i));
}

static void widen(void *to, const void *from, weft_dtype dtype, int64_t count) {
    if (dtype == WEFT_F16)
        widen_halves(to, from, WEFT_F16, count);
    else if (dtype == WEFT_BF16)
        widen_halves(to, from, WEFT_BF16, count);
    else
        widen_bytes(to, from, count);
}

static void narrow(void *to, weft_dtype dtype, const void *from, int64_t count) {
    if (dtype == WEFT_F16)
        narrow_halves(to, WEFT_F16, from, count);
    else if (dtype == WEFT_BF16)
        narrow_halves(to, WEFT_BF16, from, count);
    else
        narrow_to_bool(to, from, count);
}

#endif

const wf_elementwise_kernels WF_FOR_THIS_ISA(wf_elementwise) = {kernels, apply, gather, widen,
                                                                narrow};

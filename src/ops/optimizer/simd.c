/* The optimizers' formulas on vectors, and the conversions and norms that go with them. */
#include "ops/optimizer/cpu.h"

#include "cpu/simd/storage.h"

typedef vec real;
typedef wf_scalar real_scalar;
#define real_sqrt vec_sqrt
#define real_max vec_max
#define WF_FORMULA WF_ALWAYS_INLINE
#include "base/require.h"
#include "ops/optimizer/formulas.h"

WF_ALWAYS_INLINE element load_element(const coefficients *c, const wf_update_span *span, int64_t at,
                                      int count) {
    element e = {vec_load_as(WF_SCALAR_DTYPE, span->weights, at, count), {{0}}};
#pragma GCC unroll 3
    for (int i = 0; i < WF_MOMENTS; i++)
        if (c->has_moment[i])
            e.moments[i] = vec_load_as(WF_SCALAR_DTYPE, span->moments[i], at, count);
    return e;
}

WF_ALWAYS_INLINE void store_moments(const coefficients *c, const wf_update_span *span, int64_t at,
                                    const element *e, int count) {
#pragma GCC unroll 3
    for (int i = 0; i < WF_MOMENTS; i++)
        if (c->has_moment[i])
            vec_store_as(WF_SCALAR_DTYPE, span->moments[i], at, e->moments[i], count);
}

WF_ALWAYS_INLINE void update_vector(wf_algorithm algorithm, const coefficients *c,
                                    const wf_update_span *span, int64_t at, int count) {
    element e = load_element(c, span, at, count);
    take_step(algorithm, c, &e, vec_load_as(WF_SCALAR_DTYPE, span->gradients, at, count));
    vec_store_as(WF_SCALAR_DTYPE, span->weights, at, e.weight, count);
    if (algorithm != WF_LAMB)
        store_moments(c, span, at, &e, count);
}

/* weight -= rate * direction, for each element of the span. */
WF_ALWAYS_INLINE void update_span(wf_algorithm algorithm, coefficients c, wf_update_span span) {
    int64_t at = 0;
    for (; at + LANES <= span.count; at += LANES)
        update_vector(algorithm, &c, &span, at, LANES);
    if (at < span.count)
        update_vector(algorithm, &c, &span, at, (int)(span.count - at));
}

/* LAMB's first pass: updates the moments, and writes the directions without moving the weights. */
static void find_lamb_directions(coefficients c, wf_update_span span) {
    for (int64_t at = 0; at < span.count; at += LANES) {
        const int count = (int)wf_min(LANES, span.count - at);
        element e = load_element(&c, &span, at, count);
        const vec direction = next_direction(
            WF_LAMB, &c, &e, vec_load_as(WF_SCALAR_DTYPE, span.gradients, at, count));
        store_moments(&c, &span, at, &e, count);
        vec_store_as(WF_SCALAR_DTYPE, span.directions, at, direction, count);
    }
}

static void update(const wf_update_rule *rule, const wf_update_span *span) {
    coefficients c = coefficients_of(rule, span->learning_rate, span->weight_decay, span->moments);
    if (span->directions) {
        find_lamb_directions(c, *span);
    } else if (rule->algorithm == WF_ADAMW && !c.has_moment[2]) {
        /* The usual choice gets a loop with its branches decided. */
        c.has_moment[0] = c.has_moment[1] = true;
        update_span(WF_ADAMW, c, *span);
    } else {
        update_span(rule->algorithm, c, *span);
    }
}

WF_ALWAYS_INLINE void update_each_row(wf_algorithm algorithm, coefficients c, wf_update_span first,
                                      wf_row_list list) {
    for (int64_t i = 0; i < list.count; i++) {
        if ((uint64_t)list.rows[i] >= (uint64_t)list.limit)
            continue;
        const int64_t start = list.rows[i] * first.count;
        wf_update_span row = first;
        row.weights = (real_scalar *)first.weights + start;
        row.gradients = (const real_scalar *)first.gradients + i * first.count;
#pragma GCC unroll 3
        for (int m = 0; m < WF_MOMENTS; m++)
            if (c.has_moment[m])
                row.moments[m] = (real_scalar *)first.moments[m] + start;
        update_span(algorithm, c, row);
    }
}

static void update_rows(const wf_update_rule *rule, const wf_update_span *span, wf_row_list list) {
    coefficients c = coefficients_of(rule, span->learning_rate, span->weight_decay, span->moments);
    if (rule->algorithm == WF_SGD && !c.has_moment[0]) {
        /* Plain SGD gets a loop with its branches decided. */
        c.has_moment[0] = c.has_moment[1] = c.has_moment[2] = false;
        update_each_row(WF_SGD, c, *span, list);
    } else {
        update_each_row(rule->algorithm, c, *span, list);
    }
}

#ifndef WF_F64

WF_ALWAYS_INLINE void widen_vector(float *to, weft_dtype dtype, const void *from, int64_t at,
                                   int count, bool keep_matching) {
    vec wide = vec_load_as(dtype, from, at, count);
    if (keep_matching) {
        const vec earlier = vec_load_first(to + at, count);
        const vec rounded = dtype == WEFT_F16 ? vec_from_f16(vec_to_f16(earlier))
                                              : vec_from_bf16(vec_to_bf16(earlier));
        wide = vec_select(rounded == wide, earlier, wide);
    }
    vec_store_first(to + at, wide, count);
}

static void widen(float *to, weft_dtype dtype, const void *from, int64_t count,
                  bool keep_matching) {
    WF_REQUIRE(wf_is_half(dtype));
    int64_t at = 0;
    for (; at + LANES <= count; at += LANES)
        widen_vector(to, dtype, from, at, LANES, keep_matching);
    widen_vector(to, dtype, from, at, (int)(count - at), keep_matching);
}

static void narrow(weft_dtype dtype, void *to, const float *from, int64_t count) {
    int64_t at = 0;
    for (; at + LANES <= count; at += LANES)
        vec_store_as(dtype, to, at, vec_load(from + at), LANES);
    const int rest = (int)(count - at);
    vec_store_as(dtype, to, at, vec_load_first(from + at, rest), rest);
}

#endif

/* sum((zoom * x)^2), in four chains to hide the latency of the additions. */
static double sum_of_squares(weft_dtype dtype, const void *data, int64_t count, double zoom) {
    enum { CHAINS = 4, STRIDE = CHAINS * LANES };
    vec sums[CHAINS] = {{0}};
    int64_t at = 0;
    for (; at + STRIDE <= count; at += STRIDE) {
#pragma GCC unroll 4
        for (int64_t chain = 0; chain < CHAINS; chain++) {
            const vec x = (wf_scalar)zoom * vec_load_as(dtype, data, at + chain * LANES, LANES);
            sums[chain] = vec_fma(x, x, sums[chain]);
        }
    }
    for (; at < count; at += LANES) {
        const vec x =
            (wf_scalar)zoom * vec_load_as(dtype, data, at, (int)wf_min(LANES, count - at));
        sums[0] = vec_fma(x, x, sums[0]);
    }
    return vec_sum_lanes((sums[0] + sums[1]) + (sums[2] + sums[3]))[0];
}

const wf_optimizer_kernels WF_FOR_THIS_ISA(wf_optimizer_kernels) = {
    .update = update,
    .update_rows = update_rows,
    .sum_of_squares = sum_of_squares,
#ifndef WF_F64
    .widen = widen,
    .narrow = narrow,
#endif
};

/* The loops and sums that the norms' vector kernels are made of. */
#ifndef WF_CPU_SIMD_NORM_VECTORS_H
#define WF_CPU_SIMD_NORM_VECTORS_H

#include "cpu/norm_job.h"
#include "cpu/simd/storage.h"

/* Calls `function` with the job's type as a constant first argument. */
#define WITH_DTYPE(dtype, function, ...)                                                           \
    ((dtype) == WEFT_F32   ? function(WEFT_F32, __VA_ARGS__)                                       \
     : (dtype) == WEFT_F16 ? function(WEFT_F16, __VA_ARGS__)                                       \
                           : function(WEFT_BF16, __VA_ARGS__))

/* Calls step(..., index, count) for each vector of [begin, end). Only the last may be short. */
#define EACH_VECTOR(begin, end, step, ...)                                                         \
    do {                                                                                           \
        int64_t at = (begin);                                                                      \
        for (; at + LANES <= (end); at += LANES)                                                   \
            step(__VA_ARGS__, at, LANES);                                                          \
        if (at < (end))                                                                            \
            step(__VA_ARGS__, at, (int)((end)-at));                                                \
    } while (0)

/* Every reduction of a norm takes two sums at once. */
typedef struct pair {
    vec plain, product;
} pair;

WF_ALWAYS_INLINE void accumulate(pair *sums, vec term, vec factor) {
    sums->plain += term;
    sums->product = vec_fma(term, factor, sums->product);
}

WF_ALWAYS_INLINE pair add_pairs(pair a, pair b) {
    return (pair){a.plain + b.plain, a.product + b.product};
}

/* A compensated sum of pairs, whose error does not grow with their number. */
typedef struct tally {
    pair total, lost;
} tally;

WF_ALWAYS_INLINE void add_to_tally(tally *sum, pair more) {
    const pair before = sum->total, owed = add_pairs(more, sum->lost);
    sum->total = add_pairs(before, owed);
    sum->lost = (pair){owed.plain - (sum->total.plain - before.plain),
                       owed.product - (sum->total.product - before.product)};
}

/* How many elements are summed without compensation. */
enum { SEGMENT = 64 * LANES };

/* Sets `result` to what step(&sums, ..., index, count) accumulates over [0, length). Two
 * accumulators hide the latency of the additions. */
#define SUM_VECTORS(result, length, step, ...)                                                     \
    do {                                                                                           \
        tally segments = {0};                                                                      \
        for (int64_t at = 0; at < (length);) {                                                     \
            const int64_t stop = wf_min(at + SEGMENT, (length));                                   \
            pair even = {0}, odd = {0};                                                            \
            for (; at + LANES + LANES <= stop; at += LANES + LANES) {                              \
                step(&even, __VA_ARGS__, at, LANES);                                               \
                step(&odd, __VA_ARGS__, at + LANES, LANES);                                        \
            }                                                                                      \
            for (; at < stop; at += LANES)                                                         \
                step(&even, __VA_ARGS__, at, (int)wf_min(stop - at, LANES));                       \
            if ((length) <= SEGMENT)                                                               \
                segments.total = add_pairs(even, odd);                                             \
            else                                                                                   \
                add_to_tally(&segments, add_pairs(even, odd));                                     \
        }                                                                                          \
        (result) = segments.total;                                                                 \
    } while (0)

WF_ALWAYS_INLINE vec keep_first(vec v, int count) {
    if (__builtin_constant_p(count) && count == LANES)
        return v;
    return (vec)((ivec)v & vec_first_lanes(count));
}

WF_ALWAYS_INLINE void add_moments(pair *sums, weft_dtype dtype, const void *x, vec centre,
                                  int64_t i, int count) {
    const vec d = keep_first(vec_load_as(dtype, x, i, count) - centre, count);
    accumulate(sums, d, d);
}

/* Where a run's results go, and the inputs to fetch meanwhile. */
typedef struct outlet {
    void *to;
    bool stream;
    const void *inputs[2]; /* the second may be NULL */
    int64_t ahead;
} outlet;

WF_ALWAYS_INLINE void stream_as(weft_dtype dtype, void *data, int64_t i, vec v) {
    if (dtype == WEFT_F32) {
        vec_stream((float *)data + i, v);
        return;
    }
#if defined(WF_AVX512) || defined(WF_AVX2)
    const half_vec bits = dtype == WEFT_F16 ? vec_to_f16(v) : vec_to_bf16(v);
#if defined(WF_AVX512)
    _mm256_stream_si256(wf_element(data, dtype, i), (__m256i)bits);
#else
    _mm_stream_si128(wf_element(data, dtype, i), (__m128i)bits);
#endif
#else
    vec_store_as(dtype, data, i, v, LANES);
#endif
}

/* Reading the next input while this output is written keeps memory busy in both directions. */
WF_ALWAYS_INLINE void fetch_ahead(weft_dtype dtype, const outlet *out, int64_t i) {
    __builtin_prefetch(wf_element(out->inputs[0], dtype, i + out->ahead), 0, 2);
    if (out->inputs[1])
        __builtin_prefetch(wf_element(out->inputs[1], dtype, i + out->ahead), 0, 2);
}

/* The whole cache lines of a run: [*begin, *end), which is empty if there are none. */
WF_ALWAYS_INLINE void find_lines(weft_dtype dtype, const void *run, int64_t length, int64_t *begin,
                                 int64_t *end) {
    const int64_t line = 64 / wf_dtype_bytes(dtype);
    *begin = wf_min((int64_t)(-(uintptr_t)run % 64) / wf_dtype_bytes(dtype), length);
    *end = *begin + (length - *begin) / line * line;
}

/* Stores value(dtype, ..., index, count) at each vector of [0, length). If the outlet streams, that
 * goes for the whole lines, and the ragged ends are stored as usual. */
#define WRITE_VECTORS(dtype, out, length, value, ...)                                              \
    do {                                                                                           \
        int64_t at = 0, stop = (length), lines_end = (length);                                     \
        if ((out).stream)                                                                          \
            find_lines(dtype, (out).to, (length), &stop, &lines_end);                              \
        for (;; stop = (length)) {                                                                 \
            for (; at + LANES <= stop; at += LANES)                                                \
                vec_store_as(dtype, (out).to, at, value(dtype, __VA_ARGS__, at, LANES), LANES);    \
            const int rest = (int)(stop - at);                                                     \
            if (rest)                                                                              \
                vec_store_as(dtype, (out).to, at, value(dtype, __VA_ARGS__, at, rest), rest);      \
            if (stop == (length))                                                                  \
                break;                                                                             \
            for (at = stop; at < lines_end; at += LANES) {                                         \
                fetch_ahead(dtype, &(out), at);                                                    \
                stream_as(dtype, (out).to, at, value(dtype, __VA_ARGS__, at, LANES));              \
            }                                                                                      \
        }                                                                                          \
    } while (0)

typedef double wide_vec __attribute__((vector_size(8 * WF_LANES)));

/* One vector's width of a matrix's column totals. */
WF_ALWAYS_INLINE void total_columns(wide_vec *totals, const float *top, int64_t rows,
                                    int64_t stride) {
    *totals = (wide_vec){0};
    for (int64_t row = 0; row < rows; row++)
        *totals += __builtin_convertvector(vec_load(top + row * stride), wide_vec);
}

#endif

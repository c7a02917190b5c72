/* The loops and sums that the norms' vector kernels are made of. */
#ifndef WF_OPS_NORM_SIMD_VECTORS_H
#define WF_OPS_NORM_SIMD_VECTORS_H

#include "cpu/simd/storage.h"
#include "ops/norm/cpu_job.h"

/* Calls `function` with the job's type as a constant first argument. */
#ifdef WF_F64
#define WITH_DTYPE(dtype, function, ...) function(WEFT_F64, __VA_ARGS__)
#else
#define WITH_DTYPE(dtype, function, ...)                                                           \
    ((dtype) == WEFT_F32   ? function(WEFT_F32, __VA_ARGS__)                                       \
     : (dtype) == WEFT_F16 ? function(WEFT_F16, __VA_ARGS__)                                       \
                           : function(WEFT_BF16, __VA_ARGS__))
#endif

/* How a pass that writes a result uses the cache. */
typedef enum store_mode {
    CACHED,    /* plain stores: the processor's own prefetching follows the order */
    SCATTERED, /* the runs lie far apart, so the inputs and the output are prefetched */
    STREAMED   /* the output bypasses the cache, and the inputs are prefetched */
} store_mode;

/* With 16-byte vectors, SCATTERED and STREAMED gain too little to be worth their code. */
enum { ALWAYS_CACHED = WF_VECTOR_BYTES == 16 };

/* As WITH_DTYPE, and with STREAMED or CACHED as a constant second argument. */
#define WITH_DTYPE_AND_STORE_MODE(job, function, ...)                                              \
    ((job)->stream && !ALWAYS_CACHED                                                               \
         ? WITH_DTYPE((job)->norm.dtype, function, STREAMED, __VA_ARGS__)                          \
         : WITH_DTYPE((job)->norm.dtype, function, CACHED, __VA_ARGS__))

/* A loop over a block in a function of its own has the registers to itself. */
#define OUT_OF_LINE static __attribute__((noinline))

#define RARELY(condition) __builtin_expect(!!(condition), 0)

/* Calls step(..., index, count) for each vector of [0, length). Only the last may be short. */
#define EACH_VECTOR(length, step, ...)                                                             \
    do {                                                                                           \
        const int64_t whole = (length) & -LANES;                                                   \
        for (int64_t at = 0; at < whole; at += LANES)                                              \
            step(__VA_ARGS__, at, LANES);                                                          \
        if (whole < (length))                                                                      \
            step(__VA_ARGS__, whole, (int)((length)-whole));                                       \
    } while (0)

/* Every reduction of a norm takes two sums at once: of a term, and of that term times a factor. */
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

/* Sets `result` to what step(&sums, ..., index, count) accumulates over [0, length). Two
 * accumulators hide the latency of the additions. */
#define SUM_VECTORS(result, length, step, ...)                                                     \
    do {                                                                                           \
        const int64_t whole = (length) & -LANES, paired = (length) & (-2 * LANES);                 \
        pair even = {0}, odd = {0};                                                                \
        for (int64_t at = 0; at < paired; at += LANES + LANES) {                                   \
            step(&even, __VA_ARGS__, at, LANES);                                                   \
            step(&odd, __VA_ARGS__, at + LANES, LANES);                                            \
        }                                                                                          \
        if (paired < whole)                                                                        \
            step(&even, __VA_ARGS__, paired, LANES);                                               \
        if (whole < (length))                                                                      \
            step(&odd, __VA_ARGS__, whole, (int)((length)-whole));                                 \
        (result) = add_pairs(even, odd);                                                           \
    } while (0)

/* Zeroes the lanes from `count` on. */
WF_ALWAYS_INLINE vec keep_first(vec v, int count) {
    if (__builtin_constant_p(count) && count == LANES)
        return v;
#if defined(WF_AVX512)
    return _mm512_maskz_mov_ps((__mmask16)((1U << count) - 1), v);
#else
    return (vec)((ivec)v & vec_first_lanes(count));
#endif
}

/* Adds d = x - centre and d * d, for `count` elements from index i. */
WF_ALWAYS_INLINE void add_moments(pair *sums, weft_dtype dtype, const void *x, vec centre,
                                  int64_t i, int count) {
    const vec d = keep_first(vec_load_as(dtype, x, i, count) - centre, count);
    accumulate(sums, d, d);
}

/* Where a run's results go, and the inputs to prefetch meanwhile. */
typedef struct destination {
    void *to;
    const void *inputs[2];
    int input_count;
    int64_t ahead; /* how many elements further on they will be needed next */
    int64_t jump;  /* the same for a SCATTERED output */
} destination;

/* Stores a whole vector past the cache. Its address must be aligned to its size. */
WF_ALWAYS_INLINE void stream_as(weft_dtype dtype, void *data, int64_t i, vec v) {
    if (wf_holds_scalars(dtype)) {
        vec_stream((wf_scalar *)data + i, v);
        return;
    }
#if (defined(WF_AVX512) || defined(WF_AVX2)) && !defined(WF_F64)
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
WF_ALWAYS_INLINE void fetch_next(weft_dtype dtype, const destination *out, int64_t i) {
    __builtin_prefetch(wf_element(out->inputs[0], dtype, out->ahead + i), 0, 2);
    if (out->input_count > 1)
        __builtin_prefetch(wf_element(out->inputs[1], dtype, out->ahead + i), 0, 2);
}

/* A run is written in three parts: a first edge, a middle of whole vectors, and a last edge. */
typedef struct middle {
    int64_t begin, end;
} middle;

/* Only whole cache lines can be streamed, so the middle of a STREAMED run is its whole lines, and
 * each edge may span several vectors. Other runs have only a last edge, shorter than a vector. */
WF_ALWAYS_INLINE middle middle_of(weft_dtype dtype, store_mode mode, const void *run,
                                  int64_t length) {
    if (mode != STREAMED)
        return (middle){0, length & -LANES};
    const int64_t line = 64 / wf_dtype_bytes(dtype);
    const int64_t begin = wf_min((int64_t)(-(uintptr_t)run % 64) / wf_dtype_bytes(dtype), length);
    return (middle){begin, begin + (length - begin) / line * line};
}

/* How many of the `left` elements of an edge its next vector takes. */
WF_ALWAYS_INLINE int64_t edge_lanes(store_mode mode, int64_t left) {
    return mode == STREAMED ? wf_min(left, LANES) : left;
}

/* Stores a vector of a run's middle at index i. */
WF_ALWAYS_INLINE void write_whole(weft_dtype dtype, store_mode mode, const destination *out,
                                  int64_t i, vec v) {
    if (mode != CACHED)
        fetch_next(dtype, out, i);
    if (mode == SCATTERED)
        __builtin_prefetch(wf_element(out->to, dtype, out->jump + i), 1);
    if (mode == STREAMED)
        stream_as(dtype, out->to, i, v);
    else
        vec_store_as(dtype, out->to, i, v, LANES);
}

#endif

/* sums[rows, columns] += a[rows, depth] b[depth, columns], for so few rows that the speed is
 * that of reading b. A run is a row or a column of b, whichever is dense. STREAMS runs are read
 * together, and the later rows of a find them in the cache. */
#include "cpu/simd/gemm.h"
#include "cpu/simd/storage.h"

enum { STREAMS = 8 };

/* Only AVX2 has been measured to gain from add_stretches(). */
#ifdef WF_AVX2
enum { READS_STRETCHES = true };
#else
enum { READS_STRETCHES = false };
#endif

#define FOR_EACH_STREAM(s) _Pragma("GCC unroll 8") for (int s = 0; (s) < streams; (s)++)

static __attribute__((noinline, unused)) vec load_last_halves(weft_dtype dtype, const void *b,
                                                              int64_t index, int count) {
    return vec_load_as(dtype, b, index, count);
}

/* On x86 without AVX-512, a partial vector of halves takes too much code to repeat for each stream.
 */
WF_ALWAYS_INLINE vec load_from_b(weft_dtype dtype, const void *b, int64_t index, int count) {
#if defined(WF_SSE2) || defined(WF_AVX2)
    if (!wf_holds_scalars(dtype) && !__builtin_constant_p(count))
        return load_last_halves(dtype, b, index, count);
#endif
    return vec_load_as(dtype, b, index, count);
}

/* sums[s * gap] += a . (column s of b), for columns that are dense. */
WF_ALWAYS_INLINE void add_dots(weft_dtype dtype, wf_scalar *sums, const wf_scalar *a, const void *b,
                               int64_t b_stride, int64_t depth, int streams, int64_t gap) {
    vec dots[STREAMS];
    FOR_EACH_STREAM(s) dots[s] = (vec){0};
    int64_t p = 0;
    for (; p + LANES <= depth; p += LANES) {
        const vec factors = vec_load(a + p);
        FOR_EACH_STREAM(s) {
            dots[s] = vec_fma(factors, load_from_b(dtype, b, s * b_stride + p, LANES), dots[s]);
        }
    }
    if (p < depth) {
        FOR_EACH_STREAM(s) {
            const vec last = load_from_b(dtype, b, s * b_stride + p, (int)(depth - p));
            dots[s] = vec_fma(vec_load(a + p), last, dots[s]);
        }
    }
    FOR_EACH_STREAM(s) sums[s * gap] += vec_sum_lanes(dots[s])[0];
}

WF_ALWAYS_INLINE void add_scaled_vectors(weft_dtype dtype, wf_scalar *sums, const vec *factors,
                                         const void *b, int64_t b_stride, int64_t column,
                                         int streams, int count) {
    vec sum = {0};
    FOR_EACH_STREAM(s) {
        sum = vec_fma(factors[s], load_from_b(dtype, b, s * b_stride + column, count), sum);
    }
    vec_store(sums + column, vec_load(sums + column) + sum);
}

/* sums += a[s * gap] * (row s of b), for rows that are dense. */
WF_ALWAYS_INLINE void add_scaled_rows(weft_dtype dtype, wf_scalar *sums, const wf_scalar *a,
                                      const void *b, int64_t b_stride, int64_t columns, int streams,
                                      int64_t gap) {
    vec factors[STREAMS];
    FOR_EACH_STREAM(s) factors[s] = vec_splat(a[s * gap]);
    int64_t j = 0;
    for (; j + LANES <= columns; j += LANES)
        add_scaled_vectors(dtype, sums, factors, b, b_stride, j, streams, LANES);
    if (j < columns)
        add_scaled_vectors(dtype, sums, factors, b, b_stride, j, streams, (int)(columns - j));
}

/* Takes in `streams` runs of b, which start with `first` and lie `gap` runs apart. */
WF_ALWAYS_INLINE void add_runs(weft_dtype dtype, const wf_few_rows *product, int64_t first,
                               int streams, int64_t gap) {
    const wf_matrix *b = &product->b;
    for (int64_t i = 0; i < product->rows; i++) {
        wf_scalar *sums = (wf_scalar *)product->sums + i * product->sums_stride;
        const wf_scalar *a = (const wf_scalar *)product->a + i * product->a_row_stride;
        if (b->column_stride == 1)
            add_scaled_rows(dtype, sums, a + first,
                            wf_element(b->data, dtype, first * b->row_stride), b->row_stride * gap,
                            product->columns, streams, gap);
        else
            add_dots(dtype, sums + first, a, wf_element(b->data, dtype, first * b->column_stride),
                     b->column_stride * gap, product->depth, streams, gap);
    }
}

/* The hardware's prefetching takes a while to pick up each new stream, so a b that comes from
 * memory is read as STREAMS long stretches. An odd gap keeps them out of each other's cache sets.
 * Returns how many runs it took in. */
WF_ALWAYS_INLINE int64_t add_stretches(weft_dtype dtype, const wf_few_rows *product, int64_t runs) {
    const int64_t gap = (runs / STREAMS - 1) | 1;
    for (int64_t first = 0; first < gap; first++)
        add_runs(dtype, product, first, STREAMS, gap);
    return gap * STREAMS;
}

WF_ALWAYS_INLINE void multiply_as(weft_dtype dtype, const wf_few_rows *product) {
    const int64_t runs = product->b.column_stride == 1 ? product->depth : product->columns;
    int64_t run = 0;
    if (READS_STRETCHES && product->is_large && runs >= STREAMS)
        run = add_stretches(dtype, product, runs);
    for (; run + STREAMS <= runs; run += STREAMS)
        add_runs(dtype, product, run, STREAMS, 1);
    for (; run < runs; run++)
        add_runs(dtype, product, run, 1, 1);
}

static void multiply(const wf_few_rows *product) {
    if (wf_holds_scalars(product->b.dtype))
        multiply_as(WF_SCALAR_DTYPE, product);
    else if (product->b.dtype == WEFT_F16)
        multiply_as(WEFT_F16, product);
    else
        multiply_as(WEFT_BF16, product);
}

const wf_few_rows_kernels WF_FOR_THIS_ISA(wf_few_rows_kernels) = {multiply};

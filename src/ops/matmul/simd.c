/* The kernel of "weighted_gram". Vectors run along the sum, so no lane is idle however small n is.
 */
#include "cpu/simd/vector.h"
#include "ops/matmul/gram.h"

enum { ROWS = WF_GRAM_ROWS, COLUMNS = 4 };

#define FOR_EACH_ROW(r) _Pragma("GCC unroll 2") for (int r = 0; (r) < ROWS; (r)++)
#define FOR_EACH_COLUMN(c) _Pragma("GCC unroll 4") for (int c = 0; (c) < COLUMNS; (c)++)

/* The rows of d that a block of the result reads, and its sums. */
typedef struct block {
    const wf_scalar *weights, *rows[ROWS], *columns[COLUMNS];
    vec sums[ROWS][COLUMNS];
} block;

WF_ALWAYS_INLINE vec load(const wf_scalar *from, int lanes) {
    return lanes == LANES ? vec_load(from) : vec_load_first(from, lanes);
}

WF_ALWAYS_INLINE void add_terms(block *b, int64_t s, int lanes) {
    vec weighted[ROWS];
    FOR_EACH_ROW(r) weighted[r] = load(b->rows[r] + s, lanes) * load(b->weights + s, lanes);
    FOR_EACH_COLUMN(c) {
        const vec column = load(b->columns[c] + s, lanes);
        FOR_EACH_ROW(r) b->sums[r][c] = vec_fma(weighted[r], column, b->sums[r][c]);
    }
}

/* A block that reaches past the last row of d reads that row again, and stores nothing for it. */
static void compute_rows(const wf_gram *gram, int64_t o, int64_t first) {
    const int64_t n = gram->n, k = gram->k, stride = gram->count * n;
    const wf_scalar *d = gram->d;
    wf_scalar *result = (wf_scalar *)gram->result + o * n;
    block b;
    b.weights = (const wf_scalar *)gram->weights + o * k;
    FOR_EACH_ROW(r) b.rows[r] = d + wf_min(first + r, n - 1) * k;
    for (int64_t j = 0; j < first + ROWS; j += COLUMNS) {
        FOR_EACH_COLUMN(c) b.columns[c] = d + wf_min(j + c, n - 1) * k;
        FOR_EACH_ROW(r) FOR_EACH_COLUMN(c) b.sums[r][c] = (vec){0};
        int64_t s = 0;
        for (; s + LANES <= k; s += LANES)
            add_terms(&b, s, LANES);
        if (s < k)
            add_terms(&b, s, (int)(k - s));
        FOR_EACH_ROW(r) FOR_EACH_COLUMN(c) {
            const int64_t i = first + r;
            if (i < n && j + c <= i)
                result[i * stride + j + c] = result[(j + c) * stride + i] =
                    vec_sum_lanes(b.sums[r][c])[0];
        }
    }
}

const wf_gram_kernels WF_FOR_THIS_ISA(wf_gram_kernels) = {compute_rows};

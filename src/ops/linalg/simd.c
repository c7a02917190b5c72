/* The parts of the factorisations and of the triangular solve that are not matrix products. cpu.h
 * says why unfinished elements are negated. */
#include <math.h>

#include "cpu/simd/vector.h"
#include "ops/linalg/cpu.h"

#define EPSILON WF_BY_TYPE(FLT_EPSILON, DBL_EPSILON)

static void negate(void *to_data, const void *from_data, int64_t count) {
    wf_scalar *to = to_data;
    const wf_scalar *from = from_data;
    int64_t i = 0;
    for (; i + LANES <= count; i += LANES)
        vec_store(to + i, -vec_load(from + i));
    for (; i < count; i++)
        to[i] = -from[i];
}

/* factors[i, j] = -(a[i, j] + a[j, i]) / 2 on and above the diagonal, and 0 below it. Half the
 * difference is added, so that a symmetric matrix is kept exactly. */
static void negate_symmetric_part(const wf_factoring *matrix) {
    const int64_t n = matrix->n;
    const wf_scalar *a = matrix->a;
    for (int64_t i = 0; i < n; i++) {
        wf_scalar *row = (wf_scalar *)matrix->factors + i * n;
        memset(row, 0, (size_t)i * sizeof *row);
        for (int64_t j = i; j < n; j++)
            row[j] = (a[i * n + j] - a[j * n + i]) / 2 - a[i * n + j];
    }
}

/* The finished rows that are still to be taken out of another, and their weights. */
typedef struct earlier_rows {
    int64_t count;
    const wf_scalar *first, *weights;
    int64_t row_stride, weight_stride;
} earlier_rows;

/* For `vectors` vectors from column c on, of which the last has `lanes` lanes. */
WF_ALWAYS_INLINE void substitute_vectors(wf_scalar *row, earlier_rows earlier, wf_scalar divisor,
                                         int64_t c, int vectors, int lanes) {
    vec sums[4];
#pragma GCC unroll 4
    for (int64_t v = 0; v < vectors; v++)
        sums[v] = vec_load_first(row + c + v * LANES, lanes);
    for (int64_t j = 0; j < earlier.count; j++) {
        const vec weight = vec_splat(earlier.weights[j * earlier.weight_stride]);
        const wf_scalar *other = earlier.first + j * earlier.row_stride + c;
#pragma GCC unroll 4
        for (int64_t v = 0; v < vectors; v++)
            sums[v] = vec_fma(weight, vec_load_first(other + v * LANES, lanes), sums[v]);
    }
#pragma GCC unroll 4
    for (int64_t v = 0; v < vectors; v++)
        vec_store_first(row + c + v * LANES, (0 - sums[v]) / divisor, lanes);
}

/* row[c] = -(row[c] + the sum over j of weights[j] * earlier[j, c]) / divisor */
static void substitute(wf_scalar *row, int64_t columns, earlier_rows earlier, wf_scalar divisor) {
    enum { STRIP = 4 * LANES };
    int64_t c = 0;
    for (; c + STRIP <= columns; c += STRIP)
        substitute_vectors(row, earlier, divisor, c, 4, LANES);
    for (; c < columns; c += LANES)
        substitute_vectors(row, earlier, divisor, c, 1, (int)wf_min(columns - c, LANES));
}

/* x[i] = (b[i] - the sum of t[i, j] x[j] over the rows j that are solved before it) / t[i, i] */
static void solve_rows(const wf_triangular_system *system, int64_t begin, int64_t end) {
    const wf_matrix t = system->t;
    const int64_t stride = system->x_row_stride;
    wf_scalar *x = system->x;
    for (int64_t solved = 0; solved < end - begin; solved++) {
        const int64_t i = system->triangle.upper ? end - 1 - solved : begin + solved;
        const int64_t first = system->triangle.upper && solved ? i + 1 : begin;
        const wf_scalar *t_row = (const wf_scalar *)t.data + i * t.row_stride;
        const earlier_rows earlier = {solved, x + first * stride, t_row + first * t.column_stride,
                                      stride, t.column_stride};
        substitute(x + i * stride, system->columns, earlier,
                   system->triangle.unit_diagonal ? 1 : t_row[i * t.column_stride]);
    }
}

static void note_bad_column(wf_factoring *matrix, int64_t column) {
    if (matrix->bad_column == WF_NO_BAD_COLUMN)
        matrix->bad_column = column;
}

/* r[i, i] = sqrt(a[i, i] - the sum over j < i of r[j, i]^2)
 * r[i, c] = (a[i, c] - the sum over j < i of r[j, i] r[j, c]) / r[i, i], for c > i */
static void cholesky_rows(wf_factoring *matrix, int64_t begin, int64_t end) {
    const int64_t n = matrix->n;
    wf_scalar *r = matrix->factors;
    for (int64_t i = begin; i < end; i++) {
        wf_scalar *row = r + i * n, pivot = -row[i];
        for (int64_t j = begin; j < i; j++)
            pivot -= r[j * n + i] * r[j * n + i];
        const wf_scalar subtracted = ((const wf_scalar *)matrix->a)[i * n + i] - pivot;
        if (!(pivot > 0) || wf_is_lost_pivot(pivot, subtracted, EPSILON))
            note_bad_column(matrix, i);
        memset(row, 0, (size_t)i * sizeof *row);
        row[i] = WF_BY_TYPE(sqrtf, sqrt)(pivot);
        const wf_scalar *above = r + begin * n + i;
        substitute(row + i + 1, n - i - 1, (earlier_rows){i - begin, above + 1, above, n, n},
                   row[i]);
    }
}

static wf_scalar magnitude(wf_scalar x) {
    return WF_BY_TYPE(fabsf, fabs)(x);
}

/* Brings the row with the largest element in column k, of rows k and below, to row k. */
static void choose_pivot(wf_factoring *matrix, int64_t k) {
    const int64_t n = matrix->n;
    wf_scalar *lu = matrix->factors, largest = magnitude(lu[k * n + k]);
    int64_t best = k;
    for (int64_t i = k + 1; i < n; i++)
        if (magnitude(lu[i * n + k]) > largest) {
            largest = magnitude(lu[i * n + k]);
            best = i;
        }
    if (best == k)
        return;
    for (int64_t c = 0; c < n; c += LANES) {
        const int lanes = (int)wf_min(n - c, LANES);
        const vec kept = vec_load_first(lu + k * n + c, lanes);
        vec_store_first(lu + k * n + c, vec_load_first(lu + best * n + c, lanes), lanes);
        vec_store_first(lu + best * n + c, kept, lanes);
    }
    const int64_t source = matrix->order[k];
    matrix->order[k] = matrix->order[best];
    matrix->order[best] = source;
    matrix->swaps++;
}

static bool has_lost_pivot(const wf_scalar *lu, int64_t n, int64_t k) {
    double subtracted = 0;
    for (int64_t j = 0; j < k; j++)
        subtracted += magnitude(lu[k * n + j] * lu[j * n + k]);
    return wf_is_lost_pivot(magnitude(lu[k * n + k]), subtracted, EPSILON);
}

/* Gaussian elimination within the columns: for i and c after k,
 *     l[i, k] = a[i, k] / a[k, k]      a[i, c] -= l[i, k] a[k, c] */
static void lu_columns(wf_factoring *matrix, int64_t begin, int64_t end) {
    const int64_t n = matrix->n;
    wf_scalar *lu = matrix->factors;
    for (int64_t i = begin; i < n; i++)
        negate(lu + i * n + begin, lu + i * n + begin, end - begin);
    for (int64_t k = begin; k < end; k++) {
        choose_pivot(matrix, k);
        if (has_lost_pivot(lu, n, k))
            note_bad_column(matrix, k);
        /* Under a pivot of zero the column is all zeros, and stays so. */
        const wf_scalar *top = lu + k * n, divisor = top[k] == 0 ? 1 : top[k];
        for (int64_t i = k + 1; i < n; i++) {
            wf_scalar *row = lu + i * n;
            const wf_scalar share = row[k] /= divisor;
            for (int64_t c = k + 1; c < end; c++)
                row[c] -= share * top[c];
        }
    }
}

const wf_linalg_kernels WF_FOR_THIS_ISA(wf_linalg_kernels) = {
    negate, negate_symmetric_part, cholesky_rows, lu_columns, solve_rows};

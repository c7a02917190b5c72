#include "ops/linalg/linalg.h"

/* row[c] -= weight * other[c] */
static inline void subtract_multiple(real *row, const real *other, real weight, long count) {
    for (long c = 0; c < count; c++)
        row[c] -= weight * other[c];
}

/* The upper triangular r for which r' r = (a + a') / 2. Both are [count, n, n].
 *     r[i, i] = sqrt(a[i, i] - the sum over j < i of r[j, i]^2)
 *     r[i, c] = (a[i, c] - the sum over j < i of r[j, i] r[j, c]) / r[i, i] */
static int cholesky(const real *a, real *r, long count, long n, double epsilon) {
    for (long matrix = 0; matrix < count; matrix++, a += n * n, r += n * n)
        for (long i = 0; i < n; i++) {
            real *row = r + i * n;
            for (long c = 0; c < n; c++)
                row[c] = c < i ? 0 : a[i * n + c] - (a[i * n + c] - a[c * n + i]) / 2;
            for (long j = 0; j < i; j++)
                subtract_multiple(row + i, r + j * n + i, r[j * n + i], n - i);
            if (!(row[i] > 0) || wf_is_lost_pivot(row[i], a[i * n + i] - row[i], epsilon))
                return 1;
            row[i] = sqrt(row[i]);
            for (long c = i + 1; c < n; c++)
                row[c] /= row[i];
        }
    return 0;
}

/* Brings the row with the largest element in column k, of rows k and below, to row k. Returns the
 * factor by which that changes the determinant. */
static inline real choose_pivot(real *lu, int64_t *order, long n, long k) {
    long best = k;
    for (long i = k + 1; i < n; i++)
        if (fabs(lu[i * n + k]) > fabs(lu[best * n + k]))
            best = i;
    for (long c = 0; c < n; c++) {
        const real kept = lu[k * n + c];
        lu[k * n + c] = lu[best * n + c];
        lu[best * n + c] = kept;
    }
    const int64_t source = order[k];
    order[k] = order[best];
    order[best] = source;
    return best == k ? 1 : -1;
}

/* Gaussian elimination of a, [count, n, n], so that row i of l u is row order[i] of a. For i and c
 * after k:  l[i, k] = a[i, k] / a[k, k]  and  a[i, c] -= l[i, k] a[k, c]. */
static int factor_lu(const real *a, real *lu, int64_t *order, int64_t *places, real *signs,
                     long count, long n, long allows_singular, double epsilon) {
    for (long i = 0; i < count * n * n; i++)
        lu[i] = a[i];
    for (long matrix = 0; matrix < count; matrix++, lu += n * n, order += n, places += n) {
        signs[matrix] = 1;
        for (long i = 0; i < n; i++)
            order[i] = i;
        for (long k = 0; k < n; k++) {
            signs[matrix] *= choose_pivot(lu, order, n, k);
            const real *top = lu + k * n;
            real subtracted = 0;
            for (long j = 0; j < k; j++)
                subtracted += fabs(top[j] * lu[j * n + k]);
            if (!allows_singular && wf_is_lost_pivot(fabs(top[k]), subtracted, epsilon))
                return 1;
            for (long i = k + 1; i < n && top[k] != 0; i++) {
                lu[i * n + k] /= top[k];
                subtract_multiple(lu + i * n + k + 1, top + k + 1, lu[i * n + k], n - k - 1);
            }
        }
        for (long i = 0; i < n; i++)
            places[order[i]] = i;
    }
    return 0;
}

/* x[i] = (x[i] - the sum of t[i, j] x[j] over the rows j that are solved before it) / t[i, i]
 * x is [count, n, columns]. Matrix m of t starts at starts[m], and has these strides. */
static int solve_triangular(const real *t, const int64_t *starts, real *x, long count, long n,
                            long columns, long down, long across, long upper, long unit_diagonal) {
    for (long matrix = 0; matrix < count; matrix++, x += n * columns)
        for (long solved = 0; solved < n; solved++) {
            const long i = upper ? n - 1 - solved : solved, first = upper ? i + 1 : 0;
            const real *weights = t + starts[matrix] + i * down;
            const real divisor = unit_diagonal ? 1 : weights[i * across];
            if (divisor == 0)
                return 1;
            for (long j = first; j < first + solved; j++)
                subtract_multiple(x + i * columns, x + j * columns, weights[j * across], columns);
            for (long c = 0; c < columns; c++)
                x[i * columns + c] /= divisor;
        }
    return 0;
}

/* Reductions and running sums of x [outer, length, inner] along its middle axis. */
#include "ops/reduce/reduce.h"
#include "ops/reduce/total_formulas.h"

/* The sum or the product of x[i * stride] for i < length, where partial results may leave the range
 * of the type. */
static inline real reduce_carefully(const real *x, long length, long stride, wf_reduction reduction,
                                    real divisor) {
    total so_far = total_of(reduction, reduction == WF_REDUCE_PROD ? 1 : 0);
    for (long i = 0; i < length; i++)
        so_far = join_totals(reduction, so_far, total_of(reduction, x[i * stride]));
    return finish_total(reduction, so_far, divisor);
}

/* y[o] = sum(x[o, :]) / divisor */
static void sum_rows(const real *x, real *y, long outer, long length, real divisor) {
    for (long o = 0; o < outer; o++) {
        const real *row = x + o * length;
        real sum;
        SUM_OVER(real, sum, i, length, row[i]);
        y[o] = isfinite(sum) ? sum / divisor
                             : reduce_carefully(row, length, 1, WF_REDUCE_SUM, divisor);
    }
}

/* y[o, i] = sum(x[o, :, i]) / divisor. Long columns are added a block at a time, in `part`. */
static void sum_columns(const real *x, real *y, real *part, long outer, long length, long inner,
                        real divisor) {
    const long block = part ? sum_block_length(length) / 8 : length;
    for (long o = 0; o < outer; o++) {
        const real *rows = x + o * length * inner;
        real *sums = y + o * inner;
        clear_numbers(sums, inner);
        for (long start = 0; start < length; start += block) {
            if (part)
                clear_numbers(part, inner);
            for (long row = start; row < shorter_of(start + block, length); row++)
                add_numbers(part ? part : sums, rows + row * inner, inner);
            if (part)
                add_numbers(sums, part, inner);
        }
        int has_overflowed = 0;
        for (long i = 0; i < inner; i++) {
            has_overflowed |= sums[i] - sums[i] != 0;
            sums[i] /= divisor;
        }
        for (long i = 0; has_overflowed && i < inner; i++)
            if (!isfinite(sums[i]))
                sums[i] = reduce_carefully(rows + i, length, inner, WF_REDUCE_SUM, divisor);
    }
}

/* y[o, i] = product(x[o, :, i]) */
static void multiply_lines(const real *x, real *y, long outer, long length, long inner) {
    for (long o = 0; o < outer; o++)
        for (long i = 0; i < inner; i++)
            y[o * inner + i] =
                reduce_carefully(x + o * length * inner + i, length, inner, WF_REDUCE_PROD, 1);
}

/* y[o, i] = the sum or the product of x[o, :, i], which wraps. */
static void reduce_integers(const integer *x, integer *y, long outer, long length, long inner,
                            bool multiplies) {
    for (long o = 0; o < outer; o++)
        for (long i = 0; i < inner; i++) {
            uint64_t result = multiplies ? 1 : 0;
            for (long k = 0; k < length; k++) {
                const uint64_t next = (uint64_t)x[(o * length + k) * inner + i];
                result = multiplies ? result * next : result + next;
            }
            y[o * inner + i] = (integer)result;
        }
}

/* The cast lets integers be asked too. */
static inline bool item_is_nan(item x) {
    const float number = (float)x;
    return number != number;
}

/* y[o, i] = the largest or the smallest of x[o, :, i], or NaN if there is one. */
static void extreme_of_lines(const item *x, item *y, long outer, long length, long inner,
                             bool smallest) {
    for (long o = 0; o < outer; o++) {
        const item *rows = x + o * length * inner;
        item *best = y + o * inner;
        for (long i = 0; i < inner; i++)
            best[i] = rows[i];
        for (long row = 1; row < length; row++)
            for (long i = 0; i < inner; i++) {
                const item next = rows[row * inner + i];
                const bool is_better = smallest ? next < best[i] : next > best[i];
                best[i] = (is_better | item_is_nan(next)) ? next : best[i];
            }
    }
}

/* y[o, k, i] = sum(x[o, :k + 1, i]), or from the other end. A running sum cannot be added in
 * blocks, so the exact error of each addition is summed beside it. One that would overflow goes on
 * in a larger unit, since it may come back. y may be x. */
static void running_sum(const real *x, real *y, long outer, long length, long inner, bool reverse) {
    for (long line = 0; line < outer * inner; line++) {
        const long first = line / inner * length * inner + line % inner;
        real sum = 0, lost = 0, unit = 1;
        for (long k = 0; k < length; k++) {
            const long at = first + (reverse ? length - 1 - k : k) * inner;
            if (unit == 1 && isinf(sum + x[at])) {
                unit = (real)0x1p32;
                sum /= unit;
                lost /= unit;
            }
            const real term = unit == 1 ? x[at] : x[at] / unit, next = sum + term,
                       added = next - sum;
            lost += (sum - (next - added)) + (term - added);
            sum = next;
            y[at] = (isfinite(lost) ? sum + lost : sum) * unit;
        }
    }
}

/* The same for integers, which wrap. */
static void running_integer_sum(const integer *x, integer *y, long outer, long length, long inner,
                                bool reverse) {
    for (long line = 0; line < outer * inner; line++) {
        const long first = line / inner * length * inner + line % inner;
        uint64_t sum = 0;
        for (long k = 0; k < length; k++) {
            const long at = first + (reverse ? length - 1 - k : k) * inner;
            sum += (uint64_t)x[at];
            y[at] = (integer)sum;
        }
    }
}

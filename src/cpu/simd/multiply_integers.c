/* The matrix product of integers. They are computed as unsigned, so that they wrap, and the order
 * of a sum therefore does not matter. */
#include "cpu/gemm_part.h"
#include "cpu/simd/plain_loop.h"

/* A strip of this many columns of b stays in the cache from one row of a to the next. */
enum { STRIP = 128 };

/* For one row i and `width` columns j:
 *
 *     c[i, j] = sum over p of a[i, p] * b[p, j], plus the biases
 *
 * The vectors go along whichever axis of b is dense. */
#define DEFINE_STRIP(name, type)                                                                   \
    static void name(const wf_product *product, int64_t row, int64_t column, int64_t width) {      \
        typedef type number;                                                                       \
        const int64_t k = product->k, a_step = product->a.column_stride;                           \
        const int64_t down = product->b.row_stride, across = product->b.column_stride;             \
        const number *a = (const number *)product->a.data + row * product->a.row_stride;           \
        const number *b = (const number *)product->b.data + column * across;                       \
        const number *column_bias = product->column_bias, *row_bias = product->row_bias;           \
        number sums[STRIP];                                                                        \
        memset(sums, 0, (size_t)width * sizeof *sums);                                             \
        const bool by_rows = across == 1 && width > 1;                                             \
        for (int64_t p = 0; by_rows && p < k; p++) {                                               \
            const number factor = a[p * a_step];                                                   \
            FOR_EACH_INDEX(width, sums[i] += factor * b[p * down + i]);                            \
        }                                                                                          \
        for (int64_t j = 0; !by_rows && j < width; j++) {                                          \
            number sum = 0;                                                                        \
            if (a_step == 1 && down == 1)                                                          \
                FOR_EACH_INDEX(k, sum += a[i] * b[j * across + i]);                                \
            else                                                                                   \
                for (int64_t p = 0; p < k; p++)                                                    \
                    sum += a[p * a_step] * b[j * across + p * down];                               \
            sums[j] = sum;                                                                         \
        }                                                                                          \
        number *c = (number *)product->c + row * product->c_row_stride + column;                   \
        for (int64_t j = 0; j < width; j++)                                                        \
            c[j] = sums[j] + (column_bias ? column_bias[column + j] : 0) +                         \
                   (row_bias ? row_bias[row] : 0) + (product->accumulate ? c[j] : 0);              \
    }

/* NOLINTBEGIN(bugprone-macro-parentheses) */
DEFINE_STRIP(multiply_i32, uint32_t)
DEFINE_STRIP(multiply_i64, uint64_t)
/* NOLINTEND(bugprone-macro-parentheses) */

static void multiply(const wf_product *product, wf_block block) {
    const int64_t end = block.column + block.columns;
    for (int64_t column = block.column; column < end; column += STRIP) {
        const int64_t width = wf_min(STRIP, end - column);
        for (int64_t row = block.row; row < block.row + block.rows; row++)
            (product->c_dtype == WEFT_I32 ? multiply_i32 : multiply_i64)(product, row, column,
                                                                         width);
    }
}

const wf_integer_product WF_FOR_THIS_ISA(wf_multiply_integers) = multiply;

/* The matrix product of integers, which have no vector kernel. */
#include "cpu/gemm_part.h"

/* Neighbouring columns are summed together, so that b is read by cache lines in either layout. */
enum { STRIP = 8 };

/* For one row i and `width` columns j:
 *
 *     c[i, j] = sum over p of a[i, p] * b[p, j], plus the biases
 *
 * Integers are computed as unsigned, so that they wrap. */
#define DEFINE_STRIP(name, type)                                                                   \
    static void name(const wf_product *product, int64_t row, int64_t column, int64_t width) {      \
        typedef type number;                                                                       \
        const wf_matrix a = product->a, b = product->b;                                            \
        const number *a_data = a.data, *b_data = b.data;                                           \
        const number *column_bias = product->column_bias, *row_bias = product->row_bias;           \
        number sums[STRIP] = {0};                                                                  \
        for (int64_t p = 0; p < product->k; p++) {                                                 \
            const number factor = a_data[row * a.row_stride + p * a.column_stride];                \
            for (int64_t j = 0; j < width; j++)                                                    \
                sums[j] += factor * b_data[p * b.row_stride + (column + j) * b.column_stride];     \
        }                                                                                          \
        number *c = (number *)product->c + row * product->c_row_stride + column;                   \
        for (int64_t j = 0; j < width; j++)                                                        \
            c[j] = sums[j] + (column_bias ? column_bias[column + j] : 0) +                         \
                   (row_bias ? row_bias[row] : 0) + (product->accumulate ? c[j] : 0);              \
    }

DEFINE_STRIP(multiply_i32, uint32_t)
DEFINE_STRIP(multiply_i64, uint64_t)

void wf_multiply_plainly(const wf_product *product, wf_block block) {
    const int64_t end = block.column + block.columns;
    for (int64_t column = block.column; column < end; column += STRIP) {
        const int64_t width = wf_min(STRIP, end - column);
        for (int64_t row = block.row; row < block.row + block.rows; row++) {
            if (product->c_dtype == WEFT_I32)
                multiply_i32(product, row, column, width);
            else
                multiply_i64(product, row, column, width);
        }
    }
}

/* Moving blocks between their stored type and layout, and the scalars that the tiles work on. */
#include "cpu/simd/gemm.h"
#include "cpu/simd/storage.h"
#include "cpu/simd/transpose.h"

WF_ALWAYS_INLINE void copy_rows(weft_dtype dtype, wf_scalar *to, int64_t to_stride,
                                const wf_matrix *from, int64_t rows, int64_t columns) {
    const void *data = from->data;
    const int64_t stride = from->row_stride, whole = columns / LANES * LANES;
    for (int64_t i = 0; i < rows; i++, to += to_stride) {
        for (int64_t j = 0; j < whole; j += LANES)
            vec_store(to + j, vec_load_as(dtype, data, i * stride + j, LANES));
        if (whole < columns)
            vec_store(to + whole,
                      vec_load_as(dtype, data, i * stride + whole, (int)(columns - whole)));
    }
}

/* `from` holds `columns` runs of `rows` elements, both at most LANES. */
WF_ALWAYS_INLINE void transpose_square(weft_dtype dtype, wf_scalar *to, int64_t to_stride,
                                       const void *from, int64_t from_stride, int rows,
                                       int columns) {
    vec square[LANES];
#pragma GCC unroll 16
    for (int j = 0; j < LANES; j++)
        square[j] = j < columns ? vec_load_as(dtype, from, j * from_stride, rows) : (vec){0};
    vec_transpose(square);
#pragma GCC unroll 16
    for (int i = 0; i < LANES; i++)
        if (i < rows)
            vec_store(to + i * to_stride, square[i]);
}

static void transpose_scalars(wf_scalar *to, int64_t to_stride, const wf_scalar *from,
                              int64_t from_stride, int64_t rows, int columns) {
    int64_t i = 0;
    for (; columns == LANES && i + LANES <= rows; i += LANES)
        transpose_square(WF_SCALAR_DTYPE, to + i * to_stride, to_stride, from + i, from_stride,
                         LANES, LANES);
    for (; i < rows; i += LANES)
        transpose_square(WF_SCALAR_DTYPE, to + i * to_stride, to_stride, from + i, from_stride,
                         (int)wf_min(LANES, rows - i), columns);
}

static void pack_rows(wf_scalar *to, int64_t to_stride, const wf_matrix *from, int64_t rows,
                      int64_t columns) {
    if (wf_holds_scalars(from->dtype))
        copy_rows(WF_SCALAR_DTYPE, to, to_stride, from, rows, columns);
    else if (from->dtype == WEFT_F16)
        copy_rows(WEFT_F16, to, to_stride, from, rows, columns);
    else
        copy_rows(WEFT_BF16, to, to_stride, from, rows, columns);
}

static void transpose_halves(wf_scalar *to, int64_t to_stride, wf_matrix from, int64_t rows,
                             int columns) {
    enum { RUN = 128 };
    _Alignas(vec) wf_scalar widened[LANES * RUN];
    for (int64_t i = 0; i < rows; i += RUN) {
        const wf_matrix runs = wf_transposed(wf_matrix_from(from, i, 0));
        const int64_t length = wf_min(RUN, rows - i);
        pack_rows(widened, RUN, &runs, columns, length);
        transpose_scalars(to + i * to_stride, to_stride, widened, RUN, length, columns);
    }
}

static void pack_columns(wf_scalar *to, int64_t to_stride, const wf_matrix *from, int64_t rows,
                         int64_t columns) {
    for (int64_t j = 0; j < columns; j += LANES) {
        const wf_matrix strip = wf_matrix_from(*from, 0, j);
        const int width = (int)wf_min(LANES, columns - j);
        if (wf_holds_scalars(from->dtype))
            transpose_scalars(to + j, to_stride, strip.data, strip.column_stride, rows, width);
        else
            transpose_halves(to + j, to_stride, strip, rows, width);
    }
}

static void pack_elements(wf_scalar *to, int64_t to_stride, const wf_matrix *from, int64_t rows,
                          int64_t columns) {
    for (int64_t i = 0; i < rows; i++, to += to_stride) {
        for (int64_t j = 0; j < columns; j++) {
            const int64_t index = i * from->row_stride + j * from->column_stride;
            to[j] = wf_holds_scalars(from->dtype)
                        ? ((const wf_scalar *)from->data)[index]
                        : vec_load_as(from->dtype, from->data, index, 1)[0];
        }
        for (int64_t j = columns; j % LANES; j++)
            to[j] = 0;
    }
}

/* to[i, j] = from[i, j] as a wf_scalar, with each row padded by zeros to a whole number of vectors.
 */
static void pack(void *to, int64_t to_stride, const wf_matrix *from, int64_t rows,
                 int64_t columns) {
    if (from->column_stride == 1 || columns == 1)
        pack_rows(to, to_stride, from, rows, columns);
    else if (from->row_stride == 1)
        pack_columns(to, to_stride, from, rows, columns);
    else
        pack_elements(to, to_stride, from, rows, columns);
}

enum { LINE = WF_LINE_BYTES / sizeof(wf_scalar), ROWS_AT_ONCE = 8 };

/* For dense rows, and panels one cache line wide. A few rows of every panel are copied at a time,
 * so that `from` is read along its rows, as the hardware's prefetching expects. */
static void copy_lines(wf_scalar *to, const wf_matrix *from, int64_t rows, int64_t panels) {
    const int64_t stride = from->row_stride;
    for (int64_t first = 0; first < rows; first += ROWS_AT_ONCE) {
        const int64_t count = wf_min(ROWS_AT_ONCE, rows - first);
        for (int64_t panel = 0; panel < panels; panel++) {
            const wf_scalar *source = (const wf_scalar *)from->data + first * stride + panel * LINE;
            wf_scalar *target = to + (panel * rows + first) * LINE;
            for (int64_t i = 0; i < count; i++, source += stride, target += LINE) {
#pragma GCC unroll 4
                for (int j = 0; j < LINE; j += LANES)
                    vec_store(target + j, vec_load(source + j));
            }
        }
    }
}

static void pack_panels(void *to, int64_t width, const wf_matrix *from, int64_t rows,
                        int64_t columns) {
    int64_t column = 0;
    if (width == LINE && from->column_stride == 1 && wf_holds_scalars(from->dtype)) {
        copy_lines(to, from, rows, columns / LINE);
        column = columns / LINE * LINE;
    }
    for (; column < columns; column += width) {
        const wf_matrix panel = wf_matrix_from(*from, 0, column);
        pack((wf_scalar *)to + column * rows, width, &panel, rows, wf_min(width, columns - column));
    }
}

WF_ALWAYS_INLINE void unpack_vector(const wf_product *product, int64_t row, int64_t column,
                                    const wf_scalar *from, vec row_bias, int count) {
    const weft_dtype dtype = product->c_dtype;
    const int64_t index = row * product->c_row_stride + column;
    vec sum = vec_load_first(from, count) + row_bias;
    if (product->column_bias)
        sum += vec_load_as(dtype, product->column_bias, column, count);
    if (product->accumulate)
        sum += vec_load_as(dtype, product->c, index, count);
    vec_store_as(dtype, product->c, index, sum, count);
}

/* c[i, j] = sums[i, j] + row_bias[i] + column_bias[j], plus c[i, j] if it accumulates. */
static void unpack(const wf_product *product, wf_block block, const void *all_sums,
                   int64_t sums_stride) {
    const wf_scalar *sums = all_sums;
    const wf_product own = *product; /* which the stores cannot alias */
    for (int64_t row = block.row; row < block.row + block.rows; row++, sums += sums_stride) {
        const vec row_bias =
            vec_splat(own.row_bias ? vec_load_as(own.c_dtype, own.row_bias, row, 1)[0] : 0);
        int64_t j = 0;
        for (; j + LANES <= block.columns; j += LANES)
            unpack_vector(&own, row, block.column + j, sums + j, row_bias, LANES);
        if (j < block.columns)
            unpack_vector(&own, row, block.column + j, sums + j, row_bias,
                          (int)(block.columns - j));
    }
}

const wf_packing_kernels WF_FOR_THIS_ISA(wf_packing_kernels) = {pack, pack_panels, unpack};

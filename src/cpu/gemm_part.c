/* Chooses how one thread computes its rectangle of c[m, n] = a[m, k] b[k, n].
 *
 * Most sums go straight into c: see gemm_slabs.c. If c is half precision they are staged, that is
 * gathered as floats at the end of the scratch and then stored. Products of very few rows, and
 * short ones, are staged too, since they have kernels of their own.
 *
 * The choice depends on the whole product and never on the rectangle, so the threads cannot change
 * a result's bits. */
#include "cpu/gemm_part.h"

#include <string.h>

#include "cpu/gemm_slabs.h"
#include "cpu/simd/gemm.h"

/* The largest staged block of each kind, as its rows and the bytes of one row. */
enum {
    STAGED_ROWS = 6 * WF_BAND_ROWS,
    STAGED_ROW_BYTES = 1024,
    SHORT_ROWS = 64,
    SHORT_ROW_BYTES = 2304,
    FEW_ROWS_ROW_BYTES = 32 << 10,
    MOST_STAGED_BYTES = STAGED_ROWS * STAGED_ROW_BYTES
};

/* The block of b and the staged sums grow towards each other, so a small product needs only a small
 * scratch. */
_Static_assert(sizeof(wf_gemm_scratch) + WF_MOST_BLOCK_BYTES + MOST_STAGED_BYTES <=
                   WF_GEMM_SCRATCH_BYTES,
               "the scratch is too small");
_Static_assert(MOST_STAGED_BYTES >= 2 * SHORT_ROWS * SHORT_ROW_BYTES, "the sums do not fit");
_Static_assert(MOST_STAGED_BYTES / WF_FEW_ROWS >= FEW_ROWS_ROW_BYTES, "the sums do not fit");

/* Each sum_*() sets sums = a[block's rows, k] b[k, block's columns]. */
typedef struct staging {
    wf_block block;
    char *sums;
    int64_t stride;
} staging;

static const wf_packing_kernels *packing_for(const wf_cpu *cpu, const wf_product *product) {
    return WF_TYPED_KERNELS(cpu, product->c_dtype, wf_packing_kernels);
}

static void sum_by_tiles(const wf_cpu *cpu, const wf_product *product, const staging *into) {
    const wf_block block = into->block;
    const wf_product staged = {.m = block.rows,
                               .n = block.columns,
                               .k = product->k,
                               .a = wf_matrix_from(product->a, block.row, 0),
                               .b = wf_matrix_from(product->b, 0, block.column),
                               .c = into->sums,
                               .c_dtype = wf_compute_dtype(product->c_dtype),
                               .c_row_stride = into->stride};
    wf_multiply_in_slabs(cpu, &staged, (wf_block){0, 0, block.rows, block.columns}, NULL);
}

/* As (b' a')'. With the operands swapped, the large b is read where it lies, and only the small a
 * is packed. */
static void sum_transposed(const wf_cpu *cpu, const wf_product *product, const staging *into) {
    const wf_block block = into->block;
    const wf_product swapped = {.k = product->k,
                                .a = wf_transposed(product->b),
                                .b = wf_transposed(product->a),
                                .c_dtype = product->c_dtype};
    const staging columns = {{block.column, block.row, block.columns, block.rows},
                             into->sums + SHORT_ROWS * SHORT_ROW_BYTES,
                             wf_round_up(block.rows, 16)};
    sum_by_tiles(cpu, &swapped, &columns);
    const wf_matrix result = {columns.sums, wf_compute_dtype(product->c_dtype), 1, columns.stride};
    packing_for(cpu, product)->pack(into->sums, into->stride, &result, block.rows, block.columns);
}

/* For at most WF_FEW_ROWS rows, or for a k of zero. */
static void sum_few_rows(const wf_cpu *cpu, const wf_product *product, const staging *into) {
    enum { CACHED_BYTES = 256 << 10 };
    const wf_block block = into->block;
    const int64_t size = wf_sum_bytes(product), span = FEW_ROWS_ROW_BYTES / size;
    char *packed = ((wf_gemm_scratch *)cpu->scratch)->b_block;
    const bool is_large = product->n * product->k * size > CACHED_BYTES;
    memset(into->sums, 0, (size_t)(block.rows * into->stride * size));
    /* A single dense column must be read along its length, and not as rows of one element. */
    wf_matrix b = product->b;
    if (product->n == 1 && b.row_stride == 1)
        b.column_stride = 0;
    for (int64_t start = 0; start < product->k; start += span) {
        const int64_t depth = wf_min(span, product->k - start);
        const wf_matrix a = wf_matrix_from(product->a, block.row, start);
        const wf_few_rows piece = {.rows = block.rows,
                                   .columns = block.columns,
                                   .depth = depth,
                                   .a = packed,
                                   .a_row_stride = wf_round_up(depth, 16),
                                   .b = wf_matrix_from(b, start, block.column),
                                   .sums = into->sums,
                                   .sums_stride = into->stride,
                                   .is_large = is_large};
        packing_for(cpu, product)->pack(packed, piece.a_row_stride, &a, block.rows, depth);
        WF_TYPED_KERNELS(cpu, product->c_dtype, wf_few_rows_kernels)->multiply(&piece);
    }
}

static bool has_few_rows(const wf_product *product) {
    return product->m <= WF_FEW_ROWS &&
           (product->b.row_stride == 1 || product->b.column_stride == 1);
}

/* Whether this is a small batch through a large linear layer, where packing the weights would
 * take most of the time. sum_transposed() avoids that, but puts the rows in the lanes of
 * vectors, so they must nearly fill a whole number of those. */
static bool is_short(const wf_product *product) {
    const int64_t m = product->m, lanes = product->c_dtype == WEFT_F64 ? 8 : 16;
    return product->k >= 256 && product->b.row_stride == 1 && !wf_is_half(product->b.dtype) &&
           m <= SHORT_ROWS && product->n >= 4 * m && (-m & (lanes - 1)) <= m / 8;
}

static int64_t staged_bytes(const wf_product *product) {
    const int64_t rows = wf_min(wf_round_up(product->m, WF_FEW_ROWS), MOST_STAGED_BYTES);
    const int64_t columns = wf_round_up(wf_min(product->n, MOST_STAGED_BYTES), 16);
    return is_short(product) ? MOST_STAGED_BYTES
                             : wf_min(rows * columns * wf_sum_bytes(product), MOST_STAGED_BYTES);
}

size_t wf_part_scratch_bytes(const wf_product *product) {
    if (!wf_is_float(product->c_dtype))
        return 0;
    if (is_short(product))
        return WF_GEMM_SCRATCH_BYTES;
    const int64_t row_of_a = wf_round_up(product->k, 16) * wf_sum_bytes(product);
    const int64_t panels =
        wf_round_up(product->n, WF_COLUMN_UNIT) * wf_min(row_of_a, WF_MOST_DEPTH_BYTES);
    const int64_t few_rows = WF_FEW_ROWS * wf_min(row_of_a, FEW_ROWS_ROW_BYTES);
    const int64_t block = wf_min(wf_max(panels, few_rows), WF_MOST_BLOCK_BYTES);
    return sizeof(wf_gemm_scratch) + (size_t)(block + staged_bytes(product));
}

/* Whole sums are gathered in the scratch, so that a half type is rounded only once. */
static void multiply_staged(const wf_cpu *cpu, const wf_product *product, wf_block part) {
    char *sums = cpu->scratch + wf_own_scratch_bytes(cpu) - staged_bytes(product);
    const bool few_rows = has_few_rows(product);
    const int64_t height = wf_even_piece(part.rows, STAGED_ROWS, WF_BAND_ROWS);
    const int64_t row_bytes = few_rows            ? FEW_ROWS_ROW_BYTES
                              : is_short(product) ? SHORT_ROW_BYTES
                                                  : STAGED_ROW_BYTES;
    const int64_t width = row_bytes / wf_sum_bytes(product);
    for (int64_t i = 0; i < part.rows; i += height) {
        for (int64_t j = 0; j < part.columns; j += width) {
            const wf_block block = {part.row + i, part.column + j, wf_min(height, part.rows - i),
                                    wf_min(width, part.columns - j)};
            const staging into = {block, sums, wf_round_up(block.columns, 16)};
            if (few_rows || product->k == 0)
                sum_few_rows(cpu, product, &into);
            else if (is_short(product))
                sum_transposed(cpu, product, &into);
            else
                sum_by_tiles(cpu, product, &into);
            packing_for(cpu, product)->unpack(product, block, sums, into.stride);
            wf_finish_block(cpu, product, block);
        }
    }
}

void wf_multiply_part(const wf_cpu *cpu, const wf_product *product, wf_block part,
                      wf_leftovers *leftovers) {
    if (!wf_is_float(product->c_dtype)) {
        (*WF_F64_KERNELS(cpu, wf_multiply_integers))(product, part);
        wf_finish_block(cpu, product, part);
    } else if (!product->packed_b && (wf_is_half(product->c_dtype) || has_few_rows(product) ||
                                      is_short(product) || product->k == 0)) {
        multiply_staged(cpu, product, part);
    } else {
        wf_multiply_in_slabs(cpu, product, part, leftovers);
    }
}

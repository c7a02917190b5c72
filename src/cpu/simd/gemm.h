/* The single-threaded pieces that matrix products are made of. */
#ifndef WF_CPU_SIMD_GEMM_H
#define WF_CPU_SIMD_GEMM_H

#include "base/dtype.h"
#include "cpu/gemm.h"

/* Memory that is needed next, as runs of cache lines. The widest tiles ask for a few lines in each
 * turn of WF_TURN_STEPS steps of their depth, so that it arrives while they compute. */
typedef struct wf_upcoming {
    const char *run;
    int64_t runs, run_bytes, run_stride;
    int64_t offset; /* in the present run */
    int64_t lines_per_turn;
} wf_upcoming;

enum { WF_COLUMN_UNIT = 64 }; /* a multiple of each panel's width */
enum { WF_TURN_STEPS = 16, WF_LINE_BYTES = 64, WF_WIDE_TILE_ROWS = 6 };

/* A product of floats small enough for the cache. The columns of b come in panels of
 * `panel_width`, and its rows can be read up to a whole number of vectors. */
typedef struct wf_tiles {
    int64_t rows, columns, depth;
    const float *a;
    int64_t a_row_stride, a_column_stride;
    const float *b;
    int64_t b_row_stride, b_panel_stride;
    float *c;
    int64_t c_row_stride;
    const float *column_bias, *row_bias; /* or NULL */
    bool accumulate;
    wf_upcoming *upcoming; /* NULL, or that of a and that of b */
} wf_tiles;

typedef struct wf_gemm_kernels {
    int lanes, panel_width;
    void (*multiply)(const wf_tiles *tiles);
} wf_gemm_kernels;

WF_DECLARE_KERNELS(wf_gemm_kernels, wf_gemm_kernels);

typedef struct wf_packing_kernels {
    /* Copies a matrix of f32, f16 or bf16 into rows of floats, each padded with zeros to a whole
     * number of vectors. */
    void (*pack)(float *to, int64_t to_stride, const wf_matrix *from, int64_t rows,
                 int64_t columns);
    /* Stores `sums` in a block of c, with the biases, and with c itself if it accumulates. */
    void (*unpack)(const wf_product *product, wf_block block, const float *sums,
                   int64_t sums_stride);
} wf_packing_kernels;

WF_DECLARE_KERNELS(wf_packing_kernels, wf_packing_kernels);

/* With so few rows, packing b would cost more than multiplying by it. */
enum { WF_FEW_ROWS = 4 };

/* sums += a b, reading b once, where it lies. One of b's strides is 1. The rows of a and of sums
 * are padded as pack() pads them. */
typedef struct wf_few_rows {
    int64_t rows, columns, depth;
    const float *a;
    int64_t a_row_stride;
    wf_matrix b;
    float *sums;
    int64_t sums_stride;
} wf_few_rows;

typedef struct wf_few_rows_kernels {
    void (*multiply)(const wf_few_rows *product);
} wf_few_rows_kernels;

WF_DECLARE_KERNELS(wf_few_rows_kernels, wf_few_rows_kernels);

/* The part of a matrix that starts at element (row, column). */
static inline wf_matrix wf_matrix_from(wf_matrix matrix, int64_t row, int64_t column) {
    matrix.data = wf_element(matrix.data, matrix.dtype,
                             row * matrix.row_stride + column * matrix.column_stride);
    return matrix;
}

#endif

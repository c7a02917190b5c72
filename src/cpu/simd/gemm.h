/* The single-threaded pieces that matrix products are made of. Each table of kernels is compiled
 * for float and for double. A `void *` points to that type, and strides count its elements. */
#ifndef WF_CPU_SIMD_GEMM_H
#define WF_CPU_SIMD_GEMM_H

#include "base/dtype.h"
#include "cpu/gemm.h"
#include "cpu/scalar.h"

/* Memory that is needed next, as runs of cache lines. The widest tiles ask for a few lines in each
 * turn, which is some steps of their depth, so that it arrives while they compute. */
typedef struct wf_upcoming {
    const char *run;
    int64_t runs, run_bytes, run_stride;
    int64_t offset; /* in the present run */
    int64_t lines_per_turn;
} wf_upcoming;

enum { WF_COLUMN_UNIT = 64 }; /* a multiple of each panel's width */
enum { WF_LINE_BYTES = 64, WF_WIDE_TILE_ROWS = 6, WF_STRIP_PADDING = 8 };

/* A product small enough for the cache. The columns of b come in panels of `panel_width`, and its
 * rows can be read up to a whole number of vectors. */
typedef struct wf_tiles {
    int64_t rows, columns, depth;
    const void *a;
    int64_t a_row_stride, a_column_stride;
    const void *b;
    int64_t b_row_stride, b_panel_stride;
    void *c;
    int64_t c_row_stride;
    const void *column_bias, *row_bias; /* or NULL */
    bool accumulate;
    bool a_in_strips;      /* a comes from pack_strips(), and its strides are not read */
    wf_upcoming *upcoming; /* NULL, or that of a and that of b */
    int64_t turn_steps;    /* a multiple of 4, if anything is upcoming */
} wf_tiles;

/* The microkernels of one instruction set and type, and how products are best cut up for them. Each
 * of the two choices is on only where it has been measured to gain, which is with AVX2. */
typedef struct wf_gemm_kernels {
    int lanes, panel_width;
    int longest_turn;      /* in steps */
    bool prefers_packed;   /* operands are packed even if they would stay in the cache */
    bool shares_leftovers; /* a thread that has finished takes work from the others */
    void (*multiply)(const wf_tiles *tiles);
    /* For an a whose columns are dense. The rows of each tile become a strip of their own, a dense
     * [depth, tile's rows]. They take rows * (depth + WF_STRIP_PADDING) elements in all. It is
     * NULL if the tiles gain nothing from that. */
    void (*pack_strips)(void *strips, const wf_tiles *tiles);
} wf_gemm_kernels;

WF_DECLARE_TYPED_KERNELS(wf_gemm_kernels, wf_gemm_kernels);

typedef struct wf_packing_kernels {
    /* Copies a matrix into rows that are each padded with zeros to a whole number of vectors. The
     * kernel for float also takes f16 and bf16. */
    void (*pack)(void *to, int64_t to_stride, const wf_matrix *from, int64_t rows, int64_t columns);
    /* to[panel, i, j] = from[i, panel * width + j], padded likewise. `width` is whole vectors. */
    void (*pack_panels)(void *to, int64_t width, const wf_matrix *from, int64_t rows,
                        int64_t columns);
    /* Stores `sums` in a block of c, with the biases, and with c itself if it accumulates. */
    void (*unpack)(const wf_product *product, wf_block block, const void *sums,
                   int64_t sums_stride);
} wf_packing_kernels;

WF_DECLARE_TYPED_KERNELS(wf_packing_kernels, wf_packing_kernels);

/* With so few rows, packing b would cost more than multiplying by it. */
enum { WF_FEW_ROWS = 4 };

/* sums += a b, reading b once, where it lies. One of b's strides is 1. The rows of a and of sums
 * are padded as pack() pads them. */
typedef struct wf_few_rows {
    int64_t rows, columns, depth;
    const void *a;
    int64_t a_row_stride;
    wf_matrix b;
    void *sums;
    int64_t sums_stride;
    bool is_large; /* the whole of b is too large for the cache; this changes the order of sums */
} wf_few_rows;

typedef struct wf_few_rows_kernels {
    void (*multiply)(const wf_few_rows *product);
} wf_few_rows_kernels;

WF_DECLARE_TYPED_KERNELS(wf_few_rows_kernels, wf_few_rows_kernels);

/* The part of a matrix that starts at element (row, column). */
static inline wf_matrix wf_matrix_from(wf_matrix matrix, int64_t row, int64_t column) {
    matrix.data = wf_element(matrix.data, matrix.dtype,
                             row * matrix.row_stride + column * matrix.column_stride);
    return matrix;
}

#endif

/* The CPU's product of 8-bit integers, for a [m, k] and b [k, n]:
 *
 *     sum[i, j] = the sum over p of (a[i, p] - a_zero[i]) * (b[p, j] - b_zero[j])
 *
 * 1. The kernels take a signed b, and an a that is signed for NEON and otherwise unsigned. An
 *    operand of the other type is moved by 128, and its zero point with it.
 * 2. They multiply the bytes as they are. The zero points come in afterwards, through the sums of
 *    a's rows and of b's columns. All of that is modulo 2^32, so no order of adding matters.
 * 3. All kernels but one add in 32 bits. AVX2 multiplies bytes fastest into sums of 16 bits, which
 *    can saturate. Each such sum takes a "group" of four weights. It cannot overflow if the group's
 *    positive weights add up to at most 128, and so do its negative ones, since 255 * 128 < 2^15.
 * 4. For AVX2, packing moves "outliers" from the groups that break this bound to a list, whose
 *    products are added one by one. If the list would be long, b is packed whole and multiplied in
 *    16-bit operands and 32-bit sums, which is slower. */
#ifndef WF_OPS_INTEGER_PRODUCT_CPU_H
#define WF_OPS_INTEGER_PRODUCT_CPU_H

#include "cpu/gemm.h"
#include "cpu/scalar.h"
#include "ops/window/window.h"

/* A panel is 16 columns of b, as bytes [depth / 4, 16, 4]. The depth is k, padded with zeros to
 * whole steps of the kernels. A tile is a multiple of four rows of a by one or more panels. */
enum { WF_PANEL_COLUMNS = 16, WF_DEPTH_STEP = 8, WF_TILE_ROWS = 4 };

typedef struct wf_outlier {
    uint16_t row;
    uint8_t column; /* in its panel */
    int8_t weight;
} wf_outlier;

typedef struct wf_packed_traits {
    int32_t has_small_groups; /* all groups keep the bound above */
    int32_t has_zero_points;
} wf_packed_traits;

/* The parts of a packed b. Lists for the columns are padded to whole panels. */
typedef struct wf_packed_integers {
    int64_t depth, panel_count, most_outliers;
    int8_t *panels;
    int32_t *column_sums, *zero_points;
    int32_t *first_outliers; /* of each panel, and then their count */
    wf_outlier *outliers;
    wf_packed_traits *traits;
} wf_packed_integers;

/* ---- cpu_packing.c ---- */

int64_t wf_packed_integer_bytes(int64_t k, int64_t n);
wf_packed_integers wf_packed_integers_at(void *memory, int64_t k, int64_t n);

/* `zero` is one row, of b's type. Its data may be NULL. */
void wf_pack_integers(const wf_cpu *cpu, void *memory, wf_matrix b, wf_matrix zero, int64_t k,
                      int64_t n);

/* The part of packing that moves the outliers. If there are too many, it changes nothing and gives
 * false. */
bool wf_make_groups_small(const wf_packed_integers *b);

/* ---- cpu_patches.c ---- */

/* Images of bytes with their channels last. A patch is all that is under one window. */
typedef struct wf_byte_images {
    wf_window window;
    const uint8_t *pixels;
    uint8_t fill; /* for the padding */
} wf_byte_images;

/* Copies the patches [begin, end), counted through the batch, to rows that are `stride` apart. */
void wf_copy_patches(uint8_t *to, int64_t stride, const wf_byte_images *images, int64_t begin,
                     int64_t end);

/* ---- cpu.c ---- */

/* Gets a block of the results, which are dense and may be overwritten. */
typedef void wf_block_taker(const void *argument, wf_block block, float *results,
                            const wf_cpu *worker);

/* c is the i32 sums; or with scales the f32 sum[i, j] * (a_scale * b_scales[j]) + bias[j]. */
typedef struct wf_byte_product {
    int64_t m, n, k;
    const uint8_t *a;             /* dense */
    const wf_byte_images *images; /* or NULL. Their patches stand for a */
    bool a_is_signed;
    const uint8_t *a_zero; /* of a's type, or NULL */
    int64_t a_zero_stride;
    wf_packed_integers b;
    float a_scale;
    const float *b_scales, *bias; /* or NULL */
    void *c;                      /* dense */
    wf_gemm_epilogue *epilogue;   /* or NULL */
    wf_block_taker *take_block;   /* or NULL. It stands for c and the epilogue */
    void *argument;               /* of either */
} wf_byte_product;

void wf_multiply_bytes(const wf_cpu *cpu, const wf_byte_product *product);
size_t wf_byte_product_scratch_bytes(int64_t k, bool takes_blocks);

/* ---- simd_integers.c ---- */

/* Some rows of a, as the kernels read them. The lists are padded to whole tiles. */
typedef struct wf_byte_rows {
    int64_t first, count;
    uint8_t *bytes; /* [rows, depth] */
    int16_t *words; /* the same, with each row's even elements before its odd ones */
    uint32_t *zero_points;
    uint32_t *totals;  /* the sum of a[i, p] - a_zero[i] over p */
    uint32_t *results; /* where c goes, from the first of these rows and of the panels on */
    int64_t results_stride;
} wf_byte_rows;

typedef struct wf_byte_kernels {
    int64_t tile_rows, tile_panels; /* of the largest tile */
    bool takes_outliers;
    /* Fills in the rows' lists. Patches must be in `bytes` already. */
    void (*read_rows)(const wf_byte_product *product, const wf_byte_rows *rows);
    /* Computes c for those rows and a range of panels. */
    void (*multiply_panels)(const wf_byte_product *product, const wf_byte_rows *rows, int64_t begin,
                            int64_t end);
} wf_byte_kernels;

WF_DECLARE_TYPED_KERNELS(wf_byte_kernels, wf_byte_kernels);
extern const wf_byte_kernels wf_byte_kernels_byte_dot;

const wf_byte_kernels *wf_byte_kernels_for(const wf_cpu *cpu);

#endif

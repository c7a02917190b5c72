/* One thread's rectangle of c[m, n] = a[m, k] b[k, n]. It is cut up for the caches like this:
 *
 * - A slab is some of the rectangle's columns and at most MAX_DEPTH steps of k. Its part of b is
 *   packed once, and stays in the second-level cache.
 * - A band is BAND_ROWS rows of a. The bands are multiplied by the slab one after another.
 * - A tile is the few rows and columns of c that stay in registers. See simd/gemm.c.
 *
 * Sums go straight into c if that is f32. Otherwise they are staged: gathered as floats in the
 * scratch, and then stored. Products of very few rows, and short ones, are staged too, since
 * they have kernels of their own.
 *
 * Only the cuts along k can change a result's bits, and those depend on k alone. */
#include "cpu/gemm_part.h"

#include <stdlib.h>
#include <string.h>

#include "cpu/simd/gemm.h"
#include "platform/cores.h"

enum {
    MAX_DEPTH = 512,
    BAND_ROWS = 48, /* a multiple of each tile's height, and of a vector */
    BAND_STRIDE = MAX_DEPTH + 16,
    SMALL_BLOCK_FLOATS = 32 << 10,
    MAX_BLOCK_FLOATS = 128 << 10,
    STAGED_ROWS = 6 * BAND_ROWS,
    STAGED_COLUMNS = 256,
    MAX_LINES_PER_TURN = 16,
    SHORT_ROWS = 64,
    SHORT_COLUMNS = 576,
    FEW_ROWS_SPAN = 8192
};

/* The scratch begins with a band of a, then a block of b, and ends with the staged sums. The last
 * two grow towards each other, so a small product needs only a small scratch. */
typedef struct gemm_scratch {
    float a_band[BAND_ROWS * BAND_STRIDE];
    float b_block[];
} gemm_scratch;

_Static_assert(sizeof(gemm_scratch) +
                       sizeof(float) * (MAX_BLOCK_FLOATS + STAGED_ROWS * STAGED_COLUMNS) <=
                   WF_GEMM_SCRATCH_BYTES,
               "the scratch is too small");
_Static_assert(2 * SHORT_ROWS * SHORT_COLUMNS <= STAGED_ROWS * STAGED_COLUMNS,
               "the sums do not fit");
_Static_assert(FEW_ROWS_SPAN *WF_FEW_ROWS <= STAGED_ROWS * STAGED_COLUMNS, "the sums do not fit");

/* The length of near-equal pieces of at most `most`, in whole units. */
static int64_t even_piece(int64_t length, int64_t most, int64_t unit) {
    return length <= most ? length
                          : wf_round_up(wf_divide_up(length, wf_divide_up(length, most)), unit);
}

/* How many columns a slab may have, so that its part of b fits in the second-level cache. */
static int64_t block_width(wf_block part, int64_t depth) {
    const int64_t columns = part.columns;
    if (wf_round_up(columns, WF_COLUMN_UNIT) * depth <= SMALL_BLOCK_FLOATS)
        return columns;
    /* With few rows a block is soon done, and must leave room for the next to be fetched. */
    const int64_t share = part.rows <= 2 * BAND_ROWS ? 4 : 2;
    const int64_t room = wf_second_level_cache_bytes() / share / (int64_t)sizeof(float);
    const int64_t units = wf_min(room, MAX_BLOCK_FLOATS) / depth / WF_COLUMN_UNIT;
    return even_piece(columns, wf_max(units, 1) * WF_COLUMN_UNIT, WF_COLUMN_UNIT);
}

static size_t own_scratch_bytes(const wf_cpu *cpu) {
    return (size_t)wf_min((int64_t)cpu->scratch_bytes, WF_GEMM_SCRATCH_BYTES);
}

static void finish_block(const wf_cpu *cpu, const wf_product *product, wf_block block) {
    if (!product->epilogue)
        return;
    wf_cpu rest = *cpu;
    wf_take_scratch(&rest, own_scratch_bytes(cpu));
    product->epilogue(product->epilogue_argument, block, &rest);
}

/* Runs that lie far apart defeat the hardware's prefetching, and may fall into few cache sets. */
static bool is_scattered(int64_t stride, int64_t runs) {
    return llabs(stride) > 128 && llabs(stride) * runs > 8192;
}

/* Whether to use b where it lies. Packing it takes time, which is repaid if many rows of a use
 * the copy, or if b is slow to read as it is. */
static bool reads_well_in_place(const wf_tiles *tiles, const wf_matrix *b, int64_t rows) {
    if (rows <= BAND_ROWS / 2 || !is_scattered(b->row_stride, tiles->depth))
        return true;
    const int64_t alignment = b->row_stride & -b->row_stride; /* the larger, the fewer sets */
    return rows < 3 * BAND_ROWS && alignment >= 16 && alignment * tiles->depth <= MAX_BLOCK_FLOATS;
}

static void prepare_b(const wf_cpu *cpu, wf_tiles *tiles, wf_matrix b, int64_t rows) {
    const wf_gemm_kernels *kernels = WF_KERNELS(cpu, wf_gemm_kernels);
    if (b.dtype == WEFT_F32 && b.column_stride == 1 && !(tiles->columns & (kernels->lanes - 1)) &&
        reads_well_in_place(tiles, &b, rows)) {
        tiles->b = b.data;
        tiles->b_row_stride = b.row_stride;
        tiles->b_panel_stride = kernels->panel_width;
        return;
    }
    float *packed = ((gemm_scratch *)cpu->scratch)->b_block;
    const int64_t width =
        wf_min(kernels->panel_width, (tiles->columns + kernels->lanes - 1) & -kernels->lanes);
    tiles->b = packed;
    tiles->b_row_stride = width;
    tiles->b_panel_stride = width * tiles->depth;
    for (int64_t column = 0; column < tiles->columns; column += width) {
        const wf_matrix panel = wf_matrix_from(b, 0, column);
        WF_KERNELS(cpu, wf_packing_kernels)
            ->pack(packed + column * tiles->depth, width, &panel, tiles->depth,
                   wf_min(width, tiles->columns - column));
    }
}

/* The tiles read a by single elements, so a band keeps the layout that it came in. */
static void prepare_a(const wf_cpu *cpu, wf_tiles *tiles, wf_matrix a) {
    const wf_matrix transposed = wf_transposed(a);
    const bool by_columns = a.row_stride == 1 && a.column_stride != 1;
    if (a.dtype != WEFT_F32 || is_scattered(a.column_stride, tiles->depth)) {
        const wf_packing_kernels *kernels = WF_KERNELS(cpu, wf_packing_kernels);
        float *band = ((gemm_scratch *)cpu->scratch)->a_band;
        if (by_columns)
            kernels->pack(band, BAND_ROWS, &transposed, tiles->depth, tiles->rows);
        else
            kernels->pack(band, BAND_STRIDE, &a, tiles->rows, tiles->depth);
        a = (wf_matrix){band, WEFT_F32, by_columns ? 1 : BAND_STRIDE, by_columns ? BAND_ROWS : 1};
    }
    tiles->a = a.data;
    tiles->a_row_stride = a.row_stride;
    tiles->a_column_stride = a.column_stride;
}

/* Steps [start, start + depth) of the sums of a block of c. */
typedef struct slab {
    wf_block block;
    int64_t start, depth;
} slab;

/* Describes a matrix to prefetch, a little at a time, while `tile_rows` rows are being computed. */
static wf_upcoming upcoming_of(const wf_cpu *cpu, const wf_tiles *tiles, int64_t tile_rows,
                               wf_matrix matrix, int64_t rows, int64_t columns) {
    const bool by_rows = matrix.column_stride == 1;
    const int64_t size = wf_dtype_bytes(matrix.dtype);
    const int64_t turns = wf_divide_up(tile_rows, WF_WIDE_TILE_ROWS) *
                          (tiles->columns / WF_KERNELS(cpu, wf_gemm_kernels)->panel_width) *
                          wf_divide_up(tiles->depth, WF_TURN_STEPS);
    if (turns == 0 || (!by_rows && matrix.row_stride != 1))
        return (wf_upcoming){0};
    wf_upcoming memory = {.run = matrix.data,
                          .runs = by_rows ? rows : columns,
                          .run_bytes = (by_rows ? columns : rows) * size +
                                       (int64_t)((uintptr_t)matrix.data % WF_LINE_BYTES),
                          .run_stride =
                              (by_rows ? matrix.row_stride : matrix.column_stride) * size};
    const int64_t lines = memory.runs * wf_divide_up(memory.run_bytes, WF_LINE_BYTES);
    memory.lines_per_turn = wf_min(wf_divide_up(lines, turns), MAX_LINES_PER_TURN);
    return memory;
}

/* The band of a that follows the one at `row`: further down, or at the top of the next slab. */
static wf_upcoming upcoming_band(const wf_cpu *cpu, const wf_tiles *tiles,
                                 const wf_product *product, const slab *now, const slab *next,
                                 int64_t row) {
    const int64_t end = now->block.row + now->block.rows;
    const bool wraps = row + BAND_ROWS >= end;
    const slab *home = wraps ? next : now;
    const int64_t first = wraps ? now->block.row : row + BAND_ROWS;
    if (!home)
        return (wf_upcoming){0};
    return upcoming_of(cpu, tiles, tiles->rows, wf_matrix_from(product->a, first, home->start),
                       wf_min(BAND_ROWS, end - first), home->depth);
}

/* A slab of a b that was packed beforehand, with each panel as one row. */
static wf_matrix packed_panels(const wf_cpu *cpu, const wf_product *product, const slab *s) {
    const int64_t width = WF_KERNELS(cpu, wf_gemm_kernels)->panel_width;
    return (wf_matrix){product->packed_b + s->block.column * product->k + s->start * width,
                       WEFT_F32, product->k * width, 1};
}

static void find_b(const wf_cpu *cpu, wf_tiles *tiles, const wf_product *product, const slab *s) {
    if (!product->packed_b) {
        prepare_b(cpu, tiles, wf_matrix_from(product->b, s->start, s->block.column), s->block.rows);
        return;
    }
    const wf_matrix panels = packed_panels(cpu, product, s);
    tiles->b = panels.data;
    tiles->b_row_stride = WF_KERNELS(cpu, wf_gemm_kernels)->panel_width;
    tiles->b_panel_stride = panels.row_stride;
}

static wf_upcoming upcoming_b(const wf_cpu *cpu, const wf_tiles *tiles, const wf_product *product,
                              const slab *next, int64_t tile_rows) {
    const int64_t width = WF_KERNELS(cpu, wf_gemm_kernels)->panel_width;
    if (product->packed_b)
        return upcoming_of(cpu, tiles, tile_rows, packed_panels(cpu, product, next),
                           wf_divide_up(next->block.columns, width), next->depth * width);
    return upcoming_of(cpu, tiles, tile_rows,
                       wf_matrix_from(product->b, next->start, next->block.column), next->depth,
                       next->block.columns);
}

/* c[rows, columns] += a[rows, steps] b[steps, columns] for the slab `now`, a band at a time. The
 * last slab along k also adds the biases. `next` is the slab to prefetch, or NULL. */
static void add_slab(const wf_cpu *cpu, const wf_product *product, const slab *now,
                     const slab *next) {
    const wf_block block = now->block;
    const int64_t end = block.row + block.rows;
    const bool is_last = now->start + now->depth == product->k;
    const float *column_bias = is_last ? product->column_bias : NULL;
    const float *row_bias = is_last ? product->row_bias : NULL;
    const bool prefetches = (product->m + product->n) * product->k > SMALL_BLOCK_FLOATS;
    wf_upcoming upcoming[2];
    wf_tiles tiles;
    tiles.columns = block.columns;
    tiles.depth = now->depth;
    tiles.c_row_stride = product->c_row_stride;
    tiles.column_bias = column_bias ? column_bias + block.column : NULL;
    tiles.accumulate = product->accumulate || now->start > 0;
    tiles.upcoming = prefetches ? upcoming : NULL;
    upcoming[1].runs = upcoming[1].lines_per_turn = 0;
    find_b(cpu, &tiles, product, now);
    for (int64_t row = block.row; row < end; row += BAND_ROWS) {
        tiles.rows = wf_min(BAND_ROWS, end - row);
        tiles.c = (float *)product->c + row * product->c_row_stride + block.column;
        tiles.row_bias = row_bias ? row_bias + row : NULL;
        if (prefetches)
            upcoming[0] = upcoming_band(cpu, &tiles, product, now, next, row);
        /* Fetched any earlier, the next block of b would leave the cache again unused. */
        if (prefetches && next && end - row <= 2 * BAND_ROWS && !upcoming[1].lines_per_turn)
            upcoming[1] = upcoming_b(cpu, &tiles, product, next, end - row);
        prepare_a(cpu, &tiles, wf_matrix_from(product->a, row, now->start));
        WF_KERNELS(cpu, wf_gemm_kernels)->multiply(&tiles);
        if (is_last)
            finish_block(cpu, product, (wf_block){row, block.column, tiles.rows, block.columns});
    }
}

static void multiply_into_floats(const wf_cpu *cpu, const wf_product *product, wf_block part) {
    const int64_t depth = even_piece(product->k, MAX_DEPTH, 16);
    const int64_t width = block_width(part, depth), end = part.column + part.columns;
    slab now = {{part.row, part.column, part.rows, width}, 0, depth};
    while (now.block.column < end) {
        slab next = now;
        next.start += depth;
        if (next.start >= product->k) {
            next.start = 0;
            next.block.column += width;
            next.block.columns = wf_min(width, end - next.block.column);
        }
        next.depth = wf_min(depth, product->k - next.start);
        add_slab(cpu, product, &now, next.block.column < end ? &next : NULL);
        now = next;
    }
}

static void sum_by_tiles(const wf_cpu *cpu, const wf_product *product, wf_block block, float *sums,
                         int64_t sums_stride) {
    const wf_product staged = {.m = block.rows,
                               .n = block.columns,
                               .k = product->k,
                               .a = wf_matrix_from(product->a, block.row, 0),
                               .b = wf_matrix_from(product->b, 0, block.column),
                               .c = sums,
                               .c_dtype = WEFT_F32,
                               .c_row_stride = sums_stride};
    multiply_into_floats(cpu, &staged, (wf_block){0, 0, block.rows, block.columns});
}

/* sums = (b' a')'. With the operands swapped, the large b is read where it lies, and only the
 * small a is packed. */
static void sum_transposed(const wf_cpu *cpu, const wf_product *product, wf_block block,
                           float *sums, int64_t sums_stride) {
    const wf_product swapped = {
        .k = product->k, .a = wf_transposed(product->b), .b = wf_transposed(product->a)};
    float *columns = sums + SHORT_ROWS * SHORT_COLUMNS;
    const wf_matrix result = {columns, WEFT_F32, 1, wf_round_up(block.rows, 16)};
    sum_by_tiles(cpu, &swapped, (wf_block){block.column, block.row, block.columns, block.rows},
                 columns, result.column_stride);
    WF_KERNELS(cpu, wf_packing_kernels)
        ->pack(sums, sums_stride, &result, block.rows, block.columns);
}

/* sums = a[block rows, k] b[k, block columns], for at most WF_FEW_ROWS rows. */
static void sum_few_rows(const wf_cpu *cpu, const wf_product *product, wf_block block, float *sums,
                         int64_t sums_stride) {
    float *packed = ((gemm_scratch *)cpu->scratch)->b_block;
    memset(sums, 0, (size_t)(block.rows * sums_stride) * sizeof *sums);
    for (int64_t start = 0; start < product->k; start += FEW_ROWS_SPAN) {
        const int64_t depth = wf_min(FEW_ROWS_SPAN, product->k - start);
        const wf_matrix a = wf_matrix_from(product->a, block.row, start);
        const wf_few_rows piece = {.rows = block.rows,
                                   .columns = block.columns,
                                   .depth = depth,
                                   .a = packed,
                                   .a_row_stride = wf_round_up(depth, 16),
                                   .b = wf_matrix_from(product->b, start, block.column),
                                   .sums = sums,
                                   .sums_stride = sums_stride};
        WF_KERNELS(cpu, wf_packing_kernels)
            ->pack(packed, piece.a_row_stride, &a, block.rows, depth);
        WF_KERNELS(cpu, wf_few_rows_kernels)->multiply(&piece);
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
    const int64_t m = product->m;
    return product->k >= 256 && product->b.row_stride == 1 && product->b.dtype == WEFT_F32 &&
           m <= SHORT_ROWS && product->n >= 4 * m && wf_round_up(m, 16) - m <= m / 8;
}

static int64_t staged_floats(const wf_product *product) {
    enum { MOST = STAGED_ROWS * STAGED_COLUMNS };
    const int64_t rows = wf_min(wf_round_up(product->m, WF_FEW_ROWS), MOST);
    return is_short(product) ? MOST
                             : wf_min(rows * wf_round_up(wf_min(product->n, MOST), 16), MOST);
}

size_t wf_part_scratch_bytes(const wf_product *product) {
    if (wf_compute_dtype(product->c_dtype) != WEFT_F32)
        return 0;
    if (is_short(product))
        return WF_GEMM_SCRATCH_BYTES;
    const int64_t panels = wf_round_up(product->n, WF_COLUMN_UNIT) * wf_min(product->k, MAX_DEPTH);
    const int64_t few_rows = WF_FEW_ROWS * wf_round_up(wf_min(product->k, FEW_ROWS_SPAN), 16);
    const int64_t block = wf_min(wf_max(panels, few_rows), MAX_BLOCK_FLOATS);
    return sizeof(gemm_scratch) + sizeof(float) * (size_t)(block + staged_floats(product));
}

/* Whole sums are gathered as floats in the scratch, so that a half type is rounded only once. */
static void multiply_staged(const wf_cpu *cpu, const wf_product *product, wf_block part) {
    float *sums = (float *)(cpu->scratch + own_scratch_bytes(cpu)) - staged_floats(product);
    const bool few_rows = has_few_rows(product);
    const int64_t height = even_piece(part.rows, STAGED_ROWS, BAND_ROWS);
    const int64_t width = few_rows            ? FEW_ROWS_SPAN
                          : is_short(product) ? SHORT_COLUMNS
                                              : STAGED_COLUMNS;
    for (int64_t i = 0; i < part.rows; i += height) {
        for (int64_t j = 0; j < part.columns; j += width) {
            const wf_block block = {part.row + i, part.column + j, wf_min(height, part.rows - i),
                                    wf_min(width, part.columns - j)};
            const int64_t stride = wf_round_up(block.columns, 16);
            if (few_rows || product->k == 0)
                sum_few_rows(cpu, product, block, sums, stride);
            else if (is_short(product))
                sum_transposed(cpu, product, block, sums, stride);
            else
                sum_by_tiles(cpu, product, block, sums, stride);
            WF_KERNELS(cpu, wf_packing_kernels)->unpack(product, block, sums, stride);
            finish_block(cpu, product, block);
        }
    }
}

void wf_multiply_part(const wf_cpu *cpu, const wf_product *product, wf_block part) {
    if (wf_compute_dtype(product->c_dtype) != WEFT_F32) {
        wf_multiply_plainly(product, part);
        finish_block(cpu, product, part);
    } else if (!product->packed_b && (product->c_dtype != WEFT_F32 || has_few_rows(product) ||
                                      is_short(product) || product->k == 0)) {
        multiply_staged(cpu, product, part);
    } else {
        multiply_into_floats(cpu, product, part);
    }
}

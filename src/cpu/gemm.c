/* Each thread takes a rectangle of c and works through it alone: it packs a block of b that stays
 * in the second-level cache, and runs bands of a past it. Only the cuts along k can change a
 * result, and those depend on k alone. */
#include "cpu/gemm.h"

#include <string.h>
#include <unistd.h>

#include "cpu/gemm_plain.h"
#include "cpu/simd/gemm.h"

enum {
    MAX_DEPTH = 512,
    BAND_ROWS = 48, /* a multiple of each tile's height, and of a vector */
    BAND_STRIDE = MAX_DEPTH + 16,
    COLUMN_UNIT = 64, /* a multiple of each panel's width */
    SMALL_BLOCK_FLOATS = 32 << 10,
    MAX_BLOCK_FLOATS = 128 << 10,
    STAGED_ROWS = 6 * BAND_ROWS,
    STAGED_COLUMNS = 256,
    FEW_ROWS_SPAN = 8192,
    WORK_PER_THREAD = 1 << 18 /* multiply-adds that repay moving operands to another core */
};

typedef struct gemm_scratch {
    float b_block[MAX_BLOCK_FLOATS];
    float a_band[BAND_ROWS * BAND_STRIDE];
    float sums[STAGED_ROWS * STAGED_COLUMNS];
} gemm_scratch;

_Static_assert(sizeof(gemm_scratch) <= WF_GEMM_SCRATCH_BYTES, "the scratch is too small");
_Static_assert(WF_FEW_ROWS *FEW_ROWS_SPAN <= STAGED_ROWS * STAGED_COLUMNS, "the sums do not fit");

static int64_t second_level_cache_bytes(void) {
    /* Older C libraries ask the processor on each call, which is slow in a virtual machine. */
#if defined(__GLIBC__) && __GLIBC__ * 100 + __GLIBC_MINOR__ >= 233
    const long bytes = sysconf(_SC_LEVEL2_CACHE_SIZE);
    if (bytes > 0)
        return bytes;
#endif
    return 512 << 10;
}

/* The length of near-equal pieces of at most `most`, in whole units. */
static int64_t even_piece(int64_t length, int64_t most, int64_t unit) {
    return length <= most ? length
                          : wf_round_up(wf_divide_up(length, wf_divide_up(length, most)), unit);
}

static int64_t block_width(int64_t columns, int64_t depth) {
    if (wf_round_up(columns, COLUMN_UNIT) * depth <= SMALL_BLOCK_FLOATS)
        return columns;
    const int64_t half_cache = second_level_cache_bytes() / 2 / (int64_t)sizeof(float);
    const int64_t units = wf_min(half_cache, MAX_BLOCK_FLOATS) / depth / COLUMN_UNIT;
    return even_piece(columns, wf_max(units, 1) * COLUMN_UNIT, COLUMN_UNIT);
}

static void finish_block(const wf_cpu *cpu, const wf_product *product, wf_block block) {
    if (!product->epilogue)
        return;
    wf_cpu rest = *cpu;
    wf_take_scratch(&rest, WF_GEMM_SCRATCH_BYTES);
    product->epilogue(product->epilogue_argument, block, &rest);
}

/* Rows that lie far apart fall into few cache sets, so they are packed unless read only once. */
static bool is_worth_packing(const wf_matrix *matrix, int64_t depth, int64_t uses) {
    const int64_t stride = matrix->row_stride < 0 ? -matrix->row_stride : matrix->row_stride;
    return stride > 128 && stride * depth > 8192 && uses > 1;
}

static void prepare_b(const wf_cpu *cpu, wf_tiles *tiles, wf_matrix b, int64_t rows) {
    const wf_gemm_kernels *kernels = WF_KERNELS(cpu, wf_gemm_kernels);
    if (b.dtype == WEFT_F32 && b.column_stride == 1 && !(tiles->columns & (kernels->lanes - 1)) &&
        !is_worth_packing(&b, tiles->depth, rows / 4)) {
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
    if (a.dtype != WEFT_F32 || is_worth_packing(&transposed, tiles->depth, 2)) {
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

/* Adds steps [start, start + depth) of the sums to a block of c. */
static void add_steps(const wf_cpu *cpu, const wf_product *product, wf_block block, int64_t start,
                      int64_t depth) {
    const bool is_last = start + depth == product->k;
    const float *column_bias = is_last ? product->column_bias : NULL;
    const float *row_bias = is_last ? product->row_bias : NULL;
    wf_tiles tiles;
    tiles.columns = block.columns;
    tiles.depth = depth;
    tiles.c_row_stride = product->c_row_stride;
    tiles.column_bias = column_bias ? column_bias + block.column : NULL;
    tiles.accumulate = product->accumulate || start > 0;
    prepare_b(cpu, &tiles, wf_matrix_from(product->b, start, block.column), block.rows);
    for (int64_t row = block.row; row < block.row + block.rows; row += BAND_ROWS) {
        tiles.rows = wf_min(BAND_ROWS, block.row + block.rows - row);
        tiles.c = (float *)product->c + row * product->c_row_stride + block.column;
        tiles.row_bias = row_bias ? row_bias + row : NULL;
        prepare_a(cpu, &tiles, wf_matrix_from(product->a, row, start));
        WF_KERNELS(cpu, wf_gemm_kernels)->multiply(&tiles);
        if (is_last)
            finish_block(cpu, product, (wf_block){row, block.column, tiles.rows, block.columns});
    }
}

static void multiply_into_floats(const wf_cpu *cpu, const wf_product *product, wf_block part) {
    const int64_t depth = even_piece(product->k, MAX_DEPTH, 16);
    const int64_t width = block_width(part.columns, depth);
    for (int64_t j = 0; j < part.columns; j += width) {
        const wf_block block = {part.row, part.column + j, part.rows,
                                wf_min(width, part.columns - j)};
        for (int64_t start = 0; start < product->k; start += depth)
            add_steps(cpu, product, block, start, wf_min(depth, product->k - start));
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
        WF_KERNELS(cpu, wf_packing_kernels)->pack(packed, piece.a_row_stride, &a, block.rows, depth);
        WF_KERNELS(cpu, wf_few_rows_kernels)->multiply(&piece);
    }
}

static bool has_few_rows(const wf_product *product) {
    return product->m <= WF_FEW_ROWS &&
           (product->b.row_stride == 1 || product->b.column_stride == 1);
}

/* Whole sums are gathered as floats in the scratch, so that a half type is rounded only once. */
static void multiply_staged(const wf_cpu *cpu, const wf_product *product, wf_block part) {
    float *sums = ((gemm_scratch *)cpu->scratch)->sums;
    const bool few_rows = has_few_rows(product);
    const int64_t height = even_piece(part.rows, STAGED_ROWS, BAND_ROWS);
    const int64_t width = few_rows ? FEW_ROWS_SPAN : STAGED_COLUMNS;
    for (int64_t i = 0; i < part.rows; i += height) {
        for (int64_t j = 0; j < part.columns; j += width) {
            const wf_block block = {part.row + i, part.column + j, wf_min(height, part.rows - i),
                                    wf_min(width, part.columns - j)};
            const int64_t stride = wf_round_up(block.columns, 16);
            if (few_rows || product->k == 0)
                sum_few_rows(cpu, product, block, sums, stride);
            else
                sum_by_tiles(cpu, product, block, sums, stride);
            WF_KERNELS(cpu, wf_packing_kernels)->unpack(product, block, sums, stride);
            finish_block(cpu, product, block);
        }
    }
}

static void multiply_part(const wf_cpu *cpu, const wf_product *product, wf_block part) {
    if (wf_compute_dtype(product->c_dtype) != WEFT_F32) {
        wf_multiply_plainly(product, part);
        finish_block(cpu, product, part);
    } else if (product->c_dtype != WEFT_F32 || has_few_rows(product) || product->k == 0) {
        multiply_staged(cpu, product, part);
    } else {
        multiply_into_floats(cpu, product, part);
    }
}

typedef struct grid {
    const wf_product *product;
    int64_t row_parts, column_parts;
} grid;

/* Columns are cut at cache lines, so that no two threads write the same one. */
static int64_t column_cut(const grid *cuts, int64_t part) {
    const int64_t n = cuts->product->n;
    return wf_min(n, wf_divide_up(n, 16) * part / cuts->column_parts * 16);
}

static void multiply_parts(void *argument, int64_t begin, int64_t end, const wf_cpu *worker) {
    const grid *cuts = argument;
    const int64_t m = cuts->product->m;
    for (int64_t part = begin; part < end; part++) {
        const int64_t i = part / cuts->column_parts, j = part % cuts->column_parts;
        const int64_t row = m * i / cuts->row_parts, column = column_cut(cuts, j);
        multiply_part(worker, cuts->product,
                      (wf_block){row, column, m * (i + 1) / cuts->row_parts - row,
                                 column_cut(cuts, j + 1) - column});
    }
}

/* In multiply-adds for each step of k: a thread fetches its rows of a, and packs its columns of b.
 * Whole rows are favoured, because the ops before and after divide their work by rows. */
static int64_t time_of_largest_part(const grid *cuts) {
    enum { ROW_COST = 6, COLUMN_COST = 10 };
    const int64_t rows = wf_divide_up(cuts->product->m, cuts->row_parts);
    const int64_t columns = wf_round_up(wf_divide_up(cuts->product->n, cuts->column_parts), 16);
    const int64_t time = rows * columns + ROW_COST * rows + COLUMN_COST * columns;
    return cuts->column_parts > 1 ? time + time / 32 : time;
}

static grid choose_grid(const wf_product *product, int64_t threads) {
    grid best = {product, 1, 1};
    for (int64_t row_parts = wf_min(threads, product->m); row_parts > 0; row_parts--) {
        const grid candidate = {product, row_parts,
                                wf_min(threads / row_parts, wf_divide_up(product->n, 16))};
        if (time_of_largest_part(&candidate) < time_of_largest_part(&best))
            best = candidate;
    }
    return best;
}

/* A fraction for a small product. */
static double threads_wanted(const wf_product *product) {
    /* Reading an element of b takes as long as several multiply-adds. */
    const double rows = (double)wf_max(product->m, 8);
    return rows * (double)product->n * (double)product->k / WORK_PER_THREAD;
}

/* A dense column of c is also a row, of the transposed product. */
static wf_product as_one_row(const wf_product *product) {
    wf_product row = *product;
    row.m = 1;
    row.n = product->m;
    row.a = wf_transposed(product->b);
    row.b = wf_transposed(product->a);
    row.column_bias = product->row_bias;
    row.row_bias = product->column_bias;
    return row;
}

void wf_gemm(const wf_cpu *cpu, const wf_product *product) {
    if (product->m == 0 || product->n == 0)
        return;
    wf_product row;
    if (product->n == 1 && product->c_row_stride == 1 && !product->epilogue) {
        row = as_one_row(product);
        product = &row;
    }
    const double wanted = threads_wanted(product);
    if (cpu->threads == 1 || wanted < 2) {
        const wf_cpu alone = {cpu->isa, 1, NULL, cpu->scratch, cpu->scratch_bytes};
        multiply_part(&alone, product, (wf_block){0, 0, product->m, product->n});
        return;
    }
    grid cuts = choose_grid(product, wanted < cpu->threads ? (int64_t)wanted : cpu->threads);
    wf_parallel_for(cpu, cuts.row_parts * cuts.column_parts, 1, multiply_parts, &cuts);
}

typedef struct batch_job {
    const wf_product *first;
    const wf_loop *batches;
} batch_job;

static void multiply_batches(void *argument, int64_t begin, int64_t end, const wf_cpu *cpu) {
    const wf_product *first = ((const batch_job *)argument)->first;
    const wf_loop *loop = ((const batch_job *)argument)->batches;
    wf_product product = *first;
    for (wf_run run = wf_first_run(loop, begin, end); run.length; wf_next_run(loop, &run)) {
        for (int64_t i = 0; i < run.length; i++) {
            product.a.data = wf_element(first->a.data, first->a.dtype,
                                        run.offsets[0] + i * wf_run_stride(loop, 0));
            product.b.data = wf_element(first->b.data, first->b.dtype,
                                        run.offsets[1] + i * wf_run_stride(loop, 1));
            product.c =
                wf_element(first->c, first->c_dtype, run.offsets[2] + i * wf_run_stride(loop, 2));
            wf_gemm(cpu, &product);
        }
    }
}

void wf_batched_gemm(const wf_cpu *cpu, const wf_product *first, const wf_loop *batches) {
    batch_job job = {first, batches};
    const double wanted = threads_wanted(first);
    /* Whole products need no sharing, but a few large ones may leave threads idle. */
    const bool shares_evenly =
        batches->count % cpu->threads == 0 || batches->count >= 8 * (int64_t)cpu->threads;
    if (wanted >= cpu->threads && !shares_evenly)
        multiply_batches(&job, 0, batches->count, cpu);
    else
        wf_parallel_for(cpu, batches->count, (int64_t)(1 / (wanted + 1e-3)) + 1, multiply_batches,
                        &job);
}

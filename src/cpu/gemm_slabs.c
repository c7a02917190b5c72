/* One thread's rectangle of c[m, n] = a[m, k] b[k, n]. It is cut up for the caches like this:
 *
 * - A slab is some of the rectangle's columns and some steps of k. Its block of b is packed once,
 *   and stays in the second-level cache.
 * - A band is WF_BAND_ROWS rows of a. The bands are multiplied by the slab one after another.
 * - A tile is the few rows and columns of c that stay in registers. See simd/gemm.c.
 *
 * Cores seldom run equally fast, so a thread that has finished takes the end of another's work.
 *
 * 1. Only the cuts along k can change a result's bits, and those depend on k, the type and the
 *    layout of a. So it does not matter which thread computes an element.
 * 2. The rectangle's owner claims columns and rows from the front of a range, and other threads
 *    take them from its end. Both use a compare-and-swap, so each is computed once.
 * 3. Only the rows of the last slab are offered. The owner has then finished the earlier steps of
 *    their sums, and has nothing left to do that depends on them. So no thread waits for another.
 * 4. `last_slab` is written once, before its rows are offered. */
#include "cpu/gemm_slabs.h"

#include <stdlib.h>

#include "cpu/simd/gemm.h"
#include "platform/cores.h"

enum {
    BAND_ROWS = WF_BAND_ROWS,
    SMALL_BLOCK_BYTES = 128 << 10, /* fits in any second-level cache */
    STRIP_DEPTH = 128,
    SHORTEST_TURN = 16,
    MOST_LINES_PER_TURN = 16
};

static const wf_gemm_kernels *kernels_for(const wf_cpu *cpu, const wf_product *product) {
    return WF_TYPED_KERNELS(cpu, product->c_dtype, wf_gemm_kernels);
}

void wf_finish_block(const wf_cpu *cpu, const wf_product *product, wf_block block) {
    if (!product->epilogue)
        return;
    wf_cpu rest = *cpu;
    wf_take_scratch(&rest, wf_own_scratch_bytes(cpu));
    product->epilogue(product->epilogue_argument, block, &rest);
}

/* ---- The size of a slab ---- */

static bool has_dense_columns(const wf_matrix *a) {
    return a->row_stride == 1 && a->column_stride != 1;
}

/* The steps of k in a slab. In the gradient of a layer's weights, a has dense columns and both
 * operands are packed. Shallow slabs then leave room in the cache to prefetch the next of each. */
static int64_t slab_depth(const wf_cpu *cpu, const wf_product *product) {
    const bool in_strips = kernels_for(cpu, product)->pack_strips && has_dense_columns(&product->a);
    return wf_even_piece(product->k,
                         in_strips ? STRIP_DEPTH : WF_MOST_DEPTH_BYTES / wf_sum_bytes(product), 16);
}

/* How many columns a slab may have, so that its block of b fits in the second-level cache. */
static int64_t slab_width(const wf_product *product, wf_block part, int64_t depth) {
    const int64_t column_bytes = depth * wf_sum_bytes(product);
    if (wf_round_up(part.columns, WF_COLUMN_UNIT) * column_bytes <= SMALL_BLOCK_BYTES)
        return part.columns;
    /* With few rows a block is soon done, and must leave room for the next to be fetched. */
    const int64_t share = part.rows <= 2 * BAND_ROWS ? 4 : 2;
    const int64_t room = wf_min(wf_second_level_cache_bytes() / share, WF_MOST_BLOCK_BYTES);
    const int64_t units = wf_max(room / column_bytes / WF_COLUMN_UNIT, 1);
    return wf_even_piece(part.columns, units * WF_COLUMN_UNIT, WF_COLUMN_UNIT);
}

/* ---- Where the tiles read a and b ---- */

/* A slab that is being multiplied. */
typedef struct slab_job {
    const wf_cpu *cpu;
    const wf_product *product;
    const wf_gemm_kernels *kernels;
    wf_slab slab;
    wf_tiles tiles;
} slab_job;

/* Runs that lie far apart defeat the hardware's prefetching, and may fall into few cache sets. */
static bool is_scattered(const slab_job *job, int64_t stride) {
    const int64_t bytes = llabs(stride) * wf_sum_bytes(job->product);
    if (job->kernels->prefers_packed)
        return bytes > 128 && bytes * job->slab.depth > 16 << 10;
    return bytes > 512 && bytes * job->slab.depth > 32 << 10;
}

/* Whether to use b where it lies. Packing it takes time, which is repaid if many rows of a use
 * the copy, or if b is slow to read as it is. */
static bool reads_well_in_place(const slab_job *job, const wf_matrix *b) {
    const int64_t rows = job->slab.block.rows;
    if (b->dtype != job->product->c_dtype || b->column_stride != 1 ||
        (job->slab.block.columns & (job->kernels->lanes - 1)))
        return false;
    if (rows <= BAND_ROWS / 2 || !is_scattered(job, b->row_stride))
        return true;
    /* The larger this is, the fewer sets of the cache hold b. */
    const int64_t alignment = (b->row_stride & -b->row_stride) * wf_sum_bytes(job->product);
    return !job->kernels->prefers_packed && rows < 3 * BAND_ROWS && alignment >= WF_LINE_BYTES &&
           alignment * job->slab.depth <= WF_MOST_BLOCK_BYTES;
}

static void pack_b(slab_job *job, wf_matrix b) {
    wf_tiles *tiles = &job->tiles;
    const weft_dtype dtype = job->product->c_dtype;
    const int64_t lanes = job->kernels->lanes;
    const int64_t width = wf_min(job->kernels->panel_width, (tiles->columns + lanes - 1) & -lanes);
    tiles->b = ((wf_gemm_scratch *)job->cpu->scratch)->b_block;
    tiles->b_row_stride = width;
    tiles->b_panel_stride = width * tiles->depth;
    WF_TYPED_KERNELS(job->cpu, dtype, wf_packing_kernels)
        ->pack_panels((void *)tiles->b, width, &b, tiles->depth, tiles->columns);
}

/* A slab of a b that was packed beforehand, with each panel as one row. */
static wf_matrix packed_panels(const slab_job *job, const wf_slab *slab) {
    const wf_product *product = job->product;
    const int64_t width = job->kernels->panel_width;
    return (wf_matrix){wf_element(product->packed_b, product->c_dtype,
                                  slab->block.column * product->k + slab->start * width),
                       product->c_dtype, product->k * width, 1};
}

static void prepare_b(slab_job *job) {
    wf_tiles *tiles = &job->tiles;
    if (job->product->packed_b) {
        const wf_matrix panels = packed_panels(job, &job->slab);
        tiles->b = panels.data;
        tiles->b_row_stride = job->kernels->panel_width;
        tiles->b_panel_stride = panels.row_stride;
        return;
    }
    const wf_matrix b = wf_matrix_from(job->product->b, job->slab.start, job->slab.block.column);
    if (reads_well_in_place(job, &b)) {
        tiles->b = b.data;
        tiles->b_row_stride = b.row_stride;
        tiles->b_panel_stride = job->kernels->panel_width;
    } else {
        pack_b(job, b);
    }
}

static void read_a_from(wf_tiles *tiles, wf_matrix a) {
    tiles->a = a.data;
    tiles->a_row_stride = a.row_stride;
    tiles->a_column_stride = a.column_stride;
    tiles->a_in_strips = false;
}

/* The tiles read a by single elements, so a band keeps the layout that it came in. */
static void prepare_a(slab_job *job, wf_matrix a) {
    wf_tiles *tiles = &job->tiles;
    const weft_dtype dtype = job->product->c_dtype;
    char *band = ((wf_gemm_scratch *)job->cpu->scratch)->a_band;
    read_a_from(tiles, a);
    if (a.dtype == dtype && !is_scattered(job, a.column_stride))
        return;
    const wf_packing_kernels *packing = WF_TYPED_KERNELS(job->cpu, dtype, wf_packing_kernels);
    if (!has_dense_columns(&a)) {
        const int64_t stride = WF_BAND_ROW_BYTES / wf_sum_bytes(job->product);
        packing->pack(band, stride, &a, tiles->rows, tiles->depth);
        read_a_from(tiles, (wf_matrix){band, dtype, stride, 1});
    } else if (a.dtype == dtype && job->kernels->pack_strips) {
        job->kernels->pack_strips(band, tiles);
        tiles->a = band;
        tiles->a_in_strips = true;
    } else {
        const wf_matrix columns = wf_transposed(a);
        packing->pack(band, BAND_ROWS, &columns, tiles->depth, tiles->rows);
        read_a_from(tiles, (wf_matrix){band, dtype, 1, BAND_ROWS});
    }
}

/* ---- Prefetching ---- */

static wf_upcoming upcoming_of(wf_matrix matrix, int64_t rows, int64_t columns) {
    const bool by_rows = matrix.column_stride == 1;
    const int64_t size = wf_dtype_bytes(matrix.dtype);
    if (!by_rows && matrix.row_stride != 1)
        return (wf_upcoming){0};
    return (wf_upcoming){.run = matrix.data,
                         .runs = by_rows ? rows : columns,
                         .run_bytes = (by_rows ? columns : rows) * size +
                                      (int64_t)((uintptr_t)matrix.data % WF_LINE_BYTES),
                         .run_stride = (by_rows ? matrix.row_stride : matrix.column_stride) * size};
}

/* The band of a that starts at `row`, or if there is none, the first one of the next slab. */
static wf_upcoming upcoming_band(const slab_job *job, const wf_slab *next, int64_t row) {
    const wf_block block = job->slab.block;
    const int64_t end = block.row + block.rows, first = row < end ? row : block.row;
    const wf_slab *home = row < end ? &job->slab : next;
    if (!home)
        return (wf_upcoming){0};
    return upcoming_of(wf_matrix_from(job->product->a, first, home->start),
                       wf_min(BAND_ROWS, end - first), home->depth);
}

static wf_upcoming upcoming_b(const slab_job *job, const wf_slab *next) {
    const int64_t width = job->kernels->panel_width;
    if (job->product->packed_b)
        return upcoming_of(packed_panels(job, next), wf_divide_up(next->block.columns, width),
                           next->depth * width);
    return upcoming_of(wf_matrix_from(job->product->b, next->start, next->block.column),
                       next->depth, next->block.columns);
}

/* The lines that each turn must ask for, so that all have arrived after `rows` more rows. */
static int64_t lines_per_turn(const slab_job *job, const wf_upcoming *memory, int64_t rows) {
    const wf_tiles *tiles = &job->tiles;
    const int64_t turns = wf_divide_up(rows, WF_WIDE_TILE_ROWS) *
                          (tiles->columns / job->kernels->panel_width) *
                          wf_divide_up(tiles->depth, tiles->turn_steps);
    const int64_t lines = memory->runs * wf_divide_up(memory->run_bytes, WF_LINE_BYTES);
    return turns ? wf_divide_up(lines, turns) : 0;
}

/* Each turn interrupts a tile. So turns are as long as they can be without asking for more lines at
 * once than the core can wait for. */
static void pace_prefetching(slab_job *job, int64_t rows_left) {
    wf_tiles *tiles = &job->tiles;
    wf_upcoming *a = &tiles->upcoming[0], *b = &tiles->upcoming[1];
    for (tiles->turn_steps = job->kernels->longest_turn;; tiles->turn_steps /= 2) {
        a->lines_per_turn = wf_min(lines_per_turn(job, a, tiles->rows), MOST_LINES_PER_TURN);
        b->lines_per_turn = wf_min(lines_per_turn(job, b, rows_left), MOST_LINES_PER_TURN);
        if (tiles->turn_steps == SHORTEST_TURN ||
            a->lines_per_turn + b->lines_per_turn < MOST_LINES_PER_TURN)
            return;
    }
}

/* ---- Ranges that several threads take from ---- */

static uint64_t range_of(int64_t first, int64_t end) {
    return (uint64_t)first << 32 | (uint64_t)end;
}

static int64_t first_of(uint64_t range) {
    return (int64_t)(range >> 32);
}

static int64_t end_of(uint64_t range) {
    return (int64_t)(range & UINT32_MAX);
}

/* The owner claims what is left of a range before `stop`. Returns where the range ends. */
static int64_t claim_up_to(_Atomic uint64_t *range, int64_t stop) {
    uint64_t seen = atomic_load(range);
    while (!atomic_compare_exchange_weak(range, &seen,
                                         range_of(wf_min(stop, end_of(seen)), end_of(seen))))
        continue;
    return end_of(seen);
}

/* Another thread takes the range from `cut` on, unless it has changed since it was seen. */
static bool take_from(_Atomic uint64_t *range, uint64_t seen, int64_t cut) {
    return atomic_compare_exchange_strong(range, &seen, range_of(first_of(seen), cut));
}

/* ---- Slabs ---- */

/* c[rows, columns] += a[rows, steps] b[steps, columns] for one slab, a band at a time. The last
 * slab along k also adds the biases. `next` is the slab to prefetch, and `offered` the range of
 * rows that other threads may take from. Either may be NULL. */
static void add_slab(const wf_cpu *cpu, const wf_product *product, const wf_slab *slab,
                     const wf_slab *next, _Atomic uint64_t *offered) {
    const wf_block block = slab->block;
    const weft_dtype dtype = product->c_dtype;
    const bool is_last = slab->start + slab->depth == product->k;
    const bool prefetches =
        (product->m + product->n) * product->k * wf_sum_bytes(product) > SMALL_BLOCK_BYTES;
    wf_upcoming upcoming[2];
    upcoming[1].runs = upcoming[1].run_bytes = 0;
    slab_job job;
    job.cpu = cpu;
    job.product = product;
    job.kernels = kernels_for(cpu, product);
    job.slab = *slab;
    wf_tiles *tiles = &job.tiles;
    tiles->columns = block.columns;
    tiles->depth = slab->depth;
    tiles->c_row_stride = product->c_row_stride;
    tiles->column_bias = is_last && product->column_bias
                             ? wf_element(product->column_bias, dtype, block.column)
                             : NULL;
    tiles->accumulate = product->accumulate || slab->start > 0;
    tiles->upcoming = prefetches ? upcoming : NULL;
    prepare_b(&job);
    for (int64_t row = block.row, end = row + block.rows; row < end; row += tiles->rows) {
        /* Short bands at the end let the threads finish together. */
        const int64_t most = offered && end - row <= 2 * BAND_ROWS ? BAND_ROWS / 2 : BAND_ROWS;
        if (offered && (end = claim_up_to(offered, row + most)) == row)
            return;
        tiles->rows = wf_min(most, end - row);
        tiles->c = wf_element(product->c, dtype, row * product->c_row_stride + block.column);
        tiles->row_bias =
            is_last && product->row_bias ? wf_element(product->row_bias, dtype, row) : NULL;
        if (prefetches) {
            upcoming[0] = upcoming_band(&job, next, row + tiles->rows);
            /* Fetched any earlier, the next block of b would leave the cache again unused. */
            if (next && end - row <= 2 * BAND_ROWS && !upcoming[1].run_bytes)
                upcoming[1] = upcoming_b(&job, next);
            pace_prefetching(&job, end - row);
        }
        prepare_a(&job, wf_matrix_from(product->a, row, slab->start));
        job.kernels->multiply(tiles);
        if (is_last)
            wf_finish_block(cpu, product,
                            (wf_block){row, block.column, tiles->rows, block.columns});
    }
}

static void add_last_slab(const wf_cpu *cpu, const wf_product *product, const wf_slab *slab,
                          wf_leftovers *leftovers) {
    if (leftovers) {
        leftovers->last_slab = *slab;
        atomic_store(&leftovers->rows,
                     range_of(slab->block.row, slab->block.row + slab->block.rows));
    }
    add_slab(cpu, product, slab, NULL, leftovers ? &leftovers->rows : NULL);
}

void wf_multiply_in_slabs(const wf_cpu *cpu, const wf_product *product, wf_block part,
                          wf_leftovers *leftovers) {
    const int64_t k = product->k, depth = slab_depth(cpu, product);
    const int64_t width = slab_width(product, part, depth);
    int64_t end = part.column + part.columns;
    if (leftovers)
        atomic_store(&leftovers->columns, range_of(wf_min(part.column + width, end), end));
    for (int64_t column = part.column; column < end; column += width) {
        if (leftovers && (end = claim_up_to(&leftovers->columns, column + width)) == column)
            return;
        wf_slab slab = {{part.row, column, part.rows, wf_min(width, end - column)}, 0, depth};
        while (slab.start + depth < k) {
            const wf_slab next = {slab.block, slab.start + depth,
                                  wf_min(depth, k - slab.start - depth)};
            add_slab(cpu, product, &slab, &next, NULL);
            slab = next;
        }
        const wf_slab beside = {
            {part.row, column + width, part.rows, wf_min(width, end - column - width)}, 0, depth};
        if (beside.block.columns > 0)
            add_slab(cpu, product, &slab, &beside, NULL);
        else
            add_last_slab(cpu, product, &slab, leftovers);
    }
}

/* Takes the last slab's width of columns, with all of k, while there is one. */
static void multiply_left_columns(const wf_cpu *cpu, const wf_product *product, wf_block part,
                                  wf_leftovers *leftovers) {
    for (uint64_t seen; seen = atomic_load(&leftovers->columns), first_of(seen) < end_of(seen);) {
        const int64_t width = slab_width(product, part, slab_depth(cpu, product));
        const int64_t cut = first_of(seen) + (end_of(seen) - first_of(seen) - 1) / width * width;
        if (take_from(&leftovers->columns, seen, cut))
            wf_multiply_in_slabs(cpu, product,
                                 (wf_block){part.row, cut, part.rows, end_of(seen) - cut}, NULL);
    }
}

/* Takes the later half of the last slab's rows, while that repays packing its b again. */
static void multiply_left_rows(const wf_cpu *cpu, const wf_product *product,
                               wf_leftovers *leftovers) {
    for (;;) {
        const uint64_t seen = atomic_load(&leftovers->rows);
        const int64_t left = end_of(seen) - first_of(seen);
        if (left < BAND_ROWS / 2)
            return;
        const int64_t cut = first_of(seen) + left / 2 / WF_WIDE_TILE_ROWS * WF_WIDE_TILE_ROWS;
        if (take_from(&leftovers->rows, seen, cut)) {
            wf_slab slab = leftovers->last_slab;
            slab.block.row = cut;
            slab.block.rows = end_of(seen) - cut;
            add_slab(cpu, product, &slab, NULL, NULL);
        }
    }
}

void wf_multiply_leftovers(const wf_cpu *cpu, const wf_product *product, wf_block part,
                           wf_leftovers *leftovers) {
    multiply_left_columns(cpu, product, part, leftovers);
    multiply_left_rows(cpu, product, leftovers);
}

/* ---- Small products ---- */

bool wf_multiply_at_once(const wf_cpu *cpu, const wf_product *product) {
    enum { MOST_STEPS = 256, MOST_ELEMENTS = 16 << 10 };
    const weft_dtype dtype = product->c_dtype;
    const int64_t m = product->m, n = product->n, k = product->k;
    const wf_matrix *a = &product->a, *b = &product->b;
    if (m > 2 * WF_FEW_ROWS || k < 1 || k > MOST_STEPS || n > MOST_ELEMENTS ||
        n * k > MOST_ELEMENTS || (dtype != WEFT_F32 && dtype != WEFT_F64) || a->dtype != dtype)
        return false;
    const wf_gemm_kernels *kernels = kernels_for(cpu, product);
    const int64_t width = kernels->panel_width;
    const bool is_packed = product->packed_b;
    if (!is_packed && (b->dtype != dtype || b->column_stride != 1 || (n & (kernels->lanes - 1))))
        return false;
    kernels->multiply(&(wf_tiles){.rows = m,
                                  .columns = n,
                                  .depth = k,
                                  .a = a->data,
                                  .a_row_stride = a->row_stride,
                                  .a_column_stride = a->column_stride,
                                  .b = is_packed ? product->packed_b : b->data,
                                  .b_row_stride = is_packed ? width : b->row_stride,
                                  .b_panel_stride = is_packed ? width * k : width,
                                  .c = product->c,
                                  .c_row_stride = product->c_row_stride,
                                  .column_bias = product->column_bias,
                                  .row_bias = product->row_bias,
                                  .accumulate = product->accumulate});
    wf_finish_block(cpu, product, (wf_block){0, 0, m, n});
    return true;
}

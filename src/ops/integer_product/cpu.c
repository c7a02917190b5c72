/* Cutting a product of bytes into work for the threads, and into blocks that stay in the cache. */
#include "ops/integer_product/cpu.h"

#include "platform/byte_dot.h"

enum {
    BLOCK_ROWS = 64,
    BLOCK_BYTES = 1 << 17,    /* of a, in one block of rows */
    PANELS_PER_EPILOGUE = 24, /* so that it finds their results in the cache */
    BLOCK_COLUMNS = PANELS_PER_EPILOGUE * WF_PANEL_COLUMNS,
    LEAST_ROWS_PER_THREAD = 32, /* with fewer, each thread reads weights of its own instead */
    GRAIN_PRODUCTS = 1 << 18
};

static int64_t rows_per_block(int64_t depth) {
    const int64_t tiles = BLOCK_BYTES / (depth * WF_TILE_ROWS);
    return wf_min(BLOCK_ROWS, wf_max(tiles, 1) * WF_TILE_ROWS);
}

size_t wf_byte_product_scratch_bytes(int64_t k, bool takes_blocks) {
    const int64_t depth = wf_round_up(k, WF_DEPTH_STEP);
    const int64_t row_bytes =
        3 * depth + (2 + takes_blocks * BLOCK_COLUMNS) * (int64_t)sizeof(uint32_t);
    return (size_t)(rows_per_block(depth) * row_bytes + (int64_t)5 * 64); /* each list is aligned */
}

static wf_byte_rows take_rows(wf_cpu *cpu, size_t count, size_t depth) {
    wf_byte_rows rows = {0};
    rows.zero_points = wf_take_scratch(cpu, count * sizeof *rows.zero_points);
    rows.totals = wf_take_scratch(cpu, count * sizeof *rows.totals);
    rows.bytes = wf_take_scratch(cpu, count * depth);
    rows.words = wf_take_scratch(cpu, count * depth * sizeof *rows.words);
    return rows;
}

const wf_byte_kernels *wf_byte_kernels_for(const wf_cpu *cpu) {
#if defined(__x86_64__) && !defined(WF_EMULATE_AVX512)
    if (cpu->isa == WF_ISA_AVX512 && wf_has_byte_dot())
        return &wf_byte_kernels_byte_dot;
#elif defined(__aarch64__)
    if (wf_has_byte_dot())
        return &wf_byte_kernels_byte_dot;
#endif
    return WF_F64_KERNELS(cpu, wf_byte_kernels);
}

/* The product, and how it is divided: a thread takes whole tiles, of all rows or of all columns. */
typedef struct job {
    const wf_byte_product *product;
    const wf_byte_kernels *kernels;
    bool divides_rows;
} job;

static void multiply_block(const job *j, wf_byte_rows *rows, int64_t panel, int64_t end_panel,
                           const wf_cpu *worker) {
    const wf_byte_product *p = j->product;
    if (p->images)
        wf_copy_patches(rows->bytes, p->b.depth, p->images, rows->first, rows->first + rows->count);
    j->kernels->read_rows(p, rows);
    for (; panel < end_panel; panel += PANELS_PER_EPILOGUE) {
        const int64_t end = wf_min(panel + PANELS_PER_EPILOGUE, end_panel);
        const int64_t column = panel * WF_PANEL_COLUMNS;
        const wf_block block = {rows->first, column, rows->count,
                                wf_min(end * WF_PANEL_COLUMNS, p->n) - column};
        rows->results_stride = p->take_block ? block.columns : p->n;
        if (!p->take_block)
            rows->results = (uint32_t *)p->c + block.row * p->n + column;
        j->kernels->multiply_panels(p, rows, panel, end);
        if (p->take_block)
            p->take_block(p->argument, block, (float *)rows->results, worker);
        else if (p->epilogue)
            p->epilogue(p->argument, block, worker);
    }
}

static void multiply_part(void *argument, int64_t begin, int64_t end, const wf_cpu *worker) {
    const job *j = argument;
    const wf_byte_product *p = j->product;
    int64_t row = 0, end_row = p->m, panel = 0, end_panel = p->b.panel_count;
    if (j->divides_rows) {
        row = begin * j->kernels->tile_rows;
        end_row = wf_min(end * j->kernels->tile_rows, end_row);
    } else {
        panel = begin * j->kernels->tile_panels;
        end_panel = wf_min(end * j->kernels->tile_panels, end_panel);
    }
    const int64_t most_rows = rows_per_block(p->b.depth);
    wf_cpu rest = *worker;
    wf_byte_rows rows = take_rows(&rest, (size_t)most_rows, (size_t)p->b.depth);
    if (p->take_block)
        rows.results = wf_take_scratch(&rest, (size_t)most_rows * BLOCK_COLUMNS * sizeof(float));
    for (rows.first = row; rows.first < end_row; rows.first += most_rows) {
        rows.count = wf_min(most_rows, end_row - rows.first);
        multiply_block(j, &rows, panel, end_panel, &rest);
    }
}

void wf_multiply_bytes(const wf_cpu *cpu, const wf_byte_product *product) {
    job j = {product, wf_byte_kernels_for(cpu), false};
    const int64_t down = wf_divide_up(product->m, j.kernels->tile_rows);
    const int64_t across = wf_divide_up(product->b.panel_count, j.kernels->tile_panels);
    const int64_t tile_columns = j.kernels->tile_panels * WF_PANEL_COLUMNS;
    const int64_t grain = GRAIN_PRODUCTS / (j.kernels->tile_rows * tile_columns * product->b.depth);
    j.divides_rows = product->m >= (int64_t)cpu->threads * LEAST_ROWS_PER_THREAD || down > across;
    wf_parallel_for(cpu, j.divides_rows ? down : across, grain / (j.divides_rows ? across : down),
                    multiply_part, &j);
}

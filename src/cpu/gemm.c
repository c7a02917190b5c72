/* Sharing products among threads. Each takes a rectangle of c and works through it alone. */
#include "cpu/gemm.h"

#include "base/dtype.h"
#include "cpu/gemm_part.h"

/* The multiply-adds that repay moving operands to another core. */
enum { WORK_PER_THREAD = 1 << 18 };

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
        wf_multiply_part(worker, cuts->product,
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
        wf_multiply_part(&alone, product, (wf_block){0, 0, product->m, product->n});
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

/* Shares a matrix product, c[m, n] = a[m, k] b[k, n], among the threads.
 *
 * 1. c is cut into a grid of rectangles, one for each thread. gemm_part.c computes a rectangle. A
 *    thread that has finished may take some of another's: see gemm_slabs.c.
 * 2. An element of c is summed in an order that depends only on the shapes and strides. So the
 *    grid may depend on the number of threads, and the result's bits do not.
 * 3. A cut along k does change the order of a sum. So wf_sliced_gemm() chooses its slices from
 *    the shapes alone. */
#include "cpu/gemm.h"

#include <math.h>

#include "base/dtype.h"
#include "base/require.h"
#include "cpu/add.h"
#include "cpu/gemm_part.h"
#include "cpu/gemm_slabs.h"
#include "cpu/simd/gemm.h"

/* The multiply-adds that repay moving operands to another core. */
enum { WORK_PER_THREAD = 1 << 18 };

typedef struct grid {
    const wf_product *product;
    int64_t row_parts, column_parts;
} grid;

/* Columns are cut at multiples of this. 16 floats are a cache line, so no two threads write the
 * same line. A b that is already packed can be cut only between its panels. */
static int64_t column_unit(const wf_product *product) {
    return product->packed_b ? WF_COLUMN_UNIT : 16;
}

static int64_t column_cut(const grid *cuts, int64_t part) {
    const int64_t n = cuts->product->n, unit = column_unit(cuts->product);
    return wf_min(n, wf_divide_up(n, unit) * part / cuts->column_parts * unit);
}

static wf_block part_of(const grid *cuts, int64_t part) {
    const int64_t m = cuts->product->m, i = part / cuts->column_parts,
                  j = part % cuts->column_parts;
    const int64_t row = m * i / cuts->row_parts, column = column_cut(cuts, j);
    return (wf_block){row, column, m * (i + 1) / cuts->row_parts - row,
                      column_cut(cuts, j + 1) - column};
}

/* Estimates the time of the grid's largest rectangle, in multiply-adds for each step of k.
 * Beside multiplying, a thread fetches its rows of a and packs its columns of b. A cut between
 * columns is charged 3% more, because the ops before and after a product divide their work by
 * rows. */
static int64_t time_of_largest_part(const grid *cuts) {
    enum { ROW_COST = 6, COLUMN_COST = 10 };
    const int64_t rows = wf_divide_up(cuts->product->m, cuts->row_parts);
    const int64_t columns =
        wf_round_up(wf_divide_up(cuts->product->n, cuts->column_parts), column_unit(cuts->product));
    const int64_t time = rows * columns + ROW_COST * rows + COLUMN_COST * columns;
    return cuts->column_parts > 1 ? time + time / 32 : time;
}

static grid choose_grid(const wf_product *product, int64_t threads) {
    grid best = {product, 1, 1};
    for (int64_t row_parts = wf_min(threads, product->m); row_parts > 0; row_parts--) {
        const grid candidate = {
            product, row_parts,
            wf_min(threads / row_parts, wf_divide_up(product->n, column_unit(product)))};
        if (time_of_largest_part(&candidate) < time_of_largest_part(&best))
            best = candidate;
    }
    return best;
}

/* How many threads the product has enough work for. That is less than 1 for a small one. */
static double threads_wanted(const wf_product *product) {
    /* Reading an element of b takes as long as several multiply-adds. */
    const double rows = (double)wf_max(product->m, 8);
    const double cost = product->c_dtype == WEFT_F64 ? 2 : 1;
    return cost * rows * (double)product->n * (double)product->k / WORK_PER_THREAD;
}

/* ---- Running the parts ---- */

/* Each of `slices` slices of k is cut by the same grid. An item is one part of one slice. */
typedef struct shared_product {
    grid cuts;
    int64_t slices, items;
    void *spare;             /* the results of the slices after the first */
    wf_leftovers *leftovers; /* of each item, or NULL */
} shared_product;

static wf_product slice_of(const shared_product *job, int64_t slice) {
    wf_product p = *job->cuts.product;
    if (job->slices == 1)
        return p;
    const int64_t start = p.k * slice / job->slices;
    p.k = p.k * (slice + 1) / job->slices - start;
    p.a = wf_matrix_from(p.a, 0, start);
    p.b = wf_matrix_from(p.b, start, 0);
    p.epilogue = NULL;
    if (slice > 0) {
        p.c = wf_element(job->spare, p.c_dtype, (slice - 1) * p.m * p.n);
        p.column_bias = p.row_bias = NULL;
        p.accumulate = false;
    }
    return p;
}

/* Does items [begin, end), and then helps with the next few. */
static void multiply_items(void *argument, int64_t begin, int64_t end, const wf_cpu *worker) {
    enum { MOST_HELPED = 3 };
    const shared_product *job = argument;
    const int64_t parts = job->items / job->slices;
    const int64_t helped = job->leftovers ? wf_min(job->items - (end - begin), MOST_HELPED) : 0;
    for (int64_t i = begin; i < end + helped; i++) {
        const int64_t item = i % job->items;
        const wf_product slice = slice_of(job, item / parts);
        const wf_block part = part_of(&job->cuts, item % parts);
        if (i < end)
            wf_multiply_part(worker, &slice, part, job->leftovers ? &job->leftovers[item] : NULL);
        else
            wf_multiply_leftovers(worker, &slice, part, &job->leftovers[item]);
    }
}

static void multiply_on_threads(const wf_cpu *cpu, grid cuts, int64_t slices, void *spare) {
    enum { MOST_ITEMS = 32 };
    const wf_product *product = cuts.product;
    shared_product job = {cuts, slices, slices * cuts.row_parts * cuts.column_parts, spare, NULL};
    wf_leftovers leftovers[MOST_ITEMS];
    if (WF_TYPED_KERNELS(cpu, product->c_dtype, wf_gemm_kernels)->shares_leftovers &&
        cpu->threads > 1 && job.items <= MOST_ITEMS &&
        wf_max(product->m, product->n) <= INT32_MAX) {
        job.leftovers = leftovers;
        for (int64_t i = 0; i < job.items; i++) {
            atomic_init(&leftovers[i].columns, 0);
            atomic_init(&leftovers[i].rows, 0);
        }
    }
    wf_parallel_for(cpu, job.items, 1, multiply_items, &job);
}

/* Turns c[m, 1] = a b into c'[1, m] = b' a', which fills the same memory. The kernels are
 * vectorised along rows, so they are much faster on the second. */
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

size_t wf_gemm_scratch_bytes(const wf_product *product) {
    const wf_product row = as_one_row(product);
    return (size_t)wf_max((int64_t)wf_part_scratch_bytes(product),
                          product->n == 1 ? (int64_t)wf_part_scratch_bytes(&row) : 0);
}

void wf_gemm(const wf_cpu *cpu, const wf_product *product) {
    WF_REQUIRE(wf_compute_dtype(product->a.dtype) == wf_compute_dtype(product->c_dtype));
    WF_REQUIRE(!product->packed_b || product->c_dtype == wf_compute_dtype(product->b.dtype));
    if (product->m == 0 || product->n == 0 || wf_multiply_at_once(cpu, product))
        return;
    wf_product row;
    if (product->n == 1 && product->c_row_stride == 1 && !product->epilogue && !product->packed_b) {
        row = as_one_row(product);
        product = &row;
    }
    const double wanted = threads_wanted(product);
    if (cpu->threads == 1 || wanted < 2) {
        const wf_cpu alone = {cpu->isa, 1, NULL, cpu->scratch, cpu->scratch_bytes};
        wf_multiply_part(&alone, product, (wf_block){0, 0, product->m, product->n}, NULL);
        return;
    }
    const int64_t threads = wanted < cpu->threads ? (int64_t)wanted : cpu->threads;
    multiply_on_threads(cpu, choose_grid(product, threads), 1, NULL);
}

/* ---- In slices of k ---- */

/* How many slices to cut k into. Each slice's product is computed apart, and they are then
 * added. */
static int64_t slice_count(const wf_product *p) {
    const double m = (double)p->m, n = (double)p->n, k = (double)p->k;
    if (p->k < 256 || (p->c_dtype != WEFT_F32 && p->c_dtype != WEFT_F64) || p->packed_b ||
        p->m == 0 || threads_wanted(p) < 4)
        return 1;
    /* Memory delivers whole rows of b faster than a part of each. */
    if (p->m <= WF_FEW_ROWS)
        return p->b.column_stride == 1 ? 4 : 1;
    if (p->n == 1) /* wf_gemm() takes it as one row, which gains far more */
        return 1;
    /* In the gradient of a layer's weights, k is the batch, and each half of the batch is in the
     * cache of the core that computed it. Slicing lets each core read only its own half. The
     * partial results must then move between cores, so it pays only if they are much smaller
     * than the operands. */
    return p->a.row_stride == 1 && m * n <= k * (m + n) / 3 ? 2 : 1;
}

size_t wf_gemm_spare_bytes(const wf_product *product) {
    return (size_t)((slice_count(product) - 1) * product->m * product->n * wf_sum_bytes(product));
}

/* c[i, j] += spare[s, i, j] for each later slice s, in rows [begin, end). */
static void add_slices(void *argument, int64_t begin, int64_t end, const wf_cpu *worker) {
    const shared_product *job = argument;
    const wf_product *p = job->cuts.product;
    void *sum = wf_element(p->c, p->c_dtype, begin * p->n);
    for (int64_t i = 0; i + 1 < job->slices; i++)
        wf_cpu_add(worker,
                   (wf_addition){p->c_dtype, (end - begin) * p->n, sum, sum,
                                 wf_element(job->spare, p->c_dtype, (i * p->m + begin) * p->n)});
    if (p->epilogue)
        p->epilogue(p->epilogue_argument, (wf_block){begin, 0, end - begin, p->n}, worker);
}

/* The fewest parts of a slice that give every thread as many. */
static int64_t parts_per_slice(int64_t slices, int64_t threads) {
    for (; slices > 1 && threads % 2 == 0; slices /= 2)
        threads /= 2;
    return threads;
}

void wf_sliced_gemm(const wf_cpu *cpu, const wf_product *product, void *spare) {
    const int64_t slices = slice_count(product);
    if (slices == 1) {
        wf_gemm(cpu, product);
        return;
    }
    const int64_t threads = (int64_t)fmin(threads_wanted(product), cpu->threads);
    shared_product job = {choose_grid(product, parts_per_slice(slices, threads)), slices,
                          .spare = spare};
    multiply_on_threads(cpu, job.cuts, slices, spare);
    wf_parallel_for(cpu, product->m, wf_divide_up(8192, product->n), add_slices, &job);
}

/* ---- Packing b once: [panels, k, panel width] ---- */

int64_t wf_packed_count(int64_t k, int64_t n) {
    return k * wf_round_up(n, WF_COLUMN_UNIT);
}

int64_t wf_panel_width(const wf_cpu *cpu, weft_dtype dtype) {
    const bool keeps_type = dtype == WEFT_F32 || dtype == WEFT_F64;
    return keeps_type ? WF_TYPED_KERNELS(cpu, dtype, wf_gemm_kernels)->panel_width : 0;
}

/* A product of few rows reads a large b as fast where it lies, and a narrow b would be mostly
 * padding. Neither matters for a b that stays in the cache, where the fixed cost counts. */
bool wf_packing_gains(int64_t m, int64_t n, int64_t k) {
    enum { SMALL_ELEMENTS = 64 << 10 };
    if (k == 0 || n < 4)
        return false;
    return wf_packed_count(k, n) <= SMALL_ELEMENTS || (m > WF_FEW_ROWS && n >= WF_COLUMN_UNIT / 2);
}

typedef struct packing {
    void *packed;
    wf_matrix b;
    int64_t k, n, width;
} packing;

/* packed[panel, p, j] = b[p, panel * width + j], for panels [begin, end). */
static void pack_panels(void *argument, int64_t begin, int64_t end, const wf_cpu *worker) {
    const packing *job = argument;
    const int64_t column = begin * job->width;
    const wf_matrix panels = wf_matrix_from(job->b, 0, column);
    WF_TYPED_KERNELS(worker, panels.dtype, wf_packing_kernels)
        ->pack_panels(wf_element(job->packed, wf_compute_dtype(panels.dtype), column * job->k),
                      job->width, &panels, job->k, wf_min(end * job->width, job->n) - column);
}

void wf_pack_matrix(const wf_cpu *cpu, void *packed, wf_matrix b, int64_t k, int64_t n) {
    packing job = {packed, b, k, n, WF_TYPED_KERNELS(cpu, b.dtype, wf_gemm_kernels)->panel_width};
    wf_parallel_for(cpu, wf_divide_up(n, job.width), wf_divide_up(16384, k * job.width),
                    pack_panels, &job);
}

/* ---- Batches ---- */

typedef struct batch_job {
    const wf_product *first;
    const wf_loop *batches;
} batch_job;

/* c[i] = a[i] b[i], for the batches i in [begin, end). */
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

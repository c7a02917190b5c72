/* Sums, means, products, maxima and minima of lines.
 *
 * 1. Floats are reduced by vectors, a tile of up to WF_REDUCE_TILE lines at a time, and f16 and
 *    bf16 in f32. Integers have kernels of their own.
 * 2. Floats are combined pairwise, so rounding error grows with the logarithm of the length.
 * 3. A few long lines are cut into parts for the threads. The shape alone decides the parts, so
 *    threads do not change the result.
 * 4. A partial sum or product can leave the type's range although the whole fits. A result that may
 *    have suffered from that is called doubtful, and is computed again by total_formulas.h. */
#include "ops/reduce/cpu.h"

#include <math.h>
#include <stdatomic.h>

#include "base/dtype.h"
#include "ops/reduce/simd.h"

typedef double real;
#define WF_FORMULA static inline
#include "base/require.h"
#include "ops/reduce/total_formulas.h"

/* Where a shape has fewer tiles than ENOUGH_TILES, its lines are cut into parts of at least
 * PART_ELEMENTS a tile, which threads reduce separately. */
enum { GRAIN_ELEMENTS = 32768, PART_ELEMENTS = 16384, ENOUGH_TILES = 64 };

typedef struct reduce_job {
    wf_reduction reduction;
    weft_dtype dtype, result_dtype;
    wf_lines lines;
    const void *x;
    void *y; /* [parts, outer, inner] */
    int64_t part_length, parts;
    double divisor;
    atomic_bool *has_doubts; /* set if a result needs the slow path */
} reduce_job;

/* ---- The slow path, for lines whose partial results may have left the type's range ---- */

/* An overflow leaves a result that is not finite, and a product's underflow leaves 0. */
static bool is_doubtful(wf_reduction reduction, double result) {
    if (reduction == WF_REDUCE_MAX || reduction == WF_REDUCE_MIN)
        return false;
    return !isfinite(result) || (reduction == WF_REDUCE_PROD && result == 0);
}

/* Pairwise, over `length` elements of a line from index `first`. */
static total total_of_line(const reduce_job *job, int64_t first, int64_t length) {
    if (length == 1)
        return total_of(job->reduction, wf_load_double(job->x, job->dtype, first));
    const int64_t half = length / 2;
    return join_totals(job->reduction, total_of_line(job, first, half),
                       total_of_line(job, first + half * job->lines.inner, length - half));
}

static bool has_same_size(double a, double b) {
    return fabs(a) == fabs(b) || (isnan(a) && isnan(b));
}

/* Whether the line itself contains the zero, infinity or NaN that it gave, as masks and missing
 * data do. Its result is then right, and this search costs far less than total_of_line(). */
static bool contains_its_result(const reduce_job *job, int64_t first, double result) {
    for (int64_t i = 0, at = first; i < job->lines.length; i++, at += job->lines.inner) {
        const double x = job->dtype == WEFT_F32 ? ((const float *)job->x)[at]
                                                : wf_load_double(job->x, job->dtype, at);
        if (has_same_size(x, result))
            return true;
    }
    return false;
}

static void redo_doubtful_lines(void *argument, int64_t begin, int64_t end, const wf_cpu *worker) {
    (void)worker;
    const reduce_job *job = argument;
    const double divisor = job->reduction == WF_REDUCE_MEAN ? (double)job->lines.length : 1;
    for (int64_t line = begin; line < end; line++) {
        const double result = wf_load_double(job->y, job->dtype, line);
        const int64_t first = wf_line_start(job->lines, line);
        if (!is_doubtful(job->reduction, result) || contains_its_result(job, first, result))
            continue;
        const total t = total_of_line(job, first, job->lines.length);
        wf_store_double(job->y, job->dtype, line, finish_total(job->reduction, t, divisor));
    }
}

/* ---- Integers ---- */

/* Lines [begin, end) of integers. */
static void reduce_integers(void *argument, int64_t begin, int64_t end, const wf_cpu *worker) {
    const reduce_job *job = argument;
    const int width = job->dtype == WEFT_I64 ? 2 : job->dtype == WEFT_I32 ? 1 : 0;
    wf_integer_reducer *reduce =
        WF_F64_KERNELS(worker, wf_integer_reducers)->reductions[job->reduction][width];
    for (int64_t line = begin; line < end;) {
        const wf_reduce_block block =
            wf_block_at(job->reduction, job->dtype, job->lines, job->x, line, end);
        reduce(&block, job->lines.inner == 1, wf_element(job->y, job->dtype, line));
        line += block.count;
    }
}

/* The results of lines of length 0. */
static void reduce_nothing(wf_reduction reduction, weft_dtype dtype, void *y, int64_t count) {
    const double results[] = {[WF_REDUCE_SUM] = 0,
                              [WF_REDUCE_MEAN] = NAN,
                              [WF_REDUCE_PROD] = 1,
                              [WF_REDUCE_MAX] = dtype == WEFT_BOOL ? 0 : -INFINITY,
                              [WF_REDUCE_MIN] = INFINITY};
    for (int64_t i = 0; i < count; i++)
        wf_store_double(y, dtype, i, results[reduction]);
}

/* ---- Floats ---- */

typedef union tile_results {
    float f32[WF_REDUCE_TILE];
    double f64[WF_REDUCE_TILE];
} tile_results;

static int64_t tiles_across(wf_lines lines) {
    return wf_divide_up(lines.inner, WF_REDUCE_TILE);
}

static int64_t choose_part_length(wf_lines lines) {
    const int64_t tiles = lines.outer * tiles_across(lines);
    const int64_t width = wf_min(lines.inner, WF_REDUCE_TILE);
    if (tiles >= ENOUGH_TILES || lines.length * width < 2 * GRAIN_ELEMENTS)
        return lines.length;
    const int64_t parts = wf_min(ENOUGH_TILES / tiles, lines.length * width / PART_ELEMENTS);
    return wf_round_up(wf_divide_up(lines.length, parts), 64);
}

size_t wf_cpu_reduce_workspace(weft_dtype dtype, wf_lines lines) {
    if (!wf_is_float(dtype) || lines.outer * lines.length * lines.inner == 0)
        return 0;
    const int64_t parts = wf_divide_up(lines.length, choose_part_length(lines));
    const int64_t results = parts > 1 ? parts * lines.outer * lines.inner : 0;
    return (size_t)(results * wf_dtype_bytes(wf_compute_dtype(dtype)));
}

/* y[place + i] = results[i] / divisor. Notes whether any result is doubtful. */
static void store_results(const reduce_job *job, const wf_reduce_kernels *kernels, int64_t place,
                          const void *results, int64_t count) {
    kernels->store(job->result_dtype, wf_element(job->y, job->result_dtype, place), results, count,
                   job->divisor);
    if (is_doubtful(job->reduction, INFINITY) &&
        !kernels->are_in_range(results, count, is_doubtful(job->reduction, 0)))
        *job->has_doubts = true;
}

/* An item is one tile of one part of one outer position. Parts vary faster than outer positions,
 * so that a thread's range of items is a range of memory. */
static void reduce_tiles(void *argument, int64_t begin, int64_t end, const wf_cpu *worker) {
    const reduce_job *job = argument;
    const wf_reduce_kernels *kernels = WF_TYPED_KERNELS(worker, job->dtype, wf_reduce);
    const wf_lines lines = job->lines;
    const int64_t across = tiles_across(lines);
    _Alignas(64) tile_results results;
    for (int64_t item = begin; item < end; item++) {
        const int64_t column = item % across * WF_REDUCE_TILE;
        const int64_t part = item / across % job->parts, outer = item / across / job->parts;
        const int64_t first = part * job->part_length;
        const wf_reduce_block block = {
            job->reduction,
            job->dtype,
            wf_element(job->x, job->dtype, (outer * lines.length + first) * lines.inner + column),
            wf_min(WF_REDUCE_TILE, lines.inner - column),
            wf_min(job->part_length, lines.length - first),
            lines.inner};
        (lines.inner == 1 ? kernels->rows : kernels->columns)(&block, &results);
        const int64_t place = (part * lines.outer + outer) * lines.inner + column;
        store_results(job, kernels, place, &results, block.count);
    }
}

/* The same for uncut rows, many to a call. */
static void reduce_whole_rows(void *argument, int64_t begin, int64_t end, const wf_cpu *worker) {
    const reduce_job *job = argument;
    const wf_reduce_kernels *kernels = WF_TYPED_KERNELS(worker, job->dtype, wf_reduce);
    const int64_t length = job->lines.length;
    _Alignas(64) tile_results results;
    for (int64_t row = begin; row < end; row += WF_REDUCE_TILE) {
        const wf_reduce_block block = {job->reduction,
                                       job->dtype,
                                       wf_element(job->x, job->dtype, row * length),
                                       wf_min(WF_REDUCE_TILE, end - row),
                                       length,
                                       length};
        kernels->rows(&block, &results);
        store_results(job, kernels, row, &results, block.count);
    }
}

static void run_vector_job(const wf_cpu *cpu, reduce_job *job) {
    const wf_lines lines = job->lines;
    const int64_t item_elements = job->part_length * wf_min(lines.inner, WF_REDUCE_TILE);
    wf_parallel_for(cpu, lines.outer * job->parts * tiles_across(lines),
                    wf_divide_up(GRAIN_ELEMENTS, item_elements),
                    lines.inner == 1 && job->parts == 1 ? reduce_whole_rows : reduce_tiles, job);
}

/* Long lines take two jobs: one for their parts, and one that combines those. */
static void reduce_by_vectors(const wf_cpu *cpu, reduce_job job, void *workspace) {
    const int64_t part_length = choose_part_length(job.lines);
    if (part_length < job.lines.length) {
        reduce_job first = job;
        first.result_dtype = wf_compute_dtype(job.dtype);
        first.y = workspace;
        first.part_length = part_length;
        first.parts = wf_divide_up(job.lines.length, part_length);
        first.divisor = 1;
        run_vector_job(cpu, &first);
        job.dtype = first.result_dtype;
        job.lines = (wf_lines){1, first.parts, job.lines.outer * job.lines.inner};
        job.x = workspace;
        job.part_length = first.parts;
    }
    run_vector_job(cpu, &job);
}

void wf_cpu_reduce(const wf_cpu *cpu, wf_reduction reduction, weft_dtype dtype, wf_lines lines,
                   const void *x, void *y, void *workspace) {
    WF_REQUIRE(reduction != WF_REDUCE_MEAN || wf_is_float(dtype));
    const int64_t count = lines.outer * lines.inner;
    if (count == 0 || lines.length == 0) {
        reduce_nothing(reduction, dtype, y, count);
        return;
    }
    const double divisor = reduction == WF_REDUCE_MEAN ? (double)lines.length : 1;
    const int64_t grain = wf_divide_up(GRAIN_ELEMENTS, lines.length);
    atomic_bool has_doubts = false;
    reduce_job job = {reduction, dtype, dtype, lines, x, y, lines.length, 1, divisor, &has_doubts};
    if (wf_is_float(dtype))
        reduce_by_vectors(cpu, job, workspace);
    else /* Threads that shared a cache line of results would write it for every row. */
        wf_parallel_for(cpu, count, wf_max(grain, wf_min(lines.inner, 64)), reduce_integers, &job);
    if (has_doubts)
        wf_parallel_for(cpu, count, grain, redo_doubtful_lines, &job);
}

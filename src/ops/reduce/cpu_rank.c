/* The first few elements of each line in sorted order, by a heap kept in the result itself. */
#include <math.h>
#include <string.h>

#include "base/dtype.h"
#include "base/require.h"
#include "ops/reduce/simd.h"

enum { GRAIN_ELEMENTS = 16384 };

typedef struct rank_job {
    weft_dtype dtype;
    wf_lines lines;
    wf_ranking ranking;
    const void *x;
    int64_t *positions;
} rank_job;

/* Positions in one line, `step` apart as its elements are. The one that ranks last is the root. */
typedef struct heap {
    const rank_job *job;
    const void *line;
    int64_t *slots;
    int64_t step;
} heap;

/* An integer that is larger for an element that comes earlier. */
static inline int64_t key_of(const heap *h, int64_t position) {
    const rank_job *job = h->job;
    const int64_t at = position * h->step;
    int64_t key;
    if (wf_is_float(job->dtype)) {
        const double number = job->dtype == WEFT_F32 ? ((const float *)h->line)[at]
                                                     : wf_load_double(h->line, job->dtype, at);
        if (isnan(number))
            return job->ranking.nan_first ? INT64_MAX : INT64_MIN;
        memcpy(&key, &number, sizeof key);
        /* A float's bits are a sign and a magnitude, which orders them once it is an integer. */
        key = key < 0 ? -(key & INT64_MAX) : key;
    } else {
        key = wf_load_integer(h->line, job->dtype, at);
    }
    return job->ranking.smallest ? ~key : key;
}

static bool comes_after(const heap *h, int64_t a, int64_t b) {
    const int64_t key_a = key_of(h, a), key_b = key_of(h, b);
    return key_a < key_b || (key_a == key_b && a > b);
}

/* Puts `position` into a heap of `size` whose `slot` is empty, by moving children up until it
 * fits. */
static void sink(const heap *h, int64_t size, int64_t slot, int64_t position) {
    for (int64_t child = 2 * slot + 1; child < size; slot = child, child = 2 * slot + 1) {
        if (child + 1 < size &&
            comes_after(h, h->slots[(child + 1) * h->step], h->slots[child * h->step]))
            child++;
        if (!comes_after(h, h->slots[child * h->step], position))
            break;
        h->slots[slot * h->step] = h->slots[child * h->step];
    }
    h->slots[slot * h->step] = position;
}

/* Makes a heap of the first `count` positions, lets each later element that ranks before the root
 * replace it, and then sorts the heap. */
static void rank_line(const heap *h, int64_t length, int64_t count) {
    for (int64_t slot = count - 1; slot >= 0; slot--)
        sink(h, count, slot, slot);
    int64_t threshold = key_of(h, h->slots[0]);
    for (int64_t position = count; position < length; position++)
        if (key_of(h, position) > threshold) {
            sink(h, count, 0, position);
            threshold = key_of(h, h->slots[0]);
        }
    for (int64_t size = count - 1; size > 0; size--) {
        const int64_t displaced = h->slots[size * h->step];
        h->slots[size * h->step] = h->slots[0];
        sink(h, size, 0, displaced);
    }
}

static void rank_lines(void *argument, int64_t begin, int64_t end, const wf_cpu *worker) {
    (void)worker;
    const rank_job *job = argument;
    const wf_lines results = {job->lines.outer, job->ranking.count, job->lines.inner};
    for (int64_t line = begin; line < end; line++) {
        const heap h = {job, wf_element(job->x, job->dtype, wf_line_start(job->lines, line)),
                        job->positions + wf_line_start(results, line), results.inner};
        rank_line(&h, job->lines.length, results.length);
    }
}

/* The fast path for a count of 1, which is argmax and argmin. */
static void find_extremes(void *argument, int64_t begin, int64_t end, const wf_cpu *worker) {
    const rank_job *job = argument;
    const wf_reduce_kernels *kernels = WF_TYPED_KERNELS(worker, job->dtype, wf_reduce);
    const wf_lines lines = job->lines;
    const bool rows = lines.inner == 1;
    wf_reduce_block block = {.reduction = job->ranking.smallest ? WF_REDUCE_MIN : WF_REDUCE_MAX,
                             .dtype = job->dtype,
                             .length = lines.length,
                             .stride = rows ? lines.length : lines.inner};
    for (int64_t line = begin; line < end; line += block.count) {
        block.x = wf_element(job->x, job->dtype, wf_line_start(lines, line));
        block.count = rows ? end - line : wf_min(end - line, lines.inner - line % lines.inner);
        (rows ? kernels->find_in_rows : kernels->find_in_columns)(&block, job->positions + line);
    }
}

void wf_cpu_rank(const wf_cpu *cpu, weft_dtype dtype, wf_lines lines, wf_ranking ranking,
                 const void *x, int64_t *positions) {
    WF_REQUIRE(ranking.count >= 1 && ranking.count <= lines.length);
    rank_job job = {dtype, lines, ranking, x, positions};
    const bool vectors =
        ranking.count == 1 && ranking.nan_first && wf_is_float(dtype) && lines.length <= INT32_MAX;
    wf_parallel_for(cpu, lines.outer * lines.inner, wf_divide_up(GRAIN_ELEMENTS, lines.length),
                    vectors ? find_extremes : rank_lines, &job);
}

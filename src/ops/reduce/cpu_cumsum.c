/* Running sums. Those of floats are kept in f64, since a scan cannot add pairwise. */
#include <math.h>

#include "base/dtype.h"
#include "base/require.h"
#include "ops/reduce/cpu.h"

enum { GRAIN_ELEMENTS = 16384, TILE = 256 };

typedef struct cumsum_job {
    weft_dtype dtype;
    wf_lines lines;
    bool reverse;
    const void *x;
    void *y;
} cumsum_job;

/* `width` neighbouring lines, from element `at` on. */
typedef struct sweep {
    int64_t at, step, length, width;
} sweep;

typedef float two_floats __attribute__((vector_size(8), aligned(4), may_alias));
typedef double two_doubles __attribute__((vector_size(16)));

static void sum_f32_line(const float *x, float *y, sweep s) {
    double total = 0;
    for (int64_t i = 0; i < s.length; i++, s.at += s.step) {
        total += x[s.at];
        y[s.at] = (float)total;
    }
}

/* The running sums of `width` lines at once, two to a vector. An odd last line goes alone. */
static void sum_f32(const float *x, float *y, sweep s) {
    if (s.width % 2)
        sum_f32_line(x + s.width - 1, y + s.width - 1, s);
    const int64_t pairs = s.width / 2;
    if (pairs == 0)
        return;
    two_doubles totals[TILE / 2] = {0};
    for (int64_t i = 0; i < s.length; i++, s.at += s.step) {
        const two_floats *from = (const two_floats *)(x + s.at);
        two_floats *to = (two_floats *)(y + s.at);
        for (int64_t pair = 0; pair < pairs; pair++) {
            totals[pair] += __builtin_convertvector(from[pair], two_doubles);
            to[pair] = __builtin_convertvector(totals[pair], two_floats);
        }
    }
}

/* f64 has no wider type, so the exact error of each addition is summed beside the total. */
static void sum_f64_line(const double *x, double *y, sweep s) {
    double total = 0, lost = 0;
    for (int64_t i = 0; i < s.length; i++, s.at += s.step) {
        const double term = x[s.at], sum = total + term;
        lost += fabs(total) >= fabs(term) ? (total - sum) + term : (term - sum) + total;
        total = sum;
        y[s.at] = isfinite(total) ? total + lost : total;
    }
}

/* The running sum of a line of f16, bf16 or integers. Integers wrap on overflow. */
static void sum_any_line(const cumsum_job *job, sweep s) {
    double real = 0;
    uint64_t integer = 0;
    for (int64_t i = 0; i < s.length; i++, s.at += s.step) {
        if (wf_is_float(job->dtype)) {
            real += wf_load_double(job->x, job->dtype, s.at);
            wf_store_double(job->y, job->dtype, s.at, real);
        } else {
            integer += (uint64_t)wf_load_integer(job->x, job->dtype, s.at);
            wf_store_integer(job->y, job->dtype, s.at, (int64_t)integer);
        }
    }
}

static void sum_lines(void *argument, int64_t begin, int64_t end, const wf_cpu *worker) {
    (void)worker;
    const cumsum_job *job = argument;
    const wf_lines lines = job->lines;
    const int64_t first = job->reverse ? (lines.length - 1) * lines.inner : 0;
    for (int64_t line = begin; line < end;) {
        sweep s = {wf_line_start(lines, line) + first, job->reverse ? -lines.inner : lines.inner,
                   lines.length, 1};
        if (job->dtype == WEFT_F32) {
            s.width = wf_min(wf_min(TILE, end - line), lines.inner - line % lines.inner);
            sum_f32(job->x, job->y, s);
        } else if (job->dtype == WEFT_F64) {
            sum_f64_line(job->x, job->y, s);
        } else {
            sum_any_line(job, s);
        }
        line += s.width;
    }
}

void wf_cpu_cumsum(const wf_cpu *cpu, weft_dtype dtype, wf_lines lines, bool reverse, const void *x,
                   void *y) {
    WF_REQUIRE(dtype != WEFT_BOOL);
    cumsum_job job = {dtype, lines, reverse, x, y};
    /* Threads that shared a cache line of every row would gain nothing. */
    const int64_t grain = wf_max(GRAIN_ELEMENTS / wf_max(lines.length, 1), wf_min(lines.inner, 32));
    wf_parallel_for(cpu, lines.outer * lines.inner, grain, sum_lines, &job);
}

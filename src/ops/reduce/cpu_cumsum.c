/* Running sums. Those of floats are kept in f64, since a scan cannot add pairwise. */
#include <string.h>

#include "base/dtype.h"
#include "base/require.h"
#include "cpu/convert.h"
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

WF_ALWAYS_INLINE void sum_f32_line(const float *x, float *y, sweep s) {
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
    two_doubles totals[TILE / 2];
    memset(totals, 0, (size_t)pairs * sizeof *totals);
    for (int64_t i = 0; i < s.length; i++, s.at += s.step) {
        const two_floats *from = (const two_floats *)(x + s.at);
        two_floats *to = (two_floats *)(y + s.at);
        for (int64_t pair = 0; pair < pairs; pair++) {
            totals[pair] += __builtin_convertvector(from[pair], two_doubles);
            to[pair] = __builtin_convertvector(totals[pair], two_floats);
        }
    }
}

/* f64 has no wider type, so the exact error of each addition is summed beside the total. This takes
 * two lines at once, which are `gap` apart. With a gap of 0 they are the same line. */
WF_ALWAYS_INLINE void sum_f64_lines(const double *x, double *y, sweep s, int64_t gap) {
    typedef int64_t two_masks __attribute__((vector_size(16)));
    two_doubles total = {0}, lost = {0};
    for (int64_t i = 0; i < s.length; i++, s.at += s.step) {
        const two_doubles term = {x[s.at], x[s.at + gap]}, sum = total + term, added = sum - total;
        lost += (total - (sum - added)) + (term - added);
        total = sum;
        /* Once the total is infinite the error is NaN, and is left out. */
        const two_doubles result = total + (two_doubles)((two_masks)lost & (lost * 0 == 0));
        y[s.at] = result[0];
        y[s.at + gap] = result[1];
    }
}

/* Integers wrap on overflow, so the low bits of a wider sum serve every width. */
#define SUM_INTEGER_LINE(type, x, y, s)                                                            \
    for (uint64_t total = 0; (s).length > 0; (s).length--, (s).at += (s).step)                     \
    ((type *)(y))[(s).at] = (type)(total += ((const type *)(x))[(s).at])

static void sum_lines(void *argument, int64_t begin, int64_t end, const wf_cpu *worker) {
    (void)worker;
    const cumsum_job job = *(const cumsum_job *)argument;
    const int64_t length = job.lines.length, inner = job.lines.inner;
    int64_t start = begin / inner * length * inner + (job.reverse ? (length - 1) * inner : 0);
    for (int64_t line = begin, column = begin % inner; line < end;) {
        sweep s = {start + column, job.reverse ? -inner : inner, length, 1};
        if (job.dtype == WEFT_F32 && inner == 1) {
            sum_f32_line(job.x, job.y, s);
        } else if (job.dtype == WEFT_F32) {
            s.width = wf_min(wf_min(TILE, end - line), inner - column);
            sum_f32(job.x, job.y, s);
        } else if (job.dtype == WEFT_F64) {
            s.width = line + 1 < end && (inner == 1 || column + 1 < inner) ? 2 : 1;
            sum_f64_lines(job.x, job.y, s, (s.width - 1) * (inner == 1 ? length : 1));
        } else if (job.dtype == WEFT_I64) {
            SUM_INTEGER_LINE(uint64_t, job.x, job.y, s);
        } else if (job.dtype == WEFT_I32) {
            SUM_INTEGER_LINE(uint32_t, job.x, job.y, s);
        } else {
            SUM_INTEGER_LINE(uint8_t, job.x, job.y, s);
        }
        line += s.width;
        for (column += s.width; column >= inner; column -= inner)
            start += length * inner;
    }
}

void wf_cpu_cumsum(const wf_cpu *cpu, weft_dtype dtype, wf_lines lines, bool reverse, const void *x,
                   void *y, void *workspace) {
    WF_REQUIRE(dtype != WEFT_BOOL);
    const int64_t count = lines.outer * lines.length * lines.inner;
    if (count == 0)
        return;
    cumsum_job job = {dtype, lines, reverse, x, y};
    if (wf_is_half(dtype)) {
        wf_cpu_convert(cpu, workspace, WEFT_F32, x, dtype, count);
        job = (cumsum_job){WEFT_F32, lines, reverse, workspace, workspace};
    }
    /* Threads that shared a cache line of every row would gain nothing. */
    const int64_t grain = wf_max(GRAIN_ELEMENTS / lines.length, wf_min(lines.inner, 32));
    wf_parallel_for(cpu, lines.outer * lines.inner, grain, sum_lines, &job);
    if (wf_is_half(dtype))
        wf_cpu_convert(cpu, y, dtype, workspace, WEFT_F32, count);
}

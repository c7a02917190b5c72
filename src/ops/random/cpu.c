/* Dropout and random values in f64. simd.c has the other types, and cpu.h the formulas. */
#include "ops/random/cpu.h"
#include "base/dtype.h"
#include "base/require.h"

#include <math.h>

#include "base/constants.h"

enum { ELEMENTS_PER_THREAD = 16384 };

static void dropout_f64(void *argument, int64_t begin, int64_t end, const wf_cpu *worker) {
    (void)worker;
    const wf_dropout *dropout = argument;
    const double *x = dropout->x;
    double *y = dropout->y;
    for (int64_t i = begin; i < end; i++)
        y[i] = wf_dropout_keeps(&dropout->mask, i) ? x[i] * dropout->mask.scale : 0;
}

static void fill_f64(void *argument, int64_t begin, int64_t end, const wf_cpu *worker) {
    (void)worker;
    const wf_random_fill *fill = argument;
    double *y = fill->y;
    for (int64_t i = begin; i < end; i++) {
        double z = wf_random_unit(fill->key, (uint64_t)i);
        if (fill->normal)
            z = sqrt(-2 * log1p(-z)) *
                sin(M_PI * (wf_random_unit(wf_scramble(fill->key), (uint64_t)i) - 0.5));
        y[i] = fmin(fill->offset + fill->scale * z, fill->largest);
    }
}

void wf_cpu_dropout(const wf_cpu *cpu, const wf_dropout *dropout, int64_t count) {
    WF_REQUIRE(wf_is_float(dropout->dtype));
    wf_task *task =
        dropout->dtype == WEFT_F64 ? dropout_f64 : WF_KERNELS(cpu, wf_random_kernels)->dropout;
    wf_parallel_for(cpu, count, ELEMENTS_PER_THREAD, task, (void *)dropout);
}

void wf_cpu_random_fill(const wf_cpu *cpu, const wf_random_fill *fill, int64_t count) {
    WF_REQUIRE(wf_is_float(fill->dtype));
    wf_task *task = fill->dtype == WEFT_F64 ? fill_f64 : WF_KERNELS(cpu, wf_random_kernels)->fill;
    wf_parallel_for(cpu, count, ELEMENTS_PER_THREAD, task, (void *)fill);
}

/* Adding two arrays of floats. */
#ifndef WF_CPU_ADD_H
#define WF_CPU_ADD_H

#include "base/dtype.h"
#include "cpu/cpu.h"
#include "cpu/scalar.h"

/* sum[i] = a[i] + b[i], for `count` contiguous elements of one float type. `sum` may be `a` or `b`,
 * and must not otherwise overlap them. */
typedef struct wf_addition {
    weft_dtype dtype;
    int64_t count;
    void *sum;
    const void *a, *b;
} wf_addition;

void wf_cpu_add(const wf_cpu *cpu, wf_addition addition);

/* The vector kernel behind wf_cpu_add(), which adds the elements from `begin` up to `end`. */
typedef void (*wf_add_kernel)(const wf_addition *addition, int64_t begin, int64_t end);
WF_DECLARE_TYPED_KERNELS(wf_add_kernel, wf_add_kernel);

#endif

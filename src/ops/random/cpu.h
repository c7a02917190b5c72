/* Dropout and random values, in any float type. */
#ifndef WF_OPS_RANDOM_CPU_H
#define WF_OPS_RANDOM_CPU_H

#include <weft/tensor.h>

#include "base/random_words.h"
#include "cpu/cpu.h"

typedef struct wf_dropout {
    weft_dtype dtype;
    wf_dropout_mask mask;
    const void *x;
    void *y; /* may be x */
} wf_dropout;

/* Element i is min(offset + scale * z, largest). With u = wf_random_word(key, i) and v the word of
 * wf_scramble(key), a uniform z is u's upper 24 bits over 2^24, and a normal z is Box and Muller's
 *
 *     sqrt(-2 log((u / 2 + 0.5) / 2^31)) * sin(pi * (int32_t)v / 2^32)
 *
 * f64 takes its fractions from wf_random_unit() instead, for their 53 bits. */
typedef struct wf_random_fill {
    weft_dtype dtype;
    bool normal;
    uint64_t key;
    double offset, scale, largest;
    void *y;
} wf_random_fill;

/* y[i] = x[i] * mask.scale where the mask keeps element i, and 0 elsewhere. x and y are `count`
 * dense floats. */
void wf_cpu_dropout(const wf_cpu *cpu, const wf_dropout *dropout, int64_t count);
/* Fills `count` dense floats by the formula above. */
void wf_cpu_random_fill(const wf_cpu *cpu, const wf_random_fill *fill, int64_t count);

typedef struct wf_random_kernels {
    wf_task *dropout, *fill; /* over elements */
} wf_random_kernels;

WF_DECLARE_KERNELS(wf_random_kernels, wf_random_kernels);

#endif

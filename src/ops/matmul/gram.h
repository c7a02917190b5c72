/* The op "weighted_gram". For d [n, k] and weights w [count, k], the result [n, count, n] is
 *
 *     result[i, o, j] = the sum over s of d[i, s] * w[o, s] * d[j, s]
 *
 * Each layer of a network adds such a term to its Hessian. It is symmetric in i and j, so the
 * kernel computes half of it. Only a rewrite builds the op, and only the CPU has a kernel. */
#ifndef WF_OPS_MATMUL_GRAM_H
#define WF_OPS_MATMUL_GRAM_H

#include "cpu/scalar.h"

/* All three are dense. */
typedef struct wf_gram {
    const void *d, *weights;
    void *result;
    int64_t n, k, count;
} wf_gram;

enum { WF_GRAM_ROWS = 2 };

typedef struct wf_gram_kernels {
    /* For one o, WF_GRAM_ROWS values of i from `first` on, and each j up to i. */
    void (*compute_rows)(const wf_gram *gram, int64_t o, int64_t first);
} wf_gram_kernels;

WF_DECLARE_TYPED_KERNELS(wf_gram_kernels, wf_gram_kernels);

#endif

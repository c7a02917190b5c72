/* The derivatives of a small network as a control engineer would derive them: the baselines of the
 * workloads in derivatives.c. The network is
 *
 *     h = tanh(A x + a),   k = tanh(B h + b),   y = C k + c */
#ifndef BENCH_BY_HAND_DERIVATIVES_H
#define BENCH_BY_HAND_DERIVATIVES_H

#include <stdbool.h>

enum { INPUTS = 12, WIDTH = 64, OUTPUTS = 6 };

/* The matrices are dense, with a row for each of their layer's outputs. */
typedef struct hand_weights {
    const double *A, *a, *B, *b, *C;
} hand_weights;

/* There is one network for each type. The arrays of `derive` hold that type. */
typedef struct hand_derivatives {
    void (*load)(const hand_weights *weights);
    /* x is [INPUTS]. The result is [OUTPUTS, INPUTS], or for the Hessian [OUTPUTS, INPUTS, INPUTS].
     */
    void (*derive)(const void *x, bool is_hessian, void *result);
} hand_derivatives;

extern const hand_derivatives hand_derivatives_f32, hand_derivatives_f64;

#endif

/* This file is compiled with -O3 -march=native -ffast-math, and every length is a constant, so that
 * the compiler vectorises every loop, and calls the C library's vector tanh if it has one. */
#include "by_hand_derivatives.h"

#include <string.h>
#include <tgmath.h>

#ifdef IN_F64
typedef double real;
#define HAND_DERIVATIVES hand_derivatives_f64
#else
typedef float real;
#define HAND_DERIVATIVES hand_derivatives_f32
#endif

/* At and Bt are the transposes, so that every inner loop runs along WIDTH. */
static _Alignas(64) real At[INPUTS][WIDTH], B[WIDTH][WIDTH], Bt[WIDTH][WIDTH], C[OUTPUTS][WIDTH];
static _Alignas(64) real a[WIDTH], b[WIDTH];

static void load(const hand_weights *weights) {
    for (int j = 0; j < WIDTH; j++) {
        a[j] = (real)weights->a[j];
        b[j] = (real)weights->b[j];
        for (int i = 0; i < INPUTS; i++)
            At[i][j] = (real)weights->A[j * INPUTS + i];
        for (int i = 0; i < WIDTH; i++)
            B[j][i] = Bt[i][j] = (real)weights->B[j * WIDTH + i];
        for (int o = 0; o < OUTPUTS; o++)
            C[o][j] = (real)weights->C[o * WIDTH + j];
    }
}

/* The activations, and each output's gradient by the arguments of the two tanh. */
typedef struct pass {
    real h[WIDTH], k[WIDTH];
    real by_first[OUTPUTS][WIDTH], by_second[OUTPUTS][WIDTH];
} pass;

/* sums += row matrix, for a matrix [rows, WIDTH]. */
static inline void add_product(real *restrict sums, const real *restrict row,
                               const real *restrict matrix, int rows) {
    for (int i = 0; i < rows; i++)
        for (int j = 0; j < WIDTH; j++)
            sums[j] += row[i] * matrix[i * WIDTH + j];
}

static inline void layer(real *restrict result, const real *x, const real *matrix, const real *bias,
                         int rows) {
    memcpy(result, bias, WIDTH * sizeof(real));
    add_product(result, x, matrix, rows);
    for (int j = 0; j < WIDTH; j++)
        result[j] = tanh(result[j]);
}

/* by_second[o] = C[o] (1 - k^2),   by_first[o] = (by_second[o] B) (1 - h^2) */
static inline void go_back(pass *restrict p, int o) {
    for (int j = 0; j < WIDTH; j++) {
        p->by_second[o][j] = C[o][j] * (1 - p->k[j] * p->k[j]);
        p->by_first[o][j] = 0;
    }
    add_product(p->by_first[o], p->by_second[o], B[0], WIDTH);
    for (int j = 0; j < WIDTH; j++)
        p->by_first[o][j] *= 1 - p->h[j] * p->h[j];
}

/* J[o] = by_first[o] A */
static inline void find_jacobian(const pass *restrict p, real (*restrict J)[INPUTS]) {
    for (int o = 0; o < OUTPUTS; o++) {
        for (int i = 0; i < INPUTS; i++) {
            real sum = 0;
            for (int j = 0; j < WIDTH; j++)
                sum += p->by_first[o][j] * At[i][j];
            J[o][i] = sum;
        }
    }
}

/* D[i] is the derivative of the second tanh's argument by x[i]. With tanh'' = -2 tanh tanh',
 *
 *     H[o][i][m] = -2 sum(h by_first[o] At[i] At[m] + k by_second[o] D[i] D[m])
 *
 * which is symmetric, so only half of it is computed. */
static inline void find_hessian(const pass *restrict p, real (*restrict H)[INPUTS][INPUTS]) {
    real D[INPUTS][WIDTH] = {{0}}, first[WIDTH], second[WIDTH];
    for (int i = 0; i < INPUTS; i++) {
        for (int j = 0; j < WIDTH; j++)
            first[j] = At[i][j] * (1 - p->h[j] * p->h[j]);
        add_product(D[i], first, Bt[0], WIDTH);
    }
    for (int o = 0; o < OUTPUTS; o++) {
        for (int i = 0; i < INPUTS; i++) {
            for (int j = 0; j < WIDTH; j++) {
                first[j] = -2 * p->h[j] * p->by_first[o][j] * At[i][j];
                second[j] = -2 * p->k[j] * p->by_second[o][j] * D[i][j];
            }
            for (int m = 0; m <= i; m++) {
                real sum = 0;
                for (int j = 0; j < WIDTH; j++)
                    sum += first[j] * At[m][j] + second[j] * D[m][j];
                H[o][i][m] = H[o][m][i] = sum;
            }
        }
    }
}

static void derive(const void *x, bool is_hessian, void *result) {
    _Alignas(64) pass p;
    layer(p.h, x, At[0], a, INPUTS);
    layer(p.k, p.h, Bt[0], b, WIDTH);
    for (int o = 0; o < OUTPUTS; o++)
        go_back(&p, o);
    if (is_hessian)
        find_hessian(&p, result);
    else
        find_jacobian(&p, result);
}

const hand_derivatives HAND_DERIVATIVES = {load, derive};

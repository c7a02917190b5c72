/* What attention does to a block of scores between its matrix products. */
#ifndef WF_OPS_ATTENTION_SIMD_H
#define WF_OPS_ATTENTION_SIMD_H

#include "base/random_words.h"
#include "cpu/gemm.h"

/* Rows are queries and columns are keys. Every block in the scratch has rows `stride` floats
 * apart, a whole number of vectors. */
typedef struct wf_scores {
    float *data; /* query key', before scaling */
    int64_t rows, columns, stride;
    float scale;
    const float *mask; /* a block to add, or NULL */
    int64_t diagonal;  /* row i sees columns up to diagonal + i */
    const wf_dropout_mask *dropout;
    int64_t first_index, row_indices; /* dropout's index of the first score, and a row's step */
} wf_scores;

/* The softmax of each row over the keys so far. */
typedef struct wf_running_softmax {
    float *largest, *sums; /* with room for a whole number of vectors */
    float *results;        /* the values, weighted by exp(score - largest) */
    int64_t results_stride;
} wf_running_softmax;

typedef struct wf_score_gradients {
    float *data; /* upstream value' */
    const float *statistics;
    const float *means; /* of each row of `data`, under its weights */
    float *mask;        /* receives the mask's gradient, unless it is NULL */
    int64_t mask_stride;
} wf_score_gradients;

typedef struct wf_attention_kernels {
    /* Turns true into 0 and false into -infinity. */
    void (*pack_bools)(float *to, int64_t to_stride, const wf_matrix *from, int64_t rows,
                       int64_t columns);
    /* Turns scores into weights. The first block starts `softmax`, and later ones rescale it. */
    void (*exponentiate)(const wf_scores *scores, const wf_running_softmax *softmax, bool is_first);
    /* Ends `softmax`: stores the results over their sums, and the statistics unless NULL. */
    void (*normalize)(const wf_running_softmax *softmax, const wf_matrix *to, int64_t rows,
                      int64_t columns, float *statistics);
    /* dots[i] = (row i of a) . (row i of b), for packed blocks. */
    void (*dot_rows)(float *dots, const float *a, const float *b, int64_t rows, int64_t columns,
                     int64_t stride);
    /* Turns scores into normalised weights, and gradients->data into the scores' gradient. */
    void (*differentiate)(const wf_scores *scores, const wf_score_gradients *gradients);
} wf_attention_kernels;

WF_DECLARE_KERNELS(wf_attention_kernels, wf_attention_kernels);

#endif

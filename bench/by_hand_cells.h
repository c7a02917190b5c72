/* Recurrent cells as an audio programmer would write them: the baselines of the workloads in
 * recurrent.c. Each has one input, and a linear layer that gives one output. */
#ifndef BENCH_BY_HAND_CELLS_H
#define BENCH_BY_HAND_CELLS_H

#include <stdint.h>

enum { MOST_WIDTH = 48, MOST_SUMS = 4 * MOST_WIDTH };

/* A cell of width w with g gates uses the start of each array, and `hidden_weight` is [w, g w]. */
typedef struct hand_cell {
    _Alignas(64) float hidden_weight[MOST_WIDTH * MOST_SUMS];
    float input_weight[MOST_SUMS], input_bias[MOST_SUMS], hidden_bias[MOST_SUMS];
    float output_weight[MOST_WIDTH], hidden[MOST_WIDTH], cell[MOST_WIDTH];
    float output_bias;
} hand_cell;

typedef void hand_stream(hand_cell *restrict cell, const float *x, float *y, int64_t count);

/* The loop for "lstm" or "gru" at that width, or NULL if there is none. */
hand_stream *hand_stream_for(const char *kind, int64_t width);

#endif

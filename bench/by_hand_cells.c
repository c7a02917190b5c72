/* This file is compiled with -O3 -march=native -ffast-math, and each width is a constant, so that
 * the compiler unrolls and vectorises every loop. */
#include "by_hand_cells.h"

#include <string.h>

#define INLINE static inline __attribute__((always_inline))

/* Lambert's continued fraction to its eleventh term, as one quotient. It is within 1e-6. */
INLINE float quick_tanh(float x) {
    x = x > 7.9F ? 7.9F : x;
    x = x < -7.9F ? -7.9F : x;
    const float s = x * x;
    const float above =
        13749310575.F + s * (1964187225.F + s * (64324260.F + s * (675675.F + s * (2145.F + s))));
    const float below =
        13749310575.F +
        s * (6547290750.F + s * (413513100.F + s * (7567560.F + s * (45045.F + s * 66.F))));
    return x * above / below;
}

INLINE float quick_sigmoid(float x) {
    return 0.5F + 0.5F * quick_tanh(0.5F * x);
}

/* sums += hidden hidden_weight */
INLINE void add_product(const hand_cell *restrict c, float *restrict sums, int width, int count) {
    for (int i = 0; i < width; i++)
        for (int j = 0; j < count; j++)
            sums[j] += c->hidden_weight[i * count + j] * c->hidden[i];
}

INLINE float output_of(const hand_cell *c, int width) {
    float y = c->output_bias;
    for (int j = 0; j < width; j++)
        y += c->output_weight[j] * c->hidden[j];
    return y;
}

INLINE float lstm_step(hand_cell *restrict c, float x, int width) {
    float sums[MOST_SUMS];
    for (int j = 0; j < 4 * width; j++)
        sums[j] = c->input_weight[j] * x + c->input_bias[j] + c->hidden_bias[j];
    add_product(c, sums, width, 4 * width);
    for (int j = 0; j < width; j++) {
        c->cell[j] = quick_sigmoid(sums[width + j]) * c->cell[j] +
                     quick_sigmoid(sums[j]) * quick_tanh(sums[2 * width + j]);
        c->hidden[j] = quick_sigmoid(sums[3 * width + j]) * quick_tanh(c->cell[j]);
    }
    return output_of(c, width);
}

INLINE float gru_step(hand_cell *restrict c, float x, int width) {
    float inputs[MOST_SUMS], sums[MOST_SUMS];
    for (int j = 0; j < 3 * width; j++) {
        inputs[j] = c->input_weight[j] * x + c->input_bias[j];
        sums[j] = c->hidden_bias[j];
    }
    add_product(c, sums, width, 3 * width);
    for (int j = 0; j < width; j++) {
        const float reset = quick_sigmoid(inputs[j] + sums[j]);
        const float update = quick_sigmoid(inputs[width + j] + sums[width + j]);
        const float candidate = quick_tanh(inputs[2 * width + j] + reset * sums[2 * width + j]);
        c->hidden[j] = candidate + update * (c->hidden[j] - candidate);
    }
    return output_of(c, width);
}

#define STREAM(kind, width)                                                                        \
    static void kind##_##width(hand_cell *restrict c, const float *x, float *y, int64_t count) {   \
        for (int64_t t = 0; t < count; t++)                                                        \
            y[t] = kind##_step(c, x[t], width);                                                    \
    }

STREAM(lstm, 32)
STREAM(lstm, 48)
STREAM(gru, 24)

hand_stream *hand_stream_for(const char *kind, int64_t width) {
    if (strcmp(kind, "gru") == 0)
        return width == 24 ? gru_24 : NULL;
    if (strcmp(kind, "lstm") == 0)
        return width == 32 ? lstm_32 : width == 48 ? lstm_48 : NULL;
    return NULL;
}

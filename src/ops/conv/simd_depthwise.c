/* y[i, j, c] = bias[c] + sum over s, t of x[row under s, j * stride - before + t, c] * weight[c, s,
 * t]
 *
 * A tile is WF_DEPTHWISE_TILE neighbouring results by one vector of channels. Their windows
 * overlap, so each pixel is loaded once and added to every sum that it belongs to. Padding is
 * skipped. */
#include "ops/conv/simd_depthwise.h"

#include "ops/conv/simd_finish.h"

enum { TILE = WF_DEPTHWISE_TILE, PANEL = WF_CONV_PANEL, MOST_TAPS = 5 };

/* Offsets and steps are in floats. */
typedef struct tile {
    int64_t x, y;            /* of the first pixel under the windows, and of the first result */
    int64_t x_row_step;      /* from one row of the kernel to the next */
    wf_span down;            /* the kernel's rows that are on the image */
    uint32_t pixels_present; /* bit j is set if pixel j under the windows is on the image */
    int results;
} tile;

WF_ALWAYS_INLINE void add_kernel_row(vec sums[TILE], const float *image, int64_t at, int64_t step,
                                     uint32_t present, const float *weights, int taps, int stride,
                                     int lanes) {
    vec weight[MOST_TAPS];
#pragma GCC unroll 5
    for (int t = 0; t < taps; t++)
        weight[t] = vec_load(weights + t * PANEL);
#pragma GCC unroll 19
    for (int j = 0; j < (TILE - 1) * stride + taps; j++, at += step) {
        /* Without this the compiler keeps each pixel's offset and test apart, in memory. */
        __asm__("" : "+r"(at), "+r"(present));
        if (__builtin_expect(!(present >> j & 1), 0))
            continue;
        const vec pixel = vec_load_first(image + at, lanes);
#pragma GCC unroll 8
        for (int m = 0; m < TILE; m++)
            if (j >= m * stride && j < m * stride + taps)
                sums[m] = vec_fma(pixel, weight[j - m * stride], sums[m]);
    }
}

WF_ALWAYS_INLINE void convolve_tile(const wf_window *window, const wf_conv_operands *operands,
                                    const tile *t, int taps, int stride) {
    const vec_finish ending = vec_finish_of(operands->finish);
    const int64_t channels = window->channels, panel_floats = window->rows.kernel * taps * PANEL;
    for (int64_t c = 0; c < channels; c += LANES) {
        const int lanes = LANES <= 8 ? LANES : (int)wf_min(LANES, channels - c);
        const float *weights = operands->packed + c / PANEL * panel_floats + c % PANEL;
        const vec bias = operands->bias ? vec_load_first(operands->bias + c, lanes) : (vec){0};
        vec sums[TILE] = {bias, bias, bias, bias, bias, bias, bias, bias};
        for (int64_t i = t->down.begin; i < t->down.end; i++)
            add_kernel_row(sums, operands->source, t->x + i * t->x_row_step + c, channels,
                           t->pixels_present, weights + i * taps * PANEL, taps, stride, lanes);
        float *y = operands->result;
        const int results = t->results;
        int64_t at = t->y + c;
#pragma GCC unroll 8
        for (int m = 0; m < TILE; m++, at += channels)
            if (m < results)
                vec_store_first(y + at, vec_finished(&ending, sums[m], at, lanes), lanes);
    }
}

/* A tile takes a vector from each of its pixels in turn, which the processor's own prefetching does
 * not follow. So this fetches the next tile's pixels, in the rows that no earlier tile has read. */
static void prefetch_next_tile(const wf_window *window, const float *image, const tile *t) {
    const int64_t floats = TILE * window->columns.stride * window->channels;
    for (int64_t i = wf_max(t->down.begin, t->down.end - window->rows.stride); i < t->down.end; i++)
        for (int64_t at = floats; at < 2 * floats; at += PANEL)
            __builtin_prefetch(image + (t->x + i * t->x_row_step + at), 0, 2);
}

static uint32_t bits_below(int64_t count) {
    return (1U << wf_max(0, wf_min(31, count))) - 1;
}

static void convolve_row(const wf_window *window, const wf_conv_operands *operands, int64_t row,
                         wf_span columns) {
    const wf_window_axis *down = &window->rows, *across = &window->columns;
    const int64_t line =
        row / down->output * down->input + wf_window_position(down, row % down->output, 0);
    tile t = {.x_row_step = down->dilation * across->input * window->channels,
              .down = wf_taps_inside(down, row % down->output)};
    for (int64_t column = columns.begin; column < columns.end; column += TILE) {
        const int64_t first = wf_window_position(across, column, 0);
        t.x = (line * across->input + first) * window->channels;
        t.y = (row * across->output + column) * window->channels;
        t.pixels_present = bits_below(across->input - first) & ~bits_below(-first);
        t.results = (int)wf_min(TILE, columns.end - column);
        if (window->channels <= 128)
            prefetch_next_tile(window, operands->source, &t);
        if (across->kernel == 3 && across->stride == 1)
            convolve_tile(window, operands, &t, 3, 1);
        else if (across->kernel == 3)
            convolve_tile(window, operands, &t, 3, 2);
        else if (across->stride == 1)
            convolve_tile(window, operands, &t, 5, 1);
        else
            convolve_tile(window, operands, &t, 5, 2);
    }
}

const wf_depthwise_kernel WF_FOR_THIS_ISA(wf_depthwise_row) = convolve_row;

/* Pooling of channels-last images. x is [batch, rows, columns, channels], and y has a pixel for
 * each window. A choice is a tap of its window: row * columns.kernel + column. */
#include "base/arithmetic.h"
#include "ops/window/window.h"

/* The taps of one window that are on the image. */
typedef struct pool_window {
    long top, bottom, left, right;
    long corner; /* the pixel of x under tap 0, which may be outside */
} pool_window;

WF_ALWAYS_INLINE pool_window pool_window_of(const wf_window_axis *rows,
                                            const wf_window_axis *columns, long line, long column) {
    const long row = line % (long)rows->output, image = line / (long)rows->output;
    const wf_span down = wf_taps_inside(rows, row), across = wf_taps_inside(columns, column);
    const int64_t corner =
        (image * rows->input + wf_window_position(rows, row, 0)) * columns->input +
        wf_window_position(columns, column, 0);
    const pool_window window = {(long)down.begin, (long)down.end, (long)across.begin,
                                (long)across.end, (long)corner};
    return window;
}

WF_ALWAYS_INLINE long pool_pixel_under(const wf_window_axis *rows, const wf_window_axis *columns,
                                       pool_window window, long i, long j) {
    return window.corner + i * (long)(rows->dilation * columns->input) +
           j * (long)columns->dilation;
}

/* y = the largest x of each window. The choice is the first tap with that value, or the last NaN.
 */
static void max_pool(const real *x, real *y, int32_t *choices, long batch, long channels,
                     wf_window_axis rows, wf_window_axis columns) {
    for (long line = 0; line < batch * rows.output; line++)
        for (long column = 0; column < columns.output; column++) {
            const pool_window w = pool_window_of(&rows, &columns, line, column);
            const long at = (line * (long)columns.output + column) * channels;
            const bool is_empty = w.top == w.bottom || w.left == w.right;
            for (long c = 0; c < channels; c++) {
                y[at + c] = -INFINITY;
                if (choices)
                    choices[at + c] = (int32_t)(is_empty ? -1 : w.top * columns.kernel + w.left);
            }
            for (long i = w.top; i < w.bottom; i++)
                for (long j = w.left; j < w.right; j++) {
                    const real *under = x + pool_pixel_under(&rows, &columns, w, i, j) * channels;
                    const int32_t tap = (int32_t)(i * columns.kernel + j);
                    KEEP_AS_LOOP
                    for (long c = 0; c < channels; c++) {
                        const real next = under[c], best = y[at + c];
                        const int32_t takes = (next > best) | (next != next);
                        y[at + c] = takes ? next : best;
                        if (choices)
                            choices[at + c] += takes * (tap - choices[at + c]);
                    }
                }
        }
}

/* The pooling ops that are linear. Each tap of a window has a share: with choices that is 1 for the
 * chosen tap and 0 for the others, and otherwise 1 / the number of taps that are averaged.
 *
 *     y = sum(share * x over the window), or transposed, x = sum(share * y over its windows) */
static void pool_shares(const real *source, const int32_t *choices, real *result, long batch,
                        long channels, wf_window_axis rows, wf_window_axis columns,
                        bool counts_padding, bool transposed) {
    const int64_t pixels = transposed ? rows.input * columns.input : rows.output * columns.output;
    clear_numbers(result, batch * (long)pixels * channels);
    for (long line = 0; line < batch * rows.output; line++)
        for (long column = 0; column < columns.output; column++) {
            const pool_window w = pool_window_of(&rows, &columns, line, column);
            const long at = (line * (long)columns.output + column) * channels;
            const long averaged =
                (long)(wf_averaged_taps(&rows, line % (long)rows.output, counts_padding) *
                       wf_averaged_taps(&columns, column, counts_padding));
            const real share = 1 / (real)averaged;
            for (long i = w.top; i < w.bottom; i++)
                for (long j = w.left; j < w.right; j++) {
                    const long under = pool_pixel_under(&rows, &columns, w, i, j) * channels;
                    const int32_t tap = (int32_t)(i * columns.kernel + j);
                    const real *from = source + (transposed ? at : under);
                    real *to = result + (transposed ? under : at);
                    KEEP_AS_LOOP
                    for (long c = 0; c < channels; c++) {
                        const real next = from[c];
                        to[c] += !choices ? next * share : choices[at + c] == tap ? next : 0;
                    }
                }
        }
}

/* Pixels of channels-last images, for convolution and pooling. */
#ifndef WF_CUDA_WINDOW_PIXEL_CUH
#define WF_CUDA_WINDOW_PIXEL_CUH

#include "cuda/elements.cuh"
#include "ops/window/window.h"

namespace wf {

/* The number of the pixel of x under a tap of the window of y's pixel `at`, or -1 in the padding.
 */
WF_DEVICE int64_t pixel_under(const wf_window &window, wf_pixel at, int64_t down, int64_t across) {
    const int64_t row = wf_window_position(&window.rows, at.row, down);
    const int64_t column = wf_window_position(&window.columns, at.column, across);
    if (row < 0 || row >= window.rows.input || column < 0 || column >= window.columns.input)
        return -1;
    return (at.image * window.rows.input + row) * window.columns.input + column;
}

/* Calls visit(pixel of y, its number, tap) for each window that has a tap on x's pixel `at`. */
template <typename Visit>
WF_DEVICE void for_windows_over(const wf_window &window, wf_pixel at, Visit visit) {
    const wf_window_axis *rows = &window.rows, *columns = &window.columns;
    const wf_span down = wf_outputs_over(rows, at.row);
    const wf_span across = wf_outputs_over(columns, at.column);
#pragma unroll 1
    for (int64_t row = down.begin; row < down.end; row++) {
        const int64_t i = wf_tap_on(rows, row, at.row), line = at.image * rows->output + row;
#pragma unroll 1
        for (int64_t column = across.begin; i >= 0 && column < across.end; column++) {
            const int64_t j = wf_tap_on(columns, column, at.column);
            if (j >= 0)
                visit(wf_pixel{at.image, row, column}, line * columns->output + column,
                      i * columns->kernel + j);
        }
    }
}

} // namespace wf

#endif

/* Copying what lies under the windows of a convolution of bytes. */
#include "cpu/copy.h"
#include "ops/integer_product/cpu.h"

/* to[i, j, c] = the image under tap (i, j) of the window at `at`, or the fill. */
static void copy_patch(char *to, const wf_byte_images *images, const wf_window *w, wf_pixel at) {
    const wf_span down = wf_taps_inside(&w->rows, at.row);
    const wf_span across = wf_taps_inside(&w->columns, at.column);
    const int64_t taps = across.end - across.begin, at_once = w->columns.dilation == 1 ? taps : 1;
    if (taps < w->columns.kernel || down.end - down.begin < w->rows.kernel)
        memset(to, images->fill, (size_t)(w->rows.kernel * w->columns.kernel * w->channels));
    for (int64_t i = down.begin; i < down.end; i++) {
        const int64_t line = at.image * w->rows.input + wf_window_position(&w->rows, at.row, i);
        for (int64_t j = across.begin; j < across.end; j += at_once) {
            const int64_t pixel =
                line * w->columns.input + wf_window_position(&w->columns, at.column, j);
            wf_copy_bytes(to + (i * w->columns.kernel + j) * w->channels,
                          (const char *)images->pixels + pixel * w->channels,
                          (size_t)(at_once * w->channels));
        }
    }
}

void wf_copy_patches(uint8_t *to, int64_t stride, const wf_byte_images *images, int64_t begin,
                     int64_t end) {
    const wf_window w = images->window; /* a copy, which the stores of bytes cannot change */
    for (int64_t next = begin; next < end;) {
        wf_pixel at = wf_y_pixel(&w, next);
        for (; at.column < w.columns.output && next < end; at.column++, next++)
            copy_patch((char *)to + (next - begin) * stride, images, &w, at);
    }
}

/* Fourier transforms, for every device. A complex number is two neighbouring floats.
 *
 * Graphs hold the op "fft". When a plan binds it, factor.c replaces it by constant tables and by
 * nodes of "fft_lines" and "fft_weigh", which are all that a device needs for a transform of any
 * length. The tensors of every op here are dense, and f32 or f64. */
#ifndef WF_OPS_SIGNAL_SIGNAL_H
#define WF_OPS_SIGNAL_SIGNAL_H

#include "graph/op.h"

/* ---- "fft_lines": many transforms, each short enough to stay in fast memory ----
 *
 *     y[o, k, i] = scale * the sum of x[o, j, i] * roots[j * k % length] over j
 *
 * x is [outer, length, inner, 2]. So is y, or with `transposes` it is [outer, inner, length, 2].
 * `roots` holds the powers of exp(-2 pi i / length), or of its conjugate for an inverse transform.
 *
 * A line is transformed in place, by decimation in frequency. A pass cuts each block of `span`
 * numbers into radix = wf_fft_radix(span) blocks of m = span / radix, which the next pass takes:
 *
 *     block[p + k * m] = w(p * k / span) * the sum of block[p + j * m] * w(j * k / radix) over j
 *
 * where w(f) is roots[f * length]. The last pass leaves bin k at places[k]. Those are f32, because
 * a plan assumes that an op which reads integers can fail, and refuses it after weft_after(). */
enum { WF_FFT_LONGEST_LINE = 2048, WF_FFT_LARGEST_RADIX = 31 };
enum { WF_FFT_X, WF_FFT_ROOTS, WF_FFT_PLACES };

typedef struct wf_fft_lines_attributes {
    int64_t transposes;
    double scale;
} wf_fft_lines_attributes;

typedef struct wf_fft_lines {
    const void *x, *roots;
    const float *places;
    void *y;
    int64_t outer, length, inner;
    bool transposes;
    double scale;
} wf_fft_lines;

WF_INLINE wf_fft_lines wf_fft_lines_of(const weft_compute_context *context) {
    const wf_fft_lines_attributes *a = (const wf_fft_lines_attributes *)context->attributes;
    const weft_tensor *x = context->inputs[WF_FFT_X];
    const wf_fft_lines lines = {x->data,
                                context->inputs[WF_FFT_ROOTS]->data,
                                (const float *)context->inputs[WF_FFT_PLACES]->data,
                                context->outputs[0]->data,
                                x->shape.dims[0],
                                x->shape.dims[1],
                                x->shape.dims[2],
                                a->transposes != 0,
                                a->scale};
    return lines;
}

/* The radix for a span of at least 2. Odd primes come first, and then 4 and 2. In this order the
 * middle bin meets no inexact root, and so is exactly real if the line is. */
WF_INLINE int wf_fft_radix(int span) {
    if ((span & (span - 1)) == 0)
        return span == 2 ? 2 : 4;
    int radix = 3;
    while (span % radix)
        radix += 2;
    return radix;
}

/* ---- "fft_weigh": each row of x [rows, x_length, 2] times a table [table_length, 2] ----
 *
 * A real signal of 2h samples is transformed as h complex numbers, after which the spectra of its
 * even and odd samples must be taken apart. That is UNPACK, and PACK is its inverse. In both,
 *
 *     y[k] = c + table[k] * (x[k] - c), where c = conj(x[h - k]), for 0 < k < h
 *
 * and the table has h rows. Bins 0 and h are real, and are multiplied by `end_weight`. */
typedef enum wf_fft_weighing {
    WF_FFT_MULTIPLY, /* y[k] = table[k] * x[k]; x may be longer than the table */
    WF_FFT_UNPACK,   /* from h numbers to h + 1 bins */
    WF_FFT_PACK      /* from h + 1 bins to h numbers */
} wf_fft_weighing;

typedef struct wf_fft_weigh_attributes {
    int64_t weighing;
    double end_weight;
} wf_fft_weigh_attributes;

typedef struct wf_fft_weigh {
    const void *x, *table;
    void *y;
    int64_t rows, x_length, y_length, table_length;
    wf_fft_weighing weighing;
    double end_weight;
} wf_fft_weigh;

WF_INLINE wf_fft_weigh wf_fft_weigh_of(const weft_compute_context *context) {
    const wf_fft_weigh_attributes *a = (const wf_fft_weigh_attributes *)context->attributes;
    const weft_tensor *x = context->inputs[0], *table = context->inputs[1];
    const wf_fft_weigh weigh = {x->data,
                                table->data,
                                context->outputs[0]->data,
                                x->shape.dims[0],
                                x->shape.dims[1],
                                context->outputs[0]->shape.dims[1],
                                table->shape.dims[0],
                                (wf_fft_weighing)a->weighing,
                                a->end_weight};
    return weigh;
}

/* ---- "magnitude" takes z [count, 2], and "magnitude_backward" z, y and dy ----
 *
 *     y = sqrt(re^2 + im^2)        dz = z / y * dy, or 0 where y is 0 */
typedef struct wf_magnitude {
    const void *z, *y, *dy; /* the last two are NULL in the forward op */
    void *result;
    int64_t count;
} wf_magnitude;

WF_INLINE wf_magnitude wf_magnitude_of(const weft_compute_context *context) {
    const weft_tensor *const *in = context->inputs;
    const bool is_backward = context->input_count > 1;
    const wf_magnitude magnitude = {in[0]->data, is_backward ? in[1]->data : NULL,
                                    is_backward ? in[2]->data : NULL, context->outputs[0]->data,
                                    wf_count(&in[0]->shape) / 2};
    return magnitude;
}

#endif

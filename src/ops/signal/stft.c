/* The short-time Fourier transform and its inverse, composed of other ops. */
#include <inttypes.h>
#include <math.h>

#include <weft/indexing.h>

#include "base/options.h"
#include "ops/dynamic/dynamic.h"
#include "ops/layout/unfold.h"
#include "ops/signal/fft.h"
#include "ops/widened.h"

/* How a signal is cut into frames. */
typedef struct framing {
    int64_t length, hop;
    int64_t margin; /* the samples that are added at each end of the signal */
    weft_pad_mode pad_mode;
    weft_value *window; /* as long as a frame, in the type that is computed in */
} framing;

static weft_status check_framing(const weft_value *window, int64_t hop,
                                 const weft_stft_options *options) {
    const int64_t width = wf_length_of(window, 0);
    if (wf_rank_of(window) != 1 || width < 1)
        return wf_fail(WEFT_ERROR_SHAPE,
                       "the window must be a vector of a known length from 1 up, not %s",
                       WF_SHAPE_TEXT(wf_shape_of(window)));
    if (options->fft_length && options->fft_length < width)
        return wf_fail(WEFT_ERROR_ARGUMENT,
                       "a window of %" PRId64 " does not fit an fft_length of %" PRId64, width,
                       options->fft_length);
    if (hop < 1 || hop > WF_FFT_MOST_LENGTH)
        return wf_fail(WEFT_ERROR_ARGUMENT, "the hop must be from 1 to %" PRId64 ", not %" PRId64,
                       WF_FFT_MOST_LENGTH, hop);
    return WEFT_OK;
}

/* Returns false, with the graph failed, if the arguments of the builder `name` do not fit. */
static bool accept_framing(weft_graph *graph, const char *name, const weft_value *x,
                           weft_value *window, int64_t hop, const weft_stft_options *given,
                           framing *f) {
    weft_stft_options options = WEFT_STFT_DEFAULTS;
    if (!wf_graph_accepts(graph, window, "the window"))
        return false;
    if (WF_READ_OPTIONS(&options, given) || check_framing(window, hop, &options) ||
        (wf_master_dtype(x) != wf_master_dtype(window) && wf_check_same_dtype(x, window))) {
        wf_builder_failed(graph, name);
        return false;
    }
    const int64_t width = wf_length_of(window, 0), length = wf_max(options.fft_length, width);
    *f = (framing){length, hop, options.center ? length / 2 : 0, options.pad_mode,
                   wf_widened(graph, window)};
    const int64_t before = (length - width) / 2;
    if (length > width)
        f->window =
            weft_pad(graph, f->window, WEFT_INTS(before), WEFT_INTS(length - width - before), NULL);
    return weft_graph_status(graph) == WEFT_OK;
}

weft_value *weft_stft(weft_graph *graph, weft_value *x, weft_value *window, int64_t hop,
                      const weft_stft_options *options) {
    framing f;
    if (!wf_accept_signal(graph, x, "stft", 1, false) ||
        !accept_framing(graph, "stft", x, window, hop, options, &f))
        return NULL;
    if (f.margin && f.pad_mode == WEFT_PAD_REFLECT && wf_length_of(x, -1) == 1)
        return wf_graph_fail(graph, WEFT_ERROR_SHAPE,
                             "stft: the last axis is time, and the one sample of %s cannot be "
                             "reflected: squeeze a last axis of channels",
                             WF_SHAPE_TEXT(wf_shape_of(x)));
    weft_pad_options padding = WEFT_PAD_DEFAULTS;
    padding.mode = f.pad_mode;
    weft_value *signal = wf_widened(graph, x);
    if (f.margin)
        signal = weft_pad(graph, signal, WEFT_INTS(f.margin), WEFT_INTS(f.margin), &padding);
    weft_value *frames = weft_mul(graph, weft_unfold(graph, signal, -1, f.length, hop), f.window);
    return weft_cast(graph, weft_rfft(graph, frames, -1), wf_master_dtype(x));
}

/* A value that only has a shape: the axes of x before `end`, and then one more. Its length is the
 * one element of `length`, which is `known_length` unless that is WEFT_ANY. */
static weft_value *shape_of_signal(weft_graph *graph, weft_value *x, int64_t end,
                                   weft_value *length, int64_t known_length) {
    weft_ints expected = {end + 1, {0}};
    for (int64_t axis = 0; axis <= end; axis++) {
        const int64_t known = axis < end ? wf_length_of(x, axis) : known_length;
        expected.items[axis] = known == WEFT_ANY ? WF_UNKNOWN_LENGTH : known;
    }
    weft_value *leading = weft_slice(graph, wf_dimensions(graph, x), 0, 0, end, 1);
    return wf_shape_from(graph, weft_concat(graph, WEFT_VALUES(leading, length), 0), expected,
                         WF_SHAPE_EXACT, NULL);
}

/* Adds frames [..., count, length] up where they overlap, and drops the margins. */
static weft_value *overlap_and_add(weft_graph *graph, const framing *f, weft_value *frames,
                                   weft_value *like) {
    if (weft_graph_status(graph))
        return NULL;
    /* With its margins, the signal has factor * count + extra samples. */
    weft_value *measured = like ? like : frames;
    const int64_t counted = like ? -1 : -2, count = wf_length_of(measured, counted);
    const int64_t factor = like ? 1 : f->hop, extra = like ? 2 * f->margin : f->length - f->hop;
    if (count > WF_MAX_LENGTH / factor)
        return wf_graph_fail(graph, WEFT_ERROR_SHAPE, "istft: the signal would be too long");
    weft_value *samples = weft_select(graph, wf_dimensions(graph, measured), 0, counted);
    samples =
        weft_add_scalar(graph, weft_mul_scalar(graph, samples, (double)factor), (double)extra);
    const int64_t axis = wf_rank_of(frames) - 2;
    weft_value *signal = shape_of_signal(graph, frames, axis, weft_unsqueeze(graph, samples, 0),
                                         count == WEFT_ANY ? WEFT_ANY : factor * count + extra);
    signal =
        wf_unfold_backward(graph, frames, signal, (wf_unfold_attributes){axis, f->length, f->hop});
    return weft_slice(graph, signal, -1, f->margin, f->margin ? -f->margin : WEFT_END, 1);
}

/* Where a length is not known yet, "unfold_backward" makes the same check when it is. */
static weft_status check_like(const framing *f, const weft_value *z, const weft_value *like) {
    const int64_t samples = wf_length_of(like, -1), frames = wf_length_of(z, -3);
    if (like && wf_rank_of(like) == 0)
        return wf_fail(WEFT_ERROR_SHAPE, "like is a scalar, and so has no length to give");
    if (frames == 0)
        return wf_fail(WEFT_ERROR_SHAPE, "%s has no frames", WF_SHAPE_TEXT(wf_shape_of(z)));
    if (samples == WEFT_ANY || frames == WEFT_ANY)
        return WEFT_OK;
    const int64_t expected = wf_max((samples + 2 * f->margin - f->length + f->hop) / f->hop, 0);
    if (expected == frames)
        return WEFT_OK;
    return wf_fail(WEFT_ERROR_SHAPE,
                   "a signal of %" PRId64 " samples gives %" PRId64 " frames, not %" PRId64,
                   samples, expected, frames);
}

/* The least-squares inverse: the sum of window * frame, divided by the sum of window^2. */
weft_value *weft_istft(weft_graph *graph, weft_value *z, weft_value *window, int64_t hop,
                       weft_value *like, const weft_stft_options *options) {
    const double least_coverage = 1e-11;
    framing f;
    if (!wf_accept_signal(graph, z, "istft", 2, true) ||
        (like && !wf_graph_accepts(graph, like, "like of istft")) ||
        !accept_framing(graph, "istft", z, window, hop, options, &f))
        return NULL;
    if (check_like(&f, z, like))
        return wf_builder_failed(graph, "istft");
    weft_value *frames = weft_irfft(graph, wf_widened(graph, z), -1, f.length);
    weft_value *sum = overlap_and_add(graph, &f, weft_mul(graph, frames, f.window), like);

    const weft_dtype dtype = wf_dtype_of(f.window);
    weft_value *each_frame = weft_unsqueeze(graph, weft_positions(graph, z, -3, WEFT_I64), 1);
    weft_value *squares =
        weft_add(graph, weft_cast(graph, weft_zeros_like(graph, each_frame), dtype),
                 weft_square(graph, f.window));
    weft_value *coverage = overlap_and_add(graph, &f, squares, like);
    weft_value *is_bare = weft_less(graph, coverage, weft_scalar(graph, dtype, least_coverage));
    weft_value *divisor = weft_where(graph, is_bare, weft_scalar(graph, dtype, INFINITY), coverage);
    return weft_cast(graph, weft_div(graph, sum, divisor), wf_master_dtype(z));
}

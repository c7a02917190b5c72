/* Fourier transforms, windows and mel filters. An ONNX signal has a last axis of 1 if it is real,
 * and of 2 if it is complex. */
#include <inttypes.h>
#include <math.h>

#include "base/constants.h"
#include "onnx/ops.h"
#include "ops/signal/fft.h"

/* An input that holds one integer, as an i64 scalar; or NULL if it is absent. */
static weft_value *integer_input(const wf_onnx_node *node, size_t input) {
    return as_scalar(node->graph, wf_onnx_list(node, input, NULL));
}

/* ---- Transforms ---- */

/* Crops an axis of x to that length, or adds zeros to its end. */
static weft_value *fit_axis(const wf_onnx_node *node, weft_value *x, int64_t axis,
                            weft_value *length) {
    weft_graph *g = node->graph;
    return wf_onnx_pad(node, x, axis, wf_onnx_integer(g, 0),
                       weft_sub(g, length, wf_onnx_length(node, x, axis)), WEFT_PAD_CONSTANT, NULL);
}

/* This works for a real and for a complex signal, since a dynamic shape may not say which it is. */
static weft_value *as_complex(weft_graph *g, weft_value *signal) {
    if (wf_length_of(signal, -1) == 2)
        return signal;
    return weft_slice(g, weft_pad(g, signal, WEFT_INTS(0), WEFT_INTS(1), NULL), -1, 0, 2, 1);
}

static weft_value *accept_signal(const wf_onnx_node *node) {
    weft_value *x = node->in[0];
    const int64_t parts = wf_length_of(x, -1);
    if (wf_rank_of(x) < 2 || parts == 0 || parts > 2)
        return wf_onnx_invalid(node,
                               "a signal has samples and then a last axis of 1 or 2, unlike %s",
                               WF_SHAPE_TEXT(wf_shape_of(x)));
    return x;
}

static weft_value *forward(const wf_onnx_node *node, weft_value *signal, int64_t axis,
                           bool onesided) {
    weft_graph *g = node->graph;
    if (!onesided)
        return weft_fft(g, as_complex(g, signal), axis);
    if (wf_length_of(signal, -1) == 2)
        return wf_onnx_invalid(node, "a one-sided transform takes a real signal");
    return weft_rfft(g, weft_squeeze(g, signal, -1), axis);
}

/* `length` may be NULL. */
static weft_value *inverse_to_real(const wf_onnx_node *node, weft_value *bins, int64_t axis,
                                   weft_value *length) {
    weft_graph *g = node->graph;
    weft_value *like = NULL;
    if (length) {
        weft_value *half = weft_div(g, length, wf_onnx_integer(g, 2));
        bins = fit_axis(node, bins, axis, weft_add(g, half, wf_onnx_integer(g, 1)));
        like = wf_onnx_expand(node, weft_scalar(g, WEFT_BOOL, 0), weft_unsqueeze(g, length, 0));
    }
    return weft_unsqueeze(g, wf_fft_along(g, WF_IRFFT, as_complex(g, bins), axis, like), -1);
}

/* The axis is an attribute before opset 20, and from then on an input. */
static weft_value *dft(wf_onnx_node *node) {
    weft_graph *g = node->graph;
    weft_value *length = integer_input(node, 1), *given = integer_input(node, 2);
    if (!given)
        given = wf_onnx_integer(g, wf_onnx_int(node, "axis", node->importer->opset < 20 ? 1 : -2));
    /* Listing the axis of parts too keeps it last, if the other is moved because it is not known.
     */
    weft_value *axes = weft_concat(
        g, WEFT_VALUES(weft_unsqueeze(g, given, 0), weft_unsqueeze(g, wf_onnx_integer(g, -1), 0)),
        0);
    weft_ints places;
    weft_value *x = wf_onnx_locate_axes(node, accept_signal(node), axes, 2, &places);
    if (weft_graph_status(g))
        return NULL;
    const int64_t axis = places.items[0];
    const bool inverse = wf_onnx_int(node, "inverse", 0),
               onesided = wf_onnx_int(node, "onesided", 0);
    if (inverse && onesided)
        return wf_onnx_restore_axes(node, inverse_to_real(node, x, axis, length), axes);
    if (length)
        x = fit_axis(node, x, axis, length);
    weft_value *y =
        inverse ? weft_ifft(g, as_complex(g, x), axis) : forward(node, x, axis, onesided);
    return wf_onnx_restore_axes(node, y, axes);
}

/* Cuts [batch, samples, parts] into [batch, frames, length, parts]. */
static weft_value *frames_of(const wf_onnx_node *node, weft_value *x, weft_value *length,
                             weft_value *step) {
    weft_graph *g = node->graph;
    int64_t size, hop;
    if (wf_onnx_known_integer(node->importer, length, &size) &&
        wf_onnx_known_integer(node->importer, step, &hop))
        return weft_transpose(g, weft_unfold(g, x, 1, size, hop), 2, 3);
    weft_value *end = weft_add_scalar(g, weft_sub(g, wf_onnx_length(node, x, 1), length), 1);
    weft_value *starts = wf_onnx_range(node, wf_onnx_integer(g, 0), end, step);
    return weft_index_select(
        g, x, 1, weft_add(g, weft_unsqueeze(g, starts, 1), wf_onnx_count_to(node, length)));
}

/* The lengths are compared first, because a window of 1 would be broadcast over any frame. */
static weft_value *apply_window(const wf_onnx_node *node, weft_value *frames, weft_value *window) {
    weft_graph *g = node->graph;
    const int64_t width = wf_length_of(window, 0), length = wf_length_of(frames, 2);
    if (width != length && width != WEFT_ANY && length != WEFT_ANY)
        return wf_onnx_invalid(node, "a window of %" PRId64 " does not fit frames of %" PRId64,
                               width, length);
    return weft_mul(g, frames, wf_onnx_within_shape(node, weft_unsqueeze(g, window, 1), frames));
}

static weft_value *stft(wf_onnx_node *node) {
    weft_graph *g = node->graph;
    weft_value *window = node->in[2], *length = integer_input(node, 3);
    /* PyTorch's exporters leave out the last axis of a real signal. */
    weft_value *x =
        wf_rank_of(node->in[0]) == 2 ? weft_unsqueeze(g, node->in[0], 2) : accept_signal(node);
    if (wf_rank_of(x) != 3 || (window && wf_rank_of(window) != 1))
        return wf_onnx_invalid(node, "its signal must have rank 3, and its window rank 1");
    if (!length)
        length = window ? wf_onnx_length(node, window, 0) : wf_onnx_length(node, x, 1);
    weft_value *frames = frames_of(node, x, length, integer_input(node, 1));
    if (window)
        frames = apply_window(node, frames, window);
    return forward(node, frames, 2, wf_onnx_int(node, "onesided", 1));
}

/* ---- Tables. They are built from ops in f64, because their lengths need not be known yet, and
 * because ONNX's Hamming window and mel filters are not those of weft/signal.h. ---- */

static weft_value *as_double(weft_graph *g, weft_value *x) {
    return weft_cast(g, as_scalar(g, x), WEFT_F64);
}

static weft_value *doubles_up_to(const wf_onnx_node *node, weft_value *count) {
    return weft_cast(node->graph, wf_onnx_count_to(node, count), WEFT_F64);
}

static weft_value *as_output_type(const wf_onnx_node *node, weft_value *table) {
    const int64_t type = wf_onnx_int(node, "output_datatype", 1);
    if (!wf_onnx_dtype(type))
        return wf_onnx_refuse(node, "the type %s", wf_onnx_type_name(type));
    return weft_cast(node->graph, table, wf_onnx_dtype(type));
}

/* a - b cos t + c cos 2t */
static weft_value *cosine_window(const wf_onnx_node *node, double a, double b, double c) {
    weft_graph *g = node->graph;
    weft_value *size = integer_input(node, 0);
    weft_value *period =
        weft_add_scalar(g, as_double(g, size), wf_onnx_int(node, "periodic", 1) ? 0 : -1);
    weft_value *t = weft_div(g, weft_mul_scalar(g, doubles_up_to(node, size), 2 * M_PI), period);
    weft_value *first = weft_mul_scalar(g, weft_cos(g, t), -b);
    weft_value *second = weft_mul_scalar(g, weft_cos(g, weft_add(g, t, t)), c);
    return as_output_type(node, weft_add_scalar(g, weft_add(g, first, second), a));
}

static weft_value *hann_window(wf_onnx_node *node) {
    return cosine_window(node, 0.5, 0.5, 0);
}

/* Opset 29 made the coefficients attributes, with other defaults. */
static weft_value *hamming_window(wf_onnx_node *node) {
    const double alpha = node->importer->opset < 29 ? 25.0 / 46 : 0.54;
    return cosine_window(node, wf_onnx_real(node, "alpha", alpha),
                         wf_onnx_real(node, "beta", 1 - alpha), 0);
}

static weft_value *blackman_window(wf_onnx_node *node) {
    return cosine_window(node, 0.42, 0.5, 0.08);
}

/* The bin of each of the bands + 2 edges. ONNX divides the range into as many steps, so the last
 * edge is a step below the upper frequency. Mels are in proportion to log(1 + hertz / 700). */
static weft_value *mel_edges(const wf_onnx_node *node) {
    weft_graph *g = node->graph;
    weft_value *count = weft_add(g, integer_input(node, 0), wf_onnx_integer(g, 2));
    weft_value *knee = weft_scalar(g, WEFT_F64, 700);
    weft_value *low = weft_log1p(g, weft_div(g, as_double(g, node->in[3]), knee));
    weft_value *high = weft_log1p(g, weft_div(g, as_double(g, node->in[4]), knee));
    weft_value *step = weft_div(g, weft_sub(g, high, low), as_double(g, count));
    weft_value *mels = weft_add(g, weft_mul(g, doubles_up_to(node, count), step), low);
    weft_value *hertz = weft_mul(g, weft_expm1(g, mels), knee);
    weft_value *scaled = weft_mul(g, hertz, weft_add_scalar(g, as_double(g, node->in[1]), 1));
    return weft_floor_divide(g, scaled, as_double(g, node->in[2]));
}

/* 1 at a band's centre, and falling to 0 at its edge on that side, which is at least a bin away. */
static weft_value *mel_weight_matrix(wf_onnx_node *node) {
    weft_graph *g = node->graph;
    weft_value *edges = mel_edges(node), *centres = weft_slice(g, edges, 0, 1, -1, 1);
    weft_value *half = weft_div(g, integer_input(node, 1), wf_onnx_integer(g, 2));
    weft_value *bins =
        weft_unsqueeze(g, doubles_up_to(node, weft_add(g, half, wf_onnx_integer(g, 1))), 1);
    weft_value *edge = weft_where(g, weft_less(g, bins, centres), weft_slice(g, edges, 0, 0, -2, 1),
                                  weft_slice(g, edges, 0, 2, WEFT_END, 1));
    weft_value *width = weft_clamp(g, weft_abs(g, weft_sub(g, edge, centres)), 1, INFINITY);
    weft_value *rest = weft_sub(g, width, weft_abs(g, weft_sub(g, bins, centres)));
    return as_output_type(node, weft_div(g, weft_relu(g, rest), width));
}

const wf_onnx_op wf_onnx_signal_ops[] = {
    {"BlackmanWindow", "S", blackman_window, "output_datatype periodic"},
    {"DFT", "Xss", dft, "axis inverse onesided"},
    {"HammingWindow", "S", hamming_window, "alpha beta output_datatype periodic"},
    {"HannWindow", "S", hann_window, "output_datatype periodic"},
    {"MelWeightMatrix", "SSSSS", mel_weight_matrix, "output_datatype"},
    {"STFT", "XSss", stft, "onesided"},
    {0},
};

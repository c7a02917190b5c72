/* Fourier transforms, windows and mel filters. These are builders: see weft/graph.h.
 *
 * A complex value is a float value with a last axis of 2: the real and the imaginary part. An
 * `axis` argument does not count that one, so -1 is the last axis of numbers. f16 and bf16 are
 * computed in f32. Every result can be differentiated any number of times. */
#ifndef WEFT_SIGNAL_H
#define WEFT_SIGNAL_H

#include <weft/layout.h>

/* ---- Transforms along an axis, of any length n from 1 to 2^28, in time n log n ---- */

/* y[k] = sum of z[j] exp(-2 pi i j k / n), and its inverse, which divides by n. */
WEFT_API weft_value *weft_fft(weft_graph *graph, weft_value *z, int64_t axis);
WEFT_API weft_value *weft_ifft(weft_graph *graph, weft_value *z, int64_t axis);

/* The first n / 2 + 1 bins of the transform of a real x. [?, 512] gives [?, 257, 2]. */
WEFT_API weft_value *weft_rfft(weft_graph *graph, weft_value *x, int64_t axis);

/* The real signal of `length` samples that has these length / 2 + 1 bins. A length of 0 stands for
 * 2 (bins - 1). The imaginary parts that a real signal cannot have are ignored: that of the first
 * bin, and for an even length that of the last. */
WEFT_API weft_value *weft_irfft(weft_graph *graph, weft_value *z, int64_t axis, int64_t length);

/* sqrt(re^2 + im^2) of a complex value, without its last axis. The derivatives at 0 are 0. */
WEFT_API weft_value *weft_magnitude(weft_graph *graph, weft_value *z);

/* ---- The short-time transform ---- */

typedef struct weft_stft_options {
    size_t size;
    /* 0: the window's length. A shorter window gets zeros on both sides. */
    int64_t fft_length;
    /* Non-zero: x gets fft_length / 2 more samples at each end, so that frame t is centred on
     * sample t * hop. */
    int32_t center;
    weft_pad_mode pad_mode; /* of those samples; WEFT_PAD_CONSTANT gives zeros */
} weft_stft_options;

#define WEFT_STFT_DEFAULTS                                                                         \
    { sizeof(weft_stft_options), 0, 1, WEFT_PAD_REFLECT }

/* weft_rfft() of frames of x that start `hop` samples apart, each multiplied by `window`, a vector
 * of a known length. x is [..., samples], and the result [..., frames, fft_length / 2 + 1, 2]: that
 * of torch.stft, with the frames before the bins. */
WEFT_API weft_value *weft_stft(weft_graph *graph, weft_value *x, weft_value *window, int64_t hop,
                               const weft_stft_options *options);

/* The signal whose weft_stft() is nearest to z, as torch.istft. It is as long as the last axis of
 * `like`, whose elements are never read, and for which weft_stft() must give as many frames as z
 * has. If `like` is NULL, it is the shortest such signal. A sample is 0 if the squares of the
 * windows over it add up to less than 1e-11. */
WEFT_API weft_value *weft_istft(weft_graph *graph, weft_value *z, weft_value *window, int64_t hop,
                                weft_value *like, const weft_stft_options *options);

/* ---- Constants ---- */

/* With t = 2 pi i / length for a periodic window, and 2 pi i / (length - 1) for a symmetric one. */
typedef enum weft_window_kind {
    WEFT_WINDOW_HANN = 0,    /* 0.5 - 0.5 cos t */
    WEFT_WINDOW_HAMMING = 1, /* 0.54 - 0.46 cos t */
    WEFT_WINDOW_BLACKMAN = 2 /* 0.42 - 0.5 cos t + 0.08 cos 2t */
} weft_window_kind;

/* A vector of floats. weft_stft() usually takes a periodic one. A window of length 1 is 1. */
WEFT_API weft_value *weft_window(weft_graph *graph, weft_window_kind kind, weft_dtype dtype,
                                 int64_t length, bool periodic);

typedef struct weft_mel_options {
    size_t size;
    double low, high; /* the outer edges, in hertz; a `high` of 0 is half the sample rate */
    /* Non-zero: Slaney's scale, which is linear below 1 kHz, in place of 2595 log10(1 + f / 700).
     */
    int32_t slaney;
    int32_t unit_area; /* non-zero: each triangle has an area of 1, in place of a height of 1 */
} weft_mel_options;

#define WEFT_MEL_DEFAULTS                                                                          \
    { sizeof(weft_mel_options), 0.0, 0.0, 0, 0 }

/* A matrix [fft_length / 2 + 1, bands] of triangular filters, evenly spaced on the mel scale.
 * Multiply magnitudes or powers by it with weft_matmul(). */
WEFT_API weft_value *weft_mel_filters(weft_graph *graph, weft_dtype dtype, int64_t fft_length,
                                      int64_t bands, double sample_rate,
                                      const weft_mel_options *options);

#endif

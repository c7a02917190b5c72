/* Windows and mel filter banks, which are constants. */
#include <inttypes.h>
#include <math.h>

#include "base/constants.h"
#include "base/options.h"
#include "ops/signal/fft.h"

static weft_status check_table(weft_dtype dtype, const char *what, int64_t length) {
    if (!wf_is_float(dtype))
        return wf_fail(WEFT_ERROR_DTYPE, "gives floats, not %s", weft_dtype_name(dtype));
    if (length < 1 || length > WF_FFT_MOST_LENGTH)
        return wf_fail(WEFT_ERROR_ARGUMENT, "%s must be from 1 to %" PRId64 ", not %" PRId64, what,
                       WF_FFT_MOST_LENGTH, length);
    return WEFT_OK;
}

/* ---- Windows ---- */

typedef struct window {
    weft_window_kind kind;
    int64_t period;
} window;

/* The formulas of weft/signal.h in terms of s = sin^2(t / 2), where nothing cancels at the ends. */
static double window_element(const void *argument, int64_t i) {
    const window *w = argument;
    const double sine = sin(M_PI * (double)wf_min(i, w->period - i) / (double)w->period);
    const double s = sine * sine;
    if (w->kind == WEFT_WINDOW_HAMMING)
        return 0.08 + 0.92 * s;
    return w->kind == WEFT_WINDOW_BLACKMAN ? s * (0.36 + 0.64 * s) : s;
}

weft_value *weft_window(weft_graph *graph, weft_window_kind kind, weft_dtype dtype, int64_t length,
                        bool periodic) {
    if (weft_graph_status(graph))
        return NULL;
    if ((unsigned)kind > WEFT_WINDOW_BLACKMAN)
        return wf_graph_fail(graph, WEFT_ERROR_ARGUMENT, "window: kind %d is unknown", (int)kind);
    if (check_table(dtype, "the length", length))
        return wf_builder_failed(graph, "window");
    if (length == 1)
        return weft_unsqueeze(graph, weft_scalar(graph, dtype, 1), 0);
    return wf_tabulate(graph, dtype, length, window_element,
                       &(window){kind, periodic ? length : length - 1});
}

/* ---- Mel filters ---- */

/* Slaney's scale has 15 mels up to 1 kHz, and then 27 for each factor of 6.4. */
static double mels_of(double hertz, bool slaney) {
    if (!slaney)
        return 2595 * log10(1 + hertz / 700);
    return hertz < 1000 ? hertz * 15 / 1000 : 15 + 27 * log(hertz / 1000) / log(6.4);
}

static double hertz_of(double mels, bool slaney) {
    if (!slaney)
        return 700 * (pow(10, mels / 2595) - 1);
    return mels < 15 ? mels * 1000 / 15 : 1000 * pow(6.4, (mels - 15) / 27);
}

typedef struct filter_bank {
    int64_t bands;
    double hertz_per_bin, lowest_mels, mels_per_band;
    bool slaney, unit_area;
} filter_bank;

/* Element i of [bins, bands]. Band b rises from edge b to edge b + 1, and falls to edge b + 2. */
static double filter_element(const void *argument, int64_t i) {
    const filter_bank *bank = argument;
    const int64_t bin = i / bank->bands, band = i % bank->bands;
    double edges[3];
    for (int64_t e = 0; e < 3; e++)
        edges[e] =
            hertz_of(bank->lowest_mels + (double)(band + e) * bank->mels_per_band, bank->slaney);
    const double hertz = (double)bin * bank->hertz_per_bin;
    const double height = fmin((hertz - edges[0]) / (edges[1] - edges[0]),
                               (edges[2] - hertz) / (edges[2] - edges[1]));
    return fmax(height, 0) * (bank->unit_area ? 2 / (edges[2] - edges[0]) : 1);
}

static weft_status check_frequencies(double low, double high, double sample_rate) {
    if (!(sample_rate > 0) || isinf(sample_rate))
        return wf_fail(WEFT_ERROR_ARGUMENT, "the sample rate cannot be %g", sample_rate);
    if (!(low >= 0 && low < high && high <= sample_rate / 2))
        return wf_fail(WEFT_ERROR_ARGUMENT, "%g to %g Hz is not a range within 0 to %g Hz", low,
                       high, sample_rate / 2);
    return WEFT_OK;
}

weft_value *weft_mel_filters(weft_graph *graph, weft_dtype dtype, int64_t fft_length, int64_t bands,
                             double sample_rate, const weft_mel_options *given) {
    weft_mel_options options = WEFT_MEL_DEFAULTS;
    if (weft_graph_status(graph))
        return NULL;
    if (WF_READ_OPTIONS(&options, given))
        return wf_builder_failed(graph, "mel_filters");
    const int64_t bins = fft_length / 2 + 1;
    const double high = options.high == 0 ? sample_rate / 2 : options.high;
    if (check_table(dtype, "fft_length", fft_length) || check_table(dtype, "bands", bands) ||
        check_table(dtype, "bins times bands", bins * bands) ||
        check_frequencies(options.low, high, sample_rate))
        return wf_builder_failed(graph, "mel_filters");
    const double lowest = mels_of(options.low, options.slaney);
    const filter_bank bank = {
        .bands = bands,
        .hertz_per_bin = sample_rate / (double)fft_length,
        .lowest_mels = lowest,
        .mels_per_band = (mels_of(high, options.slaney) - lowest) / (double)(bands + 1),
        .slaney = options.slaney,
        .unit_area = options.unit_area,
    };
    return weft_reshape(graph, wf_tabulate(graph, dtype, bins * bands, filter_element, &bank),
                        WEFT_SHAPE(bins, bands));
}

#include "support/op_case.h"

enum { FFT, IFFT, RFFT, IRFFT };

/* ---- Transforms. ints: the kind, the axis, and the length for IRFFT. ---- */

static weft_value *build_transform(op_build *b) {
    const int64_t *ints = b->row->ints;
    if (ints[0] == IRFFT)
        return weft_irfft(b->graph, b->in[0], ints[1], ints[2]);
    return (ints[0] == FFT    ? weft_fft
            : ints[0] == IFFT ? weft_ifft
                              : weft_rfft)(b->graph, b->in[0], ints[1]);
}

/* The defining sum for one line of n, whose numbers are `stride` numbers apart in x and in y. */
static void sum_line(int64_t kind, int64_t n, const double *x, double *y, int64_t stride) {
    enum { LONGEST = 512 };
    double cosines[LONGEST], sines[LONGEST];
    const bool inverse = kind == IFFT || kind == IRFFT;
    ck_assert_int_le(n, LONGEST);
    for (int64_t j = 0; j < n; j++) {
        const double angle = (inverse ? 2 : -2) * M_PI * (double)j / (double)n;
        cosines[j] = cos(angle) / (inverse ? (double)n : 1);
        sines[j] = 2 * j == n ? 0 : sin(angle) / (inverse ? (double)n : 1);
    }
    for (int64_t k = 0; k < (kind == RFFT ? n / 2 + 1 : n); k++) {
        double re = 0, im = 0;
        for (int64_t j = 0, power = 0; j < n; j++, power += power + k < n ? k : k - n) {
            const bool mirrored = kind == IRFFT && j > n / 2;
            const int64_t at = (mirrored ? n - j : j) * stride;
            const double a = x[kind == RFFT ? at : 2 * at];
            const double b = kind == RFFT ? 0 : mirrored ? -x[2 * at + 1] : x[2 * at + 1];
            re += a * cosines[power] - b * sines[power];
            im += a * sines[power] + b * cosines[power];
        }
        y[kind == IRFFT ? k * stride : 2 * k * stride] = re;
        if (kind != IRFFT)
            y[2 * k * stride + 1] = im;
    }
}

static void transform_reference(op_reference *r) {
    const int64_t kind = r->row->ints[0], x_parts = kind == RFFT ? 1 : 2;
    const int64_t y_parts = kind == IRFFT ? 1 : 2;
    weft_shape shape = r->in[0].shape;
    shape.rank -= x_parts - 1;
    const int64_t axis = (r->row->ints[1] + shape.rank) % shape.rank, given = shape.dims[axis];
    const int64_t n = kind != IRFFT ? given : r->row->ints[2] ? r->row->ints[2] : 2 * (given - 1);
    int64_t inner = 1;
    for (int64_t later = axis + 1; later < shape.rank; later++)
        inner *= shape.dims[later];
    const int64_t made = shape.dims[axis] = kind == RFFT ? n / 2 + 1 : n;
    if (y_parts == 2)
        shape.dims[shape.rank++] = 2;
    double *y = op_output(r, 0, shape);
    for (int64_t line = 0; line < r->in[0].count / x_parts / given; line++) {
        const int64_t outer = line / inner, i = line % inner;
        sum_line(kind, n, r->in[0].data + x_parts * (outer * given * inner + i),
                 y + y_parts * (outer * made * inner + i), inner);
    }
}

/* ---- The short-time transform. ints: the hop, fft_length, center, and the pad mode. ---- */

static weft_stft_options options_of(const op_case *row) {
    return (weft_stft_options){sizeof(weft_stft_options), row->ints[1], (int32_t)row->ints[2],
                               (weft_pad_mode)row->ints[3]};
}

static weft_value *build_stft(op_build *b) {
    const weft_stft_options options = options_of(b->row);
    return weft_stft(b->graph, b->in[0], b->in[1], b->row->ints[0], &options);
}

static weft_value *build_istft(op_build *b) {
    const weft_stft_options options = options_of(b->row);
    return weft_istft(b->graph, b->in[0], b->in[1], b->row->ints[0], b->in[2], &options);
}

static double window_at(const op_array *window, int64_t n, int64_t j) {
    const int64_t i = j - (n - window->count) / 2;
    return i >= 0 && i < window->count ? window->data[i] : 0;
}

/* x is [rows, samples]. */
static void stft_reference(op_reference *r) {
    const int64_t *ints = r->row->ints, hop = ints[0], n = ints[1] ? ints[1] : r->in[1].count;
    const int64_t rows = r->in[0].shape.dims[0], samples = r->in[0].shape.dims[1];
    const int64_t margin = ints[2] ? n / 2 : 0, frames = (samples + 2 * margin - n) / hop + 1;
    double *y = op_output(r, 0, WEFT_SHAPE(rows, frames, n / 2 + 1, 2)), frame[16];
    for (int64_t t = 0; t < rows * frames; t++) {
        for (int64_t j = 0; j < n; j++) {
            const int64_t at = t % frames * hop + j - margin;
            const int64_t reflected = at < 0 ? -at : at < samples ? at : 2 * samples - 2 - at;
            const bool is_zero = at != reflected && ints[3] == WEFT_PAD_CONSTANT;
            const double sample = is_zero ? 0 : r->in[0].data[t / frames * samples + reflected];
            frame[j] = sample * window_at(&r->in[1], n, j);
        }
        sum_line(RFFT, n, frame, y + t * (n / 2 + 1) * 2, 1);
    }
}

/* z is [rows, frames, bins, 2]. */
static void istft_reference(op_reference *r) {
    const int64_t *ints = r->row->ints, hop = ints[0], n = ints[1] ? ints[1] : r->in[1].count;
    const int64_t rows = r->in[0].shape.dims[0], frames = r->in[0].shape.dims[1];
    const int64_t margin = ints[2] ? n / 2 : 0;
    const int64_t samples = r->in[2].data ? r->in[2].count : (frames - 1) * hop + n - 2 * margin;
    double *y = op_output(r, 0, WEFT_SHAPE(rows, samples)), frame[16];
    for (int64_t i = 0; i < rows * samples; i++) {
        double sum = 0, coverage = 0;
        for (int64_t t = 0; t < frames; t++) {
            const int64_t j = i % samples + margin - t * hop;
            if (j < 0 || j >= n)
                continue;
            sum_line(IRFFT, n, r->in[0].data + (i / samples * frames + t) * (n / 2 + 1) * 2, frame,
                     1);
            sum += frame[j] * window_at(&r->in[1], n, j);
            coverage += pow(window_at(&r->in[1], n, j), 2);
        }
        y[i] = coverage < 1e-11 ? 0 : sum / coverage;
    }
}

/* ---- The rest ---- */

static weft_value *build_magnitude(op_build *b) {
    return weft_magnitude(b->graph, b->in[0]);
}

static void magnitude_reference(op_reference *r) {
    weft_shape shape = r->in[0].shape;
    shape.rank--;
    double *y = op_output(r, 0, shape);
    for (int64_t i = 0; i < r->in[0].count / 2; i++)
        y[i] = hypot(r->in[0].data[2 * i], r->in[0].data[2 * i + 1]);
}

/* Output 2 * kind + periodic is that window. ints: the length. */
static weft_value *build_windows(op_build *b) {
    for (int i = 0; i < 6; i++)
        b->out[i] =
            weft_window(b->graph, (weft_window_kind)(i / 2), b->dtype, b->row->ints[0], i % 2);
    return b->out[0];
}

static void windows_reference(op_reference *r) {
    static const double terms[][3] = {{0.5, 0.5, 0}, {0.54, 0.46, 0}, {0.42, 0.5, 0.08}};
    const int64_t length = r->row->ints[0];
    for (int i = 0; i < 6; i++) {
        double *y = op_output(r, i, WEFT_SHAPE(length));
        for (int64_t j = 0; j < length; j++) {
            const double t = 2 * M_PI * (double)j / (double)(length - 1 + i % 2), *a = terms[i / 2];
            y[j] = length == 1 ? 1 : a[0] - a[1] * cos(t) + a[2] * cos(2 * t);
        }
    }
}

/* Three bands over the 9 bins of 16 samples. ints: slaney and unit_area. reals: the five edges,
 * which are evenly spaced in mels, and the sample rate. */
static weft_value *build_mel(op_build *b) {
    const weft_mel_options options = {sizeof options, b->row->reals[0], b->row->reals[4],
                                      (int32_t)b->row->ints[0], (int32_t)b->row->ints[1]};
    return weft_mel_filters(b->graph, b->dtype, 16, 3, b->row->reals[5], &options);
}

static void mel_reference(op_reference *r) {
    double *y = op_output(r, 0, WEFT_SHAPE(9, 3));
    for (int bin = 0; bin < 9; bin++) {
        for (int band = 0; band < 3; band++) {
            const double f = bin * r->row->reals[5] / 16, *e = r->row->reals + band;
            const double side = f < e[1] ? e[1] - e[0] : e[2] - e[1];
            const double peak = r->row->ints[1] ? 2 / (e[2] - e[0]) : 1;
            y[3 * bin + band] = peak * fmax(1 - fabs(f - e[1]) / side, 0);
        }
    }
}

#define SUM_EXCUSES                                                                                \
    {"Every bin mixes every sample, so the order of the sums decides between infinity and NaN.",   \
     OP_AT_INFINITIES},                                                                            \
    {                                                                                              \
        "Partial sums overflow before they cancel.", OP_AT_LARGEST                                 \
    }

static const op_excuse sum_excuses[] = {SUM_EXCUSES, {0}};

static const op_excuse stft_excuses[] = {SUM_EXCUSES,
                                         {"Products with the window overflow before they cancel.",
                                          OP_AT_HUGE, .inputs = OP_INPUT(0) | OP_INPUT(1)},
                                         {0}};

static const op_excuse istft_excuses[] = {
    SUM_EXCUSES, {"The window's squares overflow.", OP_AT_HUGE, .inputs = OP_INPUT(1)}, {0}};

#define F32_AND_F64 (OP_TYPE(WEFT_F32) | OP_TYPE(WEFT_F64))
#define TRANSFORM(name, kind, axis, length, input, ...)                                            \
    {                                                                                              \
        name, build_transform, transform_reference, {{input}}, .ints = {(kind), (axis), (length)}, \
                                                               .excuses = sum_excuses, __VA_ARGS__ \
    }
#define TWICE .flags = OP_SECOND_DERIVATIVE
#define WINDOW(length)                                                                             \
    { DIMS(length), .low = 0.5, .high = 1.5, .flags = IN_FIXED }

static const op_case rows[] = {
    TRANSFORM("fft", FFT, -1, 0, DIMS(3, 8, 2), TWICE),
    TRANSFORM("fft_first_axis", FFT, 0, 0, DIMS(6, 9, 2), .dtypes = F32_AND_F64),
    TRANSFORM("fft_empty", FFT, 1, 0, DIMS(0, 4, 2), .dtypes = F32_AND_F64),
    TRANSFORM("fft_prime", FFT, 0, 0, DIMS(37, 2), .dtypes = F32_AND_F64),
    TRANSFORM("ifft", IFFT, 1, 0, DIMS(2, 7, 2), TWICE, .dtypes = F32_AND_F64),
    TRANSFORM("rfft", RFFT, -1, 0, DIMS(2, 20), TWICE),
    TRANSFORM("rfft_odd", RFFT, 0, 0, DIMS(5, 2), TWICE, .dtypes = F32_AND_F64),
    TRANSFORM("irfft", IRFFT, -1, 0, DIMS(2, 11, 2), TWICE),
    TRANSFORM("irfft_odd", IRFFT, -2, 7, DIMS(4, 2, 2), TWICE, .dtypes = F32_AND_F64),
    {"stft",
     build_stft,
     stft_reference,
     {{DIMS(2, 11)}, WINDOW(6)},
     .ints = {3, 0, 1, WEFT_PAD_REFLECT},
     TWICE,
     .excuses = stft_excuses},
    {"stft_short_window",
     build_stft,
     stft_reference,
     {{DIMS(1, 9)}, WINDOW(4)},
     .ints = {2, 7, 1, WEFT_PAD_CONSTANT},
     .dtypes = F32_AND_F64,
     .excuses = stft_excuses},
    {"istft",
     build_istft,
     istft_reference,
     {{DIMS(2, 3, 4, 2)}, WINDOW(6)},
     .ints = {2, 0, 1},
     .excuses = istft_excuses},
    {"istft_with_gaps",
     build_istft,
     istft_reference,
     {{DIMS(1, 2, 3, 2)}, WINDOW(3), {DIMS(11), .dtype = WEFT_I32}},
     .ints = {4, 5, 0},
     .dtypes = F32_AND_F64,
     .excuses = istft_excuses},
    {"magnitude", build_magnitude, magnitude_reference, {{DIMS(3, 7, 2)}}, TWICE},
    {"windows", build_windows, windows_reference, .ints = {9}, .flags = OP_NO_GRADIENT},
    {"windows_of_one", build_windows, windows_reference, .ints = {1}, .flags = OP_NO_GRADIENT},
    /* 700 + f doubles from edge to edge. */
    {"mel", build_mel, mel_reference, .reals = {0, 700, 2100, 4900, 10500, 22050},
     .flags = OP_NO_GRADIENT},
    /* The edges are 6, 15, 24, 33 and 42 mels. */
    {"mel_slaney", build_mel, mel_reference, .ints = {1, 1},
     .reals = {400, 1000, 1856.6355334451116, 3447.0955040510147, 6400, 16000},
     .flags = OP_NO_GRADIENT, .dtypes = F32_AND_F64},
};
OP_CASES(signal, rows)

/* Writes a transform of any length as short transforms and products with constant tables. This
 * happens when a plan is bound, and is the same for every device. See fft.h and signal.h.
 *
 * 1. Every shape here is known. A builder that failed gives NULL, whose lengths read as WEFT_ANY.
 * 2. Only lengths that have no prime factor above WF_FFT_LARGEST_RADIX reach "fft_lines".
 * 3. Each entry of a table is computed in f64 from an angle that was reduced in integers.
 * 4. Rows are never mixed, so a loud row cannot add noise to a quiet one. */
#include <math.h>

#include <weft/elementwise.h>

#include "base/constants.h"
#include "ops/signal/fft.h"

/* Fewer rows than this leave most of a vector's lanes idle, so each row is cut into lines. */
enum { FEW_ROWS = 4, SHORTEST_WORTH_CUTTING = 256 };

/* ---- Tables ---- */

typedef struct complex_number {
    double re, im;
} complex_number;

/* exp(sign * 2 pi i k / n) for k >= 0. The nearest quarter turn is exact, so the sine and the
 * cosine see an angle of at most pi / 4. */
static complex_number root_of_unity(int sign, int64_t k, int64_t n) {
    const int64_t fourfold = 4 * (k % n), quarters = (fourfold + n / 2) / n;
    const double angle = M_PI / 2 * (double)(fourfold - quarters * n) / (double)n;
    const double c = cos(angle), s = sin(angle);
    const complex_number turned[] = {{c, s}, {-s, c}, {-c, -s}, {s, -c}};
    return (complex_number){turned[quarters % 4].re, sign * turned[quarters % 4].im};
}

/* Each formula says which of the other fields it reads. */
typedef struct table {
    complex_number (*formula)(const struct table *t, int64_t k);
    int sign;
    int64_t n, width;
    double end_weight;
} table;

static complex_number power_of_root(const table *t, int64_t k) {
    return root_of_unity(t->sign, k, t->n);
}

/* The root to the power row * column, in a matrix of `width` columns. */
static complex_number twiddle(const table *t, int64_t k) {
    return root_of_unity(t->sign, (k / t->width) * (k % t->width), t->n);
}

/* exp(sign * pi i k^2 / n) */
static complex_number chirp(const table *t, int64_t k) {
    return root_of_unity(t->sign, k * k, 2 * t->n);
}

/* The chirp from -n to n, exclusive, laid round a circle of `width` places. */
static complex_number circular_chirp(const table *t, int64_t k) {
    const int64_t distance = wf_min(k, t->width - k);
    return distance < t->n ? chirp(t, distance) : (complex_number){0, 0};
}

/* (1 + sign * i * root^k) / 2, for WF_FFT_UNPACK and WF_FFT_PACK. */
static complex_number packing_weight(const table *t, int64_t k) {
    const complex_number w = power_of_root(t, k);
    return (complex_number){(1 - t->sign * w.im) / 2, t->sign * w.re / 2};
}

static complex_number first_bin_weight(const table *t, int64_t k) {
    return (complex_number){k == 0 ? t->end_weight : 1, 0};
}

/* A constant [length, 2]. */
static weft_value *tabulate(weft_graph *graph, weft_dtype dtype, int64_t length, table t) {
    if (weft_graph_status(graph))
        return NULL;
    void *data = wf_allocate(&graph->allocator, (size_t)(2 * length * wf_dtype_bytes(dtype)));
    if (!data)
        return wf_graph_failed(graph);
    for (int64_t k = 0; k < length; k++) {
        const complex_number entry = t.formula(&t, k);
        wf_store_double(data, dtype, 2 * k, entry.re);
        wf_store_double(data, dtype, 2 * k + 1, entry.im);
    }
    weft_value *constant =
        weft_constant(graph, weft_tensor_view(data, dtype, WEFT_SHAPE(length, 2), 0));
    wf_release(&graph->allocator, data);
    return constant;
}

/* Where the passes over a line leave bin k: at the number that has k's digits in reverse order. */
static double place_of_bin(const void *length, int64_t k) {
    int64_t place = 0;
    for (int span = (int)*(const int64_t *)length; span > 1;) {
        const int radix = wf_fft_radix(span);
        span /= radix;
        place += k % radix * span;
        k /= radix;
    }
    return (double)place;
}

/* ---- The two ops with kernels ---- */

/* Transforms the middle axis of x, seen as `shape`: [outer, length, inner, 2]. */
static weft_value *transform_lines(weft_graph *graph, weft_value *x, weft_shape shape, int sign,
                                   wf_fft_lines_attributes attributes) {
    const int64_t n = shape.dims[1];
    weft_value *lines = weft_reshape(graph, x, shape);
    weft_value *roots =
        tabulate(graph, weft_value_dtype(x), n, (table){power_of_root, sign, .n = n});
    weft_value *places = lines ? wf_tabulate(graph, WEFT_F32, n, place_of_bin, &n) : NULL;
    return wf_apply(graph, &wf_fft_lines_op, WEFT_VALUES(lines, roots, places), &attributes, NULL);
}

static weft_value *weigh(weft_graph *graph, weft_value *x, weft_value *weights,
                         wf_fft_weighing weighing, double end_weight) {
    return wf_apply(graph, &wf_fft_weigh_op, WEFT_VALUES(x, weights),
                    &(wf_fft_weigh_attributes){weighing, end_weight}, NULL);
}

static weft_value *multiply(weft_graph *graph, weft_value *x, weft_value *weights) {
    return weigh(graph, x, weights, WF_FFT_MULTIPLY, 1);
}

static weft_value *pad_rows_to(weft_graph *graph, weft_value *x, int64_t length) {
    return weft_pad(graph, x, WEFT_INTS(0, 0), WEFT_INTS(length - wf_length_of(x, 1), 0), NULL);
}

/* ---- Complex transforms ---- */

static bool has_only_small_factors(int64_t n) {
    for (int64_t factor = 2; factor <= WF_FFT_LARGEST_RADIX; factor++)
        while (n % factor == 0)
            n /= factor;
    return n == 1;
}

/* The least number from `least` up that is 1, 3, 5, 9 or 15 times a power of two. It is at most a
 * fifth larger. */
static int64_t fast_length(int64_t least) {
    static const int64_t odd_parts[] = {1, 3, 5, 9, 15};
    int64_t best = INT64_MAX;
    for (size_t i = 0; i < WF_LENGTH(odd_parts); i++) {
        int64_t length = odd_parts[i];
        while (length < least)
            length *= 2;
        best = wf_min(best, length);
    }
    return best;
}

/* Bluestein's algorithm. Since 2 j k = j^2 + k^2 - (k - j)^2, the transform is a convolution with a
 * chirp, which transforms of any length from 2n - 1 up can compute. The chirp's own transform is
 * constant, so a plan computes it once, in f64. */
static weft_value *transform_by_convolution(weft_graph *graph, weft_value *x, int sign,
                                            double scale) {
    const int64_t n = wf_length_of(x, 1), m = fast_length(2 * n - 1);
    weft_value *chirps = tabulate(graph, weft_value_dtype(x), n, (table){chirp, sign, .n = n});
    weft_value *filter =
        tabulate(graph, WEFT_F64, m, (table){circular_chirp, -sign, n, .width = m});
    filter = wf_fft_complex(graph, weft_unsqueeze(graph, filter, 0), -1, 1 / (double)m);
    filter = weft_cast(graph, weft_squeeze(graph, filter, 0), wf_dtype_of(x));
    weft_value *y =
        wf_fft_complex(graph, pad_rows_to(graph, multiply(graph, x, chirps), m), -1, scale);
    y = wf_fft_complex(graph, multiply(graph, y, filter), 1, 1);
    return multiply(graph, y, chirps);
}

/* The largest factor of n up to its square root that fits a line. */
static int64_t first_factor(int64_t n) {
    int64_t factor = wf_min((int64_t)sqrt((double)n), WF_FFT_LONGEST_LINE);
    while (n % factor)
        factor--;
    return factor;
}

/* The four-step algorithm. A row is seen as a matrix [n1, n2]. Its columns are transformed, it is
 * transposed and multiplied by twiddles, and the new columns are transformed. */
static weft_value *transform_as_matrix(weft_graph *graph, weft_value *x, int sign, double scale) {
    const int64_t rows = wf_length_of(x, 0), n = wf_length_of(x, 1);
    const int64_t n1 = first_factor(n), n2 = n / n1;
    weft_value *y = transform_lines(graph, x, WEFT_SHAPE(rows, n1, n2, 2), sign,
                                    (wf_fft_lines_attributes){true, scale});
    y = weft_reshape(graph, y, WEFT_SHAPE(rows, n, 2));
    y = multiply(graph, y,
                 tabulate(graph, weft_value_dtype(x), n, (table){twiddle, sign, n, .width = n1}));
    const weft_shape matrix = WEFT_SHAPE(rows, n2, n1, 2);
    if (n2 <= WF_FFT_LONGEST_LINE)
        return transform_lines(graph, y, matrix, sign, (wf_fft_lines_attributes){false, 1});
    weft_value *columns = weft_transpose(graph, weft_reshape(graph, y, matrix), 1, 2);
    y = wf_fft_complex(graph, weft_flatten(graph, columns, 0, 1), sign, 1);
    return weft_transpose(graph, weft_reshape(graph, y, WEFT_SHAPE(rows, n1, n2, 2)), 1, 2);
}

weft_value *wf_fft_complex(weft_graph *graph, weft_value *x, int sign, double scale) {
    if (weft_graph_status(graph))
        return NULL;
    const int64_t rows = wf_length_of(x, 0), n = wf_length_of(x, 1);
    weft_value *y;
    if (!has_only_small_factors(n))
        y = transform_by_convolution(graph, x, sign, scale);
    else if (n > WF_FFT_LONGEST_LINE || (rows < FEW_ROWS && n >= SHORTEST_WORTH_CUTTING))
        y = transform_as_matrix(graph, x, sign, scale);
    else
        y = transform_lines(graph, x, WEFT_SHAPE(rows, n, 1, 2), sign,
                            (wf_fft_lines_attributes){true, scale});
    return weft_reshape(graph, y, WEFT_SHAPE(rows, n, 2));
}

/* ---- Real transforms. An even length is a complex transform of half that length. ---- */

weft_value *wf_fft_from_real(weft_graph *graph, weft_value *x, double scale, double end_weight) {
    if (weft_graph_status(graph))
        return NULL;
    const int64_t rows = wf_length_of(x, 0), n = wf_length_of(x, 1);
    if (n % 2) {
        weft_value *z = weft_stack(graph, WEFT_VALUES(x, weft_zeros_like(graph, x)), -1);
        const table weights = {first_bin_weight, .end_weight = end_weight};
        z = wf_fft_complex(graph, z, -1, scale);
        return multiply(graph, z, tabulate(graph, weft_value_dtype(x), n / 2 + 1, weights));
    }
    weft_value *z =
        wf_fft_complex(graph, weft_reshape(graph, x, WEFT_SHAPE(rows, n / 2, 2)), -1, scale);
    return weigh(graph, z,
                 tabulate(graph, weft_value_dtype(x), n / 2, (table){packing_weight, -1, .n = n}),
                 WF_FFT_UNPACK, end_weight);
}

weft_value *wf_fft_to_real(weft_graph *graph, weft_value *bins, int64_t n, double scale,
                           double end_weight) {
    if (n % 2) {
        /* A bin and its mirror image add up to twice the real part of the bin's term. */
        const table weights = {first_bin_weight, .end_weight = end_weight / 2};
        weft_value *z =
            multiply(graph, bins, tabulate(graph, weft_value_dtype(bins), n / 2 + 1, weights));
        return weft_select(graph, wf_fft_complex(graph, pad_rows_to(graph, z, n), 1, 2 * scale), -1,
                           0);
    }
    weft_value *weights =
        tabulate(graph, weft_value_dtype(bins), n / 2, (table){packing_weight, 1, .n = n});
    weft_value *z = weigh(graph, bins, weights, WF_FFT_PACK, end_weight);
    return weft_flatten(graph, wf_fft_complex(graph, z, 1, 2 * scale), 1, 2);
}

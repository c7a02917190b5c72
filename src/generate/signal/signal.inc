/* Fourier transforms, whose formulas are in ops/signal/signal.h. A complex number is two
 * neighbouring floats. */
#include "ops/signal/signal.h"

/* product = a * b. It may be either of them. */
static inline void complex_multiply(real *product, const real *a, const real *b) {
    const real re = a[0] * b[0] - a[1] * b[1], im = a[0] * b[1] + a[1] * b[0];
    product[0] = re;
    product[1] = im;
}

/* legs[k] = sum(block[j * m] * i^(j * k * turn) for j < 4), where `turn` is 1 or -1. */
static inline void fft_butterfly_4(real *legs, const real *block, long m, real turn) {
    const real *a = block, *b = block + 2 * m, *c = block + 4 * m, *d = block + 6 * m;
    const real turned[2] = {(d[1] - b[1]) * turn, (b[0] - d[0]) * turn};
    for (long part = 0; part < 2; part++) {
        const real even = a[part] + c[part], odd = b[part] + d[part], apart = a[part] - c[part];
        legs[part] = even + odd;
        legs[2 + part] = apart + turned[part];
        legs[4 + part] = even - odd;
        legs[6 + part] = apart - turned[part];
    }
}

/* legs[k] = sum(block[j * m] * roots[j * k % radix * step] for j < radix) */
static inline void fft_butterfly(real *legs, const real *block, long m, long radix,
                                 const real *roots, long step) {
    for (long k = 0; k < radix; k++) {
        real re = block[0], im = block[1];
        for (long j = 1; j < radix; j++) {
            real term[2];
            complex_multiply(term, block + 2 * j * m, roots + 2 * (j * k % radix) * step);
            re += term[0];
            im += term[1];
        }
        legs[2 * k] = re;
        legs[2 * k + 1] = im;
    }
}

/* Cuts each block of `span` numbers into `radix` blocks, by decimation in frequency. */
static inline void fft_pass(real *line, real *legs, const real *roots, long length, long span,
                            long radix) {
    const long m = span / radix, blocks = length / span;
    for (long start = 0; start < length; start += span)
        for (long p = 0; p < m; p++) {
            real *block = line + 2 * (start + p);
            if (radix == 4)
                fft_butterfly_4(legs, block, m, roots[2 * m * blocks + 1]);
            else
                fft_butterfly(legs, block, m, radix, roots, m * blocks);
            for (long k = 0; k < radix; k++) {
                if (p * k > 0)
                    complex_multiply(legs + 2 * k, legs + 2 * k, roots + 2 * p * k * blocks);
                block[2 * k * m] = legs[2 * k];
                block[2 * k * m + 1] = legs[2 * k + 1];
            }
        }
}

/* y[o, k, i] = scale * sum(x[o, j, i] * roots[j * k % length] over j), for x [outer, length,
 * inner]. If it transposes, y is [outer, inner, length]. Each transform is done in `line`, where
 * the last pass leaves bin k at places[k]. `legs` has room for one butterfly. */
static void fft_lines(const real *x, const real *roots, const float *places, real *y, real *line,
                      real *legs, long outer, long length, long inner, bool transposes,
                      real scale) {
    for (long number = 0; number < outer * inner; number++) {
        const long first = number / inner * length * inner + number % inner;
        for (long j = 0; j < length; j++) {
            line[2 * j] = x[2 * (first + j * inner)] * scale;
            line[2 * j + 1] = x[2 * (first + j * inner) + 1] * scale;
        }
        for (long span = length; span > 1;) {
            const long radix = wf_fft_radix((int)span);
            fft_pass(line, legs, roots, length, span, radix);
            span /= radix;
        }
        for (long k = 0; k < length; k++) {
            const long at = transposes ? number * length + k : first + k * inner;
            y[2 * at] = line[2 * (long)places[k]];
            y[2 * at + 1] = line[2 * (long)places[k] + 1];
        }
    }
}

/* y[row, k] = table[k] * x[row, k], for x [rows, x_length] and y [rows, length]. y may be x. */
static void fft_multiply(const real *x, const real *table, real *y, long rows, long x_length,
                         long length) {
    for (long row = 0; row < rows; row++)
        for (long k = 0; k < length; k++)
            complex_multiply(y + 2 * (row * length + k), x + 2 * (row * x_length + k),
                             table + 2 * k);
}

/* Between the h + 1 bins of a real signal and the transform of its samples as h complex numbers:
 *
 *     y[k] = c + table[k] * (x[k] - c), where c = conj(x[h - k]), for 0 < k < h
 *
 * Bins 0 and h have no imaginary part, and are multiplied by `end_weight`. */
static void fft_mirror(const real *x, const real *table, real *y, long rows, long x_length, long h,
                       bool unpacks, real end_weight) {
    for (long row = 0; row < rows; row++) {
        const real *from = x + 2 * row * x_length;
        real *to = y + 2 * row * (unpacks ? h + 1 : h);
        if (unpacks) {
            to[0] = (from[0] + from[1]) * end_weight;
            to[2 * h] = (from[0] - from[1]) * end_weight;
            to[1] = to[2 * h + 1] = 0;
        } else {
            to[0] = (from[0] + from[2 * h]) * end_weight / 2;
            to[1] = (from[0] - from[2 * h]) * end_weight / 2;
        }
        for (long k = 1; k < h; k++) {
            const real c[2] = {from[2 * (h - k)], -from[2 * (h - k) + 1]};
            real rest[2] = {from[2 * k] - c[0], from[2 * k + 1] - c[1]};
            complex_multiply(rest, rest, table + 2 * k);
            to[2 * k] = c[0] + rest[0];
            to[2 * k + 1] = c[1] + rest[1];
        }
    }
}

/* y = sqrt(re^2 + im^2). The slower hypot() serves where the squares might not fit. */
static void magnitude(const real *z, real *y, long count) {
    for (long i = 0; i < count; i++) {
        const real re = z[2 * i], im = z[2 * i + 1], squares = re * re + im * im;
        y[i] = squares > (real)0x1p-100 && squares < INFINITY ? sqrt(squares) : hypot(re, im);
    }
}

/* dz = z / y * dy, or 0 where y is 0. dz may be z. */
static void magnitude_backward(const real *z, const real *y, const real *dy, real *dz, long count) {
    for (long i = 0; i < count; i++)
        for (long part = 0; part < 2; part++)
            dz[2 * i + part] = y[i] == 0 ? 0 : z[2 * i + part] / y[i] * dy[i];
}

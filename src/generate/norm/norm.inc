/* All five norms. x is [samples, outer, channels, inner], and a set is one sample's part of one of
 * `groups` runs of channels. Statistics are [WF_NORM_PARTS, samples * groups]. The scale and the
 * bias are optional. Nothing here needs a type wider than that of x. */
#include "ops/norm/norm.h"

typedef struct norm_sizes {
    long samples, outer, channels, inner, groups;
} norm_sizes;

WF_ALWAYS_INLINE long norm_set_size(norm_sizes sizes) {
    return sizes.outer * (sizes.channels / sizes.groups) * sizes.inner;
}

WF_ALWAYS_INLINE long norm_set_of(norm_sizes sizes, long sample, long channel) {
    if (sizes.groups == 1)
        return sample;
    return sample * sizes.groups + channel / (sizes.channels / sizes.groups);
}

/* Where element i of a set lies in x. The set is `outer` runs of neighbouring elements. */
WF_ALWAYS_INLINE long norm_place(norm_sizes sizes, long set, long i) {
    const long row = sizes.channels * sizes.inner, run = row / sizes.groups;
    const long first = set / sizes.groups * sizes.outer * row + set % sizes.groups * run;
    return sizes.outer == 1 ? first + i : first + i / run * row + i % run;
}

/* The channel of element i of a set. */
WF_ALWAYS_INLINE long norm_channel(norm_sizes sizes, long set, long i) {
    const long group = sizes.channels / sizes.groups, step = i / sizes.inner;
    return set % sizes.groups * group + (sizes.outer == 1 ? step : step % group);
}

/* xhat = (x - mean) / sqrt(variance + epsilon) */
WF_ALWAYS_INLINE real norm_standardise(real x, const real *statistics, norm_sizes sizes, long set) {
    const long sets = sizes.samples * sizes.groups;
    return (x - statistics[WF_NORM_MEAN * sets + set] -
            statistics[WF_NORM_REMAINDER * sets + set]) *
           statistics[WF_NORM_INVERSE * sets + set];
}

/* xhat * scale + bias */
WF_ALWAYS_INLINE real norm_affine(real xhat, const real *scale, const real *bias, long channel) {
    const real scaled = scale ? xhat * scale[channel] : xhat;
    return bias ? scaled + bias[channel] : scaled;
}

/* Sets the mean, the remainder and the variance of x * unit over one set. A second pass finds the
 * error of the first one's mean, and the third measures from the corrected mean. */
WF_ALWAYS_INLINE void norm_moments(const real *x, real *parts, norm_sizes sizes, long set,
                                   real unit, bool centred) {
    const long count = norm_set_size(sizes);
    real centre = 0, offset = 0, squares;
    if (centred) {
        SUM_OVER(real, centre, i, count, x[norm_place(sizes, set, i)] * unit);
        centre /= (real)count;
        SUM_OVER(real, offset, i, count, x[norm_place(sizes, set, i)] * unit - centre);
        offset /= (real)count;
    }
    const real mean = centre + offset, remainder = (centre - mean) + offset;
    SUM_OVER(real, squares, i, count,
             (x[norm_place(sizes, set, i)] * unit - mean - remainder) *
                 (x[norm_place(sizes, set, i)] * unit - mean - remainder));
    parts[WF_NORM_MEAN] = mean;
    parts[WF_NORM_REMAINDER] = remainder;
    parts[WF_NORM_VARIANCE] = squares / (real)count;
}

/* Measures each set's statistics. A set whose squares overflow, or underflow where epsilon does not
 * hide that, is measured again after multiplying it by a power of two.
 * The least deviation is sqrt(epsilon). */
static void norm_measure(const real *x, real *statistics, norm_sizes sizes, bool centred,
                         real epsilon, real least_deviation) {
    const bool is_f32 = sizeof(real) == sizeof(float);
    const real leap = (real)(is_f32 ? 0x1p80 : 0x1p560), least = (real)(is_f32 ? 1e-30 : 1e-290);
    const real most = (real)(is_f32 ? (double)FLT_MAX : DBL_MAX);
    const long sets = sizes.samples * sizes.groups;
    for (long set = 0; set < sets; set++) {
        real parts[WF_NORM_PARTS], unit = 1;
        for (;;) {
            norm_moments(x, parts, sizes, set, unit, centred);
            const real padded = parts[WF_NORM_VARIANCE] + epsilon;
            const bool can_grow = padded < least && fabs(parts[WF_NORM_MEAN]) < 1;
            if (unit != 1 || (padded <= most && !can_grow))
                break;
            unit = can_grow ? leap : 1 / leap;
        }
        real inverse = 1 / sqrt(parts[WF_NORM_VARIANCE] + epsilon);
        if (unit != 1) {
            const real deviation = sqrt(parts[WF_NORM_VARIANCE]) / unit;
            parts[WF_NORM_MEAN] /= unit;
            parts[WF_NORM_REMAINDER] /= unit;
            parts[WF_NORM_VARIANCE] = deviation * deviation;
            inverse = 1 / hypot(deviation, least_deviation);
        }
        parts[WF_NORM_INVERSE] = inverse > most ? most : inverse; /* constant data must give 0 */
        for (long part = 0; part < WF_NORM_PARTS; part++)
            statistics[part * sets + set] = parts[part];
    }
}

/* y = xhat * scale + bias, through a ReLU if it is rectified. y may be x. */
static void norm_apply(const real *x, const real *statistics, const real *scale, const real *bias,
                       real *y, norm_sizes sizes, bool rectified) {
    for (long row = 0; row < sizes.samples * sizes.outer; row++)
        for (long channel = 0; channel < sizes.channels; channel++) {
            const long set = norm_set_of(sizes, row / sizes.outer, channel);
            const long first = (row * sizes.channels + channel) * sizes.inner;
            for (long i = 0; i < sizes.inner; i++) {
                const real xhat = norm_standardise(x[first + i], statistics, sizes, set);
                const real result = norm_affine(xhat, scale, bias, channel);
                y[first + i] = rectified && result < 0 ? 0 : result;
            }
        }
}

/* dy, or 0 where the norm's ReLU gave 0. */
WF_ALWAYS_INLINE real norm_gate(real dy, real xhat, const real *scale, const real *bias,
                                long channel, bool rectified) {
    return rectified && norm_affine(xhat, scale, bias, channel) <= 0 ? 0 : dy;
}

/* dscale = sum(dy * xhat) and dbias = sum(dy), over each channel. Either may be absent. The terms
 * are added a block at a time, in `part` [2, channels]. */
static void norm_parameter_gradients(const real *x, const real *dy, const real *statistics,
                                     const real *scale, const real *bias, real *dscale, real *dbias,
                                     real *part, norm_sizes sizes, bool rectified) {
    const long channels = sizes.channels, terms = sizes.samples * sizes.outer * sizes.inner;
    const long block = sum_block_length(terms) / 4;
    if (dscale)
        clear_numbers(dscale, channels);
    if (dbias)
        clear_numbers(dbias, channels);
    for (long start = 0; start < terms; start += block) {
        clear_numbers(part, 2 * channels);
        for (long term = start; term < shorter_of(start + block, terms); term++) {
            const long row = term / sizes.inner;
            const long first = row * channels * sizes.inner + term % sizes.inner;
            for (long channel = 0; channel < channels; channel++) {
                const long at = first + channel * sizes.inner;
                const long set = norm_set_of(sizes, row / sizes.outer, channel);
                const real xhat = norm_standardise(x[at], statistics, sizes, set);
                const real passed = norm_gate(dy[at], xhat, scale, bias, channel, rectified);
                part[channel] += passed * xhat;
                part[channels + channel] += passed;
            }
        }
        if (dscale)
            add_numbers(dscale, part, channels);
        if (dbias)
            add_numbers(dbias, part + channels, channels);
    }
}

/* g = dy * scale for element i of a set, times xhat if that is asked for. */
WF_ALWAYS_INLINE real norm_term(const real *x, const real *dy, const real *statistics,
                                const real *scale, const real *bias, norm_sizes sizes,
                                bool rectified, long set, long i, bool times_xhat) {
    const long at = norm_place(sizes, set, i), channel = norm_channel(sizes, set, i);
    const real xhat = norm_standardise(x[at], statistics, sizes, set);
    const real g =
        norm_affine(norm_gate(dy[at], xhat, scale, bias, channel, rectified), scale, 0, channel);
    return times_xhat ? g * xhat : g;
}

/* means [2, sets] = each set's mean(g * xhat) and then its mean(g), with g = dy * scale. RMSNorm
 * takes the second as 0. */
static void norm_gradient_means(const real *x, const real *dy, const real *statistics,
                                const real *scale, const real *bias, real *means, norm_sizes sizes,
                                bool rectified, bool centred) {
    const long sets = sizes.samples * sizes.groups, count = norm_set_size(sizes);
    for (long set = 0; set < sets; set++) {
        real products, plain = 0;
        SUM_OVER(real, products, i, count,
                 norm_term(x, dy, statistics, scale, bias, sizes, rectified, set, i, true));
        if (centred)
            SUM_OVER(real, plain, i, count,
                     norm_term(x, dy, statistics, scale, bias, sizes, rectified, set, i, false));
        means[set] = products / (real)count;
        means[sets + set] = plain / (real)count;
    }
}

/* The same means where each set is a whole channel, from the sums that are dscale and dbias. */
static void norm_means_of_channels(const real *dscale, const real *dbias, const real *scale,
                                   real *means, long channels, long count) {
    for (long channel = 0; channel < channels; channel++) {
        means[channel] = norm_affine(dscale[channel] / (real)count, scale, 0, channel);
        means[channels + channel] = norm_affine(dbias[channel] / (real)count, scale, 0, channel);
    }
}

/* dx = (g - mean(g) - xhat * mean(g * xhat)) / sqrt(variance + epsilon) + addend, with g = dy *
 * scale. Fixed statistics have no `means`, and leave them out. dx may be x or dy. */
static void norm_input_gradient(const real *x, const real *dy, const real *statistics,
                                const real *means, const real *scale, const real *bias,
                                const real *addend, real *dx, norm_sizes sizes, bool rectified) {
    const long sets = sizes.samples * sizes.groups;
    for (long row = 0; row < sizes.samples * sizes.outer; row++)
        for (long channel = 0; channel < sizes.channels; channel++) {
            const long set = norm_set_of(sizes, row / sizes.outer, channel);
            const long first = (row * sizes.channels + channel) * sizes.inner;
            for (long i = 0; i < sizes.inner; i++) {
                const real xhat = norm_standardise(x[first + i], statistics, sizes, set);
                const real passed = norm_gate(dy[first + i], xhat, scale, bias, channel, rectified);
                real g = norm_affine(passed, scale, 0, channel);
                if (means)
                    g = g - means[sets + set] - xhat * means[set];
                g *= statistics[WF_NORM_INVERSE * sets + set];
                dx[first + i] = addend ? g + addend[first + i] : g;
            }
        }
}

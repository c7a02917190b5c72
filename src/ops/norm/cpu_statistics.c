/* The scalar work on a norm's statistics, in f64. */
#include <float.h>
#include <math.h>

#include "base/require.h"
#include "ops/norm/cpu_job.h"

/* The set's mean is centre + offset. */
static inline void store_statistics(const wf_norm *norm, int64_t set, double centre, double offset,
                                    double variance, double inverse) {
    const int64_t sets = wf_norm_sets(&norm->layout);
    const double mean = norm->dtype == WEFT_F64 ? centre + offset : (float)(centre + offset);
    const double parts[WF_NORM_PARTS] = {
        [WF_NORM_MEAN] = mean,
        [WF_NORM_REMAINDER] = (centre - mean) + offset,
        /* An infinite one would turn constant data into NaN. */
        [WF_NORM_INVERSE] = norm->dtype != WEFT_F64 && inverse > FLT_MAX ? FLT_MAX : inverse,
        [WF_NORM_VARIANCE] = variance};
#pragma GCC unroll 4
    for (int part = 0; part < WF_NORM_PARTS; part++) {
        if (norm->dtype == WEFT_F64)
            ((double *)norm->statistics)[part * sets + set] = parts[part];
        else
            ((float *)norm->statistics)[part * sets + set] = (float)parts[part];
    }
}

static double load_statistic(const wf_norm *norm, int part, int64_t set) {
    return wf_load_double(norm->statistics, wf_compute_dtype(norm->dtype),
                          part * wf_norm_sets(&norm->layout) + set);
}

/* The mean, the mean square and the largest size of d = (x - centre) / unit, over a set. */
typedef struct moments {
    double mean, mean_square, largest;
} moments;

static moments moments_of(const wf_norm *norm, int64_t set, double centre, double unit) {
    const wf_norm_layout *layout = &norm->layout;
    const void *x = norm->sum ? norm->sum : norm->x;
    const int64_t group_size = wf_norm_group_size(layout);
    const double count = (double)wf_norm_set_size(layout);
    double sum = 0, squares = 0, largest = 0;
    for (int64_t outer = 0; outer < layout->outer; outer++) {
        const int64_t first =
            wf_norm_index(layout, set / layout->groups, outer, set % layout->groups * group_size);
        for (int64_t i = first; i < first + group_size * layout->inner; i++) {
            const double d = (wf_load_double(x, norm->dtype, i) - centre) / unit;
            sum += d;
            squares += d * d;
            largest = fabs(d) > largest ? fabs(d) : largest;
        }
    }
    return (moments){sum / count, squares / count, largest};
}

/* moments_of() with a unit of 1, except that the mean stays finite where the sum of f64 data
 * overflows. */
static moments survey(const wf_norm *norm, int64_t set, double centre) {
    const double headroom = 0x1p48;
    moments found = moments_of(norm, set, centre, 1);
    if (!isfinite(found.mean))
        found.mean = moments_of(norm, set, centre, headroom).mean * headroom;
    return found;
}

void wf_norm_measure_exactly(const wf_norm *norm, int64_t set) {
    moments found = survey(norm, set, 0);
    double centre = 0;
    if (norm->centred) {
        centre = found.mean;
        found = survey(norm, set, centre);
        centre += found.mean;
    }
    /* In units of the largest distance, even the squares of f64 data stay in range. */
    const double unit = found.largest > 0 ? found.largest : 1;
    found = moments_of(norm, set, centre, unit);
    const double offset = norm->centred ? found.mean : 0;
    const double deviation = unit * sqrt(fabs(found.mean_square - offset * offset));
    store_statistics(norm, set, centre, offset * unit, deviation * deviation,
                     1 / hypot(deviation, sqrt(norm->epsilon)));
}

double wf_norm_probe_centre(const wf_norm *norm, int64_t set) {
    enum { PROBES = 7 };
    const void *x = norm->sum ? norm->sum : norm->x;
    const wf_norm_layout *layout = &norm->layout;
    const int64_t group_size = wf_norm_group_size(layout), run = group_size * layout->inner;
    const int64_t channel = set % layout->groups * group_size;
    double sum = 0;
    for (int probe = 1; probe <= PROBES; probe++) {
        const int64_t place = layout->outer * run / (PROBES + 2) * probe;
        const int64_t first = wf_norm_index(layout, set / layout->groups, place / run, channel);
        sum += wf_load_double(x, norm->dtype, first + place % run);
    }
    return sum / PROBES;
}

bool wf_norm_accept_means(const wf_norm *norm, int64_t set, const double means[2], double *centre,
                          int attempt) {
    const double offset = means[0], variance = means[1] - offset * offset;
    const double padded = variance + norm->epsilon;
    const bool near = offset * offset <= WF_NORM_MOST_OFFSET * variance;
    const bool in_range = norm->dtype == WEFT_F64
                              ? padded >= WF_NORM_LEAST_F64_VARIANCE && padded <= DBL_MAX
                              : padded >= WF_NORM_LEAST_F32_VARIANCE && padded <= FLT_MAX;
    if (near && in_range) {
        store_statistics(norm, set, *centre, offset, variance, 1 / sqrt(padded));
    } else if (!near && attempt < WF_NORM_ATTEMPTS) {
        *centre += offset;
        return false;
    } else {
        wf_norm_measure_exactly(norm, set);
    }
    return true;
}

static double element(wf_norm_array array, int64_t index) {
    return wf_load_double(array.data, array.dtype, index);
}

void wf_norm_adopt_statistics(const wf_norm *norm, wf_norm_array mean, wf_norm_array variance,
                              int64_t count) {
    WF_REQUIRE(count == 0 ? wf_norm_sets(&norm->layout) == 0
                          : wf_norm_sets(&norm->layout) % count == 0);
    for (int64_t first = 0; first < wf_norm_sets(&norm->layout); first += count) {
        for (int64_t i = 0; i < count; i++) {
            const double spread = element(variance, i);
            store_statistics(norm, first + i, norm->centred ? element(mean, i) : 0, 0, spread,
                             1 / sqrt(spread + norm->epsilon));
        }
    }
}

static void blend(wf_norm_array running, int64_t index, double latest, double weight) {
    wf_store_double(running.data, running.dtype, index,
                    (1 - weight) * element(running, index) + weight * latest);
}

void wf_norm_track_statistics(const wf_norm *norm, wf_norm_array mean, wf_norm_array variance,
                              double weight) {
    WF_REQUIRE(wf_norm_set_size(&norm->layout) > 1);
    const wf_norm_layout *layout = &norm->layout;
    const double count = (double)wf_norm_set_size(layout), samples = (double)layout->samples;
    for (int64_t group = 0; group < layout->groups; group++) {
        double means = 0, variances = 0;
        for (int64_t set = group; set < wf_norm_sets(layout); set += layout->groups) {
            means += load_statistic(norm, WF_NORM_MEAN, set) +
                     load_statistic(norm, WF_NORM_REMAINDER, set);
            variances += load_statistic(norm, WF_NORM_VARIANCE, set);
        }
        blend(mean, group, means / samples, weight);
        blend(variance, group, variances / samples * count / (count - 1), weight);
    }
}

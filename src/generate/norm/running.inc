/* Between a norm's statistics [WF_NORM_PARTS, sets] and a plain mean and variance, whose type may
 * be another. */
#include "ops/norm/norm.h"

/* Sets the statistics' mean from `count` numbers, which repeat. RMSNorm has none. */
static void norm_adopt_mean(const item *mean, real *statistics, long sets, long count,
                            bool centred) {
    for (long set = 0; set < sets; set++) {
        const item given = centred ? mean[set % count] : 0;
        statistics[WF_NORM_MEAN * sets + set] = (real)given;
        statistics[WF_NORM_REMAINDER * sets + set] = (real)(given - (item)(real)given);
    }
}

/* The same for the variance, and inverse = 1 / sqrt(variance + epsilon). */
static void norm_adopt_variance(const item *variance, real *statistics, long sets, long count,
                                real epsilon) {
    const real most = (real)(sizeof(real) == sizeof(float) ? (double)FLT_MAX : DBL_MAX);
    for (long set = 0; set < sets; set++) {
        const real given = (real)variance[set % count], inverse = 1 / sqrt(given + epsilon);
        statistics[WF_NORM_VARIANCE * sets + set] = given;
        statistics[WF_NORM_INVERSE * sets + set] = inverse > most ? most : inverse;
    }
}

/* running = (1 - weight) * running + weight * correction * mean(statistics[part] over the samples),
 * for each of the trips that was made. The weight is the momentum, or for a plain average 1 / the
 * number of batches so far. `batches` is that number before the first trip. */
static void norm_track(const real *statistics, const uint8_t *made, const int64_t *batches,
                       item *running, long trips, long samples, long groups, long part,
                       real correction, real momentum) {
    const long sets = samples * groups;
    real seen = batches ? (real)*batches : 0;
    for (long trip = 0; trip < trips; trip++) {
        if (made && !made[trip])
            continue;
        seen += 1;
        const item weight = (item)(batches ? 1 / (seen < 1 ? 1 : seen) : momentum);
        const real *latest = statistics + (trip * WF_NORM_PARTS + part) * sets;
        for (long group = 0; group < groups; group++) {
            real mean;
            SUM_OVER(real, mean, i, samples, latest[i * groups + group] / (real)samples);
            running[group] = (1 - weight) * running[group] + weight * (item)correction * (item)mean;
        }
    }
}

/* Counts each trip that was made as a batch. */
static void norm_count_batches(const uint8_t *made, int64_t *batches, long trips) {
    for (long trip = 0; trip < trips; trip++)
        if ((!made || made[trip]) && *batches < INT64_MAX)
            ++*batches;
}

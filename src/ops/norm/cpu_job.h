/* What the norms' CPU strategies and vector kernels share. The layout chooses one of three:
 * - rows (simd_rows.c): each set is contiguous, with a scale for each element;
 * - planes (simd_planes.c): each channel comes in runs, so a set is finished while it is in the
 *   cache;
 * - columns (cpu_columns.c, simd_columns.c): channels interleave, so sums are kept for each column
 *   and then merged.
 *
 * All of those, and cpu_job.c, are compiled for float and for double. These hold for all three:
 * 1. A set is measured in one pass, which sums d = x - centre and d * d. The centre is a guess of
 *    the mean. Then mean = centre + mean(d), and variance = mean(d * d) - mean(d)^2.
 * 2. That subtraction loses digits if the guess was far off. Such sums are not accepted, and the
 *    set is measured again with the mean just found as its centre.
 * 3. A set that is still not accepted after WF_NORM_ATTEMPTS, or whose variance is out of the
 * type's range, is measured by wf_norm_measure_exactly().
 * 4. dscale and dbias are summed in parts, each into a row of `partials`, and those rows are added
 *    in order. The shape alone decides the parts, so threads do not change the result. */
#ifndef WF_OPS_NORM_CPU_JOB_H
#define WF_OPS_NORM_CPU_JOB_H

#include "cpu/scalar.h"
#include "ops/norm/cpu.h"

/* A measurement is accepted if (mean - centre)^2 is at most this many variances. */
#define WF_NORM_MOST_OFFSET 3.0F
/* Below this, variance + epsilon may lack squares that were flushed to zero. */
#define WF_NORM_LEAST_F32_VARIANCE 1e-30F
#define WF_NORM_LEAST_F64_VARIANCE 1e-290
#define WF_NORM_LEAST_VARIANCE WF_BY_TYPE(WF_NORM_LEAST_F32_VARIANCE, WF_NORM_LEAST_F64_VARIANCE)

enum {
    WF_NORM_ATTEMPTS = 3,     /* constant data can need two to reach its mean, and one there */
    WF_NORM_GRAIN = 16384,    /* the fewest elements that are worth a thread */
    WF_NORM_SMALL_SET = 8192, /* stays in the cache, so that guessing its centre does not pay */
    WF_NORM_LINE = 64 / sizeof(wf_scalar) /* elements in a cache line */
};

typedef struct wf_norm_job {
    wf_norm norm;
    int64_t sets, set_size, group_size;
    const wf_scalar *scale, *bias; /* never NULL */
    wf_scalar share;               /* 1 / set_size */
    bool stream;                   /* the output is too large for the cache */
    /* [parts][2][pitch]: each part's share of dbias and dscale. NULL if neither is wanted. */
    wf_scalar *partials;
    int64_t parts, pitch;
    void *spare; /* the strategy's own workspace */
} wf_norm_job;

/* One of the statistics, such as WF_NORM_MEAN, for every set. */
static inline wf_scalar *wf_norm_part(const wf_norm_job *job, int part) {
    return (wf_scalar *)job->norm.statistics + part * job->sets;
}

/* Planes and columns fold the statistics, the scale and the bias into these terms for each channel.
 * With d = x - MEAN:
 *
 *     y    = d * GAIN + OFFSET
 *     xhat = d * INVERSE + SHIFT
 *     dx   = dy * GAIN + xhat * SLOPE + LEVEL */
enum {
    WF_TERM_MEAN,
    WF_TERM_GAIN,
    WF_TERM_OFFSET,
    WF_TERM_INVERSE,
    WF_TERM_SHIFT,
    WF_TERM_SLOPE,
    WF_TERM_LEVEL,
    WF_TERMS
};

/* Sets [begin, end) of a job. Rows add their share of dbias and dscale to `partial`, unless that is
 * NULL. For planes each sample is a part. */
typedef struct wf_norm_set_kernels {
    wf_task *forward; /* takes the job */
    void (*backward)(const wf_norm_job *job, int64_t begin, int64_t end, wf_scalar *partial);
} wf_norm_set_kernels;

WF_DECLARE_TYPED_KERNELS(wf_norm_set_kernels, wf_norm_row_kernels);
WF_DECLARE_TYPED_KERNELS(wf_norm_set_kernels, wf_norm_plane_kernels);

/* `rows` runs of `length` elements, `stride` apart, from element `first` on. */
typedef struct wf_norm_strip {
    int64_t first, rows, length, stride;
    const wf_scalar *terms; /* [WF_TERMS][pitch] */
    wf_scalar *sums;        /* [2][pitch], which the kernels add to */
    int64_t pitch;
} wf_norm_strip;

typedef void wf_norm_strip_kernel(const wf_norm_job *job, const wf_norm_strip *strip);

typedef struct wf_norm_column_kernels {
    wf_norm_strip_kernel *sum_moments; /* of d and d * d */
    wf_norm_strip_kernel *write_y;
    wf_norm_strip_kernel *sum_gradients; /* of dy and dy * xhat */
    wf_norm_strip_kernel *write_dx;
    /* Column totals of a matrix whose width is a whole number of lines. */
    void (*add_rows)(double *totals, const wf_scalar *matrix, int64_t rows, int64_t width);

    /* These serve every strategy. */
    void (*widen)(wf_scalar *to, wf_norm_array from, int64_t count);
    /* Adds up the partials of channels [begin, end) into dbias and dscale. */
    void (*add_partials)(const wf_norm_job *job, int64_t begin, int64_t end);
} wf_norm_column_kernels;

WF_DECLARE_TYPED_KERNELS(wf_norm_column_kernels, wf_norm_column_kernels);

#define WF_NORM_KERNELS(cpu, name) WF_BY_TYPE(WF_KERNELS, WF_F64_KERNELS)(cpu, name)

/* cpu_job.c. As wf_cpu_norm() and wf_norm_workspace_bytes(), for a norm that has elements. */
void wf_norm_run_f32(const wf_cpu *cpu, const wf_norm *norm, bool backward);
void wf_norm_run_f64(const wf_cpu *cpu, const wf_norm *norm, bool backward);
size_t wf_norm_job_bytes_f32(const wf_norm *norm, bool backward);
size_t wf_norm_job_bytes_f64(const wf_norm *norm, bool backward);

/* cpu_columns.c. Each sample is a part. */
#define wf_norm_columns WF_FOR_THIS_TYPE(wf_norm_columns)
#define wf_norm_columns_spare_bytes WF_FOR_THIS_TYPE(wf_norm_columns_spare_bytes)
void wf_norm_columns(const wf_cpu *cpu, const wf_norm_job *job);
size_t wf_norm_columns_spare_bytes(const wf_norm_layout *layout);

/* cpu_statistics.c. Measures a set in f64 and in units that keep its squares in range, and stores
 * its statistics. */
void wf_norm_measure_exactly(const wf_norm *norm, int64_t set);
/* A guess of the set's mean, from a few elements spread over it. */
double wf_norm_probe_centre(const wf_norm *norm, int64_t set);
/* Given the means of d and d * d, stores the set's statistics, or returns false with a better
 * centre to measure from. `attempt` counts from 1. */
bool wf_norm_accept_means(const wf_norm *norm, int64_t set, const double means[2], double *centre,
                          int attempt);

static inline wf_scalar wf_norm_guess_centre(const wf_norm_job *job, int64_t set) {
    const bool probes = job->norm.centred && job->set_size > WF_NORM_SMALL_SET;
    return probes ? (wf_scalar)wf_norm_probe_centre(&job->norm, set) : 0;
}

/* Sets the terms that follow from the statistics, `pitch` apart. */
static inline void wf_norm_set_terms(const wf_norm_job *job, int64_t set, int64_t channel,
                                     wf_scalar *terms, int64_t pitch) {
    const wf_scalar remainder = wf_norm_part(job, WF_NORM_REMAINDER)[set];
    const wf_scalar inverse = wf_norm_part(job, WF_NORM_INVERSE)[set];
    const wf_scalar gain = inverse * job->scale[channel];
    terms[WF_TERM_MEAN * pitch] = wf_norm_part(job, WF_NORM_MEAN)[set];
    terms[WF_TERM_GAIN * pitch] = gain;
    terms[WF_TERM_OFFSET * pitch] = job->bias[channel] - remainder * gain;
    terms[WF_TERM_INVERSE * pitch] = inverse;
    terms[WF_TERM_SHIFT * pitch] = -remainder * inverse;
}

/* Sets LEVEL = -mean(g) * INVERSE and SLOPE = -mean(g * xhat) * INVERSE. `g_sums` are the set's
 * sums of g = dy * scale and of g * xhat. */
static inline void wf_norm_set_dx_terms(const wf_norm_job *job, const double g_sums[2],
                                        wf_scalar *terms, int64_t pitch) {
    const wf_scalar inverse = terms[WF_TERM_INVERSE * pitch];
    terms[WF_TERM_LEVEL * pitch] = (wf_scalar)g_sums[0] * -job->share * inverse;
    terms[WF_TERM_SLOPE * pitch] = (wf_scalar)g_sums[1] * -job->share * inverse;
}

/* Takes a channel's sums of dy and dy * xhat: keeps them for dbias and dscale, and adds them to its
 * set's `g_sums`. */
static inline void wf_norm_take_sums(const wf_norm_job *job, int64_t sample, int64_t channel,
                                     double plain, double product, double g_sums[2]) {
    if (job->partials) {
        job->partials[2 * sample * job->pitch + channel] = (wf_scalar)plain;
        job->partials[(2 * sample + 1) * job->pitch + channel] = (wf_scalar)product;
    }
    g_sums[0] += plain * job->scale[channel];
    g_sums[1] += product * job->scale[channel];
}

/* Whether the backward pass must sum over dy: for dscale and dbias, or for the means in dx. */
static inline bool wf_norm_needs_sums(const wf_norm_job *job) {
    return job->partials || !job->norm.fixed;
}

#endif

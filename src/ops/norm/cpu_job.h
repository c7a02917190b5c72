/* What the norms' CPU strategies and vector kernels share. By the layout, a norm runs as
 * - rows: each set is contiguous, with a scale per element;
 * - planes: each channel comes in runs, so a set is finished while it is in the cache;
 * - columns: channels interleave, so sums are kept per column and merged.
 *
 * All of them sum d = x - centre and d * d in one pass, from a guess of the centre. The variance
 * then cancels as far as the guess was off, so a set that was off by much is measured again from
 * the mean just found. One that f32 cannot settle is measured in f64. */
#ifndef WF_OPS_NORM_CPU_JOB_H
#define WF_OPS_NORM_CPU_JOB_H

#include "ops/norm/cpu.h"

/* A measurement stands if (mean - centre)^2 is at most this many variances. */
#define WF_NORM_MOST_OFFSET 3.0F
/* Below this, variance + epsilon may lack squares that were flushed to zero. */
#define WF_NORM_LEAST_VARIANCE 1e-30F

enum {
    WF_NORM_ATTEMPTS = 3,     /* constant data needs all: near the mean, on it, and the proof */
    WF_NORM_GRAIN = 16384,    /* the fewest elements that are worth a thread */
    WF_NORM_SMALL_SET = 8192, /* stays in the cache, so that guessing its centre does not pay */
    WF_NORM_LINE = 16         /* floats in a cache line */
};

typedef struct wf_norm_job {
    wf_norm norm;
    int64_t sets, set_size, group_size;
    const float *scale, *bias; /* never NULL */
    float share;               /* 1 / set_size */
    bool stream;               /* the output is too large for the cache */
    /* [parts][2][pitch]: each part's share of dbias and dscale. NULL if neither is wanted. */
    float *partials;
    int64_t parts, pitch;
    void *spare; /* the strategy's own workspace */
} wf_norm_job;

static inline float *wf_norm_part(const wf_norm_job *job, int part) {
    return (float *)job->norm.statistics + part * job->sets;
}

/* What planes and columns know of each channel. With d = x - MEAN:
 *   y = d * GAIN + OFFSET,  xhat = d * INVERSE + SHIFT,  dx = dy * GAIN + xhat * SLOPE + LEVEL */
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
    void (*forward)(const wf_norm_job *job, int64_t begin, int64_t end);
    void (*backward)(const wf_norm_job *job, int64_t begin, int64_t end, float *partial);
} wf_norm_set_kernels;

WF_DECLARE_KERNELS(wf_norm_set_kernels, wf_norm_row_kernels);
WF_DECLARE_KERNELS(wf_norm_set_kernels, wf_norm_plane_kernels);

/* `rows` runs of `length` elements, `stride` apart, from element `first` on. */
typedef struct wf_norm_strip {
    int64_t first, rows, length, stride;
    const float *terms; /* [WF_TERMS][pitch] */
    float *sums;        /* [2][pitch], which the kernels add to */
    int64_t pitch;
} wf_norm_strip;

typedef void wf_norm_strip_kernel(const wf_norm_job *job, const wf_norm_strip *strip);

typedef struct wf_norm_column_kernels {
    wf_norm_strip_kernel *sum_moments; /* of d and d * d */
    wf_norm_strip_kernel *write_y;
    wf_norm_strip_kernel *sum_gradients; /* of dy and dy * xhat */
    wf_norm_strip_kernel *write_dx;
    /* Column totals of a matrix whose width is a whole number of lines. */
    void (*add_rows)(double *totals, const float *matrix, int64_t rows, int64_t width);

    /* These serve every strategy. */
    void (*widen)(float *to, wf_norm_array from, int64_t count);
    /* Adds up the partials of channels [begin, end) into dbias and dscale. */
    void (*add_partials)(const wf_norm_job *job, int64_t begin, int64_t end);
} wf_norm_column_kernels;

WF_DECLARE_KERNELS(wf_norm_column_kernels, wf_norm_column_kernels);

/* norm_columns.c. Each sample is a part. */
void wf_norm_columns(const wf_cpu *cpu, const wf_norm_job *job);
size_t wf_norm_columns_spare_bytes(const wf_norm_layout *layout);

/* norm_statistics.c */
void wf_norm_measure_exactly(const wf_norm *norm, int64_t set);
float wf_norm_probe_centre(const wf_norm_job *job, int64_t set);
/* Given the sums of d and d * d, stores the set's statistics, or returns false with a better
 * centre to measure from. `attempt` counts from 1. */
bool wf_norm_settle(const wf_norm_job *job, int64_t set, const double sums[2], float *centre,
                    int attempt);

/* norm_double.c */
void wf_norm_in_double(const wf_cpu *cpu, const wf_norm *norm);

static inline float wf_norm_guess_centre(const wf_norm_job *job, int64_t set) {
    const bool probes = job->norm.centred && job->set_size > WF_NORM_SMALL_SET;
    return probes ? wf_norm_probe_centre(job, set) : 0;
}

/* Sets the terms that follow from the statistics, `pitch` apart. */
static inline void wf_norm_set_terms(const wf_norm_job *job, int64_t set, int64_t channel,
                                     float *terms, int64_t pitch) {
    const float remainder = wf_norm_part(job, WF_NORM_REMAINDER)[set];
    const float inverse = wf_norm_part(job, WF_NORM_INVERSE)[set];
    const float gain = inverse * job->scale[channel];
    terms[WF_TERM_MEAN * pitch] = wf_norm_part(job, WF_NORM_MEAN)[set];
    terms[WF_TERM_GAIN * pitch] = gain;
    terms[WF_TERM_OFFSET * pitch] = job->bias[channel] - remainder * gain;
    terms[WF_TERM_INVERSE * pitch] = inverse;
    terms[WF_TERM_SHIFT * pitch] = -remainder * inverse;
}

/* Sets the others, from the set's sums of g = dy * scale and of g * xhat. */
static inline void wf_norm_set_pulls(const wf_norm_job *job, const double pulls[2], float *terms,
                                     int64_t pitch) {
    const float inverse = terms[WF_TERM_INVERSE * pitch];
    terms[WF_TERM_LEVEL * pitch] = (float)pulls[0] * -job->share * inverse;
    terms[WF_TERM_SLOPE * pitch] = (float)pulls[1] * -job->share * inverse;
}

/* Takes a channel's sums of dy and dy * xhat: keeps them for dbias and dscale, and adds them to its
 * set's `pulls`. */
static inline void wf_norm_take_sums(const wf_norm_job *job, int64_t sample, int64_t channel,
                                     double plain, double product, double pulls[2]) {
    if (job->partials) {
        job->partials[2 * sample * job->pitch + channel] = (float)plain;
        job->partials[(2 * sample + 1) * job->pitch + channel] = (float)product;
    }
    pulls[0] += plain * job->scale[channel];
    pulls[1] += product * job->scale[channel];
}

static inline bool wf_norm_needs_sums(const wf_norm_job *job) {
    return job->partials || !job->norm.constant;
}

#endif

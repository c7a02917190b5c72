/* The passes of norms with a scale per channel. Planes and columns share each formula, and differ
 * in whether a term is one number or one per column. */
#include "cpu/simd/norm_vectors.h"

/* One run of a strip. */
typedef struct run_view {
    const void *x, *dy;
    bool rectified, constant;
    const float *columns; /* the terms, `pitch` apart */
    int64_t pitch;
    vec plane[WF_TERMS];
} run_view;

typedef enum form { PLANE, COLUMNS } form;

WF_ALWAYS_INLINE run_view view_strip(form shape, const wf_norm_job *job,
                                     const wf_norm_strip *strip) {
    run_view run = {.rectified = job->norm.rectified,
                    .constant = job->norm.constant,
                    .columns = strip->terms,
                    .pitch = strip->pitch};
#pragma GCC unroll 8
    for (int term = 0; term < WF_TERMS; term++)
        if (shape == PLANE)
            run.plane[term] = vec_splat(strip->terms[term]);
    return run;
}

WF_ALWAYS_INLINE vec term_at(form shape, const run_view *run, int term, int64_t i, int count) {
    return shape == PLANE ? run->plane[term]
                          : vec_load_first(run->columns + term * run->pitch + i, count);
}

/* For functions that have `shape`, `run`, `i` and `count`. */
#define TERM(name) term_at(shape, run, WF_TERM_##name, i, count)

WF_ALWAYS_INLINE vec distance_at(weft_dtype dtype, form shape, const run_view *run, int64_t i,
                                 int count) {
    return vec_load_as(dtype, run->x, i, count) - TERM(MEAN);
}

WF_ALWAYS_INLINE vec y_at(weft_dtype dtype, form shape, const run_view *run, int64_t i, int count) {
    const vec y = vec_fma(distance_at(dtype, shape, run, i, count), TERM(GAIN), TERM(OFFSET));
    return run->rectified ? vec_max((vec){0}, y) : y;
}

WF_ALWAYS_INLINE vec xhat_at(weft_dtype dtype, form shape, const run_view *run, int64_t i,
                             int count) {
    return vec_fma(distance_at(dtype, shape, run, i, count), TERM(INVERSE), TERM(SHIFT));
}

WF_ALWAYS_INLINE vec dy_at(weft_dtype dtype, form shape, const run_view *run, int64_t i,
                           int count) {
    const vec dy = vec_load_as(dtype, run->dy, i, count);
    if (!run->rectified)
        return dy;
    return vec_select(y_at(dtype, shape, run, i, count) <= 0, (vec){0}, dy);
}

WF_ALWAYS_INLINE vec dx_at(weft_dtype dtype, form shape, const run_view *run, int64_t i,
                           int count) {
    const vec dy = dy_at(dtype, shape, run, i, count);
    if (run->constant)
        return dy * TERM(GAIN);
    return vec_fma(xhat_at(dtype, shape, run, i, count), TERM(SLOPE),
                   vec_fma(dy, TERM(GAIN), TERM(LEVEL)));
}

WF_ALWAYS_INLINE void add_terms(pair *sums, weft_dtype dtype, form shape, bool backward,
                                const run_view *run, int64_t i, int count) {
    if (backward)
        accumulate(sums, dy_at(dtype, shape, run, i, count),
                   keep_first(xhat_at(dtype, shape, run, i, count), count));
    else
        add_moments(sums, dtype, run->x, TERM(MEAN), i, count);
}

WF_ALWAYS_INLINE void move_to(run_view *run, weft_dtype dtype, bool backward, const void *x,
                              const void *dy, int64_t first) {
    run->x = wf_element(x, dtype, first);
    run->dy = backward ? wf_element(dy, dtype, first) : NULL;
}

WF_ALWAYS_INLINE void write_strip(weft_dtype dtype, form shape, bool backward,
                                  const wf_norm_job *job, const wf_norm_strip *given) {
    const wf_norm_strip strip = *given; /* copies, which stores cannot alias */
    const void *x = job->norm.x, *dy = job->norm.dy;
    void *result = backward ? job->norm.dx : job->norm.y;
    const bool stream = job->stream;
    run_view run = view_strip(shape, job, &strip);
    for (int64_t row = 0; row < strip.rows; row++) {
        const int64_t first = strip.first + row * strip.stride;
        move_to(&run, dtype, backward, x, dy, first);
        const outlet out = {wf_element(result, dtype, first), stream, {run.x, run.dy}, strip.ahead};
        if (backward)
            WRITE_VECTORS(dtype, out, strip.length, dx_at, shape, &run);
        else
            WRITE_VECTORS(dtype, out, strip.length, y_at, shape, &run);
    }
}

WF_ALWAYS_INLINE void sum_plane(weft_dtype dtype, bool backward, const wf_norm_job *job,
                                const wf_norm_strip *strip) {
    run_view run = view_strip(PLANE, job, strip);
    tally runs = {0};
    for (int64_t row = 0; row < strip->rows; row++) {
        pair sums;
        move_to(&run, dtype, backward, job->norm.x, job->norm.dy,
                strip->first + row * strip->stride);
        SUM_VECTORS(sums, strip->length, add_terms, dtype, PLANE, backward, &run);
        add_to_tally(&runs, sums);
    }
    strip->sums[0] += vec_sum_lanes(runs.total.plain)[0];
    strip->sums[1] += vec_sum_lanes(runs.total.product)[0];
}

/* Sums one vector's width down a few rows, in registers. */
WF_ALWAYS_INLINE void sum_down(weft_dtype dtype, bool backward, const wf_norm_job *job,
                               const wf_norm_strip *band, int64_t i, int count) {
    run_view run = view_strip(COLUMNS, job, band);
    pair sums = {0};
    for (int64_t row = 0; row < band->rows; row++) {
        move_to(&run, dtype, backward, job->norm.x, job->norm.dy, band->first + row * band->stride);
        add_terms(&sums, dtype, COLUMNS, backward, &run, i, count);
    }
    float *plain = band->sums + i, *product = plain + band->pitch;
    vec_store(plain, vec_load(plain) + keep_first(sums.plain, count));
    vec_store(product, vec_load(product) + keep_first(sums.product, count));
}

WF_ALWAYS_INLINE void sum_columns(weft_dtype dtype, bool backward, const wf_norm_job *job,
                                  const wf_norm_strip *strip) {
    enum { BAND_ROWS = 8 };
    wf_norm_strip band = *strip;
    for (int64_t row = 0; row < strip->rows; row += BAND_ROWS) {
        band.first = strip->first + row * strip->stride;
        band.rows = wf_min(BAND_ROWS, strip->rows - row);
        EACH_VECTOR(0, band.length, sum_down, dtype, backward, job, &band);
    }
}

#define STRIP_KERNEL(name, function, ...)                                                          \
    static void name(const wf_norm_job *job, const wf_norm_strip *strip) {                         \
        WITH_DTYPE(job->norm.dtype, function, __VA_ARGS__, job, strip);                            \
    }

STRIP_KERNEL(plane_moments, sum_plane, false)
STRIP_KERNEL(plane_gradients, sum_plane, true)
STRIP_KERNEL(plane_y, write_strip, PLANE, false)
STRIP_KERNEL(plane_dx, write_strip, PLANE, true)
STRIP_KERNEL(column_moments, sum_columns, false)
STRIP_KERNEL(column_gradients, sum_columns, true)
STRIP_KERNEL(column_y, write_strip, COLUMNS, false)
STRIP_KERNEL(column_dx, write_strip, COLUMNS, true)

static void end_streams(void) {
    vec_end_streams();
}

static void add_rows(double *totals, const float *matrix, int64_t rows, int64_t width) {
    for (int64_t i = 0; i < width; i += LANES) {
        wide_vec found;
        total_columns(&found, matrix + i, rows, width);
        memcpy(totals + i, &found, sizeof found);
    }
}

const wf_norm_strip_kernels WF_FOR_THIS_ISA(wf_norm_plane_kernels) = {
    plane_moments, plane_y, plane_gradients, plane_dx, end_streams, add_rows};
const wf_norm_strip_kernels WF_FOR_THIS_ISA(wf_norm_column_kernels) = {
    column_moments, column_y, column_gradients, column_dx, end_streams, add_rows};

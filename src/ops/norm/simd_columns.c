/* The passes over a strip of a norm's columns. Each column has terms of its own, and simd_terms.h
 * has the formulas. */
#include "base/require.h"
#include "ops/norm/simd_terms.h"

enum { AHEAD = 1024, BAND_ROWS = 8, CACHED_SAMPLE_BYTES = 2 << 20 };

WF_ALWAYS_INLINE run_view view_strip(const wf_norm_job *job, const wf_norm_strip *strip) {
    return (run_view){.rectified = job->norm.rectified,
                      .fixed = job->norm.fixed,
                      .columns = strip->terms,
                      .pitch = strip->pitch};
}

/* Writes y or dx for each row of the strip. */
WF_ALWAYS_INLINE void write_as(weft_dtype dtype, store_mode mode, bool backward,
                               const wf_norm_job *job, wf_norm_strip strip) {
    const tensors t = tensors_of(job, backward);
    run_view run = view_strip(job, &strip);
    /* A sample that is still in the cache leaves memory free to bring the next. */
    const int64_t sample = wf_norm_index(&job->norm.layout, 1, 0, 0);
    const int64_t ahead = sample * wf_dtype_bytes(dtype) <= CACHED_SAMPLE_BYTES ? sample : AHEAD;
    for (int64_t row = 0; row < strip.rows; row++)
        write_run(dtype, mode, COLUMNS, backward, &t, &run, strip.first + row * strip.stride,
                  strip.length, ahead, 0);
    if (mode == STREAMED)
        vec_end_streams();
}

static void write_y(const wf_norm_job *job, const wf_norm_strip *strip) {
    WITH_DTYPE_AND_STORE_MODE(job, write_as, false, job, *strip);
}

static void write_dx(const wf_norm_job *job, const wf_norm_strip *strip) {
    WITH_DTYPE_AND_STORE_MODE(job, write_as, true, job, *strip);
}

/* Sums one vector's width down a band of rows, in registers: d and d * d going forward, and dy and
 * dy * xhat going backward. The processor does not prefetch well for that order, so this prefetches
 * an equal amount of the next band, front to back. */
WF_ALWAYS_INLINE void sum_down(weft_dtype dtype, bool backward, const tensors *t, run_view *run,
                               const wf_norm_strip *band, int64_t i, int count) {
    const int64_t distance = wf_max(band->stride * BAND_ROWS, AHEAD);
    const destination next = {
        NULL, {t->x, t->dy}, backward ? 2 : 1, band->first + distance + i * BAND_ROWS, 0};
    pair sums = {0};
    for (int64_t row = 0; row < band->rows; row++) {
        fetch_next(dtype, &next, row * LANES);
        move_to(run, dtype, backward, t, band->first + row * band->stride);
        if (backward)
            add_gradients(&sums, dtype, COLUMNS, run, i, count);
        else
            add_moments(&sums, dtype, run->x, term_at(COLUMNS, run, WF_TERM_MEAN, i, count), i,
                        count);
    }
    wf_scalar *plain = band->sums + i, *product = plain + band->pitch;
    vec_store(plain, vec_load(plain) + sums.plain);
    vec_store(product, vec_load(product) + sums.product);
}

WF_ALWAYS_INLINE void sum_as(weft_dtype dtype, bool backward, const wf_norm_job *job,
                             wf_norm_strip band) {
    const tensors t = tensors_of(job, backward);
    run_view run = view_strip(job, &band);
    for (int64_t left = band.rows; left > 0; left -= BAND_ROWS) {
        band.rows = wf_min(left, BAND_ROWS);
        EACH_VECTOR(band.length, sum_down, dtype, backward, &t, &run, &band);
        band.first += BAND_ROWS * band.stride;
    }
}

static void sum_moments(const wf_norm_job *job, const wf_norm_strip *strip) {
    WITH_DTYPE(job->norm.dtype, sum_as, false, job, *strip);
}

static void sum_gradients(const wf_norm_job *job, const wf_norm_strip *strip) {
    WITH_DTYPE(job->norm.dtype, sum_as, true, job, *strip);
}

/* Half the lanes of a vec, as doubles and as they are. */
typedef double wide_vec __attribute__((vector_size(4 * WF_LANES)));
typedef wf_scalar narrow_vec __attribute__((vector_size(WF_VECTOR_BYTES / 2)));

/* One vector's width of a matrix's column totals. */
WF_ALWAYS_INLINE void total_columns(wide_vec totals[2], const wf_scalar *top, int64_t rows,
                                    int64_t stride) {
    wide_vec low = {0}, high = {0};
    for (int64_t row = 0; row < rows; row++) {
        narrow_vec halves[2];
        memcpy(&halves[0], top + row * stride, sizeof *halves);
        memcpy(&halves[1], top + row * stride + LANES / 2, sizeof *halves);
        low += __builtin_convertvector(halves[0], wide_vec);
        high += __builtin_convertvector(halves[1], wide_vec);
    }
    totals[0] = low;
    totals[1] = high;
}

/* totals[j] = the sum of matrix[i][j] over the rows, in f64. */
static void add_rows(double *totals, const wf_scalar *matrix, int64_t rows, int64_t width) {
    WF_REQUIRE(width % WF_NORM_LINE == 0);
    for (int64_t i = 0; i < width; i += LANES) {
        wide_vec found[2];
        total_columns(found, matrix + i, rows, width);
        memcpy(totals + i, found, sizeof found);
    }
}

WF_ALWAYS_INLINE vec total_of(const wf_scalar *top, int64_t rows, int64_t stride) {
    if (rows == 1)
        return vec_load(top);
    wide_vec totals[2];
    total_columns(totals, top, rows, stride);
    const union {
        narrow_vec halves[2];
        vec whole;
    } total = {{__builtin_convertvector(totals[0], narrow_vec),
                __builtin_convertvector(totals[1], narrow_vec)}};
    return total.whole;
}

static void add_partials(const wf_norm_job *job, int64_t begin, int64_t end) {
    const wf_norm_array results[2] = {job->norm.dbias, job->norm.dscale};
    for (int which = 0; which < 2; which++)
        for (int64_t i = begin; i < end && results[which].data; i += LANES)
            vec_store_as(
                results[which].dtype, results[which].data, i,
                total_of(job->partials + which * job->pitch + i, job->parts, 2 * job->pitch),
                (int)wf_min(end - i, LANES));
}

static void widen(wf_scalar *to, wf_norm_array from, int64_t count) {
    for (int64_t i = 0; i < count; i += LANES)
        vec_store(to + i, vec_load_as(from.dtype, from.data, i, (int)wf_min(count - i, LANES)));
}

const wf_norm_column_kernels WF_FOR_THIS_ISA(wf_norm_column_kernels) = {
    sum_moments, write_y, sum_gradients, write_dx, add_rows, widen, add_partials};

/* Norms of contiguous rows. x, y, dy and dx are [rows, width], and the scale and the bias
 * [width]. */
#include "base/require.h"
#include "ops/norm/simd_blocks.h"

/* What stays the same along a row. */
typedef struct row_view {
    const void *x, *dy, *addend;
    const wf_scalar *scale, *bias;
    wf_scalar *dbias, *dscale; /* NULL if not wanted */
    int64_t ahead;
    vec mean, inverse, shift, level, slope;
} row_view;

/* What the views of a block's rows are made from, with every pointer at its first row. These are
 * copies, so the compiler knows that no store changes them. */
typedef struct row_source {
    const void *x, *dy, *addend;
    const wf_scalar *means, *remainders, *inverses, *scale, *bias;
    int64_t width;
} row_source;

WF_ALWAYS_INLINE row_source source_of(weft_dtype dtype, bool backward, const wf_norm_job *job,
                                      const block *rows) {
    const wf_norm *norm = &job->norm;
    const int64_t start = start_of(rows, 0);
    return (row_source){wf_element(norm->sum ? norm->sum : norm->x, dtype, start),
                        backward ? wf_element(norm->dy, dtype, start) : NULL,
                        norm->addend ? wf_element(norm->addend, dtype, start) : NULL,
                        wf_norm_part(job, WF_NORM_MEAN) + rows->first,
                        wf_norm_part(job, WF_NORM_REMAINDER) + rows->first,
                        wf_norm_part(job, WF_NORM_INVERSE) + rows->first,
                        job->scale + rows->begin,
                        job->bias + rows->begin,
                        rows->stride};
}

WF_ALWAYS_INLINE row_view view_row(weft_dtype dtype, bool backward, const row_source *from,
                                   int row) {
    const int64_t start = row * from->width;
    return (row_view){.x = wf_element(from->x, dtype, start),
                      .dy = backward ? wf_element(from->dy, dtype, start) : NULL,
                      .addend = from->addend ? wf_element(from->addend, dtype, start) : NULL,
                      .scale = from->scale,
                      .bias = from->bias,
                      .mean = vec_splat(from->means[row]),
                      .inverse = vec_splat(from->inverses[row]),
                      .shift = -vec_splat(from->remainders[row]) * vec_splat(from->inverses[row])};
}

/* xhat = (x - mean) * inverse + shift, where the shift takes off the mean's remainder. */
WF_ALWAYS_INLINE vec xhat_at(weft_dtype dtype, const row_view *row, int64_t i, int count) {
    return vec_fma(vec_load_as(dtype, row->x, i, count) - row->mean, row->inverse, row->shift);
}

/* Forward:  y  = xhat * scale + bias
 * Backward: dx = (g + level + xhat * slope) * inverse + addend
 *
 * where g = dy * scale, level = -mean(g) and slope = -mean(g * xhat). */
WF_ALWAYS_INLINE vec result_at(weft_dtype dtype, bool backward, const row_view *row, int64_t i,
                               int count) {
    const vec xhat = xhat_at(dtype, row, i, count), scale = vec_load_first(row->scale + i, count);
    if (!backward)
        return vec_fma(xhat, scale, vec_load_first(row->bias + i, count));
    const vec g = vec_fma(vec_load_as(dtype, row->dy, i, count), scale, row->level);
    const vec dx = vec_fma(xhat, row->slope, g) * row->inverse;
    return RARELY(row->addend) ? dx + vec_load_as(dtype, row->addend, i, count) : dx;
}

/* Writes y or dx for one row. */
WF_ALWAYS_INLINE void write_row(weft_dtype dtype, store_mode mode, bool backward,
                                const destination *out, const row_view *row, int64_t length) {
    const middle whole = middle_of(dtype, mode, out->to, length);
    for (int64_t at = 0, count = 0; at < whole.begin; at += count) {
        count = edge_lanes(mode, whole.begin - at);
        vec_store_as(dtype, out->to, at, result_at(dtype, backward, row, at, (int)count),
                     (int)count);
    }
    for (int64_t at = whole.begin; at < whole.end; at += LANES)
        write_whole(dtype, mode, out, at, result_at(dtype, backward, row, at, LANES));
    for (int64_t at = whole.end; at < length; at += LANES) {
        const int count = (int)edge_lanes(mode, length - at);
        vec_store_as(dtype, out->to, at, result_at(dtype, backward, row, at, count), count);
        if (mode != STREAMED) /* Saying that there is no more saves the compiler a loop. */
            break;
    }
}

/* ---- Forward ---- */

/* sum = x + addend */
WF_ALWAYS_INLINE void add_vector(weft_dtype dtype, void *sum, const void *x, const void *addend,
                                 int64_t i, int count) {
    vec_store_as(dtype, sum, i,
                 vec_load_as(dtype, x, i, count) + vec_load_as(dtype, addend, i, count), count);
}

WF_ALWAYS_INLINE void write_sum_as(weft_dtype dtype, const wf_norm *norm, int64_t start,
                                   int64_t length) {
    const void *x = wf_element(norm->x, dtype, start),
               *addend = wf_element(norm->addend, dtype, start);
    void *sum = wf_element(norm->sum, dtype, start);
    EACH_VECTOR(length, add_vector, dtype, sum, x, addend);
}

WF_ALWAYS_INLINE void write_y_as(weft_dtype dtype, store_mode mode, const wf_norm_job *job,
                                 block rows) {
    const row_source from = source_of(dtype, false, job, &rows);
    const void *x = job->norm.x;
    void *y = job->norm.y;
    for (int i = 0; i < rows.count; i++) {
        const row_view row = view_row(dtype, false, &from, i);
        const destination out = {wf_element(y, dtype, start_of(&rows, i)),
                                 {wf_element(x, dtype, start_of(&rows, i)), row.addend},
                                 row.addend ? 2 : 1,
                                 rows.count * rows.stride,
                                 0};
        write_row(dtype, mode, false, &out, &row, rows.length);
    }
}

OUT_OF_LINE void write_y(const wf_norm_job *job, const block *rows) {
    WITH_DTYPE_AND_STORE_MODE(job, write_y_as, job, *rows);
}

/* For each block of rows [begin, end): adds the addend, measures, and writes y. */
static void forward(void *argument, int64_t begin, int64_t end, const wf_cpu *worker) {
    (void)worker;
    const wf_norm_job *job = argument;
    WF_REQUIRE(job->norm.layout.outer == 1 && job->set_size == job->norm.layout.channels);
    const int64_t width = job->set_size;
    const int most = sets_per_block(job);
    for (int64_t first = begin; first < end; first += most) {
        const block rows = block_of(first, (int)wf_min(most, end - first), width, NULL);
        if (job->norm.addend)
            WITH_DTYPE(job->norm.dtype, write_sum_as, &job->norm, first * width,
                       rows.count * width);
        if (!job->norm.fixed)
            measure_block(job, first, rows.count);
        write_y(job, &rows);
    }
    if (job->stream)
        vec_end_streams();
}

/* ---- Backward ---- */

/* Sums g = dy * scale and g * xhat along the row, and dy and dy * xhat down the columns. */
WF_ALWAYS_INLINE void add_gradients(pair *sums, weft_dtype dtype, const row_view *row, int64_t i,
                                    int count) {
    __builtin_prefetch(wf_element(row->dy, dtype, row->ahead + i), 0, 2);
    const vec dy = vec_load_as(dtype, row->dy, i, count);
    const vec xhat = keep_first(xhat_at(dtype, row, i, count), count);
    accumulate(sums, dy * vec_load_first(row->scale + i, count), xhat);
    if (RARELY(!row->dbias))
        return;
    /* A short vector adds zeros to the padding. */
    pair columns = {vec_load(row->dbias + i), vec_load(row->dscale + i)};
    accumulate(&columns, dy, xhat);
    vec_store(row->dbias + i, columns.plain);
    vec_store(row->dscale + i, columns.product);
}

WF_ALWAYS_INLINE void sum_gradients_as(weft_dtype dtype, const wf_norm_job *job, block rows,
                                       pair sums[LANES]) {
    const row_source from = source_of(dtype, true, job, &rows);
    const int64_t ahead = distance_to_fetch(job);
    wf_scalar *dbias = rows.partial ? rows.partial + rows.begin : NULL;
    wf_scalar *dscale = dbias ? dbias + job->pitch : NULL;
    for (int i = 0; i < rows.count; i++) {
        row_view row = view_row(dtype, true, &from, i);
        row.ahead = ahead;
        row.dbias = dbias;
        row.dscale = dscale;
        SUM_VECTORS(sums[i], rows.length, add_gradients, dtype, &row);
    }
}

static void sum_gradients(const wf_norm_job *job, const block *rows, pair sums[LANES]) {
    WITH_DTYPE(job->norm.dtype, sum_gradients_as, job, *rows, sums);
}

/* `factors` has each row's level and slope. */

WF_ALWAYS_INLINE void write_dx_as(weft_dtype dtype, store_mode mode, const wf_norm_job *job,
                                  block rows, const pair *factors) {
    const row_source from = source_of(dtype, true, job, &rows);
    void *dx = job->norm.dx;
    for (int i = 0; i < rows.count; i++) {
        row_view row = view_row(dtype, true, &from, i);
        row.level = vec_splat(factors->plain[i]);
        row.slope = vec_splat(factors->product[i]);
        const destination out = {wf_element(dx, dtype, start_of(&rows, i)),
                                 {row.x, row.dy},
                                 2,
                                 rows.count * rows.stride,
                                 0};
        write_row(dtype, mode, true, &out, &row, rows.length);
    }
}

OUT_OF_LINE void write_dx(const wf_norm_job *job, const block *rows, const pair *factors) {
    WITH_DTYPE_AND_STORE_MODE(job, write_dx_as, job, *rows, factors);
}

/* For each block of rows [begin, end): sums the gradients, and then writes dx. */
static void backward(const wf_norm_job *job, int64_t begin, int64_t end, wf_scalar *partial) {
    const int most = sets_per_block(job);
    for (int64_t first = begin; first < end; first += most) {
        block rows = block_of(first, (int)wf_min(most, end - first), job->set_size, NULL);
        rows.partial = partial;
        pair totals, factors = {0};
        if (wf_norm_needs_sums(job))
            sum_block(job, sum_gradients, &rows, &totals);
        if (!job->norm.fixed)
            factors = (pair){job->norm.centred ? totals.plain * -job->share : (vec){0},
                             totals.product * -job->share};
        if (job->norm.dx)
            write_dx(job, &rows, &factors);
    }
    if (job->stream)
        vec_end_streams();
}

const wf_norm_set_kernels WF_FOR_THIS_ISA(wf_norm_row_kernels) = {forward, backward};

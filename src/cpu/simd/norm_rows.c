/* Norms of contiguous rows. Rows go through in blocks that stay in the first-level cache, and each
 * row of a block has a lane in the arithmetic between the passes, so short rows do not each wait
 * for a reduction, a square root and a division. No row's result depends on its neighbours. */
#include <float.h>

#include "cpu/simd/norm_vectors.h"

enum { BLOCK_ELEMENTS = 2048 };

static int rows_per_block(int64_t width) {
    return (int)wf_min(wf_divide_up(BLOCK_ELEMENTS, width), LANES);
}

/* Lanes with the bit `distance` clear get a's sums of two lanes, and the others b's. */
WF_ALWAYS_INLINE vec fold_two(vec a, vec b, int distance) {
    const ivec lower = (vec_lane_numbers() & distance) == 0;
    return vec_select(lower, a, b) + vec_swap_lanes(vec_select(lower, b, a), distance);
}

/* Lane i of the result has the totals of rows[i], for the first `count` of LANES rows. */
WF_ALWAYS_INLINE pair total_each(pair rows[LANES], int count) {
#pragma GCC unroll 4
    for (int distance = LANES / 2; distance > 0; distance /= 2) {
#pragma GCC unroll 8
        for (int i = 0; i < distance; i++) {
            if (i >= count)
                break;
            const pair a = rows[i], b = rows[i + distance < count ? i + distance : i];
            rows[i] = (pair){fold_two(a.plain, b.plain, distance),
                             fold_two(a.product, b.product, distance)};
        }
    }
    return rows[0];
}

/* The means that the sums of a block's rows amount to. Out of line, as every type shares it. */
static __attribute__((noinline)) void average_each(const wf_norm_job *job, pair rows[LANES],
                                                   int count, pair *means) {
    const pair totals = total_each(rows, count);
    const float share = 1 / (float)job->set_size;
    means->plain = job->norm.centred ? totals.plain * share : (vec){0};
    means->product = totals.product * share;
}

WF_ALWAYS_INLINE bool all_of_first(ivec condition, int count) {
    const ivec failed = ~condition & vec_first_lanes(count);
#if defined(WF_AVX512)
    return !_mm512_test_epi32_mask((__m512i)failed, (__m512i)failed);
#else
    int32_t any = 0;
    for (int lane = 0; lane < LANES; lane++)
        any |= failed[lane];
    return !any;
#endif
}

/* wf_norm_settle() for a block of rows. */
static bool settle_block(const wf_norm_job *job, int64_t first, int count, pair sums[LANES],
                         float centres[LANES], int attempt) {
    pair means;
    average_each(job, sums, count, &means);
    const vec centre = vec_load(centres), offset = means.plain, mean = centre + offset;
    const vec variance = means.product - offset * offset;
    const vec padded = variance + (float)job->norm.epsilon;
    const ivec near = offset * offset <= WF_NORM_MOST_OFFSET * variance;
    const ivec sound = near & (padded >= WF_NORM_LEAST_VARIANCE) & (padded <= FLT_MAX);
    const bool all_sound = all_of_first(sound, count);
    if (!all_sound && attempt < WF_NORM_ATTEMPTS) {
        vec_store(centres, vec_select(near, centre, mean));
        return false;
    }
    vec_store_first(wf_norm_part(job, WF_NORM_MEAN) + first, mean, count);
    vec_store_first(wf_norm_part(job, WF_NORM_REMAINDER) + first, (centre - mean) + offset, count);
    vec_store_first(wf_norm_part(job, WF_NORM_INVERSE) + first, 1 / vec_sqrt(padded), count);
    vec_store_first(wf_norm_part(job, WF_NORM_VARIANCE) + first, variance, count);
    for (int row = 0; row < count && !all_sound; row++)
        if (!sound[row])
            wf_norm_measure_exactly(&job->norm, first + row);
    return true;
}

WF_ALWAYS_INLINE void measure_block(weft_dtype dtype, const wf_norm_job *job, const void *x,
                                    int64_t first, int count) {
    const int64_t width = job->set_size;
    float centres[LANES] = {0};
    pair sums[LANES];
    int attempt = 0;
    do {
        for (int row = 0; row < count; row++)
            SUM_VECTORS(sums[row], width, add_moments, dtype,
                        wf_element(x, dtype, (first + row) * width), vec_splat(centres[row]));
    } while (!settle_block(job, first, count, sums, centres, ++attempt));
}

/* What stays the same along a row. */
typedef struct row_view {
    const void *x, *dy, *addend;
    const float *scale, *bias;
    float *dbias, *dscale;
    vec mean, inverse, shift, level, slope;
} row_view;

WF_ALWAYS_INLINE row_view view_row(weft_dtype dtype, const wf_norm_job *job, const void *x,
                                   int64_t row, int64_t channel) {
    const float inverse = wf_norm_part(job, WF_NORM_INVERSE)[row];
    return (row_view){.x = wf_element(x, dtype, row * job->set_size),
                      .scale = job->scale + channel,
                      .bias = job->bias + channel,
                      .mean = vec_splat(wf_norm_part(job, WF_NORM_MEAN)[row]),
                      .inverse = vec_splat(inverse),
                      .shift = vec_splat(-wf_norm_part(job, WF_NORM_REMAINDER)[row] * inverse)};
}

WF_ALWAYS_INLINE int64_t first_channel(const wf_norm_job *job, int64_t row) {
    const int64_t groups = job->norm.layout.groups;
    return groups == 1 ? 0 : row % groups * job->set_size;
}

WF_ALWAYS_INLINE vec xhat_at(weft_dtype dtype, const row_view *row, int64_t i, int count) {
    return vec_fma(vec_load_as(dtype, row->x, i, count) - row->mean, row->inverse, row->shift);
}

WF_ALWAYS_INLINE vec y_at(weft_dtype dtype, const row_view *row, int64_t i, int count) {
    return vec_fma(xhat_at(dtype, row, i, count), vec_load_first(row->scale + i, count),
                   vec_load_first(row->bias + i, count));
}

WF_ALWAYS_INLINE void add_residual(weft_dtype dtype, const wf_norm *norm, int64_t i, int count) {
    const vec sum =
        vec_load_as(dtype, norm->x, i, count) + vec_load_as(dtype, norm->addend, i, count);
    vec_store_as(dtype, norm->sum, i, sum, count);
}

WF_ALWAYS_INLINE void forward_as(weft_dtype dtype, const wf_norm_job *shared, int64_t begin,
                                 int64_t end) {
    const wf_norm_job job = *shared; /* a copy that stores cannot alias */
    const int64_t width = job.set_size;
    const int block = rows_per_block(width);
    const void *x = job.norm.addend ? job.norm.sum : job.norm.x;
    for (int64_t first = begin; first < end; first += block) {
        const int count = (int)wf_min(block, end - first);
        if (job.norm.addend)
            EACH_VECTOR(first * width, (first + count) * width, add_residual, dtype, &job.norm);
        if (!job.norm.constant)
            measure_block(dtype, shared, x, first, count);
        for (int64_t row = first; row < first + count; row++) {
            const row_view view = view_row(dtype, &job, x, row, first_channel(&job, row));
            const void *addend = job.norm.addend;
            const outlet out = {wf_element(job.norm.y, dtype, row * width),
                                job.stream,
                                {wf_element(job.norm.x, dtype, row * width),
                                 addend ? wf_element(addend, dtype, row * width) : NULL},
                                block * width};
            WRITE_VECTORS(dtype, out, width, y_at, &view);
        }
    }
}

static void forward(const wf_norm_job *job, int64_t begin, int64_t end) {
    WITH_DTYPE(job->norm.dtype, forward_as, job, begin, end);
    if (job->stream)
        vec_end_streams();
}

/* Sums g = dy * scale and g * xhat along the row, and dy and dy * xhat down the columns. */
WF_ALWAYS_INLINE void add_gradients(pair *sums, weft_dtype dtype, const row_view *row, int64_t i,
                                    int count) {
    const vec dy = vec_load_as(dtype, row->dy, i, count);
    const vec xhat = keep_first(xhat_at(dtype, row, i, count), count);
    accumulate(sums, dy * vec_load_first(row->scale + i, count), xhat);
    if (row->dbias) {
        pair columns = {vec_load_first(row->dbias + i, count),
                        vec_load_first(row->dscale + i, count)};
        accumulate(&columns, dy, xhat);
        vec_store_first(row->dbias + i, columns.plain, count);
        vec_store_first(row->dscale + i, columns.product, count);
    }
}

/* dx = (g - mean(g) - xhat * mean(g * xhat)) / deviation */
WF_ALWAYS_INLINE vec dx_at(weft_dtype dtype, const row_view *row, bool constant, int64_t i,
                           int count) {
    vec g = vec_fma(vec_load_as(dtype, row->dy, i, count), vec_load_first(row->scale + i, count),
                    row->level);
    if (!constant)
        g = vec_fma(xhat_at(dtype, row, i, count), row->slope, g);
    const vec dx = g * row->inverse;
    return row->addend ? dx + vec_load_as(dtype, row->addend, i, count) : dx;
}

WF_ALWAYS_INLINE void sum_block(weft_dtype dtype, const wf_norm_job *job, int64_t first, int count,
                                float *partial, pair sums[LANES]) {
    for (int64_t row = first; row < first + count; row++) {
        const int64_t channel = first_channel(job, row);
        row_view view = view_row(dtype, job, job->norm.x, row, channel);
        view.dy = wf_element(job->norm.dy, dtype, row * job->set_size);
        if (partial) {
            view.dbias = partial + channel;
            view.dscale = view.dbias + job->pitch;
        }
        SUM_VECTORS(sums[row - first], job->set_size, add_gradients, dtype, &view);
    }
}

WF_ALWAYS_INLINE void backward_as(weft_dtype dtype, const wf_norm_job *shared, int64_t begin,
                                  int64_t end, float *partial) {
    const wf_norm_job job = *shared;
    const int64_t width = job.set_size;
    const int block = rows_per_block(width);
    for (int64_t first = begin; first < end; first += block) {
        const int count = (int)wf_min(block, end - first);
        pair sums[LANES], means = {0};
        if (wf_norm_needs_sums(&job))
            sum_block(dtype, &job, first, count, partial, sums);
        if (!job.norm.dx)
            continue;
        if (!job.norm.constant)
            average_each(shared, sums, count, &means);
        for (int64_t row = first; row < first + count; row++) {
            row_view view = view_row(dtype, &job, job.norm.x, row, first_channel(&job, row));
            view.dy = wf_element(job.norm.dy, dtype, row * width);
            view.addend = job.norm.addend ? wf_element(job.norm.addend, dtype, row * width) : NULL;
            view.level = vec_splat(-means.plain[row - first]);
            view.slope = vec_splat(-means.product[row - first]);
            const outlet out = {wf_element(job.norm.dx, dtype, row * width),
                                job.stream,
                                {view.x, view.dy},
                                block * width};
            WRITE_VECTORS(dtype, out, width, dx_at, &view, job.norm.constant);
        }
    }
}

static void backward(const wf_norm_job *job, int64_t begin, int64_t end, float *partial) {
    WITH_DTYPE(job->norm.dtype, backward_as, job, begin, end, partial);
    if (job->stream)
        vec_end_streams();
}

static void widen(float *to, wf_norm_array from, int64_t count) {
    for (int64_t i = 0; i < count; i += LANES)
        vec_store(to + i, vec_load_as(from.dtype, from.data, i, (int)wf_min(count - i, LANES)));
}

static void add_partials(const wf_norm_job *job, int64_t begin, int64_t end) {
    const wf_norm_array results[2] = {job->norm.dbias, job->norm.dscale};
    for (int which = 0; which < 2; which++) {
        for (int64_t i = begin; i < end && results[which].data; i += LANES) {
            wide_vec totals;
            total_columns(&totals, job->partials + which * job->pitch + i, job->parts,
                          2 * job->pitch);
            vec_store_as(results[which].dtype, results[which].data, i,
                         __builtin_convertvector(totals, vec), (int)wf_min(end - i, LANES));
        }
    }
}

const wf_norm_row_kernels WF_FOR_THIS_ISA(wf_norm_row_kernels) = {forward, backward, widen,
                                                                  add_partials};

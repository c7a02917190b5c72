/* The formulas of cpu.h, with a vector of channels at a time. */
#include "ops/pooling/simd.h"

#include <math.h>

#include "cpu/simd/math_extra.h"
#include "cpu/simd/storage.h"

#ifdef WF_F64

/* A choice is an int32_t, which is half of a lane. */
typedef int32_t choice_vec __attribute__((vector_size(4 * WF_LANES)));

WF_ALWAYS_INLINE ivec load_choices(const int32_t *choices, int64_t index, int lanes) {
    choice_vec loaded = {0};
    if (lanes == LANES)
        memcpy(&loaded, choices + index, sizeof loaded);
    else
        memcpy(&loaded, choices + index, (size_t)lanes * sizeof *choices);
    return __builtin_convertvector(loaded, ivec);
}

WF_ALWAYS_INLINE void store_choices(int32_t *choices, int64_t index, ivec chosen, int lanes) {
    const choice_vec narrowed = __builtin_convertvector(chosen, choice_vec);
    if (lanes == LANES)
        memcpy(choices + index, &narrowed, sizeof narrowed);
    else
        memcpy(choices + index, &narrowed, (size_t)lanes * sizeof *choices);
}

#else

WF_ALWAYS_INLINE ivec load_choices(const int32_t *choices, int64_t index, int lanes) {
    return (ivec)vec_load_first((const float *)choices + index, lanes);
}

WF_ALWAYS_INLINE void store_choices(int32_t *choices, int64_t index, ivec chosen, int lanes) {
    vec_store_first((float *)choices + index, (vec)chosen, lanes);
}

#endif

WF_ALWAYS_INLINE vec where_chosen(ivec choices, int64_t tap, vec value) {
    return (vec)((choices == (int32_t)tap) & (ivec)value);
}

/* The taps of one window that are on the image. Offsets are in elements. */
typedef struct patch {
    int64_t first, rows, columns, row_step, column_step;
    int32_t first_tap, kernel_columns;
} patch;

/* `take` where a > b, and `keep` elsewhere. */
WF_ALWAYS_INLINE ivec where_greater(vec a, vec b, ivec take, ivec keep) {
#if defined(WF_AVX512)
    return (ivec)_mm512_mask_mov_ps((vec)keep, _mm512_cmp_ps_mask(a, b, _CMP_GT_OQ), (vec)take);
#else
    return (ivec)vec_select(a > b, (vec)take, (vec)keep);
#endif
}

/* What one pass over a window finds. The maximum ignores NaN, but the sum is then NaN, which tells
 * the caller to look again. */
typedef struct survey {
    vec sum, maximum;
    ivec choice;
} survey;

WF_ALWAYS_INLINE survey survey_of(weft_dtype dtype, const void *x, const patch *p, int64_t first,
                                  int lanes) {
    survey found = {vec_splat(-0.0F), vec_splat(-INFINITY), (ivec){0} + p->first_tap};
    ivec row_tap = found.choice;
#pragma GCC unroll 2
    for (int64_t i = 0; i < p->rows; i++, row_tap += p->kernel_columns) {
        ivec tap = row_tap;
#pragma GCC unroll 2
        for (int64_t j = 0; j < p->columns; j++, tap += 1) {
            const vec value =
                vec_load_as(dtype, x, first + i * p->row_step + j * p->column_step, lanes);
            found.sum += value;
            found.choice = where_greater(value, found.maximum, tap, found.choice);
            found.maximum = vec_max(value, found.maximum);
        }
    }
    return found;
}

/* Gives each channel that has a NaN in the window its last one. */
static __attribute__((noinline)) void choose_nans(const wf_pooling *job, patch p, int64_t first,
                                                  int64_t result, int lanes) {
    for (int64_t tap = 0; tap < p.rows * p.columns; tap++) {
        const int64_t i = tap / p.columns, j = tap % p.columns;
        for (int lane = 0; lane < lanes; lane++) {
            const double value = wf_load_double(job->x, job->dtype,
                                                first + i * p.row_step + j * p.column_step + lane);
            if (!isnan(value))
                continue;
            wf_store_double(job->y, job->dtype, result + lane, value);
            if (job->choices)
                job->choices[result + lane] = (int32_t)(p.first_tap + i * p.kernel_columns + j);
        }
    }
}

/* Averages a window again in f64, where its sum cannot overflow. */
static __attribute__((noinline)) void average_in_f64(const wf_pooling *job, patch p, int64_t first,
                                                     int64_t result, int lanes, wf_scalar divisor) {
    for (int lane = 0; lane < lanes; lane++) {
        double sum = 0;
        for (int64_t i = 0; i < p.rows; i++)
            for (int64_t j = 0; j < p.columns; j++)
                sum += wf_load_double(job->x, job->dtype,
                                      first + i * p.row_step + j * p.column_step + lane);
        wf_store_double(job->y, job->dtype, result + lane, sum / divisor);
    }
}

/* y = the maximum or the average, for `count` windows side by side from y's `pixel` on. They all
 * have the same taps on the image, and `p` describes the first. */
WF_ALWAYS_INLINE void pool_run(weft_dtype dtype, const wf_pooling *job, patch p, int64_t pixel,
                               int64_t count, wf_scalar divisor) {
    const int64_t channels = job->window.channels, step = job->window.columns.stride * channels;
    const void *x = job->x;
    void *y = job->y;
    int32_t *choices = job->choices;
    for (int64_t channel = 0; channel < channels; channel += LANES) {
        const int lanes = (int)wf_min(LANES, channels - channel);
        const int64_t end = (pixel + count) * channels;
        int64_t from = p.first + channel, to = pixel * channels + channel;
        if (job->kind == WF_POOL_AVERAGE) {
            for (; to < end; to += channels, from += step) {
                const vec sum = survey_of(dtype, x, &p, from, lanes).sum;
                vec_store_as(dtype, y, to, sum / divisor, lanes);
                if (dtype != WEFT_F64 && __builtin_expect(vec_any_beyond(vec_abs(sum), FLT_MAX), 0))
                    average_in_f64(job, p, from, to, lanes, divisor);
            }
        }
        for (; to < end; to += channels, from += step) {
            const survey found = survey_of(dtype, x, &p, from, lanes);
            vec_store_as(dtype, y, to, found.maximum, lanes);
            if (choices)
                store_choices(choices, to, found.choice, lanes);
            if (__builtin_expect(vec_any_beyond(found.sum, INFINITY), 0))
                choose_nans(job, p, from, to, lanes);
        }
    }
}

/* The same for an f32 or f64 maximum that needs no choices, as in inference. It takes two vectors
 * of channels at a time, and goes through the image in order. */
static void maximum_run(const wf_pooling *job, patch p, int64_t pixel, int64_t count) {
    const int64_t channels = job->window.channels, step = job->window.columns.stride * channels;
    const wf_scalar *x = job->x;
    wf_scalar *y = job->y;
    for (int64_t n = 0; n < count; n++) {
        for (int64_t channel = 0; channel < channels; channel += 2 * (int64_t)LANES) {
            const int64_t from = p.first + n * step + channel,
                          to = (pixel + n) * channels + channel;
            vec low = vec_splat(-INFINITY), high = low, sum = {0};
            for (int64_t i = 0; i < p.rows; i++) {
                for (int64_t j = 0; j < p.columns; j++) {
                    const wf_scalar *tap = x + (from + i * p.row_step + j * p.column_step);
                    const vec first = vec_load(tap), second = vec_load(tap + LANES);
                    low = vec_max(first, low);
                    high = vec_max(second, high);
                    sum += first + second;
                }
            }
            vec_store(y + to, low);
            vec_store(y + to + LANES, high);
            if (__builtin_expect(vec_any_beyond(sum, INFINITY), 0))
                choose_nans(job, p, from, to, 2 * LANES);
        }
    }
}

static __attribute__((noinline)) void pool_windows(const wf_pooling *job, const patch *p,
                                                   int64_t pixel, int64_t count,
                                                   wf_scalar divisor) {
    if (!wf_holds_scalars(job->dtype)) {
        pool_run(job->dtype == WEFT_F16 ? WEFT_F16 : WEFT_BF16, job, *p, pixel, count, divisor);
    } else if (job->kind == WF_POOL_MAX && !job->choices &&
               job->window.channels % (2 * (int64_t)LANES) == 0) {
        maximum_run(job, *p, pixel, count);
    } else if (p->rows == 2 && p->columns == 2) {
        patch unrolled = *p; /* with so few taps, the loops over them would cost the most */
        unrolled.rows = unrolled.columns = 2;
        pool_run(WF_SCALAR_DTYPE, job, unrolled, pixel, count, divisor);
    } else {
        pool_run(WF_SCALAR_DTYPE, job, *p, pixel, count, divisor);
    }
}

enum { MAX_RUN = 32 }; /* windows that stay in cache from one vector of channels to the next */

/* Fills y's pixels [begin, end). Windows that lie wholly within the image's width go in runs, and
 * those at its edges go singly. */
static void pool(void *argument, int64_t begin, int64_t end, const wf_cpu *worker) {
    (void)worker;
    const wf_pooling *job = argument;
    const wf_window_axis *rows = &job->window.rows, *columns = &job->window.columns;
    const int64_t channels = job->window.channels;
    const int64_t room = columns->before + columns->input - wf_window_extent(columns);
    const int64_t whole_end = room < 0 ? 0 : wf_min(columns->output, room / columns->stride + 1);
    wf_pixel at = wf_y_pixel(&job->window, begin);
    for (int64_t pixel = begin; pixel < end;) {
        const wf_span down = wf_taps_inside(rows, at.row);
        const wf_span across = wf_taps_inside(columns, at.column);
        const bool is_empty = down.begin == down.end || across.begin == across.end;
        const bool is_whole = across.end - across.begin == columns->kernel;
        const int64_t count =
            is_whole ? wf_min(MAX_RUN, wf_min(whole_end - at.column, end - pixel)) : 1;
        const int64_t line = at.image * rows->input + wf_window_position(rows, at.row, down.begin);
        const patch p = {
            (line * columns->input + wf_window_position(columns, at.column, across.begin)) *
                channels,
            down.end - down.begin,
            across.end - across.begin,
            rows->dilation * columns->input * channels,
            columns->dilation * channels,
            is_empty ? -1 : (int32_t)(down.begin * columns->kernel + across.begin),
            (int32_t)columns->kernel};
        pool_windows(job, &p, pixel, count, (wf_scalar)wf_pooling_divisor(job, at.row, at.column));
        pixel += count;
        at.column += count;
        if (at.column == columns->output)
            wf_next_row(&at, rows->output);
    }
}

/* Channels are summed this many at a time, so that half types are rounded only once. */
enum { SUMMED_VECTORS = 32, SUMMED_CHANNELS = SUMMED_VECTORS * LANES };

/* x[pixel] = the sum of its shares of the windows in `down` by `across`, for up to SUMMED_CHANNELS
 * channels from `first` on. `result` is the pixel's offset in x. */
WF_ALWAYS_INLINE void unpool_pixel(weft_dtype dtype, const wf_pooling *job, const wf_pixel *at,
                                   wf_span down, wf_span across, int64_t result, int64_t first) {
    const wf_window_axis *rows = &job->window.rows, *columns = &job->window.columns;
    const int64_t count = wf_min(SUMMED_CHANNELS, job->window.channels - first);
    vec sums[SUMMED_VECTORS];
    bool is_first = true;
    for (int64_t row = down.begin; row < down.end; row++) {
        const int64_t i = wf_tap_on(rows, row, at->row);
        for (int64_t column = across.begin; i >= 0 && column < across.end; column++) {
            const int64_t j = wf_tap_on(columns, column, at->column);
            if (j < 0)
                continue;
            const bool spreads = job->kind == WF_POOL_SPREAD;
            const wf_scalar divisor = spreads ? (wf_scalar)wf_pooling_divisor(job, row, column) : 1;
            const int64_t source =
                first + job->window.channels *
                            (column + (at->image * rows->output + row) * columns->output);
            for (int64_t c = 0; c < count; c += LANES) {
                const int lanes = (int)wf_min(LANES, count - c);
                const vec value = vec_load_as(dtype, job->y, source + c, lanes);
                const vec share = spreads
                                      ? value / divisor
                                      : where_chosen(load_choices(job->choices, source + c, lanes),
                                                     i * columns->kernel + j, value);
                sums[c / LANES] = is_first ? share : sums[c / LANES] + share;
            }
            is_first = false;
        }
    }
    for (int64_t c = 0; c < count; c += LANES)
        vec_store_as(dtype, job->x, result + first + c, is_first ? (vec){0} : sums[c / LANES],
                     (int)wf_min(LANES, count - c));
}

/* Each pixel of x sums over the windows that cover it, so no two threads write one element. */
WF_ALWAYS_INLINE void unpool_as(weft_dtype dtype, const wf_pooling *job, int64_t begin,
                                int64_t end) {
    const wf_window_axis *rows = &job->window.rows, *columns = &job->window.columns;
    const int64_t channels = job->window.channels;
    wf_pixel at = wf_x_pixel(&job->window, begin);
    for (int64_t pixel = begin; pixel < end; wf_next_row(&at, rows->input)) {
        const wf_span down = wf_outputs_over(rows, at.row);
        wf_span across = wf_outputs_over(columns, at.column);
        for (; at.column < columns->input && pixel < end; at.column++, pixel++) {
            across.begin +=
                wf_window_position(columns, across.begin, columns->kernel - 1) < at.column;
            across.end += across.end < columns->output &&
                          wf_window_position(columns, across.end, 0) <= at.column;
            for (int64_t first = 0; first < channels; first += SUMMED_CHANNELS)
                unpool_pixel(dtype, job, &at, down, across, pixel * channels, first);
        }
    }
}

static void unpool(void *argument, int64_t begin, int64_t end, const wf_cpu *worker) {
    (void)worker;
    const wf_pooling job = *(const wf_pooling *)argument; /* a copy that no store can alias */
    if (wf_holds_scalars(job.dtype))
        unpool_as(WF_SCALAR_DTYPE, &job, begin, end);
    else
        unpool_as(job.dtype == WEFT_F16 ? WEFT_F16 : WEFT_BF16, &job, begin, end);
}

/* For windows that do not overlap: each of y's pixels [begin, end) writes its own `height` by
 * `width` tile of x, so nothing needs summing. */
WF_ALWAYS_INLINE void unpool_tiles_as(weft_dtype dtype, const wf_pooling *job, int64_t height,
                                      int64_t width, int64_t begin, int64_t end) {
    const int64_t channels = job->window.channels, across = job->window.columns.output;
    const int64_t row_step = across * width * channels;
    const bool spreads = job->kind == WF_POOL_SPREAD;
    int64_t line = begin / across, column = begin % across;
    for (int64_t pixel = begin; pixel < end; pixel++) {
        const int64_t corner = line * height * row_step + column * width * channels;
        for (int64_t c = 0; c < channels; c += LANES) {
            const int lanes = (int)wf_min(LANES, channels - c);
            vec value = vec_load_as(dtype, job->y, pixel * channels + c, lanes);
            ivec choices = {0};
            if (spreads)
                value /= (wf_scalar)(height * width);
            else
                choices = load_choices(job->choices, pixel * channels + c, lanes);
            for (int64_t i = 0; i < height; i++)
                for (int64_t j = 0; j < width; j++)
                    vec_store_as(dtype, job->x, corner + i * row_step + j * channels + c,
                                 spreads ? value : where_chosen(choices, i * width + j, value),
                                 lanes);
        }
        if (++column == across) {
            column = 0;
            line++;
        }
    }
}

static void unpool_tiles(void *argument, int64_t begin, int64_t end, const wf_cpu *worker) {
    (void)worker;
    const wf_pooling job = *(const wf_pooling *)argument;
    const int64_t height = job.window.rows.kernel, width = job.window.columns.kernel;
    if (!wf_holds_scalars(job.dtype))
        unpool_tiles_as(job.dtype == WEFT_F16 ? WEFT_F16 : WEFT_BF16, &job, height, width, begin,
                        end);
    else if (height == 2 && width == 2)
        unpool_tiles_as(WF_SCALAR_DTYPE, &job, 2, 2, begin, end);
    else
        unpool_tiles_as(WF_SCALAR_DTYPE, &job, height, width, begin, end);
}

const wf_pooling_kernels WF_FOR_THIS_ISA(wf_pooling_simd) = {pool, unpool, unpool_tiles};

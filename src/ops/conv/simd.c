/* The wf_gather_product of simd.h, and the copies and transposes that pack its operands. */
#include "ops/conv/simd.h"

#include "base/require.h"
#include "cpu/simd/transpose.h"
#include "ops/conv/simd_finish.h"

/* A tile is rows by vectors of sums, in registers. Each row also takes an address register. */
#if WF_LANES == 16 || defined(WF_NEON)
enum { MAX_VECTORS = 4, ROWS_BY_ONE = 9, ROWS_BY_TWO = 8 };
#elif WF_LANES == 8
enum { MAX_VECTORS = 2, ROWS_BY_ONE = 9, ROWS_BY_TWO = 6 };
#else
enum { MAX_VECTORS = 2, ROWS_BY_ONE = 8, ROWS_BY_TWO = 5 };
#endif
enum { ROWS_BY_THREE = 8, ROWS_BY_FOUR = 6, MAX_ROWS = 9 };
enum { PANEL = WF_CONV_PANEL, TILE_COLUMNS = MAX_VECTORS * LANES };

/* A step of AVX2's widest tile is only 12 multiply-adds, so every other instruction counts. */
#ifdef WF_AVX2
enum { UNROLLS = true };
#else
enum { UNROLLS = false };
#endif
enum { UNROLLED_STEPS = 4, LINE_BYTES = 64 };

/* Steps are summed this many at a time, so that their rows of b stay near for the next tile. */
enum { CHUNK_STEPS = 288 };

/* Where a column is in a row whose panels lie `panel_stride` apart. */
WF_ALWAYS_INLINE int64_t column_offset(int64_t column, int64_t panel_stride) {
    return (int64_t)((uint64_t)column / PANEL) * panel_stride + (int64_t)((uint64_t)column % PANEL);
}

/* The lanes of a tile's last vector that are in use. */
WF_ALWAYS_INLINE int last_lanes_of(const wf_gather_product *p, int vectors) {
    return (int)p->columns - (vectors - 1) * LANES;
}

/* What a tile prefetches, in bytes: from how far beyond b, and how fast it advances. */
typedef struct prefetching {
    int64_t ahead, pace;
} prefetching;

/* c = clamp(sums + c + addend), with only those parts that the product asks for. */
WF_ALWAYS_INLINE void store_tile(const wf_gather_product *p, const wf_offsets *rows, int used,
                                 int height, int vectors, vec sums[][MAX_VECTORS], int last_lanes) {
    float *c = p->c;
    const int64_t c_panel = p->c_panel;
#define FOR_EACH_SUM(statement)                                                                    \
    _Pragma("GCC unroll 16") for (int m = 0; m < height; m++) {                                    \
        if (m >= used)                                                                             \
            break;                                                                                 \
        const int64_t row = rows[m].matrix;                                                        \
        _Pragma("GCC unroll 16") for (int v = 0; v < vectors; v++) {                               \
            const int64_t at = row + column_offset(v * LANES, c_panel);                            \
            const int lanes = v == vectors - 1 ? last_lanes : LANES;                               \
            statement;                                                                             \
        }                                                                                          \
    }
    if (p->accumulate)
        FOR_EACH_SUM(sums[m][v] += vec_load_first(c + at, lanes))
    if (p->finish && p->finish->addend)
        FOR_EACH_SUM(sums[m][v] += vec_load_first(p->finish->addend + p->c_start + at, lanes))
    if (p->finish) {
        const vec_finish ending = vec_finish_of(p->finish);
#pragma GCC unroll 36
        for (int i = 0; i < height * vectors; i++)
            sums[i / vectors][i % vectors] = vec_clamped(&ending, sums[i / vectors][i % vectors]);
    }
    FOR_EACH_SUM(vec_store_first(c + at, sums[m][v], lanes))
#undef FOR_EACH_SUM
}

/* sum + a * b. Left to itself, GCC often puts the result in a factor's register and copies it. */
WF_ALWAYS_INLINE vec add_product(vec sum, vec a, vec b) {
#ifdef WF_AVX2
    __asm__("vfmadd231ps %2, %1, %0" : "+x"(sum) : "x"(a), "x"(b));
    return sum;
#else
    return vec_fma(a, b, sum);
#endif
}

/* sums[m][j] += a[m][image] * b[j] */
WF_ALWAYS_INLINE void take_step(const wf_gather_product *p, vec sums[][MAX_VECTORS],
                                const float *const *a, int64_t image, const float *b, int height,
                                int vectors, bool depthwise) {
    vec right[MAX_VECTORS];
#pragma GCC unroll 16
    for (int v = 0; v < vectors; v++)
        right[v] = vec_load(b + column_offset(v * LANES, p->b_panel));
#pragma GCC unroll 16
    for (int m = 0; m < height; m++) {
        const vec left =
            depthwise ? vec_load_first(a[m] + image, (int)p->columns) : vec_splat(a[m][image]);
#pragma GCC unroll 16
        for (int v = 0; v < vectors; v++)
            sums[m][v] = add_product(sums[m][v], left, right[v]);
    }
}

/* Memory delivers several streams faster than one, so a chunk is fetched in parts side by side. */
WF_ALWAYS_INLINE void prefetch_streams(const char **upcoming, int64_t stream_bytes, int64_t pace) {
#pragma GCC unroll 4
    for (int i = 0; i < UNROLLED_STEPS; i++)
        __builtin_prefetch(*upcoming + i * stream_bytes, 0, 2);
    *upcoming += pace;
}

/* Takes the steps UNROLLED_STEPS at a time, and returns how many it took. */
WF_ALWAYS_INLINE int64_t take_unrolled_steps(const wf_gather_product *p, vec sums[][MAX_VECTORS],
                                             const float *const *a, prefetching fetch) {
    const int64_t count = p->step_count / UNROLLED_STEPS * UNROLLED_STEPS;
    const wf_offsets *steps = p->steps;
    const float *b = p->b;
    if (count == 0)
        return 0;
    const char *upcoming = (const char *)(b + steps->matrix) + fetch.ahead;
    const int64_t stream_bytes = count / UNROLLED_STEPS * LINE_BYTES;
    if (p->consecutive) {
        b += steps->matrix;
        for (int64_t image = steps->image, end = image + count; image < end;
             image += UNROLLED_STEPS, b += UNROLLED_STEPS * PANEL) {
            prefetch_streams(&upcoming, stream_bytes, fetch.pace);
#pragma GCC unroll 4
            for (int i = 0; i < UNROLLED_STEPS; i++) {
                /* This hides the value from the compiler, which would otherwise keep a pointer for
                 * each row and step, and run out of registers. */
                __asm__("" : "+r"(image));
                take_step(p, sums, a, image + i, b + i * PANEL, ROWS_BY_TWO, 2, false);
            }
        }
        return count;
    }
    for (const wf_offsets *end = steps + count; steps < end; steps += UNROLLED_STEPS) {
        prefetch_streams(&upcoming, stream_bytes, fetch.pace);
#pragma GCC unroll 4
        for (int i = 0; i < UNROLLED_STEPS; i++)
            take_step(p, sums, a, steps[i].image, b + steps[i].matrix, ROWS_BY_TWO, 2, false);
    }
    return count;
}

/* sums[m][j] = bias[j] + sum over the steps of a[rows[m].image + step.image] * b[step.matrix + j]
 *
 * The sums are `height` rows of `vectors` vectors, and stay in registers until they are stored in
 * c. Only `used` of the rows exist. */
WF_ALWAYS_INLINE void tile(const wf_gather_product *p, const wf_offsets *rows, int used, int height,
                           int vectors, int last_lanes, bool depthwise, prefetching fetch) {
    const float *a[MAX_ROWS];
    vec sums[MAX_ROWS][MAX_VECTORS];
#pragma GCC unroll 16
    for (int m = 0; m < height; m++) {
        a[m] = p->a + rows[m < used ? m : 0].image;
        /* Without this the compiler keeps one base and adds each row's offset anew at every step.
         */
        __asm__("" : "+r"(a[m]));
    }
#pragma GCC unroll 16
    for (int v = 0; v < vectors; v++) {
        const vec first =
            p->bias ? vec_load_first(p->bias + v * LANES, v == vectors - 1 ? last_lanes : LANES)
                    : (vec){0};
#pragma GCC unroll 16
        for (int m = 0; m < height; m++)
            sums[m][v] = first;
    }
    const bool unrolls = UNROLLS && vectors == 2 && height == ROWS_BY_TWO;
    const wf_offsets *step = p->steps + (unrolls ? take_unrolled_steps(p, sums, a, fetch) : 0);
    for (; step < p->steps + p->step_count; step++) {
        const float *b = p->b + step->matrix;
        if (vectors == 4)
            __builtin_prefetch((const char *)b + fetch.ahead, 0, 2);
        take_step(p, sums, a, step->image, b, height, vectors, depthwise);
    }
    store_tile(p, rows, used, height, vectors, sums, last_lanes);
}

/* At batch 1 the weights come from memory and are used only briefly. So the tiles prefetch those
 * that are needed next, which start `next` floats on in b. Unrolled tiles take an equal part each.
 * Of the others, each of the first takes one panel. */
WF_ALWAYS_INLINE prefetching prefetching_of(const wf_gather_product *p, int64_t index, int64_t next,
                                            int64_t pace) {
    const int64_t size = sizeof(float);
    if (UNROLLS)
        return (prefetching){next * size + index * pace * (p->step_count / UNROLLED_STEPS), pace};
    return (prefetching){index < TILE_COLUMNS / PANEL ? (next + index * p->b_panel) * size : 0, 0};
}

/* Runs tile() down all the rows, for columns that fit one tile. */
WF_ALWAYS_INLINE void tiles(const wf_gather_product *p, int height, int vectors, int64_t next) {
    const int short_height = (height + 1) / 2, last_lanes = last_lanes_of(p, vectors);
    const bool unrolls = UNROLLS && vectors == 2;
    const int64_t count = p->row_count;
    const int64_t pace = unrolls ? LINE_BYTES / wf_max(1, (count + short_height - 1) / height) : 0;
    int64_t row = 0, index = 0;
    for (; row + height <= count && (!unrolls || last_lanes == LANES); row += height, index++)
        tile(p, p->rows + row, height, height, vectors, unrolls ? LANES : last_lanes, false,
             prefetching_of(p, index, next, pace));
    /* A tile that is the only one is limited by memory, so it must be one that prefetches. */
    for (; unrolls && row + (row ? short_height : 0) < count; row += height, index++)
        tile(p, p->rows + row, (int)wf_min(height, count - row), height, vectors, last_lanes, false,
             prefetching_of(p, index, next, pace));
    for (; row < count; row += short_height)
        tile(p, p->rows + row, (int)wf_min(short_height, count - row), short_height, vectors,
             last_lanes, false, (prefetching){0});
}

/* Chooses the shape of tile for at most TILE_COLUMNS columns. */
static __attribute__((noinline)) void narrow_product(const wf_gather_product *p, int64_t next) {
    if (p->columns <= LANES)
        tiles(p, ROWS_BY_ONE, 1, next);
    else if (MAX_VECTORS == 2 || p->columns <= 2 * LANES)
        tiles(p, ROWS_BY_TWO, 2, next);
    else if (p->columns <= 3 * LANES)
        tiles(p, ROWS_BY_THREE, MAX_VECTORS - 1, next);
    else
        tiles(p, ROWS_BY_FOUR, MAX_VECTORS, next);
}

WF_ALWAYS_INLINE void select_columns(wf_gather_product *part, const wf_gather_product *whole,
                                     int64_t first, int64_t most) {
    part->columns = wf_min(most, whole->columns - first);
    part->b = whole->b + column_offset(first, whole->b_panel);
    part->c = whole->c + column_offset(first, whole->c_panel);
    part->bias = whole->bias && !whole->accumulate ? whole->bias + first : NULL;
    part->accumulate = whole->accumulate;
    part->c_start = whole->c_start + first;
}

/* As product(), except that column j reads channel j of the image. Memory limits its speed, so it
 * takes all the channels of a few rows before it moves on. */
static void depthwise_product(const wf_gather_product *whole) {
    wf_gather_product part = *whole;
    for (int64_t row = 0; row < whole->row_count; row += ROWS_BY_ONE) {
        const int used = (int)wf_min(ROWS_BY_ONE, whole->row_count - row);
        for (int64_t column = 0; column < whole->columns; column += LANES) {
            select_columns(&part, whole, column, LANES);
            part.a = whole->a + column;
            if (used == ROWS_BY_ONE && part.columns == LANES)
                tile(&part, whole->rows + row, ROWS_BY_ONE, ROWS_BY_ONE, 1, LANES, true,
                     (prefetching){0});
            else
                tile(&part, whole->rows + row, used, ROWS_BY_ONE, 1, (int)part.columns, true,
                     (prefetching){0});
        }
    }
}

/* Cuts the product into strips of TILE_COLUMNS columns, and each strip's steps into chunks. */
static void product(const wf_gather_product *whole) {
    if (whole->depthwise) {
        depthwise_product(whole);
        return;
    }
    const int64_t chunks = wf_max(1, wf_divide_up(whole->step_count, CHUNK_STEPS));
    const int64_t chunk_steps = wf_divide_up(whole->step_count, chunks);
    wf_gather_product part = *whole;
    for (int64_t column = 0; column < whole->columns; column += TILE_COLUMNS) {
        select_columns(&part, whole, column, TILE_COLUMNS);
        const int64_t next_strip = column + TILE_COLUMNS < whole->columns
                                       ? column_offset(TILE_COLUMNS, whole->b_panel)
                                       : whole->b_next - column_offset(column, whole->b_panel);
        for (int64_t chunk = 0; chunk < chunks; chunk++) {
            part.steps = whole->steps + chunk * chunk_steps;
            part.step_count = wf_min(chunk_steps, whole->step_count - chunk * chunk_steps);
            const int64_t here = chunk > 0 ? part.steps->matrix - whole->steps->matrix : 0;
            const int64_t next = chunk + 1 < chunks
                                     ? part.steps[chunk_steps].matrix - part.steps->matrix
                                     : next_strip - here;
            part.finish = chunk + 1 == chunks ? whole->finish : NULL;
            narrow_product(&part, next);
            part.bias = NULL;
            part.accumulate = true;
        }
    }
}

WF_ALWAYS_INLINE int lanes_left(int64_t count) {
    return (int)wf_max(0, wf_min(LANES, count));
}

static void copy_rows(float *to, int64_t to_stride, int64_t to_width, const float *from,
                      int64_t from_stride, int64_t width, int64_t rows) {
    for (int64_t row = 0; row < rows; row++) {
        float *into = to + row * to_stride;
        const float *source = from + row * from_stride;
        int64_t i = 0;
        for (; i + LANES <= width; i += LANES)
            vec_store(into + i, vec_load(source + i));
        for (; i < to_width; i += LANES)
            vec_store_first(into + i,
                            i < width ? vec_load_first(source + i, (int)(width - i)) : (vec){0},
                            lanes_left(to_width - i));
    }
}

/* panel[i][j] = from[j * stride + i] for j < width, and 0 in the other columns. */
static void to_panel(float *panel, const float *from, int64_t stride, int64_t width,
                     int64_t length) {
    WF_REQUIRE(width <= PANEL);
    /* Rows this short are packed a few lines here and a few there, which defeats the processor's
     * own prefetching. What follows them is wanted soon. */
    for (int64_t line = 0; stride <= 2 * PANEL && line < stride; line++)
        __builtin_prefetch(from + (stride + line) * PANEL, 0, 2);
    for (int64_t first = 0; first < length; first += LANES) {
        const int count = lanes_left(length - first);
        for (int64_t column = 0; column < PANEL; column += LANES) {
            vec square[LANES];
#pragma GCC unroll 16
            for (int i = 0; i < LANES; i++)
                square[i] = column + i < width
                                ? vec_load_first(from + (column + i) * stride + first, count)
                                : (vec){0};
            vec_transpose(square);
#pragma GCC unroll 16
            for (int i = 0; i < LANES; i++) {
                if (i < count)
                    vec_store(panel + (first + i) * PANEL + column, square[i]);
            }
        }
    }
}

/* to[j * stride + i] = the sum over the parts of panel[i][j], for j < width. */
static void from_panels(float *to, int64_t stride, int64_t width, int64_t length,
                        const float *panel, int64_t parts, int64_t part_stride) {
    for (int64_t first = 0; first < length; first += LANES) {
        const int count = lanes_left(length - first);
        for (int64_t column = 0; column < width; column += LANES) {
            vec square[LANES];
#pragma GCC unroll 16
            for (int i = 0; i < LANES; i++)
                square[i] = (vec){0};
            for (int64_t part = 0; part < parts; part++) {
                const float *from = panel + part * part_stride + first * PANEL + column;
#pragma GCC unroll 16
                for (int i = 0; i < LANES; i++)
                    square[i] += vec_load(from + (i < count ? i * PANEL : 0));
            }
            vec_transpose(square);
#pragma GCC unroll 16
            for (int i = 0; i < LANES; i++) {
                if (column + i < width)
                    vec_store_first(to + (column + i) * stride + first, square[i], count);
            }
        }
    }
}

const wf_conv_kernels WF_FOR_THIS_ISA(wf_conv_simd) = {product, copy_rows, to_panel, from_panels};

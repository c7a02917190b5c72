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

/* Steps are summed this many at a time, so that their rows of b stay near for the next tile. */
enum { CHUNK_STEPS = 288 };

/* Where a column is in a row whose panels lie `panel_stride` apart. */
WF_ALWAYS_INLINE int64_t column_offset(int64_t column, int64_t panel_stride) {
    return (int64_t)((uint64_t)column / PANEL) * panel_stride + (int64_t)((uint64_t)column % PANEL);
}

/* The lanes of vector `index` that are in use. */
WF_ALWAYS_INLINE int lanes_of(const wf_gather_product *p, int index, int vectors) {
    return index == vectors - 1 ? (int)p->columns - index * LANES : LANES;
}

WF_ALWAYS_INLINE void store_tile(const wf_gather_product *p, const wf_offsets *rows, int used,
                                 int height, int vectors, vec sums[][MAX_VECTORS], bool add) {
    float *c = p->c;
    const int64_t c_panel = p->c_panel;
    const int last_lanes = lanes_of(p, vectors - 1, vectors);
#pragma GCC unroll 16
    for (int m = 0; m < height; m++) {
        if (m >= used)
            break;
        float *row = c + rows[m].matrix;
#pragma GCC unroll 16
        for (int v = 0; v < vectors; v++) {
            float *to = row + column_offset(v * LANES, c_panel);
            const int lanes = v == vectors - 1 ? last_lanes : LANES;
            vec_store_first(to, add ? sums[m][v] + vec_load_first(to, lanes) : sums[m][v], lanes);
        }
    }
}

/* sums[m][j] = bias[j] + sum over the steps of a[rows[m].image + step.image] * b[step.matrix + j]
 *
 * The sums are `height` rows of `vectors` vectors, and stay in registers until they are stored in
 * c. Only `used` of the rows exist. `ahead` is how far beyond b to prefetch, in bytes. */
WF_ALWAYS_INLINE void tile(const wf_gather_product *p, const wf_offsets *rows, int used, int height,
                           int vectors, bool depthwise, int64_t ahead) {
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
            p->bias ? vec_load_first(p->bias + v * LANES, lanes_of(p, v, vectors)) : (vec){0};
#pragma GCC unroll 16
        for (int m = 0; m < height; m++)
            sums[m][v] = first;
    }
    for (const wf_offsets *step = p->steps; step < p->steps + p->step_count; step++) {
        const float *b = p->b + step->matrix;
        vec right[MAX_VECTORS];
#pragma GCC unroll 16
        for (int v = 0; v < vectors; v++)
            right[v] = vec_load(b + column_offset(v * LANES, p->b_panel));
        if (vectors == 4)
            __builtin_prefetch((const char *)b + ahead, 0, 2);
#pragma GCC unroll 16
        for (int m = 0; m < height; m++) {
            const vec left = depthwise ? vec_load_first(a[m] + step->image, (int)p->columns)
                                       : vec_splat(a[m][step->image]);
#pragma GCC unroll 16
            for (int v = 0; v < vectors; v++)
                sums[m][v] = vec_fma(left, right[v], sums[m][v]);
        }
    }
    if (p->accumulate)
        store_tile(p, rows, used, height, vectors, sums, true);
    else
        store_tile(p, rows, used, height, vectors, sums, false);
}

/* Runs tile() down all the rows, for columns that fit one tile. At batch 1 the weights come from
 * memory and are used only briefly. So each of the first tiles prefetches one panel of the weights
 * that are needed next, which start `next` floats on in b. */
WF_ALWAYS_INLINE void tiles(const wf_gather_product *p, int height, int vectors, int64_t next) {
    const int short_height = (height + 1) / 2;
    int64_t row = 0;
    for (int64_t panel = 0; row + height <= p->row_count; row += height, panel++) {
        const int64_t ahead = panel < TILE_COLUMNS / PANEL ? next + panel * p->b_panel : 0;
        tile(p, p->rows + row, height, height, vectors, false, ahead * (int64_t)sizeof(float));
    }
    for (; row < p->row_count; row += short_height)
        tile(p, p->rows + row, (int)wf_min(short_height, p->row_count - row), short_height, vectors,
             false, 0);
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
                tile(&part, whole->rows + row, ROWS_BY_ONE, ROWS_BY_ONE, 1, true, 0);
            else
                tile(&part, whole->rows + row, used, ROWS_BY_ONE, 1, true, 0);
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
        for (int64_t chunk = 0; chunk < chunks; chunk++) {
            part.steps = whole->steps + chunk * chunk_steps;
            part.step_count = wf_min(chunk_steps, whole->step_count - chunk * chunk_steps);
            const int64_t here = chunk > 0 ? part.steps->matrix - whole->steps->matrix : 0;
            const int64_t next = chunk + 1 < chunks
                                     ? part.steps[chunk_steps].matrix - part.steps->matrix
                                     : whole->b_next - here;
            narrow_product(&part, next);
            part.bias = NULL;
            part.accumulate = true;
        }
    }
}

WF_ALWAYS_INLINE int lanes_left(int64_t count) {
    return (int)wf_max(0, wf_min(LANES, count));
}

/* c = clamp(c + addend, low, high), over the product's rows and columns. */
static void finish_rows(const wf_gather_product *p, const wf_conv_finish *finish, int64_t channel) {
    const vec_finish ending = vec_finish_of(finish);
    float *c = p->c;
    const int64_t columns = p->columns;
    for (int64_t row = 0; row < p->row_count; row++) {
        const int64_t first = p->rows[row].matrix;
        for (int64_t i = 0; i < columns; i += LANES) {
            const int lanes = lanes_left(columns - i);
            const vec sum = vec_load_first(c + first + i, lanes);
            vec_store_first(c + first + i, vec_finished(&ending, sum, channel + first + i, lanes),
                            lanes);
        }
    }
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

const wf_conv_kernels WF_FOR_THIS_ISA(wf_conv_simd) = {product, finish_rows, copy_rows, to_panel,
                                                       from_panels};

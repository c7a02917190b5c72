/* The innermost loops of the matrix product. A tile is a few rows by a few vectors of c, whose
 * sums stay in registers. A panel is the columns of b that a wide tile covers.
 *
 * 1. Every element is summed in the same order in any tile, so how c is cut never shows in the
 *    result.
 * 2. There is a general tile of every size, which takes any strides. With AVX2, the common layouts
 *    also have unrolled ones. A step of a wide tile is only 12 multiply-adds there, so each
 *    instruction that moves a pointer counts, above all on a core that runs two threads. */
#include "cpu/simd/gemm.h"

#include "cpu/simd/vector.h"

/* Sums, one row of b and an element of a must fit in 32 registers, or else in 16. */
#if WF_LANES == 16 || defined(WF_NEON)
#define PANEL_VECTORS 4
#else
#define PANEL_VECTORS 2
#endif

#ifdef WF_AVX2
enum { UNROLLS = true };
#else
enum { UNROLLS = false };
#endif

/* It takes this many independent sums to hide the latency of a multiply-add. So a tile that is
 * narrower than a panel has more rows, and one of a single row covers several panels. */
enum { LEAST_SUMS = 8 };
enum { PANEL_WIDTH = PANEL_VECTORS * LANES, WIDE_ROWS = WF_WIDE_TILE_ROWS };

typedef vec tile_sums[LEAST_SUMS][LEAST_SUMS];

/* `rows` and `vectors` are constants in each kernel, so these loops unroll. */
#define FOR_EACH_ROW(i) _Pragma("GCC unroll 8") for (int i = 0; (i) < rows; (i)++)
#define FOR_EACH_VECTOR(j) _Pragma("GCC unroll 8") for (int j = 0; (j) < vectors; (j)++)

/* Keeps the compiler from knowing a value, at no cost. GCC would otherwise compute the address of
 * each row and step ahead of time, and run out of registers. */
#ifdef WF_AVX2
#define HIDE(variable) __asm__("" : "+r"(variable))
#else
#define HIDE(variable) ((void)0)
#endif

/* sum + a * b. Left to itself, GCC often puts the result in a factor's register and copies it. */
WF_ALWAYS_INLINE vec add_product(vec sum, vec a, vec b) {
#ifdef WF_AVX2
    __asm__("vfmadd231p" WF_BY_TYPE("s", "d") " %2, %1, %0" : "+x"(sum) : "x"(a), "x"(b));
    return sum;
#else
    return vec_fma(a, b, sum);
#endif
}

WF_ALWAYS_INLINE void prefetch_turn(wf_upcoming *memory) {
    for (int64_t left = memory->lines_per_turn; left > 0 && memory->runs > 0; left--) {
        __builtin_prefetch(memory->run + memory->offset, 0, 2);
        memory->offset += WF_LINE_BYTES;
        if (memory->offset >= memory->run_bytes) {
            memory->offset = 0;
            memory->run += memory->run_stride;
            memory->runs--;
        }
    }
}

/* Starts a turn when `left` steps remain, and returns how many will remain at its end. */
WF_ALWAYS_INLINE int64_t start_turn(const wf_tiles *tiles, int64_t left) {
    if (!tiles->upcoming)
        return 0;
    prefetch_turn(&tiles->upcoming[0]);
    prefetch_turn(&tiles->upcoming[1]);
    return wf_max(left - tiles->turn_steps, 0);
}

#ifdef WF_SSE2
/* SSE2 has no masks, and a partial vector takes too much code to repeat for each row of each tile.
 */
static __attribute__((noinline)) vec load_partly(const wf_scalar *from, int count) {
    return vec_load_first(from, count);
}

static __attribute__((noinline)) void store_partly(wf_scalar *to, vec v, int count) {
    vec_store_first(to, v, count);
}

#define load_lanes(from, count) ((count) == LANES ? vec_load(from) : load_partly(from, count))
#define store_lanes(to, v, count) ((count) == LANES ? vec_store(to, v) : store_partly(to, v, count))
#else
#define load_lanes vec_load_first
#define store_lanes vec_store_first
#endif

/* The rows that a tile covers, and where they start in a and c. */
typedef struct tile_rows {
    int64_t first;
    const wf_scalar *a;
    int64_t row_stride, column_stride; /* of a */
    wf_scalar *c;
} tile_rows;

/* c[i, j] = sums[i, j], plus the biases, plus c[i, j] if it accumulates. Of the last vector, only
 * `last_lanes` are in c. */
WF_ALWAYS_INLINE void store_tile(const wf_tiles *tiles, tile_sums sums, const tile_rows *from,
                                 int64_t column, int rows, int vectors, int last_lanes) {
    const wf_scalar *column_bias = tiles->column_bias, *row_bias = tiles->row_bias;
    const int64_t c_row_stride = tiles->c_row_stride;
    wf_scalar *c = from->c + column;
#define LANES_OF(j) ((j) == vectors - 1 ? last_lanes : LANES)
    if (column_bias) {
        FOR_EACH_VECTOR(j) {
            const vec bias = load_lanes(column_bias + column + j * LANES, LANES_OF(j));
            FOR_EACH_ROW(i) sums[i][j] += bias;
        }
    }
    if (row_bias) {
        FOR_EACH_ROW(i) FOR_EACH_VECTOR(j) sums[i][j] += row_bias[from->first + i];
    }
    if (tiles->accumulate) {
        const wf_scalar *old = c;
        FOR_EACH_ROW(i) {
            FOR_EACH_VECTOR(j) sums[i][j] += load_lanes(old + j * LANES, LANES_OF(j));
            old += c_row_stride;
            HIDE(old);
        }
    }
    FOR_EACH_ROW(i) {
        FOR_EACH_VECTOR(j) store_lanes(c + j * LANES, sums[i][j], LANES_OF(j));
        c += c_row_stride;
        HIDE(c);
    }
#undef LANES_OF
}

/* ---- General tiles ---- */

/* For `rows` rows i, and `vectors` vectors of columns j from the start of a panel on:
 *
 *     c[i, j] = sum over p of a[i, p] * b[p, j], plus the biases, plus c[i, j] if it accumulates */
WF_ALWAYS_INLINE void multiply_tile(const wf_tiles *tiles, const tile_rows *from, int64_t panel,
                                    int rows, int vectors) {
    const int64_t a_row_stride = from->row_stride, a_column_stride = from->column_stride;
    const int64_t b_row_stride = tiles->b_row_stride, b_panel_stride = tiles->b_panel_stride;
    const wf_scalar *a = from->a, *b = (const wf_scalar *)tiles->b + panel * b_panel_stride;
    tile_sums sums;
    FOR_EACH_ROW(i) FOR_EACH_VECTOR(j) sums[i][j] = (vec){0};

    for (int64_t left = tiles->depth; left > 0;) {
        const int64_t stop = vectors == PANEL_VECTORS ? start_turn(tiles, left) : 0;
        do {
            vec b_row[LEAST_SUMS];
            FOR_EACH_VECTOR(j) {
                b_row[j] =
                    vec_load(b + j / PANEL_VECTORS * b_panel_stride + j % PANEL_VECTORS * LANES);
            }
            FOR_EACH_ROW(i) {
                const vec factor = vec_splat(a[i * a_row_stride]);
                FOR_EACH_VECTOR(j) sums[i][j] = vec_fma(factor, b_row[j], sums[i][j]);
            }
            a += a_column_stride;
            b += b_row_stride;
        } while (--left > stop);
    }
    const int64_t column = panel * PANEL_WIDTH;
    store_tile(tiles, sums, from, column, rows, vectors,
               (int)wf_min(LANES, tiles->columns - column - (vectors - 1) * LANES));
}

typedef void tile_kernel(const wf_tiles *tiles, const tile_rows *from, int64_t panel);

/* clang-format off */
#define WIDE_TILES(X, vectors)                                                                     \
    X(1, vectors) X(2, vectors) X(3, vectors) X(4, vectors) X(5, vectors) X(6, vectors)
#define NARROW_TILES(X, vectors) WIDE_TILES(X, vectors) X(7, vectors) X(8, vectors)
#if PANEL_VECTORS == 4
#define EVERY_TILE(X)                                                                              \
    NARROW_TILES(X, 1) NARROW_TILES(X, 2) NARROW_TILES(X, 3) WIDE_TILES(X, 4) X(1, 8)
#else
#define EVERY_TILE(X) NARROW_TILES(X, 1) WIDE_TILES(X, 2) X(1, 4) X(2, 4) X(1, 8)
#endif
/* clang-format on */

#define DEFINE_TILE(rows, vectors)                                                                 \
    static void tile_##rows##_by_##vectors(const wf_tiles *tiles, const tile_rows *from,           \
                                           int64_t panel) {                                        \
        multiply_tile(tiles, from, panel, rows, vectors);                                          \
    }
EVERY_TILE(DEFINE_TILE)

#define LIST_TILE(rows, vectors) [(rows)-1][(vectors)-1] = tile_##rows##_by_##vectors,
static tile_kernel *const tile_kernels[LEAST_SUMS][LEAST_SUMS] = {EVERY_TILE(LIST_TILE)};

/* ---- Unrolled tiles ---- */

enum { UNROLLED_STEPS = 4 };

/* Where an unrolled tile has got to. If a has dense rows, the upper three are reached from one
 * pointer and the lower three from another, so that each address is one operand of a load. */
typedef struct tile_cursor {
    const char *a, *lower_rows;
    int64_t row_bytes, two_rows_bytes;
    const wf_scalar *b;
} tile_cursor;

/* What is known of the operands. Where a field is a constant, the addresses need no arithmetic. */
typedef struct tile_layout {
    bool a_has_dense_rows; /* or else dense columns */
    int64_t a_column_stride, b_row_stride;
} tile_layout;

WF_ALWAYS_INLINE const wf_scalar *row_of_a(const tile_cursor *at, tile_layout layout, int i) {
    const int64_t offsets[] = {0, at->row_bytes, at->two_rows_bytes};
    if (!layout.a_has_dense_rows)
        return (const wf_scalar *)at->a + i;
    return (const wf_scalar *)((i < 3 ? at->a : at->lower_rows) + offsets[i % 3]);
}

/* sums[i, j] += a[i, p] * b[p, j] for the next `steps` values of p. */
WF_ALWAYS_INLINE void take_steps(tile_sums sums, tile_cursor *at, tile_layout layout, int steps) {
    const int rows = WIDE_ROWS, vectors = PANEL_VECTORS;
#pragma GCC unroll 4
    for (int p = 0; p < steps; p++, at->b += layout.b_row_stride) {
        if (layout.a_has_dense_rows) {
            HIDE(at->a);
            HIDE(at->lower_rows);
            HIDE(at->row_bytes);
            HIDE(at->two_rows_bytes);
        }
        vec b_row[PANEL_VECTORS];
        FOR_EACH_VECTOR(j) b_row[j] = vec_load(at->b + j * LANES);
        FOR_EACH_ROW(i) {
            const vec factor = vec_splat(row_of_a(at, layout, i)[p * layout.a_column_stride]);
            FOR_EACH_VECTOR(j) sums[i][j] = add_product(sums[i][j], factor, b_row[j]);
        }
    }
    at->a += steps * layout.a_column_stride * (int64_t)sizeof(wf_scalar);
    at->lower_rows += steps * sizeof(wf_scalar);
    HIDE(at->a);
    HIDE(at->b);
}

/* As multiply_tile(), for a wide tile that lies wholly in c. */
WF_ALWAYS_INLINE void multiply_unrolled(const wf_tiles *tiles, const tile_rows *from, int64_t panel,
                                        tile_layout layout) {
    const int rows = WIDE_ROWS, vectors = PANEL_VECTORS;
    const int64_t row_bytes = from->row_stride * (int64_t)sizeof(wf_scalar);
    tile_cursor at = {.a = (const char *)from->a,
                      .lower_rows = (const char *)from->a + 3 * row_bytes,
                      .row_bytes = row_bytes,
                      .two_rows_bytes = 2 * row_bytes,
                      .b = (const wf_scalar *)tiles->b + panel * tiles->b_panel_stride};
    tile_sums sums;
    FOR_EACH_ROW(i) FOR_EACH_VECTOR(j) sums[i][j] = (vec){0};
    if (tiles->upcoming) {
        const wf_scalar *c = from->c + (panel + 1) * PANEL_WIDTH - 1;
        FOR_EACH_ROW(i) {
            __builtin_prefetch(c, 1);
            c += tiles->c_row_stride;
            HIDE(c);
        }
    }

    int64_t left = tiles->depth;
    for (; left % UNROLLED_STEPS; left--)
        take_steps(sums, &at, layout, 1);
    while (left > 0) {
        const int64_t stop = start_turn(tiles, left);
        do {
            take_steps(sums, &at, layout, UNROLLED_STEPS);
            left -= UNROLLED_STEPS;
            HIDE(left);
        } while (left > stop);
    }
    store_tile(tiles, sums, from, panel * PANEL_WIDTH, rows, vectors, LANES);
}

/* Each computes WIDE_ROWS rows of the first `panels` panels. */
typedef void panels_kernel(const wf_tiles *tiles, const tile_rows *from, int64_t panels);

#define DEFINE_UNROLLED(name, ...)                                                                 \
    static void name(const wf_tiles *tiles, const tile_rows *from, int64_t panels) {               \
        for (int64_t panel = 0; panel < panels; panel++)                                           \
            multiply_unrolled(tiles, from, panel, (tile_layout){__VA_ARGS__});                     \
    }
DEFINE_UNROLLED(rows_by_packed, true, 1, PANEL_WIDTH)
DEFINE_UNROLLED(rows_by_rows, true, 1, tiles->b_row_stride)
DEFINE_UNROLLED(strip_by_packed, false, WIDE_ROWS, PANEL_WIDTH)
DEFINE_UNROLLED(columns_by_rows, false, from->column_stride, tiles->b_row_stride)

/* NULL if there is none for these operands. */
static panels_kernel *unrolled_kernel(const wf_tiles *tiles) {
    if (!UNROLLS)
        return NULL;
    const bool is_b_packed = tiles->b_row_stride == PANEL_WIDTH;
    if (tiles->a_in_strips)
        return is_b_packed ? strip_by_packed : columns_by_rows;
    if (tiles->a_column_stride == 1)
        return is_b_packed ? rows_by_packed : rows_by_rows;
    return tiles->a_row_stride == 1 ? columns_by_rows : NULL;
}

/* ---- Covering c with tiles ---- */

/* The height of the tile that starts at `row`. The last two tiles share the remaining rows evenly,
 * so that neither has too few sums. */
static int64_t tile_height(const wf_tiles *tiles, int64_t row) {
    const int64_t most = tiles->columns > PANEL_WIDTH - LANES ? WIDE_ROWS : LEAST_SUMS;
    const int64_t left = tiles->rows - row;
    if (left <= most)
        return left;
    if (UNROLLS && most == WIDE_ROWS && left - most >= LEAST_SUMS / PANEL_VECTORS)
        return most; /* which has an unrolled kernel */
    return left < 2 * most ? (left + 1) / 2 : most;
}

static int64_t strip_offset(const wf_tiles *tiles, int64_t row) {
    return row * (tiles->depth + WF_STRIP_PADDING);
}

/* The columns of `rows` rows from `panel` on, with tiles that are as wide as possible. */
WF_ALWAYS_INLINE void multiply_rows(const wf_tiles *tiles, const tile_rows *from, int64_t rows,
                                    int64_t panel) {
    int64_t left = wf_divide_up(tiles->columns, LANES) - panel * PANEL_VECTORS;
    const int widest = rows == 1 ? LEAST_SUMS : rows == 2 ? LEAST_SUMS / 2 : PANEL_VECTORS;
    for (int vectors = widest; vectors >= PANEL_VECTORS; vectors /= 2)
        for (; left >= vectors; left -= vectors, panel += vectors / PANEL_VECTORS)
            // NOLINTNEXTLINE(clang-analyzer-core.CallAndMessage): tile_height() keeps to the table
            tile_kernels[rows - 1][vectors - 1](tiles, from, panel);
    if (left > 0)
        tile_kernels[rows - 1][left - 1](tiles, from, panel);
}

static void multiply(const wf_tiles *tiles) {
    const wf_scalar *a = tiles->a;
    panels_kernel *const unrolled = unrolled_kernel(tiles);
    for (int64_t row = 0, rows = 0; row < tiles->rows; row += rows) {
        rows = tile_height(tiles, row);
        wf_scalar *c = (wf_scalar *)tiles->c + row * tiles->c_row_stride;
        const tile_rows from = tiles->a_in_strips
                                   ? (tile_rows){row, a + strip_offset(tiles, row), 1, rows, c}
                                   : (tile_rows){row, a + row * tiles->a_row_stride,
                                                 tiles->a_row_stride, tiles->a_column_stride, c};
        const int64_t done = unrolled && rows == WIDE_ROWS ? tiles->columns / PANEL_WIDTH : 0;
        if (done > 0)
            unrolled(tiles, &from, done);
        if (done * PANEL_WIDTH < tiles->columns)
            multiply_rows(tiles, &from, rows, done);
    }
}

/* strip[p, i] = a[i, p] for `rows` rows i and `steps` steps p. Whole vectors are stored, and what
 * passes the end of a step is overwritten by the next, or falls in the padding. */
WF_ALWAYS_INLINE void copy_to_strip(wf_scalar *strip, const wf_scalar *a, int64_t a_column_stride,
                                    int64_t rows, int64_t steps) {
    const int first_lanes = (int)wf_min(rows, LANES);
#pragma GCC unroll 4
    for (int64_t p = 0; p < steps; p++, strip += rows, a += a_column_stride) {
        vec_store(strip, vec_load_first(a, first_lanes));
        if (WF_LANES < 8 && rows > LANES)
            vec_store(strip + LANES, vec_load_first(a + LANES, (int)rows - LANES));
    }
}

/* A few steps of all the strips are copied at a time, so that each line of a is read once. */
static void pack_strips(void *strips, const wf_tiles *tiles) {
    enum { STEPS = 8 };
    const int64_t stride = tiles->a_column_stride;
    for (int64_t p = 0; p < tiles->depth; p += STEPS) {
        for (int64_t row = 0, rows = 0; row < tiles->rows; row += rows) {
            rows = tile_height(tiles, row);
            wf_scalar *strip = (wf_scalar *)strips + strip_offset(tiles, row) + p * rows;
            const wf_scalar *a = (const wf_scalar *)tiles->a + p * stride + row;
            if (rows == WIDE_ROWS && p + STEPS <= tiles->depth)
                copy_to_strip(strip, a, stride, WIDE_ROWS, STEPS);
            else
                copy_to_strip(strip, a, stride, rows, wf_min(STEPS, tiles->depth - p));
        }
    }
}

const wf_gemm_kernels WF_FOR_THIS_ISA(wf_gemm_kernels) = {.lanes = LANES,
                                                          .panel_width = PANEL_WIDTH,
                                                          .longest_turn = UNROLLS ? 128 : 16,
                                                          .prefers_packed = UNROLLS,
                                                          .shares_leftovers = UNROLLS,
                                                          .multiply = multiply,
                                                          .pack_strips = UNROLLS ? pack_strips
                                                                                 : NULL};

/* The kernels of a routine's products: result = a b + c + d. A tile is the part of the result whose
 * sums are in registers at one time. The order of a sum follows from the shapes alone. */
#ifndef WF_OPS_ROUTINE_SIMD_PRODUCTS_H
#define WF_OPS_ROUTINE_SIMD_PRODUCTS_H

#include "cpu/simd/vector.h"
#include "ops/routine/cpu.h"

enum { PAIR = 2 * LANES, TILE_ROWS = 4, MOST_PAIRS = 6, STEPS_AT_ONCE = 4 };

/* Of packed weights. The translator checks it against that of cpu/simd/gemm.c. */
#if WF_LANES == 16 || defined(WF_NEON)
enum { PANEL_WIDTH = 2 * PAIR };
#else
enum { PANEL_WIDTH = PAIR };
#endif

/* Some rows of a product. c and d may be NULL. The sizes are copied from the instruction, which the
 * compiler would read again after every store. */
typedef struct band {
    float *result;
    const float *a, *b, *c, *d;
    int64_t columns, depth;
    int64_t a_row, a_column, b_row, c_row, d_row;
} band;

WF_ALWAYS_INLINE const float *term_at(wf_starts windows, const wf_operand *term, int64_t row) {
    return term->window == WF_NO_OPERAND ? NULL
                                         : wf_address_of(windows, term) + row * term->row_stride;
}

WF_ALWAYS_INLINE band band_at(const wf_instruction *in, wf_starts windows, int64_t row) {
    const wf_operand *operands = in->operands;
    return (band){wf_address_of(windows, &operands[WF_RESULT]) + row * in->columns,
                  wf_address_of(windows, &operands[WF_A]) + row * operands[WF_A].row_stride,
                  wf_address_of(windows, &operands[WF_B]),
                  term_at(windows, &operands[WF_C], row),
                  term_at(windows, &operands[WF_D], row),
                  in->columns,
                  in->depth,
                  operands[WF_A].row_stride,
                  operands[WF_A].column_stride,
                  operands[WF_B].row_stride,
                  operands[WF_C].row_stride,
                  operands[WF_D].row_stride};
}

WF_ALWAYS_INLINE uint64_t pairs_in_row(const wf_instruction *in) {
    return ((uint64_t)in->columns + PAIR - 1) / PAIR;
}

/* ---- The parts of a tile's work ---- */

/* These are constants wherever a tile is compiled. Its width is `pairs` pairs of vectors. */
typedef struct tile_shape {
    int rows, pairs;
    bool is_packed;
    /* Above 1, a single row's steps take turns among this many rows of the sums. */
    int turns;
} tile_shape;

typedef vec tile_sums[TILE_ROWS][2 * MOST_PAIRS];

#define FOR_EACH_SUM(i, v, rows, pairs)                                                            \
    _Pragma("GCC unroll 4") for (int i = 0; (i) < (rows); (i)++)                                   \
        _Pragma("GCC unroll 12") for (int v = 0; (v) < 2 * (pairs); (v)++)

WF_ALWAYS_INLINE void clear_sums(tile_sums sums, tile_shape shape) {
    FOR_EACH_SUM(i, v, shape.rows * shape.turns, shape.pairs) {
        sums[i][v] = vec_splat(-0.0F); /* adding to this compiles to nothing */
    }
}

/* sums[i][v] += a[i, s] b[s, v] for s < steps, where each of `bs` points to a pair of vectors. */
WF_ALWAYS_INLINE void add_steps(tile_sums sums, tile_shape shape, const float *a, int64_t a_row,
                                const float **bs, int64_t b_row, const int steps) {
#pragma GCC unroll 4
    for (int s = 0; s < steps; s++) {
        FOR_EACH_SUM(i, v, shape.rows, shape.pairs) {
            vec *sum = &sums[i + s % shape.turns][v];
            // NOLINTBEGIN(clang-analyzer-core.UndefinedBinaryOperatorResult): it loses `shape`
            *sum = vec_fma(vec_splat(a[i * a_row + s]),
                           vec_load(bs[v / 2] + s * b_row + v % 2 * LANES), *sum);
            // NOLINTEND(clang-analyzer-core.UndefinedBinaryOperatorResult)
        }
    }
#pragma GCC unroll 6
    for (int p = 0; p < shape.pairs; p++)
        bs[p] += steps * b_row;
}

/* sums += a b, for the columns from pair `first_pair` on. */
WF_ALWAYS_INLINE void add_products(tile_sums sums, tile_shape shape, const band *rows,
                                   uint64_t first_pair) {
    const float *bs[MOST_PAIRS];
#pragma GCC unroll 6
    for (int p = 0; p < shape.pairs; p++) {
        const uint64_t pair = first_pair + (uint64_t)p;
        const int64_t column = (int64_t)pair * PAIR;
        const int64_t within = (int64_t)(pair % (PANEL_WIDTH / PAIR)) * PAIR;
        bs[p] = rows->b + (shape.is_packed ? (column - within) * rows->depth + within : column);
    }
    if (!shape.is_packed) {
        for (int64_t s = 0; s < rows->depth; s++)
            add_steps(sums, shape, rows->a + s * rows->a_column, rows->a_row, bs, rows->b_row, 1);
        return;
    }
    const float *a = rows->a;
    for (uint64_t left = (uint64_t)rows->depth; left > 0;) {
        if (left % STEPS_AT_ONCE) {
            add_steps(sums, shape, a++, rows->a_row, bs, PANEL_WIDTH, 1);
            left--;
            continue;
        }
        for (; left > 0; left -= STEPS_AT_ONCE, a += STEPS_AT_ONCE)
            add_steps(sums, shape, a, rows->a_row, bs, PANEL_WIDTH, STEPS_AT_ONCE);
    }
}

/* Where vector v of a tile goes, if `columns` are left in the row. A last vector that lies wholly
 * past the end takes the place of the one before, which then overwrites it. */
WF_ALWAYS_INLINE int64_t place_of(int v, tile_shape shape, int64_t columns) {
    return v < 2 * shape.pairs - 1 || v * LANES < columns ? v * LANES : (v - 1) * LANES;
}

WF_ALWAYS_INLINE void add_term(tile_sums sums, tile_shape shape, const float *term,
                               int64_t row_stride, int64_t columns) {
    FOR_EACH_SUM(i, v, shape.rows, shape.pairs) {
        sums[i][v] += vec_load(term + i * row_stride + place_of(v, shape, columns));
    }
}

WF_ALWAYS_INLINE void store_sums(tile_sums sums, tile_shape shape, float *result,
                                 int64_t row_stride, int64_t columns) {
    FOR_EACH_SUM(i, from_last, shape.rows, shape.pairs) {
        const int v = 2 * shape.pairs - 1 - from_last;
        vec_store(result + i * row_stride + place_of(v, shape, columns),
                  shape.turns > 1 ? sums[0][v] + sums[1][v] : sums[i][v]);
    }
}

/* ---- One row, with packed weights ---- */

WF_ALWAYS_INLINE void add_operand(tile_sums sums, tile_shape shape, const wf_instruction *in,
                                  wf_starts windows, int index) {
    if (in->operands[index].window != WF_NO_OPERAND)
        add_term(sums, shape, wf_address_of(windows, &in->operands[index]), 0, in->columns);
}

/* The instruction is just one tile wide. Each address is worked out only where it is needed, so
 * that the multiplications can start early. */
WF_ALWAYS_INLINE const wf_instruction *multiply_row_tile(const wf_instruction *in,
                                                         wf_starts windows, tile_shape shape) {
    tile_sums sums;
    clear_sums(sums, shape);
    add_operand(sums, shape, in, windows, WF_C);
    for (;;) {
        const band row = {.a = wf_address_of(windows, &in->operands[WF_A]),
                          .b = wf_address_of(windows, &in->operands[WF_B]),
                          .depth = in->depth};
        add_products(sums, shape, &row, 0);
        if (!in->keeps_sums)
            break;
        add_operand(sums, shape, ++in, windows, WF_C);
    }
    add_operand(sums, shape, in, windows, WF_D);
    store_sums(sums, shape, wf_address_of(windows, &in->operands[WF_RESULT]), 0, in->columns);
    return in + 1;
}

/* A narrow tile has too few sums to work on while each waits for its last addition. */
#define ROW_TILE(pairs, turns)                                                                     \
    static const wf_instruction *row_tile_##pairs(const wf_instruction *in, wf_starts windows,     \
                                                  int64_t rows) {                                  \
        (void)rows;                                                                                \
        return multiply_row_tile(in, windows, (tile_shape){1, pairs, true, turns});                \
    }
ROW_TILE(1, 2)
ROW_TILE(2, 2)
ROW_TILE(3, 1)
ROW_TILE(4, 1)
ROW_TILE(5, 1)
ROW_TILE(6, 1)

/* A row's tiles are as wide as the registers allow, and equally so. */
WF_ALWAYS_INLINE int32_t row_tile_width(const wf_instruction *in, int32_t column) {
    enum { WIDEST = MOST_PAIRS * PAIR };
    const int32_t left = in->columns - column;
    if (left <= WIDEST)
        return left;
    return left < 2 * WIDEST ? (int32_t)wf_round_up((left + 1) / 2, PANEL_WIDTH) : WIDEST;
}

/* An instruction for the tile of a row that starts at `column`. */
WF_ALWAYS_INLINE wf_instruction row_tile_at(const wf_instruction *in, int32_t row, int32_t column) {
    static wf_instruction_kernel *const kernels[MOST_PAIRS] = {row_tile_1, row_tile_2, row_tile_3,
                                                               row_tile_4, row_tile_5, row_tile_6};
    wf_instruction tile = *in;
    tile.rows = 1;
    tile.columns = row_tile_width(in, column);
    tile.kernel = kernels[pairs_in_row(&tile) - 1];
    wf_operand *operands = tile.operands;
    operands[WF_RESULT].offset += row * in->columns + column;
    operands[WF_A].offset += row * operands[WF_A].row_stride;
    operands[WF_B].offset += column * in->depth;
    operands[WF_C].offset += row * operands[WF_C].row_stride + column;
    operands[WF_D].offset += row * operands[WF_D].row_stride + column;
    return tile;
}

/* ---- Any number of rows ---- */

/* The tiles go from right to left, since the rightmost spills into the start of the next row. */
WF_ALWAYS_INLINE void multiply_band(const wf_instruction *in, wf_starts windows, int64_t row,
                                    tile_shape shape) {
    const band rows = band_at(in, windows, row);
    for (uint64_t pair = pairs_in_row(in); pair-- > 0;) {
        const int64_t column = (int64_t)pair * PAIR, left = rows.columns - column;
        tile_sums sums;
        clear_sums(sums, shape);
        if (rows.c)
            add_term(sums, shape, rows.c + column, rows.c_row, left);
        add_products(sums, shape, &rows, pair);
        if (rows.d)
            add_term(sums, shape, rows.d + column, rows.d_row, left);
        store_sums(sums, shape, rows.result + column, rows.columns, left);
    }
}

static const wf_instruction *multiply(const wf_instruction *in, wf_starts windows, int64_t rows) {
    int64_t row = 0;
    for (; row + TILE_ROWS <= rows; row += TILE_ROWS)
        multiply_band(in, windows, row, (tile_shape){TILE_ROWS, 1, false, 1});
    for (; row < rows; row++)
        multiply_band(in, windows, row, (tile_shape){1, 1, false, 1});
    return in + 1;
}

static const wf_instruction *multiply_packed(const wf_instruction *in, wf_starts windows,
                                             int64_t rows) {
    int64_t row = 0;
    for (; row + TILE_ROWS <= rows; row += TILE_ROWS)
        multiply_band(in, windows, row, (tile_shape){TILE_ROWS, 1, true, 1});
    for (; row < rows; row++) {
        for (int32_t column = 0; column < in->columns;) {
            const wf_instruction tile = row_tile_at(in, (int32_t)row, column);
            tile.kernel(&tile, windows, 1);
            column += tile.columns;
        }
    }
    return in + 1;
}

/* ---- By dot products ---- */

/* The sum of a[s] b[s] for s < count. */
WF_ALWAYS_INLINE float dot_product(const float *a, const float *b, int64_t count) {
    vec sum = vec_splat(0);
    int64_t s = 0;
    for (; s + LANES <= count; s += LANES)
        sum = vec_fma(vec_load(a + s), vec_load(b + s), sum);
    if (s < count)
        sum = vec_fma(vec_load_first(a + s, (int)(count - s)),
                      vec_load_first(b + s, (int)(count - s)), sum);
    return vec_sum_lanes(sum)[0];
}

WF_ALWAYS_INLINE void find_dot(const wf_instruction *in, wf_starts windows, int64_t i, int64_t j) {
    const band row = band_at(in, windows, i);
    float sum = dot_product(row.a, row.b + j * in->operands[WF_B].column_stride, row.depth);
    if (row.c)
        sum += row.c[j * in->operands[WF_C].column_stride];
    if (row.d)
        sum += row.d[j * in->operands[WF_D].column_stride];
    row.result[j] = sum;
}

static const wf_instruction *multiply_by_dots(const wf_instruction *in, wf_starts windows,
                                              int64_t rows) {
    for (int64_t i = 0; i < rows; i++)
        for (int64_t j = 0; j < in->columns; j++)
            find_dot(in, windows, i, j);
    return in + 1;
}

static const wf_instruction *multiply_by_one_dot(const wf_instruction *in, wf_starts windows,
                                                 int64_t rows) {
    (void)rows;
    find_dot(in, windows, 0, 0);
    return in + 1;
}

#endif

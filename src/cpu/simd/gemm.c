/* The innermost loops of the matrix product. A tile is a few rows by a few vectors of c, whose
 * sums stay in registers. A panel is the columns of b that the widest tile covers.
 *
 * Every element is summed in the same order in any tile, so how c is cut never shows in the
 * result. */
#include "cpu/simd/gemm.h"

#include "cpu/simd/vector.h"

/* Sums, one row of b and an element of a must fit in 32 registers, or else in 16. */
#if WF_LANES == 16 || defined(WF_NEON)
#define PANEL_VECTORS 4
#else
#define PANEL_VECTORS 2
#endif

enum { PANEL_WIDTH = PANEL_VECTORS * LANES, NARROW_TILE_ROWS = 8 };

#define FOR_EACH_ROW(i) _Pragma("GCC unroll 8") for (int i = 0; (i) < rows; (i)++)
#define FOR_EACH_VECTOR(j) _Pragma("GCC unroll 4") for (int j = 0; (j) < vectors; (j)++)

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

/* For the `rows` rows i from `row` on, and the first `vectors` vectors of columns j of a panel:
 *
 *     c[i, j] = sum over p of a[i, p] * b[p, j], plus the biases, plus c[i, j] if it accumulates
 *
 * `rows` and `vectors` are constants in each caller, so the loops over them unroll. */
WF_ALWAYS_INLINE void multiply_tile(const wf_tiles *tiles, int64_t row, int64_t panel, int rows,
                                    int vectors) {
    const int64_t a_row_stride = tiles->a_row_stride, a_column_stride = tiles->a_column_stride;
    const int64_t b_row_stride = tiles->b_row_stride, c_row_stride = tiles->c_row_stride;
    const float *a = tiles->a + row * a_row_stride, *b = tiles->b + panel * tiles->b_panel_stride;
    vec sums[NARROW_TILE_ROWS][PANEL_VECTORS];
    FOR_EACH_ROW(i) FOR_EACH_VECTOR(j) sums[i][j] = (vec){0};

    wf_upcoming *upcoming = vectors == PANEL_VECTORS ? tiles->upcoming : NULL;
    for (int64_t left = tiles->depth; left > 0;) {
        const int64_t stop = upcoming ? wf_max(left - WF_TURN_STEPS, 0) : 0;
        if (upcoming) {
            prefetch_turn(&upcoming[0]);
            prefetch_turn(&upcoming[1]);
        }
        do {
            vec b_row[PANEL_VECTORS];
            FOR_EACH_VECTOR(j) b_row[j] = vec_load(b + j * LANES);
            FOR_EACH_ROW(i) {
                const vec factor = vec_splat(a[i * a_row_stride]);
                FOR_EACH_VECTOR(j) sums[i][j] = vec_fma(factor, b_row[j], sums[i][j]);
            }
            a += a_column_stride;
            b += b_row_stride;
        } while (--left > stop);
    }

    const int64_t column = panel * PANEL_WIDTH;
    const int last_lanes = (int)wf_min(LANES, tiles->columns - column - (vectors - 1) * LANES);
    float *c = tiles->c + row * c_row_stride + column;
#define LANES_OF(j) ((j) == vectors - 1 ? last_lanes : LANES)
    if (tiles->column_bias) {
        FOR_EACH_VECTOR(j) {
            const vec bias = vec_load_first(tiles->column_bias + column + j * LANES, LANES_OF(j));
            FOR_EACH_ROW(i) sums[i][j] += bias;
        }
    }
    if (tiles->row_bias) {
        FOR_EACH_ROW(i) FOR_EACH_VECTOR(j) sums[i][j] += tiles->row_bias[row + i];
    }
    if (tiles->accumulate) {
        FOR_EACH_ROW(i) FOR_EACH_VECTOR(j) {
            sums[i][j] += vec_load_first(c + i * c_row_stride + j * LANES, LANES_OF(j));
        }
    }
    FOR_EACH_ROW(i) FOR_EACH_VECTOR(j) {
        vec_store_first(c + i * c_row_stride + j * LANES, sums[i][j], LANES_OF(j));
    }
#undef LANES_OF
}

typedef void tile_kernel(const wf_tiles *tiles, int64_t row, int64_t panel);

/* clang-format off */
#define WIDE_TILES(X, vectors)                                                                     \
    X(1, vectors) X(2, vectors) X(3, vectors) X(4, vectors) X(5, vectors) X(6, vectors)
#define NARROW_TILES(X, vectors) WIDE_TILES(X, vectors) X(7, vectors) X(8, vectors)
#if PANEL_VECTORS == 4
#define EVERY_TILE(X) NARROW_TILES(X, 1) NARROW_TILES(X, 2) NARROW_TILES(X, 3) WIDE_TILES(X, 4)
#else
#define EVERY_TILE(X) NARROW_TILES(X, 1) WIDE_TILES(X, 2)
#endif
/* clang-format on */

#define DEFINE_TILE(rows, vectors)                                                                 \
    static void tile_##rows##_by_##vectors(const wf_tiles *tiles, int64_t row, int64_t panel) {    \
        multiply_tile(tiles, row, panel, rows, vectors);                                           \
    }
EVERY_TILE(DEFINE_TILE)

#define LIST_TILE(rows, vectors) [(rows)-1][(vectors)-1] = tile_##rows##_by_##vectors,
static tile_kernel *const tile_kernels[NARROW_TILE_ROWS][PANEL_VECTORS] = {EVERY_TILE(LIST_TILE)};

/* The last two tiles share the remaining rows evenly. A tile of one or two rows has too few
 * independent sums to hide the latency of a multiply-add. */
static int64_t next_tile_rows(int64_t left, int64_t most) {
    if (left <= most)
        return left;
    return left < 2 * most ? (left + 1) / 2 : most;
}

static void multiply(const wf_tiles *tiles) {
    const int64_t vectors = wf_divide_up(tiles->columns, LANES);
    const int64_t whole_panels = vectors / PANEL_VECTORS, last_vectors = vectors % PANEL_VECTORS;
    const int64_t most_rows = whole_panels ? WF_WIDE_TILE_ROWS : NARROW_TILE_ROWS;
    for (int64_t row = 0, rows = 0; row < tiles->rows; row += rows) {
        rows = next_tile_rows(tiles->rows - row, most_rows);
        for (int64_t panel = 0; panel < whole_panels; panel++)
            tile_kernels[rows - 1][PANEL_VECTORS - 1](tiles, row, panel);
        if (last_vectors)
            tile_kernels[rows - 1][last_vectors - 1](tiles, row, whole_panels);
    }
}

const wf_gemm_kernels WF_FOR_THIS_ISA(wf_gemm_kernels) = {LANES, PANEL_WIDTH, multiply};

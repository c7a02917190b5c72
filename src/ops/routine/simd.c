/* Following a routine's instructions. */
#include "ops/elementwise/simd.h"
#include "ops/routine/instructions.h"
#include "ops/routine/simd_activations.h"

/* So that follow() has registers to spare for the instructions that it carries out itself. */
#define OUT_OF_LINE static __attribute__((noinline))

/* A group is the vectors, or the steps of a product, that a loop takes at once. */
enum { PAIR = 2 * LANES, GROUP = 4 };

/* Of packed weights. The translator checks it against that of cpu/simd/gemm.c. */
#if WF_LANES == 16 || defined(WF_NEON)
enum { PANEL_WIDTH = 2 * PAIR };
#else
enum { PANEL_WIDTH = PAIR };
#endif

/* Where each window begins, in this trip and block. The first is the scratch. */
typedef char *const *starts;

WF_ALWAYS_INLINE float *address_of(starts windows, const wf_operand *operand) {
    return (float *)windows[operand->window] + operand->offset;
}

/* ---- Copies and functions ---- */

/* to[j] = from[j] for j < count. The last vector may overlap the one before it. */
WF_ALWAYS_INLINE void copy_run(float *to, const float *from, int64_t count) {
    for (int64_t j = 0; j < count - LANES; j += LANES)
        vec_store(to + j, vec_load(from + j));
    vec_store(to + count - LANES, vec_load(from + count - LANES));
}

WF_ALWAYS_INLINE void fill_run(float *to, vec value, int64_t count) {
    for (int64_t j = 0; j < count - LANES; j += LANES)
        vec_store(to + j, value);
    vec_store(to + count - LANES, value);
}

WF_ALWAYS_INLINE void copy(const wf_instruction *in, starts windows, int64_t rows) {
    const wf_operand *result = &in->operands[WF_RESULT], *a = &in->operands[WF_A];
    float *to = address_of(windows, result);
    const float *from = address_of(windows, a);
    const int64_t columns = in->columns;
    if (in->is_flat && rows * columns >= LANES) {
        copy_run(to, from, rows * columns);
        return;
    }
    const bool writes_vectors = columns >= LANES && result->column_stride == 1;
    for (int64_t i = 0; i < rows; i++) {
        float *row = to + i * result->row_stride;
        const float *source = from + i * a->row_stride;
        if (writes_vectors && a->column_stride == 1)
            copy_run(row, source, columns);
        else if (writes_vectors && a->column_stride == 0)
            fill_run(row, vec_splat(*source), columns);
        else
            for (int64_t j = 0; j < columns; j++)
                row[j * result->column_stride] = source[j * a->column_stride];
    }
}

/* The rows are whole cache lines. A stack in the caller's memory may still be unaligned. */
OUT_OF_LINE void stream(const wf_instruction *in, starts windows, int64_t rows) {
    float *to = address_of(windows, &in->operands[WF_RESULT]);
    const float *from = address_of(windows, &in->operands[WF_A]);
    const int64_t count = rows * in->columns;
    if ((uintptr_t)to % sizeof(vec))
        copy_run(to, from, count);
    else
        for (int64_t j = 0; j < count; j += LANES)
            vec_stream(to + j, vec_load(from + j));
}

OUT_OF_LINE void load_bools(const wf_instruction *in, starts windows, int64_t rows) {
    const wf_operand *result = &in->operands[WF_RESULT], *a = &in->operands[WF_A];
    for (int64_t i = 0; i < rows; i++) {
        float *row = address_of(windows, result) + i * result->row_stride;
        const char *source = windows[a->window] + i * a->row_stride;
        if (in->columns >= LANES && result->column_stride == 1 && a->column_stride == 0)
            fill_run(row, vec_splat(*source != 0), in->columns);
        else
            for (int64_t j = 0; j < in->columns; j++)
                row[j * result->column_stride] = source[j * a->column_stride] != 0;
    }
}

OUT_OF_LINE void store_bools(const wf_instruction *in, starts windows, int64_t rows) {
    const wf_operand *result = &in->operands[WF_RESULT], *a = &in->operands[WF_A];
    const float *from = address_of(windows, a);
    for (int64_t i = 0; i < rows; i++)
        for (int64_t j = 0; j < in->columns; j++)
            windows[result->window][i * result->row_stride + j * result->column_stride] =
                (char)(from[i * a->row_stride + j * a->column_stride] != 0);
}

OUT_OF_LINE void apply(const wf_instruction *in, starts windows, int64_t rows) {
    wf_function_kernel *const kernel =
        WF_FOR_THIS_ISA(wf_elementwise).functions[in->formula.function];
    const wf_operand *operands = in->operands;
    float *result = address_of(windows, &operands[WF_RESULT]);
    const float *a = address_of(windows, &operands[WF_A]);
    const float *b = address_of(windows, &operands[WF_B]);
    const float *c = address_of(windows, &operands[WF_C]);
    if (in->is_flat) {
        kernel(&in->formula, result, a, b, c, rows * in->columns);
        return;
    }
    for (int64_t i = 0; i < rows; i++)
        kernel(&in->formula, result + i * in->columns, a + i * operands[WF_A].row_stride,
               b + i * operands[WF_B].row_stride, c + i * operands[WF_C].row_stride, in->columns);
}

/* ---- Gates ---- */

WF_ALWAYS_INLINE vec activate(wf_instruction_kind kind, vec x) {
    return kind == WF_SIGMOID_GATE ? prompt_sigmoid(x) : kind == WF_TANH_GATE ? prompt_tanh(x) : x;
}

/* Element (row, 0) of an operand, or NULL if there is no such operand. */
WF_ALWAYS_INLINE const float *row_of(starts windows, const wf_operand *operand, int64_t row) {
    if (operand->window == WF_NO_OPERAND)
        return NULL;
    return address_of(windows, operand) + row * operand->row_stride;
}

/* result = f(a) * b + c, for `count` vectors from element j on. An activation is a long chain of
 * operations that each wait for the one before, so several vectors are computed side by side. */
WF_ALWAYS_INLINE void gate_vectors(wf_instruction_kind kind, float *result, const float *a,
                                   const float *b, const float *c, int64_t j, const int count) {
    vec values[GROUP];
#pragma GCC unroll 4
    for (int v = 0; v < count; v++)
        values[v] = activate(kind, vec_load(a + j + v * LANES));
    if (b) {
#pragma GCC unroll 4
        for (int v = 0; v < count; v++)
            values[v] *= vec_load(b + j + v * LANES);
    }
    if (c) {
#pragma GCC unroll 4
        for (int v = 0; v < count; v++)
            values[v] += vec_load(c + j + v * LANES);
    }
#pragma GCC unroll 4
    for (int v = 0; v < count; v++)
        vec_store(result + j + v * LANES, values[v]);
}

/* `count` may span several rows of dense operands. */
WF_ALWAYS_INLINE void gate_row(wf_instruction_kind kind, const wf_instruction *in, starts windows,
                               int64_t row, int64_t count) {
    const wf_operand *operands = in->operands;
    float *result = address_of(windows, &operands[WF_RESULT]) + row * count;
    const float *a = address_of(windows, &operands[WF_A]) + row * operands[WF_A].row_stride;
    const float *b = row_of(windows, &operands[WF_B], row);
    const float *c = row_of(windows, &operands[WF_C], row);
    int64_t j = 0;
    for (; j + (GROUP - 1) * LANES < count; j += GROUP * LANES)
        gate_vectors(kind, result, a, b, c, j, GROUP);
    for (; j < count; j += LANES)
        gate_vectors(kind, result, a, b, c, j, 1);
}

WF_ALWAYS_INLINE void gate(wf_instruction_kind kind, const wf_instruction *in, starts windows,
                           int64_t rows) {
    if (in->is_flat) {
        gate_row(kind, in, windows, 0, rows * in->columns);
        return;
    }
    for (int64_t row = 0; row < rows; row++)
        gate_row(kind, in, windows, row, in->columns);
}

/* ---- Products ---- */

enum { TILE_ROWS = 4, MOST_PAIRS = 6 };

/* Some rows of a product. c and d may be NULL. */
typedef struct band {
    const wf_instruction *in;
    float *result;
    const float *a, *b, *c, *d;
} band;

WF_ALWAYS_INLINE band band_at(const wf_instruction *in, starts windows, int64_t row) {
    const wf_operand *operands = in->operands;
    return (band){in,
                  address_of(windows, &operands[WF_RESULT]) + row * in->columns,
                  address_of(windows, &operands[WF_A]) + row * operands[WF_A].row_stride,
                  address_of(windows, &operands[WF_B]),
                  row_of(windows, &operands[WF_C], row),
                  row_of(windows, &operands[WF_D], row)};
}

/* These are constants wherever a tile is compiled. Its width is `pairs` pairs of vectors. */
typedef struct tile_shape {
    int rows, pairs;
    bool is_packed;
} tile_shape;

typedef vec tile_sums[TILE_ROWS][2 * MOST_PAIRS];

/* sums[i][v] += a[i, s] b[s, v] for s < steps, where each of `bs` points to a pair of vectors. */
WF_ALWAYS_INLINE void add_steps(tile_sums sums, tile_shape shape, const float *a, int64_t a_row,
                                const float **bs, int64_t b_row, const int steps) {
#pragma GCC unroll 4
    for (int s = 0; s < steps; s++)
#pragma GCC unroll 4
        for (int i = 0; i < shape.rows; i++)
#pragma GCC unroll 12
            for (int v = 0; v < 2 * shape.pairs; v++)
                // NOLINTBEGIN(clang-analyzer-core.UndefinedBinaryOperatorResult): it loses `shape`
                sums[i][v] = vec_fma(vec_splat(a[i * a_row + s]),
                                     vec_load(bs[v / 2] + s * b_row + v % 2 * LANES), sums[i][v]);
                // NOLINTEND(clang-analyzer-core.UndefinedBinaryOperatorResult)
#pragma GCC unroll 6
    for (int p = 0; p < shape.pairs; p++)
        bs[p] += steps * b_row;
}

WF_ALWAYS_INLINE void add_products(tile_sums sums, tile_shape shape, const band *rows,
                                   uint64_t column) {
    const wf_operand *operands = rows->in->operands;
    const int64_t depth = rows->in->depth, a_row = operands[WF_A].row_stride;
    const float *bs[MOST_PAIRS];
#pragma GCC unroll 6
    for (int p = 0; p < shape.pairs; p++) {
        const int64_t j = (int64_t)column + p * PAIR, within = (int64_t)((uint64_t)j % PANEL_WIDTH);
        bs[p] = rows->b + (shape.is_packed ? (j - within) * depth + within : j);
    }
    if (!shape.is_packed) {
        for (int64_t s = 0; s < depth; s++)
            add_steps(sums, shape, rows->a + s * operands[WF_A].column_stride, a_row, bs,
                      operands[WF_B].row_stride, 1);
        return;
    }
    const float *a = rows->a, *const end = a + depth;
    for (; end - a >= GROUP; a += GROUP)
        add_steps(sums, shape, a, a_row, bs, PANEL_WIDTH, GROUP);
    for (; a < end; a++)
        add_steps(sums, shape, a, a_row, bs, PANEL_WIDTH, 1);
}

/* sums[i][v] += term[i, v], where the last vector is at element `last_place`. */
WF_ALWAYS_INLINE void add_term(tile_sums sums, tile_shape shape, const float *term,
                               int64_t row_stride, int64_t last_place) {
    const int last = 2 * shape.pairs - 1;
#pragma GCC unroll 4
    for (int i = 0; i < shape.rows; i++)
#pragma GCC unroll 12
        for (int v = 0; v <= last; v++)
            sums[i][v] += vec_load(term + i * row_stride + (v < last ? v * LANES : last_place));
}

/* result = a b + c + d, for the tile that starts at `column`. If its last vector lies wholly past
 * the end of the row, that takes the place of the one before, which then overwrites it. */
WF_ALWAYS_INLINE void multiply_tile(const band *rows, int64_t column, tile_shape shape) {
    const wf_operand *operands = rows->in->operands;
    const int64_t width = rows->in->columns;
    const int last = 2 * shape.pairs - 1;
    const int64_t last_place = column + last * LANES < width ? last * LANES : (last - 1) * LANES;
    tile_sums sums;
#pragma GCC unroll 4
    for (int i = 0; i < shape.rows; i++)
#pragma GCC unroll 12
        for (int v = 0; v <= last; v++)
            sums[i][v] = vec_splat(-0.0F); /* adding to this compiles to nothing */
    if (rows->c)
        add_term(sums, shape, rows->c + column, operands[WF_C].row_stride, last_place);
    add_products(sums, shape, rows, (uint64_t)column);
    if (rows->d)
        add_term(sums, shape, rows->d + column, operands[WF_D].row_stride, last_place);
#pragma GCC unroll 4
    for (int i = 0; i < shape.rows; i++)
#pragma GCC unroll 12
        for (int v = last; v >= 0; v--)
            vec_store(rows->result + i * width + column + (v < last ? v * LANES : last_place),
                      sums[i][v]);
}

#define ROW_TILE(pairs)                                                                            \
    static void row_tile_##pairs(const band *row, int64_t column) {                                \
        multiply_tile(row, column, (tile_shape){1, pairs, true});                                  \
    }
ROW_TILE(1)
ROW_TILE(2)
ROW_TILE(3)
ROW_TILE(4)
ROW_TILE(5)
ROW_TILE(6)

/* One row has few sums to work on while each waits for its last addition. So it is cut into tiles
 * that are as wide as the registers allow, and equally so. */
WF_ALWAYS_INLINE void multiply_packed_row(const band *row) {
    static void (*const tiles[MOST_PAIRS])(const band *, int64_t) = {
        row_tile_1, row_tile_2, row_tile_3, row_tile_4, row_tile_5, row_tile_6};
    int64_t column = 0;
    for (uint64_t left = ((uint64_t)row->in->columns + PAIR - 1) / PAIR; left > 0;) {
        const uint64_t pairs = left <= MOST_PAIRS      ? left
                               : left < 2 * MOST_PAIRS ? (left + 1) / 2
                                                       : MOST_PAIRS;
        tiles[pairs - 1](row, column);
        column += (int64_t)pairs * PAIR;
        left -= pairs;
    }
}

/* The tiles go from right to left, since the rightmost spills into the start of the next row. */
WF_ALWAYS_INLINE void multiply_band(const wf_instruction *in, starts windows, int64_t row,
                                    tile_shape shape) {
    const band rows = band_at(in, windows, row);
    for (int64_t column = (in->columns - 1) / PAIR * PAIR; column >= 0; column -= PAIR)
        multiply_tile(&rows, column, shape);
}

OUT_OF_LINE void multiply(const wf_instruction *in, starts windows, int64_t rows) {
    int64_t row = 0;
    for (; row + TILE_ROWS <= rows; row += TILE_ROWS)
        multiply_band(in, windows, row, (tile_shape){TILE_ROWS, 1, false});
    for (; row < rows; row++)
        multiply_band(in, windows, row, (tile_shape){1, 1, false});
}

OUT_OF_LINE void multiply_packed_band(const wf_instruction *in, starts windows, int64_t row) {
    multiply_band(in, windows, row, (tile_shape){TILE_ROWS, 1, true});
}

WF_ALWAYS_INLINE void multiply_packed(const wf_instruction *in, starts windows, int64_t rows) {
    int64_t row = 0;
    for (; row + TILE_ROWS <= rows; row += TILE_ROWS)
        multiply_packed_band(in, windows, row);
    for (; row < rows; row++) {
        const band one = band_at(in, windows, row);
        multiply_packed_row(&one);
    }
}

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

OUT_OF_LINE void multiply_by_dots(const wf_instruction *in, starts windows, int64_t rows) {
    const wf_operand *operands = in->operands;
    float *result = address_of(windows, &operands[WF_RESULT]);
    for (int64_t i = 0; i < rows; i++) {
        for (int64_t j = 0; j < in->columns; j++) {
            float sum = dot_product(
                address_of(windows, &operands[WF_A]) + i * operands[WF_A].row_stride,
                address_of(windows, &operands[WF_B]) + j * operands[WF_B].column_stride, in->depth);
            for (const wf_operand *term = &operands[WF_C]; term <= &operands[WF_D]; term++)
                if (term->window != WF_NO_OPERAND)
                    sum += row_of(windows, term, i)[j * term->column_stride];
            *result++ = sum;
        }
    }
}

/* ---- The trips ---- */

static void follow(const wf_instruction *in, const wf_instruction *end, starts windows,
                   int64_t block_rows) {
    for (; in < end; in++) {
        const int64_t rows = block_rows ? block_rows : in->rows;
        switch (in->kind) {
        case WF_COPY:
            copy(in, windows, rows);
            break;
        case WF_STREAM:
            stream(in, windows, rows);
            break;
        case WF_LOAD_BOOLS:
            load_bools(in, windows, rows);
            break;
        case WF_STORE_BOOLS:
            store_bools(in, windows, rows);
            break;
        case WF_APPLY:
            apply(in, windows, rows);
            break;
        case WF_PLAIN_GATE:
            gate(WF_PLAIN_GATE, in, windows, rows);
            break;
        case WF_SIGMOID_GATE:
            gate(WF_SIGMOID_GATE, in, windows, rows);
            break;
        case WF_TANH_GATE:
            gate(WF_TANH_GATE, in, windows, rows);
            break;
        case WF_MULTIPLY_PACKED:
            multiply_packed(in, windows, rows);
            break;
        case WF_MULTIPLY:
            multiply(in, windows, rows);
            break;
        case WF_DOT:
            multiply_by_dots(in, windows, rows);
            break;
        }
    }
}

/* Asks for the block's part of a later trip, in each long sequence. There are too many of those,
 * with too many gaps, for the processor to guess. */
WF_ALWAYS_INLINE void prefetch(const wf_routine *routine, starts windows, int64_t trips_ahead) {
    for (int w = 1; w < routine->window_count; w++) {
        const wf_window *window = &routine->windows[w];
        const char *later = windows[w] + trips_ahead * window->trip_stride;
        for (int64_t at = 0; at < window->prefetched_bytes; at += 64)
            __builtin_prefetch(later + at, 0, 2);
    }
}

static void run_block(const wf_routine *routine, const wf_trips *trips, int64_t first_row,
                      int64_t rows, float *scratch) {
    char *windows[WF_MOST_WINDOWS];
    windows[WF_IN_SCRATCH] = (char *)scratch;
    for (int w = 1; w < routine->window_count; w++) {
        const wf_window *window = &routine->windows[w];
        windows[w] = (char *)window->tensor->data + window->offset;
        if (trips->first_row | first_row)
            windows[w] += trips->first_row * window->trip_stride + first_row * window->row_stride;
    }
    const wf_instruction *const *parts = routine->parts;
    if (trips->count == 1 && !routine->streams) {
        follow(parts[0], parts[WF_ROUTINE_PARTS], windows, rows);
        return;
    }
    int moving[WF_MOST_WINDOWS], moving_count = 0;
    for (int w = 1; w < routine->window_count; w++)
        if (routine->windows[w].trip_stride)
            moving[moving_count++] = w;
    follow(parts[WF_BEFORE_TRIPS], parts[WF_EACH_TRIP], windows, rows);
    for (int64_t trip = 0; trip < trips->count; trip++) {
        for (int i = 0; trip > 0 && i < moving_count; i++)
            windows[moving[i]] += trips->direction * routine->windows[moving[i]].trip_stride;
        if (routine->prefetches && trip + 2 < trips->count)
            prefetch(routine, windows, 2 * trips->direction);
        follow(parts[WF_EACH_TRIP], parts[WF_AFTER_TRIPS], windows, rows);
    }
    follow(parts[WF_AFTER_TRIPS], parts[WF_ROUTINE_PARTS], windows, rows);
    if (routine->streams)
        vec_end_streams();
}

const wf_routine_kernels WF_FOR_THIS_ISA(wf_routine_kernels) = {LANES, PANEL_WIDTH, run_block};

/* Following a routine's instructions. */
#include "ops/elementwise/simd.h"
#include "cpu/simd/math.h"
#include "ops/routine/routine.h"

/* So that follow() has registers to spare for the instructions that it carries out itself. */
#define OUT_OF_LINE static __attribute__((noinline))

enum { PAIR = 2 * LANES };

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

WF_ALWAYS_INLINE vec gate_function(wf_instruction_kind kind, const float *a, const float *b) {
    if (kind == WF_SIGMOID)
        return 1 / (1 + vec_exp_bounded(vec_min(vec_splat(89), -vec_load(a))));
    if (kind == WF_TANH)
        return vec_tanh(vec_load(a));
    return kind == WF_ADD ? vec_load(a) + vec_load(b) : vec_load(a) * vec_load(b);
}

/* result[j] = f(a[j], b[j]) for j < count. An activation is a long chain of operations that each
 * wait for the one before, so several vectors are computed side by side. */
WF_ALWAYS_INLINE void gate_run(wf_instruction_kind kind, float *result, const float *a,
                               const float *b, int64_t count) {
    enum { GROUP = 4 };
    int64_t j = 0;
    for (; j + (GROUP - 1) * LANES < count; j += GROUP * LANES) {
        vec values[GROUP];
#pragma GCC unroll 4
        for (int v = 0; v < GROUP; v++)
            values[v] = gate_function(kind, a + j + v * LANES, b + j + v * LANES);
#pragma GCC unroll 4
        for (int v = 0; v < GROUP; v++)
            vec_store(result + j + v * LANES, values[v]);
    }
    for (; j < count; j += LANES)
        vec_store(result + j, gate_function(kind, a + j, b + j));
}

WF_ALWAYS_INLINE void gate(wf_instruction_kind kind, const wf_instruction *in, starts windows,
                           int64_t rows) {
    const wf_operand *operands = in->operands;
    float *result = address_of(windows, &operands[WF_RESULT]);
    const float *a = address_of(windows, &operands[WF_A]);
    const float *b = address_of(windows, &operands[WF_B]);
    const int64_t count = in->is_flat ? rows * in->columns : in->columns;
    for (int64_t left = in->is_flat ? 1 : rows;; result += count) {
        gate_run(kind, result, a, b, count);
        if (--left == 0)
            return;
        a += operands[WF_A].row_stride;
        b += operands[WF_B].row_stride;
    }
}

/* ---- Products ---- */

enum { TILE_ROWS = 4, MOST_PAIRS = 6 };

/* Element (row, column) of an operand with dense rows. */
WF_ALWAYS_INLINE const float *element_of(starts windows, const wf_operand *operand, int64_t row,
                                         int64_t column) {
    return address_of(windows, operand) + row * operand->row_stride + column;
}

/* sums[i][v] += the sum over s of a[row + i, s] b[s, column + v * LANES and on] */
WF_ALWAYS_INLINE void add_products(vec sums[][2 * MOST_PAIRS], const wf_instruction *in,
                                   starts windows, int64_t row, int64_t column, const int rows,
                                   const int pairs) {
    const wf_operand *operands = in->operands;
    const float *panels[MOST_PAIRS];
#pragma GCC unroll 6
    for (int p = 0; p < pairs; p++) {
        const int64_t j = column + p * PAIR;
        panels[p] =
            address_of(windows, &operands[WF_B]) + j + (j >> in->panel_bits) * in->panel_gap;
    }
    const int64_t a_row = operands[WF_A].row_stride, a_column = operands[WF_A].column_stride;
    const int64_t b_row = operands[WF_B].row_stride, end = in->depth * b_row;
    const float *a = address_of(windows, &operands[WF_A]) + row * a_row;
    int64_t at = 0;
    do {
#pragma GCC unroll 4
        for (int i = 0; i < rows; i++)
#pragma GCC unroll 12
            for (int v = 0; v < 2 * pairs; v++)
                sums[i][v] = vec_fma(vec_splat(a[i * a_row]),
                                     vec_load(panels[v / 2] + at + v % 2 * LANES), sums[i][v]);
        a += a_column;
        at += b_row;
    } while (at != end);
}

/* sums[i][v] += term[i, places[v] and on] */
WF_ALWAYS_INLINE void add_term(vec sums[][2 * MOST_PAIRS], const float *term, int64_t row_stride,
                               const int *places, const int rows, const int pairs) {
#pragma GCC unroll 4
    for (int i = 0; i < rows; i++)
#pragma GCC unroll 12
        for (int v = 0; v < 2 * pairs; v++)
            sums[i][v] += vec_load(term + i * row_stride + places[v]);
}

/* result = a b + c + d, for `rows` rows and `pairs` pairs of vectors. If the last vector lies
 * wholly past the end of the row, it takes the place of the one before, which then overwrites it.
 */
WF_ALWAYS_INLINE void multiply_tile(const wf_instruction *in, starts windows, int64_t row,
                                    int64_t column, const int rows, const int pairs) {
    const wf_operand *operands = in->operands;
    const int last = 2 * pairs - 1;
    int places[2 * MOST_PAIRS];
    vec sums[TILE_ROWS][2 * MOST_PAIRS];
#pragma GCC unroll 12
    for (int v = 0; v <= last; v++) {
        places[v] = (v == last && column + v * LANES >= in->columns ? v - 1 : v) * LANES;
#pragma GCC unroll 4
        for (int i = 0; i < rows; i++)
            sums[i][v] = vec_splat(-0.0F); /* adding to this compiles to nothing */
    }
    if (operands[WF_C].window != WF_NO_OPERAND)
        add_term(sums, element_of(windows, &operands[WF_C], row, column), operands[WF_C].row_stride,
                 places, rows, pairs);
    add_products(sums, in, windows, row, column, rows, pairs);
    if (operands[WF_D].window != WF_NO_OPERAND)
        add_term(sums, element_of(windows, &operands[WF_D], row, column), operands[WF_D].row_stride,
                 places, rows, pairs);
    const int64_t width = in->columns;
    float *result = address_of(windows, &operands[WF_RESULT]) + row * width + column;
#pragma GCC unroll 4
    for (int i = 0; i < rows; i++)
#pragma GCC unroll 12
        for (int v = last; v >= 0; v--)
            vec_store(result + i * width + places[v], sums[i][v]);
}

/* One row has few sums to work on while each waits for its last addition. So it is cut into tiles
 * that are as wide as the registers allow, and equally so. */
OUT_OF_LINE void multiply_row(const wf_instruction *in, starts windows, int64_t row) {
    int64_t column = 0;
    for (int pairs = (in->columns + PAIR - 1) / PAIR; pairs > 0;) {
        const int taken = pairs <= MOST_PAIRS      ? pairs
                          : pairs < 2 * MOST_PAIRS ? (pairs + 1) / 2
                                                   : MOST_PAIRS;
        switch (taken) {
        case 1:
            multiply_tile(in, windows, row, column, 1, 1);
            break;
        case 2:
            multiply_tile(in, windows, row, column, 1, 2);
            break;
        case 3:
            multiply_tile(in, windows, row, column, 1, 3);
            break;
        case 4:
            multiply_tile(in, windows, row, column, 1, 4);
            break;
        case 5:
            multiply_tile(in, windows, row, column, 1, 5);
            break;
        default:
            multiply_tile(in, windows, row, column, 1, MOST_PAIRS);
        }
        column += taken * PAIR;
        pairs -= taken;
    }
}

/* The tiles go from right to left, since the rightmost spills into the start of the next row. */
OUT_OF_LINE void multiply_rows(const wf_instruction *in, starts windows, int64_t row) {
    for (int64_t column = (in->columns - 1) / PAIR * PAIR; column >= 0; column -= PAIR)
        multiply_tile(in, windows, row, column, TILE_ROWS, 1);
}

WF_ALWAYS_INLINE void multiply(const wf_instruction *in, starts windows, int64_t rows) {
    int64_t row = 0;
    for (; row + TILE_ROWS <= rows; row += TILE_ROWS)
        multiply_rows(in, windows, row);
    for (; row < rows; row++)
        multiply_row(in, windows, row);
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
                    sum += *element_of(windows, term, i, j * term->column_stride);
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
        case WF_LOAD_BOOLS:
            load_bools(in, windows, rows);
            break;
        case WF_STORE_BOOLS:
            store_bools(in, windows, rows);
            break;
        case WF_APPLY:
            apply(in, windows, rows);
            break;
        case WF_ADD:
            gate(WF_ADD, in, windows, rows);
            break;
        case WF_MUL:
            gate(WF_MUL, in, windows, rows);
            break;
        case WF_SIGMOID:
            gate(WF_SIGMOID, in, windows, rows);
            break;
        case WF_TANH:
            gate(WF_TANH, in, windows, rows);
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

static void run_block(const wf_routine *routine, const wf_trips *trips, int64_t first_row,
                      int64_t rows, float *scratch) {
    char *windows[WF_MOST_WINDOWS];
    windows[WF_IN_SCRATCH] = (char *)scratch;
    for (int w = 1; w < routine->window_count; w++) {
        const wf_window *window = &routine->windows[w];
        windows[w] = (char *)window->tensor->data + window->offset +
                     trips->first_row * window->trip_stride + first_row * window->row_stride;
    }
    const wf_instruction *const *parts = routine->parts;
    if (trips->count == 1) {
        follow(parts[0], parts[WF_ROUTINE_PARTS], windows, rows);
        return;
    }
    follow(parts[WF_BEFORE_TRIPS], parts[WF_EACH_TRIP], windows, rows);
    for (int64_t trip = 0; trip < trips->count; trip++) {
        for (int w = 1; trip > 0 && w < routine->window_count; w++)
            windows[w] += trips->direction * routine->windows[w].trip_stride;
        follow(parts[WF_EACH_TRIP], parts[WF_AFTER_TRIPS], windows, rows);
    }
    follow(parts[WF_AFTER_TRIPS], parts[WF_ROUTINE_PARTS], windows, rows);
}

const wf_routine_kernels WF_FOR_THIS_ISA(wf_routine_kernels) = {LANES, run_block};

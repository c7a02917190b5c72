/* The kernels that carry out a routine's instructions, and the loop over its trips. A kernel has a
 * few vectors to compute, so each test or address that it works out shows in the time. */
#include "ops/elementwise/simd.h"
#include "ops/routine/simd_gates.h"
#include "ops/routine/simd_products.h"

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

static const wf_instruction *copy_dense(const wf_instruction *in, wf_starts windows, int64_t rows) {
    float *to = wf_address_of(windows, &in->operands[WF_RESULT]);
    const float *from = wf_address_of(windows, &in->operands[WF_A]);
    const int64_t count = rows * in->columns;
    if (count >= LANES)
        copy_run(to, from, count);
    else
        for (int64_t j = 0; j < count; j++)
            to[j] = from[j];
    return in + 1;
}

static const wf_instruction *copy_strided(const wf_instruction *in, wf_starts windows,
                                          int64_t rows) {
    const wf_operand result = in->operands[WF_RESULT], a = in->operands[WF_A];
    float *to = wf_address_of(windows, &result);
    const float *from = wf_address_of(windows, &a);
    const int64_t columns = in->columns;
    const bool writes_vectors = columns >= LANES && result.column_stride == 1;
    for (int64_t i = 0; i < rows; i++) {
        float *row = to + i * result.row_stride;
        const float *source = from + i * a.row_stride;
        if (writes_vectors && a.column_stride == 1)
            copy_run(row, source, columns);
        else if (writes_vectors && a.column_stride == 0)
            fill_run(row, vec_splat(*source), columns);
        else
            for (int64_t j = 0; j < columns; j++)
                row[j * result.column_stride] = source[j * a.column_stride];
    }
    return in + 1;
}

/* The rows are whole cache lines. A stack in the caller's memory may still be unaligned. */
static const wf_instruction *stream(const wf_instruction *in, wf_starts windows, int64_t rows) {
    float *to = wf_address_of(windows, &in->operands[WF_RESULT]);
    const float *from = wf_address_of(windows, &in->operands[WF_A]);
    const int64_t count = rows * in->columns;
    if ((uintptr_t)to % sizeof(vec))
        copy_run(to, from, count);
    else
        for (int64_t j = 0; j < count; j += LANES)
            vec_stream(to + j, vec_load(from + j));
    return in + 1;
}

static const wf_instruction *load_bools(const wf_instruction *in, wf_starts windows, int64_t rows) {
    const wf_operand *result = &in->operands[WF_RESULT], *a = &in->operands[WF_A];
    for (int64_t i = 0; i < rows; i++) {
        float *row = wf_address_of(windows, result) + i * result->row_stride;
        const char *source = windows[a->window] + i * a->row_stride;
        if (in->columns >= LANES && result->column_stride == 1 && a->column_stride == 0)
            fill_run(row, vec_splat(*source != 0), in->columns);
        else
            for (int64_t j = 0; j < in->columns; j++)
                row[j * result->column_stride] = source[j * a->column_stride] != 0;
    }
    return in + 1;
}

static const wf_instruction *store_bools(const wf_instruction *in, wf_starts windows,
                                         int64_t rows) {
    const wf_operand *result = &in->operands[WF_RESULT], *a = &in->operands[WF_A];
    const float *from = wf_address_of(windows, a);
    for (int64_t i = 0; i < rows; i++)
        for (int64_t j = 0; j < in->columns; j++)
            windows[result->window][i * result->row_stride + j * result->column_stride] =
                (char)(from[i * a->row_stride + j * a->column_stride] != 0);
    return in + 1;
}

static const wf_instruction *apply(const wf_instruction *in, wf_starts windows, int64_t rows) {
    wf_function_kernel *const kernel =
        WF_FOR_THIS_ISA(wf_elementwise).functions[in->formula.function];
    const wf_operand *operands = in->operands;
    float *result = wf_address_of(windows, &operands[WF_RESULT]);
    const float *a = wf_address_of(windows, &operands[WF_A]);
    const float *b = wf_address_of(windows, &operands[WF_B]);
    const float *c = wf_address_of(windows, &operands[WF_C]);
    if (in->is_flat) {
        kernel(&in->formula, result, a, b, c, rows * in->columns);
        return in + 1;
    }
    for (int64_t i = 0; i < rows; i++)
        kernel(&in->formula, result + i * in->columns, a + i * operands[WF_A].row_stride,
               b + i * operands[WF_B].row_stride, c + i * operands[WF_C].row_stride, in->columns);
    return in + 1;
}

/* ---- The trips ---- */

static wf_instruction_kernel *kernel_for(const wf_instruction *in) {
    switch (in->kind) {
    case WF_COPY:
        return in->is_flat ? copy_dense : copy_strided;
    case WF_STREAM:
        return stream;
    case WF_LOAD_BOOLS:
        return load_bools;
    case WF_STORE_BOOLS:
        return store_bools;
    case WF_APPLY:
        return apply;
    case WF_MULTIPLY:
        return multiply;
    case WF_MULTIPLY_PACKED:
        return multiply_packed;
    case WF_DOT:
        return in->rows == 1 && in->columns == 1 ? multiply_by_one_dot : multiply_by_dots;
    default:
        return gate_kernel(in->kind, 0);
    }
}

/* A short row is computed sooner if each of its tiles is an instruction, whose kernel has no loop
 * over tiles. */
static bool is_cut_into_tiles(const wf_instruction *in) {
    const bool is_gate = (in->kind >= WF_PLAIN_GATE && in->kind <= WF_TANH_GATE) ||
                         (in->kind == WF_COPY && in->is_flat && in->columns % LANES == 0);
    return in->rows == 1 &&
           (in->kind == WF_MULTIPLY_PACKED || (is_gate && in->columns <= 4 * GATE_TILE));
}

/* The whole instruction, or its tile that starts at `column`, with a kernel. */
static wf_instruction piece_at(const wf_instruction *in, int32_t column) {
    if (is_cut_into_tiles(in))
        return in->depth ? row_tile_at(in, 0, column) : gate_tile_at(in, column);
    wf_instruction whole = *in;
    whole.kernel = kernel_for(in);
    return whole;
}

/* Products that keep their sums are cut alike, and their tiles then alternate. */
static int assign_kernels(const wf_instruction *in, int count, wf_instruction *assigned) {
    int made = 0;
    for (int32_t column = 0; column < in->columns; column += piece_at(in, column).columns)
        for (int i = 0; i < count; i++, made++)
            if (assigned)
                assigned[made] = piece_at(&in[i], column);
    return made;
}

WF_ALWAYS_INLINE void follow(const wf_instruction *in, const wf_instruction *end, wf_starts windows,
                             int64_t block_rows) {
    if (block_rows)
        while (in < end)
            in = in->kernel(in, windows, block_rows);
    else
        while (in < end)
            in = in->kernel(in, windows, in->rows);
}

/* Asks for the operands that the instruction will have in a later trip. There are too many long
 * sequences, with too many gaps, for the processor to guess. */
WF_ALWAYS_INLINE void prefetch(const wf_routine *routine, const wf_instruction *in,
                               wf_starts windows, int64_t rows, int64_t trips_ahead) {
    enum { LINE_FLOATS = 16 };
    for (uint32_t left = in->prefetched; left; left &= left - 1) {
        const int index = __builtin_ctz(left);
        const wf_operand *operand = &in->operands[index];
        const int64_t ahead = trips_ahead * routine->windows[operand->window].trip_stride;
        const float *row = (const float *)((const char *)wf_address_of(windows, operand) + ahead);
        const int64_t columns = in->depth && index == WF_A ? in->depth : in->columns;
        for (int64_t i = 0; i < rows; i++) {
            int64_t j = 0;
            do
                __builtin_prefetch(row + i * operand->row_stride + j, 0, 2);
            while ((j += LINE_FLOATS) < columns);
        }
    }
}

static __attribute__((noinline)) void make_trip_and_prefetch(const wf_routine *routine,
                                                             wf_starts windows, int64_t block_rows,
                                                             int64_t trips_ahead) {
    const wf_instruction *const end = routine->parts[WF_AFTER_TRIPS];
    for (const wf_instruction *in = routine->parts[WF_EACH_TRIP]; in < end;) {
        const int64_t rows = block_rows ? block_rows : in->rows;
        prefetch(routine, in, windows, rows, trips_ahead);
        in = in->kernel(in, windows, rows);
    }
}

static __attribute__((noinline)) void make_trips(const wf_routine *routine, const wf_trips *trips,
                                                 char **windows, int64_t rows) {
    enum { TRIPS_AHEAD = 2 };
    struct {
        char **start;
        int64_t step;
    } moving[WF_MOST_WINDOWS], *moving_end = moving, *each;
    for (int w = 1; w < routine->window_count; w++) {
        moving_end->start = &windows[w];
        moving_end->step = trips->direction * routine->windows[w].trip_stride;
        moving_end += moving_end->step != 0;
    }
    const wf_instruction *const *parts = routine->parts;
    follow(parts[WF_BEFORE_TRIPS], parts[WF_EACH_TRIP], windows, rows);
    for (int64_t left = trips->count; left > 0; left--) {
        if (routine->prefetches && left > TRIPS_AHEAD)
            make_trip_and_prefetch(routine, windows, rows, TRIPS_AHEAD * trips->direction);
        else
            follow(parts[WF_EACH_TRIP], parts[WF_AFTER_TRIPS], windows, rows);
        for (each = moving; left > 1 && each < moving_end; each++)
            *each->start += each->step;
    }
    follow(parts[WF_AFTER_TRIPS], parts[WF_ROUTINE_PARTS], windows, rows);
    if (routine->streams)
        vec_end_streams();
}

static void run_block(const wf_routine *routine, const wf_trips *trips, int64_t first_row,
                      int64_t rows, float *scratch) {
    char *windows[WF_MOST_WINDOWS];
    const wf_window *const all = routine->windows;
    const int count = routine->window_count;
    windows[WF_IN_SCRATCH] = (char *)scratch;
    for (int w = 1; w < count; w++)
        windows[w] = (char *)all[w].tensor->data + all[w].offset;
    if (trips->first_row || first_row)
        for (int w = 1; w < count; w++)
            windows[w] += trips->first_row * all[w].trip_stride + first_row * all[w].row_stride;
    if (trips->count == 1 && !routine->streams)
        follow(routine->parts[0], routine->parts[WF_ROUTINE_PARTS], windows, rows);
    else
        make_trips(routine, trips, windows, rows);
}

const wf_routine_kernels WF_FOR_THIS_ISA(wf_routine_kernels) = {LANES, PANEL_WIDTH, assign_kernels,
                                                                run_block};

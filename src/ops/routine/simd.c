/* The kernels that carry out a routine's instructions, and the loop over its trips. A kernel has a
 * few vectors to compute, so each test or address that it works out shows in the time. */
#include "ops/elementwise/simd.h"
#include "ops/routine/simd_activations.h"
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

/* ---- Gates ---- */

WF_ALWAYS_INLINE vec activate(wf_instruction_kind kind, vec x) {
    return kind == WF_SIGMOID_GATE ? prompt_sigmoid(x) : kind == WF_TANH_GATE ? prompt_tanh(x) : x;
}

/* result = f(a) * b + c. The first three arguments are constants. */
WF_ALWAYS_INLINE void gate(wf_instruction_kind kind, bool has_b, bool has_c,
                           const wf_instruction *in, wf_starts windows, int64_t rows) {
    const wf_operand *operands = in->operands;
    float *result = wf_address_of(windows, &operands[WF_RESULT]);
    const float *a = wf_address_of(windows, &operands[WF_A]);
    const float *b = has_b ? wf_address_of(windows, &operands[WF_B]) : NULL;
    const float *c = has_c ? wf_address_of(windows, &operands[WF_C]) : NULL;
    const int64_t count = in->is_flat ? rows * in->columns : in->columns;
    for (;;) {
        int64_t j = 0;
        do {
            vec value = activate(kind, vec_load(a + j));
            value = has_b ? value * vec_load(b + j) : value;
            value = has_c ? value + vec_load(c + j) : value;
            vec_store(result + j, value);
            j += LANES;
        } while (j < count);
        if (in->is_flat || --rows == 0)
            return;
        result += count;
        a += operands[WF_A].row_stride;
        b = has_b ? b + operands[WF_B].row_stride : NULL;
        c = has_c ? c + operands[WF_C].row_stride : NULL;
    }
}

#define GATE(name, kind, has_b, has_c)                                                             \
    static const wf_instruction *name(const wf_instruction *in, wf_starts windows, int64_t rows) { \
        gate(kind, has_b, has_c, in, windows, rows);                                               \
        return in + 1;                                                                             \
    }
GATE(a_plus_c, WF_PLAIN_GATE, false, true)
GATE(a_times_b, WF_PLAIN_GATE, true, false)
GATE(a_times_b_plus_c, WF_PLAIN_GATE, true, true)
GATE(sigmoid_alone, WF_SIGMOID_GATE, false, false)
GATE(sigmoid_plus_c, WF_SIGMOID_GATE, false, true)
GATE(sigmoid_times_b, WF_SIGMOID_GATE, true, false)
GATE(sigmoid_times_b_plus_c, WF_SIGMOID_GATE, true, true)
GATE(tanh_alone, WF_TANH_GATE, false, false)
GATE(tanh_plus_c, WF_TANH_GATE, false, true)
GATE(tanh_times_b, WF_TANH_GATE, true, false)
GATE(tanh_times_b_plus_c, WF_TANH_GATE, true, true)

static wf_instruction_kernel *gate_for(const wf_instruction *in) {
    static wf_instruction_kernel *const gates[][2][2] = {
        {{copy_strided, a_plus_c}, {a_times_b, a_times_b_plus_c}},
        {{sigmoid_alone, sigmoid_plus_c}, {sigmoid_times_b, sigmoid_times_b_plus_c}},
        {{tanh_alone, tanh_plus_c}, {tanh_times_b, tanh_times_b_plus_c}}};
    return gates[in->kind - WF_PLAIN_GATE][in->operands[WF_B].window != WF_NO_OPERAND]
                [in->operands[WF_C].window != WF_NO_OPERAND];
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
        return gate_for(in);
    }
}

/* Products that keep their sums are cut alike, and their tiles then alternate. */
static int assign_kernels(const wf_instruction *in, int count, wf_instruction *assigned) {
    if (in->kind != WF_MULTIPLY_PACKED || in->rows > 1) {
        if (assigned) {
            *assigned = *in;
            assigned->kernel = kernel_for(in);
        }
        return 1;
    }
    int made = 0;
    for (int32_t column = 0; column < in->columns; column += row_tile_width(in, column))
        for (int i = 0; i < count; i++, made++)
            if (assigned)
                assigned[made] = row_tile_at(&in[i], 0, column);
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
    enum { LINE_FLOATS = 16, MOST_FLOATS = 1024 };
    for (uint32_t left = in->prefetched; left; left &= left - 1) {
        const int index = __builtin_ctz(left);
        const wf_operand *operand = &in->operands[index];
        const int64_t ahead = trips_ahead * routine->windows[operand->window].trip_stride;
        const float *row = wf_address_of(windows, operand) + ahead / (int64_t)sizeof(float);
        const int64_t columns = in->depth && index == WF_A ? in->depth : in->columns;
        for (int64_t i = 0; i < rows && i * columns < MOST_FLOATS; i++)
            for (int64_t j = 0; j < wf_min(columns, MOST_FLOATS); j += LINE_FLOATS)
                __builtin_prefetch(row + i * operand->row_stride + j, 0, 2);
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

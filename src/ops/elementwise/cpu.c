/* result[i] = f(a[i], b[i], c[i]), where the result is dense and the operands may be strided,
 * broadcast or of another type.
 *
 * 1. A formula only ever sees contiguous runs of one working type. So the code for layouts, for
 *    types and for functions is separate, and is not compiled for each combination.
 * 2. An operand that is not such a run is gathered and converted one tile at a time. A tile has at
 *    most TILE_ELEMENTS, so that the buffers stay in the first-level cache.
 * 3. A tile of every operand is read before that tile of the result is written, so the result may
 *    be the memory of a dense operand.
 * 4. An element's result does not depend on its place in a tile, so nor does it on the threads. */
#include "ops/elementwise/cpu.h"

#include <string.h>

#include "base/loop.h"
#include "base/require.h"
#include "base/tensor.h"
#include "cpu/convert.h"
#include "ops/elementwise/simd.h"

enum {
    TILE_ELEMENTS = 1024,
    LINK_BYTES = TILE_ELEMENTS * 4, /* so a chain of f64 has tiles of half the elements */
    BUFFER_BYTES = TILE_ELEMENTS * 8 + WF_GATHER_OVERRUN,
    /* Threads get whole units, so that they share no cache line of the result. */
    UNIT = 64,
    /* The fewest elements of 4 bytes that are worth a thread. */
    CHEAP_GRAIN = 16384,
    COSTLY_GRAIN = 8192,
    SCALAR_GRAIN = 2048 /* of any size, for a function that has no vector form */
};

_Static_assert((WF_LOOP_OPERANDS + 1) * BUFFER_BYTES + (WF_CHAIN_LINKS - 1) * LINK_BYTES <=
                   WF_LEAST_SCRATCH_BYTES,
               "the scratch is too small");

typedef struct job {
    const wf_cpu *cpu; /* only for its instruction set */
    const wf_elementwise_kernels *kernels;
    wf_integer_kernel *on_integers; /* in place of those, or NULL */
    const wf_formula *formula;
    const weft_tensor *result;
    const weft_tensor *const *operands;
    int operand_count;            /* at least 1 */
    weft_dtype working, produced; /* what the formula takes and gives */
    int64_t count, tile_elements;
    const wf_loop *loop;   /* over the operands */
    const wf_chain *chain; /* in place of the formula, or NULL */
} job;

/* ---- The working type ---- */

/* The last operand has the type of the data, since only a condition comes before that. A cast works
 * in the type of its operand, and converts as it writes. i8 has no kernels, and works in i32. */
static void choose_working_type(job *work) {
    const wf_function function = work->formula->function;
    const weft_dtype data = work->operands[work->operand_count - 1]->dtype;
    const weft_dtype widened = data == WEFT_I8 ? WEFT_I32 : wf_compute_dtype(data);
    work->working = function == WF_FN_CAST ? data : widened;
    work->produced = function == WF_FN_CAST ? work->result->dtype : work->working;
    /* Only the kernels for f64 repeat an element of 8 bytes by vectors. */
    const weft_dtype lanes = wf_dtype_bytes(data) == 8 ? WEFT_F64 : WEFT_F32;
    work->kernels = WF_TYPED_KERNELS(work->cpu, lanes, wf_elementwise);
    const wf_integer_kernels *integers = WF_F64_KERNELS(work->cpu, wf_integer_kernels);
    if (function == WF_FN_WHERE) {
        work->working = work->produced = data;
        work->on_integers = integers->where[__builtin_ctzll(weft_dtype_size(data))];
        return;
    }
    if (wf_is_half(data) && (function == WF_FN_NEG || function == WF_FN_ABS)) {
        work->working = work->produced = data;
        work->on_integers = function == WF_FN_NEG ? integers->neg_half : integers->abs_half;
    }
    if (wf_is_float(data))
        return;
    const int width = widened == WEFT_I64 ? 2 : widened == WEFT_I32 ? 1 : 0;
    work->on_integers = integers->functions[function][width];
    if (wf_function_rows[function].traits & WF_GIVES_BOOL)
        work->produced = WEFT_BOOL;
}

static bool needs_widening(const job *work, weft_dtype dtype) {
    return (wf_is_half(dtype) || dtype == WEFT_I8) && dtype != work->working;
}

/* `runs` has one entry per operand. */
static void apply(const job *work, void *result, const void *const runs[], int64_t count) {
    const void *a = runs[0];
    const void *b = work->operand_count > 1 ? runs[1] : a;
    const void *c = work->operand_count > 2 ? runs[2] : a;
    if (work->formula->function == WF_FN_CAST)
        wf_cpu_convert(work->cpu, result, work->produced, a, work->working, count);
    else if (work->on_integers)
        work->on_integers(work->formula, result, a, b, c, count);
    else
        work->kernels->apply(work->formula, result, a, b, c, count);
}

/* ---- Operands that are ready as they stand ---- */

static bool is_ready(const job *work, const weft_tensor *tensor) {
    return !needs_widening(work, tensor->dtype) && wf_count(&tensor->shape) == work->count &&
           wf_is_dense(tensor);
}

static void run_directly(void *argument, int64_t begin, int64_t end, const wf_cpu *worker) {
    (void)worker;
    const job *work = argument;
    const int64_t first = begin * UNIT, count = wf_min(end * UNIT, work->count) - first;
    const void *runs[WF_MAX_OPERANDS] = {0};
    int i = 0;
    do
        runs[i] = wf_element(work->operands[i]->data, work->operands[i]->dtype, first);
    while (++i < work->operand_count);
    apply(work, wf_element(work->result->data, work->produced, first), runs, count);
}

/* ---- Two operands whose rows are ready, as those of a bias and a matrix are ---- */

/* Shorter rows are quicker to gather than to call a kernel for. Longer ones are tiles as they are,
 * and may be too few to share among threads. */
static bool has_ready_rows(const job *work, const wf_loop *loop) {
    enum { LEAST_COLUMNS = 32 };
    const int64_t columns = loop->dims[loop->rank - 1];
    return work->operand_count == 2 && !work->on_integers && work->result->dtype == work->working &&
           loop->rank > 1 && columns >= LEAST_COLUMNS && columns <= TILE_ELEMENTS &&
           wf_run_stride(loop, 0) == 1 && wf_run_stride(loop, 1) == 1;
}

/* Here the loop lacks its last axis, so each of its elements is a row. */
static void run_by_rows(void *argument, int64_t begin, int64_t end, const wf_cpu *worker) {
    (void)worker;
    const job *work = argument;
    const wf_loop *loop = work->loop;
    const int64_t columns = loop->dims[loop->rank];
    for (wf_run run = wf_first_run(loop, begin, end); run.length; wf_next_run(loop, &run)) {
        wf_operand_tile tiles[2];
        for (int i = 0; i < 2; i++)
            tiles[i] = (wf_operand_tile){
                wf_element(work->operands[i]->data, work->working, run.offsets[i]), run.length,
                columns, wf_run_stride(loop, i), 1};
        void *result =
            wf_element(work->result->data, work->working, (end - run.remaining) * columns);
        work->kernels->apply_to_rows(work->formula, result, &tiles[0], &tiles[1]);
    }
}

/* ---- Tiles ---- */

/* An operand's buffer. A broadcast operand gives the same tile many times, and is read once. */
typedef struct tile_buffer {
    void *elements;
    wf_operand_tile source; /* the tile that `elements` came from */
} tile_buffer;

static bool holds(const tile_buffer *buffer, const wf_operand_tile *tile) {
    return buffer->source.first == tile->first && buffer->source.columns == tile->columns &&
           buffer->source.rows >= tile->rows;
}

/* Returns the tile as a contiguous run of the working type: in place if it is one already, and
 * otherwise in the buffer. `spare` holds it between gathering and converting. */
static const void *read_tile(const job *work, weft_dtype dtype, const wf_operand_tile *tile,
                             tile_buffer *buffer, void *spare) {
    const bool contiguous =
        tile->column_step == 1 && (tile->rows == 1 || tile->row_step == tile->columns);
    const bool widens = needs_widening(work, dtype);
    if (contiguous && !widens)
        return tile->first;
    if (holds(buffer, tile))
        return buffer->elements;
    buffer->source = *tile;
    void *gathered = widens ? spare : buffer->elements;
    if (!contiguous)
        work->kernels->gather(gathered, tile, wf_dtype_bytes(dtype));
    if (widens)
        wf_cpu_convert(work->cpu, buffer->elements, work->working,
                       contiguous ? tile->first : gathered, dtype, tile->rows * tile->columns);
    return buffer->elements;
}

static void write_tile(const job *work, int64_t position, const void *const runs[], int64_t count,
                       void *spare) {
    const weft_dtype dtype = work->result->dtype;
    void *result = wf_element(work->result->data, dtype, position);
    if (dtype == work->produced) {
        apply(work, result, runs, count);
    } else {
        apply(work, spare, runs, count);
        wf_cpu_convert(work->cpu, result, dtype, spare, work->produced, count);
    }
}

/* Runs each link on one tile. Every link but the last writes its own tile of `between`. */
static void write_chain(const job *work, int64_t position, const void *const runs[], int64_t count,
                        char *between) {
    const wf_chain *chain = work->chain;
    const void *values[WF_CHAIN_INPUTS + WF_CHAIN_LINKS];
    for (int i = 0; i < WF_CHAIN_INPUTS; i++)
        values[i] = runs[i];
    for (int i = 0; i < chain->link_count; i++, between += LINK_BYTES) {
        const int *operands = chain->links[i].operands;
        void *result = i + 1 < chain->link_count
                           ? between
                           : wf_element(work->result->data, work->working, position);
        work->kernels->apply(&chain->links[i].formula, result, values[operands[0]],
                             values[operands[1]], values[operands[2]], count);
        values[WF_CHAIN_INPUTS + i] = result;
    }
}

static void run_in_tiles(void *argument, int64_t begin, int64_t end, const wf_cpu *worker) {
    const job *work = argument;
    const wf_loop *loop = work->loop;
    wf_cpu cpu = *worker;
    void *spare = wf_take_scratch(&cpu, BUFFER_BYTES);
    tile_buffer buffers[WF_LOOP_OPERANDS];
    for (int i = 0; i < WF_LOOP_OPERANDS; i++)
        buffers[i] = (tile_buffer){.elements = wf_take_scratch(&cpu, BUFFER_BYTES)};

    const int64_t stop = wf_min(end * UNIT, work->count);
    for (int64_t position = begin * UNIT; position < stop;) {
        const wf_run run = wf_first_run(loop, position, stop);
        /* A tile is part of a long row, or several short rows. */
        const int64_t rows = wf_whole_runs(loop, &run, work->tile_elements);
        const int64_t columns = wf_min(run.length, work->tile_elements);
        const void *runs[WF_LOOP_OPERANDS] = {0};
        int i = 0;
        do {
            const weft_tensor *operand = work->operands[i];
            const wf_operand_tile tile = {
                wf_element(operand->data, operand->dtype, run.offsets[i]), rows, columns,
                rows > 1 ? loop->strides[i][loop->rank - 2] : 0, wf_run_stride(loop, i)};
            runs[i] = read_tile(work, operand->dtype, &tile, &buffers[i], spare);
        } while (++i < work->operand_count);
        if (work->chain)
            write_chain(work, position, runs, rows * columns, cpu.scratch);
        else
            write_tile(work, position, runs, rows * columns, spare);
        position += rows * columns;
    }
}

/* ---- Entry points ---- */

/* The fewest elements worth a thread. */
static int64_t grain_of(weft_dtype working, bool costly) {
    return (costly ? COSTLY_GRAIN : CHEAP_GRAIN) * 4 / wf_max(wf_dtype_bytes(working), 1);
}

void wf_cpu_elementwise(const wf_cpu *cpu, const wf_formula *formula, const weft_tensor *result,
                        const weft_tensor *const operands[]) {
    const wf_function_row *row = &wf_function_rows[formula->function];
    job work = {.cpu = cpu,
                .formula = formula,
                .result = result,
                .operands = operands,
                .operand_count = row->operands,
                .count = wf_count(&result->shape),
                .tile_elements = TILE_ELEMENTS};
    if (work.count == 0)
        return;
    WF_REQUIRE(wf_is_dense(result));
    choose_working_type(&work);
    if (wf_dtype_bytes(work.working) == 1)
        work.tile_elements *= 4;
    bool ready = result->dtype == work.produced;
    for (int i = 0; i < row->operands; i++)
        ready = ready && is_ready(&work, operands[i]);

    const int64_t units = wf_divide_up(work.count, UNIT);
    const int64_t grain = work.on_integers && (row->traits & (WF_COSTLY | WF_DIVIDES))
                              ? SCALAR_GRAIN
                              : grain_of(work.working, row->traits & WF_COSTLY);
    if (ready) {
        wf_parallel_for(cpu, units, grain / UNIT, run_directly, &work);
        return;
    }
    wf_loop loop = wf_loop_over(&result->shape, operands, row->operands);
    work.loop = &loop;
    if (has_ready_rows(&work, &loop)) {
        const int64_t columns = loop.dims[--loop.rank];
        wf_parallel_for(cpu, work.count / columns, grain / columns, run_by_rows, &work);
    } else {
        wf_parallel_for(cpu, units, grain / UNIT, run_in_tiles, &work);
    }
}

_Static_assert((int)WF_CHAIN_INPUTS <= (int)WF_LOOP_OPERANDS, "a loop must hold a chain's inputs");

void wf_cpu_chain(const wf_cpu *cpu, const wf_chain *chain, const weft_tensor *result,
                  const weft_tensor *const inputs[]) {
    WF_REQUIRE((result->dtype == WEFT_F32 || result->dtype == WEFT_F64) && wf_is_dense(result));
    const wf_loop loop = wf_loop_over(&result->shape, inputs, chain->input_count);
    job work = {.cpu = cpu,
                .kernels = WF_TYPED_KERNELS(cpu, result->dtype, wf_elementwise),
                .result = result,
                .operands = inputs,
                .operand_count = chain->input_count,
                .working = result->dtype,
                .count = loop.count,
                .tile_elements = LINK_BYTES / (result->dtype == WEFT_F64 ? 8 : 4),
                .loop = &loop,
                .chain = chain};
    wf_parallel_for(cpu, wf_divide_up(work.count, UNIT), grain_of(work.working, true) / UNIT,
                    run_in_tiles, &work);
}

/* The first i below `count` for which element i * step is zero, or `count`. */
WF_ALWAYS_INLINE int64_t find_zero_in(const char *first, int64_t step, int64_t count, size_t size) {
    const int64_t zero = 0;
#pragma GCC unroll 4
    for (int64_t i = 0; i < count; i++)
        if (memcmp(first + i * step * (int64_t)size, &zero, size) == 0)
            return i;
    return count;
}

int64_t wf_cpu_find_zero(const weft_tensor *integers) {
    const wf_loop loop = wf_loop_over(&integers->shape, &integers, 1);
    const int64_t step = wf_run_stride(&loop, 0), size = wf_dtype_bytes(integers->dtype);
    for (wf_run run = wf_first_run(&loop, 0, loop.count); run.length; wf_next_run(&loop, &run)) {
        const char *first = wf_element(integers->data, integers->dtype, run.offsets[0]);
        const int64_t i = size == 8   ? find_zero_in(first, step, run.length, 8)
                          : size == 4 ? find_zero_in(first, step, run.length, 4)
                                      : find_zero_in(first, step, run.length, 1);
        if (i < run.length)
            return loop.count - run.remaining + i;
    }
    return -1;
}

void wf_cpu_apply_block(const wf_cpu *cpu, const wf_formula *formula, float *result, const float *a,
                        const float *b, const float *c, int64_t count) {
    wf_cpu_apply_block_as(cpu, WEFT_F32, formula, result, a, b, c, count);
}

void wf_cpu_apply_block_as(const wf_cpu *cpu, weft_dtype dtype, const wf_formula *formula,
                           void *result, const void *a, const void *b, const void *c,
                           int64_t count) {
    WF_REQUIRE(wf_function_rows[formula->function].traits & WF_ON_FLOATS);
    WF_TYPED_KERNELS(cpu, dtype, wf_elementwise)->apply(formula, result, a, b, c, count);
}

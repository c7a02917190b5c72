/* result[i] = f(a[i], b[i], c[i]), where the result is dense and the operands may be strided,
 * broadcast or of another type.
 *
 * 1. A formula only ever sees contiguous runs of one working type: f32, f64 or i64. So the code for
 *    layouts, for types and for functions is separate, and is not compiled for each combination.
 * 2. An operand that is not such a run is gathered and converted one tile at a time. A tile has at
 *    most TILE_ELEMENTS, so that the buffers stay in the first-level cache.
 * 3. A tile of every operand is read before that tile of the result is written, so the result may
 *    be the memory of a dense operand.
 * 4. An element's result does not depend on its place in a tile, so nor does it on the threads. */
#include "ops/elementwise/cpu.h"

#include "base/loop.h"
#include "base/require.h"
#include "base/tensor.h"
#include "ops/elementwise/formulas.h"
#include "ops/elementwise/simd.h"

enum {
    TILE_ELEMENTS = 1024,
    LINK_BYTES = TILE_ELEMENTS * 4, /* so a chain of f64 has tiles of half the elements */
    BUFFER_BYTES = TILE_ELEMENTS * 8 + WF_GATHER_OVERRUN,
    /* Threads get whole units, so that they share no cache line of the result. */
    UNIT = 64,
    /* The fewest elements worth a thread: of f32, and then of integers. */
    CHEAP_GRAIN = 16384,
    COSTLY_GRAIN = 8192,
    SCALAR_GRAIN = 2048
};

_Static_assert((WF_LOOP_OPERANDS + 1) * BUFFER_BYTES + (WF_CHAIN_LINKS - 1) * LINK_BYTES <=
                   WF_LEAST_SCRATCH_BYTES,
               "the scratch is too small");

typedef struct job {
    const wf_elementwise_kernels *kernels;
    const wf_formula *formula;
    const weft_tensor *result;
    const weft_tensor *const *operands;
    int operand_count; /* at least 1 */
    weft_dtype working;
    int64_t count, tile_elements;
    const wf_loop *loop;   /* over the operands */
    const wf_chain *chain; /* in place of the formula, or NULL */
} job;

/* ---- The working type ---- */

static bool widens_to_f32(weft_dtype dtype) {
    return dtype != WEFT_F64 && dtype != WEFT_I32 && dtype != WEFT_I64;
}

/* f32 where that holds every operand and the result exactly; otherwise f64, or i64 if no float
 * takes part. */
static weft_dtype working_type(const job *work) {
    const weft_dtype result = work->result->dtype;
    const int traits = wf_function_rows[work->formula->function].traits;
    bool fits_f32 = (traits & WF_ON_FLOATS) && widens_to_f32(result) && result != WEFT_U8;
    bool has_floats = wf_is_float(result);
    for (int i = 0; i < work->operand_count; i++) {
        fits_f32 = fits_f32 && widens_to_f32(work->operands[i]->dtype);
        has_floats = has_floats || wf_is_float(work->operands[i]->dtype);
    }
    return fits_f32 ? WEFT_F32 : has_floats ? WEFT_F64 : WEFT_I64;
}

static void widen(const job *work, void *to, const void *from, weft_dtype dtype, int64_t count) {
    if (work->working != WEFT_I64)
        work->kernels->widen(to, from, dtype, count);
    else if (dtype == WEFT_I32)
        for (int64_t i = 0; i < count; i++)
            ((int64_t *)to)[i] = ((const int32_t *)from)[i];
    else
        for (int64_t i = 0; i < count; i++)
            ((int64_t *)to)[i] = wf_load_integer(from, dtype, i);
}

static void narrow(const job *work, void *to, weft_dtype dtype, const void *from, int64_t count) {
    if (work->working != WEFT_I64)
        work->kernels->narrow(to, dtype, from, count);
    else if (dtype == WEFT_I32)
        for (int64_t i = 0; i < count; i++)
            ((int32_t *)to)[i] = (int32_t)((const int64_t *)from)[i];
    else
        for (int64_t i = 0; i < count; i++)
            wf_store_integer(to, dtype, i, ((const int64_t *)from)[i]);
}

/* ---- Applying a function to contiguous runs ---- */

/* result[i] = formula(as[i], bs[i], cs[i]) for i < count. Each function gets its own loop, so that
 * the switch runs once and not for every element. */
#define FOR_EACH_ELEMENT(formula)                                                                  \
    for (int64_t i = 0; i < count; i++) {                                                          \
        const int64_t a = as[i], b = bs[i], c = cs[i];                                             \
        (void)a, (void)b, (void)c;                                                                 \
        result[i] = (int64_t)(formula);                                                            \
    }

/* NOLINTBEGIN(readability-function-size, bugprone-branch-clone) */

static void apply_to_integers(wf_formula formula, int64_t *result, const int64_t *as,
                              const int64_t *bs, const int64_t *cs, int64_t count) {
    const int64_t alpha = wf_integer_parameter(formula.alpha);
    const int64_t beta = wf_integer_parameter(formula.beta);
    switch ((int)formula.function) {
#define FUNCTION WF_FUNCTION_CASE
#define INTEGER(formula) FOR_EACH_ELEMENT(formula)
#include "ops/elementwise/table.h"
    }
}

/* NOLINTEND(readability-function-size, bugprone-branch-clone) */

/* `runs` has one entry per operand. */
static void apply(const job *work, void *result, const void *const runs[], int64_t count) {
    const void *a = runs[0];
    const void *b = work->operand_count > 1 ? runs[1] : a;
    const void *c = work->operand_count > 2 ? runs[2] : a;
    if (work->working != WEFT_I64)
        work->kernels->apply(work->formula, result, a, b, c, count);
    else
        apply_to_integers(*work->formula, result, a, b, c, count);
}

/* ---- Operands that are ready as they stand ---- */

static bool is_ready(const job *work, const weft_tensor *tensor) {
    return tensor->dtype == work->working && wf_count(&tensor->shape) == work->count &&
           wf_is_dense(tensor);
}

static void run_directly(void *argument, int64_t begin, int64_t end, const wf_cpu *worker) {
    (void)worker;
    const job *work = argument;
    const int64_t first = begin * UNIT, count = wf_min(end * UNIT, work->count) - first;
    const void *runs[WF_MAX_OPERANDS] = {0};
    int i = 0;
    do
        runs[i] = wf_element(work->operands[i]->data, work->working, first);
    while (++i < work->operand_count);
    apply(work, wf_element(work->result->data, work->working, first), runs, count);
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
    if (contiguous && dtype == work->working)
        return tile->first;
    if (holds(buffer, tile))
        return buffer->elements;
    buffer->source = *tile;
    void *gathered = dtype == work->working ? buffer->elements : spare;
    if (!contiguous)
        work->kernels->gather(gathered, tile, wf_dtype_bytes(dtype));
    if (dtype != work->working)
        widen(work, buffer->elements, contiguous ? tile->first : gathered, dtype,
              tile->rows * tile->columns);
    return buffer->elements;
}

static void write_tile(const job *work, int64_t position, const void *const runs[], int64_t count,
                       void *spare) {
    const weft_dtype dtype = work->result->dtype;
    void *result = wf_element(work->result->data, dtype, position);
    if (dtype == work->working) {
        apply(work, result, runs, count);
    } else if (work->formula->function == WF_FN_CAST) {
        narrow(work, result, dtype, runs[0], count);
    } else {
        apply(work, spare, runs, count);
        narrow(work, result, dtype, spare, count);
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

/* A tile is part of a long row, or several short rows. */
static int64_t rows_of_tile(const wf_loop *loop, const wf_run *run, int64_t most) {
    const int last = loop->rank - 1;
    if (last == 0 || run->length < loop->dims[last] || run->length > most)
        return 1;
    return wf_min(wf_min(most, run->remaining) / run->length,
                  loop->dims[last - 1] - run->position[last - 1]);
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
        const int64_t rows = rows_of_tile(loop, &run, work->tile_elements);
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
    if (working == WEFT_I64)
        return SCALAR_GRAIN;
    return (costly ? COSTLY_GRAIN : CHEAP_GRAIN) / (working == WEFT_F64 ? 2 : 1);
}

void wf_cpu_elementwise(const wf_cpu *cpu, const wf_formula *formula, const weft_tensor *result,
                        const weft_tensor *const operands[]) {
    const wf_function_row *row = &wf_function_rows[formula->function];
    job work = {.formula = formula,
                .result = result,
                .operands = operands,
                .operand_count = row->operands,
                .count = wf_count(&result->shape),
                .tile_elements = TILE_ELEMENTS};
    if (work.count == 0)
        return;
    WF_REQUIRE(wf_is_dense(result));
    work.working = working_type(&work);
    work.kernels = WF_TYPED_KERNELS(cpu, work.working, wf_elementwise);
    bool ready = result->dtype == work.working;
    for (int i = 0; i < row->operands; i++)
        ready = ready && is_ready(&work, operands[i]);

    const int64_t units = wf_divide_up(work.count, UNIT);
    const int64_t grain = grain_of(work.working, row->traits & WF_COSTLY);
    if (ready) {
        wf_parallel_for(cpu, units, grain / UNIT, run_directly, &work);
        return;
    }
    const wf_loop loop = wf_loop_over(&result->shape, operands, row->operands);
    work.loop = &loop;
    wf_parallel_for(cpu, units, grain / UNIT, run_in_tiles, &work);
}

_Static_assert((int)WF_CHAIN_INPUTS <= (int)WF_LOOP_OPERANDS, "a loop must hold a chain's inputs");

void wf_cpu_chain(const wf_cpu *cpu, const wf_chain *chain, const weft_tensor *result,
                  const weft_tensor *const inputs[]) {
    WF_REQUIRE((result->dtype == WEFT_F32 || result->dtype == WEFT_F64) && wf_is_dense(result));
    const wf_loop loop = wf_loop_over(&result->shape, inputs, chain->input_count);
    job work = {.kernels = WF_TYPED_KERNELS(cpu, result->dtype, wf_elementwise),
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

int64_t wf_cpu_find_zero(const weft_tensor *integers) {
    const wf_loop loop = wf_loop_over(&integers->shape, &integers, 1);
    const int64_t step = wf_run_stride(&loop, 0);
    for (wf_run run = wf_first_run(&loop, 0, loop.count); run.length; wf_next_run(&loop, &run))
        for (int64_t i = 0; i < run.length; i++)
            if (wf_load_integer(integers->data, integers->dtype, run.offsets[0] + i * step) == 0)
                return loop.count - run.remaining + i;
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

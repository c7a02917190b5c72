/* Routines: many trips of a small loop in one launch. ops/routine/instructions.h describes them.
 * A block takes one row of the batch through the trips, or all rows if they depend on each other.
 * Its shared memory holds
 *
 *     the steps | the routine's scratch | the weights of its products, while there is room
 *
 * Invariants:
 *
 * 1. A step is one instruction. Element e of its result, in row-major order, belongs to thread
 *    e % blockDim.x, which also reads the matching element of each elementwise operand.
 * 2. The block waits before the first step of each part, and before a step that touches scratch
 *    which an earlier step since the last wait has touched with another thread, if either writes.
 * 3. No part reads a window that the same part writes, so windows need no other waits. */
#include "cuda/routine/routine.h"

#include <algorithm>

#include "cuda/collective.cuh"
#include "cuda/elementwise/functions.cuh"
#include "cuda/launch.cuh"

extern "C" {
#include "ops/routine/instructions.h"
}

using namespace wf;

namespace {

struct Step {
    wf_operand operands[WF_INSTRUCTION_OPERANDS];
    int32_t rows, columns, depth;
    wf_instruction_kind kind;
    Formula<float> formula;
    int32_t waits;
};

/* The steps of part p are first_steps[p] to first_steps[p + 1] - 1. */
struct Parts {
    int first_steps[WF_ROUTINE_PARTS + 1];
};

/* In a trip's row t, block r sees a window from data + t * trip_stride + r * row_stride on. */
struct Windows {
    struct {
        char *data;
        int64_t trip_stride, row_stride;
    } items[WF_MOST_WINDOWS];
};

/* An operand, where one block finds it in one trip. */
struct Matrix {
    char *data; /* NULL if it is absent */
    int offset, row_stride, column_stride;

    template <typename T = float> WF_DEVICE T &at(int row, int column) const {
        return reinterpret_cast<T *>(
            data)[offset + (int64_t)row * row_stride + (int64_t)column * column_stride];
    }
    WF_DEVICE float plus(float sum, int row, int column) const {
        return data ? sum + at(row, column) : sum;
    }
};

WF_DEVICE float dot(const Matrix &a, int row, const Matrix &b, int column, int depth) {
    const float *x = &a.at(row, 0), *y = &b.at(0, column);
    float sum = 0;
#pragma unroll 4
    for (int i = 0; i < depth; i++, x += a.column_stride, y += b.row_stride)
        sum = fmaf(*x, *y, sum);
    return sum;
}

/* f(a) * b + c, where b and c are optional. */
WF_DEVICE float gate(wf_instruction_kind kind, const Matrix *m, int i, int j) {
    float y = m[WF_A].at(i, j);
    if (kind == WF_SIGMOID_GATE)
        y = formula<WF_FN_SIGMOID>(y, 0, 0, 0, 0);
    else if (kind == WF_TANH_GATE)
        y = formula<WF_FN_TANH>(y, 0, 0, 0, 0);
    return m[WF_C].plus(m[WF_B].data ? y * m[WF_B].at(i, j) : y, i, j);
}

WF_DEVICE float element_of(const Step &step, const Matrix *m, int i, int j) {
    switch (step.kind) {
    case WF_COPY:
    case WF_STORE_BOOLS:
        return m[WF_A].at(i, j);
    case WF_LOAD_BOOLS:
        return m[WF_A].at<uint8_t>(i, j) != 0;
    case WF_APPLY:
        return call_formula(step.formula, m[WF_A].at(i, j), m[WF_B].at(i, j), m[WF_C].at(i, j));
    case WF_MULTIPLY:
        return m[WF_D].plus(m[WF_C].plus(dot(m[WF_A], i, m[WF_B], j, step.depth), i, j), i, j);
    default:
        return gate(step.kind, m, i, j);
    }
}

WF_DEVICE void take_step(const Step &step, const Windows &windows, int64_t row, float *scratch) {
    const int columns = step.columns, count = step.rows * columns;
    if ((int)threadIdx.x >= count)
        return;
    Matrix m[WF_INSTRUCTION_OPERANDS];
#pragma unroll
    for (int k = 0; k < WF_INSTRUCTION_OPERANDS; k++) {
        const wf_operand operand = step.operands[k];
        char *data = operand.window == WF_IN_SCRATCH ? (char *)scratch : nullptr;
        if (operand.window > WF_IN_SCRATCH) {
            const auto &window = windows.items[operand.window];
            data = window.data + row * window.trip_stride + blockIdx.x * window.row_stride;
        }
        m[k] = {data, operand.offset, operand.row_stride, operand.column_stride};
    }
#pragma unroll 1
    for (int e = (int)threadIdx.x; e < count; e += (int)blockDim.x) {
        const int i = e / columns, j = e - i * columns;
        const float y = element_of(step, m, i, j);
        if (step.kind == WF_STORE_BOOLS)
            m[WF_RESULT].at<uint8_t>(i, j) = y != 0;
        else
            m[WF_RESULT].at(i, j) = y;
    }
}

} // namespace

WF_KERNEL(follow_routine, BLOCK, const uint32_t *loaded, Parts parts, Windows windows,
          wf_trips trips) {
    WF_DYNAMIC_SHARED(uint32_t, shared);
    const int words = parts.first_steps[WF_ROUTINE_PARTS] * (int)(sizeof(Step) / sizeof *shared);
    for (int i = (int)threadIdx.x; i < words; i += (int)blockDim.x)
        shared[i] = loaded[i];
    __syncthreads();
    const Step *steps = reinterpret_cast<const Step *>(shared);
    /* The turns -1 and trips.count are the parts before and after the trips. */
#pragma unroll 1
    for (int64_t turn = -1; turn <= trips.count; turn++) {
        const int part = turn < 0             ? WF_BEFORE_TRIPS
                         : turn < trips.count ? WF_EACH_TRIP
                                              : WF_AFTER_TRIPS;
        const int64_t row = trips.first_row + turn * trips.direction;
#pragma unroll 1
        for (int i = parts.first_steps[part]; i < parts.first_steps[part + 1]; i++) {
            if (steps[i].waits)
                __syncthreads();
            take_step(steps[i], windows, row, reinterpret_cast<float *>(shared + words));
        }
    }
}

namespace {

/* ---- From instructions to steps ---- */

constexpr wf_operand ABSENT = {WF_NO_OPERAND, 0, 0, 0, 0};

/* A routine as this GPU runs it. It follows from the routine, so a launch works it out again. */
struct Translation {
    static constexpr int MOST_STEPS = 256;
    Step steps[MOST_STEPS];
    Parts parts = {};
    int count = 0;
    int64_t floats = 0; /* of the scratch and the weights */
    int64_t widest = 0; /* the most elements in a step of a trip */
    bool has_failed = false;

    size_t shared_bytes() const {
        return (size_t)count * sizeof(Step) + (size_t)floats * sizeof(float);
    }

    void add(const Step &step) {
        has_failed |= count == MOST_STEPS;
        if (!has_failed)
            steps[count++] = step;
    }
};

/* False for an instruction that only the CPU has. */
bool find_step(const wf_routine &routine, const wf_instruction &instruction, Step *step) {
    const wf_formula &f = instruction.formula;
    *step = {{},
             routine.block_rows ? routine.block_rows : instruction.rows,
             instruction.columns,
             instruction.depth,
             instruction.kind == WF_STREAM ? WF_COPY : instruction.kind,
             {f.function, (float)f.alpha, (float)f.beta},
             false};
    int last = WF_A;
    switch (step->kind) {
    case WF_COPY:
    case WF_LOAD_BOOLS:
    case WF_STORE_BOOLS:
        break;
    case WF_APPLY:
    case WF_PLAIN_GATE:
    case WF_SIGMOID_GATE:
    case WF_TANH_GATE:
        last = WF_C;
        break;
    case WF_MULTIPLY:
        last = WF_D;
        break;
    default:
        return false;
    }
    for (int k = 0; k < WF_INSTRUCTION_OPERANDS; k++)
        step->operands[k] = k <= last ? instruction.operands[k] : ABSENT;
    return true;
}

/* Adds a step that copies a product's weights into shared memory, where the product then reads
 * them. The copy follows the order of the source, and rows have an odd length so that it can write
 * down a column without waiting for banks. */
void keep_weights_on_chip(Translation *t, Step *product) {
    wf_operand from = product->operands[WF_B];
    const wf_operand kept = {WF_IN_SCRATCH, 0, (int32_t)t->floats, product->columns | 1, 1};
    Step copy = {
        {kept, from, ABSENT, ABSENT, ABSENT}, product->depth, product->columns, 0, WF_COPY};
    if (from.row_stride == 1) {
        std::swap(copy.rows, copy.columns);
        for (int k = WF_RESULT; k <= WF_A; k++)
            std::swap(copy.operands[k].row_stride, copy.operands[k].column_stride);
    }
    t->add(copy);
    t->floats += (int64_t)product->depth * kept.row_stride;
    product->operands[WF_B] = kept;
}

bool has_fixed_weights(const wf_routine &routine, const Step &step) {
    const int window = step.operands[WF_B].window;
    return step.kind == WF_MULTIPLY && window > WF_IN_SCRATCH &&
           routine.windows[window].trip_stride == 0;
}

void translate(const wf_routine &routine, const wf_cuda_properties &gpu, Translation *t) {
    t->floats = routine.scratch_floats;
    for (int part = 0; part < WF_ROUTINE_PARTS; part++) {
        for (const wf_instruction *i = routine.parts[part]; i < routine.parts[part + 1]; i++) {
            Step step;
            t->has_failed |= !find_step(routine, *i, &step);
            t->add(step);
            if (part == WF_EACH_TRIP)
                t->widest = wf_max(t->widest, (int64_t)step.rows * step.columns);
        }
        t->parts.first_steps[part + 1] = t->count;
    }
    const int count = t->count;
    for (Step *step = t->steps; step < t->steps + count && !t->has_failed; step++) {
        const size_t more =
            sizeof(Step) + sizeof(float) * (size_t)step->depth * (step->columns | 1);
        if (has_fixed_weights(routine, *step) &&
            t->shared_bytes() + more <= (size_t)gpu.max_shared_bytes)
            keep_weights_on_chip(t, step);
    }
    /* The copies of the weights belong before the trips. */
    std::rotate(t->steps, t->steps + count, t->steps + t->count);
    for (int part = 1; part <= WF_ROUTINE_PARTS; part++)
        t->parts.first_steps[part] += t->count - count;
}

/* ---- Where the block waits ---- */

/* The floats of the scratch that a step touches through one operand. */
struct Reach {
    wf_operand operand;
    int rows, columns;
    bool is_elementwise;

    Reach(const Step &step, int k)
        : operand(step.operands[k]), rows(step.depth && k == WF_B ? step.depth : step.rows),
          columns(step.depth && k == WF_A ? step.depth : step.columns),
          is_elementwise(!step.depth || (k != WF_A && k != WF_B)) {}

    int64_t down() const {
        return (int64_t)(rows - 1) * operand.row_stride;
    }
    int64_t across() const {
        return (int64_t)(columns - 1) * operand.column_stride;
    }
    int64_t first() const {
        return operand.offset + wf_min(down(), 0) + wf_min(across(), 0);
    }
    int64_t last() const {
        return operand.offset + wf_max(down(), 0) + wf_max(across(), 0);
    }
    /* Whether element e is float operand.offset + e. */
    bool is_in_order() const {
        return is_elementwise && across() == columns - 1 && down() == (int64_t)(rows - 1) * columns;
    }

    bool meets_other_thread(const Reach &other) const {
        const bool overlaps = operand.window == WF_IN_SCRATCH &&
                              other.operand.window == WF_IN_SCRATCH && first() <= other.last() &&
                              other.first() <= last();
        return overlaps &&
               !(is_in_order() && other.is_in_order() && operand.offset == other.operand.offset);
    }
};

bool must_wait_between(const Step &earlier, const Step &later) {
    for (int k = 0; k < WF_INSTRUCTION_OPERANDS; k++)
        if (Reach(earlier, WF_RESULT).meets_other_thread(Reach(later, k)) ||
            Reach(later, WF_RESULT).meets_other_thread(Reach(earlier, k)))
            return true;
    return false;
}

void place_waits(Translation *t) {
    for (int part = 0; part < WF_ROUTINE_PARTS; part++) {
        int last_wait = t->parts.first_steps[part];
        for (int i = last_wait; i < t->parts.first_steps[part + 1]; i++) {
            bool waits = i == last_wait;
            for (int earlier = last_wait; earlier < i && !waits; earlier++)
                waits = must_wait_between(t->steps[earlier], t->steps[i]);
            t->steps[i].waits = waits;
            last_wait = waits ? i : last_wait;
        }
    }
}

/* ---- The size of a launch ---- */

int64_t blocks_of(const wf_routine &routine) {
    return routine.block_rows ? routine.rows / routine.block_rows : 1;
}

/* A launch cannot be cancelled, and the driver of a GPU with a display ends one that takes seconds.
 * This aims at a tenth of a second at most. Work is counted in a multiprocessor's multiply-adds. */
int64_t trips_at_once(const wf_routine &routine, const Translation &t,
                      const wf_cuda_properties &gpu) {
    constexpr int64_t MOST_TRIPS = 4096, MOST_WORK = INT64_C(1) << 31, WORK_OF_A_STEP = 4096;
    const int64_t turns = wf_divide_up(blocks_of(routine), gpu.multiprocessors);
    const int64_t work = turns * (routine.block_work + t.count * WORK_OF_A_STEP);
    return wf_min(wf_divide_up(MOST_WORK, work), MOST_TRIPS);
}

} // namespace

weft_status wf_cuda_load_routine(wf_device *device, const wf_routine *routine,
                                 wf_loaded_routine *loaded) {
    /* In multiply-adds. One multiprocessor would take longer over more than a launch for each of
     * the trip's steps does. */
    constexpr int64_t MOST_BLOCK_WORK = 1 << 17;
    const wf_cuda_properties &gpu = *wf_cuda_properties_of_device(device);
    Translation t;
    translate(*routine, gpu, &t);
    if (t.has_failed || routine->block_work > MOST_BLOCK_WORK ||
        t.shared_bytes() > (size_t)gpu.max_shared_bytes)
        return WEFT_OK;
    place_waits(&t);
    weft_tensor steps = {};
    steps.data = t.steps;
    steps.dtype = WEFT_U8;
    steps.shape = {1, {t.count * (int64_t)sizeof(Step)}};
    steps.strides[0] = 1;
    const size_t bytes = (size_t)steps.shape.dims[0];
    void *memory = device->functions->allocate(device, bytes);
    if (!memory)
        return wf_cuda_allocation_failure(device);
    *loaded = {memory, bytes, trips_at_once(*routine, t, gpu)};
    return device->functions->upload(device, nullptr, memory, &steps);
}

weft_status wf_cuda_launch_routine(const weft_compute_context *context, const wf_routine *routine,
                                   const void *loaded, const wf_trips *trips) {
    Translation t;
    translate(*routine, *wf_cuda_properties_of(context), &t);
    Windows windows = {};
    for (int i = WF_IN_SCRATCH + 1; i < routine->window_count; i++) {
        const wf_window &window = routine->windows[i];
        windows.items[i] = {elements<char>(window.tensor) + window.offset, window.trip_stride,
                            window.row_stride * routine->block_rows};
    }
    const Grid grid = {(unsigned)blocks_of(*routine),
                       (unsigned)wf_min(wf_round_up(wf_max(t.widest, 1), WARP), BLOCK),
                       t.shared_bytes()};
    return launch(context, follow_routine, grid, static_cast<const uint32_t *>(loaded), t.parts,
                  windows, *trips);
}

extern "C" const wf_cuda_kernel wf_cuda_routine_kernels[] = {{}};

/* The kernels of a routine's gates: result = f(a) * b + c. A tile is a few vectors of one row. */
#ifndef WF_OPS_ROUTINE_SIMD_GATES_H
#define WF_OPS_ROUTINE_SIMD_GATES_H

#include "ops/routine/cpu.h"
#include "ops/routine/simd_activations.h"

enum { GATE_TILE = MOST_SIDE_BY_SIDE * LANES };

WF_ALWAYS_INLINE const float *operand_at(const wf_instruction *in, wf_starts windows, int index,
                                         int64_t row, int64_t column) {
    const wf_operand *operand = &in->operands[index];
    return wf_address_of(windows, operand) + row * operand->row_stride + column;
}

/* The tile of `count` vectors that starts at (row, column). The first two are constants. */
WF_ALWAYS_INLINE void gate_tile(wf_instruction_kind kind, const int count, const wf_instruction *in,
                                wf_starts windows, int64_t row, int64_t column) {
    vectors x;
    const float *a = operand_at(in, windows, WF_A, row, column);
    EACH(v) x[v] = vec_load(a + v * LANES);
    if (kind == WF_SIGMOID_GATE)
        prompt_sigmoid(x, count);
    if (kind == WF_TANH_GATE)
        prompt_tanh(x, count);
    if (in->operands[WF_B].window != WF_NO_OPERAND) {
        const float *b = operand_at(in, windows, WF_B, row, column);
        EACH(v) x[v] *= vec_load(b + v * LANES);
    }
    if (in->operands[WF_C].window != WF_NO_OPERAND) {
        const float *c = operand_at(in, windows, WF_C, row, column);
        EACH(v) x[v] += vec_load(c + v * LANES);
    }
    float *result = wf_address_of(windows, &in->operands[WF_RESULT]) + row * in->columns + column;
    EACH(v) vec_store(result + v * LANES, x[v]);
}

WF_ALWAYS_INLINE void gate_rows(wf_instruction_kind kind, const wf_instruction *in,
                                wf_starts windows, int64_t rows) {
    const int64_t columns = in->is_flat ? rows * in->columns : in->columns;
    for (int64_t row = 0; row < (in->is_flat ? 1 : rows); row++) {
        int64_t column = 0;
        for (; column + GATE_TILE - LANES < columns; column += GATE_TILE)
            gate_tile(kind, MOST_SIDE_BY_SIDE, in, windows, row, column);
        for (; column < columns; column += LANES)
            gate_tile(kind, 1, in, windows, row, column);
    }
}

#define GATE_KERNEL(name, call)                                                                    \
    static const wf_instruction *name(const wf_instruction *in, wf_starts windows, int64_t rows) { \
        (void)rows;                                                                                \
        call;                                                                                      \
        return in + 1;                                                                             \
    }

/* A kernel for any shape, and those for an instruction that is one tile. */
#define GATE_KERNELS(name, kind)                                                                   \
    GATE_KERNEL(name##_rows, gate_rows(kind, in, windows, rows))                                   \
    GATE_KERNEL(name##_1, gate_tile(kind, 1, in, windows, 0, 0))                                   \
    GATE_KERNEL(name##_2, gate_tile(kind, 2, in, windows, 0, 0))                                   \
    GATE_KERNEL(name##_3, gate_tile(kind, 3, in, windows, 0, 0))                                   \
    GATE_KERNEL(name##_4, gate_tile(kind, 4, in, windows, 0, 0))
GATE_KERNELS(plain, WF_PLAIN_GATE)
GATE_KERNELS(sigmoid, WF_SIGMOID_GATE)
GATE_KERNELS(tanh, WF_TANH_GATE)

/* `count` is the vectors of a single tile, or 0 for any shape. */
static wf_instruction_kernel *gate_kernel(wf_instruction_kind kind, int64_t count) {
    static wf_instruction_kernel *const kernels[][1 + MOST_SIDE_BY_SIDE] = {
        {plain_rows, plain_1, plain_2, plain_3, plain_4},
        {sigmoid_rows, sigmoid_1, sigmoid_2, sigmoid_3, sigmoid_4},
        {tanh_rows, tanh_1, tanh_2, tanh_3, tanh_4}};
    return kernels[kind - WF_PLAIN_GATE][count];
}

/* An instruction for the tile that starts at `column`, of a gate of one row. A copy of whole
 * vectors is a gate that does nothing. */
static wf_instruction gate_tile_at(const wf_instruction *in, int32_t column) {
    const int64_t left = in->columns - column;
    const int64_t count = wf_divide_up(wf_divide_up(left, LANES), wf_divide_up(left, GATE_TILE));
    wf_instruction tile = *in;
    tile.columns = (int32_t)wf_min(left, count * LANES);
    if (in->kind == WF_COPY) {
        tile.kind = WF_PLAIN_GATE;
        tile.operands[WF_B].window = tile.operands[WF_C].window = WF_NO_OPERAND;
    }
    tile.kernel = gate_kernel(tile.kind, count);
    for (int i = WF_RESULT; i <= WF_C; i++)
        tile.operands[i].offset += column;
    return tile;
}

#endif

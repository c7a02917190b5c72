/* A routine is a list of instructions on small matrices of floats. translate.c turns a stretch of
 * steps into a draft, draft.c lays that out, and simd.c follows the instructions. So does
 * cuda/routine/routine.cu, for which a vector is one element and any operand may have any strides.
 *
 *     before the trips   load carries, sums, and what cannot be read where it lies
 *     in each trip       the steps' own work; slices are read in place, and stacks written
 *     after the trips    store carries, sums, and the values that later steps read
 *
 * Invariants:
 *
 * 1. An operand lies in the scratch or in a window, which is part of one of the program's tensors.
 *    Only copies write to a window. Bools are 0 and 1 in the scratch.
 * 2. Copies touch exactly their elements. Other instructions work in whole vectors, and so read and
 *    write past the end of a row. Each matrix in the scratch is dense with room after it, and rows
 *    are written in order, so what spills into a row is overwritten. A window is read in vectors
 *    only if its rows are whole vectors.
 * 3. An instruction's result shares no memory with its operands, unless it is a function whose
 *    operands are all dense.
 * 4. Outside a loop, nothing is stored until everything has been read, since the memory planner may
 *    have put a result where an input was.
 * 5. If no row depends on another, blocks of rows make their trips apart, on any thread. The blocks
 * follow from the shapes alone. */
#ifndef WF_OPS_ROUTINE_INSTRUCTIONS_H
#define WF_OPS_ROUTINE_INSTRUCTIONS_H

#include "graph/loops/routine.h"
#include "ops/elementwise/functions.h"

enum { WF_MOST_WINDOWS = 96, WF_IN_SCRATCH = 0, WF_NO_OPERAND = -1 };

/* In a trip's row t, and for the block that starts at row r, it begins at byte
 * offset + t * trip_stride + r * row_stride of the tensor. */
typedef struct wf_window {
    const weft_tensor *tensor;
    int64_t offset, trip_stride, row_stride;
} wf_window;

/* Element (i, j) is at offset + i * row_stride + j * column_stride. */
typedef struct wf_operand {
    int16_t window; /* or WF_IN_SCRATCH, or WF_NO_OPERAND */
    int16_t local;  /* in a draft: the matrix of the scratch that `offset` counts from */
    int32_t offset, row_stride, column_stride;
} wf_operand;

typedef enum wf_instruction_kind {
    WF_COPY,       /* result = a */
    WF_STREAM,     /* likewise, between dense operands, and past the cache where it can */
    WF_LOAD_BOOLS, /* likewise, from bools */
    WF_STORE_BOOLS,
    WF_APPLY, /* result = formula(a, b, c) */
    /* result = f(a) * b + c, where b and c are optional. Gates are made of these, so they take no
     * call, and their steps pass through no memory. */
    WF_PLAIN_GATE,
    WF_SIGMOID_GATE,
    WF_TANH_GATE,
    /* The product result = a b + c + d, where c and d are optional. The rows of b are dense, and
     * can be read up to a whole pair of vectors. */
    WF_MULTIPLY,
    WF_MULTIPLY_PACKED, /* b is from wf_pack_matrix(), and a's rows are dense */
    WF_DOT /* a's rows and b's columns are dense, and c and d are read by the element */
} wf_instruction_kind;

typedef enum wf_routine_part {
    WF_BEFORE_TRIPS,
    WF_EACH_TRIP,
    WF_AFTER_TRIPS,
    WF_ROUTINE_PARTS
} wf_routine_part;

enum { WF_RESULT, WF_A, WF_B, WF_C, WF_D, WF_INSTRUCTION_OPERANDS };

/* Where each window begins, in this trip and block. The first is the scratch. */
typedef char *const *wf_starts;

struct wf_instruction;

/* Carries out an instruction for its first `rows` rows, and returns the next one to carry out. */
typedef const struct wf_instruction *wf_instruction_kernel(const struct wf_instruction *instruction,
                                                           wf_starts windows, int64_t rows);

typedef struct wf_instruction {
    wf_instruction_kind kind;
    wf_routine_part part;
    bool is_flat; /* every operand is dense, so the rows can be taken as one */
    int32_t rows, columns;
    int32_t depth; /* of a product */
    wf_operand operands[WF_INSTRUCTION_OPERANDS];
    wf_formula formula;
    /* Chosen when the routine is finished, so that a trip has little left to decide. */
    wf_instruction_kernel *kernel;
    /* A packed product of one row may leave its sums in registers for the next instruction, which
     * is another such, and then has no d. */
    bool keeps_sums;
    uint8_t prefetched; /* bit i is set if a later trip's operand i is to be asked for */
} wf_instruction;

struct wf_routine {
    const wf_instruction *parts[WF_ROUTINE_PARTS + 1]; /* each ends where the next begins */
    const wf_window *windows;                          /* from 1 on */
    int32_t window_count;
    bool prefetches, streams;
    int32_t rows, block_rows; /* both 0 unless it is cut into blocks */
    int64_t block_work;       /* in a trip, counted in multiply-adds */
    int64_t trips_at_once;
    int64_t scratch_floats; /* of a block */
};

#endif

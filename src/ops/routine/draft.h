/* A routine that is being put together. It has fixed room, and whatever does not fit, or cannot be
 * expressed, sets `has_failed`. The functions can still be called after that. */
#ifndef WF_OPS_ROUTINE_DRAFT_H
#define WF_OPS_ROUTINE_DRAFT_H

#include "ops/routine/cpu.h"

enum { WF_MOST_INSTRUCTIONS = 192 };

/* A dense matrix in the scratch. Its uses are numbers of instructions. */
typedef struct wf_local {
    int32_t rows, columns;
    int16_t first_use, last_use;
    int16_t shares_with; /* the carry in whose memory it is computed, or -1 */
    bool lasts;          /* from before the trips, or until after them */
    int32_t offset;
} wf_local;

/* How much of each array is in use. Setting it back undoes what has been added since. */
typedef struct wf_draft_size {
    int instructions, locals, windows;
} wf_draft_size;

typedef struct wf_draft {
    const wf_routine_kernels *kernels; /* NULL for a GPU */
    int lanes;
    bool is_for_gpu;
    bool has_failed;
    wf_draft_size size;
    wf_instruction instructions[WF_MOST_INSTRUCTIONS];
    wf_local locals[WF_MOST_INSTRUCTIONS];
    wf_window windows[WF_MOST_WINDOWS];
} wf_draft;

/* An operand with its shape. */
typedef struct wf_piece {
    wf_operand at;
    int32_t rows, columns;
} wf_piece;

/* `cpu` is NULL for a GPU. */
void wf_start_draft(wf_draft *draft, const wf_cpu *cpu);

/* Returns `condition`, and fails the draft if that is false. */
bool wf_draft_needs(wf_draft *draft, bool condition);

wf_piece wf_add_local(wf_draft *draft, int64_t rows, int64_t columns);

/* `offset` and `trip_stride` count elements. The operand has no strides yet. */
wf_operand wf_add_window(wf_draft *draft, const weft_tensor *tensor, int64_t offset,
                         int64_t trip_stride);

void wf_add_instruction(wf_draft *draft, const wf_instruction *instruction);

/* Tries to make the last instruction give function(result, operand) in place of its result. */
bool wf_extend_gate(wf_draft *draft, wf_function function, wf_operand operand);

void wf_add_copy(wf_draft *draft, wf_routine_part part, wf_piece to, wf_operand from);

/* A copy in a new local. It is made before the trips if they cannot change it. */
wf_piece wf_load(wf_draft *draft, wf_piece piece);

/* The piece itself if it can be read in whole vectors, and otherwise a copy that can. */
wf_operand wf_in_vectors(wf_draft *draft, wf_piece piece);

/* carry = next, for the following trip. Nothing may read the carry later in this one. */
void wf_advance_carry(wf_draft *draft, wf_piece carry, wf_operand next);

/* Sets `routine` to NULL if it would be too large to gain. */
weft_status wf_finish_draft(wf_draft *draft, bool may_cut_rows, wf_region *region,
                            const wf_routine **routine);

#endif

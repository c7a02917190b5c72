/* Adding to a draft, and then cutting it into blocks of rows and laying out its scratch. */
#include "ops/routine/draft.h"

#include <string.h>

enum {
    LINE_FLOATS = 16, /* the widest vector, too */
    /* Past this many elements in a matrix, the ops' own kernels spend little on being called. */
    MOST_ELEMENTS = 1 << 16,
    /* A block has a multiple of the rows that a product takes at once, and enough of them that its
     * widest instruction is worth a call. */
    ROW_UNIT = 4,
    LEAST_BLOCK_ELEMENTS = 256,
    /* The processor finds longer runs by itself. */
    MOST_PREFETCHED_ELEMENTS = 2048,
    /* In multiply-adds: what an elementwise function costs, and what threads should share. */
    FUNCTION_WORK = 8,
    MOST_BLOCK_WORK = 1 << 20
};

void wf_start_draft(wf_draft *draft, const wf_cpu *cpu) {
    draft->is_for_gpu = !cpu;
    draft->kernels = cpu ? WF_KERNELS(cpu, wf_routine_kernels) : NULL;
    draft->lanes = cpu ? draft->kernels->lanes : 1;
    draft->has_failed = false;
    draft->size = (wf_draft_size){.windows = WF_IN_SCRATCH + 1};
    draft->windows[WF_IN_SCRATCH] = (wf_window){0};
}

bool wf_draft_needs(wf_draft *draft, bool condition) {
    draft->has_failed |= !condition;
    return condition;
}

wf_piece wf_add_local(wf_draft *draft, int64_t rows, int64_t columns) {
    const int64_t count = rows * columns;
    if (!wf_draft_needs(draft, draft->size.locals < WF_MOST_INSTRUCTIONS && count > 0 &&
                                   count <= MOST_ELEMENTS))
        return (wf_piece){0};
    const int16_t now = (int16_t)draft->size.instructions, index = (int16_t)draft->size.locals++;
    const wf_local *local = &draft->locals[index];
    draft->locals[index] = (wf_local){(int32_t)rows, (int32_t)columns, now, now, .shares_with = -1};
    return (wf_piece){{WF_IN_SCRATCH, index, 0, local->columns, 1}, local->rows, local->columns};
}

wf_operand wf_add_window(wf_draft *draft, const weft_tensor *tensor, int64_t offset,
                         int64_t trip_stride) {
    if (!wf_draft_needs(draft, draft->size.windows < WF_MOST_WINDOWS))
        return (wf_operand){0};
    const int64_t bytes = wf_dtype_bytes(tensor->dtype);
    draft->windows[draft->size.windows] =
        (wf_window){tensor, offset * bytes, trip_stride * bytes, 0};
    return (wf_operand){.window = (int16_t)draft->size.windows++};
}

static bool is_dense(wf_operand operand, int32_t rows, int32_t columns) {
    return (columns == 1 || operand.column_stride == 1) &&
           (rows == 1 || operand.row_stride == columns);
}

static int operand_count(const wf_instruction *instruction) {
    if (instruction->depth)
        return WF_INSTRUCTION_OPERANDS;
    return instruction->kind >= WF_APPLY ? WF_C + 1 : WF_A + 1;
}

void wf_add_instruction(wf_draft *draft, const wf_instruction *instruction) {
    if (draft->has_failed ||
        !wf_draft_needs(draft, draft->size.instructions < WF_MOST_INSTRUCTIONS))
        return;
    wf_instruction *added = &draft->instructions[draft->size.instructions];
    *added = *instruction;
    added->is_flat = true;
    for (int i = 0; i < operand_count(added); i++) {
        const wf_operand operand = added->operands[i];
        if (operand.window == WF_NO_OPERAND)
            continue;
        added->is_flat &= is_dense(operand, added->rows, added->columns);
        if (operand.window != WF_IN_SCRATCH)
            continue;
        draft->locals[operand.local].last_use = (int16_t)draft->size.instructions;
        draft->locals[operand.local].lasts |= added->part != WF_EACH_TRIP;
    }
    draft->size.instructions++;
}

bool wf_extend_gate(wf_draft *draft, wf_function function, wf_operand operand) {
    if (draft->has_failed)
        return false;
    wf_instruction gate = draft->instructions[draft->size.instructions - 1];
    const int place = function == WF_FN_MUL ? WF_B : WF_C;
    if ((function != WF_FN_MUL && function != WF_FN_ADD) || gate.kind < WF_PLAIN_GATE ||
        gate.kind > WF_TANH_GATE || gate.operands[place].window != WF_NO_OPERAND ||
        gate.operands[WF_C].window != WF_NO_OPERAND)
        return false;
    gate.operands[place] = operand;
    draft->size.instructions--;
    wf_add_instruction(draft, &gate);
    return true;
}

static bool holds_bools(const wf_draft *draft, wf_operand operand) {
    return operand.window != WF_IN_SCRATCH &&
           draft->windows[operand.window].tensor->dtype == WEFT_BOOL;
}

static void add_one_copy(wf_draft *draft, wf_routine_part part, wf_piece to, wf_operand from) {
    wf_instruction copy = {WF_COPY, part, .rows = to.rows, .columns = to.columns,
                           .operands = {to.at, from}};
    if (holds_bools(draft, from))
        copy.kind = WF_LOAD_BOOLS;
    else if (holds_bools(draft, to.at))
        copy.kind = WF_STORE_BOOLS;
    wf_add_instruction(draft, &copy);
}

wf_piece wf_load(wf_draft *draft, wf_piece piece) {
    const bool is_constant =
        piece.at.window != WF_IN_SCRATCH && draft->windows[piece.at.window].trip_stride == 0;
    const wf_piece local = wf_add_local(draft, piece.rows, piece.columns);
    add_one_copy(draft, is_constant ? WF_BEFORE_TRIPS : WF_EACH_TRIP, local, piece.at);
    return local;
}

void wf_add_copy(wf_draft *draft, wf_routine_part part, wf_piece to, wf_operand from) {
    if (holds_bools(draft, from) && holds_bools(draft, to.at))
        from = wf_load(draft, (wf_piece){from, to.rows, to.columns}).at;
    add_one_copy(draft, part, to, from);
}

wf_operand wf_in_vectors(wf_draft *draft, wf_piece piece) {
    const bool can_overrun = piece.at.window == WF_IN_SCRATCH;
    const bool fills_vectors = piece.columns % draft->lanes == 0 && !holds_bools(draft, piece.at);
    const bool has_dense_rows = draft->is_for_gpu || is_dense(piece.at, 1, piece.columns);
    return has_dense_rows && (can_overrun || fills_vectors) ? piece.at : wf_load(draft, piece).at;
}

static bool is_computed_after_reads_of(const wf_draft *draft, int local, const wf_local *carry) {
    const int first_use = draft->locals[local].first_use;
    const wf_instruction *maker = &draft->instructions[first_use];
    const bool can_work_in_place = maker->kind >= WF_APPLY && maker->kind <= WF_TANH_GATE &&
                                   maker->is_flat && maker->operands[WF_RESULT].local == local;
    return first_use > carry->last_use || (first_use == carry->last_use && can_work_in_place);
}

/* The copy would lie on the path that each trip waits for. It is not needed if the next value is
 * computed after the last read of the carry, and so can be put in its place. */
void wf_advance_carry(wf_draft *draft, wf_piece carry, wf_operand next) {
    if (draft->has_failed)
        return;
    wf_local *local = next.window == WF_IN_SCRATCH ? &draft->locals[next.local] : NULL;
    if (local && !local->lasts && local->shares_with < 0 && local->rows == carry.rows &&
        local->columns == carry.columns && is_dense(next, carry.rows, carry.columns) &&
        is_computed_after_reads_of(draft, next.local, &draft->locals[carry.at.local]))
        local->shares_with = carry.at.local;
    else
        wf_add_copy(draft, WF_EACH_TRIP, carry, next);
}

/* ---- Blocks of rows ---- */

/* Whether row i of the operand lies within row i of its local. */
static bool keeps_to_its_row(const wf_local *local, wf_operand operand, int32_t columns) {
    const int64_t last = operand.offset + (int64_t)(columns - 1) * operand.column_stride;
    return operand.row_stride == local->columns && wf_min(operand.offset, last) >= 0 &&
           wf_max(operand.offset, last) < local->columns;
}

static bool has_rows_apart(const wf_draft *draft, const wf_instruction *instruction, int32_t rows) {
    for (int i = 0; i < operand_count(instruction); i++) {
        const wf_operand operand = instruction->operands[i];
        if (operand.window != WF_IN_SCRATCH)
            continue;
        const bool is_product = instruction->depth > 0;
        const int32_t columns = is_product && i == WF_A ? instruction->depth : instruction->columns;
        if ((is_product && i == WF_B) ||
            !keeps_to_its_row(&draft->locals[operand.local], operand, columns))
            return false;
    }
    return instruction->rows == rows;
}

/* Every block reads the whole of a product's b. */
static void move_windows_with_blocks(wf_draft *draft, const wf_instruction *instruction) {
    for (int i = 0; i < operand_count(instruction); i++) {
        const wf_operand operand = instruction->operands[i];
        if (operand.window <= WF_IN_SCRATCH || (instruction->depth && i == WF_B))
            continue;
        wf_window *window = &draft->windows[operand.window];
        window->row_stride = operand.row_stride * wf_dtype_bytes(window->tensor->dtype);
    }
}

static void cut_into_blocks(wf_draft *draft, wf_routine *routine) {
    const int32_t rows = draft->instructions[0].rows;
    int64_t widest = 1;
    for (int i = 0; i < draft->size.instructions; i++) {
        if (!has_rows_apart(draft, &draft->instructions[i], rows))
            return;
        widest = wf_max(widest, draft->instructions[i].columns);
    }
    const int64_t block_rows = /* a GPU has a multiprocessor to spare for each row */
        draft->is_for_gpu ? 1 : wf_round_up(wf_divide_up(LEAST_BLOCK_ELEMENTS, widest), ROW_UNIT);
    if (rows <= block_rows)
        return;
    routine->rows = rows;
    routine->block_rows = (int32_t)block_rows;
    for (int i = 0; i < draft->size.instructions; i++)
        move_windows_with_blocks(draft, &draft->instructions[i]);
    for (int i = 0; i < draft->size.locals; i++)
        draft->locals[i].rows = routine->block_rows;
}

static int64_t work_of_block(const wf_draft *draft, int32_t block_rows) {
    int64_t work = 0;
    for (int i = 0; i < draft->size.instructions; i++) {
        const wf_instruction *instruction = &draft->instructions[i];
        work += (int64_t)(block_rows ? block_rows : instruction->rows) * instruction->columns *
                (instruction->depth ? instruction->depth : FUNCTION_WORK);
    }
    return work;
}

/* A call cannot be cancelled, so a large batch makes fewer trips in one. */
static int64_t trips_at_once(const wf_routine *routine) {
    enum { MOST_TRIPS = 256, MOST_WORK = 1 << 26 };
    const int64_t blocks = routine->rows ? wf_divide_up(routine->rows, routine->block_rows) : 1;
    return wf_min(wf_divide_up(MOST_WORK, wf_max(blocks * routine->block_work, 1)), MOST_TRIPS);
}

/* Whether the operand is the first on its part of a sequence that is too long for the cache. */
static bool is_worth_prefetching(const wf_draft *draft, wf_operand operand) {
    enum { LEAST_SEQUENCE_BYTES = 128 << 10 };
    const wf_window *window = &draft->windows[operand.window];
    for (const wf_window *earlier = draft->windows; earlier < window; earlier++)
        if (earlier->tensor == window->tensor && earlier->offset == window->offset)
            return false;
    return window->trip_stride && operand.column_stride == 1 && window->tensor->dtype == WEFT_F32 &&
           wf_tensor_bytes(window->tensor) >= LEAST_SEQUENCE_BYTES;
}

/* Each instruction asks for its own operands. All of a trip's requests at once would be more than
 * the processor can have under way, and it would wait. */
static void choose_prefetches(wf_draft *draft, wf_routine *routine) {
    wf_instruction *const end = draft->instructions + draft->size.instructions;
    for (wf_instruction *in = draft->instructions; in < end; in++) {
        const int64_t rows = routine->block_rows ? routine->block_rows : in->rows;
        if (rows * wf_max(in->columns, in->depth) > MOST_PREFETCHED_ELEMENTS)
            continue;
        for (int i = in->kind == WF_STREAM ? WF_A : WF_RESULT; i < operand_count(in); i++)
            if (in->operands[i].window > WF_IN_SCRATCH && !(in->depth && i == WF_B) &&
                is_worth_prefetching(draft, in->operands[i]))
                in->prefetched |= 1U << i;
        routine->prefetches |= in->prefetched != 0;
    }
}

static bool fills_stack(const wf_draft *draft, const wf_instruction *instruction) {
    return instruction->kind == WF_COPY && instruction->is_flat &&
           draft->windows[instruction->operands[WF_RESULT].window].trip_stride;
}

/* Stacks that outgrow the cache are written past it, which saves reading each line first. */
static void choose_streams(wf_draft *draft, wf_routine *routine) {
    enum { LEAST_STACKED_BYTES = 8 << 20 };
    wf_instruction *const end = draft->instructions + draft->size.instructions;
    int64_t bytes = 0;
    for (const wf_instruction *copy = draft->instructions; copy < end; copy++)
        if (fills_stack(draft, copy))
            bytes += wf_tensor_bytes(draft->windows[copy->operands[WF_RESULT].window].tensor);
    routine->streams = bytes >= LEAST_STACKED_BYTES;
    for (wf_instruction *copy = draft->instructions; routine->streams && copy < end; copy++)
        if (fills_stack(draft, copy) && copy->columns % LINE_FLOATS == 0)
            copy->kind = WF_STREAM;
}

/* ---- Sums of products ---- */

static bool is_packed_row(const wf_instruction *instruction) {
    return instruction->kind == WF_MULTIPLY_PACKED && instruction->rows == 1;
}

/* Whether `first` is a product that `next` adds to its own, and that nothing else reads. */
static bool is_only_added_by(const wf_draft *draft, const wf_instruction *first,
                             const wf_instruction *next) {
    if (!is_packed_row(first) || !is_packed_row(next) || next->columns != first->columns)
        return false;
    const int16_t made = first->operands[WF_RESULT].local;
    for (int i = WF_A; i <= WF_D; i++) {
        const wf_operand read = next->operands[i];
        if ((read.window == WF_IN_SCRATCH && read.local == made) != (i == WF_D))
            return false;
    }
    const wf_local *local = &draft->locals[made];
    return local->last_use == next - draft->instructions && !local->lasts &&
           local->shares_with < 0 && is_dense(next->operands[WF_D], 1, next->columns);
}

/* In x u + h w, the first product need not pass through memory. */
static void join_products(wf_draft *draft) {
    wf_instruction *const end = draft->instructions + draft->size.instructions;
    for (wf_instruction *first = draft->instructions; first < end; first++) {
        wf_instruction *next = first + 1;
        while (next < end && next->part == WF_BEFORE_TRIPS)
            next++;
        if (next == end || !is_only_added_by(draft, first, next))
            continue;
        wf_local *result = &draft->locals[next->operands[WF_RESULT].local];
        if (first->operands[WF_D].window != WF_NO_OPERAND || result->shares_with >= 0)
            continue;
        /* Some of the result is written while the first product's operands are still being read. */
        result->first_use = draft->locals[first->operands[WF_RESULT].local].first_use;
        next->operands[WF_D].window = WF_NO_OPERAND;
        wf_instruction joined = *first;
        joined.keeps_sums = true;
        memmove(first, first + 1, (size_t)(next - 1 - first) * sizeof *first);
        next[-1] = joined;
        first = next - 1;
    }
}

/* ---- The scratch ---- */

/* A product may read two vectors past the end. */
static int32_t room_of(const wf_local *local) {
    return (int32_t)wf_round_up((int64_t)local->rows * local->columns, LINE_FLOATS) +
           2 * LINE_FLOATS;
}

/* The newest earlier local whose room is of the right size and free, or NULL. */
static wf_local *find_free_room(wf_draft *draft, int index) {
    const wf_local *wanted = &draft->locals[index];
    for (int i = index - 1; !wanted->lasts && i >= 0; i--) {
        wf_local *local = &draft->locals[i];
        if (!local->lasts && local->shares_with < 0 && local->last_use < wanted->first_use &&
            room_of(local) == room_of(wanted))
            return local;
    }
    return NULL;
}

/* Reuses room, so that the scratch leaves the first-level cache to the weights. Returns how many
 * floats it takes. */
static int64_t place_locals(wf_draft *draft) {
    int32_t used = 0;
    for (int i = 0; i < draft->size.locals; i++) {
        wf_local *local = &draft->locals[i];
        if (local->shares_with >= 0) {
            local->offset = draft->locals[local->shares_with].offset;
            continue;
        }
        wf_local *finished = find_free_room(draft, i);
        local->offset = finished ? finished->offset : used;
        if (finished)
            finished->last_use = INT16_MAX; /* its room is handed on only once */
        else
            used += room_of(local);
    }
    return used;
}

static void add_offsets_of_locals(wf_draft *draft) {
    wf_instruction *const end = draft->instructions + draft->size.instructions;
    for (wf_instruction *in = draft->instructions; in < end; in++)
        for (int i = 0; i < operand_count(in); i++)
            if (in->operands[i].window == WF_IN_SCRATCH)
                in->operands[i].offset += draft->locals[in->operands[i].local].offset;
}

/* ---- The routine ---- */

/* Writes the instructions of one part with their kernels, and returns how many. With NULL it only
 * counts. */
static size_t write_part(const wf_draft *draft, int part, wf_instruction *to) {
    size_t written = 0;
    for (int i = 0, count = 1; i < draft->size.instructions; i += count) {
        const wf_instruction *first = &draft->instructions[i];
        for (count = 1; first[count - 1].keeps_sums;)
            count++;
        if ((int)first->part != part)
            continue;
        wf_instruction *place = to ? to + written : NULL;
        if (draft->is_for_gpu && place)
            *place = *first;
        written +=
            draft->is_for_gpu ? 1 : (size_t)draft->kernels->assign_kernels(first, count, place);
    }
    return written;
}

weft_status wf_finish_draft(wf_draft *draft, bool may_cut_rows, wf_region *region,
                            const wf_routine **routine) {
    *routine = NULL;
    if (draft->has_failed || draft->size.instructions == 0)
        return WEFT_OK;
    wf_routine made = {.window_count = draft->size.windows};
    if (may_cut_rows)
        cut_into_blocks(draft, &made);
    join_products(draft);
    choose_streams(draft, &made);
    choose_prefetches(draft, &made);
    made.block_work = work_of_block(draft, made.block_rows);
    made.trips_at_once = trips_at_once(&made);
    made.scratch_floats = place_locals(draft);
    if (made.block_work > MOST_BLOCK_WORK ||
        made.scratch_floats * (int64_t)sizeof(float) > WF_LEAST_SCRATCH_BYTES)
        return WEFT_OK;

    add_offsets_of_locals(draft);
    size_t count = 0;
    for (int part = 0; part < WF_ROUTINE_PARTS; part++)
        count += write_part(draft, part, NULL);
    wf_routine *kept = wf_region_allocate(region, 1, sizeof *kept);
    wf_window *windows = wf_region_allocate(region, (size_t)made.window_count, sizeof *windows);
    wf_instruction *next = wf_region_allocate(region, count, sizeof *next);
    if (!kept || !windows || !next)
        return WEFT_ERROR_MEMORY;
    made.windows = memcpy(windows, draft->windows, (size_t)made.window_count * sizeof *windows);
    for (int part = 0; part <= WF_ROUTINE_PARTS; part++) {
        made.parts[part] = next;
        next += write_part(draft, part, next);
    }
    *kept = made;
    *routine = kept;
    return WEFT_OK;
}

/* The second half of the memory planner, which gives each buffer an offset in the arena.
 *
 * Invariants:
 *
 * 1. Two buffers share bytes only if every use of one is sure to have ended before the other's
 *    first step starts. With several streams a lower step number does not show that, so it is
 *    always the steps' clocks that decide.
 * 2. Every offset is a multiple of the device's alignment, and every buffer ends by `arena_bytes`.
 * 3. Ties are broken by the buffers' numbers, so the same program always gets the same offsets.
 *
 * There are two methods. The one that packs best places the largest buffers first, and compares
 * each with all that are placed already, which takes quadratic time. So a program with very many
 * buffers is walked once in the order of its steps instead. The bytes of a buffer that is no longer
 * needed become a hole, and each new buffer goes in the smallest hole that it fits, or else at the
 * end of the arena. */
#include <stdlib.h>
#include <string.h>

#include "exec/program.h"

enum { MOST_BUFFERS_TO_COMPARE = 4096, MOST_HOLES = 128 };

static size_t size_of(const wf_program *program, const wf_buffer *buffer) {
    return wf_padded_bytes(program, buffer->bytes);
}

static void place(wf_program *program, wf_buffer *buffer, size_t offset) {
    buffer->offset = offset;
    if (offset + size_of(program, buffer) > program->arena_bytes)
        program->arena_bytes = offset + size_of(program, buffer);
}

static bool has_ended(const wf_program *program, const wf_clock *uses, const wf_buffer *next) {
    return wf_clock_covers(&program->steps[next->first_step].after, uses);
}

/* The highest number of a step that uses the buffer. */
static int64_t last_step(const wf_buffer *buffer) {
    int64_t last = 0;
    for (int stream = 0; stream < WF_MAX_STREAMS; stream++)
        last = wf_max(last, buffer->last_uses.streams[stream]);
    return last - 1;
}

/* ---- Orders, for qsort() on pointers to buffers ---- */

static int earlier_first(const void *first, const void *second) {
    const wf_buffer *a = *(wf_buffer *const *)first, *b = *(wf_buffer *const *)second;
    return (a > b) - (a < b);
}

static int later_first(const void *first, const void *second) {
    return -earlier_first(first, second);
}

static int larger_first(const void *first, const void *second) {
    const size_t a = (*(wf_buffer *const *)first)->bytes, b = (*(wf_buffer *const *)second)->bytes;
    return a != b ? (a < b) - (a > b) : earlier_first(first, second);
}

static int ending_sooner_first(const void *first, const void *second) {
    const int64_t a = last_step(*(wf_buffer *const *)first),
                  b = last_step(*(wf_buffer *const *)second);
    return a != b ? (a > b) - (a < b) : earlier_first(first, second);
}

/* ---- Comparing every pair ---- */

/* The offset of the smallest gap that fits `buffer`, between the buffers that may be in use at the
 * same time, or else the end of those. `placed` is sorted by offset. */
static size_t tightest_gap(const wf_program *program, const wf_buffer *buffer,
                           wf_buffer *const *placed, int32_t count) {
    size_t free_from = 0, best = SIZE_MAX, best_size = SIZE_MAX;
    for (int32_t i = 0; i < count; i++) {
        const wf_buffer *other = placed[i];
        if (has_ended(program, &other->last_uses, buffer) ||
            has_ended(program, &buffer->last_uses, other))
            continue;
        const size_t gap = other->offset > free_from ? other->offset - free_from : 0;
        if (gap >= size_of(program, buffer) && gap < best_size) {
            best = free_from;
            best_size = gap;
        }
        if (other->offset + size_of(program, other) > free_from)
            free_from = other->offset + size_of(program, other);
    }
    return best == SIZE_MAX ? free_from : best;
}

typedef int comparison(const void *first, const void *second);

static void pack_in_order(wf_program *program, wf_buffer **order, comparison *compare) {
    program->arena_bytes = 0;
    qsort(order, (size_t)program->buffer_count, sizeof(wf_buffer *), compare);
    for (int32_t count = 0; count < program->buffer_count; count++) {
        wf_buffer *buffer = order[count];
        place(program, buffer, tightest_gap(program, buffer, order, count));
        int32_t i = count;
        for (; i > 0 && order[i - 1]->offset > buffer->offset; i--)
            order[i] = order[i - 1];
        order[i] = buffer;
    }
}

/* Placing the largest first usually comes within 5% of the bytes that are in use at once, which no
 * packing can beat. If it does not, two other orders are tried. */
static void pack_by_comparing(wf_program *program, wf_buffer **order) {
    comparison *const others[] = {earlier_first, later_first};
    comparison *best = larger_first;
    pack_in_order(program, order, best);
    size_t least = program->arena_bytes;
    if (least <= program->peak_live_bytes + program->peak_live_bytes / 20)
        return;
    for (size_t i = 0; i < WF_LENGTH(others); i++) {
        pack_in_order(program, order, others[i]);
        if (program->arena_bytes < least) {
            least = program->arena_bytes;
            best = others[i];
        }
    }
    pack_in_order(program, order, best);
}

/* ---- Filling holes in the order of the steps ---- */

typedef struct hole {
    size_t offset, size;
    wf_clock uses; /* the steps that used these bytes, which must end before they are used again */
} hole;

typedef struct holes {
    hole items[MOST_HOLES];
    int count;
} holes;

/* Joins the hole with its neighbours. When the list is full, the smallest hole is forgotten. */
static void add_hole(holes *list, hole added) {
    int smallest = 0;
    for (int i = 0; i < list->count; i++) {
        const hole *other = &list->items[i];
        if (other->offset + other->size == added.offset ||
            added.offset + added.size == other->offset) {
            added.offset = other->offset < added.offset ? other->offset : added.offset;
            added.size += other->size;
            wf_clock_merge(&added.uses, &other->uses);
            list->items[i--] = list->items[--list->count];
        } else if (other->size < list->items[smallest].size) {
            smallest = i;
        }
    }
    if (list->count < MOST_HOLES)
        list->items[list->count++] = added;
    else if (added.size > list->items[smallest].size)
        list->items[smallest] = added;
}

static size_t take_hole(const wf_program *program, holes *list, const wf_buffer *buffer) {
    const size_t size = size_of(program, buffer);
    hole *best = NULL;
    for (hole *each = list->items; each < list->items + list->count; each++)
        if (each->size >= size && (!best || each->size < best->size) &&
            has_ended(program, &each->uses, buffer))
            best = each;
    if (!best)
        return program->arena_bytes;
    const size_t offset = best->offset;
    best->offset += size;
    best->size -= size;
    if (best->size == 0)
        *best = list->items[--list->count];
    return offset;
}

/* Buffers are numbered in the order of their first steps; `by_end` has them by their last. */
static void pack_into_holes(wf_program *program, wf_buffer *const *by_end) {
    holes list = {.count = 0};
    wf_buffer *const *ended = by_end;
    for (wf_buffer *buffer = program->buffers; buffer < program->buffers + program->buffer_count;
         buffer++) {
        for (; last_step(*ended) < buffer->first_step; ended++)
            add_hole(&list,
                     (hole){(*ended)->offset, size_of(program, *ended), (*ended)->last_uses});
        place(program, buffer, take_hole(program, &list, buffer));
    }
}

/* ---- Both ---- */

/* The most bytes that are in use at once, if the steps run in the order of their numbers. */
static size_t peak_live_bytes(const wf_program *program, wf_buffer *const *by_end) {
    size_t live = 0, peak = 0;
    for (int32_t i = 0; i < program->buffer_count; i++) {
        for (; last_step(*by_end) < program->buffers[i].first_step; by_end++)
            live -= size_of(program, *by_end);
        live += size_of(program, &program->buffers[i]);
        peak = live > peak ? live : peak;
    }
    return peak;
}

/* Shares nothing, and leaves room for guard bytes if the plan wants them. */
static void pack_apart(wf_program *program) {
    const size_t guard = program->plan->options.guard_buffers ? WF_GUARD_BYTES : 0;
    for (int32_t i = 0; i < program->buffer_count; i++) {
        place(program, &program->buffers[i], program->arena_bytes + guard);
        program->arena_bytes += guard;
    }
}

weft_status wf_pack_buffers(wf_program *program) {
    wf_buffer **order =
        wf_program_allocate(program, (size_t)program->buffer_count, sizeof(wf_buffer *));
    if (!order)
        return WEFT_ERROR_MEMORY;
    for (int32_t i = 0; i < program->buffer_count; i++)
        order[i] = &program->buffers[i];
    qsort(order, (size_t)program->buffer_count, sizeof(wf_buffer *), ending_sooner_first);
    program->peak_live_bytes = peak_live_bytes(program, order);
    if (!wf_reuses_buffers(program))
        pack_apart(program);
    else if (program->buffer_count <= MOST_BUFFERS_TO_COMPARE)
        pack_by_comparing(program, order);
    else
        pack_into_holes(program, order);
    return WEFT_OK;
}

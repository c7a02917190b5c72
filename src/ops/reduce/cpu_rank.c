/* The first few elements of each line in sorted order, by a heap. Its positions are kept in the
 * result itself, and their keys in a workspace of the same layout. A long line that is wanted whole
 * is sorted by its keys' digits instead. */
#include <string.h>

#include "base/dtype.h"
#include "base/require.h"
#include "ops/reduce/simd.h"

enum { GRAIN_ELEMENTS = 16384, PIECE = 256, SHORTEST_BY_DIGITS = 128, DIGITS = 256 };
enum { MOST_TEAMS = 32 };

typedef struct rank_job {
    weft_dtype dtype;
    wf_lines lines;
    wf_ranking ranking;
    const void *x;
    int64_t *positions, *keys;
} rank_job;

/* ---- Keys: integers that are larger for elements that come earlier ---- */

/* A float's bits are a sign and a magnitude, which orders them once it is an integer. `bits` has
 * its sign extended. */
WF_ALWAYS_INLINE int64_t key_of_float(int64_t bits, int64_t magnitude_bits, int64_t infinity,
                                      int64_t flip, int64_t nan_key) {
    const int64_t magnitude = bits & magnitude_bits, sign = bits >> 63;
    return magnitude > infinity ? nan_key : ((magnitude ^ sign) - sign) ^ flip;
}

#define READ_KEYS(type, key)                                                                       \
    for (int64_t i = 0; i < count; i++) {                                                          \
        type x;                                                                                    \
        memcpy(&x, (const char *)job->x + (at + i * step) * (int64_t)sizeof x, sizeof x);          \
        keys[i] = (key);                                                                           \
    }

/* The keys of `count` elements of a line, from element `at` of x on. */
static void read_keys(const rank_job *job, int64_t at, int64_t count, int64_t *restrict keys) {
    const int64_t step = job->lines.inner, flip = job->ranking.smallest ? -1 : 0;
    const int64_t nan_key = job->ranking.nan_first ? INT64_MAX : INT64_MIN;
    const int64_t half_infinity = job->dtype == WEFT_F16 ? 0x7c00 : 0x7f80;
    if (job->dtype == WEFT_F32)
        READ_KEYS(int32_t, key_of_float(x, INT32_MAX, 0x7f800000, flip, nan_key))
    else if (job->dtype == WEFT_F64)
        READ_KEYS(int64_t, key_of_float(x, INT64_MAX, INT64_C(0x7ff) << 52, flip, nan_key))
    else if (wf_is_half(job->dtype))
        READ_KEYS(int16_t, key_of_float(x, INT16_MAX, half_infinity, flip, nan_key))
    else if (job->dtype == WEFT_I64)
        READ_KEYS(int64_t, x ^ flip)
    else if (job->dtype == WEFT_I32)
        READ_KEYS(int32_t, x ^ flip)
    else /* Flipping the top bit of an i8 gives a u8 of the same rank. */
        READ_KEYS(uint8_t, (x ^ (job->dtype == WEFT_I8 ? 0x80 : 0)) ^ flip)
}

/* ---- The heap ---- */

typedef struct entry {
    int64_t key, position;
} entry;

/* Its slots are `step` apart, as a line's elements are. The entry that ranks last is the root. */
typedef struct heap {
    int64_t *keys, *positions;
    int64_t step;
} heap;

WF_ALWAYS_INLINE entry entry_at(heap h, int64_t slot) {
    return (entry){h.keys[slot * h.step], h.positions[slot * h.step]};
}

WF_ALWAYS_INLINE void put(heap h, int64_t slot, entry e) {
    h.keys[slot * h.step] = e.key;
    h.positions[slot * h.step] = e.position;
}

/* It has no branch, because the processor could not predict one. */
WF_ALWAYS_INLINE int comes_after(entry a, entry b) {
    return (a.key < b.key) | ((a.key == b.key) & (a.position > b.position));
}

/* Puts an entry into a heap of `size` whose `slot` is empty, by moving children up until it fits.
 */
WF_ALWAYS_INLINE void sink(heap h, int64_t size, int64_t slot, entry e) {
    for (int64_t child = 2 * slot + 1; child < size; slot = child, child = 2 * slot + 1) {
        if (child + 1 < size)
            child += comes_after(entry_at(h, child + 1), entry_at(h, child));
        if (!comes_after(entry_at(h, child), e))
            break;
        put(h, slot, entry_at(h, child));
    }
    put(h, slot, e);
}

/* Makes a heap of the first `count` elements, lets each later one that ranks before the root
 * replace it, and then sorts the heap. */
static void rank_line(const rank_job *job, int64_t start, heap h) {
    const int64_t length = job->lines.length, count = job->ranking.count;
    int64_t keys[PIECE];
    for (int64_t first = 0; first < length; first += PIECE) {
        const int64_t end = wf_min(first + PIECE, length);
        read_keys(job, start + first * h.step, end - first, keys);
        int64_t i = first;
        for (; i < wf_min(end, count); i++)
            put(h, i, (entry){keys[i - first], i});
        if (first < count && count <= end)
            for (int64_t slot = count / 2 - 1; slot >= 0; slot--)
                sink(h, count, slot, entry_at(h, slot));
        for (int64_t threshold = h.keys[0]; i < end; i++)
            if (keys[i - first] > threshold) {
                sink(h, count, 0, (entry){keys[i - first], i});
                threshold = h.keys[0];
            }
    }
    for (int64_t size = count - 1; size > 0; size--) {
        const entry displaced = entry_at(h, size);
        put(h, size, entry_at(h, 0));
        sink(h, size, 0, displaced);
    }
}

/* ---- Sorting by digits ---- */

static bool sorts_by_digits(wf_lines lines, wf_ranking ranking) {
    return ranking.count == lines.length && lines.length >= SHORTEST_BY_DIGITS;
}

/* A byte of how far a key is below the highest. Measured so, a narrow type has few bytes. */
WF_ALWAYS_INLINE unsigned digit_of(int64_t key, int64_t highest, unsigned shift) {
    return (((uint64_t)highest - (uint64_t)key) >> shift) % DIGITS;
}

/* Orders the entries by one digit, and keeps the order of those in which it is equal. */
static void sort_by_digit(heap to, heap from, int64_t length, int64_t highest, unsigned shift) {
    int64_t places[DIGITS] = {0};
    for (int64_t i = 0; i < length; i++)
        places[digit_of(entry_at(from, i).key, highest, shift)]++;
    for (int64_t digit = DIGITS - 1, end = length; digit >= 0; digit--)
        end = places[digit] = end - places[digit];
    for (int64_t i = 0; i < length; i++) {
        const entry e = entry_at(from, i);
        put(to, places[digit_of(e.key, highest, shift)]++, e);
    }
}

/* A radix sort, from the lowest digit up. The entries go back and forth between the two halves of
 * `room`, which holds four numbers for each element. */
static void sort_line(const rank_job *job, int64_t start, int64_t *room) {
    const int64_t length = job->lines.length;
    heap from = {room, room + length, 1}, to = {room + 2 * length, room + 3 * length, 1};
    int64_t lowest = INT64_MAX, highest = INT64_MIN;
    read_keys(job, start, length, from.keys);
    for (int64_t i = 0; i < length; i++) {
        from.positions[i] = i;
        lowest = wf_min(lowest, from.keys[i]);
        highest = wf_max(highest, from.keys[i]);
    }
    const uint64_t span = (uint64_t)highest - (uint64_t)lowest;
    for (unsigned shift = 0; shift < 64 && span >> shift; shift += 8) {
        const heap sorted = to;
        sort_by_digit(sorted, from, length, highest, shift);
        to = from;
        from = sorted;
    }
    for (int64_t i = 0; i < length; i++)
        job->positions[start + i * job->lines.inner] = from.positions[i];
}

/* The lines are dealt to MOST_TEAMS teams, so that the workspace need not hold them all. */
static void sort_in_teams(void *argument, int64_t begin, int64_t end, const wf_cpu *worker) {
    (void)worker;
    const rank_job *job = argument;
    int64_t *room = job->keys + 4 * begin * job->lines.length;
    const int64_t lines = job->lines.outer * job->lines.inner;
    const int64_t share = wf_divide_up(lines, MOST_TEAMS);
    for (int64_t line = begin * share; line < wf_min(end * share, lines); line++)
        sort_line(job, wf_line_start(job->lines, line), room);
}

/* ---- Choosing ---- */

static void rank_lines(void *argument, int64_t begin, int64_t end, const wf_cpu *worker) {
    (void)worker;
    const rank_job *job = argument;
    const int64_t inner = job->lines.inner;
    for (int64_t line = begin, outer = begin / inner, column = begin % inner; line < end; line++) {
        const int64_t result = outer * job->ranking.count * inner + column;
        rank_line(job, outer * job->lines.length * inner + column,
                  (heap){job->keys + result, job->positions + result, inner});
        if (++column == inner) {
            column = 0;
            outer++;
        }
    }
}

/* The fast path for a count of 1, which is argmax and argmin. */
static void find_extremes(void *argument, int64_t begin, int64_t end, const wf_cpu *worker) {
    const rank_job *job = argument;
    const wf_reduce_kernels *kernels = WF_TYPED_KERNELS(worker, job->dtype, wf_reduce);
    const wf_reduction reduction = job->ranking.smallest ? WF_REDUCE_MIN : WF_REDUCE_MAX;
    const bool rows = job->lines.inner == 1;
    for (int64_t line = begin; line < end;) {
        const wf_reduce_block block =
            wf_block_at(reduction, job->dtype, job->lines, job->x, line, end);
        (rows ? kernels->find_in_rows : kernels->find_in_columns)(&block, job->positions + line);
        line += block.count;
    }
}

size_t wf_cpu_rank_workspace(wf_lines lines, wf_ranking ranking) {
    const int64_t count = lines.outer * lines.inner;
    const int64_t held = sorts_by_digits(lines, ranking) ? 4 * wf_min(count, MOST_TEAMS) : count;
    return (size_t)held * (size_t)ranking.count * sizeof(int64_t);
}

void wf_cpu_rank(const wf_cpu *cpu, weft_dtype dtype, wf_lines lines, wf_ranking ranking,
                 const void *x, int64_t *positions, int64_t *keys) {
    WF_REQUIRE(ranking.count >= 1 && ranking.count <= lines.length);
    rank_job job = {dtype, lines, ranking, x, positions, keys};
    if (sorts_by_digits(lines, ranking)) {
        const int64_t count = lines.outer * lines.inner, share = wf_divide_up(count, MOST_TEAMS);
        wf_parallel_for(cpu, wf_divide_up(count, share),
                        wf_divide_up(GRAIN_ELEMENTS, share * lines.length), sort_in_teams, &job);
        return;
    }
    const bool vectors =
        ranking.count == 1 && ranking.nan_first && wf_is_float(dtype) && lines.length <= INT32_MAX;
    wf_parallel_for(cpu, lines.outer * lines.inner, wf_divide_up(GRAIN_ELEMENTS, lines.length),
                    vectors ? find_extremes : rank_lines, &job);
}

/* The first few elements of each line in sorted order. Their positions are kept in a heap, in the
 * result itself. The one that ranks last is its root. */
#include "ops/reduce/reduce.h"

/* Whether element a of a line ranks after element b. Equal ones keep their order. */
static inline bool ranks_after(const item *line, long stride, int64_t a, int64_t b,
                               wf_ranking ranking) {
    const item first = line[a * stride], second = line[b * stride];
    if (item_is_nan(first) != item_is_nan(second))
        return ranking.nan_first ? item_is_nan(second) : item_is_nan(first);
    if (first == second || item_is_nan(first))
        return a > b;
    return ranking.smallest ? first > second : first < second;
}

/* Puts a position into a heap of `size` whose `slot` is empty, by moving children up. */
static inline void sink_position(const item *line, int64_t *heap, long stride, long size, long slot,
                                 int64_t position, wf_ranking ranking) {
    for (long child = 2 * slot + 1; child < size; slot = child, child = 2 * slot + 1) {
        if (child + 1 < size &&
            ranks_after(line, stride, heap[(child + 1) * stride], heap[child * stride], ranking))
            child++;
        if (!ranks_after(line, stride, heap[child * stride], position, ranking))
            break;
        heap[slot * stride] = heap[child * stride];
    }
    heap[slot * stride] = position;
}

/* positions[o, k, i] = where x[o, :, i] has its element of rank k, for x [outer, length, inner]. */
static void rank_lines(const item *x, int64_t *positions, long outer, long length, long inner,
                       wf_ranking ranking) {
    const long count = (long)ranking.count;
    for (long number = 0; number < outer * inner; number++) {
        const item *line = x + number / inner * length * inner + number % inner;
        int64_t *heap = positions + number / inner * count * inner + number % inner;
        for (long slot = count - 1; slot >= 0; slot--)
            sink_position(line, heap, inner, count, slot, slot, ranking);
        for (long k = count; k < length; k++)
            if (ranks_after(line, inner, heap[0], k, ranking))
                sink_position(line, heap, inner, count, 0, k, ranking);
        for (long size = count - 1; size > 0; size--) {
            const int64_t displaced = heap[size * inner];
            heap[size * inner] = heap[0];
            sink_position(line, heap, inner, size, 0, displaced, ranking);
        }
    }
}

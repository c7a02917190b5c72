/* Reading and writing at places that indices give. The tensor that is indexed is called the table,
 * and the elements that are read or written the items. For the ops on slices, the table is [outer,
 * limit, inner] and the items are [outer, count, inner]. */
#include "ops/reduce/total_formulas.h"

/* Refuses an index outside [0, limit). */
static int check_indices(const integer *indices, long count, int64_t limit) {
    int is_bad = 0;
    for (long i = 0; i < count; i++) {
        const int64_t index = indices[i];
        is_bad |= index < 0 || index >= limit;
    }
    return is_bad;
}

/* items[o, k, :] = table[o, indices[k], :] */
static void select_slices(const item *table, const integer *indices, item *items, long outer,
                          long limit, long count, long inner) {
    for (long o = 0; o < outer; o++)
        for (long k = 0; k < count; k++)
            memcpy(items + (o * count + k) * inner, table + (o * limit + (long)indices[k]) * inner,
                   (size_t)inner * sizeof(item));
}

/* table[o, indices[k], :] = items[o, k, :], unless the index is negative. */
static void assign_slices(const item *items, const integer *indices, item *table, long outer,
                          long limit, long count, long inner) {
    for (long o = 0; o < outer; o++)
        for (long k = 0; k < count; k++)
            if (indices[k] >= 0)
                memcpy(table + (o * limit + (long)indices[k]) * inner,
                       items + (o * count + k) * inner, (size_t)inner * sizeof(item));
}

/* table[o, indices[k], :] += items[o, k, :] */
static void add_slices(const item *items, const integer *indices, item *table, long outer,
                       long limit, long count, long inner) {
    for (long o = 0; o < outer; o++)
        for (long k = 0; k < count; k++) {
            item *slice = table + (o * limit + (long)indices[k]) * inner;
            for (long i = 0; i < inner; i++)
                slice[i] = add_items(slice[i], items[(o * count + k) * inner + i]);
        }
}

/* start + the sum of items[k * stride] along the list from k, where partial sums may overflow. */
static inline real add_list_carefully(real start, const real *items, const int32_t *next, long k,
                                      long stride) {
    total so_far = total_of(WF_REDUCE_SUM, start);
    for (; k >= 0; k = next[k])
        so_far = join_totals(WF_REDUCE_SUM, so_far, total_of(WF_REDUCE_SUM, items[k * stride]));
    return finish_total(WF_REDUCE_SUM, so_far, 1);
}

/* to[:] += items[k, :] along the list from `head`, one after another unless that overflows. */
static inline void add_short_list(real *to, const real *items, const int32_t *next, long head,
                                  long inner) {
    for (long i = 0; i < inner; i++) {
        real sum = to[i];
        for (long k = head; k >= 0; k = next[k])
            sum += items[k * inner + i];
        to[i] = isfinite(sum) ? sum : add_list_carefully(to[i], items + i, next, head, inner);
    }
}

/* table[o, indices[k], :] += items[o, k, :], for so few items that each index can be compared with
 * all the others. The items of one slice form a list, which goes on from item k to next[k]. */
static void add_few_slices(const real *items, const integer *indices, real *table, int32_t *next,
                           long outer, long limit, long count, long inner) {
    for (long k = count - 1; k >= 0; k--) {
        bool is_head = true;
        for (long earlier = 0; earlier < k; earlier++)
            is_head &= indices[earlier] != indices[k];
        next[k] = -1;
        for (long later = count - 1; later > k; later--)
            next[k] = indices[later] == indices[k] ? (int32_t)later : next[k];
        for (long o = 0; is_head && o < outer; o++) {
            real *to = table + (o * limit + (long)indices[k]) * inner;
            if (next[k] < 0)
                add_numbers(to, items + (o * count + k) * inner, inner);
            else
                add_short_list(to, items + o * count * inner, next, k, inner);
        }
    }
}

/* table[o, indices[k], :] += items[o, k, :], where so many items may go to one slice that they must
 * be added a block at a time, in `sums` [2, inner]. Each slice's items form a list, which begins at
 * first[index] and goes on from item k to next[k]. */
static void add_many_slices(const real *items, const integer *indices, real *table, int32_t *first,
                            int32_t *next, real *sums, long outer, long limit, long count,
                            long inner) {
    const long block = sum_block_length(count) / 4;
    for (long index = 0; index < limit; index++)
        first[index] = -1;
    for (long k = count - 1; k >= 0; k--) {
        next[k] = first[indices[k]];
        first[indices[k]] = (int32_t)k;
    }
    for (long slice = 0; slice < outer * limit; slice++) {
        const real *own = items + slice / limit * count * inner;
        const long head = first[slice % limit];
        real *to = table + slice * inner, *part = sums + inner;
        if (head < 0)
            continue;
        memcpy(sums, to, (size_t)inner * sizeof(real));
        for (long k = head; k >= 0;) {
            clear_numbers(part, inner);
            for (long added = 0; added < block && k >= 0; added++, k = next[k])
                add_numbers(part, own + k * inner, inner);
            add_numbers(sums, part, inner);
        }
        for (long i = 0; i < inner; i++)
            to[i] =
                isfinite(sums[i]) ? sums[i] : add_list_carefully(to[i], own + i, next, head, inner);
    }
}

/* The element of the table that is at item k's position, but at 0 along the indexed axis. */
WF_ALWAYS_INLINE long place_in_table(long k, long rank, const long dims[], const long strides[]) {
    long place = 0;
    for (long axis = rank - 1; axis >= 0; axis--) {
        place += k % dims[axis] * strides[axis];
        k /= dims[axis];
    }
    return place;
}

/* items[i, j] = table[indices[i, j], j], and likewise for any rank and axis. The items and indices
 * have the shape `dims`. The table has `strides`, but `step` along the indexed axis. */
static void gather_elements(const item *table, const integer *indices, item *items, long count,
                            long rank, const long dims[], const long strides[], long step) {
    for (long k = 0; k < count; k++)
        items[k] = table[place_in_table(k, rank, dims, strides) + (long)indices[k] * step];
}

/* table[indices[i, j], j] = items[i, j], or += if it adds, and likewise for any rank and axis. The
 * items and indices have the shape `dims`. The table has `strides`, but `step` along the indexed
 * axis. */
static void scatter_elements(const item *items, const integer *indices, item *table, long count,
                             long rank, const long dims[], const long strides[], long step,
                             bool adds) {
    for (long k = 0; k < count; k++) {
        item *place = table + place_in_table(k, rank, dims, strides) + (long)indices[k] * step;
        *place = adds ? add_items(*place, items[k]) : items[k];
    }
}

/* firsts[k] = where indices[k] first occurs. distinct[k] = indices[k] there, and -1 elsewhere. An
 * entry of the hash table, which has 2^bits, is such a first position or -1. */
static void group_indices(const integer *indices, int64_t *distinct, int64_t *firsts,
                          int32_t *entries, long count, long bits) {
    const uint32_t last = UINT32_MAX >> (32 - bits);
    memset(entries, -1, ((size_t)last + 1) * sizeof *entries);
    for (long k = 0; k < count; k++) {
        uint32_t place = (uint32_t)((uint32_t)indices[k] * 0x9e3779b9U) >> (32 - bits);
        while (entries[place] >= 0 && indices[entries[place]] != indices[k])
            place = (place + 1) & last;
        if (entries[place] < 0)
            entries[place] = (int32_t)k;
        firsts[k] = entries[place];
        distinct[k] = firsts[k] == k ? indices[k] : -1;
    }
}

/* Summing and measuring a block of runs. */
#include "ops/norm/simd_blocks.h"
#include "base/require.h"

/* How many elements of a run are summed without compensation. */
enum { SEGMENT = 64 * LANES };

/* One step of adding up lanes, for two vectors at once. Each lane is added to the one `distance`
 * away. Lanes whose number has the bit `distance` clear get those sums of a, and the others those
 * of b. */
WF_ALWAYS_INLINE vec fold_two(vec a, vec b, int distance) {
    const ivec lower = (vec_lane_numbers() & distance) == 0;
    return vec_select(lower, a, b) + vec_swap_lanes(vec_select(lower, b, a), distance);
}

WF_ALWAYS_INLINE pair fold_pairs(pair a, pair b, int distance) {
    return (pair){fold_two(a.plain, b.plain, distance), fold_two(a.product, b.product, distance)};
}

/* Lane i of the result has the totals of runs[i], for the first `count` runs. */
WF_ALWAYS_INLINE pair total_each(const pair runs[LANES], int count) {
    if (count == 1)
        return (pair){vec_sum_lanes(runs[0].plain), vec_sum_lanes(runs[0].product)};
    enum { HALF = LANES / 2 };
    pair folded[HALF];
#pragma GCC unroll 8
    for (int i = 0; i < HALF; i++)
        folded[i] =
            fold_pairs(runs[i < count ? i : 0], runs[i + HALF < count ? i + HALF : 0], HALF);
#pragma GCC unroll 4
    for (int distance = HALF / 2; distance > 0; distance /= 2) {
#pragma GCC unroll 4
        for (int i = 0; i < HALF / 2; i++)
            if (i < distance)
                folded[i] = fold_pairs(folded[i], folded[i + distance], distance);
    }
    return folded[0];
}

/* Kahan's summation, whose error does not grow with the number of terms. */
WF_ALWAYS_INLINE void add_compensated(pair *total, pair *lost, pair more) {
    const pair before = *total, owed = add_pairs(more, *lost);
    *total = add_pairs(before, owed);
    *lost = (pair){owed.plain - (total->plain - before.plain),
                   owed.product - (total->product - before.product)};
}

/* For long or scattered runs: sums each segment plainly, and adds the segments with
 * compensation. */
OUT_OF_LINE void sum_in_segments(const wf_norm_job *job, block_summer *summer, const block *whole,
                                 pair totals[LANES]) {
    const wf_norm_layout *layout = &job->norm.layout;
    pair lost[LANES], sums[LANES];
    for (int i = 0; i < whole->count; i++)
        totals[i] = lost[i] = (pair){0};
    block part = *whole;
    for (int64_t outer = 0; outer < layout->outer; outer++) {
        part.origin = wf_norm_index(layout, 0, outer, 0);
        for (part.begin = 0; part.begin < whole->length; part.begin += SEGMENT) {
            part.length = wf_min(whole->length - part.begin, SEGMENT);
            summer(job, &part, sums);
            for (int i = 0; i < whole->count; i++)
                add_compensated(&totals[i], &lost[i], sums[i]);
        }
    }
}

void sum_block(const wf_norm_job *job, block_summer *summer, const block *whole, pair *totals) {
    WF_REQUIRE(whole->count >= 1 && whole->count <= LANES);
    pair sums[LANES];
    if (job->norm.layout.outer == 1 && whole->length <= SEGMENT)
        summer(job, whole, sums);
    else
        sum_in_segments(job, summer, whole, sums);
    *totals = total_each(sums, whole->count);
}

WF_ALWAYS_INLINE void fetch_and_add_moments(pair *sums, weft_dtype dtype, const void *x,
                                            int64_t ahead, vec centre, int64_t i, int count) {
    __builtin_prefetch(wf_element(x, dtype, ahead + i / 2), 0, 2);
    add_moments(sums, dtype, x, centre, i, count);
}

/* sums[i] = the sums of d and d * d over run i, where d = x - terms[i]. */
WF_ALWAYS_INLINE void sum_moments_as(weft_dtype dtype, const wf_norm_job *job, block b,
                                     pair sums[LANES]) {
    const void *x = wf_element(job->norm.sum ? job->norm.sum : job->norm.x, dtype, start_of(&b, 0));
    const int64_t ahead = distance_to_fetch(job);
    for (int i = 0; i < b.count; i++, x = wf_element(x, dtype, b.stride)) {
        const vec centre = vec_splat(b.terms[i]);
        SUM_VECTORS(sums[i], b.length, fetch_and_add_moments, dtype, x, ahead, centre);
    }
}

static void sum_moments(const wf_norm_job *job, const block *b, pair sums[LANES]) {
    WITH_DTYPE(job->norm.dtype, sum_moments_as, job, *b, sums);
}

/* Whether the condition is true in the first `count` lanes. */
WF_ALWAYS_INLINE bool all_of_first(ivec condition, int count) {
    const ivec failed = ~condition & vec_first_lanes(count);
#if defined(WF_AVX512)
    return !_mm512_test_epi32_mask((__m512i)failed, (__m512i)failed);
#else
    lane_int any = 0;
    for (int lane = 0; lane < LANES; lane++)
        any |= failed[lane];
    return !any;
#endif
}

/* wf_norm_accept_means() for a block of sets. */
static bool accept_block(const wf_norm_job *job, int64_t first, int count, const pair *totals,
                         wf_scalar centres[LANES], int attempt) {
    const vec offset = job->norm.centred ? totals->plain * job->share : (vec){0};
    const vec centre = vec_load(centres), mean = centre + offset;
    const vec variance = totals->product * job->share - offset * offset;
    const vec padded = variance + (wf_scalar)job->norm.epsilon;
    const ivec near = offset * offset <= WF_NORM_MOST_OFFSET * variance;
    const ivec sound = near & (padded >= WF_NORM_LEAST_VARIANCE) & (padded <= WF_SCALAR_MAX);
    const bool all_sound = all_of_first(sound, count);
    if (!all_sound && attempt < WF_NORM_ATTEMPTS) {
        vec_store(centres, vec_select(near, centre, mean));
        return false;
    }
    vec_store_first(wf_norm_part(job, WF_NORM_MEAN) + first, mean, count);
    vec_store_first(wf_norm_part(job, WF_NORM_REMAINDER) + first, (centre - mean) + offset, count);
    vec_store_first(wf_norm_part(job, WF_NORM_INVERSE) + first, 1 / vec_sqrt(padded), count);
    vec_store_first(wf_norm_part(job, WF_NORM_VARIANCE) + first, variance, count);
    for (int i = 0; i < count && !all_sound; i++)
        if (!sound[i])
            wf_norm_measure_exactly(&job->norm, first + i);
    return true;
}

void measure_block(const wf_norm_job *job, int64_t first, int count) {
    wf_scalar centres[LANES] = {0};
    for (int i = 0; i < count && job->set_size > WF_NORM_SMALL_SET; i++)
        centres[i] = wf_norm_guess_centre(job, first + i);
    const block sets = block_of(first, count, job->group_size * job->norm.layout.inner, centres);
    pair totals;
    int attempt = 0;
    do
        sum_block(job, sum_moments, &sets, &totals);
    while (!accept_block(job, first, count, &totals, centres, ++attempt));
}

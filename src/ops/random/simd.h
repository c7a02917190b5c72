/* base/random_words.h, for the LANES elements from `index` on. */
#ifndef WF_OPS_RANDOM_SIMD_H
#define WF_OPS_RANDOM_SIMD_H

#include "base/random_words.h"
#include "cpu/simd/vector.h"

WF_ALWAYS_INLINE uvec vec_random_words(uint64_t key, int64_t index) {
    const uvec lower = (uvec)vec_lane_numbers() + (uint32_t)index;
    const uvec carry = (uvec)(lower < (uint32_t)index) & WF_UPPER_INDEX_STEP;
    uvec words = lower ^ (uint32_t)key;
    WF_MIX_WORD(words);
    words += carry + ((uint32_t)(key >> 32) + (uint32_t)(index >> 32) * WF_UPPER_INDEX_STEP);
    WF_MIX_WORD(words);
    return words;
}

/* x times the mask's scale where it keeps the element, and 0 elsewhere. */
WF_ALWAYS_INLINE vec vec_dropout(const wf_dropout_mask *mask, int64_t index, vec x) {
    const ivec kept = (ivec)(vec_random_words(mask->key, index) >> 1) > mask->last_dropped;
    return (vec)((ivec)(x * (float)mask->scale) & kept);
}

#endif

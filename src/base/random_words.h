/* The generator behind dropout and random values. It uses 32-bit arithmetic alone, so a vector lane
 * or a GPU thread computes any element's word cheaply, and a backward pass computes it again. */
#ifndef WF_BASE_RANDOM_WORDS_H
#define WF_BASE_RANDOM_WORDS_H

#include <stdbool.h>

#include "base/random.h"

/* `state` is the graph's random state in this run, and `stream` tells its random nodes apart. */
WF_INLINE uint64_t wf_stream_key(int64_t state, int64_t stream) {
    return wf_random_bits((uint64_t)state, (uint64_t)stream);
}

/* MurmurHash3's finaliser, on a uint32_t variable or a vector of them. */
#define WF_MIX_WORD(word)                                                                          \
    ((word) ^= (word) >> 16, (word) *= 0x85ebca6bU, (word) ^= (word) >> 13, (word) *= 0xc2b2ae35U, \
     (word) ^= (word) >> 16)

/* What an index's upper half is multiplied by, on its way into the second round. */
#define WF_UPPER_INDEX_STEP 0x9e3779b9U

/* Two rounds, each keyed by half of `key`. ops/random/simd.h has the same for vectors. */
WF_INLINE uint32_t wf_random_word(uint64_t key, int64_t index) {
    uint32_t word = (uint32_t)index ^ (uint32_t)key;
    WF_MIX_WORD(word);
    word += (uint32_t)(key >> 32) + (uint32_t)(index >> 32) * WF_UPPER_INDEX_STEP;
    WF_MIX_WORD(word);
    return word;
}

/* Which elements dropout keeps, and what it multiplies them by. */
typedef struct wf_dropout_mask {
    uint64_t key;
    int32_t last_dropped; /* the largest upper 31 bits of a word that drop an element */
    double scale;
} wf_dropout_mask;

WF_INLINE wf_dropout_mask wf_make_dropout_mask(uint64_t key, double probability) {
    const wf_dropout_mask mask = {key, (int32_t)((int64_t)(probability * 2147483648.0) - 1),
                                  probability < 1 ? 1 / (1 - probability) : 0};
    return mask;
}

WF_INLINE bool wf_dropout_keeps(const wf_dropout_mask *mask, int64_t index) {
    return (int32_t)(wf_random_word(mask->key, index) >> 1) > mask->last_dropped;
}

#endif

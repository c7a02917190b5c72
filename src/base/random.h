/* Hashing and counter-based random numbers: each is a pure function of a key and a counter. */
#ifndef WF_BASE_RANDOM_H
#define WF_BASE_RANDOM_H

#include "base/arithmetic.h"

/* SplitMix64's output function: every input bit affects every output bit. */
WF_INLINE uint64_t wf_scramble(uint64_t bits) {
    bits = (bits ^ (bits >> 30)) * UINT64_C(0xbf58476d1ce4e5b9);
    bits = (bits ^ (bits >> 27)) * UINT64_C(0x94d049bb133111eb);
    return bits ^ (bits >> 31);
}

/* 64 random bits, which also serve as the key of an independent sequence. */
WF_INLINE uint64_t wf_random_bits(uint64_t key, uint64_t counter) {
    return wf_scramble(wf_scramble(key) + (counter + 1) * UINT64_C(0x9e3779b97f4a7c15));
}

/* Uniform in [0, 1). */
WF_INLINE double wf_random_unit(uint64_t key, uint64_t counter) {
    return (double)(int64_t)(wf_random_bits(key, counter) >> 11) * 0x1p-53;
}

WF_INLINE uint64_t wf_hash_text(uint64_t key, const char *text) {
    for (; *text; text++)
        key = wf_random_bits(key, (unsigned char)*text);
    return key;
}

#endif

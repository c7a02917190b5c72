/* Dropout and random values, from the library's own generator. `state` is the random state of this
 * run, and `stream` tells the nodes apart. */
#include "base/random.h"
#include "base/random_words.h"

/* y = x * scale where the mask keeps an element, and 0 elsewhere. y may be x. */
static void dropout(const int64_t *state, const real *x, real *y, long count, int64_t stream,
                    int32_t last_dropped, real scale) {
    const wf_dropout_mask mask = {wf_stream_key(*state, stream), last_dropped, 0};
    for (long i = 0; i < count; i++) {
        const real kept = x[i] * scale;
        y[i] = wf_dropout_keeps(&mask, i) ? kept : 0;
    }
}

/* Number i of a sequence that is uniform in [0, 1). */
static inline real random_uniform(uint64_t key, long i) {
    if (sizeof(real) == sizeof(double))
        return (real)wf_random_unit(key, (uint64_t)i);
    return (real)(int32_t)(wf_random_word(key, i) >> 8) * (real)0x1p-24;
}

/* Box and Muller's sqrt(-2 log(u)) * sin(angle), for u in (0, 1] and an angle within a quarter turn
 * of 0. */
static inline real random_normal(uint64_t key, long i) {
    const real pi = (real)3.14159265358979323846;
    if (sizeof(real) == sizeof(double))
        return sqrt(-2 * log1p(-random_uniform(key, i))) *
               sin(pi * (random_uniform(wf_scramble(key), i) - (real)0.5));
    const real u = ((real)(int32_t)(wf_random_word(key, i) >> 1) + (real)0.5) * (real)0x1p-31;
    return sqrt(-2 * log(u)) *
           sin((real)(int32_t)wf_random_word(wf_scramble(key), i) * pi * (real)0x1p-32);
}

/* y = min(offset + scale * z, largest), where z is uniform or normal. */
static void random_fill(const int64_t *state, real *y, long count, int64_t stream, bool normal,
                        real offset, real scale, real largest) {
    const uint64_t key = wf_stream_key(*state, stream);
    for (long i = 0; i < count; i++) {
        const real drawn =
            offset + scale * (normal ? random_normal(key, i) : random_uniform(key, i));
        y[i] = drawn < largest ? drawn : largest;
    }
}

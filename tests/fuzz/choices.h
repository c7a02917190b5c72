/* Turns a fuzzer's bytes into arguments that are mostly plausible, and sometimes extreme.
 *
 * Compilers evaluate a call's arguments in different orders. So that a corpus file means the same
 * in every build, no call may make choices in two of its arguments. */
#ifndef FUZZ_CHOICES_H
#define FUZZ_CHOICES_H

#include <float.h>
#include <math.h>

#include "base/random.h"
#include "fuzz.h"

/* A target may define the first, which only libFuzzer calls. The second is libFuzzer's own. */
size_t LLVMFuzzerCustomMutator(uint8_t *bytes, size_t size, size_t capacity, unsigned seed);
size_t LLVMFuzzerMutate(uint8_t *bytes, size_t size, size_t capacity) __attribute__((weak));

/* Each choice takes one byte. When those run out, the rest follow from their hash. */
typedef struct choices {
    const uint8_t *bytes;
    size_t size, taken;
    uint64_t key;
    bool is_wild; /* rare choices are common */
} choices;

static inline choices choices_from(const uint8_t *bytes, size_t size) {
    choices c = {.bytes = bytes, .size = size};
    for (size_t i = 0; i < size; i++)
        c.key = wf_random_bits(c.key, bytes[i]);
    return c;
}

/* From 0 to below `limit`, which is at least 1. */
static inline int64_t below(choices *c, int64_t limit) {
    const size_t at = c->taken++;
    const uint64_t bits = at < c->size && limit <= 256 ? c->bytes[at] : wf_random_bits(c->key, at);
    return (int64_t)(bits % (uint64_t)limit);
}

static inline bool one_in(choices *c, int64_t times) {
    return below(c, times) == times - 1;
}

static inline bool rarely(choices *c) {
    return one_in(c, c->is_wild ? 16 : 64);
}

#define ONE_OF(c, array) ((array)[below((c), (int64_t)WF_LENGTH(array))])

static inline int64_t extreme_integer(choices *c) {
    static const int64_t numbers[] = {0,
                                      1,
                                      -1,
                                      -2,
                                      8,
                                      9,
                                      17,
                                      64,
                                      257,
                                      -100,
                                      1 << 24,
                                      (1 << 24) + 1,
                                      INT32_MAX,
                                      INT32_MIN,
                                      INT64_C(1) << 32,
                                      INT64_C(1) << 36,
                                      INT64_C(1) << 44,
                                      INT64_C(1) << 45,
                                      INT64_C(1) << 48,
                                      -(INT64_C(1) << 48),
                                      INT64_C(1) << 62,
                                      INT64_MAX,
                                      INT64_MIN,
                                      INT64_MIN + 1};
    return ONE_OF(c, numbers);
}

static inline double extreme_real(choices *c) {
    static const double numbers[] = {0,       -0.0,    1,        -1,       0.5,       2,
                                     1e-320,  1e-40,   65504,    1e18,     -1e18,     0x1p63,
                                     FLT_MAX, DBL_MAX, -DBL_MAX, INFINITY, -INFINITY, NAN};
    return ONE_OF(c, numbers);
}

static inline int64_t usually(choices *c, int64_t usual) {
    return rarely(c) ? extreme_integer(c) : usual;
}

static inline double usually_real(choices *c, double usual) {
    return rarely(c) ? extreme_real(c) : usual;
}

/* Usually from `low` to `high`, both included. */
static inline int64_t integer(choices *c, int64_t low, int64_t high) {
    return usually(c, low + below(c, high - low + 1));
}

/* The same for an enum or another field of 32 bits. */
static inline int32_t option(choices *c, int32_t low, int32_t high) {
    return (int32_t)integer(c, low, high);
}

/* Usually `low`, or some eighths of the way to `high`. */
static inline double real(choices *c, double low, double high) {
    return usually_real(c, low + (high - low) * (double)below(c, 8) / 8);
}

#endif

/* Vectors of complex numbers, which lie as they do in memory: re, im, re, im. The including file
 * defines the types `real`, and `real_bits`, an integer of the same size. */
#ifndef WF_OPS_SIGNAL_SIMD_COMPLEX_H
#define WF_OPS_SIGNAL_SIMD_COMPLEX_H

#include "cpu/simd/vector.h"

typedef struct number {
    real re, im;
} number;

typedef real numbers __attribute__((vector_size(sizeof(vec))));
typedef real_bits lane_choice __attribute__((vector_size(sizeof(vec))));

enum { REALS = sizeof(numbers) / sizeof(real), NUMBERS = REALS / 2 };

WF_ALWAYS_INLINE lane_choice lanes(void) {
    static const real_bits counting[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    lane_choice first;
    memcpy(&first, counting, sizeof first);
    return first;
}

/* Lane i of the result is lane choice[i] of a followed by b. The choice is a constant. */
WF_ALWAYS_INLINE numbers shuffle(numbers a, numbers b, lane_choice choice) {
#if defined(__clang__)
    numbers chosen;
#pragma unroll
    for (int i = 0; i < REALS; i++)
        chosen[i] = choice[i] < REALS ? a[choice[i]] : b[choice[i] - REALS];
    return chosen;
#else
    return __builtin_shuffle(a, b, choice);
#endif
}

WF_ALWAYS_INLINE numbers load(const number *from) {
    numbers v;
    memcpy(&v, from, sizeof v);
    return v;
}

WF_ALWAYS_INLINE void store(number *to, numbers v) {
    memcpy(to, &v, sizeof v);
}

/* The real parts of a, with the imaginary parts of b. */
WF_ALWAYS_INLINE numbers blend_parts(numbers a, numbers b) {
    return shuffle(a, b, lanes() + (lanes() & 1) * REALS);
}

WF_ALWAYS_INLINE numbers swap_parts(numbers v) {
    return shuffle(v, v, lanes() ^ 1);
}

/* a + i b, which is one instruction after the swap where there is an "addsub". */
WF_ALWAYS_INLINE numbers add_times_i(numbers a, numbers b) {
    const numbers swapped = swap_parts(b);
    return blend_parts(a - swapped, a + swapped);
}

WF_ALWAYS_INLINE numbers times_number(numbers v, number w) {
    return add_times_i(v * w.re, v * w.im);
}

WF_ALWAYS_INLINE numbers times(numbers v, numbers w) {
    return add_times_i(v * shuffle(w, w, lanes() & ~1), v * shuffle(w, w, lanes() | 1));
}

/* The conjugates, in reverse order. */
WF_ALWAYS_INLINE numbers mirror(numbers v) {
    const numbers reversed = shuffle(v, v, lanes() ^ (REALS - 2));
    return blend_parts(reversed, -reversed);
}

/* Transposes a square of complex numbers, by exchanging ever larger blocks across its diagonal. */
WF_ALWAYS_INLINE void transpose(numbers rows[NUMBERS]) {
#pragma GCC unroll 3
    for (int size = 1; size < NUMBERS; size *= 2) {
        const real_bits reals = (real_bits)2 * size;
        const lane_choice upper = lanes() + (((lanes() & reals) != 0) & (REALS - reals));
#pragma GCC unroll 8
        for (int i = 0; i < NUMBERS; i++) {
            if (i & size)
                continue;
            const numbers a = rows[i], b = rows[i + size];
            rows[i] = shuffle(a, b, upper);
            rows[i + size] = shuffle(a, b, upper + reals);
        }
    }
}

#endif

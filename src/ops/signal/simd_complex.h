/* A `vec` as NUMBERS complex numbers, which lie as they do in memory: re, im, re, im. */
#ifndef WF_OPS_SIGNAL_SIMD_COMPLEX_H
#define WF_OPS_SIGNAL_SIMD_COMPLEX_H

#include "cpu/simd/vector.h"

typedef struct number {
    wf_scalar re, im;
} number;

enum { NUMBERS = LANES / 2 };

/* Lane i of the result is lane choice[i] of a followed by b. The choice is a constant. */
WF_ALWAYS_INLINE vec shuffle(vec a, vec b, ivec choice) {
#if defined(__clang__)
    vec chosen;
#pragma unroll
    for (int i = 0; i < LANES; i++)
        chosen[i] = choice[i] < LANES ? a[choice[i]] : b[choice[i] - LANES];
    return chosen;
#else
    return __builtin_shuffle(a, b, choice);
#endif
}

WF_ALWAYS_INLINE vec load(const number *from) {
    vec v;
    memcpy(&v, from, sizeof v);
    return v;
}

WF_ALWAYS_INLINE void store(number *to, vec v) {
    memcpy(to, &v, sizeof v);
}

/* A vector that holds z, and then zeros. */
WF_ALWAYS_INLINE vec alone(number z) {
    return (vec){z.re, z.im};
}

WF_ALWAYS_INLINE number first_of(vec v) {
    return (number){v[0], v[1]};
}

/* The real parts of a, with the imaginary parts of b. */
WF_ALWAYS_INLINE vec blend_parts(vec a, vec b) {
    return shuffle(a, b, vec_lane_numbers() + (vec_lane_numbers() & 1) * LANES);
}

WF_ALWAYS_INLINE vec swap_parts(vec v) {
    return shuffle(v, v, vec_lane_numbers() ^ 1);
}

/* a + i b, which is one instruction after the swap where there is an "addsub". */
WF_ALWAYS_INLINE vec add_times_i(vec a, vec b) {
    const vec swapped = swap_parts(b);
    return blend_parts(a - swapped, a + swapped);
}

WF_ALWAYS_INLINE vec times_number(vec v, number w) {
    return add_times_i(v * w.re, v * w.im);
}

WF_ALWAYS_INLINE vec times(vec v, vec w) {
    return add_times_i(v * shuffle(w, w, vec_lane_numbers() & ~1),
                       v * shuffle(w, w, vec_lane_numbers() | 1));
}

/* The conjugates, in reverse order. */
WF_ALWAYS_INLINE vec mirror(vec v) {
    const vec reversed = shuffle(v, v, vec_lane_numbers() ^ (LANES - 2));
    return blend_parts(reversed, -reversed);
}

/* Transposes a square of complex numbers, by exchanging ever larger blocks across its diagonal. */
WF_ALWAYS_INLINE void transpose(vec rows[NUMBERS]) {
#pragma GCC unroll 3
    for (int size = 1; size < NUMBERS; size *= 2) {
        const lane_int width = (lane_int)2 * size;
        const ivec upper =
            vec_lane_numbers() + (((vec_lane_numbers() & width) != 0) & (LANES - width));
#pragma GCC unroll 8
        for (int i = 0; i < NUMBERS; i++) {
            if (i & size)
                continue;
            const vec a = rows[i], b = rows[i + size];
            rows[i] = shuffle(a, b, upper);
            rows[i + size] = shuffle(a, b, upper + width);
        }
    }
}

#endif

/* Transposing a square of LANES by LANES scalars in registers. */
#ifndef WF_CPU_SIMD_TRANSPOSE_H
#define WF_CPU_SIMD_TRANSPOSE_H

#include "cpu/simd/vector.h"

/* A quad is four neighbouring lanes. ZIP interleaves the low or the high halves of each quad of a
 * and b. QUADS gives the even or the odd quads of a, then those of b. */
#if defined(WF_F64)
/* Doubles need none of these. */
#elif defined(WF_AVX512)
#define ZIP_LOW(a, b) _mm512_unpacklo_ps(a, b)
#define ZIP_HIGH(a, b) _mm512_unpackhi_ps(a, b)
#define EVEN_QUADS(a, b) _mm512_shuffle_f32x4(a, b, 0x88)
#define ODD_QUADS(a, b) _mm512_shuffle_f32x4(a, b, 0xdd)
#elif defined(WF_AVX2)
#define ZIP_LOW(a, b) _mm256_unpacklo_ps(a, b)
#define ZIP_HIGH(a, b) _mm256_unpackhi_ps(a, b)
#define EVEN_QUADS(a, b) _mm256_permute2f128_ps(a, b, 0x20)
#define ODD_QUADS(a, b) _mm256_permute2f128_ps(a, b, 0x31)
#elif defined(WF_SSE2)
#define ZIP_LOW(a, b) _mm_unpacklo_ps(a, b)
#define ZIP_HIGH(a, b) _mm_unpackhi_ps(a, b)
#elif defined(WF_NEON)
#define ZIP_LOW(a, b) vzip1q_f32(a, b)
#define ZIP_HIGH(a, b) vzip2q_f32(a, b)
#endif

WF_ALWAYS_INLINE void vec_transpose(vec rows[LANES]) {
#if defined(WF_F64) && defined(WF_AVX2)
    const vec upper_even = _mm256_unpacklo_pd(rows[0], rows[1]);
    const vec upper_odd = _mm256_unpackhi_pd(rows[0], rows[1]);
    const vec lower_even = _mm256_unpacklo_pd(rows[2], rows[3]);
    const vec lower_odd = _mm256_unpackhi_pd(rows[2], rows[3]);
    rows[0] = _mm256_permute2f128_pd(upper_even, lower_even, 0x20);
    rows[1] = _mm256_permute2f128_pd(upper_odd, lower_odd, 0x20);
    rows[2] = _mm256_permute2f128_pd(upper_even, lower_even, 0x31);
    rows[3] = _mm256_permute2f128_pd(upper_odd, lower_odd, 0x31);
#elif defined(ZIP_LOW)
#pragma GCC unroll 4
    for (int i = 0; i < LANES; i += 4) {
        const vec even_low = ZIP_LOW(rows[i], rows[i + 2]);
        const vec even_high = ZIP_HIGH(rows[i], rows[i + 2]);
        const vec odd_low = ZIP_LOW(rows[i + 1], rows[i + 3]);
        const vec odd_high = ZIP_HIGH(rows[i + 1], rows[i + 3]);
        rows[i] = ZIP_LOW(even_low, odd_low);
        rows[i + 1] = ZIP_HIGH(even_low, odd_low);
        rows[i + 2] = ZIP_LOW(even_high, odd_high);
        rows[i + 3] = ZIP_HIGH(even_high, odd_high);
    }
#else
    for (int i = 0; i < LANES; i++) {
        for (int j = 0; j < i; j++) {
            const wf_scalar below = rows[i][j];
            rows[i][j] = rows[j][i];
            rows[j][i] = below;
        }
    }
#endif
#ifdef EVEN_QUADS
    /* Each 4 by 4 square is transposed; now the squares change places. */
#pragma GCC unroll 2
    for (int quads = LANES / 4; quads > 1; quads /= 2) {
        vec moved[LANES];
#pragma GCC unroll 8
        for (int i = 0; i < LANES / 2; i++) {
            const int first = i / 4 * 8 + i % 4;
            moved[i] = EVEN_QUADS(rows[first], rows[first + 4]);
            moved[i + LANES / 2] = ODD_QUADS(rows[first], rows[first + 4]);
        }
#pragma GCC unroll 16
        for (int i = 0; i < LANES; i++)
            rows[i] = moved[i];
    }
#endif
}

#undef ZIP_LOW
#undef ZIP_HIGH
#undef EVEN_QUADS
#undef ODD_QUADS

#endif

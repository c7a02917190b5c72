/* The innermost kernels of the product of bytes, for simd_integers.c. For each instruction set:
 *
 *     a_byte                    the type in which they read a
 *     MOST_ROWS, MOST_PANELS    the size of the largest tile
 *     multiply_tile()           sums[r, j] = the sum over p of a[r, p] * b[p, j]
 *
 * The build compiles this once more with WF_BYTE_DOT, for the instructions of platform/byte_dot.h.
 */
#ifndef WF_OPS_INTEGER_PRODUCT_SIMD_TILES_H
#define WF_OPS_INTEGER_PRODUCT_SIMD_TILES_H

#include "cpu/simd/plain_loop.h"
#include "ops/integer_product/cpu.h"

/* This is compiled beside the f64 kernels, so `vec` has the wrong lanes for it. */
typedef uint32_t sum_vec __attribute__((vector_size(WF_VECTOR_BYTES)));

enum { SUMS = WF_VECTOR_BYTES / 4, COLUMNS = WF_PANEL_COLUMNS, QUAD_BYTES = 4 * COLUMNS };

#if defined(WF_BYTE_DOT) && defined(WF_AVX512)
#define WF_VNNI 1
enum { MOST_ROWS = 2 * WF_TILE_ROWS, MOST_PANELS = 3 };
#else
enum { MOST_ROWS = WF_TILE_ROWS, MOST_PANELS = 1 };
#endif

#ifdef WF_NEON
typedef int8_t a_byte;
enum { A_IS_SIGNED = true };
#else
typedef uint8_t a_byte;
enum { A_IS_SIGNED = false };
#endif

#define UNROLLED(i, count) _Pragma("GCC unroll 8") for (int i = 0; (i) < (count); (i)++)

/* While a tile runs, it prefetches a share of the panels that come after its own. */
typedef struct tile {
    int64_t rows;   /* WF_TILE_ROWS or MOST_ROWS */
    int64_t panels; /* 1 or MOST_PANELS */
    int64_t depth;
    const a_byte *a;
    const int16_t *words; /* a again, if the tile is `widened` */
    const int8_t *b;
    bool is_widened;
    const int8_t *upcoming;
    int64_t upcoming_step; /* for each WF_DEPTH_STEP of each panel */
    _Alignas(WF_VECTOR_BYTES) uint32_t sums[MOST_PANELS][MOST_ROWS][COLUMNS];
} tile;

WF_ALWAYS_INLINE sum_vec load(const void *from) {
    sum_vec v;
    memcpy(&v, from, sizeof v);
    return v;
}

WF_ALWAYS_INLINE void store(void *to, sum_vec v) {
    memcpy(to, &v, sizeof v);
}

WF_ALWAYS_INLINE sum_vec repeat_four_bytes(const void *from) {
    uint32_t bytes;
    memcpy(&bytes, from, sizeof bytes);
    return bytes + (sum_vec){0};
}

#if defined(WF_VNNI)

/* Adds the four products of each lane's bytes to its sum. With the intrinsic, GCC copies every sum
 * to another register and back. */
WF_ALWAYS_INLINE sum_vec add_quads(sum_vec sum, sum_vec a, sum_vec b) {
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
}

WF_ALWAYS_INLINE void multiply_quads(tile *t, const int rows, const int panels) {
    const int64_t depth = t->depth, upcoming_step = t->upcoming_step / 2;
    sum_vec sums[MOST_ROWS][MOST_PANELS], weights[MOST_PANELS];
    UNROLLED(r, rows) UNROLLED(v, panels) sums[r][v] = (sum_vec){0};
    const int8_t *b = t->b, *upcoming = t->upcoming;
    for (const a_byte *a = t->a, *end = a + depth; a < end; a += 4, b += QUAD_BYTES) {
        UNROLLED(v, panels) {
            weights[v] = load(b + v * depth * COLUMNS);
            __builtin_prefetch(upcoming + v * depth * COLUMNS, 0, 2);
        }
        upcoming += upcoming_step;
        UNROLLED(r, rows) {
            const sum_vec quad = repeat_four_bytes(a + r * depth);
            UNROLLED(v, panels) sums[r][v] = add_quads(sums[r][v], quad, weights[v]);
        }
    }
    UNROLLED(r, rows) UNROLLED(v, panels) store(t->sums[v][r], sums[r][v]);
}

static void multiply_tile(tile *t) {
    if (t->rows == MOST_ROWS && t->panels == MOST_PANELS)
        multiply_quads(t, MOST_ROWS, MOST_PANELS);
    else if (t->rows == MOST_ROWS)
        multiply_quads(t, MOST_ROWS, 1);
    else if (t->panels == MOST_PANELS)
        multiply_quads(t, WF_TILE_ROWS, MOST_PANELS);
    else
        multiply_quads(t, WF_TILE_ROWS, 1);
}

#elif defined(WF_AVX2) || defined(WF_SSE2)

#define WF_WIDENS_BYTES 1

typedef int16_t word_vec __attribute__((vector_size(WF_VECTOR_BYTES)));
typedef uint16_t bits_vec __attribute__((vector_size(WF_VECTOR_BYTES)));

/* Adds a[2 i] * b[2 i] + a[2 i + 1] * b[2 i + 1] to lane i. Without the empty statement, GCC would
 * put off the additions, and run out of registers. */
WF_ALWAYS_INLINE void add_pairs(sum_vec *sum, word_vec a, word_vec b) {
#ifdef WF_AVX2
    *sum += (sum_vec)_mm256_madd_epi16((__m256i)a, (__m256i)b);
#else
    *sum += (sum_vec)_mm_madd_epi16((__m128i)a, (__m128i)b);
#endif
    __asm__("" : "+x"(*sum));
}

/* For any weights: the even and the odd bytes of each are widened to 16 bits in turn. */
static void multiply_widened(tile *t) {
    const int64_t depth = t->depth;
    for (int64_t column = 0; column < COLUMNS; column += (int64_t)2 * SUMS) {
        sum_vec sums[MOST_ROWS][2];
        UNROLLED(r, MOST_ROWS) UNROLLED(v, 2) sums[r][v] = (sum_vec){0};
        const int8_t *b = t->b + 4 * column, *upcoming = t->upcoming;
        for (const int16_t *a = t->words; a < t->words + depth / 2; a += 2, b += QUAD_BYTES) {
            __builtin_prefetch(upcoming);
            upcoming += t->upcoming_step / 2;
            UNROLLED(odd, 2) {
                word_vec weights[2];
                UNROLLED(v, 2) {
                    const bits_vec both = (bits_vec)load(b + v * (int64_t)WF_VECTOR_BYTES);
                    weights[v] = (word_vec)(odd ? both : both << 8) >> 8;
                }
                UNROLLED(r, MOST_ROWS) {
                    const sum_vec pair = repeat_four_bytes(a + r * depth + odd * (depth / 2));
                    UNROLLED(v, 2) add_pairs(&sums[r][v], (word_vec)pair, weights[v]);
                }
            }
        }
        UNROLLED(r, MOST_ROWS)
        UNROLLED(v, 2) store(&t->sums[0][r][column + v * (int64_t)SUMS], sums[r][v]);
    }
}

#ifdef WF_AVX2

#define WF_ADDS_IN_16_BITS 1

/* Lane i is a[2 i] * b[2 i] + a[2 i + 1] * b[2 i + 1], saturated to 16 bits. */
WF_ALWAYS_INLINE word_vec byte_pairs(sum_vec a, const int8_t *b) {
    return (word_vec)_mm256_maddubs_epi16((__m256i)a, (__m256i)load(b));
}

/* For small groups only: each group's four products are added in 16 bits. */
static void multiply_small_groups(tile *t) {
    const int64_t depth = t->depth;
    const word_vec ones = 1 + (word_vec){0};
    sum_vec sums[MOST_ROWS][2];
    UNROLLED(r, MOST_ROWS) UNROLLED(v, 2) sums[r][v] = (sum_vec){0};
    const int8_t *b = t->b, *upcoming = t->upcoming;
    for (const a_byte *a = t->a; a < t->a + depth; a += WF_DEPTH_STEP) {
        __builtin_prefetch(upcoming);
        upcoming += t->upcoming_step;
        UNROLLED(r, MOST_ROWS) {
            const sum_vec first = repeat_four_bytes(a + r * depth);
            const sum_vec second = repeat_four_bytes(a + r * depth + 4);
            UNROLLED(v, 2) {
                const int8_t *half = b + v * (int64_t)WF_VECTOR_BYTES;
                const word_vec groups =
                    byte_pairs(first, half) + byte_pairs(second, half + QUAD_BYTES);
                add_pairs(&sums[r][v], groups, ones);
            }
        }
        b += (int64_t)WF_DEPTH_STEP * COLUMNS;
    }
    UNROLLED(r, MOST_ROWS) UNROLLED(v, 2) store(&t->sums[0][r][v * (int64_t)SUMS], sums[r][v]);
}

static void multiply_tile(tile *t) {
    (t->is_widened ? multiply_widened : multiply_small_groups)(t);
}

#else

static void multiply_tile(tile *t) {
    multiply_widened(t);
}

#endif

#elif defined(WF_NEON) && defined(WF_BYTE_DOT)

static void multiply_tile(tile *t) {
    const int64_t depth = t->depth;
    int32x4_t sums[MOST_ROWS][4];
    UNROLLED(r, MOST_ROWS) UNROLLED(v, 4) sums[r][v] = vdupq_n_s32(0);
    for (int64_t p = 0; p < depth; p += WF_DEPTH_STEP) {
        int8x8_t quads[MOST_ROWS];
        UNROLLED(r, MOST_ROWS) quads[r] = vld1_s8(t->a + r * depth + p);
        UNROLLED(v, 4) {
            const int8_t *b = t->b + p * COLUMNS + v * WF_VECTOR_BYTES;
            const int8x16_t first = vld1q_s8(b), second = vld1q_s8(b + QUAD_BYTES);
            UNROLLED(r, MOST_ROWS) sums[r][v] = vdotq_lane_s32(sums[r][v], first, quads[r], 0);
            UNROLLED(r, MOST_ROWS) sums[r][v] = vdotq_lane_s32(sums[r][v], second, quads[r], 1);
        }
    }
    UNROLLED(r, MOST_ROWS) UNROLLED(v, 4) store(&t->sums[0][r][v * SUMS], (sum_vec)sums[r][v]);
}

#elif defined(WF_NEON)

/* A product of two signed bytes fits in 16 bits, and pairs of those are added in 32. Each column
 * has two sums until the end, so there are registers for only two rows at a time. */
static void multiply_tile(tile *t) {
    const int64_t depth = t->depth;
    for (int64_t first = 0; first < MOST_ROWS; first += 2) {
        int32x4_t low[2][4], high[2][4];
        UNROLLED(r, 2) UNROLLED(v, 4) low[r][v] = high[r][v] = vdupq_n_s32(0);
        for (int64_t p = 0; p < depth; p += 4) {
            UNROLLED(r, 2) {
                const int8x16_t a = (int8x16_t)repeat_four_bytes(t->a + (first + r) * depth + p);
                UNROLLED(v, 4) {
                    const int8x16_t b = vld1q_s8(t->b + p * COLUMNS + v * WF_VECTOR_BYTES);
                    low[r][v] = vpadalq_s16(low[r][v], vmull_s8(vget_low_s8(a), vget_low_s8(b)));
                    high[r][v] = vpadalq_s16(high[r][v], vmull_high_s8(a, b));
                }
            }
        }
        UNROLLED(r, 2)
        UNROLLED(v, 4)
        store(&t->sums[0][first + r][v * SUMS], (sum_vec)vpaddq_s32(low[r][v], high[r][v]));
    }
}

#else

static void multiply_tile(tile *t) {
    for (int64_t r = 0; r < MOST_ROWS; r++) {
        int32_t sums[COLUMNS] = {0};
        for (int64_t p = 0; p < t->depth; p += 4) {
            const a_byte *a = t->a + r * t->depth + p;
            const int8_t *b = t->b + p * COLUMNS;
            for (int64_t j = 0; j < COLUMNS; j++, b += 4)
                sums[j] += a[0] * b[0] + a[1] * b[1] + a[2] * b[2] + a[3] * b[3];
        }
        memcpy(t->sums[0][r], sums, sizeof sums);
    }
}

#endif

#endif

/* The transforms of F(4x4, 3x3). They evaluate polynomials at 0, a, -a, b, -b and infinity:
 *
 *          aabb   0    -aa-bb   0     1  0           1   0   0   / aabb
 *           0   -abb    -bb     a     1  0           1   a   aa  / 2aa(aa - bb)
 *     B' =  0    abb    -bb    -a     1  0       G = 1  -a   aa  / 2aa(aa - bb)
 *           0   -aab    -aa     b     1  0           1   b   bb  / 2bb(bb - aa)
 *           0    aab    -aa    -b     1  0           1  -b   bb  / 2bb(bb - aa)
 *           0   aabb      0  -aa-bb   0  1           0   0   1
 *
 * Row i of A' has the i-th powers of the five numbers, and then 1 in the last row or else 0. With
 * a = 3/4 and b = 3/2 all of B' and A' is exact in f32, and no entry is large enough to magnify
 * rounding errors much. */
#include "ops/conv/simd_finish.h"
#include "ops/conv/simd_winograd.h"

enum { PANEL = WF_CONV_PANEL, TILE = 4, PATCH = 6 };

static const float a = 0.75F, aa = 0.5625F, b = 1.5F, bb = 2.25F;

typedef struct line {
    vec at[PATCH];
} line;

/* x + factor * y */
WF_ALWAYS_INLINE vec plus(vec x, float factor, vec y) {
    return vec_fma(vec_splat(factor), y, x);
}

WF_ALWAYS_INLINE line times_b(line d) {
    const vec even_a = plus(d.at[4], -bb, d.at[2]), odd_a = plus(d.at[3], -bb, d.at[1]);
    const vec even_b = plus(d.at[4], -aa, d.at[2]), odd_b = plus(d.at[3], -aa, d.at[1]);
    return (line){{plus(plus(d.at[4], -aa - bb, d.at[2]), aa * bb, d.at[0]), plus(even_a, a, odd_a),
                   plus(even_a, -a, odd_a), plus(even_b, b, odd_b), plus(even_b, -b, odd_b),
                   plus(plus(d.at[5], -aa - bb, d.at[3]), aa * bb, d.at[1])}};
}

WF_ALWAYS_INLINE line times_a(line m) {
    const vec even_a = m.at[1] + m.at[2], odd_a = m.at[1] - m.at[2];
    const vec even_b = m.at[3] + m.at[4], odd_b = m.at[3] - m.at[4];
    return (line){{m.at[0] + (even_a + even_b), plus(a * odd_a, b, odd_b),
                   plus(aa * even_a, bb, even_b),
                   plus(plus(m.at[5], a * aa, odd_a), b * bb, odd_b)}};
}

static line times_g(const vec g[3]) {
    const vec even_a = plus(g[0], aa, g[2]), even_b = plus(g[0], bb, g[2]);
    const float for_a = 2 * aa * (aa - bb), for_b = 2 * bb * (bb - aa);
    return (line){{g[0] / (aa * bb), plus(even_a, a, g[1]) / for_a, plus(even_a, -a, g[1]) / for_a,
                   plus(even_b, b, g[1]) / for_b, plus(even_b, -b, g[1]) / for_b, g[2]}};
}

WF_ALWAYS_INLINE line load_line(const float *from, int64_t step, int lanes) {
    line l;
#pragma GCC unroll 6
    for (int i = 0; i < PATCH; i++)
        l.at[i] = vec_load_first(from + i * step, lanes);
    return l;
}

WF_ALWAYS_INLINE void store_line(float *to, int64_t step, line l) {
#pragma GCC unroll 6
    for (int i = 0; i < PATCH; i++)
        vec_store(to + i * step, l.at[i]);
}

/* Each transform takes the columns of a square into `half`, and then takes the rows of that. */
typedef float half_done[PATCH][PATCH * LANES];

/* points = B' d B, for each tile's 6x6 patch d. */
static void from_patches(const wf_tiles *shared, const float *image) {
    const wf_tiles t = *shared; /* a copy that no store can alias */
    _Alignas(vec) half_done half;
    for (int64_t tile = 0; tile < t.count; tile++) {
        for (int64_t c = 0; c < t.channels; c += LANES) {
            const float *from = image + t.at[tile].image + c;
            float *to = t.points + tile * t.tile_step + c;
            const int lanes = (int)wf_min(LANES, t.channels - c);
            for (int64_t j = 0; j < PATCH; j++) {
                const line column = times_b(load_line(from + j * t.column_step, t.row_step, lanes));
#pragma GCC unroll 6
                for (int i = 0; i < PATCH; i++)
                    vec_store(&half[i][j * LANES], column.at[i]);
            }
            for (int64_t i = 0; i < PATCH; i++)
                store_line(to + i * PATCH * t.point_step, t.point_step,
                           times_b(load_line(half[i], LANES, LANES)));
        }
    }
}

/* y = A' points A + bias, for each tile's 4x4 results y. */
static void to_results(const wf_tiles *shared, float *image, int64_t first, const float *bias,
                       const wf_conv_finish *finish) {
    const vec_finish ending = vec_finish_of(finish);
    const wf_tiles t = *shared;
    _Alignas(vec) half_done half;
    for (int64_t tile = 0; tile < t.count; tile++) {
        const wf_tile_size size = t.sizes[tile];
        for (int64_t c = 0; c < t.channels; c += LANES) {
            const float *from = t.points + tile * t.tile_step + c;
            const int lanes = (int)wf_min(LANES, t.channels - c);
            const vec offset = bias ? vec_load_first(bias + first + c, lanes) : (vec){0};
            for (int64_t j = 0; j < PATCH; j++) {
                const line column =
                    times_a(load_line(from + j * t.point_step, PATCH * t.point_step, LANES));
#pragma GCC unroll 4
                for (int i = 0; i < TILE; i++)
                    vec_store(&half[i][j * LANES], column.at[i]);
            }
            for (int64_t i = 0; i < size.rows; i++) {
                const line row = times_a(load_line(half[i], LANES, LANES));
                int64_t at = t.at[tile].matrix + first + c + i * t.row_step;
#pragma GCC unroll 4
                for (int j = 0; j < TILE; j++, at += t.column_step)
                    if (j < size.columns)
                        vec_store_first(image + at,
                                        vec_finished(&ending, row.at[j] + offset, at, lanes),
                                        lanes);
            }
        }
    }
}

/* points = G g G', for each 3x3 kernel g. */
static void from_kernels(float *points, int64_t point_step, const float *kernels, int64_t depth,
                         bool flip) {
    (void)flip;
    for (int64_t at = 0; at < depth * PANEL; at += LANES) {
        const float *from = kernels + at / PANEL * 9 * PANEL + at % PANEL;
        line columns[3];
        for (int64_t j = 0; j < 3; j++)
            columns[j] =
                times_g((vec[]){vec_load(from + j * PANEL), vec_load(from + (3 + j) * PANEL),
                                vec_load(from + (6 + j) * PANEL)});
        for (int64_t i = 0; i < PATCH; i++)
            store_line(points + at + i * PATCH * point_step, point_step,
                       times_g((vec[]){columns[0].at[i], columns[1].at[i], columns[2].at[i]}));
    }
}

const wf_winograd_kernels WF_FOR_THIS_ISA(wf_large_winograd_simd) = {from_patches, to_results,
                                                                     from_kernels, NULL, NULL};

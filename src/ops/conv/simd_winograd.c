/* The transforms of F(2x2, 3x3). Each multiplies the rows of a small matrix, and then its
 * columns, by one of these or by its transpose:
 *
 *          1  0 -1  0             1    0    0
 *     B' = 0  1  1  0        G = 1/2  1/2  1/2       A' = 1  1  1  0
 *          0 -1  1  0            1/2 -1/2  1/2            0  1 -1 -1
 *          0  1  0 -1             0    0    1 */
#include "ops/conv/simd_winograd.h"

#include "ops/conv/simd_finish.h"

enum { PANEL = WF_CONV_PANEL, POINTS = 16 };

typedef struct line {
    vec at[4];
} line;

WF_ALWAYS_INLINE line times_b(line d) {
    return (line){{d.at[0] - d.at[2], d.at[1] + d.at[2], d.at[2] - d.at[1], d.at[1] - d.at[3]}};
}

WF_ALWAYS_INLINE line times_a(line m) {
    return (line){{m.at[0] + (m.at[1] + m.at[2]), (m.at[1] - m.at[2]) - m.at[3]}};
}

WF_ALWAYS_INLINE line times_a_transposed(line y) {
    return (line){{y.at[0], y.at[0] + y.at[1], y.at[0] - y.at[1], -y.at[1]}};
}

WF_ALWAYS_INLINE line times_g(line g) {
    const vec ends = g.at[0] + g.at[2];
    return (line){{g.at[0], (ends + g.at[1]) * 0.5F, (ends - g.at[1]) * 0.5F, g.at[2]}};
}

WF_ALWAYS_INLINE line times_g_transposed(line u) {
    const vec mean = (u.at[1] + u.at[2]) * 0.5F;
    return (line){{u.at[0] + mean, (u.at[1] - u.at[2]) * 0.5F, mean + u.at[3]}};
}

typedef struct square {
    line rows[4];
} square;

/* A macro, so that the transform is inlined at any optimisation level. */
#define EACH_ROW(transform, s)                                                                     \
    ((square){{transform((s).rows[0]), transform((s).rows[1]), transform((s).rows[2]),             \
               transform((s).rows[3])}})

WF_ALWAYS_INLINE square transposed(square s) {
    square t;
#pragma GCC unroll 16
    for (int i = 0; i < 16; i++)
        t.rows[i / 4].at[i % 4] = s.rows[i % 4].at[i / 4];
    return t;
}

#define TRANSFORM(transform, s)                                                                    \
    do {                                                                                           \
        (s) = transposed(EACH_ROW(transform, s));                                                  \
        (s) = transposed(EACH_ROW(transform, s));                                                  \
    } while (0)

WF_ALWAYS_INLINE square load_points(const float *from, int64_t step) {
    square s;
#pragma GCC unroll 16
    for (int i = 0; i < POINTS; i++)
        s.rows[i / 4].at[i % 4] = vec_load(from + i * step);
    return s;
}

WF_ALWAYS_INLINE void store_points(float *to, int64_t step, square s) {
#pragma GCC unroll 16
    for (int i = 0; i < POINTS; i++)
        vec_store(to + i * step, s.rows[i / 4].at[i % 4]);
}

/* Whether a tile has its result at row i / 2 and column i % 2. */
WF_ALWAYS_INLINE bool has_result(wf_tile_size size, int i) {
    return (i / 2 == 0 || size.rows > 1) && (i % 2 == 0 || size.columns > 1);
}

/* points = B' d B, for each tile's 4x4 patch d. */
static void from_patches(const wf_tiles *shared, const float *image) {
    const wf_tiles t = *shared; /* a copy that no store can alias */
    for (int64_t tile = 0; tile < t.count; tile++) {
        for (int64_t c = 0; c < t.channels; c += LANES) {
            const float *from = image + t.at[tile].image + c;
            const int lanes = (int)wf_min(LANES, t.channels - c);
            square s;
#pragma GCC unroll 16
            for (int i = 0; i < 16; i++)
                s.rows[i / 4].at[i % 4] =
                    vec_load_first(from + i / 4 * t.row_step + i % 4 * t.column_step, lanes);
            TRANSFORM(times_b, s);
            store_points(t.points + tile * t.tile_step + c, t.point_step, s);
        }
    }
}

/* y = A' points A + bias, for each tile's 2x2 results y. */
static void to_results(const wf_tiles *shared, float *image, int64_t first, const float *bias,
                       const wf_conv_finish *finish) {
    const vec_finish ending = vec_finish_of(finish);
    const wf_tiles t = *shared;
    for (int64_t tile = 0; tile < t.count; tile++) {
        const wf_tile_size size = t.sizes[tile];
        for (int64_t c = 0; c < t.channels; c += LANES) {
            const int64_t corner = t.at[tile].matrix + first + c;
            const int lanes = (int)wf_min(LANES, t.channels - c);
            const vec offset = bias ? vec_load_first(bias + first + c, lanes) : (vec){0};
            square s = load_points(t.points + tile * t.tile_step + c, t.point_step);
            TRANSFORM(times_a, s);
#pragma GCC unroll 4
            for (int i = 0; i < 4; i++) {
                if (!has_result(size, i))
                    continue;
                const int64_t at = corner + i / 2 * t.row_step + i % 2 * t.column_step;
                const vec sum = s.rows[i / 2].at[i % 2] + offset;
                vec_store_first(image + at, finish ? vec_finished(&ending, sum, at, lanes) : sum,
                                lanes);
            }
        }
    }
}

/* points = A y A', for each tile's 2x2 results y. */
static void from_results(const wf_tiles *shared, const float *image) {
    const wf_tiles t = *shared;
    for (int64_t tile = 0; tile < t.count; tile++) {
        const wf_tile_size size = t.sizes[tile];
        for (int64_t c = 0; c < t.channels; c += LANES) {
            const float *from = image + t.at[tile].matrix + c;
            const int lanes = (int)wf_min(LANES, t.channels - c);
            square s = {0};
#pragma GCC unroll 4
            for (int i = 0; i < 4; i++)
                if (has_result(size, i))
                    s.rows[i / 2].at[i % 2] =
                        vec_load_first(from + i / 2 * t.row_step + i % 2 * t.column_step, lanes);
            TRANSFORM(times_a_transposed, s);
            store_points(t.points + tile * t.tile_step + c, t.point_step, s);
        }
    }
}

/* points = G g G', for each 3x3 kernel g. */
static void from_kernels(float *points, int64_t point_step, const float *kernels, int64_t depth,
                         bool flip) {
    const int64_t first = flip ? 8 * PANEL : 0, step = flip ? -PANEL : PANEL;
    for (int64_t at = 0; at < depth * PANEL; at += LANES) {
        const float *from = kernels + at / PANEL * 9 * PANEL + at % PANEL + first;
        square s = {0};
#pragma GCC unroll 9
        for (int i = 0; i < 9; i++)
            s.rows[i / 3].at[i % 3] = vec_load(from + i * step);
        TRANSFORM(times_g, s);
        store_points(points + at, point_step, s);
    }
}

/* g = the sum over the parts of G' points G. */
static void to_kernels(float *kernels, int64_t depth, const float *points, int64_t point_step,
                       int64_t parts, int64_t part_step) {
    for (int64_t at = 0; at < depth * PANEL; at += LANES) {
        float *to = kernels + at / PANEL * 9 * PANEL + at % PANEL;
        for (int64_t part = 0; part < parts; part++) {
            square s = load_points(points + part * part_step + at, point_step);
            TRANSFORM(times_g_transposed, s);
#pragma GCC unroll 9
            for (int i = 0; i < 9; i++)
                vec_store(to + i * PANEL,
                          s.rows[i / 3].at[i % 3] + (part ? vec_load(to + i * PANEL) : (vec){0}));
        }
    }
}

const wf_winograd_kernels WF_FOR_THIS_ISA(wf_winograd_simd) = {
    from_patches, to_results, from_kernels, from_results, to_kernels};

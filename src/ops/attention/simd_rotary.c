/* Turns each pair (a, b) of a row into (a * cos - b * sin, b * cos + a * sin). */
#include "ops/attention/simd_rotary.h"

#include "cpu/simd/storage.h"

/* Pair i is x[i] and x[pairs + i]. */
static void rotate_halves(weft_dtype dtype, void *y, const void *x, const float *cosines,
                          const float *sines, int64_t pairs) {
    for (int64_t i = 0; i < pairs; i += LANES) {
        const int count = (int)wf_min(LANES, pairs - i);
        const vec cosine = vec_load_first(cosines + i, count);
        const vec sine = vec_load_first(sines + i, count);
        const vec a = vec_load_as(dtype, x, i, count), b = vec_load_as(dtype, x, pairs + i, count);
        vec_store_as(dtype, y, i, a * cosine - b * sine, count);
        vec_store_as(dtype, y, pairs + i, b * cosine + a * sine, count);
    }
}

/* Each of `count` floats twice over. */
WF_ALWAYS_INLINE vec load_doubled(const float *from, int count) {
    const vec loaded = vec_load_first(from, count);
    vec doubled = {0};
#pragma GCC unroll 16
    for (int lane = 0; lane < LANES; lane++)
        doubled[lane] = loaded[lane / 2];
    return doubled;
}

/* Pair i is x[2i] and x[2i + 1]. */
static void rotate_neighbours(weft_dtype dtype, void *y, const void *x, const float *cosines,
                              const float *sines, int64_t pairs) {
    const vec signs = vec_select((vec_lane_numbers() & 1) == 0, vec_splat(-1), vec_splat(1));
    for (int64_t i = 0; i < pairs; i += LANES / 2) {
        const int count = (int)wf_min(LANES / 2, pairs - i);
        const vec own = vec_load_as(dtype, x, 2 * i, 2 * count), partner = vec_swap_lanes(own, 1);
        const vec turned = own * load_doubled(cosines + i, count) +
                           partner * (signs * load_doubled(sines + i, count));
        vec_store_as(dtype, y, 2 * i, turned, 2 * count);
    }
}

const wf_rotary_kernels WF_FOR_THIS_ISA(wf_rotary_kernels) = {rotate_halves, rotate_neighbours};

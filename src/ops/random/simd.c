/* Dropout and random values in f32, f16 and bf16. */
#include "ops/random/cpu.h"

#include <math.h>

#include "base/constants.h"
#include "cpu/simd/math.h"
#include "cpu/simd/storage.h"
#include "ops/random/simd.h"

WF_ALWAYS_INLINE void drop_vector(weft_dtype dtype, const wf_dropout *job, int64_t at, int count) {
    const vec x = vec_load_as(dtype, job->x, at, count);
    vec_store_as(dtype, job->y, at, vec_dropout(&job->mask, at, x), count);
}

/* y[i] = x[i] * scale or 0, for elements [begin, end). */
static void dropout(void *argument, int64_t begin, int64_t end, const wf_cpu *worker) {
    (void)worker;
    const wf_dropout job = *(const wf_dropout *)argument;
    int64_t at = begin;
    for (; at + LANES <= end; at += LANES)
        drop_vector(job.dtype, &job, at, LANES);
    if (at < end)
        drop_vector(job.dtype, &job, at, (int)(end - at));
}

WF_ALWAYS_INLINE vec to_floats(uvec words) {
    return __builtin_convertvector((ivec)words, vec);
}

/* Taylor's series, which is within 6e-8 for angles up to a quarter turn. */
WF_ALWAYS_INLINE vec small_sine(vec angle) {
    const vec square = angle * angle;
    vec series = vec_splat(1);
#pragma GCC unroll 5
    for (int power = 11; power > 1; power -= 2)
        series = vec_fma(series, square * (-1.0F / (float)(power * (power - 1))), vec_splat(1));
    return angle * series;
}

/* Box and Muller's sqrt(-2 log(u)) * sin(angle), for u in (0, 1] and an angle within a quarter turn
 * of 0. */
WF_ALWAYS_INLINE vec standard_normal(uint64_t key, int64_t at) {
    const vec fraction = (to_floats(vec_random_words(key, at) >> 1) + 0.5F) * 0x1p-31F;
    const vec angle = to_floats(vec_random_words(wf_scramble(key), at)) * (float)(M_PI * 0x1p-32);
    return vec_sqrt(-2 * vec_log(fraction)) * small_sine(angle);
}

/* y[i] = min(offset + scale * z, largest), for elements [begin, end). */
static void fill(void *argument, int64_t begin, int64_t end, const wf_cpu *worker) {
    (void)worker;
    const wf_random_fill job = *(const wf_random_fill *)argument;
    for (int64_t at = begin; at < end; at += LANES) {
        const vec z = job.normal ? standard_normal(job.key, at)
                                 : to_floats(vec_random_words(job.key, at) >> 8) * 0x1p-24F;
        const vec y =
            vec_min(z * (float)job.scale + (float)job.offset, vec_splat((float)job.largest));
        if (at + LANES <= end)
            vec_store_as(job.dtype, job.y, at, y, LANES);
        else
            vec_store_as(job.dtype, job.y, at, y, (int)(end - at));
    }
}

const wf_random_kernels WF_FOR_THIS_ISA(wf_random_kernels) = {dropout, fill};

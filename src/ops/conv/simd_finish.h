/* A wf_conv_finish on vectors. */
#ifndef WF_OPS_CONV_SIMD_FINISH_H
#define WF_OPS_CONV_SIMD_FINISH_H

#include <math.h>

#include "cpu/simd/vector.h"
#include "ops/conv/cpu.h"

typedef struct vec_finish {
    vec low, high;
    const float *addend;
} vec_finish;

/* `finish` may be NULL, for one that changes nothing. Its function is left to the caller. */
WF_ALWAYS_INLINE vec_finish vec_finish_of(const wf_conv_finish *finish) {
    return finish ? (vec_finish){vec_splat(finish->low), vec_splat(finish->high), finish->addend}
                  : (vec_finish){vec_splat(-INFINITY), vec_splat(INFINITY), NULL};
}

/* NaN stays NaN. */
WF_ALWAYS_INLINE vec vec_clamped(const vec_finish *finish, vec sum) {
    return vec_min(finish->high, vec_max(finish->low, sum));
}

/* For the results from element `at` on. */
WF_ALWAYS_INLINE vec vec_finished(const vec_finish *finish, vec sum, int64_t at, int lanes) {
    if (finish->addend)
        sum += vec_load_first(finish->addend + at, lanes);
    return vec_clamped(finish, sum);
}

#endif

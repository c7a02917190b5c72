/* The formulas of norms with a scale per channel. Planes and columns differ only in whether a term
 * is one number or one per column. */
#ifndef WF_OPS_NORM_SIMD_TERMS_H
#define WF_OPS_NORM_SIMD_TERMS_H

#include "ops/norm/simd_vectors.h"

typedef enum form { PLANE, COLUMNS } form;

/* What the formulas read along one run: its inputs, and its terms in either form. */
typedef struct run_view {
    const void *x, *dy;
    bool rectified, fixed;
    const wf_scalar *columns; /* the terms, `pitch` apart */
    int64_t pitch;
    vec plane[WF_TERMS];
} run_view;

/* Copied from the job, so that the compiler knows that no store changes them. */
typedef struct tensors {
    const void *x, *dy;
    void *result;
} tensors;

WF_ALWAYS_INLINE tensors tensors_of(const wf_norm_job *job, bool backward) {
    return (tensors){job->norm.x, job->norm.dy, backward ? job->norm.dx : job->norm.y};
}

WF_ALWAYS_INLINE void move_to(run_view *run, weft_dtype dtype, bool backward, const tensors *t,
                              int64_t first) {
    run->x = wf_element(t->x, dtype, first);
    run->dy = backward ? wf_element(t->dy, dtype, first) : NULL;
}

WF_ALWAYS_INLINE vec term_at(form shape, const run_view *run, int term, int64_t i, int count) {
    return shape == PLANE ? run->plane[term]
                          : vec_load_first(run->columns + term * run->pitch + i, count);
}

/* For functions that have `shape`, `run`, `i` and `count`. */
#define TERM(name) term_at(shape, run, WF_TERM_##name, i, count)

WF_ALWAYS_INLINE vec distance_at(weft_dtype dtype, form shape, const run_view *run, int64_t i,
                                 int count) {
    return vec_load_as(dtype, run->x, i, count) - TERM(MEAN);
}

/* y = (x - MEAN) * GAIN + OFFSET, through the ReLU if there is one. */
WF_ALWAYS_INLINE vec y_at(weft_dtype dtype, form shape, const run_view *run, int64_t i, int count) {
    const vec y = vec_fma(distance_at(dtype, shape, run, i, count), TERM(GAIN), TERM(OFFSET));
    return vec_max(vec_splat(run->rectified ? 0 : -__builtin_inff()), y);
}

/* xhat = (x - MEAN) * INVERSE + SHIFT */
WF_ALWAYS_INLINE vec xhat_at(weft_dtype dtype, form shape, const run_view *run, int64_t i,
                             int count) {
    return vec_fma(distance_at(dtype, shape, run, i, count), TERM(INVERSE), TERM(SHIFT));
}

/* dy, or 0 where the ReLU gave 0. */
WF_ALWAYS_INLINE vec dy_at(weft_dtype dtype, form shape, const run_view *run, int64_t i,
                           int count) {
    const vec dy = vec_load_as(dtype, run->dy, i, count);
    if (RARELY(run->rectified))
        return vec_select(y_at(dtype, shape, run, i, count) <= 0, (vec){0}, dy);
    return dy;
}

/* dx = dy * GAIN + xhat * SLOPE + LEVEL. With fixed statistics only the first term is left. */
WF_ALWAYS_INLINE vec dx_at(weft_dtype dtype, form shape, const run_view *run, int64_t i,
                           int count) {
    const vec dy = dy_at(dtype, shape, run, i, count);
    if (RARELY(run->fixed))
        return dy * TERM(GAIN);
    return vec_fma(xhat_at(dtype, shape, run, i, count), TERM(SLOPE),
                   vec_fma(dy, TERM(GAIN), TERM(LEVEL)));
}

/* Adds dy and dy * xhat. */
WF_ALWAYS_INLINE void add_gradients(pair *sums, weft_dtype dtype, form shape, const run_view *run,
                                    int64_t i, int count) {
    accumulate(sums, dy_at(dtype, shape, run, i, count),
               keep_first(xhat_at(dtype, shape, run, i, count), count));
}

WF_ALWAYS_INLINE vec result_at(weft_dtype dtype, form shape, bool backward, const run_view *run,
                               int64_t i, int count) {
    return backward ? dx_at(dtype, shape, run, i, count) : y_at(dtype, shape, run, i, count);
}

/* Writes y or dx from element `first` on. `ahead` and `jump` are those of a destination. */
WF_ALWAYS_INLINE void write_run(weft_dtype dtype, store_mode mode, form shape, bool backward,
                                const tensors *t, run_view *run, int64_t first, int64_t length,
                                int64_t ahead, int64_t jump) {
    move_to(run, dtype, backward, t, first);
    const destination out = {
        wf_element(t->result, dtype, first), {run->x, run->dy}, backward ? 2 : 1, ahead, jump};
    const middle whole = middle_of(dtype, mode, out.to, length);
    for (int64_t at = 0, count = 0; at < whole.begin; at += count) {
        count = edge_lanes(mode, whole.begin - at);
        vec_store_as(dtype, out.to, at, result_at(dtype, shape, backward, run, at, (int)count),
                     (int)count);
    }
    for (int64_t at = whole.begin; at < whole.end; at += LANES)
        write_whole(dtype, mode, &out, at, result_at(dtype, shape, backward, run, at, LANES));
    for (int64_t at = whole.end, count = 0; at < length; at += count) {
        count = edge_lanes(mode, length - at);
        vec_store_as(dtype, out.to, at, result_at(dtype, shape, backward, run, at, (int)count),
                     (int)count);
    }
}

#endif

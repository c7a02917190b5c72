/* Pooling: y = the maximum or the average of x over each window, channel by channel. There is one
 * op for each wf_pooling_kind, and in a bound graph they are channels-last.
 *
 *     max_pool        (x)             -> y, and the choices (i32, skippable)
 *     max_pool_pick   (x, choices)    -> y
 *     avg_pool        (x)             -> y
 *     max_pool_route  (y, choices, x) -> x's gradient; that x is read for its shape alone
 *     avg_pool_spread (y, NULL, x)    -> x's gradient, likewise
 *
 * A choice says which tap of its window gave a maximum. pooling.c has the ops and their builders,
 * cpu.c and simd.c the kernels. ops/window has the geometry.
 * volume.c builds pooling over three axes from these. */
#ifndef WF_OPS_POOLING_POOLING_H
#define WF_OPS_POOLING_POOLING_H

#include "ops/window/window.h"

typedef enum wf_pooling_kind {
    WF_POOL_MAX,     /* x to y, and to the choices unless they are NULL */
    WF_POOL_PICK,    /* x to y: the chosen elements */
    WF_POOL_AVERAGE, /* x to y */
    WF_POOL_ROUTE,   /* y to x: the transpose of WF_POOL_PICK */
    WF_POOL_SPREAD   /* y to x: the transpose of WF_POOL_AVERAGE */
} wf_pooling_kind;

typedef struct wf_pooling {
    wf_pooling_kind kind;
    weft_dtype dtype;
    wf_window window;
    int count_padding;
    void *x, *y;
    /* Per element of y, a tap of its window: row * columns.kernel + column. Any other number
     * chooses nothing. */
    int32_t *choices;
} wf_pooling;

WF_INLINE bool wf_pooling_writes_x(wf_pooling_kind kind) {
    return kind == WF_POOL_ROUTE || kind == WF_POOL_SPREAD;
}

typedef struct wf_pooling_attributes {
    wf_window_attributes window;
    weft_ints kernel; /* none: one window over all of x */
    int64_t ceil_mode, count_include_pad;
} wf_pooling_attributes;

enum { WF_POOL_SOURCE, WF_POOL_CHOICES, WF_POOL_LIKE, WF_POOL_INPUTS };

WF_INLINE const int64_t *wf_pooling_kernel(const wf_pooling_attributes *attributes,
                                           const weft_shape *x) {
    return attributes->kernel.count ? attributes->kernel.items
                                    : x->dims + wf_first_spatial_axis(&attributes->window);
}

/* volume.c: builds max_pool or avg_pool over three spatial axes, from two nodes that have two. x
 * and the attributes must have been checked. */
weft_value *wf_pool_volume(weft_graph *graph, const weft_op *op, weft_value *x,
                           const wf_pooling_attributes *attributes);

/* What the average of that window divides by. */
WF_INLINE int64_t wf_pooling_divisor(const wf_pooling *job, int64_t row, int64_t column) {
    return wf_averaged_taps(&job->window.rows, row, job->count_padding) *
           wf_averaged_taps(&job->window.columns, column, job->count_padding);
}

/* What a node of this kind must compute. */
WF_INLINE wf_pooling wf_pooling_of(const weft_compute_context *context, wf_pooling_kind kind) {
    const wf_pooling_attributes *attributes = (const wf_pooling_attributes *)context->attributes;
    const weft_tensor *source = context->inputs[WF_POOL_SOURCE], *result = context->outputs[0];
    const weft_tensor *x = wf_pooling_writes_x(kind) ? result : source;
    const weft_tensor *y = wf_pooling_writes_x(kind) ? source : result;
    const weft_tensor *choices = NULL;
    if (kind == WF_POOL_MAX)
        choices = context->outputs[1];
    else if (kind == WF_POOL_PICK || kind == WF_POOL_ROUTE)
        choices = context->inputs[WF_POOL_CHOICES];
    const wf_pooling job = {kind,
                            source->dtype,
                            wf_window_of(&attributes->window,
                                         wf_pooling_kernel(attributes, &x->shape), &x->shape,
                                         &y->shape),
                            attributes->count_include_pad != 0,
                            x->data,
                            y->data,
                            choices ? (int32_t *)choices->data : NULL};
    return job;
}

#endif

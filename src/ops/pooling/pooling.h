/* The pooling ops, one for each wf_pooling_kind. In a bound graph they are channels-last.
 *
 *     max_pool        (x)             -> y, and the choices (i32, skippable)
 *     max_pool_pick   (x, choices)    -> y
 *     avg_pool        (x)             -> y
 *     max_pool_route  (y, choices, x) -> x's gradient; that x is read for its shape alone
 *     avg_pool_spread (y, NULL, x)    -> x's gradient, likewise */
#ifndef WF_OPS_POOLING_POOLING_H
#define WF_OPS_POOLING_POOLING_H

#include "ops/pooling/cpu.h"
#include "ops/window/shapes.h"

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

/* The op "delay": y[t] = x[t - length] along an axis. What came before the block x is read from a
 * ring. A node with no ring has zeros there, which is what a gradient needs. */
#include <inttypes.h>

#include <weft/state.h>

#include "graph/batching/rules.h"
#include "ops/layout/layout.h"
#include "ops/registry.h"
#include "ops/state/state.h"

typedef struct delay_attributes {
    int64_t axis, length;
} delay_attributes;

static weft_status infer_delay(weft_infer_context *context) {
    const delay_attributes *a = context->attributes;
    const weft_value *x = context->inputs[WF_RING_BLOCK], *ring = context->inputs[WF_RING];
    if (!x)
        return wf_fail(WEFT_ERROR_ARGUMENT, "x is NULL");
    WF_TRY(wf_check_axis(a->axis, wf_shape_of(x)));
    if (ring || context->inputs[WF_RING_POSITION])
        WF_TRY(wf_infer_ring(context, a->axis));
    if (a->length < 1 || (ring && a->length != wf_length_of(ring, 0)))
        return wf_fail(WEFT_ERROR_ARGUMENT, "the delay line cannot have the length %" PRId64,
                       a->length);
    return weft_infer_output(context, 0, wf_dtype_of(x), *wf_shape_of(x));
}

/* dx[t] = dy[t + length], which is a delay of the block backwards in time. */
static weft_status delay_gradient(weft_gradient_context *context) {
    const delay_attributes *a = context->attributes;
    weft_graph *graph = context->graph;
    weft_value *backwards = weft_flip(graph, context->upstream[0], a->axis);
    backwards = wf_apply(graph, context->node->op, WEFT_VALUES(NULL, NULL, backwards), a, NULL);
    context->gradients[WF_RING_BLOCK] = weft_flip(graph, backwards, a->axis);
    return weft_graph_status(graph);
}

/* The oldest rows of the ring, and then the start of a block that is longer than the ring. */
static weft_status specialize_delay(weft_rewrite_context *context) {
    const delay_attributes *a = context->attributes;
    weft_graph *graph = context->graph;
    weft_value *x = context->inputs[WF_RING_BLOCK];
    const int64_t count = wf_length_of(x, a->axis), old_count = wf_min(count, a->length);
    weft_value *old =
        context->inputs[WF_RING]
            ? wf_read_ring(context, (wf_ring_read_attributes){1, old_count, a->length}, a->axis)
            : weft_zeros_like(graph, weft_slice(graph, x, a->axis, 0, old_count, 1));
    if (count == old_count)
        return wf_replace_with(context, old);
    weft_value *fresh = weft_slice(graph, x, a->axis, 0, count - old_count, 1);
    return wf_replace_with(context, weft_concat(graph, WEFT_VALUES(old, fresh), a->axis));
}

/* A ring has no axis for the batch. The node of a gradient has no ring. */
static weft_status vmap_delay(weft_batch_context *context) {
    return context->inputs[WF_RING] ? WEFT_OK : wf_vmap_along_axis(context);
}

static const weft_op delay_op = {.name = "delay",
                                 .max_inputs = 3,
                                 .output_count = 1,
                                 .flags = WF_OP_STORED,
                                 .attributes = WF_ATTRIBUTES(delay_attributes, axis, length),
                                 .infer_shape = infer_delay,
                                 .batch = vmap_delay,
                                 .gradient = delay_gradient,
                                 .specialize = specialize_delay};

weft_value *weft_delay(weft_graph *graph, const char *name, weft_value *x, int64_t axis,
                       int64_t length) {
    if (!wf_accept_axis(graph, x, "delay", 0, &axis))
        return NULL;
    const wf_ring ring = wf_add_delay_line(graph, name, x, axis, length);
    return wf_apply(graph, &delay_op, WEFT_VALUES(ring.elements, ring.position, x),
                    &(delay_attributes){axis, length}, NULL);
}

const weft_op *const wf_delay_ops[] = {&delay_op, NULL};

#include "graph/permute.h"

#include <inttypes.h>

#include "graph/batching/rules.h"
#include "graph/rewrite.h"

typedef struct permute_attributes {
    weft_ints order;
} permute_attributes;

static weft_status infer_permute(weft_infer_context *context) {
    const weft_ints *order = &((const permute_attributes *)context->attributes)->order;
    const weft_tensor *x = &context->inputs[0]->tensor;
    if (order->count != x->shape.rank)
        return wf_fail(WEFT_ERROR_SHAPE, "cannot order the axes of %s by a list of %" PRId64,
                       WF_SHAPE_TEXT(&x->shape), order->count);
    weft_shape shape = x->shape;
    int64_t strides[WEFT_MAX_RANK] = {0};
    bool taken[WEFT_MAX_RANK] = {0};
    for (int64_t i = 0; i < shape.rank; i++) {
        int64_t axis;
        WF_TRY(wf_resolve_axis(order->items[i], shape.rank, &axis));
        if (taken[axis])
            return wf_fail(WEFT_ERROR_SHAPE, "axis %" PRId64 " is repeated", axis);
        taken[axis] = true;
        shape.dims[i] = x->shape.dims[axis];
        strides[i] = x->strides[axis];
    }
    WF_TRY(weft_infer_output(context, 0, x->dtype, shape));
    weft_infer_use(context, 0, WEFT_USE_STRIDED);
    wf_infer_view(context, 0, 0, strides, 0);
    return WEFT_OK;
}

static weft_status permute_gradient(weft_gradient_context *context) {
    const permute_attributes *attributes = context->attributes;
    context->gradients[0] = wf_unpermute(context->graph, context->upstream[0], &attributes->order);
    return WEFT_OK;
}

static weft_status vmap_permute(weft_batch_context *context) {
    const weft_ints *of_sample = &((const permute_attributes *)context->attributes)->order;
    weft_ints order = {of_sample->count + 1, {0}};
    for (int64_t i = 0; i < of_sample->count; i++)
        order.items[i + 1] = of_sample->items[i] + (of_sample->items[i] >= 0);
    return wf_vmap_apply(context, &order);
}

const weft_op wf_permute_op = {
    .name = "permute",
    WF_ONE_OUTPUT_FROM(1),
    .flags = WF_OP_MOVES_ELEMENTS,
    .attributes = WF_ATTRIBUTES(permute_attributes, order),
    .infer_shape = infer_permute,
    .batch = vmap_permute,
    .gradient = permute_gradient,
};

weft_value *wf_permute(weft_graph *graph, weft_value *x, const weft_ints *order) {
    return x ? wf_apply(graph, &wf_permute_op, WEFT_VALUES(x), order, NULL) : NULL;
}

weft_value *wf_unpermute(weft_graph *graph, weft_value *x, const weft_ints *order) {
    weft_ints inverse = {order->count, {0}};
    for (int64_t i = 0; i < order->count; i++)
        inverse.items[(order->items[i] + order->count) % order->count] = i;
    return wf_permute(graph, x, &inverse);
}

weft_value *wf_move_axis(weft_graph *graph, weft_value *x, int64_t from, int64_t to) {
    const int64_t rank = wf_rank_of(x);
    if (!x || wf_resolve_axis(from, rank, &from) || wf_resolve_axis(to, rank, &to))
        return wf_graph_failed(graph);
    weft_ints order = {.count = rank};
    for (int64_t place = 0, other = 0; place < rank; place++) {
        other += other == from;
        order.items[place] = place == to ? from : other++;
    }
    return from == to ? x : wf_permute(graph, x, &order);
}

/* ---- Keeping a layout ---- */

int64_t wf_place_in_order(const weft_ints *order, int64_t axis) {
    int64_t place = 0;
    while (order->items[place] != axis)
        place++;
    return place;
}

weft_ints wf_channels_last_order(int64_t rank) {
    weft_ints order = {rank, {0}};
    for (int64_t i = 1; i < rank; i++)
        order.items[i] = i + 1 < rank ? i + 1 : 1;
    return order;
}

static bool is_dense_in_order(const weft_tensor *tensor, const weft_ints *order) {
    weft_tensor permuted = *tensor;
    for (int64_t i = 0; i < order->count; i++) {
        permuted.shape.dims[i] = tensor->shape.dims[order->items[i]];
        permuted.strides[i] = tensor->strides[order->items[i]];
    }
    return wf_is_dense(&permuted);
}

static bool is_contiguous(const weft_tensor *tensor, int64_t axis) {
    return tensor->strides[axis] == 1 && tensor->shape.dims[axis] > 1;
}

bool wf_lies_in_order(const weft_tensor *tensor, const weft_ints *order) {
    const int64_t last = order->count - 1;
    if (tensor->shape.rank != order->count || wf_is_dense(tensor))
        return false;
    return is_dense_in_order(tensor, order) ||
           (is_contiguous(tensor, order->items[last]) && !is_contiguous(tensor, last));
}

/* The axes from the longest stride to the shortest. Axes of length 1 could go anywhere, so the
 * order that convolutions use is tried first. */
static weft_ints order_in_memory(const weft_tensor *tensor) {
    weft_ints order = wf_channels_last_order(tensor->shape.rank);
    if (is_dense_in_order(tensor, &order))
        return order;
    for (int64_t axis = 0; axis < order.count; axis++) {
        int64_t place = axis;
        for (; place > 0 && tensor->strides[order.items[place - 1]] < tensor->strides[axis];
             place--)
            order.items[place] = order.items[place - 1];
        order.items[place] = axis;
    }
    return order;
}

/* Where inputs disagree, one of them is copied whichever order is taken. An image then stays
 * channels-last, for the next convolution, and anything else stays dense. */
static bool suits_other_inputs(const weft_rewrite_context *context, const weft_tensor *chosen,
                               const weft_ints *order) {
    const weft_ints for_images = wf_channels_last_order(4);
    if (wf_lies_in_order(chosen, &for_images))
        return true;
    for (int i = 0; i < context->input_count; i++) {
        const weft_tensor *other = &context->inputs[i]->tensor;
        if (other->shape.rank == order->count &&
            wf_count(&other->shape) >= wf_count(&chosen->shape) && wf_is_dense(other) &&
            !is_dense_in_order(other, order))
            return false;
    }
    return true;
}

/* Whether a larger input is what this one is broadcast against. */
static bool is_broadcast(const weft_rewrite_context *context, const weft_shape *shape) {
    const weft_shape *result = wf_shape_of(context->node->outputs[0]);
    for (int64_t axis = 0; result->rank == shape->rank && axis < shape->rank; axis++)
        if (shape->dims[axis] == 1 && result->dims[axis] != 1)
            return true;
    return false;
}

bool wf_choose_order(const weft_rewrite_context *context, int64_t rank, weft_ints *order) {
    if (rank < 2 || !wf_rewrite_enabled(context, WEFT_REWRITE_CHANNELS_LAST))
        return false;
    for (int i = 0; i < context->input_count; i++) {
        const weft_tensor *input = &context->inputs[i]->tensor;
        if (input->shape.rank != rank || wf_is_dense(input) || is_broadcast(context, &input->shape))
            continue;
        *order = order_in_memory(input);
        if (wf_lies_in_order(input, order) && suits_other_inputs(context, input, order))
            return true;
    }
    return false;
}

bool wf_choose_channels_last(const weft_rewrite_context *context, weft_ints *order) {
    return wf_choose_order(context, 4, order) && order->items[3] == 1;
}

weft_status wf_rebuild_in_order(weft_rewrite_context *context, const weft_ints *order,
                                const void *attributes) {
    weft_graph *graph = context->graph;
    const size_t count = (size_t)context->input_count;
    weft_value **inputs = wf_region_allocate(&graph->region, count, sizeof(weft_value *));
    if (!inputs)
        return WEFT_ERROR_MEMORY;
    for (size_t i = 0; i < count; i++) {
        weft_value *input = context->inputs[i];
        inputs[i] =
            wf_shape_of(input)->rank == order->count ? wf_permute(graph, input, order) : input;
    }
    weft_value *result =
        wf_apply_as_is(graph, context->node->op, (weft_values){inputs, count}, attributes, NULL);
    context->outputs[0] = wf_unpermute(graph, result, order);
    return weft_graph_status(graph);
}

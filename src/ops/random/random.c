/* The ops "dropout" and "random", their builders, and the graph's random state. */
#include "ops/random/random.h"

#include <math.h>

#include <weft/elementwise.h>
#include <weft/layout.h>
#include <weft/random.h>

#include "graph/batching/rules.h"
#include "graph/op.h"
#include "graph/variables/random_state.h"
#include "ops/loop/loop.h"
#include "ops/random/cpu.h"
#include "ops/registry.h"

static const weft_op random_op;

/* ---- The state ---- */

weft_value *wf_random_state(weft_graph *graph) {
    static const char name[] = WF_RANDOM_STATE_NAME;
    if (weft_graph_status(graph))
        return NULL;
    if (graph->nesting > 0)
        return wf_graph_fail(graph, WEFT_ERROR_UNSUPPORTED,
                             "an op's decompose or specialize cannot draw random numbers: give "
                             "the op its random values as an input");
    weft_value *state = weft_find(graph, name);
    if (weft_value_role(state) == WEFT_TRAINING_STATE)
        return wf_random_state_of_trip(graph, state);
    wf_scope *scope = graph->scope;
    graph->scope = &graph->outermost;
    state = weft_variable(graph, name, WEFT_TRAINING_STATE, WEFT_I64, WEFT_SCALAR_SHAPE,
                          (weft_initializer){.kind = WEFT_INIT_UNIFORM, .b = 0x1p53});
    graph->scope = scope;
    return wf_random_state_of_trip(graph, state);
}

int64_t wf_new_random_stream(const weft_graph *graph) {
    return graph ? (int64_t)graph->nodes.count + graph->skipped_streams : 0;
}

weft_status wf_advance_random_state(weft_rewrite_context *context, weft_value *state) {
    /* A trip's state leads back to the variable through the loop's own nodes. */
    while (wf_loop_role_of(state->node) != WF_NO_LOOP_ROLE && state->node->inputs[WF_LOOP_VALUE])
        state = state->node->inputs[WF_LOOP_VALUE];
    if (state->node->leaf && state->node->leaf->has_kept_update)
        return WEFT_OK;
    weft_graph *graph = context->graph;
    return wf_rewrite_keep(context, weft_assign(graph, state, weft_add_scalar(graph, state, 1)));
}

static uint64_t key_of(const weft_compute_context *context, int64_t stream) {
    return wf_stream_key(*(const int64_t *)context->inputs[WF_RANDOM_STATE]->data, stream);
}

static weft_status infer_like_x(weft_infer_context *context) {
    const weft_value *state = context->inputs[WF_RANDOM_STATE], *x = context->inputs[WF_RANDOM_X];
    if (wf_dtype_of(state) != WEFT_I64 || wf_shape_of(state)->rank != 0)
        return wf_fail(WEFT_ERROR_ARGUMENT, "the random state must be an i64 scalar");
    if (!wf_is_float(wf_dtype_of(x)))
        return wf_fail(WEFT_ERROR_DTYPE, "takes floats, not %s", weft_dtype_name(wf_dtype_of(x)));
    return weft_infer_output(context, 0, wf_dtype_of(x), *wf_shape_of(x));
}

/* ---- dropout ---- */

static weft_status infer_dropout(weft_infer_context *context) {
    const double probability = ((const wf_dropout_attributes *)context->attributes)->probability;
    if (!(probability >= 0 && probability <= 1))
        return wf_fail(WEFT_ERROR_ARGUMENT, "the probability must be from 0 to 1, not %g",
                       probability);
    WF_TRY(infer_like_x(context));
    weft_infer_in_place(context, 0, WF_RANDOM_X);
    return WEFT_OK;
}

/* The same stream gives the same mask, so none is stored. */
static weft_status dropout_gradient(weft_gradient_context *context) {
    context->gradients[WF_RANDOM_X] =
        wf_dropout_on_stream(context->graph, context->inputs[WF_RANDOM_STATE], context->upstream[0],
                             context->attributes);
    return weft_graph_status(context->graph);
}

static weft_status specialize_dropout(weft_rewrite_context *context) {
    const wf_dropout_attributes *attributes = context->attributes;
    if (context->mode == WEFT_TRAIN && attributes->probability > 0)
        return wf_advance_random_state(context, context->inputs[WF_RANDOM_STATE]);
    context->outputs[0] = context->inputs[WF_RANDOM_X];
    return WEFT_OK;
}

static weft_status compute_dropout(weft_compute_context *context) {
    const wf_dropout_attributes *attributes = context->attributes;
    const weft_tensor *y = context->outputs[0];
    const wf_dropout dropout = {
        y->dtype,
        wf_make_dropout_mask(key_of(context, attributes->stream), attributes->probability),
        context->inputs[WF_RANDOM_X]->data, y->data};
    wf_cpu_dropout(context->cpu, &dropout, wf_count(&y->shape));
    return WEFT_OK;
}

/* All samples get the mask of one. A Jacobian needs that, since each of its rows must go back
 * through the mask that the forward pass had. */
static weft_status vmap_dropout(weft_batch_context *context) {
    weft_graph *g = context->graph;
    weft_value *x = context->inputs[WF_RANDOM_X];
    if (wf_is_batched(context, WF_RANDOM_STATE))
        return WEFT_OK;
    const weft_dtype dtype = wf_dtype_of(x), wide = wf_compute_dtype(dtype);
    weft_value *ones = weft_expand_like(g, weft_scalar(g, wide, 1), wf_sample_like(g, x));
    weft_value *factors =
        wf_dropout_on_stream(g, context->inputs[WF_RANDOM_STATE], ones, context->attributes);
    weft_value *kept = weft_where(g, weft_cast(g, factors, WEFT_BOOL), x, weft_scalar(g, dtype, 0));
    context->outputs[0] = weft_cast(g, weft_mul(g, weft_cast(g, kept, wide), factors), dtype);
    return weft_graph_status(g);
}

/* Both ops are pure functions of their inputs and attributes, so neither is WEFT_OP_RANDOM: they
 * can be recomputed, and nodes on different streams are never taken for equal. */
const weft_op wf_dropout_op = {
    .name = "dropout",
    WF_ONE_OUTPUT_FROM(2),
    .flags = WF_OP_LINEAR,
    .attributes = WF_ATTRIBUTES(wf_dropout_attributes, stream, probability),
    .infer_shape = infer_dropout,
    .batch = vmap_dropout,
    .gradient = dropout_gradient,
    .compute = compute_dropout,
    .specialize = specialize_dropout,
};

weft_value *wf_dropout_on_stream(weft_graph *graph, weft_value *state, weft_value *x,
                                 const wf_dropout_attributes *attributes) {
    return wf_apply(graph, &wf_dropout_op, WEFT_VALUES(state, x), attributes, NULL);
}

weft_value *weft_dropout(weft_graph *graph, weft_value *x, double probability) {
    if (!wf_graph_accepts(graph, x, "x of dropout"))
        return NULL;
    if (probability == 0 && wf_is_float(wf_dtype_of(x)))
        return x;
    weft_value *state = wf_random_state(graph);
    return wf_dropout_on_stream(graph, state, x,
                                &(wf_dropout_attributes){wf_new_random_stream(graph), probability});
}

/* ---- random ---- */

static weft_status infer_random(weft_infer_context *context) {
    weft_infer_use(context, WF_RANDOM_X, WEFT_USE_SHAPE_ONLY);
    return infer_like_x(context);
}

static weft_status specialize_random(weft_rewrite_context *context) {
    return wf_advance_random_state(context, context->inputs[WF_RANDOM_STATE]);
}

static weft_status compute_random(weft_compute_context *context) {
    const wf_random_attributes *attributes = context->attributes;
    const weft_tensor *y = context->outputs[0];
    const wf_random_fill fill = {.dtype = y->dtype,
                                 .normal = attributes->distribution == WEFT_INIT_NORMAL,
                                 .key = key_of(context, attributes->stream),
                                 .offset = attributes->offset,
                                 .scale = attributes->scale,
                                 .largest = attributes->largest,
                                 .y = y->data};
    wf_cpu_random_fill(context->cpu, &fill, wf_count(&y->shape));
    return WEFT_OK;
}

static const weft_op random_op = {
    .name = "random",
    WF_ONE_OUTPUT_FROM(2),
    .attributes = WF_ATTRIBUTES(wf_random_attributes, stream, distribution, offset, scale, largest),
    .infer_shape = infer_random,
    .compute = compute_random,
    .specialize = specialize_random,
};

const weft_op *const wf_random_ops[] = {&wf_dropout_op, &random_op, NULL};

/* The largest number of the type that is below `limit`. */
static double largest_below(weft_dtype dtype, double limit) {
    if (dtype == WEFT_F32)
        return (float)limit < limit ? (float)limit : nextafterf((float)limit, -INFINITY);
    if (!wf_is_half(dtype))
        return nextafter(limit, -INFINITY);
    uint16_t bits;
    wf_store_double(&bits, dtype, 0, limit);
    const double rounded = wf_load_double(&bits, dtype, 0);
    if (rounded >= limit) /* the bits are a sign and a magnitude */
        bits = rounded > 0 ? bits - 1 : (bits | 0x8000) + 1;
    return wf_load_double(&bits, dtype, 0);
}

static weft_value *draw_like(weft_graph *graph, weft_value *like, wf_random_attributes attributes) {
    weft_value *state = wf_random_state(graph);
    attributes.stream = wf_new_random_stream(graph);
    return wf_apply(graph, &random_op, WEFT_VALUES(state, like), &attributes, NULL);
}

weft_value *weft_random_uniform_like(weft_graph *graph, weft_value *like, double low, double high) {
    if (!(isfinite(high - low) && low <= high))
        return wf_graph_fail(graph, WEFT_ERROR_ARGUMENT,
                             "random_uniform: cannot draw from [%g, %g)", low, high);
    const double largest = fmax(low, largest_below(weft_value_dtype(like), high));
    return draw_like(graph, like,
                     (wf_random_attributes){0, WEFT_INIT_UNIFORM, low, high - low, largest});
}

weft_value *weft_random_normal_like(weft_graph *graph, weft_value *like, double mean,
                                    double deviation) {
    if (!(isfinite(mean) && isfinite(deviation) && deviation >= 0))
        return wf_graph_fail(graph, WEFT_ERROR_ARGUMENT,
                             "random_normal: cannot draw with mean %g and deviation %g", mean,
                             deviation);
    return draw_like(graph, like,
                     (wf_random_attributes){0, WEFT_INIT_NORMAL, mean, deviation, INFINITY});
}

/* A value that has the type and shape, and takes no memory. */
static weft_value *pattern(weft_graph *graph, weft_dtype dtype, weft_shape shape) {
    if (weft_shape_count(shape) < 0)
        return wf_graph_fail(graph, WEFT_ERROR_SHAPE,
                             "random values need a valid shape with every dimension known, or a "
                             "value to be like");
    return weft_expand(graph, weft_scalar(graph, dtype, 0), shape);
}

weft_value *weft_random_uniform(weft_graph *graph, weft_dtype dtype, weft_shape shape, double low,
                                double high) {
    return weft_random_uniform_like(graph, pattern(graph, dtype, shape), low, high);
}

weft_value *weft_random_normal(weft_graph *graph, weft_dtype dtype, weft_shape shape, double mean,
                               double deviation) {
    return weft_random_normal_like(graph, pattern(graph, dtype, shape), mean, deviation);
}

#include "graph/structural.h"

#include <weft/autodiff.h>
#include <weft/elementwise.h>

#include "graph/autodiff/tangent.h"
#include "graph/batching/rules.h"
#include "graph/permute.h"
#include "graph/rewrite.h"

weft_status wf_check_alike(const char *a_is, const weft_value *a, const char *b_is,
                           const weft_value *b) {
    const bool same_dtype = wf_dtype_of(a) == wf_dtype_of(b);
    if (same_dtype && wf_shapes_match(wf_shape_of(a), wf_shape_of(b)))
        return WEFT_OK;
    return wf_fail(same_dtype ? WEFT_ERROR_SHAPE : WEFT_ERROR_DTYPE, "%s %s %s, but %s %s %s", a_is,
                   weft_dtype_name(wf_dtype_of(a)), WF_SHAPE_TEXT(wf_shape_of(a)), b_is,
                   weft_dtype_name(wf_dtype_of(b)), WF_SHAPE_TEXT(wf_shape_of(b)));
}

static weft_status infer_like(weft_infer_context *context, const weft_value *like) {
    return weft_infer_output(context, 0, wf_dtype_of(like), *wf_shape_of(like));
}

static weft_status pass_gradient_on(weft_gradient_context *context) {
    for (int i = 0; i < context->input_count; i++)
        context->gradients[i] = context->upstream[0];
    return WEFT_OK;
}

static weft_status replace_by_input(weft_rewrite_context *context) {
    context->outputs[0] = context->inputs[0];
    return WEFT_OK;
}

static weft_status infer_identity(weft_infer_context *context) {
    const weft_value *x = context->inputs[0], *like = context->inputs[1];
    if (like)
        WF_TRY(wf_check_alike("expected", like, "got", x));
    weft_infer_use(context, 1, WEFT_USE_SHAPE_ONLY);
    return infer_like(context, like ? like : x);
}

const weft_op wf_identity_op = {.name = "identity",
                                .min_inputs = 1,
                                .max_inputs = 2,
                                .output_count = 1,
                                .flags = WF_OP_LINEAR,
                                .infer_shape = infer_identity,
                                .batch = wf_vmap_leading_axes,
                                .gradient = pass_gradient_on,
                                .specialize = replace_by_input};

weft_value *wf_identity(weft_graph *graph, weft_value *x, weft_value *like) {
    return wf_apply(graph, &wf_identity_op, WEFT_VALUES(x, like), NULL, NULL);
}

/* The inputs are equal, so a further derivative may follow the first alone. */
static weft_status infer_plain_or_fused(weft_infer_context *context) {
    WF_TRY(wf_check_alike("expected", context->inputs[0], "got", context->inputs[1]));
    weft_infer_use(context, 1, WEFT_USE_NO_GRADIENT);
    return infer_like(context, context->inputs[0]);
}

static weft_status choose_plain_or_fused(weft_rewrite_context *context) {
    context->outputs[0] = context->inputs[wf_rewrite_enabled(context, WEFT_REWRITE_RECOGNITION)];
    return WEFT_OK;
}

const weft_op wf_plain_or_fused_op = {.name = "plain_or_fused",
                                      WF_ONE_OUTPUT_FROM(2),
                                      .infer_shape = infer_plain_or_fused,
                                      .batch = wf_vmap_leading_axes,
                                      .gradient = pass_gradient_on,
                                      .tangent = wf_add_incoming,
                                      .specialize = choose_plain_or_fused};

static weft_status infer_stop_gradient(weft_infer_context *context) {
    weft_infer_use(context, 0, WEFT_USE_NO_GRADIENT);
    return infer_like(context, context->inputs[0]);
}

const weft_op wf_stop_gradient_op = {.name = "stop_gradient",
                                     WF_ONE_OUTPUT_FROM(1),
                                     .infer_shape = infer_stop_gradient,
                                     .batch = wf_vmap_leading_axes,
                                     .specialize = replace_by_input};

weft_value *weft_stop_gradient(weft_graph *graph, weft_value *x) {
    return wf_apply(graph, &wf_stop_gradient_op, WEFT_VALUES(x), NULL, NULL);
}

static weft_status infer_with_gradient_of(weft_infer_context *context) {
    WF_TRY(
        wf_check_alike("the value is", context->inputs[0], "the surrogate is", context->inputs[1]));
    if (!wf_is_float(wf_dtype_of(context->inputs[0])))
        return wf_fail(WEFT_ERROR_DTYPE, "only floats have gradients, not %s",
                       weft_dtype_name(wf_dtype_of(context->inputs[0])));
    weft_infer_use(context, 0, WEFT_USE_NO_GRADIENT);
    return infer_like(context, context->inputs[0]);
}

/* Binding drops the node, so the surrogate runs only if its derivatives read it. */
const weft_op wf_with_gradient_of_op = {.name = "with_gradient_of",
                                        WF_ONE_OUTPUT_FROM(2),
                                        .flags = WF_OP_ONE_FLOAT_TYPE,
                                        .infer_shape = infer_with_gradient_of,
                                        .batch = wf_vmap_leading_axes,
                                        .gradient = pass_gradient_on,
                                        .tangent = wf_add_incoming,
                                        .specialize = replace_by_input};

weft_value *weft_with_gradient_of(weft_graph *graph, weft_value *value, weft_value *surrogate) {
    return wf_apply(graph, &wf_with_gradient_of_op, WEFT_VALUES(value, surrogate), NULL, NULL);
}

/* Every element is a view of the second input, a single zero. */
static weft_status infer_zeros_like(weft_infer_context *context) {
    static const int64_t no_strides[WEFT_MAX_RANK] = {0};
    const weft_value *like = context->inputs[0], *zero = context->inputs[1];
    if (wf_dtype_of(zero) != wf_dtype_of(like) || wf_shape_of(zero)->rank != 0)
        return wf_fail(WEFT_ERROR_ARGUMENT, "the zero must be a scalar of the same type");
    weft_infer_use(context, 0, WEFT_USE_SHAPE_ONLY);
    weft_infer_use(context, 1, WEFT_USE_NO_GRADIENT);
    WF_TRY(infer_like(context, like));
    wf_infer_view(context, 0, 1, no_strides, 0);
    return WEFT_OK;
}

const weft_op wf_zeros_like_op = {
    .name = "zeros_like", WF_ONE_OUTPUT_FROM(2), .infer_shape = infer_zeros_like};

weft_value *weft_zeros_like(weft_graph *graph, weft_value *like) {
    if (!wf_graph_accepts(graph, like, "the input of zeros_like"))
        return NULL;
    weft_value *zero = weft_scalar(graph, wf_dtype_of(like), 0);
    return wf_apply(graph, &wf_zeros_like_op, WEFT_VALUES(like, zero), NULL, NULL);
}

static weft_status infer_accumulate(weft_infer_context *context) {
    WF_TRY(wf_check_alike("expected", context->inputs[0], "got", context->inputs[1]));
    if (!wf_is_float(wf_dtype_of(context->inputs[0])))
        return wf_fail(WEFT_ERROR_DTYPE, "gradients are floating-point");
    WF_TRY(infer_like(context, context->inputs[0]));
    weft_infer_in_place(context, 0, 0);
    weft_infer_in_place(context, 0, 1);
    return WEFT_OK;
}

static weft_status compute_accumulate(weft_compute_context *context) {
    return context->primitives->add(context, context->outputs[0], context->inputs[0],
                                    context->inputs[1]);
}

static weft_status keep_layout(weft_rewrite_context *context) {
    weft_ints order;
    return wf_choose_order(context, wf_shape_of(context->inputs[0])->rank, &order)
               ? wf_rebuild_in_order(context, &order, NULL)
               : WEFT_OK;
}

/* The kernel would need a copy of a shared term for each sample, which "add" broadcasts. */
static weft_status vmap_accumulate(weft_batch_context *context) {
    if (wf_is_batched(context, 0) && wf_is_batched(context, 1))
        return wf_vmap_apply(context, NULL);
    context->outputs[0] = weft_add(context->graph, context->inputs[0], context->inputs[1]);
    return weft_graph_status(context->graph);
}

const weft_op wf_accumulate_op = {.name = "accumulate",
                                  WF_ONE_OUTPUT_FROM(2),
                                  .flags = WF_OP_ANY_DEVICE,
                                  .infer_shape = infer_accumulate,
                                  .batch = vmap_accumulate,
                                  .gradient = pass_gradient_on,
                                  .tangent = wf_add_incoming,
                                  .compute = compute_accumulate,
                                  .specialize = keep_layout};

weft_value *wf_accumulate(weft_graph *graph, weft_value *a, weft_value *b) {
    return wf_apply(graph, &wf_accumulate_op, WEFT_VALUES(a, b), NULL, NULL);
}

static weft_status infer_copy(weft_infer_context *context) {
    weft_infer_use(context, 0, WEFT_USE_STRIDED);
    return infer_like(context, context->inputs[0]);
}

static weft_status compute_copy(weft_compute_context *context) {
    return context->primitives->copy(context, context->outputs[0], context->inputs[0]);
}

/* A rewrite may have made the input dense. */
static weft_status drop_needless_copy(weft_rewrite_context *context) {
    return wf_is_dense(&context->inputs[0]->tensor) ? replace_by_input(context) : WEFT_OK;
}

const weft_op wf_copy_op = {.name = "copy",
                            WF_ONE_OUTPUT_FROM(1),
                            .flags = WF_OP_ANY_DEVICE,
                            .infer_shape = infer_copy,
                            .batch = wf_vmap_leading_axes,
                            .gradient = pass_gradient_on,
                            .compute = compute_copy,
                            .internals = WF_FUSED_BY(drop_needless_copy)};

weft_value *wf_copy(weft_graph *graph, weft_value *x) {
    return wf_apply(graph, &wf_copy_op, WEFT_VALUES(x), NULL, NULL);
}

static weft_status infer_assign(weft_infer_context *context) {
    WF_TRY(wf_check_alike("expected", context->inputs[0], "got", context->inputs[1]));
    weft_infer_use(context, 0, WEFT_USE_UPDATE);
    weft_infer_use(context, 1, WEFT_USE_STRIDED);
    return wf_infer_update(context);
}

static weft_status compute_assign(weft_compute_context *context) {
    return context->primitives->copy(context, context->inputs[0], context->inputs[1]);
}

/* The op that computes the value may know how to change the variable in place. Where binding has
 * turned it into several nodes, the last of them still has it as its owner. */
static weft_status fuse_assign(weft_rewrite_context *context) {
    const wf_node *maker = context->inputs[1]->node;
    wf_op_internals internals = wf_internals_of(maker->op);
    if (!internals.fuse_assignment)
        internals = wf_internals_of(maker->owner->op);
    return internals.fuse_assignment ? internals.fuse_assignment(context) : WEFT_OK;
}

const weft_op wf_assign_op = {.name = "assign",
                              WF_ONE_OUTPUT_FROM(2),
                              .flags = WF_OP_ANY_DEVICE | WF_OP_ONE_FLOAT_TYPE,
                              .infer_shape = infer_assign,
                              .compute = compute_assign,
                              .internals = WF_FUSED_BY(fuse_assign)};

weft_value *weft_assign(weft_graph *graph, weft_value *variable, weft_value *value) {
    return wf_apply(graph, &wf_assign_op, WEFT_VALUES(variable, value), NULL, NULL);
}

static weft_status infer_group(weft_infer_context *context) {
    for (int i = 0; i < context->input_count; i++)
        if (!context->inputs[i] || !context->inputs[i]->is_update)
            return wf_fail(WEFT_ERROR_ARGUMENT, "input %d is not an update", i);
    return wf_infer_update(context);
}

const weft_op wf_group_op = {
    .name = "group", .max_inputs = WEFT_UNLIMITED, .output_count = 1, .infer_shape = infer_group};

weft_value *weft_group(weft_graph *graph, weft_values updates) {
    return wf_apply(graph, &wf_group_op, updates, NULL, NULL);
}

static weft_status infer_after(weft_infer_context *context) {
    if (!context->inputs[0]->is_update)
        return wf_fail(WEFT_ERROR_ARGUMENT, "input 0 is not an update");
    if (!weft_value_role(context->inputs[1]))
        return wf_fail(WEFT_ERROR_ARGUMENT, "input 1 is not a variable");
    return infer_like(context, context->inputs[1]);
}

static weft_status compute_after(weft_compute_context *context) {
    return context->primitives->copy(context, context->outputs[0], context->inputs[1]);
}

/* It copies the variable in its turn among the updates, so that later ones do not change the
 * result. The result depends on when the node runs, so it must not be merged, folded or recomputed.
 */
const weft_op wf_after_op = {.name = "after",
                             WF_ONE_OUTPUT_FROM(2),
                             .flags = WF_OP_ANY_DEVICE | WEFT_OP_RANDOM,
                             .infer_shape = infer_after,
                             .compute = compute_after};

weft_value *weft_after(weft_graph *graph, weft_value *update, weft_value *variable) {
    return wf_apply(graph, &wf_after_op, WEFT_VALUES(update, variable), NULL, NULL);
}

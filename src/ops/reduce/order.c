/* Ops that depend on the order of elements along an axis: running sums, and ranking. */
#include <inttypes.h>

#include <weft/indexing.h>

#include "base/options.h"
#include "graph/batching/rules.h"
#include "ops/reduce/cpu.h"
#include "ops/reduce/support.h"

/* ---- Running sums ---- */

static weft_status infer_cumsum(weft_infer_context *context) {
    const weft_tensor *x = &context->inputs[0]->tensor;
    WF_TRY(wf_check_axis(((const wf_cumsum_attributes *)context->attributes)->axis, &x->shape));
    WF_TRY(wf_check_summable(x->dtype));
    WF_TRY(weft_infer_output(context, 0, x->dtype, x->shape));
    weft_infer_in_place(context, 0, 0);
    return WEFT_OK;
}

static weft_status cumsum_gradient(weft_gradient_context *context) {
    const wf_cumsum_attributes *a = context->attributes;
    const wf_cumsum_attributes other_way = {a->axis, !a->reverse};
    return wf_pass_back(context, wf_apply(context->graph, &wf_cumsum_op,
                                          WEFT_VALUES(context->upstream[0]), &other_way, NULL));
}

static weft_status compute_cumsum(weft_compute_context *context) {
    const wf_cumsum_attributes *a = context->attributes;
    const weft_tensor *x = context->inputs[0];
    wf_cpu_cumsum(context->cpu, x->dtype, wf_lines_between(&x->shape, a->axis, a->axis + 1),
                  a->reverse, x->data, context->outputs[0]->data, context->workspace);
    return WEFT_OK;
}

static wf_cpu_memory cumsum_memory(const wf_node *node) {
    const weft_tensor *x = &node->inputs[0]->tensor;
    const int64_t widened = wf_is_half(x->dtype) ? wf_count(&x->shape) : 0;
    return (wf_cpu_memory){.workspace_bytes = (size_t)widened * sizeof(float)};
}

const weft_op wf_cumsum_op = {
    .name = "cumsum",
    WF_ONE_OUTPUT_FROM(1),
    .flags = WF_OP_NEEDS_F32,
    .attributes = WF_ATTRIBUTES(wf_cumsum_attributes, axis, reverse),
    .infer_shape = infer_cumsum,
    .batch = wf_vmap_along_axis,
    .gradient = cumsum_gradient,
    .compute = compute_cumsum,
    .internals = WF_INTERNALS(.cpu_memory = cumsum_memory),
};

weft_value *weft_cumsum(weft_graph *graph, weft_value *x, int64_t axis) {
    if (!wf_accept_axis(graph, x, "cumsum", 0, &axis))
        return NULL;
    const wf_cumsum_attributes attributes = {axis, false};
    return wf_apply(graph, &wf_cumsum_op, WEFT_VALUES(x), &attributes, NULL);
}

/* ---- Ranking ---- */

static weft_status infer_topk(weft_infer_context *context) {
    const wf_topk_attributes *a = context->attributes;
    weft_shape shape = *wf_shape_of(context->inputs[0]);
    WF_TRY(wf_check_axis(a->axis, &shape));
    if (a->count < WEFT_ANY || (shape.dims[a->axis] != WEFT_ANY && a->count > shape.dims[a->axis]))
        return wf_fail(WEFT_ERROR_SHAPE,
                       "cannot pick %" PRId64 " of the elements along axis %" PRId64 " of %s",
                       a->count, a->axis, WF_SHAPE_TEXT(&shape));
    if (a->count != WEFT_ANY)
        shape.dims[a->axis] = a->count;
    weft_infer_use(context, 0, WEFT_USE_NO_GRADIENT);
    return weft_infer_output(context, 0, WEFT_I64, shape);
}

/* A count of WEFT_ANY stands for the whole axis. Kernels are given its length. */
static weft_status specialize_topk(weft_rewrite_context *context) {
    wf_topk_attributes a = *(const wf_topk_attributes *)context->attributes;
    if (a.count != WEFT_ANY)
        return WEFT_OK;
    a.count = wf_length_of(context->inputs[0], a.axis);
    return wf_replace_with(context, wf_apply(context->graph, &wf_topk_indices_op,
                                             WEFT_VALUES(context->inputs[0]), &a, NULL));
}

static weft_status compute_topk(weft_compute_context *context) {
    const wf_topk_attributes *a = context->attributes;
    const weft_tensor *x = context->inputs[0];
    wf_cpu_rank(context->cpu, x->dtype, wf_lines_between(&x->shape, a->axis, a->axis + 1),
                (wf_ranking){a->count, a->smallest, a->nan_first}, x->data,
                context->outputs[0]->data, context->workspace);
    return WEFT_OK;
}

static wf_cpu_memory topk_memory(const wf_node *node) {
    const wf_topk_attributes *a = node->attributes;
    const wf_lines lines = wf_lines_between(wf_shape_of(node->inputs[0]), a->axis, a->axis + 1);
    const wf_ranking ranking = {a->count, a->smallest, a->nan_first};
    return (wf_cpu_memory){.workspace_bytes = wf_cpu_rank_workspace(lines, ranking)};
}

const weft_op wf_topk_indices_op = {
    .name = "topk_indices",
    WF_ONE_OUTPUT_FROM(1),
    .attributes = WF_ATTRIBUTES(wf_topk_attributes, axis, count, smallest, nan_first),
    .infer_shape = infer_topk,
    .batch = wf_vmap_along_axis,
    .compute = compute_topk,
    .specialize = specialize_topk,
    .internals = WF_INTERNALS(.cpu_memory = topk_memory),
};

weft_value *weft_topk(weft_graph *graph, weft_value *x, int64_t k, weft_value **indices,
                      const weft_topk_options *given) {
    if (indices)
        *indices = NULL;
    weft_topk_options options = WEFT_TOPK_DEFAULTS;
    if (!wf_graph_accepts(graph, x, "topk"))
        return NULL;
    if (WF_READ_OPTIONS(&options, given))
        return wf_builder_failed(graph, "topk");
    if (!wf_accept_axis(graph, x, "topk", 0, &options.axis))
        return NULL;
    const wf_topk_attributes a = {options.axis, k, options.smallest != 0, !options.smallest};
    weft_value *positions = wf_apply(graph, &wf_topk_indices_op, WEFT_VALUES(x), &a, NULL);
    weft_value *values = weft_gather(graph, x, a.axis, positions);
    if (indices && values)
        *indices = positions;
    return values;
}

/* Makes one axis of `axes`, in the place of the first. */
static weft_value *merge_axes(weft_graph *graph, weft_value *x, const weft_ints *axes) {
    if (axes->count == 0)
        return weft_unsqueeze(graph, x, 0);
    const int64_t first = axes->items[0];
    weft_ints order = {wf_shape_of(x)->rank, {0}};
    for (int64_t axis = 0, merged = 0; axis < order.count; axis++) {
        if (merged < axes->count && axes->items[merged] == axis)
            order.items[first + merged++] = axis;
        else
            order.items[axis < first ? axis : axis + axes->count - merged] = axis;
    }
    return weft_flatten(graph, weft_permute(graph, x, order), first, first + axes->count - 1);
}

static weft_value *find_extreme(weft_graph *graph, weft_value *x, const char *name, bool smallest,
                                const weft_reduce_options *options) {
    wf_reduce_attributes reduced;
    if (!wf_accept_reduction(graph, x, name, options, &reduced))
        return NULL;
    const wf_topk_attributes a = {reduced.axes.items[0], 1, smallest, true};
    weft_value *merged = merge_axes(graph, x, &reduced.axes);
    weft_value *positions = wf_apply(graph, &wf_topk_indices_op, WEFT_VALUES(merged), &a, NULL);
    positions = weft_squeeze(graph, positions, a.axis);
    return reduced.keep_dims ? wf_restore_axes(graph, positions, &reduced.axes) : positions;
}

weft_value *weft_argmax(weft_graph *graph, weft_value *x, const weft_reduce_options *options) {
    return find_extreme(graph, x, "argmax", false, options);
}

weft_value *weft_argmin(weft_graph *graph, weft_value *x, const weft_reduce_options *options) {
    return find_extreme(graph, x, "argmin", true, options);
}

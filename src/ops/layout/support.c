/* Helpers for the ops that are built from shapes: layout, indexing and reductions. */
#include <inttypes.h>

#include "ops/layout/layout.h"

weft_value *wf_builder_failed(weft_graph *graph, const char *name) {
    wf_fail_within("%s", name);
    return wf_graph_failed(graph);
}

bool wf_accept_axis(weft_graph *graph, const weft_value *x, const char *name, int64_t added,
                    int64_t *axis) {
    if (!wf_graph_accepts(graph, x, name))
        return false;
    if (wf_resolve_axis(*axis, wf_shape_of(x)->rank + added, axis) == WEFT_OK)
        return true;
    wf_fail_within("%s of %s", name, WF_SHAPE_TEXT(wf_shape_of(x)));
    wf_graph_failed(graph);
    return false;
}

weft_status wf_check_ints(const weft_ints *ints, const char *what, int64_t limit, int64_t low) {
    if (ints->count < 0 || ints->count > limit)
        return wf_fail(WEFT_ERROR_SHAPE, "takes at most %" PRId64 " %s, not %" PRId64, limit, what,
                       ints->count);
    for (int64_t i = 0; i < ints->count; i++)
        if (ints->items[i] < low || ints->items[i] > WF_MAX_LENGTH)
            return wf_fail(WEFT_ERROR_SHAPE, "%" PRId64 " is out of range for %s", ints->items[i],
                           what);
    return WEFT_OK;
}

weft_status wf_replace_with(weft_rewrite_context *context, weft_value *value) {
    context->outputs[0] = value;
    return weft_graph_status(context->graph);
}

weft_status wf_pass_back(weft_gradient_context *context, weft_value *gradient) {
    context->gradients[0] = gradient;
    return weft_graph_status(context->graph);
}

void wf_infer_like(weft_infer_context *context, int input) {
    weft_infer_use(context, input, WEFT_USE_SHAPE_ONLY | WEFT_USE_NO_GRADIENT);
}

weft_value *wf_zero_for(weft_graph *graph, const weft_value *x) {
    return weft_scalar(graph, weft_value_dtype(x), 0);
}

weft_value *wf_tabulate(weft_graph *graph, weft_dtype dtype, int64_t length,
                        double (*element)(const void *argument, int64_t i), const void *argument) {
    void *data = wf_allocate(&graph->allocator, (size_t)(length * wf_dtype_bytes(dtype)));
    if (!data)
        return wf_graph_failed(graph);
    for (int64_t i = 0; i < length; i++)
        wf_store_double(data, dtype, i, element(argument, i));
    weft_value *table = weft_constant(graph, weft_tensor_view(data, dtype, WEFT_SHAPE(length), 0));
    wf_release(&graph->allocator, data);
    return table;
}

weft_status wf_check_operand(const char *what, const weft_value *value, weft_dtype dtype,
                             weft_shape shape) {
    if (!value)
        return wf_fail(WEFT_ERROR_ARGUMENT, "lacks %s", what);
    if (wf_dtype_of(value) != dtype)
        return wf_fail(WEFT_ERROR_DTYPE, "%s must be %s, not %s", what, weft_dtype_name(dtype),
                       weft_dtype_name(wf_dtype_of(value)));
    if (!wf_shapes_match(wf_shape_of(value), &shape))
        return wf_fail(WEFT_ERROR_SHAPE, "%s must have the shape %s, not %s", what,
                       WF_SHAPE_TEXT(&shape), WF_SHAPE_TEXT(wf_shape_of(value)));
    return WEFT_OK;
}

weft_status wf_decompose_f64(weft_rewrite_context *context) {
    return wf_dtype_of(context->inputs[0]) == WEFT_F64 ? wf_rewrite_decompose(context) : WEFT_OK;
}

weft_status wf_check_same_dtype(const weft_value *a, const weft_value *b) {
    if (wf_dtype_of(a) != wf_dtype_of(b))
        return wf_fail(WEFT_ERROR_DTYPE, "cannot mix %s with %s", weft_dtype_name(wf_dtype_of(a)),
                       weft_dtype_name(wf_dtype_of(b)));
    return WEFT_OK;
}

weft_status wf_infer_fill(weft_infer_context *context, int input) {
    if (wf_shape_of(context->inputs[input])->rank != 0)
        return wf_fail(WEFT_ERROR_SHAPE, "the fill value must be a scalar");
    weft_infer_use(context, input, WEFT_USE_NO_GRADIENT);
    return wf_check_same_dtype(context->inputs[0], context->inputs[input]);
}

weft_status wf_check_axis(int64_t axis, const weft_shape *shape) {
    if (axis < 0 || axis >= shape->rank)
        return wf_fail(WEFT_ERROR_SHAPE, "%s has no axis %" PRId64, WF_SHAPE_TEXT(shape), axis);
    return WEFT_OK;
}

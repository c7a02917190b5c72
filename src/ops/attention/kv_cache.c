/* The op "kv_cache", and its builder. */
#include <inttypes.h>
#include <string.h>

#include <weft/kv_cache.h>

#include "graph/batching/rules.h"
#include "graph/op.h"
#include "ops/attention/attention.h"

static weft_status infer_cache(weft_infer_context *context) {
    const wf_kv_cache_attributes *attributes = context->attributes;
    const weft_value *x = context->inputs[WF_KV_CACHE_X];
    weft_shape shape = *wf_shape_of(x);
    int64_t axis = 0;
    WF_TRY(wf_resolve_axis(attributes->axis, shape.rank, &axis));
    WF_TRY(wf_check_position(context->inputs[WF_KV_CACHE_POSITION]));
    if (attributes->capacity < 1)
        return wf_fail(WEFT_ERROR_ARGUMENT, "the capacity must be positive, not %" PRId64,
                       attributes->capacity);
    if (shape.dims[axis] > attributes->capacity)
        return wf_fail(WEFT_ERROR_SHAPE, "%" PRId64 " rows do not fit a capacity of %" PRId64,
                       shape.dims[axis], attributes->capacity);
    shape.dims[axis] = attributes->capacity;
    WF_TRY(weft_infer_output(context, 0, wf_dtype_of(x), shape));
    wf_infer_persistent(context, 0);
    return WEFT_OK;
}

/* cache[i, position + row, :] = x[i, row, :], for x [outer, rows, inner] and a cache [outer,
 * capacity, inner]. */
static weft_status compute_cache(weft_compute_context *context) {
    const weft_tensor *x = context->inputs[WF_KV_CACHE_X];
    const weft_tensor *fed = context->inputs[WF_KV_CACHE_POSITION];
    const wf_kv_cache_geometry sizes = wf_kv_cache_geometry_of(context->attributes, &x->shape);
    const int64_t position = wf_load_integer(fed->data, fed->dtype, 0);
    if (position < 0 || position >= sizes.position_limit)
        return wf_report_fault(context, WF_BAD_INDEX, 0, position, sizes.position_limit);
    const int64_t row_bytes = sizes.inner * (int64_t)weft_dtype_size(x->dtype);
    char *cache = context->outputs[0]->data;
    for (int64_t i = 0; sizes.rows > 0 && i < sizes.outer; i++)
        memcpy(cache + (i * sizes.capacity + position) * row_bytes,
               (const char *)x->data + i * sizes.rows * row_bytes,
               (size_t)(sizes.rows * row_bytes));
    return WEFT_OK;
}

const weft_op wf_kv_cache_op = {.name = "kv_cache",
                                WF_ONE_OUTPUT_FROM(2),
                                .attributes = WF_ATTRIBUTES(wf_kv_cache_attributes, axis, capacity),
                                .infer_shape = infer_cache,
                                .batch = wf_vmap_refuse_state,
                                .compute = compute_cache};

bool wf_has_kv_cache(const weft_graph *graph) {
    for (size_t i = 0; i < graph->nodes.count; i++)
        if (graph->nodes.items[i]->op == &wf_kv_cache_op)
            return true;
    return false;
}

weft_value *weft_kv_cache(weft_graph *graph, weft_value *x, int64_t axis, int64_t capacity,
                          weft_value *position) {
    return wf_apply(graph, &wf_kv_cache_op, WEFT_VALUES(x, position),
                    &(wf_kv_cache_attributes){axis, capacity}, NULL);
}

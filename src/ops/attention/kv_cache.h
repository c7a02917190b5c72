/* The op "kv_cache": copies x, which is dense, into its output from a fed position on. The plan
 * keeps the output from run to run. */
#ifndef WF_OPS_ATTENTION_KV_CACHE_H
#define WF_OPS_ATTENTION_KV_CACHE_H

#include <weft/op.h>

#include "base/shape.h"

enum { WF_KV_CACHE_X, WF_KV_CACHE_POSITION };

typedef struct wf_kv_cache_attributes {
    int64_t axis; /* may count from the end */
    int64_t capacity;
} wf_kv_cache_attributes;

/* x is [outer, rows, inner], and the cache [outer, capacity, inner]. A position outside
 * [0, position_limit) is a WF_BAD_INDEX fault, and nothing is stored. */
typedef struct wf_kv_cache_geometry {
    int64_t outer, rows, capacity, inner, position_limit;
} wf_kv_cache_geometry;

WF_INLINE wf_kv_cache_geometry wf_kv_cache_geometry_of(const wf_kv_cache_attributes *attributes,
                                                       const weft_shape *x) {
    const int64_t axis = attributes->axis < 0 ? attributes->axis + x->rank : attributes->axis;
    wf_kv_cache_geometry geometry;
    geometry.outer = wf_count_between(x, 0, axis);
    geometry.rows = x->dims[axis];
    geometry.capacity = attributes->capacity;
    geometry.inner = wf_count_between(x, axis + 1, x->rank);
    geometry.position_limit = geometry.capacity - geometry.rows + 1;
    return geometry;
}

#ifndef __cplusplus
extern const weft_op wf_kv_cache_op;
#endif

#endif

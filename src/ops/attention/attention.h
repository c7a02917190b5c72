/* Scaled dot-product attention. For each head, with ' for a transpose:
 *
 *     scores  = scale * query key' + mask          [queries, keys]
 *     weights = dropout(softmax(scores))           along the keys
 *     result  = weights value                      [queries, value width]
 *
 * Queries, keys, values and the result are [..., sequence, heads, width]. That is how linear layers
 * make and take them, so the builder's transposes for the other layout cancel the model's own.
 * Several heads of queries may share one head of keys and values.
 *
 *     attention.c       "attention", "attention_backward" and their builder
 *     decomposition.c   the same in primitive ops, for f64 and for higher derivatives
 *     rotary.c          "rotate_pairs", for rotary embeddings
 *     kv_cache.c        "kv_cache", which keeps keys and values from run to run
 *     cpu*.c, simd*.c   the CPU's kernels */
#ifndef WF_OPS_ATTENTION_ATTENTION_H
#define WF_OPS_ATTENTION_ATTENTION_H

#include <math.h>

#include <weft/op.h>

#include "base/arithmetic.h"
#include "base/shape.h"

/* The forward op has the inputs up to the random state, of which the first three are required.
 * Its outputs are the result and the f32 statistics, [..., heads, queries, 2]: each row's largest
 * score, and the reciprocal of the sum of its exponentials.
 *
 * The backward op has them all. Its outputs are the gradients of the first four inputs, in the
 * type that arithmetic is done in; the mask's is [..., heads, queries, keys]. */
enum {
    WF_ATTENTION_QUERY,
    WF_ATTENTION_KEY,
    WF_ATTENTION_VALUE,
    WF_ATTENTION_MASK,
    WF_ATTENTION_POSITION,
    WF_ATTENTION_RANDOM_STATE,
    WF_ATTENTION_UPSTREAM,
    WF_ATTENTION_RESULT,
    WF_ATTENTION_STATISTICS,
    WF_ATTENTION_INPUTS
};

typedef struct wf_attention_attributes {
    int64_t causal;
    double scale;   /* 0 for the default */
    double dropout; /* it applies only if the node has the random state */
    int64_t stream;
} wf_attention_attributes;

WF_INLINE double wf_attention_scale(const wf_attention_attributes *attributes, int64_t width) {
    return attributes->scale != 0 ? attributes->scale : 1 / sqrt((double)wf_max(width, 1));
}

/* x is [..., sequence, heads, width], and the tables [sequence, 1, pairs], in the type that
 * arithmetic is done in. */
enum { WF_ROTATE_X, WF_ROTATE_COSINES, WF_ROTATE_SINES };

typedef struct wf_rotate_attributes {
    int64_t interleaved;
} wf_rotate_attributes;

/* The stride of the axis `place` from the end, where 1 is the last. It is 0 if the tensor
 * broadcasts along that axis. */
WF_INLINE int64_t wf_stride_from_end(const weft_tensor *tensor, int64_t place) {
    const int64_t axis = tensor->shape.rank - place;
    return axis < 0 || tensor->shape.dims[axis] == 1 ? 0 : tensor->strides[axis];
}

/* "kv_cache" copies x, which is dense, into its output from a fed position on. The plan keeps the
 * output from run to run. */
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
#include <weft/attention.h>

extern const weft_op wf_rotate_pairs_op, wf_kv_cache_op;

bool wf_has_kv_cache(const weft_graph *graph);

/* The two ops in primitives, with every score in memory. They set the context's outputs, except
 * for the statistics, and read neither those nor the result. */
weft_status wf_decompose_attention(weft_rewrite_context *context);
weft_status wf_decompose_attention_backward(weft_rewrite_context *context);

/* Views of x in the ops' layout, and of a result in the layout that x of this rank came in. */
weft_value *wf_sequence_first(weft_graph *graph, weft_value *x, weft_head_layout layout);
weft_value *wf_in_head_layout(weft_graph *graph, weft_value *result, weft_head_layout layout,
                              int64_t rank);

/* `position` may be NULL. */
weft_status wf_check_position(const weft_value *position);

/* The i64 position of each row of x, which is in the ops' layout. `first` may be NULL. */
weft_value *wf_row_positions(weft_graph *graph, weft_value *x, weft_value *first);
#endif

#endif

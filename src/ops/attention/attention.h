/* The ops "attention", "attention_backward" and "rotate_pairs".
 *
 * Queries, keys, values and the result are [..., sequence, heads, width]. That is how linear layers
 * make and take them, so the builder's transposes for the other layout cancel the model's own. */
#ifndef WF_OPS_ATTENTION_ATTENTION_H
#define WF_OPS_ATTENTION_ATTENTION_H

#include <math.h>

#include <weft/op.h>

#include "base/arithmetic.h"

/* The forward op has the inputs up to the random state, of which the first three are required.
 * Its outputs are the result and the f32 statistics that ops/attention/cpu.h describes.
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

#ifndef __cplusplus
#include <weft/attention.h>

extern const weft_op wf_rotate_pairs_op;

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

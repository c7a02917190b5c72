/* What an op's batching rule works with, and the rules that many ops share.
 *
 * A rule gets each input in one of two forms. A batched value has the batch's axis in front of the
 * sample's axes. A shared value is the same for all samples, and has no such axis. So a value's
 * rank tells which it is. An input whose elements are never read always arrives as shared.
 *
 * A built-in rule may give an output in either form. If it sets none, the op runs in a loop. */
#ifndef WF_GRAPH_BATCHING_RULES_H
#define WF_GRAPH_BATCHING_RULES_H

#include <weft/vmap.h>

#include "graph/op.h"

typedef struct wf_batch {
    weft_graph *graph;
    int64_t length;        /* or WEFT_ANY */
    weft_value *positions; /* 0, 1, ... as i64, one for each sample */
} wf_batch;

struct weft_batch_context {
    weft_graph *graph;
    const wf_node *node; /* of one sample: look at its shapes, but build nothing on its values */
    const void *attributes;
    int input_count;
    weft_value **inputs;                 /* NULL where absent; a rule may change them */
    weft_value *outputs[WF_MAX_OUTPUTS]; /* to fill */
    const wf_batch *batch;
    struct wf_batching *sweep;
};

WF_INLINE int64_t wf_sample_rank(const weft_batch_context *context, int input) {
    return wf_rank_of(context->node->inputs[input]);
}

WF_INLINE bool wf_is_batched(const weft_batch_context *context, int input) {
    return input < context->input_count &&
           wf_rank_of(context->inputs[input]) > wf_sample_rank(context, input);
}

/* ---- Builders ---- */

/* A view that repeats the shared value x for each sample. */
weft_value *wf_repeat_for_batch(const wf_batch *batch, weft_value *x);

/* A value with the type and shape of one sample of x. Its elements mean nothing. */
weft_value *wf_sample_like(weft_graph *graph, weft_value *x);

/* Inserts axes of length 1 after the batch's, until a sample of x has that rank. It then broadcasts
 * against shared and batched values of that rank as the samples do. */
weft_value *wf_raise_samples(weft_graph *graph, weft_value *x, int64_t rank);

/* The same for an input. A shared one is returned as it is. */
weft_value *wf_raised_input(const weft_batch_context *context, int input, int64_t rank);

/* ---- Parts of rules ---- */

/* Sets the outputs to those of the node's op on context->inputs. */
weft_status wf_vmap_apply(weft_batch_context *context, const void *attributes);

/* Gives every input the batch's axis, except those whose bits are set in `shared`. If one of those
 * is batched, it changes nothing and returns false. */
bool wf_batch_inputs_except(weft_batch_context *context, uint32_t shared);

/* ---- Rules ---- */

/* For an op whose inputs broadcast against each other. */
weft_status wf_vmap_elementwise(weft_batch_context *context);

/* For an op whose inputs and outputs all take the same leading axes as a batch. */
weft_status wf_vmap_leading_axes(weft_batch_context *context);

/* For an op that works along the axis in its first attribute, and treats all others alike. Scalar
 * inputs, such as a value to fill with, must be shared. */
weft_status wf_vmap_along_axis(weft_batch_context *context);

/* For an op that only gives input 0 another shape. */
weft_status wf_vmap_reshaping(weft_batch_context *context);

/* Batches the op's decomposition. */
weft_status wf_vmap_decomposition(weft_batch_context *context);

/* For an op whose outputs a plan keeps from run to run. */
weft_status wf_vmap_refuse_state(weft_batch_context *context);

#endif

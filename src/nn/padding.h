/* Keeps the contents of padded positions out of the gradients of attention layers.
 *
 * Attention ignores what its mask hides, but the layers around it do not. The gradient of a padded
 * row is 0, and 0 times a NaN or an infinity there would spoil their weights' gradients. So these
 * builders replace such numbers by 0. Finite padding stays, since a caller may read its results.
 *
 * x is [..., sequence, width], and `mask` is NULL or as in weft_attention(). */
#ifndef WF_NN_PADDING_H
#define WF_NN_PADDING_H

#include <weft/graph.h>

/* Padding is the keys that no query sees. */
weft_value *wf_clean_keys(weft_graph *graph, weft_value *x, weft_value *mask);

/* Padding is the queries that see no key. */
weft_value *wf_clean_queries(weft_graph *graph, weft_value *x, weft_value *mask);

/* For x that attends to itself. Padding is the positions that no query sees and that either see no
 * key, or are hidden by a mask with one row for all queries. */
weft_value *wf_clean_sequence(weft_graph *graph, weft_value *x, weft_value *mask);

#endif

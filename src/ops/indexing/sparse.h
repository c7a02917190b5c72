/* Updating only those slices of a variable that some indices name.
 *
 * "group_indices" takes a vector of indices, checks them against its attribute `limit`, and gives
 * two i64 vectors of the same length, so that no shape depends on how many indices repeat:
 *
 *     indices    7  2  7  5  2
 *     distinct   7  2 -1  5 -1     each index where it first occurs, and WF_NO_SLICE elsewhere
 *     firsts     0  1  0  3  1     the position at which each index first occurs
 *
 * So index_add(zeros, firsts, items) adds up the items of each index beside its entry in
 * `distinct`.
 *
 * "assign_slices" is an update that takes a variable, `distinct` and a source, as "index_add" does.
 * It overwrites the slices that are named. Only rewrites build it. */
#ifndef WF_OPS_INDEXING_SPARSE_H
#define WF_OPS_INDEXING_SPARSE_H

#include "graph/op.h"

enum { WF_NO_SLICE = -1 };
enum { WF_GROUP_DISTINCT, WF_GROUP_FIRSTS, WF_GROUP_OUTPUTS };

typedef struct wf_group_attributes {
    int64_t limit;
} wf_group_attributes;

/* A gradient that is zero but for some rows, which are slices along axis 0. */
typedef struct wf_sparse_gradient {
    weft_value *rows;   /* i64 [n]: the `distinct` of "group_indices" */
    weft_value *values; /* [n, ...], of the gradient's type; zeros beside WF_NO_SLICE */
} wf_sparse_gradient;

/* Builds the sparse form of a gradient that is a sum of the gradients of lookups along axis 0, in
 * the user's graph or a bound one. Otherwise, or if the lookups are known to have more than
 * `most_indices` indices, it builds nothing and gives two NULLs. */
weft_status wf_make_sparse(weft_value *gradient, int64_t most_indices, wf_sparse_gradient *sparse);

/* The `fuse_assignment` of "index_add". */
weft_status wf_add_in_place(weft_rewrite_context *context);

#endif

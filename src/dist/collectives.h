/* The ops that move data between ranks. */
#ifndef WF_DIST_COLLECTIVES_H
#define WF_DIST_COLLECTIVES_H

#include "dist/op_support.h"

/* A plan's private graph cannot register an op, so a builder registers every op that its node may
 * turn into. `ops` ends with NULL; the collectives are always included. False, with the graph
 * failed, if the communicator is NULL or not the graph's. */
bool wf_register_ops(weft_graph *graph, weft_communicator *communicator, const weft_op *const *ops);

/* The sum over ranks of an f32, f64, i32 or i64, and the ranks' values stacked. */
extern const weft_op wf_all_reduce_op, wf_all_gather_op;

/* On CPUs the sum can be made in two steps, with other work between. The first takes a term and an
 * f32 scalar. If that is 0, NaNs in the term count as zeros. It gives an unfinished sum and its
 * scratch memory, and only the second may take them. */
extern const weft_op wf_start_sum_op, wf_finish_sum_op;

/* Declares the two outputs of wf_start_sum_op, for a sum of this type and shape. */
weft_status wf_infer_unfinished_sum(weft_infer_context *context, weft_dtype dtype,
                                    weft_shape shape);

#endif

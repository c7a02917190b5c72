/* What this library's ops share. Each is registered on a graph when first used there, with the
 * communicator as its user data. */
#ifndef WF_DIST_COLLECTIVES_H
#define WF_DIST_COLLECTIVES_H

#include <weft/weft.h>

#include "base/dtype.h"
#include "dist/communicator.h"

/* The first fields of a collective op's descriptor. After the name come fields of wf_op_internals.
 */
#define WF_COLLECTIVE_OP(op_name, ...)                                                             \
    .size = sizeof(weft_op), .name = (op_name), .flags = WEFT_OP_SIDE_EFFECTS,                     \
    .internals = &(const wf_op_internals) {                                                        \
        .meet = wf_meet_ranks, __VA_ARGS__                                                         \
    }

/* A plan's private graph cannot register an op, so a builder registers every op that its node may
 * turn into. `ops` ends with NULL; the collectives are always included. False, with the graph
 * failed, if the communicator is NULL or not the graph's. */
bool wf_register_ops(weft_graph *graph, weft_communicator *communicator, const weft_op *const *ops);

/* weft_apply() for the graph's copy of a registered op. */
weft_value *wf_apply_op(weft_graph *graph, const weft_op *op, weft_values inputs,
                        const void *attributes, weft_value **outputs);

/* Makes the thread's last error the graph's, as the failure of the builder `name`. Returns NULL. */
weft_value *wf_fail_graph(weft_graph *graph, const char *name);

/* The sum over ranks of an f32, f64, i32 or i64, and the ranks' values stacked. */
extern const weft_op wf_all_reduce_op, wf_all_gather_op;

/* On CPUs the sum can be made in two steps, with other work between. The first takes a term and an
 * f32 scalar, which if 0 stands for a term of zeros. It gives an unfinished sum and its scratch
 * memory, and only the second may take them. */
extern const weft_op wf_start_sum_op, wf_finish_sum_op;

/* Gives output 0 the type and shape of input 0. */
weft_status wf_infer_like_input(weft_infer_context *context);

/* Declares the two outputs of wf_start_sum_op, for a sum of this type and shape. */
weft_status wf_infer_unfinished_sum(weft_infer_context *context, weft_dtype dtype,
                                    weft_shape shape);

/* The type that a float is summed in. */
static inline weft_dtype wf_wide_dtype(const weft_value *value) {
    return weft_value_dtype(value) == WEFT_F64 ? WEFT_F64 : WEFT_F32;
}

#endif

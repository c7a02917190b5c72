/* What this library's ops share. Each is registered on a graph when first used there, with the
 * communicator as its user data. */
#ifndef WF_DIST_OP_SUPPORT_H
#define WF_DIST_OP_SUPPORT_H

#include <weft/weft.h>

#include "base/dtype.h"
#include "dist/communicator.h"

/* The first fields of a collective op's descriptor. After the name come fields of wf_op_internals.
 */
#define WF_COLLECTIVE_OP(op_name, ...)                                                             \
    .size = sizeof(weft_op), .name = (op_name), .flags = WEFT_OP_SIDE_EFFECTS,                     \
    .internals = &(const wf_op_internals) {                                                        \
        .agree = wf_agree_with_ranks, .check_links = wf_check_links, __VA_ARGS__                   \
    }

#define WF_ONE_INPUT_AND_OUTPUT .min_inputs = 1, .max_inputs = 1, .output_count = 1

/* Registers those that the graph lacks. `ops` is NULL, or ends with NULL. */
weft_status wf_register_each(weft_graph *graph, weft_communicator *communicator,
                             const weft_op *const *ops);

/* weft_apply() for the graph's copy of a registered op. */
weft_value *wf_apply_op(weft_graph *graph, const weft_op *op, weft_values inputs,
                        const void *attributes, weft_value **outputs);

/* Makes the thread's last error the graph's, as the failure of the builder `name`. Returns NULL. */
weft_value *wf_fail_graph(weft_graph *graph, const char *name);

/* Gives output 0 the type and shape of input 0. */
weft_status wf_infer_like_input(weft_infer_context *context);

/* The type that a float is summed in. */
static inline weft_dtype wf_wide_dtype(const weft_value *value) {
    return weft_value_dtype(value) == WEFT_F64 ? WEFT_F64 : WEFT_F32;
}

#endif

#include "dist/op_support.h"

#include <stdio.h>

weft_status wf_infer_like_input(weft_infer_context *context) {
    const weft_value *x = weft_infer_input(context, 0);
    return weft_infer_output(context, 0, weft_value_dtype(x), weft_value_shape(x));
}

weft_value *wf_apply_op(weft_graph *graph, const weft_op *op, weft_values inputs,
                        const void *attributes, weft_value **outputs) {
    const weft_op *registered = weft_find_op(graph, op->name);
    return registered ? weft_apply(graph, registered, inputs, attributes, outputs) : NULL;
}

static weft_status infer_failure(weft_infer_context *context) {
    (void)context;
    return weft_op_fail(weft_last_status(), "%s", weft_last_error());
}

static weft_status never_decompose(weft_rewrite_context *context) {
    (void)context;
    return WEFT_ERROR_UNSUPPORTED;
}

/* The public way to fail a graph is to apply an op that fails. */
weft_value *wf_fail_graph(weft_graph *graph, const char *name) {
    if (weft_graph_status(graph))
        return NULL;
    char own_name[64]; /* `name` may be that of an op too */
    (void)snprintf(own_name, sizeof own_name, "%s_call", name);
    const weft_op op = {.size = sizeof op,
                        .name = own_name,
                        .output_count = 1,
                        .infer_shape = infer_failure,
                        .decompose = never_decompose};
    return weft_apply(graph, weft_register_op(graph, &op), (weft_values){0}, NULL, NULL);
}

static weft_status register_op(weft_graph *graph, weft_communicator *c, const weft_op *op) {
    const weft_op *known = weft_find_op(graph, op->name);
    if (known && known->user_data != c)
        return wf_fail(WEFT_ERROR_ARGUMENT,
                       "the graph has another communicator, or an op of its own named %s",
                       op->name);
    weft_op own = *op;
    own.user_data = c;
    return known || weft_register_op(graph, &own) ? WEFT_OK : weft_last_status();
}

weft_status wf_register_each(weft_graph *graph, weft_communicator *c, const weft_op *const *ops) {
    if (!c)
        return wf_fail_null("communicator");
    for (; ops && *ops; ops++)
        WF_TRY(register_op(graph, c, *ops));
    return WEFT_OK;
}

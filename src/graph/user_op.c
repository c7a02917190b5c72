/* Registering user ops. */
#include <stddef.h>

#include "base/options.h"
#include "base/text.h"
#include "graph/op.h"

enum { MAX_ATTRIBUTE_OFFSET = 1 << 16, MAX_FIXED_INPUTS = 1 << 16 };

static weft_status check_descriptor(const weft_op *op) {
    if (op->min_inputs < 0 || op->min_inputs > op->max_inputs ||
        op->min_inputs > MAX_FIXED_INPUTS ||
        (op->max_inputs > MAX_FIXED_INPUTS && op->max_inputs != WEFT_UNLIMITED))
        return wf_fail(WEFT_ERROR_ARGUMENT, "it cannot take from %d to %d inputs", op->min_inputs,
                       op->max_inputs);
    if (op->output_count < 1 || op->output_count > WF_MAX_OUTPUTS)
        return wf_fail(WEFT_ERROR_ARGUMENT, "it must have 1 to %d outputs, not %d", WF_MAX_OUTPUTS,
                       op->output_count);
    if (op->flags & ~(uint32_t)(WEFT_OP_RANDOM | WEFT_OP_SIDE_EFFECTS))
        return wf_fail(WEFT_ERROR_ARGUMENT, "it has unknown flags 0x%x", op->flags);
    if (!op->infer_shape || !(op->compute || op->decompose || op->specialize))
        return wf_fail(WEFT_ERROR_ARGUMENT, "it needs infer_shape, and compute or decompose");
    return WEFT_OK;
}

static weft_status check_attribute(const weft_attribute *field) {
    WF_TRY(wf_check_name(field->name));
    if (field->type < WEFT_ATTRIBUTE_INT || field->type > WEFT_ATTRIBUTE_INTS ||
        field->offset % sizeof(int64_t) != 0 || field->offset > MAX_ATTRIBUTE_OFFSET)
        return wf_fail(WEFT_ERROR_ARGUMENT, "attribute %s has a bad type or offset", field->name);
    return WEFT_OK;
}

static weft_status keep_attributes(weft_graph *graph, weft_op *op) {
    size_t count = 0;
    while (op->attributes && op->attributes[count].name)
        WF_TRY(check_attribute(&op->attributes[count++]));
    weft_attribute *kept = wf_region_allocate(&graph->region, count + 1, sizeof *kept);
    if (!kept)
        return WEFT_ERROR_MEMORY;
    for (size_t i = 0; i < count; i++) {
        kept[i] = op->attributes[i];
        kept[i].name = wf_region_format(&graph->region, "%s", kept[i].name);
        if (!kept[i].name)
            return WEFT_ERROR_MEMORY;
    }
    op->attributes = kept;
    return WEFT_OK;
}

static weft_status register_copy(weft_graph *graph, weft_op *op, const weft_op *given) {
    if (!given)
        return wf_fail(WEFT_ERROR_ARGUMENT, "the op to register is NULL");
    op->size = sizeof *op;
    WF_TRY(WF_READ_OPTIONS(op, given));
    WF_TRY(wf_check_name(op->name));
    if (weft_find_op(graph, op->name))
        return wf_fail(WEFT_ERROR_ARGUMENT, "op %s is already registered", op->name);
    if (check_descriptor(op) || keep_attributes(graph, op))
        return wf_fail_within("op %s", op->name);
    op->flags |= WF_OP_FROM_USER;
    op->name = wf_region_format(&graph->region, "%s", op->name);
    if (!op->name)
        return WEFT_ERROR_MEMORY;
    return wf_put_name(graph, &graph->ops_by_name, op->name, op);
}

const weft_op *weft_register_op(weft_graph *graph, const weft_op *given) {
    if (weft_graph_status(graph))
        return NULL;
    weft_op *op = wf_region_allocate(&graph->region, 1, sizeof *op);
    if (op && register_copy(graph, op, given) == WEFT_OK)
        return op;
    wf_graph_failed(graph);
    return NULL;
}

/* A plan's private graph has the ops of the user's, and any that a rewrite has registered. */
const weft_op *weft_find_op(const weft_graph *graph, const char *name) {
    const weft_op *op = NULL;
    for (; graph && name && !op; graph = graph->source)
        op = wf_name_map_get(&graph->ops_by_name, name);
    return op;
}

/* Adding nodes. In the user's graph a node is cast for mixed precision, inferred and appended. In a
 * bound graph it is inferred, and then the first of these that applies happens:
 *
 * 1. Its op's `specialize` replaces it by other nodes, which each go through these steps in turn.
 * 2. The device has no kernel for it, and its decomposition replaces it likewise.
 * 3. It is appended, after dense copies of those strided inputs that it cannot read.
 *
 * The first failure becomes the graph's, and every later builder then returns NULL at once. */
#include "graph/node.h"

#include <inttypes.h>
#include <string.h>

#include "graph/loops/body.h"
#include "graph/names.h"
#include "graph/state.h"
#include "graph/structural.h"

static size_t field_bytes(const weft_attribute *field) {
    return field->type == WEFT_ATTRIBUTE_INTS ? sizeof(weft_ints) : sizeof(int64_t);
}

size_t wf_attribute_bytes(const weft_op *op) {
    size_t bytes = 0;
    for (const weft_attribute *field = op->attributes; field && field->name; field++)
        if (field->offset + field_bytes(field) > bytes)
            bytes = field->offset + field_bytes(field);
    return bytes;
}

/* Field by field, so that equal attributes are equal bytes. */
static weft_status copy_attributes(const weft_op *op, char *to, const char *from) {
    for (const weft_attribute *field = op->attributes; field && field->name; field++) {
        if (!from)
            return wf_fail(WEFT_ERROR_ARGUMENT, "%s needs its attributes", op->name);
        int64_t words = 1;
        if (field->type == WEFT_ATTRIBUTE_INTS) {
            memcpy(&words, from + field->offset, sizeof words);
            if (words < 0 || words > WEFT_MAX_INTS)
                return wf_fail(WEFT_ERROR_ARGUMENT, "%s of %s has %" PRId64 " items, not 0 to %d",
                               field->name, op->name, words, WEFT_MAX_INTS);
            words++;
        }
        memcpy(to + field->offset, from + field->offset, (size_t)words * sizeof(int64_t));
    }
    return WEFT_OK;
}

weft_status wf_check_input_count(const char *op_name, size_t count) {
    if (count > WF_MAX_INPUTS)
        return wf_fail(WEFT_ERROR_UNSUPPORTED, "%s has %zu inputs, but a node takes at most %d",
                       op_name, count, WF_MAX_INPUTS);
    return WEFT_OK;
}

wf_node *wf_node_new(weft_graph *graph, const weft_op *op, weft_values inputs,
                     const void *attributes) {
    if (wf_check_input_count(op->name, inputs.count))
        return NULL;
    if (inputs.count > (size_t)op->max_inputs || (inputs.count && !inputs.items)) {
        wf_set_error(WEFT_ERROR_ARGUMENT, "%s cannot take these %zu inputs", op->name,
                     inputs.count);
        return NULL;
    }
    const size_t count = op->max_inputs == WEFT_UNLIMITED
                             ? (size_t)wf_max((int64_t)inputs.count, op->min_inputs)
                             : (size_t)op->max_inputs;
    const size_t pointers = count + (size_t)op->output_count;
    const size_t attribute_bytes = wf_attribute_bytes(op);
    wf_node *node = wf_region_allocate(&graph->region, 1,
                                       sizeof *node + pointers * sizeof(weft_value *) +
                                           attribute_bytes + count);
    if (!node)
        return NULL;
    weft_value **values = (weft_value **)(node + 1);
    char *own_attributes = (char *)(values + pointers);
    *node = (wf_node){.op = op,
                      .graph = graph,
                      .owner = graph->owner ? graph->owner : node,
                      .is_gradient = graph->builds_gradient,
                      .input_count = (int32_t)count,
                      .inputs = values,
                      .outputs = values + count,
                      .attributes = own_attributes,
                      .uses = (uint8_t *)own_attributes + attribute_bytes};
    for (size_t i = 0; i < inputs.count; i++)
        node->inputs[i] = inputs.items[i];
    if (copy_attributes(op, own_attributes, attributes) || (!graph->owner && wf_number_node(node)))
        return NULL;
    return node;
}

weft_status wf_node_set_output(wf_node *node, int index, weft_dtype dtype, weft_shape shape) {
    if (index < 0 || index >= node->op->output_count)
        return wf_fail(WEFT_ERROR_ARGUMENT, "there is no output %d", index);
    if (!wf_dtype_bytes(dtype))
        return wf_fail(WEFT_ERROR_DTYPE, "dtype %d is unknown", (int)dtype);
    WF_TRY(wf_check_shape(&shape));
    if (node->graph->binding && !wf_shape_is_known(&shape))
        return wf_fail(WEFT_ERROR_SHAPE, "output %d is still %s once every input is known", index,
                       WF_SHAPE_TEXT(&shape));
    if (!node->outputs[index])
        node->outputs[index] = wf_region_allocate(&node->graph->region, 1, sizeof(weft_value));
    weft_value *value = node->outputs[index];
    if (!value)
        return WEFT_ERROR_MEMORY;
    for (int64_t axis = shape.rank; axis < WEFT_MAX_RANK; axis++)
        shape.dims[axis] = 0;
    value->node = node;
    value->tensor = weft_tensor_view(NULL, dtype, shape, 0);
    return WEFT_OK;
}

weft_status wf_node_append(wf_node *node) {
    weft_graph *graph = node->graph;
    if (graph->value_count > WF_MAX_VALUES - node->op->output_count)
        return wf_fail(WEFT_ERROR_UNSUPPORTED, "a graph holds at most %d nodes and values",
                       WF_MAX_VALUES);
    node->id = (int32_t)graph->nodes.count;
    WF_TRY(WF_APPEND(&graph->allocator, &graph->nodes, node));
    for (int i = 0; i < node->op->output_count; i++)
        if (node->outputs[i])
            node->outputs[i]->id = graph->value_count++;
    return WEFT_OK;
}

weft_status wf_callback_outcome(const wf_node *node, weft_status returned, uint64_t failures) {
    WF_TRY(weft_graph_status(node->graph));
    if (returned == WEFT_OK)
        return WEFT_OK;
    if (wf_failure_count() == failures)
        wf_set_error(returned, "the op failed with status %d and no message", (int)returned);
    return wf_fail_at(node);
}

static weft_status check_inputs(const wf_node *node) {
    for (int i = 0; i < node->input_count; i++) {
        const weft_value *input = node->inputs[i];
        if (!input && i < node->op->min_inputs)
            return wf_fail(WEFT_ERROR_ARGUMENT, "input %d is NULL", i);
        if (input && input->node->graph != node->graph)
            return wf_fail(WEFT_ERROR_ARGUMENT, "input %d belongs to another graph", i);
        if (input && input->is_update && node->op != &wf_group_op && node->op != &wf_after_op)
            return wf_fail(WEFT_ERROR_ARGUMENT, "input %d is an update, which has no elements", i);
    }
    return WEFT_OK;
}

static weft_status check_declarations(wf_node *node) {
    bool has_output = false;
    for (int i = 0; i < node->input_count; i++) {
        if (!(node->uses[i] & WEFT_USE_UPDATE))
            continue;
        if (wf_body_of(node->inputs[i]))
            return wf_fail_update_in_loop();
        if (!weft_value_role(node->inputs[i]) && !(node->op->flags & WF_OP_ADVANCES_STATE))
            return wf_fail(WEFT_ERROR_ARGUMENT, "input %d is updated, but is no variable", i);
        node->is_commit = true;
    }
    for (int i = 0; i < node->op->output_count; i++) {
        if (node->outputs[i]) {
            node->outputs[i]->is_update = node->is_commit;
            has_output = true;
        }
    }
    return has_output ? WEFT_OK : wf_fail(WEFT_ERROR_ARGUMENT, "infer_shape set no output");
}

static weft_status run_infer_shape(wf_node *node) {
    WF_TRY(check_inputs(node));
    memset(node->uses, 0, (size_t)node->input_count);
    for (int i = 0; i < node->op->output_count; i++)
        node->outputs[i] = NULL;
    const bool has_loop_role = wf_loop_role_of(node) != WF_NO_LOOP_ROLE;
    if (has_loop_role)
        WF_TRY(wf_place_loop_node(node));
    weft_infer_context context = {
        node,   node->attributes, node->input_count, node->inputs, node->graph->binding != NULL,
        WEFT_OK};
    node->graph->inferred = context.bound ? NULL : node;
    const weft_status status = node->op->infer_shape(&context);
    node->graph->inferred = NULL;
    WF_TRY(status);
    WF_TRY(context.status);
    WF_TRY(check_declarations(node));
    return node->graph->has_loops && !has_loop_role ? wf_place_ordinary_node(node) : WEFT_OK;
}

static weft_status infer(wf_node *node) {
    const uint64_t failures = wf_failure_count();
    return wf_callback_outcome(node, run_infer_shape(node), failures);
}

weft_status wf_check_replacements(const wf_node *node, weft_value *const *replacements) {
    for (int i = 0; i < node->op->output_count; i++) {
        const weft_value *expected = node->outputs[i], *given = replacements[i];
        if (!expected)
            continue;
        if (!given || given->node->graph != node->graph)
            return wf_fail(WEFT_ERROR_ARGUMENT, "the rewrite gave no output %d", i);
        if (wf_dtype_of(given) != wf_dtype_of(expected) ||
            !wf_shapes_match(wf_shape_of(given), wf_shape_of(expected)) ||
            given->is_update != expected->is_update)
            return wf_fail(WEFT_ERROR_SHAPE, "the rewrite gave %s %s for output %d, not %s %s",
                           weft_dtype_name(wf_dtype_of(given)), WF_SHAPE_TEXT(wf_shape_of(given)),
                           i, weft_dtype_name(wf_dtype_of(expected)),
                           WF_SHAPE_TEXT(wf_shape_of(expected)));
    }
    return WEFT_OK;
}

static bool any_set(weft_value *const *values, int count) {
    for (int i = 0; i < count; i++)
        if (values[i])
            return true;
    return false;
}

bool wf_sets_any_output(const weft_rewrite_context *context) {
    return any_set(context->outputs, context->node->op->output_count);
}

/* Calls an op's `decompose`, with a mode of 0, or its `specialize`, which may set no output. */
static weft_status rewrite(const wf_node *node, weft_status (*callback)(weft_rewrite_context *),
                           weft_mode mode, weft_value *const *inputs, weft_value **outputs) {
    weft_graph *graph = node->graph;
    weft_rewrite_context context = {graph, node, node->attributes, node->input_count, inputs,
                                    {0},   mode};
    const uint64_t failures = wf_failure_count();
    wf_body *earlier_body = graph->rewritten_body;
    graph->rewritten_body = graph->binding ? node->body : NULL;
    graph->nesting++;
    weft_status status = graph->nesting <= WF_MAX_REWRITE_DEPTH
                             ? callback(&context)
                             : wf_fail(WEFT_ERROR_UNSUPPORTED, "its rewrites never end");
    graph->nesting--;
    graph->rewritten_body = earlier_body;
    if (!status && !graph->status && (!mode || wf_sets_any_output(&context)))
        status = wf_check_replacements(node, context.outputs);
    for (int i = 0; i < node->op->output_count; i++)
        outputs[i] = node->outputs[i] ? context.outputs[i] : NULL;
    return wf_callback_outcome(node, status, failures);
}

weft_status wf_decompose(const wf_node *node, weft_value *const *inputs, weft_value **outputs) {
    if (!node->op->decompose) {
        wf_set_error(WEFT_ERROR_UNSUPPORTED, "the op has no kernel for this, and no decomposition");
        return wf_fail_at(node);
    }
    return rewrite(node, node->op->decompose, 0, inputs, outputs);
}

weft_status wf_rewrite_decompose(weft_rewrite_context *context) {
    const weft_status status = wf_decompose(context->node, context->inputs, context->outputs);
    if (status)
        wf_graph_failed(context->graph); /* the message already names the node */
    return status;
}

static weft_status make_inputs_dense(wf_node *node) {
    bool changed = false;
    for (int i = 0; i < node->input_count; i++) {
        weft_value *input = node->inputs[i];
        if (!wf_reads_input(node, i) || (node->uses[i] & WEFT_USE_STRIDED) ||
            wf_is_dense(&input->tensor))
            continue;
        if (!input->dense_copy)
            input->dense_copy = wf_copy(node->graph, input);
        WF_TRY(weft_graph_status(node->graph));
        node->inputs[i] = input->dense_copy;
        changed = true;
    }
    return changed ? infer(node) : WEFT_OK;
}

/* Gives `value` the layout of `inferred`, and says whether its elements now lie elsewhere. */
static bool take_layout(weft_value *value, const weft_value *inferred) {
    const bool moved = value->base != inferred->base || value->offset != inferred->offset ||
                       !wf_layouts_equal(&value->tensor, &inferred->tensor);
    value->tensor = inferred->tensor;
    value->base = inferred->base;
    value->offset = inferred->offset;
    value->in_place = inferred->in_place;
    value->skippable = inferred->skippable;
    return moved;
}

weft_status wf_node_refresh(wf_node *node) {
    weft_value *outputs[WF_MAX_OUTPUTS] = {0};
    for (int i = 0; i < node->op->output_count; i++)
        outputs[i] = node->outputs[i];
    WF_TRY(infer(node));
    WF_TRY(make_inputs_dense(node));
    if (wf_check_replacements(node, outputs))
        return wf_fail_at(node);
    for (int i = 0; i < node->op->output_count; i++) {
        if (node->outputs[i] && take_layout(outputs[i], node->outputs[i]))
            node->refreshed_in = node->graph->pass;
        node->outputs[i] = outputs[i];
    }
    return WEFT_OK;
}

bool wf_has_refreshed_input(const wf_node *node) {
    for (int i = 0; i < node->input_count; i++)
        if (node->inputs[i] && node->inputs[i]->node->refreshed_in == node->graph->pass)
            return true;
    return false;
}

static bool needs_decomposing(const wf_node *node) {
    const wf_binding *binding = node->graph->binding;
    if (wf_is_view_node(node) || wf_is_state_node(node) || node->op == &wf_group_op)
        return false;
    const bool can_run_on_host = node->op->compute && !node->op->decompose;
    return !can_run_on_host && !binding->has_kernel(binding->device, node);
}

/* Gradients and decompositions choose their own types. */
static weft_status mix_precision(wf_node *node) {
    const weft_graph *graph = node->graph;
    if (graph->convert_inputs && !graph->builds_gradient && graph->nesting == 0)
        graph->convert_inputs(node);
    return weft_graph_status(graph);
}

static weft_status add_node(wf_node *node, bool specializes, weft_value **outputs) {
    const weft_op *op = node->op;
    if (node->graph->open_loop)
        WF_TRY(node->graph->admit_to_loop(node));
    WF_TRY(mix_precision(node));
    WF_TRY(infer(node));
    if (node->graph->binding) {
        if (specializes && op->specialize) {
            WF_TRY(
                rewrite(node, op->specialize, node->graph->binding->mode, node->inputs, outputs));
            if (any_set(outputs, op->output_count))
                return WEFT_OK;
        }
        /* An op that only makes views may need a dense input before it can declare them. */
        if (!op->compute && !op->decompose)
            WF_TRY(make_inputs_dense(node));
        if (needs_decomposing(node))
            return wf_decompose(node, node->inputs, outputs);
        WF_TRY(make_inputs_dense(node));
    }
    for (int i = 0; i < op->output_count; i++)
        outputs[i] = node->outputs[i];
    return wf_node_append(node);
}

static weft_value *apply(weft_graph *graph, const weft_op *op, weft_values inputs,
                         const void *attributes, weft_value **outputs, bool specializes) {
    weft_value *results[WF_MAX_OUTPUTS] = {0};
    if (!op)
        return wf_graph_fail(graph, WEFT_ERROR_ARGUMENT, "the op is NULL");
    if (op->output_count < 1 || op->output_count > WF_MAX_OUTPUTS)
        return wf_graph_fail(graph, WEFT_ERROR_ARGUMENT, "an op has 1 to %d outputs, not %d",
                             WF_MAX_OUTPUTS, op->output_count);
    if (weft_graph_status(graph) == WEFT_OK) {
        wf_node *node = wf_node_new(graph, op, inputs, attributes);
        if (!node || add_node(node, specializes, results))
            wf_graph_failed(graph);
    }
    const bool failed = !graph || graph->status;
    for (int i = 0; outputs && i < op->output_count; i++)
        outputs[i] = failed ? NULL : results[i];
    return failed ? NULL : results[0];
}

weft_value *weft_apply(weft_graph *graph, const weft_op *op, weft_values inputs,
                       const void *attributes, weft_value **outputs) {
    if (op && weft_find_op(graph, op->name) != op)
        (void)wf_graph_fail(graph, WEFT_ERROR_ARGUMENT,
                            "the op must be one that weft_register_op gave for this graph");
    return wf_apply(graph, op, inputs, attributes, outputs);
}

weft_value *wf_apply(weft_graph *graph, const weft_op *op, weft_values inputs,
                     const void *attributes, weft_value **outputs) {
    return apply(graph, op, inputs, attributes, outputs, true);
}

weft_value *wf_apply_as_is(weft_graph *graph, const weft_op *op, weft_values inputs,
                           const void *attributes, weft_value **outputs) {
    return apply(graph, op, inputs, attributes, outputs, false);
}

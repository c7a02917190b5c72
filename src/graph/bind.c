/* Binding. The user's nodes are applied again, one at a time and in order, to a new graph whose
 * inputs have the shapes and strides that were fed. node.c does the rest as each node is added: it
 * infers, specializes and decomposes.
 *
 * 1. The user's graph is only read, so any number of plans can bind it at once.
 * 2. Every dimension and stride of a bound value is known.
 * 3. A bound value has the type of the user's value, and a shape that fits the user's.
 * 4. Every bound node is a leaf, a view, a group of updates, or has a kernel that the device or the
 *    host can run. It reads a strided input only if its op has declared that it can.
 * 5. Every bound node's `owner` is a node of the user's graph, so messages name what the user
 *    built.
 * 6. An update that an op adds while it is specialized, and that the user's outputs therefore do
 *    not lead to, is listed in `kept`. Later stages treat those as results.
 * 7. A value that lies behind a closed gate is bound as NULL: see loops/gates.h. */
#include "graph/bind.h"

#include "graph/leaf.h"
#include "graph/loops/body.h"
#include "graph/loops/gates.h"
#include "graph/node.h"

static weft_value *bind_leaf(const wf_binding *binding, const weft_value *origin,
                             const weft_tensor *layout) {
    const wf_node *source = origin->node;
    wf_leaf leaf = source->leaf ? *source->leaf : (wf_leaf){0};
    leaf.origin = origin;
    weft_value *value = wf_add_leaf(binding->graph, source->leaf ? source->op : &wf_input_op,
                                    layout->dtype, layout->shape, &leaf);
    if (!value)
        return NULL;
    value->name = origin->name;
    for (int64_t axis = 0; !wf_is_dense(layout) && axis < layout->shape.rank; axis++)
        value->tensor.strides[axis] = layout->strides[axis];
    return value;
}

/* Binds the node's outputs as inputs if they are given, and says whether any is. */
static bool bind_given_outputs(const wf_binding *binding, const wf_node *source) {
    bool is_given = false;
    for (int i = 0; i < source->op->output_count; i++) {
        const weft_value *origin = source->outputs[i];
        const weft_tensor *layout = origin ? binding->layout_of(binding->plan, origin) : NULL;
        is_given = is_given || layout;
        if (layout && layout->dtype)
            binding->bound[wf_value_number(binding->subgraph, origin)] =
                bind_leaf(binding, origin, layout);
    }
    return is_given;
}

/* The user built further nodes, such as a layer's parameters, to fit the type and shape that the
 * output was first given. So the bound output must agree with those. */
static weft_status check_output(const wf_node *source, int index, const weft_value *bound) {
    const weft_value *declared = source->outputs[index];
    if (bound && wf_dtype_of(bound) == wf_dtype_of(declared) &&
        wf_shapes_match(wf_shape_of(bound), wf_shape_of(declared)))
        return WEFT_OK;
    const weft_shape shape = weft_value_shape(bound);
    wf_set_error(WEFT_ERROR_SHAPE, "output %d was built as %s %s, but these inputs make it %s %s",
                 index, weft_dtype_name(wf_dtype_of(declared)),
                 WF_SHAPE_TEXT(wf_shape_of(declared)), weft_dtype_name(weft_value_dtype(bound)),
                 WF_SHAPE_TEXT(&shape));
    return wf_fail_at(source);
}

static weft_status move_update_out(weft_graph *graph, wf_kept *kept) {
    const wf_node *update = kept->update->node;
    weft_value *(*leave_loop)(const wf_node *) = wf_internals_of(update->op).leave_loop;
    if (!leave_loop)
        return wf_fail_update_in_loop();
    graph->owner = update->owner;
    kept->update = leave_loop(update);
    return weft_graph_status(graph);
}

/* The list has the newest first, but the updates must be built again in their own order. So it is
 * turned round as far back as the loop's begin, and then turned again. */
static weft_status move_updates_out(wf_binding *binding, const wf_body *body) {
    wf_kept *oldest = NULL;
    while (binding->kept && binding->kept->update->node->id > body->begin->id) {
        wf_kept *kept = binding->kept;
        binding->kept = kept->earlier;
        kept->earlier = oldest;
        oldest = kept;
    }
    while (oldest) {
        wf_kept *kept = oldest;
        oldest = kept->earlier;
        kept->earlier = binding->kept;
        binding->kept = kept;
        if (kept->update->node->body == body)
            WF_TRY(move_update_out(binding->graph, kept));
    }
    return WEFT_OK;
}

/* An update cannot be left out, nor the end of a loop that has one to move out. */
static weft_status leave_out(const wf_binding *binding, const wf_node *source) {
    bool has_update = source->is_commit;
    const weft_value *token = wf_loop_role_of(source) == WF_LOOP_END
                                  ? wf_bound_value(binding, source->inputs[WF_END_TOKEN])
                                  : NULL;
    for (const wf_kept *kept = binding->kept;
         token && kept && kept->update->node->id > token->node->id; kept = kept->earlier)
        has_update = has_update || kept->update->node->body == token->node->body;
    return has_update ? wf_fail_not_taken(source) : WEFT_OK;
}

static weft_status bind_node(wf_binding *binding, const wf_node *source) {
    weft_graph *graph = binding->graph;
    binding->source = source;
    binding->source_states = 0;
    graph->owner = source->owner;
    graph->builds_gradient = source->is_gradient;
    if (bind_given_outputs(binding, source))
        return weft_graph_status(graph);
    weft_value *outputs[WF_MAX_OUTPUTS] = {0};
    const size_t count = (size_t)source->input_count;
    weft_value **inputs = wf_region_allocate(&graph->region, count, sizeof(weft_value *));
    if (!inputs)
        return WEFT_ERROR_MEMORY;
    for (size_t i = 0; i < count; i++)
        inputs[i] = source->inputs[i] ? wf_bound_value(binding, source->inputs[i]) : NULL;
    if (wf_is_behind_closed_gate(source, inputs))
        return leave_out(binding, source);
    if (source->op == &wf_gate_op || source->op == &wf_either_op)
        return wf_settle(source, inputs,
                         &binding->bound[wf_value_number(binding->subgraph, source->outputs[0])]);
    if (source->leaf)
        outputs[0] = bind_leaf(binding, source->outputs[0], &source->outputs[0]->tensor);
    else
        wf_apply(graph, source->op, (weft_values){inputs, count}, source->attributes, outputs);
    WF_TRY(weft_graph_status(graph));
    for (int i = 0; i < source->op->output_count; i++) {
        if (source->outputs[i]) {
            WF_TRY(check_output(source, i, outputs[i]));
            binding->bound[wf_value_number(binding->subgraph, source->outputs[i])] = outputs[i];
        }
    }
    if (wf_loop_role_of(source) == WF_LOOP_END)
        return move_updates_out(binding, outputs[0]->node->body);
    return WEFT_OK;
}

weft_status wf_bind(const wf_subgraph *subgraph, const weft_allocator *allocator,
                    wf_binding *binding) {
    weft_graph_options options = WEFT_GRAPH_DEFAULTS;
    options.allocator = allocator;
    weft_graph *graph = binding->graph = weft_graph_new_with(&options);
    if (!graph)
        return WEFT_ERROR_MEMORY;
    graph->binding = binding;
    graph->source = subgraph->graph;
    binding->subgraph = subgraph;
    binding->bound =
        wf_region_allocate(&graph->region, subgraph->value_count, sizeof(weft_value *));
    if (!binding->bound)
        return WEFT_ERROR_MEMORY;
    for (size_t i = 0; i < subgraph->node_count; i++)
        WF_TRY(bind_node(binding, subgraph->nodes[i]));
    return WEFT_OK;
}

weft_status wf_rewrite_keep(weft_rewrite_context *context, weft_value *update) {
    WF_TRY(weft_graph_status(context->graph));
    wf_binding *binding = context->graph->binding;
    wf_kept *kept = wf_region_allocate(&context->graph->region, 1, sizeof *kept);
    if (!kept)
        return WEFT_ERROR_MEMORY;
    *kept = (wf_kept){update, binding->kept};
    binding->kept = kept;
    for (int i = 0; i < update->node->input_count; i++)
        if ((update->node->uses[i] & WEFT_USE_UPDATE) && update->node->inputs[i]->node->leaf)
            update->node->inputs[i]->node->leaf->has_kept_update = true;
    return WEFT_OK;
}

weft_status weft_rewrite_keep(weft_rewrite_context *context, weft_value *update) {
    if (!wf_graph_accepts(context->graph, update, "the update to keep"))
        return weft_graph_status(context->graph);
    if (!context->mode || !update->is_update)
        return wf_fail(WEFT_ERROR_ARGUMENT, "only specialize can keep a value, and only an update");
    return wf_rewrite_keep(context, update);
}

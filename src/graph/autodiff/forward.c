/* Forward-mode differentiation, which adds the tangents to the graph as ordinary nodes. It marks
 * values as reverse mode does, and then takes the nodes from the oldest to the newest.
 *
 * 1. Invariants 1, 2 and 5 of sweep.c hold here too. So the two modes follow the same paths, and
 *    each computes the transpose of the other's linear map.
 * 2. A tangent has the type and shape of its value. NULL stands for zeros.
 * 3. Only a value that depends on a source, and that an output's derivative reaches, gets one.
 * 4. A source that depends on another source has the sum of its direction and of what arrives.
 * 5. Tangents read the graph's own values, so a random op is never drawn again. Only in a loop may
 *    they read copies, of ops that give the same result each time: see ops/loop/tangent.c. */
#include "graph/autodiff.h"
#include "graph/autodiff/sweep.h"
#include "graph/autodiff/tangent.h"
#include "graph/structural.h"

weft_value *wf_copy_or_value(const wf_sweep *s, weft_value *value) {
    const wf_swept_value *state = wf_swept(s, value);
    return state && state->copy ? state->copy : value;
}

weft_value *wf_tangent_of(const wf_sweep *s, const weft_value *value) {
    const wf_swept_value *state = wf_dependent(s, value);
    return state ? state->tangent : NULL;
}

bool wf_needs_tangent(const wf_sweep *s, const weft_value *value) {
    return wf_dependent(s, value) && wf_dependent(s, value)->is_reached;
}

weft_value *wf_add_tangents(weft_graph *graph, weft_value *a, weft_value *b) {
    if (a && b)
        return wf_accumulate(graph, a, b);
    return a ? a : b;
}

void wf_give_tangent(wf_sweep *s, const weft_value *value, weft_value *tangent) {
    wf_swept_value *state = wf_dependent(s, value);
    if (state)
        state->tangent = wf_add_tangents(s->graph, state->tangent, tangent);
}

/* ---- One node ---- */

static weft_status copy_node(wf_sweep *s, const wf_node *node, weft_value **inputs) {
    weft_value *copies[WF_MAX_OUTPUTS];
    wf_apply(s->graph, node->op, (weft_values){inputs, (size_t)node->input_count}, node->attributes,
             copies);
    for (int i = 0; i < node->op->output_count; i++)
        if (node->outputs[i])
            wf_swept(s, node->outputs[i])->copy = copies[i];
    return weft_graph_status(s->graph);
}

static bool is_any_tangent_needed(const wf_sweep *s, const wf_node *node) {
    for (int i = 0; i < node->op->output_count; i++)
        if (wf_needs_tangent(s, node->outputs[i]))
            return true;
    return false;
}

// NOLINTNEXTLINE(misc-no-recursion): once per level of loops and of decompositions
weft_status wf_forward_node(wf_sweep *s, const wf_node *node) {
    weft_tangent_context context = {s->graph, node, node->attributes, node->input_count,
                                    .sweep = s};
    s->graph->owner = node->owner;
    if (wf_loop_role_of(node) == WF_LOOP_END)
        return node->op->tangent(&context);
    const bool is_needed = is_any_tangent_needed(s, node);
    if (!is_needed && !s->copies_values)
        return WEFT_OK;

    const size_t count = (size_t)node->input_count;
    weft_value **inputs = wf_region_allocate(&s->region, 2 * count, sizeof(weft_value *));
    if (!inputs)
        return WEFT_ERROR_MEMORY;
    weft_value **incoming = inputs + count;
    bool any_arrives = false;
    for (int i = 0; i < node->input_count; i++) {
        inputs[i] = wf_copy_or_value(s, node->inputs[i]);
        incoming[i] = wf_is_wanted(s, node, i) ? wf_tangent_of(s, node->inputs[i]) : NULL;
        any_arrives = any_arrives || incoming[i];
    }
    if (s->copies_values)
        WF_TRY(copy_node(s, node, inputs));
    if (!is_needed || !any_arrives)
        return WEFT_OK;

    context.inputs = inputs;
    context.incoming = incoming;
    for (int i = 0; i < node->op->output_count; i++) {
        context.outputs[i] = wf_copy_or_value(s, node->outputs[i]);
        context.needed[i] = wf_needs_tangent(s, node->outputs[i]);
    }
    WF_TRY(wf_build_tangents(&context));
    for (int i = 0; i < node->op->output_count; i++)
        if (context.needed[i])
            wf_give_tangent(s, node->outputs[i], context.tangents[i]);
    return weft_graph_status(s->graph);
}

/* ---- Whole sweeps ---- */

// NOLINTNEXTLINE(misc-no-recursion): as above
static weft_status sweep(wf_sweep *s, weft_values outputs, weft_values sources,
                         weft_value *const *directions) {
    wf_swept_loop outside = {0};
    WF_TRY(wf_begin_sweep(s, outputs, sources));
    WF_TRY(wf_list_loops(s, outputs, sources, &outside));
    for (size_t i = 0; i < sources.count; i++)
        wf_give_tangent(s, sources.items[i], directions[i]);
    for (const wf_swept_node *item = outside.oldest; item; item = item->newer)
        WF_TRY(wf_forward_node(s, item->node));
    return weft_graph_status(s->graph);
}

// NOLINTNEXTLINE(misc-no-recursion): as above
weft_status wf_sweep_forwards(weft_graph *graph, weft_values outputs, weft_values sources,
                              weft_value *const *directions, bool must_be_quick,
                              weft_value **tangents) {
    wf_sweep s = {graph, {.allocator = &graph->allocator}, .must_be_quick = must_be_quick};
    const wf_node *owner = graph->owner;
    const bool built_gradient = graph->builds_gradient;
    graph->builds_gradient = true;
    const weft_status status = sweep(&s, outputs, sources, directions);
    for (size_t i = 0; !status && i < outputs.count; i++)
        tangents[i] = wf_tangent_of(&s, outputs.items[i]);
    graph->owner = owner;
    graph->builds_gradient = built_gradient;
    wf_region_release(&s.region);
    return status;
}

static weft_status check_and_sweep(weft_graph *graph, weft_values outputs, weft_values sources,
                                   weft_values directions, bool must_be_quick,
                                   weft_value **tangents) {
    WF_TRY(wf_check_differentiable(graph, outputs, "an output to differentiate"));
    WF_TRY(wf_check_differentiable(graph, sources, "a source of a tangent"));
    WF_TRY(wf_check_differentiable(graph, directions, "a direction"));
    if (directions.count != sources.count)
        return wf_fail(WEFT_ERROR_ARGUMENT, "%zu sources need as many directions, not %zu",
                       sources.count, directions.count);
    if (outputs.count && !tangents)
        return wf_fail(WEFT_ERROR_ARGUMENT, "the array for the tangents is NULL");
    weft_value **checked = wf_require_alike(graph, directions, sources, "direction");
    return checked ? wf_sweep_forwards(graph, outputs, sources, checked, must_be_quick, tangents)
                   : weft_last_status();
}

weft_status weft_jvp(weft_graph *graph, weft_values outputs, weft_values sources,
                     weft_values directions, weft_value **tangents) {
    const weft_status status =
        check_and_sweep(graph, outputs, sources, directions, false, tangents);
    return wf_finish_derivatives(graph, status, outputs, tangents, true);
}

weft_status wf_quick_jvp(weft_graph *graph, weft_values outputs, weft_values sources,
                         weft_values directions, weft_value **tangents) {
    const weft_status status = check_and_sweep(graph, outputs, sources, directions, true, tangents);
    return wf_finish_derivatives(graph, status, outputs, tangents, true);
}

weft_status weft_hvp(weft_graph *graph, weft_value *loss, weft_values sources,
                     weft_values directions, weft_value **products) {
    if (!graph)
        return wf_finish_derivatives(graph, wf_fail_null("graph"), sources, products, false);
    weft_value **gradients =
        wf_region_allocate(&graph->region, sources.count, sizeof(weft_value *));
    if (!gradients)
        wf_graph_failed(graph);
    weft_gradients(graph, loss, sources, gradients);
    return weft_jvp(graph, (weft_values){gradients, sources.count}, sources, directions, products);
}

/* Reverse-mode differentiation, which adds the gradients to the graph as ordinary nodes. The
 * sources are the values to differentiate by. A sweep forwards marks what depends on them, and a
 * sweep backwards asks each op for the gradients of its inputs.
 *
 * 1. Both sweeps follow the order in which nodes were added, so nothing recurses over the graph.
 *    Only a loop recurses, once for its body, and an op with no `gradient`, for its decomposition.
 * 2. A value depends on a source only if it is a float, and the path to it has no input that is
 *    declared WEFT_USE_NO_GRADIENT or WEFT_USE_SHAPE_ONLY. An input that does is called wanted.
 * 3. A node's readers are all newer than it, so its outputs' gradients are complete when the
 *    backward sweep reaches it. The terms of a gradient are added in that fixed order.
 * 4. A gradient has the type and shape of its value. NULL stands for zeros, which are built only
 *    for a caller that asks for them.
 * 5. The new nodes have `is_gradient` set, and the `owner` of the node that they differentiate. */
#include "graph/autodiff.h"

#include "graph/autodiff/sweep.h"
#include "graph/leaf.h"
#include "graph/node.h"
#include "graph/recogniser.h"
#include "graph/structural.h"

wf_swept_value *wf_swept(const wf_sweep *s, const weft_value *value) {
    const int32_t number = value ? wf_value_number(&s->covered, value) : -1;
    return number < 0 ? NULL : &s->values[number];
}

wf_swept_value *wf_dependent(const wf_sweep *s, const weft_value *value) {
    wf_swept_value *state = wf_swept(s, value);
    return state && state->depends ? state : NULL;
}

static void mark_dependent(const wf_sweep *s, const weft_value *value) {
    wf_swept_value *state = wf_swept(s, value);
    if (state)
        state->depends = true;
}

bool wf_is_wanted(const wf_sweep *s, const wf_node *node, int input) {
    return !(node->uses[input] & (WEFT_USE_NO_GRADIENT | WEFT_USE_SHAPE_ONLY)) &&
           wf_dependent(s, node->inputs[input]);
}

static bool has_wanted_input(const wf_sweep *s, const wf_node *node) {
    for (int i = 0; i < node->input_count; i++)
        if (wf_is_wanted(s, node, i))
            return true;
    return false;
}

static void mark_dependents(const wf_sweep *s) {
    for (size_t at = 0; at < s->covered.node_count; at++) {
        const wf_node *node = s->covered.nodes[at];
        const wf_node *carry =
            wf_loop_role_of(node) == WF_LOOP_END ? wf_mark_dependent_carries(s, node) : NULL;
        while (carry && s->covered.nodes[at] != carry) /* the marking goes on from there */
            at--;
        if (carry || !has_wanted_input(s, node))
            continue;
        for (int i = 0; i < node->op->output_count; i++)
            if (node->outputs[i] && wf_is_float(wf_dtype_of(node->outputs[i])))
                mark_dependent(s, node->outputs[i]);
    }
}

void wf_add_gradient(wf_sweep *s, const weft_value *value, weft_value *gradient) {
    wf_swept_value *state = wf_dependent(s, value);
    if (!state || !gradient)
        return;
    wf_capture_if_outer(s, value);
    state->gradient =
        state->gradient ? wf_accumulate(s->graph, state->gradient, gradient) : gradient;
}

weft_status wf_check_derivative(const wf_node *node, const char *what, int index, weft_value *value,
                                weft_value **derivative) {
    if (wf_dtype_of(*derivative) != wf_dtype_of(value) ||
        !wf_shapes_match(wf_shape_of(*derivative), wf_shape_of(value)))
        return wf_fail(WEFT_ERROR_SHAPE, "the %s %d is %s %s, not %s %s", what, index,
                       weft_dtype_name(wf_dtype_of(*derivative)),
                       WF_SHAPE_TEXT(wf_shape_of(*derivative)), weft_dtype_name(wf_dtype_of(value)),
                       WF_SHAPE_TEXT(wf_shape_of(value)));
    if (node->op->flags & WF_OP_FROM_USER)
        *derivative = wf_identity(node->graph, *derivative, value);
    return WEFT_OK;
}

static weft_status check_gradients(const weft_gradient_context *context) {
    for (int i = 0; i < context->input_count; i++) {
        weft_value **gradient = &context->gradients[i];
        if (!context->wanted[i])
            continue;
        if (!*gradient || (*gradient)->node->graph != context->graph)
            return wf_fail(WEFT_ERROR_UNSUPPORTED, "the op has no gradient for input %d", i);
        WF_TRY(wf_check_derivative(context->node, "gradient of input", i, context->inputs[i],
                                   gradient));
    }
    return WEFT_OK;
}

weft_status wf_call_gradient(weft_gradient_context *context) {
    const weft_op *op = context->node->op;
    const uint64_t failures = wf_failure_count();
    weft_status status = op->gradient ? op->gradient(context)
                                      : wf_fail(WEFT_ERROR_UNSUPPORTED, "the op has no gradient");
    if (!status && !context->graph->status)
        status = check_gradients(context);
    return wf_callback_outcome(context->node, status, failures);
}

/* A stand-in is an identity node. So the inner sweep covers only the decomposition's nodes, and a
 * value that is given as two inputs gets a separate derivative for each. */
weft_status wf_decompose_on_stand_ins(wf_sweep *s, const wf_node *node, weft_value *const *inputs,
                                      const bool *wanted, weft_value ***stand_ins,
                                      weft_value **outputs) {
    const size_t count = (size_t)node->input_count;
    weft_value **given = wf_region_allocate(&s->region, 2 * count, sizeof(weft_value *));
    if (!given)
        return WEFT_ERROR_MEMORY;
    *stand_ins = given + count;
    for (size_t i = 0; i < count; i++) {
        (*stand_ins)[i] = wanted[i] ? wf_identity(s->graph, inputs[i], NULL) : NULL;
        given[i] = wanted[i] ? (*stand_ins)[i] : inputs[i];
    }
    WF_TRY(weft_graph_status(s->graph));
    return wf_decompose(node, given, outputs);
}

// NOLINTNEXTLINE(misc-no-recursion): once per level of decomposition, which is bounded
static weft_status differentiate_decomposition(wf_sweep *s, weft_gradient_context *context) {
    const size_t count = (size_t)context->input_count;
    weft_value **stand_ins = NULL, *outputs[WF_MAX_OUTPUTS];
    WF_TRY(wf_decompose_on_stand_ins(s, context->node, context->inputs, context->wanted, &stand_ins,
                                     outputs));
    s->graph->nesting++;
    const weft_status status =
        wf_differentiate(s->graph, (weft_values){outputs, (size_t)context->node->op->output_count},
                         context->upstream, (weft_values){stand_ins, count}, context->gradients);
    s->graph->nesting--;
    return status;
}

// NOLINTNEXTLINE(misc-no-recursion): as above
static weft_status propagate(wf_sweep *s, const wf_node *node) {
    weft_gradient_context context = {s->graph,          node,         node->attributes,
                                     node->input_count, node->inputs, .outputs = node->outputs};
    bool reached = false;
    for (int i = 0; i < node->op->output_count; i++) {
        const wf_swept_value *state = wf_dependent(s, node->outputs[i]);
        context.upstream[i] = state ? state->gradient : NULL;
        reached = reached || context.upstream[i];
    }
    if (!reached || !has_wanted_input(s, node))
        return WEFT_OK;

    const size_t count = (size_t)node->input_count;
    bool *wanted = wf_region_allocate(&s->region, count, sizeof *wanted);
    context.gradients = wf_region_allocate(&s->region, count, sizeof(weft_value *));
    if (!wanted || !context.gradients)
        return WEFT_ERROR_MEMORY;
    for (int i = 0; i < node->input_count; i++)
        wanted[i] = wf_is_wanted(s, node, i);
    context.wanted = wanted;

    s->graph->owner = node->owner;
    WF_TRY(!node->op->gradient && node->op->decompose ? differentiate_decomposition(s, &context)
                                                      : wf_call_gradient(&context));
    for (int i = 0; i < node->input_count; i++)
        if (wanted[i])
            wf_add_gradient(s, node->inputs[i], context.gradients[i]);
    return weft_graph_status(s->graph);
}

/* ---- Fused ops that were written out in primitives ----
 *
 * The gradients of such a pattern's operands are built twice, through the primitives and through
 * the fused op, and a plan chooses. No value inside the pattern may be an endpoint or have a reader
 * outside it, so the two agree. The user's own nodes stay as they are. */

typedef struct pattern {
    wf_sweep *sweep;
    const wf_body *body; /* that it lies in */
    size_t count;        /* of the distinct operands that need a gradient */
    weft_value *operands[WF_MOST_PATTERN_OPERANDS], *stand_ins[WF_MOST_PATTERN_OPERANDS];
} pattern;

static void count_readers(const wf_sweep *s, const wf_node *node) {
    for (int i = 0; i < node->input_count; i++) {
        wf_swept_value *state = wf_dependent(s, node->inputs[i]);
        if (state && wf_reads_input(node, i))
            state->readers++;
    }
}

static void mark_endpoints(const wf_sweep *s, weft_values values) {
    for (size_t i = 0; i < values.count; i++)
        if (wf_dependent(s, values.items[i]))
            wf_dependent(s, values.items[i])->is_endpoint = true;
}

static bool may_absorb(void *argument, const weft_value *value, int32_t reads) {
    const pattern *p = argument;
    const wf_swept_value *state = wf_dependent(p->sweep, value);
    return !state ||
           (!state->is_endpoint && state->readers <= reads && wf_body_of(value) == p->body);
}

/* As for a decomposition, stand-ins keep the inner sweep to the fused op's nodes. */
static weft_value *stand_in_for(void *argument, weft_value *operand) {
    pattern *p = argument;
    if (!wf_dependent(p->sweep, operand))
        return operand;
    for (size_t i = 0; i < p->count; i++)
        if (p->operands[i] == operand)
            return p->stand_ins[i];
    p->operands[p->count] = operand;
    return p->stand_ins[p->count++] = wf_identity(p->sweep->graph, operand, NULL);
}

/* Propagates through a pattern's nodes as far as its operands, each after all of its readers. The
 * gradients inside are then cleared, so that the main sweep passes over those nodes. */
// NOLINTNEXTLINE(misc-no-recursion): a pattern has a bounded number of nodes
static weft_status propagate_to_operands(wf_sweep *s, const wf_node *node) {
    WF_TRY(propagate(s, node));
    for (int i = 0; i < node->input_count; i++) {
        wf_swept_value *state = wf_dependent(s, node->inputs[i]);
        if (state && !state->is_operand && --state->readers == 0) {
            WF_TRY(propagate_to_operands(s, node->inputs[i]->node));
            state->gradient = NULL;
        }
    }
    return WEFT_OK;
}

// NOLINTNEXTLINE(misc-no-recursion): the inner sweep meets only nodes that are not recognised
static weft_status differentiate_both_ways(const pattern *p, const weft_value *last,
                                           weft_value *fused_last) {
    wf_sweep *s = p->sweep;
    weft_value *earlier[WF_MOST_PATTERN_OPERANDS], *fused[WF_MOST_PATTERN_OPERANDS];
    WF_TRY(wf_differentiate(s->graph, WEFT_VALUES(fused_last), &wf_swept(s, last)->gradient,
                            (weft_values){p->stand_ins, p->count}, fused));
    for (size_t i = 0; i < p->count; i++) {
        wf_swept_value *state = wf_swept(s, p->operands[i]);
        wf_capture_if_outer(s, p->operands[i]);
        earlier[i] = state->gradient;
        state->gradient = NULL;
        state->is_operand = true;
    }
    WF_TRY(propagate_to_operands(s, last->node));
    s->graph->owner = last->node->owner;
    for (size_t i = 0; i < p->count; i++) {
        wf_swept_value *state = wf_swept(s, p->operands[i]);
        weft_value *either = wf_apply(s->graph, &wf_plain_or_fused_op,
                                      WEFT_VALUES(state->gradient, fused[i]), NULL, NULL);
        state->gradient = earlier[i];
        state->is_operand = false;
        wf_add_gradient(s, p->operands[i], either);
    }
    return weft_graph_status(s->graph);
}

/* Only what a user built is looked at, and not the formulas of gradients and decompositions. */
// NOLINTNEXTLINE(misc-no-recursion): as above
static weft_status recognise_and_propagate(wf_sweep *s, const wf_node *node) {
    const wf_op_internals internals = wf_internals_of(node->op);
    const wf_swept_value *state = internals.recognise ? wf_dependent(s, node->outputs[0]) : NULL;
    if (!state || !state->gradient || node->is_gradient || s->graph->nesting ||
        !has_wanted_input(s, node))
        return propagate(s, node);
    pattern p = {.sweep = s, .body = node->body};
    s->graph->owner = node->owner;
    weft_value *fused = internals.recognise(&(wf_recogniser){
        WF_FOR_GRADIENTS, node->outputs[0], INT32_MAX, may_absorb, stand_in_for, &p});
    WF_TRY(weft_graph_status(s->graph));
    return fused ? differentiate_both_ways(&p, node->outputs[0], fused) : propagate(s, node);
}

// NOLINTNEXTLINE(misc-no-recursion): as above
weft_status wf_sweep_node(wf_sweep *s, const wf_node *node) {
    return wf_loop_role_of(node) == WF_LOOP_END
               ? wf_internals_of(node->op).differentiate_loop(s, node)
               : recognise_and_propagate(s, node);
}

/* ---- Whole sweeps ---- */

weft_status wf_begin_sweep(wf_sweep *s, weft_values outputs, weft_values sources) {
    int32_t first_node = INT32_MAX;
    for (size_t i = 0; i < sources.count; i++)
        if (sources.items[i] && sources.items[i]->node->id < first_node)
            first_node = sources.items[i]->node->id;
    for (int32_t covered_from = -1; first_node != covered_from;) {
        covered_from = first_node;
        WF_TRY(wf_find_ancestors(s->graph, outputs, first_node, &s->region, &s->covered));
        first_node = wf_first_node_of_loops(s, first_node);
    }
    s->values = wf_region_allocate(&s->region, s->covered.value_count, sizeof *s->values);
    if (!s->values)
        return WEFT_ERROR_MEMORY;
    for (size_t i = 0; i < sources.count; i++)
        mark_dependent(s, sources.items[i]);
    mark_dependents(s);
    mark_endpoints(s, sources);
    mark_endpoints(s, outputs);
    for (size_t at = 0; at < s->covered.node_count; at++)
        count_readers(s, s->covered.nodes[at]);
    return WEFT_OK;
}

// NOLINTNEXTLINE(misc-no-recursion): as above
static weft_status sweep_backwards(wf_sweep *s) {
    for (size_t at = s->covered.node_count; at-- > 0;)
        WF_TRY(wf_sweep_node(s, s->covered.nodes[at]));
    return WEFT_OK;
}

// NOLINTNEXTLINE(misc-no-recursion): as above
weft_status wf_differentiate(weft_graph *graph, weft_values outputs, weft_value *const *upstream,
                             weft_values sources, weft_value **gradients) {
    wf_sweep s = {.graph = graph, .region = {.allocator = &graph->allocator}};
    const wf_node *owner = graph->owner;
    const bool built_gradient = graph->builds_gradient;
    graph->builds_gradient = true;
    weft_status status = wf_begin_sweep(&s, outputs, sources);
    for (size_t i = 0; !status && i < outputs.count; i++)
        wf_add_gradient(&s, outputs.items[i], upstream[i]);
    if (!status)
        status = graph->has_loops ? wf_sweep_with_loops(&s, outputs, sources) : sweep_backwards(&s);
    for (size_t i = 0; !status && i < sources.count; i++) {
        const wf_swept_value *state = wf_dependent(&s, sources.items[i]);
        gradients[i] = state ? state->gradient : NULL;
    }
    graph->owner = owner;
    graph->builds_gradient = built_gradient;
    wf_region_release(&s.region);
    return status;
}

weft_status wf_check_differentiable(weft_graph *graph, weft_values values, const char *what) {
    WF_TRY(weft_graph_status(graph));
    for (size_t i = 0; i < values.count; i++) {
        const weft_value *value = values.items ? values.items[i] : NULL;
        if (!wf_graph_accepts(graph, value, what) || !value)
            return graph->status;
        if (!wf_is_float(wf_dtype_of(value)))
            return wf_fail(WEFT_ERROR_DTYPE, "%s, %s, is %s: gradients need floating point", what,
                           wf_node_label(value->node).text, weft_dtype_name(wf_dtype_of(value)));
    }
    return WEFT_OK;
}

static weft_status check_sources(weft_graph *graph, weft_values sources, weft_value **gradients) {
    WF_TRY(wf_check_differentiable(graph, sources, "a source of a gradient"));
    if (sources.count && !gradients)
        return wf_fail(WEFT_ERROR_ARGUMENT, "the array for the gradients is NULL");
    return WEFT_OK;
}

static weft_status from_loss(weft_graph *graph, weft_value *loss, weft_values sources,
                             weft_value **gradients) {
    WF_TRY(wf_check_differentiable(graph, WEFT_VALUES(loss), "the loss"));
    WF_TRY(check_sources(graph, sources, gradients));
    if (wf_count(wf_shape_of(loss)) != 1)
        return wf_fail(WEFT_ERROR_SHAPE,
                       "the loss, %s, is %s: reduce it to a scalar, or use weft_gradients_from",
                       wf_node_label(loss->node).text, WF_SHAPE_TEXT(wf_shape_of(loss)));
    weft_value *one = wf_single_element(graph, wf_dtype_of(loss), *wf_shape_of(loss), 1);
    WF_TRY(weft_graph_status(graph));
    return wf_differentiate(graph, WEFT_VALUES(loss), &one, sources, gradients);
}

weft_value **wf_require_alike(weft_graph *graph, weft_values given, weft_values like,
                              const char *scope) {
    weft_value **checked = wf_region_allocate(&graph->region, given.count, sizeof(weft_value *));
    if (!checked || weft_scope_begin(graph, scope))
        return NULL;
    for (size_t i = 0; i < given.count; i++)
        checked[i] = wf_identity(graph, given.items[i], like.items[i]);
    return weft_scope_end(graph) ? NULL : checked;
}

static weft_status from_upstream(weft_graph *graph, weft_values outputs, weft_values upstream,
                                 weft_values sources, weft_value **gradients) {
    WF_TRY(wf_check_differentiable(graph, outputs, "an output to differentiate"));
    WF_TRY(wf_check_differentiable(graph, upstream, "an upstream gradient"));
    WF_TRY(check_sources(graph, sources, gradients));
    if (upstream.count != outputs.count)
        return wf_fail(WEFT_ERROR_ARGUMENT, "%zu outputs need as many upstream gradients, not %zu",
                       outputs.count, upstream.count);
    weft_value **checked = wf_require_alike(graph, upstream, outputs, "upstream gradient");
    return checked ? wf_differentiate(graph, outputs, checked, sources, gradients)
                   : weft_last_status();
}

weft_status wf_finish_derivatives(weft_graph *graph, weft_status status, weft_values values,
                                  weft_value **derivatives, bool gives_zeros) {
    if (status)
        wf_graph_failed(graph);
    for (size_t i = 0; !status && gives_zeros && i < values.count; i++)
        if (!derivatives[i])
            derivatives[i] = weft_zeros_like(graph, values.items[i]);
    status = weft_graph_status(graph);
    for (size_t i = 0; status && derivatives && i < values.count; i++)
        derivatives[i] = NULL;
    return status;
}

weft_status wf_reachable_gradients(weft_graph *graph, weft_value *loss, weft_values sources,
                                   weft_value **gradients) {
    return wf_finish_derivatives(graph, from_loss(graph, loss, sources, gradients), sources,
                                 gradients, false);
}

weft_status weft_gradients(weft_graph *graph, weft_value *loss, weft_values sources,
                           weft_value **gradients) {
    return wf_finish_derivatives(graph, from_loss(graph, loss, sources, gradients), sources,
                                 gradients, true);
}

weft_status weft_gradients_from(weft_graph *graph, weft_values outputs, weft_values upstream,
                                weft_values sources, weft_value **gradients) {
    const weft_status status = from_upstream(graph, outputs, upstream, sources, gradients);
    return wf_finish_derivatives(graph, status, sources, gradients, true);
}

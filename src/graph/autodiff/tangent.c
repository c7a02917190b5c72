/* The tangents of one node. The first of these that the op has gives them:
 *
 * 1. A `tangent` rule.
 * 2. A trait that says it is linear, or a product. The op is applied again, to tangents.
 * 3. A `gradient`, which computes u -> J' u. That map is linear, so its own gradient by u is
 *    v -> J v. Where a user op's gradient cannot be differentiated, J v is found row by row.
 * 4. A `decompose`, whose nodes are swept in turn. */
#include "graph/autodiff/tangent.h"

#include <weft/control.h>
#include <weft/elementwise.h>
#include <weft/indexing.h>
#include <weft/layout.h>
#include <weft/reduce.h>

#include "graph/autodiff/sweep.h"
#include "graph/node.h"

/* ---- Rules ---- */

static weft_status check_tangents(weft_tangent_context *context) {
    const wf_node *node = context->node;
    for (int i = 0; i < node->op->output_count; i++) {
        weft_value **tangent = &context->tangents[i];
        if (!context->needed[i] || (!*tangent && !(node->op->flags & WF_OP_FROM_USER)))
            continue;
        if (!*tangent || (*tangent)->node->graph != context->graph)
            return wf_fail(WEFT_ERROR_UNSUPPORTED, "the op has no tangent for output %d", i);
        WF_TRY(wf_check_derivative(node, "tangent of output", i, context->outputs[i], tangent));
    }
    return WEFT_OK;
}

static weft_status call_rule(weft_tangent_context *context) {
    const uint64_t failures = wf_failure_count();
    weft_status status = context->node->op->tangent(context);
    if (!status && !context->graph->status)
        status = check_tangents(context);
    return wf_callback_outcome(context->node, status, failures);
}

weft_status wf_add_incoming(weft_tangent_context *context) {
    for (int i = 0; i < context->input_count; i++)
        context->tangents[0] =
            wf_add_tangents(context->graph, context->tangents[0], context->incoming[i]);
    return WEFT_OK;
}

/* ---- Traits ---- */

static weft_value **new_values(const weft_tangent_context *context) {
    return wf_region_allocate(&context->sweep->region, (size_t)context->input_count,
                              sizeof(weft_value *));
}

static weft_value *apply_again(const weft_tangent_context *context, weft_value **inputs,
                               weft_value **outputs) {
    return wf_apply(context->graph, context->node->op,
                    (weft_values){inputs, (size_t)context->input_count}, context->attributes,
                    outputs);
}

static bool takes_gradient(const weft_tangent_context *context, int input) {
    return context->inputs[input] && wf_is_float(wf_dtype_of(context->inputs[input])) &&
           !(context->node->uses[input] & (WEFT_USE_NO_GRADIENT | WEFT_USE_SHAPE_ONLY));
}

static weft_status of_linear_op(weft_tangent_context *context) {
    weft_value **inputs = new_values(context);
    if (!inputs)
        return WEFT_ERROR_MEMORY;
    for (int i = 0; i < context->input_count; i++) {
        inputs[i] = context->incoming[i] ? context->incoming[i] : context->inputs[i];
        if (!context->incoming[i] && takes_gradient(context, i))
            inputs[i] = weft_zeros_like(context->graph, context->inputs[i]);
    }
    apply_again(context, inputs, context->tangents);
    return weft_graph_status(context->graph);
}

/* d(a b + bias) = da b + a db + dbias. At least one of the factors has a tangent. */
static weft_status of_product(weft_tangent_context *context) {
    enum { FACTORS = 2, BIAS = 2 };
    weft_value **inputs = new_values(context);
    if (!inputs)
        return WEFT_ERROR_MEMORY;
    for (int factor = 0; factor < FACTORS; factor++) {
        if (!context->incoming[factor])
            continue;
        for (int i = 0; i < context->input_count; i++)
            inputs[i] = i == factor ? context->incoming[i] : context->inputs[i];
        if (context->input_count > BIAS) /* only the first term adds it */
            inputs[BIAS] = context->tangents[0] ? NULL : context->incoming[BIAS];
        context->tangents[0] = wf_add_tangents(context->graph, context->tangents[0],
                                               apply_again(context, inputs, NULL));
    }
    return weft_graph_status(context->graph);
}

/* ---- From the gradient ---- */

/* Which inputs have a tangent. NULL if there is no memory. */
static bool *find_wanted(const weft_tangent_context *context) {
    bool *wanted =
        wf_region_allocate(&context->sweep->region, (size_t)context->input_count, sizeof *wanted);
    for (int i = 0; wanted && i < context->input_count; i++)
        wanted[i] = context->incoming[i] != NULL;
    return wanted;
}

/* Builds the gradients of the inputs that have a tangent, for the `upstream` that `backward` has.
 * Those of other inputs may be anything. */
static weft_status build_gradients(const weft_tangent_context *context,
                                   weft_gradient_context *backward) {
    backward->graph = context->graph;
    backward->node = context->node;
    backward->attributes = context->attributes;
    backward->input_count = context->input_count;
    backward->inputs = context->inputs;
    backward->outputs = context->outputs;
    backward->wanted = find_wanted(context);
    backward->gradients = new_values(context);
    if (!backward->wanted || !backward->gradients)
        return WEFT_ERROR_MEMORY;
    WF_TRY(weft_graph_status(context->graph));
    WF_TRY(wf_call_gradient(backward));
    for (int i = 0; i < context->input_count; i++)
        if (!backward->wanted[i])
            backward->gradients[i] = NULL;
    return WEFT_OK;
}

/* The result does not depend on the elements of u, so a plan drops the nodes that compute J' u. */
static weft_status transpose_gradient(void *argument) {
    weft_tangent_context *context = argument;
    const int output_count = context->node->op->output_count;
    weft_gradient_context backward = {0};
    weft_value *u[WF_MAX_OUTPUTS] = {0};
    for (int i = 0; i < output_count; i++)
        if (context->needed[i])
            backward.upstream[i] = u[i] = weft_zeros_like(context->graph, context->outputs[i]);
    WF_TRY(build_gradients(context, &backward));
    return wf_differentiate(
        context->graph, (weft_values){backward.gradients, (size_t)context->input_count},
        context->incoming, (weft_values){u, (size_t)output_count}, context->tangents);
}

/* Element r of J v is <J' e_r, v>, where e_r is 1 at that element and 0 elsewhere. A loop makes one
 * trip for each r, so this takes the time of that many backward passes, but the memory of one. */
static weft_status find_row_by_row(weft_tangent_context *context, int output) {
    weft_graph *g = context->graph;
    weft_value *y = context->outputs[output];
    const weft_dtype dtype = wf_dtype_of(y), wide = wf_compute_dtype(dtype);
    weft_value *rows = weft_positions(g, weft_reshape(g, y, WEFT_SHAPE(WEFT_ANY)), 0, WEFT_I64);
    weft_loop *loop = weft_loop_begin(g, NULL);
    weft_value *is_row = weft_equal(g, rows, weft_loop_slice(loop, rows, 0));
    weft_gradient_context backward = {0};
    backward.upstream[output] = weft_reshape_like(g, weft_cast(g, is_row, dtype), y);
    WF_TRY(build_gradients(context, &backward));
    weft_value *element = NULL;
    for (int i = 0; i < context->input_count; i++) {
        if (!context->incoming[i])
            continue;
        weft_value *terms = weft_mul(g, weft_cast(g, backward.gradients[i], wide),
                                     weft_cast(g, context->incoming[i], wide));
        element = wf_add_tangents(g, element, weft_sum(g, terms, NULL));
    }
    weft_loop_end(loop);
    context->tangents[output] =
        weft_reshape_like(g, weft_cast(g, weft_loop_stacked(loop, element, 0), dtype), y);
    return weft_graph_status(g);
}

static weft_status from_gradient(weft_tangent_context *context) {
    if (!(context->node->op->flags & WF_OP_FROM_USER) || context->sweep->must_be_quick)
        return transpose_gradient(context);
    if (!wf_build_or_undo(context->graph, transpose_gradient, context))
        return weft_graph_status(context->graph);
    for (int i = 0; i < context->node->op->output_count; i++)
        if (context->needed[i])
            WF_TRY(find_row_by_row(context, i));
    return WEFT_OK;
}

/* ---- From the decomposition ---- */

// NOLINTNEXTLINE(misc-no-recursion): once per level of decomposition, which is bounded
static weft_status from_decomposition(weft_tangent_context *context) {
    const wf_node *node = context->node;
    const bool *wanted = find_wanted(context);
    if (!wanted)
        return WEFT_ERROR_MEMORY;
    weft_value **stand_ins = NULL, *outputs[WF_MAX_OUTPUTS];
    WF_TRY(wf_decompose_on_stand_ins(context->sweep, node, context->inputs, wanted, &stand_ins,
                                     outputs));
    for (int i = 0; i < node->op->output_count; i++)
        outputs[i] = context->needed[i] ? outputs[i] : NULL;
    context->graph->nesting++;
    const weft_status status =
        wf_sweep_forwards(context->graph, (weft_values){outputs, (size_t)node->op->output_count},
                          (weft_values){stand_ins, (size_t)context->input_count}, context->incoming,
                          context->sweep->must_be_quick, context->tangents);
    context->graph->nesting--;
    return status;
}

// NOLINTNEXTLINE(misc-no-recursion): as above
weft_status wf_build_tangents(weft_tangent_context *context) {
    const weft_op *op = context->node->op;
    if (op->tangent)
        return call_rule(context);
    if (op->flags & (WF_OP_LINEAR | WF_OP_MOVES_ELEMENTS))
        return of_linear_op(context);
    if ((op->flags & WF_OP_BILINEAR) && (context->incoming[0] || context->incoming[1]))
        return of_product(context);
    return !op->gradient && op->decompose ? from_decomposition(context) : from_gradient(context);
}

/* ---- The accessors of weft/tangent.h ---- */

static bool has_input(const weft_tangent_context *context, int index) {
    return index >= 0 && index < context->input_count;
}

static bool has_output(const weft_tangent_context *context, int index) {
    return index >= 0 && index < context->node->op->output_count;
}

weft_graph *weft_tangent_graph(const weft_tangent_context *context) {
    return context->graph;
}

int weft_tangent_input_count(const weft_tangent_context *context) {
    return context->input_count;
}

weft_value *weft_tangent_input(const weft_tangent_context *context, int index) {
    return has_input(context, index) ? context->inputs[index] : NULL;
}

weft_value *weft_tangent_output(const weft_tangent_context *context, int index) {
    return has_output(context, index) ? context->outputs[index] : NULL;
}

const void *weft_tangent_attributes(const weft_tangent_context *context) {
    return context->attributes;
}

void *weft_tangent_user_data(const weft_tangent_context *context) {
    return context->node->op->user_data;
}

weft_value *weft_tangent_incoming(const weft_tangent_context *context, int input) {
    return has_input(context, input) ? context->incoming[input] : NULL;
}

weft_status weft_tangent_set(weft_tangent_context *context, int output, weft_value *tangent) {
    if (!has_output(context, output))
        return wf_fail(WEFT_ERROR_ARGUMENT, "there is no output %d", output);
    context->tangents[output] = tangent;
    return weft_graph_status(context->graph);
}

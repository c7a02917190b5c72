/* What happens to the nodes that are built while a loop is open: they are kept inside it, and in a
 * loop that computes gradients they are given the forward values of the matching trip. */
#include "ops/loop/open_loop.h"

#include <weft/elementwise.h>

#include "base/random.h"
#include "graph/leaf.h"
#include "graph/node.h"
#include "ops/elementwise/elementwise.h"

/* ---- Recalling forward values ----
 *
 * The general way is to stack the value in the forward loop, and to slice that stack here. The
 * value of a single trip leaves as a sum, which adds no axis, however deeply branches are nested.
 */

/* The gradient of a sigmoid or a tanh reads its argument, which is therefore stacked anyway. */
static bool is_gate(const wf_node *node) {
    if (!wf_is_elementwise(node))
        return false;
    const wf_function function = wf_formula_of(node).function;
    return function == WF_FN_SIGMOID || function == WF_FN_TANH;
}

/* A view costs nothing to build again. A value that is the same in every trip, such as a weight
 * that was cast, would fill a stack with copies, and a shape may depend on it. A gate takes less
 * time to compute than its stack takes to write and read. A branch has but one trip, so there only
 * integers are computed again. */
static bool is_better_built_again(const weft_loop *loop, const weft_value *value) {
    const wf_node *node = value->node;
    if (wf_loop_role_of(node) != WF_NO_LOOP_ROLE || loop->copying_depth == WF_MAX_REWRITE_DEPTH)
        return false;
    const bool has_no_kernel =
        !node->op->compute && !node->op->decompose && !(node->op->flags & WF_OP_FROM_USER);
    const bool is_cheap_to_keep = node->body->most_trips == 1 && wf_is_float(wf_dtype_of(value));
    return has_no_kernel || ((!node->varies || is_gate(node)) && !is_cheap_to_keep);
}

/* The value's node again, on these inputs. */
static weft_value *build_again(weft_loop *loop, const weft_value *value,
                               weft_value *const *inputs) {
    const wf_node *node = value->node;
    weft_value *outputs[WF_MAX_OUTPUTS] = {0}, *again = NULL;
    loop->copying_depth++;
    wf_apply(loop->graph, node->op, (weft_values){inputs, (size_t)node->input_count},
             node->attributes, outputs);
    loop->copying_depth--;
    for (int i = 0; i < node->op->output_count; i++)
        again = node->outputs[i] == value ? outputs[i] : again;
    return again;
}

// NOLINTNEXTLINE(misc-no-recursion): bounded by the nesting of loops and by `copying_depth`
static weft_value *recall_in(weft_loop *loop, weft_value *value) {
    weft_graph *graph = loop->graph;
    const wf_loop_role role = wf_loop_role_of(value->node);
    if (role == WF_LOOP_CAPTURE)
        return wf_recall(graph, value->node->inputs[WF_LOOP_VALUE]);
    if (is_better_built_again(loop, value))
        return build_again(loop, value, value->node->inputs);
    if (role != WF_LOOP_SLICE && loop->forward->most_trips == 1)
        return wf_loop_capture(graph, loop->body,
                               wf_recall(graph, wf_loop_sum(graph, loop->forward, value)), false);
    weft_value *sequence = role == WF_LOOP_SLICE ? value->node->inputs[WF_LOOP_VALUE]
                                                 : wf_loop_stacked(graph, loop->forward, value);
    return wf_loop_slice(graph, loop->body, wf_recall(graph, sequence));
}

// NOLINTNEXTLINE(misc-no-recursion): as above
weft_value *wf_recall(weft_graph *graph, weft_value *value) {
    if (!value || value->node->graph != graph || !wf_body_of(value))
        return value;
    weft_loop *innermost = graph->open_loop, *loop = innermost;
    while (loop && loop->forward != wf_body_of(value))
        loop = loop->outer;
    if (!loop)
        return value;
    if (value->recalled && wf_body_of(value->recalled) == loop->body)
        return value->recalled;
    graph->open_loop = loop;
    weft_value *recalled = recall_in(loop, value);
    graph->open_loop = innermost;
    return WF_SET_UNDOABLY(graph, value->recalled, recalled) ? wf_graph_failed(graph) : recalled;
}

/* ---- Arguments that belong before the begin ---- */

// NOLINTNEXTLINE(misc-no-recursion): `depth` bounds it
static weft_value *build_outside(weft_loop *loop, weft_value *value, int depth) {
    weft_graph *graph = loop->graph;
    if (!value || wf_body_of(value) != loop->body || value->node->varies || depth == 0)
        return value;
    const wf_node *node = value->node;
    if (wf_loop_role_of(node) == WF_LOOP_CAPTURE)
        return build_outside(loop, node->inputs[WF_LOOP_VALUE], depth - 1);
    if (value->recalled)
        return value->recalled;
    weft_value **inputs =
        wf_region_allocate(&graph->region, (size_t)node->input_count, sizeof(weft_value *));
    if (!inputs)
        return wf_graph_failed(graph);
    for (int i = 0; i < node->input_count; i++) {
        inputs[i] = build_outside(loop, node->inputs[i], depth - 1);
        if (inputs[i] && wf_body_of(inputs[i]) == loop->body)
            return value;
    }
    weft_value *outside = build_again(loop, value, inputs);
    return WF_SET_UNDOABLY(graph, value->recalled, outside) ? wf_graph_failed(graph) : outside;
}

weft_value *wf_before_begin(weft_loop *loop, weft_value *value) {
    weft_graph *graph = loop->graph;
    graph->open_loop = loop->outer;
    value = build_outside(loop, wf_recall(graph, value), WF_MAX_REWRITE_DEPTH);
    graph->open_loop = loop;
    return value;
}

/* ---- Keeping nodes inside ---- */

/* A saved graph that is being loaded may have loops of its own within the open one. */
static bool is_within(const wf_body *body, const weft_value *value) {
    return value && wf_encloses(body, wf_body_of(value));
}

/* A node that takes only a shape from the body, as zeros_like does, leaves it in a bound graph. */
static bool stays_within(const wf_body *body, const weft_value *value) {
    if (!is_within(body, value))
        return false;
    const wf_node *node = value->node;
    bool stays = wf_loop_role_of(node) != WF_NO_LOOP_ROLE;
    for (int i = 0; !stays && i < node->input_count; i++)
        stays = wf_reads_input(node, i) && is_within(body, node->inputs[i]);
    return stays;
}

static bool reads_body(const wf_node *node, const wf_body *body) {
    for (int i = 0; i < node->input_count; i++)
        if (stays_within(body, node->inputs[i]))
            return true;
    return false;
}

/* Ops may need to see that an input is a constant or a variable, so any other is captured first. */
static bool is_computed_or_fed(const weft_value *value) {
    return value && value->node->op != &wf_constant_op && value->node->op != &wf_variable_op;
}

/* A node of constants alone may as well stay outside. Returns -1 for none. */
static int input_to_capture(const wf_node *node, bool takes_constants) {
    int leaf = -1;
    for (int i = 0; i < node->input_count; i++) {
        const weft_op *source = node->inputs[i] ? node->inputs[i]->node->op : NULL;
        if (is_computed_or_fed(node->inputs[i]))
            return i;
        if (leaf < 0 && source && (takes_constants || source == &wf_variable_op))
            leaf = i;
    }
    return leaf;
}

/* The nodes that replace a user's op may each read only some of its inputs. */
static void capture_for_replacements(wf_node *node, const wf_body *body, bool every_trip) {
    if (!(node->op->flags & WF_OP_FROM_USER) || !(node->op->decompose || node->op->specialize))
        return;
    for (int i = 0; i < node->input_count; i++)
        if (is_computed_or_fed(node->inputs[i]) && !stays_within(body, node->inputs[i]))
            node->inputs[i] = wf_loop_capture(node->graph, body, node->inputs[i], every_trip);
}

static weft_status admit(wf_node *node) {
    weft_graph *graph = node->graph;
    const wf_body *body = graph->open_loop->body;
    if (node->op == &wf_loop_begin_op && !node->inputs[WF_BEGIN_OUTER_TOKEN] && !graph->binding)
        node->inputs[WF_BEGIN_OUTER_TOKEN] = body->begin->outputs[0]; /* it is being loaded */
    if (wf_loop_role_of(node) != WF_NO_LOOP_ROLE)
        return WEFT_OK;
    for (int i = 0; i < node->input_count; i++)
        node->inputs[i] = wf_recall(graph, node->inputs[i]);
    WF_TRY(weft_graph_status(graph));
    const bool every_trip = node->op->flags & (WEFT_OP_RANDOM | WEFT_OP_SIDE_EFFECTS);
    capture_for_replacements(node, body, every_trip);
    WF_TRY(weft_graph_status(graph));
    if (!every_trip && reads_body(node, body))
        return WEFT_OK;
    const int index = input_to_capture(node, every_trip);
    if (index < 0 && every_trip) {
        wf_set_error(WEFT_ERROR_UNSUPPORTED,
                     "a random op, or one with side effects, needs an input to be in a body");
        return wf_fail_at(node);
    }
    if (index >= 0)
        node->inputs[index] = wf_loop_capture(graph, body, node->inputs[index], every_trip);
    return weft_graph_status(graph);
}

/* ---- Opening and closing ---- */

weft_loop *wf_open_loop(weft_graph *graph, const wf_loop_attributes *attributes,
                        weft_value *count) {
    if (weft_graph_status(graph))
        return NULL;
    /* An op's decomposition may have a loop, and its node may already be in one. */
    const wf_body *outer = graph->rewritten_body;
    if (graph->open_loop && (!graph->binding || wf_encloses(outer, graph->open_loop->body)))
        outer = graph->open_loop->body;
    weft_value *token =
        wf_apply(graph, &wf_loop_begin_op,
                 WEFT_VALUES(outer ? outer->begin->outputs[0] : NULL, count), attributes, NULL);
    weft_loop *loop = token ? wf_region_allocate(&graph->region, 1, sizeof *loop) : NULL;
    if (!loop) {
        wf_graph_failed(graph);
        return NULL;
    }
    *loop = (weft_loop){graph, token->node->body, .outer = graph->open_loop};
    graph->open_loop = loop;
    graph->admit_to_loop = admit;
    return loop;
}

weft_status wf_list_carry(weft_loop *loop, weft_value *carry, weft_value *next) {
    weft_graph *graph = loop->graph;
    WF_TRY(weft_graph_status(graph));
    wf_carried *added = wf_region_allocate(&graph->region, 1, sizeof *added);
    if (added)
        *added = (wf_carried){carry, next, .earlier = loop->carries};
    if (!added || WF_SET_UNDOABLY(graph, loop->carries, added) ||
        WF_SET_UNDOABLY(graph, loop->carry_count, loop->carry_count + 1))
        wf_graph_failed(graph);
    return weft_graph_status(graph);
}

weft_status wf_close_loop(weft_loop *loop) {
    weft_graph *graph = loop->graph;
    graph->open_loop = loop->outer;
    WF_TRY(weft_graph_status(graph));
    const size_t count = WF_END_CARRIES + 2 * (size_t)loop->carry_count;
    weft_value **inputs = wf_region_allocate(&graph->region, count, sizeof(weft_value *));
    if (!inputs) {
        wf_graph_failed(graph);
        return graph->status;
    }
    inputs[WF_END_TOKEN] = loop->body->begin->outputs[0];
    inputs[WF_END_CONDITION] = loop->condition;
    inputs[WF_END_SEQUENCE] = loop->sequence;
    size_t at = count;
    for (const wf_carried *carried = loop->carries; carried; carried = carried->earlier) {
        inputs[--at] = carried->next;
        inputs[--at] = carried->carry;
    }
    wf_apply(graph, &wf_loop_end_op, (weft_values){inputs, count}, NULL, NULL);
    return weft_graph_status(graph);
}

/* ---- Random numbers ---- */

/* The state goes up by 1 in each run. Here it goes up by a large step of the loop's own in each
 * trip, so that no two trips of any runs or loops are likely to draw from the same state. */
// NOLINTNEXTLINE(misc-no-recursion): once for each level of nesting, which is bounded
static weft_value *random_state_in(weft_loop *loop, weft_value *state) {
    if (!loop)
        return state;
    const weft_value *source = loop->random_state; /* a loaded graph has a state of its own */
    while (source && source->node->op == &wf_loop_carry_op)
        source = source->node->inputs[WF_LOOP_VALUE];
    if (source == state)
        return loop->random_state;
    weft_graph *graph = loop->graph;
    weft_value *carry = wf_loop_carry(graph, loop->body, random_state_in(loop->outer, state));
    const int64_t step = (int64_t)(wf_random_bits(0, (uint64_t)loop->body->begin->id) | 1);
    weft_loop *innermost = graph->open_loop;
    graph->open_loop = loop;
    weft_value *next =
        weft_add(graph, carry,
                 weft_constant(graph, weft_tensor_view(&step, WEFT_I64, WEFT_SCALAR_SHAPE, 0)));
    graph->open_loop = innermost;
    if (wf_list_carry(loop, carry, next) || WF_SET_UNDOABLY(graph, loop->random_state, carry))
        return wf_graph_failed(graph);
    return carry;
}

weft_value *wf_random_state_of_trip(weft_graph *graph, weft_value *state) {
    return state ? random_state_in(graph->open_loop, state) : NULL;
}

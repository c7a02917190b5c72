/* If. How it is built depends on when its condition is known:
 *
 *     at import               only the side that is taken
 *     when a plan is bound    both sides, behind gates: see graph/loops/gates.h
 *     in a run                both sides, by weft_if_begin()
 *
 * The last needs sides of one shape, in which no shape depends on computed data. Any other If
 * outside a loop goes behind gates too, and the plan is cut at its condition.
 *
 * Behind gates the sides may differ in shape. Two more cases arise there, since every rank in a
 * graph is fixed:
 *
 * 1. A side's shapes may not fit together at all. That side is left out, and a plan that would take
 *    it fails, as a run of the model would in any runtime.
 * 2. The sides may give different ranks, as an export of squeeze() on a dynamic axis does. The If
 *    is then a fork: the rest of its graph is built once for each side, as part of that side. The
 *    ranks meet again by the graph's outputs, or one side turns out not to fit. */
#include <string.h>

#include <weft/control.h>

#include "base/text.h"
#include "graph/leaf.h"
#include "graph/loops/gates.h"
#include "onnx/build.h"

enum { THEN, ELSE };

static const char side_names[][12] = {"then_branch", "else_branch"};

typedef struct wf_onnx_sides {
    weft_value *condition;
    weft_value **results[2]; /* NULL for a side that is left out */
} wf_onnx_sides;

/* ---- Building a side behind gates ---- */

typedef struct ungated {
    wf_onnx_symbol *symbol;
    weft_value *value;
} ungated;

typedef struct open_side {
    weft_graph *graph;
    weft_value *condition;
    bool when;
    int32_t first_value; /* older ones have not passed its gates */
    WF_LIST(ungated) outer;
} open_side;

/* Ops must see that a constant or a running statistic is one, and neither has a gradient. */
static weft_status pass_through_gate(void *argument, wf_onnx_symbol *symbol) {
    open_side *side = argument;
    weft_value *value = symbol->value;
    if (value->id >= side->first_value || wf_made_by(value, &wf_constant_op) ||
        (symbol->uses == WF_AS_STATISTIC && weft_value_role(value) == WEFT_BUFFER))
        return WEFT_OK;
    WF_TRY(WF_APPEND(&side->graph->allocator, &side->outer, ((ungated){symbol, value})));
    symbol->value = wf_gate(side->graph, value, side->condition, side->when);
    return weft_graph_status(side->graph);
}

/* Each fork doubles the work on what follows it. The first check measures the model. The limit on
 * the graph's nodes does not see those that were undone, so they count here. */
static weft_status check_work(wf_onnx_importer *importer) {
    if (!importer->most_work) {
        uint64_t names = 1024 + importer->outputs.count;
        for (size_t n = 0; n < importer->model->n_nodes; n++) {
            const WfOnnx__Node *node = importer->model->nodes[n];
            names += 1 + node->n_inputs + node->n_outputs + node->n_attributes;
        }
        importer->most_work = WF_ONNX_MAX_PASSES * names;
    }
    if (importer->work <= importer->most_work)
        return WEFT_OK;
    return wf_fail(
        WEFT_ERROR_UNSUPPORTED,
        "its Ifs whose sides differ in rank take over the limit of %d passes through the "
        "model: declare the inputs with fixed lengths",
        WF_ONNX_MAX_PASSES);
}

/* Builds one side of the If, or with `rest` what follows that side in a fork. */
// NOLINTNEXTLINE(misc-no-recursion): bounded by WF_ONNX_MAX_DEPTH
static weft_value **build_gated(const wf_onnx_node *node, weft_value *condition, int which,
                                const wf_onnx_part *rest) {
    wf_onnx_importer *importer = node->importer;
    const wf_onnx_part part =
        rest ? *rest : (wf_onnx_part){wf_onnx_subgraph(node, side_names[which]), 0};
    open_side side = {node->graph, condition, which == THEN, node->graph->value_count};
    if (check_work(importer) ||
        wf_onnx_visit_outer_values(importer, part, pass_through_gate, &side))
        wf_graph_failed(node->graph);
    weft_value **results = rest ? wf_onnx_build_part(importer, part)
                                : wf_onnx_build_subgraph(node, side_names[which], NULL);
    for (size_t i = 0; i < side.outer.count; i++)
        side.outer.items[i].symbol->value = side.outer.items[i].value;
    wf_release(&node->graph->allocator, side.outer.items);
    return results;
}

/* Why a side was left out. */
typedef struct misfit {
    weft_status status;
    const char *message;
    int nodes_in_message;
} misfit;

static bool is_misfit(weft_status status) {
    return status == WEFT_ERROR_SHAPE || status == WEFT_ERROR_DTYPE ||
           status == WEFT_ERROR_ARGUMENT || status == WEFT_ERROR_FORMAT;
}

/* As build_gated(), but a side that does not fit is undone and gives NULL, with no failure. */
// NOLINTNEXTLINE(misc-no-recursion): as above
static weft_value **try_side(const wf_onnx_node *node, weft_value *condition, int which,
                             const wf_onnx_part *rest, misfit *why) {
    wf_onnx_importer *importer = node->importer;
    if (weft_graph_status(node->graph))
        return NULL;
    weft_value **results =
        weft_attempt_begin(node->graph) ? NULL : build_gated(node, condition, which, rest);
    const size_t nodes_before_undoing = node->graph->nodes.count;
    const weft_status status = weft_attempt_end(node->graph);
    if (status == WEFT_OK)
        return results;
    importer->work += nodes_before_undoing - node->graph->nodes.count;
    wf_onnx_forget_undone(importer);
    if (is_misfit(status))
        *why = (misfit){status, wf_region_format(&importer->region, "%s", weft_last_error()),
                        importer->nodes_in_message};
    if (why->message)
        importer->nodes_in_message = 0;
    else
        wf_graph_failed(node->graph);
    return NULL;
}

/* One side may be left out, but not both. */
static weft_status check_misfits(const wf_onnx_node *node, const misfit why[2]) {
    WF_TRY(weft_graph_status(node->graph));
    if (why[THEN].message && why[ELSE].message) {
        node->importer->nodes_in_message = why[THEN].nodes_in_message;
        (void)wf_graph_fail(node->graph, why[THEN].status, "%s", why[THEN].message);
        return why[THEN].status;
    }
    const int which = why[THEN].message ? THEN : ELSE;
    if (why[which].message)
        wf_onnx_warn(node->importer, "inputs that take the %s of %s will be refused: %s",
                     side_names[which], wf_onnx_node_name(node->proto), why[which].message);
    return WEFT_OK;
}

/* ---- Joining the sides ---- */

static weft_value *result_of(const wf_onnx_sides *sides, int which, size_t index) {
    return sides->results[which] ? sides->results[which][index] : NULL;
}

static bool differ_in_rank(const wf_onnx_sides *sides, size_t index) {
    const weft_value *a = result_of(sides, THEN, index), *b = result_of(sides, ELSE, index);
    return a && b && wf_rank_of(a) != wf_rank_of(b);
}

/* Under mixed precision it is not the model that chooses the types of floats. */
static weft_value *join(weft_graph *g, const wf_onnx_sides *sides, size_t index) {
    weft_value *a = result_of(sides, THEN, index), *b = result_of(sides, ELSE, index);
    if (g->precision && a && b && wf_dtype_of(a) != wf_dtype_of(b) && wf_is_float(wf_dtype_of(a)) &&
        wf_is_float(wf_dtype_of(b))) {
        a = weft_cast(g, a, WEFT_F32);
        b = weft_cast(g, b, WEFT_F32);
    }
    return a || b ? wf_either(g, sides->condition, a, b) : NULL;
}

/* ---- Forks ---- */

/* Where the sides still differ at the graph's outputs, a declared rank rules one of them out. */
static void check_ranks(const wf_onnx_node *node, const WfOnnx__Graph *graph, size_t index,
                        wf_onnx_sides *sides, misfit why[2]) {
    const wf_onnx_symbol *symbol = wf_onnx_result(node->importer, graph, index);
    const WfOnnx__Declaration *declared =
        graph == node->importer->main ? symbol->declaration : graph->outputs[index];
    const WfOnnx__TensorType *tensor = declared && declared->type ? declared->type->tensor : NULL;
    for (int which = THEN; which <= ELSE && tensor && tensor->shape; which++) {
        if (wf_rank_of(result_of(sides, which, index)) == (int64_t)tensor->shape->n_dims) {
            sides->results[!which] = NULL;
            why[!which].message = "an output would not have the rank that the file declares";
            return;
        }
    }
    (void)wf_onnx_refuse(node,
                         "an output whose rank depends on an If, as that of \"%s\" does on %s: "
                         "declare the inputs with fixed lengths",
                         symbol->name, wf_onnx_node_name(node->proto));
}

// NOLINTNEXTLINE(misc-no-recursion): as above
weft_value **wf_onnx_build_fork(const wf_onnx_node *node, wf_onnx_part rest) {
    wf_onnx_importer *importer = node->importer;
    wf_onnx_sides sides = {node->fork->condition};
    misfit why[2] = {0};
    if (wf_onnx_visit_outer_values(importer, rest, NULL, NULL)) /* for the initializers */
        wf_graph_failed(node->graph);
    for (int which = THEN; which <= ELSE; which++) {
        wf_onnx_set_outputs(importer, node->proto, node->fork->results[which]);
        sides.results[which] = try_side(node, sides.condition, which, &rest, &why[which]);
    }
    wf_onnx_set_outputs(importer, node->proto, NULL);
    const size_t count = wf_onnx_result_count(importer, rest.graph);
    for (size_t i = 0; i < count; i++)
        if (differ_in_rank(&sides, i))
            check_ranks(node, rest.graph, i, &sides, why);
    weft_value **results = wf_onnx_new_values(importer, count);
    if (check_misfits(node, why) || wf_onnx_enter_node(node))
        return NULL;
    for (size_t i = 0; i < count; i++)
        results[i] = join(node->graph, &sides, i);
    return wf_onnx_leave_node(node) ? NULL : results;
}

/* ---- The op ---- */

static void settle_at_import(wf_onnx_node *node, int which) {
    weft_value **results = wf_onnx_build_subgraph(node, side_names[which], NULL);
    for (size_t i = 0; results && i < node->out_count; i++)
        node->out[i] = results[i];
}

static void settle_when_bound(wf_onnx_node *node, weft_value *condition) {
    wf_onnx_sides *sides = wf_region_allocate(&node->importer->region, 1, sizeof *sides);
    if (!sides) {
        wf_graph_failed(node->graph);
        return;
    }
    misfit why[2] = {0};
    sides->condition = condition;
    for (int which = THEN; which <= ELSE; which++)
        sides->results[which] = try_side(node, condition, which, NULL, &why[which]);
    if (check_misfits(node, why))
        return;
    for (size_t i = 0; i < node->out_count; i++)
        if (differ_in_rank(sides, i))
            node->fork = sides;
    for (size_t i = 0; !node->fork && i < node->out_count; i++)
        node->out[i] = join(node->graph, sides, i);
}

static void choose_in_each_run(wf_onnx_node *node, weft_value *condition) {
    weft_if *branch = weft_if_begin(node->graph, condition);
    if (!branch)
        return;
    weft_value **a = wf_onnx_build_subgraph(node, side_names[THEN], NULL);
    weft_if_else(branch);
    weft_value **b = wf_onnx_build_subgraph(node, side_names[ELSE], NULL);
    weft_if_end(branch);
    for (size_t i = 0; a && b && i < node->out_count; i++) {
        if (a[i] && !wf_shapes_match(wf_shape_of(a[i]), wf_shape_of(b[i])))
            (void)wf_onnx_refuse(
                node, "an If on computed data whose sides give %s and %s, in a loop",
                WF_SHAPE_TEXT(wf_shape_of(a[i])), WF_SHAPE_TEXT(wf_shape_of(b[i])));
        node->out[i] = a[i] ? weft_if_result(branch, a[i], b[i]) : NULL;
    }
}

static bool has_shape_from_data(wf_onnx_importer *importer, const wf_node *node) {
    for (int i = 0; i < node->input_count; i++)
        if ((node->uses[i] & WF_USE_DECIDES_SHAPE) &&
            wf_onnx_basis_of(importer, node->inputs[i]) == WF_FROM_DATA)
            return true;
    return false;
}

static void choose_in_each_run_or_cut(wf_onnx_node *node, weft_value *condition) {
    wf_onnx_importer *importer = node->importer;
    weft_graph *graph = node->graph;
    const size_t first = graph->nodes.count;
    if (weft_attempt_begin(graph) == WEFT_OK)
        choose_in_each_run(node, condition);
    for (size_t id = first; !graph->status && id < graph->nodes.count; id++)
        if (has_shape_from_data(importer, graph->nodes.items[id]))
            (void)wf_onnx_refuse(node, "a branch in which a shape depends on computed data");
    const size_t nodes_before_undoing = graph->nodes.count;
    const weft_status status = weft_attempt_end(graph);
    if (status == WEFT_OK)
        return;
    importer->work += nodes_before_undoing - graph->nodes.count;
    wf_onnx_forget_undone(importer);
    memset(node->out, 0, node->out_count * sizeof(weft_value *));
    if (status != WEFT_ERROR_UNSUPPORTED) {
        wf_graph_failed(graph);
        return;
    }
    importer->nodes_in_message = 0;
    settle_when_bound(node, condition);
}

weft_value *wf_onnx_if(wf_onnx_node *node) {
    for (int which = THEN; which <= ELSE; which++) {
        const WfOnnx__Graph *side = wf_onnx_subgraph(node, side_names[which]);
        if (!side || side->n_inputs > 0 || side->n_outputs != node->out_count)
            return wf_onnx_invalid(node, "its %s must have no inputs, and %zu outputs",
                                   side_names[which], node->out_count);
    }
    if (wf_dtype_of(node->in[0]) != WEFT_BOOL)
        return wf_onnx_invalid(node, "its condition must be a bool");
    weft_value *condition = as_scalar(node->graph, node->in[0]);
    int64_t is_true;
    if (wf_onnx_known_integer(node->importer, condition, &is_true))
        settle_at_import(node, is_true ? THEN : ELSE);
    else if (wf_onnx_basis_of(node->importer, condition) == WF_FROM_SHAPES)
        settle_when_bound(node, condition);
    else if (node->graph->open_loop)
        choose_in_each_run(node, condition);
    else
        choose_in_each_run_or_cut(node, condition);
    return node->out[0];
}

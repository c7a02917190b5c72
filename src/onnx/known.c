/* Finding the elements of small values while a model is imported.
 *
 * 1. Nodes are looked at once each, in the graph's order, and only when someone asks.
 * 2. A result comes from running its node alone in a graph of its own, so it has the bits that a
 *    plan would give, and no op's formula is written here again.
 * 3. A value may be partly known, as a shape with a dynamic batch is. An op that only moves
 *    elements is run on tags that number its inputs' elements, so the result says where each came
 *    from. An elementwise op is run with 1 for each unknown element, and those results are dropped.
 * 4. A node that fails, or would cost too much, stays unknown. The plan then computes it. */
#include "onnx/known.h"

#include <math.h>

#include <weft/layout.h>

#include "graph/leaf.h"
#include "graph/loops/gates.h"
#include "graph/node.h"
#include "graph/signature.h"
#include "ops/dynamic/dynamic.h"
#include "ops/elementwise/elementwise.h"
#include "ops/layout/layout.h"
#include "ops/loop/loop.h"

enum { MOST_INPUTS = 16, MOST_ARENA_BYTES = 1 << 20, MOST_BOUND_ELEMENTS = 1 << 12 };

bool wf_made_by(const weft_value *value, const weft_op *op) {
    return value && value->node->op == op;
}

const weft_value *wf_onnx_outer_form(const weft_value *value) {
    while (wf_made_by(value, &wf_gate_op) || wf_made_by(value, &wf_loop_capture_op))
        value = value->node->inputs[wf_made_by(value, &wf_gate_op) ? WF_GATED : WF_LOOP_VALUE];
    return value;
}

/* NULL for a value of the caller's. */
static wf_onnx_facts *facts_of(const wf_onnx_importer *importer, const weft_value *value) {
    const size_t index = value ? (size_t)(value->id - importer->first_value) : SIZE_MAX;
    return index < importer->facts.count ? &importer->facts.items[index] : NULL;
}

static const wf_known *recorded(const wf_onnx_importer *importer, const weft_value *value) {
    const wf_onnx_facts *facts = facts_of(importer, value);
    return facts ? facts->known : NULL;
}

static bool is_complete(const wf_known *known) {
    return known && known->known_count == known->count;
}

static bool is_small(const weft_value *value) {
    const int64_t count = wf_count(wf_shape_of(value));
    return count >= 0 && count <= WF_MOST_KNOWN;
}

static weft_status record(wf_onnx_importer *importer, const weft_value *value,
                          const wf_known_element *elements) {
    const int64_t count = wf_count(wf_shape_of(value));
    wf_known *known =
        wf_region_allocate(&importer->region, 1, sizeof *known + (size_t)count * sizeof *elements);
    if (!known)
        return WEFT_ERROR_MEMORY;
    for (; known->count < count; known->count++) {
        known->elements[known->count] = elements[known->count];
        known->known_count += elements[known->count].is_known;
    }
    importer->facts.items[value->id - importer->first_value].known = known;
    return WEFT_OK;
}

static wf_known_element load(const weft_tensor *tensor, int64_t i) {
    return (wf_known_element){
        .is_known = true,
        .integer = wf_is_float(tensor->dtype) ? 0 : wf_load_integer(tensor->data, tensor->dtype, i),
        .real = wf_load_double(tensor->data, tensor->dtype, i)};
}

/* An unknown element is given as 1, which no op fails on. */
static weft_value *constant_of(weft_graph *graph, const weft_value *like, const wf_known *known) {
    int64_t words[WF_MOST_KNOWN];
    const weft_dtype dtype = wf_dtype_of(like);
    for (int64_t i = 0; i < known->count; i++) {
        const wf_known_element *element = &known->elements[i];
        if (element->is_known && !wf_is_float(dtype))
            wf_store_integer(words, dtype, i, element->integer);
        else
            wf_store_double(words, dtype, i, element->is_known ? element->real : 1);
    }
    return weft_constant(graph, weft_tensor_view(words, dtype, *wf_shape_of(like), 0));
}

/* ---- Running one node ---- */

/* Whether the node only copies elements of that input to its results. */
static bool moves_input(const wf_node *node, int input) {
    return (node->op->flags & WF_OP_MOVES_ELEMENTS) &&
           (input == 0 || node->op->max_inputs == WEFT_UNLIMITED);
}

/* Whether running the node alone is cheap, and can tell anything about its results. */
static bool can_run(const wf_onnx_importer *importer, const wf_node *node) {
    if (!wf_is_pure(node) || node->input_count > MOST_INPUTS ||
        wf_loop_role_of(node) != WF_NO_LOOP_ROLE || node->op == &wf_either_op)
        return false;
    for (int i = 0; i < node->op->output_count; i++)
        if (node->outputs[i] && !is_small(node->outputs[i]))
            return false;
    bool may_learn = !moves_input(node, 0);
    for (int i = 0; i < node->input_count; i++) {
        const weft_value *input = node->inputs[i];
        const wf_known *known = recorded(importer, input);
        if (!wf_reads_input(node, i)) {
            if (input && !wf_shape_is_known(wf_shape_of(input)))
                return false;
        } else if (moves_input(node, i)) {
            if (!is_small(input))
                return false;
            may_learn = may_learn || known;
        } else if (!is_complete(known) &&
                   !(known && known->known_count > 0 && wf_is_elementwise(node))) {
            return false;
        }
    }
    return may_learn;
}

/* What the node reads in its own graph: a mere shape, the known elements, or tags. */
static weft_value *stand_in(const wf_onnx_importer *importer, weft_graph *graph,
                            const wf_node *node, int input) {
    const weft_value *value = node->inputs[input];
    if (!value)
        return NULL;
    if (!wf_reads_input(node, input))
        return weft_expand(graph, weft_scalar(graph, wf_dtype_of(value), 0), *wf_shape_of(value));
    if (!moves_input(node, input))
        return constant_of(graph, value, recorded(importer, value));
    int64_t tags[WF_MOST_KNOWN];
    for (int i = 0; i < WF_MOST_KNOWN; i++)
        tags[i] = (int64_t)input * WF_MOST_KNOWN + i;
    return weft_constant(graph, weft_tensor_view(tags, WEFT_I64, *wf_shape_of(value), 0));
}

/* An elementwise result is unknown wherever an operand is. */
static void forget_unknown(const wf_onnx_importer *importer, const wf_node *node,
                           wf_known_element *elements) {
    const weft_shape *shape = wf_shape_of(node->outputs[0]);
    for (int input = 0; input < node->input_count; input++) {
        const wf_known *known = recorded(importer, node->inputs[input]);
        if (!known)
            continue;
        bool own[WF_MOST_KNOWN], broadcast[WF_MOST_KNOWN] = {0};
        for (int64_t i = 0; i < known->count; i++)
            own[i] = known->elements[i].is_known;
        const weft_tensor to = weft_tensor_view(broadcast, WEFT_BOOL, *shape, 0);
        const weft_tensor from =
            weft_tensor_view(own, WEFT_BOOL, *wf_shape_of(node->inputs[input]), 0);
        wf_copy_elements(&to, &from);
        for (int64_t i = 0; i < wf_count(shape); i++)
            elements[i].is_known = elements[i].is_known && broadcast[i];
    }
}

static weft_status record_result(wf_onnx_importer *importer, const wf_node *node, int output,
                                 const weft_tensor *result) {
    wf_known_element elements[WF_MOST_KNOWN] = {0};
    for (int64_t i = 0; i < wf_count(&result->shape); i++) {
        elements[i] = load(result, i);
        if (moves_input(node, 0)) {
            const int64_t tag = elements[i].integer;
            const wf_known *source = recorded(importer, node->inputs[tag / WF_MOST_KNOWN]);
            elements[i] = source ? source->elements[tag % WF_MOST_KNOWN] : (wf_known_element){0};
        }
    }
    if (wf_is_elementwise(node))
        forget_unknown(importer, node, elements);
    return record(importer, node->outputs[output], elements);
}

static weft_status run_on(wf_onnx_importer *importer, const wf_node *node, weft_executor *executor,
                          weft_value *const *outputs) {
    size_t count = 0;
    while (count < (size_t)node->op->output_count && outputs[count])
        count++;
    weft_plan_options options = WEFT_PLAN_DEFAULTS;
    options.disabled_rewrites = WEFT_ALL_REWRITES;
    weft_plan *plan = weft_compile(executor, WEFT_INFER, (weft_values){outputs, count}, &options);
    weft_report report = WEFT_REPORT_DEFAULTS;
    WF_TRY(plan ? weft_plan_report(plan, &report) : weft_last_status());
    if (report.arena_bytes > MOST_ARENA_BYTES) /* as a padded convolution's workspace may be */
        return WEFT_OK;
    WF_TRY(weft_run(plan));
    for (size_t i = 0; i < count; i++) {
        weft_tensor result;
        WF_TRY(weft_result(plan, outputs[i], &result));
        WF_TRY(record_result(importer, node, (int)i, &result));
    }
    return WEFT_OK;
}

static weft_status run_alone(wf_onnx_importer *importer, const wf_node *node) {
    weft_graph *graph = weft_graph_new_with(
        &(weft_graph_options){sizeof(weft_graph_options), &importer->graph->allocator});
    if (!graph)
        return WEFT_ERROR_MEMORY;
    weft_value *inputs[MOST_INPUTS], *outputs[WF_MAX_OUTPUTS];
    for (int i = 0; i < node->input_count; i++)
        inputs[i] = stand_in(importer, graph, node, i);
    weft_executor_options options = WEFT_EXECUTOR_DEFAULTS;
    options.threads = 1;
    const weft_values given = {inputs, (size_t)node->input_count};
    weft_executor *executor = wf_apply(graph, node->op, given, node->attributes, outputs)
                                  ? weft_executor_new(graph, &options)
                                  : NULL;
    const weft_status status =
        executor ? run_on(importer, node, executor, outputs) : weft_last_status();
    weft_executor_free(executor);
    weft_graph_free(graph);
    /* Any other failure is left for a plan to report, since its message will name the node. */
    return status == WEFT_ERROR_MEMORY ? status : WEFT_OK;
}

static weft_status fold_node(wf_onnx_importer *importer, const wf_node *node) {
    const weft_value *result = node->outputs[0];
    wf_known_element elements[WF_MOST_KNOWN] = {0};
    if (!result || !is_small(result))
        return WEFT_OK;
    const int64_t count = wf_count(wf_shape_of(result));
    if (node->op == &wf_constant_op || (count == 0 && node->op->output_count == 1)) {
        for (int64_t i = 0; i < count; i++)
            elements[i] = load(node->leaf->initializer.tensor, i);
        return record(importer, result, elements);
    }
    if (wf_made_by(result, &wf_dimensions_op)) {
        for (int64_t axis = 0; axis < count; axis++) {
            const int64_t length = wf_shape_of(node->inputs[0])->dims[axis];
            elements[axis] = (wf_known_element){length != WEFT_ANY, length, (double)length,
                                                wf_onnx_outer_form(node->inputs[0]), axis};
        }
        return record(importer, result, elements);
    }
    const weft_value *alike =
        wf_made_by(result, &wf_reshape_op) ? node->inputs[0] : wf_onnx_outer_form(result);
    if (alike != result) {
        importer->facts.items[result->id - importer->first_value].known = recorded(importer, alike);
        return WEFT_OK;
    }
    if (importer->runs >= WF_ONNX_FOLDED_NODES + WF_ONNX_PER_NODE * importer->model->n_nodes ||
        !can_run(importer, node))
        return WEFT_OK;
    importer->runs++;
    return run_alone(importer, node);
}

static wf_onnx_basis basis_of(const wf_onnx_importer *importer, const weft_value *value) {
    if (wf_made_by(value, &wf_constant_op))
        return WF_FROM_SHAPES;
    if (wf_made_by(value, &wf_input_op) && is_small(value))
        return wf_is_float(wf_dtype_of(value)) ? WF_FROM_FLOAT_FEEDS : WF_FROM_SHAPES;
    const wf_onnx_facts *facts = facts_of(importer, value);
    return facts ? facts->basis : WF_FROM_DATA;
}

static void find_basis(const wf_onnx_importer *importer, const wf_node *node) {
    const wf_loop_role role = wf_loop_role_of(node);
    const bool is_computable =
        !node->leaf && wf_is_pure(node) && (role == WF_NO_LOOP_ROLE || role == WF_LOOP_CAPTURE);
    wf_onnx_basis basis =
        is_computable && !wf_internals_of(node->op).counts_data ? WF_FROM_SHAPES : WF_FROM_DATA;
    for (int i = 0; i < node->input_count; i++)
        if (wf_reads_input(node, i) && basis_of(importer, node->inputs[i]) > basis)
            basis = basis_of(importer, node->inputs[i]);
    for (int i = 0; i < node->op->output_count; i++) {
        wf_onnx_facts *facts = facts_of(importer, node->outputs[i]);
        const int64_t count = facts ? wf_count(wf_shape_of(node->outputs[i])) : 0;
        if (facts)
            facts->basis = count >= 0 && count <= MOST_BOUND_ELEMENTS ? basis : WF_FROM_DATA;
    }
}

static weft_status fold_new_nodes(wf_onnx_importer *importer) {
    const weft_graph *graph = importer->graph;
    while (importer->facts.count < (size_t)(graph->value_count - importer->first_value))
        WF_TRY(WF_APPEND(&graph->allocator, &importer->facts, (wf_onnx_facts){0}));
    while (importer->folded_nodes < graph->nodes.count) {
        const wf_node *node = graph->nodes.items[importer->folded_nodes++];
        find_basis(importer, node);
        WF_TRY(fold_node(importer, node));
    }
    return WEFT_OK;
}

void wf_onnx_forget_undone(wf_onnx_importer *importer) {
    const weft_graph *graph = importer->graph;
    const size_t values = (size_t)(graph->value_count - importer->first_value);
    if (importer->facts.count > values)
        importer->facts.count = values;
    if (importer->folded_nodes > graph->nodes.count)
        importer->folded_nodes = graph->nodes.count;
}

/* ---- Asking ---- */

const wf_known *wf_onnx_known(wf_onnx_importer *importer, const weft_value *value) {
    if (!value || importer->graph->status)
        return NULL;
    if (fold_new_nodes(importer) == WEFT_OK)
        return recorded(importer, value);
    wf_graph_failed(importer->graph);
    return NULL;
}

wf_onnx_basis wf_onnx_basis_of(wf_onnx_importer *importer, const weft_value *value) {
    return is_complete(wf_onnx_known(importer, value)) ? WF_FROM_SHAPES : basis_of(importer, value);
}

bool wf_onnx_known_real(wf_onnx_importer *importer, const weft_value *value, double *real) {
    const wf_known *known = wf_onnx_known(importer, value);
    if (!is_complete(known) || known->count != 1)
        return false;
    *real = known->elements[0].real;
    return true;
}

bool wf_onnx_known_integer(wf_onnx_importer *importer, const weft_value *value, int64_t *integer) {
    weft_ints ints;
    if (!wf_onnx_known_ints(importer, value, &ints) || ints.count != 1)
        return false;
    *integer = ints.items[0];
    return true;
}

bool wf_onnx_known_ints(wf_onnx_importer *importer, const weft_value *value, weft_ints *ints) {
    const wf_known *known = wf_onnx_known(importer, value);
    if (!is_complete(known) || known->count > WEFT_MAX_INTS || wf_is_float(wf_dtype_of(value)))
        return false;
    *ints = (weft_ints){known->count, {0}};
    for (int64_t i = 0; i < known->count; i++)
        ints->items[i] = known->elements[i].integer;
    return true;
}

/* A NaN makes both bounds NaN. */
static void find_bounds(const weft_tensor *tensor, wf_onnx_facts *facts) {
    *facts = (wf_onnx_facts){facts->known, true, INFINITY, -INFINITY, facts->basis};
    for (int64_t i = wf_count(&tensor->shape); i-- > 0 && !isnan(facts->least);) {
        const double number = wf_load_double(tensor->data, tensor->dtype, i);
        facts->least = number > facts->least ? facts->least : number;
        facts->most = number < facts->most ? facts->most : number;
    }
}

bool wf_onnx_is_within(wf_onnx_importer *importer, const weft_value *value, double least,
                       double most) {
    (void)wf_onnx_known(importer, value); /* which makes room for its facts */
    wf_onnx_facts *facts = facts_of(importer, value);
    if (!facts || value->node->op != &wf_constant_op)
        return false;
    if (!facts->has_bounds) /* many nodes may ask about one large constant */
        find_bounds(value->node->leaf->initializer.tensor, facts);
    return facts->least >= least && facts->most <= most;
}

weft_value *wf_onnx_fold(wf_onnx_importer *importer, weft_value *value) {
    const wf_known *known = wf_onnx_known(importer, value);
    if (!is_complete(known) || value->node->leaf)
        return value;
    return constant_of(importer->graph, value, known);
}

/* ---- Following single numbers ---- */

static bool passes_element_on(const weft_value *value) {
    const weft_op *op = value->node->op;
    const bool moves = op == &wf_reshape_op ||
                       ((op->flags & WF_OP_MOVES_ELEMENTS) && op->max_inputs != WEFT_UNLIMITED);
    return moves && wf_count(wf_shape_of(value->node->inputs[0])) == 1;
}

const weft_value *wf_onnx_origin_of(const weft_value *value) {
    enum { MOST_STEPS = 16 }; /* many nodes could ask about one long chain */
    value = wf_onnx_outer_form(value);
    for (int step = 0; step < MOST_STEPS && passes_element_on(value); step++)
        value = wf_onnx_outer_form(value->node->inputs[0]);
    return value;
}

bool wf_onnx_is_offset(wf_onnx_importer *importer, const weft_value *value, const weft_value *base,
                       int64_t *offset) {
    value = wf_onnx_origin_of(value);
    base = wf_onnx_origin_of(base);
    *offset = 0;
    const wf_node *sum = value->node;
    const bool adds = wf_is_elementwise(sum) && wf_formula_of(sum).function == WF_FN_ADD;
    for (int i = 0; adds && i < 2; i++)
        if (wf_onnx_origin_of(sum->inputs[i]) == base &&
            wf_onnx_known_integer(importer, sum->inputs[1 - i], offset))
            return true;
    return value == base;
}

/* The rewrite driver. A pass takes the nodes out of the bound graph and puts them back one at a
 * time, in order. Each is dropped, replaced, merged with an equal node, or kept. A round repeats
 * passes until one replaces nothing, or MOST_PASSES times.
 *
 * 1. Inputs come before their readers at all times. Nodes that a visitor adds go in at once, so
 *    they come before the node that is being visited.
 * 2. A replaced value is not searched for. It points to its `replacement`, and each reader takes
 *    the end of that chain when its own turn comes.
 * 3. A replacement has the type and shape of the value that it replaces, but may have other
 *    strides. So a node is inferred again if an input was replaced, or was laid out anew in this
 *    pass.
 * 4. `readers` is exact when a pass begins, and afterwards may be too high. It tells whether a
 *    rewrite is worth doing, but a rewrite must give right results whatever it says.
 * 5. A node stays only if a result, a kept update or a node that stays reads one of its outputs.
 *    One that loses its last reader during a pass is dropped by the next, or when the plan selects
 *    nodes.
 * 6. A node that is added has the same `owner` as the node that is being visited.
 * 7. A reader in a loop counts twice for a value from outside it, since it reads in every trip. So
 *    no fusion draws the value's node into the loop. */
#include "graph/rewrite.h"

#include <string.h>

#include "graph/loops/body.h"
#include "graph/node.h"
#include "graph/signature.h"

enum { MOST_PASSES = 6 };

typedef struct pass {
    wf_binding *binding;
    wf_visitor *visit;
    void *argument;
    wf_node **seen; /* a hash table of the nodes kept so far, or NULL for no merging */
    size_t seen_mask;
} pass;

bool wf_rewrite_enabled(const weft_rewrite_context *context, weft_rewrite rewrite) {
    const wf_binding *binding = context->graph->binding;
    return !((binding->disabled_rewrites | binding->deferred_rewrites) & rewrite);
}

bool wf_is_last_round(const weft_rewrite_context *context) {
    return !context->graph->binding->deferred_rewrites;
}

bool wf_device_computes(const weft_value *value) {
    const wf_binding *binding = value ? value->node->graph->binding : NULL;
    return binding && binding->has_kernel(binding->device, value->node);
}

static weft_value *latest(weft_value *value) {
    while (value && value->replacement)
        value = value->replacement;
    return value;
}

bool wf_apply_fused(weft_graph *graph, const weft_op *op, weft_values inputs,
                    const void *attributes, weft_value **outputs) {
    const weft_value *first = wf_apply_as_is(graph, op, inputs, attributes, outputs);
    return first && first->node->op == op && wf_device_computes(first);
}

void wf_replace_later_reads(weft_value *value, weft_value *with) {
    with = latest(with);
    if (value == with || !wf_encloses(wf_body_of(with), wf_body_of(value)))
        return;
    value->replacement = with;
    with->readers += value->readers - value->readers_so_far;
    value->node->graph->binding->replaced++;
}

const wf_node *wf_sole_reader(const weft_value *value) {
    const wf_node *reader = value->readers == 1 && !value->readers_so_far ? value->reader : NULL;
    return reader && reader->outputs[0] && !reader->outputs[0]->replacement ? reader : NULL;
}

weft_value *wf_other_operand(const wf_node *reader, const weft_value *value) {
    weft_value *other = latest(reader->inputs[reader->inputs[0] == value]);
    const weft_graph *graph = reader->graph;
    const size_t id = (size_t)other->node->id;
    return id < graph->nodes.count && graph->nodes.items[id] == other->node ? other : NULL;
}

static void count_read(const wf_node *reader, weft_value *input) {
    input->readers += wf_encloses(reader->body, wf_body_of(input)) ? 1 : 2;
}

/* Counts the readers of each value afresh, and sets to NULL the `nodes` that nothing needs. */
static void count_readers(const wf_binding *binding, wf_node **nodes, size_t node_count,
                          weft_value *const *results, size_t count) {
    for (size_t id = 0; id < node_count; id++) {
        for (int i = 0; i < nodes[id]->op->output_count; i++) {
            weft_value *value = nodes[id]->outputs[i];
            if (value) {
                value->readers = value->readers_so_far = 0;
                value->replacement = value->dense_copy = NULL;
                value->reader = NULL;
            }
        }
    }
    for (size_t i = 0; i < count; i++)
        if (results[i])
            results[i]->readers++;
    for (const wf_kept *kept = binding->kept; kept; kept = kept->earlier)
        kept->update->readers++;
    for (size_t id = node_count; id-- > 0;) {
        const wf_node *node = nodes[id];
        bool is_live = false;
        for (int i = 0; i < node->op->output_count; i++)
            is_live = is_live || (node->outputs[i] && node->outputs[i]->readers);
        for (int i = 0; is_live && i < node->input_count; i++) {
            if (wf_reads_input(node, i)) {
                count_read(node, node->inputs[i]);
                node->inputs[i]->reader = node;
            }
        }
        if (!is_live)
            nodes[id] = NULL;
    }
}

/* Returns an earlier node that computes the same. If there is none, remembers this one. */
static const wf_node *find_equal_node(const pass *p, wf_node *node) {
    if (!p->seen || !wf_can_merge(node))
        return NULL;
    size_t i = wf_hash_computation(node) & p->seen_mask;
    for (; p->seen[i]; i = (i + 1) & p->seen_mask)
        if (wf_same_computation(p->seen[i], node))
            return p->seen[i];
    p->seen[i] = node;
    return NULL;
}

/* Gives the node the replacements of its inputs, and says whether there were any. */
static bool update_inputs(wf_node *node) {
    bool changed = false;
    for (int i = 0; i < node->input_count; i++) {
        weft_value *input = node->inputs[i];
        if (input && input->replacement) {
            node->inputs[i] = latest(input);
            changed = true;
        }
    }
    return changed;
}

static void note_reads(const wf_node *node) {
    for (int i = 0; i < node->input_count; i++)
        if (wf_reads_input(node, i))
            node->inputs[i]->readers_so_far++;
}

/* Adds to the counts of readers the nodes that were added from `first` on. */
static void count_new_reads(const weft_graph *graph, size_t first) {
    for (size_t id = first; id < graph->nodes.count; id++) {
        const wf_node *node = graph->nodes.items[id];
        note_reads(node);
        for (int i = 0; i < node->input_count; i++)
            if (wf_reads_input(node, i))
                count_read(node, node->inputs[i]);
    }
}

static weft_status refresh(wf_node *node) {
    const size_t first_new = node->graph->nodes.count;
    WF_TRY(wf_node_refresh(node));
    count_new_reads(node->graph, first_new);
    return WEFT_OK;
}

static weft_status keep(wf_node *node) {
    note_reads(node);
    node->id = (int32_t)node->graph->nodes.count;
    return WF_APPEND(&node->graph->allocator, &node->graph->nodes, node);
}

static weft_status rewrite_node(pass *p, wf_node *node) {
    weft_graph *graph = node->graph;
    graph->owner = p->binding->source = node->owner;
    graph->builds_gradient = node->is_gradient;
    /* The rewrite of an earlier node has already replaced this one's output. */
    if (node->op->output_count == 1 && node->outputs[0]->replacement)
        return WEFT_OK;
    if (update_inputs(node) || wf_has_refreshed_input(node))
        WF_TRY(refresh(node));
    else if (node->body && wf_loop_role_of(node) == WF_NO_LOOP_ROLE)
        WF_TRY(wf_place_ordinary_node(node)); /* its inputs may have left the loop */
    graph->rewritten_body = node->body;
    weft_rewrite_context context = {graph,        node, node->attributes, node->input_count,
                                    node->inputs, {0},  p->binding->mode};
    const size_t first_new = graph->nodes.count;
    const uint64_t failures = wf_failure_count();
    const int64_t replaced = p->binding->replaced;
    WF_TRY(wf_callback_outcome(node, p->visit(&context, p->argument), failures));
    if (wf_sets_any_output(&context) || p->binding->replaced != replaced)
        count_new_reads(graph, first_new);
    weft_value *const *replacements = context.outputs;
    if (!wf_sets_any_output(&context)) {
        const wf_node *equal = find_equal_node(p, node);
        if (!equal)
            return keep(node);
        replacements = equal->outputs;
    } else if (wf_check_replacements(node, replacements)) {
        return wf_fail_at(node);
    }
    for (int i = 0; i < node->op->output_count; i++)
        if (node->outputs[i])
            wf_replace_later_reads(node->outputs[i], replacements[i]);
    return WEFT_OK;
}

static weft_status run_pass(pass *p, weft_value **results, size_t count) {
    weft_graph *graph = p->binding->graph;
    wf_node **nodes = graph->nodes.items;
    const size_t node_count = graph->nodes.count;
    graph->nodes.items = NULL;
    graph->nodes.count = graph->nodes.capacity = 0;
    graph->pass++;
    count_readers(p->binding, nodes, node_count, results, count);
    weft_status status = WEFT_OK;
    for (size_t id = 0; id < node_count && status == WEFT_OK; id++)
        if (nodes[id])
            status = rewrite_node(p, nodes[id]);
    wf_release(&graph->allocator, nodes);
    for (size_t i = 0; i < count; i++)
        results[i] = latest(results[i]);
    for (wf_kept *kept = p->binding->kept; kept; kept = kept->earlier)
        kept->update = latest(kept->update);
    return status;
}

weft_status wf_rewrite_pass(wf_binding *binding, weft_value **results, size_t count,
                            wf_visitor *visit, void *argument) {
    return run_pass(&(pass){binding, visit, .argument = argument}, results, count);
}

static weft_status offer_to_op(weft_rewrite_context *context, void *argument) {
    (void)argument;
    /* A view that is laid out just as its base, such as a transpose of a transpose, is replaced by
     * the base, so that its readers can see which node really gives their input. */
    const weft_value *view = context->node->outputs[0];
    if (context->node->op->output_count == 1 && view->base && view->offset == 0 &&
        wf_layouts_equal(&view->tensor, &view->base->tensor) &&
        wf_body_of(view) == wf_body_of(view->base) &&
        wf_rewrite_enabled(context, WEFT_REWRITE_COMMON_SUBEXPRESSIONS)) {
        context->outputs[0] = view->base;
        return WEFT_OK;
    }
    const wf_op_internals internals = wf_internals_of(context->node->op);
    return internals.fuse ? internals.fuse(context) : WEFT_OK;
}

static weft_status run_round(wf_binding *binding, weft_value **results, size_t count) {
    const weft_graph *graph = binding->graph;
    pass p = {binding, offer_to_op, .argument = NULL};
    int64_t replaced = -1;
    for (int passes = 0; binding->replaced != replaced && passes < MOST_PASSES; passes++) {
        if (!(binding->disabled_rewrites & WEFT_REWRITE_COMMON_SUBEXPRESSIONS)) {
            while (p.seen_mask < 2 * graph->nodes.count)
                p.seen_mask = 2 * p.seen_mask + 1;
            p.seen = wf_allocate_zeroed(&graph->allocator, p.seen_mask + 1, sizeof(wf_node *));
            if (!p.seen)
                return WEFT_ERROR_MEMORY;
        }
        replaced = binding->replaced;
        const weft_status status = run_pass(&p, results, count);
        wf_release(&graph->allocator, p.seen);
        p.seen = NULL;
        WF_TRY(status);
    }
    return WEFT_OK;
}

weft_status wf_optimize(wf_binding *binding, const uint64_t *rounds, weft_value **results,
                        size_t count) {
    do {
        binding->deferred_rewrites = *rounds;
        WF_TRY(run_round(binding, results, count));
    } while (*rounds++);
    return WEFT_OK;
}

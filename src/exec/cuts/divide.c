/* Dividing a plan's nodes among stages. This looks at the user's graph alone, so the stages are the
 * same for all shapes. cuts.h has the invariants. */
#include "exec/cuts/cuts.h"
#include "graph/leaf.h"
#include "graph/loops/body.h"
#include "graph/node.h"
#include "graph/signature.h"
#include "graph/state.h"

enum { MOST_CUTS = 4096, MOST_REPEATED_NODES = 64 };

/* What a node's outputs follow from. Binding computes the first two kinds by itself. */
typedef enum basis { FROM_SHAPES, FROM_SMALL_FEEDS, FROM_DATA } basis;

typedef struct node_facts {
    basis basis;
    bool decides_in_loop; /* it is in a loop, and a shape depends on its elements */
    bool is_before_cut;   /* a shape depends on its elements, which only a run can give */
    bool is_needed;       /* for more than its shape */
    int32_t repeated;     /* how many nodes a stage takes on if it repeats this one; 0 for never */
    int32_t cuts_after;   /* between it and the last stage */
    /* A later stage or the caller reads the elements, and not only the shape. Unlike the other
     * fields, this is set for each of a node's outputs. */
    bool hands_on_elements;
} node_facts;

typedef struct division {
    weft_plan *plan;
    node_facts *facts; /* by the number of a node's first output */
    int32_t cut_count;
    weft_plan *stages;
    wf_value_list *roots; /* for each stage: what it must bind */
    int32_t stage;        /* that is being built */
} division;

static node_facts *facts_of_value(const division *d, const weft_value *value) {
    return &d->facts[wf_value_number(&d->plan->subgraph, value)];
}

static node_facts *facts_of(const division *d, const wf_node *node) {
    weft_value *const *first = node->outputs;
    while (!*first)
        first++;
    return facts_of_value(d, *first);
}

/* The begin of the outermost loop that the node has a part in, or else the node. */
static const wf_node *leader_of(const wf_node *node) {
    const wf_body *body = node->body;
    for (int i = 0; !body && i < node->input_count; i++)
        body = node->inputs[i] ? wf_body_of(node->inputs[i]) : NULL;
    while (body && body->outer)
        body = body->outer;
    return body ? body->begin : node;
}

static int32_t stage_of(const division *d, const wf_node *node) {
    return d->cut_count - facts_of(d, leader_of(node))->cuts_after;
}

/* Its memory outlasts the run, so any stage can read it there. */
static bool is_stored(const wf_node *node) {
    return node->leaf || (wf_is_state_node(node) && !node->op->specialize);
}

/* A delay line declares that it only takes its input's shape, but adds an update that reads it. */
static bool reads(const wf_node *node, int input) {
    return wf_reads_input(node, input) || (node->uses[input] & WF_USE_DECIDES_SHAPE) ||
           (node->inputs[input] && wf_is_state_node(node) && !is_stored(node));
}

static bool decides_shape(const division *d, const wf_node *node, int input) {
    return (node->uses[input] & WF_USE_DECIDES_SHAPE) ||
           (facts_of(d, node)->decides_in_loop && reads(node, input));
}

/* Whether the node can be bound only after a run has computed that input. */
static bool is_cut_at(const division *d, const wf_node *node, int input) {
    const weft_value *value = node->inputs[input];
    return decides_shape(d, node, input) && !wf_body_of(value) && value->node->op != &wf_input_op &&
           facts_of(d, value->node)->basis == FROM_DATA;
}

/* ---- What is known of each node ---- */

/* A value that is handed on can become part of a cache's key only if it is small. */
static bool has_small_outputs(const wf_node *node) {
    for (int i = 0; i < node->op->output_count; i++)
        if (node->outputs[i] &&
            (uint64_t)wf_count(wf_shape_of(node->outputs[i])) > WF_MOST_KEY_ELEMENTS)
            return false;
    return true;
}

/* A feed of floats is likely to differ in each run, and the shape that it leads to is not. */
static basis basis_of(const division *d, const wf_node *node) {
    if (node->op == &wf_constant_op)
        return FROM_SHAPES;
    if (!has_small_outputs(node))
        return FROM_DATA;
    if (node->op == &wf_input_op)
        return wf_is_float(wf_dtype_of(node->outputs[0])) ? FROM_DATA : FROM_SMALL_FEEDS;
    if (!wf_is_pure(node) || wf_is_state_node(node) || node->body || leader_of(node) != node)
        return FROM_DATA;
    basis most = FROM_SHAPES;
    for (int i = 0; i < node->input_count; i++)
        if (reads(node, i) && facts_of(d, node->inputs[i]->node)->basis > most)
            most = facts_of(d, node->inputs[i]->node)->basis;
    return most != FROM_SHAPES && wf_internals_of(node->op).counts_data ? FROM_DATA : most;
}

/* A norm adds the update of its statistics when it is specialized, for example. */
static bool may_add_update(const wf_node *node) {
    const weft_op *op = node->op;
    return op->specialize && (op->compute || op->decompose || wf_is_state_node(node));
}

static void note_what_is_read(const division *d, const wf_node *node) {
    node_facts *facts = facts_of(d, node);
    facts->is_needed |= node->is_commit || may_add_update(node);
    for (int i = 0; i < node->input_count; i++) {
        if (!reads(node, i))
            continue;
        node_facts *input = facts_of(d, node->inputs[i]->node);
        const bool decides = decides_shape(d, node, i);
        input->is_needed |= facts->is_needed || decides;
        input->decides_in_loop |= decides && wf_body_of(node->inputs[i]);
        input->is_before_cut |= is_cut_at(d, node, i);
    }
}

static int32_t count_repeated(const division *d, const wf_node *node) {
    const node_facts *facts = facts_of(d, node);
    if (is_stored(node))
        return 1;
    if (facts->is_before_cut || !wf_is_pure(node) || (node->op->flags & WF_OP_FROM_USER) ||
        node->body || leader_of(node) != node ||
        (may_add_update(node) && facts->basis == FROM_DATA))
        return 0;
    int32_t count = 1;
    for (int i = 0; i < node->input_count && count <= MOST_REPEATED_NODES; i++) {
        const wf_node *input = node->inputs[i] ? node->inputs[i]->node : NULL;
        const int32_t more = input ? facts_of(d, input)->repeated : 0;
        const bool is_data = input && input->op == &wf_input_op && facts->basis == FROM_DATA;
        if (reads(node, i) && (!more || is_data || is_cut_at(d, node, i)))
            return 0;
        count += more;
    }
    return count <= MOST_REPEATED_NODES ? count : 0;
}

static void find_facts(const division *d) {
    const wf_subgraph *all = &d->plan->subgraph;
    for (size_t i = 0; i < all->node_count; i++)
        facts_of(d, all->nodes[i])->basis = basis_of(d, all->nodes[i]);
    for (size_t i = 0; i < d->plan->outputs.count; i++)
        facts_of(d, d->plan->outputs.items[i]->node)->is_needed = true;
    for (size_t i = all->node_count; i-- > 0;)
        note_what_is_read(d, all->nodes[i]);
    for (size_t i = 0; i < all->node_count; i++)
        facts_of(d, all->nodes[i])->repeated = count_repeated(d, all->nodes[i]);
}

/* ---- Giving each node a stage ---- */

/* Moves the node's inputs to its stage or before, and says whether any had to move. */
static bool move_inputs_ahead(division *d, const wf_node *node) {
    const int32_t own = facts_of(d, leader_of(node))->cuts_after;
    bool has_moved = false;
    for (int i = 0; i < node->input_count; i++) {
        if (!node->inputs[i])
            continue;
        node_facts *input = facts_of(d, leader_of(node->inputs[i]->node));
        const int32_t least = own + is_cut_at(d, node, i);
        has_moved |= input->cuts_after < least;
        input->cuts_after = (int32_t)wf_max(input->cuts_after, least);
        d->cut_count = (int32_t)wf_max(d->cut_count, least);
    }
    return has_moved;
}

/* One pass settles all but a loop with a result that was added after another had been read. */
static weft_status place_nodes(division *d) {
    const wf_subgraph *all = &d->plan->subgraph;
    for (bool has_moved = true; has_moved;) {
        has_moved = false;
        for (size_t i = all->node_count; i-- > 0;)
            has_moved |= move_inputs_ahead(d, all->nodes[i]);
        if (d->cut_count > MOST_CUTS)
            return wf_fail(WEFT_ERROR_UNSUPPORTED,
                           "over %d shapes depend on computed data, one after another", MOST_CUTS);
    }
    for (size_t i = 0; i < all->node_count; i++) {
        if (all->nodes[i]->is_commit && stage_of(d, all->nodes[i]) < d->cut_count) {
            wf_set_error(WEFT_ERROR_UNSUPPORTED, "a shape cannot depend on what follows an update");
            return wf_fail_at(all->nodes[i]);
        }
    }
    return WEFT_OK;
}

/* ---- Building the stages, from the last to the first ---- */

static bool is_of_earlier_stage(const wf_node *node, const void *argument) {
    const division *d = argument;
    return !facts_of(d, node)->repeated && stage_of(d, node) < d->stage;
}

static weft_status add_root(const division *d, weft_value *value) {
    return WF_APPEND(&d->plan->executor->allocator, &d->roots[stage_of(d, value->node)], value);
}

/* A variable or a state that decides a shape is handed on as well, to be part of the key. */
static weft_status take_inputs(const division *d, weft_plan *stage, const wf_node *node) {
    for (int i = 0; i < node->input_count; i++) {
        weft_value *value = node->inputs[i];
        if (!value || !(is_of_earlier_stage(value->node, d) || is_cut_at(d, node, i)))
            continue;
        wf_port *port = wf_add_port(stage, value);
        port->is_input = port->has_shape = true;
        port->replaces_node = !is_stored(value->node);
        port->maker = &d->stages[stage_of(d, value->node)];
        facts_of_value(d, value)->hands_on_elements |=
            decides_shape(d, node, i) || (reads(node, i) && facts_of(d, node)->is_needed);
        WF_TRY(add_root(d, value));
    }
    return WEFT_OK;
}

static void add_results(const division *d, weft_plan *stage, const wf_value_list *roots) {
    for (size_t i = 0; i < roots->count; i++) {
        const weft_value *value = roots->items[i];
        wf_port *port = wf_add_port(stage, value), *outer = wf_port_of(d->plan, value);
        port->is_output = facts_of_value(d, value)->hands_on_elements;
        if (outer && outer->is_output)
            outer->maker = stage;
    }
}

static size_t count_ports(const division *d, const wf_subgraph *subgraph) {
    size_t count = d->roots[d->stage].count;
    for (size_t i = 0; i < subgraph->node_count; i++) {
        const wf_node *node = subgraph->nodes[i];
        if (node->op == &wf_input_op || facts_of(d, node)->is_before_cut ||
            is_of_earlier_stage(node, d))
            count += (size_t)node->op->output_count;
    }
    return count;
}

static weft_status build_stage(division *d) {
    weft_plan *plan = d->plan, *stage = &d->stages[d->stage];
    const wf_value_list *roots = &d->roots[d->stage];
    *stage = (weft_plan){.executor = plan->executor,
                         .whole = plan,
                         .mode = plan->mode,
                         .options = plan->options,
                         .queue = plan->queue};
    WF_TRY(wf_find_ancestors_up_to(plan->subgraph.graph, (weft_values){roots->items, roots->count},
                                   is_of_earlier_stage, d, &plan->region, &stage->subgraph));
    WF_TRY(wf_reserve_ports(stage, count_ports(d, &stage->subgraph)));
    for (size_t i = 0; i < stage->subgraph.node_count; i++) {
        const wf_node *node = stage->subgraph.nodes[i];
        if (node->op == &wf_input_op) {
            wf_port *port = wf_add_port(stage, node->outputs[0]);
            port->is_input = port->has_shape = true;
            port->maker = plan;
        } else if (!is_of_earlier_stage(node, d)) {
            WF_TRY(take_inputs(d, stage, node));
        }
    }
    add_results(d, stage, roots);
    return WEFT_OK;
}

/* The nodes that advance state are in the plan although no output leads to them. */
static weft_status build_stages(division *d) {
    const weft_plan *plan = d->plan;
    for (size_t i = 0; i < plan->outputs.count; i++) {
        facts_of_value(d, plan->outputs.items[i])->hands_on_elements = true;
        WF_TRY(add_root(d, plan->outputs.items[i]));
    }
    for (size_t i = 0; i < plan->states.count; i++)
        if (plan->states.items[i]->node->next_state)
            WF_TRY(add_root(d, plan->states.items[i]->node->next_state->outputs[0]));
    for (d->stage = d->cut_count; d->stage >= 0; d->stage--)
        WF_TRY(build_stage(d));
    return WEFT_OK;
}

static weft_status divide(division *d) {
    weft_plan *plan = d->plan;
    find_facts(d);
    WF_TRY(place_nodes(d));
    if (d->cut_count == 0)
        return weft_last_status();
    if (plan->collective)
        return wf_fail_for_cuts(plan, "have peers");
    const size_t count = (size_t)d->cut_count + 1;
    d->stages = wf_region_allocate(&plan->region, count, sizeof *d->stages);
    d->roots = wf_allocate_zeroed(&plan->executor->allocator, count, sizeof *d->roots);
    return d->stages && d->roots ? build_stages(d) : WEFT_ERROR_MEMORY;
}

weft_status wf_cut_plan(weft_plan *plan) {
    const weft_allocator *allocator = &plan->executor->allocator;
    division d = {.plan = plan};
    d.facts = wf_allocate_zeroed(allocator, plan->subgraph.value_count, sizeof *d.facts);
    const weft_status status = d.facts ? divide(&d) : WEFT_ERROR_MEMORY;
    for (int32_t i = 0; d.roots && i <= d.cut_count; i++)
        wf_release(allocator, d.roots[i].items);
    wf_release(allocator, d.roots);
    wf_release(allocator, d.facts);
    WF_TRY(status);
    wf_drop_programs(plan);
    plan->stages = d.stages;
    plan->stage_count = (size_t)d.cut_count + 1;
    wf_set_error(WEFT_OK, "%s", ""); /* binding's failure was none of the caller's */
    return WEFT_OK;
}

weft_status wf_fail_for_cuts(const weft_plan *plan, const char *use) {
    return wf_fail(WEFT_ERROR_UNSUPPORTED,
                   "the shape of %s (%s) depends on computed data, so the plan cannot %s",
                   wf_node_label(plan->first_cut).text, plan->first_cut->owner->op->name, use);
}

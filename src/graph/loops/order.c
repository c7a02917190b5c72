/* Putting each loop's nodes together, so that the executor can repeat them as one range of steps.
 *
 * The graph and each body are sorted by themselves. There a unit is either a node or a whole inner
 * loop, for which its `begin` node stands. Units keep their order, in which a loop has the place of
 * its end, but one that is needed sooner is moved up. */
#include "graph/loops/body.h"
#include "graph/node.h"
#include "graph/rewrite.h"
#include "graph/structural.h"

typedef enum progress { WAITING, NEEDS_LISTED, PLACED } progress;

typedef struct link {
    wf_node *unit;
    struct link *next;
} link;

typedef struct unit_state {
    progress progress;
    link *needs;   /* the units beside it that it reads, the last one first */
    link *members; /* of a loop: the units of its body, in their order */
} unit_state;

typedef struct sorter {
    wf_region region;
    unit_state *units; /* by the ids from before the sort */
    link *outermost;
    wf_node **sorted;
    size_t sorted_count;
} sorter;

/* ---- Preparing the nodes ---- */

/* The end overwrites the carries one after another, so no next value may lie in one of them. */
static weft_status separate_next_values(wf_node *end) {
    for (int i = WF_END_CARRIES; i < end->input_count; i += 2) {
        weft_value *next = end->inputs[i + 1];
        const wf_node *memory = wf_root_of(next)->node;
        if (next != end->inputs[i] && wf_loop_role_of(memory) == WF_LOOP_CARRY &&
            memory->body == end->body)
            end->inputs[i + 1] = wf_copy(end->graph, next);
    }
    return weft_graph_status(end->graph);
}

static weft_status prepare_node(weft_rewrite_context *context, void *argument) {
    (void)argument;
    wf_node *node = (wf_node *)context->node;
    if (wf_loop_role_of(node) == WF_LOOP_SLICE)
        return wf_check_slice_length(node);
    if (wf_loop_role_of(node) != WF_LOOP_END)
        return WEFT_OK;
    node->body->end = node;
    return separate_next_values(node);
}

/* ---- Listing units and their needs ---- */

static weft_status prepend(sorter *s, link **list, wf_node *unit) {
    link *added = wf_region_allocate(&s->region, 1, sizeof *added);
    if (!added)
        return WEFT_ERROR_MEMORY;
    *added = (link){unit, *list};
    *list = added;
    return WEFT_OK;
}

/* The unit of `level` that the node is in, or NULL if the node is outside that body. */
static wf_node *unit_of(wf_node *node, const wf_body *level) {
    if (node->body == level)
        return node;
    for (const wf_body *body = node->body; body; body = body->outer)
        if (body->outer == level)
            return body->begin;
    return NULL;
}

static weft_status list_needs(sorter *s, wf_node *node) {
    for (int i = 0; i < node->input_count; i++) {
        if (!wf_reads_input(node, i))
            continue;
        const wf_body *level = wf_body_of(node->inputs[i]);
        wf_node *reader = unit_of(node, level), *writer = unit_of(node->inputs[i]->node, level);
        if (reader && reader != writer && !(level && writer == level->begin))
            WF_TRY(prepend(s, &s->units[reader->id].needs, writer));
    }
    return WEFT_OK;
}

static link **members_of(sorter *s, const wf_body *body) {
    return body ? &s->units[body->begin->id].members : &s->outermost;
}

static weft_status list_units(sorter *s, const weft_graph *graph) {
    for (size_t id = graph->nodes.count; id-- > 0;) {
        wf_node *node = graph->nodes.items[id];
        WF_TRY(list_needs(s, node));
        if (wf_loop_role_of(node) == WF_LOOP_END)
            WF_TRY(prepend(s, members_of(s, node->body->outer), node->body->begin));
        if (wf_loop_role_of(node) != WF_LOOP_BEGIN)
            WF_TRY(prepend(s, members_of(s, node->body), node));
    }
    return WEFT_OK;
}

/* ---- Sorting ---- */

static weft_status place_members(sorter *s, wf_body *body);

/* Places the unit after all that it needs. The search keeps a stack of its own, since a chain of
 * nodes may be very long. */
// NOLINTNEXTLINE(misc-no-recursion): once for each level of nesting, which is bounded
static weft_status place_unit(sorter *s, wf_node *first) {
    link *stack = &(link){first, NULL};
    while (stack) {
        wf_node *unit = stack->unit;
        unit_state *state = &s->units[unit->id];
        if (state->progress == WAITING) {
            state->progress = NEEDS_LISTED;
            for (const link *need = state->needs; need; need = need->next)
                if (s->units[need->unit->id].progress == WAITING)
                    WF_TRY(prepend(s, &stack, need->unit));
            continue;
        }
        stack = stack->next;
        if (state->progress == PLACED)
            continue;
        state->progress = PLACED;
        s->sorted[s->sorted_count++] = unit;
        if (wf_loop_role_of(unit) == WF_LOOP_BEGIN)
            WF_TRY(place_members(s, unit->body));
    }
    return WEFT_OK;
}

// NOLINTNEXTLINE(misc-no-recursion): as above
static weft_status place_members(sorter *s, wf_body *body) {
    const weft_value *condition = body ? body->end->inputs[WF_END_CONDITION] : NULL;
    if (condition && wf_body_of(condition) == body)
        WF_TRY(place_unit(s, unit_of(condition->node, body)));
    for (const link *member = *members_of(s, body); member; member = member->next)
        WF_TRY(place_unit(s, member->unit));
    if (body)
        body->last = s->sorted[s->sorted_count - 1];
    return WEFT_OK;
}

static weft_status sort(sorter *s, weft_graph *graph) {
    s->units = wf_region_allocate(&s->region, graph->nodes.count, sizeof *s->units);
    s->sorted = wf_region_allocate(&s->region, graph->nodes.count, sizeof(wf_node *));
    if (!s->units || !s->sorted)
        return WEFT_ERROR_MEMORY;
    WF_TRY(list_units(s, graph));
    WF_TRY(place_members(s, NULL));
    graph->nodes.count = s->sorted_count;
    for (size_t id = 0; id < s->sorted_count; id++) {
        graph->nodes.items[id] = s->sorted[id];
        s->sorted[id]->id = (int32_t)id;
    }
    return WEFT_OK;
}

weft_status wf_order_loops(wf_binding *binding, weft_value **results, size_t count) {
    weft_graph *graph = binding->graph;
    if (!graph->has_loops)
        return WEFT_OK;
    /* The pass also drops dead nodes, so every loop that is left is whole. */
    WF_TRY(wf_rewrite_pass(binding, results, count, prepare_node, NULL));
    sorter s = {.region = {.allocator = &graph->allocator}};
    const weft_status status = sort(&s, graph);
    wf_region_release(&s.region);
    return status;
}

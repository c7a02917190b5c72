/* The search goes from the outputs towards older nodes, always taking the newest that waits. */
#include "graph/subgraph.h"

typedef WF_LIST(const wf_node *) node_list;

typedef struct search {
    const weft_allocator *allocator;
    int32_t first_node;
    wf_node_test *is_last; /* or NULL */
    const void *argument;
    node_list waiting; /* a binary heap with the newest node on top; it may hold a node twice */
    node_list found;   /* newest first */
} search;

static weft_status push(search *s, const weft_value *value) {
    if (!value || value->node->id < s->first_node)
        return WEFT_OK;
    WF_TRY(WF_APPEND(s->allocator, &s->waiting, value->node));
    const wf_node **heap = s->waiting.items;
    size_t at = s->waiting.count - 1;
    for (; at > 0 && heap[(at - 1) / 2]->id < value->node->id; at = (at - 1) / 2)
        heap[at] = heap[(at - 1) / 2];
    heap[at] = value->node;
    return WEFT_OK;
}

static const wf_node *pop(search *s) {
    const wf_node **heap = s->waiting.items;
    const size_t count = --s->waiting.count;
    const wf_node *newest = heap[0], *last = heap[count];
    size_t at = 0;
    for (size_t child = 1; child < count; at = child, child = 2 * at + 1) {
        child += child + 1 < count && heap[child + 1]->id > heap[child]->id;
        if (heap[child]->id <= last->id)
            break;
        heap[at] = heap[child];
    }
    heap[at] = last;
    return newest;
}

/* A node's readers are all newer than it, so its repeats leave the heap one after another, and no
 * table of visited nodes is needed. */
static weft_status search_from(search *s, weft_values outputs) {
    for (size_t i = 0; i < outputs.count; i++)
        WF_TRY(push(s, outputs.items[i]));
    for (const wf_node *previous = NULL; s->waiting.count > 0;) {
        const wf_node *node = pop(s);
        if (node == previous)
            continue;
        previous = node;
        WF_TRY(WF_APPEND(s->allocator, &s->found, node));
        if (s->is_last && s->is_last(node, s->argument))
            continue;
        for (int i = 0; i < node->input_count; i++)
            WF_TRY(push(s, node->inputs[i]));
    }
    return WEFT_OK;
}

static weft_status list_oldest_first(const node_list *found, wf_region *region,
                                     wf_subgraph *subgraph) {
    size_t most_values = 0;
    for (size_t i = 0; i < found->count; i++)
        most_values += (size_t)found->items[i]->op->output_count;
    subgraph->nodes = wf_region_allocate(region, found->count, sizeof(wf_node *));
    subgraph->value_ids = wf_region_allocate(region, most_values, sizeof(int32_t));
    if (!subgraph->nodes || !subgraph->value_ids)
        return WEFT_ERROR_MEMORY;
    for (size_t at = found->count; at-- > 0;) {
        const wf_node *node = found->items[at];
        subgraph->nodes[subgraph->node_count++] = node;
        for (int i = 0; i < node->op->output_count; i++)
            if (node->outputs[i])
                subgraph->value_ids[subgraph->value_count++] = node->outputs[i]->id;
    }
    return WEFT_OK;
}

static weft_status find(const weft_graph *graph, weft_values outputs, search s, wf_region *region,
                        wf_subgraph *subgraph) {
    s.allocator = region->allocator;
    *subgraph = (wf_subgraph){.graph = graph};
    weft_status status = search_from(&s, outputs);
    if (status == WEFT_OK)
        status = list_oldest_first(&s.found, region, subgraph);
    wf_release(s.allocator, s.waiting.items);
    wf_release(s.allocator, s.found.items);
    return status;
}

weft_status wf_find_ancestors(const weft_graph *graph, weft_values outputs, int32_t first_node,
                              wf_region *region, wf_subgraph *subgraph) {
    return find(graph, outputs, (search){.first_node = first_node}, region, subgraph);
}

weft_status wf_find_ancestors_up_to(const weft_graph *graph, weft_values outputs,
                                    wf_node_test *is_last, const void *argument, wf_region *region,
                                    wf_subgraph *subgraph) {
    return find(graph, outputs, (search){.is_last = is_last, .argument = argument}, region,
                subgraph);
}

static bool takes_output_of(const wf_node *node, const wf_node *producer) {
    for (int i = 0; i < node->input_count; i++)
        if (node->inputs[i] && node->inputs[i]->node == producer)
            return true;
    return false;
}

/* The order rests on the user's graph alone, so it is the same whatever shapes are bound. */
static void move_up_to_inputs(const wf_node **nodes, size_t place) {
    const wf_node *node = nodes[place];
    for (; place > 0 && !takes_output_of(node, nodes[place - 1]); place--)
        nodes[place] = nodes[place - 1];
    nodes[place] = node;
}

static bool advances_state(const wf_subgraph *subgraph) {
    for (size_t i = 0; i < subgraph->node_count; i++)
        if (subgraph->nodes[i]->next_state)
            return true;
    return false;
}

static weft_status reach(const weft_allocator *allocator, weft_value *value, bool *reached,
                         wf_value_list *values) {
    if (!value || reached[value->node->id])
        return WEFT_OK;
    reached[value->node->id] = true;
    return WF_APPEND(allocator, values, value);
}

/* Lists an output of every node that `outputs` need, in this run or through state in a later one.
 * The node that advances a state is newer than the state, so this search needs a table. */
static weft_status follow_states(const weft_allocator *allocator, weft_values outputs,
                                 bool *reached, wf_value_list *values) {
    for (size_t i = 0; i < outputs.count; i++)
        WF_TRY(reach(allocator, outputs.items[i], reached, values));
    for (size_t at = 0; at < values->count; at++) {
        const wf_node *node = values->items[at]->node;
        for (int i = 0; i < node->input_count; i++)
            WF_TRY(reach(allocator, node->inputs[i], reached, values));
        if (node->next_state)
            WF_TRY(reach(allocator, node->next_state->outputs[0], reached, values));
    }
    return WEFT_OK;
}

static weft_status find_with_next_states(const weft_graph *graph, weft_values outputs,
                                         wf_region *region, wf_subgraph *subgraph) {
    bool *reached = wf_allocate_zeroed(region->allocator, graph->nodes.count, sizeof *reached);
    wf_value_list all = {0};
    weft_status status =
        reached ? follow_states(region->allocator, outputs, reached, &all) : WEFT_ERROR_MEMORY;
    if (status == WEFT_OK)
        status = wf_find_ancestors(graph, (weft_values){all.items, all.count}, 0, region, subgraph);
    wf_release(region->allocator, all.items);
    wf_release(region->allocator, reached);
    return status;
}

weft_status wf_find_subgraph(const weft_graph *graph, weft_values outputs, wf_region *region,
                             wf_subgraph *subgraph) {
    WF_TRY(wf_find_ancestors(graph, outputs, 0, region, subgraph));
    if (advances_state(subgraph))
        WF_TRY(find_with_next_states(graph, outputs, region, subgraph));
    for (size_t i = 0; i < subgraph->node_count; i++)
        if (wf_internals_of(subgraph->nodes[i]->op).is_eager)
            move_up_to_inputs(subgraph->nodes, i);
    return WEFT_OK;
}

int32_t wf_value_number(const wf_subgraph *subgraph, const weft_value *value) {
    size_t low = 0, high = subgraph->value_count;
    while (low < high) {
        const size_t middle = (low + high) / 2;
        if (subgraph->value_ids[middle] == value->id)
            return (int32_t)middle;
        if (subgraph->value_ids[middle] < value->id)
            low = middle + 1;
        else
            high = middle;
    }
    return -1;
}

/* Placing the draft's nodes. A search goes back from the outputs, and encodes each node once it has
 * encoded the node's inputs. It opens a subgraph when it comes to the node that holds it.
 *
 * 1. The open blocks are nested. The main graph has depth 0.
 * 2. Bit d of a node's `depths` says that it needs something that exists only in the open block at
 *    depth d: an input of that block, or a node that is anchored there or is a gate into it.
 * 3. A node goes in the deepest block that it needs. So what a body computes from outer values
 *    alone is computed once, before the loop.
 * 4. A node counts as placed only while its block stays open. If two branches need one node that is
 *    behind a gate, each gets a copy.
 * 5. The search has a stack of its own, because a graph may be millions of nodes deep. */
#include <inttypes.h>
#include <string.h>

#include "onnx/export/encode.h"
#include "onnx/import_limits.h"

typedef struct visit {
    wf_draft_node *node;
    int stage;   /* 0 for its inputs, and then 1 + the index of each block */
    size_t next; /* of those inputs, or of that block's outputs */
    uint64_t depths;
    const char *blocks[2]; /* encoded as attributes */
    size_t block_bytes[2];
} visit;

typedef struct open_block {
    const wf_block *block;
    uint64_t opening; /* counts the blocks that have been opened, from 1 */
    wf_bytes bytes;
} open_block;

typedef struct placer {
    wf_exporter *e;
    open_block open[WF_ONNX_MAX_NESTING + 1];
    int depth;
    uint64_t openings;
    int64_t made_up_names;
    WF_LIST(visit) stack;
} placer;

/* ---- Names ---- */

void wf_claim_name(wf_exporter *e, wf_draft_value *value, const char *name) {
    if (e->status)
        return;
    if (wf_name_map_get(&e->names, name))
        e->status = wf_fail(WEFT_ERROR_ARGUMENT, "two values would have the name %s", name);
    else
        e->status = wf_name_map_put(&e->names, e->allocator, name, value);
    value->name = name;
}

static void give_name(placer *p, wf_draft_value *value) {
    wf_exporter *e = p->e;
    const char *name = value->wanted_name;
    if (value->is_port)
        return;
    if (name && (value->node->weight || !wf_name_map_get(&e->names, name))) {
        wf_claim_name(e, value, name);
        return;
    }
    do
        name = wf_region_format(&e->region, "val_%" PRId64, p->made_up_names++);
    while (name &&
           (wf_name_map_get(&e->names, name) || wf_name_map_get(&e->graph->values_by_name, name)));
    wf_export_check(e, name ? WEFT_OK : WEFT_ERROR_MEMORY);
    value->name = name;
}

/* ---- Where a node goes ---- */

static int deepest(uint64_t depths) {
    int depth = 0;
    while (depths >>= 1)
        depth++;
    return depth;
}

static bool is_placed(const placer *p, const wf_draft_node *node) {
    const int depth = deepest(node->depths);
    return depth <= p->depth && p->open[depth].opening == node->opening;
}

static bool binds(const wf_block *block, const wf_draft_node *node) {
    return node->gate ? block->condition == node->gate && block->when == node->when
                      : block == node->anchor;
}

static int choose_depth(placer *p, wf_draft_node *node, uint64_t depths) {
    int depth = p->depth;
    if (node->anchor || node->gate) {
        while (depth > 0 && !binds(p->open[depth].block, node))
            depth--;
        if (depth == 0 && !p->e->status)
            p->e->status = wf_fail(WEFT_ERROR_UNSUPPORTED,
                                   "ONNX export has no form for a value that leaves one side of a "
                                   "branch (gate) other than as a result of that branch");
        depths |= UINT64_C(1) << depth;
    }
    depth = deepest(depths);
    if (depth < p->depth && p->open[depth + 1].block->takes_over)
        depths |= UINT64_C(1) << ++depth;
    node->depths = depths;
    node->opening = p->open[depth].opening;
    return depth;
}

static void encode_names(wf_exporter *e, wf_bytes *to, int field, wf_draft_values values) {
    for (size_t i = 0; i < values.count; i++)
        wf_encode_text(e, to, field, values.items[i] ? values.items[i]->name : "");
}

static void place(placer *p, const visit *v) {
    wf_exporter *e = p->e;
    wf_draft_node *node = v->node;
    if (node->is_random && node->opening && !e->status)
        e->status = wf_fail(WEFT_ERROR_UNSUPPORTED, "ONNX export has no form for random values "
                                                    "(random) that two branches would each draw");
    wf_bytes *to = &p->open[choose_depth(p, node, v->depths)].bytes;
    if (node->refusal && !e->status)
        e->status = wf_fail(WEFT_ERROR_UNSUPPORTED, "%s", node->refusal);
    for (size_t i = 0; !e->status && i < node->outputs.count; i++)
        give_name(p, node->outputs.items[i]);
    if (node->weight && !e->status)
        e->status = WF_APPEND(e->allocator, &e->weights, node->outputs.items[0]);
    if (!node->op)
        return;
    const size_t start = to->count;
    encode_names(e, to, WF_NODE_INPUT, node->inputs);
    encode_names(e, to, WF_NODE_OUTPUT, node->outputs);
    wf_encode_text(e, to, WF_NODE_OP, node->op);
    wf_encode_raw(e, to, node->attributes, node->attribute_bytes);
    for (int i = 0; i < 2; i++)
        wf_encode_raw(e, to, v->blocks[i], v->block_bytes[i]);
    wf_enclose(e, to, start, WF_GRAPH_NODE, 0);
}

/* ---- Blocks ---- */

static void enter_block(placer *p, const wf_block *block) {
    if (p->depth == WF_ONNX_MAX_NESTING) {
        p->e->status = wf_fail(WEFT_ERROR_UNSUPPORTED, "subgraphs would be nested over %d deep",
                               WF_ONNX_MAX_NESTING);
        return;
    }
    open_block *open = &p->open[++p->depth];
    open->block = block;
    open->opening = ++p->openings;
    open->bytes.count = 0;
    for (size_t i = 0; i < block->inputs.count; i++) {
        place(p, &(visit){.node = block->inputs.items[i]->node});
        wf_encode_declaration(p->e, &open->bytes, WF_GRAPH_INPUT, block->inputs.items[i], NULL);
    }
}

static void leave_block(placer *p, visit *v) {
    wf_exporter *e = p->e;
    const wf_block *block = p->open[p->depth].block;
    wf_bytes *bytes = &p->open[p->depth].bytes;
    v->depths &= ~(UINT64_C(1) << p->depth--);
    for (size_t i = 0; i < block->outputs.count; i++)
        wf_encode_declaration(e, bytes, WF_GRAPH_OUTPUT, block->outputs.items[i], NULL);
    wf_encode_text(e, bytes, WF_GRAPH_NAME, block->attribute);
    wf_enclose_attribute(e, bytes, 0, block->attribute, WF_HOLDS_GRAPH);
    char *copy = wf_export_allocate(e, bytes->count, 1);
    v->blocks[v->stage - 1] = copy ? memcpy(copy, bytes->items, bytes->count) : NULL;
    v->block_bytes[v->stage - 1] = bytes->count;
}

/* ---- The search ---- */

static void take_step(placer *p) {
    visit *v = &p->stack.items[p->stack.count - 1];
    const wf_draft_node *node = v->node;
    const wf_draft_values needed = v->stage ? node->blocks[v->stage - 1]->outputs : node->inputs;
    if (v->next < needed.count) {
        const wf_draft_value *value = needed.items[v->next];
        if (value && !is_placed(p, value->node)) {
            p->e->status = WF_APPEND(p->e->allocator, &p->stack, (visit){.node = value->node});
            return;
        }
        v->depths |= value ? value->node->depths : 0;
        v->next++;
        return;
    }
    if (v->stage)
        leave_block(p, v);
    if (v->stage < 2 && node->blocks[v->stage]) {
        v->next = 0;
        enter_block(p, node->blocks[v->stage++]);
        return;
    }
    place(p, v);
    p->stack.count--;
}

void wf_place_nodes(wf_exporter *e, wf_draft_values outputs, wf_bytes *graph) {
    placer p = {e, {{NULL, 1, *graph}}, .openings = 1};
    wf_draft_node root = {.inputs = outputs};
    if (!e->status)
        e->status = WF_APPEND(e->allocator, &p.stack, (visit){.node = &root});
    while (!e->status && p.stack.count)
        take_step(&p);
    *graph = p.open[0].bytes;
    for (size_t depth = 1; depth < WF_LENGTH(p.open); depth++)
        wf_release(e->allocator, p.open[depth].bytes.items);
    wf_release(e->allocator, p.stack.items);
}

/* The forward nodes are cut into segments. A value that a forward node beyond the cut reads is
 * kept. The others are dropped, and are computed again from the kept ones just before the first
 * backward node that reads them. The backward pass thus holds the kept values and one segment.
 *
 * With the option at 2 it does not hold even the segment. Each backward node has what it reads
 * computed again from the segment's start, and little of that stays for the next one. The work then
 * grows with the square of a segment's length, so that length is bounded.
 *
 * 1. Only the outputs of pure nodes outside loops are dropped, so computing one again changes
 *    nothing else.
 * 2. Results and the inputs of updates are never dropped. At 1, nor is the last segment.
 * 3. At 1, a dropped value is computed again at most once, whatever number of nodes read it.
 * 4. A view is dropped or kept with the value whose memory it shares. */
#include "graph/node.h"
#include "graph/rewrite.h"
#include "graph/signature.h"

/* A shape may depend on a value this small, and dropping it would gain nothing. */
enum { LARGEST_ALWAYS_KEPT = 64 };

/* With the option at 2: how many saved values a segment has on average, and at most. */
enum { USUAL_FRUGAL_SEGMENT = 24, LONGEST_FRUGAL_SEGMENT = 64 };

typedef struct activation {
    bool is_backward; /* a gradient, or made from one */
    bool is_saved;    /* a backward node reads its memory */
    bool is_pinned;   /* the plan holds it to the end in any case */
    bool is_dropped;
    size_t last_reader; /* the position of the last forward node that reads its memory */
    weft_value *again;  /* the value computed a second time, once that node has been added */
    int64_t era;        /* `again` counts only while this is the recomputer's */
} activation;

/* A forward node's place in the order. */
typedef struct position {
    const wf_node *node;
    double saved;    /* the bytes of its outputs that backward nodes read */
    double crossing; /* the bytes that a cut before it would keep */
    bool is_cut;
} position;

typedef struct recomputer {
    weft_graph *graph;
    activation *activations; /* by value id, for the values from before the pass */
    int32_t value_count;
    position *forward;
    size_t length;
    WF_LIST(const wf_node *) pending;
    bool is_frugal;    /* the option is 2 */
    bool has_computed; /* a node other than a view has been repeated in this era */
    int64_t era;
} recomputer;

/* ---- What the backward pass reads ---- */

static activation *memory_of(const recomputer *r, const weft_value *value) {
    return &r->activations[wf_root_of(value)->id];
}

static bool is_backward(const recomputer *r, const wf_node *node) {
    for (int i = 0; i < node->input_count; i++)
        if (wf_reads_input(node, i) && r->activations[node->inputs[i]->id].is_backward)
            return true;
    return node->is_gradient && !node->leaf;
}

static void survey(recomputer *r, const wf_node *node) {
    const bool backward = is_backward(r, node);
    for (int i = 0; i < node->input_count; i++) {
        if (!wf_reads_input(node, i))
            continue;
        activation *input = memory_of(r, node->inputs[i]);
        if (node->is_commit)
            input->is_pinned = true;
        else if (backward)
            input->is_saved = true;
        else
            input->last_reader = r->length;
    }
    for (int i = 0; i < node->op->output_count; i++)
        if (node->outputs[i])
            r->activations[node->outputs[i]->id].is_backward = backward;
    if (!backward && !node->is_commit && !node->leaf)
        r->forward[r->length++].node = node;
}

static bool can_drop(const recomputer *r, const weft_value *value) {
    return value && !value->base && !memory_of(r, value)->is_pinned && wf_is_pure(value->node) &&
           !value->node->body && wf_count(wf_shape_of(value)) > LARGEST_ALWAYS_KEPT;
}

/* Fills in `saved` and `crossing` for each position, and returns the sum of `saved`. */
static double weigh(const recomputer *r) {
    double total = 0;
    for (size_t at = 0; at < r->length; at++) {
        position *here = &r->forward[at];
        for (int i = 0; i < here->node->op->output_count; i++) {
            const weft_value *value = here->node->outputs[i];
            if (!can_drop(r, value))
                continue;
            const activation *uses = memory_of(r, value);
            const double bytes = (double)wf_tensor_bytes(&value->tensor);
            here->saved += uses->is_saved ? bytes : 0;
            if (uses->last_reader > at) { /* as differences, which are summed below */
                here[1].crossing += bytes;
                r->forward[uses->last_reader + 1].crossing -= bytes;
            }
        }
        here[1].crossing += here->crossing;
        total += here->saved;
    }
    return total;
}

/* ---- Cutting ---- */

/* A segment ends at the narrowest place where it has saved between half its budget and all. */
static size_t end_of_segment(const recomputer *r, size_t begin, double budget) {
    size_t narrowest = 0;
    double saved = 0;
    for (size_t end = begin + 1, values = 0; end < r->length; end++) {
        saved += r->forward[end - 1].saved;
        values += r->forward[end - 1].saved > 0;
        if (saved > budget || (r->is_frugal && values > LONGEST_FRUGAL_SEGMENT))
            return narrowest ? narrowest : end;
        if (2 * saved >= budget &&
            (!narrowest || r->forward[end].crossing <= r->forward[narrowest].crossing))
            narrowest = end;
    }
    return r->length;
}

/* Returns about how many bytes the backward pass then holds. */
static double cut(const recomputer *r, double budget) {
    double kept = 0, largest = 0;
    for (size_t at = 0; at < r->length;) {
        const size_t begin = at, end = end_of_segment(r, begin, budget);
        double saved = 0;
        for (; at < end; at++) {
            r->forward[at].is_cut = at == begin;
            saved += r->forward[at].saved;
        }
        kept += r->forward[begin].crossing;
        largest = saved > largest ? saved : largest;
    }
    return kept + largest;
}

/* Tries more and more segments, and keeps the cuts that need the least memory. For n equal layers
 * that is about sqrt(n) segments. */
static void choose_cuts(const recomputer *r, double total) {
    double best_budget = total, least = total;
    for (size_t segments = 2; segments <= r->length; segments += 1 + segments / 4) {
        const double needed = cut(r, total / (double)segments);
        if (needed < least) {
            least = needed;
            best_budget = total / (double)segments;
        }
    }
    cut(r, best_budget);
}

/* Segments of about equal bytes, as few as their usual length allows. */
static void choose_frugal_cuts(const recomputer *r, double total) {
    int64_t saved_values = 0;
    for (size_t at = 0; at < r->length; at++)
        saved_values += r->forward[at].saved > 0;
    cut(r, total / (double)wf_divide_up(saved_values, USUAL_FRUGAL_SEGMENT));
}

/* The backward pass begins by reading the last segment, so at 1 nothing of that is dropped. */
static void mark_dropped(const recomputer *r) {
    size_t next_cut = r->is_frugal ? r->length : 0;
    for (size_t at = r->length; at-- > 0;) {
        const wf_node *node = r->forward[at].node;
        for (int i = 0; i < node->op->output_count; i++) {
            const weft_value *value = node->outputs[i];
            if (can_drop(r, value))
                memory_of(r, value)->is_dropped = memory_of(r, value)->last_reader < next_cut;
        }
        if (r->forward[at].is_cut)
            next_cut = at;
    }
}

/* ---- Repeating ---- */

/* NULL unless the node reads that input, and it is a forward value that was dropped. */
static activation *dropped_input(const recomputer *r, const wf_node *node, int index) {
    const weft_value *input = node->inputs[index];
    if (!wf_reads_input(node, index) || input->id >= r->value_count ||
        wf_root_of(input)->id >= r->value_count || !memory_of(r, input)->is_dropped)
        return NULL;
    return &r->activations[input->id];
}

/* Adds a node like `node`, on the repeats of its dropped inputs. */
static weft_status add_repeat(const recomputer *r, const wf_node *node, weft_value **outputs) {
    weft_graph *graph = r->graph;
    const size_t count = (size_t)node->input_count;
    weft_value **inputs = wf_region_allocate(&graph->region, count, sizeof(weft_value *));
    if (!inputs)
        return WEFT_ERROR_MEMORY;
    for (int i = 0; i < node->input_count; i++) {
        const activation *dropped = dropped_input(r, node, i);
        inputs[i] = dropped ? dropped->again : node->inputs[i];
    }
    graph->owner = node->owner;
    if (node->repeat)
        node->repeat(node, inputs, outputs);
    else
        wf_apply_as_is(graph, node->op, (weft_values){inputs, count}, node->attributes, outputs);
    return weft_graph_status(graph);
}

static const wf_node *first_to_repeat(const recomputer *r, const wf_node *reader) {
    for (int i = 0; i < reader->input_count; i++) {
        const activation *dropped = dropped_input(r, reader, i);
        if (dropped && (!dropped->again || dropped->era != r->era))
            return reader->inputs[i]->node;
    }
    return NULL;
}

/* Depth first, on a stack of its own, since a segment may be very long. */
static weft_status repeat_inputs(recomputer *r, const wf_node *reader) {
    for (const wf_node *node = reader;;) {
        const wf_node *earlier = first_to_repeat(r, node);
        if (earlier) {
            WF_TRY(WF_APPEND(&r->graph->allocator, &r->pending, node));
            node = earlier;
            continue;
        }
        if (node == reader)
            return WEFT_OK;
        weft_value *outputs[WF_MAX_OUTPUTS] = {0};
        WF_TRY(add_repeat(r, node, outputs));
        for (int i = 0; i < node->op->output_count; i++) {
            if (node->outputs[i]) {
                r->activations[node->outputs[i]->id].again = outputs[i];
                r->activations[node->outputs[i]->id].era = r->era;
            }
        }
        r->has_computed |= !wf_is_view_node(node);
        node = r->pending.items[--r->pending.count];
    }
}

/* Takes the repeats of a node's inputs into the new era, and with `depth` those of theirs. A
 * layer's backward nodes read its result and then its input, so one repeat serves them all. */
// NOLINTNEXTLINE(misc-no-recursion): at most `depth` deep
static void keep_repeats(const recomputer *r, const wf_node *node, int depth) {
    for (int i = 0; i < node->input_count; i++) {
        if (!dropped_input(r, node, i))
            continue;
        const weft_value *root = wf_root_of(node->inputs[i]);
        activation *both[] = {&r->activations[node->inputs[i]->id], &r->activations[root->id]};
        for (size_t k = 0; k < WF_LENGTH(both); k++)
            both[k]->era += both[k]->era == r->era - 1;
        if (depth > 0)
            keep_repeats(r, root->node, depth - 1);
    }
}

static bool needs_repeats(const recomputer *r, const wf_node *node) {
    bool is_backward = false, reads_dropped = false;
    for (int i = 0; i < node->op->output_count; i++)
        is_backward |= node->outputs[i] && r->activations[node->outputs[i]->id].is_backward;
    for (int i = 0; i < node->input_count; i++)
        reads_dropped |= dropped_input(r, node, i) != NULL;
    return is_backward && reads_dropped;
}

/* Makes a backward node read the repeated values. The node is changed in place and not built again,
 * so one with side effects still runs only once. */
static weft_status redirect(weft_rewrite_context *context, void *argument) {
    recomputer *r = argument;
    const wf_node *node = context->node;
    if (!needs_repeats(r, node))
        return WEFT_OK;
    WF_TRY(repeat_inputs(r, node));
    if (r->is_frugal && r->has_computed) {
        r->era++;
        r->has_computed = false;
        keep_repeats(r, node, 1);
    }
    for (int i = 0; i < node->input_count; i++) {
        const activation *dropped = dropped_input(r, node, i);
        if (dropped)
            node->inputs[i] = dropped->again;
    }
    r->graph->owner = node->owner;
    return wf_node_refresh((wf_node *)node);
}

static weft_status rewrite(recomputer *r, wf_binding *binding, weft_value **results, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (results[i])
            memory_of(r, results[i])->is_pinned = true;
    for (size_t id = 0; id < r->graph->nodes.count; id++)
        survey(r, r->graph->nodes.items[id]);
    const double total = weigh(r);
    if (total == 0)
        return WEFT_OK;
    if (r->is_frugal)
        choose_frugal_cuts(r, total);
    else
        choose_cuts(r, total);
    mark_dropped(r);
    return wf_rewrite_pass(binding, results, count, redirect, r);
}

static weft_status offer_to_op(weft_rewrite_context *context, void *argument) {
    (void)argument;
    const wf_op_internals internals = wf_internals_of(context->node->op);
    return internals.recompute ? internals.recompute(context) : WEFT_OK;
}

weft_status wf_recompute(wf_binding *binding, weft_value **results, size_t count) {
    weft_graph *graph = binding->graph;
    if (graph->has_loops)
        WF_TRY(wf_rewrite_pass(binding, results, count, offer_to_op, NULL));
    const weft_allocator *allocator = &graph->allocator;
    recomputer r = {graph, .value_count = graph->value_count,
                    .is_frugal = binding->options->recompute == 2};
    r.activations = wf_allocate_zeroed(allocator, (size_t)r.value_count, sizeof *r.activations);
    r.forward = wf_allocate_zeroed(allocator, graph->nodes.count + 1, sizeof *r.forward);
    const weft_status status =
        r.activations && r.forward ? rewrite(&r, binding, results, count) : WEFT_ERROR_MEMORY;
    wf_release(allocator, r.pending.items);
    wf_release(allocator, r.forward);
    wf_release(allocator, r.activations);
    return status;
}

/* A loop over a batch is one loop, whose carries and slices have the batch's axis.
 *
 * A loop is uneven if its count or its condition differs between samples, as the side of a branch
 * may. It then goes on while any sample is active, that is, would make the trip on its own:
 *
 * 1. A sample that is not active reads the values of one that is. So the body never sees a value
 *    that no sample would have given it, such as an index one past the end.
 * 2. Such a sample keeps its carries, and adds zeros to the stacks and sums. So no gradient flows
 *    through the work that it has repeated.
 * 3. The nodes of a condition are built twice: once for the samples that made the last trip, to
 *    find which are active, and again with the rest of the body. */
#include <weft/elementwise.h>
#include <weft/indexing.h>
#include <weft/layout.h>
#include <weft/reduce.h>

#include "graph/batching/sweep.h"
#include "ops/batching.h"
#include "ops/loop/open_loop.h"

typedef struct batched_loop {
    wf_batching *sweep;
    weft_graph *graph;
    const wf_body *sample; /* the loop of one sample */
    const wf_batched_loop *lists;
    weft_loop *loop;
    weft_value *active; /* a bool for each sample; NULL unless the loop is uneven */
    wf_uneven_trip trip;
} batched_loop;

static bool differs(const weft_value *rebuilt, const weft_value *sample) {
    return wf_rank_of(rebuilt) > wf_rank_of(sample);
}

static weft_value *read_as_batch(const batched_loop *b, weft_value *value) {
    weft_value *rebuilt = wf_read_batched(b->sweep, value);
    return differs(rebuilt, value) ? rebuilt : wf_repeat_for_batch(b->sweep->batch, rebuilt);
}

static bool may_differ(const batched_loop *b, const weft_value *value) {
    const wf_batched_value *state = wf_batched(b->sweep, value);
    return state && state->may_differ;
}

/* ---- Into the body ---- */

static bool is_entry(const wf_node *node) {
    return node->op == &wf_loop_carry_op || node->op == &wf_loop_slice_op;
}

/* A backward loop is given the forward loop's own stack, which rewrites look for. */
static weft_value *read_sequence(const batched_loop *b, weft_value *sequence) {
    weft_value *rebuilt = wf_read_batched(b->sweep, sequence);
    if (!differs(rebuilt, sequence))
        return rebuilt;
    const wf_batched_value *state = wf_batched(b->sweep, sequence);
    return state->trips_first && state->rebuilt == rebuilt
               ? state->trips_first
               : weft_transpose(b->graph, rebuilt, 0, 1);
}

/* Builds the first values and the sequences, which must lie outside the loop. */
static void prepare_entries(const batched_loop *b) {
    for (wf_listed_node *item = b->lists->nodes; item; item = item->next) {
        if (!is_entry(item->node) || wf_is_passed_over(b->sweep, item->node))
            continue;
        weft_value *outer = item->node->inputs[WF_LOOP_VALUE];
        if (item->node->op == &wf_loop_slice_op)
            item->value = read_sequence(b, outer);
        else if (may_differ(b, item->node->outputs[0]))
            item->value = read_as_batch(b, outer);
        else
            item->value = wf_read_batched(b->sweep, outer);
    }
}

static void enter(const batched_loop *b) {
    for (wf_listed_node *item = b->lists->nodes; item; item = item->next) {
        if (!is_entry(item->node) || wf_is_passed_over(b->sweep, item->node))
            continue;
        item->value = item->node->op == &wf_loop_slice_op
                          ? wf_loop_slice(b->graph, b->loop->body, item->value)
                          : wf_loop_carry(b->graph, b->loop->body, item->value);
    }
}

/* Sets what the body reads for its carries and slices. With `sources`, each sample gets those of
 * the sample at that position. */
static void set_entries(const batched_loop *b, weft_value *sources) {
    for (const wf_listed_node *item = b->lists->nodes; item; item = item->next) {
        if (!is_entry(item->node) || wf_is_passed_over(b->sweep, item->node))
            continue;
        const weft_value *entry = item->node->outputs[0];
        wf_batched(b->sweep, entry)->rebuilt =
            sources && differs(item->value, entry)
                ? weft_index_select(b->graph, item->value, 0, sources)
                : item->value;
    }
}

/* ---- Which samples are active ---- */

/* Each sample's number of trips, in f64. */
static weft_value *counts_of(const batched_loop *b, weft_value *sequence) {
    weft_graph *g = b->graph;
    weft_value *counts = read_as_batch(b, b->sample->begin->inputs[WF_BEGIN_COUNT]);
    weft_value *most = b->sample->most_trips == WEFT_ANY
                           ? weft_count(g, sequence, WEFT_F64, WEFT_AXES(0))
                           : weft_scalar(g, WEFT_F64, (double)b->sample->most_trips);
    return weft_minimum(g, weft_cast(g, weft_flatten(g, counts, 0, -1), WEFT_F64), most);
}

/* A sample makes the trips whose rows, counted from 1, are at most its count. */
static weft_value *within_count(const batched_loop *b, weft_value *counts, weft_value *most) {
    weft_graph *g = b->graph;
    weft_value *row = weft_scalar(g, WEFT_F64, 1);
    if (b->sample->most_trips != 1) {
        row = wf_loop_carry(g, b->loop->body, b->sample->is_reversed ? most : row);
        wf_list_carry(b->loop, row, weft_add_scalar(g, row, b->sample->is_reversed ? -1 : 1));
    }
    return weft_less_equal(g, row, counts);
}

/* Builds the body's nodes for the samples that are active so far. */
// NOLINTNEXTLINE(misc-no-recursion): once for each level of nesting, which is bounded
static weft_status build_body(batched_loop *b) {
    weft_graph *g = b->graph;
    if (b->active) {
        weft_value *own = b->sweep->batch->positions, *zero = weft_scalar(g, WEFT_I64, 0);
        weft_value *last_active = weft_max(g, weft_where(g, b->active, own, zero), NULL);
        b->trip.sources = weft_where(g, b->active, own, last_active);
        b->sweep->trip = &b->trip;
    }
    set_entries(b, b->trip.sources);
    return wf_batch_nodes(b->sweep, b->lists->nodes);
}

/* Leaves active the samples whose condition holds. `everyone` is true for each sample. */
// NOLINTNEXTLINE(misc-no-recursion): as above
static weft_status apply_condition(batched_loop *b, weft_value *everyone) {
    weft_graph *g = b->graph;
    wf_batching *s = b->sweep;
    weft_value *condition = b->sample->end->inputs[WF_END_CONDITION];
    weft_value *made_last_trip = wf_loop_carry(g, b->loop->body, everyone);
    b->active = b->active ? weft_logical_and(g, b->active, made_last_trip) : made_last_trip;

    wf_subgraph of_condition;
    WF_TRY(wf_find_ancestors(g, WEFT_VALUES(condition), b->sample->begin->id, &s->region,
                             &of_condition));
    const wf_subgraph *only = s->only;
    s->only = &of_condition;
    const weft_status status = build_body(b);
    s->only = only;
    WF_TRY(status);

    b->active = weft_logical_and(g, b->active, weft_flatten(g, read_as_batch(b, condition), 0, -1));
    b->loop->condition = weft_max(g, b->active, NULL);
    return wf_list_carry(b->loop, made_last_trip, b->active);
}

/* ---- Out of the body ---- */

static weft_value *if_active(const batched_loop *b, weft_value *value, weft_value *otherwise) {
    weft_value *active = wf_raise_samples(b->graph, b->active, wf_rank_of(value) - 1);
    return weft_where(b->graph, active, value, otherwise);
}

/* The next values are read as the body saw them. The carries that they go to are each sample's own.
 */
static weft_status list_carries(const batched_loop *b) {
    const wf_node *end = b->sample->end;
    const size_t count = (size_t)end->input_count;
    weft_value **nexts = wf_region_allocate(&b->sweep->region, count, sizeof(weft_value *));
    if (!nexts)
        return WEFT_ERROR_MEMORY;
    for (size_t i = WF_END_CARRIES; i < count; i += 2)
        nexts[i] = may_differ(b, end->inputs[i]) ? read_as_batch(b, end->inputs[i + 1])
                                                 : wf_read_batched(b->sweep, end->inputs[i + 1]);
    set_entries(b, NULL);
    for (size_t i = WF_END_CARRIES; i < count; i += 2) {
        weft_value *carry = wf_batched(b->sweep, end->inputs[i])->rebuilt;
        const bool is_kept = b->active && may_differ(b, end->inputs[i]);
        WF_TRY(wf_list_carry(b->loop, carry, is_kept ? if_active(b, nexts[i], carry) : nexts[i]));
    }
    return WEFT_OK;
}

static void prepare_collectors(const batched_loop *b) {
    for (wf_listed_node *item = b->lists->results; item; item = item->next) {
        weft_value *value = item->node->inputs[WF_LOOP_VALUE];
        if (item->node->op == &wf_loop_final_op || wf_is_passed_over(b->sweep, item->node))
            continue;
        item->value = b->active ? if_active(b, read_as_batch(b, value),
                                            weft_scalar(b->graph, wf_dtype_of(value), 0))
                                : wf_read_batched(b->sweep, value);
    }
}

static void build_results(const batched_loop *b) {
    weft_graph *g = b->graph;
    for (const wf_listed_node *item = b->lists->results; item; item = item->next) {
        const wf_node *node = item->node;
        if (wf_is_passed_over(b->sweep, node))
            continue;
        wf_batched_value *result = wf_batched(b->sweep, node->outputs[0]);
        g->builds_gradient = node->is_gradient;
        if (node->op == &wf_loop_final_op) {
            weft_value *carry = wf_batched(b->sweep, node->inputs[WF_LOOP_VALUE])->rebuilt;
            result->rebuilt = wf_loop_final(g, b->loop->body, carry);
        } else if (node->op == &wf_loop_sum_op) {
            result->rebuilt = wf_loop_sum(g, b->loop->body, item->value);
        } else {
            result->rebuilt = result->trips_first = wf_loop_stacked(g, b->loop->body, item->value);
            if (differs(result->rebuilt, node->outputs[0]))
                result->rebuilt = weft_transpose(g, result->trips_first, 0, 1);
        }
    }
}

/* ---- The whole loop ---- */

// NOLINTNEXTLINE(misc-no-recursion): as above
static weft_status build_loop(batched_loop *b) {
    weft_graph *g = b->graph;
    wf_batching *s = b->sweep;
    weft_value *count = b->sample->begin->inputs[WF_BEGIN_COUNT];
    weft_value *condition = b->sample->end->inputs[WF_END_CONDITION];
    weft_value *sequence = wf_read_sample_shape(s, b->sample->end->inputs[WF_END_SEQUENCE]);
    weft_value *counts = may_differ(b, count) ? counts_of(b, sequence) : NULL;
    weft_value *everyone = may_differ(b, condition)
                               ? wf_repeat_for_batch(s->batch, weft_scalar(g, WEFT_BOOL, 1))
                               : NULL;
    count = counts ? weft_max(g, counts, NULL) : wf_read_batched(s, count);
    prepare_entries(b);

    b->loop = wf_open_loop(g, b->sample->begin->attributes, count);
    if (!b->loop)
        return g->status;
    b->loop->sequence = sequence;
    enter(b);
    if (counts)
        b->active = within_count(b, counts, count);
    if (everyone)
        WF_TRY(apply_condition(b, everyone));
    WF_TRY(build_body(b));
    if (!everyone)
        b->loop->condition = wf_read_batched(s, condition);
    prepare_collectors(b);
    WF_TRY(list_carries(b));
    WF_TRY(wf_close_loop(b->loop));
    build_results(b);
    return weft_graph_status(g);
}

// NOLINTNEXTLINE(misc-no-recursion): as above
weft_status wf_vmap_loop(weft_batch_context *context) {
    wf_batching *s = context->sweep;
    const wf_node *end = context->node;
    batched_loop b = {s, context->graph, end->body, &wf_batched(s, end->outputs[0])->loop,
                      .trip = {.body = end->body, .outer = s->trip}};
    const weft_status status = build_loop(&b);
    s->trip = b.trip.outer;
    return status;
}

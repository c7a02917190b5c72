/* The option `recompute` for loops. A backward loop reads stacks of the forward loop's values,
 * which take memory in proportion to the number of trips, n. Here the trips are cut into stretches
 * of about sqrt(n) instead:
 *
 *     the forward loop    keeps its carries at the start of each stretch: the checkpoints
 *     the backward loop   on coming to a stretch, first runs a copy of the forward loop over it,
 *                         the replay, which stacks the values for that stretch alone: a window
 *
 * So about 2 sqrt(n) rows are kept, for one more forward pass. The replay is a loop inside the
 * backward one. The executor knows when to run it, and over which rows, from its `stretch`. */
#include <math.h>

#include "ops/loop/rewrites.h"

/* With fewer trips, the checkpoints and the window would be about as large as the stack. */
enum { FEWEST_TRIPS = 9 };

/* ---- Short stacks ---- */

static weft_tensor place_in(const weft_tensor *stack, const weft_compute_context *context) {
    const wf_short_stack *layout = context->attributes;
    return wf_row_of(stack, context->node->body->row / layout->rows_per_place % layout->places);
}

static weft_status infer_keep(weft_infer_context *context) {
    return wf_infer_stack(context, ((const wf_short_stack *)context->attributes)->places);
}

/* Of the rows that share a place, the one that the loop comes to first is kept. */
static weft_status compute_keep(weft_compute_context *context) {
    const wf_body *body = context->node->body;
    const int64_t rows = ((const wf_short_stack *)context->attributes)->rows_per_place;
    const bool comes_first = body->is_reversed
                                 ? body->row % rows == rows - 1 || body->row == body->trips - 1
                                 : body->row % rows == 0;
    const weft_tensor place = place_in(context->outputs[0], context);
    return comes_first ? context->primitives->copy(context, &place, context->inputs[WF_LOOP_VALUE])
                       : WEFT_OK;
}

static const weft_op keep_op = {
    .name = "loop_keep",
    WF_ONE_OUTPUT_FROM(2),
    .flags = WF_OP_ANY_DEVICE,
    .attributes = WF_ATTRIBUTES(wf_short_stack, places, rows_per_place),
    .infer_shape = infer_keep,
    .compute = compute_keep,
    .internals = WF_INTERNALS(.loop_role = WF_LOOP_COLLECTOR, .before_trips = wf_compute_nothing)};

static weft_status compute_take(weft_compute_context *context) {
    const weft_tensor place = place_in(context->inputs[WF_LOOP_VALUE], context);
    return context->primitives->copy(context, context->outputs[0], &place);
}

/* It reads the token of a loop's begin, which puts it in that loop. */
static const weft_op take_op = {.name = "loop_take",
                                WF_ONE_OUTPUT_FROM(2),
                                .flags = WF_OP_ANY_DEVICE,
                                .attributes = WF_ATTRIBUTES(wf_short_stack, places, rows_per_place),
                                .infer_shape = wf_infer_row,
                                .compute = compute_take};

/* Keeps a value of the loop `from` in a short stack, and gives what `to` reads of that. */
static weft_value *pass_on(const wf_body *from, const wf_body *to, weft_value *value,
                           wf_short_stack layout) {
    weft_graph *graph = from->begin->graph;
    weft_value *stack =
        wf_apply(graph, &keep_op, WEFT_VALUES(value, from->end->outputs[0]), &layout, NULL);
    return wf_apply(graph, &take_op, WEFT_VALUES(stack, to->begin->outputs[0]), &layout, NULL);
}

/* ---- The replay ---- */

static weft_value *enter_replay(const wf_body_copy *copy, const wf_node *entry) {
    const wf_body *replay = copy->target;
    if (entry->op == &wf_loop_slice_op)
        return wf_loop_slice(entry->graph, replay, entry->inputs[WF_LOOP_VALUE]);
    const wf_short_stack checkpoints = {wf_divide_up(copy->body->most_trips, replay->stretch),
                                        replay->stretch};
    return wf_loop_carry(entry->graph, replay,
                         pass_on(copy->body, replay->outer, entry->outputs[0], checkpoints));
}

/* The replay needs no condition, since the backward loop makes only the trips that were made. */
static wf_body *build_replay(weft_graph *graph, const wf_body *forward, const wf_body *backward) {
    const size_t count = (size_t)forward->end->input_count;
    weft_value **inputs = wf_region_allocate(&graph->region, count, sizeof(weft_value *));
    weft_value *token =
        wf_apply(graph, &wf_loop_begin_op, WEFT_VALUES(backward->begin->outputs[0]),
                 &(wf_loop_attributes){forward->most_trips, forward->is_reversed}, NULL);
    if (!inputs || !token)
        return NULL;
    wf_body *replay = token->node->body;
    replay->stretch = (int64_t)ceil(sqrt((double)forward->most_trips));
    replay->replayed = forward;
    inputs[WF_END_TOKEN] = token;
    for (size_t i = WF_END_CARRIES; i < count; i++)
        inputs[i] = wf_copy_from_body(&(wf_body_copy){forward, replay, enter_replay},
                                      forward->end->inputs[i]);
    return wf_apply(graph, &wf_loop_end_op, (weft_values){inputs, count}, NULL, NULL) ? replay
                                                                                      : NULL;
}

/* Whether the two are sure to stop early alike, as a loop and its gradient do. */
static bool make_same_trips(const wf_body *forward, const wf_body *backward) {
    const weft_value *count = backward->begin->inputs[WF_BEGIN_COUNT];
    if (forward->most_trips != backward->most_trips || backward->end->inputs[WF_END_CONDITION])
        return false;
    if (forward->end->inputs[WF_END_CONDITION])
        return count && count->node->op == &wf_loop_sum_op && count->node->body == forward;
    return count == forward->begin->inputs[WF_BEGIN_COUNT];
}

static bool can_replay(const wf_body *forward, const wf_body *backward) {
    return forward->outer == backward->outer && forward->is_reversed != backward->is_reversed &&
           make_same_trips(forward, backward) && forward->most_trips >= FEWEST_TRIPS &&
           !forward->has_side_effects && !forward->replay && backward->begin->is_gradient &&
           (!backward->replay || backward->replay->replayed == forward);
}

weft_status wf_replay_stack(weft_rewrite_context *context) {
    weft_graph *graph = context->graph;
    const wf_node *stack = context->inputs[WF_LOOP_VALUE]->node;
    wf_body *backward = context->node->body;
    if (stack->op != &wf_loop_stacked_op || !stack->is_gradient ||
        !can_replay(stack->body, backward))
        return WEFT_OK;
    if (!backward->replay)
        backward->replay = build_replay(graph, stack->body, backward);
    const wf_body *replay = backward->replay;
    if (!replay)
        return graph->status ? graph->status : WEFT_ERROR_MEMORY;
    weft_value *again = wf_copy_from_body(&(wf_body_copy){stack->body, replay, enter_replay},
                                          stack->inputs[WF_LOOP_VALUE]);
    context->outputs[0] = pass_on(replay, backward, again, (wf_short_stack){replay->stretch, 1});
    return weft_graph_status(graph);
}

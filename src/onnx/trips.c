/* How many trips a Loop makes. If binding can tell, the loop is built with exactly that many, so
 * its stacks have their true length and no run tests a condition. */
#include "onnx/build.h"
#include "ops/elementwise/elementwise.h"
#include "ops/loop/open_loop.h"

/* The longest that an axis can be. No run lasts for so many trips. */
#define ENDLESS_LENGTH (WF_MAX_BYTES / 8)

static bool is_settled(const wf_onnx_node *node, const wf_onnx_trips *t, const weft_value *value) {
    return wf_onnx_basis_of(node->importer, value) <= t->settles;
}

wf_onnx_trips wf_onnx_begin_trips(const wf_onnx_node *node, weft_value *count,
                                  weft_value *condition, bool stacks) {
    weft_graph *g = node->graph;
    /* ONNX defines a Loop with neither input as endless. ONNX Runtime lets its body end it. */
    if (!count && !condition)
        condition = weft_scalar(g, WEFT_BOOL, 1);
    count = as_scalar(g, count);
    wf_onnx_trips t = {.count =
                           count ? weft_cast(g, count, WEFT_I64) : wf_onnx_integer(g, INT64_MAX),
                       .condition = as_scalar(g, condition),
                       .settles = !stacks        ? WF_FROM_SHAPES
                                  : g->open_loop ? WF_FROM_FLOAT_FEEDS
                                                 : WF_FROM_DATA};
    t.loop = is_settled(node, &t, t.count)
                 ? weft_loop_begin(g, NULL)
                 : wf_open_loop(g, &(wf_loop_attributes){.most_trips = INT64_MAX}, t.count);
    return t;
}

/* The integer as an i64 scalar outside the loop, if it is the same in every trip and binding can
 * compute it. Otherwise NULL. */
static weft_value *settled_outside(const wf_onnx_node *node, const wf_onnx_trips *t,
                                   const weft_value *value) {
    weft_graph *g = node->graph;
    const wf_known *known = wf_onnx_known(node->importer, value);
    const wf_known_element element =
        known && known->count == 1 ? known->elements[0] : (wf_known_element){0};
    if (wf_dtype_of(value) != WEFT_I32 && wf_dtype_of(value) != WEFT_I64)
        return NULL;
    if (element.is_known)
        return wf_onnx_integer(g, element.integer);
    if (element.measured && wf_encloses(wf_body_of(element.measured), t->loop->body->outer))
        return wf_onnx_length(node, (weft_value *)element.measured, element.axis);
    weft_value *origin = (weft_value *)wf_onnx_origin_of(value);
    if (wf_count(wf_shape_of(origin)) != 1 || wf_body_of(origin) == t->loop->body ||
        !is_settled(node, t, origin))
        return NULL;
    return weft_cast(g, as_scalar(g, origin), WEFT_I64);
}

/* For the condition `counter < limit`, where the counter is a carry that goes up by 1, before or
 * after that step: trips = max(1, limit - first - step + 1). Otherwise NULL. */
static weft_value *trips_below(const wf_onnx_node *node, const wf_onnx_trips *t,
                               const weft_value *counter, const weft_value *limit) {
    weft_graph *g = node->graph;
    const wf_carried *c = t->loop->carries;
    int64_t step = 0, stride = 0;
    while (c && !wf_onnx_is_offset(node->importer, counter, c->carry, &step))
        c = c->earlier;
    if (!c || !wf_onnx_is_offset(node->importer, c->next, c->carry, &stride) || stride != 1 ||
        (step != 0 && step != 1))
        return NULL;
    weft_value *first = settled_outside(node, t, c->carry->node->inputs[WF_LOOP_VALUE]);
    weft_value *end = settled_outside(node, t, limit),
               *endless = wf_onnx_integer(g, ENDLESS_LENGTH);
    if (!first || !end)
        return NULL;
    weft_value *gap = weft_sub(g, end, weft_minimum(g, first, end));
    weft_value *has_wrapped = weft_less(g, gap, wf_onnx_integer(g, 0));
    gap = weft_where(g, has_wrapped, endless, weft_minimum(g, gap, endless));
    return weft_maximum(g, weft_add_scalar(g, gap, (double)(1 - step)), wf_onnx_integer(g, 1));
}

/* How many trips the condition that the body gives allows, if the first is made; or NULL if only a
 * run can tell. Exporters write a counted loop as a while-loop on one or two counters. */
// NOLINTNEXTLINE(misc-no-recursion): bounded by `depth`
static weft_value *trips_allowed(const wf_onnx_node *node, const wf_onnx_trips *t,
                                 const weft_value *condition, int depth) {
    enum { MOST_DEPTH = 3 };
    int64_t is_true;
    if (wf_onnx_known_integer(node->importer, condition, &is_true))
        return wf_onnx_integer(node->graph, is_true ? INT64_MAX : 1);
    condition = wf_onnx_origin_of(condition);
    if (condition == wf_onnx_origin_of(t->condition))
        return wf_onnx_integer(node->graph, INT64_MAX);
    if (!wf_is_elementwise(condition->node) || depth == MOST_DEPTH)
        return NULL;
    weft_value *const *operands = condition->node->inputs;
    const wf_function function = wf_formula_of(condition->node).function;
    if (function == WF_FN_LESS)
        return trips_below(node, t, operands[0], operands[1]);
    if (function == WF_FN_GREATER)
        return trips_below(node, t, operands[1], operands[0]);
    if (function != WF_FN_LOGICAL_AND)
        return NULL;
    weft_value *a = trips_allowed(node, t, operands[0], depth + 1);
    weft_value *b = trips_allowed(node, t, operands[1], depth + 1);
    return a && b ? weft_minimum(node->graph, a, b) : NULL;
}

/* Gives the loop a sequence as long as its most trips, which is how it takes a count that only
 * binding knows. Returns whether it is sure to make them all. */
static bool settle_trips(const wf_onnx_node *node, const wf_onnx_trips *t, const weft_value *next) {
    weft_graph *g = node->graph;
    g->open_loop = t->loop->outer; /* the count is computed before the loop */
    weft_value *count = weft_relu(g, weft_minimum(g, t->count, wf_onnx_integer(g, ENDLESS_LENGTH)));
    weft_value *allowed =
        t->condition && is_settled(node, t, t->condition) ? trips_allowed(node, t, next, 0) : NULL;
    if (allowed)
        count = weft_where(g, t->condition, weft_minimum(g, count, allowed), wf_onnx_integer(g, 0));
    weft_value *sequence =
        wf_onnx_expand(node, weft_scalar(g, WEFT_BOOL, 0), weft_unsqueeze(g, count, 0));
    g->open_loop = t->loop;
    weft_loop_slice(t->loop, sequence, 0);
    return allowed || !t->condition;
}

bool wf_onnx_end_trips(const wf_onnx_node *node, const wf_onnx_trips *t, weft_value *next) {
    next = as_scalar(node->graph, next);
    if (weft_graph_status(node->graph))
        return false;
    const bool is_counted = is_settled(node, t, t->count) && settle_trips(node, t, next);
    if (!is_counted && t->condition) {
        weft_value *goes_on = weft_loop_carry(t->loop, t->condition);
        weft_loop_next(t->loop, goes_on, next);
        weft_loop_while(t->loop, goes_on);
    }
    weft_loop_end(t->loop);
    return is_counted;
}

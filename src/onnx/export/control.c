/* Loops and branches. A loop becomes a Loop, or an If where it makes at most one trip. Two things
 * differ between Weft's loops and ONNX's:
 *
 * 1. Weft tests a condition at the start of a trip, and ONNX at the end. So the body computes the
 *    condition, and does the rest of the trip in an If.
 * 2. Weft's sums and stacks have their shape however few trips are made. So they are carried, from
 *    zeros. Only the stacks of a loop that makes all its trips are ONNX's scan outputs. */
#include "graph/leaf.h"
#include "graph/loops/body.h"
#include "graph/loops/gates.h"
#include "onnx/export/exporter.h"

/* A scan output has only `next` and `result`. */
typedef struct carried {
    wf_draft_value *first, *inside, *next, *result;
    struct carried *earlier;
} carried;

typedef struct wf_draft_loop {
    wf_draft_node node;
    wf_block body;
    bool is_branch;
    wf_draft_value *trip, *row;
    wf_draft_value *trips, *rows; /* those that it makes at most in a run, and those of a stack */
    wf_draft_value *condition;    /* of a branch or a while-loop */
    carried *newest;
    size_t carries, scans;
} draft_loop;

/* A final value is computed after its loop, so its carry tells which that is. */
static draft_loop *loop_of(const wf_exporter *e) {
    const wf_node *node = e->node;
    if (wf_loop_role_of(node) == WF_LOOP_FINAL)
        node = node->inputs[WF_LOOP_VALUE]->node;
    return e->translation->loops[node->body->begin->id];
}

static wf_draft_value *with_shape(wf_draft_value *value, weft_shape shape) {
    if (value) {
        value->has_shape = true;
        value->shape = shape;
    }
    return value;
}

static wf_draft_value *block_input(wf_exporter *e, const wf_block *block, weft_dtype dtype,
                                   weft_shape shape) {
    wf_draft_value *input = wf_draft_op(e, NULL, NULL, 0, dtype);
    if (input)
        input->node->anchor = block;
    return with_shape(input, shape);
}

static wf_draft_value *input_value(const wf_exporter *e, int index) {
    return e->translation->values[e->node->inputs[index]->id];
}

/* ---- Into the body ---- */

wf_draft_value *wf_draft_in_body(wf_exporter *e, wf_draft_value *x) {
    return e->node->body ? wf_draft_copy(e, x, &loop_of(e)->body) : x;
}

/* The number of trips is a copy whose input the loop's end fills in. */
static wf_draft_value *begin(wf_exporter *e, const char *form) {
    const wf_body *body = e->node->body;
    draft_loop *loop = e->translation->loops[e->node->id] = wf_export_allocate(e, 1, sizeof *loop);
    wf_draft_value *zero = wf_form(e, "#0");
    if (e->status)
        return NULL;
    loop->is_branch = body->most_trips == 1 && e->node->inputs[WF_BEGIN_COUNT] &&
                      !body->end->inputs[WF_END_CONDITION];
    loop->trip = WF_SLOT(e, 'i') = loop->is_branch
                                       ? wf_draft_copy(e, zero, &loop->body)
                                       : block_input(e, &loop->body, WEFT_I64, WEFT_SCALAR_SHAPE);
    loop->trips = WF_SLOT(e, 'n') = wf_draft_copy(e, zero, NULL);
    loop->row = body->is_reversed ? wf_form(e, "Sub(Sub(n, #1), i)") : loop->trip;
    return wf_form(e, "%s", form);
}

static carried *add_carried(wf_exporter *e, wf_draft_value *first) {
    draft_loop *loop = loop_of(e);
    const weft_value *output = e->node->outputs[0];
    carried *c = wf_export_allocate(e, 1, sizeof *c);
    if (!c)
        return NULL;
    *c = (carried){first, .result = wf_new_draft_value(e, &loop->node, wf_dtype_of(output)),
                   .earlier = loop->newest};
    if (first)
        c->inside = loop->is_branch
                        ? wf_draft_copy(e, first, &loop->body)
                        : block_input(e, &loop->body, first->dtype, *wf_shape_of(output));
    loop->newest = c;
    ++*(first ? &loop->carries : &loop->scans);
    return e->status ? NULL : c;
}

static wf_draft_value *carry(wf_exporter *e, const char *form) {
    const carried *c = add_carried(e, wf_form(e, "%s", form));
    return c ? c->inside : NULL;
}

static wf_draft_value *slice(wf_exporter *e, const char *form) {
    WF_SLOT(e, 'r') = loop_of(e)->row;
    return wf_form(e, "%s", form);
}

static wf_draft_value *capture(wf_exporter *e, const char *form) {
    return wf_draft_in_body(e, wf_form(e, "%s", form));
}

/* ---- The end, and the results ---- */

static carried *carried_as(const wf_exporter *e, int input) {
    carried *c = loop_of(e)->newest;
    while (c->inside != input_value(e, input))
        c = c->earlier;
    return c;
}

static wf_draft_value *end(wf_exporter *e, const char *form) {
    draft_loop *loop = loop_of(e);
    const wf_body *body = e->node->body;
    const weft_value *count = body->begin->inputs[WF_BEGIN_COUNT];
    for (int i = WF_END_CARRIES; i < e->node->input_count; i += 2)
        carried_as(e, i)->next = input_value(e, i + 1);
    loop->rows = body->most_trips == WEFT_ANY ? wf_form(e, "n=Squeeze(@c{0})")
                                              : wf_form(e, "n=#%lld", (long long)body->most_trips);
    if (count) {
        WF_SLOT(e, 'k') = e->translation->values[count->id];
        wf_form(e, "k=Reshape(k, []); n=Clip(k:l, #0, n)");
    }
    if (count && loop->is_branch)
        loop->condition = wf_form(e, wf_dtype_of(count) == WEFT_BOOL ? "k" : "Greater(n, #0)");
    else if (e->node->inputs[WF_END_CONDITION])
        loop->condition = with_shape(wf_form(e, "Reshape(b, [])"), WEFT_SCALAR_SHAPE);
    loop->trips->node->inputs.items[0] = WF_SLOT(e, 'n');
    return wf_form(e, "%s", form);
}

static wf_draft_value *final_value(wf_exporter *e, const char *form) {
    (void)form;
    return carried_as(e, WF_LOOP_VALUE)->result;
}

/* Whether that axis of `value` is as long as axis `from` of its node's input. The node is tried
 * with an unlikely length there. */
static bool follows(wf_exporter *e, const weft_value *value, int64_t axis, int input,
                    int64_t from) {
    enum { UNLIKELY_LENGTH = 100003 };
    const wf_node *node = value->node;
    const size_t count = (size_t)node->input_count;
    weft_value **inputs = (weft_value **)wf_export_allocate(e, count, sizeof(void *));
    weft_graph *trial = wf_new_trial_graph(e);
    if (!trial)
        return false;
    for (int i = 0; i < node->input_count; i++) {
        weft_shape shape = weft_value_shape(node->inputs[i]);
        if (i == input)
            shape.dims[from] = UNLIKELY_LENGTH;
        inputs[i] = wf_stand_in(trial, node->inputs[i], shape);
    }
    weft_value *outputs[WF_MAX_OUTPUTS];
    wf_apply(trial, node->op, (weft_values){inputs, count}, node->attributes, outputs);
    int output = 0;
    while (node->outputs[output] != value)
        output++;
    const bool is_same = wf_length_of(outputs[output], axis) == UNLIKELY_LENGTH;
    if (trial->status == WEFT_ERROR_MEMORY)
        e->status = weft_graph_status(trial);
    weft_graph_free(trial);
    return is_same;
}

/* An input of the value's node that has the same dynamic length, with its axis; or NULL. */
static const weft_value *source_of_length(wf_exporter *e, const weft_value *value, int64_t *axis) {
    const wf_node *node = value->node;
    if (wf_loop_role_of(node) != WF_NO_LOOP_ROLE) {
        *axis += wf_rank_of(node->inputs[WF_LOOP_VALUE]) - wf_rank_of(value);
        if (*axis >= 0)
            return node->inputs[WF_LOOP_VALUE];
        *axis = 0;
        return node->body->end->inputs[WF_END_SEQUENCE];
    }
    for (int i = 0; i < node->input_count; i++)
        for (int64_t from = 0; from < wf_rank_of(node->inputs[i]); from++)
            if (wf_length_of(node->inputs[i], from) == WEFT_ANY &&
                follows(e, value, *axis, i, from)) {
                *axis = from;
                return node->inputs[i];
            }
    return NULL;
}

/* Sets s to the shape of a value of the body, from values outside it. */
static void find_shape_outside(wf_exporter *e, const weft_value *value) {
    wf_draft_value *lengths[WEFT_MAX_RANK];
    for (int64_t i = 0; i < wf_rank_of(value); i++) {
        const weft_value *source = value;
        int64_t axis = i;
        while (source && wf_length_of(source, axis) == WEFT_ANY &&
               wf_encloses(e->node->body, wf_body_of(source)))
            source = source_of_length(e, source, &axis);
        lengths[i] = source
                         ? wf_draft_lengths(e, e->translation->values[source->id], axis, axis + 1)
                         : wf_refuse_export(e, "a result with a dynamic length that only its loop "
                                               "or branch computes");
    }
    WF_SLOT(e, 's') = wf_draft_concat(e, lengths, (size_t)wf_rank_of(value), 0);
    if (WF_SLOT(e, 's'))
        WF_SLOT(e, 's')->dtype = WEFT_I64;
}

/* The form gives the next value of v, from the trip's value a and its row r. */
static wf_draft_value *collect(wf_exporter *e, const char *zeros, const char *form) {
    find_shape_outside(e, e->node->inputs[WF_LOOP_VALUE]);
    WF_SLOT(e, 'n') = loop_of(e)->rows;
    WF_SLOT(e, 'r') = loop_of(e)->row;
    carried *c = add_carried(e, wf_form(e, "%s", zeros));
    if (!c)
        return NULL;
    WF_SLOT(e, 'v') = c->inside;
    c->next = wf_form(e, "%s", form);
    return c->result;
}

static wf_draft_value *sum(wf_exporter *e, const char *form) {
    return collect(e, "Expand(0, s)", e->node->body->most_trips == 1 ? "a" : form);
}

static wf_draft_value *stacked(wf_exporter *e, const char *form) {
    const wf_body *body = e->node->body;
    if (wf_may_stop_early(body) || body->most_trips == 0)
        return collect(e, "Expand(0, Concat<axis=0>(Unsqueeze(n, [0]), s))",
                       body->most_trips == 0 ? "v" : form);
    carried *c = add_carried(e, NULL);
    if (!c)
        return NULL;
    c->next = WF_SLOT(e, 'a');
    WF_SLOT(e, 'v') = c->result;
    return body->is_reversed ? wf_form(e, "Slice(v, [-1], [%lld], [0], [-1])", (long long)INT64_MIN)
                             : c->result;
}

/* ---- Completing the nodes ---- */

/* Makes `node` an If with room for `count` results. `taken` is its first side, or NULL. */
static void make_if(wf_exporter *e, wf_draft_node *node, wf_draft_value *condition, wf_block *taken,
                    size_t count) {
    wf_block *sides = wf_export_allocate(e, 2, sizeof *sides);
    node->inputs = wf_new_draft_values(e, 1);
    node->outputs = wf_new_draft_values(e, count);
    for (int i = 0; !e->status && i < 2; i++) {
        node->op = "If";
        node->inputs.items[0] = condition;
        node->blocks[i] = taken && i == 0 ? taken : &sides[i];
        node->blocks[i]->attribute = i ? "else_branch" : "then_branch";
        node->blocks[i]->outputs = wf_new_draft_values(e, count);
    }
}

static wf_draft_value *set_result(wf_exporter *e, wf_draft_node *node, size_t index,
                                  wf_draft_value *if_true, wf_draft_value *if_false) {
    if (e->status)
        return NULL;
    node->blocks[0]->outputs.items[index] = wf_draft_copy(e, if_true, node->blocks[0]);
    node->blocks[1]->outputs.items[index] = wf_draft_copy(e, if_false, node->blocks[1]);
    return node->outputs.items[index] = wf_new_draft_value(e, node, if_true->dtype);
}

static void finish_branch(wf_exporter *e, draft_loop *loop) {
    size_t index = loop->carries;
    make_if(e, &loop->node, loop->condition, &loop->body, index);
    for (const carried *c = loop->newest; c; c = c->earlier)
        if (set_result(e, &loop->node, --index, c->next, c->first))
            loop->node.outputs.items[index] = c->result;
}

/* Has a trip whose condition is false change no carry. */
static void guard_trip(wf_exporter *e, draft_loop *loop) {
    wf_draft_node *guard = wf_export_allocate(e, 1, sizeof *guard);
    size_t index = loop->carries;
    if (!guard)
        return;
    make_if(e, guard, loop->condition, NULL, index);
    if (e->status)
        return;
    guard->anchor = &loop->body;
    guard->blocks[0]->takes_over = true;
    for (carried *c = loop->newest; c; c = c->earlier)
        c->next = set_result(e, guard, --index, c->next, c->inside);
}

void wf_finish_draft_loop(wf_exporter *e, draft_loop *loop) {
    enum { TRIPS, GOES_ON, CARRIES }; /* the inputs of a Loop, and of its body */
    if (loop->is_branch) {
        finish_branch(e, loop);
        return;
    }
    if (loop->condition)
        guard_trip(e, loop);
    wf_draft_node *node = &loop->node;
    wf_block *body = node->blocks[0] = &loop->body;
    size_t carry_index = loop->carries, scan_index = loop->carries + loop->scans;
    node->op = "Loop";
    body->attribute = "body";
    node->inputs = wf_new_draft_values(e, CARRIES + carry_index);
    body->inputs = wf_new_draft_values(e, CARRIES + carry_index);
    node->outputs = wf_new_draft_values(e, scan_index);
    body->outputs = wf_new_draft_values(e, 1 + scan_index);
    wf_draft_value *goes_on = block_input(e, body, WEFT_BOOL, WEFT_SCALAR_SHAPE);
    if (e->status)
        return;
    node->inputs.items[TRIPS] = loop->trips;
    node->inputs.items[GOES_ON] = loop->condition ? wf_draft_scalar(e, WEFT_BOOL, 1) : NULL;
    body->inputs.items[TRIPS] = loop->trip;
    body->inputs.items[GOES_ON] = goes_on;
    body->outputs.items[0] = wf_draft_copy(e, loop->condition ? loop->condition : goes_on, body);
    for (const carried *c = loop->newest; c; c = c->earlier) {
        const size_t index = c->first ? --carry_index : --scan_index;
        node->outputs.items[index] = c->result;
        body->outputs.items[1 + index] = wf_draft_copy(e, c->next, body);
        if (c->first) {
            node->inputs.items[CARRIES + index] = c->first;
            body->inputs.items[CARRIES + index] = c->inside;
        }
    }
}

wf_draft_value *wf_draft_repeat(wf_exporter *e, const char *form) {
    draft_loop *loop = wf_export_allocate(e, 1, sizeof *loop);
    carried *c = wf_export_allocate(e, 1, sizeof *c);
    if (!c)
        return NULL;
    *loop = (draft_loop){.trips = WF_SLOT(e, 'n'), .newest = c, .carries = 1};
    loop->trip = WF_SLOT(e, 'i') = block_input(e, &loop->body, WEFT_I64, WEFT_SCALAR_SHAPE);
    c->first = WF_SLOT(e, 'v');
    c->inside = WF_SLOT(e, 'v') = block_input(e, &loop->body, e->dtype, WEFT_SCALAR_SHAPE);
    if (c->inside)
        c->inside->has_shape = false;
    c->next = wf_form(e, "%s", form);
    c->result = wf_new_draft_value(e, &loop->node, e->dtype);
    wf_finish_draft_loop(e, loop);
    return c->result;
}

/* ---- Branches that binding settles: see graph/loops/gates.h ---- */

/* A loop has its own copy of an outer condition. */
static const wf_draft_value *original_condition(const wf_exporter *e) {
    const weft_value *condition = e->node->inputs[0];
    while (wf_loop_role_of(condition->node) == WF_LOOP_CAPTURE)
        condition = condition->node->inputs[WF_LOOP_VALUE];
    return e->translation->values[condition->id];
}

static wf_draft_value *gate(wf_exporter *e, const char *form) {
    wf_draft_value *passed = wf_form(e, "%s", form);
    if (passed) {
        passed->node->gate = original_condition(e);
        passed->node->when = wf_integer_attribute(e, "when") != 0;
    }
    return passed;
}

/* The graph's node of that index, if it is an `either` on the same condition as this one. */
static const wf_node *fellow_either(const wf_exporter *e, int64_t index) {
    const weft_graph *graph = e->node->graph;
    const wf_node *node = (size_t)index < graph->nodes.count ? graph->nodes.items[index] : NULL;
    return node && node->op == &wf_either_op && node->inputs[0] == e->node->inputs[0] &&
                   node->body == e->node->body
               ? node
               : NULL;
}

static void set_result_count(wf_draft_node *node, size_t count) {
    node->outputs.count = node->blocks[0]->outputs.count = node->blocks[1]->outputs.count = count;
}

/* The results of one branch are neighbours in the graph. They share one If, because each If holds
 * its own copy of what it needs from the two sides. This is that If, with room for this result. */
static wf_draft_node *if_for_result(wf_exporter *e) {
    int64_t id = e->node->id;
    for (const wf_node *earlier; (earlier = fellow_either(e, --id));) {
        const wf_draft_value *result = e->translation->values[earlier->outputs[0]->id];
        if (!result)
            continue;
        const wf_draft_value *b = WF_SLOT(e, 'b'), *c = WF_SLOT(e, 'c');
        if ((!b || b->node != result->node) && (!c || c->node != result->node))
            return result->node;
        break;
    }
    size_t room = 1;
    while (fellow_either(e, e->node->id + (int64_t)room))
        room++;
    wf_draft_node *node = wf_export_allocate(e, 1, sizeof *node);
    if (node)
        make_if(e, node, WF_SLOT(e, 'a'), NULL, room);
    if (e->status || !node)
        return NULL;
    for (int i = 0; i < 2; i++) {
        node->blocks[i]->condition = original_condition(e);
        node->blocks[i]->when = i == 0;
    }
    set_result_count(node, 0);
    return node;
}

/* For a side that an import left out. A run that takes it must fail, so the form reads past the end
 * of a vector, by an index that follows from the condition k. s is the result's shape. */
static wf_draft_value *fail_in(wf_exporter *e, const wf_block *side, const char *form) {
    weft_shape shape = *wf_shape_of(e->node->outputs[0]);
    for (int64_t axis = 0; axis < shape.rank; axis++)
        shape.dims[axis] = shape.dims[axis] == WEFT_ANY ? 1 : shape.dims[axis];
    WF_SLOT(e, 's') = wf_draft_integers(e, shape.dims, shape.rank);
    WF_SLOT(e, 'k') = wf_draft_copy(e, WF_SLOT(e, 'a'), side);
    return wf_form(e, "%s", form);
}

static wf_draft_value *either(wf_exporter *e, const char *form) {
    wf_draft_node *node = if_for_result(e);
    wf_draft_value *sides[] = {WF_SLOT(e, 'b'), WF_SLOT(e, 'c')};
    if (!node)
        return NULL;
    for (int i = 0; i < 2; i++)
        if (!sides[i])
            sides[i] = fail_in(e, node->blocks[i], form);
    const size_t index = node->outputs.count;
    set_result_count(node, index + 1);
    return set_result(e, node, index, sides[0], sides[1]);
}

const wf_export_rule wf_control_export_rules[] = {
    {"loop_begin", "[]", begin, 0},
    {"loop_carry", "a", carry, 0},
    {"loop_slice", "Gather(a, r)", slice, 0},
    {"loop_capture", "a", capture, 0},
    {"loop_end", "[]", end, 0},
    {"loop_final", NULL, final_value, 0},
    {"loop_sum", "Add(v, a)", sum, 0},
    {"loop_stacked", "ScatterND(v, Reshape(r, [1, 1]), Unsqueeze(a, [0]))", stacked, 0},
    {"gate", "Identity(b)", gate, 0},
    {"either", "Expand(Gather(Unsqueeze(0, [0]), Add(k:l, #1)), s)", either, 0},
    {0},
};

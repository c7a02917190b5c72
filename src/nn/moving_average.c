/* A moving average of a model's variables, in variables of another scope. */
#include <string.h>

#include <weft/elementwise.h>

#include "graph/subgraph.h"
#include "nn/optimizer.h"
#include "ops/layout/layout.h"

typedef struct averaging {
    weft_graph *graph;
    wf_region scratch;
    weft_value *update;
    const char *from, *to;
    weft_value *share; /* of the way that this run moves the averages; NULL if that is always 1 */
} averaging;

/* What follows the scope and its dot in the name, or NULL if the name is not in that scope. */
static const char *name_within(const char *name, const char *scope) {
    const size_t length = strlen(scope);
    if (length == 0)
        return name;
    return strncmp(name, scope, length) == 0 && name[length] == '.' ? name + length + 1 : NULL;
}

/* "to.name" and the suffix. If there is no such variable, it is made of zeros. */
static weft_value *find_or_add(averaging *a, const char *name, const char *suffix, weft_role role,
                               weft_dtype dtype, const weft_shape *shape) {
    const char *full_name = wf_region_format(&a->scratch, "%s.%s%s", a->to, name, suffix);
    if (!full_name)
        return wf_graph_failed(a->graph);
    weft_value *found = weft_find(a->graph, full_name);
    if (!found)
        return weft_variable(a->graph, full_name, role, dtype, *shape,
                             (weft_initializer){.kind = WEFT_INIT_FILL});
    if (wf_check_operand(full_name, found, dtype, *shape))
        return wf_builder_failed(a->graph, "moving_average");
    return found;
}

/* ---- How far a run moves the averages ---- */

/* Whether this run applies the optimizer's step, by the rules of wf_decide_step(). The count of
 * steps cannot tell, since no op may read an integer after an update. */
static weft_value *takes_step(weft_graph *g, const wf_node *step) {
    weft_value *const *in = step->inputs;
    const int64_t runs = ((const wf_step_attributes *)step->attributes)->accumulation_steps;
    weft_value *weight = in[WF_STEP_BATCH_WEIGHT] ? weft_cast(g, in[WF_STEP_BATCH_WEIGHT], WEFT_F64)
                                                  : weft_scalar(g, WEFT_F64, 1);
    if (in[WF_STEP_ACCUMULATED_WEIGHT])
        weight = weft_add(g, weight, in[WF_STEP_ACCUMULATED_WEIGHT]);
    weft_value *takes = weft_cast(g, weight, WEFT_BOOL);
    if (in[WF_STEP_ACCUMULATED_RUNS])
        takes = weft_logical_and(g, takes,
                                 weft_greater_equal(g, in[WF_STEP_ACCUMULATED_RUNS],
                                                    weft_scalar(g, WEFT_I64, (double)(runs - 1))));
    if (in[WF_STEP_LOSS_SCALE] && in[WF_STEP_GRADIENT_NORM])
        takes = weft_logical_and(g, takes, weft_isfinite(g, in[WF_STEP_GRADIENT_NORM]));
    return takes;
}

/* Whether any optimizer of the update takes a step in this run. It is true if there is none. */
static weft_value *any_takes_step(averaging *a) {
    weft_graph *g = a->graph;
    wf_subgraph parts;
    if (wf_find_ancestors(g, WEFT_VALUES(a->update), 0, &a->scratch, &parts))
        return wf_graph_failed(g);
    weft_value *any = NULL;
    for (size_t i = 0; i < parts.node_count; i++) {
        const wf_node *node = parts.nodes[i];
        if (node->op == &wf_optimizer_step_op || node->op == &wf_lazy_optimizer_step_op)
            any = any ? weft_logical_or(g, any, takes_step(g, node)) : takes_step(g, node);
    }
    return any ? any : weft_scalar(g, WEFT_BOOL, 1);
}

/* Sets the share, and returns the update of the variable that holds the decay. That is 0 until a
 * step has been taken, so the runs up to and with the first step make copies. */
static weft_value *add_decay(averaging *a, double decay) {
    weft_graph *g = a->graph;
    weft_value *stored = find_or_add(a, "moving_average", ".decay", WEFT_TRAINING_STATE, WEFT_F64,
                                     &WEFT_SCALAR_SHAPE);
    weft_value *zero = weft_scalar(g, WEFT_F64, 0), *stepped = any_takes_step(a);
    weft_value *moves = weft_logical_or(g, stepped, weft_equal(g, stored, zero));
    a->share = weft_where(g, moves, weft_sub(g, weft_scalar(g, WEFT_F64, 1), stored), zero);
    return weft_assign(g, stored, weft_where(g, stepped, weft_scalar(g, WEFT_F64, decay), stored));
}

/* ---- One variable ---- */

/* average + share * (x - average). It is x itself at a share of 1, and where the two are equal,
 * because the formula would turn an infinity, such as one in a mask, into NaN. */
static weft_value *blend(weft_graph *g, weft_value *average, weft_value *x, weft_value *share) {
    weft_value *is_whole = weft_equal(g, share, weft_scalar(g, weft_value_dtype(share), 1));
    weft_value *moved = weft_add(g, average, weft_mul(g, weft_sub(g, x, average), share));
    return weft_where(g, weft_logical_or(g, is_whole, weft_equal(g, average, x)), x, moved);
}

/* A half type is averaged in an f32 copy, since its own rounding would swallow small changes. Where
 * the copy does not round to the average, something else has written that, and the copy is stale.
 */
static weft_value *average_halves(averaging *a, weft_value *average, weft_value *x,
                                  const char *name) {
    weft_graph *g = a->graph;
    const weft_dtype dtype = wf_dtype_of(average);
    weft_value *master =
        find_or_add(a, name, ".master", WEFT_TRAINING_STATE, WEFT_F32, wf_shape_of(average));
    weft_value *is_current = weft_equal(g, weft_cast(g, master, dtype), average);
    weft_value *old = weft_where(g, is_current, master, weft_cast(g, average, WEFT_F32));
    x = blend(g, old, weft_cast(g, x, WEFT_F32), weft_cast(g, a->share, WEFT_F32));
    weft_value *update = weft_assign(g, average, weft_cast(g, x, dtype));
    return weft_group(g, WEFT_VALUES(update, weft_assign(g, master, x)));
}

static weft_value *average_variable(averaging *a, weft_value *variable, const char *name) {
    weft_graph *g = a->graph;
    const weft_dtype dtype = wf_dtype_of(variable);
    weft_value *average =
        find_or_add(a, name, "", weft_value_role(variable), dtype, wf_shape_of(variable));
    weft_value *x = a->update ? weft_after(g, a->update, variable) : variable;
    if (!average || !a->share || !wf_is_float(dtype))
        return weft_assign(g, average, x);
    return wf_is_half(dtype)
               ? average_halves(a, average, x, name)
               : weft_assign(g, average, blend(g, average, x, weft_cast(g, a->share, dtype)));
}

/* ---- All of them ---- */

/* What follows the scope in the first of the variable's names that lies in it, or NULL. */
static const char *any_name_within(const weft_value *variable, const char *scope) {
    const char *name = name_within(weft_value_name(variable), scope);
    for (const wf_alias *other = variable->node->leaf->aliases; other && !name; other = other->next)
        name = name_within(other->name, scope);
    return name;
}

/* The variable's name within `from`, or NULL if it is not averaged. One that is tied to a name in
 * `to`, such as an encoder that a network shares with its target, must keep its own value. */
static const char *averaged_name(const averaging *a, const weft_value *variable) {
    const weft_role role = weft_value_role(variable);
    if ((role != WEFT_PARAMETER && role != WEFT_BUFFER) || any_name_within(variable, a->to))
        return NULL;
    return any_name_within(variable, a->from);
}

static weft_value *average_all(averaging *a, double decay) {
    weft_graph *g = a->graph;
    const size_t candidates = g->variables.count;
    weft_value **updates = wf_region_allocate(&a->scratch, candidates + 1, sizeof(weft_value *));
    if (!updates)
        return wf_graph_failed(g);
    weft_value *decay_update = decay > 0 ? add_decay(a, decay) : NULL;
    size_t count = 0;
    for (size_t i = 0; i < candidates; i++) {
        weft_value *variable = g->variables.items[i];
        const char *name = averaged_name(a, variable);
        if (name)
            updates[count++] = average_variable(a, variable, name);
    }
    if (count == 0)
        return wf_graph_fail(g, WEFT_ERROR_ARGUMENT,
                             "moving_average: the scope \"%s\" has no parameter or buffer outside "
                             "\"%s\"",
                             a->from, a->to);
    if (decay_update)
        updates[count++] = decay_update;
    return weft_group(g, (weft_values){updates, count});
}

weft_value *weft_moving_average(weft_graph *graph, weft_value *update, const char *from,
                                const char *to, double decay) {
    if (weft_graph_status(graph) ||
        (update && !wf_graph_accepts(graph, update, "the update of moving_average")))
        return NULL;
    if (!from || !to || !*to)
        return wf_graph_fail(graph, WEFT_ERROR_ARGUMENT,
                             "moving_average: needs the names of two scopes, the second not empty");
    if (wf_check_option("the decay", decay, 0, 1, "from 0 to 1"))
        return wf_builder_failed(graph, "moving_average");
    averaging a = {graph, {.allocator = &graph->allocator}, update, from, to, NULL};
    wf_scope *scope = graph->scope;
    graph->scope = &graph->outermost;
    weft_value *group = average_all(&a, decay);
    graph->scope = scope;
    wf_region_release(&a.scratch);
    return group;
}

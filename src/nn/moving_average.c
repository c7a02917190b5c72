/* A moving average of a model's variables, in variables of another scope. */
#include <string.h>

#include <weft/elementwise.h>

#include "nn/optimizer.h"
#include "ops/layout/layout.h"

typedef struct averaging {
    weft_graph *graph;
    wf_region scratch;
    weft_value *update;
    const char *from, *to;
    weft_value *decay; /* the variable, or NULL if it is 0 */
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

/* x + decay * (average - x). It is x itself at a decay of 0, and where the two are equal, because
 * the formula would turn an infinity, such as one in a mask, into NaN. */
static weft_value *blend(weft_graph *g, weft_value *average, weft_value *x, weft_value *decay) {
    weft_value *is_copy =
        weft_logical_or(g, weft_equal(g, decay, wf_zero_for(g, decay)), weft_equal(g, average, x));
    return weft_where(g, is_copy, x, weft_add(g, x, weft_mul(g, weft_sub(g, average, x), decay)));
}

/* A half type is averaged in an f32 copy, since its own rounding would swallow small changes. */
static weft_value *average_variable(averaging *a, weft_value *variable, const char *name) {
    weft_graph *g = a->graph;
    const weft_dtype dtype = wf_dtype_of(variable), wide = wf_compute_dtype(dtype);
    const weft_shape *shape = wf_shape_of(variable);
    weft_value *average = find_or_add(a, name, "", weft_value_role(variable), dtype, shape);
    weft_value *x = a->update ? weft_after(g, a->update, variable) : variable;
    if (!a->decay || !wf_is_float(dtype))
        return weft_assign(g, average, x);
    weft_value *kept =
        wide == dtype ? average : find_or_add(a, name, ".master", WEFT_TRAINING_STATE, wide, shape);
    x = blend(g, kept, weft_cast(g, x, wide), weft_cast(g, a->decay, wide));
    weft_value *update = weft_assign(g, average, weft_cast(g, x, dtype));
    return kept == average ? update : weft_group(g, WEFT_VALUES(update, weft_assign(g, kept, x)));
}

static const char *name_to_average(const averaging *a, const char *name) {
    return name_within(name, a->to) ? NULL : name_within(name, a->from);
}

/* The variable's name within `from`, or NULL if it is not averaged. A tied one has several names.
 */
static const char *averaged_name(const averaging *a, const weft_value *variable) {
    const weft_role role = weft_value_role(variable);
    if (role != WEFT_PARAMETER && role != WEFT_BUFFER)
        return NULL;
    const char *name = name_to_average(a, variable->name);
    for (const wf_alias *other = variable->node->leaf->aliases; other && !name; other = other->next)
        name = name_to_average(a, other->name);
    return name;
}

static weft_value *average_all(averaging *a, double decay) {
    weft_graph *g = a->graph;
    const size_t candidates = g->variables.count;
    weft_value **updates = wf_region_allocate(&a->scratch, candidates + 1, sizeof(weft_value *));
    if (!updates)
        return wf_graph_failed(g);
    /* The decay is 0 in the first run, which thus makes copies. */
    if (decay > 0)
        a->decay = find_or_add(a, "decay", "", WEFT_TRAINING_STATE, WEFT_F64, &WEFT_SCALAR_SHAPE);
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
    if (a->decay)
        updates[count++] = weft_assign(g, a->decay, weft_scalar(g, WEFT_F64, decay));
    return weft_group(g, (weft_values){updates, count});
}

weft_value *weft_moving_average(weft_graph *graph, weft_value *update, const char *from,
                                const char *to, double decay) {
    if (weft_graph_status(graph))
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

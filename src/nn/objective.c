#include "nn/objective.h"

#include <weft/elementwise.h>
#include <weft/layout.h>

#include "nn/rebuild.h"

static weft_value **new_list(const wf_objective *objective, size_t count) {
    weft_value **list = wf_region_allocate(objective->scratch, count, sizeof(weft_value *));
    if (!list)
        wf_graph_failed(objective->graph);
    return list;
}

/* ---- The vector and its parts ---- */

static weft_value *join(const wf_objective *objective, weft_value *const *parts) {
    const size_t count = objective->parameters.count;
    weft_value **vectors = new_list(objective, count);
    for (size_t i = 0; vectors && i < count; i++) {
        const int64_t length = wf_count(wf_shape_of(objective->parameters.items[i]));
        vectors[i] = weft_reshape(objective->graph, parts[i], WEFT_SHAPE(length));
    }
    return weft_concat(objective->graph, (weft_values){vectors, count}, 0);
}

/* Views of the vector in the shape of each parameter, or NULL after a failure. */
static weft_value **parts_of(const wf_objective *objective, weft_value *vector) {
    weft_graph *g = objective->graph;
    weft_value **parts = new_list(objective, objective->parameters.count);
    int64_t start = 0;
    for (size_t i = 0; parts && i < objective->parameters.count; i++) {
        const weft_shape *shape = wf_shape_of(objective->parameters.items[i]);
        weft_value *part = weft_slice(g, vector, 0, start, start + wf_count(shape), 1);
        parts[i] = weft_reshape(g, part, *shape);
        start += wf_count(shape);
    }
    return weft_graph_status(g) ? NULL : parts;
}

static weft_status check_types(weft_values parameters) {
    const weft_dtype dtype = wf_dtype_of(parameters.items[0]);
    for (size_t i = 0; i < parameters.count; i++)
        if (wf_is_half(dtype) || wf_dtype_of(parameters.items[i]) != dtype)
            return wf_fail(
                WEFT_ERROR_DTYPE, "the parameters must all be f32 or all be f64, but \"%s\" is %s",
                parameters.items[i]->name, weft_dtype_name(wf_dtype_of(parameters.items[i])));
    return WEFT_OK;
}

weft_status wf_make_objective(weft_graph *graph, wf_region *scratch, weft_value *loss,
                              wf_trained *trained, wf_objective *objective) {
    WF_TRY(wf_differentiate_trained(graph, loss, trained));
    *objective =
        (wf_objective){graph, scratch, .parameters = {trained->parameters, trained->count}};
    WF_TRY(check_types(objective->parameters));
    objective->position = join(objective, trained->parameters);
    loss = weft_cast(graph, loss, wf_dtype_of(trained->parameters[0]));
    objective->at_start.loss = weft_reshape(graph, loss, WEFT_SCALAR_SHAPE);
    objective->at_start.gradient = join(objective, trained->gradients);
    return weft_graph_status(graph);
}

weft_value *wf_move_to(const wf_objective *objective, weft_value *position) {
    weft_value **updates = parts_of(objective, position);
    for (size_t i = 0; updates && i < objective->parameters.count; i++)
        updates[i] = weft_assign(objective->graph, objective->parameters.items[i], updates[i]);
    return weft_group(objective->graph, (weft_values){updates, objective->parameters.count});
}

/* ---- Building the loss again ---- */

static weft_status rebuild_at(const wf_objective *objective, weft_value *position, wf_rebuild *r) {
    weft_value **parts = parts_of(objective, position);
    WF_TRY(weft_graph_status(objective->graph));
    const wf_evaluation start = objective->at_start;
    WF_TRY(wf_begin_rebuild(r, WEFT_VALUES(start.loss, start.gradient), 0));
    for (size_t i = 0; i < objective->parameters.count; i++)
        wf_rebuilt(r, objective->parameters.items[i])->request = parts[i];
    return wf_run_rebuild(r);
}

wf_evaluation wf_evaluate_at(const wf_objective *objective, weft_value *position) {
    wf_rebuild r = {objective->graph, objective->scratch, .is_trial = true};
    if (rebuild_at(objective, position, &r))
        return (wf_evaluation){.loss = wf_graph_failed(objective->graph)};
    return (wf_evaluation){wf_current_value(&r, objective->at_start.loss),
                           wf_current_value(&r, objective->at_start.gradient)};
}

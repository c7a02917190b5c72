/* Rebuilding a whole model, with its names and its list of inputs, and weft_replace(). */
#include <weft/finetune.h>

#include "base/options.h"
#include "graph/leaf.h"
#include "graph/loops/body.h"
#include "graph/names.h"
#include "graph/structural.h"
#include "nn/rebuild.h"

static weft_status check_list(weft_graph *graph, weft_values list, const char *what) {
    for (size_t i = 0; i < list.count; i++)
        if (!wf_graph_accepts(graph, list.items ? list.items[i] : NULL, what))
            return weft_graph_status(graph);
    return WEFT_OK;
}

weft_status wf_begin_model_rebuild(wf_rebuild *r, const weft_model *given, weft_model *model) {
    *model = (weft_model)WEFT_MODEL_DEFAULTS;
    WF_TRY(WF_READ_OPTIONS(model, given));
    if (model->outputs.count == 0)
        return wf_fail(WEFT_ERROR_ARGUMENT, "the model is NULL, or has no outputs");
    WF_TRY(check_list(r->graph, model->inputs, "an input of the model"));
    WF_TRY(check_list(r->graph, model->outputs, "an output of the model"));
    for (size_t i = 0; i < model->outputs.count; i++)
        WF_TRY(wf_check_outside_loops(model->outputs.items[i], "an output of the model"));
    return wf_begin_rebuild(r, model->outputs, 0);
}

/* ---- Names ---- */

/* The value that is to get this one's names, or NULL. Executors and files know a variable or an
 * input by its names, so a leaf neither loses nor gains any. */
static weft_value *heir_of(const wf_rebuild *r, weft_value *value) {
    if (!value || value->node->leaf || (r->outer && wf_rebuilt(r->outer, value)))
        return NULL;
    weft_value *current = wf_current_value(r, value);
    return current == value || current->node->leaf ? NULL : current;
}

static weft_status move_first_names(const wf_rebuild *r) {
    for (size_t at = 0; at < r->original.node_count; at++) {
        const wf_node *node = r->original.nodes[at];
        for (int i = 0; i < node->op->output_count; i++) {
            weft_value *value = node->outputs[i], *heir = heir_of(r, value);
            if (heir && value->name)
                WF_TRY(wf_move_name(value, value->name, heir));
        }
    }
    return WEFT_OK;
}

/* A computed value records only its first name, so its others are found in the graph's map. */
static weft_status move_further_names(const wf_rebuild *r) {
    wf_name_map *names = &r->graph->values_by_name;
    for (size_t i = 0; i < names->capacity; i++) {
        weft_value *value = names->slots[i].item, *heir = heir_of(r, value);
        if (heir && names->slots[i].name != value->name)
            WF_TRY(wf_put_name(r->graph, names, names->slots[i].name, heir));
    }
    return WEFT_OK;
}

/* ---- Inputs and outputs ---- */

static const char *keep_text(weft_graph *graph, const char *text) {
    return wf_region_format(&graph->region, "%s", text ? text : "");
}

typedef struct input_list {
    weft_value **values;
    const char **names, **dimension_names;
    size_t count;
    bool *is_listed; /* by value id */
} input_list;

/* `dimension_names` may be NULL, for those that the input has in the graph. */
static weft_status list_input(input_list *list, weft_value *input, const char *name,
                              const char *const *dimension_names) {
    if (list->is_listed[input->id])
        return WEFT_OK;
    list->is_listed[input->id] = true;
    weft_graph *graph = input->node->graph;
    for (int64_t axis = 0; axis < WEFT_MAX_RANK; axis++) {
        const char *kept = dimension_names ? keep_text(graph, dimension_names[axis])
                                           : weft_value_dimension_name(input, axis);
        if (!kept)
            return WEFT_ERROR_MEMORY;
        list->dimension_names[list->count * WEFT_MAX_RANK + (size_t)axis] = kept;
    }
    list->values[list->count] = input;
    list->names[list->count] = keep_text(graph, name);
    return list->names[list->count++] ? WEFT_OK : WEFT_ERROR_MEMORY;
}

static weft_status list_if_needed(input_list *list, const wf_subgraph *needed, weft_value *value) {
    const bool is_needed = value->node->op == &wf_input_op && wf_value_number(needed, value) >= 0;
    return is_needed ? list_input(list, value, value->name, NULL) : WEFT_OK;
}

/* The old inputs keep their order, and an input that replaces one takes its place. */
static weft_status list_inputs(const wf_rebuild *r, const weft_model *old, weft_model *model) {
    weft_graph *graph = r->graph;
    const size_t most = old->inputs.count + graph->inputs.count;
    input_list list = {wf_region_allocate(&graph->region, most, sizeof(weft_value *)),
                       wf_region_allocate(&graph->region, most, sizeof(char *)),
                       wf_region_allocate(&graph->region, most * WEFT_MAX_RANK, sizeof(char *)), 0,
                       wf_region_allocate(r->scratch, (size_t)graph->value_count, sizeof(bool))};
    if (!list.values || !list.names || !list.dimension_names || !list.is_listed)
        return WEFT_ERROR_MEMORY;
    wf_subgraph needed;
    WF_TRY(wf_find_subgraph(graph, model->outputs, r->scratch, &needed));
    for (size_t i = 0; i < old->inputs.count; i++) {
        weft_value *input = old->inputs.items[i];
        if (!wf_rebuilt(r, input) || wf_value_number(&needed, input) >= 0)
            WF_TRY(
                list_input(&list, input, old->input_names ? old->input_names[i] : input->name,
                           old->dimension_names ? old->dimension_names + i * WEFT_MAX_RANK : NULL));
        else
            WF_TRY(list_if_needed(&list, &needed, wf_current_value(r, input)));
    }
    for (size_t i = 0; i < graph->inputs.count; i++)
        WF_TRY(list_if_needed(&list, &needed, graph->inputs.items[i]));
    model->inputs = (weft_values){list.values, list.count};
    model->input_names = list.names;
    model->dimension_names = list.dimension_names;
    return WEFT_OK;
}

static weft_status list_outputs(const wf_rebuild *r, const weft_model *old, weft_model *model) {
    const size_t count = old->outputs.count;
    weft_value **values = wf_region_allocate(&r->graph->region, count, sizeof(weft_value *));
    const char **names = wf_region_allocate(&r->graph->region, count, sizeof *names);
    if (!values || !names)
        return WEFT_ERROR_MEMORY;
    for (size_t i = 0; i < count; i++) {
        values[i] = wf_current_value(r, old->outputs.items[i]);
        if (old->output_names && !(names[i] = keep_text(r->graph, old->output_names[i])))
            return WEFT_ERROR_MEMORY;
    }
    model->outputs = (weft_values){values, count};
    model->output_names = old->output_names ? names : NULL;
    return WEFT_OK;
}

weft_status wf_finish_model_rebuild(wf_rebuild *r, const weft_model *model,
                                    const weft_model **result) {
    weft_model *rebuilt = wf_region_allocate(&r->graph->region, 1, sizeof *rebuilt);
    if (!rebuilt)
        return WEFT_ERROR_MEMORY;
    rebuilt->size = sizeof *rebuilt;
    WF_TRY(wf_run_rebuild(r));
    WF_TRY(list_outputs(r, model, rebuilt));
    WF_TRY(list_inputs(r, model, rebuilt));
    WF_TRY(move_further_names(r));
    WF_TRY(move_first_names(r));
    *result = rebuilt;
    return WEFT_OK;
}

/* ---- weft_replace ---- */

/* The caller built the replacement on the old model. Those of its nodes that are newer than the
 * value are built again too, so that it reads the model as that has been rebuilt so far. */
static weft_value *rebuild_replacement(const wf_rebuild *r, weft_value *value, void *request) {
    weft_value *replacement = request;
    if (replacement->node->leaf)
        return replacement;
    wf_rebuild inner = {r->graph, r->scratch, .outer = r};
    if (wf_begin_rebuild(&inner, WEFT_VALUES(replacement), value->node->id + 1) ||
        wf_run_rebuild(&inner) || move_first_names(&inner))
        return wf_graph_failed(r->graph);
    return wf_current_value(&inner, replacement);
}

static weft_status request_replacement(const wf_rebuild *r, weft_value *value,
                                       weft_value *replacement) {
    wf_rebuilt_value *entry = wf_rebuilt(r, value);
    if (!entry || entry->request)
        return wf_fail(WEFT_ERROR_ARGUMENT,
                       entry ? "it is listed twice" : "the model's outputs do not depend on it");
    if (value->is_update != replacement->is_update)
        return wf_fail(WEFT_ERROR_ARGUMENT, "only an update can stand for an update");
    entry->request = replacement;
    return wf_check_alike("it is", value, "its replacement is", replacement);
}

static weft_status replace(wf_rebuild *r, const weft_model *given, weft_values values,
                           weft_values replacements, const weft_model **result) {
    if (values.count != replacements.count)
        return wf_fail(WEFT_ERROR_ARGUMENT, "there are %zu values to replace, but %zu replacements",
                       values.count, replacements.count);
    for (size_t i = 0; i < values.count; i++)
        if (!values.items || !values.items[i])
            return wf_fail(
                WEFT_ERROR_ARGUMENT,
                "value %zu to replace is NULL, as weft_find() gives for a name that the "
                "graph lacks. weft_graph_variables() and `weft inspect` list the weights",
                i);
    WF_TRY(check_list(r->graph, values, "a value to replace"));
    WF_TRY(check_list(r->graph, replacements, "a replacement"));
    weft_model model;
    WF_TRY(wf_begin_model_rebuild(r, given, &model));
    for (size_t i = 0; i < values.count; i++)
        if (request_replacement(r, values.items[i], replacements.items[i]))
            return wf_fail_within("cannot replace %s", wf_node_label(values.items[i]->node).text);
    return wf_finish_model_rebuild(r, &model, result);
}

const weft_model *weft_replace(weft_graph *graph, const weft_model *model, weft_values values,
                               weft_values replacements) {
    if (weft_graph_status(graph))
        return NULL;
    wf_region scratch = {.allocator = &graph->allocator};
    wf_rebuild r = {graph, &scratch, .replace = rebuild_replacement};
    const weft_model *result = NULL;
    if (replace(&r, model, values, replacements, &result))
        wf_graph_failed(graph);
    wf_region_release(&scratch);
    return result;
}

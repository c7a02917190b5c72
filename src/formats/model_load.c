/* Loading a saved graph. A load marks the nodes that the chosen outputs need, looks up their ops,
 * adds them to the graph in the file's order, and reads the weights last. Nothing in the file is
 * trusted: each node passes the same checks as one that a builder adds. */
#include <stdio.h>
#include <string.h>

#include "base/options.h"
#include "formats/model_nodes.h"
#include "graph/names.h"
#include "io/json_text.h"

typedef struct loader {
    wf_saved_graph saved;
    weft_load_model_options options;
    json_t *description;
    wf_name_map nodes_by_name; /* under every name of each node's outputs */
    weft_model *model;
} loader;

static weft_status parse(loader *l) {
    const char *text = weft_tensor_file_metadata(l->saved.file, WF_GRAPH_KEY);
    const char *version = weft_tensor_file_metadata(l->saved.file, WF_GRAPH_VERSION_KEY);
    if (!text || !version)
        return wf_fail(WEFT_ERROR_FORMAT, "it holds tensors, but no graph");
    if (strcmp(version, WF_GRAPH_VERSION) != 0)
        return wf_fail(WEFT_ERROR_UNSUPPORTED, "graph version %s needs a newer Weft than %s",
                       version, weft_version());
    if (wf_parse_json(text, strlen(text), JSON_REJECT_DUPLICATES, &l->description))
        return wf_fail_within("its graph");
    if (!json_is_array(json_object_get(l->description, "inputs")) ||
        json_array_size(json_object_get(l->description, "outputs")) == 0)
        return wf_fail(WEFT_ERROR_FORMAT, "its graph lists no inputs or no outputs");
    return WEFT_OK;
}

static weft_status index_names(loader *l, wf_saved_node *node, const json_t *names) {
    for (size_t i = 0; i < json_array_size(names); i++) {
        const char *name = json_string_value(json_array_get(names, i));
        if (!name || wf_name_map_get(&l->nodes_by_name, name))
            return wf_fail(WEFT_ERROR_FORMAT,
                           "a name in its graph is no text, or is used twice: %s",
                           name ? name : "");
        WF_TRY(wf_name_map_put(&l->nodes_by_name, l->saved.region.allocator, name, node));
    }
    return WEFT_OK;
}

static weft_status index_nodes(loader *l) {
    wf_saved_graph *saved = &l->saved;
    const json_t *nodes = json_object_get(l->description, "nodes");
    saved->node_count = json_array_size(nodes);
    saved->nodes = wf_region_allocate(&saved->region, saved->node_count, sizeof *saved->nodes);
    if (!saved->nodes)
        return WEFT_ERROR_MEMORY;
    for (size_t i = 0; i < saved->node_count; i++) {
        saved->nodes[i].json = json_array_get(nodes, i);
        const json_t *outputs = json_object_get(saved->nodes[i].json, "outputs");
        for (size_t k = 0; k < json_array_size(outputs); k++)
            WF_TRY(index_names(l, &saved->nodes[i],
                               json_object_get(json_array_get(outputs, k), "names")));
    }
    return WEFT_OK;
}

/* No node reads the one that advances a state, but a model that reads the state needs it. */
static void link_states(const wf_saved_graph *saved) {
    for (size_t i = 0; i < saved->node_count; i++) {
        const json_t *json = saved->nodes[i].json;
        const char *op = json_string_value(json_object_get(json, "op"));
        if (!op || strcmp(op, "state_next") != 0 || json_object_get(json, "registered"))
            continue;
        wf_saved_node *state =
            wf_saved_producer(saved, i, json_array_get(json_object_get(json, "inputs"), 0));
        if (state)
            state->next_state = &saved->nodes[i];
    }
}

static void mark(wf_saved_node *node, wf_saved_node **waiting) {
    if (!node || node->is_needed)
        return;
    node->is_needed = true;
    node->waiting = *waiting;
    *waiting = node;
}

/* Marks a node, and all that it needs. */
static void mark_with_producers(const wf_saved_graph *saved, wf_saved_node *output) {
    wf_saved_node *waiting = NULL;
    mark(output, &waiting);
    while (waiting) {
        const wf_saved_node *node = waiting;
        waiting = node->waiting;
        const size_t index = (size_t)(node - saved->nodes);
        const json_t *inputs = json_object_get(node->json, "inputs");
        for (size_t k = 0; k < json_array_size(inputs); k++)
            mark(wf_saved_producer(saved, index, json_array_get(inputs, k)), &waiting);
        mark(node->next_state, &waiting);
    }
}

static wf_saved_node *node_named(const loader *l, const char *name) {
    wf_saved_node *node = name ? wf_name_map_get(&l->nodes_by_name, name) : NULL;
    if (!node)
        wf_set_error(WEFT_ERROR_FORMAT, "its graph has no value named %s", name ? name : "NULL");
    return node;
}

static const char *keep_name(const loader *l, const char *name) {
    return wf_region_format(&l->saved.graph->region, "%s", name);
}

static weft_status choose_outputs(const loader *l) {
    const json_t *listed = json_object_get(l->description, "outputs");
    const size_t count = l->options.outputs ? l->options.output_count : json_array_size(listed);
    const char **names = wf_region_allocate(&l->saved.graph->region, count, sizeof *names);
    if (!names)
        return WEFT_ERROR_MEMORY;
    for (size_t i = 0; i < count; i++) {
        const char *name = l->options.outputs ? l->options.outputs[i]
                                              : json_string_value(json_array_get(listed, i));
        wf_saved_node *node = node_named(l, name);
        if (!node || !(names[i] = keep_name(l, name)))
            return weft_last_status();
        mark_with_producers(&l->saved, node);
    }
    l->model->output_names = names;
    l->model->outputs.count = count;
    return WEFT_OK;
}

/* The model has all the file's inputs, unless the caller chose the outputs. It then has only the
 * inputs that those need. */
static weft_status choose_inputs(const loader *l) {
    const json_t *listed = json_object_get(l->description, "inputs");
    const char **names =
        wf_region_allocate(&l->saved.graph->region, json_array_size(listed), sizeof *names);
    if (!names)
        return WEFT_ERROR_MEMORY;
    for (size_t i = 0; i < json_array_size(listed); i++) {
        const char *name = json_string_value(json_array_get(listed, i));
        wf_saved_node *node = node_named(l, name);
        if (!node)
            return weft_last_status();
        const char *op = json_string_value(json_object_get(node->json, "op"));
        if (!op || strcmp(op, "input") != 0)
            return wf_fail(WEFT_ERROR_FORMAT, "%s is listed as an input, but is none", name);
        node->is_needed |= !l->options.outputs;
        if (node->is_needed && !(names[l->model->inputs.count++] = keep_name(l, name)))
            return WEFT_ERROR_MEMORY;
    }
    l->model->input_names = names;
    return WEFT_OK;
}

/* Looks up each needed node's op. The error names every op that is missing, once each. */
static weft_status find_ops(const wf_saved_graph *saved) {
    char missing[WF_MESSAGE_BYTES / 2] = "";
    for (size_t i = 0; i < saved->node_count; i++) {
        wf_saved_node *node = &saved->nodes[i];
        if (!node->is_needed)
            continue;
        const char *name = json_string_value(json_object_get(node->json, "op"));
        if (!name)
            return wf_fail(WEFT_ERROR_FORMAT, "node %zu has no op", i);
        const bool registered = json_is_true(json_object_get(node->json, "registered"));
        node->op = registered ? weft_find_op(saved->graph, name) : wf_storable_op(name);
        if (node->op)
            continue;
        char item[sizeof missing / 4];
        (void)snprintf(item, sizeof item, "; %s %s", name,
                       registered ? "must be registered first" : "is no op of this Weft's files");
        const size_t used = strlen(missing);
        if (!strstr(missing, item))
            (void)snprintf(missing + used, sizeof missing - used, "%s", item);
    }
    return *missing ? wf_fail(WEFT_ERROR_UNSUPPORTED, "it needs ops that the graph lacks:%s",
                              missing + 1)
                    : WEFT_OK;
}

/* If a builder refuses a node, the file is damaged, so the error becomes WEFT_ERROR_FORMAT. */
static weft_status add_nodes(wf_saved_graph *saved) {
    for (size_t i = 0; i < saved->node_count; i++) {
        const weft_status status =
            saved->nodes[i].is_needed ? wf_add_saved_node(saved, i) : WEFT_OK;
        if (status == WEFT_ERROR_ARGUMENT || status == WEFT_ERROR_SHAPE ||
            status == WEFT_ERROR_DTYPE || status == WEFT_ERROR_DATA)
            wf_set_error(WEFT_ERROR_FORMAT, "%s", weft_last_error());
        if (status)
            return wf_fail_within("node %zu", i);
    }
    return WEFT_OK;
}

/* A random op's stream is numbered by the count of nodes before it, and the saved graph may have
 * had more nodes than were loaded. Skipping those keeps a later dropout from repeating a loaded
 * mask. */
static weft_status skip_random_streams(const loader *l) {
    weft_graph *graph = l->saved.graph;
    const int64_t taken = json_integer_value(json_object_get(l->description, "random_streams"));
    if (taken < 0 || taken > INT32_MAX)
        return wf_fail(WEFT_ERROR_FORMAT, "its count of random streams is out of range");
    graph->skipped_streams = wf_max(graph->skipped_streams, taken - (int64_t)graph->nodes.count);
    return WEFT_OK;
}

static weft_status find_ports(weft_graph *graph, const char *const *names, weft_values *ports) {
    weft_value **values = wf_region_allocate(&graph->region, ports->count, sizeof(weft_value *));
    if (!values)
        return WEFT_ERROR_MEMORY;
    for (size_t i = 0; i < ports->count; i++) {
        values[i] = weft_find(graph, wf_full_name(graph, names[i]));
        if (!values[i])
            return weft_last_status();
    }
    ports->items = values;
    return WEFT_OK;
}

/* Lists the file's names for the dimensions of one input, and gives them to the input too. */
static weft_status read_dimension_names(const loader *l, size_t input, const char **all) {
    const char **names = all + input * WEFT_MAX_RANK;
    const wf_saved_node *node = node_named(l, l->model->input_names[input]);
    const json_t *listed = json_object_get(node->json, "dimension_names");
    weft_value *value = l->model->inputs.items[input];
    const size_t count = listed ? (size_t)wf_shape_of(value)->rank : 0;
    for (size_t axis = 0; axis < WEFT_MAX_RANK; axis++) {
        const char *name = axis < count ? json_string_value(json_array_get(listed, axis)) : "";
        if (!name || json_array_size(listed) != count)
            return wf_fail(WEFT_ERROR_FORMAT, "input %s needs one dimension name for each axis",
                           l->model->input_names[input]);
        names[axis] = *name ? keep_name(l, name) : "";
        WF_TRY(names[axis] ? wf_offer_dimension_name(value, (int64_t)axis, name)
                           : WEFT_ERROR_MEMORY);
        if (*name) /* A model with no such name at all has no list. */
            l->model->dimension_names = all;
    }
    return WEFT_OK;
}

static weft_status name_dimensions(const loader *l) {
    const size_t inputs = l->model->inputs.count;
    const char **all =
        wf_region_allocate(&l->saved.graph->region, inputs * WEFT_MAX_RANK, sizeof *all);
    for (size_t i = 0; all && i < inputs; i++)
        WF_TRY(read_dimension_names(l, i, all));
    return all ? WEFT_OK : WEFT_ERROR_MEMORY;
}

static weft_status add_model(loader *l) {
    weft_graph *graph = l->saved.graph;
    l->model = wf_region_allocate(&graph->region, 1, sizeof *l->model);
    if (!l->model)
        return WEFT_ERROR_MEMORY;
    l->model->size = sizeof *l->model;
    WF_TRY(parse(l));
    WF_TRY(index_nodes(l));
    link_states(&l->saved);
    WF_TRY(choose_outputs(l));
    WF_TRY(choose_inputs(l));
    WF_TRY(find_ops(&l->saved));
    WF_TRY(add_nodes(&l->saved));
    WF_TRY(skip_random_streams(l));
    WF_TRY(find_ports(graph, l->model->input_names, &l->model->inputs));
    WF_TRY(name_dimensions(l));
    return find_ports(graph, l->model->output_names, &l->model->outputs);
}

static weft_status load(loader *l, weft_executor *executor, const weft_load_model_options *given) {
    WF_TRY(WF_READ_OPTIONS(&l->options, given));
    if (!l->options.outputs != !l->options.output_count)
        return wf_fail(WEFT_ERROR_ARGUMENT, "the options' outputs and their count disagree");
    if (executor && executor->graph != l->saved.graph)
        return wf_fail(WEFT_ERROR_ARGUMENT, "the executor belongs to another graph");
    if (add_model(l))
        return wf_fail_within("%s", l->saved.file->source.name);
    const weft_values variables = {l->saved.variables.items, l->saved.variables.count};
    return executor
               ? wf_load_variables(executor, l->saved.file, variables, l->options.map_weights != 0)
               : WEFT_OK;
}

static const weft_model *load_and_free(weft_graph *graph, weft_executor *executor,
                                       weft_tensor_file *file,
                                       const weft_load_model_options *options) {
    loader l = {.saved = {graph, file, .region = {.allocator = &graph->allocator}},
                .options = WEFT_LOAD_MODEL_DEFAULTS};
    if (!file || load(&l, executor, options)) {
        graph->status = WEFT_OK; /* The last error names the file, so it replaces a builder's. */
        wf_graph_failed(graph);
    }
    wf_name_map_release(&l.nodes_by_name, &graph->allocator);
    wf_release(&graph->allocator, l.saved.variables.items);
    wf_region_release(&l.saved.region);
    json_decref(l.description);
    weft_tensor_file_free(file);
    return graph->status ? NULL : l.model;
}

const weft_model *weft_load_model(weft_graph *graph, weft_executor *executor, const char *path,
                                  const weft_load_model_options *options) {
    if (weft_graph_status(graph))
        return NULL;
    return load_and_free(graph, executor,
                         weft_tensor_file_open(path, WF_FILE_OPTIONS(&graph->allocator)), options);
}

const weft_model *weft_load_model_from_memory(weft_graph *graph, weft_executor *executor,
                                              const void *bytes, size_t size,
                                              const weft_load_model_options *options) {
    if (weft_graph_status(graph))
        return NULL;
    return load_and_free(
        graph, executor,
        weft_tensor_file_open_from_memory(bytes, size, WF_FILE_OPTIONS(&graph->allocator)),
        options);
}

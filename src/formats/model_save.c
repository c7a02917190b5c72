/* Saving a graph. The nodes that a model's outputs need are described in JSON, and that text goes
 * into the metadata of a checkpoint of their variables. A "port" is an input or output of the
 * model. */
#include <stdlib.h>
#include <string.h>

#include "base/options.h"
#include "base/text.h"
#include "formats/model.h"
#include "graph/bind.h"
#include "graph/leaf.h"
#include "ops/random/random.h"

typedef struct describer {
    const weft_graph *graph;
    weft_model model;
    wf_region region;
    wf_subgraph subgraph;
    json_int_t *places;       /* by node id: its index in the file plus 1, or 0 if it is left out */
    json_t **names;           /* by value id; borrowed from the description */
    wf_name_map named_values; /* in the file */
    json_t *description;
    wf_value_list variables;
    WF_LIST(weft_named_tensor) constants;
} describer;

/* Takes over `item`, which is NULL if it could not be made. */
static weft_status put(json_t *object, const char *key, json_t *item) {
    return json_object_set_new(object, key, item) ? WF_JSON_MEMORY_FAILURE : WEFT_OK;
}

static weft_status append(json_t *array, json_t *item) {
    return json_array_append_new(array, item) ? WF_JSON_MEMORY_FAILURE : WEFT_OK;
}

/* `name` must last as long as the describer. */
static weft_status add_name(describer *d, const weft_value *value, const char *name) {
    const weft_value *holder = wf_name_map_get(&d->named_values, name);
    if (holder)
        return holder == value
                   ? WEFT_OK
                   : wf_fail(WEFT_ERROR_ARGUMENT, "two values would have the name %s", name);
    WF_TRY(wf_name_map_put(&d->named_values, d->region.allocator, name, (weft_value *)value));
    return append(d->names[value->id], json_string(name));
}

static weft_status describe_output(describer *d, const weft_value *value, json_t *outputs) {
    if (!value)
        return append(outputs, json_null());
    json_t *output = json_pack("{ss}", "dtype", wf_safetensors_dtype_name(wf_dtype_of(value)));
    WF_TRY(append(outputs, output));
    const weft_shape *shape = wf_shape_of(value);
    WF_TRY(put(output, "shape", wf_integers_to_json(shape->dims, shape->rank)));
    WF_TRY(put(output, "names", d->names[value->id] = json_array()));
    if (value->name)
        WF_TRY(add_name(d, value, value->name));
    const wf_leaf *leaf = value->node->leaf;
    for (const wf_alias *alias = leaf ? leaf->aliases : NULL; alias; alias = alias->next)
        WF_TRY(add_name(d, value, alias->name));
    return WEFT_OK;
}

static json_t *describe_input(const describer *d, const weft_value *input) {
    if (!input)
        return json_null();
    int output = 0;
    while (input->node->outputs[output] != input)
        output++;
    return json_pack("[Ii]", d->places[input->node->id] - 1, output);
}

static weft_status describe_constant(describer *d, const wf_node *node, json_t *json) {
    const weft_tensor *elements = node->leaf->initializer.tensor;
    if (wf_count(&elements->shape) <= WF_MAX_INLINE_ELEMENTS)
        return put(json, "elements", wf_elements_to_json(elements));
    const weft_named_tensor named = {
        wf_region_format(&d->region, WF_CONSTANT_PREFIX "%lld", d->places[node->id] - 1),
        *elements};
    return named.name ? WF_APPEND(d->region.allocator, &d->constants, named) : WEFT_ERROR_MEMORY;
}

static weft_status describe_variable(describer *d, const wf_node *node, json_t *json) {
    const weft_initializer *initializer = &node->leaf->initializer;
    WF_TRY(put(json, "role", json_string(wf_role_words[node->leaf->role])));
    WF_TRY(put(json, "initializer", json_string(wf_initializer_words[initializer->kind])));
    WF_TRY(put(json, "a", wf_real_to_json(initializer->a)));
    WF_TRY(put(json, "b", wf_real_to_json(initializer->b)));
    if (node->leaf->zeroed_row)
        WF_TRY(put(json, "zero_row", json_integer(node->leaf->zeroed_row - 1)));
    if (node->leaf->role == WEFT_TRAINING_STATE &&
        initializer->tensor) /* Options may omit its tensor. */
        WF_TRY(put(json, "elements", wf_elements_to_json(initializer->tensor)));
    return WF_APPEND(d->region.allocator, &d->variables, node->outputs[0]);
}

static weft_status describe_dimensions(const wf_node *input, json_t *json) {
    if (!input->leaf->dimension_names)
        return WEFT_OK;
    json_t *names = json_array();
    WF_TRY(put(json, "dimension_names", names));
    for (int64_t axis = 0; axis < wf_shape_of(input->outputs[0])->rank; axis++)
        WF_TRY(append(names, json_string(weft_value_dimension_name(input->outputs[0], axis))));
    return WEFT_OK;
}

/* Stores the node's scope and ordinal, or the node that it was generated for. Messages, profiles
 * and saved statistics are named from those, so the names are the same after a load. */
static weft_status describe_origin(const describer *d, const wf_node *node, json_t *json) {
    if (node->is_gradient)
        WF_TRY(put(json, "gradient", json_true()));
    if (node->owner != node && d->places[node->owner->id])
        return put(json, "owner", json_integer(d->places[node->owner->id] - 1));
    if (node->owner->scope)
        WF_TRY(put(json, "scope", json_string(node->owner->scope)));
    return node->ordinal ? put(json, "ordinal", json_integer(node->ordinal)) : WEFT_OK;
}

static weft_status describe_operands(const describer *d, const wf_node *node, json_t *inputs) {
    const wf_stored_op stored = wf_stored_op_of(node->op);
    size_t count = (size_t)node->input_count, unwritten = 0;
    /* A later version of the op may take more inputs, but no fewer. */
    while (count > 0 && !node->inputs[count - 1] && node->op->max_inputs != WEFT_UNLIMITED)
        count--;
    for (size_t i = 0; i < count; i++)
        unwritten += node->inputs[i] != NULL;
    for (size_t position = 0; wf_input_at(stored, position) < count; position++) {
        const weft_value *input = node->inputs[wf_input_at(stored, position)];
        WF_TRY(append(inputs, describe_input(d, input)));
        unwritten -= input != NULL;
    }
    return unwritten ? wf_fail(WEFT_ERROR_UNSUPPORTED,
                               "a saved graph cannot hold these inputs of %s", node->op->name)
                     : WEFT_OK;
}

static weft_status describe_operation(const describer *d, const wf_node *node, json_t *json) {
    if (node->op->flags & WF_OP_FROM_USER)
        WF_TRY(put(json, "registered", json_true()));
    WF_TRY(describe_origin(d, node, json));
    if (node->op->attributes)
        WF_TRY(put(json, "attributes", json_object()));
    WF_TRY(wf_attributes_to_json(node->op, node->attributes, json_object_get(json, "attributes")));
    WF_TRY(put(json, "inputs", json_array()));
    return describe_operands(d, node, json_object_get(json, "inputs"));
}

static weft_status describe_node(describer *d, const wf_node *node, json_t *nodes) {
    const char *name = wf_stored_op_of(node->op).name;
    if (!name)
        return wf_fail(WEFT_ERROR_UNSUPPORTED, "a saved graph cannot hold the op %s",
                       node->op->name);
    json_t *json = json_pack("{ss s[]}", "op", name, "outputs");
    WF_TRY(append(nodes, json));
    d->places[node->id] = (json_int_t)json_array_size(nodes);
    int count = node->op->output_count;
    while (!node->outputs[count - 1])
        count--;
    for (int i = 0; i < count; i++)
        WF_TRY(describe_output(d, node->outputs[i], json_object_get(json, "outputs")));
    if (node->op == &wf_constant_op)
        return describe_constant(d, node, json);
    if (node->op == &wf_variable_op)
        return describe_variable(d, node, json);
    return node->leaf ? describe_dimensions(node, json) : describe_operation(d, node, json);
}

static int compare_names(const void *a, const void *b) {
    return strcmp(((const wf_name_entry *)a)->name, ((const wf_name_entry *)b)->name);
}

/* A computed value records only its first name, so its others are found in the graph's map. They
 * are sorted, because the map's order differs from one process to the next. */
static weft_status add_further_names(describer *d) {
    const wf_name_map *all = &d->graph->values_by_name;
    wf_name_entry *found = wf_region_allocate(&d->region, all->count, sizeof *found);
    if (!found)
        return WEFT_ERROR_MEMORY;
    size_t count = 0;
    for (size_t i = 0; i < all->capacity; i++)
        if (all->slots[i].name && d->names[((const weft_value *)all->slots[i].item)->id])
            found[count++] = all->slots[i];
    qsort(found, count, sizeof *found, compare_names);
    for (size_t i = 0; i < count; i++)
        WF_TRY(add_name(d, found[i].item, found[i].name));
    return WEFT_OK;
}

static weft_status describe_ports(describer *d, const char *key, weft_values values,
                                  const char *const *names) {
    for (size_t i = 0; i < values.count; i++) {
        const char *name = names ? names[i] : values.items[i]->name;
        if (!names && !name && !(name = wf_region_format(&d->region, "output_%zu", i)))
            return WEFT_ERROR_MEMORY;
        WF_TRY(wf_check_name(name));
        WF_TRY(add_name(d, values.items[i], name));
        WF_TRY(append(json_object_get(d->description, key), json_string(name)));
    }
    return WEFT_OK;
}

static bool is_listed(weft_values values, const weft_value *value) {
    for (size_t i = 0; i < values.count; i++)
        if (values.items[i] == value)
            return true;
    return false;
}

static weft_status describe_inputs(describer *d) {
    const weft_values listed = d->model.inputs, all = weft_graph_inputs(d->graph);
    for (size_t i = 0; i < all.count; i++) {
        if (!d->names[all.items[i]->id] || is_listed(listed, all.items[i]))
            continue;
        if (listed.count)
            return wf_fail(WEFT_ERROR_ARGUMENT, "the outputs need %s, which the inputs leave out",
                           all.items[i]->name);
        WF_TRY(describe_ports(d, "inputs", (weft_values){&all.items[i], 1}, NULL));
    }
    return describe_ports(d, "inputs", listed, d->model.input_names);
}

static weft_status check_ports(const weft_graph *graph, weft_values values, const char *kind) {
    for (size_t i = 0; i < values.count; i++)
        if (!values.items || !values.items[i] || values.items[i]->node->graph != graph)
            return wf_fail(WEFT_ERROR_ARGUMENT, "%s %zu is NULL or of another graph", kind, i);
    return WEFT_OK;
}

weft_status wf_check_model(const weft_graph *graph, const weft_model *model) {
    if (model->outputs.count == 0)
        return wf_fail(WEFT_ERROR_ARGUMENT, "a model needs an output");
    WF_TRY(check_ports(graph, model->inputs, "input"));
    WF_TRY(check_ports(graph, model->outputs, "output"));
    for (size_t i = 0; i < model->inputs.count; i++)
        if (model->inputs.items[i]->node->op != &wf_input_op ||
            is_listed((weft_values){model->inputs.items, i}, model->inputs.items[i]))
            return wf_fail(WEFT_ERROR_ARGUMENT, "input %zu is computed, or is listed twice", i);
    return WEFT_OK;
}

/* An input that the model lists is kept even if no output needs it. */
static weft_status find_nodes(describer *d) {
    const weft_values inputs = d->model.inputs, outputs = d->model.outputs;
    const size_t count = inputs.count + outputs.count;
    weft_value **ports = wf_region_allocate(&d->region, count, sizeof(weft_value *));
    d->places = wf_region_allocate(&d->region, d->graph->nodes.count, sizeof *d->places);
    d->names = wf_region_allocate(&d->region, (size_t)d->graph->value_count, sizeof(json_t *));
    if (!ports || !d->places || !d->names)
        return WEFT_ERROR_MEMORY;
    for (size_t i = 0; i < count; i++)
        ports[i] = i < inputs.count ? inputs.items[i] : outputs.items[i - inputs.count];
    return wf_find_subgraph(d->graph, (weft_values){ports, count}, &d->region, &d->subgraph);
}

static weft_status describe(describer *d, const weft_model *model) {
    WF_TRY(weft_graph_status(d->graph));
    WF_TRY(WF_READ_OPTIONS(&d->model, model));
    WF_TRY(wf_check_model(d->graph, &d->model));
    WF_TRY(find_nodes(d));
    d->description = json_pack("{s[] s[] sI s[]}", "inputs", "outputs", "random_streams",
                               (json_int_t)wf_new_random_stream(d->graph), "nodes");
    if (!d->description)
        return WF_JSON_MEMORY_FAILURE;
    for (size_t i = 0; i < d->subgraph.node_count; i++)
        WF_TRY(describe_node(d, d->subgraph.nodes[i], json_object_get(d->description, "nodes")));
    WF_TRY(add_further_names(d));
    WF_TRY(describe_inputs(d));
    return describe_ports(d, "outputs", d->model.outputs, d->model.output_names);
}

static weft_status save(weft_executor *executor, const weft_model *model,
                        const wf_destination *destination, const weft_save_options *options) {
    if (!executor)
        return wf_fail_null("executor");
    describer d = {executor->graph, WEFT_MODEL_DEFAULTS,
                   .region = {.allocator = &executor->allocator}};
    json_t *metadata = json_pack("{ss}", WF_GRAPH_VERSION_KEY, WF_GRAPH_VERSION);
    weft_status status = describe(&d, model);
    if (status == WEFT_OK)
        status = wf_put_as_text(metadata, WF_GRAPH_KEY, d.description);
    const wf_checkpoint_contents contents = {
        {d.variables.items, d.variables.count}, d.constants.items, d.constants.count, metadata};
    if (status == WEFT_OK)
        status = wf_save_checkpoint(executor, &contents, destination, options);
    json_decref(metadata);
    json_decref(d.description);
    wf_name_map_release(&d.named_values, &executor->allocator);
    wf_release(&executor->allocator, d.variables.items);
    wf_release(&executor->allocator, d.constants.items);
    wf_region_release(&d.region);
    return status;
}

weft_status weft_save_model(weft_executor *executor, const weft_model *model, const char *path,
                            const weft_save_options *options) {
    return save(executor, model, &(wf_destination){.path = path}, options);
}

weft_status weft_save_model_to_memory(weft_executor *executor, const weft_model *model, void *bytes,
                                      size_t capacity, size_t *size,
                                      const weft_save_options *options) {
    return save(executor, model, &(wf_destination){NULL, true, bytes, capacity, size}, options);
}

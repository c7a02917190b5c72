#include "formats/model_nodes.h"

#include <stdio.h>
#include <string.h>

#include "base/text.h"
#include "graph/leaf.h"
#include "graph/names.h"
#include "graph/node.h"
#include "graph/variables/random_state.h"
#include "ops/loop/loop.h"

enum { MAX_ORDINAL = 1 << 28 };

static weft_status lacks(const char *what) {
    return wf_fail(WEFT_ERROR_FORMAT, "it has no valid %s", what);
}

/* The place of a field's word in `words`, or -1. */
static int read_word(const json_t *json, const char *key, const char *const *words) {
    const char *word = json_string_value(json_object_get(json, key));
    for (int i = 0; word && words[i]; i++)
        if (strcmp(word, words[i]) == 0)
            return i;
    return -1;
}

static weft_status read_layout(const json_t *output, weft_tensor *layout) {
    const char *dtype = json_string_value(json_object_get(output, "dtype"));
    weft_shape shape = {0};
    if (!dtype || !wf_safetensors_dtype(dtype) ||
        !wf_integers_from_json(json_object_get(output, "shape"), WEFT_MAX_RANK, shape.dims,
                               &shape.rank))
        return lacks("dtype and shape for an output");
    WF_TRY(wf_check_shape(&shape));
    *layout = weft_tensor_view(NULL, wf_safetensors_dtype(dtype), shape, 0);
    return WEFT_OK;
}

static weft_status add_input(weft_graph *graph, const char *name, const weft_tensor *layout,
                             weft_value **value) {
    const char *full = wf_full_name(graph, name);
    if (!full)
        return weft_last_status();
    *value = weft_find(graph, full);
    if (!*value)
        *value = weft_input(graph, name, layout->dtype, layout->shape);
    return weft_graph_status(graph);
}

/* Lists and tensors are seen to hold the elements before any memory is taken for them. */
static bool lists_elements(const json_t *listed, const weft_tensor *layout) {
    return json_is_array(listed) && (int64_t)json_array_size(listed) == wf_count(&layout->shape);
}

static weft_tensor *new_tensor(wf_region *region, const weft_tensor *layout) {
    weft_tensor *tensor = wf_region_allocate(region, 1, sizeof *tensor);
    void *data = wf_region_allocate(region, (size_t)wf_tensor_bytes(layout), 1);
    if (!tensor || !data)
        return NULL;
    *tensor = weft_tensor_view(data, layout->dtype, layout->shape, WEFT_TENSOR_READ_ONLY);
    return tensor;
}

static weft_status add_variable(wf_saved_graph *saved, const json_t *json, const char *name,
                                const weft_tensor *layout, weft_value **value) {
    const int role = read_word(json, "role", wf_role_words);
    const int kind = read_word(json, "initializer", wf_initializer_words);
    weft_initializer initializer = {0};
    if (role < 0 || kind < 0 || !wf_real_from_json(json_object_get(json, "a"), &initializer.a) ||
        !wf_real_from_json(json_object_get(json, "b"), &initializer.b))
        return lacks("role and initializer");
    initializer.kind = (weft_initializer_kind)kind;
    const json_t *listed = json_object_get(json, "elements");
    if (listed && !lists_elements(listed, layout))
        return lacks("elements of its shape");
    if (listed) {
        initializer.tensor = new_tensor(&saved->region, layout);
        WF_TRY(initializer.tensor ? wf_elements_from_json(listed, initializer.tensor)
                                  : WEFT_ERROR_MEMORY);
    }
    const json_t *zero_row = json_object_get(json, "zero_row");
    const int64_t row = json_is_integer(zero_row) ? json_integer_value(zero_row) : -1;
    if (zero_row && (row < 0 || layout->shape.rank == 0 || row >= layout->shape.dims[0]))
        return lacks("zero_row among its rows");
    *value = wf_variable_to_load(saved->graph, name, (weft_role)role, layout->dtype, layout->shape,
                                 initializer);
    WF_TRY(weft_graph_status(saved->graph));
    if (zero_row)
        WF_TRY(WF_SET_UNDOABLY(saved->graph, (*value)->node->leaf->zeroed_row, row + 1));
    return WF_APPEND(saved->region.allocator, &saved->variables, *value);
}

static weft_status add_constant(const wf_saved_graph *saved, size_t index,
                                const weft_tensor *layout, weft_value **value) {
    char name[sizeof WF_CONSTANT_PREFIX + 20];
    (void)snprintf(name, sizeof name, WF_CONSTANT_PREFIX "%zu", index);
    const wf_stored_tensor *stored = wf_name_map_get(&saved->file->by_name, name);
    const json_t *listed = json_object_get(saved->nodes[index].json, "elements");
    if (listed ? !lists_elements(listed, layout)
               : !stored || stored->layout.dtype != layout->dtype ||
                     !wf_shapes_equal(&stored->layout.shape, &layout->shape))
        return lacks("elements of its type and shape");
    const weft_tensor *kept = new_tensor(&saved->graph->region, layout);
    if (!kept)
        return WEFT_ERROR_MEMORY;
    WF_TRY(listed ? wf_elements_from_json(listed, kept)
                  : wf_read_stored(saved->file, stored, kept));
    *value = wf_add_leaf(saved->graph, &wf_constant_op, layout->dtype, layout->shape,
                         &(wf_leaf){.initializer = {WEFT_INIT_COPY, .tensor = kept}});
    return weft_graph_status(saved->graph);
}

static weft_status add_leaf(wf_saved_graph *saved, size_t index) {
    wf_saved_node *node = &saved->nodes[index];
    const json_t *output = json_array_get(json_object_get(node->json, "outputs"), 0);
    const char *name = json_string_value(json_array_get(json_object_get(output, "names"), 0));
    weft_tensor layout;
    WF_TRY(read_layout(output, &layout));
    if (node->op == &wf_constant_op)
        return add_constant(saved, index, &layout, node->outputs);
    if (!name)
        return lacks("name");
    return node->op == &wf_input_op ? add_input(saved->graph, name, &layout, node->outputs)
                                    : add_variable(saved, node->json, name, &layout, node->outputs);
}

static wf_saved_node *earlier_node(const wf_saved_graph *saved, size_t reader,
                                   const json_t *index) {
    const bool valid = json_is_integer(index) && (uint64_t)json_integer_value(index) < reader;
    return valid ? &saved->nodes[json_integer_value(index)] : NULL;
}

wf_saved_node *wf_saved_producer(const wf_saved_graph *saved, size_t reader, const json_t *input) {
    return earlier_node(saved, reader, json_array_get(input, 0));
}

/* In an open body, a loaded graph's random ops must draw anew in each trip. */
static bool is_random_state(const wf_saved_node *node) {
    const json_t *output = json_array_get(json_object_get(node->json, "outputs"), 0);
    const char *name = json_string_value(json_array_get(json_object_get(output, "names"), 0));
    return node->op == &wf_variable_op && name && strcmp(name, WF_RANDOM_STATE_NAME) == 0;
}

static weft_status read_inputs(wf_saved_graph *saved, size_t index, weft_values *inputs) {
    const json_t *listed = json_object_get(saved->nodes[index].json, "inputs");
    if (!json_is_array(listed))
        return lacks("inputs");
    const wf_stored_op stored = wf_stored_op_of(saved->nodes[index].op);
    size_t count = wf_input_at(stored, json_array_size(listed));
    for (size_t i = 0; i < json_array_size(listed); i++) /* the list may stop at any point */
        count = wf_input_at(stored, i) < count ? count : wf_input_at(stored, i) + 1;
    weft_value **values = wf_region_allocate(&saved->region, count, sizeof(weft_value *));
    if (!values)
        return WEFT_ERROR_MEMORY;
    for (size_t i = 0; i < json_array_size(listed); i++) {
        weft_value **value = &values[wf_input_at(stored, i)];
        const json_t *input = json_array_get(listed, i), *output = json_array_get(input, 1);
        const wf_saved_node *producer = wf_saved_producer(saved, index, input);
        if (producer && json_is_integer(output) &&
            (uint64_t)json_integer_value(output) < WF_MAX_OUTPUTS)
            *value = producer->outputs[json_integer_value(output)];
        if (!*value && !json_is_null(input))
            return wf_fail(WEFT_ERROR_FORMAT, "input %zu is no output of an earlier node", i);
        if (producer && saved->graph->open_loop && is_random_state(producer))
            *value = wf_random_state_of_trip(saved->graph, *value);
    }
    *inputs = (weft_values){values, count};
    return weft_graph_status(saved->graph);
}

/* NULL if the node stands for itself, or its owner is not being loaded. */
static const wf_node *find_owner(const wf_saved_graph *saved, size_t index) {
    const wf_saved_node *owner =
        earlier_node(saved, index, json_object_get(saved->nodes[index].json, "owner"));
    return owner && owner->outputs[0] ? owner->outputs[0]->node->owner : NULL;
}

static weft_status apply(wf_saved_graph *saved, size_t index, weft_values inputs,
                         const void *attributes) {
    weft_graph *graph = saved->graph;
    wf_saved_node *node = &saved->nodes[index];
    const json_t *scope = json_object_get(node->json, "scope");
    const json_int_t ordinal = json_integer_value(json_object_get(node->json, "ordinal"));
    if ((scope && !json_is_string(scope)) || ordinal < 0 || ordinal > MAX_ORDINAL)
        return lacks("scope and ordinal");
    if (scope)
        WF_TRY(weft_scope_begin(graph, json_string_value(scope)));
    WF_TRY(wf_skip_ordinals(graph, node->op, (int32_t)ordinal));
    graph->owner = find_owner(saved, index);
    graph->builds_gradient = json_is_true(json_object_get(node->json, "gradient"));
    wf_apply(graph, node->op, inputs, attributes, node->outputs);
    graph->owner = NULL;
    graph->builds_gradient = false;
    return scope ? weft_scope_end(graph) : weft_graph_status(graph);
}

static weft_status add_operation(wf_saved_graph *saved, size_t index) {
    const wf_saved_node *node = &saved->nodes[index];
    void *attributes = wf_region_allocate(&saved->region, 1, wf_attribute_bytes(node->op));
    if (!attributes)
        return WEFT_ERROR_MEMORY;
    WF_TRY(
        wf_attributes_from_json(node->op, json_object_get(node->json, "attributes"), attributes));
    weft_values inputs = {0};
    WF_TRY(read_inputs(saved, index, &inputs));
    return apply(saved, index, inputs, attributes);
}

static weft_status finish_output(weft_graph *graph, const json_t *output, weft_value *value) {
    weft_tensor layout;
    WF_TRY(read_layout(output, &layout));
    const weft_shape shape = weft_value_shape(value);
    if (graph->precision && wf_is_float(layout.dtype) && wf_is_float(weft_value_dtype(value)))
        layout.dtype = wf_dtype_of(value); /* mixed precision chooses */
    if (weft_value_dtype(value) != layout.dtype || !wf_shapes_match(&shape, &layout.shape))
        return wf_fail(WEFT_ERROR_FORMAT, "it was saved as giving %s %s, but gives %s %s",
                       weft_dtype_name(layout.dtype), WF_SHAPE_TEXT(&layout.shape),
                       weft_dtype_name(weft_value_dtype(value)), WF_SHAPE_TEXT(&shape));
    const json_t *names = json_object_get(output, "names");
    for (size_t i = 0; i < json_array_size(names); i++)
        WF_TRY(wf_add_name(graph, value, json_string_value(json_array_get(names, i))));
    return WEFT_OK;
}

weft_status wf_add_saved_node(wf_saved_graph *saved, size_t index) {
    const wf_saved_node *node = &saved->nodes[index];
    const json_t *outputs = json_object_get(node->json, "outputs");
    if (json_array_size(outputs) == 0 || json_array_size(outputs) > (size_t)node->op->output_count)
        return lacks("outputs");
    const bool is_leaf = !node->op->infer_shape;
    WF_TRY(is_leaf ? add_leaf(saved, index) : add_operation(saved, index));
    for (size_t i = 0; i < json_array_size(outputs); i++)
        if (!json_is_null(json_array_get(outputs, i)))
            WF_TRY(finish_output(saved->graph, json_array_get(outputs, i), node->outputs[i]));
    return WEFT_OK;
}

/* libFuzzer's mutator for saved graphs. It gives any op any attributes and inputs, and writes a
 * file that the loader has no other reason to refuse: one that has no tensors, and that states no
 * op's result, which the change would have made wrong. */
#ifndef FUZZ_CHANGE_GRAPH_H
#define FUZZ_CHANGE_GRAPH_H

#include <string.h>

#include "choices.h"
#include "formats/model.h"
#include "ops/registry.h"

/* A file's outputs must be stated. This op gives an f32 scalar, whatever it reads. */
#define KEEPER_OP "count"

enum { MOST_NODES = 24, MOST_LISTED = 512 };

/* ---- Nodes as JSON. Jansson's functions do nothing to NULL, or to a value of another type ---- */

static bool has_text(const json_t *object, const char *key, const char *text) {
    const char *found = json_string_value(json_object_get(object, key));
    return found && strcmp(found, text) == 0;
}

static bool is_leaf(const json_t *node) {
    return has_text(node, "op", "input") || has_text(node, "op", "constant") ||
           has_text(node, "op", "variable");
}

static json_t *output_of(const json_t *node) {
    return json_array_get(json_object_get(node, "outputs"), 0);
}

static size_t any_index(choices *c, const json_t *array) {
    return (size_t)below(c, wf_max((int64_t)json_array_size(array), 1));
}

static json_t *any_item(choices *c, const json_t *array) {
    return json_array_get(array, any_index(c, array));
}

static json_t *any_node(choices *c, const json_t *nodes, bool leaf) {
    json_t *node = any_item(c, nodes);
    for (int tries = 0; tries < 16 && is_leaf(node) != leaf; tries++)
        node = any_item(c, nodes);
    return node;
}

/* Sets the key to `empty` unless it has a value. */
static json_t *member(json_t *object, const char *key, json_t *empty) {
    if (!json_object_get(object, key))
        json_object_set(object, key, empty);
    json_decref(empty);
    return json_object_get(object, key);
}

/* ---- Changes ---- */

static json_t *another_integer(choices *c, const json_t *old) {
    const int64_t kind = below(c, 4);
    const uint64_t neighbour = (uint64_t)json_integer_value(old) + (one_in(c, 2) ? 1 : UINT64_MAX);
    return json_integer(kind == 0   ? extreme_integer(c)
                        : kind == 1 ? below(c, 9) - 2
                                    : (int64_t)neighbour);
}

static void change_list(choices *c, json_t *list) {
    const size_t at = any_index(c, list);
    if (json_array_size(list) == 0 || one_in(c, 5))
        json_array_insert_new(list, at, json_integer(below(c, 4)));
    else if (one_in(c, 5))
        json_array_remove(list, at);
    else
        json_array_set_new(list, at, another_integer(c, json_array_get(list, at)));
}

static void change_attribute(choices *c, json_t *nodes) {
    json_t *node = any_node(c, nodes, false);
    const char *name = json_string_value(json_object_get(node, "op"));
    const weft_op *op = name ? wf_storable_op(name) : NULL;
    int64_t count = 0;
    while (op && op->attributes && op->attributes[count].name)
        count++;
    if (count == 0)
        return;
    const weft_attribute *field = &op->attributes[below(c, count)];
    const char *stored = wf_stored_attribute(wf_stored_op_of(op), field).stored;
    if (!stored)
        return;
    json_t *given = member(node, "attributes", json_object());
    if (field->type == WEFT_ATTRIBUTE_INTS)
        change_list(c, member(given, stored, json_array()));
    else if (field->type == WEFT_ATTRIBUTE_FLOAT)
        json_object_set_new(given, stored, wf_real_to_json(extreme_real(c)));
    else
        json_object_set_new(given, stored, another_integer(c, json_object_get(given, stored)));
}

static json_t *any_input(choices *c, size_t reader) {
    if (reader == 0 || one_in(c, 8))
        return json_null();
    const int64_t node = one_in(c, 2) ? (int64_t)reader - 1 : below(c, (int64_t)reader);
    return json_pack("[II]", (json_int_t)node, (json_int_t)(one_in(c, 6) ? below(c, 4) : 0));
}

static void change_input(choices *c, json_t *nodes) {
    const size_t reader = json_array_size(nodes) - 1 - (one_in(c, 2) ? any_index(c, nodes) : 0);
    json_t *inputs = json_object_get(json_array_get(nodes, reader), "inputs");
    if (one_in(c, 6))
        json_array_remove(inputs, json_array_size(inputs) - 1);
    else if (one_in(c, 3))
        json_array_append_new(inputs, any_input(c, reader));
    else
        json_array_set_new(inputs, any_index(c, inputs), any_input(c, reader));
}

/* Half of the time not an elementwise one: those are most ops, and share one infer_shape. */
static const weft_op *any_op(choices *c) {
    static const char *const structural[] = {
        "identity", "stop_gradient", "zeros_like", "accumulate", "copy", "assign", "group"};
    if (one_in(c, 12))
        return wf_storable_op(ONE_OF(c, structural));
    const weft_op *op = NULL;
    while (!op || (op->compute == wf_storable_op("add")->compute && !one_in(c, 3)))
        op = wf_builtin_op((size_t)below(c, 256));
    return op;
}

/* Ops of one family have the same attributes, which then stay. */
static void change_op(choices *c, json_t *nodes) {
    json_t *node = any_node(c, nodes, false);
    const char *name = json_string_value(json_object_get(node, "op"));
    const weft_op *old = name ? wf_storable_op(name) : NULL, *op = any_op(c);
    for (int tries = 0; old && tries < 64 && op->attributes != old->attributes; tries++)
        op = any_op(c);
    json_object_set_new(node, "op", json_string(op->name));
}

static void append_node(choices *c, json_t *nodes) {
    const weft_op *op = any_op(c);
    json_t *inputs = json_array();
    for (int64_t i = op->min_inputs + one_in(c, 4); i > 0; i--)
        json_array_append_new(inputs, any_input(c, json_array_size(nodes)));
    json_array_append_new(nodes, json_pack("{ss so}", "op", op->name, "inputs", inputs));
}

/* Gives an op one more input, a copy of a leaf, which later changes can tell apart. */
static void add_leaf(choices *c, json_t *nodes) {
    const size_t last = json_array_size(nodes) - 1;
    json_t *inputs = json_object_get(json_array_get(nodes, last), "inputs");
    json_array_insert_new(nodes, last, json_deep_copy(any_node(c, nodes, true)));
    while (one_in(c, 3))
        json_array_append_new(inputs, json_null());
    json_array_append_new(inputs, json_pack("[Ii]", (json_int_t)last, 0));
}

static void change_leaf(choices *c, json_t *nodes) {
    static const char *const kinds[] = {"input", "constant", "variable"};
    json_t *leaf = any_node(c, nodes, true);
    json_object_set_new(leaf, "op", json_string(ONE_OF(c, kinds)));
    if (one_in(c, 2))
        change_list(c, member(leaf, "elements", json_array()));
    json_object_set_new(leaf, "a", wf_real_to_json(one_in(c, 2) ? extreme_real(c) : 1));
}

/* Of one leaf, or of all that agreed with it, which more often passes for valid. */
static void change_dtype(choices *c, json_t *nodes) {
    static const char *const dtypes[] = {"F32", "F64", "F16",  "BF16", "I32",
                                         "I64", "U8",  "BOOL", "I8"};
    json_t *chosen = output_of(any_node(c, nodes, true));
    json_t *old = json_incref(json_object_get(chosen, "dtype"));
    const char *dtype = ONE_OF(c, dtypes);
    const bool everywhere = !one_in(c, 3);
    for (size_t i = 0; i < json_array_size(nodes); i++) {
        json_t *output = output_of(json_array_get(nodes, i));
        if (output == chosen || (everywhere && json_equal(json_object_get(output, "dtype"), old)))
            json_object_set_new(output, "dtype", json_string(dtype));
    }
    json_decref(old);
}

/* Likewise. */
static void change_shape(choices *c, json_t *nodes) {
    json_t *chosen = json_object_get(output_of(any_node(c, nodes, true)), "shape");
    if (one_in(c, 3)) {
        change_list(c, chosen);
        return;
    }
    const json_int_t old = json_integer_value(any_item(c, chosen));
    const json_int_t length =
        one_in(c, 4) ? extreme_integer(c) : below(c, one_in(c, 2) ? 4 : 40) - 1;
    for (size_t i = 0; i < json_array_size(nodes); i++) {
        json_t *shape = json_object_get(output_of(json_array_get(nodes, i)), "shape");
        for (size_t axis = 0; axis < json_array_size(shape); axis++)
            if (json_integer_value(json_array_get(shape, axis)) == old)
                json_array_set_new(shape, axis, json_integer(length));
    }
}

/* The other fields of a node, to a value of any type. */
static void change_field(choices *c, json_t *nodes) {
    static const char *const keys[] = {"scope",      "ordinal",    "owner",       "gradient",
                                       "registered", "role",       "initializer", "b",
                                       "elements",   "attributes", "inputs"};
    static const char *const words[] = {"", "s", "parameter", "training_state", "copy", "normal"};
    json_t *values[] = {json_true(), json_array(), another_integer(c, NULL),
                        json_string(ONE_OF(c, words))};
    json_object_set(any_item(c, nodes), ONE_OF(c, keys), ONE_OF(c, values));
    for (size_t i = 0; i < WF_LENGTH(values); i++)
        json_decref(values[i]);
}

static void drop_last_node(choices *c, json_t *nodes) {
    (void)c;
    if (json_array_size(nodes) > 2)
        json_array_remove(nodes, json_array_size(nodes) - 1);
}

static void (*const changes[])(choices *c, json_t *nodes) = {
    change_attribute, change_attribute, change_attribute, change_attribute,
    change_shape,     change_shape,     change_shape,     change_input,
    change_input,     change_op,        append_node,      add_leaf,
    change_leaf,      change_dtype,     change_field,     drop_last_node};

/* ---- Reading and writing ---- */

/* The file's nodes, without those that only keep others; or NULL. */
static json_t *read_nodes(const uint8_t *bytes, size_t size) {
    weft_tensor_file *file = weft_tensor_file_open_from_memory(bytes, size, NULL);
    const char *text = file ? weft_tensor_file_metadata(file, WF_GRAPH_KEY) : NULL;
    json_t *graph = text ? json_loads(text, 0, NULL) : NULL;
    json_t *nodes = json_incref(json_object_get(graph, "nodes"));
    for (size_t i = json_array_size(nodes); i-- > 0;)
        if (i >= MOST_NODES || json_object_get(json_array_get(nodes, i), "keeps"))
            json_array_remove(nodes, i);
    json_decref(graph);
    weft_tensor_file_free(file);
    return nodes;
}

/* Repeats or cuts a constant's elements to fill its shape. With too many it becomes an input. */
static void fill_constant(json_t *node) {
    weft_shape shape = {0};
    wf_integers_from_json(json_object_get(output_of(node), "shape"), WEFT_MAX_RANK, shape.dims,
                          &shape.rank);
    const int64_t count = weft_shape_count(shape);
    if (count < 0 || count > MOST_LISTED) {
        json_object_set_new(node, "op", json_string("input"));
        return;
    }
    const json_t *old = json_object_get(node, "elements");
    json_t *elements = json_array();
    for (size_t i = 0; i < (size_t)count; i++)
        json_array_append_new(elements,
                              json_array_size(old)
                                  ? json_incref(json_array_get(old, i % json_array_size(old)))
                                  : json_integer(0));
    json_object_set_new(node, "elements", elements);
}

static void complete_leaf(json_t *node, size_t index) {
    if (has_text(node, "op", "constant"))
        fill_constant(node);
    else
        json_object_del(node, "elements");
    json_object_set_new(output_of(node), "names", json_pack("[o]", json_sprintf("v%zu", index)));
    if (!has_text(node, "op", "variable"))
        return;
    member(node, "role", json_string("buffer"));
    member(node, "a", json_integer(1));
    member(node, "b", json_integer(1));
    if (has_text(node, "initializer", "copy") || !json_object_get(node, "initializer"))
        json_object_set_new(node, "initializer", json_string("fill"));
}

static bool is_read(const json_t *nodes, size_t index) {
    for (size_t i = index + 1; i < json_array_size(nodes); i++) {
        const json_t *inputs = json_object_get(json_array_get(nodes, i), "inputs");
        for (size_t k = 0; k < json_array_size(inputs); k++)
            if (json_is_array(json_array_get(inputs, k)) &&
                (size_t)json_integer_value(json_array_get(json_array_get(inputs, k), 0)) == index)
                return true;
    }
    return false;
}

static void add_output(json_t *nodes, size_t index, json_t *outputs) {
    json_t *node = json_array_get(nodes, index);
    json_t *name = json_sprintf("output_%zu", json_array_size(outputs));
    json_array_append_new(outputs, name);
    if (has_text(node, "op", "assign") || has_text(node, "op", "group") ||
        has_text(node, "op", "optimizer_step"))
        json_object_set_new(
            node, "outputs",
            json_pack("[{ss s[i] s[O]}]", "dtype", "U8", "shape", 0, "names", name));
    else
        json_array_append_new(nodes, json_pack("{ss sb s{si} s[[Ii]] s[{ss s[] s[O]}]}", "op",
                                               KEEPER_OP, "keeps", 1, "attributes", "dtype",
                                               WEFT_F32, "inputs", (json_int_t)index, 0, "outputs",
                                               "dtype", "F32", "shape", "names", name));
}

static json_t *graph_of(json_t *nodes) {
    json_t *outputs = json_array();
    const size_t count = json_array_size(nodes);
    for (size_t i = 0; i < count; i++) {
        json_t *node = json_array_get(nodes, i);
        if (is_leaf(node)) {
            complete_leaf(node, i);
            continue;
        }
        json_object_set_new(node, "outputs", json_pack("[n]"));
        if (!is_read(nodes, i))
            add_output(nodes, i, outputs);
    }
    return json_pack("{s[] so sO}", "inputs", "outputs", outputs, "nodes", nodes);
}

/* Returns the file's size, or 0 if it does not fit. */
static size_t write_file(json_t *nodes, uint8_t *bytes, size_t capacity) {
    json_t *graph = graph_of(nodes);
    char *text = json_dumps(graph, JSON_COMPACT);
    json_t *header = json_pack("{s{ss ss}}", "__metadata__", WF_GRAPH_VERSION_KEY, WF_GRAPH_VERSION,
                               WF_GRAPH_KEY, text);
    char *whole = json_dumps(header, JSON_COMPACT);
    const uint64_t length = whole ? strlen(whole) : 0;
    const bool fits = whole && sizeof length + length <= capacity;
    if (fits) {
        memcpy(bytes, &length, sizeof length);
        memcpy(bytes + sizeof length, whole, length); // NOLINT(bugprone-not-null-terminated-result)
    }
    free(whole);
    json_decref(header);
    free(text);
    json_decref(graph);
    return fits ? sizeof length + length : 0;
}

size_t LLVMFuzzerCustomMutator(uint8_t *bytes, size_t size, size_t capacity, unsigned seed) {
    choices c = {.key = seed};
    json_t *nodes = one_in(&c, 16) ? NULL : read_nodes(bytes, size);
    size_t written = 0;
    if (json_array_size(nodes) > 0) {
        do
            ONE_OF(&c, changes)(&c, nodes);
        while (one_in(&c, 4));
        written = write_file(nodes, bytes, capacity);
    }
    json_decref(nodes);
    return written ? written : LLVMFuzzerMutate(bytes, size, capacity);
}

#endif

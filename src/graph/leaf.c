/* Declaring inputs, constants and variables, and giving variables their first values. */
#include "graph/leaf.h"

#include <math.h>

#include "base/constants.h"
#include "base/random.h"
#include "graph/names.h"
#include "graph/node.h"
#include "graph/variables/first_value.h"

const weft_op wf_input_op = {.name = "input", .output_count = 1};
const weft_op wf_constant_op = {.name = "constant", .output_count = 1};
const weft_op wf_variable_op = {.name = "variable", .output_count = 1};

weft_value *wf_add_leaf(weft_graph *graph, const weft_op *op, weft_dtype dtype, weft_shape shape,
                        const wf_leaf *leaf) {
    if (weft_graph_status(graph))
        return NULL;
    wf_node *node = wf_node_new(graph, op, (weft_values){0}, NULL);
    if (!node)
        return wf_graph_failed(graph);
    node->leaf = wf_region_allocate(&graph->region, 1, sizeof *leaf);
    if (!node->leaf || wf_node_set_output(node, 0, dtype, shape) || wf_node_append(node))
        return wf_graph_failed(graph);
    *node->leaf = *leaf;
    return node->outputs[0];
}

static weft_status check_declaration(const weft_graph *graph, const char *name, weft_dtype dtype,
                                     const weft_shape *shape) {
    /* Such a value would belong to one plan's private graph, or be declared again by a gradient. */
    if (graph->owner && (graph->binding || graph->nesting > 0))
        return wf_fail(WEFT_ERROR_UNSUPPORTED,
                       "a rewrite of op %s cannot declare inputs or variables: give them to the op "
                       "as inputs",
                       graph->owner->op->name);
    if (!name)
        return wf_fail(WEFT_ERROR_ARGUMENT, "the name is NULL");
    if (!wf_dtype_bytes(dtype))
        return wf_fail(WEFT_ERROR_DTYPE, "dtype %d is unknown", (int)dtype);
    return wf_check_shape(shape);
}

static weft_value *fail_declaration(weft_graph *graph, const weft_op *op, const char *name) {
    const char *scope = wf_graph_scope(graph);
    wf_fail_within("%s%s%s (%s)", scope ? scope : "", scope ? "." : "", name ? name : "", op->name);
    return wf_graph_failed(graph);
}

/* Outgrown arrays stay in the region, since callers may hold them while they go on building. */
static weft_status append_in_region(wf_region *region, wf_value_list *list, weft_value *value) {
    if (list->count == list->capacity) {
        const size_t capacity = 2 * list->capacity + 8;
        weft_value **items = wf_region_allocate(region, capacity, sizeof(weft_value *));
        if (!items)
            return WEFT_ERROR_MEMORY;
        for (size_t i = 0; i < list->count; i++)
            items[i] = list->items[i];
        list->items = items;
        list->capacity = capacity;
    }
    list->items[list->count++] = value;
    return WEFT_OK;
}

static weft_value *enlist(weft_graph *graph, wf_value_list *list, weft_value *value,
                          const char *name) {
    if (!value || wf_add_name(graph, value, name) || append_in_region(&graph->region, list, value))
        return wf_graph_failed(graph);
    return value;
}

weft_value *weft_input(weft_graph *graph, const char *name, weft_dtype dtype, weft_shape shape) {
    if (weft_graph_status(graph))
        return NULL;
    if (check_declaration(graph, name, dtype, &shape))
        return fail_declaration(graph, &wf_input_op, name);
    weft_value *input = wf_add_leaf(graph, &wf_input_op, dtype, shape, &(wf_leaf){0});
    return enlist(graph, &graph->inputs, input, name);
}

/* A dense copy that lives as long as the graph. */
static const weft_tensor *keep_tensor(weft_graph *graph, const weft_tensor *given,
                                      weft_dtype dtype) {
    if (wf_check_host_tensor(given))
        return NULL;
    const weft_tensor *kept = wf_new_first_value(graph, dtype, given->shape);
    if (kept)
        wf_copy_elements(kept, given);
    return kept;
}

weft_value *weft_constant(weft_graph *graph, weft_tensor tensor) {
    if (weft_graph_status(graph))
        return NULL;
    const wf_leaf leaf = {
        .initializer = {WEFT_INIT_COPY, .tensor = keep_tensor(graph, &tensor, tensor.dtype)}};
    if (!leaf.initializer.tensor)
        return fail_declaration(graph, &wf_constant_op, "a new");
    return wf_add_leaf(graph, &wf_constant_op, tensor.dtype, tensor.shape, &leaf);
}

weft_value *wf_single_element(weft_graph *graph, weft_dtype dtype, weft_shape shape,
                              double number) {
    union {
        double f64;
        float f32;
        int64_t i64;
        int32_t i32;
        uint16_t half;
    } element = {0};
    wf_store_double(&element, dtype, 0, number);
    return weft_constant(graph, weft_tensor_view(&element, dtype, shape, 0));
}

weft_value *weft_scalar(weft_graph *graph, weft_dtype dtype, double number) {
    return wf_single_element(graph, dtype, WEFT_SCALAR_SHAPE, number);
}

static weft_status check_initializer(const weft_initializer *initializer, const weft_shape *shape) {
    const double a = initializer->a, b = initializer->b;
    if (initializer->reserved)
        return wf_fail(WEFT_ERROR_ARGUMENT, "the initializer's reserved field must be zero");
    switch (initializer->kind) {
    case WEFT_INIT_FILL:
        return WEFT_OK;
    case WEFT_INIT_UNIFORM:
    case WEFT_INIT_NORMAL:
        if (!isfinite(a) || !isfinite(b) || b < (initializer->kind == WEFT_INIT_UNIFORM ? a : 0))
            return wf_fail(WEFT_ERROR_ARGUMENT, "the initializer cannot draw from %g and %g", a, b);
        return WEFT_OK;
    case WEFT_INIT_COPY:
        if (!initializer->tensor)
            return wf_fail(WEFT_ERROR_ARGUMENT, "the initializer's tensor is NULL");
        if (!wf_shapes_equal(&initializer->tensor->shape, shape))
            return wf_fail(WEFT_ERROR_SHAPE, "the initializer is %s, but the variable is %s",
                           WF_SHAPE_TEXT(&initializer->tensor->shape), WF_SHAPE_TEXT(shape));
        return WEFT_OK;
    }
    return wf_fail(WEFT_ERROR_ARGUMENT, "the initializer's kind %d is unknown",
                   (int)initializer->kind);
}

static weft_status check_variable(weft_role role, weft_dtype dtype, const weft_shape *shape) {
    if (role < WEFT_PARAMETER || role > WEFT_TRAINING_STATE)
        return wf_fail(WEFT_ERROR_ARGUMENT, "a variable cannot have role %d", (int)role);
    if (role == WEFT_PARAMETER && !wf_is_float(dtype))
        return wf_fail(WEFT_ERROR_DTYPE, "a parameter must be floating-point, not %s",
                       weft_dtype_name(dtype));
    if (!wf_shape_is_known(shape))
        return wf_fail(WEFT_ERROR_SHAPE, "a variable needs every dimension, but has shape %s",
                       WF_SHAPE_TEXT(shape));
    return WEFT_OK;
}

/* Sets `shared` to the variable to use again, or to NULL if a new one must be made. */
static weft_status find_shared(weft_graph *graph, const char *name, weft_role role,
                               weft_dtype dtype, const weft_shape *shape, weft_value **shared) {
    *shared = NULL;
    if (!graph->sharing)
        return WEFT_OK;
    const char *full = wf_full_name(graph, name);
    if (!full)
        return weft_last_status();
    weft_value *holder = weft_find(graph, full);
    if (!holder)
        return WEFT_OK;
    if (weft_value_role(holder) != role)
        return wf_fail(WEFT_ERROR_ARGUMENT, "cannot share a value that has another role");
    if (wf_dtype_of(holder) != dtype || !wf_shapes_equal(wf_shape_of(holder), shape))
        return wf_fail(wf_dtype_of(holder) != dtype ? WEFT_ERROR_DTYPE : WEFT_ERROR_SHAPE,
                       "needs %s %s, but the variable to share is %s %s", weft_dtype_name(dtype),
                       WF_SHAPE_TEXT(shape), weft_dtype_name(wf_dtype_of(holder)),
                       WF_SHAPE_TEXT(wf_shape_of(holder)));
    *shared = holder;
    return WEFT_OK;
}

weft_value *weft_variable(weft_graph *graph, const char *name, weft_role role, weft_dtype dtype,
                          weft_shape shape, weft_initializer initializer) {
    if (weft_graph_status(graph))
        return NULL;
    weft_value *shared = NULL;
    if (check_declaration(graph, name, dtype, &shape) || check_variable(role, dtype, &shape) ||
        check_initializer(&initializer, &shape) ||
        find_shared(graph, name, role, dtype, &shape, &shared))
        return fail_declaration(graph, &wf_variable_op, name);
    if (shared)
        return shared;
    const bool copies = initializer.kind == WEFT_INIT_COPY;
    initializer.tensor = copies ? keep_tensor(graph, initializer.tensor, dtype) : NULL;
    if (copies && !initializer.tensor)
        return fail_declaration(graph, &wf_variable_op, name);
    const wf_leaf leaf = {.role = role, .initializer = initializer};
    weft_value *variable = wf_add_leaf(graph, &wf_variable_op, dtype, shape, &leaf);
    return enlist(graph, &graph->variables, variable, name);
}

/* weft_variable(), but a new variable gets the initializer as it is, with no check and no copy. */
static weft_value *variable_with(weft_graph *graph, const char *name, weft_role role,
                                 weft_dtype dtype, weft_shape shape, weft_initializer initializer) {
    const size_t earlier = graph->variables.count;
    weft_value *variable = weft_variable(graph, name, role, dtype, shape, (weft_initializer){0});
    if (variable && graph->variables.count > earlier) /* not a shared one */
        variable->node->leaf->initializer = initializer;
    return variable;
}

weft_value *wf_variable_to_load(weft_graph *graph, const char *name, weft_role role,
                                weft_dtype dtype, weft_shape shape, weft_initializer initializer) {
    if (initializer.kind != WEFT_INIT_COPY || initializer.tensor)
        return weft_variable(graph, name, role, dtype, shape, initializer);
    return variable_with(graph, name, role, dtype, shape, initializer);
}

weft_value *wf_variable_holding(weft_graph *graph, const char *name, weft_role role,
                                const weft_tensor *first_value) {
    return variable_with(graph, name, role, first_value->dtype, first_value->shape,
                         (weft_initializer){WEFT_INIT_COPY, .tensor = first_value});
}

weft_value *weft_parameter(weft_graph *graph, const char *name, weft_dtype dtype, weft_shape shape,
                           weft_initializer initializer) {
    return weft_variable(graph, name, WEFT_PARAMETER, dtype, shape, initializer);
}

static double draw(const weft_initializer *initializer, uint64_t key, uint64_t index) {
    const double a = initializer->a, b = initializer->b;
    if (initializer->kind == WEFT_INIT_FILL)
        return a;
    if (initializer->kind == WEFT_INIT_UNIFORM)
        return a + (b - a) * wf_random_unit(key, index);
    const double radius = sqrt(-2 * log(1 - wf_random_unit(key, 2 * index))); /* Box-Muller */
    return a + b * radius * cos(2 * M_PI * wf_random_unit(key, 2 * index + 1));
}

void wf_initialize_variable(const weft_value *variable, uint64_t seed, void *data) {
    const weft_initializer *initializer = &variable->node->leaf->initializer;
    const weft_dtype dtype = wf_dtype_of(variable);
    if (initializer->tensor) {
        const weft_tensor to = weft_tensor_view(data, dtype, *wf_shape_of(variable), 0);
        wf_copy_first_value(variable, &to);
        return;
    }
    const uint64_t key = wf_hash_text(seed, variable->name);
    const int64_t count = wf_count(wf_shape_of(variable));
    for (int64_t i = 0; i < count; i++) {
        const double number = draw(initializer, key, (uint64_t)i);
        wf_store_double(data, dtype, i, wf_is_float(dtype) ? number : floor(number));
    }
    const int64_t row = variable->node->leaf->zeroed_row;
    const int64_t width = row ? count / wf_length_of(variable, 0) : 0;
    for (int64_t i = (row - 1) * width; i < row * width; i++)
        wf_store_double(data, dtype, i, 0);
}

#include "exec/serving/recipe.h"

#include <string.h>

#include "base/random.h"
#include "graph/leaf.h"
#include "graph/node.h"
#include "platform/float_state.h"

/* This bounds the depth of both recursions below, and the time that a fingerprint takes. */
enum { MOST_VISITS = 256 };

/* ---- Fingerprints ---- */

static void mix(wf_fingerprint *print, uint64_t word) {
    print->halves[0] = wf_scramble(print->halves[0] ^ word);
    print->halves[1] = wf_random_bits(print->halves[1], word);
}

static void mix_bytes(wf_fingerprint *print, const void *bytes, size_t count) {
    for (size_t at = 0; at < count; at += sizeof(uint64_t)) {
        uint64_t word = 0;
        memcpy(&word, (const char *)bytes + at, (size_t)wf_min(sizeof word, (int64_t)(count - at)));
        mix(print, word);
    }
}

static void mix_layout(wf_fingerprint *print, const weft_tensor *tensor) {
    mix(print, (uint64_t)tensor->dtype << 8 | (uint64_t)tensor->shape.rank);
    for (int64_t axis = 0; axis < tensor->shape.rank; axis++) {
        mix(print, (uint64_t)tensor->shape.dims[axis]);
        mix(print, (uint64_t)tensor->strides[axis]);
    }
}

/* A leaf of the user's graph is known by its address. A constant that a rewrite made has none. */
static bool mix_leaf(wf_fingerprint *print, const wf_node *node) {
    const wf_leaf *leaf = node->leaf;
    const bool is_variable = node->op == &wf_variable_op;
    print->reads_variables |= is_variable;
    mix(print, (uintptr_t)leaf->origin);
    if (!leaf->origin && !is_variable)
        mix_bytes(print, leaf->initializer.tensor->data,
                  (size_t)wf_tensor_bytes(leaf->initializer.tensor));
    return !is_variable || (leaf->origin && leaf->role != WEFT_STATISTICS);
}

// NOLINTNEXTLINE(misc-no-recursion): see MOST_VISITS
static bool mix_value(wf_fingerprint *print, const weft_value *value, int *visits) {
    const wf_node *node = value->node;
    if (++*visits > MOST_VISITS)
        return false;
    mix_layout(print, &value->tensor);
    mix(print, value->base ? (uint64_t)value->offset : (uintptr_t)node->op);
    if (value->base)
        return mix_value(print, value->base, visits);
    if (node->leaf)
        return mix_leaf(print, node);
    mix_bytes(print, node->attributes, wf_attribute_bytes(node->op));
    for (int i = 0; i < node->op->output_count; i++)
        mix(print, node->outputs[i] == value);
    for (int i = 0; i < node->input_count; i++) {
        mix(print, node->inputs[i] ? 1u + node->uses[i] : 0);
        if (wf_reads_input(node, i) && !mix_value(print, node->inputs[i], visits))
            return false;
        if (node->inputs[i] && !wf_reads_input(node, i) &&
            !wf_internals_of(node->op).has_shape_free_result)
            mix_layout(print, &node->inputs[i]->tensor);
    }
    mix(print, (uint64_t)node->input_count);
    return true;
}

bool wf_take_fingerprint(const weft_value *value, wf_fingerprint *fingerprint) {
    *fingerprint = (wf_fingerprint){.halves = {1, 2}};
    return mix_value(fingerprint, value, &(int){0});
}

/* ---- Copying. Each function returns NULL if memory runs out. ---- */

typedef struct copier {
    weft_executor *executor;
    wf_recipe *recipe;
    wf_ingredient **end;
    const weft_value *result;
} copier;

static void *duplicate(const copier *c, const void *bytes, size_t count) {
    void *copy = wf_region_allocate(&c->recipe->region, count, 1);
    return copy && count ? memcpy(copy, bytes, count) : copy;
}

static size_t take_workspace(wf_recipe *recipe, size_t bytes) {
    const size_t offset = recipe->workspace_bytes;
    recipe->workspace_bytes += bytes ? wf_allocated_bytes(bytes) : 0;
    return offset;
}

/* Keeps the layout, and no pointer into the bound graph. */
static weft_value layout_only(const weft_value *original) {
    weft_value copy = {.tensor = original->tensor, .node = (wf_node *)original->node->owner};
    copy.tensor.data = NULL;
    return copy;
}

static wf_ingredient *add_ingredient(copier *c, const weft_value *original) {
    wf_ingredient *added = wf_region_allocate(&c->recipe->region, 1, sizeof *added);
    if (!added)
        return NULL;
    *added = (wf_ingredient){.value = layout_only(original), .original = original};
    *c->end = added;
    c->end = &added->next;
    return added;
}

/* Has the kernel write this output, and gives it memory unless it is the result. */
static void compute_output(const copier *c, wf_ingredient *output) {
    *output->argument = &output->value.tensor;
    output->is_temporary = output->original != c->result;
    if (output->is_temporary)
        output->offset = take_workspace(c->recipe, (size_t)wf_tensor_bytes(&output->value.tensor));
}

/* For a reader of the value. As in a program, a skippable output is computed only if it has one. */
static weft_value *find_copy(const copier *c, const weft_value *original) {
    wf_ingredient *found = c->recipe->first;
    while (found && found->original != original)
        found = found->next;
    if (found && found->argument && !*found->argument)
        compute_output(c, found);
    return found ? &found->value : NULL;
}

static weft_value *copy_leaf(copier *c, const weft_value *original) {
    const wf_leaf *leaf = original->node->leaf;
    wf_ingredient *added = add_ingredient(c, original);
    if (!added)
        return NULL;
    if (original->node->op == &wf_variable_op) {
        added->variable = leaf->origin;
        added->slot = wf_state_slot(c->executor, original->name, leaf->role);
        return added->slot ? &added->value : NULL;
    }
    const weft_tensor *elements = leaf->initializer.tensor;
    added->value.tensor.data =
        leaf->origin ? elements->data
                     : duplicate(c, elements->data, (size_t)wf_tensor_bytes(elements));
    return leaf->origin || added->value.tensor.data ? &added->value : NULL;
}

/* Gives `node`, whose inputs have been copied, its outputs and its step. */
static wf_ingredient *add_outputs(copier *c, wf_node *node, const wf_node *original) {
    const size_t count = (size_t)node->input_count;
    const weft_tensor **tensors =
        wf_region_allocate(&c->recipe->region, count + WF_MAX_OUTPUTS, sizeof(weft_tensor *));
    if (!tensors)
        return NULL;
    for (size_t i = 0; i < count; i++)
        tensors[i] = node->inputs[i] ? &node->inputs[i]->tensor : NULL;
    wf_ingredient *last = NULL;
    bool has_elements = false;
    for (int i = 0; i < node->op->output_count; i++) {
        const weft_value *output = original->outputs[i];
        if (!output)
            continue;
        last = add_ingredient(c, output);
        if (!last)
            return NULL;
        node->outputs[i] = &last->value;
        last->argument = &tensors[count + (size_t)i];
        if (!output->skippable)
            compute_output(c, last);
        has_elements |= wf_count(wf_shape_of(output)) > 0;
    }
    if (last && has_elements) {
        const wf_cpu_memory memory = wf_cpu_memory_of(original);
        last->step_offset = take_workspace(c->recipe, memory.workspace_bytes);
        if (memory.scratch_bytes > c->recipe->scratch_bytes)
            c->recipe->scratch_bytes = memory.scratch_bytes;
        last->step = (weft_compute_context){.node = node,
                                            .attributes = node->attributes,
                                            .input_count = node->input_count,
                                            .inputs = tensors,
                                            .outputs = tensors + count,
                                            .primitives = &wf_cpu_primitives};
    }
    return last;
}

/* A copy of the node whose inputs and outputs are all still absent. */
static wf_node *copy_bare_node(const copier *c, const wf_node *original) {
    const size_t count =
        (size_t)(original->op->max_inputs == WEFT_UNLIMITED ? original->input_count
                                                            : original->op->max_inputs);
    wf_node *node = duplicate(c, original, sizeof *node);
    if (!node)
        return NULL;
    node->graph = original->owner->graph;
    node->body = NULL;
    node->scope = original->owner->scope;
    node->attributes = duplicate(c, original->attributes, wf_attribute_bytes(original->op));
    node->uses = duplicate(c, original->uses, (size_t)original->input_count);
    node->inputs =
        wf_region_allocate(&c->recipe->region, count + WF_MAX_OUTPUTS, sizeof(weft_value *));
    if (!node->attributes || !node->uses || !node->inputs)
        return NULL;
    node->outputs = node->inputs + count;
    return node;
}

// NOLINTNEXTLINE(misc-no-recursion): see MOST_VISITS
static weft_value *copy_value(copier *c, const weft_value *original) {
    weft_value *earlier = find_copy(c, original);
    if (earlier)
        return earlier;
    if (original->base) {
        weft_value *base = copy_value(c, original->base);
        wf_ingredient *view = base ? add_ingredient(c, original) : NULL;
        if (!view)
            return NULL;
        view->value.base = base;
        view->value.offset = original->offset;
        return &view->value;
    }
    if (original->node->leaf)
        return copy_leaf(c, original);
    wf_node *node = copy_bare_node(c, original->node);
    for (int i = 0; node && i < node->input_count; i++) {
        const weft_value *input = original->node->inputs[i];
        if (!input)
            continue;
        const weft_value layout = layout_only(input);
        node->inputs[i] = wf_reads_input(original->node, i) ? copy_value(c, input)
                                                            : duplicate(c, &layout, sizeof layout);
        if (!node->inputs[i])
            return NULL;
    }
    return node && add_outputs(c, node, original->node) ? find_copy(c, original) : NULL;
}

weft_status wf_copy_recipe(weft_executor *executor, const weft_value *value, wf_recipe *recipe) {
    *recipe = (wf_recipe){.region = {.allocator = &executor->allocator}};
    recipe->result = copy_value(&(copier){executor, recipe, &recipe->first, value}, value);
    return recipe->result ? WEFT_OK : WEFT_ERROR_MEMORY;
}

/* ---- Following ---- */

static weft_status make(wf_ingredient *ingredient, const wf_cpu *cpu, char *workspace) {
    weft_value *value = &ingredient->value;
    if (value->base)
        value->tensor.data =
            wf_element(value->base->tensor.data, wf_dtype_of(value), value->offset);
    else if (ingredient->is_temporary)
        value->tensor.data = workspace + ingredient->offset;
    if (!ingredient->step.node)
        return WEFT_OK;
    weft_compute_context step = ingredient->step;
    step.workspace = workspace + ingredient->step_offset;
    step.cpu = cpu;
    step.fault = &(wf_fault){0};
    return step.node->op->compute(&step) ? wf_fail_at(step.node) : WEFT_OK;
}

weft_status wf_follow_recipe(const wf_recipe *recipe, const wf_cpu *cpu, char *workspace,
                             void *result) {
    recipe->result->tensor.data = result;
    const wf_float_state callers = wf_enter_kernel_float_state();
    weft_status status = WEFT_OK;
    for (wf_ingredient *each = recipe->first; each && !status; each = each->next)
        status = make(each, cpu, workspace);
    wf_restore_float_state(callers);
    return status;
}

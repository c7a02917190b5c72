/* Giving each value of a program its storage.
 *
 * 1. A variable is a member of the struct if some function writes it, or if it is an optimizer's,
 *    like the learning rate. Any other is in flash. All functions share it.
 * 2. A folded step that reads only flash is computed here, on the host, and its results are in
 *    flash too. The other folded steps run in every call, since generated code does not know when a
 *    weight has changed.
 * 3. State that a plan carries belongs to its function alone. */
#include <string.h>

#include "generate/generator.h"
#include "generate/quantize/bytes.h"
#include "graph/leaf.h"
#include "graph/node.h"
#include "ops/elementwise/elementwise.h"
#include "ops/quantize/quantize.h"
#include "platform/float_state.h"

/* The storage of each value that is no view, by its id. */
typedef struct placer {
    wf_generator *out;
    wf_entry *entry;
    wf_program *program;
    wf_storage **storages;
} placer;

static wf_storage *add_for(const placer *p, wf_storage_kind kind, const weft_value *value,
                           const char *label) {
    const bool has_elements = wf_count(wf_shape_of(value)) > 0;
    wf_storage *storage = wf_add_storage(p->out, has_elements ? kind : WF_IN_FLASH,
                                         wf_dtype_of(value), *wf_shape_of(value), label);
    if (storage && storage->kind == WF_IN_STRUCT)
        storage->name = wf_new_identifier(p->out, &p->out->identifiers, label);
    if (storage && !has_elements)
        storage->elements = storage;
    return p->storages[value->id] = storage;
}

/* ---- Values from outside the program ---- */

/* WEFT_ERROR_STATE if the executor has none of that shape. */
static weft_status read_statistics(weft_executor *executor, const char *name,
                                   const weft_tensor *to) {
    WF_TRY(wf_acquire_state(executor, false));
    const wf_slot *slot = wf_state_slot(executor, name, WEFT_STATISTICS);
    const weft_status status = !slot ? WEFT_ERROR_MEMORY
                               : wf_slot_holds(slot, to)
                                   ? wf_copy_out(executor->device, to, slot->tensor.data)
                                   : WEFT_ERROR_STATE;
    wf_release_state(executor, false);
    return status;
}

/* Statistics that are still to be saved have no first elements. */
static void read_variable(wf_generator *out, const weft_value *value, wf_storage *storage) {
    weft_tensor copy = storage->tensor;
    copy.data = wf_generator_allocate(out, (size_t)wf_tensor_bytes(&copy), 1);
    if (!copy.data)
        return;
    const weft_value *origin = value->node->leaf->origin;
    const weft_status status = origin ? weft_read_variable(out->executor, origin, copy)
                                      : read_statistics(out->executor, value->name, &copy);
    if (origin || status != WEFT_ERROR_STATE)
        storage->elements = wf_goes_on(out, status) ? copy.data : NULL;
    else if (storage->kind == WF_IN_FLASH && wf_count(&copy.shape) > 0)
        wf_goes_on(out, wf_fail(WEFT_ERROR_STATE,
                                "%s has no value for these shapes: first run a plan that saves "
                                "statistics, or generate one beside this",
                                value->name));
}

/* Two functions may save one norm's statistics for different rows. Each then has its own member.
 */
static wf_storage *storage_of_variable(const placer *p, const wf_external *external) {
    wf_generator *out = p->out;
    const weft_value *value = external->value;
    const char *key = wf_format(out, "%s %s", WF_SHAPE_TEXT(wf_shape_of(value)), value->name);
    wf_storage *storage = wf_name_map_get(&out->variables, key);
    if (storage)
        return storage;
    const bool changes =
        wf_name_map_get(&out->written, value->name) || external->slot->role == WEFT_TRAINING_STATE;
    storage = add_for(p, changes ? WF_IN_STRUCT : WF_IN_FLASH, value, value->name);
    if (!storage)
        return NULL;
    storage->role = external->slot->role;
    read_variable(out, value, storage);
    wf_remember(out, &out->variables, key, storage);
    return storage;
}

static void place_variable(const placer *p, const wf_external *external) {
    wf_storage *storage = p->storages[external->value->id] = storage_of_variable(p, external);
    if (!storage || external->slot->role != WEFT_STATISTICS)
        return;
    p->entry->saves_statistics |= external->is_written;
    p->entry->needs_statistics |= !external->is_written && !storage->elements;
}

static void place_input(const placer *p, const wf_external *external) {
    wf_storage *storage = add_for(p, WF_IN_CALLER, external->value, NULL);
    wf_parameter *parameter = wf_name_map_get(&p->entry->inputs, external->port->value->name);
    if (storage) {
        storage->name = storage->kind == WF_IN_CALLER ? parameter->name : NULL;
        parameter->storage = storage;
    }
}

static void place_carried_state(const placer *p, const weft_value *value) {
    const wf_node *owner = value->node->owner;
    const char *label = owner->outputs[0]->name
                            ? owner->outputs[0]->name
                            : wf_format(p->out, "%s", wf_node_label(owner).text);
    if (value != value->node->outputs[0])
        label = wf_format(p->out, "%s position", label);
    wf_storage *storage = add_for(p, WF_IN_STRUCT, value, label);
    if (storage)
        storage->is_carried = true;
}

static void place_leaves(const placer *p) {
    const wf_program *program = p->program;
    for (size_t id = 0; id < program->graph->nodes.count; id++) {
        const wf_node *node = program->graph->nodes.items[id];
        wf_storage *constant = program->live[id] && node->op == &wf_constant_op
                                   ? add_for(p, WF_IN_FLASH, node->outputs[0], NULL)
                                   : NULL;
        if (constant)
            constant->elements = node->leaf->initializer.tensor->data;
    }
    for (size_t i = 0; i < program->externals.count && !p->out->status; i++) {
        const wf_external *external = &program->externals.items[i];
        if (external->kind == WF_FED)
            place_input(p, external);
        else if (external->kind == WF_STATE)
            place_variable(p, external);
        else
            place_carried_state(p, external->value);
    }
}

/* ---- Computing constants ---- */

/* A copy that is larger than its source, as of a broadcast, is cheaper to repeat than to store. */
static bool is_worth_computing(const placer *p, const wf_node *node) {
    enum { SMALL_BYTES = 256 };
    int64_t growth = 0;
    for (int i = 0; i < node->input_count; i++) {
        if (!wf_reads_input(node, i))
            continue;
        const wf_storage *storage = p->storages[wf_root_of(node->inputs[i])->id];
        if (!storage || storage->kind != WF_IN_FLASH)
            return false;
        growth -= wf_tensor_bytes(&storage->tensor);
    }
    growth += node->outputs[0] ? wf_tensor_bytes(&node->outputs[0]->tensor) : 0;
    return node->op->compute && (!(node->op->flags & WF_OP_ANY_DEVICE) || growth <= SMALL_BYTES);
}

static void point_at_elements(const placer *p, weft_value *value) {
    const wf_storage *storage = p->storages[wf_root_of(value)->id];
    if (storage)
        value->tensor.data =
            wf_element(storage->elements, wf_dtype_of(value), value->base ? value->offset : 0);
}

static weft_status compute_on_host(weft_plan *plan, weft_compute_context context) {
    const wf_cpu_memory memory = wf_cpu_memory_of(context.node);
    WF_TRY(wf_reserve_scratch(plan, memory.scratch_bytes));
    context.workspace = wf_allocate(&plan->executor->allocator, memory.workspace_bytes);
    if (!context.workspace)
        return WEFT_ERROR_MEMORY;
    const wf_float_state callers = wf_enter_kernel_float_state();
    const weft_status status = context.node->op->compute(&context);
    wf_restore_float_state(callers);
    wf_release(&plan->executor->allocator, context.workspace);
    return status ? wf_fail_at(context.node) : WEFT_OK;
}

/* Points the node's dequantised inputs at their scales, and returns the last of them or NULL. */
static const wf_storage *point_at_scales(const placer *p, const wf_node *node) {
    const wf_storage *found = NULL;
    for (int i = 0; i < node->input_count; i++) {
        weft_value *input = node->inputs[i];
        const wf_storage *storage =
            wf_reads_input(node, i) ? p->storages[wf_root_of(input)->id] : NULL;
        if (storage && storage->scales) {
            input->tensor.data = storage->scales + (input->base ? input->offset : 0);
            found = storage;
        }
    }
    return found;
}

/* Gives a constant that has just been computed its `scales`, as quantize/bytes.h explains. */
static void follow_scales(const placer *p, const weft_compute_context *context) {
    const wf_node *node = context->node;
    weft_value *result = node->outputs[0];
    const bool dequantizes = node->op == &wf_dequantize_op;
    const bool may_keep_form =
        wf_is_elementwise(node) || (node->op->flags & (WF_OP_ANY_DEVICE | WF_OP_MOVES_ELEMENTS));
    if (node->op->output_count != 1 || wf_dtype_of(result) != WEFT_F32)
        return;
    const wf_storage *source = dequantizes     ? p->storages[wf_root_of(node->inputs[0])->id]
                               : may_keep_form ? point_at_scales(p, node)
                                               : NULL;
    wf_storage *storage = p->storages[result->id];
    if (!source || !storage)
        return;
    storage->label = source->label;
    result->tensor.data = storage->scales =
        wf_generator_allocate(p->out, (size_t)wf_count(wf_shape_of(result)), sizeof(float));
    if (storage->scales && dequantizes)
        wf_spread_scales(context, storage->scales);
    else if (storage->scales)
        wf_goes_on(p->out, compute_on_host(p->program->plan, *context));
}

static void compute_constants(const placer *p, wf_step *step) {
    const wf_node *node = step->context.node;
    for (int i = 0; i < node->input_count; i++)
        if (wf_reads_input(node, i))
            point_at_elements(p, node->inputs[i]);
    for (int i = 0; i < node->op->output_count; i++) {
        weft_value *output = node->outputs[i];
        wf_storage *storage =
            step->context.outputs[i] ? add_for(p, WF_IN_FLASH, output, NULL) : NULL;
        if (!storage)
            continue;
        storage->elements =
            wf_generator_allocate(p->out, (size_t)wf_tensor_bytes(&output->tensor), 1);
        wf_place_of(p->program, output)->is_external = true;
        point_at_elements(p, output);
    }
    if (!p->out->status)
        wf_goes_on(p->out, compute_on_host(p->program->plan, step->context));
    if (!p->out->status)
        follow_scales(p, &step->context);
    step->context.node = NULL;
}

/* ---- The rest goes in the arena ---- */

/* The buffers are planned again, since no value is kept between calls, and none may take over
 * memory of another type. */
static weft_status plan_buffers(wf_program *program) {
    for (size_t id = 0; id < program->graph->nodes.count; id++) {
        const wf_node *node = program->graph->nodes.items[id];
        for (int i = 0; i < node->op->output_count; i++) {
            weft_value *output = node->outputs[i];
            if (!output)
                continue;
            wf_place_of(program, output)->is_fixed = false;
            wf_place_of(program, output)->buffer = WF_NONE;
            for (int k = 0; k < wf_min(node->input_count, 64); k++)
                if (node->inputs[k] && wf_dtype_of(node->inputs[k]) != wf_dtype_of(output))
                    output->in_place &= ~(UINT64_C(1) << k);
        }
    }
    program->buffer_count = 0;
    program->unshared_bytes = 0;
    return wf_plan_buffers(program);
}

static void give_address(const placer *p, weft_value *value, wf_storage **of_buffers) {
    const weft_value *root = wf_root_of(value);
    const int32_t buffer = wf_place_of(p->program, root)->buffer;
    if (!p->storages[root->id] && buffer != WF_NONE) {
        if (!of_buffers[buffer])
            of_buffers[buffer] = add_for(p, WF_IN_ARENA, root, NULL);
        p->storages[root->id] = of_buffers[buffer];
        if (of_buffers[buffer])
            of_buffers[buffer]->buffer = p->program->buffers[buffer];
    }
    const wf_storage *storage = p->storages[root->id];
    value->tensor.data = wf_element((storage ? &storage->tensor : &p->out->nothing)->data,
                                    wf_dtype_of(value), storage && value->base ? value->offset : 0);
}

void wf_place_entry(wf_generator *out, wf_entry *entry) {
    wf_program *program = entry->program;
    const size_t count = (size_t)program->graph->value_count;
    const placer p = {out, entry, program, wf_generator_allocate(out, count, sizeof(wf_storage *))};
    if (!p.storages)
        return;
    place_leaves(&p);
    for (int32_t i = 0; i < program->folded_steps && !out->status; i++)
        if (is_worth_computing(&p, program->steps[i].context.node))
            compute_constants(&p, &program->steps[i]);
    wf_find_early_updates(out);
    if (out->status || !wf_goes_on(out, plan_buffers(program)))
        return;
    wf_keep_early_gradients(out);
    wf_storage **of_buffers =
        wf_generator_allocate(out, (size_t)program->buffer_count + 1, sizeof(wf_storage *));
    for (size_t id = 0; id < program->graph->nodes.count && !out->status; id++) {
        const wf_node *node = program->graph->nodes.items[id];
        for (int i = 0; program->live[id] && i < node->op->output_count; i++)
            if (wf_is_computed(program, node->outputs[i]))
                give_address(&p, node->outputs[i], of_buffers);
    }
}

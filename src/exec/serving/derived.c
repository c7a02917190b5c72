/* Invariants:
 *
 * 1. Values with one fingerprint are one wf_derived, which executor->derived finds by that name.
 * 2. Its users are the programs, the prepared plans and the published weights that refer to it.
 * 3. The table, the counts of users, the recipes and the workspace are guarded by weights_mutex.
 * 4. A slot is filled only by a run that has the executor's state. Variables cannot change while
 *    another run has it too, so no run reads a slot that is being filled.
 * 5. Packed weights may borrow their variable's first value from the graph, and the variable's slot
 *    then points to theirs. They get memory of their own before that variable is first written. */
#include "exec/serving/derived.h"

#include <inttypes.h>
#include <stdio.h>

#include "graph/leaf.h"
#include "graph/node.h"
#include "graph/variables/first_value.h"

/* ---- The executor's table ---- */

static void free_derived(weft_executor *executor, wf_derived *derived) {
    if (derived->slot.is_borrowed)
        derived->recipe.first->slot->packed = NULL;
    wf_replace_memory(executor->device, &derived->slot, NULL, 0);
    wf_region_release(&derived->recipe.region);
    wf_release(&executor->allocator, derived);
}

static wf_derived *add_derived(weft_executor *executor, const char *name, const weft_value *value) {
    wf_derived *derived = wf_allocate_zeroed(&executor->allocator, 1, sizeof *derived);
    if (!derived)
        return NULL;
    (void)snprintf(derived->name, sizeof derived->name, "%s", name);
    if (wf_copy_recipe(executor, value, &derived->recipe) ||
        wf_name_map_put(&executor->derived, &executor->allocator, derived->name, derived)) {
        free_derived(executor, derived);
        return NULL;
    }
    return derived;
}

void wf_release_derived(weft_executor *executor, wf_derived *derived) {
    if (--derived->users > 0)
        return;
    wf_name_map_remove(&executor->derived, derived->name);
    free_derived(executor, derived);
    if (executor->derived.count > 0)
        return;
    wf_name_map_release(&executor->derived, &executor->allocator);
    wf_release(&executor->allocator, executor->recipe_workspace.tensor.data);
    executor->derived = (wf_name_map){0};
    executor->recipe_workspace.tensor.data = NULL;
}

void wf_release_derived_of(const wf_program *program) {
    weft_executor *executor = program->plan->executor;
    for (size_t i = 0; i < program->externals.count; i++) {
        if (program->externals.items[i].kind != WF_DERIVED)
            continue;
        wf_lock(&executor->weights_mutex);
        wf_release_derived(executor, wf_derived_of(program->externals.items[i].slot));
        wf_unlock(&executor->weights_mutex);
    }
}

size_t wf_derived_bytes(const wf_derived *derived) {
    return wf_allocated_bytes(sizeof *derived) + wf_region_bytes(&derived->recipe.region);
}

/* ---- Choosing what to share ---- */

/* Who reads a value's memory, among the nodes that stay in the program. */
enum { READ_BY_FIXED = 1, READ_BY_RUN = 2 };

/* Gives the program the executor's copy of the value, if there is one or `may_add` is set. */
static weft_status use_derived(wf_program *program, weft_value *value, const char *name,
                               bool may_add) {
    weft_executor *executor = program->plan->executor;
    wf_derived *derived = wf_name_map_get(&executor->derived, name);
    if (!derived && !may_add)
        return WEFT_OK;
    derived = derived ? derived : add_derived(executor, name, value);
    if (!derived)
        return WEFT_ERROR_MEMORY;
    derived->users++;
    if (wf_add_external(program, (wf_external){WF_DERIVED, value, .slot = &derived->slot})) {
        wf_release_derived(executor, derived);
        return WEFT_ERROR_MEMORY;
    }
    return wf_reserve_scratch(program->plan, derived->recipe.scratch_bytes);
}

static weft_status offer(wf_program *program, weft_value *value, uint8_t readers) {
    enum { LEAST_WEIGHT_BYTES = 4096 };
    const wf_sharing sharing = program->plan->sharing;
    const bool packs = value->node->op->flags & WF_OP_PACKS;
    const bool is_too_small =
        sharing == WF_SHARE_WEIGHTS && wf_tensor_bytes(&value->tensor) < LEAST_WEIGHT_BYTES;
    wf_fingerprint print;
    if ((!packs && (is_too_small || !(readers & READ_BY_RUN))) ||
        !wf_take_fingerprint(value, &print) ||
        (!packs && sharing == WF_SHARE_WEIGHTS && !print.reads_variables))
        return WEFT_OK;
    char name[sizeof((wf_derived *)NULL)->name];
    (void)snprintf(name, sizeof name, "%016" PRIx64 "%016" PRIx64, print.halves[0],
                   print.halves[1]);
    wf_mutex *mutex = &program->plan->executor->weights_mutex;
    wf_lock(mutex);
    const weft_status status =
        use_derived(program, value, name, packs || sharing != WF_SHARE_WHAT_EXISTS);
    wf_unlock(mutex);
    return status;
}

/* A fixed node stays if something reads an output that is not shared. */
static weft_status review_fixed_node(wf_program *program, const wf_node *node,
                                     const uint8_t *readers) {
    weft_value *read = NULL;
    int count = 0;
    for (int i = 0; i < node->op->output_count; i++) {
        if (node->outputs[i] && readers[node->outputs[i]->id]) {
            read = node->outputs[i];
            count++;
        }
    }
    if (count == 1 && !read->base && node->op->compute)
        WF_TRY(offer(program, read, readers[read->id]));
    program->live[node->id] = read && !wf_place_of(program, read)->is_external;
    return WEFT_OK;
}

static bool is_fixed_node(const wf_program *program, const wf_node *node) {
    for (int i = 0; i < node->op->output_count; i++)
        if (node->outputs[i])
            return wf_place_of(program, node->outputs[i])->is_fixed;
    return false;
}

static weft_status review_nodes(wf_program *program, uint8_t *readers) {
    for (size_t id = program->graph->nodes.count; id-- > 0;) {
        const wf_node *node = program->graph->nodes.items[id];
        if (node->op == &wf_variable_op && !readers[node->outputs[0]->id])
            wf_place_of(program, node->outputs[0])->is_needed = false;
        if (!program->live[id] || node->leaf)
            continue;
        const bool is_fixed = is_fixed_node(program, node);
        if (is_fixed)
            WF_TRY(review_fixed_node(program, node, readers));
        for (int i = 0; program->live[id] && i < node->input_count; i++) {
            if (!wf_reads_input(node, i))
                continue;
            readers[node->inputs[i]->id] |= READ_BY_FIXED;
            readers[wf_root_of(node->inputs[i])->id] |= is_fixed ? READ_BY_FIXED : READ_BY_RUN;
        }
    }
    return WEFT_OK;
}

weft_status wf_share_fixed_values(wf_program *program) {
    const weft_plan *plan = program->plan;
    /* These two options must see every step. */
    if (!wf_is_host(plan->executor->device) || plan->options.guard_buffers ||
        plan->options.check_finite)
        return WEFT_OK;
    const weft_allocator *allocator = &plan->executor->allocator;
    uint8_t *readers = wf_allocate_zeroed(allocator, (size_t)program->graph->value_count, 1);
    if (!readers)
        return WEFT_ERROR_MEMORY;
    for (size_t i = 0; i < plan->port_count; i++)
        if (program->results[i])
            readers[program->results[i]->id] = READ_BY_RUN;
    const weft_status status = review_nodes(program, readers);
    wf_release(allocator, readers);
    return status;
}

/* ---- Keeping it up to date ---- */

/* If the recipe does nothing but put a shareable matrix or its transpose into panels, with no
 * padding, gives their layout. Otherwise the width is 0. */
static wf_packing packing_of(const wf_recipe *recipe, const wf_cpu *cpu) {
    const wf_ingredient *source = recipe->first;
    if (!source || !source->slot)
        return (wf_packing){0};
    const wf_node *node = NULL;
    for (const wf_ingredient *each = source->next; each; each = each->next) {
        if (&each->value == recipe->result)
            node = each->step.node;
        else if (!each->value.base || each->value.offset != 0)
            return (wf_packing){0};
    }
    const weft_value *variable = source->variable;
    if (!node || !wf_internals_of(node->op).panel_width || !wf_is_shareable(variable) ||
        wf_rank_of(variable) != 2 ||
        wf_tensor_bytes(&recipe->result->tensor) != wf_tensor_bytes(&variable->tensor))
        return (wf_packing){0};
    const weft_tensor *b = &node->inputs[0]->tensor;
    const int64_t rows = wf_length_of(variable, 0), columns = wf_length_of(variable, 1);
    const bool is_plain = wf_shapes_equal(&b->shape, wf_shape_of(variable)) && wf_is_dense(b);
    const bool is_transposed = wf_shapes_equal(&b->shape, &WEFT_SHAPE(columns, rows)) &&
                               b->strides[0] == 1 && b->strides[1] == columns;
    if (!is_plain && !is_transposed)
        return (wf_packing){0};
    return (wf_packing){.width = wf_internals_of(node->op).panel_width(cpu, b->dtype),
                        .is_transposed = !is_plain};
}

bool wf_takes_variables_place(const wf_program *program, const wf_external *external) {
    const wf_derived *derived = wf_derived_of(external->slot);
    return packing_of(&derived->recipe, &program->plan->cpu).width &&
           !derived->recipe.first->slot->has_value &&
           (derived->slot.is_borrowed || !derived->slot.tensor.data) &&
           !wf_place_of(program, wf_root_of(external->value->node->inputs[0]))->is_needed;
}

typedef struct packer {
    weft_plan *plan;
    const wf_recipe *recipe;
} packer;

static weft_status pack(void *argument, const void *dense, void *packed) {
    const packer *p = argument;
    p->recipe->first->value.tensor.data = (void *)dense;
    return wf_follow_recipe(p->recipe, &p->plan->cpu,
                            p->plan->executor->recipe_workspace.tensor.data, packed);
}

/* Has the slot borrow the graph's first value, packed, if the executor has no other use for it. */
static weft_status try_to_borrow(weft_plan *plan, wf_derived *derived) {
    const wf_ingredient *source = derived->recipe.first;
    wf_packing packing = packing_of(&derived->recipe, &plan->cpu);
    if (!packing.width || derived->slot.tensor.data || source->slot->has_value ||
        source->slot->packed)
        return WEFT_OK;
    packing.pack = pack;
    packing.argument = &(packer){plan, &derived->recipe};
    packing.allocator = &plan->executor->allocator;
    const void *packed;
    WF_TRY(wf_share_packed(source->variable, &packing, &packed));
    if (!packed)
        return WEFT_OK;
    const weft_tensor *layout = &derived->recipe.result->tensor;
    wf_borrow_memory(plan->executor->device, &derived->slot, packed,
                     (size_t)wf_tensor_bytes(layout));
    wf_note_filled(plan->executor->device, &derived->slot, layout);
    source->slot->packed = &derived->slot;
    return WEFT_OK;
}

static weft_status compute_slot(weft_plan *plan, wf_derived *derived) {
    weft_executor *executor = plan->executor;
    const wf_recipe *recipe = &derived->recipe;
    WF_TRY(wf_reserve_slot(executor->device, &derived->slot,
                           (size_t)wf_tensor_bytes(&recipe->result->tensor), false));
    for (wf_ingredient *each = recipe->first; each; each = each->next) {
        if (each->slot) {
            WF_TRY(wf_materialize(executor, each->slot, each->variable));
            each->value.tensor.data = each->slot->tensor.data;
        }
    }
    WF_TRY(wf_follow_recipe(recipe, &plan->cpu, executor->recipe_workspace.tensor.data,
                            derived->slot.tensor.data));
    /* Runs read the result from here on, so a file's pages would be resident for nothing. */
    for (const wf_ingredient *each = recipe->first; each; each = each->next)
        if (each->slot && each->slot->is_mapped)
            wf_drop_mapped_pages(each->slot->tensor.data, each->slot->capacity);
    return WEFT_OK;
}

static weft_status fill_slot(weft_plan *plan, wf_derived *derived, uint64_t versions) {
    WF_TRY(wf_reserve_slot(plan->executor->device, &plan->executor->recipe_workspace,
                           derived->recipe.workspace_bytes, false));
    WF_TRY(try_to_borrow(plan, derived));
    if (!derived->slot.is_borrowed)
        WF_TRY(compute_slot(plan, derived));
    derived->made_at = versions;
    return WEFT_OK;
}

weft_status wf_refresh_derived(weft_plan *plan, wf_derived *derived) {
    uint64_t versions = 1;
    for (const wf_ingredient *each = derived->recipe.first; each; each = each->next)
        versions += each->slot ? each->slot->version : 0;
    if (derived->made_at == versions)
        return WEFT_OK;
    wf_lock(&plan->executor->weights_mutex);
    const weft_status status =
        derived->made_at == versions ? WEFT_OK : fill_slot(plan, derived, versions);
    wf_unlock(&plan->executor->weights_mutex);
    return status;
}

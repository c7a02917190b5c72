/* Giving variables their first value, and reading and writing them. */
#include "exec/executor.h"
#include "graph/leaf.h"
#include "graph/variables/first_value.h"

static weft_status fill(weft_executor *executor, wf_slot *slot, const weft_value *variable) {
    if (!wf_has_first_value(variable))
        return wf_fail(WEFT_ERROR_STATE, "%s has no value yet: load the saved model's weights",
                       variable->name);
    wf_device *device = executor->device;
    const size_t bytes = (size_t)wf_tensor_bytes(&variable->tensor);
    WF_TRY(wf_reserve_slot(device, slot, bytes, false));
    weft_tensor staged = variable->tensor;
    staged.data = wf_is_host(device) ? slot->tensor.data : wf_allocate(&executor->allocator, bytes);
    if (!staged.data)
        return WEFT_ERROR_MEMORY;
    wf_initialize_variable(variable, executor->seed, staged.data);
    if (!wf_is_host(device)) {
        const weft_status status = wf_copy_in(device, NULL, slot->tensor.data, &staged);
        wf_release(&executor->allocator, staged.data);
        WF_TRY(status);
    }
    wf_note_filled(device, slot, &staged);
    return WEFT_OK;
}

static weft_status borrow_or_fill(weft_executor *executor, wf_slot *slot,
                                  const weft_value *variable) {
    const void *shared = wf_is_host(executor->device) ? wf_share_dense(variable) : NULL;
    if (!shared)
        return fill(executor, slot, variable);
    wf_borrow_memory(executor->device, slot, shared, (size_t)wf_tensor_bytes(&variable->tensor));
    wf_note_filled(executor->device, slot, &variable->tensor);
    return WEFT_OK;
}

weft_status wf_materialize(weft_executor *executor, wf_slot *slot, const weft_value *variable) {
    if (slot->has_value)
        return WEFT_OK;
    wf_lock(&executor->mutex);
    const weft_status status = slot->has_value ? WEFT_OK : borrow_or_fill(executor, slot, variable);
    wf_unlock(&executor->mutex);
    return status;
}

weft_status wf_own_packed_weights(weft_executor *executor, wf_slot *slot) {
    if (!slot->packed)
        return WEFT_OK;
    wf_lock(&executor->weights_mutex);
    wf_slot *packed = slot->packed; /* which another thread may have freed with its plan */
    const weft_status status =
        packed ? wf_reserve_slot(executor->device, packed, packed->capacity, true) : WEFT_OK;
    if (status == WEFT_OK)
        slot->packed = NULL;
    wf_unlock(&executor->weights_mutex);
    return status;
}

weft_status wf_make_writable(weft_executor *executor, wf_slot *slot, const weft_value *variable) {
    WF_TRY(wf_own_packed_weights(executor, slot));
    if (slot->has_value)
        return wf_reserve_slot(executor->device, slot, slot->capacity, true);
    wf_lock(&executor->mutex);
    const weft_status status = fill(executor, slot, variable);
    wf_unlock(&executor->mutex);
    return status;
}

bool wf_is_only_packed(const wf_slot *slot, const weft_value *variable) {
    return !slot->has_value && wf_is_packed(variable);
}

/* Reading a shared first value leaves no copy, and does not keep it from being packed later. */
static weft_status read_slot(weft_executor *executor, wf_slot *slot, const weft_value *variable,
                             const weft_tensor *to) {
    if (!slot->has_value && wf_is_shareable(variable) && to->device.kind == WEFT_DEVICE_CPU) {
        WF_TRY(wf_check_writable(to));
        wf_copy_first_value(variable, to);
        return WEFT_OK;
    }
    WF_TRY(wf_materialize(executor, slot, variable));
    return wf_copy_out(executor->device, to, slot->tensor.data);
}

static weft_status transfer(weft_executor *executor, const weft_value *variable,
                            const weft_tensor *tensor, bool writes) {
    WF_TRY(wf_check_transfer(executor, tensor));
    WF_TRY(wf_check_fits(tensor, &variable->tensor));
    wf_slot *slot = wf_state_slot(executor, variable->name, weft_value_role(variable));
    if (!slot)
        return WEFT_ERROR_MEMORY;
    if (!writes)
        return read_slot(executor, slot, variable, tensor);
    WF_TRY(wf_own_packed_weights(executor, slot));
    WF_TRY(wf_reserve_slot(executor->device, slot, (size_t)wf_tensor_bytes(tensor), false));
    WF_TRY(wf_copy_in(executor->device, NULL, slot->tensor.data, tensor));
    wf_note_written(executor->device, slot, tensor);
    return WEFT_OK;
}

static weft_status access_variable(weft_executor *executor, const weft_value *variable,
                                   const weft_tensor *tensor, bool writes) {
    if (!executor)
        return wf_fail_null("executor");
    if (!variable)
        return wf_fail_null_value(executor, "variable");
    if (variable->node->graph != executor->graph || !weft_value_role(variable))
        return wf_fail(WEFT_ERROR_ARGUMENT, "%s is not a variable of this executor's graph",
                       wf_node_label(variable->node).text);
    WF_TRY(wf_acquire_state(executor, writes));
    const weft_status status = transfer(executor, variable, tensor, writes);
    wf_release_state(executor, writes);
    return status ? wf_fail_at(variable->node) : WEFT_OK;
}

weft_status weft_read_variable(weft_executor *executor, const weft_value *variable,
                               weft_tensor to) {
    return access_variable(executor, variable, &to, false);
}

weft_status weft_write_variable(weft_executor *executor, const weft_value *variable,
                                weft_tensor from) {
    return access_variable(executor, variable, &from, true);
}

/* Frees what the slot holds if that belonged to something undone. Returns whether the slot itself
 * can go too. An older one stays, since it may record that a load skipped this training state. */
static bool empty_if_undone(weft_executor *executor, wf_slot *slot) {
    const size_t nodes = executor->graph->nodes.count;
    const bool is_newer = slot->nodes_at_birth > nodes;
    if (is_newer)
        slot->nodes_at_birth = nodes;
    const weft_value *variable = weft_find(executor->graph, slot->name);
    if (weft_value_role(variable) || (slot->role == WEFT_STATISTICS && !is_newer))
        return false;
    wf_replace_memory(executor->device, slot, NULL, 0);
    slot->has_value = false;
    return is_newer;
}

void wf_drop_undone_state(weft_executor *executor) {
    wf_slots *state = &executor->state;
    const wf_slot *first_free = NULL; /* the first of the dropped slots that no kept one follows */
    size_t kept = 0;
    for (size_t i = 0; i < state->all.count; i++) {
        wf_slot *slot = state->all.items[i];
        if (empty_if_undone(executor, slot)) {
            wf_name_map_remove(&state->by_name, slot->name);
            first_free = first_free ? first_free : slot;
        } else {
            state->all.items[kept++] = slot;
            first_free = NULL;
        }
    }
    state->all.count = kept;
    if (first_free)
        wf_region_rewind(&state->region, first_free);
}

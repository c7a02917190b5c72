/* Listing, resetting, reading and writing the state that a plan carries between runs.
 *
 * 1. Each output of a state node has one slot of the plan's, which all its programs share. So the
 *    state lasts through a change of block size.
 * 2. State is blank until a run succeeds or the caller writes it, and again after a reset. Blank
 *    state is zeros, or has no memory yet.
 * 3. A run changes the shape of blank state only. So a run that fails has changed no element.
 * 4. A ring's position is less than its length, and is 0 after a reset or a write. Callers see the
 *    rows from the oldest to the newest. */
#include <weft/state.h>

#include "base/narrow.h"
#include "exec/plan.h"
#include "graph/state.h"

typedef struct wf_state_slots {
    wf_slot *elements, *position; /* the second is NULL unless the state is a ring */
} wf_state_slots;

static weft_status find_slot(weft_plan *plan, const wf_node *node, int output, wf_slot **slot) {
    const char *name = wf_persistent_name(&plan->region, node, output);
    *slot = name ? wf_slot_named(&plan->state, name, WEFT_NOT_A_VARIABLE) : NULL;
    return *slot ? WEFT_OK : WEFT_ERROR_MEMORY;
}

weft_status wf_find_states(weft_plan *plan) {
    const wf_subgraph *subgraph = &plan->subgraph;
    size_t count = 0;
    for (size_t i = 0; i < subgraph->node_count; i++)
        count += wf_is_state_node(subgraph->nodes[i]);
    if (count == 0)
        return WEFT_OK;
    weft_value **states = wf_region_allocate(&plan->region, count, sizeof(weft_value *));
    plan->state_slots = wf_region_allocate(&plan->region, count, sizeof *plan->state_slots);
    if (!states || !plan->state_slots)
        return WEFT_ERROR_MEMORY;
    plan->states.items = states;
    for (size_t i = 0; i < subgraph->node_count; i++) {
        const wf_node *node = subgraph->nodes[i];
        if (!wf_is_state_node(node))
            continue;
        wf_state_slots *slots = &plan->state_slots[plan->states.count];
        states[plan->states.count++] = node->outputs[WF_STATE_ELEMENTS];
        WF_TRY(find_slot(plan, node, WF_STATE_ELEMENTS, &slots->elements));
        if (wf_is_ring_node(node))
            WF_TRY(find_slot(plan, node, WF_STATE_POSITION, &slots->position));
    }
    return WEFT_OK;
}

weft_values weft_plan_states(const weft_plan *plan) {
    return plan ? plan->states : (weft_values){0};
}

static bool is_blank(const weft_plan *plan, const wf_slot *slot) {
    return !slot->has_value || !(plan->has_advanced_state || slot->was_given);
}

weft_status wf_check_state_is_blank(const weft_plan *plan, const wf_slot *slot,
                                    const weft_value *value) {
    if (!wf_is_state_node(value->node) || is_blank(plan, slot))
        return WEFT_OK;
    wf_set_error(WEFT_ERROR_SHAPE,
                 "the plan carries %s, but these inputs need %s: call weft_reset_state first",
                 WF_SHAPE_TEXT(&slot->tensor.shape), WF_SHAPE_TEXT(wf_shape_of(value)));
    return wf_fail_at(value->node);
}

static weft_status set_to_zeros(wf_device *device, const wf_slot *slot) {
    if (!slot || !slot->has_value)
        return WEFT_OK;
    return device->functions->copy(device, slot->tensor.data, NULL,
                                   (size_t)wf_tensor_bytes(&slot->tensor));
}

weft_status weft_reset_state(weft_plan *plan) {
    WF_TRY(wf_check_idle(plan));
    for (size_t i = 0; i < plan->states.count; i++) {
        const wf_state_slots *slots = &plan->state_slots[i];
        WF_TRY(set_to_zeros(plan->executor->device, slots->elements));
        WF_TRY(set_to_zeros(plan->executor->device, slots->position));
        slots->elements->was_given = false;
    }
    plan->has_advanced_state = false;
    return WEFT_OK;
}

/* The states are in the order of their ids. */
static const wf_state_slots *slots_of(const weft_plan *plan, const weft_value *state) {
    for (size_t low = 0, high = plan->states.count; low < high;) {
        const size_t middle = (low + high) / 2;
        if (plan->states.items[middle] == state)
            return &plan->state_slots[middle];
        if (plan->states.items[middle]->id < state->id)
            low = middle + 1;
        else
            high = middle;
    }
    return NULL;
}

static weft_status give_shape(weft_plan *plan, wf_slot *slot, const weft_tensor *like) {
    if (wf_slot_holds(slot, like))
        return WEFT_OK;
    plan->layouts_changed = true; /* so that the next run looks at the slot again */
    return wf_clear_slot_as(plan->executor->device, slot, like);
}

/* The rows from the position to the end of the ring are the oldest, and those before it follow. */
static weft_status read_ring(wf_device *device, const wf_state_slots *slots,
                             const weft_tensor *to) {
    int64_t position = 0;
    const weft_tensor on_host = weft_tensor_view(&position, WEFT_I64, WEFT_SCALAR_SHAPE, 0);
    WF_TRY(wf_copy_out(device, &on_host, slots->position->tensor.data));
    const weft_tensor *ring = &slots->elements->tensor;
    const int64_t old_rows = ring->shape.dims[0] - position;
    const weft_tensor older = wf_narrow(*to, 0, 0, old_rows);
    const weft_tensor newer = wf_narrow(*to, 0, old_rows, position);
    WF_TRY(wf_copy_out(device, &older, wf_narrow(*ring, 0, position, old_rows).data));
    return position ? wf_copy_out(device, &newer, ring->data) : WEFT_OK;
}

static weft_status read_state(weft_plan *plan, const wf_state_slots *slots, const weft_tensor *to) {
    wf_device *device = plan->executor->device;
    if (is_blank(plan, slots->elements))
        WF_TRY(give_shape(plan, slots->elements, to));
    WF_TRY(wf_check_fits(to, &slots->elements->tensor));
    const bool has_turned = slots->position && slots->position->has_value;
    return has_turned ? read_ring(device, slots, to)
                      : wf_copy_out(device, to, slots->elements->tensor.data);
}

static weft_status write_state(weft_plan *plan, const wf_state_slots *slots,
                               const weft_tensor *from) {
    wf_device *device = plan->executor->device;
    /* The copy would refuse this too, but only after the old elements had gone. */
    if (from->device.kind != WEFT_DEVICE_CPU && !wf_is_dense(from))
        return wf_fail(WEFT_ERROR_UNSUPPORTED, "a strided device tensor cannot be copied");
    WF_TRY(give_shape(plan, slots->elements, from));
    WF_TRY(wf_copy_in(device, NULL, slots->elements->tensor.data, from));
    slots->elements->was_given = true;
    return set_to_zeros(device, slots->position);
}

typedef weft_status transfer(weft_plan *plan, const wf_state_slots *slots,
                             const weft_tensor *tensor);

static weft_status check_and_transfer(weft_plan *plan, const weft_value *state,
                                      const weft_tensor *tensor, transfer *copy) {
    WF_TRY(wf_check_idle(plan));
    if (!state)
        return wf_fail_null_value(plan->executor, "state");
    const wf_state_slots *slots = slots_of(plan, state);
    if (!slots)
        return wf_fail(WEFT_ERROR_ARGUMENT, "%s is not state that this plan carries",
                       wf_node_label(state->node).text);
    if (wf_check_transfer(plan->executor, tensor) || wf_check_fits(tensor, &state->tensor) ||
        copy(plan, slots, tensor))
        return wf_fail_at(state->node);
    return WEFT_OK;
}

weft_status weft_read_state(weft_plan *plan, const weft_value *state, weft_tensor to) {
    return check_and_transfer(plan, state, &to, read_state);
}

weft_status weft_write_state(weft_plan *plan, const weft_value *state, weft_tensor from) {
    return check_and_transfer(plan, state, &from, write_state);
}

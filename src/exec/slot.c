#include "exec/slot.h"

void wf_replace_memory(wf_device *device, wf_slot *slot, void *memory, size_t bytes) {
    if (!slot->is_borrowed)
        device->functions->release(device, slot->tensor.data);
    slot->tensor.data = memory;
    slot->capacity = bytes;
    slot->is_borrowed = slot->is_mapped = false;
}

void wf_borrow_memory(wf_device *device, wf_slot *slot, const void *memory, size_t bytes) {
    wf_replace_memory(device, slot, (void *)memory, bytes);
    slot->is_borrowed = true;
}

weft_status wf_reserve_slot(wf_device *device, wf_slot *slot, size_t bytes, bool keeps) {
    if (slot->tensor.data && bytes <= slot->capacity && !slot->is_borrowed)
        return WEFT_OK;
    void *grown = device->functions->allocate(device, bytes);
    if (!grown)
        return weft_last_status();
    if (keeps && slot->has_value &&
        device->functions->copy(device, grown, slot->tensor.data, slot->capacity)) {
        device->functions->release(device, grown);
        return weft_last_status();
    }
    wf_replace_memory(device, slot, grown, bytes);
    return WEFT_OK;
}

bool wf_slot_holds(const wf_slot *slot, const weft_tensor *like) {
    return slot->has_value && slot->tensor.dtype == like->dtype &&
           wf_shapes_equal(&slot->tensor.shape, &like->shape);
}

void wf_note_written(wf_device *device, wf_slot *slot, const weft_tensor *like) {
    slot->version++;
    wf_note_filled(device, slot, like);
}

void wf_note_filled(wf_device *device, wf_slot *slot, const weft_tensor *like) {
    if (wf_slot_holds(slot, like))
        return;
    slot->tensor = weft_tensor_view(slot->tensor.data, like->dtype, like->shape, 0);
    slot->tensor.device = device->id;
    slot->has_value = true;
}

weft_status wf_clear_slot_as(wf_device *device, wf_slot *slot, const weft_tensor *like) {
    const size_t bytes = (size_t)wf_tensor_bytes(like);
    WF_TRY(wf_reserve_slot(device, slot, bytes, true));
    WF_TRY(device->functions->copy(device, slot->tensor.data, NULL, bytes));
    wf_note_written(device, slot, like);
    return WEFT_OK;
}

wf_slot *wf_slot_named(wf_slots *slots, const char *name, weft_role role) {
    const weft_allocator *allocator = slots->region.allocator;
    wf_slot *slot = wf_name_map_get(&slots->by_name, name);
    if (slot)
        return slot;
    slot = wf_region_allocate(&slots->region, 1, sizeof *slot);
    if (!slot)
        return NULL;
    slot->name = wf_region_format(&slots->region, "%s", name);
    slot->role = role;
    if (!slot->name || WF_APPEND(allocator, &slots->all, slot) ||
        wf_name_map_put(&slots->by_name, allocator, slot->name, slot))
        return NULL;
    return slot;
}

void wf_release_slots(wf_device *device, wf_slots *slots) {
    for (size_t i = 0; i < slots->all.count; i++)
        wf_replace_memory(device, slots->all.items[i], NULL, 0);
    wf_release(slots->region.allocator, slots->all.items);
    wf_name_map_release(&slots->by_name, slots->region.allocator);
    wf_region_release(&slots->region);
}

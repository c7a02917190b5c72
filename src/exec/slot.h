/* Device memory that outlives a run: a variable, saved statistics, a feed, a plan's own state. */
#ifndef WF_EXEC_SLOT_H
#define WF_EXEC_SLOT_H

#include <stdatomic.h>

#include "exec/device.h"

typedef struct wf_slot {
    const char *name;
    weft_role role;
    weft_tensor tensor; /* dense */
    size_t capacity;
    /* The memory is the graph's or a file's, so it is neither written nor released. */
    bool is_borrowed, is_mapped;
    /* Of a variable: the slot of derived weights that borrows its packed first value, or NULL. */
    _Atomic(struct wf_slot *) packed;
    /* Until this is set the tensor means nothing. A variable is given memory and its first value
     * only when it is needed, so that loading a model does not first initialise it. */
    atomic_bool has_value;
    uint64_t version; /* goes up with each write */
    bool in_a_plan;   /* a plan has been compiled that uses it */
    bool skipped;     /* a load left out this training state */
    bool was_given;   /* the caller has written this state of a plan's since its last reset */
    /* How many nodes the graph had when the executor made the slot, or 0. An undo that leaves
     * fewer may drop the slot. */
    size_t nodes_at_birth;
} wf_slot;

/* Makes room for `bytes` in memory of the slot's own. If the memory moves, its contents follow when
 * `keeps` is set. */
weft_status wf_reserve_slot(wf_device *device, wf_slot *slot, size_t bytes, bool keeps);

/* Releases the slot's memory, if that is its own, and gives it this in its place. */
void wf_replace_memory(wf_device *device, wf_slot *slot, void *memory, size_t bytes);
void wf_borrow_memory(wf_device *device, wf_slot *slot, const void *memory, size_t bytes);

/* Notes that the slot now holds a tensor of this type and shape. */
void wf_note_written(wf_device *device, wf_slot *slot, const weft_tensor *like);

/* The same for a variable's first value. The version stays, since packed weights may have been
 * derived from that value before the slot had it. */
void wf_note_filled(wf_device *device, wf_slot *slot, const weft_tensor *like);

/* Gives the slot this type and shape, and fills it with zeros. */
weft_status wf_clear_slot_as(wf_device *device, wf_slot *slot, const weft_tensor *like);

bool wf_slot_holds(const wf_slot *slot, const weft_tensor *like);

/* Slots by name. */
typedef struct wf_slots {
    wf_region region;
    wf_name_map by_name;
    WF_LIST(wf_slot *) all;
} wf_slots;

/* Adds an empty slot if there is none. */
wf_slot *wf_slot_named(wf_slots *slots, const char *name, weft_role role);
void wf_release_slots(wf_device *device, wf_slots *slots);

#endif

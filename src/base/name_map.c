#include "base/name_map.h"

#include <string.h>

#include "base/error.h"
#include "base/memory.h"
#include "base/random.h"

/* The slot that holds `name`, or the empty one where it belongs. The hash is keyed by an address,
 * so that the names in a file cannot have been chosen to collide. */
static wf_name_entry *slot_for(const wf_name_map *map, const char *name) {
    const size_t mask = map->capacity - 1;
    size_t i = wf_hash_text((uintptr_t)map->slots, name) & mask;
    while (map->slots[i].name && strcmp(map->slots[i].name, name) != 0)
        i = (i + 1) & mask;
    return &map->slots[i];
}

void *wf_name_map_get(const wf_name_map *map, const char *name) {
    return map->capacity ? slot_for(map, name)->item : NULL;
}

static weft_status grow(wf_name_map *map, const weft_allocator *allocator) {
    wf_name_map grown = {NULL, map->count, map->capacity ? 2 * map->capacity : 32};
    grown.slots = wf_allocate_zeroed(allocator, grown.capacity, sizeof *grown.slots);
    if (!grown.slots)
        return WEFT_ERROR_MEMORY;
    for (size_t i = 0; i < map->capacity; i++)
        if (map->slots[i].name)
            *slot_for(&grown, map->slots[i].name) = map->slots[i];
    wf_release(allocator, map->slots);
    *map = grown;
    return WEFT_OK;
}

weft_status wf_name_map_put(wf_name_map *map, const weft_allocator *allocator, const char *name,
                            void *item) {
    /* Giving a name another item moves no entry, and cannot fail. */
    if (2 * map->count >= map->capacity && !wf_name_map_get(map, name))
        WF_TRY(grow(map, allocator));
    wf_name_entry *slot = slot_for(map, name);
    map->count += slot->name == NULL;
    *slot = (wf_name_entry){name, item};
    return WEFT_OK;
}

/* A search stops at an empty slot, so the entries that follow the new gap are placed again. */
void wf_name_map_remove(wf_name_map *map, const char *name) {
    wf_name_entry *slot = map->capacity ? slot_for(map, name) : NULL;
    if (!slot || !slot->name)
        return;
    *slot = (wf_name_entry){0};
    map->count--;
    const size_t mask = map->capacity - 1;
    for (size_t i = ((size_t)(slot - map->slots) + 1) & mask; map->slots[i].name;
         i = (i + 1) & mask) {
        const wf_name_entry moved = map->slots[i];
        map->slots[i] = (wf_name_entry){0};
        *slot_for(map, moved.name) = moved;
    }
}

void wf_name_map_release(wf_name_map *map, const weft_allocator *allocator) {
    wf_release(allocator, map->slots);
    *map = (wf_name_map){0};
}

size_t wf_name_map_bytes(const wf_name_map *map) {
    return map->slots ? wf_allocated_bytes(map->capacity * sizeof *map->slots) : 0;
}

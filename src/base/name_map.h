/* A hash table from strings to pointers. Start from zeros. It borrows its keys. */
#ifndef WF_BASE_NAME_MAP_H
#define WF_BASE_NAME_MAP_H

#include <weft/base.h>

typedef struct wf_name_entry {
    const char *name; /* NULL in an empty slot */
    void *item;
} wf_name_entry;

typedef struct wf_name_map {
    wf_name_entry *slots;
    size_t count, capacity;
} wf_name_map;

/* NULL if the name is absent. */
void *wf_name_map_get(const wf_name_map *map, const char *name);
weft_status wf_name_map_put(wf_name_map *map, const weft_allocator *allocator, const char *name,
                            void *item);
/* Does nothing if the name is absent. */
void wf_name_map_remove(wf_name_map *map, const char *name);
void wf_name_map_release(wf_name_map *map, const weft_allocator *allocator);
/* What the map holds of its allocator's memory. */
size_t wf_name_map_bytes(const wf_name_map *map);

#endif

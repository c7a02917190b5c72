/* Allocation through the caller's allocator. A failure sets the last error and returns NULL. */
#ifndef WF_BASE_MEMORY_H
#define WF_BASE_MEMORY_H

#include <weft/base.h>

#include "base/limits.h"

enum { WF_ALIGNMENT = 64 };

/* Copies `given` into `allocator`, or `fallback` if it is NULL, or else the C library's. */
weft_status wf_choose_allocator(weft_allocator *allocator, const weft_allocator *given,
                                const weft_allocator *fallback);

/* Aligned to WF_ALIGNMENT. Zero bytes still give a pointer. */
void *wf_allocate(const weft_allocator *allocator, size_t bytes);
void *wf_allocate_zeroed(const weft_allocator *allocator, size_t count, size_t item_size);
void wf_release(const weft_allocator *allocator, void *memory);

/* What wf_allocate() asks of the allocator for that many bytes. */
static inline size_t wf_allocated_bytes(size_t bytes) {
    return bytes ? (bytes + WF_ALIGNMENT - 1) / WF_ALIGNMENT * WF_ALIGNMENT : (size_t)WF_ALIGNMENT;
}

/* Zeroed pieces that never move and are all released together. Start from {.allocator = ...}. */
typedef struct wf_region {
    const weft_allocator *allocator;
    struct wf_region_block *newest;
    size_t used, capacity;
} wf_region;

void *wf_region_allocate(wf_region *region, size_t count, size_t item_size);
char *wf_region_format(wf_region *region, const char *format, ...) WEFT_PRINTF(2);
/* Releases `piece`, which the region gave, and every piece that it has given since. */
void wf_region_rewind(wf_region *region, const void *piece);
void wf_region_release(wf_region *region);
size_t wf_region_bytes(const wf_region *region); /* that it holds of the allocator's memory */

/* Lets AddressSanitizer accept reads of memory that holds a region's blocks, gaps and all. */
void wf_make_addressable(const void *memory, size_t bytes);

/* A growing array. Start from zeros, and wf_release() the items. */
#define WF_LIST(type)                                                                              \
    struct {                                                                                       \
        __typeof__(type) *items;                                                                   \
        size_t count, capacity;                                                                    \
    }

#define WF_LIST_BYTES(list)                                                                        \
    ((list)->items ? wf_allocated_bytes((list)->capacity * sizeof(__typeof__(*(list)->items))) : 0)

/* Makes room for `needed` items. `items` is the address of the array's pointer. */
weft_status wf_reserve(const weft_allocator *allocator, void *items, size_t *capacity,
                       size_t needed, size_t item_size);

#define WF_APPEND(allocator, list, item)                                                           \
    (wf_reserve((allocator), &(list)->items, &(list)->capacity, (list)->count + 1,                 \
                sizeof(__typeof__(*(list)->items))) == WEFT_OK                                     \
         ? ((list)->items[(list)->count++] = (item), WEFT_OK)                                      \
         : WEFT_ERROR_MEMORY)

#endif

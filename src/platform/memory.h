/* The memory that Weft uses when the caller gives no allocator. */
#ifndef WF_PLATFORM_MEMORY_H
#define WF_PLATFORM_MEMORY_H

#include <stddef.h>

/* The two functions of a weft_allocator. They ignore `unused`, its user data. */
void *wf_allocate_from_system(void *unused, size_t bytes, size_t alignment);
void wf_release_to_system(void *unused, void *memory);

#endif

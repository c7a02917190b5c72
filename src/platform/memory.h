/* The memory that Weft uses when the caller gives no allocator, and the pages behind memory. */
#ifndef WF_PLATFORM_MEMORY_H
#define WF_PLATFORM_MEMORY_H

#include <stddef.h>

/* The two functions of a weft_allocator. They ignore `unused`, its user data. */
void *wf_allocate_from_system(void *unused, size_t bytes, size_t alignment);
void wf_release_to_system(void *unused, void *memory);

/* Has the system back this memory now, and not at its first use. Its contents stay. */
void wf_touch_pages(void *memory, size_t bytes);

/* The same for memory that cannot be written. */
void wf_read_pages(const void *memory, size_t bytes);

/* The same for the code and constants of Weft, and on Linux of the C and maths libraries. */
void wf_touch_code(void);

#endif

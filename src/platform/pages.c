#include <stdint.h>

#include "platform/memory.h"

enum { SMALLEST_PAGE_BYTES = 4096 };

static size_t to_next_page(const volatile char *byte) {
    return SMALLEST_PAGE_BYTES - (uintptr_t)byte % SMALLEST_PAGE_BYTES;
}

void wf_touch_pages(void *memory, size_t bytes) {
    volatile char *elements = memory;
    for (size_t at = 0; at < bytes; at += to_next_page(elements + at))
        elements[at] = elements[at];
}

/* It reads between objects, which a sanitizer would report. */
__attribute__((no_sanitize("address", "thread"))) void wf_read_pages(const void *memory,
                                                                     size_t bytes) {
    const volatile char *elements = memory;
    for (size_t at = 0; at < bytes; at += to_next_page(elements + at))
        (void)elements[at];
}

#include "platform/memory.h"

#include <malloc.h>

void *wf_allocate_from_system(void *unused, size_t bytes, size_t alignment) {
    (void)unused;
    return _aligned_malloc(bytes, alignment);
}

void wf_release_to_system(void *unused, void *memory) {
    (void)unused;
    _aligned_free(memory);
}

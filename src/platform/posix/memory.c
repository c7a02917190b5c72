#include "platform/memory.h"

#include <stdlib.h>
#include <sys/mman.h>

enum { HUGE_PAGE_BYTES = 2 << 20 };

/* Large weights stream from memory much faster on huge pages. Only whole ones are asked for, so
 * the process does not grow, and a system that declines loses nothing. */
void *wf_allocate_from_system(void *unused, size_t bytes, size_t alignment) {
    (void)unused;
    if (bytes < HUGE_PAGE_BYTES)
        return aligned_alloc(alignment, bytes);
    void *memory = NULL;
    if (posix_memalign(&memory, HUGE_PAGE_BYTES, bytes) != 0)
        return NULL;
#ifdef MADV_HUGEPAGE
    (void)madvise(memory, bytes - bytes % HUGE_PAGE_BYTES, MADV_HUGEPAGE);
#endif
    return memory;
}

void wf_release_to_system(void *unused, void *memory) {
    (void)unused;
    free(memory);
}

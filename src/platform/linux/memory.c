#include "platform/memory.h"

#include <link.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { HUGE_PAGE_BYTES = 2 << 20, SMALLEST_PAGE_BYTES = 4096 };

/* Large weights stream from memory much faster on huge pages. Only whole ones are asked for, so
 * the process does not grow, and a system that declines loses nothing. */
void *wf_allocate_from_system(void *unused, size_t bytes, size_t alignment) {
    (void)unused;
    if (bytes < HUGE_PAGE_BYTES)
        return aligned_alloc(alignment, bytes);
    void *memory = NULL;
    if (posix_memalign(&memory, HUGE_PAGE_BYTES, bytes) != 0)
        return NULL;
    (void)madvise(memory, bytes - bytes % HUGE_PAGE_BYTES, MADV_HUGEPAGE);
    return memory;
}

void wf_release_to_system(void *unused, void *memory) {
    (void)unused;
    free(memory);
}

void wf_touch_pages(void *memory, size_t bytes) {
    volatile char *elements = memory;
    for (size_t at = 0; at < bytes;
         at += SMALLEST_PAGE_BYTES - ((uintptr_t)memory + at) % SMALLEST_PAGE_BYTES)
        elements[at] = elements[at];
}

static bool is_used_by_runs(const struct dl_phdr_info *image) {
    static const char in_this_library = 0;
    for (int i = 0; i < image->dlpi_phnum; i++) {
        const ElfW(Phdr) *segment = &image->dlpi_phdr[i];
        if ((uintptr_t)&in_this_library - image->dlpi_addr - segment->p_vaddr < segment->p_memsz)
            return true;
    }
    return strstr(image->dlpi_name, "/libc.so") || strstr(image->dlpi_name, "/libm.so");
}

/* It reads between objects, which a sanitizer would report. */
__attribute__((no_sanitize("address", "thread"))) static int
touch_image(struct dl_phdr_info *image, size_t size, void *unused) {
    (void)size;
    (void)unused;
    for (int i = is_used_by_runs(image) ? image->dlpi_phnum : 0; i-- > 0;) {
        const ElfW(Phdr) *segment = &image->dlpi_phdr[i];
        if (segment->p_type != PT_LOAD || !(segment->p_flags & PF_R))
            continue;
        const uintptr_t begin = image->dlpi_addr + segment->p_vaddr;
        for (uintptr_t at = begin; at < begin + segment->p_filesz;
             at += SMALLEST_PAGE_BYTES - at % SMALLEST_PAGE_BYTES)
            (void)*(const volatile char *)at; // NOLINT(performance-no-int-to-ptr)
    }
    return 0;
}

void wf_touch_code(void) {
    dl_iterate_phdr(touch_image, NULL);
}

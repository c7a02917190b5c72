#include "platform/mapping.h"

#include <stdint.h>
#include <sys/mman.h>
#include <unistd.h>

const char *wf_map_file(int file, size_t size, wf_mapping *mapping) {
    const void *bytes = mmap(NULL, size, PROT_READ, MAP_PRIVATE, file, 0);
    if (bytes == MAP_FAILED)
        return "cannot map the file";
    *mapping = (wf_mapping){bytes, size};
    return NULL;
}

void wf_unmap_file(wf_mapping mapping) {
    if (mapping.bytes)
        (void)munmap((void *)mapping.bytes, mapping.size);
}

void wf_drop_mapped_pages(const void *bytes, size_t count) {
    const size_t into_page = (uintptr_t)bytes % (size_t)sysconf(_SC_PAGESIZE);
    (void)madvise((char *)bytes - into_page, count + into_page, MADV_DONTNEED);
}

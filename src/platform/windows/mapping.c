#include "platform/mapping.h"

#include "platform/windows/system.h"

const char *wf_map_file(int file, size_t size, wf_mapping *mapping) {
    HANDLE section = CreateFileMappingW(wf_handle_of(file), NULL, PAGE_READONLY, 0, 0, NULL);
    const void *bytes = section ? MapViewOfFile(section, FILE_MAP_READ, 0, 0, size) : NULL;
    const char *problem = bytes ? NULL : wf_system_problem("cannot map the file");
    if (section) /* which the view keeps alive */
        CloseHandle(section);
    if (bytes)
        *mapping = (wf_mapping){bytes, size};
    return problem;
}

void wf_unmap_file(wf_mapping mapping) {
    if (mapping.bytes)
        UnmapViewOfFile(mapping.bytes);
}

/* On pages that were never locked, this call takes them out of the working set. */
void wf_drop_mapped_pages(const void *bytes, size_t count) {
    (void)VirtualUnlock((void *)bytes, count);
}

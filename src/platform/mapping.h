/* A file's bytes as memory that can only be read. Problems are reported as in files.h. */
#ifndef WF_PLATFORM_MAPPING_H
#define WF_PLATFORM_MAPPING_H

#include <stddef.h>

typedef struct wf_mapping {
    const unsigned char *bytes;
    size_t size;
} wf_mapping;

/* Maps the first `size` bytes of a file from wf_open_file(), which may then be closed. */
const char *wf_map_file(int file, size_t size, wf_mapping *mapping);

/* Does nothing if the bytes are NULL. */
void wf_unmap_file(wf_mapping mapping);

/* Takes a part of a mapping out of the process's resident memory. It can still be read. */
void wf_drop_mapped_pages(const void *bytes, size_t count);

#endif

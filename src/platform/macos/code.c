/* Bringing the library's code into memory. The C library is in a cache that all processes share. */
#include <dlfcn.h>
#include <mach-o/getsect.h>
#include <stdint.h>

#include "platform/memory.h"

void wf_touch_code(void) {
    static const char in_this_library = 0;
    static const char *const segments[] = {"__TEXT", "__DATA_CONST"};
    Dl_info image;
    if (!dladdr(&in_this_library, &image))
        return;
    for (size_t i = 0; i < sizeof segments / sizeof *segments; i++) {
        unsigned long bytes = 0;
        const uint8_t *start = getsegmentdata(image.dli_fbase, segments[i], &bytes);
        if (start)
            wf_read_pages(start, bytes);
    }
}

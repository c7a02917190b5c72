/* Bringing the library's code into memory. */
#include <link.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#include "platform/memory.h"

static bool is_used_by_runs(const struct dl_phdr_info *image) {
    static const char in_this_library = 0;
    for (int i = 0; i < image->dlpi_phnum; i++) {
        const ElfW(Phdr) *segment = &image->dlpi_phdr[i];
        if ((uintptr_t)&in_this_library - image->dlpi_addr - segment->p_vaddr < segment->p_memsz)
            return true;
    }
    const char *name = image->dlpi_name;
    return strstr(name, "/libc.so") || strstr(name, "/libm.so") || strstr(name, "/ld-musl-");
}

static int touch_image(struct dl_phdr_info *image, size_t size, void *unused) {
    (void)size;
    (void)unused;
    for (int i = is_used_by_runs(image) ? image->dlpi_phnum : 0; i-- > 0;) {
        const ElfW(Phdr) *segment = &image->dlpi_phdr[i];
        if (segment->p_type == PT_LOAD && (segment->p_flags & PF_R))
            // NOLINTNEXTLINE(performance-no-int-to-ptr): that is how the loader gives it
            wf_read_pages((const void *)(image->dlpi_addr + segment->p_vaddr), segment->p_filesz);
    }
    return 0;
}

void wf_touch_code(void) {
    dl_iterate_phdr(touch_image, NULL);
}

/* Bringing the library's code into memory. */
#include "platform/memory.h"
#include "platform/windows/system.h"

/* The linker puts this at the start of the program or DLL that is being linked. */
extern const char __ImageBase[];

void wf_touch_code(void) {
    const char *image = __ImageBase;
    const IMAGE_DOS_HEADER *start = (const void *)image;
    const IMAGE_NT_HEADERS *headers = (const void *)(image + start->e_lfanew);
    const IMAGE_SECTION_HEADER *sections = IMAGE_FIRST_SECTION(headers);
    for (int i = 0; i < headers->FileHeader.NumberOfSections; i++) {
        const DWORD use = sections[i].Characteristics &
                          (IMAGE_SCN_MEM_READ | IMAGE_SCN_MEM_WRITE | IMAGE_SCN_MEM_DISCARDABLE);
        if (use == IMAGE_SCN_MEM_READ)
            wf_read_pages(image + sections[i].VirtualAddress, sections[i].Misc.VirtualSize);
    }
}

#include "platform/posix/loader.h"

#include <dlfcn.h>
#include <link.h>
#include <stdlib.h>
#include <sys/auxv.h>

// NOLINTBEGIN(performance-no-int-to-ptr): that is how the kernel gives the program's headers

static bool is_in_program(const Dl_info *image) {
    Dl_info program;
    return dladdr((const void *)getauxval(AT_PHDR), &program) &&
           program.dli_fbase == image->dli_fbase;
}

bool wf_find_own_image(char path[WF_PATH_BYTES]) {
    static const char in_this_library = 0;
    Dl_info image;
    /* The loader's name for the program is whatever the program was started as. */
    return dladdr(&in_this_library, &image) &&
           realpath(is_in_program(&image) ? "/proc/self/exe" : image.dli_fname, path);
}

/* Such a program names no loader in its headers. dl_iterate_phdr() would be simpler, but does not
 * show the program to a library that was loaded into a namespace of its own. */
bool wf_program_is_fully_static(void) {
    const ElfW(Phdr) *headers = (const void *)getauxval(AT_PHDR);
    for (size_t i = 0; i < getauxval(AT_PHNUM); i++)
        if (headers[i].p_type == PT_INTERP)
            return false;
    return true;
}

// NOLINTEND(performance-no-int-to-ptr)

const char *wf_trusted_variable(const char *name) {
    return secure_getenv(name);
}

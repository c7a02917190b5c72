#include "platform/posix/loader.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <unistd.h>

bool wf_find_own_image(char path[WF_PATH_BYTES]) {
    static const char in_this_library = 0;
    Dl_info image;
    return dladdr(&in_this_library, &image) && realpath(image.dli_fname, path);
}

/* Every program on macOS loads the system's library. */
bool wf_program_is_fully_static(void) {
    return false;
}

const char *wf_trusted_variable(const char *name) {
    return issetugid() ? NULL : getenv(name);
}

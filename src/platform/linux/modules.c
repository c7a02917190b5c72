#include "platform/modules.h"

#include <dlfcn.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <unistd.h>

/* Beside the shared library, or beside the program that has the static one. */
static bool find_beside_library(const char *name, char path[WF_PATH_BYTES]) {
    static const char in_this_library = 0;
    Dl_info symbol;
    struct link_map *image = NULL;
    if (!dladdr1(&in_this_library, &symbol, (void **)&image, RTLD_DL_LINKMAP) ||
        !realpath(*image->l_name ? image->l_name : "/proc/self/exe", path))
        return false;
    char *file = strrchr(path, '/') + 1;
    const int room = (int)(path + WF_PATH_BYTES - file);
    return snprintf(file, (size_t)room, "lib%s.so", name) < room && access(path, F_OK) == 0;
}

/* Such a program names no loader in its headers. dl_iterate_phdr() would be simpler, but does not
 * show the program to a library that was loaded into a namespace of its own. */
static bool program_is_fully_static(void) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): that is how the kernel gives it
    const ElfW(Phdr) *headers = (const void *)getauxval(AT_PHDR);
    for (size_t i = 0; i < getauxval(AT_PHNUM); i++)
        if (headers[i].p_type == PT_INTERP)
            return false;
    return true;
}

const char *wf_load_module(const char *variable, const char *name, const char *symbol,
                           wf_loaded_module *loaded) {
    /* The module would bring a second C library, which knows nothing of the program's threads. */
    if (program_is_fully_static())
        return "a fully static program cannot load modules";
    const char *chosen = secure_getenv(variable);
    if (chosen && *chosen)
        (void)snprintf(loaded->path, sizeof loaded->path, "%s", chosen);
    else if (!find_beside_library(name, loaded->path))
        (void)snprintf(loaded->path, sizeof loaded->path, "lib%s.so", name);
    void *handle = dlopen(loaded->path, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
    if (!handle)
        return dlerror();
    loaded->symbol = dlsym(handle, symbol);
    dlclose(handle);
    return NULL;
}

#include "platform/modules.h"

#include <dlfcn.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "platform/posix/loader.h"

/* Beside the shared library, or beside the program that has the static one. */
static bool find_beside_library(const char *name, char path[WF_PATH_BYTES]) {
    if (!wf_find_own_image(path))
        return false;
    char *file = strrchr(path, '/') + 1;
    const int room = (int)(path + WF_PATH_BYTES - file);
    return snprintf(file, (size_t)room, "lib%s.so", name) < room && access(path, F_OK) == 0;
}

const char *wf_load_module(const char *variable, const char *name, const char *symbol,
                           wf_loaded_module *loaded) {
    /* The module would bring a second C library, which knows nothing of the program's threads. */
    if (wf_program_is_fully_static())
        return "a fully static program cannot load modules";
    const char *chosen = wf_trusted_variable(variable);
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

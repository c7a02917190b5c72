#include "platform/modules.h"

#include <stdio.h>

/* The modules are those for CUDA and NCCL, which are built only for Linux. */
const char *wf_load_module(const char *variable, const char *name, const char *symbol,
                           wf_loaded_module *loaded) {
    (void)variable;
    (void)symbol;
    (void)snprintf(loaded->path, sizeof loaded->path, "lib%s.dll", name);
    return "Weft has no modules on Windows";
}

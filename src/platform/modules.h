/* Loading a module: a shared object of Weft's own that is needed only by some programs. */
#ifndef WF_PLATFORM_MODULES_H
#define WF_PLATFORM_MODULES_H

#include "platform/files.h"

typedef struct wf_loaded_module {
    char path[WF_PATH_BYTES]; /* that was tried */
    const void *symbol;       /* NULL if the module does not export it */
} wf_loaded_module;

/* Loads the file that the environment variable names, or else the module `name`, such as
 * "weft_cuda", from beside this library or wherever the system looks. It is never unloaded, because
 * CUDA and NCCL leave threads and exit handlers behind. Returns NULL, or why it failed. */
const char *wf_load_module(const char *variable, const char *name, const char *symbol,
                           wf_loaded_module *loaded);

#endif

/* Collectives between GPUs. They are in a module, so that ranks on CPUs never load NCCL. */
#ifndef WF_DIST_NCCL_MODULE_H
#define WF_DIST_NCCL_MODULE_H

#include <weft/tensor.h>

#include "base/version.h"

#define WF_NCCL_SYMBOL "weft_nccl_module"

/* The module and the library must come from one version. */
#define WF_NCCL_VERSION (WF_VERSION_WORD | sizeof(wf_nccl_module))

enum { WF_NCCL_ID_BYTES = 128 };

/* Each returns NULL, or the reason for its failure, in static memory. The last three queue work on
 * `stream`. */
typedef struct wf_nccl_module {
    uint64_t version; /* stays first for good */
    const char *(*count_gpus)(int *count);
    const char *(*use_gpu)(int gpu); /* makes it the thread's current one, which `open` takes */
    const char *(*make_id)(char id[WF_NCCL_ID_BYTES]);
    /* Only starts to connect, so poll until it is not busy. If it sets `nccl`, that must be closed,
     * even after a failure. */
    const char *(*open)(void **nccl, const char id[WF_NCCL_ID_BYTES], int rank, int size);
    /* Also gives what has gone wrong in the background, such as a broken link. */
    const char *(*poll)(void *nccl, bool *is_busy);
    /* Unless `together`, it waits for no other rank, and ends the collectives that are queued. */
    const char *(*close)(void *nccl, bool together);
    const char *(*sum)(void *nccl, const weft_tensor *to, const void *from, size_t count,
                       void *stream);
    const char *(*broadcast)(void *nccl, void *to, const void *from, size_t bytes, int root,
                             void *stream);
    const char *(*gather)(void *nccl, void *to, const void *from, size_t bytes, void *stream);
} wf_nccl_module;

#endif

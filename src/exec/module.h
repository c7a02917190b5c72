/* The CUDA module: a shared object that is loaded on first use, so that a program for the CPU alone
 * never pays for CUDA's libraries. It cannot link to the library, which may be static, and is
 * handed what it needs instead. */
#ifndef WF_EXEC_MODULE_H
#define WF_EXEC_MODULE_H

#include "base/version.h"
#include "exec/device.h"

/* The two share private structs, so they must come from one version. */
#define WF_MODULE_VERSION                                                                          \
    (WF_VERSION_WORD |                                                                             \
     (sizeof(wf_library) + sizeof(wf_device_functions) + sizeof(wf_queue) + sizeof(wf_kernel) +    \
      sizeof(weft_compute_context) + sizeof(wf_node) + sizeof(weft_value) + sizeof(weft_op)))

typedef struct wf_library {
    void (*set_error)(weft_status status, const char *format, ...) WF_PRINTF(2);
    const char *(*last_error)(void);
    void *(*allocate_zeroed)(const weft_allocator *allocator, size_t count, size_t item_size);
    void (*release)(const weft_allocator *allocator, void *memory);
    weft_status (*reserve)(const weft_allocator *allocator, void *items, size_t *capacity,
                           size_t needed, size_t item_size);
    weft_tensor (*view)(const void *data, weft_dtype dtype, weft_shape shape, uint32_t flags);
    void (*copy_elements)(const weft_tensor *to, const weft_tensor *from);
    const wf_primitives *host_primitives;
} wf_library;

typedef struct wf_module_options {
    int index;
    bool allows_tf32;
    const weft_allocator *allocator; /* borrowed */
} wf_module_options;

/* The module's one symbol. `version` stays first for good. `open` sets `device` only on success. */
typedef struct wf_module {
    uint64_t version;
    weft_status (*open)(const wf_library *library, const wf_module_options *options,
                        wf_device **device);
} wf_module;

#define WF_MODULE_SYMBOL "weft_cuda_module"

#endif

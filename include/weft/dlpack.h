/* DLPack, through which tensors pass to and from NumPy, PyTorch and others with no copy. This
 * header only names DLPack's structs; include <dlpack/dlpack.h> to look inside them.
 *
 * DLPack 1 has DLManagedTensorVersioned. The `legacy` forms take the older DLManagedTensor, which
 * cannot mark a tensor read-only. Nothing here waits for a GPU's streams: see weft_set_stream().
 * These functions keep no state, so any thread may call them. */
#ifndef WEFT_DLPACK_H
#define WEFT_DLPACK_H

#include <weft/tensor.h>

struct DLManagedTensorVersioned;
struct DLManagedTensor;

/* Sets `view` to the tensor's memory, for weft_bind() or weft_feed(). The caller still owns
 * `managed`, and the view is valid until it is freed. A version, device, type or rank that Weft
 * lacks is WEFT_ERROR_UNSUPPORTED. CUDA's managed memory gives a view on a GPU. */
WEFT_API weft_status weft_from_dlpack(const struct DLManagedTensorVersioned *managed,
                                      weft_tensor *view);
WEFT_API weft_status weft_from_dlpack_legacy(const struct DLManagedTensor *managed,
                                             weft_tensor *view);

/* Calls the tensor's deleter, whoever made it. NULL is accepted. */
WEFT_API void weft_dlpack_free(struct DLManagedTensorVersioned *managed);
WEFT_API void weft_dlpack_free_legacy(struct DLManagedTensor *managed);

typedef struct weft_dlpack_options {
    size_t size;
    const weft_allocator *allocator; /* NULL: the C library's */
    /* Optional. The deleter calls it, on any thread, when the memory is no longer needed. */
    void (*release)(void *user_data);
    void *user_data;
} weft_dlpack_options;

#define WEFT_DLPACK_DEFAULTS                                                                       \
    { sizeof(weft_dlpack_options), NULL, NULL, NULL }

/* Lends a view's memory, which must stay valid until the receiver calls the deleter; a result's
 * does only until the plan's next run. The caller passes the result to such a receiver, or frees it
 * with weft_dlpack_free() or its legacy form. On failure these return NULL, and do not call
 * `release`. The legacy form refuses a read-only view. A negative stride, which ends the process of
 * some receivers, is WEFT_ERROR_UNSUPPORTED. */
WEFT_API struct DLManagedTensorVersioned *weft_to_dlpack(weft_tensor view,
                                                         const weft_dlpack_options *options);
WEFT_API struct DLManagedTensor *weft_to_dlpack_legacy(weft_tensor view,
                                                       const weft_dlpack_options *options);

#endif

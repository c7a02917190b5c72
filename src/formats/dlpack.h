/* The memory layout that DLPack 1 specifies, under names of our own. */
#ifndef WF_FORMATS_DLPACK_H
#define WF_FORMATS_DLPACK_H

#include <weft/dlpack.h>

enum { WF_DL_MAJOR_VERSION = 1, WF_DL_READ_ONLY = 1 };
enum { WF_DL_CPU = 1, WF_DL_CUDA = 2, WF_DL_CUDA_PINNED = 3, WF_DL_CUDA_MANAGED = 13 };
enum { WF_DL_INT = 0, WF_DL_UINT = 1, WF_DL_FLOAT = 2, WF_DL_BFLOAT = 4, WF_DL_BOOL = 6 };

typedef struct wf_dl_tensor {
    void *data;
    int32_t device_type, device_index;
    int32_t rank;
    uint8_t type_code, bits;
    uint16_t lanes;
    int64_t *dims;
    int64_t *strides; /* in elements; older producers give NULL for row-major */
    uint64_t byte_offset;
} wf_dl_tensor;

struct DLManagedTensorVersioned {
    uint32_t major, minor;
    void *owner;
    void (*deleter)(struct DLManagedTensorVersioned *self);
    uint64_t flags;
    wf_dl_tensor tensor; /* another major version may lay this out differently */
};

struct DLManagedTensor {
    wf_dl_tensor tensor;
    void *owner;
    void (*deleter)(struct DLManagedTensor *self);
};

#endif

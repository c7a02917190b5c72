/* Where in memory a tensor view lies. */
#ifndef WF_BASE_ADDRESS_RANGE_H
#define WF_BASE_ADDRESS_RANGE_H

#include <weft/tensor.h>

typedef struct wf_address_range {
    uintptr_t begin, end;
} wf_address_range;

/* From the lowest element of a view, which is not empty, to past its highest. */
wf_address_range wf_range_of(const weft_tensor *tensor);

#endif

/* What the CUDA and NCCL modules of the next patch release look like from outside. Calling any of
 * their functions would crash. */
#include <weft/base.h>

enum { NEXT_PATCH = WEFT_VERSION_PATCH + 1 };
#undef WEFT_VERSION_PATCH
#define WEFT_VERSION_PATCH NEXT_PATCH

#include "dist/nccl_module.h"
#include "exec/module.h"

const wf_module weft_cuda_module = {.version = WF_MODULE_VERSION};
const wf_nccl_module weft_nccl_module = {.version = WF_NCCL_VERSION};

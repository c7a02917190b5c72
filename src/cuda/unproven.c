/* The paths that rest on something the simulator cannot vouch for. Each is off until
 * scripts/gpu-check has passed it on a GPU, unless WEFT_CUDA_UNPROVEN names it. */
#include <stdlib.h>
#include <string.h>

#include "cuda/device.h"

/* A name stays here once its path is the default, so that a setting keeps working. */
static const struct {
    const char *name;
    unsigned paths;
} names[] = {{"all", ~0u},
             {"epilogues", WF_CUDA_EPILOGUES},
             {"attention", WF_CUDA_TENSOR_ATTENTION},
             {"convolution", WF_CUDA_TENSOR_CONVOLUTION},
             {"last_block", WF_CUDA_LAST_BLOCK}};

/* 0 if no path has that name. */
static unsigned paths_named(const char *name, size_t length) {
    for (size_t i = 0; i < WF_LENGTH(names); i++)
        if (strlen(names[i].name) == length && memcmp(names[i].name, name, length) == 0)
            return names[i].paths;
    return 0;
}

weft_status wf_cuda_read_unproven_paths(wf_cuda_device *cuda) {
    static const char separators[] = ", ";
    const char *name = getenv("WEFT_CUDA_UNPROVEN");
    while (name && *(name += strspn(name, separators))) {
        const size_t length = strcspn(name, separators);
        const unsigned paths = paths_named(name, length);
        if (!paths)
            return WF_CUDA_FAIL(cuda, WEFT_ERROR_ARGUMENT,
                                "WEFT_CUDA_UNPROVEN has \"%.*s\": use epilogues, attention, "
                                "convolution, last_block or all, with commas between them",
                                (int)wf_min((int64_t)length, 40), name);
        cuda->properties.paths |= paths;
        name += length;
    }
    return WEFT_OK;
}

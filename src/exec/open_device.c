/* Choosing a device by name. */
#include <string.h>

#include "exec/cpu_device.h"
#include "exec/executor.h"

weft_status wf_open_device(weft_executor *executor, const weft_executor_options *options) {
    if (options->device && strcmp(options->device, "cpu") != 0)
        return wf_fail(WEFT_ERROR_DEVICE, "there is no device \"%s\"", options->device);
    executor->device = wf_open_cpu(&executor->allocator);
    return executor->device ? WEFT_OK : WEFT_ERROR_MEMORY;
}

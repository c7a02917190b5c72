/* Choosing a device by name. */
#include <ctype.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "exec/executor.h"
#include "exec/module.h"
#include "platform/modules.h"

/* N for "cuda:N", 0 for "cuda", and -1 for any other name. */
static int cuda_index(const char *name) {
    static const char prefix[] = "cuda:";
    if (strcmp(name, "cuda") == 0)
        return 0;
    if (strncmp(name, prefix, strlen(prefix)) != 0 || !isdigit((unsigned char)name[strlen(prefix)]))
        return -1;
    char *end;
    const long long index = strtoll(name + strlen(prefix), &end, 10);
    return *end || index > INT_MAX ? -1 : (int)index;
}

static weft_status open_cpu(weft_executor *executor) {
    executor->device = wf_open_cpu(&executor->allocator);
    return executor->device ? WEFT_OK : WEFT_ERROR_MEMORY;
}

static const wf_library library = {.set_error = wf_set_error,
                                   .last_error = weft_last_error,
                                   .allocate_zeroed = wf_allocate_zeroed,
                                   .release = wf_release,
                                   .reserve = wf_reserve,
                                   .view = weft_tensor_view,
                                   .copy_elements = wf_copy_elements,
                                   .host_primitives = &wf_cpu_primitives};

static weft_status open_cuda(weft_executor *executor, int index, bool allows_tf32) {
    wf_loaded_module loaded;
    const char *problem =
        wf_load_module("WEFT_CUDA_MODULE", "weft_cuda", WF_MODULE_SYMBOL, &loaded);
    if (problem)
        return wf_fail(WEFT_ERROR_DEVICE, "cannot load the CUDA module: %s", problem);
    const wf_module *module = loaded.symbol;
    if (!module || module->version != WF_MODULE_VERSION)
        return wf_fail(WEFT_ERROR_DEVICE, "%s is not the CUDA module of this build of Weft %s",
                       loaded.path, weft_version());
    const wf_module_options options = {index, allows_tf32, &executor->allocator};
    return module->open(&library, &options, &executor->device);
}

static weft_status open_best(weft_executor *executor, bool allows_tf32) {
    if (open_cuda(executor, 0, allows_tf32) == WEFT_OK)
        return WEFT_OK;
    (void)snprintf(executor->device_note, sizeof executor->device_note, "%s", weft_last_error());
    /* Falling back is no failure. A message left here would be taken for a later one's cause. */
    wf_set_error(WEFT_OK, "%s", "");
    return open_cpu(executor);
}

weft_status wf_open_device(weft_executor *executor, const weft_executor_options *options) {
    const char *name = options->device ? options->device : "cpu";
    if (options->allow_tf32 != 0 && options->allow_tf32 != 1)
        return wf_fail(WEFT_ERROR_ARGUMENT, "allow_tf32 must be 0 or 1");
    if (options->disable_cuda_graphs != 0 && options->disable_cuda_graphs != 1)
        return wf_fail(WEFT_ERROR_ARGUMENT, "disable_cuda_graphs must be 0 or 1");
    executor->records_runs = !options->disable_cuda_graphs;
    if (strcmp(name, "cpu") == 0)
        return open_cpu(executor);
    if (strcmp(name, "auto") == 0)
        return open_best(executor, options->allow_tf32);
    if (cuda_index(name) < 0)
        return wf_fail(WEFT_ERROR_DEVICE, "there is no device \"%s\": use cpu, cuda:N or auto",
                       name);
    return open_cuda(executor, cuda_index(name), options->allow_tf32);
}

const char *weft_executor_device_note(const weft_executor *executor) {
    return executor ? executor->device_note : "";
}

#include "exec/module.h"

#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <unistd.h>

#include "exec/cpu_device.h"

#define MODULE_FILE "libweft_cuda.so"

static const wf_library library = {.set_error = wf_set_error,
                                   .last_error = weft_last_error,
                                   .allocate_zeroed = wf_allocate_zeroed,
                                   .release = wf_release,
                                   .reserve = wf_reserve,
                                   .view = weft_tensor_view,
                                   .copy_elements = wf_copy_elements,
                                   .host_primitives = &wf_cpu_primitives};

/* Beside the shared library, or beside the program that has the static one. */
static bool find_beside_library(char path[PATH_MAX]) {
    Dl_info symbol;
    struct link_map *image = NULL;
    if (!dladdr1(&library, &symbol, (void **)&image, RTLD_DL_LINKMAP) ||
        !realpath(*image->l_name ? image->l_name : "/proc/self/exe", path))
        return false;
    char *name = strrchr(path, '/') + 1;
    if ((size_t)(name - path) + sizeof MODULE_FILE > PATH_MAX)
        return false;
    memcpy(name, MODULE_FILE, sizeof MODULE_FILE);
    return access(path, F_OK) == 0;
}

static const char *find_module(char path[PATH_MAX]) {
    const char *chosen = secure_getenv("WEFT_CUDA_MODULE");
    if (chosen && *chosen)
        return chosen;
    return find_beside_library(path) ? path : MODULE_FILE; /* or wherever the loader looks */
}

/* It names no loader. dl_iterate_phdr() would not show the program to a library in a namespace. */
static bool program_is_fully_static(void) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): that is how the kernel gives it
    const ElfW(Phdr) *headers = (const void *)getauxval(AT_PHDR);
    for (size_t i = 0; i < getauxval(AT_PHNUM); i++)
        if (headers[i].p_type == PT_INTERP)
            return false;
    return true;
}

weft_status wf_open_cuda(const wf_module_options *options, wf_device **device) {
    /* The module would bring a second C library, which knows nothing of the program's threads. */
    if (program_is_fully_static())
        return wf_fail(WEFT_ERROR_DEVICE, "a fully static program cannot load the CUDA module");
    char path[PATH_MAX];
    const char *file = find_module(path);
    /* The CUDA runtime leaves threads and exit handlers behind, so it is never unloaded. */
    void *handle = dlopen(file, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
    if (!handle)
        return wf_fail(WEFT_ERROR_DEVICE, "cannot load the CUDA module: %s", dlerror());
    const wf_module *module = dlsym(handle, WF_MODULE_SYMBOL);
    dlclose(handle);
    if (!module || module->version != WF_MODULE_VERSION)
        return wf_fail(WEFT_ERROR_DEVICE, "%s is not the CUDA module of this build of Weft %s",
                       file, weft_version());
    return module->open(&library, options, device);
}

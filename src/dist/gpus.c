/* Choosing each rank's device, and connecting the GPUs. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "dist/communicator.h"

enum { ANY_GPU = -1 };

weft_status wf_check_nccl(const char *reason) {
    return reason ? wf_fail(WEFT_ERROR_DEVICE, "NCCL: %s", reason) : WEFT_OK;
}

static weft_status load_module(weft_communicator *c) {
    const char *chosen = secure_getenv("WEFT_NCCL_MODULE");
    const char *file = chosen && *chosen ? chosen : "libweft_nccl.so";
    /* NCCL leaves threads behind, so it is never unloaded. */
    void *handle = dlopen(file, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
    if (!handle)
        return wf_fail(WEFT_ERROR_DEVICE, "cannot load the NCCL module: %s", dlerror());
    const wf_nccl_module *module = dlsym(handle, WF_NCCL_SYMBOL);
    dlclose(handle);
    if (!module || module->version != WF_NCCL_VERSION)
        return wf_fail(WEFT_ERROR_DEVICE, "%s is not the NCCL module of Weft %s", file,
                       weft_version());
    c->gpus = module;
    return WEFT_OK;
}

/* A scheduler may show each rank only its own GPU. NCCL finds out if two are really the same. */
static weft_status find_gpu(weft_communicator *c, int wanted) {
    int count = 0;
    WF_TRY(load_module(c));
    WF_TRY(wf_check_nccl(c->gpus->count_gpus(&count)));
    const int index = wanted != ANY_GPU ? wanted : count == 1 ? 0 : c->transport->local_rank;
    if (index >= count)
        return wf_fail(WEFT_ERROR_DEVICE, "this rank needs GPU %d, but its machine has %d", index,
                       count);
    c->device = (weft_device){WEFT_DEVICE_CUDA, index};
    return WEFT_OK;
}

static weft_status find_named_gpu(weft_communicator *c, const char *name) {
    if (strcmp(name, "cuda") == 0 || strcmp(name, "auto") == 0)
        return find_gpu(c, ANY_GPU);
    const char *number = strncmp(name, "cuda:", 5) == 0 ? name + 5 : "";
    const size_t digits = strspn(number, "0123456789");
    if (digits < 1 || digits > 4 || number[digits])
        return wf_fail(WEFT_ERROR_ARGUMENT, "device \"%s\" is not cpu, cuda, cuda:N or auto", name);
    return find_gpu(c, (int)strtol(number, NULL, 10));
}

static weft_status connect_gpus(weft_communicator *c) {
    char id[WF_NCCL_ID_BYTES] = {0};
    WF_TRY(wf_confer(c, WF_TO_AGREE, 0, c->rank ? WEFT_OK : wf_check_nccl(c->gpus->make_id(id))));
    WF_TRY(wf_note_transfer(c, c->transport->functions->broadcast(c->transport, id, sizeof id, 0)));
    const weft_status opened =
        wf_check_nccl(c->gpus->open(&c->nccl, c->device.index, id, c->rank, c->size));
    c->owns_nccl = opened == WEFT_OK;
    return wf_confer(c, WF_TO_AGREE, 0, opened);
}

static weft_status open_gpus(weft_communicator *c, const char *name, void *supplied) {
    WF_TRY(wf_confer(c, WF_TO_AGREE, 0, find_named_gpu(c, name)));
    c->nccl = supplied;
    if (!supplied)
        WF_TRY(connect_gpus(c));
    (void)snprintf(c->device_name, sizeof c->device_name, "cuda:%d", c->device.index);
    return WEFT_OK;
}

weft_status wf_open_devices(weft_communicator *c, const weft_communicator_options *options,
                            weft_status own) {
    const char *name = options->device ? options->device : "cpu";
    const bool on_cpu = strcmp(name, "cpu") == 0, may_fall_back = strcmp(name, "auto") == 0;
    const uint64_t choices = (uint64_t)options->bucket_bytes << 3 | (uint64_t)on_cpu << 2 |
                             (uint64_t)may_fall_back << 1 | !options->nccl_communicator;
    WF_TRY(wf_confer(c, WF_TO_AGREE, choices, own));
    (void)snprintf(c->device_name, sizeof c->device_name, "%s", c->size == 1 ? name : "cpu");
    if (on_cpu || c->size == 1)
        return WEFT_OK;
    const weft_status status = open_gpus(c, name, options->nccl_communicator);
    if (status == WEFT_OK || !may_fall_back || c->is_broken)
        return status;
    if (c->owns_nccl)
        c->gpus->close(c->nccl, false);
    c->owns_nccl = false;
    c->gpus = NULL;
    c->device = (weft_device){WEFT_DEVICE_CPU, 0};
    return WEFT_OK;
}

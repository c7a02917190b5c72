/* Choosing each rank's device, and connecting the GPUs. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "dist/communicator.h"
#include "platform/modules.h"

enum { ANY_GPU = -1 };

static weft_status check_nccl(const char *reason) {
    return reason ? wf_fail(WEFT_ERROR_DEVICE, "NCCL: %s", reason) : WEFT_OK;
}

static void abort_own_nccl(weft_communicator *c) {
    if (!c->owns_nccl)
        return;
    c->gpus->close(c->nccl, false);
    c->nccl = NULL;
    c->owns_nccl = false;
}

weft_status wf_note_nccl(weft_communicator *c, const char *reason) {
    if (reason) {
        c->nccl_failure = reason;
        c->is_broken = true;
        abort_own_nccl(c);
    }
    return check_nccl(reason);
}

weft_status wf_check_links(void *communicator, bool *is_stuck) {
    weft_communicator *c = communicator;
    bool is_busy = false;
    const weft_status status =
        wf_note_nccl(c, c->nccl_failure ? c->nccl_failure : c->gpus->poll(c->nccl, &is_busy));
    /* Aborting frees an NCCL communicator, so a borrowed one is left for its owner to abort. */
    *is_stuck = status && c->nccl;
    return status;
}

static weft_status load_module(weft_communicator *c) {
    wf_loaded_module loaded;
    const char *problem = wf_load_module("WEFT_NCCL_MODULE", "weft_nccl", WF_NCCL_SYMBOL, &loaded);
    if (problem)
        return wf_fail(WEFT_ERROR_DEVICE, "cannot load the NCCL module: %s", problem);
    const wf_nccl_module *module = loaded.symbol;
    if (!module || module->version != WF_NCCL_VERSION)
        return wf_fail(WEFT_ERROR_DEVICE, "%s is not the NCCL module of Weft %s", loaded.path,
                       weft_version());
    c->gpus = module;
    return WEFT_OK;
}

/* A scheduler may show each rank only its own GPU. NCCL finds out if two are really the same. */
static weft_status find_gpu(weft_communicator *c, int wanted) {
    int count = 0;
    WF_TRY(load_module(c));
    WF_TRY(check_nccl(c->gpus->count_gpus(&count)));
    const int index = wanted != ANY_GPU ? wanted : count == 1 ? 0 : c->transport->local_rank;
    if (index >= count)
        return wf_fail(WEFT_ERROR_DEVICE, "this rank needs GPU %d, but its machine has %d", index,
                       count);
    const char *reason = c->gpus->use_gpu(index);
    if (reason)
        return wf_fail(WEFT_ERROR_DEVICE, "cannot use cuda:%d: %s", index, reason);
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

/* The ranks keep voting while NCCL connects them, so that none waits for one that has failed. */
static weft_status wait_until_connected(weft_communicator *c, weft_status own) {
    for (int64_t any_is_busy = 1; any_is_busy;) {
        bool is_busy = false;
        own = own ? own : check_nccl(c->gpus->poll(c->nccl, &is_busy));
        WF_TRY(wf_check_ranks(c, WF_TO_AGREE, 0, own));
        any_is_busy = is_busy;
        WF_TRY(wf_note_transfer(
            c, c->transport->functions->largest(c->transport, &any_is_busy, 1, true)));
    }
    return WEFT_OK;
}

static weft_status connect_gpus(weft_communicator *c) {
    char id[WF_NCCL_ID_BYTES] = {0};
    WF_TRY(wf_check_ranks(c, WF_TO_AGREE, 0, c->rank ? WEFT_OK : check_nccl(c->gpus->make_id(id))));
    WF_TRY(wf_note_transfer(c, c->transport->functions->broadcast(c->transport, id, sizeof id, 0)));
    const weft_status opened = check_nccl(c->gpus->open(&c->nccl, id, c->rank, c->size));
    c->owns_nccl = c->nccl != NULL;
    const weft_status status = wait_until_connected(c, opened);
    if (status)
        abort_own_nccl(c);
    return status;
}

static weft_status open_gpus(weft_communicator *c, const char *name, void *supplied) {
    WF_TRY(wf_check_ranks(c, WF_TO_AGREE, 0, find_named_gpu(c, name)));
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
    WF_TRY(wf_check_ranks(c, WF_TO_AGREE, choices, own));
    (void)snprintf(c->device_name, sizeof c->device_name, "%s", c->size == 1 ? name : "cpu");
    if (on_cpu || c->size == 1)
        return WEFT_OK;
    const weft_status status = open_gpus(c, name, options->nccl_communicator);
    if (status == WEFT_OK || !may_fall_back || c->is_broken)
        return status;
    c->gpus = NULL;
    c->device = (weft_device){WEFT_DEVICE_CPU, 0};
    return WEFT_OK;
}

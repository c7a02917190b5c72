#include "dist/communicator.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/arithmetic.h"
#include "base/memory.h"
#include "base/options.h"
#include "base/version.h"
#include "cpu/cores.h"
#include "cpu/pool.h"

/* Starting MPI with no launcher works, but takes long and leaves a daemon running. */
static bool was_launched(void) {
    static const char *const signs[] = {"OMPI_COMM_WORLD_SIZE", "PMIX_RANK",  "PMI_RANK", "PMI_ID",
                                        "MV2_COMM_WORLD_RANK",  "PALS_RANKID"};
    for (size_t i = 0; i < WF_LENGTH(signs); i++)
        if (getenv(signs[i]))
            return true;
    /* An interactive shell under Slurm is a step too, of one task, where MPI may not start. */
    const char *tasks = getenv("SLURM_STEP_NUM_TASKS");
    return tasks && strtol(tasks, NULL, 10) > 1;
}

static weft_status connect_ranks(weft_communicator *c, const weft_communicator_options *options) {
    WF_TRY(
        wf_open_transport(options->mpi_communicator, was_launched(), &c->allocator, &c->transport));
    c->rank = c->transport ? c->transport->rank : 0;
    c->size = c->transport ? c->transport->size : 1;
    weft_status own = WEFT_OK;
    if (options->bucket_bytes < 0 || options->bucket_bytes > INT32_MAX)
        own = wf_fail(WEFT_ERROR_ARGUMENT, "bucket_bytes is %" PRId64 ", outside 0 to 2^31 - 1",
                      options->bucket_bytes);
    WF_TRY(wf_open_devices(c, options, own));
    c->bucket_bytes = options->bucket_bytes ? options->bucket_bytes : (c->gpus ? 16 : 1) << 20;
    return WEFT_OK;
}

/* The two libraries share private structs. */
static weft_status check_core_version(void) {
    if (strcmp(weft_version(), WF_VERSION) == 0)
        return WEFT_OK;
    return wf_fail(WEFT_ERROR_UNSUPPORTED, "weft_distributed %s cannot work with Weft %s",
                   WF_VERSION, weft_version());
}

weft_communicator *weft_communicator_new(const weft_communicator_options *given) {
    weft_communicator_options options = WEFT_COMMUNICATOR_DEFAULTS;
    weft_allocator allocator;
    if (check_core_version() || WF_READ_OPTIONS(&options, given) ||
        wf_choose_allocator(&allocator, options.allocator, NULL))
        return NULL;
    weft_communicator *communicator = wf_allocate(&allocator, sizeof *communicator);
    if (!communicator)
        return NULL;
    *communicator = (weft_communicator){.allocator = allocator};
    if (connect_ranks(communicator, &options)) {
        weft_communicator_free(communicator);
        return NULL;
    }
    return communicator;
}

void weft_communicator_free(weft_communicator *communicator) {
    if (!communicator)
        return;
    wf_leave(communicator);
    if (communicator->owns_nccl)
        communicator->gpus->close(communicator->nccl, !communicator->is_broken);
    if (communicator->transport)
        communicator->transport->functions->close(communicator->transport,
                                                  !communicator->is_broken);
    const weft_allocator allocator = communicator->allocator;
    wf_release(&allocator, communicator);
}

int weft_communicator_rank(const weft_communicator *communicator) {
    return communicator ? communicator->rank : -1;
}

int weft_communicator_size(const weft_communicator *communicator) {
    return communicator ? communicator->size : 0;
}

/* A container's quota is taken to cover all of the machine's ranks. */
static int64_t share_of_threads(const wf_transport *transport) {
    const int quota = wf_cgroup_cpus("");
    const int64_t most = quota ? wf_max(quota / transport->local_size, 1) : WF_MAX_THREADS;
    return wf_min(wf_min(transport->cpus, most), WF_MAX_THREADS);
}

weft_executor *weft_distributed_executor_new(const weft_graph *graph,
                                             const weft_communicator *communicator,
                                             const weft_executor_options *given) {
    weft_executor_options options = WEFT_EXECUTOR_DEFAULTS;
    if (!communicator) {
        wf_note_null("communicator");
        return NULL;
    }
    if (WF_READ_OPTIONS(&options, given))
        return NULL;
    const char *setting = getenv("WEFT_THREADS");
    if (options.threads == 0 && !(setting && *setting) && communicator->transport)
        options.threads = share_of_threads(communicator->transport);
    options.device = options.device ? options.device : communicator->device_name;
    return weft_executor_new(graph, &options);
}

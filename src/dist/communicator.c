#include "dist/communicator.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/arithmetic.h"
#include "base/memory.h"
#include "base/options.h"
#include "base/version.h"
#include "cpu/pool.h"
#include "dist/launcher.h"
#include "platform/cores.h"

/* `own` is this rank's status so far, which every rank learns. */
static weft_status set_up(weft_communicator *c, const weft_communicator_options *options,
                          weft_status own) {
    c->rank = c->transport ? c->transport->rank : 0;
    c->size = c->transport ? c->transport->size : 1;
    if (!own && (options->bucket_bytes < 0 || options->bucket_bytes > INT32_MAX))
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

static void disconnect(weft_communicator *c) {
    c->is_broken |= wf_why_ranks_are_unreachable(c) != NULL;
    wf_leave(c);
    if (c->owns_nccl && c->process == wf_process_id())
        c->gpus->close(c->nccl, !c->is_broken);
    if (c->transport)
        c->transport->functions->close(c->transport, !c->is_broken);
}

/* Fails the call that the other ranks are making, for a rank that has no communicator. It does not
 * start MPI, which could not start again for a second try. The others then wait in MPI_Init, until
 * this rank tries again or its exit has the launcher end the job. */
static void tell_of_failure(const weft_communicator_options *options, weft_status own) {
    weft_communicator stand_in = {.process = wf_process_id()};
    (void)wf_choose_allocator(&stand_in.allocator, NULL, NULL);
    if (wf_open_transport(options->mpi_communicator, false, &stand_in.allocator,
                          &stand_in.transport))
        return;
    (void)set_up(&stand_in, options, own);
    disconnect(&stand_in);
}

static weft_status connect_ranks(weft_communicator *c, const weft_communicator_options *options) {
    const wf_launcher launcher = wf_find_launcher();
    const weft_status opened = wf_open_transport(options->mpi_communicator, launcher.is_present,
                                                 &c->allocator, &c->transport);
    if (opened == WEFT_ERROR_MEMORY)
        tell_of_failure(options, opened);
    WF_TRY(opened);
    const bool is_whole_job = c->transport && !options->mpi_communicator;
    return set_up(c, options,
                  is_whole_job ? wf_check_launcher(&launcher, c->transport->size) : WEFT_OK);
}

weft_communicator *weft_communicator_new(const weft_communicator_options *given) {
    weft_communicator_options options = WEFT_COMMUNICATOR_DEFAULTS;
    weft_status own = WF_READ_OPTIONS(&options, given);
    if (own == WEFT_ERROR_ARGUMENT) /* The size is wrong, so no field says which ranks to tell. */
        return NULL;
    if (own) /* The struct is a later Weft's, which has this field in the same place. */
        options.mpi_communicator = given->mpi_communicator;
    weft_allocator allocator;
    own = own ? own : check_core_version();
    own = own ? own : wf_choose_allocator(&allocator, options.allocator, NULL);
    weft_communicator *communicator = own ? NULL : wf_allocate(&allocator, sizeof *communicator);
    if (!communicator) {
        tell_of_failure(&options, own ? own : WEFT_ERROR_MEMORY);
        return NULL;
    }
    *communicator = (weft_communicator){.allocator = allocator, .process = wf_process_id()};
    if (connect_ranks(communicator, &options)) {
        weft_communicator_free(communicator);
        return NULL;
    }
    return communicator;
}

void weft_communicator_free(weft_communicator *communicator) {
    if (!communicator)
        return;
    disconnect(communicator);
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

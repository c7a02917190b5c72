/* A communicator as this library sees it. Of the core it uses the public API, the lower floors'
 * stateless code, and the internal part of the op contract. */
#ifndef WF_DIST_COMMUNICATOR_H
#define WF_DIST_COMMUNICATOR_H

#include <stdatomic.h>

#include <weft/distributed.h>
#include <weft/op.h>

#include "base/error.h"
#include "dist/nccl_module.h"
#include "dist/transport.h"
#include "graph/op_internals.h"
#include "platform/threads.h"

struct weft_communicator {
    weft_allocator allocator;
    int64_t process; /* that made it */
    int rank, size;
    wf_transport *transport; /* NULL for a process that runs alone */
    int64_t bucket_bytes;

    weft_device device;
    char device_name[32];
    const wf_nccl_module *gpus; /* set if the device is a GPU and there are several ranks */
    void *nccl;
    bool owns_nccl;
    const char *nccl_failure; /* the reason, once a collective or a link has failed */

    atomic_bool is_busy; /* in a collective call, or between the start of a run and its commit */
    bool is_broken;      /* the ranks may be out of step, and can no longer talk */
};

/* ---- agreement.c ---- */

/* What a rank has come to do. Ranks that differ in it all fail. */
typedef enum wf_purpose {
    WF_TO_JOIN = WF_AGREE_TO_JOIN,
    WF_TO_START = WF_AGREE_TO_START,
    WF_TO_COMMIT = WF_AGREE_TO_COMMIT,
    WF_TO_AGREE,
    WF_TO_SAVE,
    WF_TO_LOAD,
    WF_TO_SHARE,
    WF_TO_LEAVE
} wf_purpose;

/* NULL if the calling thread may talk to the other ranks. */
const char *wf_why_ranks_are_unreachable(const weft_communicator *communicator);

/* A collective call lies between these. The first refuses NULL, and a communicator that is busy or
 * that this thread cannot use. The second returns `status`. */
weft_status wf_enter_collective(weft_communicator *communicator);
weft_status wf_exit_collective(weft_communicator *communicator, weft_status status);

/* Every collective call begins with this one exchange, so ranks that are out of step find out, and
 * do not hang. It succeeds if all have the same purpose and signature, and none has failed. */
weft_status wf_check_ranks(weft_communicator *communicator, wf_purpose purpose, uint64_t signature,
                           weft_status own);

/* Refuses whatever the other ranks come to do, until all have come to leave. */
void wf_leave(weft_communicator *communicator);

/* Returns `status`, that of a transfer. A failed one breaks the communicator. */
weft_status wf_note_transfer(weft_communicator *communicator, weft_status status);

/* The `agree` of every collective op. */
weft_status wf_agree_with_ranks(const wf_agreement *agreement);

/* Gives every rank the values that rank 0 has, but for a random state of its own. */
weft_status wf_share_variables(weft_communicator *communicator, weft_executor *executor,
                               weft_values variables);

#define WF_BUCKET_OP_NAME "gradient_bucket"

/* ---- gpus.c ---- */

/* Collective: chooses this rank's device, and connects the GPUs if that is one. `own` is this
 * rank's status so far. */
weft_status wf_open_devices(weft_communicator *communicator,
                            const weft_communicator_options *options, weft_status own);

/* The status for what an NCCL collective returned. A failure breaks the communicator. */
weft_status wf_note_nccl(weft_communicator *communicator, const char *reason);

/* The `check_links` of every collective op. */
weft_status wf_check_links(void *communicator, bool *is_stuck);

#endif

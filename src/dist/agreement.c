/* How ranks keep in step, and learn of each other's failures.
 *
 * Invariants:
 *
 * 1. Every collective call, and every run, begins with the same exchange: a vote on what each rank
 *    has come to do. So ranks that are out of step get an error, and do not hang.
 * 2. A rank that has failed by itself still votes. All ranks then fail, and those that had no
 *    failure of their own report that of the lowest rank.
 * 3. Once a transfer has failed, the communicator is broken, and never waits for a rank again.
 * 4. One call or run at a time uses a communicator, and keeps `is_busy` set meanwhile. */
#include <stdio.h>
#include <string.h>

#include "base/memory.h"
#include "dist/communicator.h"
#include "graph/variables/random_state.h"

/* The outcome of a vote. The transport gives the largest of each number over all ranks, and the
 * least is found as the largest of the negatives. All ranks agree if the two are equal. `failed`
 * and `leaving` are the number of ranks minus the lowest such rank, or 0 if there is none. */
typedef struct ballot {
    int64_t purpose, least_purpose;
    int64_t signature, least_signature;
    int64_t failed, leaving;
} ballot;

weft_status wf_note_transfer(weft_communicator *c, weft_status status) {
    c->is_broken |= status != WEFT_OK;
    return status;
}

static weft_status vote(weft_communicator *c, wf_purpose purpose, uint64_t signature,
                        weft_status own, ballot *all) {
    const int64_t said = (int64_t)(signature & INT64_MAX), self = c->size - c->rank;
    const bool leaves = purpose == WF_TO_LEAVE;
    int64_t numbers[] = {purpose, -(int64_t)purpose, said,
                         -said,   own ? self : 0,    leaves ? self : 0};
    WF_TRY(wf_note_transfer(c, c->transport->functions->largest(
                                   c->transport, numbers, sizeof *all / sizeof *numbers, leaves)));
    *all = (ballot){numbers[0], -numbers[1], numbers[2], -numbers[3], numbers[4], numbers[5]};
    return WEFT_OK;
}

typedef struct failure {
    weft_status status;
    char message[WF_MESSAGE_BYTES];
} failure;

static weft_status pass_failure(weft_communicator *c, int rank, weft_status own, failure *first) {
    *first = (failure){.status = own};
    (void)snprintf(first->message, sizeof first->message, "%s", weft_last_error());
    return wf_note_transfer(
        c, c->transport->functions->broadcast(c->transport, first, sizeof *first, rank));
}

static const char *describe(int64_t purpose) {
    static const char *const calls[] = {[WF_TO_JOIN] = "a plan's first run",
                                        [WF_TO_START] = "a run",
                                        [WF_TO_COMMIT] = "the end of a run",
                                        [WF_TO_AGREE] = "weft_agree",
                                        [WF_TO_SAVE] = "a save",
                                        [WF_TO_LOAD] = "a load",
                                        [WF_TO_SHARE] = "the sharing of variables"};
    return calls[purpose];
}

static weft_status check_agreement(const weft_communicator *c, const ballot *all) {
    if (all->leaving)
        return wf_fail(WEFT_ERROR_STATE, "rank %d has left: it freed its communicator",
                       c->size - (int)all->leaving);
    if (all->purpose != all->least_purpose)
        return wf_fail(WEFT_ERROR_STATE, "the ranks are out of step: one is at %s, another at %s",
                       describe(all->least_purpose), describe(all->purpose));
    if (all->signature == all->least_signature)
        return WEFT_OK;
    if (all->purpose == WF_TO_START)
        return wf_fail(WEFT_ERROR_SHAPE,
                       "the ranks run different plans, or give a collective different shapes");
    return wf_fail(WEFT_ERROR_ARGUMENT, "the ranks have different %s",
                   all->purpose == WF_TO_AGREE ? "options" : "graphs, modes or outputs");
}

weft_status wf_check_ranks(weft_communicator *c, wf_purpose purpose, uint64_t signature,
                           weft_status own) {
    if (c->size == 1 || (c->is_broken && own))
        return own;
    if (c->is_broken)
        return wf_fail(WEFT_ERROR_DEVICE, "the communicator has failed: end this process");
    ballot all;
    WF_TRY(vote(c, purpose, signature, own, &all));
    if (!all.failed)
        return check_agreement(c, &all);
    const int rank = c->size - (int)all.failed;
    failure first;
    WF_TRY(pass_failure(c, rank, own, &first));
    return own ? own : wf_fail(first.status, "rank %d: %s", rank, first.message);
}

void wf_leave(weft_communicator *c) {
    ballot all = {0};
    failure ignored;
    while (c->size > 1 && !c->is_broken && all.least_purpose != WF_TO_LEAVE)
        if (vote(c, WF_TO_LEAVE, 0, WEFT_OK, &all) == WEFT_OK && all.failed)
            (void)pass_failure(c, c->size - (int)all.failed, WEFT_OK, &ignored);
}

const char *wf_why_ranks_are_unreachable(const weft_communicator *c) {
    if (!c->transport)
        return NULL;
    if (c->process != wf_process_id())
        return "this process is a forked child of a rank, and cannot take that rank's place";
    return c->transport->functions->why_unusable();
}

weft_status wf_enter_collective(weft_communicator *c) {
    if (!c)
        return wf_fail_null("communicator");
    const char *obstacle = c->size > 1 ? wf_why_ranks_are_unreachable(c) : NULL;
    if (obstacle)
        return wf_fail(WEFT_ERROR_STATE, "%s", obstacle);
    if (atomic_exchange(&c->is_busy, true))
        return wf_fail(WEFT_ERROR_BUSY, "the communicator is in use by another call or run");
    return WEFT_OK;
}

weft_status wf_exit_collective(weft_communicator *c, weft_status status) {
    c->is_busy = false;
    return status;
}

weft_status weft_agree(weft_communicator *c, weft_status status) {
    WF_TRY(wf_enter_collective(c));
    return wf_exit_collective(c, wf_check_ranks(c, WF_TO_AGREE, 0, status));
}

/* ---- Variables ---- */

static size_t bytes_of(const weft_value *variable) {
    return (size_t)weft_shape_count(weft_value_shape(variable)) *
           weft_dtype_size(weft_value_dtype(variable));
}

/* `status` is this rank's so far, which the others learn before anything is written. */
static weft_status share_variable(weft_communicator *c, weft_executor *executor,
                                  const weft_value *variable, void *buffer, weft_status *status) {
    const weft_tensor tensor =
        weft_tensor_view(buffer, weft_value_dtype(variable), weft_value_shape(variable), 0);
    if (*status == WEFT_OK && c->rank == 0)
        *status = weft_read_variable(executor, variable, tensor);
    const weft_status agreed = wf_check_ranks(c, WF_TO_SHARE, bytes_of(variable), *status);
    if (agreed || !buffer)
        return agreed;
    WF_TRY(wf_note_transfer(
        c, c->transport->functions->broadcast(c->transport, buffer, bytes_of(variable), 0)));
    /* The random state counts runs, so ranks this far apart never draw the same numbers. */
    if (weft_value_role(variable) == WEFT_TRAINING_STATE && bytes_of(variable) == sizeof(int64_t) &&
        strcmp(weft_value_name(variable), WF_RANDOM_STATE_NAME) == 0)
        *(uint64_t *)buffer += (uint64_t)c->rank << 40;
    if (c->rank > 0)
        *status = weft_write_variable(executor, variable, tensor);
    return WEFT_OK;
}

weft_status wf_share_variables(weft_communicator *c, weft_executor *executor,
                               weft_values variables) {
    size_t largest = 0;
    for (size_t i = 0; i < variables.count; i++)
        largest = bytes_of(variables.items[i]) > largest ? bytes_of(variables.items[i]) : largest;
    void *buffer = wf_allocate(&c->allocator, largest);
    weft_status own = buffer ? WEFT_OK : WEFT_ERROR_MEMORY, agreed = WEFT_OK;
    for (size_t i = 0; agreed == WEFT_OK && i < variables.count; i++)
        agreed = share_variable(c, executor, variables.items[i], buffer, &own);
    wf_release(&c->allocator, buffer);
    return agreed ? agreed : wf_check_ranks(c, WF_TO_SHARE, 0, own);
}

/* ---- Runs ---- */

static weft_status check_device(const weft_communicator *c, const weft_executor *executor) {
    const weft_device device = weft_executor_device(executor);
    if (device.kind != c->device.kind || device.index != c->device.index)
        return wf_fail(WEFT_ERROR_ARGUMENT, "the executor is not on its communicator's device, %s",
                       c->device_name);
    return WEFT_OK;
}

static weft_status join(weft_communicator *c, const wf_agreement *agreement) {
    WF_TRY(
        wf_check_ranks(c, WF_TO_JOIN, agreement->signature, check_device(c, agreement->executor)));
    const bool is_data_parallel =
        weft_find_op(weft_executor_graph(agreement->executor), WF_BUCKET_OP_NAME);
    return is_data_parallel ? wf_share_variables(c, agreement->executor, agreement->variables)
                            : WEFT_OK;
}

static weft_status own_status_to_start(const weft_communicator *c, const wf_agreement *agreement) {
    if (agreement->status || !agreement->moves_to_thread || c->transport->serves_any_thread)
        return agreement->status;
    return wf_fail(WEFT_ERROR_UNSUPPORTED, "weft_start needs MPI_THREAD_SERIALIZED, and MPI has "
                                           "granted a lower thread level: use weft_run");
}

weft_status wf_agree_with_ranks(const wf_agreement *agreement) {
    weft_communicator *c = agreement->user_data;
    if (agreement->stage == WF_AGREE_TO_COMMIT) {
        /* After a device fault the others may be stuck in NCCL, where no vote reaches them. */
        c->is_broken |= c->gpus && agreement->status == WEFT_ERROR_DEVICE;
        return wf_exit_collective(c, wf_check_ranks(c, WF_TO_COMMIT, 0, agreement->status));
    }
    WF_TRY(wf_enter_collective(c));
    if (agreement->stage == WF_AGREE_TO_JOIN)
        return wf_exit_collective(c, join(c, agreement));
    const weft_status status =
        wf_check_ranks(c, WF_TO_START, agreement->signature, own_status_to_start(c, agreement));
    return status ? wf_exit_collective(c, status) : WEFT_OK;
}

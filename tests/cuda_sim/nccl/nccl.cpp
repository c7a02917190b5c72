/* A stand-in for NCCL. Each process has a simulator of its own, and a collective is a task in one
 * of its streams that meets the others' through MPI. It reports what would hang or race on GPUs:
 * ranks that differ in the order or the arguments of their collectives, and collectives that no
 * event orders.
 *
 * Communicators are nonblocking, and each call takes a few polls to complete. A test can give
 * wf_sim_fail_call() these names: "nccl connect" fails this rank's part in making a communicator,
 * "nccl" fails a collective call, and "nccl link" leaves a collective stuck until it is aborted. */
#include <cstring>
#include <map>
#include <utility>

#include <mpi.h>
#include <nccl.h>

#include "cuda_sim/queues.h"

using namespace wf_sim;

struct ncclComm {
    MPI_Comm ranks;
    int rank, size, device;
    Clock last;                            /* the latest collective, and what came before it */
    std::function<ncclResult_t()> pending; /* the rest of the call in progress */
    int polls_left;                        /* until that is done */
    ncclResult_t state;
    std::shared_ptr<bool> is_aborted; /* its queued collectives outlive the communicator */
};

namespace {

enum Kind { all_reduce, broadcast, all_gather };

struct Call {
    int64_t kind, count, type, root;
};

size_t bytes_of(ncclDataType_t type) {
    return type == ncclUint8 ? 1 : type == ncclFloat64 || type == ncclInt64 ? 8 : 4;
}

MPI_Datatype summed_type(ncclDataType_t type) {
    static const std::map<ncclDataType_t, MPI_Datatype> types = {{ncclFloat32, MPI_FLOAT},
                                                                 {ncclFloat64, MPI_DOUBLE},
                                                                 {ncclInt32, MPI_INT32_T},
                                                                 {ncclInt64, MPI_INT64_T}};
    return types.at(type);
}

std::vector<char> from_all_ranks(ncclComm_t comm, const void *own, size_t bytes) {
    const std::vector<char> sent((const char *)own, (const char *)own + bytes);
    std::vector<char> all(bytes * comm->size + 1);
    MPI_Allgather(sent.data(), (int)bytes, MPI_BYTE, all.data(), (int)bytes, MPI_BYTE, comm->ranks);
    return all;
}

void carry_out(ncclComm_t comm, const Call &call, char *to, const char *from) {
    const std::vector<char> calls = from_all_ranks(comm, &call, sizeof call);
    for (int rank = 0; rank < comm->size; rank++)
        if (memcmp(&calls[rank * sizeof call], &call, sizeof call) != 0)
            report("rank %d is in another NCCL collective than rank %d", rank, comm->rank);
    const size_t bytes = call.count * bytes_of((ncclDataType_t)call.type);
    if (bytes == 0)
        return;
    const size_t written = call.kind == all_gather ? bytes * comm->size : bytes;
    const char *in_place = call.kind == all_gather ? to + bytes * comm->rank : to;
    if (from != in_place && from < to + written && to < from + bytes)
        report("the buffers of an NCCL collective overlap, but are not in place");
    touch(from, bytes, Access::read);
    touch(to, written, Access::write);
    std::vector<char> all = from_all_ranks(comm, from, bytes);
    for (int rank = 1; call.kind == all_reduce && rank < comm->size; rank++)
        MPI_Reduce_local(&all[rank * bytes], all.data(), (int)call.count,
                         summed_type((ncclDataType_t)call.type), MPI_SUM);
    memcpy(to, &all[call.root * bytes], written);
}

ncclResult_t finish_later(ncclComm_t comm, std::function<ncclResult_t()> rest) {
    comm->pending = std::move(rest);
    comm->polls_left = 3;
    return ncclInProgress;
}

ncclResult_t submit_collective(ncclComm_t comm, Call call, void *to, const void *from,
                               cudaStream_t stream) {
    Work work = {"an NCCL collective", nullptr, [=, is_aborted = comm->is_aborted] {
                     if (!*is_aborted)
                         carry_out(comm, call, (char *)to, (const char *)from);
                 }};
    if (begin_call("nccl link")) { /* it fails when its turn comes, and not when it is queued */
        work.is_stuck = [comm, is_aborted = comm->is_aborted] {
            if (!*is_aborted)
                comm->state = ncclRemoteError;
            return !*is_aborted;
        };
    }
    if (submit(stream, work))
        return ncclUnhandledCudaError;
    if (!resolve(stream)->clock.covers(comm->last))
        report("nothing orders an NCCL collective after the one before it");
    comm->last = resolve(stream)->clock;
    return ncclSuccess;
}

ncclResult_t queue(ncclComm_t comm, Call call, void *to, const void *from, cudaStream_t stream) {
    const auto held = lock();
    if (comm->pending)
        report("an NCCL communicator is used while a call on it is in progress");
    if (begin_call("nccl") || check_stream_device(stream, comm->device) || is_capturing(stream))
        return ncclUnhandledCudaError;
    return finish_later(comm, [=] { return submit_collective(comm, call, to, from, stream); });
}

} // namespace

const char *ncclGetErrorString(ncclResult_t result) {
    return result == ncclInvalidUsage  ? "invalid usage"
           : result == ncclRemoteError ? "remote process exited or there was a network error"
                                       : "refused by the simulator";
}

ncclResult_t ncclGetUniqueId(ncclUniqueId *id) {
    memset(id, 'w', sizeof *id);
    return ncclSuccess;
}

/* The ranks must be those of MPI_COMM_WORLD, all with the id that was made and no GPU in common. */
ncclResult_t ncclCommInitRankConfig(ncclComm_t *made, int size, ncclUniqueId id, int rank,
                                    ncclConfig_t *config) {
    const auto held = lock();
    if (config->blocking != 0)
        report("blocking NCCL communicators are not simulated");
    constexpr char FAILED = -1;
    ncclComm_t comm = *made = new ncclComm{MPI_COMM_WORLD,
                                           rank,
                                           size,
                                           current_device(),
                                           {},
                                           nullptr,
                                           0,
                                           ncclSuccess,
                                           std::make_shared<bool>(false)};
    live_objects++;
    const char own = begin_call("nccl connect") ? FAILED : (char)comm->device;
    const std::vector<char> devices = from_all_ranks(comm, &own, 1);
    ncclResult_t outcome = id.internal[sizeof id - 1] == 'w' ? ncclSuccess : ncclInvalidUsage;
    for (int other = 0; other < size; other++)
        if (devices[other] == FAILED) /* the ranks that it never reached wait for good */
            outcome = own == FAILED ? ncclSystemError : ncclInProgress;
        else if (memchr(devices.data(), devices[other], other))
            outcome = ncclInvalidUsage;
    MPI_Comm_dup(MPI_COMM_WORLD, &comm->ranks);
    return finish_later(comm, [=] { return outcome; });
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *state) {
    const auto held = lock();
    if (comm->pending && --comm->polls_left == 0) {
        const ncclResult_t result = std::exchange(comm->pending, nullptr)();
        comm->state = comm->state ? comm->state : result;
    }
    *state = comm->pending ? ncclInProgress : comm->state;
    return ncclSuccess;
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
    if (comm->pending || comm->state != ncclSuccess)
        report("an NCCL communicator that is busy or has failed is destroyed, and not aborted");
    MPI_Comm_free(&comm->ranks);
    return ncclCommAbort(comm);
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
    const auto held = lock();
    *comm->is_aborted = true;
    delete comm;
    live_objects--;
    return ncclSuccess;
}

ncclResult_t ncclAllReduce(const void *from, void *to, size_t count, ncclDataType_t type,
                           ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
    return op == ncclSum ? queue(comm, {all_reduce, (int64_t)count, type, 0}, to, from, stream)
                         : ncclInvalidArgument;
}

ncclResult_t ncclBroadcast(const void *from, void *to, size_t count, ncclDataType_t type, int root,
                           ncclComm_t comm, cudaStream_t stream) {
    return queue(comm, {broadcast, (int64_t)count, type, root}, to, from, stream);
}

ncclResult_t ncclAllGather(const void *from, void *to, size_t count, ncclDataType_t type,
                           ncclComm_t comm, cudaStream_t stream) {
    return queue(comm, {all_gather, (int64_t)count, type, 0}, to, from, stream);
}

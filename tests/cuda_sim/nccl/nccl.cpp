/* A stand-in for NCCL. Each process has a simulator of its own, and a collective is a task in one
 * of its streams that meets the others' through MPI. It reports what would hang or race on GPUs:
 * ranks that differ in the order or the arguments of their collectives, and collectives that no
 * event orders. */
#include <cstring>
#include <map>

#include <mpi.h>
#include <nccl.h>

#include "cuda_sim/queues.h"

using namespace wf_sim;

struct ncclComm {
    MPI_Comm ranks;
    int rank, size, device;
    Clock last; /* the latest collective, and what came before it */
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

ncclResult_t queue(ncclComm_t comm, Call call, void *to, const void *from, cudaStream_t stream) {
    const auto held = lock();
    const auto run = [=] { carry_out(comm, call, (char *)to, (const char *)from); };
    if (begin_call("nccl") || check_stream_device(stream, comm->device) || is_capturing(stream) ||
        submit(stream, {"an NCCL collective", nullptr, run}))
        return ncclUnhandledCudaError;
    if (!resolve(stream)->clock.covers(comm->last))
        report("nothing orders an NCCL collective after the one before it");
    comm->last = resolve(stream)->clock;
    return ncclSuccess;
}

} // namespace

const char *ncclGetErrorString(ncclResult_t result) {
    return result == ncclInvalidUsage ? "invalid usage" : "refused by the simulator";
}

ncclResult_t ncclGetUniqueId(ncclUniqueId *id) {
    memset(id, 'w', sizeof *id);
    return ncclSuccess;
}

/* The ranks must be those of MPI_COMM_WORLD, all with the id that was made and no GPU in common. */
ncclResult_t ncclCommInitRank(ncclComm_t *made, int size, ncclUniqueId id, int rank) {
    ncclComm comm = {MPI_COMM_WORLD, rank, size, current_device(), {}};
    const std::vector<char> devices = from_all_ranks(&comm, &comm.device, 1);
    for (int other = 0; other < size; other++)
        if (memchr(devices.data(), devices[other], other) || id.internal[sizeof id - 1] != 'w')
            return ncclInvalidUsage;
    MPI_Comm_dup(MPI_COMM_WORLD, &comm.ranks);
    *made = new ncclComm(comm);
    return ncclSuccess;
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
    MPI_Comm_free(&comm->ranks);
    return ncclCommAbort(comm);
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
    delete comm;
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

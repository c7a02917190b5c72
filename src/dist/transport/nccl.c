#include <cuda_runtime_api.h>
#include <nccl.h>
#include <string.h>

#include "dist/nccl_module.h"
#include "platform/threads.h"

_Static_assert(sizeof(ncclUniqueId) == WF_NCCL_ID_BYTES, "the id is passed round as bytes");

static const char *reason(ncclResult_t result) {
    return result == ncclSuccess || result == ncclInProgress ? NULL : ncclGetErrorString(result);
}

static const char *count_gpus(int *count) {
    const cudaError_t error = cudaGetDeviceCount(count);
    return error ? cudaGetErrorString(error) : NULL;
}

static const char *use_gpu(int gpu) {
    const cudaError_t error = cudaSetDevice(gpu); /* which creates its context */
    return error ? cudaGetErrorString(error) : NULL;
}

static const char *make_id(char id[WF_NCCL_ID_BYTES]) {
    ncclUniqueId made = {0};
    const ncclResult_t result = ncclGetUniqueId(&made);
    memcpy(id, &made, sizeof made);
    return reason(result);
}

/* A blocking communicator would wait for good for a rank that has failed to connect. */
static const char *open_nccl(void **nccl, const char id[WF_NCCL_ID_BYTES], int rank, int size) {
    ncclUniqueId given;
    memcpy(&given, id, sizeof given);
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    ncclComm_t opened = NULL;
    const ncclResult_t result = ncclCommInitRankConfig(&opened, size, given, rank, &config);
    *nccl = opened;
    return reason(result);
}

static ncclResult_t state_of(void *nccl) {
    ncclResult_t state = ncclSuccess;
    const ncclResult_t asked = ncclCommGetAsyncError(nccl, &state);
    return asked == ncclSuccess ? state : asked;
}

static const char *poll_nccl(void *nccl, bool *is_busy) {
    const ncclResult_t state = state_of(nccl);
    *is_busy = state == ncclInProgress;
    return reason(state);
}

/* A nonblocking communicator may return before the collective is in its stream. Until it is,
 * nothing else may use the stream or the communicator. */
static const char *wait_until_queued(void *nccl, ncclResult_t result) {
    while (result == ncclInProgress) {
        wf_yield();
        result = state_of(nccl);
    }
    return reason(result);
}

static const char *close_nccl(void *nccl, bool together) {
    return reason(together ? ncclCommDestroy(nccl) : ncclCommAbort(nccl));
}

static const char *sum(void *nccl, const weft_tensor *to, const void *from, size_t count,
                       void *stream) {
    static const ncclDataType_t types[] = {[WEFT_F32] = ncclFloat32,
                                           [WEFT_F64] = ncclFloat64,
                                           [WEFT_I32] = ncclInt32,
                                           [WEFT_I64] = ncclInt64};
    return wait_until_queued(
        nccl, ncclAllReduce(from, to->data, count, types[to->dtype], ncclSum, nccl, stream));
}

static const char *broadcast(void *nccl, void *to, const void *from, size_t bytes, int root,
                             void *stream) {
    return wait_until_queued(nccl, ncclBroadcast(from, to, bytes, ncclUint8, root, nccl, stream));
}

static const char *gather(void *nccl, void *to, const void *from, size_t bytes, void *stream) {
    return wait_until_queued(nccl, ncclAllGather(from, to, bytes, ncclUint8, nccl, stream));
}

WEFT_API const wf_nccl_module weft_nccl_module;
const wf_nccl_module weft_nccl_module = {WF_NCCL_VERSION, count_gpus, use_gpu, make_id,   open_nccl,
                                         poll_nccl,       close_nccl, sum,     broadcast, gather};

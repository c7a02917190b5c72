#include <cuda_runtime_api.h>
#include <nccl.h>
#include <string.h>

#include "dist/nccl_module.h"

_Static_assert(sizeof(ncclUniqueId) == WF_NCCL_ID_BYTES, "the id is passed round as bytes");

static const char *reason(ncclResult_t result) {
    return result == ncclSuccess ? NULL : ncclGetErrorString(result);
}

static const char *count_gpus(int *count) {
    const cudaError_t error = cudaGetDeviceCount(count);
    return error ? cudaGetErrorString(error) : NULL;
}

static const char *make_id(char id[WF_NCCL_ID_BYTES]) {
    ncclUniqueId made = {0};
    const ncclResult_t result = ncclGetUniqueId(&made);
    memcpy(id, &made, sizeof made);
    return reason(result);
}

static const char *open_nccl(void **nccl, int gpu, const char id[WF_NCCL_ID_BYTES], int rank,
                             int size) {
    const cudaError_t error = cudaSetDevice(gpu);
    if (error)
        return cudaGetErrorString(error);
    ncclUniqueId given;
    memcpy(&given, id, sizeof given);
    ncclComm_t opened = NULL;
    const ncclResult_t result = ncclCommInitRank(&opened, size, given, rank);
    *nccl = opened;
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
    return reason(ncclAllReduce(from, to->data, count, types[to->dtype], ncclSum, nccl, stream));
}

static const char *broadcast(void *nccl, void *to, const void *from, size_t bytes, int root,
                             void *stream) {
    return reason(ncclBroadcast(from, to, bytes, ncclUint8, root, nccl, stream));
}

static const char *gather(void *nccl, void *to, const void *from, size_t bytes, void *stream) {
    return reason(ncclAllGather(from, to, bytes, ncclUint8, nccl, stream));
}

WEFT_API const wf_nccl_module weft_nccl_module;
const wf_nccl_module weft_nccl_module = {WF_NCCL_VERSION, count_gpus, make_id,   open_nccl,
                                         close_nccl,      sum,        broadcast, gather};

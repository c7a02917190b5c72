/* The cuBLAS calls that the module makes. Matrices are column-major. */
#include <algorithm>
#include <cstring>

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "cuda_sim/blas.h"

using namespace wf_sim;

namespace wf_sim {

double load(const char *address, cudaDataType type, bool tf32) {
    if (type == CUDA_R_64F)
        return *(const double *)address;
    if (type != CUDA_R_32F)
        return type == CUDA_R_16F ? __half2float(*(const __half *)address)
                                  : __bfloat162float(*(const __nv_bfloat16 *)address);
    uint32_t bits;
    float number;
    memcpy(&bits, address, sizeof bits);
    bits &= tf32 ? 0xffffe000 : ~0u; /* TF32 keeps ten bits of the fraction */
    memcpy(&number, &bits, sizeof number);
    return number;
}

void store(char *address, cudaDataType type, double number) {
    if (type == CUDA_R_64F)
        *(double *)address = number;
    else if (type == CUDA_R_32F)
        *(float *)address = (float)number;
    else if (type == CUDA_R_16F)
        *(__half *)address = __float2half((float)number);
    else
        *(__nv_bfloat16 *)address = __float2bfloat16((float)number);
}

void touch_matrix(const Matrix &matrix, int64_t batch, Access access) {
    const int64_t lines = matrix.transposed ? matrix.rows : matrix.columns;
    for (int64_t line = 0; line < lines && matrix.stored_rows() > 0; line++)
        touch(matrix.transposed ? matrix.at(batch, line, 0) : matrix.at(batch, 0, line),
              size_t(matrix.stored_rows() * matrix.element_bytes()), access);
}

template <typename Real> std::vector<Real> gather(const Matrix &matrix, int64_t batch, bool tf32) {
    touch_matrix(matrix, batch, Access::read);
    std::vector<Real> dense;
    dense.reserve(size_t(matrix.rows * matrix.columns));
    for (int64_t column = 0; column < matrix.columns; column++)
        for (int64_t row = 0; row < matrix.rows; row++)
            dense.push_back((Real)load(matrix.at(batch, row, column), matrix.type, tf32));
    return dense;
}

template <typename Real> std::vector<Real> plain_product(const Product &product, int64_t batch) {
    const std::vector<Real> a = gather<Real>(product.a, batch, product.tf32);
    const std::vector<Real> b = gather<Real>(product.b, batch, product.tf32);
    const size_t m = (size_t)product.c.rows, n = (size_t)product.c.columns;
    const size_t k = (size_t)product.a.columns;
    std::vector<Real> sums(m * n);
    for (size_t column = 0; column < n; column++)
        for (size_t inner = 0; inner < k; inner++)
            for (size_t row = 0; row < m; row++)
                sums[column * m + row] += a[inner * m + row] * b[column * k + inner];
    return sums;
}

template std::vector<float> plain_product(const Product &, int64_t);

template <typename Real> void multiply(const Product &product, int64_t batch) {
    const Matrix &c = product.c;
    const std::vector<Real> sums = plain_product<Real>(product, batch);
    if (product.beta != 0)
        touch_matrix(c, batch, Access::read);
    touch_matrix(c, batch, Access::write);
    for (int64_t column = 0; column < c.columns; column++) {
        for (int64_t row = 0; row < c.rows; row++) {
            char *address = (char *)c.at(batch, row, column);
            const double old = product.beta == 0 ? 0 : load(address, c.type, false);
            store(address, c.type,
                  product.alpha * sums[size_t(column * c.rows + row)] + product.beta * old);
        }
    }
}

static void run_product(const Product &product) {
    if (product.workspace) /* enough to expose two streams that share one */
        touch(product.workspace, 1, Access::write);
    for (int64_t batch = 0; batch < product.batches; batch++)
        (product.c.type == CUDA_R_64F ? multiply<double> : multiply<float>)(product, batch);
}

/* The rows of cublasGemmEx's table of types that accumulate in float32 or float64. */
bool is_supported(cublasComputeType_t compute, cudaDataType a, cudaDataType b, cudaDataType c) {
    switch (compute) {
    case CUBLAS_COMPUTE_32F:
    case CUBLAS_COMPUTE_32F_PEDANTIC:
        return a == b && (a == CUDA_R_32F || a == CUDA_R_16F || a == CUDA_R_16BF) &&
               (c == a || c == CUDA_R_32F);
    case CUBLAS_COMPUTE_32F_FAST_TF32:
        return a == CUDA_R_32F && b == a && c == a;
    case CUBLAS_COMPUTE_64F:
    case CUBLAS_COMPUTE_64F_PEDANTIC:
        return a == CUDA_R_64F && b == a && c == a;
    default:
        return false;
    }
}

cublasStatus_t begin_blas_call(const char *name, bool has_handle) {
    const cudaError_t error = begin_call(name);
    return error == cudaErrorMemoryAllocation ? CUBLAS_STATUS_ALLOC_FAILED
           : error != cudaSuccess             ? CUBLAS_STATUS_EXECUTION_FAILED
           : has_handle                       ? CUBLAS_STATUS_SUCCESS
                                              : CUBLAS_STATUS_NOT_INITIALIZED;
}

static cublasStatus_t submit_product(cublasHandle_t handle, Product product, const void *alpha,
                                     const void *beta, cublasComputeType_t compute) {
    const Matrix &a = product.a, &b = product.b, &c = product.c;
    if (std::min({c.rows, c.columns, a.columns, product.batches}) < 0 || !alpha || !beta ||
        !a.is_valid() || !b.is_valid() || !c.is_valid())
        return CUBLAS_STATUS_INVALID_VALUE;
    if (!is_supported(compute, a.type, b.type, c.type))
        return CUBLAS_STATUS_NOT_SUPPORTED;
    if (handle->device != current_device() || check_stream_device(handle->stream, handle->device))
        report("a cuBLAS handle is used on another device than its own");
    if (c.rows == 0 || c.columns == 0 || product.batches == 0)
        return CUBLAS_STATUS_SUCCESS;
    if (c.data == a.data || c.data == b.data || (product.batches > 1 && c.stride == 0))
        report("cuBLAS is given an output that overlaps another matrix");
    if (!handle->workspace && is_capturing(handle->stream))
        report("cuBLAS is captured with no workspace of the caller's, so it would allocate");
    const cudaDataType scale_type = c.type == CUDA_R_64F ? CUDA_R_64F : CUDA_R_32F;
    product.alpha = load((const char *)alpha, scale_type, false);
    product.beta = load((const char *)beta, scale_type, false);
    product.tf32 =
        compute == CUBLAS_COMPUTE_32F_FAST_TF32 ||
        (compute == CUBLAS_COMPUTE_32F && (handle->math & 15) == CUBLAS_TF32_TENSOR_OP_MATH);
    product.workspace = handle->workspace_bytes ? handle->workspace : nullptr;
    return submit(handle->stream, {"a cuBLAS product", nullptr, [=] { run_product(product); }})
               ? CUBLAS_STATUS_EXECUTION_FAILED
               : CUBLAS_STATUS_SUCCESS;
}

} // namespace wf_sim

const char *cublasGetStatusString(cublasStatus_t status) {
    return status == CUBLAS_STATUS_ALLOC_FAILED ? "the resource allocation failed"
                                                : "refused by the simulator";
}

cublasStatus_t cublasCreate(cublasHandle_t *handle) {
    BLAS_CALL(handle);
    if (check_not_capturing()) /* it allocates */
        return CUBLAS_STATUS_NOT_INITIALIZED;
    *handle = new cublasContext{current_device(), nullptr, nullptr, 0, CUBLAS_DEFAULT_MATH};
    live_objects++;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasDestroy(cublasHandle_t handle) {
    BLAS_CALL(handle);
    if (!spoil_captures(handle->device))
        synchronize_device(handle->device);
    delete handle;
    live_objects--;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) {
    BLAS_CALL(handle);
    *handle = {handle->device, stream, nullptr, 0, handle->math};
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetWorkspace(cublasHandle_t handle, void *workspace, size_t bytes) {
    BLAS_CALL(handle);
    if ((uintptr_t)workspace % 256 != 0)
        return CUBLAS_STATUS_INVALID_VALUE;
    handle->workspace = workspace;
    handle->workspace_bytes = bytes;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetMathMode(cublasHandle_t handle, cublasMath_t math) {
    BLAS_CALL(handle);
    if ((math & ~CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION) > CUBLAS_TF32_TENSOR_OP_MATH)
        return CUBLAS_STATUS_INVALID_VALUE;
    handle->math = math;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasGemmStridedBatchedEx(
    cublasHandle_t handle, cublasOperation_t transa, cublasOperation_t transb, int m, int n, int k,
    const void *alpha, const void *A, cudaDataType Atype, int lda, long long strideA, const void *B,
    cudaDataType Btype, int ldb, long long strideB, const void *beta, void *C, cudaDataType Ctype,
    int ldc, long long strideC, int batchCount, cublasComputeType_t computeType, cublasGemmAlgo_t) {
    BLAS_CALL(handle);
    if (transa > CUBLAS_OP_C || transb > CUBLAS_OP_C)
        return CUBLAS_STATUS_INVALID_VALUE;
    Product product = {};
    product.a = {(const char *)A, Atype, transa != CUBLAS_OP_N, m, k, lda, strideA};
    product.b = {(const char *)B, Btype, transb != CUBLAS_OP_N, k, n, ldb, strideB};
    product.c = {(const char *)C, Ctype, false, m, n, ldc, strideC};
    product.batches = batchCount;
    return submit_product(handle, product, alpha, beta, computeType);
}

cublasStatus_t cublasGemmEx(cublasHandle_t handle, cublasOperation_t transa,
                            cublasOperation_t transb, int m, int n, int k, const void *alpha,
                            const void *A, cudaDataType Atype, int lda, const void *B,
                            cudaDataType Btype, int ldb, const void *beta, void *C,
                            cudaDataType Ctype, int ldc, cublasComputeType_t computeType,
                            cublasGemmAlgo_t algo) {
    BLAS_CALL(handle);
    return cublasGemmStridedBatchedEx(handle, transa, transb, m, n, k, alpha, A, Atype, lda, 0, B,
                                      Btype, ldb, 0, beta, C, Ctype, ldc, 0, 1, computeType, algo);
}

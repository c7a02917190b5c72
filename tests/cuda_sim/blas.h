/* What the stand-ins for cuBLAS and cuBLASLt share. Matrices are column-major. */
#ifndef WF_TESTS_CUDA_SIM_BLAS_H
#define WF_TESTS_CUDA_SIM_BLAS_H

#include <algorithm>

#include <cublas_v2.h>

#include "cuda_sim/sim.h"

struct cublasContext {
    int device;
    cudaStream_t stream;
    void *workspace;
    size_t workspace_bytes;
    cublasMath_t math;
};

namespace wf_sim {

struct Matrix {
    const char *data;
    cudaDataType type;
    bool transposed;
    int64_t rows, columns; /* after transposing */
    int64_t leading, stride;

    int64_t element_bytes() const {
        return type == CUDA_R_64F ? 8 : type == CUDA_R_32F ? 4 : 2;
    }
    int64_t stored_rows() const {
        return transposed ? columns : rows;
    }
    const char *at(int64_t batch, int64_t row, int64_t column) const {
        const int64_t within = transposed ? column + row * leading : row + column * leading;
        return data + (batch * stride + within) * element_bytes();
    }
    bool is_valid() const {
        return leading >= std::max<int64_t>(1, stored_rows()) &&
               (uintptr_t)data % (uintptr_t)element_bytes() == 0;
    }
};

struct Product {
    Matrix a, b, c;
    int64_t batches;
    double alpha, beta;
    bool tf32;
    const void *workspace;
};

double load(const char *address, cudaDataType type, bool tf32);
void store(char *address, cudaDataType type, double number);
void touch_matrix(const Matrix &matrix, int64_t batch, Access access);

/* The elements of op(a) op(b), column by column. */
template <typename Real> std::vector<Real> plain_product(const Product &product, int64_t batch);

bool is_supported(cublasComputeType_t compute, cudaDataType a, cudaDataType b, cudaDataType c);
cublasStatus_t begin_blas_call(const char *name, bool has_handle);

#define BLAS_CALL(handle)                                                                          \
    const auto held = lock();                                                                      \
    if (const cublasStatus_t status = begin_blas_call(__func__, (handle) != nullptr))              \
    return status

} // namespace wf_sim

#endif

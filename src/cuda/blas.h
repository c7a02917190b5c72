/* What product.c shares with epilogue.c: Weft's matrices and types in cuBLAS's terms. */
#ifndef WF_CUDA_BLAS_H
#define WF_CUDA_BLAS_H

#include "cuda/device.h"
#include "cuda/product.h"

typedef struct wf_blas_matrix {
    cublasOperation_t operation;
    int leading; /* 0 if cuBLAS cannot read the matrix */
} wf_blas_matrix;

wf_blas_matrix wf_describe_blas_matrix(const wf_cuda_matrix *matrix, int64_t rows, int64_t columns);
cudaDataType wf_blas_type(weft_dtype dtype);
cublasComputeType_t wf_blas_compute_type(const wf_cuda_device *cuda, weft_dtype dtype);

#endif

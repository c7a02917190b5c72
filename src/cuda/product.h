/* Matrix products through cuBLAS, for any launcher. */
#ifndef WF_CUDA_PRODUCT_H
#define WF_CUDA_PRODUCT_H

#include "cuda/kernel.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Element (i, j) of batch s is data[s * batch_stride + i * row_stride + j * column_stride]. */
typedef struct wf_cuda_matrix {
    const void *data;
    int64_t row_stride, column_stride, batch_stride;
} wf_cuda_matrix;

/* c = a b, or c += a b, for each batch. Sums are kept in f32, or in f64 for f64. */
typedef struct wf_cuda_product {
    int64_t batches, m, n, k;
    weft_dtype dtype;    /* of a and b */
    weft_dtype c_dtype;  /* the same, or f32 if that is f16 or bf16 */
    wf_cuda_matrix a, b; /* m by k, and k by n */
    wf_cuda_matrix c;    /* m by n with dense rows; it overlaps no operand */
    bool accumulate;
} wf_cuda_product;

/* Whether cuBLAS can read the matrix: by dense rows or dense columns that do not overlap. */
bool wf_cuda_blas_reads(const wf_cuda_matrix *matrix, int64_t rows, int64_t columns);

/* Whether wf_cuda_multiply() takes the product: floats, readable matrices, sizes in [1, 2^31). */
bool wf_cuda_blas_multiplies(const wf_cuda_product *product);

/* Whether cuBLAS has the type on this GPU: bf16 starts at sm_80. */
bool wf_cuda_blas_has_type(const weft_compute_context *context, weft_dtype dtype);

weft_status wf_cuda_multiply(const weft_compute_context *context, const wf_cuda_product *product);

/* The GELU is the tanh form. Its backward multiplies the product by GELU's derivative. */
typedef enum wf_cuda_activation {
    WF_CUDA_NO_ACTIVATION,
    WF_CUDA_RELU,
    WF_CUDA_GELU,
    WF_CUDA_GELU_BACKWARD
} wf_cuda_activation;

/* c = activation(a b + addend + bias), or else c = a b with `sums`. Any pointer may be NULL. */
typedef struct wf_cuda_epilogue {
    const void *addend, *bias; /* like c; of n elements */
    wf_cuda_activation activation;
    const void *gelu_input; /* dense, m by n: the GELU stores it, and its backward reads it */
    const void *sums;       /* gets the sum of a along k, or that of b */
    bool sums_a;
} wf_cuda_epilogue;

/* Has cuBLASLt compute it all in one call, if that path is on and offers an algorithm. Otherwise it
 * queues nothing, and clears `is_done`. */
weft_status wf_cuda_try_epilogue(const weft_compute_context *context,
                                 const wf_cuda_product *product, const wf_cuda_epilogue *epilogue,
                                 bool *is_done);

#ifdef __cplusplus
}
#endif

#endif

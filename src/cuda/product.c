/* cuBLAS is column-major, so a row-major matrix is its own transpose there, and c = a b is asked
 * for as c' = b' a'. */
#include "cuda/product.h"

#include "cuda/blas.h"

static weft_status blas_status(wf_cuda_device *cuda, cublasStatus_t status, const char *call) {
    return status == CUBLAS_STATUS_SUCCESS
               ? WEFT_OK
               : wf_cuda_failed(cuda, call, cublasGetStatusString(status),
                                status == CUBLAS_STATUS_ALLOC_FAILED);
}

#define BLAS_TRY(cuda, function, ...) WF_TRY(blas_status((cuda), function(__VA_ARGS__), #function))

static weft_status create_handle(wf_cuda_device *cuda, cublasHandle_t *handle) {
    WF_TRY(cuda->library->reserve(cuda->allocator, &cuda->spare_blas.items,
                                  &cuda->spare_blas.capacity, cuda->blas_handle_count + 1,
                                  sizeof(cublasHandle_t)));
    const cublasStatus_t created = cublasCreate(handle);
    if (created != CUBLAS_STATUS_SUCCESS) { /* a lack of memory may show as "not initialized" */
        *handle = NULL;
        return blas_status(
            cuda, created == CUBLAS_STATUS_NOT_INITIALIZED ? CUBLAS_STATUS_ALLOC_FAILED : created,
            "cublasCreate");
    }
    cuda->blas_handle_count++;
    return WEFT_OK;
}

static weft_status take_handle(wf_cuda_device *cuda, cublasHandle_t *handle) {
    weft_status status = WEFT_OK;
    wf_lock(&cuda->blas_mutex);
    if (cuda->spare_blas.count > 0)
        *handle = cuda->spare_blas.items[--cuda->spare_blas.count];
    else
        status = create_handle(cuda, handle);
    wf_unlock(&cuda->blas_mutex);
    return status;
}

/* The handle's stream and workspace are about to go, and setting another stream drops both. */
static void return_handle(wf_cuda_device *cuda, cublasHandle_t handle) {
    (void)cublasSetStream(handle, cuda->transfers);
    wf_lock(&cuda->blas_mutex);
    cuda->spare_blas.items[cuda->spare_blas.count++] = handle;
    wf_unlock(&cuda->blas_mutex);
}

/* A workspace of its own keeps cuBLAS from allocating, and its results the same from run to run.
 * Setting the stream resets the workspace, so it comes first. */
static weft_status configure(wf_cuda_device *cuda, wf_cuda_blas *blas, cudaStream_t stream) {
    WF_CUDA_TRY(cuda, cudaMalloc, &blas->workspace, cuda->blas_workspace_bytes);
    WF_TRY(take_handle(cuda, &blas->handle));
    BLAS_TRY(cuda, cublasSetStream, blas->handle, stream);
    BLAS_TRY(cuda, cublasSetWorkspace, blas->handle, blas->workspace, cuda->blas_workspace_bytes);
    BLAS_TRY(cuda, cublasSetMathMode, blas->handle,
             CUBLAS_DEFAULT_MATH | CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION);
    return WEFT_OK;
}

weft_status wf_cuda_open_blas(wf_cuda_device *cuda, wf_cuda_blas *blas, cudaStream_t stream) {
    const weft_status status = configure(cuda, blas, stream);
    if (status)
        wf_cuda_close_blas(cuda, blas);
    return status;
}

void wf_cuda_close_blas(wf_cuda_device *cuda, wf_cuda_blas *blas) {
    if (blas->handle && !wf_cuda_is_inherited(cuda))
        return_handle(cuda, blas->handle);
    WF_CUDA_RELEASE(cuda, cudaFree, blas->workspace);
    *blas = (wf_cuda_blas){.wanted = blas->wanted};
}

void wf_cuda_destroy_spare_blas(wf_cuda_device *cuda) {
    for (size_t i = 0; i < cuda->spare_blas.count && !wf_cuda_is_inherited(cuda); i++)
        (void)WF_CUDA_RELAXED(cublasDestroy(cuda->spare_blas.items[i]));
    cuda->library->release(cuda->allocator, cuda->spare_blas.items);
}

/* The leading dimension of `lines` runs of `length` elements, or 0 if they are not dense and apart.
 * The stride of an axis of length 1 means nothing. */
static int leading_dimension(int64_t lines, int64_t line_stride, int64_t length, int64_t stride) {
    const int64_t leading = lines == 1 ? length : line_stride;
    return (length == 1 || stride == 1) && leading >= length && leading <= INT32_MAX ? (int)leading
                                                                                     : 0;
}

wf_blas_matrix wf_describe_blas_matrix(const wf_cuda_matrix *matrix, int64_t rows,
                                       int64_t columns) {
    const int by_rows = leading_dimension(rows, matrix->row_stride, columns, matrix->column_stride);
    if (by_rows)
        return (wf_blas_matrix){CUBLAS_OP_N, by_rows};
    return (wf_blas_matrix){
        CUBLAS_OP_T, leading_dimension(columns, matrix->column_stride, rows, matrix->row_stride)};
}

bool wf_cuda_blas_reads(const wf_cuda_matrix *matrix, int64_t rows, int64_t columns) {
    return wf_describe_blas_matrix(matrix, rows, columns).leading > 0 && matrix->batch_stride >= 0;
}

bool wf_cuda_blas_multiplies(const wf_cuda_product *product) {
    const int64_t sizes[] = {product->batches, product->m, product->n, product->k};
    for (size_t i = 0; i < WF_LENGTH(sizes); i++)
        if (sizes[i] < 1 || sizes[i] > INT32_MAX)
            return false;
    return wf_is_float(product->dtype) && wf_cuda_blas_reads(&product->a, product->m, product->k) &&
           wf_cuda_blas_reads(&product->b, product->k, product->n) &&
           wf_cuda_blas_reads(&product->c, product->m, product->n) &&
           wf_describe_blas_matrix(&product->c, product->m, product->n).operation == CUBLAS_OP_N;
}

bool wf_cuda_blas_has_type(const weft_compute_context *context, weft_dtype dtype) {
    enum { AMPERE = 80 };
    return dtype == WEFT_BF16 ? wf_cuda_properties_of(context)->capability >= AMPERE
                              : wf_is_float(dtype);
}

cudaDataType wf_blas_type(weft_dtype dtype) {
    return dtype == WEFT_F64   ? CUDA_R_64F
           : dtype == WEFT_F32 ? CUDA_R_32F
           : dtype == WEFT_F16 ? CUDA_R_16F
                               : CUDA_R_16BF;
}

cublasComputeType_t wf_blas_compute_type(const wf_cuda_device *cuda, weft_dtype dtype) {
    if (dtype == WEFT_F64)
        return CUBLAS_COMPUTE_64F;
    return dtype == WEFT_F32 && cuda->properties.allows_tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32
                                                             : CUBLAS_COMPUTE_32F;
}

weft_status wf_cuda_multiply(const weft_compute_context *context, const wf_cuda_product *p) {
    static const float singles[] = {0, 1};
    static const double doubles[] = {0, 1};
    wf_cuda_device *cuda = wf_cuda_device_of(context->queue);
    cublasHandle_t handle = ((wf_cuda_queue *)context->queue)->blas[context->stream_index].handle;
    if (!handle || !wf_cuda_blas_has_type(context, p->dtype) || !wf_cuda_blas_multiplies(p))
        return WF_CUDA_FAIL(cuda, WEFT_ERROR_UNSUPPORTED, "%s",
                            handle ? "cuBLAS cannot take a product of this type, size or layout"
                                   : "the kernel does not declare uses_blas");
    const wf_blas_matrix a = wf_describe_blas_matrix(&p->a, p->m, p->k),
                         b = wf_describe_blas_matrix(&p->b, p->k, p->n);
    const int c_leading = wf_describe_blas_matrix(&p->c, p->m, p->n).leading;
    const bool wide = p->dtype == WEFT_F64;
    const void *alpha = wide ? (const void *)&doubles[1] : &singles[1];
    const void *beta = wide ? (const void *)&doubles[p->accumulate] : &singles[p->accumulate];
    const cudaDataType type = wf_blas_type(p->dtype), c_type = wf_blas_type(p->c_dtype);
    const cublasComputeType_t compute = wf_blas_compute_type(cuda, p->dtype);
    cublasStatus_t status;
    if (p->batches == 1)
        status = cublasGemmEx(handle, b.operation, a.operation, (int)p->n, (int)p->m, (int)p->k,
                              alpha, p->b.data, type, b.leading, p->a.data, type, a.leading, beta,
                              (void *)p->c.data, c_type, c_leading, compute, CUBLAS_GEMM_DEFAULT);
    else
        status = cublasGemmStridedBatchedEx(
            handle, b.operation, a.operation, (int)p->n, (int)p->m, (int)p->k, alpha, p->b.data,
            type, b.leading, p->b.batch_stride, p->a.data, type, a.leading, p->a.batch_stride, beta,
            (void *)p->c.data, c_type, c_leading, p->c.batch_stride, (int)p->batches, compute,
            CUBLAS_GEMM_DEFAULT);
    if (status == CUBLAS_STATUS_SUCCESS)
        return WEFT_OK;
    return wf_cuda_step_failed(context->queue,
                               p->batches == 1 ? "cublasGemmEx" : "cublasGemmStridedBatchedEx",
                               cublasGetStatusString(status), status == CUBLAS_STATUS_ALLOC_FAILED);
}

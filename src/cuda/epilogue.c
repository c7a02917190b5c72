/* Products through cuBLASLt, which can finish a result before it stores it. Matrices are turned to
 * column-major as in product.c, so cuBLASLt's A is our b, and its B our a.
 *
 * libcublas needs libcublasLt, so using it loads nothing more, and a handle of cuBLAS serves as one
 * of cuBLASLt. Descriptors are made on the stack, since a run must not allocate. */
#include <cublasLt.h>

#include "cuda/blas.h"

typedef struct request {
    cublasLtMatmulDescOpaque_t operation;
    cublasLtMatrixLayoutOpaque_t a, b, c; /* ours; the result and the addend are both like c */
    cublasLtMatmulPreferenceOpaque_t preference;
} request;

#define LT_TRY(call)                                                                               \
    do {                                                                                           \
        const cublasStatus_t lt_status = (call);                                                   \
        if (lt_status != CUBLAS_STATUS_SUCCESS)                                                    \
            return lt_status;                                                                      \
    } while (0)

#define SET_OPERATION(r, name, type, value)                                                        \
    LT_TRY(cublasLtMatmulDescSetAttribute(&(r)->operation, CUBLASLT_MATMUL_DESC_##name,            \
                                          &(type){value}, sizeof(type)))
#define SET_PREFERENCE(r, name, type, value)                                                       \
    LT_TRY(cublasLtMatmulPreferenceSetAttribute(&(r)->preference, CUBLASLT_MATMUL_PREF_##name,     \
                                                &(type){value}, sizeof(type)))

static cublasLtEpilogue_t kind_of(const wf_cuda_epilogue *e) {
    static const cublasLtEpilogue_t without_bias[] = {
        [WF_CUDA_NO_ACTIVATION] = CUBLASLT_EPILOGUE_DEFAULT,
        [WF_CUDA_RELU] = CUBLASLT_EPILOGUE_RELU,
        [WF_CUDA_GELU] = CUBLASLT_EPILOGUE_GELU,
        [WF_CUDA_GELU_BACKWARD] = CUBLASLT_EPILOGUE_DGELU};
    static const cublasLtEpilogue_t with_bias[] = {[WF_CUDA_NO_ACTIVATION] = CUBLASLT_EPILOGUE_BIAS,
                                                   [WF_CUDA_RELU] = CUBLASLT_EPILOGUE_RELU_BIAS,
                                                   [WF_CUDA_GELU] = CUBLASLT_EPILOGUE_GELU_BIAS};
    if (e->sums)
        return e->sums_a ? CUBLASLT_EPILOGUE_BGRADB : CUBLASLT_EPILOGUE_BGRADA;
    if (e->activation == WF_CUDA_GELU && e->gelu_input)
        return e->bias ? CUBLASLT_EPILOGUE_GELU_AUX_BIAS : CUBLASLT_EPILOGUE_GELU_AUX;
    return (e->bias ? with_bias : without_bias)[e->activation];
}

static cublasStatus_t describe_matrix(cublasLtMatrixLayout_t layout, weft_dtype dtype,
                                      const wf_cuda_matrix *matrix, int64_t rows, int64_t columns) {
    const wf_blas_matrix found = wf_describe_blas_matrix(matrix, rows, columns);
    const bool by_rows = found.operation == CUBLAS_OP_N;
    return cublasLtMatrixLayoutInit(layout, wf_blas_type(dtype),
                                    (uint64_t)(by_rows ? columns : rows),
                                    (uint64_t)(by_rows ? rows : columns), found.leading);
}

static cublasStatus_t describe(request *r, const wf_cuda_device *cuda, const wf_cuda_product *p,
                               const wf_cuda_epilogue *e) {
    LT_TRY(describe_matrix(&r->a, p->dtype, &p->a, p->m, p->k));
    LT_TRY(describe_matrix(&r->b, p->dtype, &p->b, p->k, p->n));
    LT_TRY(describe_matrix(&r->c, p->dtype, &p->c, p->m, p->n));
    LT_TRY(cublasLtMatmulDescInit(&r->operation, wf_blas_compute_type(cuda, p->dtype), CUDA_R_32F));
    SET_OPERATION(r, TRANSA, int32_t, wf_describe_blas_matrix(&p->b, p->k, p->n).operation);
    SET_OPERATION(r, TRANSB, int32_t, wf_describe_blas_matrix(&p->a, p->m, p->k).operation);
    SET_OPERATION(r, EPILOGUE, uint32_t, kind_of(e));
    if (e->sums || e->bias)
        SET_OPERATION(r, BIAS_POINTER, const void *, e->sums ? e->sums : e->bias);
    if (e->gelu_input) {
        SET_OPERATION(r, EPILOGUE_AUX_POINTER, const void *, e->gelu_input);
        SET_OPERATION(r, EPILOGUE_AUX_LD, int64_t, p->n);
    }
    return CUBLAS_STATUS_SUCCESS;
}

/* cuBLASLt takes every matrix to be aligned to 256 bytes unless it is told otherwise. */
static uint32_t alignment_of(const void *data) {
    const uintptr_t bits = (uintptr_t)data | WF_CUDA_ALIGNMENT;
    return (uint32_t)(bits & (~bits + 1));
}

/* Parts of a sum are added in f32, as they are for cuBLAS. */
static cublasStatus_t state_preference(request *r, const wf_cuda_device *cuda,
                                       const wf_cuda_product *p, const void *addend) {
    LT_TRY(cublasLtMatmulPreferenceInit(&r->preference));
    SET_PREFERENCE(r, MAX_WORKSPACE_BYTES, uint64_t, cuda->blas_workspace_bytes);
    SET_PREFERENCE(r, REDUCTION_SCHEME_MASK, uint32_t, CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
    SET_PREFERENCE(r, MIN_ALIGNMENT_A_BYTES, uint32_t, alignment_of(p->b.data));
    SET_PREFERENCE(r, MIN_ALIGNMENT_B_BYTES, uint32_t, alignment_of(p->a.data));
    SET_PREFERENCE(r, MIN_ALIGNMENT_C_BYTES, uint32_t, alignment_of(addend));
    SET_PREFERENCE(r, MIN_ALIGNMENT_D_BYTES, uint32_t, alignment_of(p->c.data));
    return CUBLAS_STATUS_SUCCESS;
}

static cublasStatus_t multiply(const weft_compute_context *context, const wf_cuda_product *p,
                               const wf_cuda_epilogue *e) {
    const wf_cuda_device *cuda = wf_cuda_device_of(context->queue);
    const wf_cuda_blas *blas = &((wf_cuda_queue *)context->queue)->blas[context->stream_index];
    cublasLtHandle_t handle = (cublasLtHandle_t)blas->handle;
    const void *addend = e->addend ? e->addend : p->c.data;
    const float alpha = 1, beta = e->addend ? 1 : 0;
    request r;
    LT_TRY(describe(&r, cuda, p, e));
    LT_TRY(state_preference(&r, cuda, p, addend));
    cublasLtMatmulHeuristicResult_t best;
    int found = 0;
    LT_TRY(cublasLtMatmulAlgoGetHeuristic(handle, &r.operation, &r.b, &r.a, &r.c, &r.c,
                                          &r.preference, 1, &best, &found));
    if (found == 0 || best.state != CUBLAS_STATUS_SUCCESS)
        return CUBLAS_STATUS_NOT_SUPPORTED;
    return cublasLtMatmul(handle, &r.operation, &alpha, p->b.data, &r.b, p->a.data, &r.a, &beta,
                          addend, &r.c, (void *)p->c.data, &r.c, &best.algo, blas->workspace,
                          cuda->blas_workspace_bytes, context->stream);
}

/* cuBLASLt cannot be told how these are aligned, and some of its kernels fault below 16 bytes. */
static bool has_aligned_extras(const wf_cuda_epilogue *e) {
    return ((uintptr_t)e->bias | (uintptr_t)e->sums | (uintptr_t)e->gelu_input) % 16 == 0;
}

static bool may_be_offered(const weft_compute_context *context, const wf_cuda_product *p,
                           const wf_cuda_epilogue *e) {
    enum { GELU_INPUT_MULTIPLE = 8 }; /* of its leading dimension */
    return (wf_cuda_properties_of(context)->paths & WF_CUDA_EPILOGUES) && p->batches == 1 &&
           p->dtype != WEFT_F64 && wf_cuda_blas_has_type(context, p->dtype) &&
           wf_cuda_blas_multiplies(p) && has_aligned_extras(e) &&
           !(e->gelu_input && p->n % GELU_INPUT_MULTIPLE) &&
           !(e->activation == WF_CUDA_GELU_BACKWARD && e->bias);
}

weft_status wf_cuda_try_epilogue(const weft_compute_context *context,
                                 const wf_cuda_product *product, const wf_cuda_epilogue *epilogue,
                                 bool *is_done) {
    const cublasStatus_t status = may_be_offered(context, product, epilogue)
                                      ? multiply(context, product, epilogue)
                                      : CUBLAS_STATUS_NOT_SUPPORTED;
    *is_done = status == CUBLAS_STATUS_SUCCESS;
    if (*is_done || status == CUBLAS_STATUS_NOT_SUPPORTED)
        return WEFT_OK;
    return wf_cuda_step_failed(context->queue, "cublasLtMatmul", cublasGetStatusString(status),
                               status == CUBLAS_STATUS_ALLOC_FAILED);
}

/* cuBLAS: column-major results, and the rules on its arguments. */
#include <cublas_v2.h>

#include "cuda_sim/rig.h"

namespace {

/* C = [[1, 2, 3], [4, 5, 6]] x B, with B a column of three. */
struct Call {
    cublasHandle_t handle = nullptr;
    cublasOperation_t transpose = CUBLAS_OP_N;
    const float *a = upload<float>({1, 4, 2, 5, 3, 6}), *b = upload<float>({1, 10, 100});
    float *c = device_array<float>(2);
    int lda = 2, k = 3;
    float beta = 0;
    cudaDataType b_type = CUDA_R_32F;
    cublasComputeType_t compute = CUBLAS_COMPUTE_32F;

    Call() {
        ck_assert_int_eq(cublasCreate(&handle), CUBLAS_STATUS_SUCCESS);
    }
    ~Call() {
        cublasDestroy(handle);
    }
    cublasStatus_t operator()() const {
        const float alpha = 1;
        return cublasGemmEx(handle, transpose, CUBLAS_OP_N, 2, 1, k, &alpha, a, CUDA_R_32F, lda, b,
                            b_type, 3, &beta, c, CUDA_R_32F, 2, compute, CUBLAS_GEMM_DEFAULT);
    }
    std::vector<float> result() const {
        ck_assert_int_eq((*this)(), CUBLAS_STATUS_SUCCESS);
        return download(c, 2);
    }
};

} // namespace

TEST(products_are_column_major) {
    Call call;
    ck_assert(call.result() == std::vector<float>({321, 654}));
    call.transpose = CUBLAS_OP_T;
    call.lda = 3;
    call.beta = 1;
    ck_assert(call.result() == std::vector<float>({321 + 241, 654 + 635}));
}

TEST(tf32_drops_bits) {
    Call call;
    call.b = upload<float>({4097, 0, 0});
    ck_assert(call.result()[0] == 4097);
    call.compute = CUBLAS_COMPUTE_32F_FAST_TF32;
    ck_assert(call.result()[0] == 4096);
}

TEST(arguments_are_checked) {
    Call call;
    call.b_type = CUDA_R_16F;
    ck_assert_int_eq(call(), CUBLAS_STATUS_NOT_SUPPORTED);
    call.b_type = CUDA_R_32F;
    call.lda = 3;
    assert_reported("outside any allocation", [&] { call(); });
    call.lda = 1;
    ck_assert_int_eq(call(), CUBLAS_STATUS_INVALID_VALUE);
    call.transpose = CUBLAS_OP_T;
    call.lda = call.k = 0;
    ck_assert_int_eq(call(), CUBLAS_STATUS_INVALID_VALUE);
}

TEST(workspace_rules) {
    Call one, other;
    char *workspace = device_array<char>(512);
    const cudaStream_t first = new_stream(), second = new_stream();
    ck_assert_int_eq(cublasSetWorkspace(one.handle, workspace + 128, 256),
                     CUBLAS_STATUS_INVALID_VALUE);
    assert_reported("no workspace", [&] {
        cublasSetWorkspace(one.handle, workspace, 512);
        cublasSetStream(one.handle, first);
        cudaStreamBeginCapture(first, cudaStreamCaptureModeGlobal);
        one();
    });
    assert_reported("no event orders", [&] {
        for (Call *call : {&one, &other}) {
            cublasSetStream(call->handle, call == &one ? first : second);
            cublasSetWorkspace(call->handle, workspace, 512);
            (*call)();
        }
    });
}

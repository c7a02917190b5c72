/* The cuBLASLt calls that the module makes, with the rules that cublasLt.h states:
 *
 *     D = epilogue(alpha op(A) op(B) + beta C + bias)
 *
 * Which algorithms the real library offers is not documented. This one offers none for a product
 * whose auxiliary matrix or whose summed operand it may well refuse, and a test can have it offer
 * none at all. An algorithm relies on the alignment and the workspace that it was promised. */
#include <cmath>
#include <cstring>

#include <cublasLt.h>

#include "cuda_sim/blas.h"

using namespace wf_sim;

namespace {

/* These lie in the callers' opaque structs. */
struct Layout {
    cudaDataType type;
    int64_t rows, columns, leading;
};

struct Operation {
    cublasComputeType_t compute;
    int32_t transa, transb;
    uint32_t epilogue;
    char *bias, *aux;
    int64_t aux_leading;
};

struct Preference {
    uint64_t workspace_bytes;
    uint32_t reductions;
    uint32_t alignments[4]; /* of A, B, C and D */
};

bool offers_algorithms = true;

template <typename Own, typename Opaque> Own &contents(Opaque *opaque) {
    static_assert(sizeof(Own) <= sizeof(Opaque));
    return *reinterpret_cast<Own *>(opaque);
}

template <typename T> cublasStatus_t set(T &field, const void *value, size_t bytes) {
    if (!value || bytes != sizeof field)
        return CUBLAS_STATUS_INVALID_VALUE;
    memcpy(&field, value, bytes);
    return CUBLAS_STATUS_SUCCESS;
}

Matrix matrix_of(cublasLtMatrixLayout_t opaque, const void *data, int32_t operation = CUBLAS_OP_N) {
    const Layout &layout = contents<Layout>(opaque);
    const bool transposed = operation != CUBLAS_OP_N;
    return {(const char *)data,
            layout.type,
            transposed,
            transposed ? layout.columns : layout.rows,
            transposed ? layout.rows : layout.columns,
            layout.leading,
            0};
}

struct Job {
    Operation operation;
    Product product; /* its c is D */
    Matrix addend;

    Job(cublasLtMatmulDesc_t desc, Matrix a, Matrix b, Matrix c, Matrix d)
        : operation(contents<Operation>(desc)), product{a, b, d, 1, 1, 0, false, nullptr},
          addend(c) {}

    bool has(uint32_t flag) const {
        return operation.epilogue & flag;
    }
    bool is_gelu_backward() const {
        return operation.epilogue == CUBLASLT_EPILOGUE_DGELU;
    }
    bool has_aux() const {
        return has(CUBLASLT_EPILOGUE_GELU_AUX & ~CUBLASLT_EPILOGUE_GELU);
    }
    bool has_sums() const {
        return has(CUBLASLT_EPILOGUE_BGRADA | CUBLASLT_EPILOGUE_BGRADB);
    }
    Matrix aux() const {
        const Matrix &d = product.c;
        return {operation.aux, d.type, false, d.rows, d.columns, operation.aux_leading, 0};
    }
    /* The bias, or the sums, as one column. */
    Matrix vector() const {
        const int64_t length = has(CUBLASLT_EPILOGUE_BGRADB) ? product.c.columns : product.c.rows;
        return {operation.bias, product.c.type, false, length, 1, length, 0};
    }
};

bool is_simulated(uint32_t epilogue) {
    for (uint32_t known :
         {CUBLASLT_EPILOGUE_DEFAULT, CUBLASLT_EPILOGUE_BIAS, CUBLASLT_EPILOGUE_RELU,
          CUBLASLT_EPILOGUE_RELU_BIAS, CUBLASLT_EPILOGUE_GELU, CUBLASLT_EPILOGUE_GELU_BIAS,
          CUBLASLT_EPILOGUE_GELU_AUX, CUBLASLT_EPILOGUE_GELU_AUX_BIAS, CUBLASLT_EPILOGUE_DGELU,
          CUBLASLT_EPILOGUE_BGRADA, CUBLASLT_EPILOGUE_BGRADB})
        if (epilogue == known)
            return true;
    return false;
}

cublasStatus_t check(const Job &job) {
    const Matrix &a = job.product.a, &b = job.product.b, &c = job.addend, &d = job.product.c;
    if (!is_simulated(job.operation.epilogue))
        report("cuBLASLt's epilogue %u is not simulated", job.operation.epilogue);
    const bool agree = a.rows == d.rows && b.columns == d.columns && a.columns == b.rows &&
                       c.rows == d.rows && c.columns == d.columns && c.type == d.type;
    const bool needs_vector = job.has(CUBLASLT_EPILOGUE_BIAS) || job.has_sums();
    if (!agree || !a.is_valid() || !b.is_valid() || !c.is_valid() || !d.is_valid() ||
        (needs_vector && (!job.operation.bias || !job.vector().is_valid())))
        return CUBLAS_STATUS_INVALID_VALUE;
    if (job.has_aux() && (!job.operation.aux || !job.aux().is_valid() || job.aux().leading % 8))
        return CUBLAS_STATUS_INVALID_VALUE;
    const bool sums_along_lines = (job.has(CUBLASLT_EPILOGUE_BGRADA) && a.transposed) ||
                                  (job.has(CUBLASLT_EPILOGUE_BGRADB) && !b.transposed);
    if (!is_supported(job.operation.compute, a.type, b.type, d.type) || d.type == CUDA_R_64F ||
        sums_along_lines || (job.has_aux() && (uintptr_t)job.operation.aux % 16))
        return CUBLAS_STATUS_NOT_SUPPORTED;
    return CUBLAS_STATUS_SUCCESS;
}

/* The tanh form, and its derivative. */
double gelu(double x, bool differentiates) {
    const double scale = std::sqrt(2 / M_PI), cubic = 0.044715;
    const double t = std::tanh(scale * (x + cubic * x * x * x));
    return differentiates ? (1 + t + x * (1 - t * t) * scale * (1 + 3 * cubic * x * x)) / 2
                          : x * (1 + t) / 2;
}

double read(const Matrix &matrix, int64_t row, int64_t column) {
    return load(matrix.at(0, row, column), matrix.type, false);
}

void write(const Matrix &matrix, int64_t row, int64_t column, double number) {
    store((char *)matrix.at(0, row, column), matrix.type, number);
}

void write_sums(const Job &job) {
    const Matrix &a = job.product.a, &b = job.product.b, sums = job.vector();
    touch_matrix(sums, 0, Access::write);
    for (int64_t line = 0; line < sums.rows; line++) {
        float sum = 0;
        for (int64_t i = 0; i < a.columns; i++)
            sum += float(job.has(CUBLASLT_EPILOGUE_BGRADA) ? read(a, line, i) : read(b, i, line));
        write(sums, line, 0, sum);
    }
}

double finish(const Job &job, double x, int64_t row, int64_t column) {
    if (job.product.beta != 0)
        x += job.product.beta * read(job.addend, row, column);
    if (job.has(CUBLASLT_EPILOGUE_BIAS))
        x += read(job.vector(), row, 0);
    if (job.is_gelu_backward())
        return x * gelu(read(job.aux(), row, column), true);
    if (job.has_aux())
        write(job.aux(), row, column, x);
    return job.has(CUBLASLT_EPILOGUE_GELU)            ? gelu(x, false)
           : job.has(CUBLASLT_EPILOGUE_RELU) && x < 0 ? 0
                                                      : x;
}

void run(const Job &job) {
    const Matrix &d = job.product.c;
    const std::vector<float> sums = plain_product<float>(job.product, 0);
    if (job.product.workspace) /* enough to expose two streams that share one */
        touch(job.product.workspace, 1, Access::write);
    if (job.product.beta != 0)
        touch_matrix(job.addend, 0, Access::read);
    if (job.has(CUBLASLT_EPILOGUE_BIAS))
        touch_matrix(job.vector(), 0, Access::read);
    if (job.has_aux())
        touch_matrix(job.aux(), 0, job.is_gelu_backward() ? Access::read : Access::write);
    touch_matrix(d, 0, Access::write);
    for (int64_t column = 0; column < d.columns; column++)
        for (int64_t row = 0; row < d.rows; row++)
            write(
                d, row, column,
                finish(job, job.product.alpha * sums[size_t(column * d.rows + row)], row, column));
    if (job.has_sums())
        write_sums(job);
}

/* The real library would compute something else, or fault. */
void check_promises(const Job &job, const Preference &promised, size_t workspace_bytes) {
    const Matrix &d = job.product.c;
    const char *const matrices[] = {job.product.a.data, job.product.b.data, job.addend.data,
                                    d.data};
    for (int i = 0; i < 4; i++)
        if ((uintptr_t)matrices[i] % promised.alignments[i])
            report("cuBLASLt's matrix %c is less aligned than its algorithm was promised", 'A' + i);
    if ((uintptr_t)job.operation.bias % 16)
        report("cuBLASLt's bias is not aligned to 16 bytes, as some of its algorithms assume");
    if (workspace_bytes < promised.workspace_bytes || (uintptr_t)job.product.workspace % 256)
        report("cuBLASLt's workspace is smaller than promised, or not aligned to 256 bytes");
    if (d.type != CUDA_R_32F && (promised.reductions & ~CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE))
        report("cuBLASLt is allowed to add the parts of a sum in a half type");
    if (d.data == matrices[0] || d.data == matrices[1] || d.data == job.operation.aux)
        report("cuBLASLt is given an output that overlaps another matrix");
}

} // namespace

void wf_sim_offer_epilogues(bool offers) {
    const auto held = lock();
    offers_algorithms = offers;
}

cublasStatus_t cublasLtMatrixLayoutInit_internal(cublasLtMatrixLayout_t layout, size_t,
                                                 cudaDataType type, uint64_t rows, uint64_t columns,
                                                 int64_t leading) {
    contents<Layout>(layout) = {type, (int64_t)rows, (int64_t)columns, leading};
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescInit_internal(cublasLtMatmulDesc_t desc, size_t,
                                               cublasComputeType_t compute, cudaDataType_t scale) {
    if (scale != CUDA_R_32F)
        report("only f32 is simulated for cuBLASLt's alpha and beta");
    contents<Operation>(desc) = {
        compute, CUBLAS_OP_N, CUBLAS_OP_N, CUBLASLT_EPILOGUE_DEFAULT, nullptr, nullptr, 0};
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t desc,
                                              cublasLtMatmulDescAttributes_t attribute,
                                              const void *value, size_t bytes) {
    Operation &operation = contents<Operation>(desc);
    switch (attribute) {
    case CUBLASLT_MATMUL_DESC_TRANSA:
        return set(operation.transa, value, bytes);
    case CUBLASLT_MATMUL_DESC_TRANSB:
        return set(operation.transb, value, bytes);
    case CUBLASLT_MATMUL_DESC_EPILOGUE:
        return set(operation.epilogue, value, bytes);
    case CUBLASLT_MATMUL_DESC_BIAS_POINTER:
        return set(operation.bias, value, bytes);
    case CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_POINTER:
        return set(operation.aux, value, bytes);
    case CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_LD:
        return set(operation.aux_leading, value, bytes);
    default:
        report("cuBLASLt's attribute %d is not simulated", attribute);
    }
}

cublasStatus_t cublasLtMatmulPreferenceInit_internal(cublasLtMatmulPreference_t preference,
                                                     size_t) {
    contents<Preference>(preference) = {0, CUBLASLT_REDUCTION_SCHEME_MASK, {256, 256, 256, 256}};
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t opaque,
                                                    cublasLtMatmulPreferenceAttributes_t attribute,
                                                    const void *value, size_t bytes) {
    Preference &preference = contents<Preference>(opaque);
    const int matrix = attribute - CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES;
    if (attribute == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES)
        return set(preference.workspace_bytes, value, bytes);
    if (attribute == CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK)
        return set(preference.reductions, value, bytes);
    if (matrix < 0 || matrix >= 4)
        report("cuBLASLt's preference %d is not simulated", attribute);
    return set(preference.alignments[matrix], value, bytes);
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t handle, cublasLtMatmulDesc_t desc,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t preference, int wanted,
                                              cublasLtMatmulHeuristicResult_t results[],
                                              int *found) {
    BLAS_CALL(handle);
    const Operation &operation = contents<Operation>(desc);
    const Job job(desc, matrix_of(a, nullptr, operation.transa),
                  matrix_of(b, nullptr, operation.transb), matrix_of(c, nullptr),
                  matrix_of(d, nullptr));
    *found = 0;
    if (const cublasStatus_t status = wanted < 1 ? CUBLAS_STATUS_INVALID_VALUE : check(job))
        return status;
    results[0] = {};
    contents<Preference>(&results[0].algo) = contents<Preference>(preference);
    *found = offers_algorithms;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t desc, const void *alpha,
                              const void *A, cublasLtMatrixLayout_t a, const void *B,
                              cublasLtMatrixLayout_t b, const void *beta, const void *C,
                              cublasLtMatrixLayout_t c, void *D, cublasLtMatrixLayout_t d,
                              const cublasLtMatmulAlgo_t *algo, void *workspace,
                              size_t workspace_bytes, cudaStream_t stream) {
    BLAS_CALL(handle);
    const Operation &operation = contents<Operation>(desc);
    Job job(desc, matrix_of(a, A, operation.transa), matrix_of(b, B, operation.transb),
            matrix_of(c, C), matrix_of(d, D));
    if (const cublasStatus_t status = check(job))
        return status;
    if (!algo || check_stream_device(stream, current_device()))
        report("cuBLASLt is given no algorithm, or a stream of another device");
    job.product.alpha = *static_cast<const float *>(alpha);
    job.product.beta = *static_cast<const float *>(beta);
    job.product.tf32 = operation.compute == CUBLAS_COMPUTE_32F_FAST_TF32;
    job.product.workspace = workspace;
    check_promises(job, contents<const Preference>(algo), workspace_bytes);
    return submit(stream, {"a cuBLASLt product", nullptr, [=] { run(job); }})
               ? CUBLAS_STATUS_EXECUTION_FAILED
               : CUBLAS_STATUS_SUCCESS;
}

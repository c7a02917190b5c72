/* The halving that cpu.h describes, and the sharing of a batch among threads. */
#include "ops/linalg/cpu.h"

/* This many are left to simd.c. It works on rows in vectors, but on columns element by element. */
enum { FEW_ROWS = 16, FEW_COLUMNS = 8 };

static const wf_linalg_kernels *kernels_for(const wf_cpu *cpu, weft_dtype dtype) {
    return WF_TYPED_KERNELS(cpu, dtype, wf_linalg_kernels);
}

/* A cut at a multiple of 8 gives the products whole vectors. */
static int64_t middle_of(int64_t begin, int64_t end) {
    return begin + wf_round_up((end - begin) / 2, 8);
}

static wf_matrix from_corner(wf_matrix matrix, int64_t row, int64_t column) {
    matrix.data = wf_element((void *)matrix.data, matrix.dtype,
                             row * matrix.row_stride + column * matrix.column_stride);
    return matrix;
}

/* c += a b, where c is m by n with dense rows, and a is m by k. */
static void add_product(const wf_cpu *cpu, wf_matrix c, wf_matrix a, wf_matrix b, int64_t m,
                        int64_t n, int64_t k) {
    wf_gemm(cpu, &(wf_product){.m = m,
                               .n = n,
                               .k = k,
                               .a = a,
                               .b = b,
                               .c = (void *)c.data,
                               .c_dtype = c.dtype,
                               .c_row_stride = c.row_stride,
                               .accumulate = true});
}

/* ---- One matrix ---- */

static void solve_rows(const wf_cpu *cpu, const wf_triangular_system *system, int64_t begin,
                       int64_t end) {
    if (end - begin <= FEW_ROWS) {
        kernels_for(cpu, system->t.dtype)->solve_rows(system, begin, end);
        return;
    }
    /* An upper triangle is solved from its last row up. */
    const int64_t cuts[] = {begin, middle_of(begin, end), end};
    const int64_t *first = cuts + (system->triangle.upper != 0);
    const int64_t *second = cuts + (system->triangle.upper == 0);
    const wf_matrix x = {system->x, system->t.dtype, system->x_row_stride, 1};
    solve_rows(cpu, system, first[0], first[1]);
    add_product(cpu, from_corner(x, second[0], 0), from_corner(system->t, second[0], first[0]),
                from_corner(x, first[0], 0), second[1] - second[0], system->columns,
                first[1] - first[0]);
    solve_rows(cpu, system, second[0], second[1]);
}

static wf_matrix factors_from(const wf_factoring *matrix, int64_t row, int64_t column) {
    return from_corner((wf_matrix){matrix->factors, matrix->dtype, matrix->n, 1}, row, column);
}

static void cholesky_rows(const wf_cpu *cpu, wf_factoring *matrix, int64_t begin, int64_t end) {
    if (end - begin <= FEW_ROWS) {
        kernels_for(cpu, matrix->dtype)->cholesky_rows(matrix, begin, end);
        return;
    }
    const int64_t middle = middle_of(begin, end);
    const wf_matrix above = factors_from(matrix, begin, middle);
    cholesky_rows(cpu, matrix, begin, middle);
    add_product(cpu, factors_from(matrix, middle, middle), wf_transposed(above), above,
                end - middle, matrix->n - middle, middle - begin);
    cholesky_rows(cpu, matrix, middle, end);
}

static void lu_columns(const wf_cpu *cpu, wf_factoring *matrix, int64_t begin, int64_t end) {
    if (end - begin <= FEW_COLUMNS) {
        kernels_for(cpu, matrix->dtype)->lu_columns(matrix, begin, end);
        return;
    }
    const int64_t middle = middle_of(begin, end);
    const wf_triangular_system rows_of_u = {.t = factors_from(matrix, 0, 0),
                                            .triangle = {.unit_diagonal = true},
                                            .x = (void *)factors_from(matrix, 0, middle).data,
                                            .columns = end - middle,
                                            .x_row_stride = matrix->n};
    lu_columns(cpu, matrix, begin, middle);
    solve_rows(cpu, &rows_of_u, begin, middle);
    add_product(cpu, factors_from(matrix, middle, middle), factors_from(matrix, middle, begin),
                factors_from(matrix, begin, middle), matrix->n - middle, end - middle,
                middle - begin);
    lu_columns(cpu, matrix, middle, end);
}

/* ---- One matrix of a node's batch. Each returns its bad column. ---- */

typedef int64_t matrix_kernel(const weft_compute_context *context, const wf_cpu *cpu,
                              int64_t index);

static wf_factoring factoring_of(const weft_compute_context *context, int64_t index) {
    const weft_tensor *a = context->inputs[WF_LINALG_A];
    const int64_t n = wf_order_of_matrices(a);
    return (wf_factoring){.dtype = a->dtype,
                          .n = n,
                          .a = wf_element(a->data, a->dtype, index * n * n),
                          .factors = wf_element(context->outputs[0]->data, a->dtype, index * n * n),
                          .bad_column = WF_NO_BAD_COLUMN};
}

static int64_t cholesky_of(const weft_compute_context *context, const wf_cpu *cpu, int64_t index) {
    wf_factoring matrix = factoring_of(context, index);
    kernels_for(cpu, matrix.dtype)->negate_symmetric_part(&matrix);
    cholesky_rows(cpu, &matrix, 0, matrix.n);
    return matrix.bad_column;
}

static int64_t lu_of(const weft_compute_context *context, const wf_cpu *cpu, int64_t index) {
    wf_factoring matrix = factoring_of(context, index);
    const int64_t n = matrix.n;
    matrix.order = (int64_t *)context->outputs[WF_LU_ORDER]->data + index * n;
    for (int64_t i = 0; i < n; i++)
        matrix.order[i] = i;
    kernels_for(cpu, matrix.dtype)->negate(matrix.factors, matrix.a, n * n);
    lu_columns(cpu, &matrix, 0, n);

    int64_t *places = (int64_t *)context->outputs[WF_LU_PLACES]->data + index * n;
    for (int64_t i = 0; i < n; i++)
        places[matrix.order[i]] = i;
    wf_store_double(context->outputs[WF_LU_SIGN]->data, matrix.dtype, index,
                    matrix.swaps % 2 ? -1 : 1);
    const wf_lu_attributes *attributes = context->attributes;
    return attributes->allows_singular ? WF_NO_BAD_COLUMN : matrix.bad_column;
}

static int64_t solution_of(const weft_compute_context *context, const wf_cpu *cpu, int64_t index) {
    const weft_tensor *t = context->inputs[WF_LINALG_A], *b = context->inputs[WF_LINALG_B];
    const weft_tensor *x = context->outputs[0];
    const int64_t n = wf_order_of_matrices(t), columns = x->shape.dims[x->shape.rank - 1];
    const int64_t *strides = t->strides + t->shape.rank - 2;
    const wf_triangular_system system = {
        .t = {wf_element(t->data, t->dtype, wf_matrix_start(t, &x->shape, index)), t->dtype,
              strides[0], strides[1]},
        .triangle = *(const wf_triangle_attributes *)context->attributes,
        .x = wf_element(x->data, x->dtype, index * n * columns),
        .columns = columns,
        .x_row_stride = columns};
    for (int64_t i = 0; i < n && !system.triangle.unit_diagonal; i++)
        if (wf_load_double(system.t.data, t->dtype, i * (strides[0] + strides[1])) == 0)
            return i;
    const void *right_side = wf_element(b->data, b->dtype, wf_matrix_start(b, &x->shape, index));
    kernels_for(cpu, x->dtype)->negate(system.x, right_side, n * columns);
    solve_rows(cpu, &system, 0, n);
    return WF_NO_BAD_COLUMN;
}

/* ---- The batch ---- */

/* The workspace has each matrix's bad column, so that the same one is reported at any number of
 * threads. */
wf_cpu_memory wf_linalg_cpu_memory(const wf_node *node) {
    const weft_tensor *result = &node->outputs[0]->tensor;
    return (wf_cpu_memory){(size_t)wf_matrix_count(result) * sizeof(int64_t),
                           wf_order_of_matrices(result) > FEW_COLUMNS ? WF_GEMM_SCRATCH_BYTES : 0};
}

typedef struct batch_job {
    const weft_compute_context *context;
    matrix_kernel *kernel;
} batch_job;

static void compute_matrices(void *argument, int64_t begin, int64_t end, const wf_cpu *cpu) {
    const batch_job *job = argument;
    int64_t *bad_columns = job->context->workspace;
    for (int64_t index = begin; index < end; index++)
        bad_columns[index] = job->kernel(job->context, cpu, index);
}

static weft_status compute_batch(const weft_compute_context *context, matrix_kernel *kernel,
                                 wf_fault_kind fault) {
    enum { PRODUCTS_WORTH_A_THREAD = 16384, COST_OF_A_CALL = 64 };
    const weft_tensor *result = context->outputs[0];
    const int64_t count = wf_matrix_count(result), n = wf_order_of_matrices(result);
    const int64_t columns = result->shape.dims[result->shape.rank - 1];
    batch_job job = {context, kernel};
    /* With too few matrices to go round, the threads share each product instead. */
    if (count < context->cpu->threads)
        compute_matrices(&job, 0, count, context->cpu);
    else
        wf_parallel_for(context->cpu, count,
                        PRODUCTS_WORTH_A_THREAD / (n * n * columns + COST_OF_A_CALL) + 1,
                        compute_matrices, &job);
    const int64_t *bad_columns = context->workspace;
    for (int64_t index = 0; index < count; index++)
        if (bad_columns[index] != WF_NO_BAD_COLUMN)
            return wf_report_fault(context, fault, index, bad_columns[index], count);
    return WEFT_OK;
}

weft_status wf_cpu_cholesky(weft_compute_context *context) {
    return compute_batch(context, cholesky_of, WF_INDEFINITE_MATRIX);
}

weft_status wf_cpu_lu(weft_compute_context *context) {
    return compute_batch(context, lu_of, WF_SINGULAR_MATRIX);
}

weft_status wf_cpu_solve_triangular(weft_compute_context *context) {
    return compute_batch(context, solution_of, WF_SINGULAR_MATRIX);
}

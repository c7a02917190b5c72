/* The ops "cholesky", "lu" and "solve_triangular": their shapes, gradients and builders. */
#include <weft/elementwise.h>
#include <weft/indexing.h>
#include <weft/linalg.h>
#include <weft/reduce.h>

#include "ops/batching.h"
#include "ops/layout/layout.h"
#include "ops/linalg/cpu.h"
#include "ops/matmul/matmul.h"
#include "ops/registry.h"

/* ---- Shapes ---- */

weft_status wf_check_matrices(const weft_value *a) {
    if (wf_dtype_of(a) != WEFT_F32 && wf_dtype_of(a) != WEFT_F64)
        return wf_fail(WEFT_ERROR_DTYPE, "takes f32 or f64, not %s",
                       weft_dtype_name(wf_dtype_of(a)));
    const int64_t rank = wf_rank_of(a);
    if (rank < 2 || !wf_dims_match(wf_length_of(a, rank - 2), wf_length_of(a, rank - 1)))
        return wf_fail(WEFT_ERROR_SHAPE, "needs square matrices, [..., n, n], not %s",
                       WF_SHAPE_TEXT(wf_shape_of(a)));
    return WEFT_OK;
}

/* Output 0 is of this shape, and costs `share` of n operations for each of its elements. */
static weft_status infer_matrices(weft_infer_context *context, weft_shape shape, double share) {
    WF_TRY(weft_infer_output(context, 0, wf_dtype_of(context->inputs[WF_LINALG_A]), shape));
    weft_infer_flops(context,
                     share * (double)wf_count(&shape) * (double)shape.dims[shape.rank - 2]);
    return WEFT_OK;
}

weft_status wf_infer_solution(weft_infer_context *context) {
    const weft_value *a = context->inputs[WF_LINALG_A], *b = context->inputs[WF_LINALG_B];
    WF_TRY(wf_check_matrices(a));
    WF_TRY(wf_check_same_dtype(a, b));
    weft_shape rows_of_a = *wf_shape_of(a), shape;
    const int64_t n = rows_of_a.dims[rows_of_a.rank - 2];
    rows_of_a.dims[rows_of_a.rank - 1] = 1;
    if (wf_rank_of(b) < 2 || !wf_dims_match(n, wf_length_of(b, wf_rank_of(b) - 2)) ||
        wf_broadcast_shapes(&rows_of_a, wf_shape_of(b), &shape))
        return wf_fail(WEFT_ERROR_SHAPE,
                       "cannot solve %s for %s. The right side is [..., n, columns], or one "
                       "vector [n]",
                       WF_SHAPE_TEXT(wf_shape_of(a)), WF_SHAPE_TEXT(wf_shape_of(b)));
    return infer_matrices(context, shape, 1);
}

static weft_status infer_cholesky(weft_infer_context *context) {
    WF_TRY(wf_check_matrices(context->inputs[WF_LINALG_A]));
    return infer_matrices(context, *wf_shape_of(context->inputs[WF_LINALG_A]), 1.0 / 3);
}

static weft_status infer_lu(weft_infer_context *context) {
    const weft_value *a = context->inputs[WF_LINALG_A];
    weft_shape shape = *wf_shape_of(a);
    WF_TRY(wf_check_matrices(a));
    WF_TRY(infer_matrices(context, shape, 2.0 / 3));
    shape.dims[--shape.rank] = 0;
    WF_TRY(weft_infer_output(context, WF_LU_ORDER, WEFT_I64, shape));
    WF_TRY(weft_infer_output(context, WF_LU_PLACES, WEFT_I64, shape));
    shape.dims[--shape.rank] = 0;
    return weft_infer_output(context, WF_LU_SIGN, wf_dtype_of(a), shape);
}

static weft_status infer_solve_triangular(weft_infer_context *context) {
    weft_infer_use(context, WF_LINALG_A, WEFT_USE_STRIDED);
    return wf_infer_solution(context);
}

/* ---- Gradients ---- */

weft_value *wf_transposed_matrices(weft_graph *graph, weft_value *matrices) {
    return weft_transpose(graph, matrices, -2, -1);
}

weft_value *wf_finish_solve_gradient(weft_gradient_context *context, weft_value *db) {
    weft_graph *graph = context->graph;
    if (context->wanted[WF_LINALG_B])
        context->gradients[WF_LINALG_B] = weft_sum_like(graph, db, context->inputs[WF_LINALG_B]);
    if (!context->wanted[WF_LINALG_A])
        return NULL;
    weft_value *da =
        wf_matmul_as(graph, WF_A_B_TRANSPOSED, weft_neg(graph, db), context->outputs[0]);
    return weft_sum_like(graph, da, context->inputs[WF_LINALG_A]);
}

/* For t x = b: t' db = dx, and dt = -db x' on the elements that are read. */
static weft_status solve_triangular_gradient(weft_gradient_context *context) {
    weft_graph *graph = context->graph;
    const wf_triangle_attributes *triangle = context->attributes;
    const wf_triangle_attributes flipped = {!triangle->upper, triangle->unit_diagonal};
    weft_value *transposed = wf_transposed_matrices(graph, context->inputs[WF_LINALG_A]);
    weft_value *db =
        wf_apply_solver(graph, &wf_solve_triangular_op, transposed, context->upstream[0], &flipped);
    weft_value *dt = wf_finish_solve_gradient(context, db);
    const int64_t skipped = triangle->unit_diagonal != 0;
    if (dt)
        context->gradients[WF_LINALG_A] =
            triangle->upper ? weft_triu(graph, dt, skipped) : weft_tril(graph, dt, -skipped);
    return weft_graph_status(graph);
}

/* For r' r = a: da = inverse(r) s inverse(r') / 2, where s is the symmetric matrix that has the
 * upper triangle of dr r'. That triangle does not depend on dr's elements below the diagonal, which
 * are dropped first in case they are infinite. */
static weft_status cholesky_gradient(weft_gradient_context *context) {
    weft_graph *graph = context->graph;
    weft_value *r = context->outputs[0];
    weft_value *half_dr = weft_triu(graph, weft_mul_scalar(graph, context->upstream[0], 0.5), 0);
    weft_value *product = wf_matmul_as(graph, WF_A_B_TRANSPOSED, half_dr, r);
    weft_value *s = weft_add(graph, weft_triu(graph, product, 0),
                             wf_transposed_matrices(graph, weft_triu(graph, product, 1)));
    weft_value *left = weft_solve_triangular(graph, r, s, WEFT_UPPER_TRIANGLE);
    return wf_pass_back(
        context,
        weft_solve_triangular(graph, r, wf_transposed_matrices(graph, left), WEFT_UPPER_TRIANGLE));
}

/* ---- The ops ---- */

static const weft_op cholesky_op = {
    .name = "cholesky",
    WF_ONE_OUTPUT_FROM(1),
    .flags = WF_OP_STORED | WF_OP_NEEDS_F32 | WF_OP_REFUSES_DATA,
    .infer_shape = infer_cholesky,
    .batch = wf_vmap_leading_axes,
    .gradient = cholesky_gradient,
    .compute = wf_cpu_cholesky,
    .internals = WF_INTERNALS(.cpu_memory = wf_linalg_cpu_memory),
};

const weft_op wf_lu_op = {
    .name = "lu",
    .min_inputs = 1,
    .max_inputs = 1,
    .output_count = WF_LU_OUTPUTS,
    .flags = WF_OP_REFUSES_DATA,
    .attributes = WF_ATTRIBUTES(wf_lu_attributes, allows_singular),
    .infer_shape = infer_lu,
    .compute = wf_cpu_lu,
    .internals = WF_INTERNALS(.cpu_memory = wf_linalg_cpu_memory),
};

const weft_op wf_solve_triangular_op = {
    .name = "solve_triangular",
    WF_ONE_OUTPUT_FROM(2),
    .flags = WF_OP_STORED | WF_OP_NEEDS_F32 | WF_OP_REFUSES_DATA,
    .attributes = WF_ATTRIBUTES(wf_triangle_attributes, upper, unit_diagonal),
    .infer_shape = infer_solve_triangular,
    .batch = wf_vmap_solve,
    .gradient = solve_triangular_gradient,
    .compute = wf_cpu_solve_triangular,
    .internals = WF_INTERNALS(.cpu_memory = wf_linalg_cpu_memory),
};

const weft_op *const wf_linalg_kernel_ops[] = {&cholesky_op, &wf_lu_op, &wf_solve_triangular_op,
                                               NULL};

/* ---- Builders ---- */

weft_value *wf_apply_solver(weft_graph *graph, const weft_op *op, weft_value *a, weft_value *b,
                            const void *attributes) {
    const bool is_vector = weft_value_shape(b).rank == 1;
    weft_value *columns = is_vector ? weft_unsqueeze(graph, b, 1) : b;
    weft_value *x = wf_apply(graph, op, WEFT_VALUES(a, columns), attributes, NULL);
    return is_vector ? weft_squeeze(graph, x, -1) : x;
}

weft_value *weft_cholesky(weft_graph *graph, weft_value *a) {
    return wf_transposed_matrices(graph, wf_apply(graph, &cholesky_op, WEFT_VALUES(a), NULL, NULL));
}

weft_value *weft_solve_triangular(weft_graph *graph, weft_value *a, weft_value *b,
                                  weft_triangle triangle) {
    if (triangle != WEFT_LOWER_TRIANGLE && triangle != WEFT_UPPER_TRIANGLE)
        return wf_graph_fail(graph, WEFT_ERROR_ARGUMENT,
                             "solve_triangular: there is no triangle %d", (int)triangle);
    const wf_triangle_attributes attributes = {.upper = triangle == WEFT_UPPER_TRIANGLE};
    return wf_apply_solver(graph, &wf_solve_triangular_op, a, b, &attributes);
}

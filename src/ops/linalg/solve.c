/* The ops "solve" and "determinant", which a plan computes from "lu", and their builders. */
#include <weft/elementwise.h>
#include <weft/indexing.h>
#include <weft/linalg.h>
#include <weft/matmul.h>
#include <weft/reduce.h>

#include "ops/batching.h"
#include "ops/layout/layout.h"
#include "ops/linalg/linalg.h"
#include "ops/registry.h"

static void factor(weft_graph *graph, weft_value *a, bool allows_singular, weft_value **lu) {
    wf_apply(graph, &wf_lu_op, WEFT_VALUES(a), &(wf_lu_attributes){allows_singular}, lu);
}

/* ---- Solving ---- */

typedef struct solve_attributes {
    int64_t transposed; /* it solves a' x = b, with the factors of a itself */
} solve_attributes;

static const weft_op solve_op;

/* For a x = b: a' db = dx, and da = -db x'. */
static weft_status solve_gradient(weft_gradient_context *context) {
    weft_graph *graph = context->graph;
    const bool transposed = ((const solve_attributes *)context->attributes)->transposed;
    weft_value *db = wf_apply_solver(graph, &solve_op, context->inputs[WF_LINALG_A],
                                     context->upstream[0], &(solve_attributes){!transposed});
    weft_value *da = wf_finish_solve_gradient(context, db);
    context->gradients[WF_LINALG_A] = da && transposed ? wf_transposed_matrices(graph, da) : da;
    return weft_graph_status(graph);
}

/* Row i of the result, which has this shape, is row rows[i] of x. */
static weft_value *reorder_rows(weft_graph *graph, weft_value *x, weft_value *rows,
                                weft_shape shape) {
    if (weft_value_shape(rows).rank == 1)
        return weft_index_select(graph, x, -2, rows);
    return weft_gather(graph, weft_expand(graph, x, shape), -2,
                       weft_expand(graph, weft_unsqueeze(graph, rows, -1), shape));
}

/* With p a = l u, a x = b is l u x = p b. And a' x = b is u' l' p x = b. */
static weft_status specialize_solve(weft_rewrite_context *context) {
    weft_graph *graph = context->graph;
    const bool transposed = ((const solve_attributes *)context->attributes)->transposed;
    const weft_shape shape = *wf_shape_of(context->node->outputs[0]);
    weft_value *lu[WF_LU_OUTPUTS] = {0}, *x = context->inputs[WF_LINALG_B];
    factor(graph, context->inputs[WF_LINALG_A], false, lu);
    weft_value *t = lu[WF_LU_FACTORS];
    if (transposed)
        t = wf_transposed_matrices(graph, t);
    else
        x = reorder_rows(graph, x, lu[WF_LU_ORDER], shape);
    const wf_triangle_attributes lower = {.upper = false, .unit_diagonal = !transposed};
    const wf_triangle_attributes upper = {.upper = true, .unit_diagonal = transposed};
    x = wf_apply_solver(graph, &wf_solve_triangular_op, t, x, &lower);
    x = wf_apply_solver(graph, &wf_solve_triangular_op, t, x, &upper);
    return wf_replace_with(context,
                           transposed ? reorder_rows(graph, x, lu[WF_LU_PLACES], shape) : x);
}

static const weft_op solve_op = {
    .name = "solve",
    WF_ONE_OUTPUT_FROM(2),
    .flags = WF_OP_STORED | WF_OP_NEEDS_F32,
    .attributes = WF_ATTRIBUTES(solve_attributes, transposed),
    .infer_shape = wf_infer_solution,
    .batch = wf_vmap_solve,
    .gradient = solve_gradient,
    .specialize = specialize_solve,
};

weft_value *weft_solve(weft_graph *graph, weft_value *a, weft_value *b) {
    return wf_apply_solver(graph, &solve_op, a, b, &(solve_attributes){false});
}

/* The inverse of a, or of a'. */
static weft_value *invert(weft_graph *graph, weft_value *a, bool transposed) {
    weft_value *columns = weft_positions(graph, a, -1, WEFT_I64);
    weft_value *is_diagonal = weft_equal(graph, weft_unsqueeze(graph, columns, 1), columns);
    weft_value *identity = weft_cast(graph, is_diagonal, weft_value_dtype(a));
    return wf_apply_solver(graph, &solve_op, a, identity, &(solve_attributes){transposed});
}

weft_value *weft_inverse(weft_graph *graph, weft_value *a) {
    if (!wf_graph_accepts(graph, a, "the matrix of inverse"))
        return NULL;
    a = weft_cast(graph, a, wf_master_dtype(a)); /* as mixed precision does for a solve */
    if (!a)
        return NULL;
    return wf_check_matrices(a) ? wf_builder_failed(graph, "inverse") : invert(graph, a, false);
}

/* ---- Determinants ---- */

/* Output 0 is the determinant, or the logarithm of its magnitude. Output 1 is its sign. */
typedef struct determinant_attributes {
    int64_t logarithm;
} determinant_attributes;

static bool gives_logarithm(const void *attributes) {
    return ((const determinant_attributes *)attributes)->logarithm;
}

static weft_status infer_determinant(weft_infer_context *context) {
    const weft_value *a = context->inputs[WF_LINALG_A];
    WF_TRY(wf_check_matrices(a));
    weft_shape batch = *wf_shape_of(a);
    batch.dims[--batch.rank] = 0;
    batch.dims[--batch.rank] = 0;
    WF_TRY(weft_infer_output(context, 0, wf_dtype_of(a), batch));
    return weft_infer_output(context, 1, wf_dtype_of(a), batch);
}

/* d log |det a| / da = inverse(a'). The sign is constant wherever that exists. */
static weft_status determinant_gradient(weft_gradient_context *context) {
    weft_graph *graph = context->graph;
    weft_value *a = context->inputs[WF_LINALG_A], *scale = context->upstream[0];
    if (!scale)
        return wf_pass_back(context, weft_zeros_like(graph, a));
    if (!gives_logarithm(context->attributes))
        scale = weft_mul(graph, scale, context->outputs[0]);
    scale = weft_unsqueeze(graph, weft_unsqueeze(graph, scale, -1), -1);
    return wf_pass_back(context, weft_mul(graph, scale, invert(graph, a, true)));
}

/* det a is the permutation's sign times the product of u's diagonal. */
static weft_status specialize_determinant(weft_rewrite_context *context) {
    weft_graph *graph = context->graph;
    const bool logarithm = gives_logarithm(context->attributes);
    const weft_reduce_options *last = WEFT_AXES(-1);
    weft_value *lu[WF_LU_OUTPUTS] = {0};
    factor(graph, context->inputs[WF_LINALG_A], !logarithm, lu);
    weft_value *pivots = weft_einsum(graph, "...ii->...i", WEFT_VALUES(lu[WF_LU_FACTORS]));
    context->outputs[0] = logarithm
                              ? weft_sum(graph, weft_log(graph, weft_abs(graph, pivots)), last)
                              : weft_mul(graph, lu[WF_LU_SIGN], weft_prod(graph, pivots, last));
    context->outputs[1] =
        weft_mul(graph, lu[WF_LU_SIGN], weft_prod(graph, weft_sign(graph, pivots), last));
    return weft_graph_status(graph);
}

static const weft_op determinant_op = {
    .name = "determinant",
    .min_inputs = 1,
    .max_inputs = 1,
    .output_count = 2,
    .flags = WF_OP_STORED | WF_OP_NEEDS_F32,
    .attributes = WF_ATTRIBUTES(determinant_attributes, logarithm),
    .infer_shape = infer_determinant,
    .batch = wf_vmap_leading_axes,
    .gradient = determinant_gradient,
    .specialize = specialize_determinant,
};

const weft_op *const wf_linalg_solve_ops[] = {&solve_op, &determinant_op, NULL};

weft_value *weft_determinant(weft_graph *graph, weft_value *a) {
    return wf_apply(graph, &determinant_op, WEFT_VALUES(a), &(determinant_attributes){false}, NULL);
}

weft_value *weft_log_determinant(weft_graph *graph, weft_value *a, weft_value **sign) {
    weft_value *outputs[2] = {0};
    wf_apply(graph, &determinant_op, WEFT_VALUES(a), &(determinant_attributes){true}, outputs);
    if (sign)
        *sign = outputs[1];
    return outputs[0];
}

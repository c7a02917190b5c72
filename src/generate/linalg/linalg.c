/* The templates of ops/linalg/linalg.h. */
#include "ops/linalg/linalg.h"

#include <float.h>

#include "generate/template.h"

static double epsilon_of(const weft_tensor *a) {
    return a->dtype == WEFT_F64 ? DBL_EPSILON : FLT_EPSILON;
}

static void emit_cholesky(wf_generator *out, const weft_compute_context *context) {
    const weft_tensor *a = context->inputs[WF_LINALG_A];
    WF_CALL(out, "cholesky", a, context->outputs[0], wf_matrix_count(a), wf_order_of_matrices(a),
            epsilon_of(a));
}

static void emit_lu(wf_generator *out, const weft_compute_context *context) {
    const weft_tensor *a = context->inputs[WF_LINALG_A], *const *lu = context->outputs;
    const wf_lu_attributes *attributes = context->attributes;
    WF_CALL(out, "factor_lu", a, lu[WF_LU_FACTORS], lu[WF_LU_ORDER], lu[WF_LU_PLACES],
            lu[WF_LU_SIGN], wf_matrix_count(a), wf_order_of_matrices(a),
            attributes->allows_singular, epsilon_of(a));
}

static void emit_solve_triangular(wf_generator *out, const weft_compute_context *context) {
    const weft_tensor *t = context->inputs[WF_LINALG_A], *x = context->outputs[0];
    const wf_triangle_attributes *triangle = context->attributes;
    const int64_t count = wf_matrix_count(x), *strides = t->strides + t->shape.rank - 2;
    int64_t *starts = wf_generator_allocate(out, (size_t)count, sizeof *starts);
    if (!starts)
        return;
    for (int64_t index = 0; index < count; index++)
        starts[index] = wf_matrix_start(t, &x->shape, index);
    const weft_tensor table = weft_tensor_view(starts, WEFT_I64, WEFT_SHAPE(count), 0);
    wf_emit_copy(out, x, context->inputs[WF_LINALG_B]);
    WF_CALL(out, "solve_triangular", t, wf_table(out, &table), x, count, wf_order_of_matrices(t),
            x->shape.dims[x->shape.rank - 1], strides[0], strides[1], triangle->upper,
            triangle->unit_diagonal);
}

const wf_template wf_linalg_templates[] = {{"cholesky", emit_cholesky, NULL},
                                           {"lu", emit_lu, NULL},
                                           {"solve_triangular", emit_solve_triangular, NULL},
                                           {0}};

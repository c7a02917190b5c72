/* The op "matmul": c[i, j] = bias[j] + the sum over s of a[i, s] * b[s, j], for a [m, k], b [k, n]
 * and an optional bias [n]. Axes before the last two are batches, and broadcast.
 *
 * matmul.c has the op, its gradients and its builders. fusion.c has "fused_matmul", which a plan
 * uses to apply a function to the result or to read packed weights. parts.h is what the two share.
 * bias_gradient.c has another fused form, and fused.h describes both to the devices.
 * factoring.c and gram.c have rewrites for Jacobians and Hessians, and einsum.c builds on "matmul".
 * The CPU's kernel is src/cpu's GEMM, which attention uses too. */
#ifndef WF_OPS_MATMUL_MATMUL_H
#define WF_OPS_MATMUL_MATMUL_H

#include "base/tensor.h"

enum { WF_MATMUL_A, WF_MATMUL_B, WF_MATMUL_BIAS };

/* The gradients of each form are products of these forms, so none needs a transposing node.
 * Operands have rank 2 or more, except that a may be a vector where its rows are just listed. */
typedef enum wf_matmul_form {
    WF_A_B,
    WF_A_B_TRANSPOSED,
    WF_A_TRANSPOSED_B,
    /* [..., m] and [..., n] give [m, n], the sum of the outer products of their rows. */
    WF_OUTER_SUM
} wf_matmul_form;

typedef struct wf_matmul_attributes {
    int64_t form; /* a wf_matmul_form */
} wf_matmul_attributes;

WF_INLINE int64_t wf_form_of(const void *attributes) {
    return ((const wf_matmul_attributes *)attributes)->form;
}

/* Whether all axes but the last can be walked as one, and with which stride. */
WF_INLINE bool wf_rows_merge(const weft_tensor *tensor, int64_t *row_stride) {
    int64_t rows = 1;
    *row_stride = tensor->shape.dims[tensor->shape.rank - 1];
    for (int64_t axis = tensor->shape.rank - 2; axis >= 0; axis--) {
        if (tensor->shape.dims[axis] == 1)
            continue;
        if (rows == 1)
            *row_stride = tensor->strides[axis];
        else if (tensor->strides[axis] != rows * *row_stride)
            return false;
        rows *= tensor->shape.dims[axis];
    }
    return true;
}

/* Whether the node is one product, with the leading axes of a merged into its rows. infer_shape
 * then sees to it that they do merge. */
WF_INLINE bool wf_matmul_merges_rows(int64_t form, int64_t b_rank) {
    return form == WF_OUTER_SUM || (form != WF_A_TRANSPOSED_B && b_rank == 2);
}

/* Products of m by k and k by n matrices, one for each position of the first `batch_rank` axes of
 * the output. The axes of a and b before their last two broadcast to those. */
typedef struct wf_matmul_geometry {
    int64_t m, n, k;
    int64_t a_row_stride, a_column_stride, b_row_stride, b_column_stride;
    int64_t batch_rank;
} wf_matmul_geometry;

WF_INLINE wf_matmul_geometry wf_matmul_geometry_of(int64_t form, const weft_tensor *a,
                                                   const weft_tensor *b, const weft_tensor *c) {
    const int64_t a_last = a->shape.rank - 1, b_last = b->shape.rank - 1;
    const bool merges = wf_matmul_merges_rows(form, b->shape.rank);
    int64_t a_stride = 0, b_stride = 0;
    if (merges) {
        wf_rows_merge(a, &a_stride);
        wf_rows_merge(b, &b_stride);
    } else {
        a_stride = a->strides[a_last - 1];
        b_stride = b->strides[b_last - 1];
    }
    const int64_t a_rows = wf_count_between(&a->shape, merges ? 0 : a_last - 1, a_last);
    const bool a_transposed = form == WF_A_TRANSPOSED_B || form == WF_OUTER_SUM;
    const bool b_transposed = form == WF_A_B_TRANSPOSED;
    wf_matmul_geometry geometry;
    geometry.m = a_transposed ? a->shape.dims[a_last] : a_rows;
    geometry.k = a_transposed ? a_rows : a->shape.dims[a_last];
    geometry.n = c->shape.dims[c->shape.rank - 1];
    geometry.a_row_stride = a_transposed ? a->strides[a_last] : a_stride;
    geometry.a_column_stride = a_transposed ? a_stride : a->strides[a_last];
    geometry.b_row_stride = b_transposed ? b->strides[b_last] : b_stride;
    geometry.b_column_stride = b_transposed ? b_stride : b->strides[b_last];
    geometry.batch_rank = merges ? 0 : c->shape.rank - 2;
    return geometry;
}

#ifndef __cplusplus
#include <weft/op.h>

extern const weft_op wf_matmul_op;

weft_value *wf_matmul_as(weft_graph *graph, wf_matmul_form form, weft_value *a, weft_value *b);
#endif

#endif

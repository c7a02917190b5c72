/* The op "matmul", its gradients and its builders. */
#include <weft/layout.h>
#include <weft/matmul.h>
#include <weft/reduce.h>

#include "ops/batching.h"
#include "ops/fusion.h"
#include "ops/matmul/parts.h"
#include "ops/registry.h"

static weft_shape without_last(const weft_shape *shape, int64_t axes) {
    weft_shape leading = *shape;
    leading.rank -= axes;
    for (int64_t axis = leading.rank; axis < shape->rank; axis++)
        leading.dims[axis] = 0;
    return leading;
}

static int64_t dim_from_end(const weft_shape *shape, int64_t place) {
    return shape->dims[shape->rank - place];
}

static bool find_product_shape(int64_t form, const weft_shape *a, const weft_shape *b,
                               weft_shape *c) {
    if (a->rank < 1 || b->rank < 1)
        return false;
    if (form == WF_OUTER_SUM) {
        const weft_shape a_rows = without_last(a, 1), b_rows = without_last(b, 1);
        *c = WEFT_SHAPE(dim_from_end(a, 1), dim_from_end(b, 1));
        return wf_shapes_match(&a_rows, &b_rows);
    }
    if (b->rank < 2)
        return false;
    const int64_t a_inner = form == WF_A_TRANSPOSED_B ? 2 : 1;
    const int64_t b_inner = form == WF_A_B_TRANSPOSED ? 1 : 2;
    if (wf_matmul_merges_rows(form, b->rank)) {
        *c = without_last(a, 1);
    } else {
        if (a->rank < 2)
            return false;
        const weft_shape a_batch = without_last(a, 2), b_batch = without_last(b, 2);
        if (wf_broadcast_shapes(&a_batch, &b_batch, c))
            return false;
        c->dims[c->rank++] = dim_from_end(a, 3 - a_inner);
    }
    c->dims[c->rank++] = dim_from_end(b, 3 - b_inner);
    return wf_dims_match(dim_from_end(a, a_inner), dim_from_end(b, b_inner));
}

static weft_status check_types(const weft_infer_context *context) {
    const weft_dtype dtype = wf_dtype_of(context->inputs[WF_MATMUL_A]);
    for (int i = WF_MATMUL_B; i < context->input_count; i++)
        if (context->inputs[i] && wf_dtype_of(context->inputs[i]) != dtype)
            return wf_fail(WEFT_ERROR_DTYPE, "the %s is %s, but the first operand is %s",
                           i == WF_MATMUL_BIAS ? "bias" : "second operand",
                           weft_dtype_name(wf_dtype_of(context->inputs[i])),
                           weft_dtype_name(dtype));
    if (wf_dtype_bytes(dtype) == 1)
        return wf_fail(WEFT_ERROR_DTYPE, "takes floats, i32 or i64, not %s",
                       weft_dtype_name(dtype));
    return WEFT_OK;
}

static bool is_batched(int64_t form, const weft_tensor *b, const weft_tensor *c) {
    return c->shape.rank > 2 && !wf_matmul_merges_rows(form, b->shape.rank);
}

/* The first product, if there is a batch of them. */
static wf_product describe(int64_t form, const weft_tensor *a, const weft_tensor *b,
                           const weft_tensor *c) {
    const wf_matmul_geometry sizes = wf_matmul_geometry_of(form, a, b, c);
    return (wf_product){.m = sizes.m,
                        .n = sizes.n,
                        .k = sizes.k,
                        .a = {a->data, a->dtype, sizes.a_row_stride, sizes.a_column_stride},
                        .b = {b->data, b->dtype, sizes.b_row_stride, sizes.b_column_stride},
                        .c = c->data,
                        .c_dtype = c->dtype,
                        .c_row_stride = sizes.n};
}

weft_status wf_infer_product(weft_infer_context *context) {
    const int64_t form = wf_form_of(context->attributes);
    const weft_value *a = context->inputs[WF_MATMUL_A], *b = context->inputs[WF_MATMUL_B];
    const weft_value *bias = weft_infer_input(context, WF_MATMUL_BIAS);
    if (form < WF_A_B || form > WF_OUTER_SUM)
        return wf_fail(WEFT_ERROR_ARGUMENT, "there is no form %lld", (long long)form);
    WF_TRY(check_types(context));
    weft_shape shape = {0};
    if (!find_product_shape(form, wf_shape_of(a), wf_shape_of(b), &shape))
        return wf_fail(
            WEFT_ERROR_SHAPE, "cannot multiply %s%s by %s%s",
            form >= WF_A_TRANSPOSED_B ? "the transpose of " : "", WF_SHAPE_TEXT(wf_shape_of(a)),
            form == WF_A_B_TRANSPOSED ? "the transpose of " : "", WF_SHAPE_TEXT(wf_shape_of(b)));
    const weft_shape row = WEFT_SHAPE(dim_from_end(&shape, 1));
    if (bias && !wf_shapes_match(wf_shape_of(bias), &row))
        return wf_fail(WEFT_ERROR_SHAPE, "the bias must have shape %s, not %s", WF_SHAPE_TEXT(&row),
                       WF_SHAPE_TEXT(wf_shape_of(bias)));

    const bool merges = context->bound && wf_matmul_merges_rows(form, wf_shape_of(b)->rank);
    int64_t stride = 0;
    for (int i = WF_MATMUL_A; i <= WF_MATMUL_B; i++)
        if (!merges || wf_rows_merge(&context->inputs[i]->tensor, &stride))
            weft_infer_use(context, i, WEFT_USE_STRIDED);
    const int64_t inner = form == WF_OUTER_SUM
                              ? wf_count_between(wf_shape_of(a), 0, wf_shape_of(a)->rank - 1)
                              : dim_from_end(wf_shape_of(a), form == WF_A_TRANSPOSED_B ? 2 : 1);
    WF_TRY(weft_infer_output(context, 0, wf_dtype_of(a), shape));
    weft_infer_flops(context, 2 * (double)wf_count(&shape) * (double)inner);
    return WEFT_OK;
}

/* For c = a b, da = dy b'. The other forms follow by transposing. */
static weft_value *gradient_of_a(weft_graph *graph, int64_t form, weft_value *b, weft_value *dy) {
    if (form == WF_A_B)
        return wf_matmul_as(graph, WF_A_B_TRANSPOSED, dy, b);
    if (form == WF_A_B_TRANSPOSED)
        return wf_matmul_as(graph, WF_A_B, dy, b);
    return wf_matmul_as(graph, WF_A_B_TRANSPOSED, b, dy);
}

/* For c = a b, db = a' dy, summed over all rows if a's leading axes were merged. */
static weft_value *gradient_of_b(weft_graph *graph, int64_t form, bool merges, weft_value *a,
                                 weft_value *dy) {
    const wf_matmul_form over_rows = merges ? WF_OUTER_SUM : WF_A_TRANSPOSED_B;
    if (form == WF_A_B)
        return wf_matmul_as(graph, over_rows, a, dy);
    if (form == WF_A_B_TRANSPOSED)
        return wf_matmul_as(graph, over_rows, dy, a);
    return wf_matmul_as(graph, WF_A_B, a, dy);
}

static weft_status differentiate_matmul(weft_gradient_context *context) {
    weft_graph *graph = context->graph;
    const int64_t form = wf_form_of(context->attributes);
    weft_value *a = context->inputs[WF_MATMUL_A], *b = context->inputs[WF_MATMUL_B];
    weft_value *dy = context->upstream[0];
    const bool merges = wf_matmul_merges_rows(form, wf_shape_of(b)->rank);
    if (context->wanted[WF_MATMUL_A]) {
        weft_value *da = gradient_of_a(graph, form, b, dy);
        context->gradients[WF_MATMUL_A] = merges ? da : weft_sum_like(graph, da, a);
    }
    if (context->wanted[WF_MATMUL_B]) {
        weft_value *db = gradient_of_b(graph, form, merges, a, dy);
        context->gradients[WF_MATMUL_B] = merges ? db : weft_sum_like(graph, db, b);
    }
    if (weft_gradient_wanted(context, WF_MATMUL_BIAS))
        context->gradients[WF_MATMUL_BIAS] =
            weft_sum_like(graph, dy, context->inputs[WF_MATMUL_BIAS]);
    return weft_graph_status(graph);
}

static void multiply_batches(const weft_compute_context *context, const wf_product *first) {
    weft_tensor a = *context->inputs[WF_MATMUL_A], b = *context->inputs[WF_MATMUL_B];
    weft_tensor c = *context->outputs[0];
    a.shape.rank -= 2;
    b.shape.rank -= 2;
    c.shape.rank -= 2;
    const wf_loop batches = wf_loop_over(&c.shape, (const weft_tensor *[]){&a, &b, &c}, 3);
    wf_batched_gemm(context->cpu, first, &batches);
}

wf_product wf_product_of(const weft_compute_context *context) {
    const weft_tensor *bias = context->inputs[WF_MATMUL_BIAS];
    wf_product product = describe(wf_form_of(context->attributes), context->inputs[WF_MATMUL_A],
                                  context->inputs[WF_MATMUL_B], context->outputs[0]);
    product.column_bias = bias ? bias->data : NULL;
    return product;
}

wf_cpu_memory wf_product_cpu_memory(const wf_node *node) {
    const int64_t form = wf_form_of(node->attributes);
    const weft_tensor *b = &node->inputs[WF_MATMUL_B]->tensor, *c = &node->outputs[0]->tensor;
    const wf_product product = describe(form, &node->inputs[WF_MATMUL_A]->tensor, b, c);
    return (wf_cpu_memory){is_batched(form, b, c) ? 0 : wf_gemm_spare_bytes(&product),
                           wf_gemm_scratch_bytes(&product)};
}

static weft_status compute_matmul(weft_compute_context *context) {
    const wf_product product = wf_product_of(context);
    if (is_batched(wf_form_of(context->attributes), context->inputs[WF_MATMUL_B],
                   context->outputs[0]))
        multiply_batches(context, &product);
    else
        wf_sliced_gemm(context->cpu, &product, context->workspace);
    return WEFT_OK;
}

const weft_op wf_matmul_op = {.name = "matmul",
                              .min_inputs = 2,
                              .max_inputs = 3,
                              .output_count = 1,
                              .flags = WF_OP_RUNS_IN_HALF | WF_OP_BILINEAR,
                              .attributes = WF_ATTRIBUTES(wf_matmul_attributes, form),
                              .infer_shape = wf_infer_product,
                              .batch = wf_vmap_matmul,
                              .gradient = differentiate_matmul,
                              .compute = compute_matmul,
                              .internals =
                                  WF_INTERNALS(.cpu_memory = wf_product_cpu_memory,
                                               .fuse = wf_fuse_matmul, .recognise = wf_recognise)};

const weft_op *const wf_matmul_ops[] = {&wf_matmul_op, &wf_fused_matmul_op, &wf_matmul_pack_op,
                                        &wf_weighted_gram_op, NULL};

weft_value *wf_matmul_as(weft_graph *graph, wf_matmul_form form, weft_value *a, weft_value *b) {
    return wf_apply(graph, &wf_matmul_op, WEFT_VALUES(a, b), &(wf_matmul_attributes){form}, NULL);
}

weft_value *weft_matmul(weft_graph *graph, weft_value *a, weft_value *b) {
    const int64_t a_rank = weft_value_shape(a).rank, b_rank = weft_value_shape(b).rank;
    if (b_rank == 1)
        return weft_squeeze(graph, wf_matmul_as(graph, WF_A_B, a, weft_unsqueeze(graph, b, 1)), -1);
    if (a_rank == 1 && b_rank > 2)
        return weft_squeeze(graph, wf_matmul_as(graph, WF_A_B, weft_unsqueeze(graph, a, 0), b), -2);
    return wf_matmul_as(graph, WF_A_B, a, b);
}

weft_value *weft_linear(weft_graph *graph, weft_value *x, weft_value *weight, weft_value *bias) {
    if (!wf_graph_accepts(graph, weight, "the weight of linear"))
        return NULL;
    if (wf_shape_of(weight)->rank != 2)
        return wf_graph_fail(graph, WEFT_ERROR_SHAPE,
                             "the weight of linear must have shape [out, in], not %s",
                             WF_SHAPE_TEXT(wf_shape_of(weight)));
    return wf_apply(graph, &wf_matmul_op, WEFT_VALUES(x, weight, bias),
                    &(wf_matmul_attributes){WF_A_B_TRANSPOSED}, NULL);
}

bool wf_is_plain_product(const wf_node *node) {
    return node && node->op == &wf_matmul_op && !node->inputs[WF_MATMUL_BIAS] &&
           wf_form_of(node->attributes) == WF_A_B;
}

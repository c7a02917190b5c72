/* The op "integer_matmul" and its builder. */
#include "ops/integer_product/integer_product.h"

#include <weft/elementwise.h>
#include <weft/matmul.h>
#include <weft/quantize.h>

#include "graph/batching/rules.h"
#include "ops/fusion.h"
#include "ops/layout/layout.h"

weft_status wf_integer_product_shape(const weft_shape *a, const weft_shape *b, weft_shape *c) {
    weft_shape a_batch = *a, b_batch = *b;
    a_batch.rank -= 2;
    b_batch.rank -= 2;
    if (a->rank < 2 || b->rank < 2 || !wf_dims_match(a->dims[a->rank - 1], b->dims[b->rank - 2]) ||
        wf_broadcast_shapes(&a_batch, &b_batch, c))
        return wf_fail(WEFT_ERROR_SHAPE, "cannot multiply %s by %s", WF_SHAPE_TEXT(a),
                       WF_SHAPE_TEXT(b));
    c->dims[c->rank++] = a->dims[a->rank - 2];
    c->dims[c->rank++] = b->dims[b->rank - 1];
    return WEFT_OK;
}

/* The operand's shape, with 1 for the axis that is summed over. */
static weft_shape shape_of_zero_points(const weft_value *operand, int input) {
    weft_shape shape = *wf_shape_of(operand);
    shape.dims[shape.rank - (input == WF_INTEGER_A ? 1 : 2)] = 1;
    return shape;
}

static weft_status check_operand(const weft_infer_context *context, int input) {
    const weft_value *operand = context->inputs[input];
    const weft_value *zero = context->inputs[WF_INTEGER_A_ZERO + input];
    const weft_dtype dtype = wf_dtype_of(operand);
    const char *name = input == WF_INTEGER_A ? "a" : "b";
    if (dtype != WEFT_I8 && dtype != WEFT_U8)
        return wf_fail(WEFT_ERROR_DTYPE, "takes i8 or u8, not %s", weft_dtype_name(dtype));
    if (!zero)
        return WEFT_OK;
    if (wf_dtype_of(zero) != dtype)
        return wf_fail(WEFT_ERROR_DTYPE, "%s is %s, but its zero point is %s", name,
                       weft_dtype_name(dtype), weft_dtype_name(wf_dtype_of(zero)));
    const weft_shape most = shape_of_zero_points(operand, input);
    bool fits = wf_rank_of(zero) <= most.rank;
    for (int64_t back = 1; fits && back <= wf_rank_of(zero); back++)
        fits = wf_length_of(zero, -back) == 1 ||
               wf_dims_match(wf_length_of(zero, -back), most.dims[most.rank - back]);
    return fits ? WEFT_OK
                : wf_fail(WEFT_ERROR_SHAPE, "the zero point of %s must broadcast to %s, but is %s",
                          name, WF_SHAPE_TEXT(&most), WF_SHAPE_TEXT(wf_shape_of(zero)));
}

static weft_status infer(weft_infer_context *context) {
    weft_shape shape = {0};
    WF_TRY(wf_integer_product_shape(wf_shape_of(context->inputs[WF_INTEGER_A]),
                                    wf_shape_of(context->inputs[WF_INTEGER_B]), &shape));
    WF_TRY(check_operand(context, WF_INTEGER_A));
    WF_TRY(check_operand(context, WF_INTEGER_B));
    return weft_infer_output(context, 0, WEFT_I32, shape);
}

static weft_value *centred(const weft_rewrite_context *context, int input) {
    weft_graph *g = context->graph;
    weft_value *wide = weft_cast(g, context->inputs[input], WEFT_I32);
    weft_value *zero = context->inputs[WF_INTEGER_A_ZERO + input];
    return zero ? weft_sub(g, wide, weft_cast(g, zero, WEFT_I32)) : wide;
}

static weft_status decompose(weft_rewrite_context *context) {
    weft_value *a = centred(context, WF_INTEGER_A), *b = centred(context, WF_INTEGER_B);
    return wf_replace_with(context, weft_matmul(context->graph, a, b));
}

/* The device is asked about a stand-in, so that no node is built in vain. */
bool wf_device_multiplies_bytes(const wf_node *node) {
    const wf_binding *binding = node->graph->binding;
    wf_node pack = *node;
    pack.op = &wf_integer_pack_op;
    return binding->has_kernel(binding->device, &pack);
}

static weft_status specialize(weft_rewrite_context *context) {
    weft_graph *g = context->graph;
    weft_value *a = context->inputs[WF_INTEGER_A], *b = context->inputs[WF_INTEGER_B];
    weft_value *a_zero = context->inputs[WF_INTEGER_A_ZERO];
    if (wf_count(wf_shape_of(b)) == 0 || wf_length_of(a, -1) > WF_MOST_EXACT_DEPTH ||
        !wf_device_multiplies_bytes(context->node))
        return WEFT_OK;
    if (a_zero && wf_count(wf_shape_of(a_zero)) != 1)
        a_zero = weft_expand(g, a_zero, shape_of_zero_points(a, WF_INTEGER_A));
    weft_value *packed = wf_apply(g, &wf_integer_pack_op,
                                  WEFT_VALUES(b, context->inputs[WF_INTEGER_B_ZERO]), NULL, NULL);
    const wf_packed_product_attributes plain = {.fused.function = WF_NO_FUNCTION};
    return wf_replace_with(context, wf_apply(g, &wf_packed_integer_matmul_op,
                                             WEFT_VALUES(a, b, a_zero, packed), &plain, NULL));
}

/* Samples with zero points of their own need operands of their own too. */
static weft_status batch(weft_batch_context *context) {
    for (int i = WF_INTEGER_A; i <= WF_INTEGER_B; i++)
        if (wf_is_batched(context, WF_INTEGER_A_ZERO + i) && !wf_is_batched(context, i))
            context->inputs[i] = wf_repeat_for_batch(context->batch, context->inputs[i]);
    for (int i = 0; i < context->input_count; i++)
        context->inputs[i] = wf_raised_input(context, i, wf_rank_of(context->node->outputs[0]));
    return wf_vmap_apply(context, NULL);
}

const weft_op wf_integer_matmul_op = {.name = "integer_matmul",
                                      .min_inputs = 2,
                                      .max_inputs = 4,
                                      .output_count = 1,
                                      .flags = WF_OP_STORED,
                                      .infer_shape = infer,
                                      .batch = batch,
                                      .decompose = decompose,
                                      .specialize = specialize};

const weft_op *const wf_integer_product_ops[] = {&wf_integer_matmul_op, &wf_integer_pack_op,
                                                 &wf_packed_integer_matmul_op,
                                                 &wf_integer_patches_op, NULL};

weft_value *weft_integer_matmul(weft_graph *graph, weft_value *a, weft_value *b,
                                weft_value *a_zero_point, weft_value *b_zero_point) {
    const bool a_is_vector = wf_rank_of(a) == 1, b_is_vector = wf_rank_of(b) == 1;
    a = a_is_vector ? weft_unsqueeze(graph, a, 0) : a;
    b = b_is_vector ? weft_unsqueeze(graph, b, 1) : b;
    weft_value *c = wf_apply(graph, &wf_integer_matmul_op,
                             WEFT_VALUES(a, b, a_zero_point, b_zero_point), NULL, NULL);
    c = a_is_vector ? weft_squeeze(graph, c, -2) : c;
    return b_is_vector ? weft_squeeze(graph, c, -1) : c;
}

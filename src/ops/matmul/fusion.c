/* The op "fused_matmul", a single f32 or f64 product that may read packed weights and may apply a
 * function to each block of its result while that is in cache; and the rewrites that make one. */
#include <string.h>

#include <weft/layout.h>

#include "graph/structural.h"
#include "ops/attention/attention.h"
#include "ops/elementwise/cpu.h"
#include "ops/fusion.h"
#include "ops/integer_product/integer_product.h"
#include "ops/loop/rewrites.h"
#include "ops/matmul/fused.h"
#include "ops/matmul/parts.h"
#include "ops/quantize/quantize.h"

/* ---- The ops. Only the rewrites below build them, from nodes that were checked. ---- */

static weft_status infer_fused(weft_infer_context *context) {
    WF_TRY(wf_infer_product(context));
    if (context->inputs[WF_FUSED_PACKED])
        weft_infer_use(context, WF_MATMUL_B, WEFT_USE_SHAPE_ONLY);
    WF_TRY(weft_infer_output(context, WF_FUSED_PRODUCT,
                             wf_dtype_of(context->node->outputs[WF_FUSED_RESULT]),
                             *wf_shape_of(context->node->outputs[WF_FUSED_RESULT])));
    weft_infer_skippable(context, WF_FUSED_PRODUCT);
    return WEFT_OK;
}

void wf_apply_product_epilogue(void *argument, wf_block block, const wf_cpu *worker) {
    const wf_product_epilogue *e = argument;
    const int64_t rows_at_once = block.columns == e->width ? block.rows : 1;
    for (int64_t row = block.row; row < block.row + block.rows; row += rows_at_once) {
        const int64_t at = (row * e->width + block.column) * wf_dtype_bytes(e->dtype);
        wf_cpu_apply_block_as(worker, e->dtype, &e->formula, e->result + at, e->product + at,
                              e->operand ? e->operand + at : NULL, NULL,
                              rows_at_once * block.columns);
    }
}

static weft_status compute_fused(weft_compute_context *context) {
    const wf_fused_matmul_attributes *attributes = context->attributes;
    const weft_tensor *operand = context->inputs[WF_FUSED_OPERAND],
                      *packed = context->inputs[WF_FUSED_PACKED];
    wf_product product = wf_product_of(context);
    if (context->outputs[WF_FUSED_PRODUCT])
        product.c = context->outputs[WF_FUSED_PRODUCT]->data;
    wf_product_epilogue e = {wf_formula_of_product(attributes),
                             product.c_dtype,
                             product.c,
                             operand ? operand->data : NULL,
                             context->outputs[WF_FUSED_RESULT]->data,
                             product.n};
    product.packed_b = packed ? packed->data : NULL;
    product.epilogue = attributes->function == WF_NO_FUNCTION ? NULL : wf_apply_product_epilogue;
    product.epilogue_argument = &e;
    wf_sliced_gemm(context->cpu, &product, context->workspace);
    return WEFT_OK;
}

wf_product_extras wf_product_extras_of(const weft_compute_context *context) {
    const wf_node *node = context->node;
    if (node->op != &wf_fused_matmul_op)
        return (wf_product_extras){0};
    const wf_fused_matmul_attributes *attributes = node->attributes;
    return (wf_product_extras){
        attributes->function != WF_NO_FUNCTION, wf_formula_of_product(attributes),
        node->inputs[WF_FUSED_OPERAND], node->inputs[WF_FUSED_PACKED],
        context->outputs[WF_FUSED_PRODUCT] ? node->outputs[WF_FUSED_PRODUCT] : NULL};
}

static weft_status decompose_fused(weft_rewrite_context *context) {
    const wf_fused_matmul_attributes *attributes = context->attributes;
    weft_value *product =
        wf_apply(context->graph, &wf_matmul_op, (weft_values){context->inputs, WF_FUSED_OPERAND},
                 &(wf_matmul_attributes){attributes->form}, NULL);
    weft_value *operands[] = {product, context->inputs[WF_FUSED_OPERAND]};
    context->outputs[WF_FUSED_RESULT] = context->outputs[WF_FUSED_PRODUCT] = product;
    if (attributes->function != WF_NO_FUNCTION)
        context->outputs[WF_FUSED_RESULT] =
            wf_apply_formula(context->graph, wf_formula_of_product(attributes),
                             (weft_values){operands, operands[1] ? 2 : 1});
    return WEFT_OK;
}

static weft_status pack_weights(weft_rewrite_context *context);

const weft_op wf_fused_matmul_op = {
    .name = "fused_matmul",
    .min_inputs = 2,
    .max_inputs = WF_FUSED_INPUTS,
    .output_count = WF_FUSED_OUTPUTS,
    .attributes = WF_ATTRIBUTES(wf_fused_matmul_attributes, form, function, alpha, beta),
    .infer_shape = infer_fused,
    .compute = compute_fused,
    .decompose = decompose_fused,
    .internals = WF_INTERNALS(.cpu_memory = wf_product_cpu_memory, .fuse = pack_weights)};

/* "matmul_pack" takes a k by n matrix. */
static weft_status infer_pack(weft_infer_context *context) {
    const int64_t *dims = wf_shape_of(context->inputs[0])->dims;
    weft_infer_use(context, 0, WEFT_USE_STRIDED);
    return weft_infer_output(context, 0, wf_dtype_of(context->inputs[0]),
                             WEFT_SHAPE(wf_packed_count(dims[0], dims[1])));
}

static weft_status compute_pack(weft_compute_context *context) {
    const weft_tensor *b = context->inputs[0];
    wf_pack_matrix(context->cpu, context->outputs[0]->data,
                   (wf_matrix){b->data, b->dtype, b->strides[0], b->strides[1]}, b->shape.dims[0],
                   b->shape.dims[1]);
    return WEFT_OK;
}

const weft_op wf_matmul_pack_op = {.name = "matmul_pack",
                                   WF_ONE_OUTPUT_FROM(1),
                                   .flags = WF_OP_PACKS,
                                   .infer_shape = infer_pack,
                                   .compute = compute_pack,
                                   .internals = WF_INTERNALS(.panel_width = wf_panel_width)};

/* ---- The rewrites ---- */

/* A fused node that is being put together. */
typedef struct draft {
    wf_fused_matmul_attributes attributes;
    weft_value *inputs[WF_FUSED_INPUTS], *outputs[WF_FUSED_OUTPUTS];
} draft;

/* False unless the node is a product that a fused one can stand for. */
static bool start_draft(const wf_node *node, draft *d) {
    if (node->op != &wf_matmul_op && node->op != &wf_fused_matmul_op)
        return false;
    *d = (draft){.attributes = {.form = wf_form_of(node->attributes), .function = WF_NO_FUNCTION}};
    memcpy(d->inputs, node->inputs, (size_t)node->input_count * sizeof(weft_value *));
    if (node->op == &wf_fused_matmul_op)
        d->attributes = *(const wf_fused_matmul_attributes *)node->attributes;
    const weft_dtype dtype = wf_dtype_of(node->outputs[WF_FUSED_RESULT]);
    return (dtype == WEFT_F32 || dtype == WEFT_F64) &&
           wf_matmul_merges_rows(wf_form_of(node->attributes),
                                 wf_shape_of(d->inputs[WF_MATMUL_B])->rank);
}

static bool build(weft_graph *graph, draft *d) {
    return wf_apply_fused(graph, &wf_fused_matmul_op, (weft_values){d->inputs, WF_FUSED_INPUTS},
                          &d->attributes, d->outputs);
}

/* formula(product, operand) from one node, or NULL. Later readers of the product get that node's.
 */
static weft_value *with_function(weft_value *product, wf_formula formula, weft_value *operand) {
    draft d;
    if (product->readers_so_far || !start_draft(product->node, &d) || operand == product ||
        d.attributes.function != WF_NO_FUNCTION)
        return NULL;
    if (operand && (!wf_shapes_equal(wf_shape_of(operand), wf_shape_of(product)) ||
                    !wf_is_dense(&operand->tensor)))
        return NULL;
    d.attributes = (wf_fused_matmul_attributes){d.attributes.form, formula.function, formula.alpha,
                                                formula.beta};
    d.inputs[WF_FUSED_OPERAND] = operand;
    wf_build_for(product->node);
    if (!build(product->node->graph, &d))
        return NULL;
    wf_replace_later_reads(product, d.outputs[WF_FUSED_PRODUCT]);
    return d.outputs[WF_FUSED_RESULT];
}

static weft_value *with_bias(const weft_value *product, weft_value *addend) {
    const wf_node *node = product->node;
    const weft_shape *shape = wf_shape_of(product);
    if (node->op != &wf_matmul_op || node->inputs[WF_MATMUL_BIAS] || product->readers != 1 ||
        wf_shape_of(addend)->rank > shape->rank || addend == product)
        return NULL;
    weft_value *bias = wf_as_row(node->graph, addend, shape->dims[shape->rank - 1]);
    if (!bias)
        return NULL;
    wf_build_for(node);
    return wf_apply(node->graph, node->op, WEFT_VALUES(node->inputs[0], node->inputs[1], bias),
                    node->attributes, NULL);
}

void wf_fuse_into_matmul(weft_rewrite_context *context) {
    const wf_formula formula = wf_formula_of(context->node);
    const bool commutes = formula.function == WF_FN_ADD || formula.function == WF_FN_MUL;
    for (int i = commutes; i >= 0 && !context->outputs[0]; i--) {
        weft_value *product = context->inputs[i], *operand = weft_rewrite_input(context, 1 - i);
        if (formula.function == WF_FN_ADD)
            context->outputs[0] = with_bias(product, operand);
        if (!context->outputs[0] && wf_is_fusible_function(context->node))
            context->outputs[0] = with_function(product, formula, operand);
    }
}

static bool is_small_model(const weft_graph *source) {
    enum { MOST_BYTES = 160 << 20 };
    int64_t bytes = 0;
    for (size_t i = 0; i < source->variables.count && bytes <= MOST_BYTES; i++)
        if (weft_value_role(source->variables.items[i]) == WEFT_PARAMETER)
            bytes += wf_tensor_bytes(&source->variables.items[i]->tensor);
    return bytes <= MOST_BYTES;
}

/* Packing keeps a second copy of the weights. A model that generates text multiplies many rows only
 * for its prompt, which does not repay the copy of a large model. */
static bool can_spare_a_copy(const weft_graph *source) {
    return is_small_model(source) || !wf_has_kv_cache(source);
}

static bool gains_from_packing(const weft_rewrite_context *context, const draft *d) {
    const weft_value *b = d->inputs[WF_MATMUL_B];
    const wf_matmul_geometry sizes =
        wf_matmul_geometry_of(d->attributes.form, &d->inputs[WF_MATMUL_A]->tensor, &b->tensor,
                              &context->node->outputs[WF_FUSED_RESULT]->tensor);
    const wf_body *loop = context->node->body;
    const bool serves_many_trips = loop && loop->most_trips > 1 && wf_body_of(b) != loop;
    const bool serves_many_runs = context->mode != WEFT_TRAIN && wf_is_stored_weight(b);
    return (serves_many_trips || serves_many_runs) && d->attributes.form != WF_OUTER_SUM &&
           wf_packing_gains(sizes.m, sizes.n, sizes.k) && can_spare_a_copy(context->graph->source);
}

/* Constant folding then runs the packing only when the weights change. It waits for the last round
 * of rewrites, since those before look for plain products. */
static weft_status pack_weights(weft_rewrite_context *context) {
    weft_graph *graph = context->graph;
    draft d;
    if (!wf_is_last_round(context) || !wf_rewrite_enabled(context, WEFT_REWRITE_CONSTANT_FOLDING) ||
        !start_draft(context->node, &d) || d.inputs[WF_FUSED_PACKED])
        return WEFT_OK;
    wf_multiply_as_bytes(context, d.inputs, &d.attributes);
    if (context->outputs[0] || !gains_from_packing(context, &d))
        return WEFT_OK;
    weft_value *b = d.inputs[WF_MATMUL_B];
    if (d.attributes.form == WF_A_B_TRANSPOSED)
        b = weft_transpose(graph, b, 0, 1);
    if (wf_apply_fused(graph, &wf_matmul_pack_op, WEFT_VALUES(b), NULL,
                       &d.inputs[WF_FUSED_PACKED]) &&
        build(graph, &d))
        memcpy(context->outputs, d.outputs, sizeof d.outputs);
    return WEFT_OK;
}

/* Fuses accumulate(product, other). That op belongs to src/graph, which knows of no products, so
 * the rewrite starts from the product and looks at its reader. */
static bool fuse_gradient_sum(weft_rewrite_context *context) {
    weft_value *product = context->node->outputs[0];
    const wf_node *sum = wf_sole_reader(product);
    weft_value *other = sum && sum->op == &wf_accumulate_op ? wf_other_operand(sum, product) : NULL;
    weft_value *result =
        other ? with_function(product, (wf_formula){.function = WF_FN_ADD}, other) : NULL;
    if (result)
        wf_replace_later_reads(sum->outputs[0], result);
    return result != NULL;
}

weft_status wf_fuse_matmul(weft_rewrite_context *context) {
    if (wf_rewrite_enabled(context, WEFT_REWRITE_RECOGNITION))
        wf_recognise_in_plan(context);
    if (!context->outputs[0] && wf_rewrite_enabled(context, WEFT_REWRITE_COMMON_SUBEXPRESSIONS))
        wf_factor_product(context);
    if (!context->outputs[0] && wf_rewrite_enabled(context, WEFT_REWRITE_LOOPS))
        wf_hoist_product(context);
    if (context->outputs[0] ||
        (wf_rewrite_enabled(context, WEFT_REWRITE_EPILOGUES) && fuse_gradient_sum(context)))
        return WEFT_OK;
    WF_TRY(wf_fuse_bias_gradient(context));
    return context->outputs[0] ? WEFT_OK : pack_weights(context);
}

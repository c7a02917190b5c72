/* Finding GELU, LayerNorm, RMSNorm and attention where they were written out in primitives.
 *
 * Each pattern is matched backwards from its last node. A value inside it must have no other
 * reader, or the primitives would run as well. Matchers take and give NULL for "no match". */
#include <math.h>
#include <string.h>

#include <weft/attention.h>
#include <weft/layout.h>

#include "graph/permute.h"
#include "ops/attention/cpu.h"
#include "ops/fusion.h"
#include "ops/matmul/parts.h"
#include "ops/norm/parts.h"
#include "ops/reduce/reduce.h"
#include "ops/softmax/softmax.h"

/* ---- Matchers ---- */

/* The node of a value that only the pattern reads. */
static const wf_node *maker_of(const weft_value *value) {
    return value && value->readers == 1 ? value->node : NULL;
}

static weft_value *operand_of(const wf_node *node, wf_function function) {
    return wf_applies(node, function) ? node->inputs[0] : NULL;
}

static bool is_builtin(const wf_node *node, const char *name) {
    return node && !(node->op->flags & WF_OP_FROM_USER) && strcmp(node->op->name, name) == 0;
}

/* Exporters round their constants to f32. */
static bool is_near(double number, double exact) {
    return fabs(number - exact) <= 2e-7 * exact;
}

/* x, if the node is function(x) with that parameter. */
static weft_value *operand_with(const wf_node *node, wf_function function, double parameter) {
    weft_value *x = operand_of(node, function);
    return x && is_near(wf_formula_of(node).alpha, parameter) ? x : NULL;
}

/* x, if the node multiplies or divides it by a number, by which `factor` is then multiplied. */
static weft_value *scaled_operand(const wf_node *node, double *factor) {
    double divisor;
    if (wf_applies(node, WF_FN_MUL_SCALAR))
        *factor *= wf_formula_of(node).alpha;
    else if (wf_applies(node, WF_FN_DIV) && wf_read_number(node->inputs[1], &divisor) &&
             wf_shapes_equal(wf_shape_of(node->inputs[0]), wf_shape_of(node->outputs[0])))
        *factor /= divisor;
    else
        return NULL;
    return node->inputs[0];
}

static weft_value *operand_scaled_by(const wf_node *node, double exact) {
    double factor = 1;
    weft_value *x = scaled_operand(node, &factor);
    return is_near(factor, exact) ? x : NULL;
}

/* The value before any scalings that only the pattern reads. */
static weft_value *unscaled(weft_value *value, double *factor) {
    for (weft_value *inner; (inner = scaled_operand(maker_of(value), factor));)
        value = inner;
    return value;
}

/* Of a node with that commuting function, the operand beside `known`. */
static weft_value *operand_beside(const wf_node *node, wf_function function,
                                  const weft_value *known) {
    if (!known || !wf_applies(node, function))
        return NULL;
    return node->inputs[0] == known   ? node->inputs[1]
           : node->inputs[1] == known ? node->inputs[0]
                                      : NULL;
}

static weft_value *squared_operand(const wf_node *node) {
    if (wf_applies(node, WF_FN_MUL) && node->inputs[0] == node->inputs[1])
        return node->inputs[0];
    return operand_of(node, WF_FN_SQUARE);
}

/* A half type would be rounded less often, but f64 would lose the digits of its own constants. */
static bool gives_f32(const weft_rewrite_context *context) {
    return wf_dtype_of(context->node->outputs[0]) == WEFT_F32;
}

/* ---- GELU: a half, times x, times one more than erf or tanh of something, in any order ---- */

static bool is_cube_of(const wf_node *node, const weft_value *x) {
    return operand_with(node, WF_FN_POW_SCALAR, 3) == x ||
           squared_operand(maker_of(operand_beside(node, WF_FN_MUL, x))) == x;
}

static bool find_gelu(const weft_value *x, const weft_value *gate, wf_function *function) {
    const wf_node *curve = maker_of(operand_with(maker_of(gate), WF_FN_ADD_SCALAR, 1));
    *function = WF_FN_GELU;
    if (operand_scaled_by(maker_of(operand_of(curve, WF_FN_ERF)), sqrt(0.5)) == x)
        return true;
    *function = WF_FN_GELU_TANH;
    const weft_value *sum =
        operand_scaled_by(maker_of(operand_of(curve, WF_FN_TANH)), 0.7978845608028654);
    const weft_value *term = operand_beside(maker_of(sum), WF_FN_ADD, x);
    return is_cube_of(maker_of(operand_scaled_by(maker_of(term), 0.044715)), x);
}

void wf_recognise_gelu(weft_rewrite_context *context) {
    double outer = 1;
    const weft_value *inner = scaled_operand(context->node, &outer);
    const wf_node *product = inner ? maker_of(inner) : context->node;
    for (int i = 0; i < 2 && wf_applies(product, WF_FN_MUL) && gives_f32(context); i++) {
        double factor = outer;
        weft_value *x = product->inputs[i];
        const weft_value *gate = unscaled(product->inputs[1 - i], &factor);
        wf_formula formula = {0};
        x = unscaled(x, &factor);
        if (factor == 0.5 && find_gelu(x, gate, &formula.function))
            context->outputs[0] = wf_apply_formula(context->graph, formula, WEFT_VALUES(x));
    }
}

/* ---- Norms over the last axis ---- */

static weft_value *averaged_operand(const wf_node *node) {
    if (!is_builtin(node, "mean"))
        return NULL;
    const wf_reduce_attributes *mean = node->attributes;
    const int64_t last = wf_shape_of(node->inputs[0])->rank - 1;
    return mean->keep_dims && mean->axes.count == 1 && mean->axes.items[0] == last ? node->inputs[0]
                                                                                   : NULL;
}

/* The value under the square root, if operand `index` of the node divides the other by one. */
static const weft_value *under_dividing_root(const wf_node *node, int index) {
    const wf_node *maker = maker_of(node->inputs[index]);
    if (wf_applies(node, WF_FN_DIV))
        return index == 1 ? operand_of(maker, WF_FN_SQRT) : NULL;
    double numerator;
    if (wf_applies(maker, WF_FN_DIV) && wf_read_number(maker->inputs[0], &numerator) &&
        numerator == 1)
        return operand_of(maker_of(maker->inputs[1]), WF_FN_SQRT);
    if (wf_applies(maker, WF_FN_RECIPROCAL))
        return operand_of(maker_of(maker->inputs[0]), WF_FN_SQRT);
    return operand_of(maker, WF_FN_RSQRT);
}

static void replace_by_norm(weft_rewrite_context *context, weft_value *const *inputs,
                            const wf_norm_attributes *attributes) {
    weft_value *outputs[WF_NORM_OUTPUTS];
    if (wf_shapes_equal(wf_shape_of(inputs[WF_NORM_X]), wf_shape_of(context->node->outputs[0])) &&
        wf_apply_fused(context->graph, &wf_norm_op, (weft_values){inputs, WF_NORM_BIAS + 1},
                       attributes, outputs))
        context->outputs[0] = outputs[WF_NORM_Y];
}

/* d / sqrt(mean(d^2) + epsilon) is an RMSNorm of d, and a LayerNorm of x if d is x - mean(x). */
static void find_normalisation(weft_rewrite_context *context, int root) {
    weft_value *x = context->inputs[1 - root];
    const wf_node *padding = maker_of(under_dividing_root(context->node, root));
    const wf_node *mean = maker_of(operand_of(padding, WF_FN_ADD_SCALAR));
    if (squared_operand(maker_of(averaged_operand(mean))) != x || wf_count(wf_shape_of(x)) == 0)
        return;
    wf_norm_attributes norm = {
        .kind = WEFT_RMS_NORM, .axes = 1, .epsilon = wf_formula_of(padding).alpha};
    weft_value *uncentred = operand_of(x->node, WF_FN_SUB);
    if (uncentred && averaged_operand(x->node->inputs[1]->node) == uncentred) {
        norm.kind = WEFT_LAYER_NORM;
        x = uncentred;
    }
    if (norm.epsilon > 0 && isfinite(norm.epsilon))
        replace_by_norm(context, (weft_value *[]){x, NULL, NULL}, &norm);
}

/* A norm over the last axis takes a product after it as its scale, and then a sum as its bias. */
static void extend_norm(weft_rewrite_context *context, int index, int slot) {
    const weft_value *y = context->inputs[index];
    const wf_node *node = maker_of(y);
    if (!node || node->op != &wf_norm_op || y != node->outputs[WF_NORM_Y])
        return;
    const wf_norm_attributes *norm = node->attributes;
    const weft_value *statistics = node->outputs[WF_NORM_MEASURED];
    if (wf_norm_has_channels(norm) || norm->axes != 1 || !statistics || statistics->readers ||
        node->inputs[slot] || node->inputs[WF_NORM_BIAS] || node->inputs[WF_NORM_ADDEND])
        return;
    const weft_shape *shape = wf_shape_of(y);
    weft_value *inputs[] = {node->inputs[WF_NORM_X], node->inputs[WF_NORM_SCALE], NULL};
    inputs[slot] =
        wf_as_row(context->graph, context->inputs[1 - index], shape->dims[shape->rank - 1]);
    if (inputs[slot])
        replace_by_norm(context, inputs, norm);
}

void wf_recognise_norm(weft_rewrite_context *context) {
    const wf_function function = wf_function_row_of(context->node)->function;
    for (int i = 0; i < 2 && gives_f32(context) && !context->outputs[0]; i++) {
        if (function == WF_FN_MUL || function == WF_FN_DIV)
            find_normalisation(context, i);
        if (!context->outputs[0] && (function == WF_FN_MUL || function == WF_FN_ADD))
            extend_norm(context, i, function == WF_FN_MUL ? WF_NORM_SCALE : WF_NORM_BIAS);
    }
}

/* ---- Attention: softmax(scale * query key' + mask) value ---- */

/* Exporters write "a query that sees no key gives zeros" as where(isnan(weights), 0, weights). */
static const wf_node *softmax_under(const weft_value *weights) {
    const wf_node *node = maker_of(weights);
    double zero;
    const weft_value *kept = wf_applies(node, WF_FN_WHERE) ? node->inputs[2] : NULL;
    if (kept && wf_read_number(node->inputs[1], &zero) && zero == 0 &&
        operand_of(maker_of(node->inputs[0]), WF_FN_ISNAN) == kept && kept->readers == 2)
        node = kept->node;
    if (!is_builtin(node, "softmax"))
        return NULL;
    const int64_t axis = ((const wf_softmax_attributes *)node->attributes)->axis;
    return axis == -1 || axis == wf_shape_of(weights)->rank - 1 ? node : NULL;
}

/* The product under the scores, with their scale and their mask if they have one. */
static const wf_node *product_under(weft_value *scores, double *scale, weft_value **mask) {
    const wf_node *sum = wf_applies(maker_of(scores), WF_FN_ADD) ? scores->node : NULL;
    for (int i = 0; i < (sum ? 2 : 1); i++) {
        *scale = 1;
        *mask = sum ? sum->inputs[1 - i] : NULL;
        const weft_value *product = unscaled(sum ? sum->inputs[i] : scores, scale);
        if (wf_is_plain_product(maker_of(product)) &&
            wf_shapes_equal(wf_shape_of(product), wf_shape_of(scores)))
            return product->node;
    }
    return NULL;
}

static bool have_same_batch(const weft_value *a, const weft_value *b) {
    const weft_shape *first = wf_shape_of(a), *second = wf_shape_of(b);
    return first->rank == second->rank && first->rank >= 2 && wf_count(first) > 0 &&
           wf_count(second) > 0 &&
           memcmp(first->dims, second->dims, (size_t)(first->rank - 2) * sizeof(int64_t)) == 0;
}

/* Also looks under a view that only undoes the order in which a scaling was run. */
static weft_value *unscaled_view(weft_graph *graph, weft_value *value, double *scale) {
    const wf_node *view = maker_of(value);
    if (!view || view->op != &wf_permute_op)
        return unscaled(value, scale);
    weft_value *inner = unscaled(view->inputs[0], scale);
    return inner == view->inputs[0] ? value : wf_permute(graph, inner, view->attributes);
}

void wf_recognise_attention(weft_rewrite_context *context) {
    weft_graph *graph = context->graph;
    if (!wf_is_plain_product(context->node) || !gives_f32(context))
        return;
    const wf_node *softmax = softmax_under(context->inputs[WF_MATMUL_A]);
    weft_attention_options options = WEFT_ATTENTION_DEFAULTS;
    weft_value *mask = NULL, *value = context->inputs[WF_MATMUL_B];
    const wf_node *scores =
        softmax ? product_under(softmax->inputs[0], &options.scale, &mask) : NULL;
    if (!scores || !have_same_batch(scores->inputs[WF_MATMUL_A], value) ||
        !have_same_batch(scores->inputs[WF_MATMUL_B], value) ||
        !wf_shapes_equal(wf_shape_of(scores->outputs[0]),
                         wf_shape_of(context->inputs[WF_MATMUL_A])) ||
        wf_shape_of(value)->dims[wf_shape_of(value)->rank - 1] > WF_MAX_VALUE_WIDTH)
        return;
    weft_value *query = unscaled_view(graph, scores->inputs[WF_MATMUL_A], &options.scale);
    weft_value *key = unscaled_view(graph, scores->inputs[WF_MATMUL_B], &options.scale);
    if (!isnormal((float)options.scale))
        return;
    weft_value *result =
        weft_attention(graph, query, weft_transpose(graph, key, -2, -1), value, mask, &options);
    if (result && is_builtin(wf_root_of(result)->node, "attention") &&
        wf_device_computes(wf_root_of(result)))
        context->outputs[0] = result;
}

/* Exporters write norms, activations and attention out in primitives. Putting the fused op in their
 * place before gradients are built gives training the fused backward too. A plan's own
 * recognition, ops/recognition.c, comes too late for that, and relies on shapes being bound.
 *
 * Each pattern is matched backwards from the value that was just built. The primitives stay in the
 * graph, where they cost nothing unless something else reads them. */
#include <math.h>

#include <weft/attention.h>
#include <weft/softmax.h>

#include "onnx/ops.h"
#include "ops/matmul/parts.h"
#include "ops/norm/norm.h"
#include "ops/random/random.h"
#include "ops/reduce/reduce.h"
#include "ops/softmax/softmax.h"

/* An input of the node that made `value`, or NULL if that is another op. */
static weft_value *input_if(const weft_value *value, const char *op, int index) {
    return wf_made_by(value, op) ? value->node->inputs[index] : NULL;
}

/* For a binary op with one known number: sets that, and returns the other operand. Else NULL. */
static weft_value *beside_number(wf_onnx_importer *importer, const weft_value *value,
                                 const char *op, double *number) {
    for (int side = 0; side < 2; side++) {
        weft_value *other = input_if(value, op, side);
        if (other && rank_of(other) == rank_of(value) &&
            wf_onnx_known_real(importer, input_if(value, op, !side), number))
            return other;
    }
    return NULL;
}

/* Within what rounding a constant to the value's type changes, or printing it to a few digits. */
static bool is_about(const weft_value *value, double number, double expected) {
    return fabs(number / expected - 1) < (wf_is_half(weft_value_dtype(value)) ? 8e-3 : 1e-6);
}

/* x, if the value is 1 + x. */
static weft_value *after_one(wf_onnx_importer *importer, const weft_value *value) {
    double number = 0;
    weft_value *x = beside_number(importer, value, "add", &number);
    return number == 1 ? x : NULL;
}

/* Takes known factors and divisors off a value, and multiplies `*factor` by them. */
static weft_value *unscaled(wf_onnx_importer *importer, weft_value *value, double *factor) {
    enum { MOST_FACTORS = 8 }; /* or each node of a long chain would walk all of it */
    for (int factors = 0; factors < MOST_FACTORS; factors++) {
        double number = 1;
        weft_value *rest = beside_number(importer, value, "mul", &number);
        weft_value *dividend = input_if(value, "div", 0);
        if (!rest && dividend && rank_of(dividend) == rank_of(value) &&
            wf_onnx_known_real(importer, value->node->inputs[1], &number)) {
            rest = dividend;
            number = 1 / number;
        }
        if (!rest)
            return value;
        *factor *= number;
        value = rest;
    }
    return value;
}

static bool is_multiple(wf_onnx_importer *importer, weft_value *value, const weft_value *x,
                        double expected) {
    double factor = 1;
    return unscaled(importer, value, &factor) == x && is_about(x, factor, expected);
}

/* ---- Activations ---- */

static bool is_square(const weft_value *value, const weft_value *x) {
    return input_if(value, "square", 0) == x ||
           (input_if(value, "mul", 0) == x && input_if(value, "mul", 1) == x);
}

static bool is_cube(const weft_value *value, const weft_value *x) {
    if (input_if(value, "pow_scalar", 0) == x)
        return *(const double *)value->node->attributes == 3;
    for (int side = 0; side < 2; side++)
        if (input_if(value, "mul", side) == x && is_square(input_if(value, "mul", !side), x))
            return true;
    return false;
}

/* sqrt(2 / pi) (x + 0.044715 x^3) */
static bool is_gelu_argument(wf_onnx_importer *importer, weft_value *value, const weft_value *x) {
    double outer = 1;
    const weft_value *sum = unscaled(importer, value, &outer);
    for (int side = 0; side < 2; side++) {
        double inner = 1;
        if (input_if(sum, "add", side) == x &&
            is_cube(unscaled(importer, input_if(sum, "add", !side), &inner), x))
            return is_about(x, outer, sqrt(2 / M_PI)) && is_about(x, inner, 0.044715);
    }
    return false;
}

static weft_value *activation(wf_onnx_importer *importer, weft_value *value) {
    weft_graph *g = importer->graph;
    double outer = 1;
    const weft_value *product = unscaled(importer, value, &outer);
    for (int side = 0; side < 2 && wf_made_by(product, "mul"); side++) {
        weft_value *x = product->node->inputs[side], *gate = product->node->inputs[!side];
        if (product == value && input_if(gate, "sigmoid", 0) == x)
            return weft_silu(g, x);
        double factor = outer;
        x = unscaled(importer, x, &factor);
        const weft_value *curve = after_one(importer, unscaled(importer, gate, &factor));
        if (factor == 0.5 && is_multiple(importer, input_if(curve, "erf", 0), x, M_SQRT1_2))
            return weft_gelu(g, x);
        if (factor == 0.5 && is_gelu_argument(importer, input_if(curve, "tanh", 0), x))
            return weft_gelu_tanh(g, x);
    }
    return NULL;
}

/* ---- Norms ---- */

/* How many last axes the value is a mean over, keeping them; or 0. */
static int64_t trailing_mean_axes(const weft_value *value) {
    if (!wf_made_by(value, "mean"))
        return 0;
    const wf_reduce_attributes *a = value->node->attributes;
    return a->keep_dims && a->axes.items[0] + a->axes.count == rank_of(value) ? a->axes.count : 0;
}

/* d, if the value is 1 / d. */
static weft_value *inverted(wf_onnx_importer *importer, const weft_value *value) {
    double number;
    if (wf_onnx_known_real(importer, input_if(value, "div", 0), &number) && number == 1 &&
        rank_of(value->node->inputs[1]) == rank_of(value))
        return value->node->inputs[1];
    return input_if(value, "reciprocal", 0);
}

/* x / deviation, if that is sqrt(mean(x^2) + epsilon). */
static weft_value *normalised(wf_onnx_importer *importer, weft_value *x,
                              const weft_value *deviation) {
    weft_norm_options options = WEFT_NORM_DEFAULTS;
    const weft_value *variance =
        beside_number(importer, input_if(deviation, "sqrt", 0), "add", &options.epsilon);
    options.axes = (int32_t)trailing_mean_axes(variance);
    if (!options.axes || !is_square(variance->node->inputs[0], x) || !(options.epsilon > 0) ||
        isinf(options.epsilon) || wf_count(wf_shape_of(x)) == 0)
        return NULL;
    weft_value *uncentred = input_if(x, "sub", 0), *mean = input_if(x, "sub", 1);
    if (trailing_mean_axes(mean) == options.axes && mean->node->inputs[0] == uncentred)
        return weft_layer_norm(importer->graph, uncentred, NULL, NULL, &options);
    return weft_rms_norm(importer->graph, x, NULL, NULL, &options);
}

static weft_value *norm_of_rows(wf_onnx_importer *importer, weft_value *value) {
    if (wf_made_by(value, "div"))
        return normalised(importer, value->node->inputs[0], value->node->inputs[1]);
    weft_value *norm = NULL;
    for (int side = 0; side < 2 && !norm && wf_made_by(value, "mul"); side++)
        norm = normalised(importer, value->node->inputs[side],
                          inverted(importer, value->node->inputs[!side]));
    return norm;
}

static weft_value *reshaped_from(const weft_value *value) {
    weft_value *x = input_if(value, "reshape", 0);
    return x ? x : input_if(value, "reshape_like", 0);
}

/* Whether the reshape is certain to give the shape of x. */
static bool restores(wf_onnx_importer *importer, const weft_value *value, const weft_value *x) {
    const wf_known *lengths =
        wf_onnx_known(importer, input_if(input_if(value, "reshape_like", 1), "shape_from", 0));
    bool equal = wf_shapes_equal(wf_shape_of(value), wf_shape_of(x));
    int unproven = 0; /* the last one follows from the number of elements */
    for (int64_t axis = 0; equal && axis < rank_of(x); axis++)
        unproven +=
            length_of(x, axis) == WEFT_ANY && !(lengths && lengths->elements[axis].owner == x &&
                                                lengths->elements[axis].axis == axis);
    return equal && unproven <= 1;
}

/* Whether a reshape leaves the length of the first axis as it is. */
static bool keeps_batch(const weft_value *grouped, const weft_value *x) {
    if (length_of(x, 0) != WEFT_ANY)
        return length_of(grouped, 0) == length_of(x, 0);
    return wf_made_by(grouped, "reshape") && wf_reshape_keeps(grouped->node, 0);
}

/* An InstanceNorm of x as [batch, groups, rest], put back in x's shape. */
static weft_value *group_norm(wf_onnx_importer *importer, weft_value *value) {
    const weft_value *norm = reshaped_from(value), *grouped = input_if(norm, "norm", WF_NORM_X);
    weft_value *x = reshaped_from(grouped);
    if (!x)
        return NULL;
    const wf_norm_attributes *a = norm->node->attributes;
    const int64_t groups = length_of(grouped, 1), channels = length_of(x, 1);
    if (a->kind != WEFT_INSTANCE_NORM ||
        !wf_onnx_is_within(importer, norm->node->inputs[WF_NORM_SCALE], 1, 1) ||
        !wf_onnx_is_within(importer, norm->node->inputs[WF_NORM_BIAS], 0, 0) || groups < 1 ||
        channels < 1 || channels % groups || !keeps_batch(grouped, x) ||
        !restores(importer, value, x))
        return NULL;
    weft_norm_options options = WEFT_NORM_DEFAULTS;
    options.epsilon = a->epsilon;
    return weft_group_norm(importer->graph, x, groups, NULL, NULL, &options);
}

/* `given` in the shape of the norm's scale, or NULL if it does not broadcast as that would. */
static weft_value *as_parameter(weft_graph *g, const weft_value *norm, weft_value *given) {
    const wf_norm_attributes *a = norm->node->attributes;
    const int64_t rank = rank_of(norm), first = a->kind == WEFT_GROUP_NORM ? 1 : rank - a->axes;
    weft_shape shape = {a->kind == WEFT_GROUP_NORM ? 1 : a->axes, {0}};
    if (rank_of(given) > rank || rank_of(given) < rank - first)
        return NULL;
    for (int64_t axis = rank - rank_of(given); axis < rank; axis++) {
        const bool own = axis >= first && axis < first + shape.rank;
        const int64_t length = length_of(given, axis - rank);
        if (length == WEFT_ANY || length != (own ? length_of(norm, axis) : 1))
            return NULL;
        if (own)
            shape.dims[axis - first] = length;
    }
    return rank_of(given) == shape.rank ? given : weft_reshape(g, given, shape);
}

/* A norm that lacks a scale or a bias, multiplied by one or added to one. */
static weft_value *affine_norm(wf_onnx_importer *importer, weft_value *value) {
    const int slot = wf_made_by(value, "mul") ? WF_NORM_SCALE : WF_NORM_BIAS;
    for (int side = 0; side < 2 && (slot == WF_NORM_SCALE || wf_made_by(value, "add")); side++) {
        const weft_value *norm = value->node->inputs[side];
        if (!wf_made_by(norm, "norm") || norm->id < importer->first_value)
            continue;
        const wf_node *node = norm->node;
        const wf_norm_attributes *a = node->attributes;
        if (a->kind > WEFT_GROUP_NORM || node->inputs[slot] || node->inputs[WF_NORM_BIAS] ||
            (node->inputs[WF_NORM_SCALE] &&
             wf_dtype_of(node->inputs[WF_NORM_SCALE]) != wf_dtype_of(value)))
            continue;
        weft_value *inputs[] = {node->inputs[WF_NORM_X], node->inputs[WF_NORM_SCALE], NULL};
        inputs[slot] = as_parameter(importer->graph, norm, value->node->inputs[!side]);
        if (inputs[slot])
            return wf_apply(importer->graph, node->op, (weft_values){inputs, 3}, a, NULL);
    }
    return NULL;
}

/* ---- Log-softmax ---- */

/* The one axis that the value reduces with that op, and keeps; or -1. */
static int64_t kept_axis(const weft_value *value, const char *op) {
    if (!wf_made_by(value, op))
        return -1;
    const wf_reduce_attributes *a = value->node->attributes;
    return a->keep_dims && a->axes.count == 1 ? a->axes.items[0] : -1;
}

/* x - log(sum(exp(x))) */
static weft_value *log_softmax(wf_onnx_importer *importer, weft_value *value) {
    weft_value *x = input_if(value, "sub", 0);
    const weft_value *sum = input_if(input_if(value, "sub", 1), "log", 0);
    const int64_t axis = kept_axis(sum, "sum");
    if (axis < 0 || input_if(sum->node->inputs[0], "exp", 0) != x)
        return NULL;
    return weft_log_softmax(importer->graph, x, axis);
}

/* ---- Attention ---- */

static bool is_plain_product(const weft_value *value) {
    return value && wf_is_plain_product(value->node);
}

static bool is_along_last_axis(const weft_value *softmax) {
    const int64_t axis = ((const wf_softmax_attributes *)softmax->node->attributes)->axis;
    return axis == -1 || axis == rank_of(softmax) - 1;
}

static bool may_broadcast(int64_t own, int64_t other) {
    return own == 1 && other != 1;
}

/* The fused op broadcasts the mask to the scores, and nothing else but the heads of the keys. */
static bool operands_fit(const weft_value *q, const weft_value *k, const weft_value *v,
                         const weft_value *products, const weft_value *mask) {
    bool fit = rank_of(q) >= 3 && rank_of(k) == rank_of(q) && rank_of(v) == rank_of(q) &&
               rank_of(mask) <= rank_of(q);
    for (int64_t axis = 0; fit && axis < rank_of(q) - 2; axis++)
        fit = (length_of(q, axis) == 1) == (length_of(k, axis) == 1) &&
              (length_of(k, axis) == 1) == (length_of(v, axis) == 1);
    for (int64_t back = 1; fit && back <= rank_of(mask); back++)
        fit = !may_broadcast(length_of(products, -back), length_of(mask, -back));
    return fit;
}

/* The condition, if the value is where(condition, 0, p); else NULL. */
static const weft_value *zeroed_where(wf_onnx_importer *importer, const weft_value *value) {
    double number;
    return wf_onnx_known_real(importer, input_if(value, "where", 1), &number) && number == 0
               ? value->node->inputs[0]
               : NULL;
}

/* Whether the condition marks the queries that see no key, which the fused op gives zeros too.
 * PyTorch writes it as isnan(weights), and ONNX as max(mask) == -infinity, which for a small
 * constant mask has already been found false. */
static bool marks_blind_queries(wf_onnx_importer *importer, const weft_value *condition,
                                const weft_value *weights, const weft_value *mask) {
    double number = 0;
    const weft_value *largest = beside_number(importer, condition, "equal", &number);
    if (largest && number == -INFINITY && kept_axis(largest, "max") == rank_of(largest) - 1)
        return input_if(largest, "max", 0) == mask && mask;
    return input_if(condition, "isnan", 0) == weights ||
           wf_onnx_is_within(importer, condition, 0, 0);
}

static weft_value *attention(wf_onnx_importer *importer, weft_value *value) {
    weft_attention_options options = WEFT_ATTENTION_DEFAULTS;
    if (!is_plain_product(value))
        return NULL;
    weft_value *weights = value->node->inputs[0], *v = value->node->inputs[1], *mask = NULL;
    if (wf_made_by(weights, "dropout")) {
        options.dropout = ((const wf_dropout_attributes *)weights->node->attributes)->probability;
        weights = weights->node->inputs[WF_RANDOM_X];
    }
    const weft_value *guard = zeroed_where(importer, weights);
    if (guard && wf_shapes_equal(wf_shape_of(weights->node->inputs[2]), wf_shape_of(weights)))
        weights = weights->node->inputs[2];
    weft_value *scores = input_if(weights, "softmax", 0);
    if (!scores || !is_along_last_axis(weights))
        return NULL;
    for (int side = 0; side < 2 && !mask && wf_made_by(scores, "add"); side++) {
        if (is_plain_product(unscaled(importer, scores->node->inputs[side], &(double){1}))) {
            mask = scores->node->inputs[!side];
            scores = scores->node->inputs[side];
        }
    }
    options.scale = 1;
    const weft_value *products = unscaled(importer, scores, &options.scale);
    if (!is_plain_product(products) ||
        (guard && !marks_blind_queries(importer, guard, weights, mask)))
        return NULL;
    weft_value *q = unscaled(importer, products->node->inputs[0], &options.scale);
    weft_value *k = unscaled(importer, products->node->inputs[1], &options.scale);
    if (!isnormal(options.scale) || !operands_fit(q, k, v, products, mask))
        return NULL;
    k = weft_transpose(importer->graph, k, -1, -2);
    return weft_attention(importer->graph, q, k, v, mask, &options);
}

weft_value *wf_onnx_recognise(wf_onnx_importer *importer, weft_value *value) {
    static weft_value *(*const patterns[])(wf_onnx_importer *, weft_value *) = {
        activation, norm_of_rows, group_norm, affine_norm, log_softmax, attention};
    /* One that has a name was an earlier node's result, and has been looked at. */
    if (!value || value->name || !wf_is_float(wf_dtype_of(value)))
        return value;
    for (size_t i = 0; i < WF_LENGTH(patterns); i++) {
        weft_value *fused = patterns[i](importer, value);
        if (fused)
            return fused;
    }
    return value;
}

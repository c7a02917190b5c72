/* The recogniser: finding a fused op where it was written out in primitives.
 *
 * The importer asks it about each value that it builds, differentiation about each value that it
 * passes a gradient through, and a plan about each node. So a norm that was written by hand gets
 * the fused backward when it is differentiated, and the fused forward when it is compiled. The plan
 * then merges that forward with the equal one that the backward reads.
 *
 * 1. A pattern is matched backwards from its last value, and only ever through maker_of(), which
 *    lets the caller keep a value from disappearing.
 * 2. Matching looks at a bounded number of nodes, so asking about every node takes linear time.
 * 3. Nothing is built until the whole pattern has matched, and every operand then goes through
 *    operand().
 * 4. Matchers take NULL, and give NULL for "no match", so that they nest. */
#include <math.h>

#include <weft/attention.h>
#include <weft/elementwise.h>
#include <weft/softmax.h>

#include "graph/leaf.h"
#include "graph/permute.h"
#include "ops/attention/cpu.h"
#include "ops/dynamic/dynamic.h"
#include "ops/fusion.h"
#include "ops/matmul/parts.h"
#include "ops/norm/parts.h"
#include "ops/random/random.h"
#include "ops/reduce/reduce.h"
#include "ops/softmax/softmax.h"

/* ---- Matchers ---- */

static weft_graph *graph_of(const wf_recogniser *r) {
    return r->last->node->graph;
}

static bool may_absorb(const wf_recogniser *r, const weft_value *value, int32_t reads) {
    return value &&
           (value == r->last || !r->may_absorb || r->may_absorb(r->argument, value, reads));
}

static weft_value *operand(const wf_recogniser *r, weft_value *value) {
    return value && r->read_operand ? r->read_operand(r->argument, value) : value;
}

/* The node of a value that the pattern reads once. */
static const wf_node *maker_of(const wf_recogniser *r, const weft_value *value) {
    return may_absorb(r, value, 1) ? value->node : NULL;
}

static bool has_op(const wf_node *node, const weft_op *op) {
    return node && node->op == op;
}

/* Most values that a matcher is asked about are not, so those with many cases ask this first. */
static bool is_elementwise(const weft_value *value) {
    return value && wf_is_elementwise(value->node);
}

/* That input of the value's node, if the node is that elementwise function. */
static weft_value *input_of(const wf_recogniser *r, const weft_value *value, wf_function function,
                            int index) {
    return wf_applies(maker_of(r, value), function) ? value->node->inputs[index] : NULL;
}

/* The other input, if the value is that commuting function of `known` and another. */
static weft_value *input_beside(const wf_recogniser *r, const weft_value *value,
                                wf_function function, const weft_value *known) {
    for (int side = 0; side < 2 && known; side++)
        if (input_of(r, value, function, side) == known)
            return value->node->inputs[!side];
    return NULL;
}

static bool read_number(const wf_recogniser *r, const weft_value *value, double *number) {
    return may_absorb(r, value, INT32_MAX) && wf_read_number(value, number);
}

/* x, if the value is that binary function of x and a constant number, which is input `side`. */
static weft_value *beside_constant(const wf_recogniser *r, const weft_value *value,
                                   wf_function function, int side, double *number) {
    weft_value *x = input_of(r, value, function, !side);
    const bool keeps_shape = x && wf_rank_of(x) == wf_rank_of(value);
    return keeps_shape && read_number(r, value->node->inputs[side], number) ? x : NULL;
}

/* x, if the value is x + number, x * number or x ^ number, however the number is given. */
static weft_value *with_number(const wf_recogniser *r, const weft_value *value,
                               wf_function function, double *number) {
    if (!is_elementwise(value))
        return NULL;
    weft_value *x = input_of(r, value, wf_with_scalar(function), 0);
    if (x)
        *number = wf_formula_of(value->node).alpha;
    for (int side = function == WF_FN_POW ? 1 : 0; side < 2 && !x; side++)
        x = beside_constant(r, value, function, side, number);
    return x;
}

/* The value before any numbers multiplied or divided it. `*factor` is multiplied by them. */
static weft_value *unscaled(const wf_recogniser *r, weft_value *value, double *factor) {
    enum { MOST_FACTORS = 8 }; /* or each node of a long chain would walk all of it */
    for (int i = 0; i < MOST_FACTORS; i++) {
        double multiplier = 1, divisor = 1;
        weft_value *inner = with_number(r, value, WF_FN_MUL, &multiplier);
        inner = inner ? inner : beside_constant(r, value, WF_FN_DIV, 1, &divisor);
        if (!inner)
            break;
        *factor = *factor * multiplier / divisor;
        value = inner;
    }
    return value;
}

/* x, if the value is x times about `exact`. A constant may have been rounded to its type, and an
 * exporter may also have printed it to a few digits. */
static weft_value *scaled_by(const wf_recogniser *r, weft_value *value, double exact) {
    const double tolerance = wf_is_half(wf_dtype_of(r->last)) ? 8e-3
                             : r->purpose == WF_FOR_IMPORT    ? 1e-6
                                                              : 2e-7;
    double factor = 1;
    weft_value *x = unscaled(r, value, &factor);
    return fabs(factor / exact - 1) <= tolerance ? x : NULL;
}

/* x, if the value is x ^ exponent, written in any of the usual ways. */
static weft_value *base_of(const wf_recogniser *r, const weft_value *value, double exponent) {
    static const struct {
        wf_function function;
        double exponent;
    } powers[] = {
        {WF_FN_SQUARE, 2}, {WF_FN_SQRT, 0.5}, {WF_FN_RSQRT, -0.5}, {WF_FN_RECIPROCAL, -1}};
    if (!is_elementwise(value))
        return NULL;
    for (size_t i = 0; i < WF_LENGTH(powers); i++)
        if (exponent == powers[i].exponent && input_of(r, value, powers[i].function, 0))
            return value->node->inputs[0];
    double number = 0;
    weft_value *x = input_of(r, value, WF_FN_MUL, 0);
    if (x)
        return exponent == 2 && x == value->node->inputs[1] ? x : NULL;
    x = beside_constant(r, value, WF_FN_DIV, 0, &number);
    if (x)
        return exponent == -1 && number == 1 ? x : NULL;
    x = with_number(r, value, WF_FN_POW, &number);
    return number == exponent ? x : NULL;
}

/* x, if the node reduces x with that op and keeps the reduced axes, which `axes` then gets. */
static weft_value *reduced_by(const wf_node *node, const weft_op *op, weft_ints *axes) {
    const wf_reduce_attributes *reduction = has_op(node, op) ? node->attributes : NULL;
    if (!reduction || !reduction->keep_dims || reduction->axes.count == 0)
        return NULL;
    *axes = reduction->axes;
    return node->inputs[0];
}

/* x, if the node reduces the last `*count` axes of x and no others. */
static weft_value *reduced_at_end(const wf_node *node, const weft_op *op, int64_t *count) {
    weft_ints axes = {0};
    weft_value *x = reduced_by(node, op, &axes);
    *count = axes.count;
    return x && axes.items[0] + axes.count == wf_rank_of(x) ? x : NULL;
}

/* ---- GELU: x / 2 * (1 + erf(x / sqrt(2))), with its three factors in any order ---- */

/* Whether the value is sqrt(2 / pi) (x + 0.044715 x^3), whose tanh can stand in for the erf. */
static bool is_tanh_argument(const wf_recogniser *r, weft_value *value, const weft_value *x) {
    const weft_value *sum = scaled_by(r, value, 0.7978845608028654);
    const weft_value *cube = scaled_by(r, input_beside(r, sum, WF_FN_ADD, x), 0.044715);
    return base_of(r, cube, 3) == x || base_of(r, input_beside(r, cube, WF_FN_MUL, x), 2) == x;
}

static weft_value *gelu(const wf_recogniser *r) {
    double outer = 1;
    const weft_value *product = unscaled(r, r->last, &outer);
    for (int side = 0; side < 2 && input_of(r, product, WF_FN_MUL, side); side++) {
        double factor = outer, offset = 0;
        weft_value *x = unscaled(r, product->node->inputs[side], &factor);
        const weft_value *gate = unscaled(r, product->node->inputs[!side], &factor);
        const weft_value *curve = with_number(r, gate, WF_FN_ADD, &offset);
        if (factor != 0.5 || offset != 1)
            continue;
        if (scaled_by(r, input_of(r, curve, WF_FN_ERF, 0), sqrt(0.5)) == x)
            return weft_gelu(graph_of(r), operand(r, x));
        if (is_tanh_argument(r, input_of(r, curve, WF_FN_TANH, 0), x))
            return weft_gelu_tanh(graph_of(r), operand(r, x));
    }
    return NULL;
}

/* ---- Norms: d / sqrt(mean(d^2) + epsilon) * scale + bias ---- */

typedef struct norm_match {
    wf_norm_attributes attributes;
    weft_value *inputs[WF_NORM_BIAS + 1];
} norm_match;

/* v, if input `side` of the value's node divides the other input by sqrt(v). */
static const weft_value *under_dividing_root(const wf_recogniser *r, const weft_value *value,
                                             int side) {
    if (side == 1 && input_of(r, value, WF_FN_DIV, side))
        return base_of(r, value->node->inputs[side], 0.5);
    const weft_value *factor = input_of(r, value, WF_FN_MUL, side);
    const weft_value *v = base_of(r, factor, -0.5);
    return v ? v : base_of(r, base_of(r, factor, -1), 0.5);
}

/* x, if d is x - mean(x) over that many axes. The pattern reads d `reads` times. `twin` is the
 * pattern's other copy of that difference, which may share the mean, or is d if there is none. Only
 * a gradient would be wrong if something else read d too. A plan, whose counts of readers may be
 * too high, does not ask, and at worst computes d as well. */
static weft_value *before_centring(const wf_recogniser *r, const weft_value *d, int32_t reads,
                                   const weft_value *twin, int64_t axes) {
    if (!wf_applies(d->node, WF_FN_SUB) || !wf_applies(twin->node, WF_FN_SUB))
        return NULL;
    const weft_value *mean = d->node->inputs[1];
    const int32_t mean_reads = twin != d && twin->node->inputs[1] == mean ? 2 : 1;
    if (r->purpose == WF_FOR_GRADIENTS &&
        !(may_absorb(r, d, reads) && may_absorb(r, mean, mean_reads)))
        return NULL;
    int64_t averaged;
    weft_value *x = reduced_at_end(mean->node, &wf_mean_op, &averaged);
    return x == d->node->inputs[0] && averaged == axes ? x : NULL;
}

/* The quotient alone is an RMSNorm of d, and a LayerNorm of x if d is x - mean(x). A LayerNorm
 * may compute that difference twice, for the variance and for the numerator. */
static bool match_quotient(const wf_recogniser *r, const weft_value *value, int side,
                           norm_match *norm) {
    /* An imported norm follows WEFT_INFER_CACHED, as one from weft_layer_norm() does. */
    wf_norm_attributes a = {.fixed = r->purpose == WF_FOR_IMPORT ? WF_FIXED_WHEN_CACHED
                                                                 : WF_FIXED_NEVER};
    const weft_value *variance =
        with_number(r, under_dividing_root(r, value, side), WF_FN_ADD, &a.epsilon);
    const weft_value *squares = reduced_at_end(maker_of(r, variance), &wf_mean_op, &a.axes);
    weft_value *d = base_of(r, squares, 2);
    if (!d || !(a.epsilon > 0) || isinf(a.epsilon) || wf_count(wf_shape_of(d)) == 0)
        return false;
    const weft_value *numerator = value->node->inputs[!side];
    const int32_t reads = (wf_applies(squares->node, WF_FN_MUL) ? 2 : 1) + (numerator == d);
    weft_value *x = before_centring(r, d, reads, numerator, a.axes);
    if (numerator != d && (!x || x != before_centring(r, numerator, 1, d, a.axes)))
        return false;
    a.kind = x ? WEFT_LAYER_NORM : WEFT_RMS_NORM;
    *norm = (norm_match){a, {x ? x : d}};
    return true;
}

/* A norm that is one node already, and could be built again with a scale or a bias. */
static bool match_norm_node(const wf_recogniser *r, const weft_value *value, norm_match *norm) {
    const wf_node *node = maker_of(r, value);
    if (!has_op(node, &wf_norm_op) || value != node->outputs[WF_NORM_Y] ||
        value->id < r->oldest_norm)
        return false;
    const wf_norm_attributes *a = node->attributes;
    const weft_value *statistics = node->outputs[WF_NORM_MEASURED];
    weft_value *scale = node->inputs[WF_NORM_SCALE];
    *norm = (norm_match){*a, {node->inputs[WF_NORM_X], scale}};
    /* An imported GroupNorm has its channels first and no ReLU, but a plan's may not. */
    const bool has_known_layout =
        !wf_norm_has_channels(a) || (a->kind == WEFT_GROUP_NORM && r->purpose == WF_FOR_IMPORT);
    return has_known_layout && may_absorb(r, statistics, 0) && !node->inputs[WF_NORM_BIAS] &&
           !node->inputs[WF_NORM_ADDEND] && (!scale || wf_dtype_of(scale) == wf_dtype_of(value));
}

/* Whether `given` is certain to broadcast over x as the norm's scale and bias do. */
static bool fits_as_parameter(const norm_match *norm, const weft_value *given) {
    const weft_value *x = norm->inputs[WF_NORM_X];
    const bool by_channel = wf_norm_has_channels(&norm->attributes);
    const int64_t rank = wf_rank_of(x), first = by_channel ? 1 : rank - norm->attributes.axes;
    const int64_t end = by_channel ? 2 : rank;
    bool fits = wf_rank_of(given) <= rank && wf_rank_of(given) >= rank - first;
    for (int64_t axis = rank - wf_rank_of(given); fits && axis < rank; axis++) {
        const int64_t expected = axis >= first && axis < end ? wf_length_of(x, axis) : 1;
        fits = expected != WEFT_ANY && wf_length_of(given, axis - rank) == expected;
    }
    return fits;
}

/* Matches a norm with operands up to `slot`: x alone, or a scale too, or also a bias. */
// NOLINTNEXTLINE(misc-no-recursion): once per slot
static bool match_norm(const wf_recogniser *r, const weft_value *value, int slot,
                       norm_match *norm) {
    if (slot == WF_NORM_X)
        return match_quotient(r, value, 0, norm) || match_quotient(r, value, 1, norm) ||
               (value != r->last && match_norm_node(r, value, norm));
    const wf_function function = slot == WF_NORM_SCALE ? WF_FN_MUL : WF_FN_ADD;
    for (int side = 0; side < 2 && input_of(r, value, function, side); side++) {
        weft_value *parameter = value->node->inputs[!side];
        if (match_norm(r, value->node->inputs[side], slot - 1, norm) && !norm->inputs[slot] &&
            fits_as_parameter(norm, parameter)) {
            norm->inputs[slot] = parameter;
            return true;
        }
    }
    return match_norm(r, value, slot - 1, norm);
}

static weft_value *norm(const wf_recogniser *r) {
    norm_match found;
    if (!match_norm(r, r->last, WF_NORM_BIAS, &found))
        return NULL;
    const weft_shape shape = wf_norm_parameter_shape(&found.attributes, wf_shape_of(r->last));
    /* A dynamic length could turn out to be 0, which the primitives accept and a norm does not. */
    if (r->purpose == WF_FOR_GRADIENTS && !wf_shape_is_known(&shape))
        return NULL;
    for (int slot = WF_NORM_X; slot <= WF_NORM_BIAS; slot++) {
        found.inputs[slot] = operand(r, found.inputs[slot]);
        if (slot != WF_NORM_X && wf_rank_of(found.inputs[slot]) > shape.rank)
            found.inputs[slot] = weft_reshape(graph_of(r), found.inputs[slot], shape);
    }
    return wf_apply_as_is(graph_of(r), &wf_norm_op, (weft_values){found.inputs, WF_NORM_BIAS + 1},
                          &found.attributes, NULL);
}

/* ---- Attention: softmax(scale * query key' + mask) value ---- */

/* The product under the scores. Sets their scale, and their mask or NULL. */
static const weft_value *product_under(const wf_recogniser *r, weft_value *scores, double *scale,
                                       weft_value **mask) {
    const bool is_sum = input_of(r, scores, WF_FN_ADD, 0) != NULL;
    for (int side = 0; side < (is_sum ? 2 : 1); side++) {
        *scale = 1;
        *mask = is_sum ? scores->node->inputs[!side] : NULL;
        const weft_value *product =
            unscaled(r, is_sum ? scores->node->inputs[side] : scores, scale);
        if (wf_is_plain_product(maker_of(r, product)))
            return product;
    }
    return NULL;
}

static bool is_constant_false(const weft_value *condition) {
    enum { MOST_ELEMENTS = 4096 }; /* many nodes may ask about one constant */
    const wf_node *node = condition->node;
    const int64_t count = wf_count(wf_shape_of(condition));
    bool is_false = node->op == &wf_constant_op && count <= MOST_ELEMENTS;
    for (int64_t i = 0; is_false && i < count; i++)
        is_false = !wf_load_integer(node->leaf->initializer.tensor->data, WEFT_BOOL, i);
    return is_false;
}

/* Whether the condition marks the queries that see no key, which the fused op gives zeros too.
 * PyTorch writes it as isnan(weights), and ONNX as max(mask) == -infinity, which for a small
 * constant mask the importer has already found false. */
static bool marks_blind_queries(const wf_recogniser *r, const weft_value *condition,
                                const weft_value *weights, const weft_value *mask) {
    for (int side = 0; side < 2 && mask; side++) {
        double number = 0;
        int64_t axes;
        const weft_value *largest = beside_constant(r, condition, WF_FN_EQUAL, side, &number);
        if (reduced_at_end(maker_of(r, largest), &wf_max_op, &axes) == mask)
            return axes == 1 && number == -INFINITY;
    }
    return input_of(r, condition, WF_FN_ISNAN, 0) == weights || is_constant_false(condition);
}

/* The scores under the weights, which may be guarded as where(`*guard`, 0, softmax(scores)).
 * Only exporters write such a guard, so differentiation need not look for one. */
static weft_value *scores_under(const wf_recogniser *r, const weft_value **weights,
                                const weft_value **guard) {
    const weft_value *kept = input_of(r, *weights, WF_FN_WHERE, 2);
    double zero;
    if (kept && r->purpose != WF_FOR_GRADIENTS &&
        read_number(r, (*weights)->node->inputs[1], &zero) && zero == 0 &&
        wf_shapes_equal(wf_shape_of(kept), wf_shape_of(*weights))) {
        *guard = (*weights)->node->inputs[0];
        *weights = kept;
    }
    const wf_node *softmax = (*weights)->node;
    if (!may_absorb(r, *weights, *guard ? 2 : 1) || !has_op(softmax, &wf_softmax_op))
        return NULL;
    const int64_t axis = wf_axis_of(softmax);
    return axis == -1 || axis == wf_rank_of(*weights) - 1 ? softmax->inputs[0] : NULL;
}

/* The fused op broadcasts the mask to the scores, but not the scores to the mask, nor one operand
 * to another. Its kernels have a limit on the values' width, which is not worth passing. An import
 * cannot tell whether a dynamic length will be a broadcast 1. It takes that risk only for operands
 * with a batch or heads, and leaves plain matrices to differentiation and the plan. */
static bool operands_fit(const wf_recogniser *r, const weft_value *product, const weft_value *v,
                         const weft_value *mask) {
    const weft_value *q = product->node->inputs[WF_MATMUL_A],
                     *k = product->node->inputs[WF_MATMUL_B];
    const int64_t rank = wf_rank_of(q);
    bool fit = rank >= (r->purpose == WF_FOR_IMPORT ? 3 : 2) && wf_rank_of(k) == rank &&
               wf_rank_of(v) == rank && wf_rank_of(mask) <= rank && wf_count(wf_shape_of(q)) != 0 &&
               wf_count(wf_shape_of(v)) != 0 &&
               (r->purpose == WF_FOR_IMPORT || wf_length_of(v, -1) <= WF_MAX_VALUE_WIDTH);
    for (int64_t axis = 0; fit && axis < rank - 2; axis++)
        fit = (wf_length_of(q, axis) == 1) == (wf_length_of(k, axis) == 1) &&
              (wf_length_of(k, axis) == 1) == (wf_length_of(v, axis) == 1);
    for (int64_t back = 1; fit && back <= wf_rank_of(mask); back++)
        fit = wf_length_of(product, -back) != 1 || wf_length_of(mask, -back) == 1;
    return fit;
}

/* The query or the key before it was scaled. The scaling may lie under a permuted view, whose order
 * `*order` then gets. */
static weft_value *unscaled_under_view(const wf_recogniser *r, weft_value *value, double *scale,
                                       const weft_ints **order) {
    value = unscaled(r, value, scale);
    const wf_node *view = maker_of(r, value);
    weft_value *inner = has_op(view, &wf_permute_op) ? unscaled(r, view->inputs[0], scale) : NULL;
    *order = inner && inner != view->inputs[0] ? view->attributes : NULL;
    return *order ? inner : value;
}

static weft_value *build_attention(const wf_recogniser *r, const weft_value *product,
                                   weft_value *mask, weft_attention_options *options) {
    weft_graph *graph = graph_of(r);
    const weft_ints *orders[2];
    weft_value *factors[2];
    for (int i = 0; i < 2; i++)
        factors[i] = unscaled_under_view(r, product->node->inputs[i], &options->scale, &orders[i]);
    if (!isnormal((float)options->scale))
        return NULL;
    for (int i = 0; i < 2; i++) {
        factors[i] = operand(r, factors[i]);
        factors[i] = orders[i] ? wf_permute(graph, factors[i], orders[i]) : factors[i];
    }
    weft_value *q = factors[0], *k = weft_transpose(graph, factors[1], -2, -1);
    weft_value *v = operand(r, r->last->node->inputs[WF_MATMUL_B]);
    if (r->purpose == WF_FOR_GRADIENTS) { /* a dynamic length may turn out to be a broadcast 1 */
        const int64_t rank = wf_rank_of(v);
        q = wf_broadcast_axes(graph, q, r->last, 0, rank - 1);
        v = wf_broadcast_axes(graph, v, r->last, 0, rank - 2);
        k = wf_broadcast_axes(graph, k, v, 0, rank - 1);
    }
    return weft_attention(graph, q, k, v, operand(r, mask), options);
}

static weft_value *attention(const wf_recogniser *r) {
    weft_attention_options options = WEFT_ATTENTION_DEFAULTS;
    const wf_node *node = r->last->node;
    if (!wf_is_plain_product(node))
        return NULL;
    const weft_value *weights = node->inputs[WF_MATMUL_A], *guard = NULL;
    /* The fused op draws another mask, so it cannot stand beside a dropout that also runs. */
    if (r->purpose == WF_FOR_IMPORT && has_op(weights->node, &wf_dropout_op)) {
        options.dropout = ((const wf_dropout_attributes *)weights->node->attributes)->probability;
        weights = weights->node->inputs[WF_RANDOM_X];
    }
    weft_value *mask;
    weft_value *scores = scores_under(r, &weights, &guard);
    const weft_value *product = product_under(r, scores, &options.scale, &mask);
    if (!product || (guard && !marks_blind_queries(r, guard, weights, mask)) ||
        !operands_fit(r, product, node->inputs[WF_MATMUL_B], mask))
        return NULL;
    return build_attention(r, product, mask, &options);
}

/* ---- What only an import looks for, because exporters write out what their user called ---- */

/* x * sigmoid(x) */
static weft_value *silu(const wf_recogniser *r) {
    for (int side = 0; side < 2; side++) {
        weft_value *x = input_of(r, input_of(r, r->last, WF_FN_MUL, side), WF_FN_SIGMOID, 0);
        if (x && x == r->last->node->inputs[!side])
            return weft_silu(graph_of(r), operand(r, x));
    }
    return NULL;
}

/* x - log(sum(exp(x))) */
static weft_value *log_softmax(const wf_recogniser *r) {
    weft_ints axes = {0};
    const weft_value *sum = input_of(r, input_of(r, r->last, WF_FN_SUB, 1), WF_FN_LOG, 0);
    weft_value *x = input_of(r, reduced_by(maker_of(r, sum), &wf_sum_op, &axes), WF_FN_EXP, 0);
    if (!x || x != r->last->node->inputs[0] || axes.count != 1)
        return NULL;
    return weft_log_softmax(graph_of(r), operand(r, x), axes.items[0]);
}

/* ---- Asking ---- */

weft_value *wf_recognise(const wf_recogniser *r) {
    static const struct {
        weft_value *(*find)(const wf_recogniser *r);
        bool is_for_imports;
    } patterns[] = {
        {gelu, false}, {norm, false}, {attention, false}, {silu, true}, {log_softmax, true}};
    /* In a graph that a user wrote, a half type would be rounded less often than they asked, and
     * f64 would lose the digits of their constants. */
    const bool is_import = r->purpose == WF_FOR_IMPORT;
    const weft_dtype dtype = wf_dtype_of(r->last);
    if (is_import ? !wf_is_float(dtype) : dtype != WEFT_F32)
        return NULL;
    weft_value *fused = NULL;
    for (size_t i = 0; i < WF_LENGTH(patterns) && !fused && !graph_of(r)->status; i++)
        if (is_import || !patterns[i].is_for_imports)
            fused = patterns[i].find(r);
    return fused;
}

/* If anything else read the value, the primitives would run as well. */
static bool has_no_other_reader(void *argument, const weft_value *value, int32_t reads) {
    (void)argument;
    return value->readers <= reads;
}

void wf_recognise_in_plan(weft_rewrite_context *context) {
    weft_value *fused = wf_recognise(&(wf_recogniser){WF_FOR_PLAN, context->node->outputs[0],
                                                      .may_absorb = has_no_other_reader});
    if (fused && wf_device_computes(wf_root_of(fused)))
        context->outputs[0] = fused;
}

/* Matrix products and Einsum. */
#include <stdio.h>
#include <string.h>

#include <weft/matmul.h>

#include "onnx/ops.h"

static weft_value *scaled(weft_graph *g, weft_value *x, double factor) {
    return factor == 1 ? x : weft_mul_scalar(g, x, factor);
}

static weft_value *gemm(wf_onnx_node *node) {
    weft_graph *g = node->graph;
    weft_value *a = node->in[0], *b = node->in[1], *c = node->in[2];
    const bool any_rank = node->importer->opset >= 29;
    if ((any_rank ? rank_of(a) < 1 : rank_of(a) != 2) || rank_of(b) != 2)
        return wf_onnx_invalid(node, "its operands must be matrices");
    const double alpha = wf_onnx_real(node, "alpha", 1), beta = wf_onnx_real(node, "beta", 1);
    a = wf_onnx_int(node, "transA", 0) && rank_of(a) > 1 ? weft_transpose(g, a, -2, -1) : a;
    b = wf_onnx_int(node, "transB", 0) ? b : weft_transpose(g, b, 0, 1);
    c = c && beta != 0 ? scaled(g, c, beta) : NULL;
    const int64_t width = length_of(b, 0);
    if (alpha == 1 && rank_of(c) == 1 && width != WEFT_ANY && length_of(c, 0) == width)
        return weft_linear(g, a, b, c);
    weft_value *product = scaled(g, weft_linear(g, a, b, NULL), alpha);
    return c ? weft_add(g, product, wf_onnx_within_shape(node, c, product)) : product;
}

/* ---- Einsum ---- */

/* A value with a label per axis. The axes of an ellipsis are digits, counted from its end. */
typedef struct term {
    weft_value *value;
    char labels[WEFT_MAX_RANK + 1];
} term;

enum { MOST_TERMS = 8 };

static int64_t axis_of(const term *t, char label) {
    const char *found = strchr(t->labels, label);
    return found ? found - t->labels : -1;
}

/* Reads up to the next comma or arrow. `hidden` is the length of an ellipsis, or -1 for as long as
 * the value's rank needs. */
static bool read_labels(const char **text, int64_t hidden, term *t) {
    const char *end = *text + strcspn(*text, ",-");
    int64_t letters = 0, count = 0;
    for (const char *at = *text; at < end; at++)
        letters += (*at | ' ') >= 'a' && (*at | ' ') <= 'z';
    hidden = hidden < 0 ? rank_of(t->value) - letters : hidden;
    while (*text < end) {
        const bool dots = strncmp(*text, "...", 3) == 0;
        const char label = **text;
        *text += dots ? 3 : 1;
        if (!dots && label != ' ' && ((label | ' ') < 'a' || (label | ' ') > 'z'))
            return false;
        for (int64_t left = dots ? hidden : label != ' '; left > 0; left--) {
            if (count == WEFT_MAX_RANK)
                return false;
            t->labels[count++] = (char)(dots ? '0' + left - 1 : label);
        }
    }
    return true;
}

/* x with zeros where its positions along two axes differ. Giving the positions of one the shape of
 * the other's fails unless they are equally long, even where that is known only in a plan. */
static weft_value *only_diagonal(weft_graph *g, weft_value *x, int64_t first, int64_t second) {
    if (!wf_dims_match(length_of(x, first), length_of(x, second)))
        return wf_graph_fail(g, WEFT_ERROR_FORMAT, "the axes of a repeated label differ in length");
    weft_value *across = weft_reshape_like(g, weft_positions(g, x, first, WEFT_I64),
                                           wf_onnx_positions(g, x, second));
    return weft_where(g, weft_equal(g, wf_onnx_positions(g, x, first), across), x,
                      scalar_like(g, x, 0));
}

/* Sums over the axes whose labels are not in `kept`, after taking diagonals where one repeats. */
static void sum_out(weft_graph *g, term *t, const char *kept) {
    for (int64_t axis = (int64_t)strlen(t->labels) - 1; axis >= 0; axis--) {
        const int64_t first = axis_of(t, t->labels[axis]);
        if (first != axis) {
            t->value = only_diagonal(g, t->value, first, axis);
        } else if (strchr(kept, t->labels[axis])) {
            continue;
        }
        t->value = weft_sum(g, t->value, WEFT_AXES(axis));
        memmove(t->labels + axis, t->labels + axis + 1, strlen(t->labels + axis));
    }
}

/* With an axis for each of `labels`, of length 1 where the term has none. */
static weft_value *arranged(weft_graph *g, const term *t, const char *labels) {
    weft_value *x = t->value;
    weft_ints order = {0};
    for (; labels[order.count] && order.count < WEFT_MAX_INTS; order.count++) {
        const int64_t axis = axis_of(t, labels[order.count]);
        order.items[order.count] = axis < 0 ? rank_of(x) : axis;
        x = axis < 0 ? weft_unsqueeze(g, x, -1) : x;
    }
    return weft_permute(g, x, order);
}

/* Whether the two axes are certain to have one length, neither needing to be broadcast. */
static bool is_as_long(const weft_value *x, const weft_value *other, int64_t back) {
    return length_of(x, -back) != WEFT_ANY && length_of(x, -back) == length_of(other, -back);
}

/* Broadcasts the last `count` axes of x with those of `other`. A product does not broadcast the
 * axis that it sums over, and once several are flattened into that one it cannot compare them. */
static weft_value *broadcast_last(const wf_onnx_node *node, weft_value *x, weft_value *other,
                                  int64_t count) {
    weft_graph *g = node->graph;
    for (int64_t back = 1; back <= count; back++)
        if (!is_as_long(x, other, back))
            return wf_onnx_expand(node, x,
                                  weft_slice(g, wf_dimensions(g, other), 0, -count, WEFT_END, 1));
    return x;
}

/* One matrix product: the last label of each term's own gives its rows or columns, the labels to
 * sum over are the inner axis, and the rest broadcast. '#' and '$' stand in where there is none. */
static term contract(const wf_onnx_node *node, const term *a, const term *b, const char *kept) {
    weft_graph *g = node->graph;
    char outer[2 * WEFT_MAX_RANK + 1] = "", inner[WEFT_MAX_RANK + 1] = "", own[2] = {'#', '$'};
    const term *pair[] = {a, b};
    for (int side = 0; side < 2; side++) {
        for (const char *label = pair[side]->labels; *label; label++) {
            char listed = *label;
            if (axis_of(pair[!side], *label) < 0) {
                listed = own[side];
                own[side] = *label;
            } else if (side == 1) {
                continue;
            }
            if (listed != '#' && listed != '$')
                strncat(strchr(kept, listed) ? outer : inner, &listed, 1);
        }
    }
    const int64_t rank = (int64_t)strlen(outer);
    if (rank + 2 > WEFT_MAX_RANK)
        return (term){wf_graph_fail(g, WEFT_ERROR_UNSUPPORTED, "it has too many labels"), ""};
    weft_value *laid[2], *matrices[2];
    for (int side = 0; side < 2; side++) {
        char labels[2 * WEFT_MAX_RANK + 2];
        (void)snprintf(labels, sizeof labels, "%.*s%c%s", (int)rank, outer, own[side],
                       inner[0] ? inner : "%");
        laid[side] = arranged(g, pair[side], labels);
    }
    for (int side = 0; side < 2; side++)
        matrices[side] = weft_flatten(
            g, broadcast_last(node, laid[side], laid[!side], (int64_t)strlen(inner)), rank + 1, -1);
    term product = {weft_matmul(g, matrices[0], weft_transpose(g, matrices[1], -1, -2)), ""};
    memcpy(product.labels, outer, (size_t)rank);
    memcpy(product.labels + rank, own, 2);
    sum_out(g, &product, kept);
    return product;
}

/* Without an arrow: the ellipsis, and then the labels that appear once, in order. */
static bool imply_result(const char *equation, int64_t hidden, term *result) {
    char text[64] = "...";
    size_t length = 3;
    for (int label = 'A'; label <= 'z'; label++)
        if (strchr(equation, label) && strchr(equation, label) == strrchr(equation, label))
            text[length++] = (char)label;
    return read_labels(&(const char *){text}, hidden, result);
}

static bool read_equation(const wf_onnx_node *node, const char *equation, term *terms) {
    const char *text = equation;
    int64_t hidden = 0;
    for (size_t i = 0; i < node->in_count; i++) {
        terms[i].value = node->in[i];
        if ((i > 0 && *text++ != ',') || !read_labels(&text, -1, &terms[i]) ||
            (int64_t)strlen(terms[i].labels) != rank_of(node->in[i]))
            return false;
        while (axis_of(&terms[i], (char)('0' + hidden)) >= 0)
            hidden++;
    }
    if (!*text)
        return imply_result(equation, hidden, &terms[node->in_count]);
    if (strncmp(text, "->", 2) != 0)
        return false;
    text += 2;
    return read_labels(&text, hidden, &terms[node->in_count]) && !*text;
}

typedef struct label_set {
    char labels[(MOST_TERMS + 1) * WEFT_MAX_RANK + 1];
} label_set;

/* Of the terms from `first` up to the result, leaving one out. */
static label_set labels_from(const term *terms, size_t first, size_t result, size_t skipped) {
    label_set set = {""};
    for (size_t i = first; i <= result; i++)
        if (i != skipped)
            strncat(set.labels, terms[i].labels, WEFT_MAX_RANK + 1);
    return set;
}

static weft_value *einsum(wf_onnx_node *node) {
    weft_graph *g = node->graph;
    const WfOnnx__Attribute *equation = wf_onnx_attribute(node, "equation", WF_ONNX_TEXT);
    const size_t count = node->in_count;
    term terms[MOST_TERMS + 1] = {0};
    if (count > MOST_TERMS)
        return wf_onnx_refuse(node, "more than %d operands", MOST_TERMS);
    if (!equation || !read_equation(node, equation->text, terms))
        return wf_onnx_invalid(node, "its equation does not fit its operands");
    for (size_t i = 0; i < count; i++)
        sum_out(g, &terms[i], labels_from(terms, 0, count, i).labels);
    for (size_t i = 1; i < count; i++)
        terms[0] = contract(node, &terms[0], &terms[i], labels_from(terms, i + 1, count, 0).labels);
    if (strlen(terms[0].labels) != strlen(terms[count].labels))
        return wf_onnx_invalid(node, "a label of its result is repeated, or on no operand");
    return arranged(g, &terms[0], terms[count].labels);
}

const wf_onnx_op wf_onnx_product_ops[] = {
    {"MatMul", "WW", .binary = weft_matmul},
    {"Gemm", "WWw", gemm, "alpha beta transA transB"},
    {"Einsum", "X*", einsum, "equation"},
    {0},
};

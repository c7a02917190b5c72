/* weft_einsum(), in terms of other builders. Each operand first sums out the labels that only it
 * has. The operands are then multiplied from left to right, by one matrix product a pair. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include <weft/elementwise.h>
#include <weft/indexing.h>
#include <weft/matmul.h>
#include <weft/reduce.h>

#include "ops/dynamic/dynamic.h"
#include "ops/indexing/support.h"

enum { MOST_TERMS = 8 };

/* A value with a label for each axis. The axes of an ellipsis have digits, counted from its end. */
typedef struct term {
    weft_value *value;
    char labels[WEFT_MAX_RANK + 1];
} term;

static int64_t axis_of(const term *t, char label) {
    const char *found = strchr(t->labels, label);
    return found ? found - t->labels : -1;
}

/* ---- Reading the equation ---- */

static bool is_letter(int character) {
    return (character >= 'a' && character <= 'z') || (character >= 'A' && character <= 'Z');
}

static const char *end_of_term(const char *text) {
    return text + strcspn(text, ",-");
}

/* Reads up to the next comma or arrow, where an ellipsis stands for `hidden` axes. */
static weft_status read_labels(const char *text, int64_t hidden, term *t) {
    int64_t count = 0;
    for (const char *end = end_of_term(text); text < end;) {
        const bool dots = strncmp(text, "...", 3) == 0;
        if (!dots && *text != ' ' && !is_letter(*text))
            return wf_fail(WEFT_ERROR_ARGUMENT, "the equation has a label that is no letter");
        for (int64_t left = dots ? hidden : *text != ' '; left > 0; left--) {
            if (count == WEFT_MAX_RANK)
                return wf_fail(WEFT_ERROR_ARGUMENT, "the equation has a term of over %d axes",
                               WEFT_MAX_RANK);
            t->labels[count++] = (char)(dots ? '0' + left - 1 : *text);
        }
        text += dots ? 3 : 1;
    }
    return WEFT_OK;
}

static weft_status read_operand(const char *text, size_t index, term *t) {
    int64_t letters = 0;
    for (const char *end = end_of_term(text), *at = text; at < end; at++)
        letters += is_letter(*at);
    WF_TRY(read_labels(text, wf_rank_of(t->value) - letters, t));
    const weft_shape *shape = wf_shape_of(t->value);
    if ((int64_t)strlen(t->labels) != shape->rank)
        return wf_fail(WEFT_ERROR_ARGUMENT,
                       "the equation does not fit its operands: it has %zu labels for operand %zu, "
                       "which is %s",
                       strlen(t->labels), index, WF_SHAPE_TEXT(shape));
    for (int64_t axis = 0; axis < shape->rank; axis++)
        if (!wf_dims_match(shape->dims[axis], shape->dims[axis_of(t, t->labels[axis])]))
            return wf_fail(
                WEFT_ERROR_ARGUMENT,
                "the equation repeats %c for axes of operand %zu, %s, that differ in length",
                t->labels[axis], index, WF_SHAPE_TEXT(shape));
    return WEFT_OK;
}

/* The known lengths of a label must agree, except that a length of 1 broadcasts. */
static weft_status check_lengths(const term *terms, size_t first, size_t second) {
    const term *a = &terms[first], *b = &terms[second];
    for (const char *label = a->labels; *label; label++) {
        const int64_t axis = axis_of(b, *label), in_a = wf_length_of(a->value, label - a->labels);
        const int64_t in_b = axis < 0 ? 1 : wf_length_of(b->value, axis);
        if (in_a != 1 && in_b != 1 && !wf_dims_match(in_a, in_b))
            return wf_fail(WEFT_ERROR_SHAPE,
                           "%s has length %" PRId64 " in operand %zu, but %" PRId64
                           " in operand %zu",
                           is_letter(*label) ? (char[]){*label, 0} : "an axis of the ellipsis",
                           in_a, first, in_b, second);
    }
    return WEFT_OK;
}

/* Without an arrow the result has the ellipsis, and then the labels that appear once, in order. */
static weft_status imply_result(const char *equation, int64_t hidden, term *result) {
    char text[64] = "...";
    size_t length = 3;
    for (int label = 'A'; label <= 'z'; label++)
        if (strchr(equation, label) && strchr(equation, label) == strrchr(equation, label))
            text[length++] = (char)label;
    return read_labels(text, hidden, result);
}

/* Labels the `count` operands, and then terms[count], which stands for the result. */
static weft_status read_equation(const char *equation, term *terms, size_t count) {
    const char *text = equation;
    int64_t hidden = 0;
    for (size_t i = 0; i < count; i++, text = end_of_term(text)) {
        if (i > 0 && *text++ != ',')
            return wf_fail(WEFT_ERROR_ARGUMENT, "the equation has too few terms for %zu operands",
                           count);
        WF_TRY(read_operand(text, i, &terms[i]));
        for (size_t earlier = 0; earlier < i; earlier++)
            WF_TRY(check_lengths(terms, earlier, i));
        while (axis_of(&terms[i], (char)('0' + hidden)) >= 0)
            hidden++;
    }
    if (!*text)
        return imply_result(equation, hidden, &terms[count]);
    if (strncmp(text, "->", 2) != 0 || *end_of_term(text + 2))
        return wf_fail(WEFT_ERROR_ARGUMENT,
                       "the equation must end after operand %zu, or go on with \"->\" and one term",
                       count - 1);
    return read_labels(text + 2, hidden, &terms[count]);
}

typedef struct label_set {
    char labels[(MOST_TERMS + 1) * WEFT_MAX_RANK + 1];
} label_set;

/* The labels of the terms from `first` to `last`, leaving one term out. */
static label_set labels_of(const term *terms, size_t first, size_t last, size_t skipped) {
    label_set set = {""};
    for (size_t i = first; i <= last; i++)
        if (i != skipped)
            strncat(set.labels, terms[i].labels, WEFT_MAX_RANK + 1);
    return set;
}

static weft_status check_result(const term *terms, size_t count) {
    const label_set given = labels_of(terms, 0, count, count);
    for (const char *label = terms[count].labels; *label; label++)
        if (strchr(label + 1, *label) || !strchr(given.labels, *label))
            return wf_fail(WEFT_ERROR_ARGUMENT,
                           "the equation gives the result the label %c twice, or on no operand",
                           *label);
    return WEFT_OK;
}

/* ---- Building ---- */

/* x with zeros where its positions along two axes differ. Giving the positions of one the shape of
 * the other's fails unless they are equally long, even where that is known only in a plan. */
static weft_value *only_diagonal(weft_graph *g, weft_value *x, int64_t first, int64_t second) {
    weft_value *across = weft_reshape_like(g, weft_positions(g, x, first, WEFT_I64),
                                           wf_positions_along(g, x, second));
    return weft_where(g, weft_equal(g, wf_positions_along(g, x, first), across), x,
                      wf_zero_for(g, x));
}

/* Sums over the axes whose labels are not in `kept`, after taking diagonals where one repeats. */
static void sum_out(weft_graph *g, term *t, const char *kept) {
    for (int64_t axis = (int64_t)strlen(t->labels) - 1; axis >= 0; axis--) {
        const int64_t first = axis_of(t, t->labels[axis]);
        if (first != axis)
            t->value = only_diagonal(g, t->value, first, axis);
        else if (strchr(kept, t->labels[axis]))
            continue;
        t->value = weft_sum(g, t->value, WEFT_AXES(axis));
        memmove(t->labels + axis, t->labels + axis + 1, strlen(t->labels + axis));
    }
}

/* The term with an axis for each of `labels`, of length 1 where it has none. */
static weft_value *arranged(weft_graph *g, const term *t, const char *labels) {
    weft_value *x = t->value;
    weft_ints order = {0};
    for (; labels[order.count] && order.count < WEFT_MAX_INTS; order.count++) {
        const int64_t axis = axis_of(t, labels[order.count]);
        order.items[order.count] = axis < 0 ? wf_rank_of(x) : axis;
        x = axis < 0 ? weft_unsqueeze(g, x, -1) : x;
    }
    return weft_permute(g, x, order);
}

/* How the labels of two terms fall into a matrix product. A sign that is no letter stands for an
 * axis of length 1, where there is no such label. */
typedef struct product_labels {
    char matrix[2];                    /* the rows and the columns: each term's last own label */
    char inner[WEFT_MAX_RANK + 1];     /* both terms have these, and they are summed over */
    char batch[2 * WEFT_MAX_RANK + 1]; /* all the others, which broadcast */
} product_labels;

/* The text's array has room, and is filled with zeros after its end. */
static void append_label(char *labels, char label) {
    labels[strlen(labels)] = label;
}

static product_labels sort_labels(const term *const pair[2], const char *kept) {
    product_labels sorted = {.matrix = {'#', '$'}};
    for (int side = 0; side < 2; side++) {
        for (const char *label = pair[side]->labels; *label; label++) {
            if (axis_of(pair[!side], *label) < 0) {
                if (!strchr("#$", sorted.matrix[side]))
                    append_label(sorted.batch, sorted.matrix[side]);
                sorted.matrix[side] = *label;
            } else if (side == 0) {
                append_label(strchr(kept, *label) ? sorted.batch : sorted.inner, *label);
            }
        }
    }
    return sorted;
}

/* [batch..., rows, inner] times the transpose of [batch..., columns, inner]. */
static term contract(weft_graph *g, const term *a, const term *b, const char *kept) {
    const term *pair[] = {a, b};
    const product_labels sorted = sort_labels(pair, kept);
    const int64_t rank = (int64_t)strlen(sorted.batch), inner = (int64_t)strlen(sorted.inner);
    if (rank + 1 + wf_max(inner, 1) > WEFT_MAX_RANK)
        return (term){wf_graph_fail(g, WEFT_ERROR_UNSUPPORTED,
                                    "einsum: a product in it has too many labels for %d axes",
                                    WEFT_MAX_RANK),
                      ""};
    weft_value *laid[2], *matrices[2];
    for (int side = 0; side < 2; side++) {
        char labels[sizeof sorted];
        (void)snprintf(labels, sizeof labels, "%s%c%s", sorted.batch, sorted.matrix[side],
                       inner ? sorted.inner : "%");
        laid[side] = arranged(g, pair[side], labels);
    }
    /* A product does not broadcast the axis that it sums over, and once several axes are flattened
     * into that one it cannot compare them. */
    for (int side = 0; side < 2; side++)
        matrices[side] = weft_flatten(
            g, wf_broadcast_axes(g, laid[side], laid[!side], rank + 1, rank + 1 + inner), rank + 1,
            -1);
    /* With nothing to sum over, a column times a row is a multiplication that broadcasts. */
    weft_value *right = weft_transpose(g, matrices[1], -1, -2);
    const bool multiplies = inner == 0 && wf_is_float(weft_value_dtype(right));
    term product = {(multiplies ? weft_mul : weft_matmul)(g, matrices[0], right), ""};
    memcpy(product.labels, sorted.batch, (size_t)rank);
    memcpy(product.labels + rank, sorted.matrix, 2);
    sum_out(g, &product, kept);
    return product;
}

weft_value *weft_einsum(weft_graph *graph, const char *equation, weft_values operands) {
    const size_t count = operands.count;
    term terms[MOST_TERMS + 1] = {0};
    if (!equation || count == 0 || !operands.items)
        return wf_graph_fail(graph, WEFT_ERROR_ARGUMENT, "einsum needs an equation and operands");
    if (count > MOST_TERMS)
        return wf_graph_fail(graph, WEFT_ERROR_UNSUPPORTED,
                             "einsum takes at most %d operands, not %zu", MOST_TERMS, count);
    for (size_t i = 0; i < count; i++) {
        terms[i].value = operands.items[i];
        if (!wf_graph_accepts(graph, terms[i].value, "an operand of einsum"))
            return NULL;
    }
    if (read_equation(equation, terms, count) || check_result(terms, count)) {
        wf_fail_within("einsum \"%.80s\"", equation);
        return wf_graph_failed(graph);
    }
    for (size_t i = 0; i < count; i++)
        sum_out(graph, &terms[i], labels_of(terms, 0, count, i).labels);
    for (size_t i = 1; i < count; i++)
        terms[0] = contract(graph, &terms[0], &terms[i], labels_of(terms, i + 1, count, 0).labels);
    return arranged(graph, &terms[0], terms[count].labels);
}

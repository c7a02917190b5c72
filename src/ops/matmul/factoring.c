/* Rewrites that spare the products of Jacobians and Hessians work that their rows have in common.
 *
 * A Hessian takes many rows back through the layers, and ends in a product with few columns. It is
 * cheaper to take those few columns forwards. For C with few rows, a vector s and a matrix B:
 *
 *     (X + Y) C' = X C' + Y C'        (X * s) C' = X (C * s)'        (X B) C' = X (C B')'
 *
 * The new C B' is often a tangent that the plan computes anyway, and is then merged with that. */
#include <weft/elementwise.h>
#include <weft/layout.h>

#include "graph/leaf.h"
#include "graph/structural.h"
#include "ops/fusion.h"
#include "ops/matmul/parts.h"

/* A matrix as the second operand of a product: WF_A_B or WF_A_B_TRANSPOSED. */
typedef struct factor {
    weft_value *matrix;
    wf_matmul_form form;
} factor;

/* Whether the node multiplies a list of rows by one matrix, with no bias, in a derivative. */
static bool multiplies_rows(const wf_node *node) {
    if (node->op != &wf_matmul_op || !node->is_gradient || node->inputs[WF_MATMUL_BIAS])
        return false;
    const int64_t form = wf_form_of(node->attributes);
    return (form == WF_A_B || form == WF_A_B_TRANSPOSED) &&
           wf_rank_of(node->inputs[WF_MATMUL_B]) == 2;
}

static factor factor_of(const wf_node *product) {
    return (factor){product->inputs[WF_MATMUL_B], (wf_matmul_form)wf_form_of(product->attributes)};
}

/* The factor as a dense matrix for a product of that form. */
static weft_value *in_form(weft_graph *graph, factor f, wf_matmul_form form) {
    return f.form == form ? f.matrix : wf_copy(graph, weft_transpose(graph, f.matrix, 0, 1));
}

/* ---- A product with the identity ---- */

/* Whether the value is a view, along one of its two axes, of the constant 0, 1, 2... */
static bool counts_along(const weft_value *value, int64_t axis, int64_t length) {
    const wf_node *maker = wf_root_of(value)->node;
    if (maker->op != &wf_constant_op || wf_dtype_of(value) != WEFT_I64 ||
        wf_length_of(value, axis) != length || wf_count(wf_shape_of(value)) != length ||
        !wf_is_dense(&value->tensor))
        return false;
    const int64_t *numbers = (const int64_t *)maker->leaf->initializer.tensor->data + value->offset;
    for (int64_t i = 0; i < length; i++)
        if (numbers[i] != i)
            return false;
    return true;
}

/* The unit vectors of a Jacobian are cast(equal(a column of positions, a row of them)). */
static bool is_identity(const weft_value *x) {
    if (!wf_applies(x->node, WF_FN_CAST))
        return false;
    const wf_node *test = x->node->inputs[0]->node;
    const int64_t length = wf_length_of(x, 0);
    return wf_rank_of(x) == 2 && wf_length_of(x, 1) == length && wf_applies(test, WF_FN_EQUAL) &&
           counts_along(test->inputs[0], -2, length) && counts_along(test->inputs[1], -1, length);
}

/* ---- Moving a narrow factor towards the operands ---- */

enum { MOST_DEPTH = 32 };

/* Of a product x C', where C has `columns` rows. */
typedef struct sizes {
    double rows, columns;
} sizes;

/* For x = X * s: the operand that is X, or -1. */
static int scaled_operand(const weft_value *x) {
    for (int i = 0; wf_applies(x->node, WF_FN_MUL) && i < 2; i++) {
        const weft_value *s = x->node->inputs[1 - i];
        if (wf_shapes_equal(wf_shape_of(x->node->inputs[i]), wf_shape_of(x)) && wf_rank_of(s) == 1)
            return i;
    }
    return -1;
}

/* The multiply-adds that are saved by moving C past the node of x, and on while that pays. It is 0
 * if C should stop at x, as it must where something else reads x. */
// NOLINTNEXTLINE(misc-no-recursion): MOST_DEPTH bounds it
static double saving(const weft_value *x, sizes z, int depth) {
    const wf_node *node = x->node;
    if (x->readers != 1 || !node->is_gradient || depth == MOST_DEPTH)
        return 0;
    const double width = (double)wf_length_of(x, -1), product = z.rows * width * z.columns;
    double saved = 0;
    if (wf_is_plain_sum(node)) {
        saved =
            saving(node->inputs[0], z, depth + 1) + saving(node->inputs[1], z, depth + 1) - product;
    } else if (scaled_operand(x) >= 0) {
        saved = saving(node->inputs[scaled_operand(x)], z, depth + 1);
    } else if (multiplies_rows(node)) {
        const double inner = (double)wf_length_of(node->inputs[WF_MATMUL_A], -1);
        const double before = z.rows * inner * width + product;
        const double after = z.columns * width * inner + z.rows * inner * z.columns;
        saved = before - after + saving(node->inputs[WF_MATMUL_A], z, depth + 1);
    }
    return saved > 0 ? saved : 0;
}

// NOLINTNEXTLINE(misc-no-recursion): as above
static weft_value *multiply(weft_graph *graph, weft_value *x, factor c, sizes z, int depth) {
    const wf_node *node = x->node;
    if (saving(x, z, depth) == 0)
        return wf_matmul_as(graph, c.form, x, c.matrix);
    if (wf_is_plain_sum(node)) {
        weft_value *first = multiply(graph, node->inputs[0], c, z, depth + 1);
        return wf_accumulate(graph, first, multiply(graph, node->inputs[1], c, z, depth + 1));
    }
    weft_value *moved = in_form(graph, c, WF_A_B_TRANSPOSED);
    int next = scaled_operand(x);
    if (next >= 0) {
        moved = weft_mul(graph, moved, node->inputs[1 - next]);
    } else {
        const factor b = factor_of(node);
        moved = wf_matmul_as(graph, b.form == WF_A_B ? WF_A_B_TRANSPOSED : WF_A_B, moved, b.matrix);
        next = WF_MATMUL_A;
    }
    return multiply(graph, node->inputs[next], (factor){moved, WF_A_B_TRANSPOSED}, z, depth + 1);
}

/* A small saving is not worth the change in rounding. A 16-bit C B' would round too coarsely. */
void wf_factor_product(weft_rewrite_context *context) {
    const wf_node *node = context->node;
    weft_value *x = context->inputs[WF_MATMUL_A];
    if (!multiplies_rows(node))
        return;
    if (is_identity(x)) {
        context->outputs[0] = in_form(context->graph, factor_of(node), WF_A_B);
        return;
    }
    const sizes z = {(double)wf_count_between(wf_shape_of(x), 0, wf_rank_of(x) - 1),
                     (double)wf_length_of(node->outputs[0], -1)};
    const bool is_precise = wf_dtype_of(x) == WEFT_F32 || wf_dtype_of(x) == WEFT_F64;
    if (is_precise && z.rows > 2 * z.columns && saving(x, z, 0) > node->flops / 2)
        context->outputs[0] = multiply(context->graph, x, factor_of(node), z, 0);
    else
        wf_find_weighted_gram(context);
}

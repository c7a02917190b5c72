/* The rules for linear algebra. ONNX has only Det, so each of the others is a Loop of n trips,
 * which eliminates one column of all the matrices in v. forms.c explains the notation.
 *
 * In these forms r is the positions along a row, [n], and c those down a column, [n, 1]. k is the
 * position of the trip's pivot, [1]. */
#include "onnx/export/exporter.h"

static int rank_of_a(const wf_exporter *e) {
    return (int)wf_rank_of(e->node->inputs[0]);
}

static void number_positions(wf_exporter *e) {
    wf_form(e, "n=Squeeze(@a{-1}); r=Range(#0, n, #1); c=Unsqueeze(r, [1])");
}

/* The upper factor of (a + a') / 2. Row k becomes u = v[k, k:] / sqrt(v[k, k]), and u' u is taken
 * from the rows below it. */
static wf_draft_value *cholesky(wf_exporter *e, const char *form) {
    number_positions(e);
    wf_form(e, "t=a");
    wf_swap_draft_axes(e, 't', rank_of_a(e), rank_of_a(e) - 2, rank_of_a(e) - 1);
    wf_form(e, "v=Mul(Add(a, t), 0.5)");
    return wf_draft_repeat(e, form);
}

/* Row k of v, which starts as b, becomes x = v[k] / a[k, k]. a[j, k] x is taken from each row j
 * that is not yet solved. */
static wf_draft_value *solve_triangular(wf_exporter *e, const char *form) {
    const bool is_upper = wf_integer_attribute(e, "upper");
    number_positions(e);
    wf_form(e, "v=Expand(b, Concat<axis=0>(@a{0,%d}, [1]))", rank_of_a(e) - 1);
    const char *trip = wf_region_format(
        &e->region,
        "k=Unsqueeze(%s, [0]); l=Gather<axis=-1>(a, k); x=Gather<axis=-2>(v, k); %s"
        "Where(Equal(c, k), x, Where(%s(c, k), Sub(v, Mul(l, x)), v))",
        is_upper ? "Sub(Sub(n, #1), i)" : "i", wf_integer_attribute(e, "unit_diagonal") ? "" : form,
        is_upper ? "Less" : "Greater");
    return wf_export_check(e, trip ? WEFT_OK : WEFT_ERROR_MEMORY) ? wf_draft_repeat(e, trip) : NULL;
}

/* Gauss-Jordan elimination with partial pivoting, on v = [a | b], along whose rows q is the
 * positions. It leaves a diagonal matrix in place of a, and sets d to its diagonal, [..., n, 1].
 * The pivot's row u changes its sign if it changes places, which keeps the determinant. */
static void eliminate(wf_exporter *e) {
    if (wf_length_of(e->node->inputs[0], -1) != 0)
        WF_SLOT(e, 'v') = wf_draft_repeat(
            e, "k=Unsqueeze(i, [0]); l=Gather<axis=-1>(v, k);"
               "p=ArgMax<axis=-2>(Where(Less(c, k), -1, Abs(l))); m=Equal(c, p);"
               "u=ReduceSum(Where(And(m, GreaterOrEqual(q, k)), v, 0), [-2]);"
               "u=Where(Equal(p, k), u, Neg(u)); w=Where(m, Gather<axis=-2>(v, k), v);"
               "l=Div(Gather<axis=-1>(w, k), Gather<axis=-1>(u, k));"
               "Where(Equal(c, k), u, Sub(w, Mul(l, u)))");
    wf_form(e, "d=ReduceSum(Where(Equal(c, q), v, 0), [-1])");
}

/* Both sides are first broadcast to the result's batch. */
static wf_draft_value *solve(wf_exporter *e, const char *form) {
    number_positions(e);
    wf_form(
        e,
        "t=Expand(a, Concat<axis=0>(@b{0,%d}, [1])); x=Expand(b, Concat<axis=0>(@a{0,%d}, [1]));"
        "s=Add(@a{-1}, @b{-1}); q=Range(#0, Squeeze(s), #1)",
        (int)wf_rank_of(e->node->inputs[1]) - 1, rank_of_a(e) - 1);
    const int rank = (int)wf_rank_of(e->node->outputs[0]);
    if (wf_integer_attribute(e, "transposed"))
        wf_swap_draft_axes(e, 't', rank, rank - 2, rank - 1);
    wf_form(e, "v=Concat<axis=-1>(t, x)");
    eliminate(e);
    return wf_form(e, "%s", form);
}

/* The logarithm of Det would overflow where that of the pivots does not. */
static wf_draft_value *determinant(wf_exporter *e, const char *form) {
    if (!wf_integer_attribute(e, "logarithm")) {
        e->outputs[1] = wf_form(e, "y=Det(a); Sign(y)");
        return WF_SLOT(e, 'y');
    }
    number_positions(e);
    wf_form(e, "v=a; q=r");
    eliminate(e);
    e->outputs[1] = wf_form(e, "ReduceProd<keepdims=0>(Sign(d):f, [-2, -1])");
    return wf_form(e, "%s", form);
}

/* clang-format off */
const wf_export_rule wf_linalg_export_rules[] = {
    {"cholesky", "u=Gather<axis=-2>(v, i); k=Unsqueeze(i, [0]);"
                 "u=Where(Less(r, k), 0, Div(u, Sqrt(Gather<axis=-1>(u, k)))); w=Unsqueeze(u, [-2]);"
                 "Where(Equal(c, k), w, Sub(v, Mul(Unsqueeze(u, [-1]), w)))", cholesky, 0},
    {"solve_triangular", "x=Div(x, Gather<axis=-2>(l, k));", solve_triangular, 0},
    {"solve", "Div(Slice(v, @a{-1}, s, [-1]), d)", solve, 0},
    {"determinant", "ReduceSum<keepdims=0>(Log(Abs(d)), [-2, -1])", determinant, 0},
    {0},
};
/* clang-format on */

/* Batching a product. Where one operand is a shared matrix, the rows of all samples are listed as
 * those of one product. Otherwise the batch is one more axis that broadcasts. */
#include "ops/batching.h"

#include <weft/elementwise.h>
#include <weft/layout.h>

#include "ops/matmul/matmul.h"

typedef struct product {
    weft_graph *graph;
    wf_matmul_form form;
    weft_value *a, *b;
    int64_t a_rank, b_rank; /* of one sample */
} product;

static weft_value *transposed(const product *p, weft_value *x) {
    return weft_transpose(p->graph, x, -2, -1);
}

/* A product with so few columns is worth a transposing copy. One column needs no copy. */
static bool is_narrow(const weft_value *x) {
    enum { FEW_COLUMNS = 8 };
    return wf_length_of(x, -1) != WEFT_ANY && wf_length_of(x, -1) <= FEW_COLUMNS;
}

/* Merges all but the last axis of each sample. */
static weft_value *as_matrix(weft_graph *graph, weft_value *x, int64_t rank) {
    if (rank == 2)
        return x;
    return rank == 1 ? weft_unsqueeze(graph, x, -2) : weft_flatten(graph, x, -rank, -2);
}

/* a b = (b' a')', for a shared matrix a. */
static weft_value *with_operands_swapped(const product *p) {
    weft_value *rows = p->form == WF_A_B_TRANSPOSED ? p->b : transposed(p, p->b);
    const wf_matmul_form form = p->form == WF_A_TRANSPOSED_B ? WF_A_B : WF_A_B_TRANSPOSED;
    return transposed(p, wf_matmul_as(p->graph, form, rows, p->a));
}

/* For operands whose samples have two axes or more. */
static weft_value *multiply_matrices(const product *p) {
    const bool shares_a = wf_rank_of(p->a) == p->a_rank, shares_b = wf_rank_of(p->b) == p->b_rank;
    if (shares_a && shares_b)
        return wf_matmul_as(p->graph, p->form, p->a, p->b);
    if (shares_a && p->a_rank == 2 && (p->form == WF_A_B_TRANSPOSED || is_narrow(p->b)))
        return with_operands_swapped(p);
    if (shares_b && p->b_rank == 2 && p->form == WF_A_TRANSPOSED_B &&
        (is_narrow(p->a) || wf_length_of(p->a, -2) == 1))
        return wf_matmul_as(p->graph, WF_A_B, transposed(p, p->a), p->b);
    const int64_t rank = wf_max(p->a_rank, p->b_rank);
    weft_value *a = shares_a ? p->a : wf_raise_samples(p->graph, p->a, rank);
    weft_value *b = shares_b ? p->b : wf_raise_samples(p->graph, p->b, rank);
    return wf_matmul_as(p->graph, p->form, a, b);
}

static weft_value *multiply(product p) {
    const bool gives_vector = p.form != WF_OUTER_SUM && p.a_rank == 1;
    if (p.form == WF_OUTER_SUM || gives_vector) {
        p.a = as_matrix(p.graph, p.a, p.a_rank);
        p.b = as_matrix(p.graph, p.b, p.b_rank);
        p.a_rank = p.b_rank = 2;
        p.form = gives_vector ? p.form : WF_A_TRANSPOSED_B;
    }
    weft_value *c = multiply_matrices(&p);
    return gives_vector ? weft_squeeze(p.graph, c, -2) : c;
}

weft_status wf_vmap_matmul(weft_batch_context *context) {
    weft_value *const *in = context->inputs;
    const product p = {context->graph,
                       (wf_matmul_form)wf_form_of(context->attributes),
                       in[WF_MATMUL_A],
                       in[WF_MATMUL_B],
                       wf_sample_rank(context, WF_MATMUL_A),
                       wf_sample_rank(context, WF_MATMUL_B)};
    const bool lists_rows = p.form != WF_OUTER_SUM && wf_matmul_merges_rows(p.form, p.b_rank);
    if (lists_rows && !wf_is_batched(context, WF_MATMUL_B) &&
        !wf_is_batched(context, WF_MATMUL_BIAS))
        return wf_vmap_apply(context, context->attributes);
    weft_value *c = multiply(p);
    const int64_t rank = wf_rank_of(context->node->outputs[0]);
    context->outputs[0] = in[WF_MATMUL_BIAS]
                              ? weft_add(p.graph, c, wf_raised_input(context, WF_MATMUL_BIAS, rank))
                              : c;
    return weft_graph_status(p.graph);
}

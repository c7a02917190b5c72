/* The op "weighted_gram", and the rewrite that finds it in a Hessian. */
#include "ops/matmul/gram.h"

#include <weft/elementwise.h>
#include <weft/layout.h>

#include "graph/permute.h"
#include "graph/structural.h"
#include "ops/fusion.h"
#include "ops/matmul/parts.h"

enum { D, WEIGHTS };

/* ---- The op. Only the rewrite below builds it, from nodes that were checked. ---- */

static weft_status infer(weft_infer_context *context) {
    const weft_value *d = context->inputs[D];
    const int64_t n = wf_length_of(d, 0), count = wf_length_of(context->inputs[WEIGHTS], 0);
    weft_infer_flops(context, (double)(count * n * (n + 1)) * (double)wf_length_of(d, 1));
    return weft_infer_output(context, 0, wf_dtype_of(d), WEFT_SHAPE(n, count, n));
}

typedef struct job {
    wf_gram gram;
    const wf_gram_kernels *kernels;
} job;

/* Later rows take longer, so each item is one stretch of rows from each end. */
static void compute_items(void *argument, int64_t begin, int64_t end, const wf_cpu *worker) {
    (void)worker;
    const job *work = argument;
    const int64_t stretches = wf_divide_up(work->gram.n, WF_GRAM_ROWS);
    for (int64_t item = begin; item < end; item++) {
        const int64_t o = item % work->gram.count, early = item / work->gram.count;
        const int64_t late = stretches - 1 - early;
        work->kernels->compute_rows(&work->gram, o, early * WF_GRAM_ROWS);
        if (late != early)
            work->kernels->compute_rows(&work->gram, o, late * WF_GRAM_ROWS);
    }
}

static weft_status compute(weft_compute_context *context) {
    enum { PRODUCTS_PER_THREAD = 1 << 17 };
    const weft_tensor *d = context->inputs[D], *weights = context->inputs[WEIGHTS];
    const wf_gram gram = {d->data,          weights->data,    context->outputs[0]->data,
                          d->shape.dims[0], d->shape.dims[1], weights->shape.dims[0]};
    job work = {gram, WF_TYPED_KERNELS(context->cpu, d->dtype, wf_gram_kernels)};
    wf_parallel_for(context->cpu, gram.count * wf_divide_up(gram.n, 2 * (int64_t)WF_GRAM_ROWS),
                    wf_divide_up(PRODUCTS_PER_THREAD, WF_GRAM_ROWS * gram.n * gram.k),
                    compute_items, &work);
    return WEFT_OK;
}

static weft_status decompose(weft_rewrite_context *context) {
    weft_graph *graph = context->graph;
    weft_value *d = context->inputs[D];
    weft_value *weighted = weft_mul(graph, weft_unsqueeze(graph, d, 1), context->inputs[WEIGHTS]);
    context->outputs[0] = wf_matmul_as(graph, WF_A_B_TRANSPOSED, weighted, d);
    return WEFT_OK;
}

const weft_op wf_weighted_gram_op = {.name = "weighted_gram",
                                     WF_ONE_OUTPUT_FROM(2),
                                     .infer_shape = infer,
                                     .compute = compute,
                                     .decompose = decompose};

/* ---- The rewrite ---- */

static bool is_same_dense_run(const weft_value *a, const weft_value *b) {
    return wf_root_of(a) == wf_root_of(b) && a->offset == b->offset && wf_is_dense(&a->tensor) &&
           wf_is_dense(&b->tensor) && wf_count(wf_shape_of(a)) == wf_count(wf_shape_of(b));
}

/* Whether the dense d holds, as its rows, what the product takes as columns. */
static bool has_columns_of(const weft_value *d, const wf_node *product) {
    const weft_value *b = product->inputs[WF_MATMUL_B], *root = wf_root_of(d);
    if (wf_form_of(product->attributes) == WF_A_B_TRANSPOSED)
        return is_same_dense_run(d, b);
    const wf_node *view = root->node->op == &wf_copy_op ? root->node->inputs[0]->node : NULL;
    return view && is_same_dense_run(d, root) && view->op == &wf_permute_op &&
           view->inputs[0] == b && ((const weft_ints *)view->attributes)->items[0] == 1;
}

/* Whether d is [n, 1..., k], and the weights [..., k] have the other axes of their product. */
static bool broadcasts_as_gram(const weft_value *d, const weft_value *weights, int64_t n,
                               int64_t k) {
    const bool leaves_first_axis =
        wf_rank_of(weights) < wf_rank_of(d) ||
        (wf_rank_of(weights) == wf_rank_of(d) && wf_length_of(weights, 0) == 1);
    return wf_rank_of(d) > 1 && wf_length_of(d, 0) == n && wf_length_of(d, -1) == k &&
           wf_length_of(weights, -1) == k && leaves_first_axis;
}

/* The kernel reads d again for each row, so d must stay in the cache. Short sums would spend their
 * time on adding up lanes. */
static bool suits_kernel(const weft_value *x, int64_t n, int64_t k) {
    enum { LEAST_DEPTH = 16, MOST_BYTES = 128 << 10 };
    return wf_is_fusible_function(x->node) && k >= LEAST_DEPTH && n > 1 &&
           n * k * wf_dtype_bytes(wf_dtype_of(x)) <= MOST_BYTES && wf_count(wf_shape_of(x)) > 0;
}

/* (d[:, None] * weights) d' */
void wf_find_weighted_gram(weft_rewrite_context *context) {
    weft_graph *graph = context->graph;
    const weft_value *x = context->inputs[WF_MATMUL_A], *y = context->node->outputs[0];
    const int64_t n = wf_length_of(y, -1), k = wf_length_of(x, -1);
    if (!wf_applies(x->node, WF_FN_MUL) || !suits_kernel(x, n, k))
        return;
    for (int i = 0; i < 2 && !context->outputs[0]; i++) {
        weft_value *d = x->node->inputs[i], *weights = x->node->inputs[1 - i], *gram;
        if (!broadcasts_as_gram(d, weights, n, k) || !has_columns_of(d, context->node))
            continue;
        d = weft_reshape(graph, d, WEFT_SHAPE(n, k));
        weights = weft_reshape(graph, weights, WEFT_SHAPE(WEFT_ANY, k));
        if (wf_apply_fused(graph, &wf_weighted_gram_op, WEFT_VALUES(d, weights), NULL, &gram))
            context->outputs[0] = weft_reshape(graph, gram, *wf_shape_of(y));
    }
}

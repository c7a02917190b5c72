#include "dist/collectives.h"

#include <math.h>
#include <string.h>

#include "graph/graph.h"

static const weft_op own_part_op, broadcast_op, own_rank_op;

static size_t bytes_of(const weft_tensor *tensor) {
    return (size_t)weft_shape_count(tensor->shape) * weft_dtype_size(tensor->dtype);
}

static weft_status infer_in_place(weft_infer_context *context) {
    WF_TRY(wf_infer_like_input(context));
    weft_infer_in_place(context, 0, 0);
    return WEFT_OK;
}

/* Output 0, holding the elements of input 0. */
static const weft_tensor *copy_input(const weft_compute_context *context) {
    const weft_tensor *x = weft_compute_input(context, 0), *y = weft_compute_output(context, 0);
    if (y->data != x->data)
        memcpy(y->data, x->data, bytes_of(y));
    return y;
}

static weft_value *apply_to(weft_graph *graph, const weft_op *op, weft_value *x) {
    return wf_apply_op(graph, op, WEFT_VALUES(x), NULL, NULL);
}

static weft_value *summed_upstream(weft_gradient_context *context) {
    return weft_all_reduce(weft_gradient_graph(context), weft_gradient_user_data(context),
                           weft_gradient_upstream(context, 0), WEFT_RANKS_SUM);
}

/* ---- all_reduce: y = the sum over ranks r of x_r, with the shape of x ---- */

/* A sum needs no scratch memory while its shape is unknown, nor on a GPU. */
static weft_status find_scratch_bytes(const weft_communicator *c, weft_dtype dtype,
                                      weft_shape shape, size_t *bytes) {
    const int64_t count = weft_shape_count(shape);
    if (count > INT32_MAX)
        return wf_fail(WEFT_ERROR_UNSUPPORTED, "cannot sum 2^31 elements or more at once");
    const wf_transport *t = c->transport;
    *bytes = count < 0 || c->gpus ? 0 : t->functions->sum_scratch_bytes(t, dtype, count);
    return WEFT_OK;
}

static weft_status infer_sum(weft_infer_context *context) {
    const weft_value *x = weft_infer_input(context, 0);
    size_t bytes = 0;
    WF_TRY(find_scratch_bytes(weft_infer_user_data(context), weft_value_dtype(x),
                              weft_value_shape(x), &bytes));
    weft_infer_workspace(context, bytes);
    return infer_in_place(context);
}

static weft_status start_sum(const weft_compute_context *context, const weft_tensor *term,
                             void *scratch) {
    weft_communicator *c = weft_compute_user_data(context);
    return wf_note_transfer(c, c->transport->functions->start_sum(c->transport, term, scratch));
}

static weft_status finish_sum(const weft_compute_context *context, void *scratch) {
    weft_communicator *c = weft_compute_user_data(context);
    return wf_note_transfer(c, c->transport->functions->finish_sum(c->transport, scratch));
}

static weft_status compute_sum(weft_compute_context *context) {
    WF_TRY(start_sum(context, copy_input(context), weft_compute_workspace(context)));
    return finish_sum(context, weft_compute_workspace(context));
}

static weft_status launch_sum(weft_compute_context *context) {
    weft_communicator *c = weft_compute_user_data(context);
    const weft_tensor *x = weft_compute_input(context, 0), *y = weft_compute_output(context, 0);
    return wf_note_nccl(c, c->gpus->sum(c->nccl, y, x->data, (size_t)weft_shape_count(x->shape),
                                        weft_compute_stream(context)));
}

static weft_status differentiate_sum(weft_gradient_context *context) {
    return weft_gradient_set(context, 0, summed_upstream(context));
}

const weft_op wf_all_reduce_op = {WF_COLLECTIVE_OP("all_reduce", .is_eager = false),
                                  WF_ONE_INPUT_AND_OUTPUT,
                                  .infer_shape = infer_sum,
                                  .gradient = differentiate_sum,
                                  .compute = compute_sum,
                                  .compute_cuda = launch_sum};

weft_status wf_infer_unfinished_sum(weft_infer_context *context, weft_dtype dtype,
                                    weft_shape shape) {
    size_t bytes = 0;
    WF_TRY(find_scratch_bytes(weft_infer_user_data(context), dtype, shape, &bytes));
    WF_TRY(weft_infer_output(context, 0, dtype, shape));
    return weft_infer_output(context, 1, WEFT_U8, WEFT_SHAPE((int64_t)bytes));
}

static weft_status infer_start(weft_infer_context *context) {
    const weft_value *x = weft_infer_input(context, 0);
    WF_TRY(wf_infer_unfinished_sum(context, weft_value_dtype(x), weft_value_shape(x)));
    weft_infer_in_place(context, 0, 0);
    return WEFT_OK;
}

static void zero_nans(const weft_tensor *term) {
    const int64_t count = weft_shape_count(term->shape);
    double *doubles = term->data;
    float *floats = term->data;
    for (int64_t i = 0; i < count; i++) {
        if (term->dtype == WEFT_F64 && isnan(doubles[i]))
            doubles[i] = 0;
        else if (term->dtype == WEFT_F32 && isnan(floats[i]))
            floats[i] = 0;
    }
}

static weft_status compute_start(weft_compute_context *context) {
    const weft_tensor *term = copy_input(context);
    if (*(const float *)weft_compute_input(context, 1)->data == 0)
        zero_nans(term);
    return start_sum(context, term, weft_compute_output(context, 1)->data);
}

static weft_status compute_finish(weft_compute_context *context) {
    WF_TRY(finish_sum(context, weft_compute_input(context, 1)->data));
    copy_input(context);
    return WEFT_OK;
}

const weft_op wf_start_sum_op = {WF_COLLECTIVE_OP("all_reduce_start", .is_eager = false),
                                 .min_inputs = 2,
                                 .max_inputs = 2,
                                 .output_count = 2,
                                 .infer_shape = infer_start,
                                 .compute = compute_start};

const weft_op wf_finish_sum_op = {WF_COLLECTIVE_OP("all_reduce_finish", .is_eager = false),
                                  .min_inputs = 2,
                                  .max_inputs = 2,
                                  .output_count = 1,
                                  .infer_shape = infer_in_place,
                                  .compute = compute_finish};

/* ---- all_gather: y[r, ...] = x_r. own_part picks this rank's row of such a stack ---- */

static weft_status infer_gather(weft_infer_context *context) {
    const weft_communicator *c = weft_infer_user_data(context);
    const weft_value *x = weft_infer_input(context, 0);
    const weft_shape shape = weft_value_shape(x);
    if (shape.rank == WEFT_MAX_RANK)
        return wf_fail(WEFT_ERROR_SHAPE, "x has %d axes, so it cannot get another", WEFT_MAX_RANK);
    if (weft_shape_count(shape) * (int64_t)weft_dtype_size(weft_value_dtype(x)) > INT32_MAX)
        return wf_fail(WEFT_ERROR_UNSUPPORTED, "cannot gather 2^31 bytes or more from each rank");
    weft_shape stacked = {shape.rank + 1, {c->size}};
    memcpy(stacked.dims + 1, shape.dims, (size_t)shape.rank * sizeof *shape.dims);
    return weft_infer_output(context, 0, weft_value_dtype(x), stacked);
}

static weft_status compute_gather(weft_compute_context *context) {
    weft_communicator *c = weft_compute_user_data(context);
    const weft_tensor *x = weft_compute_input(context, 0), *y = weft_compute_output(context, 0);
    return wf_note_transfer(
        c, c->transport->functions->gather(c->transport, y->data, x->data, bytes_of(x)));
}

static weft_status launch_gather(weft_compute_context *context) {
    weft_communicator *c = weft_compute_user_data(context);
    const weft_tensor *x = weft_compute_input(context, 0), *y = weft_compute_output(context, 0);
    return wf_note_nccl(
        c, c->gpus->gather(c->nccl, y->data, x->data, bytes_of(x), weft_compute_stream(context)));
}

static weft_status differentiate_gather(weft_gradient_context *context) {
    return weft_gradient_set(
        context, 0, apply_to(weft_gradient_graph(context), &own_part_op, summed_upstream(context)));
}

const weft_op wf_all_gather_op = {WF_COLLECTIVE_OP("all_gather", .is_eager = false),
                                  WF_ONE_INPUT_AND_OUTPUT,
                                  .infer_shape = infer_gather,
                                  .gradient = differentiate_gather,
                                  .compute = compute_gather,
                                  .compute_cuda = launch_gather};

static weft_status infer_own_part(weft_infer_context *context) {
    const weft_value *x = weft_infer_input(context, 0);
    const weft_shape stacked = weft_value_shape(x);
    weft_shape shape = {stacked.rank - 1, {0}};
    memcpy(shape.dims, stacked.dims + 1, (size_t)shape.rank * sizeof *shape.dims);
    return weft_infer_output(context, 0, weft_value_dtype(x), shape);
}

static weft_status specialize_own_part(weft_rewrite_context *context) {
    const weft_communicator *c = weft_rewrite_user_data(context);
    weft_value *x = weft_rewrite_input(context, 0);
    return weft_rewrite_set(context, 0, weft_select(weft_rewrite_graph(context), x, 0, c->rank));
}

/* `value` on rank `rank`, and zeros on the others. */
static weft_value *only_on_rank(weft_graph *g, weft_value *value, int64_t rank) {
    weft_value *own = wf_apply_op(g, &own_rank_op, (weft_values){0}, NULL, NULL);
    return weft_where(g, weft_equal(g, own, weft_scalar(g, WEFT_I64, (double)rank)), value,
                      weft_scalar(g, weft_value_dtype(value), 0));
}

static weft_status differentiate_own_part(weft_gradient_context *context) {
    weft_graph *g = weft_gradient_graph(context);
    weft_value *x = weft_gradient_input(context, 0);
    weft_value *ones = weft_expand_like(g, weft_scalar(g, WEFT_I64, 1), x);
    weft_value *rank = wf_apply_op(g, &own_rank_op, (weft_values){0}, NULL, NULL);
    weft_value *is_own = weft_equal(g, weft_cumsum(g, ones, 0), weft_add_scalar(g, rank, 1));
    weft_value *dy = weft_gradient_upstream(context, 0);
    return weft_gradient_set(context, 0,
                             weft_where(g, is_own, dy, weft_scalar(g, weft_value_dtype(x), 0)));
}

/* The rank enters only when a plan is bound, so the ranks' graphs stay equal. */
static const weft_op own_part_op = {.size = sizeof(weft_op),
                                    .name = "own_part",
                                    WF_ONE_INPUT_AND_OUTPUT,
                                    .infer_shape = infer_own_part,
                                    .gradient = differentiate_own_part,
                                    .specialize = specialize_own_part};

/* ---- broadcast: y = x_root on every rank ---- */

typedef struct broadcast_attributes {
    int64_t root;
} broadcast_attributes;

static const weft_attribute broadcast_fields[] = {WEFT_ATTRIBUTE(broadcast_attributes, root), {0}};

static int root_of(const void *attributes) {
    return (int)((const broadcast_attributes *)attributes)->root;
}

static weft_status compute_broadcast(weft_compute_context *context) {
    weft_communicator *c = weft_compute_user_data(context);
    const weft_tensor *y = copy_input(context);
    const int root = root_of(weft_compute_attributes(context));
    return wf_note_transfer(
        c, c->transport->functions->broadcast(c->transport, y->data, bytes_of(y), root));
}

static weft_status launch_broadcast(weft_compute_context *context) {
    weft_communicator *c = weft_compute_user_data(context);
    const weft_tensor *x = weft_compute_input(context, 0), *y = weft_compute_output(context, 0);
    return wf_note_nccl(c, c->gpus->broadcast(c->nccl, y->data, x->data, bytes_of(x),
                                              root_of(weft_compute_attributes(context)),
                                              weft_compute_stream(context)));
}

static weft_status differentiate_broadcast(weft_gradient_context *context) {
    return weft_gradient_set(context, 0,
                             only_on_rank(weft_gradient_graph(context), summed_upstream(context),
                                          root_of(weft_gradient_attributes(context))));
}

static const weft_op broadcast_op = {WF_COLLECTIVE_OP("broadcast_from", .is_eager = false),
                                     WF_ONE_INPUT_AND_OUTPUT,
                                     .attributes = broadcast_fields,
                                     .infer_shape = infer_in_place,
                                     .gradient = differentiate_broadcast,
                                     .compute = compute_broadcast,
                                     .compute_cuda = launch_broadcast};

/* ---- own_rank ---- */

static weft_status infer_own_rank(weft_infer_context *context) {
    return weft_infer_output(context, 0, WEFT_I64, WEFT_SCALAR_SHAPE);
}

static weft_status specialize_own_rank(weft_rewrite_context *context) {
    const weft_communicator *c = weft_rewrite_user_data(context);
    return weft_rewrite_set(context, 0,
                            weft_scalar(weft_rewrite_graph(context), WEFT_I64, c->rank));
}

static const weft_op own_rank_op = {.size = sizeof(weft_op),
                                    .name = "own_rank",
                                    .output_count = 1,
                                    .infer_shape = infer_own_rank,
                                    .specialize = specialize_own_rank};

/* ---- Builders ---- */

bool wf_register_ops(weft_graph *graph, weft_communicator *c, const weft_op *const *ops) {
    static const weft_op *const collectives[] = {
        &wf_all_reduce_op, &wf_start_sum_op, &wf_finish_sum_op, &wf_all_gather_op,
        &own_part_op,      &broadcast_op,    &own_rank_op,      NULL};
    if (weft_graph_status(graph))
        return false;
    if (wf_register_each(graph, c, collectives) || wf_register_each(graph, c, ops))
        return wf_fail_graph(graph, "communicator");
    return true;
}

static bool accepts(weft_graph *graph, weft_communicator *c, const weft_value *x,
                    const char *name) {
    if (!wf_register_ops(graph, c, NULL))
        return false;
    if (x && x->node->graph == graph) /* with one rank, there may be no node to check it */
        return true;
    wf_set_error(WEFT_ERROR_ARGUMENT, "x %s", x ? "belongs to another graph" : "is NULL");
    return wf_fail_graph(graph, name);
}

static weft_status check_reduction(weft_dtype dtype, weft_rank_reduction reduction) {
    if (reduction < WEFT_RANKS_SUM || reduction > WEFT_RANKS_MIN)
        return wf_fail(WEFT_ERROR_ARGUMENT, "reduction %d is unknown", (int)reduction);
    if (dtype == WEFT_BOOL || (reduction == WEFT_RANKS_MEAN && !wf_is_float(dtype)))
        return wf_fail(WEFT_ERROR_DTYPE, "cannot take this reduction of %s",
                       weft_dtype_name(dtype));
    return WEFT_OK;
}

weft_value *weft_all_reduce(weft_graph *graph, weft_communicator *c, weft_value *x,
                            weft_rank_reduction reduction) {
    const weft_dtype dtype = weft_value_dtype(x);
    if (!accepts(graph, c, x, "all_reduce"))
        return NULL;
    if (check_reduction(dtype, reduction))
        return wf_fail_graph(graph, "all_reduce");
    if (c->size == 1)
        return x;
    /* These two gather and then reduce, so that they treat NaN and ties as weft_max() does. */
    if (reduction == WEFT_RANKS_MAX)
        return weft_max(graph, weft_all_gather(graph, c, x), WEFT_AXES(0));
    if (reduction == WEFT_RANKS_MIN)
        return weft_min(graph, weft_all_gather(graph, c, x), WEFT_AXES(0));
    const weft_dtype wide = wf_is_float(dtype)  ? wf_wide_dtype(x)
                            : dtype == WEFT_I64 ? WEFT_I64
                                                : WEFT_I32;
    weft_value *sum = apply_to(graph, &wf_all_reduce_op, weft_cast(graph, x, wide));
    if (reduction == WEFT_RANKS_MEAN)
        sum = weft_div(graph, sum, weft_scalar(graph, wide, c->size));
    if (dtype == WEFT_U8) /* Its sums wrap round, but a cast would saturate. */
        sum = weft_remainder(graph, sum, weft_scalar(graph, wide, 256));
    return weft_cast(graph, sum, dtype);
}

weft_value *weft_broadcast_from(weft_graph *graph, weft_communicator *c, weft_value *x, int root) {
    if (!accepts(graph, c, x, "broadcast_from"))
        return NULL;
    if (root < 0 || root >= c->size) {
        wf_set_error(WEFT_ERROR_ARGUMENT, "the root is %d, but there are %d ranks", root, c->size);
        return wf_fail_graph(graph, "broadcast_from");
    }
    return c->size == 1 ? x
                        : wf_apply_op(graph, &broadcast_op, WEFT_VALUES(x),
                                      &(broadcast_attributes){root}, NULL);
}

weft_value *weft_all_gather(weft_graph *graph, weft_communicator *c, weft_value *x) {
    if (!accepts(graph, c, x, "all_gather"))
        return NULL;
    return c->size == 1 ? weft_unsqueeze(graph, x, 0) : apply_to(graph, &wf_all_gather_op, x);
}

weft_value *weft_own_rank(weft_graph *graph, weft_communicator *c) {
    if (!wf_register_ops(graph, c, NULL))
        return NULL;
    return wf_apply_op(graph, &own_rank_op, (weft_values){0}, NULL, NULL);
}

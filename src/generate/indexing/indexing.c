/* Gathering, scattering and sparse updates as C. */
#include "ops/indexing/indexing.h"

#include "generate/template.h"
#include "ops/indexing/sparse.h"

/* Up to this many floats may be added to one place one after another. */
enum { MOST_PLAIN_TERMS = 64 };

/* Indices that are constant and good need no check when the code runs. */
static void emit_check(wf_generator *out, const weft_tensor *indices, int64_t limit) {
    const int64_t count = wf_count(&indices->shape);
    weft_tensor known;
    bool are_good = count == 0 || wf_is_known(out, indices, &known);
    for (int64_t i = 0; are_good && i < count; i++)
        are_good = (uint64_t)wf_load_integer(known.data, known.dtype, i) < (uint64_t)limit;
    if (!are_good)
        WF_CALL(out, "check_indices", indices, count, limit);
}

/* Has the indices checked. For an op that writes, also starts its result as a copy of x. Returns
 * whether any items are left to move. */
static bool emit_start(wf_generator *out, const weft_compute_context *context) {
    const weft_tensor *x = context->inputs[WF_INDEX_X], *y = context->outputs[0];
    const bool writes = context->input_count > WF_INDEX_SOURCE;
    emit_check(out, context->inputs[WF_INDEX_INDICES], x->shape.dims[wf_axis_of(context->node)]);
    if (writes && y->data != x->data)
        wf_emit_copy(out, y, x);
    return wf_count(&(writes ? context->inputs[WF_INDEX_SOURCE] : y)->shape) > 0;
}

static wf_indexed slices_of(const weft_compute_context *context, const weft_tensor *items) {
    return wf_index_slices(context->inputs[WF_INDEX_X], wf_axis_of(context->node),
                           context->inputs[WF_INDEX_INDICES], items);
}

/* For the kernels that take a source, the indices, a destination and the slices' sizes. */
static void emit_slices(wf_generator *out, const char *kernel, const weft_compute_context *context,
                        const weft_tensor *from, const weft_tensor *to) {
    const wf_indexed x = slices_of(context, from);
    const int64_t *dims = x.items.shape.dims;
    WF_CALL(out, kernel, from, context->inputs[WF_INDEX_INDICES], to, dims[0], x.limit, dims[1],
            dims[2]);
}

static void emit_index_select(wf_generator *out, const weft_compute_context *context) {
    if (emit_start(out, context))
        emit_slices(out, "select_slices", context, context->inputs[WF_INDEX_X],
                    context->outputs[0]);
}

static void emit_index_add(wf_generator *out, const weft_compute_context *context) {
    const weft_tensor *items = context->inputs[WF_INDEX_SOURCE], *y = context->outputs[0];
    const wf_indexed x = slices_of(context, items);
    const int64_t *dims = x.items.shape.dims;
    if (!emit_start(out, context))
        return;
    if (y->dtype != WEFT_F32 || dims[1] == 1)
        emit_slices(out, "add_slices", context, items, y);
    else if (dims[1] <= MOST_PLAIN_TERMS)
        WF_CALL(out, "add_few_slices", items, context->inputs[WF_INDEX_INDICES], y,
                wf_workspace(out, WEFT_I32, dims[1]), dims[0], x.limit, dims[1], dims[2]);
    else
        WF_CALL(out, "add_many_slices", items, context->inputs[WF_INDEX_INDICES], y,
                wf_workspace(out, WEFT_I32, x.limit), wf_workspace(out, WEFT_I32, dims[1]),
                wf_workspace(out, WEFT_F32, 2 * dims[2]), dims[0], x.limit, dims[1], dims[2]);
}

static wf_indexed elements_of(const weft_compute_context *context, const weft_tensor *items) {
    return wf_index_elements(context->inputs[WF_INDEX_X], wf_axis_of(context->node),
                             context->inputs[WF_INDEX_INDICES], items);
}

static void emit_gather(wf_generator *out, const weft_compute_context *context) {
    const weft_tensor *const *in = context->inputs, *y = context->outputs[0];
    const wf_indexed x = elements_of(context, y);
    const int64_t rank = y->shape.rank;
    if (emit_start(out, context))
        WF_CALL(out, "gather_elements", in[WF_INDEX_X], in[WF_INDEX_INDICES], y,
                wf_count(&y->shape), rank, wf_list(y->shape.dims, rank),
                wf_list(x.table.strides, rank), x.step);
}

static void emit_elements(wf_generator *out, const weft_compute_context *context, bool adds) {
    const weft_tensor *items = context->inputs[WF_INDEX_SOURCE];
    const wf_indexed x = elements_of(context, items);
    const int64_t rank = items->shape.rank;
    if (emit_start(out, context))
        WF_CALL(out, "scatter_elements", items, context->inputs[WF_INDEX_INDICES],
                context->outputs[0], wf_count(&items->shape), rank,
                wf_list(items->shape.dims, rank), wf_list(x.table.strides, rank), x.step, adds);
}

static void emit_scatter(wf_generator *out, const weft_compute_context *context) {
    emit_elements(out, context, false);
}

static void emit_scatter_add(wf_generator *out, const weft_compute_context *context) {
    emit_elements(out, context, true);
}

/* The hash table is at most half full. */
static void emit_group(wf_generator *out, const weft_compute_context *context) {
    const weft_tensor *indices = context->inputs[0];
    const int64_t count = wf_count(&indices->shape);
    int bits = 1;
    while (INT64_C(1) << bits < 2 * count)
        bits++;
    emit_check(out, indices, ((const wf_group_attributes *)context->attributes)->limit);
    WF_CALL(out, "group_indices", indices, context->outputs[WF_GROUP_DISTINCT],
            context->outputs[WF_GROUP_FIRSTS], wf_workspace(out, WEFT_I32, INT64_C(1) << bits),
            count, bits);
}

static void emit_assign(wf_generator *out, const weft_compute_context *context) {
    emit_slices(out, "assign_slices", context, context->inputs[WF_INDEX_SOURCE],
                context->inputs[WF_INDEX_X]);
}

const wf_template wf_indexing_templates[] = {{"index_select", emit_index_select, NULL},
                                             {"index_add", emit_index_add, NULL},
                                             {"gather", emit_gather, NULL},
                                             {"scatter", emit_scatter, NULL},
                                             {"scatter_add", emit_scatter_add, NULL},
                                             {"group_indices", emit_group, NULL},
                                             {"assign_slices", emit_assign, NULL},
                                             {0}};

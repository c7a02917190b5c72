/* The ops of sparse.h, and the rewrites that turn work on a whole table into work on its rows. */
#include "ops/indexing/sparse.h"

#include <string.h>

#include <weft/elementwise.h>

#include "graph/structural.h"
#include "ops/fusion.h"
#include "ops/indexing/cpu.h"
#include "ops/indexing/support.h"
#include "ops/registry.h"

/* ---- group_indices ---- */

static weft_status infer_group(weft_infer_context *context) {
    const weft_tensor *indices = &context->inputs[0]->tensor;
    const wf_group_attributes *attributes = context->attributes;
    if ((indices->dtype != WEFT_I32 && indices->dtype != WEFT_I64) || indices->shape.rank != 1 ||
        attributes->limit < 0)
        return wf_fail(WEFT_ERROR_ARGUMENT, "needs a vector of i32 or i64, and a limit from 0 up");
    WF_TRY(weft_infer_output(context, WF_GROUP_DISTINCT, WEFT_I64, indices->shape));
    return weft_infer_output(context, WF_GROUP_FIRSTS, WEFT_I64, indices->shape);
}

/* The hash table has 2^bits entries, and is at most a quarter full. */
static int hash_bits(const wf_node *node) {
    int bits = 1;
    while (INT64_C(1) << bits < 4 * wf_count(wf_shape_of(node->inputs[0])))
        bits++;
    return bits;
}

static wf_cpu_memory group_memory(const wf_node *node) {
    return (wf_cpu_memory){.workspace_bytes = sizeof(int64_t) << hash_bits(node)};
}

/* An entry of the hash table is the position where an index first occurs, or -1. */
static weft_status compute_group(weft_compute_context *context) {
    const weft_tensor *indices = context->inputs[0];
    const int64_t limit = ((const wf_group_attributes *)context->attributes)->limit;
    int64_t *distinct = context->outputs[WF_GROUP_DISTINCT]->data;
    int64_t *firsts = context->outputs[WF_GROUP_FIRSTS]->data, *entries = context->workspace;
    const int bits = hash_bits(context->node);
    memset(entries, -1, sizeof *entries << bits);
    for (int64_t i = 0; i < indices->shape.dims[0]; i++) {
        const int64_t index = wf_index_at(indices, i);
        if (index < 0 || index >= limit)
            return wf_report_fault(context, WF_BAD_INDEX, i, index, limit);
        uint64_t place = (uint64_t)index * UINT64_C(0x9e3779b97f4a7c15) >> (64 - bits);
        while (entries[place] >= 0 && distinct[entries[place]] != index)
            place = (place + 1) & ((UINT64_C(1) << bits) - 1);
        if (entries[place] < 0)
            entries[place] = i;
        firsts[i] = entries[place];
        distinct[i] = firsts[i] == i ? index : WF_NO_SLICE;
    }
    return WEFT_OK;
}

static const weft_op group_indices_op = {
    .name = "group_indices",
    .min_inputs = 1,
    .max_inputs = 1,
    .output_count = WF_GROUP_OUTPUTS,
    .flags = WF_OP_STORED,
    .attributes = WF_ATTRIBUTES(wf_group_attributes, limit),
    .infer_shape = infer_group,
    .compute = compute_group,
    .internals = WF_INTERNALS(.cpu_memory = group_memory),
};

/* ---- assign_slices ---- */

static weft_status infer_assign(weft_infer_context *context) {
    weft_infer_use(context, WF_INDEX_X, WEFT_USE_UPDATE);
    return wf_infer_update(context);
}

static weft_status compute_assign(weft_compute_context *context) {
    const weft_tensor *const *in = context->inputs;
    const wf_indexed x = wf_index_slices(in[WF_INDEX_X], wf_axis_of(context->node),
                                         in[WF_INDEX_INDICES], in[WF_INDEX_SOURCE]);
    const int64_t *distinct = x.indices.data, count = x.items.shape.dims[1];
    const weft_dtype dtype = x.items.dtype;
    for (int64_t outer = 0; outer < x.items.shape.dims[0]; outer++)
        for (int64_t i = 0; i < count; i++)
            if (distinct[i] != WF_NO_SLICE)
                memcpy(wf_element(x.table.data, dtype, (outer * x.limit + distinct[i]) * x.step),
                       wf_element(x.items.data, dtype, (outer * count + i) * x.step),
                       (size_t)(x.step * wf_dtype_bytes(dtype)));
    return WEFT_OK;
}

static const weft_op assign_slices_op = {
    .name = "assign_slices",
    WF_ONE_OUTPUT_FROM(3),
    .attributes = WF_ATTRIBUTES(wf_axis_attributes, axis),
    .infer_shape = infer_assign,
    .compute = compute_assign,
};

const weft_op *const wf_sparse_ops[] = {&group_indices_op, &assign_slices_op, NULL};

/* ---- Recognising index_add ---- */

/* The index_add that gives this value, or NULL. A plan adds f16 and bf16 in f32, and casts back. */
static const wf_node *index_add_of(const weft_value *value) {
    const wf_node *node = value->node;
    if (wf_is_half(wf_dtype_of(value)) && wf_applies(node, WF_FN_CAST) &&
        wf_dtype_of(node->inputs[0]) == WEFT_F32)
        node = node->inputs[0]->node;
    return node->op == &wf_index_add_op ? node : NULL;
}

/* What that index_add adds to, from before the cast to f32 if `value` is of a half type. */
static weft_value *table_of(const wf_node *add, const weft_value *value) {
    weft_value *x = add->inputs[WF_INDEX_X];
    const bool is_widened = wf_dtype_of(x) != wf_dtype_of(value) &&
                            wf_applies(x->node, WF_FN_CAST) &&
                            wf_dtype_of(x->node->inputs[0]) == wf_dtype_of(value);
    return is_widened ? x->node->inputs[0] : x;
}

static weft_value *flat_indices(const wf_node *add) {
    return weft_reshape(add->graph, add->inputs[WF_INDEX_INDICES], WEFT_SHAPE(WEFT_ANY));
}

/* The source, with one axis for all of the indices. The table must have elements. */
static weft_value *flat_source(const wf_node *add) {
    weft_shape shape = *wf_shape_of(add->inputs[WF_INDEX_X]);
    shape.dims[wf_axis_of(add)] = WEFT_ANY;
    return weft_reshape(add->graph, add->inputs[WF_INDEX_SOURCE], shape);
}

static void group(weft_graph *graph, weft_value *indices, int64_t limit, weft_value **groups) {
    wf_apply(graph, &group_indices_op, WEFT_VALUES(indices), &(wf_group_attributes){limit}, groups);
}

/* ---- assign(v, index_add(v, indices, source)) ---- */

/* The new slices are computed with the run's other values, and only copied among its updates. So a
 * bad index changes nothing, and the sums have the same bits as in a copy of the whole table. */
weft_status wf_add_in_place(weft_rewrite_context *context) {
    weft_graph *g = context->graph;
    weft_value *variable = context->inputs[0];
    const wf_node *add = index_add_of(context->inputs[1]);
    if (!wf_rewrite_enabled(context, WEFT_REWRITE_SPARSE_UPDATES) || !add ||
        table_of(add, context->inputs[1]) != variable || wf_count(wf_shape_of(variable)) == 0)
        return WEFT_OK;
    const wf_axis_attributes along = {wf_axis_of(add)};
    const int64_t limit = wf_length_of(variable, along.axis);
    if (wf_count(wf_shape_of(add->inputs[WF_INDEX_INDICES])) >= limit)
        return WEFT_OK;
    wf_build_for(add);
    weft_value *indices = flat_indices(add), *groups[WF_GROUP_OUTPUTS];
    group(g, indices, limit, groups);
    weft_value *old = weft_cast(g, weft_index_select(g, variable, along.axis, indices),
                                wf_dtype_of(add->outputs[0]));
    weft_value *sums =
        weft_index_add(g, old, along.axis, groups[WF_GROUP_FIRSTS], flat_source(add));
    weft_value *slices = weft_cast(g, sums, wf_dtype_of(variable));
    wf_build_for(context->node);
    return wf_replace_with(
        context, wf_apply(g, &assign_slices_op,
                          WEFT_VALUES(variable, groups[WF_GROUP_DISTINCT], slices), &along, NULL));
}

/* ---- Sparse gradients ---- */

/* A sum that uses one term twice is searched twice, which could take exponential time. A lookup
 * takes four steps at most. */
enum { MOST_STEPS = 1 << 18 };

typedef struct term_search {
    const weft_allocator *allocator;
    wf_value_list waiting;
    WF_LIST(const wf_node *) adds;
    int64_t indices; /* of the adds whose shapes are known */
    bool is_dense;
} term_search;

static weft_status search_later(term_search *search, weft_value *term) {
    return WF_APPEND(search->allocator, &search->waiting, term);
}

static weft_status search_term(term_search *search, const weft_value *term) {
    const wf_node *node = term->node, *add = index_add_of(term);
    if (node->op == &wf_identity_op)
        return search_later(search, node->inputs[0]);
    if (wf_is_plain_sum(node)) {
        WF_TRY(search_later(search, node->inputs[1]));
        return search_later(search, node->inputs[0]);
    }
    if (!add || wf_axis_of(add) != 0 || !wf_shape_is_known(wf_shape_of(term))) {
        search->is_dense = !wf_is_zeros(term);
        return WEFT_OK;
    }
    search->indices += wf_max(0, wf_count(wf_shape_of(add->inputs[WF_INDEX_INDICES])));
    WF_TRY(WF_APPEND(search->allocator, &search->adds, add));
    return search_later(search, table_of(add, term));
}

static weft_status find_adds(term_search *search, weft_value *gradient, int64_t most_indices) {
    WF_TRY(search_later(search, gradient));
    for (int steps = 0; search->waiting.count > 0 && !search->is_dense; steps++) {
        WF_TRY(search_term(search, search->waiting.items[--search->waiting.count]));
        search->is_dense |= steps == MOST_STEPS || search->indices > most_indices;
    }
    return WEFT_OK;
}

/* Joins the lookups into one, and adds up the items of each index. */
static weft_status add_up(const term_search *search, const weft_value *gradient,
                          wf_sparse_gradient *sparse) {
    weft_graph *g = gradient->node->graph;
    const size_t count = search->adds.count;
    weft_value **indices = wf_region_allocate(&g->region, 2 * count, sizeof(weft_value *));
    if (!indices)
        return WEFT_ERROR_MEMORY;
    weft_value **sources = indices + count, *groups[WF_GROUP_OUTPUTS];
    for (size_t i = 0; i < count; i++) {
        const wf_node *add = search->adds.items[i];
        indices[i] = count > 1 ? weft_cast(g, flat_indices(add), WEFT_I64) : flat_indices(add);
        sources[i] = weft_cast(g, flat_source(add), wf_compute_dtype(wf_dtype_of(gradient)));
    }
    group(g, count > 1 ? weft_concat(g, (weft_values){indices, count}, 0) : indices[0],
          wf_length_of(gradient, 0), groups);
    weft_value *items = count > 1 ? weft_concat(g, (weft_values){sources, count}, 0) : sources[0];
    weft_value *sums =
        weft_index_add(g, weft_zeros_like(g, items), 0, groups[WF_GROUP_FIRSTS], items);
    *sparse =
        (wf_sparse_gradient){groups[WF_GROUP_DISTINCT], weft_cast(g, sums, wf_dtype_of(gradient))};
    return weft_graph_status(g);
}

weft_status wf_make_sparse(weft_value *gradient, int64_t most_indices, wf_sparse_gradient *sparse) {
    *sparse = (wf_sparse_gradient){0};
    if (wf_count(wf_shape_of(gradient)) <= 0)
        return WEFT_OK;
    weft_graph *graph = gradient->node->graph;
    term_search search = {.allocator = &graph->allocator};
    weft_status status = find_adds(&search, gradient, most_indices);
    if (status == WEFT_OK && !search.is_dense && search.adds.count > 0) {
        /* The new nodes are part of the gradient, which may overflow under loss scaling. */
        const bool built_gradient = graph->builds_gradient;
        graph->builds_gradient = gradient->node->is_gradient;
        status = add_up(&search, gradient, sparse);
        graph->builds_gradient = built_gradient;
    }
    wf_release(search.allocator, search.waiting.items);
    wf_release(search.allocator, (void *)search.adds.items);
    return status;
}

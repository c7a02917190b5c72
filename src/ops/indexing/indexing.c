/* Gathering and scattering, by slices and by single elements. */

#include <inttypes.h>

#include <weft/elementwise.h>
#include <weft/indexing.h>

#include "cpu/copy.h"
#include "graph/loops/body.h"
#include "graph/permute.h"
#include "graph/structural.h"
#include "ops/batching.h"
#include "ops/fusion.h"
#include "ops/indexing/cpu.h"
#include "ops/indexing/sparse.h"
#include "ops/indexing/support.h"
#include "ops/quantize/quantize.h"
#include "ops/reduce/support.h"
#include "ops/registry.h"

static const weft_op gather_op, scatter_op, scatter_add_op;

static bool takes_slices(const wf_node *node) {
    return node->op == &wf_index_select_op || node->op == &wf_index_add_op;
}

static bool adds_f32_slices(const wf_node *node) {
    return node->op == &wf_index_add_op && wf_dtype_of(node->inputs[WF_INDEX_X]) == WEFT_F32;
}

/* ---- Shapes ---- */

static weft_status shape_of_slices(const weft_shape *x, int64_t axis, const weft_shape *indices,
                                   weft_shape *items) {
    if (x->rank - 1 + indices->rank > WEFT_MAX_RANK)
        return wf_fail(WEFT_ERROR_SHAPE, "indexing %s by %s gives more than %d axes",
                       WF_SHAPE_TEXT(x), WF_SHAPE_TEXT(indices), WEFT_MAX_RANK);
    *items = *x;
    items->rank = axis;
    for (int64_t i = 0; i < indices->rank; i++)
        items->dims[items->rank++] = indices->dims[i];
    for (int64_t i = axis + 1; i < x->rank; i++)
        items->dims[items->rank++] = x->dims[i];
    return WEFT_OK;
}

static weft_status shape_of_elements(const weft_shape *x, int64_t axis, const weft_shape *indices,
                                     weft_shape *items) {
    bool fits = indices->rank == x->rank;
    for (int64_t i = 0; fits && i < x->rank; i++)
        fits = i == axis || x->dims[i] == WEFT_ANY || indices->dims[i] <= x->dims[i];
    if (!fits)
        return wf_fail(WEFT_ERROR_SHAPE,
                       "indices %s must have the rank of %s, and be no longer except along axis "
                       "%" PRId64,
                       WF_SHAPE_TEXT(indices), WF_SHAPE_TEXT(x), axis);
    *items = *indices;
    return WEFT_OK;
}

/* The shape of what is read or written. */
static weft_status infer_items(weft_infer_context *context, weft_shape *items) {
    const weft_shape *x = wf_shape_of(context->inputs[WF_INDEX_X]);
    const weft_tensor *indices = &context->inputs[WF_INDEX_INDICES]->tensor;
    const int64_t axis = wf_axis_of(context->node);
    WF_TRY(wf_check_axis(axis, x));
    if (indices->dtype != WEFT_I32 && indices->dtype != WEFT_I64)
        return wf_fail(WEFT_ERROR_DTYPE, "indices must be i32 or i64, not %s",
                       weft_dtype_name(indices->dtype));
    weft_infer_use(context, WF_INDEX_INDICES, WEFT_USE_NO_GRADIENT);
    return takes_slices(context->node) ? shape_of_slices(x, axis, &indices->shape, items)
                                       : shape_of_elements(x, axis, &indices->shape, items);
}

static weft_status infer_read(weft_infer_context *context) {
    weft_shape items;
    WF_TRY(infer_items(context, &items));
    return weft_infer_output(context, 0, wf_dtype_of(context->inputs[WF_INDEX_X]), items);
}

static weft_status infer_write(weft_infer_context *context) {
    const weft_value *x = context->inputs[WF_INDEX_X], *source = context->inputs[WF_INDEX_SOURCE];
    weft_shape items;
    WF_TRY(infer_items(context, &items));
    WF_TRY(wf_check_same_dtype(x, source));
    if (context->node->op != &scatter_op)
        WF_TRY(wf_check_summable(wf_dtype_of(x)));
    WF_TRY(wf_check_operand("the source", source, wf_dtype_of(x), items));
    WF_TRY(weft_infer_output(context, 0, wf_dtype_of(x), *wf_shape_of(x)));
    if (x != source && x != context->inputs[WF_INDEX_INDICES])
        weft_infer_in_place(context, 0, WF_INDEX_X);
    return WEFT_OK;
}

/* ---- Computing ---- */

static weft_status locate(const weft_compute_context *context, const weft_tensor *table,
                          const weft_tensor *items, wf_indexed *indexed) {
    const weft_tensor *indices = context->inputs[WF_INDEX_INDICES];
    const int64_t axis = wf_axis_of(context->node);
    *indexed = takes_slices(context->node) ? wf_index_slices(table, axis, indices, items)
                                           : wf_index_elements(table, axis, indices, items);
    const int64_t bad = wf_cpu_find_bad_index(indices, indexed->limit);
    if (bad < 0)
        return WEFT_OK;
    return wf_report_fault(context, WF_BAD_INDEX, bad,
                           wf_load_integer(indices->data, indices->dtype, bad), indexed->limit);
}

static weft_status compute_read(weft_compute_context *context) {
    wf_indexed indexed;
    WF_TRY(locate(context, context->inputs[WF_INDEX_X], context->outputs[0], &indexed));
    wf_cpu_gather(context->cpu, &indexed);
    return WEFT_OK;
}

/* wf_cpu_add_f32_slices() keeps a list head for each slice of x, and a link for each index. */
static wf_cpu_memory write_memory(const wf_node *node) {
    if (!adds_f32_slices(node) || wf_count(wf_shape_of(node->inputs[WF_INDEX_SOURCE])) == 0)
        return (wf_cpu_memory){0};
    const weft_shape *x = wf_shape_of(node->inputs[WF_INDEX_X]);
    const int64_t axis = wf_axis_of(node), inner = wf_count_between(x, axis + 1, x->rank);
    const int64_t count = wf_count(wf_shape_of(node->inputs[WF_INDEX_INDICES]));
    return (wf_cpu_memory){.workspace_bytes = (size_t)(x->dims[axis] + count) * sizeof(int64_t),
                           .scratch_bytes =
                               wf_cpu_add_f32_slices_scratch(x->dims[axis], count, inner)};
}

static weft_status compute_write(weft_compute_context *context) {
    wf_indexed indexed;
    WF_TRY(locate(context, context->outputs[0], context->inputs[WF_INDEX_SOURCE], &indexed));
    wf_cpu_copy(context->cpu, context->outputs[0], context->inputs[WF_INDEX_X]);
    if (adds_f32_slices(context->node))
        wf_cpu_add_f32_slices(context->cpu, &indexed, context->workspace);
    else
        wf_cpu_scatter(context->cpu, &indexed, context->node->op != &scatter_op);
    return WEFT_OK;
}

static weft_value *apply(weft_graph *graph, const weft_op *op, weft_value *x, int64_t axis,
                         weft_value *indices, weft_value *source) {
    if (!wf_accept_axis(graph, x, op->name, 0, &axis))
        return NULL;
    const wf_axis_attributes attributes = {axis};
    const weft_values inputs = {(weft_value *[]){x, indices, source}, (size_t)op->max_inputs};
    return wf_apply(graph, op, inputs, &attributes, NULL);
}

/* Resizing an image selects whole pixels, if its channels stay last. */
static weft_status keep_channels_last(weft_rewrite_context *context) {
    weft_ints order;
    if (!takes_slices(context->node) || wf_shape_of(context->inputs[WF_INDEX_INDICES])->rank != 1 ||
        !wf_choose_channels_last(context, &order))
        return WEFT_OK;
    const wf_axis_attributes attributes = {wf_place_in_order(&order, wf_axis_of(context->node))};
    return wf_rebuild_in_order(context, &order, &attributes);
}

static weft_status specialize_read(weft_rewrite_context *context) {
    weft_value *slices =
        takes_slices(context->node)
            ? wf_select_quantized(context->graph, context->inputs[WF_INDEX_X],
                                  wf_axis_of(context->node), context->inputs[WF_INDEX_INDICES])
            : NULL;
    if (!slices)
        return keep_channels_last(context);
    const weft_shape *shape = wf_shape_of(context->node->outputs[0]);
    return wf_replace_with(context, weft_reshape(context->graph, slices, *shape));
}

/* The type that a scatter adds in. A running sum loses accuracy: in bf16 a sum of ones stops at
 * 256, and in f32 a long one is off in its third digit. So half types add up in f32, and f32
 * elements in f64 if many could go to one place. The kernel for f32 slices widens its sums by
 * itself. */
static weft_dtype dtype_of_sums(const wf_node *node) {
    enum { MOST_F32_TERMS = 64 };
    const weft_dtype dtype = wf_compute_dtype(wf_dtype_of(node->inputs[WF_INDEX_X]));
    if (dtype != WEFT_F32 || takes_slices(node))
        return dtype;
    const int64_t terms = wf_shape_of(node->inputs[WF_INDEX_INDICES])->dims[wf_axis_of(node)];
    return terms > MOST_F32_TERMS ? WEFT_F64 : WEFT_F32;
}

static weft_status specialize_add(weft_rewrite_context *context) {
    weft_graph *graph = context->graph;
    weft_value *const *inputs = context->inputs;
    const weft_dtype dtype = wf_dtype_of(inputs[WF_INDEX_X]), wide = dtype_of_sums(context->node);
    if (wide == dtype)
        return keep_channels_last(context);
    weft_value *x = weft_cast(graph, inputs[WF_INDEX_X], wide);
    weft_value *source = weft_cast(graph, inputs[WF_INDEX_SOURCE], wide);
    weft_value *y = apply(graph, context->node->op, x, wf_axis_of(context->node),
                          inputs[WF_INDEX_INDICES], source);
    return wf_replace_with(context, weft_cast(graph, y, dtype));
}

/* ---- Gradients ---- */

static weft_status read_gradient(weft_gradient_context *context) {
    weft_value *zeros = weft_zeros_like(context->graph, context->inputs[WF_INDEX_X]);
    const weft_op *add = takes_slices(context->node) ? &wf_index_add_op : &scatter_add_op;
    return wf_pass_back(context, apply(context->graph, add, zeros, wf_axis_of(context->node),
                                       context->inputs[WF_INDEX_INDICES], context->upstream[0]));
}

static weft_status add_gradient(weft_gradient_context *context) {
    const weft_op *read = takes_slices(context->node) ? &wf_index_select_op : &gather_op;
    if (context->wanted[WF_INDEX_SOURCE])
        context->gradients[WF_INDEX_SOURCE] =
            apply(context->graph, read, context->upstream[0], wf_axis_of(context->node),
                  context->inputs[WF_INDEX_INDICES], NULL);
    return wf_pass_back(context, context->upstream[0]);
}

/* True for the items of a scatter into x that no later one overwrites. */
static weft_value *survivors(weft_graph *graph, weft_value *x, int64_t axis, weft_value *indices) {
    weft_value *turns = weft_expand_like(graph, wf_positions_along(graph, indices, axis), indices);
    weft_value *blank = weft_expand_like(graph, weft_scalar(graph, WEFT_I64, 0), x);
    weft_value *last_turns = weft_scatter(graph, blank, axis, indices, turns);
    return weft_equal(graph, weft_gather(graph, last_turns, axis, indices), turns);
}

static weft_status scatter_gradient(weft_gradient_context *context) {
    weft_graph *graph = context->graph;
    weft_value *x = context->inputs[WF_INDEX_X], *indices = context->inputs[WF_INDEX_INDICES];
    weft_value *dy = context->upstream[0];
    const int64_t axis = wf_axis_of(context->node);
    if (context->wanted[WF_INDEX_X])
        context->gradients[WF_INDEX_X] = weft_scatter(
            graph, dy, axis, indices, weft_zeros_like(graph, context->inputs[WF_INDEX_SOURCE]));
    if (context->wanted[WF_INDEX_SOURCE]) {
        weft_value *kept = survivors(graph, x, axis, indices);
        weft_value *gathered = weft_gather(graph, dy, axis, indices);
        context->gradients[WF_INDEX_SOURCE] =
            weft_where(graph, kept, gathered, wf_zero_for(graph, x));
    }
    return weft_graph_status(graph);
}

/* ---- The ops ---- */

/* accumulate(index_add(zeros, ...), other) = index_add(other, ...), as in the gradient of an
 * embedding whose table is also a layer's weights. That saves two passes over the table. */
static weft_status add_onto_other_gradient(weft_rewrite_context *context) {
    const wf_node *node = context->node, *sum = wf_sole_reader(node->outputs[0]);
    if (node->op != &wf_index_add_op || !sum || sum->op != &wf_accumulate_op ||
        !wf_rewrite_enabled(context, WEFT_REWRITE_EPILOGUES) ||
        !wf_is_zeros(node->inputs[WF_INDEX_X]))
        return WEFT_OK;
    weft_value *other = wf_other_operand(sum, node->outputs[0]), *result;
    if (other && wf_body_of(other) == node->body &&
        wf_apply_fused(
            context->graph, node->op,
            WEFT_VALUES(other, node->inputs[WF_INDEX_INDICES], node->inputs[WF_INDEX_SOURCE]),
            node->attributes, &result))
        wf_replace_later_reads(sum->outputs[0], result);
    return WEFT_OK;
}

static const weft_attribute index_fields[] = {WEFT_ATTRIBUTE(wf_axis_attributes, axis), {0}};

#define READ_OP(op_name, traits, op_batch)                                                         \
    {                                                                                              \
        .name = (op_name), WF_ONE_OUTPUT_FROM(2), .flags = (traits), .attributes = index_fields,   \
        .infer_shape = infer_read, .gradient = read_gradient, .compute = compute_read,             \
        .specialize = specialize_read, .batch = (op_batch),                                        \
    }

#define WRITE_OP(op_name, op_gradient, op_specialize, op_batch)                                    \
    {                                                                                              \
        .name = (op_name), WF_ONE_OUTPUT_FROM(3), .flags = WF_OP_ONE_FLOAT_TYPE,                   \
        .attributes = index_fields, .infer_shape = infer_write, .gradient = (op_gradient),         \
        .compute = compute_write, .specialize = (op_specialize), .batch = (op_batch),              \
        .internals = WF_INTERNALS(.cpu_memory = write_memory, .fuse = add_onto_other_gradient,     \
                                  .fuse_assignment = wf_add_in_place),                             \
    }

const weft_op wf_index_select_op =
    READ_OP("index_select", WF_OP_MOVES_ELEMENTS, wf_vmap_index_select);
static const weft_op gather_op = READ_OP("gather", 0, wf_vmap_gather);
const weft_op wf_index_add_op =
    WRITE_OP("index_add", add_gradient, specialize_add, wf_vmap_index_add);
static const weft_op scatter_add_op =
    WRITE_OP("scatter_add", add_gradient, specialize_add, wf_vmap_along_axis);
static const weft_op scatter_op = WRITE_OP("scatter", scatter_gradient, NULL, wf_vmap_along_axis);

weft_value *weft_index_select(weft_graph *graph, weft_value *x, int64_t axis, weft_value *indices) {
    return apply(graph, &wf_index_select_op, x, axis, indices, NULL);
}

weft_value *weft_embedding(weft_graph *graph, weft_value *table, weft_value *indices) {
    if (!wf_graph_accepts(graph, table, "the table of embedding"))
        return NULL;
    if (wf_shape_of(table)->rank != 2)
        return wf_graph_fail(graph, WEFT_ERROR_SHAPE,
                             "embedding: the table must be [vocabulary, width], not %s",
                             WF_SHAPE_TEXT(wf_shape_of(table)));
    return weft_index_select(graph, table, 0, indices);
}

weft_value *weft_index_add(weft_graph *graph, weft_value *x, int64_t axis, weft_value *indices,
                           weft_value *source) {
    return apply(graph, &wf_index_add_op, x, axis, indices, source);
}

weft_value *weft_gather(weft_graph *graph, weft_value *x, int64_t axis, weft_value *indices) {
    return apply(graph, &gather_op, x, axis, indices, NULL);
}

weft_value *weft_scatter(weft_graph *graph, weft_value *x, int64_t axis, weft_value *indices,
                         weft_value *source) {
    return apply(graph, &scatter_op, x, axis, indices, source);
}

weft_value *weft_scatter_add(weft_graph *graph, weft_value *x, int64_t axis, weft_value *indices,
                             weft_value *source) {
    return apply(graph, &scatter_add_op, x, axis, indices, source);
}

const weft_op *const wf_indexing_ops[] = {
    &wf_index_select_op, &wf_index_add_op, &gather_op,          &scatter_op,
    &scatter_add_op,     &wf_positions_op, &wf_resize_table_op, NULL};

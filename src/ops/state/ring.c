/* The ring of a delay line: declaring it, adding a block to it, and reading it. */
#include <inttypes.h>
#include <string.h>

#include "graph/permute.h"
#include "ops/layout/layout.h"
#include "ops/registry.h"
#include "ops/state/state.h"

/* The order that moves `axis` to the front and leaves the others as they are. */
static weft_ints time_first(int64_t axis, int64_t rank) {
    weft_ints order = {rank, {axis}};
    for (int64_t i = 1; i < rank; i++)
        order.items[i] = i <= axis ? i - 1 : i;
    return order;
}

static weft_shape ring_shape(const weft_shape *block, int64_t axis, int64_t length) {
    const weft_ints order = time_first(axis, block->rank);
    weft_shape shape = {block->rank, {length}};
    for (int64_t i = 1; i < block->rank; i++)
        shape.dims[i] = block->dims[order.items[i]];
    return shape;
}

static int64_t row_bytes_of(const weft_tensor *ring) {
    return wf_ring_row_elements(ring) * wf_dtype_bytes(ring->dtype);
}

/* ---- ring_push, which only a bound graph has ---- */

static weft_status infer_push(weft_infer_context *context) {
    weft_infer_use(context, WF_RING, WEFT_USE_UPDATE);
    weft_infer_use(context, WF_RING_POSITION, WEFT_USE_UPDATE);
    return wf_infer_update(context);
}

/* The block [rows, ...] replaces the oldest rows, and so becomes the newest. rows <= length. */
static weft_status compute_push(weft_compute_context *context) {
    const weft_tensor *ring = context->inputs[WF_RING], *block = context->inputs[WF_RING_BLOCK];
    int64_t *position = context->inputs[WF_RING_POSITION]->data;
    const int64_t length = ring->shape.dims[0], rows = block->shape.dims[0];
    const int64_t bytes = row_bytes_of(ring), before_end = wf_min(rows, length - *position);
    memcpy((char *)ring->data + *position * bytes, block->data, (size_t)(before_end * bytes));
    if (rows > before_end)
        memcpy(ring->data, (const char *)block->data + before_end * bytes,
               (size_t)((rows - before_end) * bytes));
    *position = wf_ring_row(*position, rows, length);
    return WEFT_OK;
}

static const weft_op push_op = {.name = "ring_push",
                                WF_ONE_OUTPUT_FROM(3),
                                .flags = WF_OP_ADVANCES_STATE,
                                .infer_shape = infer_push,
                                .compute = compute_push};

/* ---- delay_line ---- */

typedef struct line_attributes {
    int64_t axis, length;
} line_attributes;

static weft_status infer_line(weft_infer_context *context) {
    const line_attributes *a = context->attributes;
    const weft_value *x = context->inputs[0];
    WF_TRY(wf_check_axis(a->axis, wf_shape_of(x)));
    if (a->length < 1 || a->length > WF_MAX_LENGTH)
        return wf_fail(WEFT_ERROR_ARGUMENT, "the length must be from 1 to 2^48, not %" PRId64,
                       a->length);
    wf_infer_like(context, 0);
    WF_TRY(wf_infer_state(context, WF_STATE_ELEMENTS, wf_dtype_of(x),
                          ring_shape(wf_shape_of(x), a->axis, a->length)));
    return wf_infer_state(context, WF_STATE_POSITION, WEFT_I64, WEFT_SCALAR_SHAPE);
}

/* Adds the update that pushes each block. Only the end of a block that is longer than the ring is
 * ever read again. */
static weft_status keep_push(weft_rewrite_context *context) {
    const line_attributes *a = context->attributes;
    weft_graph *graph = context->graph;
    weft_value *x = context->inputs[0], **ring = context->outputs;
    wf_apply_as_is(graph, context->node->op, WEFT_VALUES(x), a, ring);
    const weft_ints order = time_first(a->axis, wf_rank_of(x));
    weft_value *newest =
        weft_slice(graph, wf_permute(graph, x, &order), 0, -a->length, WEFT_END, 1);
    const weft_values inputs =
        WEFT_VALUES(ring[WF_STATE_ELEMENTS], ring[WF_STATE_POSITION], newest);
    return wf_rewrite_keep(context, wf_apply(graph, &push_op, inputs, NULL, NULL));
}

static const weft_op line_op = {.name = "delay_line",
                                .min_inputs = 1,
                                .max_inputs = 1,
                                .output_count = 2,
                                .flags = WF_OP_STATE | WF_OP_STORED,
                                .attributes = WF_ATTRIBUTES(line_attributes, axis, length),
                                .infer_shape = infer_line,
                                .specialize = keep_push};

wf_ring wf_add_delay_line(weft_graph *graph, const char *name, weft_value *x, int64_t axis,
                          int64_t length) {
    weft_value *outputs[2];
    wf_apply(graph, &line_op, WEFT_VALUES(x), &(line_attributes){axis, length}, outputs);
    return (wf_ring){wf_declare_state(graph, outputs[WF_STATE_ELEMENTS], name),
                     outputs[WF_STATE_POSITION]};
}

/* Kernels trust the position, so it must be that of this very ring. */
static weft_status infer_ring_alone(weft_infer_context *context) {
    const weft_value *ring = context->inputs[WF_RING];
    if (!ring || ring->node->op != &line_op || ring != ring->node->outputs[WF_STATE_ELEMENTS] ||
        context->inputs[WF_RING_POSITION] != ring->node->outputs[WF_STATE_POSITION])
        return wf_fail(WEFT_ERROR_ARGUMENT, "its first inputs must be the outputs of a delay line");
    weft_infer_use(context, WF_RING, WEFT_USE_NO_GRADIENT);
    weft_infer_use(context, WF_RING_POSITION, WEFT_USE_NO_GRADIENT);
    return WEFT_OK;
}

weft_status wf_infer_ring(weft_infer_context *context, int64_t axis) {
    const weft_value *ring = context->inputs[WF_RING], *block = context->inputs[WF_RING_BLOCK];
    WF_TRY(infer_ring_alone(context));
    WF_TRY(wf_check_axis(axis, wf_shape_of(block)));
    return wf_check_operand("the delay line", ring, wf_dtype_of(block),
                            ring_shape(wf_shape_of(block), axis, WEFT_ANY));
}

/* ---- ring_read ---- */

static weft_status infer_read(weft_infer_context *context) {
    const wf_ring_read_attributes *a = context->attributes;
    WF_TRY(infer_ring_alone(context));
    weft_shape shape = *wf_shape_of(context->inputs[WF_RING]);
    const int64_t length = shape.dims[0];
    if (a->runs < 1 || a->rows < 0 || a->spacing < wf_max(a->rows, 1) ||
        a->runs > length / a->spacing)
        return wf_fail(WEFT_ERROR_ARGUMENT, "the rows to read are not within the delay line");
    shape.dims[0] = a->runs * a->rows;
    return weft_infer_output(context, 0, wf_dtype_of(context->inputs[WF_RING]), shape);
}

/* y[k * rows + i] = the row of age k * spacing + i. */
static weft_status compute_read(weft_compute_context *context) {
    const wf_ring_read_attributes *a = context->attributes;
    const weft_tensor *ring = context->inputs[WF_RING];
    const int64_t position = *(const int64_t *)context->inputs[WF_RING_POSITION]->data;
    const int64_t length = ring->shape.dims[0], bytes = row_bytes_of(ring);
    char *y = context->outputs[0]->data;
    for (int64_t k = 0; k < a->runs; k++, y += a->rows * bytes) {
        const int64_t first = wf_ring_row(position, k * a->spacing, length);
        const int64_t before_end = wf_min(a->rows, length - first);
        memcpy(y, (const char *)ring->data + first * bytes, (size_t)(before_end * bytes));
        if (a->rows > before_end)
            memcpy(y + before_end * bytes, ring->data, (size_t)((a->rows - before_end) * bytes));
    }
    return WEFT_OK;
}

static const weft_op read_op = {.name = "ring_read",
                                WF_ONE_OUTPUT_FROM(2),
                                .flags = WF_OP_STORED,
                                .attributes =
                                    WF_ATTRIBUTES(wf_ring_read_attributes, runs, rows, spacing),
                                .infer_shape = infer_read,
                                .compute = compute_read};

weft_value *wf_read_ring(const weft_rewrite_context *context, wf_ring_read_attributes rows,
                         int64_t axis) {
    const weft_values ring = {context->inputs, WF_RING_BLOCK};
    const weft_ints order = time_first(axis, wf_rank_of(context->inputs[WF_RING]));
    weft_graph *graph = context->graph;
    return wf_unpermute(graph, wf_apply(graph, &read_op, ring, &rows, NULL), &order);
}

const weft_op *const wf_ring_ops[] = {&line_op, &push_op, &read_op, NULL};

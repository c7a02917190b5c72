/* The descriptors of the loop ops. Their kernels are copies and additions, so they serve every
 * device. The executor repeats them, and keeps the trip's row in the loop's wf_body. */
#include <inttypes.h>

#include "graph/autodiff/tangent.h"
#include "graph/structural.h"
#include "ops/batching.h"
#include "ops/loop/open_loop.h"
#include "ops/loop/rewrites.h"
#include "ops/registry.h"
#include "ops/routine/cpu.h"

enum { ZERO = WF_LOOP_TOKEN + 1 }; /* the last input of loop_stacked and loop_sum */

/* No two such nodes are ever the same, whatever their inputs. */
enum { UNIQUE = WEFT_OP_RANDOM, EVERYWHERE = WF_OP_ANY_DEVICE | WF_OP_STORED };

static weft_status infer_token(weft_infer_context *context) {
    return weft_infer_output(context, 0, WEFT_U8, WEFT_SHAPE(0));
}

static weft_status infer_like_value(weft_infer_context *context) {
    const weft_value *value = context->inputs[WF_LOOP_VALUE];
    return weft_infer_output(context, 0, wf_dtype_of(value), *wf_shape_of(value));
}

weft_status wf_compute_nothing(weft_compute_context *context) {
    (void)context;
    return WEFT_OK;
}

static weft_status copy_value(weft_compute_context *context) {
    const weft_tensor *from = context->inputs[WF_LOOP_VALUE], *to = context->outputs[0];
    return context->primitives->copy(context, to, from);
}

weft_tensor wf_row_of(const weft_tensor *sequence, int64_t index) {
    weft_tensor row = *sequence;
    if (index != 0) /* the first row is also asked for before there is an address */
        row.data = wf_element(row.data, row.dtype, index * row.strides[0]);
    row.shape.rank--;
    for (int64_t axis = 0; axis < row.shape.rank; axis++) {
        row.shape.dims[axis] = sequence->shape.dims[axis + 1];
        row.strides[axis] = sequence->strides[axis + 1];
    }
    return row;
}

static weft_status check_one_element(const weft_value *value, const char *what) {
    const weft_shape *shape = wf_shape_of(value);
    for (int64_t axis = 0; axis < shape->rank; axis++)
        if (shape->dims[axis] != 1 && shape->dims[axis] != WEFT_ANY)
            return wf_fail(WEFT_ERROR_SHAPE, "the %s must have one element, not shape %s", what,
                           WF_SHAPE_TEXT(shape));
    return WEFT_OK;
}

/* ---- Into the body ---- */

static weft_status infer_begin(weft_infer_context *context) {
    const wf_loop_attributes *attributes = context->attributes;
    if (attributes->most_trips < 0 && attributes->most_trips != WEFT_ANY)
        return wf_fail(WEFT_ERROR_ARGUMENT, "a loop cannot make %" PRId64 " trips",
                       attributes->most_trips);
    if (context->inputs[WF_BEGIN_COUNT])
        WF_TRY(check_one_element(context->inputs[WF_BEGIN_COUNT], "condition"));
    weft_infer_use(context, WF_BEGIN_COUNT, WEFT_USE_NO_GRADIENT);
    context->node->graph->routines = &wf_cpu_routines;
    context->node->body->is_reversed = attributes->reverse != 0;
    return infer_token(context);
}

const weft_op wf_loop_begin_op = {.name = "loop_begin",
                                  .max_inputs = 2,
                                  .output_count = 1,
                                  .flags = EVERYWHERE | UNIQUE,
                                  .attributes =
                                      WF_ATTRIBUTES(wf_loop_attributes, most_trips, reverse),
                                  .infer_shape = infer_begin,
                                  .compute = wf_compute_nothing,
                                  .internals = WF_INTERNALS(.loop_role = WF_LOOP_BEGIN)};

/* A whole loop is differentiated at its end, so only a gradient taken inside the body gets here. */
static weft_status refuse_gradient(weft_gradient_context *context) {
    (void)context;
    return wf_fail(WEFT_ERROR_UNSUPPORTED,
                   "a gradient taken inside a body cannot pass through its carries and slices: "
                   "make them the sources, or take it after the loop has ended");
}

static weft_status infer_carry(weft_infer_context *context) {
    weft_infer_use(context, WF_LOOP_VALUE, WEFT_USE_STRIDED);
    return infer_like_value(context);
}

/* The end writes each next value into the carry's memory. */
const weft_op wf_loop_carry_op = {
    .name = "loop_carry",
    WF_ONE_OUTPUT_FROM(2),
    .flags = EVERYWHERE | UNIQUE,
    .infer_shape = infer_carry,
    .gradient = refuse_gradient,
    .compute = wf_compute_nothing,
    .internals = WF_INTERNALS(.loop_role = WF_LOOP_CARRY, .before_trips = copy_value)};

weft_status wf_infer_row(weft_infer_context *context) {
    const weft_value *sequence = context->inputs[WF_LOOP_VALUE];
    weft_shape shape = *wf_shape_of(sequence);
    if (shape.rank-- == 0)
        return wf_fail(WEFT_ERROR_SHAPE, "a scalar cannot be sliced");
    for (int64_t axis = 0; axis < shape.rank; axis++)
        shape.dims[axis] = shape.dims[axis + 1];
    weft_infer_use(context, WF_LOOP_VALUE, WEFT_USE_STRIDED);
    return weft_infer_output(context, 0, wf_dtype_of(sequence), shape);
}

static weft_status compute_slice(weft_compute_context *context) {
    const weft_tensor row = wf_row_of(context->inputs[WF_LOOP_VALUE], context->node->body->row);
    return context->primitives->copy(context, context->outputs[0], &row);
}

const weft_op wf_loop_slice_op = {
    .name = "loop_slice",
    WF_ONE_OUTPUT_FROM(2),
    .flags = EVERYWHERE,
    .infer_shape = wf_infer_row,
    .gradient = refuse_gradient,
    .compute = compute_slice,
    .internals = WF_INTERNALS(.loop_role = WF_LOOP_SLICE, .recompute = wf_replay_stack)};

/* The token is not read, so a shape inside the body may still depend on a captured value. */
static weft_status infer_capture(weft_infer_context *context) {
    weft_infer_use(context, WF_LOOP_VALUE, WEFT_USE_STRIDED);
    weft_infer_use(context, WF_LOOP_TOKEN, WEFT_USE_SHAPE_ONLY);
    WF_TRY(infer_like_value(context));
    wf_infer_view(context, 0, WF_LOOP_VALUE, context->inputs[WF_LOOP_VALUE]->tensor.strides, 0);
    return WEFT_OK;
}

static weft_status capture_gradient(weft_gradient_context *context) {
    context->gradients[WF_LOOP_VALUE] = context->upstream[0];
    return WEFT_OK;
}

/* Without the capture, what does not change from trip to trip is computed once, before the loop. */
static weft_status drop_capture(weft_rewrite_context *context) {
    const wf_body *body = context->node->body;
    const bool is_sure_to_run = body->end && body->most_trips > 0 && !wf_may_stop_early(body);
    if (is_sure_to_run && !((const wf_capture_attributes *)context->attributes)->every_trip &&
        wf_rewrite_enabled(context, WEFT_REWRITE_LOOPS))
        context->outputs[0] = wf_beside_loop(body, context->inputs[WF_LOOP_VALUE]);
    return weft_graph_status(context->graph);
}

const weft_op wf_loop_capture_op = {
    .name = "loop_capture",
    WF_ONE_OUTPUT_FROM(2),
    .flags = WF_OP_STORED,
    .attributes = WF_ATTRIBUTES(wf_capture_attributes, every_trip),
    .infer_shape = infer_capture,
    .gradient = capture_gradient,
    .tangent = wf_add_incoming,
    .internals = WF_INTERNALS(.loop_role = WF_LOOP_CAPTURE, .fuse = drop_capture)};

/* ---- The end ---- */

static weft_status check_condition(const weft_value *condition, const wf_body *body) {
    if (wf_dtype_of(condition) != WEFT_BOOL)
        return wf_fail(WEFT_ERROR_DTYPE, "the condition must be a bool, not %s",
                       weft_dtype_name(wf_dtype_of(condition)));
    if (body->is_reversed)
        return wf_fail(WEFT_ERROR_UNSUPPORTED, "a reversed loop cannot have a condition");
    return check_one_element(condition, "condition");
}

static weft_status infer_end(weft_infer_context *context) {
    wf_body *body = context->node->body;
    const weft_value *sequence = context->inputs[WF_END_SEQUENCE];
    const int64_t stated = ((const wf_loop_attributes *)body->begin->attributes)->most_trips;
    if (stated == WEFT_ANY && wf_rank_of(sequence) == 0)
        return wf_fail(WEFT_ERROR_ARGUMENT,
                       "a loop with no slices needs most_trips in its options");
    if (context->inputs[WF_END_CONDITION])
        WF_TRY(check_condition(context->inputs[WF_END_CONDITION], body));
    weft_infer_use(context, WF_END_SEQUENCE, WEFT_USE_SHAPE_ONLY);
    for (int i = WF_END_CARRIES; i < context->input_count; i += 2) {
        if (wf_check_alike("it is", context->inputs[i], "its next value is",
                           context->inputs[i + 1]))
            return wf_fail_within("carry %d", (i - WF_END_CARRIES) / 2);
        weft_infer_use(context, i + 1, WEFT_USE_STRIDED);
    }
    body->most_trips = stated == WEFT_ANY ? wf_length_of(sequence, 0) : stated;
    return infer_token(context);
}

/* carry = next, for each carry. */
static weft_status compute_end(weft_compute_context *context) {
    for (int i = WF_END_CARRIES; i < context->input_count; i += 2) {
        const weft_tensor *carry = context->inputs[i], *next = context->inputs[i + 1];
        if (carry != next && wf_count(&carry->shape) > 0)
            WF_TRY(context->primitives->copy(context, carry, next));
    }
    return WEFT_OK;
}

const weft_op wf_loop_end_op = {
    .name = "loop_end",
    .min_inputs = 1,
    .max_inputs = WEFT_UNLIMITED,
    .output_count = 1,
    .flags = EVERYWHERE | UNIQUE,
    .infer_shape = infer_end,
    .batch = wf_vmap_loop,
    .tangent = wf_loop_tangents,
    .compute = compute_end,
    .internals =
        WF_INTERNALS(.loop_role = WF_LOOP_END, .differentiate_loop = wf_differentiate_loop)};

/* ---- Out of the body ---- */

static weft_status rewrite_result(weft_rewrite_context *context) {
    if (!wf_rewrite_enabled(context, WEFT_REWRITE_LOOPS))
        return WEFT_OK;
    wf_write_out_single_trip(context);
    if (!context->outputs[0] && context->node->op == &wf_loop_stacked_op)
        wf_sink_stacked(context);
    if (!context->outputs[0] && context->node->op == &wf_loop_sum_op)
        wf_sink_sum(context);
    return weft_graph_status(context->graph);
}

static weft_status infer_final(weft_infer_context *context) {
    WF_TRY(infer_like_value(context));
    weft_infer_in_place(context, 0, WF_LOOP_VALUE);
    return WEFT_OK;
}

static weft_status compute_final(weft_compute_context *context) {
    const bool is_in_place = context->outputs[0]->data == context->inputs[WF_LOOP_VALUE]->data;
    return is_in_place ? WEFT_OK : copy_value(context);
}

const weft_op wf_loop_final_op = {
    .name = "loop_final",
    WF_ONE_OUTPUT_FROM(2),
    .flags = EVERYWHERE,
    .infer_shape = infer_final,
    .compute = compute_final,
    .internals = WF_INTERNALS(.loop_role = WF_LOOP_FINAL, .fuse = rewrite_result)};

static weft_status declare_zero(weft_infer_context *context) {
    const weft_value *zero = context->inputs[ZERO];
    if (wf_dtype_of(zero) != wf_dtype_of(context->inputs[WF_LOOP_VALUE]) || wf_rank_of(zero) != 0 ||
        !zero->node->leaf)
        return wf_fail(WEFT_ERROR_ARGUMENT, "the zero must be a constant scalar of the same type");
    weft_infer_use(context, ZERO, WEFT_USE_NO_GRADIENT);
    return WEFT_OK;
}

static weft_status fill_with_zeros(weft_compute_context *context) {
    return context->primitives->copy(context, context->outputs[0], context->inputs[ZERO]);
}

weft_status wf_infer_stack(weft_infer_context *context, int64_t rows) {
    const weft_value *value = context->inputs[WF_LOOP_VALUE];
    const weft_shape *row = wf_shape_of(value);
    if (row->rank == WEFT_MAX_RANK)
        return wf_fail(WEFT_ERROR_SHAPE, "cannot stack %s: a tensor has at most %d axes",
                       WF_SHAPE_TEXT(row), WEFT_MAX_RANK);
    weft_shape shape = {row->rank + 1, {rows}};
    for (int64_t axis = 0; axis < row->rank; axis++)
        shape.dims[axis + 1] = row->dims[axis];
    weft_infer_use(context, WF_LOOP_VALUE, WEFT_USE_STRIDED);
    return weft_infer_output(context, 0, wf_dtype_of(value), shape);
}

static weft_status infer_stacked(weft_infer_context *context) {
    WF_TRY(declare_zero(context));
    const int64_t rows = context->node->body->most_trips;
    if (rows >= WF_MAX_BYTES / 8)
        return wf_fail(WEFT_ERROR_SHAPE,
                       "a stack or a gradient keeps a value for each trip that the loop may make, "
                       "so the loop needs a modest count that is known before it runs");
    return wf_infer_stack(context, rows);
}

static weft_status clear_unsure_rows(weft_compute_context *context) {
    return wf_may_stop_early(context->node->body) ? fill_with_zeros(context) : WEFT_OK;
}

static weft_status compute_stacked(weft_compute_context *context) {
    const weft_tensor row = wf_row_of(context->outputs[0], context->node->body->row);
    return context->primitives->copy(context, &row, context->inputs[WF_LOOP_VALUE]);
}

const weft_op wf_loop_stacked_op = {.name = "loop_stacked",
                                    WF_ONE_OUTPUT_FROM(3),
                                    .flags = EVERYWHERE,
                                    .infer_shape = infer_stacked,
                                    .compute = compute_stacked,
                                    .internals = WF_INTERNALS(.loop_role = WF_LOOP_COLLECTOR,
                                                              .fuse = rewrite_result,
                                                              .before_trips = clear_unsure_rows)};

/* The sum over at most one trip is a copy, so it takes any type. */
static weft_status infer_sum(weft_infer_context *context) {
    if (!wf_is_float(wf_dtype_of(context->inputs[WF_LOOP_VALUE])) &&
        context->node->body->most_trips != 1)
        return wf_fail(WEFT_ERROR_DTYPE, "only floats can be summed over a loop's trips");
    WF_TRY(declare_zero(context));
    return infer_like_value(context);
}

static weft_status compute_sum(weft_compute_context *context) {
    const weft_tensor *sum = context->outputs[0];
    if (context->node->body->most_trips == 1)
        return copy_value(context);
    return context->primitives->add(context, sum, sum, context->inputs[WF_LOOP_VALUE]);
}

const weft_op wf_loop_sum_op = {.name = "loop_sum",
                                WF_ONE_OUTPUT_FROM(3),
                                .flags = EVERYWHERE,
                                .infer_shape = infer_sum,
                                .compute = compute_sum,
                                .internals = WF_INTERNALS(.loop_role = WF_LOOP_COLLECTOR,
                                                          .fuse = rewrite_result,
                                                          .before_trips = fill_with_zeros)};

const weft_op *const wf_loop_ops[] = {&wf_loop_begin_op,   &wf_loop_carry_op, &wf_loop_slice_op,
                                      &wf_loop_capture_op, &wf_loop_end_op,   &wf_loop_final_op,
                                      &wf_loop_stacked_op, &wf_loop_sum_op,   NULL};

/* ---- Builders of single nodes ---- */

static weft_value *enter(weft_graph *graph, const weft_op *op, const wf_body *body,
                         weft_value *value) {
    return wf_apply(graph, op, WEFT_VALUES(value, body->begin->outputs[0]), NULL, NULL);
}

weft_value *wf_loop_carry(weft_graph *graph, const wf_body *body, weft_value *first) {
    return enter(graph, &wf_loop_carry_op, body, first);
}

weft_value *wf_loop_slice(weft_graph *graph, const wf_body *body, weft_value *sequence) {
    return enter(graph, &wf_loop_slice_op, body, sequence);
}

weft_value *wf_loop_capture(weft_graph *graph, const wf_body *body, weft_value *value,
                            bool every_trip) {
    return wf_apply(graph, &wf_loop_capture_op, WEFT_VALUES(value, body->begin->outputs[0]),
                    &(wf_capture_attributes){every_trip}, NULL);
}

weft_value *wf_loop_final(weft_graph *graph, const wf_body *body, weft_value *carry) {
    return wf_apply(graph, &wf_loop_final_op, WEFT_VALUES(carry, body->end->outputs[0]), NULL,
                    NULL);
}

static weft_value *collect(weft_graph *graph, const weft_op *op, const wf_body *body,
                           weft_value *value) {
    if (!wf_graph_accepts(graph, value, "the value to take out of a loop or branch"))
        return NULL;
    weft_value *zero = weft_scalar(graph, wf_dtype_of(value), 0);
    return wf_apply(graph, op, WEFT_VALUES(value, body->end->outputs[0], zero), NULL, NULL);
}

weft_value *wf_loop_stacked(weft_graph *graph, const wf_body *body, weft_value *value) {
    return collect(graph, &wf_loop_stacked_op, body, value);
}

weft_value *wf_loop_sum(weft_graph *graph, const wf_body *body, weft_value *value) {
    return collect(graph, &wf_loop_sum_op, body, value);
}

weft_value *wf_count_trips(weft_graph *graph, const wf_body *body) {
    return wf_loop_sum(graph, body, weft_scalar(graph, WEFT_F64, 1));
}

/* Sliding windows: the view, its gradient and the gradient's CPU kernel. See unfold.h. */
#include "ops/layout/unfold.h"

#include <inttypes.h>
#include <string.h>

#include "base/require.h"
#include "cpu/cpu.h"
#include "graph/batching/rules.h"
#include "ops/layout/layout.h"
#include "ops/widened.h"

static const weft_op unfold_op, backward_op;

static const weft_attribute fields[] = {WF_FIELDS(wf_unfold_attributes, axis, size, step), {0}};

/* ---- The view ---- */

/* The shape and strides of x's windows. Their count is WEFT_ANY if the axis's length is. */
static weft_status windows_of(const weft_tensor *x, const wf_unfold_attributes *a, weft_tensor *y) {
    *y = *x;
    WF_TRY(wf_check_axis(a->axis, &x->shape));
    if (a->size < 0 || a->step < 1)
        return wf_fail(WEFT_ERROR_ARGUMENT,
                       "the size must be at least 0 and the step at least 1, not %" PRId64
                       " and %" PRId64,
                       a->size, a->step);
    if (x->shape.rank == WEFT_MAX_RANK)
        return wf_fail(WEFT_ERROR_SHAPE, "%s has no room for another axis",
                       WF_SHAPE_TEXT(&x->shape));
    const int64_t length = x->shape.dims[a->axis];
    if (length != WEFT_ANY && a->size > length)
        return wf_fail(WEFT_ERROR_SHAPE,
                       "a window of %" PRId64 " is longer than axis %" PRId64 " of %s", a->size,
                       a->axis, WF_SHAPE_TEXT(&x->shape));
    for (int64_t axis = y->shape.rank++; axis > a->axis; axis--) {
        y->shape.dims[axis] = x->shape.dims[axis - 1];
        y->strides[axis] = x->strides[axis - 1];
    }
    y->shape.dims[a->axis] = length == WEFT_ANY ? WEFT_ANY : (length - a->size) / a->step + 1;
    y->shape.dims[a->axis + 1] = a->size;
    if (y->shape.dims[a->axis] > 1)
        y->strides[a->axis] *= a->step;
    return WEFT_OK;
}

static weft_status infer_unfold(weft_infer_context *context) {
    weft_tensor y;
    WF_TRY(windows_of(&context->inputs[0]->tensor, context->attributes, &y));
    WF_TRY(weft_infer_output(context, 0, y.dtype, y.shape));
    weft_infer_use(context, 0, WEFT_USE_STRIDED);
    wf_infer_view(context, 0, 0, y.strides, 0);
    return WEFT_OK;
}

/* The half types are summed in f32, and so are rounded once. */
static weft_status unfold_gradient(weft_gradient_context *context) {
    weft_graph *graph = context->graph;
    weft_value *x = context->inputs[0], *dy = wf_widened(graph, context->upstream[0]);
    weft_value *dx = wf_apply(graph, &backward_op, WEFT_VALUES(dy, x), context->attributes, NULL);
    return wf_pass_back(context, weft_cast(graph, dx, wf_dtype_of(x)));
}

static const weft_op unfold_op = {
    .name = "unfold",
    WF_ONE_OUTPUT_FROM(1),
    .flags = WF_OP_STORED | WF_OP_MOVES_ELEMENTS,
    .attributes = fields,
    .infer_shape = infer_unfold,
    .batch = wf_vmap_along_axis,
    .gradient = unfold_gradient,
};

weft_value *weft_unfold(weft_graph *graph, weft_value *x, int64_t axis, int64_t size,
                        int64_t step) {
    if (!wf_accept_axis(graph, x, "unfold", 0, &axis))
        return NULL;
    const wf_unfold_attributes attributes = {axis, size, step};
    weft_value *windows = wf_apply(graph, &unfold_op, WEFT_VALUES(x), &attributes, NULL);
    weft_ints order = {weft_value_shape(windows).rank, {0}};
    if (!windows || axis + 2 == order.count)
        return windows;
    for (int64_t i = 0; i < order.count; i++)
        order.items[i] = i <= axis ? i : i + 1 < order.count ? i + 1 : axis + 1;
    return weft_permute(graph, windows, order);
}

/* ---- The gradient's CPU kernel ---- */

/* Every supported processor adds four floats at once. Wider vectors would gain little, because the
 * kernel does one addition for each element that it reads. */
typedef float four_floats __attribute__((vector_size(16)));

/* sums[i] += terms[i] for i < count. */
static void add_floats(float *sums, const float *terms, int64_t count) {
    int64_t i = 0;
    for (four_floats sum, term; i + 4 <= count; i += 4) {
        memcpy(&sum, sums + i, sizeof sum);
        memcpy(&term, terms + i, sizeof term);
        sum += term;
        memcpy(sums + i, &sum, sizeof sum);
    }
    for (; i < count; i++)
        sums[i] += terms[i];
}

/* Columns [begin, end) of one row of dx. Each element adds its windows in their order, so the
 * result does not depend on where the threads' ranges are cut. */
static void overlap_columns(const weft_compute_context *context, wf_overlap overlap, int64_t row,
                            int64_t begin, int64_t end) {
    const weft_dtype dtype = context->outputs[0]->dtype;
    void *dx = wf_element(context->outputs[0]->data, dtype, row * overlap.columns);
    memset(wf_element(dx, dtype, begin), 0, (size_t)((end - begin) * wf_dtype_bytes(dtype)));
    const int64_t stop = overlap.span ? wf_first_window_after(overlap, end - 1) : 0;
    for (int64_t w = wf_first_window_over(overlap, begin); w < stop; w++) {
        const int64_t start = w * overlap.hop, first = wf_max(start, begin);
        const int64_t count = wf_min(start + overlap.span, end) - first;
        const int64_t from = (row * overlap.windows + w) * overlap.span + first - start;
        const void *dy = wf_element(context->inputs[0]->data, dtype, from);
        if (dtype == WEFT_F32)
            add_floats((float *)dx + first, dy, count);
        else
            for (int64_t i = 0; i < count; i++)
                ((double *)dx)[first + i] += ((const double *)dy)[i];
    }
}

/* Elements [begin, end) of dx, which may begin and end in the middle of a row. */
static void overlap_elements(void *argument, int64_t begin, int64_t end, const wf_cpu *worker) {
    (void)worker;
    const weft_compute_context *context = argument;
    const wf_overlap overlap = wf_overlap_of(context);
    for (int64_t row = begin / overlap.columns; row * overlap.columns < end; row++) {
        const int64_t start = row * overlap.columns;
        overlap_columns(context, overlap, row, wf_max(begin - start, 0),
                        wf_min(end - start, overlap.columns));
    }
}

static weft_status compute_backward(weft_compute_context *context) {
    enum { ELEMENTS_WORTH_A_THREAD = 8192 };
    WF_REQUIRE(wf_is_dense(context->inputs[0]));
    wf_parallel_for(context->cpu, wf_count(&context->outputs[0]->shape), ELEMENTS_WORTH_A_THREAD,
                    overlap_elements, context);
    return WEFT_OK;
}

/* ---- The gradient's op ---- */

/* A saved graph can give this op any inputs, so it checks all that the kernels rely on. */
static weft_status infer_backward(weft_infer_context *context) {
    const weft_tensor *dy = &context->inputs[0]->tensor, *x = &context->inputs[1]->tensor;
    weft_tensor y;
    WF_TRY(windows_of(x, context->attributes, &y));
    WF_TRY(wf_check_operand("the windows", context->inputs[0], dy->dtype, y.shape));
    if (dy->dtype != WEFT_F32 && dy->dtype != WEFT_F64)
        return wf_fail(WEFT_ERROR_DTYPE, "takes f32 or f64, not %s", weft_dtype_name(dy->dtype));
    wf_infer_like(context, 1);
    return weft_infer_output(context, 0, dy->dtype, x->shape);
}

/* The two ops are linear and each is the other's transpose, so each is the other's gradient. */
static weft_status backward_gradient(weft_gradient_context *context) {
    return wf_pass_back(context,
                        wf_apply(context->graph, &unfold_op, WEFT_VALUES(context->upstream[0]),
                                 context->attributes, NULL));
}

static const weft_op backward_op = {
    .name = "unfold_backward",
    WF_ONE_OUTPUT_FROM(2),
    .flags = WF_OP_STORED,
    .attributes = fields,
    .infer_shape = infer_backward,
    .batch = wf_vmap_along_axis,
    .gradient = backward_gradient,
    .compute = compute_backward,
};

weft_value *wf_unfold_backward(weft_graph *graph, weft_value *dy, weft_value *x,
                               wf_unfold_attributes attributes) {
    return wf_apply(graph, &backward_op, WEFT_VALUES(dy, x), &attributes, NULL);
}

const weft_op *const wf_unfold_ops[] = {&unfold_op, &backward_op, NULL};

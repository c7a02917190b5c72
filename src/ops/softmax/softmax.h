/* Softmax and its logarithm, along one axis. With m = max(x) and s = sum(exp(x - m)) over a line:
 *
 *     softmax       y = exp(x - m) / s       dx = y * (dy - sum(dy * y))
 *     log_softmax   y = (x - m) - log(s)     dx = dy - exp(y) * sum(dy)
 *
 * The forward ops take x. Their "_backward" ops take the forward output y, and then dy.
 *
 * The attributes are a wf_axis_attributes, whose axis may be negative.
 *
 *     softmax.c       the four ops, their builders, and their decompositions
 *     cpu.c, simd.c   the CPU's kernels
 *     simd_line.h     the passes along a line, which the cross-entropy uses too */
#ifndef WF_OPS_SOFTMAX_SOFTMAX_H
#define WF_OPS_SOFTMAX_SOFTMAX_H

#include "graph/op.h"

/* One call of a kernel, on dense tensors seen as [outer, length, inner]. */
typedef struct wf_softmax {
    weft_dtype dtype;
    bool logarithmic;
    int64_t outer, length, inner;
    const void *input;    /* forward: x. Backward: the forward pass's output */
    const void *upstream; /* NULL for the forward pass */
    void *output;         /* may be either of them */
} wf_softmax;

/* The gradient of an element whose probability is near 1 is the difference of two nearly equal
 * numbers. But a line's gradients add up to 0, so their computed sum is the error. In a line with a
 * probability above this, kernels take that sum in one more pass, and subtract p times it. */
#define WF_SOFTMAX_DOMINANT 0.9375F

WF_INLINE wf_softmax wf_softmax_of(const weft_compute_context *context, bool logarithmic) {
    const weft_tensor *input = context->inputs[0];
    const weft_shape *shape = &input->shape;
    const int64_t given = wf_axis_of(context->node);
    const int64_t axis = given < 0 ? given + shape->rank : given;
    const wf_softmax softmax = {input->dtype,
                                logarithmic,
                                wf_count_between(shape, 0, axis),
                                shape->dims[axis],
                                wf_count_between(shape, axis + 1, shape->rank),
                                input->data,
                                context->input_count > 1 ? context->inputs[1]->data : NULL,
                                context->outputs[0]->data};
    return softmax;
}

extern const weft_op wf_softmax_op, wf_log_softmax_backward_op;

#endif

/* What every device needs for non-maximum suppression. */
#ifndef WF_OPS_SELECTION_SELECTION_H
#define WF_OPS_SELECTION_SELECTION_H

#include <math.h>

#include "graph/op.h"

/* The inputs of "kept_boxes", in the order of ONNX's NonMaxSuppression. All are f32 but the i64
 * WF_MOST_PER_CLASS, and the last three are scalars. Only the last may be absent. */
enum {
    WF_BOXES,  /* [batch, boxes, 4] */
    WF_SCORES, /* [batch, classes, boxes] */
    WF_MOST_PER_CLASS,
    WF_IOU_THRESHOLD,
    WF_SCORE_THRESHOLD,
    WF_SUPPRESSION_INPUTS
};

/* A line is the scores of one sample and class. The pointers are to the device's memory. */
typedef struct wf_suppression {
    const float *boxes, *scores;
    const int64_t *most_per_class;
    const float *iou_threshold, *score_threshold;
    uint8_t *kept; /* the result, in the shape of the scores */
    int64_t lines, classes, box_count;
} wf_suppression;

WF_INLINE wf_suppression wf_suppression_of(const weft_compute_context *context) {
    const weft_tensor *const *in = context->inputs;
    const int64_t *dims = in[WF_SCORES]->shape.dims;
    const wf_suppression suppression = {
        (const float *)in[WF_BOXES]->data,
        (const float *)in[WF_SCORES]->data,
        (const int64_t *)in[WF_MOST_PER_CLASS]->data,
        (const float *)in[WF_IOU_THRESHOLD]->data,
        in[WF_SCORE_THRESHOLD] ? (const float *)in[WF_SCORE_THRESHOLD]->data : NULL,
        (uint8_t *)context->outputs[0]->data,
        dims[0] * dims[1],
        dims[1],
        dims[2]};
    return suppression;
}

/* Whether a box with that score may be kept. One with NaN never is. */
WF_INLINE bool wf_is_candidate(float score, const float *threshold) {
    return threshold ? score > *threshold : !isnan(score);
}

typedef struct wf_box {
    float left, top, right, bottom;
} wf_box;

/* Unlike fminf() and fmaxf(), each of these is one vector instruction. */
WF_INLINE float wf_lesser(float a, float b) {
    return a < b ? a : b;
}

WF_INLINE float wf_greater(float a, float b) {
    return a > b ? a : b;
}

WF_INLINE wf_box wf_box_at(const wf_suppression *s, int64_t sample, int64_t index) {
    const float *c = s->boxes + 4 * (sample * s->box_count + index);
    const bool is_mirrored = c[0] > c[2], is_upside_down = c[1] > c[3];
    const wf_box box = {c[is_mirrored ? 2 : 0], c[is_upside_down ? 3 : 1], c[is_mirrored ? 0 : 2],
                        c[is_upside_down ? 1 : 3]};
    return box;
}

/* Whether intersection / union > threshold. Boxes that do not intersect never overlap, and nor
 * does one with a NaN. This has no branch, so that a loop over it is vectorised. */
WF_INLINE int wf_boxes_overlap(wf_box a, wf_box b, float threshold) {
    const float width = wf_lesser(a.right, b.right) - wf_greater(a.left, b.left);
    const float height = wf_lesser(a.bottom, b.bottom) - wf_greater(a.top, b.top);
    const float areas =
        (a.right - a.left) * (a.bottom - a.top) + (b.right - b.left) * (b.bottom - b.top);
    const float intersection = width * height;
    return (width > 0) & (height > 0) & (intersection / (areas - intersection) > threshold);
}

#endif

/* Rows for convolution and pooling over three axes. Each row states the padding that comes before
 * each axis and the result's shape, so the references need not work them out. */
#include "ops/coordinates.h"

typedef enum volume_op { CONV, TRANSPOSE, MAXIMUM, AVERAGE } volume_op;

typedef struct volume {
    volume_op op;
    weft_shape result;
    int64_t stride[3], dilation[3], before[3], after[3], output_padding[3];
    int64_t kernel[3]; /* of a pool */
    int64_t groups;
    weft_padding_rule rule;
    bool channels_last, ceil_mode, is_global;
} volume;

#define COPY_WINDOW(options, v)                                                                    \
    for (int i = 0; i < 3; i++) {                                                                  \
        (options).stride[i] = (v)->stride[i];                                                      \
        (options).dilation[i] = (v)->dilation[i];                                                  \
        (options).padding[i] = (v)->rule ? 0 : (v)->before[i];                                     \
        (options).padding_end[i] = (v)->after[i];                                                  \
        (options).padding_rule = (v)->rule;                                                        \
        (options).channels_last = (v)->channels_last;                                              \
    }

static weft_value *build_conv(op_build *b) {
    const volume *v = b->row->params;
    weft_conv_options options = WEFT_CONV_DEFAULTS;
    COPY_WINDOW(options, v)
    memcpy(options.output_padding, v->output_padding, sizeof v->output_padding);
    options.groups = v->groups;
    return (v->op == CONV ? weft_conv : weft_conv_transpose)(b->graph, b->in[0], b->in[1], b->in[2],
                                                             &options);
}

static weft_value *build_pool(op_build *b) {
    const volume *v = b->row->params;
    weft_pool_options options = WEFT_POOL_DEFAULTS;
    COPY_WINDOW(options, v)
    options.ceil_mode = v->ceil_mode;
    options.count_include_pad = 0;
    if (v->is_global)
        return weft_global_max_pool(b->graph, b->in[0], &options);
    return (v->op == MAXIMUM ? weft_max_pool : weft_avg_pool)(
        b->graph, b->in[0], WEFT_SHAPE(v->kernel[0], v->kernel[1], v->kernel[2]), &options);
}

static int channel_axis(const volume *v) {
    return v->channels_last ? 4 : 1;
}

/* Moves `c` from a window to the element under one of its taps. False if that is padding. */
static bool move_to_tap(const volume *v, weft_shape shape, const int64_t *tap, coordinates *c) {
    bool inside = true;
    for (int i = 0, axis = v->channels_last ? 1 : 2; i < 3; i++, axis++) {
        c->at[axis] = c->at[axis] * v->stride[i] + tap[i] * v->dilation[i] - v->before[i];
        inside = inside && c->at[axis] >= 0 && c->at[axis] < shape.dims[axis];
    }
    return inside;
}

/* Each weight joins an element of the narrow side, which has the windows, to one of the wide. */
static void conv_reference(op_reference *r) {
    const volume *v = r->row->params;
    const op_array *x = &r->in[0], *weight = &r->in[1];
    const weft_shape narrow = v->op == CONV ? v->result : x->shape;
    const weft_shape wide = v->op == CONV ? x->shape : v->result;
    const int64_t per_filter = weight->count / weight->shape.dims[0];
    double *y = op_output(r, 0, v->result);
    for (int64_t i = 0; r->in[2].data && i < r->out[0].count; i++)
        y[i] = r->in[2].data[coordinates_of(v->result, i).at[channel_axis(v)]];
    for (int64_t n = 0; n < weft_shape_count(narrow); n++) {
        const int64_t filter = coordinates_of(narrow, n).at[channel_axis(v)];
        const int64_t group = filter / (weight->shape.dims[0] / v->groups);
        for (int64_t k = filter * per_filter; k < (filter + 1) * per_filter; k++) {
            const coordinates tap = coordinates_of(weight->shape, k);
            coordinates c = coordinates_of(narrow, n);
            c.at[channel_axis(v)] = group * weight->shape.dims[1] + tap.at[1];
            if (!move_to_tap(v, wide, tap.at + 2, &c))
                continue;
            const int64_t w = index_of(wide, c);
            y[v->op == CONV ? n : w] += weight->data[k] * x->data[v->op == CONV ? w : n];
        }
    }
}

static double pooled(const op_reference *r, coordinates window) {
    const volume *v = r->row->params;
    const weft_shape kernel = WEFT_SHAPE(v->kernel[0], v->kernel[1], v->kernel[2]);
    double largest = -INFINITY, sum = 0, count = 0;
    for (int64_t k = 0; k < weft_shape_count(kernel); k++) {
        const coordinates tap = coordinates_of(kernel, k);
        coordinates c = window;
        if (move_to_tap(v, r->in[0].shape, tap.at, &c)) {
            largest = fmax(largest, element_at(&r->in[0], c));
            sum += element_at(&r->in[0], c);
            count++;
        }
    }
    return v->op == MAXIMUM ? largest : sum / count;
}

static void pool_reference(op_reference *r) {
    fill_output(r, 0, ((const volume *)r->row->params)->result, pooled);
}

static const op_excuse excuses[] = {
    OP_PRODUCT_EXCUSES,
    {"The padding's zeros are multiplied, so an infinite weight makes NaN at the border.",
     OP_AT_INFINITIES, .inputs = OP_INPUT(1)},
    {0}};

/* clang-format off */
#define VOLUME(...) .params = &(const volume){__VA_ARGS__}
#define CONVOLVES .excuses = excuses, .flags = OP_SECOND_DERIVATIVE

static const op_case conv_rows[] = {
    {"volume", build_conv, conv_reference, {{DIMS(2, 4, 6, 3, 4)}, {DIMS(6, 2, 2, 2, 3)}, {DIMS(6)}},
     VOLUME(CONV, {5, {2, 6, 3, 3, 2}}, {2, 1, 2}, {2, 1, 1}, {1, 1, 0}, {1, 0, 1}, .groups = 2),
     CONVOLVES},
    {"volume_same_channels_last", build_conv, conv_reference,
     {{DIMS(1, 5, 2, 3, 2)}, {DIMS(3, 2, 2, 1, 3)}},
     VOLUME(CONV, {5, {1, 3, 2, 3, 3}}, {2, 1, 1}, {1, 1, 1}, {1, 0, 1}, .groups = 1,
            .rule = WEFT_PADDING_SAME_LOWER, .channels_last = true), CONVOLVES},
    {"volume_empty_batch", build_conv, conv_reference, {{DIMS(0, 2, 3, 3, 3)}, {DIMS(3, 2, 2, 2, 2)}},
     VOLUME(CONV, {5, {0, 3, 2, 2, 2}}, {1, 1, 1}, {1, 1, 1}, .groups = 1), CONVOLVES},
    {"volume_transpose", build_conv, conv_reference,
     {{DIMS(2, 2, 2, 3, 4)}, {DIMS(4, 3, 3, 2, 1)}, {DIMS(6)}},
     VOLUME(TRANSPOSE, {5, {2, 5, 4, 3, 6}}, {2, 2, 1}, {1, 1, 1}, {1, 0, 0}, {0, 0, 0}, {1, 0, 0},
            .groups = 2, .channels_last = true), CONVOLVES},
    {"volume_transpose_far_in_depth", build_conv, conv_reference,
     {{DIMS(1, 2, 2, 2, 3)}, {DIMS(2, 3, 2, 2, 1)}, {DIMS(3)}},
     VOLUME(TRANSPOSE, {5, {1, 3, 6, 3, 3}}, {2, 1, 1}, {1, 1, 1}, {0, 0, 0}, {1, 0, 0}, {3, 0, 0},
            .groups = 1), CONVOLVES},
};

static const op_case pool_rows[] = {
    {"max_volume", build_pool, pool_reference, {{DIMS(1, 2, 5, 3, 4), .flags = IN_DISTINCT}},
     VOLUME(MAXIMUM, {5, {1, 2, 3, 3, 2}}, {2, 1, 2}, {1, 1, 2}, {0, 1, 0}, {0, 0, 1},
            .kernel = {2, 2, 2}, .ceil_mode = true), .flags = OP_SECOND_DERIVATIVE | OP_EXACT},
    {"max_global_volume", build_pool, pool_reference, {{DIMS(2, 2, 3, 2, 3), .flags = IN_DISTINCT}},
     VOLUME(MAXIMUM, {5, {2, 1, 1, 1, 3}}, {1, 1, 1}, {1, 1, 1}, .kernel = {2, 3, 2},
            .channels_last = true, .is_global = true), .flags = OP_SECOND_DERIVATIVE | OP_EXACT},
    {"avg_volume", build_pool, pool_reference, {{DIMS(2, 4, 3, 5, 3)}},
     VOLUME(AVERAGE, {5, {2, 2, 2, 3, 3}}, {2, 1, 2}, {1, 1, 1}, {1, 0, 1}, {0, 0, 1},
            .kernel = {3, 2, 3}, .channels_last = true), .flags = OP_SECOND_DERIVATIVE},
};
/* clang-format on */
OP_CASES(conv, conv_rows)
OP_CASES(pooling, pool_rows)

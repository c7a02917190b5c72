#include "support/image.h"
#include "support/op_case.h"

/* Zero stands for the default stride and dilation, and a kernel of zeros for global pooling. */
typedef struct pool_setup {
    int64_t kernel[2], stride[2], before[2], after[2], dilation[2];
    weft_padding_rule rule;
    bool average, channels_last, ceil_mode, skip_padding;
} pool_setup;

static weft_value *build(op_build *b) {
    const pool_setup *s = b->row->params;
    weft_pool_options options = WEFT_POOL_DEFAULTS;
    for (int i = 0; i < 2; i++) {
        options.stride[i] = s->stride[i];
        options.padding[i] = s->before[i];
        options.padding_end[i] = s->after[i] == s->before[i] ? -1 : s->after[i];
        options.dilation[i] = s->dilation[i] ? s->dilation[i] : 1;
    }
    options.padding_rule = s->rule;
    options.channels_last = s->channels_last;
    options.ceil_mode = s->ceil_mode;
    options.count_include_pad = !s->skip_padding;
    if (!s->kernel[0])
        return (s->average ? weft_global_avg_pool : weft_global_max_pool)(b->graph, b->in[0],
                                                                          &options);
    const weft_shape kernel = {s->kernel[1] ? 2 : 1, {s->kernel[0], s->kernel[1]}};
    return (s->average ? weft_avg_pool : weft_max_pool)(b->graph, b->in[0], kernel, &options);
}

/* Fills in an axis's defaults, and counts its windows. */
static int64_t settle_axis(pool_setup *s, int i, int64_t length) {
    s->kernel[i] = s->kernel[i] ? s->kernel[i] : length;
    s->stride[i] = s->stride[i] ? s->stride[i] : s->kernel[i];
    s->dilation[i] = s->dilation[i] ? s->dilation[i] : 1;
    const int64_t extent = (s->kernel[i] - 1) * s->dilation[i] + 1;
    if (s->rule)
        same_padding(length, extent, s->stride[i], s->rule == WEFT_PADDING_SAME_LOWER,
                     &s->before[i], &s->after[i]);
    const int64_t travel = s->before[i] + length + s->after[i] - extent;
    const int64_t count = travel / s->stride[i] + 1;
    return count + (s->ceil_mode && travel % s->stride[i] != 0 &&
                    count * s->stride[i] < s->before[i] + length);
}

static double pool_window(const pool_setup *s, const test_image *x, const double *data, int64_t n,
                          int64_t channel, int64_t row, int64_t column) {
    double sum = 0, count = 0, largest = -INFINITY;
    for (int64_t i = 0; i < s->kernel[0]; i++) {
        for (int64_t j = 0; j < s->kernel[1]; j++) {
            const int64_t down = row * s->stride[0] + i * s->dilation[0] - s->before[0];
            const int64_t across = column * s->stride[1] + j * s->dilation[1] - s->before[1];
            const int64_t at = image_index(x, n, channel, down, across);
            const bool padded =
                down < x->size[0] + s->after[0] && across < x->size[1] + s->after[1];
            count += s->skip_padding ? at >= 0 : padded;
            sum += at >= 0 ? data[at] : 0;
            largest = at >= 0 ? fmax(largest, data[at]) : largest;
        }
    }
    return s->average ? sum / count : largest;
}

static void reference(op_reference *r) {
    pool_setup s = *(const pool_setup *)r->row->params;
    const test_image x = image_of(r->in[0].shape, s.channels_last);
    test_image y = x;
    for (int i = 0; i < 2; i++)
        y.size[i] = settle_axis(&s, i, x.size[i]);
    double *result = op_output(r, 0, image_shape(&y));
    for (int64_t n = 0; n < y.batch; n++)
        for (int64_t c = 0; c < y.channels; c++)
            for (int64_t row = 0; row < y.size[0]; row++)
                for (int64_t column = 0; column < y.size[1]; column++)
                    result[image_index(&y, n, c, row, column)] =
                        pool_window(&s, &x, r->in[0].data, n, c, row, column);
}

/* Maxima get few enough elements for bf16 to tell them all apart. */
#define MAXIMUM(name, shape, ...)                                                                  \
    {                                                                                              \
        name, build, reference, {{shape, .flags = IN_DISTINCT}},                                   \
            .params = &(const pool_setup){__VA_ARGS__}, .flags = OP_SECOND_DERIVATIVE | OP_EXACT   \
    }
#define AVERAGE(name, shape, ...)                                                                  \
    {                                                                                              \
        name, build, reference, {{shape}},                                                         \
            .params = &(const pool_setup){.average = true, __VA_ARGS__},                           \
            .flags = OP_SECOND_DERIVATIVE                                                          \
    }

static const op_case rows[] = {
    MAXIMUM("max_tiles", DIMS(2, 2, 4, 17), .kernel = {2, 2}, .channels_last = true),
    MAXIMUM("max_wide_tiles", DIMS(2, 3, 4, 6), .kernel = {2, 3}),
    MAXIMUM("max_with_leftovers", DIMS(2, 3, 5, 5), .kernel = {2, 2}),
    MAXIMUM("max_overlapping", DIMS(1, 6, 7, 5), .kernel = {3, 3}, .stride = {2, 2},
            .before = {1, 1}, .after = {1, 1}, .channels_last = true),
    {"max_without_choices",
     build,
     reference,
     {{DIMS(2, 6, 7, 32)}},
     .params = &(const pool_setup){.kernel = {3, 3},
                                   .stride = {2, 2},
                                   .before = {1, 1},
                                   .after = {1, 1},
                                   .channels_last = true},
     .flags = OP_NO_GRADIENT | OP_EXACT},
    MAXIMUM("max_dilated_ceil", DIMS(1, 2, 8, 7), .kernel = {2, 3}, .stride = {2, 1},
            .dilation = {3, 2}, .before = {0, 1}, .after = {1, 0}, .ceil_mode = true),
    MAXIMUM("max_same_1d", DIMS(2, 3, 9), .kernel = {4}, .stride = {2}, .rule = WEFT_PADDING_SAME),
    MAXIMUM("max_with_gaps_1d", DIMS(2, 11, 3), .kernel = {2}, .stride = {4},
            .channels_last = true),
    MAXIMUM("max_global", DIMS(2, 5, 3, 4), .kernel = {0}),
    MAXIMUM("max_empty_batch", DIMS(0, 2, 4, 4), .kernel = {2, 2}),
    AVERAGE("avg_tiles", DIMS(2, 4, 4, 17), .kernel = {2, 2}, .channels_last = true),
    AVERAGE("avg_padded_ceil", DIMS(1, 3, 6, 5), .kernel = {3, 2}, .stride = {2, 2},
            .before = {1, 1}, .after = {1, 1}, .ceil_mode = true),
    AVERAGE("avg_without_padding", DIMS(1, 6, 5, 18), .kernel = {3, 3}, .stride = {1, 2},
            .before = {1, 2}, .after = {1, 0}, .skip_padding = true, .channels_last = true),
    AVERAGE("avg_dilated_1d", DIMS(2, 2, 10), .kernel = {3}, .stride = {2}, .dilation = {2},
            .before = {2}, .after = {2}),
    AVERAGE("avg_same_lower", DIMS(1, 2, 5, 4), .kernel = {2, 2}, .stride = {1, 1},
            .rule = WEFT_PADDING_SAME_LOWER),
    AVERAGE("avg_many_channels", DIMS(1, 3, 531), .kernel = {2}, .stride = {1},
            .channels_last = true),
    AVERAGE("avg_global", DIMS(2, 3, 4, 5), .kernel = {0}, .channels_last = true),
    AVERAGE("avg_global_1d", DIMS(2, 3, 7), .kernel = {0}),
};
OP_CASES(pooling, rows)

#include "ops/conv/reference.h"
#include "support/op_case.h"

static weft_value *build(op_build *b) {
    return conv_build(b->graph, b->row->params, b->in[0], b->in[1], b->in[2]);
}

static void reference(op_reference *r) {
    const conv_setup *setup = r->row->params;
    const conv_problem problem = conv_problem_of(setup, r->in[0].shape, r->in[1].shape);
    const test_image *image = setup->transposed ? &problem.wide : &problem.narrow;
    double *result = op_output(r, 0, image_shape(image));
    const int64_t run = image->channels_last ? 1 : image->size[0] * image->size[1];
    for (int64_t i = 0; r->in[2].data && i < r->out[0].count; i++)
        result[i] = r->in[2].data[i / run % image->channels];
    if (setup->transposed)
        conv_accumulate(&problem, (double *[]){result, r->in[0].data, r->in[1].data}, CONV_WIDE);
    else
        conv_accumulate(&problem, (double *[]){r->in[0].data, result, r->in[1].data}, CONV_NARROW);
}

static const op_excuse excuses[] = {
    OP_PRODUCT_EXCUSES,
    {"The padding's zeros are multiplied, so an infinite weight makes NaN at the border.",
     OP_AT_INFINITIES, .inputs = OP_INPUT(1)},
    {0}};

#define CONV build, .excuses = excuses, .reference = reference
#define SETUP(...)                                                                                 \
    .params = &(const conv_setup) {                                                                \
        __VA_ARGS__                                                                                \
    }
#define TWICE .flags = OP_SECOND_DERIVATIVE

/* clang-format off */
static const op_case rows[] = {
    {"plain", CONV, {{DIMS(2, 3, 5, 4)}, {DIMS(4, 3, 3, 2)}, {DIMS(4)}},
     SETUP(.groups = 1), TWICE},
    {"padded_channels_last", CONV, {{DIMS(2, 4, 5, 1)}, {DIMS(17, 1, 3, 3)}},
     SETUP(.before = {1, 1}, .after = {1, 1}, .channels_last = true), TWICE},
    {"strided_dilated_groups", CONV, {{DIMS(1, 4, 8, 7)}, {DIMS(6, 2, 2, 3)}, {DIMS(6)}},
     SETUP(.stride = {3, 2}, .dilation = {2, 1}, .before = {0, 2}, .after = {1, 0}, .groups = 2),
     TWICE},
    {"depthwise", CONV, {{DIMS(1, 4, 4, 19)}, {DIMS(19, 1, 3, 3)}, {DIMS(19)}},
     SETUP(.stride = {2, 1}, .before = {1, 1}, .after = {1, 1}, .groups = 19,
           .channels_last = true)},
    {"same", CONV, {{DIMS(1, 2, 5, 6)}, {DIMS(3, 2, 2, 3)}},
     SETUP(.stride = {1, 2}, .rule = WEFT_PADDING_SAME)},
    {"same_lower_1d", CONV, {{DIMS(2, 2, 7)}, {DIMS(3, 2, 4)}},
     SETUP(.stride = {2}, .rule = WEFT_PADDING_SAME_LOWER)},
    {"causal_1d", CONV, {{DIMS(2, 9, 3)}, {DIMS(5, 3, 3)}, {DIMS(5)}},
     SETUP(.dilation = {2}, .before = {4}, .channels_last = true), TWICE},
    {"into_one_channel", CONV, {{DIMS(2, 6, 16)}, {DIMS(1, 16, 3)}, {DIMS(1)}},
     SETUP(.before = {2}, .channels_last = true)},
    {"uneven_channels", CONV, {{DIMS(1, 4, 7)}, {DIMS(18, 7, 2)}},
     SETUP(.before = {1}, .channels_last = true), .dtypes = OP_TYPE(WEFT_F32)},
    {"one_pixel", CONV, {{DIMS(3, 5, 1, 1)}, {DIMS(2, 5, 3, 3)}},
     SETUP(.before = {1, 1}, .after = {1, 1})},
    {"empty_batch", CONV, {{DIMS(0, 2, 4, 4)}, {DIMS(3, 2, 3, 3)}, {DIMS(3)}},
     SETUP(.groups = 1)},
    {"winograd", CONV, {{DIMS(1, 8, 16, 16)}, {DIMS(18, 16, 3, 3)}, {DIMS(18)}},
     SETUP(.before = {1, 1}, .after = {2, 1}, .channels_last = true), .flags = OP_NO_GRADIENT},
    {"constant_weights", CONV,
     {{DIMS(2, 6, 9, 8)}, {DIMS(18, 8, 3, 3), .flags = IN_CONSTANT}, {DIMS(18)}},
     SETUP(.before = {1, 0}, .after = {2, 0}, .channels_last = true), .flags = OP_NO_GRADIENT,
     .dtypes = OP_TYPE(WEFT_F32)},
    {"transpose", CONV, {{DIMS(2, 4, 3, 2)}, {DIMS(4, 3, 3, 3)}, {DIMS(6)}},
     SETUP(.transposed = true, .stride = {2, 2}, .before = {1, 0}, .after = {1, 1},
           .output_padding = {1, 0}, .groups = 2), TWICE},
    {"transpose_with_gaps", CONV, {{DIMS(1, 2, 3, 3)}, {DIMS(3, 5, 2, 1)}, {DIMS(5)}},
     SETUP(.transposed = true, .stride = {3, 2}, .channels_last = true)},
    {"transpose_dilated_1d", CONV, {{DIMS(2, 3, 5)}, {DIMS(3, 2, 3)}},
     SETUP(.transposed = true, .dilation = {3}, .output_padding = {2}), TWICE},
};
/* clang-format on */
OP_CASES(conv, rows)

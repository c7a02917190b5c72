#include "ops/conv/reference.h"

static int64_t or_one(int64_t number) {
    return number ? number : 1;
}

weft_value *conv_build(weft_graph *graph, const conv_setup *setup, weft_value *source,
                       weft_value *weight, weft_value *bias) {
    weft_conv_options options = WEFT_CONV_DEFAULTS;
    for (int i = 0; i < 2; i++) {
        options.stride[i] = or_one(setup->stride[i]);
        options.dilation[i] = or_one(setup->dilation[i]);
        options.padding[i] = setup->before[i];
        options.output_padding[i] = setup->output_padding[i];
        if (setup->after[i] != setup->before[i])
            options.padding_end[i] = setup->after[i];
    }
    options.groups = or_one(setup->groups);
    options.padding_rule = setup->rule;
    options.channels_last = setup->channels_last;
    return (setup->transposed ? weft_conv_transpose : weft_conv)(graph, source, weight, bias,
                                                                 &options);
}

conv_problem conv_problem_of(const conv_setup *setup, weft_shape source, weft_shape weight) {
    const test_image given = image_of(source, setup->channels_last);
    conv_problem p = {*setup, given, given, image_of(weight, false)};
    conv_setup *s = &p.setup;
    s->groups = or_one(s->groups);
    p.narrow.channels = p.weight.batch;
    p.wide.channels = p.weight.channels * s->groups;
    for (int i = 0; i < given.axes; i++) {
        s->stride[i] = or_one(s->stride[i]);
        s->dilation[i] = or_one(s->dilation[i]);
        const int64_t extent = s->dilation[i] * (p.weight.size[i] - 1) + 1;
        if (s->rule)
            same_padding(given.size[i], extent, s->stride[i], s->rule == WEFT_PADDING_SAME_LOWER,
                         &s->before[i], &s->after[i]);
        const int64_t shrink = extent - s->before[i] - s->after[i];
        if (s->transposed)
            p.wide.size[i] = (given.size[i] - 1) * s->stride[i] + shrink + s->output_padding[i];
        else
            p.narrow.size[i] = (given.size[i] - shrink) / s->stride[i] + 1;
    }
    return p;
}

static void accumulate_window(const conv_problem *p, double *const operands[3], conv_operand result,
                              int64_t n, int64_t out, int64_t row, int64_t column) {
    const conv_setup *s = &p->setup;
    const int64_t group = out / (p->narrow.channels / s->groups);
    const int left = ((int)result + 1) % 3, right = ((int)result + 2) % 3;
    for (int64_t in = 0; in < p->weight.channels; in++) {
        for (int64_t i = 0; i < p->weight.size[0]; i++) {
            for (int64_t j = 0; j < p->weight.size[1]; j++) {
                const int64_t at[] = {
                    image_index(&p->wide, n, group * p->weight.channels + in,
                                row * s->stride[0] + i * s->dilation[0] - s->before[0],
                                column * s->stride[1] + j * s->dilation[1] - s->before[1]),
                    image_index(&p->narrow, n, out, row, column),
                    image_index(&p->weight, out, in, i, j)};
                if (at[CONV_WIDE] >= 0)
                    operands[result][at[result]] +=
                        operands[left][at[left]] * operands[right][at[right]];
            }
        }
    }
}

void conv_accumulate(const conv_problem *problem, double *const operands[3], conv_operand result) {
    const test_image *narrow = &problem->narrow;
    for (int64_t n = 0; n < narrow->batch; n++)
        for (int64_t out = 0; out < narrow->channels; out++)
            for (int64_t row = 0; row < narrow->size[0]; row++)
                for (int64_t column = 0; column < narrow->size[1]; column++)
                    accumulate_window(problem, operands, result, n, out, row, column);
}

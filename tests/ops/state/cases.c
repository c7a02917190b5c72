/* A plan's first run, in which all state is zeros. tests/exec/test_state.c and
 * tests/nn/test_streams.c cover the runs after it. */
#include "support/op_case.h"

static weft_value *build_state(op_build *b) {
    weft_value *x = b->in[0];
    weft_value *state = weft_state(b->graph, "state", b->dtype, WEFT_SHAPE(WEFT_ANY, 3), x);
    weft_state_next(b->graph, state, x);
    return weft_concat(b->graph, WEFT_VALUES(state, x), 0);
}

static void state_reference(op_reference *r) {
    const op_array *x = &r->in[0];
    double *y = op_output(r, 0, WEFT_SHAPE(2 * x->shape.dims[0], 3));
    memcpy(y + x->count, x->data, (size_t)x->count * sizeof *y);
}

enum { AXIS, LENGTH };

static weft_value *build_delay(op_build *b) {
    return weft_delay(b->graph, NULL, b->in[0], b->row->ints[AXIS], b->row->ints[LENGTH]);
}

static void delay_reference(op_reference *r) {
    const op_array *x = &r->in[0];
    const int64_t axis = r->row->ints[AXIS], length = r->row->ints[LENGTH];
    int64_t inner = 1;
    for (int64_t later = axis + 1; later < x->shape.rank; later++)
        inner *= x->shape.dims[later];
    double *y = op_output(r, 0, x->shape);
    for (int64_t i = 0; i < x->count; i++)
        if (i / inner % x->shape.dims[axis] >= length)
            y[i] = x->data[i - length * inner];
}

static weft_value *build_conv(op_build *b) {
    weft_conv_options options = WEFT_CONV_DEFAULTS;
    options.padding_rule = WEFT_PADDING_STREAM;
    options.dilation[0] = b->row->ints[0];
    return weft_conv(b->graph, b->in[0], b->in[1], b->in[2], &options);
}

/* x is [batch, channels, time], and the weight [outputs, channels, taps]. */
static void conv_reference(op_reference *r) {
    const int64_t *x = r->in[0].shape.dims, *w = r->in[1].shape.dims, time = x[2];
    double *y = op_output(r, 0, WEFT_SHAPE(x[0], w[0], time));
    for (int64_t i = 0; i < x[0] * w[0] * time; i++) {
        const int64_t item = i / time / w[0], o = i / time % w[0];
        y[i] = r->in[2].data ? r->in[2].data[o] : 0;
        for (int64_t j = 0; j < w[1] * w[2]; j++) {
            const int64_t t = i % time - (w[2] - 1 - j % w[2]) * r->row->ints[0];
            const double past = t < 0 ? 0 : r->in[0].data[(item * x[1] + j / w[2]) * time + t];
            y[i] += past * r->in[1].data[o * w[1] * w[2] + j];
        }
    }
}

static const op_excuse conv_excuses[] = {OP_PRODUCT_EXCUSES, {0}};

static const op_case rows[] = {
    {"state",
     build_state,
     state_reference,
     {{DIMS(2, 3)}},
     .dtypes = OP_ALL_TYPES,
     .flags = OP_EXACT},
    {"delay_within_the_block",
     build_delay,
     delay_reference,
     {{DIMS(2, 5, 3)}},
     .ints = {1, 2},
     .dtypes = OP_ALL_TYPES,
     .flags = OP_EXACT | OP_SECOND_DERIVATIVE},
    {"delay_past_the_block",
     build_delay,
     delay_reference,
     {{DIMS(3, 2)}},
     .ints = {0, 7},
     .dtypes = OP_TYPE(WEFT_F32),
     .flags = OP_EXACT},
    {"conv",
     build_conv,
     conv_reference,
     {{DIMS(2, 3, 7)}, {DIMS(5, 3, 3), .flags = IN_FIXED}, {DIMS(5), .flags = IN_FIXED}},
     .ints = {2},
     .flags = OP_SECOND_DERIVATIVE,
     .excuses = conv_excuses},
    {"conv_of_one_tap",
     build_conv,
     conv_reference,
     {{DIMS(2, 3, 4)}, {DIMS(2, 3, 1), .flags = IN_FIXED}},
     .ints = {2},
     .dtypes = OP_TYPE(WEFT_F32),
     .excuses = conv_excuses},
};
OP_CASES(state, rows)

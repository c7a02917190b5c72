#include "support/op_case.h"

/* ---- The product of integers. Both operands have rank 2 or more. ---- */

static weft_value *build_product(op_build *b) {
    return weft_integer_matmul(b->graph, b->in[0], b->in[1], b->in[2], b->in[3]);
}

static double centred(const op_reference *r, int input, weft_shape shape, int64_t index) {
    const op_array *zero = &r->in[2 + input];
    return op_broadcast_at(&r->in[input], shape, index) -
           (zero->data ? op_broadcast_at(zero, shape, index) : 0);
}

static void product_reference(op_reference *r) {
    const weft_shape a = r->in[0].shape, b = r->in[1].shape;
    weft_shape c = a.rank > b.rank ? a : b;
    for (int64_t back = 3; back <= a.rank && back <= b.rank; back++)
        c.dims[c.rank - back] =
            a.dims[a.rank - back] == 1 ? b.dims[b.rank - back] : a.dims[a.rank - back];
    const int64_t m = a.dims[a.rank - 2], k = a.dims[a.rank - 1], n = b.dims[b.rank - 1];
    weft_shape whole_a = c, whole_b = c;
    c.dims[c.rank - 2] = whole_a.dims[c.rank - 2] = m;
    whole_a.dims[c.rank - 1] = whole_b.dims[c.rank - 2] = k;
    c.dims[c.rank - 1] = whole_b.dims[c.rank - 1] = n;
    double *sums = op_output(r, 0, c);
    r->out[0].dtype = WEFT_I32;
    for (int64_t i = 0; i < weft_shape_count(c); i++)
        for (int64_t p = 0; p < k; p++)
            sums[i] += centred(r, 0, whole_a, i / n * k + p) *
                       centred(r, 1, whole_b, (i / n / m * k + p) * n + i % n);
}

/* ---- Layers of dequantised operands: x, its scale and zero point, the same of w, a bias ---- */

enum { X = 0, W = 3, BIAS = 6, SCALE = 1, ZERO = 2 };

static weft_value *operand(op_build *b, int first) {
    return weft_dequantize(b->graph, b->in[first], b->in[first + SCALE], b->in[first + ZERO], 0);
}

static double element(const op_reference *r, int first, int64_t index) {
    const op_array *in = &r->in[first];
    const int64_t channel = index / (in->count / in[SCALE].count);
    return (in->data[index] - (in[ZERO].data ? in[ZERO].data[channel] : 0)) *
           in[SCALE].data[channel];
}

static weft_value *build_linear(op_build *b) {
    return weft_tanh(b->graph, weft_linear(b->graph, operand(b, X), operand(b, W), b->in[BIAS]));
}

static void linear_reference(op_reference *r) {
    const int64_t n = r->in[W].shape.dims[0], k = r->in[W].shape.dims[1];
    weft_shape shape = r->in[X].shape;
    shape.dims[shape.rank - 1] = n;
    double *y = op_output(r, 0, shape);
    for (int64_t i = 0; i < weft_shape_count(shape); i++) {
        double sum = r->in[BIAS].data[i % n];
        for (int64_t p = 0; p < k; p++)
            sum += element(r, X, i / n * k + p) * element(r, W, i % n * k + p);
        y[i] = tanh(sum);
    }
}

/* The row's integers are the stride, the dilation and the padding, of both axes. */
static weft_value *build_conv(op_build *b) {
    weft_conv_options options = WEFT_CONV_DEFAULTS;
    for (int axis = 0; axis < 2; axis++) {
        options.stride[axis] = b->row->ints[0];
        options.dilation[axis] = b->row->ints[1];
        options.padding[axis] = b->row->ints[2];
    }
    return weft_conv(b->graph, operand(b, X), operand(b, W), b->in[BIAS], &options);
}

static void conv_reference(op_reference *r) {
    const int64_t stride = r->row->ints[0], dilation = r->row->ints[1], padding = r->row->ints[2];
    const int64_t *x = r->in[X].shape.dims, *w = r->in[W].shape.dims, depth = w[1] * w[2] * w[3];
    const int64_t rows = (x[2] + 2 * padding - dilation * (w[2] - 1) - 1) / stride + 1;
    const int64_t columns = (x[3] + 2 * padding - dilation * (w[3] - 1) - 1) / stride + 1;
    double *y = op_output(r, 0, WEFT_SHAPE(x[0], w[0], rows, columns));
    for (int64_t i = 0; i < r->out[0].count; i++) {
        const int64_t out = i / (rows * columns) % w[0], image = i / (rows * columns * w[0]);
        y[i] = r->in[BIAS].data ? r->in[BIAS].data[out] : 0;
        for (int64_t p = 0; p < depth; p++) {
            const int64_t row = i / columns % rows * stride - padding + p / w[3] % w[2] * dilation;
            const int64_t column = i % columns * stride - padding + p % w[3] * dilation;
            const int64_t plane = image * x[1] + p / (w[2] * w[3]);
            if (row >= 0 && row < x[2] && column >= 0 && column < x[3])
                y[i] += element(r, X, (plane * x[2] + row) * x[3] + column) *
                        element(r, W, out * depth + p);
        }
    }
}

static const op_excuse excuses[] = {
    {"The product of the scales is kept in f32, and so are the terms on other devices.",
     OP_AT_INFINITIES | OP_AT_TINY | OP_AT_HUGE | OP_AT_LARGEST | OP_AT_TAILS},
    {0}};

#define U8 .dtype = WEFT_U8, .low = 0, .high = 256
#define I8 .dtype = WEFT_I8, .low = -128, .high = 128
#define STORED .flags = IN_CONSTANT
#define SMALL .low = 0.001, .high = 0.004
#define PRODUCT build_product, product_reference, .dtypes = OP_TYPE(WEFT_I32)
#define LAYER .dtypes = OP_TYPE(WEFT_F32), .excuses = excuses

static const op_case rows[] = {
    {"no_zero_points", PRODUCT, .inputs = {{DIMS(7, 45), U8}, {DIMS(45, 19), I8}}},
    {"signed_by_unsigned", PRODUCT,
     .inputs = {{DIMS(2, 3, 9), I8}, {DIMS(9, 17), U8}, {NO_DIMS, I8}, {DIMS(17), U8}}},
    {"zero_point_of_each_row", PRODUCT,
     .inputs = {{DIMS(5, 8), U8}, {DIMS(8, 3), U8}, {DIMS(5, 1), U8}}},
    {"broadcast_batches", PRODUCT,
     .inputs = {{DIMS(2, 1, 3, 5), I8},
                {DIMS(3, 5, 2), I8},
                {DIMS(2, 1, 3, 1), I8},
                {DIMS(3, 1, 2), I8}}},
    {"no_depth", PRODUCT, .inputs = {{DIMS(3, 0), U8}, {DIMS(0, 4), I8}, {NO_DIMS, U8}}},
    {"linear",
     build_linear,
     linear_reference,
     {{DIMS(2, 3, 23), U8},
      {NO_DIMS, SMALL},
      {NO_DIMS, U8},
      {DIMS(18, 23), I8, STORED},
      {DIMS(18), SMALL},
      {DIMS(18), I8, STORED},
      {DIMS(18)}},
     LAYER},
    {"conv",
     build_conv,
     conv_reference,
     {{DIMS(2, 3, 6, 5), U8},
      {NO_DIMS, SMALL},
      {NO_DIMS, U8},
      {DIMS(4, 3, 3, 2), I8, STORED},
      {DIMS(4), SMALL},
      ABSENT,
      {DIMS(4)}},
     .ints = {2, 1, 2},
     LAYER},
    {"dilated_conv",
     build_conv,
     conv_reference,
     {{DIMS(1, 2, 5, 5), I8},
      {NO_DIMS, SMALL},
      ABSENT,
      {DIMS(3, 2, 2, 3), U8, STORED},
      {NO_DIMS, SMALL},
      {NO_DIMS, U8, STORED}},
     .ints = {1, 2, 1},
     LAYER},
    {"pointwise_conv",
     build_conv,
     conv_reference,
     {{DIMS(2, 9, 2, 3), U8},
      {NO_DIMS, SMALL},
      {NO_DIMS, U8},
      {DIMS(5, 9, 1, 1), I8, STORED},
      {DIMS(5), SMALL}},
     .ints = {1, 1, 0},
     LAYER},
};
OP_CASES(integer_product, rows)

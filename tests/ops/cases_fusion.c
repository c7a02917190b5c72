/* Rows whose plans hold the ops that only rewrites make. */
#include "support/op_case.h"
#include "support/written_out.h"

static double silu(double x) {
    return x / (1 + exp(-x));
}

static weft_value *build_chain(op_build *b) {
    weft_graph *g = b->graph;
    return weft_mul(g, weft_silu(g, weft_add(g, b->in[0], b->in[1])), b->in[2]);
}

static void chain_reference(op_reference *r) {
    const weft_shape shape = r->in[0].shape;
    double *y = op_output(r, 0, shape);
    for (int64_t i = 0; i < r->in[0].count; i++)
        y[i] = silu(r->in[0].data[i] + op_broadcast_at(&r->in[1], shape, i)) *
               op_broadcast_at(&r->in[2], shape, i);
}

/* Row i of x times row j of the weights. */
static double dot(const op_reference *r, int64_t i, int64_t j) {
    const int64_t depth = r->in[1].shape.dims[1];
    double sum = 0;
    for (int64_t k = 0; k < depth; k++)
        sum += r->in[0].data[i * depth + k] * r->in[1].data[j * depth + k];
    return sum;
}

static weft_value *build_layer(op_build *b) {
    return weft_silu(b->graph, weft_linear(b->graph, b->in[0], b->in[1], b->in[2]));
}

static void layer_reference(op_reference *r) {
    const int64_t rows = r->in[0].shape.dims[0], width = r->in[1].shape.dims[0];
    double *y = op_output(r, 0, WEFT_SHAPE(rows, width));
    for (int64_t i = 0; i < rows * width; i++)
        y[i] = silu(dot(r, i / width, i % width) + r->in[2].data[i % width]);
}

/* Weights that lie as [in, out], so that a short batch is summed in slices. */
static weft_value *build_transposed_layer(op_build *b) {
    weft_graph *g = b->graph;
    weft_value *weights =
        weft_unflatten(g, weft_flatten(g, weft_transpose(g, b->in[1], 0, 1), 0, 1), 0,
                       WEFT_SHAPE(WEFT_ANY, weft_value_shape(b->in[1]).dims[0]));
    return weft_silu(g, weft_add(g, weft_matmul(g, b->in[0], weights), b->in[2]));
}

/* A kernel of one tap, with channels last. */
static weft_value *build_block(op_build *b) {
    weft_conv_options options = WEFT_CONV_DEFAULTS;
    options.channels_last = 1;
    weft_value *y = weft_conv(b->graph, b->in[0], b->in[1], NULL, &options);
    return weft_clamp(b->graph, weft_add(b->graph, y, b->in[2]), -1, 6);
}

static void block_reference(op_reference *r) {
    const int64_t width = r->in[1].shape.dims[0];
    double *y = op_output(r, 0, r->in[2].shape);
    for (int64_t i = 0; i < r->in[2].count; i++) {
        const double sum = dot(r, i / width, i % width) + r->in[2].data[i];
        y[i] = sum < -1 ? -1 : sum > 6 ? 6 : sum;
    }
}

static const op_excuse product_excuses[] = {OP_PRODUCT_EXCUSES, {0}};

#define FUSED_TYPES .dtypes = (OP_TYPE(WEFT_F32) | OP_TYPE(WEFT_F64))
#define PRODUCT FUSED_TYPES, .excuses = product_excuses
#define SERVING PRODUCT, .mode = WEFT_INFER, .flags = OP_NO_GRADIENT

static const op_case rows[] = {
    {"chain",
     build_chain,
     chain_reference,
     {{DIMS(5, 7, 33)}, {DIMS(33)}, {DIMS(7, 1)}},
     FUSED_TYPES},
    {"epilogue", build_layer, layer_reference, {{DIMS(53, 7)}, {DIMS(19, 7)}, {DIMS(19)}}, PRODUCT},
    {"epilogue_one_row",
     build_layer,
     layer_reference,
     {{DIMS(1, 7)}, {DIMS(19, 7)}, {DIMS(19)}},
     PRODUCT},
    {"epilogue_after_slices",
     build_transposed_layer,
     layer_reference,
     {{DIMS(3, 301)}, {DIMS(450, 301)}, {DIMS(450)}},
     SERVING},
    {"packed",
     build_layer,
     layer_reference,
     {{DIMS(7, 5)}, {DIMS(33, 5), .flags = IN_CONSTANT}, {DIMS(33)}},
     SERVING},
    {"packed_in_blocks",
     build_layer,
     layer_reference,
     {{DIMS(9, 530)},
      {DIMS(401, 530), .flags = IN_CONSTANT, .low = -0.1, .high = 0.1},
      {DIMS(401)}},
     SERVING},
    {"conv",
     build_block,
     block_reference,
     {{DIMS(2, 11, 5)}, {DIMS(67, 5, 1), .flags = IN_FIXED}, {DIMS(2, 11, 67)}},
     SERVING},
};
OP_CASES(fusion, rows)

/* Its gradient is built both through the primitives and through the norm that they amount to. */
static weft_value *build_written_norm(op_build *b) {
    return written_norm(b->graph, b->in[0], false, 0.25);
}

static void written_norm_reference(op_reference *r) {
    const double *x = r->in[0].data;
    double *y = op_output(r, 0, r->in[0].shape), squares = 0;
    for (int64_t i = 0; i < r->in[0].count; i++)
        squares += x[i] * x[i];
    for (int64_t i = 0; i < r->in[0].count; i++)
        y[i] = x[i] / sqrt(squares / (double)r->in[0].count + 0.25);
}

static const op_excuse written_norm_excuses[] = {
    {"The primitives square each element in f32, where it overflows.",
     OP_AT_INFINITIES | OP_AT_HUGE | OP_AT_LARGEST},
    {0}};

/* clang-format off */
static const op_case recognised_rows[] = {
    {"written_norm", build_written_norm, written_norm_reference, {{DIMS(1, 7)}},
     .dtypes = OP_TYPE(WEFT_F32), .flags = OP_SECOND_DERIVATIVE, .excuses = written_norm_excuses}};
/* clang-format on */
OP_CASES(fusion, recognised_rows)

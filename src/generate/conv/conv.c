/* Convolution as C. The kernels are in conv.inc and winograd.inc. This arranges their weights and
 * chooses the size of their tiles. */
#include "ops/conv/conv.h"

#include <math.h>

#include "base/narrow.h"
#include "generate/layout/dense.h"
#include "generate/quantize/bytes.h"
#include "ops/conv/fused.h"

enum {
    TILE_ROWS = 5,
    TILE_ROW_BYTES = 64,
    DEPTHWISE_BYTES = 128,
    /* With so few channels, testing a tap for padding would cost as much as its products. */
    FEW_CHANNELS = 4,
    LEAST_BLOCK = 256 /* of pixels, in a weight's gradient */
};

/* For a parameter of the type conv_axis. */
#define FORWARD_AXIS(a)                                                                            \
    WF_LIST_OF((a).input, (a).output, (a).kernel, (a).stride, 1, (a).dilation, (a).before)
#define TRANSPOSED_AXIS(a)                                                                         \
    WF_LIST_OF((a).output, (a).input, (a).kernel, 1, (a).stride, -(a).dilation, -(a).before)

static bool is_depthwise(const wf_conv *conv) {
    return conv->groups > 1 && conv->groups == conv->window.channels &&
           conv->groups == conv->y_channels;
}

/* How many of the channels fit in that many bytes. */
static int64_t lanes_for(int64_t channels, size_t bytes, weft_dtype dtype) {
    return wf_min(channels,
                  (int64_t)(bytes / (dtype == WEFT_F64 ? sizeof(double) : sizeof(float))));
}

/* A view of the weights as [taps, the source's channels in a group, groups, the result's in a
 * group]. */
static weft_tensor arranged_weights(const weft_tensor *weight, const wf_conv *conv,
                                    bool transposed) {
    const int64_t taps = conv->window.rows.kernel * conv->window.columns.kernel;
    const int64_t of_x = conv->window.channels / conv->groups,
                  of_y = conv->y_channels / conv->groups;
    const int64_t source = transposed ? 1 : 3, result = transposed ? 3 : 1;
    weft_tensor view = *weight;
    view.shape = WEFT_SHAPE(taps, of_x, conv->groups, of_x);
    view.shape.dims[source] = of_y;
    view.strides[0] = 1;
    view.strides[2] = of_y * of_x * taps;
    view.strides[source] = of_x * taps;
    view.strides[result] = taps;
    return view;
}

/* Empty unless the arranged weights are quantised, with a scale for each channel of the result. */
static wf_byte_matrix bytes_by_result(wf_generator *out, const weft_tensor *weights) {
    const wf_byte_matrix *bytes =
        wf_as_byte_matrix(out, weights, wf_count_between(&weights->shape, 2, 4));
    return bytes && !bytes->has_rows_as_channels ? *bytes : (wf_byte_matrix){0};
}

static int64_t padding_after(const wf_window_axis *axis) {
    return wf_max(0,
                  wf_window_position(axis, axis->output - 1, axis->kernel - 1) + 1 - axis->input);
}

static bool is_padded(const wf_window_axis *axis) {
    return axis->before > 0 || padding_after(axis) > 0;
}

/* Whether every tap of a transposed convolution reads the pixel at its result's own place. */
static bool is_pointwise(const wf_window_axis *axis) {
    return axis->kernel == 1 && axis->stride == 1 && axis->before == 0 &&
           axis->input == axis->output;
}

static wf_window_axis with_padding_inside(wf_window_axis axis) {
    axis.input += axis.before + padding_after(&axis);
    axis.before = axis.after = 0;
    return axis;
}

/* Copies x among zeros, if that saves time for little memory, and updates the window to match. */
static weft_tensor padded_if_thin(wf_generator *out, const weft_tensor *x, wf_window *window) {
    const wf_window_axis rows = with_padding_inside(window->rows);
    const wf_window_axis columns = with_padding_inside(window->columns);
    const int64_t pixels = window->rows.input * window->columns.input;
    if (window->channels > FEW_CHANNELS || rows.input * columns.input == pixels ||
        rows.input * columns.input > 2 * pixels)
        return *x;
    const weft_tensor padded = wf_shaped_workspace(
        out, x->dtype, WEFT_SHAPE(window->batch, rows.input, columns.input, window->channels));
    const weft_tensor inside =
        wf_narrow(wf_narrow(padded, 1, window->rows.before, window->rows.input), 2,
                  window->columns.before, window->columns.input);
    const weft_tensor from = weft_tensor_view(x->data, x->dtype, inside.shape, 0);
    wf_emit_fill(out, &padded, 0);
    wf_emit_copy(out, &inside, &from);
    window->rows = rows;
    window->columns = columns;
    return padded;
}

/* What a tap outside the image reads, or NULL if there is no such tap. */
static const weft_tensor *zeros_for(wf_generator *out, const wf_window *window, bool transposed,
                                    weft_dtype dtype, int64_t count) {
    static const double zero = 0;
    const bool stays_inside = transposed
                                  ? is_pointwise(&window->rows) && is_pointwise(&window->columns)
                                  : !is_padded(&window->rows) && !is_padded(&window->columns);
    const weft_tensor repeated = {
        .data = (void *)&zero, .dtype = dtype, .shape = WEFT_SHAPE(count)};
    return stays_inside ? NULL : wf_table(out, &repeated);
}

/* What is done to each result: the addend is added, and the sum clamped. */
typedef struct finish {
    const weft_tensor *addend;
    double low, high;
} finish;

/* ---- Winograd's method, for constant weights ---- */

/* It makes the weights 16/9 as large. Flash may be scarce, so only small layers use it. */
enum { MOST_WINOGRAD_KERNELS = 1024, WINOGRAD_PLACES = 16, WINOGRAD_LANES = 16 };

static bool is_plain_three(const wf_window_axis *axis) {
    return axis->kernel == 3 && axis->stride == 1 && axis->dilation == 1 && axis->output >= 6;
}

static bool suits_winograd(const wf_conv *conv) {
    return is_plain_three(&conv->window.rows) && is_plain_three(&conv->window.columns) &&
           conv->groups == 1 && conv->window.channels >= 8 && conv->y_channels >= WINOGRAD_LANES &&
           conv->window.channels * conv->y_channels <= MOST_WINOGRAD_KERNELS;
}

/* G weight G' as [4, 4, channels of x, channels of y], from dense f32 weights on the host. */
static const weft_tensor *winograd_weights(wf_generator *out, const weft_tensor *weight) {
    static const double g[4][3] = {{1, 0, 0}, {0.5, 0.5, 0.5}, {0.5, -0.5, 0.5}, {0, 0, 1}};
    const int64_t width = weight->shape.dims[0], depth = weight->shape.dims[1];
    const int64_t count = WINOGRAD_PLACES * depth * width;
    float *table = wf_generator_allocate(out, (size_t)count, sizeof *table);
    if (!table)
        return NULL;
    for (int64_t i = 0; i < count; i++) {
        const int64_t place = i / width / depth;
        const float *taps =
            (const float *)weight->data + (i % width * depth + i / width % depth) * 9;
        double sum = 0;
        for (int tap = 0; tap < 9; tap++)
            sum += g[place / 4][tap / 3] * taps[tap] * g[place % 4][tap % 3];
        table[i] = (float)sum;
    }
    const weft_tensor view = WEFT_TENSOR(table, 4, 4, depth, width);
    return wf_table(out, &view);
}

/* False if the method does not suit this node. */
static bool emit_by_winograd(wf_generator *out, const weft_compute_context *context, finish then) {
    const wf_conv conv = wf_conv_of_node(context->node, WF_CONV_FORWARD);
    const wf_window *window = &conv.window;
    const weft_tensor *const *in = context->inputs;
    weft_tensor weight;
    if (in[WF_CONV_WEIGHT]->dtype != WEFT_F32 || !suits_winograd(&conv) ||
        !wf_is_known(out, in[WF_CONV_WEIGHT], &weight))
        return false;
    const int64_t squares = (int64_t)WINOGRAD_PLACES * TILE_ROWS;
    const weft_tensor *weights = winograd_weights(out, &weight);
    const weft_tensor *patches = wf_workspace(out, WEFT_F32, squares * window->channels);
    const weft_tensor *products = wf_workspace(out, WEFT_F32, squares * WINOGRAD_LANES);
    WF_CALL(out, "winograd_conv", in[WF_CONV_SOURCE], weights, in[WF_CONV_BIAS], then.addend,
            context->outputs[0], patches, products, window->batch, FORWARD_AXIS(window->rows),
            FORWARD_AXIS(window->columns), window->channels, conv.y_channels, then.low, then.high);
    return true;
}

/* ---- The ops ---- */

static void emit_image(wf_generator *out, const weft_compute_context *context, wf_conv_pass pass,
                       finish then) {
    const bool transposed = pass == WF_CONV_TRANSPOSE;
    wf_conv conv = wf_conv_of_node(context->node, pass);
    wf_window *window = &conv.window;
    const weft_tensor *bias = context->inputs[WF_CONV_BIAS], *result = context->outputs[0];
    const weft_tensor view = arranged_weights(context->inputs[WF_CONV_WEIGHT], &conv, transposed);
    const int64_t depth = view.shape.dims[1], width = view.shape.dims[3];
    const wf_byte_matrix bytes = bytes_by_result(out, &view);
    if (!bytes.bytes && !transposed && emit_by_winograd(out, context, then))
        return;
    const weft_tensor weights = bytes.bytes ? *bytes.bytes : wf_emit_dense(out, &view);
    const weft_tensor source = transposed || is_depthwise(&conv)
                                   ? *context->inputs[WF_CONV_SOURCE]
                                   : padded_if_thin(out, context->inputs[WF_CONV_SOURCE], window);
    const wf_argument rows =
        transposed ? TRANSPOSED_AXIS(window->rows) : FORWARD_AXIS(window->rows);
    const wf_argument columns =
        transposed ? TRANSPOSED_AXIS(window->columns) : FORWARD_AXIS(window->columns);
    if (is_depthwise(&conv)) {
        WF_CALL(out, "depthwise_conv", &source, &weights, bytes.scales, bytes.offsets, bias,
                then.addend, result, window->batch, rows, columns, conv.groups,
                lanes_for(conv.groups, DEPTHWISE_BYTES, result->dtype), then.low, then.high);
        return;
    }
    WF_CALL(out, "conv", &source, &weights, bytes.scales, bytes.offsets, bias, then.addend,
            zeros_for(out, window, transposed, result->dtype, depth), result, window->batch, rows,
            columns, conv.groups, depth, width, wf_min(TILE_ROWS, rows.list[1] * columns.list[1]),
            lanes_for(width, TILE_ROW_BYTES, result->dtype), then.low, then.high);
}

static void emit_forward(wf_generator *out, const weft_compute_context *context) {
    emit_image(out, context, WF_CONV_FORWARD, (finish){NULL, -INFINITY, INFINITY});
}

static void emit_transpose(wf_generator *out, const weft_compute_context *context) {
    emit_image(out, context, WF_CONV_TRANSPOSE, (finish){NULL, -INFINITY, INFINITY});
}

static void emit_fused(wf_generator *out, const weft_compute_context *context) {
    const wf_fused_conv_attributes *a = context->attributes;
    emit_image(out, context, WF_CONV_FORWARD,
               (finish){context->inputs[WF_CONV_ADDEND], a->low, a->high});
}

/* Any other activation is left to a step of its own. */
static bool only_clamps(const wf_node *node) {
    return ((const wf_fused_conv_attributes *)node->attributes)->function == WF_NO_FUNCTION;
}

/* A sum is most accurate if there are about as many blocks as each has terms. */
static void emit_weight_gradient(wf_generator *out, const weft_compute_context *context) {
    const wf_conv conv = wf_conv_of_node(context->node, WF_CONV_WEIGHTS);
    const wf_window *window = &conv.window;
    const weft_tensor *x = context->inputs[WF_CONV_SOURCE], *y = context->inputs[WF_CONV_Y];
    const int64_t pixels = wf_count(&y->shape) / conv.y_channels;
    const int64_t block = wf_max(LEAST_BLOCK, (int64_t)sqrt((double)pixels));
    const int64_t run = wf_max(1, wf_min(block, window->columns.output));
    const int64_t depth = window->channels / conv.groups, width = conv.y_channels / conv.groups;
    if (is_depthwise(&conv))
        WF_CALL(out, "depthwise_weight_gradient", x, y, context->outputs[0],
                wf_workspace(out, x->dtype, conv.groups), window->batch, FORWARD_AXIS(window->rows),
                FORWARD_AXIS(window->columns), conv.groups, block / run, run);
    else
        WF_CALL(out, "conv_weight_gradient", x, y, context->outputs[0], window->batch,
                FORWARD_AXIS(window->rows), FORWARD_AXIS(window->columns), conv.groups, depth,
                width, wf_min(depth, TILE_ROWS), lanes_for(width, TILE_ROW_BYTES, x->dtype),
                block / run, run);
}

const wf_template wf_conv_templates[] = {{"conv", emit_forward, NULL},
                                         {"fused_conv", emit_fused, only_clamps},
                                         {"conv_transpose", emit_transpose, NULL},
                                         {"conv_weight_gradient", emit_weight_gradient, NULL},
                                         {0}};

/* Depthwise convolution, where each channel c of x is a group, and makes m channels of y. It has
 * too little arithmetic for a matrix product, so threads sum their taps directly. Neighbouring
 * threads take neighbouring channels. The weights are [y's channels, taps], packed or not. */
#include "cuda/conv/direct.cuh"
#include "cuda/rows.cuh"
#include "cuda/strided.cuh"

using namespace wf;

namespace {

/* A thread keeps this many sums: of neighbouring pixels, or of neighbouring taps in a row. */
constexpr int RUN = 4;

struct Depthwise {
    Walk walk;
    Divisor multiplier; /* m */
    int x_channels, y_channels;
    int64_t items; /* of work, which is one run for one channel */
};

/* Divides in place, and returns the remainder. */
WF_DEVICE int split(int64_t &number, int divisor) {
    const int64_t dividend = number;
    number = quotient(dividend, divisor);
    return (int)(dividend - number * divisor);
}

__host__ __device__ int runs_in(int length) {
    return (length + RUN - 1) / RUN;
}

} // namespace

/*     y[pixel, o] = bias[o] + sum over the taps of x[source(pixel, tap), o / m] * weight[o, tap]
 *
 *     x[pixel, c] = bias[c] + sum over the taps, and the m channels o that c makes,
 *                             of y[source(pixel, tap), o] * weight[o, tap] */
template <typename T>
WF_RESIDENT_KERNEL(depthwise_image, BLOCK, 4, T *result, const T *source, const T *weight,
                   const T *bias, Depthwise d) {
    const WalkAxis &rows = d.walk.rows, &columns = d.walk.columns;
    const bool gives_x = rows.is_transposed;
    const int channels = gives_x ? d.x_channels : d.y_channels;
    const int source_channels = gives_x ? d.y_channels : d.x_channels;
    const int members = gives_x ? d.multiplier.value : 1;
    WF_GRID_LOOP(item, d.items) {
        int64_t line = item;
        const int channel = split(line, channels);
        const int first = split(line, runs_in(columns.length.value)) * RUN;
        int image = (int)line;
        const int row = rows.length.split(image);
        Real<T> sums[RUN] = {};
        const auto add_row = [&](const T *pixels, const T *taps) {
#pragma unroll 1
            for (int j = 0; j < columns.kernel.value; j++) {
                const Real<T> factor = load(taps, j);
                for_lanes<RUN>([&](int k) {
                    const int column = columns.source(first + k, j);
                    if (column >= 0)
                        sums[k] += load(pixels, (int64_t)column * source_channels) * factor;
                });
            }
        };
#pragma unroll 1
        for (int i = 0; i < rows.kernel.value; i++) {
            const int source_row = rows.source(row, i);
            const int64_t start = (image * rows.source_length + source_row) * columns.source_length;
#pragma unroll 1
            for (int o = channel * members; source_row >= 0 && o < (channel + 1) * members; o++)
                add_row(source + start * source_channels + (gives_x ? o : d.multiplier.into(o)),
                        weight + o * d.walk.taps + i * columns.kernel.value);
        }
        const Real<T> offset = bias ? load(bias, channel) : 0;
        for_lanes<RUN>([&](int k) {
            if (first + k < columns.length.value)
                store(result, (line * columns.length.value + first + k) * channels + channel,
                      sums[k] + offset);
        });
    }
}

/*     partial[part, tap, o] = sum over the part's pixels
 *                             of y[pixel, o] * x[source(pixel, tap), o / m] */
template <typename T>
WF_RESIDENT_KERNEL(depthwise_weights, BLOCK, 4, Real<T> *partial, const T *x, const T *y,
                   Depthwise d, int part_pixels) {
    const WalkAxis &rows = d.walk.rows, &columns = d.walk.columns;
    WF_GRID_LOOP(item, d.items) {
        int64_t part = item;
        const int o = split(part, d.y_channels), c = d.multiplier.into(o);
        const int first = split(part, runs_in(columns.kernel.value)) * RUN;
        const int i = split(part, rows.kernel.value), taps = columns.kernel.value - first;
        const int end = (int)wf_min((part + 1) * part_pixels, d.walk.pixels);
        Real<T> sums[RUN] = {};
#pragma unroll 1
        for (int pixel = (int)part * part_pixels; pixel < end; pixel++) {
            int image = pixel;
            const int position = columns.length.split(image);
            const int row = rows.source(rows.length.split(image), i);
            if (row < 0)
                continue;
            const int64_t start = (image * rows.source_length + row) * columns.source_length;
            const Real<T> factor = load(y, (int64_t)pixel * d.y_channels + o);
            for_lanes<RUN>([&](int k) {
                const int column = columns.source(position, first + k);
                if (k < taps && column >= 0)
                    sums[k] += load(x, (start + column) * d.x_channels + c) * factor;
            });
        }
        const int64_t tap = part * d.walk.taps + i * columns.kernel.value + first;
        for_lanes<RUN>([&](int k) {
            if (k < taps)
                partial[(tap + k) * d.y_channels + o] = sums[k];
        });
    }
}

static Depthwise depthwise_of(const wf_node *node) {
    const wf_conv conv = conv_of(node);
    return {walk_of(conv.window, pass_of(node)), divisor_of(conv.y_channels / conv.groups),
            (int)conv.groups, (int)conv.y_channels, 0};
}

static int64_t threads_per_part(const Depthwise &d) {
    return (int64_t)d.y_channels * d.walk.rows.kernel.value * runs_in(d.walk.columns.kernel.value);
}

/* Enough parts to fill a large GPU, but not so many that adding them up takes longer. */
static WeightParts parts_of(const Depthwise &d) {
    constexpr int64_t THREADS = 1 << 18, MOST_PARTS = 1024, LEAST_PIXELS = 32;
    const int64_t wanted = wf_min(wf_divide_up(THREADS, threads_per_part(d)), MOST_PARTS);
    return {wf_max(wf_min(wanted, d.walk.pixels / LEAST_PIXELS), 1), d.walk.taps, 1, d.y_channels};
}

static size_t partial_bytes(const wf_node *node) {
    if (pass_of(node) != WF_CONV_WEIGHTS)
        return 0;
    const WeightParts parts = parts_of(depthwise_of(node));
    const bool is_wide = wf_dtype_of(node->outputs[0]) == WEFT_F64;
    return (size_t)(parts.count * parts.weights()) * (is_wide ? sizeof(double) : sizeof(float));
}

template <typename T> static weft_status launch_image(weft_compute_context *context, Depthwise d) {
    const weft_tensor *result = context->outputs[0], *packed = input(context, WF_CONV_PACKED);
    const int width = d.walk.columns.length.value;
    d.items = wf_count(&result->shape) / width * runs_in(width);
    return launch(context, depthwise_image<T>, grid_for(context, d.items), elements<T>(result),
                  elements<T>(context->inputs[WF_CONV_SOURCE]),
                  elements<T>(packed ? packed : context->inputs[WF_CONV_WEIGHT]),
                  elements<T>(input(context, WF_CONV_BIAS)), d);
}

template <typename T>
static weft_status launch_weights(weft_compute_context *context, Depthwise d) {
    const WeightParts parts = parts_of(d);
    d.items = parts.count * threads_per_part(d);
    WF_TRY(launch(
        context, depthwise_weights<T>, grid_for(context, d.items),
        static_cast<Real<T> *>(context->workspace), elements<T>(context->inputs[WF_CONV_SOURCE]),
        elements<T>(context->inputs[WF_CONV_Y]), d, (int)wf_divide_up(d.walk.pixels, parts.count)));
    return launch_add_parts<Real<T>>(context, parts);
}

static weft_status launch_depthwise(weft_compute_context *context) {
    const Depthwise d = depthwise_of(context->node);
    return with_float(context->outputs[0]->dtype, [&](auto zero) {
        using T = decltype(zero);
        return pass_of(context->node) == WF_CONV_WEIGHTS ? launch_weights<T>(context, d)
                                                         : launch_image<T>(context, d);
    });
}

extern "C" const wf_cuda_kernel wf_cuda_conv_depthwise_kernels[] = {
    {"conv", launch_depthwise, is_depthwise},
    {"conv_transpose", launch_depthwise, is_depthwise},
    {"conv_weight_gradient", launch_depthwise, is_depthwise, partial_bytes},
    {"half_conv", launch_depthwise, is_depthwise, partial_bytes},
    {}};

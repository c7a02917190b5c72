/* Convolution as plain matrix products, with the windows written out. A window's patch is what lies
 * under it, in the order of a row of the weights: [channels of a group, rows.kernel,
 * columns.kernel]. For a chunk of the windows and one group:
 *
 *     WF_CONV_FORWARD    y = patches weight'
 *     WF_CONV_TRANSPOSE  patches = y weight, and each patch is added to x under its window
 *     WF_CONV_WEIGHTS    weight += y' patches
 *
 * 1. The shape alone decides the chunks, and wf_gemm()'s bits do not depend on the threads.
 * 2. Windows overlap, so threads that add patches share out the pixels of x and not the windows.
 *    Each element of x receives its terms in the order of the windows.
 * 3. With one channel of y, patches would be long and each used once. So x and y change places. At
 *    stride 1 that is again a convolution, with the taps in reverse: its mirror image. */
#include "ops/conv/cpu.h"

#include <string.h>

#include "base/dtype.h"
#include "base/require.h"
#include "cpu/add.h"
#include "cpu/copy.h"
#include "cpu/gemm.h"

enum { CHUNK_BYTES = 256 << 10, GRAIN_ELEMENTS = 1 << 13, LONG_RUN = 16 };

typedef struct chunk {
    const wf_conv *conv;
    const wf_conv_tensors *tensors;
    int64_t group, depth, length; /* a group's channels of x, and the elements of a patch */
    int64_t first, count;         /* of the windows */
    void *patches;
    bool reversed; /* the order of the taps in a patch */
} chunk;

static int64_t window_count(const wf_window *window) {
    return window->batch * window->rows.output * window->columns.output;
}

static int64_t x_pixel_count(const wf_window *window) {
    return window->batch * window->rows.input * window->columns.input;
}

static int64_t patch_length(const wf_conv *conv) {
    const wf_window *window = &conv->window;
    return window->channels / conv->groups * window->rows.kernel * window->columns.kernel;
}

/* Each product reads all of a group's weights. Where those are large, it takes more windows than
 * the cache holds to repay that, but the patches are then no larger than the weights. */
static int64_t chunk_windows(const wf_conv *conv, weft_dtype dtype) {
    const int64_t in_cache = CHUNK_BYTES / wf_max(1, patch_length(conv) * wf_dtype_bytes(dtype));
    const int64_t repaying = wf_min(384, conv->y_channels / conv->groups);
    return wf_min(window_count(&conv->window), wf_max(in_cache, repaying));
}

static bool suits_mirror(const wf_conv *conv, wf_conv_pass pass) {
    const wf_window *window = &conv->window;
    return pass != WF_CONV_TRANSPOSE && conv->y_channels == 1 && window->channels >= 16 &&
           window->rows.stride == 1 && window->columns.stride == 1 &&
           window->rows.kernel * window->columns.kernel >= 3;
}

static wf_window_axis mirrored_axis(const wf_window_axis *axis) {
    const int64_t reach = wf_window_extent(axis) - 1;
    return (wf_window_axis){axis->output,   axis->input,          axis->kernel,       1,
                            axis->dilation, reach - axis->before, reach - axis->after};
}

static wf_conv mirrored(const wf_conv *conv) {
    const wf_window *window = &conv->window;
    return (wf_conv){
        {window->batch, 1, mirrored_axis(&window->rows), mirrored_axis(&window->columns)},
        .y_channels = window->channels,
        .groups = 1};
}

size_t wf_patches_workspace_bytes(const wf_conv *conv, wf_conv_pass pass, weft_dtype dtype) {
    const wf_conv used = suits_mirror(conv, pass) ? mirrored(conv) : *conv;
    return (size_t)(chunk_windows(&used, dtype) * patch_length(&used) * wf_dtype_bytes(dtype));
}

bool wf_conv_suits_patches(const wf_conv *conv, wf_conv_pass pass) {
    const wf_window_axis *columns = &conv->window.columns;
    const int64_t x_channels = conv->window.channels / conv->groups;
    const int64_t y_channels = conv->y_channels / conv->groups;
    /* The other kernels fill their vectors with the result's channels. */
    if (conv->window.channels == 1 && columns->dilation == 1 && columns->kernel >= 2 * LONG_RUN)
        return pass == WF_CONV_TRANSPOSE || y_channels == 1;
    if (pass != WF_CONV_TRANSPOSE || patch_length(conv) < 8)
        return suits_mirror(conv, pass);
    /* They also make a pass over y and the weights for each position within a stride. */
    return (x_channels <= 4 && y_channels >= 8 * x_channels) ||
           (conv->window.rows.stride * columns->stride >= 16 && y_channels >= 64);
}

/* ---- Between x and patches ---- */

/* The taps of one row of a window, in x and in its patch. */
typedef struct run {
    void *x, *patch;
    int64_t taps, depth;
    int64_t tap_step;                /* in x, where channels are dense */
    int64_t channel_step, direction; /* in the patch, where the next tap is 1 or -1 further on */
} run;

/* patch[c, t] = x[t, c], or x[t, c] += patch[c, t]. */
#define DEFINE_MOVE_RUN(name, type)                                                                \
    WF_ALWAYS_INLINE void name(run r, bool adds) {                                                 \
        for (int64_t t = 0; t < r.taps; t++) {                                                     \
            const int64_t first = t * r.tap_step;                                                  \
            for (int64_t c = 0; adds && c < r.depth; c++)                                          \
                ((type *)r.x)[first + c] +=                                                        \
                    ((type *)r.patch)[c * r.channel_step + t * r.direction];                       \
            for (int64_t c = 0; !adds && c < r.depth; c++)                                         \
                ((type *)r.patch)[c * r.channel_step + t * r.direction] =                          \
                    ((type *)r.x)[first + c];                                                      \
        }                                                                                          \
    }
DEFINE_MOVE_RUN(move_floats, float)
DEFINE_MOVE_RUN(move_doubles, double)

WF_ALWAYS_INLINE void move_run(run r, weft_dtype dtype, bool adds, const wf_cpu *worker) {
    const bool is_dense = r.tap_step == 1 && r.direction == 1 && r.taps >= LONG_RUN;
    if (is_dense && adds)
        wf_cpu_add(worker, (wf_addition){dtype, r.taps, r.x, r.x, r.patch});
    else if (is_dense)
        memcpy(r.patch, r.x, (size_t)(r.taps * wf_dtype_bytes(dtype)));
    else if (dtype == WEFT_F64)
        move_doubles(r, adds);
    else
        move_floats(r, adds);
}

static void step_to_next_window(const wf_window *window, wf_pixel *at) {
    if (++at->column < window->columns.output)
        return;
    at->column = 0;
    if (++at->row < window->rows.output)
        return;
    at->row = 0;
    at->image++;
}

/* Fills or adds the patches of some of the chunk's windows, as far as they lie on `pixels` of x. */
WF_ALWAYS_INLINE void move_patches(const chunk *job, wf_span windows, wf_span pixels, bool adds,
                                   const wf_cpu *worker) {
    const wf_window window = job->conv->window;
    const wf_window_axis *rows = &window.rows, *columns = &window.columns;
    const weft_dtype dtype = job->tensors->dtype;
    const int64_t size = wf_dtype_bytes(dtype), taps = rows->kernel * columns->kernel;
    char *x = (char *)job->tensors->x + job->group * job->depth * size;
    wf_pixel at = wf_y_pixel(&window, job->first + windows.begin);
    for (int64_t n = windows.begin; n < windows.end; n++, step_to_next_window(&window, &at)) {
        char *patch = (char *)job->patches + n * job->length * size;
        const wf_span down = wf_taps_inside(rows, at.row),
                      inside = wf_taps_inside(columns, at.column);
        if (!adds && (down.end - down.begin) * (inside.end - inside.begin) < taps)
            memset(patch, 0, (size_t)(job->length * size));
        for (int64_t i = down.begin; i < down.end; i++) {
            const int64_t line =
                (at.image * rows->input + wf_window_position(rows, at.row, i)) * columns->input;
            const int64_t low = wf_max(0, pixels.begin - line);
            const int64_t high = wf_min(columns->input, pixels.end - line);
            const wf_span across = !adds        ? inside
                                   : low < high ? wf_taps_between(columns, at.column, low, high)
                                                : (wf_span){0, 0};
            if (across.begin >= across.end)
                continue;
            const int64_t pixel = line + wf_window_position(columns, at.column, across.begin);
            const int64_t tap = i * columns->kernel + across.begin;
            move_run((run){.x = x + pixel * window.channels * size,
                           .patch = patch + (job->reversed ? taps - 1 - tap : tap) * size,
                           .taps = across.end - across.begin,
                           .depth = job->depth,
                           .tap_step = columns->dilation * window.channels,
                           .channel_step = taps,
                           .direction = job->reversed ? -1 : 1},
                     dtype, adds, worker);
        }
    }
}

static void fill_patches(void *argument, int64_t begin, int64_t end, const wf_cpu *worker) {
    move_patches(argument, (wf_span){begin, end}, (wf_span){0, 0}, false, worker);
}

/* Where x is cut for a thread whose share starts at that window. Any rising cuts that cover x give
 * the same result. These are near the window, so that the shares are about equal. */
static int64_t cut_of_x(const chunk *job, int64_t window) {
    const int64_t pixels = x_pixel_count(&job->conv->window);
    const double part = (double)(job->first + window) / (double)window_count(&job->conv->window);
    return window == 0 ? 0 : window == job->count ? pixels : (int64_t)(part * (double)pixels);
}

static void add_patches(void *argument, int64_t begin, int64_t end, const wf_cpu *worker) {
    const chunk *job = argument;
    move_patches(job, (wf_span){0, job->count}, (wf_span){cut_of_x(job, begin), cut_of_x(job, end)},
                 true, worker);
}

/* ---- Depthwise in f64, where a group's products would be too small to repay a call ---- */

typedef struct depthwise {
    const wf_window *window;
    wf_conv_pass pass;
    const wf_conv_tensors *tensors;
} depthwise;

/* Adds the product of two of x[c], y[c] and weight[c * taps] to the third. */
static void visit_tap(wf_conv_pass pass, double *x, double *y, double *weight, int64_t taps,
                      wf_span channels) {
    for (int64_t c = channels.begin; pass == WF_CONV_FORWARD && c < channels.end; c++)
        y[c] += x[c] * weight[c * taps];
    for (int64_t c = channels.begin; pass == WF_CONV_TRANSPOSE && c < channels.end; c++)
        x[c] += y[c] * weight[c * taps];
    for (int64_t c = channels.begin; pass == WF_CONV_WEIGHTS && c < channels.end; c++)
        weight[c * taps] += x[c] * y[c];
}

/* Visits every tap of every window, for channels [begin, end). */
static void visit_channels(void *argument, int64_t begin, int64_t end, const wf_cpu *worker) {
    (void)worker;
    const depthwise *job = argument;
    const wf_window *window = job->window;
    const wf_window_axis *rows = &window->rows, *columns = &window->columns;
    double *x = job->tensors->x, *y = job->tensors->y, *weight = job->tensors->weight;
    for (wf_pixel at = {0}; at.image < window->batch; step_to_next_window(window, &at)) {
        const wf_span down = wf_taps_inside(rows, at.row),
                      across = wf_taps_inside(columns, at.column);
        for (int64_t i = down.begin; i < down.end; i++) {
            const int64_t line = at.image * rows->input + wf_window_position(rows, at.row, i);
            for (int64_t j = across.begin; j < across.end; j++) {
                const int64_t pixel =
                    line * columns->input + wf_window_position(columns, at.column, j);
                visit_tap(job->pass, x + pixel * window->channels, y,
                          weight + i * columns->kernel + j, rows->kernel * columns->kernel,
                          (wf_span){begin, end});
            }
        }
        y += window->channels;
    }
}

/* ---- The passes ---- */

static wf_product product_of(const chunk *job, wf_conv_pass pass) {
    const wf_conv_tensors *t = job->tensors;
    const int64_t channels = job->conv->y_channels, width = channels / job->conv->groups;
    void *y = wf_element(t->y, t->dtype, job->first * channels + job->group * width);
    void *weight = wf_element(t->weight, t->dtype, job->group * width * job->length);
    const wf_matrix ys = {y, t->dtype, channels, 1}, weights = {weight, t->dtype, job->length, 1};
    const wf_matrix patches = {job->patches, t->dtype, job->length, 1};
    if (pass == WF_CONV_TRANSPOSE)
        return (wf_product){job->count, job->length,  width,    ys,
                            weights,    job->patches, t->dtype, .c_row_stride = job->length};
    if (pass == WF_CONV_WEIGHTS)
        return (wf_product){width,  job->length, job->count,  wf_transposed(ys),           patches,
                            weight, t->dtype,    job->length, .accumulate = job->first > 0};
    const void *bias = t->bias ? wf_element(t->bias, t->dtype, job->group * width) : NULL;
    return (wf_product){
        job->count, width,    job->length,        patches, wf_transposed(weights), y,
        t->dtype,   channels, .column_bias = bias};
}

/* Sets the result to its bias, or to 0, for a method that adds to it. */
static void start_result(const wf_cpu *cpu, const wf_conv *conv, wf_conv_pass pass,
                         const wf_conv_tensors *t) {
    static const double zero;
    const weft_shape shapes[] = {
        [WF_CONV_FORWARD] = WEFT_SHAPE(window_count(&conv->window), conv->y_channels),
        [WF_CONV_TRANSPOSE] = WEFT_SHAPE(x_pixel_count(&conv->window), conv->window.channels),
        [WF_CONV_WEIGHTS] = WEFT_SHAPE(conv->y_channels, patch_length(conv))};
    void *data = pass == WF_CONV_FORWARD ? t->y : pass == WF_CONV_TRANSPOSE ? t->x : t->weight;
    const weft_tensor result = weft_tensor_view(data, t->dtype, shapes[pass], 0);
    weft_tensor start = result;
    start.data = (void *)(t->bias ? t->bias : &zero);
    start.strides[0] = 0;
    start.strides[1] = t->bias != NULL;
    wf_cpu_copy(cpu, &result, &start);
}

static void multiply_chunks(const wf_cpu *cpu, const wf_conv *conv, wf_conv_pass pass,
                            const wf_conv_tensors *tensors, void *workspace, bool reversed) {
    chunk job = {conv,
                 tensors,
                 .depth = conv->window.channels / conv->groups,
                 .length = patch_length(conv),
                 .patches = workspace,
                 .reversed = reversed};
    const int64_t windows = window_count(&conv->window), most = chunk_windows(conv, tensors->dtype);
    const int64_t grain = wf_divide_up(GRAIN_ELEMENTS, job.length);
    if (pass == WF_CONV_TRANSPOSE || windows == 0)
        start_result(cpu, conv, pass, tensors);
    for (; job.first < windows; job.first += most) {
        job.count = wf_min(most, windows - job.first);
        for (job.group = 0; job.group < conv->groups; job.group++) {
            const wf_product product = product_of(&job, pass);
            if (pass != WF_CONV_TRANSPOSE)
                wf_parallel_for(cpu, job.count, grain, fill_patches, &job);
            wf_gemm(cpu, &product);
            if (pass == WF_CONV_TRANSPOSE)
                wf_parallel_for(cpu, job.count, grain, add_patches, &job);
        }
    }
}

void wf_cpu_conv_by_patches(const wf_cpu *cpu, const wf_conv *conv, wf_conv_pass pass,
                            const wf_conv_tensors *tensors, void *workspace) {
    WF_REQUIRE(conv->window.channels % conv->groups == 0 && conv->y_channels % conv->groups == 0);
    const bool is_depthwise =
        conv->window.channels == conv->groups && conv->y_channels == conv->groups;
    if (suits_mirror(conv, pass)) {
        const wf_conv mirror = mirrored(conv);
        multiply_chunks(cpu, &mirror, pass == WF_CONV_FORWARD ? WF_CONV_TRANSPOSE : pass,
                        &(wf_conv_tensors){tensors->dtype, tensors->y, tensors->x, tensors->weight,
                                           tensors->bias},
                        workspace, true);
    } else if (is_depthwise && tensors->dtype == WEFT_F64 && !wf_conv_suits_patches(conv, pass)) {
        start_result(cpu, conv, pass, tensors);
        wf_parallel_for(cpu, conv->groups, 16, visit_channels,
                        &(depthwise){&conv->window, pass, tensors});
    } else {
        multiply_chunks(cpu, conv, pass, tensors, workspace, false);
    }
}

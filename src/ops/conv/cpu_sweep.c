/* The geometry of a sweep, its frame, and its tables of offsets. cpu_sweep.h defines the words. */
#include "ops/conv/cpu_sweep.h"
#include "base/require.h"

#include <string.h>

wf_conv_matrix wf_conv_matrix_of(const wf_conv *conv, wf_conv_pass pass) {
    const int64_t x_channels = conv->window.channels / conv->groups;
    const int64_t y_channels = conv->y_channels / conv->groups;
    wf_conv_matrix matrix = {.groups = conv->groups,
                             .depth = pass == WF_CONV_TRANSPOSE ? y_channels : x_channels,
                             .width = pass == WF_CONV_TRANSPOSE ? x_channels : y_channels,
                             .taps = conv->window.rows.kernel * conv->window.columns.kernel,
                             .depthwise = x_channels == 1 && y_channels == 1};
    if (matrix.depthwise) {
        matrix.width = conv->groups;
        matrix.groups = 1;
    }
    matrix.panels = wf_divide_up(matrix.width, WF_CONV_PANEL);
    matrix.panel_floats = matrix.depth * matrix.taps * WF_CONV_PANEL;
    matrix.group_floats = matrix.panels * matrix.panel_floats;
    return matrix;
}

static wf_sweep_axis forward_axis(const wf_window_axis *window) {
    return (wf_sweep_axis){.size = window->input,
                           .count = window->output,
                           .origin = -window->before,
                           .step = window->stride,
                           .taps = window->kernel,
                           .dilation = window->dilation,
                           .tap_step = 1,
                           .result_step = 1,
                           .result_size = window->output};
}

static int64_t phases_of(const wf_window_axis *window) {
    return wf_min(window->stride, window->input);
}

/* Euclid's algorithm: returns the greatest common divisor of `a` and `modulus`, which is also
 * `factor` times `a`, modulo `modulus`. */
static int64_t common_divisor(int64_t a, int64_t modulus, int64_t *factor) {
    int64_t other_factor = 0;
    for (*factor = 1; modulus != 0;) {
        const int64_t rest = a % modulus, rest_factor = *factor - a / modulus * other_factor;
        a = modulus;
        *factor = other_factor;
        modulus = rest;
        other_factor = rest_factor;
    }
    return a;
}

/* Tap t reaches this phase if t * dilation = phase + before, modulo the stride. The solutions are
 * evenly spaced, and the last of them reads furthest back in the source. They are solved for, since
 * trying each tap in each phase could take hours for a plan that never runs. */
static wf_sweep_axis transposed_axis(const wf_window_axis *window, int64_t phase) {
    wf_sweep_axis axis = {.size = window->output,
                          .count = wf_divide_up(window->input - phase, window->stride),
                          .step = 1,
                          .dilation = 1,
                          .first_result = phase,
                          .result_step = window->stride,
                          .result_size = window->input};
    const int64_t target = phase + window->before; /* of tap * dilation, modulo the stride */
    int64_t factor;
    const int64_t divisor = common_divisor(window->dilation, window->stride, &factor);
    const int64_t period = window->stride / divisor;
    const int64_t lowest = target / divisor % period * (factor % period + period) % period;
    if (target % divisor != 0 || lowest >= window->kernel)
        return axis;
    axis.taps = wf_divide_up(window->kernel - lowest, period);
    axis.first_tap = lowest + (axis.taps - 1) * period;
    axis.origin = (target - axis.first_tap * window->dilation) / window->stride;
    if (axis.taps > 1) {
        axis.tap_step = -period;
        axis.dilation = window->dilation / divisor;
    }
    return axis;
}

/* Drops the outer taps that only ever lie on padding, as most do on a tiny image. */
static void trim_axis(wf_sweep_axis *axis) {
    const int64_t travel = (axis->count - 1) * axis->step;
    const int64_t early =
        wf_min(axis->taps, wf_divide_up(wf_max(-axis->origin - travel, 0), axis->dilation));
    axis->origin += early * axis->dilation;
    axis->first_tap += early * axis->tap_step;
    axis->taps = wf_min(axis->taps - early,
                        wf_divide_up(wf_max(axis->size - axis->origin, 0), axis->dilation));
}

/* A window's pixels are all read at once, so they must not compete for a few cache sets. */
static int64_t pitch_for(int64_t channels) {
    return channels % 128 == 0 ? channels + 16 : channels;
}

int64_t wf_sweep_phases(const wf_conv *conv, wf_conv_pass pass) {
    if (pass != WF_CONV_TRANSPOSE)
        return 1;
    return phases_of(&conv->window.rows) * phases_of(&conv->window.columns);
}

static wf_sweep axes_of(const wf_conv *conv, wf_conv_pass pass, int64_t phase) {
    const wf_window *window = &conv->window;
    wf_sweep sweep = {.matrix = wf_conv_matrix_of(conv, pass),
                      .batch = window->batch,
                      .kernel_columns = window->columns.kernel,
                      .in_frame_order = pass == WF_CONV_WEIGHTS};
    if (pass == WF_CONV_TRANSPOSE) {
        sweep.rows = transposed_axis(&window->rows, phase / phases_of(&window->columns));
        sweep.columns = transposed_axis(&window->columns, phase % phases_of(&window->columns));
        sweep.channels = conv->y_channels;
    } else {
        sweep.rows = forward_axis(&window->rows);
        sweep.columns = forward_axis(&window->columns);
        sweep.channels = window->channels;
    }
    return sweep;
}

/* Sets the frame's length for the axis, and returns whether any padding is read. */
static bool frame_axis(wf_sweep_axis *axis) {
    axis->frame = (axis->count - 1) * axis->step + (axis->taps - 1) * axis->dilation + 1;
    return axis->origin < 0 || axis->origin + axis->frame > axis->size;
}

/* Decides whether the source can be its own frame, and sets the sizes that follow from that. */
static void choose_frame(wf_sweep *sweep) {
    wf_sweep_axis *rows = &sweep->rows, *columns = &sweep->columns;
    const bool pads_rows = frame_axis(rows), pads_columns = frame_axis(columns);
    const int64_t taps = rows->taps * columns->taps;
    sweep->pitch = pitch_for(sweep->channels);
    sweep->padded =
        taps > 0 && (pads_rows || pads_columns || (taps > 1 && sweep->pitch != sweep->channels));
    if (!sweep->padded) {
        sweep->pitch = sweep->channels;
        rows->frame = rows->size;
        columns->frame = columns->size;
    }
    if (taps == 0)
        rows->origin = rows->step = columns->origin = columns->step = 0;
    sweep->reach = (rows->taps - 1) * rows->dilation * columns->frame +
                   (columns->taps - 1) * columns->dilation + 1;
    sweep->pixels = sweep->batch * rows->count * columns->count;
}

wf_sweep wf_sweep_of(const wf_conv *conv, wf_conv_pass pass, int64_t phase) {
    wf_sweep sweep = axes_of(conv, pass, phase);
    trim_axis(&sweep.rows);
    trim_axis(&sweep.columns);
    choose_frame(&sweep);
    sweep.tap_count = sweep.matrix.depth * sweep.rows.taps * sweep.columns.taps;
    return sweep;
}

/* Makes each window cover `side` neighbouring results. */
static void join_windows(wf_sweep_axis *axis, int64_t side) {
    axis->count = wf_divide_up(axis->count, side);
    axis->step = axis->result_step = side;
    axis->taps += side - 1;
}

wf_sweep wf_sweep_of_tiles(const wf_conv *conv, wf_conv_pass pass) {
    wf_sweep sweep = axes_of(conv, pass, 0);
    join_windows(&sweep.rows, conv->winograd);
    join_windows(&sweep.columns, conv->winograd);
    choose_frame(&sweep);
    return sweep;
}

static int64_t whole_frame_pixels(const wf_sweep *sweep) {
    const bool needed = sweep->padded && sweep->reach * sweep->pitch > WF_SWEEP_STRETCH_FLOATS / 2;
    return needed ? sweep->batch * sweep->rows.frame * sweep->columns.frame : 0;
}

static size_t tap_table_bytes(const wf_sweep *sweep) {
    return (size_t)wf_round_up(sweep->tap_count * (int64_t)sizeof(wf_offsets), 64);
}

size_t wf_sweep_workspace_bytes(const wf_sweep *sweep) {
    const int64_t frame_bytes = whole_frame_pixels(sweep) * sweep->pitch * (int64_t)sizeof(float);
    return tap_table_bytes(sweep) + (size_t)wf_round_up(frame_bytes, 64);
}

static void clear(float *to, int64_t count) {
    memset(to, 0, (size_t)count * sizeof *to);
}

/* Writes the frame's pixels [begin, end) to `to`. */
static void fill_frame(const wf_cpu *cpu, const wf_sweep *sweep, float *to, int64_t begin,
                       int64_t end) {
    const wf_conv_kernels *kernels = WF_KERNELS(cpu, wf_conv_simd);
    const wf_sweep_axis *rows = &sweep->rows, *columns = &sweep->columns;
    const int64_t pitch = sweep->pitch, channels = sweep->channels;
    const int64_t line = begin / columns->frame;
    int64_t image = line / rows->frame, row = line % rows->frame, filled = begin;
    /* With short rows, clearing everything once is faster than clearing each gap. */
    const bool short_rows = columns->frame * pitch <= 256;
    if (short_rows)
        clear(to, (end - begin) * pitch);
    for (int64_t start = line * columns->frame; start < end; start += columns->frame) {
        const int64_t source_row = row + rows->origin, source_start = start - columns->origin;
        const int64_t first = wf_max(wf_max(begin, start), source_start);
        const int64_t last =
            wf_min(wf_min(end, start + columns->frame), source_start + columns->size);
        if (source_row >= 0 && source_row < rows->size && first < last) {
            const int64_t pixel =
                (image * rows->size + source_row) * columns->size + first - source_start;
            const int64_t runs = pitch == channels ? 1 : last - first;
            const int64_t run = pitch == channels ? (last - first) * channels : channels;
            if (!short_rows)
                clear(to + (filled - begin) * pitch, (first - filled) * pitch);
            kernels->copy_rows(to + (first - begin) * pitch, pitch, run,
                               sweep->source + pixel * channels, channels, run, runs);
            filled = last;
        }
        if (++row == rows->frame) {
            row = 0;
            image++;
        }
    }
    if (!short_rows)
        clear(to + (filled - begin) * pitch, (end - filled) * pitch);
}

static void fill_whole_frame(void *argument, int64_t begin, int64_t end, const wf_cpu *worker) {
    const wf_sweep *sweep = argument;
    fill_frame(worker, sweep, (float *)sweep->frame + begin * sweep->pitch, begin, end);
}

/* Lists each tap of each source channel: its offset in the frame, and that of its packed
 * weights. */
static void list_taps(const wf_sweep *sweep, wf_offsets *taps) {
    const wf_sweep_axis *rows = &sweep->rows, *columns = &sweep->columns;
    const int64_t depth = sweep->matrix.depth, channel_floats = sweep->matrix.taps * WF_CONV_PANEL;
    const int64_t tap_step = sweep->in_frame_order ? depth : 1;
    const int64_t channel_step = sweep->in_frame_order ? 1 : rows->taps * columns->taps;
    for (int64_t i = 0; i < rows->taps; i++) {
        for (int64_t j = 0; j < columns->taps; j++, taps += tap_step) {
            const int64_t pixel = i * rows->dilation * columns->frame + j * columns->dilation;
            const int64_t tap = (rows->first_tap + i * rows->tap_step) * sweep->kernel_columns +
                                columns->first_tap + j * columns->tap_step;
            wf_offsets at = {pixel * sweep->pitch, tap * WF_CONV_PANEL};
            for (int64_t c = 0; c < depth; c++, at.image++, at.matrix += channel_floats)
                taps[c * channel_step] = at;
        }
    }
}

void wf_sweep_begin(const wf_cpu *cpu, wf_sweep *sweep, const float *source, void *workspace) {
    if (sweep->tap_count > 0)
        list_taps(sweep, workspace);
    /* With no taps the workspace may be NULL, to which C does not allow adding even 0. */
    static const wf_offsets no_taps;
    sweep->taps = sweep->tap_count > 0 ? workspace : &no_taps;
    sweep->source = source;
    if (!sweep->padded) {
        const int64_t origin = sweep->rows.origin * sweep->columns.size + sweep->columns.origin;
        sweep->frame = source + origin * sweep->channels;
    } else if (whole_frame_pixels(sweep) > 0) {
        sweep->frame = (float *)((char *)workspace + tap_table_bytes(sweep));
        wf_parallel_for(cpu, whole_frame_pixels(sweep), 256, fill_whole_frame, sweep);
    }
}

/* Lists up to `most` windows whose first pixels are within `room` of the first window's, and
 * returns the span of those pixels in the frame. */
static wf_span list_pixels(const wf_sweep *sweep, wf_sweep_block *block, int64_t first,
                           int64_t most, int64_t room) {
    const wf_sweep_axis *rows = &sweep->rows, *columns = &sweep->columns;
    const int64_t result_channels = sweep->matrix.groups * sweep->matrix.width;
    const wf_offsets step = {columns->step * sweep->pitch, columns->result_step * result_channels};
    const int64_t line = first / columns->count;
    int64_t image = line / rows->count, row = line % rows->count, column = first % columns->count;
    wf_span span = {0, 0};
    while (block->count < most) {
        const int64_t start =
            (image * rows->frame + row * rows->step) * columns->frame + column * columns->step;
        const int64_t result_row =
            image * rows->result_size + rows->first_result + row * rows->result_step;
        const int64_t result = result_row * columns->result_size + columns->first_result +
                               column * columns->result_step;
        if (block->count == 0)
            span.begin = start;
        const int64_t left = room - (start - span.begin);
        if (left < 0)
            break;
        int64_t run = wf_min(columns->count - column, most - block->count);
        if ((run - 1) * columns->step > left) {
            run = left / columns->step + 1;
            most = block->count + run;
        }
        wf_offsets at = {(start - span.begin) * sweep->pitch, result * result_channels};
        for (wf_offsets *to = block->pixels + block->count, *end = to + run; to < end; to++) {
            *to = at;
            at = (wf_offsets){at.image + step.image, at.matrix + step.matrix};
        }
        block->count += run;
        span.end = start + (run - 1) * columns->step + 1;
        column = 0;
        if (++row == rows->count) {
            row = 0;
            image++;
        }
    }
    return span;
}

wf_sweep_block wf_sweep_block_at(const wf_cpu *worker, const wf_sweep *sweep, int64_t first,
                                 int64_t end) {
    WF_REQUIRE(first < end && end <= sweep->pixels);
    wf_cpu cpu = *worker;
    wf_sweep_block block = {0};
    block.pixels = wf_take_scratch(&cpu, WF_SWEEP_BLOCK_PIXELS * sizeof(wf_offsets));
    block.spare = wf_take_scratch(&cpu, sizeof(float) * WF_SWEEP_BLOCK_PIXELS * WF_CONV_BLOCK);
    const int64_t room =
        sweep->frame ? INT64_MAX : WF_SWEEP_STRETCH_FLOATS / sweep->pitch - sweep->reach;
    const wf_span span =
        list_pixels(sweep, &block, first, wf_min(WF_SWEEP_BLOCK_PIXELS, end - first), room);
    if (sweep->frame) {
        block.image = sweep->frame + span.begin * sweep->pitch;
    } else {
        float *stretch = wf_take_scratch(&cpu, WF_SWEEP_STRETCH_FLOATS * sizeof(float));
        fill_frame(worker, sweep, stretch, span.begin, span.end - 1 + sweep->reach);
        block.image = stretch;
    }
    return block;
}

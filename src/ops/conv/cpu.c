/* The three f32 passes, as products over a sweep's tables, and how threads share them.
 *
 * 1. The forward and transposed passes multiply [pixels, taps] by [taps, channels], where a tap
 *    here is one kernel position of one source channel. The left matrix is never built: cpu_sweep.h
 *    lists where its elements are in the image.
 * 2. The weights' gradient is the product of [taps, pixels] and [pixels, channels], from the same
 *    tables.
 * 3. The result's channels are cut into panels of PANEL, which packed weights keep together. A
 *    column block is up to BLOCK channels of one group.
 * 4. The shape alone decides the order of every sum, so threads do not change the result. */
#include "ops/conv/cpu.h"

#include <string.h>

#include "base/require.h"
#include "ops/conv/cpu_sweep.h"
#include "ops/conv/cpu_winograd.h"
#include "ops/conv/simd_depthwise.h"
#include "ops/elementwise/cpu.h"

enum { PANEL = WF_CONV_PANEL, BLOCK = WF_CONV_BLOCK };

/* The least that is worth a thread: multiply-adds, and floats that are only moved. */
enum { GRAIN_PRODUCTS = 1 << 17, GRAIN_FLOATS = 1 << 14 };

static int64_t grain_for(int64_t least, int64_t per_item) {
    return wf_divide_up(least, wf_max(1, per_item));
}

/* ---- Weights, to and from panels ---- */

enum { SPREAD_ROWS = 16 };

typedef struct packing {
    wf_conv_matrix matrix;
    wf_conv_pass pass;
    float *to;
    const float *from;
    int64_t parts; /* packed copies to sum, when unpacking */
} packing;

static int64_t packed_count(const wf_conv_matrix *matrix) {
    return matrix->groups * matrix->group_floats;
}

int64_t wf_conv_packed_count(const wf_conv *conv, wf_conv_pass pass) {
    const wf_conv_matrix matrix = wf_conv_matrix_of(conv, pass);
    return conv->winograd ? wf_winograd_packed_count(conv, pass) : packed_count(&matrix);
}

/* The three forms of the same weights all differ in size. */
wf_conv wf_cpu_conv_of_node(const wf_node *node, wf_conv_pass pass) {
    wf_conv conv = wf_conv_of_node(node, pass);
    const weft_value *packed =
        node->input_count > WF_CONV_PACKED ? node->inputs[WF_CONV_PACKED] : NULL;
    const int64_t usual = wf_choose_winograd(&conv, false);
    conv.winograd = wf_choose_winograd(&conv, pass == WF_CONV_FORWARD);
    if (!packed || wf_count(wf_shape_of(packed)) != wf_conv_packed_count(&conv, pass))
        conv.winograd = usual;
    return conv;
}

/* Packs or unpacks panels [begin, end) whose columns are y's channels. Such a panel is the
 * transpose of consecutive rows of the weights. */
static void transpose_panels(void *argument, int64_t begin, int64_t end, const wf_cpu *worker) {
    const packing *job = argument;
    const wf_conv_matrix *m = &job->matrix;
    const wf_conv_kernels *kernels = WF_KERNELS(worker, wf_conv_simd);
    const int64_t length = m->depth * m->taps;
    for (int64_t panel = begin; panel < end; panel++) {
        const int64_t column = panel % m->panels * PANEL, width = wf_min(PANEL, m->width - column);
        const int64_t plain = (panel / m->panels * m->width + column) * length;
        const int64_t packed = panel * m->panel_floats;
        if (job->pass == WF_CONV_WEIGHTS)
            kernels->from_panels(job->to + plain, length, width, length, job->from + packed,
                                 job->parts, packed_count(m));
        else
            kernels->to_panel(job->to + packed, job->from + plain, length, width, length);
    }
}

/* Packs rows [begin, end) of the weights into panels whose columns are x's channels. Each row gives
 * a few rows to every panel. Several are taken at a time, so that both sides are visited in long
 * runs. */
static void spread_rows(void *argument, int64_t begin, int64_t end, const wf_cpu *worker) {
    const packing *job = argument;
    const wf_conv_matrix *m = &job->matrix;
    const wf_conv_kernels *kernels = WF_KERNELS(worker, wf_conv_simd);
    const int64_t length = m->width * m->taps;
    for (int64_t row = begin, count = 0; row < end; row += count) {
        count = wf_min(SPREAD_ROWS, wf_min(end - row, m->depth - row % m->depth));
        float *to = job->to + row / m->depth * m->group_floats + row % m->depth * m->taps * PANEL;
        for (int64_t panel = 0; panel < m->panels; panel++, to += m->panel_floats) {
            const float *from = job->from + row * length + panel * PANEL * m->taps;
            const int64_t width = wf_min(PANEL, m->width - panel * PANEL);
            if (m->taps == 1)
                kernels->copy_rows(to, PANEL, PANEL, from, length, width, count);
            for (int64_t i = 0; m->taps > 1 && i < count; i++)
                kernels->to_panel(to + i * m->taps * PANEL, from + i * length, m->taps, width,
                                  m->taps);
        }
    }
}

static void run_packing(const wf_cpu *cpu, packing *job) {
    const wf_conv_matrix *m = &job->matrix;
    if (job->pass == WF_CONV_TRANSPOSE)
        wf_parallel_for(cpu, m->groups * m->depth, grain_for(GRAIN_FLOATS, m->width * m->taps),
                        spread_rows, job);
    else
        wf_parallel_for(cpu, m->groups * m->panels,
                        grain_for(GRAIN_FLOATS, m->panel_floats * job->parts), transpose_panels,
                        job);
}

void wf_cpu_conv_pack(const wf_cpu *cpu, const wf_conv *conv, wf_conv_pass pass, float *packed,
                      const float *weight) {
    WF_REQUIRE(pass != WF_CONV_WEIGHTS);
    if (conv->winograd)
        wf_winograd_pack(cpu, conv, pass, packed, weight);
    else
        run_packing(cpu, &(packing){wf_conv_matrix_of(conv, pass), pass, packed, weight, 1});
}

/* ---- Forward and transposed ---- */

/* Up to BLOCK channels of one group. */
typedef struct column_block {
    int64_t width;
    int64_t source, result, packed; /* where it starts, in a pixel of each and in the weights */
} column_block;

static int64_t column_block_count(const wf_conv_matrix *m) {
    return m->groups * wf_divide_up(m->width, BLOCK);
}

static column_block column_block_at(const wf_conv_matrix *m, int64_t index) {
    const int64_t per_group = wf_divide_up(m->width, BLOCK);
    const int64_t group = index / per_group, column = index % per_group * BLOCK;
    return (column_block){wf_min(BLOCK, m->width - column),
                          m->depthwise ? column : group * m->depth, group * m->width + column,
                          group * m->group_floats + column / PANEL * m->panel_floats};
}

typedef struct convolution {
    wf_sweep sweep;
    float *result;
    const float *packed, *bias;
    const wf_conv_finish *finish;
} convolution;

/* Applies the finish's function, if there is one, to `count` results. */
static void activate(const wf_conv_finish *finish, float *results, int64_t count,
                     const wf_cpu *worker) {
    if (finish && finish->function)
        wf_cpu_apply_block(worker, finish->function, results, results, NULL, NULL, count);
}

/* The same for a range of column blocks of consecutive pixels. */
static void activate_block(const convolution *job, const wf_sweep_block *block, wf_span columns,
                           const wf_cpu *worker) {
    const wf_conv_matrix *m = &job->sweep.matrix;
    const column_block last = column_block_at(m, columns.end - 1);
    const int64_t first = column_block_at(m, columns.begin).result;
    const int64_t width = last.result + last.width - first;
    const int64_t rows_at_once = width == m->groups * m->width ? block->count : 1;
    for (int64_t row = 0; row < block->count; row += rows_at_once)
        activate(job->finish, job->result + block->pixels[row].matrix + first, rows_at_once * width,
                 worker);
}

/* result[pixel, column] = bias[column] + sum over taps of source[pixel + tap] * packed[tap,
 * column], for a range of pixels and a range of column blocks. */
static void convolve(const convolution *job, wf_span pixels, wf_span columns,
                     const wf_cpu *worker) {
    const wf_sweep *sweep = &job->sweep;
    while (pixels.begin < pixels.end) {
        const wf_sweep_block block = wf_sweep_block_at(worker, sweep, pixels.begin, pixels.end);
        for (int64_t index = columns.begin; index < columns.end; index++) {
            const column_block part = column_block_at(&sweep->matrix, index);
            const wf_gather_product product = {.a = block.image + part.source,
                                               .b = job->packed + part.packed,
                                               .bias = job->bias ? job->bias + part.result : NULL,
                                               .c = job->result + part.result,
                                               .rows = block.pixels,
                                               .steps = sweep->taps,
                                               .row_count = block.count,
                                               .step_count = sweep->tap_count,
                                               .columns = part.width,
                                               .b_panel = sweep->matrix.panel_floats,
                                               .c_panel = PANEL,
                                               .b_next = BLOCK / PANEL * sweep->matrix.panel_floats,
                                               .depthwise = sweep->matrix.depthwise,
                                               .consecutive = sweep->matrix.taps == 1,
                                               .finish = job->finish,
                                               .c_start = part.result};
            WF_KERNELS(worker, wf_conv_simd)->product(&product);
        }
        if (job->finish && job->finish->function)
            activate_block(job, &block, columns, worker);
        pixels.begin += block.count;
    }
}

static void convolve_pixels(void *argument, int64_t begin, int64_t end, const wf_cpu *worker) {
    const convolution *job = argument;
    convolve(job, (wf_span){begin, end}, (wf_span){0, column_block_count(&job->sweep.matrix)},
             worker);
}

static void convolve_columns(void *argument, int64_t begin, int64_t end, const wf_cpu *worker) {
    const convolution *job = argument;
    convolve(job, (wf_span){0, job->sweep.pixels}, (wf_span){begin, end}, worker);
}

/* Threads share out whichever is larger, the weights or the image, and all read the other. A
 * result's sum does not depend on the choice. */
static void share_convolution(const wf_cpu *cpu, convolution *job) {
    const wf_sweep *sweep = &job->sweep;
    const wf_conv_matrix *m = &sweep->matrix;
    const int64_t blocks = column_block_count(m), per_result = sweep->tap_count + 4;
    const bool divides_well = blocks % cpu->threads == 0 || blocks >= 4 * (int64_t)cpu->threads;
    /* Reading a weight takes as long as multiplying several pixels by it. */
    const int64_t pixel_cost = wf_max(sweep->pixels, 8);
    if ((divides_well || sweep->pixels < 8) && packed_count(m) > sweep->pixels * sweep->channels)
        wf_parallel_for(cpu, blocks, grain_for(GRAIN_PRODUCTS, pixel_cost * BLOCK * per_result),
                        convolve_columns, job);
    else
        wf_parallel_for(cpu, sweep->pixels,
                        grain_for(GRAIN_PRODUCTS, m->groups * m->panels * PANEL * per_result),
                        convolve_pixels, job);
}

typedef struct depthwise {
    const wf_window *window;
    const wf_conv_operands *operands;
    int64_t row_tiles;
} depthwise;

/* Tiles [begin, end) of a depthwise convolution, in pieces that stay in cache for the function. */
static void convolve_depthwise(void *argument, int64_t begin, int64_t end, const wf_cpu *worker) {
    const depthwise *job = argument;
    const int64_t channels = job->window->channels, width = job->window->columns.output;
    const int64_t most = grain_for(GRAIN_FLOATS, WF_DEPTHWISE_TILE * channels);
    for (int64_t tile = begin, count = 0; tile < end; tile += count) {
        const int64_t row = tile / job->row_tiles, first = tile % job->row_tiles;
        count = wf_min(most, wf_min(end - tile, job->row_tiles - first));
        const wf_span columns = {first * WF_DEPTHWISE_TILE,
                                 wf_min(width, (first + count) * WF_DEPTHWISE_TILE)};
        (*WF_KERNELS(worker, wf_depthwise_row))(job->window, job->operands, row, columns);
        activate(job->operands->finish,
                 job->operands->result + (row * width + columns.begin) * channels,
                 (columns.end - columns.begin) * channels, worker);
    }
}

static void share_depthwise(const wf_cpu *cpu, const wf_window *window,
                            const wf_conv_operands *operands) {
    depthwise job = {window, operands, wf_divide_up(window->columns.output, WF_DEPTHWISE_TILE)};
    const int64_t per_tile =
        WF_DEPTHWISE_TILE * window->channels * (window->rows.kernel * window->columns.kernel + 8);
    wf_parallel_for(cpu, window->batch * window->rows.output * job.row_tiles,
                    grain_for(GRAIN_PRODUCTS, per_tile), convolve_depthwise, &job);
}

void wf_cpu_conv(const wf_cpu *cpu, const wf_conv *conv, wf_conv_pass pass,
                 const wf_conv_operands *operands, void *workspace) {
    WF_REQUIRE(pass != WF_CONV_WEIGHTS && conv->y_channels % conv->groups == 0);
    if (conv->winograd) {
        wf_winograd(cpu, conv, pass, operands, workspace);
        return;
    }
    if (pass == WF_CONV_FORWARD && wf_suits_depthwise_rows(conv)) {
        share_depthwise(cpu, &conv->window, operands);
        return;
    }
    for (int64_t phase = 0; phase < wf_sweep_phases(conv, pass); phase++) {
        convolution job = {wf_sweep_of(conv, pass, phase), operands->result, operands->packed,
                           operands->bias, operands->finish};
        wf_sweep_begin(cpu, &job.sweep, operands->source, workspace);
        share_convolution(cpu, &job);
    }
}

/* ---- The gradient of the weights ---- */

enum { SLICE_PIXELS = 1024, MAX_SLICES = 32, MAX_PARTIAL_FLOATS = 1 << 19, BAND_TAPS = 72 };

/* The pixels are cut into slices, and each slice is summed into its own packed copy of the
 * gradient. Unpacking then adds the copies. An item of work is one band of BAND_TAPS taps, for one
 * column block and one slice. */
typedef struct correlation {
    wf_sweep sweep;
    const float *y;
    float *partials;
    int64_t slices, bands;
} correlation;

static int64_t slice_count(const wf_sweep *sweep) {
    int64_t slices = 1;
    while (slices < MAX_SLICES && sweep->pixels >= 2 * slices * SLICE_PIXELS &&
           2 * slices * packed_count(&sweep->matrix) <= MAX_PARTIAL_FLOATS)
        slices *= 2;
    return slices;
}

/* Points the product at y's rows for a block of pixels. Narrow rows of whole panels serve as they
 * are; others are copied into panels. */
static void choose_y_rows(const correlation *job, const wf_sweep_block *block, int64_t first_pixel,
                          const column_block *part, wf_gather_product *product,
                          const wf_cpu *worker) {
    const wf_conv_matrix *m = &job->sweep.matrix;
    const int64_t channels = m->groups * m->width;
    if (m->width % PANEL == 0 && (channels <= BLOCK || m->depthwise)) {
        product->b = job->y + part->result;
        return;
    }
    const int64_t padded = wf_round_up(part->width, PANEL);
    WF_KERNELS(worker, wf_conv_simd)
        ->copy_rows(block->spare, padded, padded, job->y + first_pixel * channels + part->result,
                    channels, part->width, block->count);
    for (int64_t i = 0; i < block->count; i++)
        block->pixels[i].matrix = i * padded;
    product->b = block->spare;
}

/* partial[tap, column] = sum over the slice's pixels of x[pixel + tap] * y[pixel, column] */
static void correlate_slice(const correlation *job, int64_t slice, wf_span items,
                            const wf_cpu *worker) {
    const wf_sweep *sweep = &job->sweep;
    const wf_conv_matrix *m = &sweep->matrix;
    const int64_t first = sweep->pixels * slice / job->slices;
    const int64_t end = sweep->pixels * (slice + 1) / job->slices;
    for (int64_t pixel = first; pixel < end;) {
        const wf_sweep_block block = wf_sweep_block_at(worker, sweep, pixel, end);
        for (int64_t index = items.begin / job->bands; index * job->bands < items.end; index++) {
            const column_block part = column_block_at(m, index);
            const int64_t first_tap = wf_max(0, items.begin - index * job->bands) * BAND_TAPS;
            const int64_t end_tap =
                wf_min(sweep->tap_count, (items.end - index * job->bands) * BAND_TAPS);
            wf_gather_product product = {.a = block.image + part.source,
                                         .c = job->partials + slice * packed_count(m) + part.packed,
                                         .rows = sweep->taps + first_tap,
                                         .steps = block.pixels,
                                         .row_count = end_tap - first_tap,
                                         .step_count = block.count,
                                         .columns = part.width,
                                         .b_panel = PANEL,
                                         .c_panel = m->panel_floats,
                                         .depthwise = m->depthwise,
                                         .accumulate = pixel > first};
            choose_y_rows(job, &block, pixel, &part, &product, worker);
            WF_KERNELS(worker, wf_conv_simd)->product(&product);
        }
        pixel += block.count;
    }
}

static void correlate(void *argument, int64_t begin, int64_t end, const wf_cpu *worker) {
    const correlation *job = argument;
    const int64_t per_slice = column_block_count(&job->sweep.matrix) * job->bands;
    for (int64_t slice = begin / per_slice; slice * per_slice < end; slice++) {
        const int64_t first = slice * per_slice;
        correlate_slice(job, slice,
                        (wf_span){wf_max(0, begin - first), wf_min(per_slice, end - first)},
                        worker);
    }
}

void wf_cpu_conv_weights(const wf_cpu *cpu, const wf_conv *conv, float *weight, const float *x,
                         const float *y, void *workspace) {
    WF_REQUIRE(conv->window.channels % conv->groups == 0 && conv->y_channels % conv->groups == 0);
    if (conv->winograd) {
        wf_winograd_weights(cpu, conv, weight, x, y, workspace);
        return;
    }
    correlation job = {.sweep = wf_sweep_of(conv, WF_CONV_WEIGHTS, 0), .y = y};
    const wf_conv_matrix *m = &job.sweep.matrix;
    job.partials = (float *)((char *)workspace + wf_sweep_workspace_bytes(&job.sweep));
    job.slices = slice_count(&job.sweep);
    job.bands = wf_divide_up(job.sweep.tap_count, BAND_TAPS);
    if (job.sweep.pixels == 0 || job.sweep.tap_count < m->depth * m->taps)
        memset(job.partials, 0, (size_t)(job.slices * packed_count(m)) * sizeof(float));
    if (job.sweep.pixels > 0) {
        const int64_t per_item = job.sweep.pixels / job.slices *
                                 wf_min(BAND_TAPS, job.sweep.tap_count) *
                                 wf_min(BLOCK, m->panels * PANEL);
        wf_sweep_begin(cpu, &job.sweep, x, workspace);
        wf_parallel_for(cpu, job.slices * column_block_count(m) * job.bands,
                        grain_for(GRAIN_PRODUCTS, per_item), correlate, &job);
    }
    run_packing(cpu, &(packing){*m, WF_CONV_WEIGHTS, weight, job.partials, job.slices});
}

size_t wf_conv_workspace_bytes(const wf_conv *conv, wf_conv_pass pass) {
    if (conv->winograd)
        return wf_winograd_workspace_bytes(conv, pass);
    if (pass == WF_CONV_FORWARD && wf_suits_depthwise_rows(conv))
        return 0;
    size_t most = 0;
    for (int64_t phase = 0; phase < wf_sweep_phases(conv, pass); phase++) {
        const wf_sweep sweep = wf_sweep_of(conv, pass, phase);
        size_t bytes = wf_sweep_workspace_bytes(&sweep);
        if (pass == WF_CONV_WEIGHTS)
            bytes += (size_t)(slice_count(&sweep) * packed_count(&sweep.matrix)) * sizeof(float);
        most = bytes > most ? bytes : most;
    }
    return most;
}

/* 3x3 convolution at stride 1, by the transforms of simd_winograd.h. For each batch of tiles:
 * 1. Each tile's patch of the source is transformed into 16 or 36 points, in scratch.
 * 2. Each point is a matrix product, [tiles, depth] by [depth, width], with the weights' points.
 * 3. Each tile's products are transformed into its 2x2 or 4x4 results.
 *
 * For the weights' gradient, y's tiles are transformed into points as well, and each product sums
 * over the tiles. The last transform is then applied once, when the gradient is unpacked. */
#include "ops/conv/cpu_winograd.h"

#include <string.h>

#include "base/require.h"
#include "ops/conv/cpu_sweep.h"
#include "ops/conv/simd_winograd.h"

enum { PANEL = WF_CONV_PANEL, BLOCK = WF_CONV_BLOCK, TAPS = 9, MAX_CHANNELS = 512 };

/* A batch is the tiles that are transformed together. */
enum { MAX_BATCH = 56, MAX_LARGE_BATCH = 30, POINT_FLOATS = 320 << 10 };

/* ---- Choosing the tiles ---- */

static bool axis_suits(const wf_window_axis *axis) {
    return axis->kernel == 3 && axis->stride == 1 && axis->dilation == 1 && axis->output >= 2 &&
           axis->input >= 2;
}

/* Estimates a forward pass's time for each weight of one tap, in multiply-adds. A side of 1 stands
 * for the plain method. Fetching a weight from memory costs about as much as using it 10 times. */
static double served_cost(const wf_conv *conv, int64_t side) {
    const wf_window *window = &conv->window;
    const double tiles = (double)window->batch * (double)wf_divide_up(window->rows.output, side) *
                         (double)wf_divide_up(window->columns.output, side);
    const double transform = side == 4 ? 20 : side == 2 ? 12 : 0;
    const double transforms =
        transform / (double)window->channels + transform / (double)conv->y_channels;
    return (double)((side + 2) * (side + 2)) * (tiles * (1 + transforms) + 10);
}

/* It takes enough channels to repay transforming the images. Unless the weights are served, it also
 * takes enough pixels to repay transforming those. */
int64_t wf_choose_winograd(const wf_conv *conv, bool is_served) {
    const wf_window *window = &conv->window;
    if (conv->groups != 1 || !axis_suits(&window->rows) || !axis_suits(&window->columns) ||
        wf_min(window->channels, conv->y_channels) < 16 ||
        wf_max(window->channels, conv->y_channels) > MAX_CHANNELS)
        return 0;
    if (window->batch * (window->rows.output / 2) * (window->columns.output / 2) < 32)
        return is_served && served_cost(conv, 2) < 0.9 * served_cost(conv, 1) ? 2 : 0;
    return is_served && served_cost(conv, 4) < 0.9 * served_cost(conv, 2) ? 4 : 2;
}

/* ---- The weights' layout ---- */

/* Packed weights are [panels, points, depth + 1, PANEL]. Rows whose stride is a multiple of the
 * cache's way size would compete for a few of its sets. The extra row prevents that, as does the
 * spare panel after each tile's points. */
typedef struct layout {
    int64_t side, points; /* of a tile */
    int64_t depth, width, panels;
    int64_t point_floats, panel_floats, floats;
} layout;

static layout layout_of(const wf_conv *conv, wf_conv_pass pass) {
    const wf_conv_matrix m = wf_conv_matrix_of(conv, pass);
    const int64_t point = (m.depth + 1) * PANEL;
    const int64_t side = conv->winograd, points = (side + 2) * (side + 2);
    return (layout){side,     points, m.depth,        m.width,
                    m.panels, point,  points * point, m.panels * points * point};
}

static const wf_winograd_kernels *transforms_for(const layout *l, const wf_cpu *cpu) {
    return l->side == 4 ? WF_KERNELS(cpu, wf_large_winograd_simd)
                        : WF_KERNELS(cpu, wf_winograd_simd);
}

int64_t wf_winograd_packed_count(const wf_conv *conv, wf_conv_pass pass) {
    return layout_of(conv, pass).floats;
}

/* ---- Weights, to and from points ---- */

enum { PIECE_DEPTH = 16 };

typedef struct packing {
    layout layout;
    wf_conv_pass pass;
    float *to;
    const float *from;
    int64_t parts; /* packed copies to sum, when unpacking */
} packing;

/* Transforms weights into points, or a gradient's points into weights. An item is PIECE_DEPTH rows
 * of one panel, and items follow the order of the plain weights. */
static void convert_pieces(void *argument, int64_t begin, int64_t end, const wf_cpu *worker) {
    const packing *job = argument;
    const layout *l = &job->layout;
    const wf_conv_kernels *panels = WF_KERNELS(worker, wf_conv_simd);
    const wf_winograd_kernels *transforms = transforms_for(l, worker);
    const bool transposed = job->pass == WF_CONV_TRANSPOSE;
    const int64_t pieces = wf_divide_up(l->depth, PIECE_DEPTH), row = l->depth * TAPS;
    float *kernels = (float *)worker->scratch;
    for (int64_t item = begin; item < end; item++) {
        const int64_t panel = transposed ? item % l->panels : item / pieces;
        const int64_t first = (transposed ? item / l->panels : item % pieces) * PIECE_DEPTH;
        const int64_t depth = wf_min(PIECE_DEPTH, l->depth - first);
        const int64_t width = wf_min(PANEL, l->width - panel * PANEL);
        const int64_t packed = panel * l->panel_floats + first * PANEL;
        const int64_t plain = panel * PANEL * row + first * TAPS;
        if (job->pass == WF_CONV_WEIGHTS) {
            transforms->to_kernels(kernels, depth, job->from + packed, l->point_floats, job->parts,
                                   l->floats);
            panels->from_panels(job->to + plain, row, width, depth * TAPS, kernels, 1, 0);
            continue;
        }
        if (!transposed)
            panels->to_panel(kernels, job->from + plain, row, width, depth * TAPS);
        for (int64_t i = 0; transposed && i < depth; i++)
            panels->to_panel(kernels + i * TAPS * PANEL,
                             job->from + ((first + i) * l->width + panel * PANEL) * TAPS, TAPS,
                             width, TAPS);
        transforms->from_kernels(job->to + packed, l->point_floats, kernels, depth, transposed);
    }
}

static void run_packing(const wf_cpu *cpu, packing *job) {
    const int64_t pieces = wf_divide_up(job->layout.depth, PIECE_DEPTH);
    wf_parallel_for(cpu, job->layout.panels * pieces, wf_divide_up(8, job->parts), convert_pieces,
                    job);
}

void wf_winograd_pack(const wf_cpu *cpu, const wf_conv *conv, wf_conv_pass pass, float *packed,
                      const float *weight) {
    run_packing(cpu, &(packing){layout_of(conv, pass), pass, packed, weight, 1});
}

/* ---- The three passes ---- */

typedef struct winograd {
    wf_sweep sweep;
    layout layout;
    wf_conv_pass pass;
    float *tiled;  /* the image that is cut into tiles: the result, or y */
    float *packed; /* the weights, or a copy of their gradient per slice of the tiles */
    const float *bias;
    const wf_conv_finish *finish;
    int64_t slices;
} winograd;

/* One thread's batch of tiles, and the tables that make products of their points. */
typedef struct batch {
    wf_tiles patches, results;
    int64_t capacity;
    int64_t unit; /* the height of the products' register tiles: sizes are best a multiple of it */
    wf_sweep_block stretch; /* the patches not yet used, which may outlast a batch */
    wf_offsets at[MAX_BATCH], tiles[MAX_BATCH], channels[MAX_CHANNELS];
    wf_tile_size sizes[MAX_BATCH];
} batch;

_Static_assert(sizeof(batch) + WF_SWEEP_SCRATCH_BYTES + sizeof(float) * POINT_FLOATS <=
                   WF_SCRATCH_BYTES,
               "a batch and a block must fit in scratch");

static int64_t floats_per_tile(const layout *l, int64_t channels) {
    return l->points * wf_round_up(channels, PANEL) + PANEL;
}

static wf_tiles points_for(wf_cpu *cpu, const layout *l, int64_t channels, int64_t capacity) {
    wf_tiles tiles = {.channels = channels,
                      .tile_step = floats_per_tile(l, channels),
                      .point_step = wf_round_up(channels, PANEL)};
    tiles.points = wf_take_scratch(cpu, (size_t)(capacity * tiles.tile_step) * sizeof(float));
    return tiles;
}

static batch *new_batch(wf_cpu *cpu, const winograd *job) {
    WF_REQUIRE(job->layout.depth <= MAX_CHANNELS);
    const layout *l = &job->layout;
    batch *b = wf_take_scratch(cpu, sizeof *b);
    b->unit = cpu->isa == WF_ISA_AVX2 || l->width >= BLOCK ? 6 : l->width <= PANEL ? 9 : 8;
    b->capacity = wf_min(l->side == 4 ? MAX_LARGE_BATCH : MAX_BATCH,
                         POINT_FLOATS / (floats_per_tile(l, l->depth) + floats_per_tile(l, BLOCK)));
    b->patches = points_for(cpu, l, l->depth, b->capacity);
    b->patches.column_step = job->sweep.pitch;
    b->patches.row_step = job->sweep.columns.frame * job->sweep.pitch;
    b->results = points_for(cpu, l, wf_min(BLOCK, l->width), b->capacity);
    b->results.column_step = l->width;
    b->results.row_step = job->sweep.columns.result_size * l->width;
    b->results.at = b->at;
    b->results.sizes = b->sizes;
    b->stretch.count = 0;
    for (int64_t i = 0; i < b->capacity; i++)
        b->tiles[i] = (wf_offsets){i * b->patches.tile_step, i * b->results.tile_step};
    for (int64_t i = 0; i < l->depth; i++)
        b->channels[i] = (wf_offsets){i, i * PANEL};
    return b;
}

/* Makes the points of the next `count` patches, from tile `first` on. */
static void load_patches(batch *b, const winograd *job, int64_t first, int64_t count, int64_t end,
                         const wf_cpu *cpu) {
    wf_tiles piece = b->patches;
    for (int64_t done = 0; done < count; done += piece.count) {
        if (b->stretch.count == 0)
            b->stretch = wf_sweep_block_at(cpu, &job->sweep, first + done, end);
        piece.at = b->stretch.pixels;
        piece.count = wf_min(count - done, b->stretch.count);
        piece.points = b->patches.points + done * piece.tile_step;
        transforms_for(&job->layout, cpu)->from_patches(&piece, b->stretch.image);
        memcpy(b->at + done, piece.at, (size_t)piece.count * sizeof *piece.at);
        b->stretch.pixels += piece.count;
        b->stretch.count -= piece.count;
    }
    b->patches.count = b->results.count = count;
}

/* Notes how many results each tile has. */
static void mark_edges(batch *b, const wf_sweep *sweep, int64_t first, int64_t count) {
    const wf_sweep_axis *rows = &sweep->rows, *columns = &sweep->columns;
    const int64_t side = rows->result_step;
    int64_t row = first / columns->count % rows->count, column = first % columns->count;
    for (int64_t i = 0; i < count; i++) {
        b->sizes[i] = (wf_tile_size){(uint8_t)wf_min(side, rows->result_size - row * side),
                                     (uint8_t)wf_min(side, columns->result_size - column * side)};
        if (++column == columns->count) {
            column = 0;
            row = row + 1 == rows->count ? 0 : row + 1;
        }
    }
}

/* The products of a batch, one for each point, for one block of columns whose weights start at
 * `packed`:
 *
 *     results[tile, j] = sum over c of patches[tile, c] * weights[c, j]
 *     weights[c, j]    = sum over tiles of patches[tile, c] * results[tile, j]    (the gradient) */
static void multiply_points(const winograd *job, const batch *b, float *packed, bool accumulate,
                            const wf_cpu *worker) {
    const layout *l = &job->layout;
    for (int64_t point = 0; point < l->points; point++) {
        float *weights = packed + point * l->point_floats;
        float *results = b->results.points + point * b->results.point_step;
        wf_gather_product p = {.a = b->patches.points + point * b->patches.point_step,
                               .b = weights,
                               .c = results,
                               .rows = b->tiles,
                               .steps = b->channels,
                               .row_count = b->patches.count,
                               .step_count = l->depth,
                               .columns = b->results.channels,
                               .b_panel = l->panel_floats,
                               .c_panel = PANEL,
                               .b_next = l->point_floats,
                               .consecutive = true};
        if (job->pass == WF_CONV_WEIGHTS)
            p = (wf_gather_product){.a = p.a,
                                    .b = results,
                                    .c = weights,
                                    .rows = p.steps,
                                    .steps = p.rows,
                                    .row_count = p.step_count,
                                    .step_count = p.row_count,
                                    .columns = p.columns,
                                    .b_panel = PANEL,
                                    .c_panel = l->panel_floats,
                                    .accumulate = accumulate};
        WF_KERNELS(worker, wf_conv_simd)->product(&p);
    }
}

/* Cuts the `left` tiles into as few batches as possible, of about equal size. */
static int64_t next_batch_size(const batch *b, int64_t left) {
    const int64_t even = wf_divide_up(left, wf_divide_up(left, b->capacity));
    const int64_t most = left <= b->capacity ? left : b->capacity / b->unit * b->unit;
    return wf_min(most, wf_round_up(even, b->unit));
}

/* Runs a range of tiles through the three steps, for a range of column blocks. */
static void sweep_tiles(const winograd *job, float *packed, wf_span tiles, wf_span blocks,
                        const wf_cpu *worker) {
    const wf_winograd_kernels *transforms = transforms_for(&job->layout, worker);
    wf_cpu cpu = *worker;
    batch *b = new_batch(&cpu, job);
    for (int64_t tile = tiles.begin; tile < tiles.end; tile += b->results.count) {
        load_patches(b, job, tile, next_batch_size(b, tiles.end - tile), tiles.end, &cpu);
        mark_edges(b, &job->sweep, tile, b->results.count);
        for (int64_t column = blocks.begin * BLOCK; column < blocks.end * BLOCK; column += BLOCK) {
            b->results.channels = wf_min(BLOCK, job->layout.width - column);
            if (job->pass == WF_CONV_WEIGHTS)
                transforms->from_results(&b->results, job->tiled + column);
            multiply_points(job, b, packed + column / PANEL * job->layout.panel_floats,
                            tile > tiles.begin, &cpu);
            if (job->pass != WF_CONV_WEIGHTS)
                transforms->to_results(&b->results, job->tiled, column, job->bias, job->finish);
        }
    }
}

static int64_t block_count(const layout *l) {
    return wf_divide_up(l->width, BLOCK);
}

static void share_tiles(void *argument, int64_t begin, int64_t end, const wf_cpu *worker) {
    const winograd *job = argument;
    sweep_tiles(job, job->packed, (wf_span){begin, end}, (wf_span){0, block_count(&job->layout)},
                worker);
}

/* An item is one block of columns for one slice of the tiles. */
static void share_blocks(void *argument, int64_t begin, int64_t end, const wf_cpu *worker) {
    const winograd *job = argument;
    const int64_t blocks = block_count(&job->layout), tiles = job->sweep.pixels;
    for (int64_t slice = begin / blocks; slice * blocks < end; slice++)
        sweep_tiles(
            job, job->packed + slice * job->layout.floats,
            (wf_span){tiles * slice / job->slices, tiles * (slice + 1) / job->slices},
            (wf_span){wf_max(0, begin - slice * blocks), wf_min(blocks, end - slice * blocks)},
            worker);
}

void wf_winograd(const wf_cpu *cpu, const wf_conv *conv, wf_conv_pass pass,
                 const wf_conv_operands *operands, void *workspace) {
    winograd job = {wf_sweep_of_tiles(conv, pass),
                    layout_of(conv, pass),
                    pass,
                    operands->result,
                    (float *)operands->packed,
                    operands->bias,
                    operands->finish,
                    1};
    const int64_t blocks = block_count(&job.layout);
    wf_sweep_begin(cpu, &job.sweep, operands->source, workspace);
    const int64_t few_tiles = job.layout.side == 4 ? MAX_LARGE_BATCH / 2 : MAX_BATCH;
    if (blocks % cpu->threads == 0 && job.sweep.pixels < few_tiles * cpu->threads)
        wf_parallel_for(cpu, blocks, 1, share_blocks, &job);
    else
        wf_parallel_for(cpu, job.sweep.pixels, wf_max(6, (1 << 17) / job.layout.floats),
                        share_tiles, &job);
}

enum { SLICE_TILES = 256, MAX_SLICES = 32, MAX_PARTIAL_FLOATS = 1 << 20 };

/* How many copies of the gradient are summed apart. It depends on the shape alone, so threads do
 * not change the result. A single block of columns gets at least two, to give a second thread
 * work. */
static int64_t slice_count(const wf_sweep *sweep, const layout *l) {
    int64_t slices = block_count(l) == 1 ? 2 : 1;
    while (slices < MAX_SLICES && sweep->pixels >= 2 * slices * SLICE_TILES &&
           2 * slices * l->floats <= MAX_PARTIAL_FLOATS)
        slices *= 2;
    return slices;
}

void wf_winograd_weights(const wf_cpu *cpu, const wf_conv *conv, float *weight, const float *x,
                         const float *y, void *workspace) {
    winograd job = {.sweep = wf_sweep_of_tiles(conv, WF_CONV_WEIGHTS),
                    .layout = layout_of(conv, WF_CONV_WEIGHTS),
                    .pass = WF_CONV_WEIGHTS,
                    .tiled = (float *)y};
    job.packed = (float *)((char *)workspace + wf_sweep_workspace_bytes(&job.sweep));
    job.slices = slice_count(&job.sweep, &job.layout);
    wf_sweep_begin(cpu, &job.sweep, x, workspace);
    wf_parallel_for(cpu, job.slices * block_count(&job.layout), 1, share_blocks, &job);
    run_packing(cpu, &(packing){job.layout, WF_CONV_WEIGHTS, weight, job.packed, job.slices});
}

size_t wf_winograd_workspace_bytes(const wf_conv *conv, wf_conv_pass pass) {
    const wf_sweep sweep = wf_sweep_of_tiles(conv, pass);
    const layout l = layout_of(conv, pass);
    const int64_t partials = pass == WF_CONV_WEIGHTS ? slice_count(&sweep, &l) * l.floats : 0;
    return wf_sweep_workspace_bytes(&sweep) + (size_t)partials * sizeof(float);
}

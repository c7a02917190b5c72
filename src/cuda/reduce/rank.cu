/* The positions of the first `count` elements of each line, in sorted order. A line is the
 * middle axis of [outer, length, inner], and equal elements keep their order.
 *
 * A small count is picked one element at a time. A larger one is merge sorted: short runs are
 * sorted, and then neighbouring runs are merged until one is left. A run keeps only its first
 * `count` elements. */
#include "cuda/reduce/rank.cuh"

#include "cuda/any_element.cuh"
#include "cuda/collective.cuh"
#include "cuda/launch.cuh"
#include "ops/reduce/reduce.h"

using namespace wf;

namespace {

constexpr int64_t MOST_PICKS = 8, LONGEST_PICKED_LINE = 1 << 17, FIRST_RUN = 32;

struct Entry {
    int64_t key; /* larger for an element that comes earlier */
    int64_t position;

    WF_DEVICE bool precedes(const Entry &other) const {
        return key > other.key || (key == other.key && position < other.position);
    }
};

struct Ranked {
    const void *x;
    weft_dtype dtype;
    wf_lines lines;
    wf_ranking ranking;

    WF_DEVICE Entry entry(int64_t line_start, int64_t position) const {
        const int64_t at = line_start + position * lines.inner;
        int64_t key;
        if (wf_is_float(dtype)) {
            const double number = load_any<double>(x, dtype, at);
            if (number != number)
                return {ranking.nan_first ? INT64_MAX : INT64_MIN, position};
            memcpy(&key, &number, sizeof key);
            key = key < 0 ? -(key & INT64_MAX) : key;
        } else {
            key = load_any<int64_t>(x, dtype, at);
        }
        return {ranking.smallest ? ~key : key, position};
    }
};

/* Lines of positions, in which each run of `run` slots begins with its elements in order, or with
 * as many of them as are wanted. */
struct Runs {
    int64_t *slots;
    wf_lines lines;
    int64_t run;

    WF_DEVICE int64_t &at(int64_t line, int64_t slot) const {
        return slots[wf_line_start(lines, line) + slot * lines.inner];
    }
};

} // namespace

/* result[line, slot] is the position of the first element that comes after that of slot - 1.
 * `width` threads share the search of a line. */
WF_KERNEL(pick_in_turn, BLOCK, Runs result, Ranked ranked, int width) {
    const int64_t lines = ranked.lines.outer * ranked.lines.inner, across = BLOCK / width;
    const int turn = (int)threadIdx.x % width;
    for (int64_t first = blockIdx.x * across; first < lines; first += gridDim.x * across) {
        const int64_t line = first + threadIdx.x / width, start = wf_line_start(ranked.lines, line);
        const int64_t length = line < lines ? ranked.lines.length : 0;
        Entry previous = {INT64_MAX, -1};
        for (int64_t slot = 0; slot < ranked.ranking.count; slot++) {
            Entry best = {INT64_MIN, INT64_MAX};
#pragma unroll 1
            for (int64_t position = turn; position < length; position += width) {
                const Entry entry = ranked.entry(start, position);
                if (previous.precedes(entry) && entry.precedes(best))
                    best = entry;
            }
            previous = group_reduce(
                best, [](Entry a, Entry b) { return a.precedes(b) ? a : b; }, width);
            if (line < lines && turn == 0)
                result.at(line, slot) = previous.position;
        }
    }
}

/* Sorts each run of FIRST_RUN elements. An element's place in its run is the number of elements
 * there that precede it. */
WF_KERNEL(sort_runs, BLOCK, Runs to, Ranked ranked) {
    const wf_lines lines = ranked.lines;
    WF_GRID_LOOP(i, lines.outer * lines.length * lines.inner) {
        const int64_t line = i / lines.length, position = i % lines.length;
        const int64_t start = wf_line_start(lines, line), first = position / FIRST_RUN * FIRST_RUN;
        const Entry own = ranked.entry(start, position);
        int64_t place = 0;
#pragma unroll 1
        for (int64_t other = first; other < wf_min(first + FIRST_RUN, lines.length); other++)
            place += ranked.entry(start, other).precedes(own);
        if (place < ranked.ranking.count)
            to.at(line, first + place) = position;
    }
}

/* Merges each pair of runs. An element's new place is its old one, plus the number of elements
 * that precede it in the other run, which a binary search finds. */
WF_KERNEL(merge_runs, BLOCK, Runs to, Runs from, Ranked ranked, int64_t runs, int64_t kept) {
    const wf_lines lines = ranked.lines;
    WF_GRID_LOOP(i, lines.outer * lines.inner * runs * kept) {
        const int64_t slot = i % kept, run = i / kept % runs, line = i / kept / runs;
        if (run * from.run + slot >= lines.length)
            continue;
        const int64_t start = wf_line_start(lines, line), neighbour = (run ^ 1) * from.run;
        const Entry own = ranked.entry(start, from.at(line, run * from.run + slot));
        int64_t low = 0, high = wf_min(kept, lines.length - neighbour);
        while (low < high) {
            const int64_t middle = (low + high) / 2;
            if (ranked.entry(start, from.at(line, neighbour + middle)).precedes(own))
                low = middle + 1;
            else
                high = middle;
        }
        if (slot + low < ranked.ranking.count)
            to.at(line, run / 2 * to.run + slot + low) = own.position;
    }
}

static bool is_picked(wf_lines lines, wf_ranking ranking) {
    return ranking.count <= MOST_PICKS && lines.length <= LONGEST_PICKED_LINE;
}

size_t wf::rank_workspace(wf_lines lines, wf_ranking ranking) {
    if (is_picked(lines, ranking) || lines.length <= FIRST_RUN)
        return 0;
    return 2 * (size_t)(lines.outer * lines.length * lines.inner) * sizeof(int64_t);
}

weft_status wf::rank(const weft_compute_context *context, weft_dtype dtype, wf_lines lines,
                     wf_ranking ranking, const void *x, int64_t *positions, void *workspace) {
    const Ranked ranked = {x, dtype, lines, ranking};
    const Runs result = {positions, {lines.outer, ranking.count, lines.inner}, lines.length};
    const int64_t line_count = lines.outer * lines.inner, count = line_count * lines.length;
    if (is_picked(lines, ranking)) {
        const int width =
            power_of_two_for(lines.length / 8, BLOCK / power_of_two_for(lines.inner, WARP));
        const Grid grid = {blocks_for(context, wf_divide_up(line_count, BLOCK / width)), BLOCK};
        return launch(context, pick_in_turn, grid, result, ranked, width);
    }
    int64_t *const buffers = static_cast<int64_t *>(workspace);
    const auto runs_of = [&](int pass) {
        const int64_t run = FIRST_RUN << pass;
        return run < lines.length ? Runs{buffers + pass % 2 * count, lines, run} : result;
    };
    WF_TRY(launch(context, sort_runs, grid_for(context, count), runs_of(0), ranked));
    for (int pass = 0; runs_of(pass).run < lines.length; pass++) {
        const Runs from = runs_of(pass);
        const int64_t runs = wf_divide_up(lines.length, from.run);
        const int64_t kept = wf_min(from.run, ranking.count);
        WF_TRY(launch(context, merge_runs, grid_for(context, line_count * runs * kept),
                      runs_of(pass + 1), from, ranked, runs, kept));
    }
    return WEFT_OK;
}

static Ranked topk_of(const wf_node *node, const weft_tensor &x) {
    const auto &a = *static_cast<const wf_topk_attributes *>(node->attributes);
    return {x.data, x.dtype, wf_lines_between(&x.shape, a.axis, a.axis + 1),
            wf_ranking{a.count, a.smallest, a.nan_first}};
}

static size_t topk_workspace(const wf_node *node) {
    const Ranked topk = topk_of(node, node->inputs[0]->tensor);
    return rank_workspace(topk.lines, topk.ranking);
}

static weft_status launch_topk(weft_compute_context *context) {
    const Ranked topk = topk_of(context->node, *context->inputs[0]);
    return rank(context, topk.dtype, topk.lines, topk.ranking, topk.x,
                elements<int64_t>(context->outputs[0]), context->workspace);
}

extern "C" const wf_cuda_kernel wf_cuda_reduce_rank_kernels[] = {
    {"topk_indices", launch_topk, nullptr, topk_workspace}, {}};

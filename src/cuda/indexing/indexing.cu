/* Gathering, scattering and the key-value cache. A scatter sorts its indices first, so that one
 * thread takes all the items of a place, in the CPU's order and with no atomics. Adding to a small
 * table needs no sort. */
#include "cuda/any_element.cuh"
#include "cuda/collective.cuh"
#include "cuda/launch.cuh"
#include "cuda/reduce/rank.cuh"
#include "cuda/strided.cuh"
#include "ops/attention/attention.h"
#include "ops/indexing/indexing.h"

using namespace wf;

namespace {

enum Unit { ELEMENTS, SLICES };

struct Indices {
    const void *data;
    weft_dtype dtype;
    int64_t limit;
    FaultReporter report;

    WF_DEVICE int64_t operator[](int64_t position) const {
        return load_any<int64_t>(data, dtype, position);
    }
    WF_DEVICE bool check(int64_t position, int64_t index) const {
        const bool valid = (uint64_t)index < (uint64_t)limit;
        if (!valid)
            report(WF_BAD_INDEX, position, index, limit);
        return valid;
    }
};

/* The operands of a scatter's loop: where the item's line along the axis begins in each tensor,
 * and how far along that line the item is. */
enum { ITEMS, INDICES, TABLE, TURN };

/* A long sum of f32 would drift, so it is kept in f64. */
template <typename T> struct SumOf { using Type = T; };
template <> struct SumOf<float> { using Type = double; };

struct ScatterAxis {
    int64_t length, item_stride, index_stride, table_stride;
};

} // namespace

/* items[outer, i, inner] = table[outer, indices[outer, i, inner], inner]. `loop` walks the
 * indices and the table together, and `step` is the table's stride along the indexed axis. */
template <typename T>
WF_KERNEL(gather_items, BLOCK, T *items, const T *table, Indices indices, wf_loop loop,
          int64_t step) {
    WF_GRID_LOOP(i, loop.count) {
        const Offsets<2> at = offsets_of<2>(loop, i);
        const int64_t index = indices[at[0]];
        items[i] = indices.check(at[0], index) ? table[at[1] + index * step] : T();
    }
}

/* table[outer, indices[outer, i, inner], inner] = items[outer, i, inner], or += if it `adds`.
 *
 * `order` has the shape of the indices, and lists the positions of each of their lines in sorted
 * order. A turn is a place in that list, and has one thread. Equal indices are neighbours there,
 * and only one of their threads works: the first adds them all, or the last overwrites. */
template <typename T>
WF_KERNEL(scatter_items, BLOCK, T *table, const T *items, Indices indices, const int64_t *order,
          wf_loop loop, ScatterAxis axis, bool adds) {
    WF_GRID_LOOP(i, loop.count) {
        const Offsets<4> at = offsets_of<4>(loop, i);
        const auto source = [&](int64_t turn) {
            return order[at[INDICES] + turn * axis.index_stride];
        };
        const auto position = [&](int64_t turn) {
            return at[INDICES] + source(turn) * axis.index_stride;
        };
        const int64_t index = indices[position(at[TURN])];
        const auto shares_index = [&](int64_t turn) {
            return turn >= 0 && turn < axis.length && indices[position(turn)] == index;
        };
        if (shares_index(at[TURN] + (adds ? -1 : 1)) || !indices.check(position(at[TURN]), index))
            continue;
        T *const place = table + at[TABLE] + index * axis.table_stride;
        typename SumOf<T>::Type result = items[at[ITEMS] + source(at[TURN]) * axis.item_stride];
        if (adds) {
            result += *place;
            for (int64_t turn = at[TURN] + 1; shares_index(turn); turn++)
                result += items[at[ITEMS] + source(turn) * axis.item_stride];
        }
        *place = (T)result;
    }
}

/* y[row, j] = x[row, j] + the sum of items[i, j] over the i with indices[i] == row, in their order.
 * A warp takes WARP columns of one row, and searches all `count` indices for that row. */
WF_KERNEL(add_by_searching, BLOCK, float *y, const float *x, const float *items, Indices indices,
          int64_t count, int64_t width) {
    const int lane = (int)threadIdx.x % WARP;
    const int64_t warp = grid_thread() / WARP, strips = wf_divide_up(width, WARP);
    const int64_t row = warp / strips, column = warp % strips * WARP + lane;
    if (row >= indices.limit)
        return;
    double sum = column < width ? x[row * width + column] : 0;
#pragma unroll 1
    for (int64_t first = 0; first < count; first += WARP) {
        const int64_t index = first + lane < count ? indices[first + lane] : -1;
        if (warp == 0 && first + lane < count)
            indices.check(first + lane, index);
        for (unsigned found = __ballot_sync(WHOLE_WARP, index == row); found; found &= found - 1)
            if (column < width)
                sum += items[(first + __ffs(found) - 1) * width + column];
    }
    if (column < width)
        y[row * width + column] = (float)sum;
}

/* cache[outer, position + row, inner] = x[outer, row, inner], where the position is fed. */
template <typename T>
WF_KERNEL(fill_cache, BLOCK, T *cache, const T *x, Indices fed, wf_kv_cache_geometry sizes) {
    const int64_t position = fed[0], run = sizes.rows * sizes.inner;
    if (!fed.check(0, position))
        return;
    WF_GRID_LOOP(i, sizes.outer * run) {
        cache[(i / run * sizes.capacity + position) * sizes.inner + i % run] = x[i];
    }
}

namespace {

Indices indices_of(const weft_compute_context *context, const weft_tensor &tensor, int64_t limit) {
    return {tensor.data, tensor.dtype, limit, fault_reporter(context)};
}

wf_indexed locate(const weft_compute_context *context, Unit unit, const weft_tensor *table,
                  const weft_tensor *items) {
    const auto view = unit == SLICES ? wf_index_slices : wf_index_elements;
    return view(table, wf_axis_of(context->node), context->inputs[WF_INDEX_INDICES], items);
}

template <typename T>
weft_status gather_as(const weft_compute_context *context, const wf_indexed &x) {
    const wf_loop loop = loop_over(x.items.shape, &x.indices, &x.table);
    return launch(context, gather_items<T>, grid_for(context, loop.count), elements<T>(&x.items),
                  elements<T>(&x.table), indices_of(context, x.indices, x.limit), loop, x.step);
}

template <Unit unit> weft_status launch_gather(weft_compute_context *context) {
    wf_indexed x = locate(context, unit, context->inputs[WF_INDEX_X], context->outputs[0]);
    const int64_t pack = (int64_t)sizeof(uint4) / wf_dtype_bytes(x.items.dtype);
    if (unit == ELEMENTS || x.step % pack || !fits_packs<uint8_t>(0, x.items.data, x.table.data))
        return with_bits(x.items.dtype,
                         [&](auto zero) { return gather_as<decltype(zero)>(context, x); });
    x.step /= pack;
    x.table.strides[0] /= pack;
    x.items.shape.dims[2] = x.indices.shape.dims[2] = x.table.shape.dims[2] = x.step;
    return gather_as<uint4>(context, x);
}

wf_lines index_lines(const wf_node *node, Unit unit) {
    const weft_shape *shape = &node->inputs[WF_INDEX_INDICES]->tensor.shape;
    const int64_t axis = wf_axis_of(node);
    if (unit == SLICES)
        return {1, wf_count(shape), 1};
    return {wf_count_between(shape, 0, axis), shape->dims[axis],
            wf_count_between(shape, axis + 1, shape->rank)};
}

wf_ranking all_rising(wf_lines lines) {
    return {lines.length, true, false};
}

/* The order of the indices, and then what sorting them needs. */
template <Unit unit> size_t scatter_workspace(const wf_node *node) {
    const wf_lines lines = index_lines(node, unit);
    return (size_t)(lines.outer * lines.length * lines.inner) * sizeof(int64_t) +
           rank_workspace(lines, all_rising(lines));
}

weft_status scatter_in_order(const weft_compute_context *context, wf_indexed x,
                             const int64_t *order, bool adds) {
    const ScatterAxis axis = {x.items.shape.dims[x.axis], x.items.strides[x.axis],
                              x.indices.strides[x.axis], x.step};
    weft_tensor turns = x.items;
    for (int64_t i = 0; i < turns.shape.rank; i++)
        turns.strides[i] = i == x.axis;
    x.items.strides[x.axis] = x.indices.strides[x.axis] = 0;
    const wf_loop loop = loop_over(x.items.shape, &x.items, &x.indices, &x.table, &turns);
    const auto scatter_as = [&](auto zero) {
        using T = decltype(zero);
        return launch(context, scatter_items<T>, grid_for(context, loop.count),
                      elements<T>(&x.table), elements<T>(&x.items),
                      indices_of(context, x.indices, x.limit), order, loop, axis, adds);
    };
    const weft_dtype dtype = x.items.dtype;
    return adds && wf_is_float(dtype) ? with_real(dtype, scatter_as) : with_bits(dtype, scatter_as);
}

template <Unit unit, bool adds> weft_status launch_scatter(weft_compute_context *context) {
    const weft_tensor *y = context->outputs[0], *x = context->inputs[WF_INDEX_X];
    const weft_tensor *indices = context->inputs[WF_INDEX_INDICES];
    if (y->data != x->data)
        WF_TRY(wf_cuda_copy(context, y, x));
    const int64_t count = wf_count(&indices->shape);
    if (count == 0)
        return WEFT_OK;
    const wf_lines lines = index_lines(context->node, unit);
    int64_t *order = static_cast<int64_t *>(context->workspace);
    WF_TRY(rank(context, indices->dtype, lines, all_rising(lines), indices->data, order,
                order + count));
    return scatter_in_order(context, locate(context, unit, y, context->inputs[WF_INDEX_SOURCE]),
                            order, adds);
}

/* Whether searching costs less than the launches of a sort. In an embedding's gradient it often
 * does.
 */
bool suits_search(const wf_node *node) {
    constexpr int64_t MOST_INDICES = 1024, MOST_COMPARISONS = 1 << 24;
    const weft_tensor &table = node->inputs[WF_INDEX_X]->tensor;
    const int64_t count = index_lines(node, SLICES).length, size = wf_count(&table.shape);
    if (table.dtype != WEFT_F32 || wf_axis_of(node) != 0 || size == 0 || count > MOST_INDICES)
        return false;
    const int64_t rows = table.shape.dims[0];
    return rows * wf_round_up(size / rows, WARP) <= MOST_COMPARISONS / wf_max(count, WARP);
}

weft_status launch_search(weft_compute_context *context) {
    const weft_tensor *y = context->outputs[0], *indices = context->inputs[WF_INDEX_INDICES];
    const int64_t rows = y->shape.dims[0], width = wf_count(&y->shape) / rows;
    const Grid grid = {(unsigned)wf_divide_up(rows * wf_round_up(width, WARP), BLOCK), BLOCK};
    return launch(context, add_by_searching, grid, elements<float>(y),
                  elements<float>(context->inputs[WF_INDEX_X]),
                  elements<float>(context->inputs[WF_INDEX_SOURCE]),
                  indices_of(context, *indices, rows), wf_count(&indices->shape), width);
}

weft_status launch_cache(weft_compute_context *context) {
    const weft_tensor *x = context->inputs[WF_KV_CACHE_X];
    const wf_kv_cache_geometry sizes =
        wf_kv_cache_geometry_of(&attributes<wf_kv_cache_attributes>(context), &x->shape);
    /* The position is checked even if there is nothing to store. */
    const Grid grid = grid_for(context, wf_max(1, wf_count(&x->shape)));
    const Indices fed =
        indices_of(context, *context->inputs[WF_KV_CACHE_POSITION], sizes.position_limit);
    return with_bits(x->dtype, [&](auto zero) {
        using T = decltype(zero);
        return launch(context, fill_cache<T>, grid, elements<T>(context->outputs[0]),
                      elements<T>(x), fed, sizes);
    });
}

} // namespace

extern "C" const wf_cuda_kernel wf_cuda_indexing_kernels[] = {
    {"index_select", launch_gather<SLICES>},
    {"gather", launch_gather<ELEMENTS>},
    {"index_add", launch_search, suits_search},
    {"index_add", launch_scatter<SLICES, true>, nullptr, scatter_workspace<SLICES>},
    {"scatter_add", launch_scatter<ELEMENTS, true>, nullptr, scatter_workspace<ELEMENTS>},
    {"scatter", launch_scatter<ELEMENTS, false>, nullptr, scatter_workspace<ELEMENTS>},
    {"kv_cache", launch_cache},
    {}};

/* The ops of ops/indexing/sparse.h. */
#include "cuda/any_element.cuh"
#include "cuda/launch.cuh"
#include "cuda/reduce/rank.cuh"
#include "ops/indexing/indexing.h"
#include "ops/indexing/sparse.h"

using namespace wf;

/* `order` lists the positions by rising index, and equal ones by position. So a binary search for
 * an index finds where it first occurs. */
WF_KERNEL(group_indices, BLOCK, int64_t *distinct, int64_t *firsts, const void *indices,
          weft_dtype dtype, const int64_t *order, int64_t count, int64_t limit,
          FaultReporter report) {
    WF_GRID_LOOP(i, count) {
        const int64_t index = load_any<int64_t>(indices, dtype, i);
        int64_t low = 0, high = count - 1;
        while (low < high) {
            const int64_t middle = (low + high) / 2;
            if (load_any<int64_t>(indices, dtype, order[middle]) < index)
                low = middle + 1;
            else
                high = middle;
        }
        const bool is_valid = index >= 0 && index < limit;
        if (!is_valid)
            report(WF_BAD_INDEX, i, index, limit);
        firsts[i] = order[low];
        distinct[i] = is_valid && order[low] == i ? index : (int64_t)WF_NO_SLICE;
    }
}

/* table[outer, distinct[i], inner] = items[outer, i, inner] */
template <typename T>
WF_KERNEL(assign_slices, BLOCK, T *table, const T *items, const int64_t *distinct, wf_lines lines,
          int64_t limit, const wf_fault *fault) {
    if (run_has_failed(fault))
        return;
    WF_GRID_LOOP(at, lines.outer * lines.length * lines.inner) {
        const int64_t slice = at / lines.inner, index = distinct[slice % lines.length];
        if (index != WF_NO_SLICE)
            table[(slice / lines.length * limit + index) * lines.inner + at % lines.inner] =
                items[at];
    }
}

/* The order of the indices, and then what sorting them needs. */
static size_t group_workspace(const wf_node *node) {
    const int64_t count = wf_length_of(node->inputs[0], 0);
    return (size_t)count * sizeof(int64_t) + rank_workspace({1, count, 1}, {count, true, false});
}

static weft_status launch_group(weft_compute_context *context) {
    const weft_tensor *indices = context->inputs[0];
    const int64_t count = indices->shape.dims[0];
    int64_t *order = static_cast<int64_t *>(context->workspace);
    WF_TRY(rank(context, indices->dtype, {1, count, 1}, {count, true, false}, indices->data, order,
                order + count));
    return launch(context, group_indices, grid_for(context, count),
                  elements<int64_t>(context->outputs[WF_GROUP_DISTINCT]),
                  elements<int64_t>(context->outputs[WF_GROUP_FIRSTS]), indices->data,
                  indices->dtype, order, count, attributes<wf_group_attributes>(context).limit,
                  fault_reporter(context));
}

static weft_status launch_assign(weft_compute_context *context) {
    const weft_tensor *const *in = context->inputs;
    const wf_indexed x = wf_index_slices(in[WF_INDEX_X], wf_axis_of(context->node),
                                         in[WF_INDEX_INDICES], in[WF_INDEX_SOURCE]);
    const wf_lines lines = {x.items.shape.dims[0], x.items.shape.dims[1], x.step};
    return with_bits(x.items.dtype, [&](auto zero) {
        using T = decltype(zero);
        return launch(context, assign_slices<T>, grid_for(context, wf_count(&x.items.shape)),
                      elements<T>(&x.table), elements<T>(&x.items), elements<int64_t>(&x.indices),
                      lines, x.limit, context->fault);
    });
}

extern "C" const wf_cuda_kernel wf_cuda_indexing_sparse_kernels[] = {
    {"group_indices", launch_group, nullptr, group_workspace},
    {"assign_slices", launch_assign},
    {}};

/* Reading and writing at places that indices give. For a matrix x and axis 0:
 *
 *     index_select   y[i, j] = x[indices[i], j]
 *     gather         y[i, j] = x[indices[i, j], j]
 *     index_add      y[indices[i], j] += source[i, j]
 *     scatter_add    y[indices[i, j], j] += source[i, j]
 *
 * "scatter" is "scatter_add" that assigns. The ops that write start y as a copy of x, and y may be
 * x itself. By compute, those that add have no half type. Every input is dense.
 *
 * Kernels call the tensor that is indexed the table, and the elements read or written the items.
 *
 *     indexing.c    these five ops and their builders
 *     sparse.c      updates that touch only the slices that indices name
 *     positions.c   arange, positions, one_hot, tril and triu
 *     resize.c      resizing, by selecting through tables of positions
 *     resample.c    resizing through wider filters, such as the cubic one
 *     cpu.c         the CPU's kernels */
#ifndef WF_OPS_INDEXING_INDEXING_H
#define WF_OPS_INDEXING_INDEXING_H

#include "base/shape.h"

/* The inputs. The attributes are a wf_axis_attributes, whose axis is not negative. */
enum { WF_INDEX_X, WF_INDEX_INDICES, WF_INDEX_SOURCE };

/* Three views of one shape. At each position, the item belongs with the element of the table that
 * lies index * step beyond the one which the view `table` has there. */
typedef struct wf_indexed {
    weft_tensor items;   /* dense */
    weft_tensor indices; /* i32 or i64 */
    weft_tensor table;   /* of the items' dtype; its stride along `axis` is 0 */
    int64_t axis, step;
    int64_t limit; /* indices must lie in [0, limit) */
} wf_indexed;

/* For ops whose indices name single elements: "gather", "scatter" and "scatter_add". */
WF_INLINE wf_indexed wf_index_elements(const weft_tensor *table, int64_t axis,
                                       const weft_tensor *indices, const weft_tensor *items) {
    const int64_t step = wf_count_between(&table->shape, axis + 1, table->shape.rank);
    wf_indexed indexed = {*items, *indices, *table, axis, step, table->shape.dims[axis]};
    indexed.table.shape = items->shape;
    indexed.table.strides[axis] = 0;
    for (int64_t i = 0; i < items->shape.rank; i++)
        indexed.items.strides[i] = wf_count_between(&items->shape, i + 1, items->shape.rank);
    return indexed;
}

WF_INLINE void wf_view_as_slices(weft_tensor *tensor, const weft_shape *shape, int64_t outer_stride,
                                 int64_t index_stride, int64_t inner_stride) {
    tensor->shape = *shape;
    tensor->strides[0] = outer_stride;
    tensor->strides[1] = index_stride;
    tensor->strides[2] = inner_stride;
}

/* For ops whose indices name slices: "index_select" and "index_add". The views' shape is
 * [outer, index count, inner]. */
WF_INLINE wf_indexed wf_index_slices(const weft_tensor *table, int64_t axis,
                                     const weft_tensor *indices, const weft_tensor *items) {
    const int64_t inner = wf_count_between(&table->shape, axis + 1, table->shape.rank);
    const int64_t count = wf_count(&indices->shape), limit = table->shape.dims[axis];
    const weft_shape shape = {3, {wf_count_between(&table->shape, 0, axis), count, inner}};
    wf_indexed indexed = {*items, *indices, *table, 1, inner, limit};
    wf_view_as_slices(&indexed.items, &shape, count * inner, inner, 1);
    wf_view_as_slices(&indexed.indices, &shape, 0, 1, 0);
    wf_view_as_slices(&indexed.table, &shape, limit * inner, 0, 1);
    return indexed;
}

#endif

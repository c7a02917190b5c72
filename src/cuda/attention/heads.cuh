/* What attention's kernels share: a node's operands as matrices, and what each query sees. */
#ifndef WF_CUDA_ATTENTION_HEADS_CUH
#define WF_CUDA_ATTENTION_HEADS_CUH

#include "base/random_words.h"
#include "cuda/floats.cuh"
#include "cuda/rows.cuh"
#include "cuda/strided.cuh"
#include "ops/attention/attention.h"

namespace wf {

/* Elements outside `rows` and `columns` count as zero, and are not read. */
struct Matrix {
    Floats floats;
    int64_t offset, row_stride, column_stride;
    int64_t rows, columns;

    WF_DEVICE Matrix transposed() const {
        return {floats, offset, column_stride, row_stride, columns, rows};
    }

    WF_DEVICE Matrix from(int64_t row, int64_t column) const {
        return {floats,     index_of(row, column), row_stride, column_stride,
                rows - row, columns - column};
    }

    WF_DEVICE int64_t index_of(int64_t row, int64_t column) const {
        return offset + row * row_stride + column * column_stride;
    }

    /* Whether each row divides into aligned runs of `count` neighbouring elements. */
    WF_DEVICE bool has_packs_of(int count) const {
        const uintptr_t first = (uintptr_t)floats.data / (floats.dtype == WEFT_F32 ? 4 : 2);
        return column_stride == 1 && ((first + offset) | row_stride | columns) % count == 0;
    }
};

constexpr int BATCH_AXES = WEFT_MAX_RANK - 3;

/* A tensor as a matrix for each batch and head. */
struct Heads {
    Matrix first;
    int64_t head_stride, batch_strides[BATCH_AXES];
};

struct Attention {
    Heads query, key, value, mask, result, upstream;
    int64_t batch_rank, batch_dims[BATCH_AXES];
    int64_t batches, heads, key_heads, queries, keys;
    float *statistics; /* as in ops/attention/attention.h */
    float scale;
    bool causal;
    const void *position;
    bool position_is_wide;
    const int64_t *random_state;
    int64_t stream;
    wf_dropout_mask dropout; /* without its key */

    WF_DEVICE Matrix matrix_of(const Heads &tensor, int64_t batch, int64_t head) const {
        Matrix matrix = tensor.first;
        matrix.offset = head * tensor.head_stride;
#pragma unroll 1
        for (int axis = (int)batch_rank - 1; axis >= 0; axis--) {
            const int64_t outer = quotient(batch, batch_dims[axis]);
            matrix.offset += (batch - outer * batch_dims[axis]) * tensor.batch_strides[axis];
            batch = outer;
        }
        return matrix;
    }
};

/* The values that change from run to run, and so are read on the device. A bad position is
 * reported, and the queries then see no keys. */
struct Run {
    int64_t position, filled;
    wf_dropout_mask dropout;

    Run() = default;

    WF_DEVICE Run(const Attention &a, FaultReporter report)
        : position(0), filled(a.keys), dropout(a.dropout) {
        if (a.random_state)
            dropout.key = wf_stream_key(*a.random_state, a.stream);
        if (!a.position)
            return;
        const int64_t limit = wf_max(a.keys - a.queries + 1, 0);
        const int64_t given =
            a.position_is_wide ? *(const int64_t *)a.position : *(const int32_t *)a.position;
        const bool is_bad = given < 0 || given >= limit;
        if (is_bad && grid_thread() == 0)
            report(WF_BAD_INDEX, 0, given, limit);
        position = is_bad ? 0 : given;
        filled = is_bad ? 0 : given + a.queries;
    }
};

/* One head of queries, and its keys. */
struct Head {
    const Attention &a;
    const Run &run;
    int64_t first_row; /* counting through [..., heads, queries] */
    Matrix query, key, value, mask;

    WF_DEVICE Head(const Attention &of, const Run &in, int64_t batch, int64_t head)
        : a(of), run(in), first_row((batch * a.heads + head) * a.queries) {
        const int64_t key_head = quotient(head, quotient(a.heads, a.key_heads));
        query = a.matrix_of(a.query, batch, head);
        key = a.matrix_of(a.key, batch, key_head);
        value = a.matrix_of(a.value, batch, key_head);
        mask = a.matrix_of(a.mask, batch, head);
        key.rows = value.rows = run.filled;
    }

    /* How many keys the queries before `end` see. */
    WF_DEVICE int64_t keys_seen(int64_t end) const {
        return a.causal ? wf_min(run.filled, run.position + wf_min(end, a.queries)) : run.filled;
    }

    WF_DEVICE float mask_at(int64_t row, int64_t column) const {
        const int64_t at = mask.index_of(row, column);
        if (mask.floats.dtype == WEFT_BOOL)
            return ((const uint8_t *)mask.floats.data)[at] ? 0 : -INFINITY;
        return mask.floats.get<float>(at);
    }

    /* A query's product with a key, scaled and masked. It is -infinity for what the query does not
     * see, and past the ends. */
    WF_DEVICE float score(float product, int64_t row, int64_t column) const {
        float added = -INFINITY;
        if (row < a.queries && column < keys_seen(row + 1))
            added = mask.floats.data ? mask_at(row, column) : 0;
        /* Adding -infinity would not hide a NaN or an infinity. */
        return added == -INFINITY ? added : fmaf(product, a.scale, added);
    }

    /* What dropout multiplies a weight by. */
    WF_DEVICE float kept(int64_t row, int64_t column) const {
        if (!a.random_state)
            return 1;
        const bool keeps = wf_dropout_keeps(&run.dropout, (first_row + row) * a.keys + column);
        return keeps ? (float)run.dropout.scale : 0;
    }
};

/* A factor of 0 hides a NaN or an infinity. */
WF_DEVICE float times(float factor, float x) {
    return factor == 0 ? 0 : factor * x;
}

/* ---- For launchers ---- */

/* The mask is [..., heads, rows, columns], and the others [..., rows, heads, columns]. */
inline Heads heads_of(const weft_tensor *tensor, int64_t batch_rank, bool is_mask = false) {
    Heads heads = {};
    if (!tensor)
        return heads;
    const int64_t *end = tensor->shape.dims + tensor->shape.rank;
    heads.first = {floats_of(tensor),
                   0,
                   wf_stride_from_end(tensor, is_mask ? 2 : 3),
                   wf_stride_from_end(tensor, 1),
                   is_mask ? 0 : end[-3],
                   is_mask ? 0 : end[-1]};
    heads.head_stride = wf_stride_from_end(tensor, is_mask ? 3 : 2);
    for (int64_t axis = 0; axis < batch_rank; axis++)
        heads.batch_strides[axis] = wf_stride_from_end(tensor, batch_rank + 3 - axis);
    return heads;
}

inline Attention describe(const weft_compute_context *context, const weft_tensor *result,
                          const weft_tensor *statistics) {
    const auto &given = attributes<wf_attention_attributes>(context);
    const weft_shape &shape = context->inputs[WF_ATTENTION_QUERY]->shape;
    const weft_tensor *position = input(context, WF_ATTENTION_POSITION);
    const int64_t rank = shape.rank - 3;
    Attention a = {};
    a.query = heads_of(context->inputs[WF_ATTENTION_QUERY], rank);
    a.key = heads_of(context->inputs[WF_ATTENTION_KEY], rank);
    a.value = heads_of(context->inputs[WF_ATTENTION_VALUE], rank);
    a.mask = heads_of(input(context, WF_ATTENTION_MASK), rank, true);
    a.upstream = heads_of(input(context, WF_ATTENTION_UPSTREAM), rank);
    a.result = heads_of(result, rank);
    a.batch_rank = rank;
    for (int64_t axis = 0; axis < rank; axis++)
        a.batch_dims[axis] = shape.dims[axis];
    a.batches = wf_count_between(&shape, 0, rank);
    a.heads = shape.dims[rank + 1];
    a.key_heads = context->inputs[WF_ATTENTION_KEY]->shape.dims[rank + 1];
    a.queries = a.query.first.rows;
    a.keys = a.key.first.rows;
    a.statistics = elements<float>(statistics);
    a.scale = (float)wf_attention_scale(&given, a.query.first.columns);
    a.causal = given.causal != 0;
    a.position = elements<void>(position);
    a.position_is_wide = position && position->dtype == WEFT_I64;
    a.random_state = elements<int64_t>(input(context, WF_ATTENTION_RANDOM_STATE));
    a.stream = given.stream;
    a.dropout = wf_make_dropout_mask(0, given.dropout);
    return a;
}

/* Such a node goes to one_query.cu. */
inline bool has_one_query(const wf_node *node) {
    const weft_shape &query = node->inputs[WF_ATTENTION_QUERY]->tensor.shape;
    return query.dims[query.rank - 3] == 1;
}

} // namespace wf

#endif

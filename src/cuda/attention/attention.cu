/* Attention, a tile of scores at a time, so that the [queries, keys] matrix is never stored.
 *
 * The forward pass keeps a running softmax: each row's largest score so far and its sum of
 * exponentials, which it rescales when a larger score comes. It saves those two statistics. The
 * backward pass computes each tile's weights again from them, once for each gradient, so that
 * every element of a gradient is summed by one thread in a fixed order. */
#include <float.h>

#include "base/random_words.h"
#include "cuda/attention/attention.cuh"
#include "ops/attention/attention.h"

using namespace wf;

namespace {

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
    int64_t position = 0, filled;
    wf_dropout_mask dropout;

    WF_DEVICE Run(const Attention &a, FaultReporter report) : filled(a.keys), dropout(a.dropout) {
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

    /* Scaled and masked, with -infinity for what a query does not see, and past the ends. */
    WF_DEVICE Patch scores(TileMemory &memory, int64_t first_query, int64_t first_key) const {
        Patch patch = memory.dot_rows(query.from(first_query, 0), key.from(first_key, 0));
        Patch::each([&](int i, int j) {
            const int64_t row = first_query + Patch::first_row() + i;
            const int64_t column = first_key + Patch::first_column() + j;
            float &score = patch.items[i][j];
            float added = -INFINITY;
            if (row < a.queries && column < keys_seen(row + 1))
                added = mask.floats.data ? mask_at(row, column) : 0;
            /* Adding -infinity would not hide a NaN or an infinity. */
            score = added == -INFINITY ? added : fmaf(score, a.scale, added);
        });
        return patch;
    }

    /* What dropout multiplies a weight by. */
    WF_DEVICE float kept(int64_t row, int64_t column) const {
        if (!a.random_state)
            return 1;
        const bool keeps = wf_dropout_keeps(&run.dropout, (first_row + row) * a.keys + column);
        return keeps ? (float)run.dropout.scale : 0;
    }
};

/* A block's share of a [batches, heads, rows, columns] result. */
struct Share {
    int64_t batch, head, row, column;

    WF_DEVICE Share(int64_t heads, int64_t rows) : column((int64_t)blockIdx.y * BAND) {
        const unsigned tiles = (unsigned)wf_divide_up(rows, TILE);
        row = (int64_t)(blockIdx.x % tiles) * TILE;
        head = blockIdx.x / tiles % (unsigned)heads;
        batch = blockIdx.x / tiles / (unsigned)heads;
    }
};

} // namespace

/* ---- Forward ---- */

/* For each batch and head, with q [queries, width], k [keys, width] and v [keys, value width]:
 *
 *     scores = scale * q k' + mask
 *     result = dropout(softmax(scores)) v
 *
 * A block computes TILE queries by BAND columns of the result. */
WF_RESIDENT_KERNEL(attend, TILE_THREADS, 2, Attention a, FaultReporter report) {
    __shared__ TileMemory memory;
    const Run run(a, report);
    const Share share(a.heads, a.queries);
    const Head head(a, run, share.batch, share.head);
    const int64_t row = share.row + Patch::first_row();
    /* Starting from the lowest float, a row of -infinity gives zeros and not NaN. */
    auto largest = make_pack<float, PATCH>([](int) { return -FLT_MAX; });
    float sums[PATCH] = {}; /* of this thread's columns */
    Band results = {};
#pragma unroll 1
    for (int64_t key = 0; key < head.keys_seen(share.row + TILE); key += TILE) {
        Patch patch = head.scores(memory, share.row, key);
        for_lanes<PATCH>([&](int i) {
            float *scores = patch.items[i], most = largest[i];
            for_lanes<PATCH>([&](int j) { most = fmaxf(most, scores[j]); });
            most = warp_reduce(most, Max(), PATCHES);
            const float shrink = expf(largest[i] - most);
            largest[i] = most;
            sums[i] *= shrink;
            results.scale_row(i, shrink);
            for_lanes<PATCH>([&](int j) {
                const float weight = expf(scores[j] - most);
                sums[i] += weight;
                scores[j] = weight * head.kept(row + i, key + Patch::first_column() + j);
            });
        });
        memory.set_weights(patch, false);
        results.add_weighted(memory, a.queries - share.row, head.value.from(key, share.column));
    }
    for_lanes<PATCH>([&](int i) {
        const float sum = warp_reduce(sums[i], Sum(), PATCHES), reciprocal = sum == 0 ? 0 : 1 / sum;
        results.scale_row(i, reciprocal);
        if (a.statistics && row + i < a.queries && Patch::first_column() == 0 && blockIdx.y == 0) {
            a.statistics[2 * (head.first_row + row + i)] = largest[i];
            a.statistics[2 * (head.first_row + row + i) + 1] = reciprocal;
        }
    });
    results.store_in(a.matrix_of(a.result, share.batch, share.head).from(share.row, share.column));
}

/* ---- Backward ---- */

/* For each query, the softmax's gradient needs the mean of the weights' gradients, weighted by
 * the weights. That equals a sum which needs no pass over the keys:
 *
 *     means[query] = sum over i of upstream[query, i] * result[query, i] */
WF_KERNEL(find_means, ROW_THREADS, float *means, Attention a, Rows rows) {
    for_each_row(rows, [&](const Row &row) {
        const int64_t number = quotient(row.number, a.queries), batch = quotient(number, a.heads);
        const int64_t query = row.number - number * a.queries, head = number - batch * a.heads;
        const Matrix upstream = a.matrix_of(a.upstream, batch, head);
        const Matrix result = a.matrix_of(a.result, batch, head);
        float sum = 0;
        row.each<1>([&](int64_t i) {
            sum += upstream.floats.get<float>(upstream.index_of(query, i)) *
                   result.floats.get<float>(result.index_of(query, i));
        });
        sum = row.reduce(sum, Sum());
        if (row.leads)
            means[row.number] = sum;
    });
}

namespace {

struct Gradient {
    int operand; /* the query, key or value */
    Heads heads; /* without data if only the mask's is wanted */
    float *mask; /* NULL, or zeros to fill in along with the query's */
    const float *means;
};

} // namespace

/* A factor of 0 hides a NaN or an infinity. */
static WF_DEVICE float times(float factor, float x) {
    return factor == 0 ? 0 : factor * x;
}

/* One tile of the left factor in attend_backward()'s products: dropout(weights) for the value's
 * gradient, and scale * dscores for the other two. */
static WF_DEVICE Patch factors_of(const Gradient &gradient, const Head &head,
                                  const Matrix &upstream, TileMemory &memory, int64_t first_query,
                                  int64_t first_key) {
    const Attention &a = head.a;
    const bool of_value = gradient.operand == WF_ATTENTION_VALUE;
    Patch patch = head.scores(memory, first_query, first_key), weight_gradients = {};
    if (!of_value)
        weight_gradients =
            memory.dot_rows(upstream.from(first_query, 0), head.value.from(first_key, 0));
    for_lanes<PATCH>([&](int i) {
        const int64_t row = first_query + Patch::first_row() + i;
        const int64_t number = head.first_row + wf_min(row, a.queries - 1);
        const float largest = a.statistics[2 * number], reciprocal = a.statistics[2 * number + 1];
        const float mean = of_value ? 0 : gradient.means[number];
        for_lanes<PATCH>([&](int j) {
            const int64_t column = first_key + Patch::first_column() + j;
            const float power = expf(patch.items[i][j] - largest), kept = head.kept(row, column);
            const float weight = times(power, reciprocal);
            const float slope = times(weight, times(kept, weight_gradients.items[i][j]) - mean);
            patch.items[i][j] = of_value ? weight * kept : slope * a.scale;
            if (gradient.mask && blockIdx.y == 0 && row < a.queries && column < head.run.filled)
                gradient.mask[number * a.keys + column] = slope;
        });
    });
    return patch;
}

/* One of the three gradients. With weights = softmax(scores):
 *
 *     dscores = weights * (dropout(upstream v') - means)
 *     dq = scale * dscores k      dk = scale * dscores' q      dv = dropout(weights)' upstream
 *
 * For dq, a block takes a tile of queries and loops over their keys. For dk and dv, it takes a
 * tile of keys and loops over the queries of all the heads that share them. */
WF_KERNEL(attend_backward, TILE_THREADS, Attention a, Gradient gradient, FaultReporter report) {
    __shared__ TileMemory memory;
    const bool of_query = gradient.operand == WF_ATTENTION_QUERY;
    const Run run(a, report);
    const Share share(of_query ? a.heads : a.key_heads, of_query ? a.queries : a.keys);
    const int64_t members = of_query ? 1 : quotient(a.heads, a.key_heads);
    const int64_t rows = (of_query ? a.queries : run.filled) - share.row;
    Band sums = {};
#pragma unroll 1
    for (int64_t member = 0; member < members && rows > 0; member++) {
        const int64_t number = share.head * members + member;
        const Head head(a, run, share.batch, number);
        const Matrix upstream = a.matrix_of(a.upstream, share.batch, number);
        const Matrix other = of_query                               ? head.key
                             : gradient.operand == WF_ATTENTION_KEY ? head.query
                                                                    : upstream;
        const int64_t begin = of_query || !a.causal ? 0 : wf_max(share.row - run.position, 0);
        const int64_t end = of_query ? head.keys_seen(share.row + TILE) : a.queries;
#pragma unroll 1
        for (int64_t at = begin; at < end; at += TILE) {
            const Patch factors = factors_of(gradient, head, upstream, memory,
                                             of_query ? share.row : at, of_query ? at : share.row);
            memory.set_weights(factors, !of_query);
            sums.add_weighted(memory, rows, other.from(at, share.column));
        }
    }
    if (gradient.heads.first.floats.data)
        sums.store_in(
            a.matrix_of(gradient.heads, share.batch, share.head).from(share.row, share.column));
}

/* ---- Launchers ---- */

/* The mask is [..., heads, rows, columns], and the others [..., rows, heads, columns]. */
static Heads heads_of(const weft_tensor *tensor, int64_t batch_rank, bool is_mask = false) {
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

static Attention describe(const weft_compute_context *context, const weft_tensor *result,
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

/* The grid that Share expects. Even a result with no columns gets one band, since the statistics
 * or the mask's gradient must still be written. */
static Grid grid_of(int64_t heads, int64_t rows, int64_t columns) {
    return {dim3((unsigned)(heads * wf_divide_up(rows, TILE)),
                 (unsigned)wf_max(wf_divide_up(columns, BAND), 1)),
            TILE_THREADS};
}

static weft_status launch_forward(weft_compute_context *context) {
    const Attention a = describe(context, context->outputs[0], context->outputs[1]);
    return launch(context, attend, grid_of(a.batches * a.heads, a.queries, a.value.first.columns),
                  a, fault_reporter(context));
}

static weft_status launch_backward(weft_compute_context *context) {
    const Attention a = describe(context, context->inputs[WF_ATTENTION_RESULT],
                                 context->inputs[WF_ATTENTION_STATISTICS]);
    auto *means = static_cast<float *>(context->workspace);
    const Rows rows = rows_of(a.batches * a.heads * a.queries, a.value.first.columns);
    WF_TRY(launch(context, find_means, grid_for(context, rows), means, a, rows));
    const weft_tensor *mask = context->outputs[WF_ATTENTION_MASK];
    if (mask)
        WF_TRY(fill_with_zeros(context, mask->data, wf_tensor_bytes(mask)));
    for (int operand = WF_ATTENTION_QUERY; operand <= WF_ATTENTION_VALUE; operand++) {
        const bool of_query = operand == WF_ATTENTION_QUERY;
        const Gradient gradient = {operand, heads_of(context->outputs[operand], a.batch_rank),
                                   elements<float>(of_query ? mask : nullptr), means};
        if (!context->outputs[operand] && !gradient.mask)
            continue;
        const Grid grid = grid_of(a.batches * (of_query ? a.heads : a.key_heads),
                                  of_query ? a.queries : a.keys, gradient.heads.first.columns);
        WF_TRY(launch(context, attend_backward, grid, a, gradient, fault_reporter(context)));
    }
    return WEFT_OK;
}

/* One mean for each query, where the statistics have two numbers. */
static size_t means_bytes(const wf_node *node) {
    return (size_t)wf_count(&node->inputs[WF_ATTENTION_STATISTICS]->tensor.shape) / 2 *
           sizeof(float);
}

extern "C" const wf_cuda_kernel wf_cuda_attention_kernels[] = {
    {"attention", launch_forward},
    {"attention_backward", launch_backward, nullptr, means_bytes},
    {}};

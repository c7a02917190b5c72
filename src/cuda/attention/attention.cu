/* Attention, a tile of scores at a time, so that the [queries, keys] matrix is never stored.
 *
 * The forward pass keeps a running softmax: each row's largest score so far and its sum of
 * exponentials, which it rescales when a larger score comes. It saves those two statistics. The
 * backward pass computes each tile's weights again from them, once for each gradient, so that
 * every element of a gradient is summed by one thread in a fixed order.
 *
 * The kernels' Memory is TileMemory or TensorTileMemory, which differ only in how they multiply. */
#include <float.h>

#include "cuda/attention/tensor_tiles.cuh"

using namespace wf;

namespace {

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

template <typename Memory>
static WF_DEVICE Patch scores_of(const Head &head, Memory &memory, int64_t first_query,
                                 int64_t first_key) {
    Patch patch = memory.dot_rows(head.query.from(first_query, 0), head.key.from(first_key, 0));
    Patch::each([&](int i, int j) {
        patch.items[i][j] = head.score(patch.items[i][j], first_query + Patch::first_row() + i,
                                       first_key + Patch::first_column() + j);
    });
    return patch;
}

/* ---- Forward ---- */

/* For each batch and head, with q [queries, width], k [keys, width] and v [keys, value width]:
 *
 *     scores = scale * q k' + mask
 *     result = dropout(softmax(scores)) v
 *
 * A block computes TILE queries by BAND columns of the result. */
template <typename Memory>
WF_RESIDENT_KERNEL(attend, TILE_THREADS, Memory::FORWARD_BLOCKS, Attention a,
                   FaultReporter report) {
    __shared__ Memory memory;
    /* In registers, this and all that is derived from it would stay there, and others spill. */
    __shared__ Run run;
    if (threadIdx.x == 0)
        run = Run(a, report);
    __syncthreads();
    const Share share(a.heads, a.queries);
    const Head head(a, run, share.batch, share.head);
    const int64_t row = share.row + Patch::first_row();
    /* Starting from the lowest float, a row of -infinity gives zeros and not NaN. */
    auto largest = make_pack<float, PATCH>([](int) { return -FLT_MAX; });
    float sums[PATCH] = {}; /* of this thread's columns */
    Band results = {};
#pragma unroll 1
    for (int64_t key = 0; key < head.keys_seen(share.row + TILE); key += TILE) {
        Patch patch = scores_of(head, memory, share.row, key);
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
        memory.set_weights(patch, false, head.value.floats.dtype);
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
    float *means;
    bool finds_means; /* each block those of its own heads, in place of find_means() */
    dim3 blocks;      /* that have work */
};

struct Gradients {
    Gradient items[3];
};

} // namespace

/* One tile of the left factor in attend_backward()'s products: dropout(weights) for the value's
 * gradient, and scale * dscores for the other two. */
template <typename Memory>
static WF_DEVICE Patch factors_of(const Gradient &gradient, const Head &head,
                                  const Matrix &upstream, Memory &memory, int64_t first_query,
                                  int64_t first_key) {
    const Attention &a = head.a;
    const bool of_value = gradient.operand == WF_ATTENTION_VALUE;
    Patch patch = scores_of(head, memory, first_query, first_key), weight_gradients = {};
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

/* As find_means(), for one head. */
static WF_DEVICE void find_own_means(const Attention &a, int64_t batch, int64_t head,
                                     float *means) {
    const Matrix upstream = a.matrix_of(a.upstream, batch, head);
    const Matrix result = a.matrix_of(a.result, batch, head);
    WF_BLOCK_LOOP(query, a.queries) {
        float sum = 0;
#pragma unroll 1
        for (int64_t i = 0; i < a.value.first.columns; i++)
            sum += upstream.floats.get<float>(upstream.index_of(query, i)) *
                   result.floats.get<float>(result.index_of(query, i));
        means[(batch * a.heads + head) * a.queries + query] = sum;
    }
}

/* The gradients, one for each blockIdx.z. With weights = softmax(scores):
 *
 *     dscores = weights * (dropout(upstream v') - means)
 *     dq = scale * dscores k      dk = scale * dscores' q      dv = dropout(weights)' upstream
 *
 * For dq, a block takes a tile of queries and loops over their keys. For dk and dv, it takes a
 * tile of keys and loops over the queries of all the heads that share them. */
template <typename Memory>
WF_KERNEL(attend_backward, TILE_THREADS, Attention a, Gradients gradients, FaultReporter report) {
    __shared__ Memory memory;
    const Gradient &gradient = gradients.items[blockIdx.z];
    if (blockIdx.x >= gradient.blocks.x || blockIdx.y >= gradient.blocks.y)
        return;
    const bool of_query = gradient.operand == WF_ATTENTION_QUERY;
    const Run run(a, report);
    const Share share(of_query ? a.heads : a.key_heads, of_query ? a.queries : a.keys);
    const int64_t members = of_query ? 1 : quotient(a.heads, a.key_heads);
    if (gradient.finds_means) {
#pragma unroll 1
        for (int64_t member = 0; member < members; member++)
            find_own_means(a, share.batch, share.head * members + member, gradient.means);
        __syncthreads();
    }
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
            memory.set_weights(factors, !of_query, other.floats.dtype);
            sums.add_weighted(memory, rows, other.from(at, share.column));
        }
    }
    if (gradient.heads.first.floats.data)
        sums.store_in(
            a.matrix_of(gradient.heads, share.batch, share.head).from(share.row, share.column));
}

/* ---- Launchers ---- */

/* The grid that Share expects. Even a result with no columns gets one band, since the statistics
 * or the mask's gradient must still be written. */
static Grid grid_of(int64_t heads, int64_t rows, int64_t columns) {
    return {dim3((unsigned)(heads * wf_divide_up(rows, TILE)),
                 (unsigned)wf_max(wf_divide_up(columns, BAND), 1)),
            TILE_THREADS};
}

template <typename Memory> static weft_status launch_forward(weft_compute_context *context) {
    const Attention a = describe(context, context->outputs[0], context->outputs[1]);
    return launch(context, attend<Memory>,
                  grid_of(a.batches * a.heads, a.queries, a.value.first.columns), a,
                  fault_reporter(context));
}

template <typename Memory> static weft_status launch_backward(weft_compute_context *context) {
    const Attention a = describe(context, context->inputs[WF_ATTENTION_RESULT],
                                 context->inputs[WF_ATTENTION_STATISTICS]);
    auto *means = static_cast<float *>(context->workspace);
    const Rows rows = rows_of(a.batches * a.heads * a.queries, a.value.first.columns);
    const bool has_one_block_to_a_head =
        a.queries <= TILE && a.keys <= TILE && a.query.first.columns <= BAND;
    if (!has_one_block_to_a_head)
        WF_TRY(launch(context, find_means, grid_for(context, rows), means, a, rows));
    const weft_tensor *mask = context->outputs[WF_ATTENTION_MASK];
    if (mask)
        WF_TRY(fill_with_zeros(context, mask->data, wf_tensor_bytes(mask)));
    Gradients gradients = {};
    Grid grid = {dim3(0, 0, 0), TILE_THREADS};
    for (int operand = WF_ATTENTION_QUERY; operand <= WF_ATTENTION_VALUE; operand++) {
        const bool of_query = operand == WF_ATTENTION_QUERY;
        if (!context->outputs[operand] && !(of_query && mask))
            continue;
        const Heads heads = heads_of(context->outputs[operand], a.batch_rank);
        const dim3 blocks = grid_of(a.batches * (of_query ? a.heads : a.key_heads),
                                    of_query ? a.queries : a.keys, heads.first.columns)
                                .blocks;
        const bool finds_means = has_one_block_to_a_head && operand != WF_ATTENTION_VALUE;
        gradients.items[grid.blocks.z++] = {operand,
                                            heads,
                                            elements<float>(of_query ? mask : nullptr),
                                            finds_means && !of_query ? means + rows.count : means,
                                            finds_means,
                                            blocks};
        grid.blocks.x = (unsigned)wf_max(grid.blocks.x, blocks.x);
        grid.blocks.y = (unsigned)wf_max(grid.blocks.y, blocks.y);
    }
    return launch(context, attend_backward<Memory>, grid, a, gradients, fault_reporter(context));
}

/* Two means for each query, as the statistics have two numbers: dq and dk may each find their own.
 */
static size_t means_bytes(const wf_node *node) {
    return (size_t)wf_count(&node->inputs[WF_ATTENTION_STATISTICS]->tensor.shape) * sizeof(float);
}

static bool suits_tiles(const wf_node *node) {
    return !has_one_query(node);
}

static bool suits_tensor_cores(const wf_cuda_properties *gpu, const wf_node *node) {
    const weft_tensor &key = node->inputs[WF_ATTENTION_KEY]->tensor;
    const weft_tensor &value = node->inputs[WF_ATTENTION_VALUE]->tensor;
    return wf_is_half(key.dtype) && has_fragments(*gpu, key.dtype) && wf_count(&key.shape) > 0 &&
           wf_count(&value.shape) > 0;
}

extern "C" const wf_cuda_kernel wf_cuda_attention_kernels[] = {
    {"attention", launch_forward<TileMemory>, suits_tiles},
    {"attention_backward", launch_backward<TileMemory>, nullptr, means_bytes},
    {"attention", launch_forward<TensorTileMemory>, suits_tiles, nullptr, false,
     WF_CUDA_TENSOR_ATTENTION, suits_tensor_cores},
    {"attention_backward", launch_backward<TensorTileMemory>, nullptr, means_bytes, false,
     WF_CUDA_TENSOR_ATTENTION, suits_tensor_cores},
    {}};

/* Attention for one query, as in decoding. Each key and value is used once, so the time goes into
 * reading them, and the keys are split into parts to give every multiprocessor some to read.
 *
 * A block takes one part of one head's keys, and finds
 *
 *     largest = max(scores)      sum = sum of exp(scores - largest)
 *     values  = dropout(exp(scores - largest)) v
 *
 * A second kernel rescales the parts to their common largest score, and adds them in order. The
 * split depends only on the shapes. Parts past the filled end of a cache are skipped. */
#include <float.h>

#include "cuda/attention/heads.cuh"

using namespace wf;

namespace {

/* A block has a thread for each key of its part. A team of threads shares TEAM keys, and reads
 * their rows together, a run of RUN columns to a thread. */
constexpr int PART = 128, TEAM = 8, TEAMS = PART / TEAM, RUN = 4, STEP = TEAM * RUN;

/* A part's record in the workspace. */
enum { LARGEST, SUM, VALUES };

struct Parts {
    float *records; /* [batches * heads, count, VALUES + value width] */
    int64_t count;

    WF_DEVICE float *record(const Attention &a, int64_t row, int64_t part) const {
        return records + (row * count + part) * (VALUES + a.value.first.columns);
    }
};

using Numbers = Pack<float, RUN>;

template <typename T> WF_DEVICE Numbers load_run(const Matrix &from, int64_t index) {
    const auto pack = load_pack<RUN>(static_cast<const T *>(from.floats.data), index);
    return make_pack<float, RUN>([&](int i) { return pack[i]; });
}

/* RUN elements of a row, with zeros outside the matrix. */
template <typename T> WF_DEVICE Numbers run_at(const Matrix &from, int64_t row, int64_t column) {
    if (row >= from.rows || column >= from.columns)
        return {};
    if (from.has_packs_of(RUN))
        return load_run<T>(from, from.index_of(row, column));
    return make_pack<float, RUN>([&](int i) {
        const auto *data = static_cast<const T *>(from.floats.data);
        return column + i < from.columns ? load(data, from.index_of(row, column + i)) : 0;
    });
}

WF_DEVICE int first_key_of_team() {
    return (int)threadIdx.x / TEAM * TEAM;
}

WF_DEVICE int first_column_of_thread() {
    return (int)threadIdx.x % TEAM * RUN;
}

/* The product of the query with this thread's key. */
template <typename T> WF_DEVICE float dot_own_key(const Matrix &query, const Matrix &keys) {
    float sums[TEAM] = {}, own = 0;
#pragma unroll 1
    for (int64_t column = first_column_of_thread(); column < query.columns; column += STEP) {
        const Numbers q = run_at<T>(query, 0, column);
        for_lanes<TEAM>([&](int key) {
            const Numbers k = run_at<T>(keys, first_key_of_team() + key, column);
            for_lanes<RUN>([&](int i) { sums[key] = fmaf(q[i], k[i], sums[key]); });
        });
    }
    for_lanes<TEAM>([&](int key) {
        const float sum = warp_reduce(sums[key], Sum(), TEAM);
        own = key == (int)threadIdx.x % TEAM ? sum : own;
    });
    return own;
}

/* Calls store(column, sum over the block's keys of weight * values[key, column]) for each column.
 * Each thread gives the weight of its own key. */
template <typename T, typename Store>
WF_DEVICE void weigh_values(float own_weight, const Matrix &values, Store store) {
    alignas(16) __shared__ float team_sums[TEAMS][STEP];
    float weights[TEAM];
    for_lanes<TEAM>(
        [&](int key) { weights[key] = __shfl_sync(WHOLE_WARP, own_weight, key, TEAM); });
#pragma unroll 1
    for (int64_t first = 0; first < values.columns; first += STEP) {
        Numbers sums = {};
        for_lanes<TEAM>([&](int key) {
            const Numbers v =
                run_at<T>(values, first_key_of_team() + key, first + first_column_of_thread());
            for_lanes<RUN>([&](int i) { sums[i] += times(weights[key], v[i]); });
        });
        store_pack(team_sums[threadIdx.x / TEAM], first_column_of_thread(), sums);
        __syncthreads();
        if (threadIdx.x < STEP && first + threadIdx.x < values.columns) {
            float sum = 0;
            for_lanes<TEAMS>([&](int team) { sum += team_sums[team][threadIdx.x]; });
            store(first + threadIdx.x, sum);
        }
        __syncthreads();
    }
}

/* A row is one head of one batch. */
WF_DEVICE Head head_of_row(const Attention &a, const Run &run, int64_t row) {
    const int64_t batch = quotient(row, a.heads);
    return Head(a, run, batch, row - batch * a.heads);
}

/* Saves a row's statistics, and returns what its weighted values must be multiplied by. */
WF_DEVICE float finish_row(const Attention &a, int64_t row, float largest, float sum) {
    const float reciprocal = sum == 0 ? 0 : 1 / sum;
    if (a.statistics && threadIdx.x == 0) {
        a.statistics[2 * row] = largest;
        a.statistics[2 * row + 1] = reciprocal;
    }
    return reciprocal;
}

/* The result is dense. */
WF_DEVICE void store_result(const Attention &a, int64_t row, int64_t column, float number) {
    a.result.first.floats.set(row * a.result.first.columns + column, number);
}

} // namespace

/* With a single part, this writes the result itself. */
template <typename T>
WF_KERNEL(attend_to_part, PART, Attention a, Parts parts, FaultReporter report) {
    const Run run(a, report);
    const int64_t row = blockIdx.x / (unsigned)parts.count, part = blockIdx.x - row * parts.count;
    const int64_t first = part * PART, key = first + threadIdx.x;
    const Head head = head_of_row(a, run, row);
    const bool is_whole = parts.count == 1;
    if (!is_whole && first >= head.keys_seen(1))
        return;
    const float score = head.score(dot_own_key<T>(head.query, head.key.from(first, 0)), 0, key);
    /* Starting from the lowest float, a row of -infinity gives zeros and not NaN. */
    const float largest = block_reduce(fmaxf(score, -FLT_MAX), Max());
    const float weight = expf(score - largest), sum = block_reduce(weight, Sum());
    const float reciprocal = is_whole ? finish_row(a, row, largest, sum) : 0;
    float *record = is_whole ? nullptr : parts.record(a, row, part);
    if (record && threadIdx.x == 0) {
        record[LARGEST] = largest;
        record[SUM] = sum;
    }
    weigh_values<T>(weight * head.kept(0, key), head.value.from(first, 0),
                    [&](int64_t column, float value) {
                        if (record)
                            record[VALUES + column] = value;
                        else
                            store_result(a, row, column, value * reciprocal);
                    });
}

/* A block for each row. With shrink[part] = exp(part's largest - the row's largest):
 *
 *     result = sum of shrink * values / sum of shrink * sum */
WF_KERNEL(merge_parts, PART, Attention a, Parts parts, FaultReporter report) {
    const Run run(a, report);
    const int64_t row = blockIdx.x;
    const int64_t count = wf_divide_up(head_of_row(a, run, row).keys_seen(1), PART);
    float largest = -FLT_MAX, sum = 0;
    for (int64_t part = threadIdx.x; part < count; part += PART)
        largest = fmaxf(largest, parts.record(a, row, part)[LARGEST]);
    largest = block_reduce(largest, Max());
    const auto shrunk = [&](int64_t part, int64_t field) {
        const float *record = parts.record(a, row, part);
        return expf(record[LARGEST] - largest) * record[field];
    };
    for (int64_t part = threadIdx.x; part < count; part += PART)
        sum += shrunk(part, SUM);
    const float reciprocal = finish_row(a, row, largest, block_reduce(sum, Sum()));
    for (int64_t column = threadIdx.x; column < a.value.first.columns; column += PART) {
        float value = 0;
#pragma unroll 4
        for (int64_t part = 0; part < count; part++)
            value += shrunk(part, VALUES + column);
        store_result(a, row, column, value * reciprocal);
    }
}

static int64_t count_parts(int64_t keys) {
    return wf_max(wf_divide_up(keys, PART), 1);
}

static size_t records_bytes(const wf_node *node) {
    const weft_shape &query = node->inputs[WF_ATTENTION_QUERY]->tensor.shape;
    const weft_shape &value = node->inputs[WF_ATTENTION_VALUE]->tensor.shape;
    const int64_t rows = wf_count_between(&query, 0, query.rank - 1);
    const int64_t parts = count_parts(value.dims[value.rank - 3]);
    const int64_t record = VALUES + value.dims[value.rank - 1];
    return parts == 1 ? 0 : (size_t)(rows * parts * record) * sizeof(float);
}

static weft_status launch_one_query(weft_compute_context *context) {
    const Attention a = describe(context, context->outputs[0], context->outputs[1]);
    const Parts parts = {static_cast<float *>(context->workspace), count_parts(a.keys)};
    const int64_t rows = a.batches * a.heads;
    WF_TRY(with_f32_or_half(context->outputs[0]->dtype, [&](auto zero) {
        return launch(context, attend_to_part<decltype(zero)>,
                      {(unsigned)(rows * parts.count), PART}, a, parts, fault_reporter(context));
    }));
    if (parts.count == 1)
        return WEFT_OK;
    return launch(context, merge_parts, {(unsigned)rows, PART}, a, parts, fault_reporter(context));
}

extern "C" const wf_cuda_kernel wf_cuda_attention_one_query_kernels[] = {
    {"attention", launch_one_query, has_one_query, records_bytes}, {}};

/* The norms' kernels that work only on statistics and parameters. rows.cu and channels.cu have
 * those that read x. */
#include "cuda/norm/norm.cuh"
#include "cuda/strided.cuh"

using namespace wf;

/* dbias[channel] and dscale[channel] are the sums of their partials[part, channel, chunk]. A
 * team takes each channel. */
template <typename R>
WF_KERNEL(sum_partials, ROW_THREADS, Floats dbias, Floats dscale, Partials<R> partials, Rows rows) {
    for_each_row(rows, [&](const Row &row) {
        Pair<R> sums = {};
        row.each<1>([&](int64_t i) {
            const int64_t part = quotient(i, partials.chunks), chunk = i - part * partials.chunks;
            const R *at =
                partials.data + (part * partials.channels + row.number) * partials.chunks + chunk;
            sums = sums + Pair<R>{at[0], at[partials.count()]};
        });
        sums = row.reduce(sums, Sum());
        if (row.leads)
            store_gradients(dbias, dscale, row.number, sums);
    });
}

constexpr int STRIP = 8; /* channels whose partials fill a sector of memory */

/* The same where there is one chunk, so that channels are neighbours in memory. A block reads a
 * strip of channels, many parts at a time. It then regroups the sums in shared memory, so that
 * neighbouring threads can total each channel. */
template <typename R>
WF_KERNEL(sum_strips, ROW_THREADS, Floats dbias, Floats dscale, Partials<R> partials) {
    __shared__ Pair<R> found[ROW_THREADS];
    const int thread = (int)threadIdx.x, team = (int)blockDim.x / STRIP;
    const int64_t first = (int64_t)blockIdx.x * STRIP;
    Pair<R> sums = {};
    if (first + thread % STRIP < partials.channels) {
        const R *plain = partials.data + first + thread % STRIP;
        const R *products = plain + partials.count();
#pragma unroll 4
        for (int64_t part = thread / STRIP; part < partials.parts; part += team)
            sums =
                sums + Pair<R>{plain[part * partials.channels], products[part * partials.channels]};
    }
    found[thread] = sums;
    __syncthreads();
    sums = group_reduce(found[thread % team * STRIP + thread / team], Sum(), team);
    if (thread % team == 0 && first + thread / team < partials.channels)
        store_gradients(dbias, dscale, first + thread / team, sums);
}

template <typename R>
weft_status wf::add_partials(const weft_compute_context *context, const Partials<R> &partials) {
    const Floats dbias = floats_of(context->outputs[WF_NORM_DBIAS]);
    const Floats dscale = floats_of(context->outputs[WF_NORM_DSCALE]);
    if (partials.chunks == 1) {
        const int threads = power_of_two_for(wf_max(STRIP * partials.parts, WARP), ROW_THREADS);
        const Grid grid = {(unsigned)wf_divide_up(partials.channels, STRIP), (unsigned)threads};
        return launch(context, sum_strips<R>, grid, dbias, dscale, partials);
    }
    const Rows rows = rows_of(partials.channels, partials.parts * partials.chunks);
    return launch(context, sum_partials<R>, grid_for(context, rows), dbias, dscale, partials, rows);
}

template weft_status wf::add_partials(const weft_compute_context *, const Partials<float> &);
template weft_status wf::add_partials(const weft_compute_context *, const Partials<double> &);

/* Makes statistics [WF_NORM_PARTS, sets] from means and variances, with inverse = 1 /
 * sqrt(variance + epsilon). There are `given` of each, which repeat if there are more sets.
 * Absent ones are zero. */
WF_KERNEL(adopt, BLOCK, Floats statistics, int64_t sets, Floats means, Floats variances,
          int64_t given, double epsilon) {
    const bool is_wide = statistics.dtype == WEFT_F64;
    WF_GRID_LOOP(set, sets) {
        const double mean = means.data ? means.get<double>(set % given) : 0;
        const double variance = variances.data ? variances.get<double>(set % given) : 0;
        const double rounded = is_wide ? mean : (float)mean, inverse = 1 / sqrt(variance + epsilon);
        statistics.set(WF_NORM_MEAN * sets + set, rounded);
        statistics.set(WF_NORM_REMAINDER * sets + set, mean - rounded);
        statistics.set(WF_NORM_INVERSE * sets + set,
                       is_wide ? inverse : finite_inverse((float)inverse));
        statistics.set(WF_NORM_VARIANCE * sets + set, variance);
    }
}

static weft_status launch_adopt(const weft_compute_context *context, const weft_tensor *statistics,
                                const weft_tensor *means, const weft_tensor *variances) {
    const int64_t sets = wf_count(&statistics->shape) / WF_NORM_PARTS;
    return launch(context, adopt, grid_for(context, sets), floats_of(statistics), sets,
                  floats_of(means), floats_of(variances),
                  variances ? wf_count(&variances->shape) : 1,
                  attributes<wf_norm_attributes>(context).epsilon);
}

static weft_status launch_statistics(weft_compute_context *context) {
    const bool centred = attributes<wf_norm_attributes>(context).kind != WEFT_RMS_NORM;
    return launch_adopt(context, context->outputs[0],
                        centred ? context->inputs[WF_MOMENTS_MEAN] : nullptr,
                        context->inputs[WF_MOMENTS_VARIANCE]);
}

static weft_status forward_of_nothing(weft_compute_context *context) {
    const weft_tensor *statistics = context->outputs[WF_NORM_MEASURED];
    return statistics ? launch_adopt(context, statistics, nullptr, nullptr) : WEFT_OK;
}

static weft_status backward_of_nothing(weft_compute_context *context) {
    for (int i = WF_NORM_DSCALE; i <= WF_NORM_DBIAS; i++)
        if (const weft_tensor *gradient = context->outputs[i])
            WF_TRY(fill_with_zeros(context, gradient->data, wf_tensor_bytes(gradient)));
    return WEFT_OK;
}

/* One batch of track(), whose statistics start at element `first`. */
static __device__ void track_batch(Floats means, Floats variances, int64_t *count,
                                   Floats statistics, int64_t first, const wf_norm_layout &layout,
                                   double weight) {
    if (count) {
        const int64_t batches = *count + (*count < INT64_MAX);
        if (weight == WEFT_NORM_AVERAGE)
            weight = 1 / (double)wf_max(batches, 1);
        __syncthreads();
        if (threadIdx.x == 0)
            *count = batches;
        __syncthreads();
    }
    const int64_t sets = wf_norm_sets(&layout);
    const double size = (double)wf_norm_set_size(&layout), samples = (double)layout.samples;
    WF_BLOCK_LOOP(group, layout.groups) {
        double mean = 0, variance = 0;
#pragma unroll 1
        for (int64_t set = group; set < sets; set += layout.groups) {
            mean += statistics.get<double>(first + WF_NORM_MEAN * sets + set) +
                    statistics.get<double>(first + WF_NORM_REMAINDER * sets + set);
            variance += statistics.get<double>(first + WF_NORM_VARIANCE * sets + set);
        }
        const double unbiased = variance / samples * size / (size - 1);
        means.set(group, (1 - weight) * means.get<double>(group) + weight * (mean / samples));
        variances.set(group, (1 - weight) * variances.get<double>(group) + weight * unbiased);
    }
}

namespace {

struct Tracked {
    Floats means, variances, statistics;
    int64_t *count;
    const uint8_t *made; /* in a loop: which of its trips were */
    int64_t trips;
    wf_norm_layout layout;
    double weight;
};

struct TrackedNorms {
    static constexpr int CAPACITY = 30; /* a kernel's arguments must fit in 4 KiB */
    Tracked items[CAPACITY];
};

} // namespace

/* running = (1 - weight) * running + weight * this batch's, for each group's mean and unbiased
 * variance. A norm has one block, so that every thread has read the count of batches before it
 * changes. */
WF_KERNEL(track, ROW_THREADS, TrackedNorms norms, const wf_fault *fault) {
    if (run_has_failed(fault))
        return;
    const Tracked &n = norms.items[blockIdx.x];
    for (int64_t trip = 0; trip < n.trips; trip++)
        if (!n.made || n.made[trip])
            track_batch(n.means, n.variances, n.count, n.statistics,
                        trip * WF_NORM_PARTS * wf_norm_sets(&n.layout), n.layout, n.weight);
}

static Tracked tracked_by(const weft_compute_context *context) {
    const weft_tensor *made = input(context, WF_TRACK_TRIPS);
    return {floats_of(context->inputs[WF_MOMENTS_MEAN]),
            floats_of(context->inputs[WF_MOMENTS_VARIANCE]),
            floats_of(context->inputs[WF_TRACK_STATISTICS]),
            elements<int64_t>(input(context, WF_TRACK_COUNT)),
            elements<uint8_t>(made),
            made ? wf_count(&made->shape) : 1,
            layout_of(context->node),
            attributes<wf_norm_attributes>(context).momentum};
}

static weft_status launch_tracks(const weft_compute_context *const *contexts, int count) {
    for (int first = 0; first < count; first += TrackedNorms::CAPACITY) {
        const int taken = (int)wf_min(count - first, TrackedNorms::CAPACITY);
        TrackedNorms norms = {};
        int64_t groups = 1;
        for (int i = 0; i < taken; i++) {
            norms.items[i] = tracked_by(contexts[first + i]);
            groups = wf_max(groups, norms.items[i].layout.groups);
        }
        const auto threads = (unsigned)wf_min(wf_round_up(groups, WARP), ROW_THREADS);
        WF_TRY(launch(contexts[0], track, {(unsigned)taken, threads}, norms, contexts[0]->fault));
    }
    return WEFT_OK;
}

static weft_status launch_track(weft_compute_context *context) {
    return launch_tracks(&context, 1);
}

extern "C" const wf_cuda_kernel wf_cuda_norm_kernels[] = {
    {"norm", forward_of_nothing, has_form<NormForm::EMPTY>},
    {"norm_backward", backward_of_nothing, has_form<NormForm::EMPTY>},
    {"norm_statistics", launch_statistics},
    {"norm_track", launch_track, nullptr, nullptr, false, WF_CUDA_PROVEN, nullptr, launch_tracks},
    {}};

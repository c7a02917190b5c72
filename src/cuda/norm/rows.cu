/* LayerNorm and RMSNorm: each set is a row, with a scale and a bias for each column. */
#include "cuda/last_block.cuh"
#include "cuda/norm/norm.cuh"

using namespace wf;

/* As load_pack() and store_pack(), for arrays of the type that T is computed in. A pack of those
 * may take two accesses, which change places if `twist` is half a pack. */
template <typename T, int N>
static WF_DEVICE Pack<T, N> load_reals(const Real<T> *data, int twist = 0) {
    constexpr int PIECE = N < PACK<Real<T>> ? N : PACK<Real<T>>;
    Pack<T, N> pack;
#pragma unroll
    for (int first = 0; first < N; first += PIECE) {
        const auto piece = load_pack<PIECE>(data, first ^ twist);
#pragma unroll
        for (int i = 0; i < PIECE; i++)
            pack[first + i] = piece[i];
    }
    return pack;
}

template <typename T, int N>
static WF_DEVICE void store_reals(Real<T> *data, int twist, Pack<T, N> pack) {
    constexpr int PIECE = N < PACK<Real<T>> ? N : PACK<Real<T>>;
#pragma unroll
    for (int first = 0; first < N; first += PIECE) {
        Pack<Real<T>, PIECE> piece;
#pragma unroll
        for (int i = 0; i < PIECE; i++)
            piece[i] = pack[first + i];
        store_pack(data, first ^ twist, piece);
    }
}

template <typename T, int N>
static WF_DEVICE Pack<T, N> load_parameter(Floats parameter, int64_t column, Real<T> otherwise) {
    if (!parameter.data)
        return make_pack<T, N>([&](int) { return otherwise; });
    if (is_half<T> && parameter.dtype == WEFT_F32)
        return load_reals<T, N>((const Real<T> *)parameter.data + column);
    return load_pack<N>((const T *)parameter.data, column);
}

/* ---- Forward ---- */

/* Stores the row of x + addend, and returns where it is: in `room` on chip, or if there is none,
 * in y until the result replaces it. */
template <int N, typename T>
static WF_DEVICE const T *fetch_sum(const Norm<T> &norm, const Row &row, T *room) {
    T *kept = room ? room : norm.result + row.start;
    row.each<N>([&](int64_t column) {
        const auto x = load_pack<N>(norm.x, row.start + column);
        const auto addend = load_pack<N>(norm.addend, row.start + column);
        const auto sum = make_pack<T, N>([&](int i) { return x[i] + addend[i]; });
        store_pack(kept, column, sum);
        if (norm.sum)
            store_pack(norm.sum, row.start + column, sum);
    });
    return kept;
}

/* The two passes of norm.cuh, over the team's row. */
template <int N, typename T>
static WF_DEVICE Statistics<Real<T>> measure(const Norm<T> &norm, const Row &row, const T *x) {
    using R = Real<T>;
    const R share = 1 / (R)norm.layout.channels;
    row.synchronize();
    const R pivot = norm.centred && row.width > 0 ? load(x, 0) : 0;
    Pair<R> found = {}, moments = {};
    row.each<N>([&](int64_t column) {
        const auto pack = load_pack<N>(x, column);
        for_lanes<N>([&](int i) { survey(found, pack[i], pivot, share); });
    });
    found = row.reduce(found, MergeSurveys());
    const Frame<R> frame =
        frame_for(norm.centred ? pivot + found.first : 0, found.second, norm.root_epsilon);
    row.each<N>([&](int64_t column) {
        const auto pack = load_pack<N>(x, column);
        Pair<R> more = {};
        for_lanes<N>([&](int i) { frame.add(more, pack[i]); });
        moments = moments + more;
    });
    moments = row.reduce(moments, Sum());
    __syncwarp(); /* the pivot may now be overwritten */
    return statistics_from(frame, norm.centred ? moments.first * share : 0, moments.second * share,
                           norm.root_epsilon);
}

/* y[row, column] = xhat[row, column] * scale[column] + bias[column], where xhat is of x + addend
 * if there is an addend. */
template <typename T, int N>
WF_RESIDENT_KERNEL(norm_rows_forward, ROW_THREADS, blocks_with<T>(1), Norm<T> norm, Rows rows) {
    WF_DYNAMIC_SHARED(T, shared);
    for_each_row(rows, [&](const Row &row) {
        T *room = room_for(rows, row, shared);
        const T *x =
            norm.addend ? fetch_sum<N>(norm, row, room) : row.fetch_and_wait<N>(norm.x, room);
        Standardizer<Real<T>> xhat;
        if (norm.fixed) {
            xhat = load_standardizer(norm.statistics, rows.count, row.number);
        } else {
            const auto statistics = measure<N>(norm, row, x);
            if (row.leads)
                store_statistics(norm.statistics, rows.count, row.number, statistics);
            xhat = standardizer_of(statistics);
        }
        row.each<N>([&](int64_t column) {
            const auto pack = load_pack<N>(x, column);
            const auto scale = load_parameter<T, N>(norm.scale, column, 1);
            const auto bias = load_parameter<T, N>(norm.bias, column, 0);
            store_pack(norm.result, row.start + column, make_pack<T, N>([&](int i) {
                           return fma(xhat(pack[i]), scale[i], bias[i]);
                       }));
        });
    });
}

/* ---- Backward ---- */

/* A team's sums down the columns, over all its rows. Each thread touches only its own columns. */
template <typename R> struct ColumnSums {
    R *dbias, *dscale; /* NULL if they are not wanted */
    bool on_chip;

    /* With packs of eight sums, threads that are four apart would use the same banks of shared
     * memory. So in every other 32 columns, the two halves of a pack change places. The twist is
     * what to exclusive-or a column with for that. */
    template <int N> WF_DEVICE int twist_at(int64_t column) const {
        return N == 8 && on_chip && column & 32 ? N / 2 : 0;
    }
};

/* Adds the row's dy and dy * xhat to the column sums, and returns the means that dx_of() takes. */
template <int N, typename T, typename R>
static WF_DEVICE Pair<R> sum_gradients(const Norm<T> &norm, const Row &row, const T *xs,
                                       const T *dys, Standardizer<R> standardize,
                                       ColumnSums<R> columns) {
    Pair<R> sums = {};
    row.each<N>([&](int64_t column) {
        const auto x = load_pack<N>(xs, column), dy = load_pack<N>(dys, column);
        const auto scale = load_parameter<T, N>(norm.scale, column, 1);
        const auto xhat = make_pack<T, N>([&](int i) { return standardize(x[i]); });
        for_lanes<N>([&](int i) {
            const R g = dy[i] * scale[i];
            sums = {sums.first + g, fma(g, xhat[i], sums.second)};
        });
        if (!columns.dbias)
            return;
        const int twist = columns.template twist_at<N>(column);
        const auto dbias = load_reals<T, N>(columns.dbias + column, twist);
        const auto dscale = load_reals<T, N>(columns.dscale + column, twist);
        store_reals(columns.dbias + column, twist,
                    make_pack<T, N>([&](int i) { return dbias[i] + dy[i]; }));
        store_reals(columns.dscale + column, twist,
                    make_pack<T, N>([&](int i) { return fma(dy[i], xhat[i], dscale[i]); }));
    });
    sums = row.reduce(sums, Sum());
    const R width = (R)norm.layout.channels;
    return {norm.centred ? sums.first / width : 0, sums.second / width};
}

template <int N, typename T>
static WF_DEVICE void differentiate(const Norm<T> &norm, const Rows &rows, const Row &row,
                                    T *shared, ColumnSums<Real<T>> columns) {
    const T *xs = row.fetch<N>(norm.x, room_for(rows, row, shared, 0));
    const T *dys = row.fetch<N>(norm.dy, room_for(rows, row, shared, 1));
    const auto xhat = load_standardizer(norm.statistics, rows.count, row.number);
    await_packs();
    const auto gradient_means = sum_gradients<N>(norm, row, xs, dys, xhat, columns);
    if (!norm.result)
        return;
    row.each<N>([&](int64_t column) {
        const auto x = load_pack<N>(xs, column), dy = load_pack<N>(dys, column);
        const auto scale = load_parameter<T, N>(norm.scale, column, 1);
        auto dx = make_pack<T, N>([&](int i) {
            return dx_of(dy[i] * scale[i], xhat(x[i]), xhat.inverse, gradient_means, norm.fixed);
        });
        if (norm.addend) {
            const auto addend = load_pack<N>(norm.addend, row.start + column);
            for_lanes<N>([&](int i) { dx[i] += addend[i]; });
        }
        store_pack(norm.result, row.start + column, dx);
    });
}

/* dbias and dscale from the partials of all the blocks, by one block. */
template <typename T>
static WF_DEVICE void finish_parameters(const Norm<T> &norm, const Partials<Real<T>> &partials) {
#pragma unroll 1
    WF_BLOCK_LOOP(column, partials.channels) {
        Pair<Real<T>> sums = {};
#pragma unroll 4
        for (int part = 0; part < (int)partials.parts; part++) {
            const Real<T> *at = partials.data + part * partials.channels + column;
            sums = sums + Pair<Real<T>>{__ldcg(at), __ldcg(at + partials.count())};
        }
        if (norm.dbias.data)
            norm.dbias.set(column, sums.first);
        if (norm.dscale.data)
            norm.dscale.set(column, sums.second);
    }
}

/* dx[row, column] as in dx_of(), plus the addend if there is one, and this block's part of
 *
 *     dbias[column] = sum over rows of dy        dscale[column] = sum over rows of dy * xhat
 *
 * Each team keeps its column sums at the start of shared memory, and the block adds them at the
 * end. If rows are too wide for that, the block has one team, which sums in the partials
 * themselves. With a `counter`, the last block also adds up the partials. */
template <typename T, int N>
WF_RESIDENT_KERNEL(norm_rows_backward, ROW_THREADS, blocks_with<T>(N), Norm<T> norm, Rows rows,
                   Partials<Real<T>> partials, bool sums_on_chip, unsigned *counter) {
    using R = Real<T>;
    WF_DYNAMIC_SHARED(R, shared);
    const int on_chip = sums_on_chip ? rows.teams * (int)rows.width : 0;
    ColumnSums<R> part = {}, columns = {};
    if (partials.data) {
        part.dbias = partials.data + blockIdx.x * rows.width;
        part.dscale = part.dbias + partials.count();
        R *own = shared + threadIdx.x / rows.team * rows.width;
        columns = sums_on_chip ? ColumnSums<R>{own, own + on_chip, true} : part;
#pragma unroll 1
        for (int64_t i = threadIdx.x % rows.team; i < rows.width; i += rows.team)
            columns.dbias[i] = columns.dscale[i] = 0;
        __syncthreads();
    }
    for_each_row(rows, [&](const Row &row) {
        differentiate<N>(norm, rows, row, reinterpret_cast<T *>(shared + 2 * on_chip), columns);
    });
    if (!sums_on_chip)
        return;
    __syncthreads();
#pragma unroll 1
    for (int column = (int)threadIdx.x; column < rows.width; column += (int)blockDim.x) {
        Pair<R> total = {};
#pragma unroll 1
        for (int i = column ^ columns.template twist_at<N>(column); i < on_chip;
             i += (int)rows.width)
            total = total + Pair<R>{shared[i], shared[on_chip + i]};
        part.dbias[column] = total.first;
        part.dscale[column] = total.second;
    }
    if (counter && is_last_block(counter))
        finish_parameters(norm, partials);
}

/* ---- Launchers ---- */

constexpr int BACKWARD_SHARE = 4; /* packs of a row for each thread */

/* Enough to fill any GPU, and for very wide rows, few enough to keep the workspace small. */
static int64_t most_parts(const wf_norm_layout &layout) {
    return wf_min(layout.samples, wf_max(128, wf_min(1024, (4 << 20) / layout.channels)));
}

static size_t partials_bytes(const wf_node *node) {
    const wf_norm_layout layout = layout_of(node);
    const weft_dtype real = wf_compute_dtype(node->inputs[WF_NORM_X]->tensor.dtype);
    return (size_t)(2 * most_parts(layout) * layout.channels * wf_dtype_bytes(real));
}

template <typename T, int N>
static weft_status backward_as(const weft_compute_context *context, const Norm<T> &norm) {
    using R = Real<T>;
    Rows rows = rows_of(norm.layout.samples, norm.layout.channels, N, ROW_THREADS, BACKWARD_SHARE);
    Grid grid = grid_with_rows_on_chip(context, &rows, 2 * sizeof(T));
    if (!norm.dscale.data && !norm.dbias.data)
        return launch(context, norm_rows_backward<T, N>, grid, norm, rows, Partials<R>{}, false,
                      nullptr);

    const size_t with_sums = grid.shared_bytes + 2 * sizeof(R) * (size_t)(rows.teams * rows.width);
    const bool sums_on_chip = fits_on_chip(context, (int64_t)with_sums);
    if (sums_on_chip)
        grid.shared_bytes = with_sums;
    /* One wave of blocks, because each adds to the partials. */
    const wf_cuda_properties &gpu = *wf_cuda_properties_of(context);
    const int64_t threads = ROW_THREADS * blocks_with<T>(N); /* sure to have registers */
    const int64_t resident = wf_max(
        1, wf_min(threads / grid.threads.x, blocks_on_chip(context, (int64_t)grid.shared_bytes)));
    const int64_t parts =
        wf_min(wf_min(grid.blocks.x, resident * gpu.multiprocessors), most_parts(norm.layout));
    grid.blocks.x = (unsigned)parts;
    const Partials<R> partials = {static_cast<R *>(context->workspace), parts, rows.width, 1};
    unsigned *counter = sums_on_chip ? counter_for(context, 2 * parts * rows.width) : nullptr;
    WF_TRY(launch(context, norm_rows_backward<T, N>, grid, norm, rows, partials, sums_on_chip,
                  counter));
    return counter ? WEFT_OK : add_partials(context, partials);
}

template <bool BACKWARD> static weft_status launch_rows(weft_compute_context *context) {
    return with_float(context->inputs[WF_NORM_X]->dtype, [&](auto zero) {
        using T = decltype(zero);
        const Norm<T> norm = describe_norm<T>(context, BACKWARD);
        const bool fits = fits_packs<T>(norm.layout.channels, norm.x, norm.addend, norm.dy,
                                        norm.result, norm.sum, norm.scale.data, norm.bias.data);
        return with_norm_pack<T>(fits, [&](auto pack) {
            constexpr int N = decltype(pack)::value;
            if (BACKWARD)
                return backward_as<T, N>(context, norm);
            Rows rows = rows_of(norm.layout.samples, norm.layout.channels, N);
            const Grid grid = grid_with_rows_on_chip(context, &rows, sizeof(T));
            return launch(context, norm_rows_forward<T, N>, grid, norm, rows);
        });
    });
}

extern "C" const wf_cuda_kernel wf_cuda_norm_rows_kernels[] = {
    {"norm", launch_rows<false>, has_form<NormForm::ROWS>},
    {"norm_backward", launch_rows<true>, has_form<NormForm::ROWS>, partials_bytes},
    {}};

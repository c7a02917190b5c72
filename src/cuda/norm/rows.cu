/* LayerNorm and RMSNorm: each set is a row, with a scale and a bias for each column. The
 * kernels here keep a row in shared memory, and take whatever those of held_rows.cuh do not. */
#include "cuda/norm/held_rows.cuh"

using namespace wf;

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

/* y[row, column] = xhat[row, column] * scale[column] + bias[column], where xhat is of x + addend
 * if there is an addend. */
template <typename T, int N>
WF_RESIDENT_KERNEL(norm_rows_forward, ROW_THREADS, blocks_with<T>(1), Norm<T> norm, Rows rows) {
    WF_DYNAMIC_SHARED(T, shared);
    for_each_row(rows, [&](const Row &row) {
        T *room = room_for(rows, row, shared);
        const T *x =
            norm.addend ? fetch_sum<N>(norm, row, room) : row.fetch_and_wait<N>(norm.x, room);
        const auto pivot = [&] {
            row.synchronize();
            return norm.centred && row.width > 0 ? load(x, 0) : 0;
        };
        const auto xhat = standardizer_for<N>(norm, row, pivot, [&](auto visit) {
            row.each<N>([&](int64_t column) { visit(load_pack<N>(x, column)); });
        });
        row.each<N>(
            [&](int64_t column) { store_y(norm, row, column, load_pack<N>(x, column), xhat); });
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
    return gradient_means_of(norm, row, sums);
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
        store_column_sums(norm, partials, column, total);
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

/* The most blocks that should each sum some rows for dscale and dbias. A block's two partial sums
 * are written and read again. If it has enough rows, that is a twelfth of what x, dy and dx take.
 * A few long rows are still spread over the GPU, and a small matrix has one block, which needs no
 * second launch. */
template <typename T>
static int64_t useful_parts(const weft_compute_context *context, const wf_norm_layout &layout) {
    constexpr int64_t LEAST_ROWS = 16 * sizeof(Real<T>) / sizeof(T);
    constexpr int64_t SMALL_BYTES = 16 << 10, BLOCK_BYTES = 64 << 10; /* of x */
    const int64_t bytes = layout.samples * layout.channels * (int64_t)sizeof(T);
    if (bytes <= SMALL_BYTES)
        return 1;
    const int64_t spread =
        wf_min(wf_cuda_properties_of(context)->multiprocessors, wf_max(bytes / BLOCK_BYTES, 1));
    return wf_min(wf_max(layout.samples / LEAST_ROWS, spread), most_parts(layout));
}

/* NULL unless the last block is to add up the partials. */
template <typename R>
static unsigned *counter_to_finish(const weft_compute_context *context,
                                   const Partials<R> &partials) {
    return partials.parts > 1 ? counter_for(context, 2 * partials.count()) : nullptr;
}

template <typename T, int N>
static weft_status backward_in_registers(const weft_compute_context *context, const Norm<T> &norm) {
    Rows rows = rows_of(norm.layout.samples, norm.layout.channels, N, ROW_THREADS, BACKWARD_PACKS);
    const bool has_parameters = norm.dscale.data || norm.dbias.data;
    /* One block fills a multiprocessor's registers. */
    int64_t blocks = wf_cuda_properties_of(context)->multiprocessors;
    if (has_parameters)
        blocks = wf_min(blocks, useful_parts<T>(context, norm.layout));
    while (2 * rows.teams * rows.team <= ROW_THREADS && rows.teams * blocks < rows.count)
        rows.teams *= 2;
    blocks = wf_min(blocks, wf_divide_up(rows.count, rows.teams));
    const Partials<float> partials = {
        has_parameters ? static_cast<float *>(context->workspace) : nullptr, blocks, rows.width, 1};
    unsigned *counter = has_parameters ? counter_to_finish(context, partials) : nullptr;
    WF_TRY(launch(context, norm_held_backward<T, N>,
                  {(unsigned)blocks, (unsigned)(rows.teams * rows.team)}, norm, rows, partials,
                  counter));
    return has_parameters && blocks > 1 && !counter ? add_partials(context, partials) : WEFT_OK;
}

template <typename T, int N>
static weft_status backward_as(const weft_compute_context *context, const Norm<T> &norm) {
    using R = Real<T>;
    if constexpr (is_half<T> && N > 1)
        if (norm.layout.channels <= MOST_HELD_PACKS * N)
            return backward_in_registers<T, N>(context, norm);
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
    const auto wave = [&] {
        const int64_t threads = ROW_THREADS * blocks_with<T>(N); /* sure to have registers */
        const int64_t resident =
            wf_min(threads / grid.threads.x, blocks_on_chip(context, (int64_t)grid.shared_bytes));
        return wf_min(wf_max(resident, 1) * wf_cuda_properties_of(context)->multiprocessors,
                      wf_divide_up(rows.count, rows.teams));
    };
    /* If that is too many, larger blocks keep as many threads at work. */
    const int64_t useful = useful_parts<T>(context, norm.layout);
    while (wave() > useful && sums_on_chip && 2 * grid.threads.x <= ROW_THREADS &&
           fits_on_chip(context, 2 * (int64_t)grid.shared_bytes)) {
        rows.teams *= 2;
        grid.threads.x *= 2;
        grid.shared_bytes *= 2;
    }
    const int64_t parts = wf_min(wave(), useful);
    grid.blocks.x = (unsigned)parts;
    const Partials<R> partials = {static_cast<R *>(context->workspace), parts, rows.width, 1};
    unsigned *counter = sums_on_chip ? counter_to_finish(context, partials) : nullptr;
    WF_TRY(launch(context, norm_rows_backward<T, N>, grid, norm, rows, partials, sums_on_chip,
                  counter));
    return counter || (parts == 1 && sums_on_chip) ? WEFT_OK : add_partials(context, partials);
}

template <typename T, int N>
static weft_status forward_as(const weft_compute_context *context, const Norm<T> &norm) {
    Rows rows = rows_of(norm.layout.samples, norm.layout.channels, N, ROW_THREADS, FORWARD_PACKS);
    if constexpr (is_half<T> && N > 1)
        if (rows.width <= MOST_HELD_PACKS * N)
            return launch(context, norm_held_forward<T, N>, grid_for(context, rows), norm, rows);
    const Grid grid = grid_with_rows_on_chip(context, &rows, sizeof(T));
    return launch(context, norm_rows_forward<T, N>, grid, norm, rows);
}

template <bool BACKWARD> static weft_status launch_rows(weft_compute_context *context) {
    return with_float(context->inputs[WF_NORM_X]->dtype, [&](auto zero) {
        using T = decltype(zero);
        const Norm<T> norm = describe_norm<T>(context, BACKWARD);
        const bool fits = fits_packs<T>(norm.layout.channels, norm.x, norm.addend, norm.dy,
                                        norm.result, norm.sum, norm.scale.data, norm.bias.data);
        return with_norm_pack<T>(fits, [&](auto pack) {
            constexpr int N = decltype(pack)::value;
            return BACKWARD ? backward_as<T, N>(context, norm) : forward_as<T, N>(context, norm);
        });
    });
}

extern "C" const wf_cuda_kernel wf_cuda_norm_rows_kernels[] = {
    {"norm", launch_rows<false>, has_form<NormForm::ROWS>},
    {"norm_backward", launch_rows<true>, has_form<NormForm::ROWS>, partials_bytes},
    {}};

/* What the two kinds of kernel for LayerNorm and RMSNorm share: those of rows.cu, which keep a row
 * in shared memory, and those of held_rows.cuh, which keep it in registers. */
#ifndef WF_CUDA_NORM_ROW_PARTS_CUH
#define WF_CUDA_NORM_ROW_PARTS_CUH

#include "cuda/last_block.cuh"
#include "cuda/norm/norm.cuh"

namespace wf {

/* As load_pack() and store_pack(), for arrays of the type that T is computed in. A pack of those
 * may take two accesses, which change places if `twist` is half a pack. */
template <typename T, int N> WF_DEVICE Pack<T, N> load_reals(const Real<T> *data, int twist = 0) {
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

template <typename T, int N> WF_DEVICE void store_reals(Real<T> *data, int twist, Pack<T, N> pack) {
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
WF_DEVICE Pack<T, N> load_parameter(Floats parameter, int64_t column, Real<T> otherwise) {
    if (!parameter.data)
        return make_pack<T, N>([&](int) { return otherwise; });
    if (is_half<T> && parameter.dtype == WEFT_F32)
        return load_reals<T, N>((const Real<T> *)parameter.data + column);
    return load_pack<N>((const T *)parameter.data, column);
}

/* Finds and stores the row's statistics by the two passes of norm.cuh, unless they are fixed.
 * find_pivot() gives one of the row's elements, or 0 if the norm is not centred. each_pack(visit)
 * shows visit() each of the thread's packs. */
template <int N, typename T, typename FindPivot, typename EachPack>
WF_DEVICE Standardizer<Real<T>> standardizer_for(const Norm<T> &norm, const Row &row,
                                                 FindPivot find_pivot, EachPack each_pack) {
    using R = Real<T>;
    if (norm.fixed)
        return load_standardizer(norm.statistics, norm.layout.samples, row.number);
    const R share = 1 / (R)norm.layout.channels, pivot = find_pivot();
    Pair<R> found = {}, moments = {};
    each_pack([&](const Pack<T, N> &pack) {
        for_lanes<N>([&](int i) { survey(found, pack[i], pivot, share); });
    });
    found = row.reduce(found, MergeSurveys());
    const Frame<R> frame =
        frame_for(norm.centred ? pivot + found.first : 0, found.second, norm.root_epsilon);
    each_pack([&](const Pack<T, N> &pack) {
        Pair<R> more = {};
        for_lanes<N>([&](int i) { frame.add(more, pack[i]); });
        moments = moments + more;
    });
    moments = row.reduce(moments, Sum());
    __syncwarp(); /* the pivot may now be overwritten */
    const Statistics<R> statistics = statistics_from(
        frame, norm.centred ? moments.first * share : 0, moments.second * share, norm.root_epsilon);
    if (row.leads)
        store_statistics(norm.statistics, norm.layout.samples, row.number, statistics);
    return standardizer_of(statistics);
}

/* y = xhat * scale + bias, for the pack `x` at that column of the row. */
template <typename T, int N>
WF_DEVICE void store_y(const Norm<T> &norm, const Row &row, int64_t column, const Pack<T, N> &x,
                       Standardizer<Real<T>> xhat) {
    const auto scale = load_parameter<T, N>(norm.scale, column, 1);
    const auto bias = load_parameter<T, N>(norm.bias, column, 0);
    store_pack(norm.result, row.start + column,
               make_pack<T, N>([&](int i) { return fma(xhat(x[i]), scale[i], bias[i]); }));
}

/* The means that dx_of() takes, from each thread's sums of g and of g * xhat. */
template <typename T, typename R>
WF_DEVICE Pair<R> gradient_means_of(const Norm<T> &norm, const Row &row, Pair<R> sums) {
    sums = row.reduce(sums, Sum());
    const R width = (R)norm.layout.channels;
    return {norm.centred ? sums.first / width : 0, sums.second / width};
}

/* A block's sums of dy and of dy * xhat down a column. Those of a lone block are the gradients. */
template <typename T, typename R>
WF_DEVICE void store_column_sums(const Norm<T> &norm, const Partials<R> &partials, int column,
                                 Pair<R> sums) {
    if (partials.parts == 1) {
        store_gradients(norm.dbias, norm.dscale, column, sums);
        return;
    }
    R *own = partials.data + blockIdx.x * partials.channels + column;
    own[0] = sums.first;
    own[partials.count()] = sums.second;
}

/* dbias and dscale from the partials of all the blocks, by one block. */
template <typename T>
WF_DEVICE void finish_parameters(const Norm<T> &norm, const Partials<Real<T>> &partials) {
#pragma unroll 1
    WF_BLOCK_LOOP(column, partials.channels) {
        Pair<Real<T>> sums = {};
#pragma unroll 4
        for (int part = 0; part < (int)partials.parts; part++) {
            const Real<T> *at = partials.data + part * partials.channels + column;
            sums = sums + Pair<Real<T>>{__ldcg(at), __ldcg(at + partials.count())};
        }
        store_gradients(norm.dbias, norm.dscale, column, sums);
    }
}

} // namespace wf

#endif

/* BatchNorm, GroupNorm and InstanceNorm. Where tiles have whole sets, one launch reads x once and
 * does everything. Otherwise a first launch sums each tile, a small one merges the sums of each
 * set, and the first kernel runs again to write the result. */
#include "cuda/norm/tiles.cuh"

using namespace wf;

/* The statistics of one channel of one tile. */
template <typename R> struct Piece { R mean, remainder, deviation; };

template <typename T, typename R>
static WF_DEVICE void load_parameters(Channel<R> &terms, const Norm<T> &norm, int64_t channel) {
    terms.scale = norm.scale.data ? norm.scale.template get<R>(channel) : 1;
    terms.bias = norm.bias.data ? norm.bias.template get<R>(channel) : 0;
}

/* Calls visit(flag) with the flag as a constant, so that a loop within it has no test of it. */
template <typename Visit> static WF_DEVICE void with_constant(bool flag, Visit visit) {
    if (flag)
        visit(std::true_type());
    else
        visit(std::false_type());
}

/* ---- Forward ---- */

/* The two passes of norm.cuh over a tile. Afterwards each channel has its frame, and the tile's
 * totals have each group's moments in that frame. */
template <typename T, int N, int L, typename R>
static WF_DEVICE void measure(const Norm<T> &norm, const Tile<T, N, L> &tile, R share) {
    const int group = tile.tiling.group;
    tile.each_channel([&](int channel, Channel<R> &terms) {
        terms = {{{load(norm.x, tile.index_of(channel - channel % group, 0)), 1}}, {}, 0, 0};
    });
    Pair<R> found[L] = {}, moments[L] = {};
    tile.each_pack([&](int step, const Channel<R> *own) {
        const auto x = tile.pack_at(0, step);
        for_lanes<N>([&](int i) { survey(found[i % L], x[i], own[i % L].frame.centre, share); });
    });
    tile.reduce(found, group, MergeSurveys());
    tile.each_channel([&](int channel, Channel<R> &terms) {
        const Pair<R> total = tile.totals[channel / group];
        terms.frame = frame_for(terms.frame.centre + total.first, total.second, norm.root_epsilon);
    });
    tile.each_pack([&](int step, const Channel<R> *own) {
        const auto x = tile.pack_at(0, step);
        Pair<R> more[L] = {};
        for_lanes<N>([&](int i) { own[i % L].frame.add(more[i % L], x[i]); });
        for_lanes<L>([&](int i) { moments[i] = moments[i] + more[i]; });
    });
    tile.reduce(moments, group, Sum());
}

/* y = xhat * scale[channel] + bias[channel], through a ReLU if the norm is rectified.
 *
 * If sets are split over several tiles, the first launch is given `pieces`. It then stores each
 * tile's statistics there, and writes no y. */
template <typename T, int N, int L>
WF_RESIDENT_KERNEL(norm_tiles_forward, ROW_THREADS, blocks_with<T>(1), Norm<T> norm, Tiling tiling,
                   Piece<Real<T>> *pieces) {
    using R = Real<T>;
    WF_DYNAMIC_SHARED(T, shared);
    const Tile<T, N, L> tile(norm.layout, tiling, shared, 1);
    const int64_t sets = wf_norm_sets(&norm.layout);
    const R share = 1 / (R)(tile.length * (N / L) * tiling.group);
    tile.fetch(0, norm.x);
    if (!norm.fixed)
        measure(norm, tile, share);
    tile.each_channel([&](int channel, Channel<R> &terms) {
        const int64_t set = tile.set_of(channel);
        load_parameters(terms, norm, tile.first_channel + channel);
        if (norm.fixed) {
            terms.frame = {};
            terms.xhat = load_standardizer(norm.statistics, sets, set);
            return;
        }
        const Pair<R> moments = tile.totals[channel / tiling.group];
        const Statistics<R> found = statistics_from(terms.frame, moments.first * share,
                                                    moments.second * share, norm.root_epsilon);
        terms.xhat = standardizer_of(found);
        if (pieces)
            pieces[tile.partial_of(channel)] = {found.mean, found.remainder, found.deviation};
        else if (channel % tiling.group == 0)
            store_statistics(norm.statistics, sets, set, found);
    });
    if (pieces)
        return;
    auto next_index = tile.indices();
    with_constant(norm.rectified, [&](auto rectified) {
        tile.each_pack([&](int step, const Channel<R> *own) {
            const auto x = tile.pack_at(0, step);
            store_pack(norm.result, next_index(), make_pack<T, N>([&](int i) {
                           const R y =
                               fma(own[i % L].xhat(x[i]), own[i % L].scale, own[i % L].bias);
                           return rectified.value && y < 0 ? 0 : y;
                       }));
        });
    });
}

/* Combines the pieces of each set, which form one row, with the same two passes as for elements.
 * Each piece is weighted by its share of the set's elements:
 *
 *     mean = sum of share * piece's mean
 *     variance = sum of share * ((piece's mean - mean)^2 + piece's deviation^2) */
template <typename R>
WF_KERNEL(merge_pieces, ROW_THREADS, R *statistics, const Piece<R> *all, Rows rows, Tiling tiling,
          R place_share, R root_epsilon) {
    for_each_row(rows, [&](const Row &row) {
        const Piece<R> *pieces = all + row.start;
        const auto share_of = [&](int64_t i) {
            return (R)tiling.length_of(i - quotient(i, tiling.chunks) * tiling.chunks) *
                   place_share;
        };
        const R pivot = pieces[0].mean;
        Pair<R> found = {}, moments = {};
        row.each<1>([&](int64_t i) {
            survey(found, pieces[i].mean, pivot, share_of(i));
            found.second = fmax(found.second, pieces[i].deviation);
        });
        found = row.reduce(found, MergeSurveys());
        const Frame<R> frame = frame_for(pivot + found.first, found.second, root_epsilon);
        row.each<1>([&](int64_t i) {
            const R distance = (pieces[i].mean - frame.centre + pieces[i].remainder) * frame.zoom;
            const R spread = pieces[i].deviation * frame.zoom, share = share_of(i);
            moments = moments +
                      Pair<R>{share * distance, share * (distance * distance + spread * spread)};
        });
        moments = row.reduce(moments, Sum());
        if (row.leads)
            store_statistics(statistics, rows.count, row.number,
                             statistics_from(frame, moments.first, moments.second, root_epsilon));
    });
}

/* ---- Backward ---- */

/* dy before the ReLU of a rectified norm: 0 where y was not positive. */
template <typename R> static WF_DEVICE R gated(R dy, R xhat, const Channel<R> &terms, bool gate) {
    return gate && fma(xhat, terms.scale, terms.bias) <= 0 ? 0 : dy;
}

template <typename T, int N, int L>
static WF_DEVICE void fetch_turn(const Norm<T> &norm, Tile<T, N, L> &tile, int turn) {
    tile.move_to(turn);
    tile.fetch(0, norm.x);
    tile.fetch(1, norm.dy);
}

/* Leaves in the totals each channel's sums of dy and of dy * xhat, and on chip the last turn. */
template <typename T, int N, int L>
static WF_DEVICE void sum_gradients(const Norm<T> &norm, Tile<T, N, L> &tile) {
    using R = Real<T>;
    Pair<R> sums[L] = {};
#pragma unroll 1
    for (int turn = 0; turn < tile.tiling.turns; turn++) {
        if (turn > 0)
            fetch_turn(norm, tile, turn);
        with_constant(norm.rectified, [&](auto rectified) {
            tile.each_pack([&](int step, const Channel<R> *own) {
                const auto x = tile.pack_at(0, step), dys = tile.pack_at(1, step);
                for_lanes<N>([&](int i) {
                    const R xhat = own[i % L].xhat(x[i]);
                    const R dy = gated(dys[i], xhat, own[i % L], rectified.value);
                    sums[i % L] = {sums[i % L].first + dy, fma(dy, xhat, sums[i % L].second)};
                });
            });
        });
    }
    tile.reduce(sums, 1, Sum());
}

/* Writes dx for the turn that is on chip. */
template <typename T, int N, int L>
static WF_DEVICE void store_dx(const Norm<T> &norm, const Tile<T, N, L> &tile) {
    using R = Real<T>;
    auto next_index = tile.indices();
    with_constant(norm.rectified || norm.fixed, [&](auto has_options) {
        const bool rectified = has_options.value && norm.rectified;
        const bool fixed = has_options.value && norm.fixed;
        tile.each_pack([&](int step, const Channel<R> *own) {
            const auto x = tile.pack_at(0, step), dy = tile.pack_at(1, step);
            store_pack(norm.result, next_index(), make_pack<T, N>([&](int i) {
                           const Channel<R> &terms = own[i % L];
                           const R xhat = terms.xhat(x[i]);
                           return dx_of(gated(dy[i], xhat, terms, rectified) * terms.scale, xhat,
                                        terms.xhat.inverse, terms.gradient_means, fixed);
                       }));
        });
    });
}

/* For a tile of whole sets, turns the totals of sum_gradients() into the means that dx_of()
 * takes. */
template <typename T, int N, int L>
static WF_DEVICE void find_gradient_means(const Tile<T, N, L> &tile) {
    using R = Real<T>;
    const int group = tile.tiling.group;
    const R size = (R)((int)tile.tiling.places * (N / L) * group);
    tile.each_channel([&](int channel, Channel<R> &terms) {
        const Pair<R> sums = tile.totals[channel];
        tile.partials[channel] = {sums.first * terms.scale, sums.second * terms.scale};
    });
    tile.total(tile.channel_count / group, group, Sum());
    tile.each_channel([&](int channel, Channel<R> &terms) {
        const Pair<R> sums = tile.totals[channel / group];
        terms.gradient_means = {sums.first / size, sums.second / size};
    });
}

/* dx as in dx_of(), dbias[channel] = sum of dy, and dscale[channel] = sum of dy * xhat.
 *
 * A tile's sums go to the partials if there are any, and otherwise they are all of dbias and
 * dscale. If sets are split over several tiles, an earlier launch has found their
 * `gradient_means`. */
template <typename T, int N, int L>
WF_RESIDENT_KERNEL(norm_tiles_backward, ROW_THREADS, blocks_with<T>(L), Norm<T> norm, Tiling tiling,
                   Partials<Real<T>> partials, const Pair<Real<T>> *gradient_means) {
    using R = Real<T>;
    WF_DYNAMIC_SHARED(T, shared);
    Tile<T, N, L> tile(norm.layout, tiling, shared, 2);
    tile.fetch(0, norm.x);
    tile.fetch(1, norm.dy);
    tile.each_channel([&](int channel, Channel<R> &terms) {
        const int64_t set = tile.set_of(channel);
        load_parameters(terms, norm, tile.first_channel + channel);
        terms.xhat = load_standardizer(norm.statistics, wf_norm_sets(&norm.layout), set);
        terms.gradient_means = gradient_means ? gradient_means[set] : Pair<R>{};
    });
    if (tiling.whole || partials.data || norm.dbias.data || norm.dscale.data) {
        sum_gradients(norm, tile);
        tile.each_channel([&](int channel, Channel<R> &) {
            const Pair<R> sums = tile.totals[channel];
            if (partials.data) {
                partials.data[tile.partial_of(channel)] = sums.first;
                partials.data[partials.count() + tile.partial_of(channel)] = sums.second;
                return;
            }
            store_gradients(norm.dbias, norm.dscale, tile.first_channel + channel, sums);
        });
    }
    if (!norm.result)
        return;
    if (tiling.whole)
        find_gradient_means(tile);
#pragma unroll 1
    for (int turn = tiling.turns - 1; turn >= 0; turn--) {
        store_dx(norm, tile);
        if (turn > 0)
            fetch_turn(norm, tile, turn - 1);
    }
}

/* The means of g and of g * xhat over each set, where g = dy * scale, from the set's partials. */
template <typename R>
WF_KERNEL(merge_gradient_means, ROW_THREADS, Pair<R> *gradient_means, Partials<R> partials,
          Floats scale, Rows rows, R set_size) {
    for_each_row(rows, [&](const Row &row) {
        const int64_t first_channel = quotient(row.start, partials.chunks) % partials.channels;
        const R *plain = partials.data + row.start, *products = plain + partials.count();
        Pair<R> sums = {};
        row.each<1>([&](int64_t i) {
            const R weight =
                scale.data ? scale.get<R>(first_channel + quotient(i, partials.chunks)) : 1;
            sums = sums + Pair<R>{plain[i] * weight, products[i] * weight};
        });
        sums = row.reduce(sums, Sum());
        if (row.leads)
            gradient_means[row.number] = {sums.first / set_size, sums.second / set_size};
    });
}

/* ---- Launchers ---- */

static TileSizes sizes_of(const wf_node *node, int pack, bool backward) {
    const weft_dtype dtype = node->inputs[WF_NORM_X]->tensor.dtype;
    return {layout_of(node), wf_dtype_bytes(dtype), wf_dtype_bytes(wf_compute_dtype(dtype)), pack,
            backward ? 2 : 1};
}

/* The elements that must divide into packs. */
static int64_t run_of(const wf_norm_layout &layout) {
    return layout.inner == 1 ? layout.channels : layout.inner;
}

/* Forward: the pieces. Backward: the gradient_means, then the partials. Neither the GPU nor the
 * tensors' alignment is known yet, so this allows for the most chunks. */
template <bool BACKWARD> static size_t workspace_bytes(const wf_node *node) {
    if (!BACKWARD && node->inputs[WF_NORM_STATISTICS])
        return 0;
    TileSizes sizes = sizes_of(node, 1, BACKWARD);
    const wf_norm_layout &layout = sizes.layout;
    int64_t chunks = sizes.split().chunks;
    sizes.pack = (int)(16 / sizes.element_bytes);
    if (run_of(layout) % sizes.pack == 0)
        chunks = wf_max(chunks, sizes.split().chunks);
    const int64_t count = layout.samples * layout.channels * chunks;
    return (size_t)(sizes.real_bytes *
                    (BACKWARD ? 2 * (wf_norm_sets(&layout) + count) : 3 * count));
}

static Rows sets_as_rows(const wf_norm_layout &layout, const Tiling &tiling) {
    return rows_of(wf_norm_sets(&layout), wf_norm_group_size(&layout) * tiling.chunks);
}

template <typename T, int N, int L>
static weft_status forward_as(const weft_compute_context *context, Norm<T> norm) {
    using R = Real<T>;
    const TileSizes sizes = sizes_of(context->node, N, false);
    Tiling tiling = norm.fixed ? sizes.split() : sizes.choose(context);
    const Grid grid = sizes.grid(tiling);
    if (!norm.fixed && !tiling.whole) {
        auto *pieces = static_cast<Piece<R> *>(context->workspace);
        const Rows sets = sets_as_rows(norm.layout, tiling);
        const R share = 1 / (R)(tiling.places * wf_norm_group_size(&norm.layout));
        WF_TRY(launch(context, norm_tiles_forward<T, N, L>, grid, norm, tiling, pieces));
        WF_TRY(launch(context, merge_pieces<R>, grid_for(context, sets), norm.statistics, pieces,
                      sets, tiling, share, norm.root_epsilon));
        norm.fixed = true;
        tiling.reversed = true;
    }
    return launch(context, norm_tiles_forward<T, N, L>, grid, norm, tiling, nullptr);
}

template <typename T, int N, int L>
static weft_status backward_as(const weft_compute_context *context, Norm<T> norm) {
    using R = Real<T>;
    const wf_norm_layout &layout = norm.layout;
    const TileSizes sizes = sizes_of(context->node, N, true);
    Tiling tiling = norm.fixed ? sizes.split() : sizes.choose(context);
    const Grid grid = sizes.grid(tiling);
    const auto kernel = norm_tiles_backward<T, N, L>;
    auto *gradient_means = static_cast<Pair<R> *>(context->workspace);
    const Partials<R> none = {},
                      partials = {reinterpret_cast<R *>(gradient_means + wf_norm_sets(&layout)),
                                  layout.samples, layout.channels, tiling.chunks};
    const bool has_parameters = norm.dbias.data || norm.dscale.data;
    if (norm.fixed || tiling.whole || !norm.result) {
        const bool adds = has_parameters && layout.samples * tiling.chunks > 1;
        WF_TRY(launch(context, kernel, grid, norm, tiling, adds ? partials : none, nullptr));
        return adds ? add_partials(context, partials) : WEFT_OK;
    }
    Norm<T> summing = norm;
    summing.result = nullptr;
    norm.dbias = norm.dscale = {};
    const Rows sets = sets_as_rows(layout, tiling);
    WF_TRY(launch(context, kernel, grid, summing, tiling, partials, nullptr));
    WF_TRY(launch(context, merge_gradient_means<R>, grid_for(context, sets), gradient_means,
                  partials, norm.scale, sets, (R)wf_norm_set_size(&layout)));
    tiling.reversed = true;
    WF_TRY(launch(context, kernel, grid, norm, tiling, none, gradient_means));
    return has_parameters ? add_partials(context, partials) : WEFT_OK;
}

template <bool BACKWARD> static weft_status launch_tiles(weft_compute_context *context) {
    return with_float(context->inputs[WF_NORM_X]->dtype, [&](auto zero) {
        using T = decltype(zero);
        const Norm<T> norm = describe_norm<T>(context, BACKWARD);
        const bool fits = fits_packs<T>(run_of(norm.layout), norm.x, norm.dy, norm.result);
        return with_norm_pack<T>(fits, [&](auto pack) {
            constexpr int N = decltype(pack)::value;
            const auto planes = BACKWARD ? backward_as<T, N, 1> : forward_as<T, N, 1>;
            const auto columns = BACKWARD ? backward_as<T, N, N> : forward_as<T, N, N>;
            return (norm.layout.inner == 1 ? columns : planes)(context, norm);
        });
    });
}

extern "C" const wf_cuda_kernel wf_cuda_norm_channels_kernels[] = {
    {"norm", launch_tiles<false>, has_form<NormForm::CHANNELS>, workspace_bytes<false>},
    {"norm_backward", launch_tiles<true>, has_form<NormForm::CHANNELS>, workspace_bytes<true>},
    {}};

/* How the norms that have channels divide x among blocks and threads, in either layout.
 *
 * - A pack is the N neighbouring elements that a thread loads together.
 * - A slot is the channels that one pack has: N of them if channels come last, and otherwise
 *   one.
 * - A place is one of a slot's packs. A slot's places lie along the image, and for BatchNorm
 *   along the batch too.
 * - A tile is a block's work: one sample, a strip of neighbouring slots, and a chunk of their
 *   places.
 * - A turn is as much of a tile as shared memory holds. Nearly all tiles have only one.
 *
 * Each thread keeps to one slot, and copies its packs to shared memory, one in each step. */
#ifndef WF_CUDA_NORM_TILES_CUH
#define WF_CUDA_NORM_TILES_CUH

#include <numeric>

#include "cuda/norm/norm.cuh"
#include "cuda/strided.cuh"

namespace wf {

struct Tiling {
    int across, along; /* slots in a tile, and threads for each */
    int channels;      /* in a tile */
    int steps;         /* the most packs that a thread has */
    int group;         /* channels that a tile measures together */
    int threads;
    int turns;           /* 2 only going backward, for whole sets that do not fit with their dy */
    bool whole;          /* a tile has whole sets, so that one launch does everything */
    int64_t run, places; /* packs of a slot: that are neighbours, and in all */
    int64_t strips, chunks;
    bool
        reversed; /* Tiles run from last to first, as the previous launch left the last in cache. */
    /* A thread's step is `stride` elements, and `rest` packs along a run. If that passes the run's
     * end, it is `gap` elements more. */
    int rest;
    int64_t stride, gap;

    /* The places of one chunk. */
    WF_DEVICE int length_of(int64_t chunk) const {
        return (int)wf_min(along * steps, places - chunk * along * steps);
    }
};

/* What a tile knows of one of its channels. */
template <typename R> struct Channel {
    union {
        Frame<R> frame;         /* while it is measured */
        Pair<R> gradient_means; /* going backward */
    };
    Standardizer<R> xhat;
    R scale, bias;
};

/* A thread's view of its block's tile. Packs have N elements of L channels: 1 or N. */
template <typename T, int N, int L> struct Tile {
    using R = Real<T>;

    const wf_norm_layout &layout;
    const Tiling &tiling;
    int64_t sample, chunk, first_channel, first_place;
    int channel_count, length; /* of this tile, which may be cut short */
    int slot, lane, steps;     /* of this thread, which has no steps if it is spare */
    bool spare;
    /* In shared memory, in this order. */
    T *packs;
    Pair<R> *partials, *totals;
    Channel<R> *channels;

    WF_DEVICE Tile(const wf_norm_layout &of, const Tiling &by, T *shared, int operands)
        : layout(of), tiling(by), packs(shared) {
        const unsigned strips = (unsigned)tiling.strips, chunks = (unsigned)tiling.chunks;
        const unsigned number = tiling.reversed ? gridDim.x - 1 - blockIdx.x : blockIdx.x;
        first_channel = (int64_t)(number % strips) * tiling.channels;
        chunk = number / strips % chunks;
        sample = number / strips / chunks;
        channel_count = (int)wf_min(tiling.channels, layout.channels - first_channel);
        /* Neighbouring threads read neighbouring packs. */
        const int thread = (int)threadIdx.x;
        slot = layout.inner == 1 ? thread % tiling.across : thread / tiling.along;
        lane = layout.inner == 1 ? thread / tiling.across : thread % tiling.along;
        spare = slot * L >= channel_count || lane >= tiling.along;
        move_to(chunk);
        partials =
            reinterpret_cast<Pair<R> *>(packs + operands * tiling.steps * tiling.threads * N);
        totals = partials + tiling.channels * tiling.along;
        channels = reinterpret_cast<Channel<R> *>(totals + tiling.channels);
    }

    /* Chooses the places to work on: those of a chunk, or for whole sets, those of a turn. */
    WF_DEVICE void move_to(int64_t part) {
        first_place = part * tiling.along * tiling.steps;
        length = tiling.length_of(part);
        steps = spare ? 0 : (length - lane + tiling.along - 1) / tiling.along;
    }

    /* Of a channel of the tile, at a place of its chunk. */
    WF_DEVICE int64_t index_of(int channel, int place) const {
        const int64_t at = first_place + place, outer = L > 1 ? at : quotient(at, tiling.run);
        return wf_norm_index(&layout, sample, outer, first_channel + channel) +
               (L > 1 ? 0 : (at - outer * tiling.run) * N);
    }

    /* A function that gives the index of each of the thread's packs in turn. */
    WF_DEVICE auto indices() const {
        const int64_t at = first_place + lane;
        return [this, next = index_of(slot * L, lane),
                along_run = L > 1 ? 0 : at - quotient(at, tiling.run) * tiling.run]() mutable {
            const int64_t index = next;
            next += tiling.stride;
            along_run += tiling.rest;
            if (L == 1 && along_run >= tiling.run) {
                along_run -= tiling.run;
                next += tiling.gap;
            }
            return index;
        };
    }

    WF_DEVICE T *copy_at(int operand, int step) const {
        return packs + ((operand * tiling.steps + step) * tiling.threads + (int)threadIdx.x) * N;
    }

    /* each_pack() waits for the copy. */
    WF_DEVICE void fetch(int operand, const T *tensor) const {
        auto next_index = indices();
        fetch_packs<N>(copy_at(operand, 0), tiling.threads * N, steps,
                       [&] { return tensor + next_index(); });
    }

    WF_DEVICE Pack<T, N> pack_at(int operand, int step) const {
        return load_pack<N>(copy_at(operand, step), 0);
    }

    WF_DEVICE int64_t set_of(int channel) const {
        return sample * layout.groups +
               quotient(first_channel + channel, quotient(layout.channels, layout.groups));
    }

    /* Among partials that are [samples, channels, chunks]. */
    WF_DEVICE int64_t partial_of(int channel) const {
        return (sample * layout.channels + first_channel + channel) * tiling.chunks + chunk;
    }

    /* Calls visit(step, own) for each of the thread's packs. Lane i of it has channel own[i % L].
     */
    template <typename Visit> WF_DEVICE void each_pack(Visit visit) const {
        if (steps == 0)
            return;
        Channel<R> own[L];
        for_lanes<L>([&](int i) { own[i] = channels[slot * L + i]; });
        await_packs();
#pragma unroll 1
        for (int step = 0; step < steps; step++)
            visit(step, own);
    }

    /* Shares the channels among the block's threads, and waits for them all. */
    template <typename Visit> WF_DEVICE void each_channel(Visit visit) const {
#pragma unroll 1
        for (int channel = (int)threadIdx.x; channel < channel_count; channel += tiling.threads)
            visit(channel, channels[channel]);
        __syncthreads();
    }

    /* totals[i] becomes the combination of the i-th `size` partials, for i below `count`. */
    template <typename Combine> WF_DEVICE void total(int count, int size, Combine combine) const {
        int width = WARP;
        while (width > 1 && (width > size || width * count > tiling.threads))
            width /= 2;
#pragma unroll 1
        for (int first = 0; first < count; first += tiling.threads / width) {
            const int segment = first + (int)threadIdx.x / width, part = (int)threadIdx.x % width;
            Pair<R> sum = {};
#pragma unroll 1
            for (int i = part; i < size && segment < count; i += width)
                sum = combine(sum, partials[segment * size + i]);
            sum = warp_reduce(sum, combine, width);
            if (part == 0 && segment < count)
                totals[segment] = sum;
        }
        __syncthreads();
    }

    /* Totals the threads' sums over each `group` of channels. */
    template <typename Combine>
    WF_DEVICE void reduce(const Pair<R> (&sums)[L], int group, Combine combine) const {
        /* Neighbouring slots start at different places, which are in different banks. */
        const int place = (lane + slot) & (tiling.along - 1);
        if (!spare)
            for_lanes<L>([&](int i) { partials[(slot * L + i) * tiling.along + place] = sums[i]; });
        __syncthreads();
        total(channel_count / group, group * tiling.along, combine);
    }
};

/* ---- For launchers ---- */

struct TileSizes {
    wf_norm_layout layout;
    int64_t element_bytes, real_bytes;
    int pack, operands;

    int lanes() const {
        return layout.inner == 1 ? pack : 1;
    }

    int64_t shared_bytes(const Tiling &tiling) const {
        const int64_t channel_bytes =
            real_bytes == 4 ? sizeof(Channel<float>) : sizeof(Channel<double>);
        return element_bytes * operands * tiling.steps * tiling.threads * pack +
               tiling.channels * (2 * real_bytes * (tiling.along + 1) + channel_bytes);
    }

    /* Tiles of a multiple of `unit` slots, which are `span` bytes wide in memory or more. */
    Tiling cut(int unit, int64_t span, int most_threads, int64_t most_steps) const {
        constexpr int LEAST_THREADS = 128, MOST_CHANNELS = 256;
        Tiling tiling = {};
        tiling.run = layout.inner == 1 ? 1 : layout.inner / pack;
        tiling.places = layout.outer * tiling.run;
        const int64_t slots = layout.channels / lanes();
        const int64_t spanning = wf_divide_up(span, tiling.run * pack * element_bytes);
        int64_t across = wf_min(wf_round_up(spanning, unit), slots);
        tiling.along =
            power_of_two_for(wf_divide_up(tiling.places, IN_FLIGHT), most_threads / (int)across);
        const int64_t filling = wf_min(LEAST_THREADS / tiling.along, MOST_CHANNELS / lanes());
        across = wf_min(wf_max(across, filling / unit * unit), slots);
        tiling.across = (int)across;
        tiling.channels = tiling.across * lanes();
        tiling.threads = (int)wf_round_up(across * tiling.along, WARP);
        tiling.steps = (int)wf_min(wf_divide_up(tiling.places, tiling.along), most_steps);
        tiling.group = tiling.turns = 1;
        tiling.rest = (int)(tiling.along % tiling.run);
        tiling.stride =
            tiling.along / tiling.run * layout.channels * layout.inner + tiling.rest * pack;
        tiling.gap = (layout.channels - 1) * layout.inner;
        tiling.strips = wf_divide_up(slots, across);
        tiling.chunks = wf_divide_up(tiling.places, (int64_t)tiling.along * tiling.steps);
        return tiling;
    }

    /* Tiles that fit any GPU, whatever the sets. */
    Tiling split() const {
        constexpr int SPAN = 256, THREADS = 128, STEP_BYTES = 256, MOST_STEPS = 64;
        const int64_t steps = STEP_BYTES / (operands * pack * element_bytes);
        return cut(1, SPAN, THREADS, wf_min(steps, MOST_STEPS));
    }

    /* Tiles of whole sets if they fit on this GPU's chip, and otherwise split(). */
    Tiling choose(const weft_compute_context *context) const {
        constexpr int SECTOR = 32, MOST_STEPS = 256;
        const int64_t group = wf_norm_group_size(&layout);
        const int64_t unit = group / std::gcd(group, (int64_t)lanes());
        const int most_threads = lanes() > 1 ? BLOCK : ROW_THREADS;
        if (unit > most_threads)
            return split();
        const auto resident = [&](const Tiling &t) {
            return blocks_on_chip(context, shared_bytes(t));
        };
        Tiling tiling = cut((int)unit, SECTOR, most_threads, MOST_STEPS);
        /* A block that has a multiprocessor to itself needs more warps to hide its waits. */
        const Tiling wider = cut((int)unit, SECTOR, ROW_THREADS, MOST_STEPS);
        if (resident(tiling) == 1 && resident(wider) == 1)
            tiling = wider;
        if (tiling.chunks == 1 && resident(tiling) == 0 && may_take_turns(context, tiling)) {
            tiling.steps = (tiling.steps + 1) / 2;
            tiling.turns = 2;
        }
        tiling.group = (int)group;
        tiling.whole = true;
        return tiling.chunks == 1 && resident(tiling) > 0 ? tiling : split();
    }

    /* Two turns read half of x and dy again, and split() reads all of them again. But there must
     * be a tile for each multiprocessor, and a tile's runs of memory must be whole cache lines. */
    bool may_take_turns(const weft_compute_context *context, const Tiling &tiling) const {
        constexpr int LINE = 128;
        return operands == 2 && tiling.steps > 1 &&
               tiling.channels * layout.inner * element_bytes >= LINE &&
               layout.samples * tiling.strips >= wf_cuda_properties_of(context)->multiprocessors;
    }

    Grid grid(const Tiling &tiling) const {
        return {(unsigned)(layout.samples * tiling.chunks * tiling.strips),
                (unsigned)tiling.threads, (size_t)shared_bytes(tiling)};
    }
};

} // namespace wf

#endif

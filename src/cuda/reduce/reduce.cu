/* Reductions and running sums. A long line is cut into parts by its shape alone, and the parts'
 * results are combined by the same kernel again, so the bits are the same on every GPU. */
#include <limits>

#include "cuda/any_element.cuh"
#include "cuda/collective.cuh"
#include "cuda/launch.cuh"
#include "ops/reduce/reduce.h"

using namespace wf;

namespace {

template <typename T> using Total = std::conditional_t<std::is_integral_v<T>, int64_t, Real<T>>;

template <typename Number> WF_DEVICE Number combine(wf_reduction reduction, Number a, Number b) {
    using Wrapping = std::conditional_t<std::is_integral_v<Number>, uint64_t, Number>;
    if (reduction == WF_REDUCE_SUM || reduction == WF_REDUCE_MEAN)
        return (Number)((Wrapping)a + (Wrapping)b);
    if (reduction == WF_REDUCE_PROD)
        return (Number)((Wrapping)a * (Wrapping)b);
    return reduction == WF_REDUCE_MAX ? Max()(a, b) : Min()(a, b);
}

/* Sums and products of floats carry a second number, so that their partial results may leave the
 * type's range. Other reductions leave it at zero. */
template <typename real> struct Totals {
#define WF_FORMULA static WF_DEVICE
#include "ops/reduce/total_formulas.h"

    static WF_DEVICE bool is_extreme(wf_reduction reduction) {
        return reduction == WF_REDUCE_MAX || reduction == WF_REDUCE_MIN;
    }

    static WF_DEVICE total start(wf_reduction reduction, real x) {
        if constexpr (std::is_floating_point_v<real>)
            if (!is_extreme(reduction))
                return total_of(reduction, x);
        return {x, 0};
    }

    static WF_DEVICE total join(wf_reduction reduction, total a, total b) {
        if constexpr (std::is_floating_point_v<real>)
            if (!is_extreme(reduction))
                return join_totals(reduction, a, b);
        return {combine(reduction, a.value, b.value), 0};
    }

    static WF_DEVICE real finish(wf_reduction reduction, total t, real divisor) {
        if constexpr (std::is_floating_point_v<real>)
            if (!is_extreme(reduction))
                return finish_total(reduction, t, divisor);
        return t.value;
    }
};

/* What a pass reads or writes. Between two passes each value has its total's second number. */
struct Operand {
    void *values, *extras;
    weft_dtype dtype;
};

/* [outer, length, inner] to [outer, parts, inner]. `depth` threads share each part, and a block
 * takes BLOCK / depth parts at a time. */
struct Pass {
    wf_lines lines;
    int64_t part_length, parts;
    int depth;

    __host__ __device__ int64_t results() const {
        return lines.outer * parts * lines.inner;
    }
    Pass next() const;
};

Pass pass_over(wf_lines lines) {
    /* A thread takes a longer run of elements only once there are threads enough for any GPU. The
     * longest run bounds the rounding error. */
    constexpr int64_t ENOUGH_THREADS = 1 << 18, SHORTEST_RUN = 32, LONGEST_RUN = 256;
    const int64_t count = lines.outer * lines.length * lines.inner;
    const int64_t run = wf_min(LONGEST_RUN, wf_max(SHORTEST_RUN, count / ENOUGH_THREADS));
    const int across = power_of_two_for(lines.inner, WARP);
    const int depth = power_of_two_for(lines.length / 8, BLOCK / across);
    return {lines, depth * run, wf_max(1, wf_divide_up(lines.length, depth * run)), depth};
}

Pass Pass::next() const {
    return pass_over({lines.outer, parts, lines.inner});
}

} // namespace

/* to[outer, part, inner] is the reduction of from[outer, i, inner] over the i of that part. The
 * last pass has one part, and divides by `divisor` for a mean. */
template <typename T>
WF_RESIDENT_KERNEL(reduce_parts, BLOCK, 3, Operand to, Operand from, Pass pass,
                   wf_reduction reduction, Total<T> identity, Total<T> divisor) {
    using F = Totals<Total<T>>;
    __shared__ typename F::total totals[BLOCK];
    const auto element = [&](int64_t at) -> typename F::total {
        const Total<T> x = load(static_cast<const T *>(from.values), at);
        if (from.extras)
            return {x, static_cast<const Total<T> *>(from.extras)[at]};
        return F::start(reduction, x);
    };
    const wf_lines lines = pass.lines;
    const int thread = (int)threadIdx.x, across = BLOCK / pass.depth;
    /* Neighbouring threads read neighbouring elements: along a row, or across columns. */
    const bool rows = lines.inner == 1;
    const int turn = rows ? thread % pass.depth : thread / across;
    const int slot = rows ? thread / pass.depth : thread % across;
    for (int64_t first = (int64_t)blockIdx.x * across; first < pass.results();
         first += (int64_t)gridDim.x * across) {
        const int64_t result = first + slot, part = result / lines.inner;
        const int64_t start = part / pass.parts * lines.length * lines.inner + result % lines.inner;
        const int64_t begin = part % pass.parts * pass.part_length;
        const bool active = result < pass.results();
        const int64_t end = active ? wf_min(begin + pass.part_length, lines.length) : 0;
        auto total = F::start(reduction, identity);
#pragma unroll 4
        for (int64_t i = begin + turn; i < end; i += pass.depth)
            total = F::join(reduction, total, element(start + i * lines.inner));
        /* In each step the upper half of the threads hand their totals to the lower half. A thread
         * writes only once, so one barrier in each step is enough. */
        for (int left = pass.depth / 2; left > 0; left /= 2) {
            if (turn >= left && turn < 2 * left)
                totals[thread] = total;
            __syncthreads();
            if (turn < left)
                total = F::join(reduction, total, totals[thread + left * (rows ? 1 : across)]);
        }
        if (active && turn == 0) {
            store_any(to.values, to.dtype, result,
                      to.extras ? total.value : F::finish(reduction, total, divisor));
            if (to.extras)
                static_cast<Total<T> *>(to.extras)[result] = total.extra;
        }
        if (pass.depth > 1)
            __syncthreads();
    }
}

namespace {

template <typename T> Total<T> identity_of(wf_reduction reduction) {
    using Limits = std::numeric_limits<Real<T>>;
    if (reduction == WF_REDUCE_MAX)
        return Limits::has_infinity ? -Limits::infinity() : Limits::lowest();
    if (reduction == WF_REDUCE_MIN)
        return Limits::has_infinity ? Limits::infinity() : Limits::max();
    return reduction == WF_REDUCE_PROD ? 1 : 0;
}

wf_lines reduced_lines(const wf_node *node) {
    return wf_reduced_lines(&node->inputs[0]->tensor.shape,
                            static_cast<const wf_reduce_attributes *>(node->attributes));
}

/* Of the values of a pass that is not the last, and of their extras. */
int64_t partial_bytes(const Pass &pass) {
    return pass.results() * (int64_t)sizeof(double);
}

size_t reduce_workspace(const wf_node *node) {
    int64_t bytes = 0;
    for (Pass pass = pass_over(reduced_lines(node)); pass.parts > 1; pass = pass.next())
        bytes += 2 * partial_bytes(pass);
    return (size_t)bytes;
}

weft_status run_pass(const weft_compute_context *context, wf_reduction reduction, const Pass &pass,
                     Operand to, Operand from, int64_t divisor) {
    const Grid grid = {blocks_for(context, wf_divide_up(pass.results(), BLOCK / pass.depth)),
                       BLOCK};
    return with_dtype(from.dtype, [&](auto zero) {
        using T = decltype(zero);
        return launch(context, reduce_parts<T>, grid, to, from, pass, reduction,
                      identity_of<T>(reduction), (Total<T>)divisor);
    });
}

template <wf_reduction reduction> weft_status launch_reduce(weft_compute_context *context) {
    const wf_lines lines = reduced_lines(context->node);
    const weft_tensor &x = *context->inputs[0], &y = *context->outputs[0];
    const weft_dtype partial_dtype = wf_is_float(x.dtype) ? wf_compute_dtype(x.dtype) : WEFT_I64;
    char *room = static_cast<char *>(context->workspace);
    Operand from = {x.data, nullptr, x.dtype};
    Pass pass = pass_over(lines);
    for (; pass.parts > 1; pass = pass.next()) {
        const Operand partials = {room, room + partial_bytes(pass), partial_dtype};
        WF_TRY(run_pass(context, reduction, pass, partials, from, 1));
        from = partials;
        room += 2 * partial_bytes(pass);
    }
    return run_pass(context, reduction, pass, {y.data, nullptr, y.dtype}, from,
                    reduction == WF_REDUCE_MEAN ? lines.length : 1);
}

/* ---- Running sums, in f64 or i64. Each thread walks one segment of a line. ---- */

constexpr int64_t SEGMENT = 64;

struct Scan {
    const void *x;
    weft_dtype dtype;
    wf_lines lines;
    bool reverse;

    /* In the order of the scan. */
    __host__ __device__ wf_lines segments() const {
        return {lines.outer, wf_divide_up(lines.length, SEGMENT), lines.inner};
    }
    __host__ __device__ int64_t segment_count() const {
        return lines.outer * segments().length * lines.inner;
    }
    /* The scan of the segments' totals, which gives each segment its start. */
    Scan of_totals(const void *totals) const {
        return {totals, wf_is_float(dtype) ? WEFT_F64 : WEFT_I64, segments(), false};
    }
};

} // namespace

/* y[outer, i, inner] = sum of x[outer, j, inner] over j <= i, in two launches. The first has no
 * y, and stores the total of each segment. The second starts each segment from the running sum
 * of those totals. */
template <typename Number> WF_KERNEL(scan_segments, BLOCK, void *y, Number *totals, Scan scan) {
    const wf_lines lines = scan.lines;
    const int64_t segments = scan.segments().length;
    WF_GRID_LOOP(item, scan.segment_count()) {
        const int64_t segment = item / lines.inner % segments;
        const int64_t start =
            item / lines.inner / segments * lines.length * lines.inner + item % lines.inner;
        Number total = y && segment > 0 ? totals[item - lines.inner] : 0;
#pragma unroll 1
        for (int64_t i = segment * SEGMENT; i < wf_min((segment + 1) * SEGMENT, lines.length);
             i++) {
            const int64_t at = start + (scan.reverse ? lines.length - 1 - i : i) * lines.inner;
            total = combine(WF_REDUCE_SUM, total, load_any<Number>(scan.x, scan.dtype, at));
            if (y)
                store_any(y, scan.dtype, at, total);
        }
        if (!y)
            totals[item] = total;
    }
}

namespace {

Scan scan_of(const wf_node *node, const weft_tensor &x) {
    const auto &a = *static_cast<const wf_cumsum_attributes *>(node->attributes);
    return {x.data, x.dtype, wf_lines_between(&x.shape, a.axis, a.axis + 1), a.reverse != 0};
}

size_t cumsum_workspace(const wf_node *node) {
    int64_t totals = 0;
    Scan scan = scan_of(node, node->inputs[0]->tensor);
    for (; scan.lines.length > SEGMENT; scan = scan.of_totals(nullptr))
        totals += scan.segment_count();
    return (size_t)totals * sizeof(double);
}

template <typename Number>
weft_status run_scan(const weft_compute_context *context, void *y, const Scan &scan,
                     Number *totals) {
    const Grid grid = grid_for(context, scan.segment_count());
    if (scan.lines.length > SEGMENT) {
        WF_TRY(launch(context, scan_segments<Number>, grid, nullptr, totals, scan));
        WF_TRY(run_scan(context, totals, scan.of_totals(totals), totals + scan.segment_count()));
    }
    return launch(context, scan_segments<Number>, grid, y, totals, scan);
}

weft_status launch_cumsum(weft_compute_context *context) {
    const Scan scan = scan_of(context->node, *context->inputs[0]);
    void *y = context->outputs[0]->data, *totals = context->workspace;
    return wf_is_float(scan.dtype) ? run_scan(context, y, scan, static_cast<double *>(totals))
                                   : run_scan(context, y, scan, static_cast<int64_t *>(totals));
}

} // namespace

extern "C" const wf_cuda_kernel wf_cuda_reduce_kernels[] = {
    {"sum", launch_reduce<WF_REDUCE_SUM>, nullptr, reduce_workspace},
    {"mean", launch_reduce<WF_REDUCE_MEAN>, nullptr, reduce_workspace},
    {"prod", launch_reduce<WF_REDUCE_PROD>, nullptr, reduce_workspace},
    {"max", launch_reduce<WF_REDUCE_MAX>, nullptr, reduce_workspace},
    {"min", launch_reduce<WF_REDUCE_MIN>, nullptr, reduce_workspace},
    {"cumsum", launch_cumsum, nullptr, cumsum_workspace},
    {}};

/* The losses against labels. ops/loss/loss.h has the formula. One kernel finds each sample's loss
 * or gradient, and passes over bad labels. Another, of one block, checks the labels and takes
 * totals. For a small batch, cross-entropy does both in one launch. */
#include <float.h>

#include "cuda/floats.cuh"
#include "cuda/last_block.cuh"
#include "cuda/rows.cuh"
#include "cuda/strided.cuh"
#include "ops/loss/loss.h"

using namespace wf;

/* What the backward kernels need of all the samples and classes. */
struct Totals {
    double scale; /* of the reduction */
    double mean_weight;
};

struct Reducer {
    int64_t reduction;
    Floats reduced; /* absent in the backward pass, and if there is no reduction */
    FaultReporter report;
};

static WF_DEVICE bool is_counted(const wf_class_loss &loss, int64_t label) {
    return label != loss.ignore_index && label >= 0 && label < loss.classes;
}

/* Cross-entropy, which alone has statistics, may have stored it in this launch. It is then f32. */
static WF_DEVICE double stored_loss(const wf_class_loss &loss, int64_t sample) {
    return loss.statistics ? __ldcg((const float *)loss.losses + sample)
                           : wf_loss_element(&loss, loss.losses, sample);
}

/* By a whole block: checks the labels, and finds the totals, or else fills `reduced`.
 *
 *     scale = 1 for a sum, and 1 / (sum of the weights of the labels) for a mean
 *     reduced = scale * sum of losses[sample] */
static WF_DEVICE Totals find_totals(const wf_class_loss &loss, const Reducer &reducer) {
    const Floats &reduced = reducer.reduced;
    double total_weight = 0;
    int64_t bad = loss.samples;
    WF_BLOCK_LOOP(sample, loss.samples) {
        const int64_t label = wf_label_of(&loss, sample);
        if (is_counted(loss, label))
            total_weight += wf_class_weight(&loss, label);
        else if (label != loss.ignore_index)
            bad = wf_min(bad, sample);
    }
    const double scale = wf_reduction_scale(reducer.reduction, block_reduce(total_weight, Sum()));
    bad = block_reduce(bad, Min());
    double total_loss = 0;
    if (reduced.data) {
        WF_BLOCK_LOOP(sample, loss.samples) {
            total_loss += wf_loss_term(scale, stored_loss(loss, sample));
        }
        total_loss = block_reduce(total_loss, Sum());
    }
    double mean_weight = 1;
    if (!reduced.data && loss.weights && loss.smoothing > 0) {
        double weights = 0;
        WF_BLOCK_LOOP(c, loss.classes) {
            weights += wf_class_weight(&loss, c);
        }
        mean_weight = block_reduce(weights, Sum()) / (double)loss.classes;
    }
    if (threadIdx.x == 0) {
        if (bad < loss.samples)
            reducer.report(WF_BAD_LABEL, bad, wf_label_of(&loss, bad), loss.classes);
        if (reduced.data)
            reduced.set(0, total_loss);
    }
    return {scale, mean_weight};
}

/* In one block. `totals` may be NULL. */
WF_KERNEL(take_totals, ROW_THREADS, wf_class_loss loss, Reducer reducer, Totals *totals) {
    const Totals found = find_totals(loss, reducer);
    if (totals && threadIdx.x == 0)
        *totals = found;
}

/* ---- Cross-entropy ---- */

/* Calls visit(size, class) for the thread's share of a row, in pieces of size() elements.
 * Vocabularies are often odd, so if the tensors are aligned, all but a row's ends go in packs. */
template <typename T, typename Visit>
static WF_DEVICE void each_piece(const Row &row, bool aligned, Visit visit) {
    constexpr int N = PACK<T>;
    const int64_t head = aligned ? wf_min(-row.start & (N - 1), row.width) : row.width;
    Row body = row, ends = row;
    body.width = (row.width - head) & -N;
    ends.width = row.width - body.width;
    body.each<N>([&](int64_t i) { visit(std::integral_constant<int, N>(), head + i); });
    ends.each<1>(
        [&](int64_t i) { visit(std::integral_constant<int, 1>(), i < head ? i : i + body.width); });
}

static WF_DEVICE float *statistics_of(const wf_class_loss &loss, int64_t sample) {
    return (float *)loss.statistics + 2 * sample;
}

static WF_DEVICE float weight_of(const wf_class_loss &loss, int64_t class_index) {
    return loss.weights ? ((const float *)loss.weights)[class_index] : 1;
}

/* For each row of logits [samples, classes], with t the weighted and smoothed target:
 *
 *     losses[sample] = sum over c of t[c] * (logsumexp(logits) - logits[c])
 *
 * It finds the logsumexp in one pass: a thread rescales its sum of exponentials whenever it
 * finds a larger logit. The largest logit and the logarithm of the sum are saved as the
 * statistics. The only block, or with a `counter` the last, goes on to reduce the losses. */
template <typename T>
WF_RESIDENT_KERNEL(cross_entropy, ROW_THREADS, 2, wf_class_loss loss, Reducer reducer, Rows rows,
                   bool aligned, unsigned *counter) {
    for_each_row(rows, [&](const Row &row) {
        const T *logits = (const T *)loss.scores + row.start;
        float own_largest = -FLT_MAX;
        ExpSum sum = {};
        each_piece<T>(row, aligned, [&](auto size, int64_t at) {
            constexpr int N = decltype(size)::value;
            const auto pack = load_pack<N>(logits, at);
            float largest = own_largest;
            ExpSum more = {};
            for_lanes<N>([&](int i) { largest = fmaxf(largest, pack[i]); });
            for_lanes<N>([&](int i) { more.add(pack[i] - largest); });
            sum = sum.lowered(largest - own_largest) + more;
            own_largest = largest;
        });
        const float largest = row.reduce(own_largest, Max());
        const float log_sum = row.reduce(sum.lowered(largest - own_largest), Sum()).logarithm();
        float all_classes = 0;
        if (loss.smoothing > 0) {
            const float share = (float)(loss.smoothing / (double)loss.classes);
            row.each<1>([&](int64_t c) {
                const float factor = share * weight_of(loss, c);
                if (factor != 0)
                    all_classes += factor * (log_sum - (load(logits, c) - largest));
            });
            all_classes = row.reduce(all_classes, Sum());
        }
        if (!row.leads)
            return;
        statistics_of(loss, row.number)[0] = largest;
        statistics_of(loss, row.number)[1] = log_sum;
        const int64_t label = wf_label_of(&loss, row.number);
        double result = 0;
        if (is_counted(loss, label))
            result = all_classes + wf_loss_term(wf_label_factor(&loss, label),
                                                log_sum - ((double)load(logits, label) - largest));
        ((float *)loss.losses)[row.number] = (float)result;
    });
    __syncthreads();
    if (gridDim.x == 1 || (counter && is_last_block(counter)))
        find_totals(loss, reducer);
}

/* gradient[sample, c] = upstream * (p[c] * sum(t) - t[c]), where p is the softmax of the logits.
 * With no `known` totals, each block finds them for itself. */
template <typename T>
WF_KERNEL(cross_entropy_backward, ROW_THREADS, wf_class_loss loss, Reducer reducer,
          const Totals *known, Rows rows, bool aligned) {
    const Totals totals = known ? *known : find_totals(loss, reducer);
    const float scale = (float)totals.scale, mean_weight = (float)totals.mean_weight;
    const float smoothing = (float)loss.smoothing, kept = (float)(1 - loss.smoothing);
    for_each_row(rows, [&](const Row &row) {
        const int64_t label = wf_label_of(&loss, row.number);
        const bool counted = is_counted(loss, label);
        const float upstream =
            scale * ((const float *)loss.upstream)[row.number * loss.upstream_stride];
        const float own = counted ? upstream * kept * weight_of(loss, label) : 0;
        const float total = own + upstream * smoothing * mean_weight;
        const float spread = upstream * smoothing / (float)loss.classes;
        const bool has_gradient = counted && (own != 0 || spread != 0);
        const float largest = statistics_of(loss, row.number)[0];
        const float log_sum = statistics_of(loss, row.number)[1];
        each_piece<T>(row, aligned, [&](auto size, int64_t at) {
            constexpr int N = decltype(size)::value;
            const auto logits = load_pack<N>((const T *)loss.scores, row.start + at);
            store_pack((T *)loss.gradient, row.start + at, make_pack<T, N>([&](int i) {
                           const float target =
                               (at + i == label ? own : 0) +
                               (smoothing > 0 ? spread * weight_of(loss, at + i) : 0);
                           const float log_p = logits[i] - largest - log_sum;
                           if (has_gradient && at + i == label && smoothing == 0)
                               return own * expm1f(log_p); /* p - 1 would cancel */
                           return has_gradient ? fmaf(expf(log_p), total, -target) : 0;
                       }));
        });
    });
}

/* ---- Negative log-likelihood ---- */

/* losses[sample] = -(sum over c of t[c] * scores[outer, c, inner]), where a sample is one
 * (outer, inner). Without smoothing only the label's class counts, so a row is then one element
 * wide. */
WF_KERNEL(nll, ROW_THREADS, wf_class_loss loss, Rows rows) {
    for_each_row(rows, [&](const Row &row) {
        const int64_t outer = quotient(row.number, loss.inner);
        const int64_t first = outer * (loss.classes - 1) * loss.inner + row.number;
        const auto term = [&](double factor, int64_t c) {
            return wf_loss_term(factor,
                                -wf_loss_element(&loss, loss.scores, first + c * loss.inner));
        };
        double all_classes = 0;
        if (loss.smoothing > 0) {
            row.each<1>([&](int64_t c) { all_classes += term(wf_smoothing_factor(&loss, c), c); });
            all_classes = row.reduce(all_classes, Sum());
        }
        if (!row.leads)
            return;
        const int64_t label = wf_label_of(&loss, row.number);
        const double result =
            is_counted(loss, label) ? term(wf_label_factor(&loss, label), label) + all_classes : 0;
        Floats{loss.losses, loss.dtype}.set(row.number, result);
    });
}

/* gradient[outer, c, inner] = -upstream[sample] * t[c]. */
WF_KERNEL(nll_backward, BLOCK, wf_class_loss loss, const Totals *totals) {
    loss.upstream_scale = totals->scale;
    const double spread = loss.smoothing / (double)loss.classes;
    WF_GRID_LOOP(i, loss.samples * loss.classes) {
        const int64_t plane = quotient(i, loss.inner), outer = quotient(plane, loss.classes);
        const int64_t c = plane - outer * loss.classes, sample = i + (outer - plane) * loss.inner;
        const int64_t label = wf_label_of(&loss, sample);
        double gradient = 0;
        if (is_counted(loss, label) && (c == label || loss.smoothing > 0))
            gradient = -wf_sample_upstream(&loss, sample) * wf_class_weight(&loss, c) *
                       (spread + (c == label ? 1 - loss.smoothing : 0));
        Floats{loss.gradient, loss.dtype}.set(i, gradient);
    }
}

/* ---- Launchers ---- */

static int64_t reduction_of(const weft_compute_context *context) {
    return attributes<wf_class_loss_attributes>(context).reduction;
}

static Reducer reducer_of(const weft_compute_context *context, const weft_tensor *reduced) {
    return {reduction_of(context), floats_of(reduced), fault_reporter(context)};
}

static weft_status launch_totals(const weft_compute_context *context, const wf_class_loss &loss,
                                 const Reducer &reducer, Totals *totals) {
    const int threads = power_of_two_for(wf_max(loss.samples, WARP), ROW_THREADS);
    return launch(context, take_totals, {1, (unsigned)threads}, loss, reducer, totals);
}

/* The forward pass's samples. Their losses go to the workspace if they are then reduced. */
static wf_class_loss describe_forward(weft_compute_context *context, Reducer *reducer) {
    const weft_tensor *output = context->outputs[0];
    const bool reduces = reduction_of(context) != WEFT_LOSS_NONE;
    *reducer = reducer_of(context, reduces ? output : nullptr);
    wf_class_loss loss = {};
    wf_describe_class_loss(context, &loss);
    loss.losses = reduces ? context->workspace : output->data;
    return loss;
}

static wf_class_loss describe_backward(weft_compute_context *context) {
    wf_class_loss loss = {};
    wf_describe_class_loss(context, &loss);
    loss.upstream = context->inputs[WF_LOSS_UPSTREAM]->data;
    loss.upstream_stride = reduction_of(context) == WEFT_LOSS_NONE;
    loss.gradient = context->outputs[0]->data;
    return loss;
}

static weft_status launch_cross_entropy(weft_compute_context *context) {
    constexpr int64_t MOST_TURNS = 2; /* that one block may take, to save a launch */
    Reducer reducer;
    wf_class_loss loss = describe_forward(context, &reducer);
    loss.statistics = elements<float>(context->outputs[1]);
    return with_f32_or_half(loss.dtype, [&](auto zero) {
        using T = decltype(zero);
        Rows rows = rows_of(loss.samples, loss.classes, PACK<T>);
        if (loss.samples * rows.team <= MOST_TURNS * ROW_THREADS)
            rows.teams =
                (int)wf_max(rows.teams, power_of_two_for(loss.samples, ROW_THREADS / rows.team));
        Grid grid = grid_for(context, rows);
        if (loss.samples <= MOST_TURNS * rows.teams)
            grid.blocks.x = 1;
        unsigned *counter = counter_for(context, 4 * loss.samples); /* labels and weights too */
        WF_TRY(launch(context, cross_entropy<T>, grid, loss, reducer, rows,
                      fits_packs<T>(0, loss.scores), counter));
        return grid.blocks.x == 1 || counter ? WEFT_OK
                                             : launch_totals(context, loss, reducer, nullptr);
    });
}

static weft_status launch_cross_entropy_backward(weft_compute_context *context) {
    constexpr int64_t MOST_READ_BY_EACH_BLOCK = 1024; /* labels, and weights of classes */
    auto *totals = static_cast<Totals *>(context->workspace);
    wf_class_loss loss = describe_backward(context);
    loss.statistics = elements<float>(context->inputs[WF_LOSS_STATISTICS]);
    const Reducer reducer = reducer_of(context, nullptr);
    if (loss.samples + (loss.weights ? loss.classes : 0) <= MOST_READ_BY_EACH_BLOCK)
        totals = nullptr;
    else
        WF_TRY(launch_totals(context, loss, reducer, totals));
    return with_f32_or_half(loss.dtype, [&](auto zero) {
        using T = decltype(zero);
        const Rows rows = rows_of(loss.samples, loss.classes, PACK<T>);
        return launch(context, cross_entropy_backward<T>, grid_for(context, rows), loss, reducer,
                      totals, rows, fits_packs<T>(0, loss.scores, loss.gradient));
    });
}

static weft_status launch_nll(weft_compute_context *context) {
    Reducer reducer;
    const wf_class_loss loss = describe_forward(context, &reducer);
    const Rows rows = rows_of(loss.samples, loss.smoothing > 0 ? loss.classes : 1);
    WF_TRY(launch(context, nll, grid_for(context, rows), loss, rows));
    return launch_totals(context, loss, reducer, nullptr);
}

static weft_status launch_nll_backward(weft_compute_context *context) {
    auto *totals = static_cast<Totals *>(context->workspace);
    const wf_class_loss loss = describe_backward(context);
    WF_TRY(launch_totals(context, loss, reducer_of(context, nullptr), totals));
    return launch(context, nll_backward, grid_for(context, loss.samples * loss.classes), loss,
                  totals);
}

static size_t totals_bytes(const wf_node *) {
    return sizeof(Totals);
}

static bool is_f32_or_half(const wf_node *node) {
    return wf_dtype_of(node->inputs[WF_LOSS_SCORES]) != WEFT_F64;
}

extern "C" const wf_cuda_kernel wf_cuda_loss_kernels[] = {
    {"cross_entropy", launch_cross_entropy, is_f32_or_half, wf_losses_bytes},
    {"cross_entropy_backward", launch_cross_entropy_backward, is_f32_or_half, totals_bytes},
    {"nll_loss", launch_nll, nullptr, wf_losses_bytes},
    {"nll_loss_backward", launch_nll_backward, nullptr, totals_bytes},
    {}};

/* The optimizers' step, and the global norm.
 *
 * A step has two parts. First one thread reads the optimizer's counters, and decides whether
 * this run applies a step, accumulates or skips, and with what rate. Then launches sweep over
 * the parameters. To keep launches few, each takes a batch of dozens of tensors, cut into chunks
 * that its blocks share. */
#include "cuda/any_element.cuh"
#include "cuda/collective.cuh"
#include "cuda/launch.cuh"
#include "ops/optimizer/optimizer.h"

using namespace wf;

namespace {

/* ---- Several tensors to a launch ---- */

constexpr int64_t CHUNK = 4096;

int64_t chunks_of(const weft_tensor &tensor) {
    return wf_divide_up(wf_count(&tensor.shape), CHUNK);
}

/* Tensors as one kernel argument, which with the others must fit in 4 KiB. Chunks are numbered
 * through all of a node's batches. */
template <typename Item> struct Batch {
    static constexpr int CAPACITY = 3900 / (sizeof(Item) + sizeof(int64_t));
    int count;
    int64_t first_chunks[CAPACITY + 1];
    Item items[CAPACITY];

    WF_DEVICE int item_with(int64_t chunk) const {
        int low = 0, high = count - 1;
        while (low < high) {
            const int middle = (low + high + 1) / 2;
            if (first_chunks[middle] <= chunk)
                low = middle;
            else
                high = middle - 1;
        }
        return low;
    }
};

/* Gathers tensors, and calls `run(batch, grid)` for each batch that they make. */
template <typename Item, typename Run> class Batcher {
  public:
    Batcher(const weft_compute_context *owner, Run function) : context(owner), run(function) {}

    weft_status add(const Item &item, int64_t chunks) {
        if (chunks == 0)
            return WEFT_OK;
        batch.items[batch.count] = item;
        batch.first_chunks[batch.count + 1] = next_chunk() + chunks;
        return ++batch.count == batch.CAPACITY ? flush() : WEFT_OK;
    }

    weft_status flush() {
        if (batch.count == 0)
            return WEFT_OK;
        WF_TRY(run(batch, Grid{blocks_for(context, next_chunk() - batch.first_chunks[0]), BLOCK}));
        batch.first_chunks[0] = next_chunk();
        batch.count = 0;
        return WEFT_OK;
    }

    int64_t next_chunk() const {
        return batch.first_chunks[batch.count];
    }

  private:
    const weft_compute_context *context;
    Run run;
    Batch<Item> batch = {};
};

/* The chunks that this block takes of a batch. */
#define FOR_OWN_CHUNKS(chunk, batch)                                                               \
    for (int64_t chunk = (batch).first_chunks[0] + blockIdx.x;                                     \
         chunk < (batch).first_chunks[(batch).count]; chunk += gridDim.x)

/* The elements that this thread takes of chunk `number` of a tensor. */
#define FOR_OWN_ELEMENTS(at, number, count)                                                        \
    for (int64_t at = CHUNK * (number) + threadIdx.x; at < wf_min(CHUNK * ((number) + 1), count);  \
         at += BLOCK)

struct Hypot {
    WF_DEVICE double operator()(double a, double b) const {
        return hypot(a, b);
    }
};

/* The norm of the elements that a block's threads add. The squares of narrower types fit in f64.
 * Those of f64 may not, so it takes the slower hypot(). */
struct BlockNorm {
    bool of_f64;
    double total = 0;

    WF_DEVICE void add(double x) {
        total = of_f64 ? hypot(total, x) : fma(x, x, total);
    }

    WF_DEVICE double finish() const {
        return of_f64 ? block_reduce(total, Hypot()) : sqrt(block_reduce(total, Sum()));
    }
};

/* Of the chunks' norms, by the whole block. */
WF_DEVICE double norm_between(const double *norms, int64_t begin, int64_t end, int64_t step) {
    BlockNorm norm = {true};
#pragma unroll 1
    for (int64_t i = begin + threadIdx.x; i < end; i += BLOCK)
        norm.add(norms[i * step]);
    return norm.finish();
}

/* ---- optimizer_step ---- */

template <typename real> struct Formulas {
    using real_scalar = real;
    static WF_DEVICE real real_sqrt(real x) {
        return sqrt(x);
    }
    static WF_DEVICE real real_max(real a, real b) {
        return a > b ? a : b;
    }
#define WF_FORMULA static WF_DEVICE
#include "ops/optimizer/formulas.h"
};

/* The workspace begins with this. For LAMB, two norms follow for each chunk. */
struct Decision {
    wf_update_rule rule;
    wf_step_action action;
};

struct Parameter {
    void *slots[WF_SLOTS];
    const wf_parameter_setting *setting;
    int64_t count;          /* of the gradient */
    int64_t rows, width;    /* of the parameter, if its gradient is sparse */
    bool has_wide_gradient; /* of the type that the parameter is computed in */
};

enum Pass { MEASURE, MOVE };

/* One parameter's elements, under this step's rule. */
template <typename T> struct Update {
    using Number = Real<T>;
    using F = Formulas<Number>;
    Parameter parameter;
    typename F::coefficients c;

    WF_DEVICE Number *wide(int slot) const {
        return static_cast<Number *>(parameter.slots[slot]);
    }

    WF_DEVICE Number gradient(int64_t at) const {
        if (!is_half<T> || parameter.has_wide_gradient)
            return wide(WF_SLOT_GRADIENT)[at];
        return load(static_cast<const T *>(parameter.slots[WF_SLOT_GRADIENT]), at);
    }

    WF_DEVICE typename F::element read(int64_t at) const {
        typename F::element e = {load(static_cast<T *>(parameter.slots[WF_SLOT_PARAMETER]), at),
                                 {}};
#pragma unroll
        for (int i = 0; i < WF_MOMENTS; i++)
            if (c.has_moment[i])
                e.moments[i] = wide(WF_SLOT_MOMENTS + i)[at];
        if constexpr (is_half<T>) {
            const Number master = wide(WF_SLOT_MASTER)[at];
            e.weight = widen(narrow<T>(master)) == e.weight ? master : e.weight;
        }
        return e;
    }

    WF_DEVICE void write_moments(int64_t at, const typename F::element &e) const {
#pragma unroll
        for (int i = 0; i < WF_MOMENTS; i++)
            if (c.has_moment[i])
                wide(WF_SLOT_MOMENTS + i)[at] = e.moments[i];
    }

    /* The element of the parameter that this one of the gradient is for, or -1. */
    WF_DEVICE int64_t place_of(int64_t item) const {
        const int64_t *rows = static_cast<const int64_t *>(parameter.slots[WF_SLOT_ROWS]);
        if (!rows)
            return item;
        const int64_t row = rows[item / parameter.width];
        return row >= 0 && row < parameter.rows ? row * parameter.width + item % parameter.width
                                                : -1;
    }

    WF_DEVICE void move(wf_algorithm algorithm, int64_t chunk) const {
#pragma unroll 1
        FOR_OWN_ELEMENTS(item, chunk, parameter.count) {
            const int64_t at = place_of(item);
            if (at < 0)
                continue;
            typename F::element e = read(at);
            F::take_step(algorithm, &c, &e, gradient(item));
            write_moments(at, e);
            store(static_cast<T *>(parameter.slots[WF_SLOT_PARAMETER]), at, e.weight);
            if (is_half<T>)
                wide(WF_SLOT_MASTER)[at] = e.weight;
        }
    }

    /* LAMB's first pass. */
    WF_DEVICE void measure(int64_t chunk, double *norms) const {
        BlockNorm weights = {std::is_same_v<T, double>}, directions = weights;
#pragma unroll 1
        FOR_OWN_ELEMENTS(at, chunk, parameter.count) {
            typename F::element e = read(at);
            const Number direction = F::next_direction(WF_LAMB, &c, &e, gradient(at));
            write_moments(at, e);
            weights.add(e.weight);
            directions.add(direction);
        }
        const double found[] = {weights.finish(), directions.finish()};
        if (threadIdx.x == 0) {
            norms[0] = found[0];
            norms[1] = found[1];
        }
    }

    WF_DEVICE void set_accumulator(int64_t chunk, bool keep) const {
#pragma unroll 1
        FOR_OWN_ELEMENTS(at, chunk, parameter.count) {
            wide(WF_SLOT_ACCUMULATOR)[at] = keep ? gradient(at) : 0;
        }
    }
};

} // namespace

/* Makes the decision, and advances the counters. It can do both, because the sweeps read only
 * the decision. */
WF_KERNEL(decide_step, 1, Decision *decision, wf_step_attributes attributes,
          wf_step_controls controls, const wf_fault *fault) {
    if (run_has_failed(fault))
        return;
    Decision decided = {};
    decided.action = wf_decide_step(&attributes, &controls, &decided.rule);
    wf_finish_step(&attributes, &controls, decided.action);
    *decision = decided;
}

/* w -= rate * direction for each element of the batch's parameters, by the formulas of
 * ops/optimizer. LAMB first has a MEASURE pass, which stores the norms of w and of the direction
 * for each chunk. */
template <typename T>
WF_KERNEL(sweep_parameters, BLOCK, Batch<Parameter> batch, Pass pass, const Decision *decision,
          double *norms, const wf_fault *fault) {
    if (run_has_failed(fault))
        return;
    const wf_step_action action = decision->action;
    FOR_OWN_CHUNKS(chunk, batch) {
        const int item = batch.item_with(chunk);
        const int64_t first = batch.first_chunks[item];
        const Parameter parameter = batch.items[item];
        const wf_update_rule rule =
            parameter.slots[WF_SLOT_ROWS] ? wf_rule_for_rows(decision->rule) : decision->rule;
        double rate = rule.learning_rate * parameter.setting->learning_rate_factor;
        if (action == WF_APPLY && rule.algorithm == WF_LAMB && pass == MOVE)
            rate *= norms[2 * first];
        const Update<T> update = {
            parameter, Update<T>::F::coefficients_of(&rule, rate, parameter.setting->weight_decay,
                                                     parameter.slots + WF_SLOT_MOMENTS)};
        if (action == WF_APPLY && pass == MEASURE)
            update.measure(chunk - first, norms + 2 * chunk);
        if (action == WF_APPLY && pass == MOVE)
            update.move(rule.algorithm, chunk - first);
        if (parameter.slots[WF_SLOT_ACCUMULATOR] && pass == MOVE)
            update.set_accumulator(chunk - first, action == WF_ACCUMULATE);
    }
}

/* LAMB's trust ratio is norm(w) / norm(direction), or 1 if either is 0. A block finds that of
 * one parameter, and stores it in place of the first chunk's norm. */
WF_KERNEL(find_trust_ratios, BLOCK, Batch<Parameter> batch, const Decision *decision, double *norms,
          const wf_fault *fault) {
    if (run_has_failed(fault) || decision->action != WF_APPLY)
        return;
    const int64_t begin = batch.first_chunks[blockIdx.x], end = batch.first_chunks[blockIdx.x + 1];
    const double weights = norm_between(norms, begin, end, 2);
    const double directions = norm_between(norms + 1, begin, end, 2);
    if (threadIdx.x == 0)
        norms[2 * begin] = weights > 0 && directions > 0 ? weights / directions : 1;
}

namespace {

bool is_lamb(const wf_node *node) {
    return static_cast<const wf_step_attributes *>(node->attributes)->algorithm == WF_LAMB;
}

size_t step_workspace(const wf_node *node) {
    int64_t chunks = 0;
    for (int first = WF_STEP_CONTROLS; is_lamb(node) && first < node->input_count;
         first += WF_SLOTS)
        chunks += chunks_of(node->inputs[first + WF_SLOT_PARAMETER]->tensor);
    return sizeof(Decision) + (size_t)chunks * 2 * sizeof(double);
}

Parameter parameter_of(const weft_tensor *const *slots, const wf_parameter_setting *setting) {
    const weft_tensor &weights = *slots[WF_SLOT_PARAMETER];
    const weft_tensor &gradient = *slots[WF_SLOT_GRADIENT];
    const int64_t width = wf_count_between(&weights.shape, 1, weights.shape.rank);
    Parameter parameter = {{},
                           setting,
                           wf_count(&gradient.shape),
                           weights.shape.dims[0],
                           width,
                           gradient.dtype != weights.dtype};
    for (int slot = 0; slot < WF_SLOTS; slot++)
        parameter.slots[slot] = elements<void>(slots[slot]);
    return parameter;
}

template <typename T> weft_status sweep_all(const weft_compute_context *context, weft_dtype dtype) {
    Decision *const decision = static_cast<Decision *>(context->workspace);
    double *const norms = reinterpret_cast<double *>(decision + 1);
    const auto sweep = [&](const Batch<Parameter> &batch, const Grid &grid) {
        if (is_lamb(context->node)) {
            WF_TRY(launch(context, sweep_parameters<T>, grid, batch, MEASURE, decision, norms,
                          context->fault));
            WF_TRY(launch(context, find_trust_ratios, {(unsigned)batch.count, BLOCK}, batch,
                          decision, norms, context->fault));
        }
        return launch(context, sweep_parameters<T>, grid, batch, MOVE, decision, norms,
                      context->fault);
    };
    Batcher<Parameter, decltype(sweep)> batcher(context, sweep);
    const auto *setting = elements<wf_parameter_setting>(context->inputs[WF_STEP_SETTINGS]);
    for (int first = WF_STEP_CONTROLS; first < context->input_count; first += WF_SLOTS, setting++) {
        const weft_tensor *const *slots = context->inputs + first;
        if (slots[WF_SLOT_PARAMETER]->dtype == dtype)
            WF_TRY(batcher.add(parameter_of(slots, setting), chunks_of(*slots[WF_SLOT_GRADIENT])));
    }
    return batcher.flush();
}

weft_status launch_step(weft_compute_context *context) {
    wf_step_controls controls;
    for (int i = 0; i < WF_STEP_CONTROLS; i++)
        controls.data[i] = elements<void>(input(context, i));
    WF_TRY(launch(context, decide_step, {1, 1}, static_cast<Decision *>(context->workspace),
                  attributes<wf_step_attributes>(context), controls, context->fault));
    WF_TRY(sweep_all<float>(context, WEFT_F32));
    WF_TRY(sweep_all<f16>(context, WEFT_F16));
    WF_TRY(sweep_all<bf16>(context, WEFT_BF16));
    return sweep_all<double>(context, WEFT_F64);
}

/* ---- global_norm ---- */

struct Values {
    const void *data;
    int64_t count;
    weft_dtype dtype;
};

} // namespace

/* norms[chunk] = sqrt(sum of x^2 over the chunk). */
WF_KERNEL(measure_chunks, BLOCK, double *norms, Batch<Values> batch) {
    FOR_OWN_CHUNKS(chunk, batch) {
        const int item = batch.item_with(chunk);
        const Values values = batch.items[item];
        BlockNorm norm = {values.dtype == WEFT_F64};
#pragma unroll 2
        FOR_OWN_ELEMENTS(at, chunk - batch.first_chunks[item], values.count) {
            norm.add(load_any<double>(values.data, values.dtype, at));
        }
        const double found = norm.finish();
        if (threadIdx.x == 0)
            norms[chunk] = found;
    }
}

/* norm = sqrt(sum of norms[chunk]^2), in one block. */
WF_KERNEL(finish_norm, BLOCK, double *norm, const double *norms, int64_t chunks) {
    const double total = norm_between(norms, 0, chunks, 1);
    if (threadIdx.x == 0)
        *norm = total;
}

static size_t norm_workspace(const wf_node *node) {
    int64_t chunks = 0;
    for (int i = 0; i < node->input_count; i++)
        chunks += chunks_of(node->inputs[i]->tensor);
    return (size_t)chunks * sizeof(double);
}

static weft_status launch_norm(weft_compute_context *context) {
    double *const norms = static_cast<double *>(context->workspace);
    const auto measure = [&](const Batch<Values> &batch, const Grid &grid) {
        return launch(context, measure_chunks, grid, norms, batch);
    };
    Batcher<Values, decltype(measure)> batcher(context, measure);
    for (int i = 0; i < context->input_count; i++) {
        const weft_tensor &x = *context->inputs[i];
        WF_TRY(batcher.add({x.data, wf_count(&x.shape), x.dtype}, chunks_of(x)));
    }
    WF_TRY(batcher.flush());
    return launch(context, finish_norm, {1, BLOCK}, elements<double>(context->outputs[0]), norms,
                  batcher.next_chunk());
}

extern "C" const wf_cuda_kernel wf_cuda_optimizer_kernels[] = {
    {"optimizer_step", launch_step, nullptr, step_workspace},
    {"lazy_optimizer_step", launch_step, nullptr, step_workspace},
    {"global_norm", launch_norm, nullptr, norm_workspace},
    {}};

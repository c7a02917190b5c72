/* Runs a graph that a fuzzer made. Any step may be refused, but no op may write outside its
 * outputs, and neither buffer reuse nor a save and a load may change a result. */
#ifndef FUZZ_RUN_GRAPH_H
#define FUZZ_RUN_GRAPH_H

#include <string.h>

#include "choices.h"
#include "exec/program.h"

enum { MOST_ELEMENTS = 1 << 16, MOST_WORK = 1 << 22 };

static inline weft_graph *new_bounded_graph(void) {
    return weft_graph_new_with(
        &(weft_graph_options){sizeof(weft_graph_options), &bounded_allocator});
}

/* A tensor whose data the caller frees. It has none if the shape is invalid or large. Integers are
 * mostly 0, which suits any index, and a few tensors have extreme elements. */
static inline weft_tensor new_tensor(weft_dtype dtype, weft_shape shape, uint64_t key) {
    weft_tensor tensor = weft_tensor_view(NULL, dtype, shape, 0);
    const int64_t count = weft_shape_count(shape);
    if (count < 0 || count > MOST_ELEMENTS || !weft_dtype_size(dtype))
        return tensor;
    tensor.data = malloc(count ? (size_t)count * weft_dtype_size(dtype) : 1);
    REQUIRE(tensor.data);
    choices c = {.key = key};
    const bool is_wild = one_in(&c, 16);
    const int64_t limit = one_in(&c, 2) ? 1 : 1 + below(&c, 4);
    for (int64_t i = 0; i < count; i++) {
        if (wf_is_float(dtype))
            wf_store_double(tensor.data, dtype, i,
                            is_wild ? extreme_real(&c) : (double)below(&c, 33) / 8 - 2);
        else
            wf_store_integer(tensor.data, dtype, i,
                             is_wild ? extreme_integer(&c) : below(&c, limit));
    }
    return tensor;
}

typedef struct trial {
    const weft_graph *graph;
    weft_values outputs;
    weft_mode mode;
    weft_plan_options options;
    const char *isa;
    uint64_t key; /* of the feeds */
    weft_executor *executor;
    weft_plan *plan;
} trial;

static inline void start_executor(trial *t) {
    weft_executor_options options = WEFT_EXECUTOR_DEFAULTS;
    options.threads = 1;
    options.isa = t->isa;
    t->executor = weft_executor_new(t->graph, &options);
    REQUIRE(t->executor);
}

/* A feed depends on its input's name and the key alone. Open dimensions mostly agree. */
static inline weft_status feed(const trial *t, const weft_value *input, uint64_t key) {
    const int64_t usual = 1 + (int64_t)(key % 3);
    choices c = {.key = wf_hash_text(key, weft_value_name(input))};
    weft_shape shape = weft_value_shape(input);
    for (int64_t axis = 0; axis < shape.rank; axis++)
        if (shape.dims[axis] == WEFT_ANY)
            shape.dims[axis] = one_in(&c, 8) ? usually(&c, below(&c, 6)) : usual;
    const weft_tensor tensor = new_tensor(weft_value_dtype(input), shape, c.key);
    const weft_status status =
        tensor.data ? weft_feed(t->plan, input, tensor) : weft_feed_shape(t->plan, input, shape);
    free(tensor.data);
    return status;
}

/* An empty tensor can still make for long loops over its other axes. */
static inline double extent_of(const weft_tensor *tensor) {
    double extent = 1;
    for (int64_t axis = 0; tensor && axis < tensor->shape.rank; axis++)
        extent *= (double)wf_max(tensor->shape.dims[axis], 1);
    return extent;
}

static inline double work_of(const wf_node *node) {
    double work = 1 + node->flops;
    for (int k = 0; k < node->input_count; k++)
        work += node->inputs[k] ? 8 * extent_of(&node->inputs[k]->tensor) : 0;
    for (int k = 0; k < node->op->output_count; k++)
        work += node->outputs[k] ? 8 * extent_of(&node->outputs[k]->tensor) : 0;
    return work;
}

/* A valid graph may ask for any amount of time. */
static inline bool is_quick(const wf_program *program) {
    double work = (double)program->arena_bytes;
    for (const wf_step *step = program->steps; step < program->steps + program->step_count;
         step++) {
        double times = 1;
        for (const wf_loop_steps *loop = step->within; loop; loop = loop->outer)
            times *= (double)loop->body->most_trips;
        work += step->context.node ? times * work_of(step->context.node) : 0;
    }
    return work <= MOST_WORK;
}

static inline bool feed_and_run(const trial *t, uint64_t key) {
    const weft_values inputs = weft_graph_inputs(t->graph);
    for (size_t i = 0; i < inputs.count; i++)
        if (feed(t, inputs.items[i], key))
            return false;
    weft_report report = WEFT_REPORT_DEFAULTS;
    const weft_status reported = weft_plan_report(t->plan, &report);
    if (!t->plan->stages &&
        (reported || report.variable_bytes > MOST_WORK || !is_quick(t->plan->current)))
        return false;
    admits_stage = is_quick;
    const weft_status status = weft_run(t->plan);
    REQUIRE(!status || !strstr(weft_last_error(), "the op wrote"));
    return status == WEFT_OK;
}

/* Whether it ran. Cached statistics come from a run that trains. */
static inline bool run_trial(trial *t) {
    if (t->mode == WEFT_INFER_CACHED) {
        t->plan = weft_compile(t->executor, WEFT_TRAIN, t->outputs, &t->options);
        if (!t->plan || !feed_and_run(t, t->key))
            return false;
    }
    t->plan = weft_compile(t->executor, t->mode, t->outputs, &t->options);
    return t->plan && feed_and_run(t, t->key);
}

/* Which NaN a sum gives depends on the order of its operands, so all count as one. */
static inline void require_same_results(const trial *a, const trial *b) {
    for (size_t i = 0; i < a->outputs.count; i++) {
        weft_tensor x, y;
        if (a->outputs.items[i]->is_update)
            continue;
        REQUIRE(weft_result(a->plan, a->outputs.items[i], &x) == WEFT_OK);
        REQUIRE(weft_result(b->plan, b->outputs.items[i], &y) == WEFT_OK);
        REQUIRE(x.dtype == y.dtype && wf_shapes_equal(&x.shape, &y.shape));
        for (int64_t k = 0; k < wf_min(wf_count(&x.shape), MOST_ELEMENTS); k++) {
            const double first = wf_load_double(x.data, x.dtype, k);
            const double second = wf_load_double(y.data, y.dtype, k);
            REQUIRE(first == second || (isnan(first) && isnan(second)));
        }
    }
}

static inline void compare_with_reuse(const trial *guarded) {
    trial t = *guarded;
    t.options.guard_buffers = 0;
    start_executor(&t);
    REQUIRE(run_trial(&t));
    require_same_results(guarded, &t);
    weft_executor_free(t.executor);
}

static inline trial choose_trial(choices *c, const weft_graph *graph, weft_values outputs) {
    static const weft_mode modes[] = {WEFT_TRAIN, WEFT_INFER, WEFT_TRAIN,
                                      WEFT_INFER, WEFT_TRAIN, WEFT_INFER_CACHED};
    trial t = {.graph = graph,
               .outputs = outputs,
               .mode = ONE_OF(c, modes),
               .options = WEFT_PLAN_DEFAULTS};
    t.options.guard_buffers = 1;
    t.options.cached_shapes = 2;
    t.options.disabled_rewrites = one_in(c, 4) ? (uint64_t)below(c, 2048) : 0;
    t.options.save_statistics = one_in(c, 4);
    t.options.recompute = one_in(c, 4);
    t.options.profile = one_in(c, 16);
    t.options.check_finite = one_in(c, 16);
    t.isa = one_in(c, 4) ? "baseline" : NULL;
    t.key = (uint64_t)below(c, 256);
    return t;
}

/* `compare`, unless it is NULL, is one more way to get the results of a trial that has run. */
static inline void run_graph(choices *c, const weft_graph *graph, weft_values outputs,
                             void (*compare)(const trial *first)) {
    trial t = choose_trial(c, graph, outputs);
    start_executor(&t);
    if (run_trial(&t)) {
        const int64_t sequel = below(c, 4);
        if (sequel == 0)
            feed_and_run(&t, t.key + 1);
        else if (sequel == 1 && compare)
            compare(&t);
        else
            compare_with_reuse(&t);
        char text[256];
        weft_profile_table(t.plan, text, sizeof text);
        weft_profile_trace(t.plan, text, sizeof text);
    }
    weft_executor_free(t.executor);
}

#endif

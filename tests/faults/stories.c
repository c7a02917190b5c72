#include "faults/stories.h"

#include "support/small_model.h"

typedef struct stage {
    const weft_allocator *allocator;
    small_model model;
    weft_value *sifted; /* a sum over two selections from the logits, one after the other */
    weft_executor *executor;
} stage;

static weft_executor *new_executor(const stage *s, const weft_graph *graph, int threads) {
    weft_executor_options options = WEFT_EXECUTOR_DEFAULTS;
    options.device = test_device();
    options.allocator = s->allocator;
    options.threads = threads;
    weft_executor *executor;
    RETRIED(made(executor = weft_executor_new(graph, &options)));
    return executor;
}

static weft_plan *compile(weft_executor *executor, weft_mode mode, weft_values outputs,
                          const weft_plan_options *options) {
    weft_plan *plan;
    RETRIED(made(plan = weft_compile(executor, mode, outputs, options)));
    return plan;
}

static weft_plan *trainer(const stage *s, const weft_plan_options *options) {
    return compile(s->executor, WEFT_TRAIN, WEFT_VALUES(s->model.loss, s->model.update), options);
}

static void feed(const stage *s, weft_plan *plan, int64_t rows) {
    RETRIED(small_model_feed(&s->model, plan, rows, 0));
}

static void observe_result(weft_plan *plan, const weft_value *output) {
    float elements[SMALL_MODEL_ROWS * SMALL_MODEL_CLASSES];
    weft_tensor view;
    RETRIED(weft_result(plan, output, &view));
    RETRIED(weft_fetch(plan, output, weft_tensor_view(elements, WEFT_F32, view.shape, 0)));
    test_observe(elements, (size_t)weft_shape_count(view.shape) * sizeof(float));
}

static void observe_variables(weft_executor *executor) {
    const weft_values variables = weft_graph_variables(weft_executor_graph(executor));
    for (size_t i = 0; i < variables.count; i++) {
        const weft_value *variable = variables.items[i];
        int64_t elements[64];
        const weft_tensor copy =
            weft_tensor_view(elements, weft_value_dtype(variable), weft_value_shape(variable), 0);
        RETRIED(weft_read_variable(executor, variable, copy));
        test_observe(elements, (size_t)weft_shape_count(copy.shape) * weft_dtype_size(copy.dtype));
    }
}

static void step(const stage *s, weft_plan *plan, int64_t rows, const weft_value *output) {
    feed(s, plan, rows);
    RETRIED(weft_run(plan));
    observe_result(plan, output);
}

/* ---- The stories ---- */

/* A graph that has failed stays so, and is built again. */
static weft_status build(small_model *model, const weft_allocator *allocator) {
    weft_graph_free(model->graph);
    *model = small_model_new(allocator);
    return made(model->update);
}

static void build_and_differentiate(const stage *s) {
    small_model model = {0};
    RETRIED(build(&model, s->allocator));
    char dot[1 << 14];
    int64_t length;
    RETRIED((length = weft_graph_to_dot(model.graph, dot, sizeof dot)) < 0 ? weft_last_status()
                                                                           : WEFT_OK);
    test_observe(dot, strlen(dot));
    test_observe(&length, sizeof length);
    weft_graph_free(model.graph);
}

/* The third run on one shape is a replay on a GPU. */
static void train(const stage *s) {
    weft_plan *plan = trainer(s, NULL);
    for (int i = 0; i < 4; i++)
        step(s, plan, i < 3 ? 3 : 7, s->model.loss);
    observe_variables(s->executor);
}

static void serve_more_shapes_than_are_cached(const stage *s) {
    weft_plan_options options = WEFT_PLAN_DEFAULTS;
    options.cached_shapes = 2;
    weft_plan *plan = compile(s->executor, WEFT_INFER, WEFT_VALUES(s->model.logits), &options);
    const int64_t rows[] = {2, 9, 30, 2, 30};
    for (size_t i = 0; i < sizeof rows / sizeof *rows; i++)
        step(s, plan, rows[i], s->model.logits);
    float bias[SMALL_MODEL_CLASSES] = {1, 2};
    RETRIED(weft_write_variable(s->executor, weft_find(s->model.graph, "head.bias"),
                                WEFT_TENSOR(bias, SMALL_MODEL_CLASSES)));
    step(s, plan, 2, s->model.logits);
    uint64_t signature;
    RETRIED(weft_plan_signature(plan, &signature));
    test_observe(&signature, sizeof signature);
}

/* Only the CPU can prepare a plan, so on a GPU this publishes to nobody. */
static void stream_and_publish(const stage *s) {
    weft_plan *plan = compile(s->executor, WEFT_INFER, WEFT_VALUES(s->model.logits), NULL);
    const float bias[SMALL_MODEL_CLASSES] = {1, 2};
    if (test_device_is_cpu())
        RETRIED(weft_prepare(plan, NULL, 1));
    step(s, plan, 1, s->model.logits);
    RETRIED(weft_write_variable(s->executor, weft_find(s->model.graph, "head.bias"),
                                WEFT_TENSOR(bias, SMALL_MODEL_CLASSES)));
    RETRIED(weft_publish(s->executor));
    step(s, plan, 1, s->model.logits);
}

static weft_status start_and_wait(weft_plan *plan) {
    const weft_status status = weft_start(plan, NULL, NULL);
    return status ? status : weft_wait(plan);
}

static void run_on_other_threads(const stage *s) {
    weft_executor *executor = new_executor(s, s->model.graph, 3);
    weft_plan *plan = compile(executor, WEFT_INFER, WEFT_VALUES(s->model.logits), NULL);
    for (int64_t rows = 4; rows < 6; rows++) {
        feed(s, plan, rows);
        RETRIED(start_and_wait(plan));
        observe_result(plan, s->model.logits);
    }
    weft_executor_free(executor);
}

static void profile_and_recompute(const stage *s) {
    weft_plan_options options = WEFT_PLAN_DEFAULTS;
    options.recompute = options.profile = options.check_finite = options.guard_buffers = 1;
    weft_plan *plan = trainer(s, &options);
    step(s, plan, 5, s->model.loss);
    RETRIED(weft_profile_table(plan, NULL, 0) < 0 ? weft_last_status() : WEFT_OK);
    RETRIED(weft_profile_trace(plan, NULL, 0) < 0 ? weft_last_status() : WEFT_OK);
    observe_variables(s->executor);
}

/* The first stage has the updates of the running statistics and of the random state. */
static void train_through_cuts(const stage *s) {
    weft_plan *plan =
        compile(s->executor, WEFT_TRAIN, WEFT_VALUES(s->sifted, s->model.update), NULL);
    step(s, plan, 3, s->sifted);
    step(s, plan, 3, s->sifted);
    observe_variables(s->executor);
}

static void save_and_resume(const stage *s) {
    weft_plan *plan = trainer(s, NULL);
    step(s, plan, 3, s->model.loss);
    const weft_metadata note = {"a_key_of_some_length", "and its text"};
    const weft_save_options options = {sizeof options, 1, 1, &note, 1};
    char file[1 << 13];
    size_t size;
    RETRIED(weft_save_to_memory(s->executor, file, sizeof file, &size, &options));
    test_observe(file, size);
    step(s, plan, 3, s->model.loss);
    RETRIED(weft_load_from_memory(s->executor, file, size, NULL));
    step(s, plan, 3, s->model.loss);
    observe_variables(s->executor);
}

typedef struct loaded_model {
    weft_graph *graph;
    weft_executor *executor;
    const weft_model *model;
} loaded_model;

static void free_loaded(const loaded_model *loaded) {
    weft_executor_free(loaded->executor);
    weft_graph_free(loaded->graph);
}

static weft_status load(loaded_model *to, const weft_allocator *allocator, const char *file,
                        size_t size) {
    free_loaded(to);
    weft_executor_options options = WEFT_EXECUTOR_DEFAULTS;
    options.device = test_device();
    options.threads = 1;
    to->graph = weft_graph_new_with(&(weft_graph_options){sizeof(weft_graph_options), allocator});
    to->executor = weft_executor_new(to->graph, &options);
    to->model = to->executor
                    ? weft_load_model_from_memory(to->graph, to->executor, file, size, NULL)
                    : NULL;
    return made(to->model);
}

static void save_and_load_a_graph(const stage *s) {
    weft_model model = WEFT_MODEL_DEFAULTS;
    model.outputs = (weft_values){&s->model.logits, 1};
    char file[1 << 14];
    size_t size;
    RETRIED(weft_save_model_to_memory(s->executor, &model, file, sizeof file, &size, NULL));
    test_observe(file, size);
    loaded_model loaded = {0};
    RETRIED(load(&loaded, s->allocator, file, size));
    weft_plan *plan = compile(loaded.executor, WEFT_INFER, loaded.model->outputs, NULL);
    float x[SMALL_MODEL_FEATURES] = {1, -2};
    RETRIED(
        weft_feed(plan, loaded.model->inputs.items[0], WEFT_TENSOR(x, 1, SMALL_MODEL_FEATURES)));
    RETRIED(weft_run(plan));
    observe_result(plan, loaded.model->outputs.items[0]);
    free_loaded(&loaded);
}

/* ---- Sweeping ---- */

typedef struct script {
    small_model model;
    weft_value *sifted;
    void (*story)(const stage *s);
    void (*before_each)(void);
} script;

static weft_status tell(const weft_allocator *allocator, void *argument) {
    const script *chosen = argument;
    if (chosen->before_each)
        chosen->before_each();
    stage s = {allocator, chosen->model, chosen->sifted};
    s.executor = new_executor(&s, s.model.graph, 1);
    chosen->story(&s);
    weft_executor_free(s.executor);
    return WEFT_OK;
}

static weft_value *sift(weft_graph *g, weft_value *x) {
    for (int i = 0; i < 2; i++)
        x = weft_masked_select(g, x, 0, weft_greater(g, x, weft_mean(g, x, NULL)));
    return weft_sum(g, x, NULL);
}

long sweep_story(int story, unsigned points, void (*before_each)(void)) {
    static void (*const stories[STORY_COUNT])(const stage *) = {build_and_differentiate,
                                                                train,
                                                                serve_more_shapes_than_are_cached,
                                                                run_on_other_threads,
                                                                profile_and_recompute,
                                                                save_and_resume,
                                                                save_and_load_a_graph,
                                                                stream_and_publish,
                                                                train_through_cuts};
    const small_model model = small_model_new(NULL);
    script chosen = {model, sift(model.graph, model.logits), stories[story], before_each};
    ASSERT_BUILT(chosen.model.update);
    const long count = test_sweep(points, tell, &chosen);
    weft_graph_free(chosen.model.graph);
    return count;
}

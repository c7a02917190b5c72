/* What weft/executor.h and weft/graph.h promise of threads, on a model that is large enough to be
 * shared out among the pool's. Every result has the bits of a run that was alone. */
#include <sched.h>

#include "threads/together.h"

enum { WIDTH = 128, ROWS = 96, SHAPES = 3, ROUNDS = 12, CLASSES = 8 };

typedef struct server {
    weft_graph *graph;
    weft_value *x, *y, *update;
    weft_executor *executor;
    weft_tensor input, expected[SHAPES];
    const char *path;
    atomic_int refusals;
} server;

static int64_t rows_of(int shape) {
    return ROWS >> 2 * shape;
}

static weft_executor *new_executor(const server *s, int threads) {
    weft_executor_options options = WEFT_EXECUTOR_DEFAULTS;
    options.threads = threads;
    return weft_executor_new(s->graph, &options);
}

/* Its cache is too small for the shapes, so it keeps compiling. */
static weft_plan *new_plan(const server *s, weft_executor *executor) {
    weft_plan_options options = WEFT_PLAN_DEFAULTS;
    options.cached_shapes = SHAPES - 1;
    return weft_compile(executor, WEFT_INFER, WEFT_VALUES(s->y), &options);
}

static weft_status feed(const server *s, weft_plan *plan, int shape) {
    return weft_feed(plan, s->x, WEFT_TENSOR((const float *)s->input.data, rows_of(shape), WIDTH));
}

/* The update rewrites the weights with the values that they have, so results stay the same. */
static server *new_server(void) {
    server *s = test_allocate(1, sizeof *s);
    weft_graph *g = s->graph = weft_graph_new();
    s->x = weft_input(g, "x", WEFT_F32, WEFT_SHAPE(WEFT_ANY, WIDTH));
    weft_value *h = weft_gelu(g, weft_nn_linear(g, "fc", s->x, WIDTH, NULL));
    s->y = weft_nn_linear(g, "head", weft_nn_layer_norm(g, "norm", h, NULL), CLASSES, NULL);
    weft_sgd_options still = WEFT_SGD_DEFAULTS;
    still.learning_rate = 0;
    still.momentum = 0.9;
    s->update = weft_sgd(g, weft_mean(g, weft_square(g, s->y), NULL), &still);
    s->input = test_random(WEFT_F32, WEFT_SHAPE(ROWS, WIDTH), -1, 1, 1);
    s->path = test_path("model");

    weft_executor *alone = new_executor(s, 1);
    weft_plan *plan = new_plan(s, alone);
    for (int shape = 0; shape < SHAPES; shape++) {
        ASSERT_OK(feed(s, plan, shape));
        ASSERT_OK(weft_run(plan));
        s->expected[shape] = test_fetch(plan, s->y);
    }
    ASSERT_OK(weft_save(alone, s->path, NULL));
    weft_executor_free(alone);
    s->executor = new_executor(s, 3); /* whose variables have no values yet */
    return s;
}

static void free_server(const server *s) {
    weft_executor_free(s->executor);
    weft_graph_free(s->graph);
}

static weft_status check_result(const server *s, weft_plan *plan, int shape) {
    weft_tensor y;
    WF_TRY(weft_result(plan, s->y, &y));
    const size_t bytes = (size_t)rows_of(shape) * CLASSES * sizeof(float);
    REQUIRE(y.shape.dims[0] == rows_of(shape) &&
            memcmp(y.data, s->expected[shape].data, bytes) == 0);
    return WEFT_OK;
}

static weft_status infer(const server *s, weft_plan *plan, int round) {
    WF_TRY(feed(s, plan, round % SHAPES));
    WF_TRY(weft_run(plan));
    return check_result(s, plan, round % SHAPES);
}

static weft_status infer_on(const server *s, weft_executor *executor, int index) {
    weft_plan *plan = new_plan(s, executor);
    for (int round = 0; round < ROUNDS; round++)
        WF_TRY(infer(s, plan, round + index));
    weft_plan_free(plan);
    return WEFT_OK;
}

/* ---- Readers ---- */

static weft_status infer_on_the_shared_executor(void *shared, int index) {
    return infer_on(shared, ((server *)shared)->executor, index);
}

TEST(plans_of_one_executor_run_at_the_same_time) {
    server *s = new_server();
    run_together(infer_on_the_shared_executor, s);
    free_server(s);
}

static weft_status train_and_infer_on_its_own(void *shared, int index) {
    const server *s = shared;
    weft_executor *executor = new_executor(s, 1 + index % 2);
    weft_plan *training = weft_compile(executor, WEFT_TRAIN, WEFT_VALUES(s->update), NULL);
    WF_TRY(weft_load(executor, s->path, NULL));
    WF_TRY(feed(s, training, 0));
    WF_TRY(weft_run(training));
    WF_TRY(infer_on(s, executor, index));
    REQUIRE(weft_graph_to_dot(s->graph, NULL, 0) > 0 && weft_graph_summary(s->graph, NULL, 0) > 0);
    weft_executor_free(executor);
    return WEFT_OK;
}

TEST(executors_of_one_graph_are_independent) {
    server *s = new_server();
    run_together(train_and_infer_on_its_own, s);
    free_server(s);
}

static weft_status read_state(const server *s) {
    float bias[CLASSES];
    size_t size;
    weft_model model = WEFT_MODEL_DEFAULTS;
    model.outputs = (weft_values){&s->y, 1};
    WF_TRY(weft_read_variable(s->executor, weft_find(s->graph, "head.bias"),
                              WEFT_TENSOR(bias, CLASSES)));
    WF_TRY(weft_save_model_to_memory(s->executor, &model, NULL, 0, &size, NULL));
    return weft_save_to_memory(s->executor, NULL, 0, &size, NULL);
}

static weft_status compile_and_free(const server *s, int round) {
    weft_plan *plan = round % 2
                          ? new_plan(s, s->executor)
                          : weft_compile(s->executor, WEFT_TRAIN, WEFT_VALUES(s->update), NULL);
    weft_report report = WEFT_REPORT_DEFAULTS;
    uint64_t signature;
    if (!plan)
        return weft_last_status();
    WF_TRY(feed(s, plan, round % SHAPES));
    WF_TRY(weft_plan_report(plan, &report));
    WF_TRY(weft_plan_signature(plan, &signature));
    weft_plan_free(plan);
    return WEFT_OK;
}

static weft_status run_read_or_compile(void *shared, int index) {
    if (index < 2)
        return infer_on_the_shared_executor(shared, index);
    for (int round = 0; round < ROUNDS; round++)
        WF_TRY(index == 2 ? read_state(shared) : compile_and_free(shared, round));
    return WEFT_OK;
}

TEST(plans_are_compiled_and_freed_and_state_is_saved_while_others_run) {
    server *s = new_server();
    run_together(run_read_or_compile, s);
    free_server(s);
}

/* ---- Writers ---- */

static weft_status write_state(const server *s, weft_plan *training, int round) {
    float ones[WIDTH];
    for (int i = 0; i < WIDTH; i++)
        ones[i] = 1;
    if (round % 3 == 0)
        return weft_run(training);
    if (round % 3 == 1)
        return weft_load(s->executor, s->path, NULL);
    return weft_write_variable(s->executor, weft_find(s->graph, "norm.weight"),
                               WEFT_TENSOR(ones, WIDTH));
}

static weft_status take_turn(const server *s, weft_plan **plan, int index, int round) {
    if (!*plan)
        *plan = index ? new_plan(s, s->executor)
                      : weft_compile(s->executor, WEFT_TRAIN, WEFT_VALUES(s->update), NULL);
    WF_TRY(feed(s, *plan, 0));
    if (index == 0)
        return write_state(s, *plan, round);
    if (index == 1)
        return round % 2 ? read_state(s) : compile_and_free(s, round);
    return infer(s, *plan, round);
}

static weft_status contend(void *shared, int index) {
    server *s = shared;
    weft_plan *plan = NULL;
    for (int round = 0;
         round < 3 * ROUNDS || !atomic_load_explicit(&s->refusals, memory_order_relaxed);) {
        const weft_status status = take_turn(s, &plan, index, round);
        REQUIRE(status == WEFT_OK || status == WEFT_ERROR_BUSY);
        if (status) {
            atomic_fetch_add_explicit(&s->refusals, 1, memory_order_relaxed);
            sched_yield();
        }
        round += status == WEFT_OK;
    }
    return WEFT_OK;
}

TEST(a_call_that_meets_a_writer_is_busy_or_whole) {
    server *s = new_server();
    run_together(contend, s);
    ck_assert_int_gt(s->refusals, 0);
    free_server(s);
}

/* ---- Asynchronous runs ---- */

typedef struct chain {
    const server *server;
    weft_plan *plan;
    int round;
    weft_status status;
} chain;

static weft_run_callback check_and_start_again;

static weft_status start_round(chain *c) {
    WF_TRY(feed(c->server, c->plan, c->round % SHAPES));
    return weft_start(c->plan, check_and_start_again, c);
}

static void check_and_start_again(void *user_data, weft_status status) {
    chain *c = user_data;
    c->status = status ? status : check_result(c->server, c->plan, c->round % SHAPES);
    if (c->status == WEFT_OK && ++c->round < ROUNDS)
        c->status = start_round(c);
}

static weft_status run_a_chain_of_callbacks(void *shared, int index) {
    const server *s = shared;
    chain c = {s, new_plan(s, s->executor), index};
    WF_TRY(start_round(&c));
    WF_TRY(weft_wait(c.plan));
    REQUIRE(c.status == WEFT_OK && c.round == ROUNDS);
    return WEFT_OK;
}

static weft_status poll_and_free_while_running(void *shared, int index) {
    const server *s = shared;
    weft_plan *plan = new_plan(s, s->executor);
    for (int round = index; round < ROUNDS; round++) {
        WF_TRY(feed(s, plan, round % SHAPES));
        WF_TRY(weft_start(plan, NULL, NULL));
        weft_status status;
        while ((status = check_result(s, plan, round % SHAPES)) == WEFT_ERROR_BUSY)
            sched_yield();
        WF_TRY(status);
    }
    WF_TRY(weft_start(plan, NULL, NULL));
    weft_plan_free(plan);
    return WEFT_OK;
}

REPEATED_TEST(started_runs_overlap_their_callers_and_each_other, 2) {
    server *s = new_server();
    run_together(_i ? poll_and_free_while_running : run_a_chain_of_callbacks, s);
    free_server(s);
}

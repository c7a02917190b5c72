/* What the executor promises to ops and to callers, seen from inside user ops. */
#include <pthread.h>
#include <semaphore.h>

#include "support/fixtures.h"

typedef struct rig {
    weft_graph *g;
    weft_value *x, *y, *w;
    weft_executor *executor;
    sem_t entered, proceed;
    atomic_int calls;
} rig;

static weft_status infer_alike(weft_infer_context *context) {
    return weft_infer_output(context, 0, WEFT_F32, weft_value_shape(weft_infer_input(context, 0)));
}

static void set_up(rig *r, weft_status (*infer)(weft_infer_context *),
                   weft_status (*compute)(weft_compute_context *)) {
    const weft_op op = {sizeof op,         "mine", 1, 1, 1, .user_data = r, .infer_shape = infer,
                        .compute = compute};
    r->g = weft_graph_new();
    r->x = weft_input(r->g, "x", WEFT_F32, WEFT_SHAPE(WEFT_ANY));
    r->w = weft_parameter(r->g, "w", WEFT_F32, WEFT_SHAPE(1), weft_init_fill(1));
    r->y = weft_apply(r->g, weft_register_op(r->g, &op), WEFT_VALUES(weft_mul(r->g, r->x, r->w)),
                      NULL, NULL);
    r->executor = weft_executor_new(r->g, NULL);
    sem_init(&r->entered, 0, 0);
    sem_init(&r->proceed, 0, 0);
    r->calls = 0;
}

static void tear_down(const rig *r) {
    weft_executor_free(r->executor);
    weft_graph_free(r->g);
}

static weft_plan *fed_plan(const rig *r, weft_value *output, const weft_plan_options *options) {
    weft_plan *plan = weft_compile(r->executor, WEFT_INFER, WEFT_VALUES(output), options);
    ASSERT_OK(weft_feed(plan, r->x, TENSOR_OF(WEFT_F32, WEFT_SHAPE(1), 1)));
    return plan;
}

static weft_status copy_when_told(weft_compute_context *context) {
    rig *r = weft_compute_user_data(context);
    sem_post(&r->entered);
    sem_wait(&r->proceed);
    return weft_tensor_copy(*weft_compute_output(context, 0), *weft_compute_input(context, 0));
}

static void count_success(void *context, weft_status status) {
    ((rig *)context)->calls += status == WEFT_OK;
}

TEST(readers_overlap_and_writers_are_refused) {
    rig r;
    set_up(&r, infer_alike, copy_when_told);
    weft_value *assign = weft_assign(r.g, r.w, r.y);
    weft_plan *first = fed_plan(&r, r.y, NULL), *second = fed_plan(&r, r.y, NULL);
    weft_plan *writer = fed_plan(&r, assign, NULL);
    float ones[] = {1};
    ASSERT_FAILS(weft_wait(first), WEFT_ERROR_STATE, "no run");
    ASSERT_OK(weft_feed(first, r.x, WEFT_TENSOR(ones, 1)));
    ASSERT_OK(weft_start(first, count_success, &r));
    ones[0] = 2;
    ASSERT_OK(weft_start(second, NULL, NULL));
    sem_wait(&r.entered);
    sem_wait(&r.entered);
    ASSERT_FAILS(weft_run(writer), WEFT_ERROR_BUSY, "reading");
    ASSERT_FAILS(weft_write_variable(r.executor, r.w, WEFT_TENSOR(ones, 1)), WEFT_ERROR_BUSY,
                 "busy");
    ASSERT_FAILS(weft_feed(first, r.x, WEFT_TENSOR(ones, 1)), WEFT_ERROR_BUSY, "weft_wait");
    sem_post(&r.proceed);
    sem_post(&r.proceed);
    ASSERT_OK(weft_wait(first));
    ASSERT_OK(weft_wait(second));
    ck_assert_int_eq(r.calls, 1);
    ASSERT_ELEMENTS(test_fetch(first, r.y), 0, 1);

    ASSERT_OK(weft_start(writer, count_success, &r));
    sem_wait(&r.entered);
    ASSERT_FAILS(weft_run(first), WEFT_ERROR_BUSY, "writing");
    sem_post(&r.proceed);
    tear_down(&r); /* which waits */
    ck_assert_int_eq(r.calls, 2);
}

static weft_status fail_with_message(weft_compute_context *context) {
    (void)context;
    return weft_op_fail(WEFT_ERROR_DATA, "%d is unlucky", 13);
}

TEST(a_failure_reaches_the_thread_that_waits) {
    rig r;
    set_up(&r, infer_alike, fail_with_message);
    weft_plan *plan = fed_plan(&r, weft_assign(r.g, r.w, weft_neg(r.g, r.y)), NULL);
    ASSERT_OK(weft_start(plan, NULL, NULL));
    ASSERT_FAILS(weft_wait(plan), WEFT_ERROR_DATA, "mine_0 (mine): 13 is unlucky");
    ASSERT_ELEMENTS(test_variable(r.executor, r.w), 0, 1);
    tear_down(&r);
}

static weft_status write_one_too_many(weft_compute_context *context) {
    float *y = weft_compute_output(context, 0)->data;
    y[0] = y[1] = 0;
    return WEFT_OK;
}

TEST(guard_bytes_name_the_op_that_overran) {
    rig r;
    set_up(&r, infer_alike, write_one_too_many);
    weft_plan_options options = WEFT_PLAN_DEFAULTS;
    options.guard_buffers = 1;
    ASSERT_FAILS(weft_run(fed_plan(&r, r.y, &options)), WEFT_ERROR_DATA,
                 "(mine): the op wrote past the end");
    tear_down(&r);
}

static weft_status infer_length_from_element(weft_infer_context *context) {
    weft_tensor length;
    if (weft_infer_read(context, 0, &length))
        return weft_last_status();
    return weft_infer_output(context, 0, WEFT_F32,
                             WEFT_SHAPE(length.data ? (int64_t)test_at(length, 0) : WEFT_ANY));
}

static void count_up(void *elements, int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; i++)
        ((float *)elements)[i] = (float)i;
}

static weft_status compute_range(weft_compute_context *context) {
    const weft_tensor *y = weft_compute_output(context, 0);
    weft_compute_parallel_for(context, y->shape.dims[0], 1, count_up, y->data);
    return WEFT_OK;
}

TEST(a_shape_may_follow_from_a_feed_or_from_a_variable) {
    rig r;
    set_up(&r, infer_length_from_element, compute_range);
    weft_value *range = weft_apply(r.g, weft_find_op(r.g, "mine"),
                                   WEFT_VALUES(weft_add_scalar(r.g, r.x, 1)), NULL, NULL);
    weft_plan *plan = fed_plan(&r, range, NULL);
    float count = 0;
    ASSERT_OK(weft_bind(plan, r.x, WEFT_TENSOR(&count, 1)));
    for (int run = 0; run < 7; run++) {
        count = (float)(run % 3);
        ASSERT_OK(weft_run(plan));
        ASSERT_CLOSE(test_fetch(plan, range), TENSOR_OF(WEFT_F32, WEFT_SHAPE(run % 3 + 1), 0, 1, 2),
                     0);
    }
    plan = fed_plan(&r, r.y, NULL);
    for (int length = 2; length <= 3; length++) {
        ASSERT_OK(weft_write_variable(r.executor, r.w, TENSOR_OF(WEFT_F32, WEFT_SHAPE(1), length)));
        ASSERT_OK(weft_run(plan));
        ASSERT_CLOSE(test_fetch(plan, r.y), TENSOR_OF(WEFT_F32, WEFT_SHAPE(length), 0, 1, 2), 0);
    }
    tear_down(&r);
}

typedef struct server {
    weft_executor *executor;
    weft_value *x, *y;
    weft_tensor input, expected;
    atomic_int matches;
} server;

static void *serve(void *argument) {
    server *s = argument;
    weft_plan *plan = weft_compile(s->executor, WEFT_INFER, WEFT_VALUES(s->y), NULL);
    weft_tensor result;
    for (int run = 0; run < 20; run++)
        if (!weft_feed(plan, s->x, s->input) && !weft_run(plan) &&
            !weft_result(plan, s->y, &result))
            s->matches += memcmp(result.data, s->expected.data, sizeof(float[64][96])) == 0;
    weft_plan_free(plan);
    return NULL;
}

TEST(threads_serve_from_one_executor) {
    weft_graph *g = weft_graph_new();
    server s = {.x = weft_input(g, "x", WEFT_F32, WEFT_SHAPE(WEFT_ANY, 200))};
    s.y = weft_nn_layer_norm(g, "norm", weft_nn_linear(g, "fc", s.x, 96, NULL), NULL);
    s.input = test_random(WEFT_F32, WEFT_SHAPE(64, 200), -1, 1, 1);
    s.executor = weft_executor_new(g, NULL);
    weft_plan *alone = weft_compile(s.executor, WEFT_INFER, WEFT_VALUES(s.y), NULL);
    ASSERT_OK(test_run(alone, FEEDS({s.x, s.input})));
    s.expected = test_fetch(alone, s.y);
    weft_executor_free(s.executor);

    s.executor = weft_executor_new(g, NULL); /* its variables have no value yet */
    pthread_t threads[4];
    for (int i = 0; i < 4; i++)
        ck_assert_int_eq(pthread_create(&threads[i], NULL, serve, &s), 0);
    for (int i = 0; i < 4; i++)
        pthread_join(threads[i], NULL);
    ck_assert_int_eq(s.matches, 80);
    weft_executor_free(s.executor);
    weft_graph_free(g);
}

TEST(an_op_must_be_the_graphs_own) {
    const weft_op op = {
        sizeof op, "mine", 1, 1, 1, .infer_shape = infer_alike, .compute = copy_when_told};
    const weft_op nameless = {sizeof op, .output_count = 1};
    weft_graph *other = weft_graph_new();
    const weft_op *refused[] = {weft_register_op(other, &op), &op, &nameless};
    for (int i = 0; i < 6; i++) {
        weft_graph *g = weft_graph_new();
        if (i >= 3) /* an op of that name is not enough */
            ASSERT_BUILT(weft_register_op(g, &op));
        weft_value *x = weft_scalar(g, WEFT_F32, 1), *output = x;
        ck_assert_ptr_null(weft_apply(g, refused[i % 3], WEFT_VALUES(x), NULL, &output));
        ck_assert_ptr_null(output);
        ASSERT_FAILS(weft_graph_status(g), WEFT_ERROR_ARGUMENT, "weft_register_op");
        weft_graph_free(g);
    }
    weft_graph_free(other);
}

/* weft_cancel(), called from inside a user op so that each test knows where the run is. */
#include <pthread.h>
#include <sched.h>
#include <time.h>

#include "support/fixtures.h"

typedef struct rig {
    weft_graph *g;
    weft_value *x, *count, *total, *y, *update;
    weft_executor *executor;
    weft_plan *plan;
    int cancel_at, calls, answer;
} rig;

static weft_status infer_alike(weft_infer_context *context) {
    return weft_infer_output(context, 0, WEFT_F32, weft_value_shape(weft_infer_input(context, 0)));
}

static weft_status copy_and_cancel(weft_compute_context *context) {
    rig *r = weft_compute_user_data(context);
    if (++r->calls == r->cancel_at)
        r->answer = weft_cancel(r->plan);
    return weft_tensor_copy(*weft_compute_output(context, 0), *weft_compute_input(context, 0));
}

/* Each run adds y to a variable and to a state. */
static void finish_rig(rig *r) {
    weft_graph *g = r->g;
    r->count = weft_parameter(g, "count", WEFT_F32, WEFT_SHAPE(1), weft_init_fill(0));
    r->total = weft_state(g, "total", WEFT_F32, WEFT_SHAPE(1), NULL);
    weft_value *sum = weft_add(g, r->total, r->y);
    ASSERT_OK(weft_state_next(g, r->total, sum));
    r->update = weft_assign(g, r->count, weft_add(g, r->count, r->y));
    r->executor = test_executor(g, NULL);
    r->plan = weft_compile(r->executor, WEFT_INFER, WEFT_VALUES(sum, r->update), NULL);
    ASSERT_OK(weft_feed(r->plan, r->x, TENSOR_OF(WEFT_F32, WEFT_SHAPE(1), 1)));
}

static void start_rig(rig *r) {
    *r = (rig){.g = weft_graph_new()};
    r->y = r->x = weft_input(r->g, "x", WEFT_F32, WEFT_SHAPE(1));
}

static void assert_sums(const rig *r, double expected) {
    const weft_tensor total = test_zeros(WEFT_F32, WEFT_SHAPE(1));
    ASSERT_OK(weft_read_state(r->plan, r->total, total));
    ASSERT_ELEMENTS(total, 0, expected);
    ASSERT_ELEMENTS(test_variable(r->executor, r->count), 0, expected);
}

static void tear_down(const rig *r) {
    weft_executor_free(r->executor);
    weft_graph_free(r->g);
}

static weft_status run(weft_plan *plan, bool starts) {
    if (!starts)
        return weft_run(plan);
    const weft_status status = weft_start(plan, NULL, NULL);
    return status ? status : weft_wait(plan);
}

/* In the first of three steps or in the last, and with weft_run() or weft_start(). */
REPEATED_TEST(a_cancelled_run_stops_and_changes_nothing, 4) {
    rig r;
    start_rig(&r);
    const weft_op op = {sizeof op,
                        "cancel",
                        1,
                        1,
                        1,
                        .user_data = &r,
                        .infer_shape = infer_alike,
                        .compute = copy_and_cancel};
    const weft_op *registered = weft_register_op(r.g, &op);
    for (int i = 0; i < 3; i++)
        r.y = weft_apply(r.g, registered, WEFT_VALUES(r.y), NULL, NULL);
    finish_rig(&r);
    ck_assert_int_eq(weft_cancel(NULL), 0);
    ck_assert_int_eq(weft_cancel(r.plan), 0);
    ASSERT_OK(run(r.plan, _i / 2));
    ck_assert_int_eq(weft_cancel(r.plan), 0);

    r.calls = 0;
    r.cancel_at = _i % 2 ? 3 : 1;
    ASSERT_FAILS(run(r.plan, _i / 2), WEFT_ERROR_CANCELLED, "cancelled");
    ck_assert_int_eq(r.answer, 1);
    ck_assert_int_eq(r.calls, r.cancel_at);
    ck_assert_int_eq(weft_cancel(r.plan), 0);
    assert_sums(&r, 1);
    ASSERT_OK(run(r.plan, _i / 2));
    assert_sums(&r, 2);
    tear_down(&r);
}

static void *cancel_once_running(void *plan) {
    while (!weft_cancel(plan))
        sched_yield();
    return NULL;
}

/* Has the plan also run a loop among its updates, where no cancel may take effect. */
static void add_loop_after_update(rig *r) {
    weft_value *updated = weft_after(r->g, r->update, r->count);
    weft_loop_options three = WEFT_LOOP_DEFAULTS;
    three.most_trips = 3;
    weft_loop *loop = weft_loop_begin(r->g, &three);
    weft_value *h = weft_loop_carry(loop, updated);
    weft_loop_next(loop, h, weft_sin(r->g, h));
    weft_loop_end(loop);
    weft_value *last = weft_loop_final(loop, h);
    r->plan = weft_compile(r->executor, WEFT_INFER, WEFT_VALUES(r->total, last), NULL);
    ASSERT_OK(weft_feed(r->plan, r->x, TENSOR_OF(WEFT_F32, WEFT_SHAPE(1), 1)));
}

/* Whenever the cancel lands, the one run that it reports is the one run that fails. */
REPEATED_TEST(the_answer_tells_which_side_won_a_race, 2) {
    rig r;
    start_rig(&r);
    finish_rig(&r);
    if (_i)
        add_loop_after_update(&r);
    int successes = 0;
    for (int round = 0; round < 10; round++) {
        pthread_t thread;
        ck_assert_int_eq(pthread_create(&thread, NULL, cancel_once_running, r.plan), 0);
        weft_status status;
        while ((status = weft_run(r.plan)) == WEFT_OK)
            successes++;
        ck_assert_int_eq(pthread_join(thread, NULL), 0);
        ck_assert_int_eq(status, WEFT_ERROR_CANCELLED);
    }
    assert_sums(&r, successes < 1 << 24 ? successes : 1 << 24); /* where f32 stops counting */
    tear_down(&r);
}

/* The loop counts up from x while the count is positive, which for x = 1 it always is. */
REPEATED_TEST(an_endless_loop_stops, 2) {
    rig r;
    start_rig(&r);
    weft_loop_options endless = WEFT_LOOP_DEFAULTS;
    endless.most_trips = INT64_C(1) << 40;
    weft_loop *loop = weft_loop_begin(r.g, &endless);
    weft_value *count = weft_loop_carry(loop, r.x);
    weft_loop_while(loop, weft_greater(r.g, count, weft_scalar(r.g, WEFT_F32, 0)));
    weft_loop_next(loop, count, weft_add_scalar(r.g, count, 1));
    weft_loop_end(loop);
    r.y = weft_loop_final(loop, count);
    finish_rig(&r);

    pthread_t thread;
    ck_assert_int_eq(pthread_create(&thread, NULL, cancel_once_running, r.plan), 0);
    ASSERT_FAILS(run(r.plan, _i), WEFT_ERROR_CANCELLED, "cancelled");
    ck_assert_int_eq(pthread_join(thread, NULL), 0);
    assert_sums(&r, 0);
    ASSERT_OK(weft_feed(r.plan, r.x, TENSOR_OF(WEFT_F32, WEFT_SHAPE(1), -3)));
    ASSERT_OK(run(r.plan, _i));
    assert_sums(&r, -3);
    tear_down(&r);
}

/* The pause makes it likely that the run is past its first steps. */
static void *cancel_in_a_while(void *plan) {
    nanosleep(&(struct timespec){.tv_nsec = 10000000}, NULL);
    return cancel_once_running(plan);
}

/* With no condition, one kernel makes many trips. */
REPEATED_TEST(a_long_loop_of_small_steps_stops, 2) {
    if (_i && !test_device_is_cpu())
        return; /* only the CPU prepares a plan */
    rig r;
    start_rig(&r);
    weft_loop_options endless = WEFT_LOOP_DEFAULTS;
    endless.most_trips = INT64_C(1) << 40;
    weft_loop *loop = weft_loop_begin(r.g, &endless);
    weft_value *h = weft_loop_carry(loop, r.x);
    weft_loop_next(loop, h, weft_tanh(r.g, weft_add(r.g, h, r.x)));
    weft_loop_end(loop);
    r.y = weft_loop_final(loop, h);
    finish_rig(&r);
    if (_i)
        ASSERT_OK(weft_prepare(r.plan, NULL, 1));

    pthread_t thread;
    ck_assert_int_eq(pthread_create(&thread, NULL, cancel_in_a_while, r.plan), 0);
    ASSERT_FAILS(weft_run(r.plan), WEFT_ERROR_CANCELLED, "cancelled");
    ck_assert_int_eq(pthread_join(thread, NULL), 0);
    assert_sums(&r, 0);
    tear_down(&r);
}

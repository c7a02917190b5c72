/* What platform/threads.h promises, which each system's implementation must keep. */
#include "platform/threads.h"
#include "support/fixtures.h"

enum { TURNS = 200 };

typedef struct rally {
    wf_mutex mutex;
    wf_condition changed;
    int count;
    wf_thread partner;
} rally;

static void take_turns(rally *r, int parity) {
    wf_lock(&r->mutex);
    for (int turn = 0; turn < TURNS; turn++) {
        while (r->count % 2 != parity)
            wf_wait_for(&r->changed, &r->mutex);
        r->count++;
        wf_wake_all(&r->changed);
    }
    wf_unlock(&r->mutex);
}

static void *be_the_partner(void *argument) {
    rally *r = argument;
    r->partner = wf_this_thread();
    take_turns(r, 1);
    return NULL;
}

static wf_thread play(rally *r) {
    wf_thread thread;
    ck_assert_int_eq(wf_start_thread(&thread, be_the_partner, r), 0);
    take_turns(r, 0);
    wf_join_thread(thread);
    return thread;
}

TEST(a_lock_and_a_condition_start_as_zeros) {
    rally r = {0};
    const wf_thread thread = play(&r);
    ck_assert_int_eq(r.count, 2 * TURNS);
    ck_assert(r.partner == thread && thread != wf_this_thread());
}

static void *fail_on_another_thread(void *started_clear) {
    *(bool *)started_clear = weft_last_status() == WEFT_OK && !*weft_last_error();
    weft_op_fail(WEFT_ERROR_SHAPE, "theirs");
    return NULL;
}

TEST(each_thread_has_its_own_last_error) {
    weft_op_fail(WEFT_ERROR_DATA, "%zu of mine", (size_t)1 << 40);
    wf_thread thread;
    bool started_clear = false;
    ck_assert_int_eq(wf_start_thread(&thread, fail_on_another_thread, &started_clear), 0);
    wf_join_thread(thread);
    ck_assert(started_clear);
    ASSERT_FAILS(weft_last_status(), WEFT_ERROR_DATA, "1099511627776 of mine");
}

static void *fill_a_megabyte_of_stack(void *sum) {
    volatile char bytes[1 << 20];
    for (size_t at = sizeof bytes; at > 0; at -= 4096) {
        bytes[at - 1] = 1;
        *(int *)sum += bytes[at - 1];
    }
    return NULL;
}

TEST(a_new_thread_has_stack_for_a_users_code) {
    wf_thread thread;
    int sum = 0;
    ck_assert_int_eq(wf_start_thread(&thread, fill_a_megabyte_of_stack, &sum), 0);
    wf_join_thread(thread);
    ck_assert_int_eq(sum, 256);
}

typedef struct waiting_callback {
    weft_plan *plan;
    weft_status status_of_wait;
} waiting_callback;

static void wait_for_own_plan(void *context, weft_status status) {
    waiting_callback *callback = context;
    callback->status_of_wait = status ? status : weft_wait(callback->plan);
}

TEST(a_started_plan_runs_on_a_thread_that_knows_itself) {
    weft_graph *g = weft_graph_new();
    weft_value *w = weft_parameter(g, "w", WEFT_F32, WEFT_SHAPE(1 << 18), weft_init_fill(2));
    weft_value *y = weft_mul_scalar(g, w, 3);
    weft_executor_options options = WEFT_EXECUTOR_DEFAULTS;
    options.threads = 3;
    weft_executor *executor = weft_executor_new(g, &options);
    waiting_callback callback = {weft_compile(executor, WEFT_INFER, WEFT_VALUES(y), NULL)};
    ASSERT_OK(weft_start(callback.plan, wait_for_own_plan, &callback));
    ASSERT_OK(weft_wait(callback.plan));
    ck_assert_int_eq(callback.status_of_wait, WEFT_ERROR_STATE);
    ASSERT_ELEMENTS(test_fetch(callback.plan, y), 0, 6);
    weft_executor_free(executor);
    weft_graph_free(g);
}

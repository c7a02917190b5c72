/* Calls that overlap a writer. They are made from within its allocations, so at an exact moment. */
#include <pthread.h>

#include "exec/plan.h"
#include "support/fixtures.h"
#include "support/small_model.h"

static struct {
    small_model model;
    weft_executor *executor;
    weft_plan *plan;
    void (*interruption)(void);
    int interruptions;
} the;

static bool is_writing_unlocked(weft_executor *executor) {
    if (executor->users >= 0 || pthread_mutex_trylock((pthread_mutex_t *)&executor->mutex) != 0)
        return false;
    wf_unlock(&executor->mutex);
    return true;
}

static void *interrupt_and_allocate(void *user_data, size_t bytes, size_t alignment) {
    (void)user_data;
    void (*interruption)(void) = the.interruption;
    if (interruption && is_writing_unlocked(the.executor)) {
        the.interruption = NULL;
        interruption();
        the.interruptions++;
        the.interruption = interruption;
    }
    return aligned_alloc(alignment, bytes);
}

static void release(void *user_data, void *memory) {
    (void)user_data;
    free(memory);
}

static void start(void) {
    the.interruption = NULL;
    the.interruptions = 0;
    the.model = small_model_new(
        &(weft_allocator){sizeof(weft_allocator), NULL, interrupt_and_allocate, release});
    the.executor = weft_executor_new(the.model.graph, NULL);
}

static void stop(void) {
    weft_executor_free(the.executor);
    weft_graph_free(the.model.graph);
}

static weft_plan *trainer(void) {
    return weft_compile(the.executor, WEFT_TRAIN, WEFT_VALUES(the.model.update), NULL);
}

static weft_status step(weft_plan *plan, int64_t rows) {
    WF_TRY(small_model_feed(&the.model, plan, rows, 1));
    return weft_run(plan);
}

static void be_refused_with_many_shapes(void) {
    for (int64_t rows = 5; rows < 10; rows++)
        ASSERT_FAILS(step(the.plan, rows), WEFT_ERROR_BUSY, "writing");
    ASSERT_FAILS(weft_start(the.plan, NULL, NULL), WEFT_ERROR_BUSY, "writing");
    ASSERT_FAILS(weft_wait(the.plan), WEFT_ERROR_STATE, "no run has been started");
    ASSERT_BUILT(trainer()); /* a run does not keep a plan from being compiled */
}

TEST(a_run_that_is_refused_as_busy_keeps_the_last_results) {
    start();
    weft_plan_options options = WEFT_PLAN_DEFAULTS;
    options.cached_shapes = 2;
    the.plan = weft_compile(the.executor, WEFT_INFER, WEFT_VALUES(the.model.logits), &options);
    ASSERT_OK(step(the.plan, 3));
    const weft_tensor before = test_fetch(the.plan, the.model.logits);
    the.interruption = be_refused_with_many_shapes;
    ASSERT_OK(step(trainer(), 4));
    ck_assert_int_gt(the.interruptions, 0);
    ASSERT_SAME_BITS(test_fetch(the.plan, the.model.logits), before);
    ASSERT_OK(weft_run(the.plan));
    ck_assert_int_eq(test_fetch(the.plan, the.model.logits).shape.dims[0], 9);
    stop();
}

static void compile_both_kinds_of_plan(void) {
    ck_assert_ptr_null(trainer());
    ASSERT_FAILS(weft_last_status(), WEFT_ERROR_BUSY, "a load");
    ASSERT_BUILT(weft_compile(the.executor, WEFT_INFER, WEFT_VALUES(the.model.logits), NULL));
}

TEST(a_plan_cannot_claim_training_state_that_a_load_is_about_to_skip) {
    start();
    ASSERT_OK(step(trainer(), 4));
    ASSERT_OK(weft_save(the.executor, test_path("model"), NULL));
    stop();

    start();
    the.interruption = compile_both_kinds_of_plan;
    ASSERT_OK(weft_load(the.executor, test_path("model"), NULL));
    ck_assert_int_gt(the.interruptions, 3);
    ck_assert_ptr_null(trainer());
    ASSERT_FAILS(weft_last_status(), WEFT_ERROR_STATE, "which the last load skipped");
    stop();
}

/* Running out of memory or threads on the host. */
#include "faults/c_library.h"
#include "faults/stories.h"

REPEATED_TEST(any_allocation_may_fail_once, STORY_COUNT) {
    ck_assert_int_gt(sweep_story(_i, TEST_ALLOCATOR | TEST_JANSSON | TEST_MALLOC, NULL), 10);
}

REPEATED_TEST(memory_may_stay_exhausted, STORY_COUNT) {
    ck_assert_int_gt(sweep_story(_i, TEST_ALLOCATOR | TEST_JANSSON | TEST_LASTING, NULL), 10);
}

REPEATED_TEST(any_piece_may_be_the_one_that_does_not_fit, STORY_COUNT) {
    ck_assert_int_gt(sweep_story(_i, TEST_PIECE, NULL), 50);
}

TEST(a_thread_may_be_refused) {
    long points = 0;
    for (int story = 0; story < STORY_COUNT; story++)
        points += sweep_story(story, TEST_THREAD, NULL);
    ck_assert_int_eq(points, 3); /* two workers, and a started run's */
}

#if TEST_HOOKS_MALLOC
enum { OUTPUTS = 1000 };

typedef struct fan {
    weft_plan *plan;
    weft_value *outputs[OUTPUTS];
    float results[OUTPUTS];
} fan;

static weft_status rebind_and_run(const weft_allocator *allocator, void *argument) {
    (void)allocator;
    fan *f = argument;
    for (int i = 0; i < OUTPUTS; i++)
        RETRIED(weft_bind(f->plan, f->outputs[i], WEFT_TENSOR(&f->results[i * 7 % OUTPUTS], 1)));
    RETRIED(weft_run(f->plan));
    return WEFT_OK;
}

TEST(a_repeated_run_never_calls_malloc_however_much_is_rebound) {
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_input(g, "x", WEFT_F32, WEFT_SHAPE(1));
    fan *f = test_allocate(1, sizeof *f);
    for (int i = 0; i < OUTPUTS; i++)
        f->outputs[i] = weft_neg(g, i ? f->outputs[i - 1] : x);
    weft_executor *executor = weft_executor_new(g, NULL);
    f->plan = weft_compile(executor, WEFT_INFER, (weft_values){f->outputs, OUTPUTS}, NULL);
    ASSERT_OK(weft_feed(f->plan, x, TENSOR_OF(WEFT_F32, WEFT_SHAPE(1), 5)));
    ck_assert_int_eq(test_sweep(TEST_MALLOC, rebind_and_run, f), 0);
    ck_assert(f->results[0] == -5 && f->results[7] == 5);
    weft_executor_free(executor);
    weft_graph_free(g);
}
#endif

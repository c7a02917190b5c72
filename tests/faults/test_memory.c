/* Running out of memory or threads on the host. */
#include "faults/c_library.h"
#include "faults/stories.h"
#include "graph/graph.h"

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

/* The small model is too small to have packed weights. A norm folds into these. */
static weft_status share_packed_weights(const weft_allocator *allocator, void *output) {
    weft_value *y = output;
    weft_executor_options options = WEFT_EXECUTOR_DEFAULTS;
    options.allocator = allocator;
    options.threads = 1;
    const weft_graph *g = y->node->graph;
    weft_executor *executor;
    weft_plan *plan;
    float x[2] = {1, 2}, result[2];
    RETRIED(made(executor = weft_executor_new(g, &options)));
    RETRIED(made(plan = weft_compile(executor, WEFT_INFER, WEFT_VALUES(y), NULL)));
    RETRIED(weft_feed(plan, weft_find(g, "x"), WEFT_TENSOR(x, 1, 2, 1)));
    for (int stage = 0; stage < 3; stage++) {
        if (stage > 0)
            RETRIED(weft_prepare(plan, NULL, 1));
        RETRIED(weft_write_variable(executor, weft_find(g, "norm.weight"), WEFT_TENSOR(x, 2)));
        RETRIED(weft_publish(executor));
        RETRIED(weft_run(plan));
        RETRIED(weft_fetch(plan, y, WEFT_TENSOR(result, 1, 2, 1)));
        test_observe(result, sizeof result);
        x[0]++;
    }
    weft_executor_free(executor);
    return WEFT_OK;
}

TEST(sharing_and_publishing_packed_weights_may_run_out_of_memory) {
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_input(g, "x", WEFT_F32, WEFT_SHAPE(1, 2, 1));
    weft_value *y =
        weft_nn_batch_norm(g, "norm", weft_nn_conv(g, "conv", x, 2, WEFT_SHAPE(1), NULL), NULL);
    ck_assert_int_gt(test_sweep(TEST_ALLOCATOR | TEST_PIECE, share_packed_weights, y), 50);
    weft_graph_free(g);
}

/* Nine trips, so that the option `recompute` replays them. Each has dropout and a branch. */
static weft_status build_nested_loops(weft_graph **graph, weft_value **gradient,
                                      const weft_allocator *allocator) {
    weft_graph_free(*graph);
    weft_graph *g = *graph =
        weft_graph_new_with(&(weft_graph_options){sizeof(weft_graph_options), allocator});
    if (!g)
        return weft_last_status();
    weft_value *w = weft_parameter(g, "w", WEFT_F32, WEFT_SHAPE(2, 2), weft_init_uniform(0, 1));
    weft_loop *loop = weft_loop_begin(g, &(weft_loop_options){sizeof(weft_loop_options), 9, 0});
    weft_value *h = weft_loop_carry(loop, w);
    weft_if *branch =
        weft_if_begin(g, weft_less(g, weft_sum(g, h, NULL), weft_scalar(g, WEFT_F32, 3)));
    weft_value *product = weft_matmul(g, h, w);
    weft_if_end(branch);
    weft_loop_next(loop, h, weft_dropout(g, weft_if_result(branch, product, h), 0.125));
    weft_loop_end(loop);
    return weft_gradients(g, weft_sum(g, weft_loop_final(loop, h), NULL), WEFT_VALUES(w), gradient);
}

static weft_status differentiate_nested_loops(const weft_allocator *allocator, void *recomputes) {
    weft_graph *g = NULL;
    weft_value *gradient;
    weft_executor *executor;
    weft_plan *plan;
    weft_executor_options options = WEFT_EXECUTOR_DEFAULTS;
    options.threads = 1;
    weft_plan_options plan_options = WEFT_PLAN_DEFAULTS;
    plan_options.recompute = *(const int *)recomputes;
    float result[4];
    RETRIED(build_nested_loops(&g, &gradient, allocator));
    RETRIED(made(executor = weft_executor_new(g, &options)));
    RETRIED(made(plan = weft_compile(executor, WEFT_TRAIN, WEFT_VALUES(gradient), &plan_options)));
    RETRIED(weft_run(plan));
    RETRIED(weft_fetch(plan, gradient, WEFT_TENSOR(result, 2, 2)));
    test_observe(result, sizeof result);
    weft_executor_free(executor);
    weft_graph_free(g);
    return WEFT_OK;
}

REPEATED_TEST(nested_loops_and_their_gradients_may_run_out_of_memory, 2) {
    int recomputes = _i;
    ck_assert_int_gt(
        test_sweep(TEST_ALLOCATOR | TEST_PIECE, differentiate_nested_loops, &recomputes), 200);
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
    ASSERT_OK(weft_prepare(f->plan, NULL, 1));
    ck_assert_int_eq(test_sweep(TEST_MALLOC, rebind_and_run, f), 0);
    ck_assert(f->results[0] == -5 && f->results[7] == 5);
    weft_executor_free(executor);
    weft_graph_free(g);
}
#endif

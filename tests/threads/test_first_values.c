/* Threads that race to claim one graph's first values, each in the form that it reads. */
#include <pthread.h>

#include "support/fixtures.h"

enum { THREADS = 6, LAYERS = 4, WIDTH = 64, ROWS = 8 };

typedef struct runner {
    weft_plan *plan;
    weft_status status;
    pthread_barrier_t *start;
    pthread_t thread;
} runner;

static void *run(void *argument) {
    runner *r = argument;
    pthread_barrier_wait(r->start);
    r->status = weft_run(r->plan);
    return NULL;
}

/* Three threads share each executor. One of the three packs nothing, so it wants them dense. */
REPEATED_TEST(every_thread_reads_the_same_weights, 10) {
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_input(g, "x", WEFT_F32, WEFT_SHAPE(ROWS, WIDTH)), *y = x;
    for (int i = 0; i < LAYERS; i++) {
        const weft_tensor first =
            test_random(WEFT_F32, WEFT_SHAPE(WIDTH, WIDTH), -0.2, 0.2, (uint64_t)i);
        y = weft_matmul(g, y,
                        weft_parameter(g, (char[]){(char)('a' + i), 0}, WEFT_F32, first.shape,
                                       weft_init_copy(&first)));
    }
    const weft_tensor rows = test_random(WEFT_F32, WEFT_SHAPE(ROWS, WIDTH), -1, 1, 9);
    weft_executor *executors[] = {test_executor(g, NULL), test_executor(g, NULL)};
    pthread_barrier_t start;
    pthread_barrier_init(&start, NULL, THREADS);
    runner runners[THREADS];
    for (int i = 0; i < THREADS; i++) {
        weft_plan_options options = WEFT_PLAN_DEFAULTS;
        options.disabled_rewrites = (i + _i) % 3 ? 0 : WEFT_REWRITE_CONSTANT_FOLDING;
        runner *r = &runners[i];
        *r = (runner){weft_compile(executors[i / 3], WEFT_INFER, WEFT_VALUES(y), &options),
                      .start = &start};
        ASSERT_OK(weft_feed(r->plan, x, rows));
        ck_assert_int_eq(pthread_create(&r->thread, NULL, run, r), 0);
    }
    for (int i = 0; i < THREADS; i++)
        pthread_join(runners[i].thread, NULL);
    const weft_tensor expected = test_evaluate(g, y, FEEDS({x, rows}));
    for (int i = 0; i < THREADS; i++) {
        ASSERT_OK(runners[i].status);
        ASSERT_CLOSE(test_fetch(runners[i].plan, y), expected, 1e-5);
    }
    pthread_barrier_destroy(&start);
    weft_executor_free(executors[0]);
    weft_executor_free(executors[1]);
    weft_graph_free(g);
}

/* Threads that race to claim one graph's first values, each in the form that it reads. */
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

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

/* ---- A fork while another executor of the graph is packing a weight ---- */

enum { MATRIX_BYTES = sizeof(float) * WIDTH * WIDTH };

typedef struct forker {
    weft_plan *idle_plan;
    weft_value *y;
    weft_tensor expected, result;
    int forks, child_status;
} forker;

static bool idle_plan_works(const forker *f) {
    return !weft_run(f->idle_plan) && !weft_fetch(f->idle_plan, f->y, f->result) &&
           memcmp(f->result.data, f->expected.data, sizeof(float) * ROWS * WIDTH) == 0;
}

/* Panels are allocated under the weight's lock. The child never returns to that call, so to the
 * child it is a call that another thread was in. */
static void *fork_and_allocate(void *user_data, size_t bytes, size_t alignment) {
    forker *f = user_data;
    if (f->idle_plan && bytes == MATRIX_BYTES && f->forks++ == 0) {
        const pid_t child = fork();
        if (child == 0) {
            (void)signal(SIGALRM, SIG_DFL);
            alarm(20);
            _exit(!idle_plan_works(f));
        }
        ck_assert(child > 0 && waitpid(child, &f->child_status, 0) == child);
    }
    return aligned_alloc(alignment, bytes);
}

static void release(void *user_data, void *memory) {
    (void)user_data;
    free(memory);
}

TEST(a_forked_child_can_use_an_executor_that_was_idle) {
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_input(g, "x", WEFT_F32, WEFT_SHAPE(ROWS, WIDTH));
    const weft_tensor first = test_random(WEFT_F32, WEFT_SHAPE(WIDTH, WIDTH), -0.2, 0.2, 1);
    const weft_tensor rows = test_random(WEFT_F32, WEFT_SHAPE(ROWS, WIDTH), -1, 1, 9);
    weft_value *w = weft_parameter(g, "w", WEFT_F32, first.shape, weft_init_copy(&first));
    forker f = {.y = weft_matmul(g, x, w), .result = test_zeros(WEFT_F32, rows.shape)};
    const weft_allocator allocator = {sizeof allocator, &f, fork_and_allocate, release};
    enum { OWN, IDLE, BUSY, EXECUTORS };
    weft_executor *executors[EXECUTORS];
    weft_plan *plans[EXECUTORS];
    for (int i = 0; i < EXECUTORS; i++) {
        weft_executor_options options = WEFT_EXECUTOR_DEFAULTS;
        options.threads = 1;
        options.allocator = i == BUSY ? &allocator : NULL;
        executors[i] = test_executor(g, &options);
        plans[i] = weft_compile(executors[i], WEFT_INFER, WEFT_VALUES(f.y), NULL);
        ASSERT_OK(weft_feed(plans[i], x, rows));
    }
    ASSERT_OK(weft_write_variable(executors[OWN], w, first));
    ASSERT_OK(weft_run(plans[OWN]));
    f.expected = test_fetch(plans[OWN], f.y);
    weft_report report = WEFT_REPORT_DEFAULTS;
    ASSERT_OK(weft_plan_report(plans[BUSY], &report)); /* which compiles, and packs nothing */
    f.idle_plan = plans[IDLE];
    ASSERT_OK(weft_run(plans[BUSY]));
    ck_assert_int_eq(f.forks, 1);
    ck_assert_int_eq(f.child_status, 0);
    ck_assert(idle_plan_works(&f));
    for (int i = 0; i < EXECUTORS; i++)
        weft_executor_free(executors[i]);
    weft_graph_free(g);
}

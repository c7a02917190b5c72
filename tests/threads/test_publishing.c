/* One thread trains and publishes, while others compile, prepare, run and free plans that share its
 * packed weights. */
#include <sched.h>

#include "threads/together.h"

enum { WIDTH = 64, MOST = 6, PLANS = 6 };

typedef struct studio {
    weft_executor *executor;
    weft_value *x, *y, *update;
    float rows[MOST][WIDTH];
    atomic_int working; /* threads, other than the one that publishes */
} studio;

#define UNTIL_NOT_BUSY(call)                                                                       \
    for (weft_status outcome; (outcome = (call)); sched_yield())                                   \
    REQUIRE(outcome == WEFT_ERROR_BUSY)

/* After n training steps every element of y is n. A mix of steps would leave a fraction. */
static weft_status check_block(const studio *s, weft_plan *plan, int size, float *least) {
    float y[MOST][WIDTH];
    WF_TRY(weft_feed(plan, s->x, WEFT_TENSOR(&s->rows[0][0], size, WIDTH)));
    UNTIL_NOT_BUSY(weft_run(plan));
    WF_TRY(weft_fetch(plan, s->y, WEFT_TENSOR(&y[0][0], size, WIDTH)));
    REQUIRE(y[0][0] >= *least && y[0][0] == floorf(y[0][0]));
    *least = y[0][0];
    for (int i = 0; i < size * WIDTH; i++)
        REQUIRE(y[i / WIDTH][i % WIDTH] == *least);
    return weft_plan_report(plan, &(weft_report)WEFT_REPORT_DEFAULTS);
}

static weft_status use_plans(const studio *s, bool prepares) {
    for (int i = 0; i < PLANS; i++) {
        weft_plan *plan = weft_compile(s->executor, WEFT_INFER, WEFT_VALUES(s->y), NULL);
        REQUIRE(plan);
        float least = 0;
        for (int size = 1; size <= MOST; size++) {
            if (prepares && size % 3 == 1)
                UNTIL_NOT_BUSY(weft_prepare(plan, NULL, size + 2));
            WF_TRY(check_block(s, plan, size, &least));
        }
        weft_plan_free(plan);
    }
    return WEFT_OK;
}

static weft_status train_and_publish(const studio *s) {
    weft_plan *trainer = weft_compile(s->executor, WEFT_TRAIN, WEFT_VALUES(s->update), NULL);
    for (int step = 0; s->working && step < 1000; step++) {
        UNTIL_NOT_BUSY(weft_run(trainer));
        WF_TRY(weft_publish(s->executor));
        sched_yield();
    }
    return WEFT_OK;
}

static weft_status work(void *shared, int index) {
    studio *s = shared;
    if (index == 0)
        return train_and_publish(s);
    const weft_status status = use_plans(s, index > 1);
    s->working--;
    return status;
}

TEST(plans_come_and_go_while_weights_are_published) {
    weft_graph *g = weft_graph_new();
    studio s = {.x = weft_input(g, "x", WEFT_F32, WEFT_SHAPE(WEFT_ANY, WIDTH)),
                .working = THREADS - 1};
    for (int i = 0; i < MOST * WIDTH; i++)
        s.rows[i / WIDTH][i % WIDTH] = 0.75f / WIDTH;
    const weft_initializer zeros = weft_init_fill(0);
    weft_value *matrix = weft_parameter(g, "matrix", WEFT_F32, WEFT_SHAPE(WIDTH, WIDTH), zeros);
    weft_value *bias = weft_parameter(g, "bias", WEFT_F32, WEFT_SHAPE(WIDTH), zeros);
    s.y = weft_linear(g, s.x, weft_abs(g, matrix), weft_mul_scalar(g, bias, 0.25));
    s.update = weft_group(g, WEFT_VALUES(weft_assign(g, matrix, weft_add_scalar(g, matrix, 1)),
                                         weft_assign(g, bias, weft_add_scalar(g, bias, 1))));
    test_allocator *counter = test_allocator_new();
    weft_executor_options options = WEFT_EXECUTOR_DEFAULTS;
    options.allocator = &counter->allocator;
    options.threads = 2;
    s.executor = weft_executor_new(g, &options);
    run_together(work, &s);
    weft_executor_free(s.executor);
    ck_assert_int_eq(counter->live, 0);
    weft_graph_free(g);
}

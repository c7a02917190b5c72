/* A plan's report, against what its allocator hands out. */
#include "cpu/cpu.h"
#include "graph/op.h"
#include "support/byte_counter.h"
#include "support/fixtures.h"

typedef struct counted {
    byte_counter *counter;
    weft_executor *executor;
} counted;

static counted counted_executor(const weft_graph *g, int threads) {
    counted c = {byte_counter_new()};
    weft_executor_options options = WEFT_EXECUTOR_DEFAULTS;
    options.allocator = &c.counter->allocator;
    options.threads = threads;
    c.executor = test_executor(g, &options);
    return c;
}

static weft_report report_of(weft_plan *plan) {
    weft_report report = WEFT_REPORT_DEFAULTS;
    ASSERT_OK(weft_plan_report(plan, &report));
    return report;
}

REPEATED_TEST(a_plan_of_three_parameters_is_small_and_says_so, 2) {
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_input(g, "x", WEFT_F32, WEFT_SHAPE(4, 2));
    weft_value *y =
        _i ? weft_nn_linear(g, "fit", x, 1, NULL)
           : weft_mul(g, weft_sum(g, x, NULL),
                      weft_parameter(g, "w", WEFT_F32, WEFT_SHAPE(3), weft_init_fill(1)));
    weft_value *step = weft_sgd(g, weft_sum(g, weft_square(g, y), NULL), NULL);
    const counted c = counted_executor(g, 1);
    weft_plan *plan = weft_compile(c.executor, WEFT_TRAIN, WEFT_VALUES(step), NULL);
    const weft_report report = report_of(plan);
    ASSERT_OK(test_run(plan, FEEDS({x, test_random(WEFT_F32, WEFT_SHAPE(4, 2), -1, 1, 1)})));
    ck_assert_uint_le(report.scratch_bytes, test_device_is_cpu() ? 128 << 10 : 0);
    ck_assert_uint_lt(c.counter->live, 256 << 10);
    /* All that is left out is the executor's own tables. */
    ck_assert_uint_le(report.host_bytes, c.counter->live);
    ck_assert_uint_lt(c.counter->live - report.host_bytes, 8 << 10);
    weft_executor_free(c.executor);
    weft_graph_free(g);
}

/* With a cache, packed weights, feeds that grow, and programs for earlier shapes. */
REPEATED_TEST(the_total_is_what_the_plan_and_the_threads_allocate, 2) {
    const int threads = _i ? 3 : 1;
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_input(g, "x", WEFT_F32, WEFT_SHAPE(WEFT_ANY, 64));
    weft_value *w = weft_parameter(g, "w", WEFT_F32, WEFT_SHAPE(64, 64), weft_init_fill(1));
    weft_value *y =
        weft_kv_cache(g, weft_linear(g, x, w, NULL), 0, 50, weft_scalar(g, WEFT_I32, 0));
    const counted c = counted_executor(g, threads);
    /* An earlier plan makes the variable and the executor's own tables. */
    weft_plan *earlier = weft_compile(c.executor, WEFT_INFER, WEFT_VALUES(y), NULL);
    ASSERT_OK(test_run(earlier, FEEDS({x, test_zeros(WEFT_F32, WEFT_SHAPE(1, 64))})));
    weft_plan_free(earlier);

    const size_t workers = (size_t)(threads - 1) * WF_SCRATCH_BYTES;
    const size_t shared = workers + (test_device_is_cpu() ? sizeof(float[64][64]) : 0);
    const size_t pinned = test_device_is_cpu() ? 0 : sizeof(wf_fault);
    const size_t before = c.counter->live;
    weft_plan *plan = weft_compile(c.executor, WEFT_INFER, WEFT_VALUES(y), NULL);
    for (int i = 0; i < 3; i++) {
        const weft_shape shape = WEFT_SHAPE(((const int64_t[]){8, 40, 1})[i], 64);
        ASSERT_OK(weft_feed_shape(plan, x, shape));
        const weft_report foreseen = report_of(plan);
        ASSERT_OK(test_run(plan, FEEDS({x, test_zeros(WEFT_F32, shape)})));
        const weft_report report = report_of(plan);
        ck_assert_uint_eq(report.host_bytes, c.counter->live - before + shared + pinned);
        ck_assert_uint_ge(report.scratch_bytes, workers);
        if (test_device_is_cpu()) { /* a GPU's first run adds a list of events */
            ck_assert_uint_eq(foreseen.host_bytes, report.host_bytes);
            ck_assert_uint_eq(report.device_bytes, 0);
        }
    }
    weft_executor_free(c.executor);
    weft_graph_free(g);
}

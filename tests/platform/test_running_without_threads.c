#include "support/fixtures.h"

TEST(a_plan_runs_on_the_callers_thread_and_cannot_be_started) {
    weft_graph *g = weft_graph_new();
    weft_value *w = weft_parameter(g, "w", WEFT_F32, WEFT_SHAPE(1 << 16), weft_init_fill(2));
    weft_value *y = weft_mul_scalar(g, w, 3);
    weft_executor_options options = WEFT_EXECUTOR_DEFAULTS;
    options.threads = 4;
    weft_executor *executor = weft_executor_new(g, &options);
    ck_assert_int_eq(weft_executor_threads(executor), 1);
    weft_plan *plan = weft_compile(executor, WEFT_INFER, WEFT_VALUES(y), NULL);
    ASSERT_FAILS(weft_start(plan, NULL, NULL), WEFT_ERROR_UNSUPPORTED, "no threads");
    ASSERT_OK(weft_run(plan));
    ASSERT_ELEMENTS(test_fetch(plan, y), 0, 6);
    weft_executor_free(executor);
    weft_graph_free(g);
}

/* What an executor takes from the environment. */
#include "support/fixtures.h"

TEST(the_environment_chooses_unless_the_options_do) {
    ck_assert(!setenv("WEFT_THREADS", "3", 1) && !setenv("WEFT_ISA", "baseline", 1));
    weft_graph *g = weft_graph_new();
    weft_executor_options options = WEFT_EXECUTOR_DEFAULTS;
    for (options.threads = 0; options.threads < 2; options.threads++) {
        weft_executor *executor = weft_executor_new(g, &options);
        ck_assert_int_eq(weft_executor_threads(executor), options.threads ? 1 : 3);
        ck_assert_str_eq(weft_executor_isa(executor), "baseline");
        weft_executor_free(executor);
    }
    weft_graph_free(g);
    ck_assert(!unsetenv("WEFT_THREADS") && !unsetenv("WEFT_ISA"));
}

REPEATED_TEST(a_bad_thread_count_is_refused, 2) {
    ck_assert(!setenv("WEFT_THREADS", _i ? "-1" : "3x", 1));
    weft_graph *g = weft_graph_new();
    ck_assert_ptr_null(weft_executor_new(g, NULL));
    ASSERT_MESSAGE(_i ? "-1 threads is outside" : "not a number");
    weft_graph_free(g);
    ck_assert(!unsetenv("WEFT_THREADS"));
}

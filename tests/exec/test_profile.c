#include "support/fixtures.h"

typedef struct profiled {
    weft_graph *g;
    weft_executor *executor;
    weft_value *x, *y;
    weft_plan *plan;
} profiled;

static profiled profile_of_layer(const char *name, bool is_on) {
    profiled p = {weft_graph_new()};
    p.x = weft_input(p.g, "x", WEFT_F32, WEFT_SHAPE(WEFT_ANY, 32));
    p.y = weft_tanh(p.g, weft_nn_linear(p.g, name, p.x, 48, NULL));
    p.executor = test_executor(p.g, NULL);
    weft_plan_options options = WEFT_PLAN_DEFAULTS;
    options.profile = is_on;
    options.disabled_rewrites = WEFT_ALL_REWRITES;
    p.plan = weft_compile(p.executor, WEFT_INFER, WEFT_VALUES(p.y), &options);
    ASSERT_BUILT(p.plan);
    return p;
}

static void run_on_rows(const profiled *p, int64_t rows) {
    ASSERT_OK(
        test_run(p->plan, FEEDS({p->x, test_random(WEFT_F32, WEFT_SHAPE(rows, 32), -1, 1, 1)})));
}

static void release(const profiled *p) {
    weft_executor_free(p->executor);
    weft_graph_free(p->g);
}

static char *text_of(int64_t (*describe)(weft_plan *, char *, size_t), weft_plan *plan) {
    const int64_t length = describe(plan, NULL, 0);
    ck_assert_msg(length > 0, "%s", weft_last_error());
    char *text = test_allocate((size_t)length + 1, 1);
    ck_assert_int_eq(describe(plan, text, (size_t)length + 1), length);
    ck_assert_int_eq((int64_t)strlen(text), length);
    return text;
}

static double number_after(const char *text, const char *key) {
    const char *found = strstr(text, key);
    ck_assert_ptr_nonnull(found);
    return strtod(found + strlen(key), NULL);
}

TEST(profiling_changes_no_result) {
    const profiled on = profile_of_layer("fc", true), off = profile_of_layer("fc", false);
    for (int run = 0; run < 70; run++)
        run_on_rows(&on, 5);
    run_on_rows(&off, 5);
    ASSERT_SAME_BITS(test_fetch(on.plan, on.y), test_fetch(off.plan, off.y));
    release(&on);
    release(&off);
}

TEST(the_table_is_for_the_shapes_of_the_last_run) {
    const profiled p = profile_of_layer("fc", true);
    run_on_rows(&p, 5);
    run_on_rows(&p, 7);
    const char *table = text_of(weft_profile_table, p.plan);
    const char *parts[] = {"GFLOP/s",    "matmul", " fc ",   "tanh_0",
                           "-> [7, 48]", "100.00", "(total)"};
    for (size_t i = 0; i < sizeof parts / sizeof *parts; i++)
        ck_assert_msg(strstr(table, parts[i]), "no \"%s\" in\n%s", parts[i], table);
    ck_assert_ptr_null(strstr(table, "[5, 48]"));

    char cut[10];
    ck_assert_int_eq(weft_profile_table(p.plan, cut, sizeof cut), (int64_t)strlen(table));
    ck_assert_int_eq(strlen(cut), sizeof cut - 1);
    release(&p);
}

/* Whatever the duration was, the rates times it are the work, to within their two decimals. */
TEST(rates_follow_from_the_declared_work) {
    const profiled p = profile_of_layer("fc", true);
    run_on_rows(&p, 16);
    const char *event = strstr(text_of(weft_profile_trace, p.plan), "\"name\": \"matmul\"");
    ck_assert_ptr_nonnull(event);
    const double nanoseconds = 1000 * number_after(event, "\"dur\": ");
    ck_assert_double_eq_tol(number_after(event, "\"GFLOP/s\": "), 2 * 16 * 32 * 48 / nanoseconds,
                            0.0051);
    ck_assert_double_eq_tol(number_after(event, "\"GB/s\": "),
                            4 * (16 * 32 + 48 * 32 + 48 + 16 * 48) / nanoseconds, 0.0051);
    release(&p);
}

TEST(names_stay_text) {
    const profiled p = profile_of_layer("a\"b\\c\nd%s\xc3\xa9", true);
    run_on_rows(&p, 2);
    const char *escaped = "a\\\"b\\\\c\\u000ad%s\xc3\xa9";
    ck_assert_ptr_nonnull(strstr(text_of(weft_profile_trace, p.plan), escaped));
    ck_assert_ptr_nonnull(strstr(text_of(weft_profile_table, p.plan), escaped));
    release(&p);
}

TEST(a_long_name_is_cut_between_characters) {
    char name[401] = "";
    for (size_t i = 0; i < 400; i++)
        name[i] = i % 2 ? '\xa9' : '\xc3';
    const profiled p = profile_of_layer(name, true);
    run_on_rows(&p, 2);
    ck_assert_ptr_nonnull(strstr(text_of(weft_profile_trace, p.plan), "\xc3\xa9\", \"shapes\""));
    release(&p);
}

TEST(a_profile_needs_the_option_and_a_run) {
    const profiled on = profile_of_layer("fc", true), off = profile_of_layer("fc", false);
    ck_assert_int_eq(weft_profile_table(on.plan, NULL, 0), -1);
    ASSERT_MESSAGE("needs a run");
    run_on_rows(&off, 2);
    ck_assert_int_eq(weft_profile_trace(off.plan, NULL, 0), -1);
    ASSERT_MESSAGE("without the option");
    ck_assert_int_eq(weft_profile_table(NULL, NULL, 0), -1);
    release(&on);
    release(&off);
}

TEST(a_loop_has_a_row_for_each_node_and_one_event) {
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_constant(g, test_random(WEFT_F32, WEFT_SHAPE(5, 8), -1, 1, 1));
    weft_loop *loop = weft_loop_begin(g, NULL);
    weft_value *sums = weft_cumsum(g, weft_loop_slice(loop, x, 0), 0);
    weft_loop_end(loop);
    weft_executor *executor = test_executor(g, NULL);
    weft_plan_options options = WEFT_PLAN_DEFAULTS;
    options.profile = 1;
    weft_plan *plan =
        weft_compile(executor, WEFT_INFER, WEFT_VALUES(weft_loop_stacked(loop, sums, 0)), &options);
    ASSERT_OK(weft_run(plan) || weft_run(plan));
    const char *table = text_of(weft_profile_table, plan),
               *trace = text_of(weft_profile_trace, plan);
    ck_assert(strstr(table, "cumsum") && !strstr(table, "loop_begin"));
    ck_assert(strstr(trace, "\"name\": \"loop_begin\"") && !strstr(trace, "cumsum"));
    weft_executor_free(executor);
    weft_graph_free(g);
}

/* State that a plan carries between runs, and delay lines. */
#include "support/sweep.h"

/* y is the running sum of x [batch, time], and `late` is x three steps ago. `picked` fails a run
 * whose index is not 0. */
typedef struct summer {
    weft_graph *g;
    weft_value *x, *index, *total, *y, *late, *picked;
    weft_executor *executor;
    weft_plan *plan;
} summer;

static summer build_summer(const weft_allocator *allocator) {
    weft_graph_options options = WEFT_GRAPH_DEFAULTS;
    options.allocator = allocator;
    weft_graph *g = weft_graph_new_with(&options);
    summer s = {g, weft_input(g, "x", WEFT_F32, WEFT_SHAPE(WEFT_ANY, WEFT_ANY))};
    s.index = weft_input(g, "index", WEFT_I32, WEFT_SHAPE(1));
    s.total = weft_state(g, "total", WEFT_F32, WEFT_SHAPE(WEFT_ANY, 1), s.x);
    s.y = weft_name(g, weft_add(g, s.total, weft_cumsum(g, s.x, 1)), "y");
    s.late = weft_name(g, weft_delay(g, "line", s.x, -1, 3), "late");
    weft_state_next(g, s.total, weft_slice(g, s.y, 1, -1, WEFT_END, 1));
    s.picked = weft_index_select(g, weft_slice(g, s.late, 1, 0, 1, 1), 1, s.index);
    return s;
}

static summer summer_new(void) {
    summer s = build_summer(NULL);
    s.executor = test_executor(s.g, NULL);
    s.plan = weft_compile(s.executor, WEFT_INFER, WEFT_VALUES(s.y, s.late, s.picked), NULL);
    ASSERT_BUILT(s.plan);
    ASSERT_OK(weft_feed(s.plan, s.index, TENSOR_OF(WEFT_I32, WEFT_SHAPE(1), 0)));
    return s;
}

static void summer_free(const summer *s) {
    weft_executor_free(s->executor);
    weft_graph_free(s->g);
}

#define ROW(...) TENSOR_OF(WEFT_F32, WEFT_SHAPE(1, WEFT_COUNT_OF(double, __VA_ARGS__)), __VA_ARGS__)

static weft_status give(const summer *s, weft_tensor block) {
    return test_run(s->plan, FEEDS({s->x, block}));
}

static weft_tensor state_of(const summer *s, const char *name, weft_shape shape) {
    const weft_tensor tensor = test_random(WEFT_F32, shape, 1, 2, 0);
    ASSERT_OK(weft_read_state(s->plan, weft_find(s->g, name), tensor));
    return tensor;
}

TEST(state_lasts_through_blocks_of_any_size_until_a_reset) {
    const summer s = summer_new();
    for (int round = 0; round < 2; round++) {
        ASSERT_ELEMENTS(state_of(&s, "total", WEFT_SHAPE(1, 1)), 0, 0);
        ASSERT_OK(give(&s, ROW(1, 2)));
        ASSERT_ELEMENTS(test_fetch(s.plan, s.y), 0, 1, 3);
        ASSERT_ELEMENTS(test_fetch(s.plan, s.late), 0, 0, 0);
        ASSERT_OK(give(&s, ROW(3, 4, 5, 6, 7)));
        ASSERT_ELEMENTS(test_fetch(s.plan, s.y), 0, 6, 10, 15, 21, 28);
        ASSERT_ELEMENTS(test_fetch(s.plan, s.late), 0, 0, 1, 2, 3, 4);
        ASSERT_ELEMENTS(state_of(&s, "total", WEFT_SHAPE(1, 1)), 0, 28);
        ASSERT_ELEMENTS(state_of(&s, "line", WEFT_SHAPE(3, 1)), 0, 5, 6, 7);
        ASSERT_OK(weft_reset_state(s.plan));
    }
    summer_free(&s);
}

/* A GPU records a run that repeats, and from then on replays it. */
TEST(repeated_runs_keep_turning_the_ring) {
    const summer s = summer_new();
    for (int t = 0; t < 16; t += 2) {
        ASSERT_OK(give(&s, ROW(t, t + 1)));
        ASSERT_ELEMENTS(test_fetch(s.plan, s.late), 0, fmax(t - 3, 0), fmax(t - 2, 0));
        ASSERT_ELEMENTS(test_fetch(s.plan, s.y), 0, t * (t + 1) / 2.0, (t + 1) * (t + 2) / 2.0);
    }
    summer_free(&s);
}

REPEATED_TEST(a_write_is_what_the_next_run_starts_from, 2) {
    const summer s = summer_new();
    if (_i)
        ASSERT_OK(give(&s, ROW(9)));
    const weft_values states = weft_plan_states(s.plan);
    ck_assert(states.count == 2 && states.items[0] == s.total);
    const weft_tensor line = TENSOR_OF(WEFT_F32, WEFT_SHAPE(3, 2), 1, 2, 3, 4, 5, 6);
    ASSERT_OK(weft_write_state(s.plan, s.total, TENSOR_OF(WEFT_F32, WEFT_SHAPE(2, 1), 10, 20)));
    ASSERT_OK(weft_write_state(s.plan, states.items[1], line));
    ASSERT_SAME_BITS(state_of(&s, "line", line.shape), line);
    ASSERT_FAILS(give(&s, ROW(1)), WEFT_ERROR_SHAPE, "the plan carries");
    ASSERT_OK(give(&s, TENSOR_OF(WEFT_F32, WEFT_SHAPE(2, 2), 1)));
    ASSERT_ELEMENTS(test_fetch(s.plan, s.y), 0, 11, 12, 21, 22);
    ASSERT_ELEMENTS(test_fetch(s.plan, s.late), 0, 1, 3, 2, 4);
    summer_free(&s);
}

/* The feeds stay as they are, so only the write tells the plan that the state has moved. */
TEST(a_write_of_another_shape_is_noticed_between_equal_runs) {
    const summer s = summer_new();
    ASSERT_OK(give(&s, ROW(1)));
    ASSERT_OK(weft_write_state(s.plan, s.total, test_zeros(WEFT_F32, WEFT_SHAPE(500, 1))));
    ASSERT_FAILS(weft_run(s.plan), WEFT_ERROR_SHAPE, "the plan carries [500, 1]");
    ASSERT_OK(weft_write_state(s.plan, s.total, ROW(5)));
    ASSERT_OK(weft_run(s.plan));
    ASSERT_ELEMENTS(test_fetch(s.plan, s.y), 0, 6);
    summer_free(&s);
}

TEST(a_failed_run_changes_no_state) {
    const summer s = summer_new();
    const weft_tensor two_rows = TENSOR_OF(WEFT_F32, WEFT_SHAPE(2, 2), 1);
    for (int run = 0; run < 4; run++) /* enough for a GPU to record it */
        ASSERT_OK(give(&s, ROW(run, run)));
    ASSERT_OK(weft_feed(s.plan, s.index, TENSOR_OF(WEFT_I32, WEFT_SHAPE(1), 7)));
    ASSERT_FAILS(give(&s, ROW(50, 60)), WEFT_ERROR_DATA, "7");
    ASSERT_OK(weft_feed(s.plan, s.index, TENSOR_OF(WEFT_I32, WEFT_SHAPE(1), 0)));
    ASSERT_FAILS(give(&s, two_rows), WEFT_ERROR_SHAPE,
                 "total (state): the plan carries [1, 1], but these inputs need [2, 1]: call "
                 "weft_reset_state first");
    ASSERT_ELEMENTS(state_of(&s, "total", WEFT_SHAPE(1, 1)), 0, 12);
    ASSERT_ELEMENTS(state_of(&s, "line", WEFT_SHAPE(3, 1)), 0, 2, 3, 3);
    ASSERT_OK(weft_reset_state(s.plan));
    ASSERT_OK(give(&s, two_rows));
    ASSERT_ELEMENTS(test_fetch(s.plan, s.y), 0, 1, 2);
    summer_free(&s);
}

TEST(reads_and_writes_refuse_what_does_not_fit) {
    const summer s = summer_new();
    ASSERT_OK(give(&s, ROW(4)));
    ASSERT_FAILS(weft_write_state(s.plan, s.y, ROW(1)), WEFT_ERROR_ARGUMENT,
                 "y is not state that this plan carries");
    ASSERT_FAILS(weft_write_state(s.plan, NULL, ROW(1)), WEFT_ERROR_ARGUMENT, "state");
    ASSERT_FAILS(weft_write_state(s.plan, s.total, ROW(1, 2)), WEFT_ERROR_SHAPE, "total");
    ASSERT_FAILS(weft_read_state(s.plan, s.total, test_zeros(WEFT_F64, WEFT_SHAPE(1, 1))),
                 WEFT_ERROR_DTYPE, "total");
    ASSERT_FAILS(weft_read_state(s.plan, s.total, test_zeros(WEFT_F32, WEFT_SHAPE(2, 1))),
                 WEFT_ERROR_SHAPE, "it has shape [1, 1]");
    ASSERT_ELEMENTS(state_of(&s, "total", WEFT_SHAPE(1, 1)), 0, 4);
    summer_free(&s);
}

/* The output reads only `a`, whose next value is a state that is declared after it. */
TEST(states_advance_together_and_lead_to_one_another) {
    weft_graph *g = weft_graph_new();
    weft_value *a = weft_state(g, "a", WEFT_I64, WEFT_SCALAR_SHAPE, NULL);
    weft_value *b = weft_state(g, NULL, WEFT_I64, WEFT_SCALAR_SHAPE, NULL);
    ASSERT_OK(weft_state_next(g, b, weft_add_scalar(g, weft_add(g, a, b), 1)));
    ASSERT_OK(weft_state_next(g, a, b));
    weft_executor *executor = test_executor(g, NULL);
    weft_plan *plan = weft_compile(executor, WEFT_INFER, WEFT_VALUES(a), NULL);
    const double one_below_fibonacci[] = {0, 0, 1, 2, 4, 7, 12};
    for (size_t run = 0; run < 7; run++) {
        ASSERT_OK(weft_run(plan));
        ASSERT_ELEMENTS(test_fetch(plan, a), 0, one_below_fibonacci[run]);
    }
    weft_executor_free(executor);
    weft_graph_free(g);
}

#define ASSERT_REFUSED(g, call, status, part)                                                      \
    do {                                                                                           \
        weft_attempt_begin(g);                                                                     \
        call;                                                                                      \
        ASSERT_FAILS(weft_attempt_end(g), status, part);                                           \
    } while (0)

TEST(builders_refuse_by_name) {
    const summer s = build_summer(NULL);
    weft_graph *g = s.g;
    weft_value *h = weft_state(g, "h", WEFT_F32, WEFT_SHAPE(2), NULL);
    ASSERT_REFUSED(g, weft_state(g, "k", WEFT_F32, WEFT_SHAPE(WEFT_ANY), NULL), WEFT_ERROR_SHAPE,
                   "axis 0 is WEFT_ANY, so `like` must be a value with that axis");
    ASSERT_REFUSED(g, weft_state(g, "x", WEFT_F32, WEFT_SHAPE(2), NULL), WEFT_ERROR_ARGUMENT,
                   "is taken");
    ASSERT_REFUSED(g, weft_state_next(g, s.total, s.total), WEFT_ERROR_ARGUMENT,
                   "total has its next value already");
    ASSERT_REFUSED(g, weft_state_next(g, s.x, s.y), WEFT_ERROR_ARGUMENT,
                   "x is not a value that weft_state gave");
    ASSERT_REFUSED(g, weft_state_next(g, h, s.y), WEFT_ERROR_SHAPE,
                   "state h: the next value must have the shape [2]");
    ASSERT_REFUSED(g, weft_assign(g, h, h), WEFT_ERROR_ARGUMENT, "is no variable");
    ASSERT_REFUSED(g, weft_delay(g, NULL, s.x, 1, 0), WEFT_ERROR_ARGUMENT, "the length must be");
    ASSERT_REFUSED(g, weft_delay(g, NULL, s.x, 2, 1), WEFT_ERROR_SHAPE, "delay of");
    /* An undo takes the next value back too. */
    ASSERT_REFUSED(g, (weft_state_next(g, h, h), weft_neg(g, NULL)), WEFT_ERROR_ARGUMENT, "NULL");
    ASSERT_OK(weft_state_next(g, h, h));
    weft_graph_free(g);
}

TEST(state_passes_through_a_loop_but_cannot_belong_to_it) {
    static const char *const message = "cannot be declared or advanced in the body of a loop";
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_input(g, "x", WEFT_F32, WEFT_SHAPE(WEFT_ANY, 1));
    weft_value *total = weft_state(g, "total", WEFT_F32, WEFT_SHAPE(1), NULL);
    weft_loop *loop = weft_loop_begin(g, NULL);
    weft_value *sum = weft_loop_carry(loop, total), *row = weft_loop_slice(loop, x, 0);
    ASSERT_REFUSED(g, weft_state(g, "h", WEFT_F32, WEFT_SHAPE(1), NULL), WEFT_ERROR_UNSUPPORTED,
                   message);
    ASSERT_REFUSED(g, weft_delay(g, NULL, row, 0, 1), WEFT_ERROR_UNSUPPORTED, message);
    ASSERT_REFUSED(g, weft_state_next(g, total, row), WEFT_ERROR_UNSUPPORTED, message);
    /* The body reads the state too, as it was before the run. */
    weft_loop_next(loop, sum, weft_add(g, sum, weft_add(g, row, total)));
    weft_loop_end(loop);
    ASSERT_REFUSED(g, weft_state_next(g, total, row), WEFT_ERROR_UNSUPPORTED, message);
    weft_value *last = weft_loop_final(loop, sum);
    ASSERT_OK(weft_state_next(g, total, last));
    weft_executor *executor = test_executor(g, NULL);
    weft_plan *plan = weft_compile(executor, WEFT_INFER, WEFT_VALUES(last), NULL);
    const double sums[] = {3, 12, 39, 120};
    for (int run = 0; run < 4; run++) {
        ASSERT_OK(test_run(plan, FEEDS({x, TENSOR_OF(WEFT_F32, WEFT_SHAPE(2, 1), 1, 2)})));
        ASSERT_ELEMENTS(test_fetch(plan, last), 0, sums[run]);
    }
    weft_executor_free(executor);
    weft_graph_free(g);
}

static weft_status stream_with(const weft_allocator *allocator, void *argument) {
    (void)argument;
    summer s = build_summer(allocator);
    s.executor = weft_executor_new(s.g, NULL);
    s.plan = weft_compile(s.executor, WEFT_INFER, WEFT_VALUES(s.y, s.late), NULL);
    const weft_status status = made(s.plan);
    if (s.plan) {
        float total[1] = {0}, line[3] = {0};
        RETRIED(weft_write_state(s.plan, s.total, ROW(10)));
        RETRIED(give(&s, ROW(1, 2)));
        RETRIED(give(&s, ROW(3, 4, 5, 6, 7)));
        ASSERT_OK(weft_read_state(s.plan, s.total, WEFT_TENSOR(total, 1, 1)));
        ASSERT_OK(weft_read_state(s.plan, weft_find(s.g, "line"), WEFT_TENSOR(line, 3, 1)));
        ck_assert(total[0] == 38 && line[0] == 5 && line[2] == 7);
    }
    summer_free(&s);
    return status;
}

TEST(a_failed_allocation_loses_no_state) {
    test_sweep(TEST_ALLOCATOR, stream_with, NULL);
}

TEST(a_stream_and_its_state_calls_allocate_nothing) {
    test_allocator *counter = test_allocator_new();
    summer s = build_summer(&counter->allocator);
    s.executor = test_executor(s.g, NULL);
    s.plan = weft_compile(s.executor, WEFT_INFER, WEFT_VALUES(s.y, s.late), NULL);
    ASSERT_OK(give(&s, ROW(1, 2)));
    const long calls = counter->calls;
    ASSERT_OK(
        weft_write_state(s.plan, weft_find(s.g, "line"), state_of(&s, "line", WEFT_SHAPE(3, 1))));
    ASSERT_OK(weft_reset_state(s.plan));
    ASSERT_OK(give(&s, ROW(1, 2)));
    ck_assert_int_eq(counter->calls, calls);
    summer_free(&s);
}

#define WF_LANES 4
#include "ops/random/simd.h"
#include "support/fixtures.h"

enum { COUNT = 20000 };

static weft_value *ones(weft_graph *g) {
    return weft_constant(g, TENSOR_OF(WEFT_F32, WEFT_SHAPE(COUNT), 1));
}

static weft_executor *seeded(const weft_graph *g, uint64_t seed) {
    weft_executor_options options = WEFT_EXECUTOR_DEFAULTS;
    options.seed = seed;
    return test_executor(g, &options);
}

static weft_tensor next_draw(weft_plan *plan, const weft_value *value) {
    ASSERT_OK(weft_run(plan));
    return test_fetch(plan, value);
}

static int64_t read_state(const weft_graph *g, weft_executor *executor) {
    int64_t state = 0;
    ASSERT_OK(weft_read_variable(executor, weft_find(g, "random_state"), WEFT_SCALAR(&state)));
    return state;
}

/* Two masks of probability 0.5 agree on half of their elements, within five standard errors. */
static void assert_independent(weft_tensor a, weft_tensor b, int64_t lag) {
    double agreeing = 0;
    for (int64_t i = 0; i < COUNT; i++)
        agreeing += test_at(a, i) == test_at(b, (i + lag) % COUNT);
    ck_assert_double_eq_tol(agreeing / COUNT, 0.5, 2.5 / sqrt(COUNT));
}

TEST(masks_differ_by_seed_node_run_and_element) {
    weft_graph *g = weft_graph_new();
    weft_value *x = ones(g), *a = weft_dropout(g, x, 0.5), *b = weft_dropout(g, x, 0.5);
    weft_executor *executors[] = {seeded(g, 1), seeded(g, 1), seeded(g, 2)};
    weft_plan *both = weft_compile(executors[0], WEFT_TRAIN, WEFT_VALUES(a, b), NULL);
    weft_plan *same = weft_compile(executors[1], WEFT_TRAIN, WEFT_VALUES(b), NULL);
    weft_plan *other = weft_compile(executors[2], WEFT_TRAIN, WEFT_VALUES(b), NULL);
    const weft_tensor first = next_draw(both, b);
    assert_independent(first, test_fetch(both, a), 0);
    assert_independent(first, next_draw(other, b), 0);
    for (int64_t lag = 1; lag < COUNT / 2; lag *= 2)
        assert_independent(first, first, lag);
    ASSERT_SAME_BITS(next_draw(same, b), first);
    const weft_tensor second = next_draw(both, b);
    assert_independent(first, second, 0);
    ASSERT_SAME_BITS(next_draw(same, b), second);
    for (int i = 0; i < 3; i++)
        weft_executor_free(executors[i]);
    weft_graph_free(g);
}

TEST(the_gradient_has_the_forward_mask_on_every_run) {
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_parameter(g, "x", WEFT_F32, WEFT_SHAPE(101), (weft_initializer){.a = 1});
    weft_value *y = weft_dropout(g, x, 0.25), *dx;
    weft_gradients(g, weft_sum(g, y, NULL), WEFT_VALUES(x), &dx);
    weft_executor *executor = test_executor(g, NULL);
    weft_plan *plan = weft_compile(executor, WEFT_TRAIN, WEFT_VALUES(y, dx), NULL);
    for (int run = 0; run < 3; run++) {
        const weft_tensor forward = next_draw(plan, y);
        ASSERT_SAME_BITS(test_fetch(plan, dx), forward);
    }
    weft_executor_free(executor);
    weft_graph_free(g);
}

TEST(every_type_has_the_same_mask) {
    static const weft_dtype types[] = {WEFT_F32, WEFT_F64, WEFT_F16, WEFT_BF16};
    weft_tensor results[4];
    for (int i = 0; i < 4; i++) {
        weft_graph *g = weft_graph_new();
        weft_value *x = weft_constant(g, TENSOR_OF(types[i], WEFT_SHAPE(333), 1));
        results[i] = test_evaluate(g, weft_dropout(g, x, 0.5), NULL);
        ASSERT_CLOSE(results[i], results[0], 0);
        weft_graph_free(g);
    }
}

TEST(words_go_on_past_two_to_the_32) {
    const uint64_t key = wf_stream_key(1, 2);
    const int64_t wrap = INT64_C(1) << 32;
    ck_assert_uint_ne(wf_random_word(key, 5), wf_random_word(key, 5 + wrap));
    const uvec words = vec_random_words(key, 3 * wrap - 2);
    for (int lane = 0; lane < LANES; lane++)
        ck_assert_uint_eq(words[lane], wf_random_word(key, 3 * wrap - 2 + lane));
}

TEST(only_a_successful_run_that_draws_advances_the_state) {
    weft_graph *g = weft_graph_new();
    weft_value *label = weft_input(g, "label", WEFT_I32, WEFT_SCALAR_SHAPE);
    ASSERT_OK(weft_scope_begin(g, "block"));
    weft_value *y = weft_dropout(g, weft_dropout(g, ones(g), 0.1), 0.2);
    ASSERT_OK(weft_scope_end(g));
    weft_value *loss = weft_cross_entropy(g, y, label, NULL);
    weft_executor *executor = test_executor(g, NULL);
    weft_plan *train = weft_compile(executor, WEFT_TRAIN, WEFT_VALUES(loss), NULL);
    weft_plan *serve = weft_compile(executor, WEFT_INFER, WEFT_VALUES(y), NULL);
    const int64_t before = read_state(g, executor);
    ASSERT_ELEMENTS(next_draw(serve, y), 0, 1);
    weft_report report = WEFT_REPORT_DEFAULTS;
    ASSERT_OK(weft_plan_report(serve, &report));
    ck_assert_uint_eq(report.variable_bytes, 0);
    ASSERT_FAILS(test_run(train, FEEDS({label, TENSOR_OF(WEFT_I32, WEFT_SCALAR_SHAPE, -1)})),
                 WEFT_ERROR_DATA, "-1");
    ck_assert_int_eq(read_state(g, executor), before);
    ASSERT_OK(test_run(train, FEEDS({label, TENSOR_OF(WEFT_I32, WEFT_SCALAR_SHAPE, 0)})));
    ck_assert_int_eq(read_state(g, executor), before + 1);
    weft_executor_free(executor);
    weft_graph_free(g);
}

static int compare_doubles(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* Kolmogorov and Smirnov's test, at a level of 0.001. */
REPEATED_TEST(values_follow_their_distribution, 4) {
    const weft_dtype dtype = _i % 2 ? WEFT_F64 : WEFT_F32;
    const bool normal = _i / 2;
    weft_graph *g = weft_graph_new();
    weft_value *x =
        (normal ? weft_random_normal : weft_random_uniform)(g, dtype, WEFT_SHAPE(COUNT), 0, 1);
    const weft_tensor sorted = test_zeros(WEFT_F64, WEFT_SHAPE(COUNT));
    ASSERT_OK(weft_tensor_copy(sorted, *test_evaluate_all(g, WEFT_INFER, WEFT_VALUES(x), NULL)));
    qsort(sorted.data, COUNT, sizeof(double), compare_doubles);
    double gap = 0;
    for (int i = 0; i < COUNT; i++) {
        const double below = normal ? erfc(-test_at(sorted, i) / M_SQRT2) / 2 : test_at(sorted, i);
        gap = fmax(gap, fabs(below - (i + 0.5) / COUNT));
    }
    ck_assert_double_lt(gap, 1.95 / sqrt(COUNT));
    weft_graph_free(g);
}

static weft_status infer_same(weft_infer_context *context) {
    const weft_value *x = weft_infer_input(context, 0);
    return weft_infer_output(context, 0, weft_value_dtype(x), weft_value_shape(x));
}

static weft_status decompose_to_dropout(weft_rewrite_context *context) {
    return weft_rewrite_set(
        context, 0, weft_dropout(weft_rewrite_graph(context), weft_rewrite_input(context, 0), 0.5));
}

TEST(a_decomposition_cannot_draw) {
    weft_graph *g = weft_graph_new();
    const weft_op op = {
        sizeof op, "noisy", 1, 1, 1, .infer_shape = infer_same, .decompose = decompose_to_dropout};
    weft_value *y = weft_apply(g, weft_register_op(g, &op), WEFT_VALUES(ones(g)), NULL, NULL);
    ASSERT_FAILS(test_try(g, y, NULL), WEFT_ERROR_UNSUPPORTED, "cannot draw random numbers");
    weft_graph_free(g);
}

REPEATED_TEST(a_mistake_is_named, 5) {
    static const char *const messages[] = {"from 0 to 1, not 1.5", "takes floats, not i32",
                                           "cannot draw from [2, 1)", "deviation -1",
                                           "every dimension known"};
    weft_graph *g = weft_graph_new();
    if (_i == 0)
        weft_dropout(g, ones(g), 1.5);
    else if (_i == 1)
        weft_random_uniform(g, WEFT_I32, WEFT_SHAPE(3), 0, 5);
    else if (_i == 2)
        weft_random_uniform(g, WEFT_F32, WEFT_SHAPE(3), 2, 1);
    else
        weft_random_normal(g, WEFT_F32, WEFT_SHAPE(_i == 3 ? 3 : WEFT_ANY), 0, -1);
    ck_assert_int_ne(weft_graph_status(g), WEFT_OK);
    ASSERT_MESSAGE(messages[_i]);
    weft_graph_free(g);
}

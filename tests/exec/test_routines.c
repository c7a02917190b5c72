/* Seeded random bodies at odd sizes, each run as a routine and step by step, on every instruction
 * set that this processor has. Their gradients make the backward loops. */
#include "base/random.h"
#include "exec/program.h"
#include "ops/loop/loop.h"
#include "ops/routine/cpu.h"
#include "support/fixtures.h"

enum { POOL = 16, SOURCES = 5, RESULTS = 3 + SOURCES };

/* Every value in the pool is [rows, width]. */
typedef struct maker {
    weft_graph *g;
    uint64_t seed;
    int64_t trips, rows, width;
    bool mixes_rows;
    weft_value *square, *wide, *bias, *mask;
    int count;
    weft_value *pool[POOL];
} maker;

static int choose(maker *m, int options) {
    m->seed = wf_random_bits(m->seed, 1);
    return (int)(m->seed % (uint64_t)options);
}

static weft_value *pick(maker *m) {
    const int reach = choose(m, 2) && m->count > 2 ? 2 : m->count;
    return m->pool[m->count - 1 - choose(m, reach)];
}

static weft_value *random_variable(maker *m, const char *name, weft_shape shape, double size) {
    const weft_tensor elements =
        test_random(WEFT_F32, shape, -size, size, (uint64_t)choose(m, 999));
    return weft_variable(m->g, name, WEFT_PARAMETER, WEFT_F32, shape, weft_init_copy(&elements));
}

static weft_value *gated(maker *m, weft_value *a) {
    weft_value *parts[3];
    weft_split(m->g, weft_linear(m->g, a, m->wide, NULL), -1, 3, NULL, parts);
    return weft_add(m->g, parts[1],
                    weft_mul(m->g, weft_sigmoid(m->g, parts[0]), weft_tanh(m->g, parts[2])));
}

static weft_value *next_value(maker *m) {
    weft_graph *g = m->g;
    weft_value *a = pick(m), *b = pick(m);
    switch (choose(m, m->mixes_rows ? 13 : 10)) {
    case 0:
        return weft_tanh(g, weft_add(g, a, b));
    case 1:
        return weft_mul(g, a, weft_sigmoid(g, b));
    case 2:
        return weft_add(g, weft_linear(g, a, m->square, m->bias), b);
    case 3:
        return weft_sin(g, weft_matmul(g, a, m->square));
    case 4:
        return gated(m, a);
    case 5:
        return weft_slice(g, weft_concat(g, WEFT_VALUES(a, b), 1), 1, 1, 1 + m->width, 1);
    case 6:
        return weft_where(g, m->mask, a, b);
    case 7:
        return weft_mul(g, weft_flip(g, a, 1), weft_cast(g, weft_greater(g, b, m->bias), WEFT_F32));
    case 8:
        return weft_sub(g, weft_mul_scalar(g, a, 0.5), m->bias);
    case 9:
        return weft_add(g, weft_linear(g, a, weft_slice(g, m->wide, 0, 0, 1, 1), NULL), b);
    case 10:
        return weft_flip(g, a, 0);
    case 11:
        return weft_slice(g, weft_concat(g, WEFT_VALUES(a, b), 0), 0, 1, 1 + m->rows, 1);
    default:
        return weft_softmax(g, a, -1);
    }
}

/* Fills `results` with the loop's three results, and then the gradients of their squares. */
static void build(maker *m, weft_value **results) {
    weft_graph *g = m->g;
    const int64_t axis = choose(m, 2), width = m->width;
    const weft_shape sequence =
        axis ? WEFT_SHAPE(m->rows, m->trips, width) : WEFT_SHAPE(m->trips, m->rows, width);
    weft_value *x = random_variable(m, "x", sequence, 1);
    weft_value *first = random_variable(m, "first", WEFT_SHAPE(m->rows, width), 1);
    m->square = random_variable(m, "square", WEFT_SHAPE(width, width), 0.6 / sqrt((double)width));
    m->wide = random_variable(m, "wide", WEFT_SHAPE(3 * width, width), 0.6 / sqrt((double)width));
    m->bias = random_variable(m, "bias", WEFT_SHAPE(width), 1);
    weft_value *masks = weft_less(g, weft_slice(g, x, 2, 0, 1, 1), weft_scalar(g, WEFT_F32, 0));
    weft_value *negated = weft_neg(g, first);

    weft_loop_options options = WEFT_LOOP_DEFAULTS;
    options.reverse = choose(m, 2);
    weft_loop *loop = weft_loop_begin(g, &options);
    m->mask = weft_loop_slice(loop, masks, axis);
    m->pool[m->count++] = weft_loop_slice(loop, x, axis);
    m->pool[m->count++] = weft_loop_carry(loop, first);
    m->pool[m->count++] = weft_loop_carry(loop, negated);
    for (int values = 2 + choose(m, 5); values > 0; values--) {
        weft_value *value = next_value(m);
        m->pool[m->count++] = value;
    }
    /* The first carry shrinks, so that rounding errors do not grow over many trips. */
    weft_loop_next(loop, m->pool[1], weft_mul_scalar(g, weft_tanh(g, m->pool[m->count - 1]), 0.2));
    weft_loop_next(loop, m->pool[2], m->pool[choose(m, 2)]);
    weft_value *stacked = pick(m);
    weft_loop_end(loop);

    results[0] = weft_loop_final(loop, m->pool[1]);
    results[1] = weft_loop_final(loop, m->pool[2]);
    results[2] = weft_loop_stacked(loop, stacked, axis);
    weft_value *loss = weft_scalar(g, WEFT_F32, 0);
    for (int i = 0; i < 3; i++)
        loss = weft_add(g, loss, weft_sum(g, weft_square(g, results[i]), NULL));
    loss = weft_mul_scalar(g, loss, 1 / (double)(m->trips * m->rows));
    weft_gradients(g, loss, WEFT_VALUES(x, first, m->square, m->wide, m->bias), results + 3);
    ASSERT_OK(weft_graph_status(g));
}

typedef struct outcome {
    const weft_tensor *results;
    int routines, stacks;
    int64_t trips_at_once; /* of the last routine */
} outcome;

static outcome run(const weft_graph *g, weft_mode mode, weft_values values, wf_isa isa, int threads,
                   uint64_t disabled_rewrites) {
    weft_executor_options on = WEFT_EXECUTOR_DEFAULTS;
    on.isa = wf_isa_name(isa);
    on.threads = threads;
    weft_plan_options options = WEFT_PLAN_DEFAULTS;
    options.disabled_rewrites = disabled_rewrites;
    options.guard_buffers = threads > 1;
    weft_executor *executor = test_executor(g, &on);
    weft_plan *plan = weft_compile(executor, mode, values, &options);
    ASSERT_OK(test_run(plan, NULL));
    outcome made = {test_fetch_all(plan, values), 0};
    for (int32_t step = 0; step < plan->current->step_count; step++) {
        const wf_routine *routine = plan->current->steps[step].routine;
        const wf_node *node = plan->current->steps[step].context.node;
        made.stacks += node && node->op == &wf_loop_stacked_op;
        made.routines += routine != NULL;
        made.trips_at_once = routine ? routine->trips_at_once : made.trips_at_once;
    }
    weft_executor_free(executor);
    return made;
}

static void compare(maker m, weft_mode mode) {
    m.g = weft_graph_new();
    weft_value *results[RESULTS];
    build(&m, results);
    const weft_values values = {results, mode == WEFT_TRAIN ? RESULTS : 3};
    wf_isa best;
    ASSERT_OK(wf_choose_isa(NULL, &best));
    const outcome stepwise = run(m.g, mode, values, best, 1, WEFT_REWRITE_LOOPS);
    ck_assert_int_eq(stepwise.routines, 0);
    outcome joined = {0};
    for (int isa = test_device_is_cpu() ? WF_ISA_BASELINE : (int)best; isa <= (int)best; isa++) {
        joined = run(m.g, mode, values, (wf_isa)isa, 1, 0);
        ck_assert(joined.routines > 0 || m.mixes_rows);
        for (size_t i = 0; i < values.count; i++)
            ASSERT_CLOSE(joined.results[i], stepwise.results[i], 4 * test_tolerance(WEFT_F32));
    }
    const outcome threaded = run(m.g, mode, values, best, 3, 0);
    for (size_t i = 0; i < values.count; i++)
        ASSERT_SAME_BITS(threaded.results[i], joined.results[i]);
    weft_graph_free(m.g);
}

/* How often to repeat a test of something that only the CPU's routines have. */
static int only_on_cpu(int count) {
    return test_device_is_cpu() ? count : 0;
}

REPEATED_TEST(random_bodies_match_their_steps, test_device_is_cpu() ? 60 : 8) {
    static const int64_t widths[] = {1, 3, 8, 13, 16, 24, 33, 48}, rows[] = {1, 1, 2, 4, 7, 21};
    maker m = {.seed = (uint64_t)_i + 1, .mixes_rows = _i % 3 == 0};
    m.trips = 1 + choose(&m, 5);
    m.width = widths[choose(&m, WF_LENGTH(widths))];
    m.rows = rows[choose(&m, WF_LENGTH(rows))];
    compare(m, _i % 2 ? WEFT_TRAIN : WEFT_INFER);
}

/* The trips are made in several calls, and there is enough work to share among threads. */
REPEATED_TEST(long_loops_match_their_steps, only_on_cpu(4)) {
    const maker m = {.seed = (uint64_t)_i + 100, .trips = 300, .rows = 13, .width = 21};
    compare(m, _i % 2 ? WEFT_TRAIN : WEFT_INFER);
}

/* h = tanh(h w + x[t]) for so many rows that a call must stop short of the last trip, since it
 * cannot be cancelled. */
REPEATED_TEST(a_large_batch_makes_fewer_trips_in_a_call, only_on_cpu(2)) {
    enum { TRIPS = 70, ROWS = 256, WIDTH = 64 };
    maker m = {.g = weft_graph_new()};
    weft_value *x = random_variable(&m, "x", WEFT_SHAPE(TRIPS, WIDTH), 1);
    weft_value *w = random_variable(&m, "w", WEFT_SHAPE(WIDTH, WIDTH), 0.2);
    weft_value *first = random_variable(&m, "first", WEFT_SHAPE(ROWS, WIDTH), 1);
    weft_loop_options options = WEFT_LOOP_DEFAULTS;
    options.reverse = _i;
    weft_loop *loop = weft_loop_begin(m.g, &options);
    weft_value *h = weft_loop_carry(loop, first), *row = weft_loop_slice(loop, x, 0);
    weft_loop_next(loop, h, weft_tanh(m.g, weft_add(m.g, weft_matmul(m.g, h, w), row)));
    weft_loop_end(loop);
    weft_value *y = weft_loop_stacked(loop, h, 0);
    wf_isa best;
    ASSERT_OK(wf_choose_isa(NULL, &best));
    const outcome joined = run(m.g, WEFT_INFER, WEFT_VALUES(y), best, 2, 0);
    const outcome stepwise = run(m.g, WEFT_INFER, WEFT_VALUES(y), best, 1, WEFT_REWRITE_LOOPS);
    ck_assert_int_eq(joined.routines, 1);
    ck_assert_int_lt(joined.trips_at_once, TRIPS);
    ASSERT_CLOSE(joined.results[0], stepwise.results[0], test_tolerance(WEFT_F32));
    weft_graph_free(m.g);
}

static int count_kept_sums(const weft_graph *g, weft_value *y) {
    weft_executor_options on = WEFT_EXECUTOR_DEFAULTS;
    on.device = "cpu";
    weft_executor *executor = weft_executor_new(g, &on);
    weft_plan *plan = weft_compile(executor, WEFT_INFER, WEFT_VALUES(y), NULL);
    ASSERT_OK(test_run(plan, NULL));
    int count = 0;
    for (int32_t step = 0; step < plan->current->step_count; step++) {
        const wf_routine *routine = plan->current->steps[step].routine;
        for (int i = 0; routine && routine->parts[0] + i < routine->parts[WF_ROUTINE_PARTS]; i++)
            count += routine->parts[0][i].keeps_sums;
    }
    weft_executor_free(executor);
    return count;
}

/* h = tanh(sin(h) u + h w + b) for one row. The two products share their registers, tile by tile.
 * The last reader of sin(h) is the first product, and the sum must not take its room. */
REPEATED_TEST(a_sum_of_products_matches_its_steps, only_on_cpu(6)) {
    static const int64_t widths[] = {17, 40, 64, 100, 131, 203};
    const int64_t width = widths[_i];
    const double size = 0.6 / sqrt((double)width);
    maker m = {.g = weft_graph_new()};
    weft_graph *g = m.g;
    weft_value *u = random_variable(&m, "u", WEFT_SHAPE(width, width), size);
    weft_value *w = random_variable(&m, "w", WEFT_SHAPE(width, width), size);
    weft_value *bias = random_variable(&m, "bias", WEFT_SHAPE(width), 1);
    weft_value *first = random_variable(&m, "first", WEFT_SHAPE(1, width), 1);
    weft_loop_options options = WEFT_LOOP_DEFAULTS;
    options.most_trips = 4;
    weft_loop *loop = weft_loop_begin(g, &options);
    weft_value *h = weft_loop_carry(loop, first);
    weft_value *term = weft_linear(g, weft_sin(g, h), u, NULL);
    weft_loop_next(loop, h, weft_tanh(g, weft_add(g, term, weft_linear(g, h, w, bias))));
    weft_loop_end(loop);
    weft_value *y = weft_loop_final(loop, h);
    ck_assert_int_gt(count_kept_sums(g, y), 0);
    wf_isa best;
    ASSERT_OK(wf_choose_isa(NULL, &best));
    const outcome stepwise = run(g, WEFT_INFER, WEFT_VALUES(y), best, 1, WEFT_REWRITE_LOOPS);
    for (int isa = WF_ISA_BASELINE; isa <= (int)best; isa++)
        ASSERT_CLOSE(run(g, WEFT_INFER, WEFT_VALUES(y), (wf_isa)isa, 1, 0).results[0],
                     stepwise.results[0], test_tolerance(WEFT_F32));
    weft_graph_free(g);
}

/* h = sigmoid(h) tanh(h) has a gradient that reads h and both gates, but only h is kept. */
TEST(a_gradient_keeps_no_stack_of_a_gate) {
    maker m = {.g = weft_graph_new()};
    weft_graph *g = m.g;
    weft_value *first = random_variable(&m, "first", WEFT_SHAPE(2, 8), 1), *gradient;
    weft_loop_options options = WEFT_LOOP_DEFAULTS;
    options.most_trips = 3;
    weft_loop *loop = weft_loop_begin(g, &options);
    weft_value *h = weft_loop_carry(loop, first);
    weft_loop_next(loop, h, weft_mul(g, weft_sigmoid(g, h), weft_tanh(g, h)));
    weft_loop_end(loop);
    weft_value *loss = weft_sum(g, weft_loop_final(loop, h), NULL);
    ASSERT_OK(weft_gradients(g, loss, WEFT_VALUES(first), &gradient));
    const outcome made = run(g, WEFT_TRAIN, WEFT_VALUES(gradient), WF_ISA_BASELINE, 1, 0);
    ck_assert_int_eq(made.stacks, 2); /* a stack has a step before the trips, and one in them */
    weft_graph_free(g);
}

/* A routine has a sigmoid and a tanh of its own, which must be as accurate as the ops'. Adding the
 * carry, which is 0, keeps them in the loop. */
REPEATED_TEST(activations_are_within_4_ulp, only_on_cpu(2)) {
    enum { TRIPS = 2000, WIDTH = 50 };
    static const float edges[] = {0, INFINITY, -INFINITY, NAN, 1e-30F, -88, -200, 1e30F};
    const weft_tensor x = test_random(WEFT_F32, WEFT_SHAPE(TRIPS, WIDTH), -1, 1, 1);
    float *arguments = x.data;
    for (int i = 0; i < TRIPS * WIDTH; i++)
        arguments[i] = i < (int)WF_LENGTH(edges) ? edges[i] : ldexpf(arguments[i], 7 - i % 12);
    weft_graph *g = weft_graph_new();
    weft_value *sequence =
        weft_variable(g, "x", WEFT_PARAMETER, WEFT_F32, x.shape, weft_init_copy(&x));
    weft_value *zero = weft_scalar(g, WEFT_F32, 0);
    weft_loop *loop = weft_loop_begin(g, NULL);
    weft_value *carry = weft_loop_carry(loop, zero);
    weft_value *sum = weft_add(g, weft_loop_slice(loop, sequence, 0), carry);
    weft_value *y = _i ? weft_tanh(g, sum) : weft_sigmoid(g, sum);
    weft_loop_next(loop, carry, weft_square(g, carry));
    weft_loop_end(loop);
    y = weft_loop_stacked(loop, y, 0);
    wf_isa best;
    ASSERT_OK(wf_choose_isa(NULL, &best));
    for (int isa = WF_ISA_BASELINE; isa <= (int)best; isa++) {
        const outcome made = run(g, WEFT_INFER, WEFT_VALUES(y), (wf_isa)isa, 1, 0);
        ck_assert_int_gt(made.routines, 0);
        for (int i = 0; i < TRIPS * WIDTH; i++) {
            const double a = arguments[i], exact = _i ? tanh(a) : 1 / (1 + exp(-a));
            const double actual = test_at(made.results[0], i);
            const double ulp = fabs(exact) >= 0x1p-126 ? ldexp(1, ilogb(exact) - 23) : 0x1p-128;
            if (isnan(a) ? !isnan(actual) : !(fabs(actual - exact) <= 4 * ulp && fabs(actual) <= 1))
                ck_abort_msg("f(%.9g) is %.9g, not %.9g", a, actual, exact);
        }
    }
    weft_graph_free(g);
}

/* Its stacks are over 8 MB, so they are written past the cache, and its input product stays inside.
 */
REPEATED_TEST(a_very_long_loop_matches_its_steps, only_on_cpu(1)) {
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_constant(g, test_random(WEFT_F32, WEFT_SHAPE(1025, 5, 1), -1, 1, 1)), *dx;
    weft_value *y = weft_nn_lstm(g, "lstm", x, 64, NULL, NULL, NULL);
    ASSERT_OK(weft_gradients(g, weft_sum(g, y, NULL), WEFT_VALUES(x), &dx));
    wf_isa best;
    ASSERT_OK(wf_choose_isa(NULL, &best));
    const outcome joined = run(g, WEFT_TRAIN, WEFT_VALUES(dx), best, 1, 0);
    const outcome apart = run(g, WEFT_TRAIN, WEFT_VALUES(dx), best, 1, WEFT_REWRITE_LOOPS);
    ck_assert_int_ge(joined.routines, 2);
    ASSERT_CLOSE(joined.results[0], apart.results[0], 1e-5);
    weft_graph_free(g);
}

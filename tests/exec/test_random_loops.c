/* Seeded random bodies, with scans, while-loops and branches inside each other. Each is built twice
 * from the same choices: with loops, and written out. The two must agree in their values and first
 * and second derivatives, and with finite differences. */
#include "base/random.h"
#include "support/fixtures.h"

enum { BATCH = 2, WIDTH = 3, MOST_TRIPS = 11, POOL = 64, SOURCES = 4, RESULTS = 1 + 2 * SOURCES };

/* It is passed by value, so that a body that is written out makes the same choices in every trip.
 * Every value in the pool is [BATCH, WIDTH]. */
typedef struct maker {
    weft_graph *g;
    bool unrolls;
    uint64_t seed;
    int depth, count;
    weft_value *weight, *bias, *sequence, *pool[POOL];
} maker;

static int choose(maker *m, int options) {
    m->seed = wf_random_bits(m->seed, 1);
    return (int)(m->seed % (uint64_t)options);
}

static weft_value *pick(maker *m) {
    const int reach = choose(m, 2) && m->count > 3 ? 3 : m->count;
    return m->pool[m->count - 1 - choose(m, reach)];
}

static void add_value(maker *m);

static weft_value *simple_value(maker *m) {
    weft_graph *g = m->g;
    weft_value *a = pick(m), *b = pick(m);
    switch (choose(m, 10)) {
    case 0:
        return weft_tanh(g, weft_add(g, a, b));
    case 1:
        return weft_mul(g, a, weft_sigmoid(g, b));
    case 2:
        return weft_linear(g, a, m->weight, m->bias);
    case 3:
        return weft_add(g, weft_matmul(g, a, weft_transpose(g, m->weight, 0, 1)), b);
    case 4:
        return weft_matmul(g, a, weft_sin(g, m->weight));
    case 5:
        return weft_slice(g, weft_concat(g, WEFT_VALUES(a, b), 1), 1, 1, 1 + WIDTH, 1);
    case 6:
        return weft_layer_norm(g, weft_add(g, a, weft_cos(g, b)), m->bias, NULL, NULL);
    case 7:
        return weft_flip(g, a, 0);
    case 8:
        return weft_softmax(g, a, -1);
    default:
        return weft_sub(g, weft_mul(g, a, m->bias), weft_mean(g, b, NULL));
    }
}

/* Sets two next values and an output. */
// NOLINTNEXTLINE(misc-no-recursion): bodies nest two deep
static void make_body(maker m, weft_value *const *entering, int count, weft_value **leaving) {
    m.depth++;
    for (int i = 0; i < count; i++)
        m.pool[m.count++] = entering[i];
    for (int values = 2 + choose(&m, 4); values > 0; values--)
        add_value(&m);
    for (int i = 0; i < 3; i++)
        leaving[i] = pick(&m);
}

static weft_value *is_positive(weft_graph *g, weft_value *x) {
    return weft_greater(g, weft_sum(g, x, NULL), weft_scalar(g, WEFT_F64, 0.1));
}

typedef struct loop_plan {
    int trips, made; /* a while-loop makes fewer trips than it could */
    bool reverse;
    weft_value *sequence, *carries[2];
} loop_plan;

// NOLINTNEXTLINE(misc-no-recursion): as above
static weft_value *written_out(const maker *m, loop_plan *p) {
    weft_value *rows[MOST_TRIPS], *leaving[3];
    for (int trip = 0; trip < p->trips; trip++) {
        const int row = p->reverse ? p->trips - 1 - trip : trip;
        rows[row] = weft_zeros_like(m->g, p->carries[0]);
        if (trip >= p->made)
            continue;
        weft_value *entering[] = {p->carries[0], p->carries[1],
                                  weft_select(m->g, p->sequence, 1, row)};
        make_body(*m, entering, 3, leaving);
        p->carries[0] = leaving[0], p->carries[1] = leaving[1], rows[row] = leaving[2];
    }
    return weft_stack(m->g, (weft_values){rows, (size_t)p->trips}, 1);
}

// NOLINTNEXTLINE(misc-no-recursion): as above
static weft_value *looped(const maker *m, loop_plan *p) {
    weft_graph *g = m->g;
    weft_loop *loop =
        weft_loop_begin(g, &(weft_loop_options){sizeof(weft_loop_options), WEFT_ANY, p->reverse});
    weft_value *entering[3], *leaving[3];
    for (int i = 0; i < 2; i++)
        entering[i] = weft_loop_carry(loop, p->carries[i]);
    entering[2] = weft_loop_slice(loop, p->sequence, 1);
    make_body(*m, entering, 3, leaving);
    for (int i = 0; i < 2; i++)
        weft_loop_next(loop, entering[i], leaving[i]);
    if (p->made < p->trips) {
        weft_value *trip = weft_loop_carry(loop, weft_scalar(g, WEFT_I32, 0));
        weft_loop_next(loop, trip, weft_add_scalar(g, trip, 1));
        weft_loop_while(loop, weft_less(g, trip, weft_scalar(g, WEFT_I32, p->made)));
    }
    weft_loop_end(loop);
    for (int i = 0; i < 2; i++)
        p->carries[i] = weft_loop_final(loop, entering[i]);
    return weft_loop_stacked(loop, leaving[2], 1);
}

// NOLINTNEXTLINE(misc-no-recursion): as above
static weft_value *loop_value(maker *m) {
    weft_graph *g = m->g;
    loop_plan p = {.trips = 1 + choose(m, m->depth ? 3 : MOST_TRIPS)};
    p.made = choose(m, 3) ? p.trips : choose(m, p.trips);
    p.reverse = p.made == p.trips && choose(m, 2);
    p.carries[0] = pick(m);
    p.carries[1] = pick(m);
    p.sequence = weft_slice(g, m->sequence, 1, 0, p.trips, 1);
    if (choose(m, 2))
        p.sequence = weft_mul(g, p.sequence, weft_unsqueeze(g, pick(m), 1));
    weft_value *rows = m->unrolls ? written_out(m, &p) : looped(m, &p);
    weft_value *summary = weft_mean(g, weft_mul(g, rows, p.sequence), WEFT_AXES(1));
    const int use = choose(m, 4);
    return use < 2 ? weft_add(g, summary, p.carries[use]) : use == 2 ? summary : p.carries[0];
}

// NOLINTNEXTLINE(misc-no-recursion): as above
static weft_value *branch_value(maker *m) {
    weft_value *condition = is_positive(m->g, pick(m)), *sides[2][3];
    weft_if *branch = m->unrolls ? NULL : weft_if_begin(m->g, condition);
    make_body(*m, NULL, 0, sides[0]);
    choose(m, 1);
    if (branch)
        weft_if_else(branch);
    make_body(*m, NULL, 0, sides[1]);
    if (!branch)
        return weft_where(m->g, condition, sides[0][0], sides[1][0]);
    weft_if_end(branch);
    return weft_if_result(branch, sides[0][0], sides[1][0]);
}

// NOLINTNEXTLINE(misc-no-recursion): as above
static void add_value(maker *m) {
    const int kind = m->depth < 2 ? choose(m, 9) : -1;
    weft_value *value = kind == 0 ? loop_value(m) : kind == 1 ? branch_value(m) : simple_value(m);
    m->pool[m->count++] = value;
}

typedef struct model {
    weft_graph *g;
    weft_value *results[RESULTS]; /* the loss, its gradients, and those of their sum of sines */
    test_feed feeds[SOURCES + 1];
} model;

static model make_model(uint64_t seed, bool unrolls) {
    const weft_shape shapes[SOURCES] = {WEFT_SHAPE(WIDTH, WIDTH), WEFT_SHAPE(WIDTH),
                                        WEFT_SHAPE(BATCH, MOST_TRIPS, WIDTH),
                                        WEFT_SHAPE(BATCH, WIDTH)};
    const char *names[SOURCES] = {"weight", "bias", "sequence", "first"};
    model made = {weft_graph_new()};
    weft_graph *g = made.g;
    weft_value *sources[SOURCES];
    for (int i = 0; i < SOURCES; i++) {
        weft_shape declared = shapes[i];
        if (i >= 2 && seed % 2)
            declared.dims[0] = WEFT_ANY;
        sources[i] = weft_input(g, names[i], WEFT_F64, declared);
        made.feeds[i] =
            (test_feed){sources[i], test_random(WEFT_F64, shapes[i], -1, 1, seed + (uint64_t)i)};
    }
    maker m = {g, unrolls, seed, 0, 1, sources[0], sources[1], sources[2], {sources[3]}};
    add_value(&m);
    made.results[0] = weft_sum(g, weft_sin(g, loop_value(&m)), NULL);
    const weft_values all = {sources, SOURCES};
    ASSERT_OK(weft_gradients(g, made.results[0], all, made.results + 1));
    weft_value *penalty = weft_scalar(g, WEFT_F64, 0);
    for (int i = 0; i < SOURCES; i++)
        penalty = weft_add(g, penalty, weft_sum(g, weft_sin(g, made.results[1 + i]), NULL));
    ASSERT_OK(weft_gradients(g, penalty, all, made.results + 1 + SOURCES));
    return made;
}

static void check_finite_differences(weft_executor *executor, const model *m,
                                     const weft_tensor *results) {
    const double step = 1e-6;
    weft_plan *plan = weft_compile(executor, WEFT_TRAIN, WEFT_VALUES(m->results[0]), NULL);
    for (int i = 0; i < SOURCES; i++) {
        double *element = m->feeds[i].tensor.data, losses[2];
        const double middle = *element;
        for (int side = 0; side < 2; side++) {
            *element = middle + (side ? step : -step);
            ASSERT_OK(test_run(plan, m->feeds));
            losses[side] = test_at(test_fetch(plan, m->results[0]), 0);
        }
        *element = middle;
        const double slope = test_at(results[1 + i], 0);
        ck_assert_double_eq_tol((losses[1] - losses[0]) / (2 * step), slope,
                                1e-6 * fmax(1, fabs(slope)));
    }
}

static int seed_count(void) {
    const char *asked = getenv("WEFT_TEST_LOOP_SEEDS");
    return asked ? (int)strtol(asked, NULL, 10) : test_device_is_cpu() ? 60 : 6;
}

REPEATED_TEST(loops_match_the_unrolled_graph_and_finite_differences, seed_count()) {
    const model loops = make_model((uint64_t)_i, false), plain = make_model((uint64_t)_i, true);
    weft_executor *reference = weft_executor_new(plain.g, NULL),
                  *executor = test_executor(loops.g, NULL);
    const weft_values wanted = {plain.results, RESULTS}, outputs = {loops.results, RESULTS};
    weft_plan *plan = weft_compile(reference, WEFT_TRAIN, wanted, NULL);
    ASSERT_OK(test_run(plan, plain.feeds));
    const weft_tensor *expected = test_fetch_all(plan, wanted);
    for (int variant = 0; variant < 3; variant++) {
        weft_plan_options options = WEFT_PLAN_DEFAULTS;
        options.disabled_rewrites = variant == 1 ? WEFT_ALL_REWRITES : 0;
        options.recompute = variant == 2;
        plan = weft_compile(executor, WEFT_TRAIN, outputs, &options);
        for (int run = 0; run < 2; run++)
            ASSERT_OK(test_run(plan, loops.feeds));
        for (int i = 0; i < RESULTS; i++)
            ASSERT_CLOSE(test_fetch(plan, loops.results[i]), expected[i], 1e-8);
    }
    check_finite_differences(executor, &loops, expected);
    weft_executor_free(executor);
    weft_executor_free(reference);
    weft_graph_free(loops.g);
    weft_graph_free(plain.g);
}

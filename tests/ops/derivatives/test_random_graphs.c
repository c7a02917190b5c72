/* On seeded random graphs in f64, forward and reverse mode compute each other's transpose. */
#include <stdio.h>

#include "base/random.h"
#include "support/fixtures.h"

enum { ROWS = 3, WIDTH = 4, POOL = 4, MOST_DEPTH = 2 };

/* The simulator is slow, and the transforms are the same for every device. */
#define GRAPHS(on_cpu) (test_device_is_cpu() ? (on_cpu) : (on_cpu) / 4)

/* Every value of a pool is [ROWS, WIDTH], though the graph may not know ROWS. */
typedef struct pool {
    weft_value *values[POOL];
} pool;

typedef struct generator {
    weft_graph *g;
    uint64_t seed, draws;
    weft_value *matrix, *row, *sequence; /* [WIDTH, WIDTH], [WIDTH] and [?, ROWS, WIDTH] */
} generator;

static int below(generator *r, int limit) {
    return (int)(wf_random_bits(r->seed, r->draws++) % (uint64_t)limit);
}

static weft_value *random_ops(generator *r, pool p, int count, int depth);

static weft_value *pointwise(generator *r, weft_value *a, weft_value *b) {
    weft_graph *g = r->g;
    switch (below(r, 8)) {
    case 0:
        return weft_mul(g, weft_tanh(g, a), b);
    case 1:
        return weft_sub(g, weft_gelu(g, a), r->row);
    case 2:
        return weft_div(g, a, weft_add_scalar(g, weft_square(g, b), 1));
    case 3:
        return weft_maximum(g, a, weft_sin(g, b));
    case 4:
        return weft_where(g, weft_less(g, a, r->row), b, r->row);
    case 5:
        return weft_add(g, weft_stop_gradient(g, a), weft_sigmoid(g, b));
    case 6:
        return weft_with_gradient_of(g, weft_round(g, a), weft_silu(g, b));
    default:
        return weft_dropout(g, a, 0.25);
    }
}

static weft_value *mixing(generator *r, weft_value *a, weft_value *b) {
    weft_graph *g = r->g;
    switch (below(r, 8)) {
    case 0:
        return weft_linear(g, a, r->matrix, r->row);
    case 1:
        return weft_layer_norm(g, a, r->row, r->row, NULL);
    case 2:
        return weft_rms_norm(g, a, NULL, NULL, NULL);
    case 3:
        return weft_softmax(g, a, below(r, 2));
    case 4:
        return weft_add(g, a, weft_max(g, b, WEFT_AXES_KEPT(0)));
    case 5:
        return weft_slice(g, weft_concat(g, WEFT_VALUES(a, b), 1), 1, 1, 2 * WIDTH, 2);
    case 6:
        return weft_attention(g, a, b, a, NULL, NULL);
    default:
        return weft_cumsum(g, weft_roll(g, a, 0, 1), 1);
    }
}

/* A scan in either direction, or a while-loop that stops after two of its four trips. */
// NOLINTNEXTLINE(misc-no-recursion): MOST_DEPTH bounds it
static weft_value *random_loop(generator *r, pool p, int depth) {
    weft_graph *g = r->g;
    const bool is_scan = below(r, 2);
    weft_loop_options options = WEFT_LOOP_DEFAULTS;
    options.most_trips = is_scan ? WEFT_ANY : 4;
    options.reverse = is_scan && below(r, 2);
    weft_value *zero = weft_scalar(g, WEFT_I64, 0);
    weft_loop *loop = weft_loop_begin(g, &options);
    weft_value *first = p.values[0] = weft_loop_carry(loop, p.values[below(r, POOL)]);
    weft_value *second = p.values[1] = weft_loop_carry(loop, weft_zeros_like(g, p.values[2]));
    if (is_scan) {
        p.values[2] = weft_loop_slice(loop, r->sequence, 0);
    } else {
        weft_value *trip = weft_loop_carry(loop, zero);
        weft_loop_while(loop, weft_less(g, trip, weft_scalar(g, WEFT_I64, 2)));
        weft_loop_next(loop, trip, weft_add_scalar(g, trip, 1));
    }
    weft_value *next = weft_tanh(g, random_ops(r, p, 3, depth + 1));
    weft_loop_next(loop, first, next);
    weft_loop_next(loop, second, first);
    weft_loop_end(loop);
    return weft_add(g, weft_loop_final(loop, second),
                    weft_mean(g, weft_loop_stacked(loop, next, 0), WEFT_AXES(0)));
}

// NOLINTNEXTLINE(misc-no-recursion): as above
static weft_value *random_branch(generator *r, pool p, int depth) {
    weft_graph *g = r->g;
    weft_value *total = weft_sum(g, p.values[below(r, POOL)], NULL);
    weft_if *branch = weft_if_begin(g, weft_less(g, total, weft_scalar(g, WEFT_F64, 0.123)));
    weft_value *if_true = random_ops(r, p, 2, depth + 1);
    weft_if_else(branch);
    weft_value *if_false = below(r, 2) ? random_ops(r, p, 1, depth + 1) : p.values[0];
    weft_if_end(branch);
    return weft_if_result(branch, if_true, if_false);
}

/* Each op reads the newest value, so none is dead. */
// NOLINTNEXTLINE(misc-no-recursion): as above
static weft_value *random_ops(generator *r, pool p, int count, int depth) {
    weft_value *newest = p.values[0];
    for (int i = 0; i < count; i++) {
        weft_value *other = p.values[below(r, POOL)];
        const int kind = below(r, depth < MOST_DEPTH ? 6 : 4);
        weft_value *made = kind < 2    ? pointwise(r, newest, other)
                           : kind < 4  ? mixing(r, newest, other)
                           : kind == 4 ? random_loop(r, p, depth)
                                       : random_branch(r, p, depth);
        newest = weft_add(r->g, made, weft_mul_scalar(r->g, newest, 0.5));
        p.values[below(r, POOL)] = newest;
    }
    return newest;
}

enum { SOURCES = 4, INPUTS = 2 * SOURCES + 1 };

/* The inputs are the sources, their directions, and then the upstream gradient. */
typedef struct problem {
    weft_graph *g;
    weft_value *inputs[INPUTS], *y;
    test_feed feeds[INPUTS];
} problem;

static problem random_problem(int seed) {
    const weft_shape shapes[] = {WEFT_SHAPE(ROWS, WIDTH), WEFT_SHAPE(WIDTH, WIDTH),
                                 WEFT_SHAPE(WIDTH), WEFT_SHAPE(3, ROWS, WIDTH)};
    problem p = {weft_graph_new()};
    for (int i = 0; i < INPUTS; i++) {
        const weft_shape shape = shapes[i % SOURCES];
        weft_shape declared = shape;
        for (int axis = 0; seed % 2 && axis < shape.rank; axis++)
            declared.dims[axis] = shape.dims[axis] == WIDTH ? WIDTH : WEFT_ANY;
        char name[16];
        (void)snprintf(name, sizeof name, "input_%d", i);
        p.inputs[i] = weft_input(p.g, name, WEFT_F64, declared);
        p.feeds[i] = (test_feed){p.inputs[i], test_random(WEFT_F64, shape, -1, 1,
                                                          (uint64_t)seed * INPUTS + (uint64_t)i)};
    }
    generator r = {p.g, (uint64_t)seed, 0, p.inputs[1], p.inputs[2], p.inputs[3]};
    weft_value *x = p.inputs[0];
    p.y = random_ops(&r, (pool){{x, x, weft_cos(p.g, x), weft_stop_gradient(p.g, x)}}, 4, 0);
    return p;
}

/* The sum of <a[i], b[i]>. */
static weft_value *dot(weft_graph *g, weft_value *const *a, weft_value *const *b, int count) {
    weft_value *sum = weft_scalar(g, WEFT_F64, 0);
    for (int i = 0; i < count; i++)
        sum = weft_add(g, sum, weft_sum(g, weft_mul(g, a[i], b[i]), NULL));
    return sum;
}

static weft_value *slope_by_forward_mode(const problem *p, weft_value *scalar) {
    weft_value *slope;
    weft_jvp(p->g, WEFT_VALUES(scalar), (weft_values){p->inputs, SOURCES},
             (weft_values){p->inputs + SOURCES, SOURCES}, &slope);
    return slope;
}

static weft_value *slope_by_reverse_mode(const problem *p, weft_value *scalar) {
    weft_value *gradients[SOURCES];
    weft_gradients(p->g, scalar, (weft_values){p->inputs, SOURCES}, gradients);
    return dot(p->g, gradients, p->inputs + SOURCES, SOURCES);
}

/* One run computes them all, so they share the masks of dropout. */
static void assert_all_equal(const problem *p, weft_values slopes) {
    weft_executor_options options = WEFT_EXECUTOR_DEFAULTS;
    options.threads = 1;
    ASSERT_OK(weft_graph_status(p->g));
    weft_executor *executor = test_executor(p->g, &options);
    weft_plan *plan = weft_compile(executor, WEFT_TRAIN, slopes, NULL);
    for (int i = 0; i < INPUTS; i++)
        ASSERT_OK(weft_feed(plan, p->feeds[i].input, p->feeds[i].tensor));
    ASSERT_OK(weft_run(plan)); /* test_run() would verify the plan, in quadratic time */
    const weft_tensor *results = test_fetch_all(plan, slopes);
    weft_executor_free(executor);
    ck_assert(isfinite(test_at(results[0], 0)));
    for (size_t i = 1; i < slopes.count; i++)
        ASSERT_CLOSE(results[i], results[0], 1e-10);
    weft_graph_free(p->g);
}

REPEATED_TEST(the_two_modes_agree, GRAPHS(100)) {
    const problem p = random_problem(_i);
    weft_value *weighted = dot(p.g, &p.y, &p.inputs[INPUTS - 1], 1);
    assert_all_equal(
        &p, WEFT_VALUES(slope_by_forward_mode(&p, weighted), slope_by_reverse_mode(&p, weighted)));
}

REPEATED_TEST(they_compose_in_any_order, GRAPHS(16)) {
    const problem p = random_problem(1000 + _i);
    weft_value *weighted = dot(p.g, &p.y, &p.inputs[INPUTS - 1], 1);
    weft_value *forward = slope_by_forward_mode(&p, weighted);
    weft_value *reverse = slope_by_reverse_mode(&p, weighted);
    assert_all_equal(
        &p, WEFT_VALUES(slope_by_forward_mode(&p, forward), slope_by_forward_mode(&p, reverse),
                        slope_by_reverse_mode(&p, forward), slope_by_reverse_mode(&p, reverse)));
}

/* The whole output takes forward mode, and its sum over the rows takes reverse mode. */
REPEATED_TEST(a_jacobian_times_a_direction_is_the_tangent, GRAPHS(16)) {
    const problem p = random_problem(2000 + _i);
    weft_value *x = p.inputs[0], *v = p.inputs[SOURCES], *u = p.inputs[INPUTS - 1], *tangent;
    weft_value *y = _i & 2 ? p.y : weft_sum(p.g, p.y, WEFT_AXES(0));
    weft_jvp(p.g, WEFT_VALUES(y), WEFT_VALUES(x), WEFT_VALUES(v), &tangent);
    weft_value *product =
        weft_sum(p.g, weft_mul(p.g, weft_jacobian(p.g, y, x), v), WEFT_AXES(-2, -1));
    assert_all_equal(&p, WEFT_VALUES(dot(p.g, &tangent, &u, 1), dot(p.g, &product, &u, 1)));
}

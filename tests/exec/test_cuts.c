/* Plans that are cut where a shape depends on computed data. */
#include "base/random.h"
#include "graph/loops/gates.h"
#include "ops/dynamic/dynamic.h"
#include "support/byte_counter.h"
#include "support/fixtures.h"

#define FLOATS(...) TENSOR_OF(WEFT_F32, WEFT_SHAPE(WEFT_COUNT_OF(double, __VA_ARGS__)), __VA_ARGS__)
#define INDEX(number) TENSOR_OF(WEFT_I64, WEFT_SHAPE(1), number)

static weft_value *is_positive(weft_graph *g, weft_value *x) {
    return weft_greater(g, x, weft_scalar(g, WEFT_F32, 0));
}

static weft_value *positives(weft_graph *g, weft_value *x) {
    return weft_masked_select(g, x, 0, is_positive(g, x));
}

static weft_value *first_rows(weft_graph *g, weft_value *x, weft_value *count) {
    return wf_slice_by(g, x, 0, weft_scalar(g, WEFT_I64, 0), count, weft_scalar(g, WEFT_I64, 1));
}

static weft_graph *graph_with(const weft_allocator *allocator) {
    weft_graph_options options = WEFT_GRAPH_DEFAULTS;
    options.allocator = allocator;
    return weft_graph_new_with(&options);
}

/* kept = positives(x * w), and y = positives(kept - 2). `picked` is y[index], which may fail. */
typedef struct sieve {
    weft_graph *g;
    weft_value *x, *index, *w, *scaled, *kept, *y, *picked;
    weft_executor *executor;
} sieve;

static sieve build_sieve(const weft_allocator *allocator) {
    weft_graph *g = graph_with(allocator);
    sieve s = {g, weft_input(g, "x", WEFT_F32, WEFT_SHAPE(WEFT_ANY))};
    s.index = weft_input(g, "index", WEFT_I64, WEFT_SHAPE(1));
    s.w = weft_parameter(g, "w", WEFT_F32, WEFT_SHAPE(1), weft_init_fill(1));
    s.scaled = weft_mul(g, s.x, s.w);
    s.kept = positives(g, s.scaled);
    s.y = weft_name(g, positives(g, weft_add_scalar(g, s.kept, -2)), "y");
    s.picked = weft_index_select(g, s.y, 0, s.index);
    return s;
}

static weft_plan *compile(sieve *s, weft_mode mode, weft_values outputs) {
    s->executor = s->executor ? s->executor : test_executor(s->g, NULL);
    weft_plan *plan = weft_compile(s->executor, mode, outputs, NULL);
    ASSERT_BUILT(plan);
    return plan;
}

static void free_sieve(const sieve *s) {
    weft_executor_free(s->executor);
    weft_graph_free(s->g);
}

TEST(results_of_every_stage_can_be_fetched) {
    sieve s = build_sieve(NULL);
    weft_plan *plan = compile(&s, WEFT_INFER, WEFT_VALUES(s.y, s.kept, s.scaled, s.w, s.x));
    ASSERT_FAILS(weft_run(plan), WEFT_ERROR_STATE, "input x has not been fed");
    for (int run = 0; run < 4; run++) { /* a GPU replays the later ones */
        ASSERT_OK(test_run(plan, FEEDS({s.x, FLOATS(3 + run, -1, 1, 5)})));
        ASSERT_CLOSE(test_fetch(plan, s.y), FLOATS(1 + run, 3), 0);
        ASSERT_CLOSE(test_fetch(plan, s.kept), FLOATS(3 + run, 1, 5), 0);
        ASSERT_CLOSE(test_fetch(plan, s.scaled), test_fetch(plan, s.x), 0);
        ASSERT_ELEMENTS(test_fetch(plan, s.w), 0, 1);
    }
    ASSERT_OK(weft_write_variable(s.executor, s.w, FLOATS(-3)));
    ASSERT_OK(weft_run(plan));
    ASSERT_CLOSE(test_fetch(plan, s.y), FLOATS(1), 0);
    ASSERT_OK(test_run(plan, FEEDS({s.x, FLOATS(1, 2)})));
    ASSERT_CLOSE(test_fetch(plan, s.y), test_zeros(WEFT_F32, WEFT_SHAPE(0)), 0);
    free_sieve(&s);
}

TEST(an_output_may_be_bound_if_its_length_is_right) {
    sieve s = build_sieve(NULL);
    s.executor = weft_executor_new(s.g, NULL);
    weft_plan *plan = compile(&s, WEFT_INFER, WEFT_VALUES(s.y, s.kept));
    const weft_tensor kept = FLOATS(0, 0);
    ASSERT_OK(weft_bind(plan, s.kept, kept));
    ASSERT_OK(test_run(plan, FEEDS({s.x, FLOATS(3, -1, 1)})));
    ASSERT_ELEMENTS(kept, 0, 3, 1);
    ASSERT_CLOSE(test_fetch(plan, s.kept), kept, 0);
    weft_tensor y;
    ASSERT_OK(weft_result(plan, s.y, &y));
    ASSERT_CLOSE(y, FLOATS(1), 0);
    ASSERT_FAILS(weft_bind(plan, s.x, y), WEFT_ERROR_ARGUMENT, "the next run overwrites");
    ASSERT_FAILS(test_run(plan, FEEDS({s.x, FLOATS(3, 4, 1)})), WEFT_ERROR_SHAPE, "[3]");
    ASSERT_OK(weft_unbind(plan, s.kept));
    ASSERT_OK(weft_run(plan));
    ASSERT_CLOSE(test_fetch(plan, s.kept), FLOATS(3, 4, 1), 0);
    free_sieve(&s);
}

TEST(a_model_predicts_a_length) {
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_input(g, "x", WEFT_F32, WEFT_SHAPE(WEFT_ANY));
    weft_value *w = weft_parameter(g, "w", WEFT_F32, WEFT_SCALAR_SHAPE, weft_init_fill(2));
    weft_value *n = weft_parameter(g, "n", WEFT_F32, WEFT_SCALAR_SHAPE, weft_init_fill(3));
    weft_value *frames = weft_arange_to(g, weft_sum(g, weft_mul(g, x, w), NULL));
    weft_value *grow = weft_assign(g, n, weft_add_scalar(g, n, 1)), *own = weft_arange_to(g, n);
    weft_executor *executor = test_executor(g, NULL);
    weft_plan *plan = weft_compile(executor, WEFT_TRAIN, WEFT_VALUES(frames, own, grow, n), NULL);
    for (int run = 0; run < 3; run++) {
        ASSERT_OK(test_run(plan, FEEDS({x, FLOATS(0.5, run)})));
        ASSERT_CLOSE(test_fetch(plan, frames),
                     TENSOR_OF(WEFT_F32, WEFT_SHAPE(1 + 2 * run), 0, 1, 2, 3, 4), 0);
        ASSERT_CLOSE(test_fetch(plan, own), TENSOR_OF(WEFT_F32, WEFT_SHAPE(3 + run), 0, 1, 2, 3, 4),
                     0);
        ASSERT_ELEMENTS(test_fetch(plan, n), 0, 3 + run);
    }
    ASSERT_FAILS(test_run(plan, FEEDS({x, FLOATS(NAN)})), WEFT_ERROR_ARGUMENT, "cannot go from 0");
    ASSERT_ELEMENTS(test_variable(executor, n), 0, 6);
    weft_executor_free(executor);
    weft_graph_free(g);
}

/* ---- Against a twin whose lengths are fed ---- */

enum { LAYERS = 3, ROWS = 12, WIDTH = 40, LOSS = LAYERS, UPDATE, TWIN_OUTPUTS };

typedef struct twin {
    weft_graph *g;
    weft_value *x, *label, *fed[LAYERS], *outputs[TWIN_OUTPUTS]; /* the lengths come first */
    weft_executor *executor;
    weft_plan *plan;
} twin;

static weft_value *running_sums(weft_graph *g, weft_value *x) {
    weft_loop *loop = weft_loop_begin(g, NULL);
    weft_value *sum = weft_loop_carry(loop, weft_zeros_like(g, weft_select(g, x, 0, 0)));
    weft_value *next = weft_tanh(g, weft_add(g, sum, weft_loop_slice(loop, x, 0)));
    weft_loop_next(loop, sum, next);
    weft_loop_end(loop);
    return weft_loop_stacked(loop, next, 0);
}

/* Each layer drops one row or two, as its activations decide. The layers share one weight, and have
 * random numbers, running statistics, carried state and a loop. */
static twin twin_new(bool is_cut, const weft_plan_options *options) {
    weft_graph *g = weft_graph_new();
    twin t = {g, weft_input(g, "x", WEFT_F32, WEFT_SHAPE(WEFT_ANY, WIDTH))};
    t.label = weft_input(g, "label", WEFT_I64, WEFT_SHAPE(1));
    weft_value *w =
        weft_parameter(g, "w", WEFT_F32, WEFT_SHAPE(WIDTH, WIDTH), weft_init_uniform(-0.3, 0.3));
    weft_value *memory = weft_state(g, "memory", WEFT_F32, WEFT_SHAPE(WIDTH), NULL), *h = t.x;
    weft_value *turned = weft_transpose(g, w, 0, 1);
    for (int i = 0; i < LAYERS; i++) {
        const char name[] = {(char)('a' + i), 0};
        weft_scope_begin(g, name);
        t.fed[i] = weft_input(g, "length", WEFT_I64, WEFT_SCALAR_SHAPE);
        h = weft_nn_batch_norm(g, "norm", weft_add(g, weft_matmul(g, h, turned), memory), NULL);
        h = running_sums(g, weft_dropout(g, h, 0.25));
        h = weft_add(g, h, weft_delay(g, "line", h, 0, 2));
        weft_value *more = weft_cast(g, is_positive(g, weft_sum(g, h, NULL)), WEFT_I64);
        t.outputs[i] = weft_add_scalar(g, more, -2);
        h = first_rows(g, h, is_cut ? t.outputs[i] : t.fed[i]);
        weft_scope_end(g);
    }
    weft_value *last = weft_mean(g, h, WEFT_AXES(0));
    weft_state_next(g, memory, last);
    t.outputs[LOSS] = weft_sum(g, weft_index_select(g, last, 0, t.label), NULL);
    weft_sgd_options sgd = WEFT_SGD_DEFAULTS;
    sgd.learning_rate = 0.1;
    t.outputs[UPDATE] = weft_sgd(g, t.outputs[LOSS], &sgd);
    t.executor = test_executor(g, NULL);
    t.plan = weft_compile(t.executor, WEFT_TRAIN, (weft_values){t.outputs, TWIN_OUTPUTS}, options);
    ASSERT_BUILT(t.plan);
    return t;
}

static void assert_same_variables(const twin *a, const twin *b) {
    const weft_values own = weft_graph_variables(a->g), other = weft_graph_variables(b->g);
    for (size_t i = 0; i < own.count; i++) {
        const weft_tensor actual = test_variable(a->executor, own.items[i]);
        ASSERT_CLOSE(actual, test_variable(b->executor, other.items[i]),
                     actual.dtype == WEFT_F32 ? 1e-4 : 0);
    }
}

REPEATED_TEST(training_matches_a_twin_and_a_failed_run_changes_nothing, 4) {
    weft_plan_options options = WEFT_PLAN_DEFAULTS;
    options.guard_buffers = options.check_finite = _i == 1;
    options.recompute = _i == 2;
    options.cached_shapes = _i == 3 ? 2 : options.cached_shapes;
    const twin cut = twin_new(true, &options), whole = twin_new(false, NULL);
    for (int run = 0; run < (test_device_is_cpu() ? 6 : 2); run++) {
        const weft_tensor x = test_random(WEFT_F32, WEFT_SHAPE(ROWS, WIDTH), -1, 1, (uint64_t)run);
        ASSERT_FAILS(test_run(cut.plan, FEEDS({cut.x, x}, {cut.label, INDEX(WIDTH)})),
                     WEFT_ERROR_DATA, "is outside [0, 40)");
        ASSERT_OK(weft_feed(cut.plan, cut.label, INDEX(run)));
        ASSERT_OK(run % 2 ? weft_run(cut.plan) : weft_start(cut.plan, NULL, NULL));
        ASSERT_OK(run % 2 ? WEFT_OK : weft_wait(cut.plan));
        for (int i = 0; i < LAYERS; i++)
            ASSERT_OK(weft_feed(whole.plan, whole.fed[i], test_fetch(cut.plan, cut.outputs[i])));
        ASSERT_OK(test_run(whole.plan, FEEDS({whole.x, x}, {whole.label, INDEX(run)})));
        for (int i = 0; i <= LOSS; i++)
            ASSERT_CLOSE(test_fetch(cut.plan, cut.outputs[i]),
                         test_fetch(whole.plan, whole.outputs[i]), 1e-4);
        assert_same_variables(&cut, &whole);
    }
    for (const twin *t = &cut; t; t = t == &cut ? &whole : NULL) {
        weft_executor_free(t->executor);
        weft_graph_free(t->g);
    }
}

/* Random graphs of values [rows, 2], in which a "choice" is computed or else fed. */
enum { STEPS = 14, RESULTS = 3 };

typedef struct tangle {
    weft_graph *g;
    uint64_t seed, draws;
    weft_value *w, *values[STEPS + 1], *fed[STEPS];
    weft_value *outputs[RESULTS + STEPS]; /* a value, two gradients, and each step's choice */
    int count;
} tangle;

static int below(tangle *t, int limit) {
    return (int)(wf_random_bits(t->seed, t->draws++) % (uint64_t)limit);
}

static weft_value *any_value(tangle *t) {
    return t->values[below(t, 2) ? t->count - 1 : below(t, t->count)];
}

static weft_value *halve_or_not(weft_graph *g, weft_value *x, weft_value *choice) {
    weft_value *rows = weft_count(g, x, WEFT_I64, WEFT_AXES(0));
    weft_value *half = weft_div(g, weft_add_scalar(g, rows, 1), weft_scalar(g, WEFT_I64, 2));
    return first_rows(g, x, weft_where(g, choice, half, rows));
}

static weft_value *branch_on_data(weft_graph *g, weft_value *x, weft_value *condition) {
    weft_if *branch = weft_if_begin(g, condition);
    weft_value *if_true = weft_sin(g, x);
    weft_if_else(branch);
    weft_value *if_false = weft_cos(g, x);
    weft_if_end(branch);
    return weft_if_result(branch, if_true, if_false);
}

static weft_value *any_step(tangle *t, weft_value *choice) {
    weft_graph *g = t->g;
    weft_value *a = any_value(t), *b = any_value(t);
    switch (below(t, 11)) {
    case 0:
        return weft_mul(g, a, weft_tanh(g, t->w));
    case 1:
        return weft_add(g, a, weft_mean(g, b, WEFT_AXES(0)));
    case 2:
        return weft_concat(g, WEFT_VALUES(a, b), 0);
    case 3: /* which takes only the shape of a */
        return weft_add(g, weft_zeros_like(g, a), t->w);
    case 4:
        return running_sums(g, a);
    case 5:
        return weft_dropout(g, a, 0.25);
    case 6:
        return branch_on_data(g, a, choice);
    case 7:
        a = halve_or_not(g, wf_gate(g, a, choice, true), choice);
        return wf_either(g, choice, a, weft_neg(g, wf_gate(g, b, choice, false)));
    default:
        return halve_or_not(g, a, choice);
    }
}

static tangle tangle_new(uint64_t seed, bool is_cut) {
    weft_graph *g = weft_graph_new();
    tangle t = {g, seed, .count = 1};
    t.w = weft_parameter(g, "w", WEFT_F64, WEFT_SHAPE(2), weft_init_uniform(0.5, 1));
    t.values[0] = weft_input(g, "x", WEFT_F64, WEFT_SHAPE(WEFT_ANY, 2));
    for (int i = 0; i < STEPS; i++) {
        t.fed[i] = weft_input(g, (char[]){(char)('A' + i), 0}, WEFT_BOOL, WEFT_SCALAR_SHAPE);
        weft_value *sum = weft_sum(g, any_value(&t), NULL);
        t.outputs[RESULTS + i] = weft_greater(g, sum, weft_scalar(g, WEFT_F64, 0.123));
        weft_value *next = any_step(&t, is_cut ? t.outputs[RESULTS + i] : t.fed[i]);
        t.values[t.count++] = next;
    }
    t.outputs[0] = any_value(&t);
    weft_value *all = weft_concat(g, WEFT_VALUES(t.values[STEPS], t.values[0]), 0);
    weft_value *loss = weft_sum(g, weft_sin(g, weft_mul(g, all, t.w)), NULL);
    ASSERT_OK(weft_gradients(g, loss, WEFT_VALUES(t.w, t.values[0]), t.outputs + 1));
    return t;
}

REPEATED_TEST(random_graphs_match_their_twins, 24) {
    const tangle cut = tangle_new((uint64_t)_i, true), whole = tangle_new((uint64_t)_i, false);
    test_feed feeds[STEPS + 2] = {
        {cut.values[0], test_random(WEFT_F64, WEFT_SHAPE(5, 2), -1, 1, (uint64_t)_i)}};
    const weft_tensor *actual =
        test_evaluate_all(cut.g, WEFT_TRAIN, (weft_values){cut.outputs, RESULTS + STEPS}, feeds);
    feeds[0].input = whole.values[0];
    for (int i = 0; i < STEPS; i++)
        feeds[1 + i] = (test_feed){whole.fed[i], actual[RESULTS + i]};
    const weft_tensor *expected = test_evaluate_all(
        whole.g, WEFT_TRAIN, (weft_values){whole.outputs, RESULTS + STEPS}, feeds);
    for (int i = 0; i < RESULTS + STEPS; i++)
        ASSERT_CLOSE(actual[i], expected[i], 1e-11);
    weft_graph_free(cut.g);
    weft_graph_free(whole.g);
}

TEST(an_update_reads_variables_as_they_were_before_the_run) {
    sieve s = build_sieve(NULL);
    weft_value *normal = weft_nn_batch_norm(s.g, "norm", weft_unsqueeze(s.g, s.x, 1), NULL);
    weft_value *mean = weft_find(s.g, "norm.running_mean");
    weft_value *y = positives(s.g, weft_squeeze(s.g, normal, 1));
    weft_plan *plan = compile(&s, WEFT_TRAIN, WEFT_VALUES(y, weft_assign(s.g, s.w, mean)));
    for (int run = 0; run < 2; run++) {
        ASSERT_OK(test_run(plan, FEEDS({s.x, FLOATS(9, 11)})));
        ASSERT_ELEMENTS(test_variable(s.executor, s.w), 1e-6, run);
    }
    free_sieve(&s);
}

/* The norm's update makes the running mean 1, and is in the first stage. */
static weft_value *positives_of_norm(const sieve *s) {
    weft_value *normal = weft_nn_batch_norm(s->g, "norm", weft_unsqueeze(s->g, s->x, 1), NULL);
    return positives(s->g, weft_squeeze(s->g, normal, 1));
}

static void assert_update_is_refused(sieve *s, weft_values outputs, const weft_value *variable,
                                     weft_status status, const char *message) {
    weft_plan *plan = compile(s, WEFT_TRAIN, outputs);
    const double before = test_at(test_variable(s->executor, variable), 0);
    for (int run = 0; run < 2; run++)
        ASSERT_FAILS(test_run(plan, FEEDS({s->x, FLOATS(9, 11)})), status, message);
    ASSERT_ELEMENTS(test_variable(s->executor, variable), 0, before);
    free_sieve(s);
}

TEST(an_assignment_cannot_undo_the_update_of_an_earlier_stage) {
    sieve s = build_sieve(NULL);
    weft_value *y = positives_of_norm(&s), *mean = weft_find(s.g, "norm.running_mean");
    weft_value *raised = weft_assign(s.g, mean, weft_add_scalar(s.g, mean, 5));
    assert_update_is_refused(&s, WEFT_VALUES(y, raised), mean, WEFT_ERROR_ARGUMENT,
                             "overwrite norm.running_mean, and lose the update that norm");
}

REPEATED_TEST(an_assignment_may_reset_or_follow_the_update_of_an_earlier_stage, 2) {
    sieve s = build_sieve(NULL);
    weft_value *y = positives_of_norm(&s), *mean = weft_find(s.g, "norm.running_mean");
    weft_value *from = _i ? weft_after(s.g, weft_assign(s.g, s.w, weft_neg(s.g, s.w)), mean)
                          : weft_zeros_like(s.g, mean);
    weft_value *raised = weft_assign(s.g, mean, weft_add_scalar(s.g, from, 5));
    weft_plan *plan = compile(&s, WEFT_TRAIN, WEFT_VALUES(y, raised));
    ASSERT_OK(test_run(plan, FEEDS({s.x, FLOATS(9, 11)})));
    ASSERT_ELEMENTS(test_variable(s.executor, mean), 1e-6, 5 + _i);
    free_sieve(&s);
}

TEST(an_assignment_cannot_run_after_an_update_that_was_built_later) {
    sieve s = build_sieve(NULL);
    weft_sharing_begin(s.g);
    positives_of_norm(&s);
    weft_value *mean = weft_find(s.g, "norm.running_mean");
    weft_value *reset = weft_assign(s.g, mean, weft_zeros_like(s.g, mean));
    weft_value *y = positives_of_norm(&s);
    weft_sharing_end(s.g);
    assert_update_is_refused(&s, WEFT_VALUES(y, reset), mean, WEFT_ERROR_UNSUPPORTED,
                             "norm.running_mean is assigned, and");
}

/* The side that is not taken has an impossible shape, and is in an earlier stage than its reader.
 */
TEST(computed_data_may_settle_a_branch) {
    sieve s = build_sieve(NULL);
    weft_graph *g = s.g;
    weft_value *condition = is_positive(g, weft_sum(g, s.scaled, NULL));
    weft_value *three = weft_reshape(g, wf_gate(g, s.scaled, condition, true), WEFT_SHAPE(3));
    weft_value *y = wf_either(g, condition, positives(g, three), wf_gate(g, s.x, condition, false));
    weft_plan *plan = compile(&s, WEFT_INFER, WEFT_VALUES(y));
    for (int run = 0; run < 2; run++) {
        ASSERT_OK(test_run(plan, FEEDS({s.x, FLOATS(1, -2, 3)})));
        ASSERT_CLOSE(test_fetch(plan, y), FLOATS(1, 3), 0);
        ASSERT_OK(test_run(plan, FEEDS({s.x, FLOATS(1, -2)})));
        ASSERT_CLOSE(test_fetch(plan, y), FLOATS(1, -2), 0);
    }
    free_sieve(&s);
}

TEST(a_loop_may_use_a_length_that_was_computed_before_it) {
    sieve s = build_sieve(NULL);
    weft_graph *g = s.g;
    weft_value *count = weft_sum(g, weft_cast(g, is_positive(g, s.scaled), WEFT_I64), NULL);
    weft_loop *loop = weft_loop_begin(g, NULL);
    weft_value *row = first_rows(g, weft_mul(g, s.x, weft_loop_slice(loop, s.x, 0)), count);
    weft_loop_end(loop);
    weft_value *y = weft_loop_stacked(loop, row, 0);
    ASSERT_CLOSE(test_evaluate(g, y, FEEDS({s.x, FLOATS(1, -2, 3)})),
                 TENSOR_OF(WEFT_F32, WEFT_SHAPE(3, 2), 1, -2, -2, 4, 3, -6), 0);
    free_sieve(&s);
}

/* ---- Work and memory ---- */

static weft_status infer_alike(weft_infer_context *context) {
    return weft_infer_output(context, 0, WEFT_F32, weft_value_shape(weft_infer_input(context, 0)));
}

typedef struct watch {
    int calls;
    weft_plan *to_cancel;
} watch;

static weft_status count_and_copy(weft_compute_context *context) {
    watch *w = weft_compute_user_data(context);
    w->calls++;
    weft_cancel(w->to_cancel);
    return weft_tensor_copy(*weft_compute_output(context, 0), *weft_compute_input(context, 0));
}

static const weft_op *register_watch(weft_graph *g, watch *w) {
    const weft_op op = {sizeof op,
                        "watch",
                        1,
                        1,
                        1,
                        .user_data = w,
                        .infer_shape = infer_alike,
                        .compute = count_and_copy};
    return weft_register_op(g, &op);
}

/* Returns the bytes that the first run of a chain of cuts allocates. */
static size_t bytes_of_chain(int cuts) {
    byte_counter *counter = byte_counter_new();
    sieve s = build_sieve(&counter->allocator);
    watch w = {0};
    const weft_op *op = register_watch(s.g, &w);
    weft_value *y = s.scaled, *bias = s.w;
    for (int i = 0; i < cuts; i++) {
        bias = weft_abs(s.g, bias);
        y = positives(s.g, weft_apply(s.g, op, WEFT_VALUES(weft_add(s.g, y, bias)), NULL, NULL));
    }
    s.executor = weft_executor_new(s.g, NULL);
    weft_plan *plan = compile(&s, WEFT_INFER, WEFT_VALUES(y));
    ASSERT_OK(test_run(plan, FEEDS({s.x, FLOATS(1, -7, 2)})));
    const size_t bytes = counter->total;
    ASSERT_OK(test_run(plan, FEEDS({s.x, FLOATS(-9, 4, 3)})));
    ck_assert_uint_eq(counter->total, bytes);
    ASSERT_CLOSE(test_fetch(plan, y), FLOATS(4 + cuts, 3 + cuts), 0);
    ck_assert_int_eq(w.calls, 2 * cuts);
    free_sieve(&s);
    return bytes;
}

TEST(no_node_runs_twice_and_repeated_lengths_allocate_nothing) {
    ck_assert_uint_le(bytes_of_chain(400), 4 * bytes_of_chain(100));
}

TEST(caches_are_bounded_and_the_report_counts_every_stage) {
    byte_counter *counter = byte_counter_new();
    sieve s = build_sieve(&counter->allocator);
    s.executor = weft_executor_new(s.g, NULL);
    weft_plan_options options = WEFT_PLAN_DEFAULTS;
    options.cached_shapes = 2;
    options.profile = 1;
    const size_t before = counter->live;
    weft_plan *plan = weft_compile(s.executor, WEFT_INFER, WEFT_VALUES(s.y), &options);
    const weft_tensor x = test_zeros(WEFT_F32, WEFT_SHAPE(100));
    size_t early = 0;
    weft_report report = WEFT_REPORT_DEFAULTS;
    ASSERT_OK(weft_feed(plan, s.x, x));
    ASSERT_FAILS(weft_plan_report(plan, &report), WEFT_ERROR_STATE, "the plan must run first");
    for (int count = 0; count < 100; count++) {
        ((float *)x.data)[count] = 5;
        ASSERT_OK(test_run(plan, FEEDS({s.x, x})));
        early = count == 5 ? counter->live : early;
    }
    ck_assert_uint_le(counter->live, early + 4096);
    ASSERT_OK(weft_plan_report(plan, &report));
    ck_assert_double_eq_tol((double)(report.host_bytes - report.shared_bytes),
                            (double)(counter->live - before), 32768);
    char text[8192];
    ck_assert_int_gt(weft_profile_table(plan, text, sizeof text), 0);
    const char *first = strstr(text, "true_count"), *total = strstr(text, "(total)");
    ck_assert(first && strstr(first + 1, "true_count") < strstr(text, "steps\n"));
    ck_assert_uint_eq(strtoull(total + strlen("(total)"), NULL, 10), report.steps);
    ck_assert_int_gt(weft_profile_trace(plan, text, sizeof text), 0);
    ck_assert(strstr(text, "true_count") && !strstr(text, "\"ts\": -"));
    free_sieve(&s);
}

TEST(an_early_stage_can_be_cancelled) {
    sieve s = build_sieve(NULL);
    watch w = {0};
    const weft_op *op = register_watch(s.g, &w);
    weft_value *y = positives(s.g, weft_apply(s.g, op, WEFT_VALUES(s.scaled), NULL, NULL));
    y = weft_apply(s.g, op, WEFT_VALUES(y), NULL, NULL);
    s.executor = weft_executor_new(s.g, NULL);
    w.to_cancel = compile(&s, WEFT_TRAIN, WEFT_VALUES(y, weft_assign(s.g, s.w, s.x)));
    ASSERT_FAILS(test_run(w.to_cancel, FEEDS({s.x, FLOATS(7)})), WEFT_ERROR_CANCELLED, "cancel");
    ck_assert_int_eq(w.calls, 1);
    ASSERT_ELEMENTS(test_variable(s.executor, s.w), 0, 1);
    free_sieve(&s);
}

/* ---- Refusals ---- */

static weft_status agree_alone(const wf_agreement *agreement) {
    return agreement->status;
}

static weft_status pass_first_on(weft_rewrite_context *context) {
    return weft_rewrite_set(context, 0, weft_rewrite_input(context, 0));
}

TEST(a_plan_with_peers_is_not_cut) {
    static const wf_op_internals internals = {.agree = agree_alone};
    static const weft_op collective = {.name = "collective",
                                       WF_ONE_OUTPUT_FROM(1),
                                       .infer_shape = infer_alike,
                                       .decompose = pass_first_on,
                                       .internals = &internals};
    sieve s = build_sieve(NULL);
    weft_value *y = wf_apply(s.g, &collective, WEFT_VALUES(s.y), NULL, NULL);
    assert_update_is_refused(&s, WEFT_VALUES(y, weft_assign(s.g, s.w, weft_neg(s.g, s.w))), s.w,
                             WEFT_ERROR_UNSUPPORTED,
                             "depends on computed data, so the plan cannot have peers");
}

static weft_status keep_count(weft_rewrite_context *context) {
    weft_graph *g = weft_rewrite_graph(context);
    weft_value *count = weft_rewrite_input(context, 1);
    return weft_rewrite_keep(context, weft_assign(g, count, weft_add_scalar(g, count, 1)));
}

TEST(ops_of_two_stages_cannot_both_assign_a_variable) {
    sieve s = build_sieve(NULL);
    const weft_op counter = {sizeof counter,
                             "count",
                             2,
                             2,
                             1,
                             .infer_shape = infer_alike,
                             .decompose = pass_first_on,
                             .specialize = keep_count};
    const weft_op *op = weft_register_op(s.g, &counter);
    weft_value *y = weft_apply(s.g, op, WEFT_VALUES(s.x, s.w), NULL, NULL);
    y = weft_apply(s.g, op, WEFT_VALUES(positives(s.g, y), s.w), NULL, NULL);
    assert_update_is_refused(&s, WEFT_VALUES(y), s.w, WEFT_ERROR_UNSUPPORTED,
                             "w is assigned, and count_0 (count) and count_1 (count) update it");
}

TEST(what_cannot_be_cut_is_refused_by_name) {
    sieve s = build_sieve(NULL);
    weft_graph *g = s.g;
    weft_loop *loop = weft_loop_begin(g, NULL);
    weft_value *row = weft_name(g, weft_mul(g, s.x, weft_loop_slice(loop, s.x, 0)), "row");
    weft_value *sum = weft_sum(g, positives(g, row), NULL);
    weft_loop_end(loop);
    weft_value *sums = weft_loop_stacked(loop, sum, 0);
    const test_feed *feeds = FEEDS({s.x, FLOATS(1, 2)});
    ASSERT_FAILS(test_try(g, sums, feeds), WEFT_ERROR_UNSUPPORTED,
                 "in a loop or a branch, a shape");
    ASSERT_FAILS(test_try(g, positives(g, sums), feeds), WEFT_ERROR_UNSUPPORTED, "in a loop");
    weft_value *after = weft_after(g, weft_assign(g, s.w, weft_neg(g, s.w)), s.w);
    ASSERT_FAILS(test_try(g, positives(g, after), feeds), WEFT_ERROR_UNSUPPORTED,
                 "a shape cannot depend on what follows an update");

    s.executor = weft_executor_new(g, NULL);
    weft_plan *plan = compile(&s, WEFT_INFER, WEFT_VALUES(s.y));
    ASSERT_OK(weft_feed_shape(plan, s.x, WEFT_SHAPE(2)));
    for (int run = 0; run < 2; run++) {
        ASSERT_FAILS(weft_prepare(plan, NULL, 4), WEFT_ERROR_UNSUPPORTED,
                     "depends on computed data, so the plan cannot run in real time");
        ASSERT_OK(test_run(plan, feeds));
    }
    weft_value *xs = weft_input(g, "xs", WEFT_F32, WEFT_SHAPE(2, 3)), *each;
    ASSERT_FAILS(weft_vmap(g, WEFT_VALUES(s.y), WEFT_VALUES(s.x), WEFT_VALUES(xs), &each, NULL),
                 WEFT_ERROR_UNSUPPORTED, "weft_vmap needs all samples to have one shape");
    free_sieve(&s);
}

/* Whole models on the device under test, against the CPU. */
#include "bench/networks.h"
#include "support/fixtures.h"

enum { BATCH = 6, CLASSES = 10, STEPS = 20 };

/* Rounding differences grow a little with each step. */
static const double TOLERANCE = 1e-4;

static weft_value *mlp(weft_graph *g, weft_value *x) {
    return mlp_of_width(g, weft_flatten(g, x, 1, -1), 24);
}

static weft_value *cnn(weft_graph *g, weft_value *x) {
    return cnn_of_width(g, x, 4);
}

/* It has random state to keep, too. */
static weft_value *mlp_with_dropout(weft_graph *g, weft_value *x) {
    return mlp(g, weft_dropout(g, x, 0.25));
}

static weft_value *(*const networks[])(weft_graph *, weft_value *) = {mlp, cnn, mlp_with_dropout};
enum { NETWORKS = sizeof networks / sizeof networks[0] };

typedef struct trainer {
    weft_graph *graph;
    weft_value *x, *labels, *logits, *loss;
    weft_executor *executor;
    weft_plan *plan;
} trainer;

static weft_plan *compile(const trainer *t, weft_mode mode, weft_values outputs) {
    weft_plan *plan = weft_compile(t->executor, mode, outputs, NULL);
    weft_report report = WEFT_REPORT_DEFAULTS;
    ASSERT_OK(weft_plan_report(plan, &report));
    ck_assert_uint_eq(report.host_steps, 0);
    return plan;
}

static trainer start(int network, const char *device) {
    trainer t = {.graph = weft_graph_new()};
    t.x = weft_input(t.graph, "x", WEFT_F32, WEFT_SHAPE(BATCH, 1, 8, 8));
    t.labels = weft_input(t.graph, "labels", WEFT_I64, WEFT_SHAPE(BATCH));
    t.logits = networks[network](t.graph, t.x);
    t.loss = weft_cross_entropy(t.graph, t.logits, t.labels, NULL);
    weft_value *update = weft_adamw(t.graph, t.loss, NULL);
    weft_executor_options options = WEFT_EXECUTOR_DEFAULTS;
    options.device = device;
    options.threads = 1;
    t.executor = weft_executor_new(t.graph, &options);
    t.plan = compile(&t, WEFT_TRAIN, WEFT_VALUES(t.loss, update));
    return t;
}

static void stop(const trainer *t) {
    weft_executor_free(t->executor);
    weft_graph_free(t->graph);
}

static weft_tensor images(int batch) {
    return test_random(WEFT_F32, WEFT_SHAPE(BATCH, 1, 8, 8), -1, 1, (uint64_t)batch);
}

static weft_tensor labels(int batch) {
    return test_random(WEFT_I64, WEFT_SHAPE(BATCH), 0, CLASSES, (uint64_t)batch + 100);
}

/* The losses of some steps on two batches in turn. */
static weft_tensor train(const trainer *t, int steps) {
    const weft_tensor losses = test_zeros(WEFT_F64, WEFT_SHAPE(steps));
    for (int i = 0; i < steps; i++) {
        ASSERT_OK(test_run(t->plan, FEEDS({t->x, images(i % 2)}, {t->labels, labels(i % 2)})));
        ((double *)losses.data)[i] = test_at(test_fetch(t->plan, t->loss), 0);
    }
    return losses;
}

/* On a batch that training has not seen, so that cached statistics are not its own. */
static weft_tensor infer(const trainer *t, weft_mode mode) {
    weft_plan *plan = compile(t, mode, WEFT_VALUES(t->logits));
    ASSERT_OK(test_run(plan, FEEDS({t->x, images(2)})));
    return test_fetch(plan, t->logits);
}

static void assert_same_variables(const trainer *a, const trainer *b) {
    const weft_values of_a = weft_graph_variables(a->graph), of_b = weft_graph_variables(b->graph);
    ck_assert_uint_gt(of_a.count, 0);
    for (size_t i = 0; i < of_a.count; i++)
        ASSERT_SAME_BITS(test_variable(a->executor, of_a.items[i]),
                         test_variable(b->executor, of_b.items[i]));
}

REPEATED_TEST(training_and_inference_follow_the_cpu, NETWORKS) {
    const trainer tested = start(_i, test_device()), cpu = start(_i, "cpu");
    const weft_tensor losses = train(&tested, STEPS);
    ASSERT_CLOSE(losses, train(&cpu, STEPS), TOLERANCE);
    ck_assert_double_lt(test_at(losses, STEPS - 2), test_at(losses, 0));
    ASSERT_CLOSE(infer(&tested, WEFT_INFER), infer(&cpu, WEFT_INFER), TOLERANCE);
    ASSERT_CLOSE(infer(&tested, WEFT_INFER_CACHED), infer(&cpu, WEFT_INFER_CACHED), TOLERANCE);
    stop(&tested);
    stop(&cpu);
}

/* On a GPU, the first failure is launched directly, and the second replayed. */
REPEATED_TEST(a_bad_label_changes_no_variable, NETWORKS) {
    const trainer disturbed = start(_i, test_device()), calm = start(_i, test_device());
    const weft_tensor bad = labels(0);
    ((int64_t *)bad.data)[3] = CLASSES + 7;
    for (int round = 0; round < 2; round++) {
        ASSERT_FAILS(
            test_run(disturbed.plan, FEEDS({disturbed.x, images(3)}, {disturbed.labels, bad})),
            WEFT_ERROR_DATA, "17");
        assert_same_variables(&disturbed, &calm);
        if (round > 0)
            ASSERT_SAME_BITS(infer(&disturbed, WEFT_INFER_CACHED), infer(&calm, WEFT_INFER_CACHED));
        ASSERT_SAME_BITS(train(&disturbed, 2), train(&calm, 2));
    }
    stop(&disturbed);
    stop(&calm);
}

REPEATED_TEST(a_checkpoint_moves_between_devices, 2 * NETWORKS) {
    const bool from_cpu = _i % 2;
    const trainer from = start(_i / 2, from_cpu ? "cpu" : test_device());
    const trainer to = start(_i / 2, from_cpu ? test_device() : "cpu");
    weft_save_options options = WEFT_SAVE_DEFAULTS;
    options.statistics = 1;
    train(&from, 3);
    ASSERT_OK(weft_save(from.executor, test_path("model.safetensors"), &options));
    ASSERT_OK(weft_load(to.executor, test_path("model.safetensors"), NULL));
    assert_same_variables(&from, &to);
    ASSERT_CLOSE(infer(&to, WEFT_INFER_CACHED), infer(&from, WEFT_INFER_CACHED), TOLERANCE);
    ASSERT_CLOSE(train(&to, 3), train(&from, 3), TOLERANCE);
    stop(&from);
    stop(&to);
}

/* The CTC loss against its definition, and on the inputs that the op table cannot give it. */
#include "support/fixtures.h"

#define INTEGERS(shape, ...) TENSOR_OF(WEFT_I64, (shape), __VA_ARGS__)

typedef struct problem {
    weft_graph *g;
    weft_value *inputs[4], *losses, *gradient;
} problem;

static problem new_problem(weft_dtype dtype) {
    weft_graph *g = weft_graph_new();
    problem p = {g, .inputs = {weft_input(g, "x", dtype, WEFT_SHAPE(WEFT_ANY, WEFT_ANY, WEFT_ANY)),
                               weft_input(g, "targets", WEFT_I64, WEFT_SHAPE(WEFT_ANY, WEFT_ANY)),
                               weft_input(g, "frames", WEFT_I64, WEFT_SHAPE(WEFT_ANY)),
                               weft_input(g, "labels", WEFT_I64, WEFT_SHAPE(WEFT_ANY))}};
    weft_ctc_loss_options options = WEFT_CTC_LOSS_DEFAULTS;
    options.reduction = WEFT_LOSS_NONE;
    p.losses = weft_ctc_loss(g, p.inputs[0], p.inputs[1], p.inputs[2], p.inputs[3], &options);
    ASSERT_OK(
        weft_gradients(g, weft_sum(g, p.losses, NULL), WEFT_VALUES(p.inputs[0]), &p.gradient));
    return p;
}

#define FEEDS_OF(p, x, targets, frames, labels)                                                    \
    FEEDS({(p).inputs[0], (x)}, {(p).inputs[1], (targets)}, {(p).inputs[2], (frames)},             \
          {(p).inputs[3], (labels)})

/* Returns the losses and the gradient of their sum. */
static const weft_tensor *solve(weft_tensor x, weft_tensor targets, weft_tensor frames,
                                weft_tensor labels) {
    const problem p = new_problem(x.dtype);
    const weft_tensor *results =
        test_evaluate_all(p.g, WEFT_TRAIN, WEFT_VALUES(p.losses, p.gradient),
                          FEEDS_OF(p, x, targets, frames, labels));
    weft_graph_free(p.g);
    return results;
}

enum { FRAMES = 5, CLASSES = 3, PATHS = 243 };

static bool spells(const int *path, weft_tensor target) {
    int64_t spelled = 0;
    for (int t = 0; t < FRAMES; t++)
        if (path[t] != 0 && (t == 0 || path[t] != path[t - 1]) &&
            (spelled == target.shape.dims[1] || test_at(target, spelled++) != path[t]))
            return false;
    return spelled == target.shape.dims[1];
}

/* Some of these targets cannot be spelled, for their length or for a probability of zero. */
REPEATED_TEST(it_is_the_sum_over_every_path, 12) {
    const weft_tensor x =
        test_random(WEFT_F64, WEFT_SHAPE(FRAMES, 1, CLASSES), -3, 0, (uint64_t)_i);
    const weft_tensor target =
        test_random(WEFT_I64, WEFT_SHAPE(1, _i % 6), 1, CLASSES, (uint64_t)_i);
    const weft_tensor gradient = test_zeros(WEFT_F64, x.shape);
    double *log_p = x.data, *slopes = gradient.data, total = 0;
    log_p[_i] = -INFINITY;
    for (int number = 0; number < PATHS; number++) {
        int path[FRAMES];
        double p = 1;
        for (int t = 0, rest = number; t < FRAMES; t++, rest /= CLASSES)
            p *= exp(log_p[t * CLASSES + (path[t] = rest % CLASSES)]);
        p *= spells(path, target);
        total += p;
        for (int t = 0; t < FRAMES; t++)
            slopes[t * CLASSES + path[t]] -= p;
    }
    for (int i = 0; total > 0 && i < FRAMES * CLASSES; i++)
        slopes[i] /= total;
    const weft_tensor *found =
        solve(x, target, INTEGERS(WEFT_SHAPE(1), FRAMES), INTEGERS(WEFT_SHAPE(1), _i % 6));
    ASSERT_ELEMENTS(found[0], 1e-14, -log(total));
    ASSERT_CLOSE(found[1], gradient, 1e-14);
}

TEST(a_nan_counts_only_within_its_own_sequence) {
    const weft_tensor x =
        TENSOR_OF(WEFT_F32, WEFT_SHAPE(2, 2, 2), -1, -2, -1, NAN, NAN, NAN, -1, -2);
    const weft_tensor *found = solve(x, INTEGERS(WEFT_SHAPE(2, 1), 1),
                                     INTEGERS(WEFT_SHAPE(2), 1, 2), INTEGERS(WEFT_SHAPE(2), 1));
    ASSERT_ELEMENTS(found[0], 1e-6, 2, NAN);
    ASSERT_ELEMENTS(found[1], 1e-6, 0, -1, NAN, NAN, 0, 0, NAN, NAN);
}

/* With equal probabilities, n labels that all differ have C(frames + n, 2n) paths. */
TEST(a_long_sequence_in_f32_is_as_accurate_as_a_short_one) {
    const int64_t frames = test_device_is_cpu() ? 6000 : 150, labels = frames / 10 + 2;
    const weft_tensor targets = INTEGERS(WEFT_SHAPE(1, labels), 1, 2, 3);
    const weft_tensor *found =
        solve(TENSOR_OF(WEFT_F32, WEFT_SHAPE(frames, 1, 4), -30), targets,
              INTEGERS(WEFT_SHAPE(1), (double)frames), INTEGERS(WEFT_SHAPE(1), (double)labels));
    const double t = (double)frames, n = (double)labels;
    ASSERT_ELEMENTS(found[0], 1e-7,
                    30 * t - (lgamma(t + n + 1) - lgamma(2 * n + 1) - lgamma(t - n + 1)));
    /* A path that starts with the blank is a path of one frame fewer. */
    ck_assert_double_eq_tol(test_at(found[1], 0), -(t - n) / (t + n), 1e-7);
    ck_assert_double_eq_tol(test_at(found[1], 1), -2 * n / (t + n), 1e-7);
}

/* The first target is too long, and the second's loss is too large for f32. */
TEST(zero_infinity_leaves_nothing_for_check_finite_to_find) {
    weft_graph *g = weft_graph_new();
    weft_value *x =
        weft_constant(g, TENSOR_OF(WEFT_F32, WEFT_SHAPE(2, 2, 2), -1, -1, -3e38, -3e38));
    weft_ctc_loss_options options = WEFT_CTC_LOSS_DEFAULTS;
    options.zero_infinity = 1;
    weft_value *loss = weft_ctc_loss(g, x, weft_constant(g, INTEGERS(WEFT_SHAPE(2, 2), 1)), NULL,
                                     weft_constant(g, INTEGERS(WEFT_SHAPE(2), 2, 1)), &options);
    weft_value *gradient;
    ASSERT_OK(weft_gradients(g, loss, WEFT_VALUES(x), &gradient));
    weft_plan_options checking = WEFT_PLAN_DEFAULTS;
    checking.check_finite = 1;
    weft_executor *executor = test_executor(g, NULL);
    weft_plan *plan = weft_compile(executor, WEFT_TRAIN, WEFT_VALUES(loss, gradient), &checking);
    ASSERT_OK(weft_run(plan));
    ASSERT_ELEMENTS(test_fetch(plan, loss), 0, 0);
    ASSERT_ELEMENTS(test_fetch(plan, gradient), 0, 0);
    weft_executor_free(executor);
    weft_graph_free(g);
}

TEST(threads_do_not_change_the_bits) {
    const int64_t batch = test_device_is_cpu() ? 37 : 2;
    const problem p = new_problem(WEFT_F32);
    const test_feed *feeds = FEEDS_OF(p, test_random(WEFT_F32, WEFT_SHAPE(40, batch, 6), -5, 0, 1),
                                      test_random(WEFT_I64, WEFT_SHAPE(batch, 17), 1, 6, 2),
                                      test_random(WEFT_I64, WEFT_SHAPE(batch), 20, 41, 3),
                                      test_random(WEFT_I64, WEFT_SHAPE(batch), 0, 18, 4));
    const weft_values outputs = WEFT_VALUES(p.losses, p.gradient);
    const weft_tensor *found[2];
    for (int i = 0; i < 2; i++) {
        weft_executor_options options = WEFT_EXECUTOR_DEFAULTS;
        options.threads = 1 + 2 * i;
        weft_executor *executor = test_executor(p.g, &options);
        weft_plan *plan = weft_compile(executor, WEFT_TRAIN, outputs, NULL);
        ASSERT_OK(test_run(plan, feeds));
        found[i] = test_fetch_all(plan, outputs);
        weft_executor_free(executor);
    }
    ASSERT_SAME_BITS(found[0][0], found[1][0]);
    ASSERT_SAME_BITS(found[0][1], found[1][1]);
    weft_graph_free(p.g);
}

static const struct {
    double label, frames, labels;
    const char *message;
} bad_data[] = {{3, 4, 2, "label 3 at position 3 is outside [0, 3)"},
                {-1, 4, 2, "label -1 at position 3 is outside"},
                {0, 4, 2, "label 0 at position 3 is the blank"},
                {1, 5, 2, "input length 5 at position 1 is outside [0, 5)"},
                {1, -1, 2, "input length -1 at position 1"},
                {1, 4, 3, "target length 3 at position 1 is outside [0, 3)"},
                {1, 4, -1, "target length -1 at position 1"}};

REPEATED_TEST(bad_data_is_named, sizeof bad_data / sizeof bad_data[0]) {
    const problem p = new_problem(WEFT_F32);
    const test_feed *feeds = FEEDS_OF(p, test_zeros(WEFT_F32, WEFT_SHAPE(4, 2, 3)),
                                      INTEGERS(WEFT_SHAPE(2, 2), 1, 2, 2, bad_data[_i].label),
                                      INTEGERS(WEFT_SHAPE(2), 4, bad_data[_i].frames),
                                      INTEGERS(WEFT_SHAPE(2), 2, bad_data[_i].labels));
    ASSERT_FAILS(test_try(p.g, p.losses, feeds), WEFT_ERROR_DATA, bad_data[_i].message);
    ASSERT_FAILS(test_try(p.g, p.gradient, feeds), WEFT_ERROR_DATA, bad_data[_i].message);
    weft_graph_free(p.g);
}

TEST(bad_shapes_and_a_second_derivative_are_refused) {
    const problem p = new_problem(WEFT_F32);
    const weft_tensor ones = INTEGERS(WEFT_SHAPE(2), 1);
    ASSERT_FAILS(test_try(p.g, p.losses,
                          FEEDS_OF(p, test_zeros(WEFT_F32, WEFT_SHAPE(4, 2, 3)),
                                   INTEGERS(WEFT_SHAPE(3, 1), 1), ones, ones)),
                 WEFT_ERROR_SHAPE, "the targets must be [batch, labels]");
    ASSERT_FAILS(test_try(p.g, p.losses,
                          FEEDS_OF(p, test_zeros(WEFT_F32, WEFT_SHAPE(4, 2, 0)),
                                   INTEGERS(WEFT_SHAPE(2, 1), 1), ones, ones)),
                 WEFT_ERROR_ARGUMENT, "the blank 0 is no class");
    weft_value *second;
    ASSERT_FAILS(
        weft_gradients(p.g, weft_sum(p.g, p.gradient, NULL), WEFT_VALUES(p.inputs[0]), &second),
        WEFT_ERROR_UNSUPPORTED, "ctc_loss has no second derivative");
    weft_graph_free(p.g);
}

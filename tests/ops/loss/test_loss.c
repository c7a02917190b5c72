#include "support/fixtures.h"

/* f32 takes the fused op, and f64 log-softmax and the NLL. */
static const weft_dtype both_paths[] = {WEFT_F32, WEFT_F64};

typedef struct classifier {
    weft_graph *graph;
    weft_value *logits, *labels, *loss, *gradient;
} classifier;

static classifier build_classifier(weft_dtype dtype, int64_t classes) {
    classifier c = {.graph = weft_graph_new()};
    c.logits = weft_input(c.graph, "logits", dtype, WEFT_SHAPE(WEFT_ANY, classes));
    c.labels = weft_input(c.graph, "labels", WEFT_I64, WEFT_SHAPE(WEFT_ANY));
    c.loss = weft_cross_entropy(c.graph, c.logits, c.labels, NULL);
    ASSERT_OK(weft_gradients(c.graph, c.loss, WEFT_VALUES(c.logits), &c.gradient));
    return c;
}

static const weft_tensor *loss_and_gradient(const classifier *c, weft_tensor logits,
                                            weft_tensor labels) {
    return test_evaluate_all(c->graph, WEFT_TRAIN, WEFT_VALUES(c->loss, c->gradient),
                             FEEDS({c->logits, logits}, {c->labels, labels}));
}

REPEATED_TEST(every_label_ignored_gives_zeros, 2) {
    const classifier c = build_classifier(both_paths[_i], 3);
    const weft_tensor *results =
        loss_and_gradient(&c, test_random(both_paths[_i], WEFT_SHAPE(2, 3), -1, 1, 1),
                          TENSOR_OF(WEFT_I64, WEFT_SHAPE(2), -100));
    ASSERT_ELEMENTS(results[0], 0, 0);
    ASSERT_ELEMENTS(results[1], 0, 0);
    weft_graph_free(c.graph);
}

REPEATED_TEST(a_masked_class_costs_nothing, 2) {
    const classifier c = build_classifier(both_paths[_i], 3);
    const weft_tensor *results =
        loss_and_gradient(&c, TENSOR_OF(both_paths[_i], WEFT_SHAPE(1, 3), 5, -INFINITY, 5),
                          TENSOR_OF(WEFT_I64, WEFT_SHAPE(1), 2));
    ASSERT_ELEMENTS(results[0], 1e-6, M_LN2);
    ASSERT_ELEMENTS(results[1], 1e-6, 0.5, 0, -0.5);
    weft_graph_free(c.graph);
}

TEST(a_whole_vocabulary_keeps_its_accuracy) {
    enum { CLASSES = 50257 };
    const classifier single = build_classifier(WEFT_F32, CLASSES);
    const classifier exact = build_classifier(WEFT_F64, CLASSES);
    const weft_tensor logits = test_random(WEFT_F32, WEFT_SHAPE(3, CLASSES), -120, -100, 2);
    const weft_tensor wide = test_zeros(WEFT_F64, logits.shape);
    ASSERT_OK(weft_tensor_copy(wide, logits));
    const weft_tensor labels = TENSOR_OF(WEFT_I64, WEFT_SHAPE(3), 0, 31337, CLASSES - 1);
    const weft_tensor *actual = loss_and_gradient(&single, logits, labels);
    const weft_tensor *expected = loss_and_gradient(&exact, wide, labels);
    ASSERT_CLOSE(actual[0], expected[0], 1e-6);
    ASSERT_CLOSE(actual[1], expected[1], 1e-7);
    weft_graph_free(single.graph);
    weft_graph_free(exact.graph);
}

REPEATED_TEST(a_bad_label_fails_forward_and_backward, 2) {
    const classifier c = build_classifier(both_paths[_i], 10);
    const test_feed logits = {c.logits, test_zeros(both_paths[_i], WEFT_SHAPE(3, 10))};
    const test_feed high = {c.labels, TENSOR_OF(WEFT_I64, WEFT_SHAPE(3), 9, 0, 12)};
    const test_feed low = {c.labels, TENSOR_OF(WEFT_I64, WEFT_SHAPE(3), 9, -1, 0)};
    ASSERT_FAILS(test_try(c.graph, c.loss, FEEDS(logits, high)), WEFT_ERROR_DATA, "12");
    ASSERT_MESSAGE("position 2");
    ASSERT_FAILS(test_try(c.graph, c.gradient, FEEDS(logits, low)), WEFT_ERROR_DATA, "-1");
    ASSERT_MESSAGE("position 1");
    weft_graph_free(c.graph);
}

TEST(batches_that_differ_only_when_bound_are_refused) {
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_input(g, "x", WEFT_F32, WEFT_SHAPE(WEFT_ANY, 3));
    weft_value *y = weft_input(g, "y", WEFT_F32, WEFT_SHAPE(WEFT_ANY, 3));
    weft_value *labels = weft_input(g, "labels", WEFT_I32, WEFT_SHAPE(WEFT_ANY));
    const test_feed *feeds = FEEDS({x, test_zeros(WEFT_F32, WEFT_SHAPE(4, 3))},
                                   {y, test_zeros(WEFT_F32, WEFT_SHAPE(1, 3))},
                                   {labels, test_zeros(WEFT_I32, WEFT_SHAPE(1))});
    ASSERT_FAILS(test_try(g, weft_mse_loss(g, x, y, NULL), feeds), WEFT_ERROR_SHAPE, "[1, 3]");
    ASSERT_FAILS(test_try(g, weft_cross_entropy(g, x, y, NULL), feeds), WEFT_ERROR_SHAPE, "[1, 3]");
    ASSERT_FAILS(test_try(g, weft_cross_entropy(g, x, labels, NULL), feeds), WEFT_ERROR_SHAPE,
                 "need labels of shape [4], not [1]");
    weft_graph_free(g);
}

static weft_value *zeros(weft_graph *g, weft_dtype dtype, weft_shape shape) {
    return weft_constant(g, test_zeros(dtype, shape));
}

/* Builds mistake number `which`, and returns a part of its message. */
static const char *make_mistake(weft_graph *g, int which) {
    weft_value *x = weft_input(g, "x", WEFT_F32, WEFT_SHAPE(2, 5, 3));
    weft_value *labels = zeros(g, WEFT_I32, WEFT_SHAPE(2, 3)), *gradient;
    weft_cross_entropy_options options = WEFT_CROSS_ENTROPY_DEFAULTS;
    weft_huber_loss_options huber = WEFT_HUBER_LOSS_DEFAULTS;
    switch (which) {
    case 0:
        weft_cross_entropy(g, x, zeros(g, WEFT_I32, WEFT_SHAPE(2, 5)), NULL);
        return "class_axis 1 need labels of shape [2, 3], not [2, 5]";
    case 1:
        weft_cross_entropy(g, x, zeros(g, WEFT_F32, WEFT_SHAPE(2, 3)), NULL);
        return "labels are i32, i64, i8 or u8, not f32";
    case 2:
        options.label_smoothing = 1.5;
        weft_cross_entropy(g, x, labels, &options);
        return "label_smoothing must be from 0 to 1, not 1.5";
    case 3:
        options.class_weights = zeros(g, WEFT_F32, WEFT_SHAPE(3));
        weft_nll_loss(g, x, labels, &options);
        return "the class weights must have the shape [5], not [3]";
    case 4:
        options.class_weights = weft_input(g, "weights", WEFT_F32, WEFT_SHAPE(5));
        weft_gradients(g, weft_cross_entropy(g, x, labels, &options),
                       WEFT_VALUES(options.class_weights), &gradient);
        return "class weights have no gradient";
    case 5:
        weft_mse_loss(g, zeros(g, WEFT_F32, WEFT_SHAPE(4, 1)), zeros(g, WEFT_F32, WEFT_SHAPE(4)),
                      NULL);
        return "mse_loss: the prediction has the shape [4, 1], but the target has [4]";
    case 6:
        weft_bce_with_logits(g, x, weft_cast(g, x, WEFT_F16), NULL);
        return "the prediction is f32, but the target is f16";
    case 7:
        huber.delta = 0;
        weft_huber_loss(g, x, x, &huber);
        return "delta must be positive";
    default:
        weft_l1_loss(g, x, NULL, NULL);
        return "the target of a loss is NULL";
    }
}

REPEATED_TEST(a_mistake_is_named, 9) {
    weft_graph *g = weft_graph_new();
    const char *message = make_mistake(g, _i);
    ck_assert_int_ne(weft_graph_status(g), WEFT_OK);
    ASSERT_MESSAGE(message);
    weft_graph_free(g);
}

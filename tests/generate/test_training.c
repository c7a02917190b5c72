/* Generated training steps follow the library's. */
#include <stdio.h>

#include "generate/twin.h"

enum { ROWS = 6, FEATURES = 9, CLASSES = 5, STEPS = 20 };

typedef struct classifier {
    weft_graph *g;
    weft_executor *executor;
    weft_value *x, *labels, *logits, *loss;
} classifier;

static classifier classifier_in(weft_dtype dtype) {
    classifier c = {.g = weft_graph_new()};
    c.executor = weft_executor_new(c.g, NULL);
    c.x = weft_input(c.g, "x", dtype, WEFT_SHAPE(ROWS, FEATURES));
    c.labels = weft_input(c.g, "labels", WEFT_I64, WEFT_SHAPE(ROWS));
    weft_value *hidden = weft_nn_linear(c.g, "fc", c.x, 19, NULL);
    hidden = weft_gelu(c.g, weft_nn_layer_norm(c.g, "norm", hidden, NULL));
    c.logits = weft_nn_linear(c.g, "head", hidden, CLASSES, NULL);
    c.loss = weft_cross_entropy(c.g, c.logits, c.labels, NULL);
    return c;
}

static weft_plan *training_plan(const classifier *c, weft_value *update) {
    weft_plan *plan = weft_compile(c->executor, WEFT_TRAIN, WEFT_VALUES(c->loss, update), NULL);
    ASSERT_BUILT(plan);
    return plan;
}

static weft_tensor samples(const classifier *c, uint64_t seed) {
    return test_random(weft_value_dtype(c->x), WEFT_SHAPE(ROWS, FEATURES), -2, 2, seed);
}

static weft_tensor labels(uint64_t seed) {
    return test_random(WEFT_I64, WEFT_SHAPE(ROWS), 0, CLASSES, seed);
}

static void train_both(const classifier *c, const twin *t, double tolerance) {
    for (uint64_t step = 0; step < STEPS; step++)
        twin_follows(t, 0, FEEDS({c->x, samples(c, step)}, {c->labels, labels(step)}), tolerance);
    twin_has_the_variables(t, tolerance);
}

static void free_both(const classifier *c, const twin *t) {
    twin_free(t);
    weft_executor_free(c->executor);
    weft_graph_free(c->g);
}

/* Each has other options, so that together they reach all of a step's parts. */
static weft_value *optimizer_number(int number, const classifier *c) {
    weft_training_options training = WEFT_TRAINING_DEFAULTS;
    weft_schedule schedule = WEFT_SCHEDULE_DEFAULTS;
    weft_loss_scaling scaling = WEFT_LOSS_SCALING_DEFAULTS;
    weft_sgd_options sgd = {sizeof sgd, &training, 0.1, 0.01, .momentum = 0.9, .nesterov = 1};
    weft_adam_options adam = {sizeof adam, &training, 0.01, 0.1, 0.9, 0.99, 1e-8, .amsgrad = 1};
    weft_rmsprop_options rmsprop = {sizeof rmsprop, &training, 0.01, 0, 0.9, 1e-6, 0.5, 1};
    weft_lamb_options lamb = {sizeof lamb, &training, 0.01, 0.01, 0.9, 0.99, 1e-6};
    schedule.kind = WEFT_SCHEDULE_COSINE;
    schedule.warmup_steps = 3;
    schedule.total_steps = STEPS;
    scaling.growth_interval = 4;
    training.schedule = number == 0 ? &schedule : NULL;
    training.max_gradient_norm = number < 2 ? 0.3 : 0;
    training.loss_scaling = number == 1 ? &scaling : NULL;
    training.accumulation_steps = number == 2 ? 3 : 1;
    return number == 0   ? weft_sgd(c->g, c->loss, &sgd)
           : number == 1 ? weft_adam(c->g, c->loss, &adam)
           : number == 2 ? weft_rmsprop(c->g, c->loss, &rmsprop)
                         : weft_lamb(c->g, c->loss, &lamb);
}

REPEATED_TEST(each_optimizer_follows_the_library_in_f64, 4) {
    const classifier c = classifier_in(WEFT_F64);
    const twin t = TWIN_OF(training_plan(&c, optimizer_number(_i, &c)));
    train_both(&c, &t, 1e-9);
    free_both(&c, &t);
}

/* The second function must see the trained weights, and the frozen ones must take no RAM. */
TEST(a_subset_trains_at_a_rate_that_changes) {
    const classifier c = classifier_in(WEFT_F32);
    weft_training_options training = WEFT_TRAINING_DEFAULTS;
    training.frozen = WEFT_VALUES(weft_find(c.g, "fc.weight"), weft_find(c.g, "head.bias"));
    weft_adamw_options adamw = WEFT_ADAMW_DEFAULTS;
    adamw.training = &training;
    weft_value *update = weft_adamw(c.g, c.loss, &adamw);
    const twin t = TWIN_OF(training_plan(&c, update),
                           weft_compile(c.executor, WEFT_INFER, WEFT_VALUES(c.logits), NULL));
    ck_assert(strstr(t.code->source, "static const float frozen_fc_weight[171]"));
    ck_assert(!strstr(t.code->header, "fc.weight") && strstr(t.code->header, "fc.bias"));
    train_both(&c, &t, 1e-5);
    ASSERT_OK(weft_set_learning_rate(c.executor, update, 0.02));
    ((void (*)(void *, double))twin_symbol(&t, "net_set_learning_rate"))(t.model, 0.02);
    train_both(&c, &t, 1e-4);
    twin_follows(&t, 1, FEEDS({c.x, samples(&c, 99)}), 1e-4);
    free_both(&c, &t);
}

TEST(a_bad_label_changes_nothing) {
    const classifier c = classifier_in(WEFT_F32);
    weft_plan *plan = training_plan(&c, weft_adamw(c.g, c.loss, NULL));
    ASSERT_OK(test_run(plan, FEEDS({c.x, samples(&c, 7)}, {c.labels, labels(7)})));
    const twin t = TWIN_OF(plan); /* so it starts from a step that has been taken */
    size_t size = 0;
    const void *before = twin_checkpoint(&t, &size);
    const weft_tensor loss = TENSOR_OF(WEFT_F32, WEFT_SCALAR_SHAPE, 42);
    const int64_t bad_labels[] = {CLASSES, -1, INT64_C(1) << 32};
    for (int i = 0; i < 3; i++) {
        const weft_tensor bad = labels(1);
        ((int64_t *)bad.data)[ROWS - 1] = bad_labels[i];
        const int step = twin_call(&t, 0, FEEDS({c.x, samples(&c, 1)}, {c.labels, bad}), &loss);
        char comment[64];
        (void)snprintf(comment, sizeof comment, "/* %d. cross_entropy", step);
        ck_assert_msg(strstr(t.code->source, comment), "it returned %d", step);
    }
    ASSERT_ELEMENTS(loss, 0, 42);
    ck_assert_mem_eq(twin_checkpoint(&t, &size), before, size);
    train_both(&c, &t, 1e-5);
    free_both(&c, &t);
}

TEST(the_cached_mode_reads_what_training_saved) {
    const classifier c = classifier_in(WEFT_F32);
    weft_plan *cached = weft_compile(c.executor, WEFT_INFER_CACHED, WEFT_VALUES(c.logits), NULL);
    weft_code_function alone = WEFT_CODE_FUNCTION_DEFAULTS;
    alone.plan = cached;
    ck_assert_ptr_null(weft_generate("net", &alone, 1));
    ASSERT_FAILS(weft_last_status(), WEFT_ERROR_STATE, "norm.saved_statistics has no value");
    twin t = TWIN_OF(training_plan(&c, weft_sgd(c.g, c.loss, NULL)), cached);
    ck_assert_int_eq(twin_call(&t, 1, FEEDS({c.x, samples(&c, 50)}), NULL), -1);
    train_both(&c, &t, 1e-5);
    twin_follows(&t, 1, FEEDS({c.x, samples(&c, 50)}), 1e-5);
    twin_free(&t);
    t = TWIN_OF(cached); /* whose statistics are now constants */
    twin_follows(&t, 0, FEEDS({c.x, samples(&c, 51)}), 1e-5);
    free_both(&c, &t);
}

TEST(only_the_rows_that_were_read_take_a_lazy_step) {
    classifier c = {.g = weft_graph_new()};
    c.executor = weft_executor_new(c.g, NULL);
    c.labels = weft_input(c.g, "ids", WEFT_I64, WEFT_SHAPE(ROWS));
    weft_value *rows = weft_nn_embedding(c.g, "table", c.labels, 40, 3, NULL);
    c.loss = weft_sum(c.g, weft_square(c.g, rows), NULL);
    weft_adam_options adam = WEFT_ADAM_DEFAULTS;
    adam.lazy = 1;
    const twin t = TWIN_OF(training_plan(&c, weft_adam(c.g, c.loss, &adam)));
    for (uint64_t step = 0; step < STEPS; step++)
        twin_follows(&t, 0, FEEDS({c.labels, test_random(WEFT_I64, WEFT_SHAPE(ROWS), 0, 12, step)}),
                     1e-5);
    twin_has_the_variables(&t, 1e-5);
    free_both(&c, &t);
}

/* ---- RAM ---- */

static weft_value *conv_block(weft_graph *g, const char *name, weft_value *x, weft_shape kernel,
                              int64_t channels, const weft_conv_options *options) {
    weft_scope_begin(g, name);
    x = weft_nn_conv(g, "conv", x, channels, kernel, options);
    x = weft_relu(g, weft_nn_batch_norm(g, "norm", x, NULL));
    weft_scope_end(g);
    return x;
}

/* A depthwise-separable network on one spectrogram. With 64 channels it has 23,756 parameters. */
static classifier keyword_spotter(weft_dtype dtype, int64_t channels) {
    classifier c = {.g = weft_graph_new()};
    c.executor = weft_executor_new(c.g, NULL);
    c.x = weft_input(c.g, "x", dtype, WEFT_SHAPE(1, 1, 49, 10));
    c.labels = weft_input(c.g, "labels", WEFT_I64, WEFT_SHAPE(1));
    weft_conv_options first = WEFT_CONV_DEFAULTS, depthwise = WEFT_CONV_DEFAULTS;
    first.stride[0] = first.stride[1] = 2;
    first.padding[0] = 5;
    first.padding[1] = depthwise.padding[0] = depthwise.padding[1] = 1;
    depthwise.groups = channels;
    weft_value *y = conv_block(c.g, "first", c.x, WEFT_SHAPE(10, 4), channels, &first);
    for (char name[] = "0"; *name < '8'; ++*name)
        y = *name % 2 ? conv_block(c.g, name, y, WEFT_SHAPE(1, 1), channels, NULL)
                      : conv_block(c.g, name, y, WEFT_SHAPE(3, 3), channels, &depthwise);
    y = weft_flatten(c.g, weft_avg_pool(c.g, y, WEFT_SHAPE(25, 5), NULL), 1, -1);
    c.logits = weft_nn_linear(c.g, "head", y, 12, NULL);
    c.loss = weft_cross_entropy(c.g, c.logits, c.labels, NULL);
    return c;
}

static weft_plan *frugal_plan(const classifier *c) {
    weft_plan_options options = WEFT_PLAN_DEFAULTS;
    options.recompute = 2;
    return weft_compile(c->executor, WEFT_TRAIN,
                        WEFT_VALUES(c->loss, weft_sgd(c->g, c->loss, NULL)), &options);
}

TEST(a_keyword_spotter_trains_in_256_kilobytes) {
    const classifier c = keyword_spotter(WEFT_F32, 64);
    weft_code_function functions[] = {WEFT_CODE_FUNCTION_DEFAULTS, WEFT_CODE_FUNCTION_DEFAULTS};
    functions[0].plan = weft_compile(c.executor, WEFT_INFER, WEFT_VALUES(c.logits), NULL);
    functions[1].plan = frugal_plan(&c);
    weft_code *code = weft_generate("spotter", functions, 2);
    ASSERT_BUILT(code);
    ck_assert_uint_le(code->ram_bytes + code->stack_bytes, 256000);
    weft_code_free(code);
    weft_executor_free(c.executor);
    weft_graph_free(c.g);
}

/* Layers are computed again from weights while those of later layers have had their update. */
TEST(early_updates_and_recomputation_change_no_result) {
    const classifier c = keyword_spotter(WEFT_F64, 4);
    const twin t = TWIN_OF(frugal_plan(&c));
    const char *update = strstr(t.code->source, "/* The update of 7.conv.weight */");
    ck_assert(update && strstr(update, ". first.conv (conv)"));
    for (uint64_t step = 0; step < 3; step++)
        twin_follows(&t, 0,
                     FEEDS({c.x, test_random(WEFT_F64, weft_value_shape(c.x), -1, 1, step)},
                           {c.labels, test_random(WEFT_I64, WEFT_SHAPE(1), 0, 12, step)}),
                     1e-10);
    twin_has_the_variables(&t, 1e-10);
    free_both(&c, &t);
}

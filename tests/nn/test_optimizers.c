/* Each optimizer against its textbook form in float64. tests/peers/optimizers.py compares the same
 * configurations with PyTorch. */
#include "support/fixtures.h"

enum { COUNT = 37, STEPS = 100 };

typedef enum algorithm { SGD, ADAM, ADAMW, ADAGRAD, RMSPROP, LAMB } algorithm;

typedef struct recipe {
    algorithm algorithm;
    bool variant; /* Nesterov, AMSGrad or centered */
    double rate, decay, momentum, dampening, rate_decay, initial_sum;
} recipe;

static const recipe recipes[] = {
    {SGD, .rate = 0.05},
    {SGD, .rate = 0.01, .decay = 0.1, .momentum = 0.9, .dampening = 0.25},
    {SGD, true, .rate = 0.01, .decay = 0.1, .momentum = 0.9},
    {ADAM, .rate = 0.01, .decay = 0.1},
    {ADAM, true, .rate = 0.01},
    {ADAMW, .rate = 0.01, .decay = 0.1},
    {ADAMW, true, .rate = 0.01, .decay = 0.1},
    {ADAGRAD, .rate = 0.1},
    {ADAGRAD, .rate = 0.1, .decay = 0.1, .rate_decay = 0.02, .initial_sum = 0.5},
    {RMSPROP, .rate = 0.01},
    {RMSPROP, true, .rate = 0.002, .decay = 0.1, .momentum = 0.8},
    {LAMB, .rate = 0.01, .decay = 0.1},
};

static weft_value *build(weft_graph *g, const recipe *r, const weft_training_options *training) {
    const weft_sgd_options sgd = {sizeof sgd,  training,     r->rate,    r->decay,
                                  r->momentum, r->dampening, r->variant, 0};
    const weft_adam_options adam = {sizeof adam, training, r->rate,    r->decay, 0.9,
                                    0.95,        1e-8,     r->variant, 0};
    const weft_adagrad_options adagrad = {sizeof adagrad, training,       r->rate, r->decay,
                                          r->rate_decay,  r->initial_sum, 1e-8};
    const weft_rmsprop_options rmsprop = {sizeof rmsprop, training,    r->rate,    r->decay, 0.95,
                                          1e-8,           r->momentum, r->variant, 0};
    const weft_lamb_options lamb = {sizeof lamb, training, r->rate, r->decay, 0.9, 0.95, 1e-8};
    switch (r->algorithm) {
    case SGD:
        return weft_sgd(g, NULL, &sgd);
    case ADAM:
        return weft_adam(g, NULL, &adam);
    case ADAMW:
        return weft_adamw(g, NULL, &adam);
    case ADAGRAD:
        return weft_adagrad(g, NULL, &adagrad);
    case RMSPROP:
        return weft_rmsprop(g, NULL, &rmsprop);
    default:
        return weft_lamb(g, NULL, &lamb);
    }
}

typedef struct history {
    double velocity, mean, square, largest_square, sum;
} history;

/* What the rate multiplies, at step t from 1. */
static double direction(const recipe *r, history *h, double weight, double gradient, int t) {
    const bool decoupled = r->algorithm == ADAMW || r->algorithm == LAMB;
    const double g = decoupled ? gradient : gradient + r->decay * weight;
    h->square = 0.95 * h->square + 0.05 * g * g;
    switch (r->algorithm) {
    case SGD:
        h->velocity = t == 1 ? g : r->momentum * h->velocity + (1 - r->dampening) * g;
        return r->variant ? g + r->momentum * h->velocity : h->velocity;
    case ADAGRAD:
        h->sum += g * g;
        return g / (sqrt(r->initial_sum + h->sum) + 1e-8) / (1 + (t - 1) * r->rate_decay);
    case RMSPROP:
        h->mean = r->variant ? 0.95 * h->mean + 0.05 * g : 0;
        h->velocity = r->momentum * h->velocity + g / (sqrt(h->square - h->mean * h->mean) + 1e-8);
        return h->velocity;
    default:
        h->mean = 0.9 * h->mean + 0.1 * g;
        h->largest_square = r->variant ? fmax(h->largest_square, h->square) : h->square;
        return h->mean / (1 - pow(0.9, t)) / (sqrt(h->largest_square / (1 - pow(0.95, t))) + 1e-8) +
               (decoupled ? r->decay * weight : 0);
    }
}

static void reference_step(const recipe *r, history *histories, double *weights,
                           weft_tensor gradients, int t) {
    double directions[COUNT], weight_norm = 0, direction_norm = 0;
    for (int i = 0; i < COUNT; i++) {
        directions[i] = direction(r, &histories[i], weights[i], test_at(gradients, i), t);
        weight_norm = hypot(weight_norm, weights[i]);
        direction_norm = hypot(direction_norm, directions[i]);
    }
    const double trust = r->algorithm == LAMB ? weight_norm / direction_norm : 1;
    for (int i = 0; i < COUNT; i++)
        weights[i] -= r->rate * trust * directions[i];
}

REPEATED_TEST(follows_the_reference_for_a_hundred_steps, 4 * sizeof recipes / sizeof *recipes) {
    const weft_dtype dtype = (weft_dtype[]){WEFT_F32, WEFT_F64, WEFT_F16, WEFT_BF16}[_i % 4];
    const recipe *r = &recipes[_i / 4];
    const weft_tensor first = test_random(dtype, WEFT_SHAPE(COUNT), -1, 1, 1);
    weft_graph *g = weft_graph_new();
    weft_value *w = weft_parameter(g, "w", dtype, first.shape,
                                   (weft_initializer){WEFT_INIT_COPY, .tensor = &first});
    weft_value *dw = weft_input(g, "dw", dtype, first.shape);
    weft_training_options training = WEFT_TRAINING_DEFAULTS;
    training.parameters = WEFT_VALUES(w);
    training.gradients = WEFT_VALUES(dw);
    weft_value *update = build(g, r, &training);
    weft_executor *executor = test_executor(g, NULL);
    weft_plan *plan = weft_compile(executor, WEFT_TRAIN, WEFT_VALUES(update), NULL);

    const weft_tensor expected = test_zeros(WEFT_F64, first.shape);
    ASSERT_OK(weft_tensor_copy(expected, first));
    history histories[COUNT] = {0};
    for (int t = 1; t <= STEPS; t++) {
        const double size = t % 40 < 10 ? 2 : 0.25; /* so that AMSGrad's maximum matters */
        const weft_tensor gradients = test_random(dtype, first.shape, -size, size, (uint64_t)t + 1);
        ASSERT_OK(test_run(plan, FEEDS({dw, gradients})));
        reference_step(r, histories, expected.data, gradients, t);
    }
    ASSERT_CLOSE(test_variable(executor, w), expected, test_tolerance(dtype));
    if (weft_dtype_size(dtype) == 2)
        ASSERT_CLOSE(test_variable(executor, weft_find(g, "optimizer.w.master")), expected,
                     test_tolerance(WEFT_F32));
    weft_executor_free(executor);
    weft_graph_free(g);
}

/* A checkpoint can hold any count. */
TEST(the_largest_count_of_clean_steps_does_not_overflow) {
    weft_graph *g = weft_graph_new();
    weft_training_options training = WEFT_TRAINING_DEFAULTS;
    training.loss_scaling = &(weft_loss_scaling)WEFT_LOSS_SCALING_DEFAULTS;
    weft_sgd_options options = WEFT_SGD_DEFAULTS;
    options.training = &training;
    weft_value *w = weft_parameter(g, "w", WEFT_F32, WEFT_SCALAR_SHAPE, weft_init_fill(1));
    weft_value *update = weft_sgd(g, w, &options), *count = weft_find(g, "optimizer.clean_steps");
    weft_executor *executor = test_executor(g, NULL);
    ASSERT_OK(weft_write_variable(executor, count, WEFT_SCALAR(&(int64_t){INT64_MAX})));
    ASSERT_OK(weft_run(weft_compile(executor, WEFT_TRAIN, WEFT_VALUES(update), NULL)));
    ASSERT_ELEMENTS(test_variable(executor, count), 0, 0);
    weft_executor_free(executor);
    weft_graph_free(g);
}

TEST(a_null_update_is_not_blamed_on_an_older_failure) {
    weft_graph *g = weft_graph_new();
    weft_executor *executor = test_executor(g, NULL);
    ck_assert_ptr_null(weft_compile(executor, WEFT_TRAIN, (weft_values){0}, NULL));
    ASSERT_FAILS(weft_set_learning_rate(executor, NULL, 1), WEFT_ERROR_ARGUMENT, "update is NULL");
    weft_executor_free(executor);
    weft_graph_free(g);
}

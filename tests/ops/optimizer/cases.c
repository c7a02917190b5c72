/* First steps only. tests/nn follows each optimizer for a hundred. */
#include "support/op_case.h"

static const double rate = 0.125, decay = 0.25;

/* Inputs: two parameters, then their gradients. */
static weft_training_options pairs_of(op_build *b) {
    weft_training_options training = WEFT_TRAINING_DEFAULTS;
    training.parameters = (weft_values){b->in, 2};
    training.gradients = (weft_values){b->in + 2, 2};
    return training;
}

static weft_value *build_adamw(op_build *b) {
    const weft_training_options training = pairs_of(b);
    weft_adamw_options options = WEFT_ADAMW_DEFAULTS;
    options.training = &training;
    options.learning_rate = rate;
    options.weight_decay = decay;
    return weft_adamw(b->graph, NULL, &options);
}

static double adam_direction(double weight, double gradient, double epsilon) {
    return gradient / (fabs(gradient) + epsilon) + decay * weight;
}

static void adamw_reference(op_reference *r) {
    for (int input = 0; input < 2; input++) {
        double *weights = op_updated(r, input);
        for (int64_t i = 0; i < r->in[input].count; i++)
            weights[i] -= rate * adam_direction(weights[i], r->in[input + 2].data[i], 1e-8);
    }
}

static weft_value *build_lamb(op_build *b) {
    const weft_training_options training = pairs_of(b);
    weft_lamb_options options = WEFT_LAMB_DEFAULTS;
    options.training = &training;
    options.learning_rate = rate;
    options.weight_decay = decay;
    return weft_lamb(b->graph, NULL, &options);
}

static void lamb_reference(op_reference *r) {
    for (int input = 0; input < 2; input++) {
        double *weights = op_updated(r, input), weight_squares = 0, direction_squares = 0;
        const double *gradients = r->in[input + 2].data;
        for (int64_t i = 0; i < r->in[input].count; i++) {
            weight_squares += weights[i] * weights[i];
            direction_squares += pow(adam_direction(weights[i], gradients[i], 1e-6), 2);
        }
        const bool has_ratio = weight_squares > 0 && direction_squares > 0;
        for (int64_t i = 0; i < r->in[input].count; i++)
            weights[i] -= rate * (has_ratio ? sqrt(weight_squares / direction_squares) : 1) *
                          adam_direction(weights[i], gradients[i], 1e-6);
    }
}

#define BUILD_WITHOUT_DECAY(name, defaults)                                                        \
    static weft_value *build_##name(op_build *b) {                                                 \
        const weft_training_options training = pairs_of(b);                                        \
        weft_##name##_options options = defaults;                                                  \
        options.training = &training;                                                              \
        options.learning_rate = rate;                                                              \
        return weft_##name(b->graph, NULL, &options);                                              \
    }
BUILD_WITHOUT_DECAY(sgd, WEFT_SGD_DEFAULTS)
BUILD_WITHOUT_DECAY(adam, WEFT_ADAM_DEFAULTS)
BUILD_WITHOUT_DECAY(adagrad, WEFT_ADAGRAD_DEFAULTS)
BUILD_WITHOUT_DECAY(rmsprop, WEFT_RMSPROP_DEFAULTS)

/* The first step of each of those is -rate g / (p |g| + q), where p and q are the row's reals. */
static void first_step_reference(op_reference *r) {
    const double p = r->row->reals[0], q = r->row->reals[1];
    for (int input = 0; input < 2; input++) {
        double *weights = op_updated(r, input);
        const double *gradients = r->in[input + 2].data;
        for (int64_t i = 0; i < r->in[input].count; i++)
            weights[i] -= rate * gradients[i] / (p ? p * fabs(gradients[i]) + q : q);
    }
}

/* The loss is a bowl round input 1, whose bottom a few iterations find. */
static weft_value *build_lbfgs(op_build *b) {
    weft_lbfgs_options options = WEFT_LBFGS_DEFAULTS;
    options.iterations = options.history = 3;
    return weft_lbfgs(b->graph, weft_mse_loss(b->graph, b->in[0], b->in[1], NULL), &options);
}

static weft_value *build_average(op_build *b) {
    weft_name(b->graph, b->in[0], "model.w");
    weft_name(b->graph, b->in[1], "average.w");
    return weft_moving_average(b->graph, NULL, "model", "average", 0.5);
}

/* The variable ints[0] becomes the other input. */
static void copy_reference(op_reference *r) {
    const int to = (int)r->row->ints[0];
    memcpy(op_updated(r, to), r->in[1 - to].data, (size_t)r->in[to].count * sizeof(double));
}

static const op_excuse search_excuses[] = {
    {"A search takes no step where the loss is not finite, or its slope is within the tolerance.",
     OP_AT_INFINITIES | OP_AT_TINY | OP_AT_HUGE | OP_AT_LARGEST},
    {"A bottom at zero is missed by a rounding error of the start.", OP_AT_ZEROS,
     .inputs = OP_INPUT(1)},
    {0}};

static weft_value *build_norm(op_build *b) {
    return weft_global_norm(b->graph, (weft_values){b->in, 3});
}

static void norm_reference(op_reference *r) {
    double squares = 0;
    for (int input = 0; input < 3; input++)
        for (int64_t i = 0; i < r->in[input].count; i++)
            squares += r->in[input].data[i] * r->in[input].data[i];
    *op_output(r, 0, WEFT_SCALAR_SHAPE) = sqrt(squares);
    r->out[0].dtype = WEFT_F64;
}

static const op_excuse step_excuses[] = {
    {"The second moment is a square, and is stored in f32.", OP_AT_HUGE | OP_AT_LARGEST,
     .inputs = OP_INPUT(2), .dtypes = OP_RANGE_OF_F32},
    {"The same holds for the other gradient.", OP_AT_HUGE | OP_AT_LARGEST, .inputs = OP_INPUT(3),
     .dtypes = OP_RANGE_OF_F32},
    {"The first moment is a tenth of the gradient, and underflows in f32.", OP_AT_TINY,
     .inputs = OP_INPUT(1) | OP_INPUT(3), .dtypes = OP_RANGE_OF_F32},
    {0}};

#define ADAMW build_adamw, .excuses = step_excuses, .reference = adamw_reference
#define LAMB build_lamb, .excuses = step_excuses, .reference = lamb_reference
#define PAIRS(first, second)                                                                       \
    {                                                                                              \
        {DIMS(first), .flags = IN_VARIABLE}, {DIMS(3, second), .flags = IN_VARIABLE},              \
            {DIMS(first)}, {DIMS(3, second)},                                                      \
    }

/* clang-format off */
static const op_case rows[] = {
    {"adamw", ADAMW, PAIRS(37, 401), .flags = OP_NO_GRADIENT},
    {"adamw_with_empty", ADAMW, PAIRS(0, 5), .flags = OP_NO_GRADIENT},
    {"adamw_threaded", ADAMW, PAIRS(4500, 15001), .flags = OP_NO_GRADIENT,
     .dtypes = OP_TYPE(WEFT_F32)},
    {"lamb", LAMB, PAIRS(37, 401), .flags = OP_NO_GRADIENT},
    {"lamb_threaded", LAMB, PAIRS(0, 12001), .flags = OP_NO_GRADIENT,
     .dtypes = OP_TYPE(WEFT_F32)},
    {"sgd", build_sgd, first_step_reference, PAIRS(37, 5), .reals = {0, 1}, .flags = OP_NO_GRADIENT},
    {"adam", build_adam, first_step_reference, PAIRS(37, 5), .reals = {1, 1e-8},
     .flags = OP_NO_GRADIENT, .excuses = step_excuses},
    {"adagrad", build_adagrad, first_step_reference, PAIRS(37, 5), .reals = {1, 1e-10},
     .flags = OP_NO_GRADIENT, .excuses = step_excuses},
    {"rmsprop", build_rmsprop, first_step_reference, PAIRS(37, 5), .reals = {0.1, 1e-8},
     .flags = OP_NO_GRADIENT, .excuses = step_excuses},
    {"lbfgs", build_lbfgs, copy_reference, {{DIMS(5), .flags = IN_VARIABLE}, {DIMS(5)}},
     .flags = OP_NO_GRADIENT, .dtypes = OP_TYPE(WEFT_F32) | OP_TYPE(WEFT_F64),
     .excuses = search_excuses},
    {"moving_average", build_average, copy_reference,
     {{DIMS(5), .flags = IN_VARIABLE}, {DIMS(5), .flags = IN_VARIABLE}}, .ints = {1},
     .flags = OP_NO_GRADIENT},
    {"global_norm", build_norm, norm_reference, {{DIMS(3, 67)}, {DIMS(0)}, {NO_DIMS}},
     .flags = OP_NO_GRADIENT, .dtypes = OP_FLOATS & ~OP_TYPE(WEFT_F64)},
    {"global_norm_f64", build_norm, norm_reference, {{DIMS(9000)}, {DIMS(0)}, {NO_DIMS}},
     .flags = OP_NO_GRADIENT, .dtypes = OP_TYPE(WEFT_F64)},
    {"global_norm_past_f32", build_norm, norm_reference,
     {{DIMS(20), .low = 1e30, .high = 2e30}, {DIMS(5)}, {DIMS(2)}},
     .flags = OP_NO_GRADIENT, .dtypes = OP_TYPE(WEFT_F32)},
    {"global_norm_threaded", build_norm, norm_reference, {{DIMS(9000)}, {DIMS(7)}, {DIMS(125000)}},
     .flags = OP_NO_GRADIENT, .dtypes = OP_TYPE(WEFT_F32)},
};
/* clang-format on */
OP_CASES(optimizer, rows)

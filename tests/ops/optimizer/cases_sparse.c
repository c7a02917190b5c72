/* Updates by rows. Inputs: a table, indices and a source. ints[0] is the axis. */
#include "support/op_case.h"

static const double rate = 0.125;

static weft_value *build_add_in_place(op_build *b) {
    return weft_assign(b->graph, b->in[0],
                       weft_index_add(b->graph, b->in[0], b->row->ints[0], b->in[1], b->in[2]));
}

/* For a matrix. */
static void add_source(const op_reference *r, double *table) {
    const int64_t width = r->in[0].shape.dims[1], count = r->in[1].count;
    for (int64_t i = 0; i < r->in[2].count; i++) {
        const int64_t place = r->row->ints[0] == 0
                                  ? (int64_t)r->in[1].data[i / width] * width + i % width
                                  : i / count * width + (int64_t)r->in[1].data[i % count];
        table[place] += r->in[2].data[i];
    }
}

static void add_in_place_reference(op_reference *r) {
    add_source(r, op_updated(r, 0));
}

/* The source is the gradient of the rows that are looked up. ints[1] chooses lazy Adam. */
static weft_value *build_step(op_build *b) {
    weft_value *gradient =
        weft_index_add(b->graph, weft_zeros_like(b->graph, b->in[0]), 0, b->in[1], b->in[2]);
    weft_training_options training = WEFT_TRAINING_DEFAULTS;
    training.parameters = (weft_values){b->in, 1};
    training.gradients = (weft_values){&gradient, 1};
    weft_sgd_options sgd = WEFT_SGD_DEFAULTS;
    weft_adam_options adam = WEFT_ADAM_DEFAULTS;
    sgd.training = adam.training = &training;
    sgd.learning_rate = adam.learning_rate = rate;
    adam.epsilon = 0.01;
    adam.lazy = 1;
    return b->row->ints[1] ? weft_adam(b->graph, NULL, &adam) : weft_sgd(b->graph, NULL, &sgd);
}

static void step_reference(op_reference *r) {
    double *table = op_updated(r, 0), *g = test_allocate((size_t)r->in[0].count, sizeof *g);
    add_source(r, g);
    for (int64_t i = 0; i < r->in[0].count; i++)
        table[i] -= rate * g[i] / (r->row->ints[1] ? fabs(g[i]) + 0.01 / sqrt(1 - 0.999) : 1);
}

static const op_excuse sgd_excuses[] = {
    {"A row's gradient is a sum that must fit the type.", OP_AT_LARGEST, .inputs = OP_INPUT(2)},
    {0}};
static const op_excuse adam_excuses[] = {{"The second moment is a square, and must fit its type.",
                                          OP_AT_HUGE | OP_AT_LARGEST, .inputs = OP_INPUT(2)},
                                         {0}};

#define TABLE(...)                                                                                 \
    { DIMS(__VA_ARGS__), .flags = IN_VARIABLE }
#define LOOKUPS                                                                                    \
    {DIMS(2, 3), WEFT_I64, ELEMENTS(7, 2, 7, 0, 2, 7)}, {                                          \
        DIMS(2, 3, 11)                                                                             \
    }

/* clang-format off */
static const op_case sparse_rows[] = {
    {"add_in_place", build_add_in_place, add_in_place_reference, {TABLE(8, 11), LOOKUPS},
     .flags = OP_NO_GRADIENT},
    {"add_in_place_to_columns", build_add_in_place, add_in_place_reference,
     {TABLE(3, 9), {DIMS(4), WEFT_I32, ELEMENTS(8, 1, 8, 0)}, {DIMS(3, 4)}}, .ints = {1},
     .flags = OP_NO_GRADIENT, .dtypes = OP_TYPE(WEFT_F32)},
    {"sparse_sgd", build_step, step_reference, {TABLE(8, 11), LOOKUPS}, .flags = OP_NO_GRADIENT,
     .excuses = sgd_excuses},
    {"lazy_adam", build_step, step_reference, {TABLE(8, 11), LOOKUPS}, .ints = {0, true},
     .flags = OP_NO_GRADIENT, .excuses = adam_excuses},
};
/* clang-format on */
OP_CASES(optimizer, sparse_rows)

/* Usage: record_model NAME. Generates a model of models.c, and records what the library computes
 * with it, for replay.c. It writes these into the current folder:
 *
 *     net.c, net.h        net_run() and net_train()
 *     frozen.c, frozen.h  frozen_run() alone
 *     ports.h             the types and lengths of x, y and the target
 *     recording           entries, each a letter and then the bytes of some tensors
 *
 * 'r' is a run, with x and y. 't' is a training step, with x, the target and the loss. After
 * the calls, each 'w' is a trained weight: its name, a newline and its elements. */
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

#include "models.h"

enum { STEPS = 20, STEPS_BETWEEN_RUNS = 5 };

typedef struct recorder {
    weft_value *x, *y, *target, *loss;
    weft_plan *run, *train;
    FILE *file;
} recorder;

static void check(bool succeeded, const char *message) {
    if (!succeeded) {
        (void)fprintf(stderr, "%s\n", message ? message : weft_last_error());
        exit(1);
    }
}

static weft_value *add_update(weft_graph *g, weft_value *loss, training kind) {
    weft_lbfgs_options lbfgs = WEFT_LBFGS_DEFAULTS;
    lbfgs.iterations = 2;
    lbfgs.history = 5;
    weft_sgd_options sgd = WEFT_SGD_DEFAULTS;
    sgd.learning_rate = 0.01; /* so that every layer moves by far more than the tolerance */
    return kind == ADAMW   ? weft_adamw(g, loss, NULL)
           : kind == LBFGS ? weft_lbfgs(g, loss, &lbfgs)
                           : weft_sgd(g, loss, &sgd);
}

static recorder build(weft_graph *g, weft_executor *executor, const model *m) {
    recorder r = {.x = weft_input(g, "x", m->dtype, m->shape)};
    r.y = m->build(g, r.x);
    check(weft_graph_status(g) == WEFT_OK, NULL);
    const weft_shape shape = weft_value_shape(r.y);
    if (m->classifies) {
        r.target = weft_input(g, "target", WEFT_I64, WEFT_SHAPE(shape.dims[0]));
        r.loss = weft_cross_entropy(g, r.y, r.target, NULL);
    } else {
        r.target = weft_input(g, "target", m->dtype, shape);
        r.loss = weft_mse_loss(g, r.y, r.target, NULL);
    }
    weft_value *update = add_update(g, r.loss, m->training);
    weft_plan_options options = WEFT_PLAN_DEFAULTS;
    options.recompute = m->training == SGD_IN_LITTLE_MEMORY ? 2 : 0;
    r.run = weft_compile(executor, WEFT_INFER, WEFT_VALUES(r.y), NULL);
    r.train = weft_compile(executor, WEFT_TRAIN, WEFT_VALUES(r.loss, update), &options);
    check(r.run && r.train, NULL);
    return r;
}

static void generate(const recorder *r, const char *name, size_t count) {
    weft_code_function functions[] = {WEFT_CODE_FUNCTION_DEFAULTS, WEFT_CODE_FUNCTION_DEFAULTS};
    functions[0].plan = r->run;
    functions[1].plan = r->train;
    weft_code *code = weft_generate(name, functions, count);
    check(code && weft_save_code(code, ".") == WEFT_OK, NULL);
    weft_code_free(code);
}

static void declare_port(FILE *file, const char *name, const weft_value *value) {
    const weft_dtype dtype = weft_value_dtype(value);
    const char *type = dtype == WEFT_I64 ? "int64_t" : dtype == WEFT_F64 ? "double" : "float";
    (void)fprintf(file, "static %s %s[%lld];\n", type, name,
                  (long long)weft_shape_count(weft_value_shape(value)));
}

static void declare_ports(const recorder *r) {
    FILE *file = fopen("ports.h", "w");
    check(file, "cannot write ports.h");
    (void)fprintf(file, "typedef %s real;\n",
                  weft_value_dtype(r->y) == WEFT_F64 ? "double" : "float");
    declare_port(file, "x", r->x);
    declare_port(file, "y", r->y);
    declare_port(file, "target", r->target);
    check(fclose(file) == 0, "cannot write ports.h");
}

static void record(const recorder *r, weft_tensor tensor) {
    const size_t count = (size_t)weft_shape_count(tensor.shape);
    check(fwrite(tensor.data, weft_dtype_size(tensor.dtype), count, r->file) == count,
          "cannot write the recording");
}

/* Feeds and records numbers in [-1, 1), or integers below `limit`. */
static void feed(const recorder *r, weft_plan *plan, const weft_value *input, int64_t limit) {
    static unsigned short state[3] = {1, 2, 3};
    weft_array *array = weft_array_new(weft_value_dtype(input), weft_value_shape(input), NULL);
    check(array, NULL);
    const weft_tensor tensor = weft_array_tensor(array);
    for (int64_t i = 0; i < weft_shape_count(tensor.shape); i++) {
        if (tensor.dtype == WEFT_I64)
            ((int64_t *)tensor.data)[i] = nrand48(state) % limit;
        else if (tensor.dtype == WEFT_F64)
            ((double *)tensor.data)[i] = 2 * erand48(state) - 1;
        else
            ((float *)tensor.data)[i] = (float)(2 * erand48(state) - 1);
    }
    check(weft_feed(plan, input, tensor) == WEFT_OK, NULL);
    record(r, tensor);
    weft_array_free(array);
}

static void record_call(const recorder *r, bool trains) {
    weft_plan *plan = trains ? r->train : r->run;
    (void)fputc(trains ? 't' : 'r', r->file);
    feed(r, plan, r->x, VOCABULARY);
    if (trains) {
        const weft_shape shape = weft_value_shape(r->y);
        feed(r, plan, r->target, shape.dims[shape.rank - 1]);
    }
    weft_tensor result = {0};
    check(!weft_run(plan) && !weft_result(plan, trains ? r->loss : r->y, &result), NULL);
    record(r, result);
}

static void record_weights(const recorder *r, weft_executor *executor, weft_values weights) {
    for (size_t i = 0; i < weights.count; i++) {
        const weft_value *weight = weights.items[i];
        weft_array *array =
            weft_array_new(weft_value_dtype(weight), weft_value_shape(weight), NULL);
        check(array && !weft_read_variable(executor, weight, weft_array_tensor(array)), NULL);
        (void)fprintf(r->file, "w%s\n", weft_value_name(weight));
        record(r, weft_array_tensor(array));
        weft_array_free(array);
    }
}

int main(int argc, char **argv) {
    const model *m = argc == 2 ? find_model(argv[1]) : NULL;
    check(m, "Usage: record_model NAME, which is one of those in tests/targets/models.c");
    weft_executor_options options = WEFT_EXECUTOR_DEFAULTS;
    options.threads = 1;
    weft_graph *g = weft_graph_new();
    weft_executor *executor = weft_executor_new(g, &options);
    recorder r = build(g, executor, m);
    generate(&r, "net", 2);
    generate(&r, "frozen", 1);
    declare_ports(&r);

    r.file = fopen("recording", "wb");
    check(r.file, "cannot write the recording");
    record_call(&r, false);
    for (int step = 1; step <= STEPS; step++) {
        record_call(&r, true);
        if (step % STEPS_BETWEEN_RUNS == 0)
            record_call(&r, false);
    }
    /* AdamW magnifies the rounding of a gradient near zero, so its weights are not compared. */
    if (m->training != ADAMW)
        record_weights(&r, executor, weft_parameters_in(g, NULL));
    check(fclose(r.file) == 0, "cannot write the recording");
    weft_executor_free(executor);
    weft_graph_free(g);
    return 0;
}

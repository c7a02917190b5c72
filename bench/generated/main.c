/* Times generated C beside the library on one thread, in alternating rounds, and prints a line of
 * JSON. It generates the code into a temporary folder, compiles it and loads it. */
#include <dlfcn.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "common/flags.h"
#include "workload_models.h"

enum { BATCHES = 16, CLASSES = 10 };

typedef struct model {
    const char *name;
    weft_shape batch; /* of the input. A first axis of 1 means inference */
    weft_value *(*build)(weft_graph *g, weft_value *x);
} model;

static weft_value *lstm(weft_graph *g, weft_value *x) {
    weft_recurrent_options options = WEFT_RECURRENT_DEFAULTS;
    options.stateful = options.batch_first = 1;
    return weft_nn_linear(g, "head", weft_nn_lstm(g, "rnn", x, 32, NULL, NULL, &options), 1, NULL);
}

static const model models[] = {{"tiny", {2, {32, 32}}, tiny},
                               {"mlp", {2, {128, 784}}, mlp},
                               {"cnn", {4, {64, 1, 28, 28}}, cnn},
                               {"gpt", {2, {12, SMALL_GPT_CONTEXT}}, gpt},
                               {"infer-tiny", {2, {1, 32}}, tiny},
                               {"infer-mlp", {2, {1, 784}}, mlp},
                               {"infer-cnn", {4, {1, 1, 28, 28}}, cnn},
                               {"infer-gpt", {2, {1, SMALL_GPT_CONTEXT}}, gpt},
                               {"stream-lstm-32-1", {3, {1, 1, 1}}, lstm},
                               {"stream-lstm-32-64", {3, {1, 64, 1}}, lstm}};

typedef struct contest {
    weft_graph *g;
    weft_executor *executor;
    weft_plan *plan;
    weft_value *x, *labels, *result; /* there are no labels in inference */
    weft_array *inputs[BATCHES], *targets[BATCHES], *output;
    void *generated; /* the struct */
    int (*run)(void *generated, const void *x, void *y);
    int (*train)(void *generated, const void *x, const void *labels, void *loss);
} contest;

static void check(bool succeeded, const char *message) {
    if (!succeeded) {
        (void)fprintf(stderr, "%s\n", message ? message : weft_last_error());
        exit(1);
    }
}

static double seconds_on(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

/* Uniform in [-1, 1), or for integers below `limit`. */
static weft_array *random_array(const weft_value *like, int64_t limit) {
    static unsigned short state[3];
    weft_array *array = weft_array_new(weft_value_dtype(like), weft_value_shape(like), NULL);
    check(array, NULL);
    const weft_tensor tensor = weft_array_tensor(array);
    for (int64_t i = 0; i < weft_shape_count(tensor.shape); i++) {
        if (tensor.dtype == WEFT_I64)
            ((int64_t *)tensor.data)[i] = nrand48(state) % limit;
        else
            ((float *)tensor.data)[i] = (float)(2 * erand48(state) - 1);
    }
    return array;
}

static void set_up(contest *c, const model *m) {
    weft_executor_options options = WEFT_EXECUTOR_DEFAULTS;
    options.threads = 1;
    c->g = weft_graph_new();
    c->executor = weft_executor_new(c->g, &options);
    c->x = weft_input(c->g, "x", m->build == gpt ? WEFT_I64 : WEFT_F32, m->batch);
    c->result = m->build(c->g, c->x);
    if (m->batch.dims[0] == 1) {
        c->plan = weft_compile(c->executor, WEFT_INFER, WEFT_VALUES(c->result), NULL);
    } else {
        const int64_t rows = weft_value_shape(c->result).dims[0];
        c->labels = weft_input(c->g, "labels", WEFT_I64, WEFT_SHAPE(rows));
        c->result = weft_cross_entropy(c->g, c->result, c->labels, NULL);
        weft_value *update = weft_adamw(c->g, c->result, NULL);
        c->plan = weft_compile(c->executor, WEFT_TRAIN, WEFT_VALUES(c->result, update), NULL);
    }
    check(c->plan, NULL);
    for (int i = 0; i < BATCHES; i++) {
        c->inputs[i] = random_array(c->x, GPT_VOCABULARY);
        c->targets[i] = c->labels ? random_array(c->labels, CLASSES) : NULL;
    }
    c->output = random_array(c->result, 0);
}

static void load_generated(contest *c, const char *compiler) {
    char folder[] = "/tmp/weft-generated-XXXXXX", text[1024];
    weft_code_function function = WEFT_CODE_FUNCTION_DEFAULTS;
    function.plan = c->plan;
    weft_code *code = weft_generate("net", &function, 1);
    check(code, NULL);
    check(mkdtemp(folder) && chdir(folder) == 0, "cannot make a temporary folder");
    check(weft_save_code(code, ".") == WEFT_OK, NULL);
    (void)snprintf(text, sizeof text, "%s -shared -fPIC net.c -o net.so -lm", compiler);
    // NOLINTNEXTLINE(cert-env33-c): the command is the user's own
    void *library = system(text) == 0 ? dlopen("./net.so", RTLD_NOW) : NULL;
    const int failures = remove("net.c") + remove("net.h") + remove("net.so") + remove(folder);
    check(library && !failures, "cannot compile and load the code");
    void (*init)(void *generated) = (void (*)(void *))dlsym(library, "net_init");
    c->run = (int (*)(void *, const void *, void *))dlsym(library, "net_run");
    c->train = (int (*)(void *, const void *, const void *, void *))dlsym(library, "net_train");
    c->generated = aligned_alloc(64, (code->ram_bytes + 63) / 64 * 64);
    check(c->generated && init, "out of memory");
    init(c->generated);
    weft_code_free(code);
}

/* Returns the first element of the result. */
static float take_step(const contest *c, bool is_generated, int64_t index) {
    const weft_tensor x = weft_array_tensor(c->inputs[index % BATCHES]);
    const weft_tensor labels = c->labels ? weft_array_tensor(c->targets[index % BATCHES]) : x;
    const weft_tensor output = weft_array_tensor(c->output);
    if (is_generated)
        check(0 == (c->labels ? c->train(c->generated, x.data, labels.data, output.data)
                              : c->run(c->generated, x.data, output.data)),
              "the generated code failed");
    else
        check(!weft_feed(c->plan, c->x, x) &&
                  !(c->labels && weft_feed(c->plan, c->labels, labels)) && !weft_run(c->plan) &&
                  !weft_fetch(c->plan, c->result, output),
              NULL);
    return *(const float *)output.data;
}

static double seconds_per_step(const contest *c, bool is_generated, int64_t steps) {
    const double start = seconds_on(CLOCK_THREAD_CPUTIME_ID);
    for (int64_t i = 0; i < steps; i++)
        take_step(c, is_generated, i);
    return (seconds_on(CLOCK_THREAD_CPUTIME_ID) - start) / (double)steps;
}

/* Each gets the best of its rounds, which last about two milliseconds. */
static void compare(const contest *c, double seconds, double best[2]) {
    for (int64_t i = 0; i < 3; i++) {
        const float expected = take_step(c, false, i);
        check(fabsf(take_step(c, true, i) - expected) < 1e-4F, "the two disagree");
    }
    const int64_t steps = (int64_t)ceil(2e-3 / seconds_per_step(c, false, BATCHES / 4));
    const double end = seconds_on(CLOCK_THREAD_CPUTIME_ID) + seconds;
    best[0] = best[1] = INFINITY;
    do
        for (int is_generated = 0; is_generated < 2; is_generated++)
            best[is_generated] = fmin(best[is_generated], seconds_per_step(c, is_generated, steps));
    while (seconds_on(CLOCK_THREAD_CPUTIME_ID) < end);
}

int main(int argc, char **argv) {
    const char *name = "tiny", *compiler = "cc -O3 -march=native";
    double seconds = 2, best[2];
    parse_flags(
        argc, argv,
        "The workloads tiny, mlp, cnn and gpt are weft-bench's training steps. infer-tiny,\n"
        "infer-mlp, infer-cnn and infer-gpt have a batch of 1. stream-lstm-32-1 and\n"
        "stream-lstm-32-64 are one call on that many samples.",
        (flag[]){{"workload", "what to time", .text = &name},
                 {"compiler", "the command, with its flags", .text = &compiler},
                 {"seconds", "how long to measure", .number = &seconds},
                 {0}});
    const model *m = models, *end = models + sizeof models / sizeof *models;
    while (m < end && strcmp(m->name, name) != 0)
        m++;
    check(m < end, "there is no such workload; see --help");
    static contest c;
    set_up(&c, m);
    const double start = seconds_on(CLOCK_MONOTONIC);
    load_generated(&c, compiler);
    const double building = seconds_on(CLOCK_MONOTONIC) - start;
    compare(&c, seconds, best);
    printf("{\"workload\": \"%s\", \"library_us\": %.4g, \"generated_us\": %.4g, \"ratio\": %.2f, "
           "\"build_seconds\": %.1f}\n",
           name, 1e6 * best[0], 1e6 * best[1], best[1] / best[0], building);
    return 0;
}

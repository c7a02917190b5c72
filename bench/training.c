/* The training workloads. A step is feed, forward, backward, AdamW and reading the loss. */
#include <string.h>

#include "workload.h"
#include "workload_models.h"

static weft_value *large_gpt(weft_graph *g, weft_value *tokens) {
    const gpt_size size = {.blocks = 6, .heads = 6, .width = 384, .context = 256};
    return weft_flatten(g, gpt_of_size(g, tokens, GPT_VOCABULARY, size), 0, 1);
}

typedef struct model {
    const char *name;
    weft_value *(*logits)(weft_graph *g, weft_value *x);
    weft_dtype dtype;
    weft_shape batch;
    int64_t labels, classes;
} model;

static const model models[] = {
    {"tiny", tiny, WEFT_F32, {2, {32, 32}}, 32, 10},
    {"mlp", mlp, WEFT_F32, {2, {128, 784}}, 128, 10},
    {"cnn", cnn, WEFT_F32, {4, {64, 1, 28, 28}}, 64, 10},
    {"gpt", gpt, WEFT_I64, {2, {12, 64}}, 768, GPT_VOCABULARY},
    /* These fill a large GPU. */
    {"mlp-large", mlp, WEFT_F32, {2, {16384, 784}}, 16384, 10},
    {"gpt-large", large_gpt, WEFT_I64, {2, {64, 256}}, 16384, GPT_VOCABULARY},
};

bool choose_precision(weft_graph *g, weft_executor_options *options, const char *name) {
    if (!name || strcmp(name, "f32") == 0)
        return true;
    if (strcmp(name, "tf32") == 0)
        options->allow_tf32 = 1;
    else if (strcmp(name, "bf16") == 0 || strcmp(name, "f16") == 0)
        weft_mixed_precision(g, name[0] == 'b' ? WEFT_BF16 : WEFT_F16);
    else
        return false;
    return true;
}

/* A plan's results are on the device, so each batch becomes the results of a plan of its own. */
weft_status make_batches_resident(workload *w) {
    for (int i = 0; i < BATCHES; i++) {
        weft_plan *holder =
            weft_compile(w->executor, WEFT_INFER, WEFT_VALUES(w->input, w->labels), NULL);
        if (weft_feed(holder, w->input, w->inputs[i]) ||
            weft_feed(holder, w->labels, w->targets[i]) || weft_run(holder) ||
            weft_result(holder, w->input, &w->inputs[i]) ||
            weft_result(holder, w->labels, &w->targets[i]))
            return weft_last_status();
    }
    return WEFT_OK;
}

weft_status training_step(workload *w, int64_t index) {
    float loss = 0;
    const bool failed = weft_feed(w->plan, w->input, w->inputs[index % BATCHES]) ||
                        weft_feed(w->plan, w->labels, w->targets[index % BATCHES]) ||
                        weft_run(w->plan) || weft_fetch(w->plan, w->result, WEFT_SCALAR(&loss));
    return failed ? weft_last_status() : WEFT_OK;
}

static void set_up(workload *w, const model *m) {
    weft_shape any_batch = m->batch;
    any_batch.dims[0] = WEFT_ANY;
    w->input = weft_input(w->g, "x", m->dtype, any_batch);
    w->labels = weft_input(w->g, "labels", WEFT_I64, WEFT_SHAPE(WEFT_ANY));
    w->result = weft_cross_entropy(w->g, m->logits(w->g, w->input), w->labels, NULL);
    weft_training_options training = WEFT_TRAINING_DEFAULTS;
    if (weft_communicator_size(w->ranks) > 1)
        weft_data_parallel(w->g, w->ranks, w->input, &training);
    weft_adamw_options adamw = WEFT_ADAMW_DEFAULTS;
    adamw.training = &training;
    weft_value *update = weft_adamw(w->g, w->result, &adamw);
    for (int i = 0; i < BATCHES; i++) {
        w->inputs[i] = random_tensor(w, m->dtype, m->batch, m->dtype == WEFT_F32 ? 0 : m->classes);
        w->targets[i] = random_tensor(w, WEFT_I64, WEFT_SHAPE(m->labels), m->classes);
    }
    w->plan =
        weft_compile(w->executor, WEFT_TRAIN, WEFT_VALUES(w->result, update), &w->plan_options);
    w->step = training_step;
}

bool set_up_training(workload *w, const char *name) {
    for (size_t i = 0; i < sizeof models / sizeof models[0]; i++) {
        if (strcmp(name, models[i].name) == 0) {
            set_up(w, &models[i]);
            return true;
        }
    }
    return false;
}

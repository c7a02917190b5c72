#include "fashion.h"

#include <stdio.h>

#include "flags.h"
#include "progress.h"
#include "ranks.h"

typedef struct split {
    weft_array *images, *labels;
    weft_batcher *batches;
} split;

typedef struct job {
    fashion_recipe recipe;
    const char *folder;
    weft_executor_options device;
    weft_communicator *ranks;
    weft_graph *g;
    weft_value *images, *labels, *logits;
    split train, test;
} job;

static bool open_split(const job *j, const char *set, bool for_training, split *s) {
    weft_batcher_options options = WEFT_BATCHER_DEFAULTS;
    options.seed = j->device.seed;
    options.shuffle = for_training;
    if (for_training) {
        options.shard = weft_communicator_rank(j->ranks);
        options.shards = weft_communicator_size(j->ranks);
    }
    s->images = fashion_read(j->folder, set, "images-idx3");
    s->labels = s->images ? fashion_read(j->folder, set, "labels-idx1") : NULL;
    s->batches = s->labels ? weft_batcher_new(j->recipe.batch_size, &options) : NULL;
    return s->batches &&
           !weft_batcher_add_scaled(s->batches, j->images, weft_array_tensor(s->images), 1 / 255.0,
                                    0) &&
           !weft_batcher_add(s->batches, j->labels, weft_array_tensor(s->labels));
}

static void close_split(const split *s) {
    weft_batcher_free(s->batches);
    weft_array_free(s->labels);
    weft_array_free(s->images);
}

static weft_value *adamw_with_cosine_decay(const job *j, weft_value *loss, int64_t steps) {
    weft_schedule cosine = WEFT_SCHEDULE_DEFAULTS;
    cosine.kind = WEFT_SCHEDULE_COSINE;
    cosine.total_steps = steps;
    weft_training_options training = WEFT_TRAINING_DEFAULTS;
    training.schedule = &cosine;
    weft_data_parallel(j->g, j->ranks, j->images, &training);
    weft_adamw_options adamw = WEFT_ADAMW_DEFAULTS;
    adamw.training = &training;
    return weft_adamw(j->g, loss, &adamw);
}

static bool train(const job *j, weft_executor *trainer) {
    weft_batcher *batches = j->train.batches;
    const int64_t steps = j->recipe.epochs * weft_batcher_steps_per_epoch(batches);
    weft_value *loss = weft_cross_entropy(j->g, j->logits, j->labels, NULL);
    weft_value *update = adamw_with_cosine_decay(j, loss, steps);
    weft_plan *plan = weft_compile(trainer, WEFT_TRAIN, WEFT_VALUES(loss, update), NULL);

    progress bar = progress_begin(0, steps);
    while (plan && bar.step < steps) {
        weft_batch batch = WEFT_BATCH_DEFAULTS;
        float batch_loss = 0;
        if (weft_batcher_next(batches) || weft_batcher_feed(batches, plan) || weft_run(plan) ||
            weft_fetch(plan, loss, WEFT_SCALAR(&batch_loss)) ||
            weft_batcher_current(batches, &batch))
            break;
        progress_step(&bar, batch_loss, batch.total_rows);
    }
    progress_break(&bar);
    if (!plan || bar.step < steps)
        return false;
    printf("trained in %.2f s\n", seconds_now() - bar.started);

    weft_save_options weights_alone = WEFT_SAVE_DEFAULTS; /* so that PyTorch can load it as it is */
    weights_alone.training_state = 0;
    return weft_distributed_save(trainer, j->ranks, j->recipe.model_path, &weights_alone) ==
           WEFT_OK;
}

static void show_predictions(const int64_t *predicted, const int64_t *actual, int64_t count) {
    static const char *const names[FASHION_CLASSES] = {
        "T-shirt", "trouser", "pullover", "dress", "coat",
        "sandal",  "shirt",   "sneaker",  "bag",   "ankle boot"};
    for (int i = 0; i < 5 && i < count; i++)
        printf("test image %d: %s%s\n", i, names[predicted[i]],
               predicted[i] == actual[i] ? "" : " (wrong)");
}

static bool test(const job *j, weft_executor *server) {
    weft_batcher *batches = j->test.batches;
    weft_value *choice = weft_argmax(j->g, j->logits, WEFT_AXES(1));
    weft_plan *plan = weft_compile(server, WEFT_INFER, WEFT_VALUES(choice), NULL);
    if (!plan || weft_load(server, j->recipe.model_path, NULL))
        return false;
    printf("loaded %s\n", j->recipe.model_path);

    int64_t right = 0, seen = 0;
    for (int64_t step = 0; step < weft_batcher_steps_per_epoch(batches); step++) {
        int64_t predicted[FASHION_LARGEST_BATCH] = {0};
        weft_tensor labels;
        if (weft_batcher_next(batches) || weft_batcher_feed(batches, plan) || weft_run(plan) ||
            weft_batcher_tensor(batches, j->labels, &labels) ||
            weft_fetch(plan, choice, WEFT_TENSOR(predicted, labels.shape.dims[0])))
            return false;
        const int64_t *actual = labels.data, count = labels.shape.dims[0];
        if (step == 0)
            show_predictions(predicted, actual, count);
        for (int64_t i = 0; i < count; i++)
            right += predicted[i] == actual[i];
        seen += count;
    }
    printf("test accuracy %.4f\n", (double)right / (double)seen);
    return true;
}

static bool on_new_executor(const job *j, bool (*work)(const job *, weft_executor *)) {
    weft_executor *executor = weft_distributed_executor_new(j->g, j->ranks, &j->device);
    const bool succeeded = executor && work(j, executor);
    weft_executor_free(executor);
    return succeeded;
}

int fashion_main(int argc, char **argv, fashion_recipe recipe) {
    job j = {recipe, FASHION_FOLDER, .device = WEFT_EXECUTOR_DEFAULTS};
    int64_t seed = 0;
    parse_flags(argc, argv, recipe.summary,
                (flag[]){{"data", "the folder of the four IDX files", .text = &j.folder},
                         {"model", "the file to save and load", .text = &j.recipe.model_path},
                         {"epochs", "0 only tests the saved model", .count = &j.recipe.epochs},
                         {"device", "cpu, cuda:N or auto", .text = &j.device.device},
                         {"threads", "0 is one per CPU", .count = &j.device.threads},
                         {"seed", "for the first weights and the shuffling", .count = &seed},
                         {0}});
    j.device.seed = (uint64_t)seed;
    j.ranks = join_ranks(&j.device);
    j.g = weft_graph_new();
    j.images = weft_input(j.g, "images", WEFT_F32, recipe.images);
    j.labels = weft_input(j.g, "labels", WEFT_I64, WEFT_SHAPE(WEFT_ANY));
    j.logits = recipe.logits(j.g, j.ranks, j.images);

    const bool succeeded = open_split(&j, "t10k", false, &j.test) &&
                           (!j.recipe.epochs || (open_split(&j, "train", true, &j.train) &&
                                                 on_new_executor(&j, train))) &&
                           (weft_communicator_rank(j.ranks) > 0 || on_new_executor(&j, test));
    if (!succeeded)
        (void)fprintf(stderr, "%s\n", weft_last_error());
    close_split(&j.train);
    close_split(&j.test);
    weft_graph_free(j.g);
    weft_communicator_free(j.ranks);
    return !succeeded;
}

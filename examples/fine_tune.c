/* Imports a pretrained ImageNet classifier from ONNX, gives it a new head, trains it on a part of
 * Fashion-MNIST, and saves it as one file for serve.c. docs/examples.md shows the export. */
#include <inttypes.h>
#include <stdio.h>

#include "common/fashion.h"
#include "common/flags.h"
#include "common/paths.h"
#include "common/progress.h"

enum { BATCH = 32 };

typedef struct job {
    const char *pretrained, *input, *folder, *destination;
    int64_t side, steps;
    weft_graph *g;
    weft_value *pixels, *labels, *logits;
} job;

/* From grey u8 images to what the pretrained model saw. This is saved with the model, so a server
 * need not know about it. */
static weft_value *as_imagenet(weft_graph *g, weft_value *pixels, int64_t side) {
    static const float mean[] = {0.485F, 0.456F, 0.406F}, deviation[] = {0.229F, 0.224F, 0.225F};
    weft_resize_options smooth = WEFT_RESIZE_DEFAULTS;
    smooth.mode = WEFT_RESIZE_LINEAR;
    weft_value *x = weft_mul_scalar(g, weft_cast(g, pixels, WEFT_F32), 1 / 255.0);
    x = weft_resize(g, weft_unsqueeze(g, x, 1), WEFT_INTS(side, side), &smooth);
    x = weft_sub(g, x, weft_constant(g, WEFT_TENSOR(mean, 3, 1, 1)));
    return weft_div(g, x, weft_constant(g, WEFT_TENSOR(deviation, 3, 1, 1)));
}

static bool build(job *j) {
    weft_graph *g = j->g;
    j->pixels = weft_input(g, "pixels", WEFT_U8, WEFT_SHAPE(WEFT_ANY, 28, 28));
    j->labels = weft_input(g, "labels", WEFT_I64, WEFT_SHAPE(WEFT_ANY));

    weft_onnx_options headless = WEFT_ONNX_DEFAULTS;
    headless.drop_head = 1;
    weft_value *images = as_imagenet(g, j->pixels, j->side);
    weft_scope_begin(g, "body");
    weft_name(g, images, j->input); /* the import reads the value that has its input's name */
    const weft_model *body = weft_import_onnx(g, j->pretrained, &headless);
    weft_scope_end(g);
    if (body)
        j->logits = weft_nn_linear(g, "head", body->outputs.items[0], FASHION_CLASSES, NULL);
    return j->logits;
}

/* The new head learns faster than the pretrained body. */
static weft_value *optimizer(const job *j, weft_value *loss) {
    weft_schedule cosine = WEFT_SCHEDULE_DEFAULTS;
    cosine.kind = WEFT_SCHEDULE_COSINE;
    cosine.warmup_steps = j->steps / 10;
    cosine.total_steps = j->steps;
    weft_parameter_group head = WEFT_PARAMETER_GROUP_DEFAULTS;
    head.parameters = weft_parameters_in(j->g, "head");
    head.learning_rate_factor = 5;
    weft_training_options training = WEFT_TRAINING_DEFAULTS;
    training.schedule = &cosine;
    training.groups = &head;
    training.group_count = 1;
    weft_adamw_options adamw = WEFT_ADAMW_DEFAULTS;
    adamw.training = &training;
    return weft_adamw(j->g, loss, &adamw);
}

static bool train(const job *j, weft_executor *executor, weft_batcher *batches) {
    weft_value *loss = weft_cross_entropy(j->g, j->logits, j->labels, NULL);
    weft_plan *plan =
        weft_compile(executor, WEFT_TRAIN, WEFT_VALUES(loss, optimizer(j, loss)), NULL);
    progress bar = progress_begin(0, j->steps);
    while (plan && bar.step < j->steps) {
        float batch_loss = 0;
        if (weft_batcher_next(batches) || weft_batcher_feed(batches, plan) || weft_run(plan) ||
            weft_fetch(plan, loss, WEFT_SCALAR(&batch_loss)))
            break;
        progress_step(&bar, batch_loss, BATCH);
    }
    progress_break(&bar);
    return plan && bar.step == j->steps;
}

/* Neither the labels, the loss nor the optimizer leads to these outputs, so none is saved. */
static bool save(const job *j, weft_executor *executor) {
    weft_model model = WEFT_MODEL_DEFAULTS;
    model.outputs = WEFT_VALUES(j->logits, weft_argmax(j->g, j->logits, WEFT_AXES(1)));
    model.output_names = (const char *[]){"logits", "class"};
    return weft_save_model(executor, &model, j->destination, NULL) == WEFT_OK;
}

static bool fine_tune(const job *j, weft_executor *executor) {
    weft_batcher_options whole_batches = WEFT_BATCHER_DEFAULTS;
    whole_batches.drop_last = 1;
    weft_array *images = fashion_read(j->folder, "train", "images-idx3");
    weft_array *labels = images ? fashion_read(j->folder, "train", "labels-idx1") : NULL;
    weft_batcher *batches = labels ? weft_batcher_new(BATCH, &whole_batches) : NULL;
    const bool succeeded = batches &&
                           !weft_batcher_add(batches, j->pixels, weft_array_tensor(images)) &&
                           !weft_batcher_add(batches, j->labels, weft_array_tensor(labels)) &&
                           train(j, executor, batches) && save(j, executor);
    weft_batcher_free(batches);
    weft_array_free(labels);
    weft_array_free(images);
    return succeeded;
}

int main(int argc, char **argv) {
    job j = {"resnet18.onnx", "images", FASHION_FOLDER, "fine_tuned.safetensors", 64, .steps = 200};
    weft_executor_options device = WEFT_EXECUTOR_DEFAULTS;
    parse_flags(argc, argv, "Fine-tunes a pretrained ONNX classifier on Fashion-MNIST.",
                (flag[]){{"pretrained", "the ONNX file", .text = &j.pretrained},
                         {"input", "the name of its input", .text = &j.input},
                         {"side", "of the square images that it takes", .count = &j.side},
                         {"data", "the folder of the IDX files", .text = &j.folder},
                         {"steps", "of 32 images each", .count = &j.steps},
                         {"model", "the file to save", .text = &j.destination},
                         {"device", "cpu, cuda:N or auto", .text = &device.device},
                         {"threads", "0 is one per CPU", .count = &device.threads},
                         {0}});
    if (j.pretrained && is_same_file(j.pretrained, j.destination)) {
        (void)fprintf(stderr, "--model would replace %s\n", j.pretrained);
        return 2;
    }
    j.g = weft_graph_new();
    weft_executor *executor = weft_executor_new(j.g, &device);
    const bool succeeded = executor && build(&j) && fine_tune(&j, executor);
    if (succeeded)
        printf("saved %s after %" PRId64 " images\n", j.destination, j.steps * BATCH);
    else
        (void)fprintf(stderr, "%s\n", weft_last_error());
    weft_executor_free(executor);
    weft_graph_free(j.g);
    return !succeeded;
}

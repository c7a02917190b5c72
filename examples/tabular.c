/* Trains a perceptron to predict one column of a CSV file from the others, and scores it on rows
 * that it never saw. */
#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include <weft/weft.h>

#include "common/complain.h"
#include "common/dataset.h"
#include "common/flags.h"
#include "common/paths.h"

typedef struct job {
    const char *metrics_path, *chart_path;
    int64_t epochs, batch_size, width;
    double learning_rate;
    weft_executor_options device;
    dataset data;
    weft_graph *g;
    weft_value *x, *y, *loss;
    weft_value *score; /* the share of right answers, or the mean squared error */
    weft_executor *executor;
    weft_batcher *training, *held_out;
    weft_metrics *metrics;
} job;

static void build_model(job *j) {
    weft_graph *g = j->g;
    const int64_t classes = j->data.classes;
    j->x = weft_input(g, "x", WEFT_F32, WEFT_SHAPE(WEFT_ANY, j->data.features));
    j->y = weft_input(g, "y", classes ? WEFT_I64 : WEFT_F32, WEFT_SHAPE(WEFT_ANY));
    weft_value *h = weft_gelu(g, weft_nn_linear(g, "fc1", j->x, j->width, NULL));
    h = weft_gelu(g, weft_nn_linear(g, "fc2", h, j->width, NULL));
    h = weft_nn_linear(g, "head", h, classes ? classes : 1, NULL);
    if (classes) {
        weft_value *is_right = weft_equal(g, weft_argmax(g, h, WEFT_AXES(1)), j->y);
        j->loss = weft_cross_entropy(g, h, j->y, NULL);
        j->score = weft_mean(g, weft_cast(g, is_right, WEFT_F32), NULL);
    } else {
        j->loss = j->score = weft_mse_loss(g, weft_squeeze(g, h, 1), j->y, NULL);
    }
}

static weft_value *build_update(const job *j) {
    weft_schedule cosine = WEFT_SCHEDULE_DEFAULTS;
    cosine.kind = WEFT_SCHEDULE_COSINE;
    cosine.total_steps = j->epochs * weft_batcher_steps_per_epoch(j->training);
    weft_training_options training = WEFT_TRAINING_DEFAULTS;
    training.schedule = &cosine;
    weft_adamw_options adamw = WEFT_ADAMW_DEFAULTS;
    adamw.training = &training;
    adamw.learning_rate = j->learning_rate;
    return weft_adamw(j->g, j->loss, &adamw);
}

/* A failure to add shows when the batcher is first used. */
static weft_batcher *batches_of(const job *j, int64_t first, int64_t rows) {
    weft_batcher_options options = WEFT_BATCHER_DEFAULTS;
    options.seed = j->device.seed;
    weft_batcher *batches = weft_batcher_new(j->batch_size, &options);
    const int64_t features = j->data.features;
    weft_batcher_add(batches, j->x, WEFT_TENSOR(j->data.x + first * features, rows, features));
    weft_batcher_add(batches, j->y, WEFT_TENSOR(j->data.y + first, rows));
    return batches;
}

typedef struct result {
    double loss, score;
} result;

static bool run_epoch(const job *j, weft_plan *plan, weft_batcher *batches, result *mean) {
    result sum = {0};
    double rows = 0;
    for (int64_t step = 0; step < weft_batcher_steps_per_epoch(batches); step++) {
        weft_batch batch = WEFT_BATCH_DEFAULTS;
        float loss = 0, score = 0;
        if (weft_batcher_next(batches) || weft_batcher_feed(batches, plan) || weft_run(plan) ||
            weft_fetch(plan, j->loss, WEFT_SCALAR(&loss)) ||
            weft_fetch(plan, j->score, WEFT_SCALAR(&score)) ||
            weft_batcher_current(batches, &batch))
            return false;
        sum.loss += loss * (double)batch.rows;
        sum.score += score * (double)batch.rows;
        rows += (double)batch.rows;
    }
    if (rows == 0)
        return false;
    mean->loss = sum.loss / rows;
    mean->score = j->data.classes ? sum.score / rows : sqrt(sum.score / rows) * j->data.target_unit;
    return true;
}

static bool log_epoch(const job *j, int64_t epoch, result training, result held_out) {
    const bool classifies = j->data.classes > 0;
    if (epoch % ((j->epochs + 9) / 10) == 0)
        printf("epoch %" PRId64 ": loss %.4f, held out %.4f\n", epoch, training.loss,
               held_out.loss);
    return !weft_metrics_add(j->metrics, "loss/training", epoch, training.loss) &&
           !weft_metrics_add(j->metrics, "loss/held out", epoch, held_out.loss) &&
           !weft_metrics_add(j->metrics, classifies ? "accuracy/training" : "RMSE/training", epoch,
                             training.score) &&
           !weft_metrics_add(j->metrics, classifies ? "accuracy/held out" : "RMSE/held out", epoch,
                             held_out.score);
}

static bool train(job *j, result *held_out) {
    const dataset *data = &j->data;
    j->g = weft_graph_new();
    build_model(j);
    j->training = batches_of(j, 0, data->training_rows);
    j->held_out = batches_of(j, data->training_rows, data->rows - data->training_rows);
    if (weft_batcher_steps_per_epoch(j->training) < 0)
        return false;
    weft_value *update = build_update(j);
    j->metrics = weft_metrics_new(NULL);
    j->executor = weft_executor_new(j->g, &j->device);
    weft_plan *learn =
        weft_compile(j->executor, WEFT_TRAIN, WEFT_VALUES(j->loss, j->score, update), NULL);
    weft_plan *test = weft_compile(j->executor, WEFT_INFER, WEFT_VALUES(j->loss, j->score), NULL);
    for (int64_t epoch = 1; epoch <= j->epochs; epoch++) {
        result training;
        if (!run_epoch(j, learn, j->training, &training) ||
            !run_epoch(j, test, j->held_out, held_out) || !log_epoch(j, epoch, training, *held_out))
            return false;
    }
    return true;
}

static bool train_and_report(job *j) {
    result held_out = {0};
    bool succeeded = train(j, &held_out);
    if (succeeded)
        printf("held-out %s %.6g (always guessing the %s: %.6g)\n",
               j->data.classes ? "accuracy" : "RMSE", held_out.score,
               j->data.classes ? "commonest class" : "mean", j->data.baseline);
    succeeded = succeeded && !weft_metrics_write_csv(j->metrics, j->metrics_path) &&
                !weft_metrics_write_svg(j->metrics, j->chart_path);
    if (!succeeded)
        return complain("%s", weft_last_error());
    printf("wrote %s and %s\n", j->metrics_path, j->chart_path);
    return isfinite(held_out.loss) ||
           complain("the loss is not finite: try a lower --learning-rate");
}

static bool check_flags(const job *j, const dataset_request *request) {
    if (!request->path)
        return complain("name a file with --csv; see --help");
    if (j->epochs < 1 || j->epochs > INT32_MAX)
        return complain("--epochs must be from 1 to %d", INT32_MAX);
    if (is_same_file(request->path, j->metrics_path) || is_same_file(request->path, j->chart_path))
        return complain("the results would replace %s: change --metrics or --chart", request->path);
    if (is_same_file(j->metrics_path, j->chart_path))
        return complain("--metrics and --chart are one file: change either");
    return true;
}

int main(int argc, char **argv) {
    job j = {"tabular_metrics.csv",           "tabular_metrics.svg", 50, 32, 64, 3e-3,
             .device = WEFT_EXECUTOR_DEFAULTS};
    dataset_request request = {.task = "auto", .header = "auto", .held_out = 0.2};
    parse_flags(argc, argv, "Learns to predict one column of a CSV file from the others.",
                (flag[]){DATASET_FLAGS(request),
                         {"task", "classification, regression or auto", .text = &request.task},
                         {"epochs", "passes over the other rows", .count = &j.epochs},
                         {"batch", "rows in a step", .count = &j.batch_size},
                         {"width", "of the two hidden layers", .count = &j.width},
                         {"learning-rate", "AdamW's first", .number = &j.learning_rate},
                         {"metrics", "the CSV file to write", .text = &j.metrics_path},
                         {"chart", "the SVG file to write", .text = &j.chart_path},
                         {"device", "cpu, cuda:N or auto", .text = &j.device.device},
                         {"threads", "0 is one per CPU", .count = &j.device.threads},
                         {"seed", "for the split, the first weights and the shuffling",
                          .count = &request.seed},
                         {0}});
    j.device.seed = (uint64_t)request.seed;
    const bool succeeded =
        check_flags(&j, &request) && load_dataset(&request, &j.data) && train_and_report(&j);
    weft_metrics_free(j.metrics);
    weft_batcher_free(j.training);
    weft_batcher_free(j.held_out);
    weft_executor_free(j.executor);
    weft_graph_free(j.g);
    free_dataset(&j.data);
    return !succeeded;
}

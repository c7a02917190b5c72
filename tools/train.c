/* `weft train`
 *
 * 1. The destination holds the weights of the best epoch so far, or of the last with no validation.
 * 2. The split and each step's rows follow from fixed seeds, so a run that is stopped and resumed
 *    ends with the same bits as one that is not. */
#include <inttypes.h>
#include <math.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/paths.h"
#include "common/progress.h"
#include "training.h"

enum { SECONDS_BETWEEN_CHECKPOINTS = 10 };

typedef struct trainer {
    const arguments *given;
    session *session;
    objective objective;
    weft_batcher *shuffled; /* its one batch has every row, and the other two read that */
    weft_batcher *training, *validation;
    weft_plan *step, *inference;
    history history;
    score start;        /* on the validation rows, before any step */
    int64_t best_epoch; /* from 1; 0 until one is written */
    char *checkpoint;
} trainer;

static volatile sig_atomic_t is_stopping;

/* A second signal ends the process at once. */
static void ask_to_stop(int number) {
    is_stopping = 1;
    (void)signal(number, SIG_DFL);
}

/* ---- Setting up ---- */

/* So that no epoch is spent on a model that cannot be written. Only a saved graph is likely to hold
 * an op that ONNX lacks. This trial also fails for weights of over 2 GiB, which a file can take. */
static bool check_exports(const arguments *given, const session *s) {
    size_t size;
    return !s->is_saved_graph || !has_extension(given->destination, "onnx") ||
           !weft_export_onnx_to_memory(s->executor, &s->model, NULL, 0, &size) ||
           !strstr(weft_last_error(), "has no form") ||
           refuse("%s; write FILE.safetensors instead", weft_last_error());
}

static bool check_paths(trainer *t) {
    const arguments *given = t->given;
    char *path;
    if (asprintf(&path, "%s.checkpoint", given->destination) < 0)
        return refuse("out of memory");
    t->checkpoint = path;
    if (!check_destination(given, t->session, path, true) || !check_exports(given, t->session))
        return false;
    if (!given->curve)
        return true;
    if (!has_extension(given->curve, "svg") && !has_extension(given->curve, "csv"))
        return refuse("--curve is FILE.svg for a picture, or FILE.csv for the numbers");
    if (is_same_file(given->curve, given->destination) || is_same_file(given->curve, path))
        return refuse("--curve %s and the trained model are one file", given->curve);
    return check_destination(given, t->session, given->curve, true);
}

/* Files are often sorted by class, so the rows are shuffled before some are held out. */
static bool split_rows(trainer *t) {
    const objective *o = &t->objective;
    const int64_t unit = o->is_batch_fixed ? o->batch : 1;
    const double share = t->given->validation;
    if (share >= 1)
        return refuse("--validation is a share below 1, such as 0.1, or 0 for none");
    const int64_t held_out =
        share > 0 ? unit * (int64_t)fmax(1, round(share * (double)o->rows / (double)unit)) : 0;
    const int64_t kept = o->rows - held_out;
    if (kept < unit)
        return refuse("%" PRId64
                      " rows leave no batch to train on: give more, or lower --validation",
                      o->rows);
    weft_batcher_options training = WEFT_BATCHER_DEFAULTS, in_order = WEFT_BATCHER_DEFAULTS;
    /* A batch of one row has no statistics for a BatchNorm. */
    training.drop_last = o->is_batch_fixed || (kept > o->batch && kept % o->batch == 1);
    in_order.shuffle = 0;
    t->shuffled = batch_rows(t->session, o, NULL, 0, o->rows, o->rows, NULL);
    if (!t->shuffled || !check(weft_batcher_next(t->shuffled) == WEFT_OK))
        return false;
    t->training = batch_rows(t->session, o, t->shuffled, 0, kept, o->batch, &training);
    if (t->training && held_out)
        t->validation = batch_rows(t->session, o, t->shuffled, kept, o->rows, o->batch, &in_order);
    if (!t->training || (held_out && !t->validation))
        return false;
    printf("%" PRId64 " rows to train on and %" PRId64 " to validate, in batches of %" PRId64
           ", with the loss %s\n",
           kept, held_out, o->batch, o->loss_name);
    return true;
}

static bool compile_plans(trainer *t) {
    weft_executor *executor = t->session->executor;
    weft_value *measures = t->objective.measures;
    weft_value *update = add_optimizer(t->given, t->session, t->objective.loss);
    if (!update)
        return false;
    t->step = weft_compile(executor, WEFT_TRAIN, WEFT_VALUES(measures, update), NULL);
    t->inference = t->step ? weft_compile(executor, WEFT_INFER, WEFT_VALUES(measures), NULL) : NULL;
    return check(t->inference);
}

/* This comes before a checkpoint is loaded, so a resumed run finds the same score. */
static bool score_start(trainer *t) {
    if (!t->validation)
        return true;
    if (!measure(&t->objective, t->validation, t->inference, &t->start))
        return false;
    printf("at the start  validation ");
    print_score(t->start);
    printf("\n");
    return true;
}

/* Whether an epoch, counted from 1, beats the best before it. */
static bool is_best(const trainer *t, int64_t epoch) {
    const epoch_record *epochs = t->history.epochs;
    return !t->validation || !t->best_epoch ||
           epochs[epoch - 1].validation.loss < epochs[t->best_epoch - 1].validation.loss;
}

static bool resume(trainer *t) {
    history *h = &t->history;
    if (!check(!weft_batcher_next(t->training) && !weft_batcher_feed(t->training, t->step)) ||
        !take_fingerprint(t->given, t->session, t->step, h) ||
        !load_checkpoint(t->session, h, t->checkpoint))
        return false;
    if (h->epoch_count && access(t->given->destination, F_OK) != 0)
        return refuse("%s, which had the best weights so far, is gone: put it back, or remove %s "
                      "to start again",
                      t->given->destination, t->checkpoint);
    for (int64_t epoch = 1; epoch <= h->epoch_count; epoch++)
        if (is_best(t, epoch))
            t->best_epoch = epoch;
    if (h->step)
        printf("resuming after step %" PRId64 "\n", h->step);
    return check(weft_batcher_seek(t->training, h->step) == WEFT_OK);
}

/* ---- Reporting ---- */

static bool draw_curve(const trainer *t) {
    const char *path = t->given->curve;
    if (!path || !t->history.epoch_count)
        return true;
    weft_metrics *log = weft_metrics_new(NULL);
    bool succeeded = log;
    for (int64_t epoch = 1; succeeded && epoch <= t->history.epoch_count; epoch++) {
        const epoch_record *e = &t->history.epochs[epoch - 1];
        succeeded = !weft_metrics_add(log, "loss/training", epoch, e->training_loss) &&
                    !(t->validation &&
                      weft_metrics_add(log, "loss/validation", epoch, e->validation.loss)) &&
                    (isnan(e->validation.accuracy) ||
                     !weft_metrics_add(log, "accuracy/validation", epoch, e->validation.accuracy));
    }
    succeeded =
        check(succeeded && !(has_extension(path, "csv") ? weft_metrics_write_csv
                                                        : weft_metrics_write_svg)(log, path));
    weft_metrics_free(log);
    return succeeded;
}

static void print_epoch(const trainer *t, int64_t epoch) {
    const epoch_record *e = &t->history.epochs[epoch - 1];
    printf("epoch %" PRId64 "  training loss %.6g", epoch, e->training_loss);
    if (t->validation) {
        printf("  validation ");
        print_score(e->validation);
    }
    printf("\n");
    (void)fflush(stdout);
}

/* ---- The loop ---- */

static bool check_converges(const trainer *t, double loss) {
    return isfinite(loss) || refuse("the loss is %g in epoch %" PRId64
                                    ": lower --rate, add --clip 1, or scale the inputs",
                                    loss, t->history.epoch_count + 1);
}

/* Until the epoch ends or a signal comes. */
static bool take_steps(trainer *t, progress *bar, int64_t last_step) {
    history *h = &t->history;
    score batch = {0};
    bool succeeded = true;
    for (int64_t rows; succeeded && isfinite(batch.loss) && !is_stopping && h->step < last_step;
         h->step++) {
        succeeded = run_batch(&t->objective, t->training, t->step, &batch, &rows);
        h->loss_sum += batch.loss * (double)rows;
        h->row_sum += (double)rows;
        if (succeeded)
            progress_step(bar, batch.loss, rows);
    }
    progress_break(bar);
    return succeeded && check_converges(t, batch.loss);
}

static bool end_epoch(trainer *t) {
    history *h = &t->history;
    epoch_record record = {h->loss_sum / h->row_sum, {NAN, NAN}};
    h->loss_sum = h->row_sum = 0;
    if (t->validation &&
        !(measure(&t->objective, t->validation, t->inference, &record.validation) &&
          check_converges(t, record.validation.loss)))
        return false;
    if (!add_epoch(h, record))
        return false;
    print_epoch(t, h->epoch_count);
    if (!is_best(t, h->epoch_count))
        return true;
    t->best_epoch = h->epoch_count;
    return t->session->lora ? write_adapted_model(t->given, t->session)
                            : convert_model(t->given, t->session);
}

static bool save_progress(const trainer *t) {
    return save_checkpoint(t->session, &t->history, t->checkpoint) && draw_curve(t);
}

static bool run_epochs(trainer *t) {
    const history *h = &t->history;
    const int64_t steps = weft_batcher_steps_per_epoch(t->training), epochs = t->given->epochs;
    if (epochs > INT64_MAX / 16 / steps)
        return refuse("--epochs %" PRId64 " is too many", epochs);
    if (h->step > steps * epochs)
        return refuse("%s is past epoch %" PRId64 ": give more --epochs, or remove that file",
                      t->checkpoint, epochs);
    (void)signal(SIGINT, ask_to_stop);
    (void)signal(SIGTERM, ask_to_stop);
    progress bar = progress_begin(h->step, steps * epochs);
    for (double saved = seconds_now(); h->epoch_count < epochs;) {
        const int64_t last_step = steps * (h->epoch_count + 1);
        if (!take_steps(t, &bar, last_step))
            return false;
        if (h->step < last_step)
            return save_progress(t) &&
                   refuse("stopped after step %" PRId64 "; the same command goes on from %s",
                          h->step, t->checkpoint);
        if (!end_epoch(t))
            return false;
        if (seconds_now() - saved > SECONDS_BETWEEN_CHECKPOINTS) {
            if (!save_progress(t))
                return false;
            saved = seconds_now();
        }
    }
    return true;
}

static bool finish(const trainer *t) {
    if (!draw_curve(t))
        return false;
    (void)remove(t->checkpoint); /* a short run has none */
    print_curve(&t->history);
    printf("wrote ");
    print_text(stdout, t->given->destination);
    printf(", with the weights of ");
    print_epoch(t, t->best_epoch);
    if (t->validation && t->history.epochs[t->best_epoch - 1].validation.loss >= t->start.loss)
        refuse("warning: no epoch beat the starting model, whose validation loss is %.6g: keep "
               "that model, or try a lower --rate",
               t->start.loss);
    if (t->session->lora)
        note_merged_floats(t->given, t->session);
    return true;
}

bool train_model(const arguments *given, session *s) {
    trainer t = {.given = given, .session = s};
    const bool succeeded = check_paths(&t) && add_adapters(given, s) &&
                           build_objective(given, s, &t.objective) && compile_plans(&t) &&
                           split_rows(&t) && score_start(&t) && resume(&t) && run_epochs(&t) &&
                           finish(&t);
    weft_batcher_free(t.validation);
    weft_batcher_free(t.training);
    weft_batcher_free(t.shuffled);
    free(t.history.epochs);
    free(t.checkpoint);
    return succeeded;
}

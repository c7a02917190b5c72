/* Trains a small GPT on the characters of a text, then writes more of the same. Ctrl-C saves a
 * checkpoint, and the same command goes on from it to the same bits as an unbroken run. Under
 * mpirun the ranks share each batch, and rank 0 validates and writes. */
#include <inttypes.h>
#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/characters.h"
#include "common/flags.h"
#include "common/progress.h"
#include "common/ranks.h"
#include "common/small_gpt.h"

enum { CONTEXT = SMALL_GPT_CONTEXT, BATCH = 12, MOST_PARAMETERS = 64 };
enum { FEWEST_CHARACTERS = (CONTEXT + 1) * 10 / 9 + 1 };
enum { DONE = 0, FAILED = 1, MISUSED = 2, INTERRUPTED = 128 + SIGINT };

typedef struct job {
    characters text;
    int64_t training_count; /* the characters after these are for validation */
    int64_t steps, sample_length;
    double temperature;
    weft_executor_options device;
    const char *checkpoint;
    char run[17]; /* a hash of all that decides the outcome */
    weft_communicator *ranks;
    weft_graph *g;
    weft_executor *executor;
    weft_value *tokens, *targets, *logits, *loss, *update;
} job;

static volatile sig_atomic_t stop_asked;

static void ask_to_stop(int signal_number) {
    stop_asked = signal_number;
}

static void on_interruption(void (*handler)(int)) {
    (void)signal(SIGINT, handler);
    (void)signal(SIGTERM, handler);
}

/* Random bits that depend on nothing else, so that resuming needs no generator's state. */
static uint64_t mix(uint64_t key, uint64_t counter) {
    uint64_t bits = key * 0xd1342543de82ef95U + (counter + 1) * 0x9e3779b97f4a7c15U;
    for (int round = 0; round < 2; round++)
        bits = (bits ^ bits >> 32) * 0xd6e8feb86659fd93U;
    return bits ^ bits >> 32;
}

static int library_failure(void) {
    (void)fprintf(stderr, "%s\n", weft_last_error());
    return FAILED;
}

static weft_value *optimizer(const job *j) {
    weft_value *vectors[MOST_PARAMETERS];
    weft_parameter_group no_decay = WEFT_PARAMETER_GROUP_DEFAULTS;
    no_decay.parameters.items = vectors;
    no_decay.weight_decay = 0;
    const weft_values parameters = weft_parameters_in(j->g, NULL);
    for (size_t i = 0; i < parameters.count && i < MOST_PARAMETERS; i++)
        if (weft_value_shape(parameters.items[i]).rank < 2)
            vectors[no_decay.parameters.count++] = parameters.items[i];

    weft_schedule cosine = WEFT_SCHEDULE_DEFAULTS;
    cosine.kind = WEFT_SCHEDULE_COSINE;
    cosine.warmup_steps = j->steps / 20;
    cosine.total_steps = j->steps;
    cosine.min_factor = 0.1;
    weft_training_options training = WEFT_TRAINING_DEFAULTS;
    training.groups = &no_decay;
    training.group_count = 1;
    training.schedule = &cosine;
    training.max_gradient_norm = 1;
    weft_data_parallel(j->g, j->ranks, j->tokens, &training);
    weft_adamw_options adamw = WEFT_ADAMW_DEFAULTS;
    adamw.training = &training;
    adamw.weight_decay = 0.1;
    adamw.beta2 = 0.99;
    return weft_adamw(j->g, j->loss, &adamw);
}

static void build(job *j) {
    weft_cross_entropy_options per_character = WEFT_CROSS_ENTROPY_DEFAULTS;
    per_character.class_axis = -1;
    j->tokens = weft_input(j->g, "text", WEFT_I32, WEFT_SHAPE(WEFT_ANY, WEFT_ANY));
    j->targets = weft_input(j->g, "targets", WEFT_I32, WEFT_SHAPE(WEFT_ANY, WEFT_ANY));
    j->logits = small_gpt(j->g, j->tokens, j->text.alphabet_size);
    j->loss = weft_cross_entropy(j->g, j->logits, j->targets, &per_character);
    j->update = optimizer(j);
}

/* Each character's target is the next one, so a row is read for `length` + 1 characters. */
static weft_status run_on(const job *j, weft_plan *plan, const int32_t *first, int64_t rows,
                          int64_t length, int64_t row_stride, float *loss) {
    weft_tensor tokens = WEFT_TENSOR(first, rows, length);
    weft_tensor targets = WEFT_TENSOR(first + 1, rows, length);
    tokens.strides[0] = targets.strides[0] = row_stride;
    const bool failed = weft_feed(plan, j->tokens, tokens) ||
                        weft_feed(plan, j->targets, targets) || weft_run(plan) ||
                        weft_fetch(plan, j->loss, WEFT_SCALAR(loss));
    return failed ? weft_last_status() : WEFT_OK;
}

static weft_status train_step(const job *j, weft_plan *plan, int64_t step, float *loss) {
    int32_t rows[BATCH][CONTEXT + 1];
    for (int64_t row = 0; row < BATCH; row++) {
        const uint64_t bits = mix(j->device.seed, (uint64_t)(step * BATCH + row));
        const uint64_t start = bits % (uint64_t)(j->training_count - CONTEXT);
        memcpy(rows[row], j->text.indices + start, sizeof rows[row]);
    }
    const int rank = weft_communicator_rank(j->ranks), ranks = weft_communicator_size(j->ranks);
    const int first = (BATCH * rank + ranks - 1) / ranks; /* rounded up, so rank 0 has a row */
    const int end = (BATCH * (rank + 1) + ranks - 1) / ranks;
    return run_on(j, plan, rows[first % BATCH], end - first, CONTEXT, CONTEXT + 1, loss);
}

static weft_status save(const job *j) {
    weft_save_options options = WEFT_SAVE_DEFAULTS;
    options.metadata = &(weft_metadata){"run", j->run};
    options.metadata_count = 1;
    return weft_distributed_save(j->executor, j->ranks, j->checkpoint, &options);
}

static weft_status check_is_ours(const job *j) {
    weft_tensor_file *file = weft_tensor_file_open(j->checkpoint, NULL);
    if (!file)
        return weft_last_status();
    const char *run = weft_tensor_file_metadata(file, "run");
    const bool is_ours = run && strcmp(run, j->run) == 0;
    weft_tensor_file_free(file);
    return is_ours ? WEFT_OK
                   : weft_op_fail(WEFT_ERROR_FORMAT,
                                  "%s is not from this text, --steps and --seed: name another file",
                                  j->checkpoint);
}

/* Loads the checkpoint. If there is none it writes one, to learn now whether it can. */
static int resume(const job *j) {
    const bool has_the_file = weft_communicator_rank(j->ranks) == 0;
    if (on_any_rank(j->ranks, has_the_file && access(j->checkpoint, F_OK) != 0))
        return save(j) ? library_failure() : DONE;
    const bool failed = weft_agree(j->ranks, has_the_file ? check_is_ours(j) : WEFT_OK) ||
                        weft_distributed_load(j->executor, j->ranks, j->checkpoint, NULL);
    return failed ? library_failure() : DONE;
}

static int train(const job *j) {
    weft_plan *plan = weft_compile(j->executor, WEFT_TRAIN, WEFT_VALUES(j->loss, j->update), NULL);
    weft_optimizer_state state = WEFT_OPTIMIZER_STATE_DEFAULTS;
    if (!plan)
        return library_failure();
    if (resume(j) != DONE)
        return FAILED;
    if (weft_read_optimizer(j->executor, j->update, &state))
        return library_failure();
    if (state.steps > 0)
        printf("resumed %s at step %" PRId64 "\n", j->checkpoint, state.steps);
    if (state.steps >= j->steps)
        return DONE;

    on_interruption(ask_to_stop);
    progress bar = progress_begin(state.steps, j->steps);
    weft_status status = WEFT_OK;
    while (bar.step < j->steps && status == WEFT_OK && !on_any_rank(j->ranks, stop_asked)) {
        float loss = 0;
        status = train_step(j, plan, bar.step, &loss);
        if (status == WEFT_OK)
            progress_step(&bar, loss, BATCH);
    }
    progress_break(&bar);
    if (status || save(j))
        return library_failure();
    on_interruption(SIG_DFL);
    const bool stopped = bar.step < j->steps;
    printf("saved %s at step %" PRId64 ", after %.1f s%s\n", j->checkpoint, bar.step,
           seconds_now() - bar.started, stopped ? "; run the same command to go on" : "");
    return stopped ? INTERRUPTED : DONE;
}

/* Over every character after the first, in windows that do not overlap. */
static int validate(const job *j) {
    weft_plan *plan = weft_compile(j->executor, WEFT_INFER, WEFT_VALUES(j->loss), NULL);
    const int64_t total = j->text.count - j->training_count - 1;
    double sum = 0;
    for (int64_t done = 0; done < total;) {
        const int64_t left = total - done, length = left < CONTEXT ? left : CONTEXT;
        const int64_t rows = left / length < BATCH ? left / length : BATCH;
        float loss = 0;
        if (run_on(j, plan, j->text.indices + j->training_count + done, rows, length, length,
                   &loss))
            return library_failure();
        sum += (double)loss * (double)(rows * length);
        done += rows * length;
    }
    printf("validation loss %.4f\n", sum / (double)total);
    return DONE;
}

/* The largest of the logits, each with Gumbel noise added, is a draw from their softmax. */
static int32_t draw(const float *logits, int64_t count, double temperature, uint64_t key) {
    int32_t choice = 0;
    double best = -INFINITY;
    for (int32_t i = 0; i < count; i++) {
        const double unit = ((double)(mix(key, (uint64_t)i) >> 12) + 0.5) * 0x1p-52;
        const double score = logits[i] - temperature * log(-log(unit));
        if (score > best) {
            best = score;
            choice = i;
        }
    }
    return choice;
}

/* Goes on from the end of the text. */
static int sample(const job *j) {
    const int64_t size = j->text.alphabet_size;
    weft_value *last = weft_select(j->g, j->logits, 1, -1);
    weft_plan *plan = weft_compile(j->executor, WEFT_INFER, WEFT_VALUES(last), NULL);
    weft_array *array = weft_array_new(WEFT_F32, WEFT_SHAPE(1, size), NULL);
    const weft_tensor logits = weft_array_tensor(array);
    int32_t window[CONTEXT];
    memcpy(window, j->text.indices + j->text.count - CONTEXT, sizeof window);
    int64_t written = 0;
    for (putchar('\n'); written < j->sample_length; written++) {
        if (weft_feed(plan, j->tokens, WEFT_TENSOR(window, 1, CONTEXT)) || weft_run(plan) ||
            weft_fetch(plan, last, logits))
            break;
        memmove(window, window + 1, sizeof window - sizeof *window);
        window[CONTEXT - 1] =
            draw(logits.data, size, j->temperature, mix(~j->device.seed, (uint64_t)written));
        print_character(&j->text, window[CONTEXT - 1]);
    }
    putchar('\n');
    weft_array_free(array);
    return written < j->sample_length ? library_failure() : DONE;
}

static void name_run(job *j) {
    uint64_t hash = mix(j->device.seed, (uint64_t)j->steps);
    for (int64_t i = 0; i < j->text.count; i++)
        hash = mix(hash, j->text.alphabet[j->text.indices[i]]);
    (void)snprintf(j->run, sizeof j->run, "%016" PRIx64, hash);
}

static int work(job *j, const char *path) {
    static char usual_checkpoint[64];
    if (!read_characters(path, &j->text))
        return FAILED;
    if (j->text.count < FEWEST_CHARACTERS) {
        (void)fprintf(stderr, "%s has %" PRId64 " characters, but training needs at least %d\n",
                      path, j->text.count, FEWEST_CHARACTERS);
        return FAILED;
    }
    j->training_count = j->text.count * 9 / 10;
    name_run(j);
    (void)snprintf(usual_checkpoint, sizeof usual_checkpoint, "char_gpt-%.8s.safetensors", j->run);
    j->checkpoint = j->checkpoint ? j->checkpoint : usual_checkpoint;
    printf("%" PRId64 " characters, %" PRId64 " different\n", j->text.count, j->text.alphabet_size);

    build(j);
    j->executor = weft_distributed_executor_new(j->g, j->ranks, &j->device);
    int outcome = train(j);
    if (weft_communicator_rank(j->ranks) > 0)
        return outcome;
    if (outcome == DONE)
        outcome = validate(j);
    return outcome == DONE ? sample(j) : outcome;
}

int main(int argc, char **argv) {
    job j = {
        .steps = 2000, .sample_length = 500, .temperature = 0.8, .device = WEFT_EXECUTOR_DEFAULTS};
    const char *path = NULL;
    int64_t seed = 0;
    parse_flags(
        argc, argv, "Trains a character-level GPT on the first 90% of a text, and samples it.",
        (flag[]){{"text", "the text file", .text = &path},
                 {"steps", "how many batches to train on", .count = &j.steps},
                 {"checkpoint", "to save and resume; by default named after the run",
                  .text = &j.checkpoint},
                 {"sample", "how many characters to write", .count = &j.sample_length},
                 {"temperature", "0 always takes the likeliest", .number = &j.temperature},
                 {"device", "cpu, cuda:N or auto", .text = &j.device.device},
                 {"threads", "0 is one per CPU", .count = &j.device.threads},
                 {"seed", "for the first weights, the batches and the sample", .count = &seed},
                 {0}});
    if (!path || j.steps < 1 || j.temperature < 0) {
        (void)fprintf(stderr, "%s; see --help\n",
                      path ? "--steps must be positive, and --temperature not negative"
                           : "--text FILE is required");
        return MISUSED;
    }
    j.device.seed = (uint64_t)seed;
    j.ranks = join_ranks(&j.device);
    j.g = weft_graph_new();
    const int outcome = work(&j, path);
    weft_executor_free(j.executor);
    weft_graph_free(j.g);
    weft_communicator_free(j.ranks);
    free_characters(&j.text);
    return outcome;
}

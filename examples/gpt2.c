/* Continues a prompt with GPT-2, from an unmodified Hugging Face folder, after fine-tuning it on a
 * text if asked to. The continuation alone goes to standard output. */
#include <inttypes.h>
#include <jansson.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/complain.h"
#include "common/flags.h"
#include "common/gpt2_model.h"
#include "common/paths.h"
#include "common/progress.h"
#include "common/text_file.h"

typedef struct tuning {
    const char *text, *save_path;
    int64_t steps, batch, length;
    double learning_rate;
} tuning;

typedef struct job {
    const char *folder, *weights, *prompt, *logits_path;
    int64_t new_tokens;
    bool profile;
    tuning tuning;
    weft_executor_options device;
    gpt2_config config;
    int64_t end_token;
    weft_tokenizer *tokenizer;
    weft_graph *g;
    weft_executor *executor;
    weft_value *tokens, *position, *next_token;
} job;

typedef struct sequence {
    int64_t *tokens, count;
} sequence;

static bool library_failure(void) {
    return complain("%s", weft_last_error());
}

static int64_t setting(const json_t *config, const char *name, int64_t usual) {
    const json_t *value = json_object_get(config, name);
    return json_is_integer(value) ? json_integer_value(value) : usual;
}

static bool says(const json_t *config, const char *name, const char *text) {
    const char *found = json_string_value(json_object_get(config, name));
    return found && strcmp(found, text) == 0;
}

static bool is_plain_gpt2(const json_t *config) {
    return says(config, "model_type", "gpt2") &&
           (says(config, "activation_function", "gelu_new") ||
            !json_object_get(config, "activation_function")) &&
           !json_is_false(json_object_get(config, "scale_attn_weights")) &&
           !json_is_false(json_object_get(config, "tie_word_embeddings")) &&
           !json_is_true(json_object_get(config, "scale_attn_by_inverse_layer_idx"));
}

static bool read_config(job *j) {
    char path[PATH_MAX];
    (void)snprintf(path, sizeof path, "%s/config.json", j->folder);
    json_error_t error;
    json_t *config = json_load_file(path, 0, &error);
    if (!config)
        return error.line < 0 ? complain("%s", error.text) : complain("%s: %s", path, error.text);
    gpt2_config *c = &j->config;
    c->vocabulary = setting(config, "vocab_size", 50257);
    c->context = setting(config, "n_positions", 1024);
    c->width = setting(config, "n_embd", 768);
    c->hidden = setting(config, "n_inner", c->width < INT32_MAX ? 4 * c->width : 0);
    c->heads = setting(config, "n_head", 12);
    c->blocks = setting(config, "n_layer", 12);
    const json_t *epsilon = json_object_get(config, "layer_norm_epsilon");
    c->epsilon = epsilon ? json_number_value(epsilon) : 1e-5;
    j->end_token = setting(config, "eos_token_id", c->vocabulary - 1);
    const bool is_plain = is_plain_gpt2(config);
    json_decref(config);
    return is_plain || complain("%s is not that of a plain GPT-2", path);
}

/* A checkpoint of the model with its head has "transformer." before each name. */
static bool load_weights(const job *j) {
    char usual[PATH_MAX];
    (void)snprintf(usual, sizeof usual, "%s/model.safetensors", j->folder);
    const char *path = j->weights ? j->weights : usual;
    weft_tensor_file *file = weft_tensor_file_open(path, NULL);
    if (!file)
        return library_failure();
    weft_tensor unused;
    weft_load_options options = WEFT_LOAD_DEFAULTS;
    options.state = WEFT_LOAD_WEIGHTS_ONLY;
    if (weft_tensor_file_describe(file, "transformer.wte.weight", &unused) == WEFT_OK)
        options.prefix = "transformer.";
    weft_tensor_file_free(file);
    return weft_load(j->executor, path, &options) == WEFT_OK || library_failure();
}

static bool open_model(job *j, sequence prompt) {
    j->config.cache_capacity = prompt.count + j->new_tokens;
    weft_graph *g = j->g = weft_graph_new();
    j->tokens = weft_input(g, "tokens", WEFT_I64, WEFT_SHAPE(WEFT_ANY, WEFT_ANY));
    j->position = weft_input(g, "position", WEFT_I64, WEFT_SCALAR_SHAPE);
    weft_value *last = weft_select(g, gpt2_features(g, &j->config, j->tokens, j->position), 1, -1);
    j->next_token = weft_argmax(g, gpt2_logits(g, last), NULL);
    j->executor = j->next_token ? weft_executor_new(g, &j->device) : NULL;
    return j->executor ? load_weights(j) : library_failure();
}

/* The caller frees the tokens, even after a failure. There is room for one more. */
static bool tokenize(const job *j, const char *text, size_t size, sequence *s) {
    s->tokens = calloc(size + 1, sizeof *s->tokens);
    if (!s->tokens)
        return complain("out of memory for the tokens");
    s->count = weft_tokenize(j->tokenizer, text, size, s->tokens, size);
    return s->count >= 0 || library_failure();
}

/* Each step takes the next batch * length tokens, and starts again at the end of the text. */
static bool train(const job *j, sequence text) {
    const tuning *t = &j->tuning;
    const int64_t batches = t->batch && t->length ? (text.count - 1) / t->batch / t->length : 0;
    if (t->length > j->config.context)
        return complain("--length is more than the model's context of %" PRId64, j->config.context);
    if (batches < 1)
        return complain("%s has %" PRId64
                        " tokens, which makes no batch: check --batch and --length",
                        t->text, text.count);
    weft_graph *g = j->g;
    weft_cross_entropy_options per_token = WEFT_CROSS_ENTROPY_DEFAULTS;
    per_token.class_axis = -1;
    weft_adamw_options adamw = WEFT_ADAMW_DEFAULTS;
    adamw.learning_rate = t->learning_rate;
    weft_value *targets = weft_input(g, "targets", WEFT_I64, WEFT_SHAPE(WEFT_ANY, WEFT_ANY));
    weft_value *logits = gpt2_logits(g, gpt2_features(g, &j->config, j->tokens, NULL));
    weft_value *loss = weft_cross_entropy(g, logits, targets, &per_token);
    weft_value *update = weft_adamw(g, loss, &adamw);
    weft_plan *plan = weft_compile(j->executor, WEFT_TRAIN, WEFT_VALUES(loss, update), NULL);
    for (int64_t step = 0; step < t->steps; step++) {
        const int64_t *first = text.tokens + step % batches * t->batch * t->length;
        float number = 0;
        if (weft_feed(plan, j->tokens, WEFT_TENSOR(first, t->batch, t->length)) ||
            weft_feed(plan, targets, WEFT_TENSOR(first + 1, t->batch, t->length)) ||
            weft_run(plan) || weft_fetch(plan, loss, WEFT_SCALAR(&number)))
            return library_failure();
        (void)fprintf(stderr, "step %" PRId64 "  loss %.6f\n", step + 1, number);
    }
    weft_plan_free(plan);
    return true;
}

static bool fine_tune(const job *j) {
    size_t size = 0;
    char *bytes = read_text_file(j->tuning.text, &size);
    sequence text = {0};
    const bool trained = bytes && tokenize(j, bytes, size, &text) && train(j, text);
    free(bytes);
    free(text.tokens);
    return trained;
}

static bool save_weights(const job *j) {
    weft_save_options options = WEFT_SAVE_DEFAULTS;
    options.training_state = 0;
    return weft_save(j->executor, j->tuning.save_path, &options) == WEFT_OK || library_failure();
}

static bool write_logits(const job *j, sequence prompt) {
    weft_value *logits = gpt2_logits(j->g, gpt2_features(j->g, &j->config, j->tokens, NULL));
    weft_plan *plan = weft_compile(j->executor, WEFT_INFER, WEFT_VALUES(logits), NULL);
    weft_array *array =
        weft_array_new(WEFT_F32, WEFT_SHAPE(1, prompt.count, j->config.vocabulary), NULL);
    const bool failed = !array ||
                        weft_feed(plan, j->tokens, WEFT_TENSOR(prompt.tokens, 1, prompt.count)) ||
                        weft_run(plan) || weft_fetch(plan, logits, weft_array_tensor(array)) ||
                        weft_write_npy(j->logits_path, weft_array_tensor(array));
    weft_array_free(array);
    weft_plan_free(plan);
    return !failed || library_failure();
}

static bool print_token(const job *j, int64_t token) {
    char text[1024];
    const int64_t length = weft_detokenize(j->tokenizer, &token, 1, text, sizeof text);
    if (length < 0)
        return library_failure();
    (void)fwrite(text, 1, length < (int64_t)sizeof text ? (size_t)length : sizeof text - 1, stdout);
    return fflush(stdout) == 0 || complain("cannot write the text");
}

static bool print_profile(weft_plan *plan) {
    static char table[1 << 18];
    if (weft_profile_table(plan, table, sizeof table) < 0)
        return library_failure();
    (void)fputs(table, stderr);
    return true;
}

/* The first run takes the whole prompt, and each later one a single token. So the plan is
 * compiled for two shapes, however long the text gets. */
static bool generate(const job *j, sequence prompt) {
    weft_plan_options options = WEFT_PLAN_DEFAULTS;
    options.profile = j->profile;
    weft_plan *plan = weft_compile(j->executor, WEFT_INFER, WEFT_VALUES(j->next_token), &options);
    sequence fed = prompt;
    int64_t position = 0, token = 0, made = 0;
    double prompt_done = 0;
    while (made < j->new_tokens) {
        if (weft_feed(plan, j->tokens, WEFT_TENSOR(fed.tokens, 1, fed.count)) ||
            weft_feed(plan, j->position, WEFT_SCALAR(&position)) || weft_run(plan) ||
            weft_fetch(plan, j->next_token, WEFT_SCALAR(&token)))
            return library_failure();
        if (made++ == 0)
            prompt_done = seconds_now();
        if (token == j->end_token)
            break;
        if (!print_token(j, token))
            return false;
        position += fed.count;
        fed = (sequence){&token, 1};
    }
    putchar('\n');
    (void)fflush(stdout);
    if (made > 1)
        (void)fprintf(stderr, "%.1f tokens/s\n",
                      (double)(made - 1) / (seconds_now() - prompt_done));
    return !j->profile || print_profile(plan);
}

static bool read_prompt(job *j, sequence *prompt) {
    j->tokenizer = weft_tokenizer_open(j->folder, NULL);
    if (!j->tokenizer)
        return library_failure();
    if (!tokenize(j, j->prompt, strlen(j->prompt), prompt))
        return false;
    if (prompt->count == 0) /* GPT-2 saw this token before each document */
        prompt->tokens[prompt->count++] = j->end_token;
    if (j->new_tokens > j->config.context - prompt->count)
        return complain("the prompt's %" PRId64 " tokens and %" PRId64
                        " more do not fit the model's context of %" PRId64,
                        prompt->count, j->new_tokens, j->config.context);
    return true;
}

/* --save may replace --weights, to go on training them. */
static bool check_destinations(const job *j) {
    char pretrained[PATH_MAX];
    (void)snprintf(pretrained, sizeof pretrained, "%s/model.safetensors", j->folder);
    const char *const paths[] = {j->logits_path, j->tuning.save_path, j->tuning.text, pretrained};
    for (size_t written = 0; written < 2; written++)
        for (size_t other = written + 1; other < sizeof paths / sizeof *paths; other++)
            if (paths[written] && paths[other] && is_same_file(paths[written], paths[other]))
                return complain("writing %s would replace %s", paths[written], paths[other]);
    return !j->logits_path || !j->weights || !is_same_file(j->logits_path, j->weights) ||
           complain("--logits would replace %s", j->weights);
}

int main(int argc, char **argv) {
    job j = {.prompt = "",
             .new_tokens = 50,
             .tuning = {.steps = 10, .batch = 4, .length = 64, .learning_rate = 5e-5},
             .device = WEFT_EXECUTOR_DEFAULTS};
    tuning *t = &j.tuning;
    parse_flags(argc, argv, "Prints GPT-2's greedy continuation of a prompt.",
                (flag[]){{"model", "a Hugging Face model folder", .text = &j.folder},
                         {"prompt", "the text to continue", .text = &j.prompt},
                         {"tokens", "the most tokens to add", .count = &j.new_tokens},
                         {"weights", "a file to load in place of the folder's", .text = &j.weights},
                         {"logits", "a .npy file for the prompt's logits", .text = &j.logits_path},
                         {"fine-tune", "a text file to train on first", .text = &t->text},
                         {"steps", "of fine-tuning", .count = &t->steps},
                         {"batch", "sequences a step", .count = &t->batch},
                         {"length", "tokens a sequence", .count = &t->length},
                         {"learning-rate", "of AdamW", .number = &t->learning_rate},
                         {"dropout", "in fine-tuning", .number = &j.config.dropout},
                         {"save", "a file for the fine-tuned weights", .text = &t->save_path},
                         {"profile", "shows where a token's time goes", .present = &j.profile},
                         {"device", "cpu, cuda:N or auto", .text = &j.device.device},
                         {"threads", "0 is one per CPU", .count = &j.device.threads},
                         {0}});
    if (!j.folder) {
        print_error("--model DIR is required; see --help");
        return 2;
    }
    sequence prompt = {0};
    const bool succeeded = check_destinations(&j) && read_config(&j) && read_prompt(&j, &prompt) &&
                           open_model(&j, prompt) && (!t->text || fine_tune(&j)) &&
                           (!t->save_path || save_weights(&j)) &&
                           (!j.logits_path || write_logits(&j, prompt)) && generate(&j, prompt);
    free(prompt.tokens);
    weft_executor_free(j.executor);
    weft_graph_free(j.g);
    weft_tokenizer_free(j.tokenizer);
    return !succeeded;
}

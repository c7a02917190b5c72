/* The optimizer that the options ask for, over the weights that they leave to train. */
#include <stdlib.h>
#include <string.h>

#include "command.h"

/* In a pattern, * stands for any text. The first place where each part fits is as good as any. */
static bool matches(const char *pattern, const char *name) {
    const char *star = NULL, *resume = NULL;
    while (*name) {
        if (*pattern == '*') {
            star = ++pattern;
            resume = name;
        } else if (*pattern == *name) {
            pattern++;
            name++;
        } else if (star) {
            pattern = star;
            name = ++resume;
        } else {
            return false;
        }
    }
    return pattern[strspn(pattern, "*")] == '\0';
}

static bool is_listed(const file_list *patterns, const weft_value *variable) {
    for (size_t i = 0; i < patterns->count; i++)
        if (matches(patterns->items[i], weft_value_name(variable)))
            return true;
    return false;
}

static bool check_matches(const char *pattern, weft_values variables) {
    const size_t length = strlen(pattern);
    bool is_layer = false;
    for (size_t i = 0; i < variables.count; i++) {
        const char *name = weft_value_name(variables.items[i]);
        if (matches(pattern, name))
            return true;
        is_layer = is_layer || (strncmp(name, pattern, length) == 0 && name[length] == '.');
    }
    return is_layer ? refuse("no weight is called %s; write '%s.*' for those of that layer",
                             pattern, pattern)
                    : refuse("no weight is called %s; weft inspect lists them", pattern);
}

/* A saved graph's buffers cannot train. With --lora they may be listed only to have them saved. */
static bool check_can_train(const arguments *given, const char *pattern, weft_values variables) {
    for (size_t i = 0; i < variables.count; i++)
        if (weft_value_role(variables.items[i]) == WEFT_PARAMETER &&
            matches(pattern, weft_value_name(variables.items[i])))
            return true;
    refuse("%s--trained %s names only buffers, which do not train. If they are frozen weights, run "
           "weft convert %s FILE.onnx, and give --trained for that file",
           given->lora.count ? "warning: " : "", pattern, given->model);
    return given->lora.count > 0;
}

static bool check_patterns(const arguments *given, weft_values variables) {
    for (size_t i = 0; i < given->trained.count; i++)
        if (!check_matches(given->trained.items[i], variables) ||
            !check_can_train(given, given->trained.items[i], variables))
            return false;
    for (size_t i = 0; i < given->frozen.count; i++)
        if (!check_matches(given->frozen.items[i], variables))
            return false;
    return true;
}

/* The import of an ONNX file has applied --trained and --frozen already, except to the weights in
 * the session's `frozen`, which only `weft train` has. */
bool is_trained(const arguments *given, const session *s, const weft_value *variable) {
    const bool is_offered =
        s->lora || given->trained.count == 0 || is_listed(&given->trained, variable);
    const bool is_chosen = is_offered && !is_listed(&given->frozen, variable);
    return weft_value_role(variable) == WEFT_PARAMETER && (is_chosen || !s->is_saved_graph);
}

static bool list_frozen(const arguments *given, const session *s, weft_value **frozen,
                        size_t *count) {
    const weft_values variables = weft_graph_variables(s->graph);
    for (size_t i = 0; s->is_saved_graph && i < variables.count; i++) {
        weft_value *variable = variables.items[i];
        if (weft_value_role(variable) == WEFT_PARAMETER && !is_trained(given, s, variable))
            frozen[(*count)++] = variable;
    }
    for (size_t i = 0; i < s->frozen_count; i++)
        frozen[(*count)++] = s->frozen[i];
    return !s->is_saved_graph || check_patterns(given, variables);
}

static weft_value *build_optimizer(const arguments *given, const session *s, weft_value *loss,
                                   weft_values frozen) {
    weft_training_options training = WEFT_TRAINING_DEFAULTS;
    training.frozen = frozen;
    if (s->lora)
        training.parameters = s->lora->parameters;
    training.max_gradient_norm = given->clip;
    weft_sgd_options sgd = WEFT_SGD_DEFAULTS;
    weft_adamw_options adamw = WEFT_ADAMW_DEFAULTS;
    sgd.training = adamw.training = &training;
    if (given->has_rate)
        sgd.learning_rate = adamw.learning_rate = given->rate;
    const bool is_sgd = given->optimizer && strcmp(given->optimizer, "sgd") == 0;
    return is_sgd ? weft_sgd(s->graph, loss, &sgd) : weft_adamw(s->graph, loss, &adamw);
}

static bool check_something_trains(weft_values variables, size_t frozen_count) {
    size_t parameters = 0;
    for (size_t i = 0; i < variables.count; i++)
        parameters += weft_value_role(variables.items[i]) == WEFT_PARAMETER;
    return parameters > frozen_count ||
           refuse("no weight is left to train: see --trained, --frozen and --constants in --help");
}

weft_value *add_optimizer(const arguments *given, const session *s, weft_value *loss) {
    const weft_values variables = weft_graph_variables(s->graph);
    weft_value **frozen = (weft_value **)allocate(variables.count, sizeof(weft_value *));
    size_t count = 0;
    weft_value *update = NULL;
    if (frozen && list_frozen(given, s, frozen, &count) &&
        check_something_trains(variables, count)) {
        update = build_optimizer(given, s, loss, (weft_values){frozen, count});
        check(update);
    }
    free((void *)frozen);
    return update;
}

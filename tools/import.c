/* Importing an ONNX model as the command's options and input files ask. */
#include <stdlib.h>
#include <string.h>

#include "command.h"

bool says_what_trains(const arguments *given) {
    return given->trained.count || given->frozen.count || given->separate.count ||
           given->ties.count || given->train_constants || given->freezes_norms;
}

/* A copy of `item` up to its first '=', for the caller to free. */
static char *name_in(const char *item) {
    const size_t length = strcspn(item, "=");
    char *name = allocate(length + 1, 1);
    return name ? memcpy(name, item, length) : NULL;
}

static bool read_tie(const char *item, weft_onnx_tie *tie) {
    const char *equals = strchr(item, '=');
    if (!equals)
        return refuse("--tie needs KEPT=TWIN, not \"%s\"", item);
    *tie = (weft_onnx_tie){name_in(item), equals + 1};
    return tie->kept;
}

/* The import's reports are collected in the session. */
typedef struct reports {
    session *session;
    size_t warnings_size;
    bool lacked_memory;
} reports;

/* Adds bytes to a growing text, and keeps a zero after them. */
static void append(reports *r, char **text, size_t *size, const char *bytes, size_t count) {
    char *longer = realloc(*text, *size + count + 1);
    if (!longer) {
        r->lacked_memory = true;
        return;
    }
    memcpy(longer + *size, bytes, count);
    *size += count;
    longer[*size] = '\0';
    *text = longer;
}

static void note_warning(void *user_data, const char *text) {
    reports *r = user_data;
    const char *const parts[] = {"Warning: ", text, ".\n"};
    for (size_t i = 0; i < sizeof parts / sizeof *parts; i++)
        append(r, &r->session->warnings, &r->warnings_size, parts[i], strlen(parts[i]));
}

static void note_data_file(void *user_data, const char *path) {
    reports *r = user_data;
    append(r, &r->session->data_files, &r->session->data_files_size, path, strlen(path) + 1);
}

static void note_classes(void *user_data, const char *key, const char *text) {
    reports *r = user_data;
    size_t size = 0;
    if (strcmp(key, CLASSES_KEY) == 0)
        append(r, &r->session->classes, &size, text, strlen(text));
}

/* ---- Inputs that have a default ---- */

static bool is_among(weft_values values, const weft_value *value) {
    for (size_t i = 0; i < values.count; i++)
        if (values.items[i] == value)
            return true;
    return false;
}

static bool may_be_default(const session *s, const char *name) {
    const weft_value *value = weft_find(s->graph, name);
    return value && !is_among(s->model.inputs, value) && !is_among(s->model.outputs, value);
}

static void declare_npy(const session *s, const char *item, weft_graph *graph) {
    char *name = name_in(item);
    weft_array *array = name && item[strlen(name)] && may_be_default(s, name)
                            ? weft_read_npy(item + strlen(name) + 1, NULL)
                            : NULL;
    if (array)
        weft_input(graph, name, weft_array_tensor(array).dtype, weft_array_tensor(array).shape);
    weft_array_free(array);
    free(name);
}

static void declare_safetensors(const session *s, const char *path, weft_graph *graph) {
    weft_tensor_file *file = weft_tensor_file_open(path, NULL);
    for (size_t i = 0; file && weft_tensor_file_name(file, i); i++) {
        const char *name = weft_tensor_file_name(file, i);
        weft_tensor layout;
        if (may_be_default(s, name) && weft_tensor_file_describe(file, name, &layout) == WEFT_OK)
            weft_input(graph, name, layout.dtype, layout.shape);
    }
    weft_tensor_file_free(file);
}

/* An input that has a default is fed only if it is declared before the import. So where the files
 * hold one of the model's other values, this declares that and imports again. It keeps the first
 * import unless the model gains an input, and read_inputs() then reports what is wrong. */
static bool import_with_defaults_fed(const arguments *given, const weft_onnx_options *options,
                                     session *s) {
    weft_graph *graph = weft_graph_new();
    for (size_t i = 0; i < given->inputs.count; i++) {
        const char *item = given->inputs.items[i];
        (has_extension(item, "npy") ? declare_npy : declare_safetensors)(s, item, graph);
    }
    const weft_model *model =
        weft_graph_inputs(graph).count ? weft_import_onnx(graph, given->model, options) : NULL;
    if (model && model->inputs.count > s->model.inputs.count) {
        weft_executor_free(s->executor);
        weft_graph_free(s->graph);
        s->graph = graph;
        s->model = *model;
        s->executor = weft_executor_new(graph, &given->executor);
        return check(s->executor);
    }
    const weft_status status = weft_graph_status(graph);
    weft_graph_free(graph);
    return check(status != WEFT_ERROR_SHAPE && status != WEFT_ERROR_DTYPE);
}

/* ---- The import ---- */

static bool import_with(const arguments *given, weft_onnx_options options, session *s) {
    reports collected = {.session = s};
    append(&collected, &s->warnings, &collected.warnings_size, "", 0); /* NULL means not ONNX */
    options.report_warning = note_warning;
    options.report_data_file = note_data_file;
    options.report_metadata = given->head ? NULL : note_classes;
    options.user_data = &collected;
    const weft_model *model = weft_import_onnx(s->graph, given->model, &options);
    if (collected.lacked_memory)
        return refuse("out of memory");
    const bool is_pytorch = has_extension(given->model, "pt") || has_extension(given->model, "pth");
    if (!model && is_pytorch && weft_last_status() == WEFT_ERROR_FORMAT)
        return refuse("%s; write it as ONNX with torch.onnx.export()", weft_last_error());
    if (!model && given->head && strstr(weft_last_error(), "no initializer matches \"head"))
        return refuse(
            "--trained and --frozen name the file's weights, and a new head always trains: "
            "leave it out of them, or write --frozen '*' to train it alone");
    if (!model)
        return check(false);
    s->model = *model;
    options.report_warning = NULL;
    options.report_data_file = NULL;
    options.report_metadata = NULL;
    return import_with_defaults_fed(given, &options, s);
}

static bool has_weight(const weft_graph *graph, const char *layer) {
    char name[64];
    (void)snprintf(name, sizeof name, "%s.weight", layer);
    return weft_find(graph, name);
}

/* Replaces the output, which is the features that the old head read, by a new linear layer.
 * Features of a convolution, [rows, channels, height, width], are averaged over the image first. */
static bool add_head(int64_t width, session *s) {
    static const char *const output_names[] = {"logits"};
    if (s->model.outputs.count != 1)
        return refuse("the model has %zu outputs: say with --train-on NAME which gets the new head",
                      s->model.outputs.count);
    weft_value *features = s->model.outputs.items[0];
    const weft_shape shape = weft_value_shape(features);
    if (shape.rank != 2 && shape.rank != 4)
        return refuse("--head needs a last layer that reads [rows, features] or images, not "
                      "%s: " POOLING_ADVICE,
                      text_of_shape(shape).text);
    if (shape.rank == 4)
        features = weft_mean(s->graph, features, WEFT_AXES(2, 3));
    char name[32] = "head";
    for (int n = 2; has_weight(s->graph, name); n++)
        (void)snprintf(name, sizeof name, "head_%d", n);
    s->head = weft_nn_linear(s->graph, name, features, width, NULL);
    s->model.outputs = (weft_values){&s->head, 1};
    s->model.output_names = output_names;
    return check(s->head);
}

/* ---- Freezing for one run ----
 *
 * The importer freezes a weight by making it a buffer, which the written model would keep. So
 * `weft train` imports the file again with nothing frozen, and trains that graph. The first import
 * only tells which weights the optimizer must leave alone. */

/* The two imports differ if --trained or --frozen split a shared weight or made a parameter. */
static bool has_same_weights(const weft_graph *plain, const weft_graph *chosen) {
    const weft_values variables = weft_graph_variables(chosen);
    bool are_same = variables.count == weft_graph_variables(plain).count;
    for (size_t i = 0; are_same && i < variables.count; i++) {
        const weft_value *twin = weft_find(plain, weft_value_name(variables.items[i]));
        const weft_role role = weft_value_role(twin);
        are_same = role == WEFT_PARAMETER || role == weft_value_role(variables.items[i]);
    }
    return are_same;
}

static bool list_frozen_in(const weft_graph *chosen, session *plain) {
    const weft_values variables = weft_graph_variables(plain->graph);
    plain->frozen = (weft_value **)allocate(variables.count, sizeof(weft_value *));
    for (size_t i = 0; plain->frozen && i < variables.count; i++) {
        weft_value *variable = variables.items[i];
        if (weft_value_role(variable) !=
            weft_value_role(weft_find(chosen, weft_value_name(variable))))
            plain->frozen[plain->frozen_count++] = variable;
    }
    return plain->frozen;
}

static bool freeze_for_this_run(const arguments *given, weft_onnx_options options, session *s) {
    if (!given->labels || !(options.trained_count || options.frozen_count))
        return true;
    options.trained_count = options.frozen_count = 0;
    session other = {.graph = weft_graph_new()};
    other.executor = weft_executor_new(other.graph, &given->executor);
    bool succeeded = check(other.executor) && import_with(given, options, &other);
    if (succeeded && has_same_weights(other.graph, s->graph)) {
        const session chosen = *s;
        *s = other;
        other = chosen;
        succeeded = list_frozen_in(other.graph, s);
    }
    close_session(&other);
    return succeeded;
}

bool import_onnx(const arguments *given, session *s) {
    weft_onnx_tie ties[MAX_FILES] = {0};
    weft_onnx_options options = WEFT_ONNX_DEFAULTS;
    options.trained = given->trained.items;
    options.trained_count = given->trained.count;
    options.frozen = given->frozen.items;
    options.frozen_count = given->frozen.count;
    options.separate = given->separate.items;
    options.separate_count = given->separate.count;
    options.train_constants = given->train_constants;
    options.freeze_statistics = given->freezes_norms;
    options.drop_head = given->head > 0;
    options.outputs = given->head && given->train_on ? &given->train_on : NULL;
    options.output_count = options.outputs != NULL;
    options.ties = ties;
    while (options.tie_count < given->ties.count &&
           read_tie(given->ties.items[options.tie_count], &ties[options.tie_count]))
        options.tie_count++;
    const bool succeeded = options.tie_count == given->ties.count &&
                           import_with(given, options, s) && freeze_for_this_run(given, options, s);
    for (size_t i = 0; i < options.tie_count; i++)
        free((char *)ties[i].kept);
    return succeeded && (!given->head || add_head(given->head, s));
}

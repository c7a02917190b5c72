/* Opening a model of either kind, and reporting failures. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "command.h"

void print_text(FILE *file, const char *text) {
    for (const unsigned char *c = (const unsigned char *)text; *c; c++) {
        if ((*c < ' ' && *c != '\n') || *c == 0x7f)
            (void)fprintf(file, "\\x%02x", *c);
        else
            (void)fputc(*c, file);
    }
}

bool refuse(const char *format, ...) {
    char message[4096];
    va_list list;
    va_start(list, format);
    (void)vsnprintf(message, sizeof message, format, list);
    va_end(list);
    (void)fputs("weft: ", stderr);
    print_text(stderr, message);
    (void)fputc('\n', stderr);
    return false;
}

bool check(bool succeeded) {
    return succeeded || refuse("%s", weft_last_error());
}

void *allocate(size_t count, size_t item_size) {
    void *memory = calloc(count ? count : 1, item_size);
    if (!memory)
        refuse("out of memory");
    return memory;
}

/* Safetensors starts with a small 64-bit length and a JSON object. The name decides for a file too
 * damaged to show that. */
static bool is_saved_graph(const char *path) {
    char start[9];
    FILE *file = fopen(path, "rb");
    const bool matches = file && fread(start, 1, sizeof start, file) == sizeof start &&
                         memcmp(start + 4, "\0\0\0\0{", 5) == 0;
    if (file)
        (void)fclose(file);
    return matches || has_extension(path, "safetensors");
}

/* The session takes over the graph, which may already declare the model's inputs. */
static bool open_in(weft_graph *graph, const arguments *given, session *s) {
    s->graph = graph;
    s->executor = weft_executor_new(s->graph, &given->executor);
    if (!check(s->executor))
        return false;
    s->is_saved_graph = is_saved_graph(given->model);
    if (!s->is_saved_graph)
        return import_onnx(given, s);
    /* An optimizer can freeze any model's weights. */
    const bool changes_graph = given->separate.count || given->ties.count ||
                               given->train_constants || given->freezes_norms;
    const bool trains = given->source || given->labels;
    if (given->head || (trains ? changes_graph : says_what_trains(given)))
        return refuse("%s are only for ONNX files: first run weft convert %s FILE.onnx",
                      trains ? "--head, --separate, --tie, --constants and --freeze-norms"
                             : "here --trained, --frozen, --separate, --tie, --constants and "
                               "--freeze-norms",
                      given->model);
    const weft_model *model = weft_load_model(s->graph, s->executor, given->model, NULL);
    if (model)
        s->model = *model;
    return check(model) && read_saved_classes(given->model, s);
}

/* Opens the model again, on inputs that have the lengths of --dimension. */
static bool fix_dimensions(const arguments *given, session *s) {
    if (!check_dimensions(given, s))
        return false;
    weft_graph *graph = weft_graph_new();
    for (size_t i = 0; i < s->model.inputs.count; i++)
        declare_with_dimensions(given, s, i, graph);
    close_session(s);
    *s = (session){0};
    return open_in(graph, given, s);
}

bool open_session(const arguments *given, session *s) {
    return open_in(weft_graph_new(), given, s) &&
           (!given->destination || !given->dimensions.count || fix_dimensions(given, s));
}

void close_session(session *s) {
    for (size_t i = 0; s->feeds && i < s->model.inputs.count; i++)
        weft_array_free(s->feeds[i]);
    free((void *)s->feeds);
    weft_array_free(s->labels);
    weft_table_free(s->label_table);
    free((void *)s->frozen);
    free(s->classes);
    free(s->warnings);
    free(s->data_files);
    weft_executor_free(s->executor);
    weft_graph_free(s->graph);
}

weft_value *find_output(const session *s, const char *name) {
    weft_value *value = weft_find(s->graph, name);
    if (!value)
        refuse("the model has no output named %s; weft inspect lists them", name);
    return value;
}

weft_plan *compile_step(const arguments *given, const session *s, weft_value **loss) {
    weft_plan_options options = WEFT_PLAN_DEFAULTS;
    options.profile = given->profile || given->trace;
    weft_plan *plan;
    *loss = NULL;
    if (given->train_on) {
        weft_value *output = find_output(s, given->train_on);
        if (!output)
            return NULL;
        *loss = weft_value_shape(output).rank ? weft_mean(s->graph, output, NULL) : output;
        weft_value *update = weft_adamw(s->graph, *loss, NULL);
        plan = weft_compile(s->executor, WEFT_TRAIN, WEFT_VALUES(*loss, update), &options);
    } else {
        plan = weft_compile(s->executor, WEFT_INFER, s->model.outputs, &options);
    }
    check(plan);
    return plan;
}

bool convert_model(const arguments *given, session *s) {
    const char *path = given->destination;
    return (!has_extension(path, "onnx") || check_onnx_data_path(given, s, path)) &&
           write_with_classes(s, path);
}

/* Finds golden files, reads their results, and runs the saved graphs. */
#include <glob.h>
#include <stdarg.h>
#include <stdio.h>

#include "golden/golden.h"
#include "graph/graph.h"

const char *golden_text(const char *format, ...) {
    enum { CAPACITY = 1024 };
    char *text = test_allocate(CAPACITY, 1);
    va_list arguments;
    va_start(arguments, format);
    const int length = vsnprintf(text, CAPACITY, format, arguments);
    va_end(arguments);
    ck_assert_int_lt(length, CAPACITY);
    return text;
}

const char **golden_paths(const char *pattern) {
    glob_t found = {0};
    const int outcome = glob(golden_text("%s/*/%s", GOLDEN_FOLDER, pattern), 0, NULL, &found);
    ck_assert(outcome == 0 || outcome == GLOB_NOMATCH);
    const char **paths = test_allocate(found.gl_pathc + 1, sizeof *paths);
    for (size_t i = 0; i < found.gl_pathc; i++)
        paths[i] = golden_text("%s", found.gl_pathv[i]);
    globfree(&found);
    return paths;
}

const char *golden_results_path(const char *path) {
    return golden_text("%.*s.results", (int)(strrchr(path, '.') - path), path);
}

void golden_add(golden_tensors *tensors, const char *name, weft_tensor tensor) {
    ck_assert_uint_lt(tensors->count, GOLDEN_MAX_TENSORS);
    tensors->items[tensors->count++] = (weft_named_tensor){name, tensor};
}

const weft_tensor *golden_find(const golden_tensors *tensors, const char *name) {
    for (size_t i = 0; i < tensors->count; i++)
        if (strcmp(tensors->items[i].name, name) == 0)
            return &tensors->items[i].tensor;
    return NULL;
}

golden_tensors *golden_read(const char *path) {
    golden_tensors *tensors = test_allocate(1, sizeof *tensors);
    weft_tensor_file *file = weft_tensor_file_open(path, NULL);
    ASSERT_BUILT(file);
    for (const char *name; (name = weft_tensor_file_name(file, tensors->count));) {
        weft_tensor layout;
        ASSERT_OK(weft_tensor_file_describe(file, name, &layout));
        const weft_tensor tensor = test_zeros(layout.dtype, layout.shape);
        ASSERT_OK(weft_tensor_file_read(file, name, tensor));
        golden_add(tensors, golden_text("%s", name), tensor);
    }
    weft_tensor_file_free(file);
    return tensors;
}

static const test_feed *choose_feeds(const weft_model *model, const golden_tensors *feeds,
                                     golden_tensors *results) {
    test_feed *chosen = test_allocate(model->inputs.count + 1, sizeof *chosen);
    for (size_t i = 0; i < model->inputs.count; i++) {
        const char *name = golden_text("feed.%s", model->input_names[i]);
        const weft_tensor *tensor = golden_find(feeds, name);
        ck_assert_msg(tensor, "there is no %s", name);
        chosen[i] = (test_feed){model->inputs.items[i], *tensor};
        golden_add(results, name, *tensor);
    }
    return chosen;
}

static void run_in_mode(weft_executor *executor, const weft_model *model, weft_mode mode,
                        const test_feed *feeds, golden_tensors *results) {
    weft_plan *plan = weft_compile(executor, mode, model->outputs, NULL);
    ASSERT_OK(test_run(plan, feeds));
    const char *prefix = mode == WEFT_TRAIN ? "train" : "infer";
    for (size_t i = 0; i < model->outputs.count; i++)
        if (!model->outputs.items[i]->is_update)
            golden_add(results, golden_text("%s.%s", prefix, model->output_names[i]),
                       test_fetch(plan, model->outputs.items[i]));
}

golden_tensors *golden_run_graph(const char *path, const golden_tensors *feeds) {
    weft_graph *graph = weft_graph_new();
    weft_executor *executor = test_executor(graph, NULL);
    const weft_model *model = weft_load_model(graph, executor, path, NULL);
    ASSERT_BUILT(model);

    golden_tensors *results = test_allocate(1, sizeof *results);
    const test_feed *chosen = choose_feeds(model, feeds, results);
    run_in_mode(executor, model, WEFT_TRAIN, chosen, results);
    run_in_mode(executor, model, WEFT_INFER, chosen, results);
    const weft_values variables = weft_graph_variables(graph);
    for (size_t i = 0; i < variables.count; i++)
        golden_add(results, golden_text("variable.%s", weft_value_name(variables.items[i])),
                   test_variable(executor, variables.items[i]));
    weft_executor_free(executor);
    weft_graph_free(graph);
    return results;
}

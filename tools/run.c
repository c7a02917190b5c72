/* `weft run` */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "command.h"

/* The model's outputs, then the gradients. It owns the names and the arrays. */
typedef struct results {
    weft_value **values;
    weft_named_tensor *tensors;
    weft_array **arrays;
    size_t count;
} results;

static bool add_result(results *r, weft_value *value, const char *prefix, const char *name) {
    char *full;
    if (asprintf(&full, "%s%s", prefix, name) < 0)
        return refuse("out of memory");
    r->values[r->count] = value;
    r->tensors[r->count++].name = full;
    return true;
}

static bool is_float(const weft_value *value) {
    return is_float_type(weft_value_dtype(value));
}

static bool add_gradients(const session *s, const char *output_name, results *r) {
    weft_value *output = find_output(s, output_name);
    if (!output)
        return false;
    if (!is_float(output))
        return refuse("%s is %s, which has no gradient", output_name,
                      weft_dtype_name(weft_value_dtype(output)));
    const size_t first = r->count;
    const weft_values inputs = s->model.inputs, variables = weft_graph_variables(s->graph);
    for (size_t i = 0; i < inputs.count; i++)
        if (is_float(inputs.items[i]) &&
            !add_result(r, inputs.items[i], "grad/", s->model.input_names[i]))
            return false;
    for (size_t i = 0; i < variables.count; i++)
        if (weft_value_role(variables.items[i]) == WEFT_PARAMETER &&
            !add_result(r, variables.items[i], "grad/", weft_value_name(variables.items[i])))
            return false;

    const size_t count = r->count - first;
    weft_value **sources = (weft_value **)allocate(count, sizeof(weft_value *));
    if (!sources)
        return false;
    memcpy((void *)sources, (void *)(r->values + first), count * sizeof(weft_value *));
    const weft_status status = weft_gradients(s->graph, weft_sum(s->graph, output, NULL),
                                              (weft_values){sources, count}, r->values + first);
    free((void *)sources);
    return check(status == WEFT_OK);
}

static bool fetch(weft_plan *plan, const results *r, size_t index) {
    weft_tensor view;
    if (weft_result(plan, r->values[index], &view))
        return false;
    r->arrays[index] = weft_array_new(view.dtype, view.shape, NULL);
    r->tensors[index].tensor = weft_array_tensor(r->arrays[index]);
    return r->arrays[index] && !weft_fetch(plan, r->values[index], r->tensors[index].tensor);
}

static bool is_repeated(const char *const *names, size_t index) {
    for (size_t i = 0; i < index; i++)
        if (strcmp(names[i], names[index]) == 0)
            return true;
    return false;
}

static bool check_batch(const session *s, size_t input) {
    const weft_shape wanted = weft_value_shape(s->model.inputs.items[input]);
    const int64_t rows = weft_array_tensor(s->feeds[input]).shape.dims[0];
    return !wanted.rank || wanted.dims[0] == WEFT_ANY || wanted.dims[0] == rows ||
           refuse("the input %s is %s, but its file has %" PRId64 " rows: give it %" PRId64
                  ", or export the model with a dynamic first axis",
                  s->model.input_names[input], text_of_shape(wanted).text, rows, wanted.dims[0]);
}

static bool check_feeds(const session *s) {
    for (size_t i = 0; i < s->model.inputs.count; i++)
        if (s->feeds[i] && !(check_rows_fit(s, i) && check_batch(s, i)))
            return false;
    return true;
}

/* An input that no result needs may be left out, so a missing one is named only after a failure. */
static bool explain_failure(const session *s) {
    check(false);
    for (size_t i = 0; i < s->model.inputs.count; i++)
        if (!s->feeds[i])
            check_rows_fit(s, i);
    return false;
}

static bool compute(const arguments *given, const session *s, results *r) {
    for (size_t i = 0; i < s->model.outputs.count; i++)
        if (!is_repeated(s->model.output_names, i) &&
            !add_result(r, s->model.outputs.items[i], "", s->model.output_names[i]))
            return false;
    if (given->grad_of && !add_gradients(s, given->grad_of, r))
        return false;
    weft_plan *plan =
        weft_compile(s->executor, given->mode, (weft_values){r->values, r->count}, NULL);
    bool succeeded = plan && !feed_inputs(s, plan) && !weft_run(plan);
    for (size_t i = 0; succeeded && i < r->count; i++)
        succeeded = fetch(plan, r, i);
    return succeeded || explain_failure(s);
}

bool run_model(const arguments *given, session *s) {
    const size_t most =
        s->model.outputs.count + s->model.inputs.count + weft_graph_variables(s->graph).count;
    results r = {(weft_value **)allocate(most, sizeof(weft_value *)),
                 allocate(most, sizeof(weft_named_tensor)),
                 (weft_array **)allocate(most, sizeof(weft_array *)), 0};
    const bool succeeded = r.values && r.tensors && r.arrays && read_inputs(given, s) &&
                           check_feeds(s) && compute(given, s, &r) &&
                           write_outputs(given, s, r.tensors, r.count);
    if (succeeded && !given->outputs.count)
        print_results(r.tensors, r.count);
    for (size_t i = 0; i < r.count; i++) {
        free((void *)r.tensors[i].name);
        weft_array_free(r.arrays[i]);
    }
    free((void *)r.values);
    free(r.tensors);
    free((void *)r.arrays);
    return succeeded;
}

/* A library that onnx_export.py preloads into an example, so that what it checks is the example's
 * own model. It exports the results of each plan that the example compiles, as N.onnx in the
 * working folder. N.SIZE.RUN.safetensors gets inputs and Weft's results, where SIZE is the length
 * of every dynamic dimension, and a second run starts from the state that the first one left.
 *
 * The example ends after WEFT_TEST_PLANS plans, so it need not train. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#include <weft/weft.h>

#include "graph/graph.h"

enum { MOST_TENSORS = 16 };

/* The library's function of that name. */
#define ORIGINAL(name) (__extension__(__typeof__(&(name))) dlsym(RTLD_NEXT, #name))

static int plan_count;
static weft_value *minimised;

static void require(bool succeeded) {
    if (succeeded)
        return;
    (void)fprintf(stderr, "plan %d: %s\n", plan_count, weft_last_error());
    _Exit(1);
}

/* No two runtimes draw the same numbers, so these have no spread. */
weft_value *weft_random_normal_like(weft_graph *graph, weft_value *like, double mean,
                                    double deviation) {
    return ORIGINAL(weft_random_normal_like)(graph, like, mean + deviation / 2, 0);
}

weft_value *weft_random_uniform(weft_graph *graph, weft_dtype dtype, weft_shape shape, double low,
                                double high) {
    return ORIGINAL(weft_random_uniform)(graph, dtype, shape, (low + high) / 2, (low + high) / 2);
}

/* Its loss stands in for the results of a plan that has only the update. */
weft_value *weft_lbfgs(weft_graph *graph, weft_value *loss, const weft_lbfgs_options *options) {
    minimised = loss;
    return ORIGINAL(weft_lbfgs)(graph, loss, options);
}

/* Bytes are pixels. Other integers are 0 or 1, which suits tokens, labels and positions. */
static weft_tensor make_input(const weft_value *input, int64_t size, int64_t run) {
    const weft_dtype dtype = weft_value_dtype(input);
    weft_shape shape = weft_value_shape(input);
    for (int64_t axis = 0; axis < shape.rank; axis++)
        shape.dims[axis] = shape.dims[axis] == WEFT_ANY ? size : shape.dims[axis];
    const weft_tensor numbers = weft_array_tensor(weft_array_new(WEFT_F64, shape, NULL));
    const weft_tensor typed = weft_array_tensor(weft_array_new(dtype, shape, NULL));
    for (int64_t i = 0; numbers.data && i < weft_shape_count(shape); i++) {
        const int64_t byte = (i * i * 7 + i * 31 + run * 101) % 251;
        ((double *)numbers.data)[i] = dtype == WEFT_F32  ? (double)byte / 250 - 0.5
                                      : dtype == WEFT_U8 ? (double)byte
                                                         : (double)(byte % 2);
    }
    require(weft_tensor_copy(typed, numbers) == WEFT_OK);
    return typed;
}

static void record_run(weft_plan *plan, const weft_graph *graph, const weft_model *model,
                       int64_t size, int64_t run) {
    weft_named_tensor tensors[MOST_TENSORS];
    const weft_values inputs = weft_graph_inputs(graph);
    size_t count = 0;
    require(inputs.count + model->outputs.count <= MOST_TENSORS);
    for (; count < inputs.count; count++) {
        const weft_value *input = inputs.items[count];
        tensors[count] = (weft_named_tensor){weft_value_name(input), make_input(input, size, run)};
        require(weft_feed(plan, input, tensors[count].tensor) == WEFT_OK);
    }
    require(weft_run(plan) == WEFT_OK);
    for (size_t i = 0; i < model->outputs.count; i++, count++) {
        tensors[count].name = model->output_names[i];
        require(weft_result(plan, model->outputs.items[i], &tensors[count].tensor) == WEFT_OK);
    }
    char path[64];
    (void)snprintf(path, sizeof path, "%d.%d.%d.safetensors", plan_count, (int)size, (int)run);
    require(weft_write_tensors(path, tensors, count, NULL) == WEFT_OK);
}

/* A loss or a class alone would hide most errors. So a loss comes with its gradient for the first
 * parameter, and a class with the scores that it was chosen from. */
static weft_value *companion(weft_value *result, weft_mode mode) {
    weft_graph *g = result->node->graph;
    weft_value *gradient = NULL;
    if (!wf_is_float(weft_value_dtype(result)))
        return result->node->inputs[0];
    if (mode == WEFT_TRAIN)
        require(weft_gradients(g, weft_sum(g, result, NULL),
                               (weft_values){weft_parameters_in(g, NULL).items, 1},
                               &gradient) == WEFT_OK);
    return gradient;
}

static void record_model(weft_executor *executor, weft_mode mode, weft_values outputs) {
    static const char *const names[] = {"first result", "second result", "third result"};
    weft_value *results[] = {minimised, NULL, NULL};
    size_t count = 0;
    for (size_t i = 0; i < outputs.count && count < 2; i++)
        if (!outputs.items[i]->is_update)
            results[count++] = outputs.items[i];
    count += count == 0;
    results[count] = companion(results[0], mode);
    weft_model model = WEFT_MODEL_DEFAULTS;
    model.outputs = (weft_values){results, count + (results[count] != NULL)};
    model.output_names = names;
    char path[64];
    (void)snprintf(path, sizeof path, "%d.onnx", plan_count);
    require(weft_export_onnx(executor, &model, path, NULL) == WEFT_OK);
    for (int64_t size = 2; size <= 5; size += 3) {
        weft_plan *plan = ORIGINAL(weft_compile)(executor, WEFT_INFER, model.outputs, NULL);
        for (int64_t run = 0; run < 2; run++)
            record_run(plan, weft_executor_graph(executor), &model, size, run);
        weft_plan_free(plan);
    }
}

weft_plan *weft_compile(weft_executor *executor, weft_mode mode, weft_values outputs,
                        const weft_plan_options *options) {
    const char *wanted = getenv("WEFT_TEST_PLANS");
    weft_plan *plan = ORIGINAL(weft_compile)(executor, mode, outputs, options);
    require(plan && wanted);
    record_model(executor, mode, outputs);
    if (wanted && ++plan_count == strtol(wanted, NULL, 10))
        _Exit(0);
    return plan;
}

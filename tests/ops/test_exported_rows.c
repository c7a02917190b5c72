/* Each row of the op table, with its derivatives, gives the same results after it is exported to
 * ONNX and imported, or is refused by the name of an op that is listed here.
 * WEFT_TEST_ONNX=FOLDER also leaves each model there with its inputs and results, for
 * tests/peers/onnx_export.py. */
#include <math.h>
#include <stdio.h>

#include "base/dtype.h"
#include "exec/plan.h"
#include "support/op_trial.h"

/* docs/onnx-export.md lists these too. */
static const char *const refusals[] = {
    "(ctc_loss)",  "(global_norm)",        "no form for an update",
    "(move_axes)", "(bitwise_left_shift)", "(bitwise_right_shift)"};

static char row_name[160];
static size_t row_index;
static weft_dtype row_dtype;
static int failures, matches;

static void report(const char *what) {
    (void)fprintf(stderr, "%s: %s\n", row_name, what);
    failures++;
}

static bool is_listed_refusal(const char *message) {
    for (size_t i = 0; i < WF_LENGTH(refusals); i++)
        if (strstr(message, refusals[i]))
            return true;
    return false;
}

static weft_values results_of(const weft_plan *plan) {
    weft_value **outputs = test_allocate(plan->port_count, sizeof(weft_value *));
    size_t count = 0;
    for (size_t i = 0; i < plan->port_count; i++)
        if (plan->ports[i].is_output && !plan->ports[i].value->is_update)
            outputs[count++] = (weft_value *)plan->ports[i].value;
    /* A row that only updates variables must be refused. */
    for (size_t i = 0; count == 0 && i < plan->port_count; i++)
        if (plan->ports[i].is_output)
            outputs[count++] = (weft_value *)plan->ports[i].value;
    return (weft_values){outputs, count};
}

/* A fused op rounds to 16 bits once, and its parts may do so several times. */
static double tolerance_of(weft_dtype dtype) {
    if (!wf_is_float(dtype))
        return 0;
    return row_dtype == WEFT_BF16 || dtype == WEFT_BF16 ? 3e-2
           : row_dtype == WEFT_F16 || dtype == WEFT_F16 ? 4e-3
                                                        : 1e-4;
}

/* Errors are relative to the largest finite element, or to 1. */
static bool agree(weft_tensor got, weft_tensor expected) {
    if (got.dtype != expected.dtype || !wf_shapes_equal(&got.shape, &expected.shape))
        return false;
    const int64_t count = wf_count(&got.shape);
    double largest = 1;
    for (int64_t i = 0; i < count; i++)
        if (isfinite(wf_load_double(expected.data, expected.dtype, i)))
            largest = fmax(largest, fabs(wf_load_double(expected.data, expected.dtype, i)));
    for (int64_t i = 0; i < count; i++) {
        const double a = wf_load_double(got.data, got.dtype, i);
        const double b = wf_load_double(expected.data, got.dtype, i);
        if (a != b && !(isnan(a) && isnan(b)) &&
            !(fabs(a - b) <= tolerance_of(got.dtype) * largest))
            return false;
    }
    return true;
}

static void leave_files(const char *folder, const weft_plan *plan, const weft_model *model,
                        const weft_named_tensor *tensors, size_t count) {
    char path[4096];
    (void)snprintf(path, sizeof path, "%s/%zu.onnx", folder, row_index);
    ASSERT_OK(weft_export_onnx(plan->executor, model, path, NULL));
    (void)snprintf(path, sizeof path, "%s/%zu.safetensors", folder, row_index);
    weft_save_options options = WEFT_SAVE_DEFAULTS;
    options.metadata = &(weft_metadata){"row", row_name};
    options.metadata_count = 1;
    ASSERT_OK(weft_write_tensors(path, tensors, count, &options));
}

static bool draws_numbers(const weft_graph *graph) {
    for (size_t i = 0; i < graph->nodes.count; i++)
        if (strcmp(graph->nodes.items[i]->op->name, "random") == 0)
            return true;
    return false;
}

/* A row's only dynamic length is that of its first axis. */
static weft_tensor first_state(const weft_value *state, weft_tensor first_input) {
    weft_shape shape = weft_value_shape(state);
    for (int64_t axis = 0; axis < shape.rank; axis++)
        if (shape.dims[axis] == WEFT_ANY)
            shape.dims[axis] = first_input.shape.dims[0];
    return test_zeros(weft_value_dtype(state), shape);
}

static bool run_both(weft_plan *original, weft_plan *twin, const weft_model *imported,
                     const weft_named_tensor *feeds) {
    for (size_t i = 0; twin && i < imported->inputs.count; i++)
        if (wf_port_of(twin, imported->inputs.items[i]))
            ASSERT_OK(weft_feed(twin, imported->inputs.items[i], feeds[i].tensor));
    if (twin && !weft_run(original) && !weft_run(twin))
        return true;
    report(weft_last_error());
    return false;
}

/* A row with state is compared in its second run, which starts from what the first one left. */
static void compare(const weft_plan *plan, const weft_model *model, weft_executor *executor,
                    const weft_model *imported) {
    weft_plan *original = weft_compile(plan->executor, WEFT_INFER, model->outputs, NULL);
    weft_plan *twin = weft_compile(executor, WEFT_INFER, imported->outputs, NULL);
    const size_t inputs = imported->inputs.count, outputs = model->outputs.count;
    const size_t states = imported->outputs.count - outputs;
    weft_named_tensor *tensors = test_allocate(inputs + outputs + states, sizeof *tensors);
    for (size_t i = 0; i < inputs; i++) {
        tensors[i].name = imported->input_names[i];
        if (i >= inputs - states) {
            tensors[i].tensor = first_state(imported->inputs.items[i], tensors[0].tensor);
            continue;
        }
        weft_value *input = weft_find(plan->executor->graph, tensors[i].name);
        tensors[i].tensor = wf_port_of(plan, input)->tensor;
        ASSERT_OK(weft_feed(original, input, tensors[i].tensor));
    }
    if (!run_both(original, twin, imported, tensors))
        return;
    for (size_t i = 0; i < states; i++)
        tensors[inputs - states + i].tensor =
            test_fetch(twin, imported->outputs.items[outputs + i]);
    if (states && !run_both(original, twin, imported, tensors))
        return;
    /* onnx/test_export.c checks the distributions of random values. */
    const bool is_random = draws_numbers(plan->executor->graph);
    for (size_t i = 0; i < outputs + states; i++) {
        const weft_tensor got = test_fetch(twin, imported->outputs.items[i]);
        const weft_tensor expected =
            i < outputs ? test_fetch(original, model->outputs.items[i]) : got;
        tensors[inputs + i] = (weft_named_tensor){imported->output_names[i], expected};
        if (is_random ? !wf_shapes_equal(&got.shape, &expected.shape) : !agree(got, expected))
            report(imported->output_names[i]);
    }
    matches++;
    if (getenv("WEFT_TEST_ONNX") && !is_random)
        leave_files(getenv("WEFT_TEST_ONNX"), plan, model, tensors, inputs + outputs + states);
}

static void export_and_import(const weft_graph *original, weft_plan *plan) {
    (void)original;
    weft_model model = WEFT_MODEL_DEFAULTS;
    model.outputs = results_of(plan);
    char **names = test_allocate(model.outputs.count, sizeof(char *));
    for (size_t i = 0; i < model.outputs.count; i++)
        (void)snprintf(names[i] = test_allocate(32, 1), 32, "result %zu", i);
    model.output_names = (const char *const *)names;
    static char bytes[1 << 25];
    size_t size;
    const weft_status status =
        weft_export_onnx_to_memory(plan->executor, &model, bytes, sizeof bytes, &size);
    if (status) {
        if (status != WEFT_ERROR_UNSUPPORTED || !is_listed_refusal(weft_last_error()))
            report(weft_last_error());
        return;
    }
    weft_graph *graph = weft_graph_new();
    const weft_model *imported = weft_import_onnx_from_memory(graph, bytes, size, NULL);
    weft_executor_options options = WEFT_EXECUTOR_DEFAULTS;
    options.threads = 1;
    weft_executor *executor = imported ? test_executor(graph, &options) : NULL;
    if (imported)
        compare(plan, &model, executor, imported);
    else
        report(weft_last_error());
    weft_executor_free(executor);
    weft_graph_free(graph);
}

/* The rows take turns at the types, except for the other runtime, which has most kernels in f32. */
static weft_dtype choose_dtype(const op_case *row) {
    int dtype = getenv("WEFT_TEST_ONNX") ? WEFT_F32 : (int)(row_index % WF_LAST_DTYPE) + 1;
    while (!op_row_has_dtype(row, (weft_dtype)dtype))
        dtype = dtype % WF_LAST_DTYPE + 1;
    return (weft_dtype)dtype;
}

TEST(every_row_is_exported_or_refused_by_name) {
    if (!test_device_is_cpu())
        return;
    for (row_index = 0; row_index < op_row_count(); row_index++) {
        const op_row *entry = op_row_at(row_index);
        row_dtype = choose_dtype(entry->row);
        const op_problem problem = op_make_problem(entry->row, row_dtype);
        const op_variant variant = {.inspect = export_and_import,
                                    .order = problem.order > 0,
                                    .any_leading = row_index / WEFT_BOOL % 2};
        op_results unused;
        (void)snprintf(row_name, sizeof row_name, "%s in %s", entry->name,
                       weft_dtype_name(row_dtype));
        ck_assert_msg(op_run_trial(&problem, &variant, &unused) == WEFT_OK, "%s: %s", row_name,
                      weft_last_error());
        test_clean_up();
    }
    ck_assert_msg(failures == 0, "%d failures; %d rows ran", failures, matches);
    ck_assert_int_gt(matches, (int)op_row_count() * 3 / 4);
}

/* Running graphs on the device under test. */
#include "support/fixtures.h"
#include "support/verify_plan.h"

#include "graph/graph.h"

const char *test_device(void) {
    const char *device = getenv("WEFT_TEST_DEVICE");
    return device && *device ? device : "cpu";
}

bool test_device_is_cpu(void) {
    return strcmp(test_device(), "cpu") == 0;
}

weft_executor *test_executor(const weft_graph *graph, const weft_executor_options *options) {
    weft_executor_options chosen = WEFT_EXECUTOR_DEFAULTS;
    if (options)
        chosen = *options;
    chosen.device = test_device();
    weft_executor *executor = weft_executor_new(graph, &chosen);
    ASSERT_BUILT(executor);
    return executor;
}

weft_status test_run(weft_plan *plan, const test_feed *feeds) {
    if (!plan)
        return weft_last_status();
    for (; feeds && feeds->input; feeds++)
        WF_TRY(weft_feed(plan, feeds->input, feeds->tensor));
    WF_TRY(weft_run(plan));
    const char *defect = plan_defect(plan);
    ck_assert_msg(!defect, "the plan is unsound: %s", defect);
    return WEFT_OK;
}

weft_tensor test_fetch(weft_plan *plan, const weft_value *output) {
    weft_tensor view;
    ASSERT_OK(weft_result(plan, output, &view));
    const weft_tensor copy = test_zeros(view.dtype, view.shape);
    ASSERT_OK(weft_fetch(plan, output, copy));
    return copy;
}

weft_tensor test_variable(weft_executor *executor, const weft_value *variable) {
    ASSERT_BUILT(variable);
    const weft_tensor copy = test_zeros(weft_value_dtype(variable), weft_value_shape(variable));
    ASSERT_OK(weft_read_variable(executor, variable, copy));
    return copy;
}

static weft_plan *compile_guarded(weft_executor *executor, weft_mode mode, weft_values values) {
    weft_plan_options options = WEFT_PLAN_DEFAULTS;
    options.guard_buffers = 1;
    return weft_compile(executor, mode, values, &options);
}

const weft_tensor *test_fetch_all(weft_plan *plan, weft_values values) {
    weft_tensor *results = test_allocate(values.count, sizeof *results);
    for (size_t i = 0; i < values.count; i++)
        if (!values.items[i]->is_update)
            results[i] = test_fetch(plan, values.items[i]);
    return results;
}

const weft_tensor *test_evaluate_all(const weft_graph *graph, weft_mode mode, weft_values values,
                                     const test_feed *feeds) {
    ASSERT_OK(weft_graph_status(graph));
    weft_executor *executor = test_executor(graph, NULL);
    weft_plan *plan = compile_guarded(executor, mode, values);
    ASSERT_OK(test_run(plan, feeds));
    const weft_tensor *results = test_fetch_all(plan, values);
    weft_executor_free(executor);
    return results;
}

weft_tensor test_evaluate(const weft_graph *graph, weft_value *value, const test_feed *feeds) {
    return test_evaluate_all(graph, WEFT_TRAIN, WEFT_VALUES(value), feeds)[0];
}

weft_status test_try(const weft_graph *graph, weft_value *value, const test_feed *feeds) {
    WF_TRY(weft_graph_status(graph));
    weft_executor *executor = test_executor(graph, NULL);
    const weft_status status =
        test_run(compile_guarded(executor, WEFT_TRAIN, WEFT_VALUES(value)), feeds);
    weft_executor_free(executor);
    return status;
}

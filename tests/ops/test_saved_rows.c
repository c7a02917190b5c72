/* Each row of the op table, with its derivatives, gives the same bits after a save and a load.
 * WEFT_TEST_SEEDS=FOLDER also saves the rows' nodes there, one to a file, for the fuzzer. */
#include <stdio.h>
#include <unistd.h>

#include "exec/plan.h"
#include "graph/leaf.h"
#include "graph/state.h"
#include "support/op_trial.h"

static const char *row_name;

static weft_values outputs_of(const weft_plan *plan) {
    weft_value **outputs = test_allocate(plan->port_count, sizeof(weft_value *));
    size_t count = 0;
    for (size_t i = 0; i < plan->port_count; i++)
        if (plan->ports[i].is_output)
            outputs[count++] = (weft_value *)plan->ports[i].value;
    return (weft_values){outputs, count};
}

static const weft_model *reload(const weft_plan *plan, weft_graph *graph, weft_executor *executor) {
    weft_model model = WEFT_MODEL_DEFAULTS;
    model.outputs = outputs_of(plan);
    weft_save_options options = WEFT_SAVE_DEFAULTS;
    options.statistics = 1;
    size_t size;
    ASSERT_OK(weft_save_model_to_memory(plan->executor, &model, NULL, 0, &size, &options));
    void *bytes = test_allocate(size, 1);
    ASSERT_OK(weft_save_model_to_memory(plan->executor, &model, bytes, size, &size, &options));
    const weft_model *loaded = weft_load_model_from_memory(graph, executor, bytes, size, NULL);
    ck_assert_msg(loaded, "%s: %s", row_name, weft_last_error());
    return loaded;
}

static weft_value *stand_in(weft_graph *g, const weft_value *value, int index) {
    char name[16];
    (void)snprintf(name, sizeof name, "v%d", index);
    if (value->node->op == &wf_constant_op)
        return weft_constant(g, *value->node->leaf->initializer.tensor);
    if (weft_value_role(value))
        return weft_variable(g, name, WEFT_BUFFER, wf_dtype_of(value), *wf_shape_of(value),
                             weft_init_fill(1));
    return weft_input(g, name, wf_dtype_of(value), *wf_shape_of(value));
}

static void save_alone(const wf_node *node, const char *path) {
    weft_graph *g = weft_graph_new();
    weft_value **inputs = test_allocate((size_t)node->input_count + 1, sizeof(weft_value *));
    for (int i = 0; i < node->input_count; i++)
        inputs[i] = node->inputs[i] ? stand_in(g, node->inputs[i], i) : NULL;
    weft_model model = WEFT_MODEL_DEFAULTS;
    model.outputs = WEFT_VALUES(wf_apply(
        g, node->op, (weft_values){inputs, (size_t)node->input_count}, node->attributes, NULL));
    weft_executor_options options = WEFT_EXECUTOR_DEFAULTS;
    options.threads = 1;
    weft_executor *executor = weft_executor_new(g, &options);
    size_t size;
    ASSERT_OK(weft_save_model_to_memory(executor, &model, NULL, 0, &size, NULL));
    if (size <= 4096)
        ASSERT_OK(weft_save_model(executor, &model, path, NULL));
    weft_executor_free(executor);
    weft_graph_free(g);
}

/* An op that reads or advances state takes only the state itself, and no stand-in. */
static bool can_stand_alone(const wf_node *node) {
    const weft_value *first = node->input_count ? node->inputs[0] : NULL;
    return !node->leaf && !(first && wf_is_state_node(first->node));
}

/* Each op gets a few files, from different rows. */
static void save_seeds(const weft_graph *graph, const char *folder) {
    static unsigned row;
    row++;
    for (size_t i = 0; i < graph->nodes.count; i++) {
        const wf_node *node = graph->nodes.items[i];
        char path[4096];
        (void)snprintf(path, sizeof path, "%s/%s-%u", folder, node->op->name, row % 8);
        if (can_stand_alone(node) && !weft_find_op(graph, node->op->name) &&
            access(path, F_OK) != 0)
            save_alone(node, path);
    }
}

static void compare_with_reloaded(const weft_graph *original, weft_plan *plan) {
    if (getenv("WEFT_TEST_SEEDS"))
        save_seeds(original, getenv("WEFT_TEST_SEEDS"));
    weft_graph *graph = weft_graph_new();
    weft_executor_options options = WEFT_EXECUTOR_DEFAULTS;
    options.threads = 1;
    weft_executor *executor = test_executor(graph, &options);
    const weft_model *loaded = reload(plan, graph, executor);
    weft_plan *twin = weft_compile(executor, plan->mode, loaded->outputs, NULL);
    for (size_t i = 0; i < loaded->inputs.count; i++) {
        const weft_value *input = weft_find(original, loaded->input_names[i]);
        ASSERT_OK(weft_feed(twin, loaded->inputs.items[i], wf_port_of(plan, input)->tensor));
    }
    ASSERT_OK(weft_run(plan));
    ASSERT_OK(weft_run(twin));

    const weft_values outputs = outputs_of(plan), variables = weft_graph_variables(graph);
    for (size_t i = 0; i < outputs.count; i++)
        if (!outputs.items[i]->is_update)
            ASSERT_SAME_BITS(test_fetch(twin, loaded->outputs.items[i]),
                             test_fetch(plan, outputs.items[i]));
    for (size_t i = 0; i < variables.count; i++)
        ASSERT_SAME_BITS(
            test_variable(executor, variables.items[i]),
            test_variable(plan->executor, weft_find(original, variables.items[i]->name)));
    weft_executor_free(executor);
    weft_graph_free(graph);
}

TEST(every_row_survives_a_save_and_a_load) {
    for (size_t i = 0; test_device_is_cpu() && i < op_row_count(); i++) {
        const op_row *entry = op_row_at(i);
        int dtype = (int)(i % WF_LAST_DTYPE) + 1; /* rows take turns at the types */
        while (!op_row_has_dtype(entry->row, (weft_dtype)dtype))
            dtype = dtype % WF_LAST_DTYPE + 1;
        const op_problem problem = op_make_problem(entry->row, (weft_dtype)dtype);
        const op_variant variant = {
            .inspect = compare_with_reloaded, .order = problem.order, .any_leading = i % 2};
        op_results unused;
        row_name = entry->name;
        ck_assert_msg(op_run_trial(&problem, &variant, &unused) == WEFT_OK, "%s: %s", row_name,
                      weft_last_error());
        test_clean_up();
    }
}

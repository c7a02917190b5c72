/* Loads a saved graph, differentiates it and runs it. The input is a whole file. Changes to its
 * bytes would seldom get past the JSON, so change_graph.h makes most of them to its nodes.
 *
 * `WEFT_TEST_SEEDS=FOLDER test_ops saved_rows` writes a few files for each op of the op
 * table. scripts/fuzz starts from those too if they are in build-fuzz/found/saved_graph. */
#include "change_graph.h"
#include "run_graph.h"

enum { MOST_VALUES = 32 };

typedef struct value_list {
    weft_value *items[2 * MOST_VALUES]; /* the second half is for gradients */
    size_t count;
} value_list;

static void add_value(value_list *list, weft_value *value) {
    if (value && list->count < MOST_VALUES)
        list->items[list->count++] = value;
}

/* An output that only keeps a node in the file stands for all the outputs of that node. */
static value_list results_of(const weft_model *model) {
    value_list results = {0};
    for (size_t i = 0; i < model->outputs.count; i++) {
        const wf_node *node = model->outputs.items[i]->node;
        if (strcmp(node->op->name, KEEPER_OP) == 0)
            node = node->inputs[0]->node;
        for (int k = 0; k < node->op->output_count; k++)
            add_value(&results, node->outputs[k]);
    }
    return results;
}

/* Appends the gradients of one of the last results, with respect to most of the leaves. */
static void differentiate(choices *c, weft_graph *graph, value_list *results) {
    weft_value *target =
        results->items[results->count - 1 - (size_t)below(c, (int64_t)results->count)];
    const weft_values leaves[] = {weft_graph_inputs(graph), weft_graph_variables(graph)};
    value_list sources = {0};
    for (size_t list = 0; list < WF_LENGTH(leaves); list++)
        for (size_t i = 0; i < leaves[list].count; i++)
            if (wf_is_float(weft_value_dtype(leaves[list].items[i])) && !one_in(c, 4))
                add_value(&sources, leaves[list].items[i]);
    if (!wf_is_float(weft_value_dtype(target)) || results->count > MOST_VALUES)
        return;
    weft_gradients_from(graph, WEFT_VALUES(target), WEFT_VALUES(target),
                        (weft_values){sources.items, sources.count},
                        results->items + results->count);
    results->count += sources.count;
}

static void load_and_run(choices *c, const uint8_t *bytes, size_t size) {
    weft_graph *graph = new_bounded_graph();
    if (one_in(c, 32))
        weft_mixed_precision(graph, one_in(c, 2) ? WEFT_F16 : WEFT_BF16);
    const weft_model *model = weft_load_model_from_memory(graph, NULL, bytes, size, NULL);
    REQUIRE(model ? weft_graph_status(graph) == WEFT_OK
                  : weft_graph_status(graph) && *weft_last_error());
    if (model) {
        value_list results = results_of(model);
        for (int64_t order = below(c, 3); order > 0 && !weft_graph_status(graph); order--)
            differentiate(c, graph, &results);
        if (weft_graph_status(graph) == WEFT_OK)
            run_graph(c, graph, (weft_values){results.items, results.count}, NULL);
    }
    weft_graph_free(graph);
}

/* The weights too, and perhaps only a part of the graph. */
static void load_weights(choices *c, const uint8_t *bytes, size_t size) {
    trial t = {.graph = new_bounded_graph()};
    weft_load_model_options options = WEFT_LOAD_MODEL_DEFAULTS;
    options.outputs = one_in(c, 4) ? (const char *[]){"output_0"} : NULL;
    options.output_count = options.outputs != NULL;
    options.map_weights = one_in(c, 2);
    start_executor(&t);
    if (weft_load_model_from_memory((weft_graph *)t.graph, t.executor, bytes, size, &options))
        REQUIRE(weft_graph_to_dot(t.graph, NULL, 0) > 0 &&
                weft_graph_summary(t.graph, NULL, 0) > 0);
    weft_executor_free(t.executor);
    weft_graph_free((weft_graph *)t.graph);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    choices c = {.key = choices_from(bytes, size).key};
    load_and_run(&c, bytes, size);
    if (one_in(&c, 8))
        load_weights(&c, bytes, size);
    return 0;
}

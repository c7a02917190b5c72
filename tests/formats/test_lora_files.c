/* weft_save_lora() and weft_load_lora(). tests/peers/lora.py exchanges such files with PEFT. */
#include "support/fixtures.h"

#define CONFIG "adapter_config.json"
#define TENSORS "adapter_model.safetensors"
#define KEY(name) "base_model.model." name

typedef struct network {
    weft_graph *g;
    weft_executor *executor;
    weft_value *y;
    weft_model model;
} network;

/* y = head(fc(x)), for x = [1, 2], fc = the identity, and a head that adds up. */
static network *new_network(const char *scope) {
    network *n = test_allocate(1, sizeof *n);
    weft_graph *g = n->g = weft_graph_new();
    if (scope)
        weft_scope_begin(g, scope);
    const weft_tensor identity = TENSOR_OF(WEFT_F32, WEFT_SHAPE(2, 2), 1, 0, 0, 1);
    weft_value *x = weft_constant(g, TENSOR_OF(WEFT_F32, WEFT_SHAPE(1, 2), 1, 2));
    weft_value *fc =
        weft_parameter(g, "fc.weight", WEFT_F32, identity.shape, weft_init_copy(&identity));
    weft_value *head =
        weft_parameter(g, "head.weight", WEFT_F32, WEFT_SHAPE(1, 2), weft_init_fill(1));
    n->y = weft_name(g, weft_linear(g, weft_linear(g, x, fc, NULL), head, NULL), "y");
    n->model = (weft_model)WEFT_MODEL_DEFAULTS;
    n->model.outputs = (weft_values){&n->y, 1};
    n->executor = test_executor(g, NULL);
    return n;
}

static void free_network(network *n) {
    weft_executor_free(n->executor);
    weft_graph_free(n->g);
}

static double result_of(weft_executor *executor, const weft_model *model) {
    ASSERT_BUILT(model);
    weft_plan *plan = weft_compile(executor, WEFT_INFER, model->outputs, NULL);
    ASSERT_OK(test_run(plan, NULL));
    return test_at(test_fetch(plan, model->outputs.items[0]), 0);
}

static const weft_lora *load(network *n) {
    return weft_load_lora(n->g, n->executor, &n->model, test_path(""));
}

REPEATED_TEST(adapters_are_saved_alone_and_load_in_any_scope, 2) {
    network *n = new_network(_i ? "outer" : NULL), *fresh = new_network(_i ? NULL : "other");
    const weft_lora_options options = {
        sizeof options, (const char *[]){"fc"}, 1, (const char *[]){"head.*"}, 1, 4, 2, 0.25};
    const weft_lora *lora = weft_add_lora(n->g, &n->model, &options);
    ASSERT_BUILT(lora);
    for (size_t i = 0; i < 3; i++)
        ASSERT_OK(weft_write_variable(
            n->executor, lora->parameters.items[i],
            TENSOR_OF(WEFT_F32, weft_value_shape(lora->parameters.items[i]), (double)i + 1)));
    ASSERT_OK(weft_save_lora(n->executor, lora, test_path("")));
    ck_assert_int_eq(test_file_count(), 2);
    ck_assert_str_eq(test_read_file(test_path(CONFIG), NULL),
                     "{\"peft_type\":\"LORA\",\"r\":4,\"lora_alpha\":2.0,\"lora_dropout\":0.25,"
                     "\"target_modules\":[\"fc\"],\"modules_to_save\":[\"head\"]}");
    weft_tensor_file *file = weft_tensor_file_open(test_path(TENSORS), NULL);
    weft_tensor layout;
    ASSERT_OK(weft_tensor_file_describe(file, KEY("fc.lora_A.weight"), &layout));
    ck_assert(layout.shape.dims[0] == 4 && !weft_tensor_file_name(file, 3));
    weft_tensor_file_free(file);

    const weft_lora *loaded = load(fresh);
    ASSERT_BUILT(loaded);
    ck_assert_uint_eq(loaded->parameters.count, 3);
    ck_assert_double_eq(result_of(fresh->executor, loaded->model), 3 * (13 + 14));
    free_network(fresh);
    free_network(n);
}

static void set_b(weft_executor *executor, const weft_lora *lora, double value) {
    weft_value *b = lora->parameters.items[1];
    ASSERT_OK(weft_write_variable(executor, b, TENSOR_OF(WEFT_F32, weft_value_shape(b), value)));
}

TEST(adapters_are_not_saved_while_the_weights_hold_a_merge) {
    network *n = new_network(NULL);
    const weft_lora_options options = {sizeof options, (const char *[]){"fc"}, 1, NULL, 0, 1, 1, 0};
    const weft_lora *lora = weft_add_lora(n->g, &n->model, &options);
    ASSERT_BUILT(weft_merge_lora(n->g, n->executor, lora)); /* of zeros, which changes nothing */
    ASSERT_OK(weft_save_lora(n->executor, lora, test_path("")));
    set_b(n->executor, lora, 1);
    ASSERT_OK(weft_save(n->executor, test_path("before"), NULL));
    for (int merges = 0; merges < 2; merges++) {
        ASSERT_BUILT(weft_merge_lora(n->g, n->executor, lora));
        ck_assert_int_eq(weft_save_lora(n->executor, lora, test_path("")), WEFT_ERROR_STATE);
        ASSERT_MESSAGE("weft_merge_lora()");
        set_b(n->executor, lora, 2); /* as more training would */
        ck_assert_int_eq(weft_save_lora(n->executor, lora, test_path("")), WEFT_ERROR_STATE);
    }
    weft_executor *other = test_executor(n->g, NULL);
    ASSERT_OK(weft_save_lora(other, lora, test_path("")));
    ASSERT_OK(weft_save(n->executor, test_path("after"), NULL));
    ASSERT_OK(weft_load(other, test_path("after"), NULL));
    ck_assert_int_eq(weft_save_lora(other, lora, test_path("")), WEFT_ERROR_STATE);
    ASSERT_OK(weft_load(n->executor, test_path("before"), NULL));
    ASSERT_OK(weft_save_lora(n->executor, lora, test_path("")));
    weft_executor_free(other);
    free_network(n);
}

/* B A x = [12, 12] at a rank of 4. `extra`, unless it is NULL, names a further tensor. */
static void write_files(const char *config, const char *layer_a, const char *extra) {
    const weft_named_tensor tensors[] = {
        {layer_a, TENSOR_OF(WEFT_BF16, WEFT_SHAPE(4, 2), 1)},
        {KEY("fc.lora_B.weight"), TENSOR_OF(WEFT_BF16, WEFT_SHAPE(2, 4), 1)},
        {KEY("head.weight"), TENSOR_OF(WEFT_F32, WEFT_SHAPE(1, 2), 1, 0)},
        {extra, TENSOR_OF(WEFT_F32, WEFT_SHAPE(2), 1)}};
    ASSERT_OK(weft_write_tensors(test_path(TENSORS), tensors, extra ? 4 : 3, NULL));
    test_write_file(CONFIG, config, strlen(config));
}

TEST(foreign_adapters_merge_into_a_saved_graph_without_them) {
    write_files("{\"r\": 4, \"lora_alpha\": 1, \"use_rslora\": true, \"use_dora\": false, "
                "\"rank_pattern\": {}, \"eva_config\": null, \"init_lora_weights\": true}",
                KEY("fc.lora_A.weight"), NULL);
    network *n = new_network(NULL);
    const weft_model *merged = weft_merge_lora(n->g, n->executor, load(n));
    ASSERT_OK(weft_save_model(n->executor, merged, test_path("merged"), NULL));
    weft_graph *g = weft_graph_new();
    weft_executor *executor = test_executor(g, NULL);
    const weft_model *model = weft_load_model(g, executor, test_path("merged"), NULL);
    ck_assert_double_eq(result_of(executor, model), 1 + 12 / 2.0);
    ck_assert_uint_eq(weft_graph_variables(g).count, 2);
    ck_assert_str_eq(model->output_names[0], "y");
    weft_executor_free(executor);
    weft_graph_free(g);
    free_network(n);
}

#define PLAIN(more) "{\"r\": 4, \"lora_alpha\": 4" more "}"

static const struct {
    const char *config, *layer_a, *extra, *message;
    weft_status status;
} refusals[] = {
    {PLAIN(", \"use_dora\": true"), NULL, NULL, "\"use_dora\" asks", WEFT_ERROR_UNSUPPORTED},
    {PLAIN(", \"alpha_pattern\": {\"fc\": 1}"), NULL, NULL, "alpha_pattern",
     WEFT_ERROR_UNSUPPORTED},
    {PLAIN(", \"init_lora_weights\": \"pissa\""), NULL, NULL, "init_lora", WEFT_ERROR_UNSUPPORTED},
    {PLAIN(", \"peft_type\": \"IA3\""), NULL, NULL, "peft_type", WEFT_ERROR_UNSUPPORTED},
    {PLAIN(", \"lora_dropout\": 2"), NULL, NULL, "missing or wrong", WEFT_ERROR_FORMAT},
    {"[4]", NULL, NULL, CONFIG ": its r, lora_alpha", WEFT_ERROR_FORMAT},
    {"{\"r\": 4", NULL, NULL, CONFIG, WEFT_ERROR_FORMAT},
    {"{\"r\": 5, \"lora_alpha\": 4}", NULL, NULL, "2 mismatched", WEFT_ERROR_FORMAT},
    {PLAIN(""), KEY("conv.lora_A.weight"), NULL, "no adapter for any layer", WEFT_ERROR_FORMAT},
    {PLAIN(""), NULL, KEY("fc.lora_B.bias"), "not in the graph: " KEY("fc"), WEFT_ERROR_FORMAT}};

REPEATED_TEST(a_refused_load_says_why_and_changes_nothing, 10) {
    write_files(refusals[_i].config,
                refusals[_i].layer_a ? refusals[_i].layer_a : KEY("fc.lora_A.weight"),
                refusals[_i].extra);
    network *n = new_network(NULL);
    weft_attempt_begin(n->g);
    ck_assert_ptr_null(load(n));
    ck_assert_int_eq(weft_attempt_end(n->g), refusals[_i].status);
    ASSERT_MESSAGE(refusals[_i].message);
    ck_assert_ptr_eq(weft_find(n->g, "y"), n->y);
    ck_assert_double_eq(result_of(n->executor, &n->model), 3);
    free_network(n);
}

TEST(a_failed_save_leaves_no_file) {
    network *n = new_network(NULL);
    const weft_lora_options options = {sizeof options, (const char *[]){"*"}, 1, NULL, 0, 1, 1, 0};
    const weft_lora *lora = weft_add_lora(n->g, &n->model, &options);
    ck_assert_int_eq(weft_save_lora(n->executor, lora, test_path("absent")), WEFT_ERROR_IO);
    ASSERT_MESSAGE("absent/" CONFIG);
    test_write_file(TENSORS "/in the way", "", 0);
    ck_assert_int_eq(weft_save_lora(n->executor, lora, test_path("")), WEFT_ERROR_IO);
    ASSERT_MESSAGE(TENSORS);
    ck_assert_int_eq(test_file_count(), 1);
    ck_assert_int_eq(weft_save_lora(n->executor, NULL, test_path("")), WEFT_ERROR_ARGUMENT);
    ck_assert_int_eq(weft_save_lora(n->executor, lora, NULL), WEFT_ERROR_ARGUMENT);
    ck_assert_ptr_null(load(n));
    ck_assert_int_eq(weft_graph_status(n->g), WEFT_ERROR_IO);
    free_network(n);
}

#include <stdio.h>

#include "support/fixtures.h"

typedef struct model {
    weft_graph *g;
    weft_value *x, *loss, *update;
    weft_executor *executor;
} model;

static model model_new(const char *head, int64_t width, uint64_t seed) {
    model m = {weft_graph_new()};
    m.x = weft_input(m.g, "x", WEFT_F32, WEFT_SHAPE(WEFT_ANY, 3));
    weft_value *h =
        weft_nn_layer_norm(m.g, "norm", weft_nn_linear(m.g, "fc", m.x, width, NULL), NULL);
    h = weft_nn_linear(m.g, head, weft_dropout(m.g, h, 0.25), 2, NULL);
    m.loss = weft_mean(m.g, weft_square(m.g, h), NULL);
    m.update = weft_adamw(m.g, m.loss, NULL);
    weft_executor_options options = WEFT_EXECUTOR_DEFAULTS;
    options.seed = seed;
    m.executor = test_executor(m.g, &options);
    return m;
}

static void model_free(const model *m) {
    weft_executor_free(m->executor);
    weft_graph_free(m->g);
}

static weft_plan *trainer(const model *m) {
    return weft_compile(m->executor, WEFT_TRAIN, WEFT_VALUES(m->loss, m->update), NULL);
}

static weft_tensor steps(const model *m, weft_plan *plan, int count) {
    for (int i = 0; i < count; i++)
        ASSERT_OK(test_run(plan, FEEDS({m->x, test_random(WEFT_F32, WEFT_SHAPE(5, 3), -1, 1, 0)})));
    return test_fetch(plan, m->loss);
}

static weft_tensor named(const model *m, const char *name) {
    return test_variable(m->executor, weft_find(m->g, name));
}

static const char *trained_checkpoint(const weft_save_options *options) {
    const model m = model_new("head", 4, 1);
    steps(&m, trainer(&m), 3);
    ASSERT_OK(weft_save(m.executor, test_path("model"), options));
    model_free(&m);
    return test_path("model");
}

TEST(a_resumed_run_repeats_an_uninterrupted_one) {
    const model whole = model_new("head", 4, 1), resumed = model_new("head", 4, 2);
    weft_plan *plan = trainer(&resumed);
    steps(&resumed, plan, 2); /* all of which the load must replace */
    ASSERT_OK(weft_load(resumed.executor, trained_checkpoint(NULL), NULL));
    ASSERT_SAME_BITS(steps(&resumed, plan, 3), steps(&whole, trainer(&whole), 6));
    ASSERT_SAME_BITS(named(&resumed, "fc.weight"), named(&whole, "fc.weight"));
    model_free(&resumed);
    model_free(&whole);
}

TEST(training_state_is_skipped_unless_it_is_wanted) {
    const char *path = trained_checkpoint(NULL);
    const model m = model_new("head", 4, 2);
    ASSERT_OK(weft_load(m.executor, path, NULL));
    steps(&m, weft_compile(m.executor, WEFT_INFER, WEFT_VALUES(m.loss), NULL), 1);
    ck_assert_ptr_null(trainer(&m));
    ASSERT_MESSAGE("which the last load skipped");

    weft_load_options options = WEFT_LOAD_DEFAULTS;
    weft_optimizer_state state = WEFT_OPTIMIZER_STATE_DEFAULTS;
    for (int asks = 0; asks < 2; asks++) {
        options.state = asks ? WEFT_LOAD_TRAINING_STATE : WEFT_LOAD_WEIGHTS_ONLY;
        ASSERT_OK(weft_load(m.executor, path, &options));
        ASSERT_BUILT(trainer(&m));
        ASSERT_OK(weft_read_optimizer(m.executor, m.update, &state));
        ck_assert_int_eq(state.steps, asks ? 3 : 0);
    }
    weft_save_options weights = WEFT_SAVE_DEFAULTS;
    weights.training_state = 0;
    ASSERT_FAILS(weft_load(m.executor, trained_checkpoint(&weights), &options), WEFT_ERROR_FORMAT,
                 "missing: ");
    ASSERT_OK(weft_load(m.executor, path, NULL));
    model_free(&m);
}

TEST(a_mismatch_lists_the_names_and_changes_nothing) {
    const char *path = trained_checkpoint(NULL);
    const model wider = model_new("out", 5, 2), renamed = model_new("out", 4, 2);
    ASSERT_FAILS(weft_load(wider.executor, path, NULL), WEFT_ERROR_FORMAT,
                 "2 missing: out.weight, out.bias; 4 mismatched: fc.weight (F32 [4, 3] in the "
                 "file, F32 [5, 3] in the graph), fc.bias");
    const weft_tensor before = named(&renamed, "fc.weight");
    weft_load_options options = WEFT_LOAD_DEFAULTS;
    options.allow_missing = options.refuse_extra = 1;
    ASSERT_FAILS(weft_load(renamed.executor, path, &options), WEFT_ERROR_FORMAT,
                 "2 not in the graph: head.weight, head.bias");
    ASSERT_SAME_BITS(named(&renamed, "fc.weight"), before);
    options.refuse_extra = 0;
    ASSERT_OK(weft_load(renamed.executor, path, &options));
    ck_assert(test_at(named(&renamed, "fc.weight"), 0) != test_at(before, 0));
    model_free(&renamed);
    model_free(&wider);
}

TEST(a_list_of_variables_saves_only_those) {
    const model m = model_new("head", 8, 1), other = model_new("head", 8, 2);
    steps(&m, trainer(&m), 1);
    weft_value *bias = weft_find(m.g, "head.bias");
    weft_save_options options = WEFT_SAVE_DEFAULTS;
    options.training_state = 0;
    options.variables = WEFT_VALUES(bias, weft_find(m.g, "optimizer.step"), bias);
    ASSERT_OK(weft_save(m.executor, test_path("part"), &options));
    weft_tensor_file *file = weft_tensor_file_open(test_path("part"), NULL);
    ck_assert_str_eq(weft_tensor_file_name(file, 0), "head.bias");
    ck_assert(!weft_tensor_file_name(file, 1));
    weft_tensor_file_free(file);

    const weft_tensor weight = named(&other, "head.weight");
    weft_load_options partly = WEFT_LOAD_DEFAULTS;
    partly.allow_missing = 1;
    ASSERT_OK(weft_load(other.executor, test_path("part"), &partly));
    ASSERT_SAME_BITS(named(&other, "head.bias"), named(&m, "head.bias"));
    ASSERT_SAME_BITS(named(&other, "head.weight"), weight);

    weft_model whole = WEFT_MODEL_DEFAULTS;
    whole.outputs = WEFT_VALUES(bias);
    ASSERT_FAILS(weft_save_model(m.executor, &whole, test_path("bad"), &options),
                 WEFT_ERROR_ARGUMENT, "cannot list any");
    const weft_values refused[] = {
        {NULL, 1}, WEFT_VALUES(weft_relu(m.g, bias)), WEFT_VALUES(weft_find(other.g, "head.bias"))};
    for (int i = 0; i < 3; i++) {
        options.variables = refused[i];
        ASSERT_FAILS(weft_save(m.executor, test_path("bad"), &options), WEFT_ERROR_ARGUMENT,
                     "item 0 of the variables");
    }
    options.variables = (weft_values){&bias, 0};
    ASSERT_FAILS(weft_save(m.executor, test_path("bad"), &options), WEFT_ERROR_ARGUMENT, "empty");
    options.variables = weft_parameters_in(m.g, "haed");
    ASSERT_FAILS(weft_save(m.executor, test_path("bad"), &options), WEFT_ERROR_ARGUMENT,
                 "no parameter in \"haed\"");
    ck_assert_int_eq(test_file_count(), 1);
    model_free(&m);
    model_free(&other);
}

TEST(every_prefix_of_a_file_is_refused) {
    size_t size;
    const char *bytes = test_read_file(trained_checkpoint(NULL), &size);
    const model m = model_new("head", 4, 2);
    const weft_tensor before = named(&m, "fc.weight");
    for (size_t length = 0; length < size; length++)
        ASSERT_FAILS(weft_load_from_memory(m.executor, bytes, length, NULL), WEFT_ERROR_FORMAT,
                     "truncated");
    ASSERT_FAILS(weft_load(m.executor, test_path("absent"), NULL), WEFT_ERROR_IO, "absent");
    ASSERT_SAME_BITS(named(&m, "fc.weight"), before);
    ASSERT_OK(weft_load_from_memory(m.executor, bytes, size, NULL));
    model_free(&m);
}

TEST(memory_holds_what_a_file_does) {
    const model m = model_new("head", 4, 1);
    weft_save_options options = WEFT_SAVE_DEFAULTS;
    options.metadata = &(weft_metadata){"note", "\"quoted\"\n\xc3\xa9"};
    options.metadata_count = 1;
    size_t size, file_size;
    ASSERT_OK(weft_save(m.executor, test_path("model"), &options));
    const char *file_bytes = test_read_file(test_path("model"), &file_size);
    ASSERT_OK(weft_save_to_memory(m.executor, NULL, 0, &size, &options));
    ck_assert_uint_eq(size, file_size);
    char *bytes = test_allocate(size, 1);
    ASSERT_FAILS(weft_save_to_memory(m.executor, bytes, size - 1, &size, &options),
                 WEFT_ERROR_ARGUMENT, "the buffer only");
    ASSERT_OK(weft_save_to_memory(m.executor, bytes, size, &size, &options));
    ck_assert_mem_eq(bytes, file_bytes, size);
    weft_tensor_file *file = weft_tensor_file_open_from_memory(bytes, size, NULL);
    ck_assert_str_eq(weft_tensor_file_metadata(file, "note"), options.metadata->text);
    ck_assert_ptr_nonnull(weft_tensor_file_name(file, 5));
    ck_assert_ptr_null(weft_tensor_file_name(file, 6)); /* no optimizer state before training */
    weft_tensor_file_free(file);

    options.metadata = &(weft_metadata){"note", "\xff"};
    ASSERT_FAILS(weft_save(m.executor, test_path("model"), &options), WEFT_ERROR_ARGUMENT, "UTF-8");
    ck_assert_mem_eq(test_read_file(test_path("model"), NULL), file_bytes, size);
    ck_assert_int_eq(test_file_count(), 1);
    model_free(&m);
}

TEST(tied_weights_are_stored_once) {
    weft_graph *g = weft_graph_new();
    weft_value *w = weft_parameter(g, "tokens", WEFT_F32, WEFT_SHAPE(2), weft_init_fill(1));
    weft_name(g, w, "head");
    weft_executor *executor = test_executor(g, NULL);
    const char *path = test_path("model");
    ASSERT_OK(weft_save(executor, path, NULL));
    weft_tensor_file *file = weft_tensor_file_open(path, NULL);
    const weft_tensor read = test_zeros(WEFT_F64, WEFT_SHAPE(2));
    ck_assert_ptr_null(weft_tensor_file_name(file, 1));
    ASSERT_OK(weft_tensor_file_read(file, "head", read));
    ASSERT_ELEMENTS(read, 0, 1);
    weft_tensor_file_free(file);

    const weft_named_tensor both[] = {{"head", TENSOR_OF(WEFT_BF16, WEFT_SHAPE(2), 3, 4)},
                                      {"tokens", TENSOR_OF(WEFT_BF16, WEFT_SHAPE(2), 3, 5)}};
    ASSERT_OK(weft_write_tensors(path, both, 1, NULL));
    ASSERT_OK(weft_load(executor, path, NULL));
    ASSERT_ELEMENTS(test_variable(executor, w), 0, 3, 4);
    ASSERT_OK(weft_write_tensors(path, both, 2, NULL));
    ASSERT_FAILS(weft_load(executor, path, NULL), WEFT_ERROR_FORMAT, "tied to tokens");
    weft_executor_free(executor);
    weft_graph_free(g);
}

/* Its data starts wherever the header ends, aligned or not. */
static weft_tensor_file *file_with(const char *header, const void *data, size_t data_size) {
    const uint64_t length = strlen(header);
    char *bytes = test_allocate(8 + length + data_size + 1, 1);
    memcpy(bytes, &length, 8);
    memcpy(bytes + 8, header, length + 1);
    memcpy(bytes + 8 + length, data, data_size);
    return weft_tensor_file_open_from_memory(bytes, 8 + length + data_size, NULL);
}

TEST(files_as_other_programs_write_them) {
    weft_tensor_file *file =
        file_with("{\"s\":{\"dtype\":\"F32\",\"shape\":[],\"data_offsets\":[1,5],\"more\":1},"
                  "\"e\":{\"dtype\":\"F16\",\"shape\":[0,3],\"data_offsets\":[1,1]},"
                  "\"q\":{\"dtype\":\"F8_E4M3\",\"shape\":[1],\"data_offsets\":[0,1]}} ",
                  "q\0\0\xc0\x3f", 5);
    ASSERT_BUILT(file);
    float scalar = 0;
    weft_tensor layout;
    ASSERT_OK(weft_tensor_file_read(file, "s", WEFT_SCALAR(&scalar)));
    ck_assert_float_eq(scalar, 1.5F);
    ASSERT_OK(weft_tensor_file_describe(file, "e", &layout));
    ASSERT_OK(weft_tensor_file_read(file, "e", layout));
    ASSERT_FAILS(weft_tensor_file_read(file, "absent", layout), WEFT_ERROR_FORMAT, "no tensor");
    ASSERT_FAILS(weft_tensor_file_read(file, NULL, layout), WEFT_ERROR_ARGUMENT, "name is NULL");
    ASSERT_FAILS(weft_tensor_file_describe(file, "q", &layout), WEFT_ERROR_UNSUPPORTED, "F8_E4M3");
    ASSERT_FAILS(weft_tensor_file_describe(file, "z", &layout), WEFT_ERROR_FORMAT, "no tensor z");
    weft_tensor_file_free(file);
}

REPEATED_TEST(damaged_headers, 7) {
    static const char *const rows[][2] = {
        {"[1]", "not a JSON object"},
        {"{\"a\":1,\"a\":2}", "duplicate"},
        {"{\"a\":{\"dtype\":\"U8\",\"shape\":[-4],\"data_offsets\":[0,4]}}", "tensor a: it needs"},
        {"{\"a\":{\"dtype\":\"U8\",\"shape\":[5],\"data_offsets\":[0,4]}}", "does not take"},
        {"{\"a\":{\"dtype\":\"U8\",\"shape\":[4294967296,4294967296],\"data_offsets\":[0,0]}}",
         "does not take"},
        {"{\"a\":{\"dtype\":\"U8\",\"shape\":[3],\"data_offsets\":[1,4]}}", "gap"},
        {"{\"a\":{\"dtype\":\"U8\",\"shape\":[3],\"data_offsets\":[0,3]}}", "too long"}};
    ck_assert_ptr_null(file_with(rows[_i][0], "data", 4));
    ck_assert_int_eq(weft_last_status(), WEFT_ERROR_FORMAT);
    ASSERT_MESSAGE(rows[_i][1]);
}

static weft_status save_and_load(const weft_allocator *allocator, void *graph) {
    weft_executor_options options = WEFT_EXECUTOR_DEFAULTS;
    options.allocator = allocator;
    weft_executor *executor = weft_executor_new(graph, &options);
    const bool failed = !executor || weft_save(executor, test_path("model"), NULL) ||
                        weft_load(executor, test_path("model"), NULL);
    weft_executor_free(executor);
    return failed ? weft_last_status() : WEFT_OK;
}

TEST(any_allocation_may_fail) {
    const model m = model_new("head", 4, 1);
    test_each_allocation_failing(save_and_load, m.g);
    model_free(&m);
}

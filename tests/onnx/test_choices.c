/* The options that say what trains, and the warnings that point to them. */
#include <stdio.h>

#include "onnx/examples.h"

#define CHOOSE(options, list, ...)                                                                 \
    ((options).list = (const char *[]){__VA_ARGS__},                                               \
     (options).list##_count = WEFT_COUNT_OF(const char *, __VA_ARGS__))

/* Two layers whose zero matrices the exporter merged: through an Identity that keeps the second's
 * name, as the older one does, or without, as the newer one does. */
static model_file *adapters(bool keeps_name) {
    model_file *file = example_file(18, "", WEFT_SHAPE(1, 2));
    add_initializer(file, "base", TENSOR_OF(WEFT_F32, WEFT_SHAPE(2, 2), 2, 0, 0, 3));
    add_initializer(file, "q.lora_B", test_zeros(WEFT_F32, WEFT_SHAPE(2, 2)));
    add_nodes(file, "size = Size q.lora_B\nh = MatMul x base\nq = MatMul x q.lora_B");
    add_nodes(file, keeps_name ? "v.lora_B = Identity q.lora_B\nv = MatMul h v.lora_B"
                               : "v = MatMul h q.lora_B");
    add_nodes(file, "y = Sum h q v");
    return file;
}

/* An embedding, and a head that has its transpose. */
static model_file *language_model(double last) {
    model_file *file = example_file(18, "", WEFT_SHAPE(1, 2));
    add_initializer(file, "embedding", TENSOR_OF(WEFT_F32, WEFT_SHAPE(3, 2), 1, 2, 3, 4, 5, 6));
    add_initializer(file, "head", TENSOR_OF(WEFT_F32, WEFT_SHAPE(2, 3), 1, 3, 5, 2, 4, last));
    add_nodes(file, "e = Gather embedding [0]\nh = Add e x\ny = MatMul h head");
    return file;
}

static weft_role role_of(const weft_graph *g, const char *name) {
    return weft_value_role(weft_find(g, name));
}

/* Of the sum of y, at x = [1, 1]. */
static weft_tensor gradient_of(weft_graph *g, const char *name) {
    weft_value *gradient;
    ASSERT_OK(weft_gradients(g, weft_sum(g, weft_find(g, "y"), NULL),
                             WEFT_VALUES(weft_find(g, name)), &gradient));
    return test_evaluate(g, gradient,
                         FEEDS({weft_find(g, "x"), TENSOR_OF(WEFT_F32, WEFT_SHAPE(1, 2), 1)}));
}

enum { WARNING_BYTES = 1024 };

static void collect(void *user_data, const char *text) {
    char *all = user_data;
    (void)snprintf(all + strlen(all), WARNING_BYTES - strlen(all), "%s\n", text);
}

static const char *warnings_of(const model_file *file, weft_onnx_options options) {
    options.report_warning = collect;
    options.user_data = test_allocate(WARNING_BYTES, 1);
    weft_graph *g;
    import_file(file, &options, &g);
    weft_graph_free(g);
    return options.user_data;
}

static void assert_bad_option(const model_file *file, const weft_onnx_options *options,
                              const char *part) {
    const message *stored = file_bytes(file);
    weft_graph *g = weft_graph_new();
    ck_assert_ptr_null(weft_import_onnx_from_memory(g, stored->bytes, stored->size, options));
    ASSERT_FAILS(weft_graph_status(g), WEFT_ERROR_ARGUMENT, part);
    weft_graph_free(g);
}

REPEATED_TEST(what_does_not_train_is_a_buffer, 2) {
    weft_onnx_options options = WEFT_ONNX_DEFAULTS;
    CHOOSE(options, trained, "*.lora_B");
    CHOOSE(options, frozen, "base");
    *(_i ? &options.trained_count : &options.frozen_count) = 0;
    weft_graph *g;
    import_file(adapters(true), &options, &g);
    ck_assert_int_eq(role_of(g, "base"), WEFT_BUFFER);
    ck_assert_int_eq(role_of(g, "q.lora_B"), WEFT_PARAMETER);
    weft_graph_free(g);
}

TEST(a_frozen_name_is_parted_from_a_trained_one) {
    weft_onnx_options options = WEFT_ONNX_DEFAULTS;
    CHOOSE(options, frozen, "v.*");
    weft_graph *g;
    import_file(adapters(true), &options, &g);
    ck_assert(role_of(g, "q.lora_B") == WEFT_PARAMETER && role_of(g, "v.lora_B") == WEFT_BUFFER);
    weft_graph_free(g);
}

TEST(what_looks_like_a_constant_can_be_trained) {
    weft_onnx_options options = WEFT_ONNX_DEFAULTS;
    CHOOSE(options, trained, "val_0");
    weft_graph *g;
    import_file(example_file(18, "y = Mul x 2.0", WEFT_SHAPE(1, 2)), &options, &g);
    ck_assert_int_eq(role_of(g, "val_0"), WEFT_PARAMETER);
    weft_graph_free(g);
}

REPEATED_TEST(merged_weights_can_be_separated, 2) {
    weft_onnx_options options = WEFT_ONNX_DEFAULTS;
    ck_assert(strstr(warnings_of(adapters(_i), options), "\"q.lora_B\" is read in 2 places"));
    CHOOSE(options, separate, "q.lora_B");
    ck_assert_str_eq(warnings_of(adapters(_i), options), "");
    weft_graph *g;
    import_file(adapters(_i), &options, &g);
    ck_assert_uint_eq(weft_parameters_in(g, NULL).count, 3);
    ASSERT_ELEMENTS(gradient_of(g, "q.lora_B"), 0, 1);
    ASSERT_ELEMENTS(gradient_of(g, _i ? "v.lora_B" : "q.lora_B#2"), 0, 2, 2, 3, 3);
    weft_graph_free(g);
}

REPEATED_TEST(a_separate_copy_is_chosen_by_its_own_name, 2) {
    weft_onnx_options options = WEFT_ONNX_DEFAULTS;
    CHOOSE(options, separate, "q.lora_B");
    CHOOSE(options, trained, "q.lora_B#2");
    CHOOSE(options, frozen, "q.lora_B#2");
    *(_i ? &options.trained_count : &options.frozen_count) = 0;
    weft_graph *g;
    import_file(adapters(false), &options, &g);
    ck_assert_int_eq(role_of(g, "q.lora_B"), _i ? WEFT_PARAMETER : WEFT_BUFFER);
    ck_assert_int_eq(role_of(g, "q.lora_B#2"), _i ? WEFT_BUFFER : WEFT_PARAMETER);
    weft_graph_free(g);
}

TEST(a_split_weight_can_be_tied) {
    weft_onnx_options options = WEFT_ONNX_DEFAULTS;
    ck_assert(strstr(warnings_of(language_model(6), options),
                     "\"head\" holds the transpose of \"embedding\""));
    ck_assert_str_eq(warnings_of(language_model(7), options), "");
    options.ties = &(weft_onnx_tie){"embedding", "head"};
    options.tie_count = 1;
    ck_assert_str_eq(warnings_of(language_model(6), options), "");
    weft_graph *g;
    import_file(language_model(6), &options, &g);
    ck_assert_uint_eq(weft_graph_variables(g).count, 1);
    ASSERT_ELEMENTS(gradient_of(g, "embedding"), 0, 11, 15, 2, 3, 2, 3);
    weft_graph_free(g);
    assert_bad_option(language_model(7), &options, "\"head\" cannot be tied to \"embedding\"");
}

TEST(either_name_says_whether_a_tied_weight_trains) {
    weft_onnx_options options = WEFT_ONNX_DEFAULTS;
    options.ties = &(weft_onnx_tie){"embedding", "head"};
    options.tie_count = 1;
    CHOOSE(options, trained, "head");
    weft_graph *g;
    import_file(language_model(6), &options, &g);
    ck_assert_int_eq(role_of(g, "embedding"), WEFT_PARAMETER);
    weft_graph_free(g);
    CHOOSE(options, frozen, "head");
    import_file(language_model(6), &options, &g);
    ck_assert_int_eq(role_of(g, "embedding"), WEFT_BUFFER);
    weft_graph_free(g);
}

/* Such a parameter has no tensor to compare with the file's. */
REPEATED_TEST(the_import_may_share_a_parameter_that_starts_as_zeros, 2) {
    weft_onnx_options options = WEFT_ONNX_DEFAULTS;
    options.report_warning = collect;
    options.user_data = test_allocate(WARNING_BYTES, 1);
    options.ties = &(weft_onnx_tie){"embedding", "head"};
    options.tie_count = (size_t)_i;
    weft_graph *g = weft_graph_new();
    weft_parameter(g, "embedding", WEFT_F32, WEFT_SHAPE(3, 2), (weft_initializer){0});
    ASSERT_OK(weft_sharing_begin(g));
    const message *stored = file_bytes(language_model(6));
    ASSERT_BUILT(weft_import_onnx_from_memory(g, stored->bytes, stored->size, &options));
    ck_assert_uint_eq(weft_graph_variables(g).count, _i ? 1 : 2);
    weft_graph_free(g);
}

TEST(only_data_files_inside_the_folder_are_reported) {
    model_file *file = example_file(18, "y = Relu x", WEFT_SHAPE(1, 2));
    add_external(file, "spare", WEFT_SHAPE(1), "weights", "0");
    add_external(file, "outside", WEFT_SHAPE(1), "../other", "0");
    test_write_file("folder/weights", (float[]){1}, sizeof(float));
    test_write_file("other", (float[]){1}, sizeof(float));
    weft_onnx_options options = WEFT_ONNX_DEFAULTS;
    options.data_folder = test_path("folder");
    options.report_data_file = collect;
    options.user_data = test_allocate(WARNING_BYTES, 1);
    weft_graph *g;
    import_file(file, &options, &g);
    weft_graph_free(g);
    ck_assert_pstr_eq(strstr(options.user_data, "/folder/"), "/folder/weights\n");
}

TEST(a_wrong_name_is_refused) {
    weft_onnx_options options = WEFT_ONNX_DEFAULTS;
    options.ties = (weft_onnx_tie[]){{"embedding", "head"}, {"head", "embedding"}, {"head", "h"}};
    options.tie_count = 2;
    assert_bad_option(language_model(6), &options, "\"head\" is a twin in one tie");
    options.ties++;
    assert_bad_option(language_model(6), &options, "\"h\", of the option ties, is no initializer");
    options.frozen_count = 1;
    assert_bad_option(language_model(6), &options, "item 0 of the option frozen is NULL");
    CHOOSE(options, frozen, "haed");
    assert_bad_option(language_model(6), &options, "no initializer matches \"haed\"");
    assert_bad_option(language_model(6), &options, "`weft inspect` lists their names");
}

/* What an imported model consists of, and training it. */
#include <unistd.h>

#include "onnx/model_file.h"

static model_file *classifier(void) {
    model_file *file = new_file(17);
    add_input(file, "x", WEFT_F32, WEFT_SHAPE(WEFT_ANY, 2));
    add_initializer(file, "fc1.weight", TENSOR_OF(WEFT_F32, WEFT_SHAPE(3, 2), 1, 2, 3, 4, -5, -6));
    add_initializer(file, "fc1.bias", TENSOR_OF(WEFT_F32, WEFT_SHAPE(3), 1, 0, 0));
    add_initializer(file, "fc2.weight", TENSOR_OF(WEFT_F32, WEFT_SHAPE(3, 1), 1, 10, 100));
    add_nodes(file, "sums = Gemm x fc1.weight fc1.bias transB=1\n"
                    "hidden = Relu sums\n"
                    "scores = MatMul hidden fc2.weight\n"
                    "y = Mul 0.5 scores");
    add_output(file, "y");
    return file;
}

static weft_tensor ones(int64_t batch) {
    return TENSOR_OF(WEFT_F32, WEFT_SHAPE(batch, 2), 1);
}

TEST(describes_and_runs_a_model) {
    weft_graph *g;
    const weft_model *model = import_file(classifier(), NULL, &g);
    ck_assert(model->inputs.count == 1 && model->outputs.count == 1);
    ck_assert_str_eq(model->input_names[0], "x");
    ck_assert_str_eq(model->output_names[0], "y");
    ck_assert_str_eq(model->dimension_names[0], "batch");
    ck_assert_str_eq(model->dimension_names[1], "");
    ck_assert_str_eq(weft_value_dimension_name(model->inputs.items[0], 0), "batch");
    ck_assert_ptr_eq(model->outputs.items[0], weft_find(g, "y"));
    ck_assert_uint_eq(weft_graph_variables(g).count, 3);
    for (int64_t batch = 1; batch <= 3; batch += 2) {
        const test_feed *feeds = FEEDS({weft_find(g, "x"), ones(batch)});
        ASSERT_ELEMENTS(test_evaluate(g, weft_find(g, "hidden"), feeds), 0, 4, 7, 0);
        ASSERT_ELEMENTS(test_evaluate(g, weft_find(g, "y"), feeds), 0, 37);
    }
    weft_graph_free(g);
}

TEST(initializers_have_gradients) {
    weft_graph *g;
    const weft_model *model = import_file(classifier(), NULL, &g);
    weft_value *gradient;
    ASSERT_OK(weft_gradients(g, weft_sum(g, model->outputs.items[0], NULL),
                             WEFT_VALUES(weft_find(g, "fc1.bias")), &gradient));
    ASSERT_ELEMENTS(test_evaluate(g, gradient, FEEDS({weft_find(g, "x"), ones(2)})), 0, 1, 10, 0);
    weft_graph_free(g);
}

REPEATED_TEST(leaves_the_head_out, 2) {
    weft_onnx_options options = WEFT_ONNX_DEFAULTS;
    options.drop_head = _i;
    options.outputs = _i ? NULL : (const char *[]){"hidden"};
    options.output_count = !_i;
    model_file *file = classifier();
    add_nodes(file, "unused = RoiAlign y");
    weft_graph *g;
    const weft_model *model = import_file(file, &options, &g);
    ck_assert_str_eq(model->output_names[0], "hidden");
    ck_assert_ptr_null(weft_find(g, "fc2.weight"));
    ASSERT_BUILT(weft_nn_linear(g, "fc2", model->outputs.items[0], 5, NULL));
    weft_graph_free(g);
}

/* The features are computed, and then they are the input itself. */
REPEATED_TEST(a_dropped_head_tells_the_width, 2) {
    model_file *file = new_file(17);
    add_input(file, "x", WEFT_F32, WEFT_SHAPE(WEFT_ANY, WEFT_ANY));
    add_initializer(file, "w", test_zeros(WEFT_F32, WEFT_SHAPE(3, 6)));
    add_nodes(file,
              _i ? "y = Gemm x w transB=1" : "features = Relu x\ny = Gemm features w transB=1");
    add_output(file, "y");
    weft_onnx_options options = WEFT_ONNX_DEFAULTS;
    options.drop_head = 1;
    weft_graph *g;
    const weft_model *model = import_file(file, &options, &g);
    ck_assert_int_eq(weft_value_shape(model->outputs.items[0]).dims[1], 6);
    ck_assert_str_eq(model->output_names[0], _i ? "x_features" : "features");
    ck_assert_ptr_eq(weft_find(g, model->output_names[0]), model->outputs.items[0]);
    weft_executor *executor = test_executor(g, NULL);
    ASSERT_OK(weft_save_model(executor, model, test_path("features"), NULL));
    weft_executor_free(executor);
    weft_graph_free(g);
}

TEST(two_dropped_heads_read_one_value_by_two_names) {
    model_file *file = new_file(17);
    add_input(file, "x", WEFT_F32, WEFT_SHAPE(WEFT_ANY, WEFT_ANY));
    add_initializer(file, "a", test_zeros(WEFT_F32, WEFT_SHAPE(6, 2)));
    add_initializer(file, "b", test_zeros(WEFT_F32, WEFT_SHAPE(6, 3)));
    add_nodes(file, "first = Relu x\nsecond = Identity first\n"
                    "y = MatMul first a\nz = MatMul second b");
    add_output(file, "y");
    add_output(file, "z");
    weft_onnx_options options = WEFT_ONNX_DEFAULTS;
    options.drop_head = 1;
    weft_graph *g;
    const weft_model *model = import_file(file, &options, &g);
    ck_assert_uint_eq(model->outputs.count, 2);
    ck_assert_ptr_eq(weft_find(g, "first"), model->outputs.items[0]);
    ck_assert_ptr_eq(weft_find(g, "second"), model->outputs.items[1]);
    weft_executor *executor = test_executor(g, NULL);
    ASSERT_OK(weft_save_model(executor, model, test_path("features"), NULL));
    weft_executor_free(executor);
    weft_graph_free(g);
}

TEST(models_share_a_graph_through_scopes_and_names) {
    const message *file = file_bytes(classifier());
    weft_graph *g = weft_graph_new();
    weft_value *raw = weft_input(g, "raw", WEFT_F32, WEFT_SHAPE(1, 2));
    for (int i = 0; i < 2; i++) {
        weft_scope_begin(g, i ? "teacher" : "student");
        weft_name(g, weft_mul_scalar(g, raw, i), "x");
        ASSERT_BUILT(weft_import_onnx_from_memory(g, file->bytes, file->size, NULL));
        weft_scope_end(g);
    }
    ck_assert(weft_graph_inputs(g).count == 1 && weft_graph_variables(g).count == 6);
    ASSERT_ELEMENTS(test_evaluate(g, weft_find(g, "student.y"), FEEDS({raw, ones(1)})), 0, 0.5);
    ASSERT_ELEMENTS(test_evaluate(g, weft_find(g, "teacher.y"), FEEDS({raw, ones(1)})), 0, 37);
    weft_input(g, "x", WEFT_F32, WEFT_SHAPE(1, 5));
    ck_assert_ptr_null(weft_import_onnx_from_memory(g, file->bytes, file->size, NULL));
    ASSERT_FAILS(weft_graph_status(g), WEFT_ERROR_SHAPE, "\"x\" is f32 [?, 2], but");
    weft_graph_free(g);
}

/* One file is cut short. The other fails at its last node, after its weights were added. */
REPEATED_TEST(building_goes_on_after_an_attempt_to_import_a_damaged_file, 2) {
    model_file *damaged = new_file(17);
    add_input(damaged, "x", WEFT_F32, WEFT_SHAPE(WEFT_ANY, 3));
    add_initializer(damaged, "fc1.weight", test_zeros(WEFT_F32, WEFT_SHAPE(3, 3)));
    add_nodes(damaged, "hidden = MatMul x fc1.weight\ny = Einsum hidden equation=ijk");
    add_output(damaged, "y");
    const message *bad = file_bytes(damaged), *good = file_bytes(classifier());
    weft_graph *g = weft_graph_new();
    weft_value *offset = weft_input(g, "offset", WEFT_F32, WEFT_SHAPE(1, 2));
    weft_attempt_begin(g);
    ck_assert(!weft_import_onnx_from_memory(g, bad->bytes, _i ? bad->size : bad->size / 2, NULL));
    ASSERT_FAILS(weft_attempt_end(g), WEFT_ERROR_FORMAT, _i ? "does not fit" : "truncated");
    ck_assert(weft_graph_inputs(g).count == 1 && weft_graph_variables(g).count == 0);
    ck_assert_ptr_null(weft_find(g, "hidden"));

    ASSERT_BUILT(weft_import_onnx_from_memory(g, good->bytes, good->size, NULL));
    const test_feed *feeds = FEEDS({weft_find(g, "x"), ones(1)}, {offset, ones(1)});
    ASSERT_ELEMENTS(test_evaluate(g, weft_add(g, weft_find(g, "y"), offset), feeds), 0, 38);
    weft_graph_free(g);
}

TEST(only_weights_are_trained) {
    model_file *file = new_file(17);
    add_input(file, "x", WEFT_F32, WEFT_SHAPE(2));
    add_initializer(file, "temperature", TENSOR_OF(WEFT_F32, WEFT_SCALAR_SHAPE, 2));
    add_initializer(file, "onnx::Add_7", TENSOR_OF(WEFT_F32, WEFT_SHAPE(2), 0));
    add_initializer(file, "mask", TENSOR_OF(WEFT_F32, WEFT_SHAPE(2), 0, -INFINITY));
    add_initializer(file, "limit", TENSOR_OF(WEFT_F32, WEFT_SCALAR_SHAPE, 6));
    add_nodes(file, "a = Sum x temperature onnx::Add_7 mask 0.001\ny = Clip a - limit");
    add_output(file, "y");
    weft_graph *g;
    import_file(file, NULL, &g);
    ck_assert_uint_eq(weft_graph_variables(g).count, 2);
    ck_assert_int_eq(weft_value_role(weft_find(g, "temperature")), WEFT_PARAMETER);
    ck_assert_int_eq(weft_value_role(weft_find(g, "onnx::Add_7")), WEFT_PARAMETER);
    weft_graph_free(g);

    add_property(file, "pkg.torch.export.ExportedProgram.graph_signature",
                 "p: PARAMETER target='mask'\nb: BUFFER target='onnx::Add_7' persistent=True");
    import_file(file, NULL, &g);
    ck_assert_int_eq(weft_value_role(weft_find(g, "temperature")), WEFT_NOT_A_VARIABLE);
    ck_assert_int_eq(weft_value_role(weft_find(g, "onnx::Add_7")), WEFT_BUFFER);
    ck_assert_int_eq(weft_value_role(weft_find(g, "mask")), WEFT_PARAMETER);
    weft_graph_free(g);
}

/* As exported before any training, with equal tensors stored once. */
REPEATED_TEST(running_statistics_follow_the_mode, 2) {
    model_file *file = new_file(15);
    add_input(file, "x", WEFT_F32, WEFT_SHAPE(WEFT_ANY, 1));
    add_initializer(file, "scale", TENSOR_OF(WEFT_F32, WEFT_SHAPE(1), 1));
    add_initializer(file, "bias", TENSOR_OF(WEFT_F32, WEFT_SHAPE(1), 0));
    add_nodes(file, "mean = Identity bias\nvariance = Identity scale\n"
                    "y = BatchNormalization x scale bias mean variance momentum=0.75");
    add_output(file, "y");
    weft_onnx_options options = WEFT_ONNX_DEFAULTS;
    options.freeze_statistics = _i;
    weft_graph *g;
    const weft_model *model = import_file(file, &options, &g);
    const weft_tensor x = TENSOR_OF(WEFT_F32, WEFT_SHAPE(2, 1), 1, 3);
    const test_feed *feeds = FEEDS({model->inputs.items[0], x});
    ASSERT_CLOSE(test_evaluate_all(g, WEFT_INFER, model->outputs, feeds)[0], x, 1e-5);

    weft_executor *executor = test_executor(g, NULL);
    weft_plan *plan = weft_compile(executor, WEFT_TRAIN, model->outputs, NULL);
    ASSERT_OK(test_run(plan, feeds));
    ASSERT_ELEMENTS(test_fetch(plan, model->outputs.items[0]), 1e-5, _i ? 1 : -1, _i ? 3 : 1);
    ck_assert_int_eq(weft_value_role(weft_find(g, "mean")), WEFT_BUFFER);
    ASSERT_ELEMENTS(test_variable(executor, weft_find(g, "mean")), 1e-6, _i ? 0 : 0.5);
    ASSERT_ELEMENTS(test_variable(executor, weft_find(g, "bias")), 0, 0);
    weft_executor_free(executor);
    weft_graph_free(g);
}

TEST(reads_external_data) {
    model_file *file = new_file(17);
    add_external(file, "w", WEFT_SHAPE(2), "data/weights", "4");
    add_nodes(file, "y = Neg w");
    add_output(file, "y");
    const message *stored = file_bytes(file);
    test_write_file("folder/data/weights", (float[]){1, 2, 3}, 3 * sizeof(float));
    const char *path = test_write_file("folder/model.onnx", stored->bytes, stored->size);
    weft_graph *g = weft_graph_new();
    ASSERT_BUILT(weft_import_onnx(g, path, NULL));
    ASSERT_ELEMENTS(test_evaluate(g, weft_find(g, "y"), NULL), 0, -2, -3);
    ck_assert_ptr_null(weft_import_onnx_from_memory(g, stored->bytes, stored->size, NULL));
    ASSERT_MESSAGE("needs the option data_folder");
    weft_graph_free(g);

    weft_onnx_options options = WEFT_ONNX_DEFAULTS;
    options.data_folder = test_path("folder");
    import_file(file, &options, &g);
    ASSERT_ELEMENTS(test_evaluate(g, weft_find(g, "y"), NULL), 0, -2, -3);
    weft_graph_free(g);
}

#ifdef _WIN32
TEST(links_may_lead_into_the_folder_of_the_real_model) {
    test_leave_out("external data behind symbolic links",
                   "making one on Windows takes a privilege");
}
#else
static void link_in_snapshot(const char *target, const char *name) {
    test_write_file(name, "", 0); /* which makes its folder */
    ck_assert(unlink(test_path(name)) == 0 && symlink(target, test_path(name)) == 0);
}

/* As in Hugging Face's cache. */
REPEATED_TEST(links_may_lead_into_the_folder_of_the_real_model, 2) {
    model_file *file = new_file(17);
    add_external(file, "y", WEFT_SHAPE(2), "model.onnx_data", "0");
    add_output(file, "y");
    const message *stored = file_bytes(file);
    test_write_file("blobs/a1", stored->bytes, stored->size);
    test_write_file(_i ? "blobs2/b2" : "blobs/b2", (float[]){1, 2}, 2 * sizeof(float));
    link_in_snapshot("../blobs/a1", "snapshot/model.onnx");
    link_in_snapshot(_i ? "../blobs2/b2" : "../blobs/b2", "snapshot/model.onnx_data");
    weft_graph *g = weft_graph_new();
    weft_import_onnx(g, test_path("snapshot/model.onnx"), NULL);
    if (_i)
        ASSERT_FAILS(weft_graph_status(g), WEFT_ERROR_FORMAT, "leads outside the model's folder");
    else
        ASSERT_ELEMENTS(test_evaluate(g, weft_find(g, "y"), NULL), 0, 1, 2);
    weft_graph_free(g);
}
#endif

TEST(an_input_with_a_default_is_fed_if_it_is_declared) {
    model_file *file = classifier();
    add_input(file, "fc1.bias", WEFT_F32, WEFT_SHAPE(3));
    weft_graph *g;
    ck_assert_uint_eq(import_file(file, NULL, &g)->inputs.count, 1);
    ASSERT_ELEMENTS(test_evaluate(g, weft_find(g, "y"), FEEDS({weft_find(g, "x"), ones(1)})), 0,
                    37);
    weft_graph_free(g);

    g = weft_graph_new();
    weft_value *bias = weft_input(g, "fc1.bias", WEFT_F32, WEFT_SHAPE(3));
    const message *stored = file_bytes(file);
    const weft_model *model = weft_import_onnx_from_memory(g, stored->bytes, stored->size, NULL);
    ASSERT_BUILT(model);
    ck_assert(model->inputs.count == 2 && model->inputs.items[1] == bias);
    const test_feed *feeds =
        FEEDS({weft_find(g, "x"), ones(1)}, {bias, TENSOR_OF(WEFT_F32, WEFT_SHAPE(3), 7, 1, 0)});
    ASSERT_ELEMENTS(test_evaluate(g, weft_find(g, "y"), feeds), 0, 45);
    weft_graph_free(g);
}

TEST(reads_elements_from_the_field_of_their_type) {
    enum { FLOATS = 4, WORDS = 5, LONGS = 7, DOUBLES = 10 };
    static const weft_dtype dtypes[] = {WEFT_F32, WEFT_F64, WEFT_I64, WEFT_I32, WEFT_F16, WEFT_U8};
    for (size_t i = 0; i < sizeof dtypes / sizeof *dtypes; i++) {
        message stored = tensor_header("y", dtypes[i], WEFT_SHAPE(2));
        if (dtypes[i] == WEFT_F32 || dtypes[i] == WEFT_F64)
            put_blob(&stored, dtypes[i] == WEFT_F32 ? FLOATS : DOUBLES,
                     TENSOR_OF(dtypes[i], WEFT_SHAPE(2), 1, 2).data,
                     2 * weft_dtype_size(dtypes[i]));
        else
            for (int n = 1; n <= 2; n++) /* an f16 is given by its bits */
                put_integer(&stored, dtypes[i] == WEFT_I64 ? LONGS : WORDS,
                            dtypes[i] == WEFT_F16 ? 0x3800 + 0x400 * n : n);
        model_file *file = new_file(17);
        put_message(&file->graph, 5, &stored);
        add_output(file, "y");
        weft_graph *g;
        weft_value *y = import_file(file, NULL, &g)->outputs.items[0];
        ck_assert_int_eq(weft_value_dtype(y), dtypes[i]);
        ASSERT_ELEMENTS(test_evaluate(g, y, NULL), 0, 1, 2);
        weft_graph_free(g);
    }
}

TEST(a_tensor_that_was_folded_from_a_parameter_is_one) {
    model_file *file = new_file(18);
    add_input(file, "x", WEFT_F32, WEFT_SHAPE(1));
    add_nodes(file, "y = Sum x [1.0] [2.0]");
    add_output(file, "y");
    add_property(file, "pkg.torch.export.ExportedProgram.graph_signature",
                 "b: BUFFER target='shift'\np: PARAMETER target='gain'");
    message declared = {0};
    put_text(&declared, 1, "val_0");
    put_property(&declared, 4, "pkg.onnxscript.optimizer.folded_from", "['shift', 'gain']");
    put_message(&file->graph, 13, &declared);
    weft_graph *g;
    import_file(file, NULL, &g);
    ck_assert_int_eq(weft_value_role(weft_find(g, "val_0")), WEFT_PARAMETER);
    ck_assert_int_eq(weft_value_role(weft_find(g, "val_1")), WEFT_NOT_A_VARIABLE);
    weft_graph_free(g);
}

TEST(the_result_can_be_saved_as_it_is) {
    weft_graph *g, *again = weft_graph_new();
    const weft_model *model = import_file(classifier(), NULL, &g);
    weft_executor *executor = test_executor(g, NULL), *second = test_executor(again, NULL);
    ASSERT_OK(weft_save_model(executor, model, test_path("m.safetensors"), NULL));
    const weft_model *loaded = weft_load_model(again, second, test_path("m.safetensors"), NULL);
    ASSERT_BUILT(loaded);
    ck_assert_str_eq(loaded->input_names[0], "x");
    ck_assert_str_eq(loaded->output_names[0], "y");
    weft_plan *plan = weft_compile(second, WEFT_INFER, loaded->outputs, NULL);
    ASSERT_OK(test_run(plan, FEEDS({loaded->inputs.items[0], ones(3)})));
    ASSERT_ELEMENTS(test_fetch(plan, loaded->outputs.items[0]), 0, 37);
    weft_executor_free(executor);
    weft_executor_free(second);
    weft_graph_free(g);
    weft_graph_free(again);
}

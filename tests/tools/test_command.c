/* The `weft` command, run as a user would run it, in the test's folder. */
#include <stdio.h>
#include <unistd.h>

#include "onnx/model_file.h"
#include "support/fixtures.h"
#include "tools/shell.h"

static void write_tensor(const char *file, const char *name, weft_tensor tensor) {
    ASSERT_OK(weft_write_tensors(test_path(file), &(weft_named_tensor){name, tensor}, 1, NULL));
}

static weft_tensor read_tensor(const char *path, const char *name) {
    weft_tensor_file *file = weft_tensor_file_open(test_path(path), NULL);
    weft_tensor layout;
    ASSERT_OK(weft_tensor_file_describe(file, name, &layout));
    const weft_tensor tensor = test_zeros(layout.dtype, layout.shape);
    ASSERT_OK(weft_tensor_file_read(file, name, tensor));
    weft_tensor_file_free(file);
    return tensor;
}

/* y = x * w + shift, and best = argmax(y), with w = 3. */
static void write_model_and_inputs(void) {
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_input(g, "x", WEFT_F32, WEFT_SHAPE(WEFT_ANY, 2));
    weft_value *shift = weft_input(g, "shift", WEFT_I64, WEFT_SHAPE(1));
    weft_value *w = weft_parameter(g, "w", WEFT_F32, WEFT_SHAPE(2), (weft_initializer){.a = 3});
    weft_value *y = weft_add(g, weft_mul(g, x, w), weft_cast(g, shift, WEFT_F32));
    weft_model model = WEFT_MODEL_DEFAULTS;
    model.outputs = WEFT_VALUES(y, weft_argmax(g, y, WEFT_AXES(1)));
    model.output_names = (const char *[]){"y", "best"};
    weft_executor *executor = weft_executor_new(g, NULL);
    ASSERT_OK(weft_save_model(executor, &model, test_path("model"), NULL));
    weft_executor_free(executor);
    weft_graph_free(g);

    const weft_named_tensor inputs[] = {{"x", TENSOR_OF(WEFT_F32, WEFT_SHAPE(2, 2), 1, 2, 4, 3)},
                                        {"shift", TENSOR_OF(WEFT_I64, WEFT_SHAPE(1), 10)}};
    ASSERT_OK(weft_write_tensors(test_path("in"), inputs, 2, NULL));
    ASSERT_OK(weft_write_npy(test_path("x.npy"), inputs[0].tensor));
    write_tensor("shift", "shift", inputs[1].tensor);
}

TEST(it_describes_itself_and_the_devices) {
    ASSERT_HAS(succeed("--version"), weft_version());
    ASSERT_HAS(succeed("--help"), "convert");
    ASSERT_HAS(succeed("run --help"), "--grad-of NAME");
    ASSERT_HAS(succeed("devices"), "threads\ncuda");
}

TEST(run_writes_outputs_and_gradients) {
    write_model_and_inputs();
    succeed("run model --inputs in --outputs out --grad-of y");
    ASSERT_ELEMENTS(read_tensor("out", "y"), 0, 13, 16, 22, 19);
    ASSERT_ELEMENTS(read_tensor("out", "best"), 0, 1, 0);
    ASSERT_ELEMENTS(read_tensor("out", "grad/x"), 0, 3);
    ASSERT_ELEMENTS(read_tensor("out", "grad/w"), 0, 5, 5);
}

TEST(run_takes_npy_files) {
    write_model_and_inputs();
    succeed("run --inputs x=x.npy --inputs=shift model --outputs y=y.npy");
    weft_array *y = weft_read_npy(test_path("y.npy"), NULL);
    ASSERT_ELEMENTS(weft_array_tensor(y), 0, 13, 16, 22, 19);
    weft_array_free(y);
}

TEST(a_model_with_one_input_tells_a_wrong_name_from_a_file_with_an_equals_sign) {
    model_file *file = new_file(18);
    add_input(file, "x", WEFT_F32, WEFT_SHAPE(1));
    add_nodes(file, "y = Relu x");
    add_output(file, "y");
    test_write_file("one.onnx", file_bytes(file)->bytes, file_bytes(file)->size);
    ASSERT_OK(weft_write_npy(test_path("seed=1.npy"), test_zeros(WEFT_F32, WEFT_SHAPE(1))));
    succeed("run one.onnx --inputs seed=1.npy --outputs out");
    const outcome result = weft("run one.onnx --inputs q=seed=1.npy --outputs out");
    ASSERT_HAS(result.err, "no input named q;");
}

/* y = x w w' + bias + bias + shift. The last is an input with a default. */
static void write_onnx_model(void) {
    model_file *file = new_file(18);
    add_input(file, "x", WEFT_F32, WEFT_SHAPE(1, 2));
    add_input(file, "shift", WEFT_F32, WEFT_SHAPE(1));
    add_initializer(file, "w", TENSOR_OF(WEFT_F32, WEFT_SHAPE(2, 1), 1, 2));
    add_initializer(file, "twin", TENSOR_OF(WEFT_F32, WEFT_SHAPE(1, 2), 1, 2));
    add_initializer(file, "bias", test_zeros(WEFT_F32, WEFT_SHAPE(2)));
    add_initializer(file, "shift", TENSOR_OF(WEFT_F32, WEFT_SHAPE(1), 10));
    add_nodes(file, "a = MatMul x w\nb = MatMul a twin\ny = Sum b bias bias shift");
    add_output(file, "y");
    test_write_file("m.onnx", file_bytes(file)->bytes, file_bytes(file)->size);
}

TEST(inspect_tells_what_an_onnx_model_will_train) {
    write_onnx_model();
    const char *report = succeed("inspect m.onnx");
    ASSERT_HAS(report, "Training will change 4 of these");
    ASSERT_HAS(report, "Warning: \"twin\" holds the transpose of \"w\"");
    ASSERT_HAS(report, "Warning: \"bias\" is read in 2 places");
    report = succeed("inspect m.onnx --tie w=twin --separate bias --frozen shift");
    ASSERT_HAS(report, "Training will change 3 of these");
    ck_assert_ptr_null(strstr(report, "Warning"));
    succeed("convert m.onnx m.safetensors --trained b*");
    ASSERT_HAS(succeed("inspect m.safetensors"), "Training will change 1 of these");
    ASSERT_HAS(weft("inspect m.safetensors --frozen w").err, "only for ONNX files");
    ASSERT_HAS(weft("inspect m.onnx --tie w").err, "needs KEPT=TWIN");
}

TEST(constant_nodes_train_with_a_flag) {
    model_file *file = new_file(18);
    add_input(file, "x", WEFT_F32, WEFT_SHAPE(3));
    add_nodes(file, "w = Constant value=[1.0,2.0,3.0]@3\ny = Mul x w");
    add_output(file, "y");
    test_write_file("m.onnx", file_bytes(file)->bytes, file_bytes(file)->size);
    ASSERT_HAS(succeed("inspect m.onnx"), "Training will change 0 of these");
    succeed("convert m.onnx m.safetensors --constants");
    ASSERT_HAS(succeed("inspect m.safetensors"), "Training will change 1 of these");
    ASSERT_HAS(weft("inspect m.safetensors --constants").err, "only for ONNX files");
}

TEST(inspect_shows_the_names_of_dynamic_dimensions) {
    model_file *file = new_file(18);
    add_input(file, "x", WEFT_F32, WEFT_SHAPE(WEFT_ANY, 2));
    add_nodes(file, "y = Relu x");
    add_output(file, "y");
    test_write_file("m.onnx", file_bytes(file)->bytes, file_bytes(file)->size);
    ASSERT_HAS(succeed("inspect m.onnx"), "  x  f32 [batch, 2]\n");
    succeed("convert m.onnx m.safetensors");
    ASSERT_HAS(succeed("inspect m.safetensors"), "  x  f32 [batch, 2]\n");
}

TEST(run_feeds_an_input_that_has_a_default) {
    write_onnx_model();
    write_tensor("x", "x", TENSOR_OF(WEFT_F32, WEFT_SHAPE(1, 2), 1));
    write_tensor("shift", "shift", TENSOR_OF(WEFT_F32, WEFT_SHAPE(1), 20));
    ASSERT_OK(weft_write_npy(test_path("s.npy"), TENSOR_OF(WEFT_F32, WEFT_SHAPE(1), 30)));
    succeed("run m.onnx --inputs x --outputs out");
    ASSERT_ELEMENTS(read_tensor("out", "y"), 0, 13, 16);
    succeed("run m.onnx --inputs x --inputs shift --outputs out");
    ASSERT_ELEMENTS(read_tensor("out", "y"), 0, 23, 26);
    succeed("run m.onnx --inputs x --inputs shift=s.npy --outputs out");
    ASSERT_ELEMENTS(read_tensor("out", "y"), 0, 33, 36);
    write_tensor("shift", "shift", test_zeros(WEFT_F32, WEFT_SHAPE(2)));
    ASSERT_HAS(weft("run m.onnx --inputs shift --outputs out").err, "\"shift\" is f32 [1], but");
    write_tensor("bias", "bias", test_zeros(WEFT_F32, WEFT_SHAPE(2)));
    ASSERT_HAS(weft("run m.onnx --inputs bias --outputs out").err, "bias is a weight of the model");
}

TEST(convert_writes_a_model_that_runs) {
    write_model_and_inputs();
    succeed("convert model copy");
    succeed("run copy --inputs in --outputs out");
    ASSERT_ELEMENTS(read_tensor("out", "y"), 0, 13, 16, 22, 19);
}

TEST(convert_writes_onnx_that_runs) {
    write_model_and_inputs();
    succeed("convert model copy.onnx");
    ASSERT_HAS(test_read_file(test_path("copy.onnx"), NULL), "weft");
    succeed("run copy.onnx --inputs in --outputs out");
    ASSERT_ELEMENTS(read_tensor("out", "y"), 0, 13, 16, 22, 19);
    ASSERT_HAS(weft("convert copy.onnx copy.onnx").err, "would replace the model");
    succeed("convert model next.onnx.data");
    ASSERT_HAS(weft("convert next.onnx.data next.onnx").err, "would replace the model");
}

TEST(bench_ends_with_a_line_of_json) {
    write_model_and_inputs();
    const char *out = succeed("bench model --inputs in --threads 1 --seconds 0");
    ASSERT_HAS(out, "\"workload\": \"model\", \"threads\": 1, \"ms_per_step\": ");
    out = succeed("bench model --inputs in --train-on y --seconds 0 --profile --trace trace");
    ASSERT_HAS(out, "optimizer_step");
    ck_assert_ptr_eq(strchr(strstr(out, "{\"peer\""), '\n'), out + strlen(out) - 1);
    ASSERT_HAS(test_read_file(test_path("trace"), NULL), "traceEvents");
}

TEST(inspect_shows_ports_parameters_memory_and_the_graph) {
    write_model_and_inputs();
    const char *out = succeed("inspect model --batch 5");
    ASSERT_HAS(out, "Inputs\n  x  f32 [?, 2]\n  shift  i64 [1]\nOutputs\n  y  f32 [?, 2]\n");
    ASSERT_HAS(out, "\nw ");
    ASSERT_HAS(out, "for inference, with each dynamic dimension as 5\n"
                    "  variables                 8 bytes\n");
    ASSERT_HAS(succeed("inspect model --inputs in --train-on y"), "for an AdamW step\n");
    ck_assert_int_eq(strncmp(succeed("inspect model --dot -"), "digraph", 7), 0);
}

static const char *const refusals[][2] = {
    {"", "Usage"},
    {"fly", "not a command"},
    {"run", "the usage is"},
    {"run model --inputs", "--inputs needs a value"},
    {"run model --seconds 1", "--seconds is not an option"},
    {"bench model --threads many", "whole number"},
    {"run absent --inputs in --outputs out", "absent"},
    {"run x.npy --inputs in --outputs out", "x.npy: it is not an ONNX model: it is a .npy file"},
    {"run in --inputs in --outputs out", "no graph"},
    {"run cut --inputs in --outputs out", "truncated"},
    {"run model --inputs shift --outputs out", " x "},
    {"run model --inputs x.npy --outputs out", "NAME=FILE.npy"},
    {"run model --inputs in --inputs shift --outputs out", "given twice"},
    {"run model --inputs wide --inputs shift --outputs out", "[2, 3]"},
    {"run model --inputs in --inputs weight --outputs out", "w is a weight"},
    {"run model --inputs in --outputs y.npy", "NAME=FILE.npy"},
    {"run model --inputs in --outputs nowhere/out", "nowhere/out"},
    {"run model --inputs in --outputs out --outputs nowhere/out", "cannot write nowhere/out"},
    {"run model --inputs in --outputs out --outputs .", "cannot write ."},
    {"run model --inputs in --outputs -", "standard output"},
    {"convert model -", "standard output"},
    {"bench model --inputs in --profile --trace nowhere/trace", "cannot write nowhere/trace"},
    {"run model --inputs q=x.npy --outputs out", "no input named q"},
    {"run model --inputs in --outputs out --grad-of z", "no output named z"},
    {"run model --inputs in --outputs out --grad-of best", "no gradient"},
    {"run model --inputs in --outputs out --device tpu", "no device"},
    {"inspect model --dot nowhere/graph", "nowhere/graph"},
    {"convert model out.pt", "cannot write .pt here; write FILE.safetensors or FILE.onnx"},
    {"convert model out.npy", "cannot write .npy"},
    {"run model --inputs in --outputs out --outputs o.TXT", "NAME=FILE.npy"},
    {"run model --inputs in --outputs out --outputs y=y.safetensors", "NAME=FILE.npy"},
    {"inspect model --dot graph.svg", "write FILE.dot"},
    {"bench model --inputs in --trace trace.html", "write FILE.json"},
    {"run model --inputs table.csv --outputs out", "write NAME=FILE.csv"},
    {"run model --inputs table --outputs out", "it is text; --inputs takes FILE.safetensors"},
    {"run model --inputs in --outputs out --outputs ./out", "are one file"},
    {"run model --inputs in --outputs ahead --outputs out", "are one file"},
    {"run model --inputs in --outputs y=y.npy --outputs best=y.npy", "are one file"},
};

TEST(a_refusal_exits_with_one_and_a_message_and_writes_nothing) {
    write_model_and_inputs();
    write_tensor("wide", "x", test_zeros(WEFT_F32, WEFT_SHAPE(2, 3)));
    write_tensor("weight", "w", test_zeros(WEFT_F32, WEFT_SHAPE(2)));
    test_write_file("cut", test_read_file(test_path("model"), NULL), 200);
    test_write_file("table.csv", "x,shift\n1,2\n", 12);
    test_write_file("table", "x,shift\n1,2\n", 12);
    ck_assert_int_eq(symlink("out", test_path("ahead")), 0);
    for (size_t i = 0; i < sizeof refusals / sizeof *refusals; i++) {
        const outcome result = weft(refusals[i][0]);
        ck_assert_msg(result.code == 1 && strstr(result.err, refusals[i][1]) && !*result.out,
                      "weft %s gave %d: %s", refusals[i][0], result.code, result.err);
        ck_assert_int_ne(access(test_path("out"), F_OK), 0);
    }
}

static void expect_kept(const char *line, const char *file, const char *role) {
    size_t size, size_after;
    const char *before = test_read_file(test_path(file), &size);
    const outcome result = weft(line);
    ck_assert_msg(result.code == 1 && strstr(result.err, role), "weft %s: %s", line, result.err);
    ck_assert_mem_eq(test_read_file(test_path(file), &size_after), before, size);
    ck_assert_uint_eq(size_after, size);
}

TEST(no_spelling_or_link_lets_it_write_over_what_it_reads) {
    write_model_and_inputs();
    ck_assert_int_eq(symlink("model", test_path("soft")), 0);
    ck_assert_int_eq(link(test_path("model"), test_path("hard")), 0);
    ck_assert_int_eq(symlink(".", test_path("here")), 0);
    static const char *const spellings[] = {"model", "./model", "here/here/model", "soft", "hard"};
    static const char *const writers[] = {"run model --inputs in --outputs", "inspect model --dot",
                                          "bench model --inputs in --seconds 0 --trace",
                                          "convert model"};
    char line[128];
    for (size_t i = 0; i < sizeof spellings / sizeof *spellings; i++) {
        for (size_t w = 0; w < sizeof writers / sizeof *writers; w++) {
            (void)snprintf(line, sizeof line, "%s %s", writers[w], spellings[i]);
            expect_kept(line, "model", "would replace the model");
        }
    }
    expect_kept("run model --inputs in --outputs in", "in", "would replace an input");
    expect_kept("inspect model --dot in --inputs in", "in", "would replace an input");
    expect_kept("run model --inputs x=x.npy --inputs shift --outputs y=./x.npy", "x.npy",
                "would replace an input");
}

TEST(external_data_is_kept_even_if_no_output_needs_it) {
    model_file *file = new_file(17);
    add_external(file, "w", WEFT_SHAPE(2), "weights", "0");
    add_external(file, "unused", WEFT_SHAPE(2), "spare", "0");
    add_nodes(file, "y = Neg w");
    add_output(file, "y");
    const message *stored = file_bytes(file);
    test_write_file("m/model", stored->bytes, stored->size);
    test_write_file("m/weights", (float[]){1, 2}, 2 * sizeof(float));
    test_write_file("m/spare", (float[]){3, 4}, 2 * sizeof(float));
    expect_kept("convert m/model m/weights", "m/weights", "external data");
    expect_kept("inspect m/model --dot m/../m/weights", "m/weights", "external data");
    expect_kept("run m/model --outputs m/spare", "m/spare", "external data");
    succeed("run m/model --outputs m/out");
    ASSERT_ELEMENTS(read_tensor("m/out", "y"), 0, -1, -2);
}

/* ---- generate. tests/generate runs the code itself. ---- */

TEST(generate_writes_a_header_with_the_models_names) {
    write_model_and_inputs();
    const char *summary =
        succeed("generate model net.c --inputs in --train-on y --optimizer sgd --rate 0.25");
    ASSERT_HAS(summary, "wrote net.c and net.h\nflash ");
    ASSERT_HAS(summary, "per training step");
    const char *header = test_read_file(test_path("net.h"), NULL);
    ASSERT_HAS(header, "void net_init(net *model);");
    ASSERT_HAS(header, "int net_run(net *model, const float *x, const int64_t *shift, float *y, "
                       "int64_t *best);");
    ASSERT_HAS(header, "int net_train(net *model, const float *x, const int64_t *shift, "
                       "float *loss);");
    ASSERT_HAS(header, "x: f32 [2, 2]");
    ASSERT_HAS(header, "float w[2];");
    ASSERT_HAS(test_read_file(test_path("net.c"), NULL), "learning_rate[0] = 0.25;");
    ASSERT_HAS(succeed("generate model net.c --batch 7"), "each dynamic dimension is 7");
    ASSERT_HAS(test_read_file(test_path("net.c"), NULL), "static const float frozen_w[2]");
}

TEST(dimensions_are_fixed_by_their_names) {
    model_file *file = new_file(17);
    add_input(file, "x", WEFT_F32, WEFT_SHAPE(WEFT_ANY, 2));
    add_input(file, "other", WEFT_F32, WEFT_SHAPE(2, WEFT_ANY));
    add_nodes(file, "y = MatMul x other");
    add_output(file, "y");
    test_write_file("m.onnx", file_bytes(file)->bytes, file_bytes(file)->size);
    write_tensor("in", "x", test_zeros(WEFT_F32, WEFT_SHAPE(3, 2)));
    succeed("generate m.onnx net.c --inputs in");
    ASSERT_HAS(test_read_file(test_path("net.h"), NULL), "y: f32 [3, 3]");
    succeed("generate m.onnx net.c --dimension batch=5");
    ASSERT_HAS(test_read_file(test_path("net.h"), NULL), "y: f32 [5, 5]");
}

TEST(generate_writes_nothing_after_a_mistake) {
    write_model_and_inputs();
    ck_assert_int_eq(link(test_path("model"), test_path("same.h")), 0);
    test_write_file("mine.h", "int x;\n", 7);
    static const char *const mistakes[][2] = {
        {"generate model same.c", "would replace the model"},
        {"generate model mine.c", "mine.h was not generated by Weft"},
        {"generate model time.c", "C or C++ has taken"},
        {"generate model net.c --trained w", "need --train-on"},
        {"generate model net.c --dimension rows=2", "no input has a dimension of that name"},
        {"generate model net.c --dimension 2", "needs NAME=N"},
        {"generate model net.c --freeze-norms", "only for ONNX files"},
        {"generate model net.cpp", "must be called NAME.c"},
        {"generate model while.c", "C or C++ has taken"},
        {"generate model missing/net.c", "cannot write missing/net.c"},
        {"generate model net.c --rate 0.1", "need --train-on"},
        {"generate model net.c --train-on y --rate fast", "--rate needs a number"},
        {"generate model net.c --train-on y --optimizer lion", "is sgd or adamw"},
        {"generate model net.c --train-on y --frozen v*", "no weight is called v*"},
        {"generate model net.c --train-on y --ram 100", "needs at least"},
        {"generate model net.c --train-on z", "no output named z"}};
    succeed("--version"); /* which makes the files of the two streams */
    const int files = test_file_count();
    for (size_t i = 0; i < sizeof mistakes / sizeof *mistakes; i++) {
        const outcome result = weft(mistakes[i][0]);
        ck_assert_int_eq(result.code, 1);
        ASSERT_HAS(result.err, mistakes[i][1]);
        ck_assert_int_eq(test_file_count(), files);
    }
}

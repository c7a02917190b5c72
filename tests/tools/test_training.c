/* `weft train` and `weft eval`, and the CSV files and conversions that they share with `weft run`.
 */
#include <fcntl.h>
#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "onnx/model_file.h"
#include "support/fixtures.h"
#include "tools/shell.h"

static void write_text(const char *file, const char *text) {
    test_write_file(file, text, strlen(text));
}

static const char *text_in(const char *file) {
    return test_read_file(test_path(file), NULL);
}

static double number_after(const char *text, const char *label) {
    ASSERT_HAS(text, label);
    return strtod(strstr(text, label) + strlen(label), NULL);
}

/* Two layers whose weights are the identity, so y = last_op(x). */
static void write_model(const char *path, int64_t batch, const char *last_op) {
    model_file *file = new_file(18);
    add_input(file, "x", WEFT_F32, WEFT_SHAPE(batch, 2));
    add_initializer(file, "body", TENSOR_OF(WEFT_F32, WEFT_SHAPE(2, 2), 1, 0, 0, 1));
    add_initializer(file, "last", TENSOR_OF(WEFT_F32, WEFT_SHAPE(2, 2), 1, 0, 0, 1));
    char nodes[128];
    (void)snprintf(nodes, sizeof nodes, "h = MatMul x body\nz = MatMul h last\ny = %s z", last_op);
    add_nodes(file, nodes);
    add_output(file, "y");
    test_write_file(path, file_bytes(file)->bytes, file_bytes(file)->size);
}

/* The model is right in the first two rows of rows.csv. clusters.csv is sorted by class. */
static void write_files(void) {
    write_model("m.onnx", WEFT_ANY, "Identity");
    write_text("rows.csv", "a,b,class\n2,0,0\n0,1,1\n3,0,1\n");
    write_text("x.csv", "a,b\n2,0\n0,1\n3,0\n");
    FILE *file = fopen(test_path("clusters.csv"), "w");
    ck_assert_ptr_nonnull(file);
    (void)fputs("kind,a,b\n", file);
    for (int kind = 0; kind < 3; kind++)
        for (int i = 0; i < 20; i++)
            (void)fprintf(file, "%s,%f,%f\n", (const char *[]){"ant", "b\033e", "cat"}[kind],
                          cos(2 * kind + i / 40.0), sin(2 * kind + i / 40.0));
    ck_assert_int_eq(fclose(file), 0);
}

static void expect_score(const char *line, double loss, const char *rest) {
    const char *out = succeed(line);
    ck_assert_double_eq_tol(number_after(out, "loss "), loss, 1e-5);
    ASSERT_HAS(out, rest);
}

static double softplus(double x) {
    return log1p(exp(x));
}

TEST(eval_gives_each_loss_over_uneven_batches_from_each_kind_of_file) {
    write_files();
    write_model("soft.onnx", WEFT_ANY, "Softmax");
    write_model("sigmoid.onnx", WEFT_ANY, "Sigmoid");
    write_model("fixed.onnx", 1, "Identity");
    write_text("hot.csv", "p;q\n1;0\n0;1\n0;1\n");
    const weft_named_tensor both[] = {
        {"y", TENSOR_OF(WEFT_U8, WEFT_SHAPE(3), 0, 1, 1)},
        {"x", TENSOR_OF(WEFT_F64, WEFT_SHAPE(3, 1, 2), 2, 0, 0, 1, 3, 0)}};
    ASSERT_OK(weft_write_tensors(test_path("both"), both, 2, NULL));
    ASSERT_OK(weft_write_tensors(test_path("y.safetensors"), both, 1, NULL));
    ASSERT_OK(weft_write_npy(test_path("y.npy"), both[0].tensor));
    static const char *const lines[] = {
        "eval m.onnx --inputs rows.csv --labels Class --batch 2",
        "eval soft.onnx --inputs rows.csv --labels 3",
        "eval fixed.onnx --inputs x.csv --labels y.npy",
        "eval m.onnx --inputs both --labels y",
        "eval m.onnx --inputs x.csv --labels y.safetensors",
        "eval m.onnx --inputs x.csv --labels hot.csv --loss cross-entropy"};
    for (size_t i = 0; i < sizeof lines / sizeof *lines; i++)
        expect_score(lines[i], (softplus(-2) + softplus(-1) + softplus(3)) / 3, "accuracy 66.67%");
    expect_score("eval sigmoid.onnx --inputs x.csv --labels hot.csv --loss bce",
                 (softplus(-2) + softplus(-1) + softplus(3) + 3 * log(2)) / 6, "accuracy 66.67%");
    expect_score("eval m.onnx --inputs x.csv --labels hot.csv --loss mse", 11 / 6.0, "3 rows  mse");
    expect_score("eval m.onnx --inputs x.csv --labels hot.csv --loss l1", 5 / 6.0, "3 rows  l1");
}

TEST(a_new_head_learns_words_while_the_body_stays) {
    write_files();
    const char *out = succeed("train m.onnx out --inputs clusters.csv --labels kind --head 3 "
                              "--frozen * --rate 0.2 --validation 0.25 --curve curve.svg");
    ASSERT_HAS(out, "class 1 is b\\x1be\n");
    ASSERT_HAS(out, "45 rows to train on and 15 to validate");
    ASSERT_HAS(out, ". training   o validation\n");
    ASSERT_HAS(text_in("curve.svg"), "validation");
    ck_assert_int_ne(access(test_path("out.checkpoint"), F_OK), 0);
    ASSERT_HAS(succeed("eval out --inputs clusters.csv --labels kind"), "accuracy 100.00%");
    weft_tensor_file *file = weft_tensor_file_open(test_path("out"), NULL);
    const weft_tensor body = test_zeros(WEFT_F32, WEFT_SHAPE(2, 2));
    ASSERT_OK(weft_tensor_file_read(file, "body", body));
    ASSERT_ELEMENTS(body, 0, 1, 0, 0, 1);
    weft_tensor_file_free(file);
}

TEST(onnx_and_a_saved_graph_get_the_same_weights) {
    write_files();
    succeed("train m.onnx out.onnx --inputs clusters.csv --labels kind --head 3 --epochs 2");
    succeed("train m.onnx out --inputs clusters.csv --labels kind --head 3 --epochs 2");
    const double loss = number_after(succeed("eval out --inputs clusters.csv --labels 1"), "loss ");
    expect_score("eval out.onnx --inputs clusters.csv --labels 1", loss, "60 rows");
    ASSERT_HAS(succeed("inspect out.onnx"), "An ONNX file");
}

/* One row trains and the other validates, and whichever it is, its label contradicts the first. */
TEST(the_best_epoch_is_kept_and_not_the_last) {
    write_files();
    write_text("torn.csv", "a,b,class\n1,1,0\n1,1,1\n");
    ASSERT_HAS(succeed("train m.onnx five --inputs torn.csv --labels class --epochs 5"),
               "the weights of epoch 1 ");
    succeed("train m.onnx one --inputs torn.csv --labels class --epochs 1");
    ck_assert_str_eq(succeed("run five --inputs x.csv"), succeed("run one --inputs x.csv"));
}

/* The step's gradient is 2 (y - label) x / 2 = 1 for the first weight, and 0 for the rest. */
TEST(a_saved_graph_takes_the_step_that_its_options_ask_for) {
    write_files();
    write_text("one.csv", "a,b\n1,0\n");
    write_text("zero.csv", "p,q\n0,0\n");
    succeed("convert m.onnx saved");
    succeed("train saved out --inputs one.csv --labels zero.csv --loss mse --optimizer sgd "
            "--rate 0.25 --trained last --epochs 1 --validation 0");
    ck_assert_str_eq(succeed("run out --inputs one.csv"), "y  f32 [1, 2]\n  0.75  0\n");
}

/* The model gives its inputs, and learns to give them swapped. The merges of the earlier epochs
 * must not reach the weights that the adapters go on training with. */
REPEATED_TEST(adapters_are_written_merged_and_alone, 2) {
    write_files();
    write_text("in.csv", "a,b\n1,0\n0,1\n");
    write_text("swapped.csv", "p,q\n0,1\n1,0\n");
    test_write_file("alone/notes", "", 0);
    if (_i)
        succeed("convert m.onnx base");
    else
        write_model("base", WEFT_ANY, "Identity");
    succeed("train base out.onnx --inputs in.csv --labels swapped.csv --loss mse --lora body "
            "--rank 2 --trained last --adapters alone --rate 0.1 --epochs 20 --validation 0");
    const char *merged = succeed("eval out.onnx --inputs in.csv --labels swapped.csv --loss mse");
    const double loss = number_after(merged, "loss ");
    ck_assert_double_lt(loss, 0.05);
    ck_assert_ptr_null(strstr(succeed("inspect out.onnx"), "lora"));
    ASSERT_HAS(text_in("alone/adapter_config.json"), "\"r\":2,");
    succeed("convert base again --adapters alone");
    expect_score("eval again --inputs in.csv --labels swapped.csv --loss mse", loss, "2 rows");
    ASSERT_HAS(weft("convert base alone/adapter_model.safetensors --adapters alone").err,
               "would replace the adapters");
}

TEST(a_new_head_is_trained_in_full_beside_adapters) {
    write_files();
    succeed("train m.onnx out --inputs clusters.csv --labels kind --head 3 --lora * --rate 0.1 "
            "--adapters .");
    ASSERT_HAS(text_in("adapter_config.json"), "[\"body\"],\"modules_to_save\":[\"head\"]");
    ASSERT_HAS(weft("eval m.onnx --inputs rows.csv --labels class --adapters .").err,
               "use the merged one");
    ASSERT_HAS(succeed("eval out --inputs clusters.csv --labels kind"), "accuracy 100.00%");

    test_write_file("adapter_model.safetensors", "\100\0\0\0\0\0\0\0{}", 10);
    const char *damaged = weft("eval m.onnx --inputs rows.csv --labels class --adapters .").err;
    ASSERT_HAS(damaged, "header");
    ck_assert_ptr_null(strstr(damaged, "--head"));
}

TEST(adapters_of_a_layer_called_head_get_no_advice_about_new_heads) {
    write_files();
    model_file *file = new_file(18);
    add_input(file, "x", WEFT_F32, WEFT_SHAPE(WEFT_ANY, 2));
    add_initializer(file, "body", TENSOR_OF(WEFT_F32, WEFT_SHAPE(2, 2), 1, 0, 0, 1));
    add_initializer(file, "lm_head", TENSOR_OF(WEFT_F32, WEFT_SHAPE(2, 2), 1, 0, 0, 1));
    add_nodes(file, "h = MatMul x body\ny = MatMul h lm_head");
    add_output(file, "y");
    test_write_file("other.onnx", file_bytes(file)->bytes, file_bytes(file)->size);
    succeed("train other.onnx out --inputs rows.csv --labels class --lora * --epochs 1 "
            "--validation 0 --adapters .");
    const char *refusal = weft("eval m.onnx --inputs rows.csv --labels class --adapters .").err;
    ASSERT_HAS(refusal, "lm_head.lora_A.weight");
    ck_assert_ptr_null(strstr(refusal, "--head"));
}

#define CLUSTERS " --inputs clusters.csv --labels kind --epochs 1"

static double first_weight(const char *path, const char *name) {
    weft_tensor_file *file = weft_tensor_file_open(test_path(path), NULL);
    const weft_tensor weight = test_zeros(WEFT_F32, WEFT_SHAPE(2, 2));
    ASSERT_OK(weft_tensor_file_read(file, name, weight));
    weft_tensor_file_free(file);
    return test_at(weight, 0);
}

TEST(freezing_lasts_for_one_run) {
    write_files();
    succeed("train m.onnx first --head 3 --frozen b[o]dy" CLUSTERS);
    ck_assert_double_eq(first_weight("first", "body"), 1);
    succeed("train first second --trained body" CLUSTERS);
    ck_assert_double_ne(first_weight("second", "body"), 1);
    succeed("train m.onnx first.onnx --head 3 --frozen *" CLUSTERS);
    succeed("train first.onnx third" CLUSTERS);
    ck_assert_double_ne(first_weight("third", "body"), 1);
    ASSERT_HAS(weft("train first out --frozen head" CLUSTERS).err, "write 'head.*'");
    ASSERT_HAS(weft("train first.onnx out --frozen head" CLUSTERS).err, "Write 'head.*'");
}

TEST(a_weight_that_convert_froze_is_thawed_as_the_refusal_says) {
    write_files();
    succeed("convert m.onnx fixed --frozen body");
    const outcome result = weft("train fixed out --inputs rows.csv --labels class --trained body");
    ck_assert_int_eq(result.code, 1);
    ASSERT_HAS(result.err, "weft convert fixed FILE.onnx");
    succeed("convert fixed fixed.onnx");
    succeed("train fixed.onnx out --inputs rows.csv --labels class --trained body --epochs 1");
    ck_assert_double_ne(first_weight("out", "body"), 1);
    ck_assert_double_eq(first_weight("out", "last"), 1);
}

/* Both rows have the scores 1 and 1. In torn.csv their labels contradict each other. */
TEST(a_run_that_only_does_harm_says_so) {
    write_files();
    write_text("torn.csv", "a,b,class\n1,1,0\n1,1,1\n");
    write_text("alike.csv", "a,b,class\n1,1,1\n1,1,1\n");
    const outcome result = weft("train m.onnx out --inputs torn.csv --labels class --epochs 2");
    ck_assert_double_eq_tol(number_after(result.out, "start  validation loss "), log(2), 1e-5);
    ASSERT_HAS(result.err, "no epoch beat the starting model");
    const outcome better = weft("train m.onnx out --inputs alike.csv --labels class --epochs 2");
    ck_assert(better.code == 0 && !strstr(better.err, "no epoch"));
}

REPEATED_TEST(a_trained_model_keeps_the_words_of_its_classes, 2) {
    write_files();
    write_text("two.csv", "kind,a,b\nb\033e,-0.6,0.8\ncat,-0.4,-0.9\n");
    write_text("capital.csv", "kind,a,b\nant,1,0\nb\033e,-0.6,0.8\nCat,-0.4,-0.9\n");
    succeed(_i ? "train m.onnx a.onnx --inputs clusters.csv --labels kind --head 3 --rate 0.1"
               : "train m.onnx a --inputs clusters.csv --labels kind --head 3 --rate 0.1");
    succeed(_i ? "convert a.onnx b" : "convert a b.onnx");
    const char *out = succeed(_i ? "eval b --inputs two.csv --labels kind"
                                 : "eval b.onnx --inputs two.csv --labels kind");
    ASSERT_HAS(out, "class 2 is cat\n");
    ASSERT_HAS(out, "accuracy 100.00%");
    const outcome result = weft(_i ? "eval a.onnx --inputs capital.csv --labels kind"
                                   : "eval a --inputs capital.csv --labels kind");
    ck_assert_int_eq(result.code, 1);
    ASSERT_HAS(result.err, "\"Cat\" is none of the model's classes, which are ant,b%1Be,cat,");
    ASSERT_HAS(weft("eval m.onnx --inputs two.csv --labels kind").err, "in sorted order");
}

TEST(features_for_each_token_are_not_taken_for_scores) {
    write_files();
    model_file *file = new_file(18);
    add_input(file, "x", WEFT_F32, WEFT_SHAPE(WEFT_ANY, WEFT_ANY, 2));
    add_initializer(file, "w", TENSOR_OF(WEFT_F32, WEFT_SHAPE(2, 2), 1, 0, 0, 1));
    add_nodes(file, "y = MatMul x w");
    add_output(file, "y");
    test_write_file("e.onnx", file_bytes(file)->bytes, file_bytes(file)->size);
    ASSERT_OK(weft_write_npy(test_path("x.npy"), test_zeros(WEFT_F32, WEFT_SHAPE(3, 4, 2))));
    ASSERT_OK(weft_write_npy(test_path("y.npy"), test_zeros(WEFT_I32, WEFT_SHAPE(3))));
    ASSERT_HAS(weft("train e.onnx out --inputs x.npy --labels y.npy").err, "pools its tokens");
    ASSERT_HAS(weft("train e.onnx out --inputs x.npy --labels y.npy --head 2").err,
               "pools its tokens");
}

TEST(generate_says_that_the_model_must_compute_its_loss) {
    write_files();
    ASSERT_HAS(weft("generate m.onnx net.c --train-on loss").err, "return the loss too");
    const outcome result = weft("generate m.onnx net.c --train-on y");
    ck_assert_int_eq(result.code, 0);
    ASSERT_HAS(result.err, "does not look like a loss");
}

#define LONG_RUN "--inputs clusters.csv --labels kind --head 3 --batch 8 --threads 1"

/* The command prints into a pipe that is read by hand, so it cannot run far ahead of the signal. */
static outcome interrupt(const char *line) {
    (void)remove(test_path("stdout"));
    ck_assert_int_eq(mkfifo(test_path("stdout"), 0600), 0);
    const int reader = open(test_path("stdout"), O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    ck_assert_int_ge(fcntl(reader, F_SETPIPE_SZ, 4096), 0);
    const pid_t child = start_weft(line);
    ck_assert_int_eq(fcntl(reader, F_SETFL, 0), 0);
    char text[256];
    ck_assert_int_gt(read(reader, text, sizeof text), 0);
    ck_assert_int_eq(kill(child, SIGINT), 0);
    while (read(reader, text, sizeof text) > 0)
        continue;
    ck_assert(close(reader) == 0 && remove(test_path("stdout")) == 0);
    write_text("stdout", "");
    return wait_for_weft(child);
}

TEST(a_stopped_run_resumes_to_the_same_bits) {
    write_files();
    const outcome stopped = interrupt("train m.onnx parts --epochs 1000000 " LONG_RUN);
    ck_assert_int_eq(stopped.code, 1);
    const int epochs = (int)number_after(stopped.err, "stopped after step ") / 7 + 2;
    ASSERT_HAS(weft("train m.onnx parts --rate 0.5 " LONG_RUN).err, "remove that file");
    ASSERT_HAS(weft("train m.onnx parts --frozen body " LONG_RUN).err, "remove that file");
    char line[256];
    (void)snprintf(line, sizeof line, "train m.onnx parts --curve parts.csv --epochs %d " LONG_RUN,
                   epochs);
    ASSERT_HAS(succeed(line), "resuming after step");
    (void)snprintf(line, sizeof line, "train m.onnx whole --curve whole.csv --epochs %d " LONG_RUN,
                   epochs);
    succeed(line);
    ck_assert_str_eq(text_in("parts.csv"), text_in("whole.csv"));
    size_t size, whole_size;
    const char *parts = test_read_file(test_path("parts"), &size);
    const char *whole = test_read_file(test_path("whole"), &whole_size);
    ck_assert(size == whole_size && memcmp(parts, whole, size) == 0);
}

TEST(run_reads_and_writes_csv_and_keeps_names_as_text) {
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_input(g, "x", WEFT_F32, WEFT_SHAPE(WEFT_ANY, 2));
    weft_model model = WEFT_MODEL_DEFAULTS;
    model.outputs = WEFT_VALUES(weft_neg(g, x), weft_argmax(g, x, WEFT_AXES(1)));
    model.output_names = (const char *[]){"=a,\"b\"", "best"};
    weft_executor *executor = weft_executor_new(g, NULL);
    ASSERT_OK(weft_save_model(executor, &model, test_path("model"), NULL));
    weft_executor_free(executor);
    weft_graph_free(g);
    write_text("turned.csv", "b,a\n1,2\n");
    ASSERT_HAS(weft("run model --inputs turned.csv").err, "in the file's order: b, a\n");
    write_text("in.csv", "id;a;b\n7;0,1;16777215\n8;3;-2\n");
    succeed("run model --inputs in.csv --csv text_columns=id --outputs all.csv --outputs "
            "best=best.csv");
    ck_assert_str_eq(text_in("all.csv"), "\"'=a,\"\"b\"\"_0\",\"'=a,\"\"b\"\"_1\",\"best\"\n"
                                         "-0.1,-16777215,1\n-3,2,0\n");
    ck_assert_str_eq(text_in("best.csv"), "\"best\"\n1\n0\n");
    ASSERT_HAS(succeed("run model --inputs in.csv --csv text_columns=1"),
               "best  i64 [2]\n  1\n  0\n");
}

TEST(a_conversion_that_would_change_an_input_is_refused) {
    model_file *file = new_file(18);
    add_input(file, "x", WEFT_I32, WEFT_SHAPE(WEFT_ANY, 1, 2, 3));
    add_nodes(file, "y = Neg x");
    add_output(file, "y");
    test_write_file("m.onnx", file_bytes(file)->bytes, file_bytes(file)->size);
    const weft_shape shape = WEFT_SHAPE(1, 2, 3);
    ASSERT_OK(weft_write_npy(test_path("whole.npy"), TENSOR_OF(WEFT_F64, shape, 4)));
    ASSERT_OK(weft_write_npy(test_path("half.npy"), TENSOR_OF(WEFT_F64, shape, 0.5)));
    ASSERT_OK(weft_write_npy(test_path("large.npy"), TENSOR_OF(WEFT_I64, shape, 3e9)));
    ASSERT_OK(
        weft_write_npy(test_path("turned.npy"), test_zeros(WEFT_I32, WEFT_SHAPE(1, 3, 2, 1))));
    ASSERT_HAS(succeed("run m.onnx --inputs whole.npy"), "y  i32 [1, 1, 2, 3]\n  -4  -4");
    ASSERT_HAS(weft("run m.onnx --inputs half.npy").err, "cannot hold the 0.5 in row 1");
    ASSERT_HAS(weft("run m.onnx --inputs large.npy").err, "cannot hold the 3000000000");
    ASSERT_HAS(weft("run m.onnx --inputs turned.npy").err, "[1, 3, 2, 1]");
    ASSERT_HAS(weft("eval m.onnx --inputs turned.npy --labels whole.npy --train-on x").err,
               "[1, 3, 2, 1]");
}

TEST(bench_makes_up_the_inputs_that_no_file_has) {
    write_files();
    const outcome result = weft("bench m.onnx --dimension batch=5 --seconds 0");
    ASSERT_HAS(result.err, "x is made up, as [5, 2]\n");
    ASSERT_HAS(result.out, "ms_per_step");
}

/* Its one result has a length that is drawn anew in each step. */
TEST(bench_follows_a_result_whose_shape_changes) {
    model_file *file = new_file(18);
    add_input(file, "x", WEFT_F32, WEFT_SHAPE(64));
    add_nodes(file, "u = RandomUniformLike x\nm = Less u x\ny = NonZero m");
    add_output(file, "y");
    test_write_file("m.onnx", file_bytes(file)->bytes, file_bytes(file)->size);
    ASSERT_HAS(succeed("bench m.onnx --seconds 0"), "ms_per_step");
}

TEST(a_model_that_onnx_cannot_hold_is_refused_before_the_first_epoch) {
    write_files();
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_input(g, "x", WEFT_F32, WEFT_SHAPE(WEFT_ANY, 2));
    weft_value *whole = weft_cast(g, x, WEFT_I32);
    weft_model model = WEFT_MODEL_DEFAULTS;
    model.outputs =
        WEFT_VALUES(weft_nn_linear(g, "fc", x, 2, NULL), weft_bitwise_left_shift(g, whole, whole));
    weft_executor *executor = weft_executor_new(g, NULL);
    ASSERT_OK(weft_save_model(executor, &model, test_path("model"), NULL));
    weft_executor_free(executor);
    weft_graph_free(g);
    const outcome result = weft("train model out.onnx --inputs rows.csv --labels class");
    ASSERT_HAS(result.err, "write FILE.safetensors instead");
    ck_assert_str_eq(result.out, "");
}

TEST(convert_fixes_a_dimension_by_its_name) {
    write_files();
    succeed("convert m.onnx saved");
    succeed("convert m.onnx four.onnx --dimension batch=4");
    succeed("convert saved five --dimension batch=5");
    ASSERT_HAS(succeed("inspect four.onnx"), "x  f32 [4, 2]");
    ASSERT_HAS(succeed("inspect five"), "y  f32 [5, 2]");
    ASSERT_HAS(weft("run five --inputs x.csv").err, "has 3 rows: give it 5");
    ASSERT_HAS(weft("convert m.onnx out --dimension rows=4").err, "no input has a dimension");
}

TEST(a_scalar_or_a_vector_may_be_one_row) {
    model_file *file = new_file(18);
    add_input(file, "v", WEFT_F32, WEFT_SHAPE(3));
    add_input(file, "s", WEFT_F32, WEFT_SCALAR_SHAPE);
    add_nodes(file, "y = Mul v s");
    add_output(file, "y");
    test_write_file("m.onnx", file_bytes(file)->bytes, file_bytes(file)->size);
    write_text("v.csv", "1,2,3\n");
    write_text("s.csv", "2\n");
    ck_assert_str_eq(succeed("run m.onnx --inputs v=v.csv --inputs s=s.csv"),
                     "y  f32 [3]\n  2\n  4\n  6\n");
}

TEST(a_softmax_before_a_last_reshape_is_not_applied_twice) {
    write_files();
    model_file *file = new_file(18);
    add_input(file, "x", WEFT_F32, WEFT_SHAPE(WEFT_ANY, 2));
    add_nodes(file, "s = Softmax x\ny = Flatten s");
    add_output(file, "y");
    test_write_file("flat.onnx", file_bytes(file)->bytes, file_bytes(file)->size);
    expect_score("eval flat.onnx --inputs rows.csv --labels class",
                 (softplus(-2) + softplus(-1) + softplus(3)) / 3, "accuracy 66.67%");
}

#define TRAIN "train m.onnx out --inputs rows.csv "

static const char *const mistakes[][2] = {
    {TRAIN, "write --labels FILE.npy"},
    {TRAIN "--labels colour", "has no column \"colour\""},
    {TRAIN "--labels x.csv", "--csv text_columns=COLUMN leaves one out"},
    {TRAIN "--labels a", "train with --head 4"},
    {TRAIN "--labels class --head 1", "write --loss bce"},
    {TRAIN "--labels class --loss hinge", "is cross-entropy, bce, mse or l1"},
    {TRAIN "--labels class --loss mse", "train with --head 1"},
    {TRAIN "--labels class --epochs 0", "1 or more"},
    {TRAIN "--labels class --validation 20", "such as 0.1"},
    {TRAIN "--labels class --validation 0.99", "lower --validation"},
    {TRAIN "--labels class --frozen *", "no weight is left"},
    {TRAIN "--labels class --optimizer sgd --rate 1e38 --batch 1", "lower --rate"},
    {TRAIN "--labels class --lora q_lin", "which has body, last. Repeat --lora"},
    {TRAIN "--labels class --head 2 --trained head.*", "write --frozen '*'"},
    {TRAIN "--labels class --frozen a.npy b.npy", "quote a pattern"},
    {"eval m.onnx --inputs clusters.csv --labels kind", "write the labels as numbers"},
    {TRAIN "--labels class --rank 4", "need --lora LAYERS"},
    {TRAIN "--labels class --lora body --adapters absent", "mkdir absent"},
    {TRAIN "--labels class --csv header=1", "header=yes|no"},
    {TRAIN "--labels class --curve c.png", "FILE.svg"},
    {TRAIN "--labels class --curve rows.csv", "would replace an input"},
    {"train m.onnx out --inputs x.csv --labels rows.csv --curve rows.csv", "replace the labels"},
    {"train m.onnx m.onnx --inputs rows.csv --labels class", "would replace the model"},
    {"train m.onnx mine --inputs rows.csv --labels class", "mine.checkpoint is not from a run"},
    {"train m.onnx out --labels x.csv", "add --inputs x=FILE.npy"},
    {"train m.onnx out --inputs clusters.csv --labels kind", "train with --head 3"},
    {"train m.onnx out --inputs clusters.csv --labels x.csv", "has 60 rows, but there are 3"},
    {"train m.onnx out --inputs gap.csv --labels class", "set with --csv NAME=VALUE"},
    {"train m.onnx out --inputs gap.csv --labels class --csv allow_missing=yes", "row 2 of x"},
    {"eval m.onnx --inputs x.csv --labels words.csv", "--csv header=yes|no"},
    {"inspect net.pt", "torch.onnx.export()"},
    {"run m.onnx", "add --inputs x=FILE.npy"},
    {"run m.onnx -inputs x.csv", "an option is --NAME VALUE"},
    {"run m.onnx --inputs row.npy", "with a first axis for the batch"},
    {"eval m.onnx --inputs x.csv --labels words.npy", "labels that are words as CSV"},
    {"run m.onnx --inputs huge.csv", "cannot hold the 1e+300"},
    {"run m.onnx --inputs x.csv --outputs ./x.csv", "would replace an input"}};

TEST(a_mistake_is_told_what_to_type_and_writes_nothing) {
    write_files();
    write_text("gap.csv", "a,b,class\n1,2,0\n1,,1\n");
    write_text("huge.csv", "a,b\n1,1e300\n");
    write_text("words.csv", "cat\ndog\ncat\n");
    ASSERT_OK(weft_write_npy(test_path("row.npy"), test_zeros(WEFT_F32, WEFT_SHAPE(2))));
    static const char words[] = "\x93NUMPY\1\0\x38\0"
                                "{'descr': '<U3', 'fortran_order': False, 'shape': (0,)}\n";
    test_write_file("words.npy", words, sizeof words - 1);
    write_text("net.pt", "PK\3\4");
    write_text("mine.checkpoint", "notes");
    succeed("--version"); /* which makes the files of the two streams */
    const int files = test_file_count();
    for (size_t i = 0; i < sizeof mistakes / sizeof *mistakes; i++) {
        const outcome result = weft(mistakes[i][0]);
        ck_assert_msg(result.code == 1 && strstr(result.err, mistakes[i][1]) &&
                          test_file_count() == files,
                      "weft %s gave %d: %s", mistakes[i][0], result.code, result.err);
    }
}

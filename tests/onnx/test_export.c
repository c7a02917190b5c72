/* ONNX export of whole models: names, weights, files and failures. tests/ops/test_exported_rows.c
 * has the single ops. WEFT_TEST_ONNX=FOLDER leaves the networks there as it does the rows. */
#include <stdio.h>

#include "graph/loops/gates.h"
#include "support/sweep.h"

static weft_value *input(weft_graph *g, weft_dtype dtype, weft_shape shape) {
    weft_value *x = weft_input(g, "x", dtype, shape);
    weft_name_dimension(g, x, 0, "batch");
    return x;
}

static weft_value *mlp(weft_graph *g) {
    weft_value *x = input(g, WEFT_F32, WEFT_SHAPE(WEFT_ANY, 20));
    x = weft_dropout(g, weft_gelu(g, weft_nn_linear(g, "hidden", x, 32, NULL)), 0.5);
    return weft_nn_linear(g, "head", x, 3, NULL);
}

static weft_value *cnn(weft_graph *g) {
    weft_value *x = input(g, WEFT_F32, WEFT_SHAPE(WEFT_ANY, 1, 8, 8));
    x = weft_nn_batch_norm(g, "norm", weft_nn_conv(g, "conv", x, 4, WEFT_SHAPE(3, 3), NULL), NULL);
    x = weft_max_pool(g, weft_relu(g, x), WEFT_SHAPE(2, 2), NULL);
    return weft_nn_linear(g, "head", weft_flatten(g, x, 1, -1), 3, NULL);
}

static weft_value *gpt(weft_graph *g) {
    weft_value *tokens = input(g, WEFT_I32, WEFT_SHAPE(WEFT_ANY, WEFT_ANY));
    weft_value *places = weft_positions(g, tokens, 1, WEFT_I32);
    weft_value *x = weft_add(g, weft_nn_embedding(g, "tokens", tokens, 3, 16, NULL),
                             weft_nn_embedding(g, "places", places, 8, 16, NULL));
    weft_transformer_options options = WEFT_TRANSFORMER_DEFAULTS;
    options.causal = 1;
    return weft_nn_linear(g, "head", weft_nn_transformer_block(g, "block", x, 2, 32, &options), 3,
                          NULL);
}

static weft_value *recurrent(weft_graph *g) {
    weft_value *x = input(g, WEFT_F32, WEFT_SHAPE(WEFT_ANY, WEFT_ANY, 4));
    return weft_nn_gru(g, "gru", weft_nn_lstm(g, "lstm", x, 5, NULL, NULL, NULL), 3, NULL, NULL);
}

/* True for the larger batch alone. */
static weft_value *is_large(weft_graph *g, weft_value *x) {
    return weft_greater(g, weft_count(g, x, WEFT_F32, WEFT_AXES(0)), weft_scalar(g, WEFT_F32, 3));
}

static weft_value *branch(weft_graph *g) {
    weft_value *x = input(g, WEFT_F32, WEFT_SHAPE(WEFT_ANY, 4));
    weft_if *sides = weft_if_begin(g, is_large(g, x));
    weft_value *a = weft_tanh(g, weft_nn_linear(g, "large", x, 3, NULL));
    weft_if_else(sides);
    weft_value *b = weft_nn_linear(g, "small", x, 3, NULL);
    weft_if_end(sides);
    return weft_if_result(sides, a, b);
}

/* As an import builds an If that binding settles. */
static weft_value *settled_branch(weft_graph *g) {
    weft_value *x =
        weft_nn_linear(g, "first", input(g, WEFT_F32, WEFT_SHAPE(WEFT_ANY, 4)), 3, NULL);
    weft_value *condition = is_large(g, x);
    weft_value *a = weft_tanh(g, wf_gate(g, x, condition, true)), *square = weft_square(g, a);
    weft_value *b = weft_exp(g, wf_gate(g, x, condition, false));
    weft_value *first = wf_either(g, condition, a, b), *second = wf_either(g, condition, square, b);
    return weft_add(g, first, second);
}

/* The first pivot is zero, and the determinant is out of f32's range. */
static weft_value *linear_algebra(weft_graph *g) {
    static const float turned[] = {0, 2, 0, 0, 0, -3, 4, 0, 0};
    weft_value *x = input(g, WEFT_F32, WEFT_SHAPE(WEFT_ANY, 3, 3)), *sign = NULL;
    x = weft_tanh(g, weft_nn_linear(g, "first", x, 3, NULL));
    weft_value *a = weft_add(g, weft_constant(g, WEFT_TENSOR(turned, 3, 3)),
                             weft_mul_scalar(g, weft_triu(g, x, 1), 0.25));
    weft_value *size = weft_log_determinant(g, weft_mul_scalar(g, a, 1e15), &sign);
    weft_value *l = weft_cholesky(g, weft_matmul(g, a, weft_transpose(g, a, 1, 2)));
    weft_value *y = weft_solve(g, a, weft_solve_triangular(g, l, x, WEFT_LOWER_TRIANGLE));
    return weft_add(g, weft_sum(g, y, WEFT_AXES(1, 2)),
                    weft_mul_scalar(g, weft_mul(g, sign, size), 0.01));
}

static weft_value *while_loop(weft_graph *g) {
    weft_value *x =
        weft_nn_linear(g, "first", input(g, WEFT_F32, WEFT_SHAPE(WEFT_ANY, 4)), 3, NULL);
    weft_loop_options options = WEFT_LOOP_DEFAULTS;
    options.most_trips = 12;
    weft_loop *loop = weft_loop_begin(g, &options);
    weft_value *h = weft_loop_carry(loop, x);
    weft_loop_while(loop,
                    weft_less(g, weft_sum(g, weft_abs(g, h), NULL), weft_scalar(g, WEFT_F32, 30)));
    weft_value *next = weft_add(g, h, weft_tanh(g, h));
    weft_loop_next(loop, h, next);
    weft_loop_end(loop);
    return weft_add(g, weft_loop_stacked(loop, next, 0), weft_loop_final(loop, h));
}

/* The gradient's loop reads the statistics of these ops from stacks. */
static weft_value *loss_in_a_loop(weft_graph *g) {
    weft_value *x = input(g, WEFT_F32, WEFT_SHAPE(WEFT_ANY, WEFT_ANY, 3, 4));
    weft_loop *loop = weft_loop_begin(g, NULL);
    weft_value *step = weft_loop_slice(loop, x, 1);
    weft_value *scores = weft_nn_transformer_block(g, "block", step, 2, 4, NULL);
    weft_value *loss = weft_cross_entropy(g, scores, weft_argmax(g, step, WEFT_AXES(1)), NULL);
    weft_loop_end(loop);
    return weft_loop_stacked(loop, loss, 0);
}

static const struct {
    const char *name;
    weft_value *(*build)(weft_graph *g);
    const char *ops[3]; /* that the file must hold */
} networks[] = {
    {"mlp", mlp, {"Gemm", "Gelu"}},
    {"cnn", cnn, {"Conv", "BatchNormalization", "MaxPool"}},
    {"branch", branch, {"else_branch"}},
    {"settled_branch", settled_branch, {"else_branch"}},
    {"while_loop", while_loop, {"Loop"}},
    {"linear_algebra", linear_algebra, {"Loop"}},
    {"gpt", gpt, {"Attention", "LayerNormalization"}},
    {"recurrent", recurrent, {"Loop"}},
    {"loss_in_a_loop", loss_in_a_loop, {"Loop", "LogSoftmax"}},
};

/* A sweep's time grows with the square of its points, so it leaves out the last, larger ones. */
enum { NETWORK_COUNT = sizeof networks / sizeof *networks, SWEPT_NETWORKS = NETWORK_COUNT - 4 };

static bool holds(const char *path, const char *text) {
    size_t size;
    const char *bytes = test_read_file(path, &size);
    for (size_t at = 0; at + strlen(text) <= size; at++)
        if (memcmp(bytes + at, text, strlen(text)) == 0)
            return true;
    return false;
}

static weft_model model_of(weft_value *const *outputs, size_t count) {
    static const char *const names[] = {"y", "gradient"};
    weft_model model = WEFT_MODEL_DEFAULTS;
    model.outputs = (weft_values){outputs, count};
    model.output_names = names;
    return model;
}

/* The network's result, and the gradient of its square's mean for the first parameter. */
static void build_with_gradient(weft_graph *g, int network, weft_value *outputs[2]) {
    outputs[0] = networks[network].build(g);
    weft_value *loss = weft_mean(g, weft_square(g, outputs[0]), NULL);
    ASSERT_OK(
        weft_gradients(g, loss, (weft_values){weft_parameters_in(g, NULL).items, 1}, &outputs[1]));
}

static void leave_files(weft_executor *executor, const weft_model *model, const char *name,
                        int64_t size, const weft_named_tensor *tensors, size_t count) {
    char path[4096];
    const char *folder = getenv("WEFT_TEST_ONNX");
    weft_export_onnx_options external = WEFT_EXPORT_ONNX_DEFAULTS;
    external.most_inline_bytes = 0;
    (void)snprintf(path, sizeof path, "%s/%s_%d.onnx", folder, name, (int)size);
    ASSERT_OK(weft_export_onnx(executor, model, path, &external));
    weft_save_options options = WEFT_SAVE_DEFAULTS;
    options.metadata = &(weft_metadata){"row", name};
    options.metadata_count = 1;
    (void)snprintf(path, sizeof path, "%s/%s_%d.safetensors", folder, name, (int)size);
    ASSERT_OK(weft_write_tensors(path, tensors, count, &options));
}

/* Imports the file, and compares it with the model at two sizes of the dynamic dimensions. */
static void check_file(weft_graph *g, weft_executor *executor, const weft_model *model,
                       const char *path, const char *name) {
    weft_graph *back = weft_graph_new();
    const weft_model *imported = weft_import_onnx(back, path, NULL);
    ASSERT_BUILT(imported);
    ck_assert_str_eq(imported->dimension_names[0], "batch");
    weft_executor *other = test_executor(back, NULL);
    weft_plan *plan = weft_compile(executor, WEFT_INFER, model->outputs, NULL);
    weft_plan *again = weft_compile(other, WEFT_INFER, imported->outputs, NULL);
    ASSERT_BUILT(again);
    weft_value *x = weft_find(g, "x");
    for (int64_t size = 2; size <= 5; size += 3) {
        weft_shape shape = weft_value_shape(x);
        for (int64_t axis = 0; axis < shape.rank; axis++)
            shape.dims[axis] = shape.dims[axis] == WEFT_ANY ? size + axis : shape.dims[axis];
        weft_named_tensor tensors[3] = {{"x", test_random(weft_value_dtype(x), shape, 0, 3, 1)}};
        ASSERT_OK(weft_feed(plan, x, tensors[0].tensor));
        ASSERT_OK(weft_feed(again, weft_find(back, "x"), tensors[0].tensor));
        ASSERT_OK(weft_run(plan));
        ASSERT_OK(weft_run(again));
        for (size_t i = 0; i < model->outputs.count; i++) {
            tensors[1 + i] = (weft_named_tensor){model->output_names[i],
                                                 test_fetch(plan, model->outputs.items[i])};
            ASSERT_CLOSE(test_fetch(again, weft_find(back, tensors[1 + i].name)),
                         tensors[1 + i].tensor, 1e-4);
        }
        if (name && getenv("WEFT_TEST_ONNX"))
            leave_files(executor, model, name, size, tensors, 1 + model->outputs.count);
    }
    weft_executor_free(other);
    weft_graph_free(back);
}

REPEATED_TEST(networks_and_their_gradients_import_back, NETWORK_COUNT) {
    weft_graph *g = weft_graph_new();
    weft_value *outputs[2];
    build_with_gradient(g, _i, outputs);
    weft_executor *executor = test_executor(g, NULL);
    const weft_model model = model_of(outputs, 2);
    const char *path = test_path("m.onnx");
    ASSERT_OK(weft_export_onnx(executor, &model, path, NULL));
    ck_assert_int_eq(test_file_count(), 1);
    for (int i = 0; i < 3 && networks[_i].ops[i]; i++)
        ck_assert_msg(holds(path, networks[_i].ops[i]), "no %s", networks[_i].ops[i]);
    check_file(g, executor, &model, path, networks[_i].name);

    size_t size, stored_size;
    const char *stored = test_read_file(path, &stored_size);
    ASSERT_OK(weft_export_onnx_to_memory(executor, &model, NULL, 0, &size));
    ck_assert_uint_eq(size, stored_size);
    char *bytes = test_allocate(size, 1);
    ASSERT_FAILS(weft_export_onnx_to_memory(executor, &model, bytes, size - 1, &size),
                 WEFT_ERROR_ARGUMENT, "but the buffer only");
    ASSERT_OK(weft_export_onnx_to_memory(executor, &model, bytes, size, &size));
    ck_assert_mem_eq(bytes, stored, size);
    weft_executor_free(executor);
    weft_graph_free(g);
}

TEST(large_weights_go_to_a_second_file) {
    weft_graph *g = weft_graph_new();
    weft_value *y = gpt(g);
    weft_executor *executor = test_executor(g, NULL);
    const weft_model model = model_of(&y, 1);
    weft_export_onnx_options options = WEFT_EXPORT_ONNX_DEFAULTS;
    options.most_inline_bytes = 2000;
    ASSERT_OK(weft_export_onnx(executor, &model, test_path("m.onnx"), &options));
    ck_assert_int_eq(test_file_count(), 2);
    ck_assert(holds(test_path("m.onnx"), "m.onnx.data"));
    check_file(g, executor, &model, test_path("m.onnx"), NULL);
    weft_executor_free(executor);
    weft_graph_free(g);
}

typedef struct twin {
    weft_graph *graph;
    weft_executor *executor;
    const weft_model *model;
    weft_plan *plan;
} twin;

/* The model of y, exported as m.onnx and imported. */
static twin export_and_import(weft_executor *executor, weft_value *y) {
    const weft_model model = model_of(&y, 1);
    ASSERT_OK(weft_export_onnx(executor, &model, test_path("m.onnx"), NULL));
    twin t = {weft_graph_new()};
    ASSERT_BUILT(t.model = weft_import_onnx(t.graph, test_path("m.onnx"), NULL));
    t.executor = test_executor(t.graph, NULL);
    ASSERT_BUILT(t.plan = weft_compile(t.executor, WEFT_INFER, t.model->outputs, NULL));
    return t;
}

static void free_twin(twin t) {
    weft_executor_free(t.executor);
    weft_graph_free(t.graph);
}

/* x is [batch, time, 2]. `sum` is needed only for what `total` becomes. */
static weft_value *stream(weft_graph *g) {
    weft_value *x = input(g, WEFT_F32, WEFT_SHAPE(WEFT_ANY, WEFT_ANY, 2));
    weft_value *total = weft_state(g, "total", WEFT_F32, WEFT_SHAPE(WEFT_ANY, 1, 2), x);
    weft_value *sum = weft_state(g, "sum", WEFT_F32, WEFT_SHAPE(WEFT_ANY, 1, 2), x);
    weft_state_next(g, total, sum);
    weft_state_next(g, sum, weft_add(g, sum, weft_sum(g, x, WEFT_AXES_KEPT(1))));
    weft_conv_options causal = WEFT_CONV_DEFAULTS;
    causal.padding_rule = WEFT_PADDING_STREAM;
    causal.channels_last = 1;
    causal.dilation[0] = 2;
    weft_value *y = weft_delay(g, "echo", weft_add(g, x, total), 1, 3);
    weft_value *w = weft_parameter(g, "w", WEFT_F32, WEFT_SHAPE(2, 2, 3), weft_init_normal(0, 1));
    y = weft_conv(g, y, w, NULL, &causal);
    return weft_kv_cache(g, y, -2, 9,
                         weft_cast(g, weft_count(g, x, WEFT_F32, WEFT_AXES(1)), WEFT_I64));
}

TEST(state_leaves_as_inputs_and_outputs) {
    enum { STATES = 5 };
    static const char *const names[STATES][2] = {{"total", "total_next"},
                                                 {"sum", "sum_next"},
                                                 {"echo", "echo_next"},
                                                 {"state_3", "state_3_next"},
                                                 {"state_4", "state_4_next"}};
    const weft_shape shapes[STATES] = {WEFT_SHAPE(3, 1, 2), WEFT_SHAPE(3, 1, 2),
                                       WEFT_SHAPE(3, 3, 2), WEFT_SHAPE(4, 3, 2),
                                       WEFT_SHAPE(3, 9, 2)};
    weft_graph *g = weft_graph_new();
    weft_value *y = stream(g);
    weft_executor *executor = test_executor(g, NULL);
    weft_plan *plan = weft_compile(executor, WEFT_INFER, WEFT_VALUES(y), NULL);
    const twin t = export_and_import(executor, y);
    ck_assert(t.model->inputs.count == 1 + STATES && t.model->outputs.count == 1 + STATES);
    weft_tensor states[STATES];
    for (int i = 0; i < STATES; i++) {
        ck_assert_str_eq(t.model->input_names[1 + i], names[i][0]);
        ck_assert_str_eq(t.model->output_names[1 + i], names[i][1]);
        states[i] = test_zeros(WEFT_F32, shapes[i]);
    }
    for (int run = 0; run < 6; run++) {
        const weft_tensor x = test_random(WEFT_F32, WEFT_SHAPE(3, 1 + run * 3 % 4, 2), -1, 1, 7);
        ASSERT_OK(weft_feed(plan, weft_find(g, "x"), x));
        ASSERT_OK(weft_feed(t.plan, t.model->inputs.items[0], x));
        for (int i = 0; i < STATES; i++)
            ASSERT_OK(weft_feed(t.plan, t.model->inputs.items[1 + i], states[i]));
        ASSERT_OK(weft_run(plan));
        ASSERT_OK(weft_run(t.plan));
        ASSERT_CLOSE(test_fetch(t.plan, t.model->outputs.items[0]), test_fetch(plan, y), 1e-4);
        for (int i = 0; i < STATES; i++)
            states[i] = test_fetch(t.plan, t.model->outputs.items[1 + i]);
    }
    const weft_tensor echo = test_zeros(WEFT_F32, shapes[2]);
    ASSERT_OK(weft_read_state(plan, weft_find(g, "echo"), echo));
    ASSERT_CLOSE(states[2], echo, 1e-5);
    free_twin(t);
    weft_executor_free(executor);
    weft_graph_free(g);
}

/* Each trip draws one number of each kind, so a draw that left the loop would have no spread. The
 * means and variances are rounded, so that any runtime gives the same. */
TEST(random_values_keep_their_distributions) {
    weft_graph *g = weft_graph_new();
    weft_loop_options options = WEFT_LOOP_DEFAULTS;
    options.most_trips = 4000;
    weft_loop *loop = weft_loop_begin(g, &options);
    weft_value *normal = weft_random_normal(g, WEFT_F32, WEFT_SCALAR_SHAPE, -3, 2);
    weft_value *uniform = weft_random_uniform(g, WEFT_F32, WEFT_SCALAR_SHAPE, 2, 8);
    weft_value *pair = weft_stack(g, WEFT_VALUES(normal, uniform), 0);
    weft_loop_end(loop);
    weft_value *all = weft_loop_stacked(loop, pair, 0), *mean = weft_mean(g, all, WEFT_AXES(0));
    weft_value *variance = weft_mean(g, weft_square(g, weft_sub(g, all, mean)), WEFT_AXES(0));
    weft_value *y = weft_round(g, weft_concat(g, WEFT_VALUES(mean, variance), 0));
    weft_executor *executor = test_executor(g, NULL);
    const twin t = export_and_import(executor, y);
    ASSERT_OK(weft_run(t.plan));
    const weft_named_tensor result = {"y", test_fetch(t.plan, t.model->outputs.items[0])};
    ASSERT_ELEMENTS(result.tensor, 0, -3, 5, 4, 3);
    const weft_model model = model_of(&y, 1);
    if (getenv("WEFT_TEST_ONNX"))
        leave_files(executor, &model, "random", 0, &result, 1);
    free_twin(t);
    weft_executor_free(executor);
    weft_graph_free(g);
}

/* Such a model has an older opset, which lacks ONNX's ops for these two. */
static weft_value *attention_with_noise(weft_graph *g) {
    weft_value *x = input(g, WEFT_F32, WEFT_SHAPE(WEFT_ANY, WEFT_ANY, 4));
    x = weft_nn_rms_norm(g, "norm", weft_add(g, x, weft_random_normal_like(g, x, 1, 0)), NULL);
    return weft_nn_transformer_block(g, "block", x, 2, 4, NULL);
}

TEST(a_model_with_random_values_keeps_to_its_opset) {
    weft_graph *g = weft_graph_new();
    weft_value *y = attention_with_noise(g);
    weft_executor *executor = test_executor(g, NULL);
    const weft_model model = model_of(&y, 1);
    const char *path = test_path("m.onnx");
    ASSERT_OK(weft_export_onnx(executor, &model, path, NULL));
    ck_assert(holds(path, "RandomNormalLike") && !holds(path, "Attention") && !holds(path, "RMS"));
    check_file(g, executor, &model, path, "noise");
    weft_executor_free(executor);
    weft_graph_free(g);
}

static int count_of(const weft_graph *g, const char *op) {
    int count = 0;
    for (size_t i = 0; weft_graph_node(g, i); i++)
        count += strcmp(weft_node_op_name(weft_graph_node(g, i)), op) == 0;
    return count;
}

TEST(the_results_of_a_settled_branch_share_its_work) {
    weft_graph *g = weft_graph_new();
    weft_value *y = settled_branch(g);
    weft_executor *executor = test_executor(g, NULL);
    const twin t = export_and_import(executor, y);
    ck_assert_int_eq(count_of(t.graph, "tanh"), 1);
    free_twin(t);
    weft_executor_free(executor);
    weft_graph_free(g);
}

TEST(a_run_that_takes_a_missing_side_fails) {
    weft_graph *g = weft_graph_new();
    weft_value *x = input(g, WEFT_F32, WEFT_SHAPE(WEFT_ANY, 1)), *condition = is_large(g, x);
    weft_value *y = wf_either(g, condition, NULL, weft_neg(g, wf_gate(g, x, condition, false)));
    weft_executor *executor = test_executor(g, NULL);
    const twin t = export_and_import(executor, y);
    ASSERT_OK(
        weft_feed(t.plan, t.model->inputs.items[0], TENSOR_OF(WEFT_F32, WEFT_SHAPE(2, 1), 1, 2)));
    ASSERT_OK(weft_run(t.plan));
    ASSERT_ELEMENTS(test_fetch(t.plan, t.model->outputs.items[0]), 0, -1, -2);
    ASSERT_OK(weft_feed(t.plan, t.model->inputs.items[0], test_zeros(WEFT_F32, WEFT_SHAPE(4, 1))));
    ck_assert_int_ne(weft_run(t.plan), WEFT_OK);
    free_twin(t);
    weft_executor_free(executor);
    weft_graph_free(g);
}

TEST(names_are_kept_as_text) {
    static const char odd[] = "Add(a, $b); %s <\"größe\">";
    weft_graph *g = weft_graph_new(), *back = weft_graph_new();
    weft_value *x = weft_input(g, "val_0", WEFT_F32, WEFT_SHAPE(2));
    weft_value *w =
        weft_variable(g, odd, WEFT_PARAMETER, WEFT_F32, WEFT_SHAPE(2), weft_init_fill(3));
    weft_value *product = weft_name(g, weft_mul(g, x, w), "val_1"), *y = weft_rsqrt(g, product);
    weft_executor *executor = test_executor(g, NULL);
    weft_model model = WEFT_MODEL_DEFAULTS;
    model.outputs = WEFT_VALUES(y, y, x, w);
    ASSERT_OK(weft_export_onnx(executor, &model, test_path("m.onnx"), NULL));
    const weft_model *imported = weft_import_onnx(back, test_path("m.onnx"), NULL);
    ASSERT_BUILT(imported);
    const char *const names[] = {"output_0", "output_1", "val_0", odd};
    for (int i = 0; i < 4; i++)
        ck_assert_str_eq(imported->output_names[i], names[i]);
    ck_assert_int_eq(weft_value_role(weft_find(back, odd)), WEFT_PARAMETER);
    ck_assert_ptr_nonnull(weft_find(back, "val_1"));

    model.outputs = WEFT_VALUES(y);
    model.output_names = &names[3];
    ASSERT_FAILS(weft_export_onnx(executor, &model, test_path("m.onnx"), NULL), WEFT_ERROR_ARGUMENT,
                 "two values would have the name");
    weft_executor_free(executor);
    weft_graph_free(back);
    weft_graph_free(g);
}

static weft_status infer_like_input(weft_infer_context *context) {
    return weft_infer_output(context, 0, WEFT_F32, weft_value_shape(weft_infer_input(context, 0)));
}

static weft_status decompose_as_tanh(weft_rewrite_context *context) {
    return weft_rewrite_set(context, 0,
                            weft_tanh(weft_rewrite_graph(context), weft_rewrite_input(context, 0)));
}

static weft_status compute_nothing(weft_compute_context *context) {
    (void)context;
    return WEFT_OK;
}

TEST(a_users_op_is_decomposed_or_refused_and_a_failure_changes_no_file) {
    weft_graph *g = weft_graph_new();
    weft_op op = {sizeof op,
                  .name = "composed",
                  .min_inputs = 1,
                  .max_inputs = 1,
                  .output_count = 1,
                  .infer_shape = infer_like_input,
                  .decompose = decompose_as_tanh};
    weft_value *y = weft_apply(g, weft_register_op(g, &op), WEFT_VALUES(mlp(g)), NULL, NULL);
    op.name = "opaque";
    op.decompose = NULL;
    op.compute = compute_nothing;
    weft_value *z = weft_apply(g, weft_register_op(g, &op), WEFT_VALUES(y), NULL, NULL);
    weft_value *step = weft_adamw(g, weft_mean(g, y, NULL), NULL);
    weft_executor *executor = test_executor(g, NULL);
    const char *path = test_path("m.onnx");
    weft_model model = model_of(&y, 1);
    ASSERT_OK(weft_export_onnx(executor, &model, path, NULL));

    weft_model refused = model_of(&z, 1);
    ASSERT_FAILS(weft_export_onnx(executor, &refused, path, NULL), WEFT_ERROR_UNSUPPORTED,
                 "(opaque): ONNX export has no form");
    refused = model_of(&step, 1);
    ASSERT_FAILS(weft_export_onnx(executor, &refused, path, NULL), WEFT_ERROR_UNSUPPORTED,
                 "no form for an update");
    ASSERT_FAILS(weft_export_onnx(executor, &model, test_path("no/m.onnx"), NULL), WEFT_ERROR_IO,
                 "m.onnx");
    ASSERT_FAILS(weft_export_onnx(executor, NULL, path, NULL), WEFT_ERROR_ARGUMENT, "model");
    ck_assert_int_eq(test_file_count(), 1);
    check_file(g, executor, &model, path, NULL);
    weft_executor_free(executor);
    weft_graph_free(g);
}

typedef struct scenario {
    weft_graph *graph;
    weft_model model;
} scenario;

static weft_status export_with(const weft_allocator *allocator, void *argument) {
    const scenario *s = argument;
    weft_executor_options options = WEFT_EXECUTOR_DEFAULTS;
    options.allocator = allocator;
    options.threads = 1;
    weft_executor *executor = weft_executor_new(s->graph, &options);
    size_t size;
    const weft_status status = executor
                                   ? weft_export_onnx_to_memory(executor, &s->model, NULL, 0, &size)
                                   : weft_last_status();
    weft_executor_free(executor);
    return status;
}

static weft_value *noisy_determinant(weft_graph *g) {
    weft_value *x = input(g, WEFT_F32, WEFT_SHAPE(WEFT_ANY, 2, 2));
    x = weft_solve_triangular(g, x, weft_random_normal_like(g, x, 0, 1), WEFT_UPPER_TRIANGLE);
    return weft_log_determinant(g, x, NULL);
}

REPEATED_TEST(each_allocation_may_fail_with_state_and_matrices, 2) {
    scenario s = {weft_graph_new()};
    weft_value *y = (_i ? stream : noisy_determinant)(s.graph);
    s.model = model_of(&y, 1);
    ck_assert_int_gt(test_sweep(TEST_ALLOCATOR | TEST_PIECE, export_with, &s), 0);
    weft_graph_free(s.graph);
}

REPEATED_TEST(each_allocation_may_fail, SWEPT_NETWORKS) {
    scenario s = {weft_graph_new()};
    weft_value *outputs[2];
    build_with_gradient(s.graph, _i, outputs);
    s.model = model_of(outputs, 2);
    ck_assert_int_gt(test_sweep(TEST_ALLOCATOR | TEST_PIECE, export_with, &s), 0);
    weft_graph_free(s.graph);
}

static void append_note(void *notes, const char *key, const char *text) {
    (void)snprintf((char *)notes + strlen(notes), 64 - strlen(notes), "%s=%s;", key, text);
}

TEST(metadata_comes_back_and_bad_notes_are_refused) {
    weft_graph *g = weft_graph_new(), *back = weft_graph_new();
    weft_model model = WEFT_MODEL_DEFAULTS;
    model.outputs = WEFT_VALUES(weft_exp(g, weft_input(g, "x", WEFT_F32, WEFT_SHAPE(2))));
    weft_executor *executor = test_executor(g, NULL);
    const char *path = test_path("notes.onnx");
    weft_metadata notes[] = {{"classes", "cat,b\xc3\xa4r"}, {"empty", ""}, {"classes", "again"}};
    weft_export_onnx_options options = WEFT_EXPORT_ONNX_DEFAULTS;
    options.metadata_count = 2;
    ASSERT_FAILS(weft_export_onnx(executor, &model, path, &options), WEFT_ERROR_ARGUMENT, "NULL");
    options.metadata = notes;
    ASSERT_OK(weft_export_onnx(executor, &model, path, &options));
    options.metadata_count = 3;
    ASSERT_FAILS(weft_export_onnx(executor, &model, path, &options), WEFT_ERROR_ARGUMENT, "twice");
    notes[2] = (weft_metadata){"bytes", "\xff"};
    ASSERT_FAILS(weft_export_onnx(executor, &model, path, &options), WEFT_ERROR_ARGUMENT, "UTF-8");

    char seen[64] = "";
    weft_onnx_options reading = WEFT_ONNX_DEFAULTS;
    reading.report_metadata = append_note;
    reading.user_data = seen;
    ASSERT_BUILT(weft_import_onnx(back, path, &reading));
    ck_assert_str_eq(seen, "classes=cat,b\xc3\xa4r;empty=;");
    weft_executor_free(executor);
    weft_graph_free(g);
    weft_graph_free(back);
}

/* Adapters and merging. The reference is the same model with W + (alpha / rank) B A for a weight.
 */
#include "graph/loops/gates.h"
#include "support/fixtures.h"

enum { RANK = 2, ALPHA = 3 };

#define NAMES(...) ((const char *const[]){__VA_ARGS__, NULL})

static size_t count_of(const char *const *names) {
    size_t count = 0;
    while (names && names[count])
        count++;
    return count;
}

static const weft_lora *adapt(weft_graph *g, weft_value *output, const char *const *targets,
                              const char *const *trained) {
    weft_model model = WEFT_MODEL_DEFAULTS;
    model.outputs = WEFT_VALUES(output);
    const weft_lora_options options = {
        sizeof options, targets, count_of(targets), trained, count_of(trained), RANK, ALPHA, 0};
    return weft_add_lora(g, &model, &options);
}

static weft_value *weight(weft_graph *g, const char *name, weft_shape shape) {
    return weft_parameter(g, name, WEFT_F32, shape, weft_init_uniform(-1, 1));
}

static weft_value *rows(weft_graph *g, weft_shape shape) {
    return weft_constant(g, test_random(WEFT_F32, shape, -1, 1, 1));
}

/* A product with a node's name, as an import has it. */
static weft_value *product(weft_graph *g, const char *node, weft_value *x, weft_value *matrix) {
    weft_scope_begin(g, node);
    weft_value *y = weft_matmul(g, x, matrix);
    weft_scope_end(g);
    return y;
}

static weft_executor *with_random_adapters(weft_graph *g, const weft_lora *lora) {
    ASSERT_BUILT(lora);
    weft_executor *executor = test_executor(g, NULL);
    for (size_t i = 0; i < lora->parameters.count; i++) {
        const weft_value *each = lora->parameters.items[i];
        ASSERT_OK(weft_write_variable(
            executor, each, test_random(WEFT_F32, weft_value_shape(each), -0.5, 0.5, i + 2)));
    }
    return executor;
}

static weft_tensor result(weft_executor *executor, weft_value *value) {
    weft_plan *plan = weft_compile(executor, WEFT_INFER, WEFT_VALUES(value), NULL);
    ASSERT_OK(test_run(plan, NULL));
    const weft_tensor fetched = test_fetch(plan, value);
    weft_plan_free(plan);
    return fetched;
}

/* matrix [out, in] with the change of the lora's first adapter. */
static weft_value *changed(weft_graph *g, weft_value *matrix, const weft_lora *lora) {
    ASSERT_BUILT(lora);
    weft_value *change = weft_matmul(g, lora->parameters.items[1], lora->parameters.items[0]);
    return weft_add(g, matrix, weft_mul_scalar(g, change, (double)ALPHA / RANK));
}

static bool depends_on(const weft_value *value, const weft_value *variable) {
    size_t count = (size_t)weft_node_index(weft_value_node(value)) + 1;
    const weft_node **needed = test_allocate(count, sizeof(weft_node *));
    needed[count - 1] = weft_value_node(value);
    while (count-- > 0) {
        const weft_values inputs = weft_node_inputs(needed[count]);
        for (size_t i = 0; i < inputs.count; i++)
            if (inputs.items[i])
                needed[weft_node_index(weft_value_node(inputs.items[i]))] =
                    weft_value_node(inputs.items[i]);
    }
    return weft_node_index(weft_value_node(variable)) <= weft_node_index(weft_value_node(value)) &&
           needed[weft_node_index(weft_value_node(variable))];
}

/* The adapted model gives `reference`, and so do both models after each of two merges. */
static void check_and_merge(weft_graph *g, const weft_lora *lora, weft_value *reference,
                            double tolerance) {
    weft_executor *executor = with_random_adapters(g, lora);
    const weft_tensor expected = result(executor, reference);
    weft_value *adapted = lora->model->outputs.items[0];
    ASSERT_CLOSE(result(executor, adapted), expected, tolerance);
    for (int merges = 0; merges < 2; merges++) {
        const weft_model *merged = weft_merge_lora(g, executor, lora);
        ASSERT_BUILT(merged);
        ASSERT_CLOSE(result(executor, merged->outputs.items[0]), expected, tolerance);
        ASSERT_CLOSE(result(executor, adapted), expected, tolerance);
        ck_assert(depends_on(adapted, lora->parameters.items[0]));
        ck_assert(!depends_on(merged->outputs.items[0], lora->parameters.items[0]));
    }
    weft_executor_free(executor);
}

/* A layer as PyTorch builds it, as its exporters store it, behind a transpose, and behind two
 * permutations that count from the end. */
REPEATED_TEST(an_adapter_acts_as_a_change_of_its_weight, 4) {
    weft_graph *g = weft_graph_new();
    weft_value *x = rows(g, WEFT_SHAPE(2, 5, 3)), *bias = weight(g, "fc.bias", WEFT_SHAPE(4));
    weft_value *stored = weight(g, "fc.weight", _i == 1 ? WEFT_SHAPE(3, 4) : WEFT_SHAPE(4, 3));
    weft_value *flipped =
        _i == 3 ? weft_permute(g, weft_permute(g, stored, WEFT_INTS(-2, -1)), WEFT_INTS(-1, -2))
                : weft_transpose(g, stored, 0, 1);
    weft_value *y = _i == 0 ? weft_linear(g, x, stored, bias)
                            : weft_add(g, weft_matmul(g, x, _i == 1 ? stored : flipped), bias);
    const weft_lora *lora = adapt(g, y, NAMES("fc"), NULL);
    weft_value *matrix = changed(g, _i == 1 ? flipped : stored, lora);
    ck_assert_ptr_eq(lora->parameters.items[0], weft_find(g, "fc.lora_A.weight"));
    ck_assert_ptr_eq(lora->parameters.items[1], weft_find(g, "fc.lora_B.weight"));
    ASSERT_CLOSE(test_evaluate(g, lora->model->outputs.items[0], NULL), test_evaluate(g, y, NULL),
                 1e-6);
    check_and_merge(g, lora, weft_linear(g, x, matrix, bias), 1e-5);
    ck_assert_ptr_null(weft_find(g, "fc.merged_weight"));
    weft_graph_free(g);
}

static weft_value *there_and_back(weft_graph *g, weft_value *x, weft_value *matrix) {
    return weft_matmul(g, weft_tanh(g, weft_linear(g, x, matrix, NULL)), matrix);
}

/* Then also with a reader that is no product, as an embedding that is tied to the head has. */
REPEATED_TEST(all_products_of_a_weight_share_its_adapter, 2) {
    weft_graph *g = weft_graph_new();
    weft_value *x = rows(g, WEFT_SHAPE(4, 3)), *w = weight(g, "fc.weight", WEFT_SHAPE(4, 3));
    x = _i ? weft_mul(g, x, w) : x;
    const weft_lora *lora = adapt(g, there_and_back(g, x, w), NAMES("*"), NULL);
    check_and_merge(g, lora, there_and_back(g, x, changed(g, w, lora)), 1e-5);
    ck_assert_uint_eq(lora->parameters.count, 2);
    ck_assert_int_eq(weft_find(g, "fc.merged_weight") != NULL, _i);
    weft_graph_free(g);
}

TEST(quantised_weights_are_adapted_and_merge_into_floats) {
    weft_graph *g = weft_graph_new();
    const weft_tensor integers = test_random(WEFT_I8, WEFT_SHAPE(3, 4), -100, 100, 7);
    weft_value *q = weft_variable(g, "fc.weight", WEFT_BUFFER, WEFT_I8, integers.shape,
                                  weft_init_copy(&integers));
    weft_value *scale = weft_constant(g, TENSOR_OF(WEFT_F32, WEFT_SHAPE(4), 0.01, 0.02));
    weft_value *w = weft_dequantize(g, q, scale, NULL, 1), *x = rows(g, WEFT_SHAPE(5, 3));
    const weft_lora *lora = adapt(g, weft_matmul(g, x, w), NAMES("fc"), NULL);
    check_and_merge(g, lora, weft_linear(g, x, changed(g, weft_transpose(g, w, 0, 1), lora), NULL),
                    1e-5);
    ck_assert_int_eq(weft_value_dtype(weft_find(g, "fc.merged_weight")), WEFT_F32);
    weft_graph_free(g);
}

TEST(integers_whose_scale_follows_an_input_are_no_layer) {
    weft_graph *g = weft_graph_new();
    weft_value *q = weft_name(g, weft_constant(g, test_zeros(WEFT_I8, WEFT_SHAPE(3, 4))), "fc");
    weft_value *scale = weft_abs(g, weft_input(g, "scale", WEFT_F32, WEFT_SCALAR_SHAPE));
    weft_value *y =
        weft_matmul(g, rows(g, WEFT_SHAPE(5, 3)), weft_dequantize(g, q, scale, NULL, 0));
    ck_assert_ptr_null(adapt(g, y, NAMES("fc"), NULL));
    ASSERT_MESSAGE("matches no linear layer");
    weft_graph_free(g);
}

static weft_value *loop_and_branch(weft_graph *g, weft_value *matrix) {
    weft_value *first = rows(g, WEFT_SHAPE(3)), *sequence = rows(g, WEFT_SHAPE(4, 3));
    weft_loop *loop = weft_loop_begin(g, NULL);
    weft_value *h = weft_loop_carry(loop, first), *x = weft_loop_slice(loop, sequence, 0);
    weft_loop_next(loop, h, weft_tanh(g, weft_add(g, weft_linear(g, h, matrix, NULL), x)));
    weft_loop_end(loop);
    weft_value *last = weft_loop_final(loop, h);
    weft_if *branch = weft_if_begin(g, weft_scalar(g, WEFT_BOOL, 1));
    weft_value *taken = weft_linear(g, last, matrix, NULL);
    weft_if_else(branch);
    weft_value *other = weft_neg(g, last);
    weft_if_end(branch);
    return weft_if_result(branch, taken, other);
}

TEST(layers_in_loops_and_branches_are_adapted_and_differentiated) {
    weft_graph *g = weft_graph_new();
    weft_value *w = weight(g, "step", WEFT_SHAPE(3, 3)), *gradients[2];
    const weft_lora *lora = adapt(g, loop_and_branch(g, w), NAMES("step"), NULL);
    weft_value *reference = loop_and_branch(g, changed(g, w, lora));
    for (int i = 0; i < 2; i++)
        weft_gradients(g, weft_sum(g, i ? reference : lora->model->outputs.items[0], NULL),
                       WEFT_VALUES(lora->parameters.items[1]), &gradients[i]);
    ASSERT_CLOSE(test_evaluate(g, gradients[0], NULL), test_evaluate(g, gradients[1], NULL), 1e-5);
    check_and_merge(g, lora, reference, 1e-5);
    weft_graph_free(g);
}

/* As an imported If is built when a plan takes one side of it, with a second If in that side. */
static weft_value *behind_gates(weft_graph *g, weft_value *x, weft_value *matrix, bool is_taken) {
    weft_value *outer = weft_scalar(g, WEFT_BOOL, is_taken);
    weft_value *inner = wf_gate(g, weft_scalar(g, WEFT_BOOL, 1), outer, true);
    weft_value *once = wf_gate(g, x, outer, true);
    weft_value *y = weft_linear(g, wf_gate(g, once, inner, true),
                                wf_gate(g, wf_gate(g, matrix, outer, true), inner, true), NULL);
    return wf_either(g, outer, wf_either(g, inner, y, wf_gate(g, once, inner, false)),
                     wf_gate(g, x, outer, false));
}

/* The side is taken or not, and the weight has another reader or not. */
REPEATED_TEST(layers_behind_gates_are_adapted_and_differentiated, 4) {
    weft_graph *g = weft_graph_new();
    weft_value *w = weight(g, "fc.weight", WEFT_SHAPE(3, 3)), *x = rows(g, WEFT_SHAPE(3, 3));
    x = _i / 2 ? weft_mul(g, x, w) : x;
    const weft_lora *lora = adapt(g, behind_gates(g, x, w, _i % 2), NAMES("fc"), NULL);
    weft_value *reference = behind_gates(g, x, changed(g, w, lora), _i % 2), *gradients[2][2];
    for (int i = 0; i < 2; i++)
        weft_gradients(g, weft_sum(g, i ? reference : lora->model->outputs.items[0], NULL),
                       lora->parameters, gradients[i]);
    weft_executor *executor = with_random_adapters(g, lora);
    for (int i = 0; i < 2; i++)
        ASSERT_CLOSE(result(executor, gradients[0][i]), result(executor, gradients[1][i]), 1e-5);
    check_and_merge(g, lora, reference, 1e-5);
    weft_value *merged = weft_merge_lora(g, executor, lora)->outputs.items[0], *gradient;
    weft_gradients(g, weft_sum(g, merged, NULL),
                   WEFT_VALUES(_i / 2 ? weft_find(g, "fc.merged_weight") : w), &gradient);
    ck_assert_int_eq(test_at(result(executor, gradient), 0) != 0, _i % 2);
    weft_executor_free(executor);
    weft_graph_free(g);
}

TEST(mixed_precision_rounds_the_products_and_not_the_merged_weight) {
    weft_graph *g = weft_graph_new();
    weft_value *w = weight(g, "fc.weight", WEFT_SHAPE(4, 3)), *x = rows(g, WEFT_SHAPE(5, 3));
    weft_mixed_precision(g, WEFT_BF16);
    const weft_lora *lora = adapt(g, weft_linear(g, x, w, NULL), NAMES("fc"), NULL);
    weft_executor *executor = with_random_adapters(g, lora);
    ck_assert_int_eq(weft_value_dtype(lora->model->outputs.items[0]), WEFT_BF16);
    const weft_tensor a = test_variable(executor, lora->parameters.items[0]);
    const weft_tensor b = test_variable(executor, lora->parameters.items[1]);
    const double expected = test_at(test_variable(executor, w), 0) +
                            1.5 * (test_at(b, 0) * test_at(a, 0) + test_at(b, 1) * test_at(a, 3));
    ASSERT_BUILT(weft_merge_lora(g, executor, lora));
    ck_assert_double_eq_tol(test_at(test_variable(executor, w), 0), expected, 1e-6);
    weft_executor_free(executor);
    weft_graph_free(g);
}

static weft_value *exported(weft_graph *g) {
    const weft_shape square = WEFT_SHAPE(3, 3);
    weft_value *x = rows(g, WEFT_SHAPE(2, 3));
    x = product(g, "/net/layer.0/q_lin/MatMul", x, weight(g, "onnx::MatMul_1", square));
    x = product(g, "/net/mlp/mlp.0/MatMul", x, weight(g, "onnx::MatMul_2", square));
    x = product(g, "/net/both/MatMul", x, weight(g, "onnx::MatMul_3", square));
    x = product(g, "/net/both/MatMul_1", x, weight(g, "onnx::MatMul_4", square));
    x = product(g, "node_MatMul_7", x, weight(g, "val_5", square));
    x = weft_add(g, x, weight(g, "net.v_lin.bias", WEFT_SHAPE(3)));
    return weft_nn_linear(g, "head", x, 2, NULL);
}

REPEATED_TEST(a_pattern_finds_a_layer_by_any_of_its_names, 8) {
    static const char *const cases[][2] = {{"q_lin", "net.layer.0.q_lin.lora_A.weight"},
                                           {"onnx::MatMul_1", "net.layer.0.q_lin.lora_A.weight"},
                                           {"*/q_lin/*", "net.layer.0.q_lin.lora_A.weight"},
                                           {"net.mlp.?", "net.mlp.0.lora_A.weight"},
                                           {"*_4", "onnx::MatMul_4.lora_A.weight"},
                                           {"v_lin", "net.v_lin.lora_A.weight"},
                                           {"node_MatMul_7", "net.v_lin.lora_A.weight"},
                                           {"head.weight", "head.lora_A.weight"}};
    weft_graph *g = weft_graph_new();
    const weft_lora *lora = adapt(g, exported(g), NAMES(cases[_i][0]), NULL);
    ASSERT_BUILT(lora);
    ck_assert_uint_eq(lora->parameters.count, 2);
    ck_assert_str_eq(weft_value_name(lora->parameters.items[0]), cases[_i][1]);
    weft_graph_free(g);
}

TEST(training_changes_only_the_adapters_and_what_is_trained_in_full) {
    weft_graph *g = weft_graph_new();
    const weft_lora *lora = adapt(g, exported(g), NAMES("*"), NAMES("head.*"));
    ASSERT_BUILT(lora);
    ck_assert_uint_eq(lora->parameters.count, 2 * 5 + 2);
    weft_value *loss = weft_mean(g, weft_square(g, lora->model->outputs.items[0]), NULL);
    weft_training_options training = WEFT_TRAINING_DEFAULTS;
    training.parameters = lora->parameters;
    weft_adam_options adam = WEFT_ADAM_DEFAULTS;
    adam.training = &training;
    adam.learning_rate = 0.01;
    weft_value *update = weft_adam(g, loss, &adam), *base = weft_find(g, "val_5");
    weft_executor *executor = test_executor(g, NULL);
    const weft_tensor before = test_variable(executor, base), first = result(executor, loss);
    weft_plan *plan = weft_compile(executor, WEFT_TRAIN, WEFT_VALUES(update), NULL);
    for (int step = 0; step < 40; step++)
        ASSERT_OK(test_run(plan, NULL));
    ck_assert_double_lt(test_at(result(executor, loss), 0), test_at(first, 0) / 10);
    ASSERT_SAME_BITS(test_variable(executor, base), before);
    weft_executor_free(executor);
    weft_graph_free(g);
}

TEST(dropout_reaches_only_the_adapter_and_scopes_keep_two_sets_apart) {
    weft_graph *g = weft_graph_new();
    weft_model model = WEFT_MODEL_DEFAULTS;
    model.outputs = WEFT_VALUES(exported(g));
    const weft_lora_options options = {sizeof options, NAMES("q_lin"), 1, NULL, 0, RANK, ALPHA, 1};
    ASSERT_BUILT(weft_add_lora(g, &model, &options));
    weft_scope_begin(g, "second");
    const weft_lora *lora = weft_add_lora(g, &model, &options);
    weft_scope_end(g);
    weft_executor *executor = with_random_adapters(g, lora);
    ck_assert_ptr_nonnull(weft_find(g, "second.net.layer.0.q_lin.lora_B.weight"));
    weft_value *y = lora->model->outputs.items[0];
    weft_plan *plan = weft_compile(executor, WEFT_TRAIN, WEFT_VALUES(y), NULL);
    ASSERT_OK(test_run(plan, NULL));
    const weft_tensor unadapted = result(executor, model.outputs.items[0]);
    ASSERT_CLOSE(test_fetch(plan, y), unadapted, 1e-5);
    ck_assert_double_gt(fabs(test_at(result(executor, y), 0) - test_at(unadapted, 0)), 1e-4);
    weft_executor_free(executor);
    weft_graph_free(g);
}

REPEATED_TEST(mistakes_are_named, 6) {
    static const char *const messages[] = {"\"lin\" matches no linear layer",
                                           "\"head\" matches no variable",
                                           "every target of the adapters is trained in full",
                                           "have no targets",
                                           "a rank of 1 or more",
                                           "pattern 0 of the adapters' options is NULL"};
    const weft_lora_options options[] = {
        {sizeof *options, NAMES("q_lin", "lin"), 2, NULL, 0, 1, 1, 0},
        {sizeof *options, NAMES("q_lin"), 1, NAMES("head"), 1, 1, 1, 0},
        {sizeof *options, NAMES("head"), 1, NAMES("head.*"), 1, 1, 1, 0},
        WEFT_LORA_DEFAULTS,
        {sizeof *options, NAMES("q_lin"), 1, NULL, 0, 0, 1, 0},
        {sizeof *options, NULL, 1, NULL, 0, 1, 1, 0}};
    weft_graph *g = weft_graph_new();
    weft_model model = WEFT_MODEL_DEFAULTS;
    model.outputs = WEFT_VALUES(exported(g));
    ck_assert_ptr_null(weft_add_lora(g, &model, &options[_i]));
    ck_assert_int_eq(weft_graph_status(g), WEFT_ERROR_ARGUMENT);
    ASSERT_MESSAGE(messages[_i]);
    weft_graph_free(g);
}

TEST(a_merge_that_is_refused_leaves_the_graph_usable) {
    weft_graph *g = weft_graph_new(), *other = weft_graph_new();
    const weft_lora *lora = adapt(g, exported(g), NAMES("head"), NULL);
    weft_executor *executor = with_random_adapters(g, lora), *foreign = test_executor(other, NULL);
    ck_assert(!weft_merge_lora(g, foreign, lora) && !weft_merge_lora(other, executor, lora));
    ck_assert(!weft_merge_lora(g, NULL, lora) && !weft_merge_lora(g, executor, NULL));
    weft_attempt_begin(g);
    ck_assert_ptr_null(weft_merge_lora(g, executor, lora));
    ck_assert_int_eq(weft_last_status(), WEFT_ERROR_STATE);
    ASSERT_OK(weft_attempt_end(g));
    ASSERT_BUILT(weft_merge_lora(g, executor, lora));
    weft_executor_free(foreign);
    weft_executor_free(executor);
    weft_graph_free(other);
    weft_graph_free(g);
}

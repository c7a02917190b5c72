/* What the ops compute. tests/peers/onnx_nodes.py has ONNX's own, far larger, set of models. */
#include <stdio.h>

#include "onnx/examples.h"
#include "onnx/ops.h"

static const weft_model *import_nodes(int opset, const char *nodes, weft_shape shape,
                                      weft_graph **graph) {
    return import_file(example_file(opset, nodes, shape), NULL, graph);
}

static void check_result(weft_executor *executor, const weft_model *model, const example *e) {
    const weft_tensor x = TENSOR_OF(WEFT_F32, WEFT_SHAPE(2, 3), 1, 2, 3, 4, 5, 6);
    weft_plan_options options = WEFT_PLAN_DEFAULTS;
    options.guard_buffers = 1;
    weft_plan *plan = weft_compile(executor, WEFT_INFER, model->outputs, &options);
    ASSERT_OK(test_run(plan, FEEDS({model->inputs.items[0], x})));
    ASSERT_CLOSE(test_fetch(plan, model->outputs.items[0]),
                 test_tensor(WEFT_F64, e->shape, e->elements, WF_LENGTH(e->elements)), 1e-5);
}

static void check_saved_graph(weft_executor *executor, const weft_model *model, const example *e) {
    const size_t capacity = 1 << 17;
    size_t size;
    void *file = test_allocate(capacity, 1);
    ASSERT_OK(weft_save_model_to_memory(executor, model, file, capacity, &size, NULL));
    weft_graph *g = weft_graph_new();
    weft_executor *second = test_executor(g, NULL);
    const weft_model *loaded = weft_load_model_from_memory(g, second, file, size, NULL);
    ASSERT_BUILT(loaded);
    check_result(second, loaded, e);
    weft_executor_free(second);
    weft_graph_free(g);
}

static bool has_shape_from_data(const example *e) {
    for (const wf_onnx_op *op = wf_onnx_selection_ops; op->name; op++)
        if (strstr(e->nodes, op->name))
            return true;
    return false;
}

/* Each with a fixed and a dynamic shape, and then again as a saved graph. */
REPEATED_TEST(examples_give_their_results, 2 * example_count) {
    const example *e = &examples[_i / 2];
    weft_graph *g;
    const weft_model *model =
        import_nodes(e->opset, e->nodes, WEFT_SHAPE(_i % 2 ? WEFT_ANY : 2, 3), &g);
    ck_assert_msg(_i % 2 || has_shape_from_data(e) ||
                      wf_shape_is_known(wf_shape_of(model->outputs.items[0])),
                  "a fixed shape became dynamic");
    weft_executor *executor = test_executor(g, NULL);
    check_result(executor, model, e);
    check_saved_graph(executor, model, e);
    weft_executor_free(executor);
    weft_graph_free(g);
}

static bool has_example(const char *op) {
    char words[64];
    (void)snprintf(words, sizeof words, "= %s ", op);
    for (size_t i = 0; i < example_count; i++)
        if (strstr(examples[i].nodes, words))
            return true;
    return false;
}

TEST(every_op_has_an_example) {
    for (const wf_onnx_op *const *family = wf_onnx_families; *family; family++)
        for (const wf_onnx_op *op = *family; op->name; op++)
            ck_assert_msg(has_example(op->name), "examples.c has no %s", op->name);
}

REPEATED_TEST(an_epsilon_of_zero_gives_zeros_for_equal_elements, 3) {
    const weft_dtype dtype = (const weft_dtype[]){WEFT_F32, WEFT_F64, WEFT_F16}[_i];
    model_file *file = new_file(17);
    add_input(file, "x", dtype, WEFT_SHAPE(2, 2));
    add_initializer(file, "scale", TENSOR_OF(dtype, WEFT_SHAPE(2), 1));
    add_nodes(file, "y = LayerNormalization x scale epsilon=0.0");
    add_output(file, "y");
    weft_graph *g;
    const weft_model *model = import_file(file, NULL, &g);
    const weft_tensor x = TENSOR_OF(dtype, WEFT_SHAPE(2, 2), 0, 0x1p-13, 5, 5);
    ASSERT_ELEMENTS(test_evaluate(g, model->outputs.items[0], FEEDS({model->inputs.items[0], x})),
                    test_tolerance(dtype), -1, 1, 0, 0);
    weft_graph_free(g);
}

TEST(fed_lengths_of_a_split_must_add_up) {
    model_file *file = example_file(13, "a y = Split x lengths axis=1", WEFT_SHAPE(1, 3));
    add_input(file, "lengths", WEFT_I64, WEFT_SHAPE(2));
    weft_graph *g;
    const weft_model *model = import_file(file, NULL, &g);
    weft_value *y = model->outputs.items[0];
    int64_t lengths[] = {1, 2};
    const test_feed *feeds =
        FEEDS({model->inputs.items[0], TENSOR_OF(WEFT_F32, WEFT_SHAPE(1, 3), 1, 2, 3)},
              {model->inputs.items[1], WEFT_TENSOR(lengths, 2)});
    weft_value *gradient;
    ASSERT_OK(
        weft_gradients(g, weft_sum(g, y, NULL), (weft_values){model->inputs.items, 1}, &gradient));
    ASSERT_ELEMENTS(test_evaluate(g, y, feeds), 0, 2, 3);
    ASSERT_ELEMENTS(test_evaluate(g, gradient, feeds), 0, 0, 1, 1);
    lengths[1] = 1;
    ASSERT_FAILS(test_try(g, y, feeds), WEFT_ERROR_SHAPE, "add up to 2, but the axis has length 3");
    lengths[1] = 9;
    ASSERT_FAILS(test_try(g, y, feeds), WEFT_ERROR_SHAPE, "add up to 10");
    lengths[0] = -6;
    ASSERT_FAILS(test_try(g, y, feeds), WEFT_ERROR_SHAPE, "cannot be -6");
    weft_graph_free(g);
}

TEST(shape_arithmetic_keeps_dimensions_known) {
    weft_graph *g;
    import_nodes(13,
                 "s = Shape x\nhalves = Div s [1,1,2]\nt = Concat halves [2] axis=0\n"
                 "y = Reshape x t",
                 WEFT_SHAPE(WEFT_ANY, WEFT_ANY, 8), &g);
    ck_assert_str_eq(WF_SHAPE_TEXT(wf_shape_of(weft_find(g, "y"))), "[?, ?, 4, 2]");
    weft_graph_free(g);
}

TEST(a_plan_follows_a_fed_shape) {
    model_file *file = new_file(13);
    add_input(file, "lengths", WEFT_I64, WEFT_SHAPE(2));
    add_nodes(file, "y = Reshape [1,2,3,4,5,6] lengths");
    add_output(file, "y");
    weft_graph *g;
    const weft_model *model = import_file(file, NULL, &g);
    weft_executor *executor = test_executor(g, NULL);
    weft_plan *plan = weft_compile(executor, WEFT_INFER, model->outputs, NULL);
    int64_t lengths[] = {0, -1};
    const test_feed *feeds = FEEDS({model->inputs.items[0], WEFT_TENSOR(lengths, 2)});
    for (lengths[0] = 1; lengths[0] <= 3; lengths[0]++) {
        ASSERT_OK(test_run(plan, feeds));
        ck_assert_int_eq(test_fetch(plan, model->outputs.items[0]).shape.dims[1], 6 / lengths[0]);
    }
    ASSERT_FAILS(test_run(plan, feeds), WEFT_ERROR_SHAPE, "y (shape_from): cannot reshape [6]");
    weft_executor_free(executor);
    weft_graph_free(g);
}

/* ---- Fused ops that are written out ---- */

#define CENTRED "m = ReduceMean x axes=[-1]\nc = Sub x m\n"
#define DEVIATION(c, axis)                                                                         \
    "p = Pow " c " 2.0\nv = ReduceMean p axes=[" axis "]\ne = Add v 0.01\nd = Sqrt e\n"
#define GROUPED(lengths)                                                                           \
    "g = Reshape x " lengths "\ni = InstanceNormalization g [1.0,1.0] [0.0,0.0]\n"                 \
    "s = Shape x\nn = Reshape i s\n"
#define PRODUCTS "k = Transpose x perm=[0,2,1]\nq = Mul x 0.5\np = MatMul q k\nd = Div p 3.0\n"

/* x is [?, 4, 3]. The last op is what y must be made by. */
static const char *const patterns[][2] = {
    {CENTRED DEVIATION("c", "-1") "n = Div c d\na = Mul n [1.0,2.0,3.0]\ny = Add [3.0,1.0,2.0] a",
     "norm"},
    {DEVIATION("x", "1,2") "r = Reciprocal d\ny = Mul r x", "norm"},
    {DEVIATION("x", "-1") "r = Div 1.0 d\nn = Mul x r\ny = Mul [1.0,2.0,3.0] n", "norm"},
    {DEVIATION("x", "1") "y = Div x d", "div"},
    {DEVIATION("x", "-1") "n = Div x d\nw = Unsqueeze [1.0,2.0,3.0,4.0] axes=[1]\ny = Mul n w",
     "mul"},
    {GROUPED("[0,2,-1]") "w = Unsqueeze [1.0,2.0,3.0,4.0] axes=[1]\ny = Mul n w", "norm"},
    {GROUPED("[0,2,-1]") "y = Mul n [1.0,2.0,3.0]", "mul"},
    {GROUPED("[1,2,-1]") "w = Unsqueeze [1.0,2.0,3.0,4.0] axes=[1]\ny = Mul n w", "mul"},
    {"d = Div x 1.4142135\ne = Erf d\na = Add e 1.0\nm = Mul x a\ny = Mul m 0.5", "gelu"},
    {"d = Div x 1.5\ne = Erf d\na = Add e 1.0\nm = Mul x a\ny = Mul m 0.5", "mul"},
    {"c = Pow x 3.0\nb = Mul c 0.044715\ns = Add x b\nu = Mul s 0.7978845\nt = Tanh u\n"
     "a = Add 1.0 t\nh = Mul x 0.5\ny = Mul h a",
     "gelu_tanh"},
    {"q = Mul x x\nc = Mul q x\nb = Mul c 0.044715\ns = Add x b\nu = Mul s 0.7978845\nt = Tanh u\n"
     "a = Add 1.0 t\nh = Mul x 0.5\ny = Mul h a",
     "gelu_tanh"},
    {PRODUCTS "w = Softmax d axis=2\nn = IsNaN w\nz = Where n 0.0 w\ny = MatMul z x", "attention"},
    {PRODUCTS "m = Mean x\nr = MatMul m k\na = Add d r\nw = Softmax a axis=2\n"
              "t = ReduceMax r axes=[2]\ni = Log 0.0\nn = Equal t i\nz = Where n 0.0 w\n"
              "y = MatMul z x",
     "attention"},
    {PRODUCTS "w = Softmax d axis=2\nn = Less w 0.2\nz = Where n 0.0 w\ny = MatMul z x", "matmul"},
    {"e = Exp x\ns = ReduceSum e axes=[1]\nl = Log s\ny = Sub x l", "log_softmax"},
    {"e = Exp x\ns = ReduceSum e axes=[1,2]\nl = Log s\ny = Sub x l", "sub"},
    {"s = Sigmoid x\ny = Mul s x", "silu"},
    {PRODUCTS "a = Add d [0.0,1.0,-9.0,2.0]\nw = Softmax a axis=2\ny = MatMul w x", "attention"},
    {PRODUCTS "t = Transpose d perm=[0,2,1]\nw = Softmax t axis=2\ny = MatMul w x", "matmul"},
};

/* Recognition builds its op after the last primitive, which stays in the graph. */
static weft_value *primitive_for(const weft_graph *g, const weft_value *y) {
    for (size_t id = 0;; id++) {
        const wf_node *node = g->nodes.items[id];
        if (node->scope && strcmp(node->scope, "y") == 0)
            return node == y->node ? NULL : node->outputs[0];
    }
}

REPEATED_TEST(recognition_changes_no_result, WF_LENGTH(patterns)) {
    weft_graph *g;
    import_nodes(11, patterns[_i][0], WEFT_SHAPE(WEFT_ANY, 4, 3), &g);
    weft_value *x = weft_find(g, "x"), *y = weft_find(g, "y");
    const wf_node *last = y->node;
    if (strcmp(last->op->name, "permute") == 0) /* attention's, back to heads first */
        last = last->inputs[0]->node;
    ck_assert_str_eq(last->op->name, patterns[_i][1]);
    weft_value *forms[] = {y, primitive_for(g, y), NULL, NULL};
    for (int i = 0; i < 2 && forms[1]; i++)
        ASSERT_OK(weft_gradients(g, weft_sum(g, weft_sin(g, forms[i]), NULL), WEFT_VALUES(x),
                                 &forms[2 + i]));
    if (forms[1]) {
        const weft_tensor *results =
            test_evaluate_all(g, WEFT_TRAIN, (weft_values){forms, 4},
                              FEEDS({x, test_random(WEFT_F32, WEFT_SHAPE(2, 4, 3), -2, 2, 1)}));
        ASSERT_CLOSE(results[0], results[1], 1e-5);
        ASSERT_CLOSE(results[2], results[3], 4e-5);
    }
    weft_graph_free(g);
}

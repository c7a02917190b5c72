/* Small models of x = [[1, 2, 3], [4, 5, 6]], each run with a fixed and a dynamic shape.
 * tests/peers/onnx_nodes.py has ONNX's own, far larger, set. */
#include "base/arithmetic.h"
#include "graph/graph.h"
#include "onnx/model_file.h"

typedef struct example {
    int opset;
    const char *nodes;
    weft_shape shape;
    double elements[12];
} example;

#define SHAPE(...)                                                                                 \
    {                                                                                              \
        WEFT_COUNT_OF(int64_t, __VA_ARGS__), {                                                     \
            __VA_ARGS__                                                                            \
        }                                                                                          \
    }
#define ROWS "s = Shape x\nrows = Slice s [0] [1]\n"
#define IMAGE "image = Unsqueeze x [0,1]\n"

/* clang-format off */
static const example examples[] = {
    {13, ROWS "t = Concat [-1] rows axis=0\ny = Reshape x t", SHAPE(3, 2), {1, 2, 3, 4, 5, 6}},
    {13, ROWS "y = Slice x [0] rows [1]", SHAPE(2, 2), {1, 2, 4, 5}},
    {13, ROWS "t = Concat rows [2] axis=0\ny = Expand 7.0 t", SHAPE(2, 2), {7, 7, 7, 7}},
    {13, ROWS "t = Concat [1] rows axis=0\ny = Tile x t", SHAPE(2, 6),
     {1, 2, 3, 1, 2, 3, 4, 5, 6, 4, 5, 6}},
    {13, ROWS "t = Concat [0] rows [0,-1] axis=0\ny = Pad x t 9.0", SHAPE(2, 4),
     {9, 9, 1, 2, 9, 9, 4, 5}},
    {13, ROWS "t = Concat [0] rows [0,0] axis=0\ny = Pad x t mode=reflect", SHAPE(2, 5),
     {3, 2, 1, 2, 3, 6, 5, 4, 5, 6}},
    {13, "y = Slice x [-9] [-99] [1] [-1]", SHAPE(2, 1), {1, 4}},
    {13, "big = Add 9007199254740992 1\ni = Cast x to=7\np = Pad i [0,1,0,-3] big\n"
         "odd = Mod p 2\ny = Cast odd to=1", SHAPE(2, 1), {1, 1}},
    {13, ROWS "n = Squeeze rows\ny = Range n 5 1", SHAPE(3), {2, 3, 4}},
    {18, ROWS "axis = Sub rows [1]\ny = ReduceMax x axis", SHAPE(2, 1), {3, 6}},
    {18, "a y = Split x axis=1 num_outputs=2", SHAPE(2, 1), {3, 6}},
    {13, "y = Gather x [-1,0] axis=1", SHAPE(2, 2), {3, 1, 6, 4}},
    {13, "y = GatherND x [1,-1]", {0, {0}}, {6}},
    {14, "y = CumSum x 1 exclusive=1 reverse=1", SHAPE(2, 3), {5, 3, 0, 11, 6, 0}},
    {14, "y = Trilu x 1", SHAPE(2, 3), {0, 2, 3, 0, 0, 6}},
    {11, "v y = TopK x [2]", SHAPE(2, 2), {2, 1, 2, 1}},
    {12, "y = Einsum x x equation=ik,jk->ij", SHAPE(2, 2), {14, 32, 32, 77}},
    {6, "y = Clip x min=2.0 max=5.0", SHAPE(2, 3), {2, 2, 3, 4, 5, 5}},
    {12, "y = Hardmax x axis=0", SHAPE(2, 3), {0, 0, 0, 0, 0, 1}},
    {13, "y = Hardmax x axis=0", SHAPE(2, 3), {0, 0, 0, 1, 1, 1}},
    {13, "y = NegativeLogLikelihoodLoss x [0,2]", {0, {0}}, {-3.5}},
    {13, IMAGE "y = MaxPool image kernel_shape=[2,2]", SHAPE(1, 1, 1, 2), {5, 6}},
    {13, IMAGE "k = Slice image [0] [2] [3]\ny = Conv image k pads=[0,1,0,0]", SHAPE(1, 1, 1, 3),
     {22, 46, 58}},
    {13, "v = Unsqueeze x [0,1,4]\nk = Slice v [0] [2] [3]\ny = Conv v k pads=[1,0,0,0,0,0]",
     SHAPE(1, 1, 2, 2, 1), {14, 23, 46, 58}},
    {13, "v = Unsqueeze x [0,1,4]\nk = Slice v [0] [1] [3]\ny = ConvTranspose v k",
     SHAPE(1, 1, 3, 3, 1), {1, 2, 3, 8, 13, 18, 16, 20, 24}},
    {13, "y = Resize x - [1.0,2.0] mode=linear", SHAPE(2, 6),
     {1, 1.25, 1.75, 2.25, 2.75, 3, 4, 4.25, 4.75, 5.25, 5.75, 6}},
    {13, ROWS "t = Concat rows rows axis=0\ny = Resize x - - t mode=linear", SHAPE(2, 2),
     {1.25, 2.75, 4.25, 5.75}},
    {18, "c = Unsqueeze x [0]\ny = GroupNormalization c [2.0] [1.0] num_groups=1", SHAPE(1, 2, 3),
     {-1.927695, -0.756617, 0.414461, 1.585539, 2.756617, 3.927695}},
    {23, IMAGE "y = Attention image image image is_causal=1 scale=0.0", SHAPE(1, 1, 2, 3),
     {1, 2, 3, 2.5, 3.5, 4.5}},
};
/* clang-format on */

static const weft_model *import_nodes(int opset, const char *nodes, weft_shape shape,
                                      weft_graph **graph) {
    model_file *file = new_file(opset);
    add_input(file, "x", WEFT_F32, shape);
    add_nodes(file, nodes);
    add_output(file, "y");
    return import_file(file, NULL, graph);
}

REPEATED_TEST(examples_give_their_results, 2 * WF_LENGTH(examples)) {
    const example *e = &examples[_i / 2];
    weft_graph *g;
    import_nodes(e->opset, e->nodes, WEFT_SHAPE(_i % 2 ? WEFT_ANY : 2, 3), &g);
    weft_value *y = weft_find(g, "y");
    const weft_tensor x = TENSOR_OF(WEFT_F32, WEFT_SHAPE(2, 3), 1, 2, 3, 4, 5, 6);
    ASSERT_CLOSE(test_evaluate(g, y, FEEDS({weft_find(g, "x"), x})),
                 test_tensor(WEFT_F64, e->shape, e->elements, WF_LENGTH(e->elements)), 1e-5);
    ck_assert_msg(_i % 2 || wf_shape_is_known(wf_shape_of(y)), "a fixed shape became dynamic");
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

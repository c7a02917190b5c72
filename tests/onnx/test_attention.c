/* Which keys the queries of Attention see. Every score is 0, so a result is the mean of the values
 * that its query sees. */
#include <stdio.h>

#include "base/arithmetic.h"
#include "onnx/examples.h"

#define MASK "m = Cast [0,0,0,0,1,1,0,0]@2x4 to=9\n"
#define ADDED MASK "c = Cast m to=1\na = Log c\n"

/* x holds the queries. */
static const struct {
    int opset;
    int64_t queries;
    const char *nodes;
    double results[2];
} cases[] = {
    {24, 1, "y = Attention x k v - - - [3] is_causal=1", {20}},
    {24, 2, "y = Attention x k v - - - [3] is_causal=1", {15, 20}},
    {24, 2, "y = Attention x k v - - - [1] is_causal=1", {0, 10}},
    {24, 2, "y = Attention x k v - - - [1] is_causal=1 softcap=2.0", {0, 10}},
    {23, 2, MASK "y = Attention x k v m softcap=2.0", {0, 15}},
    {23, 2, ADDED "y = Attention x k v a softcap=2.0", {0, 15}},
    {23,
     2,
     ADDED "z - - w = Attention x k v a qk_matmul_output_mode=3\nu = MatMul w v\ny = Add z u",
     {0, 30}},
    {25, 2, "y = Attention x k v left_window_size=0 right_window_size=1", {15, 25}},
    {25, 2, "y = Attention x k v - - - [3] is_causal=1 left_window_size=1", {15, 25}},
    {25, 1, "y = Attention x x x - k v is_causal=1 left_window_size=1", {49.5}},
};

REPEATED_TEST(queries_see_their_keys, WF_LENGTH(cases)) {
    char nodes[256];
    (void)snprintf(nodes, sizeof nodes,
                   "k = Identity [0.0]@1x1x4x1\nv = Identity [10.0,20.0,30.0,99.0]@1x1x4x1\n%s",
                   cases[_i].nodes);
    const weft_shape shape = WEFT_SHAPE(1, 1, cases[_i].queries, 1);
    weft_graph *g;
    const weft_model *model = import_file(example_file(cases[_i].opset, nodes, shape), NULL, &g);
    weft_value *x = model->inputs.items[0], *y = model->outputs.items[0], *gradient;
    ASSERT_OK(weft_gradients(g, weft_sum(g, y, NULL), WEFT_VALUES(x), &gradient));
    const test_feed *feeds = FEEDS({x, test_zeros(WEFT_F32, shape)});
    ASSERT_CLOSE(test_evaluate(g, y, feeds), test_tensor(WEFT_F64, shape, cases[_i].results, 2),
                 1e-6);
    ck_assert(isfinite(test_at(test_evaluate(g, gradient, feeds), 0)));
    weft_graph_free(g);
}

/* If, Loop and Scan. examples.c has their plain results, which are also saved and loaded. */
#include <stdio.h>

#include "base/arithmetic.h"
#include "graph/graph.h"
#include "onnx/examples.h"

#define ROWS "rows = Shape x end=1\n"
#define BRANCHES "then_branch=%a else_branch=%b"
#define ON_DATA "m = ReduceMin x\nc = Greater m 0.0\n"

static const weft_model *import_nodes(const char *nodes, weft_graph **g) {
    return import_file(example_file(17, nodes, WEFT_SHAPE(WEFT_ANY, 3)), NULL, g);
}

static const test_feed *feed_rows(const weft_graph *g, int64_t rows) {
    test_feed *feeds = test_allocate(2, sizeof *feeds);
    feeds[0] =
        (test_feed){weft_find(g, "x"), test_random(WEFT_F32, WEFT_SHAPE(rows, 3), 0.2, 1, 1)};
    return feeds;
}

static weft_value *gradient_of(weft_graph *g, weft_value *y, const char *source) {
    weft_value *gradient;
    ASSERT_OK(
        weft_gradients(g, weft_sum(g, y, NULL), WEFT_VALUES(weft_find(g, source)), &gradient));
    return gradient;
}

/* ---- Against models without control flow ---- */

#define W "w = Constant value=[0.5,-0.7,0.9]@3\n"
#define STEP(to, from, row)                                                                        \
    "v" to " = Gather x " row "\nu" to " = Mul " from " w\n"                                       \
    "s" to " = Add u" to " v" to "\n" to " = Tanh s" to "\n"
#define TWO_STEPS STEP("h", "[0.3]@3", "0") STEP("k", "h", "1")
#define STACKED "a = Unsqueeze h [0]\nb = Unsqueeze k [0]\ny = Concat a b axis=0"

/* For an x of two rows, each pair gives the same y. */
static const char *const twins[][2] = {
    /* The side that is taken has the weight, and then the other has. */
    {W ROWS "graph a\nr = Mul x w\nend r\ngraph b\nr = Reshape x [5,1]\nend r\n"
            "c = Equal rows [2]\ny = If c " BRANCHES,
     W "y = Mul x w"},
    {W ROWS "graph a\nr = Mul x w\nend r\ngraph b\nr = Concat x x axis=1\nend r\n"
            "c = Equal rows [1]\ny = If c " BRANCHES,
     W "z = Mul w 0.0\nt = Add x z\ny = Concat t t axis=1"},
    {W ON_DATA "graph a\nr = Mul x w\nend r\ngraph b\nn = Neg x\nr = Log n\nend r\n"
               "y = If c " BRANCHES,
     W "y = Mul x w"},
    /* A fork of which both sides fit, and one of which only the first does. */
    {W ROWS "graph a\nr = Squeeze x [0]\nend r\ngraph b\nend x\nc = Equal rows [1]\n"
            "z = If c " BRANCHES "\nt = Mul z w\ny = Reshape t [-1]",
     W "t = Mul x w\ny = Reshape t [-1]"},
    {W ROWS "graph a\nend x\ngraph b\nr = Squeeze x [0]\nend r\nc = Greater rows [1]\n"
            "z = If c " BRANCHES "\nt = Transpose z perm=[1,0]\nu = Mul x w\ny = MatMul u t",
     W "t = Transpose x\nu = Mul x w\ny = MatMul u t"},
    {W ROWS "graph f i c p\n" STEP("h", "p", "i") "end c h h\nk y = Loop rows - [0.3]@3 body=%f",
     W TWO_STEPS STACKED},
    {W "graph f p v\nu = Mul p w\ns = Add u v\nh = Tanh s\nend h h\n"
       "k y = Scan [0.3]@3 x body=%f num_scan_inputs=1",
     W TWO_STEPS STACKED},
    /* While-loops that count: by a carry, up to a length that the body measures, and by two. */
    {W "graph f i c j p\n" STEP(
         "h", "p", "j") "n = Add j 1\n" ROWS "d = Less n rows\n"
                        "end d n h h\ngo = Cast 1 to=9\nlast k y = Loop - go 0 [0.3]@3 body=%f",
     W TWO_STEPS STACKED},
    {W ROWS "graph f i c j p\n" STEP(
         "h", "p",
         "i") "n = Add 1 j\ne = Greater 9 j\n"
              "m = Add i 1\nb = Less m rows\nd = And e b\nend d n h h\ngo = Greater rows [0]\n"
              "last k y = Loop 7 go 5 [0.3]@3 body=%f",
     W TWO_STEPS STACKED},
    /* One that a run must test, with a bound. */
    {W "graph f i c p\n" STEP("h", "p", "i") "d = Equal i 0\nend d h\n"
                                             "go = Cast 1 to=9\ny = Loop 9 go [0.3]@3 body=%f",
     W TWO_STEPS "y = Identity k"},
    /* One that counts by the trip's number. */
    {W "graph f i c p\n" STEP("h", "p", "i") "d = Less i 1\nend d h\n"
                                             "go = Cast 1 to=9\ny = Loop 9 go [0.3]@3 body=%f",
     W TWO_STEPS "y = Identity k"},
    /* One with neither a count nor a first condition. */
    {W "graph f i c p\n" STEP("h", "p", "i") "d = Less i 1\nend d h\n"
                                             "y = Loop - - [0.3]@3 body=%f",
     W TWO_STEPS "y = Identity k"},
    /* A settled If in a loop, and loops in both sides of one. */
    {W ROWS "graph f i c p\ngraph a\n" STEP(
         "h", "p", "i") "end h\ngraph b\nr = Reshape x [3]\n"
                        "end r\nd = Equal rows [2]\nh = If d " BRANCHES "\nend c h\n"
                        "y = Loop rows - [0.3]@3 body=%f",
     W TWO_STEPS "y = Identity k"},
    {W ROWS "graph f i c p\n" STEP(
         "h", "p",
         "i") "end c h\n"
              "graph a\nr = Loop 5 - w body=%f\nend r\ngraph b\nr = Loop rows - [0.3]@3 body=%f\n"
              "end r\nd = Equal rows [5]\ny = If d " BRANCHES,
     W TWO_STEPS "y = Identity k"},
    /* Computed data settles an If whose sides differ in shape, or select; and a stack's length. */
    {W ON_DATA "graph a\nr = Mul x w\nend r\ngraph b\nend m\ny = If c " BRANCHES, W "y = Mul x w"},
    {W ON_DATA "graph a\nt = Mul x w\nk = Greater w 0.0\nr = Compress t k axis=1\nend r\n"
               "graph b\nend x\ny = If c " BRANCHES,
     W "t = Mul x w\ny = Gather t [0,2] axis=1"},
    {W "top = ReduceMax x\nup = Ceil top\none = Cast up to=7\ntrips = Add one 1\n"
       "graph f i c p\n" STEP("h", "p", "i") "end c h h\nk y = Loop trips - [0.3]@3 body=%f",
     W TWO_STEPS STACKED},
    /* An If on the trip's number. */
    {W ROWS "graph f i c p\ngraph a\nr = Mul p w\nend r\ngraph b\nr = Sin p\nend r\n"
            "d = Equal i 0\nh = If d " BRANCHES "\nend c h\ny = Loop rows - x body=%f",
     W "r = Mul x w\ny = Sin r"},
};

/* Each op gives the same whether its number `n` is computed from x and w, or is a constant. */
static const char *const sized_ops[] = {
    "r = Range 0 s 1\ny = Gather t r axis=1",
    "l = Concat [-1] n axis=0\ny = Reshape t l",
    "l = Concat n [1,1] axis=0\ny = Expand t l",
    "z = ConstantOfShape n value=[3.0]@1\nu = Transpose t\ny = Mul u z",
    "y = Slice t [0] n [1]",
    "l = Concat [0] n [1] n axis=0\ny = Pad t l",
    "y k = TopK t n",
    "l = Concat n [1] axis=0\ny = Tile t l",
    "l = Concat n [1] axis=0\ny k = Split t l axis=1",
    "i = Cast t to=7\nh = OneHot i s [0.5,2.0]\nu = Unsqueeze t [2]\ny = Mul h u",
    "l = Concat n [6] axis=0\ny = Resize t - - l",
};

/* y, its gradients for x and w, and a second derivative. */
static const weft_tensor *derivatives_of(const char *nodes) {
    weft_onnx_options options = WEFT_ONNX_DEFAULTS;
    options.train_constants = 1;
    weft_graph *g;
    weft_value *y = import_file(example_file(17, nodes, WEFT_SHAPE(WEFT_ANY, 3)), &options, &g)
                        ->outputs.items[0];
    weft_value *dx = gradient_of(g, weft_sin(g, y), "x");
    const weft_tensor *results =
        test_evaluate_all(g, WEFT_TRAIN,
                          WEFT_VALUES(y, dx, gradient_of(g, weft_sin(g, y), "w"),
                                      gradient_of(g, weft_sin(g, dx), "w")),
                          feed_rows(g, 2));
    weft_graph_free(g);
    return results;
}

REPEATED_TEST(results_and_derivatives_match_straight_code, WF_LENGTH(twins)) {
    const weft_tensor *actual = derivatives_of(twins[_i][0]);
    const weft_tensor *expected = derivatives_of(twins[_i][1]);
    for (int i = 0; i < 4; i++)
        ASSERT_CLOSE(actual[i], expected[i], 1e-5);
}

REPEATED_TEST(a_length_may_be_computed, WF_LENGTH(sized_ops)) {
    static const char *const numbers[] = {
        "up = Ceil t\nall = ReduceMax up keepdims=0\none = Cast all to=7\ns = Add one 1",
        "s = Identity 2"};
    const weft_tensor *results[2];
    for (int i = 0; i < 2; i++) {
        char nodes[512];
        (void)snprintf(nodes, sizeof nodes, W "t = Mul x w\n%s\nn = Unsqueeze s [0]\n%s",
                       numbers[i], sized_ops[_i]);
        results[i] = derivatives_of(nodes);
    }
    for (int i = 0; i < 4; i++)
        ASSERT_CLOSE(results[0][i], results[1][i], 1e-6);
}

/* ---- What binding settles ---- */

TEST(one_plan_follows_a_fed_condition_and_count) {
    model_file *file = example_file(17,
                                    "graph f i c h\nn = Add h 1.0\nend c n n\n"
                                    "last y = Loop count go x body=%f",
                                    WEFT_SHAPE(3));
    add_input(file, "count", WEFT_I64, WEFT_SCALAR_SHAPE);
    add_input(file, "go", WEFT_BOOL, WEFT_SCALAR_SHAPE);
    add_output(file, "last");
    weft_graph *g;
    const weft_model *model = import_file(file, NULL, &g);
    weft_executor *executor = test_executor(g, NULL);
    weft_plan *plan = weft_compile(executor, WEFT_INFER, model->outputs, NULL);
    static const int count_go_trips[][3] = {{4, 1, 4}, {0, 1, 0}, {-2, 1, 0}, {4, 0, 0}, {1, 1, 1}};
    for (size_t i = 0; i < WF_LENGTH(count_go_trips); i++) {
        const int *row = count_go_trips[i];
        ASSERT_OK(test_run(
            plan, FEEDS({weft_find(g, "x"), TENSOR_OF(WEFT_F32, WEFT_SHAPE(3), 5)},
                        {weft_find(g, "count"), TENSOR_OF(WEFT_I64, WEFT_SCALAR_SHAPE, row[0])},
                        {weft_find(g, "go"), TENSOR_OF(WEFT_BOOL, WEFT_SCALAR_SHAPE, row[1])})));
        ASSERT_CLOSE(test_fetch(plan, weft_find(g, "y")),
                     TENSOR_OF(WEFT_F32, WEFT_SHAPE(row[2], 3), 6, 6, 6, 7, 7, 7, 8, 8, 8, 9, 9, 9),
                     0);
        ASSERT_ELEMENTS(test_fetch(plan, weft_find(g, "last")), 0, 5 + row[2]);
    }
    weft_executor_free(executor);
    weft_graph_free(g);
}

TEST(the_largest_count_can_be_fed_to_a_while_loop) {
    model_file *file = example_file(17,
                                    "graph f i c h\nn = Add h h\nd = Less n 100.0\nend d n\n"
                                    "go = Cast 1 to=9\ny = Loop count go x body=%f",
                                    WEFT_SCALAR_SHAPE);
    add_input(file, "count", WEFT_I64, WEFT_SCALAR_SHAPE);
    weft_graph *g;
    weft_value *y = import_file(file, NULL, &g)->outputs.items[0];
    const int64_t count = INT64_MAX;
    ASSERT_ELEMENTS(
        test_evaluate(g, y,
                      FEEDS({weft_find(g, "x"), TENSOR_OF(WEFT_F32, WEFT_SCALAR_SHAPE, 1)},
                            {weft_find(g, "count"), WEFT_SCALAR(&count)})),
        0, 128);
    weft_graph_free(g);
}

TEST(a_gradient_says_that_it_needs_a_count) {
    weft_graph *g;
    import_nodes("graph f i c h\nn = Mul h h\nm = ReduceMax n\nd = Greater m 0.1\nend d n\n"
                 "go = Cast 1 to=9\ny = Loop - go x body=%f",
                 &g);
    weft_value *dx = NULL;
    const weft_status status = weft_gradients(g, weft_sum(g, weft_find(g, "y"), NULL),
                                              WEFT_VALUES(weft_find(g, "x")), &dx);
    ASSERT_FAILS(status ? status : test_try(g, dx, feed_rows(g, 2)), WEFT_ERROR_SHAPE,
                 "needs a modest count");
    weft_graph_free(g);
}

TEST(a_slice_outside_a_body_is_shortened_at_the_end) {
    model_file *file =
        example_file(17, "a = Gather places [0]\nb = Add a [2]\ny = Slice x a b", WEFT_SHAPE(3));
    add_input(file, "places", WEFT_I64, WEFT_SHAPE(WEFT_ANY));
    weft_graph *g;
    weft_value *y = import_file(file, NULL, &g)->outputs.items[0];
    ASSERT_CLOSE(
        test_evaluate(g, y,
                      FEEDS({weft_find(g, "x"), TENSOR_OF(WEFT_F32, WEFT_SHAPE(3), 5, 6, 7)},
                            {weft_find(g, "places"), TENSOR_OF(WEFT_I64, WEFT_SHAPE(2), 2, 0)})),
        TENSOR_OF(WEFT_F32, WEFT_SHAPE(1), 7), 0);
    weft_graph_free(g);
}

TEST(a_scan_of_no_steps_keeps_its_state) {
    weft_graph *g;
    import_nodes("graph f h v\nn = Add h v\nend n n\n"
                 "h all = Scan [7.0]@3 x body=%f num_scan_inputs=1\n"
                 "row = Unsqueeze h [0]\ny = Concat all row axis=0",
                 &g);
    ASSERT_CLOSE(test_evaluate(g, weft_find(g, "y"), feed_rows(g, 0)),
                 TENSOR_OF(WEFT_F32, WEFT_SHAPE(1, 3), 7), 0);
    weft_graph_free(g);
}

TEST(a_side_that_cannot_fit_fails_only_the_runs_that_take_it) {
    weft_graph *g;
    import_nodes(ROWS "graph a\nr = MatMul x [1.0,2.0]\nend r\ngraph b\nend x\n"
                      "c = Equal rows [1]\ny = If c " BRANCHES,
                 &g);
    ASSERT_OK(test_try(g, weft_find(g, "y"), feed_rows(g, 2)));
    ASSERT_FAILS(test_try(g, weft_find(g, "y"), feed_rows(g, 1)), WEFT_ERROR_SHAPE,
                 "y (either): these inputs make the condition true");
    weft_graph_free(g);
}

TEST(a_plan_names_the_node_inside_a_side) {
    weft_graph *g;
    import_nodes(ROWS "graph a\ninner = Reshape x [3,1]\nend inner\ngraph b\nend x\n"
                      "c = Less rows [3]\ny = If c " BRANCHES,
                 &g);
    ASSERT_FAILS(test_try(g, weft_find(g, "y"), feed_rows(g, 2)), WEFT_ERROR_SHAPE, "inner (");
    weft_graph_free(g);
}

TEST(a_declared_rank_settles_a_fork) {
    model_file *file = new_file(17);
    add_input(file, "x", WEFT_F32, WEFT_SHAPE(WEFT_ANY, 3));
    add_nodes(file, ROWS "graph a\nr = Squeeze x [0]\nend r\ngraph b\nend x\n"
                         "c = Equal rows [1]\ny = If c " BRANCHES);
    message dims = {0}, tensor = {0}, type = {0}, output = {0};
    put_text(&dims, 1, "");
    put_message(&tensor, 2, &dims);
    put_message(&type, 1, &tensor);
    put_text(&output, 1, "y");
    put_message(&output, 2, &type);
    put_message(&file->graph, 12, &output);
    weft_graph *g;
    weft_value *y = import_file(file, NULL, &g)->outputs.items[0];
    ck_assert_int_eq(test_evaluate(g, y, feed_rows(g, 1)).shape.rank, 1);
    ASSERT_FAILS(test_try(g, y, feed_rows(g, 2)), WEFT_ERROR_SHAPE, "make the condition false");
    weft_graph_free(g);
}

TEST(a_recurrent_layer_takes_any_number_of_steps) {
    weft_graph *g;
    import_nodes("s = Unsqueeze x [1]\ny = RNN s [1.0]@1x1x3 [1.0]@1x1x1 activations={Relu}", &g);
    for (int64_t steps = 0; steps < 4; steps++)
        ASSERT_CLOSE(
            test_evaluate(g, weft_find(g, "y"),
                          FEEDS({weft_find(g, "x"), TENSOR_OF(WEFT_F32, WEFT_SHAPE(steps, 3), 1)})),
            TENSOR_OF(WEFT_F32, WEFT_SHAPE(steps, 1, 1, 1), 3, 6, 9), 0);
    weft_graph_free(g);
}

/* ---- Weights ---- */

static model_file *sides_with_weights(void) {
    model_file *file = example_file(17, ROWS "c = Equal rows [2]", WEFT_SHAPE(WEFT_ANY, 3));
    for (int i = 0; i < 2; i++) {
        add_nodes(file, i ? "graph b" : "graph a");
        add_initializer(file, "w", TENSOR_OF(WEFT_F32, WEFT_SHAPE(3), 2 + i));
        add_nodes(file, "bias = Constant value=[1.0]@3\ntwo = Constant value=[2.0]@1\n"
                        "p = Mul x w\nq = Add p bias\nr = Mul q two\nend r");
    }
    add_nodes(file, "y = If c " BRANCHES);
    return file;
}

TEST(weights_in_subgraphs_train_under_their_own_names) {
    weft_graph *g;
    weft_value *y = import_file(sides_with_weights(), NULL, &g)->outputs.items[0];
    ck_assert_uint_eq(weft_graph_variables(g).count, 2);
    const test_feed *feeds = FEEDS({weft_find(g, "x"), TENSOR_OF(WEFT_F32, WEFT_SHAPE(1, 3), 5)});
    ASSERT_ELEMENTS(test_evaluate(g, y, feeds), 0, 32);
    ASSERT_ELEMENTS(test_evaluate(g, gradient_of(g, y, "w"), feeds), 0, 0);
    ASSERT_ELEMENTS(test_evaluate(g, gradient_of(g, y, "w@2"), feeds), 0, 10);
    weft_graph_free(g);
}

TEST(an_old_subgraph_may_list_its_initializers_as_inputs) {
    model_file *file = example_file(9, "u = Identity x", WEFT_SHAPE(2));
    add_nodes(file, "graph f v w");
    add_initializer(file, "w", TENSOR_OF(WEFT_F32, WEFT_SCALAR_SHAPE, 3));
    add_nodes(file, "r = Mul v w\nend r\ny = Scan u body=%f num_scan_inputs=1");
    weft_graph *g;
    weft_value *y = import_file(file, NULL, &g)->outputs.items[0];
    ASSERT_ELEMENTS(
        test_evaluate(g, y, FEEDS({weft_find(g, "x"), TENSOR_OF(WEFT_F32, WEFT_SHAPE(2), 1, 2)})),
        0, 3, 6);
    weft_graph_free(g);
}

TEST(constant_nodes_train_on_request) {
    weft_onnx_options options = WEFT_ONNX_DEFAULTS;
    options.train_constants = 1;
    options.frozen = (const char *[]){"bias"};
    options.frozen_count = 1;
    weft_graph *g;
    import_file(sides_with_weights(), &options, &g);
    ck_assert_int_eq(weft_value_role(weft_find(g, "bias")), WEFT_BUFFER);
    ck_assert_int_eq(weft_value_role(weft_find(g, "bias@2")), WEFT_PARAMETER);
    ck_assert_int_eq(weft_value_role(weft_find(g, "two")), WEFT_NOT_A_VARIABLE);
    weft_graph_free(g);
}

TEST(a_norm_in_a_side_tracks_statistics_only_when_taken) {
    model_file *file = example_file(17, ROWS "c = Equal rows [2]", WEFT_SHAPE(WEFT_ANY, 3));
    add_nodes(file, "graph a");
    add_initializer(file, "mean", test_zeros(WEFT_F32, WEFT_SHAPE(3)));
    add_nodes(file, "r = BatchNormalization x [1.0]@3 [0.0]@3 mean [1.0]@3 momentum=0.5\nend r\n"
                    "graph b\nend x\ny = If c " BRANCHES);
    weft_graph *g;
    const weft_model *model = import_file(file, NULL, &g);
    weft_executor *executor = test_executor(g, NULL);
    weft_plan *plan = weft_compile(executor, WEFT_TRAIN, model->outputs, NULL);
    for (int64_t rows = 3; rows >= 2; rows--) {
        ASSERT_OK(test_run(
            plan, FEEDS({weft_find(g, "x"), TENSOR_OF(WEFT_F32, WEFT_SHAPE(rows, 3), 4)})));
        ASSERT_ELEMENTS(test_variable(executor, weft_find(g, "mean")), 0, rows == 2 ? 2 : 0);
    }
    weft_executor_free(executor);
    weft_graph_free(g);
}

/* ---- Refusals ---- */

static const struct {
    weft_status status;
    const char *nodes, *message;
} bad_models[] = {
    {WEFT_ERROR_UNSUPPORTED,
     ON_DATA "graph a\nr = RoiAlign x\nend r\ngraph b\nend x\ny = If c " BRANCHES,
     "Weft does not support RoiAlign"},
    {WEFT_ERROR_FORMAT, ON_DATA "graph a\nr = Add x\nend r\ngraph b\nend x\ny = If c " BRANCHES,
     "y (If): then_branch: r (Add): its input 1 is missing"},
    {WEFT_ERROR_FORMAT,
     ROWS "c = Equal rows [1]\ngraph a\nr = Add x\nend r\ny = If c then_branch=%a else_branch=%a",
     "y (If): then_branch: r (Add): its input 1 is missing"},
    {WEFT_ERROR_FORMAT, ON_DATA "graph a\nr = Neg x\nend r\ngraph b\nend r\ny = If c " BRANCHES,
     "nothing defines the output \"r\" of the subgraph else_branch"},
    {WEFT_ERROR_FORMAT,
     ON_DATA "graph a\nr = Neg x\nend r\ngraph b\nend x\nz = If c " BRANCHES "\ny = Add z r",
     "y (Add): nothing before it defines its input \"r\""},
    {WEFT_ERROR_FORMAT,
     ON_DATA "graph a\nr = Neg x\nr = Neg x\nend r\ngraph b\nend x\ny = If c " BRANCHES,
     "\"r\" is defined twice"},
    {WEFT_ERROR_FORMAT, ON_DATA "graph a\nend x\ny = If c then_branch=%a", "has no else_branch"},
    {WEFT_ERROR_FORMAT, ON_DATA "graph a\nend x x\ngraph b\nend x\ny = If c " BRANCHES,
     "its then_branch must have no inputs, and 1 outputs"},
    {WEFT_ERROR_UNSUPPORTED,
     ON_DATA "graph f i d\ngraph a\nend m\ngraph b\nend x\nr = If c " BRANCHES
             "\nend d r\ny = Loop 3 - body=%f",
     "an If on computed data whose sides give [1, 1] and [?, 3]"},
    {WEFT_ERROR_UNSUPPORTED,
     ROWS "c = Equal rows [1]\ngraph a\nr = Squeeze x [0]\nend r\ngraph b\nend x\n"
          "y = If c " BRANCHES,
     "an output whose rank depends on an If"},
    {WEFT_ERROR_UNSUPPORTED, ON_DATA "graph f i d\ne = Equal i 0\nend e x\ny = Loop 3 c body=%f",
     "y (Loop): Weft does not support a Loop with scan outputs whose length depends on computed"},
    {WEFT_ERROR_UNSUPPORTED,
     "graph f i c h\nn = Concat h h axis=1\nend c n\ny = Loop 3 - x body=%f",
     "a carried value that changes its shape, from [?, 3] to [?, 6]"},
    {WEFT_ERROR_FORMAT, "graph f i c\nend c\ny = Loop 3 - x body=%f", "do not fit its own"},
    {WEFT_ERROR_FORMAT, "graph f v\nend v\ny = Scan x body=%f num_scan_inputs=2",
     "num_scan_inputs"},
    {WEFT_ERROR_FORMAT,
     "graph f v\nend v\ny = Scan x body=%f num_scan_inputs=1 scan_input_axes=[0,1]",
     "its scan_input_axes must have 1 items"},
};

REPEATED_TEST(bad_control_flow_is_refused_by_name, WF_LENGTH(bad_models)) {
    assert_refused(example_file(17, bad_models[_i].nodes, WEFT_SHAPE(WEFT_ANY, 3)),
                   bad_models[_i].status, bad_models[_i].message);
}

#include <stdio.h>

#include "onnx/examples.h"

static weft_tensor run_file(const model_file *file) {
    weft_graph *g;
    const weft_model *model = import_file(file, NULL, &g);
    const weft_tensor y =
        test_evaluate(g, model->outputs.items[0],
                      FEEDS({model->inputs.items[0], TENSOR_OF(WEFT_F32, WEFT_SHAPE(2), -4, 3)}));
    weft_graph_free(g);
    return y;
}

/* The functions use the caller's names for other values. */
TEST(calls_nest_and_pass_attributes) {
    model_file *file =
        example_file(18, "t = Twice x slope=0.5\nu = Twice x\ny = Add t u", WEFT_SHAPE(2));
    add_function(file, "Leak", "t", "x = LeakyRelu t alpha=$rate", "x");
    add_function(file, "Twice", "y", "t = Leak y rate=$slope\nx = Leak t rate=$slope", "x");
    ASSERT_ELEMENTS(run_file(file), 1e-6, -1.0004, 6);
}

TEST(an_input_may_be_left_out) {
    model_file *file = example_file(18, "y = Bound x - 1.0", WEFT_SHAPE(2));
    add_function(file, "Bound", "abcd", "r = Clip a b c", "r");
    ASSERT_ELEMENTS(run_file(file), 0, -4, 1);
}

static const struct {
    const char *call, *body;
    weft_status status;
    const char *message;
} refusals[] = {
    {"y = F x", "r = F a", WEFT_ERROR_UNSUPPORTED, "nest over the limit"},
    {"y = F x x", "r = Abs a", WEFT_ERROR_FORMAT, "too many inputs"},
    {"y = F x", "s = Abs a", WEFT_ERROR_FORMAT, "\"r\" of the function F"},
    {"y = F x", "r = Add a x", WEFT_ERROR_FORMAT, "\"x\""},
    {"graph s\nn = Neg x\nend n\ny = F x side=%s", "r = If a then_branch=$side else_branch=$side",
     WEFT_ERROR_UNSUPPORTED, "a subgraph as an attribute of the function F"},
    {"y = F x", "r = RoiAlign a", WEFT_ERROR_UNSUPPORTED, "does not support RoiAlign"},
};

REPEATED_TEST(bad_functions_are_refused, sizeof refusals / sizeof *refusals) {
    model_file *file = example_file(18, refusals[_i].call, WEFT_SHAPE(2));
    add_function(file, "F", "a", refusals[_i].body, "r");
    assert_refused(file, refusals[_i].status, refusals[_i].message);
}

/* `call` calls F0, which calls F1 four times, and so on. The last has the nodes of `innermost`. All
 * pass on the attribute k. */
static model_file *fan_of_calls(const char *call, int depth, const char *innermost) {
    model_file *file = example_file(18, call, WEFT_SHAPE(2));
    for (int i = 0; i <= depth; i++) {
        char name[16], body[128];
        (void)snprintf(name, sizeof name, "F%d", i);
        (void)snprintf(body, sizeof body,
                       "b = F%d a k=$k\nc = F%d b k=$k\nd = F%d c k=$k\nr = F%d d k=$k", i + 1,
                       i + 1, i + 1, i + 1);
        add_function(file, name, "a", i < depth ? body : innermost, "r");
    }
    return file;
}

TEST(a_small_file_may_make_a_thousand_calls) {
    const model_file *file = fan_of_calls("y = F0 x", 5, "n = Neg a\nm = Neg n\nr = Abs m");
    ASSERT_ELEMENTS(run_file(file), 0, 4, 3);
}

TEST(calls_cannot_multiply_without_bound) {
    assert_refused(fan_of_calls("y = F0 x", 14, "r = Neg a"), WEFT_ERROR_UNSUPPORTED,
                   "times its size in memory");
}

/* The file has the list once, but each of the calls would make a constant of it. */
TEST(calls_cannot_multiply_an_attribute_without_bound) {
    model_file *file = fan_of_calls("", 5, "c = Constant value_ints=$k\nr = CastLike a c");
    message node = {0}, list = {0};
    put_text(&list, 1, "k");
    put_integer(&list, 20, 7);
    put_blob(&list, 8, test_allocate(1 << 14, 1), 1 << 14);
    put_text(&node, 1, "x");
    put_text(&node, 2, "y");
    put_text(&node, 4, "F0");
    put_message(&node, 5, &list);
    put_message(&file->graph, 1, &node);
    assert_refused(file, WEFT_ERROR_UNSUPPORTED, "times its size in memory");
}

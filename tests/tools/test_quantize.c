/* --quantize, of `weft convert` and `weft generate`. */
#include <stdio.h>

#include "support/fixtures.h"
#include "tools/shell.h"

static void write_two_layers(void) {
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_input(g, "x", WEFT_F32, WEFT_SHAPE(WEFT_ANY, 256));
    weft_value *h = weft_relu(g, weft_nn_linear(g, "body", x, 256, NULL));
    weft_model model = WEFT_MODEL_DEFAULTS;
    model.outputs = WEFT_VALUES(weft_name(g, weft_nn_linear(g, "head", h, 4, NULL), "y"));
    weft_executor *executor = weft_executor_new(g, NULL);
    ASSERT_OK(weft_save_model(executor, &model, test_path("m.safetensors"), NULL));
    ASSERT_OK(
        weft_write_npy(test_path("x.npy"), test_random(WEFT_F32, WEFT_SHAPE(3, 256), -1, 1, 1)));
    weft_executor_free(executor);
    weft_graph_free(g);
}

static size_t size_of(const char *name) {
    size_t size;
    test_read_file(test_path(name), &size);
    return size;
}

REPEATED_TEST(convert_stores_a_quarter, 2) {
    const char *name = _i ? "q.onnx" : "q.safetensors";
    char line[128];
    write_two_layers();
    (void)snprintf(line, sizeof line, "convert m.safetensors %s --quantize int8", name);
    ASSERT_HAS(succeed(line), "quantised 2 weights with 66560 elements");
    ck_assert_uint_lt(size_of(name), size_of("m.safetensors") * 27 / 100);
    (void)snprintf(line, sizeof line, "run %s --inputs x.npy --outputs q.npy", name);
    succeed(line);
    succeed("run m.safetensors --inputs x.npy --outputs m.npy");
    weft_array *rounded = weft_read_npy(test_path("q.npy"), NULL);
    weft_array *exact = weft_read_npy(test_path("m.npy"), NULL);
    for (int64_t i = 0; i < 12; i++)
        ck_assert_double_eq_tol(test_at(weft_array_tensor(rounded), i),
                                test_at(weft_array_tensor(exact), i), 5e-3);
    weft_array_free(rounded);
    weft_array_free(exact);
    (void)snprintf(line, sizeof line, "convert %s again.onnx --quantize int8", name);
    ASSERT_HAS(succeed(line), "quantised no weight");
    ASSERT_HAS(weft("convert m.safetensors q.onnx --quantize int4").err, "takes int8");
}

TEST(generate_leaves_the_weights_that_train) {
    write_two_layers();
    ASSERT_HAS(succeed("generate m.safetensors net.c --quantize int8"), "flash 68640 bytes");
    ASSERT_HAS(
        succeed("generate m.safetensors net.c --quantize int8 --train-on y --trained head.*"),
        "quantised 1 weight with 65536 elements");
    ASSERT_HAS(succeed("generate m.safetensors net.c --quantize int8 --train-on y"), "--frozen");
}

TEST(a_merge_into_int8_weights_says_how_to_get_them_back) {
    write_two_layers();
    ASSERT_OK(weft_write_npy(test_path("y.npy"), test_zeros(WEFT_I32, WEFT_SHAPE(3))));
    test_write_file("alone/notes", "", 0);
    succeed("convert m.safetensors q --quantize int8");
    ASSERT_HAS(
        weft("train q out --inputs x.npy --labels y.npy --lora head --epochs 1 --adapters alone")
            .err,
        "weft convert out SMALL.onnx --quantize int8");
    ASSERT_HAS(weft("convert q again --adapters alone").err, "--quantize int8");
    ck_assert_str_eq(weft("convert q again --adapters alone --quantize int8").err, "");
}

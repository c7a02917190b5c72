/* An import reads large tensors straight from the file into the graph. */
#include <stdio.h>

#include <weft/onnx_export.h>

#include "onnx/model_file.h"
#include "support/byte_counter.h"
#include "support/sweep.h"

enum { LAYERS = 8, WIDTH = 320 };

static weft_tensor weight(int layer, int64_t width) {
    return test_random(WEFT_F32, WEFT_SHAPE(width, width), -0.1, 0.1, (uint64_t)layer + 1);
}

/* Its input is a0, and its weights are w0, w1 and so on. */
static model_file *layers_of(int layers, int64_t width) {
    model_file *file = new_file(17);
    char text[64];
    add_input(file, "a0", WEFT_F32, WEFT_SHAPE(8, width));
    for (int i = 0; i < layers; i++) {
        (void)snprintf(text, sizeof text, "w%d", i);
        add_initializer(file, text, weight(i, width));
        (void)snprintf(text, sizeof text, "a%d = MatMul a%d w%d", i + 1, i, i);
        add_nodes(file, text);
    }
    (void)snprintf(text, sizeof text, "a%d", layers);
    add_output(file, text);
    return file;
}

static void assert_weights(weft_executor *executor, const weft_graph *g) {
    ck_assert_uint_eq(weft_graph_variables(g).count, LAYERS);
    for (int i = 0; i < LAYERS; i++)
        ASSERT_SAME_BITS(test_variable(executor, weft_graph_variables(g).items[i]),
                         weight(i, WIDTH));
}

REPEATED_TEST(importing_running_and_exporting_hold_the_weights_once, 2) {
    const message *bytes = file_bytes(layers_of(LAYERS, WIDTH));
    const char *path = test_write_file("m.onnx", bytes->bytes, bytes->size);
    byte_counter *counter = byte_counter_new();
    weft_graph *g =
        weft_graph_new_with(&(weft_graph_options){sizeof(weft_graph_options), &counter->allocator});
    const weft_model *model = _i ? weft_import_onnx_from_memory(g, bytes->bytes, bytes->size, NULL)
                                 : weft_import_onnx(g, path, NULL);
    ASSERT_BUILT(model);
    ck_assert_uint_lt(counter->peak, bytes->size + bytes->size / 20);
    memset(bytes->bytes, 0, bytes->size);
    test_write_file("m.onnx", "", 0);

    weft_executor_options options = WEFT_EXECUTOR_DEFAULTS;
    options.threads = 1;
    weft_executor *executor = weft_executor_new(g, &options);
    weft_plan *plan = weft_compile(executor, WEFT_INFER, model->outputs, NULL);
    ASSERT_OK(test_run(
        plan, FEEDS({model->inputs.items[0], test_zeros(WEFT_F32, WEFT_SHAPE(8, WIDTH))})));
    ASSERT_OK(weft_export_onnx(executor, model, path, NULL));
    weft_report report = WEFT_REPORT_DEFAULTS;
    ASSERT_OK(weft_plan_report(plan, &report));
    ck_assert_uint_lt(counter->peak - report.scratch_bytes, bytes->size + bytes->size / 4);
    assert_weights(executor, g);
    weft_executor_free(executor);
    weft_graph_free(g);

    g = weft_graph_new();
    ASSERT_BUILT(weft_import_onnx(g, path, NULL));
    executor = weft_executor_new(g, NULL);
    assert_weights(executor, g);
    weft_executor_free(executor);
    weft_graph_free(g);
}

static weft_status import_bytes(const weft_allocator *allocator, void *argument) {
    const message *bytes = argument;
    weft_graph *g =
        weft_graph_new_with(&(weft_graph_options){sizeof(weft_graph_options), allocator});
    weft_import_onnx_from_memory(g, bytes->bytes, bytes->size, NULL);
    const weft_status status = weft_graph_status(g);
    weft_graph_free(g);
    return status;
}

TEST(each_allocation_may_fail) {
    ck_assert_int_gt(
        test_sweep(TEST_ALLOCATOR | TEST_PIECE, import_bytes, (void *)file_bytes(layers_of(2, 64))),
        0);
}

/* All but the weight's own bytes lie near one end or the other. */
TEST(a_file_that_is_cut_or_damaged_around_a_large_tensor_is_refused_or_read) {
    enum { NEAR = 120 };
    const message *whole = file_bytes(layers_of(1, 32));
    for (size_t at = 1; at < whole->size; at = at == NEAR ? whole->size - NEAR : at + 1) {
        message copy = {memcpy(test_allocate(at, 1), whole->bytes, at), at};
        ck_assert_int_eq(import_bytes(NULL, &copy), WEFT_ERROR_FORMAT);
        copy = (message){memcpy(test_allocate(whole->size, 1), whole->bytes, whole->size),
                         whole->size};
        copy.bytes[at] ^= 0xc1;
        ck_assert_int_ne(import_bytes(NULL, &copy), WEFT_ERROR_MEMORY);
    }
}

/* The fields that stand for raw bytes in an outline may come from the file too. */
TEST(a_place_beyond_the_file_is_refused) {
    model_file *file = layers_of(1, 2);
    message tensor = tensor_header("far", WEFT_F32, WEFT_SHAPE(2));
    put_integer(&tensor, 100001, -4);
    put_integer(&tensor, 100002, 8);
    put_message(&file->graph, 5, &tensor);
    add_nodes(file, "y = Add a1 far");
    add_output(file, "y");
    assert_refused(file, WEFT_ERROR_FORMAT, "truncated");
}

/* Imports in which each allocation fails in turn. */
#include "cpu/cpu.h"
#include "onnx/examples.h"
#include "support/sweep.h"

#ifdef WF_TEST_SANITIZED
enum { IS_SANITIZED = 1 };
#else
enum { IS_SANITIZED = 0 };
#endif

typedef struct request {
    const message *bytes;
    const char *path; /* or NULL, to import the bytes */
    weft_onnx_options options;
} request;

/* Each folded node has a plan, and each plan a large scratch block. One block serves them in turn,
 * since a sanitizer would take minutes to map and unmap so many. */
static _Alignas(4096) char scratch[WF_SCRATCH_BYTES];

static void *allocate(void *user_data, size_t bytes, size_t alignment) {
    const weft_allocator *counting = user_data;
    if (bytes == sizeof scratch)
        return test_point_fails(TEST_ALLOCATOR) ? NULL : scratch;
    return counting->allocate(counting->user_data, bytes, alignment);
}

static void release(void *user_data, void *memory) {
    const weft_allocator *counting = user_data;
    if (memory != scratch)
        counting->release(counting->user_data, memory);
}

static weft_status import_with(const weft_allocator *counting, void *argument) {
    const request *r = argument;
    const weft_allocator allocator = {sizeof allocator, (void *)counting, allocate, release};
    weft_graph *g =
        weft_graph_new_with(&(weft_graph_options){sizeof(weft_graph_options), &allocator});
    const weft_model *model =
        r->path ? weft_import_onnx(g, r->path, &r->options)
                : weft_import_onnx_from_memory(g, r->bytes->bytes, r->bytes->size, &r->options);
    const weft_status status = weft_graph_status(g);
    if ((status == WEFT_OK) != (model != NULL))
        ck_abort_msg("the result and the graph's status, %d, disagree", status);
    weft_graph_free(g);
    return status;
}

static void sweep(request *r) {
    ck_assert_int_gt(test_sweep(TEST_ALLOCATOR | TEST_PIECE, import_with, r), 0);
}

/* A sweep's time grows with the square of its points. A sanitized build leaves out the few models
 * that fold many nodes. */
static bool takes_too_long(request *r) {
    test_allocator *counter = test_allocator_new();
    ASSERT_OK(import_with(&counter->allocator, r));
    return IS_SANITIZED && counter->calls > 100;
}

REPEATED_TEST(of_every_op, example_count) {
    const model_file *file =
        example_file(examples[_i].opset, examples[_i].nodes, WEFT_SHAPE(WEFT_ANY, 3));
    request r = {file_bytes(file), NULL, WEFT_ONNX_DEFAULTS};
    if (!takes_too_long(&r))
        sweep(&r);
}

TEST(of_calls_of_functions) {
    model_file *file = example_file(18, "t = Outer x slope=0.5\ny = Outer t", WEFT_SHAPE(2));
    add_function(file, "Inner", "a", "r = LeakyRelu a alpha=$rate", "r");
    add_function(file, "Outer", "a", "t = Inner a rate=$slope\nr = Add t a", "r");
    sweep(&(request){file_bytes(file), NULL, WEFT_ONNX_DEFAULTS});
}

static void ignore_warning(void *user_data, const char *text) {
    (void)user_data;
    (void)text;
}

TEST(with_options_for_what_trains) {
    model_file *file = example_file(17, "a = MatMul x w\nb = MatMul a twin\ny = Sum b bias bias",
                                    WEFT_SHAPE(WEFT_ANY, 3));
    add_initializer(file, "w", TENSOR_OF(WEFT_F32, WEFT_SHAPE(3, 1), 1, 2, 3));
    add_initializer(file, "twin", TENSOR_OF(WEFT_F32, WEFT_SHAPE(1, 3), 1, 2, 3));
    add_initializer(file, "bias", test_zeros(WEFT_F32, WEFT_SHAPE(3)));
    request r = {file_bytes(file), NULL, WEFT_ONNX_DEFAULTS};
    r.options.separate = (const char *[]){"bias"};
    r.options.ties = &(weft_onnx_tie){"w", "twin"};
    r.options.separate_count = r.options.tie_count = 1;
    r.options.report_warning = ignore_warning;
    sweep(&r);
}

TEST(of_a_file_with_external_data_and_options) {
    model_file *file =
        example_file(17,
                     "mean = Identity b\nn = BatchNormalization x a b mean a\n"
                     "s = Sigmoid n\nfeatures = Mul s n\ny = MatMul features [1.0]@3x2",
                     WEFT_SHAPE(WEFT_ANY, 3));
    add_external(file, "a", WEFT_SHAPE(3), "weights", "0");
    add_external(file, "b", WEFT_SHAPE(3), "weights", "4");
    add_property(file, "pkg.torch.export.ExportedProgram.graph_signature",
                 "a: PARAMETER target='a'\nb: BUFFER target='b'");
    test_write_file("weights", (float[]){1, 2, 3, 4}, 4 * sizeof(float));
    const message *stored = file_bytes(file);
    request r = {NULL, test_write_file("m.onnx", stored->bytes, stored->size), WEFT_ONNX_DEFAULTS};
    for (r.options.drop_head = 0; r.options.drop_head <= 1; r.options.drop_head++)
        sweep(&r);
}

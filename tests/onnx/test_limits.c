/* What a file can make an import spend: see src/onnx/import_limits.h. */
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

#include "base/arithmetic.h"
#include "cpu/cpu.h"
#include "graph/graph.h"
#include "onnx/examples.h"
#include "onnx/import_limits.h"

enum { GRAPH_NODE = 1, GRAPH_INITIALIZER = 5, NODE_OP = 4, NODE_ATTRIBUTE = 5 };

static model_file *file_of(const char *nodes) {
    return example_file(17, nodes, WEFT_SHAPE(2, 3));
}

static weft_graph *graph_with(const test_allocator *counter) {
    return weft_graph_new_with(
        &(weft_graph_options){sizeof(weft_graph_options), &counter->allocator});
}

/* Returns the graph's status, and requires that the import took few and small allocations. */
static weft_status import_cheaply(const model_file *file) {
    const message *stored = file_bytes(file);
    test_allocator *counter = test_allocator_new();
    weft_graph *g = graph_with(counter);
    weft_import_onnx_from_memory(g, stored->bytes, stored->size, NULL);
    const weft_status status = weft_graph_status(g);
    weft_graph_free(g);
    ck_assert_uint_le(counter->largest, WF_SCRATCH_BYTES); /* which every run has */
    ck_assert_int_lt(counter->calls, 1000);
    return status;
}

TEST(a_file_over_2_gib_is_refused_unread) {
    const char *path = test_write_file("large.onnx", "", 0);
    ck_assert_int_eq(truncate(path, (off_t)WF_ONNX_MAX_FILE_BYTES + 1), 0);
    test_allocator *counter = test_allocator_new();
    weft_graph *g = graph_with(counter);
    weft_import_onnx(g, path, NULL);
    ASSERT_FAILS(weft_graph_status(g), WEFT_ERROR_UNSUPPORTED, "over the limit of 2 GiB");
    ck_assert_uint_lt(counter->largest, 1 << 16);
    weft_graph_free(g);
}

TEST(a_small_file_cannot_take_much_memory_to_parse) {
    static const unsigned char graph_of_one_node[] = {0x3a, 2, 0x0a, 0};
    unsigned char bytes[3000 * sizeof graph_of_one_node];
    for (size_t i = 0; i < sizeof bytes; i++)
        bytes[i] = graph_of_one_node[i % sizeof graph_of_one_node];
    weft_graph *g = weft_graph_new();
    weft_import_onnx_from_memory(g, bytes, sizeof bytes, NULL);
    ASSERT_FAILS(weft_graph_status(g), WEFT_ERROR_UNSUPPORTED, "64 times its size in memory");
    weft_graph_free(g);
}

TEST(too_many_nodes_are_refused) {
    model_file *file = file_of("y = Relu x");
    message node = {0};
    put_text(&node, NODE_OP, "Abs");
    for (int i = 0; i < WF_ONNX_MAX_NODES; i++)
        put_message(&file->graph, GRAPH_NODE, &node);
    assert_refused(file, WEFT_ERROR_UNSUPPORTED, "1048577 nodes, over the limit of 1048576");
}

TEST(long_names_and_lists_are_refused) {
    model_file *named = file_of("y = Relu x"), *attributed = file_of("y = Relu x");
    add_input(named, memset(test_allocate(4098, 1), 'n', 4097), WEFT_F32, WEFT_SHAPE(1));
    assert_refused(named, WEFT_ERROR_UNSUPPORTED, "a name is over the limit of 4096 bytes");

    message node = {0}, stored = tensor_header("w", WEFT_F32, WEFT_SHAPE(1));
    put_integer(&stored, 14, 1); /* its data is external */
    for (int i = 0; i <= WF_ONNX_MAX_ENTRIES; i++) {
        put_text(&node, NODE_ATTRIBUTE, "");
        put_property(&stored, 13, "key", "");
    }
    put_message(&attributed->graph, GRAPH_NODE, &node);
    assert_refused(attributed, WEFT_ERROR_UNSUPPORTED, "attributes are over the limit of 256");
    model_file *keyed = file_of("y = Add x w");
    put_message(&keyed->graph, GRAPH_INITIALIZER, &stored);
    assert_refused(keyed, WEFT_ERROR_UNSUPPORTED, "over the limit of 256 keys");
}

static void *import_on_thread(void *argument) {
    const message *stored = argument;
    weft_graph *g = weft_graph_new();
    const bool imported = weft_import_onnx_from_memory(g, stored->bytes, stored->size, NULL);
    weft_graph_free(g);
    return imported ? argument : NULL;
}

/* The manual promises 128 KiB. AddressSanitizer pads each local variable, which makes frames
 * several times as large, so the other builds are the ones that check that figure. */
#ifdef __SANITIZE_ADDRESS__
enum { SMALL_STACK_BYTES = 512 << 10 };
#else
enum { SMALL_STACK_BYTES = 128 << 10 };
#endif

static bool imports_on_a_small_stack(const model_file *file) {
    pthread_attr_t small;
    pthread_t thread;
    void *imported;
    ck_assert(!pthread_attr_init(&small) && !pthread_attr_setstacksize(&small, SMALL_STACK_BYTES));
    ck_assert(!pthread_create(&thread, &small, import_on_thread, (void *)file_bytes(file)));
    ck_assert(!pthread_join(thread, &imported) && !pthread_attr_destroy(&small));
    return imported != NULL;
}

/* Puts `m` within those fields, innermost first, 1,000 times over. */
static message nested(message m, const unsigned *fields, size_t count) {
    for (size_t level = 0; level < 1000 * count; level++) {
        message outer = {0};
        put_message(&outer, fields[level % count], &m);
        m = outer;
    }
    return m;
}

TEST(deep_nesting_takes_no_stack) {
    enum { ATTRIBUTE_GRAPH = 6, SEQUENCE_TYPE = 4, ITEM_TYPE = 1, GRAPH_OTHER = 13 };
    model_file *file =
        file_of("a = Add 1 -1\ny = Gather x a"); /* which folds, and so runs a plan */
    message declared = {0};
    const message type = nested((message){0}, (unsigned[]){ITEM_TYPE, SEQUENCE_TYPE}, 2);
    put_message(&declared, 2, &type);
    put_message(&file->graph, GRAPH_OTHER, &declared);
    const message node =
        nested((message){0}, (unsigned[]){GRAPH_NODE, ATTRIBUTE_GRAPH, NODE_ATTRIBUTE}, 3);
    put_message(&file->graph, GRAPH_NODE, &node);
    ck_assert(imports_on_a_small_stack(file));
}

/* Ifs on the number of rows, each inside the last one's first side. */
static model_file *nested_ifs(int depth) {
    model_file *file = example_file(17, "s = Shape x end=1\nc = Equal s [2]", WEFT_SHAPE(WEFT_ANY));
    for (int i = 0; i < depth; i++)
        add_nodes(file, "graph a");
    add_nodes(file, "y = Neg x");
    for (int i = 0; i < depth; i++)
        add_nodes(file, "end y\ngraph b\nend x\ny = If c then_branch=%a else_branch=%b");
    return file;
}

TEST(subgraphs_nest_up_to_their_limit) {
    ck_assert(imports_on_a_small_stack(nested_ifs(WF_ONNX_MAX_NESTING)));
    const char *cause = "nest over the limit of 16 deep";
    ASSERT_FAILS(import_cheaply(nested_ifs(WF_ONNX_MAX_NESTING + 1)), WEFT_ERROR_UNSUPPORTED,
                 cause);
    ASSERT_FAILS(import_cheaply(nested_ifs(300)), WEFT_ERROR_UNSUPPORTED, cause);
}

/* Each If gives a rank of 1 or 2. Its result is summed over `axes`, and `last` makes y of the total
 * `v`. */
static model_file *forks(int count, const char *axes, const char *last) {
    model_file *file = example_file(17,
                                    "s = Shape x end=1\nc = Equal s [2]\nv0 = Identity x\n"
                                    "graph a\nr = Unsqueeze x [0]\nend r\ngraph b\nend x",
                                    WEFT_SHAPE(WEFT_ANY));
    char lines[200];
    for (int i = 1; i <= count; i++) {
        (void)snprintf(lines, sizeof lines,
                       "z%d = If c then_branch=%%a else_branch=%%b\n"
                       "t%d = ReduceSum z%d %s keepdims=0\nv%d = Add v%d t%d",
                       i, i, i, axes, i, i - 1, i);
        add_nodes(file, lines);
    }
    (void)snprintf(lines, sizeof lines, "v = Identity v%d\n%s", count, last);
    add_nodes(file, lines);
    return file;
}

TEST(forks_have_a_limit_on_depth_and_on_work) {
    /* A sum over two axes rules out one side of each. */
    ck_assert(imports_on_a_small_stack(forks(WF_ONNX_MAX_DEPTH, "[0,1]", "y = Neg v")));
    assert_refused(forks(WF_ONNX_MAX_DEPTH + 1, "[0,1]", "y = Neg v"), WEFT_ERROR_UNSUPPORTED,
                   "nest over the limit of 48 deep");
    assert_refused(forks(40, "", "y = Neg v"), WEFT_ERROR_UNSUPPORTED,
                   "over the limit of 256 passes");
}

/* Each of the 64 ways through the Ifs builds about 24,000 nodes, and then does not fit. */
TEST(the_undone_nodes_of_forks_count_as_work) {
    assert_refused(forks(6, "", "u = Unsqueeze v [0]\nn = LRN u size=4096\ny = Flatten n axis=5"),
                   WEFT_ERROR_UNSUPPORTED, "over the limit of 256 passes");
}

/* Each has a huge result, window or workspace. */
static const char *const huge_values[] = {
    "y = ConstantOfShape [1048576,1048576]",
    "y = Range 0 1099511627776 1",
    "y = Tile [1.0] [1099511627776]",
    "a = Expand 1.0 [1048576,1048576]\ny = ReduceSum a",
    "y = Pad [1.0] [0,1099511627776]",
    "y = OneHot 0 1099511627776 [0.0,1.0]",
    "y = Resize [1.0] - - [1099511627776] mode=cubic",
    "k = Cast [1]@1x1x1 to=1\ny = AveragePool k kernel_shape=[16000000] pads=[8000000,8000060]",
    "k = Cast [1]@1x1x2x2 to=1\ny = Conv k k strides=[1,900000] pads=[0,900000,0,900000]",
};

REPEATED_TEST(huge_values_are_left_to_the_plan, WF_LENGTH(huge_values)) {
    ASSERT_OK(import_cheaply(file_of(huge_values[_i])));
}

TEST(a_long_recurrent_layer_imports_cheaply) {
    const char *nodes = "y = LSTM x [1.0]@1x4x1 [1.0]@1x4x1";
    ASSERT_OK(import_cheaply(example_file(17, nodes, WEFT_SHAPE(70000, 1, 1))));
}

TEST(a_split_into_too_many_parts_is_refused) {
    enum { PARTS = WF_ONNX_BUILT_NODES / 8 };
    model_file *file = new_file(18);
    add_input(file, "x", WEFT_F32, WEFT_SHAPE(1, 1, 1, 1, 1, 1, WEFT_ANY));
    char *line = test_allocate(2 * PARTS + 32, 1), *at = line;
    for (int i = 0; i < PARTS; i++)
        at = stpcpy(at, "- ");
    stpcpy(at, "y = Split x axis=6");
    add_nodes(file, line);
    add_output(file, "y");
    assert_refused(file, WEFT_ERROR_UNSUPPORTED, "expands into more than its limit of 1048592");
}

TEST(folding_stops_and_the_plan_does_the_rest) {
    enum { STEPS = 2 * WF_ONNX_FOLDED_NODES };
    char *line = test_allocate(2 * STEPS + 32, 1), *at = stpcpy(line, "y = Sum");
    for (int i = 0; i < STEPS; i++)
        at = stpcpy(at, " n");
    model_file *file = new_file(17);
    add_nodes(file, "n = Constant value_int=1");
    add_nodes(file, line);
    add_output(file, "y");
    weft_graph *g;
    weft_value *y = import_file(file, NULL, &g)->outputs.items[0];
    ck_assert_str_eq(y->node->op->name, "add");
    weft_executor *executor = test_executor(g, NULL);
    weft_plan *plan = weft_compile(executor, WEFT_INFER, WEFT_VALUES(y), NULL);
    ASSERT_OK(weft_run(plan));
    ASSERT_ELEMENTS(test_fetch(plan, y), 0, STEPS);
    weft_executor_free(executor);
    weft_graph_free(g);
}

TEST(tensors_cannot_read_the_same_bytes_without_end) {
    enum { ELEMENTS = 1 << 18 };
    test_write_file("folder/weights", test_allocate(ELEMENTS, 4), (size_t)4 * ELEMENTS);
    model_file *file = new_file(17);
    for (int i = 0; i < 40; i++) {
        char name[16], location[32];
        (void)snprintf(name, sizeof name, "w%d", i);
        (void)snprintf(location, sizeof location, "%.*sweights", i % 4 * 2, "./././");
        add_external(file, name, WEFT_SHAPE(ELEMENTS), location, "0");
        add_output(file, name);
    }
    assert_refused(file, WEFT_ERROR_UNSUPPORTED, "limit of 16 times the size of its files");
}

/* If each node walked back along its chain, these would take billions of steps. */
REPEATED_TEST(long_chains_are_imported, 2) {
    enum { LINKS = 50000 };
    model_file *file = new_file(17);
    add_input(file, "x", WEFT_F32, WEFT_SHAPE(1, 1));
    add_nodes(file, "one = Constant value_float=1.0\nn0 = MatMul x [2.0]@1x1");
    for (int i = 1; i <= LINKS; i++) {
        char line[64];
        (void)snprintf(line, sizeof line, _i ? "n%d = Mul n%d one" : "n%d = Identity n%d", i,
                       i - 1);
        add_nodes(file, line);
        add_output(file, "n50000");
    }
    weft_onnx_options options = WEFT_ONNX_DEFAULTS;
    for (options.drop_head = 0; options.drop_head <= 1; options.drop_head++) {
        weft_graph *g;
        const weft_model *model = import_file(file, &options, &g);
        ck_assert_str_eq(model->output_names[LINKS - 1], options.drop_head ? "x" : "n50000");
        weft_graph_free(g);
    }
}

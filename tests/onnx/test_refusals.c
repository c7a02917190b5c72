/* Files that are unsupported, inconsistent or damaged. */
#include <unistd.h>

#include "base/arithmetic.h"
#include "base/random.h"
#include "onnx/examples.h"

static model_file *file_of(int opset, const char *nodes) {
    return example_file(opset, nodes, WEFT_SHAPE(WEFT_ANY, 3));
}

TEST(lists_all_that_is_unsupported) {
    model_file *file =
        file_of(17, "a = ImageDecoder x\nb = RoiAlign a\nc = ImageDecoder b\nd = Relu c odd=1\n"
                    "e = Cast d to=8\nf = Resize e coordinate_transformation_mode=odd\n"
                    "g y = Abs f");
    add_input(file, "bytes", WEFT_NO_DTYPE, WEFT_SHAPE(1));
    assert_refused(
        file, WEFT_ERROR_UNSUPPORTED,
        "Weft does not support ImageDecoder; RoiAlign; Relu with odd; the type string; Resize "
        "with coordinate_transformation_mode=odd; output 1 of Abs; the type int16");
}

static const struct {
    int opset;
    weft_status status;
    const char *nodes, *message;
} bad_models[] = {
    {99, WEFT_ERROR_UNSUPPORTED, "y = Relu x", "opset 99"},
    {30, WEFT_ERROR_UNSUPPORTED, "a = Relu x\ny = Softmax a", "support Softmax after opset 29"},
    {30, WEFT_ERROR_UNSUPPORTED, "a = Add x x\ny = Tile a [1,1]", "support Tile after opset 29"},
    {30, WEFT_ERROR_UNSUPPORTED, "y = Relu x slope=2", "support Relu with slope"},
    {30, WEFT_ERROR_FORMAT, "y = Relu x x", "takes at most"},
    {4, WEFT_ERROR_UNSUPPORTED, "y = Reshape x [-1]", "Reshape of opset 4"},
    {17, WEFT_ERROR_UNSUPPORTED, "y = Squeeze x", "y (Squeeze): Weft does not support Squeeze"},
    {17, WEFT_ERROR_FORMAT, "y = Relu z\nz = Relu y", "nothing before it defines its input \"z\""},
    {17, WEFT_ERROR_FORMAT, "y = Relu x\ny = Relu x", "\"y\" is defined twice"},
    {17, WEFT_ERROR_FORMAT, "z = Relu x", "nothing defines the output \"y\""},
    {17, WEFT_ERROR_FORMAT, "y = Add x", "y (Add): its input 1 is missing"},
    {17, WEFT_ERROR_FORMAT, "y = Relu x x", "takes at most 1"},
    {17, WEFT_ERROR_FORMAT, "y = Softmax x axis=1.5", "axis has the wrong type"},
    {17, WEFT_ERROR_FORMAT, "y = ReduceSum x [1,-1]", "axis 1 is repeated"},
    {17, WEFT_ERROR_SHAPE, "y = MatMul x [1.0,2.0]", "MatMul: y (matmul): cannot multiply"},
    {17, WEFT_ERROR_SHAPE, "a y = Split x [1,1] axis=1", "the parts add up to 2"},
    {17, WEFT_ERROR_SHAPE, "a y = Split x [1,-1] axis=1", "cannot be -1"},
    {17, WEFT_ERROR_FORMAT, "a y = Split x [3] axis=1", "a length for each of its 2 outputs"},
    {17, WEFT_ERROR_ARGUMENT, "y = LayerNormalization x [1.0] epsilon=-1.0", "epsilon must be"},
    {17, WEFT_ERROR_FORMAT, "y = Reshape x [1.0]", "must hold integers"},
    {17, WEFT_ERROR_FORMAT, "y = ReduceSum x [0,1,2]", "3 items, but at most 2 fit"},
    {17, WEFT_ERROR_SHAPE, "y = Softmax x axis=2", "axis 2"},
    {17, WEFT_ERROR_UNSUPPORTED, "y = Pad x [0,0,0,0] mode=mirror", "mode=mirror"},
    {17, WEFT_ERROR_FORMAT, "y = Pad x [0,0]", "it needs 4 pads"},
    {17, WEFT_ERROR_FORMAT, "y = Einsum x equation=ijk", "does not fit its operands"},
    {17, WEFT_ERROR_FORMAT, "y = Resize x - [1.0,0.0]", "a scale must be positive"},
    {17, WEFT_ERROR_UNSUPPORTED, "y = MaxPool x kernel_shape=[1]", "MaxPool over 0 axes"},
    {17, WEFT_ERROR_FORMAT, "a = Unsqueeze x [0]\ny = MaxPool a kernel_shape=[1] strides=[0]",
     "0 is out of range for its strides"},
    {17, WEFT_ERROR_FORMAT, "y = STFT x 1 [1.0] 2", "a window of 1 does not fit frames of 2"},
    {20, WEFT_ERROR_FORMAT, "y = GridSample x x", "does not fit its image"},
    {17, WEFT_ERROR_UNSUPPORTED, "y = RNN x x x activations={Tanhh}", "other than Tanh or Relu"},
    {17, WEFT_ERROR_UNSUPPORTED, "y = LSTM x x x input_forget=1", "input_forget"},
    {17, WEFT_ERROR_UNSUPPORTED, "y = GRU x x x activations={Relu}", "other than the default"},
    {17, WEFT_ERROR_UNSUPPORTED, "y = GRU x x x", "weights of a dynamic shape"},
    {17, WEFT_ERROR_FORMAT, "y = GRU x x [1.0]", "do not fit its hidden_size"},
    {17, WEFT_ERROR_UNSUPPORTED, "y = Dropout x 0.5 x", "training_mode that is not a constant"},
    {17, WEFT_ERROR_UNSUPPORTED, "a y = Dropout x 0.5 1", "training_mode with a mask"},
    {17, WEFT_ERROR_UNSUPPORTED, "y = LpPool x ceil_mode=1", "LpPool with ceil_mode"},
    {17, WEFT_ERROR_UNSUPPORTED, "y = Resize [1,2] - [2.0] mode=linear", "interpolating integers"},
    {17, WEFT_ERROR_FORMAT, "y = Conv [1.0]@1x1x3 [1.0]@1x1x2 kernel_shape=[3]",
     "not that of its weight"},
    {17, WEFT_ERROR_FORMAT, "y = Tile x [2]", "a count for each of 2 axes"},
    {17, WEFT_ERROR_FORMAT, "y = GatherND x [0,0,0]", "fits the rank of its data"},
    {17, WEFT_ERROR_FORMAT, "y = Gemm x [1.0]", "must be matrices"},

    /* Invalid files for which some result could be computed */
    {17, WEFT_ERROR_FORMAT, "y = OneHot [1] -1 [0,1]", "depth must be positive, not -1"},
    {17, WEFT_ERROR_FORMAT, "y = OneHot [1] 3 [0,1,2]", "needs two values"},
    {15, WEFT_ERROR_FORMAT, "y a b c d = BatchNormalization x [1.0]@3 [0.0]@3 [0.0]@3 [1.0]@3",
     "statistics among its outputs, but no training_mode"},
    {17, WEFT_ERROR_FORMAT, "y = Concat x x", "it has no axis"},
    {17, WEFT_ERROR_FORMAT, "y = BitShift [1] [1]", "it has no direction"},
    {17, WEFT_ERROR_FORMAT, "y = Softmax x axis=0 axis=1", "the attribute axis twice"},
    {17, WEFT_ERROR_FORMAT, "y = ReduceSum x [0] axes=[1]", "both as an input and as an attribute"},
    {17, WEFT_ERROR_FORMAT, "y = ReduceSum x keepdims=2", "keepdims must be 0 or 1"},
    {17, WEFT_ERROR_FORMAT, "y = Constant value_int=1 value_float=2.0", "more than one value"},
    {17, WEFT_ERROR_FORMAT, "y = Gemm x [1.0]@3x1 [1.0,2.0]", "does not broadcast to [?, 1]"},
    {17, WEFT_ERROR_FORMAT, "y = LayerNormalization x [1.0]@2x1x3", "does not broadcast"},
    {30, WEFT_ERROR_UNSUPPORTED, "y = PRelu x x", "PRelu after opset 29"},
    {17, WEFT_ERROR_FORMAT, "y = Einsum [1.0]@2x3 equation=ii->i", "differ in length"},
    {17, WEFT_ERROR_SHAPE, "y = Einsum [1.0]@2x3 [1.0]@3x2 equation=ij,ij->", "i has length 2"},
    {17, WEFT_ERROR_FORMAT, "y = EyeLike [1.0]@2x2x2", "must be a matrix"},
    {17, WEFT_ERROR_FORMAT, "y = ScatterND x [0]@1x1 [1.0]@1x2", "do not fit its data"},
    {18, WEFT_ERROR_FORMAT, "y = CenterCropPad x [2]", "a length for every axis"},
    {17, WEFT_ERROR_SHAPE, "y = Resize x - - [2,-3]", "cannot be -3"},
    {17, WEFT_ERROR_FORMAT, "y = RNN [1.0]@1x1x1 [1.0]@1x1x1 [1.0]@1x1x1 - - [1.0]@1x1x1x1",
     "states must have rank 3"},
    {24, WEFT_ERROR_FORMAT, "y = Attention x x x - x", "both past_key and past_value"},
    {24, WEFT_ERROR_FORMAT, "y = Attention x x x - x x [1]", "both past_key and nonpad_kv_seqlen"},
};

REPEATED_TEST(names_the_cause, WF_LENGTH(bad_models)) {
    assert_refused(file_of(bad_models[_i].opset, bad_models[_i].nodes), bad_models[_i].status,
                   bad_models[_i].message);
}

static const char *const counted_by_n[] = {"y = OneHot [1] n [0,1]", "y = TopK [1.0,2.0] n",
                                           "y = Resize [1.0,2.0] - - n"};

REPEATED_TEST(a_fed_count_cannot_be_negative, WF_LENGTH(counted_by_n)) {
    model_file *file = new_file(17);
    add_input(file, "n", WEFT_I64, WEFT_SHAPE(1));
    add_nodes(file, counted_by_n[_i]);
    add_output(file, "y");
    weft_graph *g;
    const weft_model *model = import_file(file, NULL, &g);
    const test_feed *feeds =
        FEEDS({model->inputs.items[0], TENSOR_OF(WEFT_I64, WEFT_SHAPE(1), -1)});
    ASSERT_FAILS(test_try(g, model->outputs.items[0], feeds), WEFT_ERROR_SHAPE, "cannot be -1");
    weft_graph_free(g);
}

TEST(an_output_has_its_declared_type) {
    enum { INT64 = 7 };
    model_file *file = file_of(17, "y = Relu x");
    message tensor = {0}, type = {0}, output = {0};
    put_integer(&tensor, 1, INT64);
    put_message(&type, 1, &tensor);
    put_text(&output, 1, "y");
    put_message(&output, 2, &type);
    put_message(&file->graph, 12, &output);
    assert_refused(file, WEFT_ERROR_FORMAT, "\"y\" is declared int64, but its node gives f32");
}

TEST(an_initializer_needs_its_elements) {
    model_file *file = file_of(17, "y = Add x w");
    add_misshapen(file, "w", WEFT_SHAPE(1000000000, 3), 12);
    assert_refused(file, WEFT_ERROR_FORMAT,
                   "initializer \"w\": f32 [1000000000, 3] needs 12000000000 bytes, but it has 12");
}

static void refuse_external(const char *location, const char *offset, weft_status status,
                            const char *part) {
    model_file *file = file_of(17, "y = Add x w");
    add_external(file, "w", WEFT_SHAPE(3), location, offset);
    assert_refused(file, status, part);
}

TEST(external_data_stays_inside_the_folder) {
    const float zeros[3] = {0};
    const char *outside = test_write_file("folder2/weights", zeros, sizeof zeros);
    test_write_file("folder/weights", zeros, sizeof zeros);
    refuse_external("../folder2/weights", "0", WEFT_ERROR_FORMAT, "outside the model's folder");
    refuse_external(outside, "0", WEFT_ERROR_FORMAT, "outside the model's folder");
#ifdef _WIN32
    refuse_external("..\\folder2\\weights", "0", WEFT_ERROR_FORMAT, "outside the model's folder");
#else
    ck_assert_int_eq(symlink(outside, test_path("folder/link")), 0);
    refuse_external("link", "0", WEFT_ERROR_FORMAT, "outside the model's folder");
#endif
    refuse_external("absent", "0", WEFT_ERROR_IO, "external data \"absent\": cannot open");
    refuse_external("weights", "4", WEFT_ERROR_FORMAT, "truncated");
    refuse_external("weights", "-4", WEFT_ERROR_FORMAT, "is no number of bytes");
}

static const message *varied_model(void) {
    return file_bytes(file_of(
        18, "s = Shape x\nn = Slice s [0] [1]\nt = Concat n [1,1,3] axis=0\na = Reshape x t\n"
            "b = Resize a - [1.0,1.0,2.0,2.0] mode=linear\nc = Pad b [0,0,1,1,0,0,0,0]\n"
            "d = AveragePool c kernel_shape=[2,2] strides=[1,2]\ne f = Split d [1,2] axis=3\n"
            "g = Einsum e f equation=abcd,abce->ade\nh = LayerNormalization g [1.0,2.0]\n"
            "i = Gather h [0,-1] axis=2\ny = ReduceL2 i [1] keepdims=0"));
}

TEST(every_truncation_is_named) {
    const message *whole = varied_model();
    for (size_t size = 1; size < whole->size; size++) {
        weft_graph *g = weft_graph_new();
        weft_import_onnx_from_memory(g, whole->bytes, size, NULL);
        ASSERT_FAILS(weft_graph_status(g), WEFT_ERROR_FORMAT, "truncated");
        weft_graph_free(g);
    }
}

TEST(other_files_are_named) {
    const char *const cases[][2] = {{test_write_file("empty", "", 0), "it is empty"},
                                    {test_write_file("text", "version 1", 9), "not an ONNX model"},
                                    {test_path("absent"), "cannot open"},
                                    {NULL, "the path is NULL"}};
    for (size_t i = 0; i < WF_LENGTH(cases); i++) {
        weft_graph *g = weft_graph_new();
        ck_assert_ptr_null(weft_import_onnx(g, cases[i][0], NULL));
        ASSERT_MESSAGE(cases[i][1]);
        weft_graph_free(g);
    }
}

TEST(a_damaged_file_is_imported_or_refused) {
    const message *whole = varied_model();
    int imported = 0;
    for (uint64_t trial = 0; trial < 1500; trial++) {
        message damaged = {memcpy(test_allocate(whole->size, 1), whole->bytes, whole->size),
                           whole->size};
        const uint64_t bits = wf_random_bits(6, trial);
        damaged.bytes[(bits >> 8) % whole->size] ^= (uint8_t)(1U << bits % 8);
        weft_graph *g = weft_graph_new();
        const bool built = weft_import_onnx_from_memory(g, damaged.bytes, damaged.size, NULL);
        ck_assert(built == (weft_graph_status(g) == WEFT_OK));
        ck_assert(built || strncmp(weft_last_error(), "memory: ", 8) == 0);
        imported += built;
        weft_graph_free(g);
    }
    ck_assert(imported > 0 && imported < 1500);
}

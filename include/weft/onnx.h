/* Importing ONNX models. The result is ordinary nodes of the graph, so it can be differentiated,
 * trained and built upon. docs/onnx.md lists the ops and says how each is read.
 *
 *     weft_onnx_options options = WEFT_ONNX_DEFAULTS;
 *     options.drop_head = 1;
 *     const weft_model *model = weft_import_onnx(graph, "resnet18.onnx", &options);
 *     if (model)
 *         logits = weft_nn_linear(graph, "head", model->outputs.items[0], 10, NULL);
 *
 * Inputs, outputs and variables get their ONNX names, within the current scope, for weft_find().
 * So does each value in between that the import keeps. Float initializers become parameters,
 * running statistics become buffers, and dynamic dimensions become WEFT_ANY.
 *
 * If the graph already has a value with the name of one of the model's inputs, the model reads
 * that one. This fixes a dynamic dimension, or puts nodes of the caller's in front of the model. */
#ifndef WEFT_ONNX_H
#define WEFT_ONNX_H

#include <weft/model.h>

typedef struct weft_onnx_options {
    size_t size;
    /* The ONNX names of any of the model's values, to import in place of its outputs; or NULL.
     * Nodes and initializers that the outputs do not need are always left out. */
    const char *const *outputs;
    size_t output_count;
    /* Non-zero replaces each output by the features that its last layer reads: the first input of
     * the nearest Gemm, MatMul or Conv that has weights. */
    int32_t drop_head;
    /* Non-zero: BatchNormalization uses its running statistics in WEFT_TRAIN too. */
    int32_t freeze_statistics;
    /* Where external data files lie. NULL: beside the model's file; from memory, nowhere. A file
     * outside this folder is refused, whether a path or a link leads there. */
    const char *data_folder;
} weft_onnx_options;

#define WEFT_ONNX_DEFAULTS                                                                         \
    { sizeof(weft_onnx_options), NULL, 0, 0, 0, NULL }

/* These are builders: a failure returns NULL and becomes the graph's error. It is WEFT_ERROR_IO if
 * a file cannot be read, WEFT_ERROR_FORMAT if it is damaged or inconsistent, and
 * WEFT_ERROR_UNSUPPORTED, with every such op and type listed, if Weft lacks what the model needs.
 * The graph owns the result, whose names are the file's, without the scope. Neither the file nor
 * the memory is used after the call. */
WEFT_API const weft_model *weft_import_onnx(weft_graph *graph, const char *path,
                                            const weft_onnx_options *options);
WEFT_API const weft_model *weft_import_onnx_from_memory(weft_graph *graph, const void *bytes,
                                                        size_t size,
                                                        const weft_onnx_options *options);

#endif

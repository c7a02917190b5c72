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
 * that one. This fixes a dynamic dimension, or puts nodes of the caller's in front of the model. An
 * input that has an initializer as its default is fed only if weft_input() has declared it so. */
#ifndef WEFT_ONNX_H
#define WEFT_ONNX_H

#include <weft/model.h>

/* Two initializers that were one weight before the export. The twin must hold the elements of the
 * kept one, or their transpose. Its readers then read the kept one. The options `trained` and
 * `frozen` may name either. */
typedef struct weft_onnx_tie {
    const char *kept, *twin;
} weft_onnx_tie;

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
     * outside this folder is refused, whether a path or a link leads there. If this is NULL and the
     * model's file is a link, links may also lead into the folder of the real file. */
    const char *data_folder;

    /* What trains, which a file does not say. Each list holds names of initializers, with a shell's
     * wildcards, as in "*.lora_B.*". One that matches nothing is an error.
     *
     * If any are listed as `trained`, only those become parameters. The other weights become
     * buffers, and so do all that are `frozen`. */
    const char *const *trained;
    size_t trained_count;
    const char *const *frozen;
    size_t frozen_count;
    /* Weights that the exporter stored once only because they were equal. Each reader gets a copy,
     * under the name that the file has for it, or else "NAME#2", "NAME#3" and so on. */
    const char *const *separate;
    size_t separate_count;
    const weft_onnx_tie *ties;
    size_t tie_count;

    /* These two are optional, and get `user_data`. Their text lasts until they return. They must
     * not use the graph.
     *
     * Called at the end of the import for each parameter that may need `separate` or `ties`,
     * and during it for each side of an If that is left out because its shapes cannot fit. */
    void (*report_warning)(void *user_data, const char *text);
    /* Called for each tensor that has external data, whether or not the import needs it, with the
     * file's real path. A file that is missing or would be refused is left out. */
    void (*report_data_file)(void *user_data, const char *path);
    void *user_data;

    /* Non-zero reads the floats of Constant nodes as initializers, each with the name of its node's
     * output, so that weights that an exporter stored in that way can be trained. */
    int64_t train_constants;
    /* Optional, and like the callbacks above. Called for each entry of the model's metadata. */
    void (*report_metadata)(void *user_data, const char *key, const char *text);
} weft_onnx_options;

#define WEFT_ONNX_DEFAULTS                                                                         \
    {                                                                                              \
        sizeof(weft_onnx_options), NULL, 0, 0, 0, NULL, NULL, 0, NULL, 0, NULL, 0, NULL, 0, NULL,  \
            NULL, NULL, 0, NULL                                                                    \
    }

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

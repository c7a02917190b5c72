/* Writing a model as ONNX, for other runtimes. docs/onnx-export.md says what each op becomes.
 *
 *     weft_model model = WEFT_MODEL_DEFAULTS;
 *     model.outputs = WEFT_VALUES(logits);
 *     weft_status status = weft_export_onnx(executor, &model, "model.onnx", NULL);
 *
 * The file computes what a plan in WEFT_INFER does, with the executor's present weights. Dynamic
 * dimensions stay dynamic, and the outputs may be gradients. */
#ifndef WEFT_ONNX_EXPORT_H
#define WEFT_ONNX_EXPORT_H

#include <weft/model.h>

typedef struct weft_export_onnx_options {
    size_t size;
    /* If the weights have more bytes than this in all, those of 1 KiB or more go to a second file,
     * whose path is the model's with ".data" added. */
    int64_t most_inline_bytes;
    /* Notes to store as the model's metadata. No two may have the same key. */
    const weft_metadata *metadata;
    size_t metadata_count;
} weft_export_onnx_options;

#define WEFT_EXPORT_ONNX_DEFAULTS                                                                  \
    { sizeof(weft_export_onnx_options), INT64_C(1) << 30, NULL, 0 }

/* `model` is as for weft_save_model(), and `options` may be NULL. An op that ONNX cannot express is
 * WEFT_ERROR_UNSUPPORTED, with its name. No file is replaced until all have been written. */
WEFT_API weft_status weft_export_onnx(weft_executor *executor, const weft_model *model,
                                      const char *path, const weft_export_onnx_options *options);

/* Sets `*size` to the model's size. `bytes` may be NULL, to learn only that. Otherwise a capacity
 * that is too small is WEFT_ERROR_ARGUMENT. All the weights are in the model. */
WEFT_API weft_status weft_export_onnx_to_memory(weft_executor *executor, const weft_model *model,
                                                void *bytes, size_t capacity, size_t *size);

#endif

/* Exports a model that a fuzzer made, and imports the file. Either step may be refused, but an
 * import that succeeds must have the model's outputs. */
#ifndef FUZZ_EXPORT_GRAPH_H
#define FUZZ_EXPORT_GRAPH_H

#include "fuzz.h"

/* `empty` is a graph for the import. */
static inline void export_and_import(weft_executor *executor, const weft_model *model,
                                     weft_graph *empty) {
    static char file[1 << 20];
    size_t size = 0;
    if (weft_export_onnx_to_memory(executor, model, file, sizeof file, &size))
        return;
    const weft_model *imported = weft_import_onnx_from_memory(empty, file, size, NULL);
    if (!imported)
        return;
    REQUIRE(imported->outputs.count >= model->outputs.count);
    for (size_t i = 0; i < model->outputs.count; i++)
        REQUIRE(weft_value_dtype(imported->outputs.items[i]) ==
                weft_value_dtype(model->outputs.items[i]));
}

#endif

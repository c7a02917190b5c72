/* Saved graphs: a model's nodes and weights in one safetensors file, which loads with no
 * model-building code. docs/formats.md says what the file holds.
 *
 *     weft_graph *graph = weft_graph_new();
 *     weft_executor *executor = weft_executor_new(graph, NULL);
 *     const weft_model *model = weft_load_model(graph, executor, "model.safetensors", NULL);
 *     weft_plan *plan = model ? weft_compile(executor, WEFT_INFER, model->outputs, NULL) : NULL;
 *
 * The file is a checkpoint too, so weft_load() takes its weights into any executor. */
#ifndef WEFT_MODEL_H
#define WEFT_MODEL_H

#include <weft/checkpoint.h>

/* What goes into a model and what comes out, in order. */
typedef struct weft_model {
    size_t size;
    /* To save, `inputs` may be empty, for those that the outputs need, oldest first. */
    weft_values inputs, outputs;
    /* One name per value. To save, either may be NULL, for each value's first name; an output that
     * has none is then "output_0", "output_1" and so on. */
    const char *const *input_names, *const *output_names;
    /* NULL, or at [i * WEFT_MAX_RANK + axis] the name of that dimension of input i, such as
     * "batch", or "". An import or a load gives the file's. A save ignores this list, and keeps the
     * names that the inputs have in the graph: see weft_name_dimension(). */
    const char *const *dimension_names;
} weft_model;

#define WEFT_MODEL_DEFAULTS                                                                        \
    { sizeof(weft_model), {NULL, 0}, {NULL, 0}, NULL, NULL, NULL }

/* As weft_save() and weft_save_to_memory(), but the file holds the nodes that the model's outputs
 * depend on, and only the variables among those. */
WEFT_API weft_status weft_save_model(weft_executor *executor, const weft_model *model,
                                     const char *path, const weft_save_options *options);
WEFT_API weft_status weft_save_model_to_memory(weft_executor *executor, const weft_model *model,
                                               void *bytes, size_t capacity, size_t *size,
                                               const weft_save_options *options);

typedef struct weft_load_model_options {
    size_t size;
    /* Names of any of the file's values, to give in place of its outputs; or NULL. Nodes and
     * weights that they do not need are left out: an old head, say. */
    const char *const *outputs;
    size_t output_count;
    /* Non-zero has an executor on the CPU read large weights where they lie: in the file, which is
     * mapped, or in the given memory. It never writes there, and copies a weight to change it.
     *
     * Those bytes must then stay as they are until the executor is freed. If they are overwritten,
     * results are wrong. If the file is cut short or cannot be read, the system ends the process.
     * Removing the file, or saving over it with Weft, does no harm, but Windows may refuse it. */
    int64_t map_weights;
} weft_load_model_options;

#define WEFT_LOAD_MODEL_DEFAULTS                                                                   \
    { sizeof(weft_load_model_options), NULL, 0, 0 }

/* Adds the file's nodes to `graph`, and reads its weights straight into `executor`, which is one of
 * that graph's, or NULL to read none. The graph owns the result. Neither the file nor the memory is
 * used after the call, unless the option `map_weights` is set.
 *
 * Values get their saved names, within the current scope. If the graph already has a value with the
 * name of one of the inputs, the model reads that one. Register user ops first. Variables keep
 * their initialisers, but a weight that began as WEFT_INIT_COPY has no value until one is loaded.
 *
 * These are builders: a failure returns NULL, becomes the graph's error and changes no variable. It
 * is WEFT_ERROR_IO if the file cannot be read; WEFT_ERROR_FORMAT if it is damaged, holds no graph
 * or has a variable whose name is taken; WEFT_ERROR_UNSUPPORTED, with their names, for ops or
 * attributes that the graph does not know; and WEFT_ERROR_BUSY as for weft_load(). */
WEFT_API const weft_model *weft_load_model(weft_graph *graph, weft_executor *executor,
                                           const char *path,
                                           const weft_load_model_options *options);
WEFT_API const weft_model *weft_load_model_from_memory(weft_graph *graph, weft_executor *executor,
                                                       const void *bytes, size_t size,
                                                       const weft_load_model_options *options);

#endif

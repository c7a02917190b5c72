/* Changing a model that has been imported, loaded or built: replacing its values, and low-rank
 * adapters (LoRA). docs/fine-tuning.md has whole examples.
 *
 * Nodes never change. So each function here builds again the nodes that follow from its change, and
 * gives a new model that the graph owns. The old model still works, and shares its variables with
 * the new one. Names of computed values and of state move to the new model, for weft_find(). */
#ifndef WEFT_FINETUNE_H
#define WEFT_FINETUNE_H

#include <weft/model.h>

/* The model with replacements.items[i] in place of values.items[i], which may be any weight, input
 * or computed value that its outputs depend on. A replacement has the type and shape of its value,
 * and may be computed from it:
 *
 *     weft_value *pruned = weft_mul(g, weight, mask);
 *     model = weft_replace(g, model, WEFT_VALUES(weight), WEFT_VALUES(pruned));
 *
 * A computed replacement sees the replacements of all values that are older than its own. The new
 * model lists the inputs that it has come to need, and drops those that it has ceased to need.
 * This is a builder: see weft/graph.h. */
WEFT_API const weft_model *weft_replace(weft_graph *graph, const weft_model *model,
                                        weft_values values, weft_values replacements);

/* ---- Low-rank adapters ----
 *
 * A layer is a product of any value with a weight matrix: a variable, or integers behind
 * weft_dequantize(). An adapter adds (alpha / rank) x A' B' to the layer's result. A is the
 * parameter "LAYER.lora_A.weight" [rank, in], which starts as a linear layer's weight does, and B
 * is "LAYER.lora_B.weight" [out, rank], which starts as zeros.
 *
 * Names are matched and made within the current scope. */

typedef struct weft_lora_options {
    size_t size;
    /* The layers to adapt. Each pattern has a shell's wildcards, and fits a whole name or what
     * follows any of its dots, as "q_lin" fits "layer.0.attention.q_lin". A layer has the names of
     * its weight, its bias and its node. A pattern that matches nothing is an error. */
    const char *const *targets;
    size_t target_count;
    /* Patterns for the whole names of variables to train in full and to save with the adapters,
     * such as "classifier.*". They get no adapter, and a buffer among them is only saved. */
    const char *const *trained;
    size_t trained_count;
    int64_t rank;
    double alpha;
    double dropout; /* on the x that A reads */
} weft_lora_options;

#define WEFT_LORA_DEFAULTS                                                                         \
    { sizeof(weft_lora_options), NULL, 0, NULL, 0, 8, 8, 0 }

/* The library's struct, which the graph owns. Pass on its address, and not that of a copy. */
typedef struct weft_lora {
    size_t size;
    const weft_model *model; /* with the adapters */
    /* Each layer's A and B, and then those of `trained`. To leave the other weights as they are,
     * give this list to the optimizer as its `parameters`. */
    weft_values parameters;
} weft_lora;

/* A builder. The new model starts with the results of the old one. */
WEFT_API const weft_lora *weft_add_lora(weft_graph *graph, const weft_model *model,
                                        const weft_lora_options *options);

/* Writes adapter_model.safetensors and adapter_config.json, as Hugging Face's PEFT library does, to
 * a folder that exists. Each file is replaced in one step. The errors are those of weft_save(). */
WEFT_API weft_status weft_save_lora(weft_executor *executor, const weft_lora *lora,
                                    const char *folder);

/* Adds the adapters of such a folder, and reads them into `executor`, along with the weights that
 * were trained in full. This is a builder, which fails as weft_load_model() does. A tensor that has
 * no place in the model is WEFT_ERROR_FORMAT, and a variant such as DoRA WEFT_ERROR_UNSUPPORTED. */
WEFT_API const weft_lora *weft_load_lora(weft_graph *graph, weft_executor *executor,
                                         const weft_model *model, const char *folder);

/* A model with no adapters that gives the adapted one's results in this executor. Each adapter is
 * added to its weight, and its B becomes zero, so save the adapters first. A weight that is
 * quantised, or that the model also reads in another way, stays as it is, and so does its adapter.
 * Their sum goes to the new parameter "LAYER.merged_weight", which is NaN in other executors.
 *
 * This builds nodes, and then runs a plan, so it cannot be part of an attempt. A failure returns
 * NULL and changes no variable. One of the run, such as WEFT_ERROR_BUSY, is not the graph's. */
WEFT_API const weft_model *weft_merge_lora(weft_graph *graph, weft_executor *executor,
                                           const weft_lora *lora);

#endif

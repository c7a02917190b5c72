/* Low-rank adapters. An adapter belongs to a matrix, and serves every product that reads it:
 *
 *     y = x W' + b + (alpha / rank) (x A') B'
 *
 * The sum W + (alpha / rank) B A is never formed before a merge. So W stays packed, and a training
 * step computes no gradient of its size.
 *
 *     layers.c                finds the matrices, and gives each the name of its layer
 *     lora.c                  builds the adapters
 *     merge.c                 adds them to the weights
 *     formats/lora_files.c    saves and loads them */
#ifndef WF_NN_FINETUNE_LORA_H
#define WF_NN_FINETUNE_LORA_H

#include <weft/finetune.h>

#include "nn/rebuild.h"

#define WF_LORA_A_SUFFIX ".lora_A.weight"
#define WF_LORA_B_SUFFIX ".lora_B.weight"

typedef struct wf_adapter {
    weft_value *matrix;     /* a variable, or a result of "dequantize" */
    bool is_transposed;     /* the matrix is [in, out] for the first product that reads it */
    bool has_other_readers; /* the model does more with it than to multiply by it */
    bool is_wanted;
    const char *layer; /* its name, without the current scope */
    weft_value *a, *b;
} wf_adapter;

typedef struct wf_layer_product {
    wf_adapter *adapter;
    weft_value *original; /* the result in the old model */
    bool is_transposed;   /* the matrix is [in, out] for this product */
    /* In the adapted model: the result before and after the adapter's is added. */
    weft_value *plain, *sum;
} wf_layer_product;

/* A hash of the weights that a merge has changed, as it left them. */
typedef struct wf_merge_record {
    uint64_t hash;
    const struct wf_merge_record *earlier;
} wf_merge_record;

typedef struct wf_lora {
    weft_lora shown; /* comes first, so that the caller's pointer finds the rest */
    weft_graph *graph;
    const char *scope; /* that it was built in, or NULL */
    int64_t rank;
    double alpha, dropout;
    wf_adapter *adapters;
    wf_layer_product *products;
    size_t adapter_count, product_count;
    weft_values saved; /* each A and B, and then the variables that are trained in full */
    /* Both are built by the first merge. */
    const weft_model *merged;
    weft_value *merge;
    _Atomic(const wf_merge_record *) latest_merge; /* in any executor */
    char layer_list[400]; /* the model's first layers, chosen or not, for a message */
} wf_lora;

/* Says, by their names within the current scope, which layers to adapt and which variables to
 * train in full. Each is asked about all its names. */
typedef struct wf_lora_choice {
    bool (*adapts)(void *context, const char *name);
    bool (*trains)(void *context, const char *name);
    void *context;
} wf_lora_choice;

/* Of the options, this reads only the numbers. The result may have no adapters. */
weft_status wf_build_lora(weft_graph *graph, const weft_model *model,
                          const weft_lora_options *options, const wf_lora_choice *choice,
                          wf_lora **lora);

/* Lists the chosen adapters and their products in `lora`, with no variables yet. `r` is a rebuild
 * of `model` that has begun. */
weft_status wf_find_layers(const wf_rebuild *r, const weft_model *model,
                           const wf_lora_choice *choice, wf_lora *lora);

/* Passes a value through the gates that a layer's product reads its matrix through. Its gradient is
 * then zero in a plan that does not take that side of a branch, where it would else be missing. */
weft_value *wf_gate_like_matrix(const wf_rebuild *r, weft_value *value, const wf_node *product);

/* Whether the value is a variable that is to be trained in full. */
bool wf_is_trained_in_full(const wf_lora_choice *choice, const weft_value *value);

/* Refuses NULL, and an executor that belongs to another graph than the adapters. */
weft_status wf_check_lora(const weft_executor *executor, const weft_lora *lora);

/* Refuses an executor whose weights are as a merge left them, since its adapters no longer lead
 * from the original model to the trained one. The weights tell, and not the executor, so this
 * follows them through checkpoints. */
weft_status wf_check_not_merged(weft_executor *executor, const wf_lora *lora, wf_region *scratch);

#endif

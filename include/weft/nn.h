/* Layers: builders (see weft/graph.h) that own parameters, with PyTorch's names, layouts and
 * initialisers. A layer called NAME creates NAME.weight and so on, so each needs a name of its own,
 * unless it is to share them: see weft_sharing_begin(). Norm and convolution layers are in
 * weft/norm.h and weft/conv.h. docs/models.md has examples. */
#ifndef WEFT_NN_H
#define WEFT_NN_H

#include <weft/graph.h>

typedef struct weft_linear_options {
    size_t size;
    /* NULL: uniform within 1 / sqrt(inputs). */
    const weft_initializer *weight_initializer, *bias_initializer;
    int32_t bias;     /* 0 leaves it out */
    int32_t reserved; /* zero */
} weft_linear_options;

#define WEFT_LINEAR_DEFAULTS                                                                       \
    { sizeof(weft_linear_options), NULL, NULL, 1, 0 }

/* Maps the last axis of x, whose length must be known, to `outputs` features. Owns NAME.weight,
 * [outputs, inputs], and NAME.bias, of x's type. */
WEFT_API weft_value *weft_nn_linear(weft_graph *graph, const char *name, weft_value *x,
                                    int64_t outputs, const weft_linear_options *options);

typedef struct weft_embedding_options {
    size_t size;
    const weft_initializer *weight_initializer; /* NULL: standard normal */
    weft_dtype dtype;
    int32_t reserved; /* zero */
    /* NULL, or the index of a row that gets no gradient from this layer. It starts as zeros, unless
     * the initializer copies a tensor. A negative one counts from the end. */
    const int64_t *padding_idx;
} weft_embedding_options;

#define WEFT_EMBEDDING_DEFAULTS                                                                    \
    { sizeof(weft_embedding_options), NULL, WEFT_F32, 0, NULL }

/* Owns NAME.weight, [vocabulary, width], and looks up `indices` in it as weft_embedding() does. */
WEFT_API weft_value *weft_nn_embedding(weft_graph *graph, const char *name, weft_value *indices,
                                       int64_t vocabulary, int64_t width,
                                       const weft_embedding_options *options);

/* ---- Attention, on [..., sequence, width]: PyTorch's batch_first ---- */

typedef struct weft_multihead_options {
    size_t size;
    /* NULL, or as in weft_attention(): it broadcasts to [..., heads, queries, keys], and a bool one
     * is true where a query may see a key. PyTorch's layer has that the other way round. A NaN or
     * an infinity in the padding that it hides counts as 0. */
    weft_value *mask;
    int32_t causal;
    int32_t bias;   /* 0 leaves the biases out */
    double dropout; /* on the attention weights */
    /* With a position, keys and values go through caches of this capacity: see weft/kv_cache.h. */
    weft_value *cache_position;
    int64_t cache_capacity;
    /* Of the weights that project the inputs, and of out_proj.weight. NULL: PyTorch's. */
    const weft_initializer *input_initializer, *output_initializer;
} weft_multihead_options;

#define WEFT_MULTIHEAD_DEFAULTS                                                                    \
    { sizeof(weft_multihead_options), NULL, 0, 1, 0, NULL, 0, NULL, NULL }

/* torch.nn.MultiheadAttention. Give one value three times for self-attention. The widths must be
 * known, and `heads` must divide the queries'. Owns NAME.in_proj_weight (or, if the widths differ,
 * q_proj_weight, k_proj_weight and v_proj_weight), in_proj_bias, out_proj.weight and out_proj.bias.
 */
WEFT_API weft_value *weft_nn_multihead_attention(weft_graph *graph, const char *name,
                                                 weft_value *query, weft_value *key,
                                                 weft_value *value, int64_t heads,
                                                 const weft_multihead_options *options);

typedef struct weft_transformer_options {
    size_t size;
    /* These four are the attention's: see weft_multihead_options. */
    weft_value *mask;
    weft_value *cache_position;
    int64_t cache_capacity;
    int32_t causal;

    int32_t norm_first; /* 1 normalises what goes into each half, and not what comes out */
    int32_t bias;       /* 0 leaves out every bias, those of the norms too */
    int32_t reserved;   /* zero */
    double dropout;
    double epsilon;                                              /* of the norms */
    weft_value *(*activation)(weft_graph *graph, weft_value *x); /* weft_gelu, say. NULL: ReLU */
    /* Of in_proj_weight and linear1.weight, and of out_proj.weight and linear2.weight, which feed
     * the residual sums. NULL: PyTorch's. */
    const weft_initializer *input_initializer, *output_initializer;
} weft_transformer_options;

#define WEFT_TRANSFORMER_DEFAULTS                                                                  \
    { sizeof(weft_transformer_options), NULL, NULL, 0, 0, 0, 1, 0, 0.1, 1e-5, NULL, NULL, NULL }

/* torch.nn.TransformerEncoderLayer: self-attention, then a perceptron with `hidden` features, each
 * with a residual sum and a LayerNorm. With `causal` and `norm_first` it is GPT's block. Owns the
 * layers NAME.self_attn, linear1, linear2, norm1 and norm2. */
WEFT_API weft_value *weft_nn_transformer_block(weft_graph *graph, const char *name, weft_value *x,
                                               int64_t heads, int64_t hidden,
                                               const weft_transformer_options *options);

/* ---- Recurrent layers ---- */

typedef struct weft_recurrent_options {
    size_t size;
    int64_t layers;
    int32_t bidirectional;
    int32_t batch_first; /* 1: x and the result are [batch, steps, ...] */
    int32_t bias;        /* 0 leaves the biases out */
    int32_t reserved;    /* zero */
    double dropout;      /* between layers */
    /* [layers * directions, batch, width], or NULL for zeros. Only an LSTM has a cell state. */
    weft_value *initial_hidden, *initial_cell;
    /* NULL, or each sequence's length: i32 or i64, [batch]. As with PyTorch's packed sequences,
     * steps past it give zeros and leave the state alone, and x may hold anything there. Lengths
     * are not checked: one above the number of steps counts as that number, and one below 0 as 0.
     */
    weft_value *lengths;
    /* 1: each run starts from the final states of the run before, which the plan carries as
     * NAME.hidden and NAME.cell: see weft/state.h. Not with `bidirectional` or initial states.
     * A layer that is applied again under sharing has states of its own, with no names. */
    int64_t stateful;
} weft_recurrent_options;

#define WEFT_RECURRENT_DEFAULTS                                                                    \
    { sizeof(weft_recurrent_options), 1, 0, 0, 1, 0, 0, NULL, NULL, NULL, 0 }

/* torch.nn.LSTM and GRU: x is [steps, batch, features], where the steps and the batch may be
 * WEFT_ANY, and the result [steps, batch, directions * width]. Unless they are NULL, `hidden` and
 * `cell` receive the final states, in the shape of the initial ones, or NULL on failure. They own
 * NAME.weight_ih_l0, weight_hh_l0, bias_ih_l0, bias_hh_l0, weight_ih_l0_reverse and so on. */
WEFT_API weft_value *weft_nn_lstm(weft_graph *graph, const char *name, weft_value *x, int64_t width,
                                  weft_value **hidden, weft_value **cell,
                                  const weft_recurrent_options *options);
WEFT_API weft_value *weft_nn_gru(weft_graph *graph, const char *name, weft_value *x, int64_t width,
                                 weft_value **hidden, const weft_recurrent_options *options);

/* ---- Whole models ---- */

/* The parameters so far that have a name equal to `scope`, or starting with it and a dot, oldest
 * first; NULL gives them all. It suits an optimizer's `frozen`, `parameters` and groups. The graph
 * owns the list. Finding none fails the graph, so that a misspelt name cannot pass unnoticed, and
 * any failure gives an empty list. */
WEFT_API weft_values weft_parameters_in(weft_graph *graph, const char *scope);

/* Writes a table of the graph's parameters and buffers, with totals, as snprintf would: at most
 * `capacity` bytes with the terminator. Returns the whole text's length, or -1 on failure. */
WEFT_API int64_t weft_graph_summary(const weft_graph *graph, char *text, size_t capacity);

#endif

/* ONNX export. The user's graph is translated into a draft, a graph of ONNX nodes in memory, and
 * what the outputs need of that draft is then encoded.
 *
 *     export.c      the public functions, the model's ports, and the files
 *     translate.c   the pass over the nodes: a rule for each, or else its decomposition
 *     forms.c       the notation that rules are written in
 *     *_rules.c     the rules, by family
 *     control.c     loops and branches
 *     draft.c       the draft's nodes and constants
 *     place.c       which subgraph each node goes in, and in what order
 *     encode.c      protocol buffers
 *
 * 1. The user's graph is only read, and is never bound, so dynamic dimensions stay dynamic.
 * 2. The draft has no order, and may have unused nodes. So a rule builds all that might be needed,
 *    and a refusal is a node, which fails the export only if an output needs it.
 * 3. The first failure sticks in `status`. Functions then do nothing, and return NULL.
 * 4. Users' names are never part of a form or a format. */
#ifndef WF_ONNX_EXPORT_EXPORTER_H
#define WF_ONNX_EXPORT_EXPORTER_H

#include "graph/op.h"

typedef WF_LIST(char) wf_bytes;

typedef struct wf_draft_value {
    struct wf_draft_node *node;
    weft_dtype dtype;
    bool has_shape, is_port;
    weft_shape shape;
    const char *wanted_name, *name;
    struct wf_draft_value *lengths; /* its shape as a vector, if that is at hand without it */
    struct wf_draft_value *indices; /* for a pooling's choices: the same as MaxPool gives them */
    struct wf_draft_value *next;    /* for a state: what the next run starts from */
} wf_draft_value;

typedef struct wf_draft_values {
    wf_draft_value **items;
    size_t count;
} wf_draft_values;

/* A subgraph. */
typedef struct wf_block {
    const char *attribute;
    wf_draft_values inputs, outputs;
    /* For a side of a settled branch: gates with this condition and `when` lead into it. */
    const wf_draft_value *condition;
    bool when;
    bool takes_over; /* it gets those nodes of the block around it that are not yet placed */
} wf_block;

typedef struct wf_draft_node {
    const char *op; /* NULL for a weight, a refusal, or an input of the model or of a block */
    wf_draft_values inputs, outputs;
    const char *attributes; /* encoded */
    size_t attribute_bytes;
    wf_block *blocks[2];
    const wf_block *anchor;     /* it must lie in this block */
    const wf_draft_value *gate; /* or in a side with this condition and `when` */
    bool when;
    bool is_random; /* so a copy of it would not give the same values */
    const char *refusal;
    const weft_value *weight; /* a variable or a large constant of the user's graph */
    uint64_t depths, opening; /* see place.c */
} wf_draft_node;

/* A graph that is being translated: the user's, or the decomposition of one node. */
typedef struct wf_translation {
    wf_draft_value **values;      /* by value id */
    struct wf_draft_loop **loops; /* by the node id of their begin */
} wf_translation;

/* 23 is the first opset with Attention and RMSNormalization. But ONNX Runtime has the random ops
 * only up to 21, so a model that draws numbers gets that one. */
enum { WF_USUAL_OPSET = 23, WF_OPSET_FOR_RANDOM = 21 };

enum { WF_SLOT_COUNT = 'z' - 'a' + 1 };

typedef struct wf_exporter {
    const weft_graph *graph;
    const weft_allocator *allocator;
    wf_region region;
    weft_status status;
    int opset;
    wf_name_map constants, names;
    wf_bytes scratch;
    WF_LIST(wf_draft_value *) weights; /* that the outputs need */
    WF_LIST(wf_draft_value *) states;  /* which become inputs of the model */
    int nesting;                       /* of decompositions */

    /* The node that is being translated. */
    wf_translation *translation;
    const wf_node *node;
    weft_dtype dtype; /* of the numbers in its forms */
    wf_draft_value *slots[WF_SLOT_COUNT], *outputs[WF_MAX_OUTPUTS];
} wf_exporter;

#define WF_SLOT(e, letter) ((e)->slots[(letter) - 'a'])

/* ---- Rules ---- */

typedef struct wf_export_rule {
    const char *op;
    const char *form; /* of output 0. With `build`, that gets it to use as it likes */
    wf_draft_value *(*build)(wf_exporter *e, const char *form);
    /* Bit i: input i is widened, from a 16-bit float to f32 or from one byte to i32, because ONNX
     * or its runtimes lack the op for narrow types. */
    unsigned widened;
} wf_export_rule;

enum { WF_WIDEN_ALL = 0x1ff };

/* Each ends with a NULL op. */
extern const wf_export_rule wf_elementwise_export_rules[], wf_layout_export_rules[],
    wf_layer_export_rules[], wf_window_export_rules[], wf_control_export_rules[],
    wf_state_export_rules[], wf_linalg_export_rules[];

/* ---- translate.c ---- */

/* Translates what `outputs` need, and what advances any state among that. `translation->values` may
 * already hold some leaves. */
void wf_translate(wf_exporter *e, const weft_graph *graph, weft_values outputs,
                  wf_translation *translation);

/* Translates the node as its decomposition. Sets e->outputs, and returns the first. */
wf_draft_value *wf_translate_parts(wf_exporter *e,
                                   weft_status (*decompose)(weft_rewrite_context *));

/* An empty graph, for trying the node out on stand-ins of its inputs. The caller frees it. */
weft_graph *wf_new_trial_graph(wf_exporter *e);
weft_value *wf_stand_in(weft_graph *trial, const weft_value *value, weft_shape shape);

/* ---- forms.c ---- */

/* Formats a form as printf does, builds it, and returns the value of its last statement. */
wf_draft_value *wf_form(wf_exporter *e, const char *format, ...) WF_PRINTF(2);

/* Integers with commas between them, for a list in a form. */
const char *wf_list(wf_exporter *e, const int64_t *items, int64_t count);

/* Exchanges two axes of what a slot holds. */
void wf_swap_draft_axes(wf_exporter *e, char slot, int rank, int first, int second);

/* The node's attribute of that name, which it must have. */
int64_t wf_integer_attribute(const wf_exporter *e, const char *name);
double wf_real_attribute(const wf_exporter *e, const char *name);
const weft_ints *wf_list_attribute(const wf_exporter *e, const char *name);

/* ---- draft.c ---- */

/* Keeps a failure, and says whether there has been none. */
bool wf_export_check(wf_exporter *e, weft_status status);
void *wf_export_allocate(wf_exporter *e, size_t count, size_t item_size);
wf_draft_values wf_new_draft_values(wf_exporter *e, size_t count);
wf_draft_value *wf_new_draft_value(wf_exporter *e, wf_draft_node *node, weft_dtype dtype);

/* A node with one output, of that type. Its attributes are what e->scratch holds. */
wf_draft_value *wf_draft_op(wf_exporter *e, const char *op, wf_draft_value *const *inputs,
                            size_t count, weft_dtype dtype);

/* Gives the node of `earlier` one more output, of i64. A node has room for three. */
wf_draft_value *wf_next_output(wf_exporter *e, wf_draft_value *earlier);

/* An Identity that must lie in `block`, unless that is NULL. */
wf_draft_value *wf_draft_copy(wf_exporter *e, wf_draft_value *x, const wf_block *block);
wf_draft_value *wf_draft_cast(wf_exporter *e, wf_draft_value *x, weft_dtype dtype);
wf_draft_value *wf_draft_constant(wf_exporter *e, const weft_tensor *elements);
wf_draft_value *wf_draft_scalar(wf_exporter *e, weft_dtype dtype, double number);
wf_draft_value *wf_draft_integers(wf_exporter *e, const int64_t *items, int64_t count);

/* The lengths of axes [begin, end) of x, as a vector. It is a constant if they are known. */
wf_draft_value *wf_draft_lengths(wf_exporter *e, wf_draft_value *x, int64_t begin, int64_t end);

/* Joins vectors or tensors along an axis. */
wf_draft_value *wf_draft_concat(wf_exporter *e, wf_draft_value *const *parts, size_t count,
                                int64_t axis);

/* Stands for a result of the node that cannot be exported. `what` is "this op", say. */
wf_draft_value *wf_refuse_export(wf_exporter *e, const char *what);

/* ---- place.c ---- */

/* Encodes the nodes that `outputs` need as fields of a graph, and lists e->weights. */
void wf_place_nodes(wf_exporter *e, wf_draft_values outputs, wf_bytes *graph);

/* Gives a port or a weight its name, and refuses one that is taken. */
void wf_claim_name(wf_exporter *e, wf_draft_value *value, const char *name);

/* ---- control.c ---- */

/* Completes a loop, once all its results are known. */
void wf_finish_draft_loop(wf_exporter *e, struct wf_draft_loop *loop);

/* x, or a copy that lies in the loop or branch that the node is in. */
wf_draft_value *wf_draft_in_body(wf_exporter *e, wf_draft_value *x);

/* A Loop of n trips, each of which replaces v by the form's value. i counts them from 0. */
wf_draft_value *wf_draft_repeat(wf_exporter *e, const char *form);

#endif

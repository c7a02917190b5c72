/* The state of one import. It goes in three steps: parse the file, survey what the outputs need
 * and refuse what Weft lacks, and then build those nodes in order. */
#ifndef WF_ONNX_IMPORTER_H
#define WF_ONNX_IMPORTER_H

#include <weft/onnx.h>

#include "graph/op.h"
#include "io/file.h"
#include "onnx/import_limits.h"
#include "schema.pb-c.h"

enum { WF_NEWEST_OPSET = 27 };

/* How nodes read an input, which decides what an initializer becomes. */
typedef enum wf_onnx_use {
    WF_AS_OPERAND = 1,
    WF_AS_WEIGHT = 2,
    WF_AS_SETTING = 4,   /* a scale, a bound or a ratio: never learnt */
    WF_AS_STATISTIC = 8, /* a running mean or variance */
    WF_AS_AFFINE = 16    /* a scale, bias or first state, which may be mere ones or zeros */
} wf_onnx_use;

/* What is behind one of the file's names. At most one of the first three is set. */
typedef struct wf_onnx_symbol {
    const WfOnnx__Tensor *initializer;
    const WfOnnx__Declaration *input;
    const WfOnnx__Node *producer;
    const char *name;
    const WfOnnx__Declaration *declaration; /* among the graph's outputs or other values */
    unsigned uses;                          /* wf_onnx_use flags; 0 if no output needs it */
    int statistic_uses;
    /* The initializer that it stands for, directly or through Identity nodes; or NULL. */
    const struct wf_onnx_symbol *origin;
    const WfOnnx__Node *layer; /* the nearest layer with weights that leads to it, or NULL */
    const WfOnnx__Node *head;  /* the dropped layer that read it, or NULL */
    weft_value *value;         /* once it is built */
} wf_onnx_symbol;

/* What known.c has found out about a value. */
typedef struct wf_onnx_facts {
    const struct wf_known *known;
    bool has_bounds;
    double least, most;
} wf_onnx_facts;

typedef struct wf_onnx_importer {
    weft_graph *graph;
    weft_onnx_options options;
    wf_region region;        /* all that lasts as long as the import, the parsed file included */
    const char *data_folder; /* or NULL */
    const WfOnnx__Graph *model;
    const char *producer;
    int64_t opset;
    wf_name_map symbols;
    WF_LIST(wf_onnx_symbol *) outputs;
    size_t first_node; /* the graph's nodes and values before these are the caller's */
    int32_t first_value;

    /* See initializers.c. */
    bool lists_roles;
    wf_name_map roles;

    /* See tensors.c. */
    wf_name_map data_files;
    uint64_t file_bytes, tensor_bytes;

    /* See known.h. */
    size_t folded_nodes, runs;
    WF_LIST(wf_onnx_facts) facts; /* by the value's id, from first_value on */
} wf_onnx_importer;

/* NULL for the empty name, which stands for an absent input or output. */
static inline wf_onnx_symbol *wf_onnx_symbol_named(const wf_onnx_importer *importer,
                                                   const char *name) {
    return wf_name_map_get(&importer->symbols, name);
}

bool wf_onnx_is_standard(const char *domain);

/* parse.c: sets the model and the opset. */
weft_status wf_onnx_parse(wf_onnx_importer *importer, const wf_source *source);

/* survey.c: sets the symbols, their uses and the outputs. */
weft_status wf_onnx_survey(wf_onnx_importer *importer);
bool wf_onnx_is_needed(const wf_onnx_importer *importer, const WfOnnx__Node *node);

/* The name of a node for messages: its own, or else its first output's. */
const char *wf_onnx_node_name(const WfOnnx__Node *node);

/* refusals.c: fails with a list of all that the outputs need and Weft lacks. */
weft_status wf_onnx_check_support(wf_onnx_importer *importer);

/* ---- tensors.c ---- */

/* WEFT_NO_DTYPE for a type that Weft lacks. */
weft_dtype wf_onnx_dtype(int64_t type);
const char *wf_onnx_type_name(int64_t type);

/* The value of that key, or NULL. */
const char *wf_onnx_property(WfOnnx__Property *const *properties, size_t count, const char *key);

/* Sets `tensor` to a dense copy, whose data the caller releases, even after a failure. */
weft_status wf_onnx_read_tensor(wf_onnx_importer *importer, const WfOnnx__Tensor *stored,
                                weft_tensor *tensor);

/* ---- initializers.c ---- */

/* Notes which tensors the exporter lists as parameters and buffers, if it does. */
weft_status wf_onnx_read_roles(wf_onnx_importer *importer);

/* A builder of a parameter, a buffer or a constant with the symbol's name. */
weft_value *wf_onnx_build_initializer(wf_onnx_importer *importer, const wf_onnx_symbol *symbol,
                                      const WfOnnx__Tensor *stored);

/* recognise.c: a fused op, if `value` ends one that is written out in primitives; else `value`. */
weft_value *wf_onnx_recognise(wf_onnx_importer *importer, weft_value *value);

#endif

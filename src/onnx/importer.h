/* The state of one import, which goes in five steps:
 *
 *     parse.c      turns the file's bytes into messages.
 *     subgraphs.c  parses the subgraphs and functions, and lists their nodes with the main graph's.
 *     survey.c     gives each of the file's names a symbol, applies the options (choices.c), and
 *                  marks how the outputs use each symbol.
 *     refusals.c   lists all that the outputs need and Weft lacks.
 *     build.c      builds the needed nodes in order, each by its row in a table of the folder ops.
 *
 * 1. Nothing is added to the graph before the last step.
 * 2. A symbol whose `uses` is 0 is not built, and its node is not checked for support.
 * 3. The file defines each name once, before any node reads it, so one pass in either direction
 *    sees every reader after, or before, what it reads.
 * 4. Memory and time stay in proportion to the file's size: see import_limits.h.
 *
 * A "copy" is a further name that the file gives to one stored tensor, or that the option
 * `separate` makes for one of its readers. A "twin" is a second stored tensor with the elements of
 * another, or their transpose, which the option `ties` replaces by the first. */
#ifndef WF_ONNX_IMPORTER_H
#define WF_ONNX_IMPORTER_H

#include <weft/onnx.h>

#include "graph/op.h"
#include "io/file.h"
#include "onnx/import_limits.h"
#include "schema.pb-c.h"

/* The importer follows every definition up to the newest opset, which tests/peers/onnx_opsets.py
 * checks. In the ten opsets after that, which are some years of releases, it reads only the ops
 * that are plain functions: see refusals.c. */
enum { WF_NEWEST_OPSET = 29, WF_FURTHEST_OPSET = WF_NEWEST_OPSET + 10 };

/* How nodes read an input, which decides what an initializer becomes. */
typedef enum wf_onnx_use {
    WF_AS_OPERAND = 1,
    WF_AS_WEIGHT = 2,
    WF_AS_SETTING = 4,   /* a scale, a bound or a ratio: never learnt */
    WF_AS_STATISTIC = 8, /* a running mean or variance */
    WF_AS_AFFINE = 16    /* a scale, bias or first state, which may be mere ones or zeros */
} wf_onnx_use;

/* What the options say of an initializer. */
typedef enum wf_onnx_choice_flag {
    WF_CHOSEN_TRAINED = 1,
    WF_CHOSEN_FROZEN = 2,
    WF_CHOSEN_SEPARATE = 4,
    WF_CHOSEN_KEPT = 8 /* a tie keeps it in place of a twin */
} wf_onnx_choice_flag;

/* What is behind one of the file's names. At most one of the first three is set, and none for an
 * input of a subgraph. */
typedef struct wf_onnx_symbol {
    const WfOnnx__Tensor *initializer;
    const WfOnnx__Declaration *input;
    const WfOnnx__Node *producer;
    const char *name;
    const WfOnnx__Declaration *declaration; /* among the graph's outputs or other values */
    unsigned uses;                          /* wf_onnx_use flags; 0 if no output needs it */
    int statistic_uses;                     /* how many inputs read it as a running statistic */
    /* The initializer that it stands for, directly or through Identity nodes; or NULL. */
    struct wf_onnx_symbol *origin;
    unsigned choices;               /* wf_onnx_choice_flag flags */
    int readers;                    /* the needed inputs that read an initializer's elements */
    int copies_given;               /* how many readers have been given it or a copy */
    struct wf_onnx_symbol *tied_to; /* the initializer that is read in its place, or NULL */
    const WfOnnx__Node *layer;      /* the nearest layer with weights that leads to it, or NULL */
    const WfOnnx__Node *head;       /* the dropped layer that read it, or NULL */
    bool is_in_subgraph;
    bool is_from_constant; /* an initializer that the option `train_constants` made */
    weft_value *value;     /* while it is built: see build.h */
} wf_onnx_symbol;

/* What a value's elements follow from. Binding can compute those of the first two kinds. */
typedef enum wf_onnx_basis {
    WF_FROM_SHAPES,      /* constants, shapes, and small feeds of integers or bools */
    WF_FROM_FLOAT_FEEDS, /* small feeds of floats too, which are likely to differ in every run */
    WF_FROM_DATA
} wf_onnx_basis;

/* What known.c has found out about a value. */
typedef struct wf_onnx_facts {
    const struct wf_known *known;
    bool has_bounds;
    double least, most;
    wf_onnx_basis basis;
} wf_onnx_facts;

typedef struct wf_onnx_importer {
    weft_graph *graph;
    weft_onnx_options options;
    wf_region region;           /* all that lasts as long as the import, the parsed file included */
    const char *data_folder;    /* or NULL */
    const char *real_folder;    /* the one that holds the model's file, after links; or NULL */
    WfOnnx__Graph *main;        /* as the file has it, with calls of functions written out */
    const WfOnnx__Graph *model; /* the same, with the nodes and initializers of its subgraphs */
    bool is_from_pytorch;
    int64_t opset;
    wf_name_map symbols;
    WF_LIST(wf_onnx_symbol *) outputs;
    size_t first_node; /* the graph's nodes and values before these are the caller's */
    int32_t first_value;

    /* See parse.c. Large tensors stay in the source until they are needed. */
    const wf_source *source;
    uint64_t parser_bytes_left;
    ProtobufCBinaryData *functions;
    size_t function_count;

    /* See subgraphs.c. The last `constant_count` initializers were Constant nodes. */
    WfOnnx__Graph whole;
    WF_LIST(WfOnnx__Graph *) subgraphs;
    WF_LIST(WfOnnx__Node *) nodes;
    WF_LIST(WfOnnx__Tensor *) initializers;
    size_t constant_count;

    /* See build.c and branches.c. */
    int depth;                /* of the subgraphs and forks that are being built */
    int nodes_in_message;     /* how many nodes the last error has passed on its way out */
    uint64_t work, most_work; /* the file's names visited, plus the graph's nodes undone */

    /* See initializers.c. */
    bool lists_roles;
    wf_name_map roles;

    /* See choices.c: the symbols named "NAME#2" and so on. */
    WF_LIST(wf_onnx_symbol *) copies;

    /* See twins.c. */
    wf_name_map matrices;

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

/* Whether the domain is that of ONNX's own ops. */
bool wf_onnx_is_standard(const char *domain);

/* parse.c: sets the main graph and the opset. */
weft_status wf_onnx_parse(wf_onnx_importer *importer, const wf_source *source);
weft_status wf_onnx_parse_subgraph(wf_onnx_importer *importer, const WfOnnx__Attribute *attribute,
                                   WfOnnx__Graph **graph);
weft_status wf_onnx_parse_function(wf_onnx_importer *importer, const ProtobufCBinaryData *bytes,
                                   WfOnnx__Function **function);
weft_status wf_onnx_spend_parser_bytes(wf_onnx_importer *importer, uint64_t bytes);
weft_status wf_onnx_note_opsets(wf_onnx_importer *importer, WfOnnx__Opset *const *opsets,
                                size_t count);

/* subgraphs.c: sets the model. */
weft_status wf_onnx_gather_subgraphs(wf_onnx_importer *importer);

/* The subgraph that this attribute of the node holds, or NULL. */
WfOnnx__Graph *wf_onnx_subgraph_in(const wf_onnx_importer *importer, const WfOnnx__Node *node,
                                   const WfOnnx__Attribute *attribute);

/* survey.c: sets the symbols, their uses and the outputs. */
weft_status wf_onnx_survey(wf_onnx_importer *importer);

/* Whether the chosen outputs depend on the node. */
bool wf_onnx_is_needed(const wf_onnx_importer *importer, const WfOnnx__Node *node);

/* Adds a symbol. Fails if its name is empty, too long or taken. */
weft_status wf_onnx_define(wf_onnx_importer *importer, wf_onnx_symbol definition);

/* The error for an input of the node that nothing before it defines. */
weft_status wf_onnx_fail_undefined(const WfOnnx__Node *node, size_t input);

/* False if the node only passes that input on, or takes its shape or type. */
bool wf_onnx_reads_elements(const WfOnnx__Node *node, size_t input);

/* Exporters store equal initializers once, and give the other names by Identity. This makes each
 * such name that passes the test an initializer of its own. */
void wf_onnx_separate_copies(wf_onnx_importer *importer,
                             bool (*test)(const wf_onnx_importer *, const wf_onnx_symbol *copy));

/* Sets `value` to what has that name in the graph's current scope, or to NULL. */
weft_status wf_onnx_find_in_scope(weft_graph *graph, const char *name, weft_value **value);

/* The name of a node for messages: its own, or else its first output's. */
const char *wf_onnx_node_name(const WfOnnx__Node *node);

/* refusals.c: fails with a list of all that the outputs need and Weft lacks. */
weft_status wf_onnx_check_support(wf_onnx_importer *importer);

/* ---- tensors.c ---- */

/* WEFT_NO_DTYPE for a type that Weft lacks. */
weft_dtype wf_onnx_dtype(int64_t type);
const char *wf_onnx_type_name(int64_t type);

/* The value of that key among the properties, or NULL. */
const char *wf_onnx_property(WfOnnx__Property *const *properties, size_t count, const char *key);

/* Calls the options' `report_data_file`. */
void wf_onnx_report_data_files(const wf_onnx_importer *importer);

/* Sets `tensor` to a dense copy, whose data the caller releases, even after a failure. */
weft_status wf_onnx_read_tensor(wf_onnx_importer *importer, const WfOnnx__Tensor *stored,
                                weft_tensor *tensor);

/* The same, into memory of the graph's from wf_new_first_value(). NULL after a failure. */
const weft_tensor *wf_onnx_read_into_graph(wf_onnx_importer *importer,
                                           const WfOnnx__Tensor *stored);

/* ---- initializers.c ---- */

/* Notes which tensors the exporter lists as parameters and buffers, if it does. */
weft_status wf_onnx_read_roles(wf_onnx_importer *importer);

/* Whether all of a dense tensor's elements are the same. */
bool wf_onnx_is_uniform(const weft_tensor *tensor);

/* Builds a parameter, a buffer or a constant with the symbol's name. If the symbol is a twin, the
 * weight that it is tied to must have been built already. */
weft_value *wf_onnx_build_initializer(wf_onnx_importer *importer, const wf_onnx_symbol *symbol,
                                      const WfOnnx__Tensor *stored);

/* ---- choices.c ---- */

weft_status wf_onnx_apply_choices(wf_onnx_importer *importer);

/* Whether the options keep an initializer from training. */
bool wf_onnx_is_frozen(const wf_onnx_importer *importer, const wf_onnx_symbol *symbol);

/* ---- twins.c ---- */

/* A builder of the weight that `twin` is tied to, or of its transpose: whichever has `elements`. */
weft_value *wf_onnx_build_twin(wf_onnx_importer *importer, const wf_onnx_symbol *twin,
                               const weft_tensor *elements);

/* Calls the options' `report_warning`, if there is one. */
WF_PRINTF(2) void wf_onnx_warn(const wf_onnx_importer *importer, const char *format, ...);

/* Warns, through the options, of parameters that are shared, and of those that have a twin. */
weft_status wf_onnx_warn_of_weights(wf_onnx_importer *importer);

#endif

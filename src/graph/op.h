/* The callback contexts. Built-in ops read these fields directly; user ops go through the
 * accessors of weft/op.h. */
#ifndef WF_GRAPH_OP_H
#define WF_GRAPH_OP_H

#include "graph/graph.h"

/* A built-in op's descriptor leaves `size` at 0, since only weft_register_op() reads it. */

/* In a descriptor: the op takes exactly this many inputs, and has one output. */
#define WF_ONE_OUTPUT_FROM(inputs) .min_inputs = (inputs), .max_inputs = (inputs), .output_count = 1

/* A descriptor's whole table of attributes: `.attributes = WF_ATTRIBUTES(type, axis, shift)`. */
#define WF_ATTRIBUTES(type, ...) ((const weft_attribute[]){WF_FIELDS(type, __VA_ARGS__), {0}})

/* WEFT_ATTRIBUTE(type, field) for each of up to eight fields. The fields push the numbers along, so
 * the ninth argument is their count. */
#define WF_FIELDS(type, ...)                                                                       \
    WF_FIELDS_FOR(__VA_ARGS__, 8, 7, 6, 5, 4, 3, 2, 1, 0)(type, __VA_ARGS__)
#define WF_FIELDS_FOR(a, b, c, d, e, f, g, h, count, ...) WF_FIELDS_##count
#define WF_FIELDS_1(type, field) WEFT_ATTRIBUTE(type, field)
#define WF_FIELDS_2(type, field, ...) WEFT_ATTRIBUTE(type, field), WF_FIELDS_1(type, __VA_ARGS__)
#define WF_FIELDS_3(type, field, ...) WEFT_ATTRIBUTE(type, field), WF_FIELDS_2(type, __VA_ARGS__)
#define WF_FIELDS_4(type, field, ...) WEFT_ATTRIBUTE(type, field), WF_FIELDS_3(type, __VA_ARGS__)
#define WF_FIELDS_5(type, field, ...) WEFT_ATTRIBUTE(type, field), WF_FIELDS_4(type, __VA_ARGS__)
#define WF_FIELDS_6(type, field, ...) WEFT_ATTRIBUTE(type, field), WF_FIELDS_5(type, __VA_ARGS__)
#define WF_FIELDS_7(type, field, ...) WEFT_ATTRIBUTE(type, field), WF_FIELDS_6(type, __VA_ARGS__)
#define WF_FIELDS_8(type, field, ...) WEFT_ATTRIBUTE(type, field), WF_FIELDS_7(type, __VA_ARGS__)

/* Traits of built-in ops, which go in weft_op.flags beside the public flags. Code outside an op's
 * family asks for a trait, and never compares the op's name. */
enum {
    /* `compute` uses only context->primitives, so it serves every device. */
    WF_OP_ANY_DEVICE = 1 << 16,
    /* Set by weft_register_op(). */
    WF_OP_FROM_USER = 1 << 17,
    /* The op rearranges weights for a kernel. Where the node is folded, an executor on the CPU
     * keeps one result for all its plans and their shapes, however small that is. */
    WF_OP_PACKS = 1 << 18,
    /* Each element of its outputs is a copy of an element of input 0, or of any input if the op
     * takes an unlimited number. Which element it is does not depend on their values. */
    WF_OP_MOVES_ELEMENTS = 1 << 19,
    /* Saved graphs may hold it, under its own name and those of its attributes. Those names, and
     * the order of its inputs, are then fixed for good, unless formats/vocabulary.c translates
     * them. */
    WF_OP_STORED = 1 << 20,
    /* The op declares state that a plan carries between runs, or updates it: see state.h. */
    WF_OP_STATE = 1 << 28,
    WF_OP_ADVANCES_STATE = 1 << 29,
    /* Its outputs are linear in all the inputs that take a gradient together, as a sum or a
     * concatenation is. So its tangent is the same op on their tangents. WF_OP_MOVES_ELEMENTS
     * implies this. */
    WF_OP_LINEAR = 1 << 14,
    /* It is a product of inputs 0 and 1, linear in each, to which input 2 may add a bias. */
    WF_OP_BILINEAR = 1 << 15,
    /* Its kernel refuses some floats, such as a singular matrix. Any op that reads integers is
     * taken to refuse some of those. */
    WF_OP_REFUSES_DATA = 1 << 24,

    /* The rest tell mixed precision how to cast the op's float inputs. With none of them, it casts
     * nothing. */

    /* The op is a product. Its first three inputs get the 16-bit type, and any others f32. */
    WF_OP_RUNS_IN_HALF = 1 << 21,
    /* The inputs become f32, because the op's results easily leave f16's range or need more bits
     * than bf16 has. */
    WF_OP_NEEDS_F32 = 1 << 22,
    /* The inputs must have one type, so they become f32 if they differ. */
    WF_OP_ONE_FLOAT_TYPE = 1 << 23
};

/* The attributes of an op that has only an axis. The op says whether it may be negative. */
typedef struct wf_axis_attributes {
    int64_t axis;
} wf_axis_attributes;

WF_INLINE int64_t wf_axis_of(const wf_node *node) {
    return ((const wf_axis_attributes *)node->attributes)->axis;
}

struct weft_infer_context {
    wf_node *node;
    const void *attributes;
    int input_count;
    weft_value *const *inputs; /* NULL where absent */
    bool bound;                /* every dimension and stride is known */
    weft_status status;        /* of the declarations so far */
};

/* Makes an output, already given its shape, a view of an input: no compute, no memory. `strides`
 * and `offset` are in elements, relative to the input's first one; NULL strides are dense. It has
 * no effect until the context is bound. If the input is not declared WEFT_USE_STRIDED and is not
 * dense, it is copied and infer_shape runs again. A node's outputs are all views or none is. */
void wf_infer_view(weft_infer_context *context, int output, int input, const int64_t *strides,
                   int64_t offset);

/* The plan owns this output's memory, and keeps it from run to run: compute finds there what it
 * left, or zeros in the first run and whenever the shape has changed. It is known by the user's
 * node, so a rewrite may turn that into only one node that calls this. */
void wf_infer_persistent(weft_infer_context *context, int output);

/* Makes output 0 an update. For ops that declare WEFT_USE_UPDATE. */
weft_status wf_infer_update(weft_infer_context *context);

struct weft_gradient_context {
    weft_graph *graph;
    const wf_node *node;
    const void *attributes;
    int input_count;
    weft_value *const *inputs;
    weft_value *const *outputs;
    weft_value *upstream[WF_MAX_OUTPUTS]; /* NULL where the loss does not depend on an output */
    const bool *wanted;                   /* per input; at least one is */
    weft_value **gradients;               /* per input, to fill; unwanted ones are ignored */
};

struct weft_rewrite_context {
    weft_graph *graph;
    const wf_node *node; /* with its outputs inferred, but not yet part of the graph */
    const void *attributes;
    int input_count;
    weft_value *const *inputs;
    weft_value *outputs[WF_MAX_OUTPUTS]; /* to fill */
    weft_mode mode;                      /* 0 in decompose */
};

/* weft_apply() for the library's own use: it also takes the built-in ops. */
weft_value *wf_apply(weft_graph *graph, const weft_op *op, weft_values inputs,
                     const void *attributes, weft_value **outputs);

/* Refuses more inputs than a node may have. For a builder that would first spend on each. */
weft_status wf_check_input_count(const char *op_name, size_t count);

/* In wf_node.uses, and only in the user's graph: binding the node reads that input's elements. */
enum { WF_USE_DECIDES_SHAPE = 128 };

/* weft_infer_read() for any value of the graph: for specialize, say. Only what infer_shape has read
 * of its node's inputs may be computed from data. */
weft_status wf_read_elements(const weft_value *value, weft_tensor *view);

/* ---- For specialize alone ---- */

/* Adds a node without calling its op's specialize: how an op builds itself with other inputs or
 * attributes, or beside other nodes. */
weft_value *wf_apply_as_is(weft_graph *graph, const weft_op *op, weft_values inputs,
                           const void *attributes, weft_value **outputs);

/* Replaces the node by its decomposition. */
weft_status wf_rewrite_decompose(weft_rewrite_context *context);

/* Has the plan carry out `update` although the user did not list it. */
weft_status wf_rewrite_keep(weft_rewrite_context *context, weft_value *update);

/* ---- compute ---- */

typedef enum wf_fault_kind {
    WF_NO_FAULT,
    WF_BAD_LABEL,
    WF_BAD_INDEX,
    WF_BLANK_LABEL,
    WF_BAD_INPUT_LENGTH,
    WF_BAD_TARGET_LENGTH,
    WF_ZERO_DIVISOR,
    /* For these two, the position is the matrix's, of `limit`, and the value is a column. */
    WF_SINGULAR_MATRIX,
    WF_INDEFINITE_MATRIX
} wf_fault_kind;

/* The status word of a run, in device memory. Once it is set, no variable is updated. */
typedef struct wf_fault {
    int32_t kind; /* a wf_fault_kind */
    int32_t node; /* the id of the node that set it */
    int64_t position, value, limit;
} wf_fault;

/* What every device can do, so that the graph's own ops need no kernels. */
typedef struct wf_primitives {
    /* The same dtype. Both may be strided, and `from` may broadcast. */
    weft_status (*copy)(const weft_compute_context *context, const weft_tensor *to,
                        const weft_tensor *from);
    /* Dense floats of one type and shape. `sum` may be `a` or `b`. */
    weft_status (*add)(const weft_compute_context *context, const weft_tensor *sum,
                       const weft_tensor *a, const weft_tensor *b);
} wf_primitives;

struct weft_compute_context {
    const wf_node *node;
    const void *attributes;
    int input_count;
    const weft_tensor *const *inputs;  /* NULL where absent */
    const weft_tensor *const *outputs; /* NULL where unset or skipped */
    void *workspace;
    const struct wf_cpu *cpu; /* for the functions of src/cpu */
    void *stream;             /* the device's own */
    struct wf_queue *queue;   /* that the stream belongs to; see exec/device.h */
    int stream_index;
    wf_fault *fault;
    const wf_primitives *primitives;
};

/* The memory that the op's `compute` needs for a node of a bound graph. */
static inline wf_cpu_memory wf_cpu_memory_of(const wf_node *node) {
    const wf_op_internals internals = wf_internals_of(node->op);
    const wf_cpu_memory declared = {node->workspace_bytes, 0};
    return internals.cpu_memory ? internals.cpu_memory(node) : declared;
}

/* Refuses a size that no plan could allocate. */
weft_status wf_check_workspace(size_t bytes);

/* For a CPU kernel: element `position` of an input is `value`, outside [0, limit). */
weft_status wf_report_fault(const weft_compute_context *context, wf_fault_kind kind,
                            int64_t position, int64_t value, int64_t limit);

/* Sets the last error to what a fault means, and returns its status. */
weft_status wf_describe_fault(const wf_fault *fault);

#endif

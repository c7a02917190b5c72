/* Graphs, nodes and values as the library sees them. These words recur throughout the library:
 *
 * leaf         a node with no inputs: an input of the graph, a constant or a variable
 * bound graph  a plan's private copy of what it needs of the user's graph, with every shape known
 * owner        the user's node that a node was generated for, by autodiff or by a rewrite
 * view         a value that has no memory of its own, and shares that of its `base`
 * update       a value that stands for a write to variables
 * commit       the last phase of a run, in which the updates are carried out */
#ifndef WF_GRAPH_GRAPH_H
#define WF_GRAPH_GRAPH_H

#include <weft/op.h>

#include "base/error.h"
#include "base/memory.h"
#include "base/name_map.h"
#include "base/tensor.h"
#include "graph/op_internals.h"

typedef struct wf_node wf_node;

struct weft_value {
    /* The dtype and shape. In a bound graph also the strides, and in a plan the data. */
    weft_tensor tensor;
    wf_node *node;
    int32_t id; /* counts the graph's values from 0 */
    const char *name;
    bool is_update;              /* stands for a write to variables, and has no elements */
    bool skippable;              /* compute can leave it out if nothing reads it */
    bool follows_feed;           /* binding has computed it from the elements of an input */
    const char *persistent_name; /* set if the plan keeps its memory from run to run */
    uint64_t in_place;           /* bit i: it may take over the memory of its node's input i */

    /* A view shares the memory of `base`, which is no view, from element `offset` on. */
    weft_value *base;
    int64_t offset;
    weft_value *recalled;   /* what stands for it in the newest loop that differentiates its own */
    weft_value *copied;     /* its newest copy, where a rewrite builds a body again */
    weft_value *dense_copy; /* made at most once, for readers that cannot follow strides */

    /* For rewrite passes: the live nodes and results that read it, and how many of those nodes the
     * pass has kept so far. The counts may be too high: see rewrite.c. */
    int32_t readers, readers_so_far;
    const wf_node *reader; /* one of them, or NULL */
    weft_value *replacement;
};

typedef struct wf_alias {
    const char *name;
    struct wf_alias *next;
} wf_alias;

/* What an input, a constant or a variable has in place of inputs. */
typedef struct wf_leaf {
    weft_role role;
    weft_initializer initializer; /* a constant's elements are its dense `tensor` too */
    int64_t zeroed_row;           /* counting from 1: a row that starts as zeros. 0 for none */
    wf_alias *aliases;            /* a tied variable's further names */
    wf_alias *last_alias;
    const char **dimension_names; /* of an input: NULL, or for each axis a name or NULL */
    const weft_value *origin;     /* in a bound graph: the user's value, if there is one */
    bool has_kept_update;         /* in a bound graph: an op has added an update of it */
} wf_leaf;

struct wf_node {
    const weft_op *op;
    weft_graph *graph;
    int32_t id; /* its place in graph->nodes, where inputs always come first */
    /* The scope that it was built in, or NULL, and how many nodes of its op came before it there.
     * Together they identify it whichever outputs are compiled. */
    const char *scope;
    int32_t ordinal;
    /* The user's node that it was generated for, or else itself. Messages name this node. */
    const wf_node *owner;
    int32_t input_count;
    weft_value **inputs;  /* at least op->max_inputs unless that is unlimited; NULL if absent */
    uint8_t *uses;        /* weft_input_use flags, per input */
    weft_value **outputs; /* op->output_count; NULL where unset */
    const void *attributes;
    size_t workspace_bytes; /* what a registered op gave weft_infer_workspace() */
    double flops;           /* 0 unless the op declares them */
    bool is_commit;         /* updates variables, or groups nodes that do */
    bool follows_update;    /* in a program: it reads a weft_after(), or what is made from one */
    bool is_gradient;       /* autodiff built it, or what it was made from */
    int32_t refreshed_in;   /* the last rewrite pass that changed its outputs' layout */
    /* The innermost loop that it runs in, and the one that its outputs are in; or NULL. They differ
     * for a node that carries values out of a loop. See loops/body.h. */
    struct wf_body *body, *outputs_body;
    bool varies; /* its outputs may differ from one trip of `outputs_body` to the next */
    wf_leaf *leaf;
    const wf_node *next_state; /* of a state in the user's graph: the node that advances it */
    /* Optional, set by infer_shape: how recomputation builds the node again on equal `inputs`,
     * which it may change. It sets every output that the node has, and may reuse the node's own. */
    void (*repeat)(const wf_node *node, weft_value **inputs, weft_value **outputs);
};

typedef WF_LIST(weft_value *) wf_value_list;

typedef struct wf_scope {
    const char *name; /* in full; NULL for the outermost */
    struct wf_op_count *op_counts;
    struct wf_scope_entry *entries; /* where each open weft_scope_begin() came from */
    int32_t optimizer_names;        /* how many default names of optimizers are known to be taken */
} wf_scope;

/* An executor that must hear when an attempt is undone. */
typedef struct wf_watcher {
    void (*after_undo)(weft_executor *executor);
    weft_executor *executor;
    bool is_watching;
    struct wf_watcher *next;
} wf_watcher;

struct weft_graph {
    weft_allocator allocator;
    wf_region region; /* everything that lives as long as the graph */
    WF_LIST(wf_node *) nodes;
    int32_t value_count;
    wf_value_list inputs, variables;
    wf_name_map values_by_name, ops_by_name, scopes_by_name;
    wf_scope outermost, *scope;
    int32_t sharing;            /* how many weft_sharing_begin() calls are open */
    const wf_node *owner;       /* while it is set, new nodes get it as their `owner` */
    struct wf_binding *binding; /* set while a plan's private graph is built; see bind.h */
    wf_node *inferred;          /* while its infer_shape runs in the user's graph */
    int32_t nesting;            /* of decompositions, to stop one that never ends */
    int64_t skipped_streams;    /* random streams that a loaded graph has taken */
    const weft_graph *source;   /* of a bound graph: the user's */
    bool builds_gradient;       /* while it is set, new nodes get `is_gradient` */
    /* Mixed precision, once it is on: the type of products, and what adds a new node's casts. */
    weft_dtype precision;
    void (*convert_inputs)(wf_node *node);
    bool has_used_f16;
    bool scales_loss; /* an optimizer scales the loss, so gradients may overflow */
    int32_t pass;     /* counts rewrite passes from 1 */
    /* Loops: the innermost that is being built, and what prepares each new node while one is. */
    bool has_loops;
    struct weft_loop *open_loop;
    weft_status (*admit_to_loop)(wf_node *node);
    struct wf_body *rewritten_body; /* of the node that is being specialized or decomposed */
    const struct wf_routine_functions *routines; /* set with the first loop; see loops/routine.h */
    /* Attempts, which attempt.c explains. */
    struct wf_attempt *attempt; /* the innermost open one, or NULL */
    struct wf_change *changes;  /* the newest first */
    wf_watcher *watchers;
    int64_t late_attempts;     /* open ones that began after the graph had failed */
    bool attempt_lacks_record; /* the graph failed because a begin could not allocate */
    weft_status status;
    char message[WF_MESSAGE_BYTES];
};

/* Makes the thread's last error the graph's, unless it has one. Returns NULL, for builders:
 *
 *     if (WF_READ_OPTIONS(&options, given))
 *         return wf_graph_failed(graph); */
weft_value *wf_graph_failed(weft_graph *graph);

/* Fails the graph with a new message, and yields NULL. */
#define wf_graph_fail(graph, status, ...)                                                          \
    (weft_graph_status(graph) ? NULL                                                               \
                              : (wf_set_error((status), __VA_ARGS__), wf_graph_failed(graph)))

/* For a builder that looks at a value before it calls wf_apply(): false, with the graph failed,
 * unless the graph is sound and `value` is one of its own. `what` names it: "x of linear". */
bool wf_graph_accepts(weft_graph *graph, const weft_value *value, const char *what);

/* Assigns to a field of something that may be older than the open attempt, such as a scope or a
 * value, so that an undo can restore it. Yields a status. */
#define WF_SET_UNDOABLY(graph, field, value)                                                       \
    (wf_remember_field((graph), (void *)&(field), sizeof(__typeof__(field))) == WEFT_OK            \
         ? ((field) = (value), WEFT_OK)                                                            \
         : WEFT_ERROR_MEMORY)
weft_status wf_remember_field(weft_graph *graph, void *field, size_t bytes);

/* Adds a new name to one of the graph's maps, so that an undo can remove it. */
weft_status wf_put_name(weft_graph *graph, wf_name_map *map, const char *name, void *item);

/* An attempt of the library's own, for a builder that has a second way to try. Calls `build`, and
 * returns true if that failed and was undone. A lack of memory stays the graph's error, and so does
 * any failure in a bound graph. */
bool wf_build_or_undo(weft_graph *graph, weft_status (*build)(void *argument), void *argument);

/* Refuses to compile while an attempt is open. */
weft_status wf_check_no_attempt(const weft_graph *graph);

/* If an attempt is open, has the watcher told of each undo until the outermost attempt ends. A
 * watcher must stop before it is freed. */
void wf_watch_attempts(const weft_graph *graph, wf_watcher *watcher);
void wf_stop_watching(const weft_graph *graph, wf_watcher *watcher);

/* What the graph holds of its allocator's memory. */
size_t wf_graph_bytes(const weft_graph *graph);

/* The current scope's full name, or NULL. */
const char *wf_graph_scope(const weft_graph *graph);

typedef struct wf_label {
    char text[256];
} wf_label;

/* "fc2", or "matmul_3" outside any scope. Long names are cut. */
wf_label wf_node_label(const wf_node *node);

/* Puts "fc2 (matmul): " in front of the last error, and returns its status. */
weft_status wf_fail_at(const wf_node *node);

WF_INLINE const weft_shape *wf_shape_of(const weft_value *value) {
    return &value->tensor.shape;
}

/* 0 for NULL, which is what a builder gives after a failure. */
WF_INLINE int64_t wf_rank_of(const weft_value *x) {
    return x ? wf_shape_of(x)->rank : 0;
}

/* A negative axis counts from the end. WEFT_ANY if the length is unknown, there is no such axis, or
 * x is NULL. */
WF_INLINE int64_t wf_length_of(const weft_value *x, int64_t axis) {
    const int64_t rank = wf_rank_of(x), place = axis < 0 ? axis + rank : axis;
    return place >= 0 && place < rank ? wf_shape_of(x)->dims[place] : WEFT_ANY;
}

WF_INLINE weft_dtype wf_dtype_of(const weft_value *value) {
    return value->tensor.dtype;
}

/* The type of the parameters of a layer on `x`, and of the targets of a loss. */
WF_INLINE weft_dtype wf_master_dtype(const weft_value *x) {
    return x->node->graph->precision ? wf_compute_dtype(wf_dtype_of(x)) : wf_dtype_of(x);
}

/* The value that owns the memory of `value`. */
WF_INLINE weft_value *wf_root_of(const weft_value *value) {
    return value->base ? value->base : (weft_value *)value;
}

#endif

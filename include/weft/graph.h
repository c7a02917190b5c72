/* Graphs, and the values that they start from: inputs, constants and variables.
 *
 * A builder is a function that takes a graph and returns a value. One that fails returns NULL and
 * records the graph's first error; from then on every builder and weft_compile() on that graph
 * fails with that error, so model code needs no checks. Operands that do not suit it are
 * WEFT_ERROR_SHAPE or WEFT_ERROR_DTYPE, and a value of another graph is WEFT_ERROR_ARGUMENT.
 * Functions that take a graph that is not const and return a status fail in the same way. Plans
 * that were compiled before the failure still run. To go on building after a failure, build within
 * an attempt: see weft_attempt_begin().
 *
 * The graph owns its values. One thread builds a graph, and not while another uses one of its
 * executors or a started run is under way. While none builds it, any number may read it and its
 * values. */
#ifndef WEFT_GRAPH_H
#define WEFT_GRAPH_H

#include <weft/tensor.h>

typedef struct weft_graph weft_graph;
typedef struct weft_value weft_value;

/* A list of values. It never owns `items`. */
typedef struct weft_values {
    weft_value *const *items;
    size_t count;
} weft_values;

/* A list that lasts until the end of the enclosing block, as in WEFT_VALUES(loss, update). */
#define WEFT_VALUES(...)                                                                           \
    ((weft_values){(weft_value *[]){__VA_ARGS__}, WEFT_COUNT_OF(weft_value *, __VA_ARGS__)})

typedef struct weft_graph_options {
    size_t size;
    const weft_allocator *allocator; /* NULL: the C library's */
} weft_graph_options;

#define WEFT_GRAPH_DEFAULTS                                                                        \
    { sizeof(weft_graph_options), NULL }

/* An empty graph, which the caller frees. */
WEFT_API weft_graph *weft_graph_new(void);
WEFT_API weft_graph *weft_graph_new_with(const weft_graph_options *options);

/* Frees the graph and its values. Free its executors first. */
WEFT_API void weft_graph_free(weft_graph *graph);

/* WEFT_OK, or the graph's first error, whose message then becomes weft_last_error(). */
WEFT_API weft_status weft_graph_status(const weft_graph *graph);

/* Until the matching end, new inputs and variables are named "scope.name", and messages about new
 * nodes name the scope. Scopes nest, joined by dots. An end with no begin is WEFT_ERROR_STATE,
 * here and for sharing. */
WEFT_API weft_status weft_scope_begin(weft_graph *graph, const char *name);
WEFT_API weft_status weft_scope_end(weft_graph *graph);

/* Until the matching end, asking for a variable whose name is taken gives the existing one, which
 * must have that role, type and shape; its first initialiser stands. So a layer that is applied
 * again under its name shares its parameters. These pairs nest. */
WEFT_API weft_status weft_sharing_begin(weft_graph *graph);
WEFT_API weft_status weft_sharing_end(weft_graph *graph);

/* An attempt is a stretch of building that is undone if it fails:
 *
 *     weft_attempt_begin(g);
 *     const weft_model *model = weft_load_model(g, executor, path, NULL);
 *     if (weft_attempt_end(g) != WEFT_OK)
 *         model = build_from_scratch(g);
 *
 * The end returns WEFT_OK and keeps what was built, unless the graph has failed. Then it returns
 * that error, and puts the graph back as it was at the begin: its nodes, names, ties, registered
 * ops, open scopes, sharing, precision and error. Values, lists, models and ops that the attempt
 * gave are no longer valid. Executors drop the variables that are gone, and the statistics that
 * were loaded with them; what was written to older variables stays.
 *
 * Every begin needs its end, even one that fails, so only the end has to be checked. These pairs
 * nest, and an end with no begin is WEFT_ERROR_STATE. An op's callbacks cannot call them.
 *
 * All the time from a begin to its end counts as building, so one thread uses the graph and its
 * executors. Nothing is compiled in that time: weft_compile() is WEFT_ERROR_STATE, and so is a run
 * with shapes that its plan has not met. */
WEFT_API weft_status weft_attempt_begin(weft_graph *graph);
WEFT_API weft_status weft_attempt_end(weft_graph *graph);

/* A value that each plan is fed. Names are non-empty UTF-8, and unique in the graph. */
WEFT_API weft_value *weft_input(weft_graph *graph, const char *name, weft_dtype dtype,
                                weft_shape shape);

/* Names a dimension of an input, such as "batch", and returns the input. A negative axis counts
 * from the end. The name is a label that a saved graph keeps: Weft does not compare the lengths of
 * dimensions that share one. A later name replaces an earlier one. */
WEFT_API weft_value *weft_name_dimension(weft_graph *graph, weft_value *input, int64_t axis,
                                         const char *name);

/* A copy of a host tensor. */
WEFT_API weft_value *weft_constant(weft_graph *graph, weft_tensor tensor);

/* A constant of rank 0. */
WEFT_API weft_value *weft_scalar(weft_graph *graph, weft_dtype dtype, double number);

/* Zeros of the type and shape of `like`, whose elements are never computed for this. */
WEFT_API weft_value *weft_zeros_like(weft_graph *graph, weft_value *like);

typedef enum weft_initializer_kind {
    WEFT_INIT_FILL = 0,    /* every element is a */
    WEFT_INIT_UNIFORM = 1, /* uniform in [a, b) */
    WEFT_INIT_NORMAL = 2,  /* mean a, standard deviation b */
    WEFT_INIT_COPY = 3     /* the elements of `tensor` */
} weft_initializer_kind;

/* A variable's first value, which depends only on this, its name and the executor's seed.
 * weft/init.h makes the usual ones. */
typedef struct weft_initializer {
    weft_initializer_kind kind;
    int32_t reserved; /* zero */
    double a, b;
    const weft_tensor *tensor;
} weft_initializer;

typedef enum weft_role {
    WEFT_NOT_A_VARIABLE = 0,
    WEFT_PARAMETER = 1,      /* optimizers train it */
    WEFT_BUFFER = 2,         /* part of the model but not trained, such as a running mean */
    WEFT_TRAINING_STATE = 3, /* optimizer and random state, which serving does without */
    WEFT_STATISTICS = 4      /* what a norm saved of its last batch; only norms create these */
} weft_role;

/* A value that each executor of the graph keeps between runs. Every dimension must be known. */
WEFT_API weft_value *weft_variable(weft_graph *graph, const char *name, weft_role role,
                                   weft_dtype dtype, weft_shape shape,
                                   weft_initializer initializer);

/* A variable with the role WEFT_PARAMETER. */
WEFT_API weft_value *weft_parameter(weft_graph *graph, const char *name, weft_dtype dtype,
                                    weft_shape shape, weft_initializer initializer);

/* An update that stores `value` in `variable`. An update holds no elements: list it among a plan's
 * outputs to have it carried out. Updates happen last in a run, and only if all else succeeded, so
 * every read in a run sees the variables as they were before it.
 *
 * Updates happen in the order built. An assignment to a variable that an earlier update of the plan
 * changes would lose that change. So the plan is WEFT_ERROR_ARGUMENT if `value` is made from the
 * variable's old value, or if the earlier update is an assignment too: use weft_after(). */
WEFT_API weft_value *weft_assign(weft_graph *graph, weft_value *variable, weft_value *value);

/* One update that stands for several. */
WEFT_API weft_value *weft_group(weft_graph *graph, weft_values updates);

/* `variable` as it is once `update` is carried out, and with it any other update of the plan that
 * was built before this call. A plan that needs the result carries out `update`. This clips a
 * weight after an optimizer's step:
 *
 *     weft_assign(g, w, weft_clamp(g, weft_after(g, step, w), -0.1, 0.1))
 *
 * What is computed from the result runs among the updates, where nothing may fail. So a plan is
 * WEFT_ERROR_UNSUPPORTED if that includes a user op, the linear algebra, or an op that reads
 * integers, such as indices or labels. There is no gradient. */
WEFT_API weft_value *weft_after(weft_graph *graph, weft_value *update, weft_value *variable);

/* Gives `value` a name, or one more, and returns it. A variable with two names is a tied weight:
 * a checkpoint stores it once, and a load finds it under either. */
WEFT_API weft_value *weft_name(weft_graph *graph, weft_value *value, const char *name);

/* The value with this full name. NULL if there is none, which is no error of the graph. */
WEFT_API weft_value *weft_find(const weft_graph *graph, const char *name);

/* The graph's inputs and variables so far, oldest first. A list lasts as long as the graph. */
WEFT_API weft_values weft_graph_inputs(const weft_graph *graph);
WEFT_API weft_values weft_graph_variables(const weft_graph *graph);

/* What is known of a value. NULL gives WEFT_NO_DTYPE, rank 0, "" and WEFT_NOT_A_VARIABLE. */
WEFT_API weft_dtype weft_value_dtype(const weft_value *value);
WEFT_API weft_shape weft_value_shape(const weft_value *value);
WEFT_API const char *weft_value_name(const weft_value *value); /* its first name, or "" */
WEFT_API weft_role weft_value_role(const weft_value *value);
/* What weft_name_dimension(), an ONNX file or a saved graph calls that axis of an input, or "". */
WEFT_API const char *weft_value_dimension_name(const weft_value *value, int64_t axis);

/* ---- Reading a graph's nodes ----
 *
 * A NULL graph, value or node gives NULL, -1, "" or no values. */

/* An input, a constant, a variable, or one use of an op. A builder may add several. */
typedef struct weft_node weft_node;

/* The node at `index`, or NULL past the last. Nodes count from 0 in the order built, so a node
 * comes after those that it reads. */
WEFT_API const weft_node *weft_graph_node(const weft_graph *graph, size_t index);
WEFT_API int64_t weft_node_index(const weft_node *node);

/* The node that has `value` among its outputs. */
WEFT_API const weft_node *weft_value_node(const weft_value *value);

/* An item is NULL for an input that is absent, or an output that the node does not give. */
WEFT_API weft_values weft_node_inputs(const weft_node *node);
WEFT_API weft_values weft_node_outputs(const weft_node *node);

/* The full name of the scope that the node, or the one whose gradient it computes, was built in. */
WEFT_API const char *weft_node_scope(const weft_node *node);

/* The name of the node's op. "input", "constant" and "variable" are fixed for good, and a user op
 * has the name and the attributes that were registered. Weft's other ops are shown as this version
 * has them: their names, attributes and inputs, and which of them a builder adds, may change in the
 * next. The names that a saved graph holds are fixed, but need not be these. */
WEFT_API const char *weft_node_op_name(const weft_node *node);

/* The name of the node's attribute at `index`, or NULL past the last. Unless `view` is NULL, it
 * becomes a read-only view of the attribute, which lasts as long as the node: an i64 or f64 scalar,
 * or a list of i64. A constant has one attribute, "elements", of its own type and shape. */
WEFT_API const char *weft_node_attribute(const weft_node *node, size_t index, weft_tensor *view);

/* Writes the graph in Graphviz's DOT language, as snprintf would: at most `capacity` bytes with
 * the terminator. Returns the whole text's length, or -1 on failure. */
WEFT_API int64_t weft_graph_to_dot(const weft_graph *graph, char *text, size_t capacity);

#endif

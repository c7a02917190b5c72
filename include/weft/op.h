/* The op contract, which built-in and user ops share. examples/custom_op.c shows it in use.
 *
 * A context is never NULL, and these functions do not check that. It belongs to the library and to
 * the thread that got it, and so does whatever it gives. Plans that run or compile at the same time
 * may call one op's callbacks at the same time. For an input or output that the node lacks, a
 * function gives NULL, false or WEFT_ERROR_ARGUMENT, and one that returns nothing does nothing. A
 * declaration that fails in another way, with no status to return, fails the node. */
#ifndef WEFT_OP_H
#define WEFT_OP_H

#include <weft/executor.h>

/* Each callback gets one of these, valid until it returns. */
typedef struct weft_infer_context weft_infer_context;
typedef struct weft_gradient_context weft_gradient_context;
typedef struct weft_compute_context weft_compute_context;
typedef struct weft_rewrite_context weft_rewrite_context;
typedef struct weft_tangent_context weft_tangent_context;
typedef struct weft_batch_context weft_batch_context;

typedef enum weft_attribute_type {
    WEFT_ATTRIBUTE_INT = 1,   /* int64_t */
    WEFT_ATTRIBUTE_FLOAT = 2, /* double */
    WEFT_ATTRIBUTE_INTS = 3   /* weft_ints */
} weft_attribute_type;

/* A node's attributes are a struct of the op's choosing. This describes one field, so that the
 * library can copy, compare, show and store it. */
typedef struct weft_attribute {
    const char *name;
    weft_attribute_type type;
    uint32_t offset;
} weft_attribute;

/* clang-format off */
#define WEFT_ATTRIBUTE(type, field)                                                                \
    {#field,                                                                                       \
     _Generic(((type *)0)->field, int64_t: WEFT_ATTRIBUTE_INT, double: WEFT_ATTRIBUTE_FLOAT,       \
              weft_ints: WEFT_ATTRIBUTE_INTS),                                                     \
     offsetof(type, field)}
/* clang-format on */

enum {
    /* Two nodes with the same inputs may give different results, so they are never merged,
     * folded or recomputed. */
    WEFT_OP_RANDOM = 1,
    /* `compute` acts outside its outputs: as above, and such nodes run in the order built. */
    WEFT_OP_SIDE_EFFECTS = 2
};

#define WEFT_UNLIMITED INT32_MAX

typedef struct weft_op {
    size_t size; /* sizeof(weft_op) */
    const char *name;
    /* The first `min_inputs` are required. Later ones may be NULL or left out. */
    int32_t min_inputs, max_inputs;
    int32_t output_count;
    uint32_t flags;
    const weft_attribute *attributes; /* every field, then one with a NULL name; or NULL */
    void *user_data;

    /* Gives each output its type and shape, and makes the declarations below. It runs when the
     * node is built, where dimensions may be WEFT_ANY, and again whenever a plan binds them. */
    weft_status (*infer_shape)(weft_infer_context *context);
    /* Builds the gradient of each wanted input. Without it, `decompose` is differentiated. */
    weft_status (*gradient)(weft_gradient_context *context);
    /* Fills the outputs on the CPU. It must not allocate through the library or run a plan, and
     * is not called when every output is empty. Without it, `decompose` runs instead. */
    weft_status (*compute)(weft_compute_context *context);
    /* Optional: builds the same function from other ops. It cannot declare inputs or variables. */
    weft_status (*decompose)(weft_rewrite_context *context);
    /* Optional: called once the mode and every dimension are known. It may replace the node, by
     * setting every output, or keep it, by setting none. */
    weft_status (*specialize)(weft_rewrite_context *context);
    /* Optional, beside `compute`: queues the same work on the cudaStream_t that
     * weft_compute_stream() gives, with tensors and workspace in device memory. It must not wait
     * or allocate. Unless the op has a flag above, what it queues may be recorded once and
     * replayed. Without it a GPU runs `decompose`, or else `compute` on copies in host memory. */
    weft_status (*compute_cuda)(weft_compute_context *context);
    const struct weft_op_internals *internals; /* NULL: only the library's own ops have any */
    /* Optional, for forward mode: builds the outputs' tangents from those of the inputs. Without
     * it they are derived from `gradient`, or else from `decompose`. See weft/tangent.h. */
    weft_status (*tangent)(weft_tangent_context *context);
    /* Optional, for weft_vmap(): builds the op for a whole batch at once. Without it, the op runs
     * once for each sample. */
    weft_status (*batch)(weft_batch_context *context);
} weft_op;

/* Checks and copies the descriptor. Returns the graph's copy, for weft_apply(), or NULL as a
 * builder would. The copy has flags of the library's too, so it cannot be registered in turn. A
 * name can be registered once per graph. `user_data` must outlive the graph. */
WEFT_API const weft_op *weft_register_op(weft_graph *graph, const weft_op *op);

/* The registered op with this name, or NULL, which is no error of the graph. */
WEFT_API const weft_op *weft_find_op(const weft_graph *graph, const char *name);

/* A builder: adds a node and returns its first output. `op` is what weft_register_op() or
 * weft_find_op() gave for this graph; any other is WEFT_ERROR_ARGUMENT. `attributes` points to the
 * op's struct, if it has one. Unless `outputs` or `op` is NULL, `outputs` receives op->output_count
 * values: NULL on failure, and for those that infer_shape left unset. */
WEFT_API weft_value *weft_apply(weft_graph *graph, const weft_op *op, weft_values inputs,
                                const void *attributes, weft_value **outputs);

/* Sets this thread's last error and returns `status`, which must not be WEFT_OK.
 * For any callback: `return weft_op_fail(WEFT_ERROR_SHAPE, "needs rank 2, not %d", rank);`.
 * The library puts the node and the op in front of the message. */
WEFT_API weft_status weft_op_fail(weft_status status, const char *format, ...) WEFT_PRINTF(2);

/* ---- infer_shape ---- */

typedef enum weft_input_use {
    WEFT_USE_STRIDED = 1,     /* compute follows this input's strides; otherwise it is dense */
    WEFT_USE_NO_GRADIENT = 2, /* by definition no gradient flows to it */
    WEFT_USE_SHAPE_ONLY = 4,  /* its elements are never read, and its data pointer is not valid */
    /* It is a variable that compute updates in place. The node then runs last, as weft_assign()
     * does, and must not fail. */
    WEFT_USE_UPDATE = 8
} weft_input_use;

/* The node's inputs and attributes, and the descriptor's `user_data`. */
WEFT_API int weft_infer_input_count(const weft_infer_context *context);
WEFT_API const weft_value *weft_infer_input(const weft_infer_context *context, int index);
WEFT_API const void *weft_infer_attributes(const weft_infer_context *context);
WEFT_API void *weft_infer_user_data(const weft_infer_context *context);
/* Gives an output its type and shape. */
WEFT_API weft_status weft_infer_output(weft_infer_context *context, int index, weft_dtype dtype,
                                       weft_shape shape);
/* Sets `view` to the elements of a small input that a shape depends on: dense, on the host and
 * valid as long as the context. Its data is NULL until they are known, which for all but a constant
 * is when a plan is bound. Call it while they are unknown too, so that a plan knows where to cut if
 * they are computed from data. Unless they follow from constants and shapes alone there may be at
 * most 64, and what comes after them is compiled anew for each of their values. */
WEFT_API weft_status weft_infer_read(weft_infer_context *context, int index, weft_tensor *view);
/* Declares how the op uses an input. `uses` is a sum of weft_input_use flags. */
WEFT_API void weft_infer_use(weft_infer_context *context, int input, uint32_t uses);
/* Declares that compute still works if the output is given the input's memory. Call it after that
 * output's weft_infer_output(). */
WEFT_API void weft_infer_in_place(weft_infer_context *context, int output, int input);
/* Declares that compute can skip the output, and so gets NULL for it when nothing reads it. Call it
 * after that output's weft_infer_output(). */
WEFT_API void weft_infer_skippable(weft_infer_context *context, int output);
/* Scratch bytes that compute needs. Only the figure given with every dimension known counts. */
WEFT_API void weft_infer_workspace(weft_infer_context *context, size_t bytes);
/* For the profiler: the floating-point operations of one compute, where a multiply-add is two. Only
 * the figure given with every dimension known counts. */
WEFT_API void weft_infer_flops(weft_infer_context *context, double flops);

/* ---- gradient ---- */

/* The graph to build in; the forward node's inputs, outputs and attributes; and the descriptor's
 * `user_data`. */
WEFT_API weft_graph *weft_gradient_graph(const weft_gradient_context *context);
WEFT_API int weft_gradient_input_count(const weft_gradient_context *context);
WEFT_API weft_value *weft_gradient_input(const weft_gradient_context *context, int index);
WEFT_API weft_value *weft_gradient_output(const weft_gradient_context *context, int index);
WEFT_API const void *weft_gradient_attributes(const weft_gradient_context *context);
WEFT_API void *weft_gradient_user_data(const weft_gradient_context *context);
/* The gradient that arrives at an output: zeros if the loss does not depend on that one. */
WEFT_API weft_value *weft_gradient_upstream(weft_gradient_context *context, int output);
/* Whether this input needs a gradient. */
WEFT_API bool weft_gradient_wanted(const weft_gradient_context *context, int input);
/* Gives an input its gradient. It is an error to leave a wanted input without one. A gradient for
 * an input that is not wanted is ignored. */
WEFT_API weft_status weft_gradient_set(weft_gradient_context *context, int input,
                                       weft_value *gradient);

/* ---- compute ---- */

WEFT_API int weft_compute_input_count(const weft_compute_context *context);
/* NULL for an absent input or a skipped output. Outputs are dense, and start with any contents. */
WEFT_API const weft_tensor *weft_compute_input(const weft_compute_context *context, int index);
WEFT_API const weft_tensor *weft_compute_output(const weft_compute_context *context, int index);
/* The node's attributes, and the descriptor's `user_data`. */
WEFT_API const void *weft_compute_attributes(const weft_compute_context *context);
WEFT_API void *weft_compute_user_data(const weft_compute_context *context);
/* The scratch bytes that weft_infer_workspace() asked for, aligned to 64 bytes. */
WEFT_API void *weft_compute_workspace(const weft_compute_context *context);
/* The cudaStream_t for compute_cuda, or NULL on the CPU. */
WEFT_API void *weft_compute_stream(const weft_compute_context *context);
/* Calls `task` on disjoint ranges that cover [0, count), on the executor's threads, and waits.
 * No thread is woken for less than `grain` items. For results that repeat at any thread count,
 * let none depend on where the ranges are cut. */
WEFT_API void weft_compute_parallel_for(const weft_compute_context *context, int64_t count,
                                        int64_t grain,
                                        void (*task)(void *user_data, int64_t begin, int64_t end),
                                        void *user_data);

/* ---- decompose and specialize ---- */

/* For specialize alone: 0 in decompose, which must hold in every mode. */
WEFT_API weft_mode weft_rewrite_mode(const weft_rewrite_context *context);
/* The graph to build in; the node's inputs and attributes; and the descriptor's `user_data`. */
WEFT_API weft_graph *weft_rewrite_graph(const weft_rewrite_context *context);
WEFT_API int weft_rewrite_input_count(const weft_rewrite_context *context);
WEFT_API weft_value *weft_rewrite_input(const weft_rewrite_context *context, int index);
WEFT_API const void *weft_rewrite_attributes(const weft_rewrite_context *context);
WEFT_API void *weft_rewrite_user_data(const weft_rewrite_context *context);
/* Replaces one of the node's outputs by `value`. */
WEFT_API weft_status weft_rewrite_set(weft_rewrite_context *context, int output, weft_value *value);
/* For specialize alone: has the plan carry out `update` although it is not among its outputs. */
WEFT_API weft_status weft_rewrite_keep(weft_rewrite_context *context, weft_value *update);

#endif

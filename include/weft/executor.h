/* Executors hold a graph's variables on one device. Plans compute chosen values of the graph.
 *
 * Any number of threads may use an executor, and one at a time each of its plans. Plans that write
 * no executor state may run at the same time. If a writer (a training run, a load, a variable
 * write) and another user of that state would overlap, the later call fails with WEFT_ERROR_BUSY
 * and changes nothing. Plans may be compiled and freed while others run. A plan that is prepared
 * for real time stands apart from this: see weft_prepare().
 *
 * A call that takes a tensor gives WEFT_ERROR_DTYPE or WEFT_ERROR_SHAPE if that does not suit the
 * value. A strided tensor on a GPU can be bound, but copying it is WEFT_ERROR_UNSUPPORTED. Any call
 * that uses a GPU may give WEFT_ERROR_DEVICE; after a fault of the device the executor can only be
 * freed. No other error keeps an executor or a plan from being used again.
 *
 * A child of fork() may use the CPU executors that it inherits, unless another thread was in a call
 * on them. A GPU executor can only be freed there. docs/host-program.md has the details. */
#ifndef WEFT_EXECUTOR_H
#define WEFT_EXECUTOR_H

#include <weft/graph.h>

typedef struct weft_executor weft_executor;
typedef struct weft_plan weft_plan;

typedef struct weft_executor_options {
    size_t size;
    /* NULL or "cpu"; "cuda:N", or "cuda" for "cuda:0"; or "auto", which is "cuda:0" if that can be
     * used and else the CPU. Calls on a GPU executor make its GPU the calling thread's current. */
    const char *device;
    /* CPU kernels: "baseline", "avx2", "avx512", "neon" or "portable". NULL: the WEFT_ISA
     * environment variable, or else the best that the processor has. */
    const char *isa;
    const weft_allocator *allocator; /* host memory. NULL: the graph's allocator */
    uint64_t seed;                   /* for initial values and random ops */
    /* 0: the WEFT_THREADS environment variable, or else one per CPU that the process may use.
     * Results do not depend on it. */
    int64_t threads;
    /* 1 lets a GPU round the operands of f32 matrix products to TF32's ten bits of fraction. */
    int64_t allow_tf32;
    /* 1 has a GPU launch each step by itself, so that Weft never captures a CUDA graph. */
    int64_t disable_cuda_graphs;
} weft_executor_options;

#define WEFT_EXECUTOR_DEFAULTS                                                                     \
    { sizeof(weft_executor_options), NULL, NULL, NULL, 0, 0, 0, 0 }

/* The caller frees it. It borrows the graph, which may go on growing. WEFT_ERROR_DEVICE if the
 * device cannot be used, WEFT_ERROR_UNSUPPORTED if the processor lacks the `isa`, and the graph's
 * error if that has failed. */
WEFT_API weft_executor *weft_executor_new(const weft_graph *graph,
                                          const weft_executor_options *options);

/* Frees the executor and its remaining plans, after any started runs have ended. No other call on
 * them may be in progress. */
WEFT_API void weft_executor_free(weft_executor *executor);

/* What the executor was made with, or chose. These cannot fail, and any thread may call them. */
WEFT_API const weft_graph *weft_executor_graph(const weft_executor *executor);
WEFT_API weft_device weft_executor_device(const weft_executor *executor);
WEFT_API const char *weft_executor_isa(const weft_executor *executor);
WEFT_API int weft_executor_threads(const weft_executor *executor);

/* Why "auto" chose the CPU, or else "". It is valid as long as the executor, and any thread may
 * ask. */
WEFT_API const char *weft_executor_device_note(const weft_executor *executor);

/* Copy a variable to or from a tensor of its type and shape. A read may overlap other readers, and
 * is WEFT_ERROR_STATE for a saved model's weight that has no value until it is loaded. */
WEFT_API weft_status weft_read_variable(weft_executor *executor, const weft_value *variable,
                                        weft_tensor to);
WEFT_API weft_status weft_write_variable(weft_executor *executor, const weft_value *variable,
                                         weft_tensor from);

typedef enum weft_mode {
    WEFT_TRAIN = 1,       /* batch statistics, which are saved in the executor; dropout on */
    WEFT_INFER = 2,       /* running statistics where a norm has them; dropout off */
    WEFT_INFER_CACHED = 3 /* as WEFT_INFER, but other norms reuse their saved statistics */
} weft_mode;

/* What a plan does to run faster. Results may change in their last bits. */
typedef enum weft_rewrite {
    WEFT_REWRITE_COMMON_SUBEXPRESSIONS = 1,
    /* Computes once what follows from constants and from variables that the plan only reads, packed
     * weights included, and again when one of those changes. On the CPU, an executor's plans share
     * what is made from weights. */
    WEFT_REWRITE_CONSTANT_FOLDING = 2,
    WEFT_REWRITE_RECOGNITION = 4,         /* of fused ops that were written out in primitives */
    WEFT_REWRITE_ADD_INTO_NORM = 8,       /* a residual add */
    WEFT_REWRITE_EPILOGUES = 16,          /* bias and activation into a product */
    WEFT_REWRITE_ELEMENTWISE_CHAINS = 32, /* in one pass */
    WEFT_REWRITE_NORM_ACTIVATION = 64,
    WEFT_REWRITE_NORM_INTO_CONV = 128, /* a BatchNorm with running statistics */
    WEFT_REWRITE_CHANNELS_LAST = 256,  /* ops keep the layout that a convolution chose */
    WEFT_REWRITE_LOOPS = 512,          /* work moves out of loops, and small bodies are fused */
    WEFT_REWRITE_SPARSE_UPDATES = 1024 /* only the rows of a variable that change are written */
} weft_rewrite;

#define WEFT_ALL_REWRITES UINT64_MAX

typedef struct weft_plan_options {
    size_t size;
    int32_t cached_shapes;   /* how many sets of input shapes stay compiled; at least 2 */
    int32_t reuse_buffers;   /* 0 gives every value memory of its own; results are the same */
    int32_t save_statistics; /* 1 has a WEFT_INFER plan save its norms' statistics too */
    /* For testing ops: 1 fences every buffer with guard bytes, starts outputs as NaN, and fails
     * a run with WEFT_ERROR_DATA, after its updates, if a node wrote outside its outputs. Implies
     * no reuse. */
    int32_t guard_buffers;
    uint64_t disabled_rewrites; /* a sum of weft_rewrite flags, or WEFT_ALL_REWRITES */
    int64_t profile; /* 1 times each node, for weft_profile_table() and weft_profile_trace() */
    /* 1 keeps only some forward values for the backward pass, and computes the others again: a
     * much smaller arena for about one more forward pass. 2 keeps hardly any, for several more. */
    int64_t recompute;
    /* For debugging: 1 fails a run with WEFT_ERROR_DATA at the first node to produce a NaN or an
     * infinity, and names it. A mask's infinities pass. Such runs are slow, and may allocate. */
    int64_t check_finite;
} weft_plan_options;

#define WEFT_PLAN_DEFAULTS                                                                         \
    { sizeof(weft_plan_options), 16, 1, 0, 0, 0, 0, 0, 0 }

/* A plan that computes `outputs`, and carries out the updates among them. The executor owns it.
 * The graph is not changed; if it has failed, this fails with its error. A plan that needs training
 * state is WEFT_ERROR_STATE if a load has skipped that, and WEFT_ERROR_BUSY during a load or a
 * variable write. Errors that show once every dimension is known come now if they all are, and
 * otherwise from a run. */
WEFT_API weft_plan *weft_compile(weft_executor *executor, weft_mode mode, weft_values outputs,
                                 const weft_plan_options *options);

/* Frees a plan before its executor does. */
WEFT_API void weft_plan_free(weft_plan *plan);

/* Copies a tensor of the input's type, and of any shape that it allows. The feed stays until it is
 * replaced; a failed call leaves the earlier one. An input that the plan does not need is checked
 * and ignored. */
WEFT_API weft_status weft_feed(weft_plan *plan, const weft_value *input, weft_tensor from);

/* Borrows memory on the executor's device, with no copy, until the value is bound or fed again or
 * unbound. An input is only read, and may be strided. An output must be dense and overlap no other
 * bound tensor; it receives the result, and is never used as scratch. */
WEFT_API weft_status weft_bind(weft_plan *plan, const weft_value *value, weft_tensor tensor);
WEFT_API weft_status weft_unbind(weft_plan *plan, const weft_value *value);

/* Runs the plan on its feeds. A run that fails changes no variable. Once the plan has seen a set
 * of input shapes, running on them allocates nothing. On x86-64 and Arm, subnormals count as zero
 * during a run, and the caller's floating-point state is restored after it.
 *
 * WEFT_ERROR_STATE if an input has not been fed, or a weight or saved statistics have no value;
 * WEFT_ERROR_SHAPE if the feeds' shapes do not fit together; and WEFT_ERROR_DATA for a bad element.
 * A user op's failure is passed on.
 *
 * If a shape depends on computed data, the rest of the plan is compiled during the run, for each
 * new length. docs/computed-shapes.md says what that changes. */
WEFT_API weft_status weft_run(weft_plan *plan);

/* Called on a thread of the library's when a started run has ended. If it failed, weft_last_error()
 * has the message. The callback may use the plan, but not wait for it or free it or its executor.
 * It has the signal mask of the thread that called weft_start(). */
typedef void weft_run_callback(void *user_data, weft_status status);

/* Starts a run and returns. Until it ends, calls on the plan other than weft_wait() and
 * weft_plan_free(), which waits, are WEFT_ERROR_BUSY. Memory that was fed may be refilled at once;
 * memory that is bound may not. `callback` may be NULL, and is not called if the start fails.
 * Whatever a shape depends on is computed before this returns. */
WEFT_API weft_status weft_start(weft_plan *plan, weft_run_callback *callback, void *user_data);

/* Waits for the last started run and its callback, and returns that run's status, or
 * WEFT_ERROR_STATE if none was started. In a child of fork(), it finishes a run that was under way,
 * without the callback. If that run was changing state at the time, this is WEFT_ERROR_STATE and
 * the child's executor can only be freed. */
WEFT_API weft_status weft_wait(weft_plan *plan);

/* Stops the plan's run at its next step, or a loop's next trip. Any thread or signal handler may
 * call it while the plan exists, and it neither waits nor sets the last error.
 *
 * If it returns 1, the run fails and changes no variable and no state. Its status is
 * WEFT_ERROR_CANCELLED, unless it has failed for another reason. If it returns 0 it has done
 * nothing, to this run or a later one: no run had begun, or the run had come to its updates or its
 * end. A GPU's run comes to that point when its steps have been queued. With peers, the run fails
 * in every process. */
WEFT_API int weft_cancel(weft_plan *plan);

/* On a GPU, orders each later run within the caller's cudaStream_t: after the work that is in it
 * when the run starts, and before the work that is added later. Borrows the stream.
 * WEFT_ERROR_DEVICE on the CPU. A run is WEFT_ERROR_STATE while the stream is being captured, and
 * WEFT_ERROR_ARGUMENT if the stream is another GPU's. */
WEFT_API weft_status weft_set_stream(weft_plan *plan, void *stream);

/* Copies an output of the last run into a tensor of its type and shape. Here and in weft_result(),
 * WEFT_ERROR_STATE if that run failed or there was none. */
WEFT_API weft_status weft_fetch(weft_plan *plan, const weft_value *output, weft_tensor to);

/* Sets `view` to an output of the last run: dense, read-only, on the executor's device, and valid
 * until this plan's next run. This is how to learn a shape that depends on data. */
WEFT_API weft_status weft_result(weft_plan *plan, const weft_value *output, weft_tensor *view);

/* Prepares a plan on the CPU for real time, on blocks of any size up to `most`, which is at most
 * 65,536. From then on weft_feed(), weft_bind(), weft_run(), weft_fetch() and weft_result() do not
 * compile, allocate, lock or call the system, and a run uses the calling thread alone. A larger
 * block is WEFT_ERROR_SHAPE. It may be called again. The last run's results expire, and feeds and
 * state stay. docs/real-time.md has the details.
 *
 * If `dimension` is NULL, every WEFT_ANY dimension of the inputs has the block's size. Otherwise
 * those with that name have (see weft_name_dimension()), and the rest keep the lengths that they
 * were last fed. Outputs that will be bound must be bound first.
 *
 * The plan then reads published weights, so no writer of the executor's variables makes it fail or
 * wait. If it needs a variable that has not been published, this calls weft_publish(). A plan that
 * updates variables or reads saved statistics goes on using the executor's own. */
WEFT_API weft_status weft_prepare(weft_plan *plan, const char *dimension, int64_t most);

/* Gives the executor's prepared plans the present values of its variables. Each run reads the
 * weights of one such call: the last before it began. The calling thread does all the copying,
 * packing and freeing, and waits for no run. It reads the executor's state, and a failure publishes
 * nothing. */
WEFT_API weft_status weft_publish(weft_executor *executor);

/* Replaces an input's feed by a shape alone: enough for weft_plan_report(), not for a run. */
WEFT_API weft_status weft_feed_shape(weft_plan *plan, const weft_value *input, weft_shape shape);

typedef struct weft_report {
    size_t size;
    uint64_t arena_bytes;     /* one block for intermediate values, results and workspace */
    uint64_t peak_live_bytes; /* the least that any arena could be for this schedule */
    uint64_t unshared_bytes;  /* what the arena would be with no reuse */
    uint64_t variable_bytes;  /* the variables that it uses, its caches and its packed weights */
    uint64_t feed_bytes;      /* copies of the feeds */
    uint64_t steps;           /* kernel calls in a run */
    uint64_t streams;
    uint64_t host_steps;    /* on a GPU, the steps that run on the host through explicit copies */
    uint64_t scratch_bytes; /* for CPU kernels: the plan's, and that of the executor's threads */
    /* All the memory that the plan needs, once it has run on these shapes: the above, what it keeps
     * for earlier shapes, and its own tables. On the CPU, device_bytes is 0. */
    uint64_t host_bytes, device_bytes;
    /* The part of those two that the executor holds once for all plans that use it: variables,
     * packed and published weights, and its threads' scratch. */
    uint64_t shared_bytes;
} weft_report;

#define WEFT_REPORT_DEFAULTS                                                                       \
    { sizeof(weft_report), 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0 }

/* What a run on the present input shapes takes, without running or allocating the arena. An input
 * with no WEFT_ANY dimension needs no feed for this. Shapes fail as they do in weft_run(). A
 * prepared plan reports its memory for all sizes, and the steps of the size that it last ran. If a
 * shape depends on computed data, this describes the last run, and is WEFT_ERROR_STATE before it.
 */
WEFT_API weft_status weft_plan_report(weft_plan *plan, weft_report *report);

/* The profile of a plan that has the option `profile`, for the shapes of its last run, which must
 * have succeeded: otherwise WEFT_ERROR_STATE. Both write as snprintf would, and return the whole
 * text's length, or -1 on failure. The table has the median time of the last 63 runs, GFLOP/s and
 * GB/s, for each node and then for each op; it is for people, and its layout may change. The trace
 * is the last run in Chrome's JSON trace format. */
WEFT_API int64_t weft_profile_table(weft_plan *plan, char *text, size_t capacity);
WEFT_API int64_t weft_profile_trace(weft_plan *plan, char *text, size_t capacity);

/* A hash of the nodes that the plan's outputs need, its mode, and the inputs' types and present
 * shapes. It is the same in every process of one Weft version. WEFT_ERROR_STATE if an input with a
 * WEFT_ANY dimension has neither a feed nor a shape. */
WEFT_API weft_status weft_plan_signature(weft_plan *plan, uint64_t *signature);

#endif

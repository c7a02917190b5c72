/* The part of the op contract that only Weft's own ops use, so that it is free to change. */
#ifndef WF_GRAPH_OP_INTERNALS_H
#define WF_GRAPH_OP_INTERNALS_H

#include <weft/op.h>

/* Processes that run a plan together, called peers, compare notes at three stages of a run. They
 * go on only if all of them are at the same stage of the same plan and none has failed. */
typedef enum wf_agreement_stage {
    WF_AGREE_TO_JOIN = 1,  /* before a plan's first run; variables may be read and written */
    WF_AGREE_TO_START = 2, /* before each run's first node, or for a failed feed or bind */
    WF_AGREE_TO_COMMIT = 3 /* once the device has finished all but the updates */
} wf_agreement_stage;

typedef struct wf_agreement {
    void *user_data; /* the op's */
    wf_agreement_stage stage;
    weft_status status; /* of this process so far; weft_last_error() has a failure's message */
    /* Equal where the plans are, and from the second stage on their collective nodes' shapes. */
    uint64_t signature;
    weft_executor *executor;
    weft_values variables; /* those that the plan uses if it has an update, and otherwise none */
    bool moves_to_thread;  /* the run's nodes will be computed on a thread of the library's */
} wf_agreement;

typedef struct wf_cpu_memory {
    size_t workspace_bytes; /* in the plan's arena, found at context->workspace */
    /* Of the calling thread's scratch. A kernel always gets at least WF_LEAST_SCRATCH_BYTES and at
     * most WF_SCRATCH_BYTES: see cpu/cpu.h. */
    size_t scratch_bytes;
} wf_cpu_memory;

/* The part that an op plays in a loop. graph/loops/body.h has the picture. */
typedef enum wf_loop_role {
    WF_NO_LOOP_ROLE,
    WF_LOOP_BEGIN,
    WF_LOOP_CARRY,
    WF_LOOP_SLICE,
    WF_LOOP_CAPTURE,
    WF_LOOP_END,
    WF_LOOP_FINAL,    /* a result that is computed after the loop */
    WF_LOOP_COLLECTOR /* a result that every trip adds to */
} wf_loop_role;

struct wf_cpu;
struct wf_node;
struct wf_recogniser;
struct wf_sweep;

typedef struct weft_op_internals {
    /* The memory that `compute` needs beside its tensors. It is asked only where the CPU's kernel
     * has been chosen, when shapes and strides are final. Other devices' kernels state their own.
     */
    wf_cpu_memory (*cpu_memory)(const struct wf_node *node);
    /* Limits WF_OP_ONE_FLOAT_TYPE to the inputs whose bits are set. 0 means all of them. */
    uint32_t one_type_inputs;
    /* As specialize, but called when the whole plan is known, and again after each round of
     * rewrites that changed it. Ops merge with the nodes before them here. */
    weft_status (*fuse)(weft_rewrite_context *context);
    /* As `fuse`, but the context is that of a weft_assign() of this op's result. */
    weft_status (*fuse_assignment)(weft_rewrite_context *context);
    /* For an op that can end a fused op written out in primitives. Builds the fused op and returns
     * its result, or returns NULL: see recogniser.h. */
    weft_value *(*recognise)(const struct wf_recogniser *recogniser);
    /* Makes the op collective, one that several processes run together. It needs
     * WEFT_OP_SIDE_EFFECTS. A plan with such nodes calls this once at each stage, and fails unless
     * it returns WEFT_OK; all of them must have the same user data. Once a run has started they are
     * all computed, after a failure on whatever their inputs then hold, so that no process waits in
     * vain. On a GPU they have a stream to themselves. */
    weft_status (*agree)(const wf_agreement *agreement);
    /* Goes with `agree`. A GPU calls it over and over while it waits for a run with such nodes. It
     * fails if a link to a peer has, and then sets `is_stuck` if the nodes may never end. */
    weft_status (*check_links)(void *user_data, bool *is_stuck);
    wf_loop_role loop_role;
    /* For a loop's carries and collectors: a kernel for every device, which gives the output its
     * first value. That output then lasts through all the trips. */
    weft_status (*before_trips)(weft_compute_context *context);
    /* For a loop's end, in place of `gradient`: see graph/autodiff/sweep.h. */
    weft_status (*differentiate_loop)(struct wf_sweep *sweep, const struct wf_node *end);
    /* As `fuse`, but called once, under the option `recompute`, for ops that have their own way of
     * trading time for memory. */
    weft_status (*recompute)(weft_rewrite_context *context);
    /* For an update that `specialize` may add inside a loop. Once the loop has ended, this builds
     * an update outside it that does the work of all the trips. */
    weft_value *(*leave_loop)(const struct wf_node *update);
    /* Its result is a count that most data of one shape share. So a plan is cut there, rather than
     * compiled for each value of a small feed. */
    bool counts_data;
    /* The node counts as built right after the last of its inputs, so it starts early. */
    bool is_eager;
    /* Outside WEFT_TRAIN its `specialize` builds nothing collective, so `agree` is not called. */
    bool is_local_in_inference;
    /* An input that it takes for its shape alone decides the outputs' shapes, but not their
     * elements. So a fixed result can serve other shapes of that input. */
    bool has_shape_free_result;
    /* For an op with WF_OP_PACKS that only moves the elements of its one input, a matrix [k, n],
     * into panels [n / width, k, width]. Gives the width. See graph/variables/first_value.h. */
    int64_t (*panel_width)(const struct wf_cpu *cpu, weft_dtype dtype);
} wf_op_internals;

/* For a descriptor: `.internals = WF_INTERNALS(.fuse = fuse, .cpu_memory = cpu_memory)`. */
#define WF_INTERNALS(...) (&(const wf_op_internals){__VA_ARGS__})
#define WF_FUSED_BY(function) WF_INTERNALS(.fuse = (function))

static inline wf_op_internals wf_internals_of(const weft_op *op) {
    return op->internals ? *op->internals : (wf_op_internals){0};
}

#endif

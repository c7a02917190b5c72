/* A plan as the library sees it. */
#ifndef WF_EXEC_PLAN_H
#define WF_EXEC_PLAN_H

#include "exec/executor.h"
#include "graph/bind.h"

enum { WF_MOST_KEY_ELEMENTS = 64 };

/* Where a value enters or leaves the plan. */
typedef struct wf_port {
    const weft_value *value;
    bool is_input, is_output;
    bool has_shape, has_data; /* of an input */
    bool is_bound;
    bool was_rebound;   /* since the last run */
    weft_tensor tensor; /* the caller's if bound; for a feed, a view of `feed` */
    wf_slot feed;
    bool decides_shapes;      /* an infer_shape has read its elements */
    weft_tensor key_elements; /* if so, their copy on the host, which helps to choose a program */
    /* Where the plan is cut: the stage that gives the value, or for a feed the whole plan. */
    const weft_plan *maker;
    bool replaces_node; /* it is an input of a stage, and the user's node is not bound there */
} wf_port;

typedef struct wf_program wf_program;

/* How far a run on the CPU has come, which tells a child of fork() what it has inherited. */
typedef enum wf_progress { WF_COMPUTING, WF_UPDATING, WF_ALL_COMPUTED } wf_progress;

/* Whether weft_cancel() can stop a run now, or has. */
typedef enum wf_cancellation { WF_NOT_CANCELLABLE, WF_CANCELLABLE, WF_CANCELLED } wf_cancellation;

/* Which fixed values a new program hands to the executor, beside packed weights. */
typedef enum wf_sharing {
    WF_SHARE_WEIGHTS, /* large ones that are made from variables */
    WF_SHARE_EVERYTHING,
    WF_SHARE_WHAT_EXISTS /* those that the executor already has */
} wf_sharing;

struct weft_plan {
    weft_executor *executor;
    weft_plan *previous, *next;
    weft_mode mode;
    weft_plan_options options;
    wf_region region;
    wf_subgraph subgraph;
    weft_values outputs;
    /* A hash of the subgraph, the outputs and the mode. Making it reads every constant, so that is
     * put off until it is needed. */
    uint64_t structure;
    bool has_structure;

    wf_port *ports;
    size_t port_count;
    wf_port **port_by_value;     /* by its number in the subgraph */
    const wf_port **by_address;  /* room to sort the bound ones */
    bool layouts_changed;        /* since `current` was chosen */
    bool bindings_changed;       /* since they were last checked for overlaps */
    bool elements_decide_shapes; /* those of any port */
    bool is_state_placed;        /* `current` has the addresses of the plan's own state */
    bool are_ports_placed;       /* and those of the feeds and the bound tensors */
    bool has_advanced_state;     /* a run has succeeded since the state was last reset */

    wf_program *programs; /* most recently used first */
    wf_program *current;
    const wf_program *last_folded; /* whose folded values are in the arena, or NULL */
    wf_program *finished;          /* whose results can be fetched, or NULL */
    wf_sharing sharing;
    struct wf_preparation *preparation; /* for real time, or NULL */
    struct wf_subscriber *subscriber;   /* set if the plan reads published weights */

    /* For shapes that depend on computed data: see cuts/cuts.h. */
    weft_plan *whole; /* the plan that this is a stage of, or else itself */
    weft_plan *stages;
    size_t stage_count;
    const wf_node *first_cut; /* the user's node at which binding last wanted a cut, or NULL */
    bool stages_write;        /* runs take the executor's state as writers */

    wf_slot arena; /* shared by the programs */
    /* Room on the host for a guarded run's arena. It is allocated before the run, which must not
     * fail for lack of it once it has updated variables. */
    void *guard_image;
    wf_slots state;
    weft_values states;                 /* that it carries between runs: see state.c */
    struct wf_state_slots *state_slots; /* for each of those */
    wf_cpu cpu;
    wf_queue *queue;

    const weft_op *collective; /* one of its collective ops, or NULL; see peers.h */
    weft_values shared_variables;
    bool has_joined;

    atomic_bool running; /* between weft_start() and that run's end */
    _Atomic wf_progress progress;
    _Atomic wf_cancellation cancellation;
    struct wf_runner *runner;
};

/* NULL unless `value`, which is of the plan's graph, is one of its inputs or outputs. */
wf_port *wf_port_of(const weft_plan *plan, const weft_value *value);

/* Makes room for that many ports, once the plan has its subgraph. */
weft_status wf_reserve_ports(weft_plan *plan, size_t most);

/* The value's port, which is added if there is none. */
wf_port *wf_add_port(weft_plan *plan, const weft_value *value);

/* What a CPU kernel that asks for this many bytes of scratch is given. */
size_t wf_granted_scratch(size_t asked);

/* Makes the plan's scratch enough for a CPU kernel that has asked for this many bytes. */
weft_status wf_reserve_scratch(weft_plan *plan, size_t asked);

/* Fills plan->states from the subgraph, and gives each its slots. */
weft_status wf_find_states(weft_plan *plan);

/* Before a run for which the slot of a bound value must change its shape: refuses if the value is
 * state whose elements that would lose. */
weft_status wf_check_state_is_blank(const weft_plan *plan, const wf_slot *slot,
                                    const weft_value *value);

/* Refuses NULL, and a plan whose run is in progress. */
weft_status wf_check_idle(const weft_plan *plan);

/* The error for an input that lacks its elements or its shape. */
weft_status wf_fail_unfed(const wf_port *port);

/* Refuses a bound output that overlaps another bound tensor. */
weft_status wf_check_bound_outputs_apart(weft_plan *plan);

/* Sets plan->current to the program for the present inputs, compiling it if it is not cached.
 * If it finds that the plan must be cut, it sets plan->stages instead. */
weft_status wf_choose_program(weft_plan *plan);

/* Frees every program, those of weft_prepare() too. */
void wf_drop_programs(weft_plan *plan);

/* Computes a value on the host while a graph is bound. It is wf_binding's `evaluate`. */
weft_status wf_evaluate_early(void *opaque, weft_value *value);

/* Brings port->key_elements up to date. */
weft_status wf_read_key_elements(weft_plan *plan, wf_port *port);

/* The three parts of a run. After a successful prepare, finish must follow, given what enqueue
 * returned. On the CPU it is enqueue that does the work. `moves_to_thread` says that another thread
 * will call enqueue. */
weft_status wf_prepare_run(weft_plan *plan, bool moves_to_thread);
weft_status wf_enqueue_run(weft_plan *plan);
weft_status wf_finish_run(weft_plan *plan, weft_status enqueued);

/* Pieces of those, which the stages of a plan need one at a time. The last two fail if the device
 * has found bad data, and if the run has been cancelled. */
weft_status wf_prepare_memory(weft_plan *plan);
weft_status wf_enqueue_program(wf_program *program, wf_queue *queue);
weft_status wf_enqueue_updates(const wf_program *program, int32_t first_step);
weft_status wf_await_steps(weft_plan *plan, weft_status enqueued);
weft_status wf_refuse_later_cancels(weft_plan *plan);

/* Whether the run that has been prepared has the executor's state to write. */
bool wf_run_writes(const weft_plan *plan);

weft_status wf_fail_cancelled(void);

/* For a run to call between steps, and in each trip of a loop. */
static inline weft_status wf_check_cancelled(const weft_plan *plan) {
    return atomic_load_explicit(&plan->whole->cancellation, memory_order_relaxed) == WF_CANCELLED
               ? wf_fail_cancelled()
               : WEFT_OK;
}

/* Waits for a run that was started, and ends the thread that serves such runs. */
void wf_stop_runner(weft_plan *plan);

#endif

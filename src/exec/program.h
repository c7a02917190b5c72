/* A plan compiled for one set of input shapes: steps on streams, and an address for each value.
 *
 * A node is live if a result or an update needs it, and a step is one call of a live node's kernel.
 * The arena is the plan's one block of memory for intermediate values. A value is external if its
 * memory is elsewhere, and fixed if it follows from constants and from variables that the plan only
 * reads. */
#ifndef WF_EXEC_PROGRAM_H
#define WF_EXEC_PROGRAM_H

#include "exec/plan.h"
#include "graph/loops/routine.h"

enum { WF_NONE = -1, WF_FOREVER = INT32_MAX };

/* A vector clock, which stands for a set of steps. A stream runs its steps in order, so the last
 * one on each stream is enough to describe the set. Each entry is one more than the index of that
 * step, or 0 if the set has none on the stream. */
typedef struct wf_clock {
    int32_t streams[WF_MAX_STREAMS];
} wf_clock;

/* Whether every step in `earlier` is also in `later`. */
static inline bool wf_clock_covers(const wf_clock *later, const wf_clock *earlier) {
    bool covers = true;
    for (int stream = 0; stream < WF_MAX_STREAMS; stream++)
        covers &= later->streams[stream] >= earlier->streams[stream];
    return covers;
}

/* Adds the steps of `other` to the clock. */
static inline void wf_clock_merge(wf_clock *clock, const wf_clock *other) {
    for (int stream = 0; stream < WF_MAX_STREAMS; stream++)
        clock->streams[stream] = (int32_t)wf_max(clock->streams[stream], other->streams[stream]);
}

/* The steps of a loop, which follow each other on stream 0:
 *
 *     entry   first values   [ the condition's steps   the rest, and the end's ]   exit
 *                              first_repeated          first_after_test
 *
 * The entry waits for all earlier steps, and the exit does nothing but stand for the results. */
typedef struct wf_loop_steps {
    wf_body *body;
    const struct wf_loop_steps *outer;
    int32_t entry, first_repeated, first_after_test, exit;
} wf_loop_steps;

typedef struct wf_step {
    weft_compute_context context; /* with no node, the step only forks or joins the streams */
    wf_kernel kernel;
    int32_t waits[WF_MAX_STREAMS]; /* events to wait for first, or WF_NONE */
    int32_t event;                 /* to record afterwards, or WF_NONE */
    wf_clock after;                /* the steps that are sure to have ended when this one starts */
    int32_t workspace;             /* a buffer, or WF_NONE */
    const wf_loop_steps *enters;   /* set in a loop's entry, whose node is the begin */
    const wf_loop_steps *within;   /* the innermost loop whose entry and exit it lies between */
    /* A routine runs in place of this step and its followers, or of the trips that it enters. */
    const wf_routine *routine;
    wf_loaded_routine loaded_routine;      /* empty on the host */
    const weft_compute_context **together; /* or else: for this step's and its followers' launch */
    int32_t followers;
    bool is_joined; /* to the routine or the launch of an earlier step */
} wf_step;

/* A piece of the arena. Values that overwrite each other in place share one. */
typedef struct wf_buffer {
    size_t bytes, offset;
    int32_t first_step;
    wf_clock last_uses; /* WF_FOREVER on stream 0 for a result */
} wf_buffer;

typedef enum wf_external_kind {
    WF_FED,       /* an input */
    WF_BOUND,     /* an output in the caller's memory */
    WF_STATE,     /* of the executor */
    WF_DERIVED,   /* from weights, by the executor: see serving/derived.h */
    WF_PERSISTENT /* of the plan */
} wf_external_kind;

/* A value whose memory is outside the arena, and may move between runs. */
typedef struct wf_external {
    wf_external_kind kind;
    weft_value *value;
    wf_port *port;
    wf_slot *slot;
    bool is_written;
} wf_external;

/* What compiling learns about a value of the bound graph. */
typedef struct wf_place {
    bool is_needed;  /* a live node reads it, or it is a result */
    bool is_written; /* a variable that a live node updates */
    bool is_external;
    bool is_fixed;    /* changes only when a variable is written from outside this plan */
    uint8_t findings; /* what the option check_finite found in it when it was last computed */
    int32_t results;  /* how many results lie in its memory */
    int32_t step;     /* that computes it, or WF_NONE */
    int32_t buffer;   /* or WF_NONE */
} wf_place;

struct wf_program {
    weft_plan *plan;
    wf_program *next;
    const weft_allocator *allocator; /* of all that the program keeps on the host */
    weft_graph *graph;               /* bound, and private; its region holds the arrays below */

    uint64_t key; /* wf_hash_inputs() from 0, which tells most programs apart quickly */
    /* Per port: the shape and strides, and the elements of an input that decides shapes. */
    weft_tensor *layouts;
    bool *bound;          /* per port: an output that goes to the caller's memory */
    weft_value **results; /* per port; NULL unless it is an output */
    bool *live;           /* by node id */
    wf_place *places;     /* by value id */

    wf_step *steps;
    int32_t step_count, event_count, stream_count;
    /* The first steps compute fixed values, and run only when those are out of date. */
    int32_t folded_steps;
    int32_t first_commit_step;
    /* The sum of the versions of the variables that they read: now, and when they last ran. With
     * published weights it is the number of their edition. */
    uint64_t versions, folded_versions;
    wf_buffer *buffers;
    int32_t buffer_count;
    size_t arena_bytes, peak_live_bytes, unshared_bytes;

    WF_LIST(wf_external) externals;
    size_t first_read_weight; /* the externals from here on are the weights that it only reads */
    uint64_t placed_at;       /* one more than executor->writers when those were placed, or 0 */
    wf_value_list views;
    bool writes_state;
    bool are_updates_checked; /* against those of the other stages, if the plan is cut */

    wf_slot constants;   /* a copy of the graph's, on a device that cannot read host memory */
    const void *arena;   /* the plan's arena when the addresses were last worked out */
    int32_t steady_runs; /* how many there have been since an address last changed */
    void *recording;     /* of the steps, on a device that can replay them */

    struct wf_timing *timings; /* per step, if the plan is profiled */
    int64_t last_start;        /* of the last profiled run, in nanoseconds */
};

wf_program *wf_program_new(weft_plan *plan, const weft_allocator *allocator);
void wf_program_free(wf_program *program);

/* Whether the program is for the plan's present input layouts and output bindings. */
bool wf_program_fits(const wf_program *program, uint64_t key);

/* Continues `hash` with the types and shapes of the present inputs, all of which have a shape. */
uint64_t wf_hash_inputs(uint64_t hash, const weft_plan *plan);

/* The stages of compiling, in order. */
weft_status wf_select_nodes(wf_program *program, const wf_binding *binding);
weft_status wf_schedule(wf_program *program);
weft_status wf_find_routines(wf_program *program, const wf_binding *binding);
weft_status wf_plan_buffers(wf_program *program);
weft_status wf_pack_buffers(wf_program *program);

/* Whether the node's kernel can fail, as far as its op and its inputs' types tell. */
bool wf_may_fail(const wf_node *node);

/* Lists a value whose memory is outside the arena. With no port and no slot, memory has run out. */
weft_status wf_add_external(wf_program *program, wf_external external);

/* What the program's constants take in a GPU's memory. */
size_t wf_constant_bytes(const wf_program *program);

/* Gives every value its address for the next run, allocating whatever is missing. */
weft_status wf_place_values(wf_program *program);

/* The part of that which makes the memory that the plan keeps from run to run. */
weft_status wf_reserve_own_state(const wf_program *program);

/* Runs the steps after a loop's entry and before its exit, with `run_range` for each stretch. */
typedef weft_status wf_range_runner(const wf_program *program, wf_queue *queue, int32_t begin,
                                    int32_t end);
weft_status wf_run_loop(const wf_program *program, wf_queue *queue, const wf_loop_steps *loop,
                        wf_range_runner *run_range);

/* A recording holds every trip's steps, so the trips must be known and not too many. */
bool wf_loop_can_be_recorded(const wf_loop_steps *loop);

/* The option check_finite. Call it once the step and all before it have ended. If the step made a
 * NaN or an infinity that was not intended, this is WEFT_ERROR_DATA and names the node. */
weft_status wf_check_finite(const wf_program *program, int32_t index);

/* The test option guard_buffers. */
enum { WF_GUARD_BYTES = 256 };
weft_status wf_set_guards(const wf_program *program);
weft_status wf_check_guards(const wf_program *program);

static inline void *wf_program_allocate(const wf_program *program, size_t count, size_t size) {
    return wf_region_allocate(&program->graph->region, count, size);
}

static inline wf_place *wf_place_of(const wf_program *program, const weft_value *value) {
    return &program->places[value->id];
}

/* The step that a run comes to once this one is done, with any loop that it enters. */
static inline int32_t wf_next_step(const wf_program *program, int32_t step) {
    const wf_step *done = &program->steps[step];
    return done->enters ? done->enters->exit : step + 1 + done->followers;
}

/* With several streams, the first commit step only joins them. */
static inline int32_t wf_first_update_step(const wf_program *program) {
    return program->first_commit_step + (program->plan->executor->device->stream_count > 1);
}

/* Runs a step's routine for the first of the trips, or more. `made` gets how many. */
static inline weft_status wf_run_routine(const wf_program *program, const wf_step *step,
                                         const wf_trips *trips, int64_t *made) {
    if (!step->loaded_routine.memory) {
        *made = program->graph->routines->run(step->routine, &program->plan->cpu, trips);
        return WEFT_OK;
    }
    *made = wf_min(trips->count, step->loaded_routine.trips_at_once);
    return program->plan->executor->device->functions->launch_routine(
        &step->context, step->routine, step->loaded_routine.memory,
        &(wf_trips){trips->first_row, trips->direction, *made});
}

/* Whether its memory is the executor's, or else published. */
static inline bool wf_is_weight(const wf_external *external) {
    return external->kind == WF_STATE || external->kind == WF_DERIVED;
}

static inline bool wf_reuses_buffers(const wf_program *program) {
    return program->plan->options.reuse_buffers && !program->plan->options.guard_buffers;
}

static inline size_t wf_padded_bytes(const wf_program *program, size_t bytes) {
    const size_t alignment = program->plan->executor->device->alignment;
    return (bytes + alignment - 1) & ~(alignment - 1);
}

/* Whether the node runs in the last phase, once nothing can fail any more. */
static inline bool wf_runs_in_commit(const wf_node *node) {
    return node->is_commit || node->follows_update;
}

/* Adds a step, and so all before it on its stream, to the clock. WF_NONE adds nothing. */
static inline void wf_clock_add(wf_clock *clock, const wf_program *program, int32_t step) {
    const int stream = step == WF_NONE ? 0 : program->steps[step].context.stream_index;
    clock->streams[stream] = (int32_t)wf_max(clock->streams[stream], step + 1);
}

/* An output of a live node that gets memory. */
static inline bool wf_is_computed(const wf_program *program, const weft_value *value) {
    return value && !value->is_update &&
           (!value->skippable || wf_place_of(program, value)->is_needed);
}

#endif

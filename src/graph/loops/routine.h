/* A routine is one kernel that does the work of several small steps: all those of a loop's
 * trip, or some that follow each other elsewhere. Steps of a few dozen elements would otherwise
 * spend most of their time on being called. This is how the executor, which names no op, reaches
 * src/ops/routine. */
#ifndef WF_GRAPH_LOOPS_ROUTINE_H
#define WF_GRAPH_LOOPS_ROUTINE_H

#include "graph/loops/body.h"

typedef struct wf_routine wf_routine;

/* Outside a loop, a result is also copied out of the routine's own memory, which only a small one
 * repays. */
enum { WF_MOST_LONE_ELEMENTS = 1024, WF_MOST_LONE_STEPS = 32 };

/* Steps `begin` to `end` - 1 of a program. Their tensors have no addresses yet. */
typedef struct wf_stretch {
    const struct wf_cpu *cpu; /* NULL if a GPU will run the routine */
    const weft_compute_context *const *steps;
    int32_t begin, end;
    const wf_body *body;        /* set if they are a whole trip of this loop */
    const int32_t *last_reader; /* by value id: the last step that needs the value's memory */
} wf_stretch;

/* `count` trips, whose rows in the sequences are first_row, first_row + direction and so on. */
typedef struct wf_trips {
    int64_t first_row, direction, count;
} wf_trips;

typedef struct wf_routine_functions {
    /* Makes a routine in the graph's region, or sets it to NULL if there is none worth making. For
     * a trip it does all the steps. Otherwise it may leave some, and then lowers stretch->end. */
    weft_status (*make)(weft_graph *graph, wf_stretch *stretch, const wf_routine **routine);
    /* On the CPU: makes the first of the trips, and as many more as take a few milliseconds, so
     * that a run can be cancelled in between. Returns how many. It finds a loop's carries and sums
     * in their tensors, and leaves them there. Outside a loop it is given one trip. It cannot fail.
     */
    int64_t (*run)(const wf_routine *routine, const struct wf_cpu *cpu, const wf_trips *trips);
} wf_routine_functions;

#endif

/* The public builders of loops and branches. */
#include <inttypes.h>

#include <weft/elementwise.h>
#include <weft/layout.h>

#include "base/options.h"
#include "graph/permute.h"
#include "graph/structural.h"
#include "ops/loop/open_loop.h"

/* Makes a failed check the graph's error, and yields the graph's status. */
static weft_status outcome(const weft_loop *loop, weft_status status) {
    if (!loop)
        return status;
    if (status)
        wf_graph_failed(loop->graph);
    return weft_graph_status(loop->graph);
}

static weft_status check_usable(const weft_loop *loop) {
    return loop ? weft_graph_status(loop->graph) : wf_fail_null("loop");
}

static weft_status check_innermost(const weft_loop *loop, const char *function) {
    WF_TRY(check_usable(loop));
    if (loop->graph->open_loop == loop)
        return WEFT_OK;
    return wf_fail(WEFT_ERROR_STATE, "%s cannot be called %s", function,
                   loop->body->end ? "after the end" : "while an inner loop or branch is open");
}

static weft_status check_ended(const weft_loop *loop, const char *function) {
    WF_TRY(check_usable(loop));
    return loop->body->end ? WEFT_OK
                           : wf_fail(WEFT_ERROR_STATE, "%s must come after the end", function);
}

/* ---- Loops ---- */

weft_loop *weft_loop_begin(weft_graph *graph, const weft_loop_options *given) {
    weft_loop_options options = WEFT_LOOP_DEFAULTS;
    if (!weft_graph_status(graph) && WF_READ_OPTIONS(&options, given))
        wf_graph_failed(graph);
    return wf_open_loop(graph, &(wf_loop_attributes){options.most_trips, options.reverse != 0},
                        NULL);
}

weft_value *weft_loop_carry(weft_loop *loop, weft_value *first) {
    if (outcome(loop, check_innermost(loop, "weft_loop_carry")))
        return NULL;
    if (loop->carry_count >= WF_MAX_LOOP_CARRIES)
        return wf_graph_fail(loop->graph, WEFT_ERROR_UNSUPPORTED, "a loop has at most %d carries",
                             WF_MAX_LOOP_CARRIES);
    weft_value *carry = wf_loop_carry(loop->graph, loop->body, wf_before_begin(loop, first));
    return wf_list_carry(loop, carry, NULL) ? NULL : carry;
}

static weft_status set_next(weft_loop *loop, const weft_value *carry, weft_value *next) {
    WF_TRY(check_innermost(loop, "weft_loop_next"));
    weft_graph *graph = loop->graph;
    wf_carried *carried = loop->carries;
    while (carried && carried->carry != carry)
        carried = carried->earlier;
    if (!carried || carried->next)
        return wf_fail(WEFT_ERROR_ARGUMENT, "weft_loop_next %s",
                       carried ? "was given this carry before" : "needs a carry of this loop");
    if (!wf_graph_accepts(graph, next, "the next value of a carry"))
        return graph->status;
    /* Under mixed precision it is not the user who chooses the type of the next value. */
    if (graph->precision && wf_is_float(wf_dtype_of(carry)) && wf_is_float(wf_dtype_of(next)))
        next = weft_cast(graph, next, wf_dtype_of(carry));
    next = wf_recall(graph, next);
    return WF_SET_UNDOABLY(graph, carried->next, next);
}

weft_status weft_loop_next(weft_loop *loop, weft_value *carry, weft_value *next) {
    return outcome(loop, set_next(loop, carry, next));
}

static weft_status note_sequence(weft_loop *loop, weft_value *sequence) {
    WF_TRY(weft_graph_status(loop->graph));
    const int64_t stated = ((const wf_loop_attributes *)loop->body->begin->attributes)->most_trips;
    const int64_t known = stated == WEFT_ANY ? wf_length_of(loop->sequence, 0) : stated;
    const int64_t length = wf_length_of(sequence, 0);
    if (known == WEFT_ANY && (length != WEFT_ANY || !loop->sequence))
        return WF_SET_UNDOABLY(loop->graph, loop->sequence, sequence);
    if (length != WEFT_ANY && length != known)
        return wf_fail(WEFT_ERROR_SHAPE,
                       "weft_loop_slice: the sequence has length %" PRId64
                       ", but the loop makes %" PRId64 " trips",
                       length, known);
    return WEFT_OK;
}

weft_value *weft_loop_slice(weft_loop *loop, weft_value *sequence, int64_t axis) {
    if (outcome(loop, check_innermost(loop, "weft_loop_slice")) ||
        !wf_graph_accepts(loop->graph, sequence, "the sequence to slice"))
        return NULL;
    weft_graph *graph = loop->graph;
    sequence = wf_before_begin(loop, sequence);
    graph->open_loop = loop->outer; /* the sequence must stay outside */
    sequence = wf_move_axis(graph, sequence, axis, 0);
    graph->open_loop = loop;
    weft_value *slice = wf_loop_slice(graph, loop->body, sequence);
    return outcome(loop, note_sequence(loop, sequence)) ? NULL : slice;
}

static weft_status set_condition(weft_loop *loop, weft_value *condition) {
    WF_TRY(check_innermost(loop, "weft_loop_while"));
    if (loop->condition)
        return wf_fail(WEFT_ERROR_STATE, "the loop already has a condition");
    if (!wf_graph_accepts(loop->graph, condition, "the condition of a loop"))
        return loop->graph->status;
    condition = wf_recall(loop->graph, condition);
    return WF_SET_UNDOABLY(loop->graph, loop->condition, condition);
}

weft_status weft_loop_while(weft_loop *loop, weft_value *condition) {
    return outcome(loop, set_condition(loop, condition));
}

weft_status weft_loop_end(weft_loop *loop) {
    WF_TRY(outcome(loop, check_innermost(loop, "weft_loop_end")));
    return wf_close_loop(loop);
}

weft_value *weft_loop_final(weft_loop *loop, weft_value *carry) {
    if (outcome(loop, check_ended(loop, "weft_loop_final")))
        return NULL;
    return wf_loop_final(loop->graph, loop->body, carry);
}

weft_value *weft_loop_stacked(weft_loop *loop, weft_value *value, int64_t axis) {
    if (outcome(loop, check_ended(loop, "weft_loop_stacked")))
        return NULL;
    return wf_move_axis(loop->graph, wf_loop_stacked(loop->graph, loop->body, value), 0, axis);
}

weft_value *weft_loop_trips(weft_loop *loop) {
    if (outcome(loop, check_ended(loop, "weft_loop_trips")))
        return NULL;
    return weft_cast(loop->graph, wf_count_trips(loop->graph, loop->body), WEFT_I64);
}

/* ---- Branches ----
 *
 * Each side is a loop of at most one trip, which it makes only if it is taken. */

struct weft_if {
    weft_value *condition;
    weft_loop *if_true, *if_false;
};

static weft_loop *open_side(weft_graph *graph, weft_value *is_taken) {
    return wf_open_loop(graph, &(wf_loop_attributes){.most_trips = 1}, is_taken);
}

weft_if *weft_if_begin(weft_graph *graph, weft_value *condition) {
    if (!wf_graph_accepts(graph, condition, "the condition of a branch"))
        return NULL;
    if (wf_dtype_of(condition) != WEFT_BOOL)
        (void)wf_graph_fail(graph, WEFT_ERROR_DTYPE, "a branch's condition must be a bool, not %s",
                            weft_dtype_name(wf_dtype_of(condition)));
    condition = wf_recall(graph, condition);
    weft_loop *if_true = open_side(graph, condition);
    weft_if *branch = if_true ? wf_region_allocate(&graph->region, 1, sizeof *branch) : NULL;
    if (branch)
        *branch = (weft_if){condition, if_true, NULL};
    else
        wf_graph_failed(graph);
    return branch;
}

weft_status weft_if_else(weft_if *branch) {
    if (!branch)
        return wf_fail_null("branch");
    weft_graph *graph = branch->if_true->graph;
    WF_TRY(outcome(branch->if_true, check_innermost(branch->if_true, "weft_if_else")));
    WF_TRY(wf_close_loop(branch->if_true));
    weft_loop *if_false = open_side(graph, weft_logical_not(graph, branch->condition));
    return outcome(branch->if_true, WF_SET_UNDOABLY(graph, branch->if_false, if_false));
}

weft_status weft_if_end(weft_if *branch) {
    if (!branch)
        return wf_fail_null("branch");
    weft_loop *side = branch->if_false ? branch->if_false : branch->if_true;
    WF_TRY(outcome(side, check_innermost(side, "weft_if_end")));
    return wf_close_loop(side);
}

/* The value if the side was taken, and zeros if not. */
static weft_value *take_out(const weft_loop *side, weft_value *value) {
    weft_graph *graph = side->graph;
    if (!wf_graph_accepts(graph, value, "a result of a branch") || !value ||
        wf_body_of(value) != side->body)
        return value;
    return wf_loop_sum(graph, side->body, value);
}

weft_value *weft_if_result(weft_if *branch, weft_value *if_true, weft_value *if_false) {
    const weft_loop *last = !branch ? NULL : branch->if_false ? branch->if_false : branch->if_true;
    if (outcome(last, check_ended(last, "weft_if_result")))
        return NULL;
    weft_graph *graph = last->graph;
    if (branch->if_false && ((if_true && wf_body_of(if_true) == branch->if_false->body) ||
                             (if_false && wf_body_of(if_false) == branch->if_true->body)))
        return wf_graph_fail(
            graph, WEFT_ERROR_ARGUMENT,
            "weft_if_result takes the true side's value first, and then the false side's");
    if_true = take_out(branch->if_true, if_true);
    if_false = branch->if_false ? take_out(branch->if_false, if_false) : if_false;
    if (graph->precision && if_true && if_false && wf_is_float(wf_dtype_of(if_true)) &&
        wf_is_float(wf_dtype_of(if_false)) && wf_dtype_of(if_true) != wf_dtype_of(if_false)) {
        if_true = weft_cast(graph, if_true, WEFT_F32);
        if_false = weft_cast(graph, if_false, WEFT_F32);
    }
    if (if_true && if_false &&
        outcome(last, wf_check_alike("weft_if_result: the true side gives", if_true,
                                     "the false side", if_false)))
        return NULL;
    /* The identity checks the two again once their lengths are known, since weft_where() would
     * broadcast them. */
    return weft_where(graph, weft_reshape(graph, branch->condition, WEFT_SCALAR_SHAPE), if_true,
                      wf_identity(graph, if_false, if_true));
}

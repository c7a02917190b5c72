/* Asynchronous runs. A plan that is started gets a thread, its runner, which on the CPU does the
 * run and on a GPU waits for it.
 *
 * Invariants:
 *
 * 1. The runner counts runs, under its mutex, and always has started >= taken >= ended. A run is
 *    taken when the thread turns to it, and has ended when its callback has returned.
 * 2. plan->running is cleared before the callback is called, so the callback may fetch results and
 *    start the next run.
 * 3. A child of fork() inherits the runner but not its thread, which may have had the mutex or been
 *    waiting on the condition. So the child uses neither until it has started its own thread. */
#include <stdio.h>

#include "exec/peers.h"
#include "platform/threads.h"

typedef struct wf_runner {
    int64_t process; /* that the thread is in, or 0 if there is none */
    wf_thread thread;
    wf_mutex mutex;
    wf_condition changed;
    uint64_t started, taken, ended;
    atomic_bool was_used; /* a run has started, which having a thread does not show */
    bool stopping;
    weft_run_callback *callback;
    void *context;
    wf_signal_mask starters_mask;
    weft_status status; /* of the last run to finish */
    char message[WF_MESSAGE_BYTES];
} wf_runner;

static bool has_thread(const wf_runner *runner) {
    return runner->process == wf_process_id();
}

static void note_end(weft_plan *plan, weft_status status) {
    wf_runner *runner = plan->runner;
    runner->status = status;
    (void)snprintf(runner->message, sizeof runner->message, "%s", status ? weft_last_error() : "");
    plan->running = false;
}

static weft_status last_outcome(const wf_runner *runner) {
    return runner->status ? wf_fail(runner->status, "%s", runner->message) : WEFT_OK;
}

/* ---- The plan's thread ---- */

static bool has_user_op(const wf_program *program) {
    for (const wf_step *step = program->steps; step < program->steps + program->step_count; step++)
        if (step->context.node && (step->context.node->op->flags & WF_OP_FROM_USER))
            return true;
    return false;
}

/* The user's code runs with the signal mask of the thread that started the run, because any process
 * or thread that it starts inherits the mask. */
static weft_status compute(weft_plan *plan, const wf_signal_mask *starters_mask) {
    if (!has_user_op(plan->current))
        return wf_enqueue_run(plan);
    const wf_signal_mask own_mask = wf_swap_signal_mask(starters_mask);
    const weft_status status = wf_enqueue_run(plan);
    wf_swap_signal_mask(&own_mask);
    return status;
}

/* Entered and left with the mutex held. */
static void serve_one(weft_plan *plan, wf_runner *runner) {
    weft_run_callback *callback = runner->callback;
    void *context = runner->context;
    const wf_signal_mask starters_mask = runner->starters_mask;
    runner->taken++;
    wf_unlock(&runner->mutex);
    const weft_status status = wf_finish_run(
        plan, wf_is_host(plan->executor->device) ? compute(plan, &starters_mask) : WEFT_OK);

    wf_lock(&runner->mutex);
    note_end(plan, status);
    wf_unlock(&runner->mutex);
    if (callback) {
        const wf_signal_mask own_mask = wf_swap_signal_mask(&starters_mask);
        callback(context, status);
        wf_swap_signal_mask(&own_mask);
    }

    wf_lock(&runner->mutex);
    runner->ended++;
    wf_wake_all(&runner->changed);
}

static void *serve(void *argument) {
    weft_plan *plan = argument;
    wf_runner *runner = plan->runner;
    wf_lock(&runner->mutex);
    while (runner->taken < runner->started || !runner->stopping) {
        if (runner->taken < runner->started)
            serve_one(plan, runner);
        else
            wf_wait_for(&runner->changed, &runner->mutex);
    }
    wf_unlock(&runner->mutex);
    return NULL;
}

static weft_status start_thread(weft_plan *plan) {
    if (!wf_has_threads())
        return wf_fail(WEFT_ERROR_UNSUPPORTED, "this build has no threads: use weft_run()");
    if (!plan->runner)
        plan->runner = wf_allocate_zeroed(&plan->executor->allocator, 1, sizeof *plan->runner);
    wf_runner *runner = plan->runner;
    if (!runner)
        return WEFT_ERROR_MEMORY;
    runner->mutex = (wf_mutex){{0}};
    runner->changed = (wf_condition){{0}};
    runner->started = runner->taken = runner->ended = 0;
    const int error = wf_start_thread(&runner->thread, serve, plan);
    if (error)
        return wf_fail(WEFT_ERROR_MEMORY, "the system refused to start a thread (error %d)", error);
    runner->process = wf_process_id();
    return WEFT_OK;
}

static void stop_thread(wf_runner *runner) {
    wf_lock(&runner->mutex);
    runner->stopping = true;
    wf_wake_all(&runner->changed);
    wf_unlock(&runner->mutex);
    wf_join_thread(runner->thread);
}

/* ---- A run that was under way when this process was forked ---- */

/* Returns what wf_enqueue_run() would have. A run that had not reached its updates is done
 * again. It may have written to a key-value cache, but it writes the same rows there again. */
static weft_status compute_inherited_run(weft_plan *plan, bool is_wanted) {
    const wf_progress progress = plan->progress;
    if (progress == WF_ALL_COMPUTED || !wf_is_host(plan->executor->device))
        return WEFT_OK; /* a GPU reports the fork when the run is finished */
    if (progress == WF_UPDATING) {
        plan->executor->is_half_updated = true;
        return wf_fail_half_updated();
    }
    if (!is_wanted)
        return WEFT_ERROR_STATE;
    if (plan->collective)
        return wf_fail(WEFT_ERROR_STATE, "a forked process cannot finish a collective run");
    plan->current->plan->last_folded = NULL; /* the folded steps may have been cut short */
    return wf_enqueue_run(plan);
}

static weft_status finish_inherited_run(weft_plan *plan, bool is_wanted) {
    /* The fork may have come just after the run let go of the executor's state. */
    const bool writes = wf_run_writes(plan);
    const int users = plan->executor->users;
    if (!plan->subscriber && (writes ? users != WF_WRITING_RUN : users <= 0))
        WF_TRY(wf_acquire_state_as(plan->executor, writes ? WF_WRITING_RUN : 0));
    return wf_finish_run(plan, compute_inherited_run(plan, is_wanted));
}

/* ---- The caller's side ---- */

weft_status weft_start(weft_plan *plan, weft_run_callback *callback, void *context) {
    WF_TRY(wf_check_idle(plan));
    if (!plan->runner || !has_thread(plan->runner))
        WF_TRY(wf_tell_peers(plan, start_thread(plan)));
    const bool on_cpu = wf_is_host(plan->executor->device);
    WF_TRY(wf_prepare_run(plan, on_cpu));
    plan->progress = WF_COMPUTING;
    if (!on_cpu) { /* here, to keep its place in the caller's stream */
        const weft_status status = wf_enqueue_run(plan);
        if (status)
            return wf_finish_run(plan, status);
    }
    wf_runner *runner = plan->runner;
    wf_lock(&runner->mutex);
    plan->running = runner->was_used = true;
    runner->callback = callback;
    runner->context = context;
    runner->starters_mask = wf_swap_signal_mask(NULL);
    runner->started++;
    wf_wake_all(&runner->changed);
    wf_unlock(&runner->mutex);
    return WEFT_OK;
}

weft_status weft_wait(weft_plan *plan) {
    if (!plan)
        return wf_fail_null("plan");
    wf_runner *runner = plan->runner;
    if (!runner || !runner->was_used)
        return wf_fail(WEFT_ERROR_STATE, "no run has been started");
    if (!has_thread(runner)) {
        if (plan->running)
            note_end(plan, finish_inherited_run(plan, true));
        return last_outcome(runner);
    }
    if (wf_this_thread() == runner->thread)
        return wf_fail(WEFT_ERROR_STATE, "a callback cannot wait for its own plan");
    wf_lock(&runner->mutex);
    while (runner->ended < runner->started)
        wf_wait_for(&runner->changed, &runner->mutex);
    const weft_status status = last_outcome(runner);
    wf_unlock(&runner->mutex);
    return status;
}

void wf_stop_runner(weft_plan *plan) {
    if (!plan->runner)
        return;
    if (has_thread(plan->runner))
        stop_thread(plan->runner);
    else if (plan->running)
        (void)finish_inherited_run(plan, false);
    wf_release(&plan->executor->allocator, plan->runner);
    plan->runner = NULL;
}

/* Asynchronous runs. A plan that is started gets a thread, which on the CPU does the run and on a
 * GPU waits for it. */
#include <stdio.h>

#include "cpu/thread.h"
#include "exec/peers.h"

typedef struct wf_runner {
    pthread_t thread;
    pthread_mutex_t mutex;
    pthread_cond_t changed;
    uint64_t started, taken, ended; /* counts of runs; one has ended when its callback has */
    atomic_bool was_used;           /* the start that made the thread may have been refused */
    bool stopping;
    weft_run_callback *callback;
    void *context;
    weft_status status; /* of the last run to finish */
    char message[WF_MESSAGE_BYTES];
} wf_runner;

/* Entered and left with the mutex held. */
static void serve_one(weft_plan *plan, wf_runner *runner) {
    weft_run_callback *callback = runner->callback;
    void *context = runner->context;
    runner->taken++;
    pthread_mutex_unlock(&runner->mutex);
    const weft_status status =
        wf_finish_run(plan, wf_is_host(plan->executor->device) ? wf_enqueue_run(plan) : WEFT_OK);

    pthread_mutex_lock(&runner->mutex);
    runner->status = status;
    (void)snprintf(runner->message, sizeof runner->message, "%s", status ? weft_last_error() : "");
    plan->running = false;
    pthread_mutex_unlock(&runner->mutex);
    if (callback)
        callback(context, status);

    pthread_mutex_lock(&runner->mutex);
    runner->ended++;
    pthread_cond_broadcast(&runner->changed);
}

static void *serve(void *argument) {
    weft_plan *plan = argument;
    wf_runner *runner = plan->runner;
    pthread_mutex_lock(&runner->mutex);
    while (runner->taken < runner->started || !runner->stopping) {
        if (runner->taken < runner->started)
            serve_one(plan, runner);
        else
            pthread_cond_wait(&runner->changed, &runner->mutex);
    }
    pthread_mutex_unlock(&runner->mutex);
    return NULL;
}

static weft_status start_runner(weft_plan *plan) {
    wf_runner *runner = plan->runner = wf_allocate(&plan->executor->allocator, sizeof *runner);
    if (!runner)
        return WEFT_ERROR_MEMORY;
    *runner = (wf_runner){.mutex = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};
    const weft_status status = wf_start_thread(&runner->thread, serve, plan);
    if (status) {
        wf_release(&plan->executor->allocator, runner);
        plan->runner = NULL;
    }
    return status;
}

weft_status weft_start(weft_plan *plan, weft_run_callback *callback, void *context) {
    WF_TRY(wf_check_idle(plan));
    if (!plan->runner)
        WF_TRY(wf_tell_peers(plan, start_runner(plan)));
    WF_TRY(wf_prepare_run(plan));
    if (!wf_is_host(plan->executor->device)) { /* here, to keep its place in the caller's stream */
        const weft_status status = wf_enqueue_run(plan);
        if (status)
            return wf_finish_run(plan, status);
    }
    wf_runner *runner = plan->runner;
    pthread_mutex_lock(&runner->mutex);
    plan->running = runner->was_used = true;
    runner->callback = callback;
    runner->context = context;
    runner->started++;
    pthread_cond_broadcast(&runner->changed);
    pthread_mutex_unlock(&runner->mutex);
    return WEFT_OK;
}

weft_status weft_wait(weft_plan *plan) {
    if (!plan)
        return wf_fail_null("plan");
    wf_runner *runner = plan->runner;
    if (!runner || !runner->was_used)
        return wf_fail(WEFT_ERROR_STATE, "no run has been started");
    if (pthread_equal(pthread_self(), runner->thread))
        return wf_fail(WEFT_ERROR_STATE, "a callback cannot wait for its own plan");
    pthread_mutex_lock(&runner->mutex);
    while (runner->ended < runner->started)
        pthread_cond_wait(&runner->changed, &runner->mutex);
    const weft_status status = runner->status;
    if (status)
        wf_set_error(status, "%s", runner->message);
    pthread_mutex_unlock(&runner->mutex);
    return status;
}

void wf_stop_runner(weft_plan *plan) {
    wf_runner *runner = plan->runner;
    if (!runner)
        return;
    pthread_mutex_lock(&runner->mutex);
    runner->stopping = true;
    pthread_cond_broadcast(&runner->changed);
    pthread_mutex_unlock(&runner->mutex);
    pthread_join(runner->thread, NULL);
    pthread_cond_destroy(&runner->changed);
    pthread_mutex_destroy(&runner->mutex);
    wf_release(&plan->executor->allocator, runner);
    plan->runner = NULL;
}

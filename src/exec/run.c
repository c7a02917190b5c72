/* Running a program. A run goes through three calls, and its steps through three phases:
 *
 *     wf_prepare_run        wf_enqueue_run                     wf_finish_run
 *     choose the program    folded --> main --> commit         wait for the device
 *     acquire the state        |         |                     read the status word
 *     allocate, place          +---------+--- on a failure --> release the state
 *
 * Folded steps compute fixed values (see program.h), main steps do the run's work, and commit steps
 * write variables.
 *
 * Invariants:
 *
 * 1. The run has the executor's state, to read or to write, from a prepare that succeeds until
 *    finish. So finish must follow every such prepare, whatever enqueue returned. A plan that reads
 *    published weights does without that state.
 * 2. Prepare allocates the memory of all values. A repeated run with the same shapes allocates
 *    nothing.
 * 3. Folded steps are skipped if the arena still holds this program's fixed values, and no variable
 *    that they read has been written since they ran.
 * 4. Only commit steps write variables. They start once every main step has ended, write nothing if
 *    the status word is set, and cannot fail on their data. So a failed run changes no variable.
 * 5. Every step reads the variables as they were before the run, unless it follows weft_after().
 * 6. With peers, every process computes every collective step even after a failure, so that none
 *    waits in vain. The commit steps run only once all agree that none has failed.
 * 7. Results can be fetched from a finish that succeeds until the next run is prepared.
 * 8. weft_cancel() works from the start of prepare until just before the commit steps. One
 *    compare-and-swap ends that time, so either the cancel or the run wins, and both know which.
 *
 * If the plan is cut into stages, prepare also runs all but the last: see cuts/cuts.h. */
#include "exec/cuts/cuts.h"
#include "exec/peers.h"
#include "exec/profile.h"
#include "graph/node.h"
#include "platform/float_state.h"

int weft_cancel(weft_plan *plan) {
    wf_cancellation found = WF_CANCELLABLE;
    return plan && (atomic_compare_exchange_strong(&plan->cancellation, &found, WF_CANCELLED) ||
                    found == WF_CANCELLED);
}

weft_status wf_fail_cancelled(void) {
    return wf_fail(WEFT_ERROR_CANCELLED, "the run was cancelled");
}

static void set_cancellation(weft_plan *plan, wf_cancellation cancellation) {
    atomic_store_explicit(&plan->cancellation, cancellation, memory_order_release);
}

/* Fails if the run has been cancelled. Otherwise it cannot be from here on. */
weft_status wf_refuse_later_cancels(weft_plan *plan) {
    wf_cancellation found = WF_CANCELLABLE;
    atomic_compare_exchange_strong(&plan->cancellation, &found, WF_NOT_CANCELLABLE);
    return found == WF_CANCELLED ? wf_fail_cancelled() : WEFT_OK;
}

bool wf_run_writes(const weft_plan *plan) {
    return plan->stages ? plan->stages_write : plan->current->writes_state;
}

static void release_state(const weft_plan *plan) {
    if (!plan->subscriber)
        wf_release_state(plan->executor, wf_run_writes(plan));
}

weft_status wf_prepare_memory(weft_plan *plan) {
    wf_program *program = plan->current;
    WF_TRY(wf_place_values(program));
    if (program->event_count)
        WF_TRY(plan->queue->device->functions->reserve_events(plan->queue, program->event_count));
    return plan->options.guard_buffers ? wf_set_guards(program) : WEFT_OK;
}

static weft_status admit(weft_plan *plan) {
    WF_TRY(wf_check_bound_outputs_apart(plan));
    WF_TRY(wf_choose_program(plan));
    if (plan->subscriber) /* whose own state may be what a fork left half written */
        return plan->executor->is_half_updated ? wf_fail_half_updated() : WEFT_OK;
    return wf_acquire_state_as(plan->executor, wf_run_writes(plan) ? WF_WRITING_RUN : 0);
}

/* The last run's results expire here, unless this run is refused because the executor is busy. */
static weft_status prepare(weft_plan *plan) {
    const weft_status admitted = admit(plan);
    if (admitted != WEFT_ERROR_BUSY)
        plan->finished = NULL;
    WF_TRY(admitted);
    const weft_status status = plan->stages ? wf_run_to_last_cut(plan) : wf_prepare_memory(plan);
    if (status)
        release_state(plan);
    return status;
}

static weft_status prepare_with_peers(weft_plan *plan, bool moves_to_thread) {
    if (!plan->has_joined)
        WF_TRY(wf_agree(plan, WF_AGREE_TO_JOIN, WEFT_OK, false));
    plan->has_joined = true;
    const weft_status own = prepare(plan);
    const weft_status status = wf_agree(plan, WF_AGREE_TO_START, own, moves_to_thread);
    if (status && !own)
        release_state(plan);
    return status;
}

weft_status wf_prepare_run(weft_plan *plan, bool moves_to_thread) {
    WF_TRY(wf_check_idle(plan));
    set_cancellation(plan, WF_CANCELLABLE);
    const weft_status status =
        plan->collective ? prepare_with_peers(plan, moves_to_thread) : prepare(plan);
    if (status)
        set_cancellation(plan, WF_NOT_CANCELLABLE);
    return status;
}

/* Only a user's op can fail without a message. The count of failures is thread-local, and in a
 * library that was loaded by dlopen() a thread's first use of such a variable allocates. */
static weft_status launch(wf_step *step) {
    const wf_node *node = step->context.node;
    const uint64_t failures = node->op->flags & WF_OP_FROM_USER ? wf_failure_count() : UINT64_MAX;
    const weft_status status =
        step->together ? step->kernel.launch_together(step->together, step->followers + 1)
                       : step->kernel.launch(&step->context);
    return status ? wf_callback_outcome(node, status, failures) : WEFT_OK;
}

/* Steps that run as one are on one stream. They wait together, and record their events together. */
static weft_status wait_for_events(wf_queue *queue, const wf_step *first) {
    for (const wf_step *step = first; step <= first + first->followers; step++)
        for (int other = 0; other < WF_MAX_STREAMS; other++)
            if (step->waits[other] != WF_NONE)
                WF_TRY(queue->device->functions->wait(queue, step->context.stream_index,
                                                      step->waits[other]));
    return WEFT_OK;
}

static weft_status record_events(wf_queue *queue, const wf_step *first) {
    for (const wf_step *step = first; step <= first + first->followers; step++)
        if (step->event != WF_NONE)
            WF_TRY(
                queue->device->functions->record(queue, step->context.stream_index, step->event));
    return WEFT_OK;
}

static wf_range_runner start_range;

// NOLINTNEXTLINE(misc-no-recursion): once for each level of loops, which is bounded
static weft_status enqueue_range(const wf_program *program, wf_queue *queue, int32_t begin,
                                 int32_t end) {
    for (wf_step *step = program->steps + begin; step < program->steps + end;
         step += 1 + step->followers) {
        if (program->event_count)
            WF_TRY(wait_for_events(queue, step));
        if (step->enters) {
            WF_TRY(wf_run_loop(program, queue, step->enters, start_range));
            step = program->steps + step->enters->exit - 1;
        } else if (step->routine) {
            WF_TRY(wf_run_routine(program, step, &(wf_trips){.count = 1}, &(int64_t){0}));
        } else if (step->context.node) {
            WF_TRY(launch(step));
        }
        WF_TRY(wf_check_cancelled(program->plan));
        if (program->event_count)
            WF_TRY(record_events(queue, step));
    }
    return WEFT_OK;
}

/* After a fault, outputs hold anything, and the fault is what the run reports. */
static weft_status check_step(const wf_program *program, wf_queue *queue, int32_t step) {
    wf_fault fault;
    WF_TRY(queue->device->functions->end(queue));
    WF_TRY(queue->device->functions->finish(queue, &fault));
    return fault.kind == WF_NO_FAULT ? wf_check_finite(program, step) : WEFT_OK;
}

/* Whether an option needs to look at each step alone. */
static bool is_watched(const wf_program *program) {
    return program->timings || program->plan->options.check_finite;
}

/* Enqueues each step, waits for it and looks at it. Inlined, it would slow every other run. */
static __attribute__((noinline)) weft_status watch_range(const wf_program *program, wf_queue *queue,
                                                         int32_t begin, int32_t end) {
    const wf_device_functions *device = queue->device->functions;
    wf_fault fault;
    WF_TRY(device->finish(queue, &fault));
    for (int32_t step = begin; step < end; step = wf_next_step(program, step)) {
        const int64_t start = wf_nanoseconds_now();
        WF_TRY(enqueue_range(program, queue, step, step + 1));
        WF_TRY(device->finish(queue, &fault));
        const weft_compute_context *context = &program->steps[step].context;
        if (context->node && program->timings)
            wf_note_time(program, step, start);
        if (context->node && program->plan->options.check_finite)
            WF_TRY(check_step(program, queue, step));
    }
    return WEFT_OK;
}

static weft_status start_range(const wf_program *program, wf_queue *queue, int32_t begin,
                               int32_t end) {
    return (is_watched(program) ? watch_range : enqueue_range)(program, queue, begin, end);
}

weft_status wf_enqueue_updates(const wf_program *program, int32_t first_step) {
    if (first_step < program->step_count)
        atomic_store_explicit(&program->plan->whole->progress, WF_UPDATING, memory_order_relaxed);
    /* Only a forked child reads that. A fork sees this thread's stores in order, as a signal
     * handler would, so the processor need not wait here. */
    atomic_signal_fence(memory_order_seq_cst);
    return start_range(program, program->plan->queue, first_step, program->step_count);
}

static weft_status enqueue_commit_steps(const wf_program *program) {
    WF_TRY(wf_enqueue_updates(program, program->first_commit_step));
    atomic_store_explicit(&program->plan->progress, WF_ALL_COMPUTED, memory_order_release);
    return WEFT_OK;
}

static weft_status enqueue_steps(const wf_program *program, wf_queue *queue) {
    if (program->plan != program->plan->whole) /* a stage's updates wait for the other stages */
        return start_range(program, queue, program->folded_steps, wf_first_update_step(program));
    WF_TRY(start_range(program, queue, program->folded_steps, program->first_commit_step));
    WF_TRY(wf_refuse_later_cancels(program->plan));
    return enqueue_commit_steps(program);
}

static weft_status enqueue_folded_steps(wf_program *program, wf_queue *queue) {
    weft_plan *plan = program->plan;
    const bool are_current = plan->last_folded == program && !plan->options.guard_buffers &&
                             program->folded_versions == program->versions;
    program->folded_versions = program->versions;
    return are_current ? WEFT_OK : start_range(program, queue, 0, program->folded_steps);
}

static bool can_record(const wf_program *program, const wf_device *device) {
    const weft_plan *plan = program->plan;
    if (!device->functions->begin_capture || !plan->executor->records_runs || is_watched(program) ||
        plan->collective)
        return false;
    for (int32_t i = 0; i < program->step_count; i++)
        if (program->steps[i].kernel.cannot_capture)
            return false;
    return true;
}

static weft_status record_steps(wf_program *program, wf_queue *queue) {
    WF_TRY(queue->device->functions->begin_capture(queue));
    const weft_status enqueued = enqueue_steps(program, queue);
    WF_TRY(queue->device->functions->end_capture(queue, enqueued, &program->recording));
    /* The steps will run without a recording, so their failure must not stay as the last error. */
    if (enqueued)
        wf_set_error(WEFT_OK, "%s", "");
    return WEFT_OK;
}

static weft_status check_fault(const wf_program *program, const wf_fault *fault) {
    if (fault->kind == WF_NO_FAULT)
        return WEFT_OK;
    const weft_status status = wf_describe_fault(fault);
    const bool names_node = fault->node >= 0 && (size_t)fault->node < program->graph->nodes.count;
    return names_node ? wf_fail_at(program->graph->nodes.items[fault->node]) : status;
}

/* Everything before the updates, to its end. After a failure the other processes still wait in
 * the collective steps, which need no events once the other streams are idle. */
static weft_status run_up_to_commit(wf_program *program, wf_queue *queue) {
    const wf_device_functions *device = queue->device->functions;
    weft_status status = device->begin(queue);
    status = status ? status : enqueue_folded_steps(program, queue);
    int32_t step = program->folded_steps;
    for (; !status && step < program->first_commit_step; step = wf_next_step(program, step))
        status = start_range(program, queue, step, step + 1);
    status = status ? status : device->end(queue);
    wf_fault fault;
    WF_TRY(device->finish(queue, &fault));
    if (!status)
        return check_fault(program, &fault);
    weft_status launched = WEFT_OK;
    for (; !launched && step < program->first_commit_step; step++)
        if (wf_is_collective(&program->steps[step]))
            launched = launch(&program->steps[step]);
    WF_TRY(device->finish(queue, &fault));
    return launched ? launched : status;
}

static weft_status enqueue_with_peers(wf_program *program, wf_queue *queue) {
    queue->collective = program->plan->collective;
    weft_status own = run_up_to_commit(program, queue);
    own = own ? own : wf_refuse_later_cancels(program->plan);
    queue->collective = NULL;
    WF_TRY(wf_agree(program->plan, WF_AGREE_TO_COMMIT, own, false));
    WF_TRY(enqueue_commit_steps(program));
    return queue->device->functions->end(queue);
}

/* A recording holds the addresses of all values, so it is made only when a second run finds them
 * unchanged. If the device cuts the capture short, it is tried again after 2, 4, 8... runs. */
weft_status wf_enqueue_program(wf_program *program, wf_queue *queue) {
    enum { LAST_TRY = 1024 };
    wf_device *device = queue->device;
    if (program->recording && program->steady_runs == 0) {
        device->functions->release_recording(device, program->recording);
        program->recording = NULL;
    }
    const int32_t runs = program->steady_runs;
    if (!program->recording && runs > 0 && (runs & (runs - 1)) == 0 && can_record(program, device))
        WF_TRY(record_steps(program, queue));
    program->steady_runs += runs <= LAST_TRY;
    if (program->timings)
        wf_note_run(program);
    if (program->plan->collective)
        return enqueue_with_peers(program, queue);
    WF_TRY(device->functions->begin(queue));
    WF_TRY(enqueue_folded_steps(program, queue));
    if (program->recording)
        WF_TRY(wf_refuse_later_cancels(program->plan));
    WF_TRY(program->recording ? device->functions->replay(queue, program->recording)
                              : enqueue_steps(program, queue));
    return device->functions->end(queue);
}

weft_status wf_enqueue_run(weft_plan *plan) {
    const wf_float_state callers = wf_enter_kernel_float_state();
    const wf_device_functions *device = plan->queue->device->functions;
    if (device->enter_thread)
        device->enter_thread(plan->queue);
    const weft_status status = plan->stages ? wf_enqueue_after_last_cut(plan)
                                            : wf_enqueue_program(plan->current, plan->queue);
    if (device->leave_thread)
        device->leave_thread(plan->queue);
    wf_restore_float_state(callers);
    return status;
}

/* After a run that succeeded, gives each variable that it wrote a new version. */
static void note_writes(const wf_program *program) {
    for (size_t i = 0; i < program->first_read_weight; i++) {
        const wf_external *state = &program->externals.items[i];
        if (state->is_written && state->slot->role == WEFT_STATISTICS)
            wf_note_written(program->plan->executor->device, state->slot, &state->value->tensor);
        else if (state->is_written)
            state->slot->version++;
        else if (state->kind == WF_BOUND)
            wf_port_of(program->plan->whole, state->port->value)->was_rebound = false;
    }
}

weft_status wf_await_steps(weft_plan *plan, weft_status enqueued) {
    wf_fault fault = {0};
    const weft_status waited = plan->queue->device->functions->finish(plan->queue, &fault);
    if (waited == WEFT_ERROR_DEVICE)
        plan->executor->faulted = true;
    WF_TRY(waited);
    WF_TRY(enqueued);
    return check_fault(plan->current, &fault);
}

static weft_status conclude(weft_plan *plan, weft_status enqueued) {
    WF_TRY(wf_await_steps(plan, enqueued));
    const weft_plan *first = wf_first_part(plan), *end = wf_end_of_parts(plan);
    for (const weft_plan *part = first; part < end; part++)
        note_writes(part->current);
    plan->has_advanced_state = true;
    for (const weft_plan *part = first; plan->options.guard_buffers && part < end; part++)
        WF_TRY(wf_check_guards(part->current));
    return WEFT_OK;
}

weft_status wf_finish_run(weft_plan *plan, weft_status enqueued) {
    const weft_status status = conclude(plan, enqueued);
    set_cancellation(plan, WF_NOT_CANCELLABLE);
    release_state(plan);
    weft_plan *last = plan->current->plan; /* itself, or its last stage */
    last->last_folded = last->finished = plan->finished = status ? NULL : plan->current;
    return status;
}

weft_status weft_run(weft_plan *plan) {
    WF_TRY(wf_prepare_run(plan, false));
    return wf_finish_run(plan, wf_enqueue_run(plan));
}

weft_status weft_set_stream(weft_plan *plan, void *stream) {
    WF_TRY(wf_check_idle(plan));
    if (wf_is_host(plan->executor->device))
        return wf_fail(WEFT_ERROR_DEVICE, "the CPU has no streams");
    plan->queue->follows_caller = true;
    plan->queue->caller_stream = stream;
    return WEFT_OK;
}

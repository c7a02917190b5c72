/* Running a loop: its range of steps is repeated, with the trip counted on the host. Unless the
 * loop has a count or a condition, which only the device knows, or is a routine of
 * several launches, the host waits for nothing. */
#include "exec/program.h"

static weft_status wait_for_steps(wf_queue *queue, wf_fault *fault) {
    WF_TRY(queue->device->functions->end(queue));
    return queue->device->functions->finish(queue, fault);
}

/* Reads a single element once the steps that were queued have ended. If one of them has found bad
 * data, the run will fail and the element may be anything, so it reads as 0. */
static weft_status read_element(wf_queue *queue, const weft_value *value, double *number) {
    wf_device *device = queue->device;
    const weft_tensor *tensor = &value->tensor;
    if (wf_is_host(device)) {
        *number = wf_load_double(tensor->data, tensor->dtype, 0);
        return WEFT_OK;
    }
    wf_fault fault;
    WF_TRY(wait_for_steps(queue, &fault));
    int64_t element = 0;
    const weft_tensor on_host = weft_tensor_view(&element, tensor->dtype, WEFT_SCALAR_SHAPE, 0);
    if (fault.kind == WF_NO_FAULT)
        WF_TRY(wf_copy_out(device, &on_host, tensor->data));
    *number = wf_load_double(&element, tensor->dtype, 0);
    return WEFT_OK;
}

static weft_status count_trips(wf_queue *queue, const wf_body *body, int64_t *trips) {
    *trips = body->most_trips;
    if (!body->begin->inputs[WF_BEGIN_COUNT])
        return WEFT_OK;
    double count = 0;
    WF_TRY(read_element(queue, body->begin->inputs[WF_BEGIN_COUNT], &count));
    if (!(count >= (double)*trips))
        *trips = count > 0 ? (int64_t)count : 0;
    return WEFT_OK;
}

/* The rows that a replay must run in this trip of the loop round it. There are none unless that has
 * just come to another stretch. */
static void find_rows_to_replay(const wf_body *replay, int64_t *first, int64_t *count) {
    const wf_body *backward = replay->outer;
    *first = backward->row - backward->row % replay->stretch;
    *count = wf_min(replay->stretch, backward->trips - *first);
    if (backward->row != (backward->is_reversed ? *first + *count - 1 : *first))
        *count = 0;
}

/* A launch that has been queued cannot be cancelled, so the host does not run ahead of a GPU. */
static weft_status run_as_routine(const wf_program *program, wf_queue *queue,
                                  const wf_loop_steps *loop, int64_t first_row, int64_t trips) {
    const bool is_reversed = loop->body->is_reversed;
    for (int64_t done = 0, made = 0; done < trips; done += made) {
        if (done > 0 && !wf_is_host(queue->device))
            WF_TRY(wait_for_steps(queue, &(wf_fault){0}));
        WF_TRY(wf_check_cancelled(program->plan));
        const wf_trips left = {first_row + (is_reversed ? trips - 1 - done : done),
                               is_reversed ? -1 : 1, trips - done};
        WF_TRY(wf_run_routine(program, &program->steps[loop->entry], &left, &made));
    }
    return WEFT_OK;
}

weft_status wf_run_loop(const wf_program *program, wf_queue *queue, const wf_loop_steps *loop,
                        wf_range_runner *run_range) {
    wf_body *body = loop->body;
    const weft_value *condition = body->end->inputs[WF_END_CONDITION];
    int64_t first_row = 0, trips = 0;
    WF_TRY(count_trips(queue, body, &trips));
    body->trips = trips;
    if (body->stretch)
        find_rows_to_replay(body, &first_row, &trips);
    if (body->stretch && trips == 0)
        return WEFT_OK;
    WF_TRY(run_range(program, queue, loop->entry + 1, loop->first_repeated));
    if (program->steps[loop->entry].routine)
        return run_as_routine(program, queue, loop, first_row, trips);
    for (int64_t trip = 0; trip < trips; trip++) {
        WF_TRY(wf_check_cancelled(program->plan));
        body->row = first_row + (body->is_reversed ? trips - 1 - trip : trip);
        if (condition) {
            double goes_on = 0;
            WF_TRY(run_range(program, queue, loop->first_repeated, loop->first_after_test));
            WF_TRY(read_element(queue, condition, &goes_on));
            if (goes_on == 0)
                break;
        }
        WF_TRY(run_range(program, queue, loop->first_after_test, loop->exit));
    }
    return WEFT_OK;
}

bool wf_loop_can_be_recorded(const wf_loop_steps *loop) {
    enum { MOST_RECORDED_STEPS = 1 << 14 };
    if (wf_may_stop_early(loop->body))
        return false;
    double steps = loop->exit - loop->first_repeated;
    for (const wf_body *body = loop->body; body; body = body->outer)
        steps *= (double)body->most_trips;
    return steps <= MOST_RECORDED_STEPS;
}

/* `weft bench` */
#include <stdlib.h>

#include "command.h"
#include "common/timing.h"

typedef struct timed_step {
    const session *session;
    weft_plan *plan;
    weft_values results;
    weft_array **copies; /* of the results, made in the first step */
} timed_step;

static weft_status fetch(const timed_step *step, size_t index) {
    const weft_value *result = step->results.items[index];
    weft_tensor view;
    if (!step->copies[index] && weft_result(step->plan, result, &view) == WEFT_OK)
        step->copies[index] = weft_array_new(view.dtype, view.shape, NULL);
    return step->copies[index]
               ? weft_fetch(step->plan, result, weft_array_tensor(step->copies[index]))
               : weft_last_status();
}

/* Feeds, runs, and reads the outputs or the loss. */
static weft_status take_step(void *context, int64_t index) {
    (void)index;
    const timed_step *step = context;
    weft_status status = feed_inputs(step->session, step->plan);
    if (status == WEFT_OK)
        status = weft_run(step->plan);
    for (size_t i = 0; status == WEFT_OK && i < step->results.count; i++)
        status = fetch(step, i);
    return status;
}

bool bench_model(const arguments *given, session *s) {
    weft_value *loss = NULL;
    weft_plan *plan = read_inputs(&given->inputs, s) ? compile_step(given, s, &loss) : NULL;
    if (!plan)
        return false;
    const weft_values results = loss ? (weft_values){&loss, 1} : s->model.outputs;
    timed_step step = {s, plan, results,
                       (weft_array **)allocate(results.count, sizeof(weft_array *))};
    if (!step.copies)
        return false;
    const double median = median_seconds(take_step, &step, given->seconds);
    const bool succeeded = check(median >= 0) && report_profile(plan, given->profile, given->trace);
    if (succeeded)
        print_timing(s->executor, given->model, median);
    for (size_t i = 0; i < results.count; i++)
        weft_array_free(step.copies[i]);
    free((void *)step.copies);
    return succeeded;
}

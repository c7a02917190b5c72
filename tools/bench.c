/* `weft bench` */
#include <math.h>
#include <stdlib.h>

#include "command.h"
#include "common/timing.h"

typedef struct timed_step {
    const session *session;
    weft_plan *plan;
    weft_values results;
    weft_array **copies; /* of the results, made again if a step gives another shape */
} timed_step;

static bool shapes_equal(weft_shape a, weft_shape b) {
    return rows_fit(a, b) && (!a.rank || a.dims[0] == b.dims[0]);
}

static weft_status fetch(const timed_step *step, size_t index) {
    const weft_value *result = step->results.items[index];
    weft_tensor view;
    const weft_status status = weft_result(step->plan, result, &view);
    if (status)
        return status;
    const weft_shape held = weft_array_tensor(step->copies[index]).shape;
    if (!step->copies[index] || !shapes_equal(view.shape, held)) {
        weft_array_free(step->copies[index]);
        step->copies[index] = weft_array_new(view.dtype, view.shape, NULL);
    }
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

/* Floats are spread over [0, 1). Integers are 1, which suits tokens, classes and masks. */
static weft_array *made_up(weft_dtype dtype, weft_shape shape) {
    weft_array *array = weft_array_new(dtype, shape, NULL);
    double numbers[NUMBERS_AT_ONCE];
    for (int i = 0; i < NUMBERS_AT_ONCE; i++)
        numbers[i] = is_float_type(dtype) ? fmod(i * M_SQRT2, 1) : 1;
    for (int64_t at = 0; array && at < weft_shape_count(shape); at += NUMBERS_AT_ONCE) {
        const int64_t left = weft_shape_count(shape) - at;
        const int64_t count = left < NUMBERS_AT_ONCE ? left : NUMBERS_AT_ONCE;
        (void)weft_tensor_copy(elements_of(weft_array_tensor(array), at, count),
                               WEFT_TENSOR(numbers, count));
    }
    return array;
}

static bool make_up_inputs(const arguments *given, const session *s) {
    for (size_t i = 0; i < s->model.inputs.count; i++) {
        if (s->feeds[i])
            continue;
        bool guessed = false;
        const weft_shape shape = shape_of_input(given, s, i, &guessed);
        s->feeds[i] = made_up(weft_value_dtype(s->model.inputs.items[i]), shape);
        if (!check(s->feeds[i]))
            return false;
        refuse("note: the input %s is made up, as %s%s", s->model.input_names[i],
               text_of_shape(shape).text,
               guessed ? "; --dimension NAME=N or --batch N gives another size" : "");
    }
    return true;
}

bool bench_model(const arguments *given, session *s) {
    weft_value *loss = NULL;
    weft_plan *plan =
        check_dimensions(given, s) && read_inputs(given, s) && make_up_inputs(given, s)
            ? compile_step(given, s, &loss)
            : NULL;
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

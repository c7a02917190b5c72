/* Work that must grow no faster than the job. It is counted and not timed: a pass over a graph
 * shows in the tables that it allocates, and a search among names in the strings that it reads. */
#include <stdio.h>

#include "faults/wrap.h"
#include "support/byte_counter.h"
#include "support/fixtures.h"

static _Thread_local size_t strings_read;

WRAP(int, strcmp, (const char *a, const char *b)) {
    strings_read++;
    return REAL(strcmp)(a, b);
}

WRAP(size_t, strcspn, (const char *text, const char *ends)) {
    strings_read++;
    return REAL(strcspn)(text, ends);
}

static weft_value *new_weight(weft_graph *g, int number) {
    char name[16];
    (void)snprintf(name, sizeof name, "w%d", number);
    return weft_parameter(g, name, WEFT_F32, WEFT_SCALAR_SHAPE, weft_init_fill(1));
}

static void differentiate_each_output(weft_graph *g, int count) {
    weft_value *w = new_weight(g, 0), *gradient;
    weft_value **outputs = test_allocate((size_t)count, sizeof(weft_value *));
    for (int i = 0; i < count; i++)
        outputs[i] = weft_sin(g, weft_mul_scalar(g, w, i));
    for (int i = 0; i < count; i++)
        weft_gradients(g, outputs[i], WEFT_VALUES(w), &gradient);
}

/* The plans are empty, so that no scratch outweighs their tables. */
static void compile_each_new_node(weft_graph *g, int count) {
    weft_executor_options options = WEFT_EXECUTOR_DEFAULTS;
    options.threads = 1;
    weft_executor *executor = weft_executor_new(g, &options);
    for (int i = 0; i < count; i++) {
        char name[16];
        (void)snprintf(name, sizeof name, "x%d", i);
        weft_value *x = weft_input(g, name, WEFT_F32, WEFT_SHAPE(0));
        weft_plan *plan = weft_compile(executor, WEFT_INFER, WEFT_VALUES(weft_neg(g, x)), NULL);
        uint64_t signature;
        if (weft_plan_signature(plan, &signature))
            ck_abort_msg("%s", weft_last_error());
        weft_plan_free(plan);
    }
    weft_executor_free(executor);
}

static void give_each_weight_an_optimizer(weft_graph *g, int count) {
    weft_training_options training = WEFT_TRAINING_DEFAULTS;
    training.batch_weight = weft_scalar(g, WEFT_F32, 1);
    weft_sgd_options options = WEFT_SGD_DEFAULTS;
    options.training = &training;
    for (int i = 0; i < count; i++) {
        weft_value *w = new_weight(g, i);
        training.parameters = (weft_values){&w, 1};
        weft_sgd(g, weft_square(g, w), &options);
    }
}

static void clip_each_weight_after_one_step(weft_graph *g, int count) {
    weft_value **values = test_allocate((size_t)count, sizeof(weft_value *));
    const weft_values list = {values, (size_t)count};
    for (int i = 0; i < count; i++)
        values[i] = new_weight(g, i);
    weft_value *step = weft_sgd(g, weft_sum(g, weft_stack(g, list, 0), NULL), NULL);
    for (int i = 0; i < count; i++)
        values[i] = weft_assign(g, values[i], weft_clamp(g, weft_after(g, step, values[i]), 0, 1));
    weft_executor_options options = WEFT_EXECUTOR_DEFAULTS;
    options.threads = 1;
    weft_executor *executor = weft_executor_new(g, &options);
    ASSERT_BUILT(weft_compile(executor, WEFT_TRAIN, list, NULL));
    weft_executor_free(executor);
}

static void record_and_draw_metrics(weft_graph *g, int count) {
    (void)g;
    weft_metrics *metrics = weft_metrics_new(NULL);
    for (int i = 0; i < 2 * count; i++) {
        char name[32];
        (void)snprintf(name, sizeof name, "layer%d/%d", i % count / 2, i % 2);
        if (weft_metrics_add(metrics, name, i, i))
            ck_abort_msg("%s", weft_last_error());
    }
    ASSERT_OK(weft_metrics_write_svg(metrics, test_path("chart.svg")));
    weft_metrics_free(metrics);
}

static void (*const jobs[])(weft_graph *g, int count) = {
    differentiate_each_output, compile_each_new_node, give_each_weight_an_optimizer,
    clip_each_weight_after_one_step, record_and_draw_metrics};

typedef struct work {
    size_t bytes, strings;
} work;

static work work_of(int job, int count) {
    byte_counter *counter = byte_counter_new();
    weft_graph *g =
        weft_graph_new_with(&(weft_graph_options){sizeof(weft_graph_options), &counter->allocator});
    strings_read = 0;
    jobs[job](g, count);
    const work done = {counter->total, strings_read};
    ASSERT_OK(weft_graph_status(g));
    weft_graph_free(g);
    return done;
}

/* The margins allow for tables that double, and for how full a hash table happens to be. */
REPEATED_TEST(ten_times_the_job_is_about_ten_times_the_work, sizeof jobs / sizeof *jobs) {
    const work small = work_of(_i, 200), large = work_of(_i, 2000);
    ck_assert_uint_le(large.bytes, 13 * small.bytes);
    ck_assert_uint_le(large.strings, 25 * small.strings + 10);
}

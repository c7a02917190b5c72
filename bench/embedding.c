/* The workload "embedding": SGD on the mean square of 512 rows of a 1,000,000 x 32 table. A step is
 * feed, forward, backward, the update and reading the loss. The yardstick, which is timed first, is
 * a loop that only updates those rows. */
#include <string.h>

#include "common/timing.h"
#include "workload.h"

/* The batches name 200,000 rows from all over the table, which take 25 MB. */
enum { ROWS = 1000000, WIDTH = 32, LOOKUPS = 512, INDEX_BATCHES = 390 };

static const double rate = 0.1;

static const int64_t *batch_at(const workload *w, int64_t index) {
    return (const int64_t *)w->inputs[0].data + index % INDEX_BATCHES * LOOKUPS;
}

static weft_status step_by_hand(void *context, int64_t index) {
    const workload *w = context;
    const int64_t *rows = batch_at(w, index);
    for (int i = 0; i < LOOKUPS; i++) {
        float *row = (float *)w->inputs[1].data + rows[i] * WIDTH;
        for (int j = 0; j < WIDTH; j++)
            row[j] -= (float)(rate * 2 / (LOOKUPS * WIDTH)) * row[j];
    }
    return WEFT_OK;
}

static weft_status step(workload *w, int64_t index) {
    float loss = 0;
    const bool failed = weft_feed(w->plan, w->input, WEFT_TENSOR(batch_at(w, index), LOOKUPS)) ||
                        weft_run(w->plan) || weft_fetch(w->plan, w->result, WEFT_SCALAR(&loss));
    return failed ? weft_last_status() : WEFT_OK;
}

bool set_up_embedding(workload *w, const char *name, double seconds) {
    if (strcmp(name, "embedding") != 0)
        return false;
    w->inputs[0] = random_tensor(w, WEFT_I64, WEFT_SHAPE(INDEX_BATCHES, LOOKUPS), ROWS);
    w->inputs[1] = random_tensor(w, WEFT_F32, WEFT_SHAPE(ROWS, WIDTH), 0);
    if (!w->inputs[0].data || !w->inputs[1].data)
        return true;
    w->input = weft_input(w->g, "rows", WEFT_I64, WEFT_SHAPE(WEFT_ANY));
    weft_value *rows = weft_nn_embedding(w->g, "table", w->input, ROWS, WIDTH, NULL);
    w->result = weft_mean(w->g, weft_square(w->g, rows), NULL);
    weft_sgd_options sgd = WEFT_SGD_DEFAULTS;
    sgd.learning_rate = rate;
    weft_value *update = weft_sgd(w->g, w->result, &sgd);
    if (weft_write_variable(w->executor, weft_find(w->g, "table.weight"), w->inputs[1]))
        return true;
    print_timing(w->executor, "embedding by hand", median_seconds(step_by_hand, w, seconds));
    w->plan =
        weft_compile(w->executor, WEFT_TRAIN, WEFT_VALUES(w->result, update), &w->plan_options);
    w->step = step;
    return true;
}
